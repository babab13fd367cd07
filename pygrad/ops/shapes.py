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
    """Return a contiguous copy that stays in the graph.

    Args:
        x: The tensor to copy.

    Example:
        >>> x = Tensor([1.0, 2.0], requires_grad=True)
        >>> x.clone().sum().backward()
        >>> x.grad
        Tensor([1., 1.])
    """
    return origin.carry(x._apply(COPY, copy(x._array), (x,)), clone, x)


def astype(x: Tensor, dtype: Any) -> Tensor:
    """Return x in another dtype, or x itself if it has that one. Only floats keep a gradient.

    Args:
        x: The tensor to cast.
        dtype: float32, float64, an integer type or bool, as a name or a NumPy dtype.

    Example:
        >>> Tensor([1.7, -1.7]).astype("int64")
        Tensor([ 1, -1])
    """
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
    """Return the same memory outside the graph.

    Args:
        x: The tensor whose memory to share. A write to either tensor shows in both.

    Example:
        >>> x = Tensor(3.0, requires_grad=True)
        >>> (x * x.detach()).backward()  # the second factor counts as a constant
        >>> x.grad
        Tensor(3.)
    """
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
    """Return a view that repeats x along new leading axes and axes of length 1.

    Args:
        x: The input, of any shape.
        shape: The shape of the result.

    Example:
        >>> pg.broadcast_to([1, 2, 3], (2, 3))
        Tensor([[1, 2, 3],
                [1, 2, 3]])
    """
    return view(x, COPY, layouts.broadcast(x._array.layout, integers([shape])), 0)


def reshape(x: Tensor, *shape: Any) -> Tensor:
    """Return the same elements in C order with a new shape, in which one length may be -1.

    The result is a view wherever strides can express it.

    Args:
        x: The input, of any shape.
        *shape: The new lengths, one by one or as a tuple. A -1 is worked out from the others.

    Raises:
        ValueError: If the new shape holds a different number of elements.

    Example:
        >>> pg.arange(6).reshape(2, -1)
        Tensor([[0, 1, 2],
                [3, 4, 5]])
    """
    layout = layouts.reshaped(x._array.layout, integers(shape))
    if layout is None:
        return reshape(clone(x), *shape)
    return view(x, _reshape, layout, 0, x._array.layout.shape)


@gradient_of("reshape")
def _reshape(g: Tensor, needs: Needs, shape: Shape) -> list[Tensor]:
    return [reshape(g, shape)]


def flatten(x: Tensor) -> Tensor:
    """Return the elements as one axis.

    Args:
        x: The input, of any shape.

    Example:
        >>> pg.flatten([[1, 2], [3, 4]])
        Tensor([1, 2, 3, 4])
    """
    return reshape(x, -1)


def squeeze(x: Tensor, axis: Axes = None) -> Tensor:
    """Drop the given axes of length 1, or all of them.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all those of length 1.

    Raises:
        ValueError: If a given axis has another length.

    Example:
        >>> pg.zeros(1, 3, 1).squeeze().shape
        (3,)
    """
    ones = [i for i, n in enumerate(x.shape) if n == 1]
    gone = ones if axis is None else some_axes(axis, x.ndim)
    if not set(gone) <= set(ones):
        raise ValueError(f"cannot squeeze axis {axis} of shape {x.shape}: its length is not 1")
    return reshape(x, [n for i, n in enumerate(x.shape) if i not in gone])


def expand_dims(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    """Insert axes of length 1, at the given places of the result.

    Args:
        x: The input, of any shape.
        axis: The position of the new axis, or a tuple of positions.

    Example:
        >>> pg.zeros(2, 3).expand_dims(1).shape
        (2, 1, 3)
    """
    shape = list(x.shape)
    for place in sorted(some_axes(axis, x.ndim + len(integers([axis])))):
        shape.insert(place, 1)
    return reshape(x, shape)


def transpose(x: Tensor, *axes: Any) -> Tensor:
    """Return the view with its axes in the given order, or reversed.

    Args:
        x: The input, of any shape.
        *axes: Every axis of x in its new order, one by one or as a tuple. With none, the order is
            reversed.

    Raises:
        ValueError: If an axis is missing, or for `transpose(0, 1)` of a matrix, which would do
            nothing. Use `swapaxes` to exchange two axes.

    Example:
        >>> pg.zeros(2, 3, 4).transpose(2, 0, 1).shape
        (4, 2, 3)
    """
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
    """Return the view with two axes exchanged.

    Args:
        x: The input, of any shape.
        axis1: One axis.
        axis2: The axis to exchange it with.

    Example:
        >>> pg.zeros(2, 3, 4).swapaxes(0, -1).shape
        (4, 3, 2)
    """
    order, i, j = list(range(x.ndim)), one_axis(axis1, x.ndim), one_axis(axis2, x.ndim)
    order[i], order[j] = j, i
    return permute(x, tuple(order))
