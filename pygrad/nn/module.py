"""Module, the base of every layer and network, and how it finds the Parameters that it holds."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
import threading
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MappingView, Sequence
from types import FrameType, MappingProxyType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Protocol, TypeAlias, TypeVar, cast

import numpy as np

from ..graph import LEAF
from ..hints import with_hints
from ..kernels import dtypes
from ..kernels.dispatch import check_writable, this_thread
from ..kernels.dtypes import NDArray
from ..ops import exits
from ..tensor import Handle, Tensor, as_tensor

#: Types that cannot contain a member. Nearly all attributes and items have one of them.
SCALARS = frozenset({type(None), bool, int, float, str, bytes})
#: A container of at least this many items, none of them a member, is not searched again.
LARGE = 256
MAX_REMEMBERED = 4096

_ORDERED = (list, tuple, dict, deque, MappingProxyType, UserList, UserDict, ChainMap)
_plain_lengths: dict[int, int] = {}  # id -> length, for each large container with no members


class Member:
    """The base of Parameter and of Module, which are what `search` looks for."""

    __slots__ = ()


#: (name, value, holder). The value is a member, or a leaf tensor that requires a gradient. The
#: holder is the type of an enclosing container with no stable item names, such as a set, or None.
Found: TypeAlias = tuple[str, Any, type | None]


def forget_plain_containers() -> None:
    """Make the next search look inside large containers, even if their lengths are unchanged."""
    _plain_lengths.clear()


def search(name: str, value: Any, is_new: bool = False) -> list[Found]:
    """Return the members and the leaves that require a gradient in a value, in order."""
    items = value if type(value) is tuple and len(value) < LARGE else (value,)
    for item in items:  # a fast path for plain settings and stored state, which hold no members
        if not (type(item) in SCALARS or (type(item) is Tensor and not _is_tracked_leaf(item))):
            break
    else:
        return []
    found: list[Found] = []
    _visit(name, value, None, (), found, is_new)
    return found


def _is_tracked_leaf(x: Tensor) -> bool:
    return x._node is not None and x._node.op is LEAF


def _visit(
    name: str,
    value: Any,
    holder: type | None,
    inside: tuple[int, ...],
    found: list[Found],
    is_new: bool,
) -> int:
    """Add to `found`, and return the number of items that were looked at."""
    if isinstance(value, Member):
        found.append((name, value, holder))
        return 0
    if isinstance(value, Tensor):
        if _is_tracked_leaf(value):
            found.append((name, value, holder))
        return 0
    key = id(value)
    if key in inside or (contents := _contents(value)) is None:
        return 0
    container, has_names = contents
    if is_new:  # it may reuse the id of a container that was freed
        _plain_lengths.pop(key, None)
    elif _plain_lengths.get(key) == len(container):
        return 0
    is_mapping = not isinstance(container, (list, tuple)) and isinstance(container, Mapping)
    items = container.values() if is_mapping else container
    kinds, count, before = set(map(type, items)), len(container), len(found)
    if not kinds <= SCALARS:
        holder = holder or (None if has_names else type(value))
        labels: Iterable[Any] = container if is_mapping else range(count)
        for label, item in zip(labels, items):
            if type(item) not in SCALARS:
                count += _visit(f"{name}.{label}", item, holder, (*inside, key), found, is_new)
    # Remember a large container with no members, unless it is all None and so may be filled later.
    if count >= LARGE and len(found) == before and kinds != {type(None)}:
        if len(_plain_lengths) >= MAX_REMEMBERED:
            forget_plain_containers()
        _plain_lengths[key] = len(container)
        return 0
    return count


def _contents(value: Any) -> tuple[Any, bool] | None:
    """Return a container's items, and whether they have names that are the same in every run."""
    if isinstance(value, _ORDERED):
        return value, True
    if isinstance(value, np.ndarray):
        return (value.ravel(), True) if value.dtype == object else None
    if isinstance(value, set | frozenset | MappingView):
        return value, False
    if isinstance(value, SimpleNamespace):
        return vars(value), True
    if dataclasses.is_dataclass(type(value)):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}, True
    if isinstance(value, Collection) and hasattr(value, "__dict__"):  # its items may load lazily
        return vars(value), False
    return None


_Self = TypeVar("_Self", bound="Module")
_Init = TypeVar("_Init", bound=Callable[..., None])
_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output", covariant=True)


class _HasForward(Protocol[_Inputs, _Output]):
    """Gives a module's call the types of its `forward`."""

    _forward_hooks: dict[Any, Callable[..., Any]] | None

    @property
    def forward(self) -> Callable[_Inputs, _Output]: ...


