"""Softmax, its logarithm, and the cross-entropy that is fused with it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..graph import Needs, gradient_of, mode
from ..kernels import softmax as kernels
from . import origin
from .rows import chain

if TYPE_CHECKING:
    from ..tensor import Tensor


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return eˣ / Σ eˣ along an axis."""
    out = kernels.softmax(x._array, axis, False)
    return origin.remember(x._apply(_softmax, out, (x,), (out,), (axis,)), "softmax", x, axis)


@gradient_of("softmax")
def _softmax(g: Tensor, needs: Needs, out: Tensor, axis: int) -> list[Tensor]:
    # A class of probability 0 may get an infinite g, as from p ln p, and must not spread it.
    return [chain(out, g - chain(out, g).sum(axis, keepdims=True))]


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """Return x - ln Σ eˣ along an axis."""
    out = kernels.softmax(x._array, axis, True)
    return x._apply(_log_softmax, out, (x,), (out,), (axis,))


@gradient_of("log_softmax")
def _log_softmax(g: Tensor, needs: Needs, out: Tensor, axis: int) -> list[Tensor]:
    return [g - chain(g.sum(axis, keepdims=True), out.exp())]


def cross_entropy(logits: Tensor, labels: Tensor, ignored: int, mean: bool) -> Tensor:
    """Return the sum or mean of -log_softmax(logits)[i, labels[i]] over the rows not ignored."""
    loss, slope = kernels.cross_entropy(logits._array, labels._array, ignored, mean)
    saved = (logits._wrap(slope), logits, labels)
    return logits._apply(_cross_entropy, loss, (logits,), saved, (ignored, mean))


@gradient_of("cross_entropy")
def _cross_entropy(
    g: Tensor, needs: Needs, slope: Tensor, logits: Tensor, labels: Tensor, ignored: int, mean: bool
) -> list[Tensor]:
    if mode.recording:  # the kernel's slope is a constant; this is the same one, with a graph
        counted = (labels != ignored)[:, None]
        errors = softmax(logits) - (labels[:, None] == np.arange(logits.shape[1]))
        slope = chain(counted, errors / counted.sum().clip(1) if mean else errors)
    return [chain(g, slope)]
