// Holds each tier to the reference, on every small length and alignment, beside unmapped pages.
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "tier.h"

#define LONGEST 300  // Past two trips of the widest loop, with every remainder.
#define ROOM (1 << 20)
#define FENCE (1 << 16)

static const Tier *tier, *const plain = &reference_tier;
static char *rooms[3];
static size_t n, gap;

#define CHECK(holds)                                                                                \
    do {                                                                                            \
        if (!(holds)) {                                                                             \
            printf("%s, length %zu, gap %zu, line %d: %s\n", tier->name, n, gap, __LINE__, #holds); \
            exit(1);                                                                                \
        }                                                                                           \
    } while (0)

static uint32_t random_bits(void) {
    static uint64_t state = 1;
    return (state = state * 6364136223846793005u + 1442695040888963407u) >> 32;
}

static float random_float(void) { return (int32_t)random_bits() * 0x1p-29f; }

// `bytes` of room that end `gap` before a fence, or with a gap of -1 start at one. What lies around them reads as NaN.
static void *place(int room, size_t bytes, size_t gap) {
    char *start = gap == (size_t)-1 ? rooms[room] : rooms[room] + ROOM - gap - bytes;
    size_t before = least(start - rooms[room], 128), after = least(rooms[room] + ROOM - start - bytes, 128);
    return (char *)memset(start - before, 0xff, before + bytes + after) + before;
}

static int is_untouched_around(const void *data, size_t bytes) {
    const char *start = data;
    for (size_t i = 1; i <= 64; i++)
        if ((start - i >= rooms[2] && start[-i] != (char)0xff) ||
            (start + bytes + i <= rooms[2] + ROOM && start[bytes + i - 1] != (char)0xff))
            return 0;
    return 1;
}

static int is_same(double a, double b) { return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b); }
static int is_near(double a, double b, double size) { return isfinite(b) ? fabs(a - b) <= 1e-5 * size : is_same(a, b); }

static void check_floats(const f32 *a, const f32 *b) {
    double got[3], wanted[3];
    plain->moments_f32(a, b, n, wanted);
    double size = wanted[1] + wanted[2];
    CHECK(is_near(tier->sum_f32(a, n), plain->sum_f32(a, n), n));
    CHECK(is_near(tier->sum_both_f32(a, b, n), plain->sum_both_f32(a, b, n), n));
    CHECK(is_near(tier->dot_f32(a, b, n), wanted[0], size));
    tier->moments_f32(a, b, n, got);
    for (int k = 0; k < 3; k++) CHECK(is_near(got[k], wanted[k], k ? wanted[k] : size));
    CHECK(is_same(tier->largest(a, n), plain->largest(a, n)));
    if (!isfinite(size)) return;
    tier->deviation(a, b, n, 0.25f, got), plain->deviation(a, b, n, 0.25f, wanted);
    for (int k = 0; k < 3; k++) CHECK(is_near(got[k], wanted[k], wanted[k]));
}

static void check_bytes(const int8_t *a, const int8_t *b) {
    int32_t got[3], wanted[3];
    tier->moments_i8(a, b, n, got), plain->moments_i8(a, b, n, wanted);
    CHECK(!memcmp(got, wanted, sizeof got));
    CHECK(tier->dot_i8(a, b, n) == wanted[0]);
    CHECK(tier->sum_both_i8(a, b, n) == plain->sum_both_i8(a, b, n));
}

static void check_encoding(const f32 *a, float scale, Format format, int saturate) {
    static uint8_t wanted[SPAN];
    uint8_t *got = place(2, n, gap);
    if (format == INT8)
        tier->to_i8(a, n, scale, (int8_t *)got), plain->to_i8(a, n, scale, (int8_t *)wanted);
    else
        tier->to_fp8(a, n, scale, format, saturate, got), plain->to_fp8(a, n, scale, format, saturate, wanted);
    CHECK(!memcmp(got, wanted, n) && is_untouched_around(got, n));
}

static void check_decoding(const int8_t *codes, float scale, Format format) {
    static float wanted[SPAN];
    f32 *got = place(2, 4 * n, gap);
    if (format == INT8)
        tier->from_i8(codes, n, scale, got), plain->from_i8(codes, n, scale, wanted);
    else
        tier->from_fp8((const uint8_t *)codes, n, scale, format, got),
            plain->from_fp8((const uint8_t *)codes, n, scale, format, wanted);
    for (size_t i = 0; i < n; i++) CHECK(is_same(got[i], wanted[i]));
    CHECK(is_untouched_around(got, 4 * n));
}

