/* The elementary functions that networks seldom use, each within 4 ulp. */
#include "polynomials.h"

/* A row's loops would inline its function seven times. One copy keeps the core small. */
#define OUT_OF_LINE static __attribute__((noinline))
#define FITTED(table, x) v_polynomial(x, table, sizeof table / sizeof(real))

INLINE bits v_is_infinite(vec x) { return v_abs(x) == (real)INFINITY; }
INLINE bits v_is_positive_and_finite(vec x) { return (x > 0) & (x < (real)INFINITY); }

/* The nearest whole number, or the even one in a tie. */
INLINE vec v_rint(vec x) {
    real whole = BY_WIDTH(0x1p23f, 0x1p52);
    return v_select(v_abs(x) < whole, v_times_sign((v_abs(x) + whole) - whole, x), x);
}

/* The logarithm in a base, from those of e and of 2. That of 2 comes in two parts, like LN2. */
OUT_OF_LINE vec v_log_in_base(vec x, real of_e, real of_2_high, real of_2_low) {
    bits ordinary = v_is_positive_and_finite(x);
    vec n, log = v_log(v_select(ordinary, v_split(x, &n), x));
    n = v_keep(ordinary, n);
    return v_fma(n, v_all(of_2_high), v_fma(log, v_all(of_e), n * of_2_low));
}

INLINE vec v_log2(vec x) { return v_log_in_base(x, (real)M_LOG2E, 1, 0); }
INLINE vec v_log10(vec x) {
    return v_log_in_base(x, (real)M_LOG10E, 0x1.344p-2f, (real)4.6050389811952137e-6);
}

OUT_OF_LINE vec v_exp2(vec x) {
    x = v_clamp(x, -EXP_LIMIT * 1.5f, EXP_LIMIT * 1.5f);
    vec n = v_nearest_whole(x, 1), r = (x - n) * (real)M_LN2;
    return v_scale(v_fma(r * r, v_exp_series(r), r) + 1, n);
}

/* arcsin |x| up to |x| = 1 / 2. Beyond, half of arccos |x|, which is arcsin sqrt((1 - |x|) / 2). */
INLINE vec v_small_arcsin(vec x, bits beyond) {
    vec square = v_select(beyond, (1 - v_abs(x)) * (real)0.5, x * x);
    vec s = v_select(beyond, v_sqrt(square), v_abs(x));
    return v_fma(s * square, FITTED(arcsin_excess, square), s);
}

OUT_OF_LINE vec v_arcsin(vec x) {
    bits beyond = v_abs(x) > (real)0.5;
    vec angle = v_small_arcsin(x, beyond);
    return v_times_sign(v_select(beyond, (real)M_PI_2 - (angle + angle), angle), x);
}

OUT_OF_LINE vec v_arccos(vec x) {
    bits beyond = v_abs(x) > (real)0.5;
    vec angle = v_times_sign(v_small_arcsin(x, beyond), x);
    return v_select(beyond, v_keep(x < 0, v_all(M_PI)) + (angle + angle), (real)M_PI_2 - angle);
}

OUT_OF_LINE vec v_arctan2(vec rise, vec run) {
    vec a = v_abs(rise), b = v_abs(run);
    vec angle = v_arctan(v_select(a == b, v_flag(a != 0), a / b)); /* 0 / 0 and inf / inf too */
    return v_times_sign(v_select((bits)run < 0, (real)M_PI - angle, angle), rise);
}

OUT_OF_LINE vec v_arctanh(vec x) {
    vec a = v_abs(x);
    return v_times_sign(v_log1p((a + a) / (1 - a)) * (real)0.5, x);
}

/* log(1 + excess), or log(2 a) if a is so large that the excess may have overflowed. */
INLINE vec v_hyperbolic_angle(vec a, vec excess) {
    bits huge = a > (real)0x1p60;
    return v_log1p(v_select(huge, a, excess)) + v_keep(huge, v_all(M_LN2));
}

OUT_OF_LINE vec v_arcsinh(vec x) {
    vec a = v_abs(x), root = v_sqrt(v_fma(a, a, v_all(1)));
    return v_times_sign(v_hyperbolic_angle(a, v_fma(a, a / (root + 1), a)), x);
}

OUT_OF_LINE vec v_arccosh(vec x) {
    return v_hyperbolic_angle(x, (x - 1) + v_sqrt((x - 1) * (v_abs(x) + 1)));
}

/* Scaling by a power of two keeps the squares in range. */
OUT_OF_LINE vec v_hypot(vec x, vec y) {
    const real far = BY_WIDTH(0x1p50f, 0x1p400), shift = BY_WIDTH(0x1p100f, 0x1p600);
    vec size = v_larger(v_abs(x), v_abs(y)), up = v_all(shift), down = v_all(1 / shift);
    vec scale = v_select(size > far, down, v_select(size < 1 / far, up, v_all(1)));
    vec undo = v_select(size > far, up, v_select(size < 1 / far, down, v_all(1)));
    vec a = x * scale, b = y * scale, length = v_sqrt(v_fma(a, a, b * b)) * undo;
    return v_select(v_is_infinite(x) | v_is_infinite(y), v_all(INFINITY), length);
}

OUT_OF_LINE vec v_logaddexp(vec x, vec y) {
    return v_max(x, y) + v_log1p_decay(v_keep(x != y, x - y)); /* inf - inf would be NaN */
}
