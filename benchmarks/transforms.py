"""Jitted derivatives with NumPy arrays in and out, as SciPy calls them, beside two JAX releases.

Each function is written once over `xp`, which is NumPy for pygrad and `jax.numpy` for JAX. It takes
`draw(*shape)` for normal values, and its sizes, and returns f and the arguments of f.
"""

import importlib
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from . import harness

PEERS = ["jax", "jax-0.4.31"]
Problem = tuple[Callable[..., Any], tuple[Any, ...]]


def rosenbrock(xp: Any, draw: Any, n: int) -> Problem:
    """A curved valley."""
    return lambda x: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), (draw(n),)


def logistic(xp: Any, draw: Any, rows: int, columns: int) -> Problem:
    """The loss of logistic regression, of one row or of many."""

    def loss(w: Any, x: Any, y: Any) -> Any:
        return xp.sum(xp.log1p(xp.exp(-y * (x @ w)))) + 0.01 * (w @ w)

    return loss, (draw(columns) / columns, draw(rows, columns), np.sign(draw(rows)))


def network(xp: Any, draw: Any, rows: int, inputs: int, hidden: int) -> Problem:
    """The cross-entropy of a tanh network with ten classes, whose parameters are in a dict."""

    def loss(p: Any, x: Any, y: Any) -> Any:
        scores = xp.tanh(x @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"]
        return xp.sum(xp.log(xp.sum(xp.exp(scores), axis=-1))) - xp.sum(scores * y)

    shapes = {"b1": (hidden,), "b2": (10,), "w1": (inputs, hidden), "w2": (hidden, 10)}
    p = {name: draw(*shape) / 8 for name, shape in shapes.items()}
    return loss, (p, draw(rows, inputs), np.eye(10)[draw(rows, 10).argmax(1)])


def wave(xp: Any, draw: Any, points: int) -> Problem:
    """The residuals of a damped wave in four parameters."""

    def residuals(p: Any, t: Any, y: Any) -> Any:
        return p[0] * xp.exp(-p[1] * t) * xp.cos(p[2] * t + p[3]) - y

    return residuals, (np.array([2, 0.3, 1.5, 0.4]), np.linspace(0, 10, points), draw(points))


def peaks(xp: Any, draw: Any, points: int, count: int) -> Problem:
    """The residuals of a sum of Gaussian peaks. The function closes over its data."""
    t, y = np.linspace(-3, 3, points)[:, None], draw(points)

    def residuals(p: Any) -> Any:
        height, place, width = p.reshape(3, count)
        return xp.sum(height * xp.exp(-(((t - place) / width) ** 2)), axis=1) - y

    return residuals, (1 + abs(draw(3 * count)),)


def broyden(xp: Any, draw: Any, n: int) -> Problem:
    """A tridiagonal system of equations."""
    return lambda x: (3 - 2 * x) * x - xp.roll(x, 1) - 2 * xp.roll(x, -1) + 1, (draw(n),)


def atoms(xp: Any, draw: Any, count: int) -> Problem:
    """The Lennard-Jones energy of a cluster."""

    def energy(x: Any, itself: Any) -> Any:
        inverse_sixth = 1 / (xp.sum((x[:, None] - x) ** 2, axis=-1) + itself) ** 3
        return 2 * xp.sum(inverse_sixth * (inverse_sixth - 1))

    return energy, (3 * draw(count, 3), np.eye(count))


def potential(xp: Any, draw: Any, points: int) -> Problem:
    """A function of a point in the plane and a weight, whose gradients make a field."""

    def height(w: Any, z: Any) -> Any:
        return w[0] * xp.sin(z[0] * z[1]) + w[1] * xp.exp(-xp.sum(z**2)) + w[2] * z[0] ** 2

    return height, (draw(3), draw(points, 2))


#: Each transform's problems, with their sizes.
CASES: dict[str, list[tuple[Any, ...]]] = {
    "value_and_grad": [
        (rosenbrock, 10), (rosenbrock, 100_000), (logistic, 200, 10), (logistic, 20_000, 50),
        (network, 32, 16, 16), (network, 512, 64, 128), (atoms, 13), (atoms, 300),
    ],
    "jacfwd": [
        (wave, 50), (wave, 2000), (wave, 100_000), (peaks, 500, 4), (broyden, 10), (broyden, 500),
    ],
    "hessian": [
        (rosenbrock, 10), (rosenbrock, 300), (logistic, 200, 10), (logistic, 5000, 50), (atoms, 13),
    ],
    "vmap(grad)": [
        (logistic, 32, 10), (logistic, 20_000, 50), (network, 32, 16, 16), (network, 128, 64, 64),
        (potential, 100), (potential, 100_000),
    ],
}  # fmt: skip
PROBLEMS = {case[0].__name__: case[0] for cases in CASES.values() for case in cases}


def _leaves(tree: Any) -> list[np.ndarray]:
    if isinstance(tree, dict | tuple):
        items = [tree[key] for key in sorted(tree)] if isinstance(tree, dict) else tree
        return [x for item in items for x in _leaves(item)]
    return [tree]


def prepared(contestant: str, transform: str, name: str, sizes: list[int]) -> Problem:
    """Return the transformed function, which gives NumPy values, and its arguments."""
    if contestant.startswith("jax"):
        import jax as library
        import jax.numpy as xp

        library.config.update("jax_enable_x64", True)
    else:
        import pygrad as library

        xp = np
    generator = np.random.default_rng(0)
    f, args = PROBLEMS[name](xp, lambda *shape: generator.normal(size=shape), *sizes)
    if transform == "vmap(grad)":
        f = library.vmap(library.grad(f), (None, *[0] * (len(args) - 1)))
    else:
        f = getattr(library, transform)(f)
    if not contestant.startswith("jax"):
        return f if contestant == "pygrad-eager" else library.jit(f), args
    jitted, to_numpy = library.jit(f), np.asarray
    if len(_leaves(jitted(*args))) == 1:
        return lambda *args: to_numpy(jitted(*args)), args
    return lambda *args: library.tree.map(to_numpy, jitted(*args)), args


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the time of the first calls and of a later one, and a checksum of the result."""
    importlib.import_module("jax" if contestant.startswith("jax") else "pygrad")
    start = time.perf_counter()
    f, args = prepared(contestant, *case)
    result = [f(*args) for _ in range(4)][-1]
    first_calls = time.perf_counter() - start
    seconds = harness.best_seconds("f(*args)", {"f": f, "args": args}, 0.1)
    checksum = sum(float(abs(x).ravel() @ np.linspace(1, 2, x.size)) for x in _leaves(result))
    return {"seconds": seconds, "first calls": first_calls, "checksum": checksum}


def _cases(seed: int | None) -> dict[str, list[Any]]:
    """With a seed, each size is from half to one and a half times the usual one."""
    factor, cases = np.random.default_rng(seed).uniform, {}
    for transform, problems in CASES.items():
        for problem, *sizes in problems:
            sizes = [n if seed is None else max(2, round(n * factor(0.5, 1.5))) for n in sizes]
            title = f"{transform} {problem.__name__} {'x'.join(map(str, sizes))}"
            cases[title] = [transform, problem.__name__, sizes]
    return cases


def main(arguments: list[str]) -> bool:
    """Print the times, and return whether the target holds."""
    options = harness.parser(__doc__).parse_args(arguments)
    contestants = ["pygrad", "pygrad-eager", *PEERS]
    results = harness.compete("benchmarks.transforms", contestants, _cases(options.seed), options)
    agree, first_calls = True, []
    for name in results["pygrad"]:
        sums = [each[name]["checksum"] for each in results.values()]
        if not math.isclose(min(sums), max(sums), rel_tol=1e-9):
            print(f"{name} is void, as the results differ: {sums}")
            agree = False
        first_calls.append([name, *(each[name]["first calls"] * 1e3 for each in results.values())])
    harness.print_table(["first 4 calls, ms", *results], first_calls)
    ratios = harness.report_sweep(results, lambda _: PEERS)
    return harness.judge("jitted transforms", ratios, 2, 0.8) and agree


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
