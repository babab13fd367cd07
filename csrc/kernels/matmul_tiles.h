/* The main microkernel, which keeps a tile of the product in registers and adds outer products.
 *
 * Every element is summed in an order that does not depend on its tile's size or place, so the
 * product is the same however it is shared among threads. */

#define PANEL (TILE_VECTORS * LANES) /* columns in a full tile */
#define MAX_TILE_ROWS 8
#define FULL_TILE_ROWS (TILE_SUMS / TILE_VECTORS)
#define MAX_UPCOMING 4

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

/* Arrays that are laid out as the result, and will be written once a part of that is done. */
typedef struct {
    real *const *arrays; /* MAX_UPCOMING of them, some NULL */
    int64_t at, stride;  /* of the part's first element, and of its rows */
} upcoming;

INLINE void prefetch_row(const upcoming *next, int64_t i, int64_t cols) {
    unrolled_for (int s = 0; s < MAX_UPCOMING; s++)
        for (int64_t j = 0; next->arrays[s] && j < cols; j += 64 / REAL_BYTES)
            __builtin_prefetch(next->arrays[s] + next->at + i * next->stride + j, 1);
}

/* Each a[i, k] times whole vectors of b's row k. a has any strides; b's rows are contiguous and
 * readable up to a whole vector, unless HAS_MASKED_LOADS.
 * If there is a `next`, it is fetched a row at a time: many prefetches at once would stall. */
INLINE void outer_tile_by(vec (*multiply_add)(vec, vec, vec), int rows, int vectors, int ragged,
                          const product *p, int64_t cols, const upcoming *next) {
    if (rows * vectors > TILE_SUMS || vectors > TILE_VECTORS) return; /* never called */
    vec sums[MAX_TILE_ROWS][TILE_VECTORS] = {{{0}}};
    const real *a = p->a.data, *b = p->b.data;
    int64_t a_row = p->a.row, a_col = p->a.col, b_row = p->b.row, c_row = p->c_row;
    real *c = p->c;

    if (p->depth > 32) /* long enough for c to arrive */
        unrolled_for (int i = 0; i < rows; i++)
            unrolled_for (int v = 0; v < vectors; v++)
                __builtin_prefetch(c + i * c_row + v * LANES, 1);
    _Pragma("GCC unroll 1") for (int part = 0, parts = next ? rows : 1; part < parts; part++) {
        if (next) prefetch_row(next, part, vectors * LANES);
        for (int64_t k = (p->depth + part) / parts; k > 0; k--, a += a_col, b += b_row) {
            vec line[TILE_VECTORS];
            unrolled_for (int v = 0; v < vectors; v++)
                line[v] = ragged && v + 1 == vectors ? v_load_part(b + v * LANES, cols - v * LANES)
                                                     : v_load(b + v * LANES);
            unrolled_for (int i = 0; i < rows; i++) {
                vec factor = v_all(a[i * a_row]);
                unrolled_for (int v = 0; v < vectors; v++)
                    sums[i][v] = multiply_add(factor, line[v], sums[i][v]);
            }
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

INLINE void outer_tile(int rows, int vectors, int ragged, const product *p, int64_t cols) {
    outer_tile_by(v_fma, rows, vectors, ragged, p, cols, NULL);
}

typedef struct {
    void (*by_size[4][MAX_TILE_ROWS])(const product *, int64_t cols); /* [vectors - 1][rows - 1] */
    void (*prefetching)(const product *, upcoming);                   /* a full tile */
} tile_set;

static void prefetching_tile(const product *p, upcoming next) {
    outer_tile_by(v_fma, FULL_TILE_ROWS, TILE_VECTORS, 0, p, PANEL, &next);
}

#define EACH_HEIGHT(F, v) F(1, v) F(2, v) F(3, v) F(4, v) F(5, v) F(6, v) F(7, v) F(8, v)
#define EACH_TILE(F) EACH_HEIGHT(F, 1) EACH_HEIGHT(F, 2) EACH_HEIGHT(F, 3) EACH_HEIGHT(F, 4)
#define DEFINE_TILE(rows, v)                                                                       \
    static void outer_tile_##rows##x##v(const product *p, int64_t cols) {                          \
        if (HAS_MASKED_LOADS && cols % LANES) outer_tile(rows, v, 1, p, cols);                     \
        else outer_tile(rows, v, 0, p, cols);                                                      \
    }
#define LIST_TILE(rows, v) [v - 1][rows - 1] = outer_tile_##rows##x##v,
EACH_TILE(DEFINE_TILE)
static const tile_set outer_tiles = {{EACH_TILE(LIST_TILE)}, prefetching_tile};

/* The height of the next tile, with `left` rows to go and panels up to `cols` wide. The last two
 * tiles share their rows evenly, as a very short one would wait on its own sums. */
INLINE int64_t tile_height(int64_t left, int64_t cols) {
    int64_t tallest = least(MAX_TILE_ROWS, TILE_SUMS / (int)ceil_div(least(cols, PANEL), LANES));
    return left <= tallest ? left : left < 2 * tallest ? (left + 1) / 2 : tallest;
}

INLINE void multiply_tile(const product *p, int64_t rows, int64_t cols) {
    outer_tiles.by_size[(cols - 1) / LANES][rows - 1](p, cols);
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
