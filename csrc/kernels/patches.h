/* A patch is a rectangle of a few images, copied so that the channels come last. A vector then
 * holds channels of one pixel, and is full whatever the size of the image. */

/* Some channels of some images, as they lie in a tensor. */
typedef struct {
    real *data;
    int64_t images, channels, height, width;
    int64_t image; /* from one to the next */
} planes;

typedef struct {
    real *data;
    int64_t image, row, pixel; /* from one to the next; a pixel is whole vectors */
    int64_t top, left;         /* where it starts in the image, which may be outside */
    int64_t rows, cols;
} patch;

/* Walks through the pixels of a patch that lie inside the image, row by row. */
typedef struct {
    real *at;
    int64_t left_in_row, cols, pixel, gap;
} pixel_cursor;

INLINE real *next_pixel(pixel_cursor *cursor) {
    real *at = cursor->at;
    cursor->at += cursor->pixel;
    if (--cursor->left_in_row == 0) cursor->left_in_row = cursor->cols, cursor->at += cursor->gap;
    return at;
}

/* Transposes up to LANES pixels of up to LANES channels into a patch. */
INLINE void load_square(pixel_cursor *to, const real *x, int64_t plane, int64_t channels,
                        int64_t pixels) {
    vec square[LANES];
    unrolled_for (int c = 0; c < LANES; c++, x += plane)
        square[c] = c < channels ? v_load_upto(x, pixels) : v_all(0);
    v_transpose(square);
    unrolled_for (int i = 0; i < LANES; i++)
        if (i < pixels) v_store(next_pixel(to), square[i]);
}

/* The reverse, with a bias. Returns bits that are 0 if all the values were finite. */
INLINE bits store_square(pixel_cursor *from, real *x, int64_t plane, int64_t channels,
                         int64_t pixels, vec bias) {
    vec square[LANES];
    bits not_finite = {0};
    unrolled_for (int i = 0; i < LANES; i++) {
        vec value = i < pixels ? v_load(next_pixel(from)) : v_all(0);
        not_finite |= (bits)(value - value), square[i] = value + bias;
    }
    v_transpose(square);
    unrolled_for (int c = 0; c < LANES; c++, x += plane)
        if (c < channels) v_store_upto(x, square[c], pixels);
    return not_finite;
}

/* Moves the pixels that lie in both. Returns whether those that went outwards were finite. */
INLINE int move_patch(int outwards, const patch *p, const planes *x, const real *biases) {
    int64_t top = most(p->top, 0), rows = least(p->top + p->rows, x->height) - top;
    int64_t left = most(p->left, 0), cols = least(p->left + p->cols, x->width) - left;
    if (rows <= 0 || cols <= 0) return 1;
    int64_t plane = x->height * x->width, run = cols == x->width ? rows * cols : cols;
    real *corner = p->data + (top - p->top) * p->row + (left - p->left) * p->pixel;
    bits not_finite = {0};
    for (int64_t image = 0; image < x->images; image++)
        for (int64_t c = 0; c < x->channels; c += LANES) {
            pixel_cursor cursor = {corner + image * p->image + c, cols, cols, p->pixel,
                                   p->row - cols * p->pixel};
            real *line = x->data + image * x->image + c * plane + top * x->width + left;
            int64_t channels = x->channels - c;
            vec bias = biases ? v_load_upto(biases + c, channels) : v_all(0);
            for (int64_t done = 0; done < rows * cols; done += run, line += x->width)
                for (int64_t j = 0; j < run; j += LANES) {
                    int is_whole = channels >= LANES && run - j >= LANES;
                    if (outwards && is_whole)
                        not_finite |= store_square(&cursor, line + j, plane, LANES, LANES, bias);
                    else if (outwards)
                        not_finite |=
                            store_square(&cursor, line + j, plane, channels, run - j, bias);
                    else if (is_whole) load_square(&cursor, line + j, plane, LANES, LANES);
                    else load_square(&cursor, line + j, plane, channels, run - j);
                }
        }
    return !v_any(not_finite != 0);
}

INLINE void clear_pixels(const patch *p, real *row, int64_t begin, int64_t end) {
    for (int64_t j = begin * p->pixel; j < end * p->pixel; j += LANES) {
        v_store(row + j, v_all(0));
        __asm__(""); /* a call of memset would cost more than these few stores */
    }
}

/* What lies outside the image, or past its last channel, is 0. */
static void load_patch(const patch *p, const planes *x) {
    int64_t before = least(p->cols, -p->left), after = most(0, x->width - p->left);
    for (int64_t image = 0; image < x->images; image++)
        for (int64_t i = 0; i < p->rows; i++) {
            real *row = p->data + image * p->image + i * p->row;
            int is_inside = p->top + i >= 0 && p->top + i < x->height;
            if (is_inside) clear_pixels(p, row, 0, before);
            clear_pixels(p, row, is_inside ? after : 0, p->cols);
        }
    move_patch(0, p, x, NULL);
}

/* Returns whether all the values were finite, before their bias. */
static int store_patch(const patch *p, const planes *x, const real *biases) {
    return move_patch(1, p, x, biases);
}
