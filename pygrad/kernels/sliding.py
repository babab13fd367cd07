"""A window that slides over (batch, channels, height, width), in convolution and pooling."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import native
from .dtypes import DType, NDArray
from .layout import Shape


class Sliding(NamedTuple):
    """Each field is a pair: down, and across. `padding` is what comes before the first value."""

    size: Shape  # of the input
    out: Shape
    window: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    def struct(self, kernel: str, dtype: DType, batch: int, channels: int, **fields: int) -> Any:
        """Return the plan for C. A stride that is never taken would only widen its frame."""
        stride = [step if count > 1 else 1 for step, count in zip(self.stride, self.out)]
        sizes = {"in": self.size, "out": self.out, "window": self.window, "stride": stride}
        return native.plan(
            "sliding", kernel, dtype, batch=batch, channels=channels, padding=self.padding,
            dilation=self.dilation, **sizes, **fields,
        ) if batch * channels else None  # fmt: skip

    def frame(self, planes: Shape, dtype: DType, value: float = 0) -> tuple[NDArray, NDArray]:
        """Return padded planes that hold one value, and the view of them where the input goes."""
        lengths = [
            max((out - 1) * stride + (window - 1) * dilation + 1, padding + size)
            for size, out, window, stride, padding, dilation in zip(*self)
        ]
        frame, (top, left) = np.full((*planes, *lengths), value, dtype), self.padding
        return frame, frame[..., top : top + self.size[0], left : left + self.size[1]]

    def padded(self, x: NDArray, value: float = 0) -> NDArray:
        """Return a frame with x in it."""
        frame, inside = self.frame(x.shape[:-2], x.dtype, value)
        inside[...] = x
        return frame

    def taps(self, frame: NDArray) -> Iterator[NDArray]:
        """Yield a view of what each tap of the window meets, in the shape of the result."""
        for i, j in np.ndindex(*self.window):
            met = frame[
                ..., i * self.dilation[0] :: self.stride[0], j * self.dilation[1] :: self.stride[1]
            ]
            yield met[..., : self.out[0], : self.out[1]]
