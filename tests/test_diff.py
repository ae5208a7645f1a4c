"""`diff`: layout and register names are no change, and everything else is."""

import random
import re

import pytest
from support import assert_refused

ARM = ("--cc", "bundled", "--target", "aarch64")
CPUS = pytest.mark.parametrize("how", [(), ARM, ("--", "-fno-pic"), ("--", "-fPIC")], ids=str)

PROGRAM = """
    extern int puts(const char *), first(int), second(int), outer[8], other[8];
    extern __thread int near, far;
    static const int table[6] = {3, 1, 4, 1, 5, 9};
    static int hits, misses;
    int count(int x) { return x ? ++hits : ++misses; }
    int peek(void) { return hits; }
    double scale(double x) { return x * 1.2345; }
    int greet(void) { return puts("hello, world") + 1; }
    int look(int i) { return table[i]; }
    int call(int x) { return first(x) + 1; }
    int global(void) { return outer[2]; }
    int local(void) { return near; }
    int pick(int x, int y) {
        switch (x) {
        case 0: return first(y) + 3;
        case 1: return second(y) * 5;
        case 2: return first(y + 7) - y;
        case 3: return second(y ^ 9) | 64;
        case 4: case 6: return first(second(y));
        case 5: case 7: return second(first(y)) + y;
        case 8: return first(y * y) >> 2;
        case 9: return first(y / 3) << 2;
        case 10: return second(y / 7) << 3;
        case 11: return second(y % 5) << 4;
        }
        return 0;
    }
"""
FILLER = """
    extern int puts(const char *), unrelated(int);
    const char padding[5000] = {1};
    int zeroes[999];
    double filler(double x) { puts("filler"); return x * 9.75 + unrelated(padding[(int)x] + zeroes[3]++); }
"""
EDITS = {
    "scale": ("1.2345", "1.2346"),
    "greet": ("world", "worle"),
    "look": ("5, 9}", "5, 8}"),
    "call": ("first(x) + 1", "second(x) + 1"),
    "global": ("outer[2]", "other[2]"),
    "local": ("return near", "return far"),
    "peek": ("return hits", "return misses"),
    "pick": (
        "case 6: return first(second(y));\n        case 5: case 7",
        "case 7: return first(second(y));\n        case 5: case 6",
    ),
}
KERNEL = """
    __constant__ float weights[4] = {1, 2, 3, 4};
    __device__ int counter, spare;
    __noinline__ __device__ float helper(float x) { return x * x + 3; }
    extern "C" __global__ void k(float *a, double *d) {
        __shared__ float tile[64];
        int i = threadIdx.x;
        tile[i] = a[i];
        __syncthreads();
        a[i] = helper(tile[i ^ 1]) * weights[i & 3] + counter;
        d[i] *= 3.14159265358979;
    }
"""
LOOPS = """
    void add(float *restrict a, const float *restrict b, int n) {
        for (int i = 0; i < n; i++) a[i] += b[i] * 3.5f;
    }
    void two(int *a, long *b, long n) {
        for (long i = 0; i < n; i++) a[i] += 5;
        for (long j = 0; j < n; j++) b[j] ^= 7;
    }
"""


def having(outcome, status):
    assert outcome.status != 2, outcome.err
    return {function["name"] for function in outcome.json["functions"] if function["status"] == status}


def assembly(body):
    lines = body.replace(";", "\n")
    return f".intel_syntax noprefix\n.globl f\n.type f, @function\nf:\n{lines}\n.size f, .-f\n"


def test_facts_come_worst_first_and_before_the_listing(cli, write):
    write("a.c", LOOPS)
    outcome = cli("diff", "a.c", "-f", "add", "--left", "-O3", "--right=-O3 -fno-tree-vectorize")
    assert outcome.status == 1
    assert "no longer vectorized" in outcome.out.splitlines()[1]
    assert outcome.out.index("line 2") < outcome.out.index("addps")
    (function,) = cli("diff", "a.c", "-f", "add", "--left=-O3", "--right=-O1", "--json").json["functions"]
    assert function["changed"]["vectorized"] == function["loops"][0]["changed"]["vectorized"] == [True, False]


