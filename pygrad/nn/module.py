"""Module, the base of every layer and network, and the Parameter that it trains."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from ..hints import with_hints
from ..kernels import dtypes
from ..kernels.dispatch import check_writable, this_thread
from ..kernels.dtypes import NDArray
from ..tensor import Handle, Tensor, as_tensor

_Self = TypeVar("_Self", bound="Module")
_Init = TypeVar("_Init", bound=Callable[..., None])


class _Switching(threading.local):
    def __init__(self) -> None:
        self.modules: list[int] = []


_switching = _Switching()


class Parameter(Tensor):
    """A tensor that a Module trains. It needs a gradient by default, and copies `data`."""

    __slots__ = ("_grad",)  # quicker to reach than Tensor's, and read several times a step

    def __init__(self, data: Any, requires_grad: bool = True, dtype: Any = None) -> None:
        self._grad = None
        super().__init__(data.detach() if isinstance(data, Tensor) else data, requires_grad, dtype)


class UnmatchedKeys(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


@with_hints
class Module:
    """A function with parameters. Subclass it, set attributes, and define `forward`.

    Parameters and other modules are found in attributes, and inside lists, tuples and dicts.
    """

    _buffers: Mapping[str, bool] = {}  # name: whether it is part of the state dict
    _forward_hooks: dict[Any, Callable[..., Any]] | None = None

    @property
    def training(self) -> bool:
        """Whether dropout and its kin are on. While a Model runs, its thread has its own answer."""
        own: bool = self.__dict__.get("training", True)
        modes = this_thread.scope.modes
        return own if modes is None else modes.get(id(self), own)

    @training.setter
    def training(self, mode: bool) -> None:
        if (modes := this_thread.scope.modes) is None:
            self.__dict__["training"] = mode
        else:
            modes[id(self)] = mode

    def _no_forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    #: Computes the output. Call the module itself, so that its hooks run.
    forward: Callable[..., Any] = _no_forward

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        output = self.forward(*inputs, **options)
        if self._forward_hooks:
            for hook in list(self._forward_hooks.values()):
                result = hook(self, inputs, output)
                output = output if result is None else result
        return output

    def register_forward_hook(self, hook: Callable[[Any, tuple[Any, ...], Any], Any]) -> Handle:
        """Call hook(module, inputs, output) after each call. Any result replaces the output."""
        if self._forward_hooks is None:
            self._forward_hooks = {}
        return Handle(self._forward_hooks, hook)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add a tensor that is saved and cast with the parameters, but not trained."""
        setattr(self, name, None if tensor is None else as_tensor(tensor))
        self._buffers = {**self._buffers, name: persistent}

    # Finding what a module holds.

    def _members(self) -> Iterator[tuple[str, Parameter | Module]]:
        for name, value in vars(self).items():
            yield from _search(name, value, ())

    def _tree(
        self, prefix: str = "", above: tuple[Module, ...] = ()
    ) -> Iterator[tuple[str, Module]]:
        """Yield each module under every name it has, with a trailing dot."""
        yield prefix, self
        for name, member in self._members():
            if isinstance(member, Module) and not any(member is m for m in (self, *above)):
                yield from member._tree(f"{prefix}{name}.", (self, *above))

    def _tensors(
        self, parameters: bool, buffers: Callable[[bool], bool]
    ) -> Iterator[tuple[str, Tensor]]:
        for prefix, module in self._tree():
            for name, member in module._members() if parameters else ():
                if isinstance(member, Parameter):
                    yield prefix + name, member
            for name, persistent in module._buffers.items():
                if buffers(persistent) and (buffer := getattr(module, name, None)) is not None:
                    yield prefix + name, buffer

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Yield (name, parameter) for this module and those inside. A shared one comes once."""
        return _each_once(self._tensors(True, lambda _: False))

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Yield (name, buffer) for this module and those inside."""
        return _each_once(self._tensors(False, lambda _: True))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """Yield (name, module) for this module, named "", and all those inside."""
        return _each_once((prefix[:-1], module) for prefix, module in self._tree())

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield (name, module) for the modules directly inside."""
        return _each_once(item for item in self._members() if isinstance(item[1], Module))

    def parameters(self) -> Iterator[Tensor]:
        """Yield each parameter once."""
        return (parameter for _, parameter in self.named_parameters())

    def buffers(self) -> Iterator[Tensor]:
        """Yield each buffer once."""
        return (buffer for _, buffer in self.named_buffers())

    def modules(self) -> Iterator[Module]:
        """Yield this module and all those inside."""
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        """Yield the modules directly inside."""
        return (module for _, module in self.named_children())

    # Changing all of it.

    def apply(self: _Self, function: Callable[[Module], object]) -> _Self:
        """Call a function on every module, inner ones before the one that holds them."""
        modules = dict(self.named_modules())
        for name in sorted(modules, key=lambda name: -name.count(".") if name else 1):
            function(modules[name])
        return self

    def train(self: _Self, mode: bool = True) -> _Self:
        """Turn training behaviour, such as dropout, on or off throughout."""
        self.training = mode
        busy = _switching.modules
        busy.append(id(self))  # a child may hold its parent
        try:
            for child in self.children():
                if id(child) not in busy:
                    child.train(mode)  # a subclass may keep itself in one mode
        finally:
            busy.pop()
        return self

    def eval(self: _Self) -> _Self:
        """Turn training behaviour off throughout."""
        return self.train(False)

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget every parameter's gradient."""
        for parameter in self.parameters():
            parameter._clear_grad(set_to_none)

    def astype(self: _Self, dtype: Any) -> _Self:
        """Cast float parameters and buffers in place to float32 or float64."""
        dtype = dtypes.supported(dtype)
        if dtype.kind != "f":
            raise TypeError(f"a module's dtype is float32 or float64, not {dtype}")
        for x in (*self.parameters(), *self.buffers()):
            if x.dtype.kind == "f" and x.dtype is not dtype:
                x._set_array(x.detach().astype(dtype)._array)
        return self

    def state_dict(self) -> dict[str, NDArray]:
        """Return read-only copies of the parameters and buffers, under PyTorch's names."""
        state = {name: x.numpy() for name, x in self._tensors(True, bool)}
        for values in state.values():
            values.flags.writeable = False
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Copy arrays or tensors in by name. If any does not fit, nothing changes."""
        # A layer that learns its buffers' shapes from data gets them from the state.
        unsized = {
            prefix + name: (module, name)
            for prefix, module in self._tree()
            for name in module._unsized()
        }
        own = dict(self._tensors(True, bool))
        own |= {k: Tensor(state[k], dtype=own[k].dtype) for k in unsized if k in state}
        keys = UnmatchedKeys([k for k in own if k not in state], [k for k in state if k not in own])
        if strict and any(keys):
            raise ValueError(
                f"the state lacks {keys.missing_keys} and has unexpected {keys.unexpected_keys}"
            )
        loaded = {}
        for name in (name for name in own if name in state):
            loaded[name] = Parameter(state[name], False, own[name].dtype)
            if loaded[name].shape != own[name].shape:
                raise ValueError(f"{name} has shape {own[name].shape}, not {loaded[name].shape}")
            check_writable(own[name]._array)
        for name, values in loaded.items():
            own[name].data = values
            if name in unsized:
                setattr(*unsized[name], own[name])
        return keys

    def _unsized(self) -> tuple[str, ...]:
        return ()

    def extra_repr(self) -> str:
        """Return the settings that printing the module shows."""
        plain = (bool, int, float, str)
        shown = (x for x in vars(self).items() if x[0] != "training" and x[0][0] != "_")
        return ", ".join(
            f"{name}={value!r}"
            for name, value in shown
            if isinstance(value, plain) or (type(value) is tuple and set(map(type, value)) == {int})
        )

    def __repr__(self) -> str:
        lines = [
            "  " * prefix.count(".")
            + (prefix and f"{prefix[:-1]}: ")
            + f"{type(module).__name__}({module.extra_repr()})"
            for prefix, module in self._tree()
        ]
        return "\n".join(lines)


def _search(name: str, value: Any, inside: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Parameter | Module):
        yield name, value
    elif isinstance(value, list | tuple | dict) and id(value) not in inside:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(item, str | int | float):
                yield from _search(f"{name}.{key}", item, (*inside, id(value)))


def _each_once(items: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, item in items:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item


def takes(module: Module, option: str) -> bool:
    """Tell whether a module can be called with this keyword, as its forward method names it."""
    forward = getattr(module.forward, "__func__", module.forward)
    if getattr(forward, "passes_options_on", False):
        return any(takes(layer, option) for layer in module.children())
    return option in _parameter_names(forward)


@functools.lru_cache(maxsize=256)
def _parameter_names(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def check_size(name: str, value: Any) -> int:
    """Return a layer's size, which must be a whole number of at least 1."""
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


def refuse_data(layer: Module, *settings: Any) -> None:
    """Raise if the class was called with the data that is meant for an instance of it."""
    if any(isinstance(x, list) or getattr(x, "ndim", 0) for x in settings):
        name = type(layer).__name__
        raise TypeError(f"{name}(...) makes a module, to be called on data: write {name}()(...)")


def refusing_data(init: _Init) -> _Init:
    """Have an `__init__` refuse data before Python objects to the number of arguments."""

    @functools.wraps(init)
    def checked(self: Module, *settings: Any, **options: Any) -> None:
        refuse_data(self, *settings, *options.values())
        init(self, *settings, **options)

    return cast(_Init, checked)
