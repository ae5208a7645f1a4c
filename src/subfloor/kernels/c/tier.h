// The table of kernels that each tier fills in. No pointer needs any alignment.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef float f32 __attribute__((aligned(1), may_alias));

// The longest vector that a tier adds up at once. It keeps int8 totals in 32 bits, and float32 rounding errors small.
#define SPAN 65536

typedef enum { E4M3, E5M2, INT8 } Format;

typedef struct {
    int mantissa_bits, bias;
    int top, overflow, nan;  // Codes: the largest finite value, what a larger one becomes, and NaN.
} Fp8;

static inline Fp8 fp8(Format format) {
    return format == E4M3 ? (Fp8){3, 7, 0x7e, 0x7f, 0x7f} : (Fp8){2, 15, 0x7b, 0x7c, 0x7e};
}

typedef struct {
    const char *data;
    ptrdiff_t stride;  // Bytes from one row to the next.
    size_t count;
} Rows;

static inline const char *row_at(const Rows *rows, size_t r) { return rows->data + (ptrdiff_t)r * rows->stride; }

// The product of query q and row r goes to out[q * rows->count + r].
typedef void Scores(const Rows *rows, const Rows *queries, size_t length, double *out);

typedef struct {
    const char *name;
    double (*dot_f32)(const f32 *a, const f32 *b, size_t n);
    double (*sum_f32)(const f32 *a, size_t n);
    double (*sum_both_f32)(const f32 *a, const f32 *b, size_t n);
    void (*moments_f32)(const f32 *a, const f32 *b, size_t n, double out[3]);  // a.b, a.a and b.b
    int32_t (*dot_i8)(const int8_t *a, const int8_t *b, size_t n);
    int32_t (*sum_both_i8)(const int8_t *a, const int8_t *b, size_t n);
    void (*moments_i8)(const int8_t *a, const int8_t *b, size_t n, int32_t out[3]);
    Scores *scores_f32, *scores_i8;
    float (*largest)(const f32 *a, size_t n);  // Magnitude; NaN if there is one.
    // The largest |a - b|, and the sums of ((a - b) * unit)^2 and of (a * unit)^2. For finite values.
    void (*deviation)(const f32 *a, const f32 *b, size_t n, float unit, double out[3]);
    void (*to_fp8)(const f32 *a, size_t n, float scale, Format format, int saturate, uint8_t *out);  // Of a / scale.
    void (*from_fp8)(const uint8_t *codes, size_t n, float scale, Format format, f32 *out);
    void (*to_i8)(const f32 *a, size_t n, float scale, int8_t *out);  // For |a / scale| below 127.5.
    void (*from_i8)(const int8_t *codes, size_t n, float scale, f32 *out);
} Tier;

#define TIER_OF_THIS_FILE(name)                                                                    \
    {name,       dot_f32,   sum_f32, sum_both_f32, moments_f32, dot_i8,   sum_both_i8, moments_i8, \
     scores_f32, scores_i8, largest, deviation,    to_fp8,      from_fp8, to_i8,       from_i8}

extern const Tier reference_tier, avx2_tier, avx512_tier, avx512vnni_tier, neon_tier;

#define MAX_TIERS 4
// Those that this CPU runs, slowest first. Returns how many.
int usable_tiers(const Tier *out[MAX_TIERS]);

static inline size_t least(size_t a, size_t b) { return a < b ? a : b; }

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, 4);
    return value;
}
