"""Activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..kernels import special
from ..kernels.special import masked_product
from . import origin
from .elementwise import like, minimum, where
from .rows import Binary, binary, chain, flat, gradient_product, ternary, unary

if TYPE_CHECKING:
    from ..tensor import Tensor

# fmt: off
# The common activations compute their gradient in one kernel. In these rows, x is the incoming
# gradient and y is the activation's result.
relu_gradient: Binary = binary(
    "relu_gradient", "x where y > 0", lambda x, y: np.where(y <= 0, 0, x),
    lambda g, y: relu_gradient(g, y), flat)
tanh_gradient: Binary = binary(
    "tanh_gradient", "chain(x, 1 - y²)", lambda x, y: masked_product(x, 1 - y * y),
    lambda g, y: tanh_gradient(g, y), lambda g, x, y: tanh_curvature(g, x, y))
tanh_curvature: Callable[..., Tensor] = ternary(
    "tanh_curvature", "-2 x y z, but 0 wherever one of them is 0",
    lambda x, y, z: np.where((x == 0) | (y == 0) | (z == 0), 0, x * y * (z * -2)),
    lambda g, y, z: tanh_curvature(g, y, z), lambda g, x, z: tanh_curvature(g, x, z),
    lambda g, x, y: tanh_curvature(g, x, y))
sigmoid_gradient: Binary = binary(
    "sigmoid_gradient", "chain(x, y (1 - y))", lambda x, y: masked_product(x, y * (1 - y)),
    lambda g, y: sigmoid_gradient(g, y), lambda g, x, y: chain(gradient_product(g, x), 1 - y - y))

# Composing these slopes from other rows would take several passes over memory.
silu_slope: Callable[..., Any] = unary(
    "silu_slope", "σ(x) + x σ(x) σ(-x)", special.silu_slope,
    lambda x: chain(_sigmoid(x) * _sigmoid(-x), 2 - x * tanh(x * 0.5)))
gelu_slope: Callable[..., Any] = unary(
    "gelu_slope", "Φ(x) + x Φ'(x)", special.gelu_slope,
    lambda x: chain(_normal_density(x), 2 - x * x))
leaky_relu_slope: Binary = binary(
    "leaky_relu_slope", "1 if x > 0, else y", lambda x, y: np.where(x > 0, 1, y),
    flat, lambda g, x: where(x > 0, 0, g), result="float")
elu_slope: Binary = binary(
    "elu_slope", "1 if x > 0, else y eˣ", lambda x, y: np.where(x > 0, 1, y * np.exp(x)),
    lambda x, out: where(x > 0, 0, out),
    lambda g, x: chain(g, where(x > 0, 0, like(g, x).minimum(0).exp())), result="float")

relu = unary("relu", "max(x, 0)", lambda x: np.maximum(x, 0),
             lambda g, out: relu_gradient(g, out), result="same", example=([-2, 3], [0, 3]))
tanh: Callable[[Tensor], Tensor] = unary(
    "tanh", "tanh x", np.tanh, lambda g, out: tanh_gradient(g, out), example=(1.0, 0.7616))
_sigmoid: Callable[..., Any] = unary(
    "sigmoid", "σ(x)", special.sigmoid, lambda g, out: sigmoid_gradient(g, out))
_step = unary("step", "1 if x > 0, else 0", lambda x: np.heaviside(x, 0), flat)
softplus = unary("softplus", "ln(1 + eˣ)", special.softplus, lambda x: _sigmoid(x))
silu = unary("silu", "x σ(x)", special.silu, lambda x: silu_slope(x))
normal_cdf = unary("normal_cdf", "Φ(x)", special.normal_cdf, lambda x: _normal_density(x))
gelu = unary("gelu", "x Φ(x)", special.gelu, lambda x: gelu_slope(x))
leaky_relu = binary("leaky_relu", "x if x > 0, else y x", lambda x, y: np.where(x > 0, x, x * y),
                    lambda x, y: leaky_relu_slope(x, y), lambda x: minimum(x, 0), result="float")
elu = binary("elu", "x if x > 0, else y (eˣ - 1)", lambda x, y: np.where(x > 0, x, y * np.expm1(x)),
             lambda x, y: elu_slope(x, y),
             lambda g, x: chain(g, like(g, x).minimum(0).expm1()), result="float")
# fmt: on

#: The activations that a matmul or a recurrence can apply itself, and their gradients.
FUSED_GRADIENTS = {"relu": relu_gradient, "tanh": tanh_gradient, "sigmoid": sigmoid_gradient}


def _normal_density(x: Tensor) -> Tensor:
    return (x.square() * -0.5).exp() * (1 / math.sqrt(2 * math.pi))


def sigmoid(x: Tensor) -> Tensor:
    """Return σ(x) = 1 / (1 + e⁻ˣ), elementwise.

    Args:
        x: The input, of any shape.

    Example:
        >>> pg.sigmoid([-np.inf, 0.0, np.inf])
        Tensor([0. , 0.5, 1. ])
    """
    return origin.remember(_sigmoid(x), "sigmoid", x)


def step(x: Tensor) -> Tensor:
    """Return 1 where x > 0 and 0 elsewhere. Its gradient is 0; `perceptron_loss` trains it."""
    return origin.remember(_step(x), "step", x)
