"""MLPClassifier and MLPRegressor. Their parameters and tags are inherited from scikit-learn's."""

from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from ..kernels.dtypes import NDArray
from . import shared
from .network import activated
from .training import all_or_nothing, train

_PARAMETERS = [
    "loss",
    "hidden_layer_sizes",
    "activation",
    "solver",
    "alpha",
    "batch_size",
    "learning_rate",
    "learning_rate_init",
    "power_t",
    "max_iter",
    "shuffle",
    "random_state",
    "tol",
    "verbose",
    "warm_start",
    "momentum",
    "nesterovs_momentum",
    "early_stopping",
    "validation_fraction",
    "beta_1",
    "beta_2",
    "epsilon",
    "n_iter_no_change",
    "max_fun",
]


def _can_fit_partially(estimator: Any) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs a stochastic solver, 'sgd' or 'adam', not 'lbfgs'")
    return True


def _outputs(mlp: Any, X: Any) -> NDArray:
    check_is_fitted(mlp, "coefs_")
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.char in "fd"
    if not (
        is_plain and X.shape[1] == mlp.n_features_in_ and not hasattr(mlp, "feature_names_in_")
    ):
        X = validate_data(mlp, X, reset=False, **shared.AS_FLOATS)
    return activated(mlp, X)


def _dense(y: Any) -> Any:
    return y.toarray() if hasattr(y, "toarray") else y


def _validated(mlp: Any, X: Any, y: Any, is_partial: bool) -> tuple[Any, Any, bool]:
    """Return the data, and whether training starts afresh."""
    shared.check_parameters(mlp, _PARAMETERS)
    is_new = not hasattr(mlp, "coefs_") or not (mlp.warm_start or is_partial)
    X, y = validate_data(
        mlp,
        X,
        y,
        reset=is_new,
        multi_output=True,
        y_numeric=not is_classifier(mlp),
        **shared.AS_FLOATS,
    )
    return X, column_or_1d(_dense(y), warn=True) if y.shape[1:] == (1,) else y, is_new


class MLPClassifier(neural_network.MLPClassifier):  # type: ignore[misc]
    """scikit-learn's MLPClassifier, trained by pygrad. It takes the same constructor arguments.

    The output is a softmax for three classes or more, and otherwise a sigmoid for each label.

    Example:
        >>> from pygrad.sklearn import MLPClassifier
        >>> mlp = MLPClassifier(hidden_layer_sizes=(8,), solver="lbfgs", random_state=0)
        >>> mlp.fit([[-2.0], [-1.0], [1.0], [2.0]], ["a", "a", "b", "b"]).predict([[1.5]]).tolist()
        ['b']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MLPClassifier":
        """Train the network, and return the estimator.

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The labels, (rows,), or if a row can have several, (rows, labels) zeros and ones.
            sample_weight: How much each row counts, (rows,).
        """
        with all_or_nothing(self, False):
            X, y, is_new = _validated(self, X, y, False)
            if is_new:
                self._take_classes(y)
            elif set(unique_labels(y)) != set(self.classes_):
                raise ValueError(f"warm_start needs the same classes as before, {self.classes_}")
            train(self, X, *self._targets(y), sample_weight, is_new, False)
        return self

    @available_if(_can_fit_partially)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None
    ) -> "MLPClassifier":
        """Train for one epoch, and return the estimator. The solver must be "sgd" or "adam".

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The labels, as in `fit`.
            sample_weight: How much each row counts, (rows,).
            classes: All the labels that will ever come. The first call needs them.
        """
        shared.check_classes(self, classes)
        with all_or_nothing(self, True):
            X, y, is_new = _validated(self, X, y, True)
            if is_new:
                self._take_classes(y if type_of_target(y).startswith("multilabel") else classes)
            if len(unknown := np.setdiff1d(unique_labels(y), self.classes_)):
                raise ValueError(f"y has the classes {unknown}, which are not in {self.classes_}")
            train(self, X, *self._targets(y), sample_weight, is_new, True)
        return self

    def _take_classes(self, y: Any) -> None:
        self._label_binarizer = LabelBinarizer().fit(y)
        self.classes_ = self._label_binarizer.classes_
        kind = self._label_binarizer.y_type_
        self.out_activation_ = "softmax" if kind == "multiclass" else "logistic"

    def _targets(self, y: NDArray) -> tuple[NDArray, int]:
        if y.ndim > 1:
            return _dense(y) > 0, y.shape[1]
        outputs = len(self.classes_) if self.out_activation_ == "softmax" else 1
        return np.searchsorted(self.classes_, y), outputs

    def _decisions(self, outputs: NDArray) -> Any:
        if self.out_activation_ == "softmax":
            return outputs.argmax(1)
        return (outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs > 0.5).astype(int)

    def _score_of(self, X: Any, y: NDArray, weights: Any) -> Any:
        return accuracy_score(y, self._decisions(activated(self, X)), sample_weight=weights)

    def predict(self, X: Any) -> Any:
        """Return each row's class, or (rows, labels) zeros and ones, sparse if y was.

        Args:
            X: The inputs, (rows, features), dense or sparse.
        """
        decisions = self._decisions(_outputs(self, X))
        if self._label_binarizer.sparse_input_:
            return self._label_binarizer.inverse_transform(decisions)
        return decisions if decisions.ndim > 1 else self.classes_.take(decisions, mode="clip")

    def predict_proba(self, X: Any) -> NDArray:
        """Return (rows, classes) probabilities, in the order of `classes_`.

        Args:
            X: The inputs, (rows, features), dense or sparse.
        """
        outputs = _outputs(self, X)
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs


class MLPRegressor(neural_network.MLPRegressor):  # type: ignore[misc]
    """scikit-learn's MLPRegressor, trained by pygrad. It takes the same constructor arguments.

    The loss is the squared error or the Poisson deviance.

    Example:
        >>> from pygrad.sklearn import MLPRegressor
        >>> mlp = MLPRegressor(activation="identity", solver="lbfgs", random_state=0)
        >>> mlp.fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).predict([[3.0]]).round(1)
        array([7.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MLPRegressor":
        """Train the network, and return the estimator.

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The targets, (rows,) or (rows, outputs).
            sample_weight: How much each row counts, (rows,).
        """
        return self._learn(X, y, sample_weight, False)

    @available_if(_can_fit_partially)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MLPRegressor":
        """Train for one epoch, and return the estimator. The solver must be "sgd" or "adam".

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The targets, (rows,) or (rows, outputs).
            sample_weight: How much each row counts, (rows,).
        """
        return self._learn(X, y, sample_weight, True)

    def _learn(self, X: Any, y: Any, sample_weight: Any, is_partial: bool) -> "MLPRegressor":
        with all_or_nothing(self, is_partial):
            X, y, is_new = _validated(self, X, y, is_partial)
            y = _dense(y).reshape(X.shape[0], -1).astype(X.dtype, copy=False)
            if self.loss == "poisson" and y.min() < 0:
                raise ValueError(f"the Poisson loss needs y >= 0, but y has {y.min()}")
            self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
            train(self, X, y, y.shape[1], sample_weight, is_new, is_partial)
        return self

    def _score_of(self, X: Any, y: NDArray, weights: Any) -> Any:
        return r2_score(y, activated(self, X), sample_weight=weights)

    def predict(self, X: Any) -> NDArray:
        """Return the predictions, (rows,) for one output and (rows, outputs) for several.

        Args:
            X: The inputs, (rows, features), dense or sparse.
        """
        outputs = _outputs(self, X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
