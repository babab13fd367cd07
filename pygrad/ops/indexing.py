"""NumPy indexing. Integers and slices give views; integer arrays and masks give copies."""

from __future__ import annotations

import operator
from functools import lru_cache
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph import Gradients, Needs, gradient_of
from ..kernels import indexing as kernels
from ..kernels.array import Array
from ..kernels.dispatch import check_writable, this_thread, upload
from ..kernels.dtypes import INT64, TensorLike
from ..kernels.elementwise import copy, zeros
from ..kernels.indexing import ALONG, ARRAY, Template
from ..kernels.layout import Layout, Shape, dense, one_axis, sliced
from . import provenance
from .inplace import assign, broadcastable_to, must_record, reconnected
from .table import masked_product
from .views import SLICE, contiguous_layout, view

if TYPE_CHECKING:
    from ..tensor import Tensor

_BASIC = {int, slice, type(None), type(...)}


def get(x: Tensor, key: Any) -> Tensor:
    """Return x[key]."""
    if type(key) is type(x) and key.dtype.kind == "b" and key.shape == x.shape != ():
        positions = upload(key.numpy().ravel().nonzero()[0], INT64)  # faster than an index per axis
        return take(x.flatten(), (ARRAY,), [x._wrap(positions)])
    template, indices = _parse(x, key)
    if not indices:
        return _slice(x, template)
    out = take(x, template, indices)
    if this_thread.tracer is not None and not any(index.ndim for index in indices):
        this_thread.tracer.on_copy_for_view(out._array, x._array)
    return out


def put(x: Tensor, key: object, value: TensorLike) -> None:
    """Set x[key] = value. Where an index repeats, the last value stays."""
    template, indices = _parse(x, key)
    if not indices:
        assign(_slice(x, template), value)
        return
    check_writable(x._array)
    arrays = [index._array for index in indices]
    value = broadcastable_to(
        x._operand(value), kernels.taken_shape(x.shape, template, [i.shape for i in indices])
    )
    if must_record(x, value):
        assign(x, _put_on_copy(reconnected(x), value, template, indices))
    else:
        kernels.put_into(x._array, value._array, template, arrays)


def _slice(x: Tensor, key: Template) -> Tensor:
    region, whole = sliced(x._array.layout, key), contiguous_layout(x)
    in_gradient = region if x._node is None or x._array.layout is whole else sliced(whole, key)
    return view(x, SLICE, *region, in_gradient, whole)


def _parse(x: Tensor, key: object) -> tuple[Template, list[Tensor]]:
    """Return a key of integers, slices, None and ARRAY, and the integer tensor for each ARRAY."""
    key = key if isinstance(key, tuple) else (key,)
    if _BASIC.issuperset(map(type, key)):
        return key, []
    arrays = [item for item in key if type(item) is not slice]
    if len(key) <= x.ndim and all(map(_is_index_array, arrays)):
        return tuple([item if type(item) is slice else ARRAY for item in key]), arrays
    items = [_checked_item(x, item) for item in key]
    if len(items) == 1 and type(items[0]) is not int and items[0].dtype.kind != "b" and x.shape:
        return (ARRAY,), items
    spans = [_axes_used(item) for item in items]
    unindexed = x.ndim - sum(spans)
    if unindexed < 0:
        raise IndexError(f"{sum(spans)} indices are too many for shape {x.shape}")
    if sum(item is ... for item in items) > 1:
        raise IndexError("an index can have only one ellipsis (...)")

    template: list[object] = []
    indices: list[Tensor] = []
    axis = 0
    for item, span in zip(items, spans):
        if item is ...:
            span = unindexed
            template.append(...)
        elif item is None or isinstance(item, int | slice):
            template.append(item)
        else:
            indices += _mask_to_indices(item, x.shape, axis) if item.dtype.kind == "b" else [item]
            template += [ARRAY] * span
        axis += span
    return tuple(template), indices


def _is_index_array(item: object) -> bool:
    array = getattr(item, "_array", None)
    return type(array) is Array and array.layout.dtype is INT64 and array.layout.shape != ()


