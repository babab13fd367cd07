"""Gets the data of fit or evaluate ready, and raises if anything is wrong with it."""

from typing import Any, TypeAlias

import numpy as np

from ... import nn
from ...datasets.tables import as_numbers, column_names, is_frame
from ...nn.normalization import may_need_float64
from ..overlap import are_windows
from ..process_group import Team
from ..weights import read_class_weights
from .arrays import Batching, Data
from .labels import learn_labels
from .order import Split
from .reader import Given, Reader, unpack
from .spec import input_dtype, layers_in_order
from .streams import Stream, is_stream
from .validate import Place

Source: TypeAlias = Data | Stream
VALIDATION = "validation "


def opened(reader: Reader, given: Given, prefix: str = "") -> Given | Stream:
    """Return the data as arrays with at least one row, or as a Stream of batches."""
    if given.y is None and is_stream(given.x):
        if extra := [name for name, part in zip(Given._fields[2:], given[2:]) if part is not None]:
            raise TypeError(f"with an iterable of batches, {extra[0]} belongs in each batch")
        return Stream(given.x, reader, prefix)
    arrays = reader.arrays(given, prefix)
    if not len(arrays.x):
        raise ValueError(f"{prefix}x has no rows")
    return arrays


def for_evaluation(reader: Reader, source: Given | Stream, team: Team, prefix: str = "") -> Source:
    """Return checked data with its weights scaled."""
    first = source.first if isinstance(source, Stream) else source
    has_numbers = first.y is not None and first.y.dtype.kind != "U"
    is_unfitted = reader.schema.classes is None or reader.has_new_layers
    if is_unfitted and has_numbers and _is_classifier(reader):
        output = reader.output_for(reader.inputs(first, Place(prefix)), first.y)
        reader.schema = learn_labels(reader, output, [source], team)
    return _scaled(
        source if isinstance(source, Stream) else reader.read(source, Place(prefix)), team
    )


def for_training(
    reader: Reader,
    given: Given,
    validation_data: Any,
    split: Split,
    class_weight: Any,
    epochs: int,
    team: Team,
) -> tuple[Source, Source | None]:
    """Return the training data, and any validation data."""
    normalization = _unadapted(reader)
    if normalization is not None and is_frame(given.x) and len(given.x):
        # A frame is copied, which takes half the memory in float32.
        head = as_numbers(given.x[:1024], "x", columns=reader.schema.columns)
        if not may_need_float64(head):
            reader.x_floats = reader.intake.floats
    if reader.has_new_layers and {*(column_names(given.y) or ())} != {
        *(reader.schema.target_columns or ())
    }:
        reader.schema = reader.schema._replace(target_columns=None)
    source = opened(reader, given)
    first = source.first if isinstance(source, Stream) else source
    reader.remember_lengths(first)
    held_out = _validation(reader, given, validation_data, split)
    for stream in (x for x in (source, held_out) if isinstance(x, Stream) and epochs > 1):
        stream.needs_another_pass(f"epochs={epochs}")

    data = reader.inputs(first, Place(""))
    if isinstance(source, Stream) and (split.share or normalization):
        raise ValueError(
            "validation_split needs arrays; with an iterable of batches, pass validation_data"
            if split.share
            else "call adapt on the Normalization layer, with a sample of the batches' x"
        )
    if reader.schema.validates_on_last_rows:
        split = Split(split.share, None, as_keras=True)
    elif split.share and split.seed is not None and are_windows(first.x, first.y):
        split = Split(split.share, None)
    kept, validation_rows = split.rows(len(data))
    if normalization is not None:
        normalization._adapt(data.x.values, data.lengths, kept, team.of_each_shard)
        normalization.columns = reader.schema.columns
        reader.x_floats = input_dtype(reader.network)
    data.rows = validation_rows if split.share else kept  # the network is tried on the first two
    if first.y is not None:
        sources = [source] if held_out is None else [source, held_out]
        reader.schema = learn_labels(reader, reader.output_for(data, first.y), sources, team)
    data = reader.with_targets(data, first, Place(""))
    reader.schema = reader.schema._replace(input_shape=data.x.values.shape[1:])
    if epochs > 1 and not isinstance(source, Stream):
        data.x = data.x.compacted(reader.x_floats)
    data.row_cost = max(1, sum(p.size for p in reader.network.parameters()))

    validation: Source | None = None
    reader.has_new_layers = False  # their labels are known by now
    if split.share:
        validation = _scaled(data.part(validation_rows), team)
    elif held_out is not None:
        validation = for_evaluation(reader, held_out, team, VALIDATION)
    training = source if isinstance(source, Stream) else data.part(kept)
    if class_weight is not None:
        by_class = read_class_weights(
            class_weight,
            reader.schema,
            lambda: sum(team.of_each_shard(_class_sizes(training, reader))),
        )
        if isinstance(training, Stream):
            training.by_class = by_class
        elif training.weighting:
            training.weighting = training.weighting._replace(by_class=by_class)
    return _scaled(training, team), validation


def _is_classifier(reader: Reader) -> bool:
    is_multilabel = reader.schema.one_class is False
    return reader.objective is not None and reader.objective.reads_labels(1) and not is_multilabel


def _unadapted(reader: Reader) -> nn.Normalization | None:
    """Return a first layer that is yet to be adapted. An adapted one fixes the columns' order."""
    first = next(layers_in_order(reader.network), None)
    if not isinstance(first, nn.Normalization):
        return None
    if reader.schema.columns is None:
        reader.schema = reader.schema._replace(columns=first.columns)
    return None if first.is_adapted else first


def _validation(reader: Reader, training: Given, data: Any, split: Split) -> Given | Stream | None:
    if data is None:
        return None
    if split.share:
        raise ValueError("pass validation_split or validation_data, not both")
    given = Given(data) if is_stream(data) else unpack(data, "validation_data")
    is_triple = isinstance(data, tuple | list) and len(data) == 3 and given.y is not None
    if is_triple and training.lengths is not None and training.sample_weight is None:
        raise ValueError(
            "the third part of validation_data is its sample weights; to give its lengths, pass "
            "{'x': x, 'y': y, 'lengths': lengths}"
        )
    return opened(reader, given, VALIDATION)


def _class_sizes(source: Source, reader: Reader) -> Any:
    if isinstance(source, Stream):
        source.needs_another_pass("balancing the classes")
        return sum(_class_sizes(data, reader) for data, _ in source.groups(None))
    assert source.weighting is not None
    assert reader.schema.classes is not None
    count = max(2, len(reader.schema.classes))
    found = map(source.weighting.labels, source.picks(Batching(1)))
    return sum(np.bincount(labels[real], minlength=count)[:count] for real, labels in found)


def _scaled(source: Source, team: Team) -> Source:
    if isinstance(source, Stream):
        is_scaled = source.by_class is not None or source.first.sample_weight is not None
    else:
        is_scaled = source.weighting is not None and source.weighting.is_scaled
    if is_scaled:
        counts, weights = np.sum(team.of_each_shard(source.weight_sums()), 0)
        if not weights > 0:
            raise ValueError("all the weights of the training or validation rows are 0")
        source.scale = counts / weights
    return source
