"""Basic blocks and the loops among them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import chain, count
from operator import attrgetter, or_
from typing import TypeVar

from subfloor.model.instruction import Flow, Instruction

Vertex = TypeVar("Vertex")

_order, _indices = attrgetter("order"), attrgetter("indices")
_NEXT, _CALL = Flow.NEXT, Flow.CALL


class Block:
    __slots__ = ("indices", "last", "loop", "number", "order", "predecessors", "successors")

    def __init__(self, number: int, indices: range) -> None:
        self.number = number
        self.indices = indices
        self.last = indices.stop - 1
        self.successors: list[Block] = []
        self.predecessors: list[Block] = []  # Reachable ones only.
        self.order = -1  # In reverse postorder; -1 when nothing reaches it.
        self.loop: Loop | None = None  # The innermost.


class Loop:
    """A cycle in the control flow, with every block that is on it."""

    def __init__(self, header: Block, blocks: Collection[Block], parent: "Loop | None") -> None:
        self.header = header
        self.blocks = frozenset(blocks)
        self.parent = parent
        self.children: list[Loop] = []
        self.depth: int = parent.depth + 1 if parent else 0
        self.indices = sorted(chain.from_iterable(map(_indices, blocks)))

    @property
    def own_blocks(self) -> list[Block]:
        return sorted([block for block in self.blocks if block.loop is self], key=_order)

    @property
    def own_indices(self) -> list[int]:
        """Those in no inner loop, in the order of execution."""
        return list(chain.from_iterable(map(_indices, self.own_blocks)) if len(self.blocks) > 1 else self.indices)

    @property
    def latches(self) -> list[Block]:
        return [block for block in self.header.predecessors if block in self.blocks]

    def unavoidable(self) -> set[Block]:
        """The blocks that no way round avoids."""
        found, reach, latches = set(), 0, self.latches
        for block in sorted(self.blocks, key=_order):
            if block.order >= reach:
                found.add(block)
            if block in latches:
                break
            reach = max([reach, *(later.order for later in block.successors if later in self.blocks)])
        return found

    def ancestors(self) -> Iterator["Loop"]:
        loop = self.parent
        while loop:
            yield loop
            loop = loop.parent

    def descendants(self) -> list["Loop"]:
        found = list(self.children)
        for loop in found:
            found += loop.children
        return found


class Graph:
    """`edges` gives the further successors of an instruction; `stops` are those that never pass on to the next."""

    def __init__(
        self,
        code: Sequence[Instruction],
        roots: Sequence[int],
        edges: Mapping[int, Sequence[int]],
        stops: Collection[int],
    ) -> None:
        ends = {len(code) - 1, *[index for index in stops if not code[index].conditional]}  # These do not pass on.
        leaders, following = {0, *roots, *chain.from_iterable(edges.values())}, code[0].address
        for index, instruction in enumerate(code):
            if instruction.address != following:
                ends.add(index - 1)
            following = instruction.address + instruction.size
            if instruction.flow is not _NEXT and instruction.flow is not _CALL:
                leaders.add(index + 1)
                if not instruction.conditional:
                    ends.add(index)
        starts = sorted(leaders.union([index + 1 for index in (*ends, *edges)]))
        self.blocks = list(map(Block, count(), map(range, starts, starts[1:])))
        block_of = self.block_of = list[Block]()
        for block in self.blocks:
            block_of += [block] * len(block.indices)
        for block in self.blocks:
            successors = block.successors
            if block.last not in ends:
                successors.append(block_of[block.last + 1])
            if targets := edges.get(block.last):
                if len(targets) > 1:
                    block.successors = list(dict.fromkeys([*successors, *map(block_of.__getitem__, targets)]))
                elif block_of[targets[0]] not in successors:
                    successors.append(block_of[targets[0]])
        self.roots = [self.block_of[index] for index in roots]
        self.reachable = _reverse_postorder(self.roots)
        first, last = len(self.blocks), 0  # Of the blocks that a way back may span.
        for order, block in enumerate(self.reachable):
            block.order = order
            for successor in block.successors:
                successor.predecessors.append(block)
                if successor.order >= 0:
                    first, last = min(first, successor.order), order + 1
        self.loops = _nest(self.reachable[first:last]) if last else []

    def discard(self) -> None:
        """Blocks and loops refer to each other."""
        for block in self.blocks:
            del block.successors, block.predecessors, block.loop
        for loop in self.loops:
            del loop.children

    def after(self, index: int) -> list[int]:
        """The instructions that may run right after this one."""
        block = self.block_of[index]
        return [index + 1] if index != block.last else [successor.indices[0] for successor in block.successors]

    @cached_property
    def _before(self) -> list[int]:
        found: list[int] = []
        for block in self.reachable:
            earlier = (found[other.order] for other in block.predecessors if other.order < block.order)
            found.append(reduce(or_, earlier, 1 << block.order))
        return found

    def leading_to(self, blocks: Iterable[Block]) -> int:
        """These, and the blocks that lead to them with no back edge: a bit for each, at its order."""
        return reduce(or_, (self._before[block.order] for block in blocks), 0)

    def blocks_in(self, bits: int) -> Iterator[Block]:
        while bits:
            yield self.reachable[order := bits.bit_length() - 1]
            bits ^= 1 << order

    def on_paths_of(self, loop: Loop) -> Callable[[Block], bool]:
        """Whether a block is in the loop, leads to it or follows it, within one trip of the loop around it."""
        before, own = self.leading_to(loop.blocks), sum(1 << block.order for block in loop.blocks)
        return lambda block: block.order >= 0 and bool(before >> block.order & 1 or self._before[block.order] & own)

    def nest(self, outer: Loop, blocks: Collection[Block]) -> None:
        """Makes a loop of a cycle through the header of another. Control flow alone cannot tell the two apart."""
        inner = Loop(outer.header, blocks, outer)
        inner.children = [child for child in outer.children if child.header in inner.blocks]
        outer.children = [inner, *(child for child in outer.children if child not in inner.children)]
        for child in inner.children:
            child.parent = inner
        for loop in inner.descendants():
            loop.depth += 1
        for block in blocks:
            block.loop = inner if block.loop is outer else block.loop
        self.loops = sorted([*self.loops, inner], key=lambda loop: (loop.indices[0], loop.depth))

    @property
    def unreached(self) -> list[Block]:
        return [block for block in self.blocks if block.order < 0]


def postorder(root: Vertex, onward: Callable[[Vertex], Iterable[Vertex]], seen: set[Vertex]) -> list[Vertex]:
    """Of the blocks, or other vertices, that were not seen yet, to which it adds them."""
    finished: list[Vertex] = []
    path = [] if root in seen else [(root, iter(onward(root)))]
    seen.add(root)
    while path:
        for following in path[-1][1]:
            if following not in seen:
                seen.add(following)
                path.append((following, iter(onward(following))))
                break
        else:
            finished.append(path.pop()[0])
    return finished


def _reverse_postorder(roots: Sequence[Block]) -> list[Block]:
    seen: set[Block] = set()
    return [block for root in roots for block in reversed(postorder(root, lambda b: reversed(b.successors), seen))]


def _cycles(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """The strongly connected components that hold a cycle, each in reverse postorder (Kosaraju's second pass)."""
    ordered = sorted(blocks, key=_order)
    left = set(ordered)
    for first in ordered:
        if first in left:
            left.remove(first)
            if not first.predecessors or first.predecessors[-1].order < first.order:
                continue
            component = [first]
            for block in component:
                for predecessor in block.predecessors:
                    if predecessor in left and predecessor.order > first.order:
                        left.remove(predecessor)
                        component.append(predecessor)
            # A later root that jumps into a cycle is found by the search, but is not on the cycle.
            inside = _reached(first, set(component)) if len(component) > 1 else {first}
            left.update(set(component) - inside)
            if len(inside) > 1 or first in first.successors:
                yield sorted(inside, key=_order)


def cycle_through(header: Block, among: Collection[Block]) -> set[Block]:
    """The blocks on the paths from a header back to itself that stay among these. Empty if there is none."""
    onward = _reached(header, set(among))
    latches = [block for block in header.predecessors if block in onward]
    found: set[Block] = set()
    for latch in latches:
        postorder(latch, lambda block: (other for other in block.predecessors if other in onward), found)
    return found


def _reached(first: Block, among: set[Block]) -> set[Block]:
    found, pending = {first}, [first]
    while pending:
        for successor in pending.pop().successors:
            if successor in among and successor not in found:
                found.add(successor)
                pending.append(successor)
    return found


def _nest(reachable: Sequence[Block]) -> list[Loop]:
    """Each cycle is a loop, and what still cycles without its header is inside it. This takes irreducible flow too."""
    loops: list[Loop] = []
    pending: list[tuple[Sequence[Block], Loop | None]] = [(reachable, None)]
    while pending:
        blocks, parent = pending.pop()
        for cycle in _cycles(blocks):
            loop = Loop(cycle[0], cycle, parent)
            for block in cycle:
                block.loop = loop
            if parent:
                parent.children.append(loop)
            loops.append(loop)
            pending.append((cycle[1:], loop))
    return sorted(loops, key=lambda loop: (loop.indices[0], loop.depth))
