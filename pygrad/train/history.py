"""The record of a `fit`, and what its curves say: overfitting, underfitting, or neither."""

import html
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import nn, plot
from ..callbacks import Callback, EarlyStopping
from ..callbacks.reporting import format_logs, format_value
from ..kernels.dtypes import NDArray
from .baseline import ReferenceLosses, TargetSample, reference_losses
from .compile import TrainingConfig

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# To be judged, losses are rescaled so that a perfect output scores 0, and the best constant 1.
# Noise in the targets keeps even the best model far above 0, so a high loss alone proves little.
NOISE_LEVEL = 0.05  # a smaller difference is taken for noise
NEAR_CONSTANT = 0.8
STRONG_PENALTY = 0.2
EDGE_ROWS = 5  # a notebook's table shows so many epochs at each end


class Diagnosis(NamedTuple):
    """A verdict, "overfitting", "underfitting" or "good", with its evidence and what to try."""

    verdict: str
    explanation: str

    def __str__(self) -> str:
        return f"{self.verdict}: {self.explanation}"

    def _repr_html_(self) -> str:
        return f"<p><b>{html.escape(self.verdict)}</b>: {html.escape(self.explanation)}</p>"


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
        self._references: ReferenceLosses | TargetSample = ReferenceLosses(baseline)
        self._remedies: set[str] = set()  # the remedies for overfitting that the fit used
        self._stopper: weakref.ref[EarlyStopping] | None = None  # weak, as it holds the model
        self._restored_epoch: int | None = None  # whose weights the model got back
        self._restored_score: dict[str, float] = {}  # what the stopper monitored in that epoch
        self._penalties: list[Mapping[str, float]] = []

    @classmethod
    def _for_fit(
        cls,
        sample: TargetSample,
        config: TrainingConfig,
        layers: Sequence[nn.Module],
        callbacks: Sequence[Callback],
    ) -> "History":
        history = cls()
        history._references = sample
        if stoppers := [x for x in callbacks if isinstance(x, EarlyStopping)]:
            history._remedies.add("EarlyStopping")
        if restoring := [x for x in stoppers if x.restore_best_weights]:
            history._stopper = weakref.ref(restoring[-1])
        if config.penalties or any(x.get("weight_decay") for x in config.optimizer.param_groups):
            history._remedies.add("l2")
        if any(map(_drops_out, layers)):
            history._remedies.add("dropout")
        return history

    def _computed_references(self) -> ReferenceLosses:
        if isinstance(self._references, TargetSample):
            self._references = reference_losses(self._references)
        return self._references

    @property
    def baseline(self) -> float | None:
        """The loss of the best constant output, estimated from a sample of the training targets."""
        return self._computed_references().constant

    def __getstate__(self) -> dict[str, object]:
        # The reference losses replace the sample, so that a pickle holds no data.
        references = self._computed_references() if self.epoch else ReferenceLosses()
        return vars(self) | {"_stopper": None, "_references": references}

    def add(self, epoch: int, logs: Mapping[str, object], penalties: Mapping[str, float]) -> None:
        """Record one epoch. `fit` calls this.

        Args:
            epoch: Its number, counted from 0.
            logs: Its loss and metrics, by name.
            penalties: How much of "loss" and of "val_loss" is the l2 penalty. It may be empty.
        """
        self.epoch.append(epoch)
        self._penalties.append(penalties)
        stopper = None if self._stopper is None else self._stopper()
        if stopper is not None:
            self._restored_epoch = None if stopper._stopped_at_best else stopper.best_epoch
            self._restored_score = {stopper.monitor: stopper.best}
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)

    def _without_penalty(self, name: str) -> NDArray:
        pairs = zip(self.history.get(name, []), self._penalties)
        return np.array([loss - penalties.get(name, 0) for loss, penalties in pairs])

    def plot(self, metric: str | Sequence[str] = "loss", ax: "Axes | None" = None) -> Any:
        """Draw the training and validation curves, and return the axes.

        Args:
            metric: A name in `history`, or a list of names. A score such as accuracy gets an axis
                of its own, on the right.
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
        index = self.epoch.index(restored) if restored in self.epoch else None
        penalties = np.array([by_name.get("loss", 0) for by_name in self._penalties])
        losses, held_out = self._without_penalty("loss"), self._without_penalty("val_loss")
        stopped_early = self.stop_reason == EarlyStopping.stop_reason
        curves = _Curves(self.epoch, losses, held_out, penalties, index, stopped_early)
        references = self._computed_references()
        if references.error_rate is not None and "accuracy" in self.history:
            errors = [1 - np.array(self.history.get(x, [])) for x in ("accuracy", "val_accuracy")]
            curves = curves._replace(losses=errors[0], held_out=errors[1], measure="error rate")
            references = ReferenceLosses(references.error_rate)
        return _diagnose(curves, references, self._remedies)

    def __repr__(self) -> str:
        last = "".join(
            f", {name}={values[-1]:.4g}"
            for name, values in self.history.items()
            if isinstance(values[-1], float)
        )
        if restored := self._restored():  # the last epoch's figures are not the model's
            last = f", restored {restored}"
        return f"History({len(self.epoch)} epochs, stop_reason={self.stop_reason!r}{last})"

    def _complete_logs(self) -> dict[str, list[Any]]:
        """Leave out what a callback logged in only some epochs, as nothing says in which."""
        return {name: x for name, x in self.history.items() if len(x) == len(self.epoch)}

    def _outcome(self) -> str:
        """Say why training stopped and whose weights the model has, if either is news."""
        parts = [] if self.stop_reason in (None, "epochs") else [f"Stopped: {self.stop_reason}"]
        if restored := self._restored():
            parts.append(f"Restored {restored}")
        return ". ".join(parts)

    def _restored(self) -> str | None:
        """Name the epoch whose weights the model has, with its figures, unless it is the last."""
        if (epoch := self._restored_epoch) is None or [epoch] == self.epoch[-1:]:
            return None
        if epoch in self.epoch:
            index = self.epoch.index(epoch)
            logs = {name: values[index] for name, values in self._complete_logs().items()}
        else:  # it is from before the fit was resumed
            logs = self._restored_score
        return f"epoch {epoch + 1}: {format_logs(logs)}"

    def _repr_html_(self) -> str:
        """Return a table of the first and last epochs, and of the restored one in bold."""
        logs, count = self._complete_logs(), len(self.epoch)
        gap = _html_row("td", ["…"] * (len(logs) + 1))
        rows: list[str] = []
        for index, epoch in enumerate(self.epoch):
            is_restored = epoch == self._restored_epoch
            if is_restored or not EDGE_ROWS <= index < count - EDGE_ROWS:
                cells = [epoch + 1, *(values[index] for values in logs.values())]
                rows.append(_html_row("th" if is_restored else "td", cells))
            elif rows[-1] != gap:
                rows.append(gap)
        # Without these classes, Jupyter would read text between two $ as a formula.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead>{_html_row('th', ['epoch', *logs])}</thead>"
            f"<tbody>{''.join(rows)}</tbody></table><p>{html.escape(self._outcome())}</p></div>"
        )


def _html_row(tag: str, values: Sequence[object]) -> str:
    cells = (f"<{tag}>{html.escape(format_value(value))}</{tag}>" for value in values)
    return f"<tr>{''.join(cells)}</tr>"


def _drops_out(module: nn.Module) -> bool:
    rate = module.p if isinstance(module, nn.Dropout) else vars(module).get("dropout")
    return isinstance(rate, float) and rate > 0


class _Curves(NamedTuple):
    """The losses without l2, by epoch. `held_out` is empty if there was no validation."""

    epochs: Sequence[int]
    losses: NDArray
    held_out: NDArray
    penalties: NDArray
    restored: int | None  # the index of the epoch whose weights the model got back
    stopped_early: bool
    measure: str = "loss"


def _diagnose(curves: _Curves, references: ReferenceLosses, used: Collection[str]) -> Diagnosis:
    """Judge the restored epoch, or else the last tenth. `used` names the remedies in use."""
    start = curves.losses[0] if references.constant is None else references.constant
    fit = _RescaledCurves(curves, start, _floor(start, references.perfect, curves.losses.min()))
    reference = "the first epoch" if references.constant is None else "a constant output"
    loss = f"the training {curves.measure} is {curves.losses[fit.judged].mean():.3g}"
    compared = f"{loss}, against {start:.3g} for {reference}"
    held_out = "only validation data could show overfitting"
    if len(curves.held_out):
        held_out = f"the validation {curves.measure} is {curves.held_out[fit.judged].mean():.3g}"

    if fit.is_overfitted():
        best = curves.epochs[int(curves.held_out.argmin())] + 1
        remedies = [x for x in ("EarlyStopping", "l2", "dropout") if x not in used]
        advice = _advice(*remedies, "a smaller network", "more data")
        return Diagnosis(
            "overfitting", f"{loss}, but {held_out}, and was lowest at epoch {best}. {advice}"
        )
    if fit.is_underfitted():
        remedies = ["more epochs", "a higher learning rate"]
        if not fit.is_falling(0.01):
            remedies = [f"less {x}" for x in ("l2", "dropout") if x in used]
            if curves.stopped_early:
                remedies.append("more patience")
            remedies += ["a larger network", "another learning rate", "better inputs"]
        return Diagnosis("underfitting", f"{compared}. {_advice(*remedies)}")
    may_gain = fit.is_falling(0.01) and fit.training > NOISE_LEVEL
    more = " It is still falling, so more epochs may help." if may_gain else ""
    return Diagnosis("good", f"{compared}, and {held_out}.{more}")


class _RescaledCurves:
    """The rescaled curves. With no validation, the training curve stands for both."""

    def __init__(self, curves: _Curves, start: float, floor: float) -> None:
        span, self.stopped_early = max(start - floor, 1e-30), curves.stopped_early
        self.losses = (curves.losses - floor) / span
        self.held_out = (curves.held_out - floor) / span if len(curves.held_out) else self.losses
        self.tail, index = max(1, len(self.losses) // 10), curves.restored
        if index is None and self.losses[-1] <= 0:  # a perceptron gets there in one step
            index = len(self.losses) - 1
        self.judged = slice(-self.tail, None) if index is None else slice(index, index + 1)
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

    def is_over_regularized(self) -> bool:
        """Tell whether the loss is high, and l2 has settled at a large part of it."""
        lowest, highest = self.late_penalties.min(), self.late_penalties.max()
        settled = 0.95 if self.stopped_early else 0.8  # a short run still has its initial weights
        is_strong = lowest > max(STRONG_PENALTY, highest * settled)
        return bool(is_strong) and min(self.training, self.validation) > 0.5

    def is_overfitted(self) -> bool:
        training, validation = self.training, self.validation
        gap, best = validation - training, int(self.held_out.argmin())
        if gap < NOISE_LEVEL or training > NEAR_CONSTANT:
            return False
        if validation > 1 or gap > 1 / 3 > training or gap > max(0.2, 3 * training):
            return True
        rise = validation - self.held_out[best]
        has_risen = rise > NOISE_LEVEL * self.held_out[best] and training < self.losses[best]
        return bool(
            has_risen and (rise > NOISE_LEVEL or gap > training) and not self.is_over_regularized()
        )

    def is_underfitted(self) -> bool:
        # An epoch's training loss lags behind the weights, and has dropout in it.
        level = min(self.training, (self.training + self.validation) / 2)
        if self.validation >= 1 or self.is_over_regularized():
            return True
        if self.is_falling(NOISE_LEVEL):
            return level > 0.5
        # Where longer training made validation worse, what is left is likely to be noise.
        return level > (1 - 2 * NOISE_LEVEL if self.stopped_early else NEAR_CONSTANT)


def _floor(start: float, perfect: float | None, lowest: float) -> float:
    """Return the least possible loss. One that can be negative is taken to be a log-likelihood."""
    if perfect is not None and perfect < start and perfect <= lowest:
        return perfect
    return 0 if min(start, lowest) >= 0 else min(start - 1, lowest)


def _advice(*remedies: str) -> str:
    return f"Try {', '.join(remedies[:-1])} or {remedies[-1]}."
