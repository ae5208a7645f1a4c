// Sums, products and cosines of any length. The parts depend on the length alone, so threads never change a result.
#include <math.h>

#include "jobs.h"

#define MAX_PARTS 64

typedef struct {
    const Tier *tier;
    Reduction kind;
    const void *a, *b;
    size_t n, part_length;
    double totals[MAX_PARTS][3];  // Exact for int8, up to 2^39 elements.
} Job;

// Whether float32 held this sum of squares, with no overflow and no loss to underflow.
static int is_in_range(double squares) { return squares > 0x1p-90 && squares < 0x1p126; }

static inline void add_span(const Tier *tier, Reduction kind, const void *a, const void *b, size_t at, size_t n,
                            double totals[3]) {
    if (kind >= SUM_I8) {
        const int8_t *x = (const int8_t *)a + at, *y = (const int8_t *)b + at;
        int32_t moments[3] = {0};
        if (kind == COSINE_I8)
            tier->moments_i8(x, y, n, moments);
        else
            moments[0] = kind == SUM_I8 ? tier->sum_both_i8(x, y, n) : tier->dot_i8(x, y, n);
        for (int k = 0; k < 3; k++) totals[k] += moments[k];
        return;
    }
    const f32 *x = (const f32 *)a + at, *y = (const f32 *)b + at;
    if (kind != COSINE_F32) {
        totals[0] += kind == SUM_F32 ? tier->sum_both_f32(x, y, n) : tier->dot_f32(x, y, n);
        return;
    }
    double moments[3];
    tier->moments_f32(x, y, n, moments);
    if (!is_in_range(moments[1]) || !is_in_range(moments[2])) reference_tier.moments_f32(x, y, n, moments);
    for (int k = 0; k < 3; k++) totals[k] += moments[k];
}

static void add_part(void *argument, size_t part, int worker) {
    Job *job = argument;
    double totals[3] = {0};
    size_t start = part * job->part_length, end = least(start + job->part_length, job->n);
    for (size_t at = start; at < end; at += SPAN)
        add_span(job->tier, job->kind, job->a, job->b, at, least(SPAN, end - at), totals);
    memcpy(job->totals[part], totals, sizeof totals);
}

__attribute__((noinline)) static void add_parts(Engine engine, Reduction kind, const void *a, const void *b, size_t n,
                                                double totals[3]) {
    Job job = {engine.tier, kind, a, b, n, parts_of(parts_of(n, SPAN), MAX_PARTS) * SPAN, {{0}}};
    size_t parts = parts_of(n, job.part_length);
    run_parts(add_part, &job, parts, workers_for(engine, (double)n * (kind >= SUM_I8 ? 1 : 4) * (a == b ? 1 : 2)));
    for (size_t part = 0; part < parts; part++)
        for (int k = 0; k < 3; k++) totals[k] += job.totals[part][k];
}

double reduce_all(Engine engine, Reduction kind, const void *a, const void *b, size_t n) {
    double totals[3] = {0};
    if (kind == SUM_F32 && n < SPAN) return n ? engine.tier->sum_f32(a, n) : 0;
    if (kind == SUM_F32 || kind == SUM_I8) {
        // The halves are added side by side, since two streams draw more from memory than one.
        if (n % 2) totals[0] = kind == SUM_F32 ? ((const f32 *)a)[n - 1] : ((const int8_t *)a)[n - 1];
        n /= 2;
        b = (const char *)a + n * (kind == SUM_F32 ? 4 : 1);
    }
    if (n > SPAN)
        add_parts(engine, kind, a, b, n, totals);
    else if (n)
        add_span(engine.tier, kind, a, b, 0, n, totals);
    if (kind != COSINE_F32 && kind != COSINE_I8) return totals[0];
    double norms = sqrt(totals[1] * totals[2]), cosine = norms == 0 ? 0 : totals[0] / norms;
    return cosine > 1 ? 1 : cosine < -1 ? -1 : cosine;
}
