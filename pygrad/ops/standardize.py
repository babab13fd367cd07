"""Shifting and scaling to mean 0 and variance 1, which is the heart of layer and batch norm."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..graph import Needs, gradient_of
from ..kernels.array import Array
from ..kernels.layout import Shape
from ..kernels.moments import restandardize
from ..kernels.reductions import reduce
from .elementwise import add_product, scaled_difference
from .rows import KERNELS, chain

if TYPE_CHECKING:
    from ..tensor import Tensor


def standardize(x: Tensor, axes: Shape, eps: float, keepdims: bool) -> tuple[Tensor, Array, Array]:
    """Return (x - mean) / √(variance + eps), the mean and the variance, over the axes.

    Leading axes need no `keepdims`, as the statistics broadcast without them.
    """
    values = x._array
    mean = reduce("mean", values, axes, keepdims)
    variance = reduce("mean", KERNELS["squared_error"](values, mean), axes, keepdims)
    scale = KERNELS["inverse_root"](variance, x._operand(eps)._array)
    out = KERNELS["scaled_difference"](values, mean, scale)
    restandardize(out, mean, variance, scale, values, axes, eps)
    # The scale's own node serves only higher derivatives.
    tracked = x._apply(_scale, scale, (x,), (x, scale), (axes, eps, keepdims))
    return x._apply(_standardize, out, (x,), (out, tracked), (axes,)), mean, variance


@gradient_of("standardize")
def _standardize(g: Tensor, needs: Needs, out: Tensor, scale: Tensor, axes: Shape) -> list[Tensor]:
    """Shifting or rescaling x leaves `out` as it is, so subtract those components of g."""
    ignored = add_product(g.mean(axes, keepdims=True), out, (g * out).mean(axes, keepdims=True))
    return [scaled_difference(g, ignored, scale)]


@gradient_of("standardize_scale")
def _scale(
    g: Tensor, needs: Needs, x: Tensor, scale: Tensor, axes: Shape, eps: float, keepdims: bool
) -> list[Tensor]:
    """The slope is -scale² out / n."""
    out = standardize(x, axes, eps, keepdims)[0]
    return [chain(chain(g, scale * scale / -(x.size // (scale.size or 1))), out)]
