"""AArch64, from the bundled cross compiler."""

import random
import re
from collections import Counter
from pathlib import Path

import pytest
from test_control_flow import FLOW
from test_spills import FRAMES

import subfloor
from subfloor.arch.aarch64.decoder import Aarch64Decoder
from subfloor.arch.aarch64.forms import disassembler, features_of_mnemonic
from subfloor.model.instruction import Flow
from subfloor.toolchains import bundled_clang

SUMS = """
    int bytes(const signed char *a, const signed char *b, long n) {
        int s = 0;
        for (long i = 0; i < n; i++) s += a[i] * b[i];
        return s;
    }
    float ordered(const float *a, long n) { float s = 0; for (long i = 0; i < n; i++) s += a[i] * a[i]; return s; }
    int bump(int *p) { return __atomic_add_fetch(p, 1, __ATOMIC_SEQ_CST); }
    int ones(unsigned long x) { return __builtin_popcountl(x); }
"""


def load(source, target="aarch64", flags="-O2"):
    return subfloor.load(source, cc="bundled", target=target, flags=flags)


def test_packed_instructions_alone_do_not_make_code_vectorized(write):
    text = (Path(__file__).parent / "sources" / "shapes.c").read_text()
    portable = "\n\n".join(part for part in text.split("\n\n")[1:] if "_mm" not in part and "ldcopy" not in part)
    headers = "".join(f"#include <{name}.h>\n" for name in ("math", "stdint", "string"))
    found = {f.symbol: f.fact("vectorized") for f in load(write("shapes.c", f"{headers}int ext(int);\n{portable}"))}
    assert len(found) > 25
    assert found == {name: name.startswith("packed_") for name in found}


def test_features_and_cores(write):
    source = write("sums.c", SUMS)
    plain, modern = load(source), load(source, "neoverse-n1")
    plain.functions.expect('runs_on("cortex-a53") and not needs("lse")')
    plain["ones"].expect('uses("cnt") and not vectorized')
    plain["ordered"].expect("not vectorized")
    modern["bump"].expect('needs("lse") and not runs_on("cortex-a72") and runs_on("armv8.1-a")')
    modern["bytes"].expect('needs("dotprod") and vector_bits == 128 and runs_on("armv8.2-a+dotprod")')
    assert "x86-64 family" in plain["ones"].check('runs_on("haswell")').evidence


def test_the_width_of_scalable_vectors_is_known_only_in_bounds(write):
    source = write("scale.c", "void scale(float *x, long n) { for (long i = 0; i < n; i++) x[i] *= 3; }")
    loop = load(source, "neoverse-v1")["scale"].loop(1)
    loop.expect('vectorized and needs("sve") and vector_bits >= 128 and not runs_on("neoverse-n1")')
    assert loop.check("vector_bits >= 256").verdict == "unknown"
    assert load(source, "neoverse-v1", "-O2 -msve-vector-bits=256")["scale"].fact("vector_bits") == 256


@pytest.mark.parametrize("flags", ["-O2 -fPIC", "-Os -fno-pic -mbranch-protection=standard"])
def test_control_flow_in_an_object_and_a_stripped_library(write, run, tmp_path, flags):
    source, zig = write("flow.c", FLOW), bundled_clang.find()
    run(zig, "clang", "--target=aarch64-linux-gnu", *flags.split(), "-fPIC", "-c", "flow.c")
    run(zig, "ld.lld", "-shared", "-s", "flow.o", "-o", "flow.so")
    for program in (load(source, flags=flags), subfloor.load(tmp_path / "flow.so")):
        program["choose"].expect('loops == 1 and calls == 1 and calls_to("other")')
        program["interpret"].expect("loops == 1 and calls == 1")
        program["pointer*"].expect("loops == 0 and calls == 1")
        program["fatal"].expect('loops == 0 and calls_to("die")')


def test_a_jump_table_with_signed_entries(write):
    source = write(
        "table.s",
        """
        .text
        .globl pick
        .type pick, %function
        pick:   b 2f
        0:      subs w1, w1, #1
                b.ne 0b
                ret
        2:      cmp w0, #1
                b.hi 1f
                adrp x2, table
                add x2, x2, :lo12:table
                ldrb w2, [x2, w0, uxtw]
                adr x3, 1f
                add x2, x3, w2, sxtb #2
                br x2
        1:      ret
        .size pick, . - pick
        .section .rodata
        table:  .byte (0b - 1b) / 4, 0
        """,
    )
    load(source)["pick"].expect("loops == 1 and calls == 0 and branches == 2")


