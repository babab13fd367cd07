"""The Callback base class, and calling a list of them."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..nn import PerceptronLoss
from ..optim.lr_scheduler import best_mode

Logs = dict[str, Any]
_BATCH_HOOKS = ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end")


class Callback:
    """The base class of callbacks. Override any of its methods, and `Model.fit` calls them.

    To stop training, set `self.model.stop_training = True`; the History then shows `stop_reason`.
    A batch hook brings every step back to Python, which is much slower for a small network.

    Attributes:
        model: The Model that is being fitted.
        params: The fit's "epochs", "initial_epoch", "steps" (batches in an epoch) and "rows". The
            last two are None for an iterable of batches.
        stop_reason: What the History reports if this callback stops the training.

    Example:
        >>> class Announce(pg.callbacks.Callback):
        ...     def on_epoch_end(self, epoch, logs):
        ...         print(epoch, list(logs))
        >>> x, y = [[-1.0], [1.0]], [1.0, 3.0]
        >>> model = pg.Model(nn.Linear(1, 1))
        >>> model.compile("sgd", "mse", lr=0.25)
        >>> history = model.fit(x, y, epochs=2, callbacks=[Announce()], verbose=0)
        0 ['loss']
        1 ['loss']
    """

    model: Any = None
    params: Mapping[str, Any] = {}
    stop_reason = "callback"
    _only_reads_logs = False  # if True, LookAhead may train several epochs at once

    def on_train_begin(self, logs: Logs) -> None:
        """Called once, before the first epoch.

        Args:
            logs: An empty dict.
        """

    def on_train_end(self, logs: Logs) -> None:
        """Called once, after the last epoch, unless training ends in an exception.

        Args:
            logs: The last epoch's loss and metrics, by name.
        """

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Called before each epoch.

        Args:
            epoch: Its number, counted from 0.
            logs: An empty dict.
        """

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """Called after each epoch and its validation.

        Args:
            epoch: Its number, counted from 0.
            logs: Its loss and metrics, by name. What you add to this dict enters the History.
        """

    def on_train_batch_begin(self, batch: int, logs: Logs) -> None:
        """Called before each batch.

        Args:
            batch: Its number within the epoch, counted from 0.
            logs: An empty dict.
        """
        self.on_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """Called after each batch.

        Args:
            batch: Its number within the epoch, counted from 0.
            logs: The epoch's loss and metrics so far, by name.
        """
        self.on_batch_end(batch, logs)

    def on_batch_begin(self, batch: int, logs: Logs) -> None:
        """Another name for `on_train_batch_begin`."""

    def on_batch_end(self, batch: int, logs: Logs) -> None:
        """Another name for `on_train_batch_end`."""

    def on_test_begin(self, logs: Logs) -> None:
        """Called before each validation.

        Args:
            logs: An empty dict.
        """

    def on_test_end(self, logs: Logs) -> None:
        """Called after each validation.

        Args:
            logs: Its loss and metrics, by their names without "val_".
        """

    def on_gradients(self, epoch: int, norms: dict[str, float]) -> None:
        """Called before `on_epoch_end`. Overriding this also logs the joint "gradient_norm".

        Args:
            epoch: The epoch's number, counted from 0.
            norms: Each layer's gradient norm before any clipping, as a mean over the batches.
        """

    def on_progress(self, rows: int, tally: Any) -> None:
        """Called between steps, about every 50 ms. Unlike a batch hook, it does not slow training.

        Args:
            rows: How many rows this fit has trained on so far.
            tally: The epoch's metric accumulator. Once `tally.size` is above 0, `tally.logs()`
                returns the loss and metrics so far.
        """

    def close(self) -> None:
        """Called last, however training ends."""

    def state_dict(self) -> dict[str, Any]:
        """Return what this remembers from epoch to epoch, as arrays, numbers, text, lists, dicts.

        It is saved with the model. A callback that defines this counts only whole epochs: it gets
        no `on_epoch_end` for one that is cut short, until a resumed `fit` has finished it.
        """
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Called after `on_train_begin` when `fit` resumes an earlier run.

        Args:
            state: What `state_dict` returned in that run.
        """

    def _has_state(self) -> bool:
        return type(self).state_dict is not Callback.state_dict

    def _state_name(self) -> str:
        """Return the key that matches a saved state to a new callback of the same kind."""
        return " ".join([type(self).__name__, *self._monitored(None)])

    def _monitored(self, loss: Any) -> list[str]:
        """Return the names of the log entries that this needs when training with `loss`."""
        monitor = getattr(self, "monitor", None)
        if isinstance(loss, PerceptronLoss) and monitor in ("loss", "val_loss"):
            return [monitor, monitor.replace("loss", "accuracy")]
        return [monitor] if isinstance(monitor, str) else []

    def _perceptron_errs(self, logs: Logs) -> bool:
        """Tell whether the monitored loss is a perceptron's, and some of its rows are wrong."""
        accuracies = self._monitored(self.model._compiled().objective.loss)[1:]
        return any(logs.get(name, 1) < 1 for name in accuracies)

    def _scores(self, logs: Logs) -> Logs:
        """Return the logs, with NaN in place of a perceptron's loss of 0 if it still errs."""
        monitor = getattr(self, "monitor", "")
        is_misleading = logs.get(monitor) == 0 and self._perceptron_errs(logs)
        return logs | {monitor: math.nan} if is_misleading else logs

    def _on_unfinished_epoch(self, epoch: int, logs: Logs) -> None:
        """Called in place of `on_epoch_end` if training stops within the epoch."""
        if not self._has_state():
            self.on_epoch_end(epoch, logs)

    def _after_callbacks(self) -> None:
        """Called once all the callbacks have been told of an epoch's end."""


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
        self.are_built_in = all(map(_is_built_in, callbacks))
        self.only_read_logs = self.are_built_in and all(x._only_reads_logs for x in callbacks)
        self._listeners: dict[str, list[Callback]] = {}
        self._behind: list[Callback] = []  # those yet to be told that the last epoch has ended
        self.watch_batches = bool(callbacks) and any(map(self._overriding, _BATCH_HOOKS))
        self.watch_gradients = bool(self._overriding("on_gradients"))
        # All get these hooks, whose defaults pass the call on to other ones.
        self._listeners |= {x: list(callbacks) for x in (*_BATCH_HOOKS, "_on_unfinished_epoch")}
        self._has_last_word = not self.are_built_in and self._overriding("_after_callbacks")

    def _overriding(self, hook: str) -> list[Callback]:
        if hook not in self._listeners:
            default = getattr(Callback, hook)
            self._listeners[hook] = [
                x for x in self.each if getattr(getattr(x, hook), "__func__", None) is not default
            ]
        return self._listeners[hook]

    def join(self, model: Any, params: Mapping[str, Any]) -> None:
        """Give each callback its `model` and `params`."""
        self._model = model
        for callback in self.each:
            callback.model, callback.params = model, params

    def call(self, hook: str, *arguments: Any) -> None:
        """Call one hook."""
        for callback in self._overriding(hook):
            self._call(callback, hook, arguments)

    def _call(self, callback: Callback, hook: str, arguments: tuple[Any, ...]) -> None:
        was_stopping = self._model.stop_training
        getattr(callback, hook)(*arguments)
        if self._model.stop_training and not was_stopping:
            self.stop_reason = callback.stop_reason

    def end_epoch(self, epoch: int, logs: Logs, is_whole: bool) -> None:
        """Tell the callbacks that an epoch has ended, or has been cut short."""
        if is_whole:
            self._behind = self._overriding("on_epoch_end").copy()
            self._catch_up(epoch, logs)
        else:
            self.call("_on_unfinished_epoch", epoch, logs)
        if self._has_last_word:
            self.call("_after_callbacks")

    def _catch_up(self, epoch: int, logs: Logs) -> None:
        while self._behind:
            self._call(self._behind.pop(0), "on_epoch_end", (epoch, logs))

    def states(self) -> list[dict[str, Any]]:
        """Return the state of each callback that has any.

        A Checkpoint saves before the callbacks after it in the list have had `on_epoch_end`. Those
        are marked "behind", and get that call on resuming.
        """
        return [
            {
                "name": x._state_name(),
                "state": x.state_dict() if _is_built_in(x) else copy.deepcopy(x.state_dict()),
                "behind": any(x is other for other in self._behind),
            }
            for x in self.each
            if x._has_state()
        ]

    def resume(self, states: list[dict[str, Any]], epoch: int, logs: Logs) -> None:
        """Restore each callback's state, and call `on_epoch_end` on those that had missed it."""
        unclaimed = states.copy()
        for callback in self.each:
            names = [x["name"] for x in unclaimed]
            if callback._state_name() in names:
                saved = unclaimed.pop(names.index(callback._state_name()))
                state = saved["state"] if _is_built_in(callback) else copy.deepcopy(saved["state"])
                self._call(callback, "load_state_dict", (state,))
                if saved["behind"] and set(callback._monitored(None)) <= set(logs):
                    self._behind.append(callback)
        self._catch_up(epoch, logs)

    def progress(self, rows: int, tally: Any) -> bool:
        """Report progress, and return whether to stop."""
        self.call("on_progress", rows, tally)
        return bool(self._model.stop_training)

    def close(self) -> None:
        """Close each callback."""
        self.call("close")


