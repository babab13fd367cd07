/* The two microkernels, which keep a tile of the product in registers.
 *
 * Every element is summed in an order that does not depend on its tile's size or place, so the
 * product is the same however it is shared among threads. */

#define PANEL (TILE_VECTORS * LANES) /* columns in a full tile */
#define MAX_TILE_ROWS 8

/* c = a b + addend */
typedef struct {
    int64_t depth;
    matrix a, b;
    matrix addend; /* NULL data for none */
    real *c;
    int64_t c_row;
} product;

INLINE product product_from(product p, int64_t i, int64_t j) {
    p.a = matrix_from(p.a, i, 0);
    p.b = matrix_from(p.b, 0, j);
    if (p.addend.data) p.addend = matrix_from(p.addend, i, j);
    p.c += i * p.c_row + j;
    return p;
}

/* Each a[i, k] times whole vectors of b's row k. a has any strides; b's rows are contiguous and
 * readable up to a whole vector, unless CHEAP_PARTS. */
INLINE void outer_tile(int rows, int vectors, int ragged, const product *p, int64_t cols) {
    if (rows * vectors > TILE_SUMS || vectors > TILE_VECTORS) return; /* never called */
    vec sums[MAX_TILE_ROWS][TILE_VECTORS] = {{{0}}};
    const real *a = p->a.data, *b = p->b.data;
    int64_t a_row = p->a.row, a_col = p->a.col, b_row = p->b.row, c_row = p->c_row;
    real *c = p->c;

    if (p->depth > 32) /* long enough for c to arrive */
        unrolled_for (int i = 0; i < rows; i++)
            unrolled_for (int v = 0; v < vectors; v++)
                __builtin_prefetch(c + i * c_row + v * LANES, 1);
    for (int64_t k = p->depth; k > 0; k--, a += a_col, b += b_row) {
        vec line[TILE_VECTORS];
        unrolled_for (int v = 0; v < vectors; v++)
            line[v] = ragged && v + 1 == vectors ? v_load_part(b + v * LANES, cols - v * LANES)
                                                 : v_load(b + v * LANES);
        unrolled_for (int i = 0; i < rows; i++) {
            vec factor = v_all(a[i * a_row]);
            unrolled_for (int v = 0; v < vectors; v++)
                sums[i][v] = v_fma(factor, line[v], sums[i][v]);
        }
    }

    matrix addend = p->addend;
    unrolled_for (int i = 0; i < rows; i++)
        unrolled_for (int v = 0; v < vectors; v++) {
            int64_t j = v * LANES, width = v + 1 < vectors ? LANES : cols - j;
            if (addend.data) sums[i][v] += v_load_upto(addend.data + i * addend.row + j, width);
            v_store_upto(c + i * c_row + j, sums[i][v], width);
        }
}

#define EACH_HEIGHT(F, v) F(1, v) F(2, v) F(3, v) F(4, v) F(5, v) F(6, v) F(7, v) F(8, v)
#define EACH_TILE(F) EACH_HEIGHT(F, 1) EACH_HEIGHT(F, 2) EACH_HEIGHT(F, 3) EACH_HEIGHT(F, 4)
#define DEFINE_TILE(rows, v)                                                                       \
    static void outer_tile_##rows##x##v(const product *p, int64_t cols) {                          \
        if (CHEAP_PARTS && cols % LANES) outer_tile(rows, v, 1, p, cols);                          \
        else outer_tile(rows, v, 0, p, cols);                                                      \
    }
#define LIST_TILE(rows, v) [v - 1][rows - 1] = outer_tile_##rows##x##v,
EACH_TILE(DEFINE_TILE)
static void (*const outer_tiles[4][MAX_TILE_ROWS])(const product *,
                                                   int64_t) = {EACH_TILE(LIST_TILE)};

/* The height of the next tile, with `left` rows to go and panels up to `cols` wide. The last two
 * tiles share their rows evenly, as a very short one would wait on its own sums. */
INLINE int64_t tile_height(int64_t left, int64_t cols) {
    int64_t tallest = least(MAX_TILE_ROWS, TILE_SUMS / (int)ceil_div(least(cols, PANEL), LANES));
    return left <= tallest ? left : left < 2 * tallest ? (left + 1) / 2 : tallest;
}

