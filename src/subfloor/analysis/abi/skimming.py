"""A first, quick pass over compiled code, which follows saved registers and stack addresses but makes no numbers.

Knowing less can only fail a proof, except where a number would have fixed the place of a store or a jump. The value
graph shows where that may be, and the pass is then given up for the whole one.
"""

from subfloor.analysis.abi.state import State
from subfloor.analysis.abi.values import Kind
from subfloor.analysis.body import Body
from subfloor.model.instruction import Flow, Instruction, Work

_OTHER, _STACK, _JUMP = Work.OTHER, Kind.STACK, Flow.JUMP


def is_beside_the_known(instruction: Instruction, state: State) -> bool:
    """Whether all that it does to the state is to make its results unknown."""
    known, reads, convention = state.registers, instruction.reads, state.convention
    if not reads:
        return instruction.form.work is not _OTHER  # It may set the direction flag.
    if known.keys().isdisjoint(reads):
        return True
    pointer = convention.stack_pointer
    if len(instruction.accesses) != 1 or len(known.keys() & reads) > 1 or not (stack := known.get(pointer)):
        return False
    terms, offset, size, _, _, register, _ = instruction.accesses[0]
    if terms != ((pointer, 1),) or not size or register == pointer or stack.kind is not _STACK:
        return False
    if not (register or instruction.form.vector_bits or instruction.form.floating) and _computes_with(instruction, pointer):
        return False
    is_aligned = not convention.checks_stack_alignment or (stack.align >= 16 and not stack.offset % 16)
    return is_aligned and not state.overlapping((stack[:2], stack.offset + offset), size)


def _computes_with(instruction: Instruction, register: str) -> bool:
    return any(getattr(operand, "name", "") == register for operand in instruction.operands)


def may_lack_a_number(body: Body, index: int, state: State) -> bool:
    """Whether an instruction that is about to run may take a constant that this pass has not followed."""
    instruction, known = body.code[index], state.registers
    if instruction.flow is not _JUMP:
        if not any(known[name].kind is _STACK for name in known.keys() & instruction.reads):
            return False
        if all(map(known.__contains__, instruction.reads)) and instruction.linear:
            return False
    values = body.control.values
    moved = [access.register for access in instruction.accesses if len(access.terms) == 1 and access.size]
    taken = [node.value for node in values.operands[index] if node.place not in known and node.place not in moved]
    if not any(moved) and index in values.loaded:
        taken.append(values.loaded[index])
    return any(not values.settled(value).terms for value in taken)


def keeps_elsewhere(state: State) -> bool:
    """Whether something known lies outside the stack, where a number may lead a store to it."""
    return any(base[:1] != (_STACK,) for base, _ in state.memory)
