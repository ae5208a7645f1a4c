"""The lifters of both GPU vendors, against the definitions in their manuals."""

import operator
import random

import pytest

from subfloor.arch.amdgpu import decoder
from subfloor.arch.nvidia import ptx, sass
from subfloor.model.bits import signed
from subfloor.model.gpu import INDICES
from subfloor.model.semantics import (
    Condition,
    Immediate,
    Memory,
    Op,
    Operation,
    Register,
    Relation,
    Space,
    Special,
    Statement,
)

_BINARY = {
    Op.ADD: operator.add, Op.SUBTRACT: operator.sub, Op.MULTIPLY: operator.mul, Op.AND: operator.and_,
    Op.OR: operator.or_, Op.XOR: operator.xor, Op.SHIFT_RIGHT: operator.rshift,
    Op.SHIFT_LEFT: lambda value, count: value << min(count, 64),
}  # fmt: skip


def evaluate(expression, registers):
    match expression:
        case Register(name) | Special(name):
            value = registers[name]
        case Immediate(value):
            pass
        case Condition(relation, Operation(_, _, sides)):
            a, b = (evaluate(side, registers) for side in sides)
            a, b = (signed(a, 32), signed(b, 32)) if Relation.LESS <= relation <= Relation.GREATER else (a, b)
            value = [a == b, a < b, a <= b, a < b, a <= b][relation // 2] ^ relation % 2
        case Operation(op, _, operands):
            first, *others = (evaluate(operand, registers) for operand in operands)
            if op in (Op.SIGN_EXTEND, Op.SHIFT_RIGHT_SIGNED):
                value = signed(first, operands[0].bits) >> sum(others)
            elif op is Op.SELECT:
                value = others[0] if first else others[1]
            else:
                value = _BINARY[op](first, *others) if others else first
    return value % (1 << expression.bits)


def nvidia(text):
    return sass.decode(sass.Listing([text], {}), 0)[0]


def amd(text):
    return decoder.decode(f"4 {text}\n", 0)[0]


def agrees(instruction, meaning):
    seeded = random.Random(instruction.text)
    [statement] = instruction.statements
    for _ in range(20):
        a, b, c = (seeded.getrandbits(seeded.choice((4, 6, 32, 32))) for _ in range(3))
        registers = {f"{kind}{n}": value for kind in ("R", "UR", "v", "s") for n, value in enumerate((a, b, c), 2)}
        registers |= {"P0": a & 1, "scc": a & 1, "vcc_lo": a & 1, "exec_lo": 1, "lane": a % 64}
        assert evaluate(statement.value, registers) == meaning(a, b, c) % 2**32, (instruction.text, a, b, c)


SASS = {
    "IMAD R0, R2, R3, R4": lambda a, b, c: a * b + c,
    "IMAD.WIDE.U32 R0, R2, 0x4, R4": lambda a, b, c: a * 4 + c,
    "IMAD.MOV R0, RZ, RZ, -R2": lambda a, b, c: -a,
    "IADD3 R0, P1, R2.reuse, -UR3, ~R4": lambda a, b, c: a - b + ~c,
    "ULEA UR0, UR2, UR3, 0x3": lambda a, b, c: (a << 3) + b,
    "LEA.HI R0, R2, R3, R4, 0x5": lambda a, b, c: ((c << 32 | a) << 5 >> 32) + b,
    "SHF.L.U32 R0, R2, R3, RZ": lambda a, b, c: a << min(b, 32),
    "SHF.L.W.U32 R0, R2, R3, RZ": lambda a, b, c: a << b % 32,
    "SHF.L.U64.HI R0, R2, 0x2, R3": lambda a, b, c: (b << 32 | a) << 2 >> 32,
    "SHF.R.U64 R0, R2, 0x7, R3": lambda a, b, c: (b << 32 | a) >> 7,
    "SHF.R.S32.HI R0, RZ, 0x1f, R2": lambda a, b, c: signed(a, 32) >> 31,
    "SEL R0, R3, R4, !P0": lambda a, b, c: c if a & 1 else b,
    "HFMA2.MMA R0, -RZ, RZ, 0, 2.384185791015625e-07": lambda a, b, c: 4,
    "IMAD.HI.U32 R0, R2, R3, RZ": lambda a, b, c: a * b >> 32,
    "IMAD.HI R0, R2, -0x6db6db6d, R3": lambda a, b, c: signed(a, 32) * -0x6DB6DB6D + (c << 32 | b) >> 32,
    "LEA.HI.SX32 R0, R2, R3, 0x1e": lambda a, b, c: (signed(a, 32) >> 2) + b,
    "IMNMX R0, R2, R3, !PT": lambda a, b, c: max(signed(a, 32), signed(b, 32)),
    "VIADDMNMX.U32 R0, R2, R3, R4, PT": lambda a, b, c: min((a + b) % 2**32, c),
    "P2R R0, PR, RZ, 0x1": lambda a, b, c: a & 1,
    "IABS R0, R2": lambda a, b, c: abs(signed(a, 32)),
    "SGXT R0, R2, 0x5": lambda a, b, c: signed(a, 5),
    "PRMT R0, R2, 0x9940, R3": lambda a, b, c: a & 255 | (b & 255) << 8 | -(a >> 15 & 1) << 16,
    "ISETP.GE.AND P1, PT, R2, R3, !P0": lambda a, b, c: signed(a, 32) >= signed(b, 32) and not a & 1,
    "ISETP.GT.U32.AND.EX P1, PT, R3, R4, PT, P0": lambda a, b, c: b > c or (b == c and a & 1),
    "PLOP3.LUT P1, PT, P0, PT, PT, 0x8, 0x0": lambda a, b, c: not a & 1,
}
AMD = {
    "v_lshl_add_u32 v0, v2, v3, s4": lambda a, b, c: (a << b % 32) + c,
    "v_lshl_add_u64 v[0:1], v[2:3], 2, s[4:5]": lambda a, b, c: (a << 2) + c,
    "v_add_lshl_u32 v0, v2, v3, 2": lambda a, b, c: a + b << 2,
    "v_add_co_u32_e32 v0, vcc, s2, v3": lambda a, b, c: a + b,
    "v_subrev_u32_e32 v0, 5, v2": lambda a, b, c: a - 5,
    "v_xor_b32_e32 v0, 0x70, v2": lambda a, b, c: a ^ 0x70,
    "v_xad_u32 v0, v2, v3, v4": lambda a, b, c: (a ^ b) + c,
    "v_and_or_b32 v0, v2, 31, v3": lambda a, b, c: a & 31 | b,
    "v_bfe_u32 v0, v2, 10, 10": lambda a, b, c: a >> 10 & 1023,
    "s_bfe_u32 s0, s2, 0x50003": lambda a, b, c: a >> 3 & 31,
    "v_mad_u32_u24 v0, v2, 12, v3": lambda a, b, c: a % 2**24 * 12 + b,
    "v_mul_i32_i24_e32 v0, -4, v2": lambda a, b, c: signed(a, 24) * -4,
    "v_mad_co_u64_u32 v[0:1], null, v2, v3, v[4:5]": lambda a, b, c: a * b + c,
    "v_ashrrev_i32_e32 v0, v2, v3": lambda a, b, c: signed(b, 32) >> a % 32,
    "v_ashrrev_i64 v[0:1], 30, v[2:3]": lambda a, b, c: (b << 32 | a) >> 30,
    "v_lshlrev_b64 v[0:1], v4, v[2:3]": lambda a, b, c: a << c % 64,
    "v_cndmask_b32_e32 v0, v3, v4, vcc": lambda a, b, c: c if a & 1 else b,
    "s_cselect_b32 s0, s3, -1": lambda a, b, c: b if a & 1 else -1,
    "s_addk_i32 s2, 0xfff0": lambda a, b, c: a - 16,
    "v_mul_hi_i32 v0, v2, v3": lambda a, b, c: signed(a, 32) * signed(b, 32) >> 32,
    "v_mbcnt_lo_u32_b32 v0, -1, v3": lambda a, b, c: min(a % 64, 32) + b,
    "v_mbcnt_hi_u32_b32 v0, -1, v3": lambda a, b, c: max(a % 64 - 32, 0) + b,
    "v_min_u32_e32 v0, v2, v3": lambda a, b, c: min(a, b),
    "v_bfe_i32 v0, v2, 3, 5": lambda a, b, c: signed(a >> 3, 5),
    "v_ashrrev_i16_e32 v0, 2, v2": lambda a, b, c: signed(a, 16) >> 2 & 0xFFFF,
    "v_mul_lo_u16 v2.h, v3.l, v4.h": lambda a, b, c: a & 0xFFFF | b * (c >> 16) << 16,
    "v_add_u32_sdwa v0, sext(v2), v3 dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:BYTE_1 src1_sel:WORD_1": (
        lambda a, b, c: signed(a >> 8, 8) + (b >> 16)
    ),
    "v_cmp_gt_i32_e32 vcc, s2, v3": lambda a, b, c: signed(a, 32) > signed(b, 32),
    "s_cmp_lg_u32 s2, s3": lambda a, b, c: a != b,
    "s_andn2_b64 s[0:1], s[2:3], s[4:5]": lambda a, b, c: a & ~c,
}


def test_integer_instructions_compute_what_they_should():
    for decode, meanings in ((nvidia, SASS), (amd, AMD)):
        for text, meaning in meanings.items():
            agrees(decode(text), meaning)


def test_every_truth_table_is_lifted():
    for table in range(256):
        [statement] = nvidia(f"LOP3.LUT R0, R2, R3, R4, {table:#x}, !PT").statements
        assert evaluate(statement.value, {"R2": 0xF0, "R3": 0xCC, "R4": 0xAA}) & 0xFF == table


@pytest.mark.parametrize(
    ("decode", "text"),
    [
        (nvidia, "IADD3.X R0, R2, R3, RZ, P0, !PT"),
        (nvidia, "IMAD.HI.U32 R0, R2, R3, c[0x0][0x160]"),
        (nvidia, "LDC.U16 R0, c[0x0][0x160]"),
        (nvidia, "FADD R0, -R2, R3"),
        (amd, "v_mov_b32_dpp v0, v2 row_shr:1 row_mask:0xf bank_mask:0xf"),
        (amd, "v_add_u32_e64 v0, v2, v3 clamp"),
        (amd, "v_add_co_ci_u32_e32 v0, vcc_lo, v2, v3, vcc_lo"),
        (amd, "v_cndmask_b32_e64 v0, -v2, v3, vcc"),
    ],
)
def test_what_is_not_known_exactly_is_not_stated(decode, text):
    assert decode(text).statements == ()


def test_predicate_logic_writes_only_its_results():
    logic = nvidia("PLOP3.LUT P0, PT, P2, PT, PT, 0x8, 0x0")
    assert (logic.reads, logic.writes) == (("P2",), ("P0",))


def test_operands_are_typed():
    guarded = Statement(Register("R0", 32), INDICES["threadIdx.y"], Register("P1", 1))
    assert nvidia("@P1 S2R R0, SR_TID.Y").statements == (guarded,)
    address = Operation(Op.ADD, 32, (Register("R2", 32), Immediate(16, 32)))
    assert nvidia("LDS.128 R4, [R2+0x10]").operands[1] == Memory(address, 128, Space.SHARED)
    assert amd("s_mov_b64 s[4:5], -1").operands == (Register("s4", 64), Immediate(-1, 32))
    module = ptx.read_module(".target sm_80\n.entry k() { ld.shared.f32 %f1, [%rd2]; }")
    [load], _ = ptx.decode(module, module.routines[0])
    assert load.operands == (Register("%f1", 32), Memory(Register("%rd2", 64), 32, Space.SHARED))
