"""Finding the parameters and modules inside an attribute's value."""

import dataclasses
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Collection, Iterable, Mapping, MappingView
from types import MappingProxyType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from ..graph import LEAF
from ..tensor import Tensor

#: The types that hold nothing, and that nearly all attributes and items have.
SCALARS = frozenset({type(None), bool, int, float, str, bytes})
#: A container of at least this many items, none of them a member, is not searched again.
LARGE = 256
MAX_REMEMBERED = 4096

_ORDERED = (list, tuple, dict, deque, MappingProxyType, UserList, UserDict, ChainMap)
_plain_lengths: dict[int, int] = {}  # of those large containers, by their ids


class Member:
    """What a search looks for: the base of Parameter and of Module."""

    __slots__ = ()


#: A name, the member or the leaf that needs a gradient, and the type of any container around it
#: whose items have no lasting names.
Found: TypeAlias = tuple[str, Any, type | None]


def forget_plain_containers() -> None:
    """Search the large containers again, although their lengths have not changed."""
    _plain_lengths.clear()


def search(name: str, value: Any, is_new: bool = False) -> list[Found]:
    """Return all that a value is or holds, in order."""
    items = value if type(value) is tuple and len(value) < LARGE else (value,)
    for item in items:  # a layer's settings, or the state that it keeps from call to call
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
    if is_new:  # it may have the id of a container that has gone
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
    # One that is all None is waiting to be filled.
    if count >= LARGE and len(found) == before and kinds != {type(None)}:
        if len(_plain_lengths) >= MAX_REMEMBERED:
            forget_plain_containers()
        _plain_lengths[key] = len(container)
        return 0
    return count


def _contents(value: Any) -> tuple[Any, bool] | None:
    """Return a container's items, and whether they have names that last from run to run."""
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
