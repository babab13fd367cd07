"""Ops that put values in order: sorting, the greatest few, medians, quantiles and searches."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..kernels import dtypes
from ..kernels import ordering as kernels
from ..kernels.dispatch import download, this_thread, tracing, upload
from ..kernels.dtypes import FLOAT64, INT64, TensorLike
from ..kernels.layout import Axes, normalize_axes, normalize_axis
from ..kernels.reductions import reduced_shape
from . import provenance
from .elementwise import lerp, where
from .indexing import take, take_along_axis, template_along
from .keywords import either

if TYPE_CHECKING:
    from ..tensor import Tensor


class ValuesAndIndices(NamedTuple):
    """Some values of a tensor, and the index along an axis that each was taken from."""

    values: Tensor
    indices: Tensor


def picked(x: Tensor, indices: Tensor, axis: int, keepdims: bool = True) -> ValuesAndIndices:
    """Return the values at these indices along an axis, with the indices."""
    values = take(x, template_along(x._array.layout, indices._array.layout, axis), [indices])
    if keepdims:
        return ValuesAndIndices(values, indices)
    return ValuesAndIndices(values.squeeze(axis), indices.squeeze(axis))


def argsort(
    x: Tensor,
    axis: int | None = -1,
    descending: bool = False,
    *,
    dim: int | None = None,
    stable: bool = True,
) -> Tensor:
    """Return the indices that sort an axis. Equal values keep their order, and NaN is greatest.

    Args:
        x: The input, of any shape.
        axis: The axis to sort. None sorts the flattened tensor.
        descending: Whether the greatest comes first.
        dim: PyTorch's name for `axis`.
        stable: Has no effect, as the sort is always stable.

    Example:
        >>> pg.argsort([30, 10, 20])
        Tensor([1, 2, 0])
    """
    if dim is not None:
        axis = either(axis, dim, -1)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    if descending is False:
        return x._wrap(kernels.argsort(x._array, axis))
    if descending is not True:
        raise TypeError(f"descending is True or False, not {descending!r}")
    # Reversing both before and after keeps equal values in their order.
    return (x.shape[axis] - 1) - argsort(x._wrap(x._array).flip(axis), axis).flip(axis)


def sort(x: Tensor, axis: int | None = -1, *, stable: bool = True) -> Tensor:
    """Return a copy sorted along an axis, least first, as `numpy.sort` does."""
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    if x._node is not None or provenance.activation_of(x):
        return take_along_axis(x, argsort(x, axis), axis)
    return x._wrap(kernels.sort(x._array, axis))


def topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """Return the k greatest values along an axis, greatest first, and their indices.

    Of equal values the first is taken, and NaN is greatest.

    Args:
        x: The input, with at least one axis.
        k: How many to take.
        dim: The axis to search. It has length k in both results.
        largest: If False, take the least values, least first.
        sorted: Has no effect, as they always come in order.

    Example:
        >>> values, indices = pg.topk([30, 10, 50, 20], 2)
        >>> values, indices
        (Tensor([50, 30]), Tensor([2, 0]))
    """
    shape = x._array.layout.shape
    if not shape and k == 1:  # as one number may be left after `squeeze`
        return ValuesAndIndices(*(y[0] for y in topk(x[None], k, dim)))
    axis, k = normalize_axis(dim, len(shape)), operator.index(k)
    if not 0 <= k <= shape[axis]:
        raise ValueError(f"cannot take the top {k} along axis {dim} of shape {shape}")
    return picked(x, x._wrap(kernels.top_indices(x._array, k, axis, bool(largest))), axis)


def lower_median(x: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    """Return PyTorch's median: of two middle values the lower, and NaN if there is one."""
    axis = normalize_axis(dim, x.ndim)
    if not x.shape[axis]:
        raise ValueError(f"cannot take the median over an empty axis of shape {x.shape}")
    middle = argsort(x, axis).narrow(axis, (x.shape[axis] - 1) // 2, 1)
    is_nan = x != x
    indices = where(is_nan.any(axis, keepdims=True), is_nan.argmax(axis, keepdims=True), middle)
    return picked(x, indices, axis, keepdim)


def median(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Return NumPy's median: of two middle values, their mean."""
    return quantile(x, 0.5, axis, keepdims)


def quantile(
    x: Tensor,
    q: TensorLike,
    axis: Axes | Sequence[int] = None,
    keepdims: bool = False,
    *,
    method: str = "linear",
    dim: int | None = None,
    keepdim: bool = False,
    interpolation: str | None = None,
) -> Tensor:
    """Return the value at place q (n - 1) among the n sorted values, or NaN if there is one.

    Args:
        x: The input, of any shape.
        q: A fraction from 0 to 1, or several, whose axes then come first in the result.
        axis: An axis or a tuple of axes. None means all.
        keepdims: Whether each reduced axis stays, with length 1.
        method: What a place between two values gives: "linear", "lower", "higher", "midpoint" or
            "nearest".
        dim: PyTorch's name for `axis`.
        keepdim: PyTorch's name for `keepdims`.
        interpolation: PyTorch's name for `method`.

    Example:
        >>> pg.quantile([40.0, 10.0, 20.0], [0.5, 0.75])
        Tensor([20., 30.])
    """
    axes = normalize_axes(axis if dim is None else either(axis, dim), x.ndim)
    count, kept = math.prod(x.shape[i] for i in axes), reduced_shape(x.shape, axes, False)
    if not count:
        raise ValueError(f"cannot take a quantile over an empty axis of shape {x.shape}")
    q = x._operand(q if hasattr(q, "_array") else np.asarray(q, float))._cast(FLOAT64)
    with tracing(None):  # the values can only lead to an error, so replay needs none
        fractions = download(q._array)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"q must be from 0 to 1, not {fractions}")

    lines = x.moveaxis(axes, range(len(axes))).reshape(count, *kept)
    ordered = sort(lines._cast(dtypes.floating(x.dtype)), 0)
    place = _place(q * (count - 1), interpolation or method)
    below, above = place.floor(), -(-place).floor()
    low, high = ordered[below._cast(INT64)], ordered[above._cast(INT64)]
    weight = (place - below)._cast(ordered.dtype).reshape(*q.shape, *[1] * len(kept))
    out = where(weight == 0, low, lerp(low, high, weight))  # as ∞ - ∞ would be NaN
    out = where(ordered[-1].isnan(), ordered[-1], out)
    return out.reshape(*q.shape, *reduced_shape(x.shape, axes, bool(keepdims or keepdim)))


def _place(exact: Tensor, method: str) -> Tensor:
    """Return where a method of `quantile` reads the sorted values."""
    if method == "linear":
        return exact
    below, above = exact.floor(), -(-exact).floor()
    rounds_up = (exact - below > 0.5) | ((exact - below == 0.5) & (below % 2 == 1))
    places = {"lower": below, "higher": above, "midpoint": (below + above) / 2}
    places["nearest"] = where(rounds_up, above, below)
    if method not in places:
        raise ValueError(f"the methods are linear, {', '.join(places)}, not {method!r}")
    return places[method]


def searchsorted(
    sorted_sequence: Tensor,
    values: TensorLike,
    side: str | None = None,
    sorter: TensorLike | None = None,
    *,
    right: bool = False,
    out_int32: bool = False,
) -> Tensor:
    """Return, for each value, how many elements of a sorted sequence are less than it.

    Args:
        sorted_sequence: Increasing values, of shape (n,), or (..., n) for a sequence in each row.
        values: What to look for: of any shape, or (..., m) for a sequence in each row.
        side: "right" counts the equal elements too. The default is "left".
        sorter: The `argsort` of a sequence that is not sorted, or None.
        right: PyTorch's way to say `side="right"`.
        out_int32: Whether the result is int32, and not int64.

    Example:
        >>> pg.searchsorted([10, 20, 30], [5, 20, 25])
        Tensor([0, 1, 2])
    """
    if side not in (None, "right") and (side != "left" or right):
        raise ValueError(f'side is "left" or "right", and must agree with `right`; got {side!r}')
    sequences, x = sorted_sequence, sorted_sequence._comparison_operand(values)
    rows, right = sequences.shape[:-1], right or side == "right"
    if not sequences.ndim or (rows and x.shape[:-1] != rows):
        raise ValueError(f"cannot search sequences of shape {sequences.shape} for {x.shape}")
    if sorter is not None:
        sequences = take_along_axis(sequences, sorter)
    dtype = np.dtype("int32") if out_int32 else INT64
    if rows or this_thread.is_traced():
        return _bisect(x._wrap(sequences._array), x._wrap(x._array), right)._cast(dtype)
    found = download(sequences._array).searchsorted(
        download(x._array), "right" if right else "left"
    )
    return x._wrap(upload(np.asarray(found), dtype))


def _bisect(sequences: Tensor, x: Tensor, right: bool) -> Tensor:
    """Do `searchsorted` with tensor ops, which replay. It finds each count bit by bit."""
    count, length, is_nan = x.new_zeros(x.shape, dtype=INT64), sequences.shape[-1], x != x
    for bit in reversed(range(length.bit_length())):
        more = (count + (1 << bit)).minimum(length)
        last = sequences[more - 1] if sequences.ndim == 1 else take_along_axis(sequences, more - 1)
        is_before = (last <= x) | is_nan if right else (last < x) | (is_nan & (last == last))
        count = where(is_before, more, count)
    return count
