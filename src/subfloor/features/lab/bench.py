"""Functions timed in turns, in the child, against a chain of additions that takes one cycle each."""

import random
import struct
import time
from collections.abc import Sequence
from typing import NamedTuple

from subfloor.features.lab.bench_loops import ENTRY, Copy, Load, Pool
from subfloor.features.lab.bench_statistics import compare, estimate, undisturbed
from subfloor.features.lab.calls.caller import Caller
from subfloor.features.lab.calls.faults import diagnose
from subfloor.features.lab.calls.process import CHAIN, EMPTY, SCHEDULE, TICKS, TIMED, Stopped
from subfloor.features.lab.prototypes.types import Prototype
from subfloor.features.lab.prototypes.values import Value
from subfloor.host.progress import advance
from subfloor.model.errors import SubfloorError

BLOCKS, _MOST_BLOCKS = 16, 48
MAX_FUNCTIONS = 32
_LOOPS, _LOOP_BYTES = 0x7E000000, 0x10000
_CHAIN_TRIPS, _CHAIN_CYCLES = 1000, 64
_STAGGER = 576  # Arrays that start at the same offset in a page slow each other's loads and stores.
_ENTRY = struct.Struct("<3Q")


class Timings(NamedTuple):
    cycles: list[list[float]]  # For each function, of one call in each block.
    floor: float  # The same for an empty function.
    hertz: float


def chained(prototype: Prototype, registers: Sequence[str]) -> list[bool]:
    """The arguments that wait for the last result, to time latency."""
    result = prototype.result
    found = [
        bool(register) and not p.is_pointer and p.is_float == result.is_float
        for p, register in zip(prototype.parameters, registers, strict=True)
    ]
    if not any(found) or (result.type.kind == "void" and not result.is_pointer):
        raise SubfloorError(
            "Latency is timed from a scalar argument to a result of the same kind, integer or float, "
            "and this prototype has no such pair. Leave out --latency."
        )
    return found


class _Block:
    """One process, with its own places in memory and its own history in the branch predictors."""

    def __init__(self, caller: Caller, values: Sequence[Value], is_latency: bool, is_fresh: bool) -> None:
        self._caller = caller
        self.process = process = caller.process
        words = caller.lay_out(values, at_start=True, stagger=_STAGGER + -_STAGGER % caller.align)
        registers = [place.register for place in caller.places]
        waits = chained(caller.prototype, registers) if is_latency else [False] * len(words)
        loads = list(map(Load, registers, words, waits))
        self._written = {slot: layout for slot, layout in caller.arrays.items() if layout.is_writable and layout.size}
        copies = []
        for slot, layout in self._written.items() if is_fresh else ():
            first, last = layout.arrays[0], layout.arrays[-1]
            start, end = first.address - layout.base, last.address + last.size - layout.base
            view = process.view(slot, 2 * (half := (end + 0x1FFFF) & ~0xFFFF))
            view[half + start : half + end] = view[start:end]
            copies += [Copy(first.address, first.address + half, end - start)] * (end > start)
        self.has_overhead = is_latency or bool(copies)
        self.loops = []
        for number, target in enumerate([*process.addresses, process.harness + EMPTY, None]):
            base, pool = _LOOPS + number * _LOOP_BYTES, Pool()
            code = caller.machine.loop(base, target, loads, copies, pool)
            assert len(pool.data) <= ENTRY
            process.install(base, bytes(pool.data).ljust(ENTRY, b"\0") + code)
            self.loops.append(base + ENTRY)

    def run(self, schedule: Sequence[tuple[int, int]]) -> list[int]:
        """The ticks that each routine took. Arrays start as they were given."""
        process = self.process
        for slot, layout in self._written.items():
            layout.write(process.own_side(slot))
        table = b"".join(_ENTRY.pack(routine, count, 0) for routine, count in schedule)
        process.page[SCHEDULE : SCHEDULE + len(table)] = table
        del process.child.output[:], process.child.errors[:]
        process.run(process.harness + TIMED, len(schedule), seconds=self._caller.limits.seconds * len(schedule))
        return [ticks for _, _, ticks in _ENTRY.iter_unpack(process.page[SCHEDULE : SCHEDULE + len(table)])]

    def counts(self) -> list[int]:
        """How many calls take about as long as the chain: short enough to fall between interruptions."""
        chain = min(self.run([(self.process.harness + CHAIN, _CHAIN_TRIPS)] * 5))
        counts = []
        for loop in self.loops:
            count = 1
            while (ticks := min(self.run([(loop, count)] * 3))) < chain / 2 and count < 1 << 20:
                count *= 2
            counts.append(max(1, count * chain // max(ticks, 1)))
        return counts

    def measure(self, counts: Sequence[int], seconds: float, rng: random.Random) -> tuple[list[float], float]:
        """The cycles of one trip of each loop, and the ticks of a cycle."""
        routines = [*zip(self.loops, counts, strict=True), (self.process.harness + CHAIN, _CHAIN_TRIPS)]
        routines.append((self.process.harness + EMPTY, 1))
        samples: list[list[float]] = [[] for _ in routines]
        deadline = time.monotonic() + seconds
        while not samples[0] or time.monotonic() < deadline:
            order = rng.sample(range(len(routines)), len(routines))
            # Each runs twice, and the first run only warms the caches and predictors.
            for number, ticks in zip(order, self.run([routines[n] for n in order for _ in "12"])[1::2], strict=True):
                samples[number].append(ticks)
        *loops, chain, clock = map(undisturbed, samples)
        cycle = max(chain - clock, 1) / (_CHAIN_TRIPS * _CHAIN_CYCLES)
        *cycles, overhead = ((ticks - clock) / count / cycle for ticks, count in zip(loops, counts, strict=True))
        return [max(each - overhead * self.has_overhead, 0) for each in cycles], cycle


def _is_settled(cycles: Sequence[Sequence[float]]) -> bool:
    is_tight = all(e.high - e.low <= max(0.03 * e.value, 0.2) for e in map(estimate, cycles))
    return is_tight and all(compare(cycles[0], other)[1] != "unclear" for other in cycles[1:])


def measure(
    caller: Caller,
    values: Sequence[Value],
    seconds: float = 1,
    *,
    is_latency: bool = False,
    is_fresh: bool = False,
    seed: int = 0,
) -> Timings:
    """Time each of the caller's functions. Noise makes it go on, for up to three times as long."""
    rng, counts = random.Random(seed), list[int]()
    rows, ticks_per_cycle, marks = list[list[float]](), list[float](), list[tuple[int, float]]()
    while True:
        caller.close()
        process = caller.process
        try:
            block = _Block(caller, values, is_latency, is_fresh)
            counts = counts or block.counts()
            row, cycle = block.measure(counts, seconds / BLOCKS, rng)
            marks += [(process.run(process.harness + TICKS), time.monotonic())]
        except Stopped as stop:
            problem = diagnose(process, stop, caller.arrays, caller.limits)
            raise SubfloorError(
                f"A function failed when it was called again and again. {problem} If it changes its input, try --fresh."
            ) from None
        rows.append(row)
        ticks_per_cycle.append(cycle)
        advance()
        *cycles, floor = map(list, zip(*rows, strict=True))
        if len(rows) % BLOCKS == 0 and (len(rows) == _MOST_BLOCKS or _is_settled(cycles)):
            (first_tick, began), *_, (last_tick, ended) = marks
            rate = (last_tick - first_tick) / (ended - began)
            return Timings(cycles, estimate(floor).value, rate / estimate(ticks_per_cycle).value)
