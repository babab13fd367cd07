/* Special functions. docs/numerics.md has their accuracy.
 *
 * `v_any` only skips work that no lane needs, so a lane's result never depends on the others. */

OUT_OF_LINE vec v_called_log(vec x) { return v_log(x); }
OUT_OF_LINE vec v_called_log1p(vec x) { return v_log1p(x); }
OUT_OF_LINE vec v_called_exp(vec x) { return v_exp(x); }

INLINE vec v_times_log(vec x, vec y, vec log) { return v_keep((x != 0) | (y != y), x * log); }

OUT_OF_LINE vec v_logit(vec p) {
    vec lesser = v_smaller(1 - p, p), size = v_log1p((1 - (lesser + lesser)) / lesser);
    bits tiny = lesser < MIN_NORMAL; /* the quotient overflows */
    if (v_any(tiny)) size = v_select(tiny, -v_called_log(lesser), size);
    return v_times_sign(size, p - (real)0.5);
}

/* The normal distribution. */

#define NORMAL_PEAK (real)(M_2_SQRTPI * M_SQRT1_2 / 2) /* 1 / sqrt(2 pi) */

/* e^(a^2 / 2) P(N(0, 1) > a), for a >= 0. Past the fitted range, by its asymptotic series. */
INLINE vec v_scaled_normal_tail(vec a) {
    static const real series[] = {1, -1, 3, -15, 105, -945, 10395};
    vec p = FITTED(normal_tail, (a - NORMAL_TAIL_CENTRE) / (a + NORMAL_TAIL_CENTRE));
    vec near = (p + 1) / v_fma(a, v_all(2.5), v_all(2));
    bits far = a > NORMAL_TAIL_LIMIT;
    return v_any(far) ? v_select(far, FITTED(series, 1 / (a * a)) * NORMAL_PEAK / a, near) : near;
}

/* factor * e^(rate x^2), where the rate is -1 or -1 / 2. See v_times_normal_tail. */
INLINE vec v_times_gaussian(vec factor, vec x, real rate) {
    vec a = v_smaller(v_all(rate == -1 ? BY_WIDTH(11, 28) : NORMAL_TAIL_LIMIT), v_abs(x));
    vec head = (vec)((bits)a & -((real_bits)1 << (MANTISSA_BITS / 2 + 1)));
    return v_times_exp(factor, v_exp_parts(head * head * rate, (a - head) * (a + head) * rate));
}

OUT_OF_LINE vec v_erfc(vec x) {
    vec tail = v_times_gaussian(v_scaled_normal_tail(v_abs(x) * (real)M_SQRT2) * 2, x, -1);
    return v_select(x < 0, 2 - tail, tail);
}

OUT_OF_LINE vec v_log_ndtr(vec x) {
    vec scaled = v_scaled_normal_tail(v_abs(x)), tail = v_times_gaussian(scaled, x, -0.5);
    vec cdf = 1 - tail, lost = (1 - cdf) - tail;
    vec log = v_log_plus(v_select(x > 0, cdf, scaled), v_keep(x > 0, lost / cdf));
    return v_fma(v_keep(x < 0, x), v_keep(x < 0, x * (real)-0.5), log);
}

/* The density over the CDF. */
OUT_OF_LINE vec v_log_ndtr_slope(vec x) {
    vec scaled = v_scaled_normal_tail(v_abs(x)), gauss = v_times_gaussian(v_all(1), x, -0.5);
    return v_select(x > 0, gauss, v_all(1)) * NORMAL_PEAK /
           v_select(x > 0, v_fma(-gauss, scaled, v_all(1)), scaled);
}

/* The x >= 0 at which erf is y and erfc is `rest`. The lesser of the two must have all its digits.
 * As a function of w = -log(1 - y^2), x has no singularity nearby. */
OUT_OF_LINE vec v_erfinv(vec y, vec rest) {
    vec w = -v_log(v_fma(rest, y, rest)), x = y * FITTED(erfinv_middle, w - (real)2.5);
    if (!v_any(w > 5)) return x;
    vec log = v_called_log(w), ratio = FITTED(erfinv_tail, log - (real)2.5);
    bits far = log > (real)3.5;
    if (v_any(far)) ratio = v_select(far, FITTED(erfinv_far_tail, log - 5), ratio);
    return v_select(w > 5, v_select(rest == 0, w, v_sqrt(w) * ratio), x);
}

OUT_OF_LINE vec v_ndtri(vec p) {
    vec centred = p + p - 1;
    return v_times_sign(v_erfinv(v_abs(centred), v_smaller(1 - p, p) * 2) * (real)M_SQRT2, centred);
}

/* The gamma function and its kin. From STIRLING_FROM up, each has an asymptotic series. Below, its
 * recurrence leads to a fitted interval. Negative numbers are reflected. */

