"""Linear layers, embeddings, changes of shape and attention in ONNX."""

import math

import numpy as np

from ... import nn
from ..flatten import Unsupported, as_arrays, layers_of_one_step
from .graph import Graph, Table


def _linear(g: Graph, layer: nn.Linear, x: str) -> str:
    weight, *bias = as_arrays(layer.weight, layer.bias)
    if len(g.shape) == 1:
        return g("Gemm", x, weight, *bias, transB=1)
    # Without the Add, onnxruntime 1.19 merges a batch norm into the product as if x had two axes.
    return g("Add", g("MatMul", x, weight.T), bias[0] if bias else np.zeros(len(weight)))


def _flatten(g: Graph, layer: nn.Flatten, x: str) -> str:
    rank = 1 + len(g.shape)
    start, stop = layer.start_dim % rank, layer.end_dim % rank + 1
    return g("Flatten", x) if (start, stop) == (1, rank) else g.reshape(x, start, stop, [-1])


def _unflatten(g: Graph, layer: nn.Unflatten, x: str) -> str:
    axis = layer.dim % (1 + len(g.shape))
    return g.reshape(x, axis, axis + 1, layer.unflattened_size)


def _pool_steps(g: Graph, x: str, is_kept: str | None, mode: str = "mean") -> str:
    """Reduce (batch, steps, features) over the steps that are kept. With none, the result is 0."""
    if is_kept is not None:
        is_kept = g("Unsqueeze", is_kept, [2])
        x = g("Where", is_kept, x, -math.inf if mode == "max" else 0.0)
    if mode == "sum":
        return g("ReduceSum", x, [1], keepdims=0)
    if is_kept is None:
        return g(f"Reduce{mode.title()}", x, axes=[1], keepdims=0)
    count = g("ReduceSum", g.cast(is_kept, "float32"), [1], keepdims=0)
    if mode == "max":
        return g("Where", g("Greater", count, 0.0), g("ReduceMax", x, axes=[1], keepdims=0), 0.0)
    return g("Div", g("ReduceSum", x, [1], keepdims=0), g("Max", count, 1.0))


def _embedding_bag(g: Graph, layer: nn.EmbeddingBag, x: str) -> str:
    is_kept = None if layer.padding_idx is None else g("Not", g("Equal", x, layer.padding_idx))
    return _pool_steps(g, g("Gather", layer.weight, x), is_kept, layer.mode)


def _mean_pool(g: Graph, layer: nn.MeanPool, x: str) -> str:
    if g.padding_mask:
        return _pool_steps(g, x, g("Not", g.padding_mask))
    return _pool_steps(g, x, g.step_mask(x) if g.lengths else None)


def _time_distributed(g: Graph, layer: nn.TimeDistributed, x: str) -> str:
    y, lengths, g.lengths = g.reshape(x, 0, 2, [-1]), g.lengths, None
    for inner in layers_of_one_step(layer, g.shape, g.layers, "ONNX"):
        g.shape = inner.input_shape
        with inner.named_in_errors():
            y = g.add(inner.module, y)
    g.lengths = lengths
    return g.reshape(y, 0, 1, g("Shape", x, end=2))


def _self_attention(g: Graph, layer: nn.MultiheadAttention, x: str) -> str:
    if not layer.batch_first or len(g.shape) != 2:
        raise Unsupported(
            "it attends across the rows of a batch; it needs batch_first=True, and rows of shape "
            "(steps, features)"
        )
    if layer.add_bias_kv or layer.add_zero_attn:
        raise Unsupported("add_bias_kv and add_zero_attn are not supported")
    weight, *bias = as_arrays(layer.in_proj_weight, layer.in_proj_bias)
    projected = g("MatMul", x, weight.T)
    parts = g.add_node(3, "Split", g("Add", projected, *bias) if bias else projected, axis=2)
    width = layer.embed_dim // layer.num_heads
    q, k, v = (g("Reshape", part, [0, 0, layer.num_heads, width]) for part in parts)
    heads_first = [0, 2, 1, 3]
    q, k = g("Transpose", q, perm=heads_first), g("Transpose", k, perm=[0, 2, 3, 1])
    weights = g("Softmax", g("MatMul", g("Mul", q, width**-0.5), k), axis=-1)
    heads = g("MatMul", weights, g("Transpose", v, perm=heads_first))
    joined = g("Reshape", g("Transpose", heads, perm=heads_first), [0, 0, layer.embed_dim])
    return g.add(layer.out_proj, joined)


def _encoder_layer(g: Graph, layer: nn.TransformerEncoderLayer, x: str) -> str:
    def attend(x: str) -> str:
        return _self_attention(g, layer.self_attn, x)

    def feed_forward(x: str) -> str:
        return g.add(layer.linear2, g.add(layer.activation, g.add(layer.linear1, x)))

    for norm, block in ((layer.norm1, attend), (layer.norm2, feed_forward)):
        if layer.norm_first:
            x = g("Add", x, block(g.add(norm, x)))
        else:
            x = g.add(norm, g("Add", x, block(x)))
    return x


LAYERS: Table = {
    nn.Linear: _linear,
    nn.Flatten: _flatten,
    nn.Unflatten: _unflatten,
    **dict.fromkeys([nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d], lambda g, layer, x: x),
    nn.EmbeddingBag: _embedding_bag,
    nn.MeanPool: _mean_pool,
    nn.TimeDistributed: _time_distributed,
    nn.TransformerEncoderLayer: _encoder_layer,
    nn.Embedding: lambda g, layer, x: g("Gather", layer.weight, x),
    nn.Permute: lambda g, layer, x: g("Transpose", x, perm=layer.dims),
}
