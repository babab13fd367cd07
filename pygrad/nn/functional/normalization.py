"""Normalisation over various axes: (x - mean) / √(variance + eps) · weight + bias."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...kernels.array import Array
from ...kernels.dtypes import TensorLike
from ...kernels.layer_norm import Norm
from ...kernels.layout import Shape, integers, inverse
from ...ops.elementwise import add_product, inverse_root, scaled_difference
from ...ops.layer_ops import normalize, normalize_channels, standardize
from ...ops.table import KERNELS
from ...ops.views import permute
from ...tensor import Tensor, as_tensor
from .layers import as_floats


def _check_operands(
    x: Tensor, shape: Shape, **given: TensorLike | None
) -> tuple[Tensor, list[Tensor | None]]:
    """Check that the given tensors have this shape, and cast x to the first float one's dtype."""
    operands: list[Tensor | None] = []
    dtype = None
    for name, value in given.items():
        if value is not None:
            layout = (value := as_tensor(value))._array.layout
            if layout.shape != shape:
                raise ValueError(
                    f"for input of shape {x.shape}, {name} needs shape {shape}, not {value.shape}"
                )
            if dtype is None and layout.dtype.kind == "f":
                dtype = layout.dtype
        operands.append(value)
    return as_floats(x) if dtype is None else as_tensor(x, dtype), operands


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None and bias is not None:
        return add_product(bias, x, weight)
    # Never return x itself: backward needs it, and the caller may change the result in place.
    return x * (1 if weight is None else weight) if bias is None else x + bias


