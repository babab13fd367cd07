"""Print csrc/simd/normal_tail.h, the one fitted polynomial of the C core. Needs mpmath."""

import mpmath as mp

mp.mp.dps = 60
CENTRE = 4
# Bits, the distance past which a * tail(a) underflows, and the terms for an error below 0.2 ulp.
FITS = [(32, 15, 11), (64, 39, 24)]


def excess(t: mp.mpf) -> mp.mpf:
    """Return p(t), where P(N(0, 1) > a) = exp(-a^2 / 2) (1 + p(t)) / (2 + 2.5 a)."""
    a = CENTRE * (1 + t) / (1 - t)
    return mp.ncdf(-a) * mp.exp(a * a / 2) * (2 + 2.5 * a) - 1


def main() -> None:
    """Fit p by Chebyshev interpolation for each dtype."""
    print("/* Written by tools/fit_normal_tail.py. t = (a - CENTRE) / (a + CENTRE). */")
    print(f"#define NORMAL_TAIL_CENTRE {CENTRE}")
    for bits, limit, terms in FITS:
        end = mp.mpf(limit - CENTRE) / (limit + CENTRE)
        coefficients, error = mp.chebyfit(excess, [-1, end], terms, error=True)
        print(f"#if REAL_BITS == {bits} /* error {float(error):.1e} */")
        print(f"#define NORMAL_TAIL_LIMIT {limit}\nstatic const real normal_tail[] = {{")
        print("\n".join(f"    {float(c)!r}," for c in reversed(coefficients)))
        print("};\n#endif")


if __name__ == "__main__":
    main()
