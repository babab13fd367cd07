"""Convolution and pooling: a window slides over the last two axes.

Convolution is of x (batch, channels, height, width) by w (out, channels / groups, *window).
There are three kernels: the convolution, and its gradients for x and for w.
In pooling, `argmax` is the tap (position in the window) that each result takes; None sums them all.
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


class WindowGeometry(NamedTuple):
    """Each field is a pair: down, and across. `padding` is what comes before the first value."""

    size: Shape  # of the input
    out: Shape
    window: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    def struct(self, kernel: str, dtype: DType, batch: int, channels: int, **fields: int) -> CData:
        """Return the plan for C."""
        # With one output along an axis, use stride 1, to keep the padded image small.
        stride = [step if count > 1 else 1 for step, count in zip(self.stride, self.out)]
        sizes = {"in": self.size, "out": self.out, "window": self.window, "stride": stride}
        return native.plan(
            "sliding", kernel, dtype, batch=batch, channels=channels, padding=self.padding,
            dilation=self.dilation, **sizes, **fields,
        ) if batch * channels else None  # fmt: skip

    def blank_image(self, planes: Shape, dtype: DType, value: float = 0) -> tuple[NDArray, NDArray]:
        """Return padded planes that hold one value, and the view of them where the input goes."""
        lengths = [
            max((out - 1) * stride + (window - 1) * dilation + 1, padding + size)
            for size, out, window, stride, padding, dilation in zip(*self)
        ]
        padded_image, (top, left) = np.full((*planes, *lengths), value, dtype), self.padding
        return padded_image, padded_image[..., top : top + self.size[0], left : left + self.size[1]]

    def padded(self, x: NDArray, value: float = 0) -> NDArray:
        """Return a padded copy of x."""
        padded_image, inside = self.blank_image(x.shape[:-2], x.dtype, value)
        inside[...] = x
        return padded_image

    def taps(self, padded_image: NDArray) -> Iterator[NDArray]:
        """Yield a view of the values at each tap of the window, in the shape of the result."""
        for i, j in np.ndindex(*self.window):
            at_tap = padded_image[
                ..., i * self.dilation[0] :: self.stride[0], j * self.dilation[1] :: self.stride[1]
            ]
            yield at_tap[..., : self.out[0], : self.out[1]]


MAX_UNFOLDED_VALUES = 1 << 20  # that NumPy unfolds at a time


class Convolution(NamedTuple):
    """All the sizes, which the caller has checked against its arrays."""

    geometry: WindowGeometry
    batch: int
    channels: int
    out_channels: int
    groups: int
    dtype: DType


def convolve(sizes: Convolution, x: Array, w: Array, bias: Array | None = None) -> Array:
    """Return y (batch, out, *geometry.out)."""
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
    geometry, batch, channels, out_channels, groups, dtype = sizes
    taps, results = geometry.window[0] * geometry.window[1], geometry.out[0] * geometry.out[1]
    inner_dim, outputs = channels // groups * taps, out_channels // groups

    def few_images() -> Iterator[slice]:
        count = max(1, MAX_UNFOLDED_VALUES // (channels * taps * results))
        return (slice(start, start + count) for start in range(0, batch, count))

    def columns(x: NDArray) -> NDArray:
        return np.stack(list(geometry.taps(geometry.padded(x))), 2).reshape(
            -1, groups, inner_dim, results
        )

    def by_group(y: NDArray) -> NDArray:
        return y.reshape(-1, groups, outputs, results)

    def to_output(y: NDArray, x: NDArray, w: NDArray, bias: NDArray | None) -> None:
        for rows in few_images():
            made = accurate_product(w.reshape(groups, outputs, inner_dim), columns(x[rows]))
            y[rows] = made.reshape(y[rows].shape)
        if bias is not None:
            y += bias[:, None, None]

    def to_input(x: NDArray, y: NDArray, w: NDArray) -> None:
        for rows in few_images():
            parts = accurate_product(w.reshape(groups, outputs, inner_dim).mT, by_group(y[rows]))
            padded_image, inside = geometry.blank_image(x[rows].shape[:2], accumulator(dtype, taps))
            for tap, at_tap in enumerate(geometry.taps(padded_image)):
                at_tap += parts.reshape(-1, channels, taps, *geometry.out)[:, :, tap]
            x[rows] = inside

    def to_weight(w: NDArray, x: NDArray, y: NDArray) -> None:
        totals = np.zeros((groups, outputs, inner_dim))
        for rows in few_images():
            left = by_group(y[rows]).transpose(1, 2, 0, 3).reshape(groups, outputs, -1)
            right = columns(x[rows]).transpose(1, 2, 0, 3).reshape(groups, inner_dim, -1)
            totals += accurate_product(left, right.mT)
        w[...] = totals.reshape(w.shape)

    return [
        Plan(
            name,
            dense(shape, dtype),
            reference,
            geometry.struct(name, dtype, batch, channels, out_channels=out_channels, groups=groups),
            sizes,
            flops=2 * batch * out_channels * results * inner_dim,
        )
        for name, shape, reference in (
            ("convolve", (batch, out_channels, *geometry.out), to_output),
            ("convolve_to_input", (batch, channels, *geometry.size), to_input),
            ("convolve_to_weight", (out_channels, channels // groups, *geometry.window), to_weight),
        )
    ]


def max_pool(geometry: WindowGeometry, x: Array) -> tuple[Array, Array]:
    """Return each window's greatest value, or NaN, and which tap that is, as a float."""
    plan = _pooling_plans(geometry, x.layout.shape[:-2], x.layout.dtype)[0]
    y, argmax = empty(plan.out), empty(plan.out)
    run_into(plan, y, argmax, contiguous(x, x.layout.dtype))
    return y, argmax


