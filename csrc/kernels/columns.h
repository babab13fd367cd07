/* Convolution and its two gradients, as products with copies of the windows (im2col).
 *
 * A tile is a run of results. Its `columns` have a row for each channel and tap, holding what that
 * tap meets at each result. Then y = w columns, d columns = w' dy, and dw' = columns dy'. A thread
 * takes a few whole images at a time, so its memory does not depend on the batch. */

#define COLUMNS_BYTES (320 << 10) /* with the weight, about half an L2 cache */
#define MAX_WEIGHT_PARTS 16       /* of dw, summed in a fixed order whatever the threads */
#define TILES_PER_SUM 256         /* of dw, before they move to float64 totals */
#define WEIGHT_PARTS_BYTES (16 << 20)
#define MAX_TILE (1024 + PANEL) /* results */
#define SCATTERED_CHANNELS 10   /* at a time, or a few more */

enum convolution_kind { OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENT };

typedef struct {
    const pg_sliding_plan *plan;
    enum convolution_kind kind;
    real *x, *y, *w, *bias;
    int64_t inputs, outputs, depth; /* of one group: channels, channels, and rows of `columns` */
    int64_t tile, images, parts;    /* results in a tile; images in a frame; tasks */
    int *failed;
} convolution_job;

/* Results `first` to `first + count` of a frame's images, in rows `stride` long. */
typedef struct {
    int64_t first, count, stride, group;
    real *columns, *results;
} tile;

/* Up to a vector of results in one row: where they are in the frame, and in the tile. */
typedef struct {
    int64_t source, place, length;
} run_of_results;

/* Cuts a tile into runs, and returns how many. */
INLINE int64_t find_runs(const convolution_job *job, const frame *f, tile t, run_of_results *runs) {
    const pg_sliding_plan *p = job->plan;
    int64_t j = t.first % p->out[1], count = 0;
    int64_t i = t.first / p->out[1] % p->out[0], image = t.first / p->out[1] / p->out[0];
    for (int64_t done = 0, n; done < t.count; done += n) {
        n = least(LANES, least(p->out[1] - j, t.count - done));
        int64_t plane = image * p->channels + t.group * job->inputs;
        runs[count++] = (run_of_results){plane * f->plane + i * f->row + j, done, n};
        if ((j += n) < p->out[1]) continue;
        j = 0;
        if (++i == p->out[0]) i = 0, image++;
    }
    return count;
}

/* Fills the columns in order, `bytes` at a time. What spills past a run, the next overwrites. */
INLINE void copy_runs(const convolution_job *job, const frame *f, tile t, size_t bytes) {
    run_of_results runs[MAX_TILE];
    int64_t count = find_runs(job, f, t, runs), taps = job->depth / job->inputs;
    real *row = t.columns;
    for (int64_t c = 0; c < job->inputs; c++)
        for (int64_t tap = 0; tap < taps; tap++, row += t.stride) {
            const real *source = f->phased + c * f->plane + f->taps[tap];
            for (int64_t k = 0; k < count; k++)
                memcpy(row + runs[k].place, source + runs[k].source, bytes);
        }
}

/* Short rows are copied in short pieces, which seldom straddle two cache lines. */
static void gather_columns(const convolution_job *job, const frame *f, tile t) {
    int64_t row_bytes = job->plan->out[1] * REAL_BYTES;
    if (row_bytes <= VECTOR_BYTES / 4) copy_runs(job, f, t, VECTOR_BYTES / 4);
    else if (row_bytes <= VECTOR_BYTES / 2) copy_runs(job, f, t, VECTOR_BYTES / 2);
    else copy_runs(job, f, t, VECTOR_BYTES);
}

/* Adds the columns back into the frame. The channels come innermost, as a load that overlaps a
 * recent store must wait for it, but only so many at a time as stay in the L1 cache. */
INLINE void scatter_columns(const convolution_job *job, const frame *f, tile t, int is_long) {
    run_of_results runs[MAX_TILE];
    int64_t count = find_runs(job, f, t, runs), taps = job->depth / job->inputs;
    int64_t plane = f->plane, step = taps * t.stride;
    int64_t block = ceil_div(job->inputs, most(1, job->inputs / SCATTERED_CHANNELS));
    for (int64_t first = 0; first < job->inputs; first += block) {
        int64_t channels = least(block, job->inputs - first);
        for (int64_t k = 0; k < count; k++) {
            bits mask = v_first_lanes(runs[k].length);
            for (int64_t tap = 0; tap < taps; tap++) {
                real *column = t.columns + first * step + tap * t.stride + runs[k].place;
                real *to = f->phased + first * plane + f->taps[tap] + runs[k].source;
                for (int64_t c = 0; c < channels; c++, column += step, to += plane)
                    add_into(is_long, f, to, mask, v_load(column));
            }
        }
    }
}

