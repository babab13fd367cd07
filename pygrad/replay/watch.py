"""A snapshot of the Python state that a function can reach, and noticing when it has changed."""

from collections.abc import Container
from operator import getitem, is_
from typing import Any

import numpy as np

from .search import Reach
from .trees import PLAIN

_MISSING = object()

#: For each changed place, its owner. A place is the owner's id and a name, or "" for its items.
Changes = dict[tuple[int, str], Any]


class Watch:
    """`holds` runs before every replay, so it leaves as much of its looping to C as it can."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self._optimizers = reach.optimizers
        for optimizer in self._optimizers:
            optimizer._refresh()
        self._containers = reach.containers
        self._copies = [container.copy() for container in reach.containers]
        self._contents = list(map(_content, reach.arrays))
        self._states = [
            (x, x._array, x._node, x._grad is None, dict((x._node and x._node.hooks) or {}) or None)
            for x in reach.tensors
        ]
        self._items, self._attributes = reach.items, reach.attributes
        self._read_slots()

    def _read_slots(self) -> None:
        self._mappings, self._keys = ([slot[i] for slot in self._items] for i in (0, 1))
        self._owners, self._names = ([slot[i] for slot in self._attributes] for i in (0, 1))
        self._values = self._slot_values()

    def _slot_values(self) -> list[Any]:
        return [*map(getitem, self._mappings, self._keys), *map(getattr, self._owners, self._names)]

    def ignore(self, ids: Container[int]) -> None:
        """Stop watching the containers with these ids. All else must still be as it was."""
        kept = [pair for pair in zip(self._containers, self._copies) if id(pair[0]) not in ids]
        self._containers, self._copies = [c for c, _ in kept], [c for _, c in kept]
        self._items = [slot for slot in self._items if slot[2] or id(slot[0]) not in ids]
        self._read_slots()

    def holds(self) -> bool:
        """Tell whether all is as it was. Optimizers' settings may differ: they are copied in."""
        for optimizer in self._optimizers:
            optimizer._refresh()
        for x, array, node, no_grad, hooks in self._states:
            if x._array is not array or x._node is not node or (x._grad is None) is not no_grad:
                return False
            if node is not None and node.hooks is not hooks and (node.hooks or None) != hooks:
                return False
        if self._contents and list(map(_content, self.reach.arrays)) != self._contents:
            return False
        try:
            values = self._slot_values()
            same = all(map(is_, values, self._values)) or all(map(_same, values, self._values))
            return same and self._containers == self._copies
        except (LookupError, AttributeError, ValueError, TypeError):
            return False  # a slot has gone, or == met two different tensors or arrays

    def changes(self) -> Changes:
        """Return what differs now, apart from gradients."""
        found: Changes = {}
        slots = [(getitem, *slot) for slot in self._items] + [
            (getattr, *slot) for slot in self._attributes
        ]
        for (fetch, owner, key, name), value in zip(slots, self._values):
            if name and not _same(_fetched(fetch, owner, key), value):
                found[id(owner), name] = owner
        for container, before in zip(self._containers, self._copies):
            if isinstance(container, dict):
                named = id(container) in self.reach.attribute_dicts
                for key in {*container, *before}:
                    if not _same(container.get(key, _MISSING), before.get(key, _MISSING)):
                        found[id(container), key if named else ""] = container
            elif len(container) != len(before) or not all(map(is_, container, before)):
                found[id(container), ""] = container
        for array, content in zip(self.reach.arrays, self._contents):
            if _content(array) != content:
                found[id(array), "a NumPy array"] = array
        for x, array, node, _, _ in self._states:
            if x._array is not array or (x._node is not node and not x.is_leaf):
                found[id(x), "the graph of a tensor from outside"] = x
        return found


def _fetched(fetch: Any, owner: Any, key: Any) -> Any:
    try:
        return fetch(owner, key)
    except (LookupError, AttributeError, ValueError):
        return _MISSING


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, PLAIN) and repr(a) == repr(b))


def _content(array: Any) -> tuple[Any, ...]:
    values = np.asarray(array)
    return values.shape, values.dtype, values.tobytes()
