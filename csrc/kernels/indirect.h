/* An indirect matrix product: lists of offsets say where the rows and the terms lie, so the
 * windows of a convolution are read in place.
 *
 * c[row.other + j] = Σ over the terms of a[row.a + term.a] b[term.other + j]
 *
 * A depthwise product reads a[row.a + term.a + j] instead. */

#define INDIRECT_ROWS 8    /* in a tile at most, as each takes an address register */
#define INDIRECT_TERMS 144 /* in one piece of a sum */

typedef struct {
    int32_t a, other;
} offsets;

typedef struct {
    offsets *at;
    int64_t count;
} offset_list;

typedef struct {
    real *c;
    const real *a, *b;
    offset_list rows, terms;
    int adds; /* to what c holds */
} indirect_product;

/* Past the end of the list, a tile repeats the last row. */
INLINE void indirect_tile(int height, int vectors, int is_depthwise, const indirect_product *p,
                          const offsets *rows, int64_t left) {
    vec sums[INDIRECT_ROWS][TILE_VECTORS] = {{{0}}};
    const real *a[INDIRECT_ROWS], *b = p->b;
    unrolled_for (int i = 0; i < height; i++) {
        a[i] = p->a + rows[least(i, left - 1)].a;
        __asm__("" : "+r"(a[i])); /* or the compiler adds the two offsets anew for each term */
    }
    for (const offsets *term = p->terms.at, *end = term + p->terms.count; term < end; term++) {
        vec line[TILE_VECTORS];
        unrolled_for (int v = 0; v < vectors; v++) line[v] = v_load(b + term->other + v * LANES);
        unrolled_for (int i = 0; i < height; i++)
            unrolled_for (int v = 0; v < vectors; v++) {
                const real *factor = a[i] + term->a;
                sums[i][v] = v_fma(is_depthwise ? v_load(factor + v * LANES) : v_all(*factor),
                                   line[v], sums[i][v]);
            }
    }
    real *c = p->c;
    int adds = p->adds;
    unrolled_for (int i = 0; i < height; i++) {
        if (i >= left) break;
        real *to = c + rows[i].other;
        unrolled_for (int v = 0; v < vectors; v++)
            v_store(to + v * LANES, adds ? sums[i][v] + v_load(to + v * LANES) : sums[i][v]);
    }
}

INLINE void indirect_panel(int vectors, int is_depthwise, const indirect_product *p) {
    if (vectors > TILE_VECTORS) return; /* never called */
    const int tall = TILE_SUMS / vectors < INDIRECT_ROWS ? TILE_SUMS / vectors : INDIRECT_ROWS;
    const offsets *rows = p->rows.at;
    int64_t left = p->rows.count;
    for (; left > 4 && (left != 8 || tall == 8); left -= tall, rows += tall)
        if (left >= tall) indirect_tile(tall, vectors, is_depthwise, p, rows, tall);
        else indirect_tile(tall, vectors, is_depthwise, p, rows, left);
    for (; left > 0; left -= 4, rows += 4) indirect_tile(4, vectors, is_depthwise, p, rows, left);
}

/* `width` is the length of a row of b and of c, in whole vectors. */
static void multiply_indirectly(const indirect_product *whole, int64_t width, int is_depthwise) {
    int64_t panel = is_depthwise ? LANES : PANEL, terms = whole->terms.count;
    int64_t piece =
        terms > INDIRECT_TERMS ? ceil_div(terms, ceil_div(terms, INDIRECT_TERMS)) : terms;
    for (int64_t j = 0; j < width; j += panel) {
        indirect_product p = *whole;
        p.c += j, p.b += j, p.a += is_depthwise ? j : 0;
        int64_t vectors = least(panel, width - j) / LANES, done = 0;
        do {
            p.terms = (offset_list){whole->terms.at + done, least(piece, terms - done)};
            if (is_depthwise) indirect_panel(1, 1, &p);
            else if (vectors == 1) indirect_panel(1, 0, &p);
            else if (vectors == 2) indirect_panel(2, 0, &p);
            else if (vectors == 3) indirect_panel(3, 0, &p);
            else indirect_panel(4, 0, &p);
            p.adds = 1;
        } while ((done += piece) < terms);
    }
}
