"""Keras's dense, reshaping, normalization and activation layers."""

import math
from collections.abc import Sequence

import numpy as np

from ... import nn
from ...kernels.dtypes import NDArray
from ...kernels.layout import normalize_axes
from ...nn.functional.convolution import per_axis
from ..files import Json
from ..flatten import RowShape, Unsupported, as_arrays
from .translation import (
    FUNCTIONS,
    CountWeights,
    LayerIn,
    LayerOut,
    Row,
    check_settings,
    matrices_and_bias,
    with_weights,
)

_Norm = nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm


def _read_dense(layer: LayerIn) -> list[nn.Module]:
    inputs, units = layer.input_width(), layer.take_size("units")
    has_bias = layer.take("use_bias", True)
    layer.require(lora_rank=0, quantization_config=None)
    layer.take_l2("kernel_regularizer")
    kernel, *bias = layer.weights((inputs, units), (units,))
    layer.shape = (*layer.shape[:-1], units)
    linear = with_weights(nn.Linear(inputs, units, has_bias), kernel.T, *bias)
    return [linear, *layer.take_activation()]


def _write_dense(layer: nn.Linear, shape: RowShape) -> list[LayerOut]:
    weight, *bias = as_arrays(layer.weight, layer.bias)
    options = {"units": len(weight), "activation": "linear", "use_bias": bool(bias)}
    return [LayerOut("Dense", options, [weight.T, *bias], {"kernel_regularizer": layer.weight})]


def _read_embedding(layer: LayerIn) -> list[nn.Module]:
    tokens, width = layer.take_size("input_dim"), layer.take_size("output_dim")
    layer.require(lora_rank=0, quantization_config=None, sparse=False)
    layer.is_masked = bool(layer.take("mask_zero"))
    layer.ignore("input_length")  # the input's shape repeats it
    layer.take_l2("embeddings_regularizer")
    (table,) = layer.weights((tokens, width))
    layer.shape = (*layer.shape, width)
    return [with_weights(nn.Embedding(tokens, width), table)]


def _write_embedding(layer: nn.Embedding, shape: RowShape) -> list[LayerOut]:
    table = layer.weight
    options = {"input_dim": table.shape[0], "output_dim": table.shape[1]}
    return [LayerOut("Embedding", options, [table.numpy()], {"embeddings_regularizer": table})]


def _read_flatten(layer: LayerIn) -> list[nn.Module]:
    layer.require(data_format="channels_last")
    layer.shape = (_count(layer.shape),)
    return [nn.Flatten()]


def _write_flatten(layer: nn.Flatten, shape: RowShape) -> list[LayerOut]:
    start, end = (axis % (1 + len(shape)) for axis in (layer.start_dim, layer.end_dim))
    if (start, end) == (1, len(shape)):
        return [LayerOut("Flatten", {"data_format": "channels_last"})]
    return _their_reshape([*shape[: start - 1], _count(shape[start - 1 : end]), *shape[end:]])


