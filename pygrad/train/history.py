"""The record of a `fit`."""

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import nn, plot
from ..callbacks import EarlyStopping
from ..kernels.dtypes import NDArray
from .baseline import Bounds, bounds_of
from .diagnosis import Curves, Diagnosis, diagnose
from .target_sample import TargetSample

if TYPE_CHECKING:
    from .loop import Fitting


class History:
    """What `Model.fit` returns: the loss and the metrics of each epoch.

    Args:
        baseline: The loss of the best constant output, which `diagnose` compares with. `fit`
            estimates it for you.

    Attributes:
        history: A dict with a list for "loss", each metric, and their "val_" forms.
        epoch: The number of each epoch in those lists, counted from 0.
        stop_reason: "epochs" if they ran out, or else the `stop_reason` of the callback that
            stopped training.

    Example:
        >>> model = pg.Model(nn.Linear(1, 1))
        >>> model.compile("sgd", "mse")
        >>> history = model.fit([[0.0], [1.0]], [1.0, 3.0], epochs=3, verbose=0)
        >>> history.epoch, len(history.history["loss"]), history.stop_reason
        ([0, 1, 2], 3, 'epochs')
    """

    def __init__(self, baseline: float | None = None) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []
        self.stop_reason: str | None = None
        self._bounds: Bounds | TargetSample = Bounds(baseline)
        self._used: set[str] = set()  # the remedies for overfitting that the fit used
        self._stopper: weakref.ref[EarlyStopping] | None = None  # weak, as it holds the model
        self._restored_epoch: int | None = None  # whose weights the model got back
        self._penalties: list[Mapping[str, float]] = []

    @classmethod
    def _of(cls, fitting: "Fitting") -> "History":
        history = cls()
        history._bounds = TargetSample(
            fitting.training, fitting.setup.network, fitting.batching.size
        )
        stoppers = [x for x in fitting.callbacks.each if isinstance(x, EarlyStopping)]
        history._stopper = weakref.ref(stoppers[-1]) if stoppers else None
        cures = {
            "EarlyStopping": bool(stoppers),
            "l2": bool(fitting.setup.penalties)
            or any(group.get("weight_decay") for group in fitting.setup.optimizer.param_groups),
            "dropout": any(map(_drops_out, fitting.layers)),
        }
        history._used = {name for name, is_used in cures.items() if is_used}
        return history

    def _found_bounds(self) -> Bounds:
        if isinstance(self._bounds, TargetSample):
            self._bounds = bounds_of(self._bounds)
        return self._bounds

    @property
    def baseline(self) -> float | None:
        """The loss of the best constant output, estimated from a sample of the training targets."""
        return self._found_bounds().constant

    def __getstate__(self) -> dict[str, Any]:
        bounds = self._found_bounds() if self.epoch else Bounds()  # so that a pickle holds no data
        return vars(self) | {"_stopper": None, "_bounds": bounds}

    def add(self, epoch: int, logs: Mapping[str, Any], penalties: Mapping[str, float]) -> None:
        """Record one epoch. `fit` calls this.

        Args:
            epoch: Its number, counted from 0.
            logs: Its loss and metrics, by name.
            penalties: How much of "loss" and of "val_loss" is the l2 penalty. It may be empty.
        """
        self.epoch.append(epoch)
        self._penalties.append(penalties)
        if (stopper := self._stopper and self._stopper()) and stopper.restore_best_weights:
            self._restored_epoch = stopper.best_epoch
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)

    def _misfit(self, name: str) -> NDArray:
        pairs = zip(self.history.get(name, []), self._penalties)
        return np.array([loss - penalties.get(name, 0) for loss, penalties in pairs])

    def plot(self, metric: Any = "loss", ax: Any = None) -> Any:
        """Draw the training and validation curves, and return the axes.

        Args:
            metric: A name in `history`, or a list of names.
            ax: The matplotlib axes to draw on. By default a new figure is made.
        """
        return plot.history(self, metric, ax=ax)

    def diagnose(self) -> Diagnosis:
        """Tell overfitting from underfitting, by the losses without any l2, and the baseline.

        It judges the epoch that `EarlyStopping` restored, or else the last tenth of the epochs.
        """
        if not self.history.get("loss"):
            raise ValueError("there is nothing to diagnose before the first epoch has ended")
        restored = self._restored_epoch
        place = self.epoch.index(restored) if restored in self.epoch else None
        penalties = np.array([each.get("loss", 0) for each in self._penalties])
        losses, held_out = self._misfit("loss"), self._misfit("val_loss")
        stopped_early = self.stop_reason == EarlyStopping.stop_reason
        curves = Curves(self.epoch, losses, held_out, penalties, place, stopped_early)
        bounds = self._found_bounds()
        if bounds.error_rate is not None and "accuracy" in self.history:
            errors = [1 - np.array(self.history.get(x, [])) for x in ("accuracy", "val_accuracy")]
            curves = curves._replace(losses=errors[0], held_out=errors[1], measure="error rate")
            bounds = Bounds(bounds.error_rate)
        return diagnose(curves, bounds, self._used)

    def __repr__(self) -> str:
        last = "".join(
            f", {name}={values[-1]:.4g}"
            for name, values in self.history.items()
            if isinstance(values[-1], float)
        )
        return f"History({len(self.epoch)} epochs, stop_reason={self.stop_reason!r}{last})"


def _drops_out(module: nn.Module) -> bool:
    rate = module.p if isinstance(module, nn.Dropout) else vars(module).get("dropout")
    return isinstance(rate, float) and rate > 0
