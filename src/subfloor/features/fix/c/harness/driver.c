// driver PLAN CHECKED BEFORE AFTER: runs three builds of one loop on the inputs that the plan describes.
// CHECKED is the original with traps on undefined behaviour. An input that it does not survive is no input of the loop.
// plan.py writes the plan, and running.py reads the line that each scenario prints.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

enum { CHECKED, BEFORE, AFTER, BUILDS };
enum { LOCAL, GLOBAL, ARENA };
enum { UNSIGNED, SIGNED, FLOAT, POINTER, BOOL };
enum { DATA, INDEX, GIVEN };
enum { POSITIVE, MIXED, SPECIAL, FEW, NEAR_ONE, NEGATIVE, ZERO, FULL };
enum { LOOSE, TIGHT_END, TIGHT_START, READ_ONLY, TIMED };
enum { MAX_BLOCKS = 128, MAX_CELLS = 2048, MAX_CONSTANTS = 64, MAX_WINDOW = 32 << 20, ROUNDS = 41 };

// A variable, or the arena that one pointer leads into. Elements are numbered from `origin`.
typedef struct {
    long kind, size, is_state, before, after, has_rows;
    char *middle, *origin, *start, *end, *global[BUILDS], *kept, *first;
} Block;

// A run of numbers or pointers, in every element of a block.
typedef struct {
    long block, offset, count, size, sort, role, target, value;
} Cell;

static struct {
    long seed, data, room, limit, kind, exit_at, alias, onto, shift;
} scenario;

// The kinds of data for single values, and for elements before and from `scenario.exit_at`.
static struct {
    long single, early, late;
} kinds;

static Block blocks[MAX_BLOCKS];
static Cell cells[MAX_CELLS];
static double constants[MAX_CONSTANTS];
static long block_count, cell_count, constant_count, is_tolerant, ignores_errno, page;
static void (*entries[BUILDS])(void **);
static void *slots[MAX_BLOCKS];
static unsigned long *trips;
static sigjmp_buf escape;
static volatile sig_atomic_t is_running;
static int error_number;

static void on_signal(int number) {
    if (!is_running)
        _exit(3);
    is_running = 0;
    siglongjmp(escape, number);
}

// The loop's own call of exit comes here.
void exit(int status) {
    on_signal(SIGABRT);
    _exit(status);
}

static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static double real(uint64_t random, long kind) {
    static const double odd[] = {0.0, -0.0, INFINITY, -INFINITY, NAN, 1e-40, 0.0, -0.0};
    double unit = (double)(random >> 11) * 0x1p-53;
    switch (kind) {
    case POSITIVE: return 0.5 + 1.5 * unit;
    case NEGATIVE: return -0.5 - 1.5 * unit;
    case NEAR_ONE: return 1 + (unit - 0.5) / 64;
    case ZERO: return 0;
    case FULL: return (unit - 0.5) * (1 << random % 12);
    case SPECIAL:
        if (random % 8 == 0)
            return odd[random >> 8 & 7];
        if (random % 8 == 1 && constant_count && !is_tolerant)
            return constants[(random >> 8) % constant_count];
        // fall through
    case FEW: return (double)((random >> 16) % 4) - 1;
    default: return 8 * unit - 4;
    }
}

static int64_t integer(uint64_t random, long kind, const Cell *cell, long position) {
    uint64_t top = (uint64_t)1 << (8 * (cell->size < 8 ? cell->size : 8) - 1);
    if (cell->role == GIVEN)
        return cell->value;
    if (cell->role == INDEX) // Just behind its own place is where an overlapping store has been.
        return scenario.seed % 2 ? random % scenario.limit : labs(position - (long)(random % 4)) % scenario.limit;
    switch (kind) {
    case POSITIVE:
    case NEAR_ONE: return 1 + random % 100;
    case NEGATIVE: return -1 - (int64_t)(random % 100);
    case ZERO: return 0;
    case FULL: return random;
    case SPECIAL:
        if (random % 8 == 0 && (cell->sort == UNSIGNED || cell->size < 4 || scenario.seed % 2))
            return (random >> 8 & 1 ? top : 0) - (random >> 9 & 1);
        if (random % 8 < 4 && constant_count)
            return (int64_t)constants[(random >> 8) % constant_count] + (int64_t)(random >> 20) % 3 - 1;
        // fall through
    case FEW: return (int64_t)((random >> 16) % 4) - 1;
    default: return (int64_t)(random % 512) - 256;
    }
}

