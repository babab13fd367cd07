"""Layers that standardize: by the statistics of a sample, of a batch, or of a whole data set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..autograd import no_grad
from ..creation import ones, zeros
from ..datasets.tables import as_numbers, column_names
from ..devices import check_device
from ..functions import where
from ..kernels.dispatch import zero_or_one
from ..kernels.dtypes import FLOAT64, INT64, NDArray, TensorLike
from ..kernels.layout import Shape, integers, normalize_axes
from ..ops.elementwise import scaled_difference
from ..ops.table import KERNELS
from ..tensor import Tensor, as_tensor
from .functional import normalization as F
from .functional.layers import as_floats
from .functional.sequences import channels_first_mask
from .module import Module, Parameter, check_size
from .preprocessing import AllGather, Preprocessing, Rows


class AffineNorm(Module):
    """The base of the norms, which may learn a weight that starts at 1 and a bias at 0."""

    def _add_affine(
        self, shape: Shape, weight: bool, bias: bool, device: object, dtype: DTypeLike | None
    ) -> None:
        check_device(device)
        self.weight = Parameter(ones(shape, dtype=dtype)) if weight else None
        self.bias = Parameter(zeros(shape, dtype=dtype)) if weight and bias else None

    def _add_statistics(self, size: int, tracks: bool, dtype: DTypeLike | None) -> None:
        self.register_buffer("running_mean", zeros(size, dtype=dtype) if tracks else None)
        self.register_buffer("running_var", ones(size, dtype=dtype) if tracks else None)
        self.register_buffer("num_batches_tracked", zeros((), dtype=INT64) if tracks else None)

    def reset_parameters(self) -> None:
        """Put the weight, the bias and any running statistics back to their first values."""
        for name, tensor in self._named_tensors():
            tensor.data.copy_(int(name in ("weight", "running_var")))


def checked_shape(normalized_shape: int | Sequence[int]) -> Shape:
    """Return a norm's `normalized_shape` as a tuple."""
    return tuple(check_size("normalized_shape", n) for n in integers([normalized_shape]))


