"""RISC-V, from gcc and clang, as objects and as linked files. The lifter's test against qemu is in test_lifters.py."""

import re
import subprocess
import sys

import pytest
from support import ROOT, assert_holds, assert_refused, facts, verdicts

from subfloor.loading import load
from subfloor.model.program import Input
from subfloor.toolchains import bundled_clang

GCC = "riscv64-linux-gnu-gcc"
LIBRARIES = "/usr/riscv64-linux-gnu/lib"


def column(found, fact, names):
    return {name: found[name][fact] for name in names}


def test_at_most_four_other_files_name_it():
    files = (path for path in (ROOT / "src").rglob("*") if path.suffix in (".py", ".js", ".txt", ".html", ".c", ".h"))
    naming = [path for path in files if re.search(r"(?i)risc-?v|\brv(64|a2)", path.read_text())]
    assert 0 < len([path for path in naming if path.parent.name != "riscv"]) <= 4


PROGRAM = """
int counter, table[4];
__attribute__((noinline)) int step(int x) { counter += x; return table[x & 3]; }
int total(int n) { int sum = 0; for (int i = 0; i < n; i++) sum += step(i); return sum; }
int tail(int x) { return step(x + 1); }
int pick(int which, int a, int b) {
    switch (which) {
    case 0: return a + b;
    case 1: return a * b;
    case 2: while (a > 9) a = a / b - 1; return a;
    case 3: return a << b;
    case 4: return a ^ b;
    case 5: return a - b;
    case 6: return a | b;
    }
    return 0;
}
#define EACH(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11) f(12) f(13) f(14) f(15)
#define LOAD(i) long v##i = p[i];
#define STORE(i) p[i] = v##i;
void pressed(volatile long *p) { EACH(LOAD) p[20] = step(p[21]); EACH(STORE) }
int main(void) { return 0; }
"""
NAMES = ("total", "tail", "pick", "pressed")


@pytest.mark.parametrize(
    "flags", ["-fno-pie -no-pie", "-fPIC -shared -s", "-mno-relax -march=rv64g", "-msave-restore -mcmodel=medany"]
)
def test_linking_and_relaxing_change_no_fact(cli, write, run, flags):
    write("f.c", PROGRAM)
    run(GCC, "-O2", *flags.split(), "-c", "f.c")
    run(GCC, *flags.split(), "f.o", "-o", "f")
    unlinked, linked = (facts(cli("inspect", name, *(f"-f{n}" for n in NAMES), "--json")) for name in ("f.o", "f"))
    for fact in ("calls", "branches", "stack_bytes", "spill_bytes"):
        assert column(unlinked, fact, NAMES) == column(linked, fact, NAMES)
    assert column(linked, "loops", NAMES) == {"total": 1, "tail": 0, "pick": 1, "pressed": 0}
    assert column(linked, "spills", NAMES) == {"total": False, "tail": False, "pick": False, "pressed": True}
    assert (linked["pick"]["calls"], linked["pick"]["divides"]) == (0, 1)
    assert_holds(cli("check", "f", "-f", "total", "-f", "tail", "-e", 'calls_to("step") and abi_ok'))
    assert "fails" not in dict(verdicts(cli("check", "f", "-e", "abi_ok", "--json"))).values()


def test_a_stripped_program_without_unwind_entries_is_divided(write, run, tmp_path):
    """gcc leaves them out of C by default, and `abort` is followed at once by the next function."""
    fatal = "void abort(void); __attribute__((noinline)) void fatal(int x) { if (x) abort(); }"
    write("f.c", fatal + PROGRAM.replace("return 0; }", "fatal(counter); return total(counter); }"))
    run(GCC, "-O2", "-static", "-fno-toplevel-reorder", "f.c", "-o", "f")
    run("riscv64-linux-gnu-strip", "f", "-o", "stripped")
    sizes = re.findall(r"(\w+) (\w+) T (?:fatal|step|total)\n", run("riscv64-linux-gnu-nm", "-S", "f"))
    parts = {function.parts[0] for function in load(Input(str(tmp_path / "stripped"))).functions}
    assert len(sizes) == 3
    assert {range(int(at, 16), int(at, 16) + int(size, 16)) for at, size in sizes} <= parts


