/* Batch norm and its gradients. A few channels at a time are summed, and then finished while they
 * are in cache.
 *
 * A strip is one channel of x (outer, channels, inner), or as many as fit in one vector. Each lane
 * holds the statistics of the channel that it meets there. */

#define MAX_STRIPS 16         /* at a time */
#define STRIP_RUN_BYTES 16384 /* of a row at a time, as short runs fetch slowly */
#define TASK_RUN_BYTES 256    /* at least, or two cores would fetch the same lines */
#define STRIP_SUM_VECTORS 32  /* in one piece of a sum */
#define MAX_OFFSET_SQUARED 4  /* in variances, for sums around a center to keep their digits */

/* The standardized value is (x unit - center - offset) factor. `scale` is 1 / √(variance + eps). */
enum statistic { UNIT, CENTER, OFFSET, FACTOR, SCALE, STATISTIC_ROWS };

typedef struct {
    int64_t channel, channels, length; /* the first; how many; their values in one row */
    vec statistics[STATISTIC_ROWS];
    vec weight, bias;                   /* for dx, g loses z weight + bias */
    vec gain;                           /* of dx */
    double first[LANES], second[LANES]; /* two means */
} strip;

typedef struct {
    const pg_batch_norm_plan *plan;
    real *out, *statistics;
    const real *x, *weight, *bias, *addend;
    real *mean, *variance;
    const real *g;
    real *d_weight, *d_bias;
    int64_t each, strips, task; /* channels in a strip; strips in all, and in a task */
} batch_norm_job;

enum strip_pass { SUM_DEVIATIONS, SUM_GRADIENTS, WRITE_OUTPUT, WRITE_GRADIENT };

/* Each lane's value, from values `step` apart for each channel. Spare lanes repeat the last. */
INLINE vec spread_channels(const batch_norm_job *job, const strip *s, const real *values,
                           int64_t step) {
    int64_t inner = job->plan->inner;
    values += s->channel * step;
    if (s->channels == 1) return v_all(*values);
    if (s->channels == LANES && step == 1) return v_load(values);
    vec lanes = v_all(values[(s->channels - 1) * step]);
    for (int64_t c = 0; c < s->channels; c++)
        for (int64_t k = 0; k < inner; k++) lanes[c * inner + k] = values[c * step];
    return lanes;
}

INLINE vec load_channels(const batch_norm_job *job, const strip *s, const real *values,
                         real absent) {
    return values ? spread_channels(job, s, values, 1) : v_all(absent);
}

INLINE void store_channels(const batch_norm_job *job, const strip *s, real *values, vec lanes) {
    if (!values) return;
    if (job->plan->inner == 1) return v_store_upto(values + s->channel, lanes, s->channels);
    for (int64_t c = 0; c < s->channels; c++) values[s->channel + c] = lanes[c * job->plan->inner];
}

/* Turns each lane's total into the mean of its channel. */
static void average_lanes(const batch_norm_job *job, const strip *s, double *totals) {
    int64_t inner = job->plan->inner, lanes = least(inner, LANES);
    for (int64_t c = 0; inner > 1 && c < s->channels; c++) {
        double total = 0;
        for (int64_t k = c * lanes; k < (c + 1) * lanes; k++) total += totals[k];
        for (int64_t k = c * lanes; k < (c + 1) * lanes; k++) totals[k] = total;
    }
    double count = (double)(job->plan->outer * inner);
    for (int k = 0; k < LANES; k++) totals[k] /= count;
}

/* One vector of a pass, of which n lanes are in use. `s` is a copy, which stays in registers. */
INLINE void pass_vector(enum strip_pass pass, const batch_norm_job *job, const strip *s, int64_t at,
                        int64_t n, vec *first, vec *second) {
    const vec *m = s->statistics;
    vec deviation = v_load_upto(job->x + at, n) * m[UNIT] - m[CENTER];
    vec z = (deviation - m[OFFSET]) * m[FACTOR], g = {0};
    if (pass == SUM_GRADIENTS || pass == WRITE_GRADIENT) g = v_load_upto(job->g + at, n);
    if (pass == SUM_DEVIATIONS) {
        if (n < LANES) deviation = v_keep(v_first_lanes(n), deviation);
        *first += deviation, *second += deviation * deviation;
    } else if (pass == SUM_GRADIENTS) {
        *first += g, *second += v_keep(g != 0, g * z);
    } else if (pass == WRITE_OUTPUT) {
        vec y = z * s->weight + s->bias;
        if (job->addend) y += v_load_upto(job->addend + at, n);
        v_store_upto(job->out + at, job->plan->has_relu ? v_relu(y) : y, n);
    } else {
        if (job->plan->training) g -= z * s->weight + s->bias;
        v_store_upto(job->out + at, v_keep(g != 0, g * s->gain), n);
    }
}

