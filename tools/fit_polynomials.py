"""Print csrc/simd/polynomials.h, by Chebyshev interpolation. Needs mpmath."""

import textwrap

import mpmath as mp

mp.mp.dps = 60
#: The error allowed in a polynomial, by the bits of the dtype: about a tenth of an ulp.
TOLERANCES = {32: 1e-8, 64: 2e-17}


def arcsin_excess(t: mp.mpf) -> mp.mpf:
    """(arcsin(x) - x) / x^3, at t = x^2."""
    return mp.hyp3f2(1, 1.5, 1.5, 2, 2.5, t) / 6


#: Each function, and the interval on which it is used.
FITS = [(arcsin_excess, 0, 0.25)]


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
