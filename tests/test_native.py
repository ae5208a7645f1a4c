"""Native functions in Python."""

import runpy
import threading

import numpy as np
import pytest
from support import ROOT

import subfloor

SOURCE = """
#include <stddef.h>
void scale(float *a, size_t n, float k) { for (size_t i = 0; i < n; i++) a[i] *= k; }
int count(void) { static int calls; return ++calls; }
int at(const int *a, long i) { return a[i]; }
int total(const int *a, size_t n) { unsigned s = 0; for (size_t i = 0; i < n; i++) s += a[i]; return s; }
int no_tail(const int *a, size_t n) { return total(a, n < 16 ? n : n & ~3); }
int middle(int a, int b) { return (int)((unsigned)a + b) >> 1; }
size_t length(const char *s) { size_t n = 0; while (s[n]) n++; return n; }
void turn(int m, int n, const double *a, double *b) { for (int i = 0; i < m * n; i++) b[i % n * m + i / n] = a[i]; }
"""


@pytest.fixture(scope="module")
def function(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "f.c"
    path.write_text(SOURCE)
    return lambda prototype: subfloor.native(path, prototype)


def test_arrays_change_in_place_and_are_never_misread(function):
    with function("void scale(float a[n], size_t n, float k)") as scale:
        array, plain = np.arange(6, dtype=np.float32), [1, 2]
        scale(array[::2], k=10)
        scale(plain, 2, 0.5)
        assert (array.tolist(), plain) == ([0, 1, 20, 3, 40, 5], [0.5, 1])
        for wrong in (np.ones(2), np.ones(2, np.int32), np.ones(2, ">f4"), (1, 2), np.ones(3, np.float32)):
            with pytest.raises(subfloor.SubfloorError):
                scale(wrong, 2, 3)


def test_the_child_lasts_and_is_replaced_after_a_crash(function):
    count, at = function("int count(void)"), function("int at(const int *a, long i)")
    assert [count(), count()] == [1, 2]
    with pytest.raises(subfloor.CallError, match=r"past the end of a, at byte 8.*f\.c:5"):
        at([1, 2], 2)
    thread = threading.Thread(target=at, args=([1], 0))
    thread.start()
    thread.join()
    assert at(np.arange(5000, dtype=np.int32), 4999) == 4999
    with pytest.raises(subfloor.CallError, match="past the end"):
        at([1], 1)


def test_bare_instructions():
    assert subfloor.native(bytes.fromhex("8d0437c3"), "int add(int a, int b)")(-2, 5) == 3


def test_right_functions_pass(function):
    def turn(m, n, a, b):
        b[:] = a.T

    assert function("int total(const int *a, size_t n)").test(lambda a, n: sum(map(int, a)), cases=90) == 90
    assert function("size_t length(const char *s)").test(len, cases=90) == 90
    assert function("void turn(int m, int n, const double a[m][n], double b[n][m])").test(turn, cases=90) == 90


def test_counterexamples_are_small(function):
    with pytest.raises(AssertionError) as failure:
        function("int no_tail(const int *a, size_t n)").test(function("int total(const int *a, size_t n)"))
    assert str(failure.value) == f"no_tail(a={[0] * 16 + [1]}, n=17)\nIt returned 0, not 1."
    middle = function("int middle(int a, int b)")
    with pytest.raises(AssertionError, match="It returned"):
        middle.test(lambda a, b: (a + b) >> 1)
    assert middle.test(lambda a, b: (a + b) >> 1, ranges={"a": (0, 99)}, fixed={"b": 4}, cases=30) == 30
    with pytest.raises(subfloor.SubfloorError, match="nothing was tested"):
        middle.test(lambda a, b: a // 0)


def test_a_small_error_in_floats_is_found(function):
    def nearly(a, n, k):
        a *= np.float32(k) * np.float32(1.0001)

    with pytest.raises(AssertionError, match=r"It left a\[0\]"):
        function("void scale(float a[n], size_t n, float k)").test(nearly)


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "assembly" / "from_python.py"))
    assert capsys.readouterr().out == "5050.0\n400 random inputs agree with NumPy\n"


def test_a_reference_for_a_void_function_has_to_work_in_place(function):
    with function("void scale(float a[n], size_t n, float k)") as scale:
        assert scale.test(lambda a, n, k: np.multiply(a, np.float32(k), out=a), cases=20) == 20
        with pytest.raises(subfloor.SubfloorError, match="in place"):
            scale.test(lambda a, n, k: a * k)
