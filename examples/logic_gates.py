"""AND, OR and XOR: a perceptron draws one line, and XOR needs a hidden layer."""

import common
import numpy as np
import pandas as pd
from common import Score

import pygrad as pg
from pygrad import nn

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def invented() -> pd.DataFrame:
    """Return the truth tables many times over, with noisy inputs, so that rows can be held out."""
    a, b = np.tile(CORNERS, (50, 1)).T
    noise = np.random.default_rng(0).uniform(-0.15, 0.15, (2, len(a)))
    return pd.DataFrame(
        {"a": a + noise[0], "b": b + noise[1], "AND": a & b, "OR": a | b, "XOR": a ^ b}
    )


def perceptron(x: np.ndarray, y: np.ndarray, epochs: int) -> pg.Model:
    """Run Rosenblatt's algorithm until an epoch has no mistake."""
    model = pg.Model(nn.Perceptron(2))
    model.compile("sgd", "perceptron", metrics=["accuracy"], lr=0.1)
    model.fit(x, y, epochs, batch_size=1, callbacks=[pg.callbacks.TargetAccuracy(1)], verbose=0)
    return model


def mlp(x: np.ndarray, y: np.ndarray, epochs: int) -> pg.Model:
    """Train one hidden layer by backpropagation."""
    model = pg.Model(nn.MLP([2, 8, 1], "tanh", output="sigmoid"))
    model.compile("adam", "binary_cross_entropy", lr=0.05)
    model.fit(x, y, epochs, callbacks=[pg.callbacks.TargetLoss(0.01)], verbose=0)
    return model


def main(arguments: list[str] | None = None) -> dict[str, Score]:
    """Train both networks on each gate."""
    about = "a CSV file with a header: two inputs, then a column of 0 and 1 for each gate"
    options = common.parser(__doc__, about, epochs=50).parse_args(arguments)
    pg.manual_seed(options.seed)
    table = pd.read_csv(options.path) if options.path else invented()
    test = table.sample(frac=0.25, random_state=0)
    training, gates = table.drop(test.index), table.columns[2:]
    x, x_test = training.iloc[:, :2].to_numpy(), test.iloc[:, :2].to_numpy()

    scores = {}
    axes = common.panels(len(gates), rows=2, size=(3.4, 3)) if options.pictures else None
    for kind, trained in (("perceptron", perceptron), ("MLP", mlp)):
        for gate in gates:
            name, y = f"{gate}, {kind}", training[gate].to_numpy()
            model = trained(x, y, options.epochs)
            if axes is not None:
                pg.plot.decision_boundary(model, x, y, ax=axes[len(scores)]).set_title(name)
            scores[name] = common.accuracy_score(model.predict_classes(x_test), test[gate], y)
            print(f"{name}: 00 01 10 11 give {model.predict_classes(CORNERS)}")
            print(f"  stopped by {model.history.stop_reason}; {scores[name]}")
    if axes is not None:
        common.save_picture(axes[0], options.pictures, "logic_gates")
    return scores


if __name__ == "__main__":
    main()
