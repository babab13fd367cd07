"""The Perceptron estimator. Its parameters, tags and prediction come from scikit-learn's."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import validate_data

from .. import nn, optim
from ..autograd import no_grad
from ..callbacks import Callback
from ..kernels.dtypes import NDArray
from ..ops.rows import chain
from ..tensor import Tensor
from ..train import Model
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


def _loss(score: Tensor, away: Tensor) -> Tensor:
    """`away` is the weight, with the sign that the score should not have. A score of 0 is wrong."""
    error = away * score
    return chain(error >= 0, error).sum()


class _Shrinking(optim.SGD):
    """After each step, moves the first parameter towards 0 by `amount`, and stops there."""

    amount = 0.0

    @no_grad()
    def step(self, closure: Any = None) -> None:
        super().step()
        if self.amount:
            weight = self.param_groups[0]["params"][0]
            weight -= weight.clip(-self.amount, self.amount)


class _Rule(Callback):
    def __init__(self, estimator: Any, validation: tuple[Any, NDArray] | None) -> None:
        self.estimator, self.validation, self.plateau = estimator, validation, shared.Plateau()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        estimator, loss = self.estimator, logs["loss"] / self.model.network.out_features
        if estimator.verbose:
            print(f"Epoch {epoch + 1}, loss = {loss:.6f}")
        if self.validation is not None:  # the weighted share of wrong signs
            X, away = self.validation
            loss = np.average(self.model.predict(X) * away >= 0, weights=np.abs(away) + 1e-30)
        if estimator.tol is not None:
            self.plateau.add(loss, estimator.tol)
            self.model.stop_training = self.plateau.count >= estimator.n_iter_no_change


class Perceptron(linear_model.Perceptron):  # type: ignore[misc]
    """scikit-learn's Perceptron: one for each class against the rest, trained side by side."""

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> "Perceptron":
        """Train on X (rows, features) and y (rows,) labels."""
        X, y = self._validated(X, y, True)
        if self.warm_start and hasattr(self, "coef_"):
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        self._begin(X, unique_labels(y), coef_init, intercept_init)
        if self._learn(X, y, sample_weight, self.max_iter) == "epochs" and self.tol is not None:
            shared.warn_of_no_convergence(self.max_iter)
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> "Perceptron":
        """Train for one epoch. The first call needs all the `classes` that will ever come."""
        shared.check_classes(self, classes)
        if self.early_stopping or self.class_weight == "balanced":
            raise ValueError(
                "partial_fit supports neither early_stopping nor class_weight='balanced'"
            )
        X, y = self._validated(X, y, is_new := not hasattr(self, "classes_"))
        if is_new:
            self._begin(X, unique_labels(classes), None, None)
        self._learn(X, y, sample_weight, 1)
        return self

    def _validated(self, X: Any, y: Any, is_new: bool) -> Any:
        shared.check_parameters(self, _PARAMETERS)
        X, y = validate_data(self, X, y, reset=is_new, **shared.AS_FLOATS)
        check_classification_targets(y)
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

    def _wrong_signs(self, y: NDArray, sample_weight: Any) -> NDArray:
        labels = np.searchsorted(self.classes_, y)
        if not np.array_equal(self.classes_.take(labels, mode="clip"), y):
            raise ValueError(f"y has classes that are not in {self.classes_}")
        by_class = np.ones(len(self.classes_))
        if self.class_weight is not None:
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        table = by_class[:, None] * [[1], [-1]] if len(by_class) == 2 else 1 - np.diag(by_class + 1)
        weights = shared.checked_weights(sample_weight, len(y))
        away: NDArray = table[labels] if weights is None else table[labels] * weights[:, None]
        return away.astype(self.coef_.dtype)

    def _learn(self, X: Any, y: NDArray, sample_weight: Any, epochs: int) -> str | None:
        away, random = self._wrong_signs(y, sample_weight), check_random_state(self.random_state)
        validation = None
        if self.early_stopping:
            kept, apart = shared.held_out(len(y), self.validation_fraction, y, random)
            validation, X, away = (X[apart], away[apart]), X[kept], away[kept]

        outputs, features = self.coef_.shape
        layer = nn.Linear(features, outputs, self.fit_intercept, self.coef_.dtype)
        layer.load_state_dict({"weight": self.coef_, "bias": self.intercept_}, strict=False)
        share_of_l1 = {"l1": 1, "elasticnet": self.l1_ratio}.get(self.penalty, 0)
        alpha = self.alpha if self.penalty else 0
        sgd = _Shrinking(layer.parameters(), self.eta0)
        sgd.amount = self.eta0 * alpha * share_of_l1
        model = Model(layer)
        model.manual_seed(shared.new_seed(random))
        model.compile(sgd, _loss, l2=alpha * (1 - share_of_l1) / 2, jit=True)
        try:
            history = model.fit(
                X,
                away,
                epochs,
                1,
                shuffle=self.shuffle,
                callbacks=[_Rule(self, validation)],
                verbose=0,
            )
        except FloatingPointError as error:
            raise ValueError(f"the weights overflowed; scale the data. {error}") from error
        self.coef_ = layer.weight.numpy()
        self.intercept_ = self.intercept_ if layer.bias is None else layer.bias.numpy()
        self.n_iter_ = len(history.epoch)
        self.t_ += self.n_iter_ * len(y)
        return history.stop_reason
