"""`survey`: what it finds, what it leaves alone, and how it ranks and reports."""

import csv
import io
import json
import os
import random
import shlex
import time
import zipfile
from types import SimpleNamespace

import pytest
from browser import chromium  # noqa: F401
from support import assert_refused

from subfloor import toolchains
from subfloor.features.survey import choice
from subfloor.host.tools import bundled_cuda
from subfloor.toolchains import cc
from subfloor.views.survey import function_of
from subfloor.views.treemap import Box, tiles

V3 = ("--", "-O3", "-march=x86-64-v3")
# Each name ends in the finding that it must get.
LOOPS = """
#include <immintrin.h>
#include <math.h>
#include <stdio.h>
#define EACH for (int i = 0; i < n; i++)
struct bytes { unsigned char *p; int n; };
float widen(short);
float dot_scalar(float *a, float *b, int n) { float s = 0; EACH s += a[i] * b[i]; return s; }
void root_scalar(float *a, int n) { EACH a[i] = sqrtf(a[i]); }
void reload_scalar(struct bytes *b) { for (int i = 0; i < b->n; i++) b->p[i] ^= 0x55; }
void columns_scalar(long n, float *c, float *a, float *b) {
    for (long j = 0; j < n; j++)
        for (long k = 0; k < n; k++) c[j] += a[k] * b[k * n + j];
}
void exp_call(float *a, int n) { EACH a[i] = expf(a[i]); }
void own_call(float *a, short *b, int n) { EACH a[i] = widen(b[i]); }
void sse_narrow(float *a, float *b, int n) {
    int i = 0;
    for (; i + 4 <= n; i += 4) _mm_storeu_ps(a + i, _mm_loadu_ps(a + i) * _mm_loadu_ps(b + i));
    for (; i < n; i++) a[i] = sqrtf(b[i]);
}
float total_chain(__m256 *a, int n) { __m256 s = {}; EACH s = _mm256_fmadd_ps(a[i], a[i], s); return s[0] + s[7]; }
void vector_none(float *restrict a, float *restrict b, int n) { EACH a[i] += b[i]; }
void prefix_none(float *a, int n) { EACH a[i + 1] += a[i]; }
void filter_none(float *a, float *b, int n) { float y = 0; EACH a[i] = y = y * .5f + b[i]; }
void state_none(float *a, float *m, int n) { EACH { float y = *m + a[i]; *m = y * .5f; a[i] = y; } }
void kept_scalar(float *a, float *m, int n) { EACH *m += a[i] * a[i]; }
unsigned hash_none(char *s, int n) { unsigned h = 0; EACH h = h * 31 + s[i]; return h; }
void print_none(float *a, int n) { EACH printf("%f", a[i]); }
void count_none(int *h, unsigned char *p, int n) { EACH h[p[i]]++; }
int search_none(int *p, int n, int x) { EACH if (p[i] == x) return i; return -1; }
int keep_none(int *a, int *b, int n) { int k = 0; EACH if (b[i] > 3) a[k++] = b[i]; return k; }
long bits_none(unsigned char *p, int n) { long h = 0; for (int b = 0; b < n; b += 8) h += (long)*p++ << b; return h; }
void divide_none(long *a, long *b, int n) { EACH a[i] /= b[i]; }
"""


def rows(outcome):
    assert outcome.status in (0, 3), outcome.err
    return json.loads(outcome.out)["rows"]


def kinds(outcome):
    found = {}
    for row in rows(outcome):
        found.setdefault(row["function"].partition("(")[0], set()).update(f["kind"] for f in row["findings"])
    return found


@pytest.mark.parametrize("compiler", ["gcc", "bundled"])
def test_findings_and_loops_that_cannot_gain(cli, write, compiler):
    found = kinds(cli("survey", write("a.c", LOOPS), "--json", "--cc", compiler, *V3))
    assert len(found) == 20
    assert found == {name: {name.rpartition("_")[2]} - {"none"} for name in found}


