// Products of rows and queries, four rows by up to QUERIES queries at a time. Every pair is added up in the same order
// wherever it falls, so equal rows tie, and a batch agrees with single queries.

typedef struct {
    const char *rows[4], *queries[QUERIES];
} Patch;

INLINE void fetch_rows(const Patch *patch, size_t at) {
    EACH(r, 4) fetch_ahead(patch->rows[r] + at, AHEAD);
}

// `rest` is the count of a last, short step, and otherwise 0.
INLINE F floats_at(const char *p, size_t rest) {
    return rest ? load_lanes((const f32 *)p, 0, rest) : load((const f32 *)p);
}
INLINE B bytes_at(const char *p, size_t rest) {
    return rest ? first_bytes((const int8_t *)p, rest) : load_bytes((const int8_t *)p);
}

INLINE void float_step(const int count, const Patch *patch, size_t at, size_t rest, F totals[QUERIES][4]) {
    EACH(r, 4) {
        F x = floats_at(patch->rows[r] + at, rest);
        EACH(q, QUERIES)
            if (q < count) totals[q][r] = multiply_add(x, floats_at(patch->queries[q] + at, rest), totals[q][r]);
    }
}

INLINE void float_patch(const int count, const Patch *patch, size_t bytes, double out[QUERIES][4]) {
    F totals[QUERIES][4];
    EACH(q, count)
        EACH(r, 4) totals[q][r] = (F){0};
    size_t at = 0;
    for (size_t lines = bytes / LINE; lines--;) {
        if (count == 1) fetch_rows(patch, at);
        EACH(j, LINE / 4 / LANES) float_step(count, patch, at + j * sizeof(F), 0, totals);
        at += LINE;
    }
    for (; at + sizeof(F) <= bytes; at += sizeof(F)) float_step(count, patch, at, 0, totals);
    if (at < bytes) float_step(count, patch, at, (bytes - at) / 4, totals);
    EACH(q, count) four_totals(totals[q], out[q]);
}

INLINE void byte_step(const int count, const Patch *patch, size_t at, size_t rest, I totals[QUERIES][4]) {
    EACH(r, 4) {
        B x = as_row(bytes_at(patch->rows[r] + at, rest));
        EACH(q, QUERIES)
            if (q < count) totals[q][r] = multiply_bytes(totals[q][r], x, bytes_at(patch->queries[q] + at, rest));
    }
}

INLINE void byte_patch(const int count, const Patch *patch, size_t bytes, const I starts[QUERIES],
                       double out[QUERIES][4]) {
    I totals[QUERIES][4];
    EACH(q, count)
        EACH(r, 4) totals[q][r] = starts[q];
    size_t at = 0;
    for (size_t lines = bytes / LINE; lines--;) {
        if (count == 1) fetch_rows(patch, at);
        EACH(j, LINE / BYTES) byte_step(count, patch, at + j * BYTES, 0, totals);
        at += LINE;
    }
    for (; at + BYTES <= bytes; at += BYTES) byte_step(count, patch, at, 0, totals);
    if (at < bytes) byte_step(count, patch, at, bytes - at, totals);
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
INLINE void score_rows(int is_float, const int count, Rows rows, const Rows *queries, size_t first, size_t length,
                       double *out) {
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
        EACH(q, count)
            EACH(r, 4) out[(first + q) * rows.count + picked[r]] = scores[q][r];
    }
}

INLINE void score_all(int is_float, const Rows *rows, const Rows *queries, size_t length, double *out) {
    size_t q = 0;
    for (; q + QUERIES <= queries->count; q += QUERIES) score_rows(is_float, QUERIES, *rows, queries, q, length, out);
    for (; q < queries->count; q++) score_rows(is_float, 1, *rows, queries, q, length, out);
}

KERNEL void scores_f32(const Rows *rows, const Rows *queries, size_t length, double *out) {
    score_all(1, rows, queries, length, out);
}
KERNEL void scores_i8(const Rows *rows, const Rows *queries, size_t length, double *out) {
    score_all(0, rows, queries, length, out);
}
