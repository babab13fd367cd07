"""Reading and writing elements chosen by integer arrays."""

import math
from typing import Any, TypeAlias

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, planner, run, run_into, run_numpy
from .dtypes import FLOAT32, INT64, DType, NDArray
from .elementwise import contiguous, copy, zeros
from .layout import Layout, Shape, dense

#: A NumPy index in which `ARRAY` marks the place of each index array.
Template: TypeAlias = tuple[Any, ...]
ARRAY = "array"


def take(x: Array, template: Template, indices: list[Array], from_end: bool = True) -> Array:
    """Return x[key]. Unless `from_end`, a negative row number is an error."""
    if template == (ARRAY,) and (x.layout.contiguous or not from_end):
        x, rows = contiguous(x, x.layout.dtype), contiguous(indices[0], INT64)
        return run(_take_rows_plan(x.layout, rows.layout.shape, from_end), x, rows)

    def take_elements(values: NDArray, *arrays: NDArray) -> Any:
        return values[_key(template, arrays)]

    shape = taken_shape(x.layout.shape, template, indices)
    return run_numpy(take_elements, shape, x.layout.dtype, x, *indices)


def scatter_add(values: Array, shape: Shape, template: Template, indices: list[Array]) -> Array:
    """Return zeros of `shape` with the values added at key: the adjoint of `take`."""
    dtype = values.layout.dtype
    if template == (ARRAY,):
        rows = contiguous(indices[0], INT64)
        return run(_add_rows_plan(shape, dtype, rows.layout.size), contiguous(values, dtype), rows)

    def add_elements(out: NDArray, added: NDArray, *arrays: NDArray) -> None:
        np.add.at(out, _key(template, arrays), added)

    out = zeros(dense(shape, dtype))
    run_into(Plan("add_elements", out.layout, add_elements), out, values, *indices)
    return out


def put_into(out: Array, values: Array, template: Template, indices: list[Array]) -> None:
    """Set out[key] = values. Where an index repeats, the last value stays."""

    def put_elements(target: NDArray, source: NDArray, *arrays: NDArray) -> None:
        target[_key(template, arrays)] = source

    inputs = [copy(x) if x.overlaps(out) else x for x in (values, *indices)]
    run_into(Plan("put_elements", out.layout, put_elements, pure=False), out, *inputs)


def taken_shape(shape: Shape, template: Template, indices: list[Array]) -> Shape:
    """Return the shape of x[key], by asking NumPy about arrays that hold nothing."""
    stand_ins = [np.broadcast_to(0, index.layout.shape) for index in indices]
    return tuple(np.shape(np.empty(shape, [])[_key(template, stand_ins)]))


def _key(template: Template, arrays: Any) -> tuple[Any, ...]:
    remaining = iter(arrays)
    return tuple(next(remaining) if item is ARRAY else item for item in template)


def _check_rows(index: NDArray, rows: int, lowest: int) -> NDArray:
    bad = (index < lowest) | (index >= rows)
    if bad.any():
        raise IndexError(
            f"index {index[bad][0]} is out of range for {rows} rows: it must be from {lowest} "
            f"to {rows - 1}"
        )
    return index


def _rows_struct(kernel: str, shape: Shape, dtype: DType, count: int, lowest: int) -> Any:
    return native.plan(
        "rows", kernel, FLOAT32 if kernel == "take_rows" else dtype, count=count, rows=shape[0],
        row_bytes=math.prod(shape[1:]) * dtype.itemsize, lowest_index=lowest,
    )  # fmt: skip


@planner
def _take_rows_plan(x: Layout, index_shape: Shape, from_end: bool) -> Plan:
    lowest = -x.shape[0] if from_end else 0

    def twin(out: NDArray, values: NDArray, index: NDArray) -> None:
        out[...] = values[_check_rows(index, len(values), lowest)]

    struct = _rows_struct("take_rows", x.shape, x.dtype, math.prod(index_shape), lowest)
    return Plan("take_rows", dense(index_shape + x.shape[1:], x.dtype), twin, struct, pure=False)


@planner
def _add_rows_plan(shape: Shape, dtype: DType, count: int) -> Plan:
    def twin(out: NDArray, values: NDArray, index: NDArray) -> None:
        out[...] = 0
        np.add.at(out, _check_rows(index, len(out), -len(out)), values)

    struct = _rows_struct("add_rows", shape, dtype, count, -shape[0])
    return Plan("add_rows", dense(shape, dtype), twin, struct)
