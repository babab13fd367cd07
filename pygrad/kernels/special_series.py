"""NumPy versions of the special functions. Each computes in float64, from a textbook series."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .dtypes import Floats

MAX_POLYGAMMA_ORDER = 1000
#: Bernoulli's numbers B(2k), by 2k.
BERNOULLI = dict(
    zip(range(2, 18, 2), [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510])
)
SHIFT = 10  # steps of a recurrence, after which those numbers' asymptotic series is exact enough
HALF_LOG_TAU = math.log(math.tau) / 2


def in_float64(function: Callable[..., Any]) -> Callable[..., Floats]:
    """Return a function that widens its arguments. Its caller rounds the result."""
    wide = functools.wraps(function)(lambda *xs: function(*[np.asarray(x, float) for x in xs]))
    vars(wide)["nin"] = function.__code__.co_argcount  # the number of inputs, as on a ufunc
    return wide


def xlogy(x: Floats, y: Floats) -> Floats:
    """Return x ln y, but 0 wherever x is 0 and y is not NaN."""
    return np.where((x == 0) & (y == y), 0, x * np.log(y))


def xlog1py(x: Floats, y: Floats) -> Floats:
    """Return x ln(1 + y), but 0 wherever x is 0 and y is not NaN."""
    return np.where((x == 0) & (y == y), 0, x * np.log1p(y))


def logit(p: Floats) -> Floats:
    """Return ln(p / (1 - p))."""
    return np.where(abs(p - 0.5) < 0.25, 2 * np.arctanh(2 * p - 1), np.log(p) - np.log1p(-p))


def _small_erf(x: Floats) -> Any:
    """Return erf x for |x| <= 1/2, by its Taylor series."""
    terms = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    return x * np.polyval(terms[::-1], x * x) * (2 / math.sqrt(math.pi))


def _scaled_erfc(x: Floats) -> Floats:
    """Return exp(x²) erfc x for x >= 0.

    That is (x / π) ∫ exp(-t²) / (t² + x²) dt. The trapezoid rule with steps of 1/2 gets every digit
    of it, after a correction for the pole at t = ix.
    """
    total = 0.5 / x + sum(math.exp(-t * t) / (t * t / x + x) for t in np.arange(13, 0, -1) / 2)
    pole = np.where(x < math.tau, 2 * np.exp(x * x) / np.expm1(4 * math.pi * x), 0)
    return np.where(x < 0.5, np.exp(x * x) * (1 - _small_erf(x)), total / math.pi - pole)


def _gaussian(x: Floats, rate: float) -> Any:
    """Return exp(rate x²). The square of x's leading digits is exact, so no error is magnified."""
    x = np.minimum(abs(x), 40)
    head = np.round(x * 2**20) / 2**20
    return np.exp(rate * head * head) * np.exp(rate * (x - head) * (x + head))


def _scaled_tail(x: Floats) -> Any:
    """Return exp(x² / 2) Φ(-|x|)."""
    return _scaled_erfc(abs(x) * math.sqrt(0.5)) * 0.5


@in_float64
def erfc(x: Floats) -> Any:
    """Return 1 - erf x."""
    tail = _scaled_erfc(abs(x)) * _gaussian(x, -1)
    return np.where(x < 0, 2 - tail, tail)


@in_float64
def log_ndtr(x: Floats) -> Any:
    """Return ln Φ(x)."""
    scaled = _scaled_tail(x)
    return np.where(x > 0, np.log1p(-scaled * _gaussian(x, -0.5)), np.log(scaled) - x * (x / 2))


@in_float64
def log_ndtr_slope(x: Floats) -> Any:
    """Return Φ'(x) / Φ(x)."""
    scaled, gaussian = _scaled_tail(x), _gaussian(x, -0.5)
    return np.where(x > 0, gaussian / (1 - gaussian * scaled), 1 / scaled) / math.sqrt(math.tau)


def _erfinv(y: Floats, rest: Floats) -> Floats:
    """Return the x >= 0 at which erf is y and erfc is `rest`, by Newton's method."""
    near, far = y, np.sqrt(-np.log(rest))
    for _ in range(6):
        near = near - (_small_erf(near) - y) * np.exp(near * near) * (math.sqrt(math.pi) / 2)
        scaled = _scaled_erfc(far)
        far = far + (np.log(scaled) - far * far - np.log(rest)) * scaled * (math.sqrt(math.pi) / 2)
    return np.select([y < 0.5, rest == 0], [near, np.inf], far)


@in_float64
def erfinv(x: Floats) -> Any:
    """Return the inverse of erf."""
    return np.copysign(_erfinv(abs(x), 1 - abs(x)), x)


