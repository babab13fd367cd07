"""The less common layers that have weights: transposed convolutions, more norms, and others."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from ..creation import full
from ..devices import check_device
from ..kernels.dtypes import TensorLike
from ..tensor import Tensor, as_tensor
from . import init
from .convolution import Conv1d, _Convolution
from .docstrings import args_from
from .functional import activations, bags, convolution, normalization
from .functional.convolution import Sizes, per_axis, transposed_size
from .functional.layers import bilinear
from .layers import Embedding, EmbeddingTable, UniformWeights
from .module import Module, Parameter, check_size
from .normalization import AffineNorm, BatchNorm1d, LayerNorm, checked_shape


class _TransposedConvolution(_Convolution):
    _is_transposed = True
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: object = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if padding_mode != "zeros":
            raise ValueError(
                f"a transposed convolution's padding_mode is 'zeros', not {padding_mode!r}"
            )
        check_device(device)
        window = kernel_size, stride, per_axis("padding", padding, self._axes, 0), dilation
        super().__init__(in_channels, out_channels, *window, groups, bias, dtype=dtype)
        self.output_padding = per_axis("output_padding", output_padding, self._axes, 0)

    def forward(self, x: TensorLike, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            x, window = as_tensor(x), (self.kernel_size, self.stride, self.padding, self.dilation)
            least = transposed_size(x.shape[-self._axes :], *window)
            wanted = per_axis("output_size", tuple(output_size)[-self._axes :], self._axes)
            extra = tuple(n - low for n, low in zip(wanted, least))
            if not all(0 <= n < step for n, step in zip(extra, self.stride)):
                raise ValueError(
                    f"output_size must be {least}, or less than a stride more; not {wanted}"
                )
        function = convolution.conv_transpose1d if self._axes == 1 else convolution.conv_transpose2d
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return function(x, self.weight, self.bias, *options)


@args_from(Conv1d, convolution.conv_transpose1d)
class ConvTranspose1d(_TransposedConvolution):
    """The transpose of `Conv1d`: each input adds a filter to the output, a stride after the last.

    A length L becomes (L - 1) stride - 2 padding + dilation (kernel_size - 1) + output_padding + 1.

    Args:
        bias: Whether to learn a bias.
        padding_mode: Must be "zeros".

    Call:
        `layer(x, output_size=None)` takes (batch, in_channels, L), or one sequence without the
        batch axis. `output_size` chooses the output padding that gives that size.

    Example:
        >>> nn.ConvTranspose1d(8, 2, kernel_size=3, stride=2)(pg.zeros(4, 8, 5)).shape
        (4, 2, 11)
    """

    _axes = 1


@args_from(ConvTranspose1d)
class ConvTranspose2d(_TransposedConvolution):
    """`ConvTranspose1d` over two axes. Each size is one number or a pair.

    Call:
        `layer(x, output_size=None)` takes (batch, in_channels, height, width), or one image.

    Example:
        >>> nn.ConvTranspose2d(8, 3, 4, stride=2, padding=1)(pg.zeros(1, 8, 4, 4)).shape
        (1, 3, 8, 8)
    """

    _axes = 2


@args_from(LayerNorm, normalization.rms_norm)
class RMSNorm(AffineNorm):
    """Returns x / √(mean(x²) + eps) · weight, over each sample's last axes.

    Args:
        elementwise_affine: Whether to learn a weight, which starts at 1.

    Example:
        >>> print(nn.RMSNorm(2)([[1.0, 7.0]]).numpy().round(2))
        [[0.2 1.4]]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: object = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape = checked_shape(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_affine(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: TensorLike) -> Tensor:
        return normalization.rms_norm(x, self.normalized_shape, self.weight, self.eps)


@args_from(normalization.group_norm, BatchNorm1d, LayerNorm)
class GroupNorm(AffineNorm):
    """Standardizes each group of channels of each sample in (batch, channels, ...).

    Args:
        num_channels: The number of channels.

    Example:
        >>> print(nn.GroupNorm(2, 4)([[1.0, 3.0, 10.0, 30.0]]).numpy().round(2))
        [[-1.  1. -1.  1.]]
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: object = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_groups = check_size("num_groups", num_groups)
        self.num_channels = check_size("num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"{num_channels} channels do not divide into {num_groups} groups")
        self.eps, self.affine = eps, affine
        self._add_affine((self.num_channels,), affine, bias, device, dtype)

    def forward(self, x: TensorLike) -> Tensor:
        return normalization.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _InstanceNorm(AffineNorm):
    _axes: int
    running_mean: Tensor | None
    running_var: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: object = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features = size = check_size("num_features", num_features)
        self.eps, self.momentum = eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._add_affine((size,), affine, bias, device, dtype)
        self._add_statistics(size, track_running_stats, dtype)

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x)
        if x.ndim == self._axes + 1:
            return _InstanceNorm.forward(self, x[None])[0]
        if x.ndim != self._axes + 2:
            raise ValueError(
                f"this {type(self).__name__} needs input of shape (batch, channels, ...) with "
                f"{self._axes} more axes, not {x.shape}"
            )
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        uses_input = self.training or not self.track_running_stats
        return normalization.instance_norm(x, *tensors, uses_input, self.momentum or 0.0, self.eps)


@args_from(BatchNorm1d, normalization.instance_norm, LayerNorm)
class InstanceNorm1d(_InstanceNorm):
    """Standardizes each channel of each sequence in (batch, channels, length).

    Args:
        track_running_stats: Whether to keep running statistics, and use them in eval mode.

    Example:
        >>> print(nn.InstanceNorm1d(1)([[[10.0, 30.0]]]).numpy().round(2))
        [[[-1.  1.]]]
    """

    _axes = 1


@args_from(InstanceNorm1d)
class InstanceNorm2d(_InstanceNorm):
    """Standardizes each channel of each image in (batch, channels, height, width).

    Example:
        >>> nn.InstanceNorm2d(3)(pg.randn(2, 3, 4, 4)).shape
        (2, 3, 4, 4)
    """

    _axes = 2


@args_from()
class PReLU(Module):
    """Returns x where x > 0, and weight · x elsewhere, with a weight that is learned.

    Args:
        num_parameters: 1 for one slope, or the number of channels, which are on axis 1.
        init: The first value of each slope.

    Example:
        >>> nn.PReLU()([-2.0, 3.0]).tolist()
        [-0.5, 3.0]
    """

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: object = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_device(device)
        self.num_parameters, self.init = check_size("num_parameters", num_parameters), float(init)
        self.weight = Parameter(full((self.num_parameters,), self.init, dtype=dtype))

    def reset_parameters(self) -> None:
        """Put the slopes back to `init`."""
        init.constant_(self.weight, self.init)

    def forward(self, x: TensorLike) -> Tensor:
        return activations.prelu(x, self.weight)


@args_from()
class Bilinear(UniformWeights):
    """Returns y[..., o] = input1ᵀ weight[o] input2 + bias[o].

    Args:
        in1_features: The length of the first input's last axis.
        in2_features: The length of the second input's last axis.
        out_features: The length of the output's last axis.
        bias: Whether to learn a bias.

    Example:
        >>> nn.Bilinear(3, 4, 2)(pg.ones(5, 3), pg.ones(5, 4)).shape
        (5, 2)
    """

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: object = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_device(device)
        self.in1_features = check_size("in1_features", in1_features)
        self.in2_features = check_size("in2_features", in2_features)
        self.out_features = check_size("out_features", out_features)
        shape = out_features, in1_features, in2_features
        self._add_weights(shape, out_features if bias else None, dtype)

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: TensorLike, input2: TensorLike) -> Tensor:
        return bilinear(input1, input2, self.weight, self.bias)


@args_from(Embedding, bags.embedding_bag)
class EmbeddingBag(EmbeddingTable):
    """Returns the mean, sum or maximum of the learned vectors of each bag of integers.

    Call:
        `layer(input, offsets=None, per_sample_weights=None)` takes (bags, length), or all the bags
        in one vector with the `offsets` at which they start. It returns (bags, embedding_dim).

    Example:
        >>> nn.EmbeddingBag(10, 3)([4, 7, 9, 0, 1], offsets=[0, 2]).shape
        (2, 3)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: TensorLike | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: object = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, _weight
        super().__init__(num_embeddings, embedding_dim, *options, device=device, dtype=dtype)
        self.mode, self.include_last_offset = bags.check_mode(mode), include_last_offset

    def forward(
        self,
        input: TensorLike,
        offsets: TensorLike | None = None,
        per_sample_weights: TensorLike | None = None,
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        more = per_sample_weights, self.include_last_offset, self.padding_idx
        return bags.embedding_bag(input, self.weight, offsets, *options, *more)
