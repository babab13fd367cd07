"""Users' data as NumPy arrays: lists, tensors, and pandas, polars or Arrow tables.

Other libraries' types are recognised by their attributes, so none is imported. A `role` is what
errors call the data, such as "x" or "y_true".
"""

import re
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from ..kernels.dtypes import FLOAT64, INT64, DType, NDArray
from .records import as_frame


class SparseRows:
    """A SciPy sparse matrix that reads like an array. Only the rows asked for become dense."""

    ndim = 2

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.tocsr()
        self.shape, self.dtype = matrix.shape, matrix.dtype
        self.size = matrix.shape[0] * matrix.shape[1]

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: object) -> NDArray:
        dense: NDArray = self._matrix[rows].toarray()
        return dense

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self[:], dtype)


def is_frame(data: object) -> bool:
    """Tell whether the data is a table with named columns."""
    return hasattr(type(data), "columns") and hasattr(data, "shape")


def is_bin(cell_type: type) -> bool:
    """Tell whether such cells are the bins of `pandas.cut`, which count as their text."""
    return cell_type.__name__ == "Interval"


def _column_keys(frame: Any) -> list[object]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def column_names(data: object) -> list[str] | None:
    """Return a frame's column names as text, and None for other data."""
    if not is_frame(data := as_frame(data, "the data")):
        return None
    names = list(map(str, _column_keys(data)))
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"two columns are named {duplicate!r}; rename or drop one")
    return names


def as_array(data: Any, role: str) -> NDArray:
    """Return an array of numbers or of text, with at least one axis. An array is not copied.

    A frame of several columns holds numbers, as float64 unless all are integers.
    """
    data = as_frame(data, role)
    if not is_frame(data):
        return _from_array_like(data, role)
    if len(keys := _column_keys(data)) != 1:
        return _from_frame(data, role, keys, FLOAT64, True)
    return _from_array_like(data[keys[0]], f"column {str(keys[0])!r} of {role}")[:, None]


def _from_array_like(data: Any, role: str) -> NDArray:
    if type(data) is np.ndarray:
        values = data
    elif isinstance(data, SparseRows) or hasattr(data, "tocsr"):
        return cast(NDArray, data if isinstance(data, SparseRows) else SparseRows(data))
    elif hasattr(data, "requires_grad"):
        # pygrad's own need no detach, which would hide a dropped derivative from `pg.grad`.
        values = (data if hasattr(data, "_node") else data.detach()).numpy()
    elif isinstance(data, np.ma.MaskedArray):
        values = _fill_masked(data.data, np.asarray(data.mask))
    elif hasattr(type(data), "dictionary_encode") and hasattr(data.type, "index_type"):
        # Arrow fills the gaps of a dictionary column with one of its values on the way to NumPy.
        values = _from_rows(data.cast(data.type.value_type), role)
    else:
        values = _from_rows(data, role)
    if not values.ndim:
        raise TypeError(f"{role} must be rows of data, such as an array, not {type(data).__name__}")
    return values if values.dtype.kind in "biufU" else _from_objects(values, role)


def as_numbers(
    data: object,
    role: str,
    float_dtype: DType = FLOAT64,
    columns: Sequence[str] | None = None,
    keeps_integers: bool = True,
) -> NDArray:
    """Return `as_array`, refusing text. Of a frame, return just `columns`, in their order.

    A frame becomes `float_dtype`. One that has only integers keeps them if `keeps_integers`, or if
    they are no wider than `float_dtype`.
    """
    if type(data) is np.ndarray and data.ndim and data.dtype.kind in "biuf":
        return data
    data = as_frame(data, role, columns)
    if not is_frame(data):
        return _check_no_text(_from_array_like(data, role), role)
    keys = _column_keys(data)
    if columns is not None:
        by_name = dict(zip(column_names(data) or (), keys))
        if missing := [name for name in columns if name not in by_name]:
            raise ValueError(f"{role} lacks the columns {missing}; the model knows {list(columns)}")
        keys = [by_name[name] for name in columns]
    return _from_frame(data, role, keys, float_dtype, keeps_integers)


def check_finite(values: NDArray, role: str) -> NDArray:
    """Return the values, or raise for the first row that has NaN or inf."""
    if not np.isfinite(values).all():
        raise ValueError(f"{role} has NaN or inf in row {np.argwhere(~np.isfinite(values))[0, 0]}")
    return values


def _fill_masked(values: NDArray, mask: NDArray) -> NDArray:
    """Return a masked array's values, with NaN or None for those that are missing."""
    if not mask.any():
        return values
    return np.where(mask, np.nan if values.dtype.kind in "biuf" else np.array(None), values)


