"""The conditions under which a recording may be replayed, and noticing when one fails."""

import operator
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, MethodType, MethodWrapperType
from typing import Any, NamedTuple

from ..kernels.dispatch import this_thread
from ..optim.fused import FusedOptimizer
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from .errors import Line, jit_error
from .trees import PLAIN

MISSING: Any = object()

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
