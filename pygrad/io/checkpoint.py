"""A model's whole state as plain data, and as a .safetensors file. docs/files.md lists the keys."""

import contextlib
import copy
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from .. import nn, optim
from ..kernels.blocks import Undo
from ..kernels.dtypes import NDArray
from ..nn.module import is_users_code
from ..nn.networks import DecoderNetwork, set_decoder_task
from ..optim import Optimizer, lr_scheduler
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from . import architecture, archive
from .files import Json, Path, reading

#: The name stands for the loss of `compile` that takes logits and probabilities alike.
Loss: TypeAlias = Callable[..., Tensor] | Literal["binary_cross_entropy"]
#: A built-in metric's name, its name and options, or the user's function.
Metric: TypeAlias = str | Mapping[str, object] | Callable[..., object]
#: The loss, metrics, optimizer or schedule that the user passes to `load_model`, by keyword.
OwnParts: TypeAlias = Mapping[str, Any]
Restored = TypeVar("Restored")

OWN_PARTS = ("loss", "metrics", "optimizer", "schedule")
_PASS_NETWORK = "build the network, and pass it as network="


class SavedSpec(NamedTuple):
    """A `DataSpec`, what `fit` learned of its data, as plain data. The names are keys in files."""

    input_shape: tuple[int, ...] | None = None
    columns: list[str] | None = None
    target_columns: list[str] | None = None
    classes: list[str | int | float] | None = None
    label_dtype: str | None = None
    one_class: bool | None = None  # whether each row has one class, and not a yes or no per output
    threshold: float | None = None
    has_lengths: bool = False
    has_target_lengths: bool = False
    validates_on_last_rows: bool = False

    @classmethod
    def from_content(cls, content: Json) -> "SavedSpec":
        """Pick the spec out of a file's content."""
        return cls(**{key: content[key] for key in cls._fields if content.get(key) is not None})


class Training(NamedTuple):
    """The arguments of `Model.compile`."""

    optimizer: Optimizer
    loss: Loss
    metrics: Mapping[str, Metric]  # by the name in the logs
    l2: float | Mapping[str, float]
    clip_norm: float | None
    schedule: LRScheduler | None = None


class Uncompiled(NamedTuple):
    """Why a loaded model predicts, but cannot train yet."""

    why: str
    training: Json = None  # the file's entry, kept so that saving again loses nothing


class ModelState(NamedTuple):
    """All that a file can hold of a model. The defaults are those of a new one."""

    network: nn.Module
    spec: SavedSpec = SavedSpec()
    training: Training | Uncompiled | None = None
    jit: bool | str = "auto"
    epochs_trained: int = 0
    progress: Json = None  # how far the latest `fit` had come
    seed: int | None = None
    #: The random states for dropout and for shuffling. If None, they follow from `seed`.
    random_states: tuple[Tensor | NDArray, Tensor | NDArray] | None = None

    # These follow from the rest, and are given only for export.
    default_input_shape: tuple[int | None, ...] | None = None  # from `fit` or the first layers
    penalties: Mapping[Tensor, float] = {}  # the l2 factor of each weight matrix


# Writing


def write(state: ModelState, path: Path) -> None:
    """Write a .safetensors file."""
    network, weights = state.network, _uncopied_weights(state.network)
    assert state.random_states is not None
    content = {
        "order": list(weights),
        "network": _describe_module(network),
        "network_type": type(network).__name__,
        "frozen": [name for name, p in network.named_parameters() if not p.requires_grad],
        "eval_mode": [name for name, module in network.named_modules() if not module.training],
        **state.spec._asdict(),
        "task": next((m.task for m in network.modules() if isinstance(m, DecoderNetwork)), None),
        "epochs_trained": state.epochs_trained,
        "progress": state.progress,
        "seed": state.seed,
        "generator": state.random_states[0],
        "shuffler": state.random_states[1],
        "jit": state.jit,
        "training": _describe_training(state.training, network),
    }
    archive.write(path, weights, content)


def _uncopied_weights(module: nn.Module) -> Mapping[str, Tensor | NDArray]:
    """Return `state_dict`, but with the tensors themselves, unless the user overrides it."""
    if getattr(module.state_dict, "__func__", None) is not nn.Module.state_dict:
        return module.state_dict()
    return dict(module._named_tensors())


def _uncopied_state(optimizer: Optimizer) -> Json:
    """Return `state_dict`, but with the tensors themselves, unless the user overrides it."""
    if getattr(optimizer.state_dict, "__func__", None) is not Optimizer.state_dict:
        return optimizer.state_dict()
    stateless, numbers = copy.copy(optimizer), optimizer._numbered()
    stateless.state = {}
    states = {numbers[p]: state for p, state in optimizer.state.items() if state}
    return stateless.state_dict() | {"state": states}


