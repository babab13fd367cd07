#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(                                                                      \
    __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,prfchw"))), apply_to = function)
#define CLANG_TARGET_PUSHED
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,fma,prfchw")
#endif

#define VECTOR_BYTES 64
#define TILE_SUMS 24   /* registers that a matmul tile may fill */
#define TILE_VECTORS 4 /* its greatest width */
#include "types.h"

#define AVX512(name) BY_WIDTH(_mm512_##name##_ps, _mm512_##name##_pd)

INLINE vec v_fma(vec a, vec b, vec c) { return AVX512(fmadd)(a, b, c); }
INLINE vec v_sqrt(vec x) { return AVX512(sqrt)(x); }
INLINE vec v_larger(vec a, vec b) { return AVX512(max)(a, b); }
INLINE vec v_smaller(vec a, vec b) { return AVX512(min)(a, b); }
INLINE int v_any(bits m) { return _mm512_test_epi32_mask((__m512i)m, (__m512i)m) != 0; }

#define HAS_SCALE
INLINE vec v_scale(vec x, vec n) { return AVX512(scalef)(x, n); }

#define HAS_SPLIT
INLINE vec v_split(vec x, vec *n) {
    vec m = AVX512(getmant)(x, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_zero);
    *n = (vec)AVX512(getexp)(x) - (vec)AVX512(getexp)(m);
    return m;
}

#define HAS_PARTS
#define HAS_MASKED_LOADS 1 /* a partial load is cheaper than packing */
INLINE vec v_load_part(const real *p, int64_t n) { return AVX512(maskz_loadu)((1u << n) - 1, p); }
INLINE void v_store_part(real *p, vec x, int64_t n) { AVX512(mask_storeu)(p, (1u << n) - 1, x); }

#define HAS_BOOLS
INLINE void v_store_bools(uint8_t *p, bits m, int64_t n) {
    __mmask16 set = BY_WIDTH(_mm512_movepi32_mask, _mm512_movepi64_mask)((__m512i)m);
    _mm_mask_storeu_epi8(p, (__mmask16)((1u << n) - 1), _mm_maskz_set1_epi8(set, 1));
}

#define HAS_LANE_BITS
INLINE uint64_t v_lane_bits(bits m) {
    return BY_WIDTH(_mm512_movepi32_mask, _mm512_movepi64_mask)((__m512i)m);
}

/* Not every CPU with AVX-512 has these, and pg_has_bfloat16 tells. They are in assembly so that the
 * code around them is still compiled for all such CPUs. A vec holds two bfloat16 in each lane. */
#if REAL_BITS == 32 && CAN_COMPILE_BFLOAT16
#define HAS_BFLOAT16 1
INLINE vec v_to_bfloat16(vec low, vec high) { /* to nearest, ties to even */
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(low) : "v"(low), "v"(high));
    return low;
}

/* Lane i holds even[i] and odd[i]. */
INLINE vec v_zip_bfloat16(vec even, vec odd) {
    bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    bits order = lanes | (lanes + LANES) << 16;
    return (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)v_to_bfloat16(even, odd));
}

/* Adds both products of each lane to its float32 sum. */
INLINE vec v_dot_bfloat16(vec a, vec b, vec sum) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#endif
