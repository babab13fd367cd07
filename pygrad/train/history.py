"""The record of a `fit`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import plot
from ..kernels.dtypes import NDArray
from .diagnosis import Diagnosis, diagnose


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
        return diagnose(self.epoch, self._misfit("loss"), self._misfit("val_loss"), self.baseline)

    def __repr__(self) -> str:
        last = "".join(
            f", {name}={values[-1]:.4g}"
            for name, values in self.history.items()
            if isinstance(values[-1], float)
        )
        return f"History({len(self.epoch)} epochs, stop_reason={self.stop_reason!r}{last})"
