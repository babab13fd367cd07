"""The Callback base class, and calling a list of them."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypedDict

from ..metrics import best_mode
from ..nn import PerceptronLoss
from ..nn.module import is_users_code

#: The loss and the metrics by name, and whatever else callbacks have added.
Logs: TypeAlias = dict[str, Any]
#: What a callback remembers: arrays, numbers, text, and lists and dicts of those.
State: TypeAlias = Mapping[str, Any]
_BATCH_HOOKS = ("on_train_batch_begin", "on_train_batch_end", "on_batch_begin", "on_batch_end")


class RunningMetrics(Protocol):
    """An epoch's metric accumulator, as `on_progress` sees it."""

    size: float  # the total weight of the batches so far: usually, the number of rows

    def logs(self) -> dict[str, float]:
        """Return the loss and the metrics so far."""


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
    _only_reads_logs = False  # if True, EpochsAhead may train several epochs at once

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

    def on_progress(self, rows: int, tally: RunningMetrics) -> None:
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

    def load_state_dict(self, state: State) -> None:
        """Called after `on_train_begin` when `fit` resumes an earlier run.

        Args:
            state: What `state_dict` returned in that run.
        """

    def _has_state(self) -> bool:
        return type(self).state_dict is not Callback.state_dict

    def _state_name(self) -> str:
        """Return the key that matches a saved state to a new callback of the same kind."""
        return " ".join([type(self).__name__, *self._monitored(None)])

    def _monitored(self, loss: object) -> list[str]:
        """Return the names of the log entries that this needs when training with `loss`."""
        monitor = getattr(self, "monitor", None)
        if isinstance(loss, PerceptronLoss) and monitor in ("loss", "val_loss"):
            return [monitor, monitor.replace("loss", "accuracy")]
        return [monitor] if isinstance(monitor, str) else []

    def _perceptron_has_errors(self, logs: Logs) -> bool:
        """Tell whether the monitored loss is a perceptron's, and some of its rows are wrong."""
        accuracies = self._monitored(self.model._compiled().objective.loss)[1:]
        return any(logs.get(name, 1) < 1 for name in accuracies)

    def _comparable_logs(self, logs: Logs) -> Logs:
        """Return the logs, with NaN in place of a perceptron's loss of 0 if it gets a row wrong."""
        monitor = getattr(self, "monitor", "")
        is_misleading = logs.get(monitor) == 0 and self._perceptron_has_errors(logs)
        return logs | {monitor: math.nan} if is_misleading else logs

    def _on_unfinished_epoch(self, epoch: int, logs: Logs) -> None:
        """Called in place of `on_epoch_end` if training stops within the epoch."""
        if not self._has_state():
            self.on_epoch_end(epoch, logs)

    def _after_callbacks(self) -> None:
        """Called once all the callbacks have been told of an epoch's end."""


_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]


class Stoppable(Protocol):
    """What a CallbackList needs of its model."""

    stop_training: bool


class CallbackState(TypedDict):
    """One callback's entry in a saved run. Files use these keys."""

    name: str
    state: State
    behind: bool  # whether it missed the last `on_epoch_end`, and gets it on resuming