VECTORS = """
#include <riscv_vector.h>
void use(void *), rest(void);
void saxpy(float *restrict y, const float *x, float a, long n) { for (long i = 0; i < n; i++) y[i] += a * x[i]; }
void gather(int *restrict y, const int *x, const int *k, int n) { for (int i = 0; i < n; i++) y[i] = x[k[i]]; }
void prefix(int *y, int n) { for (int i = 1; i < n; i++) y[i] += y[i - 1]; }
float in_order(const float *a, int n) { float t = 0; for (int i = 0; i < n; i++) t += a[i]; return t; }
void copy(unsigned char *to, const unsigned char *from, size_t n) {
    for (size_t vl; n; n -= vl, from += vl, to += vl) {
        vl = __riscv_vsetvl_e8m8(n);
        __riscv_vse8_v_u8m8(to, __riscv_vle8_v_u8m8(from, vl), vl);
    }
}
#define TWICE(name, vl) void name(float *a, float *end) { for (; a < end; a += vl) { \\
    vfloat32m1_t v = __riscv_vle32_v_f32m1(a, vl); __riscv_vse32_v_f32m1(a, __riscv_vfadd_vv_f32m1(v, v, vl), vl); } }
TWICE(one_lane, 1)
TWICE(two_lanes, 2)
void across_call(float *a, size_t vl) {
    vfloat32m1_t v = __riscv_vle32_v_f32m1(a, vl);
    rest();
    __riscv_vse32_v_f32m1(a, v, vl);
}
vfloat32m1_t passed(vfloat32m1_t v) { rest(); return v; }
#define EACH(f) f(0, 1) f(1, 2) f(2, 3) f(3, 4) f(4, 0)
#define LOAD(i, j) vfloat32m8_t v##i = __riscv_vle32_v_f32m8(a + i * vl, vl);
#define MIX(i, j) v##i = __riscv_vfmul_vv_f32m8(v##i, v##j, vl);
#define STORE(i, j) __riscv_vse32_v_f32m8(a + i * vl, v##i, vl);
void pressed(float *a, size_t vl, int n) { EACH(LOAD) while (n--) { EACH(MIX) } EACH(STORE) }
"""


def test_vectors(cli, write):
    write("f.c", VECTORS)
    found = facts(cli("inspect", "f.c", "--cc", "bundled", "--target", "rv64gcv", "--json"))
    expected = {"saxpy": True, "gather": True, "copy": True, "prefix": False, "one_lane": False, "in_order": None}
    assert column(found, "vectorized", expected) == expected
    assert column(found, "vector_bits", ["saxpy", "two_lanes"]) == {"saxpy": None, "two_lanes": 64}
    assert (found["pressed"]["spills"], found["pressed"]["spill_bytes"], found["saxpy"]["spills"]) == (
        True,
        None,
        False,
    )
    assert found["across_call"]["spills"] is not False
    assert all(each["abi_ok"] for each in found.values())
    arguments = ("f.c", "--cc", "bundled", "--target", "rv64gcv", "-f")
    assert_holds(cli("check", *arguments, "saxpy", "-e", 'vector_bits >= 128 and needs("v") and runs_on("rva23u64")'))
    assert cli("check", *arguments, "saxpy", "-e", 'runs_on("rva22u64")').status == 1
    assert "spill; spill" not in cli("inspect", *arguments, "pressed", "--asm").out


@pytest.mark.parametrize("flag", ["-msave-restore", "-mno-save-restore"])
def test_abi_ok_agrees_with_a_run_where_vectors_are_spilled(cli, write, run, tmp_path, flag):
    """With -msave-restore, clang 22 spills vectors over the saved registers."""
    write("f.c", VECTORS.replace("m1", "m8"))
    write(
        "main.c", "void across_call(float *, long); void rest(void) {} float a[32]; int main() { across_call(a, 32); }"
    )
    headers = bundled_clang.header_flags(bundled_clang.find(), "riscv64", False, False)
    run(
        bundled_clang.find(),
        "clang",
        "--target=riscv64-linux-gnu",
        "-march=rv64gcv",
        "-O2",
        flag,
        *headers,
        "-S",
        "f.c",
    )
    write("f.s", re.sub(r"\.(attribute|addrsig).*", "", (tmp_path / "f.s").read_text()))
    run(GCC, "-static", "-march=rv64gcv", "f.s", "main.c", "-o", "f")
    emulator = ["qemu-riscv64", "-cpu", "rv64,v=true,vlen=128", "f"]
    done = subprocess.run(emulator, cwd=tmp_path, capture_output=True, timeout=60)
    assert cli("check", "f", "-f", "across_call", "-e", "abi_ok").status == (1 if done.returncode else 0)


