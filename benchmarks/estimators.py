"""The estimators' fit on their defaults, beside scikit-learn's own, with held-out scores."""

import importlib
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from . import harness

SEEDS = 5
MNIST_SEEDS, MNIST_EPOCHS = 2, 5
TABLES = {
    "penguins": ("penguins.csv", "species", []),
    "titanic": ("titanic.csv", "survived", ["alive", "deck"]),
    "mpg": ("mpg.csv", "mpg", ["name"]),
    "sonar": ("sonar.csv", 60, []),
    "banknote": ("banknote_authentication.csv", 4, []),
}
TARGETS = {"MLP": (5, 1), "Perceptron": (2, 1)}


def _data(name: str, folder: str) -> list[Any]:
    import pandas as pd
    from sklearn.model_selection import train_test_split

    import pygrad as pg

    if name in ("digits", "mnist"):
        load = (
            pg.datasets.load_digits
            if name == "digits"
            else lambda: pg.datasets.load_mnist(Path(folder, name))
        )
        (x, y), (x_test, y_test) = load()
        return [*(v.reshape(len(v), -1) / float(x.max()) for v in (x, x_test)), y, y_test]
    file, target, unused = TABLES[name]
    table = pd.read_csv(
        Path(folder, "tabular", file), header=0 if isinstance(target, str) else None
    )
    table = table.drop(columns=unused).dropna()
    x = pd.get_dummies(table.drop(columns=target)).to_numpy(float)
    x, x_test, y, y_test = train_test_split(x, table[target].to_numpy(), random_state=0)
    return [*((v - x.mean(0)) / np.where(x.std(0), x.std(0), 1) for v in (x, x_test)), y, y_test]


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the mean time of a fit over some seeds, and the mean and spread of its score."""
    kind, name, folder = case
    home = "sklearn.linear_model" if kind == "Perceptron" else "sklearn.neural_network"
    make = getattr(
        importlib.import_module(home if contestant == "sklearn" else "pygrad.sklearn"), kind
    )
    x, x_test, y, y_test = _data(name, folder)
    options = {"max_iter": MNIST_EPOCHS} if name == "mnist" else {}
    warnings.simplefilter("ignore")
    make(max_iter=5).fit(x[:300], y[:300])  # for its imports
    times, scores = [], []
    for seed in range(MNIST_SEEDS if name == "mnist" else SEEDS):
        start = time.perf_counter()
        estimator = make(random_state=seed, **options).fit(x, y)
        times.append(time.perf_counter() - start)
        scores.append(estimator.score(x_test, y_test))
    return {
        "seconds": statistics.fmean(times),
        "score": statistics.fmean(scores),
        "spread": statistics.stdev(scores),
    }


def main(arguments: list[str]) -> bool:
    """Print the times and scores, and return whether the targets hold."""
    parser = harness.parser(__doc__)
    parser.add_argument("--data", default="", help="a folder laid out as docs/examples.md says")
    options = parser.parse_args(arguments)
    cases = {
        f"{kind}, {name}": (kind, name, options.data)
        for name in (["digits", "mnist", *TABLES] if options.data else ["digits"])
        for kind in (["MLPRegressor"] if name == "mpg" else ["MLPClassifier", "Perceptron"])
    }
    results = harness.compete(
        "benchmarks.estimators", ["pygrad", "sklearn", "pygrad-numpy"], cases, options
    )
    ratios, rows = {}, []
    for name in sorted(results["pygrad"]):
        found = [each[name] for each in results.values()]
        if "sklearn" in results:
            ratios[name] = found[1]["seconds"] / found[0]["seconds"]
        scores = [f"{x['score']:.3f} ± {x['spread']:.3f}" for x in found[:2]]
        rows.append([name, *(x["seconds"] * 1e3 for x in found), ratios.get(name, np.nan), *scores])
    harness.print_table(["ms", *results, "ratio", *[f"{x}'s score" for x in results][:2]], rows)
    held = [
        harness.judge(kind, {k: x for k, x in ratios.items() if k.startswith(kind)}, *targets)
        for kind, targets in TARGETS.items()
    ]
    return all(held)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
