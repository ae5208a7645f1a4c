"""Whether a loop, or straight-line code, works on several elements at once."""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from subfloor.analysis.control.recovery import Control
from subfloor.analysis.flow.graph import Loop
from subfloor.analysis.loops.lanes import MANY, Lanes
from subfloor.analysis.loops.repetition import is_sum
from subfloor.analysis.loops.vector_calls import VectorCalls
from subfloor.analysis.values.induction import Induction
from subfloor.analysis.values.nodes import Value
from subfloor.model.instruction import MATHS, Flow, Form, Work
from subfloor.model.linear import memory_step

_SCALAR_OPERATIONS_PER_LANE = 4
_NEXT, _CALL, _FOLD = Flow.NEXT, Flow.CALL, Work.FOLD
_FLOAT_WORK, _INTEGER_WORK = MATHS | {Work.COMPARE, Work.CONVERT}, MATHS | {Work.LOGIC}


class Kind(IntEnum):
    SCALAR = auto()
    PACKED = auto()
    MOVES = auto()  # Nothing is computed, but whole vectors are copied or filled.
    ORDERED = auto()  # Packed, and then folded into a total one lane at a time.
    FOLDED = auto()  # The same, by an instruction that takes the whole vector.
    CALLS = auto()  # Packed, around a scalar call for each lane.
    MIXED = auto()  # A little packed work in mostly scalar code.
    UNCLEAR = auto()  # The same instructions would serve a vector and a single number.


_VERDICTS = {Kind.PACKED: True, Kind.MOVES: True, Kind.SCALAR: False, Kind.ORDERED: False, Kind.CALLS: False}
_LEAST_FIRST = (Kind.SCALAR, Kind.CALLS, Kind.ORDERED, Kind.UNCLEAR, Kind.MIXED, Kind.FOLDED, Kind.MOVES, Kind.PACKED)


class Vectors(NamedTuple):
    kind: Kind
    bits: int = 0
    packed: Sequence[int] = ()
    scalar: Sequence[int] = ()

    @property
    def is_vectorized(self) -> bool | None:
        return _VERDICTS.get(self.kind)


