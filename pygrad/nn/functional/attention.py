"""Scaled dot-product attention, and its masks."""

from __future__ import annotations

import math

from ...functions import where
from ...kernels.dispatch import zero_or_one
from ...kernels.dtypes import DType, TensorLike, promote
from ...kernels.layout import broadcast_shapes
from ...ops.attention import attend, attention_weights
from ...tensor import Tensor, as_tensor
from .layers import as_floats, check_dropout, dropout

#: The kernel has a query in each lane. With no more than these, it is idle enough that plain
#: products are faster, and their scores are still only a few rows.
FEW_QUERIES = 4


def additive_mask(mask: TensorLike, dtype: DType, *, true_attends: bool) -> Tensor:
    """Return a mask as numbers to add to the scores, with -inf for a key that is left out."""
    mask = as_tensor(mask)
    if mask.dtype.kind == "f":
        return as_tensor(mask, dtype)
    if mask.dtype.kind != "b":
        raise TypeError(
            f"an attention mask holds bools, or floats to add to the scores, not {mask.dtype}"
        )
    attend = Tensor._wrap(zero_or_one(False, dtype))
    ignore = attend._operand(-math.inf)
    return where(mask, attend, ignore) if true_attends else where(mask, ignore, attend)


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return dropout(softmax(scale · query keyᵀ + mask)) value: a weighted mean of the values.

    Args:
        query: L queries of width E, of shape (..., L, E).
        key: S keys, of shape (..., S, E).
        value: A value of width V for each key, of shape (..., S, V).
        attn_mask: Bools that are True where a query may attend to a key, or floats to add to the
            scores. It broadcasts to (..., L, S).
        dropout_p: The dropout probability for the attention weights. It always applies, so pass 0
            when you evaluate.
        is_causal: If True, query i attends only to keys 0 to i. `attn_mask` applies as well.
        scale: The factor for the scores, 1 / √E by default.
        enable_gqa: Whether keys and values may have fewer heads, on axis -3, than the queries. Each
            then serves a run of consecutive query heads.

    Returns:
        A tensor of shape (..., L, V). A query with no key to attend to gets zeros.

    Example:
        >>> same, values = pg.ones(2, 4), [[10.0], [20.0]]
        >>> F.scaled_dot_product_attention(same, same, values, is_causal=True)
        Tensor([[10.],
                [15.]])
    """
    q, k, v = map(as_floats, (query, key, value))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            f"attention needs shapes (..., L, E), (..., S, E) and (..., S, V), not {q.shape}, "
            f"{k.shape} and {v.shape}"
        )
    mask = None if attn_mask is None else additive_mask(attn_mask, q.dtype, true_attends=True)
    if enable_gqa:
        k, v = _repeat_heads(k, q), _repeat_heads(v, q)
    if mask is not None:
        scores = (*broadcast_shapes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
        if broadcast_shapes(scores, mask.shape) != scores:
            raise ValueError(f"a mask of shape {mask.shape} does not fit scores of shape {scores}")
    scale = q.shape[-1] ** -0.5 if scale is None else float(scale)
    return _attend(q, k, v, mask, bool(is_causal), scale, check_dropout(dropout_p))


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float, p: float
) -> Tensor:
    if q.shape[-2] <= FEW_QUERIES or not (q.size and k.size and v.size):
        return dropout(attention_weights(q, k, mask, is_causal, scale), p) @ v
    if not q.dtype is k.dtype is v.dtype:
        dtype = promote(q.dtype, k.dtype, v.dtype)
        q, k, v = (as_tensor(x, dtype) for x in (q, k, v))
        mask = None if mask is None else as_tensor(mask, dtype)
    return attend(q, k, v, mask, is_causal, scale, p)


def _repeat_heads(x: Tensor, query: Tensor) -> Tensor:
    if min(x.ndim, query.ndim) < 3 or not x.shape[-3] or query.shape[-3] % x.shape[-3]:
        raise ValueError(f"the heads (axis -3) of {x.shape} must divide those of {query.shape}")
    *batch, heads, steps, width = x.shape
    copies = x[..., None, :, :].broadcast_to(
        (*batch, heads, query.shape[-3] // heads, steps, width)
    )
    return copies.reshape(*batch, query.shape[-3], steps, width)
