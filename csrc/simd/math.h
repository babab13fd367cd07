/* Elementary functions and activations, each within 4 ulp. Series are Taylor's, cut where the
 * next term is far below one ulp on the reduced range. */
#include "normal_tail.h"

/* c[0] + c[1] x + ... + c[terms - 1] x^(terms - 1) */
INLINE vec v_polynomial(vec x, const real *c, int terms) {
    vec sum = v_all(c[terms - 1]);
    unrolled_for (int i = terms - 2; i >= 0; i--) sum = v_fma(sum, x, v_all(c[i]));
    return sum;
}

INLINE vec v_nearest_whole(vec x, real factor) {
    return v_fma(x, v_all(factor), v_all(ROUNDER)) - ROUNDER;
}

INLINE vec v_floor(vec x) {
    real whole = BY_WIDTH(0x1p23f, 0x1p52); /* from here up, every number is whole */
    vec nearest = v_select(v_abs(x) < whole, v_times_sign((v_abs(x) + whole) - whole, x), x);
    return nearest - v_flag(nearest > x);
}

/* Python's x // y and x % y. */
typedef struct {
    vec quotient, remainder;
} division;

static __attribute__((noinline)) division divided_by_libm(vec x, vec y, bits which, division d) {
    for (int i = 0; i < LANES; i++) {
        if (!which[i]) continue;
        real rest = (real)fmod(x[i], y[i]), exact = (x[i] - rest) / y[i];
        if (rest != 0 && (rest < 0) != (y[i] < 0)) rest += y[i], exact -= 1;
        real whole = (real)floor(exact), ratio = x[i] / y[i];
        whole += (real)(exact - whole > 0.5);
        d.quotient[i] = y[i] == 0 ? ratio : exact == 0 ? (real)copysign(0, ratio) : whole;
        d.remainder[i] = rest == 0 ? (real)copysign(0, y[i]) : rest;
    }
    return d;
}

INLINE division v_divided(vec x, vec y) {
    vec q = v_floor(x / y);
    q -= v_flag(v_times_sign(v_fma(-q, y, x), y) < 0); /* x / y was rounded up to a whole number */
    vec rest = v_fma(-q, y, x);
    division d = {q, v_times_sign(v_abs(rest), y)};
    bits hard =
        (v_abs(q) > BY_WIDTH(0x1p21f, 0x1p50)) | (v_abs(y) == (real)INFINITY) | -ROUNDS_TWICE;
    return v_any(hard) ? divided_by_libm(x, y, hard, d) : d;
}

/* ln 2 in two parts. The first is short, so its product with an exponent is exact. */
#define LN2_HIGH BY_WIDTH(0x1.62ep-1f, 0x1.62e42feep-1)
#define LN2_LOW BY_WIDTH(0x1.0bfbe8p-15f, 0x1.a39ef35793c76p-33)
#define EXP_LIMIT BY_WIDTH(120, 800) /* past it, any result has overflowed or vanished */

/* e^x as (1 + excess) 2^exponent: a factor can be folded in before the result under- or overflows.
 */
typedef struct {
    vec excess, exponent;
} exp_parts;

