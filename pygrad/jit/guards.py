"""Guards: adding one for each captured value that a call reads, and checking them before a replay.

An object is *captured* if the call found it in an argument, a global, a closure or another captured
object. What the call makes itself follows from those, and needs no guard.
"""

import math
import operator
import pickle
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..graph import Node
from ..kernels.array import Array
from ..kernels.dispatch import this_thread
from ..kernels.layout import Size
from ..optim.fused import FusedOptimizer
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from .errors import FIX_DECLARE_STATIC, FIX_READ_LR_OUTSIDE, Line, jit_error
from .libraries import MISSING, is_dataframe, is_trusted_class, mapping_behind
from .trees import IMMUTABLE, is_immutable

_Value = TypeVar("_Value")
_Key = TypeVar("_Key")

#: Reads a value as accessor(owner, key), as `getattr` does. Some accessors ignore the key.
Accessor: TypeAlias = Callable[..., object]
#: Identifies where a value is read from, starting with its owner's id. It is equal across calls.
Source: TypeAlias = tuple[object, ...]

#: A larger array is guarded only if the function copies as much into tensors on each call anyway.
MAX_ARRAY_SIZE = 1 << 17
_EQUAL_MEANS_SAME = {MethodType, BuiltinMethodType, MethodWrapperType, bytes, str, int}


class Guard(NamedTuple):
    """Says that accessor(owner, key) is still `value`. `name` and `line` are for messages."""

    accessor: Accessor
    owner: Any
    key: Any
    value: object
    name: str
    line: Line | None = None

    def current_value(self) -> object:
        """Return what the source holds now."""
        try:
            return self.accessor(self.owner, self.key)
        except Exception:  # it has gone, or become a property that fails
            return MISSING


class Change(NamedTuple):
    """How the value of a source differs from its guard."""

    name: str
    line: Line | None = None
    before: object = None
    after: object = None


class Unguardable(NamedTuple):
    """Something that a call used, and that no guard can check."""

    what: str
    fix: str
    line: Line | None


