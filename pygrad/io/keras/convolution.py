"""Keras's convolution, pooling and padding layers as pygrad's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import nn
from ...nn.functional.sliding import per_axis
from ..flatten import Shape
from ..keras_layer import Layer, activation, filled
from .translation import same_padding

_Pairs = Sequence[tuple[int, int]]


def _axes(layer: Layer) -> int:
    return 1 if layer.kind.endswith("1D") else 2


def _sizes(layer: Layer) -> Shape:
    """Find the channels' axis, and return the lengths of the others."""
    layout = layer.take("data_format") or "channels_last"
    if layout not in ("channels_last", "channels_first") or len(layer.shape) != 1 + _axes(layer):
        raise layer.refusal(f"cannot take {layout} rows of shape {layer.shape}")
    layer.channel_axis = 1 if layout == "channels_first" else len(layer.shape)
    return layer.shape[1:] if layout == "channels_first" else layer.shape[:-1]


def _resize(layer: Layer, sizes: Sequence[int | None]) -> None:
    if any(n is not None and n < 1 for n in sizes):
        raise layer.refusal(f"leaves nothing of rows of shape {layer.shape}")
    channels = layer.shape[layer.channel_axis - 1]
    layer.shape = (channels, *sizes) if layer.channel_axis == 1 else (*sizes, channels)


def _lengths(layer: Layer, name: str, default: Any = None) -> tuple[int, ...]:
    return per_axis(f"{name} of {layer.name!r}", layer.take(name) or default, _axes(layer))


def _slide(layer: Layer, sizes: Shape, spans: Sequence[int], stride: Sequence[int]) -> _Pairs:
    """Update the layer's shape, and return the padding (before, after) each axis."""
    padding, pairs, counts = layer.take("padding", "valid"), [], []
    if padding not in ("valid", "same", *["causal"] * (layer.kind == "Conv1D")):
        raise layer.refusal(f"has padding={padding!r}, which pygrad lacks")
    for size, span, step in zip(sizes, spans, stride):
        before = span - 1 if padding == "causal" else 0
        pair = same_padding(size, span, step) if padding == "same" else (before, 0)
        if pair is None:
            raise layer.refusal("has padding='same' and a stride, so its input needs a fixed size")
        is_centred = layer.kind.startswith("Conv") and pair[0] == span // 2
        if layer.is_theano and padding == "same" and not is_centred:
            raise layer.refusal(
                "has padding='same' and is from the Theano backend, which pads it differently from "
                "the others; write its padding as a ZeroPadding layer"
            )
        pairs.append(pair)
        counts.append(size and (size + sum(pair) - span) // step + 1)
    _resize(layer, counts)
    return pairs


def _zero_pad(pairs: _Pairs) -> nn.Module:
    kind = nn.ZeroPad1d if len(pairs) == 1 else nn.ZeroPad2d
    return kind([n for pair in reversed(pairs) for n in pair])


def convolution(layer: Layer) -> list[nn.Module]:
    """Read a Conv1D or a Conv2D."""
    sizes, window = _sizes(layer), _lengths(layer, "kernel_size")
    stride, dilation = _lengths(layer, "strides", 1), _lengths(layer, "dilation_rate", 1)
    inputs, filters = layer.length(layer.channel_axis), layer.size("filters")
    groups, bias = layer.size("groups", 1), layer.take("use_bias", True)
    layer.only(lora_rank=0)
    layer.take_l2("kernel_regularizer")
    kernel, *rest = layer.weights((*window, inputs // groups, filters), (filters,))
    if layer.is_theano:  # it convolves, where the others correlate
        kernel = np.flip(kernel, tuple(range(len(window))))
    pairs = _slide(layer, sizes, [(n - 1) * gap + 1 for n, gap in zip(window, dilation)], stride)
    axis = layer.channel_axis
    layer.shape = (*layer.shape[: axis - 1], filters, *layer.shape[axis:])
    padding: Any = tuple(before for before, _ in pairs)
    first = []
    if any(before != after for before, after in pairs):
        is_same = set(stride) == {1} and all(before <= after for before, after in pairs)
        padding, first = ("same", []) if is_same else (0, [_zero_pad(pairs)])
    kind = nn.Conv1d if len(window) == 1 else nn.Conv2d
    module = kind(inputs, filters, window, stride, padding, dilation, groups, bias)
    return [
        *first,
        filled(module, np.moveaxis(kernel, (-1, -2), (0, 1)), *rest),
        *activation(layer),
    ]


def pooling(layer: Layer) -> list[nn.Module]:
    """Read a MaxPooling2D or an AveragePooling2D, whose padding counts for nothing."""
    sizes, window = _sizes(layer), _lengths(layer, "pool_size")
    stride = _lengths(layer, "strides", window)
    pairs = _slide(layer, sizes, window, stride)
    # ceil_mode pads more after than before, except at a stride of 1: there, pad both and crop.
    crops = [(after - before) * (step == 1) for (before, after), step in zip(pairs, stride)]
    padding = [before + crop for (before, _), crop in zip(pairs, crops)]
    ceil_mode = any(after > n for (_, after), n in zip(pairs, padding))
    module = (
        nn.MaxPool2d(window, stride, padding, ceil_mode=ceil_mode)
        if layer.kind == "MaxPooling2D"
        else nn.AvgPool2d(window, stride, padding, ceil_mode, count_include_pad=False)
    )
    return [module, _zero_pad([(-n, 0) for n in crops])] if any(crops) else [module]


def margins(layer: Layer) -> list[nn.Module]:
    """Read a ZeroPadding or a Cropping layer."""
    name, sign = ("cropping", -1) if layer.kind.startswith("Cropping") else ("padding", 1)
    sizes, given = _sizes(layer), layer.take(name)
    each = [given] if len(sizes) == 1 else given if isinstance(given, list) else [given] * 2
    amounts = [per_axis(f"{name} of {layer.name!r}", pair, 2, 0) for pair in each]
    pairs = [(sign * before, sign * after) for before, after in amounts]
    _resize(layer, [n and n + sum(pair) for n, pair in zip(sizes, pairs, strict=True)])
    return [_zero_pad(pairs)]
