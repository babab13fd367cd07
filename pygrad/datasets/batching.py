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

    Several arrays give tuples. A Tensor gives Tensors, and anything else NumPy arrays. Each call
    shuffles anew, from the generator that `pg.manual_seed` seeds.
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
