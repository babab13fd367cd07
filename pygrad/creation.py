"""New tensors. Floats take the default dtype, float32, unless `dtype` says otherwise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .kernels import dtypes, elementwise
from .kernels.array import Array, can_share, sharing
from .kernels.dtypes import DType, NDArray
from .kernels.layout import Layout, dense, integers
from .tensor import Tensor, as_tensor


def chosen_dtype(dtype: Any) -> DType:
    """Return the dtype that was asked for, or the default."""
    return dtypes.python_floats() if dtype is None else dtypes.supported(dtype)


def from_numpy(array: NDArray) -> Tensor:
    """Return a tensor on the array's own memory. pygrad does not notice writes through the array.

    An unaligned or byte-swapped array is copied, as kernels cannot use it where it lies.
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy needs a NumPy array, not {type(array).__name__}; use Tensor()")
    dtypes.supported(array.dtype)
    plain = not hasattr(array, "mask") and can_share(array)
    return Tensor._wrap(sharing(np.asarray(array))) if plain else Tensor(array)


def full(
    shape: int | Sequence[int], fill_value: Any, dtype: Any = None, requires_grad: bool = False
) -> Tensor:
    """Return a tensor of one value, whose dtype follows `Tensor(fill_value)`."""
    value = Tensor(fill_value, requires_grad, dtype).detach()
    return value.broadcast_to(shape).clone().requires_grad_(requires_grad)


def _filled(
    shape: Sequence[Any], fill: Callable[[Layout], Array], dtype: Any, requires_grad: bool
) -> Tensor:
    array = fill(dense(integers(shape), chosen_dtype(dtype)))
    return Tensor._wrap(array).requires_grad_(requires_grad)


def zeros(*shape: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Return zeros, of a shape given as `zeros(2, 3)` or `zeros((2, 3))`."""
    return _filled(shape, elementwise.zeros, dtype, requires_grad)


def ones(*shape: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Return ones, of a shape given as `ones(2, 3)` or `ones((2, 3))`."""
    return _filled(shape, elementwise.ones, dtype, requires_grad)


def full_like(x: Any, fill_value: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Return a tensor of one value with the shape and dtype of x."""
    x = as_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, requires_grad)


def zeros_like(x: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Return zeros with the shape and dtype of x."""
    x = as_tensor(x)
    return _filled(x.shape, elementwise.zeros, x.dtype if dtype is None else dtype, requires_grad)


def ones_like(x: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Return ones with the shape and dtype of x."""
    x = as_tensor(x)
    return _filled(x.shape, elementwise.ones, x.dtype if dtype is None else dtype, requires_grad)


def eye(
    n: int, m: int | None = None, k: int = 0, dtype: Any = None, requires_grad: bool = False
) -> Tensor:
    """Return the (n, m) matrix with ones at [i, i + k]."""
    return Tensor(np.eye(n, m, k, chosen_dtype(dtype)), requires_grad)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return start, start + step, ... up to but not including stop; integers give int64."""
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
    dtype: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `num` evenly spaced values from start to stop."""
    values = np.linspace(np.asarray(start, float), np.asarray(stop, float), num, endpoint)
    return Tensor(values, requires_grad, chosen_dtype(dtype))