def _read_reshape(layer: LayerIn) -> list[nn.Module]:
    sizes = per_axis("target_shape", given := layer.take("target_shape"), len(given) or 1, -1)
    count, known = _count(layer.shape), abs(math.prod(sizes))
    fits = known and (count is None or (count % known == 0 if -1 in sizes else count == known))
    if not fits or sizes.count(-1) > 1:
        raise layer.error(f"has target_shape={given} for rows of shape {layer.shape}")
    modules: list[nn.Module] = [] if len(layer.shape) == 1 else [nn.Flatten()]
    layer.shape = tuple(count and count // known if n == -1 else n for n in sizes)
    return [*modules, nn.Unflatten(1, sizes)]


def _write_reshape(layer: nn.Unflatten, shape: RowShape) -> list[LayerOut]:
    axis = layer.dim % (1 + len(shape))
    return _their_reshape([*shape[: axis - 1], *layer.unflattened_size, *shape[axis:]])


def _count(shape: RowShape) -> int | None:
    return None if None in shape else math.prod(n for n in shape if n is not None)


def _their_reshape(shape: Sequence[int | None]) -> list[LayerOut]:
    sizes = [-1 if n is None else n for n in shape]
    if sizes.count(-1) > 1:
        raise Unsupported(f"Keras's Reshape takes only one size that is not known, not {sizes}")
    return [LayerOut("Reshape", {"target_shape": sizes})]


def _read_permute(layer: LayerIn) -> list[nn.Module]:
    dims = layer.take("dims")
    if sorted(dims) != list(range(1, 1 + len(layer.shape))):
        raise layer.error(f"has dims={dims} for rows of shape {layer.shape}")
    layer.shape = tuple(layer.shape[axis - 1] for axis in dims)
    return [nn.Permute((0, *dims))]


def _write_permute(layer: nn.Permute, shape: RowShape) -> list[LayerOut]:
    return []  # `network` writes one when a later layer needs it


# Normalization

_MIN_VARIANCE = 1e-14  # Keras divides by a deviation of at least 1e-7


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


def _write_batch_norm(layer: nn.BatchNorm1d | nn.BatchNorm2d, shape: RowShape) -> list[LayerOut]:
    check_settings(layer, track_running_stats=True)
    if layer.momentum is None:
        raise Unsupported("Keras's has no momentum=None")
    options, arrays = _write_affine(layer)
    options["momentum"] = _complement(layer.momentum)
    statistics = as_arrays(layer.running_mean, layer.running_var)
    return [LayerOut("BatchNormalization", options, arrays + statistics)]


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


def _write_layer_norm(layer: nn.LayerNorm, shape: RowShape) -> list[LayerOut]:
    if len(sizes := layer.normalized_shape) > 1:
        raise Unsupported(f"Keras reads only one axis of normalized_shape={sizes} from .h5 files")
    return [LayerOut("LayerNormalization", *_write_affine(layer))]


# Activations


def _read_activation(layer: LayerIn) -> list[nn.Module]:
    return layer.take_activation()


def _write_activation(layer: nn.Module, shape: RowShape) -> list[LayerOut]:
    name = next(name for name, (kind, _) in FUNCTIONS.items() if kind is type(layer))
    check_settings(layer, **FUNCTIONS[name][1])
    return [LayerOut("Activation", {"activation": name})]


def _read_relu(layer: LayerIn) -> list[nn.Module]:
    layer.require(max_value=None, threshold=0)
    default = layer.take("alpha", 0.3) if layer.kind == "LeakyReLU" else 0  # Keras 2's name for it
    slope = float(layer.take("negative_slope", default))
    return [nn.LeakyReLU(slope) if slope else nn.ReLU()]


def _write_relu(layer: nn.LeakyReLU, shape: RowShape) -> list[LayerOut]:
    return [LayerOut("LeakyReLU", {"negative_slope": layer.negative_slope})]


def _read_softmax(layer: LayerIn) -> list[nn.Module]:
    axis = layer.take("axis", -1)
    axes = normalize_axes(axis, 1 + len(layer.shape))
    if len(axes) != 1:
        raise layer.unsupported("axis", axis)
    if layer.is_masked:
        raise layer.error("is given the mask of mask_zero, which pygrad's does not take")
    return [nn.Softmax(-1 if axes[0] == len(layer.shape) else axes[0])]


def _write_softmax(layer: nn.Softmax, shape: RowShape) -> list[LayerOut]:
    if layer.dim in (-1, len(shape)):
        return [LayerOut("Activation", {"activation": "softmax"})]
    return [LayerOut("Softmax", {"axis": layer.dim})]


def _renamed(name: str, kind: type[nn.Module], **settings: str) -> Row:
    """Return the row of an elementwise layer. `settings` has our name for each Keras option."""

    def read(layer: LayerIn) -> list[nn.Module]:
        return [kind(**{ours: layer.take(theirs) for theirs, ours in settings.items()})]

    def write(layer: nn.Module, shape: RowShape) -> list[LayerOut]:
        return [LayerOut(name, {theirs: getattr(layer, ours) for theirs, ours in settings.items()})]

    return Row([name], [kind], read, write, "keeps")


_PLAIN_FUNCTIONS = {kind for kind, _ in FUNCTIONS.values()} - {nn.Softmax, nn.ELU, nn.LeakyReLU}

ROWS = [
    Row(["Dense"], [nn.Linear], _read_dense, _write_dense, "keeps", matrices_and_bias(1)),
    Row(["Embedding"], [nn.Embedding], _read_embedding, _write_embedding, "keeps",
        lambda _: (1, 0)),
    Row(["Flatten"], [nn.Flatten], _read_flatten, _write_flatten),
    Row(["Reshape"], [nn.Unflatten], _read_reshape, _write_reshape),
    Row(["Permute"], [nn.Permute], _read_permute, _write_permute),
    _renamed("Dropout", nn.Dropout, rate="p"),
    _renamed("Rescaling", nn.Rescaling, scale="scale", offset="offset"),
    _renamed("ELU", nn.ELU, alpha="alpha"),
    Row(["ReLU", "LeakyReLU"], [nn.LeakyReLU], _read_relu, _write_relu, "keeps"),
    Row(["Softmax"], [nn.Softmax], _read_softmax, _write_softmax, "uses"),
    Row(["Activation"], _PLAIN_FUNCTIONS, LayerIn.take_activation, _write_activation, "keeps"),
    Row(["Normalization"], [nn.Normalization], _read_normalization, _write_normalization, "keeps",
        lambda options: (0, 3 if options.get("mean") is None else 0)),
    Row(["LayerNormalization"], [nn.LayerNorm], _read_layer_norm, _write_layer_norm, "keeps",
        _scale_center_and(statistics=0)),
    Row(["BatchNormalization"], [nn.BatchNorm1d, nn.BatchNorm2d], _read_batch_norm,
        _write_batch_norm, "keeps", _scale_center_and(statistics=2), channels_first=True),
]  # fmt: skip
