"""Turning a transform's arguments into tensors. They are *trees*: nested tuples, lists, dicts."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..jit import trees
from ..tensor import Tensor


def shape_of_numbers(value: object) -> tuple[int, ...] | None:
    """Return the shape of a number, or of nested lists of numbers that make one array."""
    if type(value) not in (list, tuple):
        return () if isinstance(value, Real | np.bool) else None
    assert isinstance(value, list | tuple)
    shape, *others = set(map(shape_of_numbers, value)) or {()}
    return None if others or shape is None else (len(value), *shape)


def map_arrays(function: Callable[[Any], object], tree: Any) -> Any:
    """Return a tree with function(x) for each leaf but None. A list of numbers is one leaf."""
    if tree is None or not trees.is_container(tree) or shape_of_numbers(tree) is not None:
        return None if tree is None else function(tree)
    return trees.with_items(tree, [map_arrays(function, x) for x in trees.items_of(tree)])


def to_tensor(x: Any, dtype: DTypeLike | None = None) -> Tensor:
    """Return a leaf as a tensor, in NumPy's dtype for it unless one is given."""
    if isinstance(x, Tensor):
        return x
    if isinstance(x, str) or not (hasattr(x, "__array__") or isinstance(x, Real | Sequence)):
        raise TypeError(
            "a transform takes arrays, tensors and numbers, in tuples, lists and dicts, and not a "
            f"{type(x).__name__}; for a module's parameters, see pg.func.functional_call"
        )
    return Tensor(np.asarray(x), dtype=dtype)


def has_tensors(tree: object) -> bool:
    """Tell whether a tree has a tensor in it."""
    if trees.is_container(tree):
        return any(map(has_tensors, trees.items_of(tree)))
    return isinstance(tree, Tensor)
