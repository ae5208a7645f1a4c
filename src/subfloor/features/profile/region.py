"""One machine loop, or the rest of a function, with its samples and what their registers reveal."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from subfloor.analysis.control.jump_tables import comparison
from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops import chains
from subfloor.analysis.loops.chains import Bounds, Site
from subfloor.analysis.values.induction import next_trip, stride
from subfloor.analysis.values.nodes import Value, add
from subfloor.features.profile.activity import Activity
from subfloor.features.profile.places import Hit
from subfloor.model.bits import signed
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Access, Flow, Trait, Work
from subfloor.model.linear import Terms
from subfloor.model.recording import Recording
from subfloor.model.semantics import FLAGS, Immediate

_WORD = (1 << 64) - 1
_LOWEST_ADDRESS, _HIGHEST_ADDRESS = 1 << 16, 1 << 57
_MAX_EVALUATIONS, _MAX_SITES, _BURST = 300_000, 256, 64
_SKID = 3
_FEW, _ENOUGH_PLACES = 10, 12
_TRIPS_PER_NS = 16  # More than any core makes.


class RegisterSum(NamedTuple):
    """A value as a constant plus sampled registers, by their positions, with factors."""

    constant: int
    terms: tuple[tuple[int, int], ...]

    def __call__(self, hit: Hit) -> int:
        registers = hit.sample.registers
        return self.constant + sum(registers[position] * factor for position, factor in self.terms) & _WORD


class _Seen(NamedTuple):
    address: int
    is_next: bool  # It is that of the next trip.


def _steps(distance: int, step: int) -> int:
    """How many steps cover a distance. A counter that a hash was folded into wraps around all the time."""
    if abs(step) < 1 << 32:
        return distance // step
    power = step & -step
    modulus = max((1 << 64) // power, 1)
    return distance // power * pow(step // power, -1, modulus) % modulus


class Region:
    def __init__(self, activity: Activity, loop: Loop | None, hits: Sequence[Hit], recording: Recording) -> None:
        self.activity, self.loop, self.hits, self.recording = activity, loop, hits, recording
        self.body = body = activity.body
        self.code, self.values, self.graph = body.code, body.control.values, body.control.graph
        self._index_of = body.control.index_of
        self.heat = Counter(self._index_of[hit.address] for hit in hits)
        outside = (index for block in self.graph.reachable if not block.loop for index in block.indices)
        self.indices = loop.own_indices if loop else list(outside)
        self.counts: dict[str, int] = {}  # Of hardware events, where there are counters.
        self.missed: Counter[int] = Counter()  # Mispredictions, by the instruction at which they were reported.
        self._positions = {name: position for position, name in enumerate(recording.registers)}
        self._states: dict[int, dict[str, Value]] = {}

    def access(self, site: Site) -> Access:
        return self.code[site.at].accesses[site.number]

    def address(self, site: Site) -> Value:
        return self.values.addresses[site.at][site.number]

    @cached_property
    def sites(self) -> list[Site]:
        """The accesses that ran."""
        indices = (index for index in self.indices if self.graph.block_of[index] in self.activity.ran)
        found = [Site(i, n) for i in indices for n, access in enumerate(self.code[i].accesses) if access.size]
        return sorted(sorted(found, key=lambda site: -self.waits[site.at])[:_MAX_SITES])

    @cached_property
    def blame(self) -> Counter[int]:
        """A sample lands on the instruction after the slow one, so this moves each back."""
        if self.recording.is_exact:
            return self.heat
        moved: Counter[int] = Counter()
        for index, count in self.heat.items():
            # An instruction that repeats itself is interrupted part of the way, and keeps its samples.
            repeats = any(not access.size for access in self.code[index].accesses)
            earlier = index if repeats else self.activity.before(index)
            while self.code[earlier].form.work is Work.PADDING and self.activity.before(earlier) < earlier:
                earlier = self.activity.before(earlier)
            moved[earlier if self.graph.block_of[earlier].loop is self.loop else index] += count
        return moved

    @cached_property
    def waits(self) -> Counter[int]:
        """Samples by the access just before them. A few instructions may retire together with a slow one."""
        found: Counter[int] = Counter()
        for index, count in self.blame.items():
            for _ in range(_SKID):
                if self.code[index].accesses or Trait.PREFETCHES in self.code[index].form.traits:
                    found[index] += count
                    break
                index = self.activity.before(index)
        return found

    def _locate(self, index: int, value: Value, register: str = "") -> RegisterSum | None:
        """How to get a value from a sample at this instruction. It is looked for first in the given register."""
        if index not in self._states:
            self._states[index] = {name: self.values.read(index, name) for name in self._positions}
        held = self._states[index]
        # A constant may be an address that the loader moved, which only the register that was meant will show.
        for name in (register, *(held if value.terms else ())):
            if name in held and held[name].terms == value.terms:
                return RegisterSum(value.constant - held[name].constant, ((self._positions[name], 1),))
        alone = {other.base: name for name, other in held.items()}
        if any(node not in alone for node in value.nodes) or (
            register and value.constant >= 1 << 12 and not value.terms
        ):
            return None
        constant = value.constant - sum(held[alone[node]].constant * factor for node, factor in value.terms)
        return RegisterSum(constant, tuple((self._positions[alone[node]], factor) for node, factor in value.terms))

    def _sum_at(
        self, index: int, at: int, registers: Terms, constant: int, is_next: bool = False
    ) -> RegisterSum | None:
        """For a sum of registers as they are at another instruction."""
        terms = list[tuple[int, int]]()
        for name, factor in registers:
            value: Value | None = self.values.read(at, name)
            value = next_trip(self.values, self.loop, value) if is_next and self.loop and value else value
            if not (part := value and self._locate(index, value, name)):
                return None
            constant += part.constant * factor
            terms += [(position, scale * factor) for position, scale in part.terms]
        return RegisterSum(constant, tuple(terms))

    @cached_property
    def _studied(self) -> list[Hit]:
        """Those with registers; in bursts, if there are too many."""
        hits = [hit for hit in self.hits if hit.sample.registers]
        every = 1 + len(hits) * max(len(self.sites), 30) // _MAX_EVALUATIONS
        return [hit for n, hit in enumerate(hits) if n // _BURST % every == 0]

    @cached_property
    def _by_index(self) -> dict[int, list[int]]:
        return grouped((self._index_of[hit.address], number) for number, hit in enumerate(self._studied))

    @cached_property
    def _seen(self) -> dict[Site, dict[int, _Seen]]:
        """By sample."""
        found: dict[Site, dict[int, _Seen]] = {site: {} for site in self.sites}
        busiest = sorted(self._by_index, key=lambda index: -len(self._by_index[index]))
        for index in busiest[: 20_000 // max(len(self.sites), 1)]:
            for site in self.sites:
                access = self.access(site)
                this = self._sum_at(index, site.at, access.terms, access.offset)
                if located := this or self._sum_at(index, site.at, access.terms, access.offset, True):
                    is_absolute = not access.terms
                    for number in self._by_index[index]:
                        hit = self._studied[number]
                        if _LOWEST_ADDRESS <= (address := located(hit) + hit.bias * is_absolute) < _HIGHEST_ADDRESS:
                            found[site][number] = _Seen(address, not this)
        return found

    def addresses(self, site: Site) -> list[tuple[Hit, int]]:
        """In order of time."""
        return [(self._studied[number], seen.address) for number, seen in sorted(self._seen.get(site, {}).items())]

    def traced(self, site: Site) -> list[list[int]]:
        """Its addresses, one after the other, in each trace. No register is overwritten before its instruction runs."""
        access = self.access(site)
        if any(name not in self._positions for name, _ in access.terms):
            return []
        located = RegisterSum(access.offset, tuple((self._positions[name], factor) for name, factor in access.terms))
        steps = self.activity.steps.get(site.at, ())
        return list(grouped((s.trace, located(s.hit) + s.hit.bias * (not access.terms)) for s in steps).values())

    def places(self, site: Site) -> list[int]:
        """Its addresses by the samples, or where they show too few, by the traces."""
        sampled = [address for _, address in self.addresses(site)]
        return sampled if len(sampled) >= _ENOUGH_PLACES else [*sampled, *(a for run in self.traced(site) for a in run)]

    def evaluate(self, value: Value) -> list[tuple[Hit, int]]:
        return self._results(partial(self._locate, value=value))

    def _results(self, sum_at: Callable[[int], RegisterSum | None]) -> list[tuple[Hit, int]]:
        found = []
        for index, numbers in self._by_index.items():
            if located := sum_at(index):
                found += [(number, signed(located(self._studied[number]))) for number in numbers]
        return [(self._studied[number], result) for number, result in sorted(found)]

    def typical(self, value: Value | None) -> int | None:
        if value is None or not value.terms:
            return value and value.constant
        seen = [result for _, result in self.evaluate(value)]
        return sorted(seen)[len(seen) // 2] if seen else None

    def stride(self, site: Site) -> int | None:
        return self.typical(stride(self.values, self.loop, self.address(site))) if self.loop else None

    def _seen_gap(self, store: Site, load: Site) -> int | None:
        stores, loads = self._seen.get(store, {}), self._seen.get(load, {})
        both = [n for n in list(loads)[:200] if n in stores and stores[n].is_next == loads[n].is_next]
        return _dominant([loads[number].address - stores[number].address for number in both])

    def _seen_stride(self, site: Site) -> int | None:
        if (step := self.stride(site)) is not None:
            return step
        moves = [after - before for (_, before), (_, after) in neighbours(self.addresses(site))]
        return 0 if _dominant(moves) == 0 else None

    @property
    def forks(self) -> int:
        """Its conditional branches and jump tables, less the one that closes it."""
        jumps = (self.code[index] for index in self.indices if self.code[index].flow is Flow.JUMP)
        return sum(jump.conditional or not jump.targets for jump in jumps) - 1

    @cached_property
    def path(self) -> list[int]:
        """The usual way round, once through any inner loop that lies on it."""
        loop, activity = self.loop, self.activity
        if not loop:
            return []
        weights: dict[int, float]
        if (trips := activity.runs[loop.header.indices[0]]) >= _FEW:
            weights = {index: min(activity.runs[index] / trips, 1) - 0.5 for index in loop.indices}
        else:
            rare = 0.1 * len(self.hits) / len(self.indices)
            weights = {index: activity.heat[index] - rare for index in loop.indices}
        weights |= {block.last: -float(len(self.hits)) for block in loop.blocks - activity.ran}
        path = chains.likeliest_trip(self.values, loop, weights)
        return path if len(path) <= chains.MAX_INSTRUCTIONS else []

    @cached_property
    def does_its_own_work(self) -> bool:
        """Whether its path stands for a whole trip: the inner loops on it take little time, or seldom go round."""
        activity, own = self.activity, self.loop
        inner = {loop for index in self.path if (loop := self.graph.block_of[index].loop) and loop is not own}
        part = sum(activity.heat[index] for loop in inner for index in loop.own_indices) / len(self.hits)
        trips = activity.runs[own.header.indices[0]] if own else 0
        are_short = trips >= _FEW and all(activity.runs[loop.header.indices[0]] <= 2 * trips for loop in inner)
        return part < (1 if are_short else 0.1)

    @property
    def traced_trips(self) -> float | None:
        """The mean number in one run of the loop, if traces saw it start often enough."""
        loop, activity = self.loop, self.activity
        if not loop:
            return None
        first = loop.header.indices[0]
        starts = sum(activity.ways[block.last, first] for block in loop.header.predecessors if block not in loop.blocks)
        return activity.runs[first] / starts if starts >= _FEW else None

    @cached_property
    def bounds(self) -> Bounds | None:
        if not (self.loop and self.path):
            return None
        links = chains.links(self.values, self.loop, self.path, cache(self._seen_gap), self._seen_stride)
        return chains.bounds(self.body.function.target.arch, self.code, self.path, links)

    @cached_property
    def trips(self) -> int | None:
        """About the most trips in one run of the loop, from the counters and limits in the samples."""
        loop, found = self.loop, []
        exits = [b for b in loop.own_blocks if any(s not in loop.blocks for s in b.successors)] if loop else []
        for block in exits:
            branch = self.code[block.last]
            test = next((i for i in reversed(block.indices) if FLAGS.name in self.code[i].writes), None)
            if not loop or test is None or FLAGS.name not in branch.reads or self.code[test].accesses:
                continue
            operands = self.values.inputs(test)
            compared_with = comparison(self.values, block.last)
            bound = compared_with.right if compared_with and not self.code[test].linear else None
            limit = bound.value if isinstance(bound, Immediate) else 0
            distance = add(-limit, list(zip(operands, (1, -1), strict=False)))
            if step := self.typical(stride(self.values, loop, distance)):
                # By registers, since a limit may be an address that the loader moved.
                compared = tuple(zip(self.code[test].reads, (1, -1), strict=False))
                seen = self._results(partial(self._sum_at, at=test, registers=compared, constant=-limit))
                left = sorted(-result // step for _, result in seen)
                found += [left[len(left) * 19 // 20] + 1] if len(left) >= _FEW and left[len(left) // 20] >= -1 else []
        return min(found, default=None)

    @cached_property
    def seconds_per_trip(self) -> float | None:
        """From how far a counter moves between two samples. That takes a loop that runs for longer than the gap."""
        loop = self.loop
        if not loop or loop.children:
            return None
        written = {name for index in loop.indices for name in self.code[index].writes}
        if any(self.code[index].flow is Flow.CALL for index in loop.indices):
            return None
        fixed = [position for name, position in self._positions.items() if name not in written]
        for name in sorted(self._positions.keys() & written):
            counter = self.values.read(loop.header.indices[0], name)
            if not (step := self.typical(stride(self.values, loop, counter))):
                continue
            pairs = list(neighbours(self.evaluate(counter)))
            paces = [
                (later.sample.time - earlier.sample.time) / steps
                for (earlier, before), (later, after) in pairs
                if 0
                < (steps := _steps(after - before, step))
                < _TRIPS_PER_NS * (later.sample.time - earlier.sample.time)
                and all(earlier.sample.registers[at] == later.sample.registers[at] for at in fixed)
            ]
            if len(paces) >= max(_FEW, 0.8 * len(pairs)):
                return median(paces) / 1e9
        return None

    @cached_property
    def cycles(self) -> float | None:
        """For each trip, as measured."""
        if self.seconds_per_trip and self.recording.hertz:
            return self.seconds_per_trip * self.recording.hertz
        cycles, instructions = (self.counts.get(name) for name in ("cycles", "instructions"))
        return len(self.path) * cycles / instructions if cycles and instructions and self.path else None


def neighbours(seen: Sequence[tuple[Hit, int]], reach: int = 1) -> Iterator[tuple[tuple[Hit, int], tuple[Hit, int]]]:
    """Pairs of samples that one thread gave one after the other, or at most so many samples apart."""
    for first, second in pairwise(sorted(seen, key=lambda pair: (pair[0].sample.thread, pair[0].number))):
        if first[0].sample.thread == second[0].sample.thread and second[0].number - first[0].number <= reach:
            yield first, second


def _dominant(numbers: Sequence[int]) -> int | None:
    most = Counter(numbers).most_common(1)
    return most[0][0] if len(numbers) >= _FEW and 2 * most[0][1] > len(numbers) else None
