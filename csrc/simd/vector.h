/* Vector operations written once over an ISA's header.
 *
 * That header gives v_fma, v_sqrt, v_any, and v_larger and v_smaller, which return their second
 * argument if either is NaN. It may also give faster forms of the blocks under #ifndef. */

/* For a loop of constant length, whose arrays must stay in registers. */
#define unrolled_for _Pragma("GCC unroll 32") for

typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

INLINE vec v_load(const real *p) { return *(const unaligned_vec *)p; }
/* The compiler may not reorder these. The hardware prefetches well only for rising addresses. */
INLINE vec v_load_in_order(const real *p) { return *(const volatile unaligned_vec *)p; }
INLINE void v_store(real *p, vec x) { *(unaligned_vec *)p = x; }
INLINE vec v_all(real x) { return x - (vec){0}; } /* adding zero would lose the sign of -0 */

#ifndef HAS_MASKED_LOADS
#define HAS_MASKED_LOADS 0
#endif

#ifndef HAS_BFLOAT16
#define HAS_BFLOAT16 0
#endif

#ifndef ROUNDS_TWICE
#define ROUNDS_TWICE 0
#endif

#ifndef HAS_PARTS
#ifndef PART_FUNCTION
#define PART_FUNCTION INLINE
#endif
/* The first n lanes. The others load as zero, and their memory is never touched. */
PART_FUNCTION vec v_load_part(const real *p, int64_t n) {
    vec x = {0};
    unrolled_for (int i = 0; i < LANES; i++)
        if (i < n) x[i] = p[i];
    return x;
}

PART_FUNCTION void v_store_part(real *p, vec x, int64_t n) {
    unrolled_for (int i = 0; i < LANES; i++)
        if (i < n) p[i] = x[i];
}
#endif

#ifndef HAS_LANE_BITS
/* Bit i is set if lane i of the mask is. */
INLINE uint64_t v_lane_bits(bits m) {
    uint64_t set = 0;
    unrolled_for (int i = 0; i < LANES; i++) set |= (uint64_t)(m[i] & 1) << i;
    return set;
}
#endif

#ifndef HAS_BOOLS
INLINE void v_store_bools(uint8_t *p, bits m, int64_t n) {
    unrolled_for (int i = 0; i < LANES; i++)
        if (i < n) p[i] = m[i] & 1;
}
#endif

/* Loads and stores for any n >= 0. */
INLINE vec v_load_upto(const real *p, int64_t n) {
    return n >= LANES ? v_load(p) : v_load_part(p, n);
}

INLINE void v_store_upto(real *p, vec x, int64_t n) {
    if (n >= LANES) v_store(p, x);
    else v_store_part(p, x, n);
}

INLINE vec v_select(bits m, vec a, vec b) { return (vec)((m & (bits)a) | (~m & (bits)b)); }
INLINE vec v_keep(bits m, vec x) { return (vec)(m & (bits)x); }
INLINE vec v_flag(bits m) { return v_keep(m, v_all(1)); }
INLINE bits v_sign_bit(vec x) { return (bits)x & (bits)v_all(-0.0); }
INLINE vec v_abs(vec x) { return (vec)((bits)x & ~(bits)v_all(-0.0)); }
INLINE vec v_times_sign(vec x, vec of) { return (vec)((bits)x ^ v_sign_bit(of)); }
INLINE vec v_add(vec a, vec b) { return a + b; }
INLINE vec v_multiply(vec a, vec b) { return a * b; }
INLINE vec v_max(vec a, vec b) { return v_select(a != a, a, v_larger(a, b)); } /* NaN wins */
INLINE vec v_min(vec a, vec b) { return v_select(a != a, a, v_smaller(a, b)); }

/* Adds each lane to a float64 total, which keeps the digits of a long sum. */
INLINE void add_to_totals(double *totals, vec x) {
    for (int k = 0; k < LANES; k++) totals[k] += x[k];
}

INLINE vec v_round_totals(const double *totals) {
    vec x = {0};
    for (int k = 0; k < LANES; k++) x[k] = (real)totals[k];
    return x;
}

/* Adding this rounds a small number to an integer, which then sits in the sum's low bits. */
#define ROUNDER BY_WIDTH(0x1.8p23f, 0x1.8p52)
INLINE bits v_whole_to_bits(vec n) { return (bits)(n + ROUNDER) - (bits)v_all(ROUNDER); }
INLINE vec v_bits_to_whole(bits n) { return (vec)(n + (bits)v_all(ROUNDER)) - ROUNDER; }

#ifndef HAS_SCALE
/* x 2^n for whole n, in two steps so that n may pass the range of one exponent. */
INLINE vec v_scale(vec x, vec n) {
    bits whole = v_whole_to_bits(v_keep(n == n, n)), half = whole >> 1;
    return x * (vec)((half + EXPONENT_BIAS) << MANTISSA_BITS) *
           (vec)((whole - half + EXPONENT_BIAS) << MANTISSA_BITS);
}
#endif