class CallbackList:
    """Calls each hook on the callbacks that override it, and notes who stops the training."""

    def __init__(self, callbacks: Sequence[Callback], model: Stoppable) -> None:
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise TypeError(
                    f"{callback!r} is not an instance of pg.callbacks.Callback; a learning-rate "
                    "schedule goes in compile(schedule=)"
                )
        self.items, self._model = callbacks, model
        self.stop_reason = Callback.stop_reason
        self.have_no_user_code = not any(is_users_code(x, *_HOOKS) for x in callbacks)
        self.only_read_logs = self.have_no_user_code and all(x._only_reads_logs for x in callbacks)
        self._listeners: dict[str, list[Callback]] = {}  # by hook
        self._missed_epoch_end: list[Callback] = []  # yet to get the last `on_epoch_end`
        self.has_batch_hooks = bool(callbacks) and any(map(self._overriding, _BATCH_HOOKS))
        self.wants_gradients = bool(self._overriding("on_gradients"))
        # All get these hooks, whose defaults pass the call on to other ones.
        self._listeners |= {x: list(callbacks) for x in (*_BATCH_HOOKS, "_on_unfinished_epoch")}

    def _overriding(self, hook: str) -> list[Callback]:
        if hook not in self._listeners:
            default = getattr(Callback, hook)
            self._listeners[hook] = [
                x for x in self.items if getattr(getattr(x, hook), "__func__", None) is not default
            ]
        return self._listeners[hook]

    def attach(self, params: Mapping[str, int | None]) -> None:
        """Give each callback its `model` and `params`."""
        for callback in self.items:
            callback.model, callback.params = self._model, params

    def call(self, hook: str, *arguments: object) -> None:
        """Call one hook."""
        for callback in self._overriding(hook):
            self._call(callback, hook, arguments)

    def _call(self, callback: Callback, hook: str, arguments: tuple[object, ...]) -> None:
        was_stopping = self._model.stop_training
        getattr(callback, hook)(*arguments)
        if self._model.stop_training and not was_stopping:
            self.stop_reason = callback.stop_reason

    def end_epoch(self, epoch: int, logs: Logs, is_whole: bool) -> None:
        """Tell the callbacks that an epoch has ended, or has been cut short."""
        if is_whole:
            self._missed_epoch_end = self._overriding("on_epoch_end").copy()
            self._catch_up(epoch, logs)
        else:
            self.call("_on_unfinished_epoch", epoch, logs)
        if not self.have_no_user_code:  # only a user's callback changes how training goes on
            self.call("_after_callbacks")

    def _catch_up(self, epoch: int, logs: Logs) -> None:
        while self._missed_epoch_end:
            self._call(self._missed_epoch_end.pop(0), "on_epoch_end", (epoch, logs))

    def states(self) -> list[CallbackState]:
        """Return the state of each callback that has any.

        A Checkpoint saves before the callbacks after it in the list have had `on_epoch_end`. Those
        are marked "behind", and get that call on resuming.
        """
        return [
            {
                "name": x._state_name(),
                "state": _unshared(x.state_dict(), x),
                "behind": any(x is other for other in self._missed_epoch_end),
            }
            for x in self.items
            if x._has_state()
        ]

    def resume(self, states: list[CallbackState], epoch: int, logs: Logs) -> None:
        """Restore each callback's state, and call `on_epoch_end` on those that had missed it."""
        unclaimed = states.copy()
        for callback in self.items:
            names = [x["name"] for x in unclaimed]
            if callback._state_name() in names:
                saved = unclaimed.pop(names.index(callback._state_name()))
                self._call(callback, "load_state_dict", (_unshared(saved["state"], callback),))
                if saved["behind"] and set(callback._monitored(None)) <= set(logs):
                    self._missed_epoch_end.append(callback)
        self._catch_up(epoch, logs)

    def close(self) -> None:
        """Close each callback."""
        self.call("close")


def _unshared(state: State, callback: Callback) -> State:
    """Copy the state of a user's callback, which may go on to change it in place."""
    return copy.deepcopy(state) if is_users_code(callback, *_HOOKS) else state


def monitored_value(logs: Logs, name: str) -> float:
    """Return an entry of the logs, or raise an error that says how to get it."""
    if name not in logs:
        fix = "pass validation_split or validation_data, or " if name.startswith("val_") else ""
        raise ValueError(f"{name!r} is monitored but not logged; {fix}choose from {list(logs)}")
    value: float = logs[name]
    return value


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

    def is_beaten(self, logs: Logs) -> bool:
        """Tell whether the logs' value is better by over `min_delta`. NaN never is."""
        change = float(monitored_value(logs, self.monitor)) - self.value
        return self._sign * change > self.min_delta

    def improves(self, logs: Logs) -> bool:
        """Take the logs' value if it beats the best, and tell whether it did."""
        if is_better := self.is_beaten(logs):
            self.value = float(logs[self.monitor])
        return is_better
