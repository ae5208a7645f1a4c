"""Which machine loop speaks for a source loop, what it is said to work on, and why it is said to be scalar."""

import pytest

import subfloor

V3 = "x86-64-v3"


@pytest.fixture
def load(write):
    def load(source, cc, flags, target=V3):
        return subfloor.load(write("a.c", source), cc=cc, flags=flags, target=target)

    return load


STRIDES = """
    int column(const int *x, long stride, long n) {
        int total = 0;
        for (long i = 0; i < n; i++) total += x[i * stride];
        return total;
    }
    void step(short *restrict a, const short *restrict b, long by, long n) {
        for (long i = 0; i < n; i += by) a[i] += b[i];
    }
    int row(const int *x, long stride, long n) {
        int total = 0;
        for (long i = 0; i < n; i++) total += x[i + stride];
        return total;
    }
    """


@pytest.mark.parametrize("target", [V3, "aarch64"])
def test_a_vector_loop_for_one_stride_is_not_the_main_one(load, target):
    program = load(STRIDES, "bundled", "-O2", target)
    assert program["column"].fact("loops") > 1
    assert [function.fact("vectorized") for function in program] == [False, False, True]
    assert "vector version, which runs only when" in program["column"].loop(3).check("vectorized").evidence


def test_gcc_makes_a_version_for_one_stride_too(load):
    step = load(STRIDES, "gcc", "-O3")["step"]
    step.expect('uses("vpaddw")')
    step.loop(7).expect("not vectorized and vector_bits == 0")


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_a_version_for_one_mode_does_not_speak_for_the_other(load, cc):
    source = """
        void by_int(int *restrict d, int *restrict s, int n, int k) { EACH d[i] = k > 3 ? s[i] + 1 : d[i - 1] * s[i]; }
        void by_float(float *d, float *s, int n, float k) { EACH d[i] = k > 0 ? s[i] + 1 : d[i - 1] * s[i]; }
        void both(float *d, float *s, int n, int k) { EACH d[i] = k > 3 ? s[i] + 1 : s[i] * 3; }
        void apart(float *a, int k, int n) { EACH a[i + k] += a[i]; }
        """
    program = load(source.replace("EACH", "for (int i = 1; i < n; i++)"), cc, "-O3")
    assert [function.fact("vectorized") for function in program] == [False, False, True, True]


TAILS = """
    typedef float four __attribute__((vector_size(16), aligned(4), may_alias));
    void counted(float *restrict a, const float *restrict b, long n) {
        long i = 0;
        for (; i + 4 <= n; i += 4) *(four *)(a + i) += *(four *)(b + i);
        for (; i < n; i++) a[i] += b[i];
    }
    void rounded(float *a, const float *b, int m, int n) {
        for (int whole = n & ~3; m--; a += n) {
            for (int i = 0; i < whole; i += 4) *(four *)(a + i) += *(four *)(b + i);
            for (int i = whole; i < n; i++) a[i] += b[i];
        }
    }
    void pointed(float *p, float *end) {
        for (; end - p >= 4; p += 4) *(four *)p *= 3;
        for (; p < end; p++) *p *= 3;
    }
    void halves(float *restrict a, const float *restrict b, long n) {
        long i = 0;
        for (; i + 4 <= n / 2; i += 4) *(four *)(a + i) += *(four *)(b + i);
        for (; i < n; i++) a[i] += b[i];
    }
    void twice(float *first, float *end) {
        for (float *p = first; p < end; p++) *p += p[-1];
        for (float *p = first; p < end; p++) *p *= 3;
    }
    """


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_a_hand_written_tail_does_not_speak_for_its_function(load, cc):
    program = load(TAILS, cc, "-O3")
    assert [function.fact("vector_bits") for function in program] == [128, 128, 128, 256, 256]
    assert program["rounded"].loop(8).fact("vector_bits") == 128
    assert program["rounded"].fact("unroll") == program["rounded"].loop(9).fact("unroll")
    assert program["rounded"].loop(10).fact("vectorized") is False


