"""The order in which an epoch visits the rows, in bounded memory however many there are."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ...kernels.array import Array
from ...kernels.dispatch import download
from ...kernels.dtypes import NDArray
from ...kernels.random import new_state, permutation

#: A file is shuffled a buffer (window) of rows at a time, small enough for the page cache.
WINDOW_VALUES, WINDOW_ROWS = 1 << 26, 1 << 21
BLOCKS_PER_WINDOW = 1024


class Periodic:
    """The row numbers i below `count` with i % period in a sorted `pattern`, computed on demand."""

    def __init__(self, pattern: NDArray, period: int, count: int) -> None:
        self._pattern, self._period = pattern, period
        self._length = count // period * len(pattern) + int(
            np.searchsorted(pattern, count % period)
        )

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, places: Any) -> Any:
        if isinstance(places, slice):
            places = np.arange(*places.indices(self._length))
        periods, within = np.divmod(places, len(self._pattern))
        return periods * self._period + self._pattern[within]


#: Row numbers, in rising order.
Selection: TypeAlias = range | NDArray | Periodic


class Split:
    """Holds out a fraction of the rows: random ones given a seed, and otherwise the last."""

    def __init__(self, share: float | None, seed: int | None, as_keras: bool = False) -> None:
        if share and not 0 < share < 1:
            raise ValueError(f"validation_split is a share from 0 up to 1, not {share}")
        self.share, self.seed = share or 0, seed
        self._slack = 0 if as_keras else 1e-9  # 100 * (1 - 0.34) is a little under 66

    def rows(self, count: int) -> tuple[Selection, Selection]:
        """Return the rows for training, and those for validation."""
        is_random = self.seed is not None and self.share
        period = min(count, WINDOW_ROWS) if is_random else count  # beyond it, the pattern repeats
        kept = int(period * (1 - self.share) + self._slack)
        if self.share and not 0 < kept < period:
            raise ValueError(f"validation_split={self.share} of {count} rows leaves one side empty")
        if not is_random:
            return range(kept), range(kept, count)
        is_kept = download(permutation(period, new_state(self.seed or 0))) < kept
        first, second = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        if period == count:
            return first, second
        return Periodic(first, period, count), Periodic(second, period, count)


def shuffled(rows: Selection, generator: Array, values_on_disk: int) -> Iterator[NDArray]:
    """Yield all the row numbers in a random order, in one array or in several.

    A large file, with `values_on_disk` in each row, is shuffled a buffer at a time. Each buffer
    mixes many blocks of neighbouring rows from all over the file. So the disk is read in blocks,
    yet a file that is sorted by class still gives mixed batches.
    """
    count = len(rows)
    window = min(WINDOW_ROWS, WINDOW_VALUES // values_on_disk) if values_on_disk else count
    if count <= window:
        yield rows_at(rows, download(permutation(count, generator)))
        return
    block = max(1, window // BLOCKS_PER_WINDOW)
    starts = download(permutation(-(-count // block), generator)) * block
    # Windows of equal size, as a small last one would hold few classes.
    for chosen in np.array_split(starts, -(-len(starts) // BLOCKS_PER_WINDOW)):
        places = (chosen[:, None] + np.arange(block)).ravel()
        places = places[places < count]
        yield rows_at(rows, places[download(permutation(len(places), generator))])


def rows_at(rows: Selection, places: NDArray) -> Any:
    """Return the numbers of the rows at some places in a selection."""
    return places + rows.start if isinstance(rows, range) else rows[places]
