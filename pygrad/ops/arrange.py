"""Rearranging elements: joining, splitting, repeating, padding, and diagonals and triangles."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise, zip_longest
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..graph import Gradients, Needs, gradient_of
from ..kernels import dtypes
from ..kernels.array import Array
from ..kernels.dispatch import Plan, planner, run, zero_or_one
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
from .keywords import either
from .shapes import moveaxis
from .table import masked_product
from .views import SLICE, contiguous_layout, join_disjoint, join_slices, view

if TYPE_CHECKING:
    from ..tensor import Tensor

#: The plan that copies parts into one array, and the region that each fills.
Tiling: TypeAlias = tuple[Plan, list[StridedView]]
#: A part's layout and offset, and its region in the gradient of the whole, which has that layout.
Section: TypeAlias = tuple[Layout, int, StridedView, Layout]
_layout_of = operator.attrgetter("_array.layout")


def along(axis: int, item: object) -> tuple[object, ...]:
    """Return the key that applies one index to one axis."""
    return (*[slice(None)] * axis, item)


def concatenate(
    tensors: Sequence[Tensor], axis: int | None = 0, *, dim: int | None = None
) -> Tensor:
    """Join tensors end to end along an axis. Their other lengths must agree.

    Args:
        tensors: One or more tensors with the same number of axes.
        axis: The axis to join along. None flattens them first.
        dim: PyTorch's name for `axis`.

    Example:
        >>> pg.concatenate([[[1, 2]], [[3, 4], [5, 6]]])
        Tensor([[1, 2],
                [3, 4],
                [5, 6]])
    """
    if dim is not None:
        axis = either(axis, dim, 0)
    if axis is None:
        return concatenate([x.ravel() for x in tensors])
    try:
        plan, regions = _plan_join(operator.index(axis), False, *map(_layout_of, tensors))
    except (ValueError, IndexError):
        # PyTorch lets a result be built up from `tensor([])`, whatever its number of axes.
        others = [x for x in tensors if x.shape != (0,)]
        if len(others) in (0, len(tensors)):
            raise
        return concatenate(others, axis)._cast(dtypes.promote(*(x.dtype for x in tensors)))
    out = join_disjoint(plan, regions, tensors)
    return provenance.propagate(out, lambda *logits: concatenate(logits, axis), *tensors)


def stack(tensors: Sequence[Tensor], axis: int = 0, *, dim: int | None = None) -> Tensor:
    """Join tensors of one shape along a new axis.

    Args:
        tensors: One or more tensors of the same shape.
        axis: The position of the new axis in the result.
        dim: PyTorch's name for `axis`.

    Example:
        >>> pg.stack([[1, 2, 3], [4, 5, 6]], axis=1)
        Tensor([[1, 4],
                [2, 5],
                [3, 6]])
    """
    if dim is not None:
        axis = either(axis, dim, 0)
    plan, regions = _plan_join(operator.index(axis), True, *map(_layout_of, tensors))
    out = join_disjoint(plan, regions, tensors)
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
    regions = [sliced(whole, along(axis, place)) for place in places]
    return join_plan(whole, regions, parts), regions


def split(x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Return views of n equal sections, or of the parts between the given indices."""
    return list(_views(x, look_up(_sections, (x._array.layout,), indices_or_sections, axis)))


def split_by_lengths(x: Tensor, lengths: int | Sequence[int], axis: int) -> tuple[Tensor, ...]:
    """Return views of the given lengths. One length repeats, and the last part may be shorter."""
    is_one = type(lengths) is int or np.ndim(lengths) == 0
    return _views(x, _sections_of_lengths(x._array.layout, integers((lengths,)), is_one, axis))


def _views(x: Tensor, sections: list[Section]) -> tuple[Tensor, ...]:
    parts = []
    for layout, offset, region, whole in sections:  # a comprehension would cost a call
        parts.append(view(x, SLICE, layout, offset, region, whole))
    return tuple(parts)


