/* The last step of a variance, a 2-norm and a standardization.
 *
 * The usual kernels have summed each group of values in `real`. That goes wrong if the squares
 * overflow or underflow, or if the rounding of the mean is not small beside the deviations.
 * These kernels find such groups (reduced slices) from the sums, and compute them again from x.
 * kernels/moments.py has the limits. */

#define GROUP_PIECE 512
#define MIN_SUM_OF_SQUARES BY_WIDTH(1e-30f, 1e-290)

typedef struct {
    const pg_moments_plan *plan;
    const real *x, *squares;
    real *mean;             /* NULL for a norm */
    real *out;              /* one result for each group, or for each value if there is a scale */
    real *variance, *scale; /* of a standardization */
} moments_job;

/* Of a group's values times `unit`, whose mean is first + offset. */
typedef struct {
    double unit, first, offset, squares;
} moments;

/* A power of two that brings `top` near 1, where squares are safe. */
static double unit_for(double top) {
    int exponent;
    frexp(top, &exponent);
    return ldexp(1, (int)-most(exponent, -1000));
}

/* Returns the piece of a group that starts at its i-th value, and sets its length. */
static const real *group_piece(const pg_axes *axes, const real *x, int64_t i, real *buffer,
                               int64_t *length) {
    int64_t line = axes->shape[axes->ndim - 1], step = axes->strides[axes->ndim - 1];
    *length = least(GROUP_PIECE, line - i % line);
    x += offset_of(i, axes->ndim, axes->shape, axes->strides);
    if (step == 1) return x;
    copy_spaced(buffer, x, step, *length);
    return buffer;
}

/* The sum of the deviations from the mean so far, or of their squares. */
INLINE double sum_deviations(int squared, moments m, const real *x, int64_t count) {
    double sums[8] = {0}, total = 0;
    int64_t i = 0;
    for (; i + 8 <= count; i += 8)
        for (int k = 0; k < 8; k++) {
            double deviation = x[i + k] * m.unit - m.first - m.offset;
            sums[k] += squared ? deviation * deviation : deviation;
        }
    for (; i < count; i++) {
        double deviation = x[i] * m.unit - m.first - m.offset;
        total += squared ? deviation * deviation : deviation;
    }
    for (int k = 0; k < 8; k++) total += sums[k];
    return total;
}

/* In float64, and from the first value on, so that equal values deviate by exactly 0.
 * Returns 0 if a value is not finite, where the usual result stands. */
static int exact_moments(const pg_moments_plan *plan, const real *x, int centered, moments *found) {
    real buffer[GROUP_PIECE];
    vec top = {0};
    for (int64_t i = 0, n; i < plan->count; i += n) {
        const real *piece = group_piece(&plan->within, x, i, buffer, &n);
        top = v_max(top, reduce_run(v_max_abs, 0, piece, n));
    }
    if (!(top[0] < INFINITY)) return 0;
    moments m = *found = (moments){1, 0, 0, 0};
    if (top[0] == 0) return 1;
    m.unit = unit_for(top[0]);
    if (centered) {
        double total = 0;
        m.first = *x * m.unit;
        for (int64_t i = 0, n; i < plan->count; i += n) {
            const real *piece = group_piece(&plan->within, x, i, buffer, &n);
            total += sum_deviations(0, m, piece, n);
        }
        m.offset = total / (double)plan->count;
    }
    for (int64_t i = 0, n; i < plan->count; i += n) {
        const real *piece = group_piece(&plan->within, x, i, buffer, &n);
        m.squares += sum_deviations(1, m, piece, n);
    }
    *found = m;
    return 1;
}

INLINE const real *group_at(const moments_job *job, int64_t group) {
    const pg_axes *axes = &job->plan->across;
    return job->x + offset_of(group, axes->ndim, axes->shape, axes->strides);
}

/* Which of n groups need `exact_moments`. */
INLINE bits inexact_groups(const moments_job *job, int64_t first, int64_t n) {
    const pg_moments_plan *plan = job->plan;
    vec squares = v_load_upto(job->squares + first, n);
    bits fine = (squares + (real)plan->eps > MIN_SUM_OF_SQUARES) & (squares < (real)INFINITY);
    if (job->mean) {
        vec mean = v_load_upto(job->mean + first, n);
        fine &= mean * mean * (real)plan->min_variance_ratio <= squares;
    }
    return ~fine & v_first_lanes(n);
}

static void redo_moments(const moments_job *job, int64_t group) {
    moments m;
    if (!exact_moments(job->plan, group_at(job, group), job->mean != NULL, &m)) return;
    double squares = m.squares / job->plan->divisor;
    job->out[group] = (real)((job->plan->root ? sqrt(squares) : squares / m.unit) / m.unit);
}

static void redo_standardized(const moments_job *job, int64_t group) {
    const pg_moments_plan *plan = job->plan;
    const pg_axes *across = &plan->across, *within = &plan->within;
    const real *x = group_at(job, group);
    moments m;
    if (!exact_moments(plan, x, 1, &m)) return;
    double variance = m.squares / (double)plan->count;
    double std = hypot(sqrt(variance) / m.unit, sqrt(plan->eps));
    job->mean[group] = (real)((m.first + m.offset) / m.unit);
    job->variance[group] = (real)(variance / m.unit / m.unit);
    job->scale[group] = (real)(1 / std);

    real buffer[GROUP_PIECE];
    real *out = job->out + offset_of(group, across->ndim, across->shape, across->out_strides);
    double factor = variance == 0 && std > 0 ? 0 : 1 / (std * m.unit);
    for (int64_t i = 0, n, step = within->out_strides[within->ndim - 1]; i < plan->count; i += n) {
        const real *piece = group_piece(within, x, i, buffer, &n);
        real *to = out + offset_of(i, within->ndim, within->shape, within->out_strides);
        for (int64_t j = 0; j < n; j++)
            to[j * step] = (real)((piece[j] * m.unit - m.first - m.offset) * factor);
    }
}

/* A task is a vector of groups. */
static void finish_groups(const void *context, int64_t begin, int64_t end) {
    const moments_job job = *(const moments_job *)context;
    const pg_moments_plan *plan = job.plan;
    for (int64_t first = begin * LANES; first < end * LANES; first += LANES) {
        int64_t n = plan->groups - first;
        if (!job.scale) {
            vec result = v_load_upto(job.squares + first, n);
            if (plan->divisor != 1) result /= (real)plan->divisor;
            v_store_upto(job.out + first, plan->root ? v_sqrt(result) : result, n);
        }
        bits inexact = inexact_groups(&job, first, n);
        if (!v_any(inexact)) continue;
        for (int k = 0; k < LANES; k++)
            if (inexact[k]) (job.scale ? redo_standardized : redo_moments)(&job, first + k);
    }
}

static int run_moments(const moments_job *job) {
    int64_t vectors = ceil_div(job->plan->groups, LANES);
    pg_parallel(finish_groups, job, vectors, (double)vectors * 8);
    return PG_OK;
}

static int kernel_finish_moments(const void *plan, char *const *data) {
    moments_job job = {plan, (real *)data[1], (real *)data[2], .out = (real *)data[0]};
    if (job.plan->min_variance_ratio > 0) job.mean = (real *)data[3];
    return run_moments(&job);
}

static int kernel_restandardize(const void *plan, char *const *data) {
    return run_moments(&(moments_job){plan, (real *)data[4], (real *)data[2], (real *)data[1],
                                      (real *)data[0], (real *)data[2], (real *)data[3]});
}
