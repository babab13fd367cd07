/* An elementwise function over broadcast, strided arrays of any dtype.
 *
 * The last two dimensions are cut into tiles. An operand that the function cannot use where it
 * lies (another dtype, or gaps between its columns) is staged through scratch memory. */

#define MAP_TILE 2048      /* elements: four staged operands fit in L1 */
#define MAP_TRANSPOSED_COLS 64 /* a tile's width when some operand runs down the columns */

typedef struct {
    const pg_map_plan *plan;
    char *const *data;
    int64_t tile_rows, tile_cols, tiles_down, tiles_across;
} map_job;

/* The same loop thrice: the compiler vectorizes those whose stride it knows. */
#define EACH_ELEMENT(type, statement)                                                              \
    for (int64_t i = 0; i < rows; i++, staged += cols) {                                           \
        type *restrict line = (type *)x.data + i * x.row;                                          \
        if (x.col == 1)                                                                            \
            for (int64_t j = 0, at = 0; j < cols; j++, at++) statement;                            \
        else if (x.col == -1)                                                                      \
            for (int64_t j = 0, at = 0; j < cols; j++, at--) statement;                            \
        else                                                                                       \
            for (int64_t j = 0, at = 0; j < cols; j++, at += x.col) statement;                     \
    }                                                                                              \
    break

static void stage(real *restrict staged, operand x, int64_t rows, int64_t cols) {
    if (x.type == REAL_TYPE) {
        copy_matrix(staged, cols, (matrix){(real *)x.data, x.row, x.col}, rows, cols, cols);
        return;
    }
    switch (x.type) {
    case PG_FLOAT32: EACH_ELEMENT(float, staged[j] = (real)line[at]);
    case PG_FLOAT64: EACH_ELEMENT(double, staged[j] = (real)line[at]);
    case PG_BOOL: EACH_ELEMENT(uint8_t, staged[j] = (real)(line[at] != 0));
    case PG_UINT8: EACH_ELEMENT(uint8_t, staged[j] = (real)line[at]);
    case PG_INT32: EACH_ELEMENT(int32_t, staged[j] = (real)line[at]);
    case PG_INT64: EACH_ELEMENT(int64_t, staged[j] = (real)line[at]);
    default: pg_cast((operand){(char *)staged, REAL_TYPE, cols, 1}, x, rows, cols); /* rarer */
    }
}

static void unstage(const real *restrict staged, operand x, int64_t rows, int64_t cols) {
    if (x.type == PG_BOOL && x.col == 1) /* the compiler narrows to bytes far more slowly */
        return apply_not_equal(
            rows, cols,
            (pg_block[]){{x.data, x.row, 1}, {(real *)staged, cols, 1}, {&(real){0}, 0, 0}});
    switch (x.type) {
    case PG_FLOAT32: EACH_ELEMENT(float, line[at] = (float)staged[j]);
    case PG_FLOAT64: EACH_ELEMENT(double, line[at] = (double)staged[j]);
    case PG_INT64: /* C leaves NaN and overflow undefined; this is what NumPy gives on x86 */
        EACH_ELEMENT(int64_t, line[at] = fabs(staged[j]) < 0x1p63 ? (int64_t)staged[j] : INT64_MIN);
    case PG_INT32:
        EACH_ELEMENT(int32_t, line[at] = fabs(staged[j]) < 0x1p31 ? (int32_t)staged[j] : INT32_MIN);
    case PG_UINT8:
        EACH_ELEMENT(uint8_t,
                     line[at] = fabs(staged[j]) < 0x1p31 ? (uint8_t)(int32_t)staged[j] : 0);
    case PG_BOOL: EACH_ELEMENT(uint8_t, line[at] = staged[j] != 0);
    default: pg_cast(x, (operand){(char *)staged, REAL_TYPE, cols, 1}, rows, cols);
    }
}

static void unstage_bools(const uint8_t *restrict staged, operand x, int64_t rows, int64_t cols) {
    do {
        EACH_ELEMENT(uint8_t, line[at] = staged[j]);
    } while (0);
}

/* Whether the function can use operand k where it lies. */
INLINE int is_usable(const pg_map_plan *plan, int k) {
    int64_t step = plan->strides[k][plan->ndim - 1];
    if (k == 0)
        return step == 1 && plan->types[0] == (plan->function->gives_bools ? PG_BOOL : REAL_TYPE);
    return (step == 0 || step == 1) && plan->types[k] == REAL_TYPE;
}

