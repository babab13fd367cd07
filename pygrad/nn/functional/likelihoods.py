"""The less common losses that come from a probability distribution."""

# ruff: noqa: D417 - `args_from` adds the other arguments

from __future__ import annotations

import math

from ...functions import where
from ...kernels.checks import check_not_negative
from ...kernels.dtypes import TensorLike
from ...ops.activations import softplus
from ...ops.table import masked_product
from ...tensor import Tensor, as_tensor
from ..docstrings import args_from
from .layers import as_floats
from .losses import input_and_target, reduce_losses


def kl_div(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """Return target (ln target - input), whose sum is the Kullback-Leibler divergence.

    Args:
        input: Log-probabilities, of shape (rows, ...).
        target: Probabilities, of the same shape. One that is 0 adds no loss.
        reduction: "batchmean" for the mean divergence of a row; "mean" or "sum" over all elements;
            or "none" for a loss per element.
        log_target: Whether the target holds log-probabilities too.

    Example:
        >>> print(F.kl_div(pg.log([[0.5, 0.5]]), [[1.0, 0.0]], reduction="sum").numpy().round(3))
        0.693
    """
    x, y = input_and_target(input, target)
    losses = masked_product(y.exp(), y - x) if log_target else masked_product(y, y.log() - x)
    if reduction == "batchmean":
        return losses.sum() / (len(x) if x.ndim else 1)
    return reduce_losses(losses, reduction)


@args_from()
def soft_margin_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """Return ln(1 + exp(-target · input)), reduced over all elements.

    Args:
        input: Logits (raw scores), of any shape.
        target: 1 or -1, in the same shape.

    Example:
        >>> print(F.soft_margin_loss([2.0, 2.0], [1, -1], reduction="none").numpy().round(3))
        [0.127 2.127]
    """
    x, y = input_and_target(input, target)
    return reduce_losses(softplus(-y * x), reduction)


@args_from()
def poisson_nll_loss(
    input: TensorLike,
    target: TensorLike,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """Return rate - target ln rate, the loss for counts, reduced over all elements.

    Args:
        input: The logarithm of the rate, of any shape.
        target: Counts, of the same shape.
        log_input: If False, the input is the rate itself.
        full: Whether to add Stirling's approximation of ln(target!), where the target is above 1.
        eps: Added to a rate before its logarithm is taken.

    Example:
        >>> F.poisson_nll_loss([0.0], [3.0])
        Tensor(1.)
    """
    x, y = input_and_target(input, target)
    losses = x.exp() - y * x if log_input else x - y * (x + eps).log()
    if full:
        losses = losses + where(y > 1, y * y.log() - y + (2 * math.pi * y).log() / 2, 0)
    return reduce_losses(losses, reduction)


@args_from()
def gaussian_nll_loss(
    input: TensorLike,
    target: TensorLike,
    var: TensorLike,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Return (ln var + (input - target)² / var) / 2, reduced over all elements.

    Args:
        input: Predicted means, of any shape.
        target: True values, which broadcast to that shape.
        var: Predicted variances, which broadcast to that shape or lack its last axis.
        full: Whether to add the constant ln(2π) / 2.
        eps: The least variance to use. The gradient is taken there, and is not cut off.

    Example:
        >>> F.gaussian_nll_loss([3.0], [1.0], [1.0])
        Tensor(2.)
    """
    x = as_floats(input)
    y, variance = as_tensor(target, x.dtype).broadcast_to(x.shape), as_tensor(var, x.dtype)
    if x.ndim and variance.shape == x.shape[:-1]:
        variance = variance[..., None]
    fixed = variance.detach()
    check_not_negative(fixed._array, "a variance")
    variance = (fixed.clip(eps) + (variance - fixed)).broadcast_to(x.shape)
    losses = (variance.log() + (x - y).square() / variance) / 2
    return reduce_losses(losses + math.log(2 * math.pi) / 2 if full else losses, reduction)
