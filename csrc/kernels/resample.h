/* Resampling along an axis: each result is a weighted sum of a few inputs, its taps. */

typedef struct {
    const pg_resample_plan *plan;
    real *y;
    const real *x;
    const int64_t *starts, *indices;
    const real *weights;
    int *failed;
    int64_t copied_start, copied_stop; /* results that are a plain copy of neighbouring inputs */
} resample_job;

/* Computes result i, where each value of the axis is a row of `inner`. */
INLINE void sum_taps(const resample_job *job, real *y, const real *x, int64_t i, int64_t inner) {
    for (int64_t j = 0; j < inner; j += LANES) {
        vec sum = {0};
        for (int64_t tap = job->starts[i]; tap < job->starts[i + 1]; tap++)
            sum += v_load_upto(x + job->indices[tap] * inner + j, inner - j) * job->weights[tap];
        v_store_upto(y + i * inner + j, sum, inner - j);
    }
}

static void resample_rows(const void *context, int64_t begin, int64_t end) {
    const resample_job job = *(const resample_job *)context;
    const pg_resample_plan p = *job.plan;
    for (int64_t k = begin; k < end; k++)
        for (int64_t i = 0; i < p.count; i++)
            sum_taps(&job, job.y + k * p.count * p.inner, job.x + k * p.length * p.inner, i,
                     p.inner);
}

/* Along the last axis, LANES rows at a time are transposed, one to a lane. */
static void resample_last_axis(const void *context, int64_t begin, int64_t end) {
    const resample_job job = *(const resample_job *)context;
    const pg_resample_plan p = *job.plan;
    real *x = pg_borrow((p.length + p.count) * VECTOR_BYTES);
    if (!x) return __atomic_store_n(job.failed, 1, __ATOMIC_RELAXED);
    real *y = x + p.length * LANES;
    for (int64_t first = begin * LANES; first < end * LANES; first += LANES) {
        int64_t rows = least(LANES, p.outer - first);
        matrix inputs = {job.x + first * p.length, 1, p.length}, results = {y, 1, LANES};
        copy_matrix(x, LANES, inputs, p.length, rows, LANES);
        for (int64_t i = 0; i < p.count; i++) sum_taps(&job, y, x, i, LANES);
        copy_matrix(job.y + first * p.count, p.count, results, rows, p.count, p.count);
    }
    pg_give_back(x);
}

/* The same where most results are copies, as in padding. */
static void resample_ends(const void *context, int64_t begin, int64_t end) {
    const resample_job job = *(const resample_job *)context;
    const pg_resample_plan p = *job.plan;
    int64_t copied = job.copied_stop - job.copied_start;
    for (int64_t first = begin * LANES; first < end * LANES; first += LANES) {
        int64_t rows = least(LANES, p.outer - first);
        const real *x = job.x + first * p.length;
        real *y = job.y + first * p.count;
        matrix middle = {x + job.indices[job.starts[job.copied_start]], p.length, 1};
        copy_matrix(y + job.copied_start, p.count, middle, rows, copied, copied);
        for (int64_t rest = 0; rest < p.count - copied; rest++) {
            int64_t i = rest < job.copied_start ? rest : rest + copied;
            for (int64_t k = 0; k < rows; k++) {
                double sum = 0;
                for (int64_t tap = job.starts[i]; tap < job.starts[i + 1]; tap++)
                    sum += x[k * p.length + job.indices[tap]] * job.weights[tap];
                y[k * p.count + i] = (real)sum;
            }
        }
    }
}

static void find_longest_copy(resample_job *job) {
    for (int64_t i = 0, start = 0; i < job->plan->count; i++) {
        int64_t tap = job->starts[i];
        if (job->starts[i + 1] != tap + 1 || job->weights[tap] != 1) start = i + 1;
        else if (i > start && job->indices[tap] != job->indices[tap - 1] + 1) start = i;
        if (i + 1 - start > job->copied_stop - job->copied_start)
            job->copied_start = start, job->copied_stop = i + 1;
    }
}

static int kernel_resample(const void *plan, char *const *data) {
    const pg_resample_plan *p = plan;
    int failed = 0;
    resample_job job = {p,
                        (real *)data[0],
                        (real *)data[1],
                        (int64_t *)data[2],
                        (int64_t *)data[3],
                        (real *)data[4],
                        &failed,
                        0,
                        0};
    double cycles = 4 * (double)(ceil_div(p->inner, LANES) * (p->count + job.starts[p->count]));
    if (p->inner > 1) {
        pg_parallel(resample_rows, &job, p->outer, cycles * (double)p->outer);
        return PG_OK;
    }
    find_longest_copy(&job);
    int is_mostly_copied = 4 * (job.copied_stop - job.copied_start) > 3 * p->count;
    int64_t tasks = ceil_div(p->outer, LANES);
    pg_parallel(is_mostly_copied ? resample_ends : resample_last_axis, &job, tasks,
                cycles * (double)tasks);
    return failed ? PG_NO_MEMORY : PG_OK;
}
