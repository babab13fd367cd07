/* Taking, putting and adding single elements by index arrays. pg_elements_plan has the layout. */

typedef struct {
    const pg_elements_plan *plan;
    char *dense, *x;
    char *const *indices;
} elements_job;

/* `bytes` is an element's size to take it, minus that to put it, or 0 to add it, in pieces if there
 * are partial sums. */
INLINE void move_element(int bytes, partial_sums *s, uint8_t *terms, char *dense, int64_t j,
                         char *x, int64_t at) {
    if (bytes > 0) memcpy(dense + j * bytes, x + at * bytes, (size_t)bytes);
    else if (bytes < 0) memcpy(x + at * -bytes, dense + j * -bytes, (size_t)-bytes);
    else ((real *)x)[at] += ((real *)dense)[j];
    if (s) count_term(s, terms, at, at);
}

INLINE int64_t place_of(int64_t index, int64_t length) {
    return index < 0 ? index + length : index;
}

INLINE void move_rows(int bytes, partial_sums *s, const elements_job *job, int64_t begin,
                      int64_t end) {
    const pg_elements_plan *plan = job->plan;
    int last = plan->ndim - 1;
    int64_t cols = plan->shape[last], step = plan->strides[last];
    int64_t size = bytes ? abs(bytes) : REAL_BYTES;
    char *x = job->x;
    uint8_t *terms = s ? s->terms : NULL;
    for (int64_t row = begin; row < end; row++) {
        char *dense = job->dense + row * cols * size;
        int64_t start = plan->start + offset_of(row, last, plan->shape, plan->strides);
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
                varying[count++] = (typeof(*varying)){index, axis->length, axis->stride};
            else start += place_of(*index, axis->length) * axis->stride;
        }
        if (count == 0 && step == 1) {
            for (int64_t j = 0; j < cols; j++)
                move_element(bytes, NULL, NULL, dense, j, x, start + j);
            if (s) count_term(s, terms, start / cols, start);
        } else if (count == 1 && step == 0 && varying[0].stride == 1) { /* picking within a row */
            typeof(*varying) one = varying[0];
            char *line = s ? x : x + start * size;
            _Pragma("GCC unroll 4") for (int64_t j = 0; j < cols; j++)
                move_element(bytes, s, terms, dense, j, line,
                             (s ? start : 0) + place_of(one.index[j], one.length));
        } else if (count == 1) {
            typeof(*varying) one = varying[0];
            for (int64_t j = 0; j < cols; j++, start += step)
                move_element(bytes, s, terms, dense, j, x,
                             start + place_of(one.index[j], one.length) * one.stride);
        } else
            for (int64_t j = 0; j < cols; j++, start += step) {
                int64_t at = start;
                for (int k = 0; k < count; k++)
                    at += place_of(varying[k].index[j], varying[k].length) * varying[k].stride;
                move_element(bytes, s, terms, dense, j, x, at);
            }
    }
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
static void take_elements(const void *context, int64_t begin, int64_t end) {
    const elements_job *job = context;
    switch (job->plan->item_bytes) { /* a constant size makes memcpy one move */
    case 1: move_rows(1, NULL, job, begin, end); break;
    case 2: move_rows(2, NULL, job, begin, end); break;
    case 4: move_rows(4, NULL, job, begin, end); break;
    default: move_rows(8, NULL, job, begin, end);
    }
}

static int kernel_take_elements(const void *arguments, char *const *data) {
    const pg_elements_plan *plan = arguments;
    if (any_index_outside(plan, data + 2)) return PG_OUT_OF_RANGE;
    pg_parallel(take_elements, &(elements_job){plan, data[0], data[1], data + 2}, plan->rows,
                (double)plan->rows * (double)(20 + 2 * plan->shape[plan->ndim - 1]));
    return PG_OK;
}

/* On one thread and in order, so that the last value stays where an index repeats. */
static int kernel_put_elements(const void *arguments, char *const *data) {
    const pg_elements_plan *plan = arguments;
    if (any_index_outside(plan, data + 2)) return PG_OUT_OF_RANGE;
    elements_job job = {plan, data[1], data[0], data + 2};
    switch (plan->item_bytes) {
    case 1: move_rows(-1, NULL, &job, 0, plan->rows); break;
    case 2: move_rows(-2, NULL, &job, 0, plan->rows); break;
    case 4: move_rows(-4, NULL, &job, 0, plan->rows); break;
    default: move_rows(-8, NULL, &job, 0, plan->rows);
    }
    return PG_OK;
}
#endif

/* On one thread, since any two rows may add to the same element. */
static int kernel_add_elements(const void *arguments, char *const *data) {
    const pg_elements_plan *plan = arguments;
    if (any_index_outside(plan, data + 2)) return PG_OUT_OF_RANGE;
    elements_job job = {plan, data[1], data[0], data + 2};
    int64_t most_terms = 1; /* of one element: only the indices' own axes can come back to it */
    for (int d = 0; d < plan->ndim; d++) most_terms *= plan->strides[d] ? 1 : plan->shape[d];
    if (most_terms <= 4 * SPILL_TERMS) {
        move_rows(0, NULL, &job, 0, plan->rows);
        return PG_OK;
    }
    int last = plan->ndim - 1, whole_rows = plan->strides[last] == 1;
    for (int k = 0; k < plan->indices; k++) whole_rows &= !plan->index[k].steps[last];
    int64_t width = whole_rows ? plan->shape[last] : 1;
    partial_sums s = new_partial_sums((real *)job.x, ceil_div(plan->size, width), width,
                          plan->rows * plan->shape[last] / width);
    if (!s.starts) return PG_NO_MEMORY;
    move_rows(0, &s, &job, 0, plan->rows);
    finish_partial_sums(&s);
    return PG_OK;
}
