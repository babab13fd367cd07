"""Users' data as arrays."""

from typing import Any

import numpy as np

from . import dtypes
from .array import Array
from .dispatch import upload
from .dtypes import DType


def to_array(
    data: Any, dtype: Any = None, floats: DType | None = None, ints: DType | None = None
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
        if _is_plain_python(data):
            dtype = {"f": floats or dtypes.python_floats(), "i": ints or dtype}.get(
                dtype.kind, dtype
            )
    return upload(values, dtypes.supported(dtype))


def _is_plain_python(data: Any) -> bool:
    while isinstance(data, list | tuple | range) and len(data):
        data = data[0]
    return type(data) in (float, int, bool, list, tuple, range)
