"""Where an array's elements lie in memory, and the views that change only that."""

import math
import operator
import weakref
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias, overload

import numpy as np

from . import dtypes, memory
from .dtypes import DType

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | tuple[int, ...] | None

MAX_DIMS = 32
_cached = lru_cache(maxsize=4096)


class Size(int):
    """A tensor's number of elements. Calling it gives the shape or one length, as in PyTorch."""

    _shape: Shape

    @overload
    def __call__(self, dim: None = None) -> Shape: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Shape | int:
        try:
            return self._shape if dim is None else self._shape[dim]
        except IndexError:
            raise IndexError(f"axis {dim} is out of range for shape {self._shape}") from None

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **options: object
    ) -> Any:
        # Next to a subclass of int, NumPy would widen float32 to float64.
        return getattr(ufunc, method)(*[int(x) if type(x) is Size else x for x in args], **options)


class Layout:
    """A shape, strides in elements, and a dtype. An axis of length 1 has stride 0.

    Equal layouts are one object, unless two threads race to make it. So they are quick keys.
    """

    def __init__(self, shape: Shape, strides: Shape, dtype: DType) -> None:
        if len(shape) > MAX_DIMS:
            raise ValueError(f"a Tensor has at most {MAX_DIMS} dimensions, not {len(shape)}")
        self.shape = shape
        self.strides = strides
        self.dtype = dtypes.supported(dtype)
        self.size = math.prod(shape)
        if self.size >= 1 << 60:
            raise MemoryError(f"shape {shape} has too many elements")
        self.contiguous = strides == _canonical_strides(shape, _dense_strides(shape))
        # The offsets in bytes of the lowest element, and of the end of the highest.
        offsets = [(n - 1) * stride * dtype.itemsize for n, stride in zip(shape, strides)]
        self.span = (
            sum(r for r in offsets if r < 0),
            sum(r for r in offsets if r > 0) + dtype.itemsize,
        )
        self.block_size = memory.block_size(self.size * dtype.itemsize)
        self.free_list = memory.free_list_of(self.block_size)
        self.release = self.free_list.append

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} with strides {self.strides}"

    @property
    def is_broadcast(self) -> bool:
        """Whether several elements share one place in memory, as after broadcasting."""
        return self.size > 0 and any(n > 1 and not s for n, s in zip(self.shape, self.strides))

    @cached_property
    def public_size(self) -> Size:
        """What `Tensor.size` returns."""
        size = Size(self.size)
        size._shape = self.shape
        return size

    @cached_property
    def row(self) -> "Layout":
        """The layout at one index of the first axis."""
        return strided(self.shape[1:], self.strides[1:], self.dtype)

    @cached_property
    def order(self) -> Shape:
        """The axes, from the one with the longest strides to the one with the shortest."""
        axes = range(len(self.shape))
        return tuple(axes if self.contiguous else sorted(axes, key=lambda i: -abs(self.strides[i])))

    @cached_property
    def is_gapless(self) -> bool:
        """Whether it is a contiguous layout or a transpose of one."""
        return self.contiguous or transposed(self, self.order).contiguous


#: Part of an array: its layout, and the offset of its first element.
StridedView: TypeAlias = tuple[Layout, int]

_alive: weakref.WeakValueDictionary[object, Layout] = weakref.WeakValueDictionary()


def _dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _canonical_strides(shape: Shape, strides: Shape) -> Shape:
    return tuple(0 if n == 1 or 0 in shape else s for n, s in zip(shape, strides))


@_cached
def strided(shape: Shape, strides: Shape, dtype: DType) -> Layout:
    """Return the layout with these strides."""
    key = shape, _canonical_strides(shape, strides), dtype
    return _alive.get(key) or _alive.setdefault(key, Layout(*key))


@_cached
def dense(shape: Shape, dtype: DType) -> Layout:
    """Return the C-contiguous layout."""
    if any(n < 0 for n in shape):
        raise ValueError(f"shape {shape} has a negative length")
    return strided(shape, _dense_strides(shape), dtype)


@_cached
def packed(shape: Shape, order: Shape, dtype: DType) -> Layout:
    """Return the gapless ("packed") layout whose axes lie in this order, outermost first."""
    return transposed(dense(tuple(shape[axis] for axis in order), dtype), inverse(order))


def layout_like(inputs: Sequence[Layout], shape: Shape, dtype: DType) -> Layout:
    """Return a packed layout with the order of most inputs, so that they need no transposing."""
    votes = [
        packed(shape, x.order, dtype)
        for x in inputs
        if len(x.shape) == len(shape) and all(s or n == 1 for s, n in zip(x.strides, shape))
    ]
    return max(dict.fromkeys([dense(shape, dtype), *votes]), key=votes.count)


def inverse(order: Shape) -> Shape:
    """Return the order of axes that undoes this one."""
    return tuple(map(order.index, range(len(order))))


def integers(values: Sequence[Any]) -> Shape:
    """Read a shape or axes given as `f(2, 3)` or as `f((2, 3))`."""
    if len(values) == 1:
        (value,) = values
        if type(value) is int:
            return (value,)
        if type(value) is tuple or (hasattr(value, "__len__") and getattr(value, "ndim", 1) != 0):
            values = value
    return tuple(map(operator.index, values))


