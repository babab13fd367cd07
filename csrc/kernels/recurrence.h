/* The time loop of a recurrent layer, and its gradient. Each step is one product, h W', and a cell.
 *
 * Each row of `states` has steps + 1 slots: the first state, then one per step (from the far end if
 * reversed). A row past its length keeps its state. Rows never meet, so each thread takes some of
 * them through all the steps and no thread waits for another. */

/* An array of (batch, slots, width). */
typedef struct {
    real *data;
    int64_t row, slot;
} sequence_view;

INLINE sequence_view sequence_view_of(char *data, int64_t slots, int64_t width) {
    return (sequence_view){(real *)data, slots * width, slots > 1 ? width : 0};
}

/* One slot of the rows from `first` on. */
INLINE pg_block slot_of(sequence_view x, int64_t first, int64_t slot) {
    return (pg_block){x.data ? x.data + first * x.row + slot * x.slot : NULL, x.row, 1};
}

INLINE real *row_of(pg_block x, int64_t i) { return (real *)x.data + i * x.row; }

typedef struct {
    const pg_recurrence_plan *plan;
    const real *panels; /* the weight, packed once */
    const int64_t *lengths;
    sequence_view states, gates, projection, first;
    real *bias;
    /* In backward, `projection` and `first` hold their own gradients too. */
    sequence_view d_states, d_sums;
} recurrence_job;

/* The time, and the slots in `states`, of the n-th step taken. */
typedef struct {
    int64_t time, before, after;
} moment;

INLINE moment nth_moment(const pg_recurrence_plan *plan, int64_t n) {
    int64_t t = plan->steps - 1 - n;
    return plan->reverse ? (moment){t, t + 1, t} : (moment){n, n, n + 1};
}

INLINE int has_ended(const recurrence_job *job, int64_t row, moment now) {
    return job->lengths && now.time >= job->lengths[row];
}

/* out = x weight + addend, for a packed weight of (depth, cols) */
INLINE void times_weight(const real *panels, int64_t depth, int64_t cols, pg_block out, pg_block x,
                         pg_block addend, int64_t rows) {
    product p = {depth,  {x.data, x.row, 1}, {panels, 0, 0}, {addend.data, addend.row, 1}, out.data,
                 out.row};
    for (int64_t j = 0; j < cols; j += PANEL)
        multiply_band(product_from(p, 0, j), rows, least(PANEL, cols - j), panels + j * depth, 0);
}

/* Each row is a stream of its own, and there are more rows than the hardware prefetcher tracks. */
INLINE void prefetch_rows(pg_block x, int64_t rows, int64_t width) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < width; j += 64 / REAL_BYTES)
            __builtin_prefetch(row_of(x, i) + j, 0, 2);
}

static void forward_rows(const void *context, int64_t begin, int64_t end) {
    const recurrence_job *job = context;
    const pg_recurrence_plan *plan = job->plan;
    int64_t rows = end - begin, width = plan->width;
    float_mode mode = flush_subnormals();

    apply_copy(rows, plan->state_width,
               (pg_block[]){slot_of(job->states, begin, nth_moment(plan, 0).before),
                            slot_of(job->first, begin, 0)});
    for (int64_t n = 0; n < plan->steps; n++) {
        moment now = nth_moment(plan, n);
        pg_block before = slot_of(job->states, begin, now.before);
        pg_block after = slot_of(job->states, begin, now.after);
        pg_block projection = slot_of(job->projection, begin, now.time);
        pg_block sums = plan->cell == PG_ELMAN ? after : slot_of(job->gates, begin, now.time);
        if (plan->cell == PG_ELMAN && width > PANEL && n + 1 < plan->steps)
            prefetch_rows(slot_of(job->projection, begin, nth_moment(plan, n + 1).time), rows, width);
        times_weight(job->panels, width, plan->sums_width, sums, before,
                     plan->cell == PG_GRU ? (pg_block){job->bias, 0, 1} : projection, rows);
        if (plan->cell == PG_ELMAN) plan->function->apply(rows, width, (pg_block[]){after, after});
        for (int64_t i = 0; (job->lengths || plan->cell != PG_ELMAN) && i < rows; i++) {
            real *to = row_of(after, i), *from = row_of(before, i);
            if (has_ended(job, begin + i, now))
                memcpy(to, from, (size_t)(plan->state_width * REAL_BYTES));
            else if (plan->cell == PG_LSTM) lstm_forward(width, to, from, row_of(sums, i));
            else if (plan->cell == PG_GRU)
                gru_forward(width, to, from, row_of(sums, i), row_of(projection, i));
        }
    }
    restore_float_mode(mode);
}

