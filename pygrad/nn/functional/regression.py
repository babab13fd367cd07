"""Losses of a prediction x against a target y of the same shape. (N, 1) also pairs with (N,)."""

from typing import Any

from ...creation import ones_like
from ...ops.losses import huber, mean_squared_error, squared_error
from ...tensor import Tensor
from .pairing import paired, per_row, reduced, weighted


def mse_loss(input: Any, target: Any, reduction: str = "mean", weight: Any = None) -> Tensor:
    """Return (x - y)², reduced over all elements."""
    x, y = paired(input, target)
    if weight is None and reduction == "mean":
        return mean_squared_error(x, y)
    return _weighted_mean(squared_error(x, y), weight, reduction)


def l1_loss(input: Any, target: Any, reduction: str = "mean", weight: Any = None) -> Tensor:
    """Return |x - y|, reduced over all elements."""
    x, y = paired(input, target)
    return _weighted_mean(abs(x - y), weight, reduction)


def huber_loss(
    input: Any, target: Any, reduction: str = "mean", delta: float = 1.0, weight: Any = None
) -> Tensor:
    """Return e² / 2 for an error e up to delta, and delta (|e| - delta / 2) beyond."""
    if not delta > 0:
        raise ValueError(f"delta must be above 0, not {delta}")
    x, y = paired(input, target)
    return reduced(weighted(huber(x, y, x._operand(delta)), weight), reduction)


def half_sse_loss(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """Return the textbook error ½ Σ (x - y)² of each row, reduced over the rows."""
    return reduced(per_row(squared_error(*paired(input, target))), reduction) * 0.5


def _weighted_mean(losses: Tensor, weight: Any, reduction: str) -> Tensor:
    if weight is None or reduction != "mean":
        return reduced(weighted(losses, weight), reduction)
    return weighted(losses, weight).sum() / weighted(ones_like(losses), weight).sum()
