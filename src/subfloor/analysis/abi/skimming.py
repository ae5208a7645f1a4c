"""A first, quick pass over compiled code, which follows saved registers and stack addresses but makes no numbers.

Knowing less can only fail a proof, except where a number would have fixed the place of a store or a jump. The value
graph shows where that may be, and the pass is then given up for the whole one.
"""

from subfloor.analysis.abi.state import State
from subfloor.analysis.abi.values import Kind, plus
from subfloor.analysis.body import Body
from subfloor.analysis.values.graph import Values
from subfloor.analysis.values.induction import ingredients
from subfloor.analysis.values.nodes import Node, Value
from subfloor.model.instruction import Flow, Instruction

_STACK, _JUMP = Kind.STACK, Flow.JUMP


def misses_the_known(instruction: Instruction, state: State) -> bool:
    """Whether all that it reads of what is known is an address, of a place on the stack that holds nothing known."""
    if len(instruction.accesses) != 1:
        return False
    terms, offset, size, _, _, register, _ = instruction.accesses[0]
    known, convention = state.registers, state.convention
    if len(terms) != 1 or not size or len(known.keys() & instruction.reads) > 1:
        return False
    (name, factor), form = terms[0], instruction.form
    base = known.get(name)
    if not base or base.kind is not _STACK or factor != 1 or register == name or instruction.linear:
        return False
    is_moved = register or form.vector_bits or form.floating
    if not is_moved and any(getattr(operand, "name", "") == name for operand in instruction.operands):
        return False
    if convention.checks_stack_alignment and name == convention.stack_pointer and (base.align < 16 or base.offset % 16):
        return False
    return not state.overlapping((base[:2], base.offset + offset), size)


def pushes_or_pops(instruction: Instruction, state: State) -> bool:
    """Runs it, if all that it does is to move a whole general register and step the stack pointer past that place."""
    convention = state.convention
    pointer, stack = convention.stack_pointer, state.stack
    if len(instruction.accesses) != 1 or not stack or stack.kind is not _STACK or convention.checks_stack_alignment:
        return False
    terms, offset, size, loads, stores, register, _ = instruction.accesses[0]
    step = instruction.linear.get(pointer)
    if not register or size != 8 or register not in convention.general_registers or loads == stores:
        return False
    if not step or not step.terms == terms == ((pointer, 1),) or len(instruction.writes) != 1 + loads:
        return False
    cell = stack[:2], stack.offset + offset
    if loads:
        state.put(register, state.load(cell, size))
    state.registers[pointer] = plus(stack, step.constant)
    if stores:
        state.store(cell, size, state.registers.get(register))
    return True


def may_lack_a_number(body: Body, index: int, state: State) -> bool:
    """Whether an instruction that is about to run may take a constant that this pass has not followed."""
    instruction, known = body.code[index], state.registers
    if instruction.flow is not _JUMP:
        read = known.keys() & instruction.reads
        if len(read) == len(instruction.reads) and instruction.linear:
            return False
        if not any(known[name].kind is _STACK for name in read):
            return False
    moved = [access.register for access in instruction.accesses if len(access.terms) == 1 and access.size]
    if any(moved) and all(name in known or name in moved for name in instruction.reads):
        return False
    values = body.control.values
    taken = [node.value for node in values.operands[index] if node.place not in known and node.place not in moved]
    if not any(moved) and index in values.loaded:
        taken.append(values.loaded[index])
    return not all(_varies(values, values.settled(value)) for value in taken)


def _varies(values: Values, value: Value) -> bool:
    """Whether it is made from what the function is given, from memory outside the frame, or from a choice."""

    def is_open(node: Node) -> bool:
        if node.at is None:
            return node is not values.stack
        return values.code[node.at].flow is Flow.CALL or (node.at in values.addresses and node.at not in values.slots)

    return any(map(is_open, value.nodes)) or any(map(is_open, ingredients(values, [value])))


def keeps_elsewhere(state: State) -> bool:
    """Whether something known lies outside the stack, where a number may lead a store to it."""
    return any(base[:1] != (_STACK,) for base, _ in state.memory)
