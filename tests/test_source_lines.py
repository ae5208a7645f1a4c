"""Which machine code a source line or a function's name stands for."""

import random

import pytest
from support import assert_holds, assert_refused, verdicts

import subfloor
from subfloor.analysis.source.cpp import CppOutline
from subfloor.analysis.source.spans import Nest, Span
from subfloor.features.lock.likeness import likenesses
from subfloor.features.lock.matching import assign

COMPILERS = ["gcc", "bundled"]

# A lag of 64 leaves room for a vector; a lag of 1 is a recurrence.
COPIES = """
    #define LAG(x, k) for (long i = k; i < n; i++) x[i] ^= x[i - k] * 5;
    #define BOTH(x, y) LAG(x, 1) LAG(y, 64)
    #define MIX(x, y) for (long i = 0; i < n; i++) x[i] += y[i];
    typedef unsigned U;
    template <int K> static inline void lag(U *x, long n) {
        for (long i = K; i < n; i++) x[i] ^= x[i - K] * 5;  // template
    }
    template <int... K> void folded(U *x, long n) { (lag<K>(x, n), ...); }  // fold
    template void folded<64, 1>(U *, long);
    void macros(U *a, U *b, long n) { LAG(a, 64) LAG(b, 1) }  // two macros
    void nested(U *a, long n) { BOTH(a, a) }  // one macro
    void single(U *a, U *b, long n) { MIX(a, b) }  // one loop
    void keywords(U *a, U *b, long n) {
        for (long i = 0; i < n; i++) a[i] *= 3; for (long i = 1; i < n; i++) b[i] ^= b[i - 1] * 5;  // keywords
    }
    static inline void step(U *x, long k, long n) {
        for (long i = k; i < n; i++) x[i] ^= x[i - k] * 5;  // unrolled
    }
    void flat(U *a, U *b, long n) { step(a, 64, n); step(b, 1, 4); }
    typedef U Packet __attribute__((vector_size(16), aligned(4)));
    static inline void assign(U *to, long n) {
        long whole = n / 4 * 4;
        for (long i = 0; i < whole; i += 4) *(Packet *)(to + i) += 7;
        for (long i = whole; i < n; i++) to[i] += 7;
    }
    void expression(U *a, long n) {
        assign(a,  // expression
               n);
    }
"""


def line_of(source, mark):
    return next(n for n, text in enumerate(source.read_text().split("\n"), 1) if text.endswith(f"// {mark}"))


def judged(cli, *words):
    return sorted(verdict for _, verdict in verdicts(cli("check", "--json", *words)))


@pytest.mark.parametrize("cc", COMPILERS)
def test_every_copy_is_judged(cli, write, cc):
    source = write("copies.cpp", COPIES)
    expected = dict.fromkeys(["template", "fold", "two macros", "one macro", "keywords", "unrolled"], "fails holds")
    expected |= {"one loop": "holds", "expression": "holds"}
    flags = "--cc", cc, "--", "-O3", "-std=c++17"
    found = {
        mark: judged(cli, source, "--line", line_of(source, mark), "-e", "vectorized", *flags) for mark in expected
    }
    assert {mark: " ".join(found[mark]) for mark in found} == expected


@pytest.mark.parametrize("target", ["sm_80", "compute_80", "gfx942"])
def test_two_calls_on_one_line_are_two_copies_on_a_gpu(cli, write, target):
    source = write(
        "copies.hip" if target.startswith("gfx") else "copies.cu",
        """
        template <class T> __attribute__((device, always_inline)) inline void scale(T *x, int n) {
        #pragma unroll 1
            for (int i = 0; i < n; i++) x[i] *= x[i];
        }
        extern "C" __attribute__((global)) void both(float *a, double *b, int n) { scale(a, n), scale(b, n); }
        extern "C" __attribute__((global)) void flat(float *a, double *b, int n) { scale(a, n), scale(b, 1); }
        """,
    )
    assert judged(cli, source, "--target", target, "--line", 3, "-e", "not fp64") == ["fails"] * 2 + ["holds"] * 2


