"""Functions of sequences: masks and lengths for padded steps."""

from __future__ import annotations

from ...creation import arange
from ...functions import where
from ...kernels.checks import checked_lengths
from ...kernels.dtypes import FLOAT64, INT64, TensorLike
from ...tensor import Tensor, as_tensor


def lengths_and_mask(lengths: TensorLike, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lengths as int64, and a mask for x (batch, steps, ...), False at padding."""
    (batch, steps), given = x.shape[:2], as_tensor(lengths)
    if given.shape != (batch,):
        raise ValueError(f"{batch} sequences need {batch} lengths, not shape {given.shape}")
    checked = Tensor._wrap(checked_lengths(given._array, steps))
    mask = arange(steps, dtype=FLOAT64) < checked[:, None]  # the C kernels compare only floats
    return checked, mask.reshape(batch, steps, *[1] * (x.ndim - 2))


def unpadded_steps(x: Tensor, lengths: TensorLike | None, padding_mask: TensorLike) -> Tensor:
    """Return (batch, steps) bools, False where the mask is True or a sequence has ended."""
    is_padding = as_tensor(padding_mask)
    if is_padding.dtype.kind != "b" or is_padding.shape != x.shape[:2]:
        raise ValueError(
            f"padding_mask needs bools of shape {x.shape[:2]}, not {is_padding.dtype} of shape "
            f"{is_padding.shape}"
        )
    is_kept = ~is_padding
    return is_kept if lengths is None else is_kept & lengths_and_mask(lengths, is_padding)[1]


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
    return (steps / stride).floor().clip(0)._cast(INT64)
