/* What the parts of the C core share, and Python does not see. */
#ifndef PG_CORE_H
#define PG_CORE_H

/* Python passes NumPy's `long` as int64. Where this fails, setup.py falls back to NumPy. */
#if !defined(__GNUC__) || !defined(__LP64__)
#error "the C core needs a 64-bit POSIX system, and gcc or clang"
#endif

#include <fenv.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "pygrad.h"

#define INLINE static inline __attribute__((always_inline))

#if defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 13)
#define CAN_COMPILE_BFLOAT16 1
#else
#define CAN_COMPILE_BFLOAT16 0
#endif
int pg_has_amx(void); /* whether this process may multiply bfloat16 in tile registers */

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

INLINE int64_t pg_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The offset of the index-th element, in C order, of an array with these strides. */
INLINE int64_t offset_of(int64_t index, int ndim, const int64_t *shape, const int64_t *strides) {
    int64_t offset = 0;
    for (int d = ndim - 1; d > 0; index /= shape[d--]) offset += index % shape[d] * strides[d];
    return ndim ? offset + index * strides[0]
                : 0; /* a division is slow, and the last is not needed */
}

static const int64_t type_bytes[] = {
    [PG_FLOAT32] = 4, [PG_FLOAT64] = 8, [PG_BOOL] = 1,   [PG_INT8] = 1,
    [PG_UINT8] = 1,   [PG_INT16] = 2,   [PG_UINT16] = 2, [PG_INT32] = 4,
    [PG_UINT32] = 4,  [PG_INT64] = 8,   [PG_UINT64] = 8};

/* A strided matrix of any type. */
typedef struct {
    char *data;
    enum pg_type type;
    int64_t row, col;
} operand;

INLINE operand operand_from(operand x, int64_t i, int64_t j) {
    x.data += (i * x.row + j * x.col) * type_bytes[x.type];
    return x;
}

INLINE int is_one_run(operand x, int64_t rows, int64_t cols) {
    return (cols == 1 || x.col == 1) && (rows == 1 || x.row == cols);
}

/* Operand k of a map from row i and column j on, in one matrix of its last two dimensions. */
INLINE operand map_operand(const pg_map_plan *plan, char *const *data, int k, int64_t outer,
                           int64_t i, int64_t j) {
    const int64_t *strides = plan->strides[k];
    int down = plan->ndim - 2;
    char *start =
        data[k] + offset_of(outer, down, plan->shape, strides) * type_bytes[plan->types[k]];
    return operand_from((operand){start, plan->types[k], strides[down], strides[down + 1]}, i, j);
}

void pg_cast(operand to, operand from, int64_t rows, int64_t cols);

/* One build of the kernels: an ISA and a dtype. Both lists end with a NULL name. */
typedef struct {
    const char *name;
    pg_kernel kernel;
} pg_named_kernel;

typedef struct {
    const pg_named_kernel *kernels;
    const pg_function *functions;
} pg_build;

/* Run task(context, begin, end) over ranges that cover [0, count). `cycles` estimates the whole
 * job on one core. No result may depend on where the ranges are cut. */
typedef void (*pg_task)(const void *context, int64_t begin, int64_t end);
void pg_parallel(pg_task task, const void *context, int64_t count, double cycles);
/* The same with one range a thread, for a task that is faster on long ranges. */
void pg_parallel_evenly(pg_task task, const void *context, int64_t count, double cycles);
/* Each level makes this thread's jobs need four times the cycles before they are shared.
 * At -1, even a small job is shared, which pays if its data is already on both cores. */
void pg_set_grain_level(int level);

int pg_kernel_loop(const void *plan, char *const *data);

/* This thread's working memory. Never NULL inside a kernel or a task. The kernels that run on the
 * tiles of a fused loop keep to its first half, and the tiles lie in the second. */
#define PG_SCRATCH_BYTES (2 << 20)
char *pg_scratch(void);

INLINE void *pg_allocate(int64_t bytes) {
    void *memory;
    return posix_memalign(&memory, 64, (size_t)most(bytes, 64)) ? NULL : memory;
}

/* Aligned memory to give back, or NULL. glibc's posix_memalign often cannot reuse the block that it
 * has just freed, so a kernel would fault in new pages on many calls. */
INLINE void *pg_borrow_from_heap(int64_t bytes) {
    char *block = malloc((size_t)bytes + 64);
    if (!block) return NULL;
    void **start = (void **)(block + 64 - (uintptr_t)block % 64);
    start[-1] = block;
    return start;
}

/* Working memory of any size, or NULL: the scratch memory if that will do. */
INLINE void *pg_borrow(int64_t bytes) {
    return bytes <= PG_SCRATCH_BYTES / 2 ? pg_scratch() : pg_borrow_from_heap(bytes);
}

INLINE void pg_give_back(void *memory) {
    if (memory && memory != pg_scratch()) free(((void **)memory)[-1]);
}

/* Returns the indices of the keys from least to greatest, with equal ones in their own order. The
 * keys are at the start of `scratch`, which has room for four times as many. */
const uint64_t *pg_stable_order(uint64_t *scratch, int64_t count, int64_t key_bytes);

/* The settings of this thread's floating-point unit. */
typedef uint64_t float_mode;
#if defined(__x86_64__)
#include <xmmintrin.h>
#define FLUSHING 0x8040 /* flush to zero, denormals are zero */
#define STANDARD_MODE 0x1f80
#define MODE_SETTINGS 0xffc0 /* the other bits record what has happened */
INLINE float_mode current_float_mode(void) { return _mm_getcsr(); }
INLINE void restore_float_mode(float_mode mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define FLUSHING (1 << 24)
#define STANDARD_MODE 0
#define MODE_SETTINGS UINT64_MAX
INLINE float_mode current_float_mode(void) {
    float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
INLINE void restore_float_mode(float_mode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#define FLUSHING 0
#define STANDARD_MODE FE_TONEAREST
#define MODE_SETTINGS UINT64_MAX
INLINE float_mode current_float_mode(void) { return (float_mode)fegetround(); }
INLINE void restore_float_mode(float_mode mode) { fesetround((int)mode); }
#endif

/* The standard mode rounds to nearest and keeps subnormals.
 * Another library may have changed the caller's mode. Every thread computes in the standard one, so
 * that no result depends on who ran it. Even setting the same mode again is slow. */
INLINE int is_standard(float_mode mode) { return (mode & MODE_SETTINGS) == STANDARD_MODE; }
INLINE float_mode enter_standard_mode(void) {
    float_mode mode = current_float_mode();
    if (!is_standard(mode)) restore_float_mode(STANDARD_MODE);
    return mode;
}
INLINE void leave_standard_mode(float_mode before) {
    if (!is_standard(before)) restore_float_mode(before);
}

/* Arithmetic on subnormals can be a hundred times slower, and decaying moments reach them.
 * Returns the mode to restore. */
INLINE float_mode flush_subnormals(void) {
    float_mode mode = current_float_mode();
    restore_float_mode(mode | FLUSHING);
    return mode;
}

#endif
