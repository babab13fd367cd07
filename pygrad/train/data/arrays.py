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
from ...kernels.array import Array, can_share, view_of_numpy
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
    min_rows: int = 1  # a smaller last batch joins the one before; a batch norm needs 2
    shard: tuple[int, int] | None = None  # which of how many equal parts of each batch to take
    on_merged: "Callable[[Dataset, int], None] | None" = None  # sees a stream's merged batches


class Batches(NamedTuple):
    """The arguments of a step, stacked: the first axis of each is the batches of a chunk."""

    x: Array
    lengths: Array | None = None
    y: Array | None = None
    mask: Array | None = None  # False for a target that is padding
    loss_weights: Array | None = None  # how much each target counts in the batch's loss
    starts: Array | None = None  # under truncation, whether this step begins its sequences
    shard_fraction: Array | None = None  # this process's part of the whole batch
    more_x: tuple[Array, ...] = ()  # the inputs after the first, if the network has several

    @property
    def arguments(self) -> tuple[Array | None, ...]:
        """Those of a training or an evaluation step."""
        return *self[:-1], *self.more_x

    @property
    def inputs(self) -> tuple[Array | None, ...]:
        """The arguments of a prediction step."""
        return self.x, self.lengths, *self.more_x


class Chunk(NamedTuple):
    """Some batches of one shape."""

    batches: Batches
    batch_weights: NDArray | int  # how much each batch counts in the mean loss
    rows: int

    @property
    def batch_count(self) -> int:
        """The number of batches."""
        return self.batches.x.layout.shape[0]

    def without_first(self, skipped: int) -> "Chunk":
        """Return the later batches."""

        def rest(x: Array) -> Array:
            layout = dense((self.batch_count - skipped, *x.layout.shape[1:]), x.layout.dtype)
            return x.view(layout, x.layout.size - layout.size)

        parts = [None if x is None else rest(x) for x in self.batches[:-1]]
        batches = Batches._make([*parts, tuple(map(rest, self.batches.more_x))])
        batch_weights = self.batch_weights
        if not isinstance(batch_weights, int):
            batch_weights = batch_weights[skipped:]
        return Chunk(batches, batch_weights, self.rows - self.rows * skipped // self.batch_count)


class ChunkIndex(NamedTuple):
    """Which rows make up a chunk of `batch_count` batches, each of `batch_size` rows."""

    rows: slice | NDArray
    batch_count: int
    batch_size: int
    uploaded: Array | None = None  # the same rows, for the kernels

    @staticmethod
    def of_rows(rows: range | NDArray, batch_count: int, batch_size: int) -> "ChunkIndex":
        """Return the index of these rows."""
        if isinstance(rows, range):
            return ChunkIndex(slice(rows.start, rows.stop), batch_count, batch_size)
        return ChunkIndex(rows, batch_count, batch_size, upload(rows, INT64))

    def shard(self, rank: int, ranks: int, min_rows: int) -> tuple["ChunkIndex", bool]:
        """Return one rank's part of each batch, and whether it counts in the loss.

        A part has at least `min_rows` rows, so a small batch may have fewer parts than ranks. A
        rank beyond them gets the first part again, which does not count.
        """
        parts = max(1, min(ranks, self.batch_size // min_rows))
        part = rank if rank < parts else 0
        start, stop = (self.batch_size * i // parts for i in (part, part + 1))
        rows = self.rows
        if isinstance(rows, slice):
            rows = np.arange(rows.start, rows.stop)
        local_rows = rows.reshape(self.batch_count, -1)[:, start:stop]
        return ChunkIndex.of_rows(local_rows.ravel(), *local_rows.shape), rank < parts

    def select(self, values: NDArray) -> NDArray:
        """Return these rows of `values`, as (batches, rows, ...)."""
        return values[self.rows].reshape(self.batch_count, self.batch_size, *values.shape[1:])


class RowSource:
    """A user's array, whose rows are converted to `dtype` only as they are read."""

    def __init__(self, values: NDArray, dtype: DType) -> None:
        self.values, self.dtype = values, dtype
        self._row_shape = values.shape[1:]
        self._row_size = math.prod(self._row_shape)
        self.row_bytes = self._row_size * dtype.itemsize
        is_shareable = (
            values.dtype == dtype
            and not isinstance(values, SparseRows)
            and values.flags.c_contiguous
            and can_share(values)
        )
        self._shared = view_of_numpy(np.asarray(values)) if is_shareable else None

    def cached_copy(self, float_dtype: DType) -> "RowSource":
        """Return rows that are quick to read many times, in a copy no larger than `float_dtype`."""
        dtype = float_dtype if self.dtype.kind == "f" else self.dtype
        is_zero_copy = self._shared is not None and dtype.itemsize >= self.dtype.itemsize
        is_large = _is_on_disk(self.values) or isinstance(self.values, SparseRows)
        if is_zero_copy or is_large or dtype.itemsize > float_dtype.itemsize:
            return self
        with np.errstate(all="ignore"):  # padding may hold anything
            return RowSource(np.array(self.values, dtype, order="C"), dtype)

    def take(self, index: ChunkIndex) -> Array:
        """Return some rows as a kernel Array, (batches, rows, ...)."""
        if self._shared is None:
            return upload(index.select(self.values), self.dtype)
        layout = dense((index.batch_count, index.batch_size, *self._row_shape), self.dtype)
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
    """How much each target of a chunk counts. Each is (batches, rows) or (batches, rows, time).

    A batch's loss is Σ weight · mask · loss / Σ denominator.
    """

    mask: NDArray  # False for padding
    weights: NDArray
    denominators: NDArray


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
            return np.ones((index.batch_count, index.batch_size), bool)
        return np.arange(self.y.values.shape[1]) < index.select(self.lengths)[..., None]

    def weights(self, index: ChunkIndex) -> TargetWeights:
        """Return how much each target of a chunk counts."""
        loss_class_weights, mask = self.loss_class_weights, self._within_lengths(index)
        weights = denominators = np.ones(mask.shape)
        if self.has_ignored or self.class_weights is not None or loss_class_weights is not None:
            mask, labels = self.labels(index)
            weights = weights if self.class_weights is None else self.class_weights[labels]
            if loss_class_weights is not None:
                denominators = loss_class_weights[labels]
        if self.sample_weights is not None:
            given = index.select(self.sample_weights)
            weights = _with_axes(weights, given.ndim) * _with_axes(given, weights.ndim)
        shape = max(mask.shape, weights.shape, key=len)
        mask, weights, denominators = (
            np.broadcast_to(_with_axes(x, len(shape)), shape) for x in (mask, weights, denominators)
        )
        denominators = denominators * mask
        if self.objective.sums_steps:
            denominators = mask / np.maximum(mask.sum(tuple(range(2, mask.ndim)), keepdims=True), 1)
        return TargetWeights(mask, np.where(mask, weights, 0), denominators)


def _with_axes(x: NDArray, ndim: int) -> NDArray:
    """Add axes at the end, so that x broadcasts along the first axes of a larger array."""
    return x.reshape(x.shape + (1,) * (ndim - x.ndim))


class Dataset:
    """Arrays with equally many rows, of which `rows` are in use. To predict, it has no targets."""

    def __init__(
        self,
        x: RowSource,
        lengths: NDArray | None,
        float_dtype: DType,
        targets: Targets | None = None,
    ) -> None:
        self.x, self.lengths, self.float_dtype, self.targets = x, lengths, float_dtype, targets
        self.more_x: list[RowSource] = []  # the inputs after the first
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
        """Return Σ denominator and Σ weight · denominator. Their ratio scales weights to mean 1."""
        assert self.targets is not None
        parts = map(self.targets.weights, self._indices(Batching(1)))
        denominators, weights = np.sum(
            [(x.denominators.sum(), (x.weights * x.denominators).sum()) for x in parts], 0
        )
        return denominators, weights

    def class_sizes(self, classes: int) -> NDArray:
        """Return how many targets each class has."""
        assert self.targets is not None
        parts = map(self.targets.labels, self._indices(Batching(1)))
        sizes = [np.bincount(labels[mask], minlength=classes)[:classes] for mask, labels in parts]
        return np.asarray(sum(sizes))

    def chunks(self, batching: Batching) -> Iterator[Chunk]:
        """Yield one epoch."""
        return self._chunks_at(self._indices(batching), batching)

    def epochs_in_a_chunk(self) -> int:
        """Return how many whole epochs fit in a chunk: the largest `count` for `epochs`."""
        return CHUNK_BYTES // 2 // (len(self) * (self._row_bytes() + INT64.itemsize))

    def epochs(self, batching: Batching, count: int) -> list[Chunk]:
        """Return `count` epochs at once: one chunk for each batch size, holding all its batches."""
        row_orders = [next(self._row_order(batching)) for _ in range(count)]
        orders = np.array(
            [np.arange(x.start, x.stop) if type(x) is range else x[:] for x in row_orders]
        )
        merged, start = [], 0
        for _, batch_count, batch_size, _ in self._indices(batching._replace(generator=None)):
            stop = start + batch_count * batch_size
            rows, start = orders[:, start:stop].ravel(), stop
            merged.append(ChunkIndex.of_rows(rows, count * batch_count, batch_size))
        return list(self._chunks_at(merged, batching))

    def _row_bytes(self) -> int:
        """Return what a row takes in a chunk, with its target and its output."""
        x_bytes = sum(x.row_bytes for x in (self.x, *self.more_x))
        if self.targets is None:
            return max(1, x_bytes)
        output_bytes = 4 * math.prod(self.targets.output)
        return max(1, x_bytes + self.targets.y.row_bytes + output_bytes)

    def _row_order(self, batching: Batching) -> Iterator[Selection]:
        """Yield an epoch's row numbers, in one piece or in several."""
        if batching.generator is None or (batching.size or self.default_batch) >= len(self):
            return iter([self.rows])
        values = self.x.values
        values_on_disk = values.size // len(values) if _is_on_disk(values) else 0
        return shuffled(self.rows, batching.generator, values_on_disk)

    def _indices(self, batching: Batching) -> Iterator[ChunkIndex]:
        """Yield the rows of an epoch's chunks: the full batches, and then any rows left over."""
        remaining, size = len(self), min(batching.size or self.default_batch, len(self))
        row_orders = self._row_order(batching)
        max_rows = min(CHUNK_BYTES / self._row_bytes(), CHUNK_MULTIPLICATIONS / self.row_cost)
        max_batches = 1 if batching.one_at_a_time else max(1, int(max_rows // size))
        last = remaining % size
        if 0 < last < batching.min_rows:
            last += size
        row_order, start = next(row_orders), 0
        while remaining:
            batch_count, batch_size = 1, remaining
            if remaining > last:
                batch_count, batch_size = min(max_batches, (remaining - last) // size), size
            rows = batch_count * batch_size
            while len(row_order) - start < rows:
                row_order, start = np.concatenate([row_order[start:], next(row_orders)[:]]), 0
            yield ChunkIndex.of_rows(row_order[start : start + rows], batch_count, batch_size)
            start, remaining = start + rows, remaining - rows

    def _chunks_at(self, indices: Iterable[ChunkIndex], batching: Batching) -> Iterator[Chunk]:
        targets = self.targets
        needs_loss_weights = targets is not None and (
            targets.is_masked or targets.is_weighted or targets.loss_class_weights is not None
        )
        for index in indices:
            rows, is_counted = index.batch_count * index.batch_size, True
            if batching.shard is not None:
                index, is_counted = index.shard(*batching.shard, batching.min_rows)
            lengths = None if self.lengths is None else upload(index.select(self.lengths), INT64)
            y = None if targets is None else targets.y.take(index)
            more_x = tuple([x.take(index) for x in self.more_x])
            batches = Batches(self.x.take(index), lengths, y, more_x=more_x)
            if targets is None or not needs_loss_weights:
                yield Chunk(batches, index.batch_size if is_counted else 0, rows)
                continue
            target_weights = targets.weights(index)
            if batching.truncate:
                batches, target_weights = _truncated(batches, target_weights, batching.truncate)
            mask, weights, denominators = target_weights
            totals = denominators.sum(tuple(range(1, denominators.ndim)), keepdims=True)
            divisors = 1 if targets.objective.sums_rows else np.where(totals > 0, totals, 1)
            batches = batches._replace(
                mask=upload(mask, BOOL) if targets.is_masked else None,
                loss_weights=upload(weights * (self.weight_scale / divisors), self.float_dtype),
            )
            if len(totals):
                yield Chunk(batches, totals.ravel() if is_counted else np.zeros(len(totals)), rows)


def _truncated(
    batches: Batches, target_weights: TargetWeights, span: int
) -> tuple[Batches, TargetWeights]:
    """Cut each batch along time into batches of `span` time steps. Drop any that is all padding."""
    assert batches.lengths is not None
    assert batches.y is not None
    lengths = download(batches.lengths)
    (batch_count, batch_size), time_steps = lengths.shape, batches.x.layout.shape[2]
    span = min(span, time_steps)
    offsets = np.arange(0, time_steps, span)
    remaining = np.clip(lengths[:, None] - offsets[:, None], 0, span)  # (batches, slices, rows)
    kept = remaining.any(-1)

    def cut(values: NDArray) -> NDArray:
        padding = [(0, 0)] * 2 + [(0, -time_steps % span)] + [(0, 0)] * (values.ndim - 3)
        slices = np.pad(values, padding).reshape(
            batch_count, batch_size, -1, span, *values.shape[3:]
        )
        return np.asarray(slices.swapaxes(1, 2)[kept])

    x, y = (upload(cut(download(a)), a.layout.dtype) for a in (batches.x, batches.y))
    starts = upload(np.broadcast_to(offsets == 0, kept.shape)[kept], BOOL)
    truncated = Batches(x, upload(remaining[kept], INT64), y, starts=starts)
    return truncated, TargetWeights(*map(cut, target_weights))
