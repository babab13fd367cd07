"""A network of pygrad's own layers as plain data, and back. Only `nn`'s public types are built.

A layer's settings are its constructor's arguments, read from the attributes of the same names.
"""

import inspect
from collections.abc import Mapping

from .. import nn
from ..kernels.array import Array
from ..kernels.dispatch import tracing
from ..kernels.dtypes import NDArray
from ..kernels.random import isolated_scope
from ..kernels.tracer import Tracer
from ..nn.containers import Container
from ..tensor import Tensor
from .files import Json

MAX_LAYERS = 10_000
#: The constructor arguments that a layer need not keep.
_NOT_KEPT = {
    *("dtype", "_weight", "_freeze"),  # the saved arrays have these
    *("device", "inplace", "proj_size", "args", "kwargs"),  # these have no effect
    "dim",  # where it is another name for `axis`
}


def _public_type(name: str) -> type[nn.Module] | None:
    kind = getattr(nn, name) if name in nn.__all__ and name != "Module" else None
    return kind if isinstance(kind, type) and issubclass(kind, nn.Module) else None


def describe(module: nn.Module, seen: dict[int, int] | None = None) -> Json:
    """Return the type, settings, tensors and inner layers. A repeat is given by its number."""
    seen = {} if seen is None else seen
    if id(module) in seen:
        return {"same_as": seen[id(module)]}
    seen[id(module)] = len(seen)
    kind, attributes = type(module), vars(module)
    if _public_type(kind.__name__) is not kind or "forward" in attributes or module._forward_hooks:
        raise ValueError(f"{kind.__name__} has your own code or hooks")
    entry: Json = {"type": kind.__name__, "settings": {}, "members": {}}
    for name in _settings_of(kind):
        if name in module._buffers:  # it is saved as an array
            continue
        if name not in attributes and (name in _NOT_KEPT or hasattr(kind, name)):  # or is default
            continue
        value = attributes[name]
        if name == "bias" and not isinstance(value, bool):  # the attribute is the tensor, or None
            value = value is not None
        entry["settings"][name] = value
    for name, value in attributes.items():
        if isinstance(value, nn.Module):
            entry["members"][name] = describe(value, seen)
        elif _is_member(module, name, value):
            if id(value) in seen:
                entry["members"][name] = {"same_as": seen[id(value)]}
            else:
                seen[id(value)] = len(seen)
                entry["members"][name] = {"trained": value.requires_grad}
    if isinstance(module, nn.Normalization):
        entry["columns"] = module.columns
    return entry


def _is_member(module: nn.Module, name: str, value: object) -> bool:
    is_saved_buffer = isinstance(value, Tensor) and module._buffers.get(name, False)
    return is_saved_buffer or isinstance(value, nn.Module | nn.Parameter)


def _settings_of(kind: type) -> list[str]:
    return list(
        kind._settings if issubclass(kind, Container) else inspect.signature(kind).parameters
    )


def build(description: Json, weights: Mapping[str, NDArray]) -> nn.Module:
    """Return the module with these weights, which must be just those that it has."""
    module = _Builder(weights).module(description, "")
    if (names := {name for name, _ in module._named_tensors()}) != set(weights):
        raise ValueError(f"its layers and its arrays differ in {sorted(names ^ set(weights))[:10]}")
    return module


class _Builder:
    """Builds modules from a description that may be damaged, within limits on size and depth."""

    def __init__(self, weights: Mapping[str, NDArray]) -> None:
        self._weights = weights
        self._built: list[nn.Module | Tensor] = []  # in the order that "same_as" counts
        self._inner_layers: dict[int, int] = {}  # of each finished module, by its id
        self._layers = 0
        self._budget = _AllocationBudget(weights)

    def module(self, entry: Json, prefix: str) -> nn.Module:
        first = self._count(1)
        if "same_as" in entry:
            module = self._shared(entry)
            if not isinstance(module, nn.Module) or id(module) not in self._inner_layers:
                raise ValueError(f"the layer {prefix[:-1]!r} contains itself")
            # Every use counts, or a short file could describe 2ⁿ layers.
            self._count(self._inner_layers[id(module)])
            return module
        if (kind := _public_type(entry["type"])) is None:
            raise ValueError(f"it has a layer of the unknown type {entry['type']!r}")
        if unknown := set(entry["settings"]) - set(_settings_of(kind)):
            raise ValueError(f"a {entry['type']} has the unknown settings {sorted(unknown)}")
        if issubclass(kind, Container):  # its members make it what it is
            module = object.__new__(kind)
            vars(module).update({name: entry["settings"][name] for name in kind._settings})
        else:
            with isolated_scope(), tracing(self._budget):
                module = kind(**entry["settings"])
        self._built.append(module)
        for name, member in entry["members"].items():
            if "trained" in member or isinstance(self._shared(member), Tensor):
                self._set_tensor(module, name, member, prefix + name)
            elif isinstance(module, Container):
                module._add(name, self.module(member, f"{prefix}{name}."))
            elif isinstance(vars(module).get(name), nn.Module):
                setattr(module, name, self.module(member, f"{prefix}{name}."))
            else:
                raise ValueError(f"a {entry['type']} has no layer {name!r}")
        members = (name for name, x in vars(module).items() if _is_member(module, name, x))
        if missing := [name for name in members if name not in entry["members"]]:
            raise ValueError(f"a {entry['type']} lacks its {missing[0]}")
        self._inner_layers[id(module)] = self._layers - first
        if isinstance(module, nn.Normalization):
            columns = entry["columns"]
            module.columns = None if columns is None else list(map(str, columns))
        return module

    def _count(self, layers: int) -> int:
        self._layers += layers
        if self._layers > MAX_LAYERS:
            raise ValueError(f"it has over {MAX_LAYERS} layers")
        return self._layers

    def _shared(self, member: Json) -> nn.Module | Tensor | None:
        return self._built[member["same_as"]] if "same_as" in member else None

    def _set_tensor(self, module: nn.Module, name: str, member: Json, key: str) -> None:
        made, values = vars(module).get(name), self._weights[key]
        is_item = isinstance(module, nn.ParameterList | nn.ParameterDict)
        is_empty = name in module._buffers if made is None else not getattr(made, "size", 1)
        takes_any_shape = is_item or is_empty  # as what a layer has once it is adapted
        wanted = made.shape if isinstance(made, Tensor) else "no such array"
        if not takes_any_shape and wanted != values.shape:
            raise ValueError(f"{key} has shape {values.shape}, but its layer needs {wanted}")
        if (tensor := self._shared(member)) is None:
            kind = Tensor if name in module._buffers else nn.Parameter
            tensor = kind(values, member["trained"])
            self._built.append(tensor)
        if not isinstance(tensor, Tensor) or tensor.shape != values.shape:
            raise ValueError(f"{key} is shared with an array of another shape")
        if isinstance(module, Container):
            module._add(name, tensor)
        else:
            setattr(module, name, tensor)


class _AllocationBudget(Tracer):
    """Stops constructors from making far more than the file holds, whatever sizes it claims."""

    def __init__(self, weights: Mapping[str, NDArray]) -> None:
        self._largest = max([64, *(x.size for x in weights.values())])
        self._values = 32 * sum(x.size for x in weights.values()) + 4096
        self._arrays = 32 * len(weights) + 4096

    def on_allocate(self, array: Array) -> None:
        self._values -= array.layout.size
        self._arrays -= 1
        if array.layout.size > self._largest or min(self._values, self._arrays) < 0:
            raise ValueError(
                f"its layers claim more weights than it holds, such as {array.layout.shape}"
            )
