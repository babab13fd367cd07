"""New tensors, constant or random. Floats take the default dtype unless `dtype` says otherwise.

One seed gives the same draws on every backend, ISA and thread count.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from .kernels import dtypes, elementwise, ordering, random
from .kernels.array import Array, can_share, view_of_numpy
from .kernels.dtypes import FLOAT64, DType, NDArray, TensorLike
from .kernels.layout import Layout, Shape, dense, integers
from .tensor import Tensor, as_tensor

__all__ = [
    "arange",
    "eye",
    "from_numpy",
    "full",
    "full_like",
    "linspace",
    "manual_seed",
    "multinomial",
    "ones",
    "ones_like",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "zeros",
    "zeros_like",
]

MAX_RANDINT_RANGE = 2**53


def chosen_dtype(dtype: DTypeLike | None) -> DType:
    """Return the dtype that was asked for, or the default."""
    return dtypes.python_floats() if dtype is None else dtypes.supported(dtype)


def from_numpy(array: NDArray) -> Tensor:
    """Return a tensor on the array's own memory. pygrad does not notice writes through the array.

    An unaligned or byte-swapped array is copied, as kernels cannot use it where it lies.

    Args:
        array: A NumPy array of float32, float64, integers or bools.

    Example:
        >>> array = np.zeros(3, "float32")
        >>> pg.from_numpy(array)[0] = 5
        >>> array
        array([5., 0., 0.], dtype=float32)
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy needs a NumPy array, not {type(array).__name__}; use Tensor()")
    dtypes.supported(array.dtype)
    if hasattr(array, "mask") or not can_share(array):
        return Tensor(array)
    return Tensor._wrap(view_of_numpy(np.asarray(array)))