def _describe_module(module: nn.Module) -> Json:
    """Return the architecture, or None if it has the user's code, or settings that are not data."""
    try:
        description = architecture.describe(module)
        json.dumps(description, default=lambda x: x.tolist())
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    return description


def _describe_loss(loss: Loss, weights: Mapping[str, NDArray]) -> Json:
    """Return a name or an architecture, or None if neither would build the same loss again."""
    if isinstance(loss, str):
        return loss
    if isinstance(loss, nn.Module) and (description := _describe_module(loss)):
        with contextlib.suppress(ValueError, TypeError, KeyError):
            architecture.build(description, weights)
            return description
    return None


def _built_in_name(part: object) -> str | None:
    """Return the name of an object's type, or None if the user wrote that type."""
    return None if is_users_code(part) else type(part).__name__


def _describe_training(training: Training | Uncompiled | None, network: nn.Module) -> Json:
    if training is None:
        return None
    if isinstance(training, Uncompiled):
        return training.training
    optimizer, loss, metrics, l2, clip_norm, schedule = training
    names: dict[Tensor, Json] = {}
    if isinstance(loss, nn.Module) and is_users_code(loss):
        names = {p: {"loss": name} for name, p in loss.named_parameters()}
    names |= {p: name for name, p in network.named_parameters()}
    groups = [[names.get(p) for p in group["params"]] for group in optimizer.param_groups]
    has_unnamed = any(None in group for group in groups)
    loss_weights = loss.state_dict() if isinstance(loss, nn.Module) else {}
    saved_schedule = None
    if schedule is not None:
        has_code = any(callable(part) or is_users_code(part) for part in schedule._parts())
        name = None if has_code else type(schedule).__name__
        saved_schedule = {"type": name, "state": schedule.state_dict()}
    return {
        "loss": _describe_loss(loss, loss_weights),
        "loss_weights": loss_weights,
        "metrics": {name: None if callable(x) else x for name, x in metrics.items()},
        "l2": l2,
        "clip_norm": clip_norm,
        "optimizer": {
            "type": None if has_unnamed else _built_in_name(optimizer),
            "parameters": groups,
            "state": _uncopied_state(optimizer),
        },
        "schedule": saved_schedule,
    }


# Reading


def read(
    path: Path,
    restore: Callable[[ModelState], Restored],
    network: nn.Module | None,
    own_parts: OwnParts,
) -> Restored:
    """Read a .safetensors file. If that fails, a `network` that was given stays as it was."""
    _check_own_parts(network, own_parts)
    with reading(path) as full_path:
        weights, content = archive.read(full_path)
        has_model = content is not None and "network" in content
        if network is None:
            if not has_model:
                raise ValueError(f"it holds weights alone; {_PASS_NETWORK}")
            return _restore_model(restore, _build_network(content, weights), content, own_parts)
        given = [x for x in (network, own_parts.get("loss")) if isinstance(x, nn.Module)]
        tensors = [x for part in given for x in (*part.parameters(), *part.buffers())]
        undo = snapshot_attributes([module for part in given for module in part.modules()], tensors)
        try:
            float_dtypes = {x.dtype for x in weights.values() if x.dtype.kind == "f"}
            if has_model and len(float_dtypes) == 1:
                network.astype(*float_dtypes)
            network.load_state_dict(weights)
            if not has_model:
                return restore(ModelState(network))
            return _restore_model(restore, network, content, own_parts)
        except BaseException:
            undo()
            raise


def _check_own_parts(network: object, own_parts: OwnParts) -> None:
    if unknown := set(own_parts) - set(OWN_PARTS):
        raise TypeError(f"load_model takes network= and {OWN_PARTS}, not {sorted(unknown)}")
    kinds = {"network": nn.Module, "optimizer": Optimizer, "schedule": LRScheduler}
    for name, part in {**own_parts, "network": network}.items():
        if part is not None and not isinstance(part, kinds.get(name, object)):
            raise TypeError(f"{name}= takes a {kinds[name].__name__}, not {part!r}")


def _build_network(content: Json, weights: Mapping[str, NDArray]) -> nn.Module:
    if content["network"] is None:
        kind = content["network_type"]
        raise ValueError(f"it holds a {kind} with your own code; {_PASS_NETWORK}")
    try:
        return architecture.build(content["network"], weights)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{error}; if you changed its layers by hand, {_PASS_NETWORK}") from error


