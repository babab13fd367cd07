/* Replay: a recorded list of kernel calls, run without returning to Python. */
#include "core.h"

#define STACK_OPERANDS 256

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

int64_t pg_run_program(const int64_t *program, char **bases, int64_t *nanoseconds) {
    if (!pg_scratch()) return PG_NO_MEMORY;
    for (int64_t index = 0; *program; index++, program += 2 + 2 * program[1]) {
        if (nanoseconds) nanoseconds[index] -= pg_nanoseconds();
        int status = run_call(program, bases);
        if (nanoseconds) nanoseconds[index] += pg_nanoseconds();
        if (status) return 4 * index + status;
    }
    return 0;
}

int64_t pg_run_steps(const int64_t *program, char **bases, int slots, const int64_t *advance,
                     int64_t *steps, double seconds) {
    int64_t deadline = pg_nanoseconds() + (int64_t)(seconds * 1e9), wanted = *steps;
    for (*steps = 0; *steps < wanted;) {
        int64_t refusal = pg_run_program(program, bases, NULL);
        if (refusal) return refusal;
        for (int slot = 0; slot < slots; slot++)
            if (advance[slot]) bases[slot] += advance[slot];
        ++*steps;
        if (pg_nanoseconds() >= deadline) break;
    }
    return 0;
}