def _from_rows(data: object, role: str) -> NDArray:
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


def _from_frame(
    frame: Any, role: str, keys: list[object], float_dtype: DType, keeps_integers: bool
) -> NDArray:
    if not keys:
        raise ValueError(f"{role} has no columns")
    roles = [f"column {str(key)!r} of {role}" for key in keys]
    columns = [
        _check_no_text(_from_array_like(frame[key], name), name) for key, name in zip(keys, roles)
    ]
    for name, column in zip(roles, columns):
        if column.ndim > 1:
            raise TypeError(f"{name} holds several values in each row")
    dtype = float_dtype
    if all(column.dtype.kind in "biu" for column in columns):
        common = np.result_type(*columns)
        if keeps_integers or common.itemsize <= float_dtype.itemsize:
            dtype = INT64 if common.kind == "f" else common  # as for uint64 beside int64
    table = np.empty((frame.shape[0], len(keys)), dtype)
    rows = max(1024, (1 << 17) // len(keys))  # a block that stays in cache while it is filled
    with np.errstate(over="ignore"):
        for start in range(0, len(table), rows):
            for j, column in enumerate(columns):
                table[start : start + rows, j] = column[start : start + rows]
    return table


def _from_objects(values: NDArray, role: str) -> NDArray:
    """Return an array of any other dtype as text or numbers, or raise for the cell at fault."""
    if values.dtype.kind == "S":
        return values.astype(str)
    if values.dtype.kind not in "OT":
        raise TypeError(f"{role} holds {values.dtype} values; convert them to real numbers")
    items = values.ravel().tolist()
    kinds = set(map(type, items))
    if any(map(is_bin, kinds)):
        items = [str(item) if is_bin(type(item)) else item for item in items]
        kinds = set(map(type, items))
    if all(issubclass(kind, str) for kind in kinds):
        return np.array(items, str).reshape(values.shape)
    is_whole = all(issubclass(kind, int | np.integer | np.bool_) for kind in kinds)
    if is_whole and (integers := np.array(items)).dtype != object:
        return integers.reshape(values.shape)
    has_text = any(issubclass(kind, str) for kind in kinds)
    numbers = np.empty(len(items))
    for i, item in enumerate(items):
        if isinstance(item, str):
            continue
        if item is None or type(item).__name__ == "NAType" or (has_text and item != item):
            raise ValueError(
                f"{role} has a missing value in {_where(i, values)}; fill it or drop the row"
            )
        try:
            numbers[i] = item
        except (TypeError, ValueError):
            raise TypeError(
                f"{role} has a {type(item).__name__} in {_where(i, values)}, where a number belongs"
            ) from None
    if has_text:
        refuse_text_among_numbers(values, role)
        i = next(i for i, item in enumerate(items) if isinstance(item, str))
        raise TypeError(
            f"{role} mixes numbers with text, such as {items[i][:40]!r} in {_where(i, values)}; "
            "convert it with astype(float)"
        )
    return numbers.reshape(values.shape)


def refuse_text_among_numbers(values: NDArray, role: str) -> None:
    """If some cells read as numbers and others do not, raise for the first that does not.

    One "?" in a file makes text of its whole column, so the other cells are not to blame.
    """
    cells = values.ravel().tolist()
    non_numbers = {cell for cell in set(cells) if not _is_number(cell)}
    bad = [i for i, cell in enumerate(cells) if cell in non_numbers]
    if 0 < len(bad) < len(cells):
        raise TypeError(
            f"{role} has {cells[bad[0]][:40]!r} in {_where(bad[0], values)}, where a number "
            f"belongs ({len(bad)} of its {len(cells)} cells are no numbers); correct or drop "
            "such cells, and convert the rest with astype(float)"
        )


def _is_number(cell: str | float) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _where(index: int, values: NDArray) -> str:
    row, *rest = map(int, np.unravel_index(index, values.shape))
    if values.size == len(values):
        return f"row {row}"
    return f"row {row}, column {rest[0] if len(rest) == 1 else tuple(rest)}"


def _check_no_text(values: NDArray, role: str) -> NDArray:
    if values.dtype.kind != "U":
        return values
    if not values.size:
        return np.empty(values.shape)
    refuse_text_among_numbers(values, role)
    first = str(values.flat[0])
    if _is_number(first):
        advice = "convert it with astype(float)"
    elif re.fullmatch(r"\W*\d[\d.,'\s]*\W*", first):
        advice = "strip its separators and signs, as with read_csv's decimal= and thousands="
    else:
        advice = "drop it, or encode it as numbers, for example with pandas.get_dummies"
    raise TypeError(f"{role} holds text, such as {first[:40]!r}; {advice}")