def snapshot_attributes(objects: Iterable[object], tensors: Iterable[Tensor] = ()) -> Undo:
    """Return a function that restores the objects' attributes and the tensors' contents."""
    attributes = [(vars(x), vars(x).copy()) for x in objects]
    contents = [
        (x, x._array, x._array.storage.version, x.detach().clone(), x.requires_grad)
        for x in tensors
    ]

    def restore() -> None:
        for x, array, version, values, requires_grad in contents:
            if x._array is not array:
                x._set_array(array)
            if array.storage.version != version:
                x.data.copy_(values)
            if x.requires_grad != requires_grad:
                x.requires_grad_(requires_grad)
        for present, earlier in attributes:
            for name in present.keys() - earlier.keys():
                del present[name]
            present.update(earlier)

    return restore


def _restore_model(
    restore: Callable[[ModelState], Restored],
    network: nn.Module,
    content: Json,
    own_parts: OwnParts,
) -> Restored:
    frozen, in_eval_mode = set(content["frozen"]), set(content["eval_mode"])
    for name, p in network.named_parameters():
        p.requires_grad_(name not in frozen)
    for name, module in network.named_modules():
        module.training = name not in in_eval_mode
    set_decoder_task(network, content["task"])
    saved = content["training"]
    training = None if saved is None else _build_training(saved, network, own_parts)
    state = ModelState(
        network,
        SavedSpec.from_content(content),
        training,
        content["jit"],
        int(content["epochs_trained"]),
        None if saved is None else content["progress"],
        content["seed"],
        (content["generator"], content["shuffler"]),
    )
    model = restore(state)
    if isinstance(training, Training):  # last, so that an earlier error leaves the user's alone
        training.optimizer.load_state_dict(saved["optimizer"]["state"])
        if training.schedule is not None and saved["schedule"]:
            training.schedule.load_state_dict(saved["schedule"]["state"])
    return model


def _build_training(saved: Json, network: nn.Module, own_parts: OwnParts) -> Training | Uncompiled:
    is_custom = {  # training can go on without the user's metrics
        "optimizer": not saved["optimizer"]["type"],
        "schedule": saved["schedule"] is not None and not saved["schedule"]["type"],
        "loss": not saved["loss"],
    }
    if missing := [name for name in is_custom if is_custom[name] and name not in own_parts]:
        keywords = ", ".join(f"{name}=..." for name in missing)
        return Uncompiled(
            f"this model was saved with your own {' and '.join(missing)}, and a file holds no "
            f"code; use load_model(path, {keywords}), or compile it afresh",
            saved,
        )
    loss = own_parts.get("loss", saved["loss"])
    if isinstance(loss, dict):
        loss = architecture.build(loss, saved["loss_weights"])
    elif isinstance(loss, nn.Module) and saved["loss"] is None:
        loss.load_state_dict(saved["loss_weights"])
    optimizer, schedule = own_parts.get("optimizer"), own_parts.get("schedule")
    if optimizer is None:
        optimizer = _build_optimizer(saved["optimizer"], network, loss)
    if schedule is None and saved["schedule"] is not None:
        schedule = _build_schedule(saved["schedule"], optimizer)
    metrics = own_parts.get("metrics", {name: x for name, x in saved["metrics"].items() if x})
    return Training(optimizer, loss, metrics, saved["l2"], saved["clip_norm"], schedule)


def _public_subclass(package: ModuleType, name: str, base: type) -> Callable[..., Any]:
    kind = getattr(package, name) if name in package.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, base)) or kind is base:
        raise ValueError(f"it has the unknown {base.__name__} {name!r}")
    return kind


def _build_optimizer(saved: Json, network: nn.Module, loss: Loss) -> Optimizer:
    network_parameters = dict(network.named_parameters())
    loss_parameters = dict(loss.named_parameters()) if isinstance(loss, nn.Module) else {}

    def parameter(name: Json) -> Tensor:
        if isinstance(name, str):
            return network_parameters[name]
        if name["loss"] not in loss_parameters:
            raise ValueError(f"its loss had the parameter {name['loss']}, which loss= lacks")
        return loss_parameters[name["loss"]]

    groups = [{"params": list(map(parameter, group))} for group in saved["parameters"]]
    optimizer: Optimizer = _public_subclass(optim, saved["type"], Optimizer)(groups)
    return optimizer


def _build_schedule(saved: Json, optimizer: Optimizer) -> LRScheduler:
    kind = _public_subclass(lr_scheduler, saved["type"], LRScheduler)
    arguments = inspect.signature(kind).parameters.keys() - {"last_epoch"}  # which is loaded later
    settings = {name: x for name, x in saved["state"].items() if name in arguments}
    if "schedulers" in settings:
        settings["schedulers"] = [_build_schedule(x, optimizer) for x in settings["schedulers"]]
    schedule: LRScheduler = kind(optimizer, **settings)
    return schedule