def _is_built_in(callback: Callback) -> bool:
    has_own_hook = any(name.startswith("on_") for name in vars(callback))
    return type(callback).__module__.startswith("pygrad.") and not has_own_hook


def looked_up(logs: Mapping[str, Any], name: str) -> Any:
    """Return a monitored value."""
    if name not in logs:
        fix = "pass validation_split or validation_data, or " * name.startswith("val_")
        raise ValueError(f"{name!r} is monitored but not logged; {fix}choose from {list(logs)}")
    return logs[name]


class Best:
    """The best value so far of a monitored metric. Losses and errors are best when lowest."""

    def __init__(self, monitor: str, mode: str = "auto", min_delta: float = 0) -> None:
        if mode not in ("auto", "min", "max"):
            raise ValueError(f"mode is 'auto', 'min' or 'max', not {mode!r}")
        mode = best_mode(monitor) if mode == "auto" else mode
        self.monitor, self.min_delta = monitor, abs(min_delta)
        self._sign = 1 if mode == "max" else -1
        self.forget()

    def forget(self) -> None:
        """Start again, so that any value is better."""
        self.value = -self._sign * math.inf

    def is_beaten(self, logs: Mapping[str, Any]) -> bool:
        """Tell whether the logs' value is better by over `min_delta`. NaN never is."""
        return self._sign * (float(looked_up(logs, self.monitor)) - self.value) > self.min_delta

    def improves(self, logs: Mapping[str, Any]) -> bool:
        """Take the logs' value if it beats the best, and tell whether it did."""
        if is_better := self.is_beaten(logs):
            self.value = float(logs[self.monitor])
        return is_better
