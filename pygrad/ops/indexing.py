"""NumPy indexing. Integers and slices give views; integer arrays and masks give copies."""

from __future__ import annotations

import opcode
import operator
import sys
from collections.abc import Callable
from functools import lru_cache
from types import EllipsisType, FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph import Gradients, Needs, gradient_of, mode
from ..kernels import indexing as kernels
from ..kernels.array import Array
from ..kernels.dispatch import check_writable, this_thread, tracing, upload
from ..kernels.dtypes import BOOL, INT64, NDArray, TensorLike
from ..kernels.elementwise import copy, copy_into, zeros
from ..kernels.indexing import ALONG, ARRAY, Template
from ..kernels.layout import Layout, Shape, dense, inverse, normalize_axis, sliced
from ..kernels.tracer import Tracer
from . import provenance, scalars
from .elementwise import select
from .inplace import assign, broadcastable_to, must_record, reconnected
from .keywords import either
from .table import KERNELS, masked_product
from .views import SLICE, contiguous_layout, permute, view

if TYPE_CHECKING:
    from ..tensor import Tensor

_BASIC = {int, slice, type(None), type(...)}
_ALL = slice(None)


def get(x: Tensor, key: Any) -> Tensor:
    """Return x[key]."""
    if type(key) is int:
        return _row(x, key)
    if (tracer := this_thread.tracer) is not None and tracer.is_for_replay:
        x, key = _take_dynamic_slices(x, key, tracer)
        masked = _Masked.of(x, key) if _is_augmented_assignment(sys._getframe(1)) else None
        if masked and tracer.is_constant(masked.mask._array) is False:
            return masked.read()  # type: ignore[return-value]
    if type(key) is slice:
        return _slice(x, (key,))
    if type(key) is tuple and _BASIC.issuperset(map(type, key)):
        return _slice(x, key)
    if _is_whole_mask(x, key):
        # One flat index is faster than an index for each axis.
        positions = upload(_values(key).ravel().nonzero()[0], INT64)
        return take(x.ravel(), (ARRAY,), [x._wrap(positions)])
    template, indices = _parse(x, key)
    if not indices:
        out = _slice(x, template)
        return out.clone() if _must_copy(key) else out
    out = take(x, template, indices)
    if tracer is not None and not any(index.ndim for index in indices) and not _must_copy(key):
        tracer.on_copy_for_view(out._array, x._array)
    return out


def _must_copy(key: object) -> bool:
    """Tell whether a transform must follow NumPy, which copies even for an array of no axes."""
    items = key if type(key) is tuple else (key,)
    return scalars.in_transform() and np.ndarray in map(type, items)


def put(x: Tensor, key: Any, value: TensorLike | _Masked) -> None:
    """Set x[key] = value. Where an index repeats, the last value stays."""
    if x._elements or x._base is not None:
        scalars.separate_elements(x)
    if type(value) is _Masked:
        value.write_back()
        return
    is_traced = this_thread.tracer is not None and this_thread.tracer.is_for_replay
    if is_traced:
        x, key = _index_for_dynamic_slice(x, key)
    # Write through the mask as a replay does, so that gradients are summed in the same order.
    needs_gradient = mode.grad_enabled and bool(x._node or getattr(value, "_node", None))
    if (is_traced or needs_gradient) and (masked := _Masked.of(x, key)):
        value = x._operand(value)
        if (aligned := masked.aligned(value)) is not None:
            masked.write(aligned)
            return
    value = x._operand(value)
    if _is_whole_mask(x, key) and not value.ndim and not must_record(x, value):
        check_writable(x._array)
        KERNELS["where"].into(x._array, key._array, value._cast(x.dtype)._array, x._array)
        return
    template, indices = _parse(x, key)
    if indices:
        put_at(x, template, indices, value)
    elif x._node is None and value._node is None and x._base is None:  # so no view is needed
        copy_into(x._array.view(*sliced(x._array.layout, template)), value._array)
    else:
        assign(_slice(x, template), value)


