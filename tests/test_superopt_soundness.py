"""What must not be proved, and what the search must be able to start from. Little here needs a search to succeed."""

import random
import time

import pytest
import z3
from support import assert_holds, assert_refused

from subfloor.features.superopt import assembly, solver
from subfloor.features.superopt.arithmetic import Linear
from subfloor.features.superopt.contract import Argument, Signature, footprint
from subfloor.features.superopt.improving import search_for, with_needed_features
from subfloor.features.superopt.instructions import RDI, RSI
from subfloor.features.superopt.lifting import lift, routine
from subfloor.features.superopt.machine import Cell, Machine, Register
from subfloor.features.superopt.problem import Problem
from subfloor.features.superopt.proof import Question, of_routine, of_steps
from subfloor.features.superopt.search import as_seed
from subfloor.features.superopt.straight_line import read, signature_of
from subfloor.features.superopt.terms import concat, evaluator, ite, var
from subfloor.model.program import Input


def code(text):
    return routine("f", [(assembly.assemble([*text.split(";"), "ret"]), 0)])


def question(signature, *codes):
    memory = footprint(signature, [lift(each, signature.machine("", True)) for each in codes])
    return Question(signature, memory, *(of_routine(signature, each) for each in codes))


def problem_of(signature, original):
    lifted = lift(original, signature.machine("left ", True))
    return Problem(signature, footprint(signature, [lifted]), lifted, (), False, 0), lifted


def test_the_solver_stops_even_if_z3_loses_its_timeout(monkeypatch):
    monkeypatch.setattr(z3.Solver, "set", lambda *_, **__: None)
    a, b = var("a", 64), var("b", 64)
    assert solver.satisfy(~(a * b).test("eq", (a & b) * (a | b) + (a & ~b) * (~a & b)), 0.01) == "unknown"
    assert solver.satisfy(a.test("eq", 7), 60) == {"a": 7}


def test_a_late_interrupt_does_not_spoil_the_next_question():
    with solver._interrupted_after(0):
        time.sleep(0.6)
    assert z3.simplify(z3.BitVecVal(3, 8) + 4).as_long() == 7


def test_memory_is_not_its_pointer():
    assert Cell(RDI, 0) != Register(RDI)


def test_a_scan_of_zero_keeps_its_target_for_the_original_alone():
    signature = Signature((Argument("x", RDI, 32),), 32)
    kept, counted = code("mov eax, 32; bsf eax, edi"), code("tzcnt eax, edi")
    assert question(signature, kept, counted).prove(60).verdict == "proved"
    runners = of_routine(signature, counted), of_steps(signature, lift(kept, signature.machine("", True)).steps)
    assert Question(signature, footprint(signature, []), *runners).prove(60).verdict == "differs"
    upper = code("mov rax, -1; bsf eax, edi; shr rax, 32")
    assert question(signature, upper, code("xor eax, eax")).prove(60).verdict == "differs"


def test_a_tzcnt_for_old_cpus_does_not_allow_bmi(write):
    signature = Signature((Argument("x", RDI, 32),), 32)
    for text, features in (("tzcnt eax, edi", ["bmi"]), ("tzcnt ecx, edi\nmov eax, edi", [])):
        source = write("a.asm", f"global f\nf: {text}\nret\n")
        original = with_needed_features(read(Input(str(source)), None), signature, footprint(signature, []))
        assert sorted(original.features) == features
    # As gcc writes `x ? __builtin_ctz(x) : 32` for any x86-64.
    source = write(
        "b.asm", "global f\nf: xor eax, eax\nmov edx, 32\ntzcnt eax, edi\ntest edi, edi\ncmove eax, edx\nret"
    )
    original = read(Input(str(source)), None)
    found = search_for(original, signature, footprint(signature, []), "length", 0.2, 0)
    assert found.steps and not any(step.operation.feature for step in found.steps)


@pytest.mark.parametrize("width", [16, 32, 64])
def test_a_stored_choice_comes_back_as_one_value(width):
    a, b = var("a", width), var("b", width)
    chosen, machine, skipped = ite(a.test("ult", b), a, b), Machine("", {}), Machine("", {})
    machine.write(Cell(RDI, 0), chosen)
    assert machine.read(Cell(RDI, 0), width) is chosen
    skipped.write(Cell(RDI, 0), b)
    machine.merge(skipped, var("c", 1))
    assert machine.read(Cell(RDI, 0), width) is ite(var("c", 1), b, chosen)


def test_a_long_chain_of_choices():
    chain = code("mov rax, rdi; cmp rdi, rsi;" + "cmovl rax, rsi; cmovb rax, rdi;" * 190 + "add eax, 1")
    machine = lift(chain, Signature((Argument("x", RDI, 64), Argument("y", RSI, 64)), 32).machine("", True)).machine
    assert evaluator([machine.registers[0]])({"argument rdi": -1, "argument rsi": 6}) == [7]


def test_an_inferred_result_keeps_its_upper_half(write):
    original = read(Input(str(write("a.asm", "global f\nf: lea eax, [rdi+1]\nret\n"))), None)
    signature, _ = signature_of([original], None)
    assert question(signature, original.code, code("lea rax, [rdi+1]")).prove(60).verdict == "differs"
    assert problem_of(signature, original.code)[0].width == 32


