"""Each access of a kernel to global or shared memory, judged over every warp of a block and every trip."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import count, islice, pairwise
from math import gcd
from typing import NamedTuple, TypeVar

from subfloor.analysis import solver
from subfloor.analysis.flow.graph import Graph, Loop
from subfloor.analysis.gpu.definitions import Definitions
from subfloor.analysis.gpu.lanes.costs import WORST, Cost, Costs
from subfloor.analysis.gpu.lanes.rows import Numbers, each, lowest, signed
from subfloor.analysis.gpu.lanes.sums import Spread, Sum
from subfloor.analysis.gpu.lanes.trips import Trip
from subfloor.analysis.gpu.lanes.truths import Truth
from subfloor.analysis.gpu.lanes.walk import Walk
from subfloor.model.errors import Unknown
from subfloor.model.gpu import Transfer, Warp
from subfloor.model.launch import Shape
from subfloor.model.semantics import Space

Result = TypeVar("Result")

_MAX_TRIPS, _MAX_ROUNDS = 128, 24
_MAX_THREADS = 1024
_MAX_CALLS = 12_000


class Stride(NamedTuple):
    """Of an address that moves evenly from each thread to the next."""

    step: int
    is_scaled: bool = False  # The step is also multiplied by a value that is known only at run time.
    bases: frozenset[int] = frozenset()  # Stand for what was added in, such as an array's start.
    offset: int = 0
    drift: int = 0  # Other trips move the offset by multiples of this.


class Judged(NamedTuple):
    at: int
    transfer: Transfer
    cost: Cost
    address: Sum | None = None  # On any trip.
    neighbours: int = 0  # The lanes in a row of the block.
    is_reached: bool = True  # By any thread of this block.

    @property
    def stride(self) -> Stride | None:
        return _stride(self.address, self.neighbours) if self.address else None


class _Judge:
    def __init__(self, walk: Walk, graph: Graph, warp: Warp, block: Shape) -> None:
        self._walk, self._graph = walk, graph
        self._costs = Costs(walk.algebra.sums, warp, block)
        self._neighbours = min(block.x, warp.lanes)

    def address(self, at: int, transfer: Transfer, trip: Trip | None = None) -> tuple[Sum, Truth]:
        walk = self._walk
        place = walk.place(at, trip or walk.every_trip(self._graph.block_of[at]))
        if transfer.when:
            on = walk.expressions.truth(transfer.when, place)
            place = replace(place, active=walk.algebra.truths.both(place.active, on))
        address = walk.expressions.number(transfer.address, place) if transfer.address else place.fresh(Spread.UNREAD)
        return address, place.active

    def all(self, transfers: Sequence[tuple[int, Transfer]]) -> list[Judged] | None:
        asked = [(at, transfer, *self.address(at, transfer)) for at, transfer in transfers]
        return [self.judged(*access) for access in asked] if self._walk.confirm() else None

    def judged(self, at: int, transfer: Transfer, address: Sum, active: Truth) -> Judged:
        cost, loops = self._costs.of(transfer, address, active), self._walk.nests[self._graph.block_of[at]]
        if loops and cost.most > 1 and address.spread < Spread.UNREAD:
            cost = self._trip_by_trip(at, transfer, loops, cost)
        return Judged(at, transfer, cost, address, self._neighbours, bool(active.may))

    def _trips(self, outer: Trip, loops: Sequence[Loop]) -> Iterator[Trip | None]:
        """In order, with None for one that does not get as far as the innermost loop."""
        for number in count():
            trip = outer.of(loops[0], number)
            if not self._walk.entering(trip).may:
                return
            yield from [None] if loops[1:] else [trip]
            yield from self._trips(trip, loops[1:]) if loops[1:] else ()

    def _trip_by_trip(self, at: int, transfer: Transfer, loops: Sequence[Loop], bound: Cost) -> Cost:
        """All trips at once take in some that never run, so a cost counts only once a real trip has it."""
        seen, trips = Cost(), self._trips(self._walk.run, loops)
        for trip in filter(None, islice(trips, _MAX_TRIPS)):
            cost = self._costs.of(transfer, *self.address(at, transfer, trip))
            worst = max(cost, seen, key=lambda each: each.least)
            seen = worst._replace(most=max(seen.most, cost.most), doubt=seen.doubt or cost.doubt)
            if seen.most >= bound.most or (transfer.space is Space.GLOBAL and seen.least > 1):
                break
        else:
            if not list(islice(trips, 1)):
                return seen._replace(doubt=seen.doubt if seen.least < seen.most else "")
        doubt = seen.doubt or bound.doubt or "it may differ on later trips"
        most = max(bound.most, seen.least)
        return seen._replace(most=most, doubt=doubt if seen.least < most else "")


@lru_cache(maxsize=1 << 10)
def _step(numbers: Numbers, neighbours: int) -> int | None:
    steps = {signed(b - a & 0xFFFFFFFF) for a, b in pairwise(islice(each(numbers), neighbours))}
    return steps.pop() if len(steps) == 1 else None


def _stride(address: Sum, neighbours: int) -> Stride | None:
    if address.spread > Spread.LOOSE or (step := _step(address.row, neighbours)) is None:
        return None
    scaled = [_step(factor, neighbours) for _, factor in address.terms if not isinstance(factor, int)]
    if None in scaled:
        return None
    bases = frozenset(symbol.number for symbol, factor in address.terms if factor == 1 and not symbol.trips)
    moves = (abs(signed(f)) * lowest(s.bits) for s, f in address.terms if s.trips and isinstance(f, int))
    step = gcd(step, *filter(None, scaled)) if any(scaled) else step
    return Stride(step, any(scaled), bases, signed(address.constant), gcd(*moves))


class Traffic:
    """An access through a pointer that may lead to either kind of memory is judged as both."""

    def __init__(self, ssa: Definitions, warp: Warp, block: Shape) -> None:
        code, graph, threads = ssa.code, ssa.graph, ssa.threads
        if block.threads > _MAX_THREADS:
            raise Unknown(f"no block has more than {_MAX_THREADS:,} threads")
        self._start = partial(Walk, ssa, warp, block)
        self._trips: dict[Loop, int | None] = {}
        transfers = [(at, t) for b in graph.reachable for at in b.indices for t in threads.transfers(code[at])]
        try:
            found = self._confirmed(partial(_Judge(self._walk, graph, warp, block).all, transfers)) if transfers else []
        except solver.OverBudget as reason:
            found = [Judged(at, transfer, Cost(1, WORST, None, str(reason))) for at, transfer in transfers]
        self.accesses = sorted(found, key=lambda each: each.at)

    def discard(self) -> None:
        if "_walk" in vars(self):
            self._walk.discard()

    @cached_property
    def _walk(self) -> Walk:
        return self._start()

    def _confirmed(self, work: Callable[[], Result | None]) -> Result:
        """It is done again until all that it guessed of loops holds. It gives None if it finds that some does not."""
        found: list[Result] = []

        def attempt(_: int) -> list[int]:
            if (result := work()) is not None and self._walk.confirm():
                found.append(result)
            return [] if found else [0]

        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _MAX_CALLS))  # A chain of instructions is followed by a chain of calls.
        try:
            solver.fixed_point([0], attempt, int, _MAX_ROUNDS)
        except RecursionError:
            raise solver.OverBudget from None
        finally:
            sys.setrecursionlimit(limit)
        return found[0]

    def trips(self, loop: Loop) -> int | None:
        """How many the longest thread makes, where the code and the block settle that."""
        if loop not in self._trips:
            self._trips[loop] = self._confirmed(partial(self._count, loop)) or None
        return self._trips[loop]

    def _count(self, loop: Loop) -> int:
        walk = self._walk
        if walk.nests[loop.header][-1] is not loop:
            return 0
        outer = walk.every_trip(loop.header).outer
        start = walk.entering(outer.of(loop, 0))
        for number in range(1, _MAX_TRIPS + 1):
            going = walk.entering(outer.of(loop, number))
            if not going.may:
                return number
            if going is not walk.algebra.truths.both(start, walk.algebra.truths.of(going.may)):
                break
        return 0
