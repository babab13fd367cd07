"""A large network memorises a few images with some wrong labels. Three remedies are compared."""

from typing import NamedTuple

import common
import mnist
import numpy as np
from common import Score

import pygrad as pg
from pygrad import nn

ROWS, HELD_OUT = 400, 200  # images to train on, and to validate on
WRONG = 0.3  # the fraction of labels that are replaced by random ones


class Trial(NamedTuple):
    """The defaults overfit."""

    l2: float = 0.0
    dropout: float = 0.0
    stops_early: bool = False


TRIALS = {
    "no cure": Trial(),
    "early stopping": Trial(stops_early=True),
    "l2": Trial(l2=0.01),
    "dropout": Trial(dropout=0.6),
}


def main(arguments: list[str] | None = None) -> dict[str, tuple[Score, str]]:
    """Return each trial's score, and the verdict on its curves."""
    options = common.parser(__doc__, mnist.FOLDER, epochs=100).parse_args(arguments)
    (x, y), (x_test, y_test) = mnist.load(options.path)
    random = np.random.default_rng(0)
    y = np.where(random.random(len(y)) < WRONG, random.permutation(y), y)
    held_out, rows, _ = np.split(random.permutation(len(y)), [HELD_OUT, HELD_OUT + ROWS])

    results = {}
    axes = common.panels(len(TRIALS), size=(3, 3)) if options.pictures else None
    for name, trial in TRIALS.items():
        pg.manual_seed(options.seed)
        layers = nn.MLP([x[0].size, 128, 128, 10], dropout=trial.dropout)
        model = pg.Model(nn.Sequential(nn.Flatten(), layers))
        model.compile("adam", "cross_entropy", l2=trial.l2, lr=0.002)
        history = model.fit(
            x[rows],
            y[rows],
            options.epochs,
            validation_data=(x[held_out], y[held_out]),
            callbacks=[pg.callbacks.EarlyStopping(patience=5)] if trial.stops_early else [],
            verbose=0,
        )
        if axes is not None:
            history.plot(ax=axes[len(results)]).set(title=name, yscale="linear", ylim=(0, 5))
        score = common.accuracy_score(model.predict_classes(x_test), y_test, y[rows])
        print(f"{name}\n  {score}\n  {history.diagnose()}")
        results[name] = score, history.diagnose().verdict
    if axes is not None:
        common.save_picture(axes[0], options.pictures, "overfitting")
    return results


if __name__ == "__main__":
    main()
