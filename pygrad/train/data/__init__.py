"""Getting the data of `fit` or `evaluate` ready: read it, infer its spec, and validate it."""

import zlib
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ...datasets.tables import as_numbers, column_names
from ...kernels.dtypes import NDArray
from ...nn.preprocessing import Encoder, Preprocessing
from ..network import first_layer, target_scaler
from .arrays import Dataset
from .labels import GatherShards, infer_labels
from .order import Selection, Split, are_windows
from .reader import Arrays, RawData, Reader, unpack
from .spec import DataSpec
from .streams import Stream, first_batch, is_stream
from .validate import Argument, check_no_missing, checked_class_weights

#: Data that is ready to be cut into batches.
Source: TypeAlias = Dataset | Stream
VALIDATION = "validation "
FINGERPRINT_ROWS = 32


def for_training(
    reader: Reader,
    raw: RawData,
    validation_data: object,
    split: Split,
    class_weight: object,
    epochs: int,
    has_new_layers: bool,
    gather: GatherShards,
) -> tuple[Source, Source | None]:
    """Return the training data and any validation data. `reader.spec` then describes them.

    A first or last layer that needs statistics is adapted on the way, to the training rows alone.
    `has_new_layers` says that the outputs may stand for other labels than in the last fit.
    """
    # Read.
    raw, unadapted = reader.with_targets(raw), _unadapted_first_layer(reader)
    if unadapted is not None:
        _require_arrays(unadapted, raw, "x")
        raw = raw._replace(x=reader.before_adapting(raw.x))
    names = set(column_names(raw.y) or ())
    if has_new_layers and not reader.spec.target and names != set(reader.spec.target_columns or ()):
        reader.spec = reader.spec._replace(target_columns=None)
    source = open_data(reader, raw)
    first = first_batch(source)

    # Check x, and split its rows. Of a stream, only the first batch is checked before training.
    data = reader.read_inputs(first)
    if isinstance(source, Stream) and split.fraction:
        raise ValueError(
            "validation_split needs arrays; with an iterable of batches, pass validation_data"
        )
    if reader.spec.validates_on_last_rows:
        split = Split(split.fraction, None, as_keras=True)
    elif split.fraction and split.seed is not None and are_windows(first.x, first.y):
        split = Split(split.fraction, None)
    training_rows, validation_rows = split.rows(len(data))

    # Adapt. Only then can an encoder make its arrays, of these rows or of any others.
    if unadapted is not None:
        x = data.x.values if reader.encoder is None else raw.x
        unadapted._adapt(x, data.lengths, training_rows, gather)
        unadapted.columns = unadapted.columns or reader.spec.columns
        reader.spec = reader.spec._replace(columns=unadapted.columns)
        reader.after_adapting()
        if reader.encoder is not None:
            del source, first, data  # they may be large
            source = first = reader.to_arrays(raw)
            data = reader.read_inputs(first)
    _adapt_to_targets(reader, raw, first, training_rows, gather)
    reader.require_lengths_like(first)
    held_out = _open_validation(reader, validation_data, raw, split)
    sources = [source] if held_out is None else [source, held_out]
    for part in sources:
        if isinstance(part, Stream) and epochs > 1:
            part.require_repeatable(f"epochs={epochs}")

    # Infer the labels, and check y. Both need the output's shape, which is found by running the
    # network on the first two of these rows.
    data.rows = validation_rows if split.fraction else training_rows
    if first.y is not None:
        output = reader.output_shape(data, first.y)
        reader.spec = infer_labels(reader, output, sources, has_new_layers, gather)
    data.targets = reader.read_targets(first, data)
    reader.spec = reader.spec._replace(input_shape=data.x.values.shape[1:])
    if epochs > 1 and not isinstance(source, Stream):
        data.x, *data.more_x = (x.cached_copy(reader.x_dtype) for x in (data.x, *data.more_x))
    data.row_cost = max(1, sum(p.size for p in reader.network.parameters()))

    # Compute the class weights, and the scale of the loss weights.
    validation = None
    if split.fraction:
        validation = _with_scaled_weights(data.subset(validation_rows), gather)
    elif held_out is not None:
        validation = for_evaluation(reader, held_out, False, gather, VALIDATION)
    training = source if isinstance(source, Stream) else data.subset(training_rows)
    if class_weight is not None:
        _set_class_weights(training, class_weight, reader.spec.classes, gather)
    return _with_scaled_weights(training, gather), validation


def for_evaluation(
    reader: Reader,
    source: Arrays | Stream,
    has_new_layers: bool,
    gather: GatherShards,
    prefix: str = "",
) -> Source:
    """Return what `open_data` gave as checked data, with its weights scaled."""
    first, objective = first_batch(source), reader.objective
    has_numbers = first.y is not None and first.y.dtype.kind != "U"
    reads_labels = objective is not None and objective.reads_labels(1)
    is_classifier = reads_labels and reader.spec.is_single_label is not False
    if has_numbers and is_classifier and (reader.spec.classes is None or has_new_layers):
        output = reader.output_shape(reader.read_inputs(first, prefix), first.y)
        reader.spec = infer_labels(reader, output, [source], has_new_layers, gather)
    data = source if isinstance(source, Stream) else reader.read(source, prefix)
    return _with_scaled_weights(data, gather)


