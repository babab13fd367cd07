/* Taking, putting and adding single elements by index arrays. pg_elements_plan has the layout. */

typedef struct {
    const pg_elements_plan *plan;
    char *dense, *x;
    char *const *indices;
    int *status;
} elements_job;

/* A part of `dense`, seen as a matrix whose rows are along its last axis. */
typedef struct {
    int64_t first_row, end_row, first_col, end_col;
} region;

/* CLEAR_TERMS prepares the partial sums that ADD will use, if it has any. */
enum movement { TAKE, PUT, ADD, ADD_INTEGERS, CLEAR_TERMS };
typedef BY_WIDTH(uint32_t, uint64_t) wrapping_integer;

INLINE void move_element(enum movement how, int bytes, char *restrict dense, int64_t j,
                         char *restrict x, int64_t at) {
    if (how == TAKE) memcpy(dense + j * bytes, x + at * bytes, (size_t)bytes);
    if (how == PUT) memcpy(x + at * bytes, dense + j * bytes, (size_t)bytes);
    if (how == ADD) ((real *)x)[at] += ((real *)dense)[j];
    if (how == ADD_INTEGERS) ((wrapping_integer *)x)[at] += ((wrapping_integer *)dense)[j];
}

INLINE void note_term(enum movement how, partial_sums *s, uint8_t *terms, int64_t row, int64_t at) {
    if (how == CLEAR_TERMS) terms[row] = 0;
    else if (s) count_term(s, terms, row, at);
}

INLINE int64_t place_of(int64_t index, int64_t length) {
    return index < 0 ? index + length : index;
}

INLINE void move_rows(enum movement how, int bytes, partial_sums *s, const elements_job *job,
                      region part) {
    const pg_elements_plan *plan = job->plan;
    int last = plan->ndim - 1;
    int64_t cols = part.end_col - part.first_col, step = plan->strides[last];
    char *x = job->x;
    uint8_t *terms = s ? s->terms : NULL;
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
            else start += place_of(*index, axis->length) * axis->stride;
        }
        if (count == 0 && step == 1) {
            for (int64_t j = 0; j < cols; j++) move_element(how, bytes, dense, j, x, start + j);
            if (s) note_term(how, s, terms, start / cols, start);
        } else if (count == 1 && step == 0 && varying[0].stride == 1) { /* picking within a row */
            typeof(*varying) one = varying[0];
            char *line = x + start * bytes;
            _Pragma("GCC unroll 4") for (int64_t j = 0; j < cols; j++) {
                int64_t at = place_of(one.index[j], one.length);
                move_element(how, bytes, dense, j, line, at);
                note_term(how, s, terms, start + at, start + at);
            }
        } else if (count == 1) {
            typeof(*varying) one = varying[0];
            for (int64_t j = 0; j < cols; j++, start += step) {
                int64_t at = start + place_of(one.index[j], one.length) * one.stride;
                MOVE(at);
            }
        } else
            for (int64_t j = 0; j < cols; j++, start += step) {
                int64_t at = start;
                for (int k = 0; k < count; k++)
                    at += place_of(varying[k].index[j], varying[k].length) * varying[k].stride;
                MOVE(at);
            }
    }
#undef MOVE
}

INLINE region whole_rows(const pg_elements_plan *plan, int64_t begin, int64_t end) {
    return (region){begin, end, 0, plan->shape[plan->ndim - 1]};
}

static int any_index_outside(const pg_elements_plan *plan, char *const *indices) {
    int64_t signs = 0; /* negative once an index is outside */
    for (int k = 0; k < plan->indices; k++) {
        const uint64_t *index = (const uint64_t *)indices[k],
                       length = (uint64_t)plan->index[k].length;
        for (int64_t i = 0, count = plan->index[k].count; i < count; i++)
            signs |= (int64_t)((index[i] + length) | (length - 1 - index[i]));
    }
    return signs < 0;
}

#if REAL_BITS == 32 /* these only move bytes, so one of an ISA's builds is enough */
INLINE void copy_elements(enum movement how, const elements_job *job, region part) {
    switch (job->plan->item_bytes) { /* a constant size makes memcpy one move */
    case 1: move_rows(how, 1, NULL, job, part); break;
    case 2: move_rows(how, 2, NULL, job, part); break;
    case 4: move_rows(how, 4, NULL, job, part); break;
    default: move_rows(how, 8, NULL, job, part);
    }
}

