"""What the training and validation curves say about a fit.

Losses are rescaled so that a perfect output scores 0, and the best constant output 1.
Noise in the targets keeps even the best model far above 0, so a high loss alone proves little.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..kernels.dtypes import NDArray
from .baseline import Bounds

NOTABLE = 0.05  # a smaller difference is taken for noise
NEAR_CONSTANT = 0.8
STRONG_PENALTY = 0.2


class Diagnosis(NamedTuple):
    """A verdict, "overfitting", "underfitting" or "good", with its evidence and what to try."""

    verdict: str
    explanation: str

    def __str__(self) -> str:
        return f"{self.verdict}: {self.explanation}"


class Curves(NamedTuple):
    """The losses without l2, by epoch. `held_out` is empty if there was no validation."""

    epochs: Sequence[int]
    losses: NDArray
    held_out: NDArray
    penalties: NDArray
    restored: int | None  # the place of the epoch whose weights the model got back
    stopped_early: bool
    measure: str = "loss"


def diagnose(curves: Curves, bounds: Bounds, used: Collection[str]) -> Diagnosis:
    """Judge the restored epoch, or else the last tenth. `used` names the cures that were in use."""
    start = curves.losses[0] if bounds.constant is None else bounds.constant
    fit = _Fit(curves, start, _floor(start, bounds.perfect, curves.losses.min()))
    bar = "the first epoch" if bounds.constant is None else "a constant output"
    loss = f"the training {curves.measure} is {curves.losses[fit.judged].mean():.3g}"
    compared = f"{loss}, against {start:.3g} for {bar}"
    held_out = "only validation data could show overfitting"
    if len(curves.held_out):
        held_out = f"the validation {curves.measure} is {curves.held_out[fit.judged].mean():.3g}"

    if fit.is_overfitted():
        best = curves.epochs[int(curves.held_out.argmin())] + 1
        cures = [x for x in ("EarlyStopping", "l2", "dropout") if x not in used]
        advice = _advice(*cures, "a smaller network", "more data")
        return Diagnosis(
            "overfitting", f"{loss}, but {held_out}, and was lowest at epoch {best}. {advice}"
        )
    if fit.is_underfitted():
        cures = ["more epochs", "a higher learning rate"]
        if not fit.is_falling(0.01):
            cures = [f"less {x}" for x in ("l2", "dropout") if x in used]
            cures += ["more patience"] * curves.stopped_early
            cures += ["a larger network", "another learning rate", "better inputs"]
        return Diagnosis("underfitting", f"{compared}. {_advice(*cures)}")
    may_gain = fit.is_falling(0.01) and fit.training > NOTABLE
    more = " It is still falling, so more epochs may help." * may_gain
    return Diagnosis("good", f"{compared}, and {held_out}.{more}")


class _Fit:
    """The rescaled curves. With no validation, the training curve stands for both."""

    def __init__(self, curves: Curves, start: float, floor: float) -> None:
        span, self.stopped_early = max(start - floor, 1e-30), curves.stopped_early
        self.losses = (curves.losses - floor) / span
        self.held_out = (curves.held_out - floor) / span if len(curves.held_out) else self.losses
        self.tail, place = max(1, len(self.losses) // 10), curves.restored
        if place is None and self.losses[-1] <= 0:  # a perceptron gets there in one step
            place = len(self.losses) - 1
        self.judged = slice(-self.tail, None) if place is None else slice(place, place + 1)
        self.training = float(self.losses[self.judged].mean())
        self.validation = float(self.held_out[self.judged].mean())
        self.late_penalties = curves.penalties[len(self.losses) * 2 // 3 :] / span

    def is_falling(self, drop: float) -> bool:
        """Tell whether both curves are this much lower in the last fifth than in the one before."""
        n = min(2 * self.tail, len(self.losses) // 2)
        return not self.stopped_early and all(
            not n or x[-n:].mean() < x[-2 * n : -n].mean() - drop
            for x in (self.losses, self.held_out)
        )

    def is_held_back(self) -> bool:
        """Tell whether the loss is high, and l2 has settled at a large part of it."""
        least, most = self.late_penalties.min(), self.late_penalties.max()
        settled = 0.95 if self.stopped_early else 0.8  # a short run still has its initial weights
        is_strong = least > max(STRONG_PENALTY, most * settled)
        return bool(is_strong) and min(self.training, self.validation) > 0.5

    def is_overfitted(self) -> bool:
        training, validation = self.training, self.validation
        gap, best = validation - training, int(self.held_out.argmin())
        if gap < NOTABLE or training > NEAR_CONSTANT:
            return False
        if validation > 1 or gap > 1 / 3 > training or gap > max(0.2, 3 * training):
            return True
        rise = validation - self.held_out[best]
        has_turned = rise > NOTABLE * self.held_out[best] and training < self.losses[best]
        return bool(has_turned and (rise > NOTABLE or gap > training) and not self.is_held_back())

    def is_underfitted(self) -> bool:
        # An epoch's training loss lags behind the weights, and has dropout in it.
        level = min(self.training, (self.training + self.validation) / 2)
        if self.validation >= 1 or self.is_held_back():
            return True
        if self.is_falling(NOTABLE):
            return level > 0.5
        # Where longer training made validation worse, what is left is likely to be noise.
        return level > (1 - 2 * NOTABLE if self.stopped_early else NEAR_CONSTANT)


def _floor(start: float, perfect: float | None, lowest: float) -> float:
    """Return the least possible loss. One that can be negative is taken to be a log-likelihood."""
    if perfect is not None and perfect < start and perfect <= lowest:
        return perfect
    return 0 if min(start, lowest) >= 0 else min(start - 1, lowest)


def _advice(*cures: str) -> str:
    return f"Try {', '.join(cures[:-1])} or {cures[-1]}."
