"""`fix`: causes, patches, refusals, and what happens to the user's files. Nothing here depends on a timing."""

import platform
import shutil
import subprocess

import pytest
from random_loops import judge

from subfloor.features.fix.c.harness.running import Harness
from subfloor.features.fix.mender import EarlyExit
from subfloor.features.fix.patches import applied
from subfloor.features.fix.source_file import SourceFile
from subfloor.host import deadline, process
from subfloor.model.errors import SubfloorError

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="The verdicts are those of x86-64.")

SUM = """float total(const float *x, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++)
        sum += x[i]; /* größe */
    return sum;
}
"""
STEPS = """void steps(int *restrict out, const int *restrict x, int *restrict x2, int n) {
    for (int i = 1; i < n; i++) {
        out[i] = out[i - 1] / 3 + (x[i] & 1); // first
        x2[i] = (x[i] * 5 + 1) * x2[i]; // second
    }
}
"""
CLAMP = """void clamp(float *a, const float *b, int n) {
    for (int i = 0; i < n; i++)
        if (a[i] < 0) a[i] = b[i] * 2;
}
"""
FIND = """int find(const int *a, int n, int key) {
    int i;
    for (i = 0; i < n; i++)
        if (a[i] == key) break;
    return i;
}
"""


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr(Harness, "_speedup", lambda *_: 2.0)
    monkeypatch.setattr(Harness, "_early", lambda *_: None)


def fix(cli, *words, flags=("-O3",)):
    outcome = cli("fix", *words, "--cc", "gcc", "--json", "--", *flags)
    return outcome.status, outcome.json


def diff(old, new):
    return "--- a/a.c\n+++ b/a.c\n@@ -1 +1 @@\n" + "".join(
        sign + line + "\n" for sign, text in (("-", old), ("+", new)) for line in text.splitlines()
    )


def test_an_assumption_is_named_and_never_taken(cli, write):
    path = write("a.c", SUM)
    status, report = fix(cli, "a.c", "--write")
    assert (status, report["fixes"], path.read_text()) == (1, [], SUM)
    assert "`sum` is a sum of floats" in report["attempts"][0]["cause"]
    assert report["refused"][-1]["needs"] == ["reorder-floats"]


def test_the_printed_patch_applies_and_keeps_every_other_byte(cli, tmp_path):
    data = b"\xef\xbb\xbf" + SUM.replace("    ", "\t").replace("\n", "\r\n").encode("latin-1").removesuffix(b"\r\n")
    (path := tmp_path / "a b.c").write_bytes(data)
    status, report = fix(cli, path.name, "--assume", "reorder-floats", "--out", "out.c")
    assert (status, report["flags"], report["fixes"][0]["basis"]) == (0, ["-fopenmp-simd"], "tested")
    wanted = data.replace(b"\tfor", b"\t#pragma omp simd reduction(+:sum)\r\n\tfor")
    assert (path.read_bytes(), (tmp_path / "out.c").read_bytes()) == (data, wanted)
    patch = b"The report.\n" + report["patch"].encode(errors="surrogateescape")
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, check=True, capture_output=True)
    assert path.read_bytes() == wanted


def test_comments_go_with_their_statements(cli, write):
    path = write("a.c", STEPS)
    status, report = fix(cli, "a.c", "--write")
    assert (status, report["fixes"][0]["remedy"], report["fixes"][0]["basis"]) == (0, "fission", "proved")
    assert "& 1); // first\n    }\n    for (int i = 1; i < n; i++) {\n        x2[i] = (x[i]" in path.read_text()


def test_a_patch_that_measures_slower_is_refused(cli, write, monkeypatch):
    monkeypatch.setattr(Harness, "_speedup", lambda *_: 0.998)
    write("a.c", SUM)
    status, report = fix(cli, "a.c", "--assume", "reorder-floats")
    assert (status, report["fixes"]) == (1, [])
    assert "It is slower: 0.99 times the speed." in [refused["reason"] for refused in report["refused"]]


