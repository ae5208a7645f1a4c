// The AVX2 tier, with FMA.
#ifdef __x86_64__
#include <immintrin.h>

#define FEATURES "avx2,fma"
#define LANES 8
#define BYTES 16
#define ROW_BIAS 0
#define QUERIES 2
#define ALIGNS_LOADS 1
#include "vector.h"

INLINE F load_lanes(const f32 *p, int from, int to) {
    const I lane = {0, 1, 2, 3, 4, 5, 6, 7};
    return _mm256_maskload_ps((const void *)p, (__m256i)((lane >= from) & (lane < to)));
}

INLINE F multiply_add(F a, F b, F total) { return _mm256_fmadd_ps(a, b, total); }
INLINE F at_most(F limit, F x) { return _mm256_min_ps(limit, x); }
INLINE I lower(I a, I b) { return (I)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE I higher(I a, I b) { return (I)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE I rounded(F x) { return (I)_mm256_cvtps_epi32(x); }
INLINE I widened(const int8_t *p) { return (I)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)p)); }

INLINE float total_of(F x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

INLINE void four_totals(const F x[4], double out[4]) {
    __m256 all = _mm256_hadd_ps(_mm256_hadd_ps(x[0], x[1]), _mm256_hadd_ps(x[2], x[3]));
    _mm256_storeu_pd(out, _mm256_cvtps_pd(_mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1)));
}

INLINE void four_int_totals(const I x[4], double out[4]) {
    __m256i ab = _mm256_hadd_epi32((__m256i)x[0], (__m256i)x[1]), cd = _mm256_hadd_epi32((__m256i)x[2], (__m256i)x[3]);
    __m256i all = _mm256_hadd_epi32(ab, cd);
    __m128i totals = _mm_add_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    _mm256_storeu_pd(out, _mm256_cvtepi32_pd(totals));
}

INLINE __m256i to_words(I a, I b) { return _mm256_packs_epi32((__m256i)a, (__m256i)b); }
INLINE __m256i to_bytes(I a, I b, I c, I d) { return _mm256_packs_epi16(to_words(a, b), to_words(c, d)); }

// Packing works within each 128 bits.
INLINE void store_packed(void *out, __m256i x) {
    _mm256_storeu_si256(out, _mm256_permutevar8x32_epi32(x, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

INLINE void store_i8(int8_t *out, const I x[4]) { store_packed(out, to_bytes(x[0], x[1], x[2], x[3])); }

INLINE void store_fp8(uint8_t *out, const I sums[4], const F signs[4], int mantissa_bits) {
    I codes[4];
    EACH(j, 4) codes[j] = (I)_mm256_madd_epi16((__m256i)sums[j], _mm256_set1_epi32(1 << 16 | 128 >> mantissa_bits));
    __m256i low = _mm256_srli_epi16(to_words(codes[0], codes[1]), 7 - mantissa_bits);
    __m256i high = _mm256_srli_epi16(to_words(codes[2], codes[3]), 7 - mantissa_bits);
    __m256i sign = to_bytes((I)signs[0], (I)signs[1], (I)signs[2], (I)signs[3]) & _mm256_set1_epi8(-128);
    store_packed(out, _mm256_packus_epi16(low, high) | sign);
}

// Widened to 16 bits: vpmaddubsw would saturate, or lose -128.
typedef __m256i B;
INLINE B load_bytes(const int8_t *p) { return _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)p)); }
INLINE B every_byte(int8_t value) { return _mm256_set1_epi16(value); }
INLINE B as_row(B x) { return x; }
INLINE I multiply_bytes(I total, B row, B query) { return total + (I)_mm256_madd_epi16(row, query); }

INLINE B first_bytes(const int8_t *p, size_t n) {
    uint64_t words[2];
    gather_bytes(p, n, words);
    return _mm256_cvtepi8_epi16(_mm_set_epi64x(words[1], words[0]));
}

#include "loops.h"

const Tier avx2_tier = TIER_OF_THIS_FILE("avx2");
#endif