def test_saved_registers_and_arrays_are_no_spills(write):
    program = load(write("frames.c", FRAMES), flags="-O2 -fstack-protector-all")
    assert {function.symbol for function in program if function.fact("spills") is not False} == set()


def test_code_for_the_other_family_is_named(write, cli):
    write("arm.s", ".globl f\nf: add x0, x0, x1\nret\n")
    write("intel.s", ".globl f\nf: add %rsi, %rdi\nret\n")
    assert "aarch64 CPU family" in cli("inspect", "arm.s", "--target", "x86-64").err
    assert "x86-64 CPU family" in cli("inspect", "intel.s", "--cc", "bundled", "--target", "aarch64").err
    write("plain.c", "int f(void) { return 1; }")
    assert ("built x86-64 code, not aarch64") in cli(
        "inspect", "plain.c", "--cc", "/usr/bin/gcc", "--target", "aarch64"
    ).err


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_readings_agree_with_the_full_one_on_any_words(seed):
    code, decoder = random.Random(seed).randbytes(4 * 6000), Aarch64Decoder()
    full = decoder.decode(code, 0x10000)
    assert [i.address for i in full] == list(range(0x10000, 0x10000 + len(code), 4))
    assert Counter(i.form for i in full) == decoder.census(code)

    def outline(found):
        return [(i.address, i.mnemonic, i.flow, i.conditional, i.targets, () if i.targets else i.reads) for i in found]

    transfers = (i for i in full if i.flow is not Flow.NEXT and i.mnemonic != "udf")
    assert outline(transfers) == outline(decoder.transfers(code, 0x10000))


def test_a_census_tells_the_aliases_that_registers_choose():
    rng, words = random.Random(5), []
    for _ in range(20_000):
        word = rng.getrandbits(32)
        for shift in rng.sample([0, 5, 10, 16], 3):
            word = word & ~(31 << shift) | rng.choice([0, 1, 30, 31]) << shift
        words.append(word.to_bytes(4, "little"))
    code, decoder = b"".join(words), Aarch64Decoder()
    assert Counter(i.form for i in decoder.decode(code, 0)) == decoder.census(code)


@pytest.mark.parametrize("address", [0, 0x7F00_1234_5FF0])
def test_remembered_and_aimed_instructions_read_as_the_disassembler_has_them(address):
    rng = random.Random(address)
    words = [top << 24 | rng.getrandbits(rng.choice([8, 24])) for top in range(256) for _ in range(12)] * 2
    code = b"".join(word.to_bytes(4, "little") for word in words)
    wanted = [f"{name} {operands}".strip() for _, _, name, operands in disassembler().disasm_lite(code, address)]
    found = Aarch64Decoder().decode(code, address)
    assert [instruction.text for instruction in found] == wanted
    assert all(int(i.text.split()[-1].lstrip("#"), 0) == i.targets[0] % (1 << 64) for i in found if i.targets)


def test_mnemonics_agree_with_llvm(write, run, tmp_path):
    write("frames.c", FRAMES + SUMS)
    run(bundled_clang.find(), "clang", "--target=aarch64-linux-gnu", "-O3", "-c", "frames.c")
    listed = Counter(
        re.findall(r"^ +[\da-f]+:\s+(\S+)", run("llvm-objdump", "-d", "--no-show-raw-insn", "frames.o"), re.M)
    )
    functions = list(subfloor.load(tmp_path / "frames.o"))
    assert {name: sum(f.fact("count", name) for f in functions) for name in listed} == listed


def test_features_of_a_bare_mnemonic():
    found = [features_of_mnemonic(name) for name in ("add", "sdot", "casal", "whilelo")]
    assert found == [(), ("dotprod",), ("lse",), ("sve",)]


