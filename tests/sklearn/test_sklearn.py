"""The estimators, beside scikit-learn's own."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
from sklearn import linear_model, neural_network
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import pygrad as pg
from pygrad.sklearn import MLPClassifier, MLPRegressor, Perceptron
from tests import fit_helpers
from tests.fit_helpers import LABELS, NAMES
from tests.sklearn.helpers import TARGETS, X, fitted_attributes, fitted_values

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def exemptions(estimator):
    """Just those that scikit-learn's own Perceptron has."""
    kinds = ("dense", "sparse") if isinstance(estimator, Perceptron) else ()
    return {f"check_sample_weight_equivalence_on_{kind}_data": "order matters" for kind in kinds}


@pytest.mark.filterwarnings("default")
@parametrize_with_checks(
    [
        MLPClassifier(max_iter=100),
        MLPRegressor(max_iter=100),
        MLPClassifier((20,), solver="lbfgs", alpha=1),
        Perceptron(max_iter=5),
    ],
    expected_failed_checks=exemptions,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


OPTIONS = [
    {"epsilon": 1e-14},  # scikit-learn adds it before the bias correction
    {"solver": "sgd", "learning_rate_init": 0.05, "activation": "tanh", "alpha": 0.1},
    {"solver": "sgd", "momentum": 0, "learning_rate": "invscaling", "activation": "identity"},
    {"solver": "sgd", "momentum": 0, "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 2},
    {"solver": "sgd", "learning_rate": "invscaling", "learning_rate_init": 0.05},
    {"solver": "sgd", "learning_rate": "invscaling", "nesterovs_momentum": False},
    {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 2},
    {"activation": "logistic", "beta_1": 0.5, "tol": 0.1, "n_iter_no_change": 3},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("target", TARGETS)
def test_training_follows_scikit_learns(target, options, backend):
    name, y = TARGETS[target]
    options = {"hidden_layer_sizes": (6, 5), "batch_size": 14, "max_iter": 25} | options
    ours, theirs = (
        getattr(package, name)(shuffle=False, random_state=3, **options).fit(X, y)
        for package in (pg.sklearn, neural_network)
    )
    assert fitted_attributes(ours) == fitted_attributes(theirs)
    assert (ours.n_iter_, ours.t_, ours.out_activation_) == (
        theirs.n_iter_,
        theirs.t_,
        theirs.out_activation_,
    )
    assert ours.loss_curve_ == pytest.approx(theirs.loss_curve_, rel=1e-3)
    assert ours.coefs_[1] == pytest.approx(theirs.coefs_[1], abs=1e-3)
    predict = "predict_proba" if name == "MLPClassifier" else "predict"
    assert getattr(ours, predict)(X) == pytest.approx(getattr(theirs, predict)(X), abs=1e-3)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=0.02)


@pytest.mark.parametrize(
    ("name", "y", "options"),
    [
        ("MLPClassifier", NAMES, {"solver": "lbfgs", "alpha": 1, "activation": "tanh"}),
        ("MLPRegressor", X[:, 0] ** 2, {"solver": "lbfgs", "hidden_layer_sizes": ()}),
        ("MLPRegressor", np.exp(X[:, 0]).round(), {"loss": "poisson", "solver": "sgd"}),
    ],
)
def test_weighted_fits_reach_scikit_learns_loss(name, y, options):
    ours, theirs = (
        getattr(package, name)(random_state=0, **options).fit(X, y, np.arange(70) % 4)
        for package in (pg.sklearn, neural_network)
    )
    assert fitted_attributes(ours) == fitted_attributes(theirs)
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=0.01)


def test_early_stopping_keeps_the_best_weights():
    options = {"early_stopping": True, "validation_fraction": 0.3, "learning_rate_init": 0.02}
    ours, theirs = (
        package.MLPRegressor(random_state=0, shuffle=False, **options).fit(
            X, X[:, 0] + fit_helpers.Y[:, 0]
        )
        for package in (pg.sklearn, neural_network)
    )
    assert ours.validation_scores_ == pytest.approx(theirs.validation_scores_, abs=1e-3)
    assert (ours.best_loss_, ours.n_iter_ < 200) == (None, True)
    assert ours.predict(X) == pytest.approx(theirs.predict(X), abs=1e-3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_partial_fits_are_epochs_across_a_copy(clone):
    whole = MLPClassifier(max_iter=6, batch_size=8, random_state=0).fit(X, NAMES)
    parts = MLPClassifier(batch_size=8, random_state=0)
    for _ in range(6):
        parts = clone(parts.partial_fit(X, NAMES, classes=["cat", "dog", "ant"]))
    assert parts.loss_curve_ == whole.loss_curve_
    assert np.array_equal(parts.predict_proba(X), whole.predict_proba(X))


def test_a_warm_start_goes_on_and_running_out_warns():
    mlp = MLPClassifier(max_iter=20, warm_start=True, random_state=0)
    for _ in range(2):
        with pytest.warns(ConvergenceWarning):
            mlp.fit(X, LABELS)
    assert len(mlp.loss_curve_) == 40
    assert mlp.loss_curve_[20] < mlp.loss_curve_[19]


def test_changed_coefficients_change_the_predictions():
    mlp = MLPRegressor(hidden_layer_sizes=(), max_iter=1).fit(X, X[:, 0])
    for _ in range(15):
        mlp.predict(X)
    mlp.coefs_[0][:], mlp.intercepts_[0][:] = 0, 2
    assert set(mlp.predict(X)) == {2}
    mlp.coefs_[0] = np.eye(4)[:, 1:2]
    assert mlp.predict(X) == pytest.approx(X[:, 1] + 2)


@pytest.mark.parametrize("kind", [MLPClassifier, Perceptron])
def test_sparse_rows_give_what_dense_ones_give(kind, dtype):
    dense = (X * (X > 0)).astype(dtype)
    a, b = (
        kind(max_iter=9, random_state=0).fit(x, LABELS)
        for x in (dense, scipy.sparse.csc_array(dense))
    )
    assert np.array_equal(
        *(getattr(x, "coefs_", None)[0] if kind is MLPClassifier else x.coef_ for x in (a, b))
    )
    assert np.array_equal(a.predict(dense), b.predict(scipy.sparse.coo_matrix(dense)))


@pytest.mark.parametrize("y", [NAMES, X[:, 0] * X[:, 1] > 0], ids=["three", "two"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": "l2", "alpha": 0.01, "eta0": 0.5},
        {"penalty": "l1", "alpha": 0.05},
        {"penalty": "elasticnet", "alpha": 0.05, "l1_ratio": 0.6, "eta0": 0.5},
        {"fit_intercept": False},
        {"class_weight": "balanced"},
    ],
    ids=str,
)
def test_the_perceptron_is_scikit_learns(y, options, backend):
    ours, theirs = (
        package.Perceptron(max_iter=4, tol=None, shuffle=False, **options).fit(
            X, y, sample_weight=np.arange(70) % 3 + 1
        )
        for package in (pg.sklearn, linear_model)
    )
    assert fitted_attributes(ours) == fitted_attributes(theirs)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
    assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=1e-6)


def test_each_perceptron_stops_when_scikit_learns_does(backend):
    ours, theirs = (x.Perceptron(shuffle=False).fit(X, NAMES) for x in (pg.sklearn, linear_model))
    assert (ours.n_iter_, ours.coef_) == (theirs.n_iter_, pytest.approx(theirs.coef_))


def test_the_perceptron_stops_and_l1_makes_zeros():
    noisy = np.hstack([X, np.random.default_rng(0).normal(size=(70, 20)) / 10])
    plain, sparse = (
        Perceptron(penalty=p, alpha=0.02).fit(noisy, X[:, 0] > 0) for p in (None, "l1")
    )
    assert (plain.score(noisy, X[:, 0] > 0), plain.n_iter_ < 50) == (1, True)
    assert np.count_nonzero(sparse.coef_) < 12 < np.count_nonzero(plain.coef_)
    assert Perceptron(early_stopping=True).fit(X, LABELS).score(X, LABELS) > 0.7


def test_a_parallel_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(max_iter=50, random_state=0))
    grid = {"mlpclassifier__learning_rate_init": [1e-6, 0.02]}
    search = GridSearchCV(
        pipeline,
        grid,
        cv=2,
        n_jobs=2,
        scoring={"accuracy": "accuracy", "threads": lambda *_: pg.get_num_threads()},
        refit="accuracy",
    )
    search.fit(X, NAMES)
    assert (search.best_index_, search.best_score_ > 0.8) == (1, True)
    assert search.cv_results_["mean_test_threads"].max() <= max(1, pg.get_num_threads() // 2)


def test_threadpoolctl_limits_the_pool(threads):
    threads(3)
    with threadpoolctl.threadpool_limits(1):
        assert pg.get_num_threads() == 1
    pools = [x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "pygrad"]
    assert pools == [3]


@pytest.mark.parametrize("penalty", ["l1", "elasticnet"])
def test_the_perceptron_is_as_sparse_as_scikit_learns(penalty, dtype):
    (x, y), _ = pg.datasets.load_digits()
    x = np.reshape(x, (len(y), -1)).astype(dtype)
    ours, theirs = (
        (package.Perceptron(penalty=penalty, alpha=0.01).fit(x, y).coef_ == 0).mean()
        for package in (pg.sklearn, linear_model)
    )
    assert ours == pytest.approx(theirs, abs=0.05)


def test_an_intercept_that_is_no_longer_fitted_is_kept(backend):
    ours, theirs = (
        package.Perceptron(shuffle=False).fit(X + 1, NAMES).set_params(fit_intercept=False)
        for package in (pg.sklearn, linear_model)
    )
    learned = ours.intercept_.tolist()
    assert ours.partial_fit(X, NAMES).coef_ == pytest.approx(theirs.partial_fit(X, NAMES).coef_)
    assert ours.intercept_.tolist() == learned != [0, 0, 0]


@pytest.mark.parametrize(("first", "second"), [("lbfgs", "adam"), ("adam", "sgd"), ("sgd", "adam")])
def test_partial_fit_uses_the_solver_that_is_set(first, second):
    mlp = MLPRegressor(solver=first, max_iter=5, random_state=0).fit(X, X[:, 0])
    warm = copy.deepcopy(mlp).set_params(solver=second, warm_start=True, max_iter=1).fit(X, X[:, 0])
    mlp.set_params(solver=second).partial_fit(X, X[:, 0])
    assert np.array_equal(mlp.predict(X), warm.predict(X))


@pytest.mark.parametrize("weight", [np.int64(2), np.float32(2)], ids=repr)
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor, Perceptron])
def test_a_numpy_scalar_weighs_every_row(kind, weight):
    a, b = (kind(max_iter=2, random_state=0).fit(X, LABELS, sample_weight=w) for w in (weight, 2))
    assert np.array_equal(a.predict(X), b.predict(X))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_sparse_labels_are_predicted_sparse(method):
    y, options = (X[:, :3] > 0).astype(int), {} if method == "fit" else {"classes": [0, 1, 2]}
    sparse, dense = (
        getattr(MLPClassifier(max_iter=5, random_state=0), method)(X, labels, **options).predict(X)
        for labels in (scipy.sparse.csr_matrix(y), y)
    )
    theirs = neural_network.MLPClassifier(max_iter=1).fit(X, scipy.sparse.csr_matrix(y)).predict(X)
    assert (type(sparse), type(dense)) == (type(theirs), np.ndarray)
    assert np.array_equal(sparse.toarray(), dense)