@CPUS
def test_layout_is_no_change(cli, write, how):
    write("a.c", PROGRAM)
    write("b.c", FILLER + PROGRAM)
    outcome = cli("diff", "a.c", "b.c", "--json", "--right=-falign-functions=64", *how)
    assert (having(outcome, "changed"), having(outcome, "added")) == (set(), {"filler"})
    assert having(cli("diff", "b.c", "a.c", "--json", *how), "removed") == {"filler"}
    assert cli("diff", "a.c", "--right=-falign-functions=64", *how).status == 0


@CPUS
@pytest.mark.parametrize("name", EDITS)
def test_one_edit_changes_one_function(cli, write, how, name):
    write("a.c", PROGRAM)
    write("b.c", PROGRAM.replace(*EDITS[name]))
    assert having(cli("diff", "a.c", "b.c", "--json", *how), "changed") == {name}


@pytest.mark.parametrize(
    "link",
    [("-shared", "-fPIC"), ("-shared", "-fPIC", "-fvisibility=hidden", "-s"), ("-no-pie", "-fno-pic", "-s")],
    ids=str,
)
def test_linked_files(cli, write, run, link):
    rest = "int outer[8], other[8]; int main(void) { return 0; }"
    rest += "int first(int x) { return x + 1; } int second(int x) { return x * 3; }"
    write("rest.c", rest + ("__thread int near, far;" if "-s" in link else ""))
    write("filler.c", FILLER)
    write("more.c", "int unrelated(int x) { return -x; }")

    def build(name, text, order):
        write("p.c", text)
        run("gcc", "-O2", *link, *order, "-o", name)

    build("a", PROGRAM, ("p.c", "rest.c", "filler.c", "more.c"))
    build("b", PROGRAM, ("more.c", "filler.c", "rest.c", "p.c"))
    assert having(cli("diff", "a", "b", "--json"), "changed") == set()
    for name, edit in EDITS.items():
        build("c", PROGRAM.replace(*edit), ("p.c", "rest.c", "filler.c", "more.c"))
        # A variable with no name, that no other code uses, is as good as any other.
        if not ("-s" in link and name == "global"):
            outcome = cli("diff", "a", "c", "--json")
            # Without a symbol, a table seems to reach over the constants after it.
            assert len(having(outcome, "changed")) in (1, 1 + ("-s" in link and name == "scale")), name


