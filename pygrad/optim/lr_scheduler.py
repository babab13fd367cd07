"""Learning-rate schedules. Call `step()` after each epoch, or give one to `Model.compile`."""

from __future__ import annotations

import copy
import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat, TypeVar

from ..kernels.dispatch import this_thread
from .optimizer import Optimizer

__all__ = ["CosineAnnealingLR", "ExponentialLR", "LRScheduler", "ReduceLROnPlateau", "StepLR"]


_Number = TypeVar("_Number", int, float)


def _check_range(name: str, value: _Number, low: float, high: float = math.inf) -> _Number:
    if not low <= value < high:
        raise ValueError(f"{name} must be at least {low} and below {high}, not {value}")
    return value


def _replayable(method: Callable[..., object]) -> Callable[..., Any]:
    """Wrap a schedule's `step` so that `jit` records the call, and repeats it in each replay."""

    @functools.wraps(method)
    def step(self: LRScheduler, *args: object, **kwargs: object) -> object:
        if (tracer := this_thread.tracer) is None:
            return method(self, *args, **kwargs)
        return tracer.run_schedule(self, method, args, kwargs)

    return step


class LRScheduler:
    """The base class of learning-rate schedules. A subclass defines `get_lr`.

    As in PyTorch, making a schedule sets the rates for epoch 0.

    Args:
        optimizer: The optimizer whose rates it sets.
        last_epoch: -1 to start afresh. To resume, load the optimizer's state and pass the last
            epoch done.

    Attributes:
        last_epoch: The number of calls of `step` so far.
        base_lrs: Each parameter group's rate before the optimizer had any schedule.

    Example:
        >>> class Harmonic(optim.lr_scheduler.LRScheduler):
        ...     def get_lr(self):
        ...         return [lr / (1 + self.last_epoch) for lr in self.base_lrs]
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = Harmonic(optimizer)
        >>> schedule.step()
        >>> schedule.get_last_lr()
        [0.5]
    """

    #: True while the first step needs an attribute that a subclass's `__init__` has yet to set.
    _is_first_step_pending = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a schedule needs an optimizer, not a {type(optimizer).__name__}")
        if last_epoch != -1 and any("initial_lr" not in g for g in optimizer.param_groups):
            raise ValueError(
                f"to go on from last_epoch={last_epoch}, load the optimizer's state first"
            )
        self.optimizer = optimizer
        self.base_lrs = self._initial_rates()
        self.last_epoch = last_epoch
        self._try_first_step()

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        cls.step = _replayable(cls.step)  # type: ignore[method-assign]

    def _initial_rates(self) -> list[float]:
        return [g.setdefault("initial_lr", float(g["lr"])) for g in self.optimizer.param_groups]

    def _try_first_step(self) -> None:
        """Take the first step. If it reads an attribute that is not set yet, retry once one is."""
        vars(self).pop("_is_first_step_pending", None)
        before = dict(vars(self))
        try:
            inspect.signature(self.step).bind()
        except TypeError:  # each step takes a metric
            self.last_epoch += 1
            return
        try:
            self.step()
        except AttributeError as error:
            if error.obj is not self:
                raise
            vars(self).update(before, _is_first_step_pending=True)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if self._is_first_step_pending:
            self._try_first_step()

    def _parts(self) -> list[object]:
        """Return this schedule, and all the schedules and functions that its step calls."""
        return [self]

    def get_lr(self) -> list[float]:
        """Return the next learning rate of each parameter group."""
        raise NotImplementedError(f"{type(self).__name__} needs a get_lr method")

    def get_last_lr(self) -> list[float]:
        """Return the learning rates in force."""
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    @_replayable
    def step(self) -> None:
        """Move on by one epoch."""
        if len(self.base_lrs) < len(self.optimizer.param_groups):  # a group has been added
            self.base_lrs = [*self.base_lrs, *self._initial_rates()[len(self.base_lrs) :]]
        self.last_epoch += 1
        groups, rates = self.optimizer.param_groups, list(self.get_lr())
        if len(rates) != len(groups):
            raise ValueError(
                f"{type(self).__name__} gives {len(rates)} rates for {len(groups)} parameter groups"
            )
        for group, lr in zip(groups, rates):
            group["lr"] = lr

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the progress. The rates themselves are the optimizer's."""
        return copy.deepcopy(
            {k: v for k, v in vars(self).items() if k != "optimizer" and not callable(v)}
        )

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Restore what `state_dict` returned.

        Args:
            state: The state of a schedule of this kind. The rates are not in it, so load the
                optimizer's state too.
        """
        if set(state) != (expected := set(self.state_dict())):
            raise ValueError(f"a {type(self).__name__} has {sorted(expected)}, not {sorted(state)}")
        vars(self).update(copy.deepcopy(state))


class StepLR(LRScheduler):
    """Multiplies the learning rate by `gamma` after every `step_size` epochs.

    Args:
        optimizer: The optimizer whose rates it sets.
        step_size: The number of epochs between changes.
        gamma: The factor.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
        >>> for epoch in range(5):
        ...     print(schedule.get_last_lr(), end=" ")
        ...     schedule.step()
        [1.0] [1.0] [0.5] [0.5] [0.25]
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size = _check_range("step_size", step_size, 1)
        self.gamma = _check_range("gamma", gamma, 0)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        factor = self.gamma if is_due else 1
        return [lr * factor for lr in self.get_last_lr()]


