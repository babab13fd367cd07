"""Print csrc/simd/polynomials.h, by Chebyshev interpolation. Needs mpmath."""

import textwrap

import mpmath as mp

mp.mp.dps = 40
#: The error allowed in a polynomial, by the bits of the dtype: about a tenth of an ulp.
TOLERANCES = {32: 1e-8, 64: 2e-17}
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)


def arcsin_excess(t: mp.mpf) -> mp.mpf:
    """(arcsin(x) - x) / x^3, at t = x^2."""
    return mp.hyp3f2(1, 1.5, 1.5, 2, 2.5, t) / 6


def gammaln_near_two(t: mp.mpf) -> mp.mpf:
    """gammaln(2 + t) / t."""
    return mp.loggamma(2 + t) / t if abs(t) > 1e-20 else mp.digamma(2)


def digamma_near_root(t: mp.mpf) -> mp.mpf:
    """digamma(x) / (x - its positive root), at x = 1.5 + t."""
    return mp.digamma(1.5 + t) / (1.5 + t - DIGAMMA_ROOT)


def erfinv_middle(t: mp.mpf) -> mp.mpf:
    """erfinv(y) / y, where -log(1 - y^2) = 2.5 + t."""
    y = mp.sqrt(-mp.expm1(-2.5 - t))
    return mp.erfinv(y) / y if y else mp.sqrt(mp.pi) / 2


def erfinv_tail(t: mp.mpf) -> mp.mpf:
    """erfinv(y) / sqrt(w), where w = -log(1 - y^2) and log w = 2.5 + t."""
    w = mp.exp(2.5 + t)
    log_complement = -w - mp.log1p(mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - log_complement, mp.sqrt(w)) / mp.sqrt(w)


def erfinv_far_tail(t: mp.mpf) -> mp.mpf:
    """The same, where log w = 5 + t."""
    return erfinv_tail(t + 2.5)


#: Each function, and the interval on which it is used.
FITS = [
    (arcsin_excess, 0, 0.25),
    (gammaln_near_two, -0.5, 0.5),
    (digamma_near_root, -0.5, 0.5),
    (erfinv_middle, -2.5, 2.5),
    (erfinv_tail, -0.9, 1),
    (erfinv_far_tail, -1.5, 1.62),  # as far as the least float64
]


def main() -> None:
    """Fit each function with as few terms as reach the tolerance."""
    print("/* Written by tools/fit_polynomials.py. */\n// clang-format off")
    for function, *interval in FITS:
        print(f"\n/* {function.__doc__} */")
        for bits, tolerance in TOLERANCES.items():
            fits = (mp.chebyfit(function, interval, terms, error=True) for terms in range(3, 40))
            coefficients, error = next(fit for fit in fits if fit[1] < tolerance)
            numbers = ", ".join(repr(float(c)) for c in reversed(coefficients))
            print(f"#if REAL_BITS == {bits} /* error {float(error):.1e} */")
            print(f"static const real {function.__name__}[] = {{")
            print(textwrap.indent(textwrap.fill(numbers + "};", 96), "    ") + "\n#endif")
    print("// clang-format on")


if __name__ == "__main__":
    main()