@pytest.mark.parametrize(
    ("left", "right", "status"),
    [
        (
            "lea ecx, [rdi+1]; imul ecx, esi; lea eax, [rcx+2]; ret",
            "lea r8d, [rdi+1]; imul r8d, esi; lea eax, [r8+2]; ret",
            0,
        ),
        ("lea edx, [rdi+1]; lea eax, [rdx+2]; ret", "lea ecx, [rdi+1]; lea eax, [rcx+2]; ret", 3),
        ("mov eax, [rdi]; mov [rsi], eax; mov eax, 1; ret", "mov ecx, [rdi]; mov [rsi], ecx; mov eax, 1; ret", 0),
        ("test edi, edi; sete cl; movzx eax, cl; ret", "test edi, edi; sete r8b; movzx eax, r8b; ret", 0),
        (
            "push rbx; mov rbx, rdi; call g; add rax, rbx; pop rbx; ret",
            "push r12; mov r12, rdi; call g; add rax, r12; pop r12; ret",
            0,
        ),
        ("1: dec edi; jnz 1b; ret", "nop; .p2align 5; 2: dec edi; jnz 2b; ret", 0),
        ("mov eax, edi; sub eax, esi; ret", "mov eax, esi; sub eax, edi; ret", 1),
        ("mov eax, edi; ret", "mov eax, esi; ret", 1),
        ("mov eax, edi; ret", "mov ecx, edi; ret", 1),
        ("mov eax, edi; ret", "mov rax, rdi; ret", 1),
        ("mov eax, 1; mov edx, 2; ret", "mov eax, 1; mov ecx, 2; ret", 1),
        ("mov rax, rbx; ret", "mov rax, r12; ret", 1),
        ("mov ecx, edi; mov eax, ecx; ret", "mov ebx, edi; mov eax, ebx; ret", 1),
        ("mov ecx, 1; jmp g", "mov r8d, 1; jmp g", 1),
        ("mov cl, 1; mov eax, ecx; ret", "mov dl, 1; mov eax, edx; ret", 1),
        ("mov eax, edi; mov ecx, esi; mul ecx; ret", "mov ecx, edi; mov eax, esi; mul eax; ret", 1),
        ("mov ecx, edi; xor ecx, ecx; mov eax, ecx; ret", "mov ecx, edi; xor ecx, esi; mov eax, ecx; ret", 1),
        ("1: inc eax; 2: dec edi; jnz 1b; ret", "1: inc eax; 2: dec edi; jnz 2b; ret", 1),
        ("add dword ptr [rdi], 1; ret", "lock add dword ptr [rdi], 1; ret", 1),
        ("vaddps ymm0, ymm0, ymm1; ret", "{evex} vaddps ymm0, ymm0, ymm1; ret", 1),
        (".byte 6; ret", ".byte 6; ret", 3),
        (".byte 6; ret", ".byte 7; ret", 3),
    ],
)
def test_what_counts_as_a_change(cli, write, left, right, status):
    write("a.s", assembly(left))
    write("b.s", assembly(right))
    assert cli("diff", "a.s", "b.s").status == cli("diff", "b.s", "a.s").status == status


MACHINES = {
    "x86-64": (
        (),
        ["rcx", "r8", "r9", "r10", "r11"],
        ["rdi", "rsi"],
        ["mov {d}, {a}", "add {d}, {a}", "sub {d}, {a}", "lea {d}, [{a}+{d}*2+{n}]", "xor {d}, [rip+data{k}]"],
        ("lea {d}, [rdi+{n}]", "mov [rdi+{n}], {a}", "test {a}, {a}; jz 1{n}f; inc {d}; {pad}1{n}:", "mov eax, 0; ret"),
    ),
    "aarch64": (
        ARM,
        ["x9", "x10", "x11", "x12", "x13", "x14"],
        ["x0", "x1"],
        [
            "mov {d}, {a}",
            "sub {d}, {d}, {a}",
            "madd {d}, {d}, {a}, x1",
            "adrp {d}, data{k}; ldr {d}, [{d}, :lo12:data{k}]",
        ],
        ("add {d}, x0, {n}", "str {a}, [x0, {n}]", "cbz {a}, 1{n}f; neg {d}, {d}; {pad}1{n}:", "mov x0, 0; ret"),
    ),
}


