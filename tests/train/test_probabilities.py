"""`predict_proba` and the metric "auc"."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import pygrad as pg
from pygrad import nn
from pygrad.metrics import auc
from pygrad.nn import functional as F
from tests.fit_helpers import LABELS, NAMES, X, Y


@pytest.mark.parametrize(
    ("last", "loss", "y"),
    [
        (nn.Identity(), "cross_entropy", NAMES),
        (nn.Softmax(-1), "cross_entropy", np.eye(3)[LABELS]),
        (nn.LogSoftmax(-1), nn.NLLLoss(), LABELS),
        (nn.Identity(), lambda output, y: F.cross_entropy(output, y), LABELS),
        (nn.Identity(), "binary_cross_entropy", np.where(X[:, 0] > 0, "yes", "no")),
        (nn.Sigmoid(), nn.BCELoss(), X[:, 0] > 0),
        (nn.Identity(), "binary_cross_entropy", X[:, :3] > 0),
    ],
)
def test_probabilities_and_their_logged_area(last, loss, y):
    outputs = 1 if y.ndim == 1 and len(set(y)) == 2 else 3
    model = pg.Model(nn.Sequential(linear := nn.Linear(4, outputs), last))
    model.compile("adam", loss, ["auc"])
    model.fit(X, y, 5, validation_data=(X, y), verbose=0)
    logits = linear(pg.Tensor(X)).detach()
    expected = (logits.sigmoid() if outputs == 1 or y.dtype == bool else logits.softmax(-1)).numpy()
    found = model.predict_proba(X)
    assert found == pytest.approx(np.c_[1 - expected, expected] if outputs == 1 else expected, 1e-5)
    area = roc_auc_score(y, expected.squeeze(), multi_class="ovr")
    assert auc(y, found) == pytest.approx(area)
    assert model.history.history["val_auc"][-1] == pytest.approx(area, abs=0.005)


def test_outputs_with_no_label_get_no_column():
    model = pg.Model(nn.Linear(4, 5))
    model.compile("sgd", "cross_entropy")
    model.fit(X, NAMES, verbose=0)
    assert model.predict_proba(X).shape == (70, 3)
    assert model.predict_proba(X).sum(1) == pytest.approx(np.ones(70))


def test_a_regression_has_no_probabilities():
    model = pg.Model(nn.Linear(4, 1))
    model.compile("sgd", "mse", ["auc"])
    for call in (lambda: model.predict_proba(X), lambda: model.fit(X, Y)):
        with pytest.raises(ValueError, match="gives no probabilities"):
            call()


def test_auc_counts_ties_as_half_and_takes_a_positive_label():
    assert auc([0, 1, 0, 1], [1, 1, 0, 2]) == 0.875
    assert auc(["ham", "spam"], [0.1, 0.9]) == 1 - auc(["ham", "spam"], [0.1, 0.9], pos_label="ham")
    assert auc(NAMES, X[:, :3], pos_label="cat") == pytest.approx(
        roc_auc_score(NAMES == "cat", X[:, 1])
    )
    for y_true, y_pred in (([1, 1], [0.2, 0.3]), ([0, 1, 2], [1, 2, 3]), ([0, 1], [1, 2, 3])):
        with pytest.raises(ValueError, match="y_true has"):
            auc(y_true, y_pred)
