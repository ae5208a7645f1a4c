"""Cycles for each trip in `inspect`, by subfloor's own model and by llvm-mca."""

import os

import pytest

from subfloor.host.drivers import llvm_mca

LOOPS = """
    struct node { struct node *next; };
    float sum(const float *x, long n) { float s = 0; for (long i = 0; i < n; i++) s += x[i]; return s; }
    float horner(const float *c, float x, long n) { float s = 0; while (n--) s = s * x + c[n]; return s; }
    float dot(float *a, float *b, long n) { float s = 0; while (n--) s = __builtin_fmaf(a[n], b[n], s); return s; }
    long length(struct node *p) { long n = 0; for (; p; p = p->next) n++; return n; }
    double shrink(double x, double by, long n) { while (n--) x = by / x; return x; }
    void count(volatile long *total, long n) { while (n--) *total += n; }
    void twice(float *restrict y, const float *x, long n) { for (long i = 0; i < n; i++) y[i] = x[i] * 2; }
    int other(int);
    int calls(int n) { int s = 0; while (n--) s += other(s); return s; }
    void nest(float *x, long n) { for (long i = 0; i < n; i++)
        for (long j = 0; j < n; j++) x[i * n + j] *= 3; }
"""
X86 = ("--", "-O2", "-march=x86-64-v3")


def loops_of(outcome):
    assert outcome.status == 0, outcome.err
    return {function["name"]: function["loops"] for function in outcome.json["functions"]}


def speed(loop):
    return next(finding for finding in loop["findings"] if finding["topic"] == "speed")


@pytest.mark.parametrize("build", [X86, ("--cc", "bundled", "--target", "aarch64", "--", "-O1")])
def test_each_kind_of_chain_gets_its_bound_and_its_cause(cli, write, build):
    loops = loops_of(cli("inspect", write("loops.c", LOOPS), "--json", *build))
    for name, through, cause in (
        ("sum", "registers", "total is a 3-cycle chain"),
        ("dot", "registers", "total is a 4-cycle chain"),
        ("horner", "registers", "result of the trip before"),
        ("length", "addresses", "next one's address"),
        ("shrink", "divider", "waits for a division"),
        ("count", "memory", "through memory"),
    ):
        (loop,) = loops[name]
        timing = loop["timing"]
        assert (timing["bound"], timing["through"], timing["cycles"]) == ("latency", through, timing["latency"]), name
        assert cause in speed(loop)["advice"] and speed(loop)["basis"] == "estimated"
        assert (timing["llvm_mca"] is not None) == (through == "registers"), name
    (healthy,) = loops["twice"]
    assert healthy["timing"]["bound"] == "throughput" and not speed(healthy)["advice"]
    assert [loop["timing"] is None for loop in loops["nest"]] == [True, False]


def test_an_unknown_cost_withholds_the_total(cli, write):
    sine = write("sine.s", ".globl sine\nsine: fsin\ndec %rdi\njnz sine\nret\n")
    for path, name, culprit in ((write("loops.c", LOOPS), "calls", "`call`"), (sine, "sine", "`fsin`")):
        (loop,) = loops_of(cli("inspect", path, "-f", name, "--json"))[name]
        timing = loop["timing"]
        assert (timing["cycles"], timing["bound"], timing["llvm_mca"], len(timing["unknown"])) == (None, None, None, 1)
        assert culprit in speed(loop)["message"] and "No total" in speed(loop)["message"]


def test_a_load_that_moves_its_own_pointer_is_no_chain_of_loads(cli, write):
    source = write("f.s", ".globl f\nf: ldr s0, [x1], #4\nstr s0, [x0], #4\nsubs x2, x2, #1\nb.ne f\nret\n")
    outcome = cli("inspect", source, "--cc", "bundled", "--target", "aarch64", "--asm", "--json")
    assert loops_of(outcome)["f"][0]["timing"]["latency"] == 1
    assert outcome.json["functions"][0]["listing"][3]["text"] == "b.ne .L1"


