"""Making one batch of sequences whose lengths differ, and taking it apart again."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...functions import stack
from ...kernels.dtypes import TensorLike
from ...lazy import loader
from ...tensor import Tensor, as_tensor
from ..functional.sequences import lengths_and_mask

__all__ = ["pad_sequence", "unpad_sequence"]

if not TYPE_CHECKING:  # for the hints
    __getattr__, __dir__ = loader(__name__)


def pad_sequence(
    sequences: Iterable[TensorLike],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences, each padded to the length of the longest.

    Args:
        sequences: Each of shape (steps, ...). Only the number of steps may differ.
        batch_first: True for a result of shape (batch, steps, ...), and False for
            (steps, batch, ...).
        padding_value: The number to pad with.
        padding_side: "right" to pad after each sequence, as `lengths=` expects, or "left".

    Example:
        >>> nn.utils.rnn.pad_sequence([[1, 2, 3], [4]], batch_first=True)
        Tensor([[1, 2, 3],
                [4, 0, 0]])
    """
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side is 'left' or 'right', not {padding_side!r}")
    tensors = [as_tensor(x) for x in sequences]
    if len({x.shape[1:] for x in tensors}) != 1:
        shapes = [x.shape for x in tensors]
        raise ValueError(f"pad_sequence needs sequences that differ only in length, not {shapes}")
    steps, rest, padded = max(map(len, tensors)), [(0, 0)] * (tensors[0].ndim - 1), []
    dtype = next((x.dtype for x in tensors if len(x)), None)  # an empty list would count as floats
    for x in tensors:
        sides = (0, steps - len(x)) if padding_side == "right" else (steps - len(x), 0)
        x = x if len(x) else as_tensor(x, dtype)
        padded.append(x.pad([sides, *rest], constant_values=padding_value))
    return stack(padded, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: TensorLike, lengths: TensorLike, batch_first: bool = False
) -> list[Tensor]:
    """Return each sequence without the padding after it.

    Args:
        padded_sequences: What `pad_sequence` returns.
        lengths: The length of each sequence, of shape (batch,).
        batch_first: Whether the shape is (batch, steps, ...), and not (steps, batch, ...).

    Example:
        >>> nn.utils.rnn.unpad_sequence([[1, 2], [3, 0]], [2, 1], batch_first=True)
        [Tensor([1, 2]), Tensor([3])]
    """
    x = as_tensor(padded_sequences)
    x = x if batch_first else x.swapaxes(0, 1)
    return [row[:n] for row, n in zip(x, lengths_and_mask(lengths, x)[0].tolist())]