class _Switching(threading.local):
    modules: tuple[int, ...] = ()  # the ids of those whose `train` is running
    calls_hooks = True  # except while a Model tries its network on data of its own making
    log: dict[int, bool] | None = None  # while a Model is fitted: each mode that is set, by id


switching = _Switching()


class Parameter(Tensor, Member):
    """A tensor that a Module trains. It needs a gradient by default, and copies `data`.

    Args:
        data: The first values: a tensor, an array, nested lists or a number.
        requires_grad: False for a parameter that is saved but not trained.
        dtype: The type of the elements. By default it is chosen as for a Tensor.

    Example:
        >>> nn.Parameter([1.0, 2.0])
        Parameter([1., 2.], requires_grad=True)
    """

    __slots__ = ("_grad",)  # quicker to reach than Tensor's, and read several times a step

    def __init__(self, data: Any, requires_grad: bool = True, dtype: Any = None) -> None:
        self._grad = None
        super().__init__(_values(data, "making a Parameter of it"), requires_grad, dtype)
        forget_plain_containers()  # it may take the place of an item in one


def _values(data: Any, route: str) -> Any:
    if not isinstance(data, Tensor):
        return data
    exits.leave(data, route)
    return data.detach()


class UnmatchedKeys(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


@with_hints
class Module(Member):
    """A function with parameters. Subclass it, set attributes, and define `forward`.

    Parameters and other modules are found in attributes, and inside lists, tuples, dicts,
    deques and dataclasses. An assignment that would leave one untrained raises TypeError.

    Example:
        >>> class Scale(nn.Module):
        ...     def __init__(self):
        ...         self.factor = nn.Parameter(2.0)
        ...
        ...     def forward(self, x):
        ...         return self.factor * x
        >>> scale = Scale()
        >>> scale(Tensor([1.0, 2.0])).tolist()
        [2.0, 4.0]
        >>> [name for name, _ in scale.named_parameters()]
        ['factor']
    """

    _buffers: Mapping[str, bool] = {}  # name: whether it is part of the state dict
    _forward_hooks: dict[Any, Callable[..., Any]] | None = None
    #: Attributes that may hold a leaf which is not trained: one that a method computes with,
    #: or a deleted parameter's stand-in.
    _untrained: frozenset[str] = frozenset()

    def _set_attribute(self, name: str, value: Any) -> None:
        old = self.__dict__.get(name)
        if value is not None and value is not old:
            if name in self._buffers:
                self._check_buffer(name, value)
            elif isinstance(old, Member):
                self._check_replacement(name, old, value)
            elif type(value) not in SCALARS and not isinstance(value, Member):
                if type(old) in (list, tuple, dict) and type(value) in (list, tuple, dict):
                    self._check_items(name, old, value)
                self._check_contents(name, value)
        super().__setattr__(name, value)

    if not TYPE_CHECKING:  # which would then accept any misspelled attribute
        __setattr__ = _set_attribute

    def __delattr__(self, name: str) -> None:
        if isinstance(vars(self).get(name), Parameter):
            self._untrained |= {name}
        super().__delattr__(name)

    def _check_buffer(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            self._buffers = {k: saved for k, saved in self._buffers.items() if k != name}
        elif not isinstance(value, Tensor):
            raise TypeError(
                f"{type(self).__name__}.{name} is a buffer, so it takes a Tensor or None, not a "
                f"{type(value).__name__}; write pg.Tensor(values), or .{name}.data = values"
            )

    def _check_replacement(self, name: str, old: Member, value: Any) -> None:
        kind: type
        if isinstance(old, Parameter):
            kind, fix = Parameter, "write nn.Parameter(values), or set its .data = values"
        else:
            kind, fix = Module, "wrap it in a Module, such as nn.Sequential, or use nn.Identity()"
        if not isinstance(value, kind):
            raise TypeError(
                f"{type(self).__name__}.{name} is a {kind.__name__}, and a {type(value).__name__} "
                f"in its place would not be trained or saved; {fix}. If that is meant, `del` the "
                "attribute first"
            )

    def _check_items(self, name: str, old: Any, new: Any) -> None:
        """Refuse a new container that has a tensor where the old one alone had a Parameter."""
        if not (held := search(name, old)):
            return
        items = new.items() if type(new) is dict else enumerate(new)
        tensors = {f"{name}.{key}": x for key, x in items if isinstance(x, Tensor)}
        for place, member, _ in held:
            if isinstance(member, Parameter) and place in tensors:
                everywhere = self._tensors(True, lambda _: False, check=False)
                if sum(x is member for _, x in everywhere) == 1:
                    self._check_replacement(place, member, tensors[place])

    def _check_contents(self, name: str, value: Any) -> None:
        if name in self._untrained or not (held := search(name, value, is_new=True)):
            return
        strays = list(filter(_is_stray, held))
        if strays and not any(isinstance(x, Member) for _, x, _ in strays) and _is_computing(self):
            self._untrained |= {name}
        elif strays:
            self._refuse_strays(strays)

    def _refuse_strays(self, strays: Sequence[Found]) -> None:
        """Raise for any of these that is not also a proper part of this module."""
        known = {id(module) for _, module in self._tree()}
        known |= {id(x) for _, x in self._tensors(True, lambda _: True, check=False)}
        for name, value, holder in strays:
            if id(value) in known:
                continue
            if holder is not None and isinstance(value, Member):
                raise TypeError(
                    f"{type(self).__name__}.{name} is a {type(value).__name__} in a "
                    f"{holder.__name__}, where it has no lasting name, so it would not be trained "
                    "or saved; keep it in a list or a dict"
                )
            raise TypeError(
                f"{type(self).__name__}.{name} needs a gradient but is no Parameter, so it would "
                "not be trained or saved; write nn.Parameter(values). To keep a tensor that is not "
                "trained, .detach() it, or use register_buffer, which keeps its gradient"
            )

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
            if switching.log is not None:
                switching.log[id(self)] = mode
        else:
            modes[id(self)] = mode

    def _no_forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    #: Computes the output. Call the module itself, so that its hooks run.
    forward: Callable[..., Any] = _no_forward

    def __call__(
        self: _HasForward[_Inputs, _Output], *inputs: _Inputs.args, **options: _Inputs.kwargs
    ) -> _Output:
        output = self.forward(*inputs, **options)
        if self._forward_hooks and switching.calls_hooks:
            for hook in list(self._forward_hooks.values()):
                result = hook(self, inputs, output)
                output = output if result is None else result
        return output

    def register_forward_hook(self, hook: Callable[[Any, tuple[Any, ...], Any], Any]) -> Handle:
        """Call hook(module, inputs, output) after each call. Any result replaces the output.

        Args:
            hook: Gets this module, the tuple of its positional inputs, and its output.

        Returns:
            A handle, whose `remove()` stops the calls.
        """
        if self._forward_hooks is None:
            self._forward_hooks = {}
        return Handle(self._forward_hooks, hook)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add a tensor that is saved and cast with the parameters, but not trained.

        Args:
            name: The attribute that will hold it.
            tensor: Its values, or None to leave it empty for now.
            persistent: False to leave it out of `state_dict`.
        """
        tensor = None if tensor is None else as_tensor(tensor)
        if isinstance(old := vars(self).get(name), Member) and name not in self._buffers:
            self._check_replacement(name, old, tensor)
        super().__setattr__(name, tensor)
        self._buffers = {**self._buffers, name: persistent}

    # Finding what a module holds.

    def _members(self, strays: list[Found] | None = None) -> Iterator[tuple[str, Member]]:
        """Yield what the attributes hold, and add to `strays` what would be left untrained."""
        for name, value in vars(self).items():
            if type(value) in SCALARS:
                continue
            if isinstance(value, Member):
                yield name, value
            elif name != "_buffers" and name not in self._buffers:
                for found in search(name, value):
                    if not _is_stray(found):
                        yield found[:2]
                    elif strays is not None and name not in self._untrained and not _is_used(found):
                        strays.append(found)

    def _tree(
        self, prefix: str = "", above: tuple[Module, ...] = ()
    ) -> Iterator[tuple[str, Module]]:
        """Yield each module under every name it has, with a trailing dot."""
        yield prefix, self
        for name, member in self._members():
            if isinstance(member, Module) and not any(member is m for m in (self, *above)):
                yield from member._tree(f"{prefix}{name}.", (self, *above))

    def _tensors(
        self, parameters: bool, buffers: Callable[[bool], bool], check: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        for prefix, module in self._tree():
            strays: list[Found] = []
            for name, member in module._members(strays) if parameters else ():
                if isinstance(member, Parameter):
                    yield prefix + name, member
            if strays and check:
                self._refuse_strays([(prefix + x[0], *x[1:]) for x in strays])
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
        """Call a function on every module, inner ones before the one that holds them.

        Args:
            function: Gets each module in turn, as to initialise its weights.
        """
        modules = dict(self.named_modules())
        for name in sorted(modules, key=lambda name: -name.count(".") if name else 1):
            function(modules[name])
        return self

    def train(self: _Self, mode: bool = True) -> _Self:
        """Turn training behaviour, such as dropout, on or off throughout.

        Args:
            mode: True for training, and False for evaluation.
        """
        object.__setattr__(self, "training", mode)  # it needs none of `__setattr__`'s checks
        before = switching.modules
        busy = (*before, id(self))  # a child may hold its parent
        children = [child for child in self.children() if id(child) not in busy]
        try:
            switching.modules = busy
            for child in children:
                child.train(mode)  # a subclass may keep itself in one mode
        finally:
            switching.modules = before
        return self

    def eval(self: _Self) -> _Self:
        """Turn training behaviour off throughout."""
        return self.train(False)

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        """Freeze or unfreeze every parameter.

        Args:
            requires_grad: False to freeze them, so that they get no gradient.
        """
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget every parameter's gradient.

        Args:
            set_to_none: Whether each `.grad` becomes None. Otherwise it is filled with zeros.
        """
        for _, parameter in self._tensors(True, lambda _: False, check=False):
            parameter._clear_grad(set_to_none)

    def astype(self: _Self, dtype: Any) -> _Self:
        """Cast float parameters and buffers in place to float32 or float64.

        Args:
            dtype: "float32" or "float64", or their NumPy types.
        """
        dtype = dtypes.supported(dtype)
        if dtype.kind != "f":
            raise TypeError(f"a module's dtype is float32 or float64, not {dtype}")
        kept = {id(x) for module in self.modules() for x in module._float64_buffers()}
        for x in (*self.parameters(), *self.buffers()):
            if x.dtype.kind == "f" and x.dtype is not dtype and id(x) not in kept:
                x._set_array(x.detach().astype(dtype)._array)
        return self

    def state_dict(self) -> dict[str, NDArray]:
        """Return read-only copies of the parameters and buffers, under PyTorch's names."""
        forget_plain_containers()  # what is saved must be whole, whatever that costs
        state = {name: x.numpy() for name, x in self._tensors(True, bool)}
        for values in state.values():
            values.flags.writeable = False
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> UnmatchedKeys:
        """Copy arrays or tensors in by name. If any does not fit, nothing changes.

        A tensor that has several names, such as a tied weight, needs only one of them.

        Args:
            state: Arrays or tensors by name, as `state_dict` returns them.
            strict: Whether a missing or an unexpected name is an error.

        Returns:
            The names that were missing, and those that were unexpected.

        Raises:
            ValueError: If a shape differs, or under `strict`, a name.

        Example:
            >>> layer = nn.Linear(1, 1)
            >>> layer.load_state_dict({"weight": [[3.0]]}, strict=False).missing_keys
            ['bias']
            >>> layer.weight.item()
            3.0
        """
        replaced = {
            prefix + name: (module, name, buffer)
            for prefix, module in self._tree()
            for name, buffer in module._new_buffers(state, prefix).items()
        }
        own = dict(self._tensors(True, bool))
        own |= {key: buffer for key, (_, _, buffer) in replaced.items()}
        given = {id(x) for name, x in own.items() if name in state}
        missing = [name for name, x in own.items() if id(x) not in given]
        keys = UnmatchedKeys(missing, [name for name in state if name not in own])
        if strict and any(keys):
            raise ValueError(
                f"the state lacks {keys.missing_keys} and has unexpected {keys.unexpected_keys}"
            )
        loaded = {}
        for name in (name for name in own if name in state):
            loaded[name] = Tensor(_values(state[name], "loading it"), dtype=own[name].dtype)
            if loaded[name].shape != own[name].shape:
                raise ValueError(f"{name} has shape {own[name].shape}, not {loaded[name].shape}")
            check_writable(own[name]._array)
        for name, values in loaded.items():
            own[name].data.copy_(values)
            if name in replaced:
                setattr(*replaced[name])
        return keys

    def _new_buffers(self, state: Mapping[str, Any], prefix: str) -> dict[str, Tensor]:
        """Return replacements for the buffers whose shape or dtype depends on the state."""
        return {}

    def _float64_buffers(self) -> tuple[Tensor, ...]:
        """Return the buffers that `astype` must not round."""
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


def _is_stray(found: Found) -> bool:
    _, value, holder = found
    return holder is not None or not isinstance(value, Member)


def _is_used(found: Found) -> bool:
    """Tell whether a leaf has a gradient. A weight would have been refused before it got one."""
    return not isinstance(found[1], Member) and found[1]._grad is not None


def _is_computing(module: Module) -> bool:
    """Tell whether the caller is computing with a module, and not building it.

    A leaf that is kept then is there to be differentiated by, as for a saliency map.
    """
    methods = set()
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        is_method = code.co_argcount and frame.f_locals.get(code.co_varnames[0]) is module
        if code is Module.__call__.__code__ or (is_method and frame.f_globals is not globals()):
            methods.add(code.co_name)
        frame = frame.f_back
    return "__init__" not in methods and bool(
        methods - {"__setattr__"} or exits.is_differentiating()
    )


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
