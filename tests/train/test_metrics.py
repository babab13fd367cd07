"""The table of named metrics."""

from functools import partial

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.metrics import METRICS, Metric
from tests.fit_helpers import LABELS, X, Y


def test_one_row_adds_a_metric(monkeypatch, tmp_path):
    bias = Metric(
        "outputs",
        lambda p: {"bias": (p.predicted - p.y).sum(), "bias count": p.y.size},
        lambda sums: sums["bias"] / sums["bias count"],
        higher_is_better=False,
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


@pytest.mark.parametrize(("higher_is_better", "best_epoch"), [(True, 5), (False, 0)])
@pytest.mark.parametrize("monitor", ["hits", "val_hits"])
def test_its_row_says_which_way_a_metric_is_better(
    monitor, higher_is_better, best_epoch, monkeypatch
):
    hits = METRICS["r2"]._replace(higher_is_better=higher_is_better)
    monkeypatch.setitem(METRICS, "hits", hits)
    model, stop = pg.Model(nn.Linear(4, 1)), pg.callbacks.EarlyStopping(monitor, patience=2)
    model.compile("sgd", "mse", ["hits"])
    model.fit(X, X[:, 0], 6, validation_data=(X, X[:, 0]), callbacks=[stop], verbose=0)
    assert stop.best_epoch == best_epoch
    schedule = pg.optim.lr_scheduler.ReduceLROnPlateau(model.optimizer, monitor=monitor)
    assert schedule.mode == ("max" if higher_is_better else "min")


@pytest.mark.parametrize(
    ("name", "reads", "others"),
    [("values", "outputs", ["mae"]), ("values", "decisions", ["mae"]), ("errors", "outputs", [])],
)
def test_two_sums_of_one_name_are_refused(name, reads, others, monkeypatch):
    count = Metric(reads, lambda p: {name: len(p.y)}, lambda sums: sums[name], True)
    monkeypatch.setitem(METRICS, "count", count)
    model = pg.Model(nn.Linear(4, 1))
    model.compile("sgd", "mse", ["count", *others])
    with pytest.raises(ValueError, match=f"different sums named '{name}'"):
        model.evaluate(X, Y > 0)


@pytest.mark.parametrize(
    "name", ["loss", "val_loss", "val_mae", "learning_rate", "gradient_norm", "weight_change"]
)
def test_a_metric_cannot_take_a_name_that_the_logs_use(name):
    with pytest.raises(ValueError, match=f"cannot be named '{name}'"):
        pg.Model(nn.Linear(4, 1)).compile("sgd", "mse", {name: "mse", "mae": "mae"})


@pytest.mark.parametrize("name", ["accuracy", "f1"])
def test_a_metric_without_options_may_be_a_partial_or_a_dict(name):
    model, scores = pg.Model(nn.Linear(4, 3)), []
    for metric in (name, partial(getattr(pg.metrics, name)), {"name": name}):
        model.compile("sgd", "cross_entropy", [metric])
        scores.append(model.evaluate(X, LABELS)[name])
    assert len(set(scores)) == 1


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ({"name": "f1", "avg": "macro"}, "'f1' takes average and pos_label, not 'avg'"),
        (partial(pg.metrics.f1, avg="macro"), "'f1' takes average and pos_label, not 'avg'"),
        (partial(pg.metrics.accuracy, average="macro"), "'accuracy' takes no options"),
        (partial(pg.metrics.confusion_matrix), "not functools.partial"),
        ({"average": "macro"}, "not {'average': 'macro'}"),
    ],
)
def test_a_bad_metric_is_refused_as_it_was_written(metric, message):
    with pytest.raises(ValueError, match=message):
        pg.Model(nn.Linear(4, 3)).compile("sgd", "cross_entropy", [metric])