static char *pointer(const Cell *cell, long position) {
    const Block *to = &blocks[cell->target];
    long row = scenario.limit + 16, rows = to->after / row;
    if (cell->target == scenario.alias) {
        const Block *onto = &blocks[scenario.onto];
        return onto->origin + (onto->kind == GLOBAL) * (onto->size / 128 * 64) + scenario.shift + cell->value * to->size;
    }
    return to->origin + (cell->value + (cell->role == INDEX && rows ? labs(position) % rows * row : 0)) * to->size;
}

#define EACH_VALUE(cell, at, position)                                                                     \
    for (long element = -blocks[(cell)->block].before; element < blocks[(cell)->block].after; element++)   \
        for (long k = 0, position = element * (cell)->count; k < (cell)->count; k++, position++)           \
            for (char *at = blocks[(cell)->block].origin + element * blocks[(cell)->block].size +          \
                            (cell)->offset + k * (cell)->size; at; at = NULL)

static void fill(const Cell *cell) {
    uint64_t seed = mix(scenario.seed * MAX_CELLS + (cell - cells));
    int is_single = blocks[cell->block].is_state && cell->count == 1;
    EACH_VALUE(cell, at, position) {
        uint64_t random = mix(seed + position);
        long kind = is_single ? kinds.single : position < scenario.exit_at ? kinds.early : kinds.late;
        if (cell->sort == POINTER) {
            char *value = pointer(cell, position);
            memcpy(at, &value, sizeof value);
        } else if (cell->sort == FLOAT) {
            double wide = real(random, kind);
            float narrow = (float)wide;
            memcpy(at, cell->size == 4 ? (void *)&narrow : &wide, cell->size);
        } else {
            int64_t value = cell->sort == BOOL ? (int64_t)(random & 1) : integer(random, kind, cell, position);
            memcpy(at, &value, cell->size < 8 ? cell->size : 8);
        }
    }
}

static void protect(char *start, char *end, int access) {
    uintptr_t first = ((uintptr_t)start + page - 1) / page * page, last = (uintptr_t)end / page * page;
    if (first < last && mprotect((void *)first, last - first, access))
        _exit(4);
}

// Only the pages that hold an arena's elements can be touched.
static void place(Block *block) {
    long padding = scenario.kind == TIGHT_END || scenario.kind == TIGHT_START ? 0 : (block - blocks) % 12 * 320;
    long low = block->before * block->size, high = block->after * block->size;
    long bytes = (low + high + 2 * padding + 64 + page - 1) / page * page;
    if (block->end - block->start != bytes) {
        protect(block->start, block->end, PROT_NONE);
        protect(block->start = block->middle, block->end = block->middle + bytes, PROT_READ | PROT_WRITE);
    }
    block->origin = scenario.kind == TIGHT_END     ? block->end - high
                    : scenario.kind == TIGHT_START ? block->start + low
                                                   : block->start + (low + padding + 63) / 64 * 64;
}

static void prepare(int build) {
    for (Block *block = blocks; block < blocks + block_count; block++) {
        if (block->kind == GLOBAL)
            block->end = (block->origin = block->start = block->global[build]) + block->size;
        else {
            place(block);
            memset(block->start, 0, block->end - block->start);
        }
        slots[block - blocks] = block->origin;
    }
    for (long c = 0; c < cell_count; c++)
        fill(&cells[c]);
}

