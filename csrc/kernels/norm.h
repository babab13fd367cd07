/* Layer norm and group norm, and their gradients. Each row is finished while it is in cache. */

#define SUMMED_RUN (64 * LANES) /* short sums keep their digits */

typedef struct {
    const pg_norm_plan *plan;
    real *const *data;
} norm_job;

typedef struct {
    double first, second;
} two_sums;

/* The sums of d and d², where d = x unit - center. */
INLINE two_sums deviation_sums(const real *x, int64_t count, real unit, real center) {
    two_sums total = {0, 0};
    for (int64_t start = 0; start < count; start += SUMMED_RUN) {
        int64_t j = start, stop = least(count, start + SUMMED_RUN);
        vec sum = {0}, squares = {0};
        for (; j + LANES <= stop; j += LANES) {
            vec d = v_load(x + j) * unit - center;
            sum += d, squares += d * d;
        }
        if (j < stop) {
            vec d = v_keep(v_first_lanes(stop - j), v_load_part(x + j, stop - j) * unit - center);
            sum += d, squares += d * d;
        }
        total.first += v_across(v_add, sum)[0], total.second += v_across(v_add, squares)[0];
    }
    return total;
}

/* A row's mean is (center + offset) / unit, and its variance is `variance` / unit². */
typedef struct {
    real unit, center, offset;
    double variance;
} row_moments;

INLINE row_moments moments_of_row(const real *x, int64_t count, real unit) {
    real first = x[0] * unit; /* measured from this, a constant row has an exact mean */
    double share = 1 / (double)count;
    real center = first + (real)(deviation_sums(x, count, unit, first).first * share);
    two_sums sums = deviation_sums(x, count, unit, center);
    double offset = sums.first * share, variance = sums.second * share - offset * offset;
    return (row_moments){unit, center, (real)offset, variance < 0 ? 0 : variance};
}

/* A run is the values that share one weight, or if each has its own, the whole row. */
INLINE vec weights_at(int is_shared, const real *weights, real absent, int64_t j, int64_t n) {
    return !weights ? v_all(absent) : is_shared ? v_all(*weights) : v_load_upto(weights + j, n);
}

INLINE void normalize_row(int is_shared, const norm_job *job, int64_t row) {
    const pg_norm_plan *p = job->plan;
    int64_t count = p->channels * p->inner, run = is_shared ? p->inner : count;
    const real *x = job->data[3] + row * count;
    row_moments m = moments_of_row(x, count, 1);
    double std = sqrt(m.variance + p->eps), factor = 1 / std;
    if (!(m.variance + p->eps > MIN_SUM_OF_SQUARES && m.variance < INFINITY)) {
        real top = reduce_run(v_max_abs, 0, x, count)[0];
        if (top > 0 && top < INFINITY) { /* the squares overflowed or underflowed */
            double unit = unit_for(top), limit = BY_WIDTH(0x1p126, 0x1p1022);
            m = moments_of_row(x, count, (real)fmax(fmin(unit, limit), 1 / limit));
            std = hypot(sqrt(m.variance) / m.unit, sqrt(p->eps));
            factor = m.variance == 0 && std > 0 ? 0 : 1 / (std * m.unit);
        }
    }
    if (job->data[2]) job->data[2][row] = (real)(1 / std);
    for (int64_t start = 0, c = row % p->groups * p->channels; start < count; start += run, c++) {
        const real *w = job->data[4] ? job->data[4] + c : NULL;
        const real *b = job->data[5] ? job->data[5] + c : NULL;
        real *y = job->data[0] + row * count + start;
        real *kept = job->data[1] ? job->data[1] + row * count + start : NULL;
        for (int64_t j = 0; j < run; j += LANES) {
            int64_t n = run - j;
            vec z = (v_load_upto(x + start + j, n) * m.unit - m.center - m.offset) * (real)factor;
            if (kept) v_store_upto(kept + j, z, n);
            z = z * weights_at(is_shared, w, 1, j, n) + weights_at(is_shared, b, 0, j, n);
            v_store_upto(y + j, z, n);
        }
    }
}

