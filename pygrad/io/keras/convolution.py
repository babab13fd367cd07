"""Keras's layers that have channels, such as convolutions and pools.

Keras names its padding ("valid", "same", "causal") where pygrad counts it, so most of the work is
in matching the two. A window's span is its size with the gaps that dilation adds.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ... import nn
from ...kernels.layout import Shape
from ...nn.convolution import _Convolution
from ...nn.function_layers import FunctionLayer
from ...nn.functional.convolution import per_axis
from ...nn.functional.layers import check_dropout
from ..flatten import FlatLayer, Padding, Pool, RowShape, Unsupported, as_arrays, pool_padding
from .translation import LayerIn, LayerOut, Row, check_settings, matrices_and_bias, with_weights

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
    axes = 1 if "1D" in layer.kind else 2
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


def _read_zero_pad(layer: LayerIn) -> list[nn.Module]:
    name, sign = ("cropping", -1) if layer.kind.startswith("Cropping") else ("padding", 1)
    axes, given = _take_layout(layer), layer.take(name)
    by_axis = given if axes == 2 and isinstance(given, list) else [given] * axes
    amounts = [per_axis(f"{name} of {layer.name!r}", pair, 2, 0) for pair in by_axis]
    padding = [(sign * before, sign * after) for before, after in amounts]
    sizes = zip(_spatial_sizes(layer), padding, strict=True)
    _set_spatial_sizes(layer, [None if n is None else n + sum(pair) for n, pair in sizes])
    return [_our_padding(padding)]


def _write_zero_pad(layer: nn.ZeroPad1d | nn.ZeroPad2d, shape: RowShape) -> list[LayerOut]:
    padding = layer.padding_pairs()
    _check_axes(shape, len(padding))
    return _their_padding(padding)


# Convolution


def _take_filters(layer: LayerIn) -> tuple[Shape, Shape, Shape, int, int]:
    """Take a convolution's window, stride and dilation, and how many channels go in and out."""
    _take_layout(layer)
    window = _take_per_axis(layer, "kernel_size")
    stride, dilation = (_take_per_axis(layer, name, 1) for name in ("strides", "dilation_rate"))
    axis, filters = layer.channel_axis, layer.take_size("filters")
    inputs = layer.input_size(axis)
    layer.require(lora_rank=0)
    layer.take_l2("kernel_regularizer")
    layer.shape = (*layer.shape[: axis - 1], filters, *layer.shape[axis:])
    return window, stride, dilation, inputs, filters


def _their_convolution(layer: _Convolution, kind: str, **options: object) -> LayerOut:
    if max(layer.stride) > 1 and max(layer.dilation) > 1:
        raise Unsupported("Keras's cannot have both a stride and a dilation")
    weight, *bias = as_arrays(layer.weight, layer.bias)
    options |= {
        "filters": layer.out_channels,
        "kernel_size": layer.kernel_size,
        "strides": layer.stride,
        "dilation_rate": layer.dilation,
        "activation": "linear",
        "use_bias": bool(bias),
        **_CHANNELS_LAST,
    }
    arrays = [np.moveaxis(weight, (0, 1), (-1, -2)), *bias]
    return LayerOut(kind, options, arrays, {"kernel_regularizer": layer.weight})


