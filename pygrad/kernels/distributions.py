"""The kernels of `pygrad.distributions`: draws by rejection, and a check of values.

A draw is an elementwise function of a parameter and a seed, so it fuses, replays and maps like any
other. csrc/simd/draws.h names the methods, and the NumPy kernels make the same draws.
"""

import itertools
from typing import Any

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, planner, run_into
from .dtypes import Floats, NDArray
from .elementwise import Function, contiguous
from .layout import Layout
from .random import _hash
from .special_series import digamma, gammaln, ndtri

SLOPE_SERIES_BELOW = 100


def _uniform(seeds: Floats, index: int) -> Floats:
    """Return number `index` of each seed's stream."""
    starts = _hash(seeds.reshape(-1).view(np.uint64)) + _hash(np.array([index], np.uint64))
    return (_hash(starts) >> 11).reshape(seeds.shape) * 0.5**53


def _log_gamma_draw(shape: Floats, seeds: Floats) -> Any:
    shape, seeds = np.broadcast_arrays(shape, seeds)
    d, log_cube = shape + (shape < 1) - 1 / 3, np.full(shape.shape, np.nan)
    pending, indices = np.array((shape > 0) & (shape < np.inf)), itertools.count(1, 2)
    while pending.any():
        index, own_d, own_seeds = next(indices), d[pending], seeds[pending]
        z = ndtri(_uniform(own_seeds, index))
        t = z / (3 * np.sqrt(own_d))
        log = 3 * np.log1p(t)
        bound = z * z / 2 + own_d * (log - t * (3 + t * (3 + t)))
        log_cube[pending] = np.where(np.log(_uniform(own_seeds, index + 1)) < bound, log, np.nan)
        pending &= np.isnan(log_cube)
    return np.log(d) + log_cube + np.where(shape < 1, np.log1p(-_uniform(seeds, 0)) / shape, 0)


def _log_gamma_draw_slope(a: Floats, log_x: Floats) -> Any:
    """Return h = d ln x / da at a fixed P(a, x), the CDF of Gamma(a, 1).

    That is -(∂P/∂a) / (x ∂P/∂x). Term k of the series of P, x^(a + k) e^-x / Γ(a + k + 1), gives
    its share. The shares cancel only in the right tail, by as much as such a draw is rare.

    For a large a the series is long. But h solves dh/dl + a (1 - eˡ) h + l + ln a - ψ(a) = 0, where
    l = ln(x / a), and three orders of that in 1 / a are enough.
    """
    x, weight = np.exp(log_x), digamma(a + 1) - log_x
    total, term = weight, np.where(a < SLOPE_SERIES_BELOW, 1.0, 0.0)
    for k in range(1, 1000):
        term, weight = term * x / (a + k), weight + 1 / (a + k)
        total = total + term * weight
        if not (term > 1e-17).any():
            break
    log = log_x - np.log(a)
    first = np.where(log == 0, 1, log / np.expm1(log))
    second, third = 1 / 6 - log**2 / 180 + log**4 / 5040, 1 / 60 + log / 120 - log**2 / 504
    return np.where(a < SLOPE_SERIES_BELOW, total, first * (1 + (second + third / a) / a)) / a


def _poisson_draw(rate: Floats, seeds: Floats) -> Floats:
    rate, seeds = np.broadcast_arrays(rate, seeds)
    low, mass = (rate >= 0) & (rate < 10), np.exp(-rate)
    count, left, steps = np.where(low, 0.0, np.nan), seeds - mass, itertools.count(1)
    while (low := low & (left >= 0) & (mass > 1e-17)).any():
        count, mass = count + low, mass * rate / next(steps)
        left = left - mass
    b = 0.931 + 2.53 * np.sqrt(rate)
    a, area = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
    pending, indices = (rate >= 10) & (rate < np.inf), itertools.count(0, 2)
    while pending.any():
        u, v = _uniform(seeds, index := next(indices)) - 0.5, _uniform(seeds, index + 1)
        edge = 0.5 - abs(u)
        k = np.floor((2 * a / edge + b) * u + rate + 0.43)
        accepted = (edge >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        log_mass = k * np.log(rate) - rate - gammaln(k + 1)
        accepted |= (k >= 0) & (np.log(v * area / (a / edge**2 + b)) <= log_mass)
        count, pending = np.where(pending & accepted, k, count), pending & ~accepted
    return count


#: Each takes float64, and a draw takes its seeds from `random.uniform`.
log_gamma_draw = Function("log_gamma_draw", _log_gamma_draw)
log_gamma_draw_slope = Function("log_gamma_draw_slope", _log_gamma_draw_slope)
poisson_draw = Function("poisson_draw", _poisson_draw)


def check_range(x: Array, low: float, high: float, message: str) -> None:
    """Raise ValueError if a float is NaN or outside [low, high]. It goes in the message's {}."""
    x = contiguous(x, x.layout.dtype)
    run_into(_range_plan(x.layout, low, high, message), x)


@planner
def _range_plan(x: Layout, low: float, high: float, message: str) -> Plan:
    # A limit that the dtype cannot hold, such as the least float64, is rounded inwards.
    info = np.finfo(x.dtype)
    low = max(low, float(info.smallest_subnormal)) if low > 0 else low
    low, high = (v if np.isinf(v) else float(np.clip(v, -info.max, info.max)) for v in (low, high))

    def reference(values: NDArray) -> None:
        if (bad := ~((values >= low) & (values <= high))).any():
            raise ValueError(message.format(values[bad][0]))

    limits: dict[str, object] = {"low": low, "high": high}
    struct = native.plan("check", "check_range", x.dtype, count=x.size, **limits)
    return Plan("check_range", x, reference, struct, limits, writes=0, pure=False)
