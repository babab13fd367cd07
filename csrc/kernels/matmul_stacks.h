/* Products of stacks of tiny matrices, for which finding a block would cost more than its sums. */

#define TINY_SIDE 4

/* It adds in the order that outer_tile does. */
INLINE void multiply_tiny(real *c, matrix a, matrix b, int64_t rows, int64_t cols, int depth) {
    vec lines[TINY_SIDE];
    unrolled_for (int k = 0; k < depth; k++) {
        lines[k] = v_all(*matrix_from(b, k, 0).data);
        unrolled_for (int j = 1; j < TINY_SIDE; j++)
            if (j < cols)
                lines[k] = v_select(v_first_lanes(j), lines[k], v_all(*matrix_from(b, k, j).data));
    }
    for (int64_t i = 0; i < rows; i++) {
        vec sum = v_all(0);
        unrolled_for (int k = 0; k < depth; k++)
            sum = v_fma(v_all(*matrix_from(a, i, k).data), lines[k], sum);
        v_store_upto(c + i * cols, sum, cols);
    }
}

static void multiply_stacks(const void *context, int64_t begin, int64_t end) {
    const matmul_job *job = context;
    const pg_matmul_plan *plan = job->plan;
    const product p = plain_product(plan, job->data);
    int64_t rows = plan->rows, cols = plan->cols;
    float_mode mode = flush_subnormals();
    for (int64_t i = begin; i < end; i++) {
        matrix a = p.a, b = p.b;
        a.data += offset_of(i, plan->batch_ndim, plan->batch_shape, plan->a_batch);
        b.data += offset_of(i, plan->batch_ndim, plan->batch_shape, plan->b_batch);
        unrolled_for (int depth = 1; depth <= TINY_SIDE; depth++)
            if (p.depth == depth) multiply_tiny(p.c + i * rows * cols, a, b, rows, cols, depth);
    }
    restore_float_mode(mode);
}

static int kernel_matmul_or_stacks(const void *arguments, char *const *data) {
    const pg_matmul_plan *plan = arguments;
    if (!plan->batch_ndim || plan->has_addend || plan->epilogue || plan->cols > LANES ||
        most(most(plan->rows, plan->cols), plan->depth) > TINY_SIDE)
        return kernel_matmul(plan, data);
    int64_t count = 1;
    for (int d = 0; d < plan->batch_ndim; d++) count *= plan->batch_shape[d];
    pg_parallel(multiply_stacks, &(matmul_job){.plan = plan, .data = data}, count,
                20 * (double)count);
    return PG_OK;
}