REJECTED = {
    "short weights": (X, LABELS, np.ones(3)),
    "other data": (X[:, :2], LABELS % 2 + 5, np.zeros(70)),
    "negative weights": (X, LABELS, -np.ones(70)),
    "overflow": (np.vstack([X[:60], np.sign(X[60:]) * 1.7e308]), LABELS, np.arange(70) + 1),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("fault", REJECTED)
@pytest.mark.parametrize("method", ["fit", "warm_start", "partial_fit"])
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor, Perceptron])
def test_a_rejected_fit_changes_nothing(kind, method, fault):
    x, y, weights = REJECTED[fault]
    if kind is Perceptron and fault == "negative weights":
        weights = weights * np.inf  # it takes finite ones, as scikit-learn's does
    if kind is Perceptron and fault == "overflow":
        x, weights = X * 1e300, weights * 1e100
    options = {"max_iter": 3, "warm_start": method == "warm_start"}
    options |= {} if kind is Perceptron else {"batch_size": 4}
    tried, untouched = (
        kind(random_state=np.random.RandomState(0), **options).fit(X, LABELS) for _ in range(2)
    )
    with pytest.raises(ValueError, match=r"weight|l2|features|coef_init"):
        (tried.partial_fit if method == "partial_fit" else tried.fit)(x, y, sample_weight=weights)
    for _ in range(2):
        np.testing.assert_equal(fitted_values(tried), fitted_values(untouched))
        assert np.array_equal(tried.predict(X), untouched.predict(X))
        for estimator in (tried, untouched):
            estimator.partial_fit(X, LABELS)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor, Perceptron])
def test_a_rejected_first_fit_leaves_it_unfitted(kind):
    estimator = kind(early_stopping=True)
    with pytest.raises(ValueError, match=r"validation|test_size"):
        estimator.fit(X[:5], [0, 1, 0, 1, 0])
    with pytest.raises(NotFittedError):
        estimator.predict(X)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor, Perceptron])
def test_a_convergence_warning_points_at_the_call_of_fit(kind):
    with pytest.warns(ConvergenceWarning) as caught:
        kind(max_iter=1).fit(X, LABELS)
    assert [warning.filename for warning in caught] == [__file__]
