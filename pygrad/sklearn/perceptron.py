"""The Perceptron estimator. Its parameters, tags and prediction come from scikit-learn's."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import validate_data

from ..kernels.dispatch import download
from ..kernels.dtypes import NDArray
from ..kernels.perceptron import Perceptrons
from ..kernels.random import new_state
from . import shared

_PARAMETERS = [
    "penalty",
    "alpha",
    "l1_ratio",
    "fit_intercept",
    "max_iter",
    "tol",
    "shuffle",
    "verbose",
    "eta0",
    "n_jobs",
    "random_state",
    "early_stopping",
    "validation_fraction",
    "n_iter_no_change",
    "class_weight",
    "warm_start",
]


class Perceptron(linear_model.Perceptron):  # type: ignore[misc]
    """scikit-learn's Perceptron, trained by pygrad. It takes the same constructor arguments.

    With three classes or more, it trains one perceptron for each class against the rest.

    Example:
        >>> from pygrad.sklearn import Perceptron
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
        >>> Perceptron(max_iter=20, tol=None).fit(X, y).predict(X)
        array([0, 0, 0, 1])
    """

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> "Perceptron":
        """Train the perceptrons, and return the estimator.

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The labels, (rows,).
            coef_init: The first weights, (classes, features), or (1, features) for two classes. The
                default is zeros, or with `warm_start`, the last fit's.
            intercept_init: The first biases, one for each row of `coef_init`.
            sample_weight: How much each row counts, (rows,).
        """
        with shared.all_or_nothing(self):
            X, y = self._validated(X, y, True)
            if self.warm_start and hasattr(self, "coef_"):
                coef_init = self.coef_ if coef_init is None else coef_init
                intercept_init = self.intercept_ if intercept_init is None else intercept_init
            self._begin(X, unique_labels(y), coef_init, intercept_init)
            if not self._learn(X, y, sample_weight, self.max_iter) and self.tol is not None:
                shared.warn_of_no_convergence(self.max_iter)
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> "Perceptron":
        """Train for one epoch, and return the estimator.

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The labels, (rows,).
            classes: All the labels that will ever come. The first call needs them.
            sample_weight: How much each row counts, (rows,).
        """
        shared.check_classes(self, classes)
        if self.early_stopping or self.class_weight == "balanced":
            raise ValueError(
                "partial_fit supports neither early_stopping nor class_weight='balanced'"
            )
        with shared.all_or_nothing(self):
            X, y = self._validated(X, y, is_new := not hasattr(self, "classes_"))
            if is_new:
                self._begin(X, unique_labels(classes), None, None)
            self._learn(X, y, sample_weight, 1)
        return self

    def _validated(self, X: Any, y: Any, is_new: bool) -> Any:
        shared.check_parameters(self, _PARAMETERS)
        X, y = validate_data(self, X, y, reset=is_new, **shared.AS_FLOATS)
        if not isinstance(X, np.ndarray):
            X = X.copy()
            X.check_format()  # the kernel trusts its indices
            X.sum_duplicates()
        return X, y

    def _begin(self, X: Any, classes: NDArray, coef: Any, intercept: Any) -> None:
        if len(classes) < 2:
            raise ValueError(
                f"a Perceptron needs two classes or more, but y has {len(classes)} class"
            )
        shape = (len(classes) if len(classes) > 2 else 1, X.shape[1])
        coef = np.zeros(shape) if coef is None else np.atleast_2d(coef)
        intercept = np.zeros(shape[0]) if intercept is None else np.atleast_1d(intercept)
        if (coef.shape, intercept.shape) != (shape, shape[:1]):
            raise ValueError(
                f"coef_init and intercept_init need {shape} and {shape[:1]}, not {coef.shape} "
                f"and {intercept.shape}"
            )
        self.classes_, self.t_ = classes, 1.0
        self.coef_, self.intercept_ = coef.astype(X.dtype), intercept.astype(X.dtype)

    def _wrong_signs(self, y: NDArray, weights: NDArray | None) -> NDArray:
        labels = np.searchsorted(self.classes_, y)
        if not np.array_equal(self.classes_.take(labels, mode="clip"), y):
            raise ValueError(f"y has classes that are not in {self.classes_}")
        by_class = np.ones(len(self.classes_))
        if self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        if len(by_class) == 2:
            table = by_class[:, None] * [[1], [-1]]
        else:
            table = np.where(np.eye(len(by_class)), -by_class, 1)
        away: NDArray = table[labels] if weights is None else table[labels] * weights[:, None]
        return away.astype(self.coef_.dtype)

    def _learn(self, X: Any, y: NDArray, sample_weight: Any, epochs: int) -> bool:
        """Train each perceptron until its loss levels off, and tell whether all got there."""
        weights = shared.checked_weights(sample_weight, len(y))
        away, random = self._wrong_signs(y, weights), self.random_state
        if self.early_stopping:
            kept, apart = shared.held_out(len(y), self.validation_fraction, y, random)
            X_apart, is_own_class = X[apart], np.signbit(away[apart])
            weights_apart = None if weights is None else weights[apart]
            if weights_apart is not None and not weights_apart.any():
                raise ValueError("the sample weights for the validation set are all zero")
            kept.sort()
            X, away = X[kept], away[kept]
        strength = self.eta0 * self.alpha if self.penalty else 0
        l1_fraction = {"l1": 1, "elasticnet": self.l1_ratio}.get(self.penalty, 0)
        decay, pull = max(0, 1 - strength * (1 - l1_fraction)), strength * l1_fraction
        units = Perceptrons(
            X, away, self.coef_, self.intercept_, decay, pull, bool(self.fit_intercept)
        )
        generator = new_state(shared.new_seed(random)) if self.shuffle else None

        rates, plateaus = (
            np.full(len(self.coef_), self.eta0, float),
            [shared.Plateau() for _ in self.coef_],
        )
        for epoch in range(1, epochs + 1):
            losses = (units.epoch(rates, generator) + units.penalties() / self.eta0) / len(away)
            if self.verbose:
                print(f"Epoch {epoch}, loss = {losses.sum():.6f}")
            if self.early_stopping:  # each one's accuracy, negated
                scores = X_apart @ download(units.weights).T + download(units.bias)
                losses = -np.average((scores > 0) == is_own_class, 0, weights_apart)
            for k, loss in enumerate(losses.tolist()) if self.tol is not None else ():
                plateaus[k].add(loss, self.tol)
                if plateaus[k].count >= self.n_iter_no_change:
                    rates[k] = 0
            if not rates.any():
                break
        coef, intercept = download(units.weights), download(units.bias)
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            raise ValueError("the weights overflowed; scale the data, as with StandardScaler")
        self.coef_, self.intercept_, self.n_iter_ = coef, intercept, epoch
        self.t_ += epoch * len(y)
        return not rates.any()
