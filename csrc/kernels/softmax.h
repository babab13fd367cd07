/* Softmax and log-softmax along any axis, and cross-entropy along rows. */

#define SHORT_ROW (2 * LANES)
#define STRIP_VECTORS 8 /* of columns, whose scales stay in L1 */
#define STRIP_ROWS 32
#define FEW_LOSSES 1024 /* fit on the stack */

typedef struct {
    real *out;
    const real *x;
    int64_t cols;
    /* Cross-entropy only. */
    real *losses;
    const int64_t *labels;
    int64_t ignored_label;
    real share; /* of each row in the loss */
    /* Along an axis that is not the last: the elements after it. */
    int64_t inner;
} softmax_job;

/* Both in every lane. */
typedef struct {
    vec top, total;
} row_scale;

/* Writes e^(x - top), where top is the row's greatest value, and sums it. */
INLINE row_scale exponentiate_row(real *out, const real *x, int64_t cols) {
    vec top = reduce_run(v_larger, -INFINITY, x, cols); /* a NaN reaches the total by itself */
    double total = 0;
    for (int64_t start = 0; start < cols; start += 64 * LANES) { /* short sums keep their digits */
        int64_t j = start, stop = least(cols, start + 64 * LANES);
        vec sum = {0};
        for (; j + LANES <= stop; j += LANES) {
            vec power = v_exp(v_load(x + j) - top);
            v_store(out + j, power);
            sum += power;
        }
        if (j < stop) {
            vec power = v_keep(v_first_lanes(stop - j), v_exp(v_load_part(x + j, stop - j) - top));
            v_store_part(out + j, power, stop - j);
            sum += power;
        }
        total += v_across(v_add, sum)[0];
    }
    return (row_scale){top, v_all((real)total)};
}

INLINE void scale_row(real *row, int64_t cols, vec factor) {
    for (int64_t j = 0; j < cols; j += LANES)
        v_store_upto(row + j, v_load_upto(row + j, cols - j) * factor, cols - j);
}

/* Short rows would leave most lanes idle, so LANES of them are transposed, one to a lane. */
enum softmax_kind { PLAIN, LOGARITHM, CROSS_ENTROPY };

INLINE void short_rows(enum softmax_kind kind, const softmax_job *job, int64_t begin, int64_t end) {
    vec by_column[SHORT_ROW];
    int64_t cols = job->cols;
    for (int64_t i = begin; i < end; i += LANES) {
        int64_t rows = least(LANES, end - i);
        const real *x = job->x + i * cols;
        real *out = job->out + i * cols;
        copy_matrix((real *)by_column, LANES, (matrix){x, 1, cols}, cols, rows, LANES);
        vec top = by_column[0], total = {0};
        for (int64_t j = 1; j < cols; j++) top = v_larger(top, by_column[j]);
        for (int64_t j = 0; j < cols; j++) {
            vec shifted = by_column[j] - top, power = v_exp(shifted);
            by_column[j] = kind == LOGARITHM ? shifted : power;
            total += power;
        }
        vec log_total = kind == PLAIN ? total : v_log(total);
        vec factor = (kind == CROSS_ENTROPY ? job->share : 1) / total;
        for (int64_t j = 0; j < cols; j++)
            by_column[j] = kind == LOGARITHM ? by_column[j] - log_total : by_column[j] * factor;
        for (int64_t k = 0; kind == CROSS_ENTROPY && k < rows; k++) {
            int64_t label = job->labels[i + k];
            int counts = label != job->ignored_label;
            job->losses[i + k] = counts ? log_total[k] + (top[k] - x[k * cols + label]) : 0;
            if (counts) by_column[label][k] -= job->share;
            for (int64_t j = 0; !counts && j < cols; j++) by_column[j][k] = 0;
        }
        copy_matrix(out, cols, (matrix){(real *)by_column, 1, LANES}, rows, cols, cols);
    }
}

static void softmax_rows(const void *context, int64_t begin, int64_t end) {
    const softmax_job job = *(const softmax_job *)context;
    if (job.cols <= SHORT_ROW) return short_rows(PLAIN, &job, begin, end);
    for (int64_t i = begin; i < end; i++) {
        real *out = job.out + i * job.cols;
        scale_row(out, job.cols, 1 / exponentiate_row(out, job.x + i * job.cols, job.cols).total);
    }
}

