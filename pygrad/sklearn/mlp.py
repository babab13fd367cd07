"""MLPClassifier and MLPRegressor. Their parameters and tags are inherited from scikit-learn's."""

import math
import warnings
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import nn, optim
from ..callbacks import Callback
from ..kernels.dtypes import NDArray
from ..ops.rows import chain
from ..tensor import Tensor
from ..train import Model
from . import shared
from .network import SharedModel, form_of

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
AUTO_BATCH = 200
LEAST_ADAPTIVE_RATE = 1e-6


def poisson_deviance(log_mean: Tensor, y: Tensor) -> Any:
    """Return Σ y ln(y / mean) - y + mean for each row."""
    return (chain(y, y.log() - log_mean) - y + log_mean.exp()).sum(-1)


def _can_fit_partially(estimator: Any) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs a stochastic solver, 'sgd' or 'adam', not 'lbfgs'")
    return True


def _model_of(mlp: Any) -> Model:
    """Return the Model that computes with the estimator's present arrays."""
    held: SharedModel | None = getattr(mlp, "_shared", None)
    if held is None or not held.holds(mlp):
        if held is None or held.form != form_of(mlp):
            held = mlp._shared = SharedModel(mlp)
        held.share(mlp)
    return held.model


def _outputs(mlp: Any, X: Any) -> NDArray:
    check_is_fitted(mlp, "coefs_")
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.char in "fd"
    if not (
        is_plain and X.shape[1] == mlp.n_features_in_ and not hasattr(mlp, "feature_names_in_")
    ):
        X = validate_data(mlp, X, reset=False, **shared.AS_FLOATS)
    return _activated(mlp, X)


def _activated(mlp: Any, X: Any) -> NDArray:
    outputs = _model_of(mlp).predict(X)
    return np.exp(outputs) if mlp.out_activation_ == "exp" else outputs


def _initialize(mlp: Any, X: Any, outputs: int, random: Any) -> None:
    """Draw Glorot's uniform weights, in the order in which scikit-learn does."""
    hidden = np.ravel(mlp.hidden_layer_sizes).tolist()
    if min(hidden, default=1) <= 0:
        raise ValueError(f"hidden_layer_sizes must be > 0, not {hidden}")
    mlp.coefs_, mlp.intercepts_ = [], []
    for fan_in, fan_out in pairwise([X.shape[1], *hidden, outputs]):
        bound = math.sqrt((2 if mlp.activation == "logistic" else 6) / (fan_in + fan_out))
        mlp.coefs_.append(random.uniform(-bound, bound, (fan_in, fan_out)).astype(X.dtype))
        mlp.intercepts_.append(random.uniform(-bound, bound, fan_out).astype(X.dtype))
    mlp.n_layers_, mlp.n_outputs_, mlp.t_ = len(hidden) + 2, outputs, 0
    mlp._shared, mlp._plateau = None, shared.Plateau()
    for name in ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"):
        vars(mlp).pop(name, None)


def _optimizer(mlp: Any, parameters: Any) -> optim.Optimizer:
    if mlp.solver == "adam":
        return optim.Adam(parameters, mlp.learning_rate_init, (mlp.beta_1, mlp.beta_2), mlp.epsilon)
    if mlp.solver == "sgd":
        nesterov = bool(mlp.nesterovs_momentum and mlp.momentum)
        return optim.SGD(parameters, mlp.learning_rate_init, mlp.momentum, nesterov=nesterov)
    return optim.LBFGS(
        parameters, 1, mlp.max_iter, mlp.max_fun, mlp.tol, history_size=10,
        line_search_fn="strong_wolfe",
    )  # fmt: skip


def _loss(mlp: Any) -> Any:
    """Each sums over the outputs, and takes the mean over the rows."""
    if mlp.out_activation_ == "logistic":
        return nn.BCELoss([float(mlp.n_outputs_)] if mlp.n_outputs_ > 1 else None)
    return {"softmax": "cross_entropy", "identity": "half_sse", "exp": poisson_deviance}[
        mlp.out_activation_
    ]


