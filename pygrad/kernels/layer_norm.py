"""Layer norm and group norm: each row is standardized, scaled and shifted in one kernel."""

import math
from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, Reference, empty, planner, run_into
from .dtypes import FLOAT64, DType, NDArray
from .elementwise import contiguous
from .layout import Layout, Shape, dense
from .special import masked_product

SUMMED_SAMPLES = 32  # in one partial sum of the weight's gradient, if each value has a weight


class Norm(NamedTuple):
    """The sizes. Those of the weight are the last of x's, but its very last may be 1."""

    shape: Shape  # of x
    axes: Shape  # that a row lies along: the last ones
    weight_shape: Shape
    eps: float
    dtype: DType


def normalize(
    sizes: Norm, x: Array, weight: Array | None, bias: Array | None, requires_grad: bool
) -> tuple[Array, Array, Array]:
    """Return z · weight + bias. If `requires_grad`, also z = (x - mean) · scale, and the scale."""
    plan, _, scales, _ = _plans(sizes)
    y = empty(plan.out)
    z, scale = (empty(plan.out), empty(scales)) if requires_grad else (ABSENT, ABSENT)
    run_into(plan, y, z, scale, *_operands(sizes.dtype, x, weight, bias))
    return y, z, scale


def normalize_backward(
    sizes: Norm, g: Array, z: Array, scale: Array, weight: Array | None
) -> list[Array]:
    """Return the gradient of x, and those of the weight and the bias in parts along axis 0."""
    _, plan, _, parts = _plans(sizes)
    gradients = [empty(plan.out), empty(parts), empty(parts)]
    run_into(plan, *gradients, *_operands(sizes.dtype, g, z, scale, weight))
    return gradients


def _operands(dtype: DType, *arrays: Array | None) -> list[Array]:
    return [ABSENT if x is None else contiguous(x, dtype) for x in arrays]


@planner
def _plans(sizes: Norm) -> tuple[Plan, Plan, Layout, Layout]:
    """Return both plans, and the layouts of the scale and of the partial sums."""
    shape, axes, weight_shape, eps, dtype = sizes
    samples, rows = math.prod(shape[: -len(weight_shape)]), shape[: -len(axes)]
    inner = shape[-1] // weight_shape[-1]
    block = SUMMED_SAMPLES if inner == 1 else 1

    def forward(y: NDArray, kept: NDArray | None, scale: NDArray | None, *given: NDArray) -> None:
        x, weight, bias = given
        # In units of each row's greatest value, no square overflows or underflows.
        unit = np.ldexp(0.5, np.frexp(abs(x).max(axes, keepdims=True))[1])
        d = x / unit
        d -= d[(..., *[slice(1)] * len(axes))].copy()
        d -= d.mean(axes, keepdims=True)
        std = np.hypot(np.sqrt((d * d).mean(axes, keepdims=True)) * unit, np.sqrt(eps))
        z = d * unit / std
        y[...] = z * (1 if weight is None else weight) + (0 if bias is None else bias)
        if kept is not None and scale is not None:
            kept[...], scale[...] = z, 1 / std

    def backward(d_x: NDArray, d_weight: NDArray, d_bias: NDArray, *given: NDArray) -> None:
        g, z, scale, weight = given
        for parts, terms in ((d_weight, masked_product(g, z)), (d_bias, g)):
            by_sample = terms.reshape(samples, -1, inner).sum(2, FLOAT64)
            sums = np.add.reduceat(by_sample, np.arange(0, samples, block))
            parts[...] = sums.reshape(parts.shape)
        g = g if weight is None else g * weight
        shift, tilt = (x.mean(axes, FLOAT64, keepdims=True) for x in (g, masked_product(g, z)))
        d_x[...] = (g - shift - z * tilt) * scale

    def plan(name: str, reference: Reference) -> Plan:
        groups, channels = math.prod(rows) // samples, math.prod(shape[-len(axes) :]) // inner
        struct = native.plan(
            "norm", name, dtype, samples=samples, groups=groups, channels=channels, inner=inner,
            block=block, eps=eps,
        )  # fmt: skip
        return Plan(name, dense(shape, dtype), reference, struct, sizes, writes=3)

    scales = dense((*rows, *[1] * len(axes)), dtype)
    parts = dense((-(-samples // block), *weight_shape), dtype)
    return plan("normalize", forward), plan("normalize_backward", backward), scales, parts
