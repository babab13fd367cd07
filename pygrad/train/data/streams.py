"""Data that comes a batch at a time, from any iterable."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeGuard

import numpy as np

from ...datasets.records import is_record
from ...kernels.dtypes import NDArray
from .arrays import CHUNK_BYTES, Batching, Chunk, Dataset
from .reader import Arrays, RawData, Reader, unpack
from .spec import is_whole_batch

MERGE_BYTES = CHUNK_BYTES // 8


def is_stream(x: object) -> TypeGuard[Iterable[object]]:
    """Tell whether x is an iterable of batches, and not itself rows."""
    if isinstance(x, list | tuple):
        first = x[0] if x else None
        if isinstance(first, Mapping):
            return not is_record(first) and isinstance(x[-1], Mapping)
        is_batch = isinstance(first, tuple | list) and 0 < len(first) <= len(RawData._fields)
        return is_batch and _has_arrays(x[0][0]) and type(x[-1]) is type(first)
    is_rows = hasattr(x, "shape") or isinstance(x, str | bytes | range | Mapping)
    return isinstance(x, Iterable) and not is_rows


def _has_arrays(x: object) -> bool:
    """Tell whether x is an array, or the tuple or dict of them for a network's several inputs."""
    if isinstance(x, tuple | dict) and x:
        x = next(iter(x.values() if isinstance(x, dict) else x))
    return bool(getattr(x, "shape", ()))


class Stream:
    """An iterable of batches. Small ones are merged, to be checked and run together.

    Without a batch size, the batches stay as they come. With one, the rows are batched again.
    """

    def __init__(
        self, source: Iterable[object], reader: Reader, prefix: str = "", has_targets: bool = True
    ) -> None:
        self._source, self.reader = source, reader
        self._prefix, self._has_targets = prefix, has_targets
        self.class_weights: NDArray | None = None
        self.weight_scale = 1.0
        items = iter(source)
        self.is_one_shot = items is source
        try:
            first = next(items)
        except StopIteration:
            raise ValueError(
                f"the {prefix}data has no rows: its iterable is empty or used up"
            ) from None
        self.first = _safe_to_keep(self._to_arrays(first))
        self._first_pass: Iterator[object] | None = itertools.chain([first], items)

    def require_repeatable(self, reason: str) -> None:
        """Raise if the source can be read only once."""
        if self.is_one_shot:
            raise ValueError(
                f"the {self._prefix}data is a one-shot generator, but {reason} reads it more than "
                "once; pass a list, or an object whose __iter__ starts again"
            )

    def _to_arrays(self, item: object) -> Arrays:
        reader = self.reader
        if isinstance(item, Arrays):  # `peek` has read it
            return item
        is_x_alone = not self._has_targets and not isinstance(item, tuple | Mapping)
        if is_x_alone and isinstance(item, list) and item:  # rows, or [x, y] as from a DataLoader?
            is_x_alone = not is_whole_batch(item[0], reader.input_spec, reader.spec, True)
        if not self._has_targets and len(reader.input_names) > 1:
            is_x_alone = not _wraps_inputs(item, reader.input_names)
        raw = RawData(item) if is_x_alone else unpack(item, f"each batch of the {self._prefix}data")
        if not self._has_targets:
            raw = RawData(raw.x, lengths=raw.lengths)
        else:
            raw = reader.with_targets(raw, self._prefix)
        arrays = reader.to_arrays(raw, self._prefix)
        return Arrays.of([x if x is None else np.asarray(x) for x in arrays.parts])

    def peek(self) -> Iterator[Arrays]:
        """Yield the first batches, as many as a chunk holds. The first pass still gives them."""
        assert self._first_pass is not None
        items, bytes_left = self._first_pass, CHUNK_BYTES
        seen: list[Arrays] = []
        self._first_pass = itertools.chain(seen, items)
        for batch in map(self._to_arrays, items):
            seen.append(_safe_to_keep(batch))
            yield batch
            if (bytes_left := bytes_left - _bytes(batch)) <= 0:
                return

    def batches(self) -> Iterator[Arrays]:
        """Go through the source once."""
        items, self._first_pass = self._first_pass or iter(self._source), None
        is_empty = True
        for batch in map(self._to_arrays, items):
            if [part is None for part in batch] != [part is None for part in self.first]:
                raise ValueError(f"every batch of the {self._prefix}data needs the same parts")
            if len(batch.x):
                is_empty = False
                yield batch
        if is_empty:
            raise ValueError(
                f"the {self._prefix}data has no rows this time through; its __iter__ must start "
                "again from the beginning"
            )

    def merged_batches(
        self, size: int | None = None, one_at_a_time: bool = False
    ) -> Iterator[tuple[Dataset, int]]:
        """Yield each run of merged batches as a checked Dataset, with its batch size."""
        read = self.reader.read if self._has_targets else self.reader.read_inputs
        first_row = 0
        for merged, batch in _merged(self.batches(), size, 0 if one_at_a_time else MERGE_BYTES):
            data = read(merged, self._prefix, first_row)
            if data.targets is not None:
                data.targets = data.targets._replace(class_weights=self.class_weights)
            data.weight_scale = self.weight_scale
            first_row += len(data)
            yield data, batch

    def sample(self, count: int) -> list[NDArray]:
        """Return x and y of at most `count` rows of the first batch."""
        return [part[:count] for part in self.first[:2] if part is not None]

    def weight_sums(self) -> tuple[float, float]:
        """Return `Dataset.weight_sums` of all the data."""
        self.require_repeatable("scaling the weights to mean 1")
        denominators, weights = np.sum([data.weight_sums() for data, _ in self.merged_batches()], 0)
        return denominators, weights

    def class_sizes(self, classes: int) -> NDArray:
        """Return `Dataset.class_sizes` of all the data."""
        self.require_repeatable("balancing the classes")
        return np.asarray(sum(data.class_sizes(classes) for data, _ in self.merged_batches()))

    def chunks(self, batching: Batching) -> Iterator[Chunk]:
        """Yield one epoch. Rows that are batched again are shuffled among those merged."""
        generator = batching.generator if batching.size else None
        for data, size in self.merged_batches(
            batching.size, batching.one_at_a_time and not batching.size
        ):
            if batching.on_merged is not None:
                batching.on_merged(data, size)
            yield from data.chunks(batching._replace(size=size, generator=generator))


