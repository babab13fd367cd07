"""Keras's dense, recurrent, normalization and activation layers: a reader and a writer for each."""

import math

import numpy as np

from ... import nn
from ...kernels.dtypes import NDArray
from ...kernels.layout import normalize_axes
from ..files import Json
from ..flatten import RowShape, Unsupported, as_arrays, reorder_gates
from .translation import (
    CountWeights,
    LayerIn,
    LayerOut,
    matrices_and_bias,
    reads,
    with_weights,
    writes,
)

_Norm = nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm


@reads("Dense", weights=matrices_and_bias(1))
def _read_dense(layer: LayerIn) -> list[nn.Module]:
    inputs, units = layer.input_width(), layer.take_size("units")
    has_bias = layer.take("use_bias", True)
    layer.require(lora_rank=0, quantization_config=None)
    layer.take_l2("kernel_regularizer")
    kernel, *bias = layer.weights((inputs, units), (units,))
    layer.shape = (*layer.shape[:-1], units)
    linear = with_weights(nn.Linear(inputs, units, has_bias), kernel.T, *bias)
    return [linear, *layer.take_activation()]


@writes(nn.Linear)
def _write_dense(layer: nn.Linear, shape: RowShape) -> list[LayerOut]:
    weight, *bias = as_arrays(layer.weight, layer.bias)
    options = {"units": len(weight), "activation": "linear", "use_bias": bool(bias)}
    return [LayerOut("Dense", options, [weight.T, *bias], {"kernel_regularizer": layer.weight})]


@reads("Embedding", weights=lambda _: (1, 0))
def _read_embedding(layer: LayerIn) -> list[nn.Module]:
    tokens, width = layer.take_size("input_dim"), layer.take_size("output_dim")
    layer.require(mask_zero=False, lora_rank=0, quantization_config=None, sparse=False)
    layer.ignore("input_length")  # the input's shape repeats it
    layer.take_l2("embeddings_regularizer")
    (table,) = layer.weights((tokens, width))
    layer.shape = (*layer.shape, width)
    return [with_weights(nn.Embedding(tokens, width), table)]


@writes(nn.Embedding)
def _write_embedding(layer: nn.Embedding, shape: RowShape) -> list[LayerOut]:
    table = layer.weight
    options = {"input_dim": table.shape[0], "output_dim": table.shape[1]}
    return [LayerOut("Embedding", options, [table.numpy()], {"embeddings_regularizer": table})]


@reads("Flatten")
def _read_flatten(layer: LayerIn) -> list[nn.Module]:
    layer.require(data_format="channels_last")
    sizes = [n for n in layer.shape if n is not None]
    layer.shape = (None if None in layer.shape else math.prod(sizes),)
    return [nn.Flatten()]


@writes(nn.Flatten)
def _write_flatten(layer: nn.Flatten, shape: RowShape) -> list[LayerOut]:
    return [LayerOut("Flatten", {"data_format": "channels_last"})]


@reads("Dropout")
def _read_dropout(layer: LayerIn) -> list[nn.Module]:
    return [nn.Dropout(layer.take("rate"))]


@writes(nn.Dropout)
def _write_dropout(layer: nn.Dropout, shape: RowShape) -> list[LayerOut]:
    return [LayerOut("Dropout", {"rate": layer.p})]


@reads("Permute")
def _read_permute(layer: LayerIn) -> list[nn.Module]:
    dims = layer.take("dims")
    if sorted(dims) != list(range(1, 1 + len(layer.shape))):
        raise layer.error(f"has dims={dims} for rows of shape {layer.shape}")
    layer.shape = tuple(layer.shape[axis - 1] for axis in dims)
    return [nn.Permute((0, *dims))]


@writes(nn.Permute)
def _write_permute(layer: nn.Permute, shape: RowShape) -> list[LayerOut]:
    return []  # `network` writes one when a later layer needs it


# Recurrent layers

_CELLS = {"SimpleRNN": "rnn", "LSTM": "lstm", "GRU": "gru"}
#: The gates' order, either way. A GRU's are r, z, n here, and z, r, h in Keras.
_GATES = {"rnn": [0], "lstm": [0, 1, 2, 3], "gru": [1, 0, 2]}


