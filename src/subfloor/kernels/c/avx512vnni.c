// The AVX-512 tier with VNNI, whose vpdpbusd multiplies unsigned bytes by signed ones.
#ifdef __x86_64__
#define FEATURES "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
#define BYTES 64
#define ROW_BIAS 128
#include "avx512.h"

INLINE B load_bytes(const int8_t *p) { return _mm512_loadu_si512(p); }
INLINE B first_bytes(const int8_t *p, size_t n) { return _mm512_maskz_loadu_epi8((1ull << n) - 1, p); }
INLINE B every_byte(int8_t value) { return _mm512_set1_epi8(value); }
INLINE B as_row(B x) { return x ^ every_byte(-128); }
INLINE I multiply_bytes(I total, B row, B query) { return (I)_mm512_dpbusd_epi32((__m512i)total, row, query); }

#include "loops.h"

const Tier avx512vnni_tier = TIER_OF_THIS_FILE("avx512vnni");
#endif
