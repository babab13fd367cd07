"""Without shuffling, every fitted attribute is scikit-learn's."""

import numpy as np
import pytest
import sklearn
from sklearn import linear_model, neural_network

import pygrad.sklearn
from tests.sklearn.helpers import TARGETS, X, fitted_values

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NOISY = (X[:, :3] + np.random.default_rng(5).normal(size=(70, 3))).argmax(1)
WEIGHTS = {"none": None, "uneven": np.linspace(0.1, 3, 70) ** 2, "zeros": np.arange(70) % 4}


def assert_same(ours, theirs):
    ours, theirs = fitted_values(ours), fitted_values(theirs)
    assert set(ours) == set(theirs)
    for name, value in theirs.items():
        is_by_layer = name in ("coefs_", "intercepts_")
        for a, b in zip(ours[name], value) if is_by_layer else [(ours[name], value)]:
            if np.asarray(b).dtype.kind == "f":
                np.testing.assert_allclose(a, b, 1e-5, 1e-7, err_msg=name)
            else:
                np.testing.assert_array_equal(a, b, name)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    "options",
    [{"epsilon": 1e-14}, {"solver": "sgd", "learning_rate": "invscaling", "early_stopping": True}],
    ids=str,
)
@pytest.mark.parametrize("target", TARGETS)
def test_an_mlp_with_a_penalty_and_a_short_last_batch(target, options, weights, backend):
    name, y = TARGETS[target]
    options = options | {"alpha": 1, "batch_size": 26, "max_iter": 6, "learning_rate_init": 0.03}
    ours, theirs = (
        getattr(package, name)(hidden_layer_sizes=5, shuffle=False, random_state=0, **options)
        for package in (pygrad.sklearn, neural_network)
    )
    assert_same(ours.fit(X, y, WEIGHTS[weights]), theirs.fit(X, y, WEIGHTS[weights]))


def test_a_batch_with_no_weight_is_harmless(backend):
    mlp = pygrad.sklearn.MLPClassifier(batch_size=10, max_iter=3, shuffle=False)
    assert np.isfinite(mlp.fit(X, NOISY, np.arange(70) >= 10).loss_)


COUNTS_THE_PENALTY = pytest.mark.skipif(
    sklearn.__version__.startswith("1.7."), reason="scikit-learn 1.7 stops on the loss alone"
)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_weight": {0: 4, 1: 0.5}},
        {"class_weight": {0: 4}, "early_stopping": True, "validation_fraction": 0.3},
        pytest.param({"penalty": "l2", "alpha": 0.05, "eta0": 0.5}, marks=COUNTS_THE_PENALTY),
        pytest.param({"penalty": "elasticnet", "alpha": 0.05}, marks=COUNTS_THE_PENALTY),
    ],
    ids=str,
)
@pytest.mark.parametrize("y", [NOISY, NOISY.clip(0, 1)], ids=["three", "two"])
def test_a_perceptron_stops_at_the_same_epoch(y, options, weights, backend):
    assert_same(
        *(
            package.Perceptron(shuffle=False, **options).fit(X, y, sample_weight=WEIGHTS[weights])
            for package in (pygrad.sklearn, linear_model)
        )
    )
