/* The microkernel for skinny products: dot products of a's rows and b's columns, both contiguous.
 *
 * It leaves no lanes idle, but must sum across them for each element. As in matmul_tiles.h, the
 * order of a sum does not depend on its tile's size or place. */

#define DOT_SUMS (TILE_SUMS >= 16 ? 16 : 8)
#define DOT_COLS 4
#define DOT_BLOCK_ROWS 16

INLINE void dot_step(int height, int width, vec *sums, const real *const *a, const real *const *b,
                     int64_t k, int64_t n) {
    vec held[DOT_COLS]; /* the shorter side */
    int tall = height > width, shorter = tall ? width : height, longer = tall ? height : width;
    unrolled_for (int s = 0; s < shorter; s++) held[s] = v_load_upto((tall ? b : a)[s] + k, n);
    unrolled_for (int l = 0; l < longer; l++) {
        vec line = v_load_upto((tall ? a : b)[l] + k, n);
        unrolled_for (int s = 0; s < shorter; s++) {
            int at = tall ? l * width + s : s * width + l;
            sums[at] = v_fma(held[s], line, sums[at]);
        }
    }
}

/* The tile at (i, j), of which `rows` by `cols` are real. The others repeat the last real one. */
INLINE void dot_tile(int height, int width, const product *p, int64_t i, int64_t j, int64_t rows,
                     int64_t cols) {
    vec sums[DOT_SUMS];
    const real *a[DOT_SUMS], *b[DOT_SUMS];
    unrolled_for (int s = 0; s < DOT_SUMS; s++) sums[s] = v_all(0);
    unrolled_for (int r = 0; r < height; r++)
        a[r] = p->a.data + (i + least(r, rows - 1)) * p->a.row;
    unrolled_for (int c = 0; c < width; c++) b[c] = p->b.data + (j + least(c, cols - 1)) * p->b.col;
    int64_t k = 0, depth = p->depth;
    for (; k + LANES <= depth; k += LANES) dot_step(height, width, sums, a, b, k, LANES);
    if (k < depth) dot_step(height, width, sums, a, b, k, (depth - k) % LANES);

    real totals[DOT_SUMS];
    unrolled_for (int s = 0; s < height * width; s += LANES)
        v_store(totals + s, v_sum_each(sums + s));
    matrix addend = p->addend;
    real *out = p->c + i * p->c_row + j;
    unrolled_for (int r = 0; r < height; r++, out += p->c_row) {
        if (r == rows) break;
        const real *total = totals + r * width;
        if (addend.data) {
            const real *added = addend.data + (i + r) * addend.row + j;
            unrolled_for (int c = 0; c < width; c++)
                if (c < cols) out[c] = total[c] + added[c];
        } else if (cols >= width) {
            memcpy(out, total, (size_t)width * sizeof(real));
        } else {
            unrolled_for (int c = 0; c < width - 1; c++)
                if (c < cols) out[c] = total[c];
        }
    }
}

/* Covers rows i to `stop` and columns j to `end` with tiles of one shape. */
INLINE void dot_tiles(int height, int width, const product *p, int64_t i, int64_t stop, int64_t j,
                      int64_t end) {
    for (; j + width <= end; j += width)
        for (int64_t row = i; row < stop; row += height)
            dot_tile(height, width, p, row, j, stop - row, width);
    for (; j < end && i < stop; i += height) dot_tile(height, width, p, i, j, stop - i, end - j);
}

/* What whole square tiles leave over goes to flatter or narrower ones. */
static void multiply_by_dots(const product *given, int64_t rows, int64_t cols) {
    const product p = *given;
    int height = DOT_SUMS / DOT_COLS;
    int64_t narrow = cols % DOT_COLS > 2 ? 0 : cols % DOT_COLS;
    for (int64_t i = 0; i < rows; i += DOT_BLOCK_ROWS) {
        int64_t stop = least(i + DOT_BLOCK_ROWS, rows), left = (stop - i) % height;
        stop -= left = left > 2 ? 0 : left;
        dot_tiles(height, DOT_COLS, &p, i, stop, 0, cols - narrow);
        dot_tiles(DOT_SUMS / 2, 2, &p, i, stop, cols - narrow, cols);
        if (left == 2) dot_tiles(2, DOT_COLS, &p, stop, stop + 2, 0, cols);
        if (left != 1) continue;
        int64_t wide = p.depth <= 16 * LANES ? cols - cols % DOT_SUMS : 0; /* short sums, so many */
        dot_tiles(1, DOT_SUMS, &p, stop, stop + 1, 0, wide);
        dot_tiles(1, DOT_COLS, &p, stop, stop + 1, wide, cols);
    }
}

/* A lone dot product has no neighbours to fill the wait for each FMA, so it keeps several sums. */
static real lone_dot(const real *a, const real *b, int64_t depth) {
    vec sums[4] = {{0}};
    int64_t k = 0;
    for (; k + 4 * LANES <= depth; k += 4 * LANES)
        unrolled_for (int s = 0; s < 4; s++)
            sums[s] = v_fma(v_load(a + k + s * LANES), v_load(b + k + s * LANES), sums[s]);
    for (; k < depth; k += LANES)
        sums[0] = v_fma(v_load_upto(a + k, depth - k), v_load_upto(b + k, depth - k), sums[0]);
    return v_across(v_add, (sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
}
