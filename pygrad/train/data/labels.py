"""Which label each output stands for, as the training data tells it."""

import functools
from collections.abc import Iterable

import numpy as np

from ...kernels.dtypes import NDArray
from ...kernels.layout import Shape
from ..process_group import Team
from ..schema import Schema
from ..targets import ROWS_THAT_TELL_THE_FORM, as_labels
from .reader import Given, Reader
from .streams import Stream
from .validate import blocks, outside_padding


def learn_labels(
    reader: Reader, output: Shape, sources: list[Given | Stream], team: Team
) -> Schema:
    """Return the reader's schema, with the labels of the training data and any validation data.

    Known labels keep their outputs, as a later fit may see only some of them. They are replaced if
    the labels change between text and numbers, or if the network has new layers and new labels.
    """
    schema, objective = reader.schema, reader.objective
    y = (sources[0].first if isinstance(sources[0], Stream) else sources[0]).y
    width = output[-1] if output else 1
    count, known = max(width, 2), schema.classes
    assert objective is not None
    if reader.has_new_layers:
        schema = schema._replace(one_class=None, threshold=None)
    if known is not None and (len(known) > count or (len(known) < count and not _is_text(known))):
        known = None

    if _is_text(y):
        known = known if known is not None and _is_text(known) else None
        if known is None or reader.has_new_layers:
            found = _names(reader, sources, team)
            known = known if known is not None and np.isin(found, known).all() else found
        return schema._replace(classes=known, label_dtype=None)
    if as_labels(y, output) is None:  # one-hot rows, several labels, or values
        is_yes_or_no = (
            y.dtype == bool and objective.task == "binary" and not objective.reads_labels(width)
        )
        if reader.has_new_layers or known is None or is_yes_or_no:
            return schema._replace(classes=None, label_dtype="bool" if is_yes_or_no else None)
        return schema
    if not objective.reads_labels(width):
        return _with_values(schema, y, width)

    known = None if known is None or _is_text(known) else known
    if known is None or reader.has_new_layers:
        found = _numbers(reader, sources, count, team)
        if known is None or not np.isin(found, known).all():
            known = found if _are_codes(found, count, objective.ignored) else np.arange(count)
            schema = schema._replace(label_dtype=y.dtype.name)
    if _are_places(known, count):
        is_kept = y.dtype.kind == "f" and _are_whole(y[:ROWS_THAT_TELL_THE_FORM])
        is_kept = is_kept or (y.dtype == bool and count == 2)
        schema = schema._replace(label_dtype=y.dtype.name if is_kept else None)
    return schema._replace(classes=known.astype(schema.label_dtype or np.int64))


def _with_values(schema: Schema, y: NDArray, width: int) -> Schema:
    """Note bool or ±1 targets: values to the loss, but labels to `predict_classes`."""
    first = y[:ROWS_THAT_TELL_THE_FORM]
    if schema.is_signed:
        schema = schema._replace(threshold=None)
    is_signed = width == 1 and first.size and first.flat[0] in (-1, 1) and first.min() == -1
    if is_signed and np.isin(first, (-1, 1)).all():
        return schema._replace(classes=np.array([-1, 1], y.dtype), label_dtype=y.dtype.name)
    is_bool = y.dtype == bool and width <= 2
    return schema._replace(classes=None, label_dtype="bool" if is_bool else None)


def _names(reader: Reader, sources: list[Given | Stream], team: Team) -> NDArray:
    """Return all the labels that are text."""
    found = np.array([], str)
    for source in sources:
        if isinstance(source, Stream):
            source.needs_another_pass("finding the classes")
        for batch in source.batches() if isinstance(source, Stream) else [source]:
            if batch.y is not None and _is_text(batch.y):
                found = np.union1d(found, _distinct(reader, batch))
    return functools.reduce(np.union1d, team.of_each_shard(found))


def _numbers(reader: Reader, sources: list[Given | Stream], count: int, team: Team) -> NDArray:
    """Return the distinct numeric labels, reading only until each can be assigned an output."""

    def gather(found: NDArray, batches: Iterable[Given]) -> NDArray:
        for batch in batches:
            if batch.y is not None and not _is_text(batch.y):
                found = np.union1d(found, _distinct(reader, batch))
            if len(found) >= count or (0 in found and _are_places(found, count)):
                break
        return found

    found: NDArray = np.array([], np.int64)
    for source in sources:
        found = gather(found, source.peek() if isinstance(source, Stream) else [source])
        is_open = len(found) < count and not _are_places(found, count)
        if is_open and isinstance(source, Stream) and not source.is_one_shot:
            found = gather(found, source.batches())
        found = functools.reduce(np.union1d, team.of_each_shard(found))
        if len(found) >= count or _are_places(found, count):
            break
    return found


def _distinct(reader: Reader, given: Given) -> NDArray:
    """Return the labels of a batch, but not its padding nor the one that the loss ignores."""
    y, lengths = given.y, reader.lengths_of_labels(given)
    parts = []
    for rows in blocks(y):
        block = y[rows]
        if lengths is not None:
            block = block[np.broadcast_to(outside_padding(block, lengths[rows]), block.shape)]
        if (
            block.dtype.kind in "biu"
            and 0 <= block.min(initial=0) <= block.max(initial=0) < 1 << 16
        ):
            parts.append(np.flatnonzero(np.bincount(block.ravel().astype(np.intp))))  # no sorting
        else:
            parts.append(np.unique(block))
    found = np.unique(np.concatenate(parts or [y.ravel()]))
    assert reader.objective is not None
    return found if _is_text(found) else found[found != reader.objective.ignored]


def _is_text(labels: NDArray) -> bool:
    return bool(labels.dtype.kind == "U")


def _are_whole(labels: NDArray) -> bool:
    return bool((labels == np.floor(labels)).all())


def _are_places(labels: NDArray, count: int) -> bool:
    """Tell whether sorted labels can be the numbers of the outputs themselves."""
    return not len(labels) or bool(labels[0] >= 0 and labels[-1] < count)


def _are_codes(labels: NDArray, count: int, ignored: int | None) -> bool:
    """Tell whether there is one label for each output, though they are not 0, 1, ..."""
    if len(labels) != count or _are_places(labels, count) or ignored in range(count):
        return False
    return bool(np.isfinite(labels).all()) and _are_whole(labels)
