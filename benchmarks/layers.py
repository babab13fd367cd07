"""A training step of convolutional and gated networks, beside the faster of PyTorch and JAX."""

import math
import sys
from typing import Any

import numpy as np

from . import harness
from .eager_contestants import Network, library_of, recurrent_network, training_step
from .steps import LOSS_TOLERANCE, time_epochs
from .workloads import WORKLOADS, Workload

BATCHES = 8
# A convolution is (in, out, window, padding), and is followed by ReLU. 2 is a 2 x 2 max pool, and
# the numbers after the last of those are the sizes of an MLP.
LENET = [[1, 6, 5, 2], 2, [6, 16, 5, 0], 2], [400, 120, 84, 10], [1, 28, 28]
SMALL_VGG = (
    [[3, 32, 3, 1], [32, 32, 3, 1], 2, [32, 64, 3, 1], [64, 64, 3, 1], 2],
    [4096, 10],
    [3, 32, 32],
)


def _image_case(layers: list[Any], sizes: list[int], row: list[int], batch: int) -> list[Any]:
    return [layers, Workload(sizes, "relu", batch, "cross_entropy"), row]


def _cases(seed: int | None) -> dict[str, list[Any]]:
    if seed is None:
        images = {
            "LeNet-5, batch 32": _image_case(*LENET, 32),
            "LeNet-5, batch 256": _image_case(*LENET, 256),
            "3x3 of 32 and 64 channels, batch 32": _image_case(*SMALL_VGG, 32),
        }
        sequences = {name: WORKLOADS[name] for name in ("rnn-small", "rnn-text")}
    else:
        draw, images, sequences = np.random.default_rng(seed).integers, {}, {}
        for _ in range(4):
            c, a, b, k, side, batch = draw([1, 4, 8, 1, 3, 1], [5, 48, 100, 4, 13, 65]).tolist()
            layers = [[c, a, 2 * k + 1, k], 2, [a, b, 3, 1], 2]
            name = f"{c}-{a}-{b} channels, window {2 * k + 1}, side {4 * side}, batch {batch}"
            images[name] = _image_case(
                layers, [b * side * side, 10], [c, 4 * side, 4 * side], batch
            )
        for _ in range(2):
            *sizes, batch, steps = draw([1, 8, 2, 1, 5], [80, 200, 30, 65, 100]).tolist()
            name = f"{'-'.join(map(str, sizes))}, {steps} steps, batch {batch}"
            sequences[name] = Workload(sizes, "tanh", batch, "cross_entropy", steps=steps)
    gated = {
        f"{cell}, {name}": [cell, w, [w.steps, w.sizes[0]]]
        for cell in ("LSTM", "GRU")
        for name, w in sequences.items()
    }
    return images | gated


def _network(nn: Any, layers: Any, w: Workload) -> tuple[Network, list[Any]]:
    if w.steps:
        return recurrent_network(nn, layers, w)
    parts = []
    for layer in layers:
        parts += (
            [nn.MaxPool2d(2)]
            if layer == 2
            else [nn.Conv2d(*layer[:3], padding=layer[3]), nn.ReLU()]
        )
    parts.append(nn.Flatten())
    for sizes in zip(w.sizes, w.sizes[1:]):
        parts += [nn.Linear(*sizes), nn.ReLU()]
    network = nn.Sequential(*parts[:-1])
    return network, list(network.parameters())


def _eager_trainer(
    contestant: str, way: str, layers: Any, w: Workload, start: Any, data: Any
) -> Any:
    library, make = library_of(contestant), harness.array_maker(contestant)
    network, parameters = _network(library.nn, layers, w)
    batches = [(make(x), make(y)) for x, y in zip(*data)]
    if way == "channels last" and not w.steps:
        network.to(memory_format=library.channels_last)
        batches = [(x.to(memory_format=library.channels_last), y) for x, y in batches]
    step = training_step(contestant, w, network, parameters, start)
    run = library.jit(step) if way == "jit" else step
    return lambda: [run(x, y) for x, y in batches]