class LayerNorm(AffineNorm):
    """Returns (x - mean) / √(variance + eps) · weight + bias, over each sample's last axes.

    Args:
        normalized_shape: The lengths of the last axes to normalise over, or one number for the last
            axis alone.
        eps: Added to the variance, to avoid dividing by zero.
        elementwise_affine: Whether to learn a weight and a bias, which start at 1 and 0.
        bias: If False, it learns only the weight.
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Call:
        `layer(x)` takes (..., *normalized_shape) and returns the same shape.

    Example:
        >>> print(nn.LayerNorm(3)([[1.0, 2.0, 3.0]]).numpy().round(2))
        [[-1.22  0.    1.22]]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        *,
        device: object = None,
    ) -> None:
        self.normalized_shape = checked_shape(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, x: TensorLike) -> Tensor:
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class _BatchNorm(AffineNorm):
    _shapes: ClassVar[dict[int, str]]  # by the input's ndim, the axes after the channels
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        dtype: DTypeLike | None = None,
        *,
        device: object = None,
    ) -> None:
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"momentum is from 0 to 1, or None for a plain mean, not {momentum}")
        self.num_features = size = check_size("num_features", num_features)
        self.eps, self.momentum = eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._add_affine((size,), affine, True, device, dtype)
        self._add_statistics(size, track_running_stats, dtype)

    def forward(self, x: TensorLike) -> Tensor:
        return self._normalize(as_tensor(x), None)

    def _normalize(self, x: Tensor, lengths: TensorLike | None) -> Tensor:
        if len(shape := x.shape) not in self._shapes or shape[1] != self.num_features:
            shapes = (f"(batch, {self.num_features}{rest})" for rest in self._shapes.values())
            raise ValueError(
                f"this {type(self).__name__} needs input of shape {' or '.join(shapes)}, "
                f"not {x.shape}"
            )
        batches, training = self.num_batches_tracked, self.training
        momentum: float | Tensor = 0.0 if self.momentum is None else self.momentum
        if training and batches is not None and self.momentum is None:  # a plain mean
            momentum = 1 / (as_tensor(batches, FLOAT64) + 1)
        uses_batch = training or batches is None
        if lengths is None or x.ndim == 2:
            statistics = self.running_mean, self.running_var
            y = F.batch_norm(x, *statistics, self.weight, self.bias, uses_batch, momentum, self.eps)
        else:
            y = self._normalize_padded(x, channels_first_mask(lengths, x), uses_batch, momentum)
        if training and batches is not None:  # add 1 as a float, so that a C kernel does it
            KERNELS["add"].into(batches._array, batches._array, zero_or_one(True, FLOAT64))
        return y

    def _normalize_padded(
        self, x: Tensor, mask: Tensor, uses_batch: bool, momentum: float | Tensor
    ) -> Tensor:
        """Normalise (batch, channels, steps), using only the steps where the mask is True."""
        dtype_source = self.running_mean if self.weight is None else self.weight
        x = where(mask, as_floats(x) if dtype_source is None else x._cast(dtype_source.dtype), 0)
        if not uses_batch:
            statistics = self.running_mean, self.running_var
            y = F.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
            return where(mask, y, 0)
        count = mask._cast(x.dtype).sum()
        mean = x.sum((0, 2)) / count.clip(1)
        centered = where(mask, x - mean[:, None], 0)
        # Correct the mean's rounding error, which dividing by a small deviation would magnify.
        rounding = centered.sum((0, 2)) / count.clip(1)
        mean, centered = mean + rounding, where(mask, centered - rounding[:, None], 0)
        variance = centered.square().sum((0, 2)) / count.clip(1)
        if self.running_mean is not None and self.running_var is not None:
            with no_grad():
                # A single value has no variance, so it updates nothing.
                momentum = where(count > 1, count._operand(momentum), 0)
                unbiased = variance * (count / (count - 1).clip(1))
                self.running_mean += momentum * (mean - self.running_mean)
                self.running_var += momentum * (unbiased - self.running_var)
        y = centered / (variance + self.eps).sqrt()[:, None]
        if self.weight is not None:
            y = y * self.weight[:, None]
        return y if self.bias is None else where(mask, y + self.bias[:, None], 0)


class BatchNorm1d(_BatchNorm):
    """Returns (x - mean) / √(variance + eps) · weight + bias, with statistics for each channel.

    Training uses the batch's statistics and updates the running ones, which eval mode uses. With
    `lengths`, padded steps count in neither, and their outputs are zero.

    Args:
        num_features: The number of channels.
        eps: Added to the variance, to avoid dividing by zero.
        momentum: The size of the update: running += momentum · (batch's - running). None gives the
            plain mean over all the batches so far.
        affine: Whether to learn a weight and a bias for each channel, which start at 1 and 0.
        track_running_stats: If False, it keeps no running statistics, and eval mode too uses the
            batch's.
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Call:
        `layer(x, lengths=None)` takes (batch, channels) or (batch, channels, length), and returns
        the same shape. `lengths` (batch,) gives each sequence's length before padding.

    Example:
        >>> layer = nn.BatchNorm1d(1)
        >>> print(layer([[10.0], [30.0]]).numpy().round(2))
        [[-1.]
         [ 1.]]
        >>> print(layer.running_mean.numpy().round(2))
        [2.]
    """

    _shapes: ClassVar = {2: "", 3: ", length"}

    def forward(self, x: TensorLike, lengths: TensorLike | None = None) -> Tensor:
        return self._normalize(as_tensor(x), lengths)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` over (batch, channels, height, width).

    Args:
        num_features: The number of channels.
        eps: Added to the variance, to avoid dividing by zero.
        momentum: The size of the update: running += momentum · (batch's - running). None gives the
            plain mean over all the batches so far.
        affine: Whether to learn a weight and a bias for each channel, which start at 1 and 0.
        track_running_stats: If False, it keeps no running statistics, and eval mode too uses the
            batch's.
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Call:
        `layer(x)` takes (batch, channels, height, width) and returns the same shape.

    Example:
        >>> layer = nn.BatchNorm2d(3)
        >>> layer(pg.randn(2, 3, 4, 4)).shape, layer.running_mean.shape
        ((2, 3, 4, 4), (3,))
    """

    _shapes: ClassVar = {4: ", height, width"}


#: For each feature: the number of values, their mean, and their sum of squared deviations.
_Moments: TypeAlias = tuple[NDArray, NDArray, NDArray]
_Rows: TypeAlias = Sequence[int] | NDArray

_BLOCK = 1 << 18  # values that `adapt` reads at a time
# A mean more than this many standard deviations from 0 is kept in float64. At this distance,
# float32 rounds a value by 1.5e-5 standard deviations.
_MAX_FLOAT32_MEAN_OVER_STD = 256


class Normalization(Preprocessing):
    """Returns (x - mean) / √variance, with one mean and variance for each feature along `axis`.

    Give both, or have `adapt` find them. At the front of a network, `Model.fit` adapts it to the
    training rows if nothing else has. A feature of variance 0 is only shifted.

    Float32 would lose the digits of a feature far from 0, such as a timestamp. Then `mean` is
    float64, and so is the subtraction. The result always has the dtype of `variance`.

    Args:
        axis: The axis or axes of the features, or None for one mean and variance overall.
        mean: The mean of each feature, or None to leave it to `adapt`.
        variance: The variance of each feature, or None likewise.

    Call:
        `layer(x)` takes (rows, ...) and returns the same shape.

    Raises:
        ValueError: If only one of mean and variance is given.
        RuntimeError: If it is called before it has a mean and a variance.

    Example:
        >>> nn.Normalization(mean=[10, 100], variance=[4, 16])([[12.0, 92.0]])
        Tensor([[ 1., -2.]])
    """

    mean: Tensor
    variance: Tensor

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: TensorLike | None = None,
        variance: TensorLike | None = None,
    ) -> None:
        if (mean is None) != (variance is None):
            raise ValueError("give both mean and variance, or neither and then call adapt")
        self.axis = axis if axis is None or isinstance(axis, int) else integers([axis])
        self.columns = None  # until it is adapted to a data frame
        self.register_buffer("mean", zeros(0))
        self.register_buffer("variance", zeros(0))
        if mean is not None:
            self._set_statistics(
                *np.broadcast_arrays(np.asarray(mean, float), np.asarray(variance, float))
            )

    @property
    def is_adapted(self) -> bool:
        """Whether it has a mean and a variance."""
        return self.mean.size > 0

    @property
    def _reads_float64(self) -> bool:
        """Whether it needs float64 input, or may once it is adapted."""
        return self.mean.dtype is FLOAT64 or not self.is_adapted

    def _mean_exceeds(self, deviations: float) -> bool:
        """Tell whether the mean is float64 and over this many standard deviations from 0."""
        if self.mean.dtype is not FLOAT64:
            return False
        return _mean_over_std(self.mean.numpy(), self.variance.numpy()) > deviations

    def _float32_input_is_too_coarse(self) -> bool:
        """Tell whether float32 rounds some feature by a thousandth of its standard deviation."""
        return self._mean_exceeds(1 << 14)

    def _float64_buffers(self) -> tuple[Tensor, ...]:
        return (self.mean,) if self._mean_exceeds(_MAX_FLOAT32_MEAN_OVER_STD) else ()

    def _new_buffers(self, state: Mapping[str, TensorLike], prefix: str) -> dict[str, Tensor]:
        found = {x: np.asarray(state[prefix + x]) for x in self._buffers if prefix + x in state}
        if {"mean", "variance"} - set(found):
            return {}
        if found["mean"].shape != found["variance"].shape:
            shapes = found["mean"].shape, found["variance"].shape
            raise ValueError(f"{prefix}mean and {prefix}variance differ in shape: {shapes}")
        mean, variance = self._as_buffers(found["mean"], found["variance"])
        if not self.is_adapted:
            return {"mean": mean, "variance": variance}
        changes_dtype = mean.shape == self.mean.shape and mean.dtype is not self.mean.dtype
        return {"mean": mean} if changes_dtype else {}

    def _as_buffers(self, mean: NDArray, variance: NDArray) -> tuple[Tensor, Tensor]:
        dtype = self.variance.dtype
        is_far = (
            mean.dtype == FLOAT64 and _mean_over_std(mean, variance) > _MAX_FLOAT32_MEAN_OVER_STD
        )
        return Tensor(mean, dtype=FLOAT64 if is_far else dtype), Tensor(variance, dtype=dtype)

    def _set_statistics(self, mean: NDArray, variance: NDArray) -> None:
        (new_mean, new_variance), dtype = self._as_buffers(mean, variance), self.variance.dtype
        if not (new_mean.isfinite() & new_variance.isfinite() & (new_variance >= 0)).all():
            raise ValueError(
                f"a mean or variance is NaN, negative or too large for {dtype}; is a "
                "value missing from the data?"
            )
        if (underflowed := variance[(variance > 0) & (new_variance.numpy() == 0)]).size:
            raise ValueError(
                f"a variance of {underflowed[0]:.3g} is too small for {dtype}; scale that feature "
                "up, or call .astype('float64') on the network"
            )
        self.mean, self.variance = new_mean, new_variance

    def _kept_axes(self, ndim: int) -> tuple[int, ...]:
        """Return the axes of the features, which the statistics are not reduced over."""
        kept = () if self.axis is None else normalize_axes(self.axis, ndim)
        return tuple(sorted(set(kept) - {0}))  # the first axis is always the rows

    def adapt(
        self, x: TensorLike, lengths: TensorLike | None = None, rows: _Rows | None = None
    ) -> Normalization:
        """Set the mean and variance from data, and return this layer.

        Args:
            x: An array, tensor or data frame of shape (rows, ...).
            lengths: For sequences (rows, steps, ...), the length of each. Later steps are left out.
            rows: The indices of the rows to use, or None for all.

        Raises:
            ValueError: If the data is empty, or a value in it is missing (NaN).

        Example:
            >>> layer = nn.Normalization().adapt([[1.0, 10.0], [3.0, 30.0]])
            >>> layer.mean, layer.variance
            (Tensor([ 2., 20.]), Tensor([  1., 100.]))
        """
        self._adapt(x, lengths, rows, lambda moments: [moments])
        return self

    def _adapt(
        self, x: TensorLike, lengths: TensorLike | None, rows: Rows, all_gather: AllGather
    ) -> None:
        values = as_numbers(x, "x")
        rows = range(len(values)) if rows is None else rows
        if not (values.size and len(rows)):
            raise ValueError(f"cannot adapt to data of shape {values.shape}: it has no values")
        kept = self._kept_axes(values.ndim)
        axes = tuple(axis for axis in range(values.ndim) if axis not in kept)
        count, mean, squares = _merge(all_gather(_moments(values, lengths, rows, axes)))
        variance = squares / np.maximum(count, 1)
        # A variance this small is only rounding error: the feature is constant.
        variance = np.where(np.sqrt(variance) < abs(mean) * 1e-13, 0, variance)
        self._set_statistics(np.squeeze(mean, axes), np.squeeze(variance, axes))
        self.columns = column_names(x)

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x, self.mean.dtype)
        mean, std = self._mean_and_std(x)
        return scaled_difference(x, mean, 1 / std)._cast(self.variance.dtype)

    def _mean_and_std(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return both in a shape that broadcasts over x, with 1 for a constant's deviation."""
        name = type(self).__name__
        if not self.is_adapted:
            raise RuntimeError(f"this {name} has no mean yet; call .adapt(x) on your data")
        kept = self._kept_axes(x.ndim) if x.ndim > 1 else (0,)
        shape = [n if axis in kept and self.mean.size > 1 else 1 for axis, n in enumerate(x.shape)]
        if self.mean.size > 1 and tuple(x.shape[axis] for axis in kept) != self.mean.shape:
            raise ValueError(
                f"the input has shape {x.shape}, but this {name} has {self.mean.shape} "
                f"features on axis {self.axis}"
            )
        std = where(self.variance == 0, 1, self.variance.sqrt())
        return self.mean.reshape(shape), std.reshape(shape)


class Denormalization(Normalization):
    """Returns x · √variance + mean, so that a network of values near 1 answers in any units.

    At the end of a network, `Model.fit` adapts it to the training targets if nothing else has. The
    losses "mse", "half_sse", "mae" and "huber" then measure errors in standard deviations, so one
    learning rate suits all targets. Predictions and metrics are in the targets' own units.

    Args:
        axis: The axis or axes of the targets, or None for one mean and variance overall.
        mean: The mean of each target, or None to leave it to `adapt`.
        variance: The variance of each target, or None likewise.

    Call:
        `layer(x)` takes (rows, ...) and returns the same shape.

    Example:
        >>> nn.Denormalization(mean=[10, 100], variance=[4, 16])([[1.0, -2.0]])
        Tensor([[12., 92.]])
    """

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x, self.variance.dtype)
        mean, std = self._mean_and_std(x)
        return (x * std + mean)._cast(self.variance.dtype)

    def _choices(self) -> list[tuple[str, str]]:
        pairs = zip(self.mean.numpy().ravel(), np.sqrt(self.variance.numpy().ravel()))
        return [("(target)", f"number: mean {mean:.4g}, std {std:.4g}") for mean, std in pairs]


