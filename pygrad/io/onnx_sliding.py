"""Convolution, pooling and padding as ONNX nodes. None depends on the input's height or width."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .flatten import Primitive, pool_padding
from .onnx_graph import Graph

_Pairs = Sequence[Sequence[int]]
_END = 2**62  # past the end of any axis


def _pads(pairs: _Pairs) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in pairs]


def _padded(g: Graph, x: str, pairs: _Pairs, *value: float, mode: str = "constant") -> str:
    return g("Pad", x, _pads([(0, 0), (0, 0), *pairs]), *value, mode=mode)


def _wrapped(g: Graph, x: str, pairs: _Pairs) -> str:  # Pad wraps only from opset 19
    for axis, (before, after) in enumerate(pairs, 2):
        head = [g("Slice", x, [-before], [_END], [axis])] if before else []
        tail = [g("Slice", x, [0], [after], [axis])] if after else []
        x = g("Concat", *head, x, *tail, axis=axis)
    return x


def _check_batch(part: Primitive, axes: int) -> None:
    if len(part.takes) != 1 + axes:
        raise part.refusal(f"rows of shape {part.takes} have no axis for the channels")


def convolution(g: Graph, part: Primitive, x: str) -> str:
    """Add a Conv1d or a Conv2d."""
    layer, pairs = part.layer, part.layer.padding_pairs()
    _check_batch(part, len(pairs))
    options = {"strides": layer.stride, "dilations": layer.dilation, "group": layer.groups}
    if layer.padding_mode == "zeros":
        options["pads"] = _pads(pairs)
    elif layer.padding_mode == "circular":
        x = _wrapped(g, x, pairs)
    else:
        x = _padded(g, x, pairs, mode="reflect" if layer.padding_mode == "reflect" else "edge")
    return g("Conv", x, layer.weight, *([] if layer.bias is None else [layer.bias]), **options)


def zero_pad(g: Graph, part: Primitive, x: str) -> str:
    """Add a ZeroPad1d or a ZeroPad2d, as a Concat with zeros.

    A runtime may merge a Pad into the next pool's own padding, whose zeros are not values.
    """
    pairs = part.layer.padding_pairs()
    for axis, (before, after) in enumerate(pairs, 1 + len(part.takes) - len(pairs)):
        if before > 0 or after > 0:
            head, tail = ([_zeros(g, x, axis, n)] if n > 0 else [] for n in (before, after))
            x = g("Concat", *head, x, *tail, axis=axis)
        if before < 0 or after < 0:
            x = g("Slice", x, [max(-before, 0)], [after if after < 0 else _END], [axis])
    return x


def _zeros(g: Graph, x: str, axis: int, size: int) -> str:
    """Return zeros like x, but with this size along an axis."""
    return g("ConstantOfShape", g("ScatterElements", g("Shape", x), [axis], [size]))


def _window(layer: Any) -> dict[str, Any]:
    return {"kernel_shape": layer.kernel_size, "strides": layer.stride}


def max_pool(g: Graph, part: Primitive, x: str) -> str:
    """Add a MaxPool2d. Runtimes differ on ceil_mode, so padding stands in for it."""
    _check_batch(part, 2)
    layer, pairs = part.layer, pool_padding(part.layer)
    if any(after >= taps for (_, after), taps in zip(pairs, layer.kernel_size)):
        x, pairs = _padded(g, x, pairs, -math.inf), [(0, 0)] * 2  # more than onnxruntime allows
    return g("MaxPool", x, pads=_pads(pairs), dilations=layer.dilation, **_window(layer))


def average_pool(g: Graph, part: Primitive, x: str) -> str:
    """Add an AvgPool2d."""
    _check_batch(part, 2)
    layer, pairs = part.layer, pool_padding(part.layer)

    def mean(values: str, pairs: _Pairs, of_all: bool) -> str:
        options = {"pads": _pads(pairs), "count_include_pad": int(of_all), **_window(layer)}
        return g("AveragePool", values, **options)

    if layer.divisor_override:
        return g("Mul", mean(x, pairs, True), math.prod(layer.kernel_size) / layer.divisor_override)
    if not (layer.count_include_pad and any(layer.padding)):
        return mean(x, pairs, False)
    if not layer.ceil_mode:
        return mean(x, pairs, True)
    # The padding counts, but not what ceil_mode adds: divide by the fraction that counts.
    plane = g("Add", g("Shape", x, start=2), 2 * np.array(layer.padding))
    ones = g("Expand", 1.0, g("Concat", [1, 1], plane, axis=0))
    fraction = mean(ones, [(0, after - before) for before, after in pairs], True)
    return g("Div", mean(x, pairs, True), fraction)
