/* Matrix products: choosing a method from the shape, blocking for the caches, sharing out.
 *
 * The product is cut into blocks, each computed whole by one thread in its own scratch memory. */

#define BLOCK_DEPTH 512
#define BLOCK_COLS (PANEL * 16 / TILE_VECTORS) /* a packed block of b takes half an L2 cache */
#define BLOCK_ROWS 384                         /* the most rows that scratch holds of a or c */
#define BAND_ROWS 48                           /* rows of a packed at a time */
#define STREAM_DEPTH 8                         /* rows of a large b read side by side */
#define STREAM_COLS (16384 / REAL_BYTES)
#define DOT_DEPTH 4096
#define DOT_BLOCK_ROWS 16
#define SMALL_SIDE 32
#define FEW_ROWS 16
#define L1_BYTES 65536 /* an operand within these, roughly, is read where it lies */
#define L2_BYTES 524288

typedef struct {
    real b[BLOCK_DEPTH * BLOCK_COLS];
    real a[DOT_DEPTH * DOT_BLOCK_ROWS];
    real c[BLOCK_ROWS * BLOCK_COLS];
} matmul_scratch;
_Static_assert(sizeof(matmul_scratch) <= PG_SCRATCH_BYTES, "blocks must fit in scratch");
_Static_assert(BLOCK_DEPTH *BAND_ROWS <= DOT_DEPTH * DOT_BLOCK_ROWS, "a band must fit in scratch");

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
    int pack_a, pack_b, streamed;
    int columns_first; /* whether neighbouring blocks, which go to one thread, share columns */
    int64_t block_depth, blocks_down, blocks_across;
} matmul_job;

/* Cycles to copy `count` values into contiguous vectors: as they are, turned, or one by one. */
INLINE double packing_cycles(double count, int64_t stride, int64_t other_stride) {
    return stride == 1 ? 0 : count * (other_stride == 1 ? 4.0 / LANES : 1);
}

