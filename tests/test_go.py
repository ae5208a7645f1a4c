"""Go: packages, modules and stripped programs."""

import os
import random

import pytest
from support import assert_holds, assert_refused, facts, verdicts

from subfloor.analysis.body import Body
from subfloor.analysis.source.go import GoOutline
from subfloor.analysis.source.sources import Sources
from subfloor.facts.abi import is_hand_written
from subfloor.facts.selection import Selector
from subfloor.loading import load
from subfloor.model.program import Input

ROWS = """
    package rows

    type Row struct{ cells []int }

    func double(value int) int { return value + value }

    //go:noinline
    func triple(value int) int { return 3 * value }

    // subfloor: loops == 0 and calls == 1 and inlined("double") and not inlined("triple") and spill_bytes == 8
    func Blend(a, b int) int {
        return double(a) ^ triple(b)
    }

    func (r *Row) Total(n int) (sum int) {
        // subfloor: bounds_checks == 0
        for _, cell := range r.cells {
            sum += cell
        }
        for i := 0; i < n; i++ { // subfloor: bounds_checks == 0
            sum ^= r.cells[i]
        }
        return
    }

    func (r Row) Len() int { return len(r.cells) }
"""


def test_a_library_outside_a_module(cli, write, tmp_path):
    write("rows.go", ROWS)
    write("other.go", "package main\nfunc main() { broken }\n")
    found = verdicts(cli("check", "rows.go", "--json"))
    total = "go.local/rows.(*Row).Total"
    assert found == [("go.local/rows.Blend", "holds"), (total, "holds"), (total, "fails")]
    assert sorted(os.listdir(tmp_path)) == ["other.go", "rows.go"]


def test_a_module_lists_its_own_functions(cli, write):
    write("go.mod", "module example.com/m\ngo 1.18\n")
    write("a/internal/rows/rows.go", ROWS)
    write("cmd/main.go", "package main\nfunc main() {}\n")
    listed = cli("inspect", "go.mod", "--json").json["functions"]
    names = {function["name"].removeprefix("example.com/m/a/internal/rows.") for function in listed}
    assert names == {"double", "triple", "Blend", "(*Row).Total", "Row.Len"}
    assert_holds(cli("check", "go.mod", "-f", "Row.Total", "--line", 20, "-e", "bounds_checks == 1"))


@pytest.mark.parametrize("system", ["linux", "windows"])
def test_a_stripped_program(cli, write, run, system, tmp_path):
    main = "\nvar kept = []interface{}{Blend, (*Row).Total}\nfunc main() { println(kept) }\n"
    write("rows.go", ROWS.replace("package rows", "package main") + main)
    run("env", f"GOOS={system}", "go", "build", "-ldflags=-s -w", "-o", "rows", "rows.go")
    found = facts(cli("inspect", "rows", "-f", "main.Blend", "-f", "(*Row).Total", "--json"))
    assert (found["main·Blend"]["loops"], found["main·Blend"]["calls"]) == (0, 1)
    assert found["main·(*Row)·Total"]["bounds_checks"] == 1
    assert found["main·Blend"]["abi_ok"] is None
    # Calls from hand-written code are followed, which here would take the whole runtime for each function.
    blend = Selector(program := load(Input(str(tmp_path / "rows")))).functions(["main.Blend"])[0]
    assert not is_hand_written(Body(blend, Sources()), program.build)


def test_wrong_requests(cli, write):
    write("rows.go", ROWS)
    assert_refused(cli("inspect", "rows.go", "--target", "znver3"), "levels")
    assert_refused(cli("inspect", "rows.go", "--cc", "go0"), "apt install golang-go")


def test_the_outline_finds_random_nests():
    chooser = random.Random(1)
    heads = [
        "for {",
        "for _, x := range []int{1, 2} {",
        "for p := (T{1}); f(func() {}); p = g(`{`) {",
        "for i := 0;; {",
    ]

    def nest(lines, spans, depth):
        lines.append(chooser.choice(heads))
        start = len(lines)
        for _ in range(chooser.randrange(3) if depth < 3 else 0):
            lines.append(chooser.choice(["x := '{' // for {", 'y := "for }"', "var f func(int) int"]))
            nest(lines, spans, depth + 1)
        lines.append("}")
        spans.append((start, len(lines)))

    for _ in range(100):
        lines, spans = ["type F func(int)", "func asm(x int) int", "func (t *T[K]) m(x struct{}) interface{} {"], []
        nest(lines, spans, 0)
        outline = GoOutline("\n".join([*lines, "}"]))
        assert [(loop.line, loop.span.end[0]) for loop in outline.loops] == sorted(spans)
        assert list(outline.names) == ["m"]


def test_a_lock_names_a_new_call(cli, write):
    write("rows.go", ROWS)
    assert_holds(cli("lock", "rows.go", "-f", "Blend", "--strict"))
    write("rows.go", ROWS.replace("func double", "//go:noinline\n    func double"))
    outcome = cli("check", "--locked")
    assert outcome.status == 1
    assert "rows.double" in outcome.out


def test_diff_sees_past_moved_lines(cli, write):
    write("a/rows.go", ROWS)
    write("b/rows.go", ROWS.replace("type Row", "// A row.\n    type Row"))
    assert_holds(cli("diff", "a/rows.go", "b/rows.go"))
