"""Sum, mean, product, max and min over any axes; argmax and running totals along one."""

import math
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from . import dtypes, native
from .array import Array
from .dispatch import Plan, planner, run
from .dtypes import FLOAT64, INT64, DType, NDArray
from .elementwise import contiguous, copy_plan
from .layout import Axes, Layout, Shape, dense, some_axes
from .series import in_series

_UFUNCS: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def reduce(name: str, x: Array, axes: Axes, keepdims: bool) -> Array:
    """Reduce by "sum", "mean", "prod", "max" or "min"."""
    for plan in _plans(name, x.layout, axes, keepdims):
        x = run(plan, x)
    return x


def argmax(x: Array, keepdims: bool) -> Array:
    """Return the place of the first greatest value along the last axis, which is not empty."""
    x = contiguous(x, x.layout.dtype)
    return run(_argmax_plan(x.layout, keepdims), x)


@planner
def _argmax_plan(x: Layout, keepdims: bool) -> Plan:
    def twin(out: NDArray, values: NDArray) -> None:
        out[...] = values.argmax(-1, keepdims=keepdims)

    out = dense(reduced_shape(x.shape, -1, keepdims), INT64)
    struct = native.plan("softmax", "argmax", x.dtype, rows=out.size, cols=x.shape[-1])
    return Plan("argmax", out, twin, struct)


def cumsum(x: Array, axis: int, reverse: bool) -> Array:
    """Return the running sums along an axis, from its start or from its end."""
    x = contiguous(x, x.layout.dtype)
    return run(_cumsum_plan(x.layout, axis, reverse), x)


@planner
def _cumsum_plan(x: Layout, axis: int, reverse: bool) -> Plan:
    def twin(out: NDArray, values: NDArray) -> None:
        if reverse:
            out, values = np.flip(out, axis), np.flip(values, axis)
        out[...] = values.cumsum(axis, FLOAT64 if x.dtype.kind == "f" else None)

    struct = _running_struct("cumsum", x, axis, reverse=reverse)
    return Plan("cumsum", dense(x.shape, sum_dtype(x.dtype)), twin, struct)


def other_factors(x: Array, axis: int) -> Array:
    """Return, for each float, the product of the others along an axis."""
    x = contiguous(x, x.layout.dtype)
    return run(_other_factors_plan(x.layout, axis), x)


@planner
def _other_factors_plan(x: Layout, axis: int) -> Plan:
    def twin(out: NDArray, values: NDArray) -> None:
        out, values = np.moveaxis(out, axis, 0), np.moveaxis(values, axis, 0)
        out[:1], out[1:] = 1, values[:-1].cumprod(0, FLOAT64)
        out[:-1] *= values[:0:-1].cumprod(0, FLOAT64)[::-1]

    return Plan("other_factors", x, twin, _running_struct("other_factors", x, axis))


def _running_struct(kernel: str, x: Layout, axis: int, **fields: Any) -> Any:
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    return native.plan(
        "running", kernel, x.dtype, outer=outer, length=x.shape[axis], inner=inner, **fields
    )


@lru_cache(maxsize=1024, typed=True)
def reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    """Return the shape that reducing these axes leaves."""
    gone = some_axes(axes, len(shape))
    return tuple(1 if i in gone else n for i, n in enumerate(shape) if keepdims or i not in gone)


def sum_dtype(dtype: DType) -> DType:
    """Return the dtype of a sum or product: small integers widen, as in NumPy."""
    return dtype if dtype.kind == "f" else dtypes.supported("u8" if dtype.kind == "u" else "i8")


@planner
def _plans(name: str, x: Layout, axes: Axes, keepdims: bool) -> list[Plan]:
    """Plan one pass for each run of reduced axes, after a copy if the input has gaps."""
    gone = some_axes(axes, len(x.shape))
    count = math.prod(x.shape[axis] for axis in gone)
    if not count and name in ("max", "min"):
        raise ValueError(f"cannot take the {name} over an empty axis of shape {x.shape}")
    dtype = sum_dtype(x.dtype) if name in ("sum", "prod") else x.dtype
    dtype = dtypes.floating(x.dtype) if name == "mean" else dtype

    plans = []
    order = x.order
    kept = [axis for axis in order if axis not in gone and x.shape[axis] != 1]
    needs_float = name == "mean" and dtype is not x.dtype
    if needs_float or kept != sorted(kept) or not x.packed:
        plans.append(copy_plan(x, dtype))
        order = tuple(sorted(order))

    runs = [
        (reduced, math.prod(x.shape[axis] for axis in run))
        for reduced, run in groupby((i for i in order if x.shape[i] != 1), gone.__contains__)
    ]
    if not any(reduced for reduced, _ in runs):
        runs.insert(0, (True, 1))
    lengths = [length for _, length in runs]
    passes = [i for i, (reduced, _) in enumerate(runs) if reduced]
    for i in passes:
        sizes = math.prod(lengths[:i]), lengths[i], math.prod(lengths[i + 1 :])
        lengths[i], last = 1, i == passes[-1]
        shape = reduced_shape(x.shape, axes, keepdims) if last else tuple(lengths)
        divisor = count if last and name == "mean" else 1
        plans.append(_one_pass(name, dense(shape, dtype), sizes, divisor))
    return in_series(plans)


def _one_pass(name: str, out: Layout, sizes: tuple[int, int, int], divisor: int) -> Plan:
    kernel = "sum" if name == "mean" else name
    # NumPy adds rows one by one, which loses a long float32 sum.
    wide = FLOAT64 if kernel == "sum" and out.dtype.kind == "f" else out.dtype
    combine = _UFUNCS[kernel].reduce

    def twin(result: NDArray, x: NDArray) -> None:
        total = combine(x.ravel("K").reshape(sizes), axis=1, dtype=wide).reshape(out.shape)
        result[...] = total if divisor == 1 else total / divisor

    outer, length, inner = sizes
    struct = native.plan(
        "reduce", kernel, out.dtype, outer=outer, length=length, inner=inner, divisor=divisor
    )
    return Plan(name, out, twin, struct if length else None)
