"""Data that comes a batch at a time, from any iterable."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...datasets.records import is_record
from ...kernels.dtypes import NDArray
from .arrays import CHUNK_BYTES, Batching, Chunk, Data
from .reader import Given, Reader, unpack
from .spec import is_whole_batch
from .validate import Place

GROUP_BYTES = CHUNK_BYTES // 8


def is_stream(x: Any) -> bool:
    """Tell whether x is an iterable of batches, and not itself rows."""
    if isinstance(x, list | tuple):
        first = x[0] if x else None
        is_batch = isinstance(first, tuple | list) and 0 < len(first) <= len(Given._fields)
        has_arrays = is_batch and bool(getattr(x[0][0], "shape", ())) and type(x[-1]) is type(first)
        return not is_record(first) if isinstance(first, Mapping) else has_arrays
    is_rows = hasattr(x, "shape") or isinstance(x, str | bytes | range | Mapping)
    return isinstance(x, Iterable) and not is_rows


class Stream:
    """An iterable of batches. Small ones are joined into groups, to be checked and run together.

    Without a batch size, the batches stay as they come. With one, the rows are batched again.
    """

    def __init__(
        self, source: Iterable[Any], reader: Reader, prefix: str, has_targets: bool = True
    ) -> None:
        self.source, self.reader, self.prefix = source, reader, prefix
        self.has_targets = has_targets
        self.by_class: NDArray | None = None
        self.scale = 1.0
        self.on_first_pass: Callable[[Data, int], None] | None = None  # sees each group of `chunks`
        items = iter(source)
        self.is_one_shot = items is source
        try:
            first = next(items)
        except StopIteration:
            raise ValueError(
                f"the {prefix}data has no rows: its iterable is empty or used up"
            ) from None
        self.first = _kept(self._arrays(first))
        self._begun: Iterator[Any] | None = itertools.chain([first], items)

    def needs_another_pass(self, reason: str) -> None:
        """Raise if the source can be read only once."""
        if self.is_one_shot:
            raise ValueError(
                f"the {self.prefix}data is a one-shot generator, but {reason} reads it more than "
                "once; pass a list, or an object whose __iter__ starts again"
            )

    def _arrays(self, item: Any) -> Given:
        reader = self.reader
        is_bare = not self.has_targets and not isinstance(item, tuple | Mapping)
        if is_bare and isinstance(item, list) and item:  # rows, or [x, y] as from a DataLoader?
            is_bare = not is_whole_batch(item[0], reader.intake, reader.schema, True)
        given = Given(item) if is_bare else unpack(item, f"each batch of the {self.prefix}data")
        given = given if self.has_targets else Given(given.x, lengths=given.lengths)
        return Given(
            *[x if x is None else np.asarray(x) for x in self.reader.arrays(given, self.prefix)]
        )

    def peek(self) -> Iterator[Given]:
        """Yield the first batches, as many as a chunk holds. The first pass still gives them."""
        assert self._begun is not None
        items, room = self._begun, CHUNK_BYTES
        seen: list[Given] = []
        self._begun = itertools.chain(seen, items)
        for given in map(self._arrays, items):
            seen.append(_kept(given))
            yield given
            if (room := room - _bytes(given)) <= 0:
                return

    def batches(self) -> Iterator[Given]:
        """Go through the source once."""
        items, self._begun = self._begun or iter(self.source), None
        count = 0
        for given in map(self._arrays, items):
            if [part is None for part in given] != [part is None for part in self.first]:
                raise ValueError(f"every batch of the {self.prefix}data needs the same parts")
            count += len(given.x)
            if len(given.x):
                yield given
        if not count:
            raise ValueError(
                f"the {self.prefix}data has no rows this time through; its __iter__ must start "
                "again from the beginning"
            )

    def groups(self, size: int | None, one_at_a_time: bool = False) -> Iterator[tuple[Data, int]]:
        """Yield checked rows, with their batch size."""
        first_row = 0
        for given, batch in _grouped(self.batches(), size, 0 if one_at_a_time else GROUP_BYTES):
            place = Place(self.prefix, first_row)
            if not self.has_targets:
                data = self.reader.inputs(given, place)
            elif (data := self.reader.read(given, place)).weighting:
                data.weighting = data.weighting._replace(by_class=self.by_class)
            data.scale = self.scale
            first_row += len(data)
            yield data, batch

    def weight_sums(self) -> tuple[float, float]:
        """Return `Data.weight_sums` of all the data."""
        self.needs_another_pass("scaling the weights to mean 1")
        counts, weights = np.sum([data.weight_sums() for data, _ in self.groups(None)], 0)
        return counts, weights

    def chunks(self, batching: Batching) -> Iterator[Chunk]:
        """Yield one epoch. Rows that are cut anew are shuffled within each group."""
        generator = batching.generator if batching.size else None
        observe, self.on_first_pass = self.on_first_pass, None
        for data, size in self.groups(batching.size, batching.one_at_a_time and not batching.size):
            if observe is not None:
                observe(data, size)
            yield from data.chunks(batching._replace(size=size, generator=generator))


def _grouped(
    batches: Iterator[Given], size: int | None, enough: int
) -> Iterator[tuple[Given, int]]:
    waiting: list[Given] = []
    form, batch, held = None, 0, 0
    for given in batches:
        new_form = [x is None or (x.shape[1:], x.dtype.kind) for x in given]
        if waiting and (new_form != form or (size or len(given.x)) != batch):
            yield _joined(waiting), batch
            waiting, held = [], 0
        form, batch = new_form, size or len(given.x)
        held += _bytes(given)
        if held < enough:
            # A copy, as the source may reuse its arrays.
            waiting.append(_sliced(given, slice(None), copy=True))
            continue
        group = _joined([*waiting, given])
        whole = len(group.x) // batch * batch
        if whole:
            yield _sliced(group, slice(whole)), batch
        waiting = [_sliced(group, slice(whole, None), copy=True)] if whole < len(group.x) else []
        held = 0
    if waiting:
        yield _joined(waiting), batch


def _bytes(given: Given) -> int:
    return sum(x.nbytes for x in given if x is not None)


def _kept(given: Given) -> Given:
    """Return a copy, as the source may reuse its arrays. `peek` never goes past a large batch."""
    return _sliced(given, slice(None), copy=_bytes(given) < CHUNK_BYTES)


def _sliced(given: Given, rows: slice, copy: bool = False) -> Given:
    return Given(*[x if x is None else x[rows].copy() if copy else x[rows] for x in given])


def _joined(batches: list[Given]) -> Given:
    if len(batches) == 1:
        return batches[0]
    return Given(*[None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches)])
