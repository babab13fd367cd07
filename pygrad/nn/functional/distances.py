"""Distances between vectors, and the losses that keep scores or vectors a margin apart."""

# ruff: noqa: D417 - `args_from` adds the other arguments

from __future__ import annotations

from ...functions import where
from ...kernels.dtypes import TensorLike
from ...kernels.layout import broadcast_shapes
from ...tensor import Tensor, as_tensor
from ..docstrings import args_from
from .layers import as_floats
from .losses import input_and_target, reduce_losses


def _norm(x: Tensor, p: float, axis: int, keepdims: bool = False) -> Tensor:
    """Return the norm along an axis. A 0-d tensor counts as a vector of one element."""
    return x.norm(p, axis, keepdims=keepdims) if x.ndim else x[None].norm(p, axis)


@args_from()
def normalize(
    input: TensorLike, p: float = 2.0, dim: int | tuple[int, ...] = 1, eps: float = 1e-12
) -> Tensor:
    """Return x / max(‖x‖, eps), so that each vector along an axis has length 1.

    Args:
        p: The order of the norm: 2 is Euclidean.
        dim: The axis along which the vectors lie. With p=2, it may be several.
        eps: The least divisor.

    Example:
        >>> F.normalize([[3.0, 4.0]])
        Tensor([[0.6, 0.8]])
    """
    x = as_floats(input)
    norms = x.norm(None if p == 2 else p, dim, keepdims=True) if x.ndim else _norm(x, p, 0)
    return x / norms.clip(eps)


def cosine_similarity(x1: TensorLike, x2: TensorLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return x1 · x2 / (max(‖x1‖, eps) max(‖x2‖, eps)): the cosine of the angle between vectors.

    Args:
        x1: Vectors, of any shape.
        x2: Vectors that broadcast with x1.
        dim: The axis along which the vectors lie. The result lacks it.
        eps: The least norm to divide by.

    Example:
        >>> F.cosine_similarity([[3.0, 4.0]], [[2.0, 0.0]])
        Tensor([0.6])
    """
    pair = as_floats(x1), as_floats(x2)
    shape = broadcast_shapes(pair[0].shape, pair[1].shape) or (1,)
    a, b = (x.broadcast_to(shape) for x in pair)
    return (normalize(a, 2, dim, eps) * b).sum(dim) / b.norm(2, dim).clip(eps)


def pairwise_distance(
    x1: TensorLike, x2: TensorLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Return ‖x1 - x2 + eps‖ along the last axis.

    Args:
        x1: Vectors, of shape (..., width).
        x2: Vectors that broadcast with x1.
        p: The order of the norm: 2 is Euclidean.
        eps: Added to each difference, so that equal vectors have a gradient.
        keepdim: Whether the last axis stays, with length 1.

    Example:
        >>> F.pairwise_distance([[3.0, 4.0]], [[0.0, 0.0]], eps=0)
        Tensor([5.])
    """
    return _norm(as_floats(x1) - x2 + eps, p, -1, keepdim)


@args_from()
def margin_ranking_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0.0,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Return max(0, margin - target (input1 - input2)), reduced over all elements.

    Args:
        input1: Scores, of any shape.
        input2: Scores that broadcast with them.
        target: 1 where input1 should be the greater, and -1 where input2 should.
        margin: The lead beyond which there is no loss.

    Example:
        >>> F.margin_ranking_loss([1.0, 3.0], [2.0, 2.0], [1, 1], reduction="none")
        Tensor([1., 0.])
    """
    lead = as_floats(input1) - input2
    signs = as_tensor(target, lead.dtype)
    if signs.ndim != lead.ndim:
        raise ValueError(f"the scores have shape {lead.shape}, and the target {signs.shape}")
    return reduce_losses((margin - signs * lead).relu(), reduction)


@args_from()
def hinge_embedding_loss(
    input: TensorLike, target: TensorLike, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """Return x where the target is 1 and max(0, margin - x) where it is -1, reduced over all.

    Args:
        input: Distances x, of any shape.
        target: 1 for a pair that is alike and -1 for one that is not, in the input's shape.
        margin: The distance beyond which an unlike pair has no loss.

    Example:
        >>> F.hinge_embedding_loss([0.25, 0.25], [1, -1], reduction="none")
        Tensor([0.25, 0.75])
    """
    x, y = input_and_target(input, target)
    return reduce_losses(where(y != -1, x, 0) + where(y != 1, (margin - x).relu(), 0), reduction)


@args_from()
def cosine_embedding_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0.0,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Return 1 - cos where the target is 1 and max(0, cos - margin) where it is -1, reduced.

    Args:
        input1: Vectors, of shape (rows, width) or (width,).
        input2: The vectors to compare them with.
        target: For each row, 1 if the pair is alike and -1 if it is not.
        margin: The cosine below which an unlike pair has no loss.

    Example:
        >>> F.cosine_embedding_loss([[1.0, 0.0]], [[0.0, 1.0]], [1])
        Tensor(1.)
    """
    a = as_floats(input1)
    b = as_tensor(input2, a.dtype)
    squares = (a.square().sum(-1) + 1e-12) * (b.square().sum(-1) + 1e-12)
    cosine, y = input_and_target((a * b).sum(-1) / squares.sqrt(), target)
    losses = where(y == 1, 1 - cosine, 0) + where(y == -1, (cosine - margin).relu(), 0)
    return reduce_losses(losses, reduction)


@args_from(pairwise_distance)
def triplet_margin_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Return max(0, d(anchor, positive) - d(anchor, negative) + margin), reduced over the rows.

    d is `pairwise_distance`.

    Args:
        anchor: Vectors, of shape (..., width).
        positive: For each anchor, a vector that should be near it.
        negative: For each anchor, a vector that should be far from it.
        margin: How much farther the negative must be for no loss, above 0.
        swap: Whether to measure to the negative from the positive, where that is nearer.

    Example:
        >>> F.triplet_margin_loss([[0.0]], [[2.0]], [[1.0]], eps=0)
        Tensor(2.)
    """
    if not margin > 0:
        raise ValueError(f"margin must be above 0, not {margin}")
    near, far = (pairwise_distance(anchor, x, p, eps) for x in (positive, negative))
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    return reduce_losses((near - far + margin).relu(), reduction)
