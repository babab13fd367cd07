/* A frame is a padded image: some of its planes, laid out for a window to slide over.
 *
 * Its columns are deinterleaved into `stride` phases. Then whatever the stride and dilation,
 * the values that one tap of the window meets along a row of results lie side by side. */

/* The gradient of a value that more windows than this cover is summed in float64. */
#define LONG_OVERLAP 1024

typedef struct {
    const pg_sliding_plan *plan;
    int64_t planes, height, width; /* padded, with the width a multiple of the stride */
    int64_t plane, phase;          /* from one to the next, in `phased` */
    int64_t row;                   /* from one row of results to the next */
    real *padded, *phased;          /* which are the same at a stride of 1 */
    int64_t *taps;                 /* where each tap is, for the first result of the first plane */
    double *totals; /* stands in for `phased` while many windows are added to it; else NULL */
} frame;

INLINE int64_t padded_extent(const pg_sliding_plan *p, int axis) {
    return (p->out[axis] - 1) * p->stride[axis] + (p->window[axis] - 1) * p->dilation[axis] + 1;
}

INLINE int64_t overlap(const pg_sliding_plan *p, int axis) {
    int64_t span = (p->window[axis] - 1) * p->dilation[axis] + 1;
    return least(least(p->window[axis], p->out[axis]), ceil_div(span, p->stride[axis]));
}

/* Free `padded` afterwards. It is NULL if there is no memory. */
static frame new_frame(const pg_sliding_plan *p, int64_t planes, int is_added_to) {
    int64_t stride = p->stride[1], height = padded_extent(p, 0);
    int64_t width = round_up(padded_extent(p, 1), stride);
    int64_t plane = height * width / stride, taps = p->window[0] * p->window[1];
    int64_t phase = round_up(planes * plane + LANES, LANES); /* whole vectors may pass the end */
    int64_t size = stride * phase, total = stride > 1 ? 2 * size : size;
    int is_long =
        is_added_to && taps > LONG_OVERLAP && overlap(p, 0) * overlap(p, 1) > LONG_OVERLAP;
    real *memory = pg_allocate(total * REAL_BYTES + (taps + is_long * size) * 8);
    frame f = {p,      planes, height, width, plane, phase, p->stride[0] * width / stride,
               memory, NULL,   NULL,   NULL};
    if (!memory) return f;
    f.phased = memory + total - size, f.taps = (int64_t *)(memory + total);
    if (is_long) f.totals = memset(f.taps + taps, 0, (size_t)size * sizeof(double));
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t i = tap / p->window[1] * p->dilation[0], j = tap % p->window[1] * p->dilation[1];
        f.taps[tap] = j % stride * phase + (i * width + j) / stride;
    }
    return f;
}

/* Sets all of the padded planes. Loading them later overwrites all but the padding. */
INLINE void fill_frame(const frame *f, real *part, real value) {
    for (int64_t i = 0; i < f->phase * f->plan->stride[1]; i += LANES)
        v_store(part + i, v_all(value));
}

/* Copies planes into `padded`, or back out. A row or column that no window reaches is left out. */
INLINE void move_planes(const frame *f, real *x, int64_t planes, int outwards) {
    const pg_sliding_plan *p = f->plan;
    int64_t rows = least(p->in[0], f->height - p->padding[0]);
    int64_t cols = least(p->in[1], f->width - p->padding[1]), size = p->in[0] * p->in[1];
    if (outwards && (rows < p->in[0] || cols < p->in[1]))
        memset(x, 0, (size_t)(planes * size * REAL_BYTES));
    if (rows <= 0 || cols <= 0) return;
    int is_flat = cols == f->width && cols == p->in[1];
    cols *= is_flat ? rows : 1, rows = is_flat ? 1 : rows;
    real *inside = f->padded + p->padding[0] * f->width + p->padding[1];
    for (int64_t k = 0; k < planes; k++, x += size, inside += f->height * f->width)
        if (outwards) copy_matrix(x, p->in[1], (matrix){inside, f->width, 1}, rows, cols, cols);
        else copy_matrix(inside, f->width, (matrix){x, p->in[1], 1}, rows, cols, cols);
}

#define EVEN_LANE(i) (2 * (i))
#define ODD_LANE(i) (2 * (i) + 1)

static void load_frame(const frame *f, const real *x, int64_t planes) {
    int64_t stride = f->plan->stride[1], count = planes * f->plane;
    move_planes(f, (real *)x, planes, 0);
    for (int64_t i = 0; stride == 2 && i < count; i += LANES) {
        vec a = v_load(f->padded + 2 * i), b = v_load(f->padded + 2 * i + LANES);
        v_store(f->phased + i, SHUFFLE(a, b, EVEN_LANE));
        v_store(f->phased + f->phase + i, SHUFFLE(a, b, ODD_LANE));
    }
    if (stride > 2)
        copy_matrix(f->phased, f->phase, (matrix){f->padded, 1, stride}, stride, count, count);
}

static void store_frame(const frame *f, real *x, int64_t planes) {
    int64_t stride = f->plan->stride[1], count = planes * f->plane;
    for (int64_t i = 0; f->totals && i < stride * f->phase; i++)
        f->phased[i] = (real)f->totals[i], f->totals[i] = 0;
    for (int64_t i = 0; stride == 2 && i < count; i += LANES) {
        vec even = v_load(f->phased + i), odd = v_load(f->phased + f->phase + i);
        v_store(f->padded + 2 * i, v_zip_low(even, odd));
        v_store(f->padded + 2 * i + LANES, v_zip_high(even, odd));
    }
    if (stride > 2)
        copy_matrix(f->padded, stride, (matrix){f->phased, 1, f->phase}, count, stride, stride);
    move_planes(f, x, planes, 1);
}

/* Adds the lanes that `mask` has to a place in `phased`. `is_long` says that there are totals. */
INLINE void add_into(int is_long, const frame *f, real *to, bits mask, vec x) {
    if (is_long) add_to_totals(f->totals + (to - f->phased), v_keep(mask, x));
    else v_store(to, v_load(to) + v_keep(mask, x));
}