def _take_nonlinearity(layer: LayerIn, cell: str) -> str:
    """Take the options that say what a cell computes, and return its activation."""
    function: str = layer.take("activation", "tanh")
    if function not in (("tanh", "relu") if cell == "rnn" else ("tanh",)):
        raise layer.unsupported("activation", function)
    if cell != "rnn" and (gate := layer.take("recurrent_activation", "sigmoid")) != "sigmoid":
        raise layer.unsupported("recurrent_activation", gate)
    if cell == "lstm":
        layer.ignore("unit_forget_bias")  # it only initializes
    if cell == "gru" and not layer.take("reset_after"):  # as in files from before the option
        raise layer.unsupported("reset_after", False)
    return function


@reads(*_CELLS, weights=matrices_and_bias(2))
def _read_recurrent(layer: LayerIn) -> list[nn.Module]:
    cell = _CELLS[layer.kind]
    function = _take_nonlinearity(layer, cell)
    inputs, units = layer.input_width(2), layer.take_size("units")
    has_bias, sequences = layer.take("use_bias", True), layer.take("return_sequences", False)
    layer.require(return_state=False, go_backwards=False, stateful=False, time_major=False)
    layer.ignore("unroll", "implementation", "zero_output_for_mask")  # no layer here makes a mask
    layer.take_l2("kernel_regularizer", "recurrent_regularizer")
    width = len(_GATES[cell]) * units
    bias_shape = (2, width) if cell == "gru" else (width,)
    kernel, recurrent, *bias = layer.weights((inputs, width), (units, width), bias_shape)
    module = nn.Recurrent(inputs, units, cell, sequences, function, has_bias)
    arrays = [kernel.T, recurrent.T]
    if has_bias and cell == "gru":
        arrays.extend(bias[0])
    elif has_bias:  # Keras has one bias, and training two would move their sum twice as fast
        arrays += [bias[0], np.zeros_like(bias[0])]
        vars(module.rnn)["bias_hh_l0"].requires_grad_(False)
    layer.shape = (layer.shape[0], units) if sequences else (units,)
    return [with_weights(module, *(reorder_gates(x, _GATES[cell]) for x in arrays))]


@writes(nn.Recurrent)
def _write_recurrent(layer: nn.Recurrent, shape: RowShape) -> list[LayerOut]:
    kind = next(kind for kind, cell in _CELLS.items() if cell == layer.cell)
    options = {
        "units": layer.hidden_size,
        "activation": layer.nonlinearity,
        "use_bias": layer.bias,
        "return_sequences": layer.return_sequences,
    }
    if kind != "SimpleRNN":
        options["recurrent_activation"] = "sigmoid"
    if kind == "GRU":
        options["reset_after"] = True
    tensors = list(layer.rnn.parameters())
    kernel, recurrent, *biases = (reorder_gates(x.numpy(), _GATES[layer.cell]) for x in tensors)
    if biases:  # only a GRU keeps the two apart
        biases = [np.stack(biases) if kind == "GRU" else biases[0] + biases[1]]
    matrices = {"kernel_regularizer": tensors[0], "recurrent_regularizer": tensors[1]}
    return [LayerOut(kind, options, [kernel.T, recurrent.T, *biases], matrices)]


# Normalization

_MIN_VARIANCE = 1e-14  # Keras divides by a deviation of at least 1e-7


@reads("Normalization", weights=lambda options: (0, 3 if options.get("mean") is None else 0))
def _read_normalization(layer: LayerIn) -> list[nn.Module]:
    layer.require(invert=False)
    axis, mean, variance = layer.take("axis", -1), layer.take("mean"), layer.take("variance")
    if not isinstance(axis, list):
        axis = [] if axis is None else [axis]
    kept = sorted(normalize_axes(tuple(axis), 1 + len(layer.shape)))
    shape = tuple((None, *layer.shape)[i] for i in kept)
    if mean is None:
        mean, variance, _ = layer.weights(shape, shape, ())
    mean, variance = np.asarray(mean, float), np.asarray(variance, float)
    if None in shape or {mean.shape, variance.shape} - {shape, (), (1,)}:
        raise layer.error(f"has a mean of shape {mean.shape} for features of shape {shape}")
    variance = np.where(variance < 0, variance, np.maximum(variance, _MIN_VARIANCE))
    if len(axis) == 1:
        return [nn.Normalization(axis[0], mean, variance)]
    return [nn.Normalization(tuple(axis) if axis else None, mean, variance)]


