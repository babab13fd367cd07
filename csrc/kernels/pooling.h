/* Pooling, plane by plane. `argmax` holds, for each result, the index of the tap that it came from.
 * Without it, a result is the sum of all its taps. */

#define POOLED_TAPS 256    /* in one piece of a sum */
#define POOLED_VALUES 2048 /* in one frame, so that it stays in L1 */

enum pooling_kind { MAX_POOL, POOL, UNPOOL };

typedef struct {
    const pg_sliding_plan *plan;
    enum pooling_kind kind;
    real *x, *y, *argmax;
    int64_t planes; /* to a frame */
    int *failed;
} pooling_job;

INLINE void pool_vector(enum pooling_kind kind, const frame *f, const real *at, real *y,
                        real *argmax, int64_t n) {
    int64_t taps = f->plan->window[0] * f->plan->window[1];
    vec result = v_all(kind == MAX_POOL ? -INFINITY : 0);
    vec chosen = kind == POOL && argmax ? v_load_upto(argmax, n) : v_all(0), number = {0};
    for (int64_t tap = 0; tap < taps; tap++, number += 1) {
        vec value = v_load(at + f->taps[tap]);
        if (kind == POOL) {
            result += argmax ? v_keep(chosen == number, value) : value;
        } else {
            bits wins = (value > result) | (value != value);
            result = v_select(wins, value, result), chosen = v_select(wins, number, chosen);
        }
    }
    v_store_upto(y, result, n);
    if (kind == MAX_POOL) v_store_upto(argmax, chosen, n);
}

static void sum_long_window(const frame *f, const real *at, real *y, int64_t n) {
    int64_t taps = f->plan->window[0] * f->plan->window[1];
    double totals[LANES] = {0};
    for (int64_t tap = 0; tap < taps;) {
        vec sum = {0};
        for (int64_t stop = least(tap + POOLED_TAPS, taps); tap < stop; tap++)
            sum += v_load(at + f->taps[tap]);
        add_to_totals(totals, sum);
    }
    for (int k = 0; k < LANES && k < n; k++) y[k] = (real)totals[k];
}

/* Planes are the inner loop, as a sum that overlaps the last one would wait for it. */
INLINE void unpool_row(int is_long, const frame *f, real *at, const real *y, const real *argmax,
                       int64_t planes, int64_t n) {
    const pg_sliding_plan *p = f->plan;
    int64_t size = p->out[0] * p->out[1];
    for (int64_t tap = 0; tap < p->window[0] * p->window[1]; tap++)
        for (int64_t k = 0; k < planes; k++) {
            bits mask = argmax ? v_load_upto(argmax + k * size, n) == (real)tap : ~(bits){0};
            add_into(is_long, f, at + k * f->plane + f->taps[tap], mask,
                     v_load_upto(y + k * size, n));
        }
}

INLINE void pool_frame(enum pooling_kind kind, int is_long, const pooling_job *job, const frame *f,
                       int64_t first, int64_t planes) {
    const pg_sliding_plan *p = job->plan;
    int64_t size = p->out[0] * p->out[1];
    real *x = job->x + first * p->in[0] * p->in[1];
    if (kind == UNPOOL) fill_frame(f, f->phased, 0);
    else load_frame(f, x, planes);
    for (int64_t i = 0; i < p->out[0]; i++)
        for (int64_t j = 0; j < p->out[1]; j += LANES) {
            int64_t place = first * size + i * p->out[1] + j, n = p->out[1] - j;
            real *at = f->phased + i * f->row + j, *y = job->y + place;
            real *argmax = job->argmax ? job->argmax + place : NULL;
            if (kind == UNPOOL) unpool_row(is_long, f, at, y, argmax, planes, n);
            for (int64_t k = 0; kind != UNPOOL && k < planes; k++)
                if (is_long) sum_long_window(f, at + k * f->plane, y + k * size, n);
                else
                    pool_vector(kind, f, at + k * f->plane, y + k * size,
                                argmax ? argmax + k * size : NULL, n);
        }
    if (kind == UNPOOL) store_frame(f, x, planes);
}

/* Out of line, as it would take registers from the usual loops. */
__attribute__((noinline)) static void pool_long_frame(const pooling_job *job, const frame *f,
                                                      int64_t first, int64_t planes) {
    if (job->kind == POOL) pool_frame(POOL, 1, job, f, first, planes);
    else pool_frame(UNPOOL, 1, job, f, first, planes);
}

static void pool_frames(const void *context, int64_t begin, int64_t end) {
    const pooling_job *job = context;
    frame f = new_frame(job->plan, job->planes, job->kind == UNPOOL);
    int64_t taps = job->plan->window[0] * job->plan->window[1];
    int is_long = f.totals || (job->kind == POOL && !job->argmax && taps > POOLED_TAPS);
    if (!f.padded) return __atomic_store_n(job->failed, 1, __ATOMIC_RELAXED);
    fill_frame(&f, f.padded, job->kind == MAX_POOL ? -INFINITY : 0);
    fill_frame(&f, f.phased, job->kind == MAX_POOL ? -INFINITY : 0);
    for (int64_t first = begin * job->planes; first < end * job->planes; first += job->planes) {
        int64_t planes = least(job->planes, job->plan->batch * job->plan->channels - first);
        if (is_long) pool_long_frame(job, &f, first, planes);
        else if (job->kind == MAX_POOL) pool_frame(MAX_POOL, 0, job, &f, first, planes);
        else if (job->kind == POOL) pool_frame(POOL, 0, job, &f, first, planes);
        else pool_frame(UNPOOL, 0, job, &f, first, planes);
    }
    free(f.padded);
}

static int run_pooling(const pg_sliding_plan *p, enum pooling_kind kind, char *x, char *y,
                       char *argmax) {
    int failed = 0;
    int64_t planes = p->batch * p->channels,
            each = least(planes,
                         ceil_div(POOLED_VALUES, padded_extent(p, 0) * padded_extent(p, 1)));
    int64_t vectors = planes * p->out[0] * ceil_div(p->out[1], LANES);
    pg_parallel(pool_frames,
                &(pooling_job){p, kind, (real *)x, (real *)y, (real *)argmax, each, &failed},
                ceil_div(planes, each), (double)(vectors * (8 + 4 * p->window[0] * p->window[1])));
    return failed ? PG_NO_MEMORY : PG_OK;
}

static int kernel_max_pool(const void *plan, char *const *data) {
    return run_pooling(plan, MAX_POOL, data[2], data[0], data[1]);
}
static int kernel_pool(const void *plan, char *const *data) {
    return run_pooling(plan, POOL, data[1], data[0], data[2]);
}
static int kernel_unpool(const void *plan, char *const *data) {
    return run_pooling(plan, UNPOOL, data[0], data[1], data[2]);
}
