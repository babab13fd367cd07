"""A whole Model to and from a file. docs/files.md describes the content."""

import contextlib
import copy
import inspect
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import nn, optim
from ..io import architecture, archive
from ..io.files import Path, reading, suffix_of
from ..nn.sequences import Decoding, tell_task
from ..optim import lr_scheduler
from ..tensor import Tensor
from .engine import Engine
from .inputs import is_built_in
from .objective import BinaryCrossEntropy
from .resuming import RunState
from .schema import facts_of, schema_from
from .setup import Setup

if TYPE_CHECKING:
    from .model import Model

OWN_PARTS = ("loss", "metrics", "optimizer", "schedule")


class Uncompiled(NamedTuple):
    """Why a loaded model predicts, but cannot train yet."""

    why: str
    training: dict[str, Any] | None = None  # kept, so that saving again loses nothing


def save(model: "Model", path: Path) -> None:
    """Write the model."""
    suffix_of(path)
    network, schema, setup = model.network, model._schema, model._engine.setup
    weights = _uncopied_weights(network)
    content = {
        "order": list(weights),
        "network": _described(network),
        "network_type": type(network).__name__,
        "frozen": [name for name, p in network.named_parameters() if not p.requires_grad],
        "eval_mode": [name for name, module in network.named_modules() if not module.training],
        **facts_of(schema),
        "task": next((m.task for m in network.modules() if isinstance(m, Decoding)), None),
        "epochs_trained": model.epochs_trained,
        "progress": (run := model._present_run()) and run._asdict(),
        "seed": model._seed,
        "generator": model._generator,
        "shuffler": model._shuffler,
        "jit": model._engine.jit,
        "training": _training(setup) if setup else model._uncompiled and model._uncompiled.training,
    }
    archive.write(path, weights, content)


def _uncopied_weights(module: nn.Module) -> Mapping[str, Any]:
    """Return `state_dict`, with the tensors themselves unless the user's code makes it."""
    if getattr(module.state_dict, "__func__", None) is not nn.Module.state_dict:
        return module.state_dict()
    return dict(module._tensors(True, bool))


def _uncopied_state(optimizer: optim.Optimizer) -> dict[str, Any]:
    """Return `state_dict`, with the tensors themselves unless the user's code makes it."""
    if getattr(optimizer.state_dict, "__func__", None) is not optim.Optimizer.state_dict:
        return optimizer.state_dict()
    stateless, numbers = copy.copy(optimizer), optimizer._numbered()
    stateless.state = {}
    states = {numbers[p]: state for p, state in optimizer.state.items() if state}
    return stateless.state_dict() | {"state": states}


def _described(module: nn.Module) -> Any:
    """Return the architecture, or None if it has the user's code, or settings that are no data."""
    try:
        description = architecture.describe(module)
        json.dumps(description, default=lambda x: x.tolist())
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    return description


def _described_loss(loss: Any, weights: Mapping[str, Any]) -> Any:
    """Return a name or an architecture, or None unless that builds the same loss again."""
    if type(loss) is BinaryCrossEntropy:
        return "binary_cross_entropy"
    if isinstance(loss, nn.Module) and (description := _described(loss)):
        with contextlib.suppress(ValueError, TypeError, KeyError):
            architecture.build(description, weights)
            return description
    return None


def _training(setup: Setup) -> dict[str, Any]:
    loss, optimizer, schedule = setup.objective.loss, setup.optimizer, setup.schedule
    names = setup.parameter_names()
    groups = [[names.get(p) for p in group["params"]] for group in optimizer.param_groups]
    can_rebuild = is_built_in(optimizer) and not any(None in group for group in groups)
    loss_weights = loss.state_dict() if isinstance(loss, nn.Module) else {}
    return {
        "loss": _described_loss(loss, loss_weights),
        "loss_weights": loss_weights,
        "metrics": {name: None if callable(x) else x for name, x in setup.metrics.items()},
        "l2": setup.l2,
        "clip_norm": setup.clip_norm,
        "optimizer": {
            "type": type(optimizer).__name__ if can_rebuild else None,
            "parameters": groups,
            "state": _uncopied_state(optimizer),
        },
        "schedule": schedule and {
            "type": type(schedule).__name__ if is_built_in(schedule) else None,
            "state": schedule.state_dict(),
        },
    }  # fmt: skip


def load(
    kind: type["Model"], path: Path, network: nn.Module | None, own_parts: dict[str, Any]
) -> "Model":
    """Read a model. If that fails, the network given stays as it was."""
    if unknown := set(own_parts) - set(OWN_PARTS):
        raise TypeError(f"load_model takes network= and {OWN_PARTS}, not {sorted(unknown)}")
    kinds = {
        "network": nn.Module,
        "optimizer": optim.Optimizer,
        "schedule": lr_scheduler.LRScheduler,
    }
    for name, part in {**own_parts, "network": network}.items():
        if part is not None and not isinstance(part, kinds.get(name, object)):
            raise TypeError(f"{name}= takes a {kinds[name].__name__}, not {part!r}")
    suffix_of(path)
    with reading(path) as full:
        weights, content = archive.read(full)
        is_whole = content is not None and "network" in content
        if network is None:
            fix = "build the network, and pass it as network="
            if not is_whole:
                raise ValueError(f"it holds weights alone; {fix}")
            if content["network"] is None:
                raise ValueError(f"it holds a {content['network_type']} with your own code; {fix}")
            try:
                network = architecture.build(content["network"], weights)
            except (ValueError, TypeError) as error:
                raise ValueError(f"{error}; if you changed its layers by hand, {fix}") from error
            return _restored(kind(network), content, own_parts)
        model = kind(network)
        with _undone_on_error(network), _undone_on_error(own_parts.get("loss")):
            floats = {x.dtype for x in weights.values() if x.dtype.kind == "f"}
            if is_whole and len(floats) == 1:
                network.astype(*floats)
            network.load_state_dict(weights)
            return _restored(model, content, own_parts) if is_whole else model