/* Goes through some strips, a few rows at a time. A pass that sums leaves its two means. */
INLINE void pass_strips(enum strip_pass pass, const batch_norm_job *shared, strip *strips,
                        int64_t count) {
    const pg_batch_norm_plan plan = *shared->plan;
    batch_norm_job job = *shared;
    job.plan = &plan; /* these copies cannot change with a store */
    int is_sum = pass == SUM_DEVIATIONS || pass == SUM_GRADIENTS;
    int64_t row = plan.channels * plan.inner, piece = STRIP_SUM_VECTORS * LANES;
    int64_t rows = most(1, least(piece / plan.inner, STRIP_SUM_VECTORS / 2));
    for (strip *s = strips; is_sum && s < strips + count; s++)
        for (int k = 0; k < LANES; k++) s->first[k] = s->second[k] = 0;
    for (int64_t top = 0; top < plan.outer; top += rows)
        for (strip *s = strips; s < strips + count; s++) {
            const strip fixed = *s;
            int64_t corner = top * row + s->channel * plan.inner;
            int64_t end = corner + least(rows, plan.outer - top) * row;
            for (int64_t start = 0; start < fixed.length; start += piece) {
                int64_t stop = least(fixed.length, start + piece);
                vec first = {0}, second = {0};
                for (int64_t at = corner, j; at < end; at += row) {
                    for (j = start; j + LANES <= stop; j += LANES)
                        pass_vector(pass, &job, &fixed, at + j, LANES, &first, &second);
                    if (j < stop)
                        pass_vector(pass, &job, &fixed, at + j, stop - j, &first, &second);
                }
                if (is_sum) add_to_totals(s->first, first), add_to_totals(s->second, second);
            }
        }
    for (strip *s = strips; is_sum && s < strips + count; s++)
        average_lanes(&job, s, s->first), average_lanes(&job, s, s->second);
}

/* Leaves the mean deviation from the center in `first`, and the variance in `second`. */
static void measure_strips(const batch_norm_job *job, strip *strips, int64_t count) {
    pass_strips(SUM_DEVIATIONS, job, strips, count);
    for (strip *s = strips; s < strips + count; s++)
        for (int k = 0; k < LANES; k++) {
            double variance = s->second[k] - s->first[k] * s->first[k];
            s->second[k] = variance < 0 ? 0 : variance;
        }
}

/* Measures again around the mean, in each channel whose center was far from it. */
static void recenter_strip(const batch_norm_job *job, strip *s) {
    for (int round = 0; round < 2; round++) {
        vec offset = v_round_totals(s->first), variance = v_round_totals(s->second);
        bits is_far = (offset * offset > MAX_OFFSET_SQUARED * variance) & v_first_lanes(s->length);
        if (!v_any(is_far)) return;
        s->statistics[CENTER] += v_keep(is_far, offset);
        measure_strips(job, s, 1);
    }
}

/* Measures again in units of the greatest value, where the squares overflowed or underflowed. */
static void rescale_strip(const batch_norm_job *job, strip *s, bits is_wrong) {
    const pg_batch_norm_plan *p = job->plan;
    int64_t lanes = s->channels == 1 ? LANES : p->inner;
    for (int64_t c = 0; c < s->channels; c++) {
        if (!is_wrong[c * lanes]) continue;
        const real *x = job->x + (s->channel + c) * p->inner;
        vec top = {0};
        for (int64_t i = 0; i < p->outer; i++)
            top = v_max(top, reduce_run(v_max_abs, 0, x + i * p->channels * p->inner, p->inner));
        if (!(top[0] > 0 && top[0] < INFINITY)) continue;
        real unit = (real)fmax(fmin(unit_for(top[0]), 1 / MIN_NORMAL), MIN_NORMAL);
        for (int64_t k = c * lanes; k < (c + 1) * lanes; k++)
            s->statistics[UNIT][k] = unit, s->statistics[CENTER][k] = *x * unit;
    }
    measure_strips(job, s, 1);
    recenter_strip(job, s);
}

/* Completes the statistics of a strip that has been measured once. */
static void finish_statistics(const batch_norm_job *job, strip *s) {
    const pg_batch_norm_plan *p = job->plan;
    vec *m = s->statistics;
    recenter_strip(job, s);
    vec padded = v_round_totals(s->second) + (real)p->eps;
    bits is_wrong = ~((padded > MIN_SUM_OF_SQUARES) & (padded < (real)INFINITY));
    is_wrong &= v_first_lanes(s->length);
    m[SCALE] = m[FACTOR] = 1 / v_sqrt(padded);
    if (v_any(is_wrong)) {
        rescale_strip(job, s, is_wrong);
        for (int k = 0; k < LANES; k++) {
            if (!is_wrong[k]) continue;
            double std = hypot(sqrt(s->second[k]) / m[UNIT][k], sqrt(p->eps));
            m[SCALE][k] = (real)(1 / std);
            m[FACTOR][k] = s->second[k] == 0 && std > 0 ? 0 : (real)(1 / (std * m[UNIT][k]));
        }
    }
    m[OFFSET] = v_round_totals(s->first);
    double count = (double)(p->outer * p->inner);
    vec unbiased = v_round_totals(s->second) * (real)(count / (count - 1));
    store_channels(job, s, job->mean, (m[CENTER] + m[OFFSET]) / m[UNIT]);
    store_channels(job, s, job->variance, unbiased / m[UNIT] / m[UNIT]);
}

