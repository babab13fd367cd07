/* Attention and its gradient, a tile of scores at a time, so that no matrix of them is stored.
 *
 * A tile has a row for each key, and a lane for each query of a block. So softmax never adds across
 * lanes, keys and values are read where they lie, and narrow heads still fill the vectors. */

#define QUERY_BLOCK (256 / REAL_BYTES)
#define BLOCK_VECTORS (QUERY_BLOCK / LANES)
#define KEY_BLOCK 48                    /* two tiles, and what they are multiplied by, fit in L1 */
#define DIAGONAL_KEYS (64 / REAL_BYTES) /* in a tile that causality cuts; whole vectors */
#define LOWEST BY_WIDTH(-0x1.fffffep127f, -0x1.fffffffffffffp1023)
#define LOG_MIN_NORMAL BY_WIDTH(-87, -708)

typedef struct {
    const pg_attention_plan *plan;
    char *const *data;
    int *status;
    int inputs; /* where in the data q, k, v, the mask and the seed begin */
} attention_job;

/* Some queries of one head, and all that they attend to. */
typedef struct {
    const pg_attention_plan *plan;
    int64_t first, count;
    int64_t lanes; /* the count, rounded up to whole vectors */
    int64_t keys;  /* that any of the queries sees */
    matrix q, k, v, mask;
    uint64_t first_draw; /* what dropout hashes for the first query and key */
    real *q_columns;     /* scale qᵀ */
} query_block;

/* The scores of some keys, for a block's queries from `lane` on. Earlier ones see none of them. */
typedef struct {
    int64_t key, count, lane;
} score_tile;

static matrix matrix_of_head(const attention_job *job, int index, int64_t head) {
    const pg_stack *s = &job->plan->stacks[index];
    const real *data = (const real *)job->data[index];
    if (data) data += offset_of(head, job->plan->batch_ndim, job->plan->batch_shape, s->batch);
    return (matrix){data, s->row, s->col};
}

/* c = a b, or c += a b. b's rows are padded to whole vectors. */
INLINE void tile_product(real *c, int64_t c_row, int adds, matrix a, const real *b, int64_t b_row,
                         int64_t rows, int64_t cols, int64_t depth) {
    product whole = {.depth = depth, .a = a, .b = {b, b_row, 1}, .c = c, .c_row = c_row};
    if (adds) whole.addend = (matrix){c, c_row, 1};
    for (int64_t j = 0; j < cols; j += PANEL)
        for (int64_t i = 0, height; i < rows; i += height) {
            product part = product_from(whole, i, j);
            height = tile_height(rows - i, cols - j);
            multiply_tile(&part, height, least(PANEL, cols - j));
        }
}

/* Writes a block's rows of x as columns, with one query to a lane. */
INLINE void to_lanes(real *columns, const query_block *b, matrix x, int64_t width) {
    copy_matrix(columns, QUERY_BLOCK, transposed(x), width, b->count, b->lanes);
}

INLINE void from_lanes(matrix x, const query_block *b, const real *columns, int64_t width) {
    copy_matrix((real *)x.data, x.row, (matrix){columns, 1, QUERY_BLOCK}, b->count, width, width);
}

INLINE void scale_lanes(real *columns, int64_t width, vec factor) {
    for (real *at = columns; width--; at += QUERY_BLOCK) v_store(at, v_load(at) * factor);
}

static query_block load_block(const attention_job *job, int64_t head, int64_t first,
                              real *q_columns) {
    const pg_attention_plan *p = job->plan;
    int64_t count = least(QUERY_BLOCK, p->queries - first);
    query_block b = {.plan = p,
                     .first = first,
                     .count = count,
                     .lanes = round_up(count, LANES),
                     .keys = p->is_causal ? least(p->keys, first + count) : p->keys,
                     .q = matrix_from(matrix_of_head(job, job->inputs, head), first, 0),
                     .k = matrix_of_head(job, job->inputs + 1, head),
                     .v = matrix_of_head(job, job->inputs + 2, head),
                     .mask = matrix_of_head(job, job->inputs + 3, head),
                     .q_columns = q_columns};
    const uint64_t *seed = (const uint64_t *)job->data[job->inputs + 4];
    if (seed)
        b.first_draw = *seed + (uint64_t)((head * p->queries + first) * p->keys) * GOLDEN_GAMMA;
    to_lanes(q_columns, &b, b.q, p->width);
    for (int64_t i = 0; i < b.lanes; i += LANES)
        scale_lanes(q_columns + i, p->width, v_all((real)p->scale));
    return b;
}

