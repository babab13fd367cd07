"""Keras's layers as pygrad's. Each function here reads one type."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import nn
from ...kernels.layout import some_axes
from ..flatten import reordered
from ..keras_layer import Layer, activation, filled
from . import convolution as sliding
from .translation import GRU_GATES, LEAST_VARIANCE, complement


def _dense(layer: Layer) -> list[nn.Module]:
    inputs, units, bias = layer.width(), layer.size("units"), layer.take("use_bias", True)
    layer.only(lora_rank=0, quantization_config=None)
    layer.take_l2("kernel_regularizer")
    kernel, *rest = layer.weights((inputs, units), (units,))
    layer.shape = (*layer.shape[:-1], units)
    return [filled(nn.Linear(inputs, units, bias), kernel.T, *rest), *activation(layer)]


def _flatten(layer: Layer) -> list[nn.Module]:
    layer.only(data_format="channels_last")
    layer.shape = (math.prod(n or 0 for n in layer.shape) or None,)
    return [nn.Flatten()]


def _dropout(layer: Layer) -> list[nn.Module]:
    return [nn.Dropout(layer.take("rate"))]


def _recurrent(layer: Layer, cell: str, gates: Sequence[int], function: str = "tanh") -> nn.Module:
    inputs, units, bias = layer.width(2), layer.size("units"), layer.take("use_bias", True)
    sequences, sums = layer.take("return_sequences", False), len(gates) * units
    layer.only(return_state=False, go_backwards=False, stateful=False, time_major=False)
    layer.ignore("unroll", "implementation", "zero_output_for_mask")  # no layer here makes a mask
    layer.take_l2("kernel_regularizer", "recurrent_regularizer")
    shapes = (inputs, sums), (units, sums), (2, sums) if cell == "gru" else (sums,)
    kernel, recurrent, *rest = layer.weights(*shapes)
    module = nn.Recurrent(inputs, units, cell, sequences, function, bias)
    if bias and cell != "gru":  # Keras has one bias; training two would move the sum twice as fast
        rest = [np.stack([rest[0], np.zeros_like(rest[0])])]
        vars(module.rnn)["bias_hh_l0"].requires_grad_(False)
    layer.shape = (layer.shape[0], units) if sequences else (units,)
    arrays = kernel.T, recurrent.T, *(rest[0] if bias else ())
    return filled(module, *(reordered(x, gates) for x in arrays))


def _simple_rnn(layer: Layer) -> list[nn.Module]:
    if (function := layer.take("activation", "tanh")) not in ("tanh", "relu"):
        raise layer.refusal(f"has activation={function!r}, which pygrad lacks")
    return [_recurrent(layer, "rnn", [0], function)]


def _check_gates(layer: Layer) -> None:
    for name, wanted in (("activation", "tanh"), ("recurrent_activation", "sigmoid")):
        if (given := layer.take(name, wanted)) != wanted:  # None would mean no function at all
            raise layer.refusal(f"has {name}={given!r}, which pygrad lacks")


def _lstm(layer: Layer) -> list[nn.Module]:
    _check_gates(layer)
    layer.ignore("unit_forget_bias")  # it only initializes
    return [_recurrent(layer, "lstm", range(4))]


def _gru(layer: Layer) -> list[nn.Module]:
    _check_gates(layer)
    if not layer.take("reset_after"):  # files from before the option do not reset after
        raise layer.refusal("has reset_after=False, which pygrad lacks")
    return [_recurrent(layer, "gru", GRU_GATES)]


def _permute(layer: Layer) -> list[nn.Module]:
    dims = layer.take("dims")
    if sorted(dims) != list(range(1, 1 + len(layer.shape))):
        raise layer.refusal(f"has dims={dims} for rows of shape {layer.shape}")
    layer.shape = tuple(layer.shape[axis - 1] for axis in dims)
    return [nn.Permute((0, *dims))]


def _norm_axes(layer: Layer) -> list[int]:
    axis = layer.take("axis", -1)
    return sorted(some_axes(tuple(axis) if isinstance(axis, list) else axis, 1 + len(layer.shape)))


def _filled_norm(layer: Layer, module: Any, scale: bool, center: bool) -> list[nn.Module]:
    """Where Keras has just one of the weight and the bias, ours has the other too, but frozen."""
    arrays = list(layer.arrays)
    for index, (has, values) in enumerate([(scale, module.weight), (center, module.bias)]):
        if values is not None and not has:
            arrays.insert(index, values.requires_grad_(False).numpy().astype(arrays[0].dtype))
    return [filled(module, *arrays) if arrays else module]


def _batch_norm(layer: Layer) -> list[nn.Module]:
    axes, scale, center = _norm_axes(layer), layer.take("scale", True), layer.take("center", True)
    if len(axes) != 1 or len(layer.shape) > 3:
        raise layer.refusal(f"has axis={axes} for rows of shape {layer.shape}, which pygrad lacks")
    layer.channel_axis, size = axes[0], layer.length(axes[0])
    layer.only(renorm=False, virtual_batch_size=None, adjustment=None)
    layer.ignore("synchronized", "fused", "renorm_clipping", "renorm_momentum")
    layer.weights(*[(size,)] * 4)
    kind = nn.BatchNorm2d if len(layer.shape) == 3 else nn.BatchNorm1d
    eps, momentum = float(layer.take("epsilon", 1e-3)), complement(layer.take("momentum", 0.99))
    return _filled_norm(layer, kind(size, eps, momentum, bool(scale or center)), scale, center)


def _layer_norm(layer: Layer) -> list[nn.Module]:
    axes, scale, center = _norm_axes(layer), layer.take("scale", True), layer.take("center", True)
    if not axes or axes[0] + len(axes) <= len(layer.shape):
        raise layer.refusal(f"has axis={axes}, but pygrad's takes only the last axes")
    layer.only(rms_scaling=False)
    if len(shape := tuple(map(layer.length, axes))) > 1:  # so `l2=` sees matrices
        layer.take_l2(*["gamma_regularizer"] * bool(scale), *["beta_regularizer"] * bool(center))
    layer.weights(shape, shape)
    eps = float(layer.take("epsilon", 1e-3))
    module = nn.LayerNorm(shape, eps, bool(scale or center), bool(center))
    return _filled_norm(layer, module, scale, center)


def _embedding(layer: Layer) -> list[nn.Module]:
    tokens, width = layer.size("input_dim"), layer.size("output_dim")
    layer.only(mask_zero=False, lora_rank=0, quantization_config=None, sparse=False)
    layer.ignore("input_length")  # the input's shape repeats it
    layer.take_l2("embeddings_regularizer")
    (table,) = layer.weights((tokens, width))
    layer.shape = (*layer.shape, width)
    return [filled(nn.Embedding(tokens, width), table)]


def _normalization(layer: Layer) -> list[nn.Module]:
    layer.only(invert=False)
    axis, mean, variance = layer.take("axis", -1), layer.take("mean"), layer.take("variance")
    axis = tuple(axis) if isinstance(axis, list) else () if axis is None else (axis,)
    kept = sorted(some_axes(axis, 1 + len(layer.shape)))
    shape = tuple((None, *layer.shape)[i] for i in kept)
    if mean is None:
        mean, variance, _ = layer.weights(shape, shape, ())
    mean, variance = np.asarray(mean, float), np.asarray(variance, float)
    if None in shape or {mean.shape, variance.shape} - {shape, (), (1,)}:
        raise layer.refusal(f"has a mean of shape {mean.shape} for features of shape {shape}")
    variance = np.where(variance < 0, variance, np.maximum(variance, LEAST_VARIANCE))
    return [nn.Normalization(axis[0] if len(axis) == 1 else axis or None, mean, variance)]


def _relu(layer: Layer) -> list[nn.Module]:
    layer.only(max_value=None, threshold=0)
    slope = float(layer.take("negative_slope", 0))
    return [nn.LeakyReLU(slope) if slope else nn.ReLU()]


def _leaky_relu(layer: Layer) -> list[nn.Module]:
    return [nn.LeakyReLU(float(layer.take("negative_slope", layer.take("alpha", 0.3))))]


def _softmax(layer: Layer) -> list[nn.Module]:
    axes = some_axes(axis := layer.take("axis", -1), 1 + len(layer.shape))
    if len(axes) != 1:
        raise layer.refusal(f"has axis={axis}, which pygrad lacks")
    return [nn.Softmax(-1 if axes[0] == len(layer.shape) else axes[0])]


class Reader(NamedTuple):
    """How to read a layer, and from its options, how many arrays are trained and how many not."""

    read: Callable[[Layer], list[nn.Module]]
    counts: Callable[[Mapping[str, Any]], tuple[int, int]] = lambda _: (0, 0)


def _with_bias(matrices: int) -> Callable[[Mapping[str, Any]], tuple[int, int]]:
    return lambda options: (matrices + bool(options.get("use_bias", True)), 0)


def _with_affine(fixed: int) -> Callable[[Mapping[str, Any]], tuple[int, int]]:
    return lambda options: (sum(bool(options.get(x, True)) for x in ("scale", "center")), fixed)


READERS = {
    "Dense": Reader(_dense, _with_bias(1)),
    "SimpleRNN": Reader(_simple_rnn, _with_bias(2)),
    "LSTM": Reader(_lstm, _with_bias(2)),
    "GRU": Reader(_gru, _with_bias(2)),
    "Conv1D": Reader(sliding.convolution, _with_bias(1)),
    "Conv2D": Reader(sliding.convolution, _with_bias(1)),
    "MaxPooling2D": Reader(sliding.pooling),
    "AveragePooling2D": Reader(sliding.pooling),
    "ZeroPadding1D": Reader(sliding.margins),
    "ZeroPadding2D": Reader(sliding.margins),
    "Cropping1D": Reader(sliding.margins),
    "Cropping2D": Reader(sliding.margins),
    "BatchNormalization": Reader(_batch_norm, _with_affine(2)),
    "LayerNormalization": Reader(_layer_norm, _with_affine(0)),
    "Permute": Reader(_permute),
    "Embedding": Reader(_embedding, lambda _: (1, 0)),
    "Normalization": Reader(_normalization, lambda x: (0, 3 * (x.get("mean") is None))),
    "Flatten": Reader(_flatten),
    "Dropout": Reader(_dropout),
    "Activation": Reader(activation),
    "ReLU": Reader(_relu),
    "LeakyReLU": Reader(_leaky_relu),
    "ELU": Reader(lambda layer: [nn.ELU(float(layer.take("alpha", 1)))]),
    "Softmax": Reader(_softmax),
}
