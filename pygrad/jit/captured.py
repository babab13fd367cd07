"""The objects from outside that a call has come upon, and the guards of single places in them.

An object is from outside if it was found in an argument, a global, a closure or another such
object. What the call makes itself follows from those, and needs no guard.
"""

import math
import operator
import pickle
import weakref
import zlib
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..tensor import Tensor
from . import libraries
from .errors import DECLARE_IT, READ_RATES_OUTSIDE, Line
from .guards import MISSING, Fetch, Guard, Guards, items_of
from .libraries import is_fixed, namespace_of
from .trees import is_plain

#: A larger array is guarded only if the function copies as much into tensors on each call anyway.
MAX_ARRAY_SIZE = 1 << 17


class Unguarded(NamedTuple):
    """Something that a call used, and that no guard can check."""

    what: str
    fix: str
    line: Line | None


class Captured:
    """`static` objects, and all that is found in them, get no guards and are never refused."""

    def __init__(self, static: Iterable[object], array_limit: int) -> None:
        self.guards = Guards()
        self.current_line: Callable[[], Line | None] = lambda: None
        self.is_excused: Callable[[], bool] = lambda: False  # inside a static function
        self.unguarded: Unguarded | None = None  # the first such thing
        self.large_array: tuple[int, Unguarded] | None = None  # the largest past the limit
        self.is_complete = True  # or some of what ran went unseen
        self.arguments: set[int] = set()  # which the guards must not keep alive
        self.outside: dict[int, object] = {}
        self.escaped: set[int] = set()
        #: The functions that have been found, and their cells by name and by their contents' id.
        #: Each is taken from its list as it is guarded.
        self.functions: dict[CodeType, list[FunctionType]] = {}
        self.cells: dict[tuple[str, int], list[tuple[CellType, FunctionType]]] = {}
        self.logs: dict[int, Any] = {}  # a copy of each list from before it was appended to
        self._array_limit = max(array_limit, MAX_ARRAY_SIZE)
        self._names: dict[int, str] = {}  # under which objects were found
        self._declared: set[int] = set()
        self._static: set[int] = set()  # those, and what was found in them
        self.declare(static)

    def declare(self, static: Iterable[object]) -> None:
        """Take these objects to be constant."""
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
            self.escaped.discard(id(value))
        if is_new and type(value) is MethodType:
            self.found(value.__func__, value)
            self.found(value.__self__, value)
        elif is_new and type(value) is BuiltinFunctionType:
            self.found(value.__self__, value)
        elif is_new and type(value) is FunctionType:
            self.functions.setdefault(value.__code__, []).append(value)
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                self.cells.setdefault((name, id(contents_of(cell, None))), []).append((cell, value))
        return value

    def refuse(self, what: str, value: object = None, fix: str = DECLARE_IT) -> None:
        """Note something that no guard can check."""
        if not (self.unguarded or self.is_static(value) or self.is_excused()):
            self.unguarded = self._unguarded(what, value, fix)

    def _unguarded(self, what: str, value: object, fix: str) -> Unguarded:
        name = None if callable(value) else self._names.get(id(value))
        return Unguarded(what if name is None else f"{what} ({name})", fix, self.current_line())

    def check_unscheduled(self, owner: object) -> None:
        """Refuse a read of what a schedule has just changed: a replay would have the old value."""
        if id(owner) in self.guards.scheduled:
            self.refuse("a rate or a count after its schedule has stepped", fix=READ_RATES_OUTSIDE)

    # Guards for one place. Each returns the value there.

    def guard(self, fetch: Fetch, owner: Any, key: Any, name: str, within: object = None) -> Any:
        """Guard fetch(owner, key). `within` is the object that `owner` is a part of, if any."""
        within = owner if within is None else within
        value, place = fetch(owner, key), (id(owner), fetch, key)
        self.guards.reads_after_schedule = bool(self.guards.scheduled)
        if self.is_static(within):
            return self.found(value, within)
        if (first := self.guards.get(place)) is None:
            if id(owner) in self.arguments and fetch is getattr and type(owner).__weakrefoffset__:
                owner = weakref.proxy(owner)
            self.guards.add(place, Guard(fetch, owner, key, value, name, self.current_line()))
            self._names.setdefault(id(value), name)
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
                value = self.guard_key(namespace_of(base), name, base if within is None else within)
            if value is not MISSING:
                return value
        return MISSING

    def guard_array(self, values: Any, key: Any = ...) -> list[object]:
        """Guard an array, a table or values[key], and return any Python objects in that."""
        if self.is_static(values):
            return []
        is_table = libraries.is_table(type(values))
        part = values if is_table else np.asanyarray(np.asanyarray(values)[key])
        size = math.prod(getattr(part, "shape", None) or [len(part) if is_table else 1])
        if size > self._array_limit:
            if not self.is_excused() and (self.large_array is None or size > self.large_array[0]):
                what = (
                    f"{size:,} values, over the limit of {MAX_ARRAY_SIZE:,}, of {describe(values)}"
                )
                self.large_array = size, self._unguarded(what, values, DECLARE_IT)
            return []
        place = id(values), _contents, repr(key), isinstance(key, np.ndarray) and key.tobytes()
        if self.guards.get(place) is None:
            name, contents = self._names.get(id(values), describe(values)), _contents(values, key)
            guard = Guard(_contents, values, key, contents, name, self.current_line())
            self.guards.add(place, guard)
        return part.ravel().tolist() if not is_table and part.dtype.hasobject else []

    def guard_container(self, container: Any) -> tuple[Any, ...]:
        """Guard which items a container has, and return them."""
        self.check_unscheduled(container)
        items = items_of(self.logs.get(id(container), container), None)
        if self.is_static(container):
            return items
        name = self._names.get(id(container), describe(container))
        is_plain_list = type(container) is list and id(container) not in self.logs
        if is_plain_list and all(map(_equals_only_itself, items)):
            self.guards.add_container(container, name, self.current_line())
        else:
            guard = Guard(items_of, container, None, items, name, self.current_line())
            self.guards.add((id(container), items_of), guard)
        return items


def describe(value: object) -> str:
    """Return what a message calls an object."""
    name = getattr(value, "__qualname__", None) if callable(value) else None
    if isinstance(name, str):
        module = getattr(value, "__module__", None)
        return f"{module}.{name}" if module and module != "builtins" else name
    kind = type(value)
    name = kind.__name__ if kind.__module__ in ("builtins", "__main__") else describe(kind)
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name}"


def contents_of(cell: CellType, _: object) -> object:
    """Return the value of a closure's variable, or MISSING if it has none yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def name_of_item(key: object) -> str:
    """Return what a message calls an item or an attribute."""
    return repr(key) if isinstance(key, str) else f"item {key}" if is_plain(key) else "an item"


def _contents(values: Any, key: Any) -> tuple[Any, ...]:
    if libraries.is_table(type(values)):
        form, data = None, pickle.dumps(values)
    else:
        part = np.asanyarray(np.asanyarray(values)[key])
        form, data = (part.shape, part.dtype), part.tobytes()
    return form, data if len(data) <= 8 * MAX_ARRAY_SIZE else zlib.crc32(data)


def _equals_only_itself(item: object) -> bool:
    return isinstance(item, Tensor) or type(item).__eq__ is object.__eq__