@pytest.mark.parametrize("machine", MACHINES)
def test_random_renamings_and_relocations_are_no_change_and_any_mutation_is_one(cli, write, machine):
    how, scratch, arguments, work, (start, store, branch, end) = MACHINES[machine]
    rng, count = random.Random(4), 60

    def program():
        # Every register holds a value of its own, and every result is stored, so that no mutation is harmless.
        rows = [{"form": form, "d": d, "a": d, "k": 0} for d in range(4) for form in (start, store)]
        for _ in range(rng.randrange(3, 12)):
            d, a = rng.sample(range(4), 2)
            rows.append({"form": rng.choice([*work, branch]), "d": d, "a": a, "k": rng.randrange(4)})
            rows.append({"form": store, "d": d, "a": d, "k": 0})
        return [row | {"n": 8 * n} for n, row in enumerate(rows, 1)]

    def mutated(rows):
        rows = [dict(row) for row in rows]
        row = rng.choice(rows)
        field = rng.choice(re.findall(r"\{([dank])\}", row["form"].replace("1{n}", "")))
        choices = {"d": range(5), "a": range(6), "k": range(4), "n": [row["n"] + 8]}[field]
        row[field] = rng.choice([value for value in choices if value != row[field]])
        return rows

    def source(name, programs, moved):
        pieces = []
        for number, rows in enumerate(programs):
            names = [*(rng.sample(scratch, 4) if moved else scratch[:4]), *arguments]
            body = [
                row["form"].format(
                    **row | {"d": names[row["d"]], "a": names[row["a"]]}, pad="nop;" * moved * rng.randrange(3)
                )
                for row in rows
            ]
            head = f".text;.globl f{number};.type f{number},%function;f{number}:"
            pieces.append(";".join([head, *body, end, f".size f{number},.-f{number}"]))
        pieces += [
            f".section .rodata;.balign 8;.skip {8 * moved * rng.randrange(999)};data{k}: .quad {k + 77}"
            for k in range(4)
        ]
        if moved:
            rng.shuffle(pieces)
        write(name, ".intel_syntax noprefix\n" * (not how) + "\n".join(pieces).replace(";", "\n") + "\n")

    programs = [program() for _ in range(count)]
    source("a.s", programs, moved=False)
    source("b.s", programs, moved=True)
    source("c.s", list(map(mutated, programs)), moved=True)
    assert cli("diff", "a.s", "b.s", *how).status == 0
    assert len(having(cli("diff", "a.s", "c.s", "--json", *how), "changed")) == count


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "compute_80", "gfx942", "gfx1201"])
def test_kernels(cli, write, target):
    suffix, head = ("hip", "#include <hip/hip_runtime.h>\n") if "gfx" in target else ("cu", "")

    def compared(text):
        write(f"b.{suffix}", head + text)
        return cli("diff", f"a.{suffix}", f"b.{suffix}", "--target", target, "--cc", "bundled", "--json")

    write(f"a.{suffix}", head + KERNEL)
    assert compared("\n\n" + KERNEL).status == 0
    moved = compared('__device__ int early[99]; extern "C" __global__ void e(int *p) { *p = early[*p]++; }' + KERNEL)
    assert (having(moved, "changed"), having(moved, "added")) == (set(), {"e"})
    for edit in (("3, 4}", "3, 5}"), ("+ counter", "+ spare"), ("358979", "358878"), ("[64]", "[128]")):
        assert having(compared(KERNEL.replace(*edit)), "changed") == {"k"}, edit


def test_ptx_registers_are_only_names(cli, write):
    text = """
        .version 8.0
        .target sm_80
        .address_size 64
        .visible .entry k(.param .u64 p) {
            .reg .b32 %r<9>; .reg .b64 %rd<9>;
            ld.param.u64 %rd1, [p]; ld.global.u32 %r1, [%rd1]; mov.u32 %r2, %tid.x;
            sub.s32 %r3, %r1, %r2; st.global.u32 [%rd1], %r3; ret;
        }
    """
    write("a.ptx", text)
    for edit, status in ((("%r1", "%r7"), 0), (("%r1, %r2", "%r2, %r1"), 1), (("tid.x", "tid.y"), 1)):
        write("b.ptx", text.replace(*edit))
        assert cli("diff", "a.ptx", "b.ptx", "--target", "compute_80").status == status


def test_a_line_narrows_to_its_loop_and_what_that_reads(cli, write):
    write("a.c", LOOPS)
    write("b.c", LOOPS.replace("^= 7", "^= 6").replace("3.5f", "4.5f"))
    assert [cli("diff", "a.c", "b.c", "--line", line).status for line in (2, 5, 6)] == [1, 0, 1]
    assert_refused(cli("diff", "a.c", "b.c", "--line", 3), "No loop")
    write("c.c", "\n\n" + LOOPS)
    assert cli("diff", "a.c", "c.c", "--line", 2, "--right-line", 4).status == 0


