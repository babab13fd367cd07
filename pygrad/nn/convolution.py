"""Convolution, zero padding and pooling layers. Channels come first, as in PyTorch."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from ..devices import check_device
from ..kernels.dtypes import TensorLike
from ..kernels.layout import Shape
from ..tensor import Tensor, as_tensor
from .functional import convolution as F
from .functional.convolution import Sizes
from .functional.sequences import strided_lengths, zero_padded_steps
from .layers import UniformWeights
from .module import Module, check_size

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Convolution(UniformWeights):
    _axes: int
    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: DTypeLike | None = None,
        *,
        device: object = None,
    ) -> None:
        check_device(device)
        self.in_channels = check_size("in_channels", in_channels)
        self.out_channels = check_size("out_channels", out_channels)
        self.groups = check_size("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{in_channels} and {out_channels} channels do not divide into {groups} groups"
            )
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode is one of {_PADDING_MODES}, not {padding_mode!r}")
        self.kernel_size = F.per_axis("kernel_size", kernel_size, self._axes)
        self.stride = F.per_axis("stride", stride, self._axes)
        self.dilation = F.per_axis("dilation", dilation, self._axes)
        self.padding = (
            padding if isinstance(padding, str) else F.per_axis("padding", padding, self._axes, 0)
        )
        self.padding_mode = padding_mode
        self.padding_pairs()  # raises now for a padding that cannot work
        first, second = (self.out_channels, self.in_channels)[:: -1 if self._is_transposed else 1]
        shape = (first, second // self.groups, *self.kernel_size)
        self._add_weights(shape, self.out_channels if bias else None, dtype)

    def padding_pairs(self) -> tuple[Shape, ...]:
        """Return how much padding goes (before, after) each axis."""
        return F.padding_pairs(self.padding, self.kernel_size, self.stride, self.dilation)

    def forward(self, x: TensorLike) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            sides = [n for pair in reversed(self.padding_pairs()) for n in pair]
            x, padding = F.pad(as_tensor(x, self.weight.dtype), sides, self.padding_mode), "valid"
        convolve = F.conv1d if self._axes == 1 else F.conv2d
        return convolve(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Convolution):
    """y[o] = bias[o] + Σ_c weight[o, c] ⋆ x[c], from (batch, in, L) to (batch, out, L').

    L' = ⌊(L + 2 padding - dilation (kernel_size - 1) - 1) / stride⌋ + 1, or with padding="same", L.
    With `lengths`, each sequence gets the result that it would alone, followed by zeros.

    Args:
        in_channels: The number of channels in the input.
        out_channels: The number of filters, and so of channels in the output.
        kernel_size: The size of the window.
        stride: How far the window moves from one output to the next.
        padding: How much to add at each end, "valid" for nothing, or "same" to keep the size.
            "same" needs a stride of 1.
        dilation: The distance between the elements that a window reads.
        groups: Splits the input and output channels into this many groups. Each output group reads
            only its own input group.
        bias: Whether to learn a bias.
        padding_mode: What the padding holds: "zeros", "reflect" (a mirror image), "replicate" (the
            edge value) or "circular" (values from the other end).
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Call:
        `layer(x, lengths=None)` takes (batch, in_channels, L), or (in_channels, L) for one
        sequence. `lengths` (batch,) gives each sequence's length before padding.

    Example:
        >>> nn.Conv1d(2, 8, kernel_size=3)(pg.zeros(4, 2, 10)).shape
        (4, 8, 8)
    """

    _axes = 1

    def forward(self, x: TensorLike, lengths: TensorLike | None = None) -> Tensor:
        if lengths is None:
            return super().forward(x)
        self._check_padding_mode()
        y = super().forward(zero_padded_steps(as_tensor(x, self.weight.dtype), lengths))
        return zero_padded_steps(y, self.output_lengths(lengths))

    def output_lengths(self, lengths: TensorLike) -> Tensor:
        """Return L' for each length L, or 0 for a sequence that is shorter than the kernel.

        Args:
            lengths: The length of each input sequence, of shape (batch,).

        Example:
            >>> nn.Conv1d(1, 1, 3, stride=2).output_lengths([7, 4, 2])
            Tensor([3, 1, 0])
        """
        return strided_lengths(lengths, *self._length_change_and_stride())

    def _check_padding_mode(self) -> None:
        if self.padding_mode != "zeros" and any(self.padding_pairs()[0]):
            raise ValueError(
                f"padding_mode={self.padding_mode!r} would read the padding after a sequence; with "
                "lengths=, use padding_mode='zeros'"
            )

    def _length_change_and_stride(self) -> tuple[int, int]:
        """Return the change in length at a stride of 1, and the stride."""
        span = self.dilation[0] * (self.kernel_size[0] - 1)
        return sum(self.padding_pairs()[0]) - span, self.stride[0]


class Conv2d(_Convolution):
    """`Conv1d` over two axes. Kernel size, stride, padding and dilation are one number or a pair.

    Args:
        in_channels: The number of channels in the input.
        out_channels: The number of filters, and so of channels in the output.
        kernel_size: The size of the window.
        stride: How far the window moves from one output to the next.
        padding: How much to add at each end, "valid" for nothing, or "same" to keep the size.
            "same" needs a stride of 1.
        dilation: The distance between the elements that a window reads.
        groups: Splits the input and output channels into this many groups. Each output group reads
            only its own input group.
        bias: Whether to learn a bias.
        padding_mode: What the padding holds: "zeros", "reflect" (a mirror image), "replicate" (the
            edge value) or "circular" (values from the other end).
        dtype: The dtype of the parameters, or None for the default float.
        device: None or "cpu".

    Call:
        `layer(x)` takes (batch, in_channels, height, width), or one image without the batch axis.
        It returns (batch, out_channels, height', width'), where each axis changes as L does in
        `Conv1d`.

    Example:
        >>> nn.Conv2d(3, 8, kernel_size=3, stride=2, padding=1)(pg.zeros(1, 3, 8, 8)).shape
        (1, 8, 4, 4)
    """

    _axes = 2


class _Pad(Module):
    _axes: int
    _mode = "constant"

    def __init__(self, padding: Sizes) -> None:
        self.padding = F.per_axis("padding", padding, 2 * self._axes, -F.MAX_IMAGE_VALUES)

    def padding_pairs(self) -> tuple[Shape, ...]:
        """Return how much padding goes (before, after) each axis."""
        return tuple(zip(self.padding[::2], self.padding[1::2]))[::-1]  # given last axis first

    def forward(self, x: TensorLike) -> Tensor:
        return F.pad(x, self.padding, self._mode)


class ZeroPad1d(_Pad):
    """Adds (left, right) zeros to the last axis. A negative number crops.

    With `lengths`, for (batch, channels, steps), it does so at the ends of each sequence.

    Args:
        padding: (left, right), or one number for both.

    Call:
        `layer(x, lengths=None)` takes (..., L) and returns (..., left + L + right).

    Example:
        >>> nn.ZeroPad1d((2, -1))([1.0, 2.0, 3.0])
        Tensor([0., 0., 1., 2.])
    """

    _axes = 1

    def forward(self, x: TensorLike, lengths: TensorLike | None = None) -> Tensor:
        if lengths is None:
            return super().forward(x)
        y = super().forward(zero_padded_steps(as_tensor(x), lengths))
        return zero_padded_steps(y, self.output_lengths(lengths))

    def output_lengths(self, lengths: TensorLike) -> Tensor:
        """Return max(0, L + left + right) for each length L, as `Conv1d.output_lengths` does.

        Args:
            lengths: The length of each input sequence, of shape (batch,).
        """
        return strided_lengths(lengths, *self._length_change_and_stride())

    def _length_change_and_stride(self) -> tuple[int, int]:
        return sum(self.padding), 1


class ZeroPad2d(_Pad):
    """Adds (left, right, top, bottom) zeros to the last two axes. A negative number crops.

    Args:
        padding: (left, right, top, bottom), or one number for all four.

    Call:
        `layer(x)` takes (..., H, W) and returns (..., top + H + bottom, left + W + right).

    Example:
        >>> nn.ZeroPad2d((1, 0, 0, 1))([[1.0, 2.0]])
        Tensor([[0., 1., 2.],
                [0., 0., 0.]])
    """

    _axes = 2


class MaxPool2d(Module):
    """The greatest value in each window of (batch, channels, height, width), as `max_pool2d`.

    Args:
        kernel_size: The size of the window. Like the other sizes, it is one number or a pair
            (height, width).
        stride: How far the window moves from one output to the next. By default, its own size.
        padding: How far the window may reach past each edge, up to half of its size.
        dilation: The distance between the elements that a window reads.
        return_indices: Whether to return (values, indices). The index of a greatest value is
            row · width + column in the input.
        ceil_mode: Whether to keep a last window that only partly fits.

    Call:
        `layer(x)` takes (batch, channels, height, width), or one image without the batch axis, and
        returns one value for each window.

    Example:
        >>> nn.MaxPool2d(2)(pg.arange(8.0).reshape(1, 1, 2, 4))
        Tensor([[[[5., 7.]]]])
    """

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size = F.per_axis("kernel_size", kernel_size, 2)
        self.stride = self.kernel_size if stride is None else F.per_axis("stride", stride, 2)
        self.padding = F.per_axis("padding", padding, 2, 0)
        self.dilation = F.per_axis("dilation", dilation, 2)
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, x: TensorLike) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return F.max_pool2d(x, *window, self.ceil_mode, self.return_indices)


class AvgPool2d(Module):
    """The mean of each window of (batch, channels, height, width), as `avg_pool2d`.

    Args:
        kernel_size: The size of the window. Like the other sizes, it is one number or a pair
            (height, width).
        stride: How far the window moves from one output to the next. By default, its own size.
        padding: The number of zeros to add at each edge, up to half of the window's size.
        ceil_mode: Whether to keep a last window that only partly fits.
        count_include_pad: Whether those zeros count in the mean.
        divisor_override: A number to divide each window's sum by, instead of its count of values.

    Call:
        `layer(x)` takes (batch, channels, height, width), or one image without the batch axis, and
        returns one value for each window.

    Example:
        >>> nn.AvgPool2d(2)(pg.arange(8.0).reshape(1, 1, 2, 4))
        Tensor([[[[2.5, 4.5]]]])
    """

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self.kernel_size = F.per_axis("kernel_size", kernel_size, 2)
        self.stride = self.kernel_size if stride is None else F.per_axis("stride", stride, 2)
        self.padding = F.per_axis("padding", padding, 2, 0)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.divisor_override = divisor_override

    def forward(self, x: TensorLike) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        options = self.ceil_mode, self.count_include_pad, self.divisor_override
        return F.avg_pool2d(x, *window, *options)
