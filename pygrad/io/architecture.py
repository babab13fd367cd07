"""A network of pygrad's own layers as plain data, and back. Only listed types are ever built."""

import inspect
from collections.abc import Mapping
from typing import Any

from .. import nn
from ..kernels.array import Array
from ..kernels.dispatch import tracing
from ..kernels.dtypes import NDArray
from ..kernels.tracer import Tracer
from ..tensor import Tensor
from .flatten import aside

MAX_LAYERS = 10_000
#: Constructor arguments that are not saved, as the saved arrays and inner layers cover them.
_NOT_SETTINGS = {"dtype", "inplace", "weight", "pos_weight", "mean", "variance", "layers"}
_TYPES = {
    name: kind
    for name, kind in vars(nn).items()
    if isinstance(kind, type) and issubclass(kind, nn.Module) and kind is not nn.Module
}


def describe(module: nn.Module, seen: dict[int, int] | None = None) -> dict[str, Any]:
    """Return the type, settings, tensors and inner layers. A repeat is given by its number."""
    seen = {} if seen is None else seen
    if id(module) in seen:
        return {"same_as": seen[id(module)]}
    seen[id(module)], kind, own = len(seen), type(module), vars(module)
    if _TYPES.get(kind.__name__) is not kind or "forward" in own or module._forward_hooks:
        raise ValueError(f"{kind.__name__} has your own code or hooks")
    entry: dict[str, Any] = {"type": kind.__name__, "settings": {}, "members": {}}
    for name in _settings_of(kind):
        value = own[name]
        entry["settings"][name] = (
            value is not None if name == "bias" and not isinstance(value, bool) else value
        )
    for name, value in own.items():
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


def _is_member(module: nn.Module, name: str, value: Any) -> bool:
    is_saved_buffer = isinstance(value, Tensor) and module._buffers.get(name, False)
    return is_saved_buffer or isinstance(value, nn.Module | nn.Parameter)


def _settings_of(kind: type) -> list[str]:
    if issubclass(kind, nn.Sequential):
        return []
    return [name for name in inspect.signature(kind).parameters if name not in _NOT_SETTINGS]


def build(description: Mapping[str, Any], weights: Mapping[str, NDArray]) -> nn.Module:
    """Return the module with these weights, which must be just those that it has."""
    module = _Builder(weights).module(description, "")
    if (own := {name for name, _ in module._tensors(True, bool)}) != set(weights):
        raise ValueError(f"its layers and its arrays differ in {sorted(own ^ set(weights))[:10]}")
    return module


class _Builder:
    def __init__(self, weights: Mapping[str, NDArray]) -> None:
        self._weights = weights
        self._seen: list[Any] = []
        self._open: set[int] = set()
        self._layers = 0
        self._budget = _Budget(weights)

    def module(self, entry: Mapping[str, Any], prefix: str) -> nn.Module:
        first = self._count(1)
        if "same_as" in entry:
            module, inside = self._seen[entry["same_as"]]
            if not isinstance(module, nn.Module) or id(module) in self._open:
                raise ValueError(f"the layer {prefix[:-1]!r} contains itself")
            self._count(inside)  # each of its names counts, or a few lines could make 2ⁿ
            return module
        if entry["type"] not in _TYPES:
            raise ValueError(f"it has a layer of the unknown type {entry['type']!r}")
        kind = _TYPES[entry["type"]]
        if unknown := set(entry["settings"]) - set(_settings_of(kind)):
            raise ValueError(f"a {entry['type']} has the unknown settings {sorted(unknown)}")
        is_sequential = issubclass(kind, nn.Sequential)
        with aside(), tracing(self._budget):
            module = object.__new__(kind) if is_sequential else kind(**entry["settings"])
        self._seen.append(record := [module, 0])
        self._open.add(id(module))
        for name, member in entry["members"].items():
            if "trained" in member or isinstance(self._target(member), Tensor):
                self._set_tensor(module, name, member, prefix + name)
            elif isinstance(module, nn.Sequential):
                module._add(name, self.module(member, f"{prefix}{name}."))
            elif isinstance(vars(module).get(name), nn.Module):
                setattr(module, name, self.module(member, f"{prefix}{name}."))
            else:
                raise ValueError(f"a {entry['type']} has no layer {name!r}")
        members = (name for name, x in vars(module).items() if _is_member(module, name, x))
        if missing := [name for name in members if name not in entry["members"]]:
            raise ValueError(f"a {entry['type']} lacks its {missing[0]}")
        self._open.remove(id(module))
        record[1] = self._layers - first
        if isinstance(module, nn.Normalization):
            module.columns = entry["columns"] and list(map(str, entry["columns"]))
        return module

    def _count(self, layers: int) -> int:
        self._layers += layers
        if self._layers > MAX_LAYERS:
            raise ValueError(f"it has over {MAX_LAYERS} layers")
        return self._layers

    def _target(self, member: Mapping[str, Any]) -> Any:
        return self._seen[member["same_as"]][0] if "same_as" in member else None

    def _set_tensor(
        self, module: nn.Module, name: str, member: Mapping[str, Any], key: str
    ) -> None:
        made, values = vars(module).get(name), self._weights[key]
        is_free = name in module._buffers and (made is None or not made.size)
        if not is_free and not (isinstance(made, Tensor) and made.shape == values.shape):
            wanted = made.shape if isinstance(made, Tensor) else "no such array"
            raise ValueError(f"{key} has shape {values.shape}, but its layer needs {wanted}")
        if (tensor := self._target(member)) is None:
            kind = Tensor if name in module._buffers else nn.Parameter
            tensor = kind(values, member["trained"])
            self._seen.append([tensor, 0])
        if tensor.shape != values.shape:
            raise ValueError(f"{key} is shared with an array of another shape")
        setattr(module, name, tensor)


class _Budget(Tracer):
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
