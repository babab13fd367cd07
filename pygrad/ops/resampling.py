"""Resampling along an axis, and padding with a tensor's own values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph import Gradients, Needs, gradient_of
from ..kernels import resampling as kernels
from ..kernels.resampling import Taps

if TYPE_CHECKING:
    from ..tensor import Tensor

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def resample(x: Tensor, axis: int, taps: Taps, transposed: Taps) -> Tensor:
    """Return floats multiplied along an axis by a sparse matrix."""
    y = kernels.resample(x._array, axis, taps)
    return x._apply(_resample_backward, y, (x,), (), (axis, transposed, taps))


@gradient_of("resample")
def _resample_backward(g: Tensor, needs: Needs, axis: int, *matrices: Taps) -> Gradients:
    return [resample(g, axis, *matrices)]


def pad_from_inside(x: Tensor, pairs: Sequence[tuple[int, int]], mode: str) -> Tensor:
    """Add (before, after) values to each axis, by "reflect", "replicate" or "circular"."""
    for axis, (length, pair) in enumerate(zip(x.shape, pairs)):
        widest = {"reflect": length - 1, "circular": length}.get(mode, np.inf if length else 0)
        if max(pair) > max(widest, 0):
            raise ValueError(f"{mode} padding of {pair} is too wide for axis {axis} of {x.shape}")
    if x.dtype.kind != "f":
        return x.pad(pairs, _NUMPY_MODES[mode])
    y = x
    for axis, pair in reversed(list(enumerate(pairs))):
        if any(pair):
            y = resample(y, axis, *_padding_taps(x.shape[axis], pair, mode))
    return x.clone() if y is x else y


@functools.lru_cache(maxsize=256)
def _padding_taps(length: int, pair: tuple[int, int], mode: str) -> tuple[Taps, Taps]:
    sources = np.pad(np.arange(length), pair, _NUMPY_MODES[mode])
    return kernels.taps_both_ways(length, sources[None], 1.0)
