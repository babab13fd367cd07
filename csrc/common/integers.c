/* Arithmetic on integers and bools, with NumPy's results: overflow wraps around, a quotient is
 * rounded down, and a division by zero gives 0. */
#include "common.h"

#define INTEGER_TILE 1024 /* elements: four staged operands fit in L1 */

INLINE int64_t plus(int64_t x, int64_t y) { return (int64_t)((uint64_t)x + (uint64_t)y); }
INLINE int64_t minus(int64_t x, int64_t y) { return (int64_t)((uint64_t)x - (uint64_t)y); }
INLINE int64_t times(int64_t x, int64_t y) { return (int64_t)((uint64_t)x * (uint64_t)y); }
INLINE int is_less(enum pg_type type, int64_t x, int64_t y) {
    return type == PG_UINT64 ? (uint64_t)x < (uint64_t)y : x < y;
}
INLINE int64_t larger(enum pg_type type, int64_t x, int64_t y) {
    return type == PG_BOOL ? x | y : is_less(type, x, y) ? y : x;
}
INLINE int64_t smaller(enum pg_type type, int64_t x, int64_t y) {
    return type == PG_BOOL ? x & y : is_less(type, y, x) ? y : x;
}

typedef struct {
    int64_t quotient, remainder;
} division;

INLINE division divided(enum pg_type type, int64_t x, int64_t y) {
    if (y == 0) return (division){0, 0};
    uint64_t a = (uint64_t)x, b = (uint64_t)y;
    if (!is_signed(type)) return (division){(int64_t)(a / b), (int64_t)(a % b)};
    if (y == -1) return (division){minus(0, x), 0}; /* dividing the least int64 would trap */
    int64_t rest = x % y, rounded_up = (rest != 0) & ((rest ^ y) < 0);
    return (division){x / y - rounded_up, rest + rounded_up * y};
}

static int64_t raised(int64_t x, int64_t y) {
    int64_t power = 1;
    for (uint64_t left = (uint64_t)y; left; left >>= 1, x = times(x, x))
        if (left & 1) power = times(power, x);
    return power;
}

typedef int64_t (*integer_function)(enum pg_type type, int64_t x, int64_t y, int64_t z);

INLINE void apply_typed(integer_function value, int inputs, int gives_bools, enum pg_type type,
                        int64_t count, char *const *runs) {
    char *out = runs[0];
    const char *x = runs[1], *y = runs[inputs > 1 ? 2 : 1], *z = runs[inputs];
    /* The result is an input itself, or else overlaps none of them. */
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int64_t i = 0; i < count; i++)
        store_integer(gives_bools ? PG_UINT8 : type, out, i,
                      value(type, load_integer(type, x, i), load_integer(type, y, i),
                            load_integer(type, z, i)));
}

INLINE void apply_to_runs(integer_function value, int inputs, int gives_bools, enum pg_type type,
                          int64_t count, char *const *runs) {
#define CASE(type)                                                                                 \
    case type: return apply_typed(value, inputs, gives_bools, type, count, runs);
    switch (type) {
        EACH_INTEGER_TYPE(CASE)
    default: return;
    }
#undef CASE
}

#define FUNCTION(name, inputs, expression) ROW(name, inputs, 0, expression)
#define TEST(name, inputs, comparison) ROW(name, inputs, 1, comparison)

#define ROW(name, inputs, gives_bools, expression)                                                 \
    INLINE int64_t value_of_##name(enum pg_type type, int64_t x, int64_t y, int64_t z) {           \
        return (void)type, (void)x, (void)y, (void)z, expression;                                  \
    }                                                                                              \
    static void apply_##name(enum pg_type type, int64_t count, char *const *runs) {                \
        apply_to_runs(value_of_##name, inputs, gives_bools, type, count, runs);                    \
    }
#include "integer_table.h"
#undef ROW

#define ROW(name, inputs, gives_bools, expression) {#name, apply_##name, gives_bools},
static const pg_integer_function functions[] = {
#include "integer_table.h"
    {NULL, NULL, 0}};
#undef ROW

const pg_integer_function *pg_find_integer_function(const char *name) {
    const pg_integer_function *entry = functions;
    while (entry->name && strcmp(entry->name, name)) entry++;
    return entry->name ? entry : NULL;
}

