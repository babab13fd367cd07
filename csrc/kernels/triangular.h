/* Triangular solves, and the update c -= a b on which they and the factorizations spend their time.
 *
 * Blocks depend only on the shapes, and one thread computes each, so threads change no result. */

#define UPDATE_ROWS (4 * BAND_ROWS) /* of c, for each packing of b */
#define SOLVE_ROWS 256              /* the largest triangle that is not cut in halves */
#define FEW_STEPS 128 /* multiplications, for which vectors are not worth the copies */

/* Where the recursion cuts a side. Whole vectors come first. */
INLINE int64_t first_half(int64_t n) { return round_up(n / 2, n > 4 * LANES ? LANES : 2); }

/* Solving for the identity meets many zeros, which need no arithmetic. */
INLINE int64_t leading_zero_rows(matrix x, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j++)
            if (*matrix_from(x, i, j).data != 0) return i;
    return rows;
}

typedef struct {
    product product;
    int64_t rows, cols;
    int only_lower; /* then what lies above the diagonal is left with any values */
} subtraction;

static void subtract_blocks(const void *context, int64_t begin, int64_t end) {
    const subtraction *job = context;
    matmul_scratch *scratch = (matmul_scratch *)pg_scratch();
    int64_t across = ceil_div(job->cols, BLOCK_COLS), depth = job->product.depth;
    float_mode mode = flush_subnormals();
    for (int64_t block = begin; block < end; block++) {
        int64_t top = block / across * UPDATE_ROWS, bottom = least(top + UPDATE_ROWS, job->rows);
        int64_t left = block % across * BLOCK_COLS, cols = least(BLOCK_COLS, job->cols - left);
        if (job->only_lower && bottom <= left) continue;
        int64_t k = leading_zero_rows(matrix_from(job->product.b, 0, left), depth, cols);
        for (; k < depth; k += BLOCK_DEPTH) {
            product p = product_from(job->product, 0, left);
            p.depth = least(BLOCK_DEPTH, depth - k);
            p.a = matrix_from(p.a, 0, k);
            pack_panels(scratch->b, matrix_from(p.b, k, 0), p.depth, cols);
            for (int64_t at = 0; at < p.depth * round_up(cols, LANES); at += LANES)
                v_store(scratch->b + at, -v_load(scratch->b + at));
            for (int64_t i = job->only_lower ? most(top, left) : top; i < bottom; i += BAND_ROWS) {
                int64_t height = least(BAND_ROWS, bottom - i), width = cols;
                if (job->only_lower) width = least(cols, round_up(i + height - left, PANEL));
                product band = product_from(p, i, 0);
                if (band.a.row == 1 && cols > PANEL) {
                    copy_matrix(scratch->a, BAND_ROWS, transposed(band.a), p.depth, height, height);
                    band.a = (matrix){scratch->a, 1, BAND_ROWS};
                }
                multiply_band(band, height, width, scratch->b, 0);
            }
        }
    }
    restore_float_mode(mode);
}

/* c -= a b, for a c whose rows or whose columns are contiguous. */
static void subtract_product(matrix c, matrix a, matrix b, int64_t rows, int64_t cols,
                             int64_t depth, int only_lower) {
    subtraction job = {{depth, a, b, c, (real *)c.data, c.row}, rows, cols, only_lower};
    if (c.col != 1)
        job = (subtraction){
            {depth, transposed(b), transposed(a), transposed(c), (real *)c.data, c.col},
            cols,
            rows,
            0};
    pg_parallel(subtract_blocks, &job,
                ceil_div(job.rows, UPDATE_ROWS) * ceil_div(job.cols, BLOCK_COLS),
                (double)(rows * ceil_div(cols, LANES)) * (double)depth / (only_lower ? 4 : 2));
}

/* The same rows from last to first. With its columns reversed too, an upper triangle is a lower. */
INLINE matrix upside_down(matrix x, int64_t rows) {
    return (matrix){x.data + (rows - 1) * x.row, -x.row, x.col};
}

INLINE matrix as_lower(matrix t, int64_t n, int flags) {
    return flags & PG_LOWER ? t : transposed(upside_down(transposed(upside_down(t, n)), n));
}

/* Forward substitution on rows of whole vectors. The microkernel sums over the rows above a tile.
 */
