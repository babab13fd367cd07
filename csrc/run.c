/* The entry points that run a plan. */
#include "core.h"

int pg_run_list(void *plan, char **data) {
    if (!pg_scratch()) return PG_NO_MEMORY;
    float_mode mode = enter_standard_mode();
    int status = (*(pg_kernel *)plan)(plan, data);
    leave_standard_mode(mode);
    return status;
}

int pg_run(void *plan, char *out, char *a, char *b, char *c) {
    return pg_run_list(plan, (char *[]){out, a, b, c});
}