def _moments(
    values: NDArray, lengths: TensorLike | None, rows: _Rows, axes: tuple[int, ...]
) -> _Moments:
    """Reduce some rows over `axes`, a block at a time, so that the data is never copied whole."""
    count = mean = squares = np.zeros(())
    block_rows = max(1, _BLOCK * len(values) // values.size)
    for start in range(0, len(rows), block_rows):
        indices = np.asarray(rows[start : start + block_rows])
        block, mask = values[indices].astype(float), np.array(True)
        if lengths is not None:
            mask = np.arange(block.shape[1]) < np.asarray(lengths)[indices, None]
            mask = mask.reshape(mask.shape + (1,) * (block.ndim - 2))
        size = np.broadcast_to(mask, block.shape).sum(axes, keepdims=True)
        old_mean, total = mean, np.maximum(count + size, 1)
        with np.errstate(all="ignore"):
            for _ in range(2):  # the second pass corrects the first one's rounding error
                offsets = np.where(mask, block - mean, 0).sum(axes, keepdims=True)
                mean = mean + (offsets + count * (old_mean - mean)) / total
            added = np.square(np.where(mask, block - mean, 0)).sum(axes, keepdims=True)
            squares = squares + added + count * (old_mean - mean) * (old_mean - mean)
        count = count + size
    return count, mean, squares


def _merge(shards: list[_Moments]) -> _Moments:
    if len(shards) == 1:
        return shards[0]
    counts, means, squares = map(np.stack, zip(*shards))
    mean = (counts * means).sum(0) / np.maximum(counts.sum(0), 1)
    return counts.sum(0), mean, (squares + counts * (means - mean) ** 2).sum(0)


def may_need_float64(sample: NDArray) -> bool:
    """Tell from a sample (rows, features) whether a Normalization may need a float64 mean."""
    with np.errstate(all="ignore"):
        return (
            _mean_over_std(sample.mean(0, float), sample.var(0, float))
            > _MAX_FLOAT32_MEAN_OVER_STD / 4
        )


def _mean_over_std(mean: NDArray, variance: NDArray) -> float:
    """Return the greatest |mean| in standard deviations, or NaN if a value is not usable."""
    with np.errstate(all="ignore"):
        return float(np.max(abs(mean) / np.sqrt(np.where(variance == 0, 1, variance)), initial=0))
