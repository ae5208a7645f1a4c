"""The machine loops of one source loop that serve only a special case, such as a stride of 1."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from subfloor.analysis.flow.graph import Block, Loop
from subfloor.analysis.loops.guards import Guard, guards
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.induction import Induction, ingredients
from subfloor.analysis.values.nodes import Value
from subfloor.model.instruction import Flow, Work

if TYPE_CHECKING:
    from subfloor.analysis.loops.lengths import Lengths


class Special(NamedTuple):
    test: int | None  # The instruction that picks it. None when only its steps, being constants, show what it is.
    is_idle: bool = False  # It needs more elements than it is ever given.


class Versions:
    def __init__(
        self, values: Values, origins: Mapping[Loop, Hashable], is_vectorized: Callable[[Loop], bool | None]
    ) -> None:
        self._values = values
        self._origins = origins
        self._by_origin: dict[Hashable, list[Loop]] = {}
        for loop, origin in origins.items():
            self._by_origin.setdefault(origin, []).append(loop)
        self._is_vectorized = is_vectorized
        self._bodies: dict[Hashable, list[Loop]] = {}
        self._found: dict[Loop, Special | None] = {}

    def special(self, loop: Loop) -> Special | None:
        if loop not in self._found:
            nest = {loop, *loop.ancestors(), *loop.descendants()}
            others = [other for other in self.siblings(loop) if other not in nest]
            ways = (self._by_guard, self._by_steps, self._by_mode) if others else ()
            found = next(filter(None, (way(loop, others) for way in ways)), None)
            self._found[loop] = found or (Special(None, is_idle=True) if self._is_idle(loop) else None)
        return self._found[loop]

    def is_minor(self, loop: Loop) -> bool:
        """Whether it says nothing of the code around it: a special case, or the tail of a vector loop."""
        return bool(self.special(loop)) or any(map(self._is_vectorized, self.bodies(loop)))

    def bodies(self, loop: Loop) -> list[Loop]:
        """If its source loop is a hand-written tail, which never has much to do: the loops that do the rest."""
        key = self._origins.get(loop, loop)
        if key not in self._bodies:
            self._bodies[key] = self._find_bodies(self.siblings(loop) or [loop])
        return self._bodies[key]

    def _find_bodies(self, group: Sequence[Loop]) -> list[Loop]:
        first = min(group, key=lambda loop: loop.header.order)
        beside = first.parent.children if first.parent else self._values.graph.loops
        earlier = [
            other for other in beside if other.parent is first.parent and other.header.order < first.header.order
        ]
        if not earlier or any(loop.children for loop in group):
            return []
        from subfloor.analysis.loops.lengths import growing

        cancelled: set[Hashable] = set()
        for loop in group:
            trips = self._lengths.trips(loop)
            short = [growth for growth in trips if growth and not growing(growth)]
            if not short and trips != [{}]:
                return []
            cancelled.update(*short)
        if not cancelled:
            return []
        before = self._leading_to(group)
        return [
            other
            for other in earlier
            if before >> other.header.order & 1
            and any(growth and cancelled.issuperset(growth) for growth in map(growing, self._lengths.trips(other)))
        ]

    def _is_idle(self, loop: Loop) -> bool:
        """A tail has less to do than one trip of its body, so vector code that needs as much never runs."""
        if not self._is_vectorized(loop) or any(self._values.code[i].form.is_scalable for i in loop.indices):
            return False
        bodies = (other for body in self.bodies(loop) for other in (body, *self.alike(body)))
        reaches = [reach for reach in map(self._reach, bodies) if reach]
        return bool(reaches) and self._reach(loop) >= min(reaches)

    def _reach(self, loop: Loop) -> int:
        return max((abs(step.constant) for step in self._steps(loop) if step and not step.terms), default=0)

    def alike(self, loop: Loop) -> list[Loop]:
        """The other innermost loops that serve the same case: its remainders, and its fallback for overlap."""
        others = (other for other in self.siblings(loop) if other is not loop and not other.children)
        return [other for other in others if self._pins(other.header) == self._pins(loop.header)]

    def serves_alike(self, block: Block, loop: Loop) -> bool:
        """Whether a block runs in every case that the loop is for."""
        is_other_way = any(guard.opposite in self._guards[loop.header] for guard in self._guards[block])
        return self._pins(block) <= self._pins(loop.header) and not is_other_way

    def siblings(self, loop: Loop) -> list[Loop]:
        return self._by_origin.get(self._origins.get(loop), [])

    @cached_property
    def _lengths(self) -> "Lengths":
        from subfloor.analysis.loops.lengths import Lengths

        return Lengths(self._values)

    @cached_property
    def _guards(self) -> dict[Block, frozenset[Guard]]:
        return guards(self._values)

    def _pins(self, block: Block) -> set[Guard]:
        return {guard for guard in self._guards[block] if guard.is_equal and guard.constant}

    def _by_guard(self, loop: Loop, others: Sequence[Loop]) -> Special | None:
        pins = self._pins(loop.header)
        for other in others:
            if self._pins(other.header) < pins:
                return Special(min(guard.at for guard in pins - self._pins(other.header)))
        # Neither value of a flag is the general one, so the worse version speaks for the loop.
        flags = (guard for guard in self._guards[loop.header] if not guard.constant and not loop.children)
        for guard in sorted(flags, key=lambda guard: guard.at):
            rivals = [other for other in others if guard.opposite in self._guards[other.header]]
            is_lost = rivals and all(not other.children and self._is_vectorized(other) is False for other in rivals)
            if is_lost and self._is_vectorized(loop):
                return Special(guard.at)
        return None

    def _by_steps(self, loop: Loop, others: Sequence[Loop]) -> Special | None:
        """This sees a test for a stride however it is encoded."""
        steps = self._steps(loop)
        if loop.children or not steps or any(step is None or step.terms for step in steps):
            return None
        is_general = any(step and step.terms for other in others if not other.children for step in self._steps(other))
        return Special(None) if is_general else None

    def _by_mode(self, loop: Loop, others: Sequence[Loop]) -> Special | None:
        """A test of something that is no address or count leads to it, and the other way to scalar loops alone."""
        if loop.children or not self._is_vectorized(loop):
            return None
        values, before = self._values, self._leading_to([loop])
        scalar = [other for other in others if not other.children and self._is_vectorized(other) is False]
        kept = before | self._leading_to(other for other in others if other not in scalar)
        lost = values.graph.blocks_in(self._leading_to(scalar) & ~kept)
        forks = {fork for block in lost for fork in block.predecessors if before >> fork.order & 1} - loop.blocks
        exits = (block.last for block in loop.blocks if not loop.blocks.issuperset(block.successors))
        steering = [value for index in exits for value in values.inputs(index)]
        steering += [address for index in loop.indices for address in values.addresses.get(index, ())]
        bounds = self._given(steering) if forks else set()
        for fork in sorted(forks, key=lambda block: block.order):
            tested = self._given(values.inputs(fork.last))
            if tested and tested.isdisjoint(bounds):
                flags = next((value.node.at for value in values.inputs(fork.last) if value.node), None)
                return Special(fork.last if flags is None else flags)
        return None

    def _leading_to(self, loops: Iterable[Loop]) -> int:
        return self._values.graph.leading_to(loop.header for loop in loops)

    def _given(self, made: Iterable[Value]) -> set[Hashable]:
        """The arguments, results of calls and places in memory that these values come from."""
        values, found = self._values, set[Hashable]()
        for node in ingredients(values, made):
            if node.is_entry or (node.at is not None and values.code[node.at].flow is Flow.CALL):
                found.add(node)
            elif node.at is not None and node.at not in values.loaded:
                found.update(values.addresses.get(node.at, ()))
        return found

    def _steps(self, loop: Loop) -> list[Value | None]:
        """How far each access moves in a trip."""
        values, induction = self._values, Induction(self._values, loop)
        return [
            None if values.code[index].form.work is Work.GATHER else induction.stride(values.settled(address))
            for index in loop.indices
            for address in values.addresses.get(index, ())
        ]