def test_a_compiler_that_is_too_old_gives_way(cli, write):
    write("f.c", VECTORS)
    write("g.c", "long f(long x) { return __builtin_popcountl(x); }")
    assert_holds(cli("check", "f.c", "--target", "rv64gcv", "-f", "copy", "-e", "vectorized"))
    assert_holds(cli("check", "g.c", "--target", "rva23u64", "-e", 'needs("zbb") and not runs_on("rv64gc")'))
    assert_holds(cli("check", "g.c", "--target", "rv64imac", "-e", 'runs_on("rv64imac")'))


SLOW = """
long quotient(long a, long b, double *c) { *c /= c[1]; return a / b + a / 8; }
long add(long *p) { return __atomic_fetch_add(p, 1, __ATOMIC_RELAXED); }
int exchange(int *p, int old) { return __atomic_compare_exchange_n(p, &old, 1, 0, __ATOMIC_RELAXED, 0); }
void fence(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
__attribute__((noreturn)) void fatal(const char *);
int checked(int *p, long i, long n) { if (i >= n) fatal("row index is out of range"); return p[i]; }
int other(int *p, long n) { if (n > 9) fatal("too many files"); return *p; }
"""


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_divides_atomics_and_bounds_checks(cli, write, cc):
    write("f.c", SLOW)
    found = facts(cli("inspect", "f.c", "--cc", cc, "--target", "riscv64", "--json"))
    counted = {
        (name, fact): row[fact] for name, row in found.items() for fact in ("divides", "atomics", "bounds_checks")
    }
    assert {key: count for key, count in counted.items() if count != 0} == {
        ("quotient", "divides"): 2,
        ("add", "atomics"): 1,
        ("exchange", "atomics"): 1,
        ("fence", "atomics"): 1,
        ("checked", "bounds_checks"): 1,
    }