def full(
    shape: int | Sequence[int],
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor of one value, whose dtype follows `Tensor(fill_value)`.

    Args:
        shape: A length, or a tuple of lengths.
        fill_value: The value of every element.
        dtype: The dtype of the result. None takes it from `fill_value`.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.full(3, 0.5)
        Tensor([0.5, 0.5, 0.5])
    """
    value = Tensor(fill_value, requires_grad, dtype).detach()
    return value.broadcast_to(shape).clone().requires_grad_(requires_grad)


def _filled(
    shape: Sequence[int | Sequence[int]],
    fill: Callable[[Layout], Array],
    dtype: DTypeLike | None,
    requires_grad: bool,
) -> Tensor:
    array = fill(dense(integers(shape), chosen_dtype(dtype)))
    return Tensor._wrap(array).requires_grad_(requires_grad)


def zeros(
    *shape: int | Sequence[int], dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return zeros, of a shape given as `zeros(2, 3)` or `zeros((2, 3))`.

    Args:
        *shape: The length of each axis, one by one or as a tuple.
        dtype: The dtype of the result. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.zeros(2, 3)
        Tensor([[0., 0., 0.],
                [0., 0., 0.]])
    """
    return _filled(shape, elementwise.zeros, dtype, requires_grad)


def ones(
    *shape: int | Sequence[int], dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return ones, of a shape given as `ones(2, 3)` or `ones((2, 3))`.

    Args:
        *shape: The length of each axis, one by one or as a tuple.
        dtype: The dtype of the result. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.ones(3, dtype="int64")
        Tensor([1, 1, 1])
    """
    return _filled(shape, elementwise.ones, dtype, requires_grad)


def full_like(
    x: TensorLike,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor of one value with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        fill_value: The value of every element.
        dtype: The dtype of the result. None means that of x.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.full_like([1.0, 2.0], 7)
        Tensor([7., 7.])
    """
    x = as_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, requires_grad)


def zeros_like(
    x: TensorLike, dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return zeros with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        dtype: The dtype of the result. None means that of x.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.zeros_like([1.0, 2.0])
        Tensor([0., 0.])
    """
    x = as_tensor(x)
    return _filled(x.shape, elementwise.zeros, x.dtype if dtype is None else dtype, requires_grad)


def ones_like(x: TensorLike, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Return ones with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        dtype: The dtype of the result. None means that of x.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.ones_like([4, 5, 6])
        Tensor([1, 1, 1])
    """
    x = as_tensor(x)
    return _filled(x.shape, elementwise.ones, x.dtype if dtype is None else dtype, requires_grad)


def eye(
    n: int,
    m: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return the (n, m) matrix with ones at [i, i + k].

    Args:
        n: The number of rows.
        m: The number of columns. None means n.
        k: Which diagonal. 0 is the main one, 1 is above it, and -1 is below.
        dtype: The dtype of the result. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.eye(2, 3, k=1)
        Tensor([[0., 1., 0.],
                [0., 0., 1.]])
    """
    return Tensor(np.eye(n, m, k, chosen_dtype(dtype)), requires_grad)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return start, start + step, ... up to but not including stop; integers give int64.

    Args:
        start: The first value. Given alone, it is the stop, and the values start at 0.
        stop: The end, which is left out.
        step: The difference between neighbours. It may be negative, but not 0.
        dtype: The dtype of the result. None means int64 for integers that need no gradient, and the
            default float dtype otherwise.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.arange(4)
        Tensor([0, 1, 2, 3])
        >>> pg.arange(1, 2, 0.25)
        Tensor([1.  , 1.25, 1.5 , 1.75])
    """
    if step == 0:
        raise ValueError("the step of arange cannot be 0")
    values = np.arange(0, start, step) if stop is None else np.arange(start, stop, step)
    as_floats = values.dtype.kind == "f" or requires_grad
    return Tensor(values, requires_grad, chosen_dtype(dtype) if as_floats else dtype)


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `num` evenly spaced values from start to stop.

    Args:
        start: The first value.
        stop: The last value.
        num: How many values.
        endpoint: If False, the values end one step before `stop`.
        dtype: The dtype of the result. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.linspace(0, 1, 5)
        Tensor([0.  , 0.25, 0.5 , 0.75, 1.  ])
    """
    values = np.linspace(np.asarray(start, float), np.asarray(stop, float), num, endpoint)
    return Tensor(values, requires_grad, chosen_dtype(dtype))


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
    draw: Callable[[Shape, DType], Array],
    shape: Sequence[int | Sequence[int]],
    dtype: DTypeLike | None,
    requires_grad: bool,
) -> Tensor:
    if (chosen := chosen_dtype(dtype)).kind != "f":
        raise TypeError(f"these draws are floats, not {chosen}; randint gives integers")
    return Tensor._wrap(draw(integers(shape), chosen)).requires_grad_(requires_grad)


def rand(
    *shape: int | Sequence[int], dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return draws from the uniform distribution on [0, 1).

    Args:
        *shape: The length of each axis, one by one or as a tuple.
        dtype: float32 or float64. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> x = pg.rand(2, 3)
        >>> x.shape, bool(((x >= 0) & (x < 1)).all())
        ((2, 3), True)
    """
    return _random_floats(random.uniform, shape, dtype, requires_grad)


def randn(
    *shape: int | Sequence[int], dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return draws from N(0, 1), as √(-2 ln u) cos(2π v) for uniform u and v.

    Args:
        *shape: The length of each axis, one by one or as a tuple.
        dtype: float32 or float64. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> x = pg.randn(1000)
        >>> round(x.mean().item()), round(x.std().item())
        (0, 1)
    """
    return _random_floats(random.normal, shape, dtype, requires_grad)


def rand_like(x: TensorLike, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Return `rand` with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        dtype: float32 or float64. None means the dtype of x, which must then be one of those.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.rand_like(pg.zeros(2, 3)).shape
        (2, 3)
    """
    x = as_tensor(x)
    return rand(x.shape, dtype=x.dtype if dtype is None else dtype, requires_grad=requires_grad)


def randn_like(
    x: TensorLike, dtype: DTypeLike | None = None, requires_grad: bool = False
) -> Tensor:
    """Return `randn` with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        dtype: float32 or float64. None means the dtype of x, which must then be one of those.
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.randn_like(pg.zeros(2, 3)).shape
        (2, 3)
    """
    x = as_tensor(x)
    return randn(x.shape, dtype=x.dtype if dtype is None else dtype, requires_grad=requires_grad)


def randint(low: int, high: int | None = None, size: int | Sequence[int] = ()) -> Tensor:
    """Return int64 draws from low to high - 1, or from 0 to low - 1. At most 2⁵³ values.

    Args:
        low: The least value. With no `high`, it is the upper bound, and the least value is 0.
        high: The upper bound, which is never drawn.
        size: The shape of the result. The default gives one number.

    Example:
        >>> dice = pg.randint(1, 7, size=1000)
        >>> dice.min().item(), dice.max().item()
        (1, 6)
    """
    if isinstance(high, (tuple, list)):
        raise TypeError(f"randint is called as in NumPy: write randint({low}, size={high})")
    low, high = integers((0, low) if high is None else (low, high))
    if not 0 < high - low <= MAX_RANDINT_RANGE:
        raise ValueError(f"randint needs low < high <= low + 2**53, not {low} and {high}")
    if low < -(2**63) or high > 2**63:
        raise OverflowError(f"randint gives int64, which cannot hold {low} to {high - 1}")
    return Tensor._wrap(random.integers(integers([size]), low, high))


def randperm(n: int) -> Tensor:
    """Return 0, ..., n - 1 in a random order.

    Args:
        n: How many integers.

    Example:
        >>> pg.randperm(5).sort()
        Tensor([0, 1, 2, 3, 4])
    """
    return Tensor._wrap(random.permutation(operator.index(n)))


def multinomial(weights: TensorLike, num_samples: int, replacement: bool = False) -> Tensor:
    """Draw indices with chances in proportion to weights of shape (classes,) or (rows, classes).

    The result is (num_samples,) or (rows, num_samples).

    Args:
        weights: Finite numbers that are not negative. They need not sum to 1.
        num_samples: How many indices to draw from each row.
        replacement: Whether an index may be drawn more than once.

    Raises:
        ValueError: If a weight is negative or not finite, or a row has too few positive weights.

    Example:
        >>> pg.multinomial([0.0, 5.0, 0.0], 3, replacement=True)
        Tensor([1, 1, 1])
    """
    weights = as_tensor(weights).detach().astype(FLOAT64)
    if weights.ndim not in (1, 2) or operator.index(num_samples) < 1:
        raise ValueError(f"cannot draw {num_samples} samples from weights of shape {weights.shape}")
    samples, replacement = operator.index(num_samples), bool(replacement)
    if replacement:
        draws = rand(*weights.shape[:-1], samples, dtype=FLOAT64)
    else:
        draws = -(-rand(weights.shape, dtype=FLOAT64)).log1p()
    return Tensor._wrap(ordering.multinomial(weights._array, draws._array, samples, replacement))