def test_a_search_is_compared_and_timed_wherever_it_ends(cli, write, monkeypatch):
    def slow(harness, plan, after):
        ended.extend(line.numbers[0] for line in harness._timed(plan, plan.early_timings(), after))
        return EarlyExit(5, 0.5)

    write("a.c", FIND)
    asked, ended = ("a.c", "--assume", "readable"), []
    status, report = fix(cli, *asked)
    assert (status, report["fixes"][0]["remedy"], report["fixes"][0]["basis"]) == (0, "look ahead", "tested")
    write("right.diff", report["patch"])
    write("wrong.diff", report["patch"].replace("if (ends) break;", "if (ends && block > 512) break;"))
    assert "Its results differ" in fix(cli, *asked, "--try", "wrong.diff")[1]["refused"][0]["reason"]
    monkeypatch.setattr(Harness, "_early", slow)
    status, report = fix(cli, *asked, "--try", "right.diff")
    assert report["refused"][0]["reason"] == "It is slower where the loop ends after 5 trips: 0.50 times the speed."
    assert (status, min(ended) <= 12, max(ended) > 128) == (1, True, True)


@pytest.mark.parametrize(("words", "status"), [((), 1), (("--try-flag=-ffast-math",), 3)])
def test_a_trial_that_is_cut_short_neither_passes_nor_is_refused(cli, write, monkeypatch, words, status):
    def endless(*_):
        with deadline.within(0.05):
            process.run(["sleep", "600"])

    monkeypatch.setattr(Harness, "_play", endless)
    write("a.c", SUM)
    found, report = fix(cli, "a.c", "--assume", "reorder-floats", *words)
    attempt = report["attempts"][0]
    assert (found, report["fixes"], attempt["is_cut_short"], bool(attempt["stopped"])) == (status, [], True, True)
    assert all(refused["reason"].startswith("`vectorized` fails") for refused in report["refused"])


def test_the_budget_stops_the_projects_tests(cli, write):
    write("a.c", SUM)
    status, report = fix(cli, "a.c", "--assume", "reorder-floats", "--test", "sleep 600", "--seconds", "1")
    assert (status, report["fixes"], report["attempts"][0]["is_cut_short"]) == (1, [], True)


def test_files_that_are_not_ours_to_replace(cli, write):
    path, notes = write("a.c", SUM), write("notes.c", "int mine;\n")
    assert [fix(cli, "a.c", "--out", name)[0] for name in ("notes.c", "a.c")] == [2, 2]
    source = SourceFile(str(path))
    path.write_text(SUM + "// edited\n")
    with pytest.raises(SubfloorError, match="changed while"):
        source.write(b"")
    assert (notes.read_text(), path.read_text()) == ("int mine;\n", SUM + "// edited\n")


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        ("{ float v = b[i] * 2; a[i] = a[i] < 0 ? a[i] : v; }", "Its results differ: `a["),
        ("{ float v = b[i] * 2; a[i] = a[i] >= 0 ? a[i] : v; }", "NaN"),
        ('_Pragma("GCC target avx2") a[i] = 0;', "It changes the target"),
        ("a[i] = b[i] +;", "It does not compile"),
        ("if (0 > a[i]) a[i] = b[i] * 2;", "`vectorized` fails"),
    ],
)
def test_a_wrong_patch_is_refused(cli, write, new, reason):
    write("a.c", CLAMP)
    write("p.diff", diff("        if (a[i] < 0) a[i] = b[i] * 2;", new))
    status, report = fix(cli, "a.c", "--try", "p.diff", flags=["-O3", *["-fno-trapping-math"] * ("v =" in new)])
    assert (status, report["fixes"]) == (1, [])
    assert reason in report["refused"][0]["reason"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("for (int i = 0; i < n; i++) a[i] += b[i];", '_Pragma("GCC ivdep") {}', "when `b` overlaps `a`"),
        ("for (int i = 0; i < n; i++) a[i] += 1;", "if (n > 0) *(volatile int *)&a[n]; {}", "touches memory beyond"),
        (
            "for (int i = 0; i < n; i++) if (a[i] < 0) a[i] = 0;",
            "for (int i = 0; i < n; i++) a[i] &= ~a[i] >> 31;",
            "stores to `a`",
        ),
        ("for (int i = 0; i < n; i++) a[i] += 1;", "calls++; {}", "it reaches `calls`"),
    ],
)
def test_what_results_alone_would_not_show(cli, write, old, new, reason):
    write("a.c", f"int calls;\nvoid f(int *a, const int *b, int n) {{\n{old}\n}}\n")
    write("p.diff", diff(old, new.format(old)))
    status, report = fix(cli, "a.c", "--line", "3", "--try", "p.diff")
    assert status == (3 if "calls" in new else 1)
    assert reason in report["refused"][0]["reason"]


def test_a_loop_is_lifted_out_of_a_function_that_cannot_run(cli, write):
    text = """extern float gain[64]; void log_it(float);
struct image { int width; unsigned char **rows; };
void f(struct image *m, int y) {
    log_it(0);
    for (int x = 0; x < m->width; x++) m->rows[y][x] += gain[3];
    log_it(1);
}
"""
    write("a.c", text)
    status, report = fix(cli, "a.c", "--assume", "no-overlap")
    assert (status, report["fixes"][0]["basis"]) == (0, "tested")


