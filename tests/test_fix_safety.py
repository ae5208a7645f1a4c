"""Loops that look fit for a remedy and are not, each beside a twin that is. No run vouches for these."""

import shutil

import pytest

from subfloor.analysis.source.c.causes import causes
from subfloor.analysis.source.c.loop import Loop
from subfloor.analysis.source.c.parser import Dialect, File
from subfloor.analysis.source.c.settings import Settings
from subfloor.analysis.source.c.variables import Variables
from subfloor.features.fix.c.remedies import flags_alone, proposals
from subfloor.features.fix.c.site import Site
from subfloor.features.fix.draft import Draft
from subfloor.features.fix.gpu.promises import float_constants
from subfloor.features.fix.gpu.text import Text
from subfloor.features.fix.rust import slicing
from subfloor.features.fix.rust.loops import loop_at

SETTINGS = Settings(("-O3",), False)
PRELUDE = """typedef unsigned long size_t; typedef int __attribute__((may_alias)) any_int; typedef int an_int;
struct s { int n, step; unsigned bits : 3, whole; int *p; }; struct pair { int x, y; };
int *next(void); void keep(struct s *, int *); int g, lanes, other;
static int twice(int x) { return x + x; } static int wide(char x) { return sizeof(x); }
static int wrapped(void) { return *next(); }
#define HIDDEN lanes
#define CLAIM(x) __extension__({ if (!(x)) keep(0, 0); })
#define TAP(p, k) (p[k] * 2 + p[k + 1])
"""
ARRAYS = "int *__restrict a, int *__restrict b, int *__restrict c, int n"
GRID = "int (*__restrict m)[64], int (*__restrict o)[64]"
NEST = "for (int j = 0; j < 64; j++) for (int i = 0; i < 64; i++)"
EACH = "for (int i = 0; i < n; i++)"


def site(parameters, body, is_cpp=False):
    text = f"{PRELUDE}long f({parameters}) {{\n    {body}\n    return 0;\n}}\n"
    file = File("a.cpp" if is_cpp else "a.c", text, Dialect(("-w", *["-xc++"] * is_cpp)))
    function = file.define(file.definitions[-1].cursor)
    assert not function.fault
    loop = Loop(function, function.loops[-1], Variables(function), SETTINGS.rules)
    return Site(loop, SETTINGS, (loop.node.extent.start,), frozenset({"twice", "wide"}), is_cpp)


def patches(remedy, *source):
    found = site(*source)
    chosen = (change for change in proposals(found) if change.remedy == remedy and "no-overlap" not in change.assumes)
    return [Draft(found.text).after(change).text.removeprefix(PRELUDE) for change in chosen]


@pytest.mark.parametrize(
    ("remedy", "parameters", "body", "safe", "unsafe"),
    [
        ("preload", ARRAYS, "for (size_t i = 1; i < n; i++) { a[i] = c[i]; b[i] = a[i + @]; }", "1", "-1"),
        ("preload", ARRAYS, "for (unsigned i = 1; i < n; i++) { a[i] = c[i]; b[i] = a[i + @]; }", "1", "-1"),
        ("peel", ARRAYS, "for (size_t i = 0; i < n; i++) if (@) a[i] = 0;", "i + 1 < n", "i - 1 < (size_t)n - 2"),
        ("split", ARRAYS, f"{EACH} a[i] += a[@];", "5", "5u"),
        ("interchange", GRID, f"unsigned t = 0; {NEST} t = (@)t + m[i][j]; return t;", "long", "short"),
        ("interchange", GRID, f"int t = 0; {NEST} @ o[i][j] = 1; return t;", "if (m[i][j])", "if (t ^= m[i][j])"),
        ("interchange", GRID, f"@ t = 0; {NEST} if (m[i][j] > t) t = m[i][j]; return t;", "int", "short"),
        ("pragma", "@ *a, float *b, int *at, int n", f"{EACH} b[i] = a[at[i]];", "an_int", "any_int"),
        ("pragma", ARRAYS, f"struct s v; keep(&v, @); {EACH} a[i] = v.p[i];", "b", "a"),
        ("pragma", "int *restrict a, int *b, int n", f"int *q = n ? a : @; {EACH} q[i] = b[i];", "a + 1", "next()"),
        ("hoist", "float *a, struct s *s, int n", f"{EACH} a[i] = s->@ - 5;", "whole", "bits"),
        ("inline", "int *a, @ int *b, int n", f"{EACH} a[i] = twice(*b);", "const", "volatile"),
        ("inline", "int *a, long x, int n", f"{EACH} a[i] = @(a[i]);", "twice", "wide"),
        ("look ahead", ARRAYS, f"{EACH} {{ if (b[i] > 3) break; @[i + 1] = 0; }}", "a", "b"),
        ("look ahead", ARRAYS, f"{EACH} if (@ > 3) return i;", "(b[i] & 7)", "9 / b[i]"),
        ("look ahead", ARRAYS, f"{EACH} if (@ > 3) return i;", "b[i]", "b[c[i]]"),
        ("look ahead", ARRAYS, f"{EACH} if (b[i]) {{ if (c[i]) @; break; }}", "return 1", "continue"),
        ("lanes", ARRAYS, f"int t = 0; {EACH} @ t = a[i] > t ? a[i] : t; return t;", "", "if (b[i])"),
        ("reroll", ARRAYS, "for (int i = 0; i < n; i += 2) { a[i] += b[i]; a[i + 1] += b[@]; }", "i + 1", "i"),
        ("reorder", ARRAYS, f"int t = 1; {EACH} {{ a[i] = t; int @ = a[i + 1]; b[i] = @; }}", "u", "t"),
    ],
)
def test_a_remedy_stays_away(remedy, parameters, body, safe, unsafe):
    offered = [bool(patches(remedy, parameters.replace("@", word), body.replace("@", word))) for word in (safe, unsafe)]
    assert offered == [True, False]


