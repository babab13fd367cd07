/* One epoch of Rosenblatt's rule, for several perceptrons side by side.
 *
 * SGD on the perceptron loss is the same rule, but pays for a whole update on every row. Here a row
 * that is already right costs one dot product, and a sparse row only its non-zero values. */

typedef struct {
    const pg_perceptron_plan *plan;
    char *const *data;
} perceptron_job;

/* One perceptron's sums over an epoch, and its Σ w² and Σ |w|. */
typedef struct {
    double loss, penalty, squares, magnitudes;
} perceptron_sums;

/* `columns` is NULL for a dense row. */
typedef struct {
    const real *values;
    const int64_t *columns;
    int64_t count;
} sample;

INLINE sample nth_sample(const perceptron_job *job, int64_t row) {
    const real *values = (const real *)job->data[5];
    int64_t features = job->plan->features;
    if (!job->plan->sparse) return (sample){values + row * features, NULL, features};
    const int64_t *starts = (const int64_t *)job->data[9],
                  *columns = (const int64_t *)job->data[10];
    return (sample){values + starts[row], columns + starts[row], starts[row + 1] - starts[row]};
}

INLINE real sample_dot(const real *w, sample x) {
    real total = 0;
    vec sums[2] = {{0}};
    int64_t j = 0;
    if (x.columns || x.count <= 8) {
        for (; j < x.count; j++) total += w[x.columns ? x.columns[j] : j] * x.values[j];
        return total;
    }
    for (; j + 2 * LANES <= x.count; j += 2 * LANES)
        unrolled_for (int v = 0; v < 2; v++)
            sums[v] = v_fma(v_load(w + j + v * LANES), v_load(x.values + j + v * LANES), sums[v]);
    for (; j < x.count; j += LANES)
        sums[0] =
            v_fma(v_load_upto(w + j, x.count - j), v_load_upto(x.values + j, x.count - j), sums[0]);
    return v_across(v_add, sums[0] + sums[1])[0];
}

INLINE void measure_weights(perceptron_sums *sums, const real *w, int64_t count) {
    vec squares = {0}, magnitudes = {0};
    for (int64_t j = 0; j < count; j += LANES) {
        vec part = v_load_upto(w + j, count - j);
        squares = v_fma(part, part, squares), magnitudes += v_abs(part);
    }
    sums->squares = v_across(v_add, squares)[0], sums->magnitudes = v_across(v_add, magnitudes)[0];
}

/* Moves each weight towards 0, as far as keeps the signed sum `applied_penalty` within
 * `total_penalty` of 0. */
INLINE void apply_l1_penalty(real *restrict w, double *restrict applied_penalty,
                             double total_penalty, int64_t count) {
    for (int64_t j = 0; j < count; j++) {
        double step = w[j], low = -total_penalty - applied_penalty[j];
        double high = total_penalty - applied_penalty[j];
        step = step > high ? high : step;
        step = step < low ? low : step;
        w[j] = (real)(w[j] - step);
        applied_penalty[j] += step;
    }
}

static void train_perceptrons(const void *context, int64_t begin, int64_t end) {
    const perceptron_job *job = context;
    const pg_perceptron_plan plan = *job->plan;
    real *weights = (real *)job->data[0], *bias = (real *)job->data[1];
    perceptron_sums *sums = (perceptron_sums *)job->data[2];
    const real *negated_targets = (const real *)job->data[6], *rates = (const real *)job->data[8];
    const int64_t *order = (const int64_t *)job->data[7];
    real decay = (real)plan.decay;
    double *total_penalty = (double *)job->data[3], *applied_penalty = (double *)job->data[4];
    int has_penalty = plan.decay != 1 || plan.l1 != 0;
    float_mode mode = flush_subnormals();
    for (int64_t k = begin; k < end; k++) sums[k].loss = sums[k].penalty = 0;
    for (int64_t i = 0; i < plan.rows; i++) {
        sample x = nth_sample(job, order[i]),
               next = nth_sample(job, order[least(i + 1, plan.rows - 1)]);
        for (int64_t j = 0; j < next.count; j += 64 / REAL_BYTES)
            __builtin_prefetch(next.values + j);
        for (int64_t k = begin; k < end; k++) {
            if (rates[k] == 0) continue;
            real *restrict w = weights + k * plan.features;
            real wrong = negated_targets[order[i] * plan.outputs + k],
                 error = (real)__builtin_copysign(1, wrong) * (sample_dot(w, x) + bias[k]);
            if (has_penalty) {
                sums[k].penalty +=
                    (1 - plan.decay) / 2 * sums[k].squares + plan.l1 * sums[k].magnitudes;
                sums[k].squares *= plan.decay * plan.decay, sums[k].magnitudes *= plan.decay;
            }
            for (int64_t j = 0; decay != 1 && j < plan.features; j++) w[j] *= decay;
            if (error >= 0) {
                real change = -rates[k] * wrong;
                if (x.columns)
                    for (int64_t j = 0; j < x.count; j++) w[x.columns[j]] += change * x.values[j];
                else
                    for (int64_t j = 0; j < x.count; j++) w[j] += change * x.values[j];
                if (plan.has_bias) bias[k] += change;
                sums[k].loss += error;
                if (has_penalty && change != 0) measure_weights(sums + k, w, plan.features);
            }
            if (plan.l1 != 0) {
                total_penalty[k] += plan.l1;
                apply_l1_penalty(w, applied_penalty + k * plan.features, total_penalty[k],
                                 plan.features);
            }
        }
    }
    restore_float_mode(mode);
}

static int kernel_perceptron(const void *arguments, char *const *data) {
    const pg_perceptron_plan *plan = arguments;
    /* Short weights of two threads would share cache lines. */
    double cycles = plan->features < 256 ? 0 : (double)(plan->rows * plan->outputs) * 50;
    pg_parallel_evenly(train_perceptrons, &(perceptron_job){plan, data}, plan->outputs, cycles);
    return PG_OK;
}
