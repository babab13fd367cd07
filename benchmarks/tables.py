"""`Model.for_table` on its defaults, beside HistGradientBoosting: five-fold scores and times.

The score is accuracy, or R² for a quantity. A time covers all five folds, from the raw frame to the
predictions.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from . import harness

FOLDS, MAX_SHORTFALL = 5, 0.02
#: Each table's file, its target, and the columns that give the target away.
FILES = {
    "banknote": ("banknote_authentication.csv", 4, []),
    "mpg": ("mpg.csv", "mpg", []),
    "penguins": ("penguins.csv", "species", []),
    "penguins' mass": ("penguins.csv", "body_mass_g", []),
    "sonar": ("sonar.csv", 60, []),
    "titanic": ("titanic.csv", "survived", ["alive"]),
}
BUNDLED = ["breast_cancer", "diabetes", "digits", "iris", "wine"]
QUANTITIES = {"mpg", "penguins' mass", "diabetes"}


def load(name: str, folder: str) -> tuple[Any, Any]:
    """Return a table as pandas reads it, and the name of its target."""
    import pandas as pd
    from sklearn import datasets

    if name in BUNDLED:
        return getattr(datasets, f"load_{name}")(as_frame=True).frame, "target"
    file, target, leaks = FILES[name]
    header = 0 if isinstance(target, str) else None
    table = pd.read_csv(Path(folder, "tabular", file), header=header)
    return table.drop(columns=leaks).dropna(subset=[target]), target


def _pygrad(training: Any, test: Any, target: Any, is_quantity: bool) -> Any:
    import pygrad as pg

    model = pg.Model.for_table(
        training, target, task="regression" if is_quantity else "classification"
    )
    model.fit(training, verbose=0)
    return model.predict(test)


def _boosting(training: Any, test: Any, target: Any, is_quantity: bool) -> Any:
    from sklearn import ensemble

    x, x_test = (part.drop(columns=target) for part in (training, test))
    for name in x.select_dtypes(exclude=["number", "bool"]):
        # It takes text only as a category of at most 255 values.
        known = x[name].value_counts().index[:255]
        for part in (x, x_test):
            part[name] = part[name].astype("category").cat.set_categories(known)
    kind = "Regressor" if is_quantity else "Classifier"
    model = getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0)
    return model.fit(x, training[target]).predict(x_test)


def measure(contestant: str, case: list[Any]) -> dict[str, float]:
    """Return the mean score over the folds, and their total time."""
    from sklearn.metrics import accuracy_score, r2_score
    from sklearn.model_selection import KFold

    import pygrad as pg

    (table, target), is_quantity = load(*case), case[0] in QUANTITIES
    predict = _pygrad if contestant == "pygrad" else _boosting
    folds = [
        (table.iloc[training], table.iloc[test])
        for training, test in KFold(FOLDS, shuffle=True, random_state=0).split(table)
    ]
    predict(folds[0][0][::10], folds[0][1], target, is_quantity)  # for its imports
    pg.manual_seed(0)
    start = time.perf_counter()
    predictions = [predict(*fold, target, is_quantity) for fold in folds]
    seconds = time.perf_counter() - start
    score = r2_score if is_quantity else accuracy_score
    scores = [score(test[target], found) for (_, test), found in zip(folds, predictions)]
    return {"seconds": seconds, "score": float(np.mean(scores))}


def main(arguments: list[str]) -> bool:
    """Print the scores and times, and return whether pygrad is close and quicker on each table."""
    parser = harness.parser(__doc__)
    parser.add_argument("--data", default="", help="a folder laid out as docs/examples.md says")
    options = parser.parse_args(arguments)
    cases = {name: (name, options.data) for name in [*(FILES if options.data else ()), *BUNDLED]}
    results = harness.compete("benchmarks.tables", ["pygrad", "sklearn"], cases, options)
    rows, holds = [], True
    for name, ours in results["pygrad"].items():
        theirs = results["sklearn"][name]
        scores = [f"{x['score']:.3f}" for x in (ours, theirs)]
        rows.append([name, *scores, *(x["seconds"] * 1e3 for x in (ours, theirs))])
        is_close = ours["score"] >= theirs["score"] - MAX_SHORTFALL
        holds &= is_close and ours["seconds"] < theirs["seconds"]
    harness.print_table(["", "pygrad", "boosting", "pygrad, ms", "boosting, ms"], rows)
    return holds


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
