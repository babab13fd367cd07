"""Convolution, pooling and padding layers as Keras's, with the channels last."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import nn
from .flatten import Primitive, pool_padding
from .keras.translation import Written, same_padding

_Pairs = Sequence[Sequence[int]]
_LAST = {"data_format": "channels_last"}  # or Keras would follow its user's settings


def _margins(pairs: _Pairs) -> list[Written]:
    """Write what is positive as padding, and what is negative as cropping."""
    layers = []
    for kind, name, sign in (("Cropping", "cropping", -1), ("ZeroPadding", "padding", 1)):
        amounts = [[max(sign * n, 0) for n in pair] for pair in pairs]
        if np.any(amounts):
            options = {name: amounts[0]} if len(pairs) == 1 else {name: amounts, **_LAST}
            layers.append(Written(f"{kind}{len(pairs)}D", options))
    return layers


def _sizes(part: Primitive, axes: int) -> Sequence[int | None]:
    if len(part.takes) != 1 + axes:
        raise part.refusal(f"Keras's cannot take rows of shape {part.takes}")
    return part.takes[1:]


def _alike(size: int | None, span: int, step: int, ours: Sequence[int], theirs: Any) -> bool:
    """Tell whether two paddings of an axis give the same windows."""
    if theirs is None or ours[0] != theirs[0]:
        return False
    if size is None:
        return bool(ours[1] == theirs[1])
    return bool((size + sum(ours) - span) // step == (size + sum(theirs) - span) // step)


def _named(part: Primitive, spans: Sequence[int], pairs: _Pairs) -> str | None:
    """Return Keras's name for this padding, if it has one."""
    axes = list(zip(_sizes(part, len(spans)), spans, part.layer.stride))
    if all(_alike(*axis, pair, (0, 0)) for axis, pair in zip(axes, pairs)):
        return "valid"
    is_same = all(_alike(*axis, pair, same_padding(*axis)) for axis, pair in zip(axes, pairs))
    return "same" if is_same else None


def zero_pad(part: Primitive) -> list[Written]:
    """Write a ZeroPad1d or a ZeroPad2d."""
    _sizes(part, len(pairs := part.layer.padding_pairs()))
    return _margins(pairs)


def convolution(part: Primitive) -> list[Written]:
    """Write a Conv1d or a Conv2d."""
    layer, pairs = part.layer, part.layer.padding_pairs()
    if layer.padding_mode != "zeros" and np.any(pairs):
        raise part.refusal(f"Keras's has no padding_mode={layer.padding_mode!r}")
    if max(layer.stride) > 1 and max(layer.dilation) > 1:
        raise part.refusal("Keras's cannot have both a stride and a dilation")
    spans = [(n - 1) * gap + 1 for n, gap in zip(layer.kernel_size, layer.dilation)]
    padding = _named(part, spans, pairs)
    options = {
        "filters": layer.out_channels,
        "kernel_size": layer.kernel_size,
        "strides": layer.stride,
        "padding": padding or "valid",
        "dilation_rate": layer.dilation,
        "groups": layer.groups,
        "activation": "linear",
        "use_bias": layer.bias is not None,
    }
    kernel = np.moveaxis(layer.weight.numpy(), (0, 1), (-1, -2))
    arrays = [kernel, *([] if layer.bias is None else [layer.bias.numpy()])]
    matrices = {"kernel_regularizer": layer.weight}
    written = Written(f"Conv{len(pairs)}D", options | _LAST, arrays, matrices)
    return [written] if padding else [*_margins(pairs), written]


def _pool(part: Primitive, window: Any, stride: Any, padding: str) -> Written:
    kind = "MaxPooling2D" if type(part.layer) is nn.MaxPool2d else "AveragePooling2D"
    return Written(kind, {"pool_size": window, "strides": stride, "padding": padding, **_LAST})


def pooling(part: Primitive) -> list[Written]:
    """Write a MaxPool2d or an AvgPool2d."""
    layer, window, stride = part.layer, part.layer.kernel_size, part.layer.stride
    for name, usual in (("dilation", (1, 1)), ("divisor_override", None)):
        if (given := getattr(layer, name, usual)) != usual:
            raise part.refusal(f"Keras's has no {name}={given!r}")
    if layer.padding == "same":  # see `with_crops_merged`
        return [_pool(part, window, stride, "same")]
    pairs = pool_padding(layer)
    if getattr(layer, "count_include_pad", False) and any(layer.padding):
        even = [(n, n) for n in layer.padding]
        if not all(map(_alike, _sizes(part, 2), window, stride, pairs, even)):
            raise part.refusal("Keras's has no ceil_mode together with count_include_pad")
        return [*_margins(even), _pool(part, window, stride, "valid")]
    if padding := _named(part, window, pairs):
        return [_pool(part, window, stride, padding)]
    return _picked(part, pairs)


def _picked(part: Primitive, pairs: _Pairs) -> list[Written]:
    """Pool at every position, then pick our windows: padding with zeros would change the result."""
    window, stride = part.layer.kernel_size, part.layer.stride
    crops = [(a - (n - 1) // 2, b - n // 2) for (a, b), n in zip(pairs, window)]
    for size, n, step, pair in zip(part.takes[1:], window, stride, pairs):
        if not _alike(size, n, step, pair, (min(pair[0], (n - 1) // 2), min(pair[1], n // 2))):
            why = f"padding={part.layer.padding} with ceil_mode={part.layer.ceil_mode}"
            raise part.refusal(f"Keras's has no {why} for rows of shape {part.takes}")
    return [
        _pool(part, window, (1, 1), "same"),
        *_margins([(before, min(after, 0)) for before, after in crops]),
        *[_pool(part, (1, 1), stride, "valid")] * (stride != (1, 1)),
    ]


def with_crops_merged(parts: list[Primitive]) -> list[Primitive]:
    """Rejoin the pool and the crop that Keras's "same" is read as, at a stride of 1."""
    merged = parts[:1]
    for part in parts[1:]:
        if type(part.layer) is nn.ZeroPad2d and _is_same(merged[-1], part.layer.padding_pairs()):
            pool = copy.copy(merged[-1].layer)
            pool.padding = "same"
            merged[-1] = merged[-1]._replace(layer=pool, gives=part.gives)
        else:
            merged.append(part)
    return merged


def _is_same(part: Primitive, crops: _Pairs) -> bool:
    pool = part.layer
    if type(pool) not in (nn.MaxPool2d, nn.AvgPool2d) or getattr(pool, "count_include_pad", False):
        return False
    if pool.padding == "same" or any(
        after or before > 0 or (before and step > 1)
        for (before, after), step in zip(crops, pool.stride)
    ):
        return False
    pairs = [(before + crop[0], after) for (before, after), crop in zip(pool_padding(pool), crops)]
    return _named(part, pool.kernel_size, pairs) == "same"