def test_one_number_in_a_vector_register_is_neither_a_vector_nor_a_spill(write):
    source = write(
        "lanes.c",
        """
        #include <arm_neon.h>
        void running(int8_t *a, int n) { for (int i = 1; i < n; i++) a[i] = vqaddb_s8(a[i], a[i - 1]); }
        int8_t twice(int8_t a, int8_t b) { return vqaddb_s8(vqsubb_s8(a, b), b); }
        int8_t narrow(int16_t a) { return vqmovnh_s16(a); }
        long double negate(long double a) { return -a; }
        long double sign(long double a, long double b) { return __builtin_copysignl(a, b); }
        void magnitudes(long double *a, int n) { for (int i = 0; i < n; i++) a[i] = __builtin_fabsl(a[i]); }
        void packed_swap(uint8_t *a, long n) {
            for (long i = 0; i < n; i += 8) vst1_u8(a + i, vrev32_u8(vld1_u8(a + i)));
        }
        uint32_t packed_word(uint32_t a, uint32_t b) {
            return vget_lane_u32(vreinterpret_u32_u8(vqadd_u8(vcreate_u8(a), vcreate_u8(b))), 0);
        }
        """,
    )
    found = {f.symbol: (f.fact("vector_bits"), f.fact("spills")) for f in load(source)}
    assert len(found) == 8
    assert found == {name: (64 * name.startswith("packed_"), False) for name in found}


def test_spilled_scalable_vectors_have_no_fixed_size(write):
    source = write(
        "kept.c",
        """
        #include <arm_sve.h>
        void other(void);
        void kept(float *p) {
            svfloat32_t a = svld1(svptrue_b32(), p);
            other();
            svst1(svptrue_b32(), p, svadd_x(svptrue_b32(), a, a));
        }
        """,
    )
    kept = load(source, "armv9-a")["kept"]
    assert (kept.fact("spills"), kept.check("spill_bytes <= 16").verdict) == (True, "unknown")
    load(source, "armv9-a", "-O2 -msve-vector-bits=512")["kept"].expect("spill_bytes == 64")


def test_system_registers_need_their_features(write):
    lines = {"rng": "mrs x0, rndr", "dit": "msr dit, #1", "memtag": "dc gva, x0", "dpb": "dc cvap, x0"}
    lines |= {"sme": "mrs x0, tpidr2_el0", "plain": "mrs x0, tpidr_el0"}
    text = "".join(f".globl {name}\n{name}: {line}\nret\n" for name, line in lines.items())
    program = load(write("system.s", f".arch armv9-a+rng+memtag+sme\n{text}"))
    for name in lines.keys() - {"plain"}:
        program[name].expect(f'needs("{name}") and not runs_on("cortex-a72")')
    program["plain"].expect('runs_on("cortex-a72")')
    program["rng"].expect('runs_on("neoverse-v1")')


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("smstart; 1: ld1w z0.s, p0/z, [x0]; cbnz x1, 1b; smstop", "holds"),
        ("smstart sm; bsl z0.d, z0.d, z1.d, z2.d; fclamp z0.s, z1.s, z2.s; smstop sm", "holds"),
        ("ptrue p0.s; fmopa za0.s, p0/m, p0/m, z0.s, z1.s", "holds"),
        ("ptrue p0.s; smstop sm; bl g; smstart sm; ptrue p0.s", "holds"),
        ("ptrue p0.s", "fails"),
        ("smstart za; ptrue p0.s; smstop za", "fails"),
        ("smstart; smstop; ptrue p0.s", "fails"),
        ("smstart; ld1d z0.d, p0/z, [x0, z1.d]; smstop", "fails"),
        ("cbz x0, 1f; smstart; 1: ptrue p0.s", "unknown"),
    ],
)
def test_streaming_sve_needs_sme_alone(cli, write, code, verdict):
    write("a.s", f".arch armv9-a+sme2\n.globl f\nf: {code}; ret\n")
    outcome = cli("check", "a.s", "--target", "aarch64", "--cc", "bundled", "-e", 'runs_on("apple-m4")', "--json")
    assert outcome.json["results"][0]["verdict"] == verdict


def test_a_misspelt_extension_is_refused(cli, write):
    outcome = cli("check", write("a.c", "void f(void) {}"), "-e", 'not runs_on("armv8.2-a+dotprd")')
    assert (outcome.status, "dotprod" in outcome.err) == (2, True)