static void map_tile(const map_job *job, int64_t outer, int64_t i, int64_t j) {
    const pg_map_plan *plan = job->plan;
    int down = plan->ndim - 2, across = plan->ndim - 1;
    int64_t rows = least(job->tile_rows, plan->shape[down] - i);
    int64_t cols = least(job->tile_cols, plan->shape[across] - j);
    pg_block blocks[PG_MAP_OPERANDS] = {{0}};
    operand staged_out = {0};

    for (int k = 0; k < plan->operands; k++) {
        operand x = map_operand(plan, job->data, k, outer, i, j);
        if (is_usable(plan, k)) {
            blocks[k] = (pg_block){x.data, x.row, x.col};
            continue;
        }
        if (plan->function->apply == apply_copy && k == 1) { /* staging it is all there is to do */
            real *to = blocks[0].data;
            if (x.type == REAL_TYPE && !staged_out.data)
                return copy_matrix(to, blocks[0].row, (matrix){(real *)x.data, x.row, x.col}, rows,
                                   cols, cols);
            if (x.col && (rows == 1 || (x.row && blocks[0].row == cols))) {
                stage(to, x, rows, cols);
                if (staged_out.data) unstage(to, staged_out, rows, cols);
                return;
            }
        }
        real *staged = (real *)pg_scratch() + k * (MAP_TILE + LANES);
        int64_t width = x.col ? cols : 1;
        blocks[k] = (pg_block){staged, x.row ? width : 0, x.col != 0};
        if (k == 0) staged_out = x;
        else stage(staged, x, x.row ? rows : 1, width);
    }
    plan->function->apply(rows, cols, blocks);
    if (!staged_out.data) return;
    if (plan->function->gives_bools) unstage_bools(blocks[0].data, staged_out, rows, cols);
    else unstage(blocks[0].data, staged_out, rows, cols);
}

static void map_tiles(const void *context, int64_t begin, int64_t end) {
    const map_job *job = context;
    int64_t j = begin % job->tiles_across, band = begin / job->tiles_across;
    int64_t i = band % job->tiles_down, outer = band / job->tiles_down;
    for (int64_t tile = begin; tile < end; tile++) {
        map_tile(job, outer, i * job->tile_rows, j * job->tile_cols);
        if (++j < job->tiles_across) continue;
        j = 0;
        if (++i == job->tiles_down) i = 0, outer++;
    }
}

static int kernel_map_directly(const void *arguments, char *const *data) {
    const pg_map_plan *plan = arguments;
    int down = plan->ndim - 2, across = plan->ndim - 1;
    pg_block blocks[PG_MAP_OPERANDS];
    for (int k = 0; k < plan->operands; k++)
        blocks[k] = (pg_block){data[k], plan->strides[k][down], plan->strides[k][across]};
    for (int64_t left = down ? plan->shape[0] : 1;;) {
        plan->function->apply(plan->shape[down], plan->shape[across], blocks);
        if (--left == 0) return PG_OK;
        for (int k = 0; k < plan->operands; k++)
            blocks[k].data = (char *)blocks[k].data + plan->strides[k][0] * type_bytes[plan->types[k]];
    }
}

static int kernel_map(const void *arguments, char *const *data) {
    const pg_map_plan *plan = arguments;
    int down = plan->ndim - 2, across = plan->ndim - 1, cost = plan->function->cost, staged = 0,
        transposes = 0;
    int64_t rows = plan->shape[down], cols = plan->shape[across], outer = 1;
    pg_block blocks[PG_MAP_OPERANDS] = {{0}};
    for (int k = 0; k < plan->operands; k++) {
        const int64_t *strides = plan->strides[k];
        blocks[k] = (pg_block){data[k], strides[down], strides[across]};
        staged += !is_usable(plan, k);
        transposes |= llabs(strides[across]) > 1 && strides[down] == 1 && rows > 1;
    }
    for (int d = 0; d < down; d++) outer *= plan->shape[d];
    double cycles = (double)(outer * rows * ceil_div(cols, LANES)) * (cost + 4 * staged);
    if (!staged && down == 0 && pg_threads_for(cycles) == 1) {
        plan->function->apply(rows, cols, blocks);
        return PG_OK;
    }

    int64_t tile = staged ? MAP_TILE : 2 * MAP_TILE;
    map_job job = {
        .plan = plan, .data = data, .tile_cols = least(cols, transposes ? MAP_TRANSPOSED_COLS : tile)};
    job.tile_rows = tile / job.tile_cols;
    job.tiles_down = ceil_div(rows, job.tile_rows);
    job.tiles_across = ceil_div(cols, job.tile_cols);
    pg_parallel(map_tiles, &job, outer * job.tiles_down * job.tiles_across, cycles);
    return PG_OK;
}
