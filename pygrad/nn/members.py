"""Finding the parameters and modules inside an attribute's value."""

import dataclasses
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Collection, Iterable, Mapping, MappingView
from types import MappingProxyType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from ..graph import LEAF
from ..tensor import Tensor

#: Types that cannot contain a member. Nearly all attributes and items have one of them.
SCALARS = frozenset({type(None), bool, int, float, str, bytes})
#: A container of at least this many items, none of them a member, is not searched again.
LARGE = 256
MAX_REMEMBERED = 4096

_ORDERED = (list, tuple, dict, deque, MappingProxyType, UserList, UserDict, ChainMap)
_plain_lengths: dict[int, int] = {}  # id -> length, for each large container with no members


class Member:
    """The base of Parameter and of Module, which are what `search` looks for."""

    __slots__ = ()


#: (name, value, holder). The value is a member, or a leaf tensor that requires a gradient. The
#: holder is the type of an enclosing container with no stable item names, such as a set, or None.
Found: TypeAlias = tuple[str, Any, type | None]


def forget_plain_containers() -> None:
    """Make the next search look inside large containers, even if their lengths are unchanged."""
    _plain_lengths.clear()


def search(name: str, value: Any, is_new: bool = False) -> list[Found]:
    """Return the members and the leaves that require a gradient in a value, in order."""
    items = value if type(value) is tuple and len(value) < LARGE else (value,)
    for item in items:  # a fast path for plain settings and stored state, which hold no members
        if not (type(item) in SCALARS or (type(item) is Tensor and not _is_tracked_leaf(item))):
            break
    else:
        return []
    found: list[Found] = []
    _visit(name, value, None, (), found, is_new)
    return found


def _is_tracked_leaf(x: Tensor) -> bool:
    return x._node is not None and x._node.op is LEAF


def _visit(
    name: str,
    value: Any,
    holder: type | None,
    inside: tuple[int, ...],
    found: list[Found],
    is_new: bool,
) -> int:
    """Add to `found`, and return the number of items that were looked at."""
    if isinstance(value, Member):
        found.append((name, value, holder))
        return 0
    if isinstance(value, Tensor):
        if _is_tracked_leaf(value):
            found.append((name, value, holder))
        return 0
    key = id(value)
    if key in inside or (contents := _contents(value)) is None:
        return 0
    container, has_names = contents
    if is_new:  # it may reuse the id of a container that was freed
        _plain_lengths.pop(key, None)
    elif _plain_lengths.get(key) == len(container):
        return 0
    is_mapping = not isinstance(container, (list, tuple)) and isinstance(container, Mapping)
    items = container.values() if is_mapping else container
    kinds, count, before = set(map(type, items)), len(container), len(found)
    if not kinds <= SCALARS:
        holder = holder or (None if has_names else type(value))
        labels: Iterable[Any] = container if is_mapping else range(count)
        for label, item in zip(labels, items):
            if type(item) not in SCALARS:
                count += _visit(f"{name}.{label}", item, holder, (*inside, key), found, is_new)
    # Remember a large container with no members, unless it is all None and so may be filled later.
    if count >= LARGE and len(found) == before and kinds != {type(None)}:
        if len(_plain_lengths) >= MAX_REMEMBERED:
            forget_plain_containers()
        _plain_lengths[key] = len(container)
        return 0
    return count


def _contents(value: Any) -> tuple[Any, bool] | None:
    """Return a container's items, and whether they have names that are the same in every run."""
    if isinstance(value, _ORDERED):
        return value, True
    if isinstance(value, np.ndarray):
        return (value.ravel(), True) if value.dtype == object else None
    if isinstance(value, set | frozenset | MappingView):
        return value, False
    if isinstance(value, SimpleNamespace):
        return vars(value), True
    if dataclasses.is_dataclass(type(value)):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}, True
    if isinstance(value, Collection) and hasattr(value, "__dict__"):  # its items may load lazily
        return vars(value), False
    return None
