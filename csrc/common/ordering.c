/* Sorting, argmax and argmin, and weighted draws, for any dtype.
 *
 * Each value becomes a key: an unsigned integer of its own width that is ordered as the values are.
 * Both zeros have one key, and NaN has the greatest. */
#include <float.h>

#include "common.h"

#define KEY_CHUNK 512
#define FEW_SAMPLES 32
#define MAX_SORTED_BY_HALF (1 << 20) /* among more, many share their high half */
#define NAN_KEY UINT64_MAX

INLINE uint64_t key_of(enum pg_type type, const char *x, int64_t i) {
    uint64_t sign = UINT64_C(1) << (8 * type_bytes[type] - 1);
    if (!is_float(type)) return (uint64_t)load_integer(type, x, i) + (is_signed(type) ? sign : 0);
    uint64_t bits = (uint64_t)load_integer(type == PG_FLOAT32 ? PG_UINT32 : PG_UINT64, x, i);
    uint64_t size = bits & (sign - 1), negative = -(uint64_t)(bits >= sign);
    uint64_t infinity = type == PG_FLOAT32 ? 0x7f800000 : UINT64_C(0x7ff0000000000000);
    return size > infinity ? NAN_KEY : sign + ((size ^ negative) - negative);
}

static void load_keys(enum pg_type type, uint64_t *restrict keys, const char *x, int64_t first,
                      int64_t step, int64_t count) {
#define CASE(type)                                                                                 \
    case type:                                                                                     \
        for (int64_t i = 0; i < count; i++) keys[i] = key_of(type, x, first + i * step);           \
        return;
    switch (type) { EACH_TYPE(CASE) }
#undef CASE
}

typedef struct {
    pg_axis_plan plan;
    char *out;
    const char *x;
    int is_argsort;
    int *status;
} axis_job;

/* A task is a strip of columns. With only one column, it reads down that instead. */
static void find_extremes(const void *context, int64_t begin, int64_t end) {
    const axis_job *job = context;
    const pg_axis_plan plan = job->plan;
    uint64_t keys[KEY_CHUNK], best[KEY_CHUNK], flip = plan.op == PG_MIN ? UINT64_MAX : 0;
    int64_t strips = ceil_div(plan.inner, KEY_CHUNK), has_nan = is_float(plan.type);
#define RANK(key) (has_nan && (key) == NAN_KEY ? NAN_KEY : (key) ^ flip) /* NaN wins either way */
    for (int64_t task = begin; task < end; task++) {
        int64_t block = task / strips, left = task % strips * KEY_CHUNK;
        int64_t first = block * plan.length * plan.inner + left;
        int64_t *out = (int64_t *)job->out + block * plan.inner + left;
        if (plan.inner == 1) {
            uint64_t top = 0;
            int64_t index = 0;
            for (int64_t i = 0; i < plan.length; i += KEY_CHUNK) {
                int64_t count = least(KEY_CHUNK, plan.length - i);
                load_keys(plan.type, keys, job->x, first + i, 1, count);
                for (int64_t k = 0; k < count; k++)
                    if (RANK(keys[k]) > top) top = RANK(keys[k]), index = i + k;
            }
            *out = index;
            continue;
        }
        int64_t width = least(KEY_CHUNK, plan.inner - left);
        for (int64_t j = 0; j < width; j++) best[j] = 0, out[j] = 0;
        for (int64_t i = 0; i < plan.length; i++) {
            load_keys(plan.type, keys, job->x, first + i * plan.inner, 1, width);
            for (int64_t j = 0; j < width; j++)
                if (RANK(keys[j]) > best[j]) best[j] = RANK(keys[j]), out[j] = i;
        }
    }
#undef RANK
}

int pg_kernel_find_extreme(const void *arguments, char *const *data) {
    const pg_axis_plan *plan = arguments;
    pg_parallel(find_extremes, &(axis_job){.plan = *plan, .out = data[0], .x = data[1]},
                plan->outer * ceil_div(plan->inner, KEY_CHUNK),
                (double)(plan->outer * plan->length * plan->inner) * 3);
    return PG_OK;
}

/* Sorts keys, which their indices follow, by each byte that has a bit of `mask`, low byte first.
 * They go back and forth between the halves of `scratch`, and it returns the one where they end. */
