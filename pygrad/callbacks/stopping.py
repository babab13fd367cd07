"""The rules that stop training. Each has its own `stop_reason`."""

import math
import time
import zlib

import numpy as np

from ..kernels.dtypes import NDArray
from ..nn.utils import parameters_to_vector
from ..tensor import Tensor
from .base import Best, Callback, Logs, RunningMetrics, State, monitored_value


def _in_range(name: str, value: float, maximum: float = math.inf) -> float:
    if not 0 <= value <= maximum:
        raise ValueError(f"{name} must be from 0 to {maximum}, not {value}")
    return value


#: The state dicts of a network and of its loss.
Weights = list[dict[str, NDArray]]


def _checksum(weights: Weights) -> int:
    crc = 0
    for values in (x for state in weights for x in state.values()):
        crc = zlib.crc32(np.ascontiguousarray(values).data, crc)
    return crc


class EarlyStopping(Callback):
    """Stops training when a metric has not improved for `patience` epochs in a row.

    However training ends, the model gets back the weights of its `best_epoch`. A resumed `fit` goes
    on from the last epoch's weights, with the patience that was left.

    Args:
        monitor: The entry of the logs to watch. One that starts "val_" needs validation data.
        patience: How many epochs in a row without improvement end the training. 0 acts as 1.
        min_delta: A change counts as an improvement only if it is larger than this.
        mode: "min" if lower is better, or "max". "auto" goes by the name: "max" for a score such as
            accuracy, and otherwise "min".
        restore_best_weights: False keeps the last epoch's weights instead.
        start_from_epoch: Epochs before this one, counted from 0, are not judged.

    Example:
        >>> x, y = [[-1.0], [1.0]], [1.0, 3.0]
        >>> model = pg.Model(nn.Linear(1, 1))
        >>> model.compile("sgd", "mse", lr=0.25)
        >>> stop = pg.callbacks.EarlyStopping("loss", patience=2, min_delta=0.01)
        >>> model.fit(x, y, epochs=100, callbacks=[stop], verbose=0).stop_reason
        'early_stopping'
    """

    stop_reason = "early_stopping"

    def __init__(
        self,
        monitor: str = "val_loss",
        patience: int = 0,
        min_delta: float = 0,
        mode: str = "auto",
        restore_best_weights: bool = True,
        start_from_epoch: int = 0,
    ) -> None:
        self.monitor, self.patience = monitor, _in_range("patience", patience)
        self.min_delta, self.mode = min_delta, mode
        self.restore_best_weights, self.start_from_epoch = restore_best_weights, start_from_epoch
        self.on_train_begin({})

    @property
    def best(self) -> float:
        """The best value of the monitored metric."""
        return self._best.value

    def on_train_begin(self, logs: Logs) -> None:
        self._best = Best(self.monitor, self.mode)
        self._last_improvement = Best(self.monitor, self.mode, self.min_delta)  # resets patience
        self.best_epoch: int | None = None
        self._waited = 0
        self._weights: Weights | None = None  # the best, and once those are restored, the last
        self._restored: int | None = None  # the checksum of the best weights, once restored
        self._stopped_at_best = False  # whether it stopped within an epoch that beats the best

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch < self.start_from_epoch:
            return
        logs = self._comparable_logs(logs)
        if self._best.improves(logs):
            self.best_epoch, self._weights = epoch, None  # one copy at a time is enough
            self._weights = self._present_weights() if self.restore_best_weights else None
        self._waited = 0 if self._last_improvement.improves(logs) else self._waited + 1
        self.model.stop_training |= self._is_out_of_patience()

    def _on_unfinished_epoch(self, epoch: int, logs: Logs) -> None:
        self._stopped_at_best = self._best.is_beaten(self._comparable_logs(logs))

    def _is_out_of_patience(self) -> bool:
        return self._waited >= max(self.patience, 1)

    def _present_weights(self) -> Weights:
        return [module.state_dict() for module in self.model._compiled().modules]

    def _load_weights(self, weights: Weights) -> None:
        for module, state in zip(self.model._compiled().modules, weights):
            module.load_state_dict(state)

    def on_train_end(self, logs: Logs) -> None:
        self.close()

    def close(self) -> None:
        if self._weights is None or self._restored is not None or self._stopped_at_best:
            return
        best, last = self._weights, None if self._is_out_of_patience() else self._present_weights()
        self._load_weights(best)
        self._restored = _checksum(best)
        self._weights = last if last and _checksum(last) != self._restored else None

    def state_dict(self) -> dict[str, object]:
        return {
            "best": self._best.value,
            "last_gain": self._last_improvement.value,
            "best_epoch": self.best_epoch,
            "waited": self._waited,
            "weights": self._weights,
            "restored": self._restored,
        }

    def load_state_dict(self, state: State) -> None:
        best = state["weights"]
        if state["restored"] is not None:
            best = self._present_weights()
            if _checksum(best) != state["restored"]:
                return  # the user has put in other weights, of which the old scores say nothing
            self._load_weights(state["weights"] or [])
        self._weights = best if self.restore_best_weights else None
        self._best.value, self._last_improvement.value = state["best"], state["last_gain"]
        self.best_epoch, self._waited = state["best_epoch"], state["waited"]
        self.model.stop_training |= self._is_out_of_patience()


