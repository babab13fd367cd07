"""Resampling along an axis: each result is a weighted sum of a few inputs, its taps."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, empty, planner, run_into, upload
from .dtypes import FLOAT64, INT64, DType, NDArray
from .elementwise import contiguous
from .layout import Shape, dense


class Taps(NamedTuple):
    """A sparse matrix. Result i sums weights[k] x[indices[k]], for k from starts[i] to the next."""

    starts: NDArray
    indices: NDArray
    weights: NDArray


def taps_both_ways(length: int, indices: NDArray, weights: NDArray | float) -> tuple[Taps, Taps]:
    """Return the taps for indices (taps, results) into an axis, and those of the transpose."""
    tap, result = np.nonzero(weights := np.broadcast_to(weights, indices.shape))  # 0 · NaN is NaN
    source, factors = indices[tap, result], weights[tap, result]

    def matrix(rows: NDArray, columns: NDArray, count: int) -> Taps:
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(count + 1))
        return Taps(starts, columns[order], factors[order])

    return matrix(result, source, indices.shape[1]), matrix(source, result, length)


def resample(x: Array, axis: int, taps: Taps) -> Array:
    """Return floats resampled along an axis, which counts from the front."""
    dtype = x.layout.dtype
    plan = _plan(x.layout.shape, dtype, axis, len(taps.starts) - 1)
    tables = map(upload, taps, (INT64, INT64, dtype))
    run_into(plan, y := empty(plan.out), contiguous(x, dtype), *tables)
    return y


@planner
def _plan(shape: Shape, dtype: DType, axis: int, count: int) -> Plan:
    before, after = shape[:axis], shape[axis + 1 :]

    def reference(y: NDArray, x: NDArray, starts: NDArray, indices: NDArray, w: NDArray) -> None:
        terms, has_taps = x.swapaxes(axis, -1)[..., indices] * w, np.diff(starts) > 0
        y[...] = 0
        sums = np.add.reduceat(terms, starts[:-1][has_taps], -1, FLOAT64)
        y.swapaxes(axis, -1)[..., has_taps] = sums

    sizes = {"outer": math.prod(before), "length": shape[axis], "inner": math.prod(after)}
    struct = native.plan("resample", "resample", dtype, count=count, **sizes)
    return Plan("resample", dense((*before, count, *after), dtype), reference, struct, (axis,))
