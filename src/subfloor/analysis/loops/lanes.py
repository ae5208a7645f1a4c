"""How many elements each value in a vector register holds.

A packed instruction proves nothing by itself: compilers use them to zero, copy, negate and convert single numbers.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter

from subfloor.analysis.flow.graph import Block
from subfloor.analysis.solver import Solution
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.nodes import ZERO, Node, Place, Slot, Value
from subfloor.model.instruction import MATHS, Flow, Instruction, Work
from subfloor.model.program import Unit
from subfloor.model.semantics import Register, parts

# What a value holds, from least to most. Between ONE and UNSEEN, it is a number of bits that were moved in.
CONSTANT, ONE, UNSEEN, MANY = 0, 1, 100, 128

_NEXT, _MOVE, _CONSTANT, _REDUCE = Flow.NEXT, Work.MOVE, Work.CONSTANT, Work.REDUCE
_form = attrgetter("form")
_REARRANGING = (Work.SHUFFLE, Work.INTERLEAVE)
_INCONCLUSIVE = (Work.LOGIC, Work.CONVERT, Work.REDUCE)
_NOT_COMPUTING = frozenset({Work.MOVE, Work.CONSTANT, Work.OTHER, *_REARRANGING})
_ALWAYS_PACKED, _BITWISE = (Work.GATHER, Work.MATRIX), (Work.LOGIC, Work.REDUCE)


def _is_address(name: Place, instruction: Instruction) -> bool:
    for access in instruction.accesses:
        for term, _ in access.terms:
            if term == name:
                return True
    return False


class Lanes:
    def __init__(self, values: Values, unit: Unit, signature: str | None) -> None:
        self._values = values
        self._code = values.code
        self._unit = unit
        self._vectors = values.convention.vector_registers
        self._calls = set(values.calls)
        self._general = values.convention.general_registers
        self._signature = signature
        self._held: Solution[Node | int, int] = Solution(CONSTANT, max)  # For each phi, and each instruction's result.
        self.has_vectors = any(form.vector_bits for form in set(map(_form, self._code)))
        if self.has_vectors:
            self._solve()

    def _solve(self) -> None:
        """Before the first loop and after the last, all that a value is made from is final by then."""
        blocks = self._values.graph.reachable
        cyclic = [block.order for block in blocks if block.loop]
        first, last = (cyclic[0], cyclic[-1] + 1) if cyclic else (0, 0)
        for at in self._places(blocks[:first]):
            self._held.assume(at, self._transfer(at))
        self._held.solve(self._places(blocks[first:last]), self._transfer)
        for at in self._places(blocks[last:]):
            self._held.assume(at, self._transfer(at))

    def _transfer(self, at: Node | int) -> int:
        return self._result(at) if isinstance(at, int) else self._merged(at)

    def _places(self, blocks: Sequence[Block]) -> Iterator[Node | int]:
        vectors = self._vectors
        for block in blocks:
            for phi in self._values.live_at(block):
                if phi.value is phi.itself and (phi.place in vectors or isinstance(phi.place, Slot)):
                    yield phi
            for index in block.indices:
                instruction = self._code[index]
                has_vectors = instruction.form.vector_bits or not vectors.isdisjoint(instruction.writes)
                if has_vectors and instruction.flow is _NEXT:
                    yield index

    def _merged(self, phi: Node) -> int:
        """A register that is set on only some paths brings nothing from the others."""
        arguments, most = self._values.convention.arguments, CONSTANT
        for value in self._values.merged(phi):
            node = value.node
            if not node or node.block or node.place in arguments:
                most = max(most, self.held(value))
        return most

    @cached_property
    def _used_as_scalars(self) -> set[Node | None]:
        rows = zip(self._code, self._values.operands, strict=True)
        read = set(chain.from_iterable([row for i, row in rows if i.flow is _NEXT and not i.form.vector_bits]))
        return {node if node.value is node.itself else node.value.node for node in read}

    def held(self, value: Value) -> int:
        if not value.terms:
            return CONSTANT
        node = value.terms[0][0]
        if node.at is None and node.block:
            return self._held[node]
        if node.place not in self._vectors:
            return UNSEEN if isinstance(node.place, Slot) else 64
        if node.at is not None and node.at not in self._calls:
            return self._held[node.at]
        is_scalar = node in self._used_as_scalars or (node.is_entry and self._signature == "numbers")
        return ONE if is_scalar else UNSEEN

    def made_by(self, index: int) -> int:
        """What an instruction's result holds."""
        return self._held[index]

    def operands(self, index: int) -> list[int]:
        """What each data operand of an instruction holds."""
        instruction, values = self._code[index], self._values
        held = []
        for node in values.operands[index]:
            if (name := node.place) in self._vectors:
                held.append(self.held(node.value))
            elif name in self._general and not _is_address(name, instruction):
                held.append(min(instruction.form.element_bits or 64, 64) if node.value.terms else CONSTANT)
        if not instruction.accesses:
            return held
        for access, address in zip(instruction.accesses, values.addresses.get(index, ())):  # noqa: B905
            if not access.loads:
                continue
            if index in values.loaded:
                held.append(min(self.held(values.loaded[index]), MANY if access.size > 8 else 8 * access.size))
            elif not address.terms and self._unit.read_constant(address.constant, access.size) is not None:
                held.append(CONSTANT)
            elif instruction.form.is_scalable:  # A load that widens reads few bytes, but fills every lane.
                held.append(MANY)
            else:
                held.append(min(8 * access.size, MANY) or MANY)
        return held

    def _result(self, index: int) -> int:
        form = self._code[index].form
        work = form.work
        if work not in _NOT_COMPUTING and not form.vector_bits:
            return ONE
        operands = self.operands(index)
        most = max(operands) if operands else CONSTANT
        if work is _MOVE:
            return most if form.vector_bits else min(most, form.element_bits or 64)
        if work is _CONSTANT:
            return CONSTANT
        if not form.vector_bits or work is _REDUCE:
            return ONE
        if work in _REARRANGING:
            if most <= 64 and work is Work.INTERLEAVE and self._has_nonzero_constant(index):
                return ONE  # How an integer's halves are set into exponents, to convert it.
            return MANY if most and (most != UNSEEN or len(operands) > 1) else most
        if most == UNSEEN and work in _INCONCLUSIVE:
            return most
        return MANY if work not in _NOT_COMPUTING and self._packs(index, most) else min(most, ONE)

    def _has_nonzero_constant(self, index: int) -> bool:
        return CONSTANT in self.operands(index) and ZERO not in self._values.inputs(index)

    def is_packed(self, index: int) -> bool:
        """Whether an instruction computes on several elements."""
        form = self._code[index].form
        if not form.vector_bits or form.work in _NOT_COMPUTING:
            return False
        return self._packs(index, max(self.operands(index), default=CONSTANT))

    def _packs(self, index: int, most: int) -> bool:
        """`most` is what its fullest operand holds."""
        form = self._code[index].form
        if form.work in _ALWAYS_PACKED:
            return True
        if most == UNSEEN:
            return form.vector_bits > 128 or form.work not in _INCONCLUSIVE or self._reaches_wide_use(index)
        if form.work in _BITWISE:
            return most == MANY
        if most == CONSTANT:  # Either a vector that a loop carries, or one step in building a constant.
            return (
                any(node.is_phi for value in self._values.inputs(index) for node in value.nodes)
                or index in self._values.loaded
            )
        return most > form.element_bits and not (most <= 32 and self._only_first_lane_is_used(index))

    def _only_first_lane_is_used(self, index: int, depth: int = 8) -> bool:
        """AArch64 has no move of a byte into a vector register, so one byte arrives looking like four."""
        instruction = self._code[index]
        bits = instruction.form.element_bits
        users = [user for node in self._values.results[index] for user in self._values.users.get(node, ())]

        def takes_first_lane(user: int) -> bool:
            form = self._code[user].form
            made = (part for statement in self._code[user].statements for part in parts(statement.value))
            taken = [part for part in made if isinstance(part, Register) and part.is_vector]
            if len(taken) == 1 and not taken[0].offset and taken[0].bits <= 16:
                return bits >= taken[0].bits
            is_alike = (form.vector_bits, form.element_bits) == (instruction.form.vector_bits, bits)
            return is_alike and form.work in MATHS and depth > 0 and self._only_first_lane_is_used(user, depth - 1)

        return bool(users) and all(map(takes_first_lane, users))

    @property
    def has_vector_signature(self) -> bool:
        return self._signature == "vectors"

    def _reaches_wide_use(self, index: int) -> bool:
        return self.has_vector_signature and self._used_as_scalars.isdisjoint(self._values.results[index])

    def is_unclear(self, index: int) -> bool:
        """A packed instruction on an argument that may be a vector or one number, whose result is just handed on."""
        instruction = self._code[index]
        return (
            instruction.form.work in (Work.LOGIC, Work.CONVERT)
            and bool(instruction.form.vector_bits)
            and self._signature is None
            and self._held[index] == UNSEEN
            and not any(i.form.floating and not i.form.vector_bits for i in self._code)
            and not any(i.flow is Flow.CALL for i in self._code)
        )

    def vector_behind(self, value: Value) -> int | None:
        """The instruction that made the vector which this value is, or is a lane of."""
        for _ in range(8):
            index = value.node.at if value.node else None
            if index is None:
                return None
            work = self._code[index].form.work
            sources = self._vector_inputs(index)
            if work not in (Work.MOVE, *_REARRANGING) or not sources:
                return index if self._held[index] == MANY else None
            value = sources[-1]
        return None

    def _vector_inputs(self, index: int) -> list[Value]:
        vectors = (node.value for node in self._values.operands[index] if node.place in self._vectors)
        return [value for value in vectors if self.held(value) == MANY]
