"""What a TableEncoder makes of each column: the choices, their statistics, and the encoding."""

import re
import unicodedata
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..datasets.columns import Column, Kind, is_no_number
from ..kernels.dtypes import NDArray
from .preprocessing import AllGather

MAX_ONE_HOT = 32
#: Of a column with more values than that, only so many are kept, each seen at least so often.
MAX_CATEGORIES, MIN_COUNT = 10_000, 5
EMBEDDING_SIZE = 8
MAX_DEVIATIONS = 1e30  # further from the mean, float32 would overflow within a few layers
SECONDS_PER_DAY = 86_400
#: The parts of a date, and whether each is a category.
DATE_PARTS = {"time": False, "month": True, "day": False, "weekday": True, "hour": True}


class Number(NamedTuple):
    """Gives (x - mean) / std, with the median for a gap. With a flag, it also gives 1 for a gap."""

    column: str
    part: str | None  # of a date
    median: float
    mean: float
    std: float
    has_flag: bool

    def encode(self, column: Column) -> Iterator[NDArray]:
        """Yield the standardized values, and any flags."""
        expected = ("dates",) if self.part else ("numbers", "bools")
        values = _finite_numbers(_part_of(_checked(column, *expected), self.part))
        is_gap = np.isnan(values)
        offsets, limit = (
            np.where(is_gap, self.median, values) - self.mean,
            MAX_DEVIATIONS * self.std,
        )
        if np.abs(offsets).max(initial=0) > limit:
            cell = column.first_cell(lambda x: abs(x - self.mean) > limit)
            raise ValueError(f"{column.name} has {cell}, too far from the training rows to encode")
        yield offsets / self.std
        if self.has_flag:
            yield is_gap

    def __str__(self) -> str:
        flag = ", and a flag" if self.has_flag else ""
        return f"number: mean {self.mean:.4g}, std {self.std:.4g}; a gap is {self.median:.4g}{flag}"


class Category(NamedTuple):
    """Gives a value's place among `values`, counted from 1, or 0 for any other. None is a gap."""

    column: str
    part: str | None
    kind: Kind
    values: list[Any]
    rare: int  # how many more values the training rows had

    @property
    def is_embedded(self) -> bool:
        """Whether it has too many values for one-hot."""
        return len(self.values) > MAX_ONE_HOT

    def encode(self, column: Column) -> Iterator[NDArray]:
        """Yield the codes."""
        is_flag = self.kind == "bools" and column.kind == "numbers"
        if not (is_flag and set(column.factorized()[0]) <= {0, 1, None}):
            _checked(column, self.kind)
        labels, indices = _part_of(column, self.part).factorized()
        codes = {value: code for code, value in enumerate(self.values, 1)}
        if unseen := set(labels) - {None, *codes}:
            self._warn_of_misspelling(column, unseen)
        yield np.array([codes.get(label, 0) for label in labels], np.int32)[indices]

    def _warn_of_misspelling(self, column: Column, unseen: set[Any]) -> None:
        essence = _letters if self.kind == "text" else _first_digits
        known = {essence(x): x for x in self.values if x is not None}
        if near := min((x for x in unseen if essence(x) in known), default=None):
            warnings.warn(
                f"{column.name} has {column.first_cell(lambda x: x == near)}, which counts as an "
                f"unseen value, and not as {known[essence(near)]!r}",
                stacklevel=2,
            )

    def __str__(self) -> str:
        shown = ["a gap" if x is None else repr(x)[:24] for x in self.values[:4]]
        more = f" and {len(self.values) - 4:,} more" if len(self.values) > 4 else ""
        rare = f" and {self.rare:,} rare ones" if self.rare else ""
        form = f"embedding of size {EMBEDDING_SIZE}" if self.is_embedded else "one-hot"
        return f"{form}: {', '.join(shown)}{more}; a slot for unseen values{rare}"


class Ignored(NamedTuple):
    """A column, or a part of a date, that tells nothing."""

    column: str
    part: str | None
    why: str

    def __str__(self) -> str:
        return f"ignored, as {self.why}"


Feature: TypeAlias = Number | Category | Ignored
_BY_NAME = {kind.__name__: kind for kind in (Number, Category, Ignored)}


def to_data(features: list[Feature]) -> list[list[Any]]:
    """Return the features as JSON can hold them."""
    return [[type(feature).__name__, *feature] for feature in features]


def from_data(data: list[list[Any]]) -> list[Feature]:
    """Undo `to_data`."""
    return [_BY_NAME[name](*fields) for name, *fields in data]


