"""Turns the arguments of fit, evaluate or predict into checked Data, or says what is wrong."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ... import nn
from ...autograd import enable_grad
from ...datasets.records import as_frame
from ...datasets.tables import as_array, as_numbers, column_names, is_frame
from ...kernels.dtypes import FLOAT64, INT64, DType, NDArray
from ...kernels.layout import Shape
from ...nn.module import takes
from ...tensor import Tensor
from ..objective import Objective
from ..rows import Rows
from ..schema import Schema
from ..step import Running
from ..targets import read_targets
from ..weights import Weighting, read_sample_weights
from .arrays import Batching, Data
from .spec import input_dtype, intake_of, read_inputs, read_lengths
from .validate import Place, blocks, refuse_missing, refuse_rounded_ids, refuse_where

VALUES_PER_LAYER = 1 << 21  # in a batch of a dense network that is only being run
MOST_ROWS = 1 << 14


class Given(NamedTuple):
    """The parts of a data set, as the user gave them."""

    x: Any
    y: Any = None
    sample_weight: Any = None
    lengths: Any = None
    target_lengths: Any = None


def unpack(item: Any, role: str) -> Given:
    """Read (x, y), a longer tuple in the order of `Given`, or a dict with its names."""
    if isinstance(item, Mapping) and "x" in item and set(item) <= set(Given._fields):
        return Given(**item)
    if isinstance(item, tuple | list) and 1 <= len(item) <= len(Given._fields):
        return Given(*item)
    raise TypeError(
        f"{role} must be (x, y), (x, y, sample_weight), or a dict with keys among "
        f"{Given._fields}, not a {type(item).__name__}; did you forget y?"
    )


class Reader:
    """Checks data, and notes what it learns in `schema`. The Model keeps that only on success."""

    def __init__(
        self,
        network: nn.Module,
        schema: Schema,
        objective: Objective | None,
        run: Callable[[Data], NDArray],
    ) -> None:
        self.network, self.schema, self.objective = network, schema, objective
        self.intake = intake_of(network)
        self.is_truncating = False
        self.has_new_layers = False  # since the last fit, so the outputs may stand for other labels
        self._run = run
        self._outputs: dict[Shape, Shape] = {}

    @functools.cached_property
    def x_floats(self) -> DType:
        """The dtype for an x that must be converted. Most need not be, so it is found lazily."""
        return input_dtype(self.network)

    @functools.cached_property
    def _may_read_ids(self) -> bool:
        """Whether some column may be looked up in an Embedding, and so must not be rounded."""
        if self.intake.integers == "cast":
            return False
        return any(isinstance(module, nn.Embedding) for module in self.network.modules())

    def arrays(self, given: Given, prefix: str = "") -> Given:
        """Return each part as an array, checked for its count of rows."""
        x, floats = as_frame(given.x, prefix + "x", self.schema.columns), FLOAT64
        if is_frame(x):
            self.schema = self.schema._replace(columns=self.schema.columns or column_names(x))
            floats = FLOAT64 if self._may_read_ids else self.x_floats
        if given.y is not None and len(names := column_names(given.y) or []) > 1:
            self.schema = self.schema._replace(target_columns=self.schema.target_columns or names)
            given = given._replace(
                y=as_numbers(given.y, prefix + "y", columns=self.schema.target_columns)
            )
        x = read_inputs(x, prefix + "x", self.intake, self.schema, floats)
        parts: list[Any] = [x]
        for name, part in zip(Given._fields[1:], given[1:]):
            parts.append(part if part is None else np.asanyarray(as_array(part, prefix + name)))
            if part is not None and len(parts[-1]) != len(x):
                raise ValueError(
                    f"{prefix}x has {len(x)} rows, but {prefix}{name} has {len(parts[-1])}"
                )
        if self.schema.has_lengths and given.lengths is None:
            raise ValueError(
                f"this model was fitted with lengths=, but {prefix}x comes without them, so any "
                "padding would be read as data; pass lengths=, or for validation_data or a batch "
                "of an iterable, {'x': x, 'y': y, 'lengths': lengths}. If no row is padded, "
                "lengths is [x.shape[1]] * len(x)"
            )
        needs_own = self.schema.has_target_lengths and given.y is not None
        if needs_own and self._own_target_lengths(given) is None:
            raise ValueError(
                f"this model was fitted on padded targets, but {prefix}y comes without their "
                "lengths, so any padding would be scored; pass target_lengths=. If no row is "
                "padded, it is [y.shape[1]] * len(y)"
            )
        return Given(*parts)

    def remember_lengths(self, given: Given) -> None:
        """If the training data is padded, require lengths of all data from now on."""
        if given.lengths is not None and not self._lengths_are_the_targets(given):
            self.schema = self.schema._replace(has_lengths=True)
        if self._own_target_lengths(given) is not None:
            self.schema = self.schema._replace(has_target_lengths=True)

    def inputs(self, given: Given, place: Place, check: bool = True) -> Data:
        """Return x and its lengths, from what `arrays` returned."""
        x, lengths, prefix = given.x, given.lengths, place.role
        if self._lengths_are_the_targets(given):
            lengths = None
        elif lengths is not None:
            lengths = read_lengths(lengths, prefix + "lengths", x)
        elif self.is_truncating and x.ndim > 1:
            lengths = np.full(len(x), x.shape[1])
        place = Place(prefix + "x", place.first_row, self.schema.columns)
        if check:
            refuse_missing(x, self.intake.floats, lengths, place)
        if self.intake.integers == "tokens":
            self._check_tokens(x, lengths, place)
        elif x.dtype.char == "d" and self._may_read_ids:
            refuse_rounded_ids(x, self.x_floats, lengths, place)
        dtype = self.intake.dtype_for(x.dtype)
        data = Data(Rows(x, self.x_floats if dtype is None else dtype), lengths, self.intake.floats)
        if (
            len(x) > data.quick_batch
            and self.intake.row
            and (x.ndim == 2 or self.intake.flattens)
            and self.intake.integers == "cast"
        ):
            widest = max(max(p.shape, default=1) for p in self.network.parameters())
            data.quick_batch = max(data.quick_batch, min(VALUES_PER_LAYER // widest, MOST_ROWS))
        return data

    def _lengths_are_the_targets(self, given: Given) -> bool:
        if given.lengths is None:
            return False
        return takes(self.network, "teacher") and not takes(self.network, "lengths")

    def _check_tokens(self, x: NDArray, lengths: NDArray | None, place: Place) -> None:
        count = len(next(m for m in self.network.modules() if type(m) is nn.Embedding).weight)
        problem = f", which is not one of the {count} tokens: a whole number from 0 to {count - 1}"
        refuse_where(
            lambda x: (x < 0) | (x >= count) | (x != np.floor(x)), x, lengths, place, problem
        )

    def with_targets(self, data: Data, given: Given, place: Place) -> Data:
        """Add y and its weights to what `inputs` returned."""
        assert self.objective is not None
        y, prefix = given.y, place.role
        if y is None:
            raise TypeError(f"{prefix}y is missing; pass (x, y), or an iterable of such batches")
        output, is_taught = self.output_for(data, y), takes(self.network, "teacher")
        lengths = self._target_lengths(data, given, output, prefix)
        if self.is_truncating and (
            is_taught or lengths is None or not takes(self.network, "carry")
        ):
            raise ValueError(
                "truncate needs a network with an output at every step whose forward takes "
                "carry=, such as nn.ManyToMany"
            )
        if data.lengths is not None and lengths is None and not takes(self.network, "lengths"):
            raise TypeError(
                f"the forward method of {type(self.network).__name__} takes no lengths="
            )
        if lengths is not None and y.shape[1:2] != output[:1]:
            raise ValueError(
                f"{prefix}y has shape {y.shape}, but needs the same steps on its second axis as "
                f"the output, {(len(y), *output)}"
            )

        floats = self.intake.floats
        targets, self.schema = read_targets(
            y,
            output,
            self.objective,
            self.schema,
            floats,
            lengths,
            place._replace(role=prefix + "y"),
        )
        weights = given.sample_weight
        if weights is not None:
            per_step = len(output) > 1 or lengths is not None
            role = place._replace(role=prefix + "sample_weight")
            weights = read_sample_weights(weights, targets.values, per_step, lengths, role)
        ignores = (
            self.objective.task == "class"
            and targets.dtype is INT64
            and any(
                (targets.values[rows] == self.objective.loss.ignore_index).any()
                for rows in blocks(targets.values)
            )
        )
        data.weighting = Weighting(targets, self.objective, output, lengths, weights, None, ignores)
        return data

    def _target_lengths(
        self, data: Data, given: Given, output: Shape, prefix: str
    ) -> NDArray | None:
        """Return y's own lengths, or else x's if y has a target at each of its steps."""
        if (own := self._own_target_lengths(given)) is not None:
            return read_lengths(own, prefix + "target_lengths", given.y)
        if data.lengths is None or takes(self.network, "teacher"):
            return None
        return data.lengths if self._is_per_step(data, output) else None

    def _own_target_lengths(self, given: Given) -> Any:
        is_misnamed = given.target_lengths is None and self._lengths_are_the_targets(given)
        return given.lengths if is_misnamed else given.target_lengths

    def lengths_of_labels(self, given: Given) -> NDArray | None:
        """Return the lengths of a y that has one label for each row, or for each step."""
        lengths = self._own_target_lengths(given)
        if lengths is None and not takes(self.network, "teacher"):
            lengths = given.lengths
        is_per_step = lengths is not None and given.y.ndim > 1 and given.y.shape[1] > 1
        return read_lengths(lengths, "lengths", given.y) if is_per_step else None

    def output_for(self, data: Data, y: NDArray) -> Shape:
        """Return the shape of a row's output. A decoder writes as many steps as y has."""
        output = self._output_shape(data)
        return (
            (y.shape[1], *output[1:]) if y.ndim > 1 and takes(self.network, "teacher") else output
        )

    def read(self, given: Given, place: Place) -> Data:
        """Return x and y, from what `arrays` returned."""
        return self.with_targets(self.inputs(given, place), given, place)

    def _output_shape(self, data: Data) -> Shape:
        """Return the shape of a row's output, found by running two rows."""
        row = data.x.values.shape[1:]
        if row not in self._outputs:
            outputs = self._run(two_rows := data.part(data.rows[:2]))
            if not self._outputs and self.objective and self.objective.doubts(outputs):
                self.objective.check_output(self._with_graph(two_rows, outputs))
            self._outputs[row] = outputs.shape[1:]
        return self._outputs[row]

    def _with_graph(self, data: Data, outputs: NDArray) -> Tensor:
        """Compute some outputs again, with their graph if the network's code allows one."""
        batches = next(data.chunks(Batching(None))).batches
        x, lengths = (part and Tensor._wrap(part)[0] for part in (batches.x, batches.lengths))
        is_frozen = not any(p.requires_grad for p in self.network.parameters())
        no_graph = contextlib.suppress(RuntimeError, TypeError)
        with no_graph, Running(self.network, False) as running, enable_grad():
            if is_frozen and x.dtype.kind == "f":
                x = x.clone().requires_grad_().clone()
            return running.output(x, lengths)
        return Tensor(outputs)

    def _is_per_step(self, data: Data, output: Shape) -> bool:
        x = data.x.values
        if output[:1] != x.shape[1:2]:
            return False
        if len(output) > 1 or output == (1,):
            return len(output) > 1
        # One output for each step, or by chance as many outputs as steps?
        shorter = Data(
            Rows(np.zeros_like(x[:2, :1]), data.x.dtype), np.ones(len(x[:2]), INT64), data.floats
        )
        return self._output_shape(shorter) == (1,)
