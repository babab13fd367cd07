"""Convolution and pooling, on (batch, channels, ...) or on one (channels, ...)."""

import functools
import math
import operator
from typing import Any

import numpy as np

from ...creation import arange
from ...kernels.convolution import Convolution
from ...kernels.dtypes import FLOAT64, INT64, floating
from ...kernels.layout import Shape, look_up
from ...kernels.sliding import Sliding
from ...ops import sliding as ops
from ...tensor import Tensor, as_tensor
from .pairing import as_floats

MAX_PLANE = 1 << 32  # which keeps the kernels' offsets far from overflow
MAX_TAPS = 1 << 24  # which a float32 can number


def per_axis(name: str, value: Any, axes: int, least: int = 1) -> Shape:
    """Return one whole number for each axis, from one for all or from a sequence."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, axes) or not all(
        hasattr(n, "__index__") and n >= least for n in values
    ):
        raise ValueError(
            f"{name} must be one or {axes} whole numbers of at least {least}, not {value!r}"
        )
    return tuple(map(operator.index, values)) * (axes // len(values))


def padding_pairs(padding: Any, window: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, ...]:
    """Return how much goes (before, after) each axis. With "same", any odd one goes after."""
    if not isinstance(padding, str):
        return tuple((n, n) for n in per_axis("padding", padding, len(window), 0))
    if padding not in ("valid", "same") or (padding == "same" and set(stride) != {1}):
        raise ValueError(
            f"padding is numbers, 'valid', or at a stride of 1, 'same'; not {padding!r} at {stride}"
        )
    totals = [(size - 1) * step * (padding == "same") for size, step in zip(window, dilation)]
    return tuple((total // 2, total - total // 2) for total in totals)


@functools.lru_cache(maxsize=256)
def _sliding(
    size: Shape,
    window: Shape,
    stride: Shape,
    pairs: tuple[Shape, ...],
    dilation: Shape,
    ceil_mode: bool = False,
) -> Sliding:
    out = []
    for length, taps, step, (before, after), gap in zip(size, window, stride, pairs, dilation):
        spare = length + before + after - (taps - 1) * gap - 1
        count = (spare + (step - 1) * ceil_mode) // step + 1
        out.append(
            count - (ceil_mode and (count - 1) * step >= length + before)
        )  # it must start inside
    if min(out) < 1 or min(size) < 1:
        raise ValueError(
            f"a window of {window} with dilation {dilation} does not fit an input of {size} with "
            f"padding {pairs}"
        )
    extents = [n + sum(pair) + step for n, pair, step in zip(size, pairs, stride)]
    if max(math.prod(extents), *dilation) > MAX_PLANE or math.prod(window) > MAX_TAPS:
        raise ValueError(
            f"a plane padded to {extents}, or a window of {window} with dilation {dilation}, is "
            f"over the limit of {MAX_PLANE} values or {MAX_TAPS} taps"
        )
    fields = size, tuple(out), window, stride, tuple(before for before, _ in pairs), dilation
    if len(size) == 1:  # a plane of one row
        return Sliding(*((int(i != 4), *pair) for i, pair in enumerate(fields)))
    return Sliding(*fields)


def _convolved(axes: int, input: Any, weight: Any, bias: Any, *options: Any) -> Tensor:
    stride, padding, dilation, groups = options
    w = as_tensor(weight)
    w = w.astype(floating(w.dtype))
    x, b = as_tensor(input, w.dtype), None if bias is None else as_tensor(bias, w.dtype)
    if (
        w.ndim != axes + 2
        or not w.size
        or groups < 1
        or len(w) % groups
        or (b is not None and b.shape != w.shape[:1])
    ):
        raise ValueError(
            f"conv{axes}d needs a weight (out, in / groups, *{axes} window lengths) and a bias "
            f"(out,), with out a multiple of {groups} groups; not {w.shape} and "
            f"{None if b is None else b.shape}"
        )
    channels = w.shape[1] * groups
    if x.ndim not in (axes + 1, axes + 2) or x.shape[-axes - 1] != channels:
        names = "length" if axes == 1 else "height, width"
        hint = "; for one channel, pass x[:, None]" * (channels == 1 and x.ndim == axes + 1)
        raise ValueError(
            f"a weight of shape {w.shape} needs input of shape (batch, {channels}, {names}), "
            f"with the channels first, not {x.shape}{hint}"
        )
    stride, dilation = per_axis("stride", stride, axes), per_axis("dilation", dilation, axes)
    pairs = padding_pairs(padding, w.shape[2:], stride, dilation)
    sliding = _sliding(x.shape[-axes:], w.shape[2:], stride, pairs, dilation)
    batch = x.shape[: -axes - 1]
    sizes = Convolution(sliding, batch[0] if batch else 1, channels, len(w), groups, w.dtype)
    if x.ndim == 4:
        return ops.convolve(x, w, b, sizes)
    planes = x.reshape(sizes.batch, channels, *sliding.size)
    y = ops.convolve(planes, w.reshape(*w.shape[:2], *sliding.window), b, sizes)
    return y.reshape(*batch, len(w), *sliding.out[-axes:])


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Return y[n, o, i] = bias[o] + Σ weight[o, c, k] x[n, c, i · stride + k · dilation - padding].

    x is (batch, channels, length), and the weight (out, channels / groups, window).
    """
    return _convolved(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Return `conv1d` over two axes: x is (batch, channels, height, width)."""
    return _convolved(2, input, weight, bias, stride, padding, dilation, groups)


@functools.lru_cache(maxsize=256)
def _pooling(
    shape: Shape, ceil_mode: bool, window: Any, stride: Any, padding: Any, dilation: Any
) -> Sliding:
    if len(shape) not in (3, 4):
        raise ValueError(
            f"pooling needs input of shape (batch, channels, height, width), not {shape}"
        )
    window, dilation = per_axis("kernel_size", window, 2), per_axis("dilation", dilation, 2)
    stride = window if stride is None else per_axis("stride", stride, 2)
    pairs = tuple((n, n) for n in per_axis("padding", padding, 2, 0))
    if any(2 * before > taps for (before, _), taps in zip(pairs, window)):
        raise ValueError(f"padding {padding} is over half of the window {window}")
    return _sliding(shape[-2:], window, stride, pairs, dilation, ceil_mode)


def max_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the greatest value in each window of (batch, channels, height, width).

    The stride is the window's size by default. The indices count along each flattened plane.
    """
    x = as_floats(input)
    sliding = look_up(_pooling, (x.shape, bool(ceil_mode)), kernel_size, stride, padding, dilation)
    y, which = ops.max_pool(x, sliding)
    if not return_indices:
        return y
    places = arange(x.shape[-2] * x.shape[-1], dtype=FLOAT64).reshape(x.shape[-2:])
    return y, ops.pool(places.broadcast_to(x.shape), sliding, which).astype(INT64)


def avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return the mean of each window of (batch, channels, height, width).

    It divides by the count of values, with the padding if `count_include_pad`, or by the override.
    """
    x = as_floats(input)
    sliding = look_up(_pooling, (x.shape, bool(ceil_mode)), kernel_size, stride, padding, 1)
    if divisor_override == 0:
        raise ValueError("divisor_override cannot be 0")
    mean: Tensor = ops.pool(x, sliding) / (divisor_override or _counts(sliding, count_include_pad))
    return mean


@functools.lru_cache(maxsize=256)
def _counts(sliding: Sliding, with_padding: bool) -> Any:
    counts = []
    for size, out, window, stride, padding, _ in zip(*sliding):
        starts, margin = np.arange(out) * stride - padding, padding * with_padding
        counts.append(np.minimum(starts + window, size + margin) - np.maximum(starts, -margin))
    table = np.outer(*counts).astype(np.float32)
    return float(table[0, 0]) if np.ptp(table) == 0 else table
