"""Reading x: what a network's first layer needs, and converting or rejecting data to match."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import nn
from ...datasets.tables import as_numbers, is_frame
from ...kernels import dtypes
from ...kernels.dtypes import FLOAT64, INT64, DType, NDArray
from ...nn.activations import BY_NAME
from ...nn.sequences import SequenceNetwork
from ..schema import Schema

_KEEP_THE_SHAPE = {nn.Dropout, nn.Identity, nn.Normalization, *BY_NAME.values()}
_ONLY_MOVE_VALUES = {nn.Flatten, nn.Identity, nn.Permute}
_CAST_IN_C = "fd?Bi"


class Intake(NamedTuple):
    """The input spec: the dtype and the shape that a network is known to need."""

    floats: DType
    integers: str = "kept"  # or "cast" to floats, or "tokens", which floats become too
    row: tuple[int | None, ...] | None = None  # the last axes, with None for any length
    flattens: bool = False  # so that only the size of `row` counts

    def dtype_for(self, given: DType) -> DType | None:
        """Return the dtype in which such data goes into a step, or None for `input_dtype`."""
        if self.integers == "tokens" or (self.integers == "kept" and given.kind in "iu"):
            return INT64
        return dtypes.supported(given) if given.char in _CAST_IN_C else None


def float_dtype(network: nn.Module) -> DType:
    """Return the dtype of the first parameter."""
    first = next(network.parameters(), None)
    return dtypes.default_float if first is None else dtypes.floating(first.dtype)


def input_dtype(network: nn.Module) -> DType:
    """Return the float dtype for x. A Normalization may need more digits than the weights have."""
    for layer in layers_in_order(network):
        if type(layer) not in _ONLY_MOVE_VALUES:
            for part in (layer,) if is_built_in(layer) else layer.modules():
                if isinstance(part, nn.Normalization) and part._reads_float64:
                    return FLOAT64
            break
    return float_dtype(network)


def layers_in_order(network: nn.Module) -> Iterator[nn.Module]:
    """Yield the modules that nested Sequentials call."""
    if isinstance(network, nn.Sequential) and type(network).forward is nn.Sequential.forward:
        for layer in network:
            yield from layers_in_order(layer)
    else:
        yield network


def intake_of(network: nn.Module) -> Intake:
    """Return the input spec, from the first layer that constrains its input's shape."""
    floats, flattens = float_dtype(network), False
    layer: Any
    for layer in layers_in_order(network):
        kind = type(layer)
        if kind is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
            flattens = True
        elif kind is nn.Linear or kind is nn.Perceptron:
            return Intake(floats, "cast", layer.weight.shape[1:], flattens)
        elif kind is nn.Embedding:
            return Intake(floats, "tokens")
        elif kind is nn.Recurrent:
            return Intake(floats, "cast", (None, layer.input_size))
        elif isinstance(layer, SequenceNetwork) and is_built_in(layer):
            steps = (None,) * layer.reads_steps
            if layer.embedding is not None:
                return Intake(floats, "tokens", steps)
            return Intake(floats, "cast", (*steps, layer.input_size))
        elif kind not in _KEEP_THE_SHAPE:
            break
    return Intake(floats)


def is_built_in(thing: Any) -> bool:
    """Tell whether something is exactly of one of pygrad's types."""
    return type(thing).__module__.startswith("pygrad.")


def is_whole_batch(x: Any, intake: Intake, schema: Schema, is_in_batch: bool = False) -> bool:
    """Tell whether an item of a list is many rows, as in Keras's `predict([x])`, and not one."""
    if not hasattr(x, "shape") or not x.shape:
        return False
    if isinstance(x, np.ndarray) and x.dtype.names:
        return True
    if schema.input_shape is not None:
        return len(x.shape) == 1 + len(schema.input_shape)
    if intake.flattens and intake.row:
        return len(x.shape) > 1 and math.prod(x.shape[1:]) == intake.row[0]
    return (
        len(x.shape) == 1 + len(intake.row)
        if intake.row is not None
        else is_in_batch and len(x.shape) > 1
    )


def read_inputs(x: Any, role: str, intake: Intake, schema: Schema, floats: DType) -> NDArray:
    """Return rows of numbers in a shape that the network can take. A frame becomes `floats`."""
    values = as_numbers(x, role, floats, schema.columns, intake.integers != "cast")
    row, known = intake.row, schema.input_shape
    expected: tuple[int | None, ...] = (row or ()) if known is None else known
    is_usual = values.shape[1:] == known and not (row and row[-1:] != expected[-1:])
    if is_usual or not len(values):
        return values
    axes = len(expected)
    if values.ndim == axes and expected[-1] == 1 and (axes == 1 or values.shape[-1] != 1):
        return values[..., None]  # one feature needs no axis of its own
    size = math.prod(values.shape[1:])
    fits_flat = intake.flattens and row is not None and size == row[0]
    if not fits_flat and (values.ndim <= axes or (intake.flattens and row == (values.size,))):
        raise ValueError(
            f"{role} has shape {values.shape}, but needs a first axis for its rows, each of shape "
            f"{_shown(expected)}; for a single row, pass x[None]"
        )
    width = size if intake.flattens else values.shape[-1]
    if row and row[-1] not in (None, width):
        raise ValueError(
            f"{role} of shape {values.shape} has {width} features, but the network takes {row[-1]}"
            + (
                f"; its columns are {np.array2string(np.array(schema.columns), threshold=30)}"
                if is_frame(x)
                else ""
            )
        )
    return values


def read_lengths(lengths: Any, role: str, padded: NDArray) -> NDArray:
    """Return int64 lengths of (rows, steps, ...) data."""
    values = as_numbers(lengths, role)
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


def _shown(shape: tuple[int | None, ...]) -> str:
    return str(shape).replace("None", "steps")
