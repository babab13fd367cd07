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
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    cast,
)

import numpy as np
from numpy.typing import DTypeLike

from ..devices import dtype_asked_for
from ..graph import LEAF
from ..hints import with_hints
from ..kernels import dtypes
from ..kernels.dispatch import check_writable, this_thread
from ..kernels.dtypes import NDArray, TensorLike
from ..ops import graph_breaks
from ..state_array import as_state
from ..tensor import Handle, Tensor, as_tensor

_Self = TypeVar("_Self", bound="Module")
_Init = TypeVar("_Init", bound=Callable[..., None])
_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output", covariant=True)
_Item = TypeVar("_Item")
_Hook: TypeAlias = Callable[..., Any]

#: Types that cannot contain a member. Nearly all attributes and items have one of them.
SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class _HasForward(Protocol[_Inputs, _Output]):
    """Gives a module's call the types of its `forward`."""

    _forward_hooks: dict[int, _Hook | _PreHook] | None

    @property
    def forward(self) -> Callable[_Inputs, _Output]: ...


class _PreHook(NamedTuple):
    """A hook that runs before `forward`. It is kept with the others, so one look finds any hook."""

    function: _Hook


class _PerThread(threading.local):
    #: The ids of the modules whose `train` is running.
    modules: tuple[int, ...] = ()
    #: False while a Model probes its network with made-up data, which hooks should not see.
    calls_hooks = True
    #: While a Model is fitted, each `training` flag that is set, by the module's id.
    mode_changes: dict[int, bool] | None = None


per_thread = _PerThread()


class Member:
    """The base of Parameter and Module: the two things that a module finds in its attributes."""

    __slots__ = ()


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

    def __init__(
        self, data: TensorLike, requires_grad: bool = True, dtype: DTypeLike | None = None
    ) -> None:
        self._grad = None
        super().__init__(_detached(data, "making a Parameter of it"), requires_grad, dtype)
        clear_search_cache()  # it may be put into a container that had no members


