"""Scalable vectors are lifted at their least length. This gives an instruction as it works on longer ones."""

from collections.abc import Iterator

from subfloor.model.instruction import Encoding, Instruction
from subfloor.model.semantics import Expression, Immediate, Memory, Op, Operation, Special, Statement, number, plus


def _scaled(value: Expression, factor: int) -> Expression:
    if isinstance(value, Immediate):
        return number(value.value * factor, value.bits)
    if isinstance(value, Memory):
        return value._replace(address=_scaled(value.address, factor))
    if isinstance(value, Operation) and value.op in (Op.ADD, Op.ZERO_EXTEND):
        return value._replace(operands=tuple(_scaled(operand, factor) for operand in value.operands))
    return value


def _statements(instruction: Instruction, factor: int) -> Iterator[Statement]:
    for to, value, when in instruction.statements:
        if isinstance(to, Memory):
            address = _scaled(to.address, factor)
            yield Statement(to._replace(address=address), value, when)
            yield Statement(Memory(plus(address, to.bits // 8), to.bits * (factor - 1)), Special("upper lanes"), when)
        else:
            yield Statement(to, _scaled(value, factor), when)


def lengthened(instruction: Instruction, factor: int) -> Instruction:
    """For one whose every constant, offset and size counts in vectors."""
    if factor == 1:
        return instruction
    return instruction._replace(
        encoding=Encoding(instruction.text, tuple(_statements(instruction, factor))),
        accesses=tuple(a._replace(offset=a.offset * factor, size=a.size * factor) for a in instruction.accesses),
    )
