"""Keras's training_config to and from `compile`'s arguments. What has no match raises ValueError.

A metric's name can mean two things. Keras chooses its "accuracy" by the shapes, and thresholds at
0.5 even for logits, while pygrad goes by the loss and the labels. Such a metric is left out, with a
warning.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ... import nn, optim
from ..checkpoint import Loss, Metric, SavedSpec, Training
from ..files import Json
from ..flatten import RowShape
from .translation import Options, entry


class Output(NamedTuple):
    """What the loss and the metrics need to know of a network's output."""

    function: str | None  # that makes it a probability
    width: int | None
    is_single_label: bool | None  # whether each row has one class; None if not yet known

    @classmethod
    def of(cls, layers: Sequence[nn.Module], shape: RowShape, spec: SavedSpec) -> "Output":
        """Describe the output of these layers, whose rows have this shape."""
        shape = shape if shape else (1,)
        return cls(_final_function(layers, len(shape)), shape[-1], spec.one_class)


def _final_function(layers: Sequence[nn.Module], last_axis: int) -> str | None:
    is_rearranged = False
    for layer in reversed(layers):
        if isinstance(layer, nn.Softmax):
            is_on_last_axis = layer.dim in (-1, last_axis) and not is_rearranged
            return "softmax" if is_on_last_axis else "a softmax over another axis"
        if isinstance(layer, nn.Flatten | nn.Permute):
            is_rearranged = True
        elif not isinstance(layer, nn.Dropout):
            return "sigmoid" if isinstance(layer, nn.Sigmoid) else None
    return None


def read(
    config: Json, network: nn.Module, output: Output
) -> tuple[Training, bool | None, list[str]]:
    """Return the arguments except l2, `is_single_label` as the metrics imply it, and warnings."""
    options = Options(entry("compile", config))
    options.require(loss_weights=None, weighted_metrics=[], sample_weight_mode=None)
    options.ignore("run_eagerly", "steps_per_execution", "jit_compile")
    loss = _read_loss(options.take("loss"), output.function)
    metrics, is_single_label, warnings = _read_metrics(options.take("metrics") or [], loss, output)
    saved = options.take("optimizer_config", options.take("optimizer"))  # .h5 has the first
    optimizer, clip_norm = _read_optimizer(saved, network)
    options.check_all_taken()
    return Training(optimizer, loss, metrics, 0.0, clip_norm), is_single_label, warnings


def write(training: Training, network: nn.Module, output: Output) -> tuple[Json, list[str]]:
    """Return the training_config, and any warnings."""
    loss = _write_loss(training.loss, output.function)
    decision_rule = _decision_rule_of(training.loss, output)
    is_sparse = loss["class_name"].startswith("Sparse")
    metrics, warnings = _write_metrics(training.metrics, decision_rule, is_sparse)
    config = {"loss": loss, "metrics": metrics or None, "loss_weights": None}
    return config | {"optimizer_config": _write_optimizer(training, network)}, warnings


# Losses

_LOSS_NAMES = {
    "mse": "MeanSquaredError",
    "mean_squared_error": "MeanSquaredError",
    "mae": "MeanAbsoluteError",
    "mean_absolute_error": "MeanAbsoluteError",
    "huber": "Huber",
    "huber_loss": "Huber",
    "categorical_crossentropy": "CategoricalCrossentropy",
    "sparse_categorical_crossentropy": "SparseCategoricalCrossentropy",
    "binary_crossentropy": "BinaryCrossentropy",
}


def _function_as_name(saved: Json) -> Json:
    """A .keras file wraps a function's name, which an .h5 file gives as it is."""
    is_function = isinstance(saved, dict) and saved.get("class_name") == "function"
    return saved["config"] if is_function else saved


def _read_loss(saved: Json, function: str | None) -> Loss:
    if isinstance(saved, list) and len(saved) == 1:
        return _read_loss(saved[0], function)
    if isinstance(saved := _function_as_name(saved), str):
        saved = entry(_LOSS_NAMES.get(saved, saved), {})
    if not isinstance(saved, dict) or saved.get("class_name") not in _LOSS_NAMES.values():
        raise ValueError(f"pygrad lacks the loss {saved!r}")
    options = Options(saved)
    if options.remaining.get("reduction") in ("auto", "sum_over_batch_size", "mean"):
        options.ignore("reduction")
    options.require(reduction=None, axis=-1, ignore_class=None)
    options.ignore("dtype", "fn")

    def check_output(probability: str) -> None:
        wanted = None if options.take("from_logits") else probability
        if function != wanted:
            raise options.error(f"expects {wanted or 'logits'} as the network's output")

    loss: Loss
    if options.kind == "BinaryCrossentropy":
        check_output("sigmoid")
        loss = "binary_cross_entropy"
    elif options.kind.endswith("Crossentropy"):
        check_output("softmax")
        loss = nn.CrossEntropyLoss(label_smoothing=options.take("label_smoothing", 0.0))
    elif options.kind == "Huber":
        loss = nn.HuberLoss(delta=options.take("delta", 1.0))
    else:
        loss = nn.MSELoss() if options.kind == "MeanSquaredError" else nn.L1Loss()
    options.require(label_smoothing=0)
    options.check_all_taken()
    return loss


