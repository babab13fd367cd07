"""Convolution of x (batch, channels, height, width) by w (out, channels / groups, *window).

Σ y · convolve(x, w) is linear in each of x, w and y. These are its three derivatives.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .array import Array
from .dispatch import ABSENT, Plan, empty, planner, run_into
from .dtypes import DType, NDArray, accumulator
from .elementwise import contiguous
from .layout import dense
from .matmul import in_pieces
from .sliding import Sliding

TWIN_VALUES = 1 << 20  # that NumPy unfolds at a time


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
        count = max(1, TWIN_VALUES // (channels * taps * results))
        return (slice(start, start + count) for start in range(0, batch, count))

    def columns(x: NDArray) -> Any:
        return np.stack(list(sliding.taps(sliding.padded(x))), 2).reshape(
            -1, groups, depth, results
        )

    def by_group(y: NDArray) -> NDArray:
        return y.reshape(-1, groups, outputs, results)

    def to_output(y: NDArray, x: NDArray, w: NDArray, bias: NDArray | None) -> None:
        for rows in few_images():
            made = in_pieces(w.reshape(groups, outputs, depth), columns(x[rows]))
            y[rows] = made.reshape(y[rows].shape)
        if bias is not None:
            y += bias[:, None, None]

    def to_input(x: NDArray, y: NDArray, w: NDArray) -> None:
        for rows in few_images():
            parts = in_pieces(w.reshape(groups, outputs, depth).mT, by_group(y[rows]))
            frame, inside = sliding.frame(x[rows].shape[:2], accumulator(dtype, taps))
            for tap, met in enumerate(sliding.taps(frame)):
                met += parts.reshape(-1, channels, taps, *sliding.out)[:, :, tap]
            x[rows] = inside

    def to_weight(w: NDArray, x: NDArray, y: NDArray) -> None:
        totals = np.zeros((groups, outputs, depth))
        for rows in few_images():
            left = by_group(y[rows]).transpose(1, 2, 0, 3).reshape(groups, outputs, -1)
            right = columns(x[rows]).transpose(1, 2, 0, 3).reshape(groups, depth, -1)
            totals += in_pieces(left, right.mT)
        w[...] = totals.reshape(w.shape)

    return [
        Plan(
            name,
            dense(shape, dtype),
            twin,
            sliding.struct(name, dtype, batch, channels, out_channels=out_channels, groups=groups),
        )
        for name, shape, twin in (
            ("convolve", (batch, out_channels, *sliding.out), to_output),
            ("convolve_to_input", (batch, channels, *sliding.size), to_input),
            ("convolve_to_weight", (out_channels, channels // groups, *sliding.window), to_weight),
        )
    ]
