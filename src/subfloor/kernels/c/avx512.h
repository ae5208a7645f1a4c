// What the two AVX-512 tiers share: all but the products of bytes.
#ifndef EMULATED
#include <immintrin.h>
#endif

#define LANES 16
#define QUERIES 4
#define ALIGNS_LOADS 1
#include "vector.h"

INLINE F load_lanes(const f32 *p, int from, int to) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << to) - (1u << from)), p);
}

INLINE F multiply_add(F a, F b, F total) { return _mm512_fmadd_ps(a, b, total); }
INLINE F at_most(F limit, F x) { return _mm512_min_ps(limit, x); }
INLINE I lower(I a, I b) { return (I)_mm512_min_epi32((__m512i)a, (__m512i)b); }
INLINE I higher(I a, I b) { return (I)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE I rounded(F x) { return (I)_mm512_cvtps_epi32(x); }
INLINE I widened(const int8_t *p) { return (I)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)p)); }

INLINE __m128 quartered(F x) {
    __m256 half = _mm512_castps512_ps256(x) + (__m256)_mm512_extracti64x4_epi64((__m512i)x, 1);
    return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
}

INLINE float total_of(F x) {
    __m128 quarter = quartered(x);
    quarter += _mm_movehl_ps(quarter, quarter);
    return quarter[0] + quarter[1];
}

// Transposing while adding takes 8 shuffles, where four totals one by one take 16.
INLINE void four_totals(const F x[4], double out[4]) {
    __m512d ab = (__m512d)(_mm512_unpacklo_ps(x[0], x[1]) + _mm512_unpackhi_ps(x[0], x[1]));
    __m512d cd = (__m512d)(_mm512_unpacklo_ps(x[2], x[3]) + _mm512_unpackhi_ps(x[2], x[3]));
    _mm256_storeu_pd(out, _mm256_cvtps_pd(quartered((F)_mm512_unpacklo_pd(ab, cd) + (F)_mm512_unpackhi_pd(ab, cd))));
}

INLINE __m512i pair_totals(I a, I b) {
    __m512i x = (__m512i)a, y = (__m512i)b;
    return _mm512_add_epi32(_mm512_unpacklo_epi32(x, y), _mm512_unpackhi_epi32(x, y));
}

INLINE void four_int_totals(const I x[4], double out[4]) {
    __m512i ab = pair_totals(x[0], x[1]), cd = pair_totals(x[2], x[3]);
    __m512i all = _mm512_add_epi32(_mm512_unpacklo_epi64(ab, cd), _mm512_unpackhi_epi64(ab, cd));
    __m256i half = _mm256_add_epi32(_mm512_castsi512_si256(all), _mm512_extracti64x4_epi64(all, 1));
    __m128i totals = _mm_add_epi32(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
    _mm256_storeu_pd(out, _mm256_cvtepi32_pd(totals));
}

INLINE __m512i to_words(I a, I b) { return _mm512_packs_epi32((__m512i)a, (__m512i)b); }
INLINE __m512i to_bytes(I a, I b, I c, I d) { return _mm512_packs_epi16(to_words(a, b), to_words(c, d)); }

// Packing works within each 128 bits.
INLINE void store_packed(void *out, __m512i x) {
    const I order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    _mm512_storeu_si512(out, _mm512_permutexvar_epi32((__m512i)order, x));
}

INLINE void store_i8(int8_t *out, const I x[4]) { store_packed(out, to_bytes(x[0], x[1], x[2], x[3])); }

INLINE void store_fp8(uint8_t *out, const I sums[4], const F signs[4], int mantissa_bits) {
    I codes[4];
    EACH(j, 4) codes[j] = (I)_mm512_madd_epi16((__m512i)sums[j], _mm512_set1_epi32(1 << 16 | 128 >> mantissa_bits));
    __m512i low = _mm512_srli_epi16(to_words(codes[0], codes[1]), 7 - mantissa_bits);
    __m512i high = _mm512_srli_epi16(to_words(codes[2], codes[3]), 7 - mantissa_bits);
    __m512i sign = to_bytes((I)signs[0], (I)signs[1], (I)signs[2], (I)signs[3]) & _mm512_set1_epi8(-128);
    store_packed(out, _mm512_packus_epi16(low, high) | sign);
}

typedef __m512i B;
