/* Matrix products: choosing a method and blocks from the shape, and parallelizing them. */

#define SMALL_SIDE 32
#define FEW_ROWS 16
#define MIN_SAMPLED_CYCLES 50000 /* a quicker product would feel the search for zeros */
#define MAX_SLICES 512           /* of the depth that are added one by one */
#define L1_BYTES 65536           /* an operand within these, roughly, is read where it lies */
#define L2_BYTES 524288

/* Cycles for copy_matrix to make contiguous rows of x: as they are, transposed, or one by one. */
INLINE double packing_cycles(matrix x, int64_t rows, int64_t cols) {
    if (x.col == 1) return 0;
    if (x.row != 1 || rows < LANES / 4) return (double)(rows * cols);
    return (double)(round_up(rows, LANES) * ceil_div(cols, LANES)) * 4;
}

/* Scratch has room to transpose a few rows of a, or a few columns of b, but not both. */
INLINE int dots_can_run(int64_t rows, int64_t cols, matrix a, matrix b) {
    return (a.col == 1 && cols <= DOT_BLOCK_ROWS) || (b.row == 1 && rows <= DOT_BLOCK_ROWS);
}

/* Estimates both microkernels, and returns the cycles of the cheaper. */
INLINE double cheaper_microkernel(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b,
                                  int *by_dots) {
    double m = (double)rows, k = (double)depth;
    double vectors = (double)ceil_div(cols, LANES), steps = (double)ceil_div(depth, LANES);
    /* Two FMAs start each cycle, and each takes four. */
    double outer = k * (m * vectors < 8 ? 4 : m * vectors * (vectors < 2 ? 0.75 : 0.5)) +
                   m * vectors + packing_cycles(b, depth, round_up(cols, LANES)) +
                   (cols % LANES && !HAS_MASKED_LOADS ? k : 0);
    double sums = rows == 1 ? (double)round_up(cols, DOT_COLS)
                            : (double)(round_up(rows, 2) * round_up(cols, 2));
    double dots = sums * (steps * 0.7 + (rows > 1             ? 3.5
                                         : depth >= LANES / 4 ? 2
                                                              : 5)) +
                  packing_cycles(a, rows, depth) + packing_cycles(transposed(b), cols, depth);
    *by_dots = dots_can_run(rows, cols, a, b) && dots < outer;
    return *by_dots ? dots : outer;
}

INLINE product plain_product(const pg_matmul_plan *plan, char *const *data) {
    return (product){plan->depth,
                     {(real *)data[1], plan->a_row, plan->a_col},
                     {(real *)data[2], plan->b_row, plan->b_col},
                     {plan->has_addend ? (real *)data[3] : NULL, plan->addend_row, 1},
                     (real *)data[0],
                     plan->cols};
}

/* It is made in scratch, so c's stride is set there. */
INLINE product transposed_product(product p) {
    return (product){p.depth, transposed(p.b), transposed(p.a), transposed(p.addend), p.c, 1};
}

INLINE void choose_method(method *m, const pg_matmul_plan *plan, char *const *data) {
    int64_t rows = plan->rows, cols = plan->cols, depth = plan->depth;
    product p = plain_product(plan, data);
    matrix a = p.a, b = p.b;
    int normal_dots, transposed_dots;
    double normal_cost = cheaper_microkernel(rows, cols, depth, a, b, &normal_dots);
    double transposed_cost =
        cheaper_microkernel(cols, rows, depth, transposed(b), transposed(a), &transposed_dots) +
        (rows > 1 && cols > 1 ? 100 + (double)(cols * ceil_div(rows, LANES)) * 5 : 30);
    if (cols > BLOCK_ROWS && rows > PANEL)
        transposed_cost *= 1.03; /* it would pack a again for each block */
    if (normal_cost <= transposed_cost)
        *m = (method){rows, cols, p, 0, normal_dots, normal_cost, 0};
    else *m = (method){cols, rows, transposed_product(p), 1, transposed_dots, transposed_cost, 0};
    if (plan->in_bfloat16) m->by_dots = 0, m->cycles *= 0.6;
}

/* Switches to the sparse microkernel if either factor has enough zeros to repay it. That changes no
 * sum, so it does no harm that the choice depends on the values. */
