"""Learning-rate schedules. Call `step()` after each epoch, or give one to `Model.compile`."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..kernels.dispatch import this_thread
from ..lazy import loader
from .optimizer import Optimizer

__all__ = [
    "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ExponentialLR",
    "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR", "OneCycleLR", "PolynomialLR",
    "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip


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
    #: The attributes that `state_dict` does not copy.
    _unsaved: tuple[str, ...] = ("optimizer",)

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

    def _restart(self) -> None:
        """Set the rates for epoch 0 again."""
        self.last_epoch = -1
        self.step()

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
        self._set_rates(list(self.get_lr()))

    def _set_rates(self, rates: list[float]) -> None:
        groups = self.optimizer.param_groups
        if len(rates) != len(groups):
            raise ValueError(
                f"{type(self).__name__} gives {len(rates)} rates for {len(groups)} parameter groups"
            )
        for group, lr in zip(groups, rates):
            group["lr"] = lr

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the progress. The rates themselves are the optimizer's."""
        return copy.deepcopy(
            {k: v for k, v in vars(self).items() if k not in self._unsaved and not callable(v)}
        )

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Restore what `state_dict` returned.

        Args:
            state: The state of a schedule of this kind. The rates are not in it, so load the
                optimizer's state too.
        """
        if set(state) != (expected := set(self.state_dict())):
            raise ValueError(f"a {type(self).__name__} has {sorted(expected)}, not {sorted(state)}")
        vars(self).update({k: copy.deepcopy(v) for k, v in state.items() if k not in self._unsaved})


_LRScheduler = LRScheduler  # PyTorch's older name, which many programs subclass

if TYPE_CHECKING:
    from .schedules import (
        ConstantLR,
        CosineAnnealingLR,
        CosineAnnealingWarmRestarts,
        ExponentialLR,
        LambdaLR,
        LinearLR,
        MultiStepLR,
        OneCycleLR,
        PolynomialLR,
        ReduceLROnPlateau,
        SequentialLR,
        StepLR,
    )
else:
    __getattr__, __dir__ = loader(__name__, "schedules")
