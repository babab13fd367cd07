"""Layer and batch normalisation: (x - mean) / √(variance + eps) · weight + bias."""

from typing import Any

from ..autograd import no_grad
from ..creation import ones, zeros
from ..functions import where
from ..kernels.dispatch import bit
from ..kernels.dtypes import FLOAT64, INT64
from ..kernels.layout import integers
from ..ops.rows import KERNELS
from ..tensor import Tensor, as_tensor
from .functional import norms as F
from .functional.padding import real_columns
from .functional.pairing import as_floats
from .module import Module, Parameter, check_size


class LayerNorm(Module):
    """Returns (x - mean) / √(variance + eps) · weight + bias, over each sample's last axes.

    Args:
        normalized_shape: The lengths of the last axes to normalise over, or one number for the last
            axis alone.
        eps: Added to the variance, to avoid dividing by zero.
        elementwise_affine: Whether to learn a weight and a bias, which start at 1 and 0.
        bias: If False, it learns only the weight.
        dtype: The dtype of the parameters, or None for the default float.

    Call:
        `layer(x)` takes (..., *normalized_shape) and returns the same shape.

    Example:
        >>> print(nn.LayerNorm(3)([[1.0, 2.0, 3.0]]).numpy().round(2))
        [[-1.22  0.    1.22]]
    """

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        shape = tuple(check_size("normalized_shape", n) for n in integers([normalized_shape]))
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self.weight = Parameter(ones(shape, dtype=dtype)) if elementwise_affine else None
        self.bias = Parameter(zeros(shape, dtype=dtype)) if elementwise_affine and bias else None

    def forward(self, x: Any) -> Tensor:
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class _BatchNorm(Module):
    _shapes: dict[int, str]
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
        dtype: Any = None,
    ) -> None:
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(f"momentum is from 0 to 1, or None for a plain mean, not {momentum}")
        self.num_features = size = check_size("num_features", num_features)
        self.eps, self.momentum = eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight = Parameter(ones(size, dtype=dtype)) if affine else None
        self.bias = Parameter(zeros(size, dtype=dtype)) if affine else None
        self.register_buffer(
            "running_mean", zeros(size, dtype=dtype) if track_running_stats else None
        )
        self.register_buffer(
            "running_var", ones(size, dtype=dtype) if track_running_stats else None
        )
        self.register_buffer(
            "num_batches_tracked", zeros((), dtype=INT64) if track_running_stats else None
        )

    def forward(self, x: Any) -> Tensor:
        return self._normalized(as_tensor(x), None)

    def _normalized(self, x: Tensor, lengths: Any) -> Tensor:
        if len(shape := x.shape) not in self._shapes or shape[1] != self.num_features:
            shapes = " or ".join(
                f"(batch, {self.num_features}{rest})" for rest in self._shapes.values()
            )
            raise ValueError(
                f"this {type(self).__name__} needs input of shape {shapes}, not {x.shape}"
            )
        seen = self.num_batches_tracked
        counts = self.training and seen is not None
        plain_mean = counts and self.momentum is None
        momentum = 1 / (as_tensor(seen, FLOAT64) + 1) if plain_mean else self.momentum
        statistics, own = (self.running_mean, self.running_var), self.training or seen is None
        if lengths is None or x.ndim == 2:
            y = F.batch_norm(x, *statistics, self.weight, self.bias, own, momentum, self.eps)
        else:
            y = self._masked(x, real_columns(lengths, x), own, momentum)
        if counts and seen is not None:  # add 1 as a float, so that a C kernel does it
            KERNELS["add"].into(seen._array, seen._array, bit(True, FLOAT64))
        return y

    def _masked(self, x: Tensor, mask: Tensor, by_the_batch: bool, momentum: Any) -> Tensor:
        """Normalise (batch, channels, steps), using only the steps where the mask is True."""
        like = self.running_mean if self.weight is None else self.weight
        x = where(mask, as_floats(x) if like is None else x.astype(like.dtype), 0)
        if not by_the_batch:
            statistics = self.running_mean, self.running_var
            y = F.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
            return where(mask, y, 0)
        count = mask.astype(x.dtype).sum()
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

    _shapes = {2: "", 3: ", length"}  # noqa: RUF012

    def forward(self, x: Any, lengths: Any = None) -> Tensor:
        return self._normalized(as_tensor(x), lengths)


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

    Call:
        `layer(x)` takes (batch, channels, height, width) and returns the same shape.

    Example:
        >>> layer = nn.BatchNorm2d(3)
        >>> layer(pg.randn(2, 3, 4, 4)).shape, layer.running_mean.shape
        ((2, 3, 4, 4), (3,))
    """

    _shapes = {4: ", height, width"}  # noqa: RUF012
