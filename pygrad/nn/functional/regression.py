"""Losses of a prediction x against a target y of the same shape. (N, 1) also pairs with (N,)."""

from typing import Any

from ...creation import ones_like
from ...ops.losses import huber, mean_squared_error, squared_error
from ...tensor import Tensor
from .pairing import paired, per_row, reduced, weighted


def mse_loss(input: Any, target: Any, reduction: str = "mean", weight: Any = None) -> Tensor:
    """Return the squared error (input - target)², reduced over all elements.

    Args:
        input: Predictions, of any shape.
        target: True values, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per element.
        weight: A factor for each element's loss, which broadcasts to the input's shape. "mean" then
            divides by the sum of the weights.

    Raises:
        ValueError: If the shapes differ. The target is never broadcast.

    Example:
        >>> F.mse_loss([1.0, 3.0], [0.0, 0.0])
        Tensor(5.)
    """
    x, y = paired(input, target)
    if weight is None and reduction == "mean":
        return mean_squared_error(x, y)
    return _weighted_mean(squared_error(x, y), weight, reduction)


def l1_loss(input: Any, target: Any, reduction: str = "mean", weight: Any = None) -> Tensor:
    """Return the absolute error |input - target|, reduced over all elements.

    Args:
        input: Predictions, of any shape.
        target: True values, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per element.
        weight: A factor for each element's loss, which broadcasts to the input's shape. "mean" then
            divides by the sum of the weights.

    Example:
        >>> F.l1_loss([1.0, -3.0], [0.0, 0.0])
        Tensor(2.)
    """
    x, y = paired(input, target)
    return _weighted_mean(abs(x - y), weight, reduction)


def huber_loss(
    input: Any, target: Any, reduction: str = "mean", delta: float = 1.0, weight: Any = None
) -> Tensor:
    """Squared error for small differences and absolute for large ones, so outliers count less.

    With d = input - target, it is d² / 2 if |d| ≤ delta, and delta (|d| - delta / 2) otherwise.

    Args:
        input: Predictions, of any shape.
        target: True values, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per element.
        delta: The difference at which the loss turns linear. It must be above 0.
        weight: A factor for each element's loss, which broadcasts to the input's shape. "mean"
            still divides by the number of elements.

    Example:
        >>> F.huber_loss([0.5, 3.0], [0.0, 0.0], reduction="none")
        Tensor([0.125, 2.5  ])
    """
    if not delta > 0:
        raise ValueError(f"delta must be above 0, not {delta}")
    x, y = paired(input, target)
    return reduced(weighted(huber(x, y, x._operand(delta)), weight), reduction)


def half_sse_loss(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """Return the textbook error ½ Σ (input - target)² of each row, reduced over the rows.

    Args:
        input: Predictions, of shape (rows, ...).
        target: True values, of the same shape. (N,) also pairs with (N, 1).
        reduction: "mean", "sum", or "none" for a loss per row.

    Example:
        >>> F.half_sse_loss([[1.0, 3.0], [2.0, 0.0]], pg.zeros(2, 2), reduction="none")
        Tensor([5., 2.])
    """
    return reduced(per_row(squared_error(*paired(input, target))), reduction) * 0.5


def _weighted_mean(losses: Tensor, weight: Any, reduction: str) -> Tensor:
    if weight is None or reduction != "mean":
        return reduced(weighted(losses, weight), reduction)
    return weighted(losses, weight).sum() / weighted(ones_like(losses), weight).sum()