static void consider_zeros(method *m, const pg_matmul_plan *plan, char *const *data) {
    product p = plain_product(plan, data);
    double best = 0.85 * m->cycles; /* it must win clearly, as the estimates are rough */
    int is_cached = plan->rows * plan->cols * REAL_BYTES <= 2 * L2_BYTES;
    for (int is_transposed = 0; is_transposed < 2; is_transposed++, p = transposed_product(p)) {
        int64_t rows = is_transposed ? plan->cols : plan->rows;
        int64_t cols = is_transposed ? plan->rows : plan->cols;
        double density = sampled_density(p.a, rows, p.depth);
        /* Transposing a large result waits for memory. So does a consumer, without tiles. */
        int per_vector = 4 + (is_transposed + !!plan->consumer) * (is_cached ? 4 : 25);
        double cycles = sparse_cycles(rows, cols, p.depth, density) +
                        (double)(rows * cols) * per_vector / LANES;
        if (cycles < best) *m = (method){rows, cols, p, is_transposed, 0, best = cycles, 1};
    }
}

static int64_t widest_share(const method *m, int threads) {
    int64_t widest = 0, unit = column_unit(m);
    for (int i = 0; i < threads; i++)
        widest = most(widest, share_start(m->cols, unit, i + 1, threads) -
                                  share_start(m->cols, unit, i, threads));
    return widest;
}

/* Cuts until the blocks go evenly among the threads.
 *
 * A cut across the rows gives each thread the same run of memory as the kernels before and after
 * give it, and moving data between cores is slow. But each thread must then read and pack all of
 * b, so the columns are cut where b is the largest operand, or too large for the cache. */
static void share_blocks(matmul_job *job, int64_t batches, int threads) {
    const method *m = &job->method;
    if (threads == 1 || batches >= 8 * threads || batches % threads == 0) return;
    int64_t depth = m->product.depth, panels = ceil_div(m->cols, column_unit(m));
    int64_t across = round_up(job->blocks_across, threads);
    /* A weight's gradient, whose a is transposed, goes on to an update that is cut by rows. */
    int for_update = !m->is_transposed && m->product.a.row == 1 && m->rows >= BAND_ROWS * threads;
    int b_rules = (m->rows < most(least(m->cols, depth), depth / 2) && !for_update) ||
                  depth * m->cols * REAL_BYTES > 2 * L2_BYTES;
    int even = panels >= 6 * threads || 10 * threads * widest_share(m, threads) <= 11 * m->cols;
    if (across <= panels && ((b_rules && even) || m->rows < 2 * MAX_TILE_ROWS)) {
        job->blocks_across = across;
        job->columns_first = 1;
    } else {
        job->blocks_down = least(round_up(job->blocks_down, threads), m->rows);
    }
}

/* Decides what to pack, and the largest block. None of it depends on the thread count. */
static void choose_blocks(matmul_job *job) {
    const method *m = &job->method;
    matrix a = m->product.a, b = m->product.b;
    int64_t depth = m->product.depth, block_cols = BLOCK_COLS, block_depth = BLOCK_DEPTH;
    int64_t a_span = depth * llabs(a.col) * REAL_BYTES, b_span = depth * llabs(b.row) * REAL_BYTES;
    if (m->by_dots) {
        block_depth = DOT_DEPTH;
    } else if (job->plan->in_bfloat16) {
        block_depth = 2 * BLOCK_DEPTH;
    } else if (b.col == 1 && m->rows <= MAX_TILE_ROWS && m->cols > PANEL && b_span > L2_BYTES) {
        block_depth = STREAM_DEPTH; /* too few rows to repay packing */
        block_cols = STREAM_COLS;
        job->streamed = 1;
    } else {
        /* Rows a large power of two apart fall in the same few sets of the cache. */
        int64_t roomy =
            m->rows > FEW_ROWS && b.row * REAL_BYTES % 512 == 0 ? L1_BYTES : 2 * L2_BYTES;
        int scattered = llabs(b.row) > PANEL && b_span > roomy;
        int unaligned = ((uintptr_t)b.data | (uintptr_t)(b.row * REAL_BYTES)) % VECTOR_BYTES != 0;
        job->pack_b = b.col != 1 || scattered || (unaligned && m->rows > BAND_ROWS);
        job->pack_a = a.row == 1 && llabs(a.col) > BAND_ROWS &&
                      a_span > (m->cols > PANEL ? L1_BYTES : L2_BYTES);
    }
    job->block_depth = depth <= block_depth
                           ? depth
                           : round_up(ceil_div(depth, ceil_div(depth, block_depth)), STREAM_DEPTH);
    /* A shallow block has room to be wider, and long runs of the result are quicker to write. */
    if (!m->by_dots && !job->streamed && !m->is_transposed && !m->skips_zeros &&
        m->cols > block_cols) {
        int64_t unit = job->plan->in_bfloat16 ? 2 * LANES : 2; /* to which packing may pad */
        block_cols *= least(MAX_WIDENING, block_depth / round_up(most(1, job->block_depth), unit));
    }
    job->blocks_across = m->cols <= block_cols ? 1 : ceil_div(m->cols, block_cols);
    job->blocks_down = m->is_transposed || m->skips_zeros ? ceil_div(m->rows, BLOCK_ROWS) : 1;
}

