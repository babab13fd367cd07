"""Copies, and views that change the shape or the order of the axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..graph import Needs, gradient_of
from ..kernels import dtypes
from ..kernels import layout as layouts
from ..kernels.elementwise import copy
from ..kernels.layout import Axes, Shape, integers, one_axis, some_axes
from . import aliases, exits, origin
from .windows import follow_base, permute, view

if TYPE_CHECKING:
    from ..tensor import Tensor


def clone(x: Tensor) -> Tensor:
    """Return a contiguous copy that stays in the graph."""
    return origin.carry(x._apply(COPY, copy(x._array), (x,)), clone, x)


def astype(x: Tensor, dtype: Any) -> Tensor:
    """Return x in another dtype, or x itself if it has that one. Only floats keep a gradient."""
    own = x._array.layout.dtype
    if dtype is own or (dtype := dtypes.supported(dtype)) is own:
        return x
    if dtype.kind != "f":
        return x._wrap(copy(x._array, dtype))
    return origin.carry(x._apply(COPY, copy(x._array, dtype), (x,)), lambda t: astype(t, dtype), x)


@gradient_of("copy")
def COPY(g: Tensor, needs: Needs) -> list[Tensor]:
    """The gradient passes through. The walk sums over what was broadcast, and casts it back."""
    return [g]


def detach(x: Tensor) -> Tensor:
    """Return the same memory outside the graph."""
    if exits.watching:
        exits.leave(x)
    out = x._wrap(x._array)
    if x._base is not None:
        out._base = detach(x._base)
        follow_base(out)
    elif x._origin is not None:
        origin.carry_detached(out, x)
    aliases.note(out, x if out._base is None else out._base)
    return out


def broadcast_to(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """Return a view that repeats x along new leading axes and axes of length 1."""
    return view(x, COPY, layouts.broadcast(x._array.layout, integers([shape])), 0)


def reshape(x: Tensor, *shape: Any) -> Tensor:
    """Return the same elements in C order with a new shape, in which one length may be -1.

    The result is a view wherever strides can express it.
    """
    layout = layouts.reshaped(x._array.layout, integers(shape))
    if layout is None:
        return reshape(clone(x), *shape)
    return view(x, _reshape, layout, 0, x._array.layout.shape)


@gradient_of("reshape")
def _reshape(g: Tensor, needs: Needs, shape: Shape) -> list[Tensor]:
    return [reshape(g, shape)]


def flatten(x: Tensor) -> Tensor:
    """Return the elements as one axis."""
    return reshape(x, -1)


def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """Drop the given axes of length 1, or all of them."""
    ones = [i for i, n in enumerate(x.shape) if n == 1]
    gone = ones if axis is None else some_axes(axis, x.ndim)
    if not set(gone) <= set(ones):
        raise ValueError(f"cannot squeeze axis {axis} of shape {x.shape}: its length is not 1")
    return reshape(x, [n for i, n in enumerate(x.shape) if i not in gone])


def expand_dims(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """Insert axes of length 1, at the given places of the result."""
    shape = list(x.shape)
    for place in sorted(some_axes(axis, x.ndim + len(integers([axis])))):
        shape.insert(place, 1)
    return reshape(x, shape)


def transpose(x: Tensor, *axes: Any) -> Tensor:
    """Return the view with its axes in the given order, or reversed."""
    if not axes or axes[0] is None:
        return permute(x, tuple(range(x.ndim - 1, -1, -1)))
    order = some_axes(integers(axes), x.ndim)
    if len(axes) == 2 and order == (0, 1) and x.ndim == 2:
        raise ValueError(
            "transpose(0, 1) swaps the axes in PyTorch and does nothing in NumPy; write .T to swap"
        )
    if len(order) != x.ndim:
        raise ValueError(
            f"transpose needs an order for all {x.ndim} axes of {x.shape}, not {integers(axes)}; "
            "swapaxes exchanges two"
        )
    return permute(x, order)


def swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    """Return the view with two axes exchanged."""
    order, i, j = list(range(x.ndim)), one_axis(axis1, x.ndim), one_axis(axis2, x.ndim)
    order[i], order[j] = j, i
    return permute(x, tuple(order))