def _wraps_inputs(item: object, names: tuple[str, ...]) -> bool:
    """Tell whether a batch is like (x, y) or {"x": x}, and not itself the several inputs x."""
    if isinstance(item, Mapping):
        return not item.keys() >= set(names)
    return isinstance(item, tuple | list) and isinstance(item[0], tuple | list | Mapping)


def first_batch(source: Arrays | Stream) -> Arrays:
    """Return a stream's first batch, or the whole of arrays."""
    return source.first if isinstance(source, Stream) else source


def _merged(
    batches: Iterator[Arrays], size: int | None, min_bytes: int
) -> Iterator[tuple[Arrays, int]]:
    """Merge adjacent batches whose row shapes and dtype kinds match. Yield each with its size."""
    pending: list[Arrays] = []
    signature, batch_size, pending_bytes = None, 0, 0
    for batch in batches:
        new_signature = [None if x is None else (x.shape[1:], x.dtype.kind) for x in batch.parts]
        new_size = size or len(batch.x)
        if pending and (new_signature != signature or new_size != batch_size):
            yield _joined(pending), batch_size
            pending, pending_bytes = [], 0
        signature, batch_size = new_signature, new_size
        pending_bytes += _bytes(batch)
        if pending_bytes < min_bytes:
            pending.append(_sliced(batch, slice(None), copy=True))  # the source may reuse arrays
            continue
        merged = _joined([*pending, batch])
        whole = len(merged.x) // batch_size * batch_size
        if whole:
            yield _sliced(merged, slice(whole)), batch_size
        pending = [_sliced(merged, slice(whole, None), copy=True)] if whole < len(merged.x) else []
        pending_bytes = 0
    if pending:
        yield _joined(pending), batch_size


def _bytes(batch: Arrays) -> int:
    return sum(x.nbytes for x in batch.parts if x is not None)


def _safe_to_keep(batch: Arrays) -> Arrays:
    """Return a copy, as the source may reuse its arrays. `peek` never goes past a large batch."""
    return _sliced(batch, slice(None), copy=_bytes(batch) < CHUNK_BYTES)


def _sliced(batch: Arrays, rows: slice, copy: bool = False) -> Arrays:
    return Arrays.of([x if x is None else x[rows].copy() if copy else x[rows] for x in batch.parts])


def _joined(batches: list[Arrays]) -> Arrays:
    if len(batches) == 1:
        return batches[0]
    columns = zip(*(batch.parts for batch in batches))
    return Arrays.of([None if x[0] is None else np.concatenate(x) for x in columns])
