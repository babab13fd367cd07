"""The metric accumulator: an epoch's loss and metrics, added up a chunk at a time."""

import copy
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import metrics as public
from ..autograd import no_grad
from ..kernels.array import Array
from ..kernels.dispatch import download
from ..kernels.dtypes import NDArray
from ..tensor import Tensor
from .data.arrays import Chunk
from .process_group import Team

OF_CLASSES = ("accuracy", "precision", "recall", "f1")
OF_VALUES = ("mae", "mse", "rmse", "r2")
_AVERAGED = OF_CLASSES[1:]
_RUNNING = ("size", "_loss", "_penalty", "_gradients", "_sums", "_centre", "_is_multilabel")
_OTHER_NAMES = {
    "acc": "accuracy",
    "binary_accuracy": "accuracy",
    "categorical_accuracy": "accuracy",
    "sparse_categorical_accuracy": "accuracy",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
}

#: By its name in the logs: one of the names above, a user's function of (y_true, y_pred), or a
#: name with options, such as {"name": "recall", "pos_label": "forged"}, which a file can hold.
Metrics = dict[str, str | dict[str, Any] | Callable[..., Any]]


def named_metrics(given: Any) -> Metrics:
    """Read names and functions, in a list or in a dict by the name to log."""
    if isinstance(given, str) or callable(given):
        given = [given]
    pairs = given.items() if isinstance(given, Mapping) else [(_name_of(x), x) for x in given or ()]
    named: Metrics = {}
    for name, metric in pairs:
        if isinstance(metric, functools.partial) and _is_public(metric.func):
            metric = {"name": metric.func.__name__, **metric.keywords}
        elif _is_public(metric):
            metric = metric.__name__
        if isinstance(metric, str):
            metric = _OTHER_NAMES.get(metric, metric)
        if isinstance(metric, Mapping) and metric.get("name") in _AVERAGED:
            metric = _with_options(**metric)
        elif not callable(metric) and metric not in OF_CLASSES + OF_VALUES:
            raise ValueError(
                f"a metric is one of {OF_CLASSES + OF_VALUES} or a function of (y_true, y_pred), "
                f"not {metric!r}"
            )
        if name in ("loss", *named):
            raise ValueError(f"two metrics are named {name!r}; pass a dict to give others")
        named[name] = metric
    return named


def _is_public(metric: Any) -> bool:
    return getattr(metric, "__module__", None) == public.__name__


def _with_options(name: str, average: str | None = "auto", pos_label: Any = None) -> dict[str, Any]:
    public.check_average(average, pos_label)
    if average is None:
        raise ValueError("a logged metric is one number; for one class's, pass pos_label=")
    return {"name": name, "average": average, "pos_label": np.asarray(pos_label).item()}


def _kind_of(metric: Any) -> Any:
    return metric["name"] if isinstance(metric, dict) else metric


def _name_of(metric: Any) -> str:
    metric = (
        metric.func if isinstance(metric, functools.partial) and _is_public(metric.func) else metric
    )
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


class Outcome(NamedTuple):
    """A chunk's results and targets as NumPy arrays, each with an entry for each step."""

    sizes: NDArray | int
    results: list[NDArray]  # the losses first
    y: Any
    real: Any