@pytest.mark.parametrize("kind", ["int", "unsigned", "long"])
def test_vectors_that_a_tail_is_too_short_for_do_not_count(load, kind):
    source = f"""
    int ones(const unsigned char *p, {kind} n) {{
        int total = 0;
        {kind} i;
        for (i = 0; i < n / 8; i++) total = (total >> 1) + __builtin_popcountl(((const unsigned long *)p)[i]);
        for (i *= 8; i < n; i++) total += p[i];
        return total;
    }}"""
    assert load(source, "gcc", "-O3")["ones"].fact("vectorized") is False


def test_wider_vectors_that_mostly_shuffle_are_not_called_better(cli, write):
    gains = write(
        "gains.c",
        """
        void spread(float *restrict px, const float *restrict gain, long n) {
            for (long p = 0; p < n; p++)
                for (int c = 0; c < 4; c++) px[4 * p + c] *= gain[p];
        }
        """,
    )
    shuffled = cli("diff", gains, "--cc", "bundled", "--target", V3, "--left=-fno-vectorize", "--summary", "--", "-O3")
    assert "256 bits wide, were 128" in shuffled.out
    assert "better" not in shuffled.out
    doubled = write("double.c", "void f(float *a) { for (int i = 0; i < 4096; i++) a[i] *= 3; }")
    assert "better" in cli("diff", doubled, "--cc", "gcc", "--right-target", V3, "--summary", "--", "-O3").out


def test_a_loop_that_was_split_is_as_slow_as_its_scalar_part(load):
    source = """
        float a[4096], b[4096], c[4096], e[4096]; void split(void) {
            for (long i = 1; i < 4096; i++) {
                e[i] = e[i - 1] * e[i - 1];
                a[i] += b[i] * c[i];
            }
        }
        """
    split = load(source, "gcc", "-O3")["split"]
    split.expect("vectorized")
    split.loop(2).expect("not vectorized")
    assert "split the loop" in split.loop(2).check("vectorized").evidence


def test_vector_code_for_a_special_case_does_not_count_once_it_is_unrolled_either(load):
    source = """
        void use(short *);
        void list(int channels, int skipped, int flags) {
            short kept[64];
            for (int x = 0, n = 0; x < channels; x++)
                if (x != skipped || flags & 2) kept[n++] = x;
            use(kept);
        }
        void spread(float *to, unsigned char *from, int n, int stride) {
            for (int i = 0; i < n; i++) to[i * stride] = from[i * stride] / 255.0f;
        }
        """
    program = load(source, "gcc", "-O3")
    assert (program["list"].loop(4).fact("vectorized"), program["spread"].loop(9).fact("vectorized")) == (False, False)


def test_short_sums_that_are_added_in_order_are_not_vectorized(load):
    source = """
        void rows(float *restrict to, float (*a)[32], float *b, long *at, long n) {
            for (long i = 0; at[i] >= 0; i++) {
                float s = 0;
                for (int j = 0; j < 32; j++) s += a[at[i]][j] * b[j] * b[j + 1];
                to[i] = s;
            }
        }
        """
    load(source, "gcc", "-O3")["rows"].expect('uses("vmulps") and not vectorized')


MATHS = """
    float sinf(float), expf(float);
    void sines(float *restrict y, const float *restrict x, long n) {
        for (long i = 0; i < n; i++) y[i] = sinf(x[i]);
    }
    void logistic(float *restrict y, const float *restrict x, long n) {
        for (long i = 0; i < n; i++) y[i] = x[i] / (1 + expf(-x[i] * 3));
    }
    """


@pytest.mark.parametrize(("target", "bits"), [("x86-64", 128), (V3, 256)])
def test_a_call_to_a_vector_maths_library_is_vector_work(load, target, bits):
    for function in load("#include <math.h>\n" + MATHS, "gcc", "-O3 -ffast-math", target):
        function.expect(f'calls_to("_ZGV*") and vectorized and vector_bits == {bits} and unroll == 1')


