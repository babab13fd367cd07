"""Metrics to and from Keras's training_config.

One name can mean two things. Keras chooses its "accuracy" by the shapes, and thresholds at 0.5 even
for logits; pygrad goes by the loss and the labels.
"""

from typing import Any, NamedTuple

from .. import nn
from ..io.keras_options import Options
from .objective import BINARY_LOSSES
from .tally import Metrics

_ERRORS = {"MeanAbsoluteError": "mae", "MeanSquaredError": "mse", "RootMeanSquaredError": "rmse"}
_ACCURACIES = {
    "BinaryAccuracy": "binary_accuracy",
    "CategoricalAccuracy": "categorical_accuracy",
    "SparseCategoricalAccuracy": "sparse_categorical_accuracy",
}
_ARGMAX = "the largest output"


class Output(NamedTuple):
    """What decides how pygrad reads classes from a network's output."""

    loss: nn.Module
    function: str | None  # that makes it a probability
    width: int | None
    one_class: bool | None  # as in the Schema

    def rule(self) -> str | float | None:
        """Return `_ARGMAX`, or the threshold for each output, or None if the targets will tell."""
        is_binary = isinstance(self.loss, BINARY_LOSSES)
        if self.width != 1:
            if self.one_class or isinstance(self.loss, nn.NLLLoss):
                return _ARGMAX
            if self.one_class is None and not is_binary:
                return None
        return 0.0 if is_binary and not self.function else 0.5


def read(entry: Any, output: Output) -> tuple[dict[str, str], bool | None, list[str]]:
    """Return the metrics, the `one_class` that they need, and why any was left out."""
    metrics, left_out = {}, []
    for name, metric, threshold in _listed(entry):
        theirs: str | float | None = None
        if metric in ("accuracy", "acc", *_ACCURACIES.values()):
            is_binary = metric == "binary_accuracy" or ("_" not in metric and output.width == 1)
            theirs = threshold if is_binary else _ARGMAX
            if output.rule() is None:
                output = output._replace(one_class=not is_binary)
        elif metric in ("precision", "recall"):
            if output.width != 1:
                left_out.append(f"Keras's {name!r} pools the outputs, and pygrad's averages them")
                continue
            theirs = threshold
        if theirs is None or theirs == output.rule():
            metrics[name] = metric
        else:
            left_out.append(
                f"Keras's {name!r} goes by {_described(theirs)}, and pygrad's by "
                f"{_described(output.rule())}"
            )
    return metrics, output.one_class, left_out


def _described(rule: str | float | None) -> str:
    return rule if isinstance(rule, str) else f"whether each output is above {rule:g}"


def _listed(entry: Any) -> list[tuple[str, str, float]]:
    """Return each one's name in the logs, its name for `compile`, and its threshold."""
    if isinstance(entry, list):
        return [found for item in entry for found in _listed(item)]
    if isinstance(entry, str):
        return [(entry, entry, 0.5)]
    options = Options(entry)
    metric = (_ERRORS | _ACCURACIES).get(options.kind)
    metric = options.take("fn") if options.kind == "MeanMetricWrapper" else metric
    if not isinstance(metric, str):
        raise options.refusal("is a metric that pygrad lacks")
    threshold = float(options.take("threshold", 0.5))
    options.ignore("dtype")
    options.finish()
    return [(options.name, metric, threshold)]


def write(metrics: Metrics, output: Output, is_sparse: bool) -> tuple[list[Any], list[str]]:
    """Return the entries, and why any metric was left out."""
    entries: list[Any] = []
    left_out, rule = [], output.rule()
    for name, metric in metrics.items():
        kind = next((kind for kind, ours in _ERRORS.items() if metric == ours), None)
        if kind is not None:
            entries.append({"class_name": kind, "config": {"name": name}})
        elif metric != "accuracy":
            raise ValueError(f"Keras lacks the metric {name}")
        elif rule is None:
            left_out.append(f"until a fit, {name!r} may mean one class for each row or several")
        elif rule != _ARGMAX:
            config = {"name": name, "threshold": rule}
            entries.append({"class_name": "BinaryAccuracy", "config": config})
        elif name in ("accuracy", "acc"):
            entries.append(name)  # which takes labels and one-hot rows alike
        else:
            kind = "SparseCategoricalAccuracy" if is_sparse else "CategoricalAccuracy"
            entries.append({"class_name": kind, "config": {"name": name}})
    return entries, left_out
