"""Guards for a value that *escapes*: it goes to code that is not followed, which may read it."""

import contextvars
import functools
import gc
import operator
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from ..graph import ancestors
from ..kernels.dispatch import tracing
from ..nn import Module
from ..nn.members import SCALARS, search
from ..optim import Optimizer
from ..optim.fused import FusedOptimizer
from ..tensor import Tensor
from . import libraries
from .errors import DECLARE_IT, DRAW_TENSORS
from .guards import Captured, describe, items_of, keys_of
from .libraries import CACHE, MISSING, is_trusted_class, namespace_of, native_base, own_attributes

ANY_NAME = "*"
_READ_BY_NAME = (operator.attrgetter, operator.methodcaller, getattr, hasattr, vars, dir)


class Escapes:
    """C code reads a container's items, so they escape with it. It seldom reads attributes.

    Those are guarded as instructions name them. Where the owner is unknown, it is taken to be any
    of the objects that have escaped.
    """

    def __init__(self, captured: Captured) -> None:
        self.captured = captured
        self.on_tensor: Callable[[Tensor], None] = lambda _: None
        self.methods: dict[CodeType, list[tuple[type, str]]] = {}  # the classes that have each
        self._queue: list[object] = []
        self._instances: list[object] = []
        self._names: set[tuple[str, bool]] = set()  # the arguments of `name_read`
        self._tensors: set[int] = set()

    def escape(self, value: Any) -> None:
        """Guard all that code which is not followed could read of a value."""
        captured = self.captured
        if id(value) in captured.escaped:
            return
        if captured.is_outside(value):
            captured.escaped.add(id(value))
            captured.outside[id(value)] = value
            self._queue.append(value)
            if len(self._queue) == 1:  # calls from inside only add to it, so no nesting is too deep
                for queued in self._queue:  # it grows as we go
                    self._guard_whole(queued)
                self._queue.clear()
        elif type(value) is MethodType:
            self.escape(value.__func__)
            self.escape(value.__self__)
        elif not is_trusted_class(type(value)):
            self.escape(type(value))

    def escape_all(self, values: Iterable[object], owner: object = None) -> None:
        """Let values from outside escape. They were found in `owner`."""
        for value in values:
            self.escape(self.captured.found(value, owner))

    def _guard_whole(self, value: Any) -> None:
        captured, kind, base = self.captured, type(value), native_base(type(value))
        if kind in weakref.ProxyTypes:
            self.escape_all([libraries.referent(value)], value)
            return
        if issubclass(base, libraries.BUFFERS) or libraries.is_table(kind):
            self.escape_all(captured.guard_array(value), value)
            return
        if any(reader is value or reader is base for reader in _READ_BY_NAME):
            self.name_read(ANY_NAME)
        elif base is MethodType:
            self.escape_all((value.__func__, value.__self__), value)
        elif issubclass(base, libraries.CONTAINERS):
            self.escape_all(captured.guard_container(value), value)
            self.escape_all([value.default_factory] if base is defaultdict else [], value)
        elif issubclass(base, tuple | frozenset):
            self.escape_all(base.__iter__(value), value)
        elif kind is functools.partial and libraries.takes_by_name(value.func):
            for part in (value.func, *value.args, *captured.guard_container(value.keywords)):
                captured.found(part, value)
        elif issubclass(base, libraries.WRAPPERS):
            self.escape_all(gc.get_referents(value), value)
        elif base is CACHE:
            self._cache(value)
        elif base is weakref.ref:
            self.escape(captured.guard(_called, value, None, "a weak reference"))
        elif base is contextvars.ContextVar:
            captured.guard(contextvars.ContextVar.get, value, MISSING, repr(value.name))
            self.escape_all([value.get(None), *gc.get_referents(value)], value)
        elif base in (FunctionType, BuiltinFunctionType) or not libraries.has_visible_state(kind):
            self._function(value)
        if not is_trusted_class(kind):
            self.escape(kind)
        if (
            base in (object, type)
            or not is_trusted_class(kind)
            or own_attributes(value) is not None
        ):
            self._instance(value)

    def _function(self, function: Any) -> None:
        """Python code is guarded as it runs. Anything in C must be a function with no state."""
        name, module = getattr(function, "__name__", None), getattr(function, "__module__", None)
        if type(function) is FunctionType:
            module = libraries.module_of(function.__globals__)
            if not libraries.is_trusted(module):
                return
            self.escape_all([vars(function).get("__wrapped__")], function)
        else:
            owner = getattr(function, "__self__", None) if callable(function) else None
            if module is None and isinstance(owner, type):
                module = native_base(owner).__module__
            elif owner is not None and (module is None or libraries.is_trusted(module)):
                self.escape_all([owner], function)  # such as a generator, for its method
                module = module or "builtins"
        if not (callable(function) and name and libraries.is_pure(module, name)):
            what = describe(function)
            self.captured.refuse(what, function, DRAW_TENSORS if "random" in what else DECLARE_IT)

    def _cache(self, cache: Any) -> None:
        """A call may return any of its results. A bounded cache's table holds only links."""
        for part in gc.get_referents(cache):
            if type(part) is dict and part is not vars(cache) and cache.cache_info().maxsize:
                self.captured.guard(items_of, part, None, f"the cache of {cache.__name__}", cache)
            elif part is not vars(cache):
                self.escape_all([part], cache)

    def _instance(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, Tensor):
            self._tensor(value)
        elif issubclass(kind, Module):
            self._module(value)
        elif issubclass(kind, Optimizer):
            self._optimizer(value)
        elif issubclass(kind, type):
            self._class(value)
        elif kind.__name__ == "Jitted" and is_trusted_class(kind):  # another jitted function
            self.captured.declare(value._cache.static)
            self.escape_all([value.__wrapped__], value)
            return
        elif str(kind.__module__).startswith("tqdm."):  # a progress bar
            self.escape_attribute(value, "iterable")
        elif libraries.keeps_own_state(kind):
            self.escape_attributes(value)
        self._instances.append(value)
        for name, may_lack in list(self._names):
            self._read_by_name(value, name, may_lack)

    def _class(self, kind: type) -> None:
        """Python and pygrad call methods that no instruction names. Those that run are guarded."""
        for base in _own_classes(kind):
            for name, member in list(vars(base).items()):
                if (function := _function_in(member)) is not None:
                    self.captured.found(function, kind)
                    self.methods.setdefault(function.__code__, []).append((kind, name))
                elif name.startswith("__") and type(member) in (CACHE, functools.partial):
                    self.escape_attribute(kind, name)

    # Attributes.

    def escape_attribute(self, owner: object, name: str) -> None:
        """Guard all that `owner.name` could come from, and let it escape."""
        captured = self.captured
        if (own := own_attributes(owner)) is not None:
            self.escape(captured.guard_key(own, name, owner))
        for kind in (owner, type(owner)) if isinstance(owner, type) else (type(owner),):
            self.escape(value := captured.guard_lookup(kind, name, owner))
            is_slot = type(value) is MemberDescriptorType and kind is not owner
            if (is_slot or isinstance(owner, threading.local)) and captured.guard(
                hasattr, owner, name, repr(name)
            ):
                self.escape(captured.guard(getattr, owner, name, repr(name)))

    def escape_attributes(self, value: object) -> None:
        """Any of an object's attributes may be read."""
        if isinstance(value, ModuleType) and libraries.is_trusted(value.__name__):
            return
        self.captured.check_unscheduled(value)
        namespaces = list(map(namespace_of, _own_classes(value)))
        if (own := own_attributes(value)) is not None:
            namespaces.append(own)
        is_tensor = isinstance(value, Tensor)  # whose private attributes come and go
        for namespace in namespaces:
            if not is_tensor:
                name = f"which attributes {describe(value)} has"
                self.captured.guard(keys_of, namespace, None, name, value)
            for name in list(namespace):
                if not name.startswith("_" if is_tensor else ("__", "_abc_")):
                    self.escape_attribute(value, name)

    def name_read(self, name: str, may_lack: bool = False) -> None:
        """An attribute of an unknown object is used. `may_lack` if having none is no error."""
        if (name, may_lack) not in self._names:
            self._names.add((name, may_lack))
            for value in list(self._instances):
                self._read_by_name(value, name, may_lack)

    def _read_by_name(self, value: object, name: str, may_lack: bool) -> None:
        if name == ANY_NAME:
            self.escape_attributes(value)
            return
        classes = [kind for kind in _own_classes(value) if name in vars(kind)]
        is_own = name in (own_attributes(value) or ())
        if is_own:
            self.captured.check_unscheduled(value)
        if is_own or classes or may_lack:
            for owner in (value, *classes):  # super() may look further than the first
                self.escape_attribute(owner, name)

    # pygrad's own objects, whose code is not followed.

    def _tensor(self, x: Tensor) -> None:
        if id(x) not in self._tensors:
            self._tensors.add(id(x))
            self.captured.guards.add_tensor(x)
            self.on_tensor(x)
        self.escape_hooks(x)

    def escape_hooks(self, x: Tensor) -> None:
        """A backward pass from this tensor would call these hooks, and reach these leaves."""
        for node in ancestors([x._node]) if x._node is not None else ():
            self.escape_all(list((node.hooks or {}).values()))
            if node.owner is not None and (leaf := node.owner()) is not x:
                self.escape_all([leaf])

    def _module(self, module: Module) -> None:
        captured, kind, own = self.captured, type(module), vars(module)
        if read := _names_read_by(kind):  # it is one of pygrad's layers, or extends one
            captured.guards.add_container(own, f"an attribute of a {kind.__name__}")
            used = (x for name, x in own.items() if name in read or isinstance(x, Tensor | Module))
            self.escape_all(list(used))
        else:
            captured.guard_key(own, "training")
            captured.guard_key(own, "_forward_hooks")
        if not (read and is_trusted_class(kind)):
            self.escape_attribute(module, "forward")
            self.escape(captured.guard_lookup(kind, "__call__"))
            captured.guard(getattr, module, "__class__", "a module's class")
        self.escape_all([own.get("forward"), module._forward_hooks])

    def members(self, module: Module) -> None:
        """A module is being searched for its parameters, or for other modules."""
        captured, own = self.captured, vars(module)
        if id(module) not in captured.outside or captured.guards.get((id(own), _types_in, None)):
            return
        self.escape(module)
        captured.guard(_types_in, own, None, f"which attributes a {type(module).__name__} has")
        members = list(module._members())
        holders = {name.partition(".")[0] for name, _ in members} | set(module._buffers)
        for name, value in list(own.items()):
            if name in holders:
                self.escape(captured.guard_key(own, name))
            elif type(value) not in SCALARS and not isinstance(value, Tensor):
                captured.guard(_count_members, own, name, f"the layers in {name!r}")
        self.escape_all([member for _, member in members])

    def _optimizer(self, optimizer: Optimizer) -> None:
        captured, own = self.captured, vars(optimizer)
        if isinstance(optimizer, FusedOptimizer) and optimizer not in captured.guards.optimizers:
            with tracing(None):  # it copies in the settings, which is no part of a program
                captured.guards.add_optimizer(optimizer)
        groups = captured.guard_key(own, "param_groups")
        captured.guards.add_container(groups, f"the groups of {type(optimizer).__name__}")
        for group in groups:
            self.escape(captured.guard_key(captured.found(group), "params"))
        for method in ("step", "zero_grad") if not is_trusted_class(type(optimizer)) else ():
            self.escape_attribute(optimizer, method)
        self.escape_all([own.get("step"), own.get("zero_grad")])


