"""Collation: making one batch from a list of samples."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from ...functions import stack
from ...kernels.dtypes import FLOAT64
from ...tensor import Tensor, as_tensor

_TEXT = str | bytes


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, keeping the structure that each one has.

    Tensors, arrays and numbers give a tensor. As in PyTorch, Python floats give float64. Strings
    stay as they are. Dicts, named tuples and lists are collated part by part. Tuples give lists.

    Args:
        batch: One or more samples with the same structure and shapes.

    Raises:
        TypeError: If a sample holds anything else.
        ValueError: If their lengths or shapes differ.

    Example:
        >>> pg.utils.data.default_collate([{"id": 7, "word": "a"}, {"id": 8, "word": "b"}])
        {'id': Tensor([7, 8]), 'word': ['a', 'b']}
    """
    if not len(batch):
        raise ValueError("a batch needs at least one sample")
    first = batch[0]
    if isinstance(first, _TEXT):
        return batch
    if isinstance(first, int | float):
        return Tensor(list(batch), dtype=FLOAT64 if isinstance(first, float) else None)
    if isinstance(first, Tensor):
        try:
            return stack(batch)
        except ValueError:
            _check_alike("shapes", {as_tensor(x).shape for x in batch})
            raise
    if hasattr(first, "__array__"):
        arrays = list(map(np.asarray, batch))
        _check_alike("shapes", {x.shape for x in arrays})
        return Tensor(np.array(arrays))
    if isinstance(first, Mapping):
        return _rebuilt(first, lambda key: default_collate([x[key] for x in batch]))
    if isinstance(first, Sequence):
        _check_alike("lengths", set(map(len, batch)))
        columns = list(zip(*batch))
        return _rebuilt(first, lambda i: default_collate(columns[i]))
    raise TypeError(
        "a sample may hold tensors, arrays, numbers, strings, and dicts, tuples and lists of them, "
        f"but not a {type(first).__name__}; convert it in the dataset, or pass collate_fn="
    )


def default_convert(sample: Any) -> Any:
    """Return one sample with its NumPy arrays and scalars as tensors."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind in "biuf":
        return as_tensor(sample)
    if isinstance(sample, Mapping | Sequence) and not isinstance(sample, _TEXT):
        return _rebuilt(sample, lambda key: default_convert(sample[key]))
    return sample


def _rebuilt(like: Any, part: Callable[[Any], object]) -> object:
    """Return a container like this one, with part(key) for each key or position."""
    if isinstance(like, Mapping):
        rebuilt = copy.copy(like) if isinstance(like, MutableMapping) else {}
        rebuilt.update({key: part(key) for key in like})
        return rebuilt
    parts = list(map(part, range(len(like))))
    return type(like)(*parts) if hasattr(like, "_fields") else parts


def _check_alike(what: str, found: set[Any]) -> None:
    if len(found) > 1:
        raise ValueError(
            f"the samples of a batch must have equal {what}, but have {sorted(found)}; pad them in "
            "the dataset, or pass collate_fn="
        )
