// Loops whose hazards follow from their code and addresses alone, whatever the CPU and however busy it is.
#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define WORK(name) __attribute__((noinline, noipa)) uint64_t name(void)
#define FOR(i, n) for (long i = 0; i < (n); i++)
#define OPAQUE(x) __asm__("" : "+r"(x))
#define FORGET() __asm__ volatile("" ::: "memory")

// Each inner loop is over long before the next sample, so no pace is measured and none is compared.
enum { N = 256, ROUNDS = 2000 };
_Alignas(64) char bytes[64 * N + 64];
_Alignas(64) float x[N], y[N];
#define EACH(...) FOR(round, ROUNDS) { FOR(i, N) { __VA_ARGS__; } FORGET(); }

WORK(fnv) { uint64_t h = 1; EACH(h = (h ^ bytes[i]) * 1099511628211) return h; }
WORK(resumed) { float s = 0; long n = 7; OPAQUE(n); EACH(FOR(j, n) s = s * .5f + x[j]) return s; }
WORK(restarted) { long n = 7; OPAQUE(n); EACH(float s = 0; FOR(j, n) s = s * .5f + x[j]; y[i] = s) return 0; }
WORK(four_sums) {
    __m256 a = {0}, b = a, c = a, d = a, *v = (__m256 *)bytes;
    FOR(round, ROUNDS) { FOR(i, N / 4) a += v[4 * i], b += v[4 * i + 1], c += v[4 * i + 2], d += v[4 * i + 3]; FORGET(); }
    return (a + b + c + d)[0];
}
WORK(unrolled) {
    uint64_t s = 0;
    FOR(round, ROUNDS) _Pragma("GCC unroll 8") FOR(i, 4 * N) { s += ((volatile uint64_t *)bytes)[i]; OPAQUE(s); }
    return s;
}
WORK(divided) { float s = 1; EACH(s = 3 / (s + x[i] + 1)) return s; }
WORK(widened) { uint64_t s = 0; EACH(*(volatile char *)bytes = i; s += *(volatile uint64_t *)bytes) return s; }
WORK(recurrence) { float *in = y, *out = y + 1; OPAQUE(in); OPAQUE(out); FOR(round, ROUNDS) FOR(i, N - 1) { out[i] = in[i] + x[i]; FORGET(); } return 0; }
WORK(split) { EACH(_mm256_storeu_si256((__m256i *)(bytes + 64 * i + 48), _mm256_set1_epi32(1))) return 0; }
WORK(unsplit) { EACH(_mm256_storeu_si256((__m256i *)(bytes + 64 * i + 16), _mm256_set1_epi32(1))) return 0; }

int main(int argc, char **argv) {
#define CASE(name) if (!strcmp(argv[1], #name)) while (clock() < CLOCKS_PER_SEC / 5) name();
    CASE(fnv) CASE(resumed) CASE(restarted) CASE(four_sums) CASE(unrolled) CASE(divided) CASE(widened) CASE(recurrence)
    CASE(split) CASE(unsplit)
}