@pytest.mark.parametrize("target", ["x86-64-v3", "aarch64", "rv64gcv"])
def test_seeded_loops_are_scalar_only_if_their_trips_are_independent(cli, write, target):
    rng, source, wanted = random.Random(target), "", {}
    for number in range(24):
        kind, op = rng.choice(["float", "int"]), rng.choice("+-*")
        statement, is_independent = rng.choice([
            (f"a[i] = b[i] {op} a[i]", True),
            (f"s += b[i] {op} a[i]", True),
            (f"a[i] = b[i + {rng.randrange(1, 5)}] {op} b[i]", True),
            (f"a[i + {rng.randrange(1, 4)}] = a[i] {op} b[i]", False),
            (f"a[i] = s += b[i] {op} 3", False),
            (f"s = s * s {op} b[i]", False),
            (f"a[(int)b[i]] {op}= 3", False),
        ])  # fmt: skip
        source += f"{kind} f{number}({kind} *a, {kind} *b, long n) {{ {kind} s = 1;\n"
        source += f"for (long i = 0; i < n; i++) {statement};\nreturn s; }}\n"
        wanted[f"f{number}"] = {"scalar"} if is_independent else set()
    flags = ("-O2", "-fno-vectorize", "-fno-slp-vectorize", "-fno-unroll-loops")
    assert kinds(
        cli("survey", write("a.c", source), "--json", "--cc", "bundled", "--target", target, "--", *flags)
    ) == (wanted)


@pytest.mark.parametrize(("stored", "wanted"), [("b->q", {"scalar"}), ("((char *)b->w + 9)", set())])
def test_two_arrays_of_one_structure_are_told_apart(cli, write, stored, wanted):
    source = "struct block { float w[32]; char q[32]; };\n"
    source += f"void f(struct block *b) {{ for (int i = 0; i < 32; i++) {stored}[i] = b->w[i] * 3; }}\n"
    assert kinds(cli("survey", write("a.c", source), "--json", "--", "-O2", "-fno-tree-vectorize")) == {"f": wanted}


SUM = """
static inline float sum(const float *a, int n) {
    float s = 0;
    for (int i = 0; i < n; i++) s += a[i];
    return s;
}
"""
MAIN = """
#include "sum.h"
#include <stdlib.h>
float data[4096];
void grid(float *c, float *a, int n);
int main(int count, char **words) {
    volatile float total = 0;
    for (int trip = 0; trip < 60000; trip++) { total += sum(data, 4000 + count); data[trip & 1] = total; }
    grid(data, data + 2048, 8);
}
"""
GRID = """
#include "sum.h"
void grid(float *c, float *a, int n) {
    for (int y = 0; y < n; y++) for (int x = 0; x < n; x++) {
        float s = 0;
        for (int k = 0; k < n; k++) s += a[y * n + k] * a[x * n + k];
        c[y * n + x] = s;
    }
}
float twice(float *a, int n) { return sum(a, n); }
"""


@pytest.fixture
def project(write, tmp_path):
    def project(*flags, more=()):
        write("my app/include/sum.h", SUM), write("my app/src/main.c", MAIN), write("my app/src/grid.c", GRID)
        entries = [
            {
                "directory": str(tmp_path / "my app/build"),
                "file": f"../src/{name}.c",
                "arguments": [
                    "gcc",
                    "-O2",
                    *flags,
                    "-I../first",
                    "-I../include",
                    "-c",
                    f"../src/{name}.c",
                    "-o",
                    f"{name}.o",
                ],
            }
            for name in ("main", "grid", *more)
        ]
        write("my app/build/compile_commands.json", json.dumps(entries))
        time.sleep(0.03)  # A file that is as new as the build may have been saved during it.
        return tmp_path / "my app"

    return project


@pytest.fixture
def built(monkeypatch):
    """The names of the files that the toolchains were asked for."""
    names, original = [], toolchains.build
    monkeypatch.setattr(toolchains, "build", lambda given, *rest: names.append(given.path) or original(given, *rest))
    return names


def test_copies_fold_and_a_broken_file_is_listed(cli, write, project):
    write("my app/src/broken.c", "int f(void) {\n  return missing;\n}\n")
    home = project(more=["broken"])
    outcome = cli("survey", "--json", cwd=home)
    found = [(row["file"], row["line"], row["copies"]) for row in rows(outcome) if row["findings"]]
    assert found == [("src/grid.c", 5, 1), ("include/sum.h", 3, 2)] and outcome.status == 3
    (unread,) = json.loads(outcome.out)["unread"]
    assert unread["where"] == "src/broken.c" and "broken.c:2:10: error: 'missing' undeclared" in unread["reason"]
    header = next(row["command"] for row in rows(outcome) if row["copies"] == 2)
    assert "include/sum.h:3  main" in cli(*header[1:], cwd=home).out
    text = cli("survey", "build/compile_commands.json", "--top", "1", cwd=home).out.splitlines()
    assert text[-1].startswith("1 more with a finding") and max(map(len, text[:5])) <= 100