/* A task is a row, or an element if there is only one row. */
static void take_elements(const void *context, int64_t begin, int64_t end) {
    const elements_job *job = context;
    int is_one_row = job->plan->rows == 1;
    copy_elements(TAKE, job,
                  is_one_row ? (region){0, 1, begin, end} : whole_rows(job->plan, begin, end));
}

static int kernel_take_elements(const void *arguments, char *const *data) {
    const pg_elements_plan *plan = arguments;
    if (any_index_outside(plan, data + 2)) return PG_OUT_OF_RANGE;
    int64_t cols = plan->shape[plan->ndim - 1];
    pg_parallel(take_elements, &(elements_job){plan, data[0], data[1], data + 2, NULL},
                plan->rows == 1 ? cols : plan->rows, (double)plan->rows * (double)(20 + 2 * cols));
    return PG_OK;
}

/* On one thread and in order, so that the last value stays where an index repeats. */
static int kernel_put_elements(const void *arguments, char *const *data) {
    const pg_elements_plan *plan = arguments;
    if (any_index_outside(plan, data + 2)) return PG_OUT_OF_RANGE;
    copy_elements(PUT, &(elements_job){plan, data[1], data[0], data + 2, NULL},
                  whole_rows(plan, 0, plan->rows));
    return PG_OK;
}
#endif

static void add_region(const elements_job *job, region part) {
    const pg_elements_plan *plan = job->plan;
    if (plan->integers) return move_rows(ADD_INTEGERS, REAL_BYTES, NULL, job, part);
    int64_t most_terms = 1; /* of one element: only the indices' own axes can come back to it */
    for (int d = 0; d < plan->ndim; d++) most_terms *= plan->strides[d] ? 1 : plan->shape[d];
    if (most_terms <= 4 * SPILL_TERMS) return move_rows(ADD, REAL_BYTES, NULL, job, part);

    int last = plan->ndim - 1, adds_runs = plan->strides[last] == 1;
    for (int k = 0; k < plan->indices; k++) adds_runs &= !plan->index[k].steps[last];
    int64_t cols = part.end_col - part.first_col, width = adds_runs ? cols : 1;
    int64_t rows = ceil_div(plan->size, width),
            count = (part.end_row - part.first_row) * cols / width;
    partial_sums s = new_partial_sums((real *)job->x, rows, width, count);
    if (!s.starts) return __atomic_store_n(job->status, PG_NO_MEMORY, __ATOMIC_RELAXED);
    /* A few rows of a large table must not cost as much as the table. */
    if (rows > 128 * count) move_rows(CLEAR_TERMS, REAL_BYTES, &s, job, part);
    else memset(s.terms, 0, (size_t)rows);
    move_rows(ADD, REAL_BYTES, &s, job, part);
    finish_partial_sums(&s);
}

static void add_along_first_axis(const void *context, int64_t begin, int64_t end) {
    const elements_job *job = context;
    int64_t rows = job->plan->rows / job->plan->shape[0];
    add_region(job, whole_rows(job->plan, begin * rows, end * rows));
}

#define STRIP_COLS 64 /* with fewer, threads would mostly write to the same cache lines */
static void add_strips(const void *context, int64_t begin, int64_t end) {
    const elements_job *job = context;
    int64_t cols = job->plan->shape[job->plan->ndim - 1];
    add_region(job,
               (region){0, job->plan->rows, begin * STRIP_COLS, least(end * STRIP_COLS, cols)});
}

/* Threads share an axis that x has too, so that no two add to the same element. */
static int kernel_add_elements(const void *arguments, char *const *data) {
    const pg_elements_plan *plan = arguments;
    if (any_index_outside(plan, data + 2)) return PG_OUT_OF_RANGE;
    int status = PG_OK, last = plan->ndim - 1;
    elements_job job = {plan, data[1], data[0], data + 2, &status};
    double cycles = (double)(plan->rows * plan->shape[last]);
    if (last > 0 && plan->strides[0])
        pg_parallel_evenly(add_along_first_axis, &job, plan->shape[0], cycles);
    else if (plan->strides[last])
        pg_parallel_evenly(add_strips, &job, ceil_div(plan->shape[last], STRIP_COLS), cycles);
    else add_region(&job, whole_rows(plan, 0, plan->rows));
    return status;
}
