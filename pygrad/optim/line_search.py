"""A step length that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

ENOUGH_DECREASE = 1e-4
FLAT_ENOUGH = 0.9
MAX_TRIALS = 25


class Trial(NamedTuple):
    """The loss at some step along a line, and its slope along that line."""

    step: float
    loss: float
    slope: float
    gradient: Any


def strong_wolfe(
    attempt: Callable[[float], Trial], start: Trial, step: float, least: float
) -> Trial:
    """Return a good trial, or else the lowest one found, which may be the start.

    Steps grow until they bracket a good one. The bracket then shrinks, down to a width of `least`.
    """
    low, high = start, None
    for _ in range(MAX_TRIALS):
        trial = attempt(step)
        ceiling = start.loss + ENOUGH_DECREASE * step * start.slope
        is_lower = trial.loss <= ceiling and (low is start or trial.loss < low.loss)
        if not (is_lower and math.isfinite(trial.loss + trial.slope)):
            high = trial
        elif abs(trial.slope) <= -FLAT_ENOUGH * start.slope:
            return trial
        else:
            if trial.slope * (1 if high is None else high.step - low.step) >= 0:
                high = low
            previous, low = low, trial
        if high is None:
            step = _cubic_minimum(previous, low, 1.1 * step, 10 * step)
            continue
        near, far = sorted((low.step, high.step))
        if far - near <= least:
            break
        step = _cubic_minimum(low, high, near + (far - near) / 10, far - (far - near) / 10)
    return low


def _cubic_minimum(a: Trial, b: Trial, lowest: float, highest: float) -> float:
    """Return where the cubic through two trials is least, within bounds; else their middle."""
    bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
    square = bend * bend - a.slope * b.slope
    root = math.copysign(math.sqrt(square), b.step - a.step) if square >= 0 else math.nan
    divisor = b.slope - a.slope + 2 * root
    step = b.step - (b.step - a.step) * (b.slope + root - bend) / divisor if divisor else math.nan
    return min(max(step, lowest), highest) if math.isfinite(step) else (lowest + highest) / 2