def _write_loss(loss: Loss, function: str | None) -> Json:
    is_mean = getattr(loss, "reduction", None) == "mean"
    if isinstance(loss, nn.Module) and (not is_mean or loss.state_dict()):
        raise ValueError("Keras has only unweighted means")
    options = {"from_logits": function is None}
    if type(loss) is nn.MSELoss:
        return entry("MeanSquaredError", {})
    if type(loss) is nn.L1Loss:
        return entry("MeanAbsoluteError", {})
    if type(loss) is nn.HuberLoss:
        return entry("Huber", {"delta": loss.delta})
    binary = nn.BCEWithLogitsLoss if function is None else nn.BCELoss
    if function in (None, "sigmoid") and (loss == "binary_cross_entropy" or type(loss) is binary):
        return entry("BinaryCrossentropy", options)
    is_categorical = function in (None, "softmax")
    if type(loss) is nn.CrossEntropyLoss and is_categorical and loss.ignore_index == -100:
        if smoothing := loss.label_smoothing:  # Keras smooths only one-hot targets
            return entry("CategoricalCrossentropy", options | {"label_smoothing": smoothing})
        return entry("SparseCategoricalCrossentropy", options)
    raise ValueError(f"Keras lacks {type(loss).__name__}")


# Optimizers

#: For each optimizer, by Keras's name for a setting: our name, and Keras's default.
_ADAM = {"epsilon": ("eps", 1e-7), "amsgrad": ("amsgrad", False)}
_OPTIMIZERS: dict[str, dict[str, tuple[str, float]]] = {
    "SGD": {"momentum": ("momentum", 0.0), "nesterov": ("nesterov", False)},
    "Adam": _ADAM,
    "AdamW": _ADAM | {"weight_decay": ("weight_decay", 0.0)},
    "RMSprop": {
        "rho": ("alpha", 0.9),
        "epsilon": ("eps", 1e-7),
        "momentum": ("momentum", 0.0),
        "centered": ("centered", False),
    },
}


def _read_optimizer(saved: Json, network: nn.Module) -> tuple[optim.Optimizer, float | None]:
    """Return the optimizer, and the norm that gradients are clipped to."""
    if saved is None:
        raise ValueError("the file names no optimizer")
    if isinstance(saved, str):  # the name that `compile` was given, which stands for the defaults
        kind = next((x for x in _OPTIMIZERS if x.lower() == saved.lower()), saved)
        defaults = {"lr": 0.01 if kind == "SGD" else 0.001}
        saved = entry(kind, defaults | ({"weight_decay": 0.004} if kind == "AdamW" else {}))
    options = Options(saved)
    kind = options.kind.removeprefix("Custom>")  # as Keras 2.11 and 2.12 name their own
    if kind == "Adam" and options.remaining.get("weight_decay"):
        kind = "AdamW"  # Keras always keeps decay out of the gradient
    if kind not in _OPTIMIZERS:
        raise options.error("is an optimizer that pygrad lacks")
    settings = {ours: options.take(x, default) for x, (ours, default) in _OPTIMIZERS[kind].items()}
    settings["lr"] = options.take("learning_rate", options.take("lr"))
    if not isinstance(settings["lr"], int | float):
        raise options.error("has a schedule for its learning rate")
    if kind.startswith("Adam"):
        settings["betas"] = options.take("beta_1", 0.9), options.take("beta_2", 0.999)
    clip_norm = options.take("global_clipnorm")
    options.require(decay=0, weight_decay=0, clipnorm=None, clipvalue=None, use_ema=False)
    options.require(loss_scale_factor=None, gradient_accumulation_steps=None)
    options.ignore("ema_momentum", "ema_overwrite_frequency", "jit_compile", "is_legacy_optimizer")
    options.check_all_taken()
    return getattr(optim, kind)(network.parameters(), **settings), clip_norm


def _write_optimizer(training: Training, network: nn.Module) -> Json:
    kind, (group, *others) = type(training.optimizer).__name__, training.optimizer.param_groups
    if kind not in _OPTIMIZERS or type(training.optimizer) is not getattr(optim, kind):
        raise ValueError(f"Keras lacks {kind}")
    untrained = {p for p in network.parameters() if p.requires_grad} - set(group["params"])
    unmatched = ["maximize", "dampening"]
    if not (kind == "AdamW" and group["decoupled_weight_decay"]):
        unmatched.append("weight_decay")
    in_use = {
        "several parameter groups": others,
        "an optimizer of only some of the parameters": untrained,
        "this schedule": training.schedule,
        **{f"{kind}'s {name}": group.get(name) for name in unmatched},
    }
    if lacking := [what for what, value in in_use.items() if value]:
        raise ValueError(f"Keras lacks {' and '.join(lacking)}")
    config = {"learning_rate": float(group["lr"]), "global_clipnorm": training.clip_norm}
    config |= {theirs: group[ours] for theirs, (ours, _) in _OPTIMIZERS[kind].items()}
    config |= dict(zip(("beta_1", "beta_2"), group.get("betas", ())))
    if "momentum" in config:
        config["momentum"] = float(group["momentum"])  # Keras's SGD refuses an int
    return entry(kind, config)


