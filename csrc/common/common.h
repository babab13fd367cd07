/* The kernels that are compiled once, as they depend on neither the ISA nor the float type.
 *
 * A loop over any dtype is an INLINE function that takes the type. A switch calls it with each type
 * as a constant, so the compiler makes a typed loop of each case. */
#include "../core.h"

// clang-format off
#define EACH_INTEGER_TYPE(F) \
    F(PG_BOOL) F(PG_INT8) F(PG_UINT8) F(PG_INT16) F(PG_UINT16) \
    F(PG_INT32) F(PG_UINT32) F(PG_INT64) F(PG_UINT64)
#define EACH_TYPE(F) F(PG_FLOAT32) F(PG_FLOAT64) EACH_INTEGER_TYPE(F)
// clang-format on

INLINE int is_float(enum pg_type type) { return type == PG_FLOAT32 || type == PG_FLOAT64; }
INLINE int is_signed(enum pg_type type) {
    return type == PG_INT8 || type == PG_INT16 || type == PG_INT32 || type == PG_INT64;
}

/* A uint64 keeps its bits. Any byte but 0 is true, as it is to NumPy. */
INLINE int64_t load_integer(enum pg_type type, const char *x, int64_t i) {
    switch (type) {
    case PG_BOOL: return x[i] != 0;
    case PG_INT8: return ((const int8_t *)x)[i];
    case PG_UINT8: return ((const uint8_t *)x)[i];
    case PG_INT16: return ((const int16_t *)x)[i];
    case PG_UINT16: return ((const uint16_t *)x)[i];
    case PG_INT32: return ((const int32_t *)x)[i];
    case PG_UINT32: return ((const uint32_t *)x)[i];
    default: return ((const int64_t *)x)[i];
    }
}

/* Keeps the low bits, so arithmetic wraps around. */
INLINE void store_integer(enum pg_type type, char *x, int64_t i, int64_t value) {
    if (type == PG_BOOL) x[i] = value != 0;
    else if (type_bytes[type] == 1) ((uint8_t *)x)[i] = (uint8_t)value;
    else if (type_bytes[type] == 2) ((uint16_t *)x)[i] = (uint16_t)value;
    else if (type_bytes[type] == 4) ((uint32_t *)x)[i] = (uint32_t)value;
    else ((int64_t *)x)[i] = value;
}

INLINE double load_double(enum pg_type type, const char *x, int64_t i) {
    if (type == PG_FLOAT32) return ((const float *)x)[i];
    if (type == PG_FLOAT64) return ((const double *)x)[i];
    return type == PG_UINT64 ? (double)((const uint64_t *)x)[i] : (double)load_integer(type, x, i);
}

int pg_kernel_map_integers(const void *plan, char *const *data);
int pg_kernel_reduce_integers(const void *plan, char *const *data);
int pg_kernel_accumulate_integers(const void *plan, char *const *data);
int pg_kernel_to_indices(const void *plan, char *const *data);
int pg_kernel_slice_indices(const void *plan, char *const *data);
int pg_kernel_find_extreme(const void *plan, char *const *data);
int pg_kernel_sort(const void *plan, char *const *data);
int pg_kernel_argsort(const void *plan, char *const *data);
int pg_kernel_multinomial(const void *plan, char *const *data);
