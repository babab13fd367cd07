"""The table of named metrics."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.train.metrics import METRICS, Metric
from tests.fit_helpers import X, Y


def test_one_row_adds_a_metric(monkeypatch, tmp_path):
    bias = Metric(
        "outputs",
        lambda p: {"bias": (p.predicted - p.y).sum(), "bias count": p.y.size},
        lambda sums: sums["bias"] / sums["bias count"],
    )
    monkeypatch.setitem(METRICS, "bias", bias)
    model = pg.Model(nn.Linear(4, 1))
    model.compile("sgd", "mse", ["bias", "mae"])
    history = model.fit(X, Y, validation_data=(X, Y), verbose=0)
    errors = model.predict(X) - Y
    assert history.history["val_bias"] == [pytest.approx(errors.mean(), abs=1e-6)]
    assert history.history["val_mae"] == [pytest.approx(np.abs(errors).mean(), abs=1e-6)]
    model.save(path := tmp_path / "model.safetensors")
    assert pg.load_model(path).evaluate(X, Y, 16)["bias"] == pytest.approx(errors.mean(), abs=1e-6)
