"""Convolution and pooling: a window slides over the last two axes.

Convolution is of x (batch, channels, height, width) by w (out, channels / groups, *window).
Σ y · convolve(x, w) is linear in each of x, w and y, and the three kernels are its derivatives.
In pooling, `which` numbers the tap that each result takes, and None sums them all.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, empty, planner, run, run_into
from .dtypes import DType, NDArray, accumulator
from .elementwise import contiguous
from .layout import Shape, dense
from .matmul import accurate_product
from .native import CData


class Sliding(NamedTuple):
    """Each field is a pair: down, and across. `padding` is what comes before the first value."""

    size: Shape  # of the input
    out: Shape
    window: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    def struct(self, kernel: str, dtype: DType, batch: int, channels: int, **fields: int) -> CData:
        """Return the plan for C. A stride that is never taken would only widen its frame."""
        stride = [step if count > 1 else 1 for step, count in zip(self.stride, self.out)]
        sizes = {"in": self.size, "out": self.out, "window": self.window, "stride": stride}
        return native.plan(
            "sliding", kernel, dtype, batch=batch, channels=channels, padding=self.padding,
            dilation=self.dilation, **sizes, **fields,
        ) if batch * channels else None  # fmt: skip

    def frame(self, planes: Shape, dtype: DType, value: float = 0) -> tuple[NDArray, NDArray]:
        """Return padded planes that hold one value, and the view of them where the input goes."""
        lengths = [
            max((out - 1) * stride + (window - 1) * dilation + 1, padding + size)
            for size, out, window, stride, padding, dilation in zip(*self)
        ]
        frame, (top, left) = np.full((*planes, *lengths), value, dtype), self.padding
        return frame, frame[..., top : top + self.size[0], left : left + self.size[1]]

    def padded(self, x: NDArray, value: float = 0) -> NDArray:
        """Return a frame with x in it."""
        frame, inside = self.frame(x.shape[:-2], x.dtype, value)
        inside[...] = x
        return frame

    def taps(self, frame: NDArray) -> Iterator[NDArray]:
        """Yield a view of what each tap of the window meets, in the shape of the result."""
        for i, j in np.ndindex(*self.window):
            met = frame[
                ..., i * self.dilation[0] :: self.stride[0], j * self.dilation[1] :: self.stride[1]
            ]
            yield met[..., : self.out[0], : self.out[1]]


UNFOLDED_VALUES = 1 << 20  # that NumPy unfolds at a time


class Convolution(NamedTuple):
    """All the sizes, which the caller has checked against its arrays."""

    sliding: Sliding
    batch: int
    channels: int
    out_channels: int
    groups: int
    dtype: DType


def convolve(sizes: Convolution, x: Array, w: Array, bias: Array | None = None) -> Array:
    """Return y (batch, out, *sliding.out)."""
    return _run(_plans(sizes)[0], x, w, bias)


def convolve_to_input(sizes: Convolution, y: Array, w: Array) -> Array:
    """Return the gradient of x, for a gradient y."""
    return _run(_plans(sizes)[1], y, w)


def convolve_to_weight(sizes: Convolution, x: Array, y: Array) -> Array:
    """Return the gradient of w, for a gradient y."""
    return _run(_plans(sizes)[2], x, y)


def _run(plan: Plan, *inputs: Array | None) -> Array:
    out = empty(plan.out)
    run_into(plan, out, *[ABSENT if x is None else contiguous(x, plan.out.dtype) for x in inputs])
    return out


@planner
def _plans(sizes: Convolution) -> list[Plan]:
    sliding, batch, channels, out_channels, groups, dtype = sizes
    taps, results = sliding.window[0] * sliding.window[1], sliding.out[0] * sliding.out[1]
    depth, outputs = channels // groups * taps, out_channels // groups

    def few_images() -> Iterator[slice]:
        count = max(1, UNFOLDED_VALUES // (channels * taps * results))
        return (slice(start, start + count) for start in range(0, batch, count))

    def columns(x: NDArray) -> NDArray:
        return np.stack(list(sliding.taps(sliding.padded(x))), 2).reshape(
            -1, groups, depth, results
        )

    def by_group(y: NDArray) -> NDArray:
        return y.reshape(-1, groups, outputs, results)

    def to_output(y: NDArray, x: NDArray, w: NDArray, bias: NDArray | None) -> None:
        for rows in few_images():
            made = accurate_product(w.reshape(groups, outputs, depth), columns(x[rows]))
            y[rows] = made.reshape(y[rows].shape)
        if bias is not None:
            y += bias[:, None, None]

    def to_input(x: NDArray, y: NDArray, w: NDArray) -> None:
        for rows in few_images():
            parts = accurate_product(w.reshape(groups, outputs, depth).mT, by_group(y[rows]))
            frame, inside = sliding.frame(x[rows].shape[:2], accumulator(dtype, taps))
            for tap, met in enumerate(sliding.taps(frame)):
                met += parts.reshape(-1, channels, taps, *sliding.out)[:, :, tap]
            x[rows] = inside

    def to_weight(w: NDArray, x: NDArray, y: NDArray) -> None:
        totals = np.zeros((groups, outputs, depth))
        for rows in few_images():
            left = by_group(y[rows]).transpose(1, 2, 0, 3).reshape(groups, outputs, -1)
            right = columns(x[rows]).transpose(1, 2, 0, 3).reshape(groups, depth, -1)
            totals += accurate_product(left, right.mT)
        w[...] = totals.reshape(w.shape)

    return [
        Plan(
            name,
            dense(shape, dtype),
            reference,
            sliding.struct(name, dtype, batch, channels, out_channels=out_channels, groups=groups),
            sizes,
            flops=2 * batch * out_channels * results * depth,
        )
        for name, shape, reference in (
            ("convolve", (batch, out_channels, *sliding.out), to_output),
            ("convolve_to_input", (batch, channels, *sliding.size), to_input),
            ("convolve_to_weight", (out_channels, channels // groups, *sliding.window), to_weight),
        )
    ]


def max_pool(sliding: Sliding, x: Array) -> tuple[Array, Array]:
    """Return each window's greatest value, or NaN, and which tap that is, as a float."""
    plan = _pooling_plans(sliding, x.layout.shape[:-2], x.layout.dtype)[0]
    y, which = empty(plan.out), empty(plan.out)
    run_into(plan, y, which, contiguous(x, x.layout.dtype))
    return y, which


