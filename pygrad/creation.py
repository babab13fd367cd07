"""New tensors. Floats take the default dtype unless `dtype` says otherwise."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .devices import check_device, chosen_dtype
from .kernels import dtypes, elementwise
from .kernels.array import Array, can_share, view_of_numpy
from .kernels.dtypes import NDArray, TensorLike
from .kernels.layout import Layout, broadcast, dense, integers
from .ops.keywords import either
from .tensor import Tensor, as_tensor

__all__ = [
    "BoolTensor",
    "DoubleTensor",
    "FloatTensor",
    "LongTensor",
    "arange",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "tensor",
    "zeros",
    "zeros_like",
]


def tensor(
    data: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a copy of the data, outside any graph. It is `Tensor` with PyTorch's arguments.

    Args:
        data: A number, a NumPy array, a tensor, or nested lists of those.
        dtype: float32, float64, an integer type or bool. None takes it from the data.
        device: None or "cpu".
        requires_grad: Whether `backward` should fill the result's `.grad`.

    Example:
        >>> pg.tensor([1, 2], dtype=pg.float32)
        Tensor([1., 2.])
    """
    if device is not None:
        check_device(device)
    return Tensor(data.detach() if isinstance(data, Tensor) else data, requires_grad, dtype)


class _Constructor:
    """PyTorch's older way to make a tensor of one dtype, from data or from a shape."""

    def __init__(self, dtype: str) -> None:
        self.dtype = np.dtype(dtype)  # NumPy takes any object that has this for a dtype
        self.__doc__ = f'Another name for `tensor(data, "{dtype}")`, or for `empty` of a shape.'

    def __call__(self, *data_or_shape: Any) -> Tensor:
        if all(isinstance(n, int | np.integer) for n in data_or_shape):
            return zeros(data_or_shape or 0, dtype=self.dtype)
        (data,) = data_or_shape
        return tensor(data, self.dtype)


FloatTensor, DoubleTensor = _Constructor("float32"), _Constructor("float64")
LongTensor, BoolTensor = _Constructor("int64"), _Constructor("bool")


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


def from_dlpack(array: Any) -> Tensor:
    """Return a tensor on the memory of another library's array, as `from_numpy` does for NumPy's.

    Args:
        array: Any array on the CPU that supports DLPack, such as PyTorch's or JAX's.

    Example:
        >>> pg.from_dlpack(np.arange(3))
        Tensor([0, 1, 2])
    """
    return array.detach() if isinstance(array, Tensor) else from_numpy(np.from_dlpack(array))


def full(
    shape: int | Sequence[int] | None = None,
    fill_value: TensorLike | None = None,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    size: Sequence[int] | None = None,
    device: str | None = None,
) -> Tensor:
    """Return a tensor of one value, whose dtype follows `Tensor(fill_value)`.

    Args:
        shape: A length, or a tuple of lengths.
        fill_value: The value of every element.
        dtype: The dtype of the result. None takes it from `fill_value`.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        size: PyTorch's name for `shape`.
        device: None or "cpu".

    Example:
        >>> pg.full(3, 0.5)
        Tensor([0.5, 0.5, 0.5])
    """
    check_device(device)
    if size is not None:
        shape = either(shape, size, None, "shape, size")
    if shape is None or fill_value is None:
        raise TypeError("full needs a shape and a fill_value")
    value = Tensor(fill_value, requires_grad, dtype)._array
    out = Tensor._wrap(elementwise.copy(value.view(broadcast(value.layout, integers((shape,))))))
    return out.requires_grad_() if requires_grad else out


def _filled(
    shape: Sequence[int | Sequence[int]],
    fill: Callable[[Layout], Array],
    dtype: DTypeLike | None,
    requires_grad: bool,
    device: str | None,
) -> Tensor:
    out = Tensor._wrap(fill(dense(integers(shape), chosen_dtype(dtype, device))))
    return out.requires_grad_() if requires_grad else out