static void normalize_rows(const void *context, int64_t begin, int64_t end) {
    const norm_job *job = context;
    for (int64_t row = begin; row < end; row++)
        if (job->plan->inner > 1) normalize_row(1, job, row);
        else normalize_row(0, job, row);
}

/* Writes a row of dx, and adds its terms to the sums for the weight and the bias. */
INLINE void normalize_row_backward(int is_shared, const norm_job *job, int64_t row, real *d_w,
                                   real *d_b) {
    const pg_norm_plan *p = job->plan;
    int64_t count = p->channels * p->inner, run = is_shared ? p->inner : count;
    const real *g = job->data[3] + row * count, *z = job->data[4] + row * count;
    const real *weights = job->data[6] ? job->data[6] + row % p->groups * p->channels : NULL;
    double along_ones = 0, along_z = 0;
    for (int64_t start = 0, c = 0; start < count; start += run, c++) {
        two_sums total = {0, 0};
        for (int64_t j = 0; j < run;) {
            vec sum = {0}, products = {0};
            for (int64_t stop = least(run, j + SUMMED_RUN); j < stop; j += LANES) {
                int64_t n = run - j;
                vec term = v_load_upto(g + start + j, n);
                vec product = v_keep(term != 0, term * v_load_upto(z + start + j, n));
                vec w = is_shared ? v_all(1) : weights_at(0, weights, 1, j, n);
                sum += term * w, products += product * w;
                if (is_shared) continue;
                v_store_upto(d_w + j, v_load_upto(d_w + j, n) + product, n);
                v_store_upto(d_b + j, v_load_upto(d_b + j, n) + term, n);
            }
            total.first += v_across(v_add, sum)[0], total.second += v_across(v_add, products)[0];
        }
        if (is_shared) d_b[c] += (real)total.first, d_w[c] += (real)total.second;
        double w = is_shared && weights ? weights[c] : 1;
        along_ones += w * total.first, along_z += w * total.second;
    }
    real shift = (real)(along_ones / (double)count), tilt = (real)(along_z / (double)count);
    real scale = job->data[5][row], *d_x = job->data[0] + row * count;
    for (int64_t start = 0, c = 0; start < count; start += run, c++)
        for (int64_t j = 0; j < run; j += LANES) {
            int64_t n = run - j;
            vec w = weights_at(is_shared, weights ? weights + c : NULL, 1, j, n);
            vec ignored = shift + v_load_upto(z + start + j, n) * tilt;
            v_store_upto(d_x + start + j, (v_load_upto(g + start + j, n) * w - ignored) * scale, n);
        }
}

/* A task is one group of a block of samples, which has partial sums of its own. */
static void normalize_blocks_backward(const void *context, int64_t begin, int64_t end) {
    const norm_job *job = context;
    const pg_norm_plan *p = job->plan;
    for (int64_t task = begin; task < end; task++) {
        real *d_w = job->data[1] + task * p->channels, *d_b = job->data[2] + task * p->channels;
        memset(d_w, 0, (size_t)(p->channels * REAL_BYTES));
        memset(d_b, 0, (size_t)(p->channels * REAL_BYTES));
        int64_t first = task / p->groups * p->block;
        for (int64_t sample = first; sample < least(p->samples, first + p->block); sample++) {
            int64_t row = sample * p->groups + task % p->groups;
            if (p->inner > 1) normalize_row_backward(1, job, row, d_w, d_b);
            else normalize_row_backward(0, job, row, d_w, d_b);
        }
    }
}

static int run_norm(pg_task task, const pg_norm_plan *p, char *const *data, int64_t block) {
    double cycles = 100 + 8 * (double)(p->channels * p->inner) / LANES;
    pg_parallel(task, &(norm_job){p, (real *const *)data}, ceil_div(p->samples, block) * p->groups,
                (double)(p->samples * p->groups) * cycles);
    return PG_OK;
}

static int kernel_normalize(const void *plan, char *const *data) {
    return run_norm(normalize_rows, plan, data, 1);
}

static int kernel_normalize_backward(const void *plan, char *const *data) {
    return run_norm(normalize_blocks_backward, plan, data, ((const pg_norm_plan *)plan)->block);
}