def _train(
    mlp: Any, X: Any, y: NDArray, outputs: int, sample_weight: Any, is_new: bool, is_partial: bool
) -> None:
    if is_partial and mlp.early_stopping:
        raise ValueError("partial_fit does not support early_stopping=True")
    weights, random = (
        shared.checked_weights(sample_weight, len(y)),
        check_random_state(mlp.random_state),
    )
    if is_new:
        _initialize(mlp, X, outputs, random)
    rule = _Rule(mlp, len(y))
    if mlp.early_stopping and mlp.solver != "lbfgs":
        strata = y if is_classifier(mlp) and outputs == 1 else None
        kept, apart = shared.held_out(len(y), mlp.validation_fraction, strata, random)
        rule.validation = X[apart], y[apart], None if weights is None else weights[apart]
        X, y, weights = X[kept], y[kept], None if weights is None else weights[kept]

    batch = (
        len(y)
        if mlp.solver == "lbfgs"
        else AUTO_BATCH
        if mlp.batch_size == "auto"
        else mlp.batch_size
    )
    if batch > len(y) and mlp.batch_size != "auto":
        warnings.warn(f"batch_size is clipped to the {len(y)} rows that there are", stacklevel=3)
    batch = min(batch, len(y))
    l2 = mlp.alpha / (2 * batch * (1 if weights is None else weights.mean()))
    model = _model_of(mlp)
    if not is_partial or model.optimizer is None:
        model.manual_seed(shared.new_seed(random))
        model.compile(_optimizer(mlp, model.network.parameters()), _loss(mlp), l2=l2, jit=True)
    elif mlp._shared.compiled_for != l2:
        model.compile(model.optimizer, _loss(mlp), l2=l2, jit=True)
    mlp._shared.compiled_for = l2

    is_stochastic, mlp.n_iter_ = mlp.solver != "lbfgs", 0
    try:
        history = model.fit(
            X, y, mlp.max_iter if is_stochastic and not is_partial else 1, batch,
            shuffle=mlp.shuffle, sample_weight=weights, callbacks=[rule] * is_stochastic, verbose=0,
        )  # fmt: skip
    except FloatingPointError as error:
        raise ValueError(f"the solver made non-finite weights; scale the data. {error}") from error
    except KeyboardInterrupt:
        warnings.warn("Training interrupted by user.", stacklevel=3)
        rule.on_train_end({})
        return
    has_run_out = history.stop_reason == "epochs" and not is_partial
    if not is_stochastic:
        (state,) = model.optimizer.state.values()  # type: ignore[union-attr]
        mlp.n_iter_ = state.get("n_iter", 0)
        mlp.loss_ = rule.as_reported(model.evaluate(X, y, len(y), weights)["loss"])
        has_run_out = mlp.n_iter_ >= mlp.max_iter or state["func_evals"] >= mlp.max_fun
    if has_run_out:
        shared.warn_of_no_convergence(mlp.max_iter)


class _Rule(Callback):
    """Keeps an estimator's records, and stops or slows it as scikit-learn would."""

    def __init__(self, mlp: Any, rows: int) -> None:
        self.mlp, self.rows = mlp, rows
        self.validation: tuple[Any, Any, Any] | None = None
        self._best_weights: Any = None

    def as_reported(self, loss: float) -> float:
        return loss / self.mlp.n_outputs_ if self.mlp.out_activation_ == "identity" else loss

    def on_train_begin(self, logs: dict[str, Any]) -> None:
        mlp = self.mlp
        scores: list[float] | None = [] if self.validation else None
        vars(mlp).setdefault("loss_curve_", [])
        if "best_loss_" not in vars(mlp) or (mlp.validation_scores_ is None) != (scores is None):
            mlp.validation_scores_, mlp._plateau = scores, shared.Plateau()
            mlp.best_loss_ = mlp.best_validation_score_ = None

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        mlp, plateau = self.mlp, self.mlp._plateau
        mlp.n_iter_, mlp.t_, mlp.loss_ = (
            epoch + 1,
            mlp.t_ + self.rows,
            self.as_reported(logs["loss"]),
        )
        mlp.loss_curve_.append(mlp.loss_)
        if mlp.verbose:
            print(f"Iteration {mlp.n_iter_}, loss = {mlp.loss_:.8f}")
        if self.validation is None:
            plateau.add(mlp.loss_, mlp.tol)
            mlp.best_loss_ = plateau.best
        else:
            mlp.validation_scores_.append(mlp._score_of(*self.validation))
            if plateau.add(-mlp.validation_scores_[-1], mlp.tol):
                self._best_weights = self.model.network.state_dict()
            mlp.best_validation_score_ = -plateau.best

        group = self.model.optimizer.param_groups[0]
        schedule = mlp.learning_rate if mlp.solver == "sgd" else "constant"
        if schedule == "invscaling":
            group["lr"] = mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t
        if plateau.count > mlp.n_iter_no_change:
            if schedule == "adaptive" and group["lr"] > LEAST_ADAPTIVE_RATE:
                group["lr"], plateau.count = group["lr"] / 5, 0
            else:
                self.model.stop_training = True

    def on_train_end(self, logs: dict[str, Any]) -> None:
        if self._best_weights is not None:
            self.model.network.load_state_dict(self._best_weights)


