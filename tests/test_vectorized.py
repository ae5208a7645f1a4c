"""Vectors, main loops and unrolling, on code from real compilers."""

from pathlib import Path

import pytest

import subfloor

SHAPES = Path(__file__).parent / "sources" / "shapes.c"
BUILDS = [
    ("gcc", "-O3"),
    ("gcc", "-O3 -march=x86-64-v4 -fPIC"),
    ("bundled", "-O2"),
    ("bundled", "-O3 -march=x86-64-v3"),
]


@pytest.mark.parametrize(("cc", "flags"), BUILDS)
def test_packed_instructions_alone_do_not_make_code_vectorized(cc, flags):
    found = {f.symbol: f.fact("vectorized") for f in subfloor.load(SHAPES, cc=cc, flags=flags)}
    assert len(found) > 30
    assert found == {name: name.startswith("packed_") for name in found}


def test_products_that_are_added_in_order_are_not_vectorized(write):
    source = write(
        "dot.c",
        """
        float dot(const float *a, const float *b, long n) {
            float total = 0;
            for (long i = 0; i < n; i++)
                total += a[i] * b[i];
            return total;
        }
        """,
    )
    loop = subfloor.load(source, cc="gcc", flags="-O3", target="x86-64-v3")["dot"].loop(3)
    loop.expect('not vectorized and vector_bits == 0 and unroll == 8 and uses("vmulps")')
    assert "Only this part is packed: vmulps" in loop.check("vectorized").evidence
    subfloor.load(source, cc="gcc", flags="-Ofast", target="x86-64-v3")["dot"].expect(
        "vector_bits == 256 and unroll == 1"
    )


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_source_that_is_unrolled_by_hand_is_one_copy(write, cc):
    source = write(
        "pairs.c",
        """
        float on_lines(const float *x, long n) {
            float total = 0;
            _Pragma("GCC unroll 1") for (long i = 0; i < n; i += 2) {
                total = total * 3 + x[i];
                total = total * 3 + x[i + 1];
            }
            return total;
        }
        float by_pragma(const float *x, long n) {
            float total = 0;
            _Pragma("GCC unroll 4") for (long i = 0; i < n; i++)
                total = total * 3 + x[i];
            return total;
        }
        """,
    )
    program = subfloor.load(source, cc=cc)
    assert (program["on_lines"].fact("unroll"), program["by_pragma"].fact("unroll")) == (1, 4)


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_each_place_that_a_loop_was_inlined_must_hold(write, cc):
    source = write(
        "twice.c",
        """
        static inline __attribute__((always_inline)) void add(int *to, const int *from, long n) {
            for (long i = 0; i < n; i++)
                to[i] += from[i] * 3;
        }
        void apart(int *restrict a, const int *restrict b, long n) { add(a, b, n); }
        void both(int *restrict a, const int *restrict b, int *c, long n) {
            add(a, b, n);
            add(c + 1, c, n);
        }
        """,
    )
    program = subfloor.load(source, cc=cc, flags="-O3")
    assert program["apart"].loop(2).check("vectorized").verdict == "holds"
    assert program["both"].loop(2).check("vectorized").verdict == "fails"
    assert program["both"].check("vectorized").verdict == "holds"


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_loops_without_a_keyword_go_by_their_line(write, cc):
    source = write(
        "hidden.cpp",
        """
        #include <algorithm>
        #define EACH(n) for (long i = 0; i < n; i++)
        void work(int *a, float *b, long n) {
            std::transform(a, a + n, a, [](int v) { return v * 5; });
            EACH(n) b[i + 1] = b[i] * 2;
        }
        """,
    )
    work = subfloor.load(source, cc=cc, flags="-O3")["work"]
    assert (work.loop(4).fact("vectorized"), work.loop(5).fact("vectorized")) == (True, False)
    with pytest.raises(subfloor.SubfloorError, match="No loop has its keyword on line 3"):
        work.loop(3)


