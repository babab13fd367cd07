"""The conditions under which a recording may be replayed, and noticing when one fails."""

import math
import operator
import pickle
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from types import (
    BuiltinFunctionType,
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from ..kernels.dispatch import this_thread
from ..optim.fused import FusedOptimizer
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from . import libraries
from .errors import DECLARE_IT, READ_RATES_OUTSIDE, Line, jit_error
from .libraries import MISSING, is_trusted_class, namespace_of
from .trees import PLAIN, is_plain

Fetch = Callable[[Any, Any], Any]
#: Where a value lies. It is equal in the guards of different calls.
Place = tuple[Any, ...]

_EQUAL_MEANS_SAME = {MethodType, BuiltinMethodType, MethodWrapperType, bytes, str, int}


class Guard(NamedTuple):
    """Says that fetch(owner, key) is still `value`. `name` and `line` are for messages."""

    fetch: Fetch
    owner: Any
    key: Any
    value: Any
    name: str
    line: Line | None = None

    def now(self) -> Any:
        """Return what is in the value's place."""
        try:
            return self.fetch(self.owner, self.key)
        except Exception:  # it has gone, or become a property that fails
            return MISSING


class Change(NamedTuple):
    """What has happened in one place."""

    name: str
    line: Line | None = None
    before: Any = None
    after: Any = None


class Guards:
    """Each guard is added just before the function first uses its value.

    `holds` runs before every replay, so it has lists of its own, in the form quickest to check.
    """

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []  # those from outside that the function uses
        self.optimizers: list[FusedOptimizer] = []
        self.optimizer_state: list[Tensor] = []
        self.schedules: list[LRScheduler] = []
        self.scheduled: set[int] = set()  # the objects that their steps change, by id
        self.reads_after_schedule = False
        self.reads_gradients = False  # if so, which code runs may depend on whether one is None
        self._scope = this_thread.scope
        self._guards: dict[Place, Guard] = {}
        self._of_optimizers: set[Place] = set()
        self._states: list[tuple[Any, ...]] = []  # of the tensors
        self._items: list[tuple[Any, Any, Any]] = []
        self._absent: list[tuple[dict[Any, Any], Any]] = []
        self._attributes: list[tuple[Any, str, Any]] = []
        self._others: list[tuple[Fetch, Any, Any, Any]] = []
        self._containers: list[Any] = []
        self._copies: list[Any] = []

    def get(self, place: Place) -> Guard | None:
        """Return the guard of a place, if it has one."""
        return self._guards.get(place)

    def add(self, place: Place, guard: Guard) -> None:
        """Guard a place, unless it has a guard."""
        if self._guards.setdefault(place, guard) is not guard:
            return
        if guard.fetch is _quickly_compared:
            self._containers.append(guard.owner)
            self._copies.append(guard.key)
        elif guard.fetch is operator.getitem:
            self._items.append(guard[1:4])
        elif guard.fetch is dict.__contains__ and type(guard.owner) is dict and not guard.value:
            self._absent.append((guard.owner, guard.key))
        elif guard.fetch is getattr and type(guard.value) is not MethodType:
            self._attributes.append(guard[1:4])
        else:
            self._others.append(guard[:4])

    def add_container(
        self, container: list[Any] | dict[Any, Any], name: str, line: Line | None = None
    ) -> None:
        """Guard a container with ==, which takes one C call for all, but takes 1 for 1.0."""
        items = items_of(container, None)
        guard = Guard(_quickly_compared, container, container.copy(), items, name, line)
        self.add((id(container),), guard)
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(item, Tensor) and item.size == 1:  # == could take another for it
                guard = Guard(operator.getitem, container, key, item, name)
                self.add((id(container), operator.getitem, key), guard)

    def add_tensor(self, x: Tensor) -> None:
        """Guard all about a tensor but its values."""
        hooks = dict(x._node.hooks) if x._node is not None and x._node.hooks else None
        self.tensors.append(x)
        self._states.append((x, x._array, x._node, x._grad is None, hooks))

    def add_optimizer(self, optimizer: FusedOptimizer) -> None:
        """Guard which tensors hold an optimizer's state. Its settings are copied in each time."""
        optimizer._refresh()
        self.optimizers.append(optimizer)
        name, known = f"the state of {type(optimizer).__name__}", len(self._guards)
        for attribute in ("state", "_names"):
            guard = Guard(
                operator.getitem, vars(optimizer), attribute, getattr(optimizer, attribute), name
            )
            self.add((id(optimizer), attribute, name), guard)
        self.add_container(optimizer.state, name)
        for state in optimizer.state.values():
            self.add_container(state, name)
            self.optimizer_state += [x for x in state.values() if isinstance(x, Tensor)]
        self._of_optimizers.update(list(self._guards)[known:])

    def renewed(self) -> "Guards":
        """Return a copy that has the gradients and the optimizers' state as they are now.

        A first step makes those. If the copy holds, the same code would run and read the same.
        """
        copy = Guards()
        copy._scope, copy.reads_gradients = self._scope, self.reads_gradients
        copy.tensors, copy.schedules, copy.scheduled = self.tensors, self.schedules, self.scheduled
        copy.reads_after_schedule = self.reads_after_schedule
        for place, guard in self._guards.items():
            if place not in self._of_optimizers:
                copy.add(place, guard)
        for x, array, node, had_none, hooks in self._states:
            has_none = had_none if self.reads_gradients else x._grad is None
            copy._states.append((x, array, node, has_none, hooks))
        for optimizer in self.optimizers:
            copy.add_optimizer(optimizer)
        return copy

    def holds(self) -> bool:
        """Tell whether all is as it was."""
        if this_thread.scope is not self._scope and this_thread.scope != self._scope:
            return False
        for optimizer in self.optimizers:
            optimizer._refresh()
        for x, array, node, has_none, hooks in self._states:
            if x._array is not array or x._node is not node or (x._grad is None) is not has_none:
                return False
            if node is not None and node.hooks is not hooks and (node.hooks or None) != hooks:
                return False
        return self._values_hold()

    def _values_hold(self) -> bool:
        try:
            for owner, key, value in self._items:
                if owner[key] is not value and not same(owner[key], value):
                    return False
            for owner, key in self._absent:
                if key in owner:
                    return False
            for owner, key, value in self._attributes:
                if getattr(owner, key) is not value and not same(getattr(owner, key), value):
                    return False
            for fetch, owner, key, value in self._others:
                if not same(fetch(owner, key), value):
                    return False
            return self._containers == self._copies
        except Exception:  # a place has gone, or == met two different tensors or arrays
            return False

    def changes(self) -> dict[Place, Change]:
        """Return what differs now, apart from what a replay can change too."""
        found = {}
        for place, guard in self._guards.items():
            if not same(now := guard.now(), guard.value):
                found[place] = Change(guard.name, guard.line, guard.value, now)
        for x, array, node, _, _ in self._states:
            if x._array is not array or (x._node is not node and not x.is_leaf):
                found[id(x), Tensor] = Change(f"the memory or graph of a tensor of shape {x.shape}")
        return found

    def check_after(self, step: str, line: Line) -> None:
        """Raise if a step in Python has changed a guarded value, in the middle of a replay."""
        for place, change in ({} if self._values_hold() else self.changes()).items():
            if place[0] not in self.scheduled:
                problem = f"{step} changes {change.name}, which the rest of the function reads"
                raise jit_error(problem, "Change it outside the function.", line)

    def failures(self) -> Iterator[Change]:
        """Yield all that keeps the guards from holding."""
        yield from self.changes().values()
        for x, _, node, has_none, hooks in self._states:
            if x._node is not node:
                yield Change(f"whether a tensor of shape {x.shape} needs a gradient")
            elif (x._grad is None) is not has_none:
                yield Change(f"whether the .grad of a tensor of shape {x.shape} is None")
            elif node is not None and (node.hooks or None) != hooks:
                yield Change(f"the hooks of a tensor of shape {x.shape}")
        if this_thread.scope != self._scope:
            yield Change("the Model that is running")


def items_of(container: Any, _: object) -> tuple[Any, ...]:
    """Return a container's items in order, and after a dict's keys its values."""
    return (*container, *dict.values(container)) if isinstance(container, dict) else (*container,)


def keys_of(mapping: dict[Any, Any], _: object) -> tuple[Any, ...]:
    """Return a dict's keys, in order."""
    return (*mapping,)


def _quickly_compared(container: Any, _: object) -> tuple[Any, ...]:
    return items_of(container, None)


def same(a: Any, b: Any) -> bool:
    """Tell whether two values are one object, or are of one type, equal, and can never change."""
    if a is b or (kind := type(a)) is not type(b):
        return a is b
    if kind in _EQUAL_MEANS_SAME:
        return a == b  # type: ignore[no-any-return]
    if kind is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    return isinstance(a, PLAIN) and not hasattr(a, "__dict__") and repr(a) == repr(b)  # -0.0, NaN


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
            if is_trusted_class(base):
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