def test_the_cause_counts_the_accumulators_that_are_there(cli, write):
    body = "".join(f"mulsd %xmm7, %xmm{n}\n" for n in range(3))
    (loop,) = loops_of(cli("inspect", write("f.s", f".globl f\nf: {body}dec %rdi\njnz f\nret\n"), "--json"))["f"]
    assert speed(loop)["advice"].startswith("Its total is a 4-cycle chain, of which it has 3.")


@pytest.mark.parametrize(
    ("rest", "is_total"),
    [
        ("movapd %xmm0, %xmm1", True),
        ("movsd %xmm0, (%rsi,%rdi,8)", False),
        ("movapd %xmm0, %xmm1\nmovsd %xmm1, (%rsi,%rdi,8)", False),
    ],
)
def test_a_recurrence_whose_values_are_stored_is_no_total(cli, write, rest, is_total):
    source = write("f.s", f".globl f\nf: mulsd %xmm7, %xmm0\n{rest}\ndec %rdi\njnz f\nret\n")
    (loop,) = loops_of(cli("inspect", source, "--json"))["f"]
    assert speed(loop)["advice"].startswith("Its total is" if is_total else "Each trip needs a result")


def test_a_store_that_cannot_be_forwarded(cli, write):
    source = ".globl f\nf: mov %esi, (%rdi)\nmovups (%rdi), %xmm0\ndec %rsi\njnz f\nret\n"
    (loop,) = loops_of(cli("inspect", write("f.s", source), "--json"))["f"]
    assert loop["timing"]["bound"] == "store forwarding" and "a part of its bytes" in speed(loop)["advice"]


def test_the_chain_is_drawn_on_the_listing(cli, write):
    body = "addsd %xmm1, %xmm0\ndec %rdi\nmulsd %xmm2, %xmm0\njnz f\nret\n"
    shown = cli("inspect", write("f.s", ".globl f\nf: " + body), "--asm").out
    marked = [line for line in shown.splitlines() if line[3:8].strip() in ("●", "┃")]
    assert [(line.split()[1], line.split()[3]) for line in marked] == [("●", "addsd"), ("┃", "dec"), ("●", "mulsd")]
    assert "chain: ~7 cycles a trip" in marked[-1]
    assert "●" not in cli("inspect", write("loops.c", LOOPS), "-f", "twice", "--asm", *X86).out


@pytest.mark.parametrize(("cpu", "cycles"), [("skylake", 4), ("znver3", 3)])
def test_llvm_mca_models_the_cpu_that_was_asked_for(cli, write, cpu, cycles):
    (loop,) = loops_of(cli("inspect", write("loops.c", LOOPS), "-f", "sum", "--target", cpu, "--json"))["sum"]
    seen = loop["timing"]["llvm_mca"]
    assert (seen["cpu"], round(seen["cycles"])) == (cpu, cycles)
    assert f"on {cpu}" in speed(loop)["message"]


def test_a_loop_that_llvm_mca_reads_only_in_part_gets_no_figure():
    good = ["imul %rax, %rax", "dec %rdi"]
    loops = [good, [*good, "nonsense %rax"], good]
    results = llvm_mca.simulate(llvm_mca.find(), "x86_64", "haswell", loops)
    assert [result and round(result.cycles) for result in results] == [3, None, 3]
    assert llvm_mca.simulate(llvm_mca.find(), "x86_64", "no-such-cpu", [good]) == [None]


def test_an_old_llvm_mca_is_not_used(cli, write, run, monkeypatch):
    run("gcc", "-O2", "-c", write("loops.c", LOOPS))
    old = write("bin/llvm-mca", "#!/bin/sh\necho 'Debian LLVM version 14.0.6'\n")
    os.chmod(old, 0o755)
    assert next(tool for tool in cli("doctor", "--json").json["tools"] if tool["name"] == "llvm-mca")["path"]
    monkeypatch.setenv("PATH", str(old.parent))
    (loop,) = loops_of(cli("inspect", "loops.o", "-f", "sum", "--json"))["sum"]
    assert (loop["timing"]["cycles"], loop["timing"]["llvm_mca"]) == (3, None)
