"""Rearranging elements: joining, splitting, padding, reordering, and diagonals and triangles."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..graph import Gradients, Needs, gradient_of
from ..kernels import dtypes, ordering
from ..kernels.array import Array
from ..kernels.dispatch import Plan, planner, zero_or_one
from ..kernels.dtypes import NDArray, TensorLike
from ..kernels.elementwise import band
from ..kernels.layout import (
    Axes,
    Layout,
    Shape,
    StridedView,
    dense,
    integers,
    layout_like,
    look_up,
    normalize_axes,
    normalize_axis,
    sliced,
    strided,
)
from ..kernels.reductions import reduce
from ..kernels.series import join_plan
from . import provenance
from .elementwise import select
from .indexing import take_along_axis
from .table import masked_product
from .views import SLICE, contiguous_layout, join_disjoint, join_slices, view

if TYPE_CHECKING:
    from ..tensor import Tensor

#: The plan that copies parts into one array, and the region that each fills.
Tiling: TypeAlias = tuple[Plan, list[StridedView]]
_layout_of = operator.attrgetter("_array.layout")


def _along(axis: int, item: object) -> tuple[object, ...]:
    """Return the key that applies one index to one axis."""
    return (*[slice(None)] * axis, item)


def concatenate(tensors: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    """Join tensors end to end along an axis. Their other lengths must agree.

    Args:
        tensors: One or more tensors with the same number of axes.
        axis: The axis to join along. None flattens them first.

    Example:
        >>> pg.concatenate([[[1, 2]], [[3, 4], [5, 6]]])
        Tensor([[1, 2],
                [3, 4],
                [5, 6]])
    """
    if axis is None:
        return concatenate([x.flatten() for x in tensors])
    out = join_disjoint(
        *_plan_join(operator.index(axis), False, *map(_layout_of, tensors)), tensors
    )
    return provenance.propagate(out, lambda *logits: concatenate(logits, axis), *tensors)


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis.

    Args:
        tensors: One or more tensors of the same shape.
        axis: The position of the new axis in the result.

    Example:
        >>> pg.stack([[1, 2, 3], [4, 5, 6]], axis=1)
        Tensor([[1, 4],
                [2, 5],
                [3, 6]])
    """
    out = join_disjoint(*_plan_join(operator.index(axis), True, *map(_layout_of, tensors)), tensors)
    return provenance.propagate(out, lambda *logits: stack(logits, axis), *tensors)


@partial(planner, size=64)  # each may have thousands of parts
def _plan_join(axis: int, stacking: bool, *parts: Layout) -> Tiling:
    """Plan joining the parts along an old or a new axis, and say where each goes."""
    first = parts[0].shape
    axis = normalize_axis(axis, len(first) + 1 if stacking else len(first))
    before, after = first[:axis], first[axis if stacking else axis + 1 :]
    ends = [0]
    for shape in (x.shape for x in parts):
        if stacking and shape != first:
            raise ValueError(f"cannot stack shapes {first} and {shape}: they must be equal")
        agree = len(shape) == len(first) and shape[:axis] + shape[axis + 1 :] == before + after
        if not stacking and not agree:
            raise ValueError(f"cannot concatenate shapes {first} and {shape} along axis {axis}")
        ends.append(ends[-1] + (1 if stacking else shape[axis]))
    whole = layout_like(
        parts, (*before, ends[-1], *after), dtypes.promote(*{x.dtype for x in parts})
    )
    places = [start if stacking else slice(start, end) for start, end in pairwise(ends)]
    regions = [sliced(whole, _along(axis, place)) for place in places]
    return join_plan(whole, regions, parts), regions


