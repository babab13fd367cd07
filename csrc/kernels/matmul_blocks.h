/* The loops around the microkernels. A product is cut into blocks that fit the caches, and one
 * thread computes each block whole, in its own scratch memory. */

#define BLOCK_DEPTH 512
#define BLOCK_COLS (PANEL * 16 / TILE_VECTORS) /* a packed block of b takes half an L2 cache */
#define BLOCK_ROWS 384                         /* the most rows that scratch holds of a or c */
#define BAND_ROWS 48                           /* rows of a packed at a time */
#define MAX_WIDENING 8                         /* of a shallow block */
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
_Static_assert((BLOCK_ROWS + SPARSE_PANEL) * SPARSE_DEPTH <= DOT_DEPTH * DOT_BLOCK_ROWS,
               "a sparse part must fit in scratch");

typedef struct {
    int64_t rows, cols;
    product product;
    int is_transposed; /* computing the transpose, b' a' */
    int by_dots;       /* else by outer products */
    double cycles;
    int skips_zeros; /* of a */
} method;

typedef struct {
    const real *values;
    int64_t row, rows, cols;
    int64_t at, stride; /* of its first element in the whole result, and of the rows there */
} finished_part;

/* Takes each finished part of a product while that is in cache, as an optimizer takes a gradient.
 * Subnormals are flushed while it runs. */
typedef void (*consume_function)(const struct pg_consumer *, const finished_part *);
typedef struct pg_consumer {
    consume_function take;
    real *arrays[MAX_UPCOMING]; /* that it writes, laid out as the result; or NULL */
    int keeps_result;
    int cost; /* cycles for each vector */
} consumer;

typedef struct {
    const pg_matmul_plan *plan;
    char *const *data;
    method method;
    int pack_a, pack_b, streamed;
    int columns_first; /* whether neighbouring blocks, which go to one thread, share columns */
    int64_t block_depth, blocks_down, blocks_across;
} matmul_job;

/* Starts fetching part `share` of `shares` of a matrix that is contiguous along one axis. */
static void prefetch_share(matrix x, int64_t rows, int64_t cols, int64_t share, int64_t shares) {
    int64_t runs = x.col == 1 ? rows : cols, length = x.col == 1 ? cols : rows;
    int64_t step = x.col == 1 ? x.row : x.col, stop = runs * (share + 1) / shares;
    for (int64_t i = runs * share / shares; i < stop; i++)
        for (int64_t j = 0; j < length; j += 64 / REAL_BYTES)
            __builtin_prefetch(x.data + i * step + j, 0, 2);
}

/* The share of the next tile's rows of a that belongs with the panel at column j. */
INLINE void prefetch_next_rows(product p, int64_t first, int64_t rows, int64_t j, int64_t cols) {
    int64_t stop = p.depth * least(j + PANEL, cols) / cols;
    for (int64_t k = p.depth * j / cols; k < stop; k += 64 / REAL_BYTES)
        for (int64_t i = first; i < first + rows; i++)
            __builtin_prefetch(p.a.data + i * p.a.row + k, 0, 2);
}

INLINE void prefetch_all(upcoming next, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) prefetch_row(&next, i, cols);
}

/* Columns from `first_packed` on come from packed panels. */
INLINE product packed_tile(product p, int64_t i, int64_t j, int64_t cols, const real *panels,
                           int64_t first_packed) {
    product tile = product_from(p, i, j);
    if (j >= first_packed)
        tile.b = packed_panel(panels, p.depth, cols - first_packed, j - first_packed);
    return tile;
}

/* Rows of tiles, left to right. */
INLINE void multiply_band_by(const tile_set *tiles, product p, int64_t rows, int64_t cols,
                             const real *panels, int64_t first_packed) {
    for (int64_t i = 0, height; i < rows; i += height) {
        height = tile_height(rows - i, cols);
        for (int64_t j = 0; j < cols; j += PANEL) {
            product tile = packed_tile(p, i, j, cols, panels, first_packed);
            if (tiles == &outer_tiles && p.a.col == 1 && p.depth >= 256 && cols > PANEL)
                prefetch_next_rows(p, i + height, height, j, cols);
            int64_t width = least(PANEL, cols - j);
            tiles->by_size[(width - 1) / LANES][height - 1](&tile, width);
        }
    }
}

