/* Copies from any dtype to any other, and the casts that make indices. */
#include "common.h"

#define CAST_CHUNK 512

/* C leaves NaN and overflow undefined. This is what x86 gives, and so what NumPy gives there. */
INLINE int64_t truncated(enum pg_type to, double x) {
    if (to == PG_BOOL) return x != 0;
    if (to == PG_UINT64 && x >= 0x1p63) return x < 0x1p64 ? (int64_t)(uint64_t)x : 0;
    if (to == PG_UINT32 || type_bytes[to] == 8) return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN;
    return fabs(x) < 0x1p31 ? (int32_t)x : INT32_MIN;
}

INLINE void cast_typed(enum pg_type to, enum pg_type from, char *restrict out,
                       const char *restrict x, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (to == PG_FLOAT64) ((double *)out)[i] = load_double(from, x, i);
        else if (to != PG_FLOAT32)
            store_integer(to, out, i,
                          is_float(from) ? truncated(to, load_double(from, x, i))
                                         : load_integer(from, x, i));
        /* By way of a double, a 64-bit integer would be rounded twice. */
        else if (from == PG_UINT64) ((float *)out)[i] = (float)((const uint64_t *)x)[i];
        else if (is_float(from)) ((float *)out)[i] = (float)load_double(from, x, i);
        else ((float *)out)[i] = (float)load_integer(from, x, i);
    }
}

INLINE void cast_from(enum pg_type to, enum pg_type from, char *out, const char *x, int64_t count) {
    switch (to) { /* the sign of an integer result matters only to a float */
    case PG_INT8:
    case PG_UINT8: return cast_typed(PG_UINT8, from, out, x, count);
    case PG_INT16:
    case PG_UINT16: return cast_typed(PG_UINT16, from, out, x, count);
    case PG_INT32:
        if (is_float(from)) return cast_typed(PG_INT32, from, out, x, count);
        __attribute__((fallthrough));
    case PG_UINT32: return cast_typed(PG_UINT32, from, out, x, count);
    case PG_INT64:
        if (is_float(from)) return cast_typed(PG_INT64, from, out, x, count);
        __attribute__((fallthrough));
    case PG_UINT64: return cast_typed(PG_UINT64, from, out, x, count);
    case PG_BOOL: return cast_typed(PG_BOOL, from, out, x, count);
    case PG_FLOAT32: return cast_typed(PG_FLOAT32, from, out, x, count);
    case PG_FLOAT64: return cast_typed(PG_FLOAT64, from, out, x, count);
    }
}

static void cast_run(enum pg_type to, enum pg_type from, char *out, const char *x, int64_t count) {
#define CASE(type)                                                                                 \
    case type: return cast_from(to, type, out, x, count);
    switch (from) { EACH_TYPE(CASE) }
#undef CASE
}

INLINE void move_sized(int64_t bytes, operand to, operand from, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++) {
        char *restrict out = to.data + i * to.row * bytes;
        const char *restrict x = from.data + i * from.row * bytes;
        if (to.col == 1 && from.col == 1) memcpy(out, x, (size_t)(cols * bytes));
        else if (to.col == 1 && from.col == 0)
            for (int64_t j = 0; j < cols; j++) memcpy(out + j * bytes, x, (size_t)bytes);
        else
            _Pragma("GCC unroll 4") for (int64_t j = 0; j < cols; j++)
                memcpy(out + j * to.col * bytes, x + j * from.col * bytes, (size_t)bytes);
    }
}

static void move(operand to, operand from, int64_t rows, int64_t cols) {
    switch (type_bytes[to.type]) { /* a constant size makes memcpy one move */
    case 1: return move_sized(1, to, from, rows, cols);
    case 2: return move_sized(2, to, from, rows, cols);
    case 4: return move_sized(4, to, from, rows, cols);
    default: return move_sized(8, to, from, rows, cols);
    }
}

void pg_cast(operand to, operand from, int64_t rows, int64_t cols) {
    if (to.data == from.data) return; /* x.copy_(x): Python copies any other that overlaps */
    if (to.type == from.type) return move(to, from, rows, cols);
    if (is_one_run(to, rows, cols) && is_one_run(from, rows, cols))
        return cast_run(to.type, from.type, to.data, from.data, rows * cols);
    _Alignas(64) char before[CAST_CHUNK * 8], after[CAST_CHUNK * 8];
    int64_t band = most(1, CAST_CHUNK / cols);
    for (int64_t i = 0; i < rows; i += band)
        for (int64_t j = 0; j < cols; j += CAST_CHUNK) {
            int64_t height = least(band, rows - i), width = least(CAST_CHUNK, cols - j);
            move((operand){before, from.type, width, 1}, operand_from(from, i, j), height, width);
            cast_run(to.type, from.type, after, before, height * width);
            move(operand_from(to, i, j), (operand){after, to.type, width, 1}, height, width);
        }
}

int pg_kernel_to_indices(const void *arguments, char *const *data) {
    const pg_check_plan plan = *(const pg_check_plan *)arguments;
    double values[CAST_CHUNK];
    for (int64_t first = 0; first < plan.count; first += CAST_CHUNK) {
        int64_t count = least(CAST_CHUNK, plan.count - first), *out = (int64_t *)data[0] + first;
        cast_run(PG_FLOAT64, plan.type, (char *)values, data[1] + first * type_bytes[plan.type],
                 count);
        for (int64_t i = 0; i < count; i++) {
            double x = values[i];
            out[i] = truncated(PG_INT64, x);
            if (x >= plan.low && x <= plan.high && (double)out[i] == x) continue;
            if (!plan.has_ignored || x != (double)plan.ignored) return PG_OUT_OF_RANGE;
        }
    }
    return PG_OK;
}

/* Where Python puts one end of a slice. */
static int64_t slice_end(const char *end, int64_t length) {
    int64_t place = *(const int64_t *)end;
    return place < 0 ? most(place + length, 0) : least(place, length);
}

int pg_kernel_slice_indices(const void *arguments, char *const *data) {
    const pg_slice_plan plan = *(const pg_slice_plan *)arguments;
    int64_t start = slice_end(data[1], plan.length), stop = slice_end(data[2], plan.length);
    if (stop - start != plan.width) return PG_OUT_OF_RANGE;
    for (int64_t i = 0; i < plan.count; i++) ((int64_t *)data[0])[i] = least(start + i, stop - 1);
    return PG_OK;
}
