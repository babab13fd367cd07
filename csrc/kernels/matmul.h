/* Matrix products: choosing a method from the shape, blocking for the caches, sharing out.
 *
 * The product is cut into blocks, each computed whole by one thread in its own scratch memory. */

#define BLOCK_DEPTH 512
#define BLOCK_COLS (PANEL * 16 / TILE_VECTORS) /* a packed block of b takes half an L2 cache */
#define BLOCK_ROWS 384                         /* the most rows that scratch holds of a or c */
#define BAND_ROWS 48                           /* rows of a packed at a time */
#define STREAM_DEPTH 16                        /* rows of a large b read side by side */
#define STREAM_COLS (16384 / REAL_BYTES)
#define DOT_DEPTH 4096
#define DOT_BLOCK_ROWS 16
#define CACHED_BYTES 65536 /* an operand this small is read where it lies */

typedef struct {
    real b[BLOCK_DEPTH * BLOCK_COLS];
    real a[DOT_DEPTH * DOT_BLOCK_ROWS];
    real c[BLOCK_ROWS * BLOCK_COLS];
} matmul_scratch;
_Static_assert(sizeof(matmul_scratch) <= PG_SCRATCH_BYTES, "blocks must fit in scratch");
_Static_assert(BLOCK_DEPTH * BAND_ROWS <= DOT_DEPTH * DOT_BLOCK_ROWS, "a band must fit in scratch");

typedef struct {
    int64_t rows, cols;
    product product;
    int turned;  /* computing the transpose, b' a' */
    int by_dots; /* else by outer products */
    double cycles;
} method;

typedef struct {
    const pg_matmul_plan *plan;
    char *const *data;
    method method;
    int pack_a, pack_b;
    int64_t block_depth, blocks_down, blocks_across;
} matmul_job;

/* Cycles to copy `count` values into contiguous vectors: as they are, turned, or one by one. */
INLINE double packing_cycles(double count, int64_t stride, int64_t other_stride) {
    return stride == 1 ? 0 : count * (other_stride == 1 ? 4.0 / LANES : 1);
}

static method cheaper_microkernel(int64_t rows, int64_t cols, product p, int turned) {
    double m = (double)rows, k = (double)p.depth;
    double vectors = (double)ceil_div(cols, LANES), steps = (double)ceil_div(p.depth, LANES);
    /* Two FMAs start each cycle, and each takes four. */
    double outer = k * (m * vectors < 8 ? 4 : m * vectors * (vectors < 2 ? 0.6 : 0.5)) + m * vectors +
                   packing_cycles(k * vectors * LANES, p.b.col, p.b.row) + (cols % LANES ? k : 0);
    double dots = m * (double)round_up(cols, DOT_COLS) * (steps * (rows < 2 ? 0.7 : 0.6) + 3) +
                  packing_cycles(m * k, p.a.col, p.a.row);
    int by_dots = p.b.row == 1 && rows <= DOT_BLOCK_ROWS && dots < outer;
    double turning = turned && rows > 1 && cols > 1 ? 60 + m * vectors * 5 : 0;
    return (method){rows, cols, p, turned, by_dots, (by_dots ? dots : outer) + turning};
}

static method choose_method(const pg_matmul_plan *plan, char *const *data) {
    matrix a = {(real *)data[1], plan->a_row, plan->a_col}, b = {(real *)data[2], plan->b_row, plan->b_col};
    matrix addend = {plan->has_addend ? (real *)data[3] : NULL, plan->addend_row, 1};
    product plain = {plan->depth, a, b, addend, (real *)data[0], plan->cols};
    product turned = {plan->depth, transposed(b), transposed(a), transposed(addend), plain.c, 1};
    method first = cheaper_microkernel(plan->rows, plan->cols, plain, 0);
    method second = cheaper_microkernel(plan->cols, plan->rows, turned, 1);
    return second.cycles < first.cycles ? second : first;
}

