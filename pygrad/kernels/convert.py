"""Users' data as arrays."""

import numpy as np
from numpy.typing import DTypeLike

from . import dtypes
from .array import Array
from .dispatch import upload
from .dtypes import DType


def to_array(
    data: object,
    dtype: DTypeLike | None = None,
    floats: DType | None = None,
    ints: DType | None = None,
) -> Array:
    """Copy numbers, nested lists, or anything NumPy can read.

    Data that has a dtype keeps it. Python floats become `floats`, and Python ints `ints`.
    """
    if isinstance(data, np.ndarray) and hasattr(data, "mask") and np.any(data.mask):
        raise ValueError("a Tensor cannot hold masked values; call .filled(value) first")
    values = np.asarray(data)
    if values.dtype == object:  # as from a table whose columns differ in dtype
        if data is None:
            raise TypeError(
                "None is not a tensor; a .grad is None until backward() reaches a leaf that has "
                "requires_grad=True, and again after zero_grad()"
            )
        values = np.array(values.tolist())
    if dtype is None or values.dtype.kind not in "biuf":
        dtype = values.dtype
        if dtype.kind == "f" and _is_plain_python(data):
            dtype = dtypes.python_floats() if floats is None else floats
        elif dtype.kind == "i" and ints is not None and _is_plain_python(data):
            dtype = ints
    return upload(values, dtypes.supported(dtype))


def _is_plain_python(data: object) -> bool:
    while isinstance(data, list | tuple | range) and len(data):
        data = data[0]
    return type(data) in (float, int, bool, list, tuple, range)
