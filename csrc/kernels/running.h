/* Running sums and products along the middle axis of (outer, length, inner), in float64. */

#define RUNNING_COLS 512 /* totals that stay in L1 */
#define RUNNING_ROWS 4   /* contiguous rows side by side, which hide each other's latency */

typedef struct {
    const pg_running_plan *plan;
    real *out;
    const real *x;
} running_job;

/* `count` sums or products, which start `stride` apart, from `first` on. */
INLINE void run_totals(int multiplies, const running_job *job, int64_t first, int64_t count,
                       int64_t stride) {
    int64_t length = job->plan->length, step = job->plan->inner;
    if (job->plan->reverse) first += (length - 1) * step, step = -step;
    real *restrict out = job->out;
    const real *restrict x = job->x;
    double totals[RUNNING_COLS];
    for (int64_t j = 0; j < count; j++) totals[j] = multiplies ? 1 : -0.0;
    for (int64_t i = 0, at = first; i < length; i++, at += step)
        for (int64_t j = 0, k = at; j < count; j++, k += stride)
            out[k] = (real)(totals[j] = multiplies ? totals[j] * x[k] : totals[j] + x[k]);
}

INLINE void run_sums(const running_job *job, int64_t first, int64_t count, int64_t stride) {
    run_totals(0, job, first, count, stride);
}
INLINE void run_products(const running_job *job, int64_t first, int64_t count, int64_t stride) {
    run_totals(1, job, first, count, stride);
}

/* For a line whose products left the range: the whole product, scaled, divided by each value. */
static void redo_exclusive_product(real *out, const real *x, int64_t length, int64_t step) {
    scaled product = {1, 0}; /* of all but the zeros */
    int64_t zeros = 0;
    for (int64_t i = 0; i < length; i++) {
        if (!isfinite(x[i * step])) return;
        if (x[i * step] == 0) zeros++;
        else product = times(product, x[i * step]);
    }
    if (!zeros && !product.exponent) {
        for (int64_t i = 0; i < length; i++) out[i * step] = (real)(product.fraction / x[i * step]);
        return;
    }
    int exponent;
    product.fraction = frexp(product.fraction, &exponent), product.exponent += exponent;
    for (int64_t i = 0; i < length; i++) {
        real value = x[i * step];
        scaled others = product;
        if (value != 0) others.fraction /= frexp(value, &exponent), others.exponent -= exponent;
        out[i * step] = zeros > (value == 0) ? 0 : unscaled(others);
    }
}

/* The product of the values before each, times that of those after it: no division by a zero. */
INLINE void multiply_others(const running_job *job, int64_t first, int64_t count, int64_t stride) {
    int64_t length = job->plan->length, step = job->plan->inner, at = first;
    real *restrict out = job->out;
    const real *restrict x = job->x;
    double totals[RUNNING_COLS];
    for (int backwards = 0; backwards < 2; backwards++, step = -step, at += step) {
        for (int64_t j = 0; j < count; j++) totals[j] = 1;
        for (int64_t i = 0; i < length; i++, at += step)
            for (int64_t j = 0, k = at; j < count; j++, k += stride) {
                out[k] = (real)(backwards ? totals[j] * out[k] : totals[j]);
                totals[j] *= x[k];
            }
    }
}

/* Whether anything has overflowed or underflowed since the last call. */
static int had_range_error(void) {
    int raised = fetestexcept(FE_OVERFLOW | FE_UNDERFLOW);
    if (raised) feclearexcept(raised);
    return raised;
}

INLINE void run_exclusive_product(const running_job *job, int64_t first, int64_t count,
                                  int64_t stride) {
    multiply_others(job, first, count, stride);
    if (!had_range_error()) return;
    for (int64_t j = 0, at = first; j < count; j++, at += stride) {
        if (only_shrinks(job->x + at, job->plan->length, job->plan->inner)) continue;
        multiply_others(job, at, 1, 0); /* alone, as its neighbours depend on the thread count */
        if (!had_range_error()) continue;
        redo_exclusive_product(job->out + at, job->x + at, job->plan->length, job->plan->inner);
        had_range_error();
    }
}

typedef void (*runner)(const running_job *, int64_t first, int64_t count, int64_t stride);

/* A task is a row if `inner` is 1, and else a strip of columns. */
INLINE void run_tasks(runner run, const running_job *job, int64_t begin, int64_t end) {
    int64_t length = job->plan->length, inner = job->plan->inner;
    int64_t strips = ceil_div(inner, RUNNING_COLS);
    if (inner == 1) {
        for (; begin + RUNNING_ROWS <= end; begin += RUNNING_ROWS)
            run(job, begin * length, RUNNING_ROWS, length);
        for (; begin < end; begin++) run(job, begin * length, 1, 0);
    }
    for (; begin < end; begin++) {
        int64_t j = begin % strips * RUNNING_COLS;
        run(job, begin / strips * length * inner + j, least(RUNNING_COLS, inner - j), 1);
    }
}

static void sum_tasks(const void *job, int64_t begin, int64_t end) {
    run_tasks(run_sums, job, begin, end);
}
static void product_tasks(const void *job, int64_t begin, int64_t end) {
    run_tasks(run_products, job, begin, end);
}
static void exclusive_product_tasks(const void *job, int64_t begin, int64_t end) {
    run_tasks(run_exclusive_product, job, begin, end);
}

static int run_along(pg_task task, const pg_running_plan *plan, char *const *data) {
    pg_parallel(task, &(running_job){plan, (real *)data[0], (real *)data[1]},
                plan->outer * ceil_div(plan->inner, RUNNING_COLS),
                (double)(plan->outer * plan->length * plan->inner));
    return PG_OK;
}

static int kernel_cumsum(const void *plan, char *const *data) {
    return run_along(sum_tasks, plan, data);
}
static int kernel_cumprod(const void *plan, char *const *data) {
    return run_along(product_tasks, plan, data);
}
static int kernel_exclusive_product(const void *plan, char *const *data) {
    return run_along(exclusive_product_tasks, plan, data);
}