/* Estimates both microkernels, and returns the cycles of the cheaper. */
INLINE double cheaper_microkernel(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b,
                                  int *by_dots) {
    double m = (double)rows, k = (double)depth;
    double vectors = (double)ceil_div(cols, LANES), steps = (double)ceil_div(depth, LANES);
    /* Two FMAs start each cycle, and each takes four. */
    double outer =
        k * (m * vectors < 8 ? 4 : m * vectors * (vectors < 2 ? 0.75 : 0.5)) + m * vectors +
        packing_cycles((b.row == 1 ? steps * LANES : k) * vectors * LANES, b.col, b.row) +
        (cols % LANES && !CHEAP_PARTS ? k : 0);
    double dots = m * (double)round_up(cols, DOT_COLS) *
                      (steps * (rows < 2 ? 0.7 : 0.6) + (rows < 2 ? 1.5 : 2)) +
                  packing_cycles(m * k, a.col, a.row);
    *by_dots =
        b.row == 1 && (rows <= DOT_BLOCK_ROWS || (a.col == 1 && cols <= DOT_COLS)) && dots < outer;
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

INLINE void choose_method(method *m, const pg_matmul_plan *plan, char *const *data) {
    int64_t rows = plan->rows, cols = plan->cols, depth = plan->depth;
    product p = plain_product(plan, data);
    matrix a = p.a, b = p.b;
    int plain_dots, turned_dots;
    double plain = cheaper_microkernel(rows, cols, depth, a, b, &plain_dots);
    double turned =
        cheaper_microkernel(cols, rows, depth, transposed(b), transposed(a), &turned_dots) +
        (rows > 1 && cols > 1 ? 100 + (double)(cols * ceil_div(rows, LANES)) * 5 : 30);
    if (cols > BLOCK_ROWS && rows > PANEL)
        turned *= 1.03; /* it would pack a again for each block */
    if (plain <= turned) *m = (method){rows, cols, p, 0, plain_dots, plain};
    else
        *m = (method){
            cols, rows,        {depth, transposed(b), transposed(a), transposed(p.addend), p.c, 1},
            1,    turned_dots, turned};
}

/* The share of the next tile's rows of a that belongs with the panel at column j. */
INLINE void prefetch_next_rows(product p, int64_t first, int64_t rows, int64_t j, int64_t cols) {
    int64_t stop = p.depth * least(j + PANEL, cols) / cols;
    for (int64_t k = p.depth * j / cols; k < stop; k += 64 / REAL_BYTES)
        for (int64_t i = first; i < first + rows; i++)
            __builtin_prefetch(p.a.data + i * p.a.row + k, 0, 2);
}

/* Rows of tiles, left to right. Columns from `first_packed` on come from packed panels. */
INLINE void multiply_band(product p, int64_t rows, int64_t cols, const real *panels,
                          int64_t first_packed) {
    for (int64_t i = 0, height; i < rows; i += height) {
        height = tile_height(rows - i, cols);
        for (int64_t j = 0; j < cols; j += PANEL) {
            product tile = product_from(p, i, j);
            if (j >= first_packed)
                tile.b = packed_panel(panels, p.depth, cols - first_packed, j - first_packed);
            if (p.a.col == 1 && p.depth >= 256 && cols > PANEL)
                prefetch_next_rows(p, i + height, height, j, cols);
            multiply_tile(&tile, height, least(PANEL, cols - j));
        }
    }
}

INLINE void apply_epilogue(const pg_matmul_plan *plan, char *const *data, real *c, int64_t rows,
                           int64_t cols) {
    if (!plan->epilogue) return;
    const real *other = plan->epilogue->inputs > 1 ? (real *)data[4] + (c - (real *)data[0]) : NULL;
    float_mode mode = keep_subnormals(); /* to give just what the function gives on its own */
    apply_in_place(plan->epilogue, rows, cols, c, other, plan->cols);
    restore_float_mode(mode);
}

/* One row of a times STREAM_DEPTH rows of b, as one loop: the calls of many short tiles would
 * leave the core too few loads in flight. Returns how many columns it did. */
static int64_t stream_one_row(const product *p, int64_t cols) {
    vec factors[STREAM_DEPTH];
    const real *b = p->b.data, *addend = p->addend.data;
    real *c = p->c;
    int64_t j = 0, b_row = p->b.row;
    unrolled_for (int k = 0; k < STREAM_DEPTH; k++) factors[k] = v_all(p->a.data[k * p->a.col]);
    for (; j + LANES <= cols; j += LANES) {
        vec sum = {0};
        unrolled_for (int k = 0; k < STREAM_DEPTH; k++)
            sum = v_fma(factors[k], v_load(b + k * b_row + j), sum);
        v_store(c + j, sum + v_load(addend + j));
    }
    return j;
}

/* One slice of the depth. If `finish`, each band gets its epilogue while it is still in cache. */
INLINE void multiply_slice(const matmul_job *job, product p, int64_t rows, int64_t cols,
                           int finish) {
    matmul_scratch *scratch = (matmul_scratch *)pg_scratch();
    if (job->method.by_dots) {
        if (p.a.col != 1) {
            copy_matrix(scratch->a, p.depth, p.a, rows, p.depth, p.depth);
            p.a = (matrix){scratch->a, p.depth, 1};
        }
        multiply_by_dots(&p, rows, cols);
        if (finish) apply_epilogue(job->plan, job->data, p.c, rows, cols);
        return;
    }
    if (job->streamed && rows == 1 && p.depth == STREAM_DEPTH && p.addend.data) {
        int64_t done = stream_one_row(&p, cols); /* in scratch, so there is no epilogue here */
        p = product_from(p, 0, done);
        cols -= done;
        if (!cols) return;
    }
    /* A last panel with a partial vector is packed if tiles load only whole ones. */
    int64_t first_packed = job->pack_b                    ? 0
                           : cols % LANES && !CHEAP_PARTS ? cols / PANEL * PANEL
                                                          : cols;
    if (first_packed < cols)
        pack_panels(scratch->b, matrix_from(p.b, 0, first_packed), p.depth, cols - first_packed);
    for (int64_t i = 0; i < rows; i += BAND_ROWS) {
        int64_t height = least(BAND_ROWS, rows - i);
        product band = product_from(p, i, 0);
        if (job->pack_a) {
            copy_matrix(scratch->a, BAND_ROWS, transposed(band.a), p.depth, height, height);
            band.a = (matrix){scratch->a, 1, BAND_ROWS};
        }
        multiply_band(band, height, cols, scratch->b, first_packed);
        if (finish) apply_epilogue(job->plan, job->data, band.c, height, cols);
    }
}

INLINE void multiply_in_slices(const matmul_job *job, product p, int64_t rows, int64_t cols,
                               int finish) {
    for (int64_t k = 0; k < p.depth; k += job->block_depth) {
        product slice = p;
        slice.depth = least(job->block_depth, p.depth - k);
        slice.a = matrix_from(p.a, 0, k);
        slice.b = matrix_from(p.b, k, 0);
        if (k) slice.addend = (matrix){p.c, p.c_row, 1};
        multiply_slice(job, slice, rows, cols, finish && k + slice.depth == p.depth);
    }
}

/* A turned product is made in scratch and then copied to its place. So is a streamed one, whose
 * rows are rewritten so often that two threads would fight over the lines where they meet. */
INLINE void multiply_block(const matmul_job *job, product p, int64_t i, int64_t j, int64_t rows,
                           int64_t cols) {
    int64_t out_row = job->plan->cols;
    int turned = job->method.turned, in_scratch = turned || job->streamed;
    real *out = p.c + (turned ? j * out_row + i : i * out_row + j);
    p = product_from(p, i, j);
    if (in_scratch) {
        p.c = ((matmul_scratch *)pg_scratch())->c;
        p.c_row = round_up(cols, LANES);
        if (p.addend.data) {
            copy_matrix(p.c, p.c_row, p.addend, rows, cols, p.c_row);
            p.addend = (matrix){p.c, p.c_row, 1};
        }
    }
    multiply_in_slices(job, p, rows, cols, !in_scratch);
    if (!in_scratch) return;
    int64_t height = turned ? cols : rows, width = turned ? rows : cols;
    matrix made = {p.c, p.c_row, 1};
    if (out_row == 1 && turned) memcpy(out, p.c, (size_t)(cols * REAL_BYTES));
    else copy_matrix(out, out_row, turned ? transposed(made) : made, height, width, width);
    apply_epilogue(job->plan, job->data, out, height, width);
}

INLINE int64_t column_unit(const method *m) { return m->by_dots ? DOT_COLS : PANEL; }

/* Where the part-th of `parts` near-equal shares of `length` starts, on a multiple of `unit`. */
INLINE int64_t share_start(int64_t length, int64_t unit, int64_t part, int64_t parts) {
    return part == 0 ? 0 : part == parts ? length : ceil_div(length, unit) * part / parts * unit;
}

static void multiply_blocks(const void *context, int64_t begin, int64_t end) {
    const matmul_job *job = context;
    const pg_matmul_plan *plan = job->plan;
    const method *m = &job->method;
    float_mode mode = flush_subnormals();
    int64_t per_batch = job->blocks_down * job->blocks_across;
    for (int64_t block = begin; block < end; block++) {
        int64_t batch = block, down = 0, across = 0;
        if (per_batch > 1) {
            int64_t at = block % per_batch;
            batch = block / per_batch;
            down = job->columns_first ? at % job->blocks_down : at / job->blocks_across;
            across = job->columns_first ? at / job->blocks_down : at % job->blocks_across;
        }
        product p = m->product;
        p.a.data += offset_of(batch, plan->batch_ndim, plan->batch_shape,
                              m->turned ? plan->b_batch : plan->a_batch);
        p.b.data += offset_of(batch, plan->batch_ndim, plan->batch_shape,
                              m->turned ? plan->a_batch : plan->b_batch);
        p.c += batch * plan->rows * plan->cols;
        int64_t i = share_start(m->rows, 1, down, job->blocks_down);
        int64_t j = share_start(m->cols, column_unit(m), across, job->blocks_across);
        multiply_block(job, p, i, j, share_start(m->rows, 1, down + 1, job->blocks_down) - i,
                       share_start(m->cols, column_unit(m), across + 1, job->blocks_across) - j);
    }
    restore_float_mode(mode);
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
    int for_update = !m->turned && m->product.a.row == 1 && m->rows >= BAND_ROWS * threads;
    int b_rules = (m->rows < most(least(m->cols, depth), depth / 2) && !for_update) ||
                  depth * m->cols * REAL_BYTES > 2 * L2_BYTES;
    int even = m->cols % (across * column_unit(m)) == 0 || panels >= 6 * threads;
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
    job->blocks_across = m->cols <= block_cols ? 1 : ceil_div(m->cols, block_cols);
    job->blocks_down = m->turned ? ceil_div(m->rows, BLOCK_ROWS) : 1;
}

/* Choosing a method and blocks would take as long as the product. */
INLINE int is_small(const pg_matmul_plan *plan) {
    if (plan->batch_ndim || plan->depth > SMALL_SIDE) return 0;
    if (plan->cols <= PANEL && plan->rows <= SMALL_SIDE) return 1;
    int in_place = plan->b_col == 1 && (CHEAP_PARTS || plan->cols % LANES == 0);
    return in_place && plan->cols > LANES / 2 &&
           plan->rows * plan->cols * (plan->depth + 2) <= 4096 * LANES;
}

static void multiply_small(const pg_matmul_plan *plan, char *const *data) {
    _Alignas(64) real panel[SMALL_SIDE * PANEL];
    int64_t rows = plan->rows, cols = plan->cols, width = round_up(cols, LANES);
    product p = plain_product(plan, data);
    float_mode mode = flush_subnormals();
    if (p.b.col != 1 || (width != cols && !CHEAP_PARTS)) {
        copy_matrix(panel, width, p.b, p.depth, cols, width);
        p.b = (matrix){panel, width, 1};
    }
    multiply_band(p, rows, cols, NULL, cols);
    apply_epilogue(plan, data, p.c, rows, cols);
    restore_float_mode(mode);
}

static void multiply(const pg_matmul_plan *plan, char *const *data) {
    matmul_job job;
    job.plan = plan, job.data = data,
    job.pack_a = job.pack_b = job.streamed = job.columns_first = 0;
    choose_method(&job.method, plan, data);
    choose_blocks(&job);

    int64_t batches = 1;
    for (int d = 0; d < plan->batch_ndim; d++) batches *= plan->batch_shape[d];
    double cycles = job.method.cycles;
    if (plan->epilogue) cycles += (double)(plan->rows * plan->cols) * plan->epilogue->cost / LANES;
    cycles *= (double)batches;
    share_blocks(&job, batches, pg_threads_for(cycles));
    pg_parallel(multiply_blocks, &job, batches * job.blocks_down * job.blocks_across, cycles);
}

/* A small result from long operands shares out badly, so cut the depth instead. Each thread then
 * reads memory of its own from start to end. */
INLINE int is_deep(const pg_matmul_plan *plan) {
    int64_t narrow = least(plan->rows, plan->cols), wide = most(plan->rows, plan->cols);
    int64_t bytes = plan->depth * wide * REAL_BYTES;
    int along_rows = wide == plan->cols ? plan->b_col == 1 : plan->a_row == 1;
    if (plan->batch_ndim || plan->depth < BLOCK_DEPTH) return 0;
    if (narrow <= 2 && along_rows && bytes > 2 * L2_BYTES) return 1;
    return wide <= BLOCK_COLS && plan->depth >= 8 * wide && bytes > 2 * L1_BYTES;
}

/* Equal parts of the depth as a batch; then the rest of it, with their sum as its addend. */
static int multiply_deep(const pg_matmul_plan *plan, char *const *data) {
    int64_t size = plan->rows * plan->cols, count = size > 4096 ? 4 : 8,
            part = (plan->depth - 1) / count;
    real *sums = pg_allocate(count * size * REAL_BYTES);
    if (!sums) return PG_NO_MEMORY;
    pg_matmul_plan parts = *plan, rest = *plan;
    parts.epilogue = NULL, parts.has_addend = 0, parts.depth = part;
    parts.batch_ndim = 1, parts.batch_shape[0] = count;
    parts.a_batch[0] = part * plan->a_col, parts.b_batch[0] = part * plan->b_row;
    multiply(&parts, (char *[]){(char *)sums, data[1], data[2], NULL});
    for (int i = 1; i < count; i++)
        apply_add(1, size, (pg_block[]){{sums, 0, 1}, {sums, 0, 1}, {sums + i * size, 0, 1}});
    pg_block total = {sums, plan->cols, 1};
    if (plan->has_addend)
        apply_add(plan->rows, plan->cols,
                  (pg_block[]){total, total, {data[3], plan->addend_row, 1}});

    rest.depth -= count * part, rest.has_addend = 1, rest.addend_row = plan->cols;
    char *other = plan->epilogue && plan->epilogue->inputs > 1 ? data[4] : NULL;
    multiply(&rest,
             (char *[]){data[0], data[1] + count * parts.a_batch[0] * REAL_BYTES,
                        data[2] + count * parts.b_batch[0] * REAL_BYTES, (char *)sums, other});
    free(sums);
    return PG_OK;
}

static int kernel_matmul(const void *plan, char *const *data) {
    if (is_small(plan)) multiply_small(plan, data);
    else if (is_deep(plan)) return multiply_deep(plan, data);
    else multiply(plan, data);
    return PG_OK;
}
