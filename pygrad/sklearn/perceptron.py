"""The Perceptron estimator. Its parameters, tags and prediction come from scikit-learn's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import unique_labels

from ..kernels.dispatch import download
from ..kernels.dtypes import NDArray
from ..kernels.perceptron import Perceptrons
from ..kernels.random import new_state
from .estimator import Estimator, Matrix, Plateau, checked_weights, new_seed


class Perceptron(Estimator, linear_model.Perceptron):  # type: ignore[misc]
    """scikit-learn's Perceptron, trained by pygrad. It takes the same constructor arguments.

    With three classes or more, it trains one perceptron for each class against the rest.

    Example:
        >>> from pygrad.sklearn import Perceptron
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
        >>> Perceptron(max_iter=20, tol=None).fit(X, y).predict(X)
        array([0, 0, 0, 1])
    """

    _implemented = """
        penalty alpha l1_ratio fit_intercept max_iter tol shuffle verbose eta0 n_jobs random_state
        early_stopping validation_fraction n_iter_no_change class_weight warm_start
    """

    def fit(
        self,
        X: Matrix,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Perceptron:
        """Train the perceptrons, and return the estimator.

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The labels, (rows,).
            coef_init: The first weights, (classes, features), or (1, features) for two classes. The
                default is zeros, or with `warm_start`, the last fit's.
            intercept_init: The first biases, one for each row of `coef_init`.
            sample_weight: How much each row counts, (rows,).
        """
        with self._rollback_on_error():
            X, y = self._validated(X, y, True)
            if self.warm_start and hasattr(self, "coef_"):
                coef_init = self.coef_ if coef_init is None else coef_init
                intercept_init = self.intercept_ if intercept_init is None else intercept_init
            self._initialize_weights(X, unique_labels(y), coef_init, intercept_init)
            if not self._train(X, y, sample_weight, self.max_iter) and self.tol is not None:
                self._warn_not_converged(stacklevel=2)
        return self

    def partial_fit(
        self,
        X: Matrix,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Perceptron:
        """Train for one epoch, and return the estimator.

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The labels, (rows,).
            classes: All the labels that will ever come. The first call needs them.
            sample_weight: How much each row counts, (rows,).
        """
        self._check_partial_fit_classes(classes)
        if self.early_stopping or self.class_weight == "balanced":
            raise ValueError(
                "partial_fit supports neither early_stopping nor class_weight='balanced'"
            )
        with self._rollback_on_error():
            X, y = self._validated(X, y, is_new := not hasattr(self, "classes_"))
            if is_new:
                self._initialize_weights(X, unique_labels(classes), None, None)
            self._train(X, y, sample_weight, 1)
        return self

    def _validated(self, X: Matrix, y: ArrayLike, is_new: bool) -> tuple[Any, NDArray]:
        self._check_parameters()
        rows, labels = self._as_floats(X, y, reset=is_new)
        if not isinstance(rows, np.ndarray):
            rows = rows.copy()
            rows.check_format()  # the kernel trusts its indices
            rows.sum_duplicates()
        return rows, labels

    def _initialize_weights(
        self, X: Any, classes: NDArray, coef: ArrayLike | None, intercept: ArrayLike | None
    ) -> None:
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

    def _signed_weights(self, y: NDArray, weights: NDArray | None) -> NDArray:
        """Return (rows, perceptrons): each row's weight, negative where it is of that class."""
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
        signed_weights: NDArray = (
            table[labels] if weights is None else table[labels] * weights[:, None]
        )
        return signed_weights.astype(self.coef_.dtype)

    def _train(self, X: Any, y: NDArray, sample_weight: ArrayLike | None, epochs: int) -> bool:
        """Train each perceptron until its loss levels off, and tell whether all of them did."""
        weights = checked_weights(sample_weight, len(y))
        signed_weights, random = self._signed_weights(y, weights), self.random_state
        if self.early_stopping:
            kept, held_out = self._split_rows(len(y), y, random)
            X_held_out, is_positive = X[held_out], np.signbit(signed_weights[held_out])
            held_out_weights = None if weights is None else weights[held_out]
            if held_out_weights is not None and not held_out_weights.any():
                raise ValueError("the sample weights for the validation set are all zero")
            kept.sort()
            X, signed_weights = X[kept], signed_weights[kept]
        strength = self.eta0 * self.alpha if self.penalty else 0
        l1_fraction = {"l1": 1, "elasticnet": self.l1_ratio}.get(self.penalty, 0)
        decay, l1_step = max(0, 1 - strength * (1 - l1_fraction)), strength * l1_fraction
        has_bias = bool(self.fit_intercept)
        perceptrons = Perceptrons(
            X, signed_weights, self.coef_, self.intercept_, decay, l1_step, has_bias
        )
        generator = new_state(new_seed(random)) if self.shuffle else None

        rates = np.full(len(self.coef_), self.eta0, float)  # 0 for one that has stopped
        plateaus = [Plateau() for _ in self.coef_]
        for epoch in range(1, epochs + 1):
            losses = (
                perceptrons.epoch(rates, generator) + perceptrons.penalties() / self.eta0
            ) / len(signed_weights)
            if self.verbose:
                print(f"Epoch {epoch}, loss = {losses.sum():.6f}")
            if self.early_stopping:  # each one's accuracy, negated
                scores = X_held_out @ download(perceptrons.weights).T + download(perceptrons.bias)
                losses = -np.average((scores > 0) == is_positive, 0, held_out_weights)
            if self.tol is not None:
                for k, loss in enumerate(losses.tolist()):
                    plateaus[k].add(loss, self.tol)
                    if plateaus[k].count >= self.n_iter_no_change:
                        rates[k] = 0
            if not rates.any():
                break
        coef, intercept = download(perceptrons.weights), download(perceptrons.bias)
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            raise ValueError("the weights overflowed; scale the data, as with StandardScaler")
        self.coef_, self.intercept_, self.n_iter_ = coef, intercept, epoch
        self.t_ += epoch * len(y)
        return not rates.any()
