"""Finding the first bad value in a user's array, a block at a time, and saying where it is."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...kernels.checks import NotFinite, check_finite
from ...kernels.dispatch import borrowed
from ...kernels.dtypes import FLOAT32, FLOAT64, DType, NDArray

BLOCK_VALUES = 1 << 20


def outside_padding(values: NDArray, lengths: NDArray) -> NDArray:
    """Return a mask that is False at padding, and broadcasts over (rows, steps, ...) values."""
    mask: NDArray = np.arange(values.shape[1]) < lengths[:, None]
    return mask.reshape(mask.shape + (1,) * (values.ndim - 2))


def blocks(values: NDArray) -> Iterator[slice]:
    """Cut the rows into runs that are cheap to copy."""
    step = max(1, BLOCK_VALUES // max(1, values[:1].size))
    return (slice(start, start + step) for start in range(0, len(values), step))


class Place(NamedTuple):
    """Says where a value is, for an error message: which argument, row and column."""

    role: str
    first_row: int = 0
    columns: Sequence[str] | None = None

    def __call__(self, index: Sequence[int]) -> str:
        row, *rest = map(int, index)
        column: Any = rest[0] if len(rest) == 1 else tuple(rest)
        if self.columns and len(rest) == 1:
            column = self.columns[column]
        return f"row {self.first_row + row}" + (f", column {column!r}" if rest else "")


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
            bad = bad & outside_padding(block, lengths[rows])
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


def refuse_rounded_ids(
    values: NDArray, floats: DType, lengths: NDArray | None, place: Place
) -> None:
    """Raise for a whole number that would become another as `floats`."""
    exact = 2.0 ** (np.finfo(floats).nmant + 1)

    def is_rounded(block: NDArray) -> Any:
        if not (is_large := np.abs(block) > exact).any():
            return None
        with np.errstate(all="ignore"):
            return is_large & (block == np.floor(block)) & (block.astype(floats) != block)

    if values.dtype.itemsize > floats.itemsize:
        problem = (
            f", which {floats} would round, and the network has an Embedding. If it is an id, "
            "make every column an integer, or use network.astype('float64'); if it is a "
            f"quantity, cast it to {floats}"
        )
        refuse_where(is_rounded, values, lengths, place, problem)