static void log_softmax_rows(const void *context, int64_t begin, int64_t end) {
    const softmax_job job = *(const softmax_job *)context;
    if (job.cols <= SHORT_ROW) return short_rows(LOGARITHM, &job, begin, end);
    for (int64_t i = begin, cols = job.cols; i < end; i++) {
        real *out = job.out + i * cols;
        const real *x = job.x + i * cols;
        row_scale scale = exponentiate_row(out, x, cols);
        vec log_total = v_log(scale.total);
        for (int64_t j = 0; j < cols; j += LANES)
            v_store_upto(out + j, v_load_upto(x + j, cols - j) - scale.top - log_total, cols - j);
    }
}

/* `vectors` side by side down the rows, of which the last holds `last` values. */
INLINE void greatest_down(int vectors, real *out, int fresh, const real *x,
                        int64_t rows, int64_t row, int64_t last) {
    vec totals[4];
    const real *start = fresh ? x : out;
    unrolled_for (int v = 0; v < vectors; v++) totals[v] = v_load_upto(start + v * LANES, last);
    for (int64_t i = fresh; i < rows; i++)
        unrolled_for (int v = 0; v < vectors; v++)
            totals[v] = v_larger(totals[v], v_load_upto(x + i * row + v * LANES, last));
    unrolled_for (int v = 0; v < vectors; v++) v_store_upto(out + v * LANES, totals[v], last);
}

INLINE void greatest_of_columns(real *out, const real *x, int64_t rows, int64_t row,
                           int64_t cols) {
    int64_t band = cols > 4 * LANES ? 8 : rows; /* few enough rows for the prefetcher to follow */
    for (int64_t i = 0; i < rows; i += band, x += band * row) {
        int64_t height = least(band, rows - i), j = 0;
        for (; j + 4 * LANES <= cols; j += 4 * LANES)
            greatest_down(4, out + j, !i, x + j, height, row, LANES);
        for (; j < cols; j += LANES)
            greatest_down(1, out + j, !i, x + j, height, row, cols - j);
    }
}

/* Down strips of columns, with one column to a lane. */
INLINE void softmax_down(int logarithm, const softmax_job job, int64_t begin, int64_t end) {
    int64_t length = job.cols, inner = job.inner, strips = ceil_div(inner, STRIP_VECTORS * LANES);
    for (int64_t task = begin; task < end; task++) {
        int64_t first = task % strips * STRIP_VECTORS * LANES;
        int64_t width = least(STRIP_VECTORS * LANES, inner - first);
        const real *x = job.x + task / strips * length * inner + first;
        real *out = job.out + (x - job.x);
        vec top[STRIP_VECTORS] = {{0}}, scale[STRIP_VECTORS];
        double totals[STRIP_VECTORS * LANES] = {0};
        greatest_of_columns((real *)top, x, length, inner, width);
        for (int64_t start = 0; start < length; start += STRIP_ROWS)
            for (int64_t j = 0; j < width; j += LANES) {
                vec sum = {0};
                for (int64_t i = start; i < least(start + STRIP_ROWS, length); i++) {
                    vec power = v_exp(v_load_upto(x + i * inner + j, width - j) - top[j / LANES]);
                    if (!logarithm) v_store_upto(out + i * inner + j, power, width - j);
                    sum += power;
                }
                add_to_totals(totals + j, sum);
            }
        for (int64_t j = 0; j < width; j += LANES) {
            vec total = {0};
            for (int k = 0; k < LANES; k++) total[k] = (real)totals[j + k];
            scale[j / LANES] = logarithm ? v_log(total) : 1 / total;
        }
        for (int64_t at = 0; at < length * inner; at += inner)
            for (int64_t j = 0, v = 0; j < width; j += LANES, v++) {
                vec y = v_load_upto((logarithm ? x : out) + at + j, width - j);
                v_store_upto(out + at + j, logarithm ? y - top[v] - scale[v] : y * scale[v],
                             width - j);
            }
    }
}

