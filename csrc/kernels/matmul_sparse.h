/* The microkernel for an a that is mostly zeros, such as images, one-hot rows or what ReLU gives.
 *
 * Each row of a adds only those rows of b that it has a nonzero for, in the order that outer_tile
 * does, so the sums are the same. That takes a load for each FMA, so the part of b in use is kept
 * small enough for the L1 cache. */

#define SPARSE_DEPTH 64 /* the bits in a mask */
#define SPARSE_VECTORS 8
#define SPARSE_PANEL (SPARSE_VECTORS * LANES)
#define SPARSE_GROUP 4 /* rows between prefetches, which must come a few at a time */
#define SAMPLES 32

/* The share of x that is not zero, from a few runs spread over it. The first run that has no zero
 * at all ends the search, so dense data pays for one or two. */
static double sampled_density(matrix x, int64_t rows, int64_t cols) {
    if (x.col != 1 && x.row != 1) return 1;
    int64_t runs = x.col == 1 ? rows : cols, length = x.col == 1 ? cols : rows;
    int64_t step = x.col == 1 ? x.row : x.col, width = least(length, SPARSE_DEPTH / 2), found = 0;
    for (int64_t s = 0; s < SAMPLES; s++) {
        const real *run =
            x.data + runs * s / SAMPLES * step + (length - width) * (s * 13 % SAMPLES) / SAMPLES;
        for (int64_t j = 0; j < width; j++) found += run[j] != 0;
        if (s == 1 && found == 2 * width) return 1;
    }
    return (double)found / (double)(SAMPLES * width);
}

/* Measured: a nonzero takes a load for each vector, and at least the latency of an FMA. */
static double sparse_cycles(int64_t rows, int64_t cols, int64_t depth, double density) {
    double panels = (double)ceil_div(cols, SPARSE_PANEL), vectors = (double)ceil_div(cols, LANES);
    double per_nonzero = fmax(5 * panels, 0.62 * vectors);
    double per_mask = 20 * panels + 3 * vectors + 3 * SPARSE_DEPTH / LANES;
    return (double)depth *
           ((double)rows * (density * per_nonzero + per_mask / SPARSE_DEPTH) + 6 * vectors);
}

/* Bit k is set if x[k] is not zero. The run is padded with zeros to whole vectors. */
INLINE uint64_t nonzeros(const real *x, int64_t count) {
    uint64_t mask = 0;
    for (int64_t k = 0; k < count; k += LANES) mask |= v_lane_bits(v_load(x + k) != 0) << k;
    return mask;
}

/* Bit k is set if row k holds an infinity or a NaN, which a zero must not skip. */
INLINE uint64_t nonfinite_rows(const real *panel, int64_t rows, int64_t width) {
    uint64_t mask = 0;
    for (int64_t k = 0; k < rows; k++) {
        bits found = {0};
        for (int64_t j = 0; j < width; j += LANES)
            found |= (bits)(v_load(panel + k * width + j) * 0);
        mask |= (uint64_t)v_any((vec)found != (vec)found) << k;
    }
    return mask;
}

/* Up to SPARSE_DEPTH of a product's depth, packed, for one panel of its columns. */
typedef struct {
    const real *a, *b;
    const uint64_t *masks; /* for each row of a */
    uint64_t needed;       /* the rows of b that every row of a takes */
    real *sums;            /* over the depth before this part, unless `is_first` */
    int is_first;
} sparse_part;

/* Adds the part to some rows of the sums. With `last`, they go to that product's result instead. */
INLINE void sparse_rows(int vectors, sparse_part part, int64_t begin, int64_t end,
                        const product *last, int64_t cols) {
    for (int64_t i = begin; i < end; i++) {
        const real *a = part.a + i * SPARSE_DEPTH;
        real *kept = part.sums + i * vectors * LANES;
        vec sums[SPARSE_VECTORS];
        unrolled_for (int v = 0; v < vectors; v++)
            sums[v] = part.is_first ? v_all(0) : v_load(kept + v * LANES);
        for (uint64_t mask = part.masks[i] | part.needed; mask; mask &= mask - 1) {
            uint64_t k = (unsigned)__builtin_ctzll(mask);
            const real *line = part.b + k * (uint64_t)vectors * LANES;
            vec factor = v_all(a[k]);
            unrolled_for (int v = 0; v < vectors; v++)
                sums[v] = v_fma(factor, v_load(line + v * LANES), sums[v]);
        }
        if (!last) {
            unrolled_for (int v = 0; v < vectors; v++) v_store(kept + v * LANES, sums[v]);
            continue;
        }
        matrix addend = last->addend;
        real *c = last->c + i * last->c_row;
        unrolled_for (int v = 0; v < vectors; v++) {
            int64_t j = v * LANES, width = v + 1 < vectors ? LANES : cols - j;
            vec sum = sums[v] + 0; /* a skipped term would have turned an underflow's -0 into 0 */
            if (addend.data) sum += v_load_upto(addend.data + i * addend.row + j, width);
            v_store_upto(c + j, sum, width);
        }
    }
}

static void multiply_sparse_rows(const sparse_part *part, int64_t begin, int64_t end,
                                 const product *last, int64_t cols) {
    unrolled_for (int vectors = 1; vectors <= SPARSE_VECTORS; vectors++)
        if (vectors == ceil_div(cols, LANES)) sparse_rows(vectors, *part, begin, end, last, cols);
}