/* Rows of tiles, left to right. Columns from `first_packed` on come from packed panels. */
static void multiply_band(product p, int64_t rows, int64_t cols, const real *panels, int64_t first_packed) {
    for (int64_t i = 0, height; i < rows; i += height) {
        height = tile_height(rows - i, cols);
        for (int64_t j = 0; j < cols; j += PANEL) {
            product tile = product_from(p, i, j);
            if (j >= first_packed) tile.b = packed_panel(panels, p.depth, cols - first_packed, j - first_packed);
            multiply_tile(&tile, height, least(PANEL, cols - j));
        }
    }
}

static void apply_epilogue(const matmul_job *job, real *c, int64_t rows, int64_t cols) {
    const pg_matmul_plan *plan = job->plan;
    if (!plan->epilogue) return;
    const real *other = plan->epilogue->inputs > 1 ? (real *)job->data[4] + (c - (real *)job->data[0]) : NULL;
    apply_in_place(plan->epilogue, rows, cols, c, other, plan->cols);
}

/* One slice of the depth. If `finish`, each band gets its epilogue while it is still in cache. */
static void multiply_slice(const matmul_job *job, product p, int64_t rows, int64_t cols, int finish) {
    matmul_scratch *scratch = (matmul_scratch *)pg_scratch();
    if (job->method.by_dots) {
        if (p.a.col != 1) {
            copy_matrix(scratch->a, p.depth, p.a, rows, p.depth, p.depth);
            p.a = (matrix){scratch->a, p.depth, 1};
        }
        multiply_by_dots(p, rows, cols);
        if (finish) apply_epilogue(job, p.c, rows, cols);
        return;
    }
    /* A last panel with a partial vector is always packed: tiles load whole vectors. */
    int64_t first_packed = job->pack_b ? 0 : cols % LANES ? cols / PANEL * PANEL : cols;
    if (first_packed < cols) pack_panels(scratch->b, matrix_from(p.b, 0, first_packed), p.depth, cols - first_packed);
    for (int64_t i = 0; i < rows; i += BAND_ROWS) {
        int64_t height = least(BAND_ROWS, rows - i);
        product band = product_from(p, i, 0);
        if (job->pack_a) {
            copy_matrix(scratch->a, BAND_ROWS, transposed(band.a), p.depth, height, height);
            band.a = (matrix){scratch->a, 1, BAND_ROWS};
        }
        multiply_band(band, height, cols, scratch->b, first_packed);
        if (finish) apply_epilogue(job, band.c, height, cols);
    }
}

static void multiply_in_slices(const matmul_job *job, product p, int64_t rows, int64_t cols, int finish) {
    for (int64_t k = 0; k < p.depth; k += job->block_depth) {
        product slice = p;
        slice.depth = least(job->block_depth, p.depth - k);
        slice.a = matrix_from(p.a, 0, k);
        slice.b = matrix_from(p.b, k, 0);
        if (k) slice.addend = (matrix){p.c, p.c_row, 1};
        multiply_slice(job, slice, rows, cols, finish && k + slice.depth == p.depth);
    }
}

static void multiply_block(const matmul_job *job, product p, int64_t i, int64_t j, int64_t rows, int64_t cols) {
    if (!job->method.turned) {
        multiply_in_slices(job, product_from(p, i, j), rows, cols, 1);
        return;
    }
    real *out = p.c + j * job->plan->cols + i, *turned = ((matmul_scratch *)pg_scratch())->c;
    int64_t width = round_up(cols, LANES);
    p = product_from(p, i, j);
    p.c = turned;
    p.c_row = width;
    if (p.addend.data) {
        copy_matrix(turned, width, p.addend, rows, cols, width);
        p.addend = (matrix){turned, width, 1};
    }
    multiply_in_slices(job, p, rows, cols, 0);
    copy_matrix(out, job->plan->cols, (matrix){turned, 1, width}, cols, rows, rows);
    apply_epilogue(job, out, cols, rows);
}

/* Where the part-th of `parts` near-equal shares of `length` starts, on a multiple of `unit`. */
INLINE int64_t share_start(int64_t length, int64_t unit, int64_t part, int64_t parts) {
    return part == 0 ? 0 : part == parts ? length : ceil_div(length, unit) * part / parts * unit;
}

