/* Kernels that refuse to go on if some value is out of range. */

#define CHECK_CHUNK 4096

typedef struct {
    const pg_check_plan *plan;
    const char *x;
    int *refused;
} check_job;

static void check_integers(const void *context, int64_t begin, int64_t end) {
    const check_job *job = context;
    const pg_check_plan plan = *job->plan;
    const int64_t *x = (const int64_t *)job->x, low = (int64_t)plan.low, high = (int64_t)plan.high;
    int64_t outside = 0;
    for (int64_t i = begin * CHECK_CHUNK; i < least(end * CHECK_CHUNK, plan.count); i++)
        outside |=
            ((x[i] < low) | (x[i] > high)) & ((x[i] != plan.ignored) | !plan.has_ignored);
    if (outside) __atomic_store_n(job->refused, 1, __ATOMIC_RELAXED);
}

static void check_reals(const void *context, int64_t begin, int64_t end) {
    const check_job *job = context;
    const real *x = (const real *)job->x, low = (real)job->plan->low, high = (real)job->plan->high;
    int64_t stop = least(end * CHECK_CHUNK, job->plan->count);
    bits outside = {0}, nan = {0};
    for (int64_t i = begin * CHECK_CHUNK; i < stop; i += LANES) {
        vec value = v_load_padded(x + i, stop - i, low);
        outside |= (value < low) | (value > high);
        nan |= value != value;
    }
    if (v_any(outside) || (v_any(nan) && !job->plan->allow_nan))
        __atomic_store_n(job->refused, 1, __ATOMIC_RELAXED);
}

static int kernel_check_range(const void *arguments, char *const *data) {
    const pg_check_plan *plan = arguments;
    int refused = 0;
    pg_parallel(plan->integers ? check_integers : check_reals,
                &(check_job){plan, data[0], &refused}, ceil_div(plan->count, CHECK_CHUNK),
                (double)plan->count * 3 / LANES);
    return refused ? PG_OUT_OF_RANGE : PG_OK;
}