def test_what_would_be_the_same_for_one_number_is_unknown(write, run, tmp_path):
    write(
        "abs.c",
        "float magnitude(float x) { return __builtin_fabsf(x); }\nvoid wide(__int128 *a, __int128 *b) { *a = *b; }",
    )
    run("gcc", "-O2", "-c", "abs.c")
    assert [function.fact("vectorized") for function in subfloor.load(tmp_path / "abs.o")] == [None, None]
    assert subfloor.load(tmp_path / "abs.c", cc="gcc")["magnitude"].fact("vectorized") is False


def test_tzcnt_needs_bmi_only_where_the_compiler_counted_on_it(write, run, tmp_path):
    source = write("bits.c", "int lowest(unsigned x) { return __builtin_ctz(x); }")
    subfloor.load(source, cc="gcc", target="x86-64")["lowest"].expect(
        'uses("tzcnt") and runs_on("x86-64") and not needs("bmi")'
    )
    subfloor.load(source, cc="gcc", target="x86-64-v3")["lowest"].expect('needs("bmi") and not runs_on("x86-64-v2")')
    run("gcc", "-O2", "-c", "bits.c")
    assert subfloor.load(tmp_path / "bits.o")["lowest"].fact("needs", "bmi") is None


@pytest.mark.parametrize("flags", ["-O0", "-O1", "-O2"])
def test_the_parts_of_one_value_are_no_copies(write, flags):
    source = write(
        "parts.c",
        """
        struct record { long fields[8]; };
        void complex(double _Complex *a, double _Complex k, long n) { for (long i = 0; i < n; i++) a[i] *= k; }
        void wide(__int128 *a, __int128 k, long n) { for (long i = 0; i < n; i++) a[i] += k; }
        void records(struct record *a, struct record *b, long n) { for (long i = 0; i < n; i++) a[i] = b[i]; }
        """,
    )
    assert [function.fact("unroll") for function in subfloor.load(source, cc="gcc", flags=flags)] == [1, 1, 1]


def test_masking_one_field_of_a_structure_is_not_vectorized(write):
    source = write("field.c", "typedef struct { double x, y; } P; double across(P p) { return __builtin_fabs(p.x); }")
    subfloor.load(source, cc="gcc")["across"].expect('uses("andp*") and not vectorized')


def test_an_outer_loop_keeps_its_line_when_the_inner_one_is_unrolled(write):
    source = write(
        "rows.c",
        """
        void rows(float (*m)[8], long n) {
            for (long i = 0; i < n; i++)
                for (int j = 0; j < 8; j++)
                    m[i][j] *= 2;
        }
        """,
    )
    rows = subfloor.load(source, cc="gcc", flags="-O3")["rows"]
    assert (rows.loop(2).fact("loops"), rows.loop(3).fact("loops"), rows.loop(3).fact("vectorized")) == (1, 0, True)


def test_a_loop_is_followed_into_the_function_that_openmp_makes_of_it(write):
    source = write(
        "threads.c",
        """
        void scale(float *x, long n) {
        #pragma omp parallel for
            for (long i = 0; i < n; i++)
                x[i] *= 2;
        }
        """,
    )
    subfloor.load(source, cc="gcc", flags="-O3 -fopenmp")["scale"].loop(3).expect("vectorized and loops >= 1")


@pytest.mark.parametrize("step", ["h = (h ^ p[i]) * 40503u", "h ^= p[i]", "h = h * 40503u + p[i]"])
def test_trips_that_are_peeled_before_the_loop_show_that_it_is_unrolled(write, step):
    source = write(
        "mix.c",
        f"""
        unsigned mix(const unsigned char *p, unsigned long n, unsigned h) {{
        #pragma GCC unroll 4
            for (unsigned long i = 0; i < n; i++)
                {step};
            return h;
        }}
        """,
    )
    subfloor.load(source, cc="gcc", flags="-O2")["mix"].expect("unroll == 4")