#ifndef HAS_SPLIT
/* Returns m from 0.75 to 1.5, and sets n, so that a positive, finite x is m 2^n. */
INLINE vec v_split(vec x, vec *n) {
    bits subnormal = x < MIN_NORMAL, least_m = (bits)v_all(0.75);
    bits offset = (bits)v_abs(v_select(subnormal, x * (real)0x1p60, x)) - least_m;
    *n = v_bits_to_whole(offset >> MANTISSA_BITS) - v_keep(subnormal, v_all(60));
    return (vec)((offset & (((real_bits)1 << MANTISSA_BITS) - 1)) + least_m);
}
#endif

/* EACH_LANE(F) is F(0), F(1), ..., one for each lane. */
#define LANES_2(F, i) F(i), F(i + 1)
#define LANES_4(F, i) LANES_2(F, i), LANES_2(F, i + 2)
#define LANES_8(F, i) LANES_4(F, i), LANES_4(F, i + 4)
#if LANES == 2
#define EACH_LANE(F) LANES_2(F, 0)
#elif LANES == 4
#define EACH_LANE(F) LANES_4(F, 0)
#elif LANES == 8
#define EACH_LANE(F) LANES_8(F, 0)
#else
#define EACH_LANE(F) LANES_8(F, 0), LANES_8(F, 8)
#endif

#ifdef __clang__
#define SHUFFLE(a, b, F) __builtin_shufflevector(a, b, EACH_LANE(F))
#else
#define SHUFFLE(a, b, F) __builtin_shuffle(a, b, (bits){EACH_LANE(F)})
#endif

#define LANE_NUMBER(i) (i)
#define ZIP_LOW(i) ((i) / 2 + (i) % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + LANES / 2)

INLINE bits v_first_lanes(int64_t n) {
    return (bits){EACH_LANE(LANE_NUMBER)} < (real_bits)least(n, LANES);
}
INLINE vec v_zip_low(vec a, vec b) { return SHUFFLE(a, b, ZIP_LOW); } /* a0 b0 a1 b1 ... */
INLINE vec v_zip_high(vec a, vec b) { return SHUFFLE(a, b, ZIP_HIGH); }

INLINE vec v_load_padded(const real *p, int64_t n, real padding) {
    return n >= LANES ? v_load(p) : v_select(v_first_lanes(n), v_load_part(p, n), v_all(padding));
}

/* All lanes combined, in every lane. */
INLINE vec v_across(vec (*combine)(vec, vec), vec x) {
    unrolled_for (int n = LANES; n > 1; n /= 2) x = combine(v_zip_low(x, x), v_zip_high(x, x));
    return x;
}

/* Lane i of the result is the sum of x[i]'s lanes. Overwrites x. */
INLINE vec v_sum_each(vec x[LANES]) {
    unrolled_for (int half = LANES / 2; half > 0; half /= 2)
        unrolled_for (int i = 0; i < LANES / 2; i++) /* a constant bound keeps x in registers */
            if (i < half) x[i] = v_zip_low(x[i], x[i + half]) + v_zip_high(x[i], x[i + half]);
    return x[0];
}

/* The even and the odd lanes of two vectors, within each group of 16 bytes, where shuffles are
 * cheapest. Then their even and odd groups. */
#define GROUP (16 / REAL_BYTES)
#define EVEN_IN_GROUP(i) ((i) / GROUP * GROUP + 2 * (i) % GROUP + 2 * (i) / GROUP % 2 * LANES)
#define ODD_IN_GROUP(i) (EVEN_IN_GROUP(i) + 1)
#define EVEN_GROUP(i) ((i) / GROUP * GROUP + (i))
#define ODD_GROUP(i) (EVEN_GROUP(i) + GROUP)

/* Lane i of the result combines x[i]'s lanes: neighbours, then neighbouring pairs, and so on.
 * Overwrites x. */
INLINE vec v_combine_each(vec (*combine)(vec, vec), vec x[LANES]) {
    unrolled_for (int width = 1; width < LANES; width *= 2)
        unrolled_for (int i = 0; i < LANES / 2; i++) {
            if (i >= LANES / 2 / width) continue;
            vec a = x[2 * i], b = x[2 * i + 1];
            x[i] = width < GROUP
                       ? combine(SHUFFLE(a, b, EVEN_IN_GROUP), SHUFFLE(a, b, ODD_IN_GROUP))
                       : combine(SHUFFLE(a, b, EVEN_GROUP), SHUFFLE(a, b, ODD_GROUP));
        }
    return x[0];
}

/* Transposes the values within each group of 16 bytes, and then the groups. */
INLINE void v_transpose(vec x[LANES]) {
    unrolled_for (int width = 1; width < LANES; width *= 2) {
        vec next[LANES];
        unrolled_for (int i = 0; i < LANES / 2; i++)
            if (width < GROUP) {
                int to = 2 * i / GROUP * GROUP + i % (GROUP / 2);
                next[to] = SHUFFLE(x[2 * i], x[2 * i + 1], EVEN_IN_GROUP);
                next[to + GROUP / 2] = SHUFFLE(x[2 * i], x[2 * i + 1], ODD_IN_GROUP);
            } else {
                int from = i / GROUP * 2 * GROUP + i % GROUP;
                next[i] = SHUFFLE(x[from], x[from + GROUP], EVEN_GROUP);
                next[i + LANES / 2] = SHUFFLE(x[from], x[from + GROUP], ODD_GROUP);
            }
        unrolled_for (int i = 0; i < LANES; i++) x[i] = next[i];
    }
}
