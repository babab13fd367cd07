"""Batches of sequences that are padded at the end."""

from typing import Any

from ...creation import arange
from ...functions import where
from ...kernels.checks import checked_lengths
from ...kernels.dtypes import FLOAT64, INT64
from ...tensor import Tensor, as_tensor


def real_steps(lengths: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lengths as int64, and a mask for x (batch, steps, ...), False at padding."""
    (batch, steps), given = x.shape[:2], as_tensor(lengths)
    if given.shape != (batch,):
        raise ValueError(f"{batch} sequences need {batch} lengths, not shape {given.shape}")
    checked = Tensor._wrap(checked_lengths(given._array, steps))
    mask = arange(steps, dtype=FLOAT64) < checked[:, None]  # the C kernels compare only floats
    return checked, mask.reshape(batch, steps, *[1] * (x.ndim - 2))


def real_columns(lengths: Any, x: Tensor) -> Tensor:
    """Return the mask of `real_steps` for x (batch, channels, steps)."""
    if x.ndim != 3:
        raise ValueError(f"lengths= needs input of shape (batch, channels, steps), not {x.shape}")
    return real_steps(lengths, x.swapaxes(1, 2))[1].swapaxes(1, 2)


def zero_padding(x: Tensor, lengths: Any) -> Tensor:
    """Return x (batch, channels, steps) with zeros at its padded steps."""
    return where(real_columns(lengths, x), x, 0)


def resized(lengths: Any, added: int, stride: int = 1) -> Tensor:
    """Return ⌈(lengths + added) / stride⌉, or 0 where that is negative."""
    if not added and stride == 1:
        return as_tensor(lengths)
    steps = as_tensor(lengths, FLOAT64) + (added + stride - 1)  # as floats, for the C kernels
    return (steps / stride).floor().clip(0).astype(INT64)
