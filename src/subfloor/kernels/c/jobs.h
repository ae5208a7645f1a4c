// Whole calls: inputs of any size, cut into parts for a tier and its threads. Nothing here touches Python.
#pragma once
#include "tier.h"

#define MAX_THREADS 64

typedef struct {
    const Tier *tier;
    int threads;
} Engine;

// How many threads are worth starting for this many bytes of work.
int workers_for(Engine engine, double bytes);
// Calls `work` once for each part, in rising order on each worker.
typedef void Part(void *job, size_t part, int worker);
void run_parts(Part *work, void *job, size_t parts, int workers);

static inline size_t parts_of(size_t n, size_t size) { return n / size + (n % size != 0); }

typedef enum { SUM_F32, DOT_F32, COSINE_F32, SUM_I8, DOT_I8, COSINE_I8 } Reduction;
double reduce_all(Engine engine, Reduction kind, const void *a, const void *b, size_t n);

// Returns 0 when out of memory. `scores` are float32 for float rows, and otherwise int64.
int find_top(Engine engine, int is_float, Rows rows, Rows queries, size_t length, size_t k, int64_t *indices,
             void *scores);

typedef struct {
    size_t rows, columns, block_rows, block_columns;
} Tiling;

typedef struct {
    double largest, squared_errors, squared_values;
} Deviation;

void cast_to_fp8(Engine engine, const f32 *a, size_t n, Format format, int saturate, uint8_t *out);
void cast_from_fp8(Engine engine, const uint8_t *codes, size_t n, Format format, f32 *out);
// Both give NaN if a value is not finite.
Deviation quantize_blocks(Engine engine, const f32 *a, Tiling tiling, Format format, uint8_t *codes, f32 *scales);
Deviation compare(Engine engine, const f32 *a, const f32 *b, size_t n);
void dequantize_blocks(Engine engine, const uint8_t *codes, Tiling tiling, Format format, const f32 *scales, f32 *out);
