/* Sum, product, max and min over the middle axis of (outer, length, inner).
 *
 * One pass reduces pieces of fixed length; more passes reduce the results. That keeps a long
 * float32 sum accurate, and makes it the same at any thread count. */

#define REDUCE_RUN 4096  /* a piece of a contiguous axis */
#define REDUCE_ROWS 128  /* a piece of any other */
#define REDUCE_COLS 1024 /* partial results that stay in L1 */

typedef vec (*combiner)(vec, vec);

typedef struct {
    real *out;
    const real *x;
    int64_t length, inner, pieces, strips;
} reduce_job;

/* The result is in every lane. */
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

/* `vectors` side by side down the rows, of which the last holds `last` values. */
INLINE void reduce_down(combiner combine, int vectors, real *out, int fresh, const real *x,
                        int64_t rows, int64_t row, int64_t last) {
    vec totals[4];
    const real *start = fresh ? x : out;
    unrolled_for (int v = 0; v < vectors; v++) totals[v] = v_load_upto(start + v * LANES, last);
    for (int64_t i = fresh; i < rows; i++)
        unrolled_for (int v = 0; v < vectors; v++)
            totals[v] = combine(totals[v], v_load_upto(x + i * row + v * LANES, last));
    unrolled_for (int v = 0; v < vectors; v++) v_store_upto(out + v * LANES, totals[v], last);
}

INLINE void reduce_columns(combiner combine, real *out, const real *x, int64_t rows, int64_t row,
                           int64_t cols) {
    int64_t band = cols > 4 * LANES ? 8 : rows; /* few enough rows for the prefetcher to follow */
    for (int64_t i = 0; i < rows; i += band, x += band * row) {
        int64_t height = least(band, rows - i), j = 0;
        for (; j + 4 * LANES <= cols; j += 4 * LANES)
            reduce_down(combine, 4, out + j, !i, x + j, height, row, LANES);
        for (; j < cols; j += LANES)
            reduce_down(combine, 1, out + j, !i, x + j, height, row, cols - j);
    }
}

INLINE void reduce_pieces(combiner combine, real neutral, const reduce_job *job, int64_t begin,
                          int64_t end) {
    int64_t length = job->length, inner = job->inner, size = inner == 1 ? REDUCE_RUN : REDUCE_ROWS;
    int64_t strip = begin % job->strips, result = begin / job->strips;
    int64_t piece = result % job->pieces, outer = result / job->pieces;
    for (int64_t task = begin; task < end; task++) {
        int64_t count = least(size, length - piece * size), j = strip * REDUCE_COLS;
        const real *x = job->x + (outer * length + piece * size) * inner + j;
        if (inner == 1) job->out[result] = reduce_run(combine, neutral, x, count)[0];
        else
            reduce_columns(combine, job->out + result * inner + j, x, count, inner,
                           least(REDUCE_COLS, inner - j));
        if (++strip < job->strips) continue;
        strip = 0, result++;
        if (++piece == job->pieces) piece = 0, outer++;
    }
}

static void sum_pieces(const void *job, int64_t begin, int64_t end) {
    reduce_pieces(v_add, 0, job, begin, end);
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
    int64_t vectors = inner == 1 ? ceil_div(length, LANES) + 6 : length * ceil_div(inner, LANES);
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
        bits lost = ~((size >= LEAST_NORMAL) & (size < (real)INFINITY));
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
} argmax_job;

/* The first NaN, or else the first of the greatest values. */
static void argmax_rows(const void *context, int64_t begin, int64_t end) {
    const argmax_job job = *(const argmax_job *)context;
    for (int64_t i = begin; i < end; i++) {
        const real *x = job.x + i * job.cols;
        real top = reduce_run(v_max, -INFINITY, x, job.cols)[0];
        int64_t j = 0;
        for (; j + LANES < job.cols; j += LANES) {
            vec value = v_load(x + j);
            if (v_any((value == top) | (value != value))) break;
        }
        while (x[j] < top || (top != top && x[j] == x[j])) j++;
        job.out[i] = j;
    }
}

static int kernel_argmax(const void *arguments, char *const *data) {
    const pg_softmax_plan *plan = arguments;
    pg_parallel(argmax_rows, &(argmax_job){(int64_t *)data[0], (real *)data[1], plan->cols},
                plan->rows, (double)plan->rows * (double)(30 + 3 * ceil_div(plan->cols, LANES)));
    return PG_OK;
}
