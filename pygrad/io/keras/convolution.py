"""Keras's padding, convolution and pooling layers: a reader and a writer for each.

Keras names its padding ("valid", "same", "causal") where pygrad counts it, so most of the work is
in matching the two. A window's span is its size with the gaps that dilation adds.
"""

from collections.abc import Sequence

import numpy as np

from ... import nn
from ...nn.functional.convolution import per_axis
from ..flatten import FlatLayer, Padding, Pool, RowShape, Unsupported, as_arrays, pool_padding
from .translation import LayerIn, LayerOut, matrices_and_bias, reads, with_weights, writes

_CHANNELS_LAST = {"data_format": "channels_last"}  # or Keras would follow its user's settings


# Padding by name


def _spans(window: Sequence[int], dilation: Sequence[int]) -> list[int]:
    return [(n - 1) * gap + 1 for n, gap in zip(window, dilation)]


def _count_windows(size: int, span: int, stride: int, padding: Sequence[int]) -> int:
    return (size + sum(padding) - span) // stride + 1


def _same_padding(size: int | None, span: int, stride: int) -> tuple[int, int] | None:
    """Return what "same" puts (before, after) an axis, or None if that needs the unknown size."""
    least, most = max(span - stride, 0), span - 1
    if size is None and least // 2 != most // 2:
        return None
    total = most if size is None else max(most - (size - 1) % stride, 0)
    return total // 2, total - total // 2


def _are_equivalent(
    size: int | None, span: int, stride: int, ours: Sequence[int], theirs: Sequence[int] | None
) -> bool:
    """Tell whether two paddings of an axis give the same windows."""
    if theirs is None or ours[0] != theirs[0]:
        return False
    if size is None:
        return ours[1] == theirs[1]
    return _count_windows(size, span, stride, ours) == _count_windows(size, span, stride, theirs)


def _take_padding(layer: LayerIn, spans: Sequence[int], strides: Sequence[int]) -> Padding:
    """Take the padding's name, update the layer's shape, and return the padding as numbers."""
    name, pairs, counts = layer.take("padding", "valid"), [], []
    if name not in ("valid", "same") and (name, layer.kind) != ("causal", "Conv1D"):
        raise layer.unsupported("padding", name)
    for size, span, stride in zip(_spatial_sizes(layer), spans, strides):
        before = span - 1 if name == "causal" else 0
        pair = _same_padding(size, span, stride) if name == "same" else (before, 0)
        if pair is None:
            raise layer.error("has padding='same' and a stride, so its input needs a fixed size")
        is_centered = layer.kind.startswith("Conv") and pair[0] == span // 2
        if layer.is_theano and name == "same" and not is_centered:
            raise layer.error(
                "has padding='same' and is from the Theano backend, which pads it differently from "
                "the others; write its padding as a ZeroPadding layer"
            )
        pairs.append(pair)
        counts.append(None if size is None else _count_windows(size, span, stride, pair))
    _set_spatial_sizes(layer, counts)
    return pairs


def _padding_name(
    shape: RowShape, spans: Sequence[int], strides: Sequence[int], padding: Padding
) -> str | None:
    """Return Keras's name for this padding, if it has one."""
    _check_axes(shape, len(spans))
    axes = list(zip(shape[1:], spans, strides))
    if all(_are_equivalent(*axis, pair, (0, 0)) for axis, pair in zip(axes, padding)):
        return "valid"
    if all(_are_equivalent(*axis, pair, _same_padding(*axis)) for axis, pair in zip(axes, padding)):
        return "same"
    return None


# Shapes


def _take_layout(layer: LayerIn) -> int:
    """Take the data format, which sets the channels' axis, and return the number of other axes."""
    axes = 1 if layer.kind.endswith("1D") else 2
    layout = layer.take("data_format") or "channels_last"
    if layout not in ("channels_last", "channels_first") or len(layer.shape) != 1 + axes:
        raise layer.error(f"cannot take {layout} rows of shape {layer.shape}")
    layer.channel_axis = 1 if layout == "channels_first" else len(layer.shape)
    return axes


def _take_per_axis(layer: LayerIn, name: str, default: object = None) -> tuple[int, ...]:
    return per_axis(f"{name} of {layer.name!r}", layer.take(name) or default, len(layer.shape) - 1)


def _spatial_sizes(layer: LayerIn) -> RowShape:
    return layer.shape[1:] if layer.channel_axis == 1 else layer.shape[:-1]


def _set_spatial_sizes(layer: LayerIn, sizes: Sequence[int | None]) -> None:
    if any(n is not None and n < 1 for n in sizes):
        raise layer.error(f"leaves nothing of rows of shape {layer.shape}")
    channels = layer.shape[layer.channel_axis - 1]
    layer.shape = (channels, *sizes) if layer.channel_axis == 1 else (*sizes, channels)


def _check_axes(shape: RowShape, spatial_axes: int) -> None:
    if len(shape) != 1 + spatial_axes:
        raise Unsupported(f"Keras's cannot take rows of shape {shape}")