class TimeLimit(Callback):
    """Stops training when time is up, even within an epoch. A resumed `fit` finishes that epoch.

    Args:
        seconds: The time allowed, from the start of each `fit`.

    Example:
        >>> x, y = [[-1.0], [1.0]], [1.0, 3.0]
        >>> model = pg.Model(nn.Linear(1, 1))
        >>> model.compile("sgd", "mse", lr=0.25)
        >>> stop = pg.callbacks.TimeLimit(0.001)
        >>> model.fit(x, y, epochs=10_000, callbacks=[stop], verbose=0).stop_reason
        'time_limit'
    """

    stop_reason = "time_limit"
    _only_reads_logs = True

    def __init__(self, seconds: float) -> None:
        self.seconds = _in_range("seconds", seconds)

    def on_train_begin(self, logs: Logs) -> None:
        self._deadline = time.monotonic() + self.seconds

    def on_progress(self, rows: int, tally: RunningMetrics) -> None:
        self._check_time()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._check_time()

    def _check_time(self) -> None:
        if time.monotonic() >= self._deadline:
            self.model.stop_training = True


class _Threshold(Callback):
    """Stops after the first epoch whose measure passes `value`. A resumed run stays stopped."""

    value: float
    _last = math.nan  # the measure of the last epoch

    def _measure(self, logs: Logs) -> float:
        raise NotImplementedError

    def _passes(self, measure: float) -> bool:
        return measure < self.value

    def _judge(self, measure: float) -> None:
        self._last = measure
        if self._passes(measure):
            self.model.stop_training = True

    def on_train_begin(self, logs: Logs) -> None:
        self._last = math.nan

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._judge(float(self._measure(logs)))

    def state_dict(self) -> dict[str, object]:
        return {"figure": self._last}  # the last measure, under its key in files

    def load_state_dict(self, state: State) -> None:
        self._judge(state["figure"])


class TargetAccuracy(_Threshold):
    """Stops after the first epoch whose accuracy is at least `value`.

    Args:
        value: The accuracy to reach, from 0 to 1.
        monitor: The entry of the logs to watch, such as "val_accuracy".

    Example:
        >>> model = pg.Model(nn.Linear(1, 2))
        >>> model.compile("sgd", "cross_entropy", lr=1.0)
        >>> stop = pg.callbacks.TargetAccuracy(1.0)
        >>> model.fit([[-1.0], [1.0]], [0, 1], epochs=100, callbacks=[stop], verbose=0).stop_reason
        'target_accuracy'
    """

    stop_reason = "target_accuracy"
    _only_reads_logs = True

    def __init__(self, value: float, monitor: str = "accuracy") -> None:
        self.value, self.monitor = _in_range("an accuracy", value, 1), monitor

    def _measure(self, logs: Logs) -> float:
        return monitored_value(logs, self.monitor)

    def _passes(self, measure: float) -> bool:
        return measure >= self.value


