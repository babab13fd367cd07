"""Views that add, drop, merge, move or shorten axes. Each is a reshape, a transpose or a slice."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from ..kernels.layout import Axes, Shape, integers, normalize_axes, normalize_axis
from . import scalars
from .keywords import either
from .views import broadcast_to, permute, reshape, with_shape

if TYPE_CHECKING:
    from ..tensor import Tensor

_cached = lru_cache(maxsize=512)


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a run of axes into one; by default, all of them.

    The result is a view where it can be. Inside a transform such as `grad`, `x.flatten()` is a
    copy, as in NumPy.

    Args:
        x: The input, of any shape.
        start_dim: The first axis to merge.
        end_dim: The last axis to merge.

    Example:
        >>> pg.flatten([[1, 2], [3, 4]])
        Tensor([1, 2, 3, 4])
        >>> pg.zeros(2, 3, 4).flatten(1).shape
        (2, 12)
    """
    if start_dim == 0 and end_dim == -1:
        return ravel(x.clone() if scalars.in_transform() else x)
    shape = x._array.layout.shape or (1,)
    first, last = normalize_axis(start_dim, len(shape)), normalize_axis(end_dim, len(shape))
    if first > last:
        raise ValueError(f"start_dim {start_dim} comes after end_dim {end_dim} in shape {shape}")
    return reshape(x, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def ravel(x: Tensor) -> Tensor:
    """Return `x.reshape(-1)`.

    Args:
        x: The input, of any shape.

    Example:
        >>> pg.ravel([[1, 2], [3, 4]])
        Tensor([1, 2, 3, 4])
    """
    return with_shape(x, (-1,))


def unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one axis into several.

    Args:
        x: The input, with at least one axis.
        dim: The axis to split.
        sizes: The new lengths, whose product is the old one. A -1 is worked out from the others.

    Example:
        >>> pg.zeros(2, 12).unflatten(1, (3, -1)).shape
        (2, 3, 4)
    """
    axis = normalize_axis(dim, x.ndim)
    return reshape(x, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def squeeze(
    x: Tensor, dim: Axes | Sequence[int] = None, *more: int, axis: Axes | Sequence[int] = None
) -> Tensor:
    """Drop the given axes of length 1, or all of them.

    Args:
        x: The input, of any shape.
        dim: An axis or a tuple of axes. None means all. As in PyTorch, a longer one stays.
        *more: Further axes, as in `x.squeeze(0, 2)`.
        axis: NumPy's name for `dim`. As there, a longer axis is then an error.

    Example:
        >>> pg.zeros(1, 3, 1).squeeze().shape
        (3,)
    """
    if axis is not None:
        dim = either(dim, axis)
    axes = None if dim is None else integers((dim, *more))
    return with_shape(x, _squeezed(x._array.layout.shape, axes, axis is not None))


@_cached
def _squeezed(shape: Shape, axes: Shape | None, is_strict: bool) -> Shape:
    named = normalize_axes(axes, len(shape))
    if is_strict and any(shape[i] != 1 for i in named):
        raise ValueError(f"cannot squeeze axes {axes} of shape {shape}: a length is not 1")
    return tuple(n for i, n in enumerate(shape) if n != 1 or i not in named)


def expand_dims(
    x: Tensor, axis: int | Sequence[int] | None = None, *, dim: int | None = None
) -> Tensor:
    """Insert axes of length 1, at the given places of the result.

    Args:
        x: The input, of any shape.
        axis: The position of the new axis, or a tuple of positions.
        dim: PyTorch's name for `axis`.

    Example:
        >>> pg.zeros(2, 3).expand_dims(1).shape
        (2, 1, 3)
    """
    if dim is not None:
        axis = either(axis, dim)
    axes = (axis,) if type(axis) is int else integers((axis,))
    return with_shape(x, _with_ones(x._array.layout.shape, axes))


@_cached
def _with_ones(shape: Shape, axes: Shape) -> Shape:
    longer = list(shape)
    for place in sorted(normalize_axes(axes, len(shape) + len(axes))):
        longer.insert(place, 1)
    return tuple(longer)


def expand(x: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    """Return `broadcast_to` a shape in which -1 keeps a length as it is.

    Args:
        x: The input, of any shape.
        *sizes: The lengths of the result, one by one or as a tuple.

    Example:
        >>> pg.zeros(3, 1).expand(2, -1, 4).shape
        (2, 3, 4)
    """
    shape = integers(sizes)
    if -1 in shape:
        own = (-1,) * (len(shape) - x.ndim) + x.shape
        shape = tuple([kept if n == -1 else n for n, kept in zip(shape, own)])
    return broadcast_to(x, shape)


def transpose(
    x: Tensor, *axes: int | Sequence[int] | None, dim0: int | None = None, dim1: int | None = None
) -> Tensor:
    """Return the view with its axes reversed, in a given order, or with two of them exchanged.

    Args:
        x: The input, of any shape.
        *axes: Two axes to exchange; or every axis of x in its new order, one by one or as a tuple.
            With none, the order is reversed.
        dim0: One axis to exchange.
        dim1: The other.

    Example:
        >>> x = pg.zeros(2, 3, 4)
        >>> x.transpose(2, 0, 1).shape, x.transpose(0, 1).shape
        ((4, 2, 3), (3, 2, 4))
    """
    if dim0 is not None or dim1 is not None:
        axes += tuple(axis for axis in (dim0, dim1) if axis is not None)
    if len(axes) == 2:
        return swapaxes(x, *axes)  # type: ignore[arg-type]
    if not axes or axes[0] is None:
        return permute(x, tuple(range(x.ndim - 1, -1, -1)))
    return reorder_axes(x, *axes)  # type: ignore[arg-type]


def reorder_axes(x: Tensor, *order: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """Return the view whose axis i is axis order[i] of x.

    Args:
        x: The input, of any shape.
        *order: Every axis of x in its new order, one by one or as a tuple.
        dims: The order, given by name.

    Example:
        >>> pg.zeros(2, 3, 4).permute(2, 0, 1).shape
        (4, 2, 3)
    """
    return permute(x, _whole_order(integers(order or [dims]), len(x._array.layout.shape)))


@_cached
def _whole_order(axes: Shape, ndim: int) -> Shape:
    if len(axes) != ndim:
        raise ValueError(f"an order must name all {ndim} axes, not {axes}; swapaxes exchanges two")
    return normalize_axes(axes, ndim)


def swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    """Return the view with two axes exchanged.

    Args:
        x: The input, of any shape.
        axis1: One axis.
        axis2: The axis to exchange it with.

    Example:
        >>> pg.zeros(2, 3, 4).swapaxes(0, -1).shape
        (4, 3, 2)
    """
    ndim = len(x._array.layout.shape)
    return permute(x, _swapped(ndim, operator.index(axis1), operator.index(axis2)))


@_cached
def _swapped(ndim: int, axis1: int, axis2: int) -> Shape:
    order, i, j = list(range(ndim)), normalize_axis(axis1, ndim), normalize_axis(axis2, ndim)
    order[i], order[j] = j, i
    return tuple(order)


def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Return the view with some axes moved. The others keep their order.

    Args:
        x: The input, of any shape.
        source: An axis or a tuple of axes.
        destination: The position of each in the result.

    Example:
        >>> pg.zeros(2, 3, 4).moveaxis(0, -1).shape
        (3, 4, 2)
    """
    return permute(x, _moved(x.ndim, integers([source]), integers([destination])))


@_cached
def _moved(ndim: int, source: Shape, destination: Shape) -> Shape:
    if len(source) != len(destination):
        raise ValueError(f"each of the axes {source} needs one destination, not {destination}")
    moved = normalize_axes(source, ndim)
    order = [axis for axis in range(ndim) if axis not in moved]
    for place, axis in sorted(zip(normalize_axes(destination, ndim), moved)):
        order.insert(place, axis)
    return tuple(order)


def matrix_transpose(x: Tensor) -> Tensor:
    """Return a matrix transposed, and a vector or a number as it is.

    Args:
        x: A tensor with at most two axes.

    Example:
        >>> pg.zeros(2, 3).t().shape
        (3, 2)
    """
    if x.ndim > 2:
        raise ValueError(f"t() needs at most two axes, not shape {x.shape}; .mT swaps the last two")
    return transpose(x)


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return the view of start : start + length along an axis, which must have all of those.

    Args:
        x: The input, with at least one axis.
        dim: The axis to shorten.
        start: The first index. A negative one counts from the end.
        length: How many indices.

    Example:
        >>> pg.narrow([10, 20, 30, 40], 0, 1, 2)
        Tensor([20, 30])
    """
    axis, (first, length) = normalize_axis(dim, x.ndim), integers((start, length))
    first += x.shape[axis] if first < 0 else 0
    if not 0 <= first <= first + length <= x.shape[axis]:
        raise IndexError(f"axis {dim} of {x.shape} has no {length} elements from index {start}")
    return x[(*[slice(None)] * axis, slice(first, first + length))]


def select(x: Tensor, dim: int, index: int) -> Tensor:
    """Return the view at one index along an axis, without that axis.

    Args:
        x: The input, with at least one axis.
        dim: The axis to index.
        index: The index.

    Example:
        >>> pg.select([[1, 2], [3, 4]], 1, 0)
        Tensor([1, 3])
    """
    return x[(*[slice(None)] * normalize_axis(dim, x.ndim), index)]


def contiguous(x: Tensor) -> Tensor:
    """Return x if its elements lie in C order with no gaps, and else such a copy.

    Args:
        x: The input, of any shape.

    Example:
        >>> pg.zeros(2, 3).T.contiguous().is_contiguous()
        True
    """
    return x if x._array.layout.contiguous else x.clone()
