"""Sum, mean, product, max, min, any and all over any axes, and running totals along one."""

import math
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from . import dtypes, native
from .array import Array
from .dispatch import Plan, planner, run
from .dtypes import BOOL, FLOAT64, DType, NDArray
from .elementwise import COPY, contiguous, copy_plan, transpose_plan, with_numpy_if_large
from .layout import Axes, Layout, Shape, dense, normalize_axes, packed
from .native import CData
from .series import chained

_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
}
_CODES = {"sum": 0, "prod": 1, "max": 2, "min": 3, "any": 2, "all": 3}  # of pg_reduction
#: Adjacent axes are summed together until they have this many elements. Fusion can follow the
#: order of a sum only if it goes axis by axis, but a pass over short rows is slow.
LONG_RUN = 128


class Reduction(NamedTuple):
    """The attributes of one pass, over axes that are adjacent in memory. Then it divides."""

    name: str
    axes: Shape
    divisor: float


def reduce(name: str, x: Array, axes: Axes, keepdims: bool) -> Array:
    """Reduce by "sum", "mean", "prod", "max", "min", "any" or "all"."""
    for plan in _plans(name, x.layout, axes, keepdims):
        x = run(plan, x)
    return x


def cumsum(x: Array, axis: int, reverse: bool) -> Array:
    """Return the running sums along an axis, from its start or, for floats, from its end."""
    x = contiguous(x, sum_dtype(x.layout.dtype))
    return run(_running_plan("sum", x.layout, axis, reverse), x)


def cumprod(x: Array, axis: int) -> Array:
    """Return the running products along an axis."""
    x = contiguous(x, sum_dtype(x.layout.dtype))
    return run(_running_plan("prod", x.layout, axis, False), x)


@planner
def _running_plan(name: str, x: Layout, axis: int, reverse: bool) -> Plan:
    def reference(out: NDArray, values: NDArray) -> None:
        if reverse:
            out, values = np.flip(out, axis), np.flip(values, axis)
        out[...] = _UFUNCS[name].accumulate(values, axis, FLOAT64 if x.dtype.kind == "f" else None)

    if x.dtype.kind == "f":
        struct = _running_struct(f"cum{name}", x, axis, reverse=reverse)
    else:
        struct = axis_struct("accumulate_integers", x, (axis,), name)
    return Plan(f"cum{name}", x, reference, struct, {"axis": axis, "reverse": reverse})


def exclusive_product(x: Array, axis: int) -> Array:
    """Return, for each float, the product of the others along an axis."""
    x = contiguous(x, x.layout.dtype)
    return run(_exclusive_product_plan(x.layout, axis), x)


@planner
def _exclusive_product_plan(x: Layout, axis: int) -> Plan:
    def reference(out: NDArray, values: NDArray) -> None:
        out, values = np.moveaxis(out, axis, 0), np.moveaxis(values, axis, 0)
        (before, up), (after, down) = map(_running_products, (values[:-1], values[:0:-1]))
        out[...] = np.ldexp(before * after[::-1], up + down[::-1])

    return Plan(
        "exclusive_product",
        x,
        reference,
        _running_struct("exclusive_product", x, axis),
        {"axis": axis},
    )


def _is_out_of_range(x: NDArray) -> NDArray:
    return np.asarray(~np.isfinite(x) | (abs(x) < np.finfo(x.dtype).tiny))


def _running_products(x: NDArray) -> tuple[NDArray, NDArray]:
    """Return 1 and each running product of the rows, as fractions and their powers of two."""
    fractions, exponents = np.frexp(np.concatenate([np.ones((1, *x.shape[1:])), x]))
    for start in range(0, len(x), 512):  # too few fractions for their product to underflow
        rows = slice(start, start + 513)
        fractions[rows], carried = np.frexp(fractions[rows].cumprod(0))
        exponents[rows] = exponents[rows].cumsum(0) + carried
    return fractions, exponents


def _running_struct(kernel: str, x: Layout, axis: int, **fields: object) -> CData:
    outer, length, inner = _outer_length_inner(x, (axis,))
    return native.plan(
        "running", kernel, x.dtype, outer=outer, length=length, inner=inner, **fields
    )


def axis_struct(kernel: str, x: Layout, axes: Shape, reduction: str = "sum") -> CData:
    """Return the `pg_axis_plan` for some axes of a packed x that are adjacent in memory."""
    outer, length, inner = _outer_length_inner(x, axes)
    return native.plan(
        "axis", kernel, FLOAT64, outer=outer, length=length, inner=inner,
        type=native.type_code(x.dtype), op=_CODES[reduction],
    )  # fmt: skip


def _outer_length_inner(x: Layout, axes: Shape) -> tuple[int, int, int]:
    """Return x's shape as it lies in memory: before some adjacent axes, along them, and after."""
    first = min(map(x.order.index, axes), default=0)
    outer = math.prod(x.shape[axis] for axis in x.order[:first])
    inner = math.prod(x.shape[axis] for axis in x.order[first:] if axis not in axes)
    return outer, math.prod(x.shape[axis] for axis in axes), inner


