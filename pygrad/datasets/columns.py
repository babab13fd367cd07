"""A table's columns as they come: numbers, dates or labels, with gaps. No cell is guessed at."""

import datetime
import decimal
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ..kernels.dtypes import NDArray
from .records import Columns, as_frame
from .tables import _column_keys, column_names, is_bin, is_frame

Kind: TypeAlias = Literal["numbers", "dates", "text", "bools"]

_KINDS: dict[Kind, tuple[type, ...]] = {
    "text": (str,),
    "bools": (bool, np.bool_),
    "dates": (datetime.date, np.datetime64),
    "numbers": (int, float, np.number, decimal.Decimal, datetime.timedelta),
}
_KIND_BY_CODE: dict[str, Kind] = {"b": "bools", "M": "dates", **dict.fromkeys("iufm", "numbers")}
_CATEGORICAL_TYPES = ("CategoricalDtype", "Categorical", "Enum", "DictionaryType")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_NUMBER_AS_TEXT = re.compile(r"\W{0,4}\d[\d.,'\s]*([eE][-+]?\d+)?\W{0,4}")
_DATE_AS_TEXT = re.compile(r"\s*\d{1,4}([-/. ])(\d{1,2}|[A-Za-z]{3,9})\1\d{2,4}([ T].*)?")


class Column(NamedTuple):
    """One column. Its cells are `values`, or if it has `labels`, those that `values` index.

    A gap is NaN, or the label None. A date is its seconds since 1970 in UTC, and a duration its
    seconds.
    """

    name: str  # in errors, as "column 'age' of x"
    kind: Kind | None  # None if it has only gaps
    values: NDArray
    labels: list[Any] | None = None
    is_categorical: bool = False  # whether its dtype says so

    def numbers(self) -> NDArray:
        """Return the cells as float64. They must not be text."""
        if self.labels is None:
            return np.asarray(self.values, float)
        return np.asarray(np.array(self.labels, float)[self.values])

    def factorized(self) -> tuple[list[Any], NDArray]:
        """Return the distinct cells, and each row's index among them."""
        if self.labels is not None:
            return self.labels, self.values
        distinct, codes = np.unique(self.values, return_inverse=True)
        return [None if x != x else x for x in distinct.tolist()], codes

    def gaps(self) -> NDArray:
        """Return a mask of the rows that have no value."""
        if self.labels is None:
            return np.asarray(self.values != self.values)
        return np.asarray(np.array([x is None for x in self.labels], bool)[self.values])

    def first_cell(self, is_wanted: Callable[[Any], object] = lambda cell: True) -> str:
        """Describe the first such cell, or else the first that is no gap, as "'?' in row 3"."""
        labels, codes = self.factorized()
        ranks = [0 if x is None else 1 + bool(is_wanted(x)) for x in labels]
        row = np.array(ranks)[codes].argmax()
        cell = labels[codes[row]]
        return f"{'a date' if self.kind == 'dates' else repr(cell)[:40]} in row {row}"


class Table(NamedTuple):
    """Some columns, by name."""

    by_name: dict[str, Column]
    rows: int

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.rows, len(self.by_name)

    def first_blank_row(self) -> int | None:
        """Return the number of a row that has only gaps, if there is one."""
        is_blank = np.ones(self.rows, bool)
        for column in self.by_name.values():
            is_blank &= column.gaps()
            if not is_blank.any():
                return None
        return int(is_blank.argmax())


def to_frame(data: object, role: str, names: Sequence[str] | None = None) -> Any:
    """Return a frame, a row or a list of rows as a frame. An array's columns go by number."""
    if isinstance(data, list | tuple) and not data and names:
        return Columns({name: [] for name in names}, role)
    frame = as_frame(data, role, names)
    if not is_frame(frame) and [str(getattr(frame, "name", None))] == names:
        frame = Columns({str(frame.name): frame}, role)  # a Series that is the one column needed
    if isinstance(frame, np.ndarray) and frame.ndim == 2:
        frame = Columns({str(i): column for i, column in enumerate(frame.T)}, role)
    if not is_frame(frame):
        raise TypeError(
            f"{role} must be a table with named columns, such as a data frame, a dict or a list of "
            f"dicts, not a {type(data).__name__}"
        )
    return frame


