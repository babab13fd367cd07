/* The loops around the microkernels. A product is cut into blocks that fit the caches, and one
 * thread computes each block whole, in its own scratch memory. */

#define BLOCK_DEPTH 512
#define BLOCK_COLS (PANEL * 16 / TILE_VECTORS) /* a packed block of b takes half an L2 cache */
#define BLOCK_ROWS 384                         /* the most rows that scratch holds of a or c */
#define BAND_ROWS 48                           /* rows of a packed at a time */
#define STREAM_DEPTH 8                         /* rows of a large b read side by side */
#define MAX_STREAM_ROWS 3
#define STREAM_COLS (16384 / REAL_BYTES)
#define DOT_DEPTH 4096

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
    int is_transposed;  /* computing the transpose, b' a' */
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
    /* It must give what the function gives on its own. Even setting the same mode is slow. */
    float_mode mode = current_float_mode();
    if (mode & FLUSHING) restore_float_mode(mode & ~(float_mode)FLUSHING);
    apply_in_place(plan->epilogue, rows, cols, c, other, plan->cols);
    if (mode & FLUSHING) restore_float_mode(mode);
}

/* A few rows of a times STREAM_DEPTH rows of b, as one loop: the calls of many short tiles would
 * leave the core too few loads in flight. Returns how many columns it did. */
INLINE int64_t stream_rows(int rows, const product p, int64_t cols) {
    vec factors[MAX_STREAM_ROWS][STREAM_DEPTH];
    int64_t j = 0;
    unrolled_for (int i = 0; i < rows; i++)
        unrolled_for (int k = 0; k < STREAM_DEPTH; k++)
            factors[i][k] = v_all(p.a.data[i * p.a.row + k * p.a.col]);
    for (; j + LANES <= cols; j += LANES) {
        vec sums[MAX_STREAM_ROWS];
        unrolled_for (int i = 0; i < rows; i++) sums[i] = v_all(0);
        unrolled_for (int k = 0; k < STREAM_DEPTH; k++) {
            vec line = v_load(p.b.data + k * p.b.row + j);
            unrolled_for (int i = 0; i < rows; i++) sums[i] = v_fma(factors[i][k], line, sums[i]);
        }
        unrolled_for (int i = 0; i < rows; i++)
            v_store(p.c + i * p.c_row + j, sums[i] + v_load(p.addend.data + i * p.addend.row + j));
    }
    return j;
}

static int64_t stream(const product *p, int64_t rows, int64_t cols) {
    return rows == 1   ? stream_rows(1, *p, cols)
           : rows == 2 ? stream_rows(2, *p, cols)
                       : stream_rows(3, *p, cols);
}

/* One slice of the depth. If `finish`, each band gets its epilogue while it is still in cache. */
INLINE void multiply_slice(const matmul_job *job, product p, int64_t rows, int64_t cols,
                           int finish) {
    matmul_scratch *scratch = (matmul_scratch *)pg_scratch();
    if (job->method.by_dots) {
        if (p.a.col != 1) {
            copy_matrix(scratch->a, p.depth, p.a, rows, p.depth, p.depth);
            p.a = (matrix){scratch->a, p.depth, 1};
        } else if (p.b.row != 1) {
            copy_matrix(scratch->a, p.depth, transposed(p.b), cols, p.depth, p.depth);
            p.b = (matrix){scratch->a, 1, p.depth};
        }
        multiply_by_dots(&p, rows, cols);
        if (finish) apply_epilogue(job->plan, job->data, p.c, rows, cols);
        return;
    }
    if (job->streamed && rows <= MAX_STREAM_ROWS && p.depth == STREAM_DEPTH && p.addend.data) {
        int64_t done = stream(&p, rows, cols); /* in scratch, so there is no epilogue here */
        p = product_from(p, 0, done);
        cols -= done;
        if (!cols) return;
    }
    /* A last panel with a partial vector is packed if tiles load only whole ones. */
    int64_t first_packed = job->pack_b                    ? 0
                           : cols % LANES && !HAS_MASKED_LOADS ? cols / PANEL * PANEL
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

/* A transposed product is made in scratch and then copied out. So is a streamed one, whose
 * rows are rewritten so often that two threads would fight over the lines where they meet. */
INLINE void multiply_block(const matmul_job *job, product p, int64_t i, int64_t j, int64_t rows,
                           int64_t cols) {
    int64_t out_row = job->plan->cols;
    int is_transposed = job->method.is_transposed, in_scratch = is_transposed || job->streamed;
    real *out = p.c + (is_transposed ? j * out_row + i : i * out_row + j);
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
    int64_t height = is_transposed ? cols : rows, width = is_transposed ? rows : cols;
    matrix made = {p.c, p.c_row, 1};
    if (out_row == 1 && is_transposed) memcpy(out, p.c, (size_t)(cols * REAL_BYTES));
    else copy_matrix(out, out_row, is_transposed ? transposed(made) : made, height, width, width);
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
                              m->is_transposed ? plan->b_batch : plan->a_batch);
        p.b.data += offset_of(batch, plan->batch_ndim, plan->batch_shape,
                              m->is_transposed ? plan->a_batch : plan->b_batch);
        p.c += batch * plan->rows * plan->cols;
        int64_t i = share_start(m->rows, 1, down, job->blocks_down);
        int64_t j = share_start(m->cols, column_unit(m), across, job->blocks_across);
        multiply_block(job, p, i, j, share_start(m->rows, 1, down + 1, job->blocks_down) - i,
                       share_start(m->cols, column_unit(m), across + 1, job->blocks_across) - j);
    }
    restore_float_mode(mode);
}