def test_a_row_has_its_cause_and_the_command_that_inspect_offers(cli, project):
    home = project()
    (home / "build").rename(home / "elsewhere")
    (home / "build").mkdir()
    outcome = cli("survey", "elsewhere/compile_commands.json", "--json", cwd=home)
    first = rows(outcome)[0]
    assert "`s` is a sum of floats" in first["cause"] and not json.loads(outcome.out)["notes"]
    shown = cli("inspect", "src/grid.c", "--line", "5", "-p", "elsewhere", cwd=home).out
    assert shlex.join(first["command"]) == "subfloor fix src/grid.c --line 5 -p elsewhere"
    assert shlex.join(first["command"]) in " ".join(shown.split())


def test_a_cause_is_of_the_copy_that_is_shown(cli, write):
    source = """// Größe ≥ 1
template <class T> static inline T total(T *a, int n) { T s = 0; for (int i = 0; i < n; i++) s += a[i]; return s; }
float f(float *a, long double *b, int n) {
    return n < 0 ? total(b, -n)
                 : total(a, n);
}
void blocks(float *s, float *q, int n) {
    for (int j = 0; j < n; j++)
        for (int i = 0; i < 2; i++) s[j] += q[2 * j + i];
}"""
    found = rows(cli("survey", write("a.cpp", source), "--json", "--", "-O3", "-fno-tree-vectorize"))
    causes = {row["line"]: row["cause"].partition("off. ")[2] for row in found if row["findings"]}
    assert causes == {2: "`s` is a sum of floats, and float addition may not be reordered.", 8: "`s` may overlap `q`."}


def test_only_what_changed_is_built_again(cli, write, project, built):
    home = project()

    def again():
        time.sleep(0.03)
        built.clear()
        return len([row for row in rows(cli("survey", "--json", "-j", "1", cwd=home)) if row["findings"]]), sorted(
            built
        )

    assert again() == (2, ["src/grid.c", "src/main.c"])
    assert again() == (2, [])
    write("my app/src/grid.c", GRID.replace("s += a[y", "s = s * s + a[y"))
    assert again() == (1, ["src/grid.c"])
    write("my app/first/sum.h", SUM.replace("s += a[i]", "s = s * s + a[i]"))
    assert again() == (0, ["src/grid.c", "src/main.c"])


def test_facts_are_worked_out_once_a_report_shows_them(cli, project, built):
    home = project()
    text = cli("survey", cwd=home).out
    assert all(row["facts"]["instructions"] for row in rows(cli("survey", "--json", cwd=home)))
    built.clear()
    assert cli("survey", cwd=home).out == text and not built


def test_the_projects_objects_are_used_while_they_are_fresh(cli, write, project, run, monkeypatch):
    home, compiled, original = project("-g"), [], cc.build
    monkeypatch.setattr(cc, "build", lambda job: compiled.append(os.path.basename(job.source)) or original(job))
    for name in ("main", "grid"):
        run("gcc", "-O2", "-g", f"-I{home}/include", "-c", home / f"src/{name}.c", "-o", home / f"build/{name}.o")
    assert kinds(cli("survey", "--json", "-j", "1", cwd=home))["grid"] == {"scalar"} and not compiled
    write("my app/include/sum.h", SUM.replace("s += a[i]", "s = s * s + a[i]"))
    assert kinds(cli("survey", "--json", "-j", "1", cwd=home))["main"] == set() and len(compiled) == 2


@pytest.mark.parametrize("flags", [["-O2"], ["-O1", "-g"]], ids=["the same code", "other code"])
def test_a_profile_decides_the_order(cli, write, project, run, flags):
    home = project()
    run("gcc", *flags, f"-I{home}/include", home / "src/main.c", home / "src/grid.c", "-o", home / "app")
    first = rows(cli("survey", "--json", "--run", "./app", cwd=home))[0]
    assert (first["file"], first["line"]) == ("include/sum.h", 3) and first["share"] > 0.8
    write("my app/saved.json", cli("profile", "./app", "--json", cwd=home).out)
    assert rows(cli("survey", "--json", "--profile", "saved.json", cwd=home))[0]["share"] > 0.8