def _jax_trainer(way: str, layers: Any, w: Workload, start: Any, data: Any) -> Any:
    import jax
    import jax.numpy as jnp

    from .jax_contestant import criterion, trainer_for

    def gated(weights: Any, x: Any) -> Any:
        w_ih, w_hh, b_ih, b_hh = (next(weights) for _ in range(4))

        def step(state: Any, projection: Any) -> Any:
            (h, c), sums = state, state[0] @ w_hh.T + b_hh
            if layers == "LSTM":
                i, f, g, o = jnp.split(projection + sums, 4, 1)
                c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
                return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None
            r, z, _ = jnp.split(jax.nn.sigmoid(projection + sums), 3, 1)
            candidate = jnp.tanh(jnp.split(projection, 3, 1)[2] + r * jnp.split(sums, 3, 1)[2])
            return (candidate + z * (h - candidate), c), None

        zero = jnp.zeros((w.batch, w.sizes[1]))
        return jax.lax.scan(step, (zero, zero), x.swapaxes(0, 1) @ w_ih.T + b_ih)[0][0]

    def convolved(weights: Any, x: Any) -> Any:
        for layer in layers:
            if layer == 2:
                x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *[(1, 2, 2, 1)] * 2, "VALID")
                continue
            padding, order = [(layer[3],) * 2] * 2, ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(
                x, next(weights), (1, 1), padding, dimension_numbers=order
            )
            x = jax.nn.relu(x + next(weights))
        return x.transpose(0, 3, 1, 2).reshape(len(x), -1)

    def loss_of(weights: Any, x: Any, y: Any) -> Any:
        remaining = iter(weights)
        x = (gated if w.steps else convolved)(remaining, x)
        for depth, (matrix, bias) in enumerate(zip(remaining, remaining)):
            x = (jax.nn.relu(x) if depth else x) @ matrix.T + bias
        return criterion(w, x, y)

    if not w.steps:  # XLA prefers the channels last
        start = [x.transpose(2, 3, 1, 0) if x.ndim == 4 else x for x in start]
        data = data[0].transpose(0, 1, 3, 4, 2), data[1]
    return trainer_for(way == "scan", w, loss_of, start, data)


#: Each column's contestant, and its way of running.
COLUMNS = {
    "pygrad": ("pygrad", "eager"),
    "pg.jit": ("pygrad", "jit"),
    "PyTorch": ("torch", "eager"),
    "channels last": ("torch", "channels last"),
    "jax.jit": ("jax", "jit"),
    "NumPy backend": ("pygrad-numpy", "eager"),
}


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the first epoch's loss, and a step's time in the best later epoch."""
    from pygrad import nn

    layers, w, row = case[0], Workload(*case[1]), case[2]
    random = np.random.default_rng(0)
    shapes = [p.shape for p in _network(nn, layers, w)[1]]
    start = [
        (random.uniform(-1, 1, s) / math.sqrt(math.prod(s[1:] or s))).astype("float32")
        for s in shapes
    ]
    x, targets = (
        random.standard_normal((BATCHES, w.batch, *row), "float32"),
        (BATCHES, w.batch, w.sizes[-1]),
    )
    y = (
        random.random(targets, "float32")
        if w.loss == "mse"
        else random.integers(w.sizes[-1], size=targets[:2])
    )
    results = {}
    for way in (way for who, way in COLUMNS.values() if who == contestant):
        job = way, layers, w, start, (x, y)
        results |= time_epochs(
            way, _jax_trainer(*job) if contestant == "jax" else _eager_trainer(contestant, *job)
        )
    return results


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether the targets hold."""
    options = harness.parser(__doc__).parse_args(arguments)
    contestants = ["pygrad", "torch", "jax", "pygrad-numpy"]
    results = harness.compete("benchmarks.layers", contestants, _cases(options.seed), options)
    columns = {title: column for title, column in COLUMNS.items() if column[0] in results}
    ratios, rows, void = {}, [], False
    for name in results["pygrad"]:
        steps, losses = (
            {k: results[who][name][f"{way} {x}"] for k, (who, way) in columns.items()}
            for x in ("step", "loss")
        )
        if not math.isclose(min(losses.values()), max(losses.values()), rel_tol=LOSS_TOLERANCE):
            print(f"{name} is void, as the first epoch's losses differ: {losses}")
            void = True
        elif peers := [steps[k] for k, (who, _) in columns.items() if who in ("torch", "jax")]:
            ratios[name] = min(peers) / steps["pg.jit"]
        rows.append([name, *(x * 1e6 for x in steps.values()), ratios.get(name, math.nan)])
    harness.print_table(["step, µs", *columns, "jit ratio"], rows)
    return harness.judge("convolution, LSTM and GRU", ratios, 1.3, 0.8) and not void


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
