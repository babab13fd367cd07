"""Reading and writing elements, or whole rows, chosen by integer arrays."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, planner, run, run_into, run_many
from .dtypes import FLOAT32, FLOAT64, INT64, SHORT_SUM, DType, NDArray, accumulator
from .elementwise import contiguous, copy, zeros
from .layout import Layout, Shape, broadcast, dense, sliced
from .native import CData

#: A NumPy index in which `ARRAY` marks the place of each index array. One that has a single ARRAY
#: may have `ALONG` for all the other axes, which then go along with the index's own axes.
Template: TypeAlias = tuple[Any, ...]
ARRAY, ALONG = "array", "along"
#: In a template, this is `slice(None)` in a form that can be hashed, which is quicker to look up.
WHOLE = (None, None, None)
_FLOAT_OF_WIDTH = {4: FLOAT32, 8: FLOAT64}
#: "add checked" cannot fail, as the `take` whose adjoint it is has checked its indices.
_Operation: TypeAlias = Literal["take", "put", "add", "add checked"]


def take(x: Array, template: Template, indices: list[Array], from_end: bool = True) -> Array:
    """Return x[key]. Unless `from_end`, a negative row number is an error."""
    if template == (ARRAY,) and (x.layout.contiguous or not from_end):
        return take_rows(x, indices[0], from_end)
    plan, _, indices = _prepare("take", x, template, indices)
    return run(plan, x, indices[0]) if len(indices) == 1 else run_many(plan, [x, *indices])


def scatter_add(values: Array, shape: Shape, template: Template, indices: list[Array]) -> Array:
    """Return zeros of `shape` with the values added at key: the adjoint of `take`."""
    if template == (ARRAY,):
        return add_rows(values, shape, indices[0])
    out = zeros(dense(shape, values.layout.dtype))
    _write("add checked", out, values, template, indices)
    return out


def put_into(out: Array, values: Array, template: Template, indices: list[Array]) -> None:
    """Set out[key] = values. Where an index repeats, the last value stays."""
    _write("put", out, values, template, indices)


def put_shape(out: Array, template: Template, indices: list[Array]) -> Shape:
    """Return the shape that the values of `put_into` must broadcast to."""
    return _prepare("put", out, template, indices)[1].shape


def add_into(out: Array, values: Array, template: Template, indices: list[Array]) -> None:
    """Do out[key] += values, in which the values of an index that repeats add up."""
    _write("add", out, values, template, indices)


def _write(
    operation: _Operation, out: Array, values: Array, template: Template, indices: list[Array]
) -> None:
    plan, taken, indices = _prepare(operation, out, template, indices)
    if values.layout is not taken:
        values = copy(values.view(broadcast(values.layout, taken.shape)), taken.dtype)
    operands = [out]
    for x in (values, *indices):
        operands.append(copy(x) if x.overlaps(out) else x)
    run_into(plan, *operands)


def _prepare(
    operation: _Operation, x: Array, template: Template, indices: list[Array]
) -> tuple[Plan, Layout, list[Array]]:
    """Return the plan, the layout of x[key], and the indices in the form that the plan reads."""
    for item in template:
        if type(item) is slice:
            template = tuple([_bounds(item) if type(item) is slice else item for item in template])
            break
    if len(indices) == 1:
        plan, taken, views = _plan(operation, x.layout, template, indices[0].layout)
    else:
        plan, taken, views = _plan(operation, x.layout, template, *[i.layout for i in indices])
    if views:
        indices = [contiguous(index.view(view), INT64) for index, view in zip(indices, views)]
    return plan, taken, indices


def slice_indices(start: Array, stop: Array, length: int, width: int, count: int) -> Array:
    """Return the `width` places of start:stop in an axis. The last repeats, to make `count`."""
    plan = _slice_plan(length, width, count)
    return run(plan, contiguous(start, INT64), contiguous(stop, INT64))


@planner
def _slice_plan(length: int, width: int, count: int) -> Plan:
    def reference(out: NDArray, start: NDArray, stop: NDArray) -> None:
        places = range(length)[int(start) : int(stop)]
        if len(places) != width:
            raise IndexError(
                f"the slice {start}:{stop} has {len(places)} of an axis's {length} elements, but "
                f"inside jit a slice that starts at a tensor must have all its {width}"
            )
        out[...] = np.minimum(places[0] + np.arange(count), places[-1])

    fields = {"length": length, "width": width, "count": count}
    struct = native.plan("slice", "slice_indices", FLOAT32, **fields)
    return Plan(
        "slice_indices", dense((count,), INT64), reference, struct, dict(fields), pure=False
    )


def taken_shape(shape: Shape, template: Template, indices: list[Shape]) -> Shape:
    """Return the shape of x[key], by asking NumPy about arrays that hold nothing."""
    empty_indices = [np.broadcast_to(0, index) for index in indices]
    key = _key(shape, _with_slices(template), empty_indices)
    return tuple(np.shape(np.empty(shape, [])[key]))


def _key(shape: Shape, template: Template, arrays: Sequence[NDArray]) -> Template:
    if ALONG in template:
        lengths = [n if item is ALONG else 0 for n, item in zip(shape, template)]
        places = np.indices(lengths, sparse=True)
        return tuple(own if item is ALONG else arrays[0] for own, item in zip(places, template))
    remaining = iter(arrays)
    return tuple(next(remaining) if item is ARRAY else item for item in template)


def _bounds(item: slice) -> tuple[int | None, ...]:
    return tuple(
        [v if v is None else operator.index(v) for v in (item.start, item.stop, item.step)]
    )


def _with_slices(template: Template) -> Template:
    return tuple(slice(*item) if type(item) is tuple else item for item in template)


@planner
def _plan(
    operation: _Operation, x: Layout, template: Template, *given: Layout
) -> tuple[Plan, Layout, tuple[Layout, ...]]:
    """Return the plan, the layout of x[key], and what to copy of the indices, if they need that."""
    template = _with_slices(template)
    taken = dense(taken_shape(x.shape, template, [index.shape for index in given]), x.dtype)
    views = (_unexpanded(given[0], x.shape, template),) if ALONG in template else given
    indices = tuple(dense(view.shape, INT64) for view in views)
    name = operation.removesuffix(" checked")

    def reference(out: NDArray, values: NDArray, *arrays: NDArray) -> None:
        key = _key(x.shape, template, arrays)
        if name == "take":
            out[...] = values[key]
        elif name == "put":
            out[key] = values
        else:
            _add_at(out, key, values, math.prod(index.size for index in indices))

    # The kernels that only move bytes are in the float32 build.
    build = _FLOAT_OF_WIDTH.get(x.dtype.itemsize) if name == "add" else FLOAT32
    op, struct = f"{name}_elements", None
    if build is not None and (name != "add" or x.is_gapless):
        struct = _struct(op, build, x, template, indices, taken.shape)
    out = taken if name == "take" else x
    plan = Plan(op, out, reference, struct, {"key": template}, pure=name != operation)
    return plan, taken, () if indices == given else views


def _unexpanded(index: Layout, shape: Shape, template: Template) -> Layout:
    """Return an index without the repeats that broadcasting against x will make anyway."""
    axes = zip(template, shape, index.shape, index.strides)
    key = [slice(1 if item is ALONG and n == m and not step else None) for item, n, m, step in axes]
    return sliced(index, key)[0]


def _add_at(out: NDArray, key: Template, values: NDArray, most_terms: int) -> None:
    before = out[key]  # raises for a bad index
    if accumulator(out.dtype, most_terms) is out.dtype:
        np.add.at(out, key, values)
        return
    # Sum in float64. The terms of one element all read back the last number written there.
    numbers = np.empty(out.shape, np.intp)
    numbers[key] = np.arange(values.size).reshape(values.shape)
    groups = numbers[key]
    out[key] = before + np.bincount(groups.ravel(), values.ravel())[groups]


def _struct(
    kernel: str, dtype: DType, x: Layout, key: Template, indices: tuple[Layout, ...], shape: Shape
) -> CData:
    """Say how far a step along each axis of the result moves in x, and in each index."""
    if not native.lib or 0 in shape or max(len(shape), len(indices)) > native.lib.PG_MAX_DIMS:
        return None
    view, start = sliced(x, [slice(None) if item in (ARRAY, ALONG) else item for item in key])
    # Each of these is one axis of the view, except for an Ellipsis.
    kept = [item for item in key if type(item) is not int]
    skipped = len(view.shape) - len(kept)
    axes = [i + skipped if ... in kept[:i] else i for i, item in enumerate(kept) if item is ARRAY]
    strides = [stride for i, stride in enumerate(view.strides) if i not in axes]

    # NumPy puts the indices' axes where they stood if they stood together, and else first.
    picks = [i for i, item in enumerate(key) if item is ARRAY or type(item) is int]
    first = axes[0] if picks[-1] - picks[0] < len(picks) else 0
    count = len(shape) - len(strides)
    strides[first:first] = [0] * count
    if ALONG in key:
        first, count = 0, len(shape)

    def steps(index: Layout) -> list[int]:
        own = broadcast(index, shape[first : first + count]).strides
        return [*[0] * first, *own, *[0] * (len(shape) - first - count)]

    long = [i for i, n in enumerate(shape) if n > 1]
    lengths = [shape[i] for i in long] or [1]
    described = [
        (index.size, view.shape[axis], view.strides[axis], [steps(index)[i] for i in long])
        for index, axis in zip(indices, axes)
    ]
    return native.plan(
        "elements", kernel, dtype, ndim=len(lengths), shape=lengths, rows=math.prod(lengths[:-1]),
        strides=[strides[i] for i in long], start=start, item_bytes=x.dtype.itemsize,
        indices=len(indices), index=described, size=x.size, integers=x.dtype.kind != "f",
    )  # fmt: skip


def take_rows(x: Array, rows: Array, from_end: bool) -> Array:
    """Return x[rows]. Unless `from_end`, a negative row number is an error."""
    x, rows = contiguous(x, x.layout.dtype), contiguous(rows, INT64)
    return run(_take_rows_plan(x.layout, rows.layout.shape, from_end), x, rows)


def add_rows(values: Array, shape: Shape, rows: Array) -> Array:
    """Return zeros of `shape` with the values added to these rows."""
    dtype, rows = values.layout.dtype, contiguous(rows, INT64)
    return run(_add_rows_plan(shape, dtype, rows.layout.size), contiguous(values, dtype), rows)


def _check_rows(index: NDArray, rows: int, lowest: int) -> NDArray:
    bad = (index < lowest) | (index >= rows)
    if bad.any():
        raise IndexError(
            f"index {index[bad][0]} is out of range for {rows} rows: it must be from {lowest} "
            f"to {rows - 1}"
        )
    return index


def _rows_struct(kernel: str, shape: Shape, dtype: DType, count: int, lowest: int) -> CData:
    return native.plan(
        "rows", kernel, FLOAT32 if kernel == "take_rows" else dtype, count=count, rows=shape[0],
        row_bytes=math.prod(shape[1:]) * dtype.itemsize, lowest_index=lowest,
    )  # fmt: skip


@planner
def _take_rows_plan(x: Layout, index_shape: Shape, from_end: bool) -> Plan:
    lowest = -x.shape[0] if from_end else 0

    def reference(out: NDArray, values: NDArray, index: NDArray) -> None:
        out[...] = values[_check_rows(index, len(values), lowest)]

    struct = _rows_struct("take_rows", x.shape, x.dtype, math.prod(index_shape), lowest)
    out = dense(index_shape + x.shape[1:], x.dtype)
    return Plan("take_rows", out, reference, struct, {"from_end": from_end}, pure=False)


@planner
def _add_rows_plan(shape: Shape, dtype: DType, count: int) -> Plan:
    def reference(out: NDArray, values: NDArray, index: NDArray) -> None:
        out[...] = 0
        index = _check_rows(index, len(out), -len(out))
        if count <= SHORT_SUM:
            np.add.at(out, index, values)
            return
        used, places = np.unique(index % len(out), return_inverse=True)
        totals = np.zeros((len(used), *shape[1:]))
        np.add.at(totals, places.reshape(index.shape), values.astype(float, copy=False))
        out[used] = totals

    struct = _rows_struct("add_rows", shape, dtype, count, -shape[0])
    return Plan("add_rows", dense(shape, dtype), reference, struct)
