"""Functions of sequences: masks for padded steps, and attention."""

from __future__ import annotations

import math

from ...creation import arange
from ...functions import where
from ...kernels.checks import checked_lengths
from ...kernels.dispatch import zero_or_one
from ...kernels.dtypes import FLOAT64, INT64, DType, TensorLike
from ...kernels.elementwise import band, copy
from ...kernels.layout import broadcast_shapes
from ...tensor import Tensor, as_tensor
from .layers import as_floats, dropout


def lengths_and_mask(lengths: TensorLike, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lengths as int64, and a mask for x (batch, steps, ...), False at padding."""
    (batch, steps), given = x.shape[:2], as_tensor(lengths)
    if given.shape != (batch,):
        raise ValueError(f"{batch} sequences need {batch} lengths, not shape {given.shape}")
    checked = Tensor._wrap(checked_lengths(given._array, steps))
    mask = arange(steps, dtype=FLOAT64) < checked[:, None]  # the C kernels compare only floats
    return checked, mask.reshape(batch, steps, *[1] * (x.ndim - 2))


def channels_first_mask(lengths: TensorLike, x: Tensor) -> Tensor:
    """Return the mask of `lengths_and_mask` for x (batch, channels, steps)."""
    if x.ndim != 3:
        raise ValueError(f"lengths= needs input of shape (batch, channels, steps), not {x.shape}")
    return lengths_and_mask(lengths, x.swapaxes(1, 2))[1].swapaxes(1, 2)


def zero_padded_steps(x: Tensor, lengths: TensorLike) -> Tensor:
    """Return x (batch, channels, steps) with zeros at its padded steps."""
    return where(channels_first_mask(lengths, x), x, 0)


def strided_lengths(lengths: TensorLike, added: int, stride: int = 1) -> Tensor:
    """Return ⌈(lengths + added) / stride⌉, or 0 where that is negative."""
    if not added and stride == 1:
        return as_tensor(lengths)
    steps = as_tensor(lengths, FLOAT64) + (added + stride - 1)  # as floats, for the C kernels
    return (steps / stride).floor().clip(0).astype(INT64)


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


def causal_mask(queries: int, keys: int, dtype: DType) -> Tensor:
    """Return the additive mask (queries, keys) that hides from each query the keys after it."""
    return Tensor._wrap(copy(band(queries, keys, -queries, 0, dtype, 0, -math.inf)))


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None
) -> Tensor:
    """Return softmax(scale · query keyᵀ + mask). A query with no key to attend to gets zeros."""
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.swapaxes(-1, -2)
    earlier = causal_mask(query.shape[-2], key.shape[-2], scores.dtype) if is_causal else None
    if mask is None or not mask.size:  # a causal mask leaves every query the first key
        return (scores if earlier is None else scores + earlier).softmax()
    if broadcast_shapes(scores.shape, mask.shape) != scores.shape:
        raise ValueError(
            f"a mask of shape {mask.shape} does not fit scores of shape {scores.shape}"
        )
    mask = mask if earlier is None else mask + earlier
    has_key = mask.detach().max(axis=-1 if mask.ndim else None, keepdims=True) != -math.inf
    return (scores + where(has_key, mask, 0)).softmax() * has_key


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
    return dropout(attention_weights(q, k, mask, is_causal, scale), dropout_p) @ v


def _repeat_heads(x: Tensor, query: Tensor) -> Tensor:
    if min(x.ndim, query.ndim) < 3 or not x.shape[-3] or query.shape[-3] % x.shape[-3]:
        raise ValueError(f"the heads (axis -3) of {x.shape} must divide those of {query.shape}")
    *batch, heads, steps, width = x.shape
    copies = x[..., None, :, :].broadcast_to(
        (*batch, heads, query.shape[-3] // heads, steps, width)
    )
    return copies.reshape(*batch, query.shape[-3], steps, width)
