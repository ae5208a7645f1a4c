#include "cases.h"
#include <pthread.h>
#include <sched.h>

enum { N = 1 << 22, APART = 32 };
DATA volatile u64 words[1024];
DATA volatile u32 cells[2048];
DATA u8 text[4096];
volatile u64 *heap;
static void fill(void) { FOR(i, 4096) text[i] = mix(i); heap = aligned_alloc(128, 1024); }

// Each thread gets a CPU of its own.
static u64 both(void *(*first)(void *), void *(*second)(void *)) {
    pthread_t thread[2];
    cpu_set_t allowed, one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (long id = 0, cpu = 0; id < 2; id++, cpu++) {
        pthread_attr_t attr;
        while (cpu < CPU_SETSIZE && !CPU_ISSET(cpu, &allowed)) cpu++;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        pthread_attr_init(&attr);
        pthread_attr_setaffinity_np(&attr, sizeof one, &one);
        if (pthread_create(&thread[id], &attr, id ? second : first, (void *)id)) fputs("needs two CPUs\n", stderr), exit(2);
    }
    FOR(id, 2) pthread_join(thread[id], 0);
    return 0;
}
#define THREADS(name, distance, ...) \
    KEEP void *name##_thread(void *which) { long id = (long)which, gap = distance; u64 sum = 0; __VA_ARGS__; return (void *)sum; } \
    WORK(name) { return both(name##_thread, name##_thread); }
#define TWINS(name, ...) THREADS(name##_slow, 1, __VA_ARGS__) THREADS(name##_fixed, APART, __VA_ARGS__)
#define ADD(p) __atomic_fetch_add(p, 1, __ATOMIC_RELAXED)

TWINS(plain, FOR(i, 4 * N) words[id * gap] += i)
TWINS(stores, FOR(i, 4 * N) words[id * gap] = i)
TWINS(reader, if (id) FOR(i, 8 * N) sum += words[gap]; else FOR(i, N) ADD(words))
TWINS(heap, volatile u64 *mine = heap + 2 * id * gap; FOR(i, N) ADD(mine), mine[1] += text[i % 4096])
TWINS(locks, volatile u64 *lock = words + 2 * id * gap;
      FOR(i, N) { while (__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE)) {} lock[1]++, *lock = 0; })
// Each thread has every other cell, or one half.
THREADS(interleaved_slow, 0, ROUNDS(N / 64) FOR(i, 64) ADD(&cells[2 * i + id]))
THREADS(interleaved_fixed, 0, ROUNDS(N / 64) FOR(i, 64) ADD(&cells[i + 1024 * id]))
THREADS(bins_slow, 0, FOR(i, 2 * N) cells[2 * text[i % 4096] + id]++)
THREADS(bins_fixed, 0, FOR(i, 2 * N) cells[text[i % 4096] + 1024 * id]++)
// The update is in a callee, in no loop of its own.
#define CALLEE(name, distance) KEEP void name##_bump(volatile u64 *p) { ADD(p); } \
    THREADS(name, distance, FOR(i, N) name##_bump(words + id * gap))
CALLEE(callee_slow, 1)
CALLEE(callee_fixed, APART)

// Sharing that padding cannot cure.
THREADS(one_counter_fixed, 0, FOR(i, 2 * N) words[0] += i)
THREADS(two_fields_fixed, 0, FOR(i, N / 2) ADD(words), ADD(words + 1))
THREADS(one_table_fixed, 0, FOR(i, N) ADD(&cells[text[(i + 99 * id) % 4096]]))
THREADS(one_lock_fixed, 0, FOR(i, N / 4) { while (__atomic_exchange_n(words, 1, __ATOMIC_ACQUIRE)) {} words[1]++, words[0] = 0; })
THREADS(watched_fixed, 0, if (id) FOR(i, 8 * N) sum += words[0]; else FOR(i, N) ADD(words))
THREADS(read_only_fixed, 0, FOR(i, 8 * N) sum += words[id])

CASES(PAIR(plain, fill), PAIR(stores, fill), PAIR(reader, fill), PAIR(heap, fill), PAIR(locks, fill),
      PAIR(interleaved, fill), PAIR(bins, fill), PAIR(callee, fill), CONTROL(one_counter, fill),
      CONTROL(two_fields, fill), CONTROL(one_table, fill), CONTROL(one_lock, fill), CONTROL(watched, fill),
      CONTROL(read_only, fill))
