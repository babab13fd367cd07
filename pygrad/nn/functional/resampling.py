"""Changing the size of images: interpolation, adaptive pooling, and rearranging pixels.

Interpolation and averaging go one axis at a time. Each result is a weighted sum of a few *taps*.
"""

# ruff: noqa: D417 - `args_from` adds the other arguments

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ...kernels.bags import Bags, reduce_bags
from ...kernels.dtypes import NDArray, TensorLike
from ...kernels.layout import Shape
from ...kernels.resampling import Taps, taps_both_ways
from ...ops.resampling import resample
from ...ops.views import permute
from ...tensor import Tensor, as_tensor
from ..docstrings import args_from
from .convolution import Sizes, per_axis
from .layers import as_floats

#: One number for all the axes, or one for each. None keeps an axis as it is.
OutputSize: TypeAlias = int | Sequence[int | None]

#: The modes of `interpolate` that blend neighbours, and the number of axes that each is for.
_BLENDING = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
_MODES = ("nearest", "nearest-exact", "area", *_BLENDING)
CUBIC_SLOPE = -0.75  # of the cubic kernel at distance 1


def _windows(length: int, count: int) -> tuple[NDArray, NDArray]:
    """Return the indices (taps, count) of windows that cover an axis, and which of them count."""
    edges = np.arange(count + 1) * length
    starts, stops = edges[:-1] // count, -(-edges[1:] // count)
    indices = starts + np.arange((stops - starts).max())[:, None]
    return np.minimum(indices, stops - 1), indices < stops


@functools.lru_cache(maxsize=256)
def _taps(
    mode: str, length: int, count: int, step: float, align_corners: bool
) -> tuple[Taps, Taps]:
    """Return the taps of `count` results, and their transpose."""
    places = np.arange(count)
    if mode == "area":
        indices, inside = _windows(length, count)
        return taps_both_ways(length, indices, inside / inside.sum(0))
    if mode not in _BLENDING:  # in float32, as PyTorch, so that a tie picks the same neighbour
        centres = (places + (0.5 if mode == "nearest-exact" else 0)).astype(np.float32)
        indices = np.minimum((centres * np.float32(step)).astype(int), length - 1)
        return taps_both_ways(length, indices[None], 1.0)
    if align_corners:
        source = places * ((length - 1) / max(count - 1, 1))
    else:
        source = (places + 0.5) * step - 0.5
    indices = np.floor(source).astype(int) + np.c_[[-1, 0, 1, 2] if mode == "bicubic" else [0, 1]]
    d, a = abs(indices - source), CUBIC_SLOPE
    weights = 1 - d
    if mode == "bicubic":
        weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
    return taps_both_ways(length, indices.clip(0, length - 1), weights)


def _resample(
    x: Tensor, mode: str, size: Shape, steps: Sequence[float], align_corners: bool = False
) -> Tensor:
    """Return x with its last axes resized. A step is the distance in x between two results."""
    axes = list(zip(range(x.ndim - len(size), x.ndim), size, steps))
    # The last axis is the slowest to resample, so it goes when x is smallest.
    for axis, count, step in axes[:: -1 if size[0] > x.shape[-len(size)] else 1]:
        x = resample(x, axis, *_taps(mode, x.shape[axis], count, step, align_corners))
    return x


