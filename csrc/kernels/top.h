/* The places of the k best values in each row.
 *
 * Each value becomes a key: a signed integer that is less for a better value. A threshold that at
 * least k keys reach leaves a few candidates, and only those are sorted. */

#define WORST_KEY BY_WIDTH(INT32_MAX, INT64_MAX)
#define MAX_RANKED (16 * LANES) /* so few keys are sorted by comparing each with all the others */

typedef struct {
    pg_top_plan plan;
    int64_t *out;
    const real *x;
    int *status;
} top_job;

/* Keys lie in whole vectors, and the last is padded with WORST_KEY. */
typedef real_bits key __attribute__((may_alias));

INLINE bits least_keys(bits a, bits b) { return (bits)v_select(a < b, (vec)a, (vec)b); }

INLINE bits worst_unless(bits mask, bits keys) { return (keys & mask) | (WORST_KEY & ~mask); }

/* Both zeros have one key, and so have all NaNs. */
INLINE bits keys_of(const pg_top_plan *plan, vec x) {
    bits keys = (bits)x;
    if (plan->type == REAL_TYPE)
        keys = worst_unless(x == x, ((bits)v_abs(x) ^ (keys < 0)) - (keys < 0));
    return keys ^ (real_bits)((plan->type == PG_UINT64 ? ~WORST_KEY : 0) ^ -plan->largest);
}

INLINE void pad_keys(bits *keys, int64_t count) {
    if (count % LANES)
        keys[count / LANES] = worst_unless(v_first_lanes(count % LANES), keys[count / LANES]);
}

/* Bisects for a value that k of the keys do not exceed, and few more unless they equal it. */
static real_bits find_threshold(const bits *keys, int64_t count, int64_t k) {
    real_bits low = WORST_KEY, high = ~WORST_KEY;
    for (int64_t i = 0; i < count; i++) {
        real_bits one = ((const key *)keys)[i];
        low = one < low ? one : low, high = one > high ? one : high;
    }
    while (low < high) {
        real_bits middle = (low >> 1) + (high >> 1) + (low & high & 1);
        bits counts = {0};
        for (int64_t v = 0; v < ceil_div(count, LANES); v++) counts -= keys[v] <= middle;
        int64_t reached = 0;
        for (int lane = 0; lane < LANES; lane++) reached += counts[lane];
        if (reached < k) low = middle + 1;
        else if (reached > k + k / 4 + 2) high = middle;
        else return middle;
    }
    return high;
}

/* Keeps the keys below the threshold and the first k that equal it, and returns their count.
 * `from` has their places so far, unless it is NULL. */
INLINE int64_t keep_candidates(bits *keys, int64_t *places, const int64_t *from, int64_t count,
                               real_bits threshold, int64_t k) {
    int64_t kept = 0, ties = 0;
    for (int64_t first = 0; first < count; first += LANES) {
        bits some = keys[first / LANES];
        if (!v_any(ties < k ? some <= threshold : some < threshold)) continue;
        for (int64_t i = first; i < least(first + LANES, count); i++) {
            real_bits one = ((key *)keys)[i];
            int is_kept_tie = (one == threshold) & (ties < k);
            ((key *)keys)[kept] = one, places[kept] = from ? from[i] : i;
            kept += (one < threshold) | is_kept_tie, ties += is_kept_tie;
        }
    }
    pad_keys(keys, kept);
    return kept;
}

/* Writes the places of the k least keys, in order. With no `places`, each key is in its own. */
static void write_best(int64_t *out, int64_t k, const bits *keys, const int64_t *places,
                       int64_t count, uint64_t *scratch) {
    const key *each = (const key *)keys;
    if (count > MAX_RANKED) {
        for (int64_t i = 0; i < count; i++) scratch[i] = (uint64_t)each[i] + WORST_KEY + 1;
        const uint64_t *order = pg_stable_order(scratch, count, REAL_BYTES);
        for (int64_t i = 0; i < k; i++) out[i] = places ? places[order[i]] : (int64_t)order[i];
        return;
    }
    for (int64_t first = 0; first < count; first += LANES) {
        bits own = keys[first / LANES], ranks = {0};
        int64_t i = 0, end = least(first + LANES, count);
        for (; i < first; i++) ranks -= each[i] <= own;
        for (; i < end; i++)
            ranks -= (each[i] < own) | ((each[i] == own) & ~v_first_lanes(i - first + 1));
        for (; i < count; i++) ranks -= each[i] < own;
        for (i = first; i < end; i++)
            scratch[ranks[i - first]] = (uint64_t)(places ? places[i] : i);
    }
    memcpy(out, scratch, (size_t)k * 8);
}

static void top_rows(const void *context, int64_t begin, int64_t end) {
    const top_job job = *(const top_job *)context;
    int64_t cols = job.plan.cols, k = job.plan.k, vectors = ceil_div(cols, LANES);
    int64_t groups = ceil_div(2 * k, LANES); /* in vectors */
    int64_t most_sorted = least(cols, 3 * k + 2 * LANES);
    bits *keys = pg_borrow((vectors + groups) * VECTOR_BYTES + (cols + 4 * most_sorted) * 8);
    if (!keys) return __atomic_store_n(job.status, PG_NO_MEMORY, __ATOMIC_RELAXED);
    bits *minima = keys + vectors;
    int64_t *places = (int64_t *)(minima + groups);
    for (int64_t row = begin; row < end; row++) {
        for (int64_t v = 0; v < vectors; v++) {
            const real *x = job.x + row * cols + v * LANES;
            keys[v] = keys_of(&job.plan, v_load_upto(x, cols - v * LANES));
        }
        pad_keys(keys, cols);
        if (cols <= k + k / 4 + 2 * LANES) {
            write_best(job.out + row * k, k, keys, NULL, cols, (uint64_t *)places);
            continue;
        }
        real_bits threshold;
        if (vectors >= 4 * groups) { /* the least of each group is enough to find one */
            memcpy(minima, keys, (size_t)groups * VECTOR_BYTES);
            for (int64_t first = groups; first < vectors; first += groups)
                for (int64_t v = 0; v < least(groups, vectors - first); v++)
                    minima[v] = least_keys(minima[v], keys[first + v]);
            threshold = find_threshold(minima, groups * LANES, k);
        } else threshold = find_threshold(keys, cols, k);
        int64_t count = keep_candidates(keys, places, NULL, cols, threshold, k);
        if (count > most_sorted) /* the best were all in a few groups */
            count = keep_candidates(keys, places, places, count, find_threshold(keys, count, k), k);
        write_best(job.out + row * k, k, keys, places, count, (uint64_t *)places + cols);
    }
    pg_give_back(keys);
}

static int kernel_top_indices(const void *arguments, char *const *data) {
    const pg_top_plan *plan = arguments;
    int status = PG_OK;
    pg_parallel(top_rows, &(top_job){*plan, (int64_t *)data[0], (real *)data[1], &status},
                plan->rows, (double)plan->rows * (double)(200 + plan->cols + 30 * plan->k));
    return status;
}
