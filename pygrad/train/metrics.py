"""Checking the `metrics` of `compile`, and adding them up over an epoch with the loss."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypedDict

import numpy as np

from .. import metrics as public
from ..autograd import no_grad
from ..kernels.dtypes import NDArray
from ..metrics import METRICS, Predictions, Sums, error_sums
from ..tensor import Tensor

_ALIASES = {
    "acc": "accuracy",
    "binary_accuracy": "accuracy",
    "categorical_accuracy": "accuracy",
    "sparse_categorical_accuracy": "accuracy",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
}

#: What `fit` and the callbacks log themselves. So is any name that starts with "val_".
_RESERVED_NAMES = ("loss", "learning_rate", "gradient_norm", "weight_change")
_USERS_SUM = "own "  # the prefix, in files too, of the sum for a function of the user's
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
        if name in _RESERVED_NAMES or str(name).startswith("val_"):
            raise ValueError(
                f"a metric cannot be named {name!r}: the logs use {_RESERVED_NAMES} and the prefix "
                "'val_'; pass a dict to give it another name"
            )
        if name in named:
            raise ValueError(f"two metrics are named {name!r}; pass a dict to give others")
        named[name] = checked
    return named


def _is_public(metric: object) -> bool:
    return getattr(metric, "__module__", None) == public.__name__


def _name_of(metric: object) -> str:
    if isinstance(metric, functools.partial) and _is_public(metric.func):
        metric = metric.func
    if isinstance(metric, Mapping):
        return str(metric.get("name"))
    return metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)


def _checked(given: object) -> str | ScoreOptions | Callable[..., object]:
    metric, options = given, {}
    if isinstance(given, functools.partial) and _is_public(given.func) and not given.args:
        metric, options = given.func, given.keywords
    elif isinstance(given, Mapping):
        options = dict(given)
        metric = str(options.pop("name", None))
    if _is_public(metric):
        metric = _name_of(metric)
    if callable(metric):
        return metric
    if not isinstance(metric, str) or (name := _ALIASES.get(metric, metric)) not in METRICS:
        raise ValueError(
            f"a metric is one of {tuple(METRICS)} or a function of (y_true, y_pred), not {given!r}"
        )
    allowed = ("average", "pos_label") if METRICS[name].value is None else ()
    if unknown := [key for key in options if key not in allowed]:
        known = " and ".join(allowed) if allowed else "no options"
        raise ValueError(f"the metric {name!r} takes {known}, not {unknown[0]!r}")
    return _score_options(name, **options) if options else name


def _score_options(name: str, average: str | None = "auto", pos_label: Any = None) -> ScoreOptions:
    public.check_average(average, pos_label)
    if average is None:
        raise ValueError("a logged metric is one number; for one class's, pass pos_label=")
    return {"name": name, "average": average, "pos_label": np.asarray(pos_label).item()}


class StepResults(NamedTuple):
    """What the steps of a chunk gave. Each array has an entry for each step; unused ones are None.

    The fields from `loss` on come from the steps themselves, and those before it from their data.
    """

    batch_weights: NDArray | int  # how much each batch counts in the mean loss
    y: NDArray | None
    mask: NDArray | None  # False for a target that is padding
    loss: NDArray
    penalty: NDArray | None = None  # l2 · Σ w², which `loss` leaves out
    outputs: NDArray | None = None
    decisions: NDArray | None = None  # the predicted classes
    probabilities: NDArray | None = None  # one for each output
    gradient_squares: NDArray | None = None  # Σ g² for each trained parameter


#: The attributes of an accumulator that change, by their keys in a file.
_STATE = {
    "size": "size", "loss": "_loss", "penalty": "_penalty", "gradients": "_gradients",
    "sums": "_sums", "centre": "_center", "is_multilabel": "_is_multilabel",
}  # fmt: skip


class MetricAccumulator:
    """Adds up the loss and the metrics over batches.

    Every row counts equally, whatever its batch's size. Sample weights apply to the loss alone.
    """

    def __init__(self, metrics: Metrics, sums_rows: bool, classes: NDArray | None) -> None:
        self._metrics, self._sums_rows, self._classes = metrics, sums_rows, classes
        self.size = 0.0  # the total weight of the batches so far: usually, the number of rows
        self._loss = self._penalty = 0.0
        self._gradients: list[NDArray] = []
        self._sums: Sums = {}
        #: The function that makes each sum. "errors" is always taken, as `all_reduced` adjusts it.
        self._made_by: dict[str, object] = {"errors": error_sums}
        self._center: NDArray | None = None
        self._is_multilabel = False
        self._users_functions: dict[str, Callable[..., object]] = {}
        self._sum_functions: dict[str, set[Callable[[Predictions], Sums]]] = {}  # by what they read
        for name, metric in metrics.items():
            if callable(metric):
                self._users_functions[name] = metric
                continue
            known = METRICS[metric if isinstance(metric, str) else metric["name"]]
            self._sum_functions.setdefault(known.reads, set()).add(known.sums)
            if isinstance(metric, dict) and classes is not None:  # raise now, not after an epoch
                self._class_score(metric, np.zeros((3, len(classes))))

    def needs(self) -> frozenset[str]:
        """Return the fields of StepResults that the metrics read."""
        fields = frozenset(self._sum_functions)
        return fields | {"outputs"} if self._users_functions else fields

    def add(self, results: StepResults, steps: slice) -> bool:
        """Add some of a chunk's steps, and tell whether the loss is still finite."""
        losses, batch_weights = results.loss[steps], results.batch_weights
        if isinstance(batch_weights, int):
            self.size += batch_weights * len(losses)
        else:
            batch_weights = batch_weights[steps]
            self.size += float(batch_weights.sum())
        factors = batch_weights
        if self._sums_rows:  # each loss is already a sum, so it counts once, or not at all
            factors = (
                min(batch_weights, 1) if isinstance(batch_weights, int) else np.sign(batch_weights)
            )
        self._loss += _weighted_sum(losses, factors)
        if results.penalty is not None:
            self._penalty += _weighted_sum(results.penalty[steps], batch_weights)
        if not math.isfinite(self._loss):
            return False
        if results.y is not None and np.any(batch_weights):
            y, mask = results.y[steps], None if results.mask is None else results.mask[steps]
            if results.outputs is not None:
                with np.errstate(all="ignore"):
                    self._add_outputs(y, results.outputs[steps], mask, batch_weights)
            if results.decisions is not None:
                self._add_decisions(*_unpadded(mask, y, results.decisions[steps]))
            if results.probabilities is not None:
                self._add_probabilities(*_unpadded(mask, y, results.probabilities[steps]))
        if results.gradient_squares is not None:
            self._gradients.append(results.gradient_squares[steps])
        return True

    def _add_sums(self, sums: Sums, function: object) -> None:
        for name, value in sums.items():
            if name not in self._made_by:
                self._made_by[name] = function
            elif self._made_by[name] is not function:
                raise ValueError(f"two metrics have different sums named {name!r}; rename one")
            self._sums[name] = self._sums.get(name, 0) + value

    def _add_outputs(
        self, y: NDArray, outputs: NDArray, mask: NDArray | None, batch_weights: NDArray | int
    ) -> None:
        if self._users_functions:
            self._add_users_metrics(y, outputs, mask, np.broadcast_to(batch_weights, len(y)))
        if "outputs" not in self._sum_functions:
            return
        if y.shape != outputs.shape:
            raise ValueError(
                f"{_OF_VALUES} need targets like the outputs, {outputs.shape[1:]}, "
                f"not {y.shape[1:]}; for labels, use 'accuracy'"
            )
        width = y.shape[-1] if y.ndim > (2 if mask is None else mask.ndim) else 1
        y, outputs = (x.reshape(-1, width).astype(float) for x in _unpadded(mask, y, outputs))
        if self._center is None:
            self._center = y[:1].sum(0)
        for sums_of in self._sum_functions["outputs"]:
            self._add_sums(sums_of(Predictions(y, outputs, None, self._center)), sums_of)

    @no_grad()
    def _add_users_metrics(
        self, y: NDArray, outputs: NDArray, mask: NDArray | None, batch_weights: NDArray
    ) -> None:
        for step in np.flatnonzero(batch_weights):
            pair = [x[step] if mask is None else x[step][mask[step]] for x in (y, outputs)]
            for name, function in self._users_functions.items():
                value = np.asarray(function(*map(Tensor, pair))).mean(dtype=float)
                self._add_sums({f"{_USERS_SUM}{name}": batch_weights[step] * value}, function)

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
            self._add_sums(sums_of(Predictions(y, decisions, count)), sums_of)

    def _add_probabilities(self, y: NDArray, probabilities: NDArray) -> None:
        width = probabilities.shape[-1] if probabilities.ndim > 1 else 1
        is_labels = y.size < probabilities.size
        y = y.reshape(-1, 1) == np.arange(width) if is_labels else y.reshape(-1, width) > 0.5
        for sums_of in self._sum_functions["probabilities"]:
            self._add_sums(sums_of(Predictions(y, probabilities.reshape(y.shape))), sums_of)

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
            return float(self._sums[f"{_USERS_SUM}{name}"] / self.size)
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
        local = self.size, self._loss, self._penalty, self._center, self._is_multilabel, self._sums
        combined = copy.copy(self)
        *totals, centers, are_multilabel, sums_by_rank = zip(*all_gather(local))
        combined.size, combined._loss, combined._penalty = map(sum, totals)
        combined._sums, combined._is_multilabel = {}, any(are_multilabel)
        common = next((center for center in centers if center is not None), None)
        for center, sums in zip(centers, sums_by_rank):
            if "errors" in sums:  # measure this rank's targets from the common center
                shift, errors = center - common, sums["errors"]
                errors[3] += shift * (2 * errors[2] + sums["values"] * shift)
                errors[2] += sums["values"] * shift
            for name, value in sums.items():
                combined._sums[name] = combined._sums.get(name, 0) + value
        return combined

    def state_dict(self) -> dict[str, object]:
        """Return a copy of the sums so far, for an epoch that is finished later."""
        return {key: copy.deepcopy(getattr(self, name)) for key, name in _STATE.items()}

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Go on from what `state_dict` returned."""
        for key, name in _STATE.items():
            setattr(self, name, copy.deepcopy(state[key]))


def _weighted_sum(values: NDArray, batch_weights: NDArray | int) -> float:
    if (
        isinstance(batch_weights, int) and len(values) < 50
    ):  # Python's sum starts sooner than NumPy's
        return float(batch_weights * sum(values.tolist()))
    with np.errstate(all="ignore"):
        return float((values.astype(float) * batch_weights).sum())


def _unpadded(mask: NDArray | None, *arrays: NDArray) -> list[NDArray]:
    """Merge the axes of the batches and of their rows, and drop the padding."""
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