def _validated(mlp: Any, X: Any, y: Any, is_partial: bool) -> tuple[Any, NDArray, bool]:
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
    y = y.toarray() if hasattr(y, "toarray") else y
    return X, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y, is_new


class MLPClassifier(neural_network.MLPClassifier):  # type: ignore[misc]
    """scikit-learn's MLPClassifier: softmax for many classes, else a sigmoid for each label."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MLPClassifier":
        """Train on X (rows, features) and y (rows,) labels, or (rows, labels) zeros and ones."""
        X, y, is_new = _validated(self, X, y, False)
        if is_new:
            self._take_classes(y)
        elif set(unique_labels(y)) != set(self.classes_):
            raise ValueError(f"warm_start needs the same classes as before, {self.classes_}")
        _train(self, X, *self._targets(y), sample_weight, is_new, False)
        return self

    @available_if(_can_fit_partially)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None
    ) -> "MLPClassifier":
        """Train for one epoch. The first call needs all the `classes` that will ever come."""
        shared.check_classes(self, classes)
        X, y, is_new = _validated(self, X, y, True)
        if is_new:
            self._take_classes(y if type_of_target(y).startswith("multilabel") else classes)
        if len(unknown := np.setdiff1d(unique_labels(y), self.classes_)):
            raise ValueError(f"y has the classes {unknown}, which are not in {self.classes_}")
        _train(self, X, *self._targets(y), sample_weight, is_new, True)
        return self

    def _take_classes(self, y: Any) -> None:
        self._label_binarizer = LabelBinarizer().fit(y)
        self.classes_ = self._label_binarizer.classes_
        kind = self._label_binarizer.y_type_
        self.out_activation_ = "softmax" if kind == "multiclass" else "logistic"

    def _targets(self, y: NDArray) -> tuple[NDArray, int]:
        if y.ndim > 1:
            return y > 0, y.shape[1]
        outputs = len(self.classes_) if self.out_activation_ == "softmax" else 1
        return np.searchsorted(self.classes_, y), outputs

    def _decisions(self, outputs: NDArray) -> Any:
        if self.out_activation_ == "softmax":
            return outputs.argmax(1)
        return (outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs > 0.5).astype(int)

    def _score_of(self, X: Any, y: NDArray, weights: Any) -> Any:
        return accuracy_score(y, self._decisions(_activated(self, X)), sample_weight=weights)

    def predict(self, X: Any) -> Any:
        """Return each row's class, or (rows, labels) zeros and ones."""
        decisions = self._decisions(_outputs(self, X))
        return decisions if decisions.ndim > 1 else self.classes_.take(decisions, mode="clip")

    def predict_proba(self, X: Any) -> NDArray:
        """Return (rows, classes) probabilities, in the order of `classes_`."""
        outputs = _outputs(self, X)
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs


class MLPRegressor(neural_network.MLPRegressor):  # type: ignore[misc]
    """scikit-learn's MLPRegressor, on the squared error or the Poisson deviance."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MLPRegressor":
        """Train on X (rows, features) and y (rows,) or (rows, outputs)."""
        return self._learn(X, y, sample_weight, False)

    @available_if(_can_fit_partially)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> "MLPRegressor":
        """Train for one epoch."""
        return self._learn(X, y, sample_weight, True)

    def _learn(self, X: Any, y: Any, sample_weight: Any, is_partial: bool) -> "MLPRegressor":
        X, y, is_new = _validated(self, X, y, is_partial)
        y = y.reshape(len(y), -1).astype(X.dtype, copy=False)
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(f"the Poisson loss needs y >= 0, but y has {y.min()}")
        self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        _train(self, X, y, y.shape[1], sample_weight, is_new, is_partial)
        return self

    def _score_of(self, X: Any, y: NDArray, weights: Any) -> Any:
        return r2_score(y, _activated(self, X), sample_weight=weights)

    def predict(self, X: Any) -> NDArray:
        """Return (rows,) values, or (rows, outputs)."""
        outputs = _outputs(self, X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