def test_data_that_no_code_reads_is_not_passed_over(cli, write):
    write("a.c", "const int t[] = {1, 2}; int f(void) { return 0; }")
    write("b.c", "const int t[] = {1, 3}; int f(void) { return 0; }")
    assert cli("diff", "a.c", "b.c").status == 3


def test_wrong_requests(cli, write):
    write("a.c", LOOPS)
    assert_refused(cli("diff", "a.c"), "--left")
    assert_refused(cli("diff", "a.c", "a.c", "-f", "ad"), "add")
    assert_refused(cli("diff", "a.c", "--left='"), "--left")


THROWING = "struct A {}; struct B {}; void g(), h(); void both(int x) { if (x) throw A(); throw B(); }\nint f() %s\n"


@pytest.mark.parametrize("link", [("-c",), ("-shared",), ("-shared", "-s", "-fvisibility=hidden")], ids=str)
def test_exception_handlers(cli, write, run, link):
    def build(name, body, *flags):
        run("g++", "-O2", "-fPIC", *link, *flags, write("e.cpp", THROWING % body), "-o", name)

    body = "{ try { g(); h(); } catch (A &) { return 1; } return 0; }"
    build("a", body)
    build("b", body, "-falign-functions=256", "-fdata-sections")
    assert cli("diff", "a", "b").status == 0
    for edit in (("A &", "B &"), ("A &", "int"), ("try { g();", "g(); try {")):
        build("b", body.replace(*edit))
        outcome = cli("diff", "a", "b")
        assert outcome.status == 1 and ("-s" in link or "; catch A at .L" in outcome.out), edit
    build("a", "{ g(); return 0; }")
    build("b", "noexcept { g(); return 0; }")
    assert cli("diff", "a", "b").status == 1


@CPUS
def test_changes_that_are_in_no_instruction(cli, write, how):
    source = "__thread int t = %d; int f() { return t; } void g(); __attribute__((%s)) void hook() { g(); }"
    write("a.c", source % (1, "constructor"))
    write("b.c", source % (2, "destructor"))
    assert having(cli("diff", "a.c", "b.c", "--json", *how), "changed") == {"f", "hook"}


def test_stripping_is_no_change_but_a_thread_local_value_is_not_passed_over(cli, write, run):
    for name, value in (("a", 1), ("b", 2)):
        source = f"static __thread int t = {value}; int f(void) {{ return t++; }}"
        run("gcc", "-O2", "-shared", "-fPIC", write("t.c", source), "-o", name)
    run("strip", "a", "-o", "bare")
    assert [cli("diff", *pair).status for pair in (("a", "bare"), ("bare", "a"), ("a", "b"))] == [0, 0, 3]


def test_the_frame_pointer_is_no_temporary(cli, write):
    source = ".globl f\nf: stp x29, x30, [sp, -16]!\nmov %s, sp\nbl g\nldp x29, x30, [sp], 16\nret\n"
    assert cli("diff", write("a.s", source % "x29"), write("b.s", source % "x9"), *ARM).status == 1


def test_of_two_loops_with_one_head_the_right_one_is_gone(cli, write):
    first, second = (f"for (int i = 0; i < n; i++)\n    {name}(i);\n" for name in "gh")
    write("a.c", f"void g(int), h(int); void f(int n) {{\n{first}{second}}}\n")
    write("b.c", f"void g(int), h(int); void f(int n) {{\n{second}}}\n")
    (function,) = cli("diff", "a.c", "b.c", "--json").json["functions"]
    assert [loop["lines"] for loop in function["loops"] if None in loop["lines"]] == [[2, None]]


def test_the_size_of_vectorized_code_is_neither_better_nor_worse(cli, write):
    (function,) = cli("diff", write("a.c", LOOPS), "-f", "add", "--left=-O1", "--right=-O3", "--json").json["functions"]
    tones = {change["fact"]: change["tone"] for change in function["changes"]}
    assert (tones["vectorized"], tones["instructions"]) == ("better", "changed") and "needs" not in tones


