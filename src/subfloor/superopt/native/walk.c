// A random walk among programs, by the Metropolis rule. Dead instructions cost nothing, so a few drift along as raw
// material, and most steps change a program without changing what it computes.
#include "engine.h"

// An operand is an offset into the state: 16 registers, the instruction's constant, then memory.
enum { CONSTANT_AT = 128, MEMORY_AT = 136, STATE_BYTES = 248, FLAG_BIT = 16, MEMORY_BIT = 24, LIMIT = 128 };
enum { LENGTH, LATENCY, FINISH };  // FINISH is the length, and at equal length the latency and the size.
enum { ACTIVE = 256, CHECK_EVERY = 300, PRESERVED = 0xf028, LOAD_CYCLES = 4, CYCLE = 8 };

typedef struct {
    u8 bytes[STATE_BYTES];
    u64 flags;  // Above the five flags is junk, which stands in for undefined results.
} State;

typedef struct {
    State start;
    u64 wanted[16];
} Test;

typedef struct {
    uint16_t operation;
    u8 at[4];
    u64 constant;
} Step;

typedef struct {
    const Test *tests;
    u64 readable[2], writable[2], live[2];  // Sets of registers, flags and bytes of memory.
    u64 masks[16], constants[64];
    u8 outputs[16], cells[64], registers[16];
    uint16_t operations[512];
    u32 test_count, output_count, constant_count, cell_count, register_count, operation_count, move, goal;
    // Pointers may overlap, which the tests do not show. So memory is used in the original's order, phase by phase.
    u32 phase_count;
    u64 phases[16][2][2];  // What each may read, and what it may write.
    u64 ordered[2];        // All that any of them uses.
} Problem;

typedef struct {
    Step step;
    u128 reads, writes;
} Line;

typedef struct {
    int count;
    Line lines[LIMIT];
} Program;

typedef struct {
    const Problem *problem;
    u64 random;
    int active_count, active[ACTIVE];  // The tests that have told programs apart so far, the latest first.
} Walker;

static inline u128 set_of(const u64 words[2]) { return (u128)words[1] << 64 | words[0]; }

static inline u64 next(Walker *walker) {
    u128 product = (u128)(walker->random += 0xa0761d6478bd642full) * (walker->random ^ 0xe7037ed1a0b428dbull);
    return product ^ product >> 64;
}

static inline u32 below(Walker *walker, u32 limit) { return (u128)next(walker) * limit >> 64; }

static inline u64 load(const u8 *at, int width) {
    u64 value = 0;
    memcpy(&value, at, width / 8);
    return value;
}

static inline void execute(const Step *const *steps, int count, State *state) {
    u8 *bytes = state->bytes;
    u32 flags = state->flags;
    u64 junk = state->flags;
#define READ(slot, width) load(bytes + step->at[slot], width)
#define WRITE(slot, width, value)                                                               \
    if (width == 32 && step->at[slot] < CONSTANT_AT) memcpy(bytes + step->at[slot], &value, 8); \
    else memcpy(bytes + step->at[slot], &value, width / 8)
    for (int n = 0; n < count; n++, junk = junk >> 7 | junk << 57) {
        const Step *step = steps[n];
        memcpy(bytes + CONSTANT_AT, &step->constant, 8);
        switch (step->operation) {
#include "cases.inc"
        }
    }
    state->flags = flags;
}

// 0 if it is right; otherwise it grows with the bits that are wrong.
static __attribute__((noinline)) int error(const Problem *problem, const Step *const *steps, int count, State *state,
                                           const Test *test) {
    *state = test->start;
    execute(steps, count, state);
    int total = 0;
    for (u32 n = 0; n < problem->output_count; n++) {
        u64 mask = problem->masks[n];
        u64 got =
            mask >> 32 ? load(state->bytes + problem->outputs[n], 64) : load(state->bytes + problem->outputs[n], 32);
        u64 wrong = (got ^ test->wanted[n]) & mask;
        total += wrong ? 8 + __builtin_popcountll(wrong) / 2 : 0;
    }
    return total;
}