static void substitute_panel(matrix t, matrix x, int64_t n, int64_t width, int is_unit) {
    real sums[MAX_TILE_ROWS * PANEL];
    int64_t first = leading_zero_rows(x, n, width);
    for (int64_t i = 0; i < first && !is_unit; i++)
        if (!(fabs(*matrix_from(t, i, i).data) > 0)) first = i; /* 0 / 0 and 0 / NaN must show */
    for (int64_t top = first, height; top < n; top += height) {
        height = tile_height(n - top, width);
        product above = {
            top - first, matrix_from(t, top, first), matrix_from(x, first, 0), {NULL, 0, 0}, sums,
            PANEL};
        multiply_tile(&above, height, width);
        for (int64_t j = 0; j < width; j += LANES) {
            vec solved[MAX_TILE_ROWS];
            unrolled_for (int i = 0; i < MAX_TILE_ROWS; i++) {
                if (i == height) break;
                real *at = (real *)matrix_from(x, top + i, j).data;
                const real *row = matrix_from(t, top + i, top).data;
                vec rest = v_load(at) - v_load(sums + i * PANEL + j);
                unrolled_for (int k = 0; k < i; k++)
                    rest = v_fma(-v_all(row[k * t.col]), solved[k], rest);
                v_store(at, solved[i] = is_unit ? rest : rest / row[i * t.col]);
            }
        }
    }
}

typedef struct {
    matrix t, x;
    int64_t n, cols;
    int flags;
} solve_job;

static void solve_panels(const void *context, int64_t begin, int64_t end) {
    const solve_job *job = context;
    real *panel = (real *)pg_scratch();
    int64_t n = job->n;
    for (int64_t j = begin * PANEL; j < end * PANEL; j += PANEL) {
        int64_t cols = least(PANEL, job->cols - j), width = round_up(cols, LANES);
        matrix x = matrix_from(job->x, 0, j), packed = {panel, width, 1};
        copy_matrix(panel, width, x, n, cols, width);
        substitute_panel(as_lower(job->t, n, job->flags),
                         job->flags & PG_LOWER ? packed : upside_down(packed, n), n, width,
                         job->flags & PG_UNIT);
        if (x.col == 1) copy_matrix((real *)x.data, x.row, packed, n, cols, cols);
        else copy_matrix((real *)x.data, x.col, transposed(packed), cols, n, n);
    }
}

static void solve_in_blocks(matrix t, matrix x, int64_t n, int64_t cols, int flags) {
    if (n <= SOLVE_ROWS) {
        pg_parallel(solve_panels, &(solve_job){t, x, n, cols, flags}, ceil_div(cols, PANEL),
                    (double)(n * (n + 64) * ceil_div(cols, LANES)) / 4);
        return;
    }
    int64_t half = first_half(n), size = flags & PG_LOWER ? half : n - half;
    int64_t early = flags & PG_LOWER ? 0 : half, late = half - early;
    solve_in_blocks(matrix_from(t, early, early), matrix_from(x, early, 0), size, cols, flags);
    subtract_product(matrix_from(x, late, 0), matrix_from(t, late, early), matrix_from(x, early, 0),
                     n - size, cols, size, 0);
    solve_in_blocks(matrix_from(t, late, late), matrix_from(x, late, 0), n - size, cols, flags);
}

INLINE void solve_by_elements(matrix t, matrix x, int64_t n, int64_t cols, int flags) {
    t = as_lower(t, n, flags), x = flags & PG_LOWER ? x : upside_down(x, n);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < cols; j++) {
            real *at = (real *)matrix_from(x, i, j).data, rest = *at;
            for (int64_t k = 0; k < i; k++)
                rest -= *matrix_from(t, i, k).data * *matrix_from(x, k, j).data;
            *at = flags & PG_UNIT ? rest : rest / *matrix_from(t, i, i).data;
        }
}

/* x = t⁻¹ x, for an x whose rows or whose columns are contiguous. */
INLINE void solve_in_place(matrix t, matrix x, int64_t n, int64_t cols, int flags) {
    if (n == 2 && cols <= 4) solve_by_elements(t, x, 2, cols, flags); /* unrolled */
    else if (n == 3 && cols <= 4) solve_by_elements(t, x, 3, cols, flags);
    else if (n * n * cols <= FEW_STEPS) solve_by_elements(t, x, n, cols, flags);
    else solve_in_blocks(t, x, n, cols, flags);
}
