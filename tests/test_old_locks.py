"""Locks of the first release, whose facts later ones have corrected. The texts are as that release wrote them."""

import shutil

import pytest
from support import ROOT

TWICE = """
static inline void add_earlier(unsigned *x, unsigned long lag, unsigned long n) {
    for (unsigned long i = lag; i < n; i++) x[i] ^= x[i - lag] * 5;
}
void twice(unsigned *far, unsigned *near, unsigned long n) { add_earlier(far, 64, n); add_earlier(near, 1, n); }
"""
STRIDED = """
void scale(float *restrict x, long step, long n) {
    for (long i = 0; i < n; i++) x[i * step] *= 3;
}
"""
RESERVED = ".globl _f\n_f:\neor x18, x0, x1\nret\n"
SOURCES = {"twice.c": TWICE, "strided.c": STRIDED, "reserved.s": RESERVED}


@pytest.fixture
def check(cli, write, tmp_path):
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "tests/locks/first-release.lock", tmp_path / "subfloor.lock")

    def check(name, old="", new=""):
        write(name, SOURCES[name].replace(old, new))
        return cli("check", "--locked", name, "--json")

    return check


@pytest.mark.parametrize(("name", "is_corrected"), [("twice.c", False), ("strided.c", True), ("reserved.s", True)])
def test_a_corrected_fact_does_not_fail_unchanged_code(check, name, is_corrected):
    outcome = check(name)
    assert outcome.status == 0
    assert ("corrected" in {change["kind"] for change in outcome.json["changes"]}) == is_corrected


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("twice.c", "far, 64", "far, 1"),
        ("strided.c", "x[i * step] *= 3;", '{ x[i * step] *= 3; __asm__ volatile(""); }'),
        ("strided.c", "*= 3", "/= 3 + x[i * step]"),
        ("reserved.s", "x18", "x19"),
        ("reserved.s", "ret", "mov x1, x0\nret"),
    ],
)
def test_a_regression_still_fails(check, name, old, new):
    assert check(name, old, new).status == 1


def test_an_old_entry_holds_its_counts_until_it_is_refreshed(check, cli, tmp_path):
    for name in SOURCES:
        check(name)
    assert check("reserved.s", "ret", "mov x1, x0\nret").status == 1
    assert cli("lock", "--slack", "registers=1").status == 0
    assert "format 2" in (tmp_path / "subfloor.lock").read_text()
    assert check("reserved.s", "ret", "mov x1, x0\nret").status == 1
    check("reserved.s")
    assert cli("lock").status == 0
    assert check("reserved.s", "ret", "mov x1, x0\nret").status == 0


NAMELESS = """
typedef float four __attribute__((vector_size(16)));
float curve(float);
__attribute__((always_inline)) extern inline void bend(four *x, long n) {
    for (long i = 0; i < n; i++) {
        four v = x[i] * 0.5f + 1;
        x[i] = (four){curve(v[0]), curve(v[1]), curve(v[2]), curve(v[3])} * 3;
    }
}
void scale(four *x, long n) {
    for (long i = 0; i < n; i++) x[i] *= 3;
}
"""
TOTALS = """format 1
input k.so
function (nameless) on x86-64
  spilling_loops 1
  undecided 0
  vector_loops(256) 0
  vector_loops(512) 0
  vector_loops(64) 2
end
"""


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("", "", 0),
        ("x[i] *= 3", "x[i][0] *= 3", 1),
        ("x[i] *= 3", "x[i][0] *= 3; bend(x, n); bend(x + 1, n)", 3),
    ],
)
def test_totals_of_a_stripped_file_are_counted_as_they_were(cli, write, run, old, new, status):
    """It took a loop with a scalar call for each lane for a vector loop."""
    write("subfloor.lock", TOTALS)
    write("k.c", NAMELESS.replace(old, new))
    run("gcc", "-O2", "-s", "-fvisibility=hidden", "-shared", "-fPIC", "k.c", "-o", "k.so")
    outcome = cli("check", "--locked", "--slack", "spilling_loops=2")
    assert outcome.status == status and ("misread it" in outcome.out) == (not status), outcome.out
