"""Scaled dot-product attention, and its masks."""

from __future__ import annotations

import math
from functools import lru_cache

from ...functions import where
from ...kernels.dispatch import zero_or_one
from ...kernels.dtypes import DType, TensorLike, promote
from ...kernels.layout import Shape, broadcast_shapes
from ...ops.attention import attend, attention_weights
from ...tensor import Tensor, as_tensor
from .layers import as_floats, check_dropout, dropout

#: The kernel has a query in each lane. For a few queries with many keys, as in generation, plain
#: products are faster, and their scores are still only a few rows.
FEW_QUERIES, MANY_KEYS = 4, 32


def additive_mask(mask: TensorLike, dtype: DType, *, true_attends: bool) -> Tensor:
    """Return a mask as numbers to add to the scores, with -inf for a key that is left out."""
    mask = as_tensor(mask)
    if mask.dtype.kind == "f":
        return as_tensor(mask, dtype)
    if mask.dtype.kind != "b":
        raise TypeError(
            f"an attention mask holds bools, or floats to add to the scores, not {mask.dtype}"
        )
    zero = Tensor._wrap(zero_or_one(False, dtype))
    ignore = zero._operand(-math.inf)
    numbers = (zero, ignore) if true_attends else (ignore, zero)
    layout = mask._array.layout
    if not layout.is_broadcast:
        return where(mask, *numbers)
    distinct = mask[tuple(slice(None if stride else 1) for stride in layout.strides)]
    return where(distinct, *numbers).broadcast_to(layout.shape)


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | Tensor | None = None,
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
    q, k, v = as_floats(query), as_floats(key), as_floats(value)
    mask = None if attn_mask is None else additive_mask(attn_mask, q.dtype, true_attends=True)
    _check_shapes(q.shape, k.shape, v.shape, () if mask is None else mask.shape, bool(enable_gqa))
    if isinstance(scale, Tensor):  # it may be learned, or change between replays
        q, scale = q * scale, 1.0
    scale = q.shape[-1] ** -0.5 if scale is None else float(scale)
    options = bool(is_causal), scale, check_dropout(dropout_p)
    if not enable_gqa:
        return _attend(q, k, v, mask, *options)
    groups = math.lcm(k.shape[-3], v.shape[-3])
    if mask is not None and mask.ndim > 2:
        mask = _grouped(mask, min(groups, mask.shape[-3]) or groups)
    out = _attend(_grouped(q, groups), _grouped(k, groups), _grouped(v, groups), mask, *options)
    return out.flatten(-4, -3)


@lru_cache(maxsize=256)
def _check_shapes(q: Shape, k: Shape, v: Shape, mask: Shape, shares_heads: bool) -> None:
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise ValueError(
            f"attention needs shapes (..., L, E), (..., S, E) and (..., S, V), not {q}, {k} and {v}"
        )
    for x in (k, v) if shares_heads else ():
        if min(len(x), len(q)) < 3 or not x[-3] or q[-3] % x[-3]:
            raise ValueError(f"the heads (axis -3) of {x} must divide those of {q}")
    scores = (*broadcast_shapes(q[:-2], (*k[:-3], 1) if shares_heads else k[:-2]), q[-2], k[-2])
    if broadcast_shapes(scores, mask) != scores:
        raise ValueError(f"a mask of shape {mask} does not fit scores of shape {scores}")


def _grouped(x: Tensor, groups: int) -> Tensor:
    """Cut the heads into (groups, heads in each), so that a group's one key head is broadcast."""
    *batch, heads, rows, cols = x.shape
    if 0 < heads < groups:  # the keys and the values differ in their number of heads
        x = x[..., None, :, :].broadcast_to((*batch, heads, groups // heads, rows, cols))
    return x.reshape(*batch, groups, -(-heads // groups), rows, cols)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float, p: float
) -> Tensor:
    has_idle_lanes = q.shape[-2] <= FEW_QUERIES and k.shape[-2] >= MANY_KEYS
    if has_idle_lanes or 0 in (*q.shape, *k.shape, *v.shape):
        return dropout(attention_weights(q, k, mask, is_causal, scale), p) @ v
    if not q.dtype is k.dtype is v.dtype:
        dtype = promote(q.dtype, k.dtype, v.dtype)
        q, k, v = (as_tensor(x, dtype) for x in (q, k, v))
    return attend(q, k, v, None if mask is None else as_tensor(mask, q.dtype), is_causal, scale, p)
