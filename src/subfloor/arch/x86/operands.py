"""iced's operands, as typed ones."""

import sys
from functools import cache

from subfloor.arch.x86.engine import OpKind, iced
from subfloor.arch.x86.forms import names_of
from subfloor.model.semantics import Expression, Label, Memory, Op, Register, Special, apply, extended, number, plus

REGISTER_NAMES = names_of(iced.Register)
_IMMEDIATE_BITS = {
    OpKind.IMMEDIATE8: 8, OpKind.IMMEDIATE8_2ND: 8, OpKind.IMMEDIATE16: 16, OpKind.IMMEDIATE8TO16: 16,
    OpKind.IMMEDIATE32: 32, OpKind.IMMEDIATE8TO32: 32, OpKind.IMMEDIATE64: 64, OpKind.IMMEDIATE8TO64: 64,
    OpKind.IMMEDIATE32TO64: 64,
}  # fmt: skip


@cache
def register_name(which: iced.Register_) -> str:
    return sys.intern(REGISTER_NAMES[iced.RegisterExt.full_register(which)])


@cache
def _register(which: iced.Register_) -> Register:
    offset = 8 * (iced.Register.AH <= which <= iced.Register.BH)
    return Register(register_name(which), 8 * iced.RegisterExt.size(which), offset, not iced.RegisterExt.is_gpr(which))


@cache
def memory_bytes(size: iced.MemorySize_) -> int:
    return iced.MemorySizeInfo(size).size


def effective_address(raw: iced.Instruction) -> Expression:
    """Without the segment's base, as `lea` gives it."""
    if raw.is_ip_rel_memory_operand:
        return Label(raw.ip_rel_memory_address)
    base, index, scale = raw.memory_base, raw.memory_index, raw.memory_index_scale
    total: Expression | None = _register(base) if base else None
    if index:
        scaled = apply(Op.MULTIPLY, _register(index), scale) if scale > 1 else _register(index)
        total = apply(Op.ADD, total, scaled) if total else scaled
    if total is None:
        return number(raw.memory_displacement, 64)
    return extended(plus(total, raw.memory_displacement), max(total.bits, 64))


def _operand(raw: iced.Instruction, position: int) -> Expression:
    kind = raw.op_kind(position)
    if kind == OpKind.REGISTER:
        return _register(raw.op_register(position))
    if kind == OpKind.MEMORY:
        address = effective_address(raw)
        if raw.memory_segment in (iced.Register.FS, iced.Register.GS):
            address = apply(Op.ADD, address, Register(REGISTER_NAMES[raw.memory_segment], 64))
        return Memory(address, 8 * memory_bytes(raw.memory_size))
    if kind in _IMMEDIATE_BITS:
        return number(raw.immediate(position), _IMMEDIATE_BITS[kind])
    if kind == OpKind.NEAR_BRANCH64:
        return Label(raw.near_branch_target)
    return Special("string", 8 * memory_bytes(raw.memory_size))


def operands_of(raw: iced.Instruction) -> tuple[Expression, ...]:
    return tuple([_operand(raw, position) for position in range(raw.op_count)])
