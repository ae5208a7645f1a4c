// The vector types of a tier, which first defines LANES and FEATURES. It then defines these, and includes loops.h.
//
//   F load_lanes(p, from, to)    those lanes of the floats at p, and zeros; no others are read
//   F multiply_add(a, b, total)
//   float total_of(F)            by adding the two halves, again and again
//   four_totals(F[4], double out[4]), four_int_totals(I[4], double out[4])
//   F at_most(limit, x)          NaN stays NaN
//   I lower(a, b), higher(a, b), rounded(F), widened(const int8_t *)
//   store_i8(out, I[4])
//   store_fp8(out, I sums[4], F signs[4], mantissa_bits)    see `encode` in loops_convert.h
//   B load_bytes(p), first_bytes(p, n), every_byte(value)   BYTES int8 values; `first_bytes` may reorder them
//   I multiply_bytes(total, as_row(B), B)                   the first is unsigned if there is a ROW_BIAS, which
//   `as_row` adds
#include "tier.h"

typedef float F __attribute__((vector_size(4 * LANES)));
typedef int32_t I __attribute__((vector_size(4 * LANES)));
typedef uint32_t U __attribute__((vector_size(4 * LANES)));

#if defined __x86_64__ && !defined EMULATED
#define KERNEL static __attribute__((target(FEATURES)))
#else
#define KERNEL static
#endif
#define INLINE KERNEL inline __attribute__((always_inline))

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#ifdef __clang__
#define EACH(j, count) _Pragma("unroll") for (int j = 0; j < (count); j++)
#else
// gcc hands the pragma of a loop of one trip to the loop around it, so each has two at least.
#define EACH(j, count) _Pragma("GCC unroll 16") for (int j = 0; j < (count) + ((count) == 1); j++) if (j < (count))
#endif

INLINE F load(const f32 *p) {
    F x;
    memcpy(&x, p, sizeof x);
    return x;
}

INLINE void store(f32 *p, F x) { memcpy(p, &x, sizeof x); }
INLINE F every(float x) { return x - (F){0}; }
INLINE I every_int(int32_t x) { return x + (I){0}; }

// Up to 15 bytes in two words, for where there is no masked load of bytes.
INLINE void gather_bytes(const int8_t *p, size_t n, uint64_t words[2]) {
    uint64_t eight = 0;
    uint32_t four = 0;
    uint16_t two = 0;
    if (n & 8) memcpy(&eight, p, 8);
    if (n & 4) memcpy(&four, p + (n & 8), 4);
    if (n & 2) memcpy(&two, p + (n & 12), 2);
    words[0] = eight;
    words[1] = (uint64_t)four << 32 | (uint64_t)two << 16 | (n & 1 ? (uint8_t)p[n - 1] : 0);
}
