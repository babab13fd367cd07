"""A network as an ONNX file. Each function here adds one type of layer to the graph."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import nn
from ..nn.activations import BY_NAME
from ..nn.module import takes
from . import onnx_sliding as sliding
from .checkpoint import ModelState
from .files import Path, write_whole
from .flatten import Primitive, Shape, flatten, reads_tokens, reordered, single_layers
from .onnx_graph import Graph


def write(state: ModelState, path: Path, row: Shape | None, lengths: bool | None) -> None:
    """Write a model whose input rows have this shape. With None, `lengths` are as in `fit`."""
    network, facts = state.network, state.facts
    if lengths and not (facts.has_lengths or takes(network, "lengths")):
        raise ValueError(f"no layer of this {type(network).__name__} takes lengths")
    lengths = facts.has_lengths if lengths is None else lengths
    labels = {"classes": facts.classes, "columns": facts.columns}
    metadata = {key: json.dumps(names) for key, names in labels.items() if names}
    write_whole(path, to_bytes(network, row, lengths, metadata))


def to_bytes(
    network: nn.Module, row: Shape | None, lengths: bool, metadata: Mapping[str, str]
) -> bytes:
    """Return the file. With `lengths`, it has a second input for padded batches."""
    g, parts = Graph(), flatten(network, row, LAYERS, "ONNX")
    dtype = _input_dtype(parts[0].layer)
    x = g.add_input("input", dtype, parts[0].takes)
    if lengths:
        g.lengths = g.add_input("lengths", "int64", ())
        mask = _real_steps(g, x)  # as in `predict`, no layer sees what the padding holds
        if features := list(range(2, 1 + len(parts[0].takes))):
            mask = g("Unsqueeze", mask, features)
        x = g("Where", mask, x, g("Cast", 0, to=g.code(dtype)))
    for part in parts:
        add = LAYERS[type(part.layer)]
        is_masked = g.lengths and len(part.takes) == 2 and isinstance(part.layer, _STEPS_LAST)
        x = _without_padding(g, part, x, add) if is_masked else add(g, part, x)
    return g.serialized(x, parts[-1].gives, metadata)


def _input_dtype(first: nn.Module) -> str:
    if isinstance(first, nn.Normalization) and first._float32_input_is_too_coarse():
        return "float64"
    return "int64" if reads_tokens(first) else "float32"


_STEPS_LAST = nn.Conv1d, nn.ZeroPad1d, nn.BatchNorm1d


def _without_padding(g: Graph, part: Primitive, x: str, add: Callable[..., str]) -> str:
    """Add a layer over (batch, channels, steps) that reads and writes zeros at padded steps."""

    def zeroed(x: str) -> str:
        return g("Where", g("Unsqueeze", _real_steps(g, x, axis=2), [1]), x, 0.0)

    layer = part.layer
    if isinstance(layer, nn.Conv1d):
        layer._check_padding_mode()
    y = add(g, part, zeroed(x))
    if not isinstance(layer, nn.BatchNorm1d):
        added, stride = layer._resizing()
        g.lengths = g("Div", g("Max", g("Add", g.lengths, added + stride - 1), 0), stride)
    return zeroed(y)


def _inner(g: Graph, layer: nn.Module, x: str, axes: int = 1) -> str:
    """Add a layer inside another, for rows that have so many axes."""
    return LAYERS[type(layer)](g, Primitive("", layer, (None,) * axes, ()), x)


def _linear(g: Graph, part: Primitive, x: str) -> str:
    weight, bias = part.layer.weight.numpy(), part.layer.bias
    if len(part.takes) == 1:
        return g("Gemm", x, weight, *([] if bias is None else [bias]), transB=1)
    # Without the Add, onnxruntime 1.19 merges a batch norm into the product as if x had two axes.
    return g("Add", g("MatMul", x, weight.T), np.zeros(len(weight)) if bias is None else bias)


def _positive(g: Graph, x: str) -> str:
    return g("Cast", g("Greater", x, 0.0), to=g.code("float32"))


def _gelu(g: Graph, part: Primitive, x: str) -> str:  # ONNX has its own only from opset 20
    if part.layer.approximate == "tanh":
        cubic = g("Add", x, g("Mul", g("Mul", g("Mul", x, x), x), 0.044715))
        curve = g("Tanh", g("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = g("Erf", g("Div", x, math.sqrt(2)))
    return g("Mul", g("Mul", x, g("Add", curve, 1.0)), 0.5)


def _softplus(g: Graph, part: Primitive, x: str) -> str:
    beta, threshold = float(part.layer.beta), float(part.layer.threshold)
    scaled = x if beta == 1 else g("Mul", x, beta)
    y = g("Softplus", x) if beta == 1 else g("Div", g("Softplus", scaled), beta)
    return y if threshold == math.inf else g("Where", g("Greater", scaled, threshold), x, y)


def _normalization(g: Graph, part: Primitive, x: str) -> str:
    mean, variance = part.layer.mean.numpy(), part.layer.variance.numpy()
    kept = part.layer._kept_axes(1 + len(part.takes)) if mean.size > 1 else ()
    shape = [n if axis in kept else 1 for axis, n in enumerate(part.takes, 1)]
    scale = 1 / np.sqrt(np.where(variance == 0, 1, variance))
    mean = mean.reshape(shape)
    if not part.layer._float64_buffers():
        return g("Mul", g("Sub", x, mean), scale.reshape(shape))
    x, rounded = g("Cast", x, to=g.code("float64")), mean.astype(np.float32)
    for term in (rounded, mean - rounded):  # constants are stored as float32
        x = g("Sub", x, g("Cast", term, to=g.code("float64")))
    return g("Mul", g("Cast", x, to=g.code("float32")), scale.reshape(shape))


def _standardized(g: Graph, layer: Any, x: str, axes: list[int], shape: Sequence[int]) -> str:
    x = g("Sub", x, g("ReduceMean", x, axes=axes))
    variance = g("ReduceMean", g("Mul", x, x), axes=axes)
    x = g("Div", x, g("Sqrt", g("Add", variance, float(layer.eps))))
    for op, values in (("Mul", layer.weight), ("Add", layer.bias)):
        x = x if values is None else g(op, x, values.numpy().reshape(shape))
    return x


def _affine(layer: Any, shape: Any) -> list[Any]:
    weight = np.ones(shape) if layer.weight is None else layer.weight
    return [weight, np.zeros(shape) if layer.bias is None else layer.bias]


def _batch_norm(g: Graph, part: Primitive, x: str) -> str:
    layer, others = part.layer, range(2, 1 + len(part.takes))
    if layer.running_mean is None:  # it uses each batch's own statistics
        return _standardized(g, layer, x, [0, *others], [-1, *[1] * len(others)])
    arrays = *_affine(layer, layer.num_features), layer.running_mean, layer.running_var
    return g("BatchNormalization", x, *arrays, epsilon=float(layer.eps))


def _layer_norm(g: Graph, part: Primitive, x: str) -> str:
    shape, eps = part.layer.normalized_shape, float(part.layer.eps)
    if math.prod(shape) == 1:  # which the op of onnxruntime 1.22 refuses
        return _standardized(g, part.layer, x, [-1], shape)
    return g("LayerNormalization", x, *_affine(part.layer, shape), axis=-len(shape), epsilon=eps)


def _real_steps(g: Graph, x: str, axis: int = 1) -> str:
    """Return a (batch, steps) mask for batch-first x."""
    steps = g("Range", 0, g("Gather", g("Shape", x), axis), 1)
    return g("Less", steps, g("Unsqueeze", g.lengths, [1]))


def _cell(op: str, gates: list[int], states: int = 1, **fixed: Any) -> Callable[..., list[str]]:
    """Add a recurrent op, whose gates are ours in this order."""

    def add(g: Graph, layer: Any, x: str, lengths: str, state: Sequence[str]) -> list[str]:
        rnn, options = layer.rnn, {"hidden_size": layer.hidden_size, **fixed}
        if op == "RNN":
            options["activations"] = [rnn.nonlinearity.title()]
        w, r, *biases = (reordered(p.numpy(), gates)[None] for p in rnn.parameters())
        bias = np.hstack(biases) if biases else ""
        return g.several(1 + states, op, x, w, r, bias, lengths, *state, **options)

    return add


#: By cell: from time-first input, to the outputs and then each part of the last state.
CELLS = {
    "rnn": _cell("RNN", [0]),
    "lstm": _cell("LSTM", [0, 3, 1, 2], states=2),  # i, o, f, c
    "gru": _cell("GRU", [1, 0, 2], linear_before_reset=1),  # z, r, h
}


def _read(g: Graph, layer: nn.Recurrent, x: str) -> tuple[str, list[str]]:
    """Return the time-first outputs, and the last state, for time-first x."""
    # Runtimes differ on empty sequences, so those run for a step and are zeroed after.
    lengths = g("Cast", g("Max", g.lengths, 1), to=g.code("int32")) if g.lengths else ""
    outputs, *state = CELLS[layer.cell](g, layer, x, lengths, ())
    if g.lengths:
        has_steps = g("Unsqueeze", g("Greater", g.lengths, 0), [1])
        state = [g("Where", has_steps, part, 0.0) for part in state]
    return g("Squeeze", outputs, [1]), state


def _swapped(g: Graph, x: str) -> str:  # onnxruntime's recurrent ops are time first only
    return g("Transpose", x, perm=[1, 0, 2])


def _recurrent(g: Graph, part: Primitive, x: str) -> str:
    outputs, state = _read(g, part.layer, _swapped(g, x))
    if not part.layer.return_sequences:
        return g("Squeeze", state[0], [0])
    outputs = _swapped(g, outputs)
    if not g.lengths:
        return outputs
    return g("Where", g("Unsqueeze", _real_steps(g, x), [2]), outputs, 0.0)


def _one_to_many(g: Graph, part: Primitive, x: str) -> str:
    network = part.layer
    context = x if network.embedding is None else g("Gather", network.embedding.weight, x)
    return _decoded(g, network, context, [[] for _ in range(network.num_layers)])


def _encoder_decoder(g: Graph, part: Primitive, x: str) -> str:
    network, states = part.layer, []
    x = _swapped(g, x if network.embedding is None else _inner(g, network.embedding, x))
    for layer in single_layers(network.encoder):
        x, state = _read(g, layer, x)
        states.append(state)
    return _decoded(g, network, g("Squeeze", states[-1][0], [0]), states)


def _decoded(g: Graph, network: Any, context: str, states: list[list[str]]) -> str:
    shape = g("Concat", g("Shape", context, end=1), [network.hidden_size], axis=0)
    previous, layers, scores = g("ConstantOfShape", shape), single_layers(network.decoder), []
    for step in range(network.steps):
        x = g("Unsqueeze", g("Concat", context, previous, axis=1), [0])
        for depth, layer in enumerate(layers):
            _, *states[depth] = CELLS[layer.cell](g, layer, x, "", states[depth])
            x = states[depth][0]
        score = _inner(g, network.head, g("Squeeze", x, [0]))
        scores.append(g("Unsqueeze", score, [1]))
        if network._feedback() != "none" and step < network.steps - 1:
            previous = _fed_back(g, network, score)
    return _activated(g, network, g("Concat", *scores, axis=1))


def _activated(g: Graph, network: Any, scores: str) -> str:
    return scores if network.output is None else _inner(g, BY_NAME[network.output](), scores)


def _fed_back(g: Graph, network: Any, score: str) -> str:
    if network._feedback() == "class":
        return g("Gather", network.feedback_weight, g("ArgMax", score, axis=1, keepdims=0))
    is_binary = network._feedback() == "binary"
    value = _positive(g, score) if is_binary else _activated(g, network, score)
    return g("MatMul", value, network.feedback_weight)


LAYERS: dict[type, Callable[[Graph, Primitive, str], str]] = {
    nn.Linear: _linear,
    nn.Flatten: lambda g, part, x: g("Flatten", x),
    nn.Dropout: lambda g, part, x: x,
    nn.Embedding: lambda g, part, x: g("Gather", part.layer.weight, x),
    nn.Normalization: _normalization,
    nn.Permute: lambda g, part, x: g("Transpose", x, perm=part.layer.dims),
    nn.Conv1d: sliding.convolution,
    nn.Conv2d: sliding.convolution,
    nn.ZeroPad1d: sliding.zero_pad,
    nn.ZeroPad2d: sliding.zero_pad,
    nn.MaxPool2d: sliding.max_pool,
    nn.AvgPool2d: sliding.average_pool,
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    nn.LayerNorm: _layer_norm,
    nn.Recurrent: _recurrent,
    nn.OneToMany: _one_to_many,
    nn.EncoderDecoder: _encoder_decoder,
    nn.Step: lambda g, part, x: _positive(g, x),
    nn.ReLU: lambda g, part, x: g("Relu", x),
    nn.LeakyReLU: lambda g, part, x: g("LeakyRelu", x, alpha=float(part.layer.negative_slope)),
    nn.ELU: lambda g, part, x: g("Elu", x, alpha=float(part.layer.alpha)),
    nn.GELU: _gelu,
    nn.SiLU: lambda g, part, x: g("Mul", x, g("Sigmoid", x)),
    nn.Softplus: _softplus,
    nn.Sigmoid: lambda g, part, x: g("Sigmoid", x),
    nn.Tanh: lambda g, part, x: g("Tanh", x),
    nn.Softmax: lambda g, part, x: g("Softmax", x, axis=part.layer.dim),
    nn.LogSoftmax: lambda g, part, x: g("LogSoftmax", x, axis=part.layer.dim),
}