// 0, or the signal that ended it.
static int run(int build, long times) {
    static const struct itimerval limit = {.it_value = {.tv_sec = 1}}, off;
    int number = sigsetjmp(escape, 1);
    if (!number) {
        setitimer(ITIMER_VIRTUAL, &limit, NULL);
        is_running = 1, errno = 0;
        for (long n = 0; n < times; n++) {
            for (Block *block = blocks; n && block < blocks + block_count; block++)
                if (block->is_state)
                    memcpy(block->origin, block->first, block->size);
            entries[build](slots);
        }
        is_running = 0, error_number = errno;
    }
    setitimer(ITIMER_VIRTUAL, &off, NULL);
    return number;
}

static int survives(void) {
    prepare(CHECKED);
    *trips = 0;
    return !run(CHECKED, 1);
}

// The least room with which the original still runs, so that a guard page lies right behind what it touches.
static void tighten(Block *block) {
    long *room = scenario.kind == TIGHT_END ? &block->after : &block->before, low = 0, high = *room;
    while (low < high) {
        *room = (low + high) / 2;
        if (survives())
            high = *room;
        else
            low = *room + 1;
    }
    *room = high;
}

// The builds keep their globals at different addresses, and a NaN's bits depend on the order of operands.
static void normalise(void) {
    for (const Cell *cell = cells; cell < cells + cell_count; cell++) {
        if (cell->sort != POINTER && cell->sort != FLOAT)
            continue;
        EACH_VALUE(cell, at, position) {
            if (cell->sort == FLOAT) {
                if (cell->size == 4 ? isnan(*(float *)at) : isnan(*(double *)at))
                    memset(at, 0xff, cell->size);
                continue;
            }
            char *value = *(char **)at;
            Dl_info unused;
            long b = 0;
            while (b < block_count && (value < blocks[b].start || value > blocks[b].end))
                b++;
            if (b < block_count && blocks[b].kind == GLOBAL)
                *(long *)at = b << 40 | (value - blocks[b].start);
            else if (b == block_count && value && dladdr(value, &unused))
                *(long *)at = 1;
        }
    }
}

static void keep(void) {
    for (Block *block = blocks; block < blocks + block_count; block++)
        memcpy(block->kept = realloc(block->kept, block->end - block->start), block->start, block->end - block->start);
}

static void forgive_rounding(const Cell *cell) {
    const Block *block = &blocks[cell->block];
    double largest = 0; // What is left of a difference of large numbers has their rounding.
    EACH_VALUE(cell, at, position) {
        char *was = block->kept + (at - block->start);
        double size = fabs(cell->size == 4 ? *(float *)was : *(double *)was);
        largest = isfinite(size) && size > largest ? size : largest;
    }
    EACH_VALUE(cell, at, position) {
        char *was = block->kept + (at - block->start);
        double a = cell->size == 4 ? *(float *)at : *(double *)at, b = cell->size == 4 ? *(float *)was : *(double *)was;
        double share = cell->size == 4 ? 1e-3 : 1e-9;
        if (a == b || (isfinite(a - b) && fabs(a - b) <= share * (fabs(a) + fabs(b) + fmin(largest, 8) / 8) + 1e-30))
            memcpy(at, was, cell->size);
    }
}

// The first block that is not as it was kept, or -1.
static long difference(long *offset) {
    normalise();
    for (long c = 0; is_tolerant && c < cell_count; c++)
        if (cells[c].sort == FLOAT)
            forgive_rounding(&cells[c]);
    for (Block *block = blocks; block < blocks + block_count; block++)
        if (memcmp(block->start, block->kept, block->end - block->start)) {
            for (*offset = 0; block->start[*offset] == block->kept[*offset];)
                ++*offset;
            *offset -= block->origin - block->start;
            return block - blocks;
        }
    return -1;
}

static int faults_when_read_only(int build, Block *block) {
    prepare(build);
    protect(block->start, block->end, PROT_READ);
    int number = run(build, 1);
    protect(block->start, block->end, PROT_READ | PROT_WRITE);
    return number == SIGSEGV;
}

