"""The record of a `fit`, and what its curves say."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import plot
from ..kernels.dtypes import NDArray

NOTABLE = 0.05  # a smaller share of a loss is taken for noise


class Diagnosis(NamedTuple):
    """A verdict, "overfitting", "underfitting" or "good", with its evidence and what to try."""

    verdict: str
    explanation: str

    def __str__(self) -> str:
        return f"{self.verdict}: {self.explanation}"


class History:
    """`history` has a list for "loss", each metric, and their "val_" forms; `epoch` numbers them.

    `stop_reason` is "epochs" if they ran out, and otherwise that of the callback that stopped it.
    `baseline` is the loss of the best constant output, if that is known.
    """

    def __init__(self, baseline: float | None = None) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []
        self.stop_reason: str | None = None
        self.baseline = baseline
        self._penalties: list[Mapping[str, float]] = []

    def add(self, epoch: int, logs: Mapping[str, Any], penalties: Mapping[str, float]) -> None:
        """Record one epoch, and how much of each loss is the l2 penalty."""
        self.epoch.append(epoch)
        self._penalties.append(penalties)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)

    def _misfit(self, name: str) -> NDArray:
        pairs = zip(self.history.get(name, []), self._penalties)
        return np.array([loss - penalties.get(name, 0) for loss, penalties in pairs])

    def plot(self, metric: Any = "loss", ax: Any = None) -> Any:
        """Draw the training and validation curves, and return the axes."""
        return plot.history(self, metric, ax=ax)

    def diagnose(self) -> Diagnosis:
        """Tell overfitting from underfitting, by the last tenth of the epochs, without any l2."""
        if not self.history.get("loss"):
            raise ValueError("there is nothing to diagnose before the first epoch has ended")
        losses, held_out = self._misfit("loss"), self._misfit("val_loss")
        tail = max(1, len(losses) // 10)
        last, start = losses[-tail:].mean(), losses[0] if self.baseline is None else self.baseline
        if len(held_out):
            best, end = int(held_out.argmin()), held_out[-tail:].mean()
            has_turned = end > held_out[best] * (1 + NOTABLE) and last < losses[best] * (
                1 - NOTABLE
            )
            has_gap = end - last > NOTABLE * start and last < start * 0.8
            if has_gap and (has_turned or end - last > start / 3 > last):
                return Diagnosis(
                    "overfitting",
                    f"the training loss fell to {last:.3g}, but the validation loss is {end:.3g}, "
                    f"and was lowest at epoch {self.epoch[best] + 1}. Try EarlyStopping, l2, "
                    "dropout, a smaller network or more data.",
                )
        if last > start / 2:
            is_falling = len(losses) < 2 * tail or last < losses[-2 * tail : -tail].mean() * 0.99
            cure = (
                "more epochs or a higher learning rate"
                if is_falling
                else (
                    "a larger network, less l2 or dropout, another learning rate or better inputs"
                )
            )
            bar = "the first epoch" if self.baseline is None else "a constant output"
            return Diagnosis(
                "underfitting",
                f"the training loss is {last:.3g}, against {start:.3g} for {bar}. Try {cure}.",
            )
        rest = (
            f"the validation loss follows at {end:.3g}"
            if len(held_out)
            else ("only validation data could show overfitting")
        )
        return Diagnosis("good", f"the training loss fell to {last:.3g}, and {rest}.")

    def __repr__(self) -> str:
        last = "".join(
            f", {name}={values[-1]:.4g}"
            for name, values in self.history.items()
            if isinstance(values[-1], float)
        )
        return f"History({len(self.epoch)} epochs, stop_reason={self.stop_reason!r}{last})"
