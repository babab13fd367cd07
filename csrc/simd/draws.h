/* Draws by rejection, as elementwise functions of a parameter and a seed, in float64.
 *
 * The seed is one uniform draw from the generator. Its 53 bits start a stream of the element's own,
 * so the number of tries changes no other draw. An invalid parameter gives NaN. */

INLINE uint64_t hash(uint64_t z); /* both in kernels/random.h */
INLINE real uniform_from(uint64_t z);

/* Number `index` of each seed's stream. */
OUT_OF_LINE vec v_uniform(vec seed, int index) {
    uint64_t starts[LANES];
    real draws[LANES];
    memcpy(starts, &seed, sizeof seed);
    for (int i = 0; i < LANES; i++)
        draws[i] = uniform_from(hash(starts[i]) + hash((uint64_t)index));
    return v_load(draws);
}

/* The logarithm of a draw from Gamma(shape, 1), by the method of Marsaglia and Tsang (2000). A
 * shape below 1 takes a draw for shape + 1, times u^(1 / shape). */
OUT_OF_LINE vec v_log_gamma_draw(vec shape, vec seed) {
    bits boosted = shape < 1, pending = v_is_positive_and_finite(shape);
    vec d = shape + v_flag(boosted) - 1. / 3, c = 1 / (3 * v_sqrt(d)), log_cube = v_all(NAN);
    for (int index = 1; v_any(pending); index += 2) {
        vec z = v_ndtri(v_uniform(seed, index)), t = c * z, log = 3 * v_called_log1p(t);
        vec bound = z * z * 0.5 + d * (log - t * (3 + t * (3 + t))); /* NaN if t < -1 */
        bits accepted = pending & (v_called_log(v_uniform(seed, index + 1)) < bound);
        log_cube = v_select(accepted, log, log_cube), pending &= ~accepted;
    }
    vec log = v_called_log(d) + log_cube;
    if (!v_any(boosted)) return log;
    return log + v_keep(boosted, v_called_log1p(-v_uniform(seed, 0)) / shape);
}

/* d log x / d shape along a quantile x of Gamma(shape, 1). kernels/distributions.py derives it. */
#define SLOPE_SERIES_BELOW 100
OUT_OF_LINE vec v_log_gamma_draw_slope(vec shape, vec log_x) {
    vec x = v_called_exp(log_x), term = v_all(1), weight = v_digamma(shape + 1) - log_x;
    vec sum = weight;
    bits by_series = shape < SLOPE_SERIES_BELOW, pending = by_series;
    for (real k = 1; k < 1000 && v_any(pending); k++) {
        vec inverse = 1 / (shape + k);
        term *= x * inverse, weight += inverse;
        sum += v_keep(pending, term * weight), pending &= term > 1e-17;
    }
    if (!v_any(~by_series)) return sum / shape;
    vec l = log_x - v_called_log(shape), first = v_select(l == 0, v_all(1), l / v_expm1(l));
    vec second = 1. / 6 + l * l * (l * l / 5040 - 1. / 180);
    vec third = 1. / 60 + l * (1. / 120 - l / 504);
    return v_select(by_series, sum, first * (1 + (second + third / shape) / shape)) / shape;
}

/* Below a rate of 10, by inverting the CDF. Then by Hörmann's transformed rejection (1993). */
OUT_OF_LINE vec v_poisson_draw(vec rate, vec seed) {
    bits pending = (rate >= 10) & (rate < INFINITY), low = (rate >= 0) & (rate < 10);
    vec count = v_keep(~low, v_all(NAN)), mass = v_called_exp(-rate), left = seed - mass;
    for (real k = 1; v_any(low &= (left >= 0) & (mass > 1e-17)); k++)
        count += v_flag(low), mass *= rate * (1 / k), left -= mass;
    if (!v_any(pending)) return count;
    vec b = 0.931 + 2.53 * v_sqrt(rate), a = 0.02483 * b - 0.059;
    vec area = 1.1239 + 1.1328 / (b - 3.4), surely_below = 0.9277 - 3.6224 / (b - 2);
    vec log_rate = v_called_log(rate);
    for (int index = 0; v_any(pending); index += 2) {
        vec u = v_uniform(seed, index) - 0.5, v = v_uniform(seed, index + 1), edge = 0.5 - v_abs(u);
        vec k = v_floor((2 * a / edge + b) * u + rate + 0.43);
        bits accepted = (edge >= 0.07) & (v <= surely_below);
        if (v_any(pending & ~accepted))
            accepted |= (k >= 0) & (v_called_log(v * area / (a / (edge * edge) + b)) <=
                                    k * log_rate - rate - v_gammaln(k + 1));
        count = v_select(pending & accepted, k, count), pending &= ~accepted;
    }
    return count;
}
