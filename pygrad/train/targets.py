"""Reading y: labels, text or values, matched to the network's output and the loss."""

from typing import Any

import numpy as np

from .. import nn
from ..datasets.tables import refuse_text_among_numbers
from ..kernels.dtypes import INT64, DType, NDArray
from ..kernels.layout import Shape
from ..metrics import class_numbers
from .data.validate import Place, outside_padding, refuse_missing, refuse_where
from .objective import Objective
from .rows import Rows
from .schema import Schema

ROWS_THAT_TELL_THE_FORM = 1000
_OR_OTHERS = ". Other labels work if the first fit of a Model has exactly {} different ones"


def as_labels(y: NDArray, output: Shape) -> NDArray | None:
    """Return y if it has one number for each row or step of the output, and else None."""
    values = _in_shape(y, output)
    if output[-1:] in ((), (1,)):
        return values
    return _in_shape(y, output[:-1]) if values is None else None


def read_targets(
    y: NDArray,
    output: Shape,
    objective: Objective,
    schema: Schema,
    floats: DType,
    lengths: NDArray | None,
    place: Place,
) -> tuple[Rows, Schema]:
    """Return y as int64 labels, or as values in the shape of one row's `output`.

    A user's own loss gets any other shape as it is. Also return the schema, with the classes.
    """
    task, width = objective.task, output[-1] if output else 1
    is_text, names = y.dtype.kind == "U", schema.names
    if is_text:
        y = _numbered_text(y, max(width, 2), schema, lengths, place)
    refuse_missing(y, floats, lengths, place)
    if names is not None and names.dtype.kind != "U" and as_labels(y, output) is not None:
        if objective.reads_labels(width):
            y = _numbered_codes(y, names, objective.ignored, lengths, place)
        elif schema.is_signed:
            schema = schema._replace(threshold=0.0)
    if task == "class" and width < 2:
        raise ValueError(
            f"cross-entropy needs an output for each class, but a row's output has shape {output}; "
            "for two classes and one output, use loss='binary_cross_entropy'"
        )

    values = _in_shape(y, output)
    labels = _in_shape(y, output[:-1]) if values is None and width > 1 else None
    if labels is not None and (objective.reads_labels(width) or (task and is_text)):
        _check_labels(labels, width, getattr(objective.loss, "ignore_index", 0), lengths, place)
        schema = _with_classes(schema, width, True)
        if task == "class":
            return Rows(labels, INT64), schema
        return _values(labels[..., None] == np.arange(width), floats), schema
    if values is None and task:
        also = f", or {(len(y), *output[:-1])} as labels" * (task == "class")
        hint = "; for labels, use loss='cross_entropy'" * (labels is not None)
        raise ValueError(
            f"{place.role} has shape {y.shape}, but to match the network's output it needs "
            f"{(len(y), *output)}{also}{hint}"
        )
    if values is None:
        if y.dtype.kind == "f" or labels is None:
            return Rows(y, floats if y.dtype.kind == "f" else INT64), schema
        return Rows(labels, INT64), _with_classes(schema, width, True)

    first = values[:ROWS_THAT_TELL_THE_FORM]
    if task is None and schema.threshold is None and lengths is None and _is_binary(first):
        schema = schema._replace(threshold=objective.threshold(output, floats))
    if task in ("class", "binary"):
        problem = f", but {'probabilities' if width > 1 else 'binary labels'} are from 0 to 1"
        problem += _OR_OTHERS.format(2) * (width == 1)
        refuse_where(lambda y: (y < 0) | (y > 1), values, lengths, place, problem)
    if task == "class":
        problem = ", but a one-hot row needs a 1; for several labels, use 'binary_cross_entropy'"
        refuse_where(
            lambda y: np.abs(y.sum(-1, keepdims=True) - 1) > 0.01,
            values,
            lengths,
            place._replace(role=f"{place.role}, whose rows must each sum to 1,"),
            problem,
        )
        schema = _with_classes(schema, width, True)
    elif width == 1:
        schema = _with_classes(schema, 2, False) if task == "binary" or is_text else schema
    elif task == "binary" and not isinstance(objective.loss, nn.PerceptronLoss):
        schema = schema._replace(one_class=False)
    elif schema.one_class is None:
        first = first if lengths is None else first[lengths[: len(first)] > 0, :1]
        schema = schema._replace(
            one_class=not _is_binary(first) or bool((first.sum(-1) == 1).all())
        )
    return _values(values, floats), schema


def _is_binary(y: NDArray) -> bool:
    return bool(((y == 0) | (y == 1)).all())


def _values(y: NDArray, floats: DType) -> Rows:
    return Rows(y, np.dtype(y.dtype.char) if y.dtype.char in "fd?" else floats)


def _in_shape(y: NDArray, row: Shape) -> NDArray | None:
    if y.shape[1:] == row:
        return y
    if y.shape[1:] == (*row, 1):
        return y[..., 0]
    return y[..., None] if (*y.shape[1:], 1) == row else None


def _with_classes(schema: Schema, count: int, one_class: bool) -> Schema:
    if schema.names is None and (schema.classes is None or len(schema.classes) != count):
        label_dtype = schema.label_dtype if count == 2 else None
        schema = schema._replace(
            classes=np.arange(count).astype(label_dtype or INT64), label_dtype=label_dtype
        )
    return schema._replace(one_class=one_class)


def _numbered_text(
    y: NDArray, most: int, schema: Schema, lengths: NDArray | None, place: Place
) -> NDArray:
    names = schema.names
    if names is None or names.dtype.kind != "U":
        refuse_text_among_numbers(y, place.role)
        raise ValueError(
            f"the labels are text, such as {str(y.flat[0])!r}, but this model was not fitted on "
            "text labels, so it cannot tell which output each one is; pass their numbers"
        )
    if len(names) > most:
        refuse_text_among_numbers(y, place.role)
        raise ValueError(
            f"the labels have {len(names)} classes, {np.array2string(names, threshold=10)}, but "
            f"the network's output can tell only {most} apart"
        )
    if lengths is not None:
        y = np.where(outside_padding(y, lengths), y, names[0])
    return class_numbers(y, names)


def _numbered_codes(
    y: NDArray, codes: NDArray, ignored: int | None, lengths: NDArray | None, place: Place
) -> NDArray:
    problem = (
        f", which is not one of the classes {np.array2string(codes, threshold=20, separator=', ')}"
        "; for other labels, put in a new last layer, or make a new Model of the network"
    )
    refuse_where(lambda y: ~np.isin(y, codes) & (y != ignored), y, lengths, place, problem)
    places = np.searchsorted(codes, y) % len(codes)
    return places if ignored is None else np.where(y == ignored, ignored, places)


def _check_labels(
    labels: NDArray, count: int, ignored: int, lengths: NDArray | None, place: Place
) -> None:
    def is_bad(block: NDArray) -> Any:
        bad = ((block < 0) | (block >= count)) & (block != ignored)
        return bad | (block != np.floor(block)) if block.dtype.kind == "f" else bad

    problem = f", which is not a label of the {count} classes: a whole number from 0 to {count - 1}"
    problem += _OR_OTHERS.format(count)
    refuse_where(is_bad, labels, lengths, place, problem)
