"""Convolution and pooling. Each gradient is another op of the same family, to any order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..graph import Needs, gradient_of
from ..kernels import convolution
from ..kernels.convolution import Convolution, Sliding

if TYPE_CHECKING:
    from ..tensor import Tensor


def convolve(x: Tensor, w: Tensor, bias: Tensor | None, sizes: Convolution) -> Tensor:
    """Return y[n, o] = bias[o] + Σ_c w[o, c] ⋆ x[n, c], over the channels of o's group."""
    y = convolution.convolve(sizes, x._array, w._array, None if bias is None else bias._array)
    inputs = (x, w) if bias is None else (x, w, bias)
    return x._apply(_convolve, y, inputs, (w._node and x, x._node and w), (sizes,))


def _to_input(y: Tensor, w: Tensor, sizes: Convolution) -> Tensor:
    x = convolution.convolve_to_input(sizes, y._array, w._array)
    return y._apply(_convolve_to_input, x, (y, w), (y, w), (sizes,))


def _to_weight(x: Tensor, y: Tensor, sizes: Convolution) -> Tensor:
    w = convolution.convolve_to_weight(sizes, x._array, y._array)
    return x._apply(_convolve_to_weight, w, (x, y), (x, y), (sizes,))


@gradient_of("convolve")
def _convolve(g: Tensor, needs: Needs, x: Tensor, w: Tensor, sizes: Convolution) -> list[Any]:
    d_bias = g.sum((2, 3)).sum(0) if len(needs) > 2 and needs[2] else None
    return [needs[0] and _to_input(g, w, sizes), needs[1] and _to_weight(x, g, sizes), d_bias]


@gradient_of("convolve_to_input")
def _convolve_to_input(
    g: Tensor, needs: Needs, y: Tensor, w: Tensor, sizes: Convolution
) -> list[Any]:
    return [needs[0] and convolve(g, w, None, sizes), needs[1] and _to_weight(g, y, sizes)]


@gradient_of("convolve_to_weight")
def _convolve_to_weight(
    g: Tensor, needs: Needs, x: Tensor, y: Tensor, sizes: Convolution
) -> list[Any]:
    return [needs[0] and _to_input(y, g, sizes), needs[1] and convolve(x, g, None, sizes)]


def max_pool(x: Tensor, sliding: Sliding) -> tuple[Tensor, Tensor]:
    """Return each window's greatest value, and its position in the window. The first wins a tie."""
    y, which = convolution.max_pool(sliding, x._array)
    taps = x._wrap(which)
    return x._apply(_pool, y, (x,), (taps,), (sliding, False)), taps


def pool(
    x: Tensor, sliding: Sliding, which: Tensor | None = None, backwards: bool = False
) -> Tensor:
    """Return each window's sum, or its element at `which`. `backwards` gives the gradient."""
    y = convolution.pool(sliding, x._array, None if which is None else which._array, backwards)
    return x._apply(_pool, y, (x,), (which,), (sliding, backwards))


@gradient_of("pool")
def _pool(
    g: Tensor, needs: Needs, which: Tensor | None, sliding: Sliding, backwards: bool
) -> list[Tensor]:
    return [pool(g, sliding, which, not backwards)]