/* Copies a tile's results out to y with their bias, or in from it. */
INLINE void move_results(const convolution_job *job, real *y, tile t, int outwards) {
    const pg_sliding_plan *p = job->plan;
    int64_t size = p->out[0] * p->out[1], channel = t.group * job->outputs;
    for (int64_t done = 0, n; done < t.count; done += n) {
        int64_t image = (t.first + done) / size, place = (t.first + done) % size;
        n = least(size - place, t.count - done);
        pg_block there = {y + (image * p->out_channels + channel) * size + place, size, 1};
        pg_block here = {t.results + done, t.stride, 1};
        if (!outwards) apply_copy(job->outputs, n, (pg_block[]){here, there});
        else if (!job->bias) apply_copy(job->outputs, n, (pg_block[]){there, here});
        else apply_add(job->outputs, n, (pg_block[]){there, here, {job->bias + channel, 1, 0}});
    }
}

INLINE pg_matmul_plan product_plan(int64_t rows, int64_t cols, int64_t depth, matrix a, matrix b,
                                   int has_addend, int64_t addend_row) {
    return (pg_matmul_plan){.rows = rows,
                            .cols = cols,
                            .depth = depth,
                            .a_row = a.row,
                            .a_col = a.col,
                            .b_row = b.row,
                            .b_col = b.col,
                            .has_addend = has_addend,
                            .addend_row = addend_row};
}

INLINE void multiply_into(const convolution_job *job, real *c, int accumulate, int64_t rows,
                          int64_t cols, int64_t depth, matrix a, matrix b) {
    pg_matmul_plan plan = product_plan(rows, cols, depth, a, b, accumulate, cols);
    if (multiply(&plan, (char *[]){(char *)c, (char *)a.data, (char *)b.data, (char *)c, NULL}))
        __atomic_store_n(job->failed, 1, __ATOMIC_RELAXED);
}

/* `w` is the group's weight, or its part of the transposed gradient. */
static void convolve_tile(const convolution_job *job, const frame *f, tile t, real *y, real *w) {
    matrix columns = {t.columns, t.stride, 1}, results = {t.results, t.stride, 1};
    matrix weight = {w, job->depth, 1};
    if (job->kind != INPUT_GRADIENT) gather_columns(job, f, t);
    if (job->kind != OUTPUT) move_results(job, y, t, 0);
    if (job->kind == OUTPUT) {
        multiply_into(job, t.results, 0, job->outputs, t.stride, job->depth, weight, columns);
        move_results(job, y, t, 1);
    } else if (job->kind == INPUT_GRADIENT) {
        multiply_into(job, t.columns, 0, job->depth, t.stride, job->outputs, transposed(weight),
                      results);
        if (f->totals) scatter_columns(job, f, t, 1);
        else scatter_columns(job, f, t, 0);
    } else {
        multiply_into(job, w, 1, job->depth, job->outputs, t.count, columns, transposed(results));
    }
}

static void move_to_totals(double *totals, real *sums, int64_t count) {
    for (int64_t i = 0; i < count; i++) totals[i] += sums[i], sums[i] = 0;
}

INLINE int64_t tiles_per_frame(const convolution_job *job) {
    return ceil_div(job->images * job->plan->out[0] * job->plan->out[1], job->tile);
}

/* `totals` is NULL unless `w` is a gradient that very many tiles add to. */
static void convolve_images(const convolution_job *job, const frame *f, real *memory, int64_t first,
                            real *w, double *totals) {
    const pg_sliding_plan *p = job->plan;
    int64_t each = job->outputs * job->depth;
    int64_t images = least(job->images, p->batch - first), size = p->out[0] * p->out[1];
    real *x = job->x + first * p->channels * p->in[0] * p->in[1];
    if (job->kind == INPUT_GRADIENT) fill_frame(f, f->phased, 0);
    else load_frame(f, x, images * p->channels);
    for (int64_t group = 0; group < p->groups; group++)
        for (int64_t done = 0; done < images * size; done += job->tile) {
            int64_t count = least(job->tile, images * size - done);
            tile t = {
                done,  count, round_up(count, LANES), group, memory + job->outputs * job->tile,
                memory};
            convolve_tile(job, f, t, job->y + first * p->out_channels * size, w + group * each);
            if (!totals) continue;
            int64_t number = first / job->images * tiles_per_frame(job) + done / job->tile;
            if (number % TILES_PER_SUM == 0)
                move_to_totals(totals + group * each, w + group * each, each);
        }
    if (job->kind == INPUT_GRADIENT) store_frame(f, x, images * p->channels);
}