def pool(geometry: WindowGeometry, x: Array, argmax: Array | None, backwards: bool) -> Array:
    """Return the chosen taps of x, or `backwards`, zeros with each value added at its taps."""
    dtype = x.layout.dtype
    plan = _pooling_plans(geometry, x.layout.shape[:-2], dtype)[2 if backwards else 1]
    if argmax is not None:
        return run(plan, contiguous(x, dtype), contiguous(argmax, dtype))
    run_into(plan, out := empty(plan.out), contiguous(x, dtype), ABSENT)
    return out


@planner
def _pooling_plans(geometry: WindowGeometry, planes: Shape, dtype: DType) -> list[Plan]:
    wide = accumulator(dtype, math.prod(geometry.window))

    def greatest(y: NDArray, argmax: NDArray, x: NDArray) -> None:
        y[...], argmax[...] = -np.inf, 0
        for tap, at_tap in enumerate(geometry.taps(geometry.padded(x, -np.inf))):
            wins = (at_tap > y) | np.isnan(at_tap)
            y[...], argmax[...] = np.where(wins, at_tap, y), np.where(wins, tap, argmax)

    def gathered(y: NDArray, x: NDArray, argmax: NDArray | None) -> None:
        totals = np.zeros(y.shape, wide)
        for tap, at_tap in enumerate(geometry.taps(geometry.padded(x))):
            totals += at_tap if argmax is None else np.where(argmax == tap, at_tap, 0)
        y[...] = totals

    def scattered(x: NDArray, y: NDArray, argmax: NDArray | None) -> None:
        padded_image, inside = geometry.blank_image(planes, wide)
        for tap, at_tap in enumerate(geometry.taps(padded_image)):
            at_tap += y if argmax is None else np.where(argmax == tap, y, 0)
        x[...] = inside

    return [
        Plan(
            name,
            dense(planes + size, dtype),
            reference,
            geometry.struct(name, dtype, 1, math.prod(planes)),
            geometry,
            writes=writes,
        )
        for name, size, reference, writes in (
            ("max_pool", geometry.out, greatest, 2),
            ("pool", geometry.out, gathered, 1),
            ("unpool", geometry.size, scattered, 1),
        )
    ]
