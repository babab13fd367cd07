"""A run that can be resumed, for the tests and for their child processes."""

import pygrad as pg
from pygrad import callbacks as cb
from pygrad import nn, optim
from pygrad.optim import lr_scheduler
from tests.fit_helpers import X, Y

EPOCHS = 30

TARGET = X[:, :1] + Y  # half of it is noise, so the network overfits


def fresh(jit="auto", schedule=lambda adam: lr_scheduler.ReduceLROnPlateau(adam, patience=1)):
    pg.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 24), nn.BatchNorm1d(24), nn.Dropout(0.2), nn.Linear(24, 1))
    model, adam = pg.Model(net), optim.Adam(net.parameters(), 0.004)
    model.compile(adam, "mse", ["mae"], jit=jit, schedule=schedule(adam))
    return model


def stateful(folder):
    folder.mkdir(exist_ok=True)
    return [
        cb.Checkpoint(folder / "last.safetensors"),
        cb.Checkpoint(folder / "best.safetensors", save_best_only=True),
        cb.EarlyStopping(patience=3, min_delta=0.01),
    ]


def fit(model, callbacks, epochs=EPOCHS, **options):
    return model.fit(X, TARGET, epochs, 8, 0.3, callbacks=callbacks, verbose=0, **options)
