"""Training short epochs ahead must give just what one epoch at a time does."""

import numpy as np
import pytest
from sklearn.base import clone

import pygrad as pg
from pygrad import nn
from pygrad.sklearn import MLPClassifier
from pygrad.train import runner
from tests.fit_helpers import LABELS, Each, X, Y, line, same, weights


@pytest.fixture(autouse=True)
def runs_ahead(monkeypatch):
    """Lists the count of epochs in each, whatever the machine's speed."""
    counts, train = [], runner.EpochsAhead._train
    monkeypatch.setattr(runner, "SECONDS_AHEAD", 1e6)
    monkeypatch.setattr(
        runner.EpochsAhead, "_train", lambda *given: counts.append(given[1]) or train(*given)
    )
    with pg.use_backend("native"):
        yield counts


def ahead_and_plain(build, *compiled, **options):
    """Yield a model, and callbacks that leave it free to run ahead; then one whose do not."""
    for callbacks in ([], [Each(lambda *_: None)]):
        pg.manual_seed(0)
        model = pg.Model(build())
        model.compile(*compiled, **options)
        yield model, callbacks


def noisy():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 16},
        {"batch_size": 35, "shuffle": False},
        {"batch_size": 69},
        {"batch_size": 99},
        {"sample_weight": np.arange(70) % 3, "class_weight": "balanced"},
    ],
    ids=lambda options: ",".join(options),
)
def test_it_changes_nothing(options, stops, runs_ahead):
    models, histories = [], []
    for model, callbacks in ahead_and_plain(
        noisy, "adam", "cross_entropy", ["accuracy", "f1"], lr=0.01, l2=1e-3
    ):
        callbacks += [pg.callbacks.TargetLoss(0.33)] * stops
        histories.append(model.fit(X, LABELS, 150, callbacks=callbacks, verbose=0, **options))
        model.fit(X, LABELS, 1, verbose=0)  # which shows the optimizer's and the generators' state
        models.append(model)
    epochs = len(histories[0].epoch)
    assert len(runs_ahead) == 1
    assert 150 - runs_ahead[0] < epochs
    assert (epochs < 150) == stops
    assert histories[0].history == histories[1].history
    assert same(*models)


def test_divergence_is_reported_and_undone_as_usual(runs_ahead):
    models, messages = [], []
    for model, callbacks in ahead_and_plain(line, "sgd", "mse", lr=1.5):
        with pytest.raises(FloatingPointError) as caught:
            model.fit(np.ones((6, 1)), np.zeros((6, 1)), 200, 4, callbacks=callbacks, verbose=0)
        models.append(model)
        messages.append(str(caught.value))
    assert len(runs_ahead) == 1
    assert messages[0] == messages[1]
    assert same(*models)
    assert np.isfinite(weights(models[0])).all()


def test_an_interrupt_leaves_the_weights_of_the_last_reported_epoch(runs_ahead, monkeypatch):
    def interrupt(self, epoch, logs):
        if epoch == 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(pg.callbacks.TargetLoss, "on_epoch_end", interrupt)
    (ahead, _), (plain, callbacks) = ahead_and_plain(lambda: nn.MLP([4, 5, 1]), "adam", "mse")
    for model in (ahead, plain):
        model.manual_seed(1)
    with pytest.raises(KeyboardInterrupt):
        ahead.fit(X, Y, 99, callbacks=[pg.callbacks.TargetLoss(0)], verbose=0)
    plain.fit(X, Y, 21, callbacks=callbacks, verbose=0)
    assert len(runs_ahead) == 1
    assert same(ahead, plain)


@pytest.mark.parametrize(
    "options",
    [
        {"validation_split": 0.2},
        {"callbacks": [pg.callbacks.EarlyStopping("loss", 99)]},
        {"callbacks": [pg.callbacks.WeightChangeBelow(0)]},
    ],
)
def test_whatever_reads_the_weights_keeps_it_from_running_ahead(options, runs_ahead):
    model, _ = next(ahead_and_plain(lambda: nn.MLP([4, 5, 1]), "adam", "mse"))
    model.fit(X, Y, 20, verbose=0, **options)
    assert runs_ahead == []


def test_an_estimator_stops_at_the_same_weights(runs_ahead, monkeypatch):
    ahead = MLPClassifier((9,), batch_size=32, tol=3e-3, learning_rate_init=0.02, random_state=0)
    plain = clone(ahead)
    ahead.fit(X, LABELS)
    monkeypatch.setattr(runner, "SECONDS_AHEAD", 0)
    plain.fit(X, LABELS)
    assert len(runs_ahead) == 1
    assert 200 - runs_ahead[0] < ahead.n_iter_ < 200
    assert ahead.loss_curve_ == plain.loss_curve_
    assert all(map(np.array_equal, ahead.coefs_, plain.coefs_))
