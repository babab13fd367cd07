"""Activations: the elementwise ones, and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from ..graph import Gradients, Needs, gradient_of
from ..kernels import softmax as kernels
from ..kernels import special
from . import provenance
from .elementwise import cast_like, minimum, where
from .keywords import either
from .table import (
    Binary,
    Ternary,
    Unary,
    binary,
    gradient_product,
    masked_product,
    ternary,
    unary,
    zero_gradient,
)

if TYPE_CHECKING:
    from ..tensor import Tensor

# fmt: off
# The common activations compute their gradient in one kernel. In these rows, x is the incoming
# gradient and y is the activation's result.
relu_gradient: Binary = binary(
    "relu_gradient", "x where y > 0", lambda x, y: np.where(y <= 0, 0, x),
    lambda g, y: relu_gradient(g, y), zero_gradient)
tanh_gradient: Binary = binary(
    "tanh_gradient", "x (1 - y²)", lambda x, y: special.masked_product(x, 1 - y * y),
    lambda g, y: tanh_gradient(g, y), lambda g, x, y: tanh_curvature(g, x, y))
tanh_curvature: Ternary = ternary(
    "tanh_curvature", "-2 x y z, but 0 wherever one of them is 0",
    lambda x, y, z: np.where((x == 0) | (y == 0) | (z == 0), 0, x * y * (z * -2)),
    lambda g, y, z: tanh_curvature(g, y, z), lambda g, x, z: tanh_curvature(g, x, z),
    lambda g, x, y: tanh_curvature(g, x, y))
sigmoid_gradient: Binary = binary(
    "sigmoid_gradient", "x y (1 - y)", lambda x, y: special.masked_product(x, y * (1 - y)),
    lambda g, y: sigmoid_gradient(g, y),
    lambda g, x, y: masked_product(gradient_product(g, x), 1 - y - y))

# Composing these slopes from other rows would take several passes over memory.
silu_slope: Unary = unary(
    "silu_slope", "σ(x) + x σ(x) σ(-x)", special.silu_slope,
    lambda x: masked_product(_sigmoid(x) * _sigmoid(-x), 2 - x * tanh(x * 0.5)))
gelu_slope: Unary = unary(
    "gelu_slope", "Φ(x) + x Φ'(x)", special.gelu_slope,
    lambda x: masked_product(_normal_density(x), 2 - x * x))
leaky_relu_slope: Binary = binary(
    "leaky_relu_slope", "1 if x > 0, else y", lambda x, y: np.where(x > 0, 1, y),
    zero_gradient, lambda g, x: where(x > 0, 0, g), result="float")
elu_slope: Binary = binary(
    "elu_slope", "1 if x > 0, else y eˣ", lambda x, y: np.where(x > 0, 1, y * np.exp(x)),
    lambda x, out: where(x > 0, 0, out),
    lambda g, x: masked_product(g, where(x > 0, 0, cast_like(x, g).minimum(0).exp())),
    result="float")

relu = unary("relu", "max(x, 0)", lambda x: np.maximum(x, 0),
             lambda g, out: relu_gradient(g, out), result="same", example=([-2, 3], [0, 3]))
tanh: Unary = unary(
    "tanh", "tanh x", np.tanh, lambda g, out: tanh_gradient(g, out), example=(1.0, 0.7616))
_sigmoid: Callable[..., Any] = unary(
    "sigmoid", "σ(x)", special.sigmoid, lambda g, out: sigmoid_gradient(g, out))
_step = unary("step", "1 if x > 0, else 0", lambda x: np.heaviside(x, 0), zero_gradient)
softplus = unary("softplus", "ln(1 + eˣ)", special.softplus, lambda x: _sigmoid(x))
silu = unary("silu", "x σ(x)", special.silu, lambda x: silu_slope(x))
normal_cdf = unary("normal_cdf", "Φ(x)", special.normal_cdf, lambda x: _normal_density(x))
gelu = unary("gelu", "x Φ(x)", special.gelu, lambda x: gelu_slope(x))
leaky_relu = binary("leaky_relu", "x if x > 0, else y x", lambda x, y: np.where(x > 0, x, x * y),
                    lambda x, y: leaky_relu_slope(x, y), lambda x: minimum(x, 0), result="float")
elu = binary("elu", "x if x > 0, else y (eˣ - 1)", lambda x, y: np.where(x > 0, x, y * np.expm1(x)),
             lambda x, y: elu_slope(x, y),
             lambda g, x: masked_product(g, cast_like(x, g).minimum(0).expm1()), result="float")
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
    return provenance.record(_sigmoid(x), "sigmoid", x)


def step(x: Tensor) -> Tensor:
    """Return 1 where x > 0 and 0 elsewhere. Its gradient is 0; `perceptron_loss` trains it."""
    return provenance.record(_step(x), "step", x)


def softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, *, dim: int | None = None
) -> Tensor:
    """Return eˣ / Σ eˣ along an axis.

    Args:
        x: Scores (logits), with at least one axis.
        axis: The axis along which the result sums to 1.
        dtype: The dtype to cast x to first, or None.
        dim: PyTorch's name for `axis`.

    Example:
        >>> print(pg.softmax([1.0, 2.0, 3.0]).numpy().round(3))
        [0.09  0.245 0.665]
    """
    if dim is not None:
        axis = either(axis, dim, -1)
    if dtype is not None:
        x = x._cast(dtype)
    out = kernels.softmax(x._array, axis, False)
    return provenance.record(
        x._apply(_softmax_backward, out, (x,), (out,), (axis,)), "softmax", x, axis
    )


@gradient_of("softmax")
def _softmax_backward(g: Tensor, needs: Needs, out: Tensor, axis: int) -> Gradients:
    # A class of probability 0 may get an infinite g, as from p ln p, and must not spread it.
    return [masked_product(out, g - masked_product(out, g).sum(axis, keepdims=True))]


def log_softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, *, dim: int | None = None
) -> Tensor:
    """Return x - ln Σ eˣ along an axis.

    Args:
        x: Scores (logits), with at least one axis.
        axis: The axis that runs over the classes.
        dtype: The dtype to cast x to first, or None.
        dim: PyTorch's name for `axis`.

    Example:
        >>> print(pg.log_softmax([1.0, 2.0, 3.0]).numpy().round(3))
        [-2.408 -1.408 -0.408]
    """
    if dim is not None:
        axis = either(axis, dim, -1)
    if dtype is not None:
        x = x._cast(dtype)
    out = kernels.softmax(x._array, axis, True)
    return x._apply(_log_softmax_backward, out, (x,), (out,), (axis,))


@gradient_of("log_softmax")
def _log_softmax_backward(g: Tensor, needs: Needs, out: Tensor, axis: int) -> Gradients:
    return [g - masked_product(g.sum(axis, keepdims=True), out.exp())]