def _detached(data: TensorLike, action: str) -> TensorLike:
    """Take a tensor out of the graph. `action` names the cause, should a gradient be lost."""
    if not isinstance(data, Tensor):
        return data
    graph_breaks.report(data, action)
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
    _forward_hooks: dict[int, _Hook | _PreHook] | None = None
    #: Attributes that may hold a leaf tensor without its being an error: those set while
    #: computing, and those that replace a deleted parameter.
    _untrained: frozenset[str] = frozenset()

    @property
    def training(self) -> bool:
        """Whether layers such as dropout train. A running Model overrides it in its own thread."""
        stored: bool = self.__dict__.get("training", True)
        modes = this_thread.scope.modes
        return stored if modes is None else modes.get(id(self), stored)

    @training.setter
    def training(self, mode: bool) -> None:
        if (modes := this_thread.scope.modes) is None:
            self.__dict__["training"] = mode
            if per_thread.mode_changes is not None:
                per_thread.mode_changes[id(self)] = mode
        else:
            modes[id(self)] = mode

    def _no_forward(self, *inputs: object, **options: object) -> object:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    #: Computes the output. Call the module itself, so that its hooks run.
    forward: Callable[..., Any] = _no_forward

    def __call__(
        self: _HasForward[_Inputs, _Output], *inputs: _Inputs.args, **options: _Inputs.kwargs
    ) -> _Output:
        if not (self._forward_hooks and per_thread.calls_hooks):
            return self.forward(*inputs, **options)
        hooks = list(self._forward_hooks.values())
        given: Any = inputs
        for hook in hooks:
            if isinstance(hook, _PreHook) and (result := hook.function(self, given)) is not None:
                given = result if isinstance(result, tuple) else (result,)
        output = self.forward(*given, **options)
        for hook in hooks:
            if not isinstance(hook, _PreHook) and (result := hook(self, given, output)) is not None:
                output = result
        return output

    def register_forward_pre_hook(self, hook: _Hook) -> Handle:
        """Call hook(module, inputs) before each call. Any result replaces the inputs.

        Args:
            hook: Gets this module and the tuple of its positional inputs.

        Returns:
            A handle, whose `remove()` stops the calls.
        """
        return self._add_hook(_PreHook(hook))

    def register_forward_hook(self, hook: _Hook) -> Handle:
        """Call hook(module, inputs, output) after each call. Any result replaces the output.

        Args:
            hook: Gets this module, the tuple of its positional inputs, and its output.

        Returns:
            A handle, whose `remove()` stops the calls.
        """
        return self._add_hook(hook)

    def _add_hook(self, hook: _Hook | _PreHook) -> Handle:
        if self._forward_hooks is None:
            self._forward_hooks = {}
        return Handle(self._forward_hooks, hook)

    def add_module(self, name: str, module: Module | None) -> None:
        """Set an attribute to an inner module, as an assignment does.

        Args:
            name: The attribute. It has no dot, and only a module may have it already.
            module: The module, or None.
        """
        self._register(name, module, Module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set an attribute to a parameter, as an assignment does.

        Args:
            name: The attribute. It has no dot, and only a parameter may have it already.
            param: The parameter, or None.
        """
        self._register(name, param, Parameter)

    def _register(self, name: str, member: object, kind: type) -> None:
        if member is not None and not isinstance(member, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__} or None, not {member!r}")
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"a {kind.__name__}'s name is a string with no dot, not {name!r}")
        if (old := getattr(self, name, None)) is not None and not isinstance(old, kind):
            raise ValueError(
                f"a {kind.__name__} cannot be named {name!r}: {type(self).__name__} has that "
                "attribute"
            )
        setattr(self, name, member)

    def register_buffer(
        self, name: str, tensor: TensorLike | None, persistent: bool = True
    ) -> None:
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

    # Finding parameters, buffers and inner modules.

    def _members(self, unregistered: list[Found] | None = None) -> Iterator[tuple[str, Member]]:
        """Yield this module's own members. What would go untrained is added to `unregistered`."""
        for name, value in vars(self).items():
            if type(value) in SCALARS:
                continue
            if isinstance(value, Member):
                yield name, value
            elif name != "_buffers" and name not in self._buffers:
                for path, item, unordered in search(name, value):
                    if unordered is None and isinstance(item, Member):
                        yield path, item
                    elif unregistered is None or name in self._untrained:
                        continue
                    # A forgotten weight would have raised before it ever got a gradient.
                    elif isinstance(item, Member) or item._grad is None:
                        unregistered.append((path, item, unordered))

    def _tree(
        self, prefix: str = "", ancestors: tuple[int, ...] = ()
    ) -> Iterator[tuple[str, Module]]:
        """Yield (prefix, module) for every path to each module. A prefix is like "encoder.0."."""
        yield prefix, self
        ancestors += (id(self),)
        for name, member in self._members():
            if isinstance(member, Module) and id(member) not in ancestors:
                yield from member._tree(f"{prefix}{name}.", ancestors)

    def _named_tensors(
        self,
        parameters: bool = True,
        buffers: Literal["all", "persistent", "none"] = "persistent",
        check: bool = True,
        recurse: bool = True,
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield tensors under every name that they have: by default, those of the state dict."""
        # This follows `_tree`, but reads each module's attributes once and not twice.
        pending: list[tuple[str, Module, tuple[int, ...]]] = [("", self, (id(self),))]
        while pending:
            prefix, module, path = pending.pop()
            unregistered: list[Found] = []
            top = len(pending)
            for name, member in module._members(unregistered if parameters else None):
                if isinstance(member, Parameter):
                    if parameters:
                        yield prefix + name, member
                elif recurse and isinstance(member, Module) and id(member) not in path:
                    pending.insert(top, (f"{prefix}{name}.", member, (*path, id(member))))
            if unregistered and check:
                self._reject_unregistered([(prefix + x[0], *x[1:]) for x in unregistered])
            for name, persistent in module._buffers.items():
                is_wanted = buffers == "all" or (persistent and buffers == "persistent")
                if is_wanted and (buffer := getattr(module, name, None)) is not None:
                    yield prefix + name, buffer

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield (name, parameter) for this module and those inside.

        Args:
            prefix: Put before each name, with a dot.
            recurse: False to leave out those of inner modules.
            remove_duplicate: Whether a shared parameter comes only under its first name.
        """
        found = self._named_tensors(buffers="none", recurse=recurse)
        return _listed(found, prefix, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield (name, buffer) for this module and those inside.

        Args:
            prefix: Put before each name, with a dot.
            recurse: False to leave out those of inner modules.
            remove_duplicate: Whether a shared buffer comes only under its first name.
        """
        found = self._named_tensors(parameters=False, buffers="all", recurse=recurse)
        return _listed(found, prefix, remove_duplicate)

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yield (name, module) for this module, named "", and all those inside.

        Args:
            prefix: Put before each name, with a dot.
            remove_duplicate: Whether a shared module comes only under its first name.
        """
        found = ((path[:-1], module) for path, module in self._tree())
        return _listed(found, prefix, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield (name, module) for the modules directly inside."""
        return _unique((name, x) for name, x in self._members() if isinstance(x, Module))

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each parameter once.

        Args:
            recurse: False to leave out those of inner modules.
        """
        named = self.named_parameters() if recurse else self.named_parameters(recurse=False)
        return (parameter for _, parameter in named)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each buffer once.

        Args:
            recurse: False to leave out those of inner modules.
        """
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def modules(self) -> Iterator[Module]:
        """Yield this module and all those inside."""
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        """Yield the modules directly inside."""
        return (module for _, module in self.named_children())

    def get_submodule(self, target: str) -> Module:
        """Return an inner module, or raise AttributeError.

        Args:
            target: Its name in `named_modules`, such as "encoder.0".
        """
        return self._find("module", self.named_modules(remove_duplicate=False), target)

    def get_parameter(self, target: str) -> Tensor:
        """Return a parameter, or raise AttributeError.

        Args:
            target: Its name in `named_parameters`, such as "encoder.0.weight".
        """
        return self._find("parameter", self.named_parameters(remove_duplicate=False), target)

    def get_buffer(self, target: str) -> Tensor:
        """Return a buffer, or raise AttributeError.

        Args:
            target: Its name in `named_buffers`.
        """
        return self._find("buffer", self.named_buffers(remove_duplicate=False), target)

    def _find(self, kind: str, named: Iterable[tuple[str, _Item]], target: str) -> _Item:
        for name, item in named:
            if name == target:
                return item
        raise AttributeError(f"{type(self).__name__} has no {kind} {target!r}")

    # Acting on the module and all those inside.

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
        before = per_thread.modules
        in_progress = (*before, id(self))  # skip these, as a child may refer back to its parent
        children = [child for child in self.children() if id(child) not in in_progress]
        try:
            per_thread.modules = in_progress
            for child in children:
                child.train(mode)  # a subclass may keep itself in one mode
        finally:
            per_thread.modules = before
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
        for _, parameter in self._named_tensors(buffers="none", check=False):
            parameter._clear_grad(set_to_none)

    def astype(self: _Self, dtype: DTypeLike) -> _Self:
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

    def to(self: _Self, *args: object, **kwargs: Any) -> _Self:
        """Cast as `astype` does, if a dtype is given. The only device is "cpu".

        Args:
            *args: A device, a dtype, both, or a tensor whose dtype to take.
            **kwargs: The same as `device=` and `dtype=`. `non_blocking=` has no effect.
        """
        dtype = dtype_asked_for(*args, **kwargs)
        return self if dtype is None else self.astype(dtype)

    def cpu(self: _Self) -> _Self:
        """Return this module, which is always on the CPU."""
        return self

    def cuda(self: _Self, device: object = None) -> _Self:
        """Raise, as pygrad runs on the CPU alone.

        Args:
            device: The number of a GPU.
        """
        return self.to("cuda")

    def float(self: _Self) -> _Self:
        """Cast float parameters and buffers in place to float32."""
        return self.astype(dtypes.FLOAT32)

    def double(self: _Self) -> _Self:
        """Cast float parameters and buffers in place to float64."""
        return self.astype(dtypes.FLOAT64)

    def state_dict(self) -> dict[str, NDArray]:
        """Return read-only copies of the parameters and buffers, under PyTorch's names."""
        clear_search_cache()  # a saved state must miss nothing
        state = {name: as_state(x.numpy()) for name, x in self._named_tensors()}
        for values in state.values():
            values.flags.writeable = False
        return state

    def load_state_dict(
        self, state: Mapping[str, TensorLike], strict: bool = True
    ) -> UnmatchedKeys:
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
        replaced = {  # buffers that take their shape or dtype from the state
            prefix + name: (module, name, buffer)
            for prefix, module in self._tree()
            for name, buffer in module._new_buffers(state, prefix).items()
        }
        tensors = dict(self._named_tensors())
        tensors |= {key: buffer for key, (_, _, buffer) in replaced.items()}
        provided = {id(x) for name, x in tensors.items() if name in state}
        missing = [name for name, x in tensors.items() if id(x) not in provided]
        keys = UnmatchedKeys(missing, [name for name in state if name not in tensors])
        if strict and any(keys):
            raise ValueError(
                f"the state lacks {keys.missing_keys} and has unexpected {keys.unexpected_keys}"
            )
        loaded = {}
        for name in (name for name in tensors if name in state):
            loaded[name] = Tensor(_detached(state[name], "loading it"), dtype=tensors[name].dtype)
            if loaded[name].shape != tensors[name].shape:
                raise ValueError(
                    f"{name} has shape {tensors[name].shape}, not {loaded[name].shape}"
                )
            check_writable(tensors[name]._array)
        for name, values in loaded.items():
            tensors[name].data.copy_(values)
            if name in replaced:
                setattr(*replaced[name])
        return keys

    def _new_buffers(self, state: Mapping[str, TensorLike], prefix: str) -> dict[str, Tensor]:
        """Return replacements for the buffers whose shape or dtype depends on the state."""
        return {}

    def _float64_buffers(self) -> tuple[Tensor, ...]:
        """Return the buffers that `astype` must not round."""
        return ()

    def extra_repr(self) -> str:
        """Return the settings that printing the module shows."""
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if name != "training" and not name.startswith("_") and _is_setting(value)
        )

    def __repr__(self) -> str:
        lines = [
            "  " * prefix.count(".")
            + (f"{prefix[:-1]}: " if prefix else "")
            + f"{type(module).__name__}({module.extra_repr()})"
            for prefix, module in self._tree()
        ]
        return "\n".join(lines)

    # Checking assignments, so that no weight goes untrained or unsaved in silence.

    def _set_attribute(self, name: str, value: object) -> None:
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

    def _check_buffer(self, name: str, value: object) -> None:
        if isinstance(value, Parameter):
            self._buffers = {k: saved for k, saved in self._buffers.items() if k != name}
        elif not isinstance(value, Tensor):
            raise TypeError(
                f"{type(self).__name__}.{name} is a buffer, so it takes a Tensor or None, not a "
                f"{type(value).__name__}; write pg.Tensor(values), or .{name}.data = values"
            )

    def _check_replacement(self, name: str, old: Member, value: object) -> None:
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

    def _check_items(self, name: str, old: object, new: Any) -> None:
        """Raise if the new container has a plain tensor in place of a Parameter's only use."""
        if not (found := search(name, old)):
            return
        items = new.items() if type(new) is dict else enumerate(new)
        tensors = {f"{name}.{key}": x for key, x in items if isinstance(x, Tensor)}
        for path, member, _ in found:
            if isinstance(member, Parameter) and path in tensors:
                everywhere = self._named_tensors(buffers="none", check=False)
                if sum(x is member for _, x in everywhere) == 1:
                    self._check_replacement(path, member, tensors[path])

    def _check_contents(self, name: str, value: object) -> None:
        """Raise if the value has something in it that would silently go untrained."""
        if name in self._untrained or not (found := search(name, value, is_new=True)):
            return
        if not (unregistered := list(filter(_is_unregistered, found))):
            return
        if not any(isinstance(x, Member) for _, x, _ in unregistered) and _is_computing(self):
            self._untrained |= {name}
        else:
            self._reject_unregistered(unregistered)

    def _reject_unregistered(self, unregistered: Sequence[Found]) -> None:
        """Raise for any of these that is not also registered under some other name."""
        known = {id(module) for _, module in self._tree()}
        known |= {id(x) for _, x in self._named_tensors(buffers="all", check=False)}
        for name, value, unordered in unregistered:
            if id(value) in known:
                continue
            if unordered is not None and isinstance(value, Member):
                raise TypeError(
                    f"{type(self).__name__}.{name} is a {type(value).__name__} in a "
                    f"{unordered.__name__}, where it has no lasting name, so it would not be "
                    "trained or saved; keep it in a list or a dict"
                )
            raise TypeError(
                f"{type(self).__name__}.{name} needs a gradient but is no Parameter, so it would "
                "not be trained or saved; write nn.Parameter(values). To keep a tensor that is not "
                "trained, .detach() it, or use register_buffer, which keeps its gradient"
            )


def _is_setting(value: object) -> bool:
    is_shape = type(value) is tuple and set(map(type, value)) == {int}
    return is_shape or isinstance(value, int | float | str)


def _is_computing(module: Module) -> bool:
    """Tell from the call stack whether the module is being used, and not being built.

    A leaf tensor that is stored then is an input to differentiate by, as for a saliency map.
    """
    methods = set()
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        is_method = code.co_argcount > 0 and frame.f_locals.get(code.co_varnames[0]) is module
        if code is Module.__call__.__code__ or (is_method and frame.f_globals is not globals()):
            methods.add(code.co_name)
        frame = frame.f_back
    if "__init__" in methods:
        return False
    return bool(methods - {"__setattr__"}) or graph_breaks.is_differentiating()


def _listed(
    items: Iterator[tuple[str, _Item]], prefix: str, remove_duplicate: bool
) -> Iterator[tuple[str, _Item]]:
    if prefix:
        items = ((f"{prefix}.{name}" if name else prefix, item) for name, item in items)
    return _unique(items) if remove_duplicate else items


def _unique(items: Iterable[tuple[str, _Item]]) -> Iterator[tuple[str, _Item]]:
    seen = set()
    for name, item in items:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item


# For those who write or call layers.


def takes(module: Module, option: str) -> bool:
    """Tell whether a module can be called with this keyword, as its forward method names it."""
    forward = getattr(module.forward, "__func__", module.forward)
    if getattr(forward, "passes_options_on", False):
        return any(takes(layer, option) for layer in module.children())
    return option in _parameter_names(forward)


@functools.lru_cache(maxsize=256)
def _parameter_names(function: Callable[..., object]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def is_users_code(thing: object, *methods: str) -> bool:
    """Tell whether an object's class is not pygrad's, or one of `methods` was replaced on it."""
    if not type(thing).__module__.startswith("pygrad."):
        return True
    return bool(methods) and not vars(thing).keys().isdisjoint(methods)


def check_size(name: str, value: Any) -> int:
    """Return a layer's size, which must be a whole number of at least 1."""
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


def check_not_data(layer: Module, *settings: object) -> None:
    """Raise if the class was called with the data that is meant for an instance of it."""
    if any(isinstance(x, list) or getattr(x, "ndim", 0) for x in settings):
        name = type(layer).__name__
        raise TypeError(f"{name}(...) makes a module, to be called on data: write {name}()(...)")


def rejects_data_as_argument(init: _Init) -> _Init:
    """Have an `__init__` run `check_not_data` before Python objects to too many arguments."""

    @functools.wraps(init)
    def checked(self: Module, *settings: object, **options: object) -> None:
        check_not_data(self, *settings, *options.values())
        init(self, *settings, **options)

    return cast(_Init, checked)


# Searching inside containers.

#: (path, item, unordered). The item is a member, or a leaf tensor that requires a gradient. If it
#: lies in a container whose items have no stable names, such as a set, `unordered` is that type.
Found: TypeAlias = tuple[str, Member | Tensor, type | None]

_ORDERED = (list, tuple, dict, deque, MappingProxyType, UserList, UserDict, ChainMap)
#: A container of at least this many items, none of them a member, is not searched again.
_MIN_CACHED_ITEMS = 256
_MAX_CACHED = 4096
_searched_lengths: dict[int, int] = {}  # of those containers, by id


def clear_search_cache() -> None:
    """Make the next search go through large containers, even if their lengths are unchanged."""
    _searched_lengths.clear()


def search(name: str, value: object, is_new: bool = False) -> list[Found]:
    """Return the members in a value, and the leaf tensors that require a gradient, in order."""
    items = value if type(value) is tuple and len(value) < _MIN_CACHED_ITEMS else (value,)
    for item in items:  # a fast path for plain settings and stored state, which have no members
        if not (
            type(item) in SCALARS or (type(item) is Tensor and not _is_leaf_requiring_grad(item))
        ):
            break
    else:
        return []
    found: list[Found] = []
    _visit(name, value, None, (), found, is_new)
    return found


def _is_leaf_requiring_grad(x: Tensor) -> bool:
    return x._node is not None and x._node.op is LEAF


def _is_unregistered(found: Found) -> bool:
    """Tell whether `parameters` and `state_dict` would leave this item out."""
    _, item, unordered = found
    return unordered is not None or not isinstance(item, Member)


def _visit(
    path: str,
    value: object,
    unordered: type | None,
    ancestors: tuple[int, ...],
    found: list[Found],
    is_new: bool,
) -> int:
    """Add to `found`, and return how many items the next search would visit."""
    if isinstance(value, (Member, Tensor)):
        if isinstance(value, Member) or _is_leaf_requiring_grad(value):
            found.append((path, value, unordered))
        return 0
    key = id(value)
    if key in ancestors or (contents := _contents(value)) is None:
        return 0
    container, has_names = contents
    if is_new:  # it may reuse the id of a container that was freed
        _searched_lengths.pop(key, None)
    elif _searched_lengths.get(key) == len(container):
        return 0
    is_mapping = not isinstance(container, (list, tuple)) and isinstance(container, Mapping)
    items = container.values() if is_mapping else container
    kinds, count, found_before = set(map(type, items)), len(container), len(found)
    if not kinds <= SCALARS:
        if unordered is None and not has_names:
            unordered = type(value)
        for name, item in zip(container if is_mapping else range(count), items):
            if type(item) not in SCALARS:
                count += _visit(f"{path}.{name}", item, unordered, (*ancestors, key), found, is_new)
    # A container that is all None is not cached, as it is likely to be filled later.
    if count >= _MIN_CACHED_ITEMS and len(found) == found_before and kinds != {type(None)}:
        if len(_searched_lengths) >= _MAX_CACHED:
            clear_search_cache()
        _searched_lengths[key] = len(container)
        return 0
    return count


def _contents(value: object) -> tuple[Any, bool] | None:
    """Return a container's items, and whether they have names that are the same in every run."""
    if isinstance(value, _ORDERED):
        return value, True
    if isinstance(value, np.ndarray):
        return (value.ravel(), True) if value.dtype == object else None
    if isinstance(value, set | frozenset | MappingView):
        return value, False
    if isinstance(value, SimpleNamespace):
        return vars(value), True
    if dataclasses.is_dataclass(kind := type(value)):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(kind)}, True
    if isinstance(value, Collection) and hasattr(value, "__dict__"):  # its items may load lazily
        return vars(value), False
    return None
