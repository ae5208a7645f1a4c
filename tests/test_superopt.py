"""`superopt` and `prove`, from source, assembly and libraries."""

import signal
import subprocess
import sys
import time

import pytest
from support import ROOT, assert_holds, assert_refused

FUNCTIONS = ROOT / "benchmarks" / "superopt" / "functions.c"
V3 = ("--cc", "gcc", "--", "-O2", "-march=x86-64-v3", "-mgeneral-regs-only")
HEAD = "#include <stdint.h>\n"


def searched(cli, *words):
    outcome = cli("superopt", "--json", *words)
    assert_holds(outcome)
    return outcome.json


@pytest.mark.parametrize(("name", "most"), [("leading_zeros", 1), ("top_bits", 2), ("descend3", 16)])
def test_it_finds_shorter_code_that_other_commands_accept(cli, tmp_path, name, most):
    out = tmp_path / ("found.asm" if name == "top_bits" else "found.s")
    report = searched(cli, FUNCTIONS, "-f", name, "--seconds", "4", "--out", out, *V3)
    assert report["after"] <= most < report["before"] and (report["basis"], report["ran_on"]) == ("proved", 1000)
    assert report["timings"][0]["after"]["cycles"]["value"] > 0
    assert_holds(cli("check", out, "-f", name, "-e", f"abi_ok and instructions == {report['after'] + 1}"))
    assert_holds(cli("prove", FUNCTIONS, out, "-f", name, *V3))


def test_it_keeps_to_the_instructions_of_the_target(cli, tmp_path):
    report = searched(cli, FUNCTIONS, "-f", "highest_one", "--seconds", "0.5", "--out", "o.s", "--", "-O2")
    assert report["features"] == []
    assert_holds(cli("check", "o.s", "-e", 'runs_on("x86-64") and not uses("?zcnt")'))


def test_with_nothing_shorter_it_writes_the_original(cli, write):
    source = write("a.c", "int and(int a) { return a + 1; }")
    report = searched(cli, source, "--out", "o.s")
    assert (report["before"], report["after"], report["basis"], report["improved"]) == (1, 1, "proved", False)
    assert_holds(cli("prove", source, "o.s"))


def test_branches_and_a_stack_frame(cli, write, run):
    source = write("a.c", "int least(int a, int b) { if (a < b) return a; return b; }")
    run("gcc", "-O0", "-shared", source, "-o", "a.so")
    report = searched(cli, "a.so", "-f", "least", "--seconds", "1.5", "--prototype", "int least(int a, int b)")
    assert (report["after"], report["basis"]) == (3, "proved")


def test_a_rare_input_is_fed_back(cli, write):
    source = write("a.c", HEAD + "uint32_t f(uint32_t x) { return x + (x * 0x9e3779b1u == 0x12345u); }")
    report = searched(cli, source, "--seconds", "2", "--out", "o.s")
    assert report["after"] > 1 and report["basis"] == "proved"
    rare = 0x12345 * pow(0x9E3779B1, -1, 2**32) % 2**32
    assert cli("call", "o.s", "uint32_t f(uint32_t x)", rare, "--json").json["result"] == rare + 1


def test_the_latency_can_be_the_goal(cli, write):
    source = write("a.s", ".intel_syntax noprefix\n.globl f\nf: imul eax, edi, 17\nret\n")
    report = searched(cli, source, "--goal", "latency", "--seconds", "2")
    assert (
        report["improved"] and not any("imul" in line for line in report["found"]) and "inferred" in report["notes"][0]
    )


def test_an_interrupt_keeps_the_best(tmp_path):
    command = [sys.executable, "-m", "subfloor", "superopt", FUNCTIONS, "-f", "descend3", "--seconds", "300", *V3]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        # The search has begun once its threads are there.
        while child.poll() is None and len(list(ROOT.joinpath(f"/proc/{child.pid}/task").iterdir())) < 3:
            time.sleep(0.05)
        time.sleep(1.5)
        child.send_signal(signal.SIGINT)
        output = child.communicate(timeout=100)[0]
    assert child.returncode == 0 and "interrupted" in output and "18 instructions to" in output


