/* Gathering rows by index, and adding them back. */

#define PREFETCHED_BYTES 1024
#define LISTED_TERMS 256
#define ROWS_AHEAD 4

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

/* It lists its own terms a few at a time, which needs no branch and lets it prefetch their rows. */
INLINE void add_sized_rows(const rows_job job, partial_sums *s, int64_t begin, int64_t end,
                           int64_t cols) {
    uint8_t *terms = s ? s->terms : NULL;
    int64_t head = cols < LANES ? 0 : least(cols * REAL_BYTES, PREFETCHED_BYTES);
    for (int64_t first = 0; first < job.plan->count; first += LISTED_TERMS) {
        int64_t own[LISTED_TERMS], rows[LISTED_TERMS], count = 0;
        for (int64_t i = first, last = least(first + LISTED_TERMS, job.plan->count); i < last;
             i++) {
            int64_t row = row_at(&job, i);
            own[count] = i, rows[count] = row;
            count += (uint64_t)(row - begin) < (uint64_t)(end - begin);
        }
        for (int64_t k = 0; k < count; k++) {
            for (int64_t j = 0, next = k + ROWS_AHEAD; j < head && next < count; j += 64) {
                __builtin_prefetch(job.out + rows[next] * cols * REAL_BYTES + j, 1);
                __builtin_prefetch(job.x + own[next] * cols * REAL_BYTES + j);
            }
            real *total = (real *)job.out + rows[k] * cols;
            const real *x = (const real *)job.x + own[k] * cols;
            int64_t j = 0;
            for (; j + LANES <= cols; j += LANES)
                v_store(total + j, v_load(total + j) + v_load(x + j));
            _Pragma("GCC unroll 1") for (; j < cols; j++) total[j] += x[j];
            if (s) count_term(s, terms, rows[k] - begin, (rows[k] - begin) * cols);
        }
    }
}

/* Each thread owns a range of the result's rows, and adds to them in the order of the index. */
static void add_rows_into(const void *context, int64_t begin, int64_t end) {
    const rows_job *job = context;
    int64_t cols = job->plan->row_bytes / REAL_BYTES, count = job->plan->count;
    if (count < SPILL_TERMS) return add_sized_rows(*job, NULL, begin, end, cols);
    partial_sums s = new_partial_sums((real *)job->out + begin * cols, end - begin, cols, count);
    if (!s.starts) return __atomic_store_n(job->failed, 1, __ATOMIC_RELAXED);
    if (end - begin <= SPARSE_ROWS * count) memset(s.terms, 0, (size_t)(end - begin));
    else
        for (int64_t i = 0; i < count; i++)
            if (row_at(job, i) >= begin && row_at(job, i) < end)
                s.terms[row_at(job, i) - begin] = 0;
    if (cols == 1) add_sized_rows(*job, &s, begin, end, 1);
    else add_sized_rows(*job, &s, begin, end, cols);
    finish_partial_sums(&s);
}

static void add_rows(const void *context, int64_t begin, int64_t end) {
    const rows_job *job = context;
    int64_t bytes = job->plan->row_bytes;
    memset(job->out + begin * bytes, 0, (size_t)((end - begin) * bytes));
    add_rows_into(job, begin, end);
}

typedef struct {
    const uint64_t *index;
    uint64_t lowest, highest;
    int *found;
} bounds_job;

static void check_bounds(const void *context, int64_t begin, int64_t end) {
    const bounds_job job = *(const bounds_job *)context;
    uint64_t signs = 0;
    for (int64_t i = begin; i < end; i++)
        signs |= (job.index[i] - job.lowest) | (job.highest - job.index[i]);
    if (signs >> 63) __atomic_store_n(job.found, 1, __ATOMIC_RELAXED);
}

static int any_outside(const int64_t *index, int64_t count, int64_t lowest, int64_t length) {
    int found = 0;
    bounds_job job = {(const uint64_t *)index, (uint64_t)lowest, (uint64_t)length - 1, &found};
    pg_parallel_evenly(check_bounds, &job, count, (double)count / 4);
    return found;
}

/* Checks every index before any is used. Threads share `tasks`, and `touched` rows are the work. */
static int run_rows(pg_task task, const pg_rows_plan *plan, char *const *data, int64_t tasks,
                    int64_t touched) {
    int failed = 0;
    rows_job job = {plan, data[0], data[1], (const int64_t *)data[2], &failed};
    if (any_outside(job.index, plan->count, plan->lowest_index, plan->rows)) return PG_OUT_OF_RANGE;
    pg_parallel_evenly(task, &job, tasks, (double)touched * (2 + (double)plan->row_bytes / 24));
    return failed ? PG_NO_MEMORY : PG_OK;
}

static int kernel_take_rows(const void *arguments, char *const *data) {
    const pg_rows_plan *plan = arguments;
    return run_rows(take_rows, plan, data, plan->count, plan->count);
}

static int kernel_add_rows(const void *arguments, char *const *data) {
    const pg_rows_plan *plan = arguments;
    return run_rows(add_rows, plan, data, plan->rows, most(plan->rows, plan->count));
}
