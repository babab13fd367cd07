/* Turns each row of function_table.h into a loop over a block of rows. */
#include "../simd/elementary.h"
#include "../simd/special.h"
#if REAL_BITS == 64
#include "../simd/draws.h"
#endif

/* -y log sigmoid(x) - (1 - y) log sigmoid(-x); a sure and right x costs 0 even when infinite. */
INLINE vec v_logistic_loss(vec x, vec y) {
    vec share_wrong = v_select(x > 0, 1 - y, y);
    return v_keep(share_wrong != 0, share_wrong * v_abs(x)) + v_log1p_decay(x);
}

/* ops/table.py explains the NaN. */
INLINE vec v_cusp_slope(vec x, vec y, vec z) {
    return v_select((y == 0) & (v_abs(z) == (real)INFINITY), v_all(NAN), v_keep(x != 0, x * z));
}

/* It takes the smaller of sigmoid(x) and 1 - sigmoid(x), since the other has lost its digits. */
INLINE vec v_sigmoid_slope(vec x) {
    vec smaller = v_sigmoid(-v_abs(x));
    return smaller * (1 - smaller);
}

INLINE vec v_huber_loss(vec error, vec delta) {
    vec clipped = v_min(v_abs(error), delta);
    return clipped * (v_abs(error) - clipped * (real)0.5);
}

/* A logarithm of a probability, and its slope. kernels/special.py explains the numbers. */
INLINE vec v_floored(vec log) { return v_larger(v_all(-100), log); }
INLINE vec v_floored_slope(vec p) {
    return v_select(p == 0, v_all((real)1e12), v_keep(~(p < (real)3.720075976020836e-44), 1 / p));
}
INLINE vec v_log_loss_slope(vec p, vec y) {
    return (1 - y) * v_floored_slope(1 - p) - v_keep(y != 0, y * v_floored_slope(p));
}

INLINE void store_result(int gives_bools, char *row, int64_t j, vec result, int64_t count) {
    if (gives_bools) v_store_bools((uint8_t *)row + j, (bits)result, count);
    else v_store_upto((real *)row + j, result, count);
}

/* Bit k of `repeats` says that one value fills each row of input k. If it is ANY_INPUTS, that is
 * found at run time, and such an input is read from a vector on the stack. */
#define ANY_INPUTS -1
#define MAX_UNROLLED_COST 12 /* more copies of a longer function would only fill the wheel */
INLINE void apply_to_rows(vec (*value)(vec, vec, vec), int inputs, int gives_bools, int cost,
                          int repeats, int64_t rows, int64_t cols, const pg_block *blocks) {
    char *to = blocks[0].data;
    const real *starts[3];
    int64_t out_row = blocks[0].row * (gives_bools ? 1 : REAL_BYTES), row[3], step[3];
    unrolled_for (int k = 0; k < inputs; k++) {
        starts[k] = blocks[k + 1].data, row[k] = blocks[k + 1].row;
        step[k] = (repeats == ANY_INPUTS ? blocks[k + 1].step : !(repeats >> k & 1)) * LANES;
    }
    for (; rows > 0; rows--, to += out_row) {
        const real *from[3];
        vec on_stack[3], x[3] = {{0}};
        unrolled_for (int k = 0; k < inputs; k++) {
            from[k] = starts[k], starts[k] += row[k];
            if (step[k]) continue;
            x[k] = v_all(*from[k]);
            if (repeats == ANY_INPUTS) on_stack[k] = x[k], from[k] = (const real *)&on_stack[k];
        }
#define LOAD_INPUTS(count)                                                                         \
    unrolled_for (int k = 0; k < inputs; k++)                                                      \
        if (repeats == ANY_INPUTS || step[k]) x[k] = v_load_upto(from[k], count), from[k] += step[k]
        int64_t j = 0;
        if (cost > MAX_UNROLLED_COST) {
            for (; j < cols; j += LANES) {
                LOAD_INPUTS(cols - j);
                store_result(gives_bools, to, j, value(x[0], x[1], x[2]), least(LANES, cols - j));
            }
            continue;
        }
        for (; j + 4 * LANES <= cols; j += 4 * LANES) { /* four chains hide each other's latency */
            vec results[4];
            unrolled_for (int v = 0; v < 4; v++) {
                LOAD_INPUTS(LANES);
                results[v] = value(x[0], x[1], x[2]);
            }
            unrolled_for (int v = 0; v < 4; v++)
                store_result(gives_bools, to, j + v * LANES, results[v], LANES);
        }
        for (; j + LANES <= cols; j += LANES) {
            LOAD_INPUTS(LANES);
            store_result(gives_bools, to, j, value(x[0], x[1], x[2]), LANES);
        }
        if (j == cols) continue;
        if (cols - j >= LANES) __builtin_unreachable();
        LOAD_INPUTS(cols - j);
        store_result(gives_bools, to, j, value(x[0], x[1], x[2]), cols - j);
    }
}

/* The cheapest functions of two inputs get a loop for each way to broadcast. In the short rows of
 * a tile, the general loop would cost more than they do. */
INLINE void apply_to_block(vec (*value)(vec, vec, vec), int inputs, int gives_bools, int cost,
                           int64_t rows, int64_t cols, const pg_block *blocks) {
    if (inputs != 2 || cost > 5 || gives_bools)
        apply_to_rows(value, inputs, gives_bools, cost, ANY_INPUTS, rows, cols, blocks);
    else if (blocks[1].step && blocks[2].step)
        apply_to_rows(value, 2, 0, cost, 0, rows, cols, blocks);
    else if (blocks[2].step) apply_to_rows(value, 2, 0, cost, 1, rows, cols, blocks);
    else if (blocks[1].step) apply_to_rows(value, 2, 0, cost, 2, rows, cols, blocks);
    else apply_to_rows(value, 2, 0, cost, 3, rows, cols, blocks);
}

#define FUNCTION(name, inputs, cost, expression) ROW(name, inputs, 0, cost, expression)
#define TEST(name, inputs, comparison) ROW(name, inputs, 1, 2, (vec)(comparison))

#define ROW(name, inputs, gives_bools, cost, expression)                                           \
    INLINE vec value_of_##name(vec x, vec y, vec z) { return (void)y, (void)z, expression; }       \
    static void apply_##name(int64_t rows, int64_t cols, const pg_block *blocks) {                 \
        apply_to_block(value_of_##name, inputs, gives_bools, cost, rows, cols, blocks);            \
    }
#include "function_table.h"
#undef ROW

#define ROW(name, inputs, gives_bools, cost, expression) OPCODE_##name,
enum {
    BEFORE_FIRST_FUNCTION = PG_FIRST_FUNCTION - 1,
#include "function_table.h"
};
#undef ROW

#define ROW(name, inputs, gives_bools, cost, expression)                                           \
    {#name, apply_##name, inputs, gives_bools, cost, OPCODE_##name},
static const pg_function functions[] = {
#include "function_table.h"
    {NULL, NULL, 0, 0, 0, 0}};
#undef ROW

/* x = function(x, other) for two blocks whose rows are `row` apart. */
INLINE void apply_in_place(const pg_function *function, int64_t rows, int64_t cols, real *x,
                           const real *other, int64_t row) {
    pg_block blocks[] = {{x, row, 1}, {x, row, 1}, {(real *)other, row, 1}};
    if (cols == row) function->apply(1, rows * cols, blocks);
    else function->apply(rows, cols, blocks);
}
