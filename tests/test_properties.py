"""Parsers and analyses on seeded random input, each against a simple model."""

import contextlib
import operator
import os
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import tool

import subfloor
from subfloor.analysis.flow.graph import Graph
from subfloor.analysis.source.cpp import CppOutline
from subfloor.analysis.values.graph import Values
from subfloor.facts.expression import Expectation
from subfloor.formats.binary import Cursor
from subfloor.loading import load
from subfloor.model.errors import SubfloorError
from subfloor.model.instruction import Encoding, Flow, Form, Instruction, Work
from subfloor.model.names import Pattern, short_name
from subfloor.model.program import Input

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def soup(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=25).map("".join)


# Expectations. In Kleene's logic, with false < unknown < true, `and` is the minimum and `or` the maximum.

TRUTH = {"fails": 0, "unknown": 0.5, "holds": 1}
NUMBERS = {"instructions": 2, "calls": 0, "registers": None, "1": 1, "2": 2}
OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def compare(left, sign, right):
    a, b = NUMBERS[left], NUMBERS[right]
    return 0.5 if None in (a, b) else int(OPERATORS[sign](a, b))


def expression(rng, depth):
    kind = rng.choice(["fact", "comparison", "chain", *["not", "and", "or"] * depth])
    if kind == "fact":
        return rng.choice([('uses("ret")', 1), ("spills", 0), ("fp64", 0.5)])
    if kind in ("comparison", "chain"):
        (low, high), (first, second) = rng.choices(list(NUMBERS), k=2), rng.choices(list(OPERATORS), k=2)
        fact = rng.choice(["instructions", "calls", "registers"])
        if kind == "comparison":
            return f"{low} {first} {fact}", compare(low, first, fact)
        return f"{low} {first} {fact} {second} {high}", min(compare(low, first, fact), compare(fact, second, high))
    if kind == "not":
        text, truth = expression(rng, depth - 1)
        return f"not ({text})", 1 - truth
    texts, truths = zip(*(expression(rng, depth - 1) for _ in range(rng.randint(2, 3))), strict=True)
    return f" {kind} ".join(f"({text})" for text in texts), (min if kind == "and" else max)(truths)


def test_expectations_follow_three_valued_logic(write):
    function, rng = subfloor.load(write("a.s", ".globl f\nf: incl %eax\nret\n"))["f"], random.Random(0)
    for _ in range(400):
        text, truth = expression(rng, 3)
        assert TRUTH[function.check(text).verdict] == truth, text


@seeded
@given(soup("spills", "calls", "count", "occupancy", " and ", " or ", "not ", "(", ")", '"', "1", "==", "<", ".", ","))
def test_any_text_is_an_expectation_about_a_fact_or_is_refused(text):
    with contextlib.suppress(SubfloorError):
        assert any(fact in Expectation(text).text.lower() for fact in ("spills", "calls", "count", "occupancy"))


@pytest.mark.parametrize(
    "text",
    [
        "", "True", "1 < 2", "calls + 1 > 0", "spills > 3", "occupancy(256) > 50", "count(3) > 0",
        "calls.real", "calls is 0",
        "print(1)", "[spills]", "lambda: spills", "spills if calls else fp64", "(x := spills)", 'uses(glob="add")',
        pytest.param("not " * 500 + "spills", id="deep"), pytest.param("(" * 1500 + "spills" + ")" * 1500, id="nested"),
    ],
)  # fmt: skip
def test_python_that_is_no_expectation_is_refused(text):
    with pytest.raises(SubfloorError):
        Expectation(text)


# Names


def test_functions_answer_to_the_names_they_were_written_with(write, run):
    rng, lines, names = random.Random(0), ["template <class T> struct Box {};"], {}
    types = ["int", "unsigned long", "char const*", "Box<int>", "Box<Box<float>>", "void (*)(int)", "double&"]
    for number in range(60):
        spaces, name = rng.sample(["outer", "inner", "operators"], rng.randint(0, 2)), f"fn{number}x"
        parameters, argument = ", ".join(rng.choices(types, k=rng.randint(0, 3))), rng.choice([None, *types])
        result = rng.choice(["void", "Box<int>*", "unsigned long"])
        code = f"{result} {name}({parameters}) {{ throw; }}"
        if argument:
            code = f"template <class T> {code} template {result} {name}<{argument}>({parameters});"
        lines.append("".join(f"namespace {space} {{" for space in spaces) + code + "}" * len(spaces))
        plain = "::".join([*spaces, name])
        full = plain + (f"<{argument}>" if argument else "")
        names[name] = [name, plain, full, f"{full}({parameters})", f"*{name}*"]
    run("g++", "-c", write("a.cpp", "\n".join(lines)))
    symbols = run("nm", "--defined-only", "--format=just-symbols", "a.o").split()
    for name, forms in names.items():
        (own,) = (symbol for symbol in symbols if name in symbol)
        assert short_name(own).replace(" ", "") == forms[2].replace(" ", "")
        for form in forms:
            assert [symbol for symbol in symbols if Pattern(form).matches([symbol])] == [own], form
        assert Pattern(name).rank(f"{own}.constprop.0") is not None