class GuardBuilder:
    """Adds guards during one call, each just before the call first uses its value.

    `static` objects, and all that is found in them, get no guards and are never refused.
    """

    def __init__(self, static: Iterable[object], array_limit: int) -> None:
        # The outcome.
        self.guards = Guards()
        self.unguardable: Unguardable | None = None  # the first such thing
        self.large_array: tuple[int, Unguardable] | None = None  # the largest past the limit
        self.is_complete = True  # False if some code ran unobserved

        # The observer replaces these two.
        self.current_line: Callable[[], Line | None] = lambda: None
        self.is_in_static_code: Callable[[], bool] = lambda: False

        # Objects are listed by id, since they may have no hash.
        self.captured: dict[int, object] = {}
        self.escaped: set[int] = set()
        self.arguments: set[int] = set()  # which the guards must not keep alive
        self.before_append: dict[int, Collection[object]] = {}  # copies of the lists appended to
        #: The captured functions, and their cells by name and by their contents' id, until guarded.
        self.functions: dict[CodeType, list[FunctionType]] = {}
        self.cells: dict[tuple[str, int], list[tuple[CellType, FunctionType]]] = {}
        self._names: dict[int, str] = {}  # under which objects were found
        self._declared: set[int] = set()  # the objects in `static=`
        self._static: set[int] = set()  # those, and what was found only in them
        self._array_limit = max(array_limit, MAX_ARRAY_SIZE)
        self.declare_static(static)

    def declare_static(self, static: Iterable[object]) -> None:
        """Take these objects to be constant."""
        for value in static:
            self._declared.add(id(value))
            self._static.add(id(value))
            self.capture(value, value)

    def is_static(self, value: object) -> bool:
        """Tell whether the user has declared that an object, or all that led to it, is constant."""
        return id(value) in self._static

    def is_captured(self, value: object) -> bool:
        """Tell whether a value is from outside the call. Classes and modules always are."""
        return id(value) in self.captured or issubclass(type(value), (type, ModuleType))

    def capture(self, value: _Value, owner: object = None) -> _Value:
        """Note that a value, found in `owner`, is from outside the call. Return the value."""
        if value is MISSING or is_immutable(value):
            return value
        is_new, in_static = id(value) not in self.captured, self.is_static(owner)
        self.captured[id(value)] = value
        if is_new and in_static:
            self._static.add(id(value))
        elif not in_static and self.is_static(value) and id(value) not in self._declared:
            self._static.discard(id(value))  # it can also be reached without a static object
            self.escaped.discard(id(value))
        if is_new:
            self._capture_parts(value)
        return value

    def _capture_parts(self, value: object) -> None:
        if type(value) is MethodType:
            self.capture(value.__func__, value)
            self.capture(value.__self__, value)
        elif type(value) is BuiltinMethodType:
            self.capture(value.__self__, value)
        elif type(value) is FunctionType:
            self.functions.setdefault(value.__code__, []).append(value)
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                self.cells.setdefault((name, id(cell_contents(cell))), []).append((cell, value))

    def mark_unguardable(
        self, what: str, value: object = None, fix: str = FIX_DECLARE_STATIC
    ) -> None:
        """Note something that no guard can check. The call goes on, but will not be replayed."""
        if not (self.unguardable or self.is_static(value) or self.is_in_static_code()):
            self.unguardable = self._describe_problem(what, value, fix)

    def check_not_changed_by_schedule(self, owner: object) -> None:
        """A read of what a schedule has just changed is unguardable: replay has the old value."""
        if id(owner) in self.guards.changed_by_schedule:
            self.mark_unguardable(
                "a learning rate or a count after its schedule has stepped", fix=FIX_READ_LR_OUTSIDE
            )

    def _describe_problem(self, what: str, value: object, fix: str) -> Unguardable:
        name = None if callable(value) else self._names.get(id(value))
        return Unguardable(what if name is None else f"{what} ({name})", fix, self.current_line())

    def guard(
        self, accessor: Accessor, owner: object, key: object, name: str, holder: object = None
    ) -> Any:
        """Guard and return accessor(owner, key).

        If `owner` is a `__dict__`, `holder` is the object that it belongs to.
        """
        holder = owner if holder is None else holder
        value, source = accessor(owner, key), (id(owner), accessor, key)
        self.guards.reads_after_schedule = bool(self.guards.changed_by_schedule)
        if self.is_static(holder):
            return self.capture(value, holder)
        if (earlier := self.guards.get(source)) is None:
            is_argument = accessor is getattr and id(owner) in self.arguments
            if is_argument and type(owner).__weakrefoffset__:
                owner = weakref.proxy(owner)
            self.guards.add(source, Guard(accessor, owner, key, value, name, self.current_line()))
            self._names.setdefault(id(value), name)
        elif value is not earlier.value and type(value) is not MethodType:
            return value  # the call has put it there, so it is not captured
        return self.capture(value)

    def guard_key(self, mapping: dict[_Key, Any], key: _Key, holder: object = None) -> Any:
        """Guard and return one item of a dict, or else guard its absence and return MISSING."""
        name, is_present = describe_key(key), dict.__contains__(mapping, key)
        if not is_present or type(mapping) is not dict:  # a subclass may make up a missing item
            self.guard(dict.__contains__, mapping, key, name, holder)
        accessor = operator.getitem if type(mapping) is dict else dict.get
        return self.guard(accessor, mapping, key, name, holder) if is_present else MISSING

    def guard_class_attribute(self, kind: type, name: str, holder: object = None) -> object:
        """Guard and return what a class has or inherits under a name."""
        for base in kind.__mro__:
            if is_trusted_class(base):
                value = vars(base).get(name, MISSING)
            else:
                namespace = mapping_behind(vars(base))
                value = self.guard_key(namespace, name, base if holder is None else holder)
            if value is not MISSING:
                return value
        return MISSING

    def guard_array(self, values: Any, key: Any = ...) -> list[object]:
        """Guard an array, a DataFrame or values[key], and return any Python objects in that."""
        if self.is_static(values):
            return []
        is_frame = is_dataframe(type(values))
        part = values if is_frame else np.asanyarray(np.asanyarray(values)[key])
        size = math.prod(getattr(part, "shape", None) or [len(part) if is_frame else 1])
        if size > self._array_limit:
            is_largest = self.large_array is None or size > self.large_array[0]
            if is_largest and not self.is_in_static_code():
                amount = f"{size:,} values, over the limit of {MAX_ARRAY_SIZE:,}"
                what = f"{amount}, of {describe(values)}"
                self.large_array = size, self._describe_problem(what, values, FIX_DECLARE_STATIC)
            return []
        index_bytes = key.tobytes() if isinstance(key, np.ndarray) else None  # repr abbreviates
        source = id(values), _array_contents, repr(key), index_bytes
        if self.guards.get(source) is None:
            name, line = self._names.get(id(values), describe(values)), self.current_line()
            contents = _array_contents(values, key)
            self.guards.add(source, Guard(_array_contents, values, key, contents, name, line))
        return part.ravel().tolist() if not is_frame and part.dtype.hasobject else []

    def guard_container(self, container: Collection[object]) -> tuple[object, ...]:
        """Guard which items a container has, and return them."""
        self.check_not_changed_by_schedule(container)
        items = items_of(self.before_append.get(id(container), container))
        if self.is_static(container):
            return items
        name, line = self._names.get(id(container), describe(container)), self.current_line()
        is_unchanged = id(container) not in self.before_append
        if type(container) is list and is_unchanged and all(map(_equals_only_itself, items)):
            self.guards.add_container(container, name, line)
        else:
            guard = Guard(items_of, container, None, items, name, line)
            self.guards.add((id(container), items_of), guard)
        return items