@pytest.mark.parametrize(
    ("left", "right", "prototype", "verdict"),
    [
        ("lea eax, [rdi+rdi]", "mov eax, edi\nshl eax, 1", "int f(int x)", "equal"),
        ("mov eax, edi\nsar eax, 1", "mov eax, edi\nshr eax, 1", "int f(int x)", "differs"),
        ("mov eax, edi", "mov eax, edi\ncmp edi, 0x31415926\njne .e\ninc eax\n.e:", "int f(int x)", "differs"),
        ("mov al, dil", "movzx eax, dil", "uint8_t f(uint8_t x)", "equal"),
        ("mov [rdi], esi", "mov [rdi], esi\nmov byte [rdi+4], 0", "void f(int *p, int x)", "differs"),
        ("mov eax, [rdi]", "movzx eax, word [rdi+2]\nshl eax, 16\nmov ax, [rdi]", "int f(int *p)", "equal"),
        (
            "mov dword [rdi], 1\nmov eax, [rsi]",
            "mov eax, [rsi]\nmov dword [rdi], 1",
            "int f(int *p, int *q)",
            "differs",
        ),
        (
            "mov dword [rdi], 1\nmov eax, [rsi]",
            "mov eax, [rsi]\nmov dword [rdi], 1",
            "int f(int *restrict p, int *restrict q)",
            "equal",
        ),
        ("push rbx\nmov ebx, edi\nmov eax, ebx\npop rbx", "mov eax, edi", "int f(int x)", "equal"),
    ],
)
def test_prove(cli, write, left, right, prototype, verdict):
    files = [write(f"{name}.asm", f"global f\nf:\n{body}\nret\n") for name, body in (("a", left), ("b", right))]
    outcome = cli("prove", *files, "--prototype", prototype, "--json")
    assert (outcome.json["verdict"], outcome.status) == (verdict, int(verdict == "differs"))
    if "0x31415926" in right:
        x = 0x31415926
        assert outcome.json["counterexample"] == {
            "arguments": {"x": x},
            "left": {"result": x},
            "right": {"result": x + 1},
        }


def test_a_wide_product_is_proved_and_a_hard_one_is_unknown(cli, write):
    source = write(
        "a.c",
        """
        #include <stdint.h>
        uint64_t whole(uint32_t a, uint32_t b) { return (uint64_t)a * b; }
        uint64_t halves(uint32_t a, uint32_t b) { return ((uint64_t)(a >> 16) * b << 16) + (uint64_t)(a & 0xffff) * b; }
        uint64_t left(uint64_t a, uint64_t b) { return a * b; }
        uint64_t right(uint64_t a, uint64_t b) { return (a & b) * (a | b) + (a & ~b) * (~a & b); }
        """,
    )
    assert_holds(cli("prove", source, "-f", "whole", "-f", "halves"))
    outcome = cli("prove", source, "-f", "left", "-f", "right", "--seconds", "0.3", "--json")
    assert (outcome.status, outcome.json["basis"], outcome.json["tested_on"]) == (3, "tested", 10_000)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("mov rax, rdi\nshr rax, 1", "undefined"),
        ("imul edi, edi\nsetz al\nmovzx eax, al", "undefined"),
        ("bsr eax, edi", "undefined for x = 0"),
        ("l: dec edi\njnz l", "has a loop: `jne"),
        ("extern g\ncall g", "calls g"),
        ("extern g\njmp g", "calls g"),
        ("mov eax, edi\ncdq\nidiv edi", "not supported: `idiv edi`"),
        ("movd xmm0, edi", "vector or floating-point"),
        ("mov eax, [rsp+8]", "argument on the stack"),
        ("mov ebx, edi", "callee-saved"),
        ("mov eax, [rsi]", "no pointer argument"),
    ],
)
def test_refusals_name_the_cause(cli, write, body, words):
    assert_refused(
        cli("superopt", write("a.asm", f"global f\nf:\n{body}\nret\n"), "--prototype", "int f(int x)"), words
    )


def test_wrong_requests(cli, write):
    source = write(
        "a.c", "struct p { long a, b; }; struct p f(long x) { return (struct p){x, x}; } int g(int x) { return x; }"
    )
    assert_refused(cli("superopt", source), "Pick one function")
    assert_refused(cli("superopt", source, "-f", "f"), "structure")
    assert_refused(cli("superopt", source, "-f", "g", "--target", "aarch64"), "x86-64")
    assert_refused(cli("superopt", source, "-f", "g", "--out", source), "is an input")
    assert_refused(cli("prove", source, "-f", "g"), "two functions")
