"""A user's array, checked and read a few batches at a time. A memmap is never copied whole."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..kernels.array import Array, can_share, sharing
from ..kernels.checks import NotFinite, check_finite
from ..kernels.dispatch import borrowed, upload
from ..kernels.dtypes import FLOAT32, FLOAT64, INT64, DType, NDArray
from ..kernels.indexing import ARRAY, take
from ..kernels.layout import dense

BLOCK_VALUES = 1 << 20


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
        """Return one part of each batch, and whether it counts.

        A small batch has fewer parts, of `least` rows or more; the first stands in for the others.
        """
        parts = max(1, min(parts, self.batch // least))
        place = index if index < parts else 0
        start, stop = (self.batch * i // parts for i in (place, place + 1))
        rows = (
            np.arange(self.rows.start, self.rows.stop)
            if isinstance(self.rows, slice)
            else self.rows
        )
        own = rows.reshape(self.steps, -1)[:, start:stop]
        return Picks.of_rows(own.ravel(), *own.shape), index < parts

    def of(self, values: NDArray) -> NDArray:
        """Return (steps, batch, ...)."""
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
            and _is_dense(values)
            and values.flags.c_contiguous
            and can_share(values)
        )
        self._shared = sharing(np.asarray(values)) if usable else None

    def compacted(self, floats: DType) -> "Rows":
        """Return rows that are quick to read many times, in a copy no larger than `floats`."""
        dtype = floats if self.dtype.kind == "f" else self.dtype
        is_quick = self._shared is not None and dtype.itemsize >= self.dtype.itemsize
        is_large = is_on_disk(self.values) or not _is_dense(self.values)
        if is_quick or is_large or dtype.itemsize > floats.itemsize:
            return self
        with np.errstate(all="ignore"):  # padding may hold anything
            return Rows(np.array(self.values, dtype, order="C"), dtype)

    def take(self, picks: Picks) -> Array:
        """Return (steps, batch, ...)."""
        if self._shared is None:
            return upload(picks.of(self.values), self.dtype)
        layout = dense((picks.steps, picks.batch, *self._row_shape), self.dtype)
        if isinstance(picks.rows, slice):
            return self._shared.view(layout, picks.rows.start * self._row_size)
        return take(self._shared, (ARRAY,), [picks.numbers or upload(picks.rows, INT64)]).view(
            layout
        )


def _is_dense(values: Any) -> bool:
    return isinstance(values, np.ndarray)


def is_on_disk(values: Any) -> bool:
    """Tell whether an array is a view of a mapped file."""
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(getattr(values, "obj", values), mmap.mmap)


def blocks(values: NDArray) -> Iterator[slice]:
    """Cut the rows into runs that are cheap to copy."""
    step = max(1, BLOCK_VALUES // max(1, values[:1].size))
    return (slice(start, start + step) for start in range(0, len(values), step))


class Place(NamedTuple):
    """Names a value in an error."""

    role: str
    first_row: int = 0
    columns: Sequence[str] | None = None

    def __call__(self, index: Sequence[int]) -> str:
        row, *rest = map(int, index)
        column: Any = rest[0] if len(rest) == 1 else tuple(rest)
        if self.columns and len(rest) == 1:
            column = self.columns[column]
        return f"row {self.first_row + row}" + f", column {column!r}" * bool(rest)


def refuse_where(
    is_bad: Callable[[NDArray], Any],
    values: NDArray,
    lengths: NDArray | None,
    place: Place,
    problem: str,
) -> None:
    """Raise for the first bad value that is not padding. is_bad may return None for none."""
    for rows in blocks(values):
        block = values[rows]
        if (bad := is_bad(block)) is None:
            continue
        if lengths is not None:
            real = np.arange(block.shape[1]) < lengths[rows, None]
            bad = bad & real.reshape(real.shape + (1,) * (block.ndim - 2))
        if bad.any():
            index = np.unravel_index(bad.argmax(), bad.shape)
            where = place._replace(first_row=place.first_row + rows.start)(index)
            raise ValueError(f"{place.role} has {block[index]} in {where}{problem}")


def refuse_missing(values: NDArray, floats: DType, lengths: NDArray | None, place: Place) -> None:
    """Raise for a NaN, or a value that is infinite as `floats`."""

    def not_finite(block: NDArray) -> Any:
        try:
            check_finite(borrowed(block, FLOAT32 if block.itemsize <= 4 else FLOAT64), floats)
        except NotFinite:
            return ~(np.abs(block, dtype=float) <= np.finfo(floats).max)
        return None

    if values.dtype.kind == "f":
        problem = f": NaN is a missing value, and all must be finite as {floats}; fill or drop it"
        refuse_where(not_finite, values, lengths, place, problem)
