"""MLPClassifier and MLPRegressor: scikit-learn's parameters and attributes around a Model."""

from __future__ import annotations

import copy
import math
import operator
import warnings
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn import neural_network
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels
from sklearn.utils.validation import check_is_fitted

from .. import nn, optim
from ..callbacks import Callback
from ..kernels.array import view_of_numpy
from ..kernels.dtypes import DType, NDArray
from ..kernels.memory import allocate, block_size
from ..ops.table import masked_product
from ..tensor import Tensor
from ..train import Model
from .estimator import Estimator, Matrix, Plateau, checked_weights, new_seed

AUTO_BATCH_SIZE = 200
MIN_ADAPTIVE_LR = 1e-6
#: pygrad's names for scikit-learn's activations, where they differ. "exp" is applied afterwards.
_ACTIVATIONS = {"identity": None, "exp": None, "logistic": "sigmoid"}


class _MLP(Estimator):
    """The training that the classifier and the regressor have in common."""

    _implemented = """
        loss hidden_layer_sizes activation solver alpha batch_size learning_rate learning_rate_init
        power_t max_iter shuffle random_state tol verbose warm_start momentum nesterovs_momentum
        early_stopping validation_fraction beta_1 beta_2 epsilon n_iter_no_change max_fun
    """
    _shared: _SharedModel | None = None

    def _has_partial_fit(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError(
                "partial_fit needs a stochastic solver, 'sgd' or 'adam', not 'lbfgs'"
            )
        return True

    def _fit_model(
        self,
        X: Matrix,
        y: Matrix,
        weights: ArrayLike | None,
        is_partial: bool,
        classes: ArrayLike | None = None,
    ) -> None:
        """Do `fit` or `partial_fit`: check the data, set up the network if it is new, and train."""
        is_continuing = is_partial or self.warm_start
        with self._rollback_on_error(self._snapshot() if is_continuing else None):
            self._check_parameters()
            is_new = not (is_continuing and hasattr(self, "coefs_"))
            is_numeric = not is_classifier(self)
            rows, labels = self._as_floats(
                X, y, reset=is_new, multi_output=True, y_numeric=is_numeric
            )
            if labels.shape[1:] == (1,):
                labels = column_or_1d(_dense(labels), warn=True)
            targets, outputs = self._encode_targets(labels, rows.dtype, is_new, is_partial, classes)
            if is_partial and self.early_stopping:
                raise ValueError("partial_fit does not support early_stopping=True")
            data = _Data(rows, targets, checked_weights(weights, len(targets)))
            random = check_random_state(self.random_state)
            if is_new:
                self._initialize_weights(rows.shape[1], outputs, rows.dtype, random)
            validation = None
            if self.early_stopping and self.solver != "lbfgs":
                stratify_by = targets if is_classifier(self) and outputs == 1 else None
                data, validation = map(
                    data.take, self._split_rows(len(targets), stratify_by, random)
                )
            self._train(data, validation, is_partial, random)

    def _snapshot(self) -> Callable[[], None] | None:
        """Return a function that undoes what further training changes in place."""
        if (shared := self._shared) is None:
            return None
        optimizer, solver = shared.optimizer, shared.solver
        state = {} if optimizer is None else optimizer.state_dict()
        shuffler = shared.model._shuffler
        order, plateau = shuffler.numpy(), copy.copy(getattr(self, "_plateau", Plateau()))
        arrays = [(array, array.copy()) for array in shared.arrays]
        curves = [getattr(self, name, None) for name in ("loss_curve_", "validation_scores_")]
        lengths = [(curve, len(curve)) for curve in curves if curve is not None]

        def undo() -> None:
            for array, values in arrays:
                array[...] = values
            for curve, length in lengths:
                del curve[length:]
            if optimizer is not None:
                optimizer.load_state_dict(state)
            shared.optimizer, shared.solver, shared.compiled_l2 = optimizer, solver, None
            shuffler.copy_(order)
            self._plateau = plateau

        return undo

    def _initialize_weights(
        self, inputs: int, outputs: int, dtype: DType, random: np.random.RandomState
    ) -> None:
        """Draw Glorot's uniform weights, in the order in which scikit-learn does."""
        hidden = np.ravel(self.hidden_layer_sizes).tolist()
        if min(hidden, default=1) <= 0:
            raise ValueError(f"hidden_layer_sizes must be > 0, not {hidden}")
        self.coefs_, self.intercepts_ = [], []
        for fan_in, fan_out in pairwise([inputs, *hidden, outputs]):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / (fan_in + fan_out))
            self.coefs_.append(random.uniform(-bound, bound, (fan_in, fan_out)).astype(dtype))
            self.intercepts_.append(random.uniform(-bound, bound, fan_out).astype(dtype))
        self.n_layers_, self.n_outputs_, self.t_ = len(hidden) + 2, outputs, 0
        self._shared, self._plateau = None, Plateau()
        for name in ("loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"):
            self.__dict__.pop(name, None)

    def _train(
        self, data: _Data, validation: _Data | None, is_partial: bool, random: np.random.RandomState
    ) -> None:
        X, y, weights = data
        batch_size, shared = self._batch_size_for(len(y)), self._synced_model()
        model, optimizer = shared.model, shared.optimizer
        if optimizer is None or not is_partial or shared.solver != self.solver:
            model.manual_seed(new_seed(random))
            optimizer = self._new_optimizer(model.network.parameters())
            shared.optimizer, shared.solver, shared.compiled_l2 = optimizer, self.solver, None
        # Model.fit scales the weights to a mean of 1.
        l2 = self.alpha / (2 if weights is None else 2 * weights.mean())
        if shared.compiled_l2 != l2:
            model.compile(optimizer, self._new_loss(), l2=l2, jit=True)
            model._compiled().divides_by_batch_weight = True
            shared.compiled_l2 = l2

        is_stochastic, callback = self.solver != "lbfgs", _EpochCallback(self, len(y), validation)
        epochs, self.n_iter_ = self.max_iter if is_stochastic and not is_partial else 1, 0
        try:
            history = model.fit(
                X, y, epochs, batch_size, shuffle=self.shuffle, sample_weight=weights,
                callbacks=[callback] if is_stochastic else [], verbose=0, initial_epoch=0,
            )  # fmt: skip
        except FloatingPointError as error:
            message = f"the solver made non-finite weights; scale the data. {error}"
            raise ValueError(message) from error
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=4)
            callback.on_train_end({})
            return
        model.history = None  # pickling a History computes its baseline, which is slow
        hit_limit = history.stop_reason == "epochs" and not is_partial
        if not is_stochastic:
            (state,) = optimizer.state.values()
            self.n_iter_ = state.get("n_iter", 0)
            penalty = l2 / len(y) * sum(float(np.vdot(coef, coef)) for coef in self.coefs_)
            self.loss_ = self._reported_loss(model.evaluate(X, y, len(y), weights)["loss"], penalty)
            hit_limit = self.n_iter_ >= self.max_iter or state["func_evals"] >= self.max_fun
        if hit_limit:
            self._warn_not_converged(stacklevel=4)

    def _batch_size_for(self, rows: int) -> int:
        if self.solver == "lbfgs":
            return rows
        if self.batch_size == "auto":
            return min(AUTO_BATCH_SIZE, rows)
        if self.batch_size > rows:
            warnings.warn(f"batch_size is clipped to the {rows} rows that there are", stacklevel=5)
        return int(min(self.batch_size, rows))

    def _new_optimizer(self, parameters: Iterable[Tensor]) -> optim.Optimizer:
        lr = self.learning_rate_init
        if self.solver == "adam":
            return optim.Adam(parameters, lr, (self.beta_1, self.beta_2), self.epsilon)
        if self.solver == "sgd":
            nesterov = bool(self.nesterovs_momentum) and self.momentum > 0
            return optim.SGD(parameters, lr, self.momentum, nesterov=nesterov)
        limits = self.max_iter, self.max_fun, self.tol
        return optim.LBFGS(parameters, 1, *limits, history_size=10, line_search_fn="strong_wolfe")

    def _new_loss(self) -> str | Callable[[Tensor, Tensor], Tensor]:
        """Return a loss that sums over the outputs, and takes the mean over the rows."""
        if self.out_activation_ == "logistic":
            return nn.BCELoss([float(self.n_outputs_)] if self.n_outputs_ > 1 else None)
        if self.out_activation_ == "exp":
            return poisson_deviance
        return "cross_entropy" if self.out_activation_ == "softmax" else "half_sse"

    def _reported_loss(self, loss: float, penalty: float) -> float:
        """scikit-learn descends a sum of squares over the outputs, but reports their mean."""
        outputs = self.n_outputs_ if self.out_activation_ == "identity" else 1
        return loss if outputs == 1 else (loss - penalty) / outputs + penalty

    def _synced_model(self) -> _SharedModel:
        """Return the shared Model, brought up to date if the user has replaced any weights."""
        shared = self._shared
        if shared is None or not shared.is_in_sync(self):
            if shared is None or shared.structure != _structure(self):
                shared = self._shared = _SharedModel(self)
            shared.share_weights(self)
        return shared

    def _outputs(self, X: Matrix) -> NDArray:
        """Check the rows, and return the values of the output layer."""
        check_is_fitted(self, "coefs_")
        # scikit-learn's check is slow, and a plain float array of the right width needs none.
        row_shape = X.shape[1:] if type(X) is np.ndarray and X.size and X.dtype.char in "fd" else ()
        if row_shape != (self.n_features_in_,) or hasattr(self, "feature_names_in_"):
            X = self._as_floats(X, reset=False)
        return self._unchecked_outputs(X)

    def _unchecked_outputs(self, X: Any) -> NDArray:
        outputs = self._synced_model().model.predict(X)
        return np.exp(outputs) if self.out_activation_ == "exp" else outputs


