"""Checked arrays, cut into batches with their loss weights. A memmap is never copied whole.

Batches travel in chunks: many batches of one shape, stacked, which C can run in a single call.
"""

import copy
import math
import mmap
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...datasets.tables import SparseRows
from ...kernels.array import Array, can_share, sharing
from ...kernels.dispatch import download, upload
from ...kernels.dtypes import BOOL, INT64, DType, NDArray
from ...kernels.indexing import ARRAY, take
from ...kernels.layout import Shape, dense
from ..compile import Objective
from .order import Selection, rows_at, shuffled

CHUNK_BYTES = 8 << 20
CHUNK_MULTIPLICATIONS = 4e10  # so that running metrics move every second or so


class Batching(NamedTuple):
    """How to go through the data. It is shuffled if there is a generator."""

    size: int | None
    generator: Array | None = None
    one_at_a_time: bool = False  # whether each chunk has a single batch
    truncate: int | None = None
    joins_lone_row: bool = False  # a last batch of one row joins the one before, for batch norm
    shard: tuple[int, int] | None = None  # which of how many equal parts of each batch to take
    on_group: "Callable[[Dataset, int], None] | None" = None  # sees each group that a stream reads


class Batches(NamedTuple):
    """The arguments of a step, stacked: each has an entry for each step of a chunk."""

    x: Array
    lengths: Array | None = None
    y: Array | None = None
    mask: Array | None = None  # False for a target that is padding
    loss_weights: Array | None = None  # how much each target counts in the batch's loss
    starts: Array | None = None  # under truncation, whether this step begins its sequences
    shard_fraction: Array | None = None  # this process's part of the whole batch


