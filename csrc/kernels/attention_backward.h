/* The gradient of attention. Each tile of weights w is computed again, and then
 *
 *     d v = wᵀ g,   d scores = w (g vᵀ - g · out),   d q = scale d scores k,   d k = scale d
 * scoresᵀ q.
 *
 * A weight is e^(score - top) / total. The division is done to g, which is smaller. */

enum { D_QUERY, D_KEY, D_VALUE, FIRST_INPUT, ATTENDED = FIRST_INPUT + 5, STATISTICS, D_ATTENDED };

/* Copies rows, each times its factor, and pads them to whole vectors. */
INLINE void copy_scaled_rows(real *to, matrix x, int64_t rows, int64_t cols, const real *factors,
                             int64_t factor_step) {
    int64_t width = round_up(cols, LANES);
    if (x.col != 1) copy_matrix(to, width, x, rows, cols, width), x = (matrix){to, width, 1};
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j += LANES)
            v_store(to + i * width + j,
                    v_load_upto(x.data + i * x.row + j, cols - j) * factors[i * factor_step]);
}

/* Turns scores into weights, and the weights' gradient into that of the scores. */
INLINE void softmax_backward(int drops, real *scores, real *slopes, const query_block *b,
                             score_tile t, const real *top, const real *mean) {
    real factors[QUERY_BLOCK];
    for (int64_t j = 0; j < t.count; j++, scores += QUERY_BLOCK, slopes += QUERY_BLOCK) {
        if (drops) draw_factors(factors, b, t.key + j);
        for (int64_t i = t.lane, lanes = b->lanes; i < lanes; i += LANES) {
            vec weight = v_weight(v_load(scores + i) - v_load(top + i));
            vec kept = drops ? v_load(factors + i) : v_all(1);
            v_store(scores + i, weight * kept);
            v_store(slopes + i, weight * (v_load(slopes + i) * kept - v_load(mean + i)));
        }
    }
}

/* Writes a block's rows of d q, and adds its terms to d k and d v. */
static void attend_block_backward(const attention_job *job, int64_t head, int64_t first, matrix d_k,
                                  matrix d_v, real *memory) {
    const pg_attention_plan *p = job->plan;
    int64_t q_row = round_up(p->width, LANES), g_row = round_up(p->value_width, LANES);
    real *weights = memory, *slopes = weights + KEY_BLOCK * QUERY_BLOCK;
    real *q_rows = slopes + KEY_BLOCK * QUERY_BLOCK, *d_q = q_rows + q_row * QUERY_BLOCK;
    real *g_rows = d_q + q_row * QUERY_BLOCK, *g_columns = g_rows + g_row * QUERY_BLOCK;
    query_block b = load_block(job, head, first, g_columns + g_row * QUERY_BLOCK);
    matrix g = matrix_from(matrix_of_head(job, D_ATTENDED, head), first, 0);
    const real *tops = matrix_of_head(job, STATISTICS, head).data + first;
    const real *inverses = tops + p->queries;
    real scale = (real)p->scale, top[QUERY_BLOCK], mean[QUERY_BLOCK];

    /* g · out is the mean of g vᵀ under the weights. It is summed in the same order as g vᵀ, so
     * that the two cancel exactly where one key has all the weight. */
    real *out_columns = g_rows;
    to_lanes(out_columns, &b, matrix_from(matrix_of_head(job, ATTENDED, head), first, 0),
             p->value_width);
    to_lanes(g_columns, &b, g, p->value_width);
    for (int64_t i = 0; i < b.lanes; i += LANES) {
        vec sum = {0};
        scale_lanes(g_columns + i, p->value_width, v_load_upto(inverses + i, b.count - i));
        for (int64_t at = i; at < p->value_width * QUERY_BLOCK; at += QUERY_BLOCK)
            sum = v_fma(v_load(out_columns + at), v_load(g_columns + at), sum);
        v_store(mean + i, sum);
        v_store(top + i, v_load_padded(tops + i, b.count - i, INFINITY));
    }
    copy_scaled_rows(g_rows, g, b.count, p->value_width, inverses, 1);
    copy_scaled_rows(q_rows, b.q, b.count, p->width, &scale, 0);
    memset(d_q, 0, (size_t)p->width * QUERY_BLOCK * REAL_BYTES);

    for (score_tile t = tile_at(&b, 0); t.count > 0; t = tile_at(&b, t.key + t.count)) {
        if (!compute_scores(weights, &b, t)) continue;
        int64_t lanes = b.lanes - t.lane, queries = b.count - t.lane;
        tile_product(slopes + t.lane, QUERY_BLOCK, 0, matrix_from(b.v, t.key, 0),
                     g_columns + t.lane, QUERY_BLOCK, t.count, lanes, p->value_width);
        if (p->dropout > 0) softmax_backward(1, weights, slopes, &b, t, top, mean);
        else softmax_backward(0, weights, slopes, &b, t, top, mean);
        tile_product((real *)d_v.data + t.key * d_v.row, d_v.row, 1,
                     (matrix){weights + t.lane, QUERY_BLOCK, 1}, g_rows + t.lane * g_row, g_row,
                     t.count, p->value_width, queries);
        tile_product((real *)d_k.data + t.key * d_k.row, d_k.row, 1,
                     (matrix){slopes + t.lane, QUERY_BLOCK, 1}, q_rows + t.lane * q_row, q_row,
                     t.count, p->width, queries);
        tile_product(d_q + t.lane, QUERY_BLOCK, 1, transposed(matrix_from(b.k, t.key, 0)),
                     slopes + t.lane, QUERY_BLOCK, p->width, lanes, t.count);
    }
    for (int64_t i = 0; i < b.lanes; i += LANES) scale_lanes(d_q + i, p->width, v_all(scale));
    from_lanes(matrix_from(matrix_of_head(job, D_QUERY, head), first, 0), &b, d_q, p->width);
}

/* One part of a head's d k or d v, filled with zeros. */
INLINE matrix cleared_part(const attention_job *job, int index, int64_t head, int64_t part,
                           int64_t width) {
    matrix x = matrix_of_head(job, index, head);
    x.data += part * job->plan->heads * job->plan->keys * width;
    for (int64_t i = 0; i < job->plan->keys; i++)
        for (int64_t j = 0; j < width; j += LANES)
            v_store_upto((real *)x.data + i * x.row + j, v_all(0), width - j);
    return x;
}

/* A task takes every so many blocks of a head's queries, and has a part of d k and d v to itself.
 */
static void attend_parts_backward(const void *context, int64_t begin, int64_t end) {
    const attention_job *job = context;
    const pg_attention_plan *p = job->plan;
    real *memory = borrow_for_attention(job);
    for (int64_t task = begin; memory && task < end; task++) {
        int64_t head = task / p->parts, part = task % p->parts;
        matrix d_k = cleared_part(job, D_KEY, head, part, p->width);
        matrix d_v = cleared_part(job, D_VALUE, head, part, p->value_width);
        for (int64_t block = part; block * QUERY_BLOCK < p->queries; block += p->parts)
            attend_block_backward(job, head, block * QUERY_BLOCK, d_k, d_v, memory);
    }
    pg_give_back(memory);
}

static int kernel_attention_backward(const void *plan, char *const *data) {
    const pg_attention_plan *p = plan;
    int status = PG_OK;
    pg_parallel(attend_parts_backward, &(attention_job){p, data, &status, FIRST_INPUT},
                p->heads * p->parts, attention_cycles(p, 2.5));
    return status;
}