def choose_features(
    name: str, column: Column, rows: NDArray, is_categorical: bool, all_gather: AllGather
) -> Iterator[Feature]:
    """Yield the features of a column, with the statistics of these rows alone."""
    kind = next(filter(None, all_gather(column.kind)), None)
    if kind is None:
        yield Ignored(name, None, "it has only gaps")
        return
    _checked(column, kind)
    is_category = is_categorical or kind in ("text", "bools")
    parts: dict[Any, bool] = DATE_PARTS if kind == "dates" else {None: is_category}
    for part, is_category in parts.items():
        cells = _part_of(column, part)
        if is_category:
            feature = _category(name, part, kind, _counts(cells, rows, all_gather))
            if isinstance(feature, Category) and kind == "text":
                _warn_of_two_spellings(column, feature.values)
            yield feature
        else:
            yield _number(name, part, np.concatenate(all_gather(_finite_numbers(cells)[rows])))


def _counts(column: Column, rows: NDArray, all_gather: AllGather) -> dict[Any, int]:
    """Return how often each value occurs in these rows, over all the processes."""
    labels, codes = column.factorized()
    sizes = np.bincount(codes[rows], minlength=len(labels))
    total: dict[Any, int] = {}
    for some_labels, some_sizes in all_gather((labels, sizes)):
        for label, size in zip(some_labels, some_sizes.tolist()):
            if size:
                total[label] = total.get(label, 0) + size
    return total


def _number(name: str, part: str | None, values: NDArray) -> Feature:
    is_gap = np.isnan(values)
    if is_gap.all():
        return Ignored(name, part, "it has only gaps")
    median = float(np.median(values[~is_gap]))
    offsets = np.where(is_gap, 0, values - median)  # all exactly 0 for a constant
    has_flag = bool(is_gap.any()) and part in (None, "time")
    if not (largest := float(np.abs(offsets).max())) and not has_flag:
        return Ignored(name, part, "it is constant")
    std = largest * float((offsets / largest).std()) if largest else 1.0  # squares may overflow
    return Number(name, part, median, median + float(offsets.mean()), std, has_flag)


def _category(name: str, part: str | None, kind: Kind, counts: dict[Any, int]) -> Feature:
    if len(counts) < 2:
        return Ignored(name, part, "it has only gaps" if None in counts else "it is constant")
    min_count = MIN_COUNT if len(counts) > MAX_ONE_HOT else 1
    kept = [value for value, count in counts.items() if count >= min_count]
    if not kept:
        return Ignored(name, part, f"none of its {len(counts):,} values occurs {min_count} times")
    kept.sort(key=lambda value: (-counts[value], value is None, value))
    kept = [int(x) if isinstance(x, float) and x.is_integer() else x for x in kept[:MAX_CATEGORIES]]
    return Category(name, part, kind, kept, len(counts) - len(kept))


def _warn_of_two_spellings(column: Column, values: list[str | None]) -> None:
    commonest: dict[str, str] = {}
    for value in filter(None, values):
        if (usual := commonest.setdefault(_letters(value), value)) != value:
            warnings.warn(
                f"{column.name} has both {usual!r} and {value!r}, which count as different values",
                stacklevel=2,
            )
            return


def _checked(column: Column, *kinds: str) -> Column:
    if column.kind is None or column.kind in kinds:
        return column
    cell = column.first_cell(is_no_number)  # one such cell makes text of a file's whole column
    raise TypeError(f"{column.name} has {cell}, but in training it held {kinds[0]}")


def _letters(text: str) -> str:
    """Return text without its case, spaces and stops. Signs stay, as "A+" is not "A-"."""
    return re.sub(r"[\s.,;:_'\"\0]", "", unicodedata.normalize("NFKC", text).casefold())


def _first_digits(number: float) -> str:
    """Return a fraction with just the digits that float32 keeps, and a whole number in full."""
    return f"{number:.6g}" if number % 1 else repr(number)


def _finite_numbers(column: Column) -> NDArray:
    if np.isinf(values := column.numbers()).any():
        cell = column.first_cell(lambda x: abs(x) == np.inf)
        raise ValueError(f"{column.name} has {cell}; correct it, or make it a gap")
    return values


def _part_of(column: Column, part: str | None) -> Column:
    """Return a part of a column of dates. Monday is weekday 0."""
    if part is None or part == "time":
        return column
    seconds = column.numbers()
    days, rest = np.divmod(np.floor(np.nan_to_num(seconds)).astype(np.int64), SECONDS_PER_DAY)
    if part in ("hour", "weekday"):
        values = rest // 3600 if part == "hour" else (days + 3) % 7
    else:
        months = days.astype("datetime64[D]").astype("datetime64[M]")
        first_days = months.astype("datetime64[D]").astype(np.int64)
        values = 1 + (months.astype(np.int64) % 12 if part == "month" else days - first_days)
    return Column(column.name, "numbers", np.where(np.isnan(seconds), np.nan, values))