// Notes what a line reads and writes. 0 if there is no such instruction, or it reaches where it may not.
static int describe(const Problem *problem, Line *line) {
    const Step *step = &line->step;
    const Operation *operation = &OPERATIONS[step->operation];
    u128 reads = (u32)operation->flags_read << FLAG_BIT, writes = (u32)operation->flags_written << FLAG_BIT;
    int cells = 0, has_high = 0, needs_prefix = 0;
    for (int n = 0; n < operation->operands; n++) {
        const Slot *slot = &operation->slots[n];
        int at = step->at[n], is_partial = 0;
        u128 place;
        if (at == CONSTANT_AT) {
            int is_loaded = operation->is_move && slot->reads && step->at[0] < CONSTANT_AT;
            if (!is_loaded && !holds_constant(operation, slot, step->constant)) return 0;
            continue;
        } else if (at >= MEMORY_AT) {
            if (!(slot->kinds & MEMORY) || cells++ || at + slot->width / 8 > STATE_BYTES - 8) return 0;
            place = (u128)ONES(slot->width / 8) << (at - MEMORY_AT + MEMORY_BIT);
            needs_prefix = 1;
        } else {
            if (!(slot->kinds & REGISTER) || (slot->fixed >= 0 && at != 8 * slot->fixed)) return 0;
            if (at % 8 && (slot->width != 8 || at >= 32)) return 0;
            has_high |= at % 8, needs_prefix |= slot->width == 64 || at >= (slot->width == 8 ? 32 : 64);
            place = 1u << at / 8, is_partial = slot->width < 32;
        }
        if (place & ~set_of(slot->writes ? problem->writable : problem->readable)) return 0;
        if (slot->reads || is_partial) reads |= place;
        if (slot->writes) writes |= place;
    }
    line->reads = reads, line->writes = writes;
    return !(has_high && needs_prefix);
}

static int latency(const Step *const *steps, int count) {
    int ready[STATE_BYTES] = {0}, flags = 0, longest = 0;
    for (int n = 0; n < count; n++) {
        const Operation *operation = &OPERATIONS[steps[n]->operation];
        int time = operation->flags_read ? flags : 0;
        for (int k = 0; k < operation->operands; k++) {
            int at = steps[n]->at[k], from = ready[at] + (at >= MEMORY_AT) * LOAD_CYCLES;
            const Slot *slot = &operation->slots[k];
            if ((slot->reads || (slot->width < 32 && at < CONSTANT_AT)) && from > time) time = from;
        }
        time += operation->is_move ? 0 : operation->latency;
        for (int k = 0; k < operation->operands; k++)
            if (operation->slots[k].writes) ready[steps[n]->at[k]] = time;
        flags = operation->flags_written ? time : flags;
        longest = time > longest ? time : longest;
    }
    return longest;
}

typedef struct {
    const Step *steps[LIMIT];
    int first, count, score;
    u64 hash;
} Live;

static void find_live(const Problem *problem, const Program *program, Live *live) {
    u128 needed = set_of(problem->live), written = 0;
    const u128 ordered = set_of(problem->ordered);
    int first = LIMIT, phase = problem->phase_count - 1;
    u64 hash = 0;
    for (int n = program->count - 1; n >= 0; n--) {
        const Line *line = &program->lines[n];
        if (line->writes & needed) {
            needed = (needed & ~line->writes) | line->reads, written |= line->writes;
            if ((line->reads | line->writes) & ordered) {
                while (phase >= 0 && line->writes & ordered & ~set_of(problem->phases[phase][1])) phase--;
                while (phase >= 0 && line->reads & ordered & ~set_of(problem->phases[phase][0])) phase--;
            }
            live->steps[--first] = &line->step;
            hash = hash * 0x9e3779b97f4a7c15ull +
                   (load((const u8 *)&line->step, 48) ^ line->step.constant * 0x1000193ull << 17);
        }
    }
    live->first = first, live->count = LIMIT - first, live->hash = hash;
    live->score = live->count + 2 * __builtin_popcount(written & PRESERVED) + 1000 * (ordered && phase < 0);
    if (problem->goal == LATENCY) live->score += CYCLE * latency(live->steps + first, live->count);
    if (problem->goal != FINISH) return;
    live->score = 1024 * live->score + CYCLE * latency(live->steps + first, live->count);
    for (int n = first; n < LIMIT; n++) {
        const Operation *operation = &OPERATIONS[live->steps[n]->operation];
        live->score += operation->latency + 3 * (operation->width < 32) + (operation->width == 64);
        for (int k = 0; k < operation->operands; k++) {
            int at = live->steps[n]->at[k];
            live->score += at >= MEMORY_AT ? 3 : at == CONSTANT_AT ? 1 + (live->steps[n]->constant + 1 > 2) : at >= 64;
        }
    }
}

