"""Escape analysis: the guards for a value that goes to unobserved code, which may read all of it.

C code reads a container's items, so they escape with it. It seldom reads attributes, so those are
guarded only as instructions name them. Where the owner of such an attribute is unknown, it is taken
to be any of the objects that have escaped.
"""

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
from ..nn.module import SCALARS, search
from ..optim import Optimizer
from ..optim.fused import FusedOptimizer
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from . import libraries
from .errors import FIX_DECLARE_STATIC, FIX_USE_PG_RANDOM
from .guards import GuardBuilder, describe, items_of, keys_of
from .libraries import LRU_CACHE, MISSING, instance_dict, is_trusted_class, native_base

ALL_NAMES = "*"
_READ_ANY_ATTRIBUTE = (operator.attrgetter, operator.methodcaller, getattr, hasattr, vars, dir)


class CapturedState(GuardBuilder):
    """All that one call has captured. To the guards of single values, this adds whole objects."""

    def __init__(self, static: Iterable[object], array_limit: int) -> None:
        super().__init__(static, array_limit)
        self.on_tensor: Callable[[Tensor], None] = lambda _: None
        #: The class and name of each method of an escaped class. It is guarded only if it runs.
        self.methods: dict[CodeType, list[tuple[type, str]]] = {}
        self._queue: list[object] = []
        self._instances: list[object] = []  # the escaped objects that have attributes
        self._unknown_reads: set[tuple[str, bool]] = set()  # see `read_from_unknown`
        self._tensors: set[int] = set()

    def escape(self, *values: object) -> None:
        """Guard all that unobserved code could read of these values."""
        for value in values:
            if id(value) in self.escaped:
                continue
            if self.is_captured(value):
                self.escaped.add(id(value))
                self.captured[id(value)] = value
                self._queue.append(value)
                if len(self._queue) == 1:  # a nested call only queues, so any depth is safe
                    for queued in self._queue:  # it grows as we go
                        self._guard_whole(queued)
                    self._queue.clear()
            elif type(value) is MethodType:
                self.escape(value.__func__, value.__self__)
            elif not is_trusted_class(type(value)):
                self.escape(type(value))

    def capture_whole(self, values: Iterable[object], owner: object = None) -> None:
        """Capture values that were found in `owner`, and let them escape."""
        for value in values:
            self.escape(self.capture(value, owner))

    def _guard_whole(self, value: Any) -> None:
        kind, base = type(value), native_base(type(value))
        if kind in weakref.ProxyTypes:
            self.capture_whole([libraries.referent(value)], value)
            return
        if issubclass(base, libraries.BUFFERS) or libraries.is_dataframe(kind):
            self.capture_whole(self.guard_array(value), value)
            return
        if any(reader is value or reader is base for reader in _READ_ANY_ATTRIBUTE):
            self.read_from_unknown(ALL_NAMES)
        elif base is MethodType:
            self.capture_whole([value.__func__, value.__self__], value)
        elif issubclass(base, libraries.CONTAINERS):
            self.capture_whole(self.guard_container(value), value)
            if base is defaultdict:
                self.capture_whole([value.default_factory], value)
        elif issubclass(base, tuple | frozenset):
            self.capture_whole(base.__iter__(value), value)
        elif kind is functools.partial and libraries.can_track_arguments(value.func):
            for part in (value.func, *value.args, *self.guard_container(value.keywords)):
                self.capture(part, value)
        elif issubclass(base, libraries.WRAPPERS):
            self.capture_whole(gc.get_referents(value), value)
        elif base is LRU_CACHE:
            self._guard_lru_cache(value)
        elif base is weakref.ref:
            self.escape(self.guard(_dereference, value, None, "a weak reference"))
        elif base is contextvars.ContextVar:
            self.guard(contextvars.ContextVar.get, value, MISSING, repr(value.name))
            self.capture_whole([value.get(None), *gc.get_referents(value)], value)
        elif base in (FunctionType, BuiltinFunctionType) or not libraries.has_visible_state(kind):
            self._require_pure(value)
        if not is_trusted_class(kind):
            self.escape(kind)
        if base in (object, type) or not is_trusted_class(kind) or instance_dict(value) is not None:
            self._guard_instance(value)

    def _require_pure(self, value: object) -> None:
        """Refuse a function or a C object, unless it will be observed or is known to be pure."""
        name, module = getattr(value, "__name__", None), getattr(value, "__module__", None)
        if type(value) is FunctionType:
            module = libraries.module_of(value.__globals__)
            if not libraries.is_trusted_module(module):
                return
            self.capture_whole([vars(value).get("__wrapped__")], value)
        else:
            owner = getattr(value, "__self__", None) if callable(value) else None
            if module is None and isinstance(owner, type):
                module = native_base(owner).__module__
            elif owner is not None and (module is None or libraries.is_trusted_module(module)):
                self.capture_whole([owner], value)  # such as a generator, for its method
                module = module or "builtins"
        if not (callable(value) and name and libraries.is_pure(module, name)):
            what = describe(value)
            self.mark_unguardable(
                what, value, FIX_USE_PG_RANDOM if "random" in what else FIX_DECLARE_STATIC
            )

    def _guard_lru_cache(self, cache: Any) -> None:
        """A call may return any cached result. A bounded cache's table holds only list nodes."""
        for part in gc.get_referents(cache):
            if part is vars(cache):
                continue
            if type(part) is dict and cache.cache_info().maxsize:
                self.guard(items_of, part, None, f"the cache of {cache.__name__}", cache)
            else:
                self.capture_whole([part], cache)

    def _guard_instance(self, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, Tensor):
            self._guard_tensor(value)
        elif issubclass(kind, Module):
            self._guard_module(value)
        elif issubclass(kind, Optimizer):
            self._guard_optimizer(value)
        elif issubclass(kind, type):
            self._guard_class(value)
        elif kind.__name__.startswith("Jitted") and kind.__module__.startswith(f"{__package__}."):
            self.declare_static(value._cache.static)
            self.capture_whole([value.__wrapped__], value)
            return
        elif str(kind.__module__).startswith("tqdm."):  # a progress bar
            self.escape_attribute(value, "iterable")
        elif libraries.reads_own_attributes(kind) and kind not in libraries.NUMPY_FUNCTIONS:
            self.escape_attributes(value)
        self._instances.append(value)
        for name, is_optional in list(self._unknown_reads):
            self._escape_if_present(value, name, is_optional)

    def _guard_class(self, kind: type) -> None:
        """Python and pygrad call methods that no instruction names, so note them all."""
        for base in _untrusted_classes(kind):
            for name, member in list(vars(base).items()):
                if (function := _function_in(member)) is not None:
                    self.capture(function, kind)
                    self.methods.setdefault(function.__code__, []).append((kind, name))
                elif name.startswith("__") and type(member) in (LRU_CACHE, functools.partial):
                    self.escape_attribute(kind, name)

    # Attributes.

    def escape_attribute(self, owner: object, name: str) -> None:
        """Guard every place that `owner.name` could come from, and let what is there escape."""
        if (attributes := instance_dict(owner)) is not None:
            self.escape(self.guard_key(attributes, name, owner))
        for kind in (owner, type(owner)) if isinstance(owner, type) else (type(owner),):
            member = self.guard_class_attribute(kind, name, owner)
            self.escape(member)
            is_slot = type(member) is MemberDescriptorType and kind is not owner
            needs_getattr = is_slot or isinstance(owner, threading.local)
            if needs_getattr and self.guard(hasattr, owner, name, repr(name)):
                self.escape(self.guard(getattr, owner, name, repr(name)))

    def escape_attributes(self, value: object) -> None:
        """Let all of an object's attributes escape."""
        if isinstance(value, ModuleType) and libraries.is_trusted_module(value.__name__):
            return
        self.check_not_changed_by_schedule(value)
        namespaces = [libraries.mapping_behind(vars(kind)) for kind in _untrusted_classes(value)]
        if (attributes := instance_dict(value)) is not None:
            namespaces.append(attributes)
        is_tensor = isinstance(value, Tensor)  # whose private attributes come and go
        for namespace in namespaces:
            if not is_tensor:
                name = f"which attributes {describe(value)} has"
                self.guard(keys_of, namespace, None, name, value)
            for name in list(namespace):
                if not name.startswith("_" if is_tensor else ("__", "_abc_")):
                    self.escape_attribute(value, name)

    def read_from_unknown(self, name: str, is_optional: bool = False) -> None:
        """Guard an attribute of an unknown owner: on each object that has escaped, or does so."""
        if (name, is_optional) not in self._unknown_reads:
            self._unknown_reads.add((name, is_optional))
            for value in list(self._instances):
                self._escape_if_present(value, name, is_optional)

    def _escape_if_present(self, value: object, name: str, is_optional: bool) -> None:
        """If the attribute `is_optional`, its absence is guarded too."""
        if name == ALL_NAMES:
            self.escape_attributes(value)
            return
        classes = [kind for kind in _untrusted_classes(value) if name in vars(kind)]
        in_instance = name in (instance_dict(value) or ())
        if in_instance:
            self.check_not_changed_by_schedule(value)
        if in_instance or classes or is_optional:
            for owner in (value, *classes):  # super() may look further than the first
                self.escape_attribute(owner, name)

    # pygrad's own objects. Their code is not observed, so these guard what it is known to read.

    def _guard_tensor(self, x: Tensor) -> None:
        if id(x) not in self._tensors:
            self._tensors.add(id(x))
            self.guards.add_tensor(x)
            self.on_tensor(x)
        self.escape_graph(x)

    def escape_graph(self, x: Tensor) -> None:
        """Let the hooks and leaves escape that a backward pass from this tensor would reach."""
        for node in ancestors([x._node]) if x._node is not None else ():
            if node.hooks:
                self.capture_whole(list(node.hooks.values()))
            if node.owner is not None and (leaf := node.owner()) is not x:
                self.capture_whole([leaf])

    def _guard_module(self, module: Module) -> None:
        kind, attributes = type(module), vars(module)
        if read := _names_read_by_layer(kind):  # it is one of pygrad's layers, or extends one
            self.guards.add_container(attributes, f"an attribute of a {kind.__name__}")
            used = [
                x
                for name, x in attributes.items()
                if name in read or isinstance(x, Tensor | Module)
            ]
            self.capture_whole(used)
        else:
            self.guard_key(attributes, "training")
            self.guard_key(attributes, "_forward_hooks")
        if not (read and is_trusted_class(kind)):
            self.escape_attribute(module, "forward")
            self.escape(self.guard_class_attribute(kind, "__call__"))
            self.guard(getattr, module, "__class__", "a module's class")
        self.capture_whole([attributes.get("forward"), module._forward_hooks])

    def guard_members(self, module: Module) -> None:
        """Guard what a search of a module finds, as for its parameters or its submodules."""
        attributes = vars(module)
        if id(module) not in self.captured or self.guards.get((id(attributes), _types_in, None)):
            return
        self.escape(module)
        self.guard(_types_in, attributes, None, f"which attributes a {type(module).__name__} has")
        members = list(module._members())
        with_members = {path.partition(".")[0] for path, _ in members} | set(module._buffers)
        for name, value in list(attributes.items()):
            if name in with_members:
                self.escape(self.guard_key(attributes, name))
            elif type(value) not in SCALARS and not isinstance(value, Tensor):
                self.guard(_count_members, attributes, name, f"the layers in {name!r}")
        self.capture_whole([member for _, member in members])

    def _guard_optimizer(self, optimizer: Optimizer) -> None:
        attributes = vars(optimizer)
        if isinstance(optimizer, FusedOptimizer) and optimizer not in self.guards.optimizers:
            with tracing(None):  # it copies in the settings, which is no part of a program
                self.guards.add_optimizer(optimizer)
        groups = self.guard_key(attributes, "param_groups")
        self.guards.add_container(groups, f"the groups of {type(optimizer).__name__}")
        for group in groups:
            self.escape(self.guard_key(self.capture(group), "params"))
        if not is_trusted_class(type(optimizer)):
            self.escape_attribute(optimizer, "step")
            self.escape_attribute(optimizer, "zero_grad")
        self.capture_whole([attributes.get("step"), attributes.get("zero_grad")])

    def guard_schedule(self, schedule: LRScheduler) -> None:
        """Note a step of a captured schedule. Whatever that changes may not be read afterwards."""
        guards = self.guards
        optimizer = self.guard(getattr, schedule, "optimizer", "a schedule's optimizer")
        self.escape(optimizer)
        if schedule not in guards.schedules:
            guards.schedules.append(schedule)
        parts = [x for x in schedule._parts() if isinstance(x, LRScheduler)]
        changed = *parts, *map(vars, parts), *optimizer.param_groups
        guards.changed_by_schedule.update(map(id, changed))
        # These no longer count as escaped, so that a later read is seen.
        self.escaped -= {*guards.changed_by_schedule, id(optimizer.param_groups)}


