/* Replay: a recorded list of kernel calls, run without returning to Python. */
#include "core.h"

#define STACK_OPERANDS 256
#define LEVELS 6         /* of grain size, from -1 */
#define RUNS_PER_LEVEL 4 /* the first moves the data to where that level keeps it */
#define WAKING_NANOSECONDS 2000000
#define RUNS_BETWEEN_TRIALS 1000
#define NANOSECONDS_BETWEEN_CHECKS 20000

static int run_call(const int64_t *call, char *const *bases) {
    char *few[STACK_OPERANDS];
    int64_t count = call[1];
    char **data = count <= STACK_OPERANDS ? few : malloc((size_t)count * sizeof *data);
    if (!data) return PG_NO_MEMORY;
    data[0] = NULL; /* every call has an operand, but the compiler cannot know */
    for (int64_t i = 0; i < count; i++)
        data[i] = (char *)((uintptr_t)bases[call[2 + 2 * i]] + (uintptr_t)call[3 + 2 * i]);
    const pg_kernel *plan = (const pg_kernel *)(intptr_t)call[0];
    int status = (*plan)(plan, data);
    if (data != few) free(data);
    return status;
}

static int64_t run_calls(const int64_t *call, char **bases, int64_t *nanoseconds, int level) {
    int64_t error = 0;
    float_mode mode = enter_standard_mode();
    pg_set_grain_level(level - 1);
    for (int64_t index = 0; *call && !error; index++, call += 2 + 2 * call[1]) {
        if (nanoseconds) nanoseconds[index] -= pg_nanoseconds();
        int status = run_call(call, bases);
        if (nanoseconds) nanoseconds[index] += pg_nanoseconds();
        if (status) error = 4 * index + status;
    }
    pg_set_grain_level(0);
    leave_standard_mode(mode);
    return error;
}

/* Whether a small kernel gains from threads depends on what its data costs to move between cores,
 * which differs among machines and even over time. Results do not depend on it, so now and then a
 * program times a few runs at each level of grain size, and keeps the best. */
static int64_t run_trial(pg_program *program, char **bases) {
    int level = program->trial / RUNS_PER_LEVEL, settled = program->trial % RUNS_PER_LEVEL > 0;
    int64_t start = pg_nanoseconds(), error = run_calls(program->calls, bases, NULL, level);
    int64_t end = pg_nanoseconds(), time = end - start;
    if (program->trial == 0) program->best_time = INT64_MAX, program->trial_start = start;
    if (settled && !error && time + time / 32 < program->best_time) { /* by more than noise */
        program->best_time = time;
        __atomic_store_n(&program->best_level, level, __ATOMIC_RELAXED);
    }
    /* Level 0 comes first, and lasts until workers that were asleep have found their cores. */
    if (program->trial == 1 && end - program->trial_start < WAKING_NANOSECONDS) return error;
    if (++program->trial == LEVELS * RUNS_PER_LEVEL) program->trial = 0;
    return error;
}

int64_t pg_run_program(pg_program *program, char **bases, int64_t *nanoseconds) {
    if (!pg_scratch()) return PG_NO_MEMORY;
    if (!nanoseconds && !__atomic_exchange_n(&program->tuning, 1, __ATOMIC_ACQUIRE)) {
        int due = program->trial || program->runs++ % RUNS_BETWEEN_TRIALS == 0;
        int64_t error = due ? run_trial(program, bases) : 0;
        __atomic_store_n(&program->tuning, 0, __ATOMIC_RELEASE);
        if (due) return error;
    }
    int level = __atomic_load_n(&program->best_level, __ATOMIC_RELAXED);
    return run_calls(program->calls, bases, nanoseconds, level);
}

int64_t pg_run_steps(pg_program *program, char **bases, int slots, const int64_t *advance,
                     int64_t *steps, double seconds) {
    int64_t wanted = *steps, start = wanted > 1 ? pg_nanoseconds() : 0, next_check = 1;
    for (*steps = 0; *steps < wanted;) {
        int64_t error = pg_run_program(program, bases, NULL);
        if (error) return error;
        for (int slot = 0; slot < slots; slot++)
            if (advance[slot]) bases[slot] += advance[slot];
        if (++*steps < next_check || *steps == wanted) continue;
        int64_t elapsed = pg_nanoseconds() - start; /* which costs a twentieth of a tiny step */
        if ((double)elapsed >= seconds * 1e9) break;
        next_check += most(1, *steps * NANOSECONDS_BETWEEN_CHECKS / (elapsed + 1));
    }
    return 0;
}