static u64 random_constant(Walker *walker, const Slot *slot, u64 old) {
    const Problem *problem = walker->problem;
    int choice = below(walker, 10);
    if (choice < 2) return old + (choice ? 1 : -1);
    if (choice < 4 || (slot->kinds & COUNT && choice < 7)) return below(walker, slot->width);
    if (choice == 4) return below(walker, 2) ? old ^ 1ull << below(walker, slot->width) : -old - below(walker, 2);
    return problem->constants[below(walker, problem->constant_count)];
}

static void pick_operand(Walker *walker, const Program *program, int near, Step *step, int number) {
    const Problem *problem = walker->problem;
    const Slot *slot = &OPERATIONS[step->operation].slots[number];
    int choice = below(walker, 16);
    if (slot->fixed >= 0) {
        step->at[number] = 8 * slot->fixed;
    } else if (slot->kinds & (IMMEDIATE | COUNT) && (choice < 3 || !(slot->kinds & (REGISTER | MEMORY)))) {
        step->at[number] = CONSTANT_AT;
        step->constant =
            OPERATIONS[step->operation].is_lea && choice < 10 ? 0 : random_constant(walker, slot, step->constant);
    } else if (slot->kinds & MEMORY && problem->cell_count && choice < 7) {
        step->at[number] = problem->cells[below(walker, problem->cell_count)];
    } else {
        u32 other = near + below(walker, 9) - 4;
        int at =
            choice < 12 && other < (u32)program->count ? program->lines[other].step.at[below(walker, 2)] : CONSTANT_AT;
        if (at >= CONSTANT_AT) at = 8 * problem->registers[below(walker, problem->register_count)];
        step->at[number] = (at & ~7) + (slot->width == 8 && !below(walker, 16));
    }
}

static int pick_operation(Walker *walker, const Program *program) {
    int choice = below(walker, 8);
    if (choice < 2) return walker->problem->move;
    if (choice < 5 && program->count) return program->lines[below(walker, program->count)].step.operation;
    return walker->problem->operations[below(walker, walker->problem->operation_count)];
}

static int rename_from(const Problem *problem, Program *program, int from, int to, int one, int other) {
    for (int n = from; n < to; n++) {
        Line *line = &program->lines[n];
        if (!((line->reads | line->writes) & (1u << one | 1u << other))) continue;
        for (int k = 0; k < OPERATIONS[line->step.operation].operands; k++) {
            int number = line->step.at[k] / 8;
            line->step.at[k] += number == one ? 8 * (other - one) : number == other ? 8 * (one - other) : 0;
        }
        if (!describe(problem, line)) return 0;
    }
    return 1;
}

static void take_out(Program *program, int at) {
    memmove(&program->lines[at], &program->lines[at + 1], (--program->count - at) * sizeof(Line));
}

static void put_in(Program *program, int at, Line line) {
    memmove(&program->lines[at + 1], &program->lines[at], (program->count++ - at) * sizeof(Line));
    program->lines[at] = line;
}

// The two sides of an instruction change places, and the code after it follows.
static int turn_round(Walker *walker, Program *program, int at) {
    const Problem *problem = walker->problem;
    Line *line = &program->lines[at];
    const Operation *operation = &OPERATIONS[line->step.operation];
    int one = line->step.at[0], other = line->step.at[1];
    if (operation->operands != 2) return 0;
    line->step.at[0] = other, line->step.at[1] = one;
    line->step.operation = operation->opposite;
    if (!describe(problem, line)) return 0;
    if (operation->slots[0].writes)
        return one < CONSTANT_AT && other < CONSTANT_AT &&
               rename_from(problem, program, at + 1, program->count, one / 8, other / 8);
    for (int n = at + 1; n < program->count && !OPERATIONS[program->lines[n].step.operation].flags_written; n++) {
        program->lines[n].step.operation = OPERATIONS[program->lines[n].step.operation].mirror;
        describe(problem, &program->lines[n]);
    }
    return 1;
}

