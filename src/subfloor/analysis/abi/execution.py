"""How an instruction's statements change a state. A vector register is two lanes of 64 bits here."""

from collections.abc import Iterator
from functools import lru_cache

from subfloor.analysis.abi.evaluation import cell_of, evaluate, test_of
from subfloor.analysis.abi.state import HIGH, Cell, State, lane_of
from subfloor.analysis.abi.values import Change, Kind, Value, joined, kept_in, mixed, split
from subfloor.model.instruction import Access, Encoding, Instruction, Trait, Work
from subfloor.model.semantics import (
    FLAGS,
    PC,
    Expression,
    Immediate,
    Memory,
    Op,
    Operation,
    Register,
    Special,
    Statement,
    extended,
    number,
    plus,
)

_LANE, _FOLLOWED = 64, 128
_EXTENSIONS = (Op.ZERO_EXTEND, Op.SIGN_EXTEND)
_REARRANGES = (Work.SHUFFLE, Work.INTERLEAVE)
_KEEP_NO_ALIGNMENT = (Work.MOVE, Work.ADD)
_COMPARE, _PADDING, _ONLY_FLAGS = Work.COMPARE, Work.PADDING, (FLAGS.name,)


def execute(instruction: Instruction, state: State) -> bool:
    """Everything is read before anything is written. True if it stores to the stack by way of another register."""
    blend = _blend(instruction, state) if state.exact else None
    if state.exact and FLAGS.name in instruction.writes:
        state.test = test_of(instruction, state)
    # Of a scalable vector, the high lane stands for all the rest, which only a scalable instruction moves.
    is_short = state.convention.preserves_scalable and not instruction.form.is_scalable
    results, stores, lifted = [], [], {FLAGS.name}
    for to, expression, when in _lanes_of(instruction.encoding) if instruction.statements else ():
        value = evaluate(expression, state, instruction) if when is None else None
        if blend and _is_computed(expression) and _says_nothing(value):
            value = blend
        if is_short and value and value.kind is Kind.KEPT and value.name.endswith(HIGH):
            value = None
        if isinstance(to, Memory):
            stores.append((cell_of(to.address, state, instruction), to.bits // 8, value))
        else:
            lifted.add(to.name)
            results.append((to, value))
    if instruction.accesses and not stores:
        stores = [(cell, size, blend) for cell, size in _overwritten(instruction, state)]
    for name in instruction.writes:
        if name not in lifted:
            _spoil(name, instruction, state, blend)
    for to, value in results:
        state.write(lane_of(to), instruction, value if to.bits == _LANE else _merged(to, value, state))
    for position, (cell, size, value) in enumerate(stores):
        state.store_by(instruction, position, cell, size, value)
    first = stores[0][0] if stores else None
    return first is not None and first[0][:1] == (Kind.STACK,) and state.is_indirect(instruction)


def moves_the_unknown(instruction: Instruction, state: State) -> bool:
    """Whether it neither reads nor overwrites what is known, and makes no constant or aligned number."""
    form, reads, known = instruction.form, instruction.reads, state.registers
    if state.convention.checks_stack_alignment and state.convention.stack_pointer in reads:
        stack = state.stack
        if not stack or stack.kind is not Kind.STACK or stack.align < 16 or stack.offset % 16:
            return False
    if form.work is _PADDING or (form.work is _COMPARE and instruction.writes == _ONLY_FLAGS):
        return True
    is_plain = form.vector_bits or form.floating or (form.work in _KEEP_NO_ALIGNMENT and not form.stands_for)
    if not (is_plain and reads) or state.strays:
        return False
    if known.keys().isdisjoint(reads):
        return not instruction.accesses or all(access.terms for access in instruction.accesses)
    return len(instruction.accesses) == 1 and _misses_the_known(instruction, instruction.accesses[0], state)


def _misses_the_known(instruction: Instruction, access: Access, state: State) -> bool:
    """As a spill does: it takes an unknown value to or from a place in the frame that holds nothing known."""
    pointer, known = state.convention.stack_pointer, state.registers
    if access.terms != ((pointer, 1),) or access.register == pointer or not access.size:
        return False
    stack, is_moved = known.get(pointer), access.register or instruction.form.vector_bits or instruction.form.floating
    if not (stack and is_moved) or state.is_code or len(known.keys() & instruction.reads) > 1:
        return False
    cell = stack.base, stack.offset + access.offset
    return stack.kind is Kind.STACK and not state.overlapping(cell, access.size)


def _says_nothing(value: Value | None) -> bool:
    return value is None or (value.kind is Kind.FRESH and value.align < 16)


def _is_computed(expression: Expression) -> bool:
    """At its full width, so that nothing of what went in need be lost."""
    return isinstance(expression, Operation) and expression.op not in _EXTENSIONS


def _spoil(name: str, instruction: Instruction, state: State, blend: Value | None) -> None:
    """A register is written with no statement. If it is cut to 32 bits, no kept value is left whole in it."""
    lanes, is_cut = state.lanes(name), blend and Register(name, 32) in instruction.operands[:1]
    for lane in lanes[1:] if Trait.KEEPS_LOW_HALF in instruction.form.traits else lanes:
        state.write(lane, instruction, None if is_cut else blend)


def _overwritten(instruction: Instruction, state: State) -> Iterator[tuple[Cell | None, int]]:
    for access in instruction.accesses:
        if access.stores and (size := access.size or _repeated_bytes(instruction, state)):
            terms = [(state.registers.get(name), factor) for name, factor in access.terms]
            yield state.cell(terms, access.offset), size


@lru_cache(maxsize=1 << 13)
def _lanes_of(lifted: Encoding) -> tuple[Statement, ...]:
    return tuple(_in_lanes(lifted.statements or ()))


def _in_lanes(statements: tuple[Statement, ...]) -> Iterator[Statement]:
    for statement in statements:
        to, value, when = statement
        first = to.offset if isinstance(to, Register) else 0
        if first + to.bits <= _LANE:
            if to != FLAGS and to != PC:
                yield statement
            continue
        for lane in range(first - first % _LANE, min(first + to.bits, _FOLLOWED), _LANE):
            start, stop = max(lane - first, 0), min(lane + _LANE - first, to.bits)
            yield Statement(_place(to, start, stop - start), _slice(value, start, stop - start), when)
        if isinstance(to, Memory) and to.bits > _FOLLOWED:
            yield Statement(_place(to, _FOLLOWED, to.bits - _FOLLOWED), Special("upper lanes"))


def _place(whole: Register | Memory, start: int, bits: int) -> Register | Memory:
    if isinstance(whole, Register):
        return Register(whole.name, bits, whole.offset + start, whole.is_vector)
    return Memory(plus(whole.address, start // 8), bits)


def _slice(whole: Expression, start: int, bits: int) -> Expression:
    if not start and bits == whole.bits:
        return whole
    if isinstance(whole, Register | Memory):
        return _place(whole, start, bits)
    if isinstance(whole, Immediate):
        return number(whole.value >> start, bits)
    if isinstance(whole, Operation) and whole.op is Op.ZERO_EXTEND:
        inner = whole.operands[0]
        left = min(inner.bits - start, bits)
        return extended(_slice(inner, start, left), bits) if left > 0 else Immediate(0, bits)
    return Special("lane")


def _merged(to: Register, value: Value | None, state: State) -> Value | None:
    """A lane after a write to a part of it."""
    if to == state.convention.direction_flag:
        return value and Value(Kind.FLAGS, offset=value.offset & 1)
    if to.bits % 8 or to.offset % 8:
        return None
    start, size = to.offset % _LANE // 8, to.bits // 8
    parts = split(state.registers.get(lane_of(to)))
    parts[start : start + size] = split(value)[:size]
    return joined(parts)


def _repeated_bytes(instruction: Instruction, state: State) -> int:
    """How much a string instruction overwrites, if its count is fixed and it goes upwards."""
    counter = state.convention.repeat_counter
    count = state.registers.get(counter) if counter in instruction.writes else None
    is_known = count and count.kind is Kind.NUMBER and state.is_direction_clear
    return max(count.offset, 0) * instruction.operands[0].bits // 8 if count and is_known else 0


def _blend(instruction: Instruction, state: State) -> Value | None:
    """What a result that is not followed may still hold of the kept values."""
    bases = {base for access in instruction.accesses for base, _ in access.terms}
    inputs = [
        state.registers.get(lane) for name in instruction.reads if name not in bases for lane in state.lanes(name)
    ]
    if instruction.accesses:
        loads = (operand for operand in instruction.operands if isinstance(operand, Memory) and operand.bits == _LANE)
        inputs += [evaluate(load, state, instruction) for load in loads]
    return mixed(inputs, instruction.address, _change(instruction, state)) if any(map(kept_in, inputs)) else None


def _change(instruction: Instruction, state: State) -> Change:
    form = instruction.form
    is_in_place = any(kept_in(state.registers.get(name)) for name in instruction.writes)
    if not is_in_place and form.work in (*_REARRANGES, Work.MOVE, Work.LOGIC):
        return Change.CARRIES
    if form.work in _REARRANGES and state.convention.preserved.isdisjoint(instruction.writes):
        return Change.CARRIES
    if form.floating and form.work is not Work.LOGIC:
        return Change.ONWARD
    steps = [instruction, *(state.written[name] for name in instruction.reads if name in state.written)]
    ops = {value.op for _, value, _ in instruction.statements if isinstance(value, Operation)}
    grows = ops & {Op.ADD, Op.SHIFT_LEFT} or form.work is Work.MULTIPLY or Trait.ACCUMULATES in form.traits
    return Change.ONWARD if grows and not any(map(_negates, steps)) else Change.REVERSIBLE


def _negates(instruction: Instruction) -> bool:
    return any([factor for _, factor in result.terms] == [-1] for result in instruction.linear.values())
