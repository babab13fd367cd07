"""The objects from outside that a call has come upon, and guards for those that it may read whole.

An object is from outside if it was found in an argument, a global, a closure or another such
object. What the call makes itself follows from those, and needs no guard.
"""

import contextvars
import functools
import gc
import math
import operator
import pickle
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ..graph import ancestors
from ..nn import Module
from ..optim import Optimizer
from ..optim.fused import FusedOptimizer
from ..tensor import Tensor
from . import libraries
from .errors import Line
from .guards import MISSING, Fetch, Guard, Guards, items_of
from .libraries import CACHE, CONTAINERS, has_visible_state, is_fixed, namespace_of, native_base
from .trees import is_plain

#: A larger array is guarded only if the function copies as much into tensors on each call anyway.
MAX_ARRAY_SIZE = 1 << 17
ANY_NAME = "*"
_READ_BY_NAME = (operator.attrgetter, operator.methodcaller, getattr, hasattr, vars, dir)


class Captured:
    """`static` objects, and all that is found in them, get no guards and are never refused."""

    def __init__(self, static: Iterable[object], array_limit: int) -> None:
        self.guards = Guards()
        self.on_tensor: Callable[[Tensor], None] = lambda _: None
        self.current_line: Callable[[], Line | None] = lambda: None
        self.is_excused: Callable[[], bool] = lambda: False
        #: The first thing read that cannot be guarded, and the size of any array past the limit.
        self.unguarded: tuple[str, Line | None] | None = None
        self.large_array: tuple[int, Line | None] = 0, None
        self.is_complete = True  # or some of what ran went unseen
        self.arguments: set[int] = set()  # which the guards must not keep alive
        self.outside: dict[int, object] = {}
        self.whole: set[int] = set()  # those that have escaped
        self.functions: dict[CodeType, list[FunctionType]] = {}
        self.methods: dict[CodeType, list[tuple[type, str]]] = {}  # the classes that have each
        self.cells: dict[str, list[tuple[CellType, FunctionType]]] = {}
        self.logs: dict[int, Any] = {}  # a copy of each list from before it was appended to
        self.scheduled: set[int] = set()  # a schedule has changed these, as it will in a replay
        self._array_limit = max(array_limit, MAX_ARRAY_SIZE)
        self._instances: list[object] = []  # that have escaped
        self._names: set[str] = set()  # attributes that were read from unknown objects
        self._tensors: set[int] = set()
        self._declared: set[int] = set()
        self._static: set[int] = set()  # those, and what was found in them
        self._declare(static)

    def _declare(self, static: Iterable[object]) -> None:
        for value in static:
            self._declared.add(id(value))
            self._static.add(id(value))
            self.found(value, value)

    def is_outside(self, value: object) -> bool:
        """Tell whether a value is from outside. Classes and modules always count as such."""
        return id(value) in self.outside or issubclass(type(value), (type, ModuleType))

    def is_static(self, value: object) -> bool:
        """Tell whether the user has declared that an object, or all that led to it, is constant."""
        return id(value) in self._static

    def found(self, value: Any, owner: object = None) -> Any:
        """Note that a value is from outside, and return it."""
        if value is MISSING or is_plain(value):
            return value
        is_new, is_static = id(value) not in self.outside, self.is_static(owner)
        self.outside[id(value)] = value
        if is_new and is_static:
            self._static.add(id(value))
        elif not is_static and self.is_static(value) and id(value) not in self._declared:
            self._static.discard(id(value))  # there is another way to it
            self.whole.discard(id(value))
        if is_new and type(value) is MethodType:
            self.found(value.__func__, value)
            self.found(value.__self__, value)
        elif is_new and type(value) is BuiltinFunctionType:
            self.found(value.__self__, value)
        elif is_new and type(value) is FunctionType:
            self._note_function(value)
        return value

    def _note_function(self, function: FunctionType) -> None:
        self.functions.setdefault(function.__code__, []).append(function)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self.cells.setdefault(name, []).append((cell, function))

    def refuse(self, what: str, value: object = None) -> None:
        """Note something that no guard can check."""
        if not (self.unguarded or self.is_static(value) or self.is_excused()):
            self.unguarded = what, self.current_line()

    # Guards for one place. Each returns the value there.

    def guard(self, fetch: Fetch, owner: Any, key: Any, name: str, within: object = None) -> Any:
        """Guard fetch(owner, key). `within` is the object that `owner` is a part of, if any."""
        within = owner if within is None else within
        value, place = fetch(owner, key), (id(owner), fetch, key)
        if self.is_static(within):
            return self.found(value, within)
        if (first := self.guards.get(place)) is None:
            if id(owner) in self.arguments and fetch is getattr and type(owner).__weakrefoffset__:
                owner = weakref.proxy(owner)
            self.guards.add(place, Guard(fetch, owner, key, value, name, self.current_line()))
        elif value is not first.value and type(value) is not MethodType:
            return value  # the function has put it there
        return self.found(value)

    def guard_key(self, mapping: dict[Any, Any], key: Any, within: object = None) -> Any:
        """Guard one item of a dict, or that it has no such item."""
        name, is_there = name_of_item(key), dict.__contains__(mapping, key)
        if not is_there or type(mapping) is not dict:  # a subclass may make up a missing item
            self.guard(dict.__contains__, mapping, key, name, within)
        fetch = operator.getitem if type(mapping) is dict else dict.get
        return self.guard(fetch, mapping, key, name, within) if is_there else MISSING

    def guard_lookup(self, kind: type, name: str, within: object = None) -> Any:
        """Guard what a class has or inherits under a name."""
        for base in kind.__mro__:
            if is_fixed(base):
                value = vars(base).get(name, MISSING)
            else:
                value = self.guard_key(namespace_of(base), name, within or base)
            if value is not MISSING:
                return value
        return MISSING

    def escape_attribute(self, owner: object, name: str) -> None:
        """Guard all that `owner.name` could come from, and let it escape."""
        if (own := own_attributes(owner)) is not None and not isinstance(owner, type):
            self.escape(self.guard_key(own, name, owner))
        for kind in (owner, type(owner)) if isinstance(owner, type) else (type(owner),):
            self.escape(value := self.guard_lookup(kind, name, owner))
            is_slot = type(value) is MemberDescriptorType and kind is not owner
            if is_slot and self.guard(hasattr, owner, name, repr(name)):
                self.escape(self.guard(getattr, owner, name, repr(name)))

    def guard_array(self, values: Any, key: Any = ...) -> None:
        """Guard the contents of a NumPy array or other buffer, or of values[key]."""
        if self.is_static(values):
            return
        is_table = libraries.is_table(type(values))
        part = values if is_table else np.asanyarray(np.asanyarray(values)[key])
        size = math.prod(getattr(part, "shape", None) or [len(part) if is_table else 1])
        if size > self._array_limit:
            if not self.is_excused() and size > self.large_array[0]:
                self.large_array = size, self.current_line()
            return
        name = "a NumPy array" if isinstance(values, np.ndarray) else describe(values)
        place = id(values), _contents, repr(key), isinstance(key, np.ndarray) and key.tobytes()
        if self.guards.get(place) is None:
            guard = Guard(_contents, values, key, _contents(values, key), name, self.current_line())
            self.guards.add(place, guard)
        if not is_table and part.dtype.hasobject:
            self._escape_all(part.ravel().tolist(), values)

    def guard_container(self, container: Any) -> tuple[Any, ...]:
        """Guard which items a container has, and return them."""
        self.check_unscheduled(container)
        items = items_of(self.logs.get(id(container), container), None)
        is_quick = type(container) is list and id(container) not in self.logs
        if self.is_static(container):
            pass
        elif is_quick and all(map(_equals_only_itself, items)):
            self.guards.add_container(container, "a list")
        else:
            guard = Guard(
                items_of, container, None, items, describe(container), self.current_line()
            )
            self.guards.add((id(container), items_of), guard)
        return items

    def check_unscheduled(self, owner: object) -> None:
        """Refuse a read of what a schedule has just changed: a replay would have the old value."""
        if id(owner) in self.scheduled:
            self.refuse("a schedule's or an optimizer's settings after the schedule has stepped")

    # Objects that have escaped.

    def _escape_all(self, values: Iterable[object], owner: object) -> None:
        for value in values:
            self.escape(self.found(value, owner))

    def escape(self, value: Any) -> None:
        """Guard all that code which is not followed could read of a value."""
        if id(value) in self.whole:
            return
        if self.is_outside(value):
            self.whole.add(id(value))
            self.outside[id(value)] = value
            self._guard_whole(value)
        elif type(value) is MethodType:
            self.escape(value.__func__)
            self.escape(value.__self__)
        elif not is_fixed(type(value)):
            self.escape(type(value))

    def _guard_whole(self, value: Any) -> None:
        kind, base = type(value), native_base(type(value))
        if any(reader is value or reader is base for reader in _READ_BY_NAME):
            self.name_read(ANY_NAME)
        elif base is MethodType:
            self._escape_all((value.__func__, value.__self__), value)
        elif base is FunctionType or base is BuiltinFunctionType:
            self._function(value)
        elif issubclass(base, CONTAINERS):
            self._escape_all(self.guard_container(value), value)
            self._escape_all([value.default_factory] if base is defaultdict else [], value)
        elif issubclass(base, tuple | frozenset):
            self._escape_all(base.__iter__(value), value)
        elif issubclass(base, libraries.BUFFERS) or libraries.is_table(kind):
            self.guard_array(value)
            return
        elif issubclass(base, libraries.WRAPPERS):
            self._escape_all(gc.get_referents(value), value)
        elif base is CACHE:  # its results, and the table in which it keeps them
            self._cache(value)
        elif base is weakref.ref:
            self.escape(self.guard(_called, value, None, "a weak reference"))
        elif base is contextvars.ContextVar:
            self.guard(contextvars.ContextVar.get, value, MISSING, repr(value.name))
            self._escape_all([value.get(None), *gc.get_referents(value)], value)
        elif not has_visible_state(kind):
            self._function(value)
        if not is_fixed(kind):
            self.escape(kind)
        if base is object or not is_fixed(kind) or own_attributes(value):
            self._instance(value)

    def _function(self, function: Any) -> None:
        """Python code is guarded as it runs. Other code must be known to have no state."""
        name, module = getattr(function, "__name__", None), getattr(function, "__module__", None)
        if type(function) is FunctionType:
            module = libraries.module_of(function.__globals__)
            if not libraries.is_trusted(module):
                return
            self.escape(self.found(vars(function).get("__wrapped__"), function))
        else:
            owner = getattr(function, "__self__", None) if callable(function) else None
            if module is None and isinstance(owner, type):
                module = native_base(owner).__module__
            elif owner is not None and (module is None or libraries.is_trusted(module)):
                self.escape(self.found(owner, function))  # such as a generator, for its method
                module = module or "builtins"
        if not (callable(function) and name and libraries.is_pure(module, name)):
            self.refuse(describe(function), function)

    def _cache(self, cache: Any) -> None:
        for part in gc.get_referents(cache):
            if type(part) is dict and part is not vars(cache) and cache.cache_info().maxsize:
                self.guard(items_of, part, None, f"the cache of {cache.__name__}", cache)
            elif part is not vars(cache):
                self.escape(self.found(part, cache))

    def _instance(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, Tensor):
            self._tensor(value)
        elif isinstance(value, Module):
            self._module(value)
        elif isinstance(value, Optimizer):
            self._optimizer(value)
        elif isinstance(value, type):
            self._class(value)
        elif kind.__module__.startswith("pygrad.replay"):  # another jitted function
            self._declare(getattr(value, "_static", ()))
            self.escape(self.found(getattr(value, "__wrapped__", None), value))
            return
        elif kind is SimpleNamespace or libraries.keeps_own_state(kind):
            self.escape_attributes(value)
        self._instances.append(value)
        for name in list(self._names):
            self._read_by_name(value, name)

    def _class(self, kind: type) -> None:
        """Python and pygrad call methods that no instruction names. Those that run are guarded."""
        for base in (base for base in kind.__mro__ if not is_fixed(base)):
            for name, member in vars(base).items():
                if (function := _function_in(member)) is not None:
                    self.found(function, kind)
                    self.methods.setdefault(function.__code__, []).append((kind, name))
                elif name.startswith("__") and type(member) in (CACHE, functools.partial):
                    self.escape_attribute(kind, name)

    def name_read(self, name: str) -> None:
        """An attribute is read from an unknown object, which may be any that has escaped."""
        if name not in self._names:
            self._names.add(name)
            for value in list(self._instances):
                self._read_by_name(value, name)

    def _read_by_name(self, value: object, name: str) -> None:
        if name == ANY_NAME:
            self.escape_attributes(value)
            return
        kinds = (value if isinstance(value, type) else type(value)).__mro__
        in_class = any(name in vars(kind) for kind in kinds if not is_fixed(kind))
        if in_class or (not isinstance(value, type) and name in (own_attributes(value) or ())):
            if isinstance(value, ModuleType) and libraries.is_trusted(value.__name__):
                self.escape(self.found(vars(value)[name]))
                return
            self.check_unscheduled(None if in_class else value)
            self.escape_attribute(value, name)
            for kind in (kind for kind in kinds if name in vars(kind) and not is_fixed(kind)):
                self.escape_attribute(kind, name)  # super() may look further

    def escape_attributes(self, value: object) -> None:
        """Any of an object's attributes may be read."""
        if isinstance(value, ModuleType) and libraries.is_trusted(value.__name__):
            return
        self.check_unscheduled(value)
        kinds = (value if isinstance(value, type) else type(value)).__mro__
        namespaces = [namespace_of(kind) for kind in kinds if not is_fixed(kind)]
        if not isinstance(value, type) and (own := own_attributes(value)) is not None:
            namespaces.append(own)
        is_tensor = isinstance(value, Tensor)
        for namespace in namespaces:
            if not is_tensor:
                self.guard(
                    keys_of, namespace, None, f"which attributes {describe(value)} has", value
                )
            for name in list(namespace):
                if not name.startswith("_" if is_tensor else ("__", "_abc_")):
                    self.escape_attribute(value, name)

    # pygrad's own objects, whose code is not followed.

    def _tensor(self, x: Tensor) -> None:
        if id(x) not in self._tensors:
            self._tensors.add(id(x))
            self.guards.add_tensor(x)
            self.on_tensor(x)
        self.escape_hooks(x)

    def escape_hooks(self, x: Tensor) -> None:
        """A backward pass from this tensor would call these hooks, and reach these leaves."""
        for node in ancestors([x._node]) if x._node is not None else ():
            self._escape_all(list((node.hooks or {}).values()), None)
            if node.owner is not None and (leaf := node.owner()) is not x:
                self.escape(self.found(leaf))

    def _module(self, module: Module) -> None:
        own, read = vars(module), _names_read_by(type(module))
        if read:  # it is one of pygrad's layers, or extends one
            self.guards.add_container(own, f"an attribute of a {type(module).__name__}")
            for name, value in list(own.items()):
                if name in read or isinstance(value, Tensor | Module):
                    self.escape(self.found(value))
        if not (read and is_fixed(type(module))):
            self.escape_attribute(module, "forward")
        elif "forward" in own:
            self.escape(self.found(own["forward"]))
        if not read:
            self.guard_key(own, "training")
            self.guard(getattr, module, "_forward_hooks", "a module's hooks", within=self)
        self.escape(self.found(module._forward_hooks))

    def members(self, module: Module) -> None:
        """A module is being searched for its parameters, or for other modules."""
        own, place = vars(module), (id(vars(module)), _types_in, None)
        if id(module) not in self.outside or self.guards.get(place) is not None:
            return
        self.escape(module)
        self.guard(_types_in, own, None, f"which attributes a {type(module).__name__} has")
        members = list(module._members())
        for name in {name.partition(".")[0] for name, _ in members} | set(module._buffers):
            self.escape(self.guard_key(own, name))
        self._escape_all([member for _, member in members], None)

    def _optimizer(self, optimizer: Optimizer) -> None:
        if isinstance(optimizer, FusedOptimizer) and optimizer not in self.guards.optimizers:
            self.guards.add_optimizer(optimizer)
        name = f"the parameters of {type(optimizer).__name__}"
        groups = self.guard(operator.getitem, vars(optimizer), "param_groups", name)
        self.guards.add_container(groups, name)
        for group in groups:
            self.escape(self.guard_key(self.found(group), "params"))
        for method in ("step", "zero_grad") if not is_fixed(type(optimizer)) else ():
            self.escape_attribute(optimizer, method)
        self._escape_all([vars(optimizer).get("step"), vars(optimizer).get("zero_grad")], None)


