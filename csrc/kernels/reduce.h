/* Sum, product, max and min over the middle axis of (outer, length, inner).
 *
 * All combine their values pairwise: neighbours, then neighbouring pairs, and so on. That keeps a
 * long float32 sum accurate. It also lets anyone cut the axis into pieces whose length is a power
 * of two, reduce each, and reduce the results, and still get the same bits. Threads do that, and so
 * do the tiles of a fused loop. */

#define REDUCE_VECTORS 1024                 /* whose results stay in L1 */
#define REDUCE_RUN (REDUCE_VECTORS * LANES) /* a piece of a contiguous axis */
#define REDUCE_ROWS 128                     /* a piece of any other */
#define REDUCE_COLS 1024
#define STACK_ROW                                                                                  \
    (REDUCE_COLS + 5 * LANES) /* so that its rows fall in different sets of the cache */
#define REDUCE_AHEAD 4096     /* bytes, for prefetching */
#define ROWS_AT_ONCE 8

typedef vec (*combiner)(vec, vec);

typedef struct {
    real *out;
    const real *x;
    int64_t length, inner, pieces, strips;
} reduce_job;

/* The quickest order for one run, where the order does not matter. The result is in every lane. */
INLINE vec reduce_run(combiner combine, real neutral, const real *x, int64_t length) {
    vec total = v_all(neutral);
    int64_t i = 0;
    if (length >= 8 * LANES) {
        vec parts[8];
        unrolled_for (int v = 0; v < 8; v++) parts[v] = v_load(x + v * LANES);
        for (i = 8 * LANES; i + 8 * LANES <= length; i += 8 * LANES)
            unrolled_for (int v = 0; v < 8; v++)
                parts[v] = combine(parts[v], v_load(x + i + v * LANES));
        unrolled_for (int half = 4; half > 0; half /= 2)
            unrolled_for (int v = 0; v < half; v++) parts[v] = combine(parts[v], parts[v + half]);
        total = parts[0];
    }
    for (; i < length; i += LANES)
        total = combine(total, v_load_padded(x + i, length - i, neutral));
    return v_across(combine, total);
}

/* Reduces each vector of each row, of which the last may be partial, to one value. */
INLINE void reduce_vectors(combiner combine, real neutral, real *out, const real *x, int64_t rows,
                           int64_t length) {
    if (length % LANES == 0) length *= rows, rows = 1;
    int64_t count = rows * ceil_div(length, LANES), left = length;
    for (int64_t i = 0; i < count; i += LANES) {
        vec parts[LANES];
        if (left > LANES * LANES || (left == LANES * LANES && rows == 1)) {
            unrolled_for (int v = 0; v < LANES; v++) {
                __builtin_prefetch(x + REDUCE_AHEAD / REAL_BYTES + v * LANES);
                parts[v] = v_load_in_order(x + v * LANES);
            }
            x += LANES * LANES, left -= LANES * LANES;
        } else if (length < LANES && i + LANES <= count) {
            unrolled_for (int v = 0; v < LANES; v++, x += length)
                parts[v] = v_load_padded(x, length, neutral);
        } else if (rows == 1) {
            unrolled_for (int v = 0; v < LANES; v++)
                parts[v] = left > v * LANES
                               ? v_load_padded(x + v * LANES, left - v * LANES, neutral)
                               : v_all(neutral);
        } else {
            unrolled_for (int v = 0; v < LANES; v++) parts[v] = v_all(neutral);
            for (int64_t v = 0; v < least(LANES, count - i); v++) {
                parts[v] = v_load_padded(x, left, neutral);
                x += least(left, LANES), left = left > LANES ? left - LANES : length;
            }
        }
        v_store_upto(out + i, v_combine_each(combine, parts), count - i);
    }
}

#define EVEN_LANE(i) (2 * (i))
#define ODD_LANE(i) (2 * (i) + 1)
INLINE void reduce_pairs(combiner combine, real *out, const real *x, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES, x += 2 * LANES) {
        int64_t left = 2 * (count - i);
        vec a = v_load_upto(x, left), b = left > LANES ? v_load_upto(x + LANES, left - LANES) : a;
        v_store_upto(out + i, combine(SHUFFLE(a, b, EVEN_LANE), SHUFFLE(a, b, ODD_LANE)), count - i);
    }
}

