"""Ops whose result has a shape that the values decide, so that `jit` cannot replay them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from ..kernels.dispatch import download, upload
from ..kernels.dtypes import INT64, NDArray, TensorLike
from ..kernels.elementwise import zeros
from ..kernels.layout import dense
from .keywords import either
from .scatter import index_add_

if TYPE_CHECKING:
    from ..tensor import Tensor


def _indices(x: Tensor, values: NDArray) -> Tensor:
    return x._wrap(upload(values, INT64))


def argwhere(x: Tensor) -> Tensor:
    """Return a row of indices for each element that is not 0, in shape (count, x.ndim).

    Args:
        x: The input, of any shape.

    Example:
        >>> pg.argwhere([[0, 7], [5, 0]])
        Tensor([[0, 1],
                [1, 0]])
    """
    return _indices(x, np.argwhere(download(x._array)))


@overload
def nonzero(x: TensorLike, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
@overload
def nonzero(x: TensorLike, *, as_tuple: Literal[False]) -> Tensor: ...
def nonzero(x: Any, *, as_tuple: bool | None = None) -> Tensor | tuple[Tensor, ...]:
    """Return the indices of the elements that are not 0.

    Args:
        x: The input, of any shape.
        as_tuple: True gives a tensor for each axis, as NumPy does. False gives `argwhere`, as
            PyTorch does. It must be given.

    Example:
        >>> pg.nonzero([0, 7, 5], as_tuple=True)
        (Tensor([1, 2]),)
    """
    if as_tuple is None:
        raise TypeError(
            "nonzero() gives a tuple in NumPy and a matrix in PyTorch; write "
            "nonzero(as_tuple=True) for a tensor of indices for each axis, or "
            "nonzero(as_tuple=False) for a row of indices for each element"
        )
    if not as_tuple:
        return argwhere(x)
    return tuple(_indices(x, index) for index in np.atleast_1d(download(x._array)).nonzero())


def unique(
    x: Tensor,
    *,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dim: int | None = None,
    sorted: bool = True,
) -> Any:
    """Return the distinct values in order. Each sends its gradient to its first occurrence.

    Args:
        x: The input, of any shape. Each NaN counts as distinct.
        return_inverse: Whether to also return the place in the result of each element of x.
        return_counts: Whether to also return how often each value occurs.
        axis: An axis along which to compare whole slices. None compares elements.
        dim: PyTorch's name for `axis`.
        sorted: Has no effect, as they always come in order.

    Example:
        >>> pg.unique([7, 2, 7], return_counts=True)
        (Tensor([2, 7]), Tensor([1, 2]))
    """
    axis = axis if dim is None else either(axis, dim)
    _, first, inverse, counts = np.unique(
        download(x._array), True, True, True, axis, equal_nan=False
    )
    values = (x.ravel() if axis is None else x).index_select(axis or 0, first)
    more = [inverse.reshape(x.shape if axis is None else -1)] if return_inverse else []
    more += [counts] if return_counts else []
    return (values, *(_indices(x, each) for each in more)) if more else values


def bincount(x: Tensor, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """Return out[i] = how often i occurs in x, or the sum of the weights at those places.

    Args:
        x: Integers that are not negative, of shape (n,).
        weights: None, or numbers of shape (n,).
        minlength: The least length of the result, which is otherwise max(x) + 1.

    Example:
        >>> pg.bincount([0, 2, 2])
        Tensor([1, 0, 2])
    """
    values = download(x._array)
    if x.ndim != 1 or x.dtype.kind not in "iu" or values.min(initial=0) < 0:
        raise ValueError(
            f"bincount needs a vector of integers that are not negative, not {x.dtype} of shape "
            f"{x.shape} whose least value is {values.min(initial=0)}"
        )
    counts = np.bincount(values.astype(INT64, copy=False), minlength=minlength)
    if weights is None:
        return _indices(x, counts)
    weights = x._as_tensor(weights)
    weights = weights if weights.dtype.kind == "f" else weights._cast("float64")
    return index_add_(x._wrap(zeros(dense(counts.shape, weights.dtype))), 0, x, weights)
