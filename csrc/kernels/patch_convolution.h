/* Convolution and its two gradients on patches, directly or by Winograd's method.
 *
 * Windows slide over the source, and there is one for each pixel of the target. Those are x and y,
 * but for the input's gradient, where they are y and x. That gradient is a convolution for each
 * phase of the stride, with the taps that reach that phase.
 *
 * The target's channels are cut into slices, and its pixels into blocks. A task is one slice of
 * some blocks, and a thread packs a slice's weight when it comes to it. */

#define SLICE_CHANNELS 64
#define BLOCK_BYTES (128 << 10) /* of both patches, unless that leaves too few pixels */
#define MIN_BLOCK_PIXELS 192
#define WINOGRAD_TILES 32 /* at a time */
#define MAX_PATCH_BYTES (16 << 20)
#define MAX_PHASES 64
#define MAX_PATCH_DEPTH (256 * INDIRECT_TERMS)
#define BLOCKS_PER_PART 128 /* of dw at most, so that its sums stay short */
#define PIXELS_PER_PART 768 /* of dw at least, to pay for writing and joining it */

typedef struct {
    const pg_sliding_plan *plan;
    enum convolution_kind kind;
    int is_winograd, is_depthwise;
    planes source, target; /* with the channels of one group, or if depthwise, of all */
    real *w, *bias;
    real *more_parts;                 /* of dw, whose first part is in `w` */
    int64_t taps, depth;              /* of a window: in one channel, and in all */
    int64_t slice, slices;            /* its channels, in whole vectors; how many a group has */
    int64_t source_pixel;             /* its length in a patch */
    int64_t phases[2];                /* the stride for dx, and else 1 */
    int64_t images, size[2], cuts[2]; /* of a block; how many blocks lie along each axis */
    int64_t blocks, parts;            /* parts are runs of blocks, and each is a task */
    int *failed, *not_finite;
} patch_job;

/* What a thread works on. */
typedef struct {
    patch source, target;
    offsets *pixels;
    offset_list taps[MAX_PHASES];
    real *windows; /* the slice's weight or its gradient, with a row for each channel and tap */
    winograd_weight transformed;
    winograd_buffer buffer;
    int64_t group, first, channels; /* of the slice */
} patch_worker;

INLINE int64_t window_span(const pg_sliding_plan *p, int axis) {
    return (p->window[axis] - 1) * p->dilation[axis];
}

/* The first place in the source that is read for the target from `start` on. */
INLINE int64_t source_start(const patch_job *job, int axis, int64_t start) {
    const pg_sliding_plan *p = job->plan;
    int64_t stride = p->stride[axis], reach = p->padding[axis] - window_span(p, axis);
    if (job->kind != INPUT_GRADIENT) return start * stride - p->padding[axis];
    return start / stride + (reach < 0 ? -(-reach / stride) : ceil_div(reach, stride));
}

INLINE int64_t source_length(const patch_job *job, int axis, int64_t length) {
    const pg_sliding_plan *p = job->plan;
    if (job->kind != INPUT_GRADIENT)
        return (length - 1) * p->stride[axis] + window_span(p, axis) + 1;
    return most(1,
                (length - 1 + p->padding[axis]) / p->stride[axis] - source_start(job, axis, 0) + 1);
}

/* Where a tap lies in the source's patch for the first pixel of a phase, or -1 if it has no part.
 */
INLINE int64_t tap_place(const patch_job *job, int axis, int64_t phase, int64_t tap) {
    const pg_sliding_plan *p = job->plan;
    if (job->kind != INPUT_GRADIENT) return tap * p->dilation[axis];
    int64_t place = phase + p->padding[axis] - tap * p->dilation[axis];
    return place % p->stride[axis] ? -1 : place / p->stride[axis] - source_start(job, axis, 0);
}

/* Lists the taps of all channels, with their rows of `windows`. */
static offset_list list_taps(const patch_job *job, const patch *source, int64_t phase,
                             offsets *to) {
    int64_t count = 0, across = job->plan->window[1];
    for (int64_t tap = 0; tap < job->taps; tap++) {
        int64_t i = tap_place(job, 0, phase / job->phases[1], tap / across);
        int64_t j = tap_place(job, 1, phase % job->phases[1], tap % across);
        if (i >= 0 && j >= 0)
            to[count++] = (offsets){i * source->row + j * source->pixel, tap * job->slice};
    }
    int64_t channels = job->depth / job->taps, step = job->taps * job->slice;
    for (int64_t c = 1; c < channels; c++)
        for (int64_t k = 0; k < count; k++)
            to[c * count + k] = (offsets){to[k].a + c, to[k].other + c * step};
    return (offset_list){to, channels * count};
}