def test_copies_that_the_line_table_of_a_kernel_mixes_up(cli, write):
    source = write(
        "mixed.cu",
        """
        template <class T> __device__ __forceinline__ void copy(T *a, const T *b) {
            for (int i = 0; i < 2; i++) a[i * 32 + threadIdx.x] = b[i * 32 + threadIdx.x];
        }
        #define COPY(a, b) for (int i = threadIdx.x; i < n; i += blockDim.x) a[i] = b[i];
        extern "C" __global__ void both(float4 *a, const float4 *b, float *c, const float *d, int n) {
            copy(a, b);
            copy(c, d);
        }
        extern "C" __global__ void macros(float4 *a, const float4 *b, float *c, const float *d, int n) {
            COPY(a, b) COPY(c, d)
        }
        """,
    )
    assert judged(cli, source, "--target", "sm_80", "--line", 2, "-e", "load_bits == 128") == ["fails", "holds"]
    assert cli("check", source, "--target", "sm_80", "--line", 10, "-e", "load_bits == 128").status in (1, 3)


PARALLEL = """
    void blend(float *a, const float *b, int n) {
    #pragma omp parallel for
        for (int i = 0; i < n; i++) a[i] += b[i] * 3;
    }
    static inline void inner(unsigned *h, int n) {
    #pragma omp parallel for schedule(dynamic, 512)
        for (int i = 0; i < n; i++) h[i] = FACTOR / h[i];
    }
    void outer(unsigned *h, int n) { inner(h, n); }
"""


@pytest.mark.parametrize("cc", COMPILERS)
def test_what_openmp_outlined_is_still_the_functions(cli, write, cc):
    source = write("parallel.c", PARALLEL)
    program = subfloor.load(source, cc=cc, flags="-O3 -fopenmp -DFACTOR=77", target="x86-64-v3")
    program["blend"].expect('vectorized and needs("fma") and not runs_on("x86-64-v2") and abi_ok')
    program["blend"].loop(3).expect("vector_bits == 256 and calls == 0")
    program["outer"].loop(7).expect("not vectorized and loops > 0 and divides > 0")
    sides = "--cc", cc, "--left=-DFACTOR=77", "--right=-DFACTOR=99", "--json", "--", "-O2", "-fopenmp"
    assert cli("diff", source, "-f", "blend", *sides).status == 0
    assert cli("diff", source, "--line", 3, *sides).status == 0
    assert cli("diff", source, "-f", "outer", "--line", 7, *sides).status == 1
    statuses = {row["symbol"]: row["status"] for row in cli("diff", source, "-f", "outer", *sides).json["functions"]}
    assert statuses["outer"] == "changed"
    assert cli("diff", source, "--line", 3, "--cc", cc, "--right=-fopenmp", "--", "-O2", "-DFACTOR=77").status == 1


def test_a_stripped_piece_is_found_by_its_address(cli, write, run):
    flags = "-O3", "-fopenmp", "-DFACTOR=77", "-shared", "-fPIC", "-s"
    run("gcc", *flags, write("parallel.c", PARALLEL), "-o", "libparallel.so")
    assert_holds(cli("check", "libparallel.so", "-f", "blend", "-e", "vectorized"))
    assert cli("check", "libparallel.so", "-f", "outer", "-e", "loops == 0").status == 1


def test_twins_and_lines_that_were_left_out_in_a_library(cli, write, run):
    body = """
        void NAME(unsigned *a, unsigned *b, long n) {
            for (long i = 0; i < n; i++) a[i] += 3;  // NAME packed
        #if 0
            for (long i = 0; i < n; i++) a[i] -= 9;  // NAME dead
        #endif
            for (long i = 1; i < n; i++) b[i] ^= b[i - 1] * 5;  // NAME scalar
        }
    """
    other = """
        void other(unsigned *a, long n) {
        #ifdef WRAP
            for (long i = 0; i < n; i++) a[i] *= 7;  // other dead
        #else
            for (long i = 0; i < n; i++) a[i] *= 9;  // other packed
        #endif
        }
    """
    source = write("twins.c", body.replace("NAME", "first") + body.replace("NAME", "second") + other)
    run("gcc", "-O3", "-g", "-shared", "-fPIC", source, "-o", "libtwins.so")

    def check(mark):
        return cli("check", "libtwins.so", "--line", line_of(source, mark), "-e", "vectorized and loops > 0")

    for name in ("first", "second", "other"):
        assert_holds(check(f"{name} packed"))
        assert_refused(check(f"{name} dead"), "left out by a condition")
    assert check("first scalar").status == check("second scalar").status == 1