static int mutate(Walker *walker, Program *program, int at) {
    const Problem *problem = walker->problem;
    int choice = program->count ? below(walker, 100) : 0;
    Line *line = &program->lines[at];
    if (choice < 18) {
        Line fresh = {.step.operation = pick_operation(walker, program)};
        for (int k = 0; k < OPERATIONS[fresh.step.operation].operands; k++)
            pick_operand(walker, program, at, &fresh.step, k);
        if (!describe(problem, &fresh) || program->count == LIMIT) return 0;
        if (choice < 12) put_in(program, at + (program->count && choice % 2), fresh);
        else *line = fresh;
        return 1;
    }
    const Operation *operation = &OPERATIONS[line->step.operation];
    if (choice < 45) {
        if (operation->operands) pick_operand(walker, program, at, &line->step, below(walker, operation->operands));
        return describe(problem, line);
    }
    if (choice < 52) {
        line->step.operation = pick_operation(walker, program);
        for (int k = operation->operands; k < OPERATIONS[line->step.operation].operands; k++)
            pick_operand(walker, program, at, &line->step, k);
        return describe(problem, line);
    }
    if (choice < 70) {
        Line moved = *line;
        take_out(program, at);
        u32 to = choice < 62 ? at + below(walker, 7) - 3 : below(walker, program->count + 1);
        if (to > (u32)program->count) return 0;
        put_in(program, to, moved);
        return 1;
    }
    if (choice < 77) return take_out(program, at), 1;
    if (choice < 85) return turn_round(walker, program, at);
    int one = line->step.at[0] / 8, other = problem->registers[below(walker, problem->register_count)];
    if (one >= 16) return 0;
    if (choice < 89 && operation->is_move && line->step.at[1] < CONSTANT_AT) {
        // Without the copy, what came before it or what comes after it has to use the other register.
        other = line->step.at[1] / 8;
        take_out(program, at);
        if (choice < 87) return rename_from(problem, program, at, program->count, one, other);
        return rename_from(problem, program, below(walker, at + 1), at, one, other);
    }
    int to = choice < 96 ? program->count : at + 1 + below(walker, program->count - at);
    if (choice % 2 && to == program->count && !operation->slots[0].reads) {
        line->step.at[0] = 8 * other;
        return describe(problem, line) && rename_from(problem, program, at + 1, to, one, other);
    }
    return rename_from(problem, program, at, to, one, other);
}

static void copy(Program *to, const Program *from) {
    to->count = from->count;
    memcpy(to->lines, from->lines, from->count * sizeof(Line));
}

static void promote(Walker *walker, int position, int test) {
    memmove(walker->active + 1, walker->active, position * sizeof(int));
    walker->active[0] = test;
}

// The sum over the active tests, or something above `allowed`.
static int errors(Walker *walker, const Live *live, int allowed) {
    State state;
    int total = 0;
    for (int n = 0; n < walker->active_count; n++) {
        total += error(walker->problem, live->steps + live->first, live->count, &state,
                       &walker->problem->tests[walker->active[n]]);
        if (total > allowed) return promote(walker, n, walker->active[n]), total;
    }
    return total;
}

static int passes_all(Walker *walker, const Live *live) {
    State state;
    for (u32 test = walker->problem->test_count; test--;) {
        if (error(walker->problem, live->steps + live->first, live->count, &state, &walker->problem->tests[test])) {
            promote(walker, walker->active_count < ACTIVE ? walker->active_count++ : ACTIVE - 1, test);
            return 0;
        }
    }
    return 1;
}

static int adopt(const Problem *problem, Program *program, const Step *steps, int count) {
    program->count = count;
    for (int n = 0; n < count; n++) {
        program->lines[n].step = steps[n];
        if (!describe(problem, &program->lines[n])) return 0;
    }
    return 1;
}

static int give_back(const Live *live, Step *steps) {
    for (int n = 0; n < live->count; n++) steps[n] = *live->steps[live->first + n];
    return live->count;
}

