"""Which rows train and which validate, and the order of an epoch, in bounded memory."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ...datasets.tables import SparseRows
from ...kernels.array import Array
from ...kernels.dispatch import download
from ...kernels.dtypes import NDArray
from ...kernels.random import new_state, permutation

#: A file is shuffled a buffer of rows at a time, small enough for the page cache.
BUFFER_VALUES, BUFFER_ROWS = 1 << 26, 1 << 21
BLOCKS_PER_BUFFER = 1024


class Periodic:
    """The row numbers i below `count` with i % period in a sorted `pattern`, computed on demand."""

    def __init__(self, pattern: NDArray, period: int, count: int) -> None:
        self._pattern, self._period = pattern, period
        periods, rest = divmod(count, period)
        self._length = periods * len(pattern) + int(np.searchsorted(pattern, rest))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, indices: slice | NDArray) -> NDArray:
        if isinstance(indices, slice):
            indices = np.arange(*indices.indices(self._length))
        periods, within = np.divmod(indices, len(self._pattern))
        return np.asarray(periods * self._period + self._pattern[within])


#: Row numbers, in rising order.
Selection: TypeAlias = range | NDArray | Periodic


def rows_at(rows: Selection, indices: NDArray) -> NDArray:
    """Return the row numbers at some indices of a selection."""
    return indices + rows.start if isinstance(rows, range) else rows[indices]


def shuffled(rows: Selection, generator: Array, values_on_disk: int) -> Iterator[NDArray]:
    """Yield all the row numbers in a random order, in one array or in several.

    A large file, with `values_on_disk` in each row, is shuffled a buffer at a time. Each buffer
    mixes many blocks of neighbouring rows from all over the file. So the disk is read in blocks,
    yet a file that is sorted by class still gives mixed batches.
    """
    count = len(rows)
    buffer = min(BUFFER_ROWS, BUFFER_VALUES // values_on_disk) if values_on_disk else count
    if count <= buffer:
        yield rows_at(rows, download(permutation(count, generator)))
        return
    block = max(1, buffer // BLOCKS_PER_BUFFER)
    starts = download(permutation(math.ceil(count / block), generator)) * block
    # The buffers are of equal size, as a small last one would hold few classes.
    for chosen in np.array_split(starts, math.ceil(len(starts) / BLOCKS_PER_BUFFER)):
        indices = (chosen[:, None] + np.arange(block)).ravel()
        indices = indices[indices < count]
        yield rows_at(rows, indices[download(permutation(len(indices), generator))])


class Split:
    """Holds out a fraction of the rows: random ones given a seed, and otherwise the last."""

    def __init__(self, fraction: float | None, seed: int | None, as_keras: bool = False) -> None:
        if fraction and not 0 < fraction < 1:
            raise ValueError(f"validation_split must be at least 0 and below 1, not {fraction}")
        self.fraction, self.seed = fraction or 0, seed
        self._epsilon = 0 if as_keras else 1e-9  # 100 * (1 - 0.34) is a little under 66

    def rows(self, count: int) -> tuple[Selection, Selection]:
        """Return the rows for training, and those for validation."""
        seed = self.seed if self.fraction else None
        period = count if seed is None else min(count, BUFFER_ROWS)  # then the pattern repeats
        kept = int(period * (1 - self.fraction) + self._epsilon)
        if self.fraction and not 0 < kept < period:
            raise ValueError(
                f"validation_split={self.fraction} of {count} rows leaves one side empty"
            )
        if seed is None:
            return range(kept), range(kept, count)
        is_kept = download(permutation(period, new_state(seed))) < kept
        training, validation = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        if period == count:
            return training, validation
        return Periodic(training, period, count), Periodic(validation, period, count)


# Neighbouring windows of a series overlap, so a random split would leak training data. By the time
# windows reach `fit` they may be sliced, scaled, cast or reshaped, so their values are compared.

GROUPS, PAIRS = 4, 16  # the sample: so many groups of so many pairs of neighbouring rows
MAX_STRIDE, MAX_COLUMNS, MAX_CANDIDATE_COLUMNS = 32, 4096, 64
MIN_VALUES = 8  # fewer can lie on a line by chance
# Multiples of the golden ratio cover the rows evenly, and do not line up with periodic data.
_POSITIONS = np.arange(GROUPS * PAIRS) * 0.6180339887 % 1


def are_windows(x: NDArray, y: NDArray | None) -> bool:
    """Tell whether each row of x repeats values from the row before it, or from that row's y."""
    if isinstance(x, SparseRows) or x.ndim < 2 or len(x) < 2 or not x.size:
        return False
    if _is_sliding_view(x):
        return True
    x = _cropped(x, MAX_COLUMNS)
    rows = (_POSITIONS * (len(x) - 1)).astype(np.intp)
    time_steps = next((n for n in x.shape[1:] if n > 1), 1)
    earlier, later = (np.asarray(x[i]).reshape(len(rows), time_steps, -1) for i in (rows, rows + 1))
    targets = np.empty((len(rows), 0))
    if y is not None and y.dtype.kind != "U":
        targets = _cropped(y, MAX_CANDIDATE_COLUMNS)[rows]
    with np.errstate(all="ignore"):  # padding may hold anything, and a column may be constant
        return (
            _are_shifted(earlier, later)
            or _are_shifted_and_rescaled(earlier[:PAIRS, :, 0], later[:PAIRS, :, 0])
            or _share_a_column(_columns(earlier), _columns(targets), _columns(later))
        )


