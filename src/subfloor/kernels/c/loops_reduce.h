// Sums and products of whole vectors.

typedef enum { SUM, SUM_BOTH, DOT, MOMENTS } Work;

INLINE void add_terms(Work work, F x, F y, F totals[3][8], int j) {
    totals[0][j] = work == SUM        ? totals[0][j] + x
                   : work == SUM_BOTH ? totals[0][j] + (x + y)
                                      : multiply_add(x, y, totals[0][j]);
    if (work == MOMENTS) {
        totals[1][j] = multiply_add(x, x, totals[1][j]);
        totals[2][j] = multiply_add(y, y, totals[2][j]);
    }
}

// A load that crosses a cache line costs two, so the first one is masked and the rest of `a`'s are aligned. That only
// rotates the ring of lanes that the totals form. Adding by halves ignores rotation, so the address never changes a bit
// of the result.
INLINE void reduce(Work work, const int ways, const f32 *a, const f32 *b, size_t n, double *out) {
    size_t skip = ALIGNS_LOADS ? (uintptr_t)a / 4 % LANES : 0, left = n + skip;
    a = (const f32 *)((uintptr_t)a - 4 * skip);
    b = (const f32 *)((uintptr_t)b - 4 * skip);
    F totals[3][8];
    EACH(k, 3)
        EACH(j, 8) totals[k][j] = (F){0};

    size_t first = least(left, LANES);
    add_terms(work, load_lanes(a, skip, first), load_lanes(b, skip, first), totals, ways - 1);
    a += first, b += first, left -= first;
    for (; left >= (size_t)ways * LANES; a += ways * LANES, b += ways * LANES, left -= ways * LANES) {
        EACH(j, ways) add_terms(work, load(a + j * LANES), load(b + j * LANES), totals, j);
    }
    EACH(j, ways)
        if (left > (size_t)j * LANES) {
            int count = least(left - j * LANES, LANES);
            add_terms(work, load_lanes(a + j * LANES, 0, count), load_lanes(b + j * LANES, 0, count), totals, j);
        }

    EACH(k, 3)
        if (k == 0 || work == MOMENTS) {
            F *t = totals[k];
            if (ways == 8)
                EACH(j, 4) t[j] += t[j + 4];
            out[k] = total_of((t[0] + t[2]) + (t[1] + t[3]));
        }
}

KERNEL double sum_f32(const f32 *a, size_t n) {
    double total;
    reduce(SUM, 8, a, a, n, &total);
    return total;
}

KERNEL double sum_both_f32(const f32 *a, const f32 *b, size_t n) {
    double total;
    reduce(SUM_BOTH, 4, a, b, n, &total);
    return total;
}

KERNEL double dot_f32(const f32 *a, const f32 *b, size_t n) {
    double total;
    reduce(DOT, 4, a, b, n, &total);
    return total;
}

KERNEL void moments_f32(const f32 *a, const f32 *b, size_t n, double out[3]) { reduce(MOMENTS, 4, a, b, n, out); }

INLINE int32_t int_total_of(I x) {
    double totals[4];
    four_int_totals((I[4]){x}, totals);
    return (int32_t)totals[0];
}

// Takes back what ROW_BIAS added.
INLINE I add_bias(I bias, B query) { return ROW_BIAS ? multiply_bytes(bias, as_row(every_byte(0)), query) : bias; }

INLINE void fetch_both(const void *a, const void *b, const int bytes) {
    EACH(j, bytes / LINE) fetch_ahead(a, AHEAD + j * LINE), fetch_ahead(b, AHEAD + j * LINE);
}

INLINE void add_bytes(Work work, B x, B y, I totals[3][2], I biases[2][2], int j) {
    if (work == SUM_BOTH) {
        totals[0][j] = multiply_bytes(totals[0][j], every_byte(1), x);
        totals[1][j] = multiply_bytes(totals[1][j], every_byte(1), y);
        return;
    }
    totals[0][j] = multiply_bytes(totals[0][j], as_row(y), x);
    biases[0][j] = add_bias(biases[0][j], x);
    if (work == MOMENTS) {
        totals[1][j] = multiply_bytes(totals[1][j], as_row(x), x);
        totals[2][j] = multiply_bytes(totals[2][j], as_row(y), y);
        biases[1][j] = add_bias(biases[1][j], y);
    }
}

INLINE void reduce_bytes(Work work, const int8_t *a, const int8_t *b, size_t n, int32_t *out) {
    I totals[3][2], biases[2][2];
    EACH(j, 2) totals[0][j] = totals[1][j] = totals[2][j] = biases[0][j] = biases[1][j] = (I){0};
    size_t i = 0;
    for (; i + 2 * LINE <= n; i += 2 * LINE) {
        fetch_both(a + i, b + i, 2 * LINE);
        EACH(j, 2 * LINE / BYTES)
            add_bytes(work, load_bytes(a + i + j * BYTES), load_bytes(b + i + j * BYTES), totals, biases, j % 2);
    }
    for (; i + BYTES <= n; i += BYTES) add_bytes(work, load_bytes(a + i), load_bytes(b + i), totals, biases, 0);
    if (i < n) add_bytes(work, first_bytes(a + i, n - i), first_bytes(b + i, n - i), totals, biases, 1);
    EACH(k, 3)
        if (k == 0 || work != DOT)
            out[k] = int_total_of(totals[k][0] + totals[k][1] - biases[k / 2][0] - biases[k / 2][1]);
}

KERNEL int32_t dot_i8(const int8_t *a, const int8_t *b, size_t n) {
    int32_t total;
    reduce_bytes(DOT, a, b, n, &total);
    return total;
}

KERNEL int32_t sum_both_i8(const int8_t *a, const int8_t *b, size_t n) {
    int32_t totals[3];
    reduce_bytes(SUM_BOTH, a, b, n, totals);
    return totals[0] + totals[1];
}

KERNEL void moments_i8(const int8_t *a, const int8_t *b, size_t n, int32_t out[3]) {
    reduce_bytes(MOMENTS, a, b, n, out);
}

// As integers, magnitudes keep their order, and NaN is above infinity.
INLINE I magnitude(F x) { return (I)x & 0x7fffffff; }

INLINE float highest_of(I x) {
    int32_t most = 0;
    EACH(j, LANES) most = x[j] > most ? x[j] : most;
    return float_of(most);
}

KERNEL float largest(const f32 *a, size_t n) {
    I most[2] = {{0}, {0}};
    size_t i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES)
        EACH(j, 2) most[j] = higher(most[j], magnitude(load(a + i + j * LANES)));
    for (; i < n; i += LANES) most[0] = higher(most[0], magnitude(load_lanes(a + i, 0, least(n - i, LANES))));
    return highest_of(higher(most[0], most[1]));
}

INLINE void add_deviation(F x, F y, float unit, I *most, F *errors, F *values) {
    *most = higher(*most, magnitude(x - y));
    F difference = x * unit - y * unit;
    *errors = multiply_add(difference, difference, *errors);
    *values = multiply_add(x * unit, x * unit, *values);
}

KERNEL void deviation(const f32 *a, const f32 *b, size_t n, float unit, double out[3]) {
    I most = {0};
    F errors = {0}, values = {0};
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) add_deviation(load(a + i), load(b + i), unit, &most, &errors, &values);
    if (i < n) add_deviation(load_lanes(a + i, 0, n - i), load_lanes(b + i, 0, n - i), unit, &most, &errors, &values);
    out[0] = highest_of(most), out[1] = total_of(errors), out[2] = total_of(values);
}
