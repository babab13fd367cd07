"""MNIST's test accuracy after training with bfloat16 products, beside float32's."""

import argparse
import statistics
import sys
from pathlib import Path
from typing import Any

import pygrad as pg

from . import harness

SIZES, EPOCHS, BATCH = [784, 128, 128, 10], 10, 256
MAX_LOSS_OF_POINTS = 0.2


def accuracy(seed: int, training: Any, test: Any) -> float:
    """Train one network, and return its percentage of right answers."""
    pg.manual_seed(seed)
    model = pg.Model(pg.nn.MLP(SIZES))
    model.compile("adam", "cross_entropy", metrics=["accuracy"])
    model.fit(*training, EPOCHS, BATCH, verbose=0)
    return 100 * model.evaluate(*test)["accuracy"]


def main(arguments: list[str]) -> bool:
    """Print the accuracies, and return whether bfloat16 loses little enough."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder laid out as docs/examples.md says")
    parser.add_argument("--seeds", type=int, default=8)
    options = parser.parse_args(arguments)
    data = [
        (x.reshape(len(x), -1).astype("float32") / 255, y)
        for x, y in pg.datasets.load_mnist(Path(options.data, "mnist"))
    ]
    pg.show_config()
    rows: list[list[Any]] = []
    for name in ("highest", "bfloat16"):
        with pg.set_matmul_precision(name):
            scores = [accuracy(seed, *data) for seed in range(options.seeds)]
        rows.append([name, statistics.fmean(scores), statistics.stdev(scores)])
    cells = [[name, f"{mean:.2f} ± {spread:.2f}"] for name, mean, spread in rows]
    harness.print_table(["precision", "accuracy, %"], cells)
    return bool(rows[0][1] - rows[1][1] <= MAX_LOSS_OF_POINTS)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
