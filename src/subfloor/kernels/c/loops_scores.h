// Products of rows and queries, four rows by up to QUERIES queries at a time. Every pair is added up in the same order
// wherever it falls, so equal rows tie, and a batch agrees with single queries.

typedef struct {
    const char *rows[4], *queries[QUERIES];
} Patch;

#define FLOAT_STEP(count, LOAD)                                                                  \
    do {                                                                                         \
        F y[QUERIES];                                                                            \
        EACH(q, count) y[q] = LOAD((const f32 *)(patch->queries[q] + at));                       \
        EACH(r, 4) {                                                                             \
            F x = LOAD((const f32 *)(patch->rows[r] + at));                                      \
            EACH(q, count) totals[q][r] = multiply_add(x, y[q], totals[q][r]);                   \
        }                                                                                        \
    } while (0)

INLINE void float_patch(const int count, const Patch *patch, size_t bytes, double out[QUERIES][4]) {
    F totals[QUERIES][4];
    EACH(q, count) EACH(r, 4) totals[q][r] = (F){0};
    size_t at = 0;
    while (at + LINE <= bytes) {
        if (count == 1) EACH(r, 4) fetch_ahead(patch->rows[r] + at, AHEAD);
        EACH(j, LINE / 4 / LANES) {
            FLOAT_STEP(count, load);
            at += sizeof(F);
        }
    }
#define LOAD_REST(p) load_lanes(p, 0, least((bytes - at) / 4, LANES))
    for (; at < bytes; at += sizeof(F)) FLOAT_STEP(count, LOAD_REST);
#undef LOAD_REST
    EACH(q, count) four_totals(totals[q], out[q]);
}

#define BYTE_STEP(count, LOAD)                                                                   \
    do {                                                                                         \
        B y[QUERIES];                                                                            \
        EACH(q, count) y[q] = LOAD((const int8_t *)patch->queries[q] + at);                      \
        EACH(r, 4) {                                                                             \
            B x = as_row(LOAD((const int8_t *)patch->rows[r] + at));                             \
            EACH(q, count) totals[q][r] = multiply_bytes(totals[q][r], x, y[q]);                 \
        }                                                                                        \
    } while (0)

INLINE void byte_patch(const int count, const Patch *patch, size_t bytes, const I starts[QUERIES], double out[QUERIES][4]) {
    I totals[QUERIES][4];
    EACH(q, count) EACH(r, 4) totals[q][r] = starts[q];
    size_t at = 0;
    while (at + LINE <= bytes) {
        if (count == 1) EACH(r, 4) fetch_ahead(patch->rows[r] + at, AHEAD);
        EACH(j, LINE / BYTES) {
            BYTE_STEP(count, load_bytes);
            at += BYTES;
        }
    }
    for (; at + BYTES <= bytes; at += BYTES) BYTE_STEP(count, load_bytes);
#define LOAD_REST(p) first_bytes(p, bytes - at)
    if (at < bytes) BYTE_STEP(count, LOAD_REST);
#undef LOAD_REST
    EACH(q, count) four_int_totals(totals[q], out[q]);
}

// What a total starts from, so that ROW_BIAS cancels.
INLINE I start_for(const int8_t *query, size_t n) {
    I bias = {0};
    for (size_t i = 0; ROW_BIAS && i < n; i += BYTES)
        bias = add_bias(bias, i + BYTES <= n ? load_bytes(query + i) : first_bytes(query + i, n - i));
    return -bias;
}

// The four rows are a quarter of the matrix apart. Each then walks straight through memory, which prefetchers follow,
// and four streams keep more misses in flight than one.
INLINE void score_rows(int is_float, const int count, Rows rows, const Rows *queries, size_t first, size_t length, double *out) {
    Patch patch;
    I starts[QUERIES];
    EACH(q, count) {
        patch.queries[q] = row_at(queries, first + q);
        starts[q] = is_float ? (I){0} : start_for((const int8_t *)patch.queries[q], length);
    }
    size_t quarter = (rows.count + 3) / 4;
    for (size_t i = 0; i < quarter; i++) {
        size_t picked[4];
        EACH(r, 4) patch.rows[r] = row_at(&rows, picked[r] = least(i + r * quarter, rows.count - 1));
        double scores[QUERIES][4];
        if (is_float)
            float_patch(count, &patch, 4 * length, scores);
        else
            byte_patch(count, &patch, length, starts, scores);
        EACH(q, count) EACH(r, 4) out[(first + q) * rows.count + picked[r]] = scores[q][r];
    }
}

INLINE void score_all(int is_float, const Rows *rows, const Rows *queries, size_t length, double *out) {
    size_t q = 0;
    for (; q + QUERIES <= queries->count; q += QUERIES) score_rows(is_float, QUERIES, *rows, queries, q, length, out);
    for (; q < queries->count; q++) score_rows(is_float, 1, *rows, queries, q, length, out);
}

KERNEL void scores_f32(const Rows *rows, const Rows *queries, size_t length, double *out) { score_all(1, rows, queries, length, out); }
KERNEL void scores_i8(const Rows *rows, const Rows *queries, size_t length, double *out) { score_all(0, rows, queries, length, out); }
