"""The dtypes that a tensor may have, and how they combine."""

import threading
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

DType: TypeAlias = np.dtype[Any]
NDArray: TypeAlias = np.ndarray[Any, Any]
Floats: TypeAlias = np.ndarray[Any, np.dtype[np.floating]]
#: What a function takes where a tensor is due: a Tensor, an array, a table, lists or a number.
TensorLike: TypeAlias = ArrayLike

BOOL: DType = np.dtype(bool)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

# Equal dtypes map to one object, so that `is` compares them.
_SUPPORTED: dict[object, DType] = {
    dtype: dtype for dtype in map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
} | {FLOAT32: FLOAT32, FLOAT64: FLOAT64}

default_float = FLOAT32

#: The most terms that a NumPy kernel adds one by one in float32. Longer sums are made in float64.
SHORT_SUM = 256


class _Transforms(threading.local):
    depth = 0


#: How many calls of `pg.grad`, `pg.jacobian` or other transforms this thread is inside.
transforms = _Transforms()


def python_floats() -> DType:
    """Return the dtype of floats that have none. The transforms promise float64 throughout."""
    return FLOAT64 if transforms.depth else default_float


def supported(dtype: DTypeLike) -> DType:
    """Return the dtype in this machine's byte order, or raise if a tensor cannot have it."""
    found = _SUPPORTED.get(dtype) or _SUPPORTED.get(np.dtype(dtype).newbyteorder("="))
    if found is None:
        raise TypeError(
            f"a Tensor cannot hold {np.dtype(dtype)} values, only float32, float64, integers and "
            "bools; convert the data first, for example with .astype('float32')"
        )
    return found


def floating(dtype: DType) -> DType:
    """Return the dtype in which a float op computes on this one."""
    return dtype if dtype.kind == "f" else python_floats()


def default_floating(dtype: DType) -> DType:
    """Return `floating` outside any transform. A planner uses this, as its result is cached."""
    return dtype if dtype.kind == "f" else default_float


def exact_float(dtype: DType) -> DType:
    """Return `default_floating`, or float64 for integers that float32 would round."""
    return FLOAT64 if dtype.kind in "iu" and dtype.itemsize > 2 else default_floating(dtype)


def accumulator(dtype: DType, terms: int) -> DType:
    """Return the dtype in which a NumPy kernel adds so many terms one by one."""
    return FLOAT64 if terms > SHORT_SUM and dtype.kind == "f" else dtype


def promote(*dtypes: DType) -> DType:
    """Promote as NumPy does, except that integers and bools never widen a float."""
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    return supported(np.result_type(*(floats or dtypes)))


def of_scalar(value: float, other_dtype: DType) -> DType:
    """Return the dtype that a Python number takes next to an array: the array's, if it fits."""
    if isinstance(value, bool) or other_dtype.kind == "f":
        return other_dtype
    if isinstance(value, float):
        return default_float
    if other_dtype is not BOOL and np.iinfo(other_dtype).min <= value <= np.iinfo(other_dtype).max:
        return other_dtype
    return INT64
