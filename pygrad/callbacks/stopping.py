"""The rules that stop training. Each has its own `stop_reason`."""

import math
import time
from typing import Any

from ..nn.utils import parameters_to_vector
from ..tensor import Tensor
from .base import Best, Callback, Logs, looked_up


def _check(name: str, value: float, most: float = math.inf) -> float:
    if not 0 <= value <= most:
        raise ValueError(f"{name} must be from 0 to {most}, not {value}")
    return value


class EarlyStopping(Callback):
    """Stops after `patience` epochs in a row that beat no earlier one by over `min_delta`.

    However training then ends, the model gets back the weights of its `best_epoch`.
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
        self.monitor, self.patience = monitor, _check("patience", patience)
        self.min_delta, self.mode = min_delta, mode
        self.restore_best_weights, self.start_from_epoch = restore_best_weights, start_from_epoch
        self.on_train_begin({})

    @property
    def best(self) -> float:
        """The best value of the monitored metric."""
        return self._best.value

    def on_train_begin(self, logs: Logs) -> None:
        self._best = Best(self.monitor, self.mode)
        self._last_gain = Best(self.monitor, self.mode, self.min_delta)  # which renews patience
        self.best_epoch: int | None = None
        self._waited = 0
        self._weights: Any = None

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch < self.start_from_epoch:
            return
        if self._best.improves(logs):
            self.best_epoch = epoch
            self._weights = self.model.network.state_dict() if self.restore_best_weights else None
        self._waited = 0 if self._last_gain.improves(logs) else self._waited + 1
        if self._waited >= max(self.patience, 1):
            self.model.stop_training = True

    def on_train_end(self, logs: Logs) -> None:
        self.close()

    def close(self) -> None:
        weights, self._weights = self._weights, None
        if weights is not None:
            self.model.network.load_state_dict(weights)


class TimeLimit(Callback):
    """Stops once `seconds` have passed, even in the middle of an epoch."""

    stop_reason = "time_limit"
    _only_reads_logs = True

    def __init__(self, seconds: float) -> None:
        self.seconds = _check("seconds", seconds)

    def on_train_begin(self, logs: Logs) -> None:
        self._deadline = time.monotonic() + self.seconds

    def on_progress(self, rows: int, tally: Any) -> None:
        if time.monotonic() >= self._deadline:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.on_progress(0, None)


class TargetAccuracy(Callback):
    """Stops after the first epoch whose accuracy is at least `value`."""

    stop_reason = "target_accuracy"
    _only_reads_logs = True

    def __init__(self, value: float, monitor: str = "accuracy") -> None:
        self.value, self.monitor = _check("an accuracy", value, 1), monitor

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if looked_up(logs, self.monitor) >= self.value:
            self.model.stop_training = True


class TargetLoss(Callback):
    """Stops after the first epoch whose loss is at most `value`."""

    stop_reason = "target_loss"
    _only_reads_logs = True

    def __init__(self, value: float, monitor: str = "loss") -> None:
        self.value, self.monitor = float(value), monitor

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if looked_up(logs, self.monitor) <= self.value:
            self.model.stop_training = True


class WeightChangeBelow(Callback):
    """Stops after the first epoch with ‖w after - w before‖₂ < value, over all the parameters."""

    stop_reason = "weight_change"

    def __init__(self, value: float) -> None:
        self.value = _check("a change of weights", value)

    def _weights(self) -> Tensor:
        return parameters_to_vector(p.detach() for p in self.model.network.parameters())

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._before = self._weights()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs["weight_change"] = (self._weights() - self._before).astype(float).norm().item()
        if logs["weight_change"] < self.value:
            self.model.stop_training = True


class GradientNormBelow(Callback):
    """Stops after the first epoch in which ‖gradient‖₂ < value, as a mean over the batches."""

    stop_reason = "gradient_norm"

    def __init__(self, value: float) -> None:
        self.value = _check("a gradient's norm", value)

    def on_gradients(self, epoch: int, norms: dict[str, float]) -> None:
        """Having this hook is what logs the norm."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if logs["gradient_norm"] < self.value:
            self.model.stop_training = True