def zeros(
    *shape: int | Sequence[int],
    size: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return zeros, of a shape given as `zeros(2, 3)` or `zeros((2, 3))`.

    Args:
        *shape: The length of each axis, one by one or as a tuple.
        size: The shape, given by name.
        dtype: The dtype of the result. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".

    Example:
        >>> pg.zeros(2, 3)
        Tensor([[0., 0., 0.],
                [0., 0., 0.]])
    """
    return _filled(shape or [size], elementwise.zeros, dtype, requires_grad, device)


def ones(
    *shape: int | Sequence[int],
    size: Sequence[int] = (),
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    device: str | None = None,
) -> Tensor:
    """Return ones, of a shape given as `ones(2, 3)` or `ones((2, 3))`.

    Args:
        *shape: The length of each axis, one by one or as a tuple.
        size: The shape, given by name.
        dtype: The dtype of the result. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".

    Example:
        >>> pg.ones(3, dtype="int64")
        Tensor([1, 1, 1])
    """
    return _filled(shape or [size], elementwise.ones, dtype, requires_grad, device)


def full_like(
    x: TensorLike,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """Return a tensor of one value with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        fill_value: The value of every element.
        dtype: The dtype of the result. None means that of x.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".

    Example:
        >>> pg.full_like([1.0, 2.0], 7)
        Tensor([7., 7.])
    """
    x = as_tensor(x)
    return full(
        x.shape, fill_value, x.dtype if dtype is None else dtype, requires_grad, device=device
    )


def zeros_like(
    x: TensorLike,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
    memory_format: str = "",
) -> Tensor:
    """Return zeros with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        dtype: The dtype of the result. None means that of x.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".
        memory_format: Has no effect.

    Example:
        >>> pg.zeros_like([1.0, 2.0])
        Tensor([0., 0.])
    """
    x = as_tensor(x)
    return _filled(
        x.shape, elementwise.zeros, x.dtype if dtype is None else dtype, requires_grad, device
    )


def ones_like(
    x: TensorLike,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
    memory_format: str = "",
) -> Tensor:
    """Return ones with the shape and dtype of x.

    Args:
        x: The tensor, array or list whose shape to take.
        dtype: The dtype of the result. None means that of x.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".
        memory_format: Has no effect.

    Example:
        >>> pg.ones_like([4, 5, 6])
        Tensor([1, 1, 1])
    """
    x = as_tensor(x)
    return _filled(
        x.shape, elementwise.ones, x.dtype if dtype is None else dtype, requires_grad, device
    )


# Leftover values would make a run hard to repeat.
empty, empty_like = zeros, zeros_like


def eye(
    n: int,
    m: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """Return the (n, m) matrix with ones at [i, i + k].

    Args:
        n: The number of rows.
        m: The number of columns. None means n.
        k: Which diagonal. 0 is the main one, 1 is above it, and -1 is below.
        dtype: The dtype of the result. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        device: None or "cpu".

    Example:
        >>> pg.eye(2, 3, k=1)
        Tensor([[0., 1., 0.],
                [0., 0., 1.]])
    """
    return Tensor(np.eye(n, m, k, chosen_dtype(dtype, device)), requires_grad)


def arange(
    start: float = 0,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    end: float | None = None,
    device: str | None = None,
) -> Tensor:
    """Return start, start + step, ... up to but not including stop; integers give int64.

    Args:
        start: The first value. Given alone, it is the stop, and the values start at 0.
        stop: The end, which is left out.
        step: The difference between neighbours. It may be negative, but not 0.
        dtype: The dtype of the result. None means int64 for integers that need no gradient, and the
            default float dtype otherwise.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        end: PyTorch's name for `stop`.
        device: None or "cpu".

    Example:
        >>> pg.arange(4)
        Tensor([0, 1, 2, 3])
        >>> pg.arange(1, 2, 0.25)
        Tensor([1.  , 1.25, 1.5 , 1.75])
    """
    if device is not None:
        check_device(device)
    if end is not None:
        stop = either(stop, end, None, "stop, end")
    if step == 0:
        raise ValueError("the step of arange cannot be 0")
    values = np.arange(0, start, step) if stop is None else np.arange(start, stop, step)
    as_floats = values.dtype.kind == "f" or requires_grad
    return Tensor(values, requires_grad, chosen_dtype(dtype) if as_floats else dtype)


def linspace(
    start: float,
    stop: float | None = None,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    requires_grad: bool = False,
    *,
    end: float | None = None,
    steps: int | None = None,
    device: str | None = None,
) -> Tensor:
    """Return `num` evenly spaced values from start to stop.

    Args:
        start: The first value.
        stop: The last value.
        num: How many values.
        endpoint: If False, the values end one step before `stop`.
        dtype: The dtype of the result. None means the default float dtype.
        requires_grad: Whether `backward` should fill the result's `.grad`.
        end: PyTorch's name for `stop`.
        steps: PyTorch's name for `num`.
        device: None or "cpu".

    Example:
        >>> pg.linspace(0, 1, 5)
        Tensor([0.  , 0.25, 0.5 , 0.75, 1.  ])
    """
    stop = stop if end is None else either(stop, end, None, "stop, end")
    num = num if steps is None else either(num, steps, 50, "num, steps")
    if stop is None:
        raise TypeError("linspace needs a start and a stop")
    if {type(start), type(stop)} <= {int, float} and endpoint and operator.index(num) > 1:
        values = np.arange(float(num)) * ((stop - start) / (num - 1)) + start  # as NumPy, sooner
        values[-1] = stop
    else:
        values = np.linspace(np.asarray(start, float), np.asarray(stop, float), num, endpoint)
    return Tensor(values, requires_grad, chosen_dtype(dtype, device))
