"""How often one trip of a loop repeats itself: each stream of addresses, and the operations on the data."""

from collections import Counter
from collections.abc import Collection, Hashable
from functools import cached_property
from math import gcd
from typing import NamedTuple

from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.induction import Induction, first_trip
from subfloor.analysis.values.nodes import ZERO, Node, Value
from subfloor.model.instruction import MATHS, Flow, Instruction, Work
from subfloor.model.semantics import FLAGS, Immediate

_MAX_COPIES = 128
_EXPLAINED = 0.75
_FLAGS = FLAGS.name
_NEXT, _CALL, _ADD, _COMPARE = Flow.NEXT, Flow.CALL, Work.ADD, Work.COMPARE
_NO_DATA = frozenset({Work.PADDING, Work.MOVE, Work.CONSTANT, Work.CONTROL, Work.OTHER})
_REARRANGING = (Work.SHUFFLE, Work.INTERLEAVE)


class Stream(NamedTuple):
    """Accesses that differ by a constant, and move on by a constant in each trip."""

    terms: Hashable
    stores: bool
    size: int
    step: int


def address_steps(values: Values, loop: Loop) -> set[int]:
    """How far its addresses move: in bytes, or in a stride that varies."""
    induction = Induction(values, loop)
    sums = {
        address.terms for index in values.addresses.keys() & loop.own_indices for address in values.addresses[index]
    }
    steps = (induction.stride(values.settled(Value(0, terms))) for terms in sums)
    return {_size(step) for step in steps if step and step != ZERO}


