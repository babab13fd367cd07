"""Checking x, lengths, y and weights against the specs, and saying where a bad value is."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ... import nn
from ...datasets.tables import refuse_text_among_numbers
from ...kernels.checks import NotFinite, check_finite
from ...kernels.dispatch import view_or_copy_of_numpy
from ...kernels.dtypes import FLOAT32, FLOAT64, INT64, DType, NDArray
from ...kernels.layout import Shape
from ...metrics import class_numbers
from ..compile import Objective
from .arrays import RowSource
from .spec import DataSpec, InputSpec

BLOCK_VALUES = 1 << 20
SAMPLE_ROWS = 1000  # enough of y to tell what form it has
_OR_OTHER_LABELS = ". Other labels work if the first fit of a Model has exactly {} different ones"


def padding_mask(values: NDArray, lengths: NDArray) -> NDArray:
    """Return a mask that is False at padding, and broadcasts over (rows, steps, ...) values."""
    mask: NDArray = np.arange(values.shape[1]) < lengths[:, None]
    return mask.reshape(mask.shape + (1,) * (values.ndim - 2))


def row_slices(values: NDArray) -> Iterator[slice]:
    """Cut the rows into runs that are cheap to copy."""
    step = max(1, BLOCK_VALUES // max(1, values[:1].size))
    return (slice(start, start + step) for start in range(0, len(values), step))


class Argument(NamedTuple):
    """Describes an array that is being checked: its name in errors, and where its padding is."""

    name: str
    first_row: int = 0  # of this array, among all the rows of a stream
    lengths: NDArray | None = None
    columns: Sequence[str] | None = None

    def check(
        self, values: NDArray, is_bad: Callable[[NDArray], NDArray | None], problem: str
    ) -> None:
        """Raise for the first bad value outside the padding. is_bad may return None for none."""
        for rows in row_slices(values):
            block = values[rows]
            if (bad := is_bad(block)) is None:
                continue
            if self.lengths is not None:
                bad = bad & padding_mask(block, self.lengths[rows])
            if bad.any():
                row, *rest = index = tuple(map(int, np.unravel_index(bad.argmax(), bad.shape)))
                where = f"row {self.first_row + rows.start + row}{self._column(rest)}"
                raise ValueError(f"{self.name} has {block[index]} in {where}{problem}")

    def _column(self, index: list[int]) -> str:
        if len(index) == 1:
            return f", column {self.columns[index[0]] if self.columns else index[0]!r}"
        return f", column {tuple(index)}" if index else ""


def check_no_missing(values: NDArray, float_dtype: DType, argument: Argument) -> None:
    """Raise for a NaN, or a value that is infinite as `float_dtype`."""

    def is_not_finite(block: NDArray) -> NDArray | None:
        try:
            check_finite(
                view_or_copy_of_numpy(block, FLOAT32 if block.itemsize <= 4 else FLOAT64),
                float_dtype,
            )
        except NotFinite:
            return np.asarray(~(np.abs(block, dtype=float) <= np.finfo(float_dtype).max))
        return None

    if values.dtype.kind == "f":
        problem = (
            f": NaN is a missing value, and all must be finite as {float_dtype}; fill or drop it"
        )
        argument.check(values, is_not_finite, problem)


def check_exact_ids(values: NDArray, float_dtype: DType, argument: Argument) -> None:
    """Raise for a whole number that would become another as `float_dtype`."""
    exact = 2.0 ** (np.finfo(float_dtype).nmant + 1)

    def is_rounded(block: NDArray) -> NDArray | None:
        if not (is_large := np.abs(block) > exact).any():
            return None
        with np.errstate(all="ignore"):
            is_whole = block == np.floor(block)
            return np.asarray(is_large & is_whole & (block.astype(float_dtype) != block))

    if values.dtype.itemsize > float_dtype.itemsize:
        problem = (
            f", which {float_dtype} would round, and the network has an Embedding. If it is an id, "
            "make every column an integer, or use network.astype('float64'); if it is a "
            f"quantity, cast it to {float_dtype}"
        )
        argument.check(values, is_rounded, problem)


def check_tokens(values: NDArray, count: int, argument: Argument) -> None:
    """Raise for a value that is not the number of one of `count` tokens."""
    problem = f", which is not one of the {count} tokens: a whole number from 0 to {count - 1}"
    argument.check(values, lambda x: (x < 0) | (x >= count) | (x != np.floor(x)), problem)


def checked_shape(
    x: NDArray, name: str, input_spec: InputSpec, data_spec: DataSpec, is_frame: bool
) -> NDArray:
    """Return x in a shape that the network can take."""
    row, known = input_spec.row, data_spec.input_shape
    expected: tuple[int | None, ...] = (row or ()) if known is None else known
    matches_fit_shape = x.shape[1:] == known and not (row and row[-1:] != expected[-1:])
    if matches_fit_shape or not len(x):
        return x
    axes = len(expected)
    if x.ndim == axes and expected[-1] == 1 and (axes == 1 or x.shape[-1] != 1):
        return x[..., None]  # one feature needs no axis of its own
    size = math.prod(x.shape[1:])
    fits_flat = input_spec.flattens and row is not None and size == row[0]
    if not fits_flat and (x.ndim <= axes or (input_spec.flattens and row == (x.size,))):
        raise ValueError(
            f"{name} has shape {x.shape}, but needs a first axis for its rows, each of shape "
            f"{str(expected).replace('None', 'steps')}; for a single row, pass x[None]"
        )
    width = size if input_spec.flattens else x.shape[-1]
    if row and row[-1] not in (None, width):
        problem = f"{name} of shape {x.shape} has {width} features, but the network takes {row[-1]}"
        if is_frame:
            problem += (
                f"; its columns are {np.array2string(np.array(data_spec.columns), threshold=30)}"
            )
        raise ValueError(problem)
    return x


def checked_lengths(values: NDArray, role: str, padded: NDArray) -> NDArray:
    """Return int64 lengths of (rows, steps, ...) data."""
    if padded.ndim < 2 or values.shape not in (padded.shape[:1], (len(padded), 1)):
        raise ValueError(
            f"{role} needs one number for each row of (rows, steps, ...) data, but it has shape "
            f"{values.shape} and the data {padded.shape}"
        )
    values, steps = values.ravel(), padded.shape[1]
    if (bad := ~((values >= 0) & (values <= steps) & (values == np.floor(values)))).any():
        raise ValueError(
            f"{role} has {values[bad][0]} in row {bad.argmax()}, which is not a whole number from "
            f"0 to {steps}"
        )
    return values.astype(INT64)


def as_labels(y: NDArray, output: Shape) -> NDArray | None:
    """Return y if it has one number for each row or step of the output, and else None."""
    values = _in_shape(y, output)
    if output[-1:] in ((), (1,)):
        return values
    return _in_shape(y, output[:-1]) if values is None else None


def _in_shape(y: NDArray, row: Shape) -> NDArray | None:
    if y.shape[1:] == row:
        return y
    if y.shape[1:] == (*row, 1):
        return y[..., 0]
    return y[..., None] if (*y.shape[1:], 1) == row else None


def checked_targets(
    y: NDArray,
    output: Shape,
    objective: Objective,
    spec: DataSpec,
    float_dtype: DType,
    argument: Argument,
) -> tuple[RowSource, DataSpec]:
    """Return y as int64 labels, or as values in the shape of one row's `output`.

    A user's own loss gets any other shape as it is. Also return the spec, with what y has shown.
    """
    task, width = objective.task, output[-1] if output else 1
    is_text, table = y.dtype.kind == "U", spec.label_table
    if is_text:
        y = _text_as_numbers(y, table, max(width, 2), argument)
    check_no_missing(y, float_dtype, argument)
    if table is not None and table.dtype.kind != "U" and as_labels(y, output) is not None:
        if objective.reads_labels(width):
            y = _labels_as_numbers(y, table, objective.ignored, argument)
        elif spec.is_plus_minus_one:
            spec = spec._replace(threshold=0.0)
    if task == "class" and width < 2:
        raise ValueError(
            f"cross-entropy needs an output for each class, but a row's output has shape {output}; "
            "for two classes and one output, use loss='binary_cross_entropy'"
        )

    if (values := _in_shape(y, output)) is not None:
        _check_probabilities(values, task, width, argument)
        sample = values[:SAMPLE_ROWS]
        is_unknown = task is None and spec.threshold is None and argument.lengths is None
        if is_unknown and _is_binary(sample):
            spec = spec._replace(threshold=objective.threshold(output, float_dtype))
        if task == "class":
            spec = _with_classes(spec, width, is_single_label=True)
        elif width > 1:
            spec = _with_label_kind(spec, sample, objective, argument.lengths)
        elif task == "binary" or is_text:
            spec = _with_classes(spec, 2, is_single_label=False)
        return _as_values(values, float_dtype), spec

    labels = _in_shape(y, output[:-1]) if width > 1 else None
    if labels is not None and (objective.reads_labels(width) or (task and is_text)):
        _check_labels(labels, width, getattr(objective.loss, "ignore_index", 0), argument)
        spec = _with_classes(spec, width, is_single_label=True)
        if task == "class":
            return RowSource(labels, INT64), spec
        return _as_values(labels[..., None] == np.arange(width), float_dtype), spec
    if task is not None:
        also = f", or {(len(y), *output[:-1])} as labels" if task == "class" else ""
        hint = "" if labels is None else "; for labels, use loss='cross_entropy'"
        raise ValueError(
            f"{argument.name} has shape {y.shape}, but to match the network's output it needs "
            f"{(len(y), *output)}{also}{hint}"
        )
    if y.dtype.kind == "f" or labels is None:
        return RowSource(y, float_dtype if y.dtype.kind == "f" else INT64), spec
    return RowSource(labels, INT64), _with_classes(spec, width, is_single_label=True)


def _is_binary(y: NDArray) -> bool:
    return bool(((y == 0) | (y == 1)).all())


def _as_values(y: NDArray, float_dtype: DType) -> RowSource:
    return RowSource(y, np.dtype(y.dtype.char) if y.dtype.char in "fd?" else float_dtype)


def _with_classes(spec: DataSpec, count: int, is_single_label: bool) -> DataSpec:
    if spec.label_table is None and (spec.classes is None or len(spec.classes) != count):
        label_dtype = spec.label_dtype if count == 2 else None
        classes = np.arange(count).astype(label_dtype or INT64)
        spec = spec._replace(classes=classes, label_dtype=label_dtype)
    return spec._replace(is_single_label=is_single_label)


def _with_label_kind(
    spec: DataSpec, sample: NDArray, objective: Objective, lengths: NDArray | None
) -> DataSpec:
    """Note whether several outputs compete for one class, or each is a yes or no of its own."""
    if objective.task == "binary" and not isinstance(objective.loss, nn.PerceptronLoss):
        return spec._replace(is_single_label=False)
    if spec.is_single_label is not None:
        return spec
    if lengths is not None:
        sample = sample[lengths[: len(sample)] > 0, :1]
    return spec._replace(
        is_single_label=not _is_binary(sample) or bool((sample.sum(-1) == 1).all())
    )


def _check_probabilities(y: NDArray, task: str | None, width: int, argument: Argument) -> None:
    if task in ("class", "binary"):
        problem = ", but probabilities are from 0 to 1"
        if width == 1:
            problem = ", but binary labels are from 0 to 1" + _OR_OTHER_LABELS.format(2)
        argument.check(y, lambda y: (y < 0) | (y > 1), problem)
    if task == "class":
        argument = argument._replace(name=f"{argument.name}, whose rows must each sum to 1,")
        problem = ", but a one-hot row needs a 1; for several labels, use 'binary_cross_entropy'"
        argument.check(y, lambda y: np.abs(y.sum(-1, keepdims=True) - 1) > 0.01, problem)


def _check_labels(labels: NDArray, count: int, ignored: int, argument: Argument) -> None:
    def is_bad(block: NDArray) -> NDArray:
        bad: NDArray = ((block < 0) | (block >= count)) & (block != ignored)
        return bad | (block != np.floor(block)) if block.dtype.kind == "f" else bad

    problem = f", which is not a label of the {count} classes: a whole number from 0 to {count - 1}"
    argument.check(labels, is_bad, problem + _OR_OTHER_LABELS.format(count))


def _text_as_numbers(
    y: NDArray, names: NDArray | None, max_classes: int, argument: Argument
) -> NDArray:
    if names is None or names.dtype.kind != "U":
        refuse_text_among_numbers(y, argument.name)
        raise ValueError(
            f"the labels are text, such as {str(y.flat[0])!r}, but this model was not fitted on "
            "text labels, so it cannot tell which output each one is; pass their numbers"
        )
    if len(names) > max_classes:
        refuse_text_among_numbers(y, argument.name)
        raise ValueError(
            f"the labels have {len(names)} classes, {np.array2string(names, threshold=10)}, but "
            f"the network's output can tell only {max_classes} apart"
        )
    if argument.lengths is not None:
        y = np.where(padding_mask(y, argument.lengths), y, names[0])
    return class_numbers(y, names)


def _labels_as_numbers(
    y: NDArray, labels: NDArray, ignored: int | None, argument: Argument
) -> NDArray:
    """Replace labels such as 1 to K, or -1 and 1, with the numbers of their outputs."""
    problem = (
        f", which is not one of the classes {np.array2string(labels, threshold=20, separator=', ')}"
        "; for other labels, put in a new last layer, or make a new Model of the network"
    )
    argument.check(y, lambda y: ~np.isin(y, labels) & (y != ignored), problem)
    numbers = np.searchsorted(labels, y) % len(labels)
    return numbers if ignored is None else np.where(y == ignored, ignored, numbers)


def checked_sample_weights(
    weights: NDArray, y: NDArray, is_per_step: bool, argument: Argument
) -> NDArray:
    """Return a weight for each row, or for each step of each row."""
    if weights.shape == (len(y), 1):
        weights = weights[:, 0]
    allowed = (y.shape[:1], y.shape[:2]) if is_per_step else (y.shape[:1],)
    if weights.shape not in allowed:
        raise ValueError(
            f"{argument.name} has shape {weights.shape}, but needs a weight for each of {len(y)} "
            "rows"
        )
    if weights.ndim == 1:
        argument = argument._replace(lengths=None)
    problem = ", but weights are finite and not negative"
    argument.check(weights, lambda w: ~((w >= 0) & (w < np.inf)), problem)
    return weights


def checked_class_weights(given: object, classes: NDArray) -> NDArray:
    """Return a weight for each class, from a dict by label."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"class_weight is a dict from label to weight, or 'balanced', not {given!r}"
        )
    weights = np.ones(max(2, len(classes)))
    for label, weight in given.items():
        if not 0 <= weight < np.inf:
            raise ValueError(f"the class weight of {label!r} cannot be {weight}")
        is_output_number = classes.dtype.kind == "U" and not isinstance(label, str)
        known = np.arange(len(weights)) if is_output_number else classes
        weights[class_numbers(np.array([label]), known)] = weight
    return weights
