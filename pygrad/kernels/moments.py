"""Variances, 2-norms and standardization, at any size of the values.

Each is first summed in the dtype of x. That goes wrong if the squares overflow or vanish, or if the
rounding of the mean is not small beside the spread. The last kernel of each finds such groups of
values from their sums, and computes those again in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, planner, run, run_into
from .dtypes import FLOAT32, FLOAT64, NDArray
from .layout import Axes, Layout, Shape, merge_axes, some_axes
from .native import CData

LEAST_SQUARES = {FLOAT32: 1e-30, FLOAT64: 1e-290}  # of a sum that may have lost terms to underflow
# How many standard deviations from 0 a mean may lie. Its rounding goes into each standardized
# value, but into a variance only as a square.
FARTHEST_TO_STANDARDIZE, FARTHEST_FOR_VARIANCE = 32, 1024


def spread(x: Array, squares: Array, mean: Array, axes: Axes, divisor: float, root: bool) -> Array:
    """Return squares / divisor, or its root, where squares = Σ (x - mean)², or Σ x² alone."""
    plan = _spread_plan(x.layout, squares.layout, mean is not ABSENT, axes, divisor, root)
    return run(plan, x, squares, mean)


def restandardize(
    out: Array, mean: Array, variance: Array, scale: Array, x: Array, axes: Shape, eps: float
) -> None:
    """Correct out = (x - mean) scale, and the statistics, wherever they are inexact."""
    run_into(_restandardize_plan(out.layout, x.layout, axes, eps), out, mean, variance, scale, x)


class Moments(NamedTuple):
    """Of x times `unit`, a power of two that brings each group near 1. All keep the axes."""

    is_finite: NDArray
    unit: NDArray
    mean: NDArray
    deviations: NDArray
    squares: NDArray


def exact_moments(x: NDArray, axes: Shape, centred: bool) -> Moments:
    """Compute in float64, from the first value on, so that equal values deviate by exactly 0."""
    top = abs(x).max(axes, keepdims=True, initial=0).astype(FLOAT64)
    unit = np.ldexp(1.0, -np.maximum(np.frexp(top)[1], -1000))
    deviations, mean = x * unit, np.zeros_like(unit)
    if centred:
        first = deviations[tuple(slice(1 if i in axes else None) for i in range(x.ndim))]
        offset = (deviations - first).mean(axes, keepdims=True)
        deviations, mean = deviations - first - offset, first + offset
    squares = np.square(deviations).sum(axes, keepdims=True)
    return Moments(np.isfinite(top), unit, mean, deviations, squares)


def _inexact(squares: NDArray, mean: NDArray | None, least_ratio: float, eps: float = 0) -> NDArray:
    fine: NDArray = (squares + eps > LEAST_SQUARES[squares.dtype]) & (squares < np.inf)
    if mean is not None:
        fine &= (mean * mean * least_ratio).reshape(squares.shape) <= squares
    return ~fine


@planner
def _spread_plan(
    x: Layout, out: Layout, centred: bool, axes: Axes, divisor: float, root: bool
) -> Plan:
    gone = some_axes(axes, len(x.shape))
    least_ratio = centred * math.prod(x.shape[i] for i in gone) / FARTHEST_FOR_VARIANCE**2

    def reference(
        result: NDArray, values: NDArray, squares: NDArray, mean: NDArray | None = None
    ) -> None:
        result[...] = np.sqrt(squares / divisor) if root else squares / divisor
        if x.size and (inexact := _inexact(squares, mean, least_ratio)).any():
            m = exact_moments(values, gone, centred)
            exact = (
                np.sqrt(m.squares / divisor) if root else m.squares / divisor / m.unit
            ) / m.unit
            redone = inexact & m.is_finite.reshape(out.shape)
            np.copyto(result, exact.reshape(out.shape), where=redone)

    struct = _struct("spread", x, x, gone, divisor=divisor, least_ratio=least_ratio, root=root)
    return Plan("spread", out, reference, struct, {"axes": gone, "divisor": divisor, "root": root})


@planner
def _restandardize_plan(out: Layout, x: Layout, axes: Shape, eps: float) -> Plan:
    gone, least_ratio = some_axes(axes, len(x.shape)), FARTHEST_TO_STANDARDIZE**-2

    def reference(
        result: NDArray, mean: NDArray, variance: NDArray, scale: NDArray, x: NDArray
    ) -> None:
        if not (x.size and (inexact := _inexact(variance, mean, least_ratio, eps)).any()):
            return
        m = exact_moments(x, gone, True)
        redone = inexact.reshape(m.unit.shape) & m.is_finite
        scaled = m.squares / (x.size // mean.size)
        root = np.hypot(np.sqrt(scaled) / m.unit, np.sqrt(eps))
        factor = np.where((scaled == 0) & (root > 0), 0, 1 / (root * m.unit))
        np.copyto(result, m.deviations * factor, where=redone)
        exact = m.mean / m.unit, scaled / m.unit / m.unit, 1 / root
        for statistic, values in zip((mean, variance, scale), exact):
            np.copyto(statistic.reshape(redone.shape), values, where=redone)

    struct = _struct("restandardize", x, out, gone, eps=eps, least_ratio=least_ratio)
    return Plan("restandardize", out, reference, struct, {"axes": gone, "eps": eps}, writes=4)


def _struct(kernel: str, x: Layout, out: Layout, gone: Shape, **fields: object) -> CData:
    kept = [i for i in range(len(x.shape)) if i not in gone]
    for name, size, axes in (
        ("across", "groups", kept),
        ("within", "count", [i for i in x.order if i in gone]),
    ):
        columns = (tuple(sizes[i] for i in axes) for sizes in (x.shape, x.strides, out.strides))
        merged = merge_axes(*columns) or [(1, 1, 1)]
        if not (native.lib and x.size) or len(merged) > native.lib.PG_MAX_DIMS:
            return None
        fields |= {name: (len(merged), *zip(*merged)), size: math.prod(n for n, _, _ in merged)}
    return native.plan("moments", kernel, x.dtype, **fields)