@pytest.mark.parametrize(
    ("safe", "unsafe"),
    [
        ("for (pair &p : v) { p.x += 1; g += p.x; }", "for (pair p : v) { p.x += 1; g += p.x; }"),
        ("for (pair p : v) { v[0].y = 1; g += p.x; }", "for (pair p : v) { v[0].y = 1; g += p.y; }"),
    ],
)
def test_a_copy_of_an_element_is_not_the_element(safe, unsafe):
    offered = [bool(patches("subscript", "", f"static pair v[64]; {body}", True)) for body in (safe, unsafe)]
    assert offered == [True, False]


@pytest.mark.parametrize(("bound", "assumes"), [("64", set()), ("65", {"readable"}), ("n", {"readable"})])
def test_only_an_array_of_known_size_is_read_ahead_unasked(bound, assumes):
    found = site("int n", f"static int a[64]; for (int i = 0; i < {bound}; i++) if (a[i] == n) return i;")
    assert [change.assumes for change in proposals(found) if change.remedy == "look ahead"] == [assumes]


def test_the_step_is_not_read_by_a_loop_without_trips():
    body = "for (int i = 0; i < {}; i += s->step) a[i] = n;"
    assert patches("hoist", "float *a, struct s *s, int n", body.format("s->n"))
    assert not patches("hoist", "float *a, struct s *s, int n", body.format("n"))


def test_a_signed_total_cannot_overflow_in_its_new_order():
    (text,) = patches("interchange", GRID, f"int t = 0; {NEST} t += m[i][j] - 1; return t;")
    assert "t += (unsigned)(m[i][j] - 1);" in text
    assert not patches("interchange", GRID, f"int t = 0; {NEST} t = t + m[i][j]; return t;")


@pytest.mark.parametrize(("bound", "is_guarded"), [("5", False), ("5ul", True), ("(size_t)n", True)])
def test_a_negative_start_is_past_an_unsigned_bound(bound, is_guarded):
    (text,) = patches("accumulate", ARRAYS, f"for (int i = -1; i < {bound}; i++) a[0] += b[i];")
    assert ("if (" in text) == is_guarded


def test_a_higher_level_keeps_what_the_lower_one_means():
    offered = [change.flags for change in flags_alone(Settings(("-O1",), False))]
    assert offered == [("-ftree-vectorize",), ("-O3", "-fno-strict-aliasing", "-ffp-contract=off")]


@pytest.mark.parametrize(
    ("statement", "is_changed"),
    [
        ("y[i] = x[i] * 0.1;", True),
        ("float t = i < 3 ? x[i] * 0.1 : 0;", True),
        ("return v * 0.1;", True),
        ("if (x[i] < 0.1) y[i] = 0;", False),
        ("y[i] = x[i] * 0.1 < 3 ? 1 : 2;", False),
        ("y[i] = 3 > x[i] * 0.1;", False),
        ("int k = i * 0.1;", False),
        ("at[i] = x[i] * 0.1;", False),
        ("y[i] = floorf(x[i] * 0.1);", False),
    ],
)
def test_a_float_constant_decides_no_test_and_no_integer(statement, is_changed):
    text = Text(f"__device__ float f(const float *x, float *y, int *at, int i, float v) {{\n{statement}\n}}\n")
    assert bool(list(float_constants(text, [2]))) == is_changed


def test_a_new_name_captures_nothing_in_a_macro():
    (text,) = patches("lanes", ARRAYS, f"int t = 0; {EACH} if (a[i] + HIDDEN > t) t = a[i] + HIDDEN; return t;")
    assert "int t_lanes[" in text