static void check_length(void) {
    static float x[SPAN], y[SPAN];
    for (size_t i = 0; i < n; i++) x[i] = random_float(), y[i] = random_float();
    double sum = tier->sum_f32(x, n), dot = tier->dot_f32(x, y, n);
    // Every alignment of floats to a cache line, then odd bytes.
    for (int turn = -1; turn < (n > LONGEST ? 2 : 19); turn++) {
        gap = turn < 0 ? -1 : turn < 16 ? 4 * turn : turn - 15;
        f32 *a = memcpy(place(0, 4 * n, gap), x, 4 * n), *b = memcpy(place(1, 4 * n, turn % 3 ? 0 : -1), y, 4 * n);
        check_floats(a, b);
        CHECK(tier->sum_f32(a, n) == sum && tier->dot_f32(a, b, n) == dot);
        check_encoding(a, turn % 2 ? 1 : 0.037f, (n + turn + 1) % 3, 0);
        if (n) {
            a[random_bits() % n] = turn % 2 ? NAN : INFINITY;
            if (turn % 4 == 0) b[n - 1] = -INFINITY;
            check_floats(a, b);
        }
        gap = turn < 0 ? -1 : 3 * turn + turn / 16 * (n % 8);
        int8_t *p = place(0, n, gap), *q = place(1, n, turn % 3 ? 0 : -1);
        for (size_t i = 0; i < n; i++) p[i] = random_bits(), q[i] = random_bits();
        check_bytes(p, q);
        check_decoding(p, turn % 2 ? 1 : 0.037f, (n + turn + 1) % 3);
    }
    for (int turn = 0; turn < 4; turn++)
        check_bytes(memset(place(0, n, 0), turn & 1 ? 127 : -128, n), memset(place(1, n, 0), turn & 2 ? 127 : -128, n));
}

static void check_scores(int is_float, size_t row_count, size_t query_count) {
    size_t bytes = is_float ? 4 * n : n, stride = bytes + row_count % 3 * 4;
    char *matrix = place(0, (row_count - 1) * stride + bytes, gap = n % 5), *batch = place(1, query_count * bytes, 0);
    for (size_t r = 0; r < row_count + query_count; r++) {
        char *row = r < row_count ? matrix + r * stride : batch + (r - row_count) * bytes;
        for (size_t i = 0; i < n; i++)
            if (is_float)
                ((f32 *)row)[i] = r == 2 && i == n / 2 ? (n % 2 ? NAN : INFINITY) : random_float();
            else
                row[i] = r == 1 || r == row_count ? -128 : random_bits();
    }
    Rows rows = {matrix, stride, row_count}, queries = {batch, bytes, query_count};
    double *got = place(2, 8 * row_count * query_count, 0), wanted[100], alone;
    Scores *scores = is_float ? tier->scores_f32 : tier->scores_i8;
    scores(&rows, &queries, n, got);
    (is_float ? plain->scores_f32 : plain->scores_i8)(&rows, &queries, n, wanted);
    for (size_t i = 0; i < row_count * query_count; i++) {
        CHECK(is_near(got[i], wanted[i], is_float ? n : 0));
        scores(&(Rows){row_at(&rows, i % row_count), 0, 1}, &(Rows){row_at(&queries, i / row_count), 0, 1}, n, &alone);
        CHECK(is_same(got[i], alone));
    }
}

// Every sign, exponent and leading mantissa, with the trailing bits that make and just miss a tie.
static void check_every_fp8_case(void) {
    static const uint32_t lows[] = {0, 1, 0x8000, 0xffff};
    f32 *a = place(0, 4 * (n = 1 << 16), gap = 0);
    for (int turn = 0; turn < 16; turn++) {
        for (uint32_t high = 0; high < n; high++) a[high] = float_of(high << 16 | lows[turn % 4]);
        check_encoding(a, 1, turn & 4 ? E5M2 : E4M3, turn & 8);
    }
    int8_t *codes = place(1, n = 256, 0);
    for (size_t i = 0; i < n; i++) codes[i] = i, a[i] = i - 127.5f + (i == 0) - (i == 255);
    for (int format = 0; format < 3; format++) check_decoding(codes, 1, format);
    check_encoding(a, 1, INT8, 0);
}

int main(void) {
    for (int i = 0; i < 3; i++) {
        rooms[i] = (char *)mmap(NULL, ROOM + 2 * FENCE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + FENCE;
        if (mprotect(rooms[i], ROOM, PROT_READ | PROT_WRITE)) return 2;
    }
#ifdef EMULATED
    const Tier *tiers[] = {plain, &avx512_tier, &avx512vnni_tier};
    int count = 3;
#else
    const Tier *tiers[MAX_TIERS];
    int count = usable_tiers(tiers);
#endif
    for (int t = 1; t < count; t++) {
        tier = tiers[t];
        for (n = 0; n <= LONGEST; n++) {
            check_length();
            for (int is_float = 0; is_float < 2; is_float++) check_scores(is_float, 1 + n % 11, 1 + n % 9);
        }
        for (n = SPAN - 1; n <= SPAN; n++) check_length(), check_scores(0, 3, 5);
        check_every_fp8_case();
        printf("%s agrees\n", tier->name);
    }
    return 0;
}