SAVING = "addi sp, sp, -16; sd s1, 0(sp); li s1, 1; {}; ld s1, 0(sp); addi sp, sp, 16; ret"
BY_HAND = {
    "saved_holds": "addi sp, sp, -16; sd s1, 0(sp); fsd fs0, 8(sp); li s1, 1; fmv.d.x fs0, s1; "
    "ld s1, 0(sp); fld fs0, 8(sp); addi sp, sp, 16; ret",
    "parked_holds": "mv t0, s1; li s1, 1; mv s1, t0; ret",
    "other_link_holds": "jal t0, 1f; ret; 1: addi a0, a0, 1; jr t0",
    "half_saved_fails": "addi sp, sp, -16; sw s1, 0(sp); li s1, 1; lw s1, 0(sp); addi sp, sp, 16; ret",
    "half_float_fails": "addi sp, sp, -16; fsw fs0, 0(sp); fmv.w.x fs0, a0; flw fs0, 0(sp); addi sp, sp, 16; ret",
    "misaligned_fails": "addi sp, sp, -8; sd ra, 0(sp); call puts; ld ra, 0(sp); addi sp, sp, 8; ret",
    "one_path_fails": "addi sp, sp, -16; beqz a0, 1f; addi sp, sp, 16; 1: ret",
    "global_pointer_fails": "mv gp, a0; ret",
    "thread_pointer_fails": "li tp, 0; tail puts",
    "vector_frame_holds": "csrr t0, vlenb; sub sp, sp, t0; vs1r.v v8, (sp); csrr t0, vlenb; add sp, sp, t0; ret",
    "any_vector_holds": "vsetivli zero, 4, e32, m8, ta, ma; vmv.v.i v0, 0; ret",
    "variant_fails": ".variant_cc variant_fails; vsetivli zero, 4, e32, m2, ta, ma; vmv.v.i v0, 0; ret",
    "variant_holds": ".variant_cc variant_holds; vmv1r.v v8, v1; vsetivli zero, 4, e32, m2, ta, ma; vmv.v.i v0, 0; "
    "vmv1r.v v1, v8; fmv.d ft0, fs0; fadd.d fs0, fa0, fa0; fmv.d fs0, ft0; ret",
    "least_length_fails": "csrr t0, vlenb; sub sp, sp, t0; addi sp, sp, 16; ret",
    "vector_frame_fails": "csrr t0, vlenb; slli t1, t0, 1; sub sp, sp, t1; add sp, sp, t0; ret",
    "fixed_room_unknown": SAVING.format("addi sp, sp, -16; vs1r.v v8, (sp); addi sp, sp, 16"),
    "middle_length_unknown": SAVING.format("addi sp, sp, -64; vs1r.v v8, (sp); addi sp, sp, 64"),
    "full_length_unknown": SAVING.format(
        "addi sp, sp, -16; vsetvli t0, zero, e32, m1, ta, ma; vse32.v v8, (sp); addi sp, sp, 16"
    ),
    "given_length_unknown": SAVING.format(
        "addi sp, sp, -16; vsetvli t0, a0, e32, m1, ta, ma; vse32.v v8, (sp); addi sp, sp, 16"
    ),
    "constant_length_holds": SAVING.format(
        "addi sp, sp, -160; li a0, 40; 1: vsetvli t0, a0, e32, m8, ta, ma; vse32.v v8, (sp); addi a1, a1, -1; "
        "bnez a1, 1b; addi sp, sp, 160"
    ),
    "constant_length_unknown": SAVING.format(
        "addi sp, sp, -128; li a0, 40; vsetvli t0, a0, e32, m8, ta, ma; vse32.v v8, (sp); addi sp, sp, 128"
    ),
    "filled_array_holds": SAVING.format(
        "addi sp, sp, -64; mv a1, sp; li a0, 64; 1: vsetvli t0, a0, e8, m1, ta, ma; vse8.v v8, (a1); add a1, a1, t0; "
        "sub a0, a0, t0; bnez a0, 1b; addi sp, sp, 64"
    ),
    "overfilled_array_unknown": SAVING.format(
        "addi sp, sp, -64; mv a1, sp; li a0, 65; 1: vsetvli t0, a0, e8, m1, ta, ma; vse8.v v8, (a1); add a1, a1, t0; "
        "sub a0, a0, t0; bnez a0, 1b; addi sp, sp, 64"
    ),
    "overfilled_by_words_unknown": SAVING.format(
        "addi sp, sp, -64; mv a1, sp; li a0, 17; 1: vsetvli t0, a0, e8, mf4, ta, ma; "
        "vsetvli zero, t0, e32, m1, ta, ma; vse32.v v8, (a1); slli t1, t0, 2; add a1, a1, t1; "
        "sub a0, a0, t0; bnez a0, 1b; addi sp, sp, 64"
    ),
    "filled_as_told_holds": SAVING.format(
        "addi sp, sp, -64; mv a1, sp; 1: vsetvli t0, a0, e8, m1, ta, ma; vse8.v v8, (a1); add a1, a1, t0; "
        "sub a0, a0, t0; bnez a0, 1b; addi sp, sp, 64"
    ),
    "mask_unknown": SAVING.format(
        "addi sp, sp, -16; li a0, 136; vsetvli zero, a0, e8, m8, ta, ma; vsm.v v8, (sp); addi sp, sp, 16"
    ),
    "mask_holds": SAVING.format(
        "addi sp, sp, -16; li a0, 128; vsetvli zero, a0, e8, m8, ta, ma; vsm.v v8, (sp); addi sp, sp, 16"
    ),
    "type_in_register_unknown": SAVING.format(
        "addi sp, sp, -32; li a0, 40; vsetvl t0, a0, a1; vse8.v v8, (sp); addi sp, sp, 32"
    ),
    "fixed_length_holds": SAVING.format(
        "addi sp, sp, -16; vsetivli zero, 4, e32, m1, ta, ma; vse32.v v8, (sp); addi sp, sp, 16"
    ),
    "scaled_room_holds": SAVING.format(
        "csrr t0, vlenb; slli t0, t0, 1; sub sp, sp, t0; vsetvli t1, zero, e32, m2, ta, ma; vse32.v v8, (sp); "
        "vs2r.v v8, (sp); csrr t0, vlenb; slli t0, t0, 1; add sp, sp, t0"
    ),
    "half_scaled_room_unknown": SAVING.format(
        "addi sp, sp, -16; csrr t0, vlenb; sub sp, sp, t0; vs2r.v v8, (sp); csrr t0, vlenb; add sp, sp, t0; "
        "addi sp, sp, 16"
    ),
}


def test_abi_ok_by_hand(cli, write):
    write("f.s", "".join(f".globl {name}\n{name}: {code}\n" for name, code in BY_HAND.items()))
    found = dict(verdicts(cli("check", "f.s", "--target", "rv64gcv", "-e", "abi_ok", "--json")))
    assert found == {name: name.rpartition("_")[2] for name in BY_HAND}


