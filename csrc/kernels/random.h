/* A counter-based generator: draw number n is SplitMix64's hash of the key and n, so any thread
 * can make any draw, and the NumPy kernel makes the same ones. */

#define RANDOM_CHUNK 1024

typedef struct {
    pg_random_plan plan;
    char *out;
    uint64_t start;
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

/* Takes `draws` from the stream, and returns what is hashed for the first. */
INLINE uint64_t advance(char *generator, int64_t draws) {
    uint64_t *state = (uint64_t *)generator;
    return state[0] +
           __atomic_fetch_add(&state[1], (uint64_t)draws, __ATOMIC_RELAXED) * GOLDEN_GAMMA;
}

enum distribution { UNIFORM, KEEP_MASK, NORMAL, INTEGERS };

INLINE void draw_chunks(enum distribution kind, const random_job job, int64_t begin, int64_t end) {
    real p = (real)job.plan.p, kept = job.plan.p < 1 ? (real)(1 / (1 - job.plan.p)) : 0;
    for (int64_t first = begin * RANDOM_CHUNK; begin++ < end; first += RANDOM_CHUNK) {
        real *out = (real *)job.out + first, angles[RANDOM_CHUNK];
        int64_t *whole = (int64_t *)job.out + (kind == INTEGERS ? first : 0);
        int64_t count = least(RANDOM_CHUNK, job.plan.count - first);
        uint64_t z = job.start + (uint64_t)first * GOLDEN_GAMMA;
        for (int64_t i = 0; i < count; i++, z += GOLDEN_GAMMA) {
            real u = uniform_from(z);
            if (kind == INTEGERS) whole[i] = job.plan.low + (int64_t)(u * job.plan.range);
            else out[i] = kind != KEEP_MASK ? u : u >= p ? kept : 0;
            if (kind == NORMAL)
                angles[i] = uniform_from(z + (uint64_t)job.plan.count * GOLDEN_GAMMA);
        }
        if (kind == NORMAL)
            apply_box_muller(1, count, (pg_block[]){{out, 0, 1}, {out, 0, 1}, {angles, 0, 1}});
    }
}

#define DISTRIBUTION(name, kind, draws, cycles)                                                    \
    static void name##_chunks(const void *job, int64_t begin, int64_t end) {                       \
        draw_chunks(kind, *(const random_job *)job, begin, end);                                   \
    }                                                                                              \
    static int kernel_##name(const void *plan, char *const *data) {                                \
        int64_t count = ((const pg_random_plan *)plan)->count;                                     \
        random_job job = {*(const pg_random_plan *)plan, data[0],                                  \
                          advance(data[1], draws * count)};                                        \
        pg_parallel(name##_chunks, &job, ceil_div(count, RANDOM_CHUNK), (double)count * cycles);   \
        return PG_OK;                                                                              \
    }
DISTRIBUTION(uniform, UNIFORM, 1, 1)
DISTRIBUTION(keep_mask, KEEP_MASK, 1, 1)
DISTRIBUTION(normal, NORMAL, 2, 4)
DISTRIBUTION(integers, INTEGERS, 1, 1)

static int kernel_reserve(const void *plan, char *const *data) {
    *(uint64_t *)data[0] = advance(data[1], ((const pg_random_plan *)plan)->count);
    return PG_OK;
}

static int kernel_reserved_keep_mask(const void *plan, char *const *data) {
    uint64_t state[2] = {*(const uint64_t *)data[1], 0};
    return kernel_keep_mask(plan, (char *[]){data[0], (char *)state});
}

/* Fisher and Yates's shuffle, from the inside out: i goes to one of the first i + 1 places. */
static int kernel_permutation(const void *plan, char *const *data) {
    int64_t *out = (int64_t *)data[0], count = ((const pg_random_plan *)plan)->count;
    uint64_t z = advance(data[1], count);
    for (int64_t i = 0; i < count; i++, z += GOLDEN_GAMMA) {
        int64_t place = (int64_t)((double)(int64_t)(hash(z) >> 11) * 0x1p-53 * (double)(i + 1));
        if (place < i) out[i] = out[place];
        out[place] = i;
    }
    return PG_OK;
}
