"""Taking whole rows of an array by their numbers, and adding them back."""

import math
from typing import Any

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, planner, run
from .dtypes import FLOAT32, INT64, SHORT_SUM, DType, NDArray
from .elementwise import contiguous
from .layout import Layout, Shape, dense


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
        index = _check_rows(index, len(out), -len(out))
        if count <= SHORT_SUM:
            np.add.at(out, index, values)
            return
        used, places = np.unique(index % len(out), return_inverse=True)
        totals = np.zeros((len(used), *shape[1:]))
        np.add.at(totals, places.reshape(index.shape), values.astype(float, copy=False))
        out[used] = totals

    struct = _rows_struct("add_rows", shape, dtype, count, -shape[0])
    return Plan("add_rows", dense(shape, dtype), twin, struct)
