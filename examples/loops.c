// Three loops: one that the compiler vectorizes, one that it may not, and the remedy.
//
//   subfloor inspect examples/loops.c -- -O3 -march=x86-64-v3 -fopenmp-simd
//   subfloor check --config examples/subfloor.toml

#include <stddef.h>

// subfloor: calls == 0 and not spills
void scale_add(float *restrict y, const float *restrict x, float scale, size_t n) {
    // subfloor: vectorized and vector_bits >= 128
    for (size_t i = 0; i < n; i++)
        y[i] += scale * x[i];
}

// Float addition is not associative, so the compiler has to add the elements one at a time, in order.
float add_up(const float *x, size_t n) {
    float total = 0;
    // subfloor: not vectorized
    for (size_t i = 0; i < n; i++)
        total += x[i];
    return total;
}

// The pragma allows another order for this one sum. It needs -fopenmp-simd, which subfloor.toml gives.
float add_up_in_any_order(const float *x, size_t n) {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (size_t i = 0; i < n; i++)  // subfloor: vectorized
        total += x[i];
    return total;
}