/* Lists the pixels of a phase, or the corners of Winograd's tiles, in both patches. */
static offset_list list_pixels(const patch_job *job, const patch_worker *w, int64_t images,
                               int64_t phase) {
    const patch source = w->source, target = w->target;
    int64_t steps[2], source_steps[2], count = 0;
    for (int axis = 0; axis < 2; axis++) {
        steps[axis] = job->is_winograd ? 2 : job->phases[axis];
        source_steps[axis] = job->is_winograd              ? 2
                             : job->kind == INPUT_GRADIENT ? 1
                                                           : job->plan->stride[axis];
    }
    int64_t top = phase / job->phases[1], left = phase % job->phases[1];
    for (int64_t image = 0; image < images; image++)
        for (int64_t i = top, row = 0; i < target.rows; i += steps[0], row += source_steps[0]) {
            int64_t from = image * source.image + row * source.row;
            int64_t to = image * target.image + i * target.row;
            for (int64_t j = left; j < target.cols; j += steps[1]) {
                w->pixels[count++] = (offsets){from, to + j * target.pixel};
                from += source_steps[1] * source.pixel;
            }
        }
    return (offset_list){w->pixels, count};
}

static void pack_weight(const patch_job *job, const patch_worker *w) {
    int64_t taps = job->taps, width = round_up(w->channels, LANES);
    const real *group = job->w + w->group * job->target.channels * job->depth;
    if (job->kind != INPUT_GRADIENT || job->is_depthwise)
        copy_matrix(w->windows, job->slice, (matrix){group + w->first * job->depth, 1, job->depth},
                    job->depth, w->channels, width);
    else
        for (int64_t c = 0; c < job->source.channels; c++)
            copy_matrix(w->windows + c * taps * job->slice, job->slice,
                        (matrix){group + (c * job->target.channels + w->first) * taps, 1, taps},
                        taps, w->channels, width);
    if (job->is_winograd)
        transform_windows(&w->transformed, w->windows, job->kind == INPUT_GRADIENT);
}

/* Moves the slice's sums to a part of dw. Returns whether they are finite. */
static int unpack_weight(const patch_job *job, const patch_worker *w, int64_t part) {
    int64_t depth = job->depth, first = w->group * job->target.channels + w->first;
    real *whole = part ? job->more_parts + (part - 1) * job->plan->out_channels * depth : job->w;
    if (job->is_winograd) transform_to_windows(&w->transformed, w->windows);
    bits not_finite = {0};
    for (int64_t row = 0; row < depth; row++)
        for (int64_t j = 0; j < w->channels; j += LANES) {
            vec sum = v_load(w->windows + row * job->slice + j);
            not_finite |= (bits)(sum - sum);
        }
    copy_matrix(whole + first * depth, depth, (matrix){w->windows, 1, job->slice}, w->channels,
                depth, depth);
    return !v_any(not_finite != 0);
}

INLINE planes some_planes(planes all, int64_t image, int64_t images, int64_t first, int64_t count) {
    all.data += image * all.image + first * all.height * all.width;
    all.images = least(images, all.images - image), all.channels = count;
    return all;
}

static void place_patches(const patch_job *job, patch_worker *w, int64_t block) {
    patch *source = &w->source, *target = &w->target;
    int64_t whole = job->is_winograd ? 2 : 1;
    target->top = block / job->cuts[1] % job->cuts[0] * job->size[0];
    target->left = block % job->cuts[1] * job->size[1];
    target->rows = round_up(least(job->size[0], job->target.height - target->top), whole);
    target->cols = round_up(least(job->size[1], job->target.width - target->left), whole);
    source->top = source_start(job, 0, target->top);
    source->left = source_start(job, 1, target->left);
    source->rows = source_length(job, 0, target->rows);
    source->cols = source_length(job, 1, target->cols);
}

static void multiply_tiles(const patch_job *job, const patch_worker *w, offset_list corners,
                           int adds) {
    for (int64_t done = 0, n = w->buffer.tiles.count; done < corners.count; done += n) {
        offset_list some = {corners.at + done, least(n, corners.count - done)};
        if (job->kind == WEIGHT_GRADIENT)
            winograd_to_weight(&w->buffer, &w->transformed, &w->source, &w->target, some,
                               adds || done);
        else winograd_convolve(&w->buffer, &w->transformed, &w->source, &w->target, some);
    }
}