INLINE void multiply_band(product p, int64_t rows, int64_t cols, const real *panels,
                          int64_t first_packed) {
    multiply_band_by(&outer_tiles, p, rows, cols, panels, first_packed);
}

INLINE void apply_function(const pg_matmul_plan *plan, char *const *data, real *c, int64_t rows,
                           int64_t cols) {
    const real *other = plan->epilogue->inputs > 1 ? (real *)data[4] + (c - (real *)data[0]) : NULL;
    apply_in_place(plan->epilogue, rows, cols, c, other, plan->cols);
}

/* Gives a finished part of the result to the consumer, or to the elementwise function. */
INLINE void apply_epilogue(const pg_matmul_plan *plan, char *const *data, real *c, int64_t rows,
                           int64_t cols) {
    if (plan->consumer) {
        float_mode mode = flush_subnormals();
        plan->consumer->take(plan->consumer, &(finished_part){c, plan->cols, rows, cols,
                                                              c - (real *)data[0], plan->cols});
        restore_float_mode(mode);
    }
    if (!plan->epilogue) return;
    /* It must give what the function gives on its own. Even setting the same mode is slow. */
    float_mode mode = current_float_mode();
    if (mode & FLUSHING) restore_float_mode(mode & ~(float_mode)FLUSHING);
    apply_function(plan, data, c, rows, cols);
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

/* The consumer takes one row of tiles at a time. Its arrays arrive while those are computed. */
static void multiply_and_consume(const matmul_job *job, const tile_set *tiles, product band,
                                 int64_t rows, int64_t cols, const real *panels,
                                 int64_t first_packed) {
    const consumer *taker = job->plan->consumer;
    for (int64_t i = 0, height, stride = band.c_row; i < rows; i += height) {
        height = tile_height(rows - i, cols);
        product p = product_from(band, i, 0);
        int64_t at = p.c - (real *)job->data[0];
        if (!taker->keeps_result)
            p.c = ((matmul_scratch *)pg_scratch())->c, p.c_row = round_up(cols, LANES);
        for (int64_t j = 0; j < cols; j += PANEL) {
            int64_t width = least(PANEL, cols - j);
            product tile = packed_tile(p, 0, j, cols, panels, first_packed);
            upcoming next = {taker->arrays, at + j, stride};
            if (height == FULL_TILE_ROWS && width == PANEL) {
                tiles->prefetching(&tile, next);
            } else {
                prefetch_all(next, height, width);
                tiles->by_size[(width - 1) / LANES][height - 1](&tile, width);
            }
        }
        taker->take(taker, &(finished_part){p.c, p.c_row, height, cols, at, stride});
    }
}

/* If `finish`, the band gets its epilogue, or goes to the consumer, while it is still in cache. */
INLINE void multiply_and_finish(const matmul_job *job, const tile_set *tiles, product band,
                                int64_t rows, int64_t cols, const real *panels,
                                int64_t first_packed, int finish) {
    if (finish && job->plan->consumer) {
        multiply_and_consume(job, tiles, band, rows, cols, panels, first_packed);
        return;
    }
    multiply_band_by(tiles, band, rows, cols, panels, first_packed);
    if (finish) apply_epilogue(job->plan, job->data, band.c, rows, cols);
}

#if HAS_BFLOAT16
_Static_assert(2 * AMX_SIDE * BLOCK_DEPTH <= DOT_DEPTH * DOT_BLOCK_ROWS, "two bands must fit");

static void multiply_on_amx(const matmul_job *job, product p, int64_t rows, int64_t cols,
                            int finish) {
    matmul_scratch *scratch = (matmul_scratch *)pg_scratch();
    pack_paired_panels(scratch->b, p.b, p.depth, cols, round_up(ceil_div(p.depth, 2), LANES));
    amx_begin();
    for (int64_t i = 0; i < rows; i += AMX_SIDE) {
        int64_t height = least(AMX_SIDE, rows - i);
        product band = product_from(p, i, 0);
        multiply_amx_band(band, height, cols, scratch->b, scratch->a);
        if (finish) apply_epilogue(job->plan, job->data, band.c, height, cols);
    }
    amx_end();
}

static void multiply_in_bfloat16(const matmul_job *job, product p, int64_t rows, int64_t cols,
                                 int finish) {
    matmul_scratch *scratch = (matmul_scratch *)pg_scratch();
    pack_paired_panels(scratch->b, p.b, p.depth, cols, ceil_div(p.depth, 2));
    for (int64_t i = 0; i < rows; i += BAND_ROWS) {
        int64_t height = least(BAND_ROWS, rows - i);
        product band = product_from(p, i, 0);
        band.a = pack_paired_band(scratch->a, band.a, height, p.depth);
        band.depth = ceil_div(p.depth, 2);
        multiply_and_finish(job, &paired_tiles, band, height, cols, scratch->b, 0, finish);
    }
}
#endif

/* Adds the part of the depth from k on to one panel, a few rows at a time. Meanwhile it fetches the
 * next part, or after the last, what the consumer needs. */
INLINE void add_sparse_part(const matmul_job *job, const sparse_part *part, product p, int64_t rows,
                            int64_t cols, int64_t k, int is_first_panel, int finish) {
    int64_t next_k = k + SPARSE_DEPTH, next_depth = least(SPARSE_DEPTH, p.depth - next_k);
    int64_t groups = ceil_div(rows, SPARSE_GROUP);
    const consumer *taker = job->plan->consumer;
    for (int64_t group = 0; group < groups; group++) {
        int64_t i = group * SPARSE_GROUP, height = least(SPARSE_GROUP, rows - i);
        if (next_depth > 0) {
            prefetch_share(matrix_from(p.b, next_k, 0), next_depth, cols, group, groups);
            if (is_first_panel)
                prefetch_share(matrix_from(p.a, 0, next_k), rows, next_depth, group, groups);
            multiply_sparse_rows(part, i, i + height, NULL, cols);
            continue;
        }
        real *c = p.c + i * p.c_row;
        if (finish && taker)
            prefetch_all((upcoming){taker->arrays, c - (real *)job->data[0], p.c_row}, height,
                         cols);
        multiply_sparse_rows(part, i, i + height, &p, cols);
        if (finish) apply_epilogue(job->plan, job->data, c, height, cols);
    }
}

static void multiply_skipping_zeros(const matmul_job *job, product p, int64_t rows, int64_t cols,
                                    int finish) {
    matmul_scratch *scratch = (matmul_scratch *)pg_scratch();
    real *a = scratch->a, *b = a + BLOCK_ROWS * SPARSE_DEPTH, *sums = scratch->b;
    uint64_t masks[BLOCK_ROWS];
    int64_t panel_cols = round_up(ceil_div(cols, ceil_div(cols, SPARSE_PANEL)), LANES);
    for (int64_t k = 0; k < p.depth; k += SPARSE_DEPTH) {
        int64_t depth = least(SPARSE_DEPTH, p.depth - k);
        copy_matrix(a, SPARSE_DEPTH, matrix_from(p.a, 0, k), rows, depth, round_up(depth, LANES));
        for (int64_t i = 0; i < rows; i++) masks[i] = nonzeros(a + i * SPARSE_DEPTH, depth);
        for (int64_t j = 0; j < cols; j += panel_cols) {
            int64_t used = least(panel_cols, cols - j), width = round_up(used, LANES);
            copy_matrix(b, width, matrix_from(p.b, k, j), depth, used, width);
            uint64_t needed = nonfinite_rows(b, depth, width);
            sparse_part part = {a, b, masks, needed, sums + j * rows, k == 0};
            add_sparse_part(job, &part, product_from(p, 0, j), rows, used, k, j == 0, finish);
        }
    }
}

/* One slice of the depth. `finish` says that it is the last, and that c is the result itself. */
INLINE void multiply_slice(const matmul_job *job, product p, int64_t rows, int64_t cols,
                           int finish) {
    matmul_scratch *scratch = (matmul_scratch *)pg_scratch();
#if HAS_BFLOAT16
    if (job->plan->in_bfloat16) {
        if (pg_has_amx()) multiply_on_amx(job, p, rows, cols, finish);
        else multiply_in_bfloat16(job, p, rows, cols, finish);
        return;
    }
#endif
    if (job->method.skips_zeros) {
        multiply_skipping_zeros(job, p, rows, cols, finish);
        return;
    }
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
    int64_t first_packed = job->pack_b                         ? 0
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
        multiply_and_finish(job, &outer_tiles, band, height, cols, scratch->b, first_packed,
                            finish);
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
