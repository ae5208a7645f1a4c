"""The lock holds what costs time, and follows the code."""

import shlex

import pytest
from support import ROOT, assert_holds, assert_refused

from subfloor.features.lock.cost import changes_in_cost, growth
from subfloor.features.lock.reader import read
from subfloor.features.lock.records import LockedLoop
from subfloor.features.lock.writer import write as written

HASH = """
unsigned other(unsigned);
static inline unsigned slot(unsigned key, unsigned size) {
    key = key & size;
    return key ^ key >> 3;
}
void count(unsigned *bins, const unsigned *keys, long n, unsigned size) {
    /* before */
    for (long i = 0; i < n; i++)
        bins[slot(keys[i], size)]++;
}
long find(const unsigned *bins, const unsigned *keys, unsigned size) {
    long i = 0;
    while (bins[slot(keys[i], size)])
        i++;
    return i;
}
unsigned digest(const unsigned *keys, long n) {
    unsigned h = 0;
    for (long i = 0; i < n; i++)
        h = (h >> 1) ^ keys[i];
    return h;
}
"""
HELPER = """
static __attribute__((noinline)) unsigned total(const unsigned *p, long n) {
    unsigned s = 0;
    for (long i = 0; i < n; i++) s += p[i];
    return s;
}
static __attribute__((noinline)) unsigned place(unsigned key, unsigned size) { return key & size; }
unsigned api_sum(const unsigned *p, long n) { return total(p, n) ^ 1; }
void api_mark(unsigned *p, long n, unsigned size) {
    for (long i = 0; i < n; i++) p[place(p[i], size)] = 0;
}
"""
SCALAR = ("unsigned s", "volatile unsigned s")
INLINE = ("__attribute__((noinline))", "inline")
RENAME = ("total", "sum_words")


@pytest.fixture
def after(cli, write, tmp_path):
    """Lock a source, edit it, and check."""
    (tmp_path / ".git").mkdir()

    def after(source, *edits, words=("--", "-O2")):
        write("k.c", source)
        assert_holds(cli("lock", "k.c", *words))
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        write("k.c", source)
        return cli("check", "--locked")

    return after


@pytest.mark.parametrize(
    ("old", "new", "cause", "instruction"),
    [
        ("key & size", "key % size", "no new divide", "div"),
        ("bins[slot(keys[i], size)]++", "__sync_fetch_and_add(&bins[slot(keys[i], size)], 1)", "atomic", "lock add"),
        ("        i++;", "        i++, __sync_synchronize();", "atomic or fence", "lock or"),
        ("^ keys[i]", "^ other(keys[i])", "calls no new function", "call other"),
        ("^ keys[i]", "^ (long)(keys[i] * 1.1L)", "x87", "fmul"),
        ("(h >> 1) ^", "(h >> 1) * 2654435761u ^", "cost for each element", "imul"),
    ],
)
def test_the_first_entry_names_the_cause(after, old, new, cause, instruction):
    outcome = after(HASH, (old, new))
    first = outcome.out.partition("To accept")[0]
    assert outcome.status == 1 and cause in first.splitlines()[0] and instruction in first, outcome.out
    assert outcome.out.count("FAILS") == 1 and len(outcome.out.splitlines()) <= 24


def test_counts_and_checks_outside_loops_fail_only_when_strict(after, cli):
    outcome = after(HASH, ("/* before */", "if (!bins) other(size / n);"))
    assert outcome.status == 0 and "not held: count" in outcome.out
    assert cli("check", "--locked", "--strict").status == 1
    assert after(HASH, ("/* before */", "if (!bins) other(1);"), words=("--strict",)).status == 1


def test_one_cause_is_accepted_and_the_other_still_fails(after, cli):
    outcome = after(HASH, ("key & size", "key % size"), ("(h >> 1) ^", "(h >> 1) * 2654435761u ^"))
    assert "k.c:3" in outcome.out and "The same at 1 more place" in outcome.out
    first, second = (shlex.split(cause["accept"])[1:] for cause in cli("check", "--locked", "--json").json["causes"])
    assert_refused(cli("lock", "--accept", "k.c:1"), "k.c:3")
    assert_holds(cli(*first))
    outcome = cli("check", "--locked")
    assert outcome.status == 1 and "divide" not in outcome.out
    assert_holds(cli("check", "--locked", "--slack", "cost=400%"))
    assert_holds(cli(*second))
    assert_holds(cli("check", "--locked"))