static uint64_t *radix_sort(uint64_t *keys, uint64_t *scratch, int64_t count, uint64_t mask) {
    for (int shift = 0; shift < 64; shift += 8) {
        if (!(mask >> shift & 255)) continue;
        uint64_t *sorted = keys == scratch ? scratch + 2 * count : scratch;
        int64_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++) starts[(keys[i] >> shift & 255) + 1]++;
        for (int digit = 1; digit < 256; digit++) starts[digit] += starts[digit - 1];
        for (int64_t i = 0; i < count; i++) {
            int64_t to = starts[keys[i] >> shift & 255]++;
            sorted[to] = keys[i], sorted[count + to] = keys[count + i];
        }
        keys = sorted;
    }
    return keys;
}

/* Gives up if it takes more moves than there are keys. */
static int try_insertion_sort(uint64_t *keys, int64_t count) {
    uint64_t *indices = keys + count;
    for (int64_t i = 1, moves = 0; i < count; i++) {
        if (keys[i - 1] <= keys[i]) continue;
        uint64_t key = keys[i], index = indices[i];
        int64_t at = i;
        for (; at > 0 && keys[at - 1] > key; at--)
            keys[at] = keys[at - 1], indices[at] = indices[at - 1];
        keys[at] = key, indices[at] = index;
        if ((moves += i - at) > count) return 0;
    }
    return 1;
}

const uint64_t *pg_stable_order(uint64_t *scratch, int64_t count, int64_t key_bytes) {
    uint64_t *keys = scratch, *indices = scratch + count;
    uint64_t varying = 0, descents = 0;
    for (int64_t i = 0; i < count; i++) indices[i] = (uint64_t)i, varying |= keys[i] ^ keys[0];
    for (int64_t i = 1; i < count; i++) descents += keys[i] < keys[i - 1];
    if (descents == (uint64_t)count - 1)
        for (int64_t i = 0; i < count; i++) indices[i] = descents - (uint64_t)i;
    if (!descents || descents == (uint64_t)count - 1) return indices;
    if (count <= 16 + 4 * key_bytes) { /* count the keys that go before each: it has no branches */
        for (int64_t i = 0; i < count; i++) {
            int64_t rank = 0;
            for (int64_t j = 0; j < i; j++) rank += keys[j] <= keys[i];
            for (int64_t j = i + 1; j < count; j++) rank += keys[j] < keys[i];
            indices[rank] = (uint64_t)i;
        }
        return indices;
    }
    /* The high half of a long key mostly decides, and then few keys are left out of order. */
    uint64_t high = varying >> 32 << 32, *sorted = scratch;
    if (high && count <= MAX_SORTED_BY_HALF) {
        sorted = radix_sort(sorted, scratch, count, high);
        if (try_insertion_sort(sorted, count)) return sorted + count;
    }
    return radix_sort(sorted, scratch, count, varying) + count;
}

static void sort_lines(const void *context, int64_t begin, int64_t end) {
    const axis_job *job = context;
    int64_t length = job->plan.length, inner = job->plan.inner, bytes = type_bytes[job->plan.type];
    enum pg_type as_bits = bytes == 8   ? PG_UINT64
                           : bytes == 4 ? PG_UINT32
                           : bytes == 2 ? PG_UINT16
                                        : PG_UINT8;
    uint64_t *scratch = pg_borrow(4 * length * 8);
    if (!scratch) return __atomic_store_n(job->status, PG_NO_MEMORY, __ATOMIC_RELAXED);
    for (int64_t line = begin; line < end; line++) {
        int64_t first = line / inner * length * inner + line % inner;
        load_keys(job->plan.type, scratch, job->x, first, inner, length);
        const int64_t *order = (const int64_t *)pg_stable_order(scratch, length, bytes);
        for (int64_t i = 0, at = first; i < length; i++, at += inner)
            if (job->is_argsort) ((int64_t *)job->out)[at] = order[i];
            else
                store_integer(as_bits, job->out, at,
                              load_integer(as_bits, job->x, first + order[i] * inner));
    }
    pg_give_back(scratch);
}

