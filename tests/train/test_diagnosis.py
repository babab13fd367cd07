"""The baseline is the best constant's loss under any loss, and the verdict allows for noise."""

import pickle

import numpy as np
import pytest
from scipy.optimize import minimize

import pygrad as pg
from pygrad import nn
from pygrad.callbacks import EarlyStopping
from pygrad.nn import functional as F
from pygrad.train import history as history_module

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 5, 2))
VALUES = 1000 + 50 * RNG.exponential(size=(90, 5, 2))
LABELS = RNG.choice(3, (90, 5), p=[0.6, 0.3, 0.1])
BITS = (LABELS[:, :2] > 0) * 1.0
WEIGHTS, LENGTHS = RNG.exponential(size=90) * (1 + LABELS[:, 0]), RNG.integers(1, 6, 90)


def pinball(output, y):
    return pg.maximum(0.9 * (y - output), 0.1 * (output - y))


def poisson(output, y):
    return (output.exp() - y * output).mean()


def likelihood(output, y):
    return -(y * output.log()).sum(-1).mean()


#: The loss, the last activation, the outputs, the targets, and other arguments of fit.
CASES = {
    "mae": ("mae", None, 2, VALUES[:, 0], {}),
    "huber": (nn.HuberLoss(delta=20), None, 2, VALUES[:, 0], {}),
    "half_sse": ("half_sse", None, 2, VALUES[:, 0], {}),
    "summed": (nn.L1Loss(reduction="sum"), None, 2, VALUES[:, 0], {}),
    "weighted mae": ("mae", None, 2, VALUES[:, 0], {"sample_weight": WEIGHTS}),
    "padded mae": ("mae", None, 2, VALUES, {"lengths": LENGTHS}),
    "pos_weight": (nn.BCEWithLogitsLoss(pos_weight=[3.0, 0.5]), None, 2, BITS, {}),
    "bce": (nn.BCELoss(), "sigmoid", 2, BITS, {"sample_weight": WEIGHTS}),
    "one-hot": (nn.CrossEntropyLoss([1.0, 2, 5]), None, 3, np.eye(3)[LABELS[:, 0]], {}),
    "smoothed": (nn.CrossEntropyLoss([1.0, 2, 5], label_smoothing=0.2), None, 3, LABELS[:, 0], {}),
    "weighted labels": ("cross_entropy", None, 3, LABELS[:, 0], {"sample_weight": WEIGHTS}),
    "class_weight": ("cross_entropy", None, 3, LABELS[:, 0], {"class_weight": {2: 9}}),
    "padded labels": ("cross_entropy", "softmax", 3, LABELS, {"lengths": LENGTHS}),
    "summed labels": (nn.CrossEntropyLoss(reduction="sum"), None, 3, LABELS, {"lengths": LENGTHS}),
    "ignored": (nn.NLLLoss(ignore_index=1), "log_softmax", 3, LABELS[:, 0], {}),
    "own": (pinball, None, 2, VALUES[:, 0], {}),
    "own, padded": (pinball, None, 2, VALUES, {"lengths": LENGTHS, "sample_weight": WEIGHTS}),
    "own sum": (lambda a, b: abs(a - b).sum(), None, 2, VALUES[:, 0], {}),
    "own, negative": (poisson, None, 2, VALUES[:, 0] / 100, {}),
    "own of labels": (lambda a, b: F.cross_entropy(a, b), None, 3, LABELS[:, 0], {}),
    "own of a softmax": (likelihood, "softmax", 3, np.eye(3)[LABELS[:, 0]], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_baseline_is_the_least_loss_that_fit_reports_for_a_constant(case, backend):
    loss, output, width, y, options = CASES[case]
    model = pg.Model(nn.MLP([2, width], output=output).astype("float64"))
    model.compile("sgd", loss, lr=0, jit=False)
    weight, bias = model.network.parameters()
    nn.init.zeros_(weight)

    def fit(constant):
        bias.data = constant
        x = X if "lengths" in options else X[:, 0]
        return model.fit(x, y, batch_size=45, verbose=0, **options)

    scale = 1100 if y.max() > 1000 else 1
    best = minimize(
        lambda c: fit(c * scale).history["loss"][0],
        np.ones(width),
        options={"eps": 1e-4, "gtol": 1e-3},
    )
    assert fit(np.zeros(width)).baseline == pytest.approx(best.fun, rel=1e-3)


def test_a_model_that_is_worse_than_a_constant_is_not_good(backend):
    model = pg.Model(nn.Linear(2, 2))
    model.compile("sgd", "mae", lr=30)
    history = model.fit(X[:, 0], VALUES[:, 0], 20, verbose=0)
    assert history.baseline < history.history["loss"][-1] < history.history["loss"][0] / 2
    assert history.diagnose().verdict == "underfitting"


def test_a_sample_of_many_rows_does_not_fall_in_step_with_them(backend):
    model, y = pg.Model(nn.Linear(1, 2)), np.arange(2**16 - 2) % 2
    model.compile("sgd", "cross_entropy")
    history = model.fit(np.zeros((len(y), 1)), y, batch_size=2**13, verbose=0)
    assert history.baseline == pytest.approx(np.log(2), rel=1e-3)


@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_a_sorted_stream_has_a_baseline(one_at_a_time, backend):
    class Watcher(pg.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            pass

    model, y = pg.Model(nn.Linear(1, 1)), np.arange(800.0).reshape(100, 8, 1)
    model.compile("sgd", "mae")
    history = model.fit(zip(0 * y, y), callbacks=[Watcher()] * one_at_a_time, verbose=0)
    assert history.baseline == pytest.approx(200, rel=0.02)


def test_fit_leaves_the_search_until_it_is_asked_for(monkeypatch):
    searches, search = [], history_module.reference_losses
    monkeypatch.setattr(
        history_module, "reference_losses", lambda x: searches.append(1) or search(x)
    )
    model, y = pg.Model(nn.Linear(2, 1)), np.arange(90, dtype=np.float32)
    model.compile("sgd", lambda a, b: abs(a - b).mean())
    history = model.fit(X[:, 0], y, verbose=0)
    assert not searches
    y[:] = 0
    assert pickle.loads(pickle.dumps(history)).baseline == history.baseline == pytest.approx(22.5)
    assert len(searches) == 1


def table(noise, rows=900):
    """With a noise of 1, the best accuracy is about 0.8, as for the Titanic's passengers."""
    x = np.random.default_rng(1).normal(size=(rows, 8))
    return x, 1.6 * x[:, 0] + x[:, 1] + noise * np.random.default_rng(2).logistic(size=rows) > 0.5


def diagnosis(
    data, hidden, epochs, *callbacks, dropout=0.0, loss="binary_cross_entropy", **options
):
    model = pg.Model(nn.MLP([8, *hidden, 1], dropout=dropout))
    model.compile("adam", loss, **{"lr": 0.01} | options)
    return model.fit(*data, epochs, validation_split=0.3, callbacks=callbacks, verbose=0).diagnose()


@pytest.mark.parametrize("restores", [True, False])
def test_noisy_labels_that_stopped_early_are_a_good_fit(restores, backend):
    stopping = EarlyStopping(patience=3, restore_best_weights=restores)
    verdict, explanation = diagnosis(table(1), [8], 200, stopping)
    assert (verdict, "epochs" in explanation) == ("good", False)


def test_the_epoch_that_was_restored_is_judged():
    assert diagnosis(table(1), [64, 64], 60).verdict == "overfitting"
    assert diagnosis(table(1), [64, 64], 60, EarlyStopping(patience=99)).verdict == "good"


@pytest.mark.parametrize(
    ("noise", "epochs", "options", "verdict", "words"),
    [
        (1, 40, {}, "good", "constant output"),
        (0, 40, {}, "good", "constant output"),
        (0, 3, {"lr": 0.002}, "underfitting", "more epochs"),
        (0, 60, {"l2": 0.1}, "underfitting", "less l2"),
        (99, 40, {"lr": 0.002}, "underfitting", "Try a larger network"),
    ],
)
def test_verdicts(noise, epochs, options, verdict, words):
    found = diagnosis(table(noise), [4], epochs, **options)
    assert (found.verdict, words in found.explanation) == (verdict, True), found


def test_advice_leaves_out_what_was_used():
    data = table(1, 100)
    assert "Try EarlyStopping, l2, dropout, a" in diagnosis(data, [64], 150).explanation
    stopping = EarlyStopping(patience=150, restore_best_weights=False)
    found = diagnosis(data, [64], 150, stopping, dropout=0.05, l2=1e-6)
    assert found.explanation.endswith("Try a smaller network or more data.")


def test_a_loss_with_a_large_offset_is_judged_from_its_floor():
    x, _ = table(0)
    data = x, np.random.default_rng(0).poisson(np.exp(2 + x[:, :1] / 3))
    assert diagnosis(data, [], 60, loss=poisson, lr=0.03).verdict == "good"
    assert diagnosis(data, [], 2, loss=poisson).verdict == "underfitting"


@pytest.mark.parametrize("metrics", [[], ["accuracy"]])
@pytest.mark.parametrize(("y", "verdict"), [([0, 0, 0, 1], "good"), ([0, 1, 1, 0], "underfitting")])
def test_a_perceptron_is_good_for_and_but_not_for_xor(y, verdict, metrics, backend):
    model = pg.Model(nn.Perceptron(2))
    model.compile("sgd", "perceptron", metrics, lr=1)
    history = model.fit([[0, 0], [0, 1], [1, 0], [1, 1]], y, 30, 1, verbose=0)
    assert history.diagnose().verdict == verdict


def test_a_perceptron_that_seldom_errs_is_judged_by_its_accuracy():
    model = pg.Model(nn.Perceptron(8))
    model.compile("sgd", "perceptron", ["accuracy"])
    found = model.fit(*table(0.1), 20, validation_split=0.3, verbose=0).diagnose()
    assert (found.verdict, "error rate" in found.explanation) == ("good", True)
