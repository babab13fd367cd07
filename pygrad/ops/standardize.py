"""Shifting and scaling to mean 0 and variance 1, which is the heart of layer and batch norm."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..graph import Needs, gradient_of
from ..kernels.layout import Shape
from .elementwise import add_product, inverse_root, scaled_difference
from .losses import squared_error
from .rows import KERNELS

if TYPE_CHECKING:
    from ..tensor import Tensor


def standardize(
    x: Tensor, axes: Shape, eps: float, keepdims: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return (x - mean) / √(variance + eps), the mean and the variance, over the axes.

    Leading axes need no `keepdims`, as the statistics broadcast without them.
    """
    mean = x.mean(axes, keepdims=keepdims)
    variance = squared_error(x, mean).mean(axes, keepdims=keepdims)
    scale = inverse_root(variance, eps)  # its own graph serves only higher derivatives
    out = KERNELS[scaled_difference.__name__](x._array, mean._array, scale._array)
    return x._apply(_standardize, out, (x,), (out, scale), (axes,)), mean, variance


@gradient_of("standardize")
def _standardize(g: Tensor, needs: Needs, out: Tensor, scale: Tensor, axes: Shape) -> list[Tensor]:
    """Moving x along 1 or along `out` changes nothing, so those parts of g are taken away."""
    unseen = add_product(g.mean(axes, keepdims=True), out, (g * out).mean(axes, keepdims=True))
    return [scaled_difference(g, unseen, scale)]
