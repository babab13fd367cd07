/* Taking, putting and adding single elements by index arrays. pg_elements_plan has the layout. */

/* A part of `dense`, seen as a matrix whose rows are along its last axis. */
typedef struct {
    int64_t first_row, end_row, first_col, end_col;
} region;

/* ADD_WIDELY adds to an x of doubles. CLEAR_TERMS prepares the partial sums that ADD will use. */
enum movement { TAKE, PUT, ADD, ADD_WIDELY, ADD_INTEGERS, CLEAR_TERMS };
typedef BY_WIDTH(uint32_t, uint64_t) wrapping_integer;

typedef struct {
    const pg_elements_plan *plan;
    char *dense, *x;
    char *const *indices;
    int *status;
    enum movement how;
} elements_job;

INLINE void move_element(enum movement how, int bytes, char *restrict dense, int64_t j,
                         char *restrict x, int64_t at) {
    if (how == TAKE) memcpy(dense + j * bytes, x + at * bytes, (size_t)bytes);
    if (how == PUT) memcpy(x + at * bytes, dense + j * bytes, (size_t)bytes);
    if (how == ADD) ((real *)x)[at] += ((real *)dense)[j];
    if (how == ADD_WIDELY) ((double *)x)[at] += ((real *)dense)[j];
    if (how == ADD_INTEGERS) ((wrapping_integer *)x)[at] += ((wrapping_integer *)dense)[j];
}

INLINE void note_term(enum movement how, partial_sums *s, uint8_t *terms, int64_t row, int64_t at) {
    if (how == CLEAR_TERMS) terms[row] = 0;
    else if (s) count_term(s, terms, row, at);
}

/* Only TAKE checks the indices, and can fail: the others must know before they write. */
INLINE int move_rows(enum movement how, int bytes, partial_sums *s, const elements_job *job,
                     region part) {
    const pg_elements_plan *plan = job->plan;
    int last = plan->ndim - 1;
    int64_t cols = part.end_col - part.first_col, step = plan->strides[last];
    char *x = job->x;
    uint8_t *terms = s ? s->terms : NULL;
#define ADVANCE(at, index, length, stride)                                                         \
    do {                                                                                           \
        int64_t place = index;                                                                     \
        if (__builtin_expect((uint64_t)place >= (uint64_t)(length), 0)) {                          \
            if (how == TAKE && (place >= 0 || place < -(length))) return PG_OUT_OF_RANGE;          \
            place += length;                                                                       \
        }                                                                                          \
        at += place * (stride);                                                                    \
    } while (0)
#define MOVE(at) (move_element(how, bytes, dense, j, x, at), note_term(how, s, terms, at, at))
    for (int64_t row = part.first_row; row < part.end_row; row++) {
        char *dense = job->dense + (row * plan->shape[last] + part.first_col) * bytes;
        int64_t start =
            plan->start + offset_of(row, last, plan->shape, plan->strides) + part.first_col * step;
        struct {
            const int64_t *index;
            int64_t length, stride;
        } varying[PG_MAX_DIMS]; /* the indices that change along the row */
        int count = 0;
        for (int k = 0; k < plan->indices; k++) {
            const pg_index *axis = &plan->index[k];
            const int64_t *index =
                (const int64_t *)job->indices[k] + offset_of(row, last, plan->shape, axis->steps);
            if (axis->steps[last])
                varying[count++] =
                    (typeof(*varying)){index + part.first_col, axis->length, axis->stride};
            else ADVANCE(start, *index, axis->length, axis->stride);
        }
        if (count == 0 && step == 1) {
            for (int64_t j = 0; j < cols; j++) move_element(how, bytes, dense, j, x, start + j);
            if (s) note_term(how, s, terms, start / cols, start);
        } else if (count == 1 && step == 0 && varying[0].stride == 1) { /* picking within a row */
            typeof(*varying) one = varying[0];
            char *line = x + start * (how == ADD_WIDELY ? 8 : bytes);
            _Pragma("GCC unroll 4") for (int64_t j = 0; j < cols; j++) {
                int64_t at = 0;
                ADVANCE(at, one.index[j], one.length, 1);
                move_element(how, bytes, dense, j, line, at);
                note_term(how, s, terms, start + at, start + at);
            }
        } else if (count == 1) {
            typeof(*varying) one = varying[0];
            for (int64_t j = 0; j < cols; j++, start += step) {
                int64_t at = start;
                ADVANCE(at, one.index[j], one.length, one.stride);
                MOVE(at);
            }
        } else
            for (int64_t j = 0; j < cols; j++, start += step) {
                int64_t at = start;
                for (int k = 0; k < count; k++)
                    ADVANCE(at, varying[k].index[j], varying[k].length, varying[k].stride);
                MOVE(at);
            }
    }
#undef MOVE
#undef ADVANCE
    return PG_OK;
}

