"""A network as an ONNX file. `LAYERS` has the function that adds each type of layer.

Such a function takes the graph, the layer and the name of its input, and returns that of its
output. No graph depends on the input's height, width or number of steps.
"""

import json

from ... import nn
from ...nn.module import takes
from ..checkpoint import ModelState
from ..files import Path, write_bytes
from ..flatten import RowShape, flatten, needs_float64, reads_tokens
from . import activations, convolution, layers, normalization, recurrent, resampling, table
from .graph import Graph, Table

LAYERS: Table = layers.LAYERS | normalization.LAYERS | activations.LAYERS
LAYERS |= convolution.LAYERS | resampling.LAYERS | recurrent.LAYERS


def write(state: ModelState, path: Path, shape: RowShape | None, lengths: bool | None) -> None:
    """Write a model whose input rows have this shape. With None, `lengths` are as in `fit`."""
    network, spec = state.network, state.spec
    if lengths and not (spec.has_lengths or takes(network, "lengths")):
        raise ValueError(f"no layer of this {type(network).__name__} takes lengths")
    encoder, rest = table.split_off_encoder(network)
    shape = shape if encoder is None else (encoder.width,)
    g, flat = Graph(LAYERS), flatten(rest, shape, LAYERS, "ONNX")
    first, shape = flat[0].module, flat[0].input_shape
    floats = "float64" if needs_float64(first) else "float32"
    dtype = "int64" if reads_tokens(first) else floats
    x = g.add_input("input", dtype, shape) if encoder is None else table.add_encoder(g, encoder)
    if lengths or (lengths is None and spec.has_lengths):
        g.lengths = g.add_input("lengths", "int64", ())
        mask = g.step_mask(x)  # as in `predict`, no layer sees what the padding holds
        if features := list(range(2, 1 + len(shape))):
            mask = g("Unsqueeze", mask, features)
        x = g("Where", mask, x, g.cast(0, dtype))
    if g.lengths and any(type(module) is nn.MaskZero for module in network.modules()):
        raise ValueError("a MaskZero finds the padding by its zeros; pass lengths=False")
    for layer in flat:
        g.shape = layer.input_shape
        g.padding_mask = g("Equal", "input", 0) if layer.is_masked else None
        with layer.named_in_errors():
            x = convolution.add_masked(g, layer.module, x)
    labels = {"classes": spec.classes, "columns": spec.columns}
    metadata = {key: json.dumps(names) for key, names in labels.items() if names}
    write_bytes(path, g.serialize(x, flat[-1].output_shape, metadata))