/* Choosing a method and blocks would take as long as the product. */
INLINE int is_small(const pg_matmul_plan *plan) {
    if (plan->batch_ndim || plan->depth > SMALL_SIDE || plan->in_bfloat16) return 0;
    if (plan->cols <= PANEL && plan->rows <= SMALL_SIDE) return 1;
    int in_place = plan->b_col == 1 && (HAS_MASKED_LOADS || plan->cols % LANES == 0);
    return in_place && plan->cols > LANES / 2 &&
           plan->rows * plan->cols * (plan->depth + 2) <= 4096 * LANES;
}

static void multiply_small(const pg_matmul_plan *plan, char *const *data) {
    _Alignas(64) real panel[SMALL_SIDE * PANEL];
    int64_t rows = plan->rows, cols = plan->cols, width = round_up(cols, LANES);
    product p = plain_product(plan, data);
    if (p.b.col != 1 || (width != cols && !HAS_MASKED_LOADS)) {
        copy_matrix(panel, width, p.b, p.depth, cols, width);
        p.b = (matrix){panel, width, 1};
    }
    if (most(rows, p.depth) <= MAX_TILE_ROWS && cols <= LANES && !plan->consumer) {
        multiply_tile(&p, rows, cols); /* it takes less time than flushing subnormals would */
        if (plan->epilogue) apply_function(plan, data, p.c, rows, cols);
        return;
    }
    float_mode mode = flush_subnormals();
    multiply_band(p, rows, cols, NULL, cols);
    restore_float_mode(mode);
    apply_epilogue(plan, data, p.c, rows, cols);
}

static int multiply(const pg_matmul_plan *plan, char *const *data);

/* Each half of the depth on its own, so that a very long sum keeps its digits. */
static int multiply_halves(const pg_matmul_plan *plan, char *const *data, int64_t batches) {
    int64_t rows = plan->rows, cols = plan->cols, size = batches * rows * cols,
            half = plan->depth / 2;
    real *sums = pg_allocate(2 * size * REAL_BYTES), *out = (real *)data[0];
    if (!sums) return PG_NO_MEMORY;
    pg_matmul_plan part = *plan;
    part.epilogue = NULL, part.consumer = NULL, part.has_addend = 0;
    int status = PG_OK;
    for (int i = 0; i < 2 && status == PG_OK; i++) {
        part.depth = i ? plan->depth - half : half;
        status = multiply(&part, (char *[]){(char *)(sums + i * size),
                                            data[1] + i * half * plan->a_col * REAL_BYTES,
                                            data[2] + i * half * plan->b_row * REAL_BYTES, NULL});
    }
    for (int64_t at = 0; at < size && status == PG_OK; at += rows * cols) {
        pg_block result = {out + at, cols, 1}, first = {sums + at, cols, 1},
                 second = {sums + size + at, cols, 1};
        /* The addend may be the result itself, so that is written last. */
        if (plan->has_addend)
            apply_add(rows, cols, (pg_block[]){first, first, {data[3], plan->addend_row, 1}});
        apply_add(rows, cols, (pg_block[]){result, first, second});
        apply_epilogue(plan, data, out + at, rows, cols);
    }
    free(sums);
    return status;
}