#define STIRLING_FROM 8
#define STIRLING_TERMS BY_WIDTH(4, 8)
#define HALF_LOG_TAU 0.91893853320467274178 /* log(2 pi) / 2 */
/* Bernoulli's numbers B(2), B(4), ... */
static const double bernoulli[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                   5. / 66, -691. / 2730, 7. / 6,  -3617. / 510};

/* log Gamma(x) - ((x - 1 / 2) log x - x + log(2 pi) / 2) */
INLINE vec v_stirling_excess(vec x) {
    vec inverse = 1 / x, square = inverse * inverse, sum = {0};
    unrolled_for (int k = STIRLING_TERMS; k > 0; k--)
        sum = v_fma(sum, square, v_all((real)(bernoulli[k - 1] / (2 * k * (2 * k - 1)))));
    return sum * inverse;
}

/* For -1 / 2 < x < STIRLING_FROM, Gamma(x) is e^log times `factor`, or over it if x < 3 / 2. */
typedef struct {
    vec log, factor;
} gamma_parts;

INLINE gamma_parts v_gamma_parts(vec x) {
    vec n = v_nearest_whole(x, 1), t = x - n;
    vec factor = v_select(n < 2, v_select(n < 1, v_fma(x, x, x), x), v_all(1));
    unrolled_for (int k = 1; k <= STIRLING_FROM - 2; k++)
        factor *= v_select(n >= (real)(k + 2), x - (real)k, v_all(1));
    return (gamma_parts){t * FITTED(gammaln_near_two, t), factor};
}

OUT_OF_LINE vec v_sin_pi(vec x) {
    vec n = v_rint(x), sine = v_circular((x - n) * (real)M_PI, SINE);
    return v_select(v_rint(n * (real)0.5) * 2 == n, sine, -sine);
}

OUT_OF_LINE vec v_gammaln(vec x) {
    bits reflected = x <= (real)-0.5;
    vec a = v_select(reflected, -x, x);
    bits large = a >= STIRLING_FROM;
    gamma_parts parts = v_gamma_parts(v_keep(~large, a));
    vec log = v_log(v_select(large, a, v_abs(parts.factor)));
    vec y = parts.log + v_select(a < (real)1.5, -log, log);
    if (v_any(large)) {
        vec rest = v_stirling_excess(a) + (real)(HALF_LOG_TAU - 0.5);
        y = v_select(large, v_fma(a - (real)0.5, log - 1, rest), y);
    }
    if (!v_any(reflected)) return y;
    vec sine = v_abs(v_sin_pi(a)), mirrored = -v_called_log(a * sine * (real)M_1_PI) - y;
    return v_select(reflected, v_select(sine > 0, mirrored, v_all(INFINITY)), y);
}

OUT_OF_LINE vec v_gamma(vec x) {
    bits reflected = x <= (real)-0.5;
    vec a = v_smaller(v_all(200), v_select(reflected, -x, x)); /* past any overflow or underflow */
    bits large = a >= STIRLING_FROM;
    gamma_parts parts = v_gamma_parts(a);
    vec y = v_called_exp(v_select(large, v_stirling_excess(a), parts.log)), root = v_all(1);
    vec small = v_select(a < (real)1.5, y / parts.factor, y * parts.factor);
    if (v_any(large)) { /* y * root is Gamma(a), and neither overflows before the result does */
        vec b = v_clamp(a, STIRLING_FROM, BY_WIDTH(45, 200));
        root = v_select(large, v_power(b, b * (real)0.5 - (real)0.25), root);
        y *= root * v_called_exp(-b) * (real)(2 * M_SQRT2 / M_2_SQRTPI);
    }
    y = v_select(large, y, small);
    vec direct = v_select(v_rint(x) == x, v_rint(y * root), y * root); /* a factorial is whole */
    direct = v_select(x == 0, 1 / x, direct);
    if (!v_any(reflected)) return direct;
    vec sine = v_sin_pi(x), mirrored = (real)M_PI / (a * sine) / y / root;
    return v_select(reflected, v_select(sine == 0, v_all(NAN), mirrored), direct);
}

