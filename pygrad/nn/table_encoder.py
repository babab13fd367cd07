"""TableEncoder: a first layer that reads a table with gaps, text and dates."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from ..creation import zeros
from ..datasets.columns import Table, read_table, refuse_unparsed_text
from ..functions import concatenate, where
from ..kernels.dtypes import INT64, NDArray, TensorLike
from ..sampling import randn
from ..tensor import Tensor
from . import functional as F
from . import table_features
from .module import Parameter, check_size
from .preprocessing import AllGather, Encoder, Rows
from .table_features import EMBEDDING_SIZE, Category, Feature, Ignored, Number, choose_features

_EMBEDDING_STD = 0.1  # small, so that a value's vector is what it has learned and not noise
_BLOCK_COLUMNS = 16  # written together, to fill whole cache lines


class TableEncoder(Encoder):
    """Turns the rows of a table into numbers, with statistics of the training rows alone.

    At the front of a network, `Model.fit` adapts it if nothing else has. `Model.summary` shows each
    choice, and the model's file holds them.

    - A number becomes (x - mean) / std. A gap becomes the median, with a flag if training had gaps.
    - Text, bools and categories become one-hot, with a slot for unseen values. Of over 32 values,
      those seen under 5 times share that slot; if over 32 remain, they get an embedding.
    - A date becomes its time, month, day, weekday and hour, in UTC if it has a time zone.
    - A column that is constant, or has only rare values as ids do, is ignored.

    Args:
        out_features: The width of the output. The layer then ends in a linear map, so the next can
            be built before any data is seen. With None the output is the features themselves, and
            `width` tells their number after `adapt`.
        columns: The names of the columns to read. By default, all those that it is adapted to.
        categorical: The columns to take as categories, though they hold numbers or look like them.

    Call:
        `layer(x)` takes a pandas, polars or Arrow frame, a dict of columns, a dict or Series that
        is one row, or a list of rows. It returns (rows, width).

    Raises:
        TypeError: If a column mixes numbers and text, or holds another kind than in training.
        ValueError: If a column is missing, or a number is infinite.

    Example:
        >>> table = {"age": [20, None, 40, 30], "sex": ["f", "m", "m", "m"]}
        >>> encoder = nn.TableEncoder().adapt(table)
        >>> encoder({"age": None, "sex": "f"})  # age, its flag; unseen, "m", "f"
        Tensor([[0., 1., 0., 0., 1.]])
    """

    #: For each feature but the embeddings: its column in the encoded array, and the code that it
    #: compares that with, or -1 to take it as it is.
    sources: Tensor
    codes: Tensor
    #: For each embedded column, which come last in the encoded array: its first row of `embedding`.
    offsets: Tensor

    def __init__(
        self,
        out_features: int | None = None,
        columns: Iterable[object] | None = None,
        categorical: Iterable[object] = (),
    ) -> None:
        super().__init__()
        self.out_features = out_features
        self.columns = None if columns is None else _names(columns)
        self.categorical = _names(categorical)
        self.embedding = Parameter(zeros(0, EMBEDDING_SIZE))
        self.weight = self.bias = None
        if out_features is not None:
            self.weight = Parameter(zeros(check_size("out_features", out_features), 0))
            self.bias = Parameter(zeros(out_features))
        for name in ("sources", "codes", "offsets"):
            self.register_buffer(name, zeros(0, dtype=INT64))

    @property
    def width(self) -> int:
        """The number of values in a row of the output."""
        if self.out_features is None:
            self._require_adapted()
        return self.out_features or self.sources.size + self.offsets.size * EMBEDDING_SIZE

    @property
    def _features(self) -> list[Feature]:
        """Every choice, in the order of the columns."""
        return self._stored(table_features.from_data) if self.is_adapted else []

    @property
    def _used(self) -> list[Number | Category]:
        """The features in the order of the encoded array."""
        used = (x for x in self._features if not isinstance(x, Ignored))
        return sorted(used, key=lambda x: isinstance(x, Category) and x.is_embedded)

    @property
    def _encoded_width(self) -> int:
        return sum(1 + (isinstance(x, Number) and x.has_flag) for x in self._used)

    def _parse(self, x: object, role: str) -> Table:
        needed = list(dict.fromkeys(feature.column for feature in self._used))
        table = read_table(x, role, needed or self.columns)
        # With fewer columns, a row may be blank by chance.
        if len(needed) > 2 and (row := table.first_blank_row()) is not None:
            warnings.warn(f"row {row} of {role} has only gaps; is it a blank line?", stacklevel=2)
        return table

    def _adapt(
        self, x: Table, lengths: TensorLike | None, rows: Rows, all_gather: AllGather
    ) -> None:
        if unknown := [name for name in self.categorical if name not in x.by_name]:
            raise ValueError(f"categorical= names {unknown}, but the columns are {list(x.by_name)}")
        features: list[Feature] = []
        rows = np.asarray(rows[:])
        for name, column in x.by_name.items():
            if name not in self.categorical:
                refuse_unparsed_text(column, f"If they are names, pass categorical=[{name!r}]")
            is_categorical = column.is_categorical or name in self.categorical
            features += choose_features(name, column, rows, is_categorical, all_gather)
        if all(isinstance(feature, Ignored) for feature in features):
            reasons = "; ".join(f"{x.column!r} is {x}" for x in features[:10])
            raise ValueError(f"no column has anything to learn from: {reasons}")
        self._store(table_features.to_data(features))
        self.columns = list(x.by_name)
        self._build()

    def _build(self) -> None:
        """Make the buffers and weights that the features need. Unseen values start at no effect."""
        pairs: list[tuple[int, int]] = []
        ends, source = [0], 0
        for feature in self._used:
            if isinstance(feature, Number):
                pairs += [(source + i, -1) for i in range(1 + feature.has_flag)]
                source += feature.has_flag
            elif feature.is_embedded:
                ends.append(ends[-1] + 1 + len(feature.values))
            else:
                pairs += [(source, code) for code in range(1 + len(feature.values))]
            source += 1
        self.sources, self.codes = map(Tensor, np.array(pairs, INT64).reshape(-1, 2).T)
        self.offsets = Tensor(np.array(ends[:-1], INT64))
        embedding = randn(ends[-1], EMBEDDING_SIZE).numpy() * _EMBEDDING_STD
        embedding[ends[:-1]] = 0
        self._resize("embedding", embedding)
        if self.out_features is not None:
            width = len(pairs) + self.offsets.size * EMBEDDING_SIZE
            weight = randn(self.out_features, width).numpy() / math.sqrt(width)
            weight[:, np.flatnonzero(self.codes.numpy() == 0)] = 0
            self._resize("weight", weight)

    def _resize(self, name: str, values: NDArray) -> None:
        """Fill an empty parameter. It stays the same object, as an optimizer may hold it."""
        parameter = getattr(self, name)
        parameter._set_array(Tensor(values, dtype=parameter.dtype)._array)

    def _encode(self, parsed: Table) -> tuple[NDArray, None]:
        if self.is_adapted:
            width = self._encoded_width
            columns = (x for f in self._used for x in f.encode(parsed.by_name[f.column]))
        else:
            numeric = [x for x in parsed.by_name.values() if x.kind == "numbers"]
            width, limit = len(numeric), float(np.finfo(self.embedding.dtype).max)
            columns = (np.nan_to_num(x.numbers()).clip(-limit, limit) for x in numeric)
        return _side_by_side(columns, parsed.rows, width, self.embedding.dtype), None

    def _expand(self, x: Tensor) -> Tensor:
        x, parts = x._cast(self.embedding.dtype), []
        if self.sources.size:
            picked = x[:, self.sources]
            is_match = (picked == self.codes._cast(x.dtype))._cast(x.dtype)
            parts.append(where(self.codes < 0, picked, is_match))
        if count := self.offsets.size:
            rows = x[:, -count:]._cast(INT64) + self.offsets
            parts.append(F.embedding(rows, self.embedding).flatten(1))
        features = parts[0] if len(parts) == 1 else concatenate(parts, axis=1)
        return features if self.weight is None else F.linear(features, self.weight, self.bias)

    def _choices(self) -> list[tuple[str, str]]:
        return [(x.column + (f", {x.part}" if x.part else ""), str(x)) for x in self._features]


def _names(given: Iterable[object]) -> list[str]:
    return [str(given)] if isinstance(given, str | int) else list(map(str, given))


def _side_by_side(columns: Iterator[NDArray], rows: int, width: int, dtype: np.dtype) -> NDArray:
    """Return the columns as one array, (rows, width), with no more than a block of them besides."""
    table, block = np.empty((rows, width), dtype), np.empty((_BLOCK_COLUMNS, rows), dtype)
    for start in range(0, width, _BLOCK_COLUMNS):
        part = block[: width - start]
        for row in part:
            row[:] = next(columns)
        table[:, start : start + len(part)] = part.T
    return table
