"""Optimizer updates. The step count and the settings are arrays, like the rest of the state."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, planner, run_into
from .dtypes import Floats, NDArray
from .elementwise import COPY, contiguous
from .layout import Layout

#: A weight, its int64 step count, and three state arrays.
ARRAYS_PER_WEIGHT = 5


def update(algorithm: str, written: list[Array], gradients: list[Array], settings: Array) -> None:
    """Move weights by one step of an algorithm, such as "sgd" or "adam".

    `written` has five arrays for each weight. Its state arrays and gradient are contiguous, with
    its shape and dtype; state that the settings do not use is ABSENT. `settings` is float64: lr,
    weight decay, maximize, and then the algorithm's, in the order of its function below.
    """
    plan = _plan(algorithm, *[weight.layout for weight in written[::ARRAYS_PER_WEIGHT]])
    if plan is not None:
        run_into(plan, *written, *gradients, settings)
        return
    for i, gradient in enumerate(gradients):  # some have gaps, or their dtypes differ
        weight, *state = written[i * ARRAYS_PER_WEIGHT : (i + 1) * ARRAYS_PER_WEIGHT]
        gapless = contiguous(weight, weight.layout.dtype)
        update(algorithm, [gapless, *state], [gradient], settings)
        if gapless is not weight:
            COPY.into(weight, gapless)


# Each algorithm updates its state, and returns the direction to move against.


def _sgd(
    g: Floats,
    step: NDArray,
    state: Sequence[Floats],
    momentum: float,
    dampening: float,
    nesterov: float,
) -> Floats:
    if not momentum:
        return g
    velocity = state[0]
    step += 1
    velocity *= momentum
    velocity += g if step == 1 else (1 - dampening) * g
    return g + momentum * velocity if nesterov else velocity


def _adam(
    g: Floats, step: NDArray, state: Sequence[Floats], beta1: float, beta2: float, eps: float,
    amsgrad: float, _decoupled: float,
) -> Floats:  # fmt: skip
    mean, square, greatest = state
    step += 1
    _blend(mean, g, beta1)
    _blend(square, g * g, beta2)
    if amsgrad:
        square = np.maximum(greatest, square, out=greatest)
    root: Floats = np.sqrt(square) / (1 - beta2 ** int(step)) ** 0.5
    direction: Floats = mean / (1 - beta1 ** int(step)) / (root + eps)
    return direction


def _rmsprop(
    g: Floats, step: NDArray, state: Sequence[Floats], alpha: float, eps: float, momentum: float,
    centered: float,
) -> Floats:  # fmt: skip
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


def _adagrad(
    g: Floats, step: NDArray, state: Sequence[Floats], lr_decay: float, eps: float
) -> Floats:
    total = state[1]
    total += g * g
    step += 1
    direction: Floats = g / (np.sqrt(total) + eps) / (1 + (int(step) - 1) * lr_decay)
    return direction


def _adadelta(g: Floats, step: NDArray, state: Sequence[Floats], rho: float, eps: float) -> Floats:
    step_square, square, _ = state
    step += 1
    _blend(square, g * g, rho)
    delta: Floats = np.sqrt(step_square + eps) / np.sqrt(square + eps) * g
    _blend(step_square, delta * delta, rho)
    return delta


def _adamax(
    g: Floats, step: NDArray, state: Sequence[Floats], beta1: float, beta2: float, eps: float,
    *_: float,
) -> Floats:  # fmt: skip
    mean, greatest = state[:2]
    step += 1
    _blend(mean, g, beta1)
    np.maximum(beta2 * greatest, np.abs(g) + eps, out=greatest)
    direction: Floats = mean / (1 - beta1 ** int(step)) / greatest
    return direction


def _sparse_adam(
    g: Floats, step: NDArray, state: Sequence[Floats], beta1: float, beta2: float, eps: float,
    *_: float,
) -> Floats:  # fmt: skip
    root_scale = (1 - beta2 ** (int(step) + 1)) ** -0.5  # it adds eps before the root is scaled
    return _adam(g, step, state, beta1, beta2, eps * root_scale, False, False)


def _radam(
    g: Floats, step: NDArray, state: Sequence[Floats], beta1: float, beta2: float, eps: float,
    *_: float,
) -> Floats:  # fmt: skip
    direction, t = _sparse_adam(g, step, state, beta1, beta2, eps), int(step)
    limit = 2 / (1 - beta2) - 1
    rho = limit - 2 * t * beta2**t / (1 - beta2**t)
    if rho <= 5:
        return state[0] / (1 - beta1**t)
    return direction * math.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))


def _nadam(
    g: Floats, step: NDArray, state: Sequence[Floats], beta1: float, beta2: float, eps: float,
    _amsgrad: float, _decoupled: float, momentum_decay: float,
) -> Floats:  # fmt: skip
    mean, square, product = state
    step += 1
    _blend(mean, g, beta1)
    _blend(square, g * g, beta2)
    t = int(step)
    now, coming = (beta1 * (1 - 0.5 * 0.96 ** (i * momentum_decay)) for i in (t, t + 1))
    product *= now
    ahead = (1 - now) / (1 - float(product)) * g + coming / (1 - float(product) * coming) * mean
    direction: Floats = ahead / (np.sqrt(square / (1 - beta2**t)) + eps)
    return direction


def _blend(average: NDArray, latest: NDArray, decay: float) -> None:
    average *= decay
    average += (1 - decay) * latest


_ALGORITHMS: dict[str, Callable[..., Floats]] = {
    "sgd": _sgd, "adam": _adam, "rmsprop": _rmsprop, "adagrad": _adagrad, "adadelta": _adadelta,
    "adamax": _adamax, "sparse_adam": _sparse_adam, "radam": _radam, "nadam": _nadam,
}  # fmt: skip


def _update_one(
    algorithm: str,
    settings: list[float],
    g: NDArray,
    weight: NDArray,
    step: NDArray,
    *state: NDArray,
) -> None:
    lr, weight_decay, maximize, *algorithm_settings = settings
    g = -g if maximize else g
    if algorithm in ("adam", "nadam", "radam") and algorithm_settings[4]:  # decoupled
        weight *= 1 - lr * weight_decay
    elif weight_decay:
        g = g + weight_decay * weight
    weight -= lr * _ALGORITHMS[algorithm](g, step, state, *algorithm_settings)
    for array in state:  # as C does: decaying state would end in slow subnormals
        if array is not None:
            array *= np.abs(array) >= np.finfo(array.dtype).tiny


@planner
def _plan(algorithm: str, *weights: Layout) -> Plan | None:
    if not all(x.contiguous and x.dtype is weights[0].dtype for x in weights):
        return None
    writes = len(weights) * ARRAYS_PER_WEIGHT

    def reference(*arrays: NDArray) -> None:
        for i, g in enumerate(arrays[writes:-1]):
            written = arrays[i * ARRAYS_PER_WEIGHT : (i + 1) * ARRAYS_PER_WEIGHT]
            _update_one(algorithm, arrays[-1].tolist(), g, *written)

    sizes = [x.size for x in weights]
    struct = native.plan("update", algorithm, weights[0].dtype, parameters=len(sizes), sizes=sizes)
    return Plan(algorithm, weights[0], reference, struct, Update(algorithm, weights), writes=writes)


class Update(NamedTuple):
    """The attributes of an update's plan."""

    algorithm: str
    weights: tuple[Layout, ...]

    def plan(self) -> Plan:
        """Plan it, for weights that one call can take."""
        plan = _plan(self.algorithm, *self.weights)
        assert plan is not None
        return plan

    def plan_with(self, product: Plan, keeps_gradient: bool, has_penalty: bool) -> Plan:
        """Plan, for C alone, the update of its one weight by a product that is computed as it goes.

        The operands are the weight's five arrays, its gradient, the settings and the two factors.
        With a penalty, one more is the multiple of the weight that is added to the product.
        """
        (weight,) = self.weights
        struct = native.plan(
            "update", self.algorithm, weight.dtype, parameters=1, sizes=[weight.size],
            product=product.struct, keeps_gradient=keeps_gradient, has_penalty=has_penalty,
        )  # fmt: skip
        name, writes = f"matmul+{self.algorithm}", ARRAYS_PER_WEIGHT + 1
        # The attributes keep the product's struct alive.
        return Plan(name, weight, None, struct, (product,), writes=writes, flops=product.flops)