@writes(nn.Normalization)
def _write_normalization(layer: nn.Normalization, shape: RowShape) -> list[LayerOut]:
    mean, variance = as_arrays(layer.mean, layer.variance)
    variance = np.where(variance == 0, 1, variance)  # such a feature is only shifted
    if variance.min() < np.float32(_MIN_VARIANCE):
        raise Unsupported(f"Keras would raise a variance below {_MIN_VARIANCE} to that")
    if mean.size == 1:
        return [LayerOut("Normalization", {"mean": mean.item(), "variance": variance.item()})]
    axis, *others = layer._kept_axes(1 + len(shape))
    if others:
        raise Unsupported("Keras reads only one axis for it from an .h5 file")
    options = {"axis": axis, "mean": mean.tolist(), "variance": variance.tolist()}
    return [LayerOut("Normalization", options)]


def _scale_center_and(statistics: int) -> CountWeights:
    return lambda saved: (sum(bool(saved.get(x, True)) for x in ("scale", "center")), statistics)


def _take_norm_options(layer: LayerIn) -> tuple[list[int], bool, bool]:
    """Take a norm's axes, and whether it has a weight and a bias."""
    axis = layer.take("axis", -1)
    axes = normalize_axes(tuple(axis) if isinstance(axis, list) else axis, 1 + len(layer.shape))
    return sorted(axes), bool(layer.take("scale", True)), bool(layer.take("center", True))


def _read_affine(layer: LayerIn, norm: _Norm, scale: bool, center: bool) -> list[nn.Module]:
    """Where Keras has just one of the weight and the bias, ours has the other too, but frozen."""
    arrays = list(layer.arrays)
    for index, (is_saved, values) in enumerate([(scale, norm.weight), (center, norm.bias)]):
        if values is not None and not is_saved:
            arrays.insert(index, values.requires_grad_(False).numpy().astype(arrays[0].dtype))
    return [with_weights(norm, *arrays) if arrays else norm]


def _write_affine(norm: _Norm) -> tuple[dict[str, Json], list[NDArray]]:
    """Return a norm's options and arrays. Keras cannot freeze just one, but can leave it out."""
    options = {"epsilon": float(norm.eps), "scale": False, "center": False}
    arrays = []
    for option, values, neutral in (("scale", norm.weight, 1), ("center", norm.bias, 0)):
        if values is not None and (values.requires_grad or (values.numpy() != neutral).any()):
            options[option] = True
            arrays.append(values.numpy())
    return options | {"axis": -1}, arrays


def _complement(momentum: float) -> float:
    """Convert Keras's momentum to ours, or back, with no drift in the last digit."""
    return round(1 - float(momentum), 12)


@reads("BatchNormalization", weights=_scale_center_and(statistics=2))
def _read_batch_norm(layer: LayerIn) -> list[nn.Module]:
    axes, scale, center = _take_norm_options(layer)
    if len(axes) != 1 or len(layer.shape) > 3:
        raise layer.error(f"has axis={axes} for rows of shape {layer.shape}, which pygrad lacks")
    layer.channel_axis, size = axes[0], layer.input_size(axes[0])
    layer.require(renorm=False, virtual_batch_size=None, adjustment=None)
    layer.ignore("synchronized", "fused", "renorm_clipping", "renorm_momentum")
    layer.weights(*[(size,)] * 4)
    kind = nn.BatchNorm2d if len(layer.shape) == 3 else nn.BatchNorm1d
    eps, momentum = float(layer.take("epsilon", 1e-3)), _complement(layer.take("momentum", 0.99))
    return _read_affine(layer, kind(size, eps, momentum, scale or center), scale, center)


@writes(nn.BatchNorm1d, nn.BatchNorm2d, channels_first=True)
def _write_batch_norm(layer: nn.BatchNorm1d | nn.BatchNorm2d, shape: RowShape) -> list[LayerOut]:
    if not layer.track_running_stats:
        raise Unsupported("Keras's has no track_running_stats=False")
    if layer.momentum is None:
        raise Unsupported("Keras's has no momentum=None")
    options, arrays = _write_affine(layer)
    options["momentum"] = _complement(layer.momentum)
    statistics = as_arrays(layer.running_mean, layer.running_var)
    return [LayerOut("BatchNormalization", options, arrays + statistics)]


