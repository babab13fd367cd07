"""A snapshot of the Python state that a function can reach, and noticing when it has changed."""

import math
import zlib
from collections.abc import Container
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from ..kernels.dispatch import this_thread
from .search import Reach
from .trees import PLAIN

_MISSING = object()

SMALL_ARRAY_BYTES = 1 << 16


class Change(NamedTuple):
    """What happened to one place."""

    owner: Any
    before: Any = None
    after: Any = None
    only_grew: bool = False


#: A place is its owner's id and its name.
Changes = dict[tuple[int, str], Change]


class Watch:
    """`holds` runs before every replay, so it compares whole containers in one C call."""

    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self._scope = this_thread.scope
        self._optimizers = reach.optimizers
        for optimizer in self._optimizers:
            optimizer._refresh()
        self._containers = reach.containers
        self._copies = [container.copy() for container in reach.containers]
        self._large = False
        self._contents = self._array_contents()
        self._lengths = list(map(len, reach.instance_dicts))
        self._states = [
            (x, x._array, x._node, x._grad is None, dict((x._node and x._node.hooks) or {}) or None)
            for x in reach.tensors
        ]
        # Each slot is its owner, its key, its value now, and its name.
        self._items = [(owner, key, owner[key], name) for owner, key, name in reach.items]
        self._attributes = [(o, key, getattr(o, key), name) for o, key, name in reach.attributes]

    def _array_contents(self) -> list[Any]:
        return [_content(array, self._large) for array in self.reach.arrays]

    def include_large_arrays(self) -> None:
        """Watch their contents too. That is slow, so it is for a function that reads arrays."""
        self._large = True
        self._contents = self._array_contents()

    def ignore(self, ids: Container[int]) -> None:
        """Stop watching the containers with these ids."""
        kept = [pair for pair in zip(self._containers, self._copies) if id(pair[0]) not in ids]
        self._containers, self._copies = [c for c, _ in kept], [c for _, c in kept]
        self._items = [slot for slot in self._items if slot[3] or id(slot[0]) not in ids]

    def holds(self) -> bool:
        """Tell whether all is as it was. Optimizers' settings may differ: they are copied in."""
        if this_thread.scope is not self._scope and this_thread.scope != self._scope:
            return False
        for optimizer in self._optimizers:
            optimizer._refresh()
        for x, array, node, no_grad, hooks in self._states:
            if x._array is not array or x._node is not node or (x._grad is None) is not no_grad:
                return False
            if node is not None and node.hooks is not hooks and (node.hooks or None) != hooks:
                return False
        if self._contents and self._array_contents() != self._contents:
            return False
        if self._lengths and list(map(len, self.reach.instance_dicts)) != self._lengths:
            return False
        try:
            for owner, key, value, _ in self._items:
                if owner[key] is not value and not same(owner[key], value):
                    return False
            for owner, key, value, _ in self._attributes:
                if getattr(owner, key) is not value and not same(getattr(owner, key), value):
                    return False
            return self._containers == self._copies
        except (LookupError, AttributeError, ValueError, TypeError):
            return False  # a slot has gone, or == met two different tensors or arrays

    def changes(self) -> Changes:
        """Return what differs now, apart from gradients."""
        found: Changes = {}
        slots = [(getitem, *x) for x in self._items] + [(getattr, *x) for x in self._attributes]
        for fetch, owner, key, value, name in slots:
            if name and not same(now := _fetched(fetch, owner, key), value):
                found[id(owner), repr(name)] = Change(owner, value, now)
        for container, before in zip(self._containers, self._copies):
            if isinstance(container, set):
                if container != before:
                    found[id(container), "a set"] = Change(container, only_grew=container > before)
                continue
            keyed = isinstance(container, dict)
            old, new = (x if keyed else dict(enumerate(x)) for x in (before, container))
            for key in old.keys() | new.keys() if keyed else old:
                if not same(was := old.get(key, _MISSING), now := new.get(key, _MISSING)):
                    name = (
                        repr(key)
                        if isinstance(key, str)
                        else f"item {key if isinstance(key, int) else id(key)}"
                    )
                    found[id(container), name] = Change(container, was, now)
            if not keyed and len(new) != len(old):
                found[id(container), "a list"] = Change(container, only_grew=len(new) > len(old))
        for array, content in zip(self.reach.arrays, self._contents):
            if _content(array, self._large) != content:
                found[id(array), "a NumPy array"] = Change(array)
        for x, array, node, _, _ in self._states:
            if x._array is not array or (x._node is not node and not x.is_leaf):
                found[id(x), "the graph of a tensor from outside"] = Change(x)
        return found


def _fetched(fetch: Any, owner: Any, key: Any) -> Any:
    try:
        return fetch(owner, key)
    except (LookupError, AttributeError, ValueError):
        return _MISSING


def same(a: Any, b: Any) -> bool:
    """Tell whether two values are one object, or equal and plain."""
    return a is b or (type(a) is type(b) and isinstance(a, PLAIN) and repr(a) == repr(b))


def _content(array: Any, large_too: bool) -> tuple[Any, ...]:
    if not large_too and math.prod(np.shape(array)) * 8 > SMALL_ARRAY_BYTES:
        return tuple(np.shape(array))
    values = np.asarray(array)
    data = values.tobytes()
    return values.shape, values.dtype, data if len(data) <= SMALL_ARRAY_BYTES else zlib.crc32(data)