@contextlib.contextmanager
def _undone_on_error(network: object) -> Iterator[None]:
    if not isinstance(network, nn.Module):
        yield
        return
    tensors = [*network.parameters(), *network.buffers()]
    states = [(x, x._array, x.detach().clone(), x.requires_grad) for x in tensors]
    modules = [(vars(module), dict(vars(module))) for module in network.modules()]
    try:
        yield
    except BaseException:
        for x, array, values, requires_grad in states:
            x._set_array(array)
            x.requires_grad_(requires_grad).data.copy_(values)
        for attributes, before in modules:
            attributes.clear()
            attributes.update(before)
        raise


def _restored(model: "Model", content: dict[str, Any], own_parts: dict[str, Any]) -> "Model":
    network, training = model.network, content["training"]
    frozen, in_eval_mode = set(content["frozen"]), set(content["eval_mode"])
    for name, p in network.named_parameters():
        p.requires_grad_(name not in frozen)
    for name, module in network.named_modules():
        module.training = name not in in_eval_mode
    model._schema = schema_from(content)
    tell_task(network, content["task"])
    model.epochs_trained, model._seed = int(content["epochs_trained"]), content["seed"]
    model._generator.data, model._shuffler.data = content["generator"], content["shuffler"]
    model._engine = Engine(network, None, content["jit"])
    if training is None:
        return model
    if missing := [name for name in _needing_code(training) if name not in own_parts]:
        keywords = ", ".join(f"{name}=..." for name in missing)
        model._uncompiled = Uncompiled(
            f"this model was saved with your own {' and '.join(missing)}, and a file holds no "
            f"code; use load_model(path, {keywords}), or compile it afresh",
            training,
        )
    else:
        _compile(model, training, content["jit"], own_parts)
    model._run_state = content["progress"] and RunState(**content["progress"])
    return model


def _needing_code(training: dict[str, Any]) -> list[str]:
    """Return the parts that the user wrote. Training can go on without the user's metrics."""
    is_own = {
        "optimizer": not training["optimizer"]["type"],
        "schedule": training["schedule"] and not training["schedule"]["type"],
        "loss": not training["loss"],
    }
    return [name for name in is_own if is_own[name]]


def _compile(
    model: "Model", training: dict[str, Any], jit: bool | str, own_parts: dict[str, Any]
) -> None:
    loss = own_parts.get("loss", training["loss"])
    if isinstance(loss, dict):
        loss = architecture.build(loss, training["loss_weights"])
    elif isinstance(loss, nn.Module) and training["loss"] is None:
        loss.load_state_dict(training["loss_weights"])
    optimizer = own_parts.get("optimizer") or _optimizer(training["optimizer"], model.network, loss)
    schedule = own_parts.get("schedule") or _schedule(training["schedule"], optimizer)
    metrics = own_parts.get("metrics", {k: x for k, x in training["metrics"].items() if x})
    l2, clip_norm = training["l2"], training["clip_norm"]
    model.compile(optimizer, loss, metrics, l2, clip_norm, jit, schedule=schedule)
    optimizer.load_state_dict(training["optimizer"]["state"])
    if training["schedule"]:
        schedule.load_state_dict(training["schedule"]["state"])


def _known(package: Any, name: str, base: type) -> Any:
    kind = getattr(package, name) if name in package.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, base)) or kind is base:
        raise ValueError(f"it has the unknown {base.__name__} {name!r}")
    return kind


def _optimizer(saved: dict[str, Any], network: nn.Module, loss: Any) -> Any:
    of_network = dict(network.named_parameters())
    of_loss = dict(loss.named_parameters()) if isinstance(loss, nn.Module) else {}

    def parameter(name: Any) -> Tensor:
        if isinstance(name, str):
            return of_network[name]
        if name["loss"] not in of_loss:
            raise ValueError(f"its loss had the parameter {name['loss']}, which loss= lacks")
        return of_loss[name["loss"]]

    groups = [{"params": list(map(parameter, group))} for group in saved["parameters"]]
    return _known(optim, saved["type"], optim.Optimizer)(groups)


def _schedule(saved: dict[str, Any] | None, optimizer: optim.Optimizer) -> Any:
    if saved is None:
        return None
    kind = _known(lr_scheduler, saved["type"], lr_scheduler.LRScheduler)
    settings = inspect.signature(kind).parameters
    return kind(optimizer, **{k: x for k, x in saved["state"].items() if k in settings})