INLINE region whole_rows(const pg_elements_plan *plan, int64_t begin, int64_t end) {
    return (region){begin, end, 0, plan->shape[plan->ndim - 1]};
}

static int any_index_outside(const pg_elements_plan *plan, char *const *indices) {
    for (int k = 0; k < plan->indices; k++) {
        pg_index axis = plan->index[k];
        if (any_outside((const int64_t *)indices[k], axis.count, -axis.length, axis.length))
            return 1;
    }
    return 0;
}

/* The same plan for rows.h, which is quicker, if it picks rows of a matrix. Else `count` is 0. */
static pg_rows_plan as_rows(const pg_elements_plan *plan) {
    pg_index axis = plan->index[0];
    int is_matrix = plan->ndim == 2 && plan->indices == 1 && !plan->start && !plan->strides[0];
    if (!is_matrix || plan->strides[1] != 1 || axis.steps[1] || axis.stride != plan->shape[1] ||
        axis.count != plan->shape[0])
        return (pg_rows_plan){0};
    return (pg_rows_plan){NULL, axis.count, axis.length, axis.stride * plan->item_bytes,
                          -axis.length};
}

#if REAL_BITS == 32 /* these only move bytes, so one of an ISA's builds is enough */
INLINE int copy_elements(enum movement how, const elements_job *job, region part) {
    switch (job->plan->item_bytes) { /* a constant size makes memcpy one move */
    case 1: return move_rows(how, 1, NULL, job, part);
    case 2: return move_rows(how, 2, NULL, job, part);
    case 4: return move_rows(how, 4, NULL, job, part);
    default: return move_rows(how, 8, NULL, job, part);
    }
}

/* A task is a row, or an element if there is only one row. */
static void take_elements(const void *context, int64_t begin, int64_t end) {
    const elements_job *job = context;
    int is_one_row = job->plan->rows == 1;
    region part = is_one_row ? (region){0, 1, begin, end} : whole_rows(job->plan, begin, end);
    if (copy_elements(TAKE, job, part))
        __atomic_store_n(job->status, PG_OUT_OF_RANGE, __ATOMIC_RELAXED);
}

static int kernel_take_elements(const void *arguments, char *const *data) {
    const pg_elements_plan *plan = arguments;
    pg_rows_plan rows = as_rows(plan);
    if (rows.count) return kernel_take_rows(&rows, data);
    int status = PG_OK;
    int64_t cols = plan->shape[plan->ndim - 1];
    pg_parallel(take_elements, &(elements_job){plan, data[0], data[1], data + 2, &status, TAKE},
                plan->rows == 1 ? cols : plan->rows, (double)plan->rows * (double)(20 + 2 * cols));
    return status;
}

/* On one thread and in order, so that the last value stays where an index repeats. */
static int kernel_put_elements(const void *arguments, char *const *data) {
    const pg_elements_plan *plan = arguments;
    if (any_index_outside(plan, data + 2)) return PG_OUT_OF_RANGE;
    return copy_elements(PUT, &(elements_job){plan, data[1], data[0], data + 2, NULL, PUT},
                         whole_rows(plan, 0, plan->rows));
}
#endif

/* Whether each row of `dense` goes to a run of neighbours in x. */
static int adds_runs(const pg_elements_plan *plan) {
    int last = plan->ndim - 1, is_run = plan->strides[last] == 1;
    for (int k = 0; k < plan->indices; k++) is_run &= !plan->index[k].steps[last];
    return is_run;
}

/* Whether one element may get too many terms for a plain sum. A double has digits to spare. */
static int has_long_sums(const pg_elements_plan *plan) {
    int64_t most_terms = 1; /* only the indices' own axes can come back to an element */
    for (int d = 0; d < plan->ndim; d++) most_terms *= plan->strides[d] ? 1 : plan->shape[d];
    return REAL_BITS == 32 && !plan->integers && most_terms > 4 * SPILL_TERMS;
}

