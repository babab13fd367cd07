"""Finds the Python state that a function can reach.

From the function, the search follows its closure and the globals that it names, containers, every
attribute of a Module, and those attributes of other objects that the user's code names. It does
not enter installed packages, except those that the function and its Modules come from.
"""

import dis
import functools
import inspect
import os
import pickle
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..graph import ancestors
from ..nn import Module
from ..optim import Optimizer
from ..optim.fused import FusedOptimizer
from ..tensor import Tensor
from .errors import PACKAGE, Line
from .trees import PLAIN

_CALLED_BY_PYGRAD = {"forward", "backward", "step", "zero_grad"}
_NEVER_NAMED = {"__init__", "__new__", "__dict__", "__weakref__", "__annotations__"}


class Reach:
    """What the roots lead to. Each slot is (owner, key, the name to blame if it is rebound)."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self._names = {"__wrapped__"}
        self._own = {_package_of(root) for root in map(inspect.unwrap, roots[:1])}
        count = 0
        while count < len(self._names) + len(self._own):  # newly found code names more
            count = len(self._names) + len(self._own)
            self._search(roots)

    def names(self, name: str) -> bool:
        """Tell whether the user's code has this name, or this string."""
        return name in self._names

    def line_naming(self, name: str, *verbs: str) -> Line | None:
        """Return the first line of the user's code with such an instruction, such as STORE."""
        for code in self._codes:
            for instruction in dis.get_instructions(code):
                if instruction.argval == name and instruction.opname.startswith(verbs):
                    line = next(n for a, b, n in code.co_lines() if a <= instruction.offset < b)
                    return code.co_filename, line or code.co_firstlineno
        return None

    def _search(self, roots: Sequence[Any]) -> None:
        self.tensors: list[Tensor] = []
        self.optimizer_state: list[Tensor] = []
        self.optimizers: list[FusedOptimizer] = []
        self.generators: list[Any] = []
        self.arrays: list[Any] = []
        self.containers: list[Any] = []
        self.instance_dicts: list[Any] = []  # a new attribute may hide a class's, or a default
        self.items: list[tuple[Any, Any, str]] = []
        self.attributes: list[tuple[Any, str, str]] = []
        self._codes: list[CodeType] = []
        seen, queue = set(), list(roots)
        for value in queue:  # it grows as we go
            if not isinstance(value, PLAIN) and id(value) not in seen:
                seen.add(id(value))
                queue += self._enter(value)

    def _is_library(self, path: str, owner: Any) -> bool:
        return _is_core(path) or ("-packages" in path and _package_of(owner) not in self._own)

    def _items(self, mapping: Any, names: Iterable[str]) -> list[Any]:
        present = sorted(name for name in names if name in mapping)
        self.items += [(mapping, name, name) for name in present]
        return [mapping[name] for name in present]

    def _attribute(self, owner: Any, attribute: str, name: str = "") -> Any:
        try:
            value = getattr(owner, attribute)
        except (AttributeError, ValueError):  # an unset slot, or an empty cell
            return None
        self.attributes.append((owner, attribute, name))
        return value

    def _container(self, container: Any) -> list[Any]:
        items = dict(container) if isinstance(container, dict) else dict(enumerate(container))
        self.containers.append(container)
        for key, item in () if isinstance(container, set) else items.items():
            if isinstance(item, Tensor) and item.size == 1:  # == could take another for it
                self.items.append((container, key, ""))
        return list(items.values())

    def _enter(self, value: Any) -> list[Any]:
        """Watch one object, and return those that it leads to."""
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, list | dict | set | deque):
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
        if isinstance(value, Module | Optimizer):
            self._own.add(_package_of(type(value)))
        if isinstance(value, Optimizer):
            return self._optimizer(value)
        if isinstance(value, Module):
            return [*self._container(vars(value)), type(value)]
        if hasattr(type(value), "__array__"):
            self.arrays.append(value)
            return []
        if generator_state(value) is not None:
            self.generators.append(value)
            return []
        return self._instance(value)

    def _tensor(self, x: Tensor) -> list[Any]:
        self.tensors.append(x)
        nodes = ancestors([x._node]) if x._node else []
        hooks = [hook.__wrapped__ for node in nodes for hook in (node.hooks or {}).values()]  # type: ignore[attr-defined]
        named = self._items(vars(x), (name for name in self._names if not name.startswith("_")))
        return [*named, *hooks, *(node.owner() for node in nodes if node.owner)]

    def _function(self, function: FunctionType) -> list[Any]:
        if self._is_library(function.__code__.co_filename, function):
            return [getattr(function, "__wrapped__", None)]
        codes = list(_nested(function.__code__))
        names = {name for code in codes for name in code.co_names}
        self._codes += codes
        self._names |= names | {c for code in codes for c in code.co_consts if isinstance(c, str)}
        found = self._items(function.__globals__, names)
        found += [sys.modules.get(name) for name in names]  # for an import in the body
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            found.append(self._attribute(cell, "cell_contents", name))
        return [*found, function.__defaults__, tuple((function.__kwdefaults__ or {}).values())]

    def _namespace(self, owner: Any) -> list[Any]:
        module = owner if isinstance(owner, ModuleType) else sys.modules.get(owner.__module__)
        name, path = getattr(module, "__name__", ""), getattr(module, "__file__", None)
        if self._is_library(path, owner) if path else name in sys.builtin_module_names:
            return []
        found = self._items(vars(owner), self._names)
        if isinstance(owner, type):  # operators call methods without naming them
            special = (k for k in vars(owner) if k.startswith("__") and k not in _NEVER_NAMED)
            found += [vars(owner)[k] for k in special if callable(vars(owner)[k])]
            found += self._items(vars(owner), _CALLED_BY_PYGRAD - self._names)
            found += owner.__bases__
        return found

    def _instance(self, value: Any) -> list[Any]:
        own = getattr(value, "__dict__", {})
        users = not type(value).__module__.startswith("pygrad.")
        computed = users and self._names & {"getattr", "vars", "__dict__"}
        found = self._items(own, own if computed else self._names)
        self.instance_dicts += [own] if users and hasattr(value, "__dict__") else []
        if isinstance(value, BuiltinMethodType) or type(value).__name__.startswith("cython"):
            found.append(getattr(value, "__self__", None))  # such as a generator's method
        slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
        found += [
            self._attribute(value, name, name) for name in sorted(self._names.intersection(slots))
        ]
        return [*found, type(value)]

    def _optimizer(self, optimizer: Optimizer) -> list[Any]:
        found = [x for x in self._instance(optimizer) if x is not optimizer.param_groups]
        # The state changes between the calls of a closure, which has nothing to do with it.
        is_used = not optimizer.needs_closure or self._names & {"state", "step"}
        if is_used:
            self._container(self._attribute(optimizer, "state"))
        for state in optimizer.state.values() if is_used else ():
            self._container(state)
            self.optimizer_state += [x for x in state.values() if isinstance(x, Tensor)]
        if isinstance(optimizer, FusedOptimizer):
            self.optimizers.append(optimizer)
            self._attribute(optimizer, "_names")
        groups = self._attribute(optimizer, "param_groups")
        self._container(groups)
        # A setting that the user's code reads is a Python number, fixed in the recording.
        reads = bool(self._names & {"param_groups", "lr", "learning_rate"})
        if reads and self._names & {"items", "values"}:
            return [*found, *groups]
        keys = self._names | {"params"} if reads else {"params"}
        keys |= {"lr"} if self.names("learning_rate") else set()
        return found + [value for group in groups for value in self._items(group, keys)]


def generator_state(value: Any) -> Any:
    """Return the state of a NumPy or `random` generator, or None for anything else."""
    if type(value).__module__.partition(".")[0] not in ("numpy", "random"):
        return None
    if hasattr(value, "bit_generator"):
        return pickle.dumps(value.bit_generator.state)
    state = getattr(value, "get_state", None) or getattr(value, "getstate", None)
    return None if state is None else pickle.dumps(state())


def _package_of(owner: Any) -> str:
    name = owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", "")
    return str(name).partition(".")[0]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=1024)
def _is_core(path: str) -> bool:
    """Tell whether code is Python's, NumPy's or pygrad's."""
    if path.startswith((PACKAGE, os.path.dirname(np.__file__), "<frozen")):
        return True
    return path.startswith(sysconfig.get_path("stdlib")) and "-packages" not in path