typedef struct {
    const pg_map_plan *plan;
    char *const *data;
    int64_t tile_rows, tile_cols, tiles_down, tiles_across;
    int *refused; /* if not NULL, the job only looks for a negative exponent */
} map_job;

/* What was last staged for an input. A broadcast one need not be staged again for each tile. */
typedef struct {
    const char *data;
    int64_t rows, cols;
} staged_tile;

/* An operand that is not one run of the working type is staged through scratch memory. */
static void map_tile(const map_job *job, int64_t outer, int64_t i, int64_t j, staged_tile *held) {
    const pg_map_plan *plan = job->plan;
    const pg_integer_function *function = plan->integer_function;
    int64_t rows = least(job->tile_rows, plan->shape[plan->ndim - 2] - i);
    int64_t cols = least(job->tile_cols, plan->shape[plan->ndim - 1] - j);
    operand out = map_operand(plan, job->data, 0, outer, i, j);
    if (function->apply == apply_copy)
        return pg_cast(out, map_operand(plan, job->data, 1, outer, i, j), rows, cols);

    char *runs[PG_MAP_OPERANDS] = {0};
    enum pg_type result = function->gives_bools ? PG_BOOL : plan->working;
    for (int k = 0; k < plan->operands; k++) {
        operand x = k ? map_operand(plan, job->data, k, outer, i, j) : out;
        int is_usable = x.type == (k ? plan->working : result) && is_one_run(x, rows, cols);
        runs[k] = is_usable ? x.data : pg_scratch() + k * (INTEGER_TILE * 8 + 64);
        if (is_usable || k == 0) continue;
        if (held[k].data == x.data && held[k].rows == rows && held[k].cols == cols) continue;
        pg_cast((operand){runs[k], plan->working, cols, 1}, x, rows, cols);
        held[k] = (staged_tile){x.data, rows, cols};
    }
    if (job->refused) {
        for (int64_t at = 0; at < rows * cols; at++)
            if (load_integer(plan->working, runs[2], at) < 0)
                __atomic_store_n(job->refused, 1, __ATOMIC_RELAXED);
        return;
    }
    function->apply(plan->working, rows * cols, runs);
    if (runs[0] != out.data) pg_cast(out, (operand){runs[0], result, cols, 1}, rows, cols);
}

static void map_tiles(const void *context, int64_t begin, int64_t end) {
    const map_job *job = context;
    staged_tile held[PG_MAP_OPERANDS] = {{0}};
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t band = tile / job->tiles_across;
        map_tile(job, band / job->tiles_down, band % job->tiles_down * job->tile_rows,
                 tile % job->tiles_across * job->tile_cols, held);
    }
}

int pg_kernel_map_integers(const void *arguments, char *const *data) {
    const pg_map_plan *plan = arguments;
    int64_t rows = plan->shape[plan->ndim - 2], cols = plan->shape[plan->ndim - 1], outer = 1;
    int64_t bytes = type_bytes[plan->working], tile = INTEGER_TILE * 8 / bytes;
    for (int d = 0; d < plan->ndim - 2; d++) outer *= plan->shape[d];
    map_job job = {.plan = plan, .data = data, .tile_cols = least(cols, tile)};
    job.tile_rows = tile / job.tile_cols;
    job.tiles_down = ceil_div(rows, job.tile_rows);
    job.tiles_across = ceil_div(cols, job.tile_cols);
    int64_t tiles = outer * job.tiles_down * job.tiles_across;
    double cycles = (double)(outer * rows * cols) * (double)bytes / 8;
    if (plan->integer_function->apply == apply_power && is_signed(plan->working)) {
        int refused = 0;
        map_job search = job;
        search.refused = &refused;
        pg_parallel(map_tiles, &search, tiles, cycles);
        if (refused) return PG_OUT_OF_RANGE;
    }
    pg_parallel(map_tiles, &job, tiles, cycles);
    return PG_OK;
}

typedef struct {
    pg_axis_plan plan;
    char *out;
    const char *x;
} axis_job;

