"""Upsampling and the adaptive pools in ONNX.

Runtimes round a resized axis in ways of their own. So, except for whole factors, the graph works
out which inputs each output reads, its taps, as `nn.functional.resampling` does.
"""

import numpy as np

from ... import nn
from ...nn.functional.resampling import CUBIC_SLOPE
from .graph import Graph, Table

_AdaptivePool = (
    nn.AdaptiveAvgPool1d | nn.AdaptiveAvgPool2d | nn.AdaptiveMaxPool1d | nn.AdaptiveMaxPool2d
)


def _per_axis(value: object, axes: int) -> list[float | None]:
    return list(np.broadcast_to(np.array(value, object), axes))


def _blend(g: Graph, x: str, axis: int, taps: str, weights: str) -> str:
    """Return weighted sums along an axis. `taps` and `weights` are (taps, outputs)."""
    weights = g.cast(weights, "float32")
    if later_axes := list(range(2, 2 + len(g.shape) - axis)):
        weights = g("Unsqueeze", weights, later_axes)
    return g("ReduceSum", g("Mul", g("Gather", x, taps, axis=axis), weights), [axis], keepdims=0)


def _pool_axis(g: Graph, x: str, axis: int, count: object, is_max: bool = False) -> str:
    """Return the mean or the maximum of each of so many windows that cover an axis."""
    length = g.size(x, axis)
    edges = g("Mul", g("Range", 0, count, 1), length)
    starts = g("Div", edges, count)
    lasts = g("Div", g("Add", edges, g("Sub", length, 1)), count)
    sizes = g("Add", g("Sub", lasts, starts), 1)
    offsets = g("Unsqueeze", g("Range", 0, g("ReduceMax", sizes, keepdims=0), 1), [1])
    taps = g("Min", g("Add", starts, offsets), lasts)
    if is_max:
        return g("ReduceMax", g("Gather", x, taps, axis=axis), axes=[axis], keepdims=0)
    is_inside = g.cast(g("Less", offsets, sizes), "float32")
    return _blend(g, x, axis, taps, g("Div", is_inside, g.cast(sizes, "float32")))


def _adaptive_pool(g: Graph, layer: _AdaptivePool, x: str) -> str:
    is_max = isinstance(layer, nn.AdaptiveMaxPool1d | nn.AdaptiveMaxPool2d)
    axes = 1 if isinstance(layer, nn.AdaptiveAvgPool1d | nn.AdaptiveMaxPool1d) else 2
    counts = _per_axis(layer.output_size, axes)
    if set(counts) == {1}:
        return g("ReduceMax" if is_max else "ReduceMean", x, axes=range(-axes, 0))
    for axis, count in enumerate(counts, 1 + len(g.shape) - axes):
        x = x if count is None else _pool_axis(g, x, axis, count, is_max)
    return x


def _resize_axis(g: Graph, layer: nn.Upsample, x: str, axis: int, count: object, step: str) -> str:
    """Give an axis so many outputs, which lie `step` inputs apart."""
    last, places = g("Sub", g.size(x, axis), 1), g.cast(g("Range", 0, count, 1), "float64")
    centres = g("Add", places, g.float64(0.5))
    if layer.mode.startswith("nearest"):
        source = g.cast(places if layer.mode == "nearest" else centres, "float32")
        nearest = g.cast(g("Mul", source, g.cast(step, "float32")), "int64")
        return g("Gather", x, g("Min", nearest, last), axis=axis)
    if layer.align_corners:
        gaps = g.cast(g("Max", g("Sub", count, 1), 1), "float64")
        source = g("Mul", places, g("Div", g.cast(last, "float64"), gaps))
    else:
        if layer.mode != "bicubic":  # an axis that keeps its length is left as it is
            step = g("Where", g("Equal", g.size(x, axis), count), g.float64(1), step)
        source = g("Sub", g("Mul", centres, step), g.float64(0.5))
    above = g.cast(g("Add", source, g.float64(1)), "int64")  # a cast floors only what is positive
    taps = g("Add", above, np.c_[[-2, -1, 0, 1] if layer.mode == "bicubic" else [-1, 0]])
    distance = g("Abs", g.cast(g("Sub", g.cast(taps, "float64"), source), "float32"))
    weights = _cubic(g, distance) if layer.mode == "bicubic" else g("Sub", 1.0, distance)
    return _blend(g, x, axis, g("Min", g("Max", taps, 0), last), weights)


def _cubic(g: Graph, d: str) -> str:
    a, beyond = CUBIC_SLOPE, g("Sub", d, 2.0)
    near = g("Add", g("Mul", g("Sub", g("Mul", d, a + 2), a + 3), g("Mul", d, d)), 1.0)
    far = g("Mul", g("Mul", g("Sub", d, 1.0), a), g("Mul", beyond, beyond))
    return g("Where", g("LessOrEqual", d, 1.0), near, far)


def _upsample(g: Graph, layer: nn.Upsample, x: str) -> str:
    axes = len(g.shape) - 1
    factors = _per_axis(layer.scale_factor, axes)
    if layer.mode in ("nearest", "bilinear") and all(n and n % 1 == 0 for n in factors):
        scales, places = np.array([1, 1, *factors], float), "coordinate_transformation_mode"
        if layer.mode == "nearest":
            return g("Resize", x, "", scales, nearest_mode="floor", **{places: "asymmetric"})
        aligned = "align_corners" if layer.align_corners else "half_pixel"
        return g("Resize", x, "", scales, mode="linear", **{places: aligned})
    for axis, factor, size in zip(range(2, 2 + axes), factors, _per_axis(layer.size, axes)):
        length = g.cast(g.size(x, axis), "float64")
        count = size if factor is None else g.cast(g("Mul", length, g.float64(factor)), "int64")
        if layer.mode == "area":
            x = _pool_axis(g, x, axis, count)
        elif factor is None or layer.recompute_scale_factor:
            x = _resize_axis(g, layer, x, axis, count, g("Div", length, g.cast(count, "float64")))
        else:
            x = _resize_axis(g, layer, x, axis, count, g.float64(1 / factor))
    return x


def _pixel_shuffle(g: Graph, layer: nn.PixelShuffle, x: str) -> str:
    g.check_channels(2)
    return g("DepthToSpace", x, blocksize=layer.upscale_factor, mode="CRD")


def _pixel_unshuffle(g: Graph, layer: nn.PixelUnshuffle, x: str) -> str:
    g.check_channels(2)
    y, r = g("SpaceToDepth", x, blocksize=layer.downscale_factor), layer.downscale_factor
    # ONNX groups the channels by their place in the block, and we by the channel that they were.
    swapped = g("Transpose", g.reshape(y, 1, 2, [r * r, -1]), perm=[0, 2, 1, 3, 4])
    return g.reshape(swapped, 1, 3, [-1])


LAYERS: Table = {
    nn.AdaptiveAvgPool1d: _adaptive_pool,
    nn.AdaptiveAvgPool2d: _adaptive_pool,
    nn.AdaptiveMaxPool1d: _adaptive_pool,
    nn.AdaptiveMaxPool2d: _adaptive_pool,
    nn.Upsample: _upsample,
    nn.PixelShuffle: _pixel_shuffle,
    nn.PixelUnshuffle: _pixel_unshuffle,
}