def _is_whole_mask(x: Tensor, key: Any) -> bool:
    return hasattr(key, "_array") and key.dtype is BOOL and key.shape == x.shape != ()


def put_at(x: Tensor, template: Template, indices: list[Tensor], value: TensorLike) -> None:
    """Set x[key] = value for a parsed key."""
    check_writable(x._array)
    arrays, value = [index._array for index in indices], x._operand(value)
    value = broadcastable_to(value, kernels.put_shape(x._array, template, arrays))
    if must_record(x, value):
        assign(x, _put_on_copy(reconnected(x), value, template, indices))
    else:
        kernels.put_into(x._array, value._array, template, arrays)


def _slice(x: Tensor, key: Template) -> Tensor:
    layout = x._array.layout
    region = sliced(layout, key)
    if x._node is None or layout.contiguous:
        return view(x, SLICE, region[0], region[1], region, layout)
    whole = contiguous_layout(x)
    return view(x, SLICE, *region, sliced(whole, key), whole)


def _row(x: Tensor, index: int) -> Tensor:
    """Return x[index], which a dataset does for every item, more quickly than `_slice`."""
    layout = x._array.layout
    if not (layout.contiguous and layout.shape and 0 <= index < layout.shape[0]):
        return _slice(x, (index,))
    row, offset = layout.row, index * layout.strides[0]
    return view(x, SLICE, row, offset, (row, offset), layout)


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
    is_traced = this_thread.tracer is not None and this_thread.tracer.is_for_replay
    return index if index.ndim or is_traced else int(index)


def _axes_used(item: int | slice | EllipsisType | Tensor | None) -> int:
    if isinstance(item, int | slice):
        return 1
    if item is None or item is ...:
        return 0
    return item.ndim if item.dtype.kind == "b" else 1


