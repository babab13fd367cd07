/* Adding many terms to places that an index picks, in pieces.
 *
 * After every SPILL_TERMS additions to a place, its sum moves to a queue and starts again from 0.
 * The queue is added back at the end in the same way, so no sum ever has more terms than that. */

#define SPILL_TERMS 256 /* where a uint8_t wraps */

/* A place is a run of `width` totals. No two overlap, so start / width numbers them. */
typedef struct {
    real *totals;
    int64_t width;
    uint8_t *terms; /* of each place */
    int64_t queued, *starts;
    real *sums;
} spills;

/* For up to `count` additions. `starts` is NULL if there is no memory. */
static spills new_spills(real *totals, int64_t places, int64_t width, int64_t count) {
    int64_t room = count / (SPILL_TERMS - 1);
    int64_t *memory = pg_allocate(room * (8 + width * REAL_BYTES) + places);
    if (!memory) return (spills){0};
    real *sums = (real *)(memory + room);
    return (spills){totals, width, memset(sums + room * width, 0, (size_t)places), 0, memory, sums};
}

static void spill(spills *s, int64_t start) {
    size_t bytes = (size_t)(s->width * REAL_BYTES);
    memcpy(s->sums + s->queued * s->width, s->totals + start, bytes);
    memset(s->totals + start, 0, bytes);
    s->starts[s->queued++] = start;
}

/* Call it after each addition. `terms` is s->terms, which a caller can keep in a register. */
INLINE void count_term(spills *s, uint8_t *terms, int64_t place, int64_t start) {
    if (__builtin_expect(++terms[place] == 0, 0)) spill(s, start);
}

/* Adds the queue back, and frees it. */
static void finish_spills(spills *s) {
    for (int64_t i = 0; i < s->queued; i++) {
        int64_t start = s->starts[i];
        for (int64_t j = 0; j < s->width; j++) s->totals[start + j] += s->sums[i * s->width + j];
        count_term(s, s->terms, start / s->width, start);
    }
    free(s->starts);
}
