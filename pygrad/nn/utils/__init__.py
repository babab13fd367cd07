"""Operations on all of a network's parameters at once."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...autograd import no_grad
from ...autograd.functional import as_tuple
from ...functions import concatenate, stack, where
from ...kernels.dtypes import FLOAT64, TensorLike
from ...kernels.lists import joint_norm
from ...lazy import loader
from ...tensor import Tensor, as_tensor
from . import rnn as rnn

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]

if not TYPE_CHECKING:  # for the hints
    __getattr__, __dir__ = loader(__name__)


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale all gradients by min(1, max_norm / (‖g‖ + 1e-6)), and return their joint norm ‖g‖.

    Args:
        parameters: A tensor or several, whose gradients are scaled in place. Those with no gradient
            are skipped.
        max_norm: The greatest norm to allow.
        norm_type: The order of the norm: 2 is Euclidean, and `math.inf` the greatest magnitude.
        error_if_nonfinite: Whether to raise RuntimeError if the norm is NaN or infinite.

    Returns:
        The norm before clipping, of all the gradients taken as one vector.

    Example:
        >>> w = nn.Parameter([1.0, 1.0])
        >>> (w * Tensor([3.0, 4.0])).sum().backward()
        >>> nn.utils.clip_grad_norm_([w], max_norm=1.0)
        Tensor(5.)
        >>> print(w.grad.numpy().round(3))
        [0.6 0.8]
    """
    if not max_norm >= 0:
        raise ValueError(f"max_norm cannot be {max_norm}")
    distinct = dict.fromkeys(as_tuple(parameters))
    gradients = [p.grad._stored() for p in distinct if p.grad is not None]
    gradients = [g for g in gradients if g.size]
    if not gradients:
        return Tensor(0.0)
    if norm_type == 2:
        total = Tensor._wrap(joint_norm([g._array for g in gradients]))
    else:  # in float64, as a power of a large float32 gradient can overflow
        order = float(norm_type)
        total = stack([g.ravel()._cast(FLOAT64).norm(order) for g in gradients]).norm(order)
    if error_if_nonfinite and not math.isfinite(total.item()):
        raise RuntimeError(f"the gradients' norm is {total.item()}, so they cannot be clipped")
    scale = where(total <= max_norm - 1e-6, 1, max_norm / (total + 1e-6))
    for g in gradients:
        g *= scale._cast(g.dtype)
    return total._cast(gradients[0].dtype)


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clip each element of each gradient to the range from -clip_value to clip_value, in place.

    Args:
        parameters: A tensor or several. Those with no gradient are skipped.
        clip_value: The greatest magnitude to allow.

    Example:
        >>> w = nn.Parameter([1.0, 1.0])
        >>> (w * Tensor([0.5, -4.0])).sum().backward()
        >>> nn.utils.clip_grad_value_([w], clip_value=1.0)
        >>> w.grad
        Tensor([ 0.5, -1. ])
    """
    if not clip_value >= 0:
        raise ValueError(f"clip_value cannot be {clip_value}")
    for p in as_tuple(parameters):
        if p.grad is not None:
            g = p.grad._stored()
            g.copy_(g.clip(-clip_value, clip_value))


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Return all the parameters, flattened and joined in order.

    Args:
        parameters: The tensors, such as `net.parameters()`.

    Example:
        >>> nn.utils.parameters_to_vector(nn.Linear(3, 2).parameters()).shape
        (8,)
    """
    return concatenate([p.ravel() for p in as_tuple(parameters)])


def vector_to_parameters(vec: TensorLike, parameters: Iterable[Tensor]) -> None:
    """Copy a vector into the parameters: the reverse of `parameters_to_vector`.

    Args:
        vec: A vector with one value for each element of the parameters, in order.
        parameters: The tensors to overwrite, such as `net.parameters()`.

    Raises:
        ValueError: If the vector has another length.

    Example:
        >>> layer = nn.Linear(2, 1)
        >>> nn.utils.vector_to_parameters([1.0, 2.0, 3.0], layer.parameters())
        >>> layer.weight.tolist(), layer.bias.tolist()
        ([[1.0, 2.0]], [3.0])
    """
    targets, vector = as_tuple(parameters), as_tensor(vec)
    if vector.shape != (total := sum(p.size for p in targets),):
        raise ValueError(f"the parameters hold {total} values; the vector has shape {vector.shape}")
    start = 0
    for p in targets:
        p.data = vector[start : start + p.size].reshape(p.shape)
        start += p.size
