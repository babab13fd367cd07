/* Gathering rows by index, and adding them back. */

#define PREFETCHED_BYTES 1024

typedef struct {
    const pg_rows_plan *plan;
    char *out;
    const char *x;
    const int64_t *index;
    int *failed;
} rows_job;

INLINE int64_t row_at(const rows_job *job, int64_t i) {
    return job->index[i] < 0 ? job->index[i] + job->plan->rows : job->index[i];
}

INLINE void take_sized_rows(const rows_job *job, int64_t begin, int64_t end, int64_t bytes) {
    /* The hardware cannot guess where the next row starts, and takes a while to notice. */
    int64_t ahead = 1 + PREFETCHED_BYTES / most(bytes, 64), head = least(bytes, PREFETCHED_BYTES);
    for (int64_t i = begin; i < end; i++) {
        for (int64_t j = 0; bytes > 8 && i + ahead < end && j < head; j += 64)
            __builtin_prefetch(job->x + row_at(job, i + ahead) * bytes + j, 0, 2);
        memcpy(job->out + i * bytes, job->x + row_at(job, i) * bytes, (size_t)bytes);
    }
}

static void take_rows(const void *context, int64_t begin, int64_t end) {
    const rows_job job = *(const rows_job *)context;
    int64_t bytes = job.plan->row_bytes; /* a constant size makes memcpy one move */
    if (bytes == 4) take_sized_rows(&job, begin, end, 4);
    else if (bytes == 8) take_sized_rows(&job, begin, end, 8);
    else take_sized_rows(&job, begin, end, bytes);
}

INLINE void add_sized_rows(const rows_job job, partial_sums *s, int64_t begin, int64_t end,
                           int64_t cols) {
    uint8_t *terms = s ? s->terms : NULL;
    for (int64_t i = 0, count = job.plan->count, rows = job.plan->rows; i < count; i++) {
        int64_t row = job.index[i] < 0 ? job.index[i] + rows : job.index[i];
        if (row < begin || row >= end) continue;
        real *restrict total = (real *)job.out + row * cols;
        const real *restrict x = (const real *)job.x + i * cols;
        for (int64_t j = 0; j < cols; j++) total[j] += x[j];
        if (s) count_term(s, terms, row - begin, (row - begin) * cols);
    }
}

/* Each thread owns a range of the result's rows, and adds to them in the order of the index. */
static void add_rows(const void *context, int64_t begin, int64_t end) {
    const rows_job *job = context;
    int64_t bytes = job->plan->row_bytes, cols = bytes / REAL_BYTES;
    memset(job->out + begin * bytes, 0, (size_t)((end - begin) * bytes));
    if (job->plan->count < SPILL_TERMS) return add_sized_rows(*job, NULL, begin, end, cols);
    partial_sums s =
        new_partial_sums((real *)job->out + begin * cols, end - begin, cols, job->plan->count);
    if (!s.starts) return __atomic_store_n(job->failed, 1, __ATOMIC_RELAXED);
    memset(s.terms, 0, (size_t)(end - begin));
    if (cols == 1) add_sized_rows(*job, &s, begin, end, 1);
    else add_sized_rows(*job, &s, begin, end, cols);
    finish_partial_sums(&s);
}

/* Checks every index before any is used. */
static int run_rows(pg_task task, const pg_rows_plan *plan, char *const *data, int64_t out_rows) {
    int failed = 0;
    rows_job job = {plan, data[0], data[1], (const int64_t *)data[2], &failed};
    int64_t outside = 0;
    for (int64_t i = 0; i < plan->count; i++)
        outside |= (job.index[i] < plan->lowest_index) | (job.index[i] >= plan->rows);
    if (outside) return PG_OUT_OF_RANGE;
    pg_parallel_evenly(task, &job, out_rows,
                       (double)most(out_rows, plan->count) * (2 + (double)plan->row_bytes / 24));
    return failed ? PG_NO_MEMORY : PG_OK;
}

static int kernel_take_rows(const void *plan, char *const *data) {
    return run_rows(take_rows, plan, data, ((const pg_rows_plan *)plan)->count);
}

static int kernel_add_rows(const void *plan, char *const *data) {
    return run_rows(add_rows, plan, data, ((const pg_rows_plan *)plan)->rows);
}