/* (e^r - 1 - r) / r^2, for |r| <= ln 2 / 2. */
INLINE vec v_exp_series(vec r) {
    static const real series[] = {1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                  1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                  1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    return v_polynomial(r, series, BY_WIDTH(6, 12));
}

/* Of e^(x + tail), where the tail is a small correction and |x| <= EXP_LIMIT. */
INLINE exp_parts v_exp_parts(vec x, vec tail) {
    vec n = v_nearest_whole(x + tail, (real)M_LOG2E);
    vec r = v_fma(n, v_all(-LN2_LOW), v_fma(n, v_all(-LN2_HIGH), x) + tail);
    return (exp_parts){v_fma(r * r, v_exp_series(r), r), n};
}

#define NO_TAIL v_all(-0.0) /* the one addend that the compiler may drop */

INLINE vec v_clamp(vec x, real low, real high) {
    return v_smaller(v_all(high), v_larger(v_all(low), x));
}
INLINE vec v_times_exp(vec x, exp_parts e) { return v_scale(v_fma(x, e.excess, x), e.exponent); }
INLINE exp_parts v_decay(vec x) {
    return v_exp_parts(v_larger(v_all(-EXP_LIMIT), -v_abs(x)), NO_TAIL);
}

INLINE vec v_exp(vec x) {
    return v_times_exp(v_all(1), v_exp_parts(v_clamp(x, -EXP_LIMIT, EXP_LIMIT), NO_TAIL));
}

/* e^x - 1 while 2^exponent is finite. */
INLINE vec v_expm1_of(exp_parts e) {
    vec power = v_scale(v_all(1), e.exponent);
    return v_fma(power, e.excess, power - 1);
}

INLINE vec v_expm1(vec x) {
    exp_parts e = v_exp_parts(v_clamp(x, -EXP_LIMIT, EXP_LIMIT), NO_TAIL);
    return v_select(x > 60, v_times_exp(v_all(1), e), v_expm1_of(e));
}

/* (2 atanh(s) - 2 s) / s^3, in powers of s^2. */
static const real atanh_series[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11, 2. / 13, 2. / 15,
                                    2. / 17, 2. / 19, 2. / 21, 2. / 23, 2. / 25, 2. / 27};

/* log(x) + tail. With x = (1 + f) 2^n and s = f / (2 + f), log(1 + f) = 2 atanh(s). */
INLINE vec v_log_plus(vec x, vec tail) {
    vec n, f = v_split(x, &n) - 1;
    vec s = f / (f + 2), square = s * s;
    vec rest = v_fma(square, v_polynomial(square, atanh_series, BY_WIDTH(4, 11)), -f);
    vec log = v_fma(n, v_all(LN2_HIGH), f + v_fma(s, rest, v_fma(n, v_all(LN2_LOW), tail)));
    if (__builtin_expect(!v_any(~((x > 0) & (x < (real)INFINITY))), 1)) return log;
    log = v_select(x < (real)INFINITY, log, x);
    return v_select(x <= 0, v_select(x == 0, v_all(-INFINITY), v_all(NAN)), log);
}

INLINE vec v_log(vec x) { return v_log_plus(x, NO_TAIL); }

INLINE vec v_log1p(vec x) {
    vec sum = x + 1, lost = x - (sum - 1);
    return v_log_plus(sum, lost / sum);
}

/* A number with more digits than one float has, as high + low. */
typedef struct {
    vec high, low;
} double_word;

/* Both are exact. The sum needs |a| >= |b| or a = 0, and the product needs a fused v_fma. */
INLINE double_word v_exact_sum(vec a, vec b) { return (double_word){a + b, b - ((a + b) - a)}; }
INLINE double_word v_exact_product(vec a, vec b) {
    return (double_word){a * b, v_fma(a, b, -(a * b))};
}

/* log(x) for a positive, finite x, as in v_log_plus. The first two terms keep all their digits. */
INLINE double_word v_long_log(vec x) {
    const real two_thirds_low = BY_WIDTH(-0x1.555556p-26f, 0x1.5555555555555p-55);
    vec n, f = v_split(x, &n) - 1;
    double_word below = v_exact_sum(v_all(2), f);
    vec inverse = 1 / below.high, s = f * inverse;
    vec s_low = v_fma(-s, below.low, v_fma(-s, below.high, f)) * inverse;
    double_word square = v_exact_product(s, s), cube = v_exact_product(square.high, s);
    double_word term = v_exact_product(cube.high, v_all(atanh_series[0]));
    vec q = square.high, later = v_polynomial(q, atanh_series + 1, BY_WIDTH(5, 12));
    vec low = v_fma(v_fma(square.low, s, cube.low), v_all(atanh_series[0]), term.low);
    low = v_fma(s_low + s_low, v_fma(q, q, q) + 1, low); /* the slope of atanh is 1 / (1 - s^2) */
    double_word head = v_exact_sum(s + s, term.high), whole = v_exact_sum(n * LN2_HIGH, head.high);
    low = v_fma(n, v_all(LN2_LOW), low + head.low + whole.low);
    return v_exact_sum(whole.high, v_fma(cube.high, v_fma(q, later, v_all(two_thirds_low)), low));
}

/* e^x, rounded little more than once, so that a power such as 10^2 comes out exact. */
INLINE vec v_long_exp(double_word x) {
    vec high = v_clamp(x.high, -EXP_LIMIT, EXP_LIMIT), n = v_nearest_whole(high, (real)M_LOG2E);
    vec low = v_fma(n, v_all(-LN2_LOW), v_keep(high == x.high, x.low));
    double_word r = v_exact_sum(v_fma(n, v_all(-LN2_HIGH), high), low);
    double_word sum = v_exact_sum(v_all(1), r.high);
    vec rest = v_fma(r.high * r.high, v_exp_series(r.high), v_fma(r.low, sum.high, sum.low));
    return v_scale(sum.high + rest, n);
}

/* e^(y log x) magnifies the error of the logarithm, which so needs more digits. */
INLINE vec v_exp_of_product(vec y, double_word log) {
    double_word exponent = v_exact_product(y, log.high);
    return v_long_exp((double_word){exponent.high, v_fma(y, log.low, exponent.low)});
}

INLINE vec v_any_power(vec x, vec y) {
    vec size = v_abs(x), infinity = v_all(INFINITY);
    double_word log = v_long_log(size);
    log.high = v_select(size == 0, -infinity, v_select(size < infinity, log.high, size));
    vec power = v_exp_of_product(y, log);
    if (v_any((bits)x < 0)) {
        bits whole = v_floor(y) == y, odd = whole & (v_floor(y * (real)0.5) != y * (real)0.5);
        power = v_times_sign(power, v_keep(odd, x));
        power = v_select((x < 0) & (size < infinity) & ~whole, v_all(NAN), power);
    }
    return v_select((y == 0) | (x == 1) | ((x == -1) & (v_abs(y) == infinity)), v_all(1), power);
}

/* C's pow. A positive x needs none of its special cases, if both are finite. */
INLINE vec v_power(vec x, vec y) {
    if (ROUNDS_TWICE) {
        for (int i = 0; i < LANES; i++) x[i] = BY_WIDTH(powf, pow)(x[i], y[i]);
        return x;
    }
    if (v_any(~((x > 0) & (x + v_abs(y) < (real)INFINITY)))) return v_any_power(x, y);
    return v_exp_of_product(y, v_long_log(x));
}

INLINE vec v_tanh(vec x) {
    vec twice = v_smaller(v_all(40), v_abs(x + x)); /* tanh 20 rounds to 1 */
    vec e = v_expm1_of(v_exp_parts(twice, NO_TAIL));
    return v_times_sign(e / (e + 2), x);
}

/* Both halve e^|x| before it can overflow. */
INLINE vec v_cosh(vec x) {
    vec half = v_times_exp(v_all(0.5), v_exp_parts(v_smaller(v_all(EXP_LIMIT), v_abs(x)), NO_TAIL));
    return half + (real)0.25 / half;
}

INLINE vec v_sinh(vec x) {
    exp_parts parts = v_exp_parts(v_smaller(v_all(EXP_LIMIT), v_abs(x)), NO_TAIL);
    vec e = v_expm1_of(parts), near = (e + e / (e + 1)) * (real)0.5;
    return v_times_sign(v_select(v_abs(x) > 20, v_times_exp(v_all(0.5), parts), near), x);
}

/* factor * sigmoid(x) */
INLINE vec v_times_sigmoid(vec factor, vec x) {
    exp_parts decay = v_decay(x);
    vec above = v_select(x < 0, v_times_exp(factor, decay), factor);
    return above / (v_times_exp(v_all(1), decay) + 1);
}

INLINE vec v_sigmoid(vec x) { return v_times_sigmoid(v_all(1), x); }
INLINE vec v_silu(vec x) { return v_times_sigmoid(v_larger(v_all(-EXP_LIMIT), x), x); }
INLINE vec v_silu_slope(vec x) {
    vec decay = v_times_exp(v_all(1), v_decay(x)), greater = 1 / (decay + 1),
        lesser = decay * greater;
    return v_select(x < 0, lesser, greater) + v_keep(lesser != 0, x * lesser * greater);
}

INLINE vec v_relu(vec x) { return v_larger(v_all(0), x); }
INLINE vec v_log1p_decay(vec x) { return v_log1p(v_times_exp(v_all(1), v_decay(x))); }
INLINE vec v_softplus(vec x) { return v_relu(x) + v_log1p_decay(x); }

/* e^(-a^2 / 2) */
INLINE exp_parts v_gauss(vec a) {
    /* The square of half a's digits is exact; e^x would magnify a rounded one. */
    vec head = (vec)((bits)a & -((real_bits)1 << (MANTISSA_BITS / 2 + 1)));
    return v_exp_parts(head * head * (real)-0.5, (head - a) * (head + a) * (real)0.5);
}

/* The p for which P(N(0, 1) > a) = e^(-a^2 / 2) (1 + p) / (2 + 2.5 a), for a >= 0. */
INLINE vec v_normal_tail_excess(vec a) {
    vec t = (a - NORMAL_TAIL_CENTRE) / (a + NORMAL_TAIL_CENTRE);
    return v_polynomial(t, normal_tail, sizeof normal_tail / sizeof(real));
}

/* factor * P(N(0, 1) > a) */
INLINE vec v_times_normal_tail(vec factor, vec a) {
    exp_parts gauss = v_gauss(a);
    vec p = v_normal_tail_excess(a);
    gauss.excess = v_fma(p, gauss.excess, gauss.excess) + p;
    return v_times_exp(factor / v_fma(a, v_all(2.5), v_all(2)), gauss);
}

INLINE vec v_tail_distance(vec x) { return v_smaller(v_all(NORMAL_TAIL_LIMIT), v_abs(x)); }

INLINE vec v_normal_cdf(vec x) {
    vec tail = v_times_normal_tail(v_all(1), v_tail_distance(x));
    return v_select(x > 0, 1 - tail, tail);
}

INLINE vec v_gelu(vec x) {
    vec a = v_tail_distance(x);
    return v_relu(x) - v_times_normal_tail(a, a);
}

/* The slope at -a is the tail minus a times the density, and both have the factor e^(-a^2 / 2). */
INLINE vec v_gelu_slope(vec x) {
    vec a = v_tail_distance(x);
    vec tail = (v_normal_tail_excess(a) + 1) / v_fma(a, v_all(2.5), v_all(2));
    vec below = v_times_exp(v_fma(a, v_all((real)(-M_2_SQRTPI * M_SQRT1_2 / 2)), tail), v_gauss(a));
    return v_select(x > 0, 1 - below, below);
}

INLINE vec v_erf(vec x) {
#define TERM(n, factorial) ((n) % 2 ? -M_2_SQRTPI : M_2_SQRTPI) / (factorial * (2. * (n) + 1))
    static const real series[] = {TERM(0, 1),          TERM(1, 1),           TERM(2, 2),
                                  TERM(3, 6),          TERM(4, 24),          TERM(5, 120),
                                  TERM(6, 720),        TERM(7, 5040),        TERM(8, 40320),
                                  TERM(9, 362880),     TERM(10, 3628800),    TERM(11, 39916800),
                                  TERM(12, 479001600), TERM(13, 6227020800), TERM(14, 87178291200)};
#undef TERM
    vec near = x * v_polynomial(x * x, series, BY_WIDTH(9, 15));
    vec far = 1 - v_times_normal_tail(v_all(2), v_tail_distance(x * (real)M_SQRT2));
    return v_select(v_abs(x) < (real)0.75, near, v_times_sign(far, x));
}

enum circular { SINE, COSINE, TANGENT };

INLINE vec v_circular(vec x, enum circular kind) {
    /* pi / 2 in parts short enough to multiply exactly by any n that is allowed below. */
#if REAL_BITS == 32
    static const real half_pi[] = {0x1.922p+0f, -0x1.2aep-18f, -0x1.deap-31f, 0x1.184698p-44f};
#else
    static const real half_pi[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                   0x1.b839a252049c1p-104};
#endif
    static const real sin_series[] = {
        -1. / 6,        1. / 120,        -1. / 5040,          1. / 362880,
        -1. / 39916800, 1. / 6227020800, -1. / 1307674368000, 1. / 355687428096000};
    static const real cos_series[] = {
        -1. / 2,       1. / 24,        -1. / 720,         1. / 40320,
        -1. / 3628800, 1. / 479001600, -1. / 87178291200, 1. / 20922789888000};
    vec n = v_nearest_whole(x, (real)M_2_PI);
    vec rough = v_fma(n, v_all(-half_pi[0]), x), r = v_fma(n, v_all(-half_pi[1]), rough);
    r = v_fma(n, v_all(-half_pi[3]), v_fma(n, v_all(-half_pi[2]), r));
    vec square = r * r;
    vec sine = v_fma(r * square, v_polynomial(square, sin_series, BY_WIDTH(4, 8)), r);
    vec cosine = v_fma(square, v_polynomial(square, cos_series, BY_WIDTH(5, 8)), v_all(1));
    bits quadrant = ((bits)(n + ROUNDER) & 3) + (kind == COSINE), odd = (quadrant & 1) != 0;
    vec y = v_select(odd, cosine, sine);
    if (kind == TANGENT) { /* a steep tangent would magnify what rounding took from r */
        vec lost = v_fma(n, v_all(-half_pi[2]), v_fma(n, v_all(-half_pi[1]), rough - r));
        y /= v_select(odd, -sine, cosine);
        y = v_select(v_abs(r) > (real)0.25, v_fma(lost, v_fma(y, y, v_all(1)), y), y);
    } else {
        y = v_select((quadrant & 2) != 0, -y, y);
    }

    /* A huge x, or one very near a multiple of pi / 2, needs more digits of pi: libm has them. */
    bits hard = (v_abs(n) > BY_WIDTH(0x1p12f, 0x1p19)) |
                (v_abs(r) < v_abs(n) * BY_WIDTH(0x1p-30f, 0x1p-60));
    if (v_any(hard))
        for (int i = 0; i < LANES; i++)
            if (hard[i]) y[i] = (real)(kind == SINE ? sin : kind == COSINE ? cos : tan)(x[i]);
    return y;
}

/* arctan a = pi / 4 + arctan((a - 1) / (a + 1)) = pi / 2 + arctan(-1 / a), and one of the three
 * arguments is at most 1 / 2 in size. */
INLINE vec v_arctan(vec x) {
#define TERMS(n) -1. / (n), 1. / (n + 2), -1. / (n + 4), 1. / (n + 6)
    static const real series[] = {TERMS(3), TERMS(11), TERMS(19), TERMS(27), TERMS(35), TERMS(43)};
#undef TERMS
    vec a = v_abs(x);
    bits far = a > 2, middle = (a > (real)0.5) & ~far;
    vec t = v_select(far, v_all(-1), a - v_flag(middle)) / v_select(far, a, v_keep(middle, a) + 1);
    vec rest = v_fma(t * t * t, v_polynomial(t * t, series, BY_WIDTH(10, 24)), t);
    return v_times_sign(v_fma(v_select(far, v_all(2), v_flag(middle)), v_all(M_PI_4), rest), x);
}