/* Reduces the (length, inner) blocks from `begin` to `end`. An empty one gives `identity`. */
INLINE void reduce_blocks(integer_function combine, enum pg_type to, enum pg_type from,
                          int64_t identity, const axis_job job, int64_t begin, int64_t end) {
    int64_t length = job.plan.length, inner = job.plan.inner;
    for (int64_t block = begin; block < end; block++) {
        const char *restrict x = job.x + block * length * inner * type_bytes[from];
        char *restrict out = job.out + block * inner * type_bytes[to];
        for (int64_t j = 0; j < inner; j++)
            store_integer(to, out, j, length ? load_integer(from, x, j) : identity);
        if (inner == 1) {
            int64_t total = load_integer(to, out, 0);
            for (int64_t i = 1; i < length; i++)
                total = combine(to, total, load_integer(from, x, i), 0);
            store_integer(to, out, 0, total);
            continue;
        }
        for (int64_t i = 1; i < length; i++)
            for (int64_t j = 0; j < inner; j++)
                store_integer(
                    to, out, j,
                    combine(to, load_integer(to, out, j), load_integer(from, x, i * inner + j), 0));
    }
}

INLINE void reduce_typed(enum pg_type type, const axis_job *job, int64_t begin, int64_t end) {
    switch (job->plan.op) {
    case PG_SUM: return reduce_blocks(value_of_add, PG_INT64, type, 0, *job, begin, end);
    case PG_PROD: return reduce_blocks(value_of_multiply, PG_INT64, type, 1, *job, begin, end);
    case PG_MAX: return reduce_blocks(value_of_maximum, type, type, 0, *job, begin, end);
    case PG_MIN: return reduce_blocks(value_of_minimum, type, type, 1, *job, begin, end);
    }
}

/* Whether any of a row of bools is true, or all are. Both stop at the first that settles it. */
static void reduce_bool_rows(const axis_job *job, int64_t begin, int64_t end) {
    size_t length = (size_t)job->plan.length;
    for (int64_t row = begin; row < end; row++) {
        const char *x = job->x + (size_t)row * length;
        if (job->plan.op == PG_MIN) job->out[row] = !memchr(x, 0, length);
        else job->out[row] = x[0] || memcmp(x, x + 1, length - 1);
    }
}

static void reduce_task(const void *context, int64_t begin, int64_t end) {
    const axis_job *job = context;
    const pg_axis_plan *plan = &job->plan;
    if (plan->type == PG_BOOL && plan->op >= PG_MAX && plan->inner == 1 && plan->length > 16)
        return reduce_bool_rows(job, begin, end);
#define CASE(type)                                                                                 \
    case type: return reduce_typed(type, job, begin, end);
    switch (plan->type) {
        EACH_INTEGER_TYPE(CASE)
    default: return;
    }
#undef CASE
}

INLINE void accumulate(int64_t (*combine)(int64_t, int64_t), int64_t neutral, const axis_job *job,
                       int64_t begin, int64_t end) {
    int64_t inner = job->plan.inner, size = job->plan.length * inner;
    for (int64_t block = begin; block < end; block++) {
        const int64_t *x = (const int64_t *)job->x + block * size;
        int64_t *out = (int64_t *)job->out + block * size, total = neutral;
        if (inner == 1)
            for (int64_t i = 0; i < size; i++) out[i] = total = combine(total, x[i]);
        else
            for (int64_t i = 0; i < size; i++)
                out[i] = combine(i < inner ? neutral : out[i - inner], x[i]);
    }
}

static void accumulate_task(const void *context, int64_t begin, int64_t end) {
    const axis_job *job = context;
    if (job->plan.op == PG_PROD) accumulate(times, 1, job, begin, end);
    else accumulate(plus, 0, job, begin, end);
}

static int run_blocks(pg_task task, const pg_axis_plan *plan, char *const *data) {
    pg_parallel(task, &(axis_job){*plan, data[0], data[1]}, plan->outer,
                (double)(plan->outer * plan->length * plan->inner));
    return PG_OK;
}

int pg_kernel_reduce_integers(const void *plan, char *const *data) {
    return run_blocks(reduce_task, plan, data);
}
int pg_kernel_accumulate_integers(const void *plan, char *const *data) {
    return run_blocks(accumulate_task, plan, data);
}