def pool(sliding: Sliding, x: Array, which: Array | None, backwards: bool) -> Array:
    """Return the chosen taps of x, or `backwards`, zeros with each value added at its taps."""
    dtype = x.layout.dtype
    plan = _pooling_plans(sliding, x.layout.shape[:-2], dtype)[1 + backwards]
    if which is not None:
        return run(plan, contiguous(x, dtype), contiguous(which, dtype))
    run_into(plan, out := empty(plan.out), contiguous(x, dtype), ABSENT)
    return out


@planner
def _pooling_plans(sliding: Sliding, planes: Shape, dtype: DType) -> list[Plan]:
    wide = accumulator(dtype, math.prod(sliding.window))

    def greatest(y: NDArray, which: NDArray, x: NDArray) -> None:
        y[...], which[...] = -np.inf, 0
        for tap, met in enumerate(sliding.taps(sliding.padded(x, -np.inf))):
            wins = (met > y) | np.isnan(met)
            y[...], which[...] = np.where(wins, met, y), np.where(wins, tap, which)

    def gathered(y: NDArray, x: NDArray, which: NDArray | None) -> None:
        totals = np.zeros(y.shape, wide)
        for tap, met in enumerate(sliding.taps(sliding.padded(x))):
            totals += met if which is None else np.where(which == tap, met, 0)
        y[...] = totals

    def scattered(x: NDArray, y: NDArray, which: NDArray | None) -> None:
        frame, inside = sliding.frame(planes, wide)
        for tap, met in enumerate(sliding.taps(frame)):
            met += y if which is None else np.where(which == tap, y, 0)
        x[...] = inside

    return [
        Plan(
            name,
            dense(planes + size, dtype),
            reference,
            sliding.struct(name, dtype, 1, math.prod(planes)),
            sliding,
            writes=writes,
        )
        for name, size, reference, writes in (
            ("max_pool", sliding.out, greatest, 2),
            ("pool", sliding.out, gathered, 1),
            ("unpool", sliding.size, scattered, 1),
        )
    ]
