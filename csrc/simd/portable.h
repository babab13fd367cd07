/* No intrinsics: the compiler maps 16-byte vectors to whatever the baseline ISA has. */
#define VECTOR_BYTES 16
#define TILE_SUMS 10
#define TILE_VECTORS 2
#include "types.h"

/* Every wheel holds this build and few CPUs run it, so the ends of rows are not inlined. */
#define PART_FUNCTION static __attribute__((noinline))

/* An algorithm that relies on a fused result must ask this. */
#define ROUNDS_TWICE 1
INLINE vec v_fma(vec a, vec b, vec c) { return a * b + c; }

INLINE vec v_sqrt(vec x) {
    for (int i = 0; i < LANES; i++) x[i] = BY_WIDTH(sqrtf, sqrt)(x[i]);
    return x;
}

INLINE vec v_larger(vec a, vec b) { return (vec)(((a > b) & (bits)a) | (~(a > b) & (bits)b)); }
INLINE vec v_smaller(vec a, vec b) { return (vec)(((a < b) & (bits)a) | (~(a < b) & (bits)b)); }

INLINE int v_any(bits m) {
    real_bits any = 0;
    for (int i = 0; i < LANES; i++) any |= m[i];
    return any != 0;
}
