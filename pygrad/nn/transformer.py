"""The Transformer, and the layers that it is made of.

Masks and the order of the axes are as in `MultiheadAttention`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from ..devices import chosen_dtype
from ..kernels.dtypes import TensorLike
from ..ops.attention import causal_mask
from ..tensor import Tensor, as_tensor
from . import init
from .activations import GELU, ReLU
from .attention import MultiheadAttention
from .containers import Container, ModuleList
from .docstrings import args_from
from .functional import layers as F
from .layers import Dropout, Identity, Linear
from .module import Module, check_size
from .normalization import LayerNorm

Activation: TypeAlias = str | Callable[[Tensor], Tensor]
Mask: TypeAlias = TensorLike | None


def _activation_layer(activation: Activation) -> Module:
    """Return the activation as a module, so that it is saved or known to be the user's code."""
    if isinstance(activation, Module):
        return activation
    if activation in ("relu", F.relu, "gelu", F.gelu):
        return ReLU() if activation in ("relu", F.relu) else GELU()
    if not callable(activation):
        raise ValueError(f"activation is 'relu', 'gelu' or a function, not {activation!r}")
    layer = Identity()
    vars(layer)["forward"] = activation
    return layer


class _Layer(Container[Module]):
    """Blocks of attention and then a feed-forward block, each with a norm and a skip connection."""

    _settings = ("norm_first",)
    _attentions: tuple[str, ...]
    self_attn: MultiheadAttention
    norm1: LayerNorm
    norm2: LayerNorm
    dropout1: Dropout
    dropout2: Dropout

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: object = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            layer = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
            setattr(self, name, layer)
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        self.norm_first = bool(norm_first)
        for block in range(1, len(self._attentions) + 2):
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
            setattr(self, f"dropout{block}", Dropout(dropout))
        self.activation = _activation_layer(activation)

    def _block(
        self, x: TensorLike, norm: LayerNorm, dropout: Dropout, inner: Callable[[Tensor], Tensor]
    ) -> Tensor:
        x = as_tensor(x, self.linear1.weight.dtype)
        return x + dropout(inner(norm(x))) if self.norm_first else norm(x + dropout(inner(x)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attending(
    attention: MultiheadAttention,
    memory: TensorLike | None,
    mask: Mask,
    padding_mask: Mask,
    is_causal: bool | None,
) -> Callable[[Tensor], Tensor]:
    """Return the function by which x attends to the memory, or without one, to itself."""

    def attend(x: Tensor) -> Tensor:
        keys = x if memory is None else memory
        return attention(x, keys, keys, padding_mask, False, mask, is_causal=bool(is_causal))[0]

    return attend


@args_from(MultiheadAttention)
class TransformerEncoderLayer(_Layer):
    """x = norm1(x + self_attn(x)), and then x = norm2(x + linear2(activation(linear1(x)))).

    Args:
        d_model: The width of the input and of the output.
        nhead: The number of attention heads. It must divide d_model.
        dim_feedforward: The width between linear1 and linear2.
        dropout: The dropout probability within each block and after it, while training.
        activation: "relu", "gelu", a module or a function.
        layer_norm_eps: The `eps` of the norms.
        norm_first: Whether a block is x + f(norm(x)), and not norm(x + f(x)).
        bias: Whether the linear layers and the norms have biases.

    Call:
        `layer(src, src_mask=None, src_key_padding_mask=None, is_causal=False)` keeps the shape of
        src. The masks are those of `MultiheadAttention`, in which True leaves a key out.

    Example:
        >>> layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        >>> layer(pg.randn(3, 5, 8), is_causal=True).shape
        (3, 5, 8)
    """

    _attentions = ("self_attn",)

    def forward(
        self,
        src: TensorLike,
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = False,
    ) -> Tensor:
        attend = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        x = self._block(src, self.norm1, self.dropout1, attend)
        return self._block(x, self.norm2, self.dropout2, self._feed_forward)


@args_from(TransformerEncoderLayer)
class TransformerDecoderLayer(_Layer):
    """A `TransformerEncoderLayer` with one more block in the middle, which attends to a memory.

    Call:
        `layer(tgt, memory, ...)` keeps the shape of tgt. The `tgt_` masks and `tgt_is_causal` apply
        as tgt attends to itself, and the `memory_` ones as it attends to the memory.

    Example:
        >>> layer = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True)
        >>> layer(pg.randn(3, 5, 8), memory=pg.randn(3, 7, 8), tgt_is_causal=True).shape
        (3, 5, 8)
    """

    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention
    norm3: LayerNorm
    dropout3: Dropout

    def forward(
        self,
        tgt: TensorLike,
        memory: TensorLike,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        attend = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._block(tgt, self.norm1, self.dropout1, attend)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        attend = _attending(self.multihead_attn, as_tensor(memory), *masks)
        x = self._block(x, self.norm2, self.dropout2, attend)
        return self._block(x, self.norm3, self.dropout3, self._feed_forward)


class _Stack(Container[Module]):
    _settings = ("num_layers",)
    _may_be_hidden = ("norm",)
    norm: Module | None = None

    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        self.num_layers = check_size("num_layers", num_layers)
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.norm = norm

    def _run(self, x: TensorLike, *inputs: TensorLike, **masks: object) -> Tensor:
        for layer in self.layers:
            x = layer(x, *inputs, **masks)
        return as_tensor(x if self.norm is None else self.norm(x))


class TransformerEncoder(_Stack):
    """Copies of an encoder layer, one after another. They all start with the same weights.

    Args:
        encoder_layer: A `TransformerEncoderLayer`.
        num_layers: The number of copies.
        norm: A layer to apply at the end, or None.
        enable_nested_tensor: Ignored, and accepted so that PyTorch code runs.
        mask_check: Ignored too.

    Call:
        `encoder(src, mask=None, src_key_padding_mask=None, is_causal=None)` gives each layer the
        masks.

    Example:
        >>> encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), num_layers=2)
        >>> encoder(pg.randn(5, 3, 8)).shape
        (5, 3, 8)
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: TensorLike,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        return self._run(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


@args_from(TransformerEncoder)
class TransformerDecoder(_Stack):
    """Copies of a decoder layer, one after another. They all start with the same weights.

    Args:
        decoder_layer: A `TransformerDecoderLayer`.

    Call:
        `decoder(tgt, memory, ...)` takes what a layer does, and passes it all to each layer.

    Example:
        >>> decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16), num_layers=2)
        >>> decoder(pg.randn(5, 3, 8), memory=pg.randn(7, 3, 8)).shape
        (5, 3, 8)
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: TensorLike,
        memory: TensorLike,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return self._run(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


@args_from(TransformerEncoderLayer)
class Transformer(Container[Module]):
    """Returns decoder(tgt, memory=encoder(src)). Every weight matrix starts by Glorot's rule.

    Args:
        num_encoder_layers: The number of layers in the encoder, which ends in a norm.
        num_decoder_layers: The number of layers in the decoder, which does too.
        custom_encoder: A module to use as the encoder, or None.
        custom_decoder: A module to use as the decoder, or None.

    Call:
        `net(src, tgt, ...)` returns the shape of tgt. The `src_` masks go to the encoder, and the
        `tgt_` and `memory_` ones to the decoder.

    Example:
        >>> net = nn.Transformer(8, 2, 1, 1, dim_feedforward=16, batch_first=True)
        >>> mask = nn.Transformer.generate_square_subsequent_mask(5)
        >>> net(pg.randn(3, 7, 8), pg.randn(3, 5, 8), tgt_mask=mask).shape
        (3, 5, 8)
    """

    _settings = ("d_model", "nhead", "batch_first")

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: object = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.d_model, self.nhead, self.batch_first = d_model, nhead, bool(batch_first)
        options: list[Any] = [d_model, nhead, dim_feedforward, dropout, activation]
        options += layer_norm_eps, batch_first, norm_first, bias, device, dtype

        def norm() -> LayerNorm:
            return LayerNorm(d_model, layer_norm_eps, True, bias, dtype, device=device)

        if custom_encoder is None:
            layer = TransformerEncoderLayer(*options)
            custom_encoder = TransformerEncoder(layer, num_encoder_layers, norm())
        if custom_decoder is None:
            decoder_layer = TransformerDecoderLayer(*options)
            custom_decoder = TransformerDecoder(decoder_layer, num_decoder_layers, norm())
        self.encoder, self.decoder = custom_encoder, custom_decoder
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: TensorLike,
        tgt: TensorLike,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        output: Tensor = self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
        return output

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: object = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """Return the mask (sz, sz) that hides later steps: -inf above the diagonal, else 0.

        Args:
            sz: The number of steps.
            device: None or "cpu".
            dtype: The mask's dtype, or None for the default float.
        """
        return Tensor._wrap(causal_mask(sz, sz, chosen_dtype(dtype, device)))
