"""Elementwise ops, reductions and softmax on float32, against NumPy and PyTorch."""

import math
import sys
from typing import Any

import numpy as np

from . import harness

SHAPES = [(2, 5), (10, 10), (25, 40), (100, 100), (250, 400), (1000, 1000), (2500, 4000)]
NUMPY_COUNTS_FROM = 10_000  # values; below, NumPy wins by recording no graph
#: How pygrad and PyTorch spell each op, and how NumPy does where that differs.
OPS = {
    "add": ("x + y", None),
    "scale": ("x * 2.5", None),
    "add row": ("x + row", None),
    "divide": ("x / y", None),
    "compare": ("x > y", None),
    "sqrt": ("x.sqrt()", "np.sqrt(x)"),
    "exp": ("x.exp()", "np.exp(x)"),
    "log": ("x.log()", "np.log(x)"),
    "sin": ("x.sin()", "np.sin(x)"),
    "tanh": ("x.tanh()", "np.tanh(x)"),
    "sigmoid": ("x.sigmoid()", "1 / (1 + np.exp(-x))"),
    "relu": ("x.relu()", "np.maximum(x, 0)"),
    "sum": ("x.sum()", None),
    "sum columns": ("x.sum(0)", None),
    "mean rows": ("x.mean(1)", None),
    "max": ("x.max()", None),
    "softmax": ("x.softmax(1)", "e = np.exp(x - x.max(1)[:, None]); e /= e.sum(1)[:, None]"),
    "log_softmax": (
        "x.log_softmax(1)",
        "e = x - x.max(1)[:, None]; e -= np.log(np.exp(e).sum(1))[:, None]",
    ),
}


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Time one op, making its result each time."""
    name, shape = case
    make, random = harness.array_maker(contestant), np.random.default_rng(0)
    x, y, row = (make(random.random(s, "float32") * 3 + 0.1) for s in (shape, shape, shape[1]))
    statement = (contestant == "numpy" and OPS[name][1]) or OPS[name][0]
    return {"seconds": harness.best_seconds(statement, {"x": x, "y": y, "row": row, "np": np})}


def main(arguments: list[str]) -> bool:
    """Print the sweep, and return whether the target holds."""
    options = harness.parser(__doc__).parse_args(arguments)
    shapes = SHAPES
    if options.seed is not None:
        random = np.random.default_rng(options.seed)
        sizes, splits = 10 ** random.uniform(1, 7, 10), random.random(10)
        shapes = [(round(n**split), round(n ** (1 - split))) for n, split in zip(sizes, splits)]
    cases = {f"{name} {r}x{c}": [name, (r, c)] for name in OPS for r, c in shapes}
    contestants = ["pygrad", "numpy", "torch", "pygrad-numpy"]
    results = harness.compete("benchmarks.elementwise", contestants, cases, options)

    def peers_of(name: str) -> list[str]:
        return ["torch", "numpy"] if math.prod(cases[name][1]) >= NUMPY_COUNTS_FROM else ["torch"]

    return harness.judge("elementwise", harness.report_sweep(results, peers_of), 1.3, 0.8)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
