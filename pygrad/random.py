"""Random tensors. One seed gives the same draws on every backend, ISA and thread count."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .creation import chosen_dtype
from .kernels import random as kernels
from .kernels.dispatch import run_numpy
from .kernels.dtypes import FLOAT64, INT64, NDArray
from .kernels.layout import integers
from .tensor import Tensor, as_tensor

MAX_RANDINT_RANGE = 2**53


def manual_seed(seed: int) -> None:
    """Restart the generator behind all random tensors, initial weights, dropout and shuffling."""
    kernels.seed(operator.index(seed))


def _floats(
    draw: Callable[..., Any], shape: Sequence[Any], dtype: Any, requires_grad: bool
) -> Tensor:
    if (dtype := chosen_dtype(dtype)).kind != "f":
        raise TypeError(f"these draws are floats, not {dtype}; randint gives integers")
    return Tensor._wrap(draw(integers(shape), dtype)).requires_grad_(requires_grad)


def rand(*shape: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Return draws from the uniform distribution on [0, 1)."""
    return _floats(kernels.uniform, shape, dtype, requires_grad)


def randn(*shape: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Return draws from N(0, 1), as √(-2 ln u) cos(2π v) for uniform u and v."""
    return _floats(kernels.normal, shape, dtype, requires_grad)


def rand_like(x: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Return `rand` with the shape and dtype of x."""
    x = as_tensor(x)
    return rand(x.shape, dtype=x.dtype if dtype is None else dtype, requires_grad=requires_grad)


def randn_like(x: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Return `randn` with the shape and dtype of x."""
    x = as_tensor(x)
    return randn(x.shape, dtype=x.dtype if dtype is None else dtype, requires_grad=requires_grad)


def randint(low: int, high: int | None = None, size: int | Sequence[int] = ()) -> Tensor:
    """Return int64 draws from low to high - 1, or from 0 to low - 1. At most 2⁵³ values."""
    if isinstance(high, (tuple, list)):
        raise TypeError(f"randint is called as in NumPy: write randint({low}, size={high})")
    low, high = integers((0, low) if high is None else (low, high))
    if not 0 < high - low <= MAX_RANDINT_RANGE:
        raise ValueError(f"randint needs low < high <= low + 2**53, not {low} and {high}")
    if low < -(2**63) or high > 2**63:
        raise OverflowError(f"randint gives int64, which cannot hold {low} to {high - 1}")
    return Tensor._wrap(kernels.integers(integers([size]), low, high))


def randperm(n: int) -> Tensor:
    """Return 0, ..., n - 1 in a random order."""
    return Tensor._wrap(kernels.permutation(operator.index(n)))


def multinomial(weights: Any, num_samples: int, replacement: bool = False) -> Tensor:
    """Draw indices with chances in proportion to weights of shape (classes,) or (rows, classes).

    The result is (num_samples,) or (rows, num_samples).
    """
    weights = as_tensor(weights).detach().astype(FLOAT64)
    if weights.ndim not in (1, 2) or operator.index(num_samples) < 1:
        raise ValueError(f"cannot draw {num_samples} samples from weights of shape {weights.shape}")
    needed = 1 if replacement else num_samples

    def draw_classes(chances: NDArray, uniform: NDArray) -> Any:
        bad = ~(np.isfinite(chances) & (chances >= 0))
        if bad.any():
            raise ValueError(
                f"weights must be finite and not negative, but one is {chances[bad][0]}"
            )
        if (fewest := (chances > 0).sum(-1).min(initial=needed)) < needed:
            raise ValueError(f"the draw needs {needed} positive weights, but a row has {fewest}")
        chances = chances / chances.max(-1, keepdims=True)
        if not replacement:  # each class waits an exponential time, and the first to arrive win
            return np.argsort(-np.log1p(-uniform) / chances)[..., :num_samples]
        rows = zip(np.atleast_2d(chances).cumsum(1), np.atleast_2d(uniform))
        return np.reshape([np.searchsorted(c, u * c[-1], "right") for c, u in rows], shape)

    shape = (*weights.shape[:-1], num_samples)
    uniform = rand(shape if replacement else weights.shape, dtype=FLOAT64)
    return Tensor._wrap(run_numpy(draw_classes, shape, INT64, weights._array, uniform._array))
