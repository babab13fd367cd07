"""Random draws that a tensor's values decide, or that fill a tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..kernels import dtypes, ordering, random
from ..kernels.array import Array
from ..kernels.checks import check_probabilities
from ..kernels.dtypes import FLOAT64, DType, TensorLike
from ..kernels.layout import Shape, integers
from .inplace import assign

if TYPE_CHECKING:
    from ..sampling import Generator
    from ..tensor import Tensor

MAX_RANDINT_RANGE = 2**53


def stream_of(generator: Generator | None) -> Array | None:
    """Return a generator's state, or None for the stream in use."""
    if generator is None:
        return None
    if not hasattr(generator, "_stream"):
        raise TypeError(f"generator is a pg.Generator or None, not {type(generator).__name__}")
    return generator._stream._array


def floats(
    draw: Callable[[Shape, DType, Array | None], Array],
    shape: Shape,
    dtype: DType,
    generator: Generator | None,
) -> Array:
    """Return draws from a kernel of floats."""
    if dtype.kind != "f":
        raise TypeError(f"these draws are floats, not {dtype}; randint gives integers")
    return draw(shape, dtype, None if generator is None else stream_of(generator))


def whole_numbers(low: int, high: int | None, shape: Shape, generator: Generator | None) -> Array:
    """Return int64 draws from low to high - 1, or from 0 to low - 1."""
    low, high = integers((0, low) if high is None else (low, high))
    if not 0 < high - low <= MAX_RANDINT_RANGE:
        raise ValueError(f"randint needs low < high <= low + 2**53, not {low} and {high}")
    if low < -(2**63) or high > 2**63:
        raise OverflowError(f"randint gives int64, which cannot hold {low} to {high - 1}")
    return random.integers(shape, low, high, stream_of(generator))


def normal_(
    x: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill x with draws from N(mean, std²), and return it.

    Args:
        x: A tensor of floats.
        mean: The mean.
        std: The standard deviation.
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> round(pg.empty(1000).normal_(5, 0.1).mean().item())
        5
    """
    if not std >= 0:
        raise ValueError(f"std cannot be {std}")
    return assign(x, x._wrap(floats(random.normal, x.shape, x.dtype, generator)) * std + mean)


def uniform_(
    x: Tensor, low: float = 0, high: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill x with draws from the uniform distribution between two numbers, and return it.

    Args:
        x: A tensor of floats.
        low: The least value.
        high: The upper bound.
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> pg.empty(3).uniform_(7, 8).floor()
        Tensor([7., 7., 7.])
    """
    if not low <= high:
        raise ValueError(f"uniform_ needs low <= high, not {low} and {high}")
    draws = x._wrap(floats(random.uniform, x.shape, x.dtype, generator))
    return assign(x, draws * (high - low) + low)


def exponential_(x: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill x with draws from the density λ exp(-λ x), and return it.

    Args:
        x: A tensor of floats.
        lambd: The rate λ, which is 1 over the mean.
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> round(pg.empty(10_000).exponential_(0.5).mean().item())
        2
    """
    if not lambd > 0:
        raise ValueError(f"the rate must be positive, not {lambd}")
    # In float32, one draw in 2²⁴ would be 0, and its logarithm is a common next step.
    dtype = FLOAT64 if x.dtype.kind == "f" else x.dtype
    return assign(x, (-x._wrap(floats(random.uniform, x.shape, dtype, generator))).log1p() / -lambd)


def random_(
    x: Tensor, low: int, high: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fill x with whole numbers from low to high - 1, or from 0 to low - 1, and return it.

    Args:
        x: The tensor to fill.
        low: The least value. With no `high`, it is the upper bound.
        high: The upper bound, which is never drawn.
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> pg.empty(1000).random_(3).unique()
        Tensor([0., 1., 2.])
    """
    return assign(x, x._wrap(whole_numbers(low, high, x.shape, generator)))


def bernoulli(
    x: Tensor, p: TensorLike | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Return 1 with probability x, and otherwise 0, in the shape and dtype of x.

    Args:
        x: Probabilities, of any shape.
        p: Probabilities to use in place of the values of x.
        generator: The source of the draws, or None for the shared one.

    Example:
        >>> pg.bernoulli([0.0, 1.0])
        Tensor([0., 1.])
    """
    chances = x if p is None else x._operand(p)
    chances = chances._cast(dtypes.floating(chances.dtype))
    check_probabilities(chances._array, "a probability")
    draws = x._wrap(floats(random.uniform, x.shape, chances.dtype, generator))
    return (draws < chances.broadcast_to(x.shape))._cast(x.dtype)


def bernoulli_(x: Tensor, p: TensorLike = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Another name for `x.copy_(x.bernoulli(p))`."""
    return assign(x, bernoulli(x, p, generator=generator))


def multinomial(
    weights: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draw indices with chances in proportion to weights of shape (classes,) or (rows, classes).

    The result is (num_samples,) or (rows, num_samples).

    Args:
        weights: Finite numbers that are not negative. They need not sum to 1.
        num_samples: How many indices to draw from each row.
        replacement: Whether an index may be drawn more than once.
        generator: The source of the draws, or None for the shared one.

    Raises:
        ValueError: If a weight is negative or not finite, or a row has too few positive weights.

    Example:
        >>> pg.multinomial([0.0, 5.0, 0.0], 3, replacement=True)
        Tensor([1, 1, 1])
    """
    shape, samples, replacement = weights.shape, operator.index(num_samples), bool(replacement)
    if len(shape) not in (1, 2) or samples < 1:
        raise ValueError(f"cannot draw {num_samples} samples from weights of shape {shape}")
    replacement = replacement or samples == 1  # which is the same, and needs only one draw
    if replacement:
        draws = floats(random.uniform, (*shape[:-1], samples), FLOAT64, generator)
    else:
        draws = (
            -(-weights._wrap(floats(random.uniform, shape, FLOAT64, generator))).log1p()
        )._array
    return weights._wrap(ordering.multinomial(weights._array, draws, samples, replacement))
