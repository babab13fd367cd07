/* Partial sums for a scatter-add, in which an index picks the row that each term is added to.
 *
 * After every SPILL_TERMS additions to a row, its sum spills to a queue and starts again from 0.
 * The queue is added back at the end in the same way, so no sum ever has more terms than that. */

#define SPILL_TERMS 256 /* where a uint8_t wraps */
#define SPARSE_ROWS                                                                                \
    128 /* with so many rows for each term, only those in use have their count set */

/* A row is a run of `width` totals. No two overlap, so start / width numbers them. */
typedef struct {
    real *totals;
    int64_t width;
    uint8_t *terms; /* of each row */
    int64_t queued, *starts;
    real *sums;
} partial_sums;

/* For up to `count` additions. `starts` is NULL if there is no memory. The caller sets `terms` to
 * 0 for the rows that it will use. */
static partial_sums new_partial_sums(real *totals, int64_t rows, int64_t width, int64_t count) {
    int64_t capacity = count / (SPILL_TERMS - 1);
    int64_t *memory = pg_allocate(capacity * (8 + width * REAL_BYTES) + rows);
    if (!memory) return (partial_sums){0};
    real *sums = (real *)(memory + capacity);
    return (partial_sums){totals, width, (uint8_t *)(sums + capacity * width), 0, memory, sums};
}

static void spill(partial_sums *s, int64_t start) {
    size_t bytes = (size_t)(s->width * REAL_BYTES);
    memcpy(s->sums + s->queued * s->width, s->totals + start, bytes);
    memset(s->totals + start, 0, bytes);
    s->starts[s->queued++] = start;
}

/* Call it after each addition. `terms` is s->terms, which a caller can keep in a register. */
INLINE void count_term(partial_sums *s, uint8_t *terms, int64_t row, int64_t start) {
    if (__builtin_expect(++terms[row] == 0, 0)) spill(s, start);
}

/* Adds the queue back, and frees it. */
static void finish_partial_sums(partial_sums *s) {
    for (int64_t i = 0; i < s->queued; i++) {
        int64_t start = s->starts[i];
        for (int64_t j = 0; j < s->width; j++) s->totals[start + j] += s->sums[i * s->width + j];
        count_term(s, s->terms, start / s->width, start);
    }
    free(s->starts);
}