/* Takes one row's gradient back through its cell, as cells.h says. */
INLINE void cell_backward(const recurrence_job *job, int64_t row, moment now) {
    const pg_recurrence_plan *plan = job->plan;
    pg_block d_projection = slot_of(job->projection, row, now.time), d_state = slot_of(job->first, row, 0);
    pg_block after = slot_of(job->states, row, now.after);
    real *d_sums = slot_of(job->d_sums, row, now.time).data;
    const real *before = slot_of(job->states, row, now.before).data;
    const real *gates = slot_of(job->gates, row, now.time).data;
    if (has_ended(job, row, now)) { /* it passes its gradient straight on */
        memset(d_projection.data, 0, (size_t)(plan->sums_width * REAL_BYTES));
        memset(d_sums, 0, (size_t)(plan->sums_width * REAL_BYTES));
    } else if (plan->cell == PG_LSTM) {
        lstm_backward(plan->width, d_projection.data, d_state.data, after.data, before, gates);
    } else if (plan->cell == PG_GRU) {
        gru_backward(plan->width, d_projection.data, d_sums, d_state.data, before, gates);
    } else {
        plan->function->apply(1, plan->width, (pg_block[]){d_projection, d_state, after});
        memset(d_state.data, 0, (size_t)(plan->width * REAL_BYTES));
    }
}

static void backward_rows(const void *context, int64_t begin, int64_t end) {
    const recurrence_job *job = context;
    const pg_recurrence_plan *plan = job->plan;
    int64_t rows = end - begin, width = plan->width;
    /* The gradient of the current state; after the last round, of the first state. */
    pg_block d_state = slot_of(job->first, begin, 0);
    float_mode mode = flush_subnormals();

    apply_copy(rows, plan->state_width,
               (pg_block[]){d_state, slot_of(job->d_states, begin,
                                             nth_moment(plan, plan->steps - 1).after)});
    for (int64_t n = plan->steps - 1; n >= 0; n--) {
        moment now = nth_moment(plan, n), next = nth_moment(plan, n - 1);
        pg_block d_sums = slot_of(job->d_sums, begin, now.time);
        pg_block d_bypass = slot_of(job->d_states, begin, now.before);
        if (plan->cell == PG_ELMAN && !job->lengths) { /* all rows at once; nothing bypasses W */
            plan->function->apply(
                rows, width, (pg_block[]){d_sums, d_state, slot_of(job->states, begin, now.after)});
        } else {
            for (int64_t row = begin; row < end; row++) cell_backward(job, row, now);
            apply_add(rows, plan->state_width, (pg_block[]){d_state, d_state, d_bypass});
            d_bypass = d_state;
        }
        if (plan->cell == PG_ELMAN && width > PANEL && n > 0) {
            prefetch_rows(slot_of(job->states, begin, next.after), rows, width);
            prefetch_rows(slot_of(job->d_states, begin, next.before), rows, width);
            prefetch_rows(slot_of(job->d_sums, begin, next.time), rows, width);
        }
        times_weight(job->panels, plan->sums_width, width, d_state, d_sums, d_bypass, rows);
    }
    restore_float_mode(mode);
}

static int run_recurrence(pg_task task, recurrence_job *job, matrix weight, int64_t depth,
                          int64_t cols) {
    const pg_recurrence_plan *plan = job->plan;
    int64_t padded = round_up(cols, LANES);
    real *panels = pg_allocate(depth * padded * REAL_BYTES);
    if (!panels) return PG_NO_MEMORY;
    pack_panels(panels, weight, depth, cols);
    job->panels = panels;
    double cycles = (double)(depth * padded / 2 + 12 * plan->sums_width) / LANES;
    pg_parallel_evenly(task, job, plan->batch, cycles * (double)(plan->steps * plan->batch));
    free(panels);
    return PG_OK;
}

static int kernel_recurrence(const void *arguments, char *const *data) {
    const pg_recurrence_plan *plan = arguments;
    recurrence_job job = {.plan = plan,
                          .states = sequence_view_of(data[0], plan->steps + 1, plan->state_width),
                          .gates = sequence_view_of(data[1], plan->keeps_gates ? plan->steps : 1,
                                               GATE_PARTS * plan->width),
                          .projection = sequence_view_of(data[2], plan->steps, plan->sums_width),
                          .first = sequence_view_of(data[3], 1, plan->state_width),
                          .bias = (real *)data[5],
                          .lengths = (const int64_t *)data[6]};
    matrix weight = {(real *)data[4], 1, plan->width};
    return run_recurrence(forward_rows, &job, weight, plan->width, plan->sums_width);
}

static int kernel_recurrence_backward(const void *arguments, char *const *data) {
    const pg_recurrence_plan *plan = arguments;
    recurrence_job job = {
        .plan = plan,
        .projection = sequence_view_of(data[0], plan->steps, plan->sums_width),
        .first = sequence_view_of(data[1], 1, plan->state_width),
        .d_sums = sequence_view_of(data[2] ? data[2] : data[0], plan->steps, plan->sums_width),
        .d_states = sequence_view_of(data[3], plan->steps + 1, plan->state_width),
        .states = sequence_view_of(data[4], plan->steps + 1, plan->state_width),
        .gates = sequence_view_of(data[5], plan->steps, GATE_PARTS * plan->width),
        .lengths = (const int64_t *)data[7]};
    matrix weight = {(real *)data[6], plan->width, 1};
    return run_recurrence(backward_rows, &job, weight, plan->sums_width, plan->width);
}