/* Reduces LANES rows side by side, so that they share the work on their partial last vectors. */
INLINE vec reduce_each_row(combiner combine, real neutral, const real *x, int64_t length) {
    vec totals[16]; /* a stack, as in `reduce_down` */
    int64_t count = 0;
    for (int64_t j = 0; j < length; j += LANES) {
        vec parts[LANES];
        if (j + LANES <= length)
            unrolled_for (int v = 0; v < LANES; v++) parts[v] = v_load_in_order(x + v * length + j);
        else
            unrolled_for (int v = 0; v < LANES; v++)
                parts[v] = v_load_padded(x + v * length + j, length - j, neutral);
        vec total = v_combine_each(combine, parts);
        for (int64_t done = j / LANES; done & 1; done /= 2) total = combine(totals[--count], total);
        totals[count++] = total;
    }
    vec total = totals[--count];
    while (count > 0) total = combine(totals[--count], total);
    return total;
}

/* The max or min of a run, in any order. Of 0 and -0 it takes the last, as the pairwise order does.
 */
INLINE real extreme_of(combiner combine, real neutral, const real *x, int64_t length) {
    real top = reduce_run(combine, neutral, x, length)[0];
    if (top != 0) return top;
    while (length > LANES && !v_any(v_load(x + length - LANES) == 0)) length -= LANES;
    while (x[length - 1] != 0) length--;
    return x[length - 1];
}

INLINE void reduce_rows(combiner combine, real neutral, real *out, const real *x, int64_t rows,
                        int64_t length) {
    int is_extreme = isinf(neutral);
    if (is_extreme && (length >= 16 * LANES || rows < LANES / 2)) {
        for (int64_t i = 0; i < rows; i++)
            out[i] = extreme_of(combine, neutral, x + i * length, length);
        return;
    }
    real partial[REDUCE_VECTORS];
    for (real *to = partial; to != out; x = partial) {
        int is_ragged = length > LANES && length % LANES;
        if (is_ragged && length < 32 * LANES) /* longer rows are best read one after another */
            for (; rows >= LANES; rows -= LANES, out += LANES, x += LANES * length)
                v_store(out, reduce_each_row(combine, neutral, x, length));
        if (rows == 0) return;
        int is_halved = length < LANES && length % 2 == 0 && rows * length <= 2 * REDUCE_VECTORS;
        int64_t shorter = is_halved ? length / 2 : ceil_div(length, LANES);
        int64_t together = is_ragged && length > 8 * LANES ? 1 : rows;
        to = shorter == 1 ? out : partial;
        if (is_halved) reduce_pairs(combine, to, x, rows * shorter);
        else
            for (int64_t i = 0; i < rows; i += together)
                reduce_vectors(combine, neutral, to + i * shorter, x + i * length, together,
                               length);
        length = shorter;
    }
}

/* Up to one vector's width of a few rows, and before them the last `merged` rows of a stack. */
INLINE vec reduce_column(combiner combine, int rows, const real *x, int64_t row, int64_t cols,
                         const real *top, int merged) {
    vec parts[ROWS_AT_ONCE];
    unrolled_for (int i = 0; i < rows; i++)
        parts[i] = cols >= LANES ? v_load_in_order(x + i * row) : v_load_part(x + i * row, cols);
    unrolled_for (int gap = 1; gap < ROWS_AT_ONCE; gap *= 2)
        unrolled_for (int i = 0; i < ROWS_AT_ONCE; i += 2 * gap)
            if (i + gap < rows) parts[i] = combine(parts[i], parts[i + gap]);
    for (int i = 1; i <= merged; i++) parts[0] = combine(v_load(top - i * STACK_ROW), parts[0]);
    return parts[0];
}

INLINE void reduce_band(combiner combine, int rows, real *out, int is_padded, const real *x,
                        int64_t row, int64_t cols, const real *top, int merged) {
    int64_t j = 0;
    for (; j + LANES <= cols; j += LANES)
        v_store(out + j, reduce_column(combine, rows, x + j, row, LANES, top + j, merged));
    if (j == cols) return;
    if (cols - j >= LANES) __builtin_unreachable();
    vec last = reduce_column(combine, rows, x + j, row, cols - j, top + j, merged);
    v_store_upto(out + j, last, is_padded ? LANES : cols - j);
}

/* Reduces one set of rows, or several that have at most ROWS_AT_ONCE each. A band of rows waits on
 * a stack for the next band of its height, as a bit does for a carry when one counts in binary. */