static void compare(void) {
    long offset, ignored, block;
    int number, original_errno;
    prepare(BEFORE);
    if ((number = run(BEFORE, 1)))
        return (void)puts(number == SIGILL ? "illegal" : "invalid");
    original_errno = error_number;
    normalise(), keep(), prepare(AFTER);
    if ((number = run(AFTER, 1)))
        return (void)puts(number == SIGVTALRM ? "hangs" : "crashes");
    if (!ignores_errno && error_number != original_errno)
        return (void)puts("errno");
    if ((block = difference(&offset)) >= 0) {
        prepare(BEFORE);
        if (run(BEFORE, 1) || difference(&ignored) >= 0)
            return (void)puts("invalid");
        return (void)printf("differs %ld %ld\n", block, offset);
    }
    for (Block *b = blocks; scenario.kind == READ_ONLY && b < blocks + block_count; b++)
        if (b->kind != LOCAL && faults_when_read_only(AFTER, b) && !faults_when_read_only(BEFORE, b))
            return (void)printf("stores %ld\n", (long)(b - blocks));
    printf("same %lu\n", *trips);
}

// Of one call, in nanoseconds of this thread's CPU time. Negative if it does not survive being repeated.
static double time_of(int build, long times) {
    struct timespec start, end;
    prepare(build);
    for (Block *block = blocks; block < blocks + block_count; block++)
        if (block->is_state)
            memcpy(block->first, block->origin, block->size);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    int number = run(build, times);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return number ? -1 : ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / times;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The two take turns. The least time of each passes over interruptions, and the median ratio over slow spells.
static void time_both(void) {
    double least[BUILDS] = {0, INFINITY, INFINITY}, ratios[ROUNDS], took[BUILDS], once;
    long times = 1;
    // Repeating a loop on its own results drifts into subnormal numbers, which real inputs are not.
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" ::"r"(1ul << 24));
#endif
    while ((once = time_of(BEFORE, 2 * times)) >= 0 && once * times < 3e5 && times < 1 << 20)
        times *= 2;
    int rounds = once * times > 5e6 ? 7 : ROUNDS;
    for (int round = 0; round < rounds; round++) {
        for (int turn = 0; turn < 2; turn++) {
            int build = BEFORE + (turn ^ (round & 1));
            if ((took[build] = time_of(build, times)) <= 0)
                return (void)puts("invalid");
            least[build] = fmin(least[build], took[build]);
        }
        ratios[round] = took[BEFORE] / took[AFTER];
    }
    qsort(ratios, rounds, sizeof *ratios, ascending);
    printf("timed %lu %f %f\n", *trips, least[BEFORE] / least[AFTER], ratios[rounds / 2]);
}

static void give_room(long room) {
    for (Block *block = blocks; block < blocks + block_count; block++) {
        long most = MAX_WINDOW / block->size / (block->is_state ? 64 : 1) + 1;
        block->after = block->kind != ARENA ? 1 : room < most ? room : most;
        block->before = block->kind == ARENA && !block->is_state ? block->after / 4 : 0;
    }
}

// Looks for data on which a loop that can end early does so after about as many trips as the scenario asks.
static int plant_exit(void) {
    static const long tame_first[] = {NEAR_ONE, ZERO, NEGATIVE, POSITIVE, FEW, MIXED, FULL};
    long count = is_tolerant ? 5 : 7;
    for (long pair = 0; pair < count * count; pair++) {
        kinds.single = tame_first[pair / count], kinds.early = tame_first[(pair + scenario.seed) % count];
        for (long late = 0; late < count; late++) {
            kinds.late = tame_first[(late + scenario.seed) % count];
            if (!survives())
                continue;
            if (2 * *trips <= (unsigned long)scenario.exit_at)
                break;
            if (*trips <= 2 * (unsigned long)scenario.exit_at + 4)
                return 1;
        }
    }
    return 0;
}

static void play(void) {
    int is_valid = 0;
    kinds.single = kinds.early = kinds.late = scenario.data;
    for (long room = scenario.room; !is_valid && room <= 16 * scenario.room; room *= 16)
        give_room(room), is_valid = survives();
    if (is_valid && scenario.exit_at)
        is_valid = plant_exit();
    if (is_valid && (scenario.kind == TIGHT_END || scenario.kind == TIGHT_START)) {
        for (Block *block = blocks; block < blocks + block_count; block++)
            if (block->kind == ARENA && !block->has_rows && !block->is_state)
                tighten(block);
        is_valid = survives();
    }
    if (!is_valid)
        puts("invalid");
    else if (scenario.kind == TIMED)
        time_both();
    else
        compare();
}

static int read_numbers(FILE *file, long *numbers, long count) {
    for (long n = 0; n < count; n++)
        if (fscanf(file, "%ld", &numbers[n]) != 1)
            return 0;
    return 1;
}

// Far more than it needs, so that a wild subscript finds nothing.
static char *reserve(void) {
    for (size_t bytes = (size_t)1 << 36; bytes > 4 * MAX_WINDOW; bytes /= 4) {
        char *map = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (map != MAP_FAILED)
            return map + bytes / 2;
    }
    _exit(4);
}

static void read_layout(FILE *plan) {
    long head[5];
    if (!read_numbers(plan, head, 5) || head[0] > MAX_BLOCKS || head[1] > MAX_CELLS || head[2] > MAX_CONSTANTS)
        _exit(2);
    block_count = head[0], cell_count = head[1], constant_count = head[2], is_tolerant = head[3], ignores_errno = head[4];
    for (Block *block = blocks; block < blocks + block_count; block++) {
        read_numbers(plan, head, 3);
        *block = (Block){.kind = head[0], .size = head[1], .is_state = head[2], .first = malloc(head[1])};
        block->middle = block->kind == GLOBAL ? NULL : reserve();
    }
    for (Cell *cell = cells; cell < cells + cell_count; cell++) {
        long row[7];
        read_numbers(plan, row, 7);
        *cell = (Cell){row[0], row[1], row[2], row[3], row[4], row[5], row[6], 0};
        blocks[cell->target].has_rows |= cell->sort == POINTER && cell->role == INDEX;
    }
    for (long c = 0; c < constant_count; c++)
        if (fscanf(plan, "%lf", &constants[c]) != 1)
            _exit(2);
}

static void open_build(int build, const char *path) {
    void *library = dlopen(path, RTLD_LAZY), *addresses[MAX_BLOCKS] = {0};
    if (!library)
        fputs(dlerror(), stderr), _exit(5);
    entries[build] = (void (*)(void **))dlsym(library, "subfloor_run");
    ((void (*)(void **))dlsym(library, "subfloor_globals"))(addresses);
    for (long b = 0; b < block_count; b++)
        blocks[b].global[build] = addresses[b];
    if (build == CHECKED)
        trips = dlsym(library, "subfloor_trips");
}

static void confine(void) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT, SIGVTALRM};
    static char stack[1 << 16];
    setrlimit(RLIMIT_DATA, &(struct rlimit){2ul << 30, 2ul << 30});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_CPU, &(struct rlimit){30, 30});
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    for (size_t s = 0; s < sizeof signals / sizeof *signals; s++)
        sigaction(signals[s], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
}

int main(int argc, char **argv) {
    FILE *plan = argc == 2 + BUILDS ? fopen(argv[1], "r") : NULL;
    long row[sizeof scenario / sizeof(long)];
    if (!plan)
        _exit(2);
    page = sysconf(_SC_PAGESIZE);
    confine();
    read_layout(plan);
    for (int build = 0; build < BUILDS; build++)
        open_build(build, argv[2 + build]);
    while (read_numbers(plan, row, sizeof row / sizeof *row)) {
        memcpy(&scenario, row, sizeof row);
        for (long c = 0; c < cell_count; c++)
            read_numbers(plan, &cells[c].value, 1);
        play();
        fflush(stdout);
    }
    _exit(0);
}
