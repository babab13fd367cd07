"""Batch norm: each channel is standardized, scaled and shifted in one kernel.

The backward kernel computes the standardized values again, from x and the *statistics*. Those have
five rows, with z = (x · unit - center - offset) · factor, and scale = 1 / √(variance + eps).
The unit is a power of two that keeps the squares in range, and center + offset is the mean in it.
"""

from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, empty, planner, run, run_into
from .dtypes import FLOAT64, NDArray
from .elementwise import COPY, contiguous
from .layout import Layout, dense
from .moments import exact_moments
from .special import masked_product

CENTER, SCALE, STATISTICS = 1, 4, 5  # two rows of the statistics, and their number


class BatchNorm(NamedTuple):
    """The attributes of both plans."""

    layout: Layout  # of x and of the result, which is gapless and has its channels on axis 1
    training: bool
    eps: float
    has_relu: bool = False  # which only a pass of `jit` sets


def batch_norm(
    sizes: BatchNorm, x: Array, *vectors: Array | None
) -> tuple[Array, Array, Array, Array]:
    """Return the result, the statistics, and in training, the batch's mean and unbiased variance.

    The vectors are the weight, the bias, and unless it is training, the mean and the variance.
    """
    plan, _, statistics_layout, vector = plans(sizes)
    y, statistics = empty(plan.out), empty(statistics_layout)
    mean, variance = (empty(vector), empty(vector)) if sizes.training else (ABSENT, ABSENT)
    given = [ABSENT if v is None else contiguous(v, vector.dtype) for v in vectors]
    run_into(plan, y, statistics, mean, variance, _laid_out(x, plan.out), *given, ABSENT)
    return y, statistics, mean, variance


def batch_norm_backward(
    sizes: BatchNorm, g: Array, x: Array, statistics: Array, weight: Array | None, needs_x: bool
) -> tuple[Array, Array, Array]:
    """Return the gradients of x (ABSENT unless it `needs_x`), of the weight and of the bias."""
    _, plan, _, vector = plans(sizes)
    d_x, d_weight, d_bias = empty(sizes.layout) if needs_x else ABSENT, empty(vector), empty(vector)
    g, x = _laid_out(g, sizes.layout), _laid_out(x, sizes.layout)
    scales = ABSENT if weight is None else contiguous(weight, vector.dtype)
    run_into(plan, d_weight, d_bias, d_x, g, x, statistics, scales)
    return d_x, d_weight, d_bias


def _laid_out(x: Array, layout: Layout) -> Array:
    return x if x.layout is layout else run(COPY.plan_into(layout, x.layout), x)


@planner
def plans(sizes: BatchNorm) -> tuple[Plan, Plan, Layout, Layout]:
    """Return both plans, and the layouts of the statistics and of a vector over the channels."""
    layout, training, eps, has_relu = sizes
    channels, dtype = layout.shape[1], layout.dtype
    axes, count = (0, *range(2, len(layout.shape))), layout.size // channels

    def along_channels(vector: NDArray) -> NDArray:
        return vector.reshape(channels, *[1] * (len(axes) - 1))

    def standardized(x: NDArray, statistics: NDArray) -> NDArray:
        unit, center, offset, factor, _ = map(along_channels, statistics)
        z: NDArray = (x * unit - center - offset) * factor
        return z

    def measure(x: NDArray, statistics: NDArray, mean: NDArray, variance: NDArray) -> None:
        m, smallest = exact_moments(x, axes, True), np.finfo(dtype).smallest_normal
        unit = m.prescale.clip(smallest, 1 / smallest)
        center = (m.mean * (unit / m.prescale)).astype(dtype)
        offset = (x * unit - center).mean(axes, keepdims=True)
        std = np.hypot(np.sqrt(m.squares / count) / m.prescale, np.sqrt(eps))
        factor = np.where((m.squares == 0) & (std > 0), 0, 1 / (std * unit))
        statistics[...] = np.reshape([unit, center, offset, factor, 1 / std], statistics.shape)
        mean[...] = (m.mean / m.prescale).ravel()
        variance[...] = (m.squares / (count - 1) / m.prescale / m.prescale).ravel()

    def forward(y: NDArray, statistics: NDArray, *operands: NDArray) -> None:
        batch_mean, batch_variance, x, weight, bias, mean, variance, addend = operands
        if training:
            measure(x, statistics, batch_mean, batch_variance)
        else:
            scale = 1 / np.sqrt(variance + eps)
            statistics[...] = np.broadcast_arrays(1, mean, 0, scale, scale)
        y[...] = standardized(x, statistics)
        y *= 1 if weight is None else along_channels(weight)
        y += 0 if bias is None else along_channels(bias)
        if addend is not None:
            y += addend
        if has_relu:
            np.maximum(y, 0, out=y)

    def backward(d_weight: NDArray, d_bias: NDArray, *operands: NDArray) -> None:
        d_x, g, x, statistics, weight = operands
        z = standardized(x, statistics)
        d_weight[...], d_bias[...] = masked_product(g, z).sum(axes, FLOAT64), g.sum(axes, FLOAT64)
        if d_x is None:
            return
        if training:
            g = g - (z * along_channels(d_weight / count) + along_channels(d_bias / count))
        gain = statistics[SCALE] * (1 if weight is None else weight)
        d_x[...] = masked_product(g, along_channels(gain))

    inner = layout.strides[1] or count  # one channel has no stride
    fields = {"outer": count // inner, "channels": channels, "inner": inner, "eps": eps}
    fields |= {"training": training, "has_relu": has_relu}
    forward_struct = native.plan("batch_norm", "batch_norm", dtype, **fields)
    backward_struct = native.plan("batch_norm", "batch_norm_backward", dtype, **fields)
    vector = dense((channels,), dtype)
    return (
        Plan("batch_norm", layout, forward, forward_struct, sizes, writes=4),
        Plan("batch_norm_backward", vector, backward, backward_struct, sizes, writes=3),
        dense((STATISTICS, channels), dtype),
        vector,
    )
