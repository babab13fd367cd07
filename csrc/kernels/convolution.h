/* Convolution and its two gradients. An estimate of the cycles picks the method.
 *
 * Patches have channels in the lanes of a vector, so they suit all but the narrowest layers. They
 * multiply by padding that the definition leaves out, and Winograd's method subtracts values, so
 * they could make a NaN of their own. If their result is not finite, columns compute it again. */

#define MIN_SHARED_CYCLES 50000

/* If one window covers the whole image, x already is the transposed columns. */
INLINE int is_one_window(const pg_sliding_plan *p) {
    for (int axis = 0; axis < 2; axis++)
        if (p->out[axis] > 1 || p->window[axis] != p->in[axis] || p->padding[axis] ||
            p->dilation[axis] > 1)
            return 0;
    return p->groups == 1;
}

/* Sets c = a b + bias, on all threads. */
static int multiply_whole(real *c, int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b,
                          real *bias) {
    pg_matmul_plan plan = product_plan(rows, cols, depth, a, b, bias != NULL, 0);
    char *data[] = {(char *)c, (char *)a.data, (char *)b.data, (char *)bias, NULL};
    return kernel_matmul(&plan, data);
}

/* A lone task leaves the other cores idle. The method may not depend on how many there are. */
INLINE double shared_cost(double cycles, int64_t tasks) {
    return tasks == 1 && cycles > MIN_SHARED_CYCLES ? 2 * cycles : cycles;
}

static int run_convolution(const convolution_job *job) {
    const pg_sliding_plan *p = job->plan;
    double fewest = shared_cost(columns_cycles(job), job->parts);
    patch_job best = {0};
    for (int is_winograd = 0; suits_patches(p) && is_winograd <= suits_winograd(p); is_winograd++) {
        patch_job candidate = plan_patches(p, job->kind, is_winograd, job->x, job->y);
        double cycles =
            shared_cost(patch_cycles(&candidate), all_slices(&candidate) * candidate.parts);
        if (cycles < fewest) best = candidate, fewest = cycles;
    }
    int is_finite = 0;
    best.w = job->w, best.bias = job->bias;
    if (best.plan && convolve_by_patches(best, &is_finite) != PG_OK) return PG_NO_MEMORY;
    return is_finite ? PG_OK : convolve_by_columns(*job);
}

static int kernel_convolve(const void *plan, char *const *data) {
    convolution_job job = plan_convolution(plan, OUTPUT, data[1], data[0], data[2]);
    job.bias = (real *)data[3];
    if (is_one_window(plan))
        return multiply_whole(job.y, job.plan->batch, job.outputs, job.depth,
                              (matrix){job.x, job.depth, 1}, (matrix){job.w, 1, job.depth},
                              job.bias);
    return run_convolution(&job);
}

static int kernel_convolve_to_input(const void *plan, char *const *data) {
    convolution_job job = plan_convolution(plan, INPUT_GRADIENT, data[0], data[1], data[2]);
    if (is_one_window(plan))
        return multiply_whole(job.x, job.plan->batch, job.depth, job.outputs,
                              (matrix){job.y, job.outputs, 1}, (matrix){job.w, job.depth, 1}, NULL);
    return run_convolution(&job);
}

static int kernel_convolve_to_weight(const void *plan, char *const *data) {
    convolution_job job = plan_convolution(plan, WEIGHT_GRADIENT, data[1], data[2], data[0]);
    if (is_one_window(plan))
        return multiply_whole(job.w, job.outputs, job.depth, job.plan->batch,
                              (matrix){job.y, 1, job.outputs}, (matrix){job.x, job.depth, 1}, NULL);
    return run_convolution(&job);
}