INLINE void multiply_tile(const product *p, int64_t rows, int64_t cols) {
    outer_tiles[(cols - 1) / LANES][rows - 1](p, cols);
}

/* Copies b into panels, each `depth` rows of up to PANEL columns padded to whole vectors. */
static void pack_panels(real *to, matrix b, int64_t depth, int64_t cols) {
    int64_t band = b.col == 1 ? 8 : depth; /* either way, read a few long runs at a time */
    for (int64_t k = 0; k < depth; k += band)
        for (int64_t j = 0; j < cols; j += PANEL) {
            int64_t used = least(PANEL, cols - j), width = round_up(used, LANES);
            copy_matrix(to + j * depth + k * width, width, matrix_from(b, k, j),
                        least(band, depth - k), used, width);
        }
}

/* The panel of pack_panels that starts at column j. */
INLINE matrix packed_panel(const real *panels, int64_t depth, int64_t cols, int64_t j) {
    return (matrix){panels + j * depth, round_up(least(PANEL, cols - j), LANES), 1};
}

#define DOT_ROWS (TILE_SUMS >= 16 ? 4 : 2)
#define DOT_COLS 4
#define DOT_SUMS (DOT_ROWS * DOT_COLS)

#define MOST_DOT_COLS (LANES > DOT_COLS ? LANES : DOT_COLS)

INLINE void dot_step(int rows, int columns, vec *sums, const real *const *a, const real *const *b,
                     int64_t k, int64_t n) {
    vec line[DOT_ROWS];
    unrolled_for (int i = 0; i < rows; i++) line[i] = v_load_upto(a[i] + k, n);
    unrolled_for (int j = 0; j < columns; j++) {
        vec column = v_load_upto(b[j] + k, n);
        unrolled_for (int i = 0; i < rows; i++)
            sums[i * columns + j] = v_fma(line[i], column, sums[i * columns + j]);
    }
}

/* Dot products of a's rows and b's columns, both contiguous: nothing to pack, no idle lanes in a
 * skinny product, but a sum across lanes for each element. Of its columns, `cols` are real. */
INLINE void dot_tile(int rows, int columns, product p, int64_t cols) {
    vec sums[DOT_SUMS] = {{0}};
    const real *a[DOT_ROWS], *b[MOST_DOT_COLS];
    unrolled_for (int i = 0; i < rows; i++) a[i] = p.a.data + i * p.a.row;
    unrolled_for (int j = 0; j < columns; j++) b[j] = p.b.data + least(j, cols - 1) * p.b.col;
    int64_t k = 0;
    for (; k + LANES <= p.depth; k += LANES) dot_step(rows, columns, sums, a, b, k, LANES);
    if (k < p.depth) dot_step(rows, columns, sums, a, b, k, p.depth - k);

    real totals[DOT_SUMS];
    unrolled_for (int s = 0; s < rows * columns; s += LANES)
        v_store(totals + s, v_sum_each(sums + s));
    unrolled_for (int i = 0; i < rows; i++) {
        real *c = p.c + i * p.c_row, *total = totals + i * columns;
        if (p.addend.data)
            for (int j = 0; j < cols; j++) c[j] = total[j] + p.addend.data[i * p.addend.row + j];
        else if (cols == columns) memcpy(c, total, (size_t)columns * sizeof(real));
        else
            unrolled_for (int j = 0; j < columns - 1; j++)
                if (j < cols) c[j] = total[j];
    }
}

static void multiply_by_dots(const product *p, int64_t rows, int64_t cols) {
    int64_t j = 0;
    if (rows == 1 && p->depth <= 16 * LANES) /* short columns: sum a whole vector of them at once */
        for (; j + MOST_DOT_COLS <= cols; j += MOST_DOT_COLS)
            dot_tile(1, MOST_DOT_COLS, product_from(*p, 0, j), MOST_DOT_COLS);
    for (; j < cols; j += DOT_COLS)
        for (int64_t i = 0, width = least(DOT_COLS, cols - j); i < rows;) {
            product tile = product_from(*p, i, j);
            if (rows - i >= DOT_ROWS) dot_tile(DOT_ROWS, DOT_COLS, tile, width), i += DOT_ROWS;
            else if (rows - i >= 2) dot_tile(2, DOT_COLS, tile, width), i += 2;
            else dot_tile(1, DOT_COLS, tile, width), i += 1;
        }
}