static int multiply(const pg_matmul_plan *plan, char *const *data) {
    matmul_job job;
    job.plan = plan, job.data = data,
    job.pack_a = job.pack_b = job.streamed = job.columns_first = 0;
    choose_method(&job.method, plan, data);
    if (job.method.cycles > MIN_SAMPLED_CYCLES && !job.method.by_dots && !plan->in_bfloat16 &&
        least(plan->rows, plan->cols) > FEW_ROWS)
        consider_zeros(&job.method, plan, data);
    choose_blocks(&job);

    int64_t batches = 1;
    for (int d = 0; d < plan->batch_ndim; d++) batches *= plan->batch_shape[d];
    if (plan->depth > MAX_SLICES * job.block_depth) return multiply_halves(plan, data, batches);
    double cycles = job.method.cycles;
    if (plan->epilogue) cycles += (double)(plan->rows * plan->cols) * plan->epilogue->cost / LANES;
    if (plan->consumer) cycles += (double)(plan->rows * plan->cols) * plan->consumer->cost / LANES;
    cycles *= (double)batches;
    share_blocks(&job, batches, pg_threads_for(cycles));
    pg_parallel(multiply_blocks, &job, batches * job.blocks_down * job.blocks_across, cycles);
    return PG_OK;
}

/* A small result from long operands parallelizes badly, so cut the depth instead. Each thread then
 * reads memory of its own from start to end. */
INLINE int is_deep(const pg_matmul_plan *plan) {
    int64_t narrow = least(plan->rows, plan->cols), wide = most(plan->rows, plan->cols);
    int64_t bytes = plan->depth * wide * REAL_BYTES;
    int along_rows = wide == plan->cols ? plan->b_col == 1 : plan->a_row == 1;
    if (plan->batch_ndim || plan->depth < BLOCK_DEPTH) return 0;
    if (narrow <= 2 && along_rows && bytes > 2 * L2_BYTES) return 1;
    return wide <= BLOCK_COLS && plan->depth >= 8 * wide &&
           bytes > 2 * (narrow < FEW_ROWS && !along_rows ? L2_BYTES : L1_BYTES);
}

/* Equal parts of the depth as a batch; then the rest of it, with their sum as its addend. */
static int multiply_deep(const pg_matmul_plan *plan, char *const *data) {
    int64_t size = plan->rows * plan->cols, count = size > 4096 ? 4 : 8,
            part = (plan->depth - 1) / count;
    real *sums = pg_allocate(count * size * REAL_BYTES);
    if (!sums) return PG_NO_MEMORY;
    pg_matmul_plan parts = *plan, rest = *plan;
    parts.epilogue = NULL, parts.consumer = NULL, parts.has_addend = 0, parts.depth = part;
    parts.batch_ndim = 1, parts.batch_shape[0] = count;
    parts.a_batch[0] = part * plan->a_col, parts.b_batch[0] = part * plan->b_row;
    int status = multiply(&parts, (char *[]){(char *)sums, data[1], data[2], NULL});
    if (status) return free(sums), status;
    for (int i = 1; i < count; i++)
        apply_add(1, size, (pg_block[]){{sums, 0, 1}, {sums, 0, 1}, {sums + i * size, 0, 1}});
    pg_block total = {sums, plan->cols, 1};
    if (plan->has_addend)
        apply_add(plan->rows, plan->cols,
                  (pg_block[]){total, total, {data[3], plan->addend_row, 1}});

    rest.depth -= count * part, rest.has_addend = 1, rest.addend_row = plan->cols;
    char *other = plan->epilogue && plan->epilogue->inputs > 1 ? data[4] : NULL;
    status = multiply(&rest, (char *[]){data[0], data[1] + count * parts.a_batch[0] * REAL_BYTES,
                                        data[2] + count * parts.b_batch[0] * REAL_BYTES,
                                        (char *)sums, other});
    free(sums);
    return status;
}

INLINE int is_lone_dot(const pg_matmul_plan *plan) {
    int is_contiguous = plan->a_col == 1 && plan->b_row == 1;
    return plan->rows * plan->cols == 1 && !plan->batch_ndim && is_contiguous &&
           plan->depth <= DOT_DEPTH;
}

static void multiply_vectors(const pg_matmul_plan *plan, char *const *data) {
    product p = plain_product(plan, data);
    float_mode mode = flush_subnormals();
    real sum = lone_dot(p.a.data, p.b.data, p.depth);
    *p.c = p.addend.data ? sum + *p.addend.data : sum;
    restore_float_mode(mode);
    apply_epilogue(plan, data, p.c, 1, 1);
}

static int kernel_matmul(const void *plan, char *const *data) {
    if (is_small(plan)) multiply_small(plan, data);
    else if (is_lone_dot(plan)) multiply_vectors(plan, data);
    else return is_deep(plan) ? multiply_deep(plan, data) : multiply(plan, data);
    return PG_OK;
}
