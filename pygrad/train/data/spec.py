"""What data must look like: what the network's first layer needs, and what `fit` has seen."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from ... import nn
from ...kernels import dtypes
from ...kernels.dtypes import INT64, DType, NDArray
from ...nn.activations import BY_NAME
from ...nn.module import is_users_code
from ...nn.networks import SequenceNetwork
from ...nn.preprocessing import Encoder
from ..network import layers_in_order, weights_dtype

_KEEP_THE_SHAPE = {nn.Dropout, nn.Identity, nn.Normalization, *BY_NAME.values()}
_CAST_IN_C = "fd?Bi"  # the codes of the dtypes that a replayed step can convert


class InputSpec(NamedTuple):
    """The dtype and the shape that a network is known to need, from its layers alone."""

    float_dtype: DType
    #: "kept": integers stay. "cast": they become floats. "tokens": all input becomes int64 ids.
    integers: Literal["kept", "cast", "tokens"] = "kept"
    row: tuple[int | None, ...] | None = None  # the last axes, with None for any length
    flattens: bool = False  # so that only the size of `row` counts

    def dtype_for(self, given: DType) -> DType | None:
        """Return the dtype in which such data goes into a step, or None for `input_dtype`."""
        if self.integers == "tokens" or (self.integers == "kept" and given.kind in "iu"):
            return INT64
        return dtypes.supported(given) if given.char in _CAST_IN_C else None


def input_spec_of(network: nn.Module) -> InputSpec:
    """Return the input spec, from the first layer that constrains its input's shape."""
    float_dtype, flattens = weights_dtype(network), False
    for layer in layers_in_order(network):
        if type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
            flattens = True
        elif type(layer) is nn.Linear or type(layer) is nn.Perceptron:
            return InputSpec(float_dtype, "cast", layer.weight.shape[1:], flattens)
        elif isinstance(layer, Encoder):
            return InputSpec(float_dtype, row=(layer._encoded_width,) if layer.is_adapted else None)
        elif type(layer) is nn.Embedding:
            return InputSpec(float_dtype, "tokens")
        elif type(layer) is nn.Recurrent:
            return InputSpec(float_dtype, "cast", (None, layer.input_size))
        elif isinstance(layer, SequenceNetwork) and not is_users_code(layer):
            steps = (None,) if layer.reads_steps else ()
            if layer.embedding is not None:
                return InputSpec(float_dtype, "tokens", steps)
            return InputSpec(float_dtype, "cast", (*steps, layer.input_size))
        elif type(layer) not in _KEEP_THE_SHAPE:
            break
    return InputSpec(float_dtype)


class DecisionRule(NamedTuple):
    """The part of a DataSpec that turns an output into classes. It is hashable, to key a cache."""

    is_single_label: bool | None
    classes: int | None  # how many outputs stand for a label, if not all do
    threshold: float | None


class DataSpec(NamedTuple):
    """What a Model remembers of its training data. Files hold it as a `SavedSpec`.

    Each field is None or False until `fit` has seen it.
    """

    input_shape: tuple[int, ...] | None = None  # of one row
    columns: list[str] | None = None
    target_columns: list[str] | None = None
    classes: NDArray | None = None
    label_dtype: str | None = None  # of labels that are neither text nor int64
    is_single_label: bool | None = None  # False if each output is a yes or no of its own
    threshold: float | None = None  # above which an output means yes, under a user's own loss
    has_lengths: bool = False  # whether x was padded, so that later data needs lengths too
    has_target_lengths: bool = False  # likewise for a y with lengths of its own
    validates_on_last_rows: bool = False  # as a model from Keras does under validation_split

    @property
    def target(self) -> str | None:
        """The column that a model from `for_table` predicts. No other has just one by name."""
        names = self.target_columns
        return names[0] if names and len(names) == 1 else None

    @property
    def label_table(self) -> NDArray | None:
        """The label of each output, or None if each label is the number of its own output."""
        classes = self.classes
        if classes is None or classes.dtype.kind == "U":
            return classes
        return None if classes[0] == 0 and classes[-1] == len(classes) - 1 else classes

    @property
    def is_plus_minus_one(self) -> bool:
        """Whether the classes are -1 and 1."""
        return self.classes is not None and self.classes[:3].tolist() == [-1, 1]

    @property
    def decision_rule(self) -> DecisionRule:
        """How to turn an output into classes."""
        table = self.label_table
        return DecisionRule(
            self.is_single_label, None if table is None else len(table), self.threshold
        )

    def labels_of(self, decisions: NDArray) -> NDArray:
        """Convert class numbers, or a bool for each output, to labels like those of `fit`."""
        if decisions.dtype == bool:
            if decisions.ndim > 1 and decisions.shape[-1] > 1:
                return decisions.astype(bool if self.label_dtype == "bool" else np.int64)
            decisions = (decisions[..., 0] if decisions.ndim > 1 else decisions).astype(np.int64)
        if (table := self.label_table) is not None:
            return table.take(decisions, mode="clip")
        return decisions.astype(self.label_dtype) if self.label_dtype else decisions

    def by_class(self, probabilities: NDArray) -> NDArray:
        """Convert a probability for each output to one for each class."""
        if probabilities.ndim == 1:
            probabilities = probabilities[:, None]
        if probabilities.shape[-1] == 1:
            return np.concatenate([1 - probabilities, probabilities], -1)
        if (table := self.label_table) is None or len(table) == probabilities.shape[-1]:
            return probabilities
        known = probabilities[..., : len(table)]  # the other outputs stand for no label
        return np.asarray(known / known.sum(-1, keepdims=True))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain data."""
        classes = None if self.classes is None else self.classes.tolist()
        fields = self._asdict() | {"classes": classes}
        fields["one_class"] = fields.pop("is_single_label")  # its key in files
        return fields

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> "DataSpec":
        """Return the spec that `to_dict` describes. What it leaves out is unknown."""
        readers: dict[str, Callable[..., Any]] = {
            "input_shape": lambda shape: tuple(map(int, shape)),
            "columns": lambda names: list(map(str, names)),
            "target_columns": lambda names: list(map(str, names)),
            "classes": lambda labels: np.array(labels, saved.get("label_dtype")),
            "label_dtype": lambda name: np.dtype(name).name,
            "threshold": float,
        }  # the other fields are flags
        saved = {**saved, "is_single_label": saved.get("one_class")}
        known = [name for name in DataSpec._fields if saved.get(name) is not None]
        return DataSpec(**{name: readers.get(name, bool)(saved[name]) for name in known})


def is_whole_batch(
    x: object, input_spec: InputSpec, data_spec: DataSpec, is_stream_item: bool = False
) -> bool:
    """Tell whether an item of a list is many rows, as in Keras's `predict([x])`, and not one."""
    if not (shape := getattr(x, "shape", ())):
        return False
    if isinstance(x, np.ndarray) and x.dtype.names:
        return True
    if data_spec.input_shape is not None:
        return len(shape) == 1 + len(data_spec.input_shape)
    if input_spec.row is None:
        return is_stream_item and len(shape) > 1
    if input_spec.flattens and input_spec.row:
        return len(shape) > 1 and math.prod(shape[1:]) == input_spec.row[0]
    return len(shape) == 1 + len(input_spec.row)