@pytest.mark.parametrize(
    ("prototype", "is_disjoint"),
    [
        ("void restrict_to(int *restricted, int *b /* restrict */)", False),
        ("void *restrict f(int *restrict a, int *b, int *c)", False),
        ("void f(int *__restrict a, int b[restrict 2], int *c)", True),
    ],
)
def test_only_the_keyword_keeps_pointers_apart(prototype, is_disjoint):
    assert signature_of([], prototype)[0].is_disjoint == is_disjoint


def test_narrow_arguments_and_made_up_addresses(cli, write):
    source = write(
        "a.c",
        """
        int g;
        int s(signed char x) { return x; }
        int u(unsigned char x) { return x; }
        long address(long x) { return (long)&g + x; }
        void nothing(void) {}
        """,
    )
    assert_refused(cli("prove", source, "-f", "s", "-f", "u"), "different types")
    assert_refused(cli("superopt", source, "-f", "address", "--cc", "gcc", "--", "-O2", "-fno-pie"), "address of g")
    assert_refused(cli("superopt", source, "-f", "nothing"), "neither returns nor stores")
    outcome = cli("prove", source, write("b.asm", "global u\nu: mov eax, edi\nret\n"), "-f", "u", "--json")
    assert_holds(outcome)
    assert "extend narrow arguments" in outcome.json["notes"][0]


def test_the_types_of_another_function_at_the_address_are_not_used(write, run, tmp_path):
    write("a.c", "char narrow(char x) { return x + 1; }\n__asm__('.globl wide; .set wide, narrow');".replace("'", '"'))
    run("gcc", "-O2", "-g", "-c", "a.c")
    function = read(Input(str(tmp_path / "a.o")), "wide")
    assert signature_of([function], None)[0].result_bits == 64


def test_overlaps_are_tested_and_the_walk_keeps_the_order_of_memory():
    signature = Signature((Argument("p", RDI, 64, is_pointer=True), Argument("q", RSI, 64, is_pointer=True)), 0)
    original = code("mov dword ptr [rdi], 1; mov dword ptr [rsi], 2")
    turned = code("mov dword ptr [rsi], 2; mov dword ptr [rdi], 1")
    assert question(signature, original, turned).test(100, 0).overlaps
    problem, lifted = problem_of(signature, original)
    assert problem.judge(lifted.steps).score == 2 < problem.judge(lifted.steps[::-1]).score


BRANCHY = """
    int median(int a, int b, int c) { if (a < b) return b < c ? b : a < c ? c : a; return a < c ? a : b < c ? c : b; }
    void order(short *v) { short a = v[0], b = v[1]; if (a > b) { short t = a; a = b; b = t; } v[0] = a; v[1] = b; }
    unsigned turn(unsigned x, unsigned char n) { n &= 31; if (!n) return x; return x << n | x >> (32 - n); }
    unsigned char tenth(unsigned char x, _Bool b) { return b ? x / 10 : x; }
    long zeros(unsigned long x) { return x ? __builtin_clzl(x) : -1; }
"""


@pytest.mark.parametrize("level", ["-O0", "-O1"])
def test_branches_become_a_starting_program(write, run, tmp_path, level):
    run("gcc", level, "-g", "-fno-stack-protector", "-c", write("a.c", BRANCHY))
    for name in ("median", "order", "turn", "tenth", "zeros"):
        original = read(Input(str(tmp_path / "a.o")), name)
        signature, _ = signature_of([original], None)
        problem, lifted = problem_of(signature, original.code)
        seed = as_seed(problem, original.code, lifted)
        runners = of_routine(signature, original.code), of_steps(signature, seed.steps)
        assert Question(signature, problem.memory, *runners).prove(60).verdict == "proved", name


def test_signed_products_from_pieces_are_proved(cli, write):
    source = write(
        "a.c",
        """
        int whole(int a, int b) { return (long)a * b >> 32; }
        int halves(int a, int b) { return ((long)(a >> 16) * b + ((long)(a & 0xffff) * b >> 16)) >> 16; }
        """,
    )
    assert_holds(cli("prove", source, "-f", "whole", "-f", "halves"))


def arithmetic(rng, depth):
    if not depth:
        return var(rng.choice("xy"), 32)
    a, b, count = arithmetic(rng, depth - 1), arithmetic(rng, rng.randrange(depth)), rng.choice((0, 1, 16, 16, 31, 40))
    wide = a.resized(64, rng.random() < 0.5) * b.resized(64, rng.random() < 0.5)
    moved = (
        a << count,
        a >> count,
        a.ashr(count),
        a & (1 << count) - 1,
        a & 0xFF00,
        concat(b.bits(16, 16), a.bits(0, 16)),
    )
    chosen = ite(a.test("slt", b) ^ a.test("ult", 5), a, b)
    return rng.choice([a + b, a - b, a * b, a * b, a * -3, a ^ b, wide.bits(32, 32), wide.bits(16, 32), chosen, *moved])


def test_linear_arithmetic_never_rules_out_what_is_true():
    rng = random.Random(6)
    for _ in range(80):
        given = {name: rng.choice([0, 0xFFFF, 1 << 31, 2**32 - 1, 0x8000, rng.getrandbits(32)]) for name in "xy"}
        term = arithmetic(rng, 3)
        claim = term.test("eq", evaluator([term])(given)[0])
        for name, value in given.items():
            claim &= var(name, 32).test("eq", value)
        solver = z3.Solver()
        solver.set(timeout=50)
        assert solver.check(*Linear(claim).facts) != z3.unsat, (term, given)