@lru_cache(maxsize=64, typed=True)
def _sections_of_lengths(x: Layout, lengths: Shape, repeats: bool, axis: int) -> list[Section]:
    total = x.shape[normalize_axis(axis, len(x.shape))]
    if repeats and (lengths[0] > 0 or lengths[0] == total == 0):
        return _sections(x, tuple(range(lengths[0], total, lengths[0] or 1)), axis)
    if sum(lengths) != total or min(lengths, default=-1) < 0:
        raise ValueError(f"cannot split axis {axis} of {x.shape} into parts of lengths {lengths}")
    return _sections(x, tuple(accumulate(lengths[:-1])), axis)


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Return up to `chunks` views of length ⌈n / chunks⌉ along an axis. The last may be shorter.

    Args:
        x: The input, of any shape.
        chunks: The most parts to make.
        dim: The axis to cut.

    Example:
        >>> pg.chunk([1, 2, 3, 4, 5], 2)
        (Tensor([1, 2, 3]), Tensor([4, 5]))
    """
    return _views(x, _chunks(x._array.layout, operator.index(chunks), operator.index(dim)))


@lru_cache(maxsize=64)
def _chunks(x: Layout, chunks: int, axis: int) -> list[Section]:
    if chunks < 1:
        raise ValueError(f"chunks must be at least 1, not {chunks}")
    length = x.shape[normalize_axis(axis, len(x.shape))]
    lengths = (-(-length // chunks),) if length else (0,) * chunks
    return _sections_of_lengths(x, lengths, length > 0, axis)


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return a view for each index along an axis, without that axis.

    Args:
        x: The input, with at least one axis.
        dim: The axis to take apart.

    Example:
        >>> pg.unbind([[1, 2], [3, 4]], dim=1)
        (Tensor([1, 3]), Tensor([2, 4]))
    """
    return tuple(moveaxis(x, dim, 0))