static int add_in_pieces(const elements_job *job, region part) {
    int64_t cols = part.end_col - part.first_col, width = adds_runs(job->plan) ? cols : 1;
    int64_t rows = ceil_div(job->plan->size, width);
    int64_t count = (part.end_row - part.first_row) * cols / width;
    partial_sums s = new_partial_sums((real *)job->x, rows, width, count);
    if (!s.starts) return PG_NO_MEMORY;
    if (rows > SPARSE_ROWS * count) move_rows(CLEAR_TERMS, REAL_BYTES, &s, job, part);
    else memset(s.terms, 0, (size_t)rows);
    move_rows(ADD, REAL_BYTES, &s, job, part);
    finish_partial_sums(&s);
    return PG_OK;
}

static void add_region(const elements_job *job, region part) {
    if (job->plan->integers) move_rows(ADD_INTEGERS, REAL_BYTES, NULL, job, part);
    else if (!has_long_sums(job->plan)) move_rows(ADD, REAL_BYTES, NULL, job, part);
    else if (job->how == ADD_WIDELY) move_rows(ADD_WIDELY, REAL_BYTES, NULL, job, part);
    else if (add_in_pieces(job, part))
        __atomic_store_n(job->status, PG_NO_MEMORY, __ATOMIC_RELAXED);
}

static void add_along_first_axis(const void *context, int64_t begin, int64_t end) {
    const elements_job *job = context;
    int64_t rows = job->plan->rows / job->plan->shape[0];
    add_region(job, whole_rows(job->plan, begin * rows, end * rows));
}

#define STRIP_COLS 32 /* with fewer, threads would mostly write to the same cache lines */
static void add_strips(const void *context, int64_t begin, int64_t end) {
    const elements_job *job = context;
    int64_t cols = job->plan->shape[job->plan->ndim - 1];
    add_region(job,
               (region){0, job->plan->rows, begin * STRIP_COLS, least(end * STRIP_COLS, cols)});
}

/* Threads share an axis that x has too, so that no two add to the same element. */
static void add_all(const elements_job *job) {
    const pg_elements_plan *plan = job->plan;
    int last = plan->ndim - 1;
    double cycles = (double)(plan->rows * plan->shape[last]);
    if (last > 0 && plan->strides[0])
        pg_parallel_evenly(add_along_first_axis, job, plan->shape[0], cycles);
    else if (plan->strides[last])
        pg_parallel_evenly(add_strips, job, ceil_div(plan->shape[last], STRIP_COLS), cycles);
    else add_region(job, whole_rows(plan, 0, plan->rows));
}

typedef struct {
    real *narrow;
    double *wide;
    int widens;
} width_job;

static void change_width(const void *context, int64_t begin, int64_t end) {
    const width_job job = *(const width_job *)context;
    if (job.widens)
        for (int64_t i = begin; i < end; i++) job.wide[i] = job.narrow[i];
    else
        for (int64_t i = begin; i < end; i++) job.narrow[i] = (real)job.wide[i];
}

static int kernel_add_elements(const void *arguments, char *const *data) {
    const pg_elements_plan *plan = arguments;
    pg_rows_plan rows = as_rows(plan);
    if (rows.count && !plan->integers)
        return run_rows(add_rows_into, &rows, data, rows.rows, rows.count);
    if (any_index_outside(plan, data + 2)) return PG_OUT_OF_RANGE;
    int status = PG_OK;
    int64_t count = plan->rows * plan->shape[plan->ndim - 1];
    if (!has_long_sums(plan) || adds_runs(plan) || plan->size > 2 * count) {
        add_all(&(elements_job){plan, data[1], data[0], data + 2, &status, ADD});
        return status;
    }
    /* Adding to a copy in doubles costs less than counting each element's terms. */
    double *wide = pg_borrow(plan->size * 8), cycles = (double)plan->size / 8;
    if (!wide) return PG_NO_MEMORY;
    pg_parallel_evenly(change_width, &(width_job){(real *)data[0], wide, 1}, plan->size, cycles);
    add_all(&(elements_job){plan, data[1], (char *)wide, data + 2, &status, ADD_WIDELY});
    pg_parallel_evenly(change_width, &(width_job){(real *)data[0], wide, 0}, plan->size, cycles);
    pg_give_back(wide);
    return status;
}
