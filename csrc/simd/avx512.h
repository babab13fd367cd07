#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma"))), \
                             apply_to = function)
#define CLANG_TARGET_PUSHED
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,fma")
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

#define HAS_PARTS
INLINE vec v_load_part(const real *p, int64_t n) { return AVX512(maskz_loadu)((1u << n) - 1, p); }
INLINE void v_store_part(real *p, vec x, int64_t n) { AVX512(mask_storeu)(p, (1u << n) - 1, x); }