@seeded
@given(
    *[soup("_Z", "N", "3foo", "I", "E", "v", "operator", "<", ">", "(", ")", "[", "]", "*", "::", ".cold", "@", " ")]
    * 2
)
def test_any_symbol_matches_itself_and_any_pattern_is_safe(symbol, pattern):
    assert Pattern(symbol).rank(symbol.strip()) == 0
    assert Pattern(pattern).rank(symbol) in (None, 0, 1, 2)


# Source outlines

DECOYS = ['s = "for (;;) {";', "c = '}';", "x = 1'000; // while (1) {", "/* do { */ y;", 'r = R"x(})" for(;;))x";', ";"]


def statement(rng, depth, lines, loops):
    """Append one statement to `lines`, and the first and last line of each of its loops to `loops`."""
    kind = rng.choice(["plain", *["for", "while", "do", "if", "block"] * bool(depth)])
    first = len(lines) + 1
    opening = {"for": "for (i = 0; i < f(n); i++)", "while": "while (a[i])", "do": "do", "if": "if (x)", "block": "{"}
    lines.append(opening.get(kind) or rng.choice(DECOYS))
    for _ in range({"plain": 0, "block": rng.randint(0, 3)}.get(kind, 1)):
        statement(rng, depth - 1, lines, loops)
    lines += {"do": ["while (x);"], "if": ["else"], "block": ["}"]}.get(kind, [])
    if kind == "if":
        statement(rng, depth - 1, lines, loops)
    if kind in ("for", "while", "do"):
        loops.append((first, len(lines)))


def test_outline_finds_the_loops_and_functions_that_were_written():
    rng = random.Random(0)
    for _ in range(300):
        lines, loops, functions = ["#define OPEN for (;;) {", "namespace n {"], [], []
        for number in range(rng.randint(1, 3)):
            lines.append(f"void f{number}(int n) {{")
            first = len(lines)
            for _ in range(2):
                statement(rng, 4, lines, loops)
            lines.append("}")
            functions.append((first, len(lines)))
        text = "\n".join([*lines, "}"])
        outline = CppOutline(text)
        assert [(loop.line, loop.span.end[0]) for loop in outline.loops] == sorted(loops), text
        assert [(span.start[0], span.end[0]) for span in outline.functions] == functions, text


@seeded
@given(soup("for", "while", "do", "if", "else", "struct", " ", "\n", *"(){}[];\"'#", "/*", "//", "subfloor:"))
def test_outline_of_broken_source_stays_inside_it(text):
    outline = CppOutline(text)
    for span in [*outline.functions, *(loop.span for loop in outline.loops)]:
        assert (1, 1) <= span.start <= span.end and span.end[0] <= text.count("\n") + 1


# Control flow


def reached(starts, among):
    found = set(starts) & among
    while more := {successor for block in found for successor in block.successors if successor in among} - found:
        found |= more
    return found


def cycles(among):
    after = {block: reached(block.successors, among) for block in among}
    return {frozenset(b for b in after[block] if block in after[b]) for block in among if block in after[block]}


@pytest.mark.parametrize("entries", [1, 3])
def test_loops_are_the_nested_cycles_of_any_graph(entries):
    rng, form = random.Random(entries), Form("op", Work.OTHER)
    for _ in range(1500):
        size, code, edges = rng.randint(1, 14), [], {}
        for index in range(size):
            flow = rng.choices([Flow.NEXT, Flow.JUMP, Flow.RETURN], [3, 6, 1])[0]
            code.append(Instruction(index, 1, form, Encoding(""), flow, flow is Flow.JUMP and rng.random() < 0.7))
            if flow is Flow.JUMP:
                edges[index] = rng.choices(range(size), k=rng.choice([1, 1, 3]))
        roots = [0, *rng.choices(range(size), k=entries - 1)]
        graph = Graph(code, roots, edges, ())

        live = list(dict.fromkeys(roots))
        for index in live:
            falls = index + 1 < size and (code[index].conditional or code[index].flow is Flow.NEXT)
            live += {*edges.get(index, ()), *[index + 1] * falls} - set(live)
        assert {index for block in graph.reachable for index in block.indices} == set(live)
        assert {loop.blocks for loop in graph.loops if not loop.parent} == cycles(set(graph.reachable))
        for loop in graph.loops:
            assert {child.blocks for child in loop.children} == cycles(loop.blocks - {loop.header})
            assert loop.header in graph.roots or set(loop.header.predecessors) - loop.blocks
        onward = {block: {block} for block in graph.reachable}
        for block in reversed(graph.reachable):
            onward[block].update(*(onward[later] for later in block.successors if later.order > block.order))
        for loop in graph.loops:
            after = set().union(*(onward[block] for block in loop.blocks))
            before = {block for block in onward if onward[block] & loop.blocks}
            assert set(filter(graph.on_paths_of(loop), graph.blocks)) == before | after
            assert set(graph.blocks_in(graph.leading_to(loop.blocks))) == before