# Metrics

_ERRORS = {"MeanAbsoluteError": "mae", "MeanSquaredError": "mse", "RootMeanSquaredError": "rmse"}
_ACCURACIES = {
    "BinaryAccuracy": "binary_accuracy",
    "CategoricalAccuracy": "categorical_accuracy",
    "SparseCategoricalAccuracy": "sparse_categorical_accuracy",
}
_ARGMAX = "the largest output"
_LEFT_OUT = "a metric is left out, as its figure would differ: "
#: How outputs become classes: `_ARGMAX`, a threshold for each, or None if the targets will tell.
_DecisionRule = str | float | None


def _decision_rule_of(loss: Loss, output: Output) -> _DecisionRule:
    """Return the rule that pygrad's metrics go by."""
    is_binary = isinstance(loss, str | nn.BCELoss | nn.BCEWithLogitsLoss)
    if output.width != 1:
        if output.is_single_label or isinstance(loss, nn.NLLLoss):
            return _ARGMAX
        if output.is_single_label is None and not is_binary:
            return None
    return 0.0 if is_binary and not output.function else 0.5


def _in_words(decision_rule: _DecisionRule) -> str:
    return (
        decision_rule
        if isinstance(decision_rule, str)
        else f"whether each output is above {decision_rule:g}"
    )


def _read_metrics(
    saved: Json, loss: Loss, output: Output
) -> tuple[dict[str, str], bool | None, list[str]]:
    metrics, warnings = {}, []
    for name, metric, threshold in _list_metrics(saved):
        theirs: _DecisionRule = None
        if metric in ("accuracy", "acc", *_ACCURACIES.values()):
            goes_by_shape = metric in ("accuracy", "acc")
            is_binary = metric == "binary_accuracy" or (goes_by_shape and output.width == 1)
            theirs = threshold if is_binary else _ARGMAX
            if _decision_rule_of(loss, output) is None:
                output = output._replace(is_single_label=not is_binary)
        elif metric in ("precision", "recall"):
            if output.width != 1:
                why = f"Keras's {name!r} pools the outputs, and pygrad's averages them"
                warnings.append(_LEFT_OUT + why)
                continue
            theirs = threshold
        ours = _decision_rule_of(loss, output)
        if theirs is None or theirs == ours:
            metrics[name] = metric
        else:
            why = f"Keras's {name!r} goes by {_in_words(theirs)}, and pygrad's by {_in_words(ours)}"
            warnings.append(_LEFT_OUT + why)
    return metrics, output.is_single_label, warnings


def _list_metrics(saved: Json) -> list[tuple[str, str, float]]:
    """Return each one's name in the logs, its name for `compile`, and its threshold."""
    if isinstance(saved, list):
        return [found for item in saved for found in _list_metrics(item)]
    if isinstance(saved := _function_as_name(saved), str):
        return [(saved, saved, 0.5)]
    options = Options(saved)
    is_wrapper = options.kind == "MeanMetricWrapper"
    metric = options.take("fn") if is_wrapper else (_ERRORS | _ACCURACIES).get(options.kind)
    if not isinstance(metric, str):
        raise options.error("is a metric that pygrad lacks")
    threshold = float(options.take("threshold", 0.5))
    options.ignore("dtype")
    options.check_all_taken()
    return [(options.name, metric, threshold)]


def _write_metrics(
    metrics: Mapping[str, Metric], decision_rule: _DecisionRule, is_sparse: bool
) -> tuple[list[Json], list[str]]:
    entries, warnings = [], []
    for name, metric in metrics.items():
        kind = next((kind for kind, ours in _ERRORS.items() if metric == ours), None)
        if kind is not None:
            entries.append(entry(kind, {"name": name}))
        elif metric != "accuracy":
            raise ValueError(f"Keras lacks the metric {name}")
        elif decision_rule is None:
            why = f"until a fit, {name!r} may mean one class for each row or several"
            warnings.append(_LEFT_OUT + why)
        elif decision_rule != _ARGMAX:
            entries.append(entry("BinaryAccuracy", {"name": name, "threshold": decision_rule}))
        elif name in ("accuracy", "acc"):
            entries.append(name)  # which takes labels and one-hot rows alike
        else:
            kind = "SparseCategoricalAccuracy" if is_sparse else "CategoricalAccuracy"
            entries.append(entry(kind, {"name": name}))
    return entries, warnings
