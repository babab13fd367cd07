/* Replay: a recorded list of kernel calls, run without returning to Python. */
#include "core.h"

#define STACK_OPERANDS 256
#define LEVELS 6         /* of grain size, from -1 */
#define RUNS_PER_LEVEL 4 /* the first moves the data to where that level keeps it */
#define WAKING_NANOSECONDS 2000000
#define RUNS_BETWEEN_TRIALS 1000
#define NANOSECONDS_BETWEEN_CHECKS 20000

INLINE int run_call(const int64_t *call, char *const *bases) {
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

static int64_t run_once(pg_program *program, char **bases, int64_t *nanoseconds) {
    if (!nanoseconds && !__atomic_exchange_n(&program->tuning, 1, __ATOMIC_ACQUIRE)) {
        int due = program->trial || program->runs++ % RUNS_BETWEEN_TRIALS == 0;
        int64_t error = due ? run_trial(program, bases) : 0;
        __atomic_store_n(&program->tuning, 0, __ATOMIC_RELEASE);
        if (due) return error;
    }
    int level = __atomic_load_n(&program->best_level, __ATOMIC_RELAXED);
    return run_calls(program->calls, bases, nanoseconds, level);
}

int64_t pg_run_program(pg_program *program, char **bases, pg_options *options) {
    if (!pg_scratch()) return PG_NO_MEMORY;
    if (!options) return run_once(program, bases, NULL);
    int64_t wanted = options->steps, start = pg_nanoseconds(), next_check = 1;
    for (options->steps = 0; options->steps < wanted;) {
        int64_t error = run_once(program, bases, options->nanoseconds);
        if (error) return error;
        for (int slot = 0; slot < options->slots; slot++)
            if (options->advance[slot]) bases[slot] += options->advance[slot];
        if (++options->steps < next_check) continue;
        int64_t elapsed = pg_nanoseconds() - start; /* which costs a twentieth of a tiny step */
        if ((double)elapsed >= options->seconds * 1e9) break;
        next_check += most(1, options->steps * NANOSECONDS_BETWEEN_CHECKS / (elapsed + 1));
    }
    return 0;
}

typedef struct {
    const pg_loop_plan *plan;
    char *const *data;
    int64_t iterations; /* of all its loops */
    int *status;
} loop_job;

static int run_iterations(const pg_loop *loop, char *const *data, char **bases, int64_t begin,
                          int64_t end) {
    int64_t index[PG_MAX_DIMS], left = begin;
    for (int64_t d = loop->ndim - 1; d >= 0; left /= loop->grid[d--])
        index[d] = left % loop->grid[d];
    for (int64_t iteration = begin; iteration < end; iteration++) {
        for (int64_t i = 0; i < loop->cursor_count; i++) {
            const pg_cursor *cursor = &loop->cursors[i];
            int64_t offset = cursor->offset, mask = cursor->alternates ? 1 : -1;
            for (int64_t d = 0; d < loop->ndim; d++) offset += (index[d] & mask) * cursor->steps[d];
            bases[2 + i] = data[cursor->operand] + offset;
        }
        for (const int64_t *call = loop->calls; *call; call += 2 + 2 * call[1]) {
            int status = run_call(call, bases);
            if (status) return status;
        }
        for (int64_t d = loop->ndim - 1; d >= 0 && ++index[d] == loop->grid[d]; d--) index[d] = 0;
    }
    return PG_OK;
}

/* A range takes the same share of each loop. So threads get equal work, and the tiles at the end
 * of a row go to the thread that has the rest of it. `phase` spreads the rounding among them. */
static void run_loops(const void *context, int64_t begin, int64_t end) {
    const loop_job *job = context;
    const pg_loop_plan *plan = job->plan;
    int64_t slots = 2, arena_bytes = round_up(plan->arena_bytes, 64);
    for (int64_t i = 0; i < plan->count; i++) slots = most(slots, 2 + plan->loops[i].cursor_count);
    int64_t bytes = arena_bytes + slots * (int64_t)sizeof(char *);
    int in_scratch = plan->cycles > 0 && bytes <= PG_SCRATCH_BYTES / 2;
    char *arena = in_scratch ? pg_scratch() + PG_SCRATCH_BYTES / 2 : pg_allocate(bytes);
    int status = arena ? PG_OK : PG_NO_MEMORY;
    for (int64_t i = 0, phase = job->iterations / 2; i < plan->count && !status; i++) {
        const pg_loop *loop = &plan->loops[i];
        char **bases = (char **)(arena + arena_bytes);
        bases[0] = NULL, bases[1] = arena;
        int64_t from = (begin * loop->iterations + phase) / job->iterations;
        int64_t to = (end * loop->iterations + phase) / job->iterations;
        if (from < to) status = run_iterations(loop, job->data, bases, from, to);
        phase = (phase + loop->iterations) % job->iterations;
    }
    if (!in_scratch) free(arena);
    if (status) __atomic_store_n(job->status, status, __ATOMIC_RELAXED);
}

int pg_kernel_loop(const void *arguments, char *const *data) {
    const pg_loop_plan *plan = arguments;
    int status = PG_OK;
    int64_t iterations = 0;
    for (int64_t i = 0; i < plan->count; i++) iterations += plan->loops[i].iterations;
    pg_parallel(run_loops, &(loop_job){plan, data, iterations, &status}, iterations, plan->cycles);
    return status;
}