static void softmax_strips(const void *job, int64_t begin, int64_t end) {
    softmax_down(0, *(const softmax_job *)job, begin, end);
}
static void log_softmax_strips(const void *job, int64_t begin, int64_t end) {
    softmax_down(1, *(const softmax_job *)job, begin, end);
}

static void cross_entropy_rows(const void *context, int64_t begin, int64_t end) {
    const softmax_job job = *(const softmax_job *)context;
    if (job.cols <= SHORT_ROW) return short_rows(CROSS_ENTROPY, &job, begin, end);
    for (int64_t i = begin, cols = job.cols; i < end; i++) {
        real *slope = job.out + i * cols;
        const real *x = job.x + i * cols;
        int64_t label = job.labels[i];
        if (label == job.ignored_label) {
            job.losses[i] = 0;
            memset(slope, 0, (size_t)(cols * REAL_BYTES));
            continue;
        }
        row_scale scale = exponentiate_row(slope, x, cols);
        job.losses[i] = v_log(scale.total)[0] + (scale.top[0] - x[label]);
        scale_row(slope, cols, job.share / scale.total);
        slope[label] -= job.share;
    }
}

static void picked_rows(const void *context, int64_t begin, int64_t end) {
    const softmax_job job = *(const softmax_job *)context;
    if (job.out)
        memset(job.out + begin * job.cols, 0, (size_t)((end - begin) * job.cols * REAL_BYTES));
    for (int64_t i = begin; i < end; i++) {
        int counts = job.labels[i] != job.ignored_label;
        job.losses[i] = counts ? -job.x[i * job.cols + job.labels[i]] : 0;
        if (counts && job.out) job.out[i * job.cols + job.labels[i]] = -job.share;
    }
}

static int run_softmax(pg_task task, const softmax_job *job, int64_t rows) {
    int64_t cols = job->cols,
            cycles = cols <= SHORT_ROW ? 8 + 16 * cols / LANES : 40 + 14 * ceil_div(cols, LANES);
    pg_parallel(task, job, rows, (double)(rows * cycles));
    return PG_OK;
}

static int run_along_axis(pg_task rows, pg_task strips, const pg_softmax_plan *plan,
                          char *const *data) {
    softmax_job job = {
        .out = (real *)data[0], .x = (real *)data[1], .cols = plan->cols, .inner = plan->inner};
    if (plan->inner == 1) return run_softmax(rows, &job, plan->rows);
    pg_parallel(strips, &job, plan->rows * ceil_div(plan->inner, STRIP_VECTORS * LANES),
                (double)(plan->rows * plan->cols * ceil_div(plan->inner, LANES)) * 14);
    return PG_OK;
}

static int kernel_softmax(const void *plan, char *const *data) {
    return run_along_axis(softmax_rows, softmax_strips, plan, data);
}
static int kernel_log_softmax(const void *plan, char *const *data) {
    return run_along_axis(log_softmax_rows, log_softmax_strips, plan, data);
}

static int kernel_cross_entropy(const void *arguments, char *const *data) {
    const pg_cross_entropy_plan *plan = arguments;
    const int64_t *labels = (const int64_t *)data[3];
    int64_t counted = 0;
    for (int64_t i = 0; i < plan->rows; i++) {
        if (labels[i] == plan->ignored_label) continue;
        if (labels[i] < 0 || labels[i] >= plan->cols) return PG_OUT_OF_RANGE;
        counted++;
    }
    real few[FEW_LOSSES], *loss = (real *)data[0];
    real *losses = plan->each_row             ? loss
                   : plan->rows <= FEW_LOSSES ? few
                                              : pg_allocate(plan->rows * REAL_BYTES);
    if (!losses) return PG_NO_MEMORY;
    real divisor = plan->mean ? (real)counted : 1;
    softmax_job job = {(real *)data[1], (real *)data[2],     plan->cols,  losses,
                       labels,          plan->ignored_label, 1 / divisor, 1};
    run_softmax(plan->is_log_probs ? picked_rows : cross_entropy_rows, &job, plan->rows);
    if (plan->each_row) return PG_OK;
    int status = reduce(sum_pieces, loss, losses, 1, plan->rows, 1);
    *loss /= divisor;
    if (plan->mean && isinf(*loss)) *loss = careful_mean(losses, plan->rows, 1, divisor);
    if (losses != few) free(losses);
    return status;
}
