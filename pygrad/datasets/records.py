"""Dicts, records and structured arrays as a data frame, so that their fields match by name."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from itertools import pairwise
from typing import Any, Protocol, TypeGuard

import numpy as np


class _Index(Protocol):
    """What is used of a pandas Index."""

    def __iter__(self) -> Iterator[object]: ...
    def equals(self, other: object) -> bool: ...


class _Series(Protocol):
    """What is used of a pandas Series."""

    index: _Index


class Columns:
    """A minimal data frame: only the methods that `tables` uses."""

    def __init__(self, by_name: Mapping[str, object], role: str) -> None:
        lengths = {name: len(x) if _is_column(x) else 1 for name, x in by_name.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns of {role} differ in length: {lengths}")
        indexes = {name: x.index for name, x in by_name.items() if _is_series(x)}
        for (name, index), (other_name, other) in pairwise(indexes.items()):
            if not index.equals(other):  # pandas would match rows by label, and NumPy by position
                raise ValueError(
                    f"the Series {name!r} and {other_name!r} of {role} have different indexes; to "
                    "match rows by label use pandas.DataFrame(...), and by position .to_numpy()"
                )
        self._by_name = by_name
        self.shape = max(lengths.values(), default=0), len(by_name)

    @property
    def columns(self) -> list[str]:
        """The names."""
        return list(self._by_name)

    def __getitem__(self, name: str) -> object:
        column = self._by_name[name]
        return column if _is_column(column) else [column]


def as_frame(data: object, role: str, known_columns: Sequence[str] | None = None) -> Any:
    """Return `Columns` for a structured array, a dict or a list of records; other data as it is.

    A pandas Series may be a row, a column or a sequence. `known_columns` helps to tell which.
    """
    if isinstance(data, np.ndarray | np.void):
        names = data.dtype.names
        return Columns({name: data[name] for name in names}, role) if names else data
    if isinstance(data, Mapping):
        return Columns(data, role)
    if isinstance(data, list | tuple):
        return (
            _from_records(data, role, known_columns)
            if data and _has_names(data[0], known_columns)
            else data
        )
    if known_columns and _is_series(data):
        labels = set(map(str, data.index))
        if labels == set(known_columns) or (
            _has_text_index(data) and not labels.isdisjoint(known_columns)
        ):
            return _from_records([data], role, known_columns)
    return data


def is_record(item: Mapping[str, object]) -> bool:
    """Tell whether a dict is one row, and not a batch of them."""
    return bool(item) and not _is_column(item.get("x", next(iter(item.values()))))


def _is_column(value: object) -> TypeGuard[Sized]:
    is_sized = isinstance(value, Sized) and not isinstance(value, str | bytes)
    return is_sized and getattr(value, "ndim", 1) > 0


def _is_series(data: object) -> TypeGuard[_Series]:
    return hasattr(type(data), "iloc") and getattr(data, "ndim", None) == 1


def _has_text_index(series: _Series) -> bool:
    return any(isinstance(label, str) for label in series.index)


def _has_names(row: Any, known_columns: Sequence[str] | None) -> bool:
    if _is_series(row):
        return _has_text_index(row) or bool(
            known_columns and set(known_columns) <= set(map(str, row.index))
        )
    if isinstance(row, np.void):
        return bool(row.dtype.names)
    if names := getattr(row, "_fields", None):  # `itertuples` turns "a b" into "_1"
        return not _is_column(row[0]) and not any(name.startswith("_") for name in names)
    return isinstance(row, Mapping)


def _from_records(rows: Sequence[object], role: str, known_columns: Sequence[str] | None) -> object:
    records = [_fields(row, f"row {i} of {role}") for i, row in enumerate(rows)]
    names = dict.fromkeys(name for record in records for name in record)
    if _is_series(rows[0]) and not known_columns and len(names) > len(records[0]):
        return rows  # pieces of a time series, whose labels are dates
    return Columns({name: [record.get(name) for record in records] for name in names}, role)


def _fields(row: Any, role: str) -> dict[str, object]:
    if isinstance(row, np.void) and row.dtype.names:
        pairs = zip(row.dtype.names, row.item())
    elif hasattr(row, "_fields"):
        pairs = zip(row._fields, row)
    elif hasattr(row, "items"):
        pairs = row.items()
    else:
        raise TypeError(f"{role} is a {type(row).__name__}, but the first row has named fields")
    fields = {str(name): value for name, value in pairs}
    if len(fields) < len(row):
        raise ValueError(f"{role} has two fields of one name; rename or drop one")
    return fields