def own_attributes(value: object) -> dict[str, Any] | None:
    """Return an object's `__dict__`, without running any of its code."""
    try:
        own: dict[str, Any] = native_base(type(value)).__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return own


def describe(value: object) -> str:
    """Return what a message calls an object."""
    name = getattr(value, "__qualname__", None) if callable(value) else None
    if isinstance(name, str):
        module = getattr(value, "__module__", None)
        return f"{module}.{name}" if module and module != "builtins" else name
    kind = type(value)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    return f"a {module}{kind.__name__}"


def name_of_item(key: object) -> str:
    """Return what a message calls an item or an attribute."""
    return repr(key) if isinstance(key, str) else f"item {key}" if is_plain(key) else "an item"


def keys_of(mapping: dict[Any, Any], _: object) -> tuple[Any, ...]:
    """Return a dict's keys, in order."""
    return (*mapping,)


def _types_in(namespace: dict[str, Any], _: object) -> tuple[type, ...]:
    return (*map(type, namespace.values()),)


def _called(reference: weakref.ref[Any], _: object) -> Any:
    return reference()


def _contents(values: Any, key: Any) -> tuple[Any, ...]:
    if libraries.is_table(type(values)):
        form, data = None, pickle.dumps(values)
    else:
        part = np.asanyarray(np.asanyarray(values)[key])
        form, data = (part.shape, part.dtype), part.tobytes()
    return form, data if len(data) <= 8 * MAX_ARRAY_SIZE else zlib.crc32(data)


