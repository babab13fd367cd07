"""Softmax and its logarithm."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..graph import Needs, gradient_of
from ..kernels import softmax as kernels
from . import origin
from .rows import chain

if TYPE_CHECKING:
    from ..tensor import Tensor


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return eˣ / Σ eˣ along an axis.

    Args:
        x: Scores (logits), with at least one axis.
        axis: The axis along which the result sums to 1.

    Example:
        >>> print(pg.softmax([1.0, 2.0, 3.0]).numpy().round(3))
        [0.09  0.245 0.665]
    """
    out = kernels.softmax(x._array, axis, False)
    return origin.remember(x._apply(_softmax, out, (x,), (out,), (axis,)), "softmax", x, axis)


@gradient_of("softmax")
def _softmax(g: Tensor, needs: Needs, out: Tensor, axis: int) -> list[Tensor]:
    # A class of probability 0 may get an infinite g, as from p ln p, and must not spread it.
    return [chain(out, g - chain(out, g).sum(axis, keepdims=True))]


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return x - ln Σ eˣ along an axis.

    Args:
        x: Scores (logits), with at least one axis.
        axis: The axis that runs over the classes.

    Example:
        >>> print(pg.log_softmax([1.0, 2.0, 3.0]).numpy().round(3))
        [-2.408 -1.408 -0.408]
    """
    out = kernels.softmax(x._array, axis, True)
    return x._apply(_log_softmax, out, (x,), (out,), (axis,))


@gradient_of("log_softmax")
def _log_softmax(g: Tensor, needs: Needs, out: Tensor, axis: int) -> list[Tensor]:
    return [g - chain(g.sum(axis, keepdims=True), out.exp())]
