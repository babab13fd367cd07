"""Linear layers, embeddings, changes of shape and activations in ONNX."""

import math

import numpy as np

from ... import nn
from ..flatten import as_arrays
from .graph import Graph, Table


def _linear(g: Graph, layer: nn.Linear, x: str) -> str:
    weight, *bias = as_arrays(layer.weight, layer.bias)
    if len(g.shape) == 1:
        return g("Gemm", x, weight, *bias, transB=1)
    # Without the Add, onnxruntime 1.19 merges a batch norm into the product as if x had two axes.
    return g("Add", g("MatMul", x, weight.T), bias[0] if bias else np.zeros(len(weight)))


def step(g: Graph, x: str) -> str:
    """Add the step function."""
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


LAYERS: Table = {
    nn.Linear: _linear,
    nn.Flatten: lambda g, layer, x: g("Flatten", x),
    nn.Dropout: lambda g, layer, x: x,
    nn.Embedding: lambda g, layer, x: g("Gather", layer.weight, x),
    nn.Permute: lambda g, layer, x: g("Transpose", x, perm=layer.dims),
    nn.Step: lambda g, layer, x: step(g, x),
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