def _read_convolution(layer: LayerIn) -> list[nn.Module]:
    window, stride, dilation, inputs, filters = _take_filters(layer)
    axes, groups, has_bias = len(window), layer.take_size("groups", 1), layer.take("use_bias", True)
    kernel, *bias = layer.weights((*window, inputs // groups, filters), (filters,))
    if layer.is_theano:  # it convolves, where the others correlate
        kernel = np.flip(kernel, tuple(range(axes)))
    pairs = _take_padding(layer, _spans(window, dilation), stride)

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


def _write_convolution(layer: nn.Conv1d | nn.Conv2d, shape: RowShape) -> list[LayerOut]:
    padding = layer.padding_pairs()
    if layer.padding_mode != "zeros" and np.any(padding):
        raise Unsupported(f"Keras's has no padding_mode={layer.padding_mode!r}")
    name = _padding_name(shape, _spans(layer.kernel_size, layer.dilation), layer.stride, padding)
    kind = f"Conv{len(padding)}D"
    theirs = _their_convolution(layer, kind, padding=name or "valid", groups=layer.groups)
    return [theirs] if name else [*_their_padding(padding), theirs]


def _transposed_crop(name: str, span: int, stride: int, extra: int | None) -> tuple[int, int]:
    """Return what Keras cuts from each end of all that the filters reach; below 0, it adds."""
    if name == "valid":
        return 0, -(max(stride - span, 0) if extra is None else extra)
    total = span - (stride if extra is None else span % 2 + extra)
    return max(total // 2, 0), total - max(total // 2, 0)


def _read_transposed(layer: LayerIn) -> list[nn.Module]:
    window, stride, dilation, inputs, filters = _take_filters(layer)
    layer.require(groups=1)
    name, has_bias = layer.take("padding", "valid"), layer.take("use_bias", True)
    if name not in ("valid", "same"):
        raise layer.unsupported("padding", name)
    if layer.is_theano:
        raise layer.error("is from the Theano backend, which pygrad does not read it from")
    given, spans = layer.take("output_padding"), _spans(window, dilation)
    extras = (
        [None] * len(window) if given is None else per_axis("output_padding", given, len(window), 0)
    )
    crops = [_transposed_crop(name, *axis) for axis in zip(spans, stride, extras)]
    axes = zip(_spatial_sizes(layer), stride, spans, crops)
    _set_spatial_sizes(
        layer, [n and (n - 1) * step + span - sum(crop) for n, step, span, crop in axes]
    )
    kernel, *bias = layer.weights((*window, filters, inputs), (filters,))

    # Ours cuts the same from both ends, and can only give some back.
    padding, surplus = [x for x, _ in crops], [before - after for before, after in crops]
    kind = nn.ConvTranspose1d if len(window) == 1 else nn.ConvTranspose2d
    extra = [max(n, 0) for n in surplus]
    module = kind(inputs, filters, window, stride, padding, extra, 1, has_bias, dilation)
    modules = [with_weights(module, np.moveaxis(kernel, (-1, -2), (0, 1)), *bias)]
    if min(surplus) < 0:
        modules.append(_our_padding([(0, min(n, 0)) for n in surplus]))
    return modules + layer.take_activation()


def _write_transposed(
    layer: nn.ConvTranspose1d | nn.ConvTranspose2d, shape: RowShape
) -> list[LayerOut]:
    _check_axes(shape, axes := len(layer.stride))
    check_settings(layer, groups=1)
    # Keras's "valid" cuts nothing, and adds what the stride has over the span.
    spans = _spans(layer.kernel_size, layer.dilation)
    ends = [_transposed_crop("valid", *axis, None)[1] for axis in zip(spans, layer.stride)]
    crops = [
        (-n, extra - n + end) for n, extra, end in zip(layer.padding, layer.output_padding, ends)
    ]
    options: dict[str, object] = {"padding": "valid"}
    if any(after > 0 for _, after in crops):  # those outputs hold the bias, so zeros will not do
        if any(extra >= step for extra, step in zip(layer.output_padding, layer.stride)):
            raise Unsupported("Keras's needs an output_padding that is less than the stride")
        options["output_padding"], crops = layer.output_padding, [(-n, -n) for n in layer.padding]
    return [_their_convolution(layer, f"Conv{axes}DTranspose", **options), *_their_padding(crops)]


# Upsampling, and dropout of whole channels


def _read_upsampling(layer: LayerIn) -> list[nn.Module]:
    _take_layout(layer)
    factors, mode = _take_per_axis(layer, "size"), layer.take("interpolation", "nearest")
    if mode not in ("nearest", "bilinear"):  # Keras's backends differ on the others
        raise layer.unsupported("interpolation", mode)
    _set_spatial_sizes(
        layer, [n and n * factor for n, factor in zip(_spatial_sizes(layer), factors)]
    )
    return [nn.Upsample(scale_factor=factors, mode=mode)]


def _write_upsampling(layer: nn.Upsample, shape: RowShape) -> list[LayerOut]:
    _check_axes(shape, axes := min(len(shape) - 1, 2))
    if layer.mode not in ("nearest", "bilinear") or layer.align_corners:
        raise Unsupported(
            "Keras's has only the modes 'nearest' and 'bilinear', with no align_corners"
        )
    if layer.scale_factor is None or np.any(np.mod(layer.scale_factor, 1)):
        raise Unsupported("Keras's takes only a scale_factor that is a whole number")
    factors = np.broadcast_to(layer.scale_factor, axes).astype(int).tolist()
    if axes == 1:
        return [LayerOut("UpSampling1D", {"size": factors[0]})]
    return [
        LayerOut("UpSampling2D", {"size": factors, "interpolation": layer.mode, **_CHANNELS_LAST})
    ]


def _read_spatial_dropout(layer: LayerIn) -> list[nn.Module]:
    kind = nn.Dropout1d if _take_layout(layer) == 1 else nn.Dropout2d
    return [kind(check_dropout(layer.take("rate")))]


def _write_spatial_dropout(layer: nn.Dropout1d | nn.Dropout2d, shape: RowShape) -> list[LayerOut]:
    _check_axes(shape, axes := 1 if isinstance(layer, nn.Dropout1d) else 2)
    options = {"rate": layer.p, **(_CHANNELS_LAST if axes == 2 else {})}
    return [LayerOut(f"SpatialDropout{axes}D", options)]


# Pooling. Keras's padding never counts towards a maximum or a mean.


#: By Keras's name. Each of ours takes sizes as tuples, here and from `flatten`.
_POOLS: dict[str, type[Pool]] = {
    "MaxPooling1D": nn.MaxPool1d,
    "MaxPooling2D": nn.MaxPool2d,
    "AveragePooling1D": nn.AvgPool1d,
    "AveragePooling2D": nn.AvgPool2d,
}
GLOBAL_POOLS: dict[str, type[FunctionLayer]] = {
    "GlobalMaxPooling1D": nn.AdaptiveMaxPool1d,
    "GlobalMaxPooling2D": nn.AdaptiveMaxPool2d,
    "GlobalAveragePooling1D": nn.AdaptiveAvgPool1d,
    "GlobalAveragePooling2D": nn.AdaptiveAvgPool2d,
}


def _their_name(names: Mapping[str, type[nn.Module]], layer: nn.Module) -> str:
    return next(name for name, kind in names.items() if kind is type(layer))


def _read_global_pool(layer: LayerIn) -> list[nn.Module]:
    axes, keeps_axes = _take_layout(layer), layer.take("keepdims", False)
    _set_spatial_sizes(layer, [1] * axes)
    if keeps_axes:
        return [GLOBAL_POOLS[layer.kind](1)]
    layer.shape = (layer.shape[layer.channel_axis - 1],)
    return [GLOBAL_POOLS[layer.kind](1), nn.Flatten()]


def _read_mean_pool(layer: LayerIn) -> list[nn.Module]:
    modules, is_masked, layer.is_masked = _read_global_pool(layer), layer.is_masked, False
    if layer.channel_axis == 2 and len(layer.shape) == 1:
        return [nn.MeanPool()]
    if is_masked:
        raise layer.error("takes the mask of mask_zero only with channels_last and no keepdims")
    return modules


def _write_mean_pool(layer: nn.MeanPool, shape: RowShape) -> list[LayerOut]:
    return [LayerOut("GlobalAveragePooling1D", _CHANNELS_LAST.copy())]


def _write_global_pool(layer: FunctionLayer, shape: RowShape) -> list[LayerOut]:
    name = _their_name(GLOBAL_POOLS, layer)
    _check_axes(shape, int(name[-2]))
    if np.any(np.not_equal(layer.output_size, 1)):
        raise Unsupported(f"Keras's has no output_size={layer.output_size!r}, only 1")
    return [LayerOut(name, {"keepdims": True, **_CHANNELS_LAST})]


def _read_pool(layer: LayerIn) -> list[nn.Module]:
    _take_layout(layer)
    window = _take_per_axis(layer, "pool_size")
    stride = _take_per_axis(layer, "strides", window)
    pairs = _take_padding(layer, window, stride)
    # ceil_mode pads more after than before, except at a stride of 1: there, pad both and crop.
    crops = [after - before if step == 1 else 0 for (before, after), step in zip(pairs, stride)]
    padding = [before + crop for (before, _), crop in zip(pairs, crops)]
    ceil_mode = any(after > n for (_, after), n in zip(pairs, padding))
    options: dict[str, Any] = {} if "Max" in layer.kind else {"count_include_pad": False}
    pool = _POOLS[layer.kind](window, stride, padding, ceil_mode=ceil_mode, **options)
    return [pool, _our_padding([(-n, 0) for n in crops])] if any(crops) else [pool]


def _write_pool(pool: "Pool | _SamePool", shape: RowShape) -> list[LayerOut]:
    if isinstance(pool, _SamePool):
        return [_their_pool(pool.pool, pool.pool.kernel_size, pool.pool.stride, "same")]
    if setting := _unsupported_setting(pool):
        raise Unsupported(f"Keras's has no {setting}")
    window, stride, padding = pool.kernel_size, pool.stride, pool_padding(pool)
    _check_axes(shape, len(window))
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
    ones = (1,) * len(window)
    layers = [_their_pool(pool, window, ones, "same"), *_their_padding(crops)]
    if stride != ones:
        layers.append(_their_pool(pool, ones, stride, "valid"))
    return layers


def _their_pool(pool: Pool, window: Sequence[int], stride: Sequence[int], padding: str) -> LayerOut:
    options = {"pool_size": window, "strides": stride, "padding": padding, **_CHANNELS_LAST}
    return LayerOut(_their_name(_POOLS, pool), options)


def _unsupported_setting(pool: Pool) -> str | None:
    if max(dilation := getattr(pool, "dilation", (1,))) > 1:
        return f"dilation={dilation!r}"
    divisor = getattr(pool, "divisor_override", None)
    return None if divisor is None else f"divisor_override={divisor!r}"


def _counts_padding(pool: Pool) -> bool:
    return bool(getattr(pool, "count_include_pad", False))


class _SamePool(nn.Module):
    """Stands for the pool and the crop that `_read_pool` makes of Keras's "same"."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool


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
    axes = len(pool.stride)
    if not isinstance(crop, nn.ZeroPad1d if axes == 1 else nn.ZeroPad2d) or len(shape) != 1 + axes:
        return False
    if _counts_padding(pool) or _unsupported_setting(pool):
        return False
    padding = []
    for pair, (before, after), step in zip(pool_padding(pool), crop.padding_pairs(), pool.stride):
        if after or before > 0 or (before and step > 1):
            return False
        padding.append((pair[0] + before, pair[1]))
    return _padding_name(shape, pool.kernel_size, pool.stride, padding) == "same"


def _both(*names: str) -> list[str]:
    return [name.format(axes) for name in names for axes in ("1D", "2D")]


_row = partial(Row, channels_first=True)

ROWS = [
    _row(_both("Conv{}"), [nn.Conv1d, nn.Conv2d], _read_convolution, _write_convolution,
         weights=matrices_and_bias(1)),
    _row(_both("Conv{}Transpose"), [nn.ConvTranspose1d, nn.ConvTranspose2d], _read_transposed,
         _write_transposed, weights=matrices_and_bias(1)),
    _row(_both("ZeroPadding{}", "Cropping{}"), [nn.ZeroPad1d, nn.ZeroPad2d], _read_zero_pad,
         _write_zero_pad),
    _row(_both("UpSampling{}"), [nn.Upsample], _read_upsampling, _write_upsampling),
    _row(_both("SpatialDropout{}"), [nn.Dropout1d, nn.Dropout2d], _read_spatial_dropout,
         _write_spatial_dropout, "keeps"),
    _row(_POOLS, [*_POOLS.values(), _SamePool], _read_pool, _write_pool),
    _row(GLOBAL_POOLS.keys() - {"GlobalAveragePooling1D"}, GLOBAL_POOLS.values(), _read_global_pool,
         _write_global_pool),
    Row(["GlobalAveragePooling1D"], [nn.MeanPool], _read_mean_pool, _write_mean_pool, "uses"),
]  # fmt: skip
