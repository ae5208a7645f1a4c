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

const KERNEL = `// subfloor: not spills and not fp64
__global__ void axpy(float *y, const float *x,
                     float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i];
}
`;

const TRITON = `import triton
import triton.language as tl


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