def test_a_program_with_other_symbols_and_no_lines_still_gives_shares(cli, write, project, run):
    home = project()
    write("my app/src/main.c", "float twice(float *, int);" + MAIN.replace("total += sum(", "total += twice("))
    run("gcc", "-O2", "-Dtwice=renamed", f"-I{home}/include", *(home / "src").glob("*.c"), "-o", home / "app")
    first = rows(cli("survey", "--json", "--run", "./app", cwd=home))[0]
    assert (first["file"], first["line"]) == ("include/sum.h", 3) and first["share"] > 0.8


def test_the_standard_library_is_read_only_when_asked_for(cli, write):
    write("a.cpp", "#include <numeric>\ntemplate float std::accumulate(float *, float *, float);\n")
    assert not rows(cli("survey", "a.cpp", "--json", "--", "-O2"))
    assert rows(cli("survey", "a.cpp", "--json", "--all", "--", "-O2"))[0]["owner"] == "dependency"


def test_what_a_wheel_carries_comes_last_and_is_left_out_of_a_large_one(cli, write, run, tmp_path, monkeypatch):
    write("sum.h", SUM)
    with zipfile.ZipFile(tmp_path / "p.whl", "w") as wheel:
        for name, source in (("p.libs/libother.so", GRID), ("p/own.so", SUM.replace("static inline", ""))):
            run("gcc", "-O2", "-shared", write("a.c", source), "-o", tmp_path / "a.so")
            wheel.write(tmp_path / "a.so", name)

    def found(*more):
        return [
            (row["library"], row["owner"]) for row in rows(cli("survey", "p.whl", "--json", *more)) if row["findings"]
        ]

    whole = [("own.so", "project"), *[("libother.so", "dependency")] * 2]
    assert found() == whole
    monkeypatch.setattr(choice, "LARGE_BYTES", 0)
    assert found() == whole[:1] and "(--all reads them): libother.so" in cli("survey", "p.whl").out
    assert found("--all") == whole


def test_own_code_comes_first_and_cold_code_last(cli, write, tmp_path):
    loop = (
        "float {}(float *a, int n) {{ float s = 0; {} for (int i = 0; i < n; i++) s += a[i] * a[i]; {} return s; }}\n"
    )
    write("p/third_party/d.c", loop.format("vendored", "for (int j = 0; j < n; j++)", ""))
    write("p/tests/t.c", loop.format("tested", "", ""))
    cold = loop.format("failing", "if (n < 9) return 0;", 'printf("%f", s); abort();')
    own = "#include <stdio.h>\n#include <stdlib.h>\n" + cold + loop.format("setting_up", "a = calloc(n, 4);", "")
    write("p/a.c", own + loop.format("working", "", ""))
    order = [row["function"] for row in rows(cli("survey", "p", "--json")) if row["findings"]]
    assert order == ["working", "setting_up", "failing", "tested", "vendored"]


@pytest.mark.parametrize("start", ["__attribute__((constructor)) static void start", "void PyInit_a"])
def test_code_that_runs_only_at_load_comes_last(cli, write, run, start):
    loop = "__attribute__((noipa)) {}(float *a, int n) {{ float s = 0; {} EACH s += a[i] * a[i]; return s; }}\n"
    source = "#define EACH for (int i = 0; i < n; i++)\nfloat a[99], t, (*hook)(float *, int); int n;\n"
    kept = {"static float shared": "", "static float handed": "", "float public": ""}
    for name, outer in {"static float once": "for (int j = 0; j < n; j++)", **kept}.items():
        source += loop.format(name, outer)
    source += f"{start}(void) {{ t = once(a, n) + shared(a, n) + handed(a, n) + public(a, n); hook = handed; }}\n"
    source += "float work(void) { return shared(a, n) + 1; }\n"
    source += "long size(long *a, int n) { long s = 1; EACH s *= a[i]; return s; }\n"
    run("gcc", "-O2", "-shared", "-fPIC", write("a.c", source), "-o", "a.so")
    gains = {row["function"]: row["gain"] for row in rows(cli("survey", "a.so", "--json")) if row["findings"]}
    assert gains["shared"] == gains["handed"] == gains["public"] > 5 * max(gains["once"], gains["size"])


