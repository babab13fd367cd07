"""Layer and batch normalisation: (x - mean) / √(variance + eps) · weight + bias."""

from __future__ import annotations

from collections.abc import Sequence

from ...kernels.array import Array
from ...kernels.dtypes import TensorLike
from ...kernels.layout import Shape, integers, inverse
from ...ops.elementwise import add_product, inverse_root, scaled_difference
from ...ops.layer_ops import standardize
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
    x, shape = as_tensor(input), integers([normalized_shape])
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"layer norm over {shape} needs input whose shape ends so, not {x.shape}")
    x, affine = _check_operands(x, shape, weight=weight, bias=bias)
    return _affine(standardize(x, tuple(range(-len(shape), 0)), eps, True)[0], *affine)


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
    x, (mean, variance, *affine) = _check_operands(
        x, shape[1:2], running_mean=running_mean, running_var=running_var, weight=weight, bias=bias
    )
    if training and (mean is not running_mean or variance is not running_var):
        raise TypeError("training moves the running statistics in place, so they must be Tensors")
    if training and x.size // shape[1] < 2:
        raise ValueError(
            f"batch norm needs two values or more in each channel to train, not {shape}"
        )

    # Put the channels last (a view, not a copy), so that the per-channel vectors broadcast.
    order = (0, *range(2, len(shape)), 1)
    x = permute(x, order) if len(shape) > 2 else x
    if training:
        standardized = _standardize_batch(x, mean, variance, momentum, eps)
    elif mean is None or variance is None:
        raise ValueError("batch norm needs running statistics unless it is training")
    else:
        standardized = scaled_difference(x, mean, inverse_root(variance, eps))
    y = _affine(standardized, *affine)
    return permute(y, inverse(order)) if len(shape) > 2 else y


def _standardize_batch(
    x: Tensor, mean: Tensor | None, variance: Tensor | None, momentum: float | Tensor, eps: float
) -> Tensor:
    """Standardize each channel by its own statistics, and update the running ones."""
    layout = x._array.layout
    count = layout.size // layout.shape[-1]
    axes = tuple(range(len(layout.shape) - 1))
    standardized, batch_mean, batch_variance = standardize(x, axes, eps, False)
    if mean is not None:
        _update_running(mean, batch_mean, momentum)
    if variance is not None:
        unbiased = x._operand(count / (count - 1))._array
        _update_running(variance, KERNELS["multiply"](batch_variance, unbiased), momentum)
    return standardized


def _update_running(running: Tensor, latest: Array, momentum: float | Tensor) -> None:
    """Move a running statistic towards the batch's, outside the graph."""
    array = running._array
    if array.layout.dtype.kind != "f":
        raise TypeError(f"running statistics are floats, not {running.dtype}")
    KERNELS["lerp"].into(array, array, latest, running._operand(momentum)._array)
