"""One epoch of data, a batch at a time."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..kernels import random
from ..kernels.dispatch import download


def batches(
    *arrays: Any, batch_size: int = 32, shuffle: bool = True, drop_last: bool = False
) -> Iterator[Any]:
    """Yield the same rows of each array, `batch_size` at a time, until all have been seen once.

    Args:
        *arrays: Arrays, lists or tensors with equally many rows.
        batch_size: The rows in a batch. The last may have fewer.
        shuffle: Whether to take the rows in a random order. Each call draws a new one, from the
            generator that `pg.manual_seed` seeds.
        drop_last: Whether to leave out a last batch that has fewer rows.

    Yields:
        A tuple with a batch of each array, or for one array, just its batch. A Tensor gives
        Tensors, and anything else NumPy arrays.

    Example:
        >>> for x, y in pg.datasets.batches([1, 2, 3], [4, 5, 6], batch_size=2, shuffle=False):
        ...     print(x, y)
        [1 2] [4 5]
        [3] [6]
    """
    data = [x if hasattr(x, "requires_grad") else np.asarray(x) for x in arrays]
    if not data or any(x.ndim == 0 for x in data):
        raise TypeError("batches takes arrays of rows, then keywords: batches(x, y, batch_size=32)")
    if len(set(lengths := [len(x) for x in data])) > 1:
        raise ValueError(f"the arrays must have equally many rows, but they have {lengths}")
    if operator.index(batch_size) < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}")
    rows = lengths[0]
    order = download(random.permutation(rows)) if shuffle else np.arange(rows)
    starts = range(0, rows - batch_size + 1 if drop_last else rows, batch_size)
    picks = (order[start : start + batch_size] for start in starts)
    return (tuple(x[pick] for x in data) if len(data) > 1 else data[0][pick] for pick in picks)
