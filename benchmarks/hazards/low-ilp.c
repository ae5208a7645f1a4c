#include "cases.h"

enum { N = 2048 };
DATA u8 text[N];
DATA float x[N], y[N];
DATA u32 numbers[N];
static void fill(void) { FOR(i, N) text[i] = numbers[i] = mix(i), x[i] = (i % 13) / 16.f; }

// Integer streams stay scalar: folded into one vector, they would be one chain again.
#define SCALAR(s) if (_Generic(s, float: 0, default: 1)) { u64 held = s; OPAQUE(held); s = held; }
// One stream of a step, or several side by side.
#define STREAMS(name, type, ways, start, step) \
    WORK(name##_slow) { type s = start; ROUNDS(100) FOR(i, N) step; return s; } \
    WORK(name##_fixed) { type all[ways], sum = 0; FOR(j, ways) all[j] = start + j; \
        ROUNDS(100) FOR(k, N / ways) _Pragma("GCC unroll 64") FOR(j, ways) { long i = k * ways + j; type s = all[j]; step; SCALAR(s); all[j] = s; } \
        FOR(j, ways) sum += all[j]; return sum; }

STREAMS(fnv, u64, 4, 14695981039346656037u, s = (s ^ text[i]) * 1099511628211)
STREAMS(sum, float, 64, 0, s += x[i])
STREAMS(horner, float, 64, 1, s = s * .5f + x[i])
STREAMS(crc, u64, 4, 1, s = _mm_crc32_u64(s, numbers[i]))
STREAMS(xorshift, u64, 8, 1, (s ^= s << 13, s ^= s >> 7, s ^= s << 17))
STREAMS(djb, u32, 8, 5381, s = s * 33 ^ text[i])

WORK(max_slow) { float m = 0; ROUNDS(100) FOR(i, N) m *= .99f, m = x[i] > m ? x[i] : m; return m; }
#define VECTORS(ways, step) { __m256 s[ways] = {0}; ROUNDS(100) FOR(k, N / 8 / ways) UNROLL FOR(j, ways) { \
    __m256 v = _mm256_load_ps(x + 8 * (k * ways + j)); s[j] = step; } FOR(j, ways) y[j] = s[j][0] + s[j][7]; return 0; }
WORK(max_fixed) VECTORS(8, _mm256_max_ps(s[j] * .99f, v))
WORK(vector_slow) VECTORS(1, _mm256_fmadd_ps(v, v, s[j]))
WORK(vector_fixed) VECTORS(8, _mm256_fmadd_ps(v, v, s[j]))

// A short inner loop whose chain goes on in the next run.
WORK(short_slow) { float s = 0; long n = 7; OPAQUE(n); ROUNDS(100) FOR(i, N / 8) FOR(j, n) s = s * .5f + x[8 * i + j]; return s; }
WORK(short_fixed) { long n = 7; OPAQUE(n); ROUNDS(100) FOR(i, N / 8) { float s = 0; FOR(j, n) s = s * .5f + x[8 * i + j]; y[i] = s; } return 0; }

// A long polynomial of each item.
WORK(polynomial_slow) { FOR(i, N) { float s = 0, v = x[i]; FOR(j, 128) s = s * v + x[j]; y[i] = s; FORGET(); } return 0; }
WORK(polynomial_fixed) {
    FOR(i, N / 64) {
        __m256 s[8] = {0}, *v = (__m256 *)x + 8 * i;
        FOR(j, 128) UNROLL FOR(k, 8) s[k] = _mm256_fmadd_ps(s[k], v[k], _mm256_set1_ps(x[j]));
        UNROLL FOR(k, 8) ((__m256 *)y)[8 * i + k] = s[k];
    }
    return 0;
}

CASES(PAIR(fnv, fill), PAIR(sum, fill), PAIR(horner, fill), PAIR(crc, fill), PAIR(xorshift, fill), PAIR(djb, fill),
      PAIR(max, fill), PAIR(vector, fill), PAIR(short, fill), PAIR(polynomial, fill))