class Guards:
    """The conditions under which one recording may be replayed."""

    def __init__(self) -> None:
        # The captured objects of pygrad's own, which a recording and a replay also need.
        self.tensors: list[Tensor] = []
        self.optimizers: list[FusedOptimizer] = []
        self.optimizer_state: list[Tensor] = []
        self.schedules: list[LRScheduler] = []
        self.changed_by_schedule: set[int] = set()  # the ids of the objects that their steps change
        self.reads_after_schedule = False
        self.reads_gradients = False  # if so, which code runs may depend on whether one is None

        self._scope = this_thread.scope
        self._guards: dict[Source, Guard] = {}
        self._optimizer_sources: set[Source] = set()
        #: Each tensor with its array, its node, whether its `.grad` is None, and its hooks.
        self._tensor_states: list[tuple[Tensor, Array, Node | None, bool, object]] = []

        # `holds` runs before every replay, so it has the guards again, in the quickest forms.
        self._items: list[tuple[dict[object, object], object, object]] = []
        self._absent: list[tuple[dict[object, object], object]] = []
        self._attributes: list[tuple[object, str, object]] = []
        self._others: list[tuple[Accessor, object, object, object]] = []
        self._arrays: list[tuple[object, object, object]] = []
        self._containers: list[object] = []
        self._copies: list[object] = []

    def get(self, source: Source) -> Guard | None:
        """Return the guard of a source, if it has one."""
        return self._guards.get(source)

    def add(self, source: Source, guard: Guard) -> None:
        """Guard a source, unless it has a guard."""
        if self._guards.setdefault(source, guard) is not guard:
            return
        accessor, owner, key, value, _, _ = guard
        if accessor is _items_of_copied:
            self._containers.append(owner)
            self._copies.append(key)
        elif accessor is _array_contents:
            self._arrays.append((owner, key, value))
        elif accessor is operator.getitem:
            self._items.append((owner, key, value))
        elif accessor is dict.__contains__ and type(owner) is dict and not value:
            self._absent.append((owner, key))
        elif accessor is getattr and type(value) is not MethodType:
            self._attributes.append((owner, key, value))
        else:
            self._others.append((accessor, owner, key, value))

    def add_container(
        self, container: list[_Value] | dict[_Key, _Value], name: str, line: Line | None = None
    ) -> None:
        """Guard a container by == with a copy.

        One C call checks all such containers, but it cannot tell 1 from 1.0.
        """
        items = items_of(container)
        guard = Guard(_items_of_copied, container, container.copy(), items, name, line)
        self.add((id(container),), guard)
        for key, item in container.items() if isinstance(container, dict) else enumerate(container):
            # == on tensors of one element compares their values, so guard the identity too.
            if isinstance(item, Tensor) and item.size == 1:
                guard = Guard(operator.getitem, container, key, item, name)
                self.add((id(container), operator.getitem, key), guard)

    def add_tensor(self, x: Tensor) -> None:
        """Guard all about a tensor but its values."""
        hooks = dict(x._node.hooks) if x._node is not None and x._node.hooks else None
        self.tensors.append(x)
        self._tensor_states.append((x, x._array, x._node, x._grad is None, hooks))

    def add_optimizer(self, optimizer: FusedOptimizer) -> None:
        """Guard which tensors hold an optimizer's state. Its settings are copied in each time."""
        optimizer._sync_settings()
        self.optimizers.append(optimizer)
        name, attributes = f"the state of {type(optimizer).__name__}", vars(optimizer)
        start = len(self._guards)
        for key in ("state", "_state_names_by_group"):
            guard = Guard(operator.getitem, attributes, key, attributes[key], name)
            self.add((id(optimizer), key, name), guard)
        self.add_container(optimizer.state, name)
        for state in optimizer.state.values():
            self.add_container(state, name)
            self.optimizer_state += [x for x in state.values() if isinstance(x, Tensor)]
        self._optimizer_sources.update(list(self._guards)[start:])

    def holds(self) -> bool:
        """Tell whether every guard passes."""
        if this_thread.scope is not self._scope and this_thread.scope != self._scope:
            return False
        for optimizer in self.optimizers:
            optimizer._sync_settings()
        for x, array, node, grad_is_none, hooks in self._tensor_states:
            if (
                x._array is not array
                or x._node is not node
                or (x._grad is None) is not grad_is_none
            ):
                return False
            if node is not None and node.hooks is not hooks and (node.hooks or None) != hooks:
                return False
        return self._values_hold()

    def _values_hold(self) -> bool:
        try:
            for container, key, value in self._items:
                if container[key] is not value and not same(container[key], value):
                    return False
            for container, key in self._absent:
                if key in container:
                    return False
            for owner, name, value in self._attributes:
                if getattr(owner, name) is not value and not same(getattr(owner, name), value):
                    return False
            for values, key, contents in self._arrays:
                if _array_contents(values, key) != contents:
                    return False
            for accessor, owner, key, value in self._others:
                if not same(accessor(owner, key), value):
                    return False
            return self._containers == self._copies
        except Exception:  # a source has gone, or == met two different tensors or arrays
            return False

    def refreshed(self) -> "Guards":
        """Return a copy that expects the gradients and the optimizers' state as they are now.

        A first step creates those. If the copy holds, the same code would run and read the same.
        """
        copy = Guards()
        copy._scope, copy.reads_gradients = self._scope, self.reads_gradients
        copy.tensors, copy.schedules = self.tensors, self.schedules
        copy.changed_by_schedule = self.changed_by_schedule
        copy.reads_after_schedule = self.reads_after_schedule
        for source, guard in self._guards.items():
            if source not in self._optimizer_sources:
                copy.add(source, guard)
        for x, array, node, grad_is_none, hooks in self._tensor_states:
            if not self.reads_gradients:
                grad_is_none = x._grad is None
            copy._tensor_states.append((x, array, node, grad_is_none, hooks))
        for optimizer in self.optimizers:
            copy.add_optimizer(optimizer)
        return copy

    def changes(self) -> dict[Source, Change]:
        """Return what differs now, apart from what a replay can change too."""
        changes = {}
        for source, guard in self._guards.items():
            if not same(now := guard.current_value(), guard.value):
                changes[source] = Change(guard.name, guard.line, guard.value, now)
        for x, array, node, _, _ in self._tensor_states:
            if x._array is not array or (x._node is not node and not x.is_leaf):
                name = f"the memory or graph of a tensor of shape {x.shape}"
                changes[id(x), Tensor] = Change(name)
        return changes

    def failures(self) -> Iterator[Change]:
        """Yield all that keeps the guards from holding."""
        yield from self.changes().values()
        for x, _, node, grad_is_none, hooks in self._tensor_states:
            if x._node is not node:
                yield Change(f"whether a tensor of shape {x.shape} needs a gradient")
            elif (x._grad is None) is not grad_is_none:
                yield Change(f"whether the .grad of a tensor of shape {x.shape} is None")
            elif node is not None and (node.hooks or None) != hooks:
                yield Change(f"the hooks of a tensor of shape {x.shape}")
        if this_thread.scope != self._scope:
            yield Change("the Model that is running")

    def check_after(self, step: str, line: Line) -> None:
        """Raise if a step in Python has changed a guarded value, in the middle of a replay."""
        if self._values_hold():
            return
        for (owner_id, *_), change in self.changes().items():
            if owner_id not in self.changed_by_schedule:
                problem = f"{step} changes {change.name}, which the rest of the function reads"
                raise jit_error(problem, "Change it outside the function.", line)