def _is_sliding_view(x: NDArray) -> bool:
    """Tell whether x came from `sliding_window_view`, even if its windows do not overlap."""
    base: object = x
    while isinstance(base, np.ndarray):
        base = base.base
    return type(base).__module__.startswith("numpy.lib") and not x.flags.writeable


def _cropped(values: NDArray, max_values: int) -> NDArray:
    """Return a view with no more than so many values in a row."""
    while values[0].size > max_values:
        axis = 1 + int(np.argmax(values.shape[1:]))
        values = np.array_split(values, 2, axis)[0]
    return values


def _are_shifted(earlier: NDArray, later: NDArray) -> bool:
    """Tell whether (pairs, steps, features) rows move along by some steps, as tokens do."""
    if (steps := earlier.shape[1]) <= 2:
        return False
    first, second = memoryview(earlier[0].tobytes()), later[0].tobytes()
    for stride in range(1, 1 + min(steps // 2, MAX_STRIDE)):
        if second.startswith(first[stride * earlier[0, 0].nbytes :]):
            tail, head = earlier[:, stride:], later[:, :-stride]
            moved = (tail == head).all((1, 2)) & (earlier != later).any((1, 2))
            by_chance = (tail[1:] == head[:-1]).all((1, 2))
            if moved.mean() - by_chance.mean() >= 0.5:
                return True
    return False


def _are_shifted_and_rescaled(earlier: NDArray, later: NDArray) -> bool:
    """Tell whether (pairs, steps) rows move along by one, with a scale and an offset for each."""
    if earlier.shape[1] <= MIN_VALUES:
        return False
    head, *others = _standardized(np.stack([later[:, :-1], earlier[:, 1:], earlier[:, :-1]]), -1)
    moved, unmoved = (head * others).sum(-1)
    return bool(_fits_far_better(moved, unmoved).mean() >= 0.5)


def _share_a_column(earlier: NDArray, targets: NDArray, later: NDArray) -> bool:
    """Tell whether a column is another column of the row before, with its own scale and offset.

    That finds any order of the axes, and lags among other features. A few groups of pairs may
    miss it, where one series ends and the next begins.
    """
    stride = 1 + (earlier.shape[-1] - 1) // MAX_CANDIDATE_COLUMNS
    candidate_columns = np.concatenate([earlier[..., ::-stride], targets], -1)
    now, before, candidate_columns = (
        _standardized(x, 1) for x in (later, earlier, candidate_columns)
    )
    fits = _fits_far_better(
        now.swapaxes(1, 2) @ candidate_columns, (now * before).sum(1)[..., None]
    )
    if not fits.any():
        return False
    distinct = 1 + np.count_nonzero(np.diff(np.sort(later, 1), axis=1), 1)
    return bool(((fits & (distinct >= MIN_VALUES)[..., None]).sum(0) >= GROUPS // 2).any())


def _columns(rows: NDArray) -> NDArray:
    return rows.reshape(GROUPS, PAIRS, rows[0].size)


def _standardized(values: NDArray, axis: int) -> NDArray:
    """Return values whose products along the axis sum to their correlations."""
    centered = values.astype(float)
    centered -= centered.sum(axis, keepdims=True) / values.shape[axis]
    centered /= np.sqrt(np.square(centered).sum(axis, keepdims=True))
    return centered


def _fits_far_better(shifted: NDArray, unshifted: NDArray) -> NDArray:
    """Compare correlations. In sorted data, rows resemble their neighbours with no shift at all."""
    better: NDArray = shifted > 1 + 1e-13 - 1e-4 * (1 - np.abs(unshifted))
    return better