INLINE void reduce_down(combiner combine, int64_t sets, real *out, const real *x, int64_t rows,
                        int64_t row, int64_t cols) {
    real *top = rows > ROWS_AT_ONCE ? (real *)pg_scratch() : out; /* the latter is never read */
    unsigned band = 0;
    int height = 0;
    for (; rows > ROWS_AT_ONCE; rows -= ROWS_AT_ONCE, x += ROWS_AT_ONCE * row, band++) {
        int merged = __builtin_ctz(~band);
        real *to = top - merged * STACK_ROW;
        reduce_band(combine, ROWS_AT_ONCE, to, 1, x, row, cols, top, merged);
        top = to + STACK_ROW, height += 1 - merged;
    }
#define LAST_BAND(count) /* with a constant count, the rows stay in registers */                   \
    case count:                                                                                    \
        for (; sets > 0; sets--, out += cols, x += count * row)                                    \
            reduce_band(combine, count, out, 0, x, row, cols, top, height);                        \
        break
    switch (rows) {
        LAST_BAND(1);
        LAST_BAND(2);
        LAST_BAND(3);
        LAST_BAND(4);
        LAST_BAND(5);
        LAST_BAND(6);
        LAST_BAND(7);
        LAST_BAND(8);
    }
}

INLINE void reduce_pieces(combiner combine, real neutral, const reduce_job *job, int64_t begin,
                          int64_t end) {
    int64_t length = job->length, inner = job->inner, size = inner == 1 ? REDUCE_RUN : REDUCE_ROWS;
    int64_t strip = 0, result = 0, piece = 0, outer = 0;
    if (begin > 0) {
        strip = begin % job->strips, result = begin / job->strips;
        piece = result % job->pieces, outer = result / job->pieces;
    }
    int64_t batch = 1; /* short reductions go many at a time */
    if (inner == 1 && job->pieces == 1) batch = REDUCE_VECTORS / ceil_div(length, LANES);
    else if (length <= ROWS_AT_ONCE && job->strips == 1) batch = end - begin;
    if (inner == 1 && batch > LANES) batch -= batch % LANES;
    for (int64_t task = begin; task < end; task += batch) {
        int64_t count = least(size, length - piece * size), j = strip * REDUCE_COLS;
        const real *x = job->x + (outer * length + piece * size) * inner + j;
        real *out = job->out + result * inner + j;
        int64_t sets = least(batch, end - task);
        if (inner == 1) reduce_rows(combine, neutral, out, x, sets, count);
        else reduce_down(combine, sets, out, x, count, inner, least(REDUCE_COLS, inner - j));
        if (++strip < job->strips) continue;
        strip = 0, result += batch;
        if (++piece == job->pieces) piece = 0, outer += batch;
    }
}

static void sum_pieces(const void *job, int64_t begin, int64_t end) {
    reduce_pieces(v_add, -0.0, job, begin, end); /* adding 0 would lose the sign of -0 */
}
static void prod_pieces(const void *job, int64_t begin, int64_t end) {
    reduce_pieces(v_multiply, 1, job, begin, end);
}
static void max_pieces(const void *job, int64_t begin, int64_t end) {
    reduce_pieces(v_max, -INFINITY, job, begin, end);
}
static void min_pieces(const void *job, int64_t begin, int64_t end) {
    reduce_pieces(v_min, INFINITY, job, begin, end);
}

static int reduce(pg_task task, real *out, const real *x, int64_t outer, int64_t length,
                  int64_t inner) {
    int64_t pieces = inner == 1 ? ceil_div(length, REDUCE_RUN) : ceil_div(length, REDUCE_ROWS);
    real *partial = pieces > 1 ? pg_allocate(outer * pieces * inner * REAL_BYTES) : out;
    if (!partial) return PG_NO_MEMORY;
    reduce_job job = {partial, x, length, inner, pieces, ceil_div(inner, REDUCE_COLS)};
    int64_t vectors = inner == 1 ? ceil_div(length, LANES) + 1 : length * ceil_div(inner, LANES);
    pg_parallel(task, &job, outer * pieces * job.strips, 1.5 * (double)(outer * vectors));
    if (pieces == 1) return PG_OK;
    int status = reduce(task, out, partial, outer, pieces, inner);
    free(partial);
    return status;
}

static int run_reduction(pg_task task, const pg_reduce_plan *plan, char *const *data) {
    return reduce(task, (real *)data[0], (real *)data[1], plan->outer, plan->length, plan->inner);
}

/* The first of the values that went into the i-th result. */
INLINE const real *line_of(const pg_reduce_plan *plan, const char *x, int64_t i) {
    return (const real *)x + i / plan->inner * plan->length * plan->inner + i % plan->inner;
}

/* For a sum that overflows, though the mean may not. */
static real careful_mean(const real *x, int64_t length, int64_t step, double divisor) {
    double total = 0;
    for (int64_t i = 0; i < length && total == total; i++) total += x[i * step] * 0x1p-64;
    return (real)(total / divisor * 0x1p64);
}

