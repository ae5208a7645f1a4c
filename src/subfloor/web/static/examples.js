// What each language is called, and what the editor starts with.

const DOT = `// subfloor: vectorized and not spills
void scale(float *restrict y, float *x, int n) {
    for (int i = 0; i < n; i++)
        y[i] += 3 * x[i];
}

// Why does this one fail? Try -ffast-math.
float dot(const float *a, const float *b, int n) {
    float sum = 0;
    // subfloor: vectorized
    for (int i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}
`;

const CPP = `#include <cstddef>

template <typename T> T largest(const T *values, std::size_t n) {
    T best = values[0];
    for (std::size_t i = 1; i < n; i++)
        best = values[i] > best ? values[i] : best;
    return best;
}

// subfloor: vectorized and calls == 0
int largest_int(const int *values, std::size_t n) {
    return largest(values, n);
}
`;

const RUST = `// subfloor: vectorized
pub fn total(values: &[u32]) -> u32 {
    let mut sum = 0u32;
    for value in values {
        sum = sum.wrapping_add(*value);
    }
    return sum;
}
`;

const FORTRAN = `subroutine axpy(n, a, x, y)
    integer, intent(in) :: n
    real, intent(in) :: a, x(n)
    real, intent(inout) :: y(n)
    ! subfloor: vectorized
    y = y + a * x
end subroutine
`;

const GO = `package tally

// subfloor: bounds_checks == 0
func Total(values []int32) (sum int32) {
\tfor i := range values {
\t\tsum += values[i]
\t}
\treturn sum
}
`;

const CYTHON = `# cython: boundscheck=False, wraparound=False

# subfloor: bounds_checks == 0
cdef public int total(int *values, int n) noexcept:
    cdef int i, result = 0
    for i in range(n):
        result += values[i]
    return result
`;

const NUMBA = `import numba


# subfloor: vectorized
@numba.njit("float64(float64[::1])", fastmath=True)
def total(values):
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result
`;

const KERNEL = `// subfloor: not spills and not fp64
__global__ void axpy(float *y, const float *x,
                     float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i];
}

// Why does this one fail? Try rows of 33.
// subfloor: block 32,32
// subfloor: bank_conflicts == 1
__global__ void transpose(float *out, const float *in) {
    __shared__ float tile[32][32];
    int x = threadIdx.x, y = threadIdx.y;
    tile[y][x] = in[32 * y + x];
    __syncthreads();
    out[32 * y + x] = tile[x][y];
}
`;

const TRITON = `import triton
import triton.language as tl


# subfloor: coalesced and not spills
@triton.jit
def double(x, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, 2 * tl.load(x + at))
`;

const PTX = `.version 8.0
.target sm_75
.address_size 64

.visible .entry mark(.param .u64 out) {
    .reg .b32 %r;
    .reg .b64 %rd;
    ld.param.u64 %rd, [out];
    mov.u32 %r, %tid.x;
    st.u32 [%rd], %r;
    ret;
}
`;

const BODY = `total:
    xor eax, eax
.Lnext:
    add eax, [rdi + 4*rsi - 4]
    dec rsi
    jnz .Lnext
    ret
`;

export const LANGUAGES = {
  c: { title: "C", text: DOT, flags: "-O3" },
  "c++": { title: "C++", text: CPP, flags: "-O3" },
  rust: { title: "Rust", text: RUST, flags: "-Copt-level=3" },
  fortran: { title: "Fortran", text: FORTRAN, flags: "-O3" },
  go: { title: "Go", text: GO, flags: "" },
  cython: { title: "Cython", text: CYTHON, flags: "-O3" },
  numba: { title: "Numba", text: NUMBA, flags: "--signature=declared" },
  cuda: { title: "CUDA", text: KERNEL, flags: "" },
  hip: { title: "HIP", text: `#include <hip/hip_runtime.h>\n\n${KERNEL}`, flags: "" },
  triton: { title: "Triton", text: TRITON, flags: "--signature='*fp32:16, BLOCK=512'" },
  ptx: { title: "PTX", text: PTX, flags: "" },
  nasm: { title: "NASM", text: `global total\nsection .text\n\n; subfloor: abi_ok\n${BODY}`, flags: "" },
  assembler: {
    title: "GNU as",
    text: `.intel_syntax noprefix\n.globl total\n\n# subfloor: abi_ok\n${BODY}`,
    flags: "",
  },
};