static int run_sort(const pg_axis_plan *plan, char *const *data, int is_argsort) {
    int status = PG_OK;
    int64_t lines = plan->outer * plan->inner;
    pg_parallel(sort_lines, &(axis_job){*plan, data[0], data[1], is_argsort, &status}, lines,
                (double)(lines * plan->length) * 30);
    return status;
}

int pg_kernel_sort(const void *plan, char *const *data) { return run_sort(plan, data, 0); }
int pg_kernel_argsort(const void *plan, char *const *data) { return run_sort(plan, data, 1); }

typedef struct {
    pg_multinomial_plan plan;
    int64_t *out;
    const double *weights, *draws;
    int *status;
} multinomial_job;

/* Returns the greatest weight, or 0 if the row is refused. */
static double checked_maximum(const double *weights, int64_t classes, int64_t needed) {
    double top = 0;
    int64_t positive = 0, valid = 0;
    for (int64_t i = 0; i < classes; i++) {
        valid += (weights[i] >= 0) & (weights[i] <= DBL_MAX), positive += weights[i] > 0;
        top = weights[i] > top ? weights[i] : top;
    }
    return valid == classes && positive >= needed ? top : 0;
}

/* Each uniform draw is looked up in the running totals. */
static void draw_with_replacement(const multinomial_job *job, int64_t row, double top,
                                  double *totals) {
    int64_t classes = job->plan.classes, samples = job->plan.samples;
    double total = 0;
    for (int64_t i = 0; i < classes; i++)
        totals[i] = total += job->weights[row * classes + i] / top;
    for (int64_t at = row * samples; at < (row + 1) * samples; at++) {
        double target = job->draws[at] * total;
        int64_t low = 0;
        for (int64_t left = classes; left > 1; left -= left / 2)
            low += totals[low + left / 2 - 1] <= target ? left / 2 : 0;
        job->out[at] = low;
    }
}

/* Each class has an exponential waiting time, and the shortest win. */
static void draw_without_replacement(const multinomial_job *job, int64_t row, double top,
                                     uint64_t *keys) {
    int64_t classes = job->plan.classes, samples = job->plan.samples;
    const double *weights = job->weights + row * classes, *draws = job->draws + row * classes;
    for (int64_t i = 0; i < classes; i++) {
        double time = fabs(draws[i] / (weights[i] / top));
        time = weights[i] == 0 ? INFINITY : time < DBL_MAX ? time : DBL_MAX;
        memcpy(&keys[i], &time, sizeof time); /* with no sign, the bits are a key */
    }
    int64_t *out = job->out + row * samples;
    if (samples > FEW_SAMPLES) {
        memcpy(out, pg_stable_order(keys, classes, 8), (size_t)samples * 8);
        return;
    }
    for (int64_t i = 0; i < classes; i++) { /* an insertion sort that keeps only the first few */
        int64_t at = least(i, samples - 1);
        if (i >= samples && keys[i] >= keys[out[at]]) continue;
        for (; at > 0 && keys[out[at - 1]] > keys[i]; at--) out[at] = out[at - 1];
        out[at] = i;
    }
}

static void draw_rows(const void *context, int64_t begin, int64_t end) {
    const multinomial_job *job = context;
    const pg_multinomial_plan *plan = &job->plan;
    uint64_t *scratch = pg_borrow(4 * plan->classes * 8);
    int status = scratch ? PG_OK : PG_NO_MEMORY;
    for (int64_t row = begin; row < end && !status; row++) {
        double top = checked_maximum(job->weights + row * plan->classes, plan->classes,
                                 plan->replacement ? 1 : plan->samples);
        if (top == 0) status = PG_OUT_OF_RANGE;
        else if (plan->replacement) draw_with_replacement(job, row, top, (double *)scratch);
        else draw_without_replacement(job, row, top, scratch);
    }
    pg_give_back(scratch);
    if (status) __atomic_store_n(job->status, status, __ATOMIC_RELAXED);
}

int pg_kernel_multinomial(const void *arguments, char *const *data) {
    const pg_multinomial_plan *plan = arguments;
    int status = PG_OK;
    multinomial_job job = {*plan, (int64_t *)data[0], (double *)data[1], (double *)data[2],
                           &status};
    pg_parallel(draw_rows, &job, plan->rows,
                (double)plan->rows * (double)(10 * plan->classes + 20 * plan->samples));
    return status;
}
