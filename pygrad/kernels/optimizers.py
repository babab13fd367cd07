"""Optimizer updates. The step count and the settings are arrays, like the rest of the state."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, planner, run_into
from .dtypes import NDArray
from .elementwise import COPY, contiguous
from .layout import Layout


def update(
    rule: str, weight: Array, gradient: Array, state: Sequence[Array], settings: Array
) -> None:
    """Move a weight by one step of "sgd", "adam" or "rmsprop".

    `state` is an int64 step count and three contiguous arrays like the weight, each ABSENT if the
    settings have no use for it. `settings` is float64: lr, weight decay, maximize, and then the
    rule's own, in the order of its function below.
    """
    dtype = weight.layout.dtype
    target = contiguous(weight, dtype)
    run_into(_plan(rule, target.layout), target, *state, contiguous(gradient, dtype), settings)
    if target is not weight:
        COPY.into(weight, target)


# Each rule updates its state, and returns the direction to move against.


def _sgd(
    g: NDArray,
    step: NDArray,
    state: list[NDArray],
    momentum: float,
    dampening: float,
    nesterov: float,
) -> Any:
    if not momentum:
        return g
    velocity = state[0]
    step += 1
    velocity *= momentum
    velocity += g if step == 1 else (1 - dampening) * g
    return g + momentum * velocity if nesterov else velocity


def _adam(
    g: NDArray, step: NDArray, state: list[NDArray], beta1: float, beta2: float, eps: float,
    amsgrad: float, _decoupled: float,
) -> Any:  # fmt: skip
    mean, square, greatest = state
    step += 1
    _blend(mean, g, beta1)
    _blend(square, g * g, beta2)
    if amsgrad:
        square = np.maximum(greatest, square, out=greatest)
    root = np.sqrt(square) / (1 - beta2 ** int(step)) ** 0.5
    return mean / (1 - beta1 ** int(step)) / (root + eps)


def _rmsprop(
    g: NDArray, step: NDArray, state: list[NDArray], alpha: float, eps: float, momentum: float,
    centered: float,
) -> Any:  # fmt: skip
    velocity, variance, mean = state
    step += 1
    _blend(variance, g * g, alpha)
    if centered:
        _blend(mean, g, alpha)
        variance = np.maximum(variance - mean * mean, 0)
    direction = g / (np.sqrt(variance) + eps)
    if not momentum:
        return direction
    velocity *= momentum
    velocity += direction
    return velocity


def _blend(average: NDArray, latest: NDArray, decay: float) -> None:
    average *= decay
    average += (1 - decay) * latest


_RULES: dict[str, Callable[..., Any]] = {"sgd": _sgd, "adam": _adam, "rmsprop": _rmsprop}


@planner
def _plan(rule: str, layout: Layout) -> Plan:
    def twin(weight: NDArray, step: NDArray, *rest: NDArray) -> None:
        *state, g, settings = rest
        lr, weight_decay, maximize, *own = settings.tolist()
        g = -g if maximize else g
        if rule == "adam" and own[-1]:
            weight *= 1 - lr * weight_decay
        elif weight_decay:
            g = g + weight_decay * weight
        weight -= lr * _RULES[rule](g, step, state, *own)
        for array in state:  # as C does: decaying state would end in slow subnormals
            if array is not None:
                array *= np.abs(array) >= np.finfo(array.dtype).tiny

    struct = native.plan("update", rule, layout.dtype, count=layout.size)
    return Plan(rule, layout, twin, struct, writes=5)
