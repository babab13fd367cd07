/* A counter-based generator: draw number n is SplitMix64's hash of the key and n, so any thread
 * can make any draw, and the NumPy kernel makes the same ones. */

#define RANDOM_CHUNK 1024

typedef struct {
    real *out;
    int64_t count;
    uint64_t key, first;
    int as_mask;
    real p, kept;
} random_job;

#define GOLDEN_GAMMA UINT64_C(0x9e3779b97f4a7c15)

INLINE uint64_t hash(uint64_t z) {
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

INLINE real uniform_from(uint64_t z) {
    return (real)(real_bits)(hash(z) >> (63 - MANTISSA_BITS)) * BY_WIDTH(0x1p-24f, 0x1p-53);
}

static void random_chunks(const void *context, int64_t begin, int64_t end) {
    const random_job job = *(const random_job *)context;
    int64_t i = begin * RANDOM_CHUNK, stop = least(end * RANDOM_CHUNK, job.count);
    uint64_t z = job.key + (job.first + (uint64_t)i) * GOLDEN_GAMMA;
    if (job.as_mask)
        for (; i < stop; i++, z += GOLDEN_GAMMA)
            job.out[i] = uniform_from(z) >= job.p ? job.kept : 0;
    else
        for (; i < stop; i++, z += GOLDEN_GAMMA) job.out[i] = uniform_from(z);
}

static int draw(const pg_random_plan *plan, char *const *data, int as_mask) {
    uint64_t *state = (uint64_t *)data[1];
    uint64_t first = __atomic_fetch_add(&state[1], (uint64_t)plan->count, __ATOMIC_RELAXED);
    real kept = plan->p < 1 ? (real)(1 / (1 - plan->p)) : 0;
    random_job job = {(real *)data[0], plan->count, state[0], first, as_mask, (real)plan->p, kept};
    pg_parallel(random_chunks, &job, ceil_div(plan->count, RANDOM_CHUNK), (double)plan->count);
    return PG_OK;
}

static int kernel_uniform(const void *plan, char *const *data) { return draw(plan, data, 0); }
static int kernel_keep_mask(const void *plan, char *const *data) { return draw(plan, data, 1); }

/* Fisher and Yates's shuffle, from the inside out: i goes to one of the first i + 1 places. */
static int kernel_permutation(const void *plan, char *const *data) {
    int64_t *out = (int64_t *)data[0], count = ((const pg_random_plan *)plan)->count;
    uint64_t *state = (uint64_t *)data[1];
    uint64_t first = __atomic_fetch_add(&state[1], (uint64_t)count, __ATOMIC_RELAXED);
    uint64_t z = state[0] + first * GOLDEN_GAMMA;
    for (int64_t i = 0; i < count; i++, z += GOLDEN_GAMMA) {
        int64_t place = (int64_t)((double)(int64_t)(hash(z) >> 11) * 0x1p-53 * (double)(i + 1));
        if (place < i) out[i] = out[place];
        out[place] = i;
    }
    return PG_OK;
}
