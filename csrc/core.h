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

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

INLINE int64_t pg_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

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
int pg_threads_for(double cycles);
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

/* Another library may have changed the caller's mode. Every thread computes in the standard one, so
 * that no result depends on who ran it. Setting the mode is slow, even to itself. */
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