@reads("LayerNormalization", weights=_scale_center_and(statistics=0))
def _read_layer_norm(layer: LayerIn) -> list[nn.Module]:
    axes, scale, center = _take_norm_options(layer)
    if not axes or axes[0] + len(axes) <= len(layer.shape):
        raise layer.error(f"has axis={axes}, but pygrad's takes only the last axes")
    layer.require(rms_scaling=False)
    shape = tuple(map(layer.input_size, axes))
    if len(shape) > 1:  # `l2=` covers only matrices
        is_saved = {"gamma_regularizer": scale, "beta_regularizer": center}
        layer.take_l2(*(name for name in is_saved if is_saved[name]))
    layer.weights(shape, shape)
    norm = nn.LayerNorm(shape, float(layer.take("epsilon", 1e-3)), scale or center, center)
    return _read_affine(layer, norm, scale, center)


@writes(nn.LayerNorm)
def _write_layer_norm(layer: nn.LayerNorm, shape: RowShape) -> list[LayerOut]:
    if len(sizes := layer.normalized_shape) > 1:
        raise Unsupported(f"Keras reads only one axis of normalized_shape={sizes} from .h5 files")
    return [LayerOut("LayerNormalization", *_write_affine(layer))]


# Activations

#: Keras's name for each, and the only settings with which it is the same function.
_FUNCTIONS: dict[type[nn.Module], tuple[str, dict[str, object]]] = {
    nn.ReLU: ("relu", {}),
    nn.GELU: ("gelu", {"approximate": "none"}),
    nn.SiLU: ("swish", {}),
    nn.Softplus: ("softplus", {"beta": 1, "threshold": math.inf}),
    nn.Sigmoid: ("sigmoid", {}),
    nn.Tanh: ("tanh", {}),
    nn.LogSoftmax: ("log_softmax", {"dim": -1}),
}


@reads("Activation")
def _read_activation(layer: LayerIn) -> list[nn.Module]:
    return layer.take_activation()


@writes(*_FUNCTIONS)
def _write_activation(layer: nn.Module, shape: RowShape) -> list[LayerOut]:
    name, settings = _FUNCTIONS[type(layer)]
    for setting, value in settings.items():
        if (given := getattr(layer, setting)) != value:
            raise Unsupported(f"Keras's has no {setting}={given!r}")
    return [LayerOut("Activation", {"activation": name})]


@reads("ReLU")
def _read_relu(layer: LayerIn) -> list[nn.Module]:
    layer.require(max_value=None, threshold=0)
    slope = float(layer.take("negative_slope", 0))
    return [nn.LeakyReLU(slope) if slope else nn.ReLU()]


@reads("LeakyReLU")
def _read_leaky_relu(layer: LayerIn) -> list[nn.Module]:
    return [nn.LeakyReLU(float(layer.take("negative_slope", layer.take("alpha", 0.3))))]


@writes(nn.LeakyReLU)
def _write_leaky_relu(layer: nn.LeakyReLU, shape: RowShape) -> list[LayerOut]:
    return [LayerOut("LeakyReLU", {"negative_slope": layer.negative_slope})]


@reads("ELU")
def _read_elu(layer: LayerIn) -> list[nn.Module]:
    return [nn.ELU(float(layer.take("alpha", 1)))]


@writes(nn.ELU)
def _write_elu(layer: nn.ELU, shape: RowShape) -> list[LayerOut]:
    return [LayerOut("ELU", {"alpha": layer.alpha})]


@reads("Softmax")
def _read_softmax(layer: LayerIn) -> list[nn.Module]:
    axis = layer.take("axis", -1)
    axes = normalize_axes(axis, 1 + len(layer.shape))
    if len(axes) != 1:
        raise layer.unsupported("axis", axis)
    return [nn.Softmax(-1 if axes[0] == len(layer.shape) else axes[0])]


@writes(nn.Softmax)
def _write_softmax(layer: nn.Softmax, shape: RowShape) -> list[LayerOut]:
    if layer.dim in (-1, len(shape)):
        return [LayerOut("Activation", {"activation": "softmax"})]
    return [LayerOut("Softmax", {"axis": layer.dim})]
