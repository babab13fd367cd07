"""The normalization layers in ONNX."""

import math
from collections.abc import Sequence

import numpy as np

from ... import nn
from ...kernels.dtypes import NDArray
from ...nn.normalization import AffineNorm
from ..flatten import as_arrays
from .graph import Graph, Table

_BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d
_InstanceNorm = nn.InstanceNorm1d | nn.InstanceNorm2d


def _mean_and_std(g: Graph, layer: nn.Normalization) -> tuple[NDArray, NDArray]:
    mean, variance = as_arrays(layer.mean, layer.variance)
    kept = layer._kept_axes(1 + len(g.shape)) if mean.size > 1 else ()
    shape = [n if n is not None and axis in kept else 1 for axis, n in enumerate(g.shape, 1)]
    return mean.reshape(shape), np.sqrt(np.where(variance == 0, 1, variance)).reshape(shape)


def _denormalization(g: Graph, layer: nn.Denormalization, x: str) -> str:
    mean, std = _mean_and_std(g, layer)
    return g("Add", g("Mul", x, std), mean)


def _normalization(g: Graph, layer: nn.Normalization, x: str) -> str:
    mean, std = _mean_and_std(g, layer)
    scale = 1 / std
    if not layer._float64_buffers():
        return g("Mul", g("Sub", x, mean), scale)
    x, rounded = g.cast(x, "float64"), mean.astype(np.float32)
    for term in (rounded, mean - rounded):  # constants are stored as float32
        x = g("Sub", x, g.cast(term, "float64"))
    return g("Mul", g.cast(x, "float32"), scale)


def _unit_square(g: Graph, x: str, axes: Sequence[int], eps: float) -> str:
    """Divide x by the root of its mean square."""
    mean_square = g("ReduceMean", g("Mul", x, x), axes=axes)
    return g("Div", x, g("Sqrt", g("Add", mean_square, float(eps))))


def _standardize(g: Graph, x: str, axes: Sequence[int], eps: float) -> str:
    return _unit_square(g, g("Sub", x, g("ReduceMean", x, axes=axes)), axes, eps)


def _scale_and_shift(g: Graph, layer: AffineNorm, x: str, shape: Sequence[int]) -> str:
    for op, values in (("Mul", layer.weight), ("Add", layer.bias)):
        if values is not None:
            x = g(op, x, values.numpy().reshape(shape))
    return x


def _per_channel(g: Graph) -> list[int]:
    """Return the shape in which a value for each channel broadcasts over the input."""
    return [-1, *[1] * (len(g.shape) - 1)]


def _affine(layer: AffineNorm, shape: Sequence[int]) -> list[object]:
    weight = np.ones(shape) if layer.weight is None else layer.weight
    return [weight, np.zeros(shape) if layer.bias is None else layer.bias]


def _channel_norm(g: Graph, layer: _BatchNorm | _InstanceNorm, x: str) -> str:
    axes = list(range(2, 1 + len(g.shape)))
    if isinstance(layer, _InstanceNorm):
        g.check_channels(layer._axes)
    else:
        axes.insert(0, 0)
    if layer.running_mean is None:  # it uses the input's own statistics
        return _scale_and_shift(g, layer, _standardize(g, x, axes, layer.eps), _per_channel(g))
    arrays = *_affine(layer, [layer.num_features]), layer.running_mean, layer.running_var
    return g("BatchNormalization", x, *arrays, epsilon=float(layer.eps))


def _layer_norm(g: Graph, layer: nn.LayerNorm, x: str) -> str:
    shape, eps = layer.normalized_shape, float(layer.eps)
    if math.prod(shape) == 1:  # which the op of onnxruntime 1.22 refuses
        return _scale_and_shift(g, layer, _standardize(g, x, [-1], eps), shape)
    return g("LayerNormalization", x, *_affine(layer, shape), axis=-len(shape), epsilon=eps)


def _group_norm(g: Graph, layer: nn.GroupNorm, x: str) -> str:  # ONNX has its own from opset 18
    groups = _standardize(g, g("Reshape", x, [0, layer.num_groups, -1]), [2], layer.eps)
    return _scale_and_shift(g, layer, g("Reshape", groups, g("Shape", x)), _per_channel(g))


def _rms_norm(g: Graph, layer: nn.RMSNorm, x: str) -> str:
    shape, eps = layer.normalized_shape, layer.eps
    if eps is None:
        eps = float(np.finfo(np.float32 if layer.weight is None else layer.weight.dtype).eps)
    return _scale_and_shift(g, layer, _unit_square(g, x, range(-len(shape), 0), eps), shape)


LAYERS: Table = {
    nn.Rescaling: lambda g, layer, x: g("Add", g("Mul", x, layer.scale), layer.offset),
    nn.GroupNorm: _group_norm,
    nn.RMSNorm: _rms_norm,
    nn.InstanceNorm1d: _channel_norm,
    nn.InstanceNorm2d: _channel_norm,
    nn.Normalization: _normalization,
    nn.Denormalization: _denormalization,
    nn.BatchNorm1d: _channel_norm,
    nn.BatchNorm2d: _channel_norm,
    nn.LayerNorm: _layer_norm,
}
