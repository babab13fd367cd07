"""The normalization layers in ONNX."""

import math
from collections.abc import Sequence

import numpy as np

from ... import nn
from ..flatten import as_arrays
from .graph import Graph, Table

_Norm = nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm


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


LAYERS: Table = {
    nn.Normalization: _normalization,
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    nn.LayerNorm: _layer_norm,
}
