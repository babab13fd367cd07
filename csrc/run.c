/* The entry points that run a plan. */
#include "core.h"

static int run(uintptr_t plan, char *const *data) {
    if (!pg_scratch()) return PG_NO_MEMORY;
    return (*(const pg_kernel *)plan)((const void *)plan, data);
}

int pg_run(uintptr_t plan, uintptr_t out, uintptr_t a, uintptr_t b, uintptr_t c) {
    char *data[] = {(char *)out, (char *)a, (char *)b, (char *)c};
    return run(plan, data);
}

int pg_run_list(uintptr_t plan, const uintptr_t *addresses) {
    return run(plan, (char *const *)addresses);
}
