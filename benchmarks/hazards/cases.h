// A case is a set-up, a function NAME_slow with one hazard planted, and a twin NAME_fixed that does the same work
// without it. A control has only NAME_fixed. With no arguments, a program lists its functions.
#define _GNU_SOURCE
#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef uint8_t u8;
typedef uint32_t u32;
typedef uint64_t u64;

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noinline, noipa))
#endif
#define WORK(name) KEEP u64 name(void)
#define FOR(i, n) for (long i = 0; i < (n); i++)
#define UNROLL _Pragma("GCC unroll 8")
#define FORGET() __asm__ volatile("" ::: "memory")
#define ROUNDS(n) for (int round = 0; round < (n); ({ FORGET(); }), round++)
#define OPAQUE(x) __asm__("" : "+r"(x))
#define DATA _Alignas(128)

struct entry { const char *name; void (*setup)(void); u64 (*work)(void); };
#define CONTROL(name, setup) {#name "_fixed", setup, name##_fixed}
#define PAIR(name, setup) {#name "_slow", setup, name##_slow}, CONTROL(name, setup)

static inline u64 mix(u64 x) { return x *= 0x9e3779b97f4a7c15, x ^ x >> 29; }
// Steps through every number below a power of two.
static inline u32 hop(u32 i, u32 n) { return (i * 1664525 + 1013904223) & (n - 1); }
static void nothing(void) {}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

// Prints the CPU seconds of one call. The second argument is for how long to keep calling.
static int run(const struct entry *entry, int argc, char **argv) {
    for (; entry->name; entry++) {
        if (argc < 2) puts(entry->name);
        if (argc < 2 || strcmp(argv[1], entry->name)) continue;
        entry->setup();
        double start = now(), seconds = argc > 2 ? atof(argv[2]) : 0.4;
        volatile u64 result;
        long calls = 0;
        do result = entry->work(), calls++;
        while (now() - start < seconds);
        return printf("%g\n", (now() - start) / calls), 0;
    }
    return argc < 2 ? 0 : 2;
}
#define CASES(...) \
    int main(int argc, char **argv) { return run((const struct entry[]){__VA_ARGS__, {0}}, argc, argv); }
