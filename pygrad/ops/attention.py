"""Attention as one op, and its weights from plain ops, for whoever needs them all."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ..graph import Gradients, Needs, gradient_of, mode
from ..kernels import attention, random
from ..kernels.array import Array
from ..kernels.attention import Attention
from ..kernels.dispatch import ABSENT
from ..kernels.dtypes import DType
from ..kernels.elementwise import band, copy
from .elementwise import where

if TYPE_CHECKING:
    from ..tensor import Tensor


def causal_mask(queries: int, keys: int, dtype: DType) -> Array:
    """Return the additive mask (queries, keys) that hides from each query the keys after it."""
    return copy(band(queries, keys, -queries, 0, dtype, 0, -math.inf))


def attention_weights(
    q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool, scale: float
) -> Tensor:
    """Return softmax(scale · q kᵀ + mask). A query with no key to attend to gets zeros."""
    scores = (q * scale) @ k.swapaxes(-1, -2)
    earlier = q._wrap(causal_mask(q.shape[-2], k.shape[-2], scores.dtype)) if is_causal else None
    if mask is None or not mask.size:  # a causal mask leaves every query the first key
        return (scores if earlier is None else scores + earlier).softmax()
    mask = mask if earlier is None else mask + earlier
    has_key = mask.detach().max(axis=-1 if mask.ndim else None, keepdims=True) != -math.inf
    return (scores + where(has_key, mask, 0)).softmax() * has_key


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float, p: float
) -> Tensor:
    """Return dropout(`attention_weights`, p) v, for tensors of one dtype that are not empty."""
    layouts = q._array.layout, k._array.layout, v._array.layout
    sizes = Attention(*layouts, None if mask is None else mask._array.layout, is_causal, scale, p)
    seed = q._wrap(random.reserve(math.prod(attention.scores_shape(sizes)))) if p else None
    out, statistics = attention.attend(sizes, *_arrays(q, k, v, mask, seed))
    inputs = (q, k, v) if mask is None else (q, k, v, mask)
    saved = (q, k, v, mask, seed, out, q._wrap(statistics))
    return q._apply(_attend_backward, out, inputs, saved, (sizes,))


def _arrays(*tensors: Tensor | None) -> list[Array]:
    return [ABSENT if x is None else x._array for x in tensors]


@gradient_of("attention")
def _attend_backward(g: Tensor, needs: Needs, *rest: Any) -> Gradients:
    """The walk sums each gradient down to its input's shape."""
    *saved, sizes = rest
    q, k, v, mask, seed, _, _ = saved
    if not mode.grad_enabled and (mask is None or not needs[3]):
        return list(map(g._wrap, attention.attend_backward(sizes, *_arrays(g, *saved))))

    weights = kept = attention_weights(q, k, mask, sizes.is_causal, sizes.scale)
    d_weights = g @ v.swapaxes(-1, -2)
    if seed is not None:
        keep = g._wrap(
            random.reserved_keep_mask(seed._array, d_weights.shape, g.dtype, sizes.dropout)
        )
        kept, d_weights = weights * keep, d_weights * keep
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True))
    d_q = d_scores @ k * sizes.scale if needs[0] else None
    d_k = d_scores.swapaxes(-1, -2) @ q * sizes.scale if needs[1] else None
    d_v = kept.swapaxes(-1, -2) @ g if needs[2] else None
    return [d_q, d_k, d_v, d_scores]
