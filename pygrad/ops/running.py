"""Running sums and products along an axis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from ..graph import Gradients, Needs, gradient_of
from ..kernels import reductions as kernels
from ..kernels.layout import normalize_axis
from .arrange import concatenate
from .keywords import either
from .table import masked_product

if TYPE_CHECKING:
    from ..tensor import Tensor


def _input_and_axis(
    x: Tensor, axis: int | None, dtype: DTypeLike | None, dim: int | None
) -> tuple[Tensor, int]:
    axis = axis if dim is None else either(axis, dim)
    x = x if dtype is None else x._cast(dtype)
    ndim = len(x._array.layout.shape)
    return (x.ravel(), 0) if axis is None else (x, normalize_axis(axis, ndim))


def cumsum(
    x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, *, dim: int | None = None
) -> Tensor:
    """Return out[i] = x[0] + ... + x[i] along an axis, or along the flattened tensor.

    Args:
        x: The input, of any shape.
        axis: The axis to sum along. None flattens x first.
        dtype: The dtype of the terms and the result, or None.
        dim: PyTorch's name for `axis`.

    Example:
        >>> pg.cumsum([1, 2, 3, 4])
        Tensor([ 1,  3,  6, 10])
    """
    x, axis = _input_and_axis(x, axis, dtype, dim)
    out = _running_sum(x, axis, False)
    return out if dtype is None else out._cast(dtype)


def _running_sum(x: Tensor, axis: int, reverse: bool) -> Tensor:
    out = kernels.cumsum(x._array, axis, reverse)
    return x._apply(_cumsum_backward, out, (x,), (), (axis, reverse))


@gradient_of("cumsum")
def _cumsum_backward(g: Tensor, needs: Needs, axis: int, reverse: bool) -> Gradients:
    return [_running_sum(g, axis, not reverse)]


def cumprod(
    x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, *, dim: int | None = None
) -> Tensor:
    """Return out[i] = x[0] · ... · x[i] along an axis. Zeros are safe for its gradient.

    Args:
        x: The input, of any shape.
        axis: The axis to multiply along. None flattens x first.
        dtype: The dtype of the factors and the result, or None.
        dim: PyTorch's name for `axis`.

    Example:
        >>> pg.cumprod([1, 2, 3, 4])
        Tensor([ 1,  2,  6, 24])
    """
    x, axis = _input_and_axis(x, axis, dtype, dim)
    array = kernels.cumprod(x._array, axis)
    out = x._apply(_cumprod_backward, array, (x,), (x, array), (axis,))
    return out if dtype is None else out._cast(dtype)


@gradient_of("cumprod")
def _cumprod_backward(g: Tensor, needs: Needs, x: Tensor, out: Tensor, axis: int) -> Gradients:
    """The gradient of x[i] is out[i - 1] s[i], where s[i] = g[i] + x[i + 1] s[i + 1]."""
    s, factors, out = (y.swapaxes(0, axis) for y in (g, x, out))
    factors, reach = factors[1:], 1
    while reach < len(s):  # each pass doubles the number of terms that s has
        s = concatenate([s[:-reach] + masked_product(s[reach:], factors), s[-reach:]])
        factors, reach = factors[:-reach] * factors[reach:], 2 * reach
    return [concatenate([s[:1], masked_product(s[1:], out[:-1])]).swapaxes(0, axis)]
