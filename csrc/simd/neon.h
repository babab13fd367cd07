#include <arm_neon.h>

#define VECTOR_BYTES 16
#define TILE_SUMS 20 /* with five rows, each in a register of its own, and four vectors of b */
#define TILE_VECTORS 4
#include "types.h"

#define NEON(name) BY_WIDTH(name##_f32, name##_f64)
typedef BY_WIDTH(float32x4_t, float64x2_t) neon;

INLINE vec v_fma(vec a, vec b, vec c) { return (vec)NEON(vfmaq)((neon)c, (neon)a, (neon)b); }
INLINE vec v_sqrt(vec x) { return (vec)NEON(vsqrtq)((neon)x); }
INLINE vec v_larger(vec a, vec b) {
    return (vec)NEON(vbslq)(NEON(vcgtq)((neon)a, (neon)b), (neon)a, (neon)b);
}
INLINE vec v_smaller(vec a, vec b) {
    return (vec)NEON(vbslq)(NEON(vcltq)((neon)a, (neon)b), (neon)a, (neon)b);
}
INLINE int v_any(bits m) { return vmaxvq_u32((uint32x4_t)m) != 0; }