/* For dw, it `adds` to the sums so far. Returns whether what it stored was finite. */
static int convolve_block(const patch_job *job, patch_worker *w, int64_t block, int adds) {
    int64_t image = block / (job->cuts[0] * job->cuts[1]) * job->images;
    int64_t first = w->group * job->target.channels + w->first, inputs = job->source.channels;
    planes target = some_planes(job->target, image, job->images, first, w->channels);
    planes source = job->is_depthwise
                        ? some_planes(job->source, image, job->images, first, w->channels)
                        : some_planes(job->source, image, job->images, w->group * inputs, inputs);
    place_patches(job, w, block);
    load_patch(&w->source, &source);
    if (job->kind == WEIGHT_GRADIENT) load_patch(&w->target, &target);
    for (int64_t phase = 0; phase < job->phases[0] * job->phases[1]; phase++) {
        offset_list pixels = list_pixels(job, w, target.images, phase), taps = w->taps[phase];
        real *x = w->source.data, *y = w->target.data;
        indirect_product p = job->kind == WEIGHT_GRADIENT
                                 ? (indirect_product){w->windows, x, y, taps, pixels, adds}
                                 : (indirect_product){y, x, w->windows, pixels, taps, 0};
        if (job->is_winograd) multiply_tiles(job, w, pixels, adds);
        else multiply_indirectly(&p, round_up(w->channels, LANES), job->is_depthwise);
    }
    return job->kind == WEIGHT_GRADIENT ||
           store_patch(&w->target, &target, job->bias ? job->bias + first : NULL);
}

/* Takes the next whole vectors of `memory`, which is NULL while they are only being counted. */
INLINE void *take_bytes(char *memory, int64_t *used, int64_t bytes) {
    void *start = memory ? memory + *used : NULL;
    *used += round_up(bytes, 64);
    return start;
}

INLINE patch new_patch(int64_t rows, int64_t cols, int64_t pixel) {
    return (patch){.image = rows * cols * pixel, .row = cols * pixel, .pixel = pixel};
}

/* Returns the bytes that a worker needs. */
static int64_t lay_out_worker(const patch_job *job, patch_worker *w, char *memory) {
    int64_t used = 0, pixels = job->images * job->size[0] * job->size[1];
    int64_t inputs = job->source.channels, widest = most(job->source_pixel, job->slice);
    /* More tiles pay for adding to dw, while they fit in cache. */
    int is_doubled = job->kind == WEIGHT_GRADIENT && widest <= SLICE_CHANNELS / 2;
    int64_t tiles = is_doubled ? 2 * WINOGRAD_TILES : WINOGRAD_TILES;
    w->source = new_patch(source_length(job, 0, job->size[0]), source_length(job, 1, job->size[1]),
                          job->source_pixel);
    w->target = new_patch(job->size[0], job->size[1], job->slice);
    w->source.data = take_bytes(memory, &used, job->images * w->source.image * REAL_BYTES);
    w->target.data = take_bytes(memory, &used, job->images * w->target.image * REAL_BYTES);
    w->pixels = take_bytes(memory, &used, pixels * sizeof(offsets));
    w->taps[0].at = take_bytes(memory, &used, job->depth * sizeof(offsets));
    int64_t window_bytes = job->depth * job->slice * REAL_BYTES;
    if (!job->is_winograd) {
        w->windows = take_bytes(memory, &used, window_bytes);
        return used;
    }

    /* An odd number of vectors keeps the points out of each other's cache sets. */
    winograd_weight *u = &w->transformed;
    winograd_buffer *b = &w->buffer;
    *u = (winograd_weight){.channels = inputs, .step = (inputs * job->slice) | LANES};
    u->data = take_bytes(memory, &used, POINTS * u->step * REAL_BYTES);
    b->step = (tiles * widest) | LANES;
    int64_t matrices = job->kind == WEIGHT_GRADIENT ? 2 * POINTS : POINTS + 1;
    /* The windows are needed only before the first tile, or after the last. */
    b->points = w->windows =
        take_bytes(memory, &used, most(window_bytes, matrices * b->step * REAL_BYTES));
    b->tiles = (offset_list){take_bytes(memory, &used, tiles * sizeof(offsets)), tiles};
    b->channels = (offset_list){take_bytes(memory, &used, inputs * sizeof(offsets)), inputs};
    return used;
}

static void list_offsets(const patch_job *job, patch_worker *w) {
    if (job->is_winograd) {
        for (int64_t t = 0; t < w->buffer.tiles.count; t++)
            w->buffer.tiles.at[t] = (offsets){t * job->source_pixel, t * job->slice};
        for (int64_t c = 0; c < job->source.channels; c++)
            w->buffer.channels.at[c] = (offsets){c, c * job->slice};
        return;
    }
    offsets *next = w->taps[0].at;
    for (int64_t phase = 0; phase < job->phases[0] * job->phases[1]; phase++) {
        w->taps[phase] = list_taps(job, &w->source, phase, next);
        next += w->taps[phase].count;
    }
}

