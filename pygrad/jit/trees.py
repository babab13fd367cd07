"""Taking apart the tuples, lists and dicts that go into and come out of a jitted function."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..devices import device
from ..kernels.array import Array
from ..kernels.layout import Size
from ..ops import provenance
from ..tensor import Tensor

#: Scalars that cannot change, and so are compared by value.
IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)
_NUMPY_IMMUTABLE = (np.number, np.bool, np.character, np.datetime64, np.dtype)
_IMMUTABLE_TYPES = frozenset({*IMMUTABLE, type(...), Size, device})


def is_immutable(value: object) -> bool:
    """Tell whether a value is IMMUTABLE, and not of a subclass that could have attributes."""
    return type(value) in _IMMUTABLE_TYPES or issubclass(type(value), _NUMPY_IMMUTABLE)


def is_constant(value: object) -> bool:
    """Tell whether a value is IMMUTABLE, or is a slice or a tuple of such."""
    if type(value) is slice:
        return is_constant((value.start, value.stop, value.step))
    return all(map(is_constant, value)) if type(value) is tuple else is_immutable(value)


def is_array(value: object) -> bool:
    """Tell whether an argument is data that the function gets as a tensor."""
    return hasattr(type(value), "__array__") and not isinstance(value, (Tensor, *IMMUTABLE))


def rebuild(value: Any, leaf: Callable[[Any], object]) -> Any:
    """Return the same structure with leaf(item) for each item that is not a container."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([rebuild(item, leaf) for item in value])
    if kind is dict or kind is OrderedDict:
        return kind([(key, rebuild(item, leaf)) for key, item in value.items()])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([rebuild(item, leaf) for item in value])
    return leaf(value)


def is_container(value: object) -> bool:
    """Tell whether `rebuild` looks inside a value."""
    is_named = isinstance(value, tuple) and hasattr(value, "_make")
    return is_named or type(value) in (tuple, list, dict, OrderedDict)


def items_of(container: Any) -> list[Any]:
    """Return a container's items, or a dict's values."""
    return list(container.values() if isinstance(container, dict) else container)


def with_items(container: Any, items: Iterable[object]) -> Any:
    """Return a container like this one, with other items."""
    if isinstance(container, dict):
        return type(container)(zip(container, items))
    return getattr(container, "_make", type(container))(items)


def in_order_of(like: Any, value: Any) -> Any:
    """Return a value with the items of its dicts in the order that they have in `like`."""
    if isinstance(value, dict) and isinstance(like, dict) and value.keys() == like.keys():
        return type(value)({key: in_order_of(like[key], value[key]) for key in like})
    if isinstance(value, tuple | list) and type(like) is type(value) and len(like) == len(value):
        return getattr(value, "_make", type(value))(map(in_order_of, like, value))
    return value


def signature(value: Any, leaf: Callable[[Any], object]) -> object:
    """Return a key that is equal for equal structures, immutable values and leaf(other item)."""
    kind = type(value)
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(value, "_make")):
        return kind, *[signature(item, leaf) for item in value]
    if kind is dict or kind is OrderedDict:
        return kind, *[(key, signature(item, leaf)) for key, item in value.items()]
    if kind is Size:
        return kind, value()
    if isinstance(value, IMMUTABLE) or kind is slice:
        return kind, value if kind in (int, str, bool) else repr(value)
    return leaf(value)


class Placeholder:
    """Stands for a tensor in the template of a result."""

    def __init__(self, index: int) -> None:
        self.index = index


def take_tensors(value: object) -> tuple[object, list[Tensor]]:
    """Return a template with a Placeholder for each tensor, and the tensors."""
    tensors: list[Tensor] = []

    def replaced(x: object) -> object:
        if not isinstance(x, Tensor):
            return x
        tensors.append(x)
        return Placeholder(len(tensors) - 1)

    return rebuild(value, replaced), tensors


def put_tensors(template: object, tensors: Sequence[object]) -> Any:
    """Undo `take_tensors`."""
    return rebuild(template, lambda x: tensors[x.index] if type(x) is Placeholder else x)


#: The activation that made a probability, and the softmax's axis or None.
Provenance = tuple[str, int | None]


def provenance_of(x: Tensor) -> tuple[Provenance | None, Array | None]:
    """Return a tensor's provenance and logits, so that they can cross into or out of jit."""
    if (kind := provenance.activation_of(x)) is None:
        return None, None
    axis = x._provenance.axis if x._base is None and x._provenance else None
    logits = provenance.logits_of(x) if axis is None else provenance.raw_logits(x, axis % x.ndim)
    return (kind, axis), None if logits is None else logits._array


def with_provenance(array: Array, source: Provenance | None, logits: Array | None) -> Tensor:
    """Return a tensor outside the graph, with what `provenance_of` returned."""
    x = Tensor._wrap(array)
    if source is None:
        return x
    if not array.layout.is_gapless:  # views find their logits by their offset in a gapless base
        x = x.clone()
    return provenance.record(
        x, source[0], None if logits is None else Tensor._wrap(logits), source[1]
    )