@lru_cache(maxsize=1024, typed=True)
def reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    """Return the shape that reducing these axes leaves."""
    reduced_axes = normalize_axes(axes, len(shape))
    return tuple(
        1 if i in reduced_axes else n
        for i, n in enumerate(shape)
        if keepdims or i not in reduced_axes
    )


def sum_dtype(dtype: DType) -> DType:
    """Return the dtype of a sum or product: small integers widen, as in NumPy."""
    return dtype if dtype.kind == "f" else dtypes.supported("u8" if dtype.kind == "u" else "i8")


@planner
def _plans(name: str, x: Layout, axes: Axes, keepdims: bool) -> list[Plan]:
    """Plan one pass for each run of reduced axes, after a copy if the input has gaps."""
    reduced_axes = normalize_axes(axes, len(x.shape))
    count = math.prod(x.shape[axis] for axis in reduced_axes)
    if not count and name in ("max", "min"):
        raise ValueError(f"cannot take the {name} over an empty axis of shape {x.shape}")
    dtype = sum_dtype(x.dtype) if name in ("sum", "prod") else x.dtype
    dtype = dtypes.exact_float(x.dtype) if name == "mean" else dtype
    dtype = BOOL if name in ("any", "all") else dtype

    plans = []
    out = dense(reduced_shape(x.shape, axes, keepdims), dtype)
    kept = [axis for axis in x.order if axis not in reduced_axes and x.shape[axis] != 1]
    needs_float = name == "mean" and dtype is not x.dtype
    float_dtype = dtypes.default_floating(x.dtype)
    if needs_float or kept != sorted(kept) or not x.is_gapless:
        plans.append(copy_plan(x, dtype))
    elif dtype is BOOL and x.dtype is not BOOL:
        plans.append(COPY.plan_into(packed(x.shape, x.order, BOOL), x))
    source = plans[0].out if plans else x
    is_float_sum = name in ("sum", "mean") and dtype.kind == "f"
    runs = _runs(source, reduced_axes, LONG_RUN if is_float_sum else math.inf)
    if name == "prod" and len(runs) > 1:  # an earlier pass could leave the range of its dtype
        others = [axis for axis in range(len(x.shape)) if axis not in reduced_axes]
        together = transpose_plan(x, (*others, *reduced_axes), dtype)
        last_axes = tuple(range(len(others), len(x.shape)))
        return chained([together, one_pass(Reduction(name, last_axes, 1), together.out, out)])
    last_divisor: float = count if name == "mean" else 1
    for run_axes in runs[:-1]:
        # Earlier passes divide by a power of two, which is exact, so that none of them overflows.
        length = math.prod(x.shape[axis] for axis in run_axes)
        divisor = 1 << length.bit_length() if name == "mean" else 1
        last_divisor /= divisor
        result = packed(reduced_shape(source.shape, run_axes, True), source.order, dtype)
        plans.append(one_pass(Reduction(name, run_axes, divisor), source, result))
        source = result
    plans.append(one_pass(Reduction(name, runs[-1], last_divisor), source, out))
    if needs_float and dtype is not float_dtype:
        plans.append(copy_plan(out, float_dtype))
    return chained(plans)


def _runs(x: Layout, reduced_axes: Shape, long: float) -> list[Shape]:
    """Group the reduced axes into passes, in the order in which those run."""
    runs: list[Shape] = []
    for is_reduced, adjacent in groupby(
        (i for i in x.order if x.shape[i] != 1), reduced_axes.__contains__
    ):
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
    outer, length, inner = _outer_length_inner(x, axes)
    kernel = "sum" if name == "mean" else name
    # NumPy adds rows one by one, which loses a long float32 sum. A product needs the range.
    wide = FLOAT64 if kernel in ("sum", "prod") and out.dtype.kind == "f" else out.dtype
    combine = _UFUNCS[kernel].reduce

    def reference(result: NDArray, values: NDArray) -> None:
        lines = values.transpose(x.order).reshape(outer, length, inner)
        total = combine(lines, axis=1, dtype=wide)
        if divisor != 1:
            total /= divisor
            if (out_of_range := ~np.isfinite(total)).any():  # the sum overflowed; the mean may not
                total[out_of_range] = ((lines * 2.0**-64).sum(1) / divisor * 2.0**64)[out_of_range]
        elif (
            kernel == "prod" and wide is FLOAT64 and (out_of_range := _is_out_of_range(total)).any()
        ):
            fractions, exponents = _running_products(lines.swapaxes(0, 1))
            total[out_of_range] = np.ldexp(fractions[-1], exponents[-1])[out_of_range]
        stored = result.transpose(out.order)
        stored[...] = total.reshape(stored.shape)

    if out.dtype.kind != "f":  # with no Reduction, as the passes of jit take that for floats
        struct = axis_struct("reduce_integers", x, axes, name)
        plan = Plan(name, out, reference, struct, {"axes": axes})
        is_slower = name in ("max", "min") or x.dtype.itemsize == 8  # NumPy is slow to widen
        return with_numpy_if_large(plan, x.size) if is_slower else plan
    struct = native.plan(
        "reduce", kernel, out.dtype, outer=outer, length=length, inner=inner, divisor=divisor
    )
    return Plan(name, out, reference, struct if length else None, reduction)
