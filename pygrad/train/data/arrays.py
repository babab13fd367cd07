"""Checked data, cut into chunks. A chunk is the batches that one call of a scan runs through."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...kernels.array import Array
from ...kernels.dispatch import download, upload
from ...kernels.dtypes import BOOL, INT64, DType, NDArray
from ..rows import Picks, Rows, is_on_disk
from ..weights import Weighed, Weighting
from .order import Selection, shuffled

CHUNK_BYTES = 8 << 20
CHUNK_MULTIPLICATIONS = 4e10  # so that running metrics move every second or so


class Batch(NamedTuple):
    """What a step is called with. In a chunk, each is an Array with one entry for each step."""

    x: Any
    lengths: Any = None
    y: Any = None
    real: Any = None  # the mask: False for a target that is padding
    shares: Any = None  # the loss weights: how much each target counts in the batch's loss
    starts: Any = None  # under truncation, whether this step begins its sequences
    portion: Any = None  # the shard fraction: this process's part of the whole batch


class Chunk(NamedTuple):
    """Some batches of one shape. `sizes` says how much each counts in the mean loss."""

    batches: Batch
    sizes: NDArray | int
    rows: int


class Batching(NamedTuple):
    """How to go through the data. It is shuffled if there is a generator."""

    size: int | None
    generator: Array | None = None
    one_at_a_time: bool = False
    truncate: int | None = None
    joins_lone_row: bool = False  # a last batch of one row joins the one before, for batch norm
    part: tuple[int, int] | None = None  # which of how many equal parts of each batch to take


class Data:
    """Arrays with equally many rows, of which `rows` are in use."""

    def __init__(
        self,
        x: Rows,
        lengths: NDArray | None,
        floats: DType,
        weighting: Weighting | None = None,
    ) -> None:
        self.x, self.lengths, self.floats = x, lengths, floats
        self.weighting = weighting
        self.row_cost = 1.0  # multiplications for one row, roughly
        self.quick_batch = 128  # the batch size when it cannot change the result
        self.rows: Selection = range(len(x.values))
        self.scale = 1.0  # the factor that brings the loss weights to mean 1

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, rows: Selection) -> "Data":
        """Return some of the rows, without copying them."""
        part = copy.copy(self)
        part.rows = rows
        return part

    @property
    def _row_bytes(self) -> int:
        return max(1, self.x.row_bytes + (self.weighting.row_bytes if self.weighting else 0))

    def _in_order(self, batching: Batching) -> Iterator[Any]:
        """Yield an epoch's row numbers, in one run or in several."""
        if batching.generator is None or (batching.size or self.quick_batch) >= len(self):
            return iter([self.rows])
        values = self.x.values
        values_on_disk = values.size // len(values) if is_on_disk(values) else 0
        return shuffled(self.rows, batching.generator, values_on_disk)

    def picks(self, batching: Batching) -> Iterator[Picks]:
        """Yield an epoch's row numbers: groups of full batches, and then any rows left over."""
        left, size = len(self), min(batching.size or self.quick_batch, len(self))
        runs = self._in_order(batching)
        most = min(CHUNK_BYTES / self._row_bytes, CHUNK_MULTIPLICATIONS / self.row_cost) // size
        most = 1 if batching.one_at_a_time else max(1, int(most))
        last = left % size
        last += size if last == 1 and batching.joins_lone_row else 0
        run, start = next(runs), 0
        while left:
            steps, batch = (min(most, (left - last) // size), size) if left > last else (1, left)
            while len(run) - start < steps * batch:
                run, start = np.concatenate([run[start:], next(runs)]), 0
            yield Picks.of_rows(run[start : start + steps * batch], steps, batch)
            start, left = start + steps * batch, left - steps * batch

    def weight_sums(self) -> tuple[float, float]:
        """Return Σ count and Σ weight · count, whose ratio scales the weights to mean 1."""
        assert self.weighting is not None
        parts = map(self.weighting.of, self.picks(Batching(1)))
        counts, weights = np.sum([(x.counts.sum(), (x.weights * x.counts).sum()) for x in parts], 0)
        return counts, weights

    def chunks(self, batching: Batching) -> Iterator[Chunk]:
        """Yield one epoch."""
        return self._chunks_of(self.picks(batching), batching)

    def epochs_in_a_chunk(self) -> int:
        """Return how many whole epochs fit in a chunk: the largest `count` for `epochs`."""
        return CHUNK_BYTES // 2 // (len(self) * (self._row_bytes + INT64.itemsize))

    def epochs(self, batching: Batching, count: int) -> list[Chunk]:
        """Return `count` epochs at once: one chunk for each batch size, holding all its batches."""
        runs = [next(self._in_order(batching)) for _ in range(count)]
        orders = np.array([np.arange(x.start, x.stop) if type(x) is range else x for x in runs])
        merged, start = [], 0
        for _, steps, batch, _ in self.picks(batching._replace(generator=None)):
            rows, start = orders[:, start : start + steps * batch], start + steps * batch
            merged.append(Picks.of_rows(rows.ravel(), count * steps, batch))
        return list(self._chunks_of(merged, batching))

    def _chunks_of(self, all_picks: Iterable[Picks], batching: Batching) -> Iterator[Chunk]:
        weighting = self.weighting
        is_even = weighting is None or weighting.is_even
        for picks in all_picks:
            rows, counts = picks.steps * picks.batch, True
            if batching.part is not None:
                picks, counts = picks.part(*batching.part, 1 + batching.joins_lone_row)
            lengths = None if self.lengths is None else upload(picks.of(self.lengths), INT64)
            batches = Batch(self.x.take(picks), lengths, weighting and weighting.y.take(picks))
            if weighting is None or is_even:
                yield Chunk(batches, picks.batch * counts, rows)
                continue
            weighed = weighting.of(picks)
            if batching.truncate:
                batches, weighed = _truncated(batches, weighed, batching.truncate)
            sizes = weighed.counts.sum(tuple(range(1, weighed.counts.ndim)), keepdims=True)
            divisors = 1 if weighting.objective.sums_rows else np.where(sizes > 0, sizes, 1)
            mask = upload(weighed.real, BOOL) if weighting.is_padded else None
            loss_weights = upload(weighed.weights * (self.scale / divisors), self.floats)
            if len(sizes):
                yield Chunk(
                    batches._replace(real=mask, shares=loss_weights), sizes.ravel() * counts, rows
                )


def _truncated(batches: Batch, weighed: Weighed, span: int) -> tuple[Batch, Weighed]:
    """Cut each batch along time into batches of `span` steps, and drop those of padding alone."""
    lengths = download(batches.lengths)
    (steps, batch), time = lengths.shape, batches.x.layout.shape[2]
    span = min(span, time)
    offsets = np.arange(0, time, span)
    left = np.clip(lengths[:, None] - offsets[:, None], 0, span)  # (steps, time slices, batch)
    kept = left.any(-1)

    def cut(values: NDArray) -> Any:
        padding = [(0, 0)] * 2 + [(0, -time % span)] + [(0, 0)] * (values.ndim - 3)
        slices = np.pad(values, padding).reshape(steps, batch, -1, span, *values.shape[3:])
        return slices.swapaxes(1, 2)[kept]

    x, y = (upload(cut(download(a)), a.layout.dtype) for a in (batches.x, batches.y))
    starts = upload(np.broadcast_to(offsets == 0, kept.shape)[kept], BOOL)
    return Batch(x, upload(left[kept], INT64), y, starts=starts), Weighed(*map(cut, weighed))
