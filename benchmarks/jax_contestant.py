"""The training step in JAX: jitted with donated buffers, and scanned over a whole epoch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .workloads import Workload, epoch, initial_weights


def _network(w: Workload, weights: list[Any], x: Any) -> Any:
    activation = getattr(jax.nn, w.activation)
    if w.steps:
        w_ih, w_hh, b_ih, b_hh, *weights = weights
        projection = x.swapaxes(0, 1) @ w_ih.T + (b_ih + b_hh)
        x, _ = jax.lax.scan(
            lambda h, d: (activation(d + h @ w_hh.T), None), projection[0] * 0, projection
        )
    for i in range(0, len(weights), 2):
        x = x @ weights[i].T + weights[i + 1]
        if i + 2 < len(weights) or w.squash_output:
            x = activation(x)
    return x


def _loss(w: Workload, weights: list[Any], x: Any, y: Any) -> Any:
    out = _network(w, weights, x)
    if w.loss == "pinn":
        slope = jax.grad(lambda x: _network(w, weights, x).sum())
        out += jax.grad(lambda x: slope(x).sum())(x)
    return criterion(w, out, y)


def criterion(w: Workload, out: Any, y: Any) -> Any:
    """Return the workload's loss of an output."""
    if w.loss == "cross_entropy":
        return -jnp.take_along_axis(jax.nn.log_softmax(out), y[:, None], 1).mean()
    return ((out - y) ** 2).mean()


def trainer(scan: bool, w: Workload, count: int | None = None) -> Callable[[], Any]:
    """Return a function that trains for one epoch, and returns each step's loss."""
    return trainer_for(scan, w, functools.partial(_loss, w), initial_weights(w), epoch(w, count))


def trainer_for(
    scan: bool, w: Workload, loss_of: Any, start: list[Any], data: Any
) -> Callable[[], Any]:
    """Return `trainer` for any loss_of(weights, x, y), with the optimizer of a workload."""

    def step(state: Any, batch: Any) -> Any:
        weights, means, squares, t = state
        loss, grads = jax.value_and_grad(loss_of)(weights, *batch)
        if w.optimizer == "adam":
            t += 1
            means = [0.9 * m + 0.1 * g for m, g in zip(means, grads)]
            squares = [0.999 * v + 0.001 * g * g for v, g in zip(squares, grads)]
            first, second = 1 / (1 - 0.9**t), 1 / (1 - 0.999**t)
            grads = [m * first / (jnp.sqrt(v * second) + 1e-8) for m, v in zip(means, squares)]
        return ([p - w.learning_rate * g for p, g in zip(weights, grads)], means, squares, t), loss

    weights = [jnp.array(values) for values in start]
    moments = ([jnp.zeros_like(p) for p in weights if w.optimizer == "adam"] for _ in range(2))
    state = (weights, *moments, jnp.zeros(()))
    whole = tuple(map(jnp.array, data))
    batches = [whole] if scan else list(zip(*whole))
    compiled = jax.jit(
        (lambda s, data: jax.lax.scan(step, s, data)) if scan else step, donate_argnums=0
    )

    def train() -> Any:
        nonlocal state
        losses = []
        for data in batches:
            state, loss = compiled(state, data)
            losses.append(loss)
        jax.block_until_ready(state)
        return losses[0] if scan else losses

    return train
