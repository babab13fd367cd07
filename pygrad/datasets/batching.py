"""Cutting data into batches: shuffled rows, windows of a series, and padded sequences."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..kernels import random
from ..kernels.dispatch import download
from ..kernels.dtypes import NDArray
from .tables import as_numbers, column_names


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
    _check_positive(batch_size=batch_size)
    rows = lengths[0]
    order = download(random.permutation(rows)) if shuffle else np.arange(rows)
    starts = range(0, rows - batch_size + 1 if drop_last else rows, batch_size)
    indices = (order[start : start + batch_size] for start in starts)
    return (tuple(x[i] for x in data) if len(data) > 1 else data[0][i] for i in indices)


def windows(
    series: ArrayLike,
    steps: int,
    horizon: int = 1,
    stride: int = 1,
    *,
    whole_horizon: bool = False,
    targets: int | str | Iterable[int | str] | None = None,
) -> tuple[NDArray, NDArray]:
    """Cut a series into (x, y) for forecasting: x[i] is a run of values, and y[i] a later value.

    Args:
        series: The values in order of time, (time,) or (time, features).
        steps: The length of each window.
        horizon: How far y lies after its window's last value. 1 is the next value.
        stride: The distance from one window's start to the next one's.
        whole_horizon: Whether y holds all the `horizon` values after the window, not just the last.
        targets: The column or columns that y holds, by default all: a frame's names, or an array's
            numbers. x always has every column.

    Returns:
        x, (rows, steps, features), and y, (rows, targets), or with `whole_horizon`,
        (rows, horizon, targets). They are read-only views, in order of time.

    Example:
        >>> x, y = pg.datasets.windows([10, 20, 30, 40, 50], steps=3)
        >>> x[:, :, 0].tolist(), y.tolist()
        ([[10, 20, 30], [20, 30, 40]], [[40], [50]])
        >>> days = {"sales": [1, 2, 3, 4], "price": [9, 9, 8, 8]}
        >>> x, y = pg.datasets.windows(days, 2, horizon=2, whole_horizon=True, targets="sales")
        >>> x.tolist(), y.tolist()
        ([[[1, 9], [2, 9]]], [[[3], [4]]])
    """
    _check_positive(steps=steps, horizon=horizon, stride=stride)
    values = as_numbers(series, "the series")
    if values.ndim > 2 or len(values) < steps + horizon:
        raise ValueError(
            f"windows of {steps} steps and a horizon of {horizon} need a series of shape (time,) "
            f"or (time, features) with {steps + horizon} times or more, not {values.shape}"
        )
    table = values.reshape(len(values), -1)
    chosen = table if targets is None else table[:, _column_numbers(series, table, targets)]
    x, y = (
        np.lib.stride_tricks.sliding_window_view(part, length, axis=0)[::stride].swapaxes(1, 2)
        for part, length in ((table[:-horizon], steps), (chosen[steps:], horizon))
    )
    return x, y if whole_horizon else y[:, -1]


def _column_numbers(series: object, table: NDArray, targets: Any) -> list[int]:
    """Return the positions of some columns, given by name in a frame and by number in an array."""
    wanted = [targets] if isinstance(targets, str) or not np.iterable(targets) else list(targets)
    names, count = column_names(series), table.shape[1]
    known = names or list(map(str, range(count)))
    numbers = {name: number for number, name in enumerate(known)}
    if names is None:
        numbers |= {str(number - count): number for number in range(count)}
    if not wanted or any(str(x) not in numbers for x in wanted):
        columns = names or f"0 to {count - 1}"
        raise ValueError(f"targets must be some of the series' columns, {columns}, not {wanted}")
    return [numbers[str(x)] for x in wanted]


def pad(
    sequences: Iterable[ArrayLike], value: float = 0, steps: int | None = None
) -> tuple[NDArray, NDArray]:
    """Pad sequences at their ends to one length, and return the array and their true lengths.

    Args:
        sequences: Lists or arrays, each (length, ...). Only their lengths may differ.
        value: What to pad with.
        steps: The length to pad to, by default the longest. A longer sequence loses its end.

    Returns:
        The array, (rows, steps, ...), and the lengths, (rows,), which `Model.fit` takes.

    Example:
        >>> x, lengths = pg.datasets.pad([[1, 2, 3], [4]])
        >>> x.tolist(), lengths.tolist()
        ([[1, 2, 3], [4, 0, 0]], [3, 1])
    """
    if steps is not None:
        _check_positive(steps=steps)
    rows = [as_numbers(row, f"sequence {i}")[:steps] for i, row in enumerate(sequences)]
    nonempty = [row for row in rows if len(row)]
    if len(shapes := {row.shape[1:] for row in nonempty}) != 1:
        raise ValueError(f"the sequences need steps of one shape, but have {sorted(shapes)}")
    lengths = np.array([len(row) for row in rows])
    values = np.concatenate(nonempty)
    shape = (len(rows), lengths.max() if steps is None else steps, *values.shape[1:])
    padded = np.full(shape, value, np.result_type(values, value))
    padded[np.arange(shape[1]) < lengths[:, None]] = values
    return padded, lengths


def _check_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if operator.index(size) < 1:
            raise ValueError(f"{name} must be at least 1, not {size}")
