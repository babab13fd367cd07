"""The Callback base class, and calling a list of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..optim.lr_scheduler import best_mode

Logs = dict[str, Any]
_BATCH_HOOKS = ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end")


class Callback:
    """Override any of the hooks. Epochs and batches count from 0.

    To stop training, set `self.model.stop_training = True`; the History then shows `stop_reason`.
    A batch hook brings every step back to Python, which is much slower for a small network.
    """

    model: Any = None
    params: Mapping[str, Any] = {}
    stop_reason = "callback"
    _only_reads_logs = False  # and so would not notice if the weights were some epochs ahead

    def on_train_begin(self, logs: Logs) -> None:
        """Called once, before the first epoch."""

    def on_train_end(self, logs: Logs) -> None:
        """Called with the last epoch's logs, unless training ends in an exception."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Called before each epoch."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """Called with the epoch's loss and metrics. What you add to the logs enters the History."""

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        """Called before each batch."""
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """Called after each batch, with the epoch's loss and metrics so far."""
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        """Keras's other name for `on_train_batch_end`."""

    def on_test_begin(self, logs: Logs) -> None:
        """Called before each validation."""

    def on_test_end(self, logs: Logs) -> None:
        """Called with each validation's loss and metrics."""

    def on_gradients(self, epoch: int, norms: dict[str, float]) -> None:
        """Called before `on_epoch_end`, with each layer's gradient norm before any clipping.

        Each is a mean over the batches. Overriding this also logs the joint "gradient_norm".
        """

    def on_progress(self, rows: int, tally: Any) -> None:
        """Called between steps about every 50 ms, with the count of rows trained on in this fit."""

    def close(self) -> None:
        """Called last, however training ends."""


class CallbackList:
    """Calls each hook on the callbacks that override it, and notes who stops the training."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(
                    f"{callback!r} is not an instance of pg.callbacks.Callback; a learning-rate "
                    "schedule goes in compile(schedule=)"
                )
        self.each = callbacks
        self.stop_reason = Callback.stop_reason
        self.are_built_in = all(type(x).__module__.startswith("pygrad.") for x in callbacks)
        self.only_read_logs = self.are_built_in and all(x._only_reads_logs for x in callbacks)
        self._listeners: dict[str, list[Callback]] = {}
        self.watch_batches = bool(callbacks) and any(map(self._overriding, _BATCH_HOOKS))
        self.watch_gradients = bool(self._overriding("on_gradients"))
        # All get the batch hooks, whose defaults pass the call on to their other names.
        self._listeners |= {hook: list(callbacks) for hook in _BATCH_HOOKS}

    def _overriding(self, hook: str) -> list[Callback]:
        if hook not in self._listeners:
            default = getattr(Callback, hook)
            self._listeners[hook] = [
                x for x in self.each if getattr(getattr(x, hook), "__func__", None) is not default
            ]
        return self._listeners[hook]

    def join(self, model: Any, params: Mapping[str, Any]) -> None:
        """Tell each callback what it watches."""
        self._model = model
        for callback in self.each:
            callback.model, callback.params = model, params

    def call(self, hook: str, *arguments: Any) -> None:
        """Call one hook."""
        for callback in self._overriding(hook):
            was_stopping = self._model.stop_training
            getattr(callback, hook)(*arguments)
            if self._model.stop_training and not was_stopping:
                self.stop_reason = callback.stop_reason

    def progress(self, rows: int, tally: Any) -> bool:
        """Report progress, and return whether to stop."""
        self.call("on_progress", rows, tally)
        return bool(self._model.stop_training)

    def close(self) -> None:
        """Close each callback."""
        self.call("close")


def looked_up(logs: Mapping[str, Any], name: str) -> Any:
    """Return a monitored value."""
    if name not in logs:
        mend = "pass validation_split or validation_data, or " * name.startswith("val_")
        raise ValueError(f"{name!r} is monitored but not logged; {mend}choose from {list(logs)}")
    return logs[name]


class Best:
    """The best value so far of a monitored metric. Losses and errors are best when lowest."""

    def __init__(self, monitor: str, mode: str = "auto", min_delta: float = 0) -> None:
        if mode not in ("auto", "min", "max"):
            raise ValueError(f"mode is 'auto', 'min' or 'max', not {mode!r}")
        mode = best_mode(monitor) if mode == "auto" else mode
        self.monitor, self.min_delta = monitor, abs(min_delta)
        self._sign = 1 if mode == "max" else -1
        self.value = -self._sign * math.inf

    def improves(self, logs: Mapping[str, Any]) -> bool:
        """Take the logs' value if it is better by over `min_delta`, and tell whether it was."""
        value = float(looked_up(logs, self.monitor))
        if is_better := self._sign * (value - self.value) > self.min_delta:  # never for NaN
            self.value = value
        return is_better
