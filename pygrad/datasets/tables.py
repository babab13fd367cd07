"""Users' data as NumPy arrays: lists, tensors, and pandas, polars or Arrow tables."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ..kernels.dtypes import FLOAT64, DType, NDArray


class SparseRows:
    """A SciPy sparse matrix that reads like an array. Only the rows asked for become dense."""

    ndim = 2

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.tocsr()
        self.shape, self.dtype = matrix.shape, matrix.dtype
        self.size = matrix.shape[0] * matrix.shape[1]

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> Any:
        return self._matrix[rows].toarray()

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        return np.asarray(self[:], dtype)


def is_frame(data: Any) -> bool:
    """Tell whether the data is a table with named columns."""
    return hasattr(type(data), "columns") and hasattr(data, "shape")


def _keys(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def column_names(data: Any) -> list[str] | None:
    """Return a frame's column names as text, and None for other data."""
    if not is_frame(data):
        return None
    names = list(map(str, _keys(data)))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"two columns are named {twice!r}; rename or drop one")
    return names


def as_array(data: Any, role: str, floats: DType = FLOAT64) -> NDArray:
    """Return an array of numbers or of text, with at least one axis. An array is not copied.

    A frame of several columns holds numbers, as `floats` unless all are integers.
    """
    if type(data) is np.ndarray:
        values = data
    elif is_frame(data):
        return _table(data, role, _keys(data), floats)
    elif isinstance(data, SparseRows) or hasattr(data, "tocsr"):
        return cast(NDArray, data if isinstance(data, SparseRows) else SparseRows(data))
    elif hasattr(data, "requires_grad"):
        values = data.detach().numpy()
    elif isinstance(data, np.ma.MaskedArray):
        values = np.where(data.mask, np.nan, data.data) if data.mask.any() else data.data
    else:
        values = _from_rows(data, role)
    if not values.ndim:
        raise TypeError(f"{role} must be rows of data, such as an array, not {type(data).__name__}")
    return values if values.dtype.kind in "biufU" else _from_objects(values, role)


def as_numbers(
    data: Any, role: str, floats: DType = FLOAT64, columns: Sequence[str] | None = None
) -> NDArray:
    """Return `as_array`, refusing text. Of a frame, return just `columns`, in their order."""
    if columns is not None and (names := column_names(data)) is not None:
        keys = dict(zip(names, _keys(data)))
        if missing := [name for name in columns if name not in keys]:
            raise ValueError(f"{role} lacks the columns {missing}; the model knows {list(columns)}")
        values = _table(data, role, [keys[name] for name in columns], floats)
    else:
        values = as_array(data, role, floats)
    return _without_text(values, role)


def _from_rows(data: Any, role: str) -> NDArray:
    try:
        values = np.asanyarray(data)
    except ValueError as error:
        raise ValueError(
            f"the rows of {role} differ in length; for sequences, pg.datasets.pad returns an array "
            "and the lengths to pass with it"
        ) from error
    if values.dtype.kind == "U" and not isinstance(data, np.ndarray):
        return np.array(data, object)  # NumPy would have made text of a NaN among them
    return values if isinstance(values, np.memmap) else np.asarray(values)


def _table(frame: Any, role: str, keys: list[Any], floats: DType) -> NDArray:
    if not keys:
        raise ValueError(f"{role} has no columns")
    roles = [f"column {str(key)!r} of {role}" for key in keys]
    columns = [as_array(frame[key], name) for key, name in zip(keys, roles)]
    if len(columns) == 1 and columns[0].dtype.kind == "U":
        return columns[0][:, None]
    whole = all(column.dtype.kind in "biu" for column in columns)
    narrow = whole and np.result_type(*columns).itemsize <= floats.itemsize
    table = np.empty((len(frame), len(keys)), np.result_type(*columns) if narrow else floats)
    for name, column in zip(roles, columns):
        if _without_text(column, name).ndim > 1:
            raise TypeError(f"{name} holds several values in each row")
    with np.errstate(over="ignore"):
        for start in range(0, len(table), rows := max(1024, (1 << 17) // len(keys))):  # in cache
            for j, column in enumerate(columns):
                table[start : start + rows, j] = column[start : start + rows]
    return table


def _from_objects(values: NDArray, role: str) -> NDArray:
    if values.dtype.kind == "S":
        return values.astype(str)
    if values.dtype.kind not in "OT":
        raise TypeError(f"{role} holds {values.dtype} values; convert them to real numbers")
    items = values.ravel().tolist()
    kinds = set(map(type, items))
    if all(issubclass(kind, str) for kind in kinds):
        return np.array(items, str).reshape(values.shape)
    if kinds <= {bool, int, np.bool_, np.int64}:
        return np.array(items).reshape(values.shape)
    has_text = any(issubclass(kind, str) for kind in kinds)
    numbers = np.empty(len(items))
    for i, item in enumerate(items):
        if isinstance(item, str):
            continue
        row = i * len(values) // len(items)
        if item is None or type(item).__name__ == "NAType" or (has_text and item != item):
            raise ValueError(f"{role} has a missing value in row {row}; fill it or drop the row")
        try:
            numbers[i] = item
        except (TypeError, ValueError):
            raise TypeError(
                f"{role} has a {type(item).__name__} in row {row}, where a number belongs"
            ) from None
    if has_text:
        text = next(item for item in items if isinstance(item, str))
        raise TypeError(f"{role} mixes numbers with text, such as {text[:40]!r}")
    return numbers.reshape(values.shape)


def _without_text(values: NDArray, role: str) -> NDArray:
    if values.dtype.kind == "U" and values.size:
        raise TypeError(
            f"{role} holds text, such as {str(values.flat[0])[:40]!r}; drop it, or encode it as "
            "numbers, for example with pandas.get_dummies"
        )
    return values
