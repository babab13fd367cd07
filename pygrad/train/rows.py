"""A user's array, read a few batches at a time. A memmap is never copied whole."""

import math
import mmap
from typing import Any, NamedTuple

import numpy as np

from ..datasets.tables import SparseRows
from ..kernels.array import Array, can_share, sharing
from ..kernels.dispatch import upload
from ..kernels.dtypes import INT64, DType, NDArray
from ..kernels.indexing import ARRAY, take
from ..kernels.layout import dense


class Picks(NamedTuple):
    """Which rows make up `steps` batches of one size."""

    rows: slice | NDArray
    steps: int
    batch: int
    numbers: Array | None = None  # the same rows, for the kernels

    @staticmethod
    def of_rows(rows: range | NDArray, steps: int, batch: int) -> "Picks":
        """Return the picks of these rows."""
        if isinstance(rows, range):
            return Picks(slice(rows.start, rows.stop), steps, batch)
        return Picks(rows, steps, batch, upload(rows, INT64))

    def part(self, index: int, parts: int, least: int) -> tuple["Picks", bool]:
        """Return part `index` of each batch, and whether it counts in the loss.

        A part has at least `least` rows, so a small batch may have too few parts. An index beyond
        them gets the first part again, which does not count.
        """
        parts = max(1, min(parts, self.batch // least))
        place = index if index < parts else 0
        start, stop = (self.batch * i // parts for i in (place, place + 1))
        rows = self.rows
        if isinstance(rows, slice):
            rows = np.arange(rows.start, rows.stop)
        own = rows.reshape(self.steps, -1)[:, start:stop]
        return Picks.of_rows(own.ravel(), *own.shape), index < parts

    def of(self, values: NDArray) -> NDArray:
        """Return the picked rows of `values`, as (steps, batch, ...)."""
        return values[self.rows].reshape(self.steps, self.batch, *values.shape[1:])


class Rows:
    """Gives rows of `values` as `dtype`."""

    def __init__(self, values: NDArray, dtype: DType) -> None:
        self.values, self.dtype = values, dtype
        self._row_shape = values.shape[1:]
        self._row_size = math.prod(self._row_shape)
        self.row_bytes = self._row_size * dtype.itemsize
        usable = (
            values.dtype == dtype
            and not isinstance(values, SparseRows)
            and values.flags.c_contiguous
            and can_share(values)
        )
        self._shared = sharing(np.asarray(values)) if usable else None

    def compacted(self, floats: DType) -> "Rows":
        """Return rows that are quick to read many times, in a copy no larger than `floats`."""
        dtype = floats if self.dtype.kind == "f" else self.dtype
        is_quick = self._shared is not None and dtype.itemsize >= self.dtype.itemsize
        is_large = is_on_disk(self.values) or isinstance(self.values, SparseRows)
        if is_quick or is_large or dtype.itemsize > floats.itemsize:
            return self
        with np.errstate(all="ignore"):  # padding may hold anything
            return Rows(np.array(self.values, dtype, order="C"), dtype)

    def take(self, picks: Picks) -> Array:
        """Return the picked rows as a kernel Array, (steps, batch, ...)."""
        if self._shared is None:
            return upload(picks.of(self.values), self.dtype)
        layout = dense((picks.steps, picks.batch, *self._row_shape), self.dtype)
        if isinstance(picks.rows, slice):
            return self._shared.view(layout, picks.rows.start * self._row_size)
        numbers = picks.numbers or upload(picks.rows, INT64)
        return take(self._shared, (ARRAY,), [numbers]).view(layout)


def is_on_disk(values: Any) -> bool:
    """Tell whether an array is a view of a mapped file."""
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(getattr(values, "obj", values), mmap.mmap)
