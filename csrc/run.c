/* The entry points that run a plan. */
#include "core.h"

int pg_run_list(void *plan, char **data) {
    if (!pg_scratch()) return PG_NO_MEMORY;
    return (*(pg_kernel *)plan)(plan, data);
}

int pg_run(void *plan, char *out, char *a, char *b, char *c) {
    return pg_run_list(plan, (char *[]){out, a, b, c});
}
