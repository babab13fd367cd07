"""A network as an ONNX file. `LAYERS`, at the end, has the function that adds each type of layer.

Such a function takes the graph, the layer and the name of its input, and returns that of its
output. No graph depends on the input's height, width or number of steps.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .. import nn
from ..config import __version__
from ..extras import require
from ..nn.activations import BY_NAME
from ..nn.module import takes
from ..nn.networks import DecoderNetwork
from ..tensor import Tensor
from .checkpoint import ModelState
from .files import Path, write_bytes
from .flatten import (
    Padding,
    RowShape,
    Unsupported,
    as_arrays,
    flatten,
    needs_float64,
    pool_padding,
    reads_tokens,
    reorder_gates,
    single_layers,
)

OPSET, IR_VERSION = 17, 8  # those of ONNX 1.12, so that old runtimes load the file
_MAX_BYTES = 2**31 - 2**20  # a protocol buffer stops at 2 GiB
_END = 2**62  # past the end of any axis

_Norm = nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm


def write(state: ModelState, path: Path, shape: RowShape | None, lengths: bool | None) -> None:
    """Write a model whose input rows have this shape. With None, `lengths` are as in `fit`."""
    network, spec = state.network, state.spec
    if lengths and not (spec.has_lengths or takes(network, "lengths")):
        raise ValueError(f"no layer of this {type(network).__name__} takes lengths")
    g, layers = Graph(), flatten(network, shape, LAYERS, "ONNX")
    first, shape = layers[0].module, layers[0].input_shape
    floats = "float64" if needs_float64(first) else "float32"
    dtype = "int64" if reads_tokens(first) else floats
    x = g.add_input("input", dtype, shape)
    if lengths or (lengths is None and spec.has_lengths):
        g.lengths = g.add_input("lengths", "int64", ())
        mask = _step_mask(g, x)  # as in `predict`, no layer sees what the padding holds
        if features := list(range(2, 1 + len(shape))):
            mask = g("Unsqueeze", mask, features)
        x = g("Where", mask, x, g.cast(0, dtype))
    for layer in layers:
        g.shape = layer.input_shape
        with layer.named_in_errors():
            x = _add(g, layer.module, x)
    labels = {"classes": spec.classes, "columns": spec.columns}
    metadata = {key: json.dumps(names) for key, names in labels.items() if names}
    write_bytes(path, g.serialize(x, layers[-1].output_shape, metadata))


class Graph:
    """An ONNX graph, built a node at a time: `g("Add", x, 1.0)` returns its output's name.

    An input that is not a name becomes a constant, and "" leaves an optional one out.
    """

    def __init__(self) -> None:
        self.shape: RowShape = ()  # of the input rows of the layer that is being added
        self.lengths: str | None = None  # the name of the sequences' lengths, if they are padded
        self._onnx = require("onnx", "onnx")
        self._inputs: list[object] = []
        self._nodes: list[object] = []
        self._constants: list[object] = []
        self._constant_names: dict[tuple[str, tuple[int, ...], bytes], str] = {}

    def __call__(self, op: str, *inputs: object, **attributes: object) -> str:
        """Add a node with one output."""
        return self.add_node(1, op, *inputs, **attributes)[0]

    def add_node(self, outputs: int, op: str, *inputs: object, **attributes: object) -> list[str]:
        """Add a node with so many outputs, and return their names."""
        name = f"{op}_{len(self._nodes)}"
        sources = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        results = [f"{name}_{i}" for i in range(outputs)]
        self._nodes.append(self._onnx.helper.make_node(op, sources, results, name, **attributes))
        return results

    def cast(self, x: object, dtype: str) -> str:
        """Add a conversion to another dtype."""
        return self("Cast", x, to=self._type_code(dtype))

    def add_input(self, name: str, dtype: str, shape: RowShape) -> str:
        """Declare an input, with any number of rows."""
        sizes: list[int | str | None] = list(shape)
        for i, size in enumerate(shape):
            if size is None:
                sizes[i] = "steps" if shape.count(None) == 1 else f"axis_{i + 1}"
        self._inputs.append(self._declare(name, dtype, sizes))
        return name

    def _declare(self, name: str, dtype: str, sizes: Sequence[int | str | None]) -> object:
        code = self._type_code(dtype)
        return self._onnx.helper.make_tensor_value_info(name, code, ["batch", *sizes])

    def _type_code(self, dtype: str) -> object:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _constant(self, value: object) -> str:
        array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        key = array.dtype.kind, array.shape, array.tobytes()  # an unrolled loop shares its weights
        if key not in self._constant_names:
            name = self._constant_names[key] = f"constant_{len(self._constants)}"
            self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return self._constant_names[key]

    def serialize(self, result: str, shape: RowShape, metadata: Mapping[str, str]) -> bytes:
        """Return the file of a model whose output is `result`."""
        if sum(len(data) for _, _, data in self._constant_names) > _MAX_BYTES:
            raise ValueError("cannot export over 2 GiB of weights to one ONNX file")
        helper = self._onnx.helper
        nodes = [*self._nodes, helper.make_node("Identity", [result], ["output"])]
        # Its free axes have no names, since a stride changes a length.
        output = self._declare("output", "float32", shape)
        model = helper.make_model(
            helper.make_graph(nodes, "pygrad", self._inputs, [output], self._constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="pygrad",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        self._onnx.checker.check_model(model, full_check=True)
        return bytes(model.SerializeToString())


def _add(g: Graph, layer: nn.Module, x: str) -> str:
    """Add a layer. One over padded (batch, channels, steps) reads and writes zeros past the end."""
    is_over_steps = isinstance(layer, nn.Conv1d | nn.ZeroPad1d | nn.BatchNorm1d)
    if not (g.lengths and is_over_steps and len(g.shape) == 2):
        return LAYERS[type(layer)](g, layer, x)

    def masked(x: str) -> str:
        return g("Where", g("Unsqueeze", _step_mask(g, x, axis=2), [1]), x, 0.0)

    if isinstance(layer, nn.Conv1d):
        layer._check_padding_mode()
    y = LAYERS[type(layer)](g, layer, masked(x))
    if isinstance(layer, nn.Conv1d | nn.ZeroPad1d):
        added, stride = layer._length_change_and_stride()
        g.lengths = g("Div", g("Max", g("Add", g.lengths, added + stride - 1), 0), stride)
    return masked(y)


def _step_mask(g: Graph, x: str, axis: int = 1) -> str:
    """Return (batch, steps), true before each sequence's end, for batch-first x."""
    steps = g("Range", 0, g("Gather", g("Shape", x), axis), 1)
    return g("Less", steps, g("Unsqueeze", g.lengths, [1]))


