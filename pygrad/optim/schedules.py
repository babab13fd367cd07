"""The learning-rate schedules, which `lr_scheduler` exports."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, SupportsFloat, TypeVar

from ..metrics import best_mode
from .lr_scheduler import LRScheduler
from .optimizer import Optimizer

_Number = TypeVar("_Number", int, float)


def _check_range(name: str, value: _Number, low: float, high: float = math.inf) -> _Number:
    if not low <= value < high:
        raise ValueError(f"{name} must be at least {low} and below {high}, not {value}")
    return value


def _for_each_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """Return a list as it is, and repeat anything else."""
    groups = len(optimizer.param_groups)
    if isinstance(value, list | tuple) and len(value) != groups:
        raise ValueError(f"{groups} parameter groups need {groups} {name}, not {len(value)}")
    return list(value) if isinstance(value, list | tuple) else [value] * groups


def _cosine(progress: float) -> float:
    """Return half a cosine wave, which falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class _Relative(LRScheduler):
    """A schedule that scales the present rate, so that a change made elsewhere carries on."""

    #: Whether starting from a `last_epoch` leaves the rates alone. This follows PyTorch.
    _resumes_unchanged = False

    def __init__(self, optimizer: Optimizer, last_epoch: int) -> None:
        before = [group["lr"] for group in getattr(optimizer, "param_groups", ())]
        super().__init__(optimizer, last_epoch)
        if last_epoch != -1 and self._resumes_unchanged:
            self._set_rates(before)

    def _factor(self, epoch: int) -> float:
        """Return this epoch's rate over that of the one before."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        return [lr * self._factor(self.last_epoch) for lr in self.get_last_lr()]

    def _restart(self) -> None:
        for group, lr in zip(self.optimizer.param_groups, self.base_lrs):
            group["lr"] = lr
        super()._restart()


class StepLR(_Relative):
    """Multiplies the learning rate by `gamma` after every `step_size` epochs.

    Args:
        optimizer: The optimizer whose rates it sets.
        step_size: The number of epochs between changes.
        gamma: The factor.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
        >>> for epoch in range(5):
        ...     print(schedule.get_last_lr(), end=" ")
        ...     schedule.step()
        [1.0] [1.0] [0.5] [0.5] [0.25]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = _check_range("step_size", step_size, 1)
        self.gamma = _check_range("gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch > 0 and epoch % self.step_size == 0 else 1


class ExponentialLR(StepLR):
    """Multiplies the learning rate by `gamma` after every epoch.

    Args:
        optimizer: The optimizer whose rates it sets.
        gamma: The factor.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)
        >>> for epoch in range(5):
        ...     print(schedule.get_last_lr(), end=" ")
        ...     schedule.step()
        [1.0] [0.5] [0.25] [0.125] [0.0625]
    """

    _resumes_unchanged = True

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class CosineAnnealingLR(_Relative):
    """Lowers the learning rate along half a cosine wave, to `eta_min` at epoch `T_max`.

    lr = eta_min + (first lr - eta_min) (1 + cos(π epoch / T_max)) / 2. As in PyTorch, each step
    scales the present rate, so a change made elsewhere carries on.

    Args:
        optimizer: The optimizer whose rates it sets.
        T_max: The number of epochs to reach the lowest rate. After that, the rate rises again.
        eta_min: The lowest rate.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=4)
        >>> for epoch in range(5):
        ...     print(round(schedule.get_last_lr()[0], 2), end=" ")
        ...     schedule.step()
        1.0 0.85 0.5 0.15 0.0
    """

    _resumes_unchanged = True

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max = _check_range("T_max", T_max, 1)
        self.eta_min = _check_range("eta_min", eta_min, 0)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        before, fraction = (_cosine((self.last_epoch - i) / self.T_max) for i in (1, 0))
        rates, floor = self.get_last_lr(), self.eta_min
        if self.last_epoch == 0:
            return rates
        was_at_lowest = (self.last_epoch - 1) % (2 * self.T_max) == self.T_max
        if was_at_lowest:  # so `before` is 0
            return [lr + (first - floor) * fraction for lr, first in zip(rates, self.base_lrs)]
        return [floor + (lr - floor) * fraction / before for lr in rates]


class MultiStepLR(_Relative):
    """Multiplies the learning rate by `gamma` at each of some epochs.

    Args:
        optimizer: The optimizer whose rates it sets.
        milestones: The epochs. One that is listed twice counts twice.
        gamma: The factor.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.MultiStepLR(optimizer, [1, 4], gamma=0.5)
        >>> for epoch in range(5):
        ...     print(round(schedule.get_last_lr()[0], 2), end=" ")
        ...     schedule.step()
        1.0 0.5 0.5 0.5 0.25
    """

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = [float(x) for x in milestones]
        self.gamma = _check_range("gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return math.pow(self.gamma, self.milestones.count(epoch))


class ConstantLR(_Relative):
    """Multiplies the learning rate by `factor` for the first `total_iters` epochs.

    Args:
        optimizer: The optimizer whose rates it sets.
        factor: Above 0, and at most 1.
        total_iters: The epoch from which the rate is whole again.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.ConstantLR(optimizer, 0.5, total_iters=3)
        >>> for epoch in range(5):
        ...     print(round(schedule.get_last_lr()[0], 2), end=" ")
        ...     schedule.step()
        0.5 0.5 0.5 1.0 1.0
    """

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not 0 < factor <= 1:
            raise ValueError(f"factor must be above 0 and at most 1, not {factor}")
        self.factor, self.total_iters = factor, _check_range("total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if epoch == 0:
            return self.factor
        return 1 / self.factor if epoch == self.total_iters else 1


class LinearLR(_Relative):
    """Multiplies the learning rate by a factor that moves in a straight line, as for a warm-up.

    Args:
        optimizer: The optimizer whose rates it sets.
        start_factor: The factor at epoch 0: above 0, and at most 1.
        end_factor: The factor from epoch `total_iters` on, from 0 to 1.
        total_iters: The number of epochs from the one to the other.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.LinearLR(optimizer, 0.25, total_iters=3)
        >>> for epoch in range(5):
        ...     print(round(schedule.get_last_lr()[0], 2), end=" ")
        ...     schedule.step()
        0.25 0.5 0.75 1.0 1.0
    """

    _resumes_unchanged = True

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "start_factor must be above 0, end_factor at least 0, and both at most 1, not "
                f"{start_factor} and {end_factor}"
            )
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = _check_range("total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if not 0 < epoch <= self.total_iters:
            return 1 if epoch else self.start_factor
        start, rise = self.start_factor * self.total_iters, self.end_factor - self.start_factor
        return max(start + epoch * rise, 0) / (start + (epoch - 1) * rise)


class PolynomialLR(_Relative):
    """Lowers the learning rate to 0, as lr = first lr · (1 - epoch / total_iters)^power.

    Args:
        optimizer: The optimizer whose rates it sets.
        total_iters: The epoch from which the rate is 0.
        power: The exponent.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.PolynomialLR(optimizer, total_iters=4)
        >>> for epoch in range(5):
        ...     print(round(schedule.get_last_lr()[0], 2), end=" ")
        ...     schedule.step()
        1.0 0.75 0.5 0.25 0.0
    """

    _resumes_unchanged = True

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters = _check_range("total_iters", total_iters, 0)
        self.power = _check_range("power", power, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        left = self.total_iters - epoch
        return math.pow(left / (left + 1), self.power) if epoch > 0 and left >= 0 else 1


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the learning rate along half a cosine wave, and then starts again from the top.

    At t epochs into a period of T, lr = eta_min + (first lr - eta_min) (1 + cos(π t / T)) / 2.

    Args:
        optimizer: The optimizer whose rates it sets.
        T_0: The number of epochs in the first period.
        T_mult: Each period is this many times as long as the one before.
        eta_min: The rate that each period approaches.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=3)
        >>> for epoch in range(5):
        ...     print(round(schedule.get_last_lr()[0], 2), end=" ")
        ...     schedule.step()
        1.0 0.75 0.25 1.0 0.75
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self.T_0, self.T_mult = _check_range("T_0", T_0, 1), _check_range("T_mult", T_mult, 1)
        if T_mult % 1:  # just above 1, finding the period would take a step for each restart
            raise ValueError(f"T_mult must be a whole number, not {T_mult}")
        self.eta_min = _check_range("eta_min", eta_min, 0)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        period = float(self.T_0)
        elapsed = self.last_epoch % period if self.T_mult == 1 else self.last_epoch
        while elapsed >= period:
            elapsed, period = elapsed - period, period * self.T_mult
        fraction = _cosine(elapsed / period)
        return [self.eta_min + (lr - self.eta_min) * fraction for lr in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        """Move on by one epoch, or to a given one.

        Args:
            epoch: Where to go, such as 2.5 for half way through the third epoch.
        """
        if epoch is not None:
            self.last_epoch = _check_range("epoch", epoch, 0) - 1
        super().step()


class LambdaLR(LRScheduler):
    """Sets lr = first lr · lr_lambda(epoch).

    A file holds no code, so the function is not saved: give it again when you resume.

    Args:
        optimizer: The optimizer whose rates it sets.
        lr_lambda: A function of the epoch, or a list with one for each parameter group.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 1 / (epoch + 1))
        >>> for epoch in range(5):
        ...     print(round(schedule.get_last_lr()[0], 2), end=" ")
        ...     schedule.step()
        1.0 0.5 0.33 0.25 0.2
    """

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = _for_each_group("lr_lambda", lr_lambda, optimizer)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"lr_lambda is a function of the epoch, not {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [lr * float(f(self.last_epoch)) for lr, f in zip(self.base_lrs, self.lr_lambdas)]

    def _parts(self) -> list[object]:
        return [self, *self.lr_lambdas]


class OneCycleLR(LRScheduler):
    """Raises the learning rate to `max_lr`, and lowers it to near 0. Momentum goes the other way.

    It is usually stepped after each batch. `Model.fit` steps it after each epoch, so there
    `total_steps` is the number of epochs.

    Args:
        optimizer: The optimizer whose rates it sets.
        max_lr: The greatest rate, or a list with one for each parameter group.
        total_steps: The length of the cycle. Stepping beyond it is an error.
        epochs: With `steps_per_epoch`, another way to give `total_steps`.
        steps_per_epoch: See `epochs`.
        pct_start: The fraction of the cycle in which the rate rises.
        anneal_strategy: The shape of each phase, "cos" or "linear".
        cycle_momentum: Whether to set the optimizer's momentum, or its β₁, too.
        base_momentum: The momentum at the greatest rate, or a list of them.
        max_momentum: The momentum at both ends, or a list of them.
        div_factor: The first rate is max_lr / div_factor.
        final_div_factor: The last rate is the first one over this.
        three_phase: Whether to fall to the first rate as quickly as it rose, and then to the last.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> schedule = optim.lr_scheduler.OneCycleLR(optimizer, 1.0, total_steps=6, pct_start=0.5)
        >>> for epoch in range(6):
        ...     print(round(schedule.get_last_lr()[0], 2), end=" ")
        ...     schedule.step()
        0.04 0.52 1.0 0.75 0.25 0.0
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or epochs and steps_per_epoch")
            _check_range("steps_per_epoch", steps_per_epoch, 1)
            total_steps = _check_range("epochs", epochs, 1) * steps_per_epoch
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}")
        if not (0 <= pct_start <= 1 and div_factor > 0 and final_div_factor > 0):
            raise ValueError(
                "pct_start must be from 0 to 1, and div_factor and final_div_factor above 0, not "
                f"{pct_start}, {div_factor} and {final_div_factor}"
            )
        if cycle_momentum and optimizer.defaults.keys().isdisjoint(["momentum", "betas"]):
            raise ValueError(
                f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False"
            )
        self.total_steps = _check_range("total_steps", total_steps, 1)
        self.max_lr = _for_each_group("max_lr", max_lr, optimizer)
        self.base_momentum = _for_each_group("base_momentum", base_momentum, optimizer)
        self.max_momentum = _for_each_group("max_momentum", max_momentum, optimizer)
        self.pct_start, self.three_phase = pct_start, three_phase
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        self.div_factor, self.final_div_factor = div_factor, final_div_factor
        if last_epoch == -1:
            for group, lr in zip(optimizer.param_groups, self.max_lr):
                group["initial_lr"] = float(lr) / div_factor
        super().__init__(optimizer, last_epoch)

    def _interpolate(self, first: float, peak: float, last: float) -> float:
        """Return the present value of a setting that passes through these three."""
        rise = self.pct_start * self.total_steps - 1
        fall = [(2 * rise, first)] if self.three_phase else []
        points = [(0, first), (rise, peak), *fall, (self.total_steps - 1, last)]
        phase = next((i for i in range(1, len(points)) if self.last_epoch <= points[i][0]), -1)
        (start, before), (end, after) = points[phase - 1], points[phase]
        progress = (self.last_epoch - start) / (end - start) if end != start else 1
        left = _cosine(progress) if self.anneal_strategy == "cos" else 1 - progress
        return after + (before - after) * left

    def get_lr(self) -> list[float]:
        return [
            self._interpolate(first, float(peak), first / self.final_div_factor)
            for first, peak in zip(self.base_lrs, self.max_lr)
        ]

    def step(self) -> None:
        """Move on by one step."""
        if self.last_epoch >= self.total_steps:
            raise ValueError(f"OneCycleLR has already taken its {self.total_steps} total_steps")
        super().step()
        groups = self.optimizer.param_groups if self.cycle_momentum else []
        for group, low, high in zip(groups, self.base_momentum, self.max_momentum):
            momentum = self._interpolate(high, low, high)
            if "betas" in self.optimizer.defaults:
                group["betas"] = momentum, *group["betas"][1:]
            else:
                group["momentum"] = momentum


class SequentialLR(LRScheduler):
    """Follows several schedules in turn, such as a warm-up and then a decay.

    Each one starts from its own epoch 0, and from the rate that the optimizer began with.

    Args:
        optimizer: The optimizer whose rates it sets.
        schedulers: The schedules, all made from that optimizer.
        milestones: The epochs at which each but the first takes over, in order.
        last_epoch: As in `LRScheduler`.

    Example:
        >>> schedules = optim.lr_scheduler
        >>> optimizer = optim.SGD(nn.Linear(1, 1).parameters(), lr=1.0)
        >>> warm_up = schedules.LinearLR(optimizer, 0.5, total_iters=2)
        >>> decay = schedules.ExponentialLR(optimizer, 0.5)
        >>> schedule = schedules.SequentialLR(optimizer, [warm_up, decay], milestones=[2])
        >>> for epoch in range(5):
        ...     print(schedule.get_last_lr(), end=" ")
        ...     schedule.step()
        [0.5] [0.75] [1.0] [0.5] [0.25]
    """

    _unsaved = ("optimizer", "schedulers")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self.schedulers, self.milestones = list(schedulers), list(map(int, milestones))
        for schedule in self.schedulers:
            if isinstance(schedule, ReduceLROnPlateau):
                raise ValueError("SequentialLR has no metric to give ReduceLROnPlateau")
            if getattr(schedule, "optimizer", None) is not optimizer:
                raise ValueError("each schedule must be made from SequentialLR's own optimizer")
        if len(milestones) != len(schedulers) - 1 or self.milestones != sorted(self.milestones):
            raise ValueError(
                f"{len(schedulers)} schedules need one milestone fewer, in order, not {milestones}"
            )
        super().__init__(optimizer)
        for _ in range(last_epoch + 1):
            self.step()

    def step(self) -> None:
        """Move on by one epoch."""
        self.last_epoch += 1
        schedule = self.schedulers[bisect.bisect_right(self.milestones, self.last_epoch)]
        if self.last_epoch == 0:  # making the others has changed the rates
            self._set_rates(self._initial_rates())
            LRScheduler._restart(schedule)
        elif self.last_epoch in self.milestones:
            schedule._restart()
        else:
            schedule.step()

    def _parts(self) -> list[object]:
        return [self, *(part for schedule in self.schedulers for part in schedule._parts())]

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the progress, with each schedule's type and state."""
        parts = [{"type": type(x).__name__, "state": x.state_dict()} for x in self.schedulers]
        return super().state_dict() | {"schedulers": parts}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned.

        Args:
            state: The state of a SequentialLR of the same kinds of schedule.
        """
        ours = [type(schedule).__name__ for schedule in self.schedulers]
        if ours != (theirs := [part["type"] for part in state.get("schedulers", ())]):
            raise ValueError(f"this SequentialLR has {ours}, but the saved one has {theirs}")
        super().load_state_dict(state)
        for schedule, part in zip(self.schedulers, state["schedulers"]):
            schedule.load_state_dict(part["state"])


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
        super().__init__(optimizer)
        mode = mode or best_mode(monitor or "loss")
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                f"mode is 'min' or 'max' and threshold_mode 'rel' or 'abs', not {mode!r} and "
                f"{threshold_mode!r}"
            )
        if mode == "max" and monitor is None:
            monitor = "val_accuracy"
        _for_each_group("min_lr", min_lr, optimizer)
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
