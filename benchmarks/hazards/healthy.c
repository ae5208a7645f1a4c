#include "cases.h"

enum { N = 1024, LARGE = 1 << 23 };
DATA float x[N], y[N], z[N], large[LARGE];
DATA u32 a[N], b[N], table[256];
DATA u8 text[4 * N], other[4 * N];
static void fill(void) { FOR(i, N) x[i] = y[i] = i % 7, a[i] = b[i] = mix(i); FOR(i, 4 * N) text[i] = mix(i); }
static void fill_large(void) { FOR(i, LARGE) large[i] = i; }
#define EACH(n, ...) { u32 sum = 0; ROUNDS(1000) FOR(i, n) { __VA_ARGS__; } return sum; }

WORK(saxpy_fixed) EACH(N, y[i] += 3 * x[i])
WORK(sum_fixed) EACH(N, sum += a[i])
WORK(scalar_sum_fixed) EACH(N, sum += a[i]; OPAQUE(sum))
WORK(dot_fixed) EACH(N, sum += a[i] * b[i])
WORK(count_fixed) EACH(4 * N, sum += text[i] == 'e')
WORK(translate_fixed) EACH(4 * N, other[i] = table[text[i]])
WORK(histogram_fixed) EACH(4 * N, table[text[i]]++)
WORK(bits_fixed) EACH(N, sum += __builtin_popcount(a[i] ^ b[i]))
WORK(hash_each_fixed) EACH(N, b[i] = mix(mix(a[i])))
WORK(polynomial_fixed) EACH(N, float v = x[i]; z[i] = (((v * 2 + 3) * v + 4) * v + 5) * v + 6)
WORK(maximum_fixed) EACH(N, sum = a[i] > sum ? a[i] : sum)
WORK(prefix_fixed) EACH(N, b[i] = sum += a[i])
WORK(quotients_fixed) EACH(N, z[i] = x[i] / (y[i] + 1))
WORK(stream_fixed) { FOR(i, LARGE) large[i] = large[i] * .5f + 1; return 0; }
WORK(matrix_fixed) { ROUNDS(100) FOR(i, 32) FOR(k, 32) FOR(j, 32) z[32 * i + j] += x[32 * i + k] * y[32 * k + j]; return 0; }

WORK(unrolled_sum_fixed) { u32 sum = 0; ROUNDS(1000) UNROLL FOR(i, N) { sum += a[i]; OPAQUE(sum); } return sum; }
WORK(four_sums_fixed) { __m256 s[4] = {0}; ROUNDS(1000) FOR(i, N / 32) UNROLL FOR(j, 4) s[j] += ((__m256 *)x)[4 * i + j];
    return (s[0] + s[1] + s[2] + s[3])[0]; }
WORK(lookups_fixed) { u32 sum = 0; FOR(i, 1 << 24) { sum += table[mix(i) % 256]; OPAQUE(sum); } return sum; }
WORK(branches_fixed) { u32 sum = 0; FOR(i, 1 << 22) if (a[mix(mix(i)) % N] & 64) { sum += i; FORGET(); } return sum; }

CASES(CONTROL(saxpy, fill), CONTROL(sum, fill), CONTROL(scalar_sum, fill), CONTROL(dot, fill), CONTROL(count, fill),
      CONTROL(translate, fill), CONTROL(histogram, fill), CONTROL(bits, fill), CONTROL(hash_each, fill),
      CONTROL(polynomial, fill), CONTROL(maximum, fill), CONTROL(prefix, fill), CONTROL(quotients, fill),
      CONTROL(stream, fill_large), CONTROL(matrix, fill), CONTROL(unrolled_sum, fill),
      CONTROL(four_sums, fill), CONTROL(lookups, fill), CONTROL(branches, fill))
