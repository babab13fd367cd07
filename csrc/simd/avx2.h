#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,prfchw"))), apply_to = function)
#define CLANG_TARGET_PUSHED
#else
#pragma GCC target("avx2,fma,prfchw")
#endif

#define VECTOR_BYTES 32
#define TILE_SUMS 12
#define TILE_VECTORS 2
#include "types.h"

#define AVX2(name) BY_WIDTH(_mm256_##name##_ps, _mm256_##name##_pd)

INLINE vec v_fma(vec a, vec b, vec c) { return AVX2(fmadd)(a, b, c); }
INLINE vec v_sqrt(vec x) { return AVX2(sqrt)(x); }
INLINE vec v_larger(vec a, vec b) { return AVX2(max)(a, b); }
INLINE vec v_smaller(vec a, vec b) { return AVX2(min)(a, b); }
INLINE int v_any(bits m) { return AVX2(movemask)((vec)m) != 0; }

#define HAS_PARTS
INLINE __m256i first_lanes(int64_t n) {
    __m256i words = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)n * REAL_BITS / 32), words);
}
INLINE vec v_load_part(const real *p, int64_t n) { return AVX2(maskload)(p, first_lanes(n)); }
INLINE void v_store_part(real *p, vec x, int64_t n) { AVX2(maskstore)(p, first_lanes(n), x); }

#define HAS_LANE_BITS
INLINE uint64_t v_lane_bits(bits m) { return (unsigned)AVX2(movemask)((vec)m); }

#define HAS_BOOLS
INLINE void v_store_bools(uint8_t *p, bits m, int64_t n) {
    uint64_t set = v_lane_bits(m);
    /* Copy the bits to every byte, keep bit i in byte i, and carry it up to that byte's top. */
    uint64_t spread = (set * 0x0101010101010101 & 0x8040201008040201) + 0x7f7f7f7f7f7f7f7f;
    uint64_t bools = spread >> 7 & 0x0101010101010101;
    memcpy(p, &bools, (size_t)n);
}