def layer_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Return (x - mean) / √(variance + eps) · weight + bias, with statistics over the last axes.

    Args:
        input: The values x, of shape (..., *normalized_shape).
        normalized_shape: The lengths of the last axes to normalise over, or one number for the last
            axis alone.
        weight: A scale of shape `normalized_shape`, or None.
        bias: A shift of shape `normalized_shape`, or None.
        eps: Added to the variance, to avoid dividing by zero.

    Example:
        >>> print(F.layer_norm([[1.0, 2.0, 3.0], [10.0, 20.0, 30.0]], 3).numpy().round(2))
        [[-1.22  0.    1.22]
         [-1.22  0.    1.22]]
    """
    x, axes, (weight, bias) = _over_last_axes(input, normalized_shape, weight=weight, bias=bias)
    if not _suits_the_kernel(x, bias, eps):
        return _affine(standardize(x, axes, eps), weight, bias)
    return normalize(x, weight, bias, Norm(x.shape, axes, x.shape[axes[0] :], eps, x.dtype), False)


def _suits_the_kernel(x: Tensor, bias: Tensor | None, eps: float) -> bool:
    layout = x._array.layout
    return (
        layout.size > 0
        and layout.contiguous
        and eps >= 0
        and (bias is None or bias.dtype is layout.dtype)
    )


def _over_last_axes(
    input: TensorLike, normalized_shape: int | Sequence[int], **given: TensorLike | None
) -> tuple[Tensor, Shape, list[Tensor | None]]:
    """Return x, the axes that `normalized_shape` stands for, and the checked operands."""
    x, shape = as_tensor(input), integers([normalized_shape])
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"a norm over {shape} needs input whose shape ends so, not {x.shape}")
    x, operands = _check_operands(x, shape, **given)
    return x, tuple(range(-len(shape), 0)), operands


def rms_norm(
    input: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    eps: float | None = None,
) -> Tensor:
    """Return x / √(mean(x²) + eps) · weight, with the mean over the last axes.

    Args:
        input: The values x, of shape (..., *normalized_shape).
        normalized_shape: The lengths of the last axes to normalise over, or one number for the last
            axis alone.
        weight: A scale of shape `normalized_shape`, or None.
        eps: Added to the mean, to avoid dividing by zero. By default, the dtype's precision.

    Example:
        >>> print(F.rms_norm([[1.0, 7.0]], 2).numpy().round(2))
        [[0.2 1.4]]
    """
    x, axes, (scale,) = _over_last_axes(input, normalized_shape, weight=weight)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    y = x * inverse_root(x.square().mean(axes, keepdims=True), eps)
    return y if scale is None else y * scale


def group_norm(
    input: TensorLike,
    num_groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Return (x - mean) / √(variance + eps) · weight + bias, over each sample's groups of channels.

    Args:
        input: The values x, of shape (batch, channels, ...).
        num_groups: The number of groups. It must divide the number of channels.
        weight: A scale of shape (channels,), or None.
        bias: A shift of shape (channels,), or None.
        eps: Added to the variance, to avoid dividing by zero.

    Example:
        >>> print(F.group_norm([[1.0, 3.0, 10.0, 30.0]], 2).numpy().round(2))
        [[-1.  1. -1.  1.]]
    """
    x = as_tensor(input)
    if len(shape := x.shape) < 2 or num_groups < 1 or shape[1] % num_groups:
        raise ValueError(
            f"group norm needs input of shape (batch, channels, ...), with channels that divide "
            f"into {num_groups} groups, not {shape}"
        )
    x, (weight, bias) = _check_operands(x, shape[1:2], weight=weight, bias=bias)
    grouped = (num_groups, shape[1] // num_groups, 1)
    rows = (shape[0], *grouped[:2], math.prod(shape[2:]))
    x = x.contiguous()
    if _suits_the_kernel(x, bias, eps):
        return normalize(x, weight, bias, Norm(rows, (-2, -1), grouped, eps, x.dtype), True)
    affine = [None if v is None else v.reshape(grouped) for v in (weight, bias)]
    return _affine(standardize(x.reshape(rows), (-2, -1), eps), *affine).reshape(shape)


def instance_norm(
    input: TensorLike,
    running_mean: TensorLike | None = None,
    running_var: TensorLike | None = None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Return `group_norm` with one group for each channel.

    Args:
        input: The values x, of shape (batch, channels, ...).
        running_mean: Means of shape (channels,) to update in place, or None.
        running_var: Unbiased variances, likewise.
        weight: A scale of shape (channels,), or None.
        bias: A shift of shape (channels,), or None.
        use_input_stats: If False, the running statistics are used, and not updated.
        momentum: The size of the update: running += momentum · (the samples' mean - running).
        eps: Added to the variance, to avoid dividing by zero.

    Example:
        >>> print(F.instance_norm([[[1.0, 3.0], [10.0, 30.0]]]).numpy().round(2).tolist())
        [[[-1.0, 1.0], [-1.0, 1.0]]]
    """
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    x = as_tensor(input)
    if math.prod(x.shape[2:]) < 2:
        raise ValueError(f"instance norm needs two values or more in a channel, not {x.shape}")
    y = group_norm(x, x.shape[1], weight, bias, eps)
    x, (mean, variance) = _check_operands(
        x.detach(), x.shape[1:2], running_mean=running_mean, running_var=running_var
    )
    if mean is not running_mean or variance is not running_var:
        raise TypeError("the running statistics move in place, so they must be Tensors")
    axes = tuple(range(2, x.ndim))
    if mean is not None and len(x):
        _update_running(mean, x.mean(axes).mean(0)._array, momentum)
    if variance is not None and len(x):
        _update_running(variance, x.var(axis=axes, ddof=1).mean(0)._array, momentum)
    return y


def batch_norm(
    input: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Return (x - mean) / √(variance + eps) · weight + bias, with statistics for each channel.

    Training uses the batch's statistics and updates the running ones, which evaluation uses.

    Args:
        input: The values x, of shape (batch, channels, ...).
        running_mean: Means of shape (channels,). Training updates them in place, so then they must
            be a Tensor, or None.
        running_var: Variances, under the same rules. The update uses the unbiased variance.
        weight: A scale of shape (channels,), or None.
        bias: A shift of shape (channels,), or None.
        training: Whether to use the batch's statistics instead of the running ones.
        momentum: The size of the update: running += momentum · (batch's - running).
        eps: Added to the variance, to avoid dividing by zero.

    Raises:
        ValueError: If training has fewer than two values in a channel, or evaluation has no running
            statistics.

    Example:
        >>> mean, variance = pg.zeros(1), pg.ones(1)
        >>> print(F.batch_norm([[10.0], [30.0]], mean, variance, training=True).numpy().round(2))
        [[-1.]
         [ 1.]]
        >>> print(mean.numpy().round(2))
        [2.]
    """
    x = as_tensor(input)
    if len(shape := x.shape) < 2:
        raise ValueError(f"batch norm needs input of shape (batch, channels, ...), not {shape}")
    x, (mean, variance, weight, bias) = _check_operands(
        x, shape[1:2], running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if training and (mean is not running_mean or variance is not running_var):
        raise TypeError("training moves the running statistics in place, so they must be Tensors")
    if training and math.prod((shape[0], *shape[2:])) < 2:
        raise ValueError(
            f"batch norm needs two values or more in each channel to train, not {shape}"
        )

    if training:
        if not shape[1]:
            return x.clone()
        y, batch_mean, batch_variance = normalize_channels(x, weight, bias, None, eps)
        if mean is not None:
            _update_running(mean, batch_mean, momentum)
        if variance is not None:
            _update_running(variance, batch_variance, momentum)
        return y
    if mean is None or variance is None:
        raise ValueError("batch norm needs running statistics unless it is training")
    if mean._node is None and variance._node is None and 0 not in shape:
        return normalize_channels(x, weight, bias, (mean, variance), eps)[0]
    # Plain ops give the statistics a gradient too. With the channels last, the vectors broadcast.
    order = (0, *range(2, len(shape)), 1)
    standardized = scaled_difference(permute(x, order), mean, inverse_root(variance, eps))
    return permute(_affine(standardized, weight, bias), inverse(order))


def _update_running(running: Tensor, latest: Array, momentum: float | Tensor) -> None:
    """Move a running statistic towards the batch's, outside the graph."""
    array = running._array
    if array.layout.dtype.kind != "f":
        raise TypeError(f"running statistics are floats, not {running.dtype}")
    KERNELS["lerp"].into(array, array, latest, running._operand(momentum)._array)
