"""The Python interface."""

import pytest
from support import facts

import subfloor
from subfloor import SubfloorError

SOURCE = """
    void twice(float *a, int n) {
        for (int i = 0; i < n; i++) a[i] *= 2;
    }
    float total(const float *a, int n) {
        float sum = 0;
        for (int i = 0; i < n; i++) sum += a[i];
        return sum;
    }
"""


@pytest.fixture
def program(write):
    return subfloor.load(write("a.c", SOURCE), flags=["-O3"], target="x86-64-v3")


def test_expect_raises_with_the_evidence(program):
    program["twice"].expect("vectorized and not spills")
    with pytest.raises(AssertionError, match="vaddss"):
        program["total"].expect("vectorized")


def test_unknown_does_not_pass(program):
    verdict = program["twice"].check("not tensor_cores")
    assert verdict.verdict == "unknown" and not verdict
    with pytest.raises(AssertionError, match="GPU"):
        program["twice"].expect("not tensor_cores")


def test_facts_are_those_of_the_command_line(program, cli):
    printed = facts(cli("inspect", "a.c", "--target", "x86-64-v3", "--json", "--", "-O3"))
    assert {code.symbol: code.facts for code in program} == printed


def test_loops_and_facts_with_arguments(program):
    loop = program.functions.loop(2)
    assert (loop.name, loop.target, loop.fact("vector_bits")) == ("twice", "x86-64-v3", 256)
    assert loop.fact("instructions") < program["twice"].fact("instructions")
    assert loop.fact("needs", "avx") is True
    assert loop.fact("registers") is None


def test_several_functions(program):
    assert "twice" in program and "thrice" not in program
    assert [code.name for code in program["t*"]] == ["twice", "total"]
    assert program["t*"].check("vectorized").verdict == "fails"
    with pytest.raises(SubfloorError, match="not one"):
        program["t*"].fact("calls")


@pytest.mark.parametrize(
    ("ask", "said"),
    [
        (lambda program: program["twise"], "twice"),
        (lambda program: program["twice"].expect("vectorised"), "vectorized"),
        (lambda program: program["twice"].fact("count"), "count"),
        (lambda program: program["twice"].loop(6), "line 2"),
        (lambda program: subfloor.load("no/such.c"), "such.c"),
    ],
)
def test_wrong_request_is_no_assertion_error(program, ask, said):
    with pytest.raises(SubfloorError, match=said):
        ask(program)


def test_report_and_compiler(program, write):
    assert "%ymm" in program["twice"].report(asm=True, syntax="att")
    assert "-march=x86-64-v3" in program.compiler and program.unread == []
    assert "-O1 -DX=1" in subfloor.load(write("b.c", SOURCE), flags="-O1 -DX=1").compiler
