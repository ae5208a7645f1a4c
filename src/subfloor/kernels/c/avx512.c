// The AVX-512 tier of CPUs without VNNI.
#ifdef __x86_64__
#define FEATURES "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl"
#define BYTES 32
#define ROW_BIAS 0
#include "avx512.h"

INLINE B load_bytes(const int8_t *p) { return _mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)p)); }
INLINE B first_bytes(const int8_t *p, size_t n) {
    return _mm512_cvtepi8_epi16(_mm256_maskz_loadu_epi8((1u << n) - 1, p));
}
INLINE B every_byte(int8_t value) { return _mm512_set1_epi16(value); }
INLINE B as_row(B x) { return x; }
INLINE I multiply_bytes(I total, B row, B query) { return total + (I)_mm512_madd_epi16(row, query); }

#include "loops.h"

const Tier avx512_tier = TIER_OF_THIS_FILE("avx512");
#endif
