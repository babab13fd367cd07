"""How an MLP is trained: its first weights, its solver, its records and when it stops."""

import copy
import math
import warnings
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from .. import nn, optim
from ..callbacks import Callback
from ..kernels.dtypes import NDArray
from ..ops.table import masked_product
from ..tensor import Tensor
from . import shared
from .network import model_of

AUTO_BATCH = 200
LEAST_ADAPTIVE_RATE = 1e-6


def poisson_deviance(log_mean: Tensor, y: Tensor) -> Any:
    """Return Σ y ln(y / mean) - y + mean for each row."""
    return (masked_product(y, y.log() - log_mean) - y + log_mean.exp()).sum(-1)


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


def _change_rate(sgd: Any, rate: float) -> None:
    """Keep the velocity, rate · buffer, as it is: scikit-learn's momentum holds past steps."""
    for state in sgd.state.values():
        if "momentum_buffer" in state:
            state["momentum_buffer"] *= sgd.lr / rate
    sgd.lr = rate


def _loss(mlp: Any) -> Any:
    """Each sums over the outputs, and takes the mean over the rows."""
    if mlp.out_activation_ == "logistic":
        return nn.BCELoss([float(mlp.n_outputs_)] if mlp.n_outputs_ > 1 else None)
    return {"softmax": "cross_entropy", "identity": "half_sse", "exp": poisson_deviance}[
        mlp.out_activation_
    ]


def _batch_size(mlp: Any, rows: int) -> int:
    if mlp.solver == "lbfgs":
        return rows
    if mlp.batch_size == "auto":
        return min(AUTO_BATCH, rows)
    if mlp.batch_size > rows:
        warnings.warn(f"batch_size is clipped to the {rows} rows that there are", stacklevel=4)
    return int(min(mlp.batch_size, rows))


def all_or_nothing(mlp: Any, is_partial: bool) -> AbstractContextManager[None]:
    """Return a context in which a fit that raises leaves the estimator as it was."""
    held = getattr(mlp, "_shared", None)
    if held is None or not (is_partial or mlp.warm_start):  # nothing is changed in place
        return shared.all_or_nothing(mlp)
    restore, plateau = held.checkpoint(), copy.copy(getattr(mlp, "_plateau", None))
    records = [getattr(mlp, name, None) or [] for name in ("loss_curve_", "validation_scores_")]
    lengths = [len(record) for record in records]

    def undo() -> None:
        restore()
        mlp._plateau = plateau
        for record, length in zip(records, lengths):
            del record[length:]

    return shared.all_or_nothing(mlp, undo)


def train(
    mlp: Any, X: Any, y: NDArray, outputs: int, sample_weight: Any, is_new: bool, is_partial: bool
) -> None:
    """Fit the estimator to checked data, for one epoch if `is_partial`."""
    if is_partial and mlp.early_stopping:
        raise ValueError("partial_fit does not support early_stopping=True")
    weights, random = (
        shared.checked_weights(sample_weight, len(y)),
        check_random_state(mlp.random_state),
    )
    if is_new:
        _initialize(mlp, X, outputs, random)
    validation = None
    if mlp.early_stopping and mlp.solver != "lbfgs":
        strata = y if is_classifier(mlp) and outputs == 1 else None
        kept, apart = shared.held_out(len(y), mlp.validation_fraction, strata, random)
        validation = X[apart], y[apart], None if weights is None else weights[apart]
        X, y, weights = X[kept], y[kept], None if weights is None else weights[kept]
    rule = _Rule(mlp, len(y), validation)

    batch = _batch_size(mlp, len(y))
    l2 = mlp.alpha / (2 if weights is None else 2 * weights.mean())  # fit scales them to mean 1
    model, held = model_of(mlp), mlp._shared
    if not is_partial or held.solver != mlp.solver:
        model.manual_seed(shared.new_seed(random))
        held.optimizer = _optimizer(mlp, model.network.parameters())
        held.solver, held.compiled_for = mlp.solver, None
    if held.compiled_for != l2:
        model.compile(held.optimizer, _loss(mlp), l2=l2, jit=True)
        model._compiled().divides_by_batch_weight = True
        held.compiled_for = l2

    is_stochastic, mlp.n_iter_ = mlp.solver != "lbfgs", 0
    try:
        history = model.fit(
            X, y, mlp.max_iter if is_stochastic and not is_partial else 1, batch,
            shuffle=mlp.shuffle, sample_weight=weights, callbacks=[rule] * is_stochastic, verbose=0,
            initial_epoch=0,
        )  # fmt: skip
    except FloatingPointError as error:
        raise ValueError(f"the solver made non-finite weights; scale the data. {error}") from error
    except KeyboardInterrupt:
        warnings.warn("Training interrupted by user.", stacklevel=3)
        rule.on_train_end({})
        return
    model.history = None  # it would add a search for its baseline to each pickle
    has_run_out = history.stop_reason == "epochs" and not is_partial
    if not is_stochastic:
        (state,) = held.optimizer.state.values()
        mlp.n_iter_ = state.get("n_iter", 0)
        penalty = l2 / len(y) * sum(float(np.vdot(coef, coef)) for coef in mlp.coefs_)
        mlp.loss_ = rule.as_reported(model.evaluate(X, y, len(y), weights)["loss"], penalty)
        has_run_out = mlp.n_iter_ >= mlp.max_iter or state["func_evals"] >= mlp.max_fun
    if has_run_out:
        shared.warn_of_no_convergence(mlp.max_iter)


class _Rule(Callback):
    """Keeps an estimator's records, and stops or slows it as scikit-learn would."""

    def __init__(self, mlp: Any, rows: int, validation: tuple[Any, Any, Any] | None) -> None:
        self.mlp, self.rows, self.validation = mlp, rows, validation
        self._schedule = mlp.learning_rate if mlp.solver == "sgd" else "constant"
        self._only_reads_logs = validation is None and self._schedule == "constant"
        self._best_weights: Any = None

    def as_reported(self, loss: float, penalty: float) -> float:
        """scikit-learn descends a sum of squares over the outputs, but reports their mean."""
        outputs: int = self.mlp.n_outputs_ if self.mlp.out_activation_ == "identity" else 1
        return loss if outputs == 1 else (loss - penalty) / outputs + penalty

    def on_train_begin(self, logs: dict[str, Any]) -> None:
        mlp = self.mlp
        scores: list[float] | None = [] if self.validation else None
        vars(mlp).setdefault("loss_curve_", [])
        if "best_loss_" not in vars(mlp) or (mlp.validation_scores_ is None) != (scores is None):
            mlp.validation_scores_, mlp._plateau = scores, shared.Plateau()
            mlp.best_loss_ = mlp.best_validation_score_ = None

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        mlp, plateau = self.mlp, self.mlp._plateau
        mlp.n_iter_, mlp.t_ = epoch + 1, mlp.t_ + self.rows
        mlp.loss_ = self.as_reported(logs["loss"], self.model._fitting.penalties["loss"])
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

        optimizer, schedule = self.model.optimizer, self._schedule
        if schedule == "invscaling":
            _change_rate(optimizer, mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t)
        if plateau.count > mlp.n_iter_no_change:
            if schedule == "adaptive" and optimizer.lr > LEAST_ADAPTIVE_RATE:
                _change_rate(optimizer, optimizer.lr / 5)
                plateau.count = 0
            else:
                self.model.stop_training = True

    def on_train_end(self, logs: dict[str, Any]) -> None:
        if self._best_weights is not None:
            self.model.network.load_state_dict(self._best_weights)
