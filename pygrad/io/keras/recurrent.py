"""Keras's recurrent layers: SimpleRNN, LSTM and GRU."""

import numpy as np

from ... import nn
from ...nn.recurrent import NONLINEARITIES
from ..flatten import RowShape, reorder_gates
from .translation import LayerIn, LayerOut, Row, matrices_and_bias, with_weights

CELLS = {"SimpleRNN": "rnn", "LSTM": "lstm", "GRU": "gru"}
#: The gates' order, either way. A GRU's are r, z, n here, and z, r, h in Keras.
_GATES = {"rnn": [0], "lstm": [0, 1, 2, 3], "gru": [1, 0, 2]}


def _take_nonlinearity(layer: LayerIn, cell: str) -> str:
    """Take the options that say what a cell computes, and return its activation."""
    function: str = layer.take("activation", "tanh")
    function = "silu" if function == "swish" else function
    if function not in NONLINEARITIES:
        raise layer.unsupported("activation", function)
    if cell != "rnn" and (gate := layer.take("recurrent_activation", "sigmoid")) != "sigmoid":
        raise layer.unsupported("recurrent_activation", gate)
    if cell == "lstm":
        layer.ignore("unit_forget_bias")  # it only initializes
    if cell == "gru" and not layer.take("reset_after"):  # as in files from before the option
        raise layer.unsupported("reset_after", False)
    return function


def _read_recurrent(layer: LayerIn) -> list[nn.Module]:
    cell = CELLS[layer.kind]
    function = _take_nonlinearity(layer, cell)
    inputs, units = layer.input_width(2), layer.take_size("units")
    has_bias, sequences = layer.take("use_bias", True), layer.take("return_sequences", False)
    layer.require(return_state=False, go_backwards=False, stateful=False, time_major=False)
    if layer.is_masked and sequences and layer.directions == 1:
        layer.require(zero_output_for_mask=False)
    layer.ignore("unroll", "implementation", "zero_output_for_mask")
    layer.take_l2("kernel_regularizer", "recurrent_regularizer")
    width = len(_GATES[cell]) * units
    bias_shape = (2, width) if cell == "gru" else (width,)
    shapes = [(inputs, width), (units, width), *([bias_shape] if has_bias else [])]
    saved, arrays = layer.weights(*shapes * layer.directions), []
    for start in range(0, len(saved), len(shapes)):
        kernel, recurrent, *bias = saved[start : start + len(shapes)]
        arrays += [kernel.T, recurrent.T]
        if has_bias:
            arrays.extend(bias[0] if cell == "gru" else [bias[0], np.zeros_like(bias[0])])
    options = layer.directions == 2, layer.take("dropout", 0), layer.take("recurrent_dropout", 0)
    module = nn.Recurrent(inputs, units, cell, sequences, function, has_bias, *options)
    for name, parameter in module.rnn.named_parameters():
        # Keras has one bias, and training two would move their sum twice as fast.
        parameter.requires_grad_(cell == "gru" or not name.startswith("bias_hh"))
    outputs = units * layer.directions
    layer.shape = (layer.shape[0], outputs) if sequences else (outputs,)
    layer.is_masked &= bool(sequences)
    return [with_weights(module, *(reorder_gates(x, _GATES[cell]) for x in arrays))]


def _write_recurrent(layer: nn.Recurrent, shape: RowShape) -> list[LayerOut]:
    kind = next(kind for kind, cell in CELLS.items() if cell == layer.cell)
    options = {
        "units": layer.hidden_size,
        "activation": layer.nonlinearity,
        "use_bias": layer.bias,
        "return_sequences": layer.return_sequences,
        "dropout": layer.dropout,
        "recurrent_dropout": layer.recurrent_dropout,
    }
    if kind != "SimpleRNN":
        options["recurrent_activation"] = "sigmoid"
    if kind == "GRU":
        options["reset_after"] = True
    tensors, weights = list(layer.rnn.parameters()), []
    arrays, each = (
        [reorder_gates(x.numpy(), _GATES[layer.cell]) for x in tensors],
        2 + 2 * layer.bias,
    )
    for start in range(0, len(arrays), each):
        kernel, recurrent, *biases = arrays[start : start + each]
        weights += [kernel.T, recurrent.T]
        if biases:  # only a GRU keeps the two apart
            weights.append(np.stack(biases) if kind == "GRU" else biases[0] + biases[1])
    matrices = {"kernel_regularizer": tensors[0], "recurrent_regularizer": tensors[1]}
    return [LayerOut(kind, options, weights, matrices, ("Bidirectional",) * layer.bidirectional)]


ROWS = [Row(CELLS, [nn.Recurrent], _read_recurrent, _write_recurrent, "uses", matrices_and_bias(2))]
