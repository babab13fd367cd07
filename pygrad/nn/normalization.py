"""Scaling inputs to mean 0 and variance 1."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..creation import zeros
from ..datasets.tables import as_numbers, column_names
from ..functions import where
from ..kernels import dtypes
from ..kernels.dtypes import NDArray
from ..kernels.layout import integers, some_axes
from ..tensor import Tensor, as_tensor
from .module import Module

_BLOCK = 1 << 18  # values that `adapt` reads at a time


class Normalization(Module):
    """Returns (x - mean) / √variance, with one mean and variance for each place along `axis`.

    Give both, or have `adapt` find them. At the front of a network, `Model.fit` adapts it to the
    training rows if nothing else has. A feature of variance 0 is only shifted.
    """

    mean: Tensor
    variance: Tensor

    def __init__(
        self, axis: int | Sequence[int] | None = -1, mean: Any = None, variance: Any = None
    ) -> None:
        if (mean is None) != (variance is None):
            raise ValueError("give both mean and variance, or neither and then call adapt")
        self.axis = axis if axis is None or isinstance(axis, int) else integers([axis])
        self.columns: list[str] | None = None  # of the frame that it was adapted to
        self.register_buffer("mean", zeros(0))
        self.register_buffer("variance", zeros(0))
        if mean is not None:
            self._set(*np.broadcast_arrays(np.asarray(mean, float), np.asarray(variance, float)))

    @property
    def is_adapted(self) -> bool:
        """Whether it has a mean and a variance."""
        return self.mean.size > 0

    def _unsized(self) -> tuple[str, ...]:
        return () if self.is_adapted else ("mean", "variance")

    def _set(self, mean: NDArray, variance: NDArray) -> None:
        pair = [Tensor(values, dtype=self.mean.dtype) for values in (mean, variance)]
        if not (pair[0].isfinite() & pair[1].isfinite() & (pair[1] >= 0)).all():
            raise ValueError(
                f"a mean or variance is NaN, negative or too large for {self.mean.dtype}; is a "
                "value missing from the data?"
            )
        self.mean, self.variance = pair

    def _kept_axes(self, ndim: int) -> tuple[int, ...]:
        kept = () if self.axis is None else some_axes(self.axis, ndim)
        return tuple(sorted(set(kept) - {0}))  # the first axis is always the rows

    def adapt(self, x: Any, lengths: Any = None, rows: Any = None) -> "Normalization":
        """Take the mean and variance of (rows, ...) data, and return this layer.

        Steps past `lengths` are left out. `rows` are the numbers of the rows to use.
        """
        return self._adapt(x, lengths, rows, lambda moments: [moments])

    def _adapt(
        self, x: Any, lengths: Any, rows: Any, of_each_shard: Callable[[Any], list[Any]]
    ) -> "Normalization":
        values = as_numbers(x, "x")
        rows = range(len(values)) if rows is None else rows
        if not (values.size and len(rows)):
            raise ValueError(f"cannot adapt to data of shape {values.shape}: it has no values")
        kept = self._kept_axes(values.ndim)
        axes = tuple(axis for axis in range(values.ndim) if axis not in kept)
        count = mean = squares = np.zeros(())
        for start in range(0, len(rows), step := max(1, _BLOCK * len(values) // values.size)):
            picks = np.asarray(rows[start : start + step])
            block, real = values[picks].astype(float), np.array(True)
            if lengths is not None:
                real = np.arange(block.shape[1]) < np.asarray(lengths)[picks, None]
                real = real.reshape(real.shape + (1,) * (block.ndim - 2))
            with np.errstate(all="ignore"):  # Welford's update, a block at a time
                count = count + np.broadcast_to(real, block.shape).sum(axes, keepdims=True)
                before = np.where(real, block - mean, 0)
                mean = mean + before.sum(axes, keepdims=True) / np.maximum(count, 1)
                after = np.where(real, block - mean, 0)
                squares = squares + (before * after).sum(axes, keepdims=True)
        if len(shards := of_each_shard((count, mean, squares))) > 1:
            counts, means, each_squares = map(np.stack, zip(*shards))
            count = counts.sum(0)
            mean = (counts * means).sum(0) / np.maximum(count, 1)
            squares = (each_squares + counts * (means - mean) ** 2).sum(0)
        variance = squares / np.maximum(count, 1)
        rounding = max(float(np.finfo(self.mean.dtype).eps), 1e-13)  # which a constant has too
        variance = np.where(variance < (mean * rounding) ** 2, 0, variance)
        self._set(np.squeeze(mean, axes), np.squeeze(variance, axes))
        self.columns = column_names(x)
        return self

    def forward(self, x: Any) -> Tensor:
        if not self.is_adapted:
            raise RuntimeError("this Normalization has no mean yet; call .adapt(x) on your data")
        x = as_tensor(x, dtypes.floating(self.mean.dtype))
        kept = self._kept_axes(x.ndim) if x.ndim > 1 else (0,)
        shape = [n if axis in kept and self.mean.size > 1 else 1 for axis, n in enumerate(x.shape)]
        if self.mean.size > 1 and tuple(x.shape[axis] for axis in kept) != self.mean.shape:
            raise ValueError(
                f"the input has shape {x.shape}, but this Normalization has {self.mean.shape} "
                f"features on axis {self.axis}"
            )
        scale = where(self.variance == 0, 1, 1 / self.variance.sqrt())
        scaled: Tensor = (x - self.mean.reshape(shape)) * scale.reshape(shape)
        return scaled