// Drops dead instructions, and gives the score; -1 for a program that is wrong or cannot be encoded.
int judge(const Problem *problem, Step *steps, int *count) {
    Walker walker = {problem};
    Program program;
    Live live;
    if (!adopt(problem, &program, steps, *count)) return -1;
    find_live(problem, &program, &live);
    *count = give_back(&live, steps);
    return passes_all(&walker, &live) ? live.score : -1;
}

// The state after some steps, for one test.
void run(const Problem *problem, const Step *steps, int count, int test, State *state) {
    const Step *pointers[LIMIT];
    for (int n = 0; n < count; n++) pointers[n] = steps + n;
    error(problem, pointers, count, state, &problem->tests[test]);
}

// The value at one place after some steps, for each test.
void observe(const Problem *problem, const Step *steps, int count, int at, u32 tests, u64 *values) {
    State state;
    for (u32 test = 0; test < tests; test++)
        run(problem, steps, count, test, &state), values[test] = load(state.bytes + at, 64);
}

typedef struct {
    u64 seed, proposals;
    u32 slack;        // Dead instructions that may drift along.
    float coldness;   // A program one instruction longer is accepted with the chance exp(-coldness).
    float tolerance;  // The same for each unit of error; 0 accepts none.
    int bound;        // It stops at the first right program with a lower score.
    int active_count, active[ACTIVE];
} Settings;

// Leaves the last right program in `steps` and gives its score; with none, the last wrong one and -1.
int walk(const Problem *problem, Settings *settings, Step *steps, int *count) {
    Walker walker = {problem, settings->seed, settings->active_count};
    Program programs[2], sound, *current = programs, *proposed = programs + 1;
    Live live, now;
    memcpy(walker.active, settings->active, sizeof walker.active);
    while (walker.active_count < 12) walker.active[walker.active_count++] = below(&walker, problem->test_count);
    if (!adopt(problem, current, steps, *count)) return -1;
    find_live(problem, current, &now);
    int is_sound = passes_all(&walker, &now), sound_score = now.score, unchecked = 0;
    int wrong = errors(&walker, &now, 1 << 30);
    copy(&sound, current);
    for (u64 n = 0; n < settings->proposals && !(is_sound && sound_score < settings->bound); n++) {
        copy(proposed, current);
        int at = below(&walker, proposed->count);
        if (!mutate(&walker, proposed, at)) continue;
        if (!below(&walker, 4)) {
            at += below(&walker, 5) - 2;
            if (at < 0 || at >= proposed->count || !mutate(&walker, proposed, at)) continue;
        }
        find_live(problem, proposed, &live);
        if (proposed->count - live.count > (int)settings->slack && proposed->count > current->count) continue;
        if (live.hash != now.hash) {
            // About -ln of a uniform number, from its logarithm to base 2 and a straight line between the powers.
            u64 draw = next(&walker) | 1;
            int zeros = __builtin_clzll(draw);
            float luck = 0.6931f * (zeros + 2 - (draw << zeros >> 40) / 8388608.0f);
            luck -= settings->coldness * (live.score - now.score) / (problem->goal == LENGTH ? 1 : 3);
            int allowed = settings->tolerance ? wrong + luck / settings->tolerance : 0;
            if (settings->tolerance ? wrong + luck / settings->tolerance < 0 : luck < 0) continue;
            int found = errors(&walker, &live, allowed);
            if (found > allowed) continue;
            wrong = found, unchecked++;
        }
        Program *old = current;
        current = proposed, proposed = old, now.hash = live.hash, now.score = live.score;
        if (wrong || (unchecked < CHECK_EVERY && is_sound && live.score >= sound_score)) continue;
        unchecked = 0;
        if (passes_all(&walker, &live)) {
            copy(&sound, current), is_sound = 1, sound_score = live.score;
        } else if (is_sound && !settings->tolerance) {
            copy(current, &sound), find_live(problem, current, &now);
        } else {
            wrong = errors(&walker, &live, 1 << 30);
        }
    }
    settings->active_count = walker.active_count;
    memcpy(settings->active, walker.active, sizeof walker.active);
    find_live(problem, is_sound ? &sound : current, &live);
    *count = give_back(&live, steps);
    return is_sound ? live.score : -1;
}
