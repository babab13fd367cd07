"""Attention with several heads."""

from __future__ import annotations

from collections.abc import Callable

from numpy.typing import DTypeLike

from ..creation import zeros
from ..devices import check_device
from ..functions import concatenate
from ..kernels.dtypes import TensorLike
from ..ops.attention import attention_weights, causal_mask
from ..tensor import Tensor, as_tensor
from . import init
from .functional import layers as F
from .functional.attention import additive_mask, scaled_dot_product_attention
from .layers import Linear
from .module import Module, Parameter, check_size


class MultiheadAttention(Module):
    """Projects query, key and value, attends in `num_heads` slices, and projects the result.

    A call returns (output, weights). With (batch, steps) swapped unless `batch_first`:

        query, output     (batch, L, embed_dim)
        key, value        (batch, S, kdim) and (batch, S, vdim)
        key_padding_mask  (batch, S); in both masks, True leaves a key out, and floats add to scores
        attn_mask         (L, S) or (batch · num_heads, L, S)
        weights           (batch, L, S), or by head (batch, num_heads, L, S); None unless needed

    Args:
        embed_dim: The width of the queries and of the output.
        num_heads: The number of heads. It must divide embed_dim.
        dropout: The dropout probability for the attention weights, while training.
        bias: Whether the projections have biases.
        add_bias_kv: Whether to add one learned key and value to the end of each sequence.
        add_zero_attn: Whether to add one key and value of zeros to the end of each sequence.
        kdim: The width of the keys, embed_dim by default.
        vdim: The width of the values, embed_dim by default.
        batch_first: True for (batch, steps, width) inputs and output, and False for
            (steps, batch, width).
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Call:
        query: L steps, each of which gets an output. One sequence needs no batch axis.
        key: S steps that the queries are compared with.
        value: S steps that are averaged by the attention weights.
        key_padding_mask: The keys to leave out of each sequence, or None.
        need_weights: True by default. If False, the weights are returned as None and are never
            stored, which is faster and takes memory in proportion to L + S.
        attn_mask: The keys to leave out for each query, or None. True means the opposite here to
            what it does in `scaled_dot_product_attention`.
        average_attn_weights: True by default, for the mean of the weights over the heads.
        is_causal: If True, query i attends only to keys 0 to i.

    Example:
        >>> layer, x = nn.MultiheadAttention(8, num_heads=2, batch_first=True), pg.randn(3, 5, 8)
        >>> output, weights = layer(x, x, x, is_causal=True)
        >>> output.shape, weights.shape
        ((3, 5, 8), (3, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: DTypeLike | None = None,
        *,
        device: object = None,
    ) -> None:
        check_device(device)
        self.embed_dim = check_size("embed_dim", embed_dim)
        self.num_heads = check_size("num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"embed_dim {embed_dim} does not divide into {num_heads} heads")
        self.kdim = embed_dim if kdim is None else check_size("kdim", kdim)
        self.vdim = embed_dim if vdim is None else check_size("vdim", vdim)
        self.dropout, self.batch_first = F.check_dropout(dropout), bool(batch_first)
        self.bias, self.add_bias_kv, self.add_zero_attn = bool(bias), add_bias_kv, add_zero_attn

        def parameter(
            *shape: int, fill: Callable[[Tensor], Tensor] = init.xavier_uniform_
        ) -> Parameter:
            return Parameter(fill(zeros(shape, dtype=dtype)))

        has_one_projection = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = parameter(3 * embed_dim, embed_dim) if has_one_projection else None
        self.q_proj_weight = None if has_one_projection else parameter(embed_dim, embed_dim)
        self.k_proj_weight = None if has_one_projection else parameter(embed_dim, self.kdim)
        self.v_proj_weight = None if has_one_projection else parameter(embed_dim, self.vdim)
        self.in_proj_bias = parameter(3 * embed_dim, fill=init.zeros_) if bias else None
        self.bias_k = parameter(1, 1, embed_dim, fill=init.xavier_normal_) if add_bias_kv else None
        self.bias_v = parameter(1, 1, embed_dim, fill=init.xavier_normal_) if add_bias_kv else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        key_padding_mask: TensorLike | None = None,
        need_weights: bool = True,
        attn_mask: TensorLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        q, k, v = self._project(query, key, value)
        is_unbatched = q.ndim == 2
        if is_unbatched or not self.batch_first:
            q, k, v = (x[None] if is_unbatched else x.swapaxes(0, 1) for x in (q, k, v))
        if len(q) != len(k) or k.shape != v.shape:
            raise ValueError(
                f"with batch_first={self.batch_first}, (batch, steps) is {q.shape[:2]} for the "
                f"query, for the key {k.shape[:2]} and for the value {v.shape[:2]}"
            )
        keys = k.shape[1]
        k, v = self._append_extra_steps(k, self.bias_k), self._append_extra_steps(v, self.bias_v)
        extra = k.shape[1] - keys  # every query sees these, so causality must go in the mask
        mask = self._mask(q, keys, key_padding_mask, attn_mask, is_causal and extra > 0)
        is_causal = is_causal and not extra
        if mask is not None and extra:
            mask = mask.pad([*[(0, 0)] * (mask.ndim - 1), (0, extra)])

        head_dim = self.embed_dim // self.num_heads
        q, k, v = (
            x.reshape(*x.shape[:2], self.num_heads, head_dim).swapaxes(1, 2) for x in (q, k, v)
        )
        p, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = F.dropout(attention_weights(q, k, mask, is_causal, head_dim**-0.5), p)
            heads = weights @ v
        else:
            heads = scaled_dot_product_attention(q, k, v, mask, p, is_causal)
        output = self.out_proj(heads.swapaxes(1, 2).reshape(len(q), q.shape[2], self.embed_dim))
        if is_unbatched or not self.batch_first:
            output = output[0] if is_unbatched else output.swapaxes(0, 1)
        if weights is None:
            return output, None
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights[0] if is_unbatched else weights

    def _project(self, query: TensorLike, key: TensorLike, value: TensorLike) -> list[Tensor]:
        inputs = [as_tensor(x) for x in (query, key, value)]
        widths = self.embed_dim, self.kdim, self.vdim
        ranks = {x.ndim for x in inputs}
        if ranks not in ({2}, {3}) or tuple(x.shape[-1] for x in inputs) != widths:
            raise ValueError(
                f"query, key and value need two or three axes and the widths {widths}, not the "
                f"shapes {[x.shape for x in inputs]}"
            )
        joint_weight, bias = self.in_proj_weight, self.in_proj_bias
        if joint_weight is not None and query is key is value:  # self-attention needs one product
            return F.linear(inputs[0], joint_weight, bias).split(3, axis=-1)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = (
            [w for w in separate if w is not None]
            if joint_weight is None
            else joint_weight.split(3, axis=0)
        )
        return list(
            map(F.linear, inputs, weights, [None] * 3 if bias is None else bias.split(3, axis=0))
        )

    def _mask(
        self,
        q: Tensor,
        keys: int,
        padding: TensorLike | None,
        attn_mask: TensorLike | None,
        is_causal: bool,
    ) -> Tensor | None:
        """Return the sum of the masks, which broadcasts to (batch, heads, queries, keys)."""
        (batch, queries, _), heads, masks = q.shape, self.num_heads, []
        if attn_mask is not None:
            mask = additive_mask(attn_mask, q.dtype, true_attends=False)
            allowed = (queries, keys), (batch * heads, queries, keys)
            if mask.shape not in allowed:
                raise ValueError(f"attn_mask has shape {mask.shape}, not one of {allowed}")
            masks.append(mask if mask.ndim == 2 else mask.reshape(batch, heads, queries, keys))
        if is_causal:
            masks.append(Tensor._wrap(causal_mask(queries, keys, q.dtype)))
        if padding is not None:
            mask = additive_mask(padding, q.dtype, true_attends=False)
            if (1,) * (2 - mask.ndim) + mask.shape != (batch, keys):
                raise ValueError(f"key_padding_mask has shape {mask.shape}, not {(batch, keys)}")
            masks.append(mask.reshape(batch, 1, 1, keys))
        return sum(masks[1:], masks[0]) if masks else None

    def _append_extra_steps(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Append the extra keys or values of `add_bias_kv` and `add_zero_attn`."""
        if learned is not None:
            x = concatenate([x, learned.broadcast_to((len(x), 1, self.embed_dim))], 1)
        return x.pad([(0, 0), (0, 1), (0, 0)]) if self.add_zero_attn else x