@pytest.mark.parametrize(
    ("edits", "status"),
    [
        ([RENAME, ("place", "bucket")], 0),
        ([("api_sum", "public_sum")], 0),
        ([INLINE], 0),
        ([SCALAR], 1),
        ([RENAME, SCALAR], 1),
        ([INLINE, SCALAR], 1),
        ([("key & size", "key % size")], 1),
    ],
)
def test_local_callees_are_followed_through_renames_and_inlining(after, edits, status):
    outcome = after(HELPER, *edits, words=("-f", "api_*", "--", "-O3"))
    assert outcome.status == status, outcome.out


@pytest.mark.parametrize(("edits", "status"), [([], 0), ([SCALAR], 1)])
def test_a_loop_is_followed_out_of_its_function(after, edits, status):
    inlined = HELPER.replace("__attribute__((noinline))", "inline ", 1)
    outcome = after(inlined, ("inline  ", "__attribute__((noinline)) "), *edits, words=("-f", "api_sum", "--", "-O3"))
    assert outcome.status == status, outcome.out


def test_source_that_is_newer_than_the_build_is_no_change(after, cli, write, run):
    run("gcc", "-O3", "-g", "-shared", "-fPIC", write("k.c", HELPER + HASH), "-o", "k.so")
    cli("lock", "k.so", "--strict")
    write("k.c", "\n\n\n" + HASH + HELPER)
    outcome = cli("check", "--locked", "--json")
    assert outcome.status == 0 and not outcome.json["changes"]


def test_cost_is_compared_for_each_element():
    plain = {"cost": 1.0, "elements": 1, "least_step": 4, "most_step": 4}
    assert growth(plain, {"cost": 4.0, "elements": 4, "least_step": 16, "most_step": 16}) == 1
    assert growth(plain, {"cost": 4.0, "elements": 1, "least_step": 16, "most_step": 16}) == 1  # Unrolled by hand.
    assert growth(plain, {"cost": 1.0, "elements": 1, "least_step": 2, "most_step": 2}) == 1  # A narrower type.
    assert growth(plain, {"cost": 1.0, "elements": 1, "least_step": 1, "most_step": 1}) == 4  # Bytes for words.
    assert growth(plain, {"cost": 2.0, "elements": 8, "least_step": 32, "most_step": 32}) == 0.25
    assert growth(plain, {"cost": 2.0}) is None


def test_format_2_is_read_for_ever():
    """The fixture is never regenerated."""
    text = (ROOT / "tests/locks/format-2.lock").read_text()
    assert written(read(text, "lock")).split("\n")[2:] == text.split("\n")[2:]


def test_every_cycle_of_one_source_loop_is_held(after):
    source = """
    void fill(unsigned *), flush(unsigned *);
    void pump(unsigned *s) {
        for (;;) {
            if (!s[0]) { fill(s); if (!s[0]) break; }
            s[8 + s[1]++]++;
            s[0]--;
            if (s[1] == s[2]) { flush(s); if (!s[3]) return; }
        }
    }"""
    outcome = after(source, ("s[0]--;", "s[0]--; __sync_synchronize();"))
    assert outcome.status == 1 and "fence" in outcome.out


RUNS = """
extern unsigned seen;
void expand(unsigned char *restrict out, const unsigned char *in, long n) {
    for (long i = 0; i < n; i++) {
        /* each */
        if (in[i] == 255)
            while (in[++i] & 1) *out++ = in[i];
        *out++ = in[i];
    }
}
void rows(float *restrict sums, const float *x, long n) {
    for (long i = 0; i < n; i++) {
        float s = 0;
        for (long j = 0; j < n; j++) s += x[i * n + j] * x[j];
        sums[i] = s;
    }
}
"""
CLOBBERS = ", ".join(
    f'"{name}"' for name in ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", *(f"r{n}" for n in range(8, 16))]
)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("/* each */", "seen = ((seen ^ in[i]) * 2654435761u >> 7) * 2246822519u;", ("cost", "4 | seen =", "=k.c:4")),
        ("/* each */", f'__asm__ volatile("" ::: {CLOBBERS});', ("no new spill",)),
        ("/* each */", "if (in[i] == 7) seen = ((seen ^ i) * 2654435761u >> 7) * 2246822519u;", ()),
        ("sums[i] = s;", "sums[i] = s * 0.5f + 1;", ()),
    ],
)
def test_an_outer_loop_fails_on_what_every_trip_pays(after, old, new, words):
    outcome = after(RUNS, (old, new))
    assert outcome.status == bool(words) and all(word in outcome.out for word in words), outcome.out