@in_float64
def ndtri(p: Floats) -> Any:
    """Return the inverse of Φ."""
    return np.copysign(_erfinv(abs(2 * p - 1), 2 * np.minimum(p, 1 - p)) * math.sqrt(2), p - 0.5)


def _stirling_excess(x: Floats) -> Any:
    """Return ln Γ(x) - ((x - 1/2) ln x - x + ln(2π) / 2), for x >= SHIFT."""
    return np.polyval([b / (n * (n - 1)) for n, b in BERNOULLI.items()][::-1], 1 / (x * x)) / x


def _sin_pi(x: Floats) -> Any:
    whole = np.rint(x)
    return np.sin(math.pi * (x - whole)) * (1 - 2 * (whole % 2))


@in_float64
def gammaln(x: Floats) -> Floats:
    """Return ln |Γ(x)|."""
    a = abs(x)
    z = np.where(a < SHIFT, a + SHIFT, a)
    steps = np.where(a < SHIFT, np.log(a) + np.log(math.prod(a + k for k in range(1, SHIFT))), 0)
    y = (z - 0.5) * (np.log(z) - 1) + (HALF_LOG_TAU - 0.5 + _stirling_excess(z)) - steps
    mirrored = -np.log(abs(_sin_pi(a)) / math.pi) - np.log(a) - y
    is_pole = (x <= 0) & (x == np.rint(x))
    return np.select([is_pole, x < 0, (x == 1) | (x == 2)], [np.inf, mirrored, 0], y)


@in_float64
def gamma(x: Floats) -> Floats:
    """Return Γ(x)."""
    size = np.exp(gammaln(x))
    negative = np.where(x == np.rint(x), np.nan, np.copysign(size, _sin_pi(x)))
    return np.select([x == 0, x < 0, x == np.rint(x)], [1 / x, negative, np.rint(size)], size)


@in_float64
def digamma(x: Floats) -> Floats:
    """Return the derivative of `gammaln`."""
    a = np.where(x < 0, 1 - x, x)
    z, r = a + SHIFT, x - np.rint(x)
    series = np.polyval([b / n for n, b in BERNOULLI.items()][::-1], 1 / (z * z)) / (z * z)
    y = np.log(z) - 0.5 / z - series - sum(1 / (a + k) for k in range(SHIFT - 1, 0, -1)) - 1 / a
    return np.where(x < 0, np.where(r == 0, np.nan, y - math.pi / np.tan(math.pi * r)), y)


def _polygamma_size(x: Floats, n: Floats) -> Floats:
    """Return n! Σ (x + k)^-(n + 1) over k >= 0, by the formula of Euler and Maclaurin."""
    end, scale = x + SHIFT, np.ones_like(x)
    for k in range(1, int(n.max(initial=1)) + 1):
        scale = np.where(k <= n, scale * (k / x), scale)
    rest, factor = end / n + 0.5, (n + 1) / (2 * end)
    for k, b in BERNOULLI.items():
        rest, factor = rest + b * factor, factor * (n + k) * (n + k + 1) / ((k + 1) * (k + 2))
        factor = factor / end / end
    terms = sum((x / (x + k)) ** (n + 1) for k in range(1, SHIFT)) + rest * (x / end) ** (n + 1)
    return np.where(x == np.inf, 0, (1 + terms) / x * scale)


@in_float64
def polygamma(x: Floats, n: Floats) -> Floats:
    """Return derivative n of `digamma`, for a whole n from 1 to MAX_POLYGAMMA_ORDER."""
    valid = (n >= 1) & (n <= MAX_POLYGAMMA_ORDER) & (n == np.rint(n))
    n, whole = np.where(valid, n, 1), np.floor(x)
    y = (2 * (n % 2) - 1) * _polygamma_size(abs(np.where(x < 0, x - whole, x)), n)
    if (x < 0).any():  # the terms left of 0 are the difference of two sums that run leftwards
        y = y + np.where(x < 0, _polygamma_size(whole + 1 - x, n) - _polygamma_size(1 - x, n), 0)
    return np.where(valid, y, np.nan)


@in_float64
def betaln(x: Floats, y: Floats) -> Floats:
    """Return ln |B(x, y)|. For a large argument, Stirling's leading terms cancel on paper."""
    p, q, total = np.minimum(x, y), np.maximum(x, y), x + y
    both_large = HALF_LOG_TAU + _stirling_excess(p) - np.log(p) / 2 - p * np.log1p(q / p)
    large = np.where(p >= SHIFT, both_large, gammaln(p) - p * (np.log(total) - 1))
    large = large + _stirling_excess(q) - _stirling_excess(total) - (q - 0.5) * np.log1p(p / q)
    large = np.where(q == np.inf, -p * q, large)
    direct = gammaln(p) + (gammaln(q) - gammaln(total))
    return np.where((q >= SHIFT) & (total >= SHIFT), large, direct)