class Tally:
    """Accumulates the loss and the metrics over batches.

    Every row counts equally, whatever its batch's size. Sample weights apply to the loss alone.
    """

    def __init__(
        self, metrics: Metrics, has_penalty: bool, sums_rows: bool, classes: NDArray | None
    ) -> None:
        self._metrics, self._has_penalty, self._sums_rows = metrics, has_penalty, sums_rows
        self._classes = classes
        kinds = list(map(_kind_of, metrics.values()))
        self.wants_decisions = any(kind in OF_CLASSES for kind in kinds)
        self.wants_outputs = any(kind not in OF_CLASSES for kind in kinds)
        self._wants_counts = any(kind in _AVERAGED for kind in kinds)
        self.size = self._loss = self._penalty = 0.0
        self._gradients: list[NDArray] = []
        self._sums: dict[str, Any] = {}
        self._centre: Any = None  # near the targets' mean, so that their variance keeps its digits
        self._is_multilabel = False
        for metric in metrics.values():
            if isinstance(metric, dict) and classes is not None:  # raise now, not after an epoch
                self._score(metric, np.zeros((3, len(classes))))

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the sums so far, for an epoch that is finished later."""
        return {name.lstrip("_"): copy.deepcopy(getattr(self, name)) for name in _RUNNING}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` returned."""
        for name in _RUNNING:
            setattr(self, name, copy.deepcopy(state[name.lstrip("_")]))

    def _add(self, name: str, value: Any) -> None:
        self._sums[name] = self._sums.get(name, 0) + value

    def add(self, chunk: Chunk, results: list[Array], steps: int) -> bool:
        """Add the first `steps` steps of a chunk, and tell whether the loss is still finite."""
        return self.add_steps(self.outcome(chunk, results), slice(steps))

    def outcome(self, chunk: Chunk, results: list[Array]) -> Outcome:
        """Bring a chunk's results to NumPy, with its targets if a metric needs them."""
        y, mask = (chunk.batches.y, chunk.batches.real) if self._metrics else (None, None)
        return Outcome(
            chunk.sizes, list(map(download, results)), y and download(y), mask and download(mask)
        )

    def add_steps(self, outcome: Outcome, span: slice) -> bool:
        """Add the steps in `span`, and tell whether the loss is still finite."""
        losses, *others = [x[span] for x in outcome.results]
        steps, sizes = len(losses), outcome.sizes
        sizes = sizes if isinstance(sizes, int) else sizes[span]
        self.size += sizes * steps if isinstance(sizes, int) else float(sizes.sum())
        self._loss += _weighted_sum(losses, 1 * (sizes > 0) if self._sums_rows else sizes)
        if self._has_penalty:
            self._penalty += _weighted_sum(others.pop(0), sizes)
        if not math.isfinite(self._loss):
            return False
        gradients = others[self.wants_outputs + self.wants_decisions :]
        if self._metrics and np.any(sizes):
            y, mask = outcome.y[span], None if outcome.real is None else outcome.real[span]
            if self.wants_outputs:
                with np.errstate(all="ignore"):
                    self._add_outputs(y, others.pop(0), mask, np.broadcast_to(sizes, steps))
            if self.wants_decisions:
                self._add_decisions(*_unpadded(mask, y, others.pop(0)))
        self._gradients += gradients
        return True

    def _add_outputs(
        self, y: NDArray, output: NDArray, mask: NDArray | None, sizes: NDArray
    ) -> None:
        functions = {name: metric for name, metric in self._metrics.items() if callable(metric)}
        for step in np.flatnonzero(sizes) if functions else ():
            pair = [x[step] if mask is None else x[step][mask[step]] for x in (y, output)]
            for name, function in functions.items():
                with no_grad():
                    value = np.asarray(function(*map(Tensor, pair))).mean(dtype=float)
                self._add(f"own {name}", sizes[step] * value)
        if not any(metric in OF_VALUES for metric in self._metrics.values()):
            return
        if y.shape != output.shape:
            raise ValueError(
                f"{', '.join(OF_VALUES)} need targets like the outputs, {output.shape[1:]}, "
                f"not {y.shape[1:]}; for labels, use 'accuracy'"
            )
        width = y.shape[-1] if y.ndim > (2 if mask is None else mask.ndim) else 1
        y, output = (x.reshape(-1, width).astype(float) for x in _unpadded(mask, y, output))
        self._centre = y[:1].sum(0) if self._centre is None else self._centre
        error, offset = np.abs(y - output), y - self._centre
        self._add("values", len(y))
        self._add("errors", np.stack([x.sum(0) for x in (error, error**2, offset, offset**2)]))

    def _add_decisions(self, y: NDArray, decisions: NDArray) -> None:
        classes = self._classes
        if decisions.dtype == bool:
            lowest = -1 if classes is not None and classes[0] == -1 else 0
            if y.shape != decisions.shape or y.min(initial=0) < lowest or y.max(initial=0) > 1:
                raise ValueError(
                    f"{', '.join(OF_CLASSES)} need classes, or targets from 0 to 1 like the "
                    f"outputs; for other values, use {', '.join(OF_VALUES)}"
                )
            width = y.shape[-1] if y.ndim > 1 else 1
            y, decisions = (y > 0.5).reshape(-1, width), decisions.reshape(-1, width)
            self._is_multilabel = width > 1
            count = None if self._is_multilabel else 2
        else:
            count = 0 if classes is None else len(classes)
            y = y.argmax(-1) if y.ndim > decisions.ndim else y.astype(np.int64, copy=False)
            if count and y.max(initial=0) >= count:  # a user's loss takes any numbers
                raise ValueError(
                    f"y has the label {y.max()}, but under your own loss, {', '.join(OF_CLASSES)} "
                    f"need labels from 0 to {count - 1}; renumber them, or use a named loss"
                )
        self._add("labels", y.size)
        self._add("right", np.count_nonzero(y == decisions))
        if self._wants_counts:
            self._add("counts", public.class_counts(y, decisions, count))

    def pooled(self, team: Team) -> "Tally":
        """Return an accumulator with the sums of all the ranks. Each rank gets the same one."""
        if team.size == 1:
            return self
        whole = copy.copy(self)
        parts = team.gathered(
            (self.size, self._loss, self._penalty, self._centre, self._is_multilabel, self._sums)
        )
        *totals, centres, are_multilabel, each_sums = zip(*parts)
        whole.size, whole._loss, whole._penalty = map(sum, totals)
        whole._sums, whole._is_multilabel = {}, any(are_multilabel)
        common = next((centre for centre in centres if centre is not None), None)
        for centre, sums in zip(centres, each_sums):
            if centre is not None:  # measure its targets from the common centre
                shift, errors = centre - common, sums["errors"]
                errors[3] += shift * (2 * errors[2] + sums["values"] * shift)
                errors[2] += sums["values"] * shift
            for name, value in sums.items():
                whole._add(name, value)
        return whole

    @property
    def penalty(self) -> float:
        """The part of the loss that is the l2 penalty."""
        return self._penalty / self.size

    @property
    def gradients(self) -> NDArray:
        """Σ g² for each step and each trained parameter."""
        return np.concatenate(self._gradients)

    def logs(self, prefix: str = "") -> dict[str, float]:
        """Return the values so far."""
        if not self.size:
            raise ValueError("nothing counts in the loss: every target is padding, or is ignored")
        logs = {prefix + "loss": (self._loss + self._penalty) / self.size}
        is_finite = math.isfinite(self._loss)
        for name, metric in self._metrics.items():
            logs[prefix + name] = float(self._value(name, metric)) if is_finite else math.nan
        return logs

    def _value(self, name: str, metric: Any) -> Any:
        sums = self._sums
        if callable(metric):
            return sums[f"own {name}"] / self.size
        if metric == "accuracy":
            return sums["right"] / sums["labels"]
        if _kind_of(metric) in _AVERAGED:
            return self._score(metric, sums["counts"])
        absolute, squared, offset, offset_squared = sums["errors"] / sums["values"]
        if metric == "r2":
            return public.r2_from_squares(squared, offset_squared - offset**2)
        if metric == "mae":
            return absolute.mean()
        return squared.mean() if metric == "mse" else squared.mean() ** 0.5

    def _score(self, metric: str | dict[str, Any], counts: NDArray) -> Any:
        classes = np.arange(counts.shape[1]) if self._classes is None else self._classes
        return public.score_from_counts(
            counts=counts,
            classes=None if self._is_multilabel else classes,
            **(metric if isinstance(metric, dict) else {"name": metric}),
        )


def _weighted_sum(values: NDArray, sizes: NDArray | int) -> float:
    if isinstance(sizes, int) and len(values) < 50:  # Python's sum starts sooner than NumPy's
        return float(sizes * sum(values.tolist()))
    with np.errstate(all="ignore"):
        return float((values.astype(float) * sizes).sum())


def _unpadded(mask: NDArray | None, *arrays: NDArray) -> list[NDArray]:
    """Merge the steps and the rows, and drop the padding."""
    return [x.reshape(-1, *x.shape[2:]) if mask is None else x[mask] for x in arrays]