def test_a_little_more_work_fails_in_a_loop_with_one_way_round(after, cli):
    lanes = "".join(f"v[{n}] = (v[{n}] + p[i + {n}] * 2246822519u) * 2654435761u;\n" for n in range(4))
    source = f"void mix(unsigned *restrict v, unsigned *p, long n) {{\nfor (long i = 0; i < n; i += 4) {{\n{lanes}}}}}"
    outcome = after(source, ("}}", "v[4] ^= p[i] * 3266489917u;\n}}"), words=("--", "-O2", "-fno-tree-vectorize"))
    assert outcome.status == 1 and "1.1 times" in outcome.out and "7 | v[4]" in outcome.out, outcome.out
    assert_holds(cli("check", "--locked", "--slack", "cost=25%"))


def test_one_new_line_in_several_loops_is_one_cause(after):
    more = "\n    key = (key * 2654435761u >> 3) * 2246822519u * key;"
    outcome = after(HASH, ("key & size;", f"key & size;{more}"))
    assert outcome.out.count("FAILS") == 1 and "--accept=k.c:4" in outcome.out and "1 more place" in outcome.out


CALLEES = """
void note(unsigned);
static __attribute__((noinline)) unsigned fold(unsigned key, unsigned size) { return key & size; }
static __attribute__((noinline)) unsigned place(unsigned key, unsigned size) { /* first */ return fold(key, size) + 1; }
void mark(unsigned *p, long n, unsigned size) {
    for (long i = 0; i < n; i++) p[place(p[i], size)] = 0;
}
"""


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("key & size", "key % size", "no new divide"),
        ("/* first */", "note(key);", "calls no new function"),
        ("/* first */", "key = (key ^ key >> 15) * 2246822519u;" * 3, "instructions <="),
        ("/* first */", "if (!size) note(key);", ""),
        ("/* first */", "key ^= key >> 15;", ""),
    ],
)
def test_what_a_loop_calls_is_a_part_of_its_trip(after, old, new, cause):
    outcome = after(CALLEES, (old, new))
    assert outcome.status == bool(cause) and cause in outcome.out.splitlines()[0], outcome.out


@pytest.mark.parametrize(
    ("mix", "stores", "fails"), [("load:1 store:1", 1, False), ("load:2 store:1", 1, True), ("load:1 store:2", 2, True)]
)
def test_a_first_spill_passes_only_as_one_store_that_is_not_read_back(mix, stores, fails):
    facts = {"instructions": 9, "branches": 2, "cost": 2.0, "elements": 1, "spill_bytes": 0}
    before, now = LockedLoop("", False, facts, "load:1"), LockedLoop("", False, facts | {"spill_stores": stores}, mix)
    assert [difference.fact for difference in changes_in_cost(before, now, {})] == ["spill_stores"] * fails


def test_a_loop_that_is_gone_from_several_functions_is_one_cause(after, cli):
    loop = "for (long i = 0; i < n; i++) x[i] *= 3;"
    source = f"static inline void scale(float *x, long n) {{ {loop} }}\n"
    source += "".join(f"void f{n}(float *x, long n) {{ scale(x, n + {n}); }}\n" for n in range(3))
    outcome = after(source, (loop, "x[n] = 0;"), words=("--", "-O3"))
    assert outcome.out.count("FAILS  the loop is still there") == 1 and "2 more places" in outcome.out, outcome.out
    assert_holds(cli("lock", "--accept=k.c:2"))
    assert_holds(cli("check", "--locked"))


def test_accepting_a_loop_accepts_what_its_function_shows_of_it(after, cli):
    assert after(HELPER, SCALAR, words=("--", "-O3")).status == 1
    assert_holds(cli("lock", "--accept=k.c:3"))
    assert_holds(cli("check", "--locked"))