# Values

REGISTERS = ("rax", "rcx", "rdx", "rsi")
WORD = 1 << 64


def random_step(rng, labels):
    """An instruction, and what it does: (text, the place that it sets, the value from a state)."""
    (a, b, c), k, slot = rng.choices(REGISTERS, k=3), rng.randint(1, 99), f"[rsp-{rng.choice([8, 16])}]"
    return rng.choice(
        [
            (f"mov {a}, {b}", a, lambda s: s[b]),
            (f"mov {a}, {k}", a, lambda s: k),
            (f"add {a}, {k}", a, lambda s: s[a] + k),
            (f"sub {a}, {b}", a, lambda s: s[a] - s[b]),
            (f"xor {a}, {b}", a, lambda s: s[a] ^ s[b]),
            (f"and {a}, {k}", a, lambda s: s[a] & k),
            (f"shl {a}, 2", a, lambda s: s[a] << 2),
            (f"neg {a}", a, lambda s: -s[a]),
            (f"lea {a}, [{b}+4*{c}-{k}]", a, lambda s: s[b] + 4 * s[c] - k),
            (f"mov {slot}, {a}", slot, lambda s: s[a]),
            (f"mov {a}, {slot}", a, lambda s: s[slot]),
            (f"add qword ptr {slot}, {k}", slot, lambda s: s[slot] + k),
            *[(f"jz {labels}{rng.randrange(16)}", None, None)] * 2,
        ]
    )


def test_values_hold_on_every_path_that_is_run(write):
    """Whatever is said to be a sum of entry values must be that sum when the code is interpreted."""
    rng = random.Random(0)
    programs = [[random_step(rng, f".L{number}_") for _ in range(16)] for number in range(400)]
    lines = [".intel_syntax noprefix"]
    for number, steps in enumerate(programs):
        body = [f".L{number}_{index}: {text}" for index, (text, _, _) in enumerate(steps)]
        lines += [f".globl f{number}", f"f{number}:", *body, "ret"]
    claims = 0
    for function in load(Input(str(write("a.s", "\n".join([*lines, ""]))))).functions:
        steps, code = programs[int(function.symbol[1:])], function.unit.decode(function)
        edges = {i: [int(text.rpartition("_")[2])] for i, (text, place, _) in enumerate(steps) if not place}
        values = Values(code, Graph(code, [0], edges, ()), function.unit.convention)
        for _ in range(5):
            entry = {place: rng.randrange(WORD) for place in (*REGISTERS, "rsp", "[rsp-8]", "[rsp-16]")}
            state, index, fuel = dict(entry), 0, 60
            while index < len(steps) and (fuel := fuel - 1):
                for register in set(code[index].reads) & set(REGISTERS):
                    constant, terms = values.settled(values.read(index, register))
                    if all(node.is_entry and node.place in entry for node, _ in terms):
                        claims += 1
                        claimed = (constant + sum(entry[node.place] * factor for node, factor in terms)) % WORD
                        assert claimed == state[register], (index, register, [step[0] for step in steps])
                _, place, compute = steps[index]
                if place:
                    state[place] = compute(state) % WORD
                index = edges[index][0] if index in edges and rng.random() < 0.5 else index + 1
    assert claims > 5000


# Variable-length numbers


def test_leb128_reads_what_the_assembler_writes(write, tmp_path):
    rng = random.Random(0)
    numbers = [rng.getrandbits(bits) * sign for bits in range(1, 64) for sign in (1, -1)]
    tool("gcc", "-c", write("a.s", "".join(f".sleb128 {n}\n.uleb128 {abs(n)}\n" for n in numbers)), cwd=tmp_path)
    tool("objcopy", "-Obinary", "-j.text", "a.o", "a.bin", cwd=tmp_path)
    cursor = Cursor((tmp_path / "a.bin").read_bytes())
    assert [(cursor.sleb(), cursor.uleb()) for _ in numbers] == [(n, abs(n)) for n in numbers]


def test_results_do_not_depend_on_the_hash_seed(write, tmp_path):
    source = write(
        "table.cpp",
        """
        #include <map>
        #include <string>
        static std::map<std::string, int> table{{"a", 1}};
        int get(const std::string &key) { return table.at(key); }
        """,
    )
    command = [sys.executable, "-m", "subfloor", "inspect", source, "--json", "--", "-O3"]
    reports = {subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "123"}
    assert len(reports) == 1
