"""A trip of a loop, in trips of the loops around it, with all that was worked out for it."""

from collections.abc import Callable, Hashable
from typing import Any

from subfloor.analysis.flow.graph import Block, Graph, Loop
from subfloor.analysis.gpu.lanes.sums import NO_TRIPS
from subfloor.model.errors import Unknown


class Trip:
    """With no loop, it is the function's one run."""

    def __init__(self, loop: Loop | None = None, outer: "Trip | None" = None, number: int | None = 0) -> None:
        self.loop = loop
        self.outer = outer or self
        self.number = number  # None stands for every trip at once.
        self.open: frozenset[Hashable] = (outer.open if outer else NO_TRIPS) | ({self} if number is None else set())
        self.known: dict[Hashable, Any] = {}
        self._inner: dict[tuple[Loop, int | None], Trip] = {}

    def of(self, loop: Loop, number: int | None = None) -> "Trip":
        if (loop, number) not in self._inner:
            self._inner[loop, number] = Trip(loop, self, number)
        return self._inner[loop, number]

    def forget(self, is_void: Callable[[Hashable], bool]) -> None:
        """What is known under those keys, and the trips of loops with such a header."""
        self.known = {key: value for key, value in self.known.items() if not is_void(key)}
        self._inner = {key: trip for key, trip in self._inner.items() if not is_void(key[0].header)}

    def discard(self) -> None:
        for trip in self._inner.values():
            trip.discard()
        vars(self).clear()

    def around(self, block: Block) -> "Trip":
        """The innermost of this and those around it that the block is in."""
        trip = self
        while trip.loop and block not in trip.loop.blocks:
            trip = trip.outer
        return trip


def opening(graph: Graph, join: Block) -> Block | None:
    """An earlier block from which all paths lead here, and that all paths to here come through."""
    first = min([source.order for source in join.predecessors], default=join.order)
    for order in range(join.order - 1, -1, -1):
        block = graph.reachable[order]
        if not block.successors or any(following.order > join.order for following in block.successors):
            return None
        if order <= first:
            return block if block.loop is join.loop and all(s.order > order for s in block.successors) else None
        turns_back = (s.order <= order and s.loop and join in s.loop.blocks for s in block.successors)
        if block in graph.roots or any(turns_back):
            return None
        first = min([first, *[source.order for source in block.predecessors]])
    return None


def nests(graph: Graph) -> dict[Block, tuple[Loop, ...]]:
    """The loops around each block, the outermost first. Those with one header count as one."""
    chains: dict[Loop | None, tuple[Loop, ...]] = {None: ()}
    for loop in sorted(graph.loops, key=lambda loop: loop.depth):
        is_own = not loop.parent or loop.parent.header is not loop.header
        if is_own and any(p not in loop.blocks for b in loop.blocks if b is not loop.header for p in b.predecessors):
            raise Unknown("one of its loops can be entered in several places")
        chains[loop] = chains[loop.parent] + (loop,) * is_own
    return {block: chains[block.loop] for block in graph.reachable}