class TargetLoss(_Threshold):
    """Stops after the first epoch whose loss is at most `value`.

    A perceptron must also get every row right: its loss is 0 for a mistake on its boundary.

    Args:
        value: The loss to reach.
        monitor: The entry of the logs to watch, such as "val_loss".

    Example:
        >>> x, y = [[-1.0], [1.0]], [1.0, 3.0]
        >>> model = pg.Model(nn.Linear(1, 1))
        >>> model.compile("sgd", "mse", lr=0.25)
        >>> stop = pg.callbacks.TargetLoss(0.01)
        >>> model.fit(x, y, epochs=100, callbacks=[stop], verbose=0).stop_reason
        'target_loss'
    """

    stop_reason = "target_loss"
    _only_reads_logs = True

    def __init__(self, value: float, monitor: str = "loss") -> None:
        self.value, self.monitor = float(value), monitor

    def _measure(self, logs: Logs) -> float:
        measure = monitored_value(logs, self.monitor)
        return math.inf if self._passes(measure) and self._perceptron_has_errors(logs) else measure

    def _passes(self, measure: float) -> bool:
        return measure <= self.value


class WeightChangeBelow(_Threshold):
    """Stops after the first epoch with ‖w after - w before‖₂ < value, over all the parameters.

    Args:
        value: The change below which to stop. Each epoch's is logged as "weight_change".

    Example:
        >>> x, y = [[-1.0], [1.0]], [1.0, 3.0]
        >>> model = pg.Model(nn.Linear(1, 1))
        >>> model.compile("sgd", "mse", lr=0.25)
        >>> stop = pg.callbacks.WeightChangeBelow(0.01)
        >>> model.fit(x, y, epochs=100, callbacks=[stop], verbose=0).stop_reason
        'weight_change'
    """

    stop_reason = "weight_change"
    _before: Tensor | None = None  # only within an epoch

    def __init__(self, value: float) -> None:
        self.value = _in_range("a change of weights", value)

    def _weights(self) -> Tensor:
        return parameters_to_vector(p.detach() for p in self.model.network.parameters())

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self._before = None

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        if self._before is None:  # else the epoch was begun by an earlier fit
            self._before = self._weights()

    def _change(self) -> float:
        assert self._before is not None
        return float((self._weights() - self._before).astype(float).norm().item())

    def _on_unfinished_epoch(self, epoch: int, logs: Logs) -> None:
        logs["weight_change"] = self._change()

    def _measure(self, logs: Logs) -> float:
        logs["weight_change"], self._before = self._change(), None
        return float(logs["weight_change"])

    def state_dict(self) -> dict[str, object]:
        return super().state_dict() | {"before": self._before}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._before = None if state["before"] is None else Tensor(state["before"])


class GradientNormBelow(_Threshold):
    """Stops after the first epoch in which ‖gradient‖₂ < value, as a mean over the batches.

    Args:
        value: The norm below which to stop. Each epoch's is logged as "gradient_norm".

    Example:
        >>> x, y = [[-1.0], [1.0]], [1.0, 3.0]
        >>> model = pg.Model(nn.Linear(1, 1))
        >>> model.compile("sgd", "mse", lr=0.25)
        >>> stop = pg.callbacks.GradientNormBelow(0.01)
        >>> model.fit(x, y, epochs=100, callbacks=[stop], verbose=0).stop_reason
        'gradient_norm'
    """

    stop_reason = "gradient_norm"

    def __init__(self, value: float) -> None:
        self.value = _in_range("a gradient's norm", value)

    def on_gradients(self, epoch: int, norms: dict[str, float]) -> None:
        """Do nothing. `fit` logs "gradient_norm" only if some callback defines this hook.

        Args:
            epoch: Unused.
            norms: Unused.
        """

    def _measure(self, logs: Logs) -> float:
        return float(logs["gradient_norm"])
