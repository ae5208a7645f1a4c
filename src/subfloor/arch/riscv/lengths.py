"""A function's code as it works with each length of vectors."""

from collections.abc import Iterator, Sequence

from subfloor.arch.riscv.forms import LEAST_VECTOR_BITS
from subfloor.arch.riscv.instruction import real_name
from subfloor.arch.riscv.vectors import WHOLE, VectorType, dense_element_bytes, types_at
from subfloor.arch.scalable import lengthened
from subfloor.model.instruction import Flow, Instruction

_FACTORS = (1, 2, 4, 8, 16, 32, 512)  # No processor lies between the last two, and the last is the standard's limit.
_FRAME_REGISTERS = (("sp",), ("s0",))


def _requested(code: Sequence[Instruction], store: int) -> int | None:
    """The number of elements that was asked for, where the straight line before a store makes that a constant."""
    joins, register = {target for instruction in code for target in instruction.targets}, None
    for earlier in reversed(code[:store]):
        if earlier.end in joins or earlier.flow is Flow.CALL:
            return None
        if register in earlier.writes:
            return next((constant for constant in earlier.constants if constant >= 0), None)
        if not register and real_name(earlier) == "vsetvli" and (earlier.reads or earlier.writes):
            register = next(iter(earlier.reads), "zero")
    return None


def _advances(code: Sequence[Instruction], store: Instruction) -> bool:
    """Whether a loop moves its address along. Then it fills an array, whose length does not depend on the vectors'."""
    loops = [range(to, i.end) for i in code if i.flow is Flow.JUMP for to in i.targets if to <= store.address < i.end]
    bases = {base for access in store.accesses for base, _ in access.terms}
    moves = (i for i in code if not bases.isdisjoint(i.writes) and i.reads not in _FRAME_REGISTERS)
    return any(move.address in loop for move in moves for loop in loops)


def _elements(code: Sequence[Instruction], store: int, kind: VectorType, factor: int) -> int:
    """The most that a store whose length is set from a register may write; 0 where that is left open."""
    fitting = int(LEAST_VECTOR_BITS * factor * kind.registers / kind.element_bits)
    if kind.is_full:
        return fitting
    return 0 if _advances(code, code[store]) else min(_requested(code, store) or fitting, fitting)


def at_each_length(code: Sequence[Instruction]) -> Iterator[tuple[int, list[Instruction]]]:
    types = types_at(code)

    def at(index: int, factor: int) -> Instruction:
        instruction, name = code[index], real_name(code[index])
        if (instruction.accesses and WHOLE.fullmatch(name)) or (name == "addi" and instruction.text.endswith("vlenb")):
            return lengthened(instruction, factor)
        if not any(access.stores and not access.size for access in instruction.accesses):
            return instruction
        kinds = (kind for kind in types[index] if kind.element_bits)
        elements = max((kind.length or _elements(code, index, kind, factor) for kind in kinds), default=0)
        size = elements * dense_element_bytes(name)
        return instruction._replace(accesses=tuple(access._replace(size=size) for access in instruction.accesses))

    before = list(code)
    for factor in _FACTORS:
        if (longer := [at(index, factor) for index in range(len(code))]) != before:
            yield LEAST_VECTOR_BITS * factor, longer
        before = longer
