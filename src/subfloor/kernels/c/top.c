// The k best rows for each query. Each worker keeps heaps with the worst match at the root; they are merged at the end.
#include <math.h>
#include <stdlib.h>

#include "jobs.h"

#define GROUP 4  // Queries that are scored together.
#define MAX_TILE_ROWS 4096
#define BATCH_TILE (128 << 10)  // Bytes of rows that stay in L2 while every query passes over them.
#define SINGLE_TILE (2 << 20)   // With no second pass, long streams matter more.

typedef struct {
    double score;
    int64_t index;
} Match;

static const Match NO_MATCH = {NAN, INT64_MAX};

typedef struct {
    const Tier *tier;
    int is_float;
    Rows rows, queries;
    size_t length, k, tile_rows;
    Match *heaps;    // By worker, then by query.
    double *scores;  // By worker.
} Job;

static int is_worse(Match a, Match b) {
    if (isnan(a.score) != isnan(b.score)) return isnan(a.score);
    return a.score < b.score || (!(a.score > b.score) && a.index > b.index);
}

static void replace_root(Match *heap, size_t size, Match match) {
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        if (child + 1 < size && is_worse(heap[child + 1], heap[child])) child++;
        if (!is_worse(heap[child], match)) break;
        heap[at] = heap[child];
    }
    heap[at] = match;
}

static void offer(Match *heap, size_t k, Match match) {
    if (is_worse(heap[0], match)) replace_root(heap, k, match);
}

static void score(const Job *job, const Rows *rows, const Rows *queries, double *out) {
    if (job->length <= SPAN) {
        (job->is_float ? job->tier->scores_f32 : job->tier->scores_i8)(rows, queries, job->length, out);
        return;
    }
    Reduction kind = job->is_float ? DOT_F32 : DOT_I8;
    for (size_t q = 0; q < queries->count; q++)
        for (size_t r = 0; r < rows->count; r++) {
            double total = reduce_all((Engine){job->tier, 1}, kind, row_at(rows, r), row_at(queries, q), job->length);
            *out++ = job->is_float ? (float)total : total;
        }
}

static void search_tile(void *argument, size_t tile, int worker) {
    const Job *job = argument;
    size_t first = tile * job->tile_rows;
    Rows rows = {row_at(&job->rows, first), job->rows.stride, least(job->tile_rows, job->rows.count - first)};
    double *scores = job->scores + worker * GROUP * job->tile_rows;
    for (size_t group = 0; group < job->queries.count; group += GROUP) {
        Rows queries = {row_at(&job->queries, group), job->queries.stride, least(GROUP, job->queries.count - group)};
        score(job, &rows, &queries, scores);
        for (size_t q = 0; q < queries.count; q++) {
            Match *heap = job->heaps + (worker * job->queries.count + group + q) * job->k;
            const double *row_scores = scores + q * rows.count;
            double worst = heap[0].score;
            for (size_t r = 0; r < rows.count; r++) {
                // A worker meets rows in order, so a tie loses. NaN on either side takes the slow way.
                if (__builtin_expect(row_scores[r] <= worst, 1)) continue;
                offer(heap, job->k, (Match){row_scores[r], first + r});
                worst = heap[0].score;
            }
        }
    }
}

int find_top(Engine engine, int is_float, Rows rows, Rows queries, size_t length, size_t k, int64_t *indices,
             void *scores) {
    if (!k || !queries.count) return 1;
    size_t row_bytes = length * (is_float ? 4 : 1), results = queries.count * k;
    size_t fitting = (queries.count > GROUP ? BATCH_TILE : SINGLE_TILE) / (row_bytes + 1);
    size_t tile_rows = least(least(fitting / 4 * 4 + 4, MAX_TILE_ROWS), rows.count),
           tiles = parts_of(rows.count, tile_rows);
    int workers = least(workers_for(engine, (double)rows.count * row_bytes * parts_of(queries.count, 2)), tiles);
    Job job = {engine.tier,
               is_float,
               rows,
               queries,
               length,
               k,
               tile_rows,
               calloc(results, workers * sizeof(Match)),
               malloc(workers * GROUP * tile_rows * sizeof(double))};
    int has_memory = job.heaps && job.scores;
    if (has_memory) {
        for (size_t i = 0; i < workers * results; i++) job.heaps[i] = NO_MATCH;
        run_parts(search_tile, &job, tiles, workers);
    }
    for (size_t q = 0; has_memory && q < queries.count; q++) {
        Match *heap = job.heaps + q * k;
        for (int worker = 1; worker < workers; worker++)
            for (size_t i = 0; i < k; i++) offer(heap, k, heap[worker * results + i]);
        for (size_t left = k; left--; replace_root(heap, left, heap[left])) {
            indices[q * k + left] = heap[0].index;
            if (is_float)
                ((float *)scores)[q * k + left] = heap[0].score;
            else
                ((int64_t *)scores)[q * k + left] = heap[0].score;
        }
    }
    free(job.heaps);
    free(job.scores);
    return has_memory;
}
