/* bfloat16 products on Intel's AMX, where one instruction multiplies two tiles of 16 x 16 pairs.
 * Those CPUs run the vector instruction for pairs no faster than float32.
 *
 * Tile registers 0 to 3 hold a square of the result, 4 and 5 hold a, and 6 and 7 hold b. */
#if HAS_BFLOAT16

#define AMX_SIDE (2 * LANES) /* of that square */

#define AMX_LOAD(tile, from, row)                                                                  \
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #tile ::"r"(from), "r"(row) : "memory")
#define AMX_STORE(tile, to)                                                                        \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" ::"r"(to), "r"((int64_t)AMX_SIDE)      \
                     : "memory")
#define AMX_ADD_PRODUCT(c, a, b) __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #c)

/* Gives every tile register its largest shape. Other libraries may have chosen another. */
INLINE void amx_begin(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

/* Tiles that stay in use slow down every switch between threads. */
INLINE void amx_end(void) { __asm__ volatile("tilerelease"); }

/* One square of the result. The factors are pairs, with zeros up to a whole tile of the depth, and
 * a has room for AMX_SIDE rows. */
static void multiply_amx_square(const product *p, int64_t rows, int64_t cols) {
    const real *a = p->a.data, *b = p->b.data;
    int64_t a_row = p->a.row, b_row = p->b.row, right = cols > LANES ? LANES : 0;
    __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
    for (int64_t k = 0; k < p->depth; k += LANES, a += LANES, b += LANES * b_row) {
        AMX_LOAD(4, a, a_row);
        AMX_LOAD(6, b, b_row);
        AMX_ADD_PRODUCT(0, 4, 6);
        AMX_LOAD(7, b + right, b_row);
        AMX_ADD_PRODUCT(1, 4, 7);
        AMX_LOAD(5, a + LANES * a_row, a_row);
        AMX_ADD_PRODUCT(2, 5, 6);
        AMX_ADD_PRODUCT(3, 5, 7);
    }
    _Alignas(64) real sums[AMX_SIDE][AMX_SIDE];
    AMX_STORE(0, &sums[0][0]);
    AMX_STORE(1, &sums[0][LANES]);
    AMX_STORE(2, &sums[LANES][0]);
    AMX_STORE(3, &sums[LANES][LANES]);
    product q = *p;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += LANES) {
            vec sum = v_load(&sums[i][j]);
            if (q.addend.data) sum += v_load_upto(q.addend.data + i * q.addend.row + j, cols - j);
            v_store_upto(q.c + i * q.c_row + j, sum, cols - j);
        }
}

/* Rounds up to AMX_SIDE rows of a, multiplies them by b's panels, and uses `room` for the pairs. */
static void multiply_amx_band(product p, int64_t rows, int64_t cols, const real *panels,
                              real *room) {
    int64_t pairs = ceil_div(p.depth, 2);
    p.a = pack_paired_band(room, p.a, rows, p.depth);
    p.depth = round_up(pairs, LANES);
    if (p.a.col != 1) { /* a tile's rows must be contiguous */
        real *by_rows = room + AMX_SIDE * p.depth;
        copy_matrix(by_rows, p.depth, p.a, rows, pairs, p.depth);
        p.a = (matrix){by_rows, p.depth, 1};
    }
    for (int64_t j = 0; j < cols; j += AMX_SIDE) {
        product square = product_from(p, 0, j);
        square.b = matrix_from(packed_panel(panels, p.depth, cols, j - j % PANEL), 0, j % PANEL);
        multiply_amx_square(&square, rows, least(AMX_SIDE, cols - j));
    }
}

#endif
