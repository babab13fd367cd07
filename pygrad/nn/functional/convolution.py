"""Convolution, padding and pooling, on (batch, channels, ...) or on one (channels, ...)."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ...creation import arange
from ...kernels.convolution import Convolution, WindowGeometry
from ...kernels.dtypes import FLOAT64, INT64, NDArray, TensorLike
from ...kernels.layout import Shape, look_up
from ...ops import layer_ops as ops
from ...tensor import Tensor, as_tensor
from .layers import as_floats

#: One number for all the axes, or one for each.
Sizes: TypeAlias = int | Sequence[int]

_AXIS_NAMES = {1: "length", 2: "height, width"}
_PAD_MODES = ("constant", "reflect", "replicate", "circular")
MAX_IMAGE_VALUES = 1 << 32  # values in a padded image; keeps the kernels' offsets far from overflow
MAX_WINDOW = 1 << 24  # elements in a window; float32 holds each index up to this exactly


def per_axis(name: str, value: object, axes: int, minimum: int = 1) -> Shape:
    """Return one whole number for each axis, given a single number or a sequence."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    are_valid = all(hasattr(n, "__index__") and n >= minimum for n in values)
    if len(values) not in (1, axes) or not are_valid:
        raise ValueError(
            f"{name} must be one or {axes} whole numbers of at least {minimum}, not {value!r}"
        )
    return tuple(map(operator.index, values)) * (axes // len(values))


def padding_pairs(
    padding: Sizes | str, window: Shape, stride: Shape, dilation: Shape
) -> tuple[Shape, ...]:
    """Return the padding (before, after) each axis. An odd "same" total puts more after."""
    if not isinstance(padding, str):
        return tuple((n, n) for n in per_axis("padding", padding, len(window), 0))
    if padding not in ("valid", "same") or (padding == "same" and set(stride) != {1}):
        raise ValueError(
            f"padding is numbers, 'valid', or at a stride of 1, 'same'; not {padding!r} at {stride}"
        )
    totals = [(n - 1) * spacing if padding == "same" else 0 for n, spacing in zip(window, dilation)]
    return tuple((total // 2, total - total // 2) for total in totals)


@functools.lru_cache(maxsize=256)
def _geometry(
    size: Shape,
    window: Shape,
    stride: Shape,
    pairs: tuple[Shape, ...],
    dilation: Shape,
    ceil_mode: bool = False,
) -> WindowGeometry:
    """Return where the windows lie on an input of this size, in the form that the kernels take."""
    out = []
    for length, width, step, (before, after), spacing in zip(size, window, stride, pairs, dilation):
        last_start = length + before + after - (width - 1) * spacing - 1
        count = (last_start + step - 1 if ceil_mode else last_start) // step + 1
        if ceil_mode and (count - 1) * step >= length + before:
            count -= 1  # the last window would start beyond the input's end
        out.append(count)
    if min(out) < 1 or min(size) < 1:
        raise ValueError(
            f"a window of {window} with dilation {dilation} does not fit an input of {size} with "
            f"padding {pairs}"
        )
    extents = [n + sum(pair) + step for n, pair, step in zip(size, pairs, stride)]
    if max(math.prod(extents), *dilation) > MAX_IMAGE_VALUES or math.prod(window) > MAX_WINDOW:
        raise ValueError(
            f"a plane padded to {extents}, or a window of {window} with dilation {dilation}, is "
            f"over the limit of {MAX_IMAGE_VALUES} values or {MAX_WINDOW} in a window"
        )
    fields = size, tuple(out), window, stride, tuple(before for before, _ in pairs), dilation
    if len(size) == 1:  # treat a sequence as an image of height 1, with no padding above it
        return WindowGeometry(
            *(
                (height_value, *width_values)
                for height_value, width_values in zip((1, 1, 1, 1, 0, 1), fields)
            )
        )
    return WindowGeometry(*fields)


def _operands(
    axes: int,
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None,
    groups: int,
    is_transposed: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return a convolution's input, weight and bias in one dtype, or raise if they do not fit."""
    w = as_floats(weight)
    dtype, shape = w.dtype, w.shape
    x, b = as_tensor(input, dtype), None if bias is None else as_tensor(bias, dtype)
    is_valid = len(shape) == axes + 2 and 0 not in shape and groups >= 1 and shape[0] % groups == 0
    if is_valid:
        outputs, channels = (shape[0], shape[1] * groups)[:: -1 if is_transposed else 1]
    if not is_valid or (b is not None and b.shape != (outputs,)):
        first, second = ("in", "out") if is_transposed else ("out", "in")
        raise ValueError(
            f"conv{'_transpose' * is_transposed}{axes}d needs a weight ({first}, {second} / "
            f"groups, *{axes} window lengths) and a bias (out,), with {first} a multiple of "
            f"{groups} groups; not {shape} and {None if b is None else b.shape}"
        )
    if x.ndim not in (axes + 1, axes + 2) or x.shape[-axes - 1] != channels:
        hint = "; for one channel, pass x[:, None]" if (channels, x.ndim) == (1, axes + 1) else ""
        raise ValueError(
            f"a weight of shape {shape} needs input of shape (batch, {channels}, "
            f"{_AXIS_NAMES[axes]}), with the channels first, not {x.shape}{hint}"
        )
    return x, w, b


def _convolve(
    axes: int,
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    x, w, b = _operands(axes, input, weight, bias, groups, False)
    stride, dilation = per_axis("stride", stride, axes), per_axis("dilation", dilation, axes)
    pairs = padding_pairs(padding, w.shape[2:], stride, dilation)
    geometry = _geometry(x.shape[-axes:], w.shape[2:], stride, pairs, dilation)
    batch, channels = x.shape[: -axes - 1], x.shape[-axes - 1]
    sizes = Convolution(geometry, batch[0] if batch else 1, channels, len(w), groups, w.dtype)
    if x.ndim == 4:
        return ops.convolve(x, w, b, sizes)
    images = x.reshape(sizes.batch, channels, *geometry.size)
    y = ops.convolve(images, w.reshape(*w.shape[:2], *geometry.window), b, sizes)
    return y.reshape(*batch, len(w), *geometry.out[-axes:])


def transposed_size(
    size: Shape, window: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> list[int]:
    """Return the least lengths that a convolution with these settings takes to `size`."""
    return [
        (length - 1) * step - 2 * margin + (width - 1) * spacing + 1
        for length, width, step, margin, spacing in zip(size, window, stride, padding, dilation)
    ]


def _convolve_transposed(
    axes: int,
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    x, w, b = _operands(axes, input, weight, bias, groups, True)
    options = stride, padding, output_padding, dilation
    geometry = look_up(_transposed_geometry, (x.shape[-axes:], w.shape[2:]), *options)
    batch, channels = x.shape[: -axes - 1], w.shape[1] * groups
    sizes = Convolution(geometry, batch[0] if batch else 1, channels, len(w), groups, w.dtype)
    if x.ndim == 4:
        y = ops.convolve_transposed(x, w, sizes)
    else:
        images = x.reshape(sizes.batch, len(w), *geometry.out)
        y = ops.convolve_transposed(images, w.reshape(*w.shape[:2], *geometry.window), sizes)
        y = y.reshape(*batch, channels, *geometry.size[-axes:])
    return y if b is None else y + b.reshape(channels, *[1] * axes)


@functools.lru_cache(maxsize=256)
def _transposed_geometry(
    size: Shape, window: Shape, stride: Sizes, padding: Sizes, extra: Sizes, dilation: Sizes
) -> WindowGeometry:
    """Return the geometry of the convolution whose result has this size."""
    axes = len(size)
    stride, dilation = per_axis("stride", stride, axes), per_axis("dilation", dilation, axes)
    padding = per_axis("padding", padding, axes, 0)
    extra = per_axis("output_padding", extra, axes, 0)
    if any(n >= max(step, spacing) for n, step, spacing in zip(extra, stride, dilation)):
        raise ValueError(f"output_padding {extra} must be less than the stride or the dilation")
    lengths = tuple(
        map(operator.add, transposed_size(size, window, stride, padding, dilation), extra)
    )
    if min(*lengths, *size) < 1:
        raise ValueError(f"an input of {size} with padding {padding} gives a result of {lengths}")
    geometry = _geometry(lengths, window, stride, tuple(zip(padding, padding)), dilation)
    return geometry._replace(out=(1, *size)[-2:])  # more windows may fit, if they are dilated


def conv1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Return y[n, o, i] = bias[o] + Σ weight[o, c, k] x[n, c, i · stride + k · dilation - padding].

    x is (batch, channels, length), and the weight (out, channels / groups, window).

    Args:
        input: The values x, of shape (batch, channels, L), or (channels, L) for one sequence.
        weight: The filters, of shape (out, channels / groups, window).
        bias: A vector of shape (out,), or None.
        stride: How far the window moves from one output to the next.
        padding: The number of zeros to add at each end, "valid" for none, or "same" to keep the
            size. "same" needs a stride of 1.
        dilation: The distance between the elements that a window reads.
        groups: Splits the input and output channels into this many groups. Each output group reads
            only its own input group.

    Returns:
        (batch, out, L'), where L' = ⌊(L + 2 padding - dilation (window - 1) - 1) / stride⌋ + 1.

    Raises:
        ValueError: If the shapes do not fit, or the window is larger than the padded input.

    Example:
        >>> F.conv1d([[[1.0, 2.0, 4.0, 8.0]]], weight=[[[-1.0, 1.0]]])
        Tensor([[[1., 2., 4.]]])
    """
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Return `conv1d` over two axes. Stride, padding and dilation are each one number or a pair.

    Args:
        input: Images of shape (batch, channels, height, width), or one without the batch axis.
        weight: The filters, of shape (out, channels / groups, window height, window width).
        bias: A vector of shape (out,), or None.
        stride: How far the window moves from one output to the next.
        padding: The number of zeros to add at each end, "valid" for none, or "same" to keep the
            size. "same" needs a stride of 1.
        dilation: The distance between the elements that a window reads.
        groups: Splits the input and output channels into this many groups. Each output group reads
            only its own input group.

    Returns:
        (batch, out, height', width'), where each axis changes as L does in `conv1d`.

    Example:
        >>> F.conv2d(pg.arange(9.0).reshape(1, 1, 3, 3), weight=pg.ones(1, 1, 2, 2))
        Tensor([[[[ 8., 12.],
                  [20., 24.]]]])
    """
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Add x[n, c, i] weight[c, o, k] to y[n, o, i · stride + k · dilation - padding], and the bias.

    This is the gradient of `conv1d` with respect to its input. A length L becomes
    (L - 1) stride - 2 padding + dilation (window - 1) + output_padding + 1.

    Args:
        input: The values x, of shape (batch, channels, L), or (channels, L) for one sequence.
        weight: The filters, of shape (channels, out / groups, window).
        bias: A vector of shape (out,), or None.
        stride: How far the window moves in the result from one input to the next.
        padding: How much to cut from each end of the result.
        output_padding: How much to add back at the far end. It is less than the stride or the
            dilation.
        groups: Splits the input and output channels into this many groups. Each output group reads
            only its own input group.
        dilation: The distance between the elements that a window writes.

    Example:
        >>> F.conv_transpose1d([[[1.0, 2.0]]], weight=[[[1.0, 10.0]]], stride=2)
        Tensor([[[ 1., 10.,  2., 20.]]])
    """
    options = stride, padding, output_padding, groups, dilation
    return _convolve_transposed(1, input, weight, bias, *options)


def conv_transpose2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Return `conv_transpose1d` over two axes. Each size is one number or a pair.

    Args:
        input: Images of shape (batch, channels, height, width), or one without the batch axis.
        weight: The filters, of shape (channels, out / groups, window height, window width).
        bias: A vector of shape (out,), or None.
        stride: How far the window moves in the result from one input to the next.
        padding: How much to cut from each end of the result.
        output_padding: How much to add back at the far end. It is less than the stride or the
            dilation.
        groups: Splits the input and output channels into this many groups. Each output group reads
            only its own input group.
        dilation: The distance between the elements that a window writes.

    Example:
        >>> F.conv_transpose2d(pg.ones(1, 8, 5, 5), pg.ones(8, 3, 4, 4), stride=2, padding=1).shape
        (1, 3, 10, 10)
    """
    options = stride, padding, output_padding, groups, dilation
    return _convolve_transposed(2, input, weight, bias, *options)


def pad(
    input: TensorLike, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Add elements at both ends of the last axes. Unlike `pg.pad`, it takes the last axis first.

    Args:
        input: Values, of any shape.
        pad: (left, right) for the last axis, then (top, bottom) for the one before, and so on. A
            negative number crops.
        mode: What to add: "constant", "reflect" (a mirror image), "replicate" (the edge value) or
            "circular" (values from the other end).
        value: The number that "constant" adds, 0 by default.

    Example:
        >>> F.pad([[1, 2, 3]], (2, -1))
        Tensor([[0, 0, 1, 2]])
    """
    x = as_tensor(input)
    if not isinstance(pad, Sequence) or len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(f"pad needs two numbers for each of some axes of {x.shape}, not {pad!r}")
    if mode not in _PAD_MODES or (value and mode != "constant"):
        raise ValueError(f"mode is one of {_PAD_MODES}, and only the first takes a value")
    pairs = list(zip(pad[::2], pad[1::2]))[::-1]
    added = [(max(before, 0), max(after, 0)) for before, after in pairs]
    kept = (..., *(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs))
    if mode in ("constant", "circular") and added != pairs:
        x = x[kept]
    widths = [(0, 0)] * (x.ndim - len(added)) + added
    if mode == "constant":
        return x.pad(widths, constant_values=value or 0)
    from ...ops.resampling import pad_from_inside  # it loads on first use

    x = pad_from_inside(x, widths, mode)
    return x if mode == "circular" or added == pairs else x[kept]


@functools.lru_cache(maxsize=256)
def pool_geometry(
    axes: int,
    shape: Shape,
    ceil_mode: bool,
    window: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
) -> WindowGeometry:
    """Return where a pool's windows lie on an input of this shape."""
    if len(shape) - axes not in (1, 2):
        raise ValueError(
            f"pooling needs input of shape (batch, channels, {_AXIS_NAMES[axes]}), not {shape}"
        )
    window, dilation = per_axis("kernel_size", window, axes), per_axis("dilation", dilation, axes)
    stride = window if stride in (None, ()) else per_axis("stride", stride, axes)
    pairs = tuple((n, n) for n in per_axis("padding", padding, axes, 0))
    if any(2 * before > width for (before, _), width in zip(pairs, window)):
        raise ValueError(f"padding {padding} is over half of the window {window}")
    return _geometry(shape[-axes:], window, stride, pairs, dilation, ceil_mode)


def _max_pool(x: Tensor, geometry: WindowGeometry, return_indices: bool) -> Any:
    y, argmax = ops.max_pool(x, geometry)
    if not return_indices:
        return y
    indices = arange(x.shape[-2] * x.shape[-1], dtype=FLOAT64).reshape(x.shape[-2:])
    return y, ops.pool(indices.broadcast_to(x.shape), geometry, argmax)._cast(INT64)


def max_pool1d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the greatest value in each window of (batch, channels, length).

    Args:
        input: Sequences of shape (batch, channels, length), or one without the batch axis.
        kernel_size: The size of the window.
        stride: How far the window moves from one output to the next. By default, its own size.
        padding: How far the window may reach past each end, up to half of its size.
        dilation: The distance between the elements that a window reads.
        ceil_mode: Whether to keep a last window that only partly fits.
        return_indices: Whether to return (values, their indices in the sequence).

    Example:
        >>> F.max_pool1d([[1.0, 9.0, 2.0, 0.0]], kernel_size=2)
        Tensor([[9., 2.]])
    """
    x, sizes = as_floats(input), (kernel_size, stride, padding, dilation)
    geometry = look_up(pool_geometry, (1, x.shape, bool(ceil_mode)), *sizes)
    y = _max_pool(x.expand_dims(-2), geometry, return_indices)
    return tuple(part.squeeze(-2) for part in y) if return_indices else y.squeeze(-2)


def max_pool2d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the greatest value in each window of (batch, channels, height, width).

    Args:
        input: Images of shape (batch, channels, height, width), or one without the batch axis.
        kernel_size: The size of the window. Like the other sizes, it is one number or a pair
            (height, width).
        stride: How far the window moves from one output to the next. By default, its own size.
        padding: How far the window may reach past each edge, up to half of its size.
        dilation: The distance between the elements that a window reads.
        ceil_mode: Whether to keep a last window that only partly fits.
        return_indices: Whether to return (values, indices). The index of a greatest value is row ·
            width + column in the input.

    Returns:
        (batch, channels, height', width'). With the defaults, each axis is divided by the window's
        size and rounded down.

    Example:
        >>> F.max_pool2d([[[[1.0, 9.0, 2.0, 0.0], [3.0, 4.0, 8.0, 5.0]]]], 2, return_indices=True)
        (Tensor([[[[9., 8.]]]]), Tensor([[[[1, 6]]]]))
    """
    x = as_floats(input)
    sizes = kernel_size, stride, padding, dilation
    geometry = look_up(pool_geometry, (2, x.shape, bool(ceil_mode)), *sizes)
    return _max_pool(x, geometry, return_indices)


def avg_pool1d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Return the mean of each window of (batch, channels, length).

    Args:
        input: Sequences of shape (batch, channels, length), or one without the batch axis.
        kernel_size: The size of the window.
        stride: How far the window moves from one output to the next. By default, its own size.
        padding: The number of zeros to add at each end, up to half of the window's size.
        ceil_mode: Whether to keep a last window that only partly fits.
        count_include_pad: Whether those zeros count in the mean.

    Example:
        >>> F.avg_pool1d([[1.0, 9.0, 2.0, 0.0]], kernel_size=2)
        Tensor([[5., 1.]])
    """
    x, sizes = as_floats(input), (kernel_size, stride, padding, 1)
    geometry = look_up(pool_geometry, (1, x.shape, bool(ceil_mode)), *sizes)
    sums = ops.pool(x.expand_dims(-2), geometry)
    return (sums / _window_counts(geometry, count_include_pad)).squeeze(-2)


def avg_pool2d(
    input: TensorLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return the mean of each window of (batch, channels, height, width).

    Args:
        input: Images of shape (batch, channels, height, width), or one without the batch axis.
        kernel_size: The size of the window. Like the other sizes, it is one number or a pair
            (height, width).
        stride: How far the window moves from one output to the next. By default, its own size.
        padding: The number of zeros to add at each edge, up to half of the window's size.
        ceil_mode: Whether to keep a last window that only partly fits.
        count_include_pad: Whether those zeros count in the mean.
        divisor_override: A number to divide each window's sum by, instead of its count of values.

    Returns:
        (batch, channels, height', width'), with the sizes that `max_pool2d` gives.

    Example:
        >>> F.avg_pool2d(pg.arange(8.0).reshape(1, 1, 2, 4), 2)
        Tensor([[[[2.5, 4.5]]]])
    """
    x, sizes = as_floats(input), (kernel_size, stride, padding, 1)
    geometry = look_up(pool_geometry, (2, x.shape, bool(ceil_mode)), *sizes)
    if divisor_override == 0:
        raise ValueError("divisor_override cannot be 0")
    return ops.pool(x, geometry) / (divisor_override or _window_counts(geometry, count_include_pad))


@functools.lru_cache(maxsize=256)
def _window_counts(geometry: WindowGeometry, with_padding: bool) -> float | NDArray:
    """Return the number of values in each window, or one number if they are all the same."""
    counts = []
    for size, out, window, stride, padding, _ in zip(*geometry):
        starts, margin = np.arange(out) * stride - padding, padding if with_padding else 0
        counts.append(np.minimum(starts + window, size + margin) - np.maximum(starts, -margin))
    table = np.outer(*counts).astype(np.float32)
    return float(table[0, 0]) if np.ptp(table) == 0 else table
