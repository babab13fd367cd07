"""The layers that Keras has and PyTorch lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..functions import where
from ..kernels.dtypes import TensorLike
from ..tensor import Tensor, as_tensor
from .functional.layers import as_floats
from .functional.sequences import lengths_and_mask, unpadded_steps
from .layers import Sequential
from .module import Module, takes


class Rescaling(Module):
    """Returns x · scale + offset, as floats. Neither is learned.

    Args:
        scale: A number, or one for each entry of the last axis.
        offset: Likewise.

    Example:
        >>> nn.Rescaling(1 / 128, -1)([0, 128, 192])
        Tensor([-1. ,  0. ,  0.5])
    """

    def __init__(
        self, scale: float | Sequence[float], offset: float | Sequence[float] = 0.0
    ) -> None:
        self.scale, self.offset = _numbers("scale", scale), _numbers("offset", offset)

    def forward(self, x: TensorLike) -> Tensor:
        x = as_floats(x)
        return x * as_tensor(self.scale, x.dtype) + as_tensor(self.offset, x.dtype)


def _numbers(name: str, given: float | Sequence[float]) -> float | tuple[float, ...]:
    values = np.asarray(given)
    if values.ndim > 1 or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise ValueError(f"{name} is a finite number, or a list of them, not {given!r}")
    return tuple(map(float, values)) if values.ndim else float(values)


class MeanPool(Module):
    """The mean of the unpadded steps: from (batch, steps, features) to (batch, features).

    Call:
        `layer(x, lengths=None, padding_mask=None)` takes those as `Recurrent` does. A sequence that
        is all padding gives zeros.

    Example:
        >>> nn.MeanPool()([[[1.0], [3.0], [9.0]]], lengths=[2])
        Tensor([[2.]])
    """

    def forward(
        self,
        x: TensorLike,
        lengths: TensorLike | None = None,
        padding_mask: TensorLike | None = None,
    ) -> Tensor:
        x = as_floats(x)
        if x.ndim != 3:
            raise ValueError(
                f"MeanPool needs input of shape (batch, steps, features), not {x.shape}"
            )
        if padding_mask is not None:
            is_kept = unpadded_steps(x, lengths, padding_mask)[..., None]
        elif lengths is not None:
            is_kept = lengths_and_mask(lengths, x)[1]
        else:
            return x.mean(axis=1)
        return where(is_kept, x, 0).sum(axis=1) / is_kept._cast(x.dtype).sum(axis=1).clip(1)


class MaskZero(Sequential):
    """A Sequential that reads tokens (batch, steps), of which 0 is padding, wherever it lies.

    Each layer that takes a `padding_mask`, as `Recurrent` and `MeanPool` do, skips those steps.

    Args:
        *layers: The modules, or one dict from names to modules. The first is an `Embedding`.

    Example:
        >>> net = nn.MaskZero(nn.Embedding(10, 3), nn.Recurrent(3, 8, "lstm"))
        >>> np.allclose(net([[0, 0, 4, 7]]).tolist(), net([[4, 7]]).tolist())
        True
    """

    def _slice(self, index: slice) -> Sequential:
        part = super()._slice(index)
        has_first_layer = 0 in range(len(self))[index]
        return MaskZero(dict(part._named())) if has_first_layer else part

    def forward(self, x: TensorLike) -> Any:  # type: ignore[override]
        tokens = as_tensor(x)
        if tokens.ndim != 2:
            raise ValueError(f"MaskZero needs tokens of shape (batch, steps), not {tokens.shape}")
        if not any(takes(layer, "padding_mask") for layer in self):
            return super().forward(tokens)
        return super().forward(tokens, padding_mask=tokens == 0)


class TimeDistributed(Sequential):
    """A Sequential that takes each step of (batch, steps, ...) as a row of its own.

    A `Linear` does so anyway. This is for layers such as a `Conv2d`, over the frames of a video.

    Args:
        *layers: The modules, or one dict from names to modules.

    Example:
        >>> frames = nn.TimeDistributed(nn.Conv2d(1, 4, 3), nn.Flatten())
        >>> frames(pg.zeros(2, 10, 1, 5, 5)).shape
        (2, 10, 36)
    """

    def _slice(self, index: slice) -> Sequential:
        return TimeDistributed(dict(self._named()[index]))

    def forward(self, x: TensorLike) -> Tensor:  # type: ignore[override]
        x = as_tensor(x)
        if x.ndim < 3:
            raise ValueError(
                f"TimeDistributed needs input of shape (batch, steps, ...), not {x.shape}"
            )
        batch, steps, *row = x.shape
        y: Tensor = super().forward(x.reshape(batch * steps, *row))
        return y.reshape(batch, steps, *y.shape[1:])
