"""Random tensors, and the generators that they come from.

One seed gives the same draws on every backend, ISA and thread count.
"""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from .devices import CPU, check_device, chosen_dtype
from .kernels import dtypes, random
from .kernels.array import Array
from .kernels.blocks import Setting
from .kernels.dispatch import download, this_thread, tracing
from .kernels.dtypes import DType, TensorLike
from .kernels.elementwise import COPY
from .kernels.layout import Shape, broadcast_shapes, integers
from .ops import draws
from .ops.draws import stream_of
from .ops.keywords import either
from .tensor import Tensor, as_tensor

__all__ = [
    "Generator",
    "manual_seed",
    "normal",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
]


class Generator:
    """A stream of random numbers of its own, to pass as `generator=`. It starts from the seed 0.

    Args:
        device: None or "cpu".

    Example:
        >>> a, b = pg.Generator().manual_seed(7), pg.Generator().manual_seed(7)
        >>> pg.equal(pg.rand(3, generator=a), pg.rand(3, generator=b))
        True
    """

    device = CPU

    def __init__(self, device: str | None = None) -> None:
        check_device(device)
        self._stream = Tensor._wrap(random.new_state(0))

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream, and return the generator.

        Args:
            seed: An integer. The same seed gives the same draws.
        """
        COPY.into(self._stream._array, random.new_state(operator.index(seed)))
        return self

    def seed(self) -> int:
        """Restart the stream from a seed that the system draws, and return that seed."""
        self.manual_seed(seed := int.from_bytes(os.urandom(8), "little"))
        return seed

    def get_state(self) -> Tensor:
        """Return a copy of the stream's position."""
        return self._stream.clone()

    def set_state(self, new_state: TensorLike) -> Generator:
        """Move the stream to a position, and return the generator.

        Args:
            new_state: What `get_state` returned.
        """
        self._stream.copy_(self._stream._as_like_self(new_state, "the state"))
        return self


def drawing_from(generator: Generator | None) -> contextlib.AbstractContextManager[None]:
    """Have all the draws in a block come from this generator, unless it is None."""
    if generator is None:
        return contextlib.nullcontext()
    return Setting(this_thread, "scope", this_thread.scope._replace(generator=stream_of(generator)))


def manual_seed(seed: int) -> None:
    """Restart the generator behind all random tensors, initial weights, dropout and shuffling.

    Args:
        seed: An integer. The same seed gives the same draws.

    Example:
        >>> pg.manual_seed(1)
        >>> first = pg.rand(3).tolist()
        >>> pg.manual_seed(1)
        >>> pg.rand(3).tolist() == first
        True
    """
    random.seed(operator.index(seed))


def _random_floats(
    draw: Callable[[Shape, DType, Array | None], Array],
    shape: Sequence[int | Sequence[int]],
    dtype: DTypeLike | None,
    requires_grad: bool,
    device: str | None,
    generator: Generator | None,
) -> Tensor:
    out = Tensor._wrap(draws.floats(draw, integers(shape), chosen_dtype(dtype, device), generator))
    return out.requires_grad_() if requires_grad else out


def rand(
    *shape: int | Sequence[int],
    size: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    device: str | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Return draws from the uniform distribution on [0, 1).

    Args:
        *shape: The length of each axis, one by one or as a tuple.
        size: The shape, given by name.
        dtype: float32 or float64. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> x = pg.rand(2, 3)
        >>> x.shape, bool(((x >= 0) & (x < 1)).all())
        ((2, 3), True)
    """
    return _random_floats(random.uniform, shape or [size], dtype, requires_grad, device, generator)


def randn(
    *shape: int | Sequence[int],
    size: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    device: str | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Return draws from N(0, 1), as √(-2 ln u) cos(2π v) for uniform u and v.

    Args:
        *shape: The length of each axis, one by one or as a tuple.
        size: The shape, given by name.
        dtype: float32 or float64. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> x = pg.randn(1000)
        >>> round(x.mean().item()), round(x.std().item())
        (0, 1)
    """
    return _random_floats(random.normal, shape or [size], dtype, requires_grad, device, generator)


def rand_like(
    x: TensorLike,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Return `rand` with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        dtype: float32 or float64. None means the dtype of x, which must then be one of those.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> pg.rand_like(pg.zeros(2, 3)).shape
        (2, 3)
    """
    x = as_tensor(x)
    dtype = x.dtype if dtype is None else dtype
    return _random_floats(random.uniform, x.shape, dtype, requires_grad, device, generator)


def randn_like(
    x: TensorLike,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Return `randn` with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        dtype: float32 or float64. None means the dtype of x, which must then be one of those.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> pg.randn_like(pg.zeros(2, 3)).shape
        (2, 3)
    """
    x = as_tensor(x)
    dtype = x.dtype if dtype is None else dtype
    return _random_floats(random.normal, x.shape, dtype, requires_grad, device, generator)


def normal(
    mean: TensorLike = 0.0,
    std: TensorLike = 1.0,
    size: int | Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    device: str | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Return draws from N(mean, std²), outside the graph. For gradients, scale `randn` yourself.

    Args:
        mean: A number, or a tensor of means.
        std: A standard deviation, or a tensor of them. None may be negative.
        size: The shape of the result. None means the shape that `mean` and `std` broadcast to.
        dtype: float32 or float64. None means that of the tensors, or the default.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> round(pg.normal(5, 0.1, size=1000).mean().item())
        5
    """
    mean, std = (Tensor._wrap(x._array) for x in Tensor._operands(mean, std))
    with tracing(None):  # the values can only lead to an error, so replay needs none
        if (least := download(std._array).min(initial=0)) < 0:
            raise ValueError(f"std cannot be {least}")
    shape = broadcast_shapes(mean.shape, std.shape) if size is None else integers([size])
    dtype = dtypes.floating(dtypes.promote(mean.dtype, std.dtype)) if dtype is None else dtype
    out = randn(shape, dtype=dtype, device=device, generator=generator)
    return out.mul_(std).add_(mean).requires_grad_(requires_grad)


def randint(
    low: int = 0,
    high: int | Sequence[int] | None = None,
    size: int | Sequence[int] = (),
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Return draws from low to high - 1, or from 0 to low - 1. At most 2⁵³ values.

    Args:
        low: The least value. With no `high`, it is the upper bound, and the least value is 0.
        high: The upper bound, which is never drawn. A tuple here is the size, as in PyTorch.
        size: The shape of the result. The default gives one number.
        dtype: The dtype of the result. None means int64.
        device: None or "cpu".
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> dice = pg.randint(1, 7, size=1000)
        >>> dice.min().item(), dice.max().item()
        (1, 6)
    """
    check_device(device)
    if isinstance(high, Sequence):
        size = either(size, high, (), "size, a tuple in place of high")
        high = None
    out = Tensor._wrap(draws.whole_numbers(low, high, integers([size]), generator))
    return out if dtype is None else out.astype(dtype)


def randint_like(x: TensorLike, low: int = 0, high: int | None = None, **options: Any) -> Tensor:
    """Another name for `randint`, with the shape and dtype of x."""
    x = as_tensor(x)
    options.setdefault("dtype", x.dtype)
    return randint(low, high, x.shape, **options)


def randperm(
    n: int,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Return 0, ..., n - 1 in a random order.

    Args:
        n: How many integers.
        dtype: The dtype of the result. None means int64.
        device: None or "cpu".
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> pg.randperm(5).sort(axis=0)
        Tensor([0, 1, 2, 3, 4])
    """
    check_device(device)
    out = Tensor._wrap(random.permutation(operator.index(n), stream_of(generator)))
    return out if dtype is None else out.astype(dtype)