# Linear layers and activations


def _linear(g: Graph, layer: nn.Linear, x: str) -> str:
    weight, *bias = as_arrays(layer.weight, layer.bias)
    if len(g.shape) == 1:
        return g("Gemm", x, weight, *bias, transB=1)
    # Without the Add, onnxruntime 1.19 merges a batch norm into the product as if x had two axes.
    return g("Add", g("MatMul", x, weight.T), bias[0] if bias else np.zeros(len(weight)))


def _step(g: Graph, x: str) -> str:
    return g.cast(g("Greater", x, 0.0), "float32")


def _gelu(g: Graph, layer: nn.GELU, x: str) -> str:  # ONNX has its own only from opset 20
    if layer.approximate == "tanh":
        cubic = g("Add", x, g("Mul", g("Mul", g("Mul", x, x), x), 0.044715))
        curve = g("Tanh", g("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = g("Erf", g("Div", x, math.sqrt(2)))
    return g("Mul", g("Mul", x, g("Add", curve, 1.0)), 0.5)


def _softplus(g: Graph, layer: nn.Softplus, x: str) -> str:
    beta, threshold = float(layer.beta), float(layer.threshold)
    scaled = x if beta == 1 else g("Mul", x, beta)
    y = g("Softplus", x) if beta == 1 else g("Div", g("Softplus", scaled), beta)
    return y if threshold == math.inf else g("Where", g("Greater", scaled, threshold), x, y)


# Normalization


def _normalization(g: Graph, layer: nn.Normalization, x: str) -> str:
    mean, variance = as_arrays(layer.mean, layer.variance)
    kept = layer._kept_axes(1 + len(g.shape)) if mean.size > 1 else ()
    shape = [n if n is not None and axis in kept else 1 for axis, n in enumerate(g.shape, 1)]
    scale = 1 / np.sqrt(np.where(variance == 0, 1, variance))
    mean, scale = mean.reshape(shape), scale.reshape(shape)
    if not layer._float64_buffers():
        return g("Mul", g("Sub", x, mean), scale)
    x, rounded = g.cast(x, "float64"), mean.astype(np.float32)
    for term in (rounded, mean - rounded):  # constants are stored as float32
        x = g("Sub", x, g.cast(term, "float64"))
    return g("Mul", g.cast(x, "float32"), scale)


def _standardize(g: Graph, layer: _Norm, x: str, axes: list[int], shape: Sequence[int]) -> str:
    x = g("Sub", x, g("ReduceMean", x, axes=axes))
    variance = g("ReduceMean", g("Mul", x, x), axes=axes)
    x = g("Div", x, g("Sqrt", g("Add", variance, float(layer.eps))))
    for op, values in (("Mul", layer.weight), ("Add", layer.bias)):
        if values is not None:
            x = g(op, x, values.numpy().reshape(shape))
    return x


def _affine(layer: _Norm, shape: Sequence[int]) -> list[object]:
    weight = np.ones(shape) if layer.weight is None else layer.weight
    return [weight, np.zeros(shape) if layer.bias is None else layer.bias]


def _batch_norm(g: Graph, layer: nn.BatchNorm1d | nn.BatchNorm2d, x: str) -> str:
    if layer.running_mean is None:  # it uses each batch's own statistics
        spatial = range(2, 1 + len(g.shape))
        return _standardize(g, layer, x, [0, *spatial], [-1, *[1] * len(spatial)])
    arrays = *_affine(layer, [layer.num_features]), layer.running_mean, layer.running_var
    return g("BatchNormalization", x, *arrays, epsilon=float(layer.eps))


def _layer_norm(g: Graph, layer: nn.LayerNorm, x: str) -> str:
    shape, eps = layer.normalized_shape, float(layer.eps)
    if math.prod(shape) == 1:  # which the op of onnxruntime 1.22 refuses
        return _standardize(g, layer, x, [-1], shape)
    return g("LayerNormalization", x, *_affine(layer, shape), axis=-len(shape), epsilon=eps)


# Padding, convolution and pooling


def _pads(padding: Padding) -> list[int]:
    """Return the amounts in ONNX's order: before every axis, and then after every axis."""
    return [pair[side] for side in (0, 1) for pair in padding]


def _pad(g: Graph, x: str, padding: Padding, *value: float, mode: str = "constant") -> str:
    return g("Pad", x, _pads([(0, 0), (0, 0), *padding]), *value, mode=mode)


def _pad_circular(g: Graph, x: str, padding: Padding) -> str:  # Pad wraps only from opset 19
    for axis, (before, after) in enumerate(padding, 2):
        head = [g("Slice", x, [-before], [_END], [axis])] if before else []
        tail = [g("Slice", x, [0], [after], [axis])] if after else []
        x = g("Concat", *head, x, *tail, axis=axis)
    return x


def _zero_pad(g: Graph, layer: nn.ZeroPad1d | nn.ZeroPad2d, x: str) -> str:
    """Concatenate zeros. A runtime may merge a Pad into the next pool, which would skip them."""

    def zeros(axis: int, size: int) -> str:
        return g("ConstantOfShape", g("ScatterElements", g("Shape", x), [axis], [size]))

    padding = layer.padding_pairs()
    for axis, (before, after) in enumerate(padding, 1 + len(g.shape) - len(padding)):
        if before > 0 or after > 0:
            head, tail = ([zeros(axis, n)] if n > 0 else [] for n in (before, after))
            x = g("Concat", *head, x, *tail, axis=axis)
        if before < 0 or after < 0:
            x = g("Slice", x, [max(-before, 0)], [after if after < 0 else _END], [axis])
    return x


def _check_channels(shape: RowShape, spatial_axes: int) -> None:
    if len(shape) != 1 + spatial_axes:
        raise Unsupported(f"rows of shape {shape} have no axis for the channels")


def _convolution(g: Graph, layer: nn.Conv1d | nn.Conv2d, x: str) -> str:
    padding = layer.padding_pairs()
    _check_channels(g.shape, len(padding))
    options = {"strides": layer.stride, "dilations": layer.dilation, "group": layer.groups}
    if layer.padding_mode == "zeros":
        options["pads"] = _pads(padding)
    elif layer.padding_mode == "circular":
        x = _pad_circular(g, x, padding)
    else:
        x = _pad(g, x, padding, mode="reflect" if layer.padding_mode == "reflect" else "edge")
    return g("Conv", x, *as_arrays(layer.weight, layer.bias), **options)


def _max_pool(g: Graph, layer: nn.MaxPool2d, x: str) -> str:
    _check_channels(g.shape, 2)
    padding = pool_padding(layer)  # runtimes differ on ceil_mode, so this stands in for it
    if any(after >= size for (_, after), size in zip(padding, layer.kernel_size)):
        x, padding = _pad(g, x, padding, -math.inf), [(0, 0)] * 2  # more than onnxruntime allows
    window = {"kernel_shape": layer.kernel_size, "strides": layer.stride}
    return g("MaxPool", x, pads=_pads(padding), dilations=layer.dilation, **window)


def _average_pool(g: Graph, layer: nn.AvgPool2d, x: str) -> str:
    _check_channels(g.shape, 2)
    padding = pool_padding(layer)
    window = {"kernel_shape": layer.kernel_size, "strides": layer.stride}

    def mean(x: str, padding: Padding, counts_padding: bool = True) -> str:
        counts = int(counts_padding)
        return g("AveragePool", x, pads=_pads(padding), count_include_pad=counts, **window)

    if layer.divisor_override:
        return g("Mul", mean(x, padding), math.prod(layer.kernel_size) / layer.divisor_override)
    if not (layer.count_include_pad and any(layer.padding)):
        return mean(x, padding, counts_padding=False)
    if not layer.ceil_mode:
        return mean(x, padding)
    # The padding counts, but not what ceil_mode adds: divide by the fraction that counts.
    plane = g("Add", g("Shape", x, start=2), 2 * np.array(layer.padding))
    ones = g("Expand", 1.0, g("Concat", [1, 1], plane, axis=0))
    fraction = mean(ones, [(0, after - before) for before, after in padding])
    return g("Div", mean(x, padding), fraction)


# Recurrent layers. onnxruntime runs them only with the steps as the first axis.

#: By cell: ONNX's op, which of our gates each of its gates is, and how many parts its state has.
_CELLS = {
    "rnn": ("RNN", [0], 1),
    "lstm": ("LSTM", [0, 3, 1, 2], 2),  # i, o, f, c
    "gru": ("GRU", [1, 0, 2], 1),  # z, r, h
}


def _cell(g: Graph, layer: nn.Recurrent, x: str, lengths: str, state: Sequence[str]) -> list[str]:
    """Add a recurrent op, and return its outputs and then each part of its last state."""
    op, gates, parts = _CELLS[layer.cell]
    options: dict[str, object] = {"hidden_size": layer.hidden_size}
    if op == "RNN":
        options["activations"] = [layer.nonlinearity.title()]
    elif op == "GRU":
        options["linear_before_reset"] = 1
    w, r, *biases = (reorder_gates(p.numpy(), gates)[None] for p in layer.rnn.parameters())
    bias = np.hstack(biases) if biases else ""
    return g.add_node(1 + parts, op, x, w, r, bias, lengths, *state, **options)


def _encode(g: Graph, layer: nn.Recurrent, x: str) -> tuple[str, list[str]]:
    """Return the time-first outputs, and the last state, for time-first x."""
    # Runtimes differ on empty sequences, so those run for a step and are zeroed after.
    lengths = g.cast(g("Max", g.lengths, 1), "int32") if g.lengths else ""
    outputs, *state = _cell(g, layer, x, lengths, ())
    if g.lengths:
        has_steps = g("Unsqueeze", g("Greater", g.lengths, 0), [1])
        state = [g("Where", has_steps, part, 0.0) for part in state]
    return g("Squeeze", outputs, [1]), state


def _swap_batch_and_time(g: Graph, x: str) -> str:
    return g("Transpose", x, perm=[1, 0, 2])


def _recurrent(g: Graph, layer: nn.Recurrent, x: str) -> str:
    outputs, state = _encode(g, layer, _swap_batch_and_time(g, x))
    if not layer.return_sequences:
        return g("Squeeze", state[0], [0])
    outputs = _swap_batch_and_time(g, outputs)
    if not g.lengths:
        return outputs
    return g("Where", g("Unsqueeze", _step_mask(g, x), [2]), outputs, 0.0)


def _one_to_many(g: Graph, network: nn.OneToMany, x: str) -> str:
    context = x if network.embedding is None else _add(g, network.embedding, x)
    return _decode(g, network, context, [[] for _ in range(network.num_layers)])


def _encoder_decoder(g: Graph, network: nn.EncoderDecoder, x: str) -> str:
    x = _swap_batch_and_time(g, x if network.embedding is None else _add(g, network.embedding, x))
    states = []
    for layer in single_layers(network.encoder):
        x, state = _encode(g, layer, x)
        states.append(state)
    return _decode(g, network, g("Squeeze", states[-1][0], [0]), states)


def _decode(g: Graph, network: DecoderNetwork, context: str, states: list[list[str]]) -> str:
    """Add a decoder, with its steps unrolled."""

    def activate(scores: str) -> str:
        return scores if network.output is None else _add(g, BY_NAME[network.output](), scores)

    g.shape = (network.hidden_size,)  # what the head takes
    shape = g("Concat", g("Shape", context, end=1), [network.hidden_size], axis=0)
    previous, layers, scores = g("ConstantOfShape", shape), single_layers(network.decoder), []
    feedback = network._feedback()
    for step in range(network.steps):
        x = g("Unsqueeze", g("Concat", context, previous, axis=1), [0])
        for depth, layer in enumerate(layers):
            _, *states[depth] = _cell(g, layer, x, "", states[depth])
            x = states[depth][0]
        score = _add(g, network.head, g("Squeeze", x, [0]))
        scores.append(g("Unsqueeze", score, [1]))
        if feedback == "none" or step == network.steps - 1:
            continue
        if feedback == "class":
            previous = g("Gather", network.feedback_weight, g("ArgMax", score, axis=1, keepdims=0))
        else:
            value = _step(g, score) if feedback == "binary" else activate(score)
            previous = g("MatMul", value, network.feedback_weight)
    return activate(g("Concat", *scores, axis=1))


LAYERS: dict[type[nn.Module], Callable[..., str]] = {
    nn.Linear: _linear,
    nn.Flatten: lambda g, layer, x: g("Flatten", x),
    nn.Dropout: lambda g, layer, x: x,
    nn.Embedding: lambda g, layer, x: g("Gather", layer.weight, x),
    nn.Permute: lambda g, layer, x: g("Transpose", x, perm=layer.dims),
    nn.Normalization: _normalization,
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    nn.LayerNorm: _layer_norm,
    nn.ZeroPad1d: _zero_pad,
    nn.ZeroPad2d: _zero_pad,
    nn.Conv1d: _convolution,
    nn.Conv2d: _convolution,
    nn.MaxPool2d: _max_pool,
    nn.AvgPool2d: _average_pool,
    nn.Recurrent: _recurrent,
    nn.OneToMany: _one_to_many,
    nn.EncoderDecoder: _encoder_decoder,
    nn.Step: lambda g, layer, x: _step(g, x),
    nn.ReLU: lambda g, layer, x: g("Relu", x),
    nn.LeakyReLU: lambda g, layer, x: g("LeakyRelu", x, alpha=float(layer.negative_slope)),
    nn.ELU: lambda g, layer, x: g("Elu", x, alpha=float(layer.alpha)),
    nn.GELU: _gelu,
    nn.SiLU: lambda g, layer, x: g("Mul", x, g("Sigmoid", x)),
    nn.Softplus: _softplus,
    nn.Sigmoid: lambda g, layer, x: g("Sigmoid", x),
    nn.Tanh: lambda g, layer, x: g("Tanh", x),
    nn.Softmax: lambda g, layer, x: g("Softmax", x, axis=layer.dim),
    nn.LogSoftmax: lambda g, layer, x: g("LogSoftmax", x, axis=layer.dim),
}