GUARDS = """
long getauxval(long), syscall(long, ...), __riscv_hwprobe(long *, long, long, void *, int);
extern struct { unsigned length; unsigned long features[2]; } __riscv_feature_bits;
static long raw(long number, long *pair) {
    register long a7 __asm__("a7") = number, a0 __asm__("a0") = (long)pair, a1 __asm__("a1") = 1;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a7), "r"(a1) : "memory");
    return a0;
}
__attribute__((noinline)) static void wide(void) { __asm__ volatile("vsetivli zero, 4, e8, m1, ta, ma"); }
__attribute__((constructor)) static void start(void) { long pair[2] = {4, 0}; if (TEST) wide(); }
"""


@pytest.mark.parametrize(
    ("test", "status"),
    [
        ("1", 1),
        ("getauxval(16) >> 21 & 1", 0),
        ("__riscv_feature_bits.features[0] >> 21 & 1", 3),  # Its filler is not in the file.
        ("getauxval(16) >> 2 & 1", 1),
        ("(raw(258, pair), pair[1] & 2)", 1),
        ("(__riscv_hwprobe(pair, 1, 0, 0, 0), pair[1] & 2)", 1),
        ("(__riscv_hwprobe(pair, 1, 0, 0, 0), pair[1] & 4)", 0),
        ("(syscall(258, pair, 1, 0, 0, 0), pair[1] & 4)", 0),
        ("(syscall(169, pair, 0), pair[1] & 4)", 1),
        ("(raw(258, pair), pair[1] & 4)", 0),
        ("(raw(169, pair), pair[1] & 4)", 1),
    ],
)
def test_audit_knows_how_the_cpu_is_asked(cli, write, run, test, status):
    write("f.c", GUARDS)
    run(GCC, "-O2", "-march=rv64gcv", "-shared", "-fPIC", "-s", f"-DTEST={test}", "f.c", "-o", "f.so")
    outcome = cli("audit", "f.so", "--baseline", "rv64gc")
    assert outcome.status == status, outcome.out + outcome.err


def test_diff_ignores_where_things_lie(cli, write, run):
    write("a.c", PROGRAM)
    write("b.c", f"int moved[9] = {{1}}; int first(int x) {{ return moved[x]++; }}\n{PROGRAM}")
    write("c.c", PROGRAM.replace("counter += x", "table[0] += x"))
    for flags in (["-c"], ["-shared", "-fPIC"], ["-fno-pie", "-no-pie"]):
        for name in "abc":
            run(GCC, "-O2", *flags, f"{name}.c", "-o", name)
        assert_holds(cli("diff", "a", "b", "-f", "step", *(f"-f{name}" for name in NAMES)))
        assert cli("diff", "a", "c", "-f", "step").status == 1


def test_a_lock_names_a_loop_that_is_no_longer_vectorized(cli, write):
    write("f.c", VECTORS)
    arguments = ("f.c", "--cc", "bundled", "--target", "rv64gcv", "-f", "saxpy")
    assert_holds(cli("lock", *arguments))
    assert_holds(cli("check", "--locked"))
    write("f.c", VECTORS.replace("y[i] += a * x[i]", "y[i] = a = a * y[i] + x[i]"))
    outcome = cli("check", "--locked")
    assert outcome.status == 1
    assert "vectorized" in outcome.out


@pytest.mark.parametrize(
    ("text", "needs"),
    [
        ("sh2add a0, a1, a2", "zba"),
        ("vle32.v v8, (a0)", "v"),
        ("bne s0, s1, .L1", "every rv64gc"),
        ("__riscv_vfmacc_vv_f32m4_tu", "vfmacc.vv"),
        ("__riscv_cpop_32", "cpopw"),
    ],
)
def test_explain(cli, text, needs):
    out = cli("explain", text).out
    assert "RISC-V" in out
    assert re.search(rf"(Needs|Becomes) .*\b{needs}\b", out)


def test_the_lab_and_superopt_refuse_it_by_name(cli, write, run):
    write("f.c", PROGRAM)
    run(GCC, "-O2", "-c", "f.c")
    assert_refused(cli("run", "f.o"), "RISC-V")
    assert_refused(cli("call", "f.c", "int tail(int)", "1", "--target", "riscv64"), "RISC-V")
    assert_refused(cli("superopt", "f.o", "-f", "tail"), "RISC-V")


def test_a_part_of_glibc_agrees_with_objdump(cli, run):
    library = f"{LIBRARIES}/libresolv.so.2"
    script = ROOT / "benchmarks" / "objdump_agreement.py"
    assert " 0 differences" in run(sys.executable, script, "--objdump", "riscv64-linux-gnu-objdump", library)
    assert_holds(cli("check", library, "-f", "ns_*", "-e", 'abi_ok and runs_on("rv64gc")', "-j", "1"))
