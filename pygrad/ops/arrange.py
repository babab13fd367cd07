"""Joining, splitting, padding and reordering, mostly written in terms of indexing."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ..kernels import dtypes
from ..kernels.dispatch import run_numpy
from ..kernels.dtypes import INT64, NDArray
from ..kernels.layout import Axes, dense, integers, one_axis, sliced, some_axes
from . import origin
from .elementwise import where
from .indexing import take_along_axis
from .windows import assemble

if TYPE_CHECKING:
    from ..tensor import Tensor


def _along(axis: int, item: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, item)


def concatenate(tensors: Sequence[Tensor], axis: int | None = 0) -> Tensor:
    """Join tensors end to end along an axis. Their other lengths must agree."""
    if axis is None:
        return concatenate([x.flatten() for x in tensors])
    first = tensors[0].shape
    axis = one_axis(axis, len(first))
    before, after = first[:axis], first[axis + 1 :]
    ends = [0]
    for x in tensors:
        if x.ndim != len(first) or (x.shape[:axis], x.shape[axis + 1 :]) != (before, after):
            raise ValueError(f"cannot concatenate shapes {first} and {x.shape} along axis {axis}")
        ends.append(ends[-1] + x.shape[axis])
    whole = dense((*before, ends[-1], *after), dtypes.promote(*{x.dtype for x in tensors}))
    windows = [sliced(whole, _along(axis, slice(*span))) for span in pairwise(ends)]
    out = assemble(whole, windows, tuple(tensors), tiled=True)
    return origin.carry(out, lambda *logits: concatenate(logits, axis), *tensors)


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    first = tensors[0].shape
    for x in tensors:
        if x.shape != first:
            raise ValueError(f"cannot stack shapes {first} and {x.shape}: they must be equal")
    axis = one_axis(axis, len(first) + 1)
    shape = (*first[:axis], len(tensors), *first[axis:])
    whole = dense(shape, dtypes.promote(*{x.dtype for x in tensors}))
    windows = [sliced(whole, _along(axis, i)) for i in range(len(tensors))]
    out = assemble(whole, windows, tuple(tensors), tiled=True)
    return origin.carry(out, lambda *logits: stack(logits, axis), *tensors)


def split(x: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Return views of n equal sections, or of the parts between the given indices."""
    axis = one_axis(axis, x.ndim)
    length, cuts = x.shape[axis], integers([indices_or_sections])
    if np.ndim(indices_or_sections) == 0:
        (sections,) = cuts
        if sections < 1 or length % sections:
            raise ValueError(f"cannot split axis {axis} of {x.shape} into {sections} equal parts")
        cuts = tuple(i * length // sections for i in range(1, sections))
    return [x[_along(axis, slice(*span))] for span in pairwise((0, *cuts, length))]


def pad(x: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """Add (before, after) elements to each axis, as `numpy.pad` does.

    The mode is "constant", with one value, or "edge", "reflect", "symmetric" or "wrap".
    """
    widths = np.asarray(pad_width)
    fits = widths.shape in ((), (1,), (2,), (1, 1), (1, 2), (x.ndim, 1), (x.ndim, 2))
    if not fits or (widths.size and (widths.dtype.kind not in "iu" or widths.min() < 0)):
        raise ValueError(f"pad_width {pad_width} is not (before, after) counts for shape {x.shape}")
    pairs = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, pair in enumerate(pairs):
            x = x[_along(axis, np.pad(np.arange(x.shape[axis]), pair, mode))]  # type: ignore[call-overload]
        return x
    if mode != "constant":
        raise ValueError(f"pad modes are constant, edge, reflect, symmetric and wrap, not {mode!r}")
    value = x._operand(constant_values).astype(x.dtype)
    if value.ndim:
        raise ValueError(f"constant_values is one number, not an array of shape {value.shape}")
    out = value.broadcast_to([n + sum(pair) for n, pair in zip(x.shape, pairs)]).clone()
    out[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, pairs))] = x
    return out


def flip(x: Tensor, axis: Axes = None) -> Tensor:
    """Return the view that reverses the given axes, or all of them."""
    axes = some_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def roll(x: Tensor, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """Return out[i] = x[(i - shift) % n] along each axis, or along the flattened tensor."""
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    for steps, each in np.broadcast(integers([shift]), integers([axis])):
        each = one_axis(each, x.ndim)
        cut = -int(steps) % (x.shape[each] or 1)
        x = concatenate(split(x, [cut], each)[::-1], each)
    return x


def _below_diagonal(x: Tensor, k: int) -> Tensor:
    if x.ndim < 2:
        raise ValueError(f"a triangle needs a matrix or a stack of them, not shape {x.shape}")
    return x._operand(np.tri(x.shape[-2], x.shape[-1], operator.index(k), dtype=bool))


def tril(x: Tensor, k: int = 0) -> Tensor:
    """Return x[..., i, j] where j <= i + k, and 0 elsewhere."""
    return where(_below_diagonal(x, k), x, False)


def triu(x: Tensor, k: int = 0) -> Tensor:
    """Return x[..., i, j] where j >= i + k, and 0 elsewhere."""
    return where(_below_diagonal(x, k - 1), False, x)


def argsort(x: Tensor, axis: int | None = -1) -> Tensor:
    """Return the indices that sort an axis. Equal values keep their order, and NaN goes last."""
    x, axis = (x.flatten(), 0) if axis is None else (x, one_axis(axis, x.ndim))

    def stable_argsort(values: NDArray) -> Any:
        return np.argsort(values, axis, kind="stable")

    return x._wrap(run_numpy(stable_argsort, x.shape, INT64, x._array))


def sort(x: Tensor, axis: int | None = -1) -> Tensor:
    """Return a copy sorted along an axis, least first."""
    return take_along_axis(x, argsort(x, axis), axis)
