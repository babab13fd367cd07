"""The metrics that `compile` knows by name, and adding them up over an epoch with the loss."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from .. import metrics as public
from ..autograd import no_grad
from ..kernels.dtypes import NDArray
from ..tensor import Tensor

#: Running totals by name: counts, or arrays of them. An unfinished epoch saves them in a file.
Sums: TypeAlias = dict[str, Any]


class Predictions(NamedTuple):
    """Targets and what was predicted for them, one to a row, without padding."""

    y: NDArray
    predicted: NDArray
    classes: int | None = None  # how many there are, unless a row can have several
    centre: NDArray | float = 0.0  # near the targets' mean, so their variance keeps its digits


def _matches(p: Predictions) -> Sums:
    return {"labels": p.y.size, "right": np.count_nonzero(p.y == p.predicted)}


def _class_counts(p: Predictions) -> Sums:
    return {"counts": public.class_counts(p.y, p.predicted, p.classes)}


def _errors(p: Predictions) -> Sums:
    error, offset = np.abs(p.y - p.predicted), p.y - p.centre
    sums = [x.sum(0) for x in (error, error**2, offset, offset**2)]
    return {"values": len(p.y), "errors": np.stack(sums)}


def _r2(sums: Sums) -> float:
    _, squared, offset, offset_squared = sums["errors"] / sums["values"]
    return public.r2_from_squares(squared, offset_squared - offset**2)


class Metric(NamedTuple):
    """A metric with a name. Metrics that have one `sums` function share its work."""

    reads: Literal["decisions", "outputs"]  # the predicted classes, or the network's values
    sums: Callable[[Predictions], Sums]  # what some batches add to the totals
    value: Callable[[Sums], float] | None  # None for a score by class, which takes ScoreOptions


METRICS = {
    "accuracy": Metric("decisions", _matches, lambda s: s["right"] / s["labels"]),
    "precision": Metric("decisions", _class_counts, None),
    "recall": Metric("decisions", _class_counts, None),
    "f1": Metric("decisions", _class_counts, None),
    "mae": Metric("outputs", _errors, lambda s: (s["errors"][0] / s["values"]).mean()),
    "mse": Metric("outputs", _errors, lambda s: (s["errors"][1] / s["values"]).mean()),
    "rmse": Metric("outputs", _errors, lambda s: (s["errors"][1] / s["values"]).mean() ** 0.5),
    "r2": Metric("outputs", _errors, _r2),
}
_ALIASES = {
    "acc": "accuracy",
    "binary_accuracy": "accuracy",
    "categorical_accuracy": "accuracy",
    "sparse_categorical_accuracy": "accuracy",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
}

_CLASS_SCORES = [name for name, metric in METRICS.items() if metric.value is None]
_OF_CLASSES = ", ".join(name for name, metric in METRICS.items() if metric.reads == "decisions")
_OF_VALUES = ", ".join(name for name, metric in METRICS.items() if metric.reads == "outputs")


class ScoreOptions(TypedDict):
    """Precision, recall or F1 with its options, in a form that a file can hold."""

    name: str
    average: str
    pos_label: Any


MetricLike: TypeAlias = str | Mapping[str, object] | Callable[..., object]
MetricsLike: TypeAlias = MetricLike | Iterable[MetricLike] | None
#: By its name in the logs: a key of METRICS, one with options, or a function of (y_true, y_pred).
Metrics: TypeAlias = dict[str, str | ScoreOptions | Callable[..., object]]


def named_metrics(given: MetricsLike) -> Metrics:
    """Read the `metrics` of `compile`: a list of them, or a dict by the name to log."""
    if isinstance(given, str) or callable(given):
        given = [given]
    pairs = given.items() if isinstance(given, Mapping) else [(_name_of(x), x) for x in given or ()]
    named: Metrics = {}
    for name, metric in pairs:
        checked = _checked(metric)
        if name in ("loss", *named):
            raise ValueError(f"two metrics are named {name!r}; pass a dict to give others")
        named[name] = checked
    return named


def _is_public(metric: object) -> bool:
    return getattr(metric, "__module__", None) == public.__name__


def _name_of(metric: object) -> str:
    if isinstance(metric, functools.partial) and _is_public(metric.func):
        metric = metric.func
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def _checked(metric: object) -> str | ScoreOptions | Callable[..., object]:
    if isinstance(metric, functools.partial) and _is_public(metric.func):
        metric = {"name": _name_of(metric), **metric.keywords}
    elif _is_public(metric):
        metric = _name_of(metric)
    if isinstance(metric, str) and (name := _ALIASES.get(metric, metric)) in METRICS:
        return name
    if isinstance(metric, Mapping) and metric.get("name") in _CLASS_SCORES:
        return _score_options(**metric)
    if callable(metric):
        return metric
    raise ValueError(
        f"a metric is one of {tuple(METRICS)} or a function of (y_true, y_pred), not {metric!r}"
    )


def _score_options(name: str, average: str | None = "auto", pos_label: Any = None) -> ScoreOptions:
    public.check_average(average, pos_label)
    if average is None:
        raise ValueError("a logged metric is one number; for one class's, pass pos_label=")
    return {"name": name, "average": average, "pos_label": np.asarray(pos_label).item()}


class StepResults(NamedTuple):
    """What the steps of a chunk gave. Each array has an entry for each step; unused ones are None.

    The fields from `loss` on come from the steps themselves, and those before it from their data.
    """

    sizes: NDArray | int  # how much each batch counts in the mean loss
    y: NDArray | None
    mask: NDArray | None  # False for a target that is padding
    loss: NDArray
    penalty: NDArray | None = None  # l2 · Σ w², which `loss` leaves out
    outputs: NDArray | None = None
    decisions: NDArray | None = None  # the predicted classes
    gradient_squares: NDArray | None = None  # Σ g² for each trained parameter


#: The attributes of an accumulator that change. Without the underscore, they are keys in a file.
_STATE = ("size", "_loss", "_penalty", "_gradients", "_sums", "_centre", "_is_multilabel")


class MetricAccumulator:
    """Adds up the loss and the metrics over batches.

    Every row counts equally, whatever its batch's size. Sample weights apply to the loss alone.
    """

    def __init__(self, metrics: Metrics, sums_rows: bool, classes: NDArray | None) -> None:
        self._metrics, self._sums_rows, self._classes = metrics, sums_rows, classes
        self.size = self._loss = self._penalty = 0.0
        self._gradients: list[NDArray] = []
        self._sums: Sums = {}
        self._centre: NDArray | None = None
        self._is_multilabel = False
        self._users_functions: dict[str, Callable[..., object]] = {}
        self._sum_functions: dict[str, set[Callable[[Predictions], Sums]]] = {}  # by what they read
        for name, metric in metrics.items():
            if callable(metric):
                self._users_functions[name] = metric
                continue
            row = METRICS[metric if isinstance(metric, str) else metric["name"]]
            self._sum_functions.setdefault(row.reads, set()).add(row.sums)
            if isinstance(metric, dict) and classes is not None:  # raise now, not after an epoch
                self._class_score(metric, np.zeros((3, len(classes))))

    def needs(self) -> frozenset[str]:
        """Return the fields of StepResults that the metrics read."""
        fields = frozenset(self._sum_functions)
        return fields | {"outputs"} if self._users_functions else fields

    def add(self, results: StepResults, steps: slice) -> bool:
        """Add some of a chunk's steps, and tell whether the loss is still finite."""
        losses, sizes = results.loss[steps], results.sizes
        if isinstance(sizes, int):
            self.size += sizes * len(losses)
        else:
            sizes = sizes[steps]
            self.size += float(sizes.sum())
        self._loss += _weighted_sum(losses, 1 * (sizes > 0) if self._sums_rows else sizes)
        if results.penalty is not None:
            self._penalty += _weighted_sum(results.penalty[steps], sizes)
        if not math.isfinite(self._loss):
            return False
        if results.y is not None and np.any(sizes):
            y, mask = results.y[steps], None if results.mask is None else results.mask[steps]
            if results.outputs is not None:
                with np.errstate(all="ignore"):
                    self._add_outputs(y, results.outputs[steps], mask, sizes)
            if results.decisions is not None:
                self._add_decisions(*_unpadded(mask, y, results.decisions[steps]))
        if results.gradient_squares is not None:
            self._gradients.append(results.gradient_squares[steps])
        return True

    def _add_sums(self, sums: Sums) -> None:
        for name, value in sums.items():
            self._sums[name] = self._sums.get(name, 0) + value

    def _add_outputs(
        self, y: NDArray, outputs: NDArray, mask: NDArray | None, sizes: NDArray | int
    ) -> None:
        if self._users_functions:
            self._add_users_metrics(y, outputs, mask, np.broadcast_to(sizes, len(y)))
        if "outputs" not in self._sum_functions:
            return
        if y.shape != outputs.shape:
            raise ValueError(
                f"{_OF_VALUES} need targets like the outputs, {outputs.shape[1:]}, "
                f"not {y.shape[1:]}; for labels, use 'accuracy'"
            )
        width = y.shape[-1] if y.ndim > (2 if mask is None else mask.ndim) else 1
        y, outputs = (x.reshape(-1, width).astype(float) for x in _unpadded(mask, y, outputs))
        if self._centre is None:
            self._centre = y[:1].sum(0)
        for sums_of in self._sum_functions["outputs"]:
            self._add_sums(sums_of(Predictions(y, outputs, None, self._centre)))

    @no_grad()
    def _add_users_metrics(
        self, y: NDArray, outputs: NDArray, mask: NDArray | None, sizes: NDArray
    ) -> None:
        for step in np.flatnonzero(sizes):
            pair = [x[step] if mask is None else x[step][mask[step]] for x in (y, outputs)]
            for name, function in self._users_functions.items():
                value = np.asarray(function(*map(Tensor, pair))).mean(dtype=float)
                self._add_sums({f"own {name}": sizes[step] * value})

    def _add_decisions(self, y: NDArray, decisions: NDArray) -> None:
        classes = self._classes
        if decisions.dtype == bool:  # a yes or no for each output
            lowest = -1 if classes is not None and classes[0] == -1 else 0
            if y.shape != decisions.shape or y.min(initial=0) < lowest or y.max(initial=0) > 1:
                raise ValueError(
                    f"{_OF_CLASSES} need classes, or targets from 0 to 1 like the outputs; for "
                    f"other values, use {_OF_VALUES}"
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
                    f"y has the label {y.max()}, but under your own loss, {_OF_CLASSES} need "
                    f"labels from 0 to {count - 1}; renumber them, or use a named loss"
                )
        for sums_of in self._sum_functions["decisions"]:
            self._add_sums(sums_of(Predictions(y, decisions, count)))

    def logs(self, prefix: str = "") -> dict[str, float]:
        """Return the loss and the metrics so far."""
        if not self.size:
            raise ValueError("nothing counts in the loss: every target is padding, or is ignored")
        logs = {prefix + "loss": (self._loss + self._penalty) / self.size}
        is_finite = math.isfinite(self._loss)
        for name in self._metrics:
            logs[prefix + name] = float(self._value(name)) if is_finite else math.nan
        return logs

    def _value(self, name: str) -> float:
        metric = self._metrics[name]
        if callable(metric):
            return float(self._sums[f"own {name}"] / self.size)
        if isinstance(metric, str):
            if value_of := METRICS[metric].value:
                return value_of(self._sums)
            metric = {"name": metric, "average": "auto", "pos_label": None}
        return self._class_score(metric, self._sums["counts"])

    def _class_score(self, options: ScoreOptions, counts: NDArray) -> float:
        classes = np.arange(counts.shape[1]) if self._classes is None else self._classes
        labels = None if self._is_multilabel else classes
        return float(public.score_from_counts(counts=counts, classes=labels, **options))

    @property
    def penalty(self) -> float:
        """The part of the loss that is the l2 penalty."""
        return self._penalty / self.size

    @property
    def gradient_squares(self) -> NDArray:
        """Σ g² for each step and each trained parameter."""
        return np.concatenate(self._gradients)

    def all_reduced(self, all_gather: Callable[[Any], list[Any]]) -> "MetricAccumulator":
        """Return an accumulator with the sums of all the ranks. Each rank gets the same one."""
        own = self.size, self._loss, self._penalty, self._centre, self._is_multilabel, self._sums
        whole = copy.copy(self)
        *totals, centres, are_multilabel, sums_by_rank = zip(*all_gather(own))
        whole.size, whole._loss, whole._penalty = map(sum, totals)
        whole._sums, whole._is_multilabel = {}, any(are_multilabel)
        common = next((centre for centre in centres if centre is not None), None)
        for centre, sums in zip(centres, sums_by_rank):
            if "errors" in sums:  # measure this rank's targets from the common centre
                shift, errors = centre - common, sums["errors"]
                errors[3] += shift * (2 * errors[2] + sums["values"] * shift)
                errors[2] += sums["values"] * shift
            whole._add_sums(sums)
        return whole

    def state_dict(self) -> dict[str, object]:
        """Return a copy of the sums so far, for an epoch that is finished later."""
        return {name.lstrip("_"): copy.deepcopy(getattr(self, name)) for name in _STATE}

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Go on from what `state_dict` returned."""
        for name in _STATE:
            setattr(self, name, copy.deepcopy(state[name.lstrip("_")]))


def _weighted_sum(values: NDArray, sizes: NDArray | int) -> float:
    if isinstance(sizes, int) and len(values) < 50:  # Python's sum starts sooner than NumPy's
        return float(sizes * sum(values.tolist()))
    with np.errstate(all="ignore"):
        return float((values.astype(float) * sizes).sum())


def _unpadded(mask: NDArray | None, *arrays: NDArray) -> list[NDArray]:
    """Merge the steps and the rows, and drop the padding."""
    return [x.reshape(-1, *x.shape[2:]) if mask is None else x[mask] for x in arrays]


class Scores(dict[str, float]):
    """The loss and then each metric, by name. It unpacks to the values, as Keras's list does.

    So a loop over it gives numbers; `.keys()` has the names, and `.items()` both.

    Example:
        >>> scores = Scores(loss=0.25, accuracy=0.9)
        >>> loss, accuracy = scores
        >>> loss, scores["accuracy"], scores[1]
        (0.25, 0.9, 0.9)
    """

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())

    def __getitem__(self, key: str | int | slice) -> Any:
        return list(self)[key] if isinstance(key, int | slice) else super().__getitem__(key)

    def __missing__(self, key: object) -> float:
        raise KeyError(
            f"{key!r} is not among {list(self.keys())}; to loop over those names, use .keys() or "
            "dict(scores)"
        )