def test_a_scalar_call_for_each_lane_is_not(load):
    logistic = load(MATHS, "bundled", "-O3 -ffast-math")["logistic"].loop(6)
    logistic.expect('uses("vmulps") and not vectorized')
    assert "calls expf once for each lane" in logistic.check("vectorized").evidence


@pytest.mark.parametrize("cc", ["gcc", "bundled"])
def test_lanes_are_those_that_the_loop_works_on(load, cc):
    loops = {
        ("float", "a[i] = __builtin_fabsf(b[i]) * 3"): "8 floats",
        ("double", "a[i] = b[i] * (int)i"): "4 doubles",
        ("unsigned char", "a[i] *= b[i]"): "32 8-bit integers",
        ("short", "a[i] += b[i] & 7"): "16 16-bit integers",
        ("unsigned char", "a[i] += b[i] >> 1"): "32 8-bit integers",
    }
    source = "\n".join(
        f"void f{n}({kind} *restrict a, {kind} *restrict b, int n) {{ for (int i = 0; i < n; i++) {body}; }}"
        for n, (kind, body) in enumerate(loops)
    )
    for function, lanes in zip(load(source, cc, "-O3"), loops.values(), strict=True):
        said = function.check("not vectorized").evidence
        assert f"works on {lanes} at a time" in said


def test_a_cause_is_given_only_where_the_code_shows_it(load):
    source = """
        void running(float *a, long n) { float s = 0; for (long i = 0; i < n; i++) a[i] = s += a[i]; }
        float total(float *a, long n) { float s = 0; for (long i = 0; i < n; i++) s += a[i]; return s; }
        float tenths(float *a, long n) { float s = 0; for (long i = 0; i < n; i++) s += a[i] * 0.1L; return s; }
        void bins(int *restrict to, short *restrict a, long n) { for (long i = 0; i < n; i++) to[a[i]]++; }
        """
    said = {function.symbol: function.check("vectorized").evidence for function in load(source, "gcc", "-O3")}
    assert [name for name in said if "reordered" in said[name]] == ["total"]
    assert [name for name in said if "long double" in said[name]] == ["tenths"]
    assert "`restrict`" not in said["bins"]


def test_a_body_that_may_fill_several_registers_has_an_unknown_number_of_copies(load):
    source = """
        float a[4096], b[4096];
        void odd(void) { for (int i = 1; i < 4096; i += 2) a[i] = a[i - 1] + b[i]; }
        void pattern(int *to) { for (int i = 0; i < 32000; i++) to[i] = (i + 1) % 4 + 1; }
        """
    for function in load(source, "bundled", "-O3"):
        assert (function.fact("vectorized"), function.fact("unroll")) == (True, None)


def test_copies_are_counted_in_both_directions(load):
    source = """
        long total(const int *x, long n) { long s = 0; for (long i = 0; i < n; i++) s += x[i]; return s; }
        void use(const int *);
        void each(const int *x, long n) { for (long i = 0; i < n; i++) use(x + i); }
        float fives(float *a, float *b) {
            float s = 0;
            for (int i = 0; i < 32000; i += 5)
                s = s + a[i] * b[i] + a[i + 1] * b[i + 1]
                    + a[i + 2] * b[i + 2] + a[i + 3] * b[i + 3] + a[i + 4] * b[i + 4];
            return s;
        }
        void turn(float *restrict z, float c, float s, long n) {
            for (long i = 0; i < n; i++) {
                float x = z[2 * i], y = z[2 * i + 1];
                z[2 * i] = c * x - s * y;
                z[2 * i + 1] = s * x + c * y;
            }
        }
        """
    unrolled = load(source, "gcc", "-O2 -funroll-loops")
    assert [unrolled[name].fact("unroll") for name in ("total", "each", "fives")] == [8, 8, 8]
    load(source, "bundled", "-O2 -fno-unroll-loops")["turn"].expect("vectorized and unroll == 1")
