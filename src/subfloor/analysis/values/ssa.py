"""Static single assignment: which definition reaches each use. It serves registers, and then stack slots."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import cast

from subfloor.analysis.flow.graph import Block, Graph, Loop
from subfloor.analysis.values.nodes import Node, Place


class Clobbers(Sequence[Node]):
    """What a call leaves in the registers that it may change. Few are ever read, so each is made when asked for."""

    __slots__ = ("_at", "_block", "_number", "_places", "made")

    def __init__(self, number: int, places: Sequence[Place], block: Block, at: int) -> None:
        self._number, self._places, self._block, self._at = number, places, block, at
        self.made: dict[Place, Node] = {}

    def node(self, place: Place) -> Node:
        if place not in self.made:
            self.made[place] = Node(self._number, place, self._block, self._at)
        return self.made[place]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, position: int) -> Node:  # type: ignore[override]
        return self.node(self._places[position])


_Held = dict[Place, Node | Block | Clobbers]
"""What has been defined. A block stands for its phi, which is made when it is first asked for."""


class _Entries(dict[Place, Node]):
    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers

    def __missing__(self, place: Place) -> Node:
        node = self[place] = Node(next(self._numbers), place)
        return node


class _Meeting:
    """Where paths meet, or a loop starts."""

    __slots__ = ("arrivals", "number", "phis", "places")

    def __init__(self, number: int, arrivals: list[_Held], places: Collection[Place]) -> None:
        self.number = number
        self.arrivals = arrivals  # From earlier blocks.
        self.places = places
        self.phis: dict[Place, Node] = {}


class Ssa:
    """Built in one pass in reverse postorder: a loop's header has a phi for each place that the loop writes."""

    def __init__(
        self,
        graph: Graph,
        reads: Sequence[Sequence[Place]],
        writes: Sequence[Sequence[Place]],
        numbers: Iterator[int],
        clobbered: Sequence[Place] | None = None,  # The very list that is each call's entry in `writes`.
    ) -> None:
        self._graph = graph
        self.writes = writes
        self._numbers = numbers
        self.entry = _Entries(numbers)
        self.operands: list[Sequence[Node]] = [()] * len(reads)  # For each instruction, in the order of its reads.
        self.results: list[Sequence[Node]] = [()] * len(reads)
        self.carried: dict[Block, set[Place]] = {}  # At a loop's header: what a trip may change.
        self.arriving: dict[Node, list[Node]] = {}  # For each phi so far: what earlier blocks bring to it.
        self.on_phi: Callable[[Node], None] | None = None  # Told of each that is made, after those that lead to it.
        self._meetings: dict[Block, _Meeting] = {}
        self._ends: dict[Block, _Held] = {}
        self._phis: list[Node] = []
        operands, results = self.operands, self.results
        for block in graph.reachable:
            held = self._ends[block] = self._enter(block)
            for index in block.indices:
                if places := reads[index]:
                    row = operands[index] = []
                    for place in places:
                        node = held.get(place)
                        row.append(node if type(node) is Node else self._node(node, place))
                if (places := writes[index]) is clobbered:
                    left = results[index] = Clobbers(next(numbers), places, block, index)
                    held.update(dict.fromkeys(places, left))
                elif places:
                    row = results[index] = []
                    for place in places:
                        node = held[place] = Node(next(numbers), place, block, index)
                        row.append(node)
        for phi in self._phis:
            if phi.block in self.carried:
                self.incoming(phi)
        self.live = self._phis.copy()
        """The phis that an instruction reads, and those that lead to them."""

    def at_end(self, block: Block, place: Place) -> Node:
        node = self._ends[block].get(place)
        return node if type(node) is Node else self._node(node, place)

    def at_start(self, block: Block, place: Place) -> Node:
        if (meeting := self._meetings.get(block)) and place in meeting.places:
            return self._node(block, place)
        return self.entry[place] if block in self._graph.roots else self.at_end(block.predecessors[0], place)

    def before(self, index: int, place: Place) -> Node:
        block = self._graph.block_of[index]
        for earlier in range(index - 1, block.indices.start - 1, -1):
            if place in self.writes[earlier]:
                return self.result(earlier, place)
        return self.at_start(block, place)

    def result(self, index: int, place: Place) -> Node:
        """Of an instruction that writes that place."""
        row = self.results[index]
        if type(row) is Clobbers:
            return row.node(place)
        return row[0] if len(row) == 1 else [node for node in row if node.place == place][-1]

    def phis_at(self, block: Block) -> list[Node]:
        meeting = self._meetings.get(block)
        return [self._node(block, place) for place in sorted(meeting.places)] if meeting else []

    def made_at(self, block: Block) -> Collection[Node]:
        """Its phis so far."""
        meeting = self._meetings.get(block)
        return meeting.phis.values() if meeting else ()

    def incoming(self, phi: Node) -> list[tuple[Block | None, Node]]:
        """What each path brings, and the block that it comes from: None for the function's entry."""
        assert phi.block
        place = phi.place
        found: list[tuple[Block | None, Node]] = [(None, self.entry[place])] if phi.block in self._graph.roots else []
        for predecessor in phi.block.predecessors:
            found.append((predecessor, self.at_end(predecessor, place)))
        return found

    def discard(self) -> None:
        """Each node refers to itself."""
        rows = [row.made.values() if type(row) is Clobbers else row for row in filter(None, self.results)]
        for node in chain(chain.from_iterable(rows), self._phis, self.entry.values()):
            del node.value, node.itself
        self.on_phi = None

    def _node(self, held: Node | Block | Clobbers | None, place: Place) -> Node:
        if held is None:
            return self.entry[place]
        if type(held) is Block:
            return self._meetings[held].phis.get(place) or self._phi(held, place)
        return held.node(place) if type(held) is Clobbers else cast(Node, held)

    def _phi(self, block: Block, place: Place) -> Node:
        """After those that lead to it, of which there can be too many for recursion."""
        pending, meetings = [block], self._meetings
        while pending:
            meeting, arriving = meetings[last := pending[-1]], []
            for arrival in meeting.arrivals:
                if type(held := arrival.get(place)) is not Block:
                    arriving.append(self._node(held, place))
                elif made := meetings[held].phis.get(place):
                    arriving.append(made)
                else:
                    pending.append(held)
            if len(arriving) == len(meeting.arrivals):
                pending.pop()
                if place not in meeting.phis:
                    phi = meeting.phis[place] = Node(meeting.number, place, last)
                    self.arriving[phi] = arriving
                    self._phis.append(phi)
                    if self.on_phi:
                        self.on_phi(phi)
        return meetings[block].phis[place]

    def _written_in(self, loop: Loop) -> set[Place]:
        written = set(chain.from_iterable(map(self.writes.__getitem__, loop.indices)))
        if any(p not in loop.blocks for b in loop.blocks if b is not loop.header for p in b.predecessors):
            written |= self._side_entries(loop)
        return written

    def _enter(self, block: Block) -> _Held:
        loop, ends, is_root = block.loop, self._ends, block in self._graph.roots
        is_header = loop is not None and loop.header is block
        if len(block.predecessors) == 1 and not is_header and not is_root:
            return ends[block.predecessors[0]].copy()
        arrivals = [ends[p] for p in block.predecessors if p.order < block.order]
        if is_root:
            arrivals.append({})
        first = arrivals[0]
        differing: _Held = {}
        for other in arrivals[1:]:
            differing.update(first.items() ^ other.items())
        phis = dict.fromkeys(differing, block)
        if loop and is_header:
            self.carried[block] = self._written_in(loop)
            phis |= dict.fromkeys(self.carried[block], block)
        if phis:
            self._meetings[block] = _Meeting(next(self._numbers), arrivals, phis)
        return first | phis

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
            for place in {place for index in block.indices for place in self.writes[index]}:
                found.setdefault(place, []).append(block.order)
        return found
