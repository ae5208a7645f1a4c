#include "cases.h"

_Alignas(4096) char bytes[1 << 16];
typedef u64 loose64 __attribute__((aligned(1), may_alias));
static inline char *at(long offset) { char *p = bytes + offset; OPAQUE(p); return p; }
#define TWINS(name, bad, good, ...) \
    WORK(name##_slow) { char *p = at(bad); __VA_ARGS__ } WORK(name##_fixed) { char *p = at(good); __VA_ARGS__ }

struct __attribute__((packed)) loose { char name[60]; u64 count; char note[60]; };
struct tidy { u64 count; char name[60], note[60]; };
#define BUMP(type) { struct type *r = (void *)at(0); ROUNDS(1000) UNROLL FOR(i, 128) r[i].count += i; return 0; }
WORK(packed_slow) BUMP(loose)
WORK(packed_fixed) BUMP(tidy)

TWINS(scale, 4, 0, ROUNDS(1000) UNROLL FOR(i, 256)
    _mm256_storeu_ps((float *)p + 8 * i, _mm256_loadu_ps((float *)p + 8 * i) * 3); return 0;)
TWINS(fill, 17, 0, ROUNDS(1000) UNROLL FOR(i, 256) _mm256_storeu_si256((__m256i *)p + i, _mm256_set1_epi32(round)); return 0;)
TWINS(loads, 48, 0, __m256i s[4] = {0}; ROUNDS(1000) FOR(i, 64) UNROLL FOR(j, 4)
    s[j] += _mm256_loadu_si256((__m256i *)(p + 256 * i + 64 * j)); return (s[0] + s[1] + s[2] + s[3])[0];)
TWINS(copy, 56, 0, ROUNDS(1000) UNROLL FOR(i, 128)
    _mm_storeu_si128((__m128i *)(p + 64 * i), _mm_loadu_si128((__m128i *)(p + 16384 + 256 + 64 * i))); return 0;)
TWINS(page, 4092, 4032, ROUNDS(20000) UNROLL FOR(i, 4) *(volatile loose64 *)(p + 4096 * i) = round; return 0;)
// One counter, so that the split lies on a chain through memory.
TWINS(counter, 60, 0, FOR(i, 100000) *(volatile loose64 *)p += i; return 0;)
// The offsets come from a table, and the load overwrites its own index.
u32 offsets[256];
static void spread(void) { FOR(i, 256) offsets[i] = 64 * hop(i, 256); }
TWINS(indexed, 60, 0, u64 sum = 0; ROUNDS(1000) UNROLL FOR(i, 256) { u64 x = *(loose64 *)(p + offsets[i]); OPAQUE(x); sum ^= x; } return sum;)
// An atomic operation that is split locks the memory of the whole machine, and kernels may punish it. This one is not
// split: the plain stores beside it are.
TWINS(record, 60, 8, FOR(i, 10000) { UNROLL FOR(j, 32) *(volatile loose64 *)(p + 64 * j) = i;
    __atomic_fetch_add((u64 *)(bytes + 8192), 1, __ATOMIC_RELAXED); } return 0;)

CASES(PAIR(packed, nothing), PAIR(scale, nothing), PAIR(fill, nothing), PAIR(loads, nothing), PAIR(copy, nothing),
      PAIR(page, nothing), PAIR(counter, nothing), PAIR(indexed, spread), PAIR(record, nothing))
