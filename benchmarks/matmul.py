"""`a @ b` on Tensors against NumPy's OpenBLAS, in every transposition and both dtypes."""

import itertools
import sys
from typing import Any

import numpy as np

from . import harness

SQUARES = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 3, 25, 100, 333, 1000]
OBLONGS = [  # rows, depth, columns
    (1, 784, 128), (1, 2048, 2048), (2048, 2048, 1), (32, 784, 128), (256, 128, 10),
    (128, 2048, 65), (2048, 16, 2048), (2048, 1, 512), (7, 1500, 900), (16, 2048, 16),
]  # fmt: skip


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Time one product. A transposed operand is a view, made beforehand."""
    (rows, depth, cols), turns, dtype = case
    make, random = harness.array_maker(contestant), np.random.default_rng(0)
    a, b = (
        make(random.random(shape[::-1], dtype)).T
        if turn == "T"
        else make(random.random(shape, dtype))
        for shape, turn in zip([(rows, depth), (depth, cols)], turns)
    )
    return {"seconds": harness.best_seconds("a @ b", {"a": a, "b": b})}


def main(arguments: list[str]) -> bool:
    """Print the sweep, and return whether the target holds."""
    options = harness.parser(__doc__).parse_args(arguments)
    shapes = [(n, n, n) for n in SQUARES] + OBLONGS
    if options.seed is not None:
        shapes = (
            (2 ** np.random.default_rng(options.seed).uniform(0, 11, (24, 3))).astype(int).tolist()
        )
    cases = {
        f"{'x'.join(map(str, shape))} {turns} {dtype}": [shape, turns, dtype]
        for shape, dtype, turns in itertools.product(
            shapes, ["float32", "float64"], ["NN", "NT", "TN", "TT"]
        )
    }
    results = harness.compete(
        "benchmarks.matmul", ["pygrad", "numpy", "pygrad-numpy"], cases, options
    )
    return harness.judge("matmul", harness.report_sweep(results, lambda _: ["numpy"]), 1.3, 0.9)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
