"""Turning series and ragged sequences into batches."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..kernels.dtypes import NDArray
from .tables import as_numbers


def windows(series: Any, steps: int, horizon: int = 1, stride: int = 1) -> tuple[NDArray, NDArray]:
    """Cut a series into (x, y) for forecasting: x[i] is a run of values, and y[i] a later value.

    Args:
        series: The values in order of time, (time,) or (time, features).
        steps: The length of each window.
        horizon: How far y lies after its window's last value. 1 is the next value.
        stride: The distance from one window's start to the next one's.

    Returns:
        x, (rows, steps, features), and y, (rows, features): read-only views, in order of time.

    Example:
        >>> x, y = pg.datasets.windows([10, 20, 30, 40, 50], steps=3)
        >>> x[:, :, 0].tolist(), y.tolist()
        ([[10, 20, 30], [20, 30, 40]], [[40], [50]])
    """
    for name, value in (("steps", steps), ("horizon", horizon), ("stride", stride)):
        if operator.index(value) < 1:
            raise ValueError(f"{name} must be at least 1, not {value}")
    values = as_numbers(series, "the series")
    if values.ndim > 2 or len(values) < steps + horizon:
        raise ValueError(
            f"windows of {steps} steps and a horizon of {horizon} need a series of shape (time,) "
            f"or (time, features) with {steps + horizon} times or more, not {values.shape}"
        )
    table = values.reshape(len(values), -1)
    spans = np.lib.stride_tricks.sliding_window_view(table, steps + horizon, axis=0)[::stride]
    return spans[..., :steps].swapaxes(1, 2), spans[..., -1]


def pad(
    sequences: Iterable[Any], value: float = 0, steps: int | None = None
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
    if steps is not None and operator.index(steps) < 1:
        raise ValueError(f"steps must be at least 1, not {steps}")
    rows = [as_numbers(row, f"sequence {i}")[:steps] for i, row in enumerate(sequences)]
    filled = [row for row in rows if len(row)]
    if len(shapes := {row.shape[1:] for row in filled}) != 1:
        raise ValueError(f"the sequences need steps of one shape, but have {sorted(shapes)}")
    lengths = np.array([len(row) for row in rows])
    values = np.concatenate(filled)
    shape = (len(rows), steps or lengths.max(), *values.shape[1:])
    padded = np.full(shape, value, np.result_type(values, value))
    padded[np.arange(shape[1]) < lengths[:, None]] = values
    return padded, lengths
