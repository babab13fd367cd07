/* Running sums along the middle axis of (outer, length, inner), added up in float64. */

#define RUNNING_COLS 512 /* totals that stay in L1 */
#define RUNNING_ROWS 4   /* contiguous rows side by side, which hide each other's latency */

typedef struct {
    const pg_running_plan *plan;
    real *out;
    const real *x;
} running_job;

/* `count` sums, which start `apart` from each other, at `first`. */
INLINE void run_sums(const running_job *job, int64_t first, int64_t count, int64_t apart) {
    int64_t length = job->plan->length, step = job->plan->inner;
    if (job->plan->reverse) first += (length - 1) * step, step = -step;
    real *restrict out = job->out;
    const real *restrict x = job->x;
    double totals[RUNNING_COLS];
    for (int64_t j = 0; j < count; j++) totals[j] = -0.0;
    for (int64_t i = 0, at = first; i < length; i++, at += step)
        for (int64_t j = 0; j < count; j++)
            out[at + j * apart] = (real)(totals[j] += x[at + j * apart]);
}

static void sum_along_rows(const void *context, int64_t begin, int64_t end) {
    const running_job *job = context;
    int64_t length = job->plan->length;
    for (; begin + RUNNING_ROWS <= end; begin += RUNNING_ROWS)
        run_sums(job, begin * length, RUNNING_ROWS, length);
    for (; begin < end; begin++) run_sums(job, begin * length, 1, 0);
}

static void sum_down_strips(const void *context, int64_t begin, int64_t end) {
    const running_job *job = context;
    int64_t inner = job->plan->inner, strips = ceil_div(inner, RUNNING_COLS);
    for (int64_t task = begin; task < end; task++) {
        int64_t j = task % strips * RUNNING_COLS, first = task / strips * job->plan->length * inner;
        run_sums(job, first + j, least(RUNNING_COLS, inner - j), 1);
    }
}

static int kernel_cumsum(const void *arguments, char *const *data) {
    const pg_running_plan *plan = arguments;
    pg_parallel(plan->inner == 1 ? sum_along_rows : sum_down_strips,
                &(running_job){plan, (real *)data[0], (real *)data[1]},
                plan->outer * ceil_div(plan->inner, RUNNING_COLS),
                (double)(plan->outer * plan->length * plan->inner));
    return PG_OK;
}
