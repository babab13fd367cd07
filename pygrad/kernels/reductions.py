"""Sum, mean, product, max and min over any axes; argmax and running totals along one."""

import math
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from . import dtypes, native
from .array import Array
from .dispatch import Plan, planner, run
from .dtypes import FLOAT64, INT64, DType, NDArray
from .elementwise import contiguous, copy_plan, transpose_plan
from .layout import Axes, Layout, Shape, dense, packed, some_axes
from .native import CData
from .series import in_series

_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
#: Adjacent axes are reduced together until they have this many elements. Fusion can follow the
#: order of a sum only if it goes axis by axis, but a pass over short rows is slow.
LONG_RUN = 128


class Reduction(NamedTuple):
    """The attributes of one pass, over axes that are adjacent in memory. Then it divides."""

    name: str
    axes: Shape
    divisor: float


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
    def reference(out: NDArray, values: NDArray) -> None:
        out[...] = values.argmax(-1, keepdims=keepdims)

    out = dense(reduced_shape(x.shape, -1, keepdims), INT64)
    struct = native.plan("softmax", "argmax", x.dtype, rows=out.size, cols=x.shape[-1])
    return Plan("argmax", out, reference, struct)


def cumsum(x: Array, axis: int, reverse: bool) -> Array:
    """Return the running sums along an axis, from its start or from its end."""
    x = contiguous(x, x.layout.dtype)
    return run(_cumsum_plan(x.layout, axis, reverse), x)


@planner
def _cumsum_plan(x: Layout, axis: int, reverse: bool) -> Plan:
    def reference(out: NDArray, values: NDArray) -> None:
        if reverse:
            out, values = np.flip(out, axis), np.flip(values, axis)
        out[...] = values.cumsum(axis, FLOAT64 if x.dtype.kind == "f" else None)

    struct = _running_struct("cumsum", x, axis, reverse=reverse)
    return Plan(
        "cumsum",
        dense(x.shape, sum_dtype(x.dtype)),
        reference,
        struct,
        {"axis": axis, "reverse": reverse},
    )


def other_factors(x: Array, axis: int) -> Array:
    """Return, for each float, the product of the others along an axis."""
    x = contiguous(x, x.layout.dtype)
    return run(_other_factors_plan(x.layout, axis), x)


@planner
def _other_factors_plan(x: Layout, axis: int) -> Plan:
    def reference(out: NDArray, values: NDArray) -> None:
        out, values = np.moveaxis(out, axis, 0), np.moveaxis(values, axis, 0)
        (before, up), (after, down) = map(_running_products, (values[:-1], values[:0:-1]))
        out[...] = np.ldexp(before * after[::-1], up + down[::-1])

    return Plan(
        "other_factors", x, reference, _running_struct("other_factors", x, axis), {"axis": axis}
    )


def _is_abnormal(x: NDArray) -> NDArray:
    return np.asarray(~np.isfinite(x) | (abs(x) < np.finfo(x.dtype).tiny))


def _running_products(x: NDArray) -> tuple[NDArray, NDArray]:
    """Return 1 and each running product of the rows, as fractions and their powers of two."""
    fractions, exponents = np.frexp(np.concatenate([np.ones((1, *x.shape[1:])), x]))
    for start in range(0, len(x), 512):  # too few fractions for their product to vanish
        rows = slice(start, start + 513)
        fractions[rows], carried = np.frexp(fractions[rows].cumprod(0))
        exponents[rows] = exponents[rows].cumsum(0) + carried
    return fractions, exponents


def _running_struct(kernel: str, x: Layout, axis: int, **fields: object) -> CData:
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
    dtype = dtypes.exact_float(x.dtype) if name == "mean" else dtype

    plans = []
    out = dense(reduced_shape(x.shape, axes, keepdims), dtype)
    kept = [axis for axis in x.order if axis not in gone and x.shape[axis] != 1]
    needs_float = name == "mean" and dtype is not x.dtype
    floats = dtypes.floating(x.dtype)
    if needs_float or kept != sorted(kept) or not x.packed:
        plans.append(copy_plan(x, dtype))
    source = plans[0].out if plans else x
    runs = _runs(source, gone, math.inf if name == "prod" else LONG_RUN)
    if name == "prod" and len(runs) > 1:  # an earlier pass could leave the range of its dtype
        others = [axis for axis in range(len(x.shape)) if axis not in gone]
        together = transpose_plan(x, (*others, *gone), dtype)
        last_axes = tuple(range(len(others), len(x.shape)))
        return in_series([together, one_pass(Reduction(name, last_axes, 1), together.out, out)])
    left: float = count if name == "mean" else 1  # to divide by
    for run_axes in runs[:-1]:
        # Earlier passes divide by a power of two, which is exact, so that none of them overflows.
        length = math.prod(x.shape[axis] for axis in run_axes)
        divisor = 1 << length.bit_length() if name == "mean" else 1
        left /= divisor
        result = packed(reduced_shape(source.shape, run_axes, True), source.order, dtype)
        plans.append(one_pass(Reduction(name, run_axes, divisor), source, result))
        source = result
    plans.append(one_pass(Reduction(name, runs[-1], left), source, out))
    if needs_float and dtype is not floats:
        plans.append(copy_plan(out, floats))
    return in_series(plans)


def _runs(x: Layout, gone: Shape, long: float) -> list[Shape]:
    """Group the reduced axes into passes, in the order in which those run."""
    runs: list[Shape] = []
    for is_reduced, adjacent in groupby((i for i in x.order if x.shape[i] != 1), gone.__contains__):
        size = long
        for axis in reversed(list(adjacent)) if is_reduced else ():
            if size >= long:
                runs.append(())
                size = 1
            runs[-1], size = (axis, *runs[-1]), size * x.shape[axis]
    return runs or [()]


@planner
def one_pass(reduction: Reduction, x: Layout, out: Layout) -> Plan:
    """Plan a pass over a packed x. The other axes lie in the same order in the result."""
    name, axes, divisor = reduction
    first = min(map(x.order.index, axes), default=0)
    outer = math.prod(x.shape[axis] for axis in x.order[:first])
    length = math.prod(x.shape[axis] for axis in axes)
    inner = math.prod(x.shape[axis] for axis in x.order[first:] if axis not in axes)
    kernel = "sum" if name == "mean" else name
    # NumPy adds rows one by one, which loses a long float32 sum. A product needs the range.
    wide = FLOAT64 if kernel in ("sum", "prod") and out.dtype.kind == "f" else out.dtype
    combine = _UFUNCS[kernel].reduce

    def reference(result: NDArray, values: NDArray) -> None:
        lines = values.transpose(x.order).reshape(outer, length, inner)
        total = combine(lines, axis=1, dtype=wide)
        if divisor != 1:
            total /= divisor
            if (lost := ~np.isfinite(total)).any():  # the sum may overflow where the mean does not
                total[lost] = ((lines * 2.0**-64).sum(1) / divisor * 2.0**64)[lost]
        elif kernel == "prod" and wide is FLOAT64 and (lost := _is_abnormal(total)).any():
            fractions, exponents = _running_products(lines.swapaxes(0, 1))
            total[lost] = np.ldexp(fractions[-1], exponents[-1])[lost]
        stored = result.transpose(out.order)
        stored[...] = total.reshape(stored.shape)

    struct = native.plan(
        "reduce", kernel, out.dtype, outer=outer, length=length, inner=inner, divisor=divisor
    )
    return Plan(name, out, reference, struct if length else None, reduction)
