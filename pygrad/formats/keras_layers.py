"""Keras's layers as pygrad's. Each function here reads one type."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..kernels.dtypes import NDArray
from ..kernels.layout import some_axes
from ..nn.activations import BY_NAME
from ..nn.module import check_size
from .keras_options import Options
from .primitives import Shape

#: Keras's names for functions that need no setting.
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    **{name: kind for name, kind in BY_NAME.items() if name != "step"},
    "swish": nn.SiLU,
    "leaky_relu": lambda: nn.LeakyReLU(0.2),
}
LEAST_VARIANCE = 1e-14  # Keras divides by a deviation of at least 1e-7


class Layer(Options):
    """One layer of a file. A reader moves `shape` on from its input's to its output's."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        super().__init__(entry)
        self.is_trained = bool(self.take("trainable", True))
        self.arrays: list[NDArray] = []
        self.shape: Shape = ()
        self.l2 = 0.0

    def size(self, name: str) -> int:
        """Take an option that counts something."""
        return check_size(f"{name} of {self.name!r}", self.take(name))

    def width(self, axes: int | None = None) -> int:
        """Return the input's last size. Its rows must have this many axes."""
        if not self.shape or self.shape[-1] is None or axes not in (None, len(self.shape)):
            raise self.refusal(f"cannot take rows of shape {self.shape}")
        return self.shape[-1]

    def weights(self, *shapes: Shape) -> list[NDArray]:
        """Return the arrays, which must have these shapes. Call it before building anything."""
        found = [x.shape for x in self.arrays]
        if found != list(shapes[: len(found)]):
            raise self.refusal(f"has weights of shapes {found}, but needs {shapes[: len(found)]}")
        return self.arrays

    def take_l2(self, *names: str) -> None:
        """Take these regularizers if they are one L2, as `l2=` covers all a layer's matrices."""
        factors = {_l2_of(self.left.get(name)) for name in names}
        if len(factors) == 1 and (factor := factors.pop()) is not None:
            self.l2 = factor
            self.ignore(*names)


def _l2_of(regularizer: Any) -> float | None:
    if regularizer is None:
        return 0.0
    if regularizer["class_name"] not in ("L2", "L1L2") or regularizer["config"].get("l1"):
        return None
    return float(regularizer["config"]["l2"])


def _filled(module: nn.Module, *arrays: NDArray) -> nn.Module:
    module.astype("float64" if arrays[0].dtype.itemsize == 8 else "float32")
    module.load_state_dict(dict(zip(dict(module.named_parameters()), arrays, strict=True)))
    return module


def _activation(layer: Layer) -> list[nn.Module]:
    name = layer.take("activation")
    if name in (None, "linear"):
        return []
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise layer.refusal(f"has activation={name!r}, which pygrad lacks")
    return [ACTIVATIONS[name]()]


def _dense(layer: Layer) -> list[nn.Module]:
    inputs, units, bias = layer.width(), layer.size("units"), layer.take("use_bias", True)
    layer.only(lora_rank=0, quantization_config=None)
    layer.take_l2("kernel_regularizer")
    kernel, *rest = layer.weights((inputs, units), (units,))
    layer.shape = (*layer.shape[:-1], units)
    return [_filled(nn.Linear(inputs, units, bias), kernel.T, *rest), *_activation(layer)]


def _flatten(layer: Layer) -> list[nn.Module]:
    layer.only(data_format="channels_last")
    layer.shape = (math.prod(n or 0 for n in layer.shape) or None,)
    return [nn.Flatten()]


def _dropout(layer: Layer) -> list[nn.Module]:
    return [nn.Dropout(layer.take("rate"))]


def _simple_rnn(layer: Layer) -> list[nn.Module]:
    inputs, units, bias = layer.width(2), layer.size("units"), layer.take("use_bias", True)
    activation, sequences = layer.take("activation", "tanh"), layer.take("return_sequences", False)
    if activation not in ("tanh", "relu"):
        raise layer.refusal(f"has activation={activation!r}, which pygrad lacks")
    layer.only(return_state=False, go_backwards=False, stateful=False, time_major=False)
    layer.ignore("unroll", "implementation", "zero_output_for_mask")  # no layer here makes a mask
    layer.take_l2("kernel_regularizer", "recurrent_regularizer")
    kernel, recurrent, *rest = layer.weights((inputs, units), (units, units), (units,))
    module = nn.Recurrent(inputs, units, "rnn", sequences, activation, bias)
    _filled(module, kernel.T, recurrent.T, *rest, *map(np.zeros_like, rest))
    if bias:  # Keras has one bias; training two would move their sum twice as fast
        vars(module.rnn)["bias_hh_l0"].requires_grad_(False)
    layer.shape = (layer.shape[0], units) if sequences else (units,)
    return [module]


def _embedding(layer: Layer) -> list[nn.Module]:
    tokens, width = layer.size("input_dim"), layer.size("output_dim")
    layer.only(mask_zero=False, lora_rank=0, quantization_config=None, sparse=False)
    layer.ignore("input_length")  # the input's shape repeats it
    layer.take_l2("embeddings_regularizer")
    (table,) = layer.weights((tokens, width))
    layer.shape = (*layer.shape, width)
    return [_filled(nn.Embedding(tokens, width), table)]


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


READERS = {
    "Dense": Reader(_dense, lambda x: (1 + bool(x.get("use_bias", True)), 0)),
    "SimpleRNN": Reader(_simple_rnn, lambda x: (2 + bool(x.get("use_bias", True)), 0)),
    "Embedding": Reader(_embedding, lambda _: (1, 0)),
    "Normalization": Reader(_normalization, lambda x: (0, 3 * (x.get("mean") is None))),
    "Flatten": Reader(_flatten),
    "Dropout": Reader(_dropout),
    "Activation": Reader(_activation),
    "ReLU": Reader(_relu),
    "LeakyReLU": Reader(_leaky_relu),
    "ELU": Reader(lambda layer: [nn.ELU(float(layer.take("alpha", 1)))]),
    "Softmax": Reader(_softmax),
}