static int convolve_part(const patch_job *job, patch_worker *w, int64_t part) {
    int64_t begin = job->blocks * part / job->parts, end = job->blocks * (part + 1) / job->parts;
    for (int64_t block = begin; block < end; block++)
        if (!convolve_block(job, w, block, block > begin)) return 0;
    return job->kind != WEIGHT_GRADIENT || unpack_weight(job, w, part);
}

static void convolve_patches(const void *context, int64_t begin, int64_t end) {
    const patch_job *job = context;
    patch_worker w = {0};
    char *memory = pg_borrow(lay_out_worker(job, &w, NULL));
    if (!memory) return __atomic_store_n(job->failed, 1, __ATOMIC_RELAXED);
    lay_out_worker(job, &w, memory);
    list_offsets(job, &w);
    float_mode mode = flush_subnormals();
    for (int64_t task = begin; task < end; task++) {
        int64_t slice = task / job->parts, part = task % job->parts;
        if (task == begin || part == 0) {
            w.group = slice / job->slices, w.first = slice % job->slices * job->slice;
            w.channels = least(job->slice, job->target.channels - w.first);
            w.transformed.width = round_up(w.channels, LANES), w.transformed.row = job->slice;
            if (job->kind != WEIGHT_GRADIENT) pack_weight(job, &w);
        }
        if (convolve_part(job, &w, part)) continue;
        __atomic_store_n(job->not_finite, 1, __ATOMIC_RELAXED);
        break;
    }
    restore_float_mode(mode);
    pg_give_back(memory);
}

/* Adds the other parts of dw to the first. A task is a vector. */
static void add_weight_parts(const void *context, int64_t begin, int64_t end) {
    const patch_job *job = context;
    int64_t weights = job->plan->out_channels * job->depth;
    for (int64_t i = begin * LANES; i < end * LANES; i += LANES) {
        double totals[LANES] = {0};
        add_to_totals(totals, v_load_upto(job->w + i, weights - i));
        for (int64_t part = 1; part < job->parts; part++)
            add_to_totals(totals,
                          v_load_upto(job->more_parts + (part - 1) * weights + i, weights - i));
        v_store_upto(job->w + i, v_round_totals(totals), weights - i);
    }
}

INLINE int64_t all_slices(const patch_job *job) {
    return job->slices * (job->is_depthwise ? 1 : job->plan->groups);
}

/* The length of the fewest even pieces of about `limit`, as a multiple of `unit`. */
INLINE int64_t even_piece(int64_t length, int64_t limit, int64_t unit) {
    return round_up(ceil_div(length, ceil_div(length, most(1, limit))), unit);
}

/* A block fits in cache, pays for reading the weight, and leaves a few tasks, in rising priority.
 */
static void choose_patch_blocks(patch_job *job) {
    const pg_sliding_plan *p = job->plan;
    int64_t height = job->target.height, width = job->target.width, slices = all_slices(job);
    int64_t spread = job->kind == INPUT_GRADIENT ? 1 : p->stride[0] * p->stride[1];
    int64_t pixels = BLOCK_BYTES / REAL_BYTES / (job->source_pixel * spread + job->slice);
    int64_t all_pixels = p->batch * height * width;
    pixels = most(pixels, MIN_BLOCK_PIXELS * job->phases[0] * job->phases[1]);
    pixels = least(pixels, most(MIN_BLOCK_PIXELS / 2, all_pixels / ceil_div(4, slices)));
    int64_t rows = least(height, 4 * (window_span(p, 0) + 1) / 3); /* few would be mostly overlap */
    job->size[1] =
        even_piece(width, most(pixels / rows, 4 * LANES), job->is_winograd ? 2 : job->phases[1]);
    job->size[0] = even_piece(height, most(pixels / job->size[1], rows),
                              job->is_winograd ? 2 : job->phases[0]);
    job->cuts[0] = ceil_div(height, job->size[0]), job->cuts[1] = ceil_div(width, job->size[1]);
    job->images = even_piece(p->batch, pixels / (height * width), 1);
    job->parts = job->blocks = ceil_div(p->batch, job->images) * job->cuts[0] * job->cuts[1];
    if (job->kind != WEIGHT_GRADIENT) return;
    int64_t parts = least(ceil_div(MAX_WEIGHT_PARTS, slices), all_pixels / PIXELS_PER_PART);
    parts = slices % 2 ? most(2, parts / 2 * 2) : most(1, parts); /* an even number of tasks */
    job->parts = least(job->blocks, most(parts, ceil_div(job->blocks, BLOCKS_PER_PART)));
}

