"""What bounds a loop's speed: the chain that each trip hands to the next, or the busiest unit."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import inf
from typing import Literal, NamedTuple

from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.loops import costs
from subfloor.analysis.loops.costs import cost_of
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.induction import stride
from subfloor.model.arch import Arch
from subfloor.model.costs import ATOMIC, DIVIDER, ISSUE, LOADS, STORES, Cost
from subfloor.model.instruction import Flow, Instruction, Work

MAX_INSTRUCTIONS = 2000
_TRIPS, _MAX_DISTANCE, _RECENT_STORES, _MAX_ENDS = 12, 4, 48, 200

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

    def weight(block: Block) -> float:
        if heat:
            return sum(heat.get(index, 0) for index in block.indices) - 0.01 * len(block.indices)
        return len(block.indices) - 1000 * any(values.code[index].flow is Flow.CALL for index in block.indices)

    best = {loop.header: (weight(loop.header), [loop.header])}
    for block in sorted(loop.blocks - {loop.header}, key=lambda block: block.order):
        if ways := [best[earlier] for earlier in block.predecessors if earlier in best]:
            total, blocks = max(ways, key=lambda way: way[0])
            best[block] = total + weight(block), [*blocks, block]
    blocks = max((best[latch] for latch in loop.latches if latch in best), key=lambda way: way[0], default=(0, []))[1]
    return [index for block in blocks for index in block.indices if values.code[index].form.work is not Work.PADDING]


def links(
    values: Values,
    loop: Loop,
    path: Sequence[int],
    seen_gap: Callable[[Site, Site], int | None] = lambda store, load: None,
    seen_stride: Callable[[Site], int | None] = lambda site: None,
) -> list[Link]:
    """Where the code does not show how far apart two accesses are, or how one moves, a profile may have seen it."""
    code, position = values.code, {index: n for n, index in enumerate(path)}
    sites = [Site(index, n) for index in path for n, access in enumerate(code[index].accesses) if access.size]
    stores = [site for site in sites if code[site.at].accesses[site.number].stores]
    steps = {}
    for site in stores:
        moves = stride(values, loop, values.addresses[site.at][site.number])
        steps[site] = moves.constant if moves and not moves.terms else seen_stride(site)
    found = []
    for load in (site for site in sites if code[site.at].accesses[site.number].loads):
        size, address = code[load.at].accesses[load.number].size, values.addresses[load.at][load.number]
        earlier = [(0, store) for store in reversed(stores) if position[store.at] < position[load.at]]
        earlier += [(trips, store) for trips in range(1, _MAX_DISTANCE + 1) for store in reversed(stores)]
        for trips, store in earlier[:_RECENT_STORES]:
            written, step = values.addresses[store.at][store.number], steps[store] if trips else 0
            gap = address.constant - written.constant if address.terms == written.terms else seen_gap(store, load)
            if gap is None or step is None:
                continue
            gap, stored = gap + trips * step, code[store.at].accesses[store.number].size
            if -size < gap < stored:
                found.append(Link(store.at, load.at, trips, 0 <= gap <= stored - size))
                break
    return found


class _Node(NamedTuple):
    """When a result is ready, and what it had to wait for."""

    time: int
    at: int
    trip: int
    how: str = ""
    after: "_Node | None" = None

    @property
    def result(self) -> tuple[int, bool]:
        """A load that moves its own pointer along has two, and only the pointer reaches the next trip."""
        return self.at, self.how == "step"


class _Step(NamedTuple):
    """What scheduling asks of an instruction on every trip. Here instructions go by their position in the trip."""

    latency: int
    earliest: int
    needs: tuple[tuple[str, int], ...]  # Each register, and the cycles from its being ready to the start.
    link: Link | None
    divides: bool
    writes: tuple[str, ...]
    moved: tuple[str, ...]  # Pointers that an access moves along, which do not wait for the access.


def _step(instruction: Instruction, cost: Cost, link: Link | None) -> _Step:
    wait = costs.LOAD_CYCLES * any(access.loads for access in instruction.accesses)
    pointers = {name for access in instruction.accesses for name, _ in access.terms}
    needs = [(name, wait if name in pointers else 0) for name in instruction.reads]
    moved = [name for name in instruction.linear if name in pointers] if pointers else []
    return _Step(cost.latency, wait, tuple(needs), link, cost.unit == DIVIDER, instruction.writes, tuple(moved))


def _schedule(steps: Sequence[_Step]) -> list[dict[int, _Node]]:
    """Several trips on a CPU with as many units as it likes."""
    ready: dict[str, _Node] = {}
    trips: list[dict[int, _Node]] = []
    for trip in range(_TRIPS):
        results: dict[int, _Node] = {}
        trips.append(results)
        for index, (latency, start, needs, link, divides, writes, moved) in enumerate(steps):
            how, after = "", None
            for name, wait in needs:
                if (node := ready.get(name)) and node.time + wait >= start:
                    start, how, after = node.time + wait, "addresses" if wait else "", node
            if link and trip >= link.trips and (node := trips[trip - link.trips].get(link.store)):
                arrival = node.time + (costs.LOAD_CYCLES if link.forwards else costs.BLOCKED_CYCLES)
                if arrival >= start:
                    start, how, after = arrival, "memory", node
            results[index] = result = _new(_Node, (start + latency, index, trip, "divider" if divides else how, after))
            for name in writes:
                if name in moved:
                    old = ready.get(name)
                    ready[name] = _Node((old.time if old else 0) + 1, index, trip, "step", old)
                else:
                    ready[name] = result
    return trips


def _carried(trips: Sequence[Mapping[int, _Node]]) -> Chain | None:
    last, middle = trips[-1], trips[_TRIPS // 2 - 1]
    ends = sorted(last.values(), key=lambda node: (middle[node.at].time - node.time, -node.time))
    if not (longest := _cycle_behind(ends[0])):
        return None
    covered, ways = set(longest.indices), 1
    for node in ends[:_MAX_ENDS]:
        other = None if node.at in covered else _cycle_behind(node)
        if other and other.cycles >= 0.75 * longest.cycles and covered.isdisjoint(other.indices):
            covered.update(other.indices)
            ways += 1
    return longest._replace(ways=ways)


def _cycle_behind(node: _Node | None) -> Chain | None:
    walked: dict[tuple[int, bool], _Node] = {}
    while node and (later := walked.setdefault(node.result, node)) is node:
        node = node.after
    if node is None or later.trip == node.trip or later.time == node.time:
        return None
    cycle = list(walked.values())[list(walked).index(node.result) :]
    ways = {step.how for step in cycle}
    kinds: tuple[Literal["divider", "memory", "addresses"], ...] = ("divider", "memory", "addresses")
    through = next((kind for kind in kinds if kind in ways), None) or "registers"
    return Chain(tuple(sorted(step.at for step in cycle)), (later.time - node.time) / (later.trip - node.trip), through)


@lru_cache(maxsize=1 << 11)
def _waits(steps: tuple[_Step, ...]) -> tuple[Chain | None, int]:
    """The chain that is carried, and the depth of one trip. A library has the same loops for many types."""
    trips = _schedule(steps)
    return _carried(trips), max(node.time for node in trips[0].values())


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
    work: Counter[str] = Counter()
    busy = dict.fromkeys(costs.PER_CYCLE, 0.0)
    position, steps, unknown = {index: n for n, index in enumerate(path)}, [], []
    feeding = {link.load: link._replace(store=position.get(link.store, -1), load=-1) for link in linked}
    for index in path:
        instruction = code[index]
        if (cost := cost_of(arch, instruction)) is None:
            cost = Cost(1)
            unknown.append(index)
        steps.append(_step(instruction, cost, feeding.get(index)))
        work[ISSUE] += not instruction.conditional  # A branch is fused with its comparison.
        for access in instruction.accesses:
            work[LOADS] += access.loads
            work[STORES] += access.stores
        if cost.unit:
            busy[cost.unit] += cost.busy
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