static void convolve_parts(const void *context, int64_t begin, int64_t end) {
    const convolution_job *job = context;
    const pg_sliding_plan *p = job->plan;
    int64_t frames = ceil_div(p->batch, job->images), weights = p->out_channels * job->depth;
    int64_t bytes = ((job->outputs + job->depth) * job->tile + LANES) * REAL_BYTES;
    frame f = new_frame(p, job->images * p->channels, job->kind == INPUT_GRADIENT);
    real *memory = pg_allocate(bytes);
    int is_long =
        job->kind == WEIGHT_GRADIENT && frames * tiles_per_frame(job) > TILES_PER_SUM * job->parts;
    double *totals = is_long ? calloc((size_t)weights, sizeof(double)) : NULL;
    if (f.padded && memory && (totals || !is_long)) {
        fill_frame(&f, f.padded, 0);
        for (int64_t part = begin; part < end; part++) {
            real *w = job->kind == WEIGHT_GRADIENT ? job->w + part * weights : job->w;
            if (job->kind == WEIGHT_GRADIENT) memset(w, 0, (size_t)(weights * REAL_BYTES));
            for (int64_t k = frames * part / job->parts; k < frames * (part + 1) / job->parts; k++)
                convolve_images(job, &f, memory, k * job->images, w, totals);
            for (int64_t i = 0; totals && i < weights; i++)
                w[i] = (real)(totals[i] + w[i]), totals[i] = 0;
        }
    } else {
        __atomic_store_n(job->failed, 1, __ATOMIC_RELAXED);
    }
    free(f.padded), free(memory), free(totals);
}

static convolution_job plan_convolution(const pg_sliding_plan *p, enum convolution_kind kind,
                                        char *x, char *y, char *w) {
    int64_t inputs = p->channels / p->groups, outputs = p->out_channels / p->groups;
    int64_t depth = inputs * p->window[0] * p->window[1], size = p->out[0] * p->out[1];
    /* An odd number of panels, as rows a power of two apart share the same few sets of a cache. */
    int64_t panels = COLUMNS_BYTES / ((depth + outputs) * PANEL * REAL_BYTES);
    int64_t results = PANEL * (most(128 / PANEL, least(panels, MAX_TILE / PANEL - 1)) | 1);
    int64_t images = most(1, least(results / size, p->batch / 4));
    images = ceil_div(p->batch, ceil_div(p->batch, images)); /* to make the frames even */
    return (convolution_job){p,         kind,    (real *)x, (real *)y,
                             (real *)w, NULL,    inputs,    outputs,
                             depth,     results, images,    ceil_div(p->batch, images),
                             NULL};
}

/* An estimate of the cycles on one core. */
static double columns_cycles(const convolution_job *job) {
    const pg_sliding_plan *p = job->plan;
    double rows = (double)(p->batch * p->groups * p->out[0]);
    double vectors = rows * (double)p->out[1] / LANES, runs = rows * ceil_div(p->out[1], LANES);
    double products = vectors * job->depth * job->outputs * 0.55;
    if (job->kind == WEIGHT_GRADIENT)
        products *= fmin(3, (double)round_up(job->outputs, LANES) / job->outputs);
    double copies = runs * job->depth * (job->kind == INPUT_GRADIENT ? 3 : 2);
    double framing = runs * job->inputs * p->stride[0] * p->stride[1] * 6;
    double weights = (double)(p->out_channels * job->depth) / LANES;
    double tiles = (double)(ceil_div(p->batch, job->images) * tiles_per_frame(job));
    double fixed = tiles * (weights * 4 + (double)p->groups * 1000);
    return products + copies + framing + vectors * job->outputs * 4 + fixed;
}

#define WEIGHT_STRIP 64 /* rows of a part, which are summed and transposed while in cache */

/* Adds the other parts to the first, and transposes that into `x`. A task is a strip of a group. */
static void join_weight_parts(const void *context, int64_t begin, int64_t end) {
    const convolution_job *job = context;
    int64_t strips = ceil_div(job->depth, WEIGHT_STRIP), each = job->outputs * job->depth;
    for (int64_t task = begin; task < end; task++) {
        int64_t start = task / strips * each, first = task % strips * WEIGHT_STRIP;
        int64_t rows = least(WEIGHT_STRIP, job->depth - first);
        real *sum = job->w + start + first * job->outputs;
        for (int64_t part = 1; part < job->parts; part++) {
            pg_block more = {sum + part * job->plan->groups * each, 0, 1};
            apply_add(1, rows * job->outputs, (pg_block[]){{sum, 0, 1}, {sum, 0, 1}, more});
        }
        copy_matrix(job->x + start + first, job->depth, (matrix){sum, 1, job->outputs},
                    job->outputs, rows, rows);
    }
}

static int run_columns(convolution_job job) {
    int failed = 0;
    job.failed = &failed;
    pg_parallel(convolve_parts, &job, job.parts, columns_cycles(&job));
    return failed ? PG_NO_MEMORY : PG_OK;
}

static int convolve_by_columns(convolution_job job) {
    if (job.kind != WEIGHT_GRADIENT) return run_columns(job);
    real *gradient = job.w;
    int64_t each = job.outputs * job.depth, weights = job.plan->groups * each;
    job.parts = least(job.parts,
                      most(2, least(MAX_WEIGHT_PARTS, WEIGHT_PARTS_BYTES / REAL_BYTES / weights)));
    if (!(job.w = pg_allocate(job.parts * weights * REAL_BYTES))) return PG_NO_MEMORY;
    int status = run_columns(job);
    job.x = gradient;
    if (status == PG_OK)
        pg_parallel(join_weight_parts, &job, job.plan->groups * ceil_div(job.depth, WEIGHT_STRIP),
                    (double)(weights * (job.parts + 4)) * 2 / LANES);
    free(job.w);
    return status;
}
