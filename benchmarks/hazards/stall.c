#include "cases.h"

enum { N = 2048 };
DATA u8 text[N + 64], same[N];
DATA float x[N], y[N], total;
DATA u32 numbers[N], counts[4][256];
DATA union { u8 b[32]; u32 w[8]; u64 q[4]; __m128i v[2]; __m256i y; } slot;
static void fill(void) { FOR(i, N) text[i] = numbers[i] = mix(i), x[i] = 1 + i % 13; }
#define HIDE(p) ({ __auto_type hidden = (p); OPAQUE(hidden); hidden; })
#define EACH(...) { u64 sum = 0; ROUNDS(100) FOR(i, N) { __VA_ARGS__; OPAQUE(sum); } return sum; }

WORK(bytes_slow) EACH(UNROLL FOR(j, 4) { slot.b[j] = text[i + 3 - j]; FORGET(); } sum += slot.w[0])
WORK(bytes_fixed) EACH(u32 w; memcpy(&w, text + i, 4); sum += __builtin_bswap32(w))

// The stores are in an inner loop, or in a callee.
WORK(inner_slow) EACH(long n = 8; OPAQUE(n); FOR(j, n) { slot.b[j] = i + j; FORGET(); } sum += slot.q[0])
WORK(inner_fixed) EACH(slot.q[0] = i * 0x0101010101010101 + 0x0706050403020100; FORGET(); sum += slot.q[0])
KEEP void set_halves(volatile u32 *p, u32 i) { p[0] = i, p[1] = i + 1; }
KEEP void set_whole(volatile u64 *p, u64 i) { *p = i | (i + 1) << 32; }
WORK(callee_slow) EACH(set_halves(slot.w, i); FORGET(); sum += slot.q[0])
WORK(callee_fixed) EACH(set_whole(slot.q, i); FORGET(); sum += slot.q[0])

// A load that straddles the last two vector stores.
#define SHIFTED(by) { __m128i sum = {0}; ROUNDS(100) FOR(i, N) { slot.v[0] = slot.v[1] = _mm_set1_epi32(i); FORGET(); \
    sum += _mm_loadu_si128((__m128i *)(slot.b + by)); } return sum[0]; }
WORK(straddle_slow) SHIFTED(4)
WORK(straddle_fixed) SHIFTED(0)

WORK(memory_slow) { float *out = HIDE(&total), *in = HIDE(&x[0]); ROUNDS(100) FOR(i, N) { *out += in[i]; FORGET(); } return 0; }
WORK(memory_fixed) { float sum = 0; ROUNDS(100) FOR(i, N) sum += x[i]; return sum; }

WORK(recurrence_slow) { float *out = HIDE(&y[1]), *in = HIDE(&y[0]); ROUNDS(100) FOR(i, N - 1) out[i] = in[i] * .5f + x[i]; return 0; }
WORK(recurrence_fixed) { float s = 0; ROUNDS(100) FOR(i, N - 1) y[i + 1] = s = s * .5f + x[i]; return 0; }

// Every item falls into one bin.
WORK(bin_slow) EACH(y[same[i]] += 1)
WORK(bin_fixed) EACH(y[text[i]] += 1)

WORK(divide_slow) { float s = 1; ROUNDS(100) FOR(i, N) s = x[i] / (s + 1); return s; }
WORK(divide_fixed) { ROUNDS(100) FOR(i, N) y[i] = x[i] / (x[i] + 1); return 0; }

WORK(root_slow) { __m128d s = {1}; ROUNDS(100) FOR(i, N) s = _mm_sqrt_pd(s + x[i]); return s[0]; }
WORK(root_fixed) { ROUNDS(100) FOR(i, N / 8) ((__m256 *)y)[i] = _mm256_sqrt_ps(((__m256 *)x)[i]); return 0; }

WORK(modulo_slow) { u64 m = 1000003; OPAQUE(m); EACH(sum = (sum * 31 + numbers[i]) % m) }
WORK(modulo_fixed) EACH(sum = (sum * 31 + numbers[i]) % (1 << 20))

CASES(PAIR(bytes, fill), PAIR(inner, fill), PAIR(callee, fill), PAIR(straddle, fill), PAIR(memory, fill),
      PAIR(recurrence, fill), PAIR(bin, fill), PAIR(divide, fill), PAIR(root, fill), PAIR(modulo, fill))