def named_columns(data: object, role: str, names: Sequence[str] | None = None) -> dict[str, Any]:
    """Return the unread columns of a table: all, or those in `names`."""
    frame = to_frame(data, role, names)
    keys = dict(zip(column_names(frame) or (), _column_keys(frame)))
    if missing := [name for name in names or () if name not in keys]:
        raise ValueError(f"{role} lacks the columns {missing}; it has {list(keys)[:30]}")
    return {name: frame[keys[name]] for name in (keys if names is None else names)}


def read_table(data: object, role: str, names: Sequence[str] | None = None) -> Table:
    """Read the columns that `named_columns` finds."""
    if isinstance(data, Table):
        return data
    columns = {
        name: read_column(cells, f"column {name!r} of {role}")
        for name, cells in named_columns(data, role, names).items()
    }
    if not columns:
        raise ValueError(f"{role} has no columns")
    return Table(columns, len(next(iter(columns.values())).values))


def read_column(cells: Any, name: str) -> Column:
    """Read a list, an array, or a column of pandas, polars or Arrow."""
    dtype = cells.dtype if hasattr(cells, "dtype") else getattr(cells, "type", None)
    is_categorical = type(getattr(dtype, "pyarrow_dtype", dtype)).__name__ in _CATEGORICAL_TYPES
    if hasattr(dtype, "index_type"):  # Arrow would fill the gaps on the way to NumPy
        cells = cells.cast(cells.type.value_type)
    if isinstance(cells, np.ma.MaskedArray):
        cells = cells.tolist()  # with None where it is masked
    if isinstance(cells, list | tuple):
        return _from_objects(cells, name)
    if isinstance(cells, Mapping):
        raise TypeError(f"{name} is a dict; pass the frame itself, or its to_dict('list')")
    has_zone = getattr(dtype, "tz", None) is not None
    values = np.asarray(cells, "datetime64[us]" if has_zone else None)
    if values.ndim != 1:
        raise TypeError(f"{name} must have one value in each row, but has shape {values.shape}")
    if (kind := _KIND_BY_CODE.get(values.dtype.kind)) is None:
        return _from_objects(values.tolist(), name)._replace(is_categorical=is_categorical)
    if values.dtype.kind in "mM":
        values = _seconds(values)
    elif _may_be_rounded(values, dtype):
        exact = cells.to_pylist() if hasattr(cells, "to_pylist") else list(cells)
        return _from_objects(exact, name)._replace(is_categorical=is_categorical)
    is_empty = not len(values) or (values[0] != values[0] and np.isnan(values).all())
    return Column(name, None if is_empty else kind, values, None, is_categorical)


def _may_be_rounded(values: NDArray, dtype: object) -> bool:
    """Tell whether these may be long integers, such as ids, that a gap has made floats of."""
    is_converted = values.dtype == float and getattr(dtype, "kind", None) != "f"
    return is_converted and bool((np.abs(values) >= 2**53).any())