INLINE planes group_planes(real *data, int64_t images, int64_t channels, int64_t groups,
                           const int64_t *size) {
    return (planes){data,    images,  channels / groups,
                    size[0], size[1], channels * size[0] * size[1]};
}

static patch_job plan_patches(const pg_sliding_plan *p, enum convolution_kind kind, int is_winograd,
                              real *x, real *y) {
    patch_job job = {p, kind, is_winograd, .taps = p->window[0] * p->window[1], .phases = {1, 1}};
    job.is_depthwise = p->groups > 1 && p->groups == p->channels && p->groups == p->out_channels;
    int64_t groups = job.is_depthwise ? 1 : p->groups;
    planes xs = group_planes(x, p->batch, p->channels, groups, p->in);
    planes ys = group_planes(y, p->batch, p->out_channels, groups, p->out);
    job.source = kind == INPUT_GRADIENT ? ys : xs, job.target = kind == INPUT_GRADIENT ? xs : ys;
    if (kind == INPUT_GRADIENT) job.phases[0] = p->stride[0], job.phases[1] = p->stride[1];
    job.depth = job.taps * (job.is_depthwise ? 1 : job.source.channels);
    job.slice = even_piece(job.target.channels, job.is_depthwise ? LANES : SLICE_CHANNELS, LANES);
    job.slices = ceil_div(job.target.channels, job.slice);
    job.source_pixel = job.is_depthwise ? job.slice : round_up(job.source.channels, LANES);
    choose_patch_blocks(&job);
    return job;
}

INLINE int suits_patches(const pg_sliding_plan *p) {
    int64_t channels = most(p->channels, p->out_channels) / p->groups;
    return p->stride[0] * p->stride[1] <= MAX_PHASES &&
           channels * p->window[0] * p->window[1] <= MAX_PATCH_DEPTH;
}

INLINE int suits_winograd(const pg_sliding_plan *p) {
    for (int axis = 0; axis < 2; axis++)
        if (p->window[axis] != 3 || p->stride[axis] != 1 || p->dilation[axis] != 1) return 0;
    return p->groups < p->channels;
}

/* An estimate of the cycles on one core, or infinity if a patch would be too large. */
static double patch_cycles(const patch_job *job) {
    double source =
        (double)source_length(job, 0, job->size[0]) * source_length(job, 1, job->size[1]);
    double pixels = (double)job->size[0] * job->size[1], inputs = (double)job->source_pixel / LANES;
    double values = job->images * (source * job->source_pixel + pixels * job->slice);
    if (values * REAL_BYTES > MAX_PATCH_BYTES) return INFINITY;
    double vectors = (double)round_up(job->target.channels, LANES) / LANES / job->slices;
    double terms = job->is_winograd ? 4.0 * job->source.channels
                                    : (double)job->depth / job->phases[0] / job->phases[1];
    /* Two FMAs a cycle, but one vector of channels waits for its loads. The rest is measured. */
    double each = vectors * (terms * (vectors > 1 ? 0.52 : 0.62) + 6);
    if (job->is_winograd) each += 6 * (inputs + vectors);
    double image = (pixels * each + source * inputs * 4) * job->cuts[0] * job->cuts[1];
    double packing = vectors * job->depth * (job->is_winograd ? 14 : 7);
    return (image * job->plan->batch + packing + 500) * all_slices(job);
}

/* Unless it `is_finite`, the result is unfinished. */
static int convolve_by_patches(patch_job job, int *is_finite) {
    int failed = 0, not_finite = 0;
    int64_t weights = job.plan->out_channels * job.depth;
    int has_parts = job.kind == WEIGHT_GRADIENT && job.parts > 1;
    if (has_parts &&
        !(job.more_parts = pg_borrow_from_heap((job.parts - 1) * weights * REAL_BYTES)))
        return PG_NO_MEMORY;
    job.failed = &failed, job.not_finite = &not_finite;
    pg_parallel_evenly(convolve_patches, &job, all_slices(&job) * job.parts, patch_cycles(&job));
    if (has_parts && !failed && !not_finite)
        pg_parallel(add_weight_parts, &job, ceil_div(weights, LANES),
                    (double)(weights * job.parts) * 4 / LANES);
    pg_give_back(job.more_parts);
    *is_finite = !not_finite;
    return failed ? PG_NO_MEMORY : PG_OK;
}
