"""Keras's training_config to and from `Model.compile`. What has no match raises ValueError."""

from typing import Any, NamedTuple

from .. import nn, optim
from ..io.keras_options import Options
from ..io.primitives import Shape
from . import keras_metrics
from .inputs import layers_in_order
from .objective import BinaryCrossEntropy
from .setup import Setup

_LOSSES = {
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
#: For each optimizer, Keras's name for a setting: ours, and Keras's default.
_ADAM = {"epsilon": ("eps", 1e-7), "amsgrad": ("amsgrad", False)}
_OPTIMIZERS: dict[str, dict[str, tuple[str, Any]]] = {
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


class Training(NamedTuple):
    """What a training_config says."""

    arguments: dict[str, Any]  # for `compile`
    one_class: bool | None  # as in the Schema
    left_out: list[str]  # why, for each metric that would give another figure here


def read(
    config: dict[str, Any], network: nn.Module, output: Shape, one_class: bool | None
) -> Training:
    """Read a training_config, for a network whose output rows have the shape `output`."""
    options, last = Options({"class_name": "compile", "config": config}), _last(network, output)
    options.only(loss_weights=None, weighted_metrics=[], sample_weight_mode=None)
    options.ignore("run_eagerly", "steps_per_execution", "jit_compile")
    loss = _loss(options.take("loss"), last)
    metrics, one_class, left_out = keras_metrics.read(
        options.take("metrics") or [], keras_metrics.Output(loss, last, output[-1], one_class)
    )
    optimizer = _optimizer(Options(options.take("optimizer_config")), network)
    options.finish()
    return Training({"loss": loss, "metrics": metrics, **optimizer}, one_class, left_out)


def _last(network: nn.Module, output: Shape) -> str | None:
    """Return the name of the function that makes the output a probability, if there is one."""
    is_rearranged = False
    for layer in reversed([network, *layers_in_order(network)]):
        is_rearranged |= type(layer) in (nn.Flatten, nn.Permute)
        if type(layer) not in (nn.Flatten, nn.Permute, nn.Dropout, nn.Identity):
            break
    if type(layer) is nn.Softmax:
        is_on_last_axis = layer.dim in (-1, len(output)) and not is_rearranged
        return "softmax" if is_on_last_axis else "a softmax over another axis"
    name = "sigmoid" if type(layer) is nn.Sigmoid else getattr(layer, "output", None)
    return name if name in ("sigmoid", "softmax") else None


def _loss(entry: Any, last: str | None) -> nn.Module:
    if isinstance(entry, list) and len(entry) == 1:
        return _loss(entry[0], last)
    if isinstance(entry, str):
        entry = {"class_name": _LOSSES.get(entry, entry), "config": {}}
    if not isinstance(entry, dict) or entry.get("class_name") not in _LOSSES.values():
        raise ValueError(f"pygrad lacks the loss {entry!r}")
    options = Options(entry)
    if options.left.get("reduction") in ("auto", "sum_over_batch_size", "mean"):
        options.ignore("reduction")
    options.only(reduction=None, axis=-1, ignore_class=None)
    options.ignore("dtype", "fn")
    loss: nn.Module
    if options.kind.endswith("Crossentropy"):
        is_binary = options.kind == "BinaryCrossentropy"
        wanted = None if options.take("from_logits") else "sigmoid" if is_binary else "softmax"
        if last != wanted:
            raise options.refusal(f"expects {wanted or 'logits'} as the network's output")
        smoothing = 0.0 if is_binary else options.take("label_smoothing", 0.0)
        loss = BinaryCrossEntropy() if is_binary else nn.CrossEntropyLoss(label_smoothing=smoothing)
    elif options.kind == "Huber":
        loss = nn.HuberLoss(delta=options.take("delta", 1.0))
    else:
        loss = nn.MSELoss() if options.kind == "MeanSquaredError" else nn.L1Loss()
    options.only(label_smoothing=0)
    options.finish()
    return loss


def _optimizer(options: Options, network: nn.Module) -> dict[str, Any]:
    kind = options.kind.removeprefix("Custom>")  # as Keras 2.11 and 2.12 name their own
    if kind == "Adam" and options.left.get("weight_decay"):
        kind = "AdamW"  # Keras always keeps decay out of the gradient
    if kind not in _OPTIMIZERS:
        raise options.refusal("is an optimizer that pygrad lacks")
    settings = {ours: options.take(x, usual) for x, (ours, usual) in _OPTIMIZERS[kind].items()}
    settings["lr"] = options.take("learning_rate", options.take("lr"))
    if not isinstance(settings["lr"], int | float):
        raise options.refusal("has a schedule for its learning rate")
    if kind.startswith("Adam"):
        settings["betas"] = options.take("beta_1", 0.9), options.take("beta_2", 0.999)
    clip_norm = options.take("global_clipnorm")
    options.only(decay=0, weight_decay=0, clipnorm=None, clipvalue=None, use_ema=False)
    options.only(loss_scale_factor=None, gradient_accumulation_steps=None)
    options.ignore("ema_momentum", "ema_overwrite_frequency", "jit_compile", "is_legacy_optimizer")
    options.finish()
    optimizer = getattr(optim, kind)(network.parameters(), **settings)
    return {"optimizer": optimizer, "clip_norm": clip_norm}


def write(setup: Setup, output: Shape, one_class: bool | None) -> tuple[dict[str, Any], list[str]]:
    """Return the training_config, and why any metric was left out."""
    last = _last(setup.network, output)
    loss = _written_loss(setup.objective.loss, last)
    metrics, left_out = keras_metrics.write(
        setup.metrics,
        keras_metrics.Output(setup.objective.loss, last, output[-1], one_class),
        loss["class_name"].startswith("Sparse"),
    )
    config = {"loss": loss, "metrics": metrics or None, "loss_weights": None}
    return config | {"optimizer_config": _written_optimizer(setup)}, left_out


def _entry(kind: str, **config: Any) -> dict[str, Any]:
    return {"class_name": kind, "config": config}


def _written_loss(loss: Any, last: str | None) -> dict[str, Any]:
    kind = type(loss)
    if getattr(loss, "reduction", None) != "mean" or loss.state_dict():
        raise ValueError("Keras has only unweighted means")
    if kind in (nn.MSELoss, nn.L1Loss):
        return _entry("MeanSquaredError" if kind is nn.MSELoss else "MeanAbsoluteError")
    if kind is nn.HuberLoss:
        return _entry("Huber", delta=loss.delta)
    if (kind, last) in (
        (BinaryCrossEntropy, None), (BinaryCrossEntropy, "sigmoid"),
        (nn.BCEWithLogitsLoss, None), (nn.BCELoss, "sigmoid"),
    ):  # fmt: skip
        return _entry("BinaryCrossentropy", from_logits=not last)
    if kind is nn.CrossEntropyLoss and last in (None, "softmax") and loss.ignore_index == -100:
        if smoothing := loss.label_smoothing:  # Keras smooths only one-hot targets
            return _entry(
                "CategoricalCrossentropy", from_logits=not last, label_smoothing=smoothing
            )
        return _entry("SparseCategoricalCrossentropy", from_logits=not last)
    raise ValueError(f"Keras lacks {kind.__name__}")


def _written_optimizer(setup: Setup) -> dict[str, Any]:
    kind, (group, *others) = type(setup.optimizer).__name__, setup.optimizer.param_groups
    if kind not in _OPTIMIZERS or type(setup.optimizer) is not getattr(optim, kind):
        raise ValueError(f"Keras lacks {kind}")
    left_out = {p for p in setup.network.parameters() if p.requires_grad} - set(group["params"])
    is_decoupled = kind == "AdamW" and group["decoupled_weight_decay"]
    unmatched = ["maximize", "dampening", *["weight_decay"] * (not is_decoupled)]
    if others or left_out or setup.schedule or any(group.get(name) for name in unmatched):
        raise ValueError("Keras lacks these settings")
    config = {theirs: group[ours] for theirs, (ours, _) in _OPTIMIZERS[kind].items()}
    config |= dict(zip(("beta_1", "beta_2"), group.get("betas", ())))
    if "momentum" in config:
        config["momentum"] = float(config["momentum"])  # Keras's SGD refuses an int
    return _entry(kind, learning_rate=float(group["lr"]), global_clipnorm=setup.clip_norm, **config)
