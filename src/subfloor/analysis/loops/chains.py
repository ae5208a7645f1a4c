"""What bounds a loop's speed: the chain that each trip hands to the next, or the busiest unit."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from math import inf
from typing import Literal, NamedTuple

from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.loops import costs
from subfloor.analysis.loops.costs import cost_of
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.induction import stride
from subfloor.analysis.values.nodes import Value
from subfloor.model.arch import Arch
from subfloor.model.costs import ATOMIC, DIVIDER, ISSUE, LOADS, STORES, Cost
from subfloor.model.instruction import Flow, Instruction, Work

MAX_INSTRUCTIONS = 2000
_TRIPS, _MAX_DISTANCE, _RECENT_STORES, _MAX_ENDS = 12, 4, 48, 200

_NEVER = -(1 << 20)
_CALL, _PADDING = Flow.CALL, Work.PADDING
_LEAST_CHAIN, _LEAST_GAIN, _CLEAR_GAIN, _MANY_WAYS = 3, 1.6, 2.4, 4

Bound = Literal["latency", "throughput", "store forwarding", "scheduler"]

_new = tuple.__new__  # Quicker than a named tuple's own constructor.


class Site(NamedTuple):
    at: int  # The index of its instruction.
    number: int  # Among that one's accesses.


class Link(NamedTuple):
    """A load of what a store wrote."""

    store: int
    load: int
    trips: int  # How many trips earlier the store was.
    forwards: bool  # The store holds all that is loaded, so the CPU hands it over at once.


class Chain(NamedTuple):
    indices: tuple[int, ...]
    cycles: float  # For each trip.
    through: Literal["registers", "memory", "addresses", "divider"]
    ways: int = 1  # How many chains about as long run side by side, this one included.
    is_used: bool = False  # The loop stores its values on the way, or computes with them.


class Bounds(NamedTuple):
    """Cycles for each trip, with every load in the cache and every branch foreseen."""

    path: Sequence[int]
    chain: Chain | None
    depth: int  # The longest chain inside one trip.
    throughput: float
    busiest: str
    blocked: Sequence[Link]
    unknown: Sequence[int]  # Instructions of unknown cost. With any, the figures are only a part of the truth.

    @property
    def latency(self) -> float:
        return self.chain.cycles if self.chain else 0

    @property
    def crowding(self) -> float:
        """Trips that are independent overlap only while their instructions fit in the scheduler."""
        return self.depth * min(len(self.path) / costs.WINDOW, 1)

    @property
    def cycles(self) -> float:
        return max(self.latency, self.throughput, self.crowding, costs.BLOCKED_CYCLES * bool(self.blocked))

    @property
    def bound(self) -> Bound | None:
        limits: dict[Bound, float] = {
            "throughput": self.throughput,
            "store forwarding": self.cycles if self.blocked and self.cycles > self.throughput else 0,
            "latency": self.latency,
            "scheduler": self.crowding,
        }
        return None if self.unknown else max(limits, key=limits.__getitem__)


def likeliest_trip(values: Values, loop: Loop, heat: Mapping[int, float] | None = None) -> list[int]:
    """The instructions of one trip: the hottest way round, or else the longest without a call."""

    code = values.code
    if len(loop.blocks) == 1:
        return [index for index in loop.indices if code[index].form.work is not _PADDING]

    def weight(block: Block) -> float:
        if heat:
            return sum(heat.get(index, 0) for index in block.indices) - 0.01 * len(block.indices)
        return len(block.indices) - 1000 * (_CALL in [code[index].flow for index in block.indices])

    best = {loop.header: (weight(loop.header), [loop.header])}
    for block in sorted(loop.blocks - {loop.header}, key=lambda block: block.order):
        if ways := [best[earlier] for earlier in block.predecessors if earlier in best]:
            total, blocks = max(ways, key=lambda way: way[0])
            best[block] = total + weight(block), [*blocks, block]
    blocks = max((best[latch] for latch in loop.latches if latch in best), key=lambda way: way[0], default=(0, []))[1]
    return [index for block in blocks for index in block.indices if code[index].form.work is not _PADDING]


def links(
    values: Values,
    loop: Loop,
    path: Sequence[int],
    seen_gap: Callable[[Site, Site], int | None] | None = None,
    seen_stride: Callable[[Site], int | None] | None = None,
) -> list[Link]:
    """Where the code does not show how far apart two accesses are, or how one moves, a profile may have seen it."""
    code, loads = values.code, []
    stores: list[tuple[Site, Value, int]] = []
    for index in path:
        for number, access in enumerate(code[index].accesses):
            if access.size and access.loads:
                loads.append((index, number, access.size, len(stores)))
            if access.size and access.stores:
                stores.append((Site(index, number), values.addresses[index][number], access.size))
    stored_terms = {written.terms for _, written, _ in stores}
    loads = loads if seen_gap else [load for load in loads if values.addresses[load[0]][load[1]].terms in stored_terms]
    if not loads:
        return []
    steps = {}
    for site, written, _ in stores:
        moves = stride(values, loop, written)
        steps[site] = moves.constant if moves and not moves.terms else seen_stride(site) if seen_stride else None
    trips_before = [(trips, store) for trips in range(1, _MAX_DISTANCE + 1) for store in reversed(stores)]
    del trips_before[_RECENT_STORES:]
    found = []
    for at, number, size, stored_so_far in loads:
        address = values.addresses[at][number]
        this_trip = [(0, store) for store in reversed(stores[:stored_so_far]) if store[0].at != at]
        for trips, (store, written, stored) in (this_trip + trips_before)[:_RECENT_STORES]:
            if address.terms == written.terms:
                gap: int | None = address.constant - written.constant
            else:
                gap = seen_gap(store, Site(at, number)) if seen_gap else None
            if gap is None or (step := steps[store] if trips else 0) is None:
                continue
            gap += trips * step
            if -size < gap < stored:
                found.append(Link(store.at, at, trips, 0 <= gap <= stored - size))
                break
    return found


class _Step(NamedTuple):
    """What scheduling asks of an instruction on every trip. Here instructions go by their position in the trip."""

    latency: int
    earliest: int
    needs: tuple[tuple[str, int], ...]  # Each register, and the cycles from its being ready to the start.
    link: Link | None
    divides: bool
    writes: tuple[str, ...]
    moved: tuple[str, ...]  # Pointers that an access moves along, which do not wait for the access.


_PRICED: dict[Hashable, tuple[Cost | None, _Step]] = {}
_MAX_PRICED = 1 << 16


def _step(instruction: Instruction, cost: Cost) -> _Step:
    wait = costs.LOAD_CYCLES * any(access.loads for access in instruction.accesses)
    pointers = {name for access in instruction.accesses for name, _ in access.terms}
    needs = [(name, wait if name in pointers else 0) for name in instruction.reads]
    moved = [name for name in instruction.writes if name in pointers and name in instruction.linear]
    return _Step(cost.latency, wait, tuple(needs), None, cost.unit == DIVIDER, instruction.writes, tuple(moved))


class _Result(NamedTuple):
    """Of an instruction. A load that moves its own pointer along has two."""

    at: int
    latency: int
    earliest: int
    needs: list[tuple[int, int, str]]  # How many results earlier, the cycles from then to the start, and by which way.
    how: str


class _Schedule:
    """Several trips on a CPU with as many units as it likes. Results are numbered through all the trips."""

    def __init__(self, steps: Sequence[_Step]) -> None:
        self._results: list[_Result] = []
        self._own: list[int] = []  # Each instruction's main result.
        makers: dict[str, int] = {}
        count = 0
        for step in steps:
            self._own.append(count)
            makers |= dict.fromkeys(step.writes, count)
            makers |= {name: count + n for n, name in enumerate(step.moved, 1)} if step.moved else {}
            count += 1 + len(step.moved)
        makers = {name: number - count for name, number in makers.items()}  # Those of the trip before.
        for at, (latency, earliest, reads, link, divides, writes, moved) in enumerate(steps):
            number = self._own[at]
            needs = [(number - makers[r], wait, "addresses" if wait else "") for r, wait in reads if r in makers]
            if link and link.store >= 0 and (back := number - self._own[link.store] + link.trips * count) > 0:
                needs.append((back, costs.LOAD_CYCLES if link.forwards else costs.BLOCKED_CYCLES, "memory"))
            self._results.append(_new(_Result, (at, latency, earliest, needs, "divider" if divides else "")))
            for name in writes:
                if name in moved:
                    self._results.append(_Result(at, 1, 0, [(len(self._results) - makers[name], 0, "")], "step"))
                makers[name] = len(self._results) - 1 if name in moved else number
        self._start = count * (_MAX_DISTANCE + 1)  # Before the first trip, nothing is waited for.
        times = self._times = [_NEVER] * self._start
        for _, latency, start, needs, _ in self._results * _TRIPS:
            for back, wait, _ in needs:
                if times[-back] + wait > start:
                    start = times[-back] + wait
            times.append(start + latency)
        self._after: dict[int, tuple[int | None, str]] = {}

    @property
    def depth(self) -> int:
        return max([self._times[self._start + number] for number in self._own])

    def _waited_for(self, number: int) -> tuple[int | None, str]:
        """The result that was ready last, and by which way it came."""
        result = self._results[number % len(self._results)]
        start, after, how = self._times[number] - result.latency, None, ""
        for back, wait, way in result.needs:
            if self._times[number - back] + wait == start:
                after, how = number - back, way
        found = self._after[number] = after, result.how or how
        return found

    def _cycle_behind(self, end: int) -> list[int]:
        """From a result back to the same result of an earlier trip, with both."""
        walked: dict[int, int] = {}
        count, after = len(self._results), self._after
        number: int | None = end
        while number is not None:
            if walked.setdefault(number % count, number) != number:
                return [*list(walked.values())[list(walked).index(number % count) :], number]
            number = (after.get(number) or self._waited_for(number))[0]
        return []

    def _cycles(self, cycle: Sequence[int]) -> float:
        if not cycle:
            return 0
        return (self._times[cycle[0]] - self._times[cycle[-1]]) / ((cycle[0] - cycle[-1]) // len(self._results))

    def _indices(self, cycle: Sequence[int]) -> list[int]:
        return [self._results[number % len(self._results)].at for number in cycle[:-1]]

    def carried(self) -> Chain | None:
        times, count = self._times, len(self._results)
        last, half = len(times) - count, _TRIPS // 2 * count
        ends = sorted([(times[last + n - half] - times[last + n], -times[last + n], last + n) for n in self._own])
        longest = self._cycle_behind(ends[0][-1])
        if not (cycles := self._cycles(longest)):
            return None
        covered, ways = set(self._indices(longest)), 1
        for _, _, end in ends[:_MAX_ENDS]:
            other = [] if self._results[end - last].at in covered else self._cycle_behind(end)
            if self._cycles(other) >= 0.75 * cycles and covered.isdisjoint(indices := self._indices(other)):
                covered.update(indices)
                ways += 1
        taken = {self._after[number][1] for number in longest[:-1]}
        kinds: tuple[Literal["divider", "memory", "addresses"], ...] = ("divider", "memory", "addresses")
        through = next((kind for kind in kinds if kind in taken), None) or "registers"
        return Chain(tuple(sorted(self._indices(longest))), cycles, through, ways)


@lru_cache(maxsize=1 << 12)
def _waits(steps: tuple[_Step, ...]) -> tuple[Chain | None, int]:
    """The chain that is carried, and the depth of one trip. A library has the same loops for many types."""
    schedule = _Schedule(steps)
    return schedule.carried(), schedule.depth


def _is_used(code: Sequence[Instruction], path: Sequence[int], chain: Chain) -> bool:
    holding, own = set[str](), set(chain.indices)
    for index in (*path, *path):
        instruction = code[index]
        takes = index in own or not holding.isdisjoint(instruction.reads)
        if takes and index not in own and (instruction.accesses or instruction.form.work is not Work.MOVE):
            return True
        holding = holding.union(instruction.writes) if takes else holding.difference(instruction.writes)
    return False


def bounds(arch: Arch, code: Sequence[Instruction], path: Sequence[int], linked: Sequence[Link]) -> Bounds:
    work, busy = dict.fromkeys(costs.PER_CYCLE, 0), dict.fromkeys(costs.PER_CYCLE, 0.0)
    steps, unknown = [], []
    if len(_PRICED) > _MAX_PRICED:
        _PRICED.clear()
    for index in path:
        instruction = code[index]
        key = (
            arch.name,
            instruction.form,
            instruction.reads,
            instruction.writes,
            instruction.accesses and instruction.encoding,
        )
        if not (priced := _PRICED.get(key)):
            cost = cost_of(arch, instruction)
            priced = _PRICED[key] = cost, _step(instruction, cost or Cost(1))
        cost, step = priced
        steps.append(step)
        work[ISSUE] += not instruction.conditional  # A branch is fused with its comparison.
        for access in instruction.accesses:
            work[LOADS] += access.loads
            work[STORES] += access.stores
        if cost is None:
            unknown.append(index)
        elif cost.unit:
            busy[cost.unit] += cost.busy
    position = {index: n for n, index in enumerate(path)} if linked else {}
    for link in (link for link in linked if link.load in position):
        at = position[link.load]
        steps[at] = steps[at]._replace(link=link._replace(store=position.get(link.store, -1), load=-1))
    cycles = {unit: (work[unit] + busy[unit]) / rate for unit, rate in costs.PER_CYCLE.items()}
    busiest = max(cycles, key=cycles.__getitem__)
    chain, depth = _waits(tuple(steps))
    if chain:
        chain = chain._replace(indices=tuple(sorted(path[at] for at in chain.indices)))
        chain = chain._replace(is_used=_is_used(code, path, chain))
    # What a callee or an unknown instruction does to a value is not known, so no chain is claimed through one.
    is_doubtful = any(code[index].flow is Flow.CALL or (chain and index in chain.indices) for index in unknown)
    return Bounds(
        path,
        None if is_doubtful else chain,
        depth,
        max(cycles[busiest], 1),
        busiest,
        [link for link in linked if not link.forwards],
        unknown,
    )


def _least_gain(code: Sequence[Instruction], chain: Chain) -> float:
    """The throughput is a best case. A loop with several chains, or that only counts, has to be far from it."""
    steps = [code[index] for index in chain.indices if code[index].form.work is not Work.MOVE]
    only_counts = chain.cycles <= len(steps) and len({step.form.opcode for step in steps}) == 1
    return _CLEAR_GAIN if chain.ways >= _MANY_WAYS or only_counts else _LEAST_GAIN


def obstacle(code: Sequence[Instruction], bounds: Bounds, most: float = inf) -> Bound | None:
    """What keeps a loop well below the pace that its units allow. No wait counts for more than `most` cycles."""
    chain, latency, throughput = bounds.chain, min(bounds.latency, most), bounds.throughput
    if bounds.blocked and min(costs.BLOCKED_CYCLES, most) >= _LEAST_GAIN * throughput:
        return "store forwarding"
    if chain and latency >= max(_LEAST_CHAIN, _least_gain(code, chain) * throughput):
        return "latency"
    if chain and chain.through != "registers" and bounds.busiest in (DIVIDER, ATOMIC) and latency > throughput:
        return "latency"
    return "scheduler" if min(bounds.crowding, most) >= 2 * throughput and not bounds.unknown else None
