/* The Elman recurrence, h' = f(drive[t] + h W'), and its gradient.
 *
 * Each row of `states` has steps + 1 slots: the first state, then one per step (from the far end if
 * reversed). A row past its length keeps its state. Rows never meet, so each thread takes some of
 * them through all the steps and no thread waits for another. */

typedef struct {
    const pg_elman_plan *plan;
    char *const *data;
    const real *panels; /* the weight, packed once */
    const int64_t *lengths;
} elman_job;

/* Offsets of one row at the n-th step taken. */
typedef struct {
    int64_t time, drive, before, after;
} elman_step;

INLINE elman_step nth_step(const pg_elman_plan *plan, int64_t n, int64_t row) {
    int64_t t = plan->reverse ? plan->steps - 1 - n : n, width = plan->width;
    int64_t drive = (row * plan->steps + t) * width, early = drive + row * width,
            late = early + width;
    return plan->reverse ? (elman_step){t, drive, late, early}
                         : (elman_step){t, drive, early, late};
}

/* Rows that lie `row` apart. */
INLINE pg_block rows_at(real *data, int64_t row) { return (pg_block){data, row, 1}; }
INLINE pg_block one_row(pg_block x, int64_t i) { return rows_at((real *)x.data + i * x.row, 0); }

/* out = x weight + addend */
INLINE void times_weight(const elman_job *job, pg_block out, pg_block x, pg_block addend,
                         int64_t rows) {
    int64_t width = job->plan->width;
    product p = {
        width,  {x.data, x.row, 1}, {job->panels, 0, 0}, {addend.data, addend.row, 1}, out.data,
        out.row};
    for (int64_t j = 0; j < width; j += PANEL)
        multiply_band(product_from(p, 0, j), rows, least(PANEL, width - j), job->panels + j * width,
                      0);
}

/* Each row is a stream of its own, and there are more than the hardware follows. */
INLINE void prefetch_rows(const real *x, int64_t row, int64_t rows, int64_t width) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < width; j += 64 / REAL_BYTES)
            __builtin_prefetch(x + i * row + j, 0, 2);
}

static void elman_forward_rows(const void *context, int64_t begin, int64_t end) {
    const elman_job *job = context;
    const pg_elman_plan *plan = job->plan;
    real *states = (real *)job->data[0], *drive = (real *)job->data[1],
         *first = (real *)job->data[2];
    int64_t rows = end - begin, width = plan->width, drive_row = plan->steps * width,
            row = drive_row + width;
    float_mode mode = flush_subnormals();

    apply_copy(rows, width,
               (pg_block[]){rows_at(states + nth_step(plan, 0, begin).before, row),
                            rows_at(first + begin * width, width)});
    for (int64_t n = 0; n < plan->steps; n++) {
        elman_step step = nth_step(plan, n, begin);
        pg_block before = rows_at(states + step.before, row),
                 after = rows_at(states + step.after, row);
        if (width > PANEL && n + 1 < plan->steps)
            prefetch_rows(drive + nth_step(plan, n + 1, begin).drive, drive_row, rows, width);
        times_weight(job, after, before, rows_at(drive + step.drive, drive_row), rows);
        plan->function->apply(rows, width, (pg_block[]){after, after});
        for (int64_t i = 0; job->lengths && i < rows; i++)
            if (step.time >= job->lengths[begin + i])
                apply_copy(1, width, (pg_block[]){one_row(after, i), one_row(before, i)});
    }
    restore_float_mode(mode);
}

static void elman_backward_rows(const void *context, int64_t begin, int64_t end) {
    const elman_job *job = context;
    const pg_elman_plan *plan = job->plan;
    int64_t rows = end - begin, width = plan->width, drive_row = plan->steps * width,
            row = drive_row + width;
    real *d_drive = (real *)job->data[0], *d_states = (real *)job->data[2],
         *states = (real *)job->data[3];
    /* The gradient of the state in hand; after the last round, of the first state. */
    pg_block d_state = rows_at((real *)job->data[1] + begin * width, width);
    float_mode mode = flush_subnormals();

    apply_copy(rows, width,
               (pg_block[]){d_state,
                            rows_at(d_states + nth_step(plan, plan->steps - 1, begin).after, row)});
    for (int64_t n = plan->steps - 1; n >= 0; n--) {
        elman_step step = nth_step(plan, n, begin);
        pg_block d_step = rows_at(d_drive + step.drive, drive_row),
                 addend = rows_at(d_states + step.before, row);
        plan->function->apply(rows, width,
                              (pg_block[]){d_step, d_state, rows_at(states + step.after, row)});
        if (width > PANEL && n > 0) {
            elman_step next = nth_step(plan, n - 1, begin);
            prefetch_rows(states + next.after, row, rows, width);
            prefetch_rows(d_states + next.before, row, rows, width);
            prefetch_rows(d_drive + next.drive, drive_row, rows, width);
        }
        if (job->lengths) { /* a finished row passes its gradient straight on */
            for (int64_t i = 0; i < rows; i++) {
                pg_block unused = step.time >= job->lengths[begin + i] ? d_step : d_state;
                memset(one_row(unused, i).data, 0, (size_t)(width * REAL_BYTES));
            }
            apply_add(rows, width, (pg_block[]){d_state, d_state, addend});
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