def _checked_item(x: Tensor, item: Any) -> Any:
    """Return one item of a key as an int, a slice, None, ... or a tensor of integers or bools."""
    if type(item) in _BASIC:
        return item
    if isinstance(item, np.integer):
        return operator.index(item)
    index = x._as_tensor(np.zeros(0, int) if isinstance(item, list) and not item else item)
    if index.dtype.kind == "f" or (index.dtype.kind == "b" and not index.ndim):
        raise IndexError(
            "an index is an integer, a slice, None, ..., or an array of integers or bools; "
            f"got {index.dtype} of shape {index.shape}"
        )
    # One integer gives a view. While jit records, its value must stay in a tensor.
    return int(index) if not index.ndim and this_thread.tracer is None else index


def _axes_used(item: int | slice | EllipsisType | Tensor | None) -> int:
    if isinstance(item, int | slice):
        return 1
    if item is None or item is ...:
        return 0
    return item.ndim if item.dtype.kind == "b" else 1


def _mask_to_indices(mask: Tensor, shape: Shape, axis: int) -> list[Tensor]:
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit axis {axis} of shape {shape}")
    return [mask._wrap(upload(index, INT64)) for index in np.nonzero(mask.numpy())]


def take(x: Tensor, template: Template, indices: list[Tensor], from_end: bool = True) -> Tensor:
    """Return x[key] for a parsed key."""
    array = kernels.take(x._array, template, [index._array for index in indices], from_end)
    out = x._apply(_take_backward, array, (x,), indices, (template, x.shape))
    if provenance.activation_of(x):
        kept = [index.clone() for index in indices]
        provenance.propagate(out, lambda logits: take(logits, template, kept), x)
    return out


@gradient_of("take")
def _take_backward(g: Tensor, needs: Needs, *saved: Any) -> Gradients:
    *indices, template, shape = saved
    array = kernels.scatter_add(g._array, shape, template, [index._array for index in indices])
    return [g._apply(_scatter_add_backward, array, (g,), indices, (template,))]


@gradient_of("scatter_add")
def _scatter_add_backward(g: Tensor, needs: Needs, *saved: Any) -> Gradients:
    *indices, template = saved
    return [take(g, template, indices)]


def _put_on_copy(x: Tensor, value: Tensor, template: Template, indices: list[Tensor]) -> Tensor:
    array = copy(x._array)
    kernels.put_into(array, value._array, template, [index._array for index in indices])
    return x._apply(_put_backward, array, (x, value), indices, (template,))


@gradient_of("put")
def _put_backward(g: Tensor, needs: Needs, *saved: Any) -> Gradients:
    *indices, template = saved
    outside = _put_on_copy(g, g._operand(0), template, indices) if needs[0] else None
    if not needs[1]:
        return [outside, None]
    # Where an index repeats, only the last value written there gets a gradient.
    inside = take(g, template, indices)
    numbers = g._wrap(upload(np.arange(inside.size).reshape(inside.shape), INT64))
    last_written = _put_on_copy(g._wrap(zeros(dense(g.shape, INT64))), numbers, template, indices)
    return [outside, masked_product(take(last_written, template, indices) == numbers, inside)]


def take_along_axis(x: Tensor, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """Return out[i, j] = x[i, indices[i, j]] for axis 1, and likewise for any axis.

    Args:
        x: The input, of any shape.
        indices: Integers, with as many axes as x. The other axes broadcast with those of x.
        axis: The axis that the indices refer to. None flattens x first.

    Example:
        >>> pg.take_along_axis([[10, 20], [30, 40]], [[1], [0]], axis=1)
        Tensor([[20],
                [30]])
    """
    indices = x._as_tensor(indices)
    x, axis = (x.flatten(), 0) if axis is None else (x, operator.index(axis))
    return take(x, _template_along(x._array.layout, indices._array.layout, axis), [indices])


@lru_cache(maxsize=256)
def _template_along(x: Layout, indices: Layout, axis: int) -> Template:
    axis, ndim = one_axis(axis, len(x.shape)), len(x.shape)
    if len(indices.shape) != ndim or indices.dtype.kind not in "iu":
        raise ValueError(
            f"indices into shape {x.shape} must be integers with {ndim} dimensions, not "
            f"{indices.dtype} of shape {indices.shape}"
        )
    return (ALONG,) * axis + (ARRAY,) + (ALONG,) * (ndim - axis - 1)
