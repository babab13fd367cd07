"""The kernels of the less common activations. Their limits are numbers, and are not learned."""

from __future__ import annotations

import numpy as np

from ..kernels import special
from .table import Binary, Ternary, binary, ternary, unary, zero_gradient

# fmt: off
# In a gradient's row, x is the incoming gradient and y is the activation's input.
within_gradient: Ternary = ternary(
    "within_gradient", "x where |y| < z", lambda x, y, z: np.where(abs(y) < z, x, 0),
    lambda g, y, z: within_gradient(g, y, z), zero_gradient, zero_gradient)
hardtanh = binary(  # unlike `clip`, its slope is 0 at the limits
    "hardtanh", "x, but at least -y and at most y", lambda x, y: np.clip(x, -y, y),
    lambda g, x, y: within_gradient(g, x, y), zero_gradient)

relu6_gradient: Binary = binary(
    "relu6_gradient", "x where 0 < y < 6", lambda x, y: np.where((y > 0) & (y < 6), x, 0),
    lambda g, y: relu6_gradient(g, y), zero_gradient)
relu6 = unary("relu6", "x, but at least 0 and at most 6", lambda x: np.clip(x, 0, 6),
              lambda g, out: relu6_gradient(g, out))

hardsigmoid_gradient: Binary = binary(
    "hardsigmoid_gradient", "x / 6 where |y| < 3", lambda x, y: np.where(abs(y) < 3, x / 6, 0),
    lambda g, y: hardsigmoid_gradient(g, y), zero_gradient)
hardsigmoid = unary(
    "hardsigmoid", "clip(x / 6 + 1 / 2, 0, 1)", lambda x: np.clip(x / 6 + 0.5, 0, 1),
    lambda g, x: hardsigmoid_gradient(g, x))

hardswish_gradient: Binary = binary(
    "hardswish_gradient", "x (y / 3 + 1 / 2) where |y| < 3, 0 below and x above",
    lambda x, y: np.where(y <= -3, 0, np.where(y >= 3, x, x * (y / 3 + 0.5))),
    lambda g, y: hardswish_gradient(g, y), lambda g, x, y: hardsigmoid_gradient(g * x * 2, y))
hardswish = unary(
    "hardswish", "x hardsigmoid(x)", lambda x: np.where(x <= -3, 0, x * np.minimum(x / 6 + 0.5, 1)),
    lambda g, x: hardswish_gradient(g, x))

threshold_gradient: Ternary = ternary(
    "threshold_gradient", "x where y > z", lambda x, y, z: np.where(y <= z, 0, x),
    lambda g, y, z: threshold_gradient(g, y, z), zero_gradient, zero_gradient)
threshold = ternary(
    "threshold", "x if x > y, else z", lambda x, y, z: np.where(x <= y, z, x),
    lambda g, x, y: threshold_gradient(g, x, y), zero_gradient, zero_gradient)

hardshrink_gradient: Ternary = ternary(
    "hardshrink_gradient", "x where |y| > z", lambda x, y, z: np.where(abs(y) <= z, 0, x),
    lambda g, y, z: hardshrink_gradient(g, y, z), zero_gradient, zero_gradient)
hardshrink = binary(
    "hardshrink", "x if |x| > y, else 0", lambda x, y: np.where(abs(x) <= y, 0, x),
    lambda g, x, y: hardshrink_gradient(g, x, y), zero_gradient)
softshrink = binary(
    "softshrink", "x - clip(x, -y, y)", lambda x, y: x - np.clip(x, -y, y),
    lambda g, x, y: hardshrink_gradient(g, x, y), zero_gradient)

glu_gradient: Ternary = ternary(
    "glu_gradient", "x y σ(z) σ(-z)",
    lambda x, y, z: special.masked_product(x, y * special.sigmoid(z) * special.sigmoid(-z)),
    lambda g, y, z: glu_gradient(g, y, z), lambda g, x, z: glu_gradient(g, x, z),
    lambda out, z: out * (z * -0.5).tanh())
glu: Binary = binary(
    "glu", "x σ(y)", lambda x, y: x * special.sigmoid(y),
    lambda g, y: glu(g, y), lambda g, x, y: glu_gradient(g, x, y))
# fmt: on
