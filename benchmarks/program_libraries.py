"""The namespace that each library gives the programs, and its step: loss, gradient and Adam."""

import functools
import importlib
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

RATE = 1e-3
SHARED = ["exp", "log", "tanh", "sqrt", "stack", "roll", "concatenate"]
#: Takes a program's parameters, data and loss, and returns a function that takes one step.
Trainer = Callable[[dict[str, np.ndarray], dict[str, np.ndarray], Any], Callable[[], Any]]


def library(contestant: str, dtype: str) -> tuple[SimpleNamespace, Trainer]:
    """Return a contestant's namespace, and its trainer."""
    return _jax(dtype) if contestant.startswith("jax") else _eager(contestant)


def _eager(contestant: str) -> tuple[SimpleNamespace, Trainer]:
    is_ours = contestant.startswith("pygrad")
    core = importlib.import_module("pygrad" if is_ours else "torch")
    F = core.nn.functional
    if not is_ours:
        core.set_flush_denormal(True)

    def trajectory(step: Any, y: Any, count: int) -> Any:
        if contestant == "pygrad-scan":
            return core.scan(lambda y, _: (step(y),) * 2, y, length=count)[1]
        return core.stack([y := step(y) for _ in range(count)])

    def iterate(step: Any, y: Any, count: int) -> Any:
        if contestant == "pygrad-scan":
            return core.scan(lambda y, _: (step(y), None), y, length=count)[0]
        for _ in range(count):
            y = step(y)
        return y

    def fold(step: Any, y: Any, xs: Any) -> Any:
        if contestant == "pygrad-scan":
            return core.scan(lambda y, x: (step(y, x), None), y, xs)[0]
        return functools.reduce(step, xs, y)

    lib = SimpleNamespace(
        **{name: getattr(core, name) for name in [*SHARED, "logsumexp"]},
        **{name: getattr(F, name) for name in ("relu", "gelu", "softplus", "cross_entropy")},
        layer_norm=lambda x, gain, bias: F.layer_norm(x, x.shape[-1:], gain, bias),
        batch_norm=lambda x, gain, bias: F.batch_norm(x, None, None, gain, bias, True),
        conv2d=lambda x, w, stride: F.conv2d(x, w, None, stride, 1),
        causal_attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        trajectory=trajectory,
        iterate=iterate,
        fold=fold,
    )

    def trainer(parameters: Any, data: Any, loss: Any) -> Callable[[], Any]:
        tensor = core.Tensor if is_ours else core.tensor
        p = {name: tensor(x, requires_grad=True) for name, x in parameters.items()}
        given = {name: tensor(x) for name, x in data.items()}
        adam = core.optim.Adam(list(p.values()), RATE, **({} if is_ours else {"fused": True}))
        loss = core.compile(loss) if contestant == "torch.compile" else loss

        def step() -> Any:
            adam.zero_grad()
            value = loss(p, given)
            value.backward()
            adam.step()
            return value.detach()

        return core.jit(step) if contestant in ("pygrad", "pygrad-scan") else step

    return lib, trainer


def _jax(dtype: str) -> tuple[SimpleNamespace, Trainer]:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", dtype == "float64")

    def normalised(x: Any, axes: Any) -> Any:
        return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)

    def causal_attention(q: Any, k: Any, v: Any) -> Any:
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
        return jax.nn.softmax(jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -jnp.inf)) @ v

    def cross_entropy(logits: Any, y: Any) -> Any:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

    lib = SimpleNamespace(
        **{name: getattr(jnp, name) for name in SHARED},
        **{name: getattr(jax.nn, name) for name in ("relu", "softplus", "logsumexp")},
        gelu=lambda x: jax.nn.gelu(x, approximate=False),
        cross_entropy=cross_entropy,
        layer_norm=lambda x, gain, bias: normalised(x, -1) * gain + bias,
        batch_norm=lambda x, g, b: normalised(x, (0, 2, 3)) * g[:, None, None] + b[:, None, None],
        conv2d=lambda x, w, stride: jax.lax.conv(x, w, (stride, stride), ((1, 1), (1, 1))),
        causal_attention=causal_attention,
        trajectory=lambda f, y, n: jax.lax.scan(lambda y, _: (f(y),) * 2, y, None, n)[1],
        iterate=lambda f, y, n: jax.lax.scan(lambda y, _: (f(y), None), y, None, n)[0],
        fold=lambda f, y, xs: jax.lax.scan(lambda y, x: (f(y, x), None), y, xs)[0],
    )

    def trainer(parameters: Any, data: Any, loss: Any) -> Callable[[], Any]:
        def update(state: Any, given: Any) -> Any:
            p, mean, square, count = state
            value, g = jax.value_and_grad(loss)(p, given)
            count += 1
            mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, g)
            square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, g)
            rate, scale = RATE / (1 - 0.9**count), 1 / jnp.sqrt(1 - 0.999**count)
            p = jax.tree.map(
                lambda w, m, v: w - rate * m / (jnp.sqrt(v) * scale + 1e-8), p, mean, square
            )
            return (p, mean, square, count), value

        given, compiled = jax.tree.map(jnp.array, data), jax.jit(update, donate_argnums=0)
        zeros = [jax.tree.map(jnp.zeros_like, parameters) for _ in range(2)]
        count = jnp.zeros((), next(iter(parameters.values())).dtype)
        state = jax.tree.map(jnp.array, parameters), *zeros, count

        def step() -> Any:
            nonlocal state
            state, value = compiled(state, given)
            return value

        return step

    return lib, trainer