INLINE score_tile tile_at(const query_block *b, int64_t key) {
    if (b->plan->is_causal && key >= b->first)
        return (score_tile){key, least(DIAGONAL_KEYS, b->keys - key), key - b->first};
    int64_t stop = b->plan->is_causal ? least(b->first, b->keys) : b->keys;
    return (score_tile){key, least(KEY_BLOCK, stop - key), 0};
}

/* Copies a tile of the mask, and tells whether it leaves any query a key. */
static int load_mask(real *scores, const query_block *b, score_tile t) {
    matrix mask = matrix_from(b->mask, b->first + t.lane, t.key);
    if (mask.row)
        copy_matrix(scores + t.lane, QUERY_BLOCK, transposed(mask), t.count, b->count - t.lane,
                    b->lanes - t.lane);
    bits is_seen = {0};
    for (int64_t i = t.lane; i < b->lanes; i += LANES) {
        bits is_query = v_first_lanes(b->count - i);
        for (int64_t j = 0; j < t.count; j++) {
            real *at = scores + j * QUERY_BLOCK + i;
            if (!mask.row) v_store(at, v_all(mask.data[j * mask.col]));
            is_seen |= is_query & (v_load(at) != -(real)INFINITY);
        }
    }
    return v_any(is_seen);
}

/* Writes scale k qᵀ + mask, or returns 0 if the mask hides the whole tile. */
static int compute_scores(real *scores, const query_block *b, score_tile t) {
    if (b->mask.data && !load_mask(scores, b, t)) return 0;
    tile_product(scores + t.lane, QUERY_BLOCK, b->mask.data != NULL, matrix_from(b->k, t.key, 0),
                 b->q_columns + t.lane, QUERY_BLOCK, t.count, b->lanes - t.lane, b->plan->width);
    if (b->plan->is_causal && t.key >= b->first)
        for (int64_t i = 0; i < t.count; i += LANES)
            for (int64_t j = i + 1; j < t.count; j++) {
                real *at = scores + j * QUERY_BLOCK + t.lane + i;
                v_store(at, v_select(v_first_lanes(j - i), v_all(-INFINITY), v_load(at)));
            }
    return 1;
}

/* e^x for x <= 0, and 0 in place of a subnormal, which would slow the products down. It does
 * without the second part of ln 2, as x has been rounded by more than that would add. */
INLINE vec v_weight(vec x) {
    vec n = v_nearest_whole(v_larger(v_all(LOG_MIN_NORMAL), x), (real)M_LOG2E);
    vec r = v_fma(n, v_all((real)-M_LN2), x), one = v_all(1);
    return v_keep(~(x < LOG_MIN_NORMAL), v_scale(v_fma(v_fma(v_exp_series(r), r, one), r, one), n));
}

/* Writes one key's dropout factors: the draws that "keep_mask" would make for all the weights. */
static void draw_factors(real *restrict factors, const query_block *b, int64_t key) {
    double p = b->plan->dropout;
    real kept = p < 1 ? (real)(1 / (1 - p)) : 0;
    uint64_t z = b->first_draw + (uint64_t)key * GOLDEN_GAMMA;
    uint64_t step = (uint64_t)b->plan->keys * GOLDEN_GAMMA;
    for (int64_t i = 0, lanes = b->lanes; i < lanes; i++, z += step)
        factors[i] = uniform_from(z) >= (real)p ? kept : 0;
}

INLINE vec greatest_score(vec top, const real *scores, int64_t count) {
    vec tops[4] = {top, top, top, top}; /* one alone would wait on itself */
    int64_t j = 0;
    for (; j + 4 <= count; j += 4)
        unrolled_for (int k = 0; k < 4; k++)
            tops[k] = v_larger(tops[k], v_load(scores + (j + k) * QUERY_BLOCK));
    for (; j < count; j++) tops[0] = v_larger(tops[0], v_load(scores + j * QUERY_BLOCK));
    return v_larger(v_larger(tops[0], tops[1]), v_larger(tops[2], tops[3]));
}

/* Online softmax: turns scores into e^(score - top), where top is the greatest so far. Returns the
 * factor that brings earlier sums to the new top. A NaN reaches the total by itself. */
INLINE vec exponentiate_scores(real *scores, int64_t count, vec *top, vec *total) {
    vec greatest = greatest_score(*top, scores, count), sum = {0};
    for (real *at = scores; count--; at += QUERY_BLOCK) {
        vec weight = v_weight(v_load(at) - greatest);
        v_store(at, weight);
        sum += weight;
    }
    vec factor = v_weight(*top - greatest);
    *top = greatest, *total = v_fma(*total, factor, sum);
    return factor;
}