def _equals_only_itself(item: object) -> bool:
    return isinstance(item, Tensor) or type(item).__eq__ is object.__eq__


def _function_in(member: Any) -> FunctionType | None:
    """Return the function that runs when a class's member is used, past pygrad's decorators."""
    if type(member) in (staticmethod, classmethod, property):
        return _function_in(member.fget if type(member) is property else member.__func__)
    is_function = type(member) is FunctionType
    module = libraries.module_of(member.__globals__) if is_function else type(member).__module__
    if libraries.is_trusted(module):
        wrapped = getattr(member, "__wrapped__", None)
        return None if wrapped is None else _function_in(wrapped)
    return member if is_function else None


@libraries.cached_by_class
def _names_read_by(kind: type) -> frozenset[str]:
    """Return the names in the code of pygrad's layers that this class is or extends."""
    layers = [c for c in kind.__mro__ if is_fixed(c) and issubclass(c, Module) and c is not Module]
    members = [x for layer in layers for x in vars(layer).values()]
    functions = (getattr(x, "fget", getattr(x, "__wrapped__", x)) for x in members)
    codes = [f.__code__ for f in functions if type(f) is FunctionType]
    for code in codes:  # the list grows as we go
        codes += [inner for inner in code.co_consts if type(inner) is CodeType]
    return frozenset(name for code in codes for name in code.co_names) - {"_buffers"}
