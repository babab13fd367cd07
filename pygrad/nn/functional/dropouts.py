"""Dropout of whole channels, for inputs whose neighbouring values are alike."""

# ruff: noqa: D417 - `args_from` adds the other arguments

from __future__ import annotations

from ...creation import ones
from ...kernels.dtypes import TensorLike, floating
from ...tensor import Tensor, as_tensor
from ..docstrings import args_from
from .layers import check_dropout, dropout


def _drop_channels(x: Tensor, p: float, training: bool, channel_axis: int) -> Tensor:
    if not 0 <= channel_axis < min(x.ndim, 2):
        raise ValueError(f"this dropout needs input of shape (batch, channels, ...), not {x.shape}")
    if not check_dropout(p) or not training:
        return x
    shape = [n if axis <= channel_axis else 1 for axis, n in enumerate(x.shape)]
    return x * dropout(ones(shape, dtype=floating(x.dtype)), p)


@args_from(dropout)
def dropout1d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Return `dropout` of whole channels of (batch, channels, length).

    Args:
        input: Sequences, or one without the batch axis.

    Example:
        >>> F.dropout1d(pg.ones(1, 2, 5), p=0.5).std(2).tolist()
        [[0.0, 0.0]]
    """
    x = as_tensor(input)
    return _drop_channels(x, p, training, x.ndim - 2)


@args_from(dropout)
def dropout2d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Return `dropout` of whole channels of (batch, channels, height, width).

    Args:
        input: Images. The channels are always on axis 1.

    Example:
        >>> F.dropout2d(pg.ones(1, 2, 5, 5), p=0.5).std((2, 3)).tolist()
        [[0.0, 0.0]]
    """
    return _drop_channels(as_tensor(input), p, training, 1)


@args_from(dropout)
def dropout3d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Return `dropout` of whole channels of (batch, channels, depth, height, width).

    Args:
        input: Volumes, or one without the batch axis.

    Example:
        >>> F.dropout3d(pg.ones(1, 2, 3, 3, 3), p=0.5).std((2, 3, 4)).tolist()
        [[0.0, 0.0]]
    """
    x = as_tensor(input)
    return _drop_channels(x, p, training, x.ndim - 4)