def _untrusted_classes(value: Any) -> list[type]:
    """Return the classes that an object or a class gets attributes from, if they may change."""
    kind = value if issubclass(type(value), type) else type(value)
    return [base for base in kind.__mro__ if not is_trusted_class(base)]


def _function_in(member: object) -> FunctionType | None:
    """Return the function that runs when a class's member is used, past trusted decorators."""
    if type(member) is property:
        return _function_in(member.fget)
    if type(member) is staticmethod or type(member) is classmethod:
        return _function_in(member.__func__)
    function = member if type(member) is FunctionType else None
    module = libraries.module_of(function.__globals__) if function else type(member).__module__
    if libraries.is_trusted_module(module):
        wrapped = (instance_dict(member) or {}).get("__wrapped__")
        return None if wrapped is None else _function_in(wrapped)
    return function


@libraries.cached_by_class
def _names_read_by_layer(kind: type) -> frozenset[str]:
    """Return the names in the code of pygrad's layers that this class is or extends."""
    bases = filter(is_trusted_class, kind.__mro__)
    layers = [base for base in bases if issubclass(base, Module) and base is not Module]
    members = [x for layer in layers for x in vars(layer).values()]
    functions = (getattr(x, "fget", getattr(x, "__wrapped__", x)) for x in members)
    codes = [f.__code__ for f in functions if type(f) is FunctionType]
    for code in codes:  # the list grows as we go
        codes += [inner for inner in code.co_consts if type(inner) is CodeType]
    return frozenset(name for code in codes for name in code.co_names) - {"_buffers"}


def _types_in(namespace: dict[str, object], _: None) -> tuple[type, ...]:
    return (*map(type, namespace.values()),)


def _count_members(namespace: dict[str, object], name: str) -> int:
    return len(search(name, namespace[name]))


def _dereference(reference: weakref.ref[object], _: None) -> object:
    return reference()
