/* Winograd's F(2 x 2, 3 x 3): a tile of 2 x 2 results takes 16 products in place of 36.
 *
 * For 4 x 4 inputs d and a window g, the results are A' ((G g G') * (B' d B)) A. Summed over the
 * channels, each of the 16 points is a matrix product. The weight's gradient is the adjoint,
 * G' ((A dy A') * (B' d B)) G. The only factors are 1 and 1/2, so small integers stay exact. */

#define POINTS 16

/* Each of these multiplies a short column by one of the matrices. */
INLINE void times_b_transposed(vec *to, const vec *d) {
    to[0] = d[0] - d[2], to[1] = d[1] + d[2], to[2] = d[2] - d[1], to[3] = d[3] - d[1];
}

INLINE void times_g(vec *to, const vec *g) {
    vec ends = g[0] + g[2];
    to[0] = g[0], to[1] = (ends + g[1]) * (real)0.5, to[2] = (ends - g[1]) * (real)0.5;
    to[3] = g[2];
}

INLINE void times_g_transposed(vec *to, const vec *u) {
    vec middle = (u[1] + u[2]) * (real)0.5;
    to[0] = u[0] + middle, to[1] = (u[1] - u[2]) * (real)0.5, to[2] = middle + u[3];
}

INLINE void times_a(vec *to, const vec *y) {
    to[0] = y[0], to[1] = y[0] + y[1], to[2] = y[0] - y[1], to[3] = y[1];
}

INLINE void times_a_transposed(vec *to, const vec *m) {
    to[0] = m[0] + m[1] + m[2], to[1] = m[1] - m[2] + m[3];
}

/* A small square of vectors. */
typedef struct {
    real *data;
    int64_t row, col;
} square;

/* The 16 points, which lie `step` apart. */
INLINE square points_at(real *data, int64_t step) { return (square){data, 4 * step, step}; }

/* to = M from M', for `width` channels, where `times` multiplies by M, which is m x n. */
INLINE void transform_square(void (*times)(vec *, const vec *), int m, int n, square to,
                             square from, int64_t width) {
    for (int64_t c = 0; c < width; c += LANES) {
        vec half[4][4], line[4], result[4];
        const real *source = from.data + c;
        unrolled_for (int i = 0; i < n; i++, source += from.row) {
            unrolled_for (int j = 0; j < n; j++) line[j] = v_load(source + j * from.col);
            times(half[i], line);
        }
        real *target = to.data + c;
        unrolled_for (int j = 0; j < m; j++, target += to.col) {
            unrolled_for (int i = 0; i < n; i++) line[i] = half[i][j];
            times(result, line);
            unrolled_for (int i = 0; i < m; i++) v_store(target + i * to.row, result[i]);
        }
    }
}

/* The transformed weight of `channels` inputs, or its gradient: a matrix for each point. */
typedef struct {
    real *data;
    int64_t channels, width;
    int64_t row, step; /* from one channel to the next, and from one point */
} winograd_weight;

/* `windows` has a row for each channel and tap. The input's gradient takes them `flipped`. */
static void transform_windows(const winograd_weight *u, real *windows, int flipped) {
    int64_t row = u->row, tap = flipped ? -row : row;
    for (int64_t c = 0; c < u->channels; c++)
        transform_square(times_g, 4, 3, points_at(u->data + c * row, u->step),
                         (square){windows + (9 * c + 8 * flipped) * row, 3 * tap, tap}, u->width);
}

static void transform_to_windows(const winograd_weight *u, real *windows) {
    int64_t row = u->row;
    for (int64_t c = 0; c < u->channels; c++)
        transform_square(times_g_transposed, 3, 4, (square){windows + 9 * c * row, 3 * row, row},
                         points_at(u->data + c * row, u->step), u->width);
}

/* Working memory for as many tiles as `tiles` lists: `points` holds matrices `step` apart, each
 * with a row for each tile: POINTS + 1 of them, or 2 * POINTS for the weight's gradient. */
typedef struct {
    real *points;
    int64_t step;
    offset_list tiles, channels;
} winograd_buffer;

/* A corner is where a tile starts in x, and in y. */
static void transform_inputs(real *points, int64_t step, const patch *x, offset_list corners) {
    int64_t row = x->row, pixel = x->pixel;
    for (int64_t t = 0; t < corners.count; t++)
        transform_square(times_b_transposed, 4, 4, points_at(points + t * pixel, step),
                         (square){x->data + corners.at[t].a, row, pixel}, pixel);
}

static void winograd_convolve(const winograd_buffer *buffer, const winograd_weight *u,
                              const patch *x, const patch *y, offset_list corners) {
    int64_t step = buffer->step, row = y->row, pixel = y->pixel;
    offset_list tiles = {buffer->tiles.at, corners.count};
    /* Each product overwrites the inputs of the one before, which halves the cache that is used. */
    transform_inputs(buffer->points + step, step, x, corners);
    for (int k = 0; k < POINTS; k++) {
        real *c = buffer->points + k * step;
        indirect_product p = {c, c + step, u->data + k * u->step, tiles, buffer->channels, 0};
        multiply_indirectly(&p, u->width, 0);
    }
    for (int64_t t = 0; t < corners.count; t++)
        transform_square(times_a_transposed, 2, 4,
                         (square){y->data + corners.at[t].other, row, pixel},
                         points_at(buffer->points + t * pixel, step), u->width);
}

static void winograd_to_weight(const winograd_buffer *buffer, const winograd_weight *u,
                               const patch *x, const patch *y, offset_list corners, int adds) {
    int64_t step = buffer->step, row = y->row, pixel = y->pixel;
    offset_list tiles = {buffer->tiles.at, corners.count};
    real *inputs = buffer->points, *gradients = inputs + POINTS * step;
    transform_inputs(inputs, step, x, corners);
    for (int64_t t = 0; t < corners.count; t++)
        transform_square(times_a, 4, 2, points_at(gradients + t * pixel, step),
                         (square){y->data + corners.at[t].other, row, pixel}, u->width);
    for (int k = 0; k < POINTS; k++) {
        indirect_product p = {u->data + k * u->step,
                              inputs + k * step,
                              gradients + k * step,
                              buffer->channels,
                              tiles,
                              adds};
        multiply_indirectly(&p, u->width, 0);
    }
}