static void multiply_blocks(const void *context, int64_t begin, int64_t end) {
    const matmul_job *job = context;
    const pg_matmul_plan *plan = job->plan;
    const method *m = &job->method;
    float_mode mode = flush_subnormals();
    for (int64_t block = begin; block < end; block++) {
        int64_t down = block % job->blocks_down, column = block / job->blocks_down;
        int64_t across = column % job->blocks_across, batch = column / job->blocks_across;
        product p = m->product;
        p.a.data += offset_of(batch, plan->batch_ndim, plan->batch_shape, m->turned ? plan->b_batch : plan->a_batch);
        p.b.data += offset_of(batch, plan->batch_ndim, plan->batch_shape, m->turned ? plan->a_batch : plan->b_batch);
        p.c += batch * plan->rows * plan->cols;
        int64_t i = share_start(m->rows, 1, down, job->blocks_down);
        int64_t j = share_start(m->cols, PANEL, across, job->blocks_across);
        multiply_block(job, p, i, j, share_start(m->rows, 1, down + 1, job->blocks_down) - i,
                       share_start(m->cols, PANEL, across + 1, job->blocks_across) - j);
    }
    restore_float_mode(mode);
}

/* Cuts until the blocks go evenly among the threads. Cutting the columns repeats no packing of b,
 * so that comes first while it leaves equal blocks. */
static void share_blocks(matmul_job *job, int64_t batches, int threads) {
    int64_t panels = ceil_div(job->method.cols, PANEL), blocks = batches * job->blocks_down * job->blocks_across;
    if (threads == 1 || blocks >= 8 * threads) return;
    int64_t across = round_up(job->blocks_across, threads);
    int even = job->method.cols % (across * PANEL) == 0 || panels >= 8 * threads;
    if (blocks % threads == 0 && (even || job->blocks_across == 1)) return;
    if (across <= panels && (even || job->method.rows < 4 * MAX_TILE_ROWS)) job->blocks_across = across;
    else job->blocks_down = least(round_up(job->blocks_down, threads), job->method.rows);
}

static int kernel_matmul(const void *arguments, char *const *data) {
    const pg_matmul_plan *plan = arguments;
    matmul_job job = {.plan = plan, .data = data, .method = choose_method(plan, data)};
    const method *m = &job.method;
    matrix a = m->product.a, b = m->product.b;

    int64_t block_cols = BLOCK_COLS, block_depth = BLOCK_DEPTH;
    int b_is_large = plan->depth * llabs(b.row) * REAL_BYTES > CACHED_BYTES;
    if (m->by_dots) {
        block_depth = DOT_DEPTH;
    } else if (b.col == 1 && b_is_large && m->rows <= MAX_TILE_ROWS && m->cols > PANEL) {
        block_depth = STREAM_DEPTH; /* too few rows to repay packing */
        block_cols = STREAM_COLS;
    } else {
        job.pack_b = b.col != 1 || (b_is_large && m->cols < llabs(b.row) + (m->cols > PANEL)) ||
                     (m->rows > BAND_ROWS && ((uintptr_t)b.data | (uintptr_t)(b.row * REAL_BYTES)) % VECTOR_BYTES);
        job.pack_a = a.row == 1 && llabs(a.col) > BAND_ROWS && plan->depth * llabs(a.col) * REAL_BYTES > CACHED_BYTES;
    }
    job.block_depth = plan->depth <= block_depth ? plan->depth : round_up(ceil_div(plan->depth, ceil_div(plan->depth, block_depth)), 16);
    job.blocks_across = ceil_div(m->cols, block_cols);
    job.blocks_down = m->turned ? ceil_div(m->rows, BLOCK_ROWS) : 1;

    int64_t batches = 1;
    for (int d = 0; d < plan->batch_ndim; d++) batches *= plan->batch_shape[d];
    double cycles = m->cycles;
    if (plan->epilogue) cycles += (double)(plan->rows * plan->cols) * plan->epilogue->cost / LANES;
    cycles *= (double)batches;
    share_blocks(&job, batches, pg_threads_for(cycles));
    pg_parallel(multiply_blocks, &job, batches * job.blocks_down * job.blocks_across, cycles);
    return PG_OK;
}