def split(x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Return views of n equal sections, or of the parts between the given indices.

    Args:
        x: The input, of any shape.
        indices_or_sections: The number of equal parts, or a list of the indices to cut before.
        axis: The axis to cut.

    Raises:
        ValueError: If the number of parts does not divide the length of the axis.

    Example:
        >>> pg.split([1, 2, 3, 4], 2)
        [Tensor([1, 2]), Tensor([3, 4])]
        >>> pg.split([1, 2, 3, 4], [1])
        [Tensor([1]), Tensor([2, 3, 4])]
    """
    sections = look_up(_sections, (x._array.layout,), indices_or_sections, axis)
    return [view(x, SLICE, *section) for section in sections]


@lru_cache(maxsize=64)
def _sections(
    x: Layout, indices_or_sections: int | Sequence[int], axis: int
) -> list[tuple[Layout, int, StridedView, Layout]]:
    """Return each part's layout and offset, and where it lies in the gradient of x."""
    axis = normalize_axis(axis, len(x.shape))
    length, cuts = x.shape[axis], integers([indices_or_sections])
    if np.ndim(indices_or_sections) == 0:
        (sections,) = cuts
        if sections < 1 or length % sections:
            raise ValueError(f"cannot split axis {axis} of {x.shape} into {sections} equal parts")
        cuts = tuple(i * length // sections for i in range(1, sections))
    keys = [_along(axis, slice(*span)) for span in pairwise((0, *cuts, length))]
    whole = dense(x.shape, x.dtype)
    return [(*sliced(x, key), sliced(whole, key), whole) for key in keys]


def pad(
    x: Tensor, pad_width: ArrayLike, mode: str = "constant", *, constant_values: TensorLike = 0
) -> Tensor:
    """Add (before, after) elements to each axis, as `numpy.pad` does.

    The mode is "constant", with one value, or "edge", "reflect", "symmetric" or "wrap".

    Args:
        x: The input, of any shape.
        pad_width: One count for every side, one (before, after) pair for every axis, or a list with
            a pair for each axis.
        mode: What to add. "edge" repeats the end value, "reflect" mirrors without repeating it,
            "symmetric" mirrors and repeats it, and "wrap" continues from the other end.
        constant_values: The one number that "constant" adds.

    Example:
        >>> pg.pad([1, 2, 3], (1, 2))
        Tensor([0, 1, 2, 3, 0, 0])
        >>> pg.pad([1, 2, 3], 2, "reflect")
        Tensor([3, 2, 1, 2, 3, 2, 1])
    """
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, pair in enumerate(_pad_pairs(x.shape, np.asarray(pad_width))):
            x = x[_along(axis, np.pad(np.arange(x.shape[axis]), pair, mode))]  # type: ignore[call-overload]
        return x
    if mode != "constant":
        raise ValueError(f"pad modes are constant, edge, reflect, symmetric and wrap, not {mode!r}")
    value = x._operand(constant_values)
    if value.ndim:
        raise ValueError(f"constant_values is one number, not an array of shape {value.shape}")
    if value._node is not None:
        value = value.astype(x.dtype)  # only floats keep a gradient
    plan, regions = look_up(_plan_pad, (x._array.layout, value._array.layout), pad_width)
    return join_disjoint(plan, regions, [x, *[value] * (len(regions) - 1)])


@planner
def _plan_pad(x: Layout, value: Layout, pad_width: ArrayLike) -> Tiling:
    """Plan copying x to the middle, and the value to each margin."""
    pairs = _pad_pairs(x.shape, np.asarray(pad_width))
    whole = layout_like([x], tuple(n + sum(pair) for n, pair in zip(x.shape, pairs)), x.dtype)
    middle = [slice(before, before + n) for n, (before, _) in zip(x.shape, pairs)]
    margins = [
        sliced(whole, [*middle[:axis], side])
        for axis, inside in enumerate(middle)
        for side in (slice(inside.start), slice(inside.stop, None))
    ]
    # If all the margins are empty, keep one, so that the value still gets a gradient (of 0).
    nonempty = [margin for margin in margins if margin[0].size]
    margins = nonempty if len(nonempty) > 0 else margins[:1]
    regions = [sliced(whole, middle), *margins]
    return join_plan(whole, regions, [x, *[value] * len(margins)]), regions


def _pad_pairs(shape: Shape, widths: NDArray) -> list[list[int]]:
    ndim, counts = len(shape), widths.ravel().tolist()
    fits = widths.shape in ((), (1,), (2,), (1, 1), (1, 2), (ndim, 1), (ndim, 2))
    if not fits or (counts and (widths.dtype.kind not in "iu" or min(counts) < 0)):
        raise ValueError(
            f"pad_width {widths.tolist()} is not (before, after) counts for shape {shape}"
        )
    pairs: list[list[int]] = (widths + np.zeros((ndim, 2), widths.dtype)).tolist()
    return pairs


def flip(x: Tensor, axis: Axes = None) -> Tensor:
    """Return the view that reverses the given axes, or all of them.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.

    Example:
        >>> pg.flip([[1, 2], [3, 4]], axis=1)
        Tensor([[2, 1],
                [4, 3]])
    """
    axes = normalize_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def roll(x: Tensor, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Return out[i] = x[(i - shift) % n] along each axis, or along the flattened tensor.

    Args:
        x: The input, of any shape.
        shift: How many places to move towards the end, or one such count for each axis given.
        axis: An axis or a tuple of axes. None rolls the flattened tensor, and restores the shape.

    Example:
        >>> pg.roll([1, 2, 3, 4], 1)
        Tensor([4, 1, 2, 3])
    """
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    if type(shift) is not int or type(axis) is not int:
        for steps, each in np.broadcast(integers([shift]), integers([axis])):
            x = roll(x, int(steps), int(each))
        return x
    axis = normalize_axis(axis, x.ndim)
    cut = -shift % (x.shape[axis] or 1)
    return concatenate(split(x, (cut,), axis)[::-1], axis)


@planner
def _lower_mask(x: Layout, k: int) -> tuple[Array, Array]:
    """Return a mask of where j <= i + k, and a zero."""
    if len(x.shape) < 2:
        raise ValueError(f"a triangle needs a matrix or a stack of them, not shape {x.shape}")
    dtype = x.dtype if x.dtype.kind == "f" else dtypes.BOOL
    return band(*x.shape[-2:], -x.shape[-2], k, dtype), zero_or_one(False, x.dtype)


def tril(x: Tensor, k: int = 0) -> Tensor:
    """Return x[..., i, j] where j <= i + k, and 0 elsewhere.

    Args:
        x: A matrix or a stack of them, of shape (..., rows, columns).
        k: The highest diagonal to keep. 0 is the main one, and 1 is the one above it.

    Example:
        >>> pg.tril([[1, 2], [3, 4]])
        Tensor([[1, 0],
                [3, 4]])
    """
    below, zero = _lower_mask(x._array.layout, operator.index(k))
    return select(x._wrap(below), x, x._wrap(zero))


def triu(x: Tensor, k: int = 0) -> Tensor:
    """Return x[..., i, j] where j >= i + k, and 0 elsewhere.

    Args:
        x: A matrix or a stack of them, of shape (..., rows, columns).
        k: The lowest diagonal to keep. 0 is the main one, and 1 is the one above it.

    Example:
        >>> pg.triu([[1, 2], [3, 4]])
        Tensor([[1, 2],
                [0, 4]])
    """
    below, zero = _lower_mask(x._array.layout, operator.index(k) - 1)
    return select(x._wrap(below), x._wrap(zero), x)


def argsort(x: Tensor, axis: int | None = -1) -> Tensor:
    """Return the indices that sort an axis. Equal values keep their order, and NaN goes last.

    Args:
        x: The input, of any shape.
        axis: The axis to sort. None sorts the flattened tensor.

    Example:
        >>> pg.argsort([30, 10, 20])
        Tensor([1, 2, 0])
    """
    x, axis = (x.flatten(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    return x._wrap(ordering.argsort(x._array, axis))


def sort(x: Tensor, axis: int | None = -1) -> Tensor:
    """Return a copy sorted along an axis, least first.

    Args:
        x: The input, of any shape.
        axis: The axis to sort. None sorts the flattened tensor.

    Example:
        >>> pg.sort([30, 10, 20])
        Tensor([10, 20, 30])
    """
    x, axis = (x.flatten(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    if x._node is not None or provenance.activation_of(x):
        return take_along_axis(x, argsort(x, axis), axis)
    return x._wrap(ordering.sort(x._array, axis))


@lru_cache(maxsize=256)
def _diagonal(x: Layout, k: int) -> StridedView:
    (rows, cols), (down, across) = x.shape, x.strides
    start = k * across if k > 0 else -k * down
    length = max(0, min(rows + min(k, 0), cols - max(k, 0)))
    return strided((length,), (down + across,), x.dtype), start if length else 0


def diag(x: Tensor, k: int = 0) -> Tensor:
    """Return a matrix's diagonal x[i, i + k], or the matrix with a vector on that diagonal.

    Args:
        x: A matrix or a vector. The diagonal of a matrix is a view of it.
        k: Which diagonal. 0 is the main one, 1 is above it, and -1 is below.

    Example:
        >>> pg.diag([[1, 2], [3, 4]])
        Tensor([1, 4])
        >>> pg.diag([1, 4])
        Tensor([[1, 0],
                [0, 4]])
    """
    k = operator.index(k)
    if x.ndim == 2:
        whole = contiguous_layout(x)
        return view(x, SLICE, *_diagonal(x._array.layout, k), _diagonal(whole, k), whole)
    if x.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, not shape {x.shape}")
    whole = dense((x.size + abs(k),) * 2, x.dtype)
    return join_slices(whole, [_diagonal(whole, k)], [x])


def trace(x: Tensor, offset: int = 0) -> Tensor:
    """Return Σᵢ x[i, i + offset] for a matrix.

    Args:
        x: A matrix, which need not be square.
        offset: Which diagonal. 0 is the main one, 1 is above it, and -1 is below.

    Example:
        >>> pg.trace([[1, 2], [3, 4]])
        Tensor(5)
    """
    layout = x._array.layout
    if len(layout.shape) != 2:
        raise ValueError(f"trace needs a matrix, not shape {x.shape}")
    out = reduce(
        "sum", x._array.view(*_diagonal(layout, offset := operator.index(offset))), None, False
    )
    return x._apply(_trace_backward, out, (x,), (), (layout.shape, offset))


@gradient_of("trace")
def _trace_backward(g: Tensor, needs: Needs, shape: Shape, k: int) -> Gradients:
    return [masked_product(g._wrap(band(*shape, k, k, g.dtype)), g)]
