"""Turning what the user passed into arrays, and those into a checked Dataset."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ... import nn
from ...autograd import enable_grad
from ...datasets.columns import named_columns
from ...datasets.records import Columns, as_frame
from ...datasets.tables import as_array, as_numbers, column_names, is_frame
from ...kernels.dtypes import FLOAT64, INT64, DType, NDArray
from ...kernels.layout import Shape
from ...nn.module import takes
from ...nn.normalization import may_need_float64
from ...nn.preprocessing import Encoder
from ...tensor import Tensor
from ..compile import Objective
from ..network import ForwardContext, encoder_of, input_dtype, input_names
from . import validate
from .arrays import Batching, Dataset, RowSource, Targets
from .spec import DataSpec, input_spec_of
from .validate import Argument

VALUES_PER_LAYER = 1 << 21  # in a batch of a dense network that is only being run
MAX_ROWS = 1 << 14


class RawData(NamedTuple):
    """The parts of a data set, in whatever form the user gave them."""

    x: object
    y: object = None
    sample_weight: object = None
    lengths: object = None
    target_lengths: object = None


class Arrays(NamedTuple):
    """The same parts as arrays with equally many rows. Their values are not checked yet."""

    x: NDArray
    y: NDArray | None = None
    sample_weight: NDArray | None = None
    lengths: NDArray | None = None
    target_lengths: NDArray | None = None
    more_x: tuple[NDArray, ...] = ()  # the inputs after the first, if the network has several

    @property
    def parts(self) -> list[NDArray | None]:
        """All the arrays in one list."""
        return [*self[:-1], *self.more_x]

    @staticmethod
    def of(parts: list[NDArray | None]) -> "Arrays":
        """Undo `parts`."""
        named = len(RawData._fields)
        return Arrays._make([*parts[:named], tuple(parts[named:])])


def unpack(item: object, role: str) -> RawData:
    """Read (x, y), a longer tuple in the order of `RawData`, or a dict with its names."""
    if isinstance(item, Mapping) and "x" in item and set(item) <= set(RawData._fields):
        return RawData(**item)
    if is_frame(item):  # which holds its own target
        return RawData(item)
    if isinstance(item, tuple | list) and 1 <= len(item) <= len(RawData._fields):
        return RawData(*item)
    raise TypeError(
        f"{role} must be (x, y), (x, y, sample_weight), or a dict with keys among "
        f"{RawData._fields}, not a {type(item).__name__}; did you forget y?"
    )


class Reader:
    """Reads data for one network. `prefix` arguments name the data in errors, as "validation ".

    What the data shows goes into `spec`, a draft that the Model takes only once all is checked.
    """

    def __init__(
        self,
        network: nn.Module,
        spec: DataSpec,
        objective: Objective | None,
        predict: Callable[[Dataset], NDArray],
        is_truncating: bool = False,
    ) -> None:
        self.network, self.spec, self.objective = network, spec, objective
        self.input_spec, self.encoder = input_spec_of(network), encoder_of(network)
        self.input_names = input_names(network)
        self._predict, self._is_truncating = predict, is_truncating
        self._output_shapes: dict[Shape, Shape] = {}  # by the shape of a row of x

    @functools.cached_property
    def x_dtype(self) -> DType:
        """The dtype for an x that must be converted. Most need not be, so it is found lazily."""
        return input_dtype(self.network)

    def before_adapting(self, x: Any) -> object:
        """Return x, ready to be read for a first layer that is yet to be adapted.

        An encoder parses it once. Otherwise a frame is copied, in the weights' dtype unless a
        Normalization needs more digits.
        """
        if self.encoder is not None:
            return self.encoder._parse(x, "x")
        if is_frame(x) and len(x):
            head = as_numbers(x[:1024], "x", columns=self.spec.columns)
            if not may_need_float64(head):
                self.x_dtype = self.input_spec.float_dtype
        return x

    def require_adapted(self) -> None:
        """Raise if the data cannot be read until a fit has adapted the encoder."""
        if self.encoder is not None:
            self.encoder._require_adapted()

    def after_adapting(self) -> None:
        """Look again at what the first layer needs."""
        self.input_spec, self.x_dtype = input_spec_of(self.network), input_dtype(self.network)

    @functools.cached_property
    def _may_read_ids(self) -> bool:
        """Whether some column may be looked up in an Embedding, and so must not be rounded."""
        if self.input_spec.integers == "cast":
            return False
        return any(isinstance(module, nn.Embedding) for module in self.network.modules())

    # From the user's objects to arrays.

    def with_targets(self, raw: RawData, prefix: str = "") -> RawData:
        """If y is not given and the targets' names are known, take them from the table x."""
        names, role = self.spec.target_columns, prefix + "x"
        if raw.y is None and names and is_frame(x := as_frame(raw.x, role, names)):
            return raw._replace(x=x, y=Columns(named_columns(x, role, names), role))
        return raw

    def _encoded(self, raw: RawData, encoder: Encoder, role: str) -> RawData:
        if raw.lengths is not None:
            raise TypeError(f"a {type(encoder).__name__} takes no lengths=")
        x, lengths = encoder._encode(encoder._parse(raw.x, role))
        return raw._replace(x=x, lengths=lengths if takes(self.network, "lengths") else None)

    def _separate_inputs(self, x: Any, role: str) -> list[NDArray]:
        """Return an array for each of several inputs, from a tuple, or from a dict or a frame."""
        names = self.input_names
        if is_frame(frame := as_frame(x, role, names)):
            x = list(named_columns(frame, role, names).values())
        if not isinstance(x, tuple | list) or len(x) != len(names):
            raise TypeError(
                f"the network takes the {len(names)} inputs {names}, so {role} must be a tuple of "
                "so many arrays, or a dict with those names"
            )
        if any(map(is_frame, x)):
            raise TypeError(
                f"one of the inputs in {role} is a frame, whose columns would not be matched by "
                "name; pass frame[names].to_numpy()"
            )
        arrays = [as_numbers(part, f"{role}[{name!r}]") for name, part in zip(names, x)]
        if len(set(rows := list(map(len, arrays)))) > 1:
            raise ValueError(f"the inputs in {role} differ in rows: {dict(zip(names, rows))}")
        return arrays

    def to_arrays(self, raw: RawData, prefix: str = "") -> Arrays:
        """Return each part as an array. Frames are matched to the known columns by name."""
        more_x: list[NDArray] = []
        if self.encoder is not None:
            raw = self._encoded(raw, self.encoder, prefix + "x")
        elif len(self.input_names) > 1:
            first, *more_x = self._separate_inputs(raw.x, prefix + "x")
            raw = raw._replace(x=first)
        x, float_dtype = as_frame(raw.x, prefix + "x", self.spec.columns), FLOAT64
        if has_columns := is_frame(x):
            self.spec = self.spec._replace(columns=self.spec.columns or column_names(x))
            float_dtype = FLOAT64 if self._may_read_ids else self.x_dtype
        if raw.y is not None and len(names := column_names(raw.y) or []) > 1:
            self.spec = self.spec._replace(target_columns=self.spec.target_columns or names)
            raw = raw._replace(y=as_numbers(raw.y, prefix + "y", columns=self.spec.target_columns))
        keeps_integers = self.input_spec.integers != "cast"
        x = as_numbers(x, prefix + "x", float_dtype, self.spec.columns, keeps_integers)
        x = validate.checked_shape(x, prefix + "x", self.input_spec, self.spec, has_columns)
        others = {}
        for name, part in zip(RawData._fields[1:], raw[1:]):
            if part is not None:
                others[name] = np.asanyarray(as_array(part, prefix + name))
                if (rows := len(others[name])) != len(x):
                    raise ValueError(f"{prefix}x has {len(x)} rows, but {prefix}{name} has {rows}")
        arrays = Arrays(x, **others, more_x=tuple(more_x))
        if self.spec.has_lengths and arrays.lengths is None:
            raise ValueError(
                f"this model was fitted with lengths=, but {prefix}x comes without them, so any "
                "padding would be read as data; pass lengths=, or for validation_data or a batch "
                "of an iterable, {'x': x, 'y': y, 'lengths': lengths}. If no row is padded, "
                "lengths is [x.shape[1]] * len(x)"
            )
        needs_target_lengths = self.spec.has_target_lengths and arrays.y is not None
        if needs_target_lengths and self._target_lengths(arrays) is None:
            raise ValueError(
                f"this model was fitted on padded targets, but {prefix}y comes without their "
                "lengths, so any padding would be scored; pass target_lengths=. If no row is "
                "padded, it is [y.shape[1]] * len(y)"
            )
        return arrays

    # Whether lengths are those of x or of y. A decoder is a network that takes `teacher=`: the true
    # outputs, for teacher forcing.

    def _input_lengths(self, arrays: Arrays) -> NDArray | None:
        """Return x's lengths. A decoder that reads no sequence takes `lengths` to mean y's."""
        if arrays.lengths is None:
            return None
        is_decoder_only = takes(self.network, "teacher") and not takes(self.network, "lengths")
        return None if is_decoder_only else arrays.lengths

    def _target_lengths(self, arrays: Arrays) -> NDArray | None:
        """Return the lengths that belong to y alone."""
        if arrays.target_lengths is None and self._input_lengths(arrays) is None:
            return arrays.lengths
        return arrays.target_lengths

    def require_lengths_like(self, arrays: Arrays) -> None:
        """If the training data is padded, require lengths of all data from now on."""
        if self._input_lengths(arrays) is not None:
            self.spec = self.spec._replace(has_lengths=True)
        if self._target_lengths(arrays) is not None:
            self.spec = self.spec._replace(has_target_lengths=True)

    def label_lengths(self, arrays: Arrays, y: NDArray) -> NDArray | None:
        """Return the lengths of y if it has a label for each step, and None if for each row."""
        lengths = self._target_lengths(arrays)
        if lengths is None and not takes(self.network, "teacher"):
            lengths = arrays.lengths
        if lengths is None or y.ndim < 2 or y.shape[1] < 2:
            return None
        return _read_lengths(lengths, "lengths", y)

    # From arrays to a checked Dataset.

    def read(self, arrays: Arrays, prefix: str = "", first_row: int = 0) -> Dataset:
        """Return the checked inputs and targets."""
        data = self.read_inputs(arrays, prefix, first_row)
        data.targets = self.read_targets(arrays, data, prefix, first_row)
        return data

    def read_inputs(
        self, arrays: Arrays, prefix: str = "", first_row: int = 0, checks_finite: bool = True
    ) -> Dataset:
        """Return a Dataset of x and its lengths."""
        x, lengths, input_spec = arrays.x, self._input_lengths(arrays), self.input_spec
        if lengths is not None:
            lengths = _read_lengths(lengths, prefix + "lengths", x)
        elif self._is_truncating and arrays.lengths is None and x.ndim > 1:
            lengths = np.full(len(x), x.shape[1])
        argument = Argument(prefix + "x", first_row, lengths, self.spec.columns)
        rows = self._checked_rows(x, argument, checks_finite)
        data = Dataset(rows, lengths, input_spec.float_dtype)
        for name, values in zip(self.input_names[1:], arrays.more_x):
            argument = Argument(f"{prefix}x[{name!r}]", first_row)
            data.more_x.append(self._checked_rows(values, argument, checks_finite=True))
        is_dense = (
            bool(input_spec.row)
            and (
                input_spec.integers == "cast" or (self.encoder is not None and x.dtype.kind == "f")
            )
            and (x.ndim == 2 or input_spec.flattens)
        )
        if is_dense and len(x) > data.default_batch:
            widest = max(max(p.shape, default=1) for p in self.network.parameters())
            data.default_batch = max(data.default_batch, min(VALUES_PER_LAYER // widest, MAX_ROWS))
        return data

    def _checked_rows(self, x: NDArray, argument: Argument, checks_finite: bool) -> RowSource:
        if checks_finite:
            validate.check_no_missing(x, self.input_spec.float_dtype, argument)
        if self.input_spec.integers == "tokens":
            embedding = next(m for m in self.network.modules() if type(m) is nn.Embedding)
            validate.check_tokens(x, len(embedding.weight), argument)
        elif x.dtype.char == "d" and self._may_read_ids:
            validate.check_exact_ids(x, self.x_dtype, argument)
        dtype = self.input_spec.dtype_for(x.dtype)
        return RowSource(x, self.x_dtype if dtype is None else dtype)

    def read_targets(
        self, arrays: Arrays, inputs: Dataset, prefix: str = "", first_row: int = 0
    ) -> Targets:
        """Return y and its weights, for the inputs that `read_inputs` returned."""
        y, objective, network = arrays.y, self.objective, self.network
        assert objective is not None
        if y is None:
            raise TypeError(f"{prefix}y is missing; pass (x, y), or an iterable of such batches")
        output, is_decoder = self.output_shape(inputs, y), takes(network, "teacher")
        if (lengths := self._target_lengths(arrays)) is not None:
            lengths = _read_lengths(lengths, prefix + "target_lengths", y)
        elif inputs.lengths is not None and not is_decoder and self._is_per_step(inputs, output):
            lengths = inputs.lengths
        if self._is_truncating and (is_decoder or lengths is None or not takes(network, "carry")):
            raise ValueError(
                "truncate needs a network with an output at every step whose forward takes "
                "carry=, such as nn.ManyToMany"
            )
        if self._is_truncating and inputs.more_x:
            raise ValueError("truncate needs a network with one input")
        if inputs.lengths is not None and lengths is None and not takes(network, "lengths"):
            raise TypeError(f"the forward method of {type(network).__name__} takes no lengths=")
        if lengths is not None and y.shape[1:2] != output[:1]:
            raise ValueError(
                f"{prefix}y has shape {y.shape}, but needs the same steps on its second axis as "
                f"the output, {(len(y), *output)}"
            )

        argument = Argument(prefix + "y", first_row, lengths)
        rows, self.spec = validate.checked_targets(
            y, output, objective, self.spec, self.input_spec.float_dtype, argument
        )
        if (weights := arrays.sample_weight) is not None:
            argument = argument._replace(name=prefix + "sample_weight")
            is_per_step = len(output) > 1 or lengths is not None
            weights = as_numbers(weights, argument.name)
            weights = validate.checked_sample_weights(weights, rows.values, is_per_step, argument)
        has_ignored = False
        if objective.task == "class" and rows.dtype is INT64:
            row_slices = validate.row_slices(rows.values)
            has_ignored = any(
                (rows.values[block] == objective.ignored).any() for block in row_slices
            )
        return Targets(rows, objective, output, lengths, weights, None, has_ignored)

    # What the network returns, found by running it on two rows.

    def output_shape(self, inputs: Dataset, y: NDArray | None = None) -> Shape:
        """Return the shape of a row's output. A decoder writes as many steps as y has."""
        row = inputs.x.values.shape[1:]
        if row not in self._output_shapes:
            outputs = self._predict(two_rows := inputs.subset(inputs.rows[:2]))
            if (
                not self._output_shapes
                and self.objective
                and self.objective.needs_output_check(outputs)
            ):
                self.objective.check_output(self._with_graph(two_rows, outputs))
            self._output_shapes[row] = outputs.shape[1:]
        shape = self._output_shapes[row]
        if y is not None and y.ndim > 1 and takes(self.network, "teacher"):
            return y.shape[1], *shape[1:]
        return shape

    def _with_graph(self, inputs: Dataset, outputs: NDArray) -> Tensor:
        """Compute some outputs again, with their graph if the network's code allows one."""
        batches = next(inputs.chunks(Batching(None))).batches
        x = Tensor._wrap(batches.x)[0]
        lengths = None if batches.lengths is None else Tensor._wrap(batches.lengths)[0]
        is_frozen = not any(p.requires_grad for p in self.network.parameters())
        no_graph = contextlib.suppress(RuntimeError, TypeError)
        with no_graph, ForwardContext(self.network, False) as context, enable_grad():
            if is_frozen and x.dtype.kind == "f":
                x = x.clone().requires_grad_().clone()  # not a leaf, so forward may write to it
            return context.output(x, lengths, *(Tensor._wrap(x)[0] for x in batches.more_x))
        return Tensor(outputs)

    def _is_per_step(self, inputs: Dataset, output: Shape) -> bool:
        x = inputs.x.values
        if output[:1] != x.shape[1:2]:
            return False
        if len(output) > 1 or output == (1,):
            return len(output) > 1
        # One output for each step, or by chance as many outputs as steps? Try a single step.
        step = RowSource(np.zeros_like(x[:2, :1]), inputs.x.dtype)
        probe = Dataset(step, np.ones(len(x[:2]), INT64), inputs.float_dtype)
        probe.more_x = inputs.more_x
        return self.output_shape(probe) == (1,)


def _read_lengths(lengths: NDArray, role: str, padded: NDArray) -> NDArray:
    return validate.checked_lengths(as_numbers(lengths, role), role, padded)