def same(a: Any, b: Any) -> bool:
    """Tell whether two values are one object, or are of one type, equal, and can never change."""
    if a is b or (kind := type(a)) is not type(b):
        return a is b
    if kind in _EQUAL_MEANS_SAME:
        return a == b  # type: ignore[no-any-return]
    if kind is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    if kind is Size:
        return a() == b()  # type: ignore[no-any-return]
    # Unlike ==, repr tells 0.0 from -0.0, and finds NaN equal to itself.
    return isinstance(a, IMMUTABLE) and not hasattr(a, "__dict__") and repr(a) == repr(b)


def _equals_only_itself(item: object) -> bool:
    return isinstance(item, Tensor) or type(item).__eq__ is object.__eq__


# Accessors.


def items_of(container: Iterable[object], _: object = None) -> tuple[object, ...]:
    """Return a container's items in order: for a dict, its keys and then its values."""
    return (*container, *dict.values(container)) if isinstance(container, dict) else (*container,)


def _items_of_copied(container: Iterable[object], copy: object) -> tuple[object, ...]:
    """Marks a guard that `holds` checks by comparing the container with the copy."""
    return items_of(container)


def keys_of(mapping: dict[object, object], _: None) -> tuple[object, ...]:
    """Return a dict's keys, in order."""
    return (*mapping,)


def cell_contents(cell: CellType, _: object = None) -> object:
    """Return the value of a closure's variable, or MISSING if it has none yet."""
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _array_contents(values: Any, key: Any) -> tuple[object, bytes | int]:
    if type(values) is not np.ndarray and is_dataframe(type(values)):
        metadata, data = None, pickle.dumps(values)
    else:
        part = np.asanyarray(np.asanyarray(values)[key])
        metadata, data = (part.shape, part.dtype), part.tobytes()
    return metadata, data if len(data) <= 8 * MAX_ARRAY_SIZE else zlib.crc32(data)


# Names for messages.


def describe(value: object) -> str:
    """Return what a message calls an object."""
    name = getattr(value, "__qualname__", None) if callable(value) else None
    if isinstance(name, str):
        module = getattr(value, "__module__", None)
        return f"{module}.{name}" if module and module != "builtins" else name
    kind = type(value)
    name = kind.__name__ if kind.__module__ in ("builtins", "__main__") else describe(kind)
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name}"


def describe_key(key: object) -> str:
    """Return what a message calls an item or an attribute."""
    if isinstance(key, str):
        return repr(key)
    return f"item {key}" if is_immutable(key) else "an item"