class MLPClassifier(_MLP, neural_network.MLPClassifier):  # type: ignore[misc]
    """scikit-learn's MLPClassifier, trained by pygrad. It takes the same constructor arguments.

    The output is a softmax for three classes or more, and otherwise a sigmoid for each label.

    Example:
        >>> from pygrad.sklearn import MLPClassifier
        >>> mlp = MLPClassifier(hidden_layer_sizes=(8,), solver="lbfgs", random_state=0)
        >>> mlp.fit([[-2.0], [-1.0], [1.0], [2.0]], ["a", "a", "b", "b"]).predict([[1.5]]).tolist()
        ['b']
    """

    def fit(self, X: Matrix, y: Matrix, sample_weight: ArrayLike | None = None) -> MLPClassifier:
        """Train the network, and return the estimator.

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The labels, (rows,), or if a row can have several, (rows, labels) zeros and ones.
            sample_weight: How much each row counts, (rows,).
        """
        self._fit_model(X, y, sample_weight, is_partial=False)
        return self

    @available_if(_MLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(
        self,
        X: Matrix,
        y: Matrix,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> MLPClassifier:
        """Train for one epoch, and return the estimator. The solver must be "sgd" or "adam".

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The labels, as in `fit`.
            sample_weight: How much each row counts, (rows,).
            classes: All the labels that will ever come. The first call needs them.
        """
        self._check_partial_fit_classes(classes)
        self._fit_model(X, y, sample_weight, is_partial=True, classes=classes)
        return self

    def _encode_targets(
        self, y: NDArray, dtype: DType, is_new: bool, is_partial: bool, classes: ArrayLike | None
    ) -> tuple[NDArray, int]:
        """Return class numbers, or a bool for each label, and the number of outputs."""
        if is_new:
            uses_classes = is_partial and not type_of_target(y).startswith("multilabel")
            self._label_binarizer = binarizer = LabelBinarizer().fit(classes if uses_classes else y)
            self.classes_ = binarizer.classes_
            self.out_activation_ = "softmax" if binarizer.y_type_ == "multiclass" else "logistic"
        if is_partial:
            if len(unknown := np.setdiff1d(unique_labels(y), self.classes_)):
                raise ValueError(f"y has the classes {unknown}, which are not in {self.classes_}")
        elif not is_new and set(unique_labels(y)) != set(self.classes_):
            raise ValueError(f"warm_start needs the same classes as before, {self.classes_}")
        if y.ndim > 1:
            return _dense(y) > 0, y.shape[1]
        outputs = len(self.classes_) if self.out_activation_ == "softmax" else 1
        return np.searchsorted(self.classes_, y), outputs

    def _decisions(self, outputs: NDArray) -> NDArray:
        if self.out_activation_ == "softmax":
            return np.asarray(outputs.argmax(1))
        return (outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs > 0.5).astype(int)

    def _validation_score(self, data: _Data) -> float:
        decisions = self._decisions(self._unchecked_outputs(data.X))
        return float(accuracy_score(data.y, decisions, sample_weight=data.weights))

    def predict(self, X: Matrix) -> Any:
        """Return each row's class, or (rows, labels) zeros and ones, sparse if y was.

        Args:
            X: The inputs, (rows, features), dense or sparse.
        """
        decisions = self._decisions(self._outputs(X))
        if self._label_binarizer.sparse_input_:
            return self._label_binarizer.inverse_transform(decisions)
        return decisions if decisions.ndim > 1 else self.classes_.take(decisions, mode="clip")

    def predict_proba(self, X: Matrix) -> NDArray:
        """Return (rows, classes) probabilities, in the order of `classes_`.

        Args:
            X: The inputs, (rows, features), dense or sparse.
        """
        outputs = self._outputs(X)
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs


class MLPRegressor(_MLP, neural_network.MLPRegressor):  # type: ignore[misc]
    """scikit-learn's MLPRegressor, trained by pygrad. It takes the same constructor arguments.

    The loss is the squared error or the Poisson deviance.

    Example:
        >>> from pygrad.sklearn import MLPRegressor
        >>> mlp = MLPRegressor(activation="identity", solver="lbfgs", random_state=0)
        >>> mlp.fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).predict([[3.0]]).round(1)
        array([7.])
    """

    def fit(self, X: Matrix, y: Matrix, sample_weight: ArrayLike | None = None) -> MLPRegressor:
        """Train the network, and return the estimator.

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The targets, (rows,) or (rows, outputs).
            sample_weight: How much each row counts, (rows,).
        """
        self._fit_model(X, y, sample_weight, is_partial=False)
        return self

    @available_if(_MLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Matrix, y: Matrix, sample_weight: ArrayLike | None = None
    ) -> MLPRegressor:
        """Train for one epoch, and return the estimator. The solver must be "sgd" or "adam".

        Args:
            X: The inputs, (rows, features), dense or sparse.
            y: The targets, (rows,) or (rows, outputs).
            sample_weight: How much each row counts, (rows,).
        """
        self._fit_model(X, y, sample_weight, is_partial=True)
        return self

    def _encode_targets(self, y: NDArray, dtype: DType, *_: object) -> tuple[NDArray, int]:
        """Return y as (rows, outputs), and the number of outputs."""
        y = _dense(y).reshape(y.shape[0], -1).astype(dtype, copy=False)
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(f"the Poisson loss needs y >= 0, but y has {y.min()}")
        self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        return y, y.shape[1]

    def _validation_score(self, data: _Data) -> float:
        return float(r2_score(data.y, self._unchecked_outputs(data.X), sample_weight=data.weights))

    def predict(self, X: Matrix) -> NDArray:
        """Return the predictions, (rows,) for one output and (rows, outputs) for several.

        Args:
            X: The inputs, (rows, features), dense or sparse.
        """
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs


class _Data(NamedTuple):
    X: Any  # an array or a CSR matrix
    y: NDArray
    weights: NDArray | None

    def take(self, rows: NDArray) -> _Data:
        return _Data(
            self.X[rows], self.y[rows], None if self.weights is None else self.weights[rows]
        )


def _dense(y: NDArray) -> NDArray:
    return y.toarray() if hasattr(y, "toarray") else y


def poisson_deviance(log_mean: Tensor, y: Tensor) -> Tensor:
    """Return Σ y ln(y / mean) - y + mean for each row."""
    return (masked_product(y, y.log() - log_mean) - y + log_mean.exp()).sum(-1)


class _SharedModel:
    """The Model behind an estimator. Its parameters share memory with `coefs_` and `intercepts_`.

    So users may read or write those arrays at any time. If they replace one, it is shared anew.
    """

    def __init__(self, mlp: _MLP) -> None:
        self.structure = shapes, dtype, names = _structure(mlp)
        sizes = [shapes[0][0], *(shape[1] for shape in shapes)]
        activation, output = (_ACTIVATIONS.get(name, name) for name in names)
        self.model = Model(nn.MLP(sizes, activation, output).astype(dtype))
        self.optimizer: optim.Optimizer | None = None
        self.solver: str | None = None  # that the optimizer was made for
        self.compiled_l2: float | None = None  # None if the model must be compiled again
        self.arrays: list[NDArray] = []  # the shared ones

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"arrays": []}  # a copy shares nothing

    def is_in_sync(self, mlp: _MLP) -> bool:
        """Tell whether the network still computes with the estimator's own arrays."""
        arrays = mlp.coefs_ + mlp.intercepts_
        return (
            len(arrays) == len(self.arrays)
            and all(map(operator.is_, arrays, self.arrays))
            and (mlp.activation, mlp.out_activation_) == self.structure[2]
        )

    def share_weights(self, mlp: _MLP) -> None:
        """Move the estimator's values into memory that it shares with the network."""
        parameters = list(self.model.network.parameters())  # weight, bias, weight, ...
        coefs = [_share(p, np.transpose(x)).T for p, x in zip(parameters[::2], mlp.coefs_)]
        intercepts = [_share(p, x) for p, x in zip(parameters[1::2], mlp.intercepts_, strict=True)]
        mlp.coefs_, mlp.intercepts_, self.arrays = coefs, intercepts, coefs + intercepts


def _structure(mlp: _MLP) -> tuple[list[tuple[int, ...]], DType, tuple[str, str]]:
    """Return the weights' shapes, their dtype, and the hidden and output activations."""
    dtype = np.result_type(np.asarray(mlp.coefs_[0]), np.float32)
    return [np.shape(coef) for coef in mlp.coefs_], dtype, (mlp.activation, mlp.out_activation_)


def _share(parameter: Tensor, values: ArrayLike) -> NDArray:
    """Put the values into the parameter, and return an array over the same memory."""
    if np.shape(values) != parameter.shape:
        raise ValueError(
            f"coefs_ and intercepts_ do not fit together: a layer needs {parameter.shape[::-1]}, "
            f"but has {np.shape(values)[::-1]}"
        )
    memory = allocate(block_size(parameter.size * parameter.dtype.itemsize)).bytes  # aligned
    array: NDArray = np.ndarray(parameter.shape, parameter.dtype, memory)
    array[...] = values
    parameter._set_array(view_of_numpy(array))
    return array


class _EpochCallback(Callback):
    """Keeps an estimator's curves, and stops it or lowers its rate as scikit-learn would."""

    def __init__(self, mlp: _MLP, rows: int, validation: _Data | None) -> None:
        self.mlp, self.rows, self.validation = mlp, rows, validation
        self._schedule = mlp.learning_rate if mlp.solver == "sgd" else "constant"
        self._only_reads_logs = validation is None and self._schedule == "constant"
        self._best_weights: dict[str, NDArray] | None = None

    def on_train_begin(self, logs: dict[str, Any]) -> None:
        mlp = self.mlp
        scores: list[float] | None = [] if self.validation else None
        mlp.__dict__.setdefault("loss_curve_", [])
        if "best_loss_" not in vars(mlp) or (mlp.validation_scores_ is None) != (scores is None):
            mlp.validation_scores_, mlp._plateau = scores, Plateau()
            mlp.best_loss_ = mlp.best_validation_score_ = None

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        mlp, plateau = self.mlp, self.mlp._plateau
        mlp.n_iter_, mlp.t_ = epoch + 1, mlp.t_ + self.rows
        mlp.loss_ = mlp._reported_loss(logs["loss"], self.model._fitting.penalties["loss"])
        mlp.loss_curve_.append(mlp.loss_)
        if mlp.verbose:
            print(f"Iteration {mlp.n_iter_}, loss = {mlp.loss_:.8f}")
        if self.validation is None:
            plateau.add(mlp.loss_, mlp.tol)
            mlp.best_loss_ = plateau.best
        else:
            mlp.validation_scores_.append(mlp._validation_score(self.validation))
            if plateau.add(-mlp.validation_scores_[-1], mlp.tol):
                self._best_weights = self.model.network.state_dict()
            mlp.best_validation_score_ = -plateau.best

        optimizer, schedule = self.model.optimizer, self._schedule
        if schedule == "invscaling":
            _change_learning_rate(optimizer, mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t)
        if plateau.count > mlp.n_iter_no_change:
            if schedule == "adaptive" and optimizer.lr > MIN_ADAPTIVE_LR:
                _change_learning_rate(optimizer, optimizer.lr / 5)
                plateau.count = 0
            else:
                self.model.stop_training = True

    def on_train_end(self, logs: dict[str, Any]) -> None:
        if self._best_weights is not None:
            self.model.network.load_state_dict(self._best_weights)


def _change_learning_rate(sgd: optim.SGD, rate: float) -> None:
    """Set the rate, but keep rate · buffer the same: that product is scikit-learn's velocity."""
    for state in sgd.state.values():
        if "momentum_buffer" in state:
            state["momentum_buffer"] *= sgd.lr / rate
    sgd.lr = rate