static int kernel_sum(const void *arguments, char *const *data) {
    const pg_reduce_plan *plan = arguments;
    int status = run_reduction(sum_pieces, plan, data);
    if (plan->divisor == 1 || status) return status;
    real *out = (real *)data[0], divisor = (real)plan->divisor;
    int64_t count = plan->outer * plan->inner;
    bits finite = ~(bits){0};
    for (int64_t i = 0; i < count; i += LANES) {
        vec sum = v_load_upto(out + i, count - i);
        finite &= v_abs(sum) < (real)INFINITY;
        v_store_upto(out + i, sum / divisor, count - i);
    }
    if (!v_any(~finite)) return PG_OK;
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(out[i]))
            out[i] =
                careful_mean(line_of(plan, data[1], i), plan->length, plan->inner, plan->divisor);
    return PG_OK;
}

/* fraction * 2^exponent: a product that neither overflows nor vanishes. */
typedef struct {
    double fraction;
    int64_t exponent;
} scaled;

INLINE scaled times(scaled product, double factor) {
    double plain = product.fraction * factor;
    if ((fabs(plain) > 1e-290 && fabs(plain) < 1e290) || factor == 0 || product.fraction == 0 ||
        !isfinite(factor) || !isfinite(product.fraction))
        return (scaled){plain, product.exponent};
    int first, second;
    double fraction = frexp(product.fraction, &first) * frexp(factor, &second);
    return (scaled){fraction, product.exponent + first + second};
}

INLINE real unscaled(scaled x) {
    return (real)(x.exponent ? ldexp(x.fraction, (int)most(-4096, least(x.exponent, 4096)))
                             : x.fraction);
}

INLINE vec v_max_abs(vec a, vec b) { return v_max(v_abs(a), v_abs(b)); }

/* Whether a product that has vanished could not have come back, as with probabilities and masks. */
static int only_shrinks(const real *x, int64_t length, int64_t step) {
    if (step == 1) return reduce_run(v_max_abs, 0, x, length)[0] <= 1;
    int64_t i = 0;
    while (i < length && fabs(x[i * step]) <= 1) i++;
    return i == length;
}

/* One lane's product may overflow and another's vanish, though the whole is near 1. */
static int kernel_prod(const void *arguments, char *const *data) {
    const pg_reduce_plan *plan = arguments;
    int status = run_reduction(prod_pieces, plan, data);
    real *out = (real *)data[0];
    int64_t count = status || plan->length < 3 ? 0 : plan->outer * plan->inner;
    for (int64_t first = 0; first < count; first += LANES) {
        vec size = v_abs(v_load_padded(out + first, count - first, 1));
        bits lost = ~((size >= MIN_NORMAL) & (size < (real)INFINITY));
        if (!v_any(lost)) continue;
        for (int k = 0; k < LANES; k++) {
            if (!lost[k]) continue;
            const real *x = line_of(plan, data[1], first + k);
            if (only_shrinks(x, plan->length, plan->inner)) continue;
            scaled product = {1, 0};
            for (int64_t i = 0; i < plan->length; i++) product = times(product, x[i * plan->inner]);
            out[first + k] = unscaled(product);
        }
    }
    return status;
}

static int kernel_max(const void *plan, char *const *data) {
    return run_reduction(max_pieces, plan, data);
}
static int kernel_min(const void *plan, char *const *data) {
    return run_reduction(min_pieces, plan, data);
}

typedef struct {
    int64_t *out;
    const real *x;
    int64_t cols;
    int finds_min;
} extreme_job;

/* The first NaN, or else the first of the greatest values, or of the least. */
static void extreme_rows(const void *context, int64_t begin, int64_t end) {
    const extreme_job job = *(const extreme_job *)context;
    for (int64_t i = begin; i < end; i++) {
        const real *x = job.x + i * job.cols;
        real top = job.finds_min ? reduce_run(v_min, INFINITY, x, job.cols)[0]
                                 : reduce_run(v_max, -INFINITY, x, job.cols)[0];
        int64_t j = 0;
        for (; j + LANES < job.cols; j += LANES) {
            vec value = v_load(x + j);
            if (v_any((value == top) | (value != value))) break;
        }
        while (x[j] != top && x[j] == x[j]) j++;
        job.out[i] = j;
    }
}

static int run_extreme(const pg_softmax_plan *plan, char *const *data, int finds_min) {
    extreme_job job = {(int64_t *)data[0], (real *)data[1], plan->cols, finds_min};
    pg_parallel(extreme_rows, &job, plan->rows,
                (double)plan->rows * (double)(30 + 3 * ceil_div(plan->cols, LANES)));
    return PG_OK;
}

static int kernel_argmax(const void *plan, char *const *data) { return run_extreme(plan, data, 0); }
static int kernel_argmin(const void *plan, char *const *data) { return run_extreme(plan, data, 1); }