def _from_objects(cells: Sequence[Any], name: str) -> Column:
    index: dict[Any, int] = {}  # the row in which each cell comes first
    try:
        firsts = np.fromiter(map(index.setdefault, cells, range(len(cells))), int, len(cells))
    except TypeError:  # a cell is a list or the like
        _refuse_other_types(cells, name)
        raise
    codes = np.cumsum(firsts == np.arange(len(cells)), dtype=np.int32)[firsts] - 1
    labels = list(map(_as_label, index))
    kinds = set(map(_kind_of, {type(x) for x in labels if x is not None}))
    if None in kinds:
        _refuse_other_types(cells, name)
    if kinds == {"bools", "numbers"}:
        kinds = {"numbers"}
    if len(kinds) > 1:
        found = [None if x is None else _kind_of(type(x)) for x in labels]
        sizes = {kind: np.array([x == kind for x in found])[codes].sum() for kind in kinds}
        rare, *_, usual = sorted(kinds, key=lambda kind: (sizes[kind], kind != "text", kind))
        cell = Column(name, None, codes, labels).first_cell(lambda x: _kind_of(type(x)) == rare)
        raise TypeError(f"{name} mixes {usual} with {rare}, such as {cell}; correct such cells")
    kind = next(iter(kinds), None)
    return Column(name, kind, codes, labels if kind == "text" else list(map(_as_plain, labels)))


def _as_label(cell: Any) -> Any:
    if type(cell) is str:  # first, as a column of ids has very many
        return cell or None
    if is_bin(type(cell)):
        return str(cell)
    return None if _is_gap(cell) else cell


def _is_gap(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell  # Arrow reads an empty cell so
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def _kind_of(cell_type: type) -> Kind | None:
    return next((kind for kind, types in _KINDS.items() if issubclass(cell_type, types)), None)


def _refuse_other_types(cells: Iterable[object], name: str) -> None:
    for row, cell in enumerate(cells):
        if _kind_of(type(cell)) is None and (isinstance(cell, Iterable) or not _is_gap(cell)):
            raise TypeError(
                f"{name} has a {type(cell).__name__} in row {row}, but a cell must be a number, "
                "text, a bool, a date or a gap"
            )


def _seconds(values: Any) -> Any:
    """Convert NumPy's dates or durations. Whole seconds come out exact, whatever their unit."""
    is_date = values.dtype.kind == "M"
    micro = values.astype("datetime64[us]" if is_date else "timedelta64[us]")
    return (micro - np.datetime64(0, "us") if is_date else micro) / np.timedelta64(1, "s")


def _as_plain(cell: Any) -> Any:
    """Return a cell that is not text as Python's own number or bool, or None."""
    if isinstance(cell, np.generic):
        return float(_seconds(cell)) if cell.dtype.kind in "mM" else cell.item()
    if isinstance(cell, datetime.date):
        if not isinstance(cell, datetime.datetime):
            cell = datetime.datetime.combine(cell, datetime.time())
        cell = (cell if cell.tzinfo else cell.replace(tzinfo=_EPOCH.tzinfo)) - _EPOCH
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    return float(cell) if isinstance(cell, decimal.Decimal) else cell


def is_no_number(cell: object) -> bool:
    """Tell whether a cell is text that does not even look like a number."""
    return isinstance(cell, str) and not _NUMBER_AS_TEXT.fullmatch(cell)


def refuse_unparsed_text(column: Column, otherwise: str) -> None:
    """Raise if text holds numbers or dates, as after one "?" in a file. `otherwise` is advice."""
    if column.kind != "text" or column.is_categorical:
        return
    texts = [x for x in column.labels or () if x is not None]
    if any(map(_DATE_AS_TEXT.fullmatch, texts)):
        problem = f"has dates as text, such as {column.first_cell(_DATE_AS_TEXT.fullmatch)}"
        fix = "convert them, as with read_csv's parse_dates="
    elif all(map(_NUMBER_AS_TEXT.fullmatch, texts)):
        problem = f"has numbers as text, such as {column.first_cell()}"
        fix = "convert them, as with astype(float), or read_csv's decimal= and thousands="
    elif any(map(_NUMBER_AS_TEXT.fullmatch, texts)):
        problem = (
            f"mixes numbers, such as {column.first_cell(_NUMBER_AS_TEXT.fullmatch)}, with text, "
            f"such as {column.first_cell(is_no_number)}"
        )
        fix = "correct such cells, or name a marker of gaps in read_csv's na_values="
    else:
        return
    raise TypeError(f"{column.name} {problem}; {fix}. {otherwise}")
