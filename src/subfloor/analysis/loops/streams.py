"""How a loop walks through memory, how often it goes round, and whether its trips could run side by side."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from subfloor.analysis import solver
from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops.reductions import accumulates, way_of
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.induction import Induction, first_trip
from subfloor.analysis.values.nodes import ZERO, Node, Value, add, difference
from subfloor.model.grouping import grouped
from subfloor.model.instruction import Access, Flow, Work
from subfloor.model.semantics import FLAGS, Immediate, Op, Operation, Register, parts

_SHIFTS = (Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.SHIFT_RIGHT_SIGNED)


class Stream(NamedTuple):
    """The accesses whose addresses differ by constants alone."""

    start: Value  # On the first trip.
    step: Value | None  # None where the data decides the address.
    offsets: tuple[int, ...]
    accesses: tuple[Access, ...]

    @property
    def loads(self) -> bool:
        return any(access.loads for access in self.accesses)

    @property
    def stores(self) -> bool:
        return any(access.stores for access in self.accesses)

    @property
    def is_dense(self) -> bool:
        """Whether it takes every byte that it passes."""
        if self.step is None or self.step.terms:
            return False
        sizes = dict(zip(self.offsets, (access.size for access in self.accesses), strict=True))
        return sum(sizes.values()) >= abs(self.step.constant)


def _renamed(value: Value, names: Mapping[Node, Node]) -> Value:
    return add(value.constant, [(names.get(node, node).itself, factor) for node, factor in value.terms])


class Streams:
    def __init__(self, values: Values, loop: Loop) -> None:
        self._values, self._loop = values, loop
        self._induction = Induction(values, loop)

    @cached_property
    def reloaded(self) -> dict[Node, Node]:
        """What each trip loads again from a place that it does not store to, with the first such load of that place."""
        values, found, first = self._values, dict[Node, Node](), dict[Value, Node]()
        accessing = [index for index in self._loop.own_indices if index in values.addresses]
        stored = {
            values.addresses[index][0].constant
            for index in accessing
            if values.code[index].accesses[0].stores and self._induction.stride(values.addresses[index][0]) == ZERO
        }
        for index in accessing:
            address = _renamed(values.settled(values.addresses[index][0]), found)
            is_fixed = all(node in found or node.block not in self._loop.blocks for node in address.nodes)
            is_load = values.code[index].form.work is Work.MOVE and len(values.results[index]) == 1
            if is_load and is_fixed and address.constant not in stored and not values.slot(index, 0):
                found[values.results[index][0]] = first.setdefault(address, values.results[index][0])
        return found

    def _canonical(self, value: Value) -> Value:
        return _renamed(self._values.settled(value), self.reloaded)

    def _stride(self, value: Value) -> Value | None:
        return self._induction.stride(Value(0, tuple(term for term in value.terms if term[0] not in self.reloaded)))

    @cached_property
    def all(self) -> list[Stream]:
        """Without the accesses that stay in one place."""
        values, found = self._values, []
        sites = (
            (self._canonical(address), access)
            for index in self._loop.own_indices
            for address, access in zip(values.addresses.get(index, ()), values.code[index].accesses, strict=True)
        )
        for terms, members in grouped((address.terms, (address, access)) for address, access in sites).items():
            if (step := self._stride(Value(0, terms))) != ZERO:
                start = values.settled(first_trip(values, self._loop, Value(0, terms)))
                offsets = tuple(address.constant for address, _ in members)
                found.append(Stream(start, step, offsets, tuple(access for _, access in members)))
        return found

    @cached_property
    def exits(self) -> list[int]:
        """The branches that can leave it."""
        blocks = self._loop.blocks
        leaving = (block.last for block in self._loop.own_blocks if not blocks.issuperset(block.successors))
        return [index for index in leaving if self._values.code[index].flow is not Flow.CALL]

    def _distance(self, branch: int) -> Value | None:
        """What a branch tests against zero, where that is a sum."""
        values = self._values
        flags = next((node for node in values.operands[branch] if node.place == FLAGS.name), None)
        test = branch if flags is None else flags.at
        if test is None:
            return None
        instruction = values.code[test]
        tested = [node.value for node in values.operands[test] if node.place != FLAGS.name]
        if instruction.accesses:
            if instruction.accesses[0].stores or self._stride(self._canonical(values.addresses[test][0])) != ZERO:
                return None
            pointers = {name for name, _ in instruction.accesses[0].terms}
            limit = values.loaded.get(test) or values.addresses[test][0]  # The address stands for what is there.
            tested = [*(node.value for node in values.operands[test] if node.place not in pointers), limit]
        elif test != branch and instruction.form.work is not Work.COMPARE and instruction.linear:
            return values.settled(values.results[test][0].value)
        tested += [Value(part.value) for part in instruction.operands if isinstance(part, Immediate)]
        tested = list(dict.fromkeys(tested))
        return values.settled(difference(*[*tested, ZERO][:2])) if 0 < len(tested) <= 2 else None

    def _step_of(self, distance: Value | None) -> int:
        step = distance and self._stride(self._canonical(distance))
        return step.constant if step and not step.terms else 0

    def is_counted(self, branch: int) -> bool:
        """Whether it leaves when a counter reaches a limit, and not on what the data holds."""
        return bool(self._step_of(self._distance(branch)))

    @cached_property
    def shifts_by_a_counter(self) -> bool:
        """As a reader of bits does. It ends within the width of a register, whatever else may end it."""
        values = self._values
        shifts = (
            (index, part.operands[-1])
            for index in self._loop.own_indices
            if values.code[index].form.work is Work.ARITHMETIC
            for statement in values.code[index].statements
            for part in parts(statement.value)
            if isinstance(part, Operation) and part.op in _SHIFTS
        )
        counts = ((i, part.name) for i, count in shifts for part in parts(count) if isinstance(part, Register))
        return any(self._step_of(values.read(index, name)) for index, name in counts)

    @cached_property
    def trips(self) -> int | None:
        """About how many it makes at most, where the code fixes that."""
        counts = []
        for distance in filter(None, map(self._distance, self.exits)):
            first = self._values.settled(first_trip(self._values, self._loop, distance))
            if not first.terms and (step := self._step_of(distance)):
                counts.append(abs(first.constant) // abs(step) + 1)
        return min(counts, default=None)

    @cached_property
    def _readers(self) -> dict[Node, list[int]]:
        return grouped((node, index) for index in self._loop.indices for node in self._values.operands[index])

    @cached_property
    def _merges(self) -> dict[Node, list[Node]]:
        phis = (phi for block in self._loop.blocks for phi in self._values.live_at(block))
        return grouped((node, phi) for phi in phis for _, node in self._values.incoming(phi))

    def _onward(self, node: Node) -> Iterator[Node]:
        yield from self._merges.get(node, ())
        for index in self._readers.get(node, ()):
            yield from self._values.results[index]

    def _ways(self, total: Node) -> set[str] | None:
        """How the loop folds more into a value. None if it also uses that, so that lanes could not each keep a part."""
        values, reached = self._values, solver.closure([total], self._onward)
        ways = set()
        for index in {index for node in reached for index in self._readers.get(node, ())}:
            instruction = values.code[index]
            own = [node for node in values.operands[index] if node in reached]
            pointers = {name for access in instruction.accesses for name, _ in access.terms}
            if any(node.place in pointers or node.place == FLAGS.name for node in own):
                return None
            if instruction.form.work is Work.MOVE:
                if any(address.changes_in(self._loop) for address in values.addresses.get(index, ())):
                    return None
                continue
            factors = [f for sum_ in instruction.linear.values() for name, f in sum_.terms if name == own[0].place]
            if len(own) > 1 or factors not in ([], [1]) or not accumulates(instruction, [str(own[0].place)]):
                return None
            ways.add(way_of(instruction))
        return ways

    def _is_total_in_memory(self, load: int) -> bool:
        instruction = self._values.code[load]
        ways = set() if instruction.form.work is Work.MOVE else {way_of(instruction)}
        for result in (node for node in self._values.results[load] if node.place != FLAGS.name):
            if (more := self._ways(result)) is None:
                return False
            ways |= more
        return len(ways) == 1

    @cached_property
    def _carrying_loads(self) -> list[int]:
        """Those that fetch what the trip before stored to the same place, spills aside."""
        values, first, stored = self._values, dict[Value, tuple[int, Access]](), set[Value]()
        for index in sorted(self._loop.own_indices, key=lambda index: (values.graph.block_of[index].order, index)):
            for address, access in zip(values.addresses.get(index, ()), values.code[index].accesses, strict=True):
                if not values.slot(index, 0) and self._stride(place := self._canonical(address)) == ZERO:
                    first.setdefault(place, (index, access))
                    stored.update([place] * access.stores)
        return [index for place, (index, access) in first.items() if access.loads and place in stored]

    @cached_property
    def carried(self) -> list[Node]:
        """What each trip needs from the one before, counters aside."""
        values = self._values
        merges = (phi for phi in values.merges_at(self._loop.header) if phi not in self._induction.steps)
        registers = [phi for phi in merges if isinstance(phi.place, str)]
        return [phi for phi in registers if self._readers.keys() & solver.closure([phi], self._merged_into)]

    def _merged_into(self, node: Node) -> list[Node]:
        return self._merges.get(node, [])

    @cached_property
    def carries_only_totals(self) -> bool:
        in_registers = all(len(self._ways(phi) or ()) == 1 for phi in self.carried)
        return in_registers and all(map(self._is_total_in_memory, self._carrying_loads))

    def _extent(self, stream: Stream) -> range | None:
        """The bytes that it passes, from the terms of its start, where the code fixes them."""
        if not self.trips or stream.step is None or stream.step.terms:
            return None
        way, start = stream.step.constant * (self.trips - 1), stream.start.constant
        end = max(at + access.size for at, access in zip(stream.offsets, stream.accesses, strict=True))
        return range(start + min(stream.offsets) + min(way, 0), start + end + max(way, 0))

    def _may_meet(self, one: Stream, other: Stream) -> bool:
        """Not where they are two arrays of one frame or structure."""
        first, second = self._extent(one), self._extent(other)
        if not (first and second) or one.start.terms != other.start.terms:
            return one is not other
        return one is not other and first.start < second.stop and second.start < first.stop

    @cached_property
    def may_read_its_own_stores(self) -> bool:
        """Within one array. Different pointers are taken not to overlap."""
        for stored in (stream for stream in self.all if stream.stores):
            written = [at for at, access in zip(stored.offsets, stored.accesses, strict=True) if access.stores]
            read = [at for at, access in zip(stored.offsets, stored.accesses, strict=True) if access.loads]
            if not set(read) <= set(written):
                return True
            if stored.step and not stored.step.terms and max(written) - min(written) >= abs(stored.step.constant):
                return True
            own = set(stored.start.nodes)
            others = (set(other.start.nodes) for other in self.all if other.loads and self._may_meet(other, stored))
            if any(nodes and own and (nodes <= own or own <= nodes) for nodes in others):
                return True
        return False
