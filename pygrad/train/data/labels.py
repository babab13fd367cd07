"""Inferring from the training data which label each output stands for."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from ...kernels.dtypes import NDArray
from ...kernels.layout import Shape
from .reader import Arrays, Reader
from .spec import DataSpec
from .streams import Stream, first_batch
from .validate import SAMPLE_ROWS, as_labels, padding_mask, row_slices

#: Given this process's value, returns that of each process that holds a part of the data.
GatherShards: TypeAlias = Callable[[Any], list[Any]]


def infer_labels(
    reader: Reader,
    output: Shape,
    sources: list[Arrays | Stream],
    has_new_layers: bool,
    gather: GatherShards,
) -> DataSpec:
    """Return the reader's spec, with the labels of the training data and any validation data.

    Known labels keep their outputs, as a later fit may see only some of them. They are replaced if
    the labels change between text and numbers, or if the network has new layers and new labels.
    """
    spec, objective, y = reader.spec, reader.objective, first_batch(sources[0]).y
    assert objective is not None
    assert y is not None
    width = output[-1] if output else 1
    count, known = max(width, 2), spec.classes
    if has_new_layers:
        spec = spec._replace(is_single_label=None, threshold=None)
    if known is not None and (len(known) > count or (len(known) < count and not _is_text(known))):
        known = None

    if _is_text(y):
        known = known if known is not None and _is_text(known) else None
        if known is None or has_new_layers:
            found = _find_text(reader, sources, gather)
            known = known if known is not None and np.isin(found, known).all() else found
        return spec._replace(classes=known, label_dtype=None)
    if as_labels(y, output) is None:  # one-hot rows, several labels, or values
        is_yes_or_no = objective.task == "binary" and not objective.reads_labels(width)
        if is_yes_or_no and y.dtype == bool:
            return spec._replace(classes=None, label_dtype="bool")
        if has_new_layers or known is None:
            return spec._replace(classes=None, label_dtype=None)
        return spec
    if not objective.reads_labels(width):
        return _with_regression_labels(spec, y, width)

    known = None if known is None or _is_text(known) else known
    if known is None or has_new_layers:
        found = _find_numbers(reader, sources, count, gather)
        if known is None or not np.isin(found, known).all():
            known = (
                found
                if _are_arbitrary_labels(found, count, objective.ignored)
                else np.arange(count)
            )
            spec = spec._replace(label_dtype=y.dtype.name)
    if _are_output_numbers(known, count):
        is_whole_floats = y.dtype.kind == "f" and _are_whole(y[:SAMPLE_ROWS])
        keeps_dtype = is_whole_floats or (y.dtype == bool and count == 2)
        spec = spec._replace(label_dtype=y.dtype.name if keeps_dtype else None)
    return spec._replace(classes=known.astype(spec.label_dtype or np.int64))


def _with_regression_labels(spec: DataSpec, y: NDArray, width: int) -> DataSpec:
    """Note bool or ±1 targets. The loss takes them as numbers; `predict_classes` returns them."""
    first = y[:SAMPLE_ROWS]
    if spec.is_plus_minus_one:
        spec = spec._replace(threshold=None)
    is_plus_minus_one = (
        width == 1 and first.size > 0 and first.flat[0] in (-1, 1) and first.min() == -1
    )
    if is_plus_minus_one and np.isin(first, (-1, 1)).all():
        return spec._replace(classes=np.array([-1, 1], y.dtype), label_dtype=y.dtype.name)
    is_bool = y.dtype == bool and width <= 2
    return spec._replace(classes=None, label_dtype="bool" if is_bool else None)


def _find_text(reader: Reader, sources: list[Arrays | Stream], gather: GatherShards) -> NDArray:
    """Return all the distinct labels that are text."""
    found = np.array([], str)
    for source in sources:
        if isinstance(source, Stream):
            source.require_repeatable("finding the classes")
        for batch in source.batches() if isinstance(source, Stream) else [source]:
            if batch.y is not None and _is_text(batch.y):
                found = np.union1d(found, _distinct(reader, batch, batch.y))
    return functools.reduce(np.union1d, gather(found))


def _find_numbers(
    reader: Reader, sources: list[Arrays | Stream], count: int, gather: GatherShards
) -> NDArray:
    """Return the distinct numeric labels, reading only until each can be assigned an output."""

    def extended(found: NDArray, batches: Iterable[Arrays]) -> NDArray:
        for batch in batches:
            if batch.y is not None and not _is_text(batch.y):
                found = np.union1d(found, _distinct(reader, batch, batch.y))
            if len(found) >= count or (0 in found and _are_output_numbers(found, count)):
                break
        return found

    def is_settled(found: NDArray) -> bool:
        return len(found) >= count or _are_output_numbers(found, count)

    found: NDArray = np.array([], np.int64)
    for source in sources:
        found = extended(found, source.peek() if isinstance(source, Stream) else [source])
        if isinstance(source, Stream) and not source.is_one_shot and not is_settled(found):
            found = extended(found, source.batches())
        found = functools.reduce(np.union1d, gather(found))
        if is_settled(found):
            break
    return found


def _distinct(reader: Reader, batch: Arrays, y: NDArray) -> NDArray:
    """Return the labels of a batch, but not its padding nor the one that the loss ignores."""
    lengths, parts = reader.label_lengths(batch, y), []
    for rows in row_slices(y):
        block = y[rows]
        if lengths is not None:
            block = block[np.broadcast_to(padding_mask(block, lengths[rows]), block.shape)]
        is_integer = block.dtype.kind in "biu"
        if is_integer and 0 <= block.min(initial=0) <= block.max(initial=0) < 1 << 16:
            parts.append(np.flatnonzero(np.bincount(block.ravel().astype(np.intp))))  # no sorting
        else:
            parts.append(np.unique(block))
    found = np.unique(np.concatenate(parts) if parts else y)
    assert reader.objective is not None
    return found if _is_text(found) else found[found != reader.objective.ignored]


def _is_text(labels: NDArray) -> bool:
    return bool(labels.dtype.kind == "U")


def _are_whole(labels: NDArray) -> bool:
    return bool((labels == np.floor(labels)).all())


def _are_output_numbers(labels: NDArray, count: int) -> bool:
    """Tell whether sorted labels can be the numbers of the outputs themselves."""
    return not len(labels) or bool(labels[0] >= 0 and labels[-1] < count)


def _are_arbitrary_labels(labels: NDArray, count: int, ignored: int | None) -> bool:
    """Tell whether there is one label for each output, though they are not 0, 1, ..."""
    if len(labels) != count or _are_output_numbers(labels, count) or ignored in range(count):
        return False
    return bool(np.isfinite(labels).all()) and _are_whole(labels)