OUT_OF_LINE vec v_digamma(vec x) {
    const real root_high = 0x1.d8b6p-2f, root_low = (real)3.7006601859126266e-7; /* less 1 */
    vec a = v_select(x < 0, 1 - x, x);
    bits large = a >= STIRLING_FROM;
    vec b = v_select(large, v_all(1), a), t = b - v_floor(b);
    /* The recurrence adds 1 / (b - k) for each step down to 1 + t. That sum is above / below. */
    vec above = -v_flag(b < 1), below = v_select(b < 1, b, v_all(1));
    unrolled_for (int k = 1; k <= STIRLING_FROM - 2; k++) {
        bits steps = b >= (real)(k + 1);
        above = v_select(steps, v_fma(above, b - (real)k, below), above);
        below = v_select(steps, below * (b - (real)k), below);
    }
    vec y = FITTED(digamma_near_root, t - (real)0.5);
    y = v_fma((t - root_high) - root_low, y, above / below);
    if (v_any(large)) {
        vec inverse = 1 / a, sum = {0};
        unrolled_for (int k = STIRLING_TERMS; k > 0; k--)
            sum = v_fma(sum, inverse * inverse, v_all((real)(bernoulli[k - 1] / (2 * k))));
        y = v_select(large, v_log(a) - inverse * v_fma(sum, inverse, v_all(0.5)), y);
    }
    if (!v_any(x < 0)) return y;
    vec r = x - v_rint(x), cotangent = v_sin_pi((real)0.5 - v_abs(r)) / v_sin_pi(r);
    return v_select(x < 0, v_select(r == 0, v_all(NAN), y - cotangent * (real)M_PI), y);
}

/* n! times the sum of (x + k)^-(n + 1) over k >= 0, for x >= 0. After the first terms, by the
 * formula of Euler and Maclaurin. Terms are relative to the first, so none leaves the range. */
OUT_OF_LINE vec v_polygamma_size(vec x, vec n) {
    enum { FIRST_TERMS = BY_WIDTH(5, 10) };
    vec ratios[FIRST_TERMS], terms[FIRST_TERMS], inverse = 1 / x, scale = inverse;
    unrolled_for (int k = 0; k < FIRST_TERMS; k++)
        ratios[k] = x / (x + (real)(k + 1)), terms[k] = ratios[k] * ratios[k];
    for (real i = 2; v_any(n >= i); i++) {
        scale = v_select(n >= i, scale * (i / x), scale);
        unrolled_for (int k = 0; k < FIRST_TERMS; k++)
            terms[k] = v_select(n >= i, terms[k] * ratios[k], terms[k]);
    }
    vec end = x + (real)FIRST_TERMS, step = 1 / end, factor = (n + 1) * step * (real)0.5;
    vec rest = v_all(0.5);
    unrolled_for (int k = 1; k <= STIRLING_TERMS; k++) {
        rest = v_fma(factor, v_all((real)bernoulli[k - 1]), rest);
        factor *= (n + (real)(2 * k)) * (n + (real)(2 * k + 1)) * (step * step) *
                  (real)(1. / ((2 * k + 1) * (2 * k + 2)));
    }
    vec sum = (end / n + rest) * terms[FIRST_TERMS - 1];
    unrolled_for (int k = FIRST_TERMS - 2; k >= 0; k--) sum += terms[k];
    return v_keep(x != (real)INFINITY, (sum + 1) / x * scale);
}

/* Derivative n of digamma, for a whole n from 1 to MAX_POLYGAMMA_ORDER. */
#define MAX_POLYGAMMA_ORDER 1000
OUT_OF_LINE vec v_polygamma(vec x, vec n) {
    bits valid = (n >= 1) & (n <= MAX_POLYGAMMA_ORDER) & (v_rint(n) == n);
    n = v_select(valid, n, v_all(1));
    vec sign = v_select(v_rint(n * (real)0.5) * 2 == n, v_all(-1), v_all(1)), whole = v_floor(x);
    vec y = sign * v_polygamma_size(v_abs(x - v_keep(x < 0, whole)), n);
    if (v_any(x < 0)) /* the terms left of 0 are the difference of two sums that run leftwards */
        y += v_keep(x < 0, v_polygamma_size(whole + 1 - x, n) - v_polygamma_size(1 - x, n));
    return v_select(valid, y, v_all(NAN));
}

/* If an argument is large, the leading terms of Stirling's series are cancelled on paper. */
OUT_OF_LINE vec v_betaln(vec x, vec y) {
    vec p = v_min(x, y), q = v_max(x, y), sum = p + q, of_p = v_gammaln(p), result = {0};
    bits large = (q >= STIRLING_FROM) & (sum >= STIRLING_FROM), both = p >= STIRLING_FROM;
    if (v_any(~large)) result = of_p + (v_gammaln(q) - v_gammaln(sum));
    if (!v_any(large)) return result;
    vec log = v_called_log(v_select(both, p, sum)), rest = v_fma(-p, log - 1, of_p);
    if (v_any(both)) {
        vec small = v_fma(log, v_all(-0.5), v_stirling_excess(p) + (real)HALF_LOG_TAU);
        rest = v_select(both, v_fma(-p, v_called_log1p(q / p), small), rest);
    }
    rest += v_stirling_excess(q) - v_stirling_excess(sum);
    rest = v_fma((real)0.5 - q, v_called_log1p(p / q), rest);
    return v_select(large, v_select(q == (real)INFINITY, -p * q, rest), result);
}
