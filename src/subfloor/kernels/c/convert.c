// Casts and quantization of any size.
#include <float.h>
#include <math.h>

#include "jobs.h"

#define MAX_PARTS 64
#define CAST_PART (4 * SPAN)
#define RUN 2048  // Elements that are decoded again, on the stack, to measure their error.

typedef struct {
    const Tier *tier;
    Format format;
    int saturate;
    f32 *values, *scales;  // Which of the three are written depends on the job.
    uint8_t *codes;
    Tiling tiling;
    size_t n, part_length;
    Deviation deviations[MAX_PARTS];
} Job;

static void encode_part(void *argument, size_t part, int worker) {
    const Job *job = argument;
    size_t at = part * CAST_PART;
    job->tier->to_fp8(job->values + at, least(CAST_PART, job->n - at), 1, job->format, job->saturate, job->codes + at);
}

void cast_to_fp8(Engine engine, const f32 *a, size_t n, Format format, int saturate, uint8_t *out) {
    Job job = {engine.tier, format, saturate, .values = (f32 *)a, .codes = out, .n = n};
    run_parts(encode_part, &job, parts_of(n, CAST_PART), workers_for(engine, 5.0 * n));
}

static void decode_part(void *argument, size_t part, int worker) {
    const Job *job = argument;
    size_t at = part * CAST_PART;
    job->tier->from_fp8(job->codes + at, least(CAST_PART, job->n - at), 1, job->format, job->values + at);
}

void cast_from_fp8(Engine engine, const uint8_t *codes, size_t n, Format format, f32 *out) {
    Job job = {engine.tier, format, .values = out, .codes = (uint8_t *)codes, .n = n};
    run_parts(decode_part, &job, parts_of(n, CAST_PART), workers_for(engine, 5.0 * n));
}

static void merge(Deviation *total, Deviation more) {
    if (more.largest > total->largest || isnan(more.largest)) total->largest = more.largest;
    total->squared_errors += more.squared_errors;
    total->squared_values += more.squared_values;
}

static const Deviation NOT_FINITE = {NAN, NAN, NAN};

// Values are brought near 1 first, so that their squares fit in float32. `most` is their largest magnitude.
static Deviation deviation_of(const Tier *tier, const f32 *a, const f32 *b, size_t n, float most) {
    uint32_t exponent = least(bits_of(most) >> 23, 253);
    float unit = float_of((254 - exponent) << 23);
    double out[3], square = (double)unit * unit;
    tier->deviation(a, b, n, unit, out);
    // Beside a far larger value, small ones may have been lost.
    if (isinf(out[0]) || (out[0] && out[1] < 0x1p-90) || (most && out[2] < 0x1p-90))
        reference_tier.deviation(a, b, n, unit, out);
    return (Deviation){out[0], out[1] / square, out[2] / square};
}

Deviation compare(Engine engine, const f32 *a, const f32 *b, size_t n) {
    Deviation total = {0};
    for (size_t at = 0; at < n; at += RUN) {
        size_t count = least(RUN, n - at);
        float most_a = engine.tier->largest(a + at, count), most_b = engine.tier->largest(b + at, count);
        if (!isfinite(most_a) || !isfinite(most_b)) return NOT_FINITE;
        merge(&total, deviation_of(engine.tier, a + at, b + at, count, most_a > most_b ? most_a : most_b));
    }
    return total;
}

static void restore(const Job *job, size_t at, size_t n, float scale, f32 *out) {
    if (job->format == INT8)
        job->tier->from_i8((const int8_t *)job->codes + at, n, scale, out);
    else
        job->tier->from_fp8(job->codes + at, n, scale, job->format, out);
}

static float scale_for(float most, Format format) {
    float top = format == INT8 ? 127 : format == E4M3 ? 448 : 57344, scale = most / top;
    if (!most) return 1;
    if (scale < FLT_MIN) return FLT_MIN;  // A subnormal scale is too coarse to keep the codes in range.
    return isinf(scale * top) ? float_of(bits_of(scale) - 1) : scale;
}

typedef struct {
    size_t first, rows, columns;  // `first` counts elements.
} Block;

static Block block_at(Tiling t, size_t number) {
    size_t across = parts_of(t.columns, t.block_columns);
    size_t row = number / across * t.block_rows, column = number % across * t.block_columns;
    return (Block){row * t.columns + column, least(t.block_rows, t.rows - row),
                   least(t.block_columns, t.columns - column)};
}

static Deviation quantize_block(const Job *job, size_t number) {
    const Tier *tier = job->tier;
    Block block = block_at(job->tiling, number);
    float most = 0, restored[RUN];
    for (size_t r = 0; r < block.rows; r++) {
        float size = tier->largest(job->values + block.first + r * job->tiling.columns, block.columns);
        if (!isfinite(size)) return NOT_FINITE;
        if (size > most) most = size;
    }
    float scale = job->scales[number] = scale_for(most, job->format);
    Deviation total = {0};
    for (size_t r = 0; r < block.rows; r++)
        for (size_t c = 0; c < block.columns; c += RUN) {
            size_t at = block.first + r * job->tiling.columns + c, n = least(RUN, block.columns - c);
            if (job->format == INT8)
                tier->to_i8(job->values + at, n, scale, (int8_t *)job->codes + at);
            else
                tier->to_fp8(job->values + at, n, scale, job->format, 1, job->codes + at);
            restore(job, at, n, scale, restored);
            merge(&total, deviation_of(tier, job->values + at, restored, n, most));
        }
    return total;
}

static void quantize_part(void *argument, size_t part, int worker) {
    Job *job = argument;
    Deviation total = {0};
    for (size_t number = part * job->part_length; number < least((part + 1) * job->part_length, job->n); number++)
        merge(&total, quantize_block(job, number));
    job->deviations[part] = total;
}

static void dequantize_part(void *argument, size_t part, int worker) {
    const Job *job = argument;
    for (size_t number = part * job->part_length; number < least((part + 1) * job->part_length, job->n); number++) {
        Block block = block_at(job->tiling, number);
        for (size_t r = 0, at = block.first; r < block.rows; r++, at += job->tiling.columns)
            restore(job, at, block.columns, job->scales[number], job->values + at);
    }
}

static void run_blocks(Engine engine, Part *work, Job *job) {
    Tiling t = job->tiling;
    job->n = parts_of(t.rows, t.block_rows) * parts_of(t.columns, t.block_columns);
    job->part_length = parts_of(job->n, MAX_PARTS);
    if (job->n) run_parts(work, job, parts_of(job->n, job->part_length), workers_for(engine, 8.0 * t.rows * t.columns));
}

Deviation quantize_blocks(Engine engine, const f32 *a, Tiling tiling, Format format, uint8_t *codes, f32 *scales) {
    Job job = {engine.tier, format, .values = (f32 *)a, .scales = scales, .codes = codes, .tiling = tiling};
    run_blocks(engine, quantize_part, &job);
    Deviation total = {0};
    for (int part = 0; part < MAX_PARTS; part++) merge(&total, job.deviations[part]);
    return total;
}

void dequantize_blocks(Engine engine, const uint8_t *codes, Tiling tiling, Format format, const f32 *scales, f32 *out) {
    Job job = {engine.tier,     format, .values = out, .scales = (f32 *)scales, .codes = (uint8_t *)codes,
               .tiling = tiling};
    run_blocks(engine, dequantize_part, &job);
}