class VectorJudge:
    """`is_aside` tells those that serve only a special case or a tail, and so say nothing of the code around them."""

    def __init__(self, control: Control, lanes: Lanes, is_aside: Callable[[Loop], object]) -> None:
        self._values = control.values
        self._code = control.code
        self._calls = VectorCalls(control, lanes)
        self._call_sites = set(control.values.calls)
        self._is_aside = is_aside
        self._lanes = lanes
        self._loops: dict[Loop, Vectors] = {}

    def loop(self, loop: Loop) -> Vectors:
        """A loop is vectorized when a loop inside it is, or else by its own code."""
        if loop in self._loops:
            return self._loops[loop]
        for nested in sorted([loop, *loop.descendants()], key=lambda other: -other.depth):
            if nested not in self._loops:
                inner = best([self._loops[child] for child in nested.children if self.is_general(child)])
                settled = inner.is_vectorized or inner.kind in (Kind.ORDERED, Kind.CALLS)
                own = inner if settled else self._judge(nested.own_indices, nested)
                self._loops[nested] = best([own, inner])
        return self._loops[loop]

    def is_general(self, loop: Loop) -> bool:
        """Whether its verdict counts for the code around it."""
        return self.loop(loop).kind is Kind.SCALAR or not self._is_aside(loop)

    def straight(self, indices: Sequence[int]) -> Vectors:
        graph = self._values.graph
        if indices == range(len(self._code)):
            return self._judge([index for block in graph.reachable for index in block.indices], None)
        reached = (index for index in indices if graph.block_of[index].order >= 0)
        return self._judge(sorted(reached, key=lambda index: graph.block_of[index].order), None)

    def _judge(self, indices: Sequence[int], loop: Loop | None) -> Vectors:
        code = self._code
        wide = [index for index in indices if code[index].form.vector_bits]
        packed = list(filter(self._lanes.is_packed, wide))
        scalar = list(filter(self._is_scalar_work, loop.indices if loop else indices))
        calls = {index: self._calls.takes_vector(index) for index in indices if index in self._call_sites}
        packed += [index for index, takes_vector in calls.items() if takes_vector]
        if chain := wide and self._ordered_chain(indices, loop, packed):
            return Vectors(Kind.ORDERED, 0, packed, chain)
        if folds := [index for index in packed if code[index].form.work is _FOLD]:
            return Vectors(Kind.FOLDED, 0, folds, scalar)
        if each := self._call_for_each_lane([index for index in calls if calls[index] is False], packed):
            return Vectors(Kind.CALLS, 0, packed, each)
        if any(calls.values()):
            return Vectors(Kind.PACKED, self._widest(packed), packed, scalar)
        if packed:
            lanes = sum(code[index].form.vector_bits // (code[index].form.element_bits or 64) for index in packed)
            floats = sum(code[index].form.floating for index in scalar)
            is_minor = len(scalar) > _SCALAR_OPERATIONS_PER_LANE * lanes or floats > 2 * lanes
            # Masking signs amid scalar maths or calls is what complex and 128-bit numbers look like.
            only_masks = all(
                code[index].form.work is Work.LOGIC and code[index].form.vector_bits == 128 for index in packed
            )
            is_minor |= only_masks and (floats > 0 or bool(calls))
            return Vectors(Kind.MIXED if is_minor else Kind.PACKED, self._widest(packed), packed, scalar)
        moves = self._wide_moves(indices, loop, scalar) if wide else []
        if len(moves) == 1 and not loop and self._is_lone_copy(moves[0]):
            return Vectors(Kind.UNCLEAR, 0, moves, scalar)
        if moves:
            return Vectors(Kind.MOVES, self._widest(moves), moves, scalar)
        unclear = list(filter(self._lanes.is_unclear, wide))
        unclear += [index for index in calls if calls[index] is None and loop]
        return Vectors(Kind.UNCLEAR if unclear else Kind.SCALAR, 0, unclear, scalar)

    def _call_for_each_lane(self, calls: Sequence[int], packed: Sequence[int]) -> list[int]:
        forms = [self.form(index) for index in packed]
        lanes = [form.vector_bits // form.element_bits for form in forms if form.element_bits and form.work in MATHS]
        by_callee: dict[object, list[int]] = {}
        for index in calls if packed else ():
            by_callee.setdefault(self._calls.callee(index), []).append(index)
        most = max(by_callee.values(), key=len, default=[])
        return most if len(most) >= max(min(lanes, default=4), 2) else []

    def form(self, index: int) -> Form:
        """A call is as wide as the vectors that it takes."""
        instruction = self._code[index]
        return self._calls.form(index) if instruction.flow is _CALL else instruction.form

    def _is_lone_copy(self, index: int) -> bool:
        """Sixteen bytes from memory to memory may be four floats, or one wide integer."""
        is_copy = self._code[index].form.work is Work.MOVE and self._code[index].form.vector_bits == 128
        return is_copy and not any(i.form.vector_bits and i.form.work is not Work.MOVE for i in self._code)

    def _is_steered_by_data(self, loop: Loop) -> bool:
        """A search or a sort that happens to move wide records, rather than a copy."""
        values, induction = self._values, Induction(self._values, loop)
        # A branch may make its own comparison, of a count that goes down by as much as a vector holds.
        branches = (index for index in loop.indices if self._code[index].conditional)
        tested = values.behind(value for index in branches for value in values.inputs(index))
        general = values.convention.general_registers
        loads = (node.at for node in tested if node.place in general and node.block in loop.blocks)
        if any(at in values.addresses and not values.slot(at, 0) for at in loads if at is not None):
            return True
        return bool(loop.children) or any(
            any(not values.slot(index, 0) for _ in self._code[index].accesses)
            or any(induction.stride(values.settled(value)) is None for value in values.inputs(index))
            for index in loop.indices
            if self._code[index].form.work is Work.COMPARE and not self._code[index].form.vector_bits
        )

    def _widest(self, indices: Sequence[int]) -> int:
        return max(self.form(index).vector_bits for index in indices)

    def _is_scalar_work(self, index: int) -> bool:
        """Computation on one element, as opposed to moving it, or counting and addressing."""
        instruction = self._code[index]
        form = instruction.form
        if form.vector_bits or form.work not in (_FLOAT_WORK if form.floating else _INTEGER_WORK):
            return False
        if instruction.flow is not _NEXT or (instruction.accesses and self._counts_in_slot(index)):
            return False
        return form.floating or bool(instruction.accesses) or not is_sum(instruction)

    def _counts_in_slot(self, index: int) -> bool:
        is_in_slot = index in self._values.addresses and self._values.slot(index, 0) is not None
        return is_in_slot and memory_step(self._code[index].statements) is not None

    def _ordered_chain(self, indices: Sequence[int], loop: Loop | None, packed: Sequence[int]) -> list[int]:
        """The scalar operations that take the lanes of a vector into one running total, each after the last."""
        values, code = self._values, self._code
        chains: dict[Value, list[tuple[int, int | None]]] = {}
        carried: set[int] = set()  # The operations of those chains that go on from the last trip.
        for index in indices:
            instruction = code[index]
            if instruction.form.vector_bits or instruction.form.work not in MATHS or not instruction.form.floating:
                continue
            inputs = [node.value for node in values.operands[index] if node.place in values.convention.vector_registers]
            inputs += [values.loaded[index]] if index in values.loaded else []
            earlier = max((chains[value] for value in inputs if value in chains), key=len, default=None)
            if loop and any(v.node and (v.node.is_carried_by(loop) or v.node.at in carried) for v in inputs):
                carried.add(index)
            sources = [source for source in map(self._lanes.vector_behind, inputs) if source is not None]
            links: list[tuple[int, int | None]] = [(index, source) for source in sources] or [(index, None)]
            for node in values.results[index]:
                chains[node.itself] = [*(earlier or ())[-256:], *links]
        for chain in sorted(chains.values(), key=lambda chain: (chain[-1][0] in carried, len(chain)), reverse=True)[:8]:
            taken = Counter(source for _, source in chain if source is not None)
            for source, count in taken.items():
                form = code[source].form
                # Where no total is carried, a few scalar additions are also how every horizontal sum ends.
                every_lane = (
                    count >= max(form.vector_bits // (form.element_bits or 64), 4) and form.work is not Work.ADD
                )
                is_bulk = len(taken) >= len(packed) or (form.work is Work.MULTIPLY and len(chain) >= 2 * len(packed))
                if (count >= 2 and chain[-1][0] in carried) or (every_lane and is_bulk):
                    return list(dict.fromkeys(index for index, _ in chain))
        return []

    def _wide_moves(self, indices: Sequence[int], loop: Loop | None, scalar: Sequence[int]) -> list[int]:
        """Stores of whole vectors, where they are what the code is for, and not one step of scalar work."""
        values, code = self._values, self._code
        wide, narrow = list[int](), list[int]()
        for index in indices:
            instruction = code[index]
            if instruction.flow is _CALL:
                return []
            for number, access in enumerate(instruction.accesses):
                if not access.stores or values.slot(index, number):
                    continue
                address = values.addresses[index][number]
                if loop and not address.changes_in(loop):
                    continue
                maker = self._maker(index, access.register)
                if loop and access.size == 8 and maker >= 0 and self._shuffles_half_vector(maker) and maker in indices:
                    wide.append(maker)
                    continue
                is_wide = not 0 < access.size < 16 and instruction.form.vector_bits and self._stores_many(index, loop)
                # A value that was last changed by a narrow store to the stack is one wide number, or a record.
                is_patched = maker >= 0 and any(a.stores and a.size < 16 for a in code[maker].accesses)
                (wide if is_wide and not is_patched else narrow).append(index)
        if not wide and not narrow and not loop:
            wide = self._rearranged_result(indices)
        branches = sum(code[index].conditional and code[index].flow is Flow.JUMP for index in indices)
        if any(code[index].form.floating for index in scalar) or len(scalar) > 2 * len(wide):
            return []
        if not wide or narrow or (self._is_steered_by_data(loop) if loop else branches):
            return []
        return wide

    def _maker(self, index: int, register: str | None) -> int:
        """The instruction that made what a store writes; negative if there is no one such."""
        is_read = register is not None and register in self._code[index].reads
        node = self._values.read(index, register).node if register and is_read else None
        return node.at if node and node.at is not None else -1

    def _shuffles_half_vector(self, index: int) -> bool:
        form = self._code[index].form
        return (
            form.work is Work.SHUFFLE and form.vector_bits == 64 and max(self._lanes.operands(index), default=0) >= 64
        )

    def _stores_many(self, index: int, loop: Loop | None) -> bool:
        # A loop that stores one constant all over is a fill; without a loop, that only clears an object.
        return (
            bool(loop) or max(self._lanes.operands(index), default=0) > 64 or self._code[index].form.vector_bits > 128
        )

    def _rearranged_result(self, indices: Sequence[int]) -> list[int]:
        """A function that does nothing but shuffle vectors."""
        code = self._code
        if any(code[index].form.floating and not code[index].form.vector_bits for index in indices):
            return []
        shuffles = (index for index in indices if code[index].form.work in (Work.SHUFFLE, Work.INTERLEAVE))
        return [
            index
            for index in shuffles
            if sum(held > 64 for held in self._lanes.operands(index))
            and (MANY in self._lanes.operands(index) or self._lanes.has_vector_signature)
        ]


def best(candidates: Sequence[Vectors]) -> Vectors:
    """The most vectorized of several, a doubt counting for more than a no."""
    return max(
        candidates,
        key=lambda vectors: (
            bool(vectors.is_vectorized),
            vectors.bits * bool(vectors.is_vectorized),
            _LEAST_FIRST.index(vectors.kind),
            len(vectors.packed),
        ),
        default=Vectors(Kind.SCALAR),
    )
