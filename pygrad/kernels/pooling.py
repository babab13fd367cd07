"""Pooling over the last two axes. `which` numbers the tap that each result takes; None sums all."""

import math

import numpy as np

from .array import Array
from .dispatch import ABSENT, Plan, empty, planner, run, run_into
from .dtypes import DType, NDArray, accumulator
from .elementwise import contiguous
from .layout import Shape, dense
from .sliding import Sliding


def max_pool(sliding: Sliding, x: Array) -> tuple[Array, Array]:
    """Return each window's greatest value, or NaN, and which tap that is, as a float."""
    plan = _plans(sliding, x.layout.shape[:-2], x.layout.dtype)[0]
    y, which = empty(plan.out), empty(plan.out)
    run_into(plan, y, which, contiguous(x, x.layout.dtype))
    return y, which


def pool(sliding: Sliding, x: Array, which: Array | None, backwards: bool) -> Array:
    """Return the chosen taps of x, or `backwards`, zeros with each value added at its taps."""
    dtype = x.layout.dtype
    plan = _plans(sliding, x.layout.shape[:-2], dtype)[1 + backwards]
    if which is not None:
        return run(plan, contiguous(x, dtype), contiguous(which, dtype))
    run_into(plan, out := empty(plan.out), contiguous(x, dtype), ABSENT)
    return out


@planner
def _plans(sliding: Sliding, planes: Shape, dtype: DType) -> list[Plan]:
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
            twin,
            sliding.struct(name, dtype, 1, math.prod(planes)),
            writes,
        )
        for name, size, twin, writes in (
            ("max_pool", sliding.out, greatest, 2),
            ("pool", sliding.out, gathered, 1),
            ("unpool", sliding.size, scattered, 1),
        )
    ]