# Padding and cropping layers. Ours crop where their padding is negative.


def _our_padding(padding: Padding) -> nn.Module:
    kind = nn.ZeroPad1d if len(padding) == 1 else nn.ZeroPad2d
    return kind([n for pair in reversed(padding) for n in pair])


def _their_padding(padding: Padding) -> list[LayerOut]:
    layers = []
    for kind, name, sign in (("Cropping", "cropping", -1), ("ZeroPadding", "padding", 1)):
        amounts = [[max(sign * n, 0) for n in pair] for pair in padding]
        if np.any(amounts):
            options = {name: amounts[0]} if len(padding) == 1 else {name: amounts, **_CHANNELS_LAST}
            layers.append(LayerOut(f"{kind}{len(padding)}D", options))
    return layers


@reads("ZeroPadding1D", "ZeroPadding2D", "Cropping1D", "Cropping2D")
def _read_zero_pad(layer: LayerIn) -> list[nn.Module]:
    name, sign = ("cropping", -1) if layer.kind.startswith("Cropping") else ("padding", 1)
    axes, given = _take_layout(layer), layer.take(name)
    by_axis = given if axes == 2 and isinstance(given, list) else [given] * axes
    amounts = [per_axis(f"{name} of {layer.name!r}", pair, 2, 0) for pair in by_axis]
    padding = [(sign * before, sign * after) for before, after in amounts]
    sizes = zip(_spatial_sizes(layer), padding, strict=True)
    _set_spatial_sizes(layer, [None if n is None else n + sum(pair) for n, pair in sizes])
    return [_our_padding(padding)]


@writes(nn.ZeroPad1d, nn.ZeroPad2d, channels_first=True)
def _write_zero_pad(layer: nn.ZeroPad1d | nn.ZeroPad2d, shape: RowShape) -> list[LayerOut]:
    padding = layer.padding_pairs()
    _check_axes(shape, len(padding))
    return _their_padding(padding)


# Convolution