class Chunk(NamedTuple):
    """Some batches of one shape."""

    batches: Batches
    sizes: NDArray | int  # how much each batch counts in the mean loss
    rows: int

    @property
    def steps(self) -> int:
        """The number of batches."""
        return self.batches.x.layout.shape[0]

    def without_first(self, skipped: int) -> "Chunk":
        """Return the later batches."""

        def rest(x: Array) -> Array:
            layout = dense((self.steps - skipped, *x.layout.shape[1:]), x.layout.dtype)
            return x.view(layout, x.layout.size - layout.size)

        batches = Batches._make(None if x is None else rest(x) for x in self.batches)
        sizes = self.sizes if isinstance(self.sizes, int) else self.sizes[skipped:]
        return Chunk(batches, sizes, self.rows - self.rows * skipped // self.steps)


class ChunkIndex(NamedTuple):
    """Which rows make up a chunk of `steps` batches, each of `batch` rows."""

    rows: slice | NDArray
    steps: int
    batch: int
    uploaded: Array | None = None  # the same rows, for the kernels

    @staticmethod
    def of_rows(rows: range | NDArray, steps: int, batch: int) -> "ChunkIndex":
        """Return the index of these rows."""
        if isinstance(rows, range):
            return ChunkIndex(slice(rows.start, rows.stop), steps, batch)
        return ChunkIndex(rows, steps, batch, upload(rows, INT64))

    def shard(self, rank: int, ranks: int, least: int) -> tuple["ChunkIndex", bool]:
        """Return one rank's part of each batch, and whether it counts in the loss.

        A part has at least `least` rows, so a small batch may have fewer parts than ranks. A rank
        beyond them gets the first part again, which does not count.
        """
        parts = max(1, min(ranks, self.batch // least))
        part = rank if rank < parts else 0
        start, stop = (self.batch * i // parts for i in (part, part + 1))
        rows = self.rows
        if isinstance(rows, slice):
            rows = np.arange(rows.start, rows.stop)
        own = rows.reshape(self.steps, -1)[:, start:stop]
        return ChunkIndex.of_rows(own.ravel(), *own.shape), rank < parts

    def select(self, values: NDArray) -> NDArray:
        """Return these rows of `values`, as (steps, batch, ...)."""
        return values[self.rows].reshape(self.steps, self.batch, *values.shape[1:])


class RowSource:
    """A user's array, whose rows are converted to `dtype` only as they are read."""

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

    def compacted(self, floats: DType) -> "RowSource":
        """Return rows that are quick to read many times, in a copy no larger than `floats`."""
        dtype = floats if self.dtype.kind == "f" else self.dtype
        is_quick = self._shared is not None and dtype.itemsize >= self.dtype.itemsize
        is_large = _is_on_disk(self.values) or isinstance(self.values, SparseRows)
        if is_quick or is_large or dtype.itemsize > floats.itemsize:
            return self
        with np.errstate(all="ignore"):  # padding may hold anything
            return RowSource(np.array(self.values, dtype, order="C"), dtype)

    def take(self, index: ChunkIndex) -> Array:
        """Return some rows as a kernel Array, (steps, batch, ...)."""
        if self._shared is None:
            return upload(index.select(self.values), self.dtype)
        layout = dense((index.steps, index.batch, *self._row_shape), self.dtype)
        if isinstance(index.rows, slice):
            return self._shared.view(layout, index.rows.start * self._row_size)
        rows = index.uploaded or upload(index.rows, INT64)
        return take(self._shared, (ARRAY,), [rows]).view(layout)


def _is_on_disk(values: object) -> bool:
    """Tell whether an array is a view of a mapped file."""
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(getattr(values, "obj", values), mmap.mmap)


class TargetWeights(NamedTuple):
    """How much each target of a chunk counts. Each is (steps, batch) or (steps, batch, time).

    A batch's loss is Σ weight · mask · loss / Σ count.
    """

    mask: NDArray  # False for padding
    weights: NDArray
    counts: NDArray


class Targets(NamedTuple):
    """y, with all that sets its loss weights: lengths, sample weights and class weights."""

    y: RowSource
    objective: Objective
    output: Shape  # of one row
    lengths: NDArray | None = None
    sample_weights: NDArray | None = None
    class_weights: NDArray | None = None
    has_ignored: bool = False  # whether some label is the loss's ignore_index

    @property
    def loss_class_weights(self) -> NDArray | None:
        """The class weights of the loss itself, its `weight`. Its mean divides by their sum."""
        weight = getattr(self.objective.loss, "weight", None)
        has_labels = self.objective.task == "class" and self.y.dtype is INT64
        return weight.numpy() if has_labels and weight is not None else None

    @property
    def is_masked(self) -> bool:
        """Whether some targets are padding or ignored."""
        return self.lengths is not None or self.has_ignored

    @property
    def is_weighted(self) -> bool:
        """Whether there are sample or class weights."""
        return self.sample_weights is not None or self.class_weights is not None

    def labels(self, index: ChunkIndex) -> tuple[NDArray, NDArray]:
        """Return a mask of the targets that count, and their class numbers, with 0 elsewhere."""
        y, mask = index.select(self.y.values), self._within_lengths(index)
        if self.y.dtype is INT64:
            if self.has_ignored:
                mask = _with_axes(mask, y.ndim) & (y != self.objective.loss.ignore_index)
        elif y.ndim > 2 and y.shape[-1] > 1:  # one-hot rows
            y = y.argmax(-1)
        else:
            y = (y if y.ndim == 2 else y[..., 0]) > 0.5
        mask = np.broadcast_to(_with_axes(mask, y.ndim), y.shape)
        return mask, np.where(mask, y, 0).astype(INT64)

    def _within_lengths(self, index: ChunkIndex) -> NDArray:
        if self.lengths is None:
            return np.ones((index.steps, index.batch), bool)
        return np.arange(self.y.values.shape[1]) < index.select(self.lengths)[..., None]

    def weights(self, index: ChunkIndex) -> TargetWeights:
        """Return how much each target of a chunk counts."""
        of_loss, mask = self.loss_class_weights, self._within_lengths(index)
        weights = counts = np.ones(mask.shape)
        if self.has_ignored or self.class_weights is not None or of_loss is not None:
            mask, labels = self.labels(index)
            weights = weights if self.class_weights is None else self.class_weights[labels]
            counts = counts if of_loss is None else of_loss[labels]
        if self.sample_weights is not None:
            given = index.select(self.sample_weights)
            weights = _with_axes(weights, given.ndim) * _with_axes(given, weights.ndim)
        shape = max(mask.shape, weights.shape, key=len)
        mask, weights, counts = (
            np.broadcast_to(_with_axes(x, len(shape)), shape) for x in (mask, weights, counts)
        )
        counts = counts * mask
        if self.objective.sums_steps:
            counts = mask / np.maximum(mask.sum(tuple(range(2, mask.ndim)), keepdims=True), 1)
        return TargetWeights(mask, np.where(mask, weights, 0), counts)


def _with_axes(x: NDArray, ndim: int) -> NDArray:
    """Add axes at the end, so that x broadcasts along the first axes of a larger array."""
    return x.reshape(x.shape + (1,) * (ndim - x.ndim))


class Dataset:
    """Arrays with equally many rows, of which `rows` are in use. To predict, it has no targets."""

    def __init__(
        self, x: RowSource, lengths: NDArray | None, floats: DType, targets: Targets | None = None
    ) -> None:
        self.x, self.lengths, self.floats, self.targets = x, lengths, floats, targets
        self.rows: Selection = range(len(x.values))
        self.row_cost = 1.0  # multiplications for one row, roughly
        self.default_batch = 128  # the batch size where that cannot change the result
        self.weight_scale = 1.0  # the factor that brings the loss weights to mean 1

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, rows: Selection) -> "Dataset":
        """Return some of the rows, without copying them."""
        subset = copy.copy(self)
        subset.rows = rows
        return subset

    def sample(self, count: int) -> list[NDArray]:
        """Return x and y of about `count` evenly spaced rows."""
        assert self.targets is not None
        rows = rows_at(self.rows, np.arange(0, len(self), 1 + len(self) // count))
        return [self.x.values[rows], self.targets.y.values[rows]]

    def weight_sums(self) -> tuple[float, float]:
        """Return Σ count and Σ weight · count, whose ratio scales the weights to mean 1."""
        assert self.targets is not None
        parts = map(self.targets.weights, self._indices(Batching(1)))
        counts, weights = np.sum([(x.counts.sum(), (x.weights * x.counts).sum()) for x in parts], 0)
        return counts, weights

    def class_sizes(self, classes: int) -> NDArray:
        """Return how many targets each class has."""
        assert self.targets is not None
        parts = map(self.targets.labels, self._indices(Batching(1)))
        sizes = [np.bincount(labels[mask], minlength=classes)[:classes] for mask, labels in parts]
        return np.asarray(sum(sizes))

    def chunks(self, batching: Batching) -> Iterator[Chunk]:
        """Yield one epoch."""
        return self._gathered(self._indices(batching), batching)

    def epochs_in_a_chunk(self) -> int:
        """Return how many whole epochs fit in a chunk: the largest `count` for `epochs`."""
        return CHUNK_BYTES // 2 // (len(self) * (self._row_bytes() + INT64.itemsize))

    def epochs(self, batching: Batching, count: int) -> list[Chunk]:
        """Return `count` epochs at once: one chunk for each batch size, holding all its batches."""
        runs = [next(self._row_order(batching)) for _ in range(count)]
        orders = np.array([np.arange(x.start, x.stop) if type(x) is range else x[:] for x in runs])
        merged, start = [], 0
        for _, steps, batch, _ in self._indices(batching._replace(generator=None)):
            rows, start = orders[:, start : start + steps * batch], start + steps * batch
            merged.append(ChunkIndex.of_rows(rows.ravel(), count * steps, batch))
        return list(self._gathered(merged, batching))

    def _row_bytes(self) -> int:
        """Return what a row takes in a chunk, with its target and its output."""
        if self.targets is None:
            return max(1, self.x.row_bytes)
        output_bytes = 4 * math.prod(self.targets.output)
        return max(1, self.x.row_bytes + self.targets.y.row_bytes + output_bytes)

    def _row_order(self, batching: Batching) -> Iterator[Selection]:
        """Yield an epoch's row numbers, in one run or in several."""
        if batching.generator is None or (batching.size or self.default_batch) >= len(self):
            return iter([self.rows])
        values = self.x.values
        values_on_disk = values.size // len(values) if _is_on_disk(values) else 0
        return shuffled(self.rows, batching.generator, values_on_disk)

    def _indices(self, batching: Batching) -> Iterator[ChunkIndex]:
        """Yield the rows of an epoch's chunks: the full batches, and then any rows left over."""
        left, size = len(self), min(batching.size or self.default_batch, len(self))
        runs = self._row_order(batching)
        most_rows = min(CHUNK_BYTES / self._row_bytes(), CHUNK_MULTIPLICATIONS / self.row_cost)
        most_steps = 1 if batching.one_at_a_time else max(1, int(most_rows // size))
        last = left % size
        if last == 1 and batching.joins_lone_row:
            last += size
        run, start = next(runs), 0
        while left:
            steps, batch = 1, left
            if left > last:
                steps, batch = min(most_steps, (left - last) // size), size
            while len(run) - start < steps * batch:
                run, start = np.concatenate([run[start:], next(runs)[:]]), 0
            yield ChunkIndex.of_rows(run[start : start + steps * batch], steps, batch)
            start, left = start + steps * batch, left - steps * batch

    def _gathered(self, indices: Iterable[ChunkIndex], batching: Batching) -> Iterator[Chunk]:
        targets = self.targets
        is_uneven = targets is not None and (
            targets.is_masked or targets.is_weighted or targets.loss_class_weights is not None
        )
        for index in indices:
            rows, is_counted = index.steps * index.batch, True
            if batching.shard is not None:
                index, is_counted = index.shard(*batching.shard, 1 + batching.joins_lone_row)
            lengths = None if self.lengths is None else upload(index.select(self.lengths), INT64)
            y = None if targets is None else targets.y.take(index)
            batches = Batches(self.x.take(index), lengths, y)
            if targets is None or not is_uneven:
                yield Chunk(batches, index.batch * is_counted, rows)
                continue
            each = targets.weights(index)
            if batching.truncate:
                batches, each = _truncated(batches, each, batching.truncate)
            sizes = each.counts.sum(tuple(range(1, each.counts.ndim)), keepdims=True)
            divisors = 1 if targets.objective.sums_rows else np.where(sizes > 0, sizes, 1)
            batches = batches._replace(
                mask=upload(each.mask, BOOL) if targets.is_masked else None,
                loss_weights=upload(each.weights * (self.weight_scale / divisors), self.floats),
            )
            if len(sizes):
                yield Chunk(batches, sizes.ravel() * is_counted, rows)


def _truncated(batches: Batches, each: TargetWeights, span: int) -> tuple[Batches, TargetWeights]:
    """Cut each batch along time into batches of `span` steps, and drop those of padding alone."""
    assert batches.lengths is not None
    assert batches.y is not None
    lengths = download(batches.lengths)
    (steps, batch), time = lengths.shape, batches.x.layout.shape[2]
    span = min(span, time)
    offsets = np.arange(0, time, span)
    left = np.clip(lengths[:, None] - offsets[:, None], 0, span)  # (steps, time slices, batch)
    kept = left.any(-1)

    def cut(values: NDArray) -> NDArray:
        padding = [(0, 0)] * 2 + [(0, -time % span)] + [(0, 0)] * (values.ndim - 3)
        slices = np.pad(values, padding).reshape(steps, batch, -1, span, *values.shape[3:])
        return np.asarray(slices.swapaxes(1, 2)[kept])

    x, y = (upload(cut(download(a)), a.layout.dtype) for a in (batches.x, batches.y))
    starts = upload(np.broadcast_to(offsets == 0, kept.shape)[kept], BOOL)
    return Batches(x, upload(left[kept], INT64), y, starts=starts), TargetWeights(*map(cut, each))
