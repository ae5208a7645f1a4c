"""Scalable vectors are lifted at their least length. This gives an instruction as it works on longer ones."""

from collections.abc import Callable, Iterator, Sequence

from subfloor.model.grouping import grouped
from subfloor.model.instruction import Encoding, Flow, Instruction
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


def reaching(code: Sequence[Instruction], start: int, is_wanted: Callable[[Instruction], bool]) -> set[int]:
    """The last wanted instruction on each path to this one. Empty if some path has none."""
    jumps = grouped((to, n) for n, jump in enumerate(code) if jump.flow is Flow.JUMP for to in jump.targets)
    found, seen, pending = set[int](), {start}, [start]
    while pending:
        index = pending.pop()
        before = set(jumps.get(code[index].address, ()))
        if index and (code[index - 1].conditional or code[index - 1].flow in (Flow.NEXT, Flow.CALL)):
            before.add(index - 1)
        if not index or not before:
            return set()
        found |= {earlier for earlier in before if is_wanted(code[earlier])}
        pending += before - found - seen
        seen |= before
    return found
