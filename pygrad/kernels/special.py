"""NumPy versions of the elementwise functions that NumPy lacks.

`f_slope` is the derivative of `f`.
"""

import math

import numpy as np

from .dtypes import Floats

LOG_FLOOR = -100  # PyTorch's logarithm of a probability of 0
# The clamped log has slope 0 there. This gives a confident wrong prediction a gradient instead.
MAX_SLOPE = 1e12

_erf = np.vectorize(math.erf, otypes=[float])
_erfc = np.vectorize(math.erfc, otypes=[float])


def erf(x: Floats) -> Floats:
    """Return the error function."""
    return np.asarray(_erf(x))


def normal_cdf(x: Floats) -> Floats:
    """Return Φ(x) = P(N(0, 1) <= x)."""
    return np.asarray(_erfc(x.astype(float) * -math.sqrt(0.5)) / 2)


def gelu(x: Floats) -> Floats:
    """Return x Φ(x)."""
    return masked_product(normal_cdf(x), x)


def sigmoid(x: Floats) -> Floats:
    """Return 1 / (1 + exp(-x)), in a form that cannot overflow."""
    decay = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, decay, 1) / (1 + decay))


def silu(x: Floats) -> Floats:
    """Return x sigmoid(x)."""
    return masked_product(sigmoid(x), x)


def silu_slope(x: Floats) -> Floats:
    """Return the derivative of `silu`."""
    return sigmoid(x) + masked_product(sigmoid(x) * sigmoid(-x), x)


def gelu_slope(x: Floats) -> Floats:
    """Return the derivative of `gelu`."""
    return normal_cdf(x) + masked_product(np.exp(x * x * -0.5) / math.sqrt(math.tau), x)


def softplus(x: Floats) -> Floats:
    """Return ln(1 + exp(x))."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def logistic_loss(x: Floats, y: Floats) -> Floats:
    """Return -y ln sigmoid(x) - (1 - y) ln sigmoid(-x)."""
    return masked_product(np.where(x > 0, 1 - y, y), np.abs(x)) + np.log1p(np.exp(-np.abs(x)))


def log_loss(p: Floats, y: Floats) -> Floats:
    """Return -y ln p - (1 - y) ln(1 - p), with each logarithm at least LOG_FLOOR."""
    return (y - 1) * np.maximum(np.log1p(-p), LOG_FLOOR) - y * np.maximum(np.log(p), LOG_FLOOR)


def log_loss_slope(p: Floats, y: Floats) -> Floats:
    """Return the derivative of `log_loss` in p."""
    d_negative, d_positive = (
        np.where(q == 0, MAX_SLOPE, np.where(q < math.exp(LOG_FLOOR), 0, 1 / q)) for q in (1 - p, p)
    )
    return (1 - y) * d_negative - masked_product(y, d_positive)  # 1 / p overflows if p is subnormal


def huber_loss(x: Floats, y: Floats, delta: Floats) -> Floats:
    """Return e² / 2 for an error e up to delta, and delta (|e| - delta / 2) beyond."""
    size = np.abs(x - y)
    clipped = np.minimum(size, delta)
    return clipped * (size - clipped * 0.5)


def box_muller(u: Floats, v: Floats) -> Floats:
    """Return √(-2 ln(1 - u)) cos(2π v), which is normal if u and v are uniform."""
    return np.asarray(np.sqrt(np.log(1 - u) * -2) * np.cos(v * math.tau))


def masked_product(x: Floats, y: Floats) -> Floats:
    """Return x y, but 0 wherever x is 0."""
    return np.where(x == 0, 0, x * y)


def doubly_masked_product(x: Floats, y: Floats) -> Floats:
    """Return x y, but 0 wherever x or y is 0."""
    return np.where((x == 0) | (y == 0), 0, x * y)


def cusp_slope(x: Floats, y: Floats, z: Floats) -> Floats:
    """Return masked_product(x, z), but NaN wherever y is 0 and z is infinite."""
    return np.where((y == 0) & np.isinf(z), np.nan, masked_product(x, z))


def norm_gradient(g: Floats, x: Floats, norm: Floats) -> Floats:
    """Return masked_product(g, x / norm), with 0 for the quotient if the norm is 0 or subnormal."""
    return masked_product(g, np.where(norm < np.finfo(norm.dtype).tiny, 0, x / norm))
