"""Kernels as they ship: recursion, imported calls, and PTX that the driver would compile."""

import re

import pytest
from support import assert_holds, assert_refused, cuda, verdicts

from subfloor.formats.gpu.inlined_calls import from_blanks, stretches
from subfloor.model.debug import Debug, Location

SOURCE = """
    #include <cstdio>
    __noinline__ __device__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
    __noinline__ __device__ int twice(int n) { return 2 * n; }
    __global__ void recurses(int *out) { out[0] = fib(out[1]); }
    __global__ void calls_once(int *out) { out[0] = twice(out[1]); }
    __global__ void prints(float *a) { if (a[0] > 9) printf("%f", a[1]); }
"""


def test_recursion_has_no_known_stack(cli, write):
    source = write("k.cu", SOURCE)
    outcome = cli("check", source, "-f", "recurses", "-f", "calls_once", "-e", "stack_bytes == 0", "--json")
    assert dict(verdicts(outcome)) == {"recurses(int*)": "unknown", "calls_once(int*)": "holds"}


def test_a_call_that_the_driver_resolves_is_named(cli, write):
    assert_holds(cli("check", write("k.cu", SOURCE), "-f", "prints", "-e", 'calls_to("vprintf")'))


def test_ptx_alone_is_compiled_and_called_an_estimate(cli, write, run):
    run(cuda("nvcc"), "-gencode", "arch=compute_80,code=compute_80", "-fatbin", write("k.cu", SOURCE), "-o", "k.fatbin")
    outcome = cli("check", "k.fatbin", "-f", "prints", "--target", "sm_90", "-e", "registers < 64", "--json")
    (result,) = outcome.json["results"]
    assert (result["target"], result["verdict"], result["basis"]) == ("sm_90", "holds", "estimated")
    assert "(estimate)" in cli("check", "k.fatbin", "-f", "prints", "--target", "sm_90", "-e", "registers < 64").out
    assert cli("inspect", "k.fatbin", "--target", "sm_120", "--json").json["build"]["basis"] == "estimated"
    assert_refused(cli("check", "k.fatbin", "--target", "sm_75", "-e", "registers < 64"), "no code for sm_75")


@pytest.mark.parametrize("flags", [[], ["-rdc=true"]])
def test_statics_go_by_their_own_names(cli, write, flags):
    text = """
        namespace ns { static __device__ __noinline__ float far(float x) { return x * 3; } }
        static __global__ void k(float *p) { p[0] = ns::far(p[2]); }
        void go(float *p) { k<<<1, 1>>>(p); }
    """
    outcome = cli("check", write("s.cu", text), "--cc", "bundled", "-f", "k", "-e", 'calls_to("ns::far")', "--", *flags)
    assert (outcome.status, "calls ns::far at" in outcome.out) == (0, True), outcome.out + outcome.err


def test_a_line_that_varies_is_not_to_be_hoisted(cli, write):
    text = """
        __global__ void k(float *out, const float *bias, int rows, int width) {
            int stride = blockDim.x * gridDim.x;
            for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < rows * width; i += stride) {
                int column = i % width;
                out[i] += bias[column];
            }
        }
    """
    shown = cli("inspect", write("k.cu", text), "--cc", "bundled").out
    assert "same in every thread" in shown and "hoist" not in shown


def test_copies_of_a_line_are_told_apart_in_a_cubin_without_its_ptx(cli, write, run):
    text = """
        template <class T> __device__ __forceinline__ void copy(T *y, const T *x, int n) {
            for (int i = 0; i < n; i++) y[i * 256 + threadIdx.x] = x[i * 256 + threadIdx.x];
        }
        extern "C" __global__ void flat(float4 *a, const float4 *b, float *c, const float *d) {
            copy(a, b, 4);
            copy(c, d, 4);
        }
        extern "C" __global__ void once(float4 *a, const float4 *b, int n) { copy(a, b, n); }
    """
    run(cuda("nvcc"), "-arch=sm_80", "-cubin", "-lineinfo", write("k.cu", text), "-o", "k.cubin")
    outcome = cli("check", "k.cubin", "--line", 2, "-e", "load_bits == 128", "--json")
    assert sorted(verdicts(outcome)) == [("flat", "fails"), ("flat", "holds"), ("once", "holds")]


def test_a_stretch_of_ptx_that_starts_no_row_may_be_of_either_call():
    first, second = ((Location("k.cu", 2), Location("k.cu", line)) for line in (5, 6))
    ptx = "{\n\n\nld a;\n\n\nld b;\n\nld c;\n"
    lines = Debug((0, 16, 32, 48), tuple((Location("", line),) for line in (4, 7, 4, 9)))
    found = from_blanks(Debug((0, 16), (first, second)), lines, stretches(ptx))
    assert (found.debug.frames(32), found.blurred) == (first, {("k.cu", 2)})


def test_diff_leads_with_the_main_loop_for_the_same_maths(cli, write):
    text = """
        template <int DEPTH, int PAD> __global__ void k(const float *x, float *y, int n) {
            __shared__ float tile[DEPTH][256 * PAD];
            float sum = 0;
            _Pragma("unroll 1") for (int i = 0; i < n; i += DEPTH) {
                for (int d = 0; d < DEPTH; d++) tile[d][threadIdx.x * PAD] = x[(i + d) * 256 + threadIdx.x];
                __syncthreads();
                for (int d = 0; d < DEPTH; d++) sum += tile[d][(threadIdx.x ^ 32) * PAD];
                __syncthreads();
            }
            y[threadIdx.x] = sum;
        }
        template __global__ void k<2, 8>(const float *, float *, int);
        template __global__ void k<4, 1>(const float *, float *, int);
    """
    shown = cli("diff", write("k.cu", text), "--cc", "bundled", "-f", "k<2, 8>", "--right-function", "k<4, 1>").out
    passes = shown.index("better  200 passes of shared memory, was 1,600 (0 for bank conflicts, was 1,400)")
    waits = re.search(r"better  2\d waits for global memory, was [45]\d \(a trip has 4 float", shown).start()
    assert passes < waits < shown.index("better  50 barriers, was 100")


def test_a_switch_is_followed_through_its_table(cli, write):
    cases = "".join(f"case {n}: x[{n * n}] = __sinf(x[i + {n}]); break;" for n in range(12))
    text = f"__global__ void k(float *x, int *c, int n) {{ for (int i = 0; i < n; i++) switch (c[i]) {{ {cases} }} }}"
    assert_holds(
        cli("check", write("k.cu", text), "--cc", "bundled", "-e", 'uses("BRX") and loops >= 1 and calls == 0')
    )
