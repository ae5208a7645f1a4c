"""Bytes to instructions. What the table lacks, or what only a corner of the manual defines, is invalid."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from subfloor.arch.x86.portable.instruction import Instruction
from subfloor.arch.x86.portable.names import EncodingKind, OpKind, Register
from subfloor.arch.x86.portable.table import ANY, Opcode, candidates

_LONGEST, _WORD = 15, (1 << 64) - 1
_SEGMENTS = {0x26: "ES", 0x2E: "CS", 0x36: "SS", 0x3E: "DS", 0x64: "FS", 0x65: "GS"}
_PREFIXES = frozenset({*_SEGMENTS, 0x66, 0x67, 0xF0, 0xF2, 0xF3, *range(0x40, 0x50)})
_PACKED_PREFIXES = (0, 0x66, 0xF3, 0xF2)
_ROUNDINGS = ("rn-sae", "rd-sae", "ru-sae", "rz-sae")
# The first register of each bank, and how many it has.
_BANKS = {
    "r8": ("AL", 16), "r16": ("AX", 16), "r32": ("EAX", 16), "r64": ("RAX", 16), "xmm": ("XMM0", 32),
    "ymm": ("YMM0", 32), "zmm": ("ZMM0", 32), "k": ("K0", 8), "mm": ("MM0", 8), "tmm": ("TMM0", 8), "seg": ("ES", 6),
    "sti": ("ST0", 8), "cr": ("CR0", 9), "dr": ("DR0", 8),
}  # fmt: skip
_IMMEDIATES = {
    "imm8": ("8", 1), "imm16": ("16", 2), "imm32": ("32", 4), "imm64": ("64", 8), "imm8sex16": ("8TO16", 1),
    "imm8sex32": ("8TO32", 1), "imm8sex64": ("8TO64", 1), "imm32sex64": ("32TO64", 4),
}  # fmt: skip


class _Invalid(Exception):
    pass


class Operand(NamedTuple):
    """Where an operand is encoded."""

    field: str  # reg, rm, or_mem, mem, vvvv, opcode, is4, fixed, immediate, one, branch, offset or string.
    first: int = 0  # Register of its bank; the register itself; a gather's first index; or an immediate's kind.
    size: int = 0  # Of registers in the bank, or of bytes.


@cache
def operand_of(kind: str) -> Operand:
    """KeyError for a kind that is not decoded here."""
    bank, _, field = kind.partition("_")
    if kind in _IMMEDIATES:
        return Operand("immediate", getattr(OpKind, f"IMMEDIATE{_IMMEDIATES[kind][0]}"), _IMMEDIATES[kind][1])
    if kind in ("br64_1", "br64_4", "xbegin_4"):
        return Operand("branch", size=int(field))
    if found := re.fullmatch(r"mem_vsib..([xyz])", kind):
        return Operand("mem", getattr(Register, f"{found[1].upper()}MM0"))
    if bank in _BANKS and field in ("reg", "rm", "or_mem", "vvvv", "opcode", "is4"):
        return Operand("rm" if bank == "sti" else field, getattr(Register, _BANKS[bank][0]), _BANKS[bank][1])
    if kind in ("al", "ax", "eax", "rax", "cl", "dx", "st0", "fs", "gs"):
        return Operand("fixed", getattr(Register, kind.upper()))
    strings = dict.fromkeys(("seg_rsi", "es_rdi", "seg_rdi"), "string")
    return Operand({"mem": "mem", "sibmem": "mem", "mem_offs": "offset", "imm8_const_1": "one", **strings}[kind])


class _Head(NamedTuple):
    """All that comes before the operands and takes part in picking the opcode."""

    encoding: int
    table: int
    byte: int
    prefix: int
    has_66: bool
    has_67: bool
    w: int
    length: int
    extends_rm: bool


def _fits(found: Opcode, head: _Head, modrm: int) -> bool:
    wanted, traits = found.selector, found.shape.traits
    fields = {operand_of(kind).field for kind in found.shape.operands}
    bits = 64 if head.w else 16 if head.has_66 and wanted.prefix != 0x66 else 32
    bits = 64 if "always_64" in traits or (bits == 32 and "default_64" in traits) else bits
    actual = (head.prefix, bits, 32 if head.has_67 else 64, head.w, head.length, modrm >> 3 & 7, modrm & 7, modrm)
    is_register = modrm >= 0xC0 or "ignores_mod" in traits
    return (
        all(want in (ANY, have) for want, have in zip(wanted, actual, strict=True))
        and not ("mem" in fields if is_register else "rm" in fields or wanted.rm != ANY)
        and not ("no_66" in traits and head.has_66)
        and not ("no_repeat" in traits and head.prefix > 0x66)
        and not (found.mnemonic == "nop" and head.byte == 0x90 and head.extends_rm)
    )


class _Choice(NamedTuple):
    opcode: Opcode
    operands: tuple[Operand, ...]
    fields: frozenset[str]
    has_modrm: bool


@lru_cache(maxsize=1 << 16)
def _chosen(head: _Head, modrm: int) -> _Choice | None:
    found = next((each for each in candidates(*head[:3]) if _fits(each, head, modrm)), None)
    if not found or "refused" in found.shape.traits:
        return None
    operands = tuple(map(operand_of, found.shape.operands))
    fields = frozenset(operand.field for operand in operands)
    has_modrm = bool(fields & {"reg", "rm", "or_mem", "mem"}) or (found.selector.reg, found.selector.modrm) != (
        ANY,
        ANY,
    )
    return _Choice(found, operands, fields, has_modrm)


class _Reading:
    """Of one instruction. The bits that REX, VEX and EVEX add to register numbers are kept shifted into place."""

    at = rex = reg = index = base = high_rm = vvvv = w = length = prefix = 0
    has_66 = has_b = False

    def __init__(self, data: bytes, raw: Instruction) -> None:
        self.data, self.raw = data, raw

    def _number(self, size: int, is_signed: bool = False) -> int:
        self.at += size
        if self.at > len(self.data):
            raise _Invalid
        if size == 1 and not is_signed:
            return self.data[self.at - 1]
        return int.from_bytes(self.data[self.at - size : self.at], "little", signed=is_signed) & _WORD

    def _peek(self) -> int:
        return self.data[self.at] if self.at < len(self.data) else 0

    def _prefixes(self) -> int:
        """The result is the first byte after them."""
        raw = self.raw
        while (byte := self._number(1)) in _PREFIXES:
            self.rex = byte if byte >> 4 == 4 else 0
            if byte == 0x66:
                self.has_66 = True
            elif byte == 0x67:
                raw.address_bits = 32
            elif byte == 0xF0:
                raw.has_lock_prefix = True
            elif byte > 0xF0:
                raw.repeat = byte
            elif byte in _SEGMENTS and (byte >= 0x64 or raw.segment_prefix < Register.FS):
                raw.segment_prefix = getattr(Register, _SEGMENTS[byte])
        self.prefix = raw.repeat or 0x66 * self.has_66
        if rex := self.rex:
            self.w, self.reg, self.index, self.base = rex >> 3 & 1, rex << 1 & 8, rex << 2 & 8, rex << 3 & 8
        return byte

    def _vector_prefix(self, byte: int) -> tuple[int, int]:
        """The encoding and the table."""
        if self.rex or self.prefix or self.raw.has_lock_prefix:
            raise _Invalid
        first = self._number(1)
        first, second = (first & 0x80 | 0x61, first & 0x7F) if byte == 0xC5 else (first, self._number(1))
        self.reg, self.index, self.base = ~first >> 4 & 8, ~first >> 3 & 8, ~first >> 2 & 8
        self.w, self.vvvv, self.length = second >> 7, ~second >> 3 & 15, second >> 2 & 1
        self.prefix = _PACKED_PREFIXES[second & 3]
        if byte != 0x62:
            return EncodingKind.XOP if byte == 0x8F else EncodingKind.VEX, first & 31
        third = self._number(1)
        if not second & 4:
            raise _Invalid
        self.reg, self.high_rm, self.vvvv = self.reg | ~first & 16, self.index << 1, self.vvvv | ~third << 1 & 16
        self.length, self.has_b = third >> 5 & 3, bool(third & 16)
        self.raw.op_mask, self.raw.is_zeroing = third & 7 and Register.K0 + (third & 7), third > 0x7F
        return EncodingKind.EVEX, first & 15

    def read(self) -> None:
        raw, byte, encoding, table = self.raw, self._prefixes(), EncodingKind.LEGACY, 0
        if byte == 0x0F:
            table = {0x38: 2, 0x3A: 3}.get(byte := self._number(1), 1)
            byte = self._number(1) if table > 1 else byte
        elif byte in (0xC4, 0xC5, 0x62) or (byte == 0x8F and self._peek() & 0x18):
            encoding, table = self._vector_prefix(byte)
            byte = self._number(1)
        modrm = self._peek()
        length = 2 if self.has_b and modrm >= 0xC0 else self.length  # There the bits are a rounding mode.
        if length == 3:
            raise _Invalid
        has_67, extends = raw.address_bits == 32, bool(self.base)
        choice = _chosen(_Head(encoding, table, byte, self.prefix, self.has_66, has_67, self.w, length, extends), modrm)
        if not choice:
            raise _Invalid
        self._number(choice.has_modrm)
        in_memory = choice.has_modrm and modrm < 0xC0 and "ignores_mod" not in choice.opcode.shape.traits
        raw.code = choice.opcode.code
        if in_memory or "offset" in choice.fields:
            raw.variant_name = "broadcast" if self.has_b else "memory"
        elif raw.repeat and "repeated" in choice.opcode.shape.variants:
            raw.variant_name = "repeated"
        self._operands(choice, byte, modrm, in_memory)
        self._check(choice, in_memory)

    def _register(self, operand: Operand, number: int) -> int:
        if operand.first in (Register.MM0, Register.ST0, Register.ES):
            number &= 7
        if number >= operand.size or (operand.first == Register.CR0 and number in (1, 5, 6, 7)):
            raise _Invalid
        return operand.first + number + 4 * (operand.first == Register.AL and number > 3 and bool(self.rex))

    def _operands(self, choice: _Choice, byte: int, modrm: int, in_memory: bool) -> None:
        raw, kinds, values = self.raw, list[int](), list[int]()
        if in_memory:
            self._address(choice, modrm)
        for operand in choice.operands:
            field, kind, value = operand.field, OpKind.REGISTER, 0
            if field == "reg":
                value = self._register(operand, modrm >> 3 & 7 | self.reg)
            elif field in ("rm", "or_mem") and not in_memory:
                value = self._register(operand, (modrm & 7 | self.base | self.high_rm) % operand.size)
            elif field in ("or_mem", "mem"):
                kind = OpKind.MEMORY
            elif field in ("vvvv", "opcode", "is4"):
                number = (
                    self.vvvv
                    if field == "vvvv"
                    else byte & 7 | self.base
                    if field == "opcode"
                    else self._number(1) >> 4
                )
                value = self._register(operand, number)
            elif field == "immediate":
                kind = OpKind.IMMEDIATE8_2ND if kinds and kinds[-1] >= OpKind.IMMEDIATE8 else operand.first
                value = self._number(operand.size, kind >= OpKind.IMMEDIATE8TO16)
                raw.immediate8 = value & 0xFF
            elif field == "branch":
                kind, raw.immediate_offset, raw.immediate_size = OpKind.NEAR_BRANCH64, self.at, operand.size
                raw.near_branch_target = self._number(operand.size, True) + raw.ip + self.at & _WORD
            elif field == "offset":
                kind, raw.displacement_offset, raw.displacement_size = OpKind.MEMORY, self.at, raw.address_bits // 8
                raw.memory_displacement = self._number(raw.displacement_size)
            elif field == "one":
                kind, value, raw.immediate8 = OpKind.IMMEDIATE8, 1, 1
            else:
                kind, value = (OpKind.STRING, 0) if field == "string" else (kind, operand.first)
            kinds.append(kind)
            values.append(value)
        raw.kinds, raw.values = kinds, values
        if raw.memory_base == Register.RIP:
            raw.memory_displacement = raw.memory_displacement + raw.ip + self.at & _WORD

    def _address(self, choice: _Choice, modrm: int) -> None:
        raw, base, size = self.raw, modrm & 7, (0, 1, 4)[modrm >> 6]
        first = Register.RAX if raw.address_bits == 64 else Register.EAX
        vectors = next((operand.first for operand in choice.operands if operand.field == "mem"), 0)
        if has_sib := base == 4:
            sib = self._number(1)
            base, index, raw.memory_index_scale = sib & 7, sib >> 3 & 7 | self.index, 1 << (sib >> 6)
            raw.memory_index = vectors + (index | self.vvvv & 16) if vectors else 0 if index == 4 else first + index
        elif vectors or "sibmem" in choice.opcode.shape.operands:
            raise _Invalid
        if base != 5 or size:
            raw.memory_base = first + (base | self.base)
        elif has_sib or raw.address_bits == 64:
            raw.memory_base, size = 0 if has_sib else Register.RIP, 4
        else:
            raise _Invalid
        raw.displacement_offset, raw.displacement_size = self.at, size
        scale = choice.opcode.shape.displacement_scale[self.has_b] if size == 1 else 1
        raw.memory_displacement = self._number(size, True) * scale % (1 << raw.address_bits)

    def _check(self, choice: _Choice, in_memory: bool) -> None:
        raw, shape = self.raw, choice.opcode.shape
        traits, is_gather = shape.traits, raw.memory_index >= Register.XMM0
        if self.has_b and not in_memory:
            raw.rounding = _ROUNDINGS[self.length] if "rounds" in traits else "sae" * ("sae" in traits)
        is_wrong = (
            raw.variant_name not in shape.variants
            or (raw.has_lock_prefix and not ("locks" in traits and in_memory))
            or ("vvvv" not in choice.fields and self.vvvv & (15 if is_gather else 31))
            or (self.has_b and not (in_memory or raw.rounding))
            or ("masks" not in traits if raw.op_mask else raw.is_zeroing or "needs_mask" in traits)
            or (raw.is_zeroing and ("zeroes" not in traits or raw.kinds[0] == OpKind.MEMORY))
            or ("string" in choice.fields and (raw.address_bits == 32 or raw.segment_prefix >= Register.FS))
            or ("implied_address" in traits and (raw.address_bits == 32 or raw.segment_prefix >= Register.FS))
            or (choice.opcode.mnemonic == "enter" and raw.immediate8)
            or (choice.opcode.mnemonic == "mov" and raw.op_register(0) == Register.CS)
        )
        if is_wrong or (("distinct" in traits or "distinct_result" in traits) and self._repeats_a_register()):
            raise _Invalid

    def _repeats_a_register(self) -> bool:
        raw = self.raw
        registers = [*map(raw.op_register, range(raw.op_count)), raw.memory_index]
        numbers = [r if r >= Register.K0 else (r - Register.XMM0) % 32 for r in registers if r >= Register.XMM0]
        return len(set(numbers)) < len(numbers) if raw.has("distinct") else numbers[0] in numbers[1:]


class Decoder:
    def __init__(self, bitness: int, data: bytes, ip: int = 0) -> None:
        self._data, self._ip = bytes(data), ip

    def __iter__(self) -> Iterator[Instruction]:
        data, at = self._data, 0
        while at < len(data):
            raw = Instruction()
            raw.ip, reading = self._ip + at, _Reading(data[at : at + _LONGEST], raw)
            try:
                reading.read()
            except _Invalid:
                raw = Instruction()
            raw.ip, raw.len = self._ip + at, min(reading.at, len(reading.data))
            at += raw.len
            raw.next_ip = self._ip + at
            yield raw

    def get_constant_offsets(self, raw: Instruction) -> Instruction:
        return raw
