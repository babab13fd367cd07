"""Variances, 2-norms and standardization, at any size of the values.

Each is first summed in the dtype of x. That goes wrong if the squares overflow or underflow, or if
the rounding of the mean is not small beside the deviations. The last kernel of each finds such
*groups* (the slices that are reduced) from their sums, and computes those again in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, planner, run, run_into
from .dtypes import FLOAT32, FLOAT64, NDArray
from .layout import Axes, Layout, Shape, merge_axes, normalize_axes
from .native import CData

MIN_SUM_OF_SQUARES = {FLOAT32: 1e-30, FLOAT64: 1e-290}  # a smaller one may have underflowed
# How many standard deviations from 0 a mean may lie. Its rounding goes into each standardized
# value, but into a variance only as a square.
MAX_MEAN_OVER_STD_TO_STANDARDIZE, MAX_MEAN_OVER_STD_FOR_VARIANCE = 32, 1024


def finish_moments(
    x: Array, squares: Array, mean: Array, axes: Axes, divisor: float, root: bool
) -> Array:
    """Return squares / divisor, or its root, where squares = Σ (x - mean)², or Σ x² alone."""
    plan = _finish_moments_plan(x.layout, squares.layout, mean is not ABSENT, axes, divisor, root)
    return run(plan, x, squares, mean)


def restandardize(
    out: Array, mean: Array, variance: Array, scale: Array, x: Array, axes: Shape, eps: float
) -> None:
    """Correct out = (x - mean) scale, and the statistics, wherever they are inexact."""
    run_into(_restandardize_plan(out.layout, x.layout, axes, eps), out, mean, variance, scale, x)


class Moments(NamedTuple):
    """Of x times `prescale`, a power of two that brings each group near 1. All keep the axes."""

    is_finite: NDArray
    prescale: NDArray
    mean: NDArray
    deviations: NDArray
    squares: NDArray


def exact_moments(x: NDArray, axes: Shape, centered: bool) -> Moments:
    """Compute in float64. The first value is subtracted first, so equal values deviate by 0."""
    top = abs(x).max(axes, keepdims=True, initial=0).astype(FLOAT64)
    prescale = np.ldexp(1.0, -np.maximum(np.frexp(top)[1], -1000))
    deviations, mean = x * prescale, np.zeros_like(prescale)
    if centered:
        first = deviations[tuple(slice(1 if i in axes else None) for i in range(x.ndim))]
        offset = (deviations - first).mean(axes, keepdims=True)
        deviations, mean = deviations - first - offset, first + offset
    squares = np.square(deviations).sum(axes, keepdims=True)
    return Moments(np.isfinite(top), prescale, mean, deviations, squares)


def _inexact(
    squares: NDArray, mean: NDArray | None, min_variance_ratio: float, eps: float = 0
) -> NDArray:
    fine: NDArray = (squares + eps > MIN_SUM_OF_SQUARES[squares.dtype]) & (squares < np.inf)
    if mean is not None:
        fine &= (mean * mean * min_variance_ratio).reshape(squares.shape) <= squares
    return ~fine


@planner
def _finish_moments_plan(
    x: Layout, out: Layout, centered: bool, axes: Axes, divisor: float, root: bool
) -> Plan:
    reduced_axes = normalize_axes(axes, len(x.shape))
    count = math.prod(x.shape[i] for i in reduced_axes)
    min_variance_ratio = count / MAX_MEAN_OVER_STD_FOR_VARIANCE**2 if centered else 0.0

    def reference(
        result: NDArray, values: NDArray, squares: NDArray, mean: NDArray | None = None
    ) -> None:
        result[...] = np.sqrt(squares / divisor) if root else squares / divisor
        if x.size and (inexact := _inexact(squares, mean, min_variance_ratio)).any():
            m = exact_moments(values, reduced_axes, centered)
            exact = (
                np.sqrt(m.squares / divisor) if root else m.squares / divisor / m.prescale
            ) / m.prescale
            redone = inexact & m.is_finite.reshape(out.shape)
            np.copyto(result, exact.reshape(out.shape), where=redone)

    struct = _struct(
        "finish_moments",
        x,
        x,
        reduced_axes,
        divisor=divisor,
        min_variance_ratio=min_variance_ratio,
        root=root,
    )
    return Plan(
        "finish_moments",
        out,
        reference,
        struct,
        {"axes": reduced_axes, "divisor": divisor, "root": root},
    )


@planner
def _restandardize_plan(out: Layout, x: Layout, axes: Shape, eps: float) -> Plan:
    reduced_axes, min_variance_ratio = (
        normalize_axes(axes, len(x.shape)),
        MAX_MEAN_OVER_STD_TO_STANDARDIZE**-2,
    )

    def reference(
        result: NDArray, mean: NDArray, variance: NDArray, scale: NDArray, x: NDArray
    ) -> None:
        if not (x.size and (inexact := _inexact(variance, mean, min_variance_ratio, eps)).any()):
            return
        m = exact_moments(x, reduced_axes, True)
        redone = inexact.reshape(m.prescale.shape) & m.is_finite
        scaled = m.squares / (x.size // mean.size)
        root = np.hypot(np.sqrt(scaled) / m.prescale, np.sqrt(eps))
        factor = np.where((scaled == 0) & (root > 0), 0, 1 / (root * m.prescale))
        np.copyto(result, m.deviations * factor, where=redone)
        exact = m.mean / m.prescale, scaled / m.prescale / m.prescale, 1 / root
        for statistic, values in zip((mean, variance, scale), exact):
            np.copyto(statistic.reshape(redone.shape), values, where=redone)

    struct = _struct(
        "restandardize", x, out, reduced_axes, eps=eps, min_variance_ratio=min_variance_ratio
    )
    return Plan(
        "restandardize", out, reference, struct, {"axes": reduced_axes, "eps": eps}, writes=4
    )


def _struct(kernel: str, x: Layout, out: Layout, reduced_axes: Shape, **fields: object) -> CData:
    kept = [i for i in range(len(x.shape)) if i not in reduced_axes]
    for name, size, axes in (
        ("across", "groups", kept),
        ("within", "count", [i for i in x.order if i in reduced_axes]),
    ):
        columns = (tuple(sizes[i] for i in axes) for sizes in (x.shape, x.strides, out.strides))
        merged = merge_axes(*columns) or [(1, 1, 1)]
        if not (native.lib and x.size) or len(merged) > native.lib.PG_MAX_DIMS:
            return None
        fields |= {name: (len(merged), *zip(*merged)), size: math.prod(n for n, _, _ in merged)}
    return native.plan("moments", kernel, x.dtype, **fields)
