"""Static single assignment: which definition reaches each use. It serves registers, and then stack slots."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property

from subfloor.analysis.flow.graph import Block, Graph, Loop
from subfloor.analysis.values.nodes import Node, Place


class _Entries(dict[Place, Node]):
    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers

    def __missing__(self, place: Place) -> Node:
        node = self[place] = Node(next(self._numbers), place)
        return node


class Ssa:
    """Built in one pass in reverse postorder: a loop's header gets a phi for each place that the loop writes."""

    def __init__(
        self, graph: Graph, reads: Sequence[Sequence[Place]], writes: Sequence[Sequence[Place]], numbers: Iterator[int]
    ) -> None:
        self._graph = graph
        self._writes = writes
        self._numbers = numbers
        self.entry = entry = _Entries(numbers)
        self.operands: list[Sequence[Node]] = [()] * len(reads)  # For each instruction, in the order of its reads.
        self.results: list[Sequence[Node]] = [()] * len(reads)
        self.phis: dict[Block, dict[Place, Node]] = {}
        self.carried: dict[Block, set[Place]] = {}  # At a loop's header: what a trip may change.
        self._ends: dict[Block, dict[Place, Node]] = {}
        operands, results = self.operands, self.results
        for block in graph.reachable:
            held = self._ends[block] = self._enter(block)
            for index in block.indices:
                if places := reads[index]:
                    row = operands[index] = []
                    for place in places:
                        row.append(held.get(place) or entry[place])
                if places := writes[index]:
                    row = results[index] = []
                    for place in places:
                        node = held[place] = Node(next(numbers), place, block, index)
                        row.append(node)

    def at_end(self, block: Block, place: Place) -> Node:
        return self._ends[block].get(place) or self.entry[place]

    def at_start(self, block: Block, place: Place) -> Node:
        if phi := self.phis[block].get(place):
            return phi
        return self.entry[place] if block in self._graph.roots else self.at_end(block.predecessors[0], place)

    def before(self, index: int, place: Place) -> Node:
        block = self._graph.block_of[index]
        for earlier in range(index - 1, block.indices.start - 1, -1):
            if place in self._writes[earlier]:
                for node in reversed(self.results[earlier]):
                    if node.place == place:
                        return node
        return self.at_start(block, place)

    def incoming(self, phi: Node) -> list[tuple[Block | None, Node]]:
        """What each path brings, and the block that it comes from: None for the function's entry."""
        assert phi.block
        place, entry, ends = phi.place, self.entry, self._ends
        found: list[tuple[Block | None, Node]] = [(None, entry[place])] if phi.block in self._graph.roots else []
        for predecessor in phi.block.predecessors:
            found.append((predecessor, ends[predecessor].get(place) or entry[place]))
        return found

    def arrivals(self, block: Block) -> list[dict[Place, Node]]:
        """What the paths from earlier blocks have defined."""
        earlier = [self._ends[p] for p in block.predecessors if p.order < block.order]
        return [*earlier, {}] if block in self._graph.roots else earlier

    def _written_in(self, loop: Loop) -> set[Place]:
        written = set[Place]().union(*map(self._writes.__getitem__, loop.indices))
        if any(p not in loop.blocks for b in loop.blocks if b is not loop.header for p in b.predecessors):
            written |= self._side_entries(loop)
        return written

    def _enter(self, block: Block) -> dict[Place, Node]:
        is_header = block.loop and block.loop.header is block
        if len(block.predecessors) == 1 and not is_header and block not in self._graph.roots:
            self.phis[block] = {}
            return self._ends[block.predecessors[0]].copy()
        first, *others = self.arrivals(block)
        held, differing = first.copy(), {place for other in others for place, _ in first.items() ^ other.items()}
        if block.loop and is_header:
            self.carried[block] = self._written_in(block.loop)
            differing |= self.carried[block]
        self.phis[block] = {place: Node(next(self._numbers), place, block) for place in sorted(differing)}
        held.update(self.phis[block])
        return held

    def _side_entries(self, loop: Loop) -> set[Place]:
        """What may be set on the way to a loop that can be entered elsewhere than at its header."""
        last = max(block.order for block in loop.blocks)
        first = min(p.order for block in loop.blocks for p in block.predecessors)
        return {place for place, at in self._writers.items() if bisect_left(at, first) < bisect_right(at, last)}

    @cached_property
    def _writers(self) -> dict[Place, list[int]]:
        """For each place, the order of each block that writes it."""
        found: dict[Place, list[int]] = {}
        for block in self._graph.reachable:
            for place in {place for index in block.indices for place in self._writes[index]}:
                found.setdefault(place, []).append(block.order)
        return found
