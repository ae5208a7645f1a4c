// What each kernel means, written plainly. Every other tier is tested against this one.
#include <math.h>

#include "tier.h"

static double dot_f32(const f32 *a, const f32 *b, size_t n) {
    double total = 0;
    for (size_t i = 0; i < n; i++) total += (double)a[i] * b[i];
    return total;
}

static double sum_f32(const f32 *a, size_t n) {
    double total = 0;
    for (size_t i = 0; i < n; i++) total += a[i];
    return total;
}

static double sum_both_f32(const f32 *a, const f32 *b, size_t n) { return sum_f32(a, n) + sum_f32(b, n); }

static void moments_f32(const f32 *a, const f32 *b, size_t n, double out[3]) {
    out[0] = dot_f32(a, b, n);
    out[1] = dot_f32(a, a, n);
    out[2] = dot_f32(b, b, n);
}

static int32_t dot_i8(const int8_t *a, const int8_t *b, size_t n) {
    int32_t total = 0;
    for (size_t i = 0; i < n; i++) total += a[i] * b[i];
    return total;
}

static int32_t sum_both_i8(const int8_t *a, const int8_t *b, size_t n) {
    int32_t total = 0;
    for (size_t i = 0; i < n; i++) total += a[i] + b[i];
    return total;
}

static void moments_i8(const int8_t *a, const int8_t *b, size_t n, int32_t out[3]) {
    out[0] = dot_i8(a, b, n);
    out[1] = dot_i8(a, a, n);
    out[2] = dot_i8(b, b, n);
}

static void scores_f32(const Rows *rows, const Rows *queries, size_t length, double *out) {
    for (size_t q = 0; q < queries->count; q++)
        for (size_t r = 0; r < rows->count; r++)
            *out++ = (float)dot_f32((const f32 *)row_at(rows, r), (const f32 *)row_at(queries, q), length);
}

static void scores_i8(const Rows *rows, const Rows *queries, size_t length, double *out) {
    for (size_t q = 0; q < queries->count; q++)
        for (size_t r = 0; r < rows->count; r++)
            *out++ = dot_i8((const int8_t *)row_at(rows, r), (const int8_t *)row_at(queries, q), length);
}

static float largest(const f32 *a, size_t n) {
    float most = 0;
    for (size_t i = 0; i < n; i++)
        if (fabsf(a[i]) > most || isnan(a[i])) most = fabsf(a[i]);
    return most;
}

static void deviation(const f32 *a, const f32 *b, size_t n, float unit, double out[3]) {
    out[0] = out[1] = out[2] = 0;
    for (size_t i = 0; i < n; i++) {
        double difference = fabs((double)a[i] - b[i]), value = (double)a[i] * unit;
        if (difference > out[0]) out[0] = difference;
        out[1] += difference * unit * difference * unit;
        out[2] += value * value;
    }
}

static int magnitude_code(float x, Fp8 f, int saturate) {
    if (isnan(x)) return f.nan;
    int code = f.top + 1;
    if (x < 0x1p16f) {
        int exponent = (int)(bits_of(x) >> 23) - 127;
        if (exponent < 1 - f.bias) exponent = 1 - f.bias;  // Subnormals share the step of the smallest normals.
        int steps = (int)rintf(ldexpf(x, f.mantissa_bits - exponent));
        code = ((exponent + f.bias - 1) << f.mantissa_bits) + steps;
    }
    return code <= f.top ? code : saturate ? f.top : f.overflow;
}

static void to_fp8(const f32 *a, size_t n, float scale, Format format, int saturate, uint8_t *out) {
    for (size_t i = 0; i < n; i++)
        out[i] = (signbit(a[i]) ? 0x80 : 0) | magnitude_code(fabsf(a[i] / scale), fp8(format), saturate);
}

static void from_fp8(const uint8_t *codes, size_t n, float scale, Format format, f32 *out) {
    Fp8 f = fp8(format);
    for (size_t i = 0; i < n; i++) {
        int code = codes[i] & 0x7f, one = 1 << f.mantissa_bits, exponent = code / one, mantissa = code % one;
        float x = ldexpf(exponent ? one + mantissa : mantissa, (exponent ? exponent : 1) - f.bias - f.mantissa_bits);
        if (code > f.top) x = format == E5M2 && code == f.overflow ? INFINITY : NAN;
        out[i] = (codes[i] & 0x80 ? -x : x) * scale;
    }
}

static void to_i8(const f32 *a, size_t n, float scale, int8_t *out) {
    for (size_t i = 0; i < n; i++) out[i] = (int8_t)rintf(a[i] / scale);
}

static void from_i8(const int8_t *codes, size_t n, float scale, f32 *out) {
    for (size_t i = 0; i < n; i++) out[i] = codes[i] * scale;
}

const Tier reference_tier = TIER_OF_THIS_FILE("reference");
