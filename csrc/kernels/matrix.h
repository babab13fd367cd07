/* A strided matrix, and copying one into rows. */

typedef struct {
    const real *data;
    int64_t row, col;
} matrix;

INLINE matrix matrix_from(matrix m, int64_t i, int64_t j) {
    return (matrix){m.data + i * m.row + j * m.col, m.row, m.col};
}

INLINE matrix transposed(matrix m) { return (matrix){m.data, m.col, m.row}; }

/* At most LANES x LANES, from columns `from_col` apart to rows of `width` values. */
INLINE void copy_square(real *to, int64_t to_row, const real *from, int64_t from_col, int64_t rows,
                        int64_t cols, int64_t width) {
    vec square[LANES];
    unrolled_for (int j = 0; j < LANES; j++)
        square[j] = j < cols ? v_load_upto(from + j * from_col, rows) : v_all(0);
    v_transpose(square);
    unrolled_for (int i = 0; i < LANES; i++)
        if (i < rows) v_store_upto(to + i * to_row, square[i], width);
}

/* The compiler vectorizes this for a step that it knows. */
INLINE void copy_spaced(real *restrict to, const real *restrict from, int64_t step, int64_t count) {
    for (int64_t j = 0; j < count; j++) to[j] = from[j * step];
}

/* Likewise for a few columns that it knows, such as a point's coordinates. */
INLINE void interleave(real *restrict to, const real *restrict from, int64_t col, int64_t rows,
                       int cols) {
    for (int64_t i = 0; i < rows; i++)
        unrolled_for (int j = 0; j < cols; j++) to[i * cols + j] = from[j * col + i];
}

/* Writes rows of `width` values, which is `cols`, or `cols` padded with zeros to whole vectors. */
static void copy_strided(real *to, int64_t to_row, const real *data, int64_t row, int64_t col,
                         int64_t rows, int64_t cols, int64_t width) {
    matrix from = {data, row, col};
    if (from.col == 1) {
        for (int64_t i = 0; i < rows; i++, to += to_row, from.data += from.row) {
            int64_t j = 0;
            for (; j + LANES <= cols; j += LANES) v_store(to + j, v_load(from.data + j));
            if (j < cols) v_store_upto(to + j, v_load_part(from.data + j, cols - j), width - j);
        }
    } else if (from.row == 1 && to_row == cols && width == cols && cols == 2) {
        interleave(to, from.data, from.col, rows, 2);
    } else if (from.row == 1 && to_row == cols && width == cols && cols == 3) {
        interleave(to, from.data, from.col, rows, 3);
    } else if (from.row == 1 && rows >= LANES / 4 && rows * cols > 2 * LANES) {
        for (int64_t j = 0; j < cols; j += LANES)
            for (int64_t i = 0; i < rows; i += LANES) {
                real *corner = to + i * to_row + j;
                const real *source = from.data + i + j * from.col;
                if (j + 2 * LANES <= cols) /* the hardware cannot follow so many short runs */
                    unrolled_for (int k = 0; k < LANES; k++)
                        __builtin_prefetch(source + (LANES + k) * from.col, 0, 2);
                if (i + LANES <= rows && j + LANES <= cols)
                    copy_square(corner, to_row, source, from.col, LANES, LANES, LANES);
                else copy_square(corner, to_row, source, from.col, rows - i, cols - j, width - j);
            }
    } else {
        for (int64_t i = 0; i < rows; i++, to += to_row, from.data += from.row) {
            if (width > cols) v_store(to + width - LANES, v_all(0));
            if (from.col == -1) copy_spaced(to, from.data, -1, cols);
            else if (from.col == 2) copy_spaced(to, from.data, 2, cols);
            else if (from.col == 3) copy_spaced(to, from.data, 3, cols);
            else copy_spaced(to, from.data, from.col, cols);
        }
    }
}

/* Passing the struct itself would go through memory, and stall. */
INLINE void copy_matrix(real *to, int64_t to_row, matrix from, int64_t rows, int64_t cols,
                        int64_t width) {
    copy_strided(to, to_row, from.data, from.row, from.col, rows, cols, width);
}