def test_a_loop_whose_inner_one_was_unrolled_is_itself_mended(cli, write):
    write(
        "a.c",
        """#define NAMED(x) x##_rows
__attribute__((noinline)) static void sum_rows(char *out, const short **rows, int n) {
    for (int i = 0; i < n; i++) {
        int sum = 0;
        for (int k = 0; k < 3; k++) sum += rows[k][i];
        out[i] = sum;
    }
}
void *chosen(void) { return NAMED(sum); }
""",
    )
    status, report = fix(cli, "a.c", "--assume", "no-overlap")
    assert (status, report["attempts"][0]["cause"]) == (0, "`out` may overlap `rows[k]`.")
    assert (report["fixes"][0]["line"], report["fixes"][0]["basis"]) == (3, "tested")


def test_a_function_that_gcc_merged_with_its_twin_is_mended(cli, write):
    write("a.c", SUM.replace("total", "first") + SUM)
    status, report = fix(cli, "a.c", "-f", "total", "--assume", "reorder-floats")
    assert (status, report["patch"].count("+    #pragma omp simd"), "@@ -6," in report["patch"]) == (0, 1, True)


def test_a_cold_function_is_the_cause(cli, write):
    write("cold.h", "#define RARE __attribute__((cold))\n")
    write("a.c", '#include "cold.h"\nRARE void f(int *a, int n) { for (int i = 0; i < n; i++) a[i]++; }\n')
    assert fix(cli, "a.c")[1]["attempts"][0]["cause"] == "`f` is declared cold, so it is built for size."


def test_a_method_over_a_vector(cli, write):
    text = """#include <vector>
class Mask { std::vector<unsigned char> bytes; public: void flip(); };
void Mask::flip() {
    for (unsigned long i = 0; i < bytes.size(); i++) bytes[i] ^= 1;
}
"""
    write("a.cpp", text)
    status, report = fix(cli, "a.cpp", "--assume", "no-overlap")
    assert (status, report["fixes"][0]["remedy"], report["fixes"][0]["basis"]) == (0, "hoist", "tested")


def test_iterators_and_strings_are_read_as_subscripts(cli, write):
    text = """#include <string>
#include <vector>
struct P { float x, y; };
float far(const std::vector<P> &ps) {
    float t = 0;
    for (auto it = ps.begin(); it != ps.end(); ++it) t += it->x * (*it).y;
    return t;
}
void lower(std::string &s) {
    for (unsigned long i = 0; i < s.length(); i++) s[i] |= 32;
}
"""
    write("a.cpp", text)
    status, report = fix(cli, "a.cpp", "--assume", "no-overlap", "--assume", "reorder-floats")
    assert (status, [one["basis"] for one in report["fixes"]]) == (0, ["tested"] * 2)
    assert "t += ps[i].x * ps[i].y;" in report["patch"]


def test_what_cannot_run_takes_only_our_own_remedies_or_the_projects_tests(cli, write):
    old = "    for (int i = 0; i < n; i++)"
    write("a.c", SUM)
    write("p.diff", diff(old, f"#pragma omp simd reduction(+:sum)\n{old}"))
    arm = ["a.c", "--target", "aarch64", "--assume", "reorder-floats"]
    status, report = fix(cli, *arm)
    assert (status, report["fixes"][0]["basis"], report["fixes"][0]["speedup"]) == (0, "compiled", None)
    foreign = [*arm, "--try", "p.diff", "--try-flag=-fopenmp-simd"]
    assert fix(cli, *foreign)[0] == 3
    assert fix(cli, *foreign, "--test", "gcc $SUBFLOOR_FLAGS -fsyntax-only a.c")[1]["fixes"][0]["basis"] == "tested"
    assert fix(cli, *foreign, "--test", "gcc -fsyntax-only a.c && ! grep omp a.c")[0] == 1
    assert "they test no patch" in fix(cli, *foreign, "--test", "true")[1]["error"]


USER = "void f(maths::Row<unsigned char, 1> &row) { row.raise(3); }\n"
SCALE = """#pragma once
namespace maths {
template <typename T, int Step> struct Row {
    T *data;
    unsigned long size;
    void raise(T by) {
        for (unsigned long i = 0; i < size; i++) data[i] += by * Step;
    }
};
}
"""