def look_up(cached: Any, known: tuple[object, ...], *options: object) -> Any:
    """Return cached(*known, *options), for options just as a user gave them.

    Only whole numbers use the cache: 2.0 is refused where 2 is not, yet they are equal as keys.
    """
    try:
        keys = _as_key(options)
    except TypeError:
        cached, keys = cached.__wrapped__, options
    return cached(*known, *keys)


def _as_key(option: object) -> Any:
    if isinstance(option, (tuple, list)):
        return tuple([x if type(x) is int or x is None else _as_key(x) for x in option])
    if not hasattr(option, "__array__"):
        raise TypeError
    return _as_key([np.asarray(option).tolist()])[0]


def normalize_axis(axis: int, ndim: int) -> int:
    """Return the axis counted from the front."""
    if not -ndim <= (axis := operator.index(axis)) < ndim:
        raise IndexError(f"axis {axis} is out of range for {ndim} dimensions")
    return axis % ndim


def normalize_axes(axes: Axes | Sequence[int], ndim: int) -> Shape:
    """Return distinct axes counted from the front; None means all."""
    if axes is None:
        return tuple(range(ndim))
    if not ndim and integers([axes]) in ((0,), (-1,)):  # NumPy and PyTorch both allow this
        return ()
    if type(axes) is int:
        return (normalize_axis(axes, ndim),)
    found = tuple(normalize_axis(axis, ndim) for axis in integers([axes]))
    if len(set(found)) < len(found):
        raise ValueError(f"axes {axes} name one axis twice")
    return found


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that all of these broadcast to."""
    ndim = max(map(len, shapes))
    lengths = [{s[i] for s in shapes if len(s) >= -i} - {1} for i in range(-ndim, 0)]
    if any(len(options) > 1 for options in lengths):
        raise ValueError(
            f"shapes {' and '.join(map(str, shapes))} do not broadcast: counting from the last "
            "axis, lengths must be equal or 1"
        )
    return tuple(options.pop() if options else 1 for options in lengths)


@_cached
def broadcast(layout: Layout, shape: Shape) -> Layout:
    """Repeat along new leading axes and axes of length 1."""
    extra = len(shape) - len(layout.shape)
    if (
        extra < 0
        or min(shape, default=0) < 0
        or any(n not in (1, m) for n, m in zip(layout.shape, shape[extra:]))
    ):
        raise ValueError(f"cannot broadcast shape {layout.shape} to {shape}")
    return strided(shape, (0,) * extra + layout.strides, layout.dtype)


@_cached
def transposed(layout: Layout, axes: Shape) -> Layout:
    """Reorder the axes."""
    shape = tuple(layout.shape[axis] for axis in axes)
    return strided(shape, tuple(layout.strides[axis] for axis in axes), layout.dtype)


def merge_axes(shape: Shape, *strides: Shape) -> list[Shape]:
    """Return (length, *strides) for the fewest axes that step through the same elements."""
    merged: list[Shape] = []
    for length, *axis_strides in zip(shape, *strides):
        if length == 1:
            continue
        if merged and all(
            outer == step * length for outer, step in zip(merged[-1][1:], axis_strides)
        ):
            length *= merged.pop()[0]
        merged.append((length, *axis_strides))
    return merged


@_cached
def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """Give the elements a new shape, in which one length may be -1; None if that needs a copy."""
    known = math.prod(n for n in shape if n != -1)
    full = tuple(layout.size // known if n == -1 and known else n for n in shape)
    if shape.count(-1) > 1 or min(full, default=0) < 0 or math.prod(full) != layout.size:
        raise ValueError(f"cannot reshape {layout.shape}, of {layout.size} elements, to {shape}")
    if layout.contiguous:
        return dense(full, layout.dtype)
    runs, strides, left, step = merge_axes(layout.shape, layout.strides), [], 1, 0
    for length in reversed(full):
        if left == 1 and length > 1:
            left, step = runs.pop()
        if left % length:
            return None
        strides.append(step)
        left, step = left // length, step * length
    return strided(full, tuple(reversed(strides)), layout.dtype)


def sliced(layout: Layout, key: Sequence[Any]) -> StridedView:
    """Index with integers, slices, None and at most one ellipsis."""
    shape, strides = [*layout.shape], [*layout.strides]
    offset = axis = 0
    for item in key:
        if item is None:
            shape.insert(axis, 1)
            strides.insert(axis, 0)
            axis += 1
        elif item is ... and (skipped := _skipped_axes(layout, key)) >= 0:
            axis += skipped
        elif item is ... or axis == len(shape):
            raise IndexError(f"the index {tuple(key)} has too many parts for shape {layout.shape}")
        elif type(item) is not slice:
            if not -shape[axis] <= item < shape[axis]:
                axis += len(layout.shape) - len(shape)
                raise IndexError(f"index {item} is out of range for axis {axis} of {layout.shape}")
            offset += item % shape.pop(axis) * strides.pop(axis)
        elif item.start is item.stop is item.step is None:
            axis += 1
        else:
            start, stop, step = item.indices(shape[axis])
            shape[axis] = len(range(start, stop, step))
            offset += start * strides[axis]
            strides[axis] *= step
            axis += 1
    view = strided(tuple(shape), tuple(strides), layout.dtype)
    return view, offset if view.size else 0


def _skipped_axes(layout: Layout, key: Sequence[Any]) -> int:
    """Return how many axes the key's ellipsis stands for, or a negative number if none can do."""
    return len(layout.shape) - len(key) + key.count(None) + 1 if key.count(...) == 1 else -1