@reads("Conv1D", "Conv2D", weights=matrices_and_bias(1))
def _read_convolution(layer: LayerIn) -> list[nn.Module]:
    axes, window = _take_layout(layer), _take_per_axis(layer, "kernel_size")
    stride = _take_per_axis(layer, "strides", 1)
    dilation = _take_per_axis(layer, "dilation_rate", 1)
    inputs, filters = layer.input_size(layer.channel_axis), layer.take_size("filters")
    groups, has_bias = layer.take_size("groups", 1), layer.take("use_bias", True)
    layer.require(lora_rank=0)
    layer.take_l2("kernel_regularizer")
    kernel, *bias = layer.weights((*window, inputs // groups, filters), (filters,))
    if layer.is_theano:  # it convolves, where the others correlate
        kernel = np.flip(kernel, tuple(range(axes)))
    pairs = _take_padding(layer, _spans(window, dilation), stride)
    axis = layer.channel_axis
    layer.shape = (*layer.shape[: axis - 1], filters, *layer.shape[axis:])

    modules = []
    padding: int | str | list[int]
    if all(before == after for before, after in pairs):
        padding = [before for before, _ in pairs]
    elif set(stride) == {1} and all(before <= after for before, after in pairs):
        padding = "same"
    else:
        padding, modules = 0, [_our_padding(pairs)]
    kind = nn.Conv1d if axes == 1 else nn.Conv2d
    module = kind(inputs, filters, window, stride, padding, dilation, groups, has_bias)
    modules.append(with_weights(module, np.moveaxis(kernel, (-1, -2), (0, 1)), *bias))
    return modules + layer.take_activation()


@writes(nn.Conv1d, nn.Conv2d, channels_first=True)
def _write_convolution(layer: nn.Conv1d | nn.Conv2d, shape: RowShape) -> list[LayerOut]:
    padding = layer.padding_pairs()
    if layer.padding_mode != "zeros" and np.any(padding):
        raise Unsupported(f"Keras's has no padding_mode={layer.padding_mode!r}")
    if max(layer.stride) > 1 and max(layer.dilation) > 1:
        raise Unsupported("Keras's cannot have both a stride and a dilation")
    name = _padding_name(shape, _spans(layer.kernel_size, layer.dilation), layer.stride, padding)
    weight, *bias = as_arrays(layer.weight, layer.bias)
    options = {
        "filters": layer.out_channels,
        "kernel_size": layer.kernel_size,
        "strides": layer.stride,
        "padding": name or "valid",
        "dilation_rate": layer.dilation,
        "groups": layer.groups,
        "activation": "linear",
        "use_bias": bool(bias),
        **_CHANNELS_LAST,
    }
    arrays = [np.moveaxis(weight, (0, 1), (-1, -2)), *bias]
    theirs = LayerOut(f"Conv{len(padding)}D", options, arrays, {"kernel_regularizer": layer.weight})
    return [theirs] if name else [*_their_padding(padding), theirs]


# Pooling. Keras's padding never counts towards a maximum or a mean.


@reads("MaxPooling2D", "AveragePooling2D")
def _read_pool(layer: LayerIn) -> list[nn.Module]:
    _take_layout(layer)
    window = _take_per_axis(layer, "pool_size")
    stride = _take_per_axis(layer, "strides", window)
    pairs = _take_padding(layer, window, stride)
    # ceil_mode pads more after than before, except at a stride of 1: there, pad both and crop.
    crops = [after - before if step == 1 else 0 for (before, after), step in zip(pairs, stride)]
    padding = [before + crop for (before, _), crop in zip(pairs, crops)]
    ceil_mode = any(after > n for (_, after), n in zip(pairs, padding))
    pool: Pool
    if layer.kind == "MaxPooling2D":
        pool = nn.MaxPool2d(window, stride, padding, ceil_mode=ceil_mode)
    else:
        pool = nn.AvgPool2d(window, stride, padding, ceil_mode, count_include_pad=False)
    return [pool, _our_padding([(-n, 0) for n in crops])] if any(crops) else [pool]


@writes(nn.MaxPool2d, nn.AvgPool2d, channels_first=True)
def _write_pool(pool: Pool, shape: RowShape) -> list[LayerOut]:
    if setting := _unsupported_setting(pool):
        raise Unsupported(f"Keras's has no {setting}")
    _check_axes(shape, 2)
    window, stride, padding = pool.kernel_size, pool.stride, pool_padding(pool)
    if _counts_padding(pool) and any(pool.padding):
        even = [(n, n) for n in pool.padding]
        if not all(map(_are_equivalent, shape[1:], window, stride, padding, even)):
            raise Unsupported("Keras's has no ceil_mode together with count_include_pad")
        return [*_their_padding(even), _their_pool(pool, window, stride, "valid")]
    if name := _padding_name(shape, window, stride, padding):
        return [_their_pool(pool, window, stride, name)]

    # Padding with zeros would change the result. So pool at every position, then pick ours.
    for size, n, step, pair in zip(shape[1:], window, stride, padding):
        within_same = min(pair[0], (n - 1) // 2), min(pair[1], n // 2)
        if not _are_equivalent(size, n, step, pair, within_same):
            why = f"padding={pool.padding} with ceil_mode={pool.ceil_mode}"
            raise Unsupported(f"Keras's has no {why} for rows of shape {shape}")
    crops = [(a - (n - 1) // 2, min(b - n // 2, 0)) for (a, b), n in zip(padding, window)]
    layers = [_their_pool(pool, window, (1, 1), "same"), *_their_padding(crops)]
    if stride != (1, 1):
        layers.append(_their_pool(pool, (1, 1), stride, "valid"))
    return layers


def _their_pool(pool: Pool, window: Sequence[int], stride: Sequence[int], padding: str) -> LayerOut:
    kind = "MaxPooling2D" if isinstance(pool, nn.MaxPool2d) else "AveragePooling2D"
    options = {"pool_size": window, "strides": stride, "padding": padding, **_CHANNELS_LAST}
    return LayerOut(kind, options)


def _unsupported_setting(pool: Pool) -> str | None:
    if isinstance(pool, nn.MaxPool2d):
        return None if pool.dilation == (1, 1) else f"dilation={pool.dilation!r}"
    return None if pool.divisor_override is None else f"divisor_override={pool.divisor_override!r}"


def _counts_padding(pool: Pool) -> bool:
    return isinstance(pool, nn.AvgPool2d) and pool.count_include_pad


class _SamePool(nn.Module):
    """Stands for the pool and the crop that `_read_pool` makes of Keras's "same"."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool


@writes(_SamePool, channels_first=True)
def _write_same_pool(layer: _SamePool, shape: RowShape) -> list[LayerOut]:
    return [_their_pool(layer.pool, layer.pool.kernel_size, layer.pool.stride, "same")]


def merge_pools_and_crops(layers: list[FlatLayer]) -> list[FlatLayer]:
    """Rejoin each pool and crop that together are Keras's "same", so round trips add no layers."""
    merged = layers[:1]
    for layer in layers[1:]:
        pool, crop = merged[-1].module, layer.module
        if isinstance(pool, Pool) and _is_same_pool(pool, crop, merged[-1].input_shape):
            merged[-1] = merged[-1]._replace(module=_SamePool(pool))
        else:
            merged.append(layer)
    return merged


def _is_same_pool(pool: Pool, crop: nn.Module, shape: RowShape) -> bool:
    if not isinstance(crop, nn.ZeroPad2d) or len(shape) != 3:
        return False
    if _counts_padding(pool) or _unsupported_setting(pool):
        return False
    padding = []
    for pair, (before, after), step in zip(pool_padding(pool), crop.padding_pairs(), pool.stride):
        if after or before > 0 or (before and step > 1):
            return False
        padding.append((pair[0] + before, pair[1]))
    return _padding_name(shape, pool.kernel_size, pool.stride, padding) == "same"