class Trip:
    """What a loop does outside the loops within it, leaving out the accesses of `ignored` instructions."""

    def __init__(self, values: Values, loop: Loop, ignored: Collection[int] = ()) -> None:
        self._values = values
        self._loop = loop
        self._vector_registers = values.convention.vector_registers
        self._induction = Induction(values, loop)
        self.streams: dict[Stream, set[int]] = {}  # Each with its offsets within a step.
        self.kinds: dict[int, list[tuple[Hashable, ...]]] = {}  # What each instruction does for the source.
        self._operations: Counter[Hashable] = Counter()
        self._packed: Counter[Hashable] = Counter()
        self._wide_stores: Counter[Hashable] = Counter()
        self._shuffles: Counter[Hashable] = Counter()
        self.exits = sum(any(after not in loop.blocks for after in block.successors) for block in loop.own_blocks)
        self._has_branches = any(sum(after in loop.blocks for after in b.successors) > 1 for b in loop.own_blocks)
        self.counters = [_size(step) for step in self._induction.steps.values() if step != ZERO]
        for index in loop.own_indices:
            instruction = values.code[index]
            kinds = self._accesses(index) if instruction.accesses and index not in ignored else []
            if instruction.flow is _CALL or works_on_data(values, self._induction, index):
                kinds.append(self._work(index))
            if kinds:
                self.kinds[index] = kinds

    def _accesses(self, index: int) -> list[tuple[Hashable, ...]]:
        values = self._values
        kinds: list[tuple[Hashable, ...]] = []
        for number, access in enumerate(values.code[index].accesses):
            if values.slot(index, number):
                continue
            if access.stores and access.size >= 16:
                self._wide_stores[access.size] += 1
            address = values.settled(values.addresses[index][number])
            step = self._induction.stride(address)
            if step == ZERO:
                continue
            if step and not step.terms:
                stream = Stream(address.terms, access.stores, access.size, abs(step.constant))
                self.streams.setdefault(stream, set()).add(address.constant % stream.step)
            else:
                self._operations["access", access.stores] += 1
            kinds.append(("access", access.stores))
        return kinds

    def _work(self, index: int) -> tuple[Hashable, ...]:
        instruction = self._values.code[index]
        form = instruction.form
        # Adding and subtracting, or adding with a carry, are the halves of one operation and not two copies.
        work = Work.LOGIC if form.work is _COMPARE and not form.floating else form.work  # Either may test bits.
        kind = form.opcode if work is _ADD else work, form.floating, instruction.targets
        self._operations[kind] += 1
        if form.vector_bits and form.work in MATHS:
            self._packed[kind] += 1
        elif form.vector_bits and form.work in _REARRANGING and not self._loads_data(index):
            self._shuffles[form.opcode, *(o for o in instruction.operands if isinstance(o, Immediate))] += 1
        return kind

    def _loads_data(self, index: int) -> bool:
        return index in self._values.addresses and not self._values.slot(index, 0)

    def repetitions(self) -> list[int]:
        """Every number of copies, beyond one, that the code allows."""
        most = max([*self._operations.values(), *map(len, self.streams.values()), 1])
        return [times for times in range(2, min(most, _MAX_COPIES) + 1) if self._repeats(times)]

    def periods(self) -> list[int]:
        """The same, by the addresses alone."""
        most = max((len(offsets) for stream, offsets in self.streams.items() if stream.stores), default=1)
        return [times for times in range(2, min(most, _MAX_COPIES) + 1) if self._is_periodic(times)]

    @property
    def rearranges(self) -> bool:
        return any(self._values.code[index].form.work in _REARRANGING for index in self.kinds)

    @property
    def has_scattered_loads(self) -> bool:
        return self._operations["access", False] > 0

    def keeps_apart(self, times: int) -> bool:
        """Whether so many vector bodies each rearrange only their own vectors, as the halves of one do not."""
        uneven = sum(count % times != 0 for count in self._shuffles.values())
        return 2 * uneven <= len(self._shuffles) // 2 and (not self._shuffles or times <= self._strands)

    @property
    def stores_unshuffled(self) -> bool:
        """Whether it stores vectors, and only ones that come straight from arithmetic."""
        values = self._values
        stored = [
            values.read(index, access.register).node if access.size >= 16 and access.register else None
            for index in self.kinds
            for access in values.code[index].accesses
            if access.stores and not values.slot(index, 0)
        ]
        makers = [values.code[node.at].form if node and node.at is not None else None for node in stored]
        return bool(makers) and all(form and form.floating and form.work in MATHS for form in makers)

    @cached_property
    def _strands(self) -> int:
        """Into how many parts the vector work falls that hand each other nothing. A carried vector may join any."""
        values, loop = self._values, self._loop
        strands: dict[int, set[int]] = {}
        for index in loop.own_indices:
            inputs = (node.value.node for node in values.operands[index] if node.place in self._vector_registers)
            made = [node for node in inputs if node and node.block in loop.blocks and not self._is_steady(node)]
            if any(node.at is None for node in made):
                return _MAX_COPIES
            joined = {index}.union(*(strands.get(node.at, {node.at}) for node in made if node.at is not None))
            strands.update(dict.fromkeys(joined if made else (), joined))
        return len(set(map(min, strands.values())))

    def _is_steady(self, node: Node) -> bool:
        """A constant that is made or loaded again in each trip, which copies may share."""
        values = self._values
        sources = () if node.at is None else (*values.inputs(node.at), *values.addresses.get(node.at, ()))
        return node.at is not None and not any(value.changes_in(self._loop) for value in sources)

    def _is_periodic(self, times: int) -> bool:
        stored = {stream.terms for stream in self.streams if stream.stores}
        # Where two branches share one store, its address is a choice, and so in no stream.
        is_chosen = self._operations["access", True] % times != 0 and self._has_branches
        for (terms, stores, _, step), offsets in self.streams.items():
            is_periodic = not step % times and {(offset + step // times) % step for offset in offsets} == offsets
            # A copy may take what the one before it stored, and not load it again.
            if not is_periodic and (not is_chosen if stores else terms not in stored):
                return False
        return True

    def _repeats(self, times: int) -> bool:
        if not self._is_periodic(times):
            return False
        counts_elements = any(counter % times == 0 for counter in self.counters)
        counts_trips = self.streams and set(self.counters) == {1}
        if self.counters and self.exits < times and not counts_elements and not counts_trips:
            return False
        # Packing and unpacking repeat once for each lane, whatever the number of copies.
        packed = self._packed or self._wide_stores
        if 2 < max(packed.values(), default=0) % times < times - 2:
            return False
        return _mostly_repeat(self._operations, times, bool(self.streams)) and _mostly_repeat(packed, times, False)


def _size(step: Value) -> int:
    return gcd(step.constant, *(factor for _, factor in step.terms))


def has_fixed_count(values: Values, loop: Loop) -> bool:
    """Whether the number of trips is a constant, or the loop has several ways out."""
    exits = [block for block in loop.blocks if any(successor not in loop.blocks for successor in block.successors)]
    if len(exits) != 1:
        return True
    flags = next((node for node in values.operands[exits[0].last][:1] if node.place == FLAGS.name), None)
    test = flags.at if flags and flags.at is not None else exits[0].last
    inputs = [*values.inputs(test), *([values.loaded[test]] if test in values.loaded else [])]
    firsts = (values.settled(first_trip(values, loop, values.settled(value))) for value in inputs)
    starts = [values.settled(values.at_first(value)).terms for value in firsts]
    return (
        len(set(starts)) == 1
        and (len(starts) == 2 or not starts[0])
        and (test in values.loaded or test not in values.addresses)
    )


def _mostly_repeat(operations: Counter[Hashable], times: int, is_witnessed: bool) -> bool:
    """Reassociation saves an operation here and there, and the loop's own bookkeeping adds one."""
    left_over = sum(count % times for count in operations.values() if count % times < times - 1 or times < 4)
    return left_over <= (1 - _EXPLAINED) * operations.total() or (is_witnessed and left_over == 1 and times > 2)


def is_sum(instruction: Instruction) -> bool:
    """Whether it only copies, adds up or scales registers, as counting and addressing do."""
    return any(result.mask is None for result in instruction.linear.values())


def works_on_data(values: Values, induction: Induction, index: int) -> bool:
    instruction = values.code[index]
    if instruction.form.work in _NO_DATA or instruction.flow is not _NEXT:
        return False
    if instruction.accesses and any(a.loads and not values.slot(index, n) for n, a in enumerate(instruction.accesses)):
        return True
    inputs = [node.value for node in values.operands[index] if node.place != _FLAGS]
    moves = False
    for value in [*inputs, values.loaded[index]] if index in values.loaded else inputs:
        if (step := induction.stride(values.settled(value))) is None:
            return True
        moves = moves or step != ZERO
    # Counting, addressing and the test for the end; but a counter that is multiplied or converted is data.
    return moves and instruction.form.work not in (_ADD, _COMPARE) and not is_sum(instruction)