static void drop_weights(real *weights, const query_block *b, score_tile t) {
    real factors[QUERY_BLOCK];
    for (int64_t j = 0; j < t.count; j++, weights += QUERY_BLOCK) {
        draw_factors(factors, b, t.key + j);
        for (int64_t i = t.lane; i < b->lanes; i += LANES)
            v_store(weights + i, v_load(weights + i) * v_load(factors + i));
    }
}

static void attend_block(const attention_job *job, int64_t head, int64_t first, real *memory) {
    const pg_attention_plan *p = job->plan;
    real *weights = memory, *sums = weights + KEY_BLOCK * QUERY_BLOCK;
    query_block b = load_block(job, head, first, sums + p->value_width * QUERY_BLOCK);
    vec top[BLOCK_VECTORS], total[BLOCK_VECTORS] = {{0}};
    for (int v = 0; v < BLOCK_VECTORS; v++) top[v] = v_all(LOWEST); /* -inf minus -inf is NaN */

    int has_sums = 0;
    for (score_tile t = tile_at(&b, 0); t.count > 0; t = tile_at(&b, t.key + t.count)) {
        if (!compute_scores(weights, &b, t)) continue;
        if (!has_sums && t.lane) memset(sums, 0, (size_t)p->value_width * QUERY_BLOCK * REAL_BYTES);
        for (int64_t i = t.lane, v = i / LANES; i < b.lanes; i += LANES, v++) {
            vec factor = exponentiate_scores(weights + i, t.count, &top[v], &total[v]);
            if (has_sums) scale_lanes(sums + i, p->value_width, factor);
        }
        if (p->dropout > 0) drop_weights(weights, &b, t);
        tile_product(sums + t.lane, QUERY_BLOCK, has_sums, transposed(matrix_from(b.v, t.key, 0)),
                     weights + t.lane, QUERY_BLOCK, p->value_width, b.lanes - t.lane, t.count);
        has_sums = 1;
    }
    if (!has_sums) memset(sums, 0, (size_t)p->value_width * QUERY_BLOCK * REAL_BYTES);

    real *statistics = (real *)matrix_of_head(job, 1, head).data;
    for (int64_t i = 0, v = 0; i < b.lanes; i += LANES, v++) {
        vec inverse = v_keep(total[v] != 0, 1 / total[v]); /* a query with no key gets zeros */
        scale_lanes(sums + i, p->value_width, inverse);
        v_store_upto(statistics + first + i, top[v], b.count - i);
        v_store_upto(statistics + p->queries + first + i, inverse, b.count - i);
    }
    from_lanes(matrix_from(matrix_of_head(job, 0, head), first, 0), &b, sums, p->value_width);
}

/* Room for two tiles, and for three blocks of each width. */
static real *borrow_for_attention(const attention_job *job) {
    int64_t widths = round_up(job->plan->width, LANES) + round_up(job->plan->value_width, LANES);
    real *memory = pg_borrow((2 * KEY_BLOCK + 3 * widths) * QUERY_BLOCK * REAL_BYTES);
    if (!memory) __atomic_store_n(job->status, PG_NO_MEMORY, __ATOMIC_RELAXED);
    return memory;
}

static void attend_blocks(const void *context, int64_t begin, int64_t end) {
    const attention_job *job = context;
    int64_t blocks = ceil_div(job->plan->queries, QUERY_BLOCK);
    real *memory = borrow_for_attention(job);
    for (int64_t task = begin; memory && task < end; task++) {
        /* Early and late blocks alternate, as causal ones differ in cost. */
        int64_t turn = task % blocks, block = turn % 2 ? blocks - 1 - turn / 2 : turn / 2;
        attend_block(job, task / blocks, block * QUERY_BLOCK, memory);
    }
    pg_give_back(memory);
}

/* The cycles of so many products for each width, and of the exponentials. */
INLINE double attention_cycles(const pg_attention_plan *p, double products) {
    double vectors = (double)ceil_div(p->queries, LANES) * (double)p->keys / (1 + p->is_causal);
    return (double)p->heads *
           (500 + vectors * (8 + products * (double)(p->width + p->value_width) / 2));
}

static int kernel_attention(const void *plan, char *const *data) {
    const pg_attention_plan *p = plan;
    int status = PG_OK;
    pg_parallel(attend_blocks, &(attention_job){p, data, &status, 2},
                p->heads * ceil_div(p->queries, QUERY_BLOCK), attention_cycles(p, 1));
    return status;
}