def test_a_pass_of_its_own_is_no_remainder(cli, write):
    source = """#include <immintrin.h>
float f(float *a, int n, float k) {
    int i = 0, whole = n & ~31;
    for (; i < whole; i += 32) for (int j = 0; j < 4; j++) ((__m256_u *)(a + i))[j] *= k;
    for (; i < n; i++) a[i] *= k;
    float top = -1;
    for (i = 0; i < n; i++) top = top > a[i] ? top : a[i];
    __m256 s = {};
    for (i = 0; i + 7 < n; i += 8) _mm256_storeu_ps(a + i, s += _mm256_loadu_ps(a + i));
    for (; i < n; i++) top += a[i] * a[i];
    return top + s[0];
}"""
    found = rows(cli("survey", write("a.c", source), "--json", *V3))
    assert [(row["line"], row["findings"][0]["kind"]) for row in found if row["findings"]] == [(7, "scalar")]


def test_a_cargo_package(cli, write, tmp_path):
    write("c/Cargo.toml", '[package]\nname = "c"\nversion = "0.1.0"\nedition = "2021"\n[workspace]\n')
    write("c/src/lib.rs", """
        pub fn look_up(out: &mut [u32], keys: &[u16], table: &[u32]) {
            for (o, k) in out.iter_mut().zip(keys) { *o = table[*k as usize]; }
        }
        pub fn total(a: &[f32]) -> f32 { a.iter().sum() }
    """)  # fmt: skip
    found = {(row["file"], row["line"]): row["findings"][0]["kind"] for row in rows(cli("survey", "c", "--json"))}
    assert found == {("c/src/lib.rs", 2): "bounds-check", ("c/src/lib.rs", 4): "scalar"}
    assert sorted(os.listdir(tmp_path / "c")) == ["Cargo.toml", "src"]
    write("c/src/lib.rs", "pub fn f() -> u8 { missing }")
    assert_refused(cli("survey", "c"), "cannot find value `missing`")


KERNELS = """
__global__ void stray_fp64(float *a) { a[threadIdx.x] = a[threadIdx.x] * 0.1 + 0.3; }
__global__ void meant_none(double *a) { a[threadIdx.x] *= 0.1; }
template <int N> __global__ void __launch_bounds__(1024, 2) many_spills(float *a, int n) {
    float held[N];
    for (int k = 0; k < N; k++) held[k] = a[threadIdx.x + 1024 * k];
    for (int i = 0; i < n; i++) for (int k = 0; k < N; k++) held[k] = held[k] * held[(k + 1) % N] + 1;
    for (int k = 0; k < N; k++) a[threadIdx.x + 1024 * k] = held[k];
}
template __global__ void many_spills<2>(float *, int);
template __global__ void many_spills<40>(float *, int);
"""


def test_kernels(cli, write):
    found = rows(cli("survey", write("a.cu", KERNELS), "--json"))
    assert [([f["kind"] for f in row["findings"]], row["affected"], row["copies"]) for row in found] == [
        (["spills"], 1, 2),
        (["fp64"], 1, 1),
        ([], 0, 1),
    ]
    assert "many_spills<40>" in cli(*found[0]["command"][1:]).out


TRAFFIC = """
extern "C" __global__ void apart(float *a) { a[threadIdx.x * 8] = 1; }
extern "C" __global__ void rows(float *a, int n) { a[threadIdx.x * n] = 1; }
extern "C" __global__ void banks(float *a) {
    __shared__ float tile[8192];
    tile[threadIdx.x * 32] = a[threadIdx.x];
    __syncthreads();
    a[threadIdx.x] = tile[threadIdx.x];
}
"""


def test_memory_traffic_of_the_newest_copies(cli, write, run, tmp_path, monkeypatch):
    targets = (f"-gencode=arch=compute_{number},code=sm_{number}" for number in (90, 80))
    run(bundled_cuda("nvcc"), "-fatbin", *targets, write("a.cu", TRAFFIC), "-o", tmp_path / "a.fatbin")
    assert {row["copies"] for row in rows(cli("survey", "a.fatbin", "--json"))} == {2}
    monkeypatch.setattr(choice, "LARGE_BYTES", 0)
    outcome = cli("survey", "a.fatbin", "--json")
    assert {(row["function"], row["target"], row["findings"][0]["summary"]) for row in rows(outcome)} == {
        ("apart", "sm_90", "1 uncoalesced access"),
        ("rows", "sm_90", "run-time stride, 1 access"),
        ("banks", "sm_90", "32-way bank conflicts"),
    }
    assert "3 other copies were left out" in json.loads(outcome.out)["notes"][0]


