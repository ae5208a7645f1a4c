#include "cases.h"

enum { SIDE = 4096, N = SIDE * SIDE, PICKS = 1 << 19, AHEAD = 16 };
DATA u32 table[N], turned[N], picks[PICKS + AHEAD], *pointers[PICKS + AHEAD];
u64 seed;

static void fill(void) {
    FOR(i, N) table[i] = i;
    FOR(i, PICKS + AHEAD) picks[i] = mix(i) % N, pointers[i] = &table[picks[i]];
}
// Enough work on each item that the core does not reach the next ones by itself.
static inline __attribute__((always_inline)) u64 digest(u64 a) {
    u64 b = a + 1, c = a + 2, d = a + 3;
    UNROLL FOR(j, 8) a += a >> 3, b += b >> 5, c += c >> 7, d += d >> 9;
    return a ^ b ^ c ^ d;
}
#define SUM(ahead, item) { u64 sum = 0; FOR(i, PICKS) { ahead; sum += item; OPAQUE(sum); } return seed += PICKS, sum; }

WORK(column_slow) { u64 sum = 0; FOR(x, SIDE) FOR(y, SIDE) { sum += table[y * SIDE + x]; OPAQUE(sum); } return sum; }
WORK(column_fixed) { u64 sum = 0; FOR(y, SIDE) FOR(x, SIDE) sum += table[y * SIDE + x]; return sum; }

static void fill_both(void) { fill(), memset(turned, 1, sizeof turned); }
enum { ODD = 4000 };
WORK(transpose_slow) { FOR(y, ODD) FOR(x, ODD) { turned[y * ODD + x] = table[x * ODD + y]; FORGET(); } return 0; }
WORK(transpose_fixed) {
    for (long top = 0; top < ODD; top += 32) for (long left = 0; left < ODD; left += 32)
        FOR(y, 32) FOR(x, 32) turned[(top + y) * ODD + left + x] = table[(left + x) * ODD + top + y];
    return 0;
}

WORK(gather_slow) SUM(, digest(table[picks[i]]))
WORK(gather_fixed) SUM(__builtin_prefetch(&table[picks[i + AHEAD]]), digest(table[picks[i]]))

WORK(pointers_slow) SUM(, digest(*pointers[i]))
WORK(pointers_fixed) SUM(__builtin_prefetch(pointers[i + AHEAD]), digest(*pointers[i]))

WORK(probe_slow) SUM(, digest(table[mix(seed + i) % N]))
WORK(probe_fixed) SUM(__builtin_prefetch(&table[mix(seed + i + AHEAD) % N]), digest(table[mix(seed + i) % N]))

WORK(too_near_slow) SUM(__builtin_prefetch(&table[picks[i]]), digest(table[picks[i]]))
WORK(too_near_fixed) SUM(__builtin_prefetch(&table[picks[i + AHEAD]]), digest(table[picks[i]]))

WORK(bare_slow) SUM(, table[mix(seed + i) % N])
WORK(bare_fixed) SUM(, table[mix(seed + i) % 4096])

WORK(histogram_slow) SUM(table[picks[i]]++, 1)
WORK(histogram_fixed) SUM(table[picks[i] % 4096]++, 1)

WORK(pages_slow) SUM(, digest(table[i * 1040 % N]))
WORK(pages_fixed) SUM(__builtin_prefetch(&table[(i + AHEAD) * 1040 % N]), digest(table[i * 1040 % N]))

// The items feed one long chain, which is not what the loop waits for most.
static inline __attribute__((always_inline)) u64 stir(u64 h) { UNROLL FOR(j, 8) h = mix(h); return h; }
WORK(chained_slow) SUM(, stir(sum ^ table[picks[i]]))
WORK(chained_fixed) SUM(__builtin_prefetch(&table[picks[i + AHEAD]]), stir(sum ^ table[picks[i]]))

// Short rows, picked by a list.
#define ROWS(ahead) { u64 sum = 0; long n = 16; OPAQUE(n); FOR(i, PICKS) { ahead; u32 *row = &table[picks[i] & -16]; \
    FOR(j, n) { sum += row[j] ^ j; OPAQUE(sum); } } return sum; }
WORK(rows_slow) ROWS()
WORK(rows_fixed) ROWS(__builtin_prefetch(&table[picks[i + AHEAD]]))

// The miss is in a callee without a loop.
KEEP u64 callee_slow_item(u32 *p) { return digest(*p); }
KEEP u64 callee_fixed_item(u32 *p) { return digest(*p); }
WORK(callee_slow) SUM(, callee_slow_item(&table[picks[i]]))
WORK(callee_fixed) SUM(__builtin_prefetch(&table[picks[i + AHEAD]]), callee_fixed_item(&table[picks[i]]))

// Batches that are over before the next sample, so that no counter gives the pace.
#define BATCHES(ahead) { u64 sum = 0; long n = 256; OPAQUE(n); FOR(k, PICKS / 256) { u32 *batch = picks + 256 * k; \
    FOR(i, n) { ahead; sum += digest(table[batch[i]]); OPAQUE(sum); } } return sum; }
WORK(batches_slow) BATCHES()
WORK(batches_fixed) BATCHES(__builtin_prefetch(&table[batch[i + AHEAD]]))

CASES(PAIR(column, fill), PAIR(transpose, fill_both), PAIR(gather, fill), PAIR(pointers, fill), PAIR(probe, fill),
      PAIR(too_near, fill), PAIR(bare, fill), PAIR(histogram, fill), PAIR(pages, fill), PAIR(chained, fill),
      PAIR(rows, fill), PAIR(callee, fill), PAIR(batches, fill))