class ExponentialLR(StepLR):
    """Multiplies the learning rate by `gamma` after every epoch.

    Args:
        optimizer: The optimizer whose rates it sets.
        gamma: The factor.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)
        >>> for epoch in range(5):
        ...     print(schedule.get_last_lr(), end=" ")
        ...     schedule.step()
        [1.0] [0.5] [0.25] [0.125] [0.0625]
    """

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class CosineAnnealingLR(LRScheduler):
    """Lowers the learning rate along half a cosine wave, to `eta_min` at epoch `T_max`.

    lr = eta_min + (first lr - eta_min) (1 + cos(π epoch / T_max)) / 2. As in PyTorch, each step
    scales the present rate, so a change made elsewhere carries on.

    Args:
        optimizer: The optimizer whose rates it sets.
        T_max: The number of epochs to reach the lowest rate. After that, the rate rises again.
        eta_min: The lowest rate.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=4)
        >>> for epoch in range(5):
        ...     print(round(schedule.get_last_lr()[0], 2), end=" ")
        ...     schedule.step()
        1.0 0.85 0.5 0.15 0.0
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max = _check_range("T_max", T_max, 1)
        self.eta_min = _check_range("eta_min", eta_min, 0)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        before, fraction = self._cosine(self.last_epoch - 1), self._cosine(self.last_epoch)
        rates, floor = self.get_last_lr(), self.eta_min
        if self.last_epoch == 0:
            return rates
        was_at_lowest = (self.last_epoch - 1) % (2 * self.T_max) == self.T_max
        if was_at_lowest:  # so `before` is 0
            return [lr + (first - floor) * fraction for lr, first in zip(rates, self.base_lrs)]
        return [floor + (lr - floor) * fraction / before for lr in rates]

    def _cosine(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2


class ReduceLROnPlateau(LRScheduler):
    """Lowers the learning rate when a metric has stopped improving: lr ← max(factor · lr, min_lr).

    Args:
        optimizer: The optimizer whose rates it sets.
        mode: "min" if lower is better, or "max". The default is "min", unless `monitor` names a
            score such as accuracy.
        factor: What the rate is multiplied by, below 1.
        patience: How many epochs in a row without improvement are allowed. One more lowers the
            rate.
        threshold: To improve, the metric must beat its best value by more than this.
        threshold_mode: "rel" if `threshold` is a fraction of the best value, "abs" if an amount.
        cooldown: How many epochs after a change are not counted against `patience`.
        min_lr: The lowest rate, or a list with one for each parameter group.
        eps: A change of the rate no larger than this is skipped.
        monitor: The entry of the logs that `Model.fit` passes to `step`. The default is "val_loss",
            or "loss" without validation data. With mode="max" it is "val_accuracy".

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
        >>> for loss in [3.0, 2.0, 2.0, 2.0]:
        ...     schedule.step(loss)
        ...     print(schedule.get_last_lr(), end=" ")
        [1.0] [1.0] [1.0] [0.5]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str | None = None,
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
        *,
        monitor: str | None = None,
    ) -> None:
        from ..metrics import best_mode  # here, to keep it out of `import pygrad`

        super().__init__(optimizer)
        mode = mode or best_mode(monitor or "loss")
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                f"mode is 'min' or 'max' and threshold_mode 'rel' or 'abs', not {mode!r} and "
                f"{threshold_mode!r}"
            )
        if mode == "max" and monitor is None:
            monitor = "val_accuracy"
        groups = len(optimizer.param_groups)
        if isinstance(min_lr, list | tuple) and len(min_lr) != groups:
            raise ValueError(f"{groups} parameter groups need {groups} min_lr, not {len(min_lr)}")
        self.mode, self.threshold_mode, self.monitor = mode, threshold_mode, monitor
        self.factor = _check_range("factor", factor, 0, 1)
        self.patience = _check_range("patience", patience, 0)
        self.threshold, self.cooldown, self.min_lr, self.eps = threshold, cooldown, min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, value: float) -> bool:
        sign = -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        to_beat = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return sign * value > sign * to_beat

    def get_lr(self) -> list[float]:
        rates = self.get_last_lr()
        if self.num_bad_epochs <= self.patience:
            return rates
        min_lr = self.min_lr
        floors = min_lr if isinstance(min_lr, list | tuple) else [min_lr] * len(rates)
        lowered = [max(lr * self.factor, floor) for lr, floor in zip(rates, floors)]
        return [new if old - new > self.eps else old for old, new in zip(rates, lowered)]

    def step(self, metrics: SupportsFloat) -> None:
        """Record one epoch's metric, and lower the rates if patience has run out.

        Args:
            metrics: One number, such as the validation loss.
        """
        if self._improves(value := float(metrics)):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        super().step()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