static void normalize_strips(const batch_norm_job *job, strip *strips, int64_t count) {
    const pg_batch_norm_plan *p = job->plan;
    for (strip *s = strips; s < strips + count; s++) {
        vec *m = s->statistics;
        m[UNIT] = v_all(1), m[OFFSET] = m[FACTOR] = v_all(0);
        /* Measured from its first value, a constant channel deviates by exactly 0. */
        m[CENTER] = p->training ? spread_channels(job, s, job->x, p->inner)
                                : load_channels(job, s, job->mean, 0);
        if (!p->training)
            m[SCALE] = m[FACTOR] =
                1 / v_sqrt(load_channels(job, s, job->variance, 1) + (real)p->eps);
        s->weight = load_channels(job, s, job->weight, 1);
        s->bias = load_channels(job, s, job->bias, 0);
    }
    if (p->training) measure_strips(job, strips, count);
    for (strip *s = strips; s < strips + count; s++) {
        if (p->training) finish_statistics(job, s);
        for (int k = 0; k < STATISTIC_ROWS; k++)
            store_channels(job, s, job->statistics + k * p->channels, s->statistics[k]);
    }
    pass_strips(WRITE_OUTPUT, job, strips, count);
}

/* Shifting or rescaling a channel leaves z as it is, so dx loses those components of g. */
static void differentiate_strips(const batch_norm_job *job, strip *strips, int64_t count) {
    const pg_batch_norm_plan *p = job->plan;
    for (strip *s = strips; s < strips + count; s++)
        for (int k = 0; k < STATISTIC_ROWS; k++)
            s->statistics[k] = load_channels(job, s, job->statistics + k * p->channels, 0);
    pass_strips(SUM_GRADIENTS, job, strips, count);
    for (strip *s = strips; s < strips + count; s++) {
        s->bias = v_round_totals(s->first), s->weight = v_round_totals(s->second);
        s->gain = load_channels(job, s, job->weight, 1) * s->statistics[SCALE];
        for (int k = 0; k < LANES; k++)
            s->first[k] *= (double)(p->outer * p->inner),
                s->second[k] *= (double)(p->outer * p->inner);
        store_channels(job, s, job->d_bias, v_round_totals(s->first));
        store_channels(job, s, job->d_weight, v_round_totals(s->second));
    }
    if (job->out) pass_strips(WRITE_GRADIENT, job, strips, count);
}

static void run_strips(const void *context, int64_t begin, int64_t end) {
    const batch_norm_job *job = context;
    const pg_batch_norm_plan *p = job->plan;
    int64_t together =
        least(MAX_STRIPS, ceil_div(STRIP_RUN_BYTES, job->each * p->inner * REAL_BYTES));
    strip strips[MAX_STRIPS];
    begin *= job->task, end = least(end * job->task, job->strips);
    for (int64_t first = begin; first < end; first += together) {
        int64_t count = least(together, end - first);
        for (int64_t k = 0; k < count; k++) {
            strip *s = strips + k;
            s->channel = (first + k) * job->each;
            s->channels = least(job->each, p->channels - s->channel);
            s->length = s->channels * p->inner;
        }
        (job->g ? differentiate_strips : normalize_strips)(job, strips, count);
    }
}

static int run_batch_norm(batch_norm_job job) {
    const pg_batch_norm_plan *p = job.plan;
    job.each = most(1, LANES / p->inner);
    job.strips = ceil_div(p->channels, job.each);
    job.task = ceil_div(TASK_RUN_BYTES, job.each * p->inner * REAL_BYTES);
    double cycles = 200 + 6 * (double)(p->outer * ceil_div(p->inner, LANES));
    pg_parallel_evenly(run_strips, &job, ceil_div(job.strips, job.task),
                       (double)job.strips * cycles);
    return PG_OK;
}

static int kernel_batch_norm(const void *plan, char *const *data) {
    real *const *at = (real *const *)data;
    int training = ((const pg_batch_norm_plan *)plan)->training;
    return run_batch_norm((batch_norm_job){plan, at[0], at[1], at[4], at[5], at[6], at[9],
                                           .mean = at[training ? 2 : 7],
                                           .variance = at[training ? 3 : 8]});
}

static int kernel_batch_norm_backward(const void *plan, char *const *data) {
    real *const *at = (real *const *)data;
    return run_batch_norm((batch_norm_job){plan, .d_weight = at[0], .d_bias = at[1], .out = at[2],
                                           .g = at[3], .x = at[4], .statistics = at[5],
                                           .weight = at[6]});
}