def open_data(reader: Reader, raw: RawData, prefix: str = "") -> Arrays | Stream:
    """Return the data as arrays with at least one row, or as a Stream of batches."""
    if raw.y is None and is_stream(raw.x):
        if extra := [name for name, part in zip(raw._fields[2:], raw[2:]) if part is not None]:
            raise TypeError(f"with an iterable of batches, {extra[0]} belongs in each batch")
        return Stream(raw.x, reader, prefix)
    arrays = reader.to_arrays(reader.with_targets(raw, prefix), prefix)
    if not len(arrays.x):
        raise ValueError(f"{prefix}x has no rows")
    return arrays


def _open_validation(
    reader: Reader, data: object, training: RawData, split: Split
) -> Arrays | Stream | None:
    if data is None:
        return None
    if split.fraction:
        raise ValueError("pass validation_split or validation_data, not both")
    is_x_alone = is_stream(data) or _is_whole_table(data, reader.spec)
    raw = RawData(data) if is_x_alone else unpack(data, "validation_data")
    is_triple = isinstance(data, tuple | list) and len(data) == 3 and raw.y is not None
    if is_triple and training.lengths is not None and training.sample_weight is None:
        raise ValueError(
            "the third part of validation_data is its sample weights; to give its lengths, pass "
            "{'x': x, 'y': y, 'lengths': lengths}"
        )
    return open_data(reader, raw, VALIDATION)


def _is_whole_table(data: object, spec: DataSpec) -> bool:
    """Tell whether a dict or a list is a table with its targets, and not the parts x and y."""
    if not spec.target_columns:
        return False
    if isinstance(data, Mapping):
        return "x" not in data or "x" in (spec.columns or ())
    return isinstance(data, list) and all(isinstance(row, Mapping) for row in data)


def _unadapted_first_layer(reader: Reader) -> Preprocessing | None:
    """Return a first layer that is yet to be adapted. An adapted one fixes the columns' order."""
    first = first_layer(reader.network)
    for layer in reader.network.modules():
        if isinstance(layer, Encoder) and layer is not first:
            raise ValueError(f"a {type(layer).__name__} must be the first layer of a Sequential")
    if first is None:
        return None
    if reader.spec.columns is None:
        reader.spec = reader.spec._replace(columns=first.columns)
    return None if first.is_adapted else first


def _require_arrays(layer: Preprocessing, raw: RawData, part: str) -> None:
    if raw.y is None and is_stream(raw.x):
        name = type(layer).__name__
        raise ValueError(f"call adapt on the {name} layer, with a sample of the batches' {part}")


def _adapt_to_targets(
    reader: Reader, raw: RawData, arrays: Arrays, rows: Selection, gather: GatherShards
) -> None:
    if (scaler := target_scaler(reader.network)) is None or scaler.is_adapted:
        return
    _require_arrays(scaler, raw, "y")
    if arrays.y is None:
        raise TypeError("y is missing; pass (x, y)")
    y = as_numbers(arrays.y, "y")
    lengths = reader.label_lengths(arrays, y) if y.ndim > 2 else None
    check_no_missing(y, reader.input_spec.float_dtype, Argument("y", lengths=lengths))
    scaler._adapt(y if y.ndim > 1 else y[:, None], lengths, rows, gather)


def _set_class_weights(
    source: Source, given: object, classes: NDArray | None, gather: GatherShards
) -> None:
    if classes is None:
        raise ValueError("class_weight needs one class for each row; use sample_weight instead")
    if isinstance(given, str) and given == "balanced":
        weights = 1 / np.maximum(sum(gather(source.class_sizes(max(2, len(classes))))), 1)
    else:
        weights = checked_class_weights(given, classes)
    if isinstance(source, Stream):
        source.class_weights = weights
    elif source.targets is not None:
        source.targets = source.targets._replace(class_weights=weights)


def _with_scaled_weights(source: Source, gather: GatherShards) -> Source:
    """Scale any sample and class weights to mean 1."""
    if isinstance(source, Stream):
        is_weighted = source.class_weights is not None or source.first.sample_weight is not None
    else:
        is_weighted = source.targets is not None and source.targets.is_weighted
    if is_weighted:
        denominators, weights = np.sum(gather(source.weight_sums()), 0)
        if not weights > 0:
            raise ValueError("all the weights of the training or validation rows are 0")
        source.weight_scale = denominators / weights
    return source


def fingerprint(source: Source | None, *settings: object) -> int:
    """Return a checksum of some settings, and of a sample of the data's rows and their count."""
    rows = len(source) if isinstance(source, Dataset) else None
    crc = zlib.crc32(repr((rows, *settings)).encode())
    with np.errstate(all="ignore"):  # padding may hold anything
        for x in [] if source is None else source.sample(FINGERPRINT_ROWS):
            crc = zlib.crc32(np.asarray(x, "<U32" if x.dtype.kind == "U" else "<f4").tobytes(), crc)
    return crc