def test_the_page_sorts_and_opens_its_rows(cli, write, tmp_path, chromium):  # noqa: F811
    cli("survey", write("a.c", LOOPS), "--html", "s.html", *V3)
    page = chromium.new_page()
    page.goto((tmp_path / "s.html").as_uri())

    def after_click(title, column):
        page.get_by_role("button", name=title).click()
        return page.locator(f"#rows summary > :nth-child({column})").all_inner_texts()

    gains = [float(gain[:-1]) for gain in after_click("gain", 5)]
    assert gains == sorted(gains, reverse=True) and len(set(gains)) > 2
    assert [float(gain[:-1]) for gain in after_click("gain", 5)] == gains[::-1]
    lines = [int(place.partition(":")[2]) for place in after_click("where", 2)]
    assert lines == sorted(lines) and lines[0] < 10 < lines[-1]
    assert after_click("rank", 1) == [str(rank + 1) for rank in range(len(lines))]
    page.locator('.map a[href="#row2"]').click()
    page.locator("#row2[open] pre").last.wait_for()
    page.close()


def test_formats_keep_text_as_text(cli, write, tmp_path):
    name = "=1+<b>.c"
    write(name, f"float {'long_' * 30}(float *a, int n) {{ float s = 0; for (; n--;) s += *a++; return s; }} // <i>\n")
    outcome = cli("survey", name, "--html", "s.html")
    assert outcome.status == 0 and max(map(len, outcome.out.splitlines()[:3])) <= 100
    saved = (tmp_path / "s.html").read_text()
    assert "<b>" not in saved and "// &lt;i&gt;" in saved and "addss" in saved
    (line,) = csv.DictReader(io.StringIO(cli("survey", name, "--format", "csv").out))
    assert line["file"] == f"'{name}" and name in shlex.split(line["command"])
    (result,) = json.loads(cli("survey", name, "--format", "sarif").out)["runs"][0]["results"]
    assert result["ruleId"] == "survey/scalar"
    assert "scalar" in cli("survey", name, "--format", "markdown").out
    assert_refused(cli("survey", name, "--html", name), "is an input")


@pytest.mark.parametrize(
    ("symbol", "shown"),
    [
        ("_ZNK9pocketfft6detail5cfftpIdE8pass_allILb0ENS0_5cmplxIdEEEEvPT0_d.isra.0", "cfftp<…>::pass_all<…>"),
        ("_ZN5outer5inner3sumIfEEvv", "outer::inner::sum<float>"),
        ("a_very_long_name_of_a_plain_c_function", "a_very_long_n…n_c_function"),
    ],
)
def test_a_long_name_keeps_its_last_part(symbol, shown):
    assert function_of(SimpleNamespace(symbol=symbol), 26) == shown


def test_wrong_requests(cli, write, tmp_path):
    (tmp_path / "empty").mkdir()
    assert_refused(cli("survey", "empty"), "compile_commands.json")
    assert_refused(cli("survey", write("a.c", SUM), "--top", "0"), "--top")
    write("two/a.c", SUM), write("two/b.c", SUM)
    assert "could be read" not in cli("survey", "two", "--target", "aarch64,x86-64").err
    assert_refused(cli("survey", "a.c", "--run", "./missing"), "could not start")
    assert_refused(cli("survey", "a.c", "--profile", "a.c"), "neither a perf.data")
    assert_refused(cli("survey", write("db.json", "[]")), "lists no file")


@pytest.mark.parametrize("seed", range(5))
def test_tiles_fill_their_box_in_proportion(seed):
    rng = random.Random(seed)
    sizes = sorted((rng.uniform(0.1, 10) ** 3 for _ in range(rng.randrange(1, 40))), reverse=True)
    found = list(tiles(sizes, Box(5, 7, 300, 100)))
    assert [tile.width * tile.height for tile in found] == pytest.approx([30000 * s / sum(sizes) for s in sizes])
    for number, a in enumerate(found):
        assert 4.99 < a.x < a.x + a.width < 305.01 and 6.99 < a.y < a.y + a.height < 107.01
        for b in found[:number]:
            apart = max(a.x - b.x - b.width, b.x - a.x - a.width, a.y - b.y - b.height, b.y - a.y - a.height)
            assert apart > -1e-6