def interpolate(
    input: TensorLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Return sequences, images or volumes at another size.

    Args:
        input: Values of shape (batch, channels, ...), with one, two or three axes to resize.
        size: The new length of those axes: one number, or one for each.
        scale_factor: In place of `size`, the factor for each length. The product is rounded down.
        mode: "nearest" takes the value at or before each place, and "nearest-exact" the closest.
            "linear", "bilinear" and "trilinear" blend two neighbours along each of one, two or
            three axes, and "bicubic" four along each of two. "area" is adaptive average pooling.
        align_corners: For the modes that blend. If True, the first and last values stay in place.
            Otherwise the outer edges of their pixels do.
        recompute_scale_factor: Whether to space the results by the rounded size, and not by
            `scale_factor`.

    Example:
        >>> F.interpolate([[[0.0, 4.0]]], scale_factor=2, mode="linear")
        Tensor([[[0., 1., 3., 4.]]])
    """
    x = as_floats(input)
    lengths, axes = x.shape[2:], x.ndim - 2
    if mode not in _MODES:
        raise ValueError(f"mode is one of {_MODES}, not {mode!r}")
    if not 1 <= axes <= 3 or _BLENDING.get(mode, axes) != axes or 0 in lengths:
        raise ValueError(
            f"mode={mode!r} needs input of shape (batch, channels, ...) with "
            f"{_BLENDING.get(mode, '1 to 3')} more axes, none of them empty, not {x.shape}"
        )
    if align_corners is not None and mode not in _BLENDING:
        raise ValueError(f"align_corners goes with the modes {list(_BLENDING)}, not {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if scale_factor is not None:
        factors = (
            list(scale_factor) if isinstance(scale_factor, Sequence) else [scale_factor] * axes
        )
        if len(factors) != axes:
            raise ValueError(f"scale_factor must be one or {axes} numbers, not {scale_factor!r}")
        size = [math.floor(n * factor) for n, factor in zip(lengths, factors)]
    size = per_axis("size", size, axes)
    steps = [n / count for n, count in zip(lengths, size)]
    if scale_factor is not None and not recompute_scale_factor:
        steps = [1 / factor for factor in factors]
    if mode.endswith("linear"):  # as in PyTorch, an axis that keeps its length keeps its values
        steps = [1 if n == count else step for n, count, step in zip(lengths, size, steps)]
    if mode == "area":
        return _adaptive_avg_pool(axes, x, size)
    return _resample(x, mode, size, steps, bool(align_corners))


# Adaptive pooling.


def _pooled_size(axes: int, x: Tensor, size: OutputSize) -> Shape:
    lengths = x.shape[-axes:]
    if x.ndim - axes not in (1, 2) or 0 in lengths:
        raise ValueError(
            f"this pool needs input of shape (batch, channels, ...) with {axes} more axes, none "
            f"of them empty, not {x.shape}"
        )
    if isinstance(size, Sequence) and len(size) == axes:
        size = [n if count is None else count for n, count in zip(lengths, size)]
    return per_axis("output_size", size, axes)


def _adaptive_avg_pool(axes: int, input: TensorLike, output_size: OutputSize) -> Tensor:
    x = as_floats(input)
    size = _pooled_size(axes, x, output_size)
    if set(size) == {1}:
        return x.mean(tuple(range(-axes, 0)), keepdims=True)
    return _resample(x, "area", size, [0] * axes)


def _adaptive_max_pool(
    axes: int, input: TensorLike, output_size: OutputSize, return_indices: bool
) -> Any:
    x = as_floats(input)
    size = _pooled_size(axes, x, output_size)
    planes = x.reshape(math.prod(x.shape[:-axes]), math.prod(x.shape[-axes:]))
    if math.prod(size) == 1:
        indices = planes.argmax(-1, keepdims=True)
    else:  # each window is a bag of pixels
        windows, pixels = as_tensor(_flat_windows(x.shape[-axes:], size)), planes.T
        sizes = Bags(len(windows), windows.size, 0, pixels.shape, x.dtype, "max")
        indices = x._wrap(reduce_bags(sizes, pixels._array, windows._array)[0]).T
    shape = (*x.shape[:-axes], *size)
    y = planes.take_along_axis(indices).reshape(shape)
    return (y, indices.reshape(shape)) if return_indices else y


@functools.lru_cache(maxsize=256)
def _flat_windows(lengths: Shape, size: Shape) -> NDArray:
    """Return each window's indices in a flattened plane, of shape (windows, taps)."""
    table = np.zeros((1, 1), int)
    for length, count in zip(lengths, size):
        joined = table[:, None, :, None] * length + _windows(length, count)[0].T[:, None]
        table = joined.reshape(len(table) * count, -1)
    return table


def adaptive_avg_pool1d(input: TensorLike, output_size: OutputSize) -> Tensor:
    """Return the means of n windows that cover the last axis, whatever its length L.

    Window i runs from ⌊i L / n⌋ up to ⌈(i + 1) L / n⌉.

    Args:
        input: Values of shape (batch, channels, ...), or without the batch axis.
        output_size: The number of windows n along each pooled axis: one number, or one for each.
            None keeps that axis as it is.

    Example:
        >>> F.adaptive_avg_pool1d([[1.0, 3.0, 7.0]], output_size=2)
        Tensor([[2., 5.]])
    """
    return _adaptive_avg_pool(1, input, output_size)


@args_from(adaptive_avg_pool1d)
def adaptive_avg_pool2d(input: TensorLike, output_size: OutputSize) -> Tensor:
    """Return `adaptive_avg_pool1d` over the last two axes.

    Example:
        >>> F.adaptive_avg_pool2d(pg.ones(2, 3, 7, 5), output_size=1).shape
        (2, 3, 1, 1)
    """
    return _adaptive_avg_pool(2, input, output_size)


@args_from(adaptive_avg_pool1d)
def adaptive_avg_pool3d(input: TensorLike, output_size: OutputSize) -> Tensor:
    """Return `adaptive_avg_pool1d` over the last three axes.

    Example:
        >>> F.adaptive_avg_pool3d(pg.ones(2, 3, 4, 7, 5), output_size=(None, 2, 2)).shape
        (2, 3, 4, 2, 2)
    """
    return _adaptive_avg_pool(3, input, output_size)


@args_from(adaptive_avg_pool1d)
def adaptive_max_pool1d(
    input: TensorLike, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Return the greatest value in each window of `adaptive_avg_pool1d`.

    Args:
        return_indices: Whether to return (values, indices). An index counts along the pooled axes,
            flattened.

    Example:
        >>> F.adaptive_max_pool1d([[1.0, 3.0, 7.0]], output_size=2)
        Tensor([[3., 7.]])
    """
    return _adaptive_max_pool(1, input, output_size, return_indices)


@args_from(adaptive_max_pool1d)
def adaptive_max_pool2d(
    input: TensorLike, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Return `adaptive_max_pool1d` over the last two axes.

    Example:
        >>> F.adaptive_max_pool2d(pg.ones(2, 3, 7, 5), output_size=2).shape
        (2, 3, 2, 2)
    """
    return _adaptive_max_pool(2, input, output_size, return_indices)


@args_from(adaptive_max_pool1d)
def adaptive_max_pool3d(
    input: TensorLike, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Return `adaptive_max_pool1d` over the last three axes.

    Example:
        >>> F.adaptive_max_pool3d(pg.ones(2, 3, 4, 7, 5), output_size=2).shape
        (2, 3, 2, 2, 2)
    """
    return _adaptive_max_pool(3, input, output_size, return_indices)


# Moving values between channels and pixels.


def pixel_shuffle(input: TensorLike, upscale_factor: int) -> Tensor:
    """Spread groups of r² channels over r by r pixels: (..., C r², H, W) to (..., C, H r, W r).

    Args:
        input: Images, with the channels first.
        upscale_factor: The factor r.

    Example:
        >>> F.pixel_shuffle(pg.arange(4).reshape(4, 1, 1), upscale_factor=2)
        Tensor([[[0, 1],
                 [2, 3]]])
    """
    x, (r,) = as_tensor(input), per_axis("upscale_factor", upscale_factor, 1)
    if x.ndim < 3 or x.shape[-3] % r**2:
        raise ValueError(f"pixel_shuffle needs shape (..., {r**2} C, H, W), not {x.shape}")
    *batch, channels, height, width = x.shape
    blocks = x.reshape(math.prod(batch) * channels // r**2, r, r, height, width)
    return permute(blocks, (0, 3, 1, 4, 2)).reshape(*batch, channels // r**2, height * r, width * r)


@args_from(pixel_shuffle)
def pixel_unshuffle(input: TensorLike, downscale_factor: int) -> Tensor:
    """Undo `pixel_shuffle`: from (..., C, H r, W r) to (..., C r², H, W).

    Args:
        downscale_factor: The factor r.

    Example:
        >>> F.pixel_unshuffle(pg.ones(3, 4, 6), downscale_factor=2).shape
        (12, 2, 3)
    """
    x, (r,) = as_tensor(input), per_axis("downscale_factor", downscale_factor, 1)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(f"pixel_unshuffle needs shape (..., C, {r} H, {r} W), not {x.shape}")
    *batch, channels, height, width = (*x.shape[:-2], x.shape[-2] // r, x.shape[-1] // r)
    blocks = x.reshape(math.prod(batch) * channels, height, r, width, r)
    return permute(blocks, (0, 2, 4, 1, 3)).reshape(*batch, channels * r**2, height, width)