def _own_classes(value: Any) -> list[type]:
    """Return the classes that a value or a class gets attributes from, if they can change."""
    kind = value if issubclass(type(value), type) else type(value)
    return [base for base in kind.__mro__ if not is_trusted_class(base)]


def _types_in(namespace: dict[str, Any], _: object) -> tuple[type, ...]:
    return (*map(type, namespace.values()),)


def _count_members(namespace: dict[str, Any], name: str) -> int:
    return len(search(name, namespace[name]))


def _called(reference: weakref.ref[Any], _: object) -> Any:
    return reference()


def _function_in(member: Any) -> FunctionType | None:
    """Return the function that runs when a class's member is used, past trusted decorators."""
    if type(member) in (staticmethod, classmethod, property):
        return _function_in(member.fget if type(member) is property else member.__func__)
    is_function = type(member) is FunctionType
    module = libraries.module_of(member.__globals__) if is_function else type(member).__module__
    if libraries.is_trusted(module):
        wrapped = (own_attributes(member) or {}).get("__wrapped__")
        return None if wrapped is None else _function_in(wrapped)
    return member if is_function else None


@libraries.cached_by_class
def _names_read_by(kind: type) -> frozenset[str]:
    """Return the names in the code of pygrad's layers that this class is or extends."""
    layers = [
        c for c in kind.__mro__ if is_trusted_class(c) and issubclass(c, Module) and c is not Module
    ]
    members = [x for layer in layers for x in vars(layer).values()]
    functions = (getattr(x, "fget", getattr(x, "__wrapped__", x)) for x in members)
    codes = [f.__code__ for f in functions if type(f) is FunctionType]
    for code in codes:  # the list grows as we go
        codes += [inner for inner in code.co_consts if type(inner) is CodeType]
    return frozenset(name for code in codes for name in code.co_names) - {"_buffers"}
