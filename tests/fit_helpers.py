import numpy as np

import pygrad as pg
from pygrad import nn
from tests.helpers import normal

X, Y = normal(70, 4, dtype="float32"), normal(70, 1, dtype="float32", seed=1)
LABELS = X[:, :3].argmax(1)
NAMES = np.array(["cat", "ant", "dog"])[LABELS]
BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def weights(model):
    return np.concatenate([x.ravel() for x in model.network.state_dict().values()])


def same(a, b):
    return np.array_equal(weights(a), weights(b))


def line(slope=1.0, bias=False):
    """Returns slope * x."""
    layer = nn.Linear(1, 1, bias=bias)
    layer.load_state_dict({"weight": [[slope]]} | ({"bias": [0.0]} if bias else {}))
    return layer


class Each(pg.callbacks.Callback):
    """Calls a function of (model, epoch, logs) after each epoch."""

    def __init__(self, function):
        self.function = function

    def on_epoch_end(self, epoch, logs):
        self.function(self.model, epoch, logs)


class Spy(nn.Module):
    """Notes the first column of what it sees, by mode."""

    def __init__(self):
        self.layer = nn.Linear(1, 1)
        self.seen = {True: [], False: []}

    def forward(self, x):
        self.seen[self.training] += x[:, 0].tolist()
        return self.layer(x)


class Reused:
    """Batches of some sizes, all in one buffer."""

    def __init__(self, y, *sizes):
        self.y, self.ends = y, np.cumsum([0, *sizes])

    def __iter__(self):
        buffer = np.empty_like(X)
        for start, stop in zip(self.ends, self.ends[1:]):
            buffer[: stop - start] = X[start:stop]
            yield buffer[: stop - start], self.y[start:stop]