@lru_cache(maxsize=64)
def _sections(x: Layout, indices_or_sections: int | Sequence[int], axis: int) -> list[Section]:
    axis = normalize_axis(axis, len(x.shape))
    length, cuts = x.shape[axis], integers([indices_or_sections])
    if np.ndim(indices_or_sections) == 0:
        (sections,) = cuts
        if sections < 1 or length % sections:
            raise ValueError(f"cannot split axis {axis} of {x.shape} into {sections} equal parts")
        cuts = tuple(i * length // sections for i in range(1, sections))
    keys = [along(axis, slice(*span)) for span in pairwise((0, *cuts, length))]
    whole = dense(x.shape, x.dtype)
    return [(*sliced(x, key), sliced(whole, key), whole) for key in keys]


def tile(x: Tensor, *reps: int | Sequence[int]) -> Tensor:
    """Return whole copies of x laid side by side, so many along each of the last axes.

    Args:
        x: The input, of any shape.
        *reps: The number of copies along each axis, one by one or as a tuple. If there are more of
            these than x has axes, x gets leading axes of length 1.

    Example:
        >>> pg.tile([1, 2], (2, 2))
        Tensor([[1, 2, 1, 2],
                [1, 2, 1, 2]])
    """
    counts = integers(reps)
    pairs = list(zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    spaced = x.reshape([n for _, length in pairs for n in (1, length)])
    copies = spaced.broadcast_to([n for pair in pairs for n in pair]).clone()
    return copies.reshape([count * length for count, length in pairs])


def repeat_interleave(
    x: Tensor, repeats: TensorLike, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Return each element so many times in a row along an axis, as `numpy.repeat` does.

    Args:
        x: The input, of any shape.
        repeats: One count for all, or a count for each index along the axis.
        dim: The axis to repeat along. None flattens x first.
        output_size: The length that this axis must get, or None.

    Example:
        >>> pg.repeat_interleave([1, 2], 2)
        Tensor([1, 1, 2, 2])
        >>> pg.repeat_interleave([1, 2], [3, 1])
        Tensor([1, 1, 1, 2])
    """
    x, axis = (x.ravel(), 0) if dim is None else (x, normalize_axis(dim, x.ndim))
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if isinstance(repeats, int):
        copies = x[along(axis + 1, None)].broadcast_to((*before, length, repeats, *after))
        out = copies.clone().reshape(*before, length * repeats, *after)
    else:
        out = x[along(axis, np.arange(length).repeat(np.asarray(repeats)))]
    if output_size not in (None, out.shape[axis]):
        raise ValueError(f"the repeats add up to {out.shape[axis]}, not output_size={output_size}")
    return out


def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return copies of the windows along an axis. Each window's elements make a new last axis.

    Args:
        x: The input, with at least one axis.
        dimension: The axis to slide along.
        size: The length of a window.
        step: The distance from the start of one window to that of the next.

    Example:
        >>> pg.arange(5).unfold(0, 3, 2)
        Tensor([[0, 1, 2],
                [2, 3, 4]])
    """
    axis, (size, step) = normalize_axis(dimension, x.ndim), integers((size, step))
    if step < 1 or not 0 <= size <= x.shape[axis]:
        raise ValueError(f"axis {axis} of {x.shape} has no windows of size {size} and step {step}")
    starts = np.arange(0, x.shape[axis] - size + 1, step)
    return moveaxis(x[along(axis, starts[:, None] + np.arange(size))], axis + 1, -1)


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
            x = x[along(axis, np.pad(np.arange(x.shape[axis]), pair, mode))]  # type: ignore[call-overload]
        return x
    if mode != "constant":
        raise ValueError(f"pad modes are constant, edge, reflect, symmetric and wrap, not {mode!r}")
    value = x._operand(constant_values)
    if value.ndim:
        raise ValueError(f"constant_values is one number, not an array of shape {value.shape}")
    if value._node is not None:
        value = value._cast(x.dtype)  # only floats keep a gradient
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


def flip(
    x: Tensor, axis: Axes | Sequence[int] = None, *more: int, dims: Sequence[int] | None = None
) -> Tensor:
    """Return the view that reverses the given axes, or all of them.

    Args:
        x: The input, of any shape.
        axis: An axis or a tuple of axes. None means all.
        *more: Further axes, as in `x.flip(0, 1)`.
        dims: PyTorch's name for `axis`.

    Example:
        >>> pg.flip([[1, 2], [3, 4]], axis=1)
        Tensor([[2, 1],
                [4, 3]])
    """
    if dims is not None:
        axis = either(axis, dims, None, "axis, dims")
    axes = normalize_axes(integers([axis, *more]) if more else axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def roll(
    x: Tensor,
    shift: int | Sequence[int] | None = None,
    axis: Axes | Sequence[int] = None,
    *,
    shifts: int | Sequence[int] | None = None,
    dims: Axes | Sequence[int] = None,
) -> Tensor:
    """Return out[i] = x[(i - shift) % n] along each axis, or along the flattened tensor.

    Args:
        x: The input, of any shape.
        shift: How many places to move towards the end, or one such count for each axis given.
        axis: An axis or a tuple of axes. None rolls the flattened tensor, and restores the shape.
        shifts: PyTorch's name for `shift`.
        dims: PyTorch's name for `axis`.

    Example:
        >>> pg.roll([1, 2, 3, 4], 1)
        Tensor([4, 1, 2, 3])
    """
    if shifts is not None:
        shift = either(shift, shifts, None, "shift, shifts")
    if dims is not None:
        axis = either(axis, dims, None, "axis, dims")
    if shift is None:
        raise TypeError("roll needs a shift")
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    if type(shift) is not int or type(axis) is not int:
        for steps, each in np.broadcast(integers([shift]), integers([axis])):
            x = roll(x, int(steps), int(each))
        return x
    array = x._array
    plan, tail, head = _plan_roll(array.layout, shift, axis)
    rolled = run(plan, array.view(*tail), array.view(*head))
    out = x._apply(_roll_backward, rolled, (x,), (), (shift, axis))
    return provenance.propagate(out, lambda logits: roll(logits, shift, axis), x)


@planner
def _plan_roll(x: Layout, shift: int, axis: int) -> tuple[Plan, StridedView, StridedView]:
    """Plan joining x's tail to its head, and say where those two lie."""
    axis = normalize_axis(axis, len(x.shape))
    cut = -shift % (x.shape[axis] or 1)
    tail, head = (sliced(x, along(axis, part)) for part in (slice(cut, None), slice(cut)))
    return _plan_join(axis, False, tail[0], head[0])[0], tail, head


@gradient_of("roll")
def _roll_backward(g: Tensor, needs: Needs, shift: int, axis: int) -> Gradients:
    return [roll(g, -shift, axis)]


@planner
def _lower_mask(x: Layout, k: int) -> tuple[Array, Array]:
    """Return a mask of where j <= i + k, and a zero."""
    if len(x.shape) < 2:
        raise ValueError(f"a triangle needs a matrix or a stack of them, not shape {x.shape}")
    dtype = x.dtype if x.dtype.kind == "f" else dtypes.BOOL
    return band(*x.shape[-2:], -x.shape[-2], k, dtype), zero_or_one(False, x.dtype)


def tril(x: Tensor, k: int = 0, *, diagonal: int | None = None) -> Tensor:
    """Return x[..., i, j] where j <= i + k, and 0 elsewhere.

    Args:
        x: A matrix or a stack of them, of shape (..., rows, columns).
        k: The highest diagonal to keep. 0 is the main one, and 1 is the one above it.
        diagonal: PyTorch's name for `k`.

    Example:
        >>> pg.tril([[1, 2], [3, 4]])
        Tensor([[1, 0],
                [3, 4]])
    """
    if diagonal is not None:
        k = either(k, diagonal, 0, "k, diagonal")
    below, zero = _lower_mask(x._array.layout, operator.index(k))
    return select(x._wrap(below), x, x._wrap(zero))


def triu(x: Tensor, k: int = 0, *, diagonal: int | None = None) -> Tensor:
    """Return x[..., i, j] where j >= i + k, and 0 elsewhere.

    Args:
        x: A matrix or a stack of them, of shape (..., rows, columns).
        k: The lowest diagonal to keep. 0 is the main one, and 1 is the one above it.
        diagonal: PyTorch's name for `k`.

    Example:
        >>> pg.triu([[1, 2], [3, 4]])
        Tensor([[1, 2],
                [0, 4]])
    """
    if diagonal is not None:
        k = either(k, diagonal, 0, "k, diagonal")
    below, zero = _lower_mask(x._array.layout, operator.index(k) - 1)
    return select(x._wrap(below), x._wrap(zero), x)


@lru_cache(maxsize=256)
def _diagonal(x: Layout, k: int) -> StridedView:
    """Return the diagonal of the last two axes."""
    (*batch, rows, cols), (*strides, down, across) = x.shape, x.strides
    start = k * across if k > 0 else -k * down
    length = max(0, min(rows + min(k, 0), cols - max(k, 0)))
    layout = strided((*batch, length), (*strides, down + across), x.dtype)
    return layout, start if layout.size else 0


def diagonal(
    x: Tensor,
    offset: int = 0,
    dim1: int = 0,
    dim2: int = 1,
    *,
    axis1: int | None = None,
    axis2: int | None = None,
) -> Tensor:
    """Return the view of x[i, i + offset] over two axes. The diagonal becomes the last axis.

    Args:
        x: The input, with at least two axes.
        offset: Which diagonal. 0 is the main one, 1 is above it, and -1 is below.
        dim1: The axis of the rows.
        dim2: The axis of the columns.
        axis1: NumPy's name for `dim1`.
        axis2: NumPy's name for `dim2`.

    Example:
        >>> pg.diagonal([[1, 2, 3], [4, 5, 6]], 1)
        Tensor([2, 6])
    """
    axes = dim1 if axis1 is None else axis1, dim2 if axis2 is None else axis2
    if axes != (0, 1) or x.ndim != 2:
        x = moveaxis(x, axes, (-2, -1))
    return _diagonal_view(x, operator.index(offset))


def _diagonal_view(x: Tensor, k: int) -> Tensor:
    whole = contiguous_layout(x)
    return view(x, SLICE, *_diagonal(x._array.layout, k), _diagonal(whole, k), whole)


def diag(x: Tensor, k: int = 0, *, diagonal: int | None = None) -> Tensor:
    """Return a matrix's diagonal x[i, i + k], or the matrix with a vector on that diagonal.

    Args:
        x: A matrix or a vector. The diagonal of a matrix is a view of it.
        k: Which diagonal. 0 is the main one, 1 is above it, and -1 is below.
        diagonal: PyTorch's name for `k`.

    Example:
        >>> pg.diag([[1, 2], [3, 4]])
        Tensor([1, 4])
        >>> pg.diag([1, 4])
        Tensor([[1, 0],
                [0, 4]])
    """
    if diagonal is not None:
        k = either(k, diagonal, 0, "k, diagonal")
    k = operator.index(k)
    if x.ndim == 2:
        return _diagonal_view(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag needs a vector or a matrix, not shape {x.shape}")
    return diag_embed(x, k)


def diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return matrices of zeros, with the last axis of x on their diagonals.

    Args:
        x: The diagonals, of shape (..., n).
        offset: Which diagonal. 0 is the main one, 1 is above it, and -1 is below.
        dim1: The axis of the result that runs over the rows.
        dim2: The one for the columns.

    Example:
        >>> pg.diag_embed([[1, 4]])
        Tensor([[[1, 0],
                 [0, 4]]])
    """
    k = operator.index(offset)
    side = x.shape[normalize_axis(-1, x.ndim)] + abs(k)
    whole = dense((*x.shape[:-1], side, side), x.dtype)
    out = join_slices(whole, [_diagonal(whole, k)], [x])
    return out if (dim1, dim2) == (-2, -1) else moveaxis(out, (-2, -1), (dim1, dim2))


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
