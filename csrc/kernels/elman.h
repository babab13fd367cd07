/* The Elman recurrence, h' = f(drive[t] + h W'), and its gradient.
 *
 * `states` has steps + 1 slots: the first state, then one per step (from the far end if reversed).
 * A row past its length keeps its state. Rows never meet, so each thread takes some of them through
 * all the steps and no thread waits for another. */

typedef struct {
    const pg_elman_plan *plan;
    char *const *data;
    const real *panels; /* the weight, packed once */
    const int64_t *lengths;
} elman_job;

/* Offsets of the rows from `row` on at the n-th step taken. */
typedef struct {
    int64_t time, drive, before, after;
} elman_step;

INLINE elman_step nth_step(const pg_elman_plan *plan, int64_t n, int64_t row) {
    int64_t t = plan->reverse ? plan->steps - 1 - n : n, slot = plan->batch * plan->width;
    int64_t at = t * slot + row * plan->width;
    return plan->reverse ? (elman_step){t, at, at + slot, at} : (elman_step){t, at, at, at + slot};
}

/* out = x weight + addend */
static void times_weight(const elman_job *job, real *out, const real *x, const real *addend,
                         int64_t rows) {
    int64_t width = job->plan->width;
    product p = {width, {x, width, 1}, {job->panels, 0, 0}, {addend, width, 1}, out, width};
    for (int64_t j = 0; j < width; j += PANEL) {
        product panel = product_from(p, 0, j);
        multiply_band(panel, rows, least(PANEL, width - j), job->panels + j * width, 0);
    }
}

static void elman_forward_rows(const void *context, int64_t begin, int64_t end) {
    const elman_job *job = context;
    const pg_elman_plan *plan = job->plan;
    real *states = (real *)job->data[0];
    const real *drive = (real *)job->data[1], *first = (real *)job->data[2];
    int64_t rows = end - begin, width = plan->width;
    float_mode mode = flush_subnormals();

    memcpy(states + nth_step(plan, 0, begin).before, first + begin * width,
           (size_t)(rows * width * REAL_BYTES));
    for (int64_t n = 0; n < plan->steps; n++) {
        elman_step step = nth_step(plan, n, begin);
        real *before = states + step.before, *after = states + step.after;
        times_weight(job, after, before, drive + step.drive, rows);
        apply_in_place(plan->function, rows, width, after, NULL, width);
        for (int64_t i = 0; job->lengths && i < rows; i++)
            if (step.time >= job->lengths[begin + i])
                memcpy(after + i * width, before + i * width, (size_t)(width * REAL_BYTES));
    }
    restore_float_mode(mode);
}

static void elman_backward_rows(const void *context, int64_t begin, int64_t end) {
    const elman_job *job = context;
    const pg_elman_plan *plan = job->plan;
    int64_t rows = end - begin, width = plan->width, count = rows * width;
    /* The gradient of the state in hand; after the last round, of the first state. */
    real *d_state = (real *)job->data[1] + begin * width;
    real *d_drive = (real *)job->data[0], *d_states = (real *)job->data[2],
         *states = (real *)job->data[3];
    float_mode mode = flush_subnormals();

    memcpy(d_state, d_states + nth_step(plan, plan->steps - 1, begin).after,
           (size_t)(count * REAL_BYTES));
    for (int64_t n = plan->steps - 1; n >= 0; n--) {
        elman_step step = nth_step(plan, n, begin);
        real *d_step = d_drive + step.drive, *addend = d_states + step.before;
        plan->function->apply(
            1, count, (pg_block[]){{d_step, 0, 1}, {d_state, 0, 1}, {states + step.after, 0, 1}});
        if (job->lengths) { /* a finished row passes its gradient straight on */
            for (int64_t i = 0; i < rows; i++) {
                real *unused = step.time >= job->lengths[begin + i] ? d_step : d_state;
                memset(unused + i * width, 0, (size_t)(width * REAL_BYTES));
            }
            apply_add(1, count, (pg_block[]){{d_state, 0, 1}, {d_state, 0, 1}, {addend, 0, 1}});
            addend = d_state;
        }
        times_weight(job, d_state, d_step, addend, rows);
    }
    restore_float_mode(mode);
}

static int run_elman(pg_task task, const pg_elman_plan *plan, char *const *data, matrix weight,
                     char *const *lengths) {
    int64_t width = plan->width, padded = round_up(width, LANES);
    real *panels = pg_allocate(width * padded * REAL_BYTES);
    if (!panels) return PG_NO_MEMORY;
    pack_panels(panels, weight, width, width);
    elman_job job = {plan, data, panels, plan->has_lengths ? (const int64_t *)*lengths : NULL};
    double vectors = (double)(plan->steps * plan->batch * padded / LANES);
    pg_parallel_evenly(task, &job, plan->batch,
                       vectors * ((double)width / 2 + plan->function->cost));
    free(panels);
    return PG_OK;
}

static int kernel_elman(const void *arguments, char *const *data) {
    const pg_elman_plan *plan = arguments;
    return run_elman(elman_forward_rows, plan, data, (matrix){(real *)data[3], 1, plan->width},
                     data + 4);
}

static int kernel_elman_backward(const void *arguments, char *const *data) {
    const pg_elman_plan *plan = arguments;
    return run_elman(elman_backward_rows, plan, data, (matrix){(real *)data[4], plan->width, 1},
                     data + 5);
}
