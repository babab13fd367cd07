"""The losses that have kernels of their own."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from ..graph import Gradients, Needs, gradient_of, mode
from ..kernels import softmax as kernels
from ..kernels import special
from ..kernels.reductions import reduce
from ..kernels.special import LOG_FLOOR, MAX_SLOPE
from .elementwise import add, where
from .table import KERNELS, Binary, Ternary, binary, gradient_product, masked_product, ternary

if TYPE_CHECKING:
    from ..tensor import Tensor

# fmt: off
squared_error_gradient: Ternary = ternary(
    "squared_error_gradient", "2 x (y - z), but 0 wherever x is 0",
    lambda x, y, z: special.masked_product(x, 2 * (y - z)),
    lambda g, y, z: squared_error_gradient(g, y, z),
    lambda g, x: gradient_product(g, x * 2), lambda g, x: gradient_product(g, x * -2))
squared_error = binary(
    "squared_error", "(x - y)²", lambda x, y: np.square(x - y),
    lambda g, x, y: squared_error_gradient(g, x, y),
    lambda g, x, y: squared_error_gradient(g, y, x), result="float")
huber = ternary(
    "huber", "c (|x - y| - c / 2), where c = min(|x - y|, z)", special.huber_loss,
    lambda x, y, z: (x - y).clip(-z, z), lambda x, y, z: (y - x).clip(-z, z),
    lambda x, y, z: (abs(x - y) - z).relu())
logistic_loss = binary(
    "logistic_loss", "-y ln σ(x) - (1 - y) ln σ(-x)", special.logistic_loss,
    lambda x, y: x.sigmoid() - y, lambda x: -x, result="float")
log_loss = binary(
    "log_loss", "-y ln x - (1 - y) ln(1 - x)", special.log_loss, lambda x, y: log_loss_slope(x, y),
    lambda x: (-x).log1p().clip(LOG_FLOOR) - x.log().clip(LOG_FLOOR), result="float")
log_loss_slope: Binary = binary(
    "log_loss_slope", "(1 - y) / (1 - x) - y / x", special.log_loss_slope,
    lambda x, y: add(masked_product(1 - y, _log_slope(1 - x, 0) ** 2),
                     masked_product(y, _log_slope(x, 0) ** 2)),
    lambda x: -_log_slope(1 - x, MAX_SLOPE) - _log_slope(x, MAX_SLOPE), result="float")
# fmt: on


def _log_slope(p: Tensor, at_zero: float) -> Tensor:
    """Return the slope of ln p, which is 0 where the loss clips that at LOG_FLOOR."""
    return where(p == 0, at_zero, where(p < math.exp(LOG_FLOOR), 0, 1 / p))


def mean_squared_error(x: Tensor, y: Tensor) -> Tensor:
    """Return the mean of (x - y)² for tensors of one shape."""
    out = reduce("mean", KERNELS["squared_error"](x._array, y._array), None, False)
    return x._apply(_mean_squared_error_backward, out, (x, y), (x, y))


@gradient_of("mean_squared_error")
def _mean_squared_error_backward(g: Tensor, needs: Needs, x: Tensor, y: Tensor) -> Gradients:
    g_each = g / (x._array.layout.size or 1)  # x may be empty
    return [
        squared_error_gradient(g_each, x, y) if needs[0] else None,
        squared_error_gradient(g_each, y, x) if needs[1] else None,
    ]


def cross_entropy(
    logits: Tensor, labels: Tensor, ignored: int, reduction: str, is_log_probs: bool
) -> Tensor:
    """Return -log_softmax(logits)[i, labels[i]], reduced over the rows that are not ignored.

    If `is_log_probs`, the logits are already log-probabilities.
    """
    requires_grad = logits._node is not None and mode.grad_enabled
    loss, gradient = kernels.cross_entropy(
        logits._array, labels._array, ignored, reduction, is_log_probs, requires_grad
    )
    saved = (logits._wrap(gradient), None if is_log_probs else logits, labels)
    return logits._apply(_cross_entropy_backward, loss, (logits,), saved, (ignored, reduction))


@gradient_of("cross_entropy")
def _cross_entropy_backward(
    g: Tensor,
    needs: Needs,
    gradient: Tensor,
    logits: Tensor | None,
    labels: Tensor,
    ignored: int,
    reduction: str,
) -> Gradients:
    if mode.grad_enabled and logits is not None:  # the same slope again, but with a graph
        counted = (labels != ignored)[:, None]
        errors = logits.softmax() - (labels[:, None] == np.arange(logits.shape[1]))
        gradient = masked_product(
            counted, errors / counted.sum().clip(1) if reduction == "mean" else errors
        )
    return [masked_product(g[:, None] if reduction == "none" else g, gradient)]
