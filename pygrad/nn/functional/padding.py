"""Batches of sequences that are padded at the end."""

from typing import Any

from ...creation import arange
from ...kernels.checks import checked_lengths
from ...kernels.dtypes import FLOAT64
from ...tensor import Tensor, as_tensor


def real_steps(lengths: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return int64 lengths for x (batch, steps, ...), and a mask for x that is False at padding."""
    (batch, steps), given = x.shape[:2], as_tensor(lengths)
    if given.shape != (batch,):
        raise ValueError(f"{batch} sequences need {batch} lengths, not shape {given.shape}")
    checked = Tensor._wrap(checked_lengths(given._array, steps))
    real = arange(steps, dtype=FLOAT64) < checked[:, None]  # floats compare in C
    return checked, real.reshape(batch, steps, *[1] * (x.ndim - 2))