def test_a_template_in_a_header_is_patched_for_all_its_instances(cli, write, tmp_path):
    (tmp_path / "include").mkdir()
    header = write("include/row.h", SCALE)
    source = write("a.cpp", "#include <row.h>\ntemplate struct maths::Row<char, 2>;\n" + USER)
    before = source.read_text()
    status, report = fix(cli, "a.cpp", "--assume", "no-overlap", "--write", flags=["-O3", "-Iinclude"])
    (found,) = report["fixes"]
    assert (status, found["file"], found["remedy"], found["basis"]) == (0, "include/row.h", "hoist", "tested")
    assert header.read_text() != SCALE and "char" not in header.read_text()
    assert source.read_text() == before


def test_a_remedy_must_suit_every_instance(cli, write):
    loop = "for (int i = 1; i < n; i++) { a[i] = a[i - 1] / 3 + b[i - K]; b[i] = b[i] * 5 + c[i] * c[i]; }"
    text = f"template <int K> void f(int *__restrict a, int *__restrict b, int *__restrict c, int n) {{\n{loop}\n}}\n"
    write("f.h", text)
    write("a.cpp", '#include "f.h"\ntemplate void f<0>(int *, int *, int *, int);\n')
    status, report = fix(cli, "a.cpp", "--line", "f.h:2")
    assert (status, report["refused"][-1]["needs"]) == (1, ["known-instances"])
    write("b.cpp", text + "".join(f"template void f<{k}>(int *, int *, int *, int);\n" for k in (0, 1)))
    assert "fission" not in str(fix(cli, "b.cpp")[1]["fixes"])


def test_the_cause_is_that_of_the_instance_in_question(cli, write):
    text = """int far(int); static int near(int x) { return x + 1; }
template <int (*step)(int)> static void each(int *a, int n) {
    constexpr auto same = step;
    for (int i = 0; i < n; i++) a[i] = same(a[i]);
}
int other(int);
void f(int *a, int n) { each<far>(a, n); }
void g(int *a, int n) { each<other>(a, n); each<near>(a, n); }
"""
    write("a.cpp", text)
    for name, callee in (("f", "far"), ("g", "other")):
        assert (
            f"It calls `{callee}`, which is defined elsewhere."
            in fix(cli, "a.cpp", "-f", name)[1]["attempts"][0]["cause"]
        )


@pytest.mark.parametrize(
    ("body", "is_blamed"),
    [
        ("t = in[k]; t.r *= 2;", False),
        ("t.r = in[k].r;", False),
        ("t.r *= in[k].r;", True),
        ("if (k & 4) t = in[k];", True),
    ],
)
def test_a_structure_is_a_cause_only_if_it_carries_a_value(cli, write, body, is_blamed):
    head = "typedef struct { float r, i; } pair;\nvoid f(pair *out, pair *in, int *at, int n) {\n    pair t = {1, 1};\n"
    write("a.c", f"{head}    for (int k = 0; k < n; k++) {{ {body} out[at[k]].r = t.r; }}\n}}\n")
    said = cli("check", "a.c", "-e", "vectorized", "--cc", "gcc", "--", "-O3")
    assert said.status == 1
    assert ("`t" in said.out) == is_blamed


def test_an_instance_for_a_function_is_run(cli, write):
    text = """static float half(float x) { return x / 2; }
template <float (*each)(float)> static float total(const float *x, int n) {
    float t = 0;
    for (int i = 0; i < n; i++) t += each(x[i]);
    return t;
}
float f(const float *x, int n) { return total<half>(x, n); }
"""
    write("a.cpp", text)
    assert [one["basis"] for one in fix(cli, "a.cpp", "--assume", "reorder-floats")[1]["fixes"]] == ["tested"]


@pytest.mark.parametrize("statement", ["sum += x[i] * x[i];", "sum += 3 * x[i] * x[i];", "sum += CUBE(x[i]);"])
def test_a_flag_does_not_change_how_other_functions_round(cli, write, statement):
    dot = "#define CUBE(x) x * x * x\n" + SUM.replace("sum += x[i]; /* größe */", statement)
    write("a.c", f"void up(int *a, int n) {{\nfor (int i = 0; i < n; i++) a[i] += 3;\n}}\n{dot}\n")
    status, report = fix(cli, "a.c", "-f", "up", "--target", "x86-64-v3", flags=["-O2"])
    assert (status, report["flags"]) == (0, [])
    assert f"fused with sums elsewhere, in `{statement}`" in report["refused"][-1]["reason"]
    assert '+__attribute__((optimize("vect-cost-model=dynamic")))' in report["patch"]


