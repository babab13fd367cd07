"""Padding, convolution and pooling in ONNX."""

import math

import numpy as np

from ... import nn
from ...nn.convolution import _Pad
from ..flatten import Padding, as_arrays, pool_padding
from .graph import END, Graph, Table

_PAD_MODES = {"reflect": "reflect", "replicate": "edge"}


def add_masked(g: Graph, layer: nn.Module, x: str) -> str:
    """Add a layer. One over padded (batch, channels, steps) reads and writes zeros past the end."""
    is_over_steps = isinstance(layer, nn.Conv1d | nn.ZeroPad1d | nn.BatchNorm1d)
    if not (g.lengths and is_over_steps and len(g.shape) == 2):
        return g.add(layer, x)

    def masked(x: str) -> str:
        return g("Where", g("Unsqueeze", g.step_mask(x, axis=2), [1]), x, 0.0)

    if isinstance(layer, nn.Conv1d):
        layer._check_padding_mode()
    y = g.add(layer, masked(x))
    if isinstance(layer, nn.Conv1d | nn.ZeroPad1d):
        added, stride = layer._length_change_and_stride()
        g.lengths = g("Div", g("Max", g("Add", g.lengths, added + stride - 1), 0), stride)
    return masked(y)


def _pads(padding: Padding) -> list[int]:
    """Return the amounts in ONNX's order: before every axis, and then after every axis."""
    return [pair[side] for side in (0, 1) for pair in padding]


def _pad(g: Graph, x: str, padding: Padding, *value: float, mode: str = "constant") -> str:
    return g("Pad", x, _pads([(0, 0), (0, 0), *padding]), *value, mode=mode)


def _pad_circular(g: Graph, x: str, padding: Padding) -> str:  # Pad wraps only from opset 19
    for axis, (before, after) in enumerate(padding, 2):
        head = [g("Slice", x, [-before], [END], [axis])] if before else []
        tail = [g("Slice", x, [0], [after], [axis])] if after else []
        x = g("Concat", *head, x, *tail, axis=axis)
    return x


def _zero_pad(g: Graph, layer: nn.ZeroPad1d | nn.ZeroPad2d, x: str) -> str:
    """Concatenate zeros. A runtime may merge a Pad into the next pool, which would skip them."""

    def zeros(axis: int, size: int) -> str:
        return g("ConstantOfShape", g("ScatterElements", g("Shape", x), [axis], [size]))

    padding = layer.padding_pairs()
    for axis, (before, after) in enumerate(padding, 1 + len(g.shape) - len(padding)):
        if before > 0 or after > 0:
            head, tail = ([zeros(axis, n)] if n > 0 else [] for n in (before, after))
            x = g("Concat", *head, x, *tail, axis=axis)
    return _crop(g, x, padding)


def _pad_from_inside(g: Graph, layer: _Pad, x: str) -> str:
    padding = np.array(layer.padding_pairs())
    first_axis = 1 + len(g.shape) - len(padding)
    added = [*[(0, 0)] * first_axis, *padding.clip(0)]
    x = g("Pad", x, _pads(added), mode=_PAD_MODES[layer._mode])
    return _crop(g, x, layer.padding_pairs())


def _crop(g: Graph, x: str, padding: Padding) -> str:
    """Remove from the last axes what negative padding says."""
    for axis, (before, after) in enumerate(padding, -len(padding)):
        if before < 0 or after < 0:
            x = g("Slice", x, [max(-before, 0)], [after if after < 0 else END], [axis])
    return x


def _convolution(g: Graph, layer: nn.Conv1d | nn.Conv2d, x: str) -> str:
    padding = layer.padding_pairs()
    g.check_channels(len(padding))
    options = {"strides": layer.stride, "dilations": layer.dilation, "group": layer.groups}
    if layer.padding_mode == "zeros":
        options["pads"] = _pads(padding)
    elif layer.padding_mode == "circular":
        x = _pad_circular(g, x, padding)
    else:
        x = _pad(g, x, padding, mode=_PAD_MODES[layer.padding_mode])
    return g("Conv", x, *as_arrays(layer.weight, layer.bias), **options)


def _transposed(g: Graph, layer: nn.ConvTranspose1d | nn.ConvTranspose2d, x: str) -> str:
    g.check_channels(len(layer.stride))
    options = {"strides": layer.stride, "dilations": layer.dilation, "group": layer.groups}
    options |= {"pads": _pads(layer.padding_pairs()), "output_padding": layer.output_padding}
    return g("ConvTranspose", x, *as_arrays(layer.weight, layer.bias), **options)


def _max_pool(g: Graph, layer: nn.MaxPool1d | nn.MaxPool2d, x: str) -> str:
    g.check_channels(axes := len(layer.kernel_size))
    padding = pool_padding(layer)  # runtimes differ on ceil_mode, so this stands in for it
    if any(after >= size for (_, after), size in zip(padding, layer.kernel_size)):
        x, padding = _pad(g, x, padding, -math.inf), [(0, 0)] * axes  # more than onnxruntime allows
    window = {"kernel_shape": layer.kernel_size, "strides": layer.stride}
    return g("MaxPool", x, pads=_pads(padding), dilations=layer.dilation, **window)


def _average_pool(g: Graph, layer: nn.AvgPool1d | nn.AvgPool2d, x: str) -> str:
    g.check_channels(len(layer.kernel_size))
    padding = pool_padding(layer)
    window = {"kernel_shape": layer.kernel_size, "strides": layer.stride}

    def mean(x: str, padding: Padding, counts_padding: bool = True) -> str:
        counts = int(counts_padding)
        return g("AveragePool", x, pads=_pads(padding), count_include_pad=counts, **window)

    if divisor := getattr(layer, "divisor_override", None):
        return g("Mul", mean(x, padding), math.prod(layer.kernel_size) / divisor)
    if not (layer.count_include_pad and any(layer.padding)):
        return mean(x, padding, counts_padding=False)
    if not layer.ceil_mode:
        return mean(x, padding)
    # The padding counts, but not what ceil_mode adds: divide by the fraction that counts.
    plane = g("Add", g("Shape", x, start=2), 2 * np.array(layer.padding))
    ones = g("Expand", 1.0, g("Concat", [1, 1], plane, axis=0))
    fraction = mean(ones, [(0, after - before) for before, after in padding])
    return g("Div", mean(x, padding), fraction)


LAYERS: Table = {
    nn.ZeroPad1d: _zero_pad,
    nn.ZeroPad2d: _zero_pad,
    nn.Conv1d: _convolution,
    nn.Conv2d: _convolution,
    nn.ReflectionPad1d: _pad_from_inside,
    nn.ReflectionPad2d: _pad_from_inside,
    nn.ReplicationPad1d: _pad_from_inside,
    nn.ReplicationPad2d: _pad_from_inside,
    nn.ConvTranspose1d: _transposed,
    nn.ConvTranspose2d: _transposed,
    nn.MaxPool1d: _max_pool,
    nn.AvgPool1d: _average_pool,
    nn.MaxPool2d: _max_pool,
    nn.AvgPool2d: _average_pool,
}