def test_a_removed_function_is_named_with_its_file(cli, write, run):
    for name in "fg":
        run("gcc", "-c", write(f"{name}.c", f"int {name}(void) {{ return 1; }}"))
    run("ar", "rc", "a.a", "f.o", "g.o")
    run("ar", "rc", "b.a", "f.o")
    assert "removed in g.o: g" in cli("diff", "a.a", "b.a").out


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("mov %rdi, %rax\ninc %rax", "mov %rdi, %rcx\nmov %rcx, %rax\ninc %rax", "registers"),
        ("mov %rdi, %rax\nimul %rax, %rax\nnot %rsi", "not %rsi\nmov %rdi, %rax\nimul %rax, %rax", "order"),
        ("mov 8(%rdi), %rax", "mov (%rdi,%rsi), %rax", "addressing"),
        (
            "test %edi, %edi\njz 1f\nret\n1: mov $7, %edx\ncall abort",
            "test %edi, %edi\njz 1f\nret\n1: mov $9, %edx\ncall abort",
            "panic",
        ),
        ("movl $1, (%rdi)", "movl $2, (%rdi)", "work"),
        ("mov $7, %eax", "mov $9, %eax", "work"),
    ],
)
def test_changes_are_sorted_into_kinds(cli, write, old, new, kind):
    files = (write(f"{n}.s", f".globl f\n.type f,@function\nf:\n{text}\nret\n") for n, text in enumerate((old, new)))
    assert cli("diff", *files, "--json").json["functions"][0]["kind"] == kind


def test_wider_vectors_that_cost_more_are_worse(cli, write):
    loop = ".globl f\n.type f,@function\nf:\n1: vmovups (%rdi), %{0}0\n"
    loop += "{1}vaddps %{0}1, %{0}0, %{0}0\nvmovups %{0}0, (%rdi)\n"
    loop += "add ${2}, %rdi\ncmp %rsi, %rdi\njb 1b\nvzeroupper\nret\n"
    narrow = write("a.s", loop.format("xmm", "", 16))

    def tones(shuffles):
        wide = write("b.s", loop.format("ymm", "vpermps %ymm0, %ymm2, %ymm0\n" * shuffles, 32))
        found = cli("diff", narrow, wide, "--json").json["functions"][0]
        return {(c["fact"], c["tone"]) for c in (*found["changes"], *found["loops"][0]["changes"])}

    assert ("vector_bits", "better") in tones(0)
    assert ("cost", "worse") in tones(12) and ("vector_bits", "better") not in tones(12)


def test_many_changed_functions_fit_a_screen_with_the_worst_first(cli, write):
    body = "unsigned f{0}(unsigned *p, long n) {{\n unsigned h = {0};\n"
    body += " for (long i = 0; i < n; i++) h = (h >> 1){1} ^ p[i];\n return h{2};\n}}\n"
    more = {5: " * 2654435761u", 9: " * 2654435761u * h * h"}
    left = write("a.c", "".join(body.format(n, "", "") for n in range(16)))
    right = write("b.c", "".join(body.format(n, more.get(n, ""), " + 1") for n in range(16)))
    lines = cli("diff", left, right).out.splitlines()
    assert [line.split()[0] for line in lines if line.startswith("f")] == ["f9", "f5"] and len(lines) <= 24


@pytest.mark.parametrize(("more", "tone"), [("inc %eax\n", "changed"), ("inc %eax\n" * 20, "worse")])
def test_a_function_without_loops_is_worse_only_past_the_margin(cli, write, more, tone):
    source = ".globl f\n.type f,@function\nf:\n" + "dec %eax\n" * 20 + "{}ret\n"
    found = cli("diff", write("a.s", source.format("")), write("b.s", source.format(more)), "--json").json
    assert [(c["fact"], c["tone"]) for c in found["functions"][0]["changes"]] == [("instructions", tone)]