@pytest.mark.parametrize("cc", COMPILERS)
def test_the_loops_of_an_interpreter_are_told_apart(write, cc):
    source = write(
        "machine.c",
        """
        unsigned execute(const char *p, unsigned *restrict r, long n) {
            unsigned hash = 0;
            for (;;) {
                while (*p == ' ') p++;
                switch (*p++) {
                case 0: for (long i = 0; i < n; i++) r[i] += 3; break;
                case 1: for (long i = 0; i < n; i++) hash = hash * 33 ^ r[i]; break;
                case 2: while (*p != 10) p++; break;
                case 3: hash += 5; break;
                case 4: hash *= 7; break;
                default: return hash;
                }
            }
        }
        """,
    )
    execute = subfloor.load(source, cc=cc, flags="-O3")["execute"]
    execute.loop(6).expect("vectorized")
    execute.loop(7).expect("not vectorized and loops > 0")
    for line in (4, 8):
        execute.loop(line).expect("not vectorized and loops > 0 and instructions < 8")


def test_only_constant_conditions_leave_a_loop_out():
    arms = {"if 0": False, "elif A": True, "elif 1": True, "else": False, "endif": True, "if 0 || B": True}
    outline = CppOutline("void f() {\n" + "".join(f"#{arm}\nfor (;;) g();\n" for arm in arms) + "#endif\n}")
    live = outline.live_loops(outline.functions[0])
    assert [loop in live for loop in outline.loops] == list(arms.values())


def test_spans_around_a_position_are_those_that_hold_it():
    for seed in range(100):
        rng = random.Random(seed)
        spans = sorted(Span(*sorted((rng.randint(1, 20), rng.randint(1, 4)) for _ in "ab")) for _ in range(8))
        line, column = rng.randint(1, 20), rng.randint(0, 4)
        holding = [number for number, span in enumerate(spans) if span.holds(line, column)]
        assert list(Nest(spans).around(line, column)) == holding[::-1], seed


def test_loops_of_one_kind_are_compared_once_and_as_many_get_a_partner():
    for seed in range(100):
        rng = random.Random(seed)
        edges = {(a, b) for a in range(3) for b in range(3) if rng.random() < 0.4}
        old, new = ([rng.randrange(3) for _ in range(8)] for _ in "ab")

        def fits(i, j, edges=edges, old=old, new=new):
            return (old[i], new[j]) in edges

        plain = assign(range(8), range(8), fits, lambda i, j: False)
        pooled = assign(range(8), range(8), fits, lambda i, j: False, old.__getitem__, new.__getitem__)
        assert len(set(pooled.values())) == len(plain) and all(fits(*pair) for pair in pooled.items()), seed


def test_an_edited_loop_that_moved_far_is_among_the_few_that_it_is_compared_with():
    order = random.Random(0).sample(range(200), 200)
    before = {n: f"for (;;) a{n}[i] += 1;" for n in range(200)}
    alike = likenesses(before, {place: f"for (;;) a{n}[i] ^= 1;" for place, n in enumerate(order)})
    assert all(max(alike[n], key=alike[n].get) == order.index(n) and len(alike[n]) <= 32 for n in before)


def test_a_triangular_nest_keeps_both_its_loops(cli, write):
    source = write(
        "a.c",
        """
        void f(double *restrict d, double *restrict c, long n) {
            for (long i = 0; i < n; i++)
                for (long j = i + 1; j < n; j++) {
                    double m = c[i] > c[j] ? c[i] : c[j];
                    d[i * n + j] = m > d[i * n + j] ? m : d[i * n + j];
                }
        }
        """,
    )
    assert_holds(cli("check", source, "--line", 3, "-e", "loops == 1 and branches == 1", "--", "-O3"))
    assert_holds(cli("check", source, "--line", 2, "-e", "loops == 1 and branches > 1", "--", "-O3"))