def test_what_cannot_run_does_not_lose_a_fused_product(cli, write):
    write(
        "a.c",
        """void f(float *restrict a, float *restrict b, const float *restrict c, int n) {
    for (int i = 1; i < n; i++) {
        float t = c[i] * c[i];
        a[i] = a[i - 1] + t;
        b[i] = (b[i] + c[i]) * (b[i] - c[i]) / (c[i] + 2) + t;
    }
}
""",
    )
    asked = ("fix", "a.c", "--target", "aarch64", "--cc", "gcc", "--json", "--", "-O3")
    report = cli(*asked).json
    assert (report["fixes"], report["refused"][-1]["needs"]) == ([], ["reorder-floats"])


def test_a_flag_wakes_no_pragma_in_a_header(cli, write):
    write(
        "a.h",
        SUM.replace("total", "other")
        .replace("+=", "-=")
        .replace("    for", "#pragma omp simd reduction(+:sum)\n    for"),
    )
    write("a.c", '#include "a.h"\n' + SUM)
    status, report = fix(cli, "a.c", "-f", "total", "--assume", "reorder-floats")
    assert status == 1 and "Its flag would also wake `omp simd` in a.h." in [one["reason"] for one in report["refused"]]


def test_inlining_an_exported_function_needs_leave(cli, write):
    write("a.c", "int g(int x) { return x * 3; }\nvoid f(int *a) { for (int i = 0; i < 64; i++) a[i] = g(a[i]); }\n")
    status, report = fix(cli, "a.c", flags=["-O3", "-fPIC"])
    assert (status, report["refused"][-1]["needs"]) == (1, ["no-interposition"])


def test_patches_are_found_by_their_context():
    assert applied("@@ -9,9 +9,1 @@\n b\n-c\n+C\n", "a\nb\nc\n", "a.c") == "a\nb\nC\n"
    for patch in ("", "words", "@@ -1 +1 @@\n-z\n+y\n", diff("a", "x") + diff("b", "y").replace("a.c", "b.c")):
        with pytest.raises(SubfloorError):
            applied(patch, "a\nb\nc\n", "a.c")


def test_remedies_keep_the_meaning_of_random_loops(tmp_path):
    wrong, counts = judge(range(70), tmp_path, level="-O0")
    assert not wrong, wrong[0]
    assert len(counts) >= 10


RUST = """pub fn add(out: &mut [f32], a: &[f32], n: usize) {
    for i in 0..n {
        out[i] += a[i];
    }
}
"""


@pytest.mark.skipif(not shutil.which("cargo"), reason="It needs Rust.")
@pytest.mark.parametrize("root", ["Cargo.toml", "src/lib.rs"])
def test_a_module_of_a_crate_is_patched(cli, write, tmp_path, monkeypatch, root):
    monkeypatch.setattr("subfloor.features.fix.rust.running._ROUNDS", 1)
    monkeypatch.setattr("subfloor.features.fix.trial.SLOWER", 0)
    monkeypatch.setattr("subfloor.features.fix.search._FASTER", 0)
    (tmp_path / "src").mkdir()
    write("Cargo.toml", '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n')
    write("src/lib.rs", '#![doc = include_str!("../Cargo.toml")]\npub mod sums;\npub const ONE: u8 = 1;\n')
    module = write("src/sums.rs", "pub use crate::ONE;\n" + RUST)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path != module}
    (found,) = cli("fix", root, "-e", "bounds_checks == 0", "--write", "--json").json["fixes"]
    assert (found["file"], found["basis"], ".zip(" in module.read_text()) == ("src/sums.rs", "tested", True)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path != module}


@pytest.mark.skipif(not shutil.which("rustc"), reason="It needs rustc.")
def test_rust_loses_its_bounds_checks_and_keeps_its_panics(cli, write, monkeypatch):
    monkeypatch.setattr("subfloor.features.fix.trial.SLOWER", 0)
    monkeypatch.setattr("subfloor.features.fix.search._FASTER", 0)
    write("a.rs", RUST)
    write("p.diff", diff("    for i in 0..n {", "    for i in 0..n.min(a.len()).min(out.len()) {"))
    asked = ("fix", "a.rs", "-e", "bounds_checks == 0", "--json")
    (found,) = cli(*asked).json["fixes"]
    assert (found["remedy"], found["basis"]) == ("zip", "tested")
    assert "where the original panics" in cli(*asked, "--try", "p.diff").json["refused"][0]["reason"]