@pytest.mark.parametrize(
    ("parameters", "body", "said", "false"),
    [
        (GRID + ", int n, int k", f"{EACH} m[i + 1][n] = m[i][k];", "may be what the trip before", "is what"),
        (ARRAYS, f"{EACH} if (b[i]) a[i + 1] = a[i];", "may be what the trip before", "is what"),
        (ARRAYS, f"{EACH} {{ a[g / 2] = i; g++; }}", "It changes `g`", "`a[g / 2]` is the same"),
        ("int *a, int *b, int n", f"CLAIM(n > 0); {EACH} a[i] = b[i];", "`a` may overlap `b`", "read again"),
        ("int *a, int *b, int n", f"int o[] = {{n, 1}}; {EACH} a[i] = b[i];", "`a` may overlap `b`", "read again"),
        ("int *a, int *b, int n", "int m = n; ({ m++; }); for (int i = 0; i < m; i++) a[i] = 1;", "again", "`n`"),
        (ARRAYS, f"{EACH} a[i] = b[i] ? TAP(c, i) : 0;", "`c[i]` is read under a condition", "c, i"),
        ("char *a, int n", "for (int i = 0; i < n; i += 8) *(long *)&a[i] = 1;", "", "same element"),
        ("int *a, int n", "for (int i = 8; i > 0; a++, i--) { a[8] = a[0] / n; }", "divides", "trips before"),
        ("int *a, int n", "for (int i = 9; i > 0; a++, i--) { a[8] = a[0] / n; }", "8 trips before", "overlap"),
        ("struct s *s, struct pair *p", "for (int i = 0; i < s->n; i++) p[i].x = 0;", "", "read again"),
        ("long *a, int n", f"long t = 1; {EACH} t *= a[i];", "multiplies 64-bit integers", "divides"),
        ("int *restrict a, long n", f"{EACH} a[i * n] = 1;", "a stride", "multiplies"),
        ("int *restrict a, struct s *s", "for (int i = 0; i < s->bits; i++) a[i] /= g;", "divides", "`s->bits`"),
        ("int *restrict a, struct s *s", "for (int i = 0; i < s->bits; i++) a[i] /= g;", "divides", "on the data"),
        (ARRAYS, f"int j = 0; {EACH} if (b[i]) a[j++] = i;", "`j` steps under a condition", "same element"),
        ("float *a, int n", f"float t = 0; {EACH} t += a[i] * (float)0.1L;", "sum of floats", "long double"),
        (ARRAYS, f"int t = 0; {EACH} {{ a[i] = t; t = b[i]; t *= 2; }}", "carries a value", "its own value"),
    ],
)
def test_a_cause_says_only_what_the_source_shows(parameters, body, said, false):
    sentences = " ".join(cause.sentence for cause in causes(site(parameters, body).loop, SETTINGS, ()))
    assert said in sentences and false not in sentences


@pytest.mark.parametrize("around", ["try { %s } catch (...) {}", "[&] { %s }();"])
def test_a_counter_in_a_try_block_or_a_lambda_is_not_blamed(around):
    found = site("int *a, int n", around % f"{EACH} a[i] += *next();", is_cpp=True)
    (cause,) = causes(found.loop, SETTINGS, ["next"])
    assert "It calls `next`" in cause.sentence


def test_an_inner_loop_is_neither_a_gap_nor_a_condition():
    outer = site(ARRAYS, f"{EACH} for (int j = 0; j < g; j++) a[i * 4 + j] = 1;").outer.loop
    sentences = " ".join(cause.sentence for cause in causes(outer, SETTINGS, ()))
    assert "side by side" not in sentences and "under a condition" not in sentences


@pytest.mark.parametrize(
    ("called", "said"),
    [
        (["a function pointer"], "the indirect call `hook(i)`"),
        (["next"], "It calls `next`, which is defined elsewhere"),
    ],
)
def test_a_call_is_blamed_only_if_the_code_makes_it(called, said):
    found = site("int *a, int (*hook)(int), int n", f"{EACH} a[i] = hook(i) + wrapped();")
    first, *others = (cause.sentence for cause in causes(found.loop, SETTINGS, called))
    assert said in first and not any("call" in sentence for sentence in others)


FORTRAN = """module m
  real :: seen
contains
  {pure} real function half(x)
    real, intent(in) :: x
    half = x * 0.5{effect}
  end function
  real function total(a, n)
    integer :: n, i
    real :: a(n)
    total = 0
    {line}
    do i = 1, n
      total = total + half(a(i))
    end do
  end function
end module
"""


@pytest.mark.skipif(not shutil.which("gfortran"), reason="It needs gfortran.")
@pytest.mark.parametrize(
    ("pure", "effect", "line", "is_offered"),
    [("pure", "", "", True), ("", "; seen = x", "", False), ("pure", "", "!$ total = 1", False)],
)
def test_a_fortran_reduction_changes_nothing_else(cli, write, pure, effect, line, is_offered):
    write("a.f90", FORTRAN.format(pure=pure, effect=effect, line=line))
    report = cli("fix", "a.f90", "--line", "13", "--assume", "reorder-floats", "--json", "--", "-O3").json
    assert any("reduction" in tried["remedy"] for tried in report["fixes"] + report["refused"]) == is_offered


@pytest.mark.parametrize(("shown", "is_sliced"), [("{i}", True), ("{a:?}", False)])
def test_a_slice_that_is_printed_stays_whole(shown, is_sliced):
    text = f'fn f(a: &mut [u8], n: usize) {{\nfor i in 0..n {{ a[i] = 1; println!("{shown}"); }}\n}}'
    (change,) = slicing.changes(text, loop_at(text, text.index("for")))
    assert ("let a =" in change.edits[0].text) == is_sliced
