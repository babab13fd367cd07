/* Kernels over a list of contiguous arrays, such as all of a network's gradients. */

#define SQUARES_PARTS 16 /* of one array; fixed, so that the sum does not depend on threads */
#define SQUARES_RUN (64 * LANES)
#define PACK_CHUNK 16384

typedef struct {
    const real *x;
    int64_t count, part;
    double *sums;
} squares_job;

INLINE double sum_of_squares(const real *x, int64_t count) {
    vec sums[4] = {{0}};
    int64_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES)
        unrolled_for (int v = 0; v < 4; v++) {
            vec value = v_load(x + i + v * LANES);
            sums[v] = v_fma(value, value, sums[v]);
        }
    for (; i < count; i += LANES) {
        vec value = v_load_upto(x + i, count - i);
        sums[0] = v_fma(value, value, sums[0]);
    }
    double total = v_across(v_add, (sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
    if (REAL_BITS == 64 || (total > 1e-25 && total < INFINITY)) return total;
    /* A float32 square overflows or vanishes long before its value does. */
    for (total = 0, i = 0; i < count; i++) total += (double)x[i] * x[i];
    return total;
}

static void square_parts(const void *context, int64_t begin, int64_t end) {
    const squares_job *job = context;
    for (int64_t part = begin; part < end; part++) {
        int64_t stop = least((part + 1) * job->part, job->count);
        double total = 0;
        for (int64_t i = part * job->part; i < stop; i += SQUARES_RUN)
            total += sum_of_squares(job->x + i, least(SQUARES_RUN, stop - i));
        job->sums[part] = total;
    }
}

static double squares_of_array(const real *x, int64_t count) {
    double sums[SQUARES_PARTS], total = 0;
    int64_t part = round_up(most(1, ceil_div(count, SQUARES_PARTS)), SQUARES_RUN);
    pg_parallel(square_parts, &(squares_job){x, count, part, sums}, ceil_div(count, part),
                (double)count * 2 / LANES);
    for (int64_t k = 0; k * part < count; k++) total += sums[k];
    return total;
}

static int kernel_sums_of_squares(const void *arguments, char *const *data) {
    const pg_list_plan *plan = arguments;
    for (int64_t i = 0; i < plan->arrays; i++)
        ((double *)data[0])[i] = squares_of_array((const real *)data[i + 1], plan->sizes[i]);
    return PG_OK;
}

static int kernel_joint_norm(const void *arguments, char *const *data) {
    const pg_list_plan *plan = arguments;
    double total = 0, *out = (double *)data[0];
    for (int64_t i = 0; i < plan->arrays; i++)
        total += squares_of_array((const real *)data[i + 1], plan->sizes[i]);
    *out = sqrt(total);
    if (REAL_BITS == 32 || !(total < MIN_SUM_OF_SQUARES || total == INFINITY)) return PG_OK;
    *out = 0;
    for (int64_t i = 0; i < plan->arrays; i++) {
        pg_moments_plan whole = {.count = plan->sizes[i],
                                 .within = {1, {plan->sizes[i]}, {1}, {0}}};
        moments m;
        int is_finite = exact_moments(&whole, (const real *)data[i + 1], 0, &m);
        *out = hypot(*out, is_finite ? sqrt(m.squares) / m.unit : INFINITY);
    }
    return PG_OK;
}

typedef struct {
    real *to;
    const real *from;
    int64_t count;
    int *refused;
} pack_job;

static void pack_chunks(const void *context, int64_t begin, int64_t end) {
    const pack_job job = *(const pack_job *)context;
    int64_t stop = least(end * PACK_CHUNK, job.count);
    bits outside = {0};
    for (int64_t i = begin * PACK_CHUNK; i < stop; i += LANES) {
        vec value = v_load_upto(job.from + i, stop - i);
        outside |= ~(v_abs(value) < (real)INFINITY);
        v_store_upto(job.to + i, value, stop - i);
    }
    if (v_any(outside)) __atomic_store_n(job.refused, 1, __ATOMIC_RELAXED);
}

static int kernel_pack(const void *arguments, char *const *data) {
    const pg_list_plan *plan = arguments;
    int not_finite = 0;
    pack_job job = {.to = (real *)data[0], .refused = &not_finite};
    for (int64_t i = 0; i < plan->arrays; i++, job.to += job.count) {
        job.from = (const real *)data[i + 1], job.count = plan->sizes[i];
        pg_parallel(pack_chunks, &job, ceil_div(job.count, PACK_CHUNK),
                    (double)job.count * 3 / LANES);
    }
    return not_finite && plan->only_finite ? PG_OUT_OF_RANGE : PG_OK;
}
