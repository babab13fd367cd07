"""Kernels that compare the values along an axis: extremes, sorting, top k, and weighted draws."""

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, planner, run
from .dtypes import FLOAT64, INT64, DType, NDArray
from .elementwise import contiguous, copy, with_numpy_if_large
from .layout import Layout, dense, normalize_axis, transposed
from .native import CData
from .reductions import axis_struct, reduced_shape

#: Past this many elements, NumPy's vectorized sort makes up for the cost of calling it.
MAX_EAGER_C_SORT = 256


def find_extreme(name: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    """Return the index of the first NaN, or else of the first "max" or "min"."""
    plan, needs_copy = _extreme_plan(name, x.layout, axis, keepdims)
    return run(plan, copy(x) if needs_copy else x)


@planner
def _extreme_plan(name: str, x: Layout, axis: int | None, keepdims: bool) -> tuple[Plan, bool]:
    op, out = f"arg{name}", dense(reduced_shape(x.shape, axis, keepdims), INT64)
    axes = x.order if axis is None else (normalize_axis(axis, len(x.shape)),)
    # A flat index counts in C order, and the results along an axis are written in C order.
    counted = [i for i in x.order if x.shape[i] != 1 and (axis is None or i not in axes)]
    if not x.is_gapless or counted != sorted(counted):
        return _extreme_plan(name, dense(x.shape, x.dtype), axis, keepdims)[0], True

    def reference(result: NDArray, values: NDArray) -> None:
        getattr(values, op)(axis, out=result, keepdims=keepdims)

    struct: CData = axis_struct("find_extreme", x, axes, name) if x.size else None
    is_vectorized = struct is not None and struct.inner == 1 and x.dtype.kind == "f"
    if is_vectorized:
        struct = native.plan("softmax", op, x.dtype, rows=struct.outer, cols=struct.length)
    plan = Plan(op, out, reference, struct, {"axis": axis}, pure=x.size > 0)
    return plan if is_vectorized else with_numpy_if_large(plan, x.size), False


def sort(x: Array, axis: int) -> Array:
    """Return the values in order along an axis. Equal ones keep their order, and NaN goes last."""
    x = contiguous(x, x.layout.dtype)
    return run(_sort_plan(x.layout, axis), x)


@planner
def _sort_plan(x: Layout, axis: int) -> Plan:
    def reference(out: NDArray, values: NDArray) -> None:
        out[...] = values
        out.sort(axis)
        # That is not stable, which shows only for 0 and -0. As an integer, -0 is the minimum.
        if x.dtype.kind == "f" and values.view(int_dtype).min(initial=0) == np.iinfo(int_dtype).min:
            out, values = out.swapaxes(axis, -1), values.swapaxes(axis, -1)
            out[out == 0] = values[values == 0]

    int_dtype = np.dtype(f"i{x.dtype.itemsize}")
    plan = Plan("sort", x, reference, axis_struct("sort", x, (axis,)), {"axis": axis})
    return with_numpy_if_large(plan, x.size, MAX_EAGER_C_SORT)


def argsort(x: Array, axis: int) -> Array:
    """Return the index from which `sort` takes each value."""
    x = contiguous(x, x.layout.dtype)
    return run(_argsort_plan(x.layout, axis), x)


@planner
def _argsort_plan(x: Layout, axis: int) -> Plan:
    def reference(out: NDArray, values: NDArray) -> None:
        out[...] = values.argsort(axis, kind="stable")

    struct = axis_struct("argsort", x, (axis,))
    plan = Plan("argsort", dense(x.shape, INT64), reference, struct, {"axis": axis})
    # For dtypes of up to two bytes, NumPy has a radix sort too.
    return plan if x.dtype.itemsize > 2 else with_numpy_if_large(plan, x.size)


def top_indices(x: Array, k: int, axis: int, largest: bool) -> Array:
    """Return the indices of the k greatest or least values along an axis, best first.

    A tie goes to the lower index, and NaN is the greatest value.
    """
    plan, rows, result = _top_plan(x.layout, k, axis, largest)
    if rows is not x.layout or not (rows.contiguous and rows.dtype.kind == "f"):
        x = contiguous(x.view(rows), _compared_dtype(rows.dtype))
    out = run(plan, x)
    return out if result is plan.out else copy(out.view(result))


def _compared_dtype(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" or dtype.itemsize == 8 else INT64


@planner
def _top_plan(x: Layout, k: int, axis: int, largest: bool) -> tuple[Plan, Layout, Layout]:
    """Return a plan for rows, the view of x as those, and the view that turns its result back."""
    length, swap = x.shape[axis], list(range(len(x.shape)))
    if not 0 <= k <= length:
        raise ValueError(f"k must be from 0 to {length}, the length of the axis, but it is {k}")

    def reference(out: NDArray, values: NDArray) -> None:
        if largest:  # sorting the reversed row puts the lower of two tied indices last
            out[...] = length - 1 - values[..., ::-1].argsort(kind="stable")[..., ::-1][..., :k]
        else:
            out[...] = values.argsort(kind="stable")[..., :k]

    swap[axis], swap[-1] = swap[-1], swap[axis]
    rows, dtype = transposed(x, tuple(swap)), _compared_dtype(x.dtype)
    out = dense((*rows.shape[:-1], k), INT64)
    struct = native.plan(
        "top", "top_indices", dtype if dtype.kind == "f" else FLOAT64, rows=out.size // max(k, 1),
        cols=length, k=k, largest=largest, type=native.type_code(dtype),
    )  # fmt: skip
    plan = Plan("top_indices", out, reference, struct, {"k": k, "largest": largest})
    return plan, rows, transposed(out, tuple(swap))


def multinomial(weights: Array, draws: Array, samples: int, replacement: bool) -> Array:
    """Return classes for each row of weights. `pg_multinomial_plan` says what the draws are."""
    weights = contiguous(weights, FLOAT64)
    return run(_multinomial_plan(weights.layout, samples, replacement), weights, draws)


@planner
def _multinomial_plan(x: Layout, samples: int, replacement: bool) -> Plan:
    needed, max_float = 1 if replacement else samples, np.finfo(FLOAT64).max

    def reference(out: NDArray, weights: NDArray, draws: NDArray) -> None:
        if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
            raise ValueError(
                f"weights must be finite and not negative, but one is {weights[bad][0]}"
            )
        if (fewest := (weights > 0).sum(-1).min(initial=needed)) < needed:
            raise ValueError(f"the draw needs {needed} positive weights, but a row has {fewest}")
        scaled_weights = weights / weights.max(-1, keepdims=True)
        if replacement:
            for row, totals, uniform in zip(*np.atleast_2d(out, scaled_weights.cumsum(-1), draws)):
                row[...] = np.searchsorted(totals, uniform * totals[-1], "right")
            return
        # Take the classes with the least exponential waiting times. Only overflows can tie.
        times = np.where(weights > 0, np.fmin(draws / scaled_weights, max_float), np.inf)
        out[...] = times.argsort(kind="stable" if max_float in times else None)[..., :samples]

    out = dense((*x.shape[:-1], samples), INT64)
    struct = native.plan(
        "multinomial", "multinomial", FLOAT64, rows=out.size // samples, classes=x.shape[-1],
        samples=samples, replacement=replacement,
    )  # fmt: skip
    return Plan("multinomial", out, reference, struct, {"replacement": replacement}, pure=False)
