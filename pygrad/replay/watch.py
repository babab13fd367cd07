"""The Python state that a function can reach, and noticing when it has changed.

From the function, the search follows its closure and the globals that it names, containers, every
attribute of a Module, and those attributes of other objects that the user's code names. It does
not enter a library's code.
"""

import dis
import functools
import os
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from operator import is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..graph import ancestors
from ..nn import Module
from ..optim import Optimizer
from ..optim.fused import FusedOptimizer
from ..tensor import Tensor
from .errors import PACKAGE, Line

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)
_ALWAYS_NAMED = {"forward", "backward", "__call__", "__getitem__", "__iter__", "step", "zero_grad"}
_MISSING = object()


class Watch:
    """A snapshot. `ignored` has the ids of containers that the function itself keeps changing."""

    def __init__(self, roots: Sequence[Any], ignored: Any = ()) -> None:
        self._ignored = ignored
        self._containers: list[Any]
        self._names = set(_ALWAYS_NAMED)
        count = 0
        while count < len(self._names):  # newly found code names more attributes
            count = len(self._names)
            self._search(roots)
        for optimizer in self.optimizers:
            optimizer._refresh()
        self._values = [get() for get in self._getters]
        self._copies = [container.copy() for container in self._containers]
        self._contents = [_content(array) for array in self._arrays]
        self._states = [
            (
                x,
                x._array,
                x._node,
                x._grad is None,
                x._node and x._node.hooks and dict(x._node.hooks),
            )
            for x in self.tensors
        ]

    def holds(self) -> bool:
        """Tell whether all is as it was. Optimizers' settings may differ: they are copied in."""
        for optimizer in self.optimizers:
            optimizer._refresh()
        for x, array, node, no_grad, hooks in self._states:
            if x._array is not array or x._node is not node or (x._grad is None) is not no_grad:
                return False
            if node is not None and (node.hooks or hooks) and node.hooks != hooks:
                return False
        for get, value in zip(self._getters, self._values):
            if get() is not value and not _same(get(), value):
                return False
        if self._arrays and list(map(_content, self._arrays)) != self._contents:
            return False
        try:
            return self._containers == self._copies
        except (ValueError, TypeError):  # it compared two different tensors or arrays
            return False

    def changes(self) -> dict[tuple[int, str], Any]:
        """Return what differs now. The key is an owner's id and a name, or "" for its items."""
        found: dict[tuple[int, str], Any] = {}
        for place, get, value in zip(self._places, self._getters, self._values):
            if place and not _same(get(), value):
                found[id(place[0]), place[1]] = place[0]
        for container, before in zip(self._containers, self._copies):
            if isinstance(container, dict):
                names = {*container, *before}
                changed = [
                    k
                    for k in names
                    if not _same(container.get(k, _MISSING), before.get(k, _MISSING))
                ]
                attributes = id(container) in self._attribute_dicts
                found |= {(id(container), k if attributes else ""): container for k in changed}
            elif len(container) != len(before) or not all(map(is_, container, before)):
                found[id(container), ""] = container
        for array, content in zip(self._arrays, self._contents):
            if _content(array) != content:
                found[id(array), "the contents of an array"] = array
        for x, array, node, _, _ in self._states:
            if x._array is not array or (x._node is not node and not x.is_leaf):
                found[id(x), "a tensor from outside, by a write that joins the graph"] = x
        return found

    def ignore(self, ignored: Any) -> None:
        """Stop watching the containers with these ids."""
        kept = [pair for pair in zip(self._containers, self._copies) if id(pair[0]) not in ignored]
        self._containers, self._copies = [c for c, _ in kept], [c for _, c in kept]

    def line_naming(self, name: str, *verbs: str) -> Line | None:
        """Return the first line of the user's code with such an instruction, such as STORE."""
        for code in self._codes:
            for instruction in dis.get_instructions(code):
                if instruction.argval == name and instruction.opname.startswith(verbs):
                    spans = code.co_lines()
                    line = next(n for a, b, n in spans if a <= instruction.offset < b)
                    return code.co_filename, line or code.co_firstlineno
        return None

    # The search.

    def _search(self, roots: Sequence[Any]) -> None:
        self.tensors: list[Tensor] = []
        self.held: list[Tensor] = []  # optimizers' state
        self.optimizers: list[FusedOptimizer] = []
        self.generators: list[Any] = []
        self._codes: list[CodeType] = []
        self._getters: list[Callable[[], Any]] = []
        self._places: list[tuple[Any, str] | None] = []
        self._containers = []
        self._attribute_dicts: set[int] = set()
        self._arrays: list[Any] = []
        seen, queue = set(), list(roots)
        for value in queue:  # it grows as we go
            if not isinstance(value, PLAIN) and id(value) not in seen:
                seen.add(id(value))
                queue += self._enter(value)

    def _slot(self, get: Callable[[], Any], place: tuple[Any, str] | None) -> Any:
        self._getters.append(get)
        self._places.append(place)
        return get()

    def _named(self, owner: Any, mapping: Any, names: Any) -> list[Any]:
        return [self._slot(functools.partial(mapping.get, k), (owner, k)) for k in sorted(names)]

    def _container(self, container: Any) -> list[Any]:
        items = dict(container) if isinstance(container, dict) else dict(enumerate(container))
        if id(container) not in self._ignored:
            self._containers.append(container)
            for key, item in items.items():
                if isinstance(item, Tensor) and item.size == 1:  # == would take another for it
                    self._slot(functools.partial(_item, container, key), None)
        return list(items.values())

    def _enter(self, value: Any) -> list[Any]:
        """Watch one object, and return those that it leads to."""
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, list | dict | set):
            return self._container(value)
        if isinstance(value, tuple | frozenset):
            return list(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, ModuleType | type):
            return self._namespace(value)
        if isinstance(value, Optimizer):
            return self._optimizer(value)
        if isinstance(value, Module):
            self._attribute_dicts.add(id(vars(value)))
            return [*self._container(vars(value)), type(value)]
        if hasattr(type(value), "__array__"):
            self._arrays.append(value)
            return []
        if generator_state(value) is not None:
            self.generators.append(value)
            return []
        return self._instance(value)

    def _tensor(self, x: Tensor) -> list[Any]:
        self.tensors.append(x)
        nodes = ancestors([x._node]) if x._node else []
        hooks = [hook.__wrapped__ for node in nodes for hook in (node.hooks or {}).values()]  # type: ignore[attr-defined]
        return [*hooks, *(node.owner() for node in nodes if node.owner)]

    def _function(self, function: FunctionType) -> list[Any]:
        if _is_library(function.__code__.co_filename):
            return [getattr(function, "__wrapped__", None)]
        codes = list(_nested(function.__code__))
        names = {name for code in codes for name in code.co_names}
        self._codes += codes
        self._names |= names | {c for code in codes for c in code.co_consts if isinstance(c, str)}
        found = self._named(
            function.__globals__, function.__globals__, names & function.__globals__.keys()
        )
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            found.append(self._slot(functools.partial(_cell_value, cell), (cell, name)))
        return [*found, function.__defaults__, tuple((function.__kwdefaults__ or {}).values())]

    def _namespace(self, owner: Any) -> list[Any]:
        module = owner if isinstance(owner, ModuleType) else sys.modules.get(owner.__module__)
        name, path = getattr(module, "__name__", ""), getattr(module, "__file__", None)
        if _is_library(path) if path else name in sys.builtin_module_names:
            return []
        bases = owner.__bases__ if isinstance(owner, type) else ()
        return [*self._named(owner, vars(owner), self._names & vars(owner).keys()), *bases]

    def _instance(self, value: Any) -> list[Any]:
        own = getattr(value, "__dict__", {})
        found = self._named(value, own, (self._names | {"__wrapped__"}) & own.keys())
        slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
        for name in self._names.intersection(slots):
            found.append(self._slot(functools.partial(getattr, value, name, None), (value, name)))
        return [*found, type(value)]

    def _optimizer(self, optimizer: Optimizer) -> list[Any]:
        found = (
            self._instance(optimizer) if type(optimizer).__module__ != "pygrad.optim.rules" else []
        )
        self._slot(functools.partial(getattr, optimizer, "state"), None)
        self._container(optimizer.state)
        for state in optimizer.state.values():
            self._container(state)
            self.held += [x for x in state.values() if isinstance(x, Tensor)]
        if isinstance(optimizer, FusedOptimizer):
            self.optimizers.append(optimizer)
            self._slot(functools.partial(getattr, optimizer, "_names"), None)
        groups = self._slot(functools.partial(getattr, optimizer, "param_groups"), None)
        if "param_groups" in self._names:  # the user's code reads the settings as Python numbers
            return [*found, groups]
        self._container(groups)
        return found + [self._named(group, group, ["params"])[0] for group in groups]


def generator_state(value: Any) -> Any:
    """Return the state of a NumPy or `random` generator, or None for anything else."""
    if type(value).__module__.partition(".")[0] not in ("numpy", "random"):
        return None
    if hasattr(value, "bit_generator"):
        return pickle.dumps(value.bit_generator.state)
    state = getattr(value, "get_state", None) or getattr(value, "getstate", None)
    return None if state is None else pickle.dumps(state())


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, PLAIN) and repr(a) == repr(b))


def _content(array: Any) -> tuple[Any, ...]:
    values = np.asarray(array)
    return values.shape, values.dtype, values.tobytes()


def _item(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError):
        return _MISSING


def _cell_value(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=1024)
def _is_library(path: str) -> bool:
    """Tell whether code is Python's, NumPy's or pygrad's. Any other package may be the user's."""
    if path.startswith((PACKAGE, os.path.dirname(np.__file__), "<frozen")):
        return True
    return path.startswith(sysconfig.get_path("stdlib")) and "-packages" not in path
