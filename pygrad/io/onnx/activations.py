"""The activations in ONNX."""

import math

from ... import nn
from .graph import Graph, Table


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


def _prelu(g: Graph, layer: nn.PReLU, x: str) -> str:
    return g("PRelu", x, layer.weight.numpy().reshape(-1, *[1] * (len(g.shape) - 1)))


def _celu(g: Graph, layer: nn.CELU, x: str) -> str:  # ONNX's own takes only a positive alpha
    alpha = float(layer.alpha)
    return g(
        "Where",
        g("Greater", x, 0.0),
        x,
        g("Mul", g("Sub", g("Exp", g("Div", x, alpha)), 1.0), alpha),
    )


def _glu(g: Graph, layer: nn.GLU, x: str) -> str:
    values, gates = g.add_node(2, "Split", x, axis=layer.dim)
    return g("Mul", values, g("Sigmoid", gates))


def _threshold(g: Graph, layer: nn.Threshold, x: str) -> str:
    return g("Where", g("LessOrEqual", x, float(layer.threshold)), float(layer.value), x)


def _shrink(g: Graph, x: str, limit: float, by: float) -> str:
    return g("Shrink", x, lambd=float(limit), bias=float(by))


LAYERS: Table = {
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
    nn.Softmin: lambda g, layer, x: g("Softmax", g("Neg", x), axis=layer.dim),
    nn.SELU: lambda g, layer, x: g("Selu", x),
    nn.CELU: _celu,
    nn.PReLU: _prelu,
    nn.GLU: _glu,
    nn.Mish: lambda g, layer, x: g("Mul", x, g("Tanh", g("Softplus", x))),
    nn.LogSigmoid: lambda g, layer, x: g("Neg", g("Softplus", g("Neg", x))),
    nn.Softsign: lambda g, layer, x: g("Softsign", x),
    nn.Tanhshrink: lambda g, layer, x: g("Sub", x, g("Tanh", x)),
    nn.Hardtanh: lambda g, layer, x: g("Clip", x, float(layer.min_val), float(layer.max_val)),
    nn.ReLU6: lambda g, layer, x: g("Clip", x, 0.0, 6.0),
    nn.Hardsigmoid: lambda g, layer, x: g("HardSigmoid", x, alpha=1 / 6),
    nn.Hardswish: lambda g, layer, x: g("HardSwish", x),
    nn.Threshold: _threshold,
    nn.Hardshrink: lambda g, layer, x: _shrink(g, x, layer.lambd, 0),
    nn.Softshrink: lambda g, layer, x: _shrink(g, x, layer.lambd, layer.lambd),
}