def _mask_to_indices(mask: Tensor, shape: Shape, axis: int) -> list[Tensor]:
    if mask.shape != shape[axis : axis + mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not fit axis {axis} of shape {shape}")
    return [mask._wrap(upload(index, INT64)) for index in np.nonzero(_values(mask))]


def _values(mask: Tensor) -> NDArray:
    """Return a mask's values. jit refuses that unless they are constant, as they decide a shape."""
    if this_thread.tracer is None or not this_thread.tracer.is_constant(mask._array):
        return mask.numpy()
    with tracing(None):
        return mask.numpy()


# Keys whose values change from one replay to the next, while the shapes stay the same.
# A dynamic slice is i : i + n, where i is a tensor and n is constant.


def _axis_of(key: Template, at: int, ndim: int, skipped: type) -> int:
    """Return the axis of key[at]: in x if `skipped` is None's type, and in x[key] if it is int."""
    if any(item is ... for item in key[:at]):
        return ndim - sum(_axis_count(item) for item in key[at:] if type(item) is not skipped)
    return sum(_axis_count(item) for item in key[:at] if type(item) is not skipped)


def _axis_count(item: Any) -> int:
    """Return how many axes an item of a key, other than an ellipsis, stands for."""
    values = np.asarray(item) if type(item) in (list, tuple) else item
    return values.ndim if getattr(values, "dtype", None) == BOOL else 1


def _dynamic_slice_length(item: Any) -> int | None:
    """Return n for a slice i : i + n whose ends are tensors, and that goes forwards."""
    tracer = this_thread.tracer
    if type(item) is not slice or tracer is None or not tracer.is_for_replay:
        return None
    ends: list[Any] = [getattr(end, "_array", None) for end in (item.start, item.stop)]
    if not all(x and x.layout.shape == () and x.layout.dtype.kind in "iu" for x in ends):
        return None
    if not all(np.can_cast(x.layout.dtype, INT64) for x in ends):
        return None
    width = tracer.constant_difference(*ends)
    goes_forwards = item.step is None or operator.index(item.step) > 0
    return width if width is not None and width > 0 and goes_forwards else None


def _take_dynamic_slices(x: Tensor, key: Any, tracer: Tracer) -> tuple[Tensor, Any]:
    """Copy out what each slice i : i + n covers. Return that, and the key that remains."""
    items = list(key) if isinstance(key, tuple) else [key]
    for at, item in enumerate(items):
        if (width := _dynamic_slice_length(item)) is None:
            continue
        axis = normalize_axis(_axis_of(tuple(items), at, x.ndim, type(None)), x.ndim)
        # The order of a later sum depends on the order of the axes, and on whether there are gaps.
        # So the copy keeps that order, and has a spare element where a view would have a gap.
        length, order = x.shape[axis], x._array.layout.order
        count = width + 1 if width < length else width
        index = kernels.slice_indices(item.start._array, item.stop._array, length, width, count)
        part = take(permute(x, order), (*[_ALL] * order.index(axis), ARRAY), [x._wrap(index)])
        tracer.on_copy_for_view(part._array, x._array)
        x, items[at] = permute(part, inverse(order)), slice(0, width, item.step)
        key = tuple(items)
    return x, key


def _index_for_dynamic_slice(x: Tensor, key: Any) -> tuple[Tensor, Any]:
    """Turn a basic key with a slice i : i + n into a view, and a key with an index array."""
    items = key if isinstance(key, tuple) else (key,)
    for at, item in enumerate(items if _BASIC.issuperset(map(type, items)) else ()):
        if (width := _dynamic_slice_length(item)) is not None:
            x = _slice(x, (*items[:at], _ALL, *items[at + 1 :]))
            axis = _axis_of(items, at, x.ndim, int)
            ends = item.start._array, item.stop._array
            index = x._wrap(kernels.slice_indices(*ends, x.shape[axis], width, width))
            return x, (*[_ALL] * axis, index[:: item.step])
    return x, key


def _is_augmented_assignment(frame: FrameType) -> bool:
    """Tell whether a frame is reading x[key] for `x[key] += y` or the like.

    Only there does Python duplicate the top two stack entries just before it reads an item.
    """
    code, at = frame.f_code.co_code, frame.f_lasti
    if sys.version_info < (3, 11):
        return code[at - 2] == opcode.opmap["DUP_TOP_TWO"]
    while code[at] == opcode.opmap["CACHE"]:  # a specialised instruction has skipped over these
        at -= 2
    return code[at - 4 : at] == bytes([opcode.opmap["COPY"], 2] * 2)


def _update(function: Callable[[Any, Any], Tensor]) -> Callable[[_Masked, object], _Masked]:
    def update(masked: _Masked, value: object) -> _Masked:
        value = masked.values._operand(value)
        aligned = masked.aligned(value)
        if aligned is None or (value._node and mode.grad_enabled):  # its sum would differ
            masked.refuse()
        masked.values = function(masked.values, aligned)
        return masked

    return update


class _Masked:
    """x[key] for a basic key with one mask. It keeps unselected elements too, for a fixed shape.

    In `x[mask] += y` it takes the place of x[mask], where no code of the user's can get hold of it.
    """

    values: Tensor

    def __init__(self, x: Tensor, key: Template, at: int, mask: Tensor) -> None:
        self.mask, self._version = mask, mask._array.storage.version
        self._target = _slice(x, (*key[:at], *[_ALL] * mask.ndim, *key[at + 1 :]))
        self._axis = _axis_of(key, at, self._target.ndim, int)
        # NumPy puts the selection's axis first if an integer stands apart from the mask.
        advanced_indices = [i for i, item in enumerate(key) if i == at or type(item) is int]
        self._selected_axis = (
            self._axis if advanced_indices[-1] - advanced_indices[0] < len(advanced_indices) else 0
        )

    @staticmethod
    def of(x: Tensor, key: Any) -> _Masked | None:
        """Return None for another kind of key, or for one that `_parse` will refuse."""
        key = key if isinstance(key, tuple) else (key,)
        if _BASIC.issuperset(map(type, key)):
            return None
        key = tuple(operator.index(k) if isinstance(k, np.integer) else k for k in key)
        others = [i for i, item in enumerate(key) if type(item) not in _BASIC]
        if len(others) != 1:
            return None
        (at,) = others
        item = key[at]
        if (item.dtype if hasattr(item, "dtype") else np.asarray(item).dtype) != BOOL:
            return None
        key = (*key[:at], mask := x._as_tensor(item), *key[at + 1 :])
        if (
            not mask.ndim
            or sum(item is ... for item in key) > 1
            or sum(map(_axes_used, key)) > x.ndim
        ):
            return None
        axis = _axis_of(key, at, x.ndim, type(None))
        return _Masked(x, key, at, mask) if x.shape[axis : axis + mask.ndim] == mask.shape else None

    def aligned(self, value: Tensor) -> Tensor | None:
        """Reshape a value to broadcast over x, if it is the same for each selected element."""
        whole, axis, masked_axes = self._target.shape, self._axis, self.mask.ndim
        others = whole[:axis] + whole[axis + masked_axes :]
        shape = [1] * (len(others) + 1 - value.ndim) + list(value.shape)
        if len(shape) > len(others) + 1 or shape.pop(self._selected_axis) != 1:
            return None
        if any(n not in (1, m) for n, m in zip(shape, others)):
            return None
        return (
            value.reshape(*shape[:axis], *[1] * masked_axes, *shape[axis:]) if value.ndim else value
        )

    def write(self, values: Tensor) -> None:
        """Copy in the selected ones of these values."""
        target, mask = self._target, self.mask
        check_writable(target._array)
        mask = mask.clone() if must_record(target, values) else mask  # which backward will read
        mask = mask.reshape(mask.shape + (1,) * (target.ndim - self._axis - mask.ndim))
        assign(target, select(mask, values._cast(target.dtype), reconnected(target)))

    def read(self) -> _Masked:
        """Begin `x[mask] += y`."""
        self.values = reconnected(self._target).clone()
        return self

    def write_back(self) -> None:
        """End `x[mask] += y`."""
        if self.mask._array.storage.version != self._version:
            self.refuse()
        self.write(self.values)

    def refuse(self, *_: object) -> None:
        """Have the tracer raise, as it does for any other use of x[mask]."""
        self.mask.numpy()

    __iadd__, __isub__ = _update(operator.iadd), _update(operator.isub)
    __imul__, __itruediv__ = _update(operator.imul), _update(operator.itruediv)
    __ifloordiv__, __imod__ = _update(operator.ifloordiv), _update(operator.imod)
    __iand__, __ior__ = _update(operator.iand), _update(operator.ior)
    __ixor__ = _update(operator.ixor)
    __ipow__ = __imatmul__ = refuse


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


def take_along_axis(
    x: Tensor, indices: TensorLike, axis: int | None = -1, *, dim: int | None = None
) -> Tensor:
    """Return out[i, j] = x[i, indices[i, j]] for axis 1, and likewise for any axis.

    Args:
        x: The input, of any shape.
        indices: Integers, with as many axes as x. The other axes broadcast with those of x.
        axis: The axis that the indices refer to. None flattens x first.
        dim: PyTorch's name for `axis`.

    Example:
        >>> pg.take_along_axis([[10, 20], [30, 40]], [[1], [0]], axis=1)
        Tensor([[20],
                [30]])
    """
    if dim is not None:
        axis = either(axis, dim, -1)
    indices = x._as_tensor(indices)
    x, axis = (x.ravel(), 0) if axis is None else (x, operator.index(axis))
    return take(x, template_along(x._array.layout, indices._array.layout, axis), [indices])


@lru_cache(maxsize=256)
def template_along(x: Layout, indices: Layout, axis: int) -> Template:
    """Return the parsed key for an index that has all the axes of x, and refers to one."""
    axis, ndim = normalize_axis(axis, len(x.shape)), len(x.shape)
    if len(indices.shape) != ndim or indices.dtype.kind not in "iu":
        raise ValueError(
            f"indices into shape {x.shape} must be integers with {ndim} dimensions, not "
            f"{indices.dtype} of shape {indices.shape}"
        )
    return (ALONG,) * axis + (ARRAY,) + (ALONG,) * (ndim - axis - 1)
