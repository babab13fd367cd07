/* Products whose factors are rounded to bfloat16 as they are packed.
 *
 * Two neighbours along the depth make a *pair*, which is as large as one float32. A packed factor
 * is a matrix of pairs with half the depth, so it fits the tiles of matmul_tiles.h as it is. */
#if HAS_BFLOAT16

/* Values k to k + 2 LANES of a contiguous run of `length`, with zeros past its end. */
INLINE vec load_pairs(const real *run, int64_t k, int64_t length) {
    vec high = length - k > LANES ? v_load_upto(run + k + LANES, length - k - LANES) : v_all(0);
    return v_to_bfloat16(v_load_upto(run + k, length - k), high);
}

/* Rounds x, whose rows are contiguous, pairing each row with the next. */
INLINE void pair_rows(real *to, int64_t to_row, matrix x, int64_t rows, int64_t cols) {
    for (int64_t k = 0; k < rows; k += 2, to += to_row, x.data += 2 * x.row)
        for (int64_t j = 0; j < cols; j += LANES) {
            vec odd = k + 1 < rows ? v_load_upto(x.data + x.row + j, cols - j) : v_all(0);
            v_store(to + j, v_zip_bfloat16(v_load_upto(x.data + j, cols - j), odd));
        }
}

/* The same for at most LANES columns that are contiguous. */
INLINE void pair_columns(real *to, int64_t to_row, matrix x, int64_t rows, int64_t cols) {
    for (int64_t k = 0; k < rows; k += 2 * LANES, to += LANES * to_row) {
        vec square[LANES];
        unrolled_for (int j = 0; j < LANES; j++) {
            const real *column = x.data + least(j, cols - 1) * x.col;
            square[j] = load_pairs(column, k, rows);
            __builtin_prefetch(column + LANES * x.col + k, 0, 2);
            __builtin_prefetch(column + LANES * x.col + k + LANES, 0, 2);
        }
        v_transpose(square);
        unrolled_for (int i = 0; i < LANES; i++)
            if (k + 2 * i < rows) v_store(to + i * to_row, square[i]);
    }
}

/* As pack_panels, for a b that is contiguous along one axis. Zeros fill a panel up to `pairs`. */
static void pack_paired_panels(real *to, matrix b, int64_t depth, int64_t cols, int64_t pairs) {
    int64_t filled = ceil_div(depth, 2), band = b.col == 1 ? 8 : depth;
    for (int64_t j = 0; j < cols && filled < pairs; j += PANEL) {
        int64_t width = round_up(least(PANEL, cols - j), LANES);
        memset(to + j * pairs + filled * width, 0, (size_t)((pairs - filled) * width * REAL_BYTES));
    }
    for (int64_t k = 0; k < depth; k += band)
        for (int64_t j = 0; j < cols; j += PANEL) {
            int64_t used = least(PANEL, cols - j), width = round_up(used, LANES);
            real *panel = to + j * pairs + k / 2 * width;
            if (b.col == 1)
                pair_rows(panel, width, matrix_from(b, k, j), least(band, depth - k), used);
            else
                for (int64_t v = 0; v < used; v += LANES)
                    pair_columns(panel + v, width, matrix_from(b, 0, j + v), depth, used - v);
        }
}

/* Rounds some rows of a, which is contiguous along one axis, and returns the matrix of pairs. */
static matrix pack_paired_band(real *to, matrix a, int64_t rows, int64_t depth) {
    if (a.col != 1) {
        int64_t width = round_up(rows, LANES);
        pair_rows(to, width, transposed(a), depth, rows);
        return (matrix){to, 1, width};
    }
    int64_t width = round_up(ceil_div(depth, 2), LANES);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t k = 0; k < depth; k += 2 * LANES)
            v_store(to + i * width + k / 2, load_pairs(a.data + i * a.row, k, depth));
    return (matrix){to, width, 1};
}

#define DEFINE_PAIRED_TILE(rows, v)                                                                \
    static void paired_tile_##rows##x##v(const product *p, int64_t cols) {                         \
        outer_tile_by(v_dot_bfloat16, rows, v, 0, p, cols, NULL);                                  \
    }
#define LIST_PAIRED_TILE(rows, v) [v - 1][rows - 1] = paired_tile_##rows##x##v,
EACH_TILE(DEFINE_PAIRED_TILE)

static void prefetching_paired_tile(const product *p, upcoming next) {
    outer_tile_by(v_dot_bfloat16, FULL_TILE_ROWS, TILE_VECTORS, 0, p, PANEL, &next);
}
static const tile_set paired_tiles = {{EACH_TILE(LIST_PAIRED_TILE)}, prefetching_paired_tile};

#endif
