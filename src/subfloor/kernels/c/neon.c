// The NEON tier, which every AArch64 CPU runs.
#ifdef __AARCH64EL__
#include <arm_neon.h>

#define LANES 4
#define BYTES 16
#define ROW_BIAS 0
#define QUERIES 4
#define ALIGNS_LOADS 0  // So `from` is always 0.
#include "vector.h"

INLINE F load_lanes(const f32 *p, int from, int to) {
    (void)from;
    return to == LANES ? load(p) : (F){to > 0 ? p[0] : 0, to > 1 ? p[1] : 0, to > 2 ? p[2] : 0, 0};
}

INLINE F multiply_add(F a, F b, F total) { return (F)vfmaq_f32((float32x4_t)total, (float32x4_t)a, (float32x4_t)b); }
INLINE F at_most(F limit, F x) { return (F)vminq_f32((float32x4_t)limit, (float32x4_t)x); }
INLINE I lower(I a, I b) { return (I)vminq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE I higher(I a, I b) { return (I)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE I rounded(F x) { return (I)vcvtnq_s32_f32((float32x4_t)x); }
INLINE float total_of(F x) { return (x[0] + x[2]) + (x[1] + x[3]); }

INLINE I widened(const int8_t *p) {
    uint32_t four;
    memcpy(&four, p, 4);
    return (I)vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(four))));
}

INLINE void four_totals(const F x[4], double out[4]) {
    float32x4_t ab = vpaddq_f32((float32x4_t)x[0], (float32x4_t)x[1]);
    float32x4_t all = vpaddq_f32(ab, vpaddq_f32((float32x4_t)x[2], (float32x4_t)x[3]));
    EACH(j, 4) out[j] = all[j];
}

INLINE void four_int_totals(const I x[4], double out[4]) {
    int32x4_t ab = vpaddq_s32((int32x4_t)x[0], (int32x4_t)x[1]);
    int32x4_t all = vpaddq_s32(ab, vpaddq_s32((int32x4_t)x[2], (int32x4_t)x[3]));
    EACH(j, 4) out[j] = all[j];
}

INLINE int16x8_t low_words(I a, I b) { return vuzp1q_s16((int16x8_t)a, (int16x8_t)b); }
INLINE int16x8_t high_words(I a, I b) { return vuzp2q_s16((int16x8_t)a, (int16x8_t)b); }
INLINE int8x16_t low_bytes(int16x8_t a, int16x8_t b) { return vuzp1q_s8((int8x16_t)a, (int8x16_t)b); }
INLINE int8x16_t high_bytes(int16x8_t a, int16x8_t b) { return vuzp2q_s8((int8x16_t)a, (int8x16_t)b); }

INLINE void store_i8(int8_t *out, const I x[4]) {
    vst1q_s8(out, low_bytes(low_words(x[0], x[1]), low_words(x[2], x[3])));
}

INLINE void store_fp8(uint8_t *out, const I sums[4], const F signs[4], int mantissa_bits) {
    int16x8_t codes[2];
    EACH(j, 2) {
        I a = sums[2 * j], b = sums[2 * j + 1];
        codes[j] = low_words(a, b) + vshlq_s16(high_words(a, b), vdupq_n_s16(mantissa_bits - 7));
    }
    int8x16_t sign = high_bytes(high_words((I)signs[0], (I)signs[1]), high_words((I)signs[2], (I)signs[3]));
    vst1q_s8((int8_t *)out, vbslq_s8(vdupq_n_u8(0x80), sign, low_bytes(codes[0], codes[1])));
}

typedef int8x16_t B;
INLINE B load_bytes(const int8_t *p) { return vld1q_s8(p); }
INLINE B every_byte(int8_t value) { return vdupq_n_s8(value); }
INLINE B as_row(B x) { return x; }

// Each product is widened alone, since two of -128 by -128 overflow 16 bits.
INLINE I multiply_bytes(I total, B row, B query) {
    int32x4_t low = vpadalq_s16((int32x4_t)total, vmull_s8(vget_low_s8(row), vget_low_s8(query)));
    return (I)vpadalq_s16(low, vmull_high_s8(row, query));
}

INLINE B first_bytes(const int8_t *p, size_t n) {
    uint64_t words[2];
    gather_bytes(p, n, words);
    return vcombine_s8(vcreate_s8(words[0]), vcreate_s8(words[1]));
}

#include "loops.h"

const Tier neon_tier = TIER_OF_THIS_FILE("neon");
#endif
