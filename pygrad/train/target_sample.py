"""A small sample of a fit's targets, kept so that `History.baseline` can be computed lazily."""

import functools
from typing import Any

import numpy as np

from .. import nn
from ..autograd import no_grad
from ..kernels.dtypes import INT64, NDArray
from ..tensor import Tensor
from .data.arrays import Data
from .data.order import rows_at
from .data.preparation import Source
from .rows import Rows
from .step import Running
from .weights import Weighting

SAMPLE_VALUES, LEAST_ROWS, MOST_PARTS = 1 << 13, 64, 32
_GOLDEN = (5**0.5 - 1) / 2


class TargetSample:
    """`parts` has targets from all over the data, each with the number of rows that it stands for.

    A stream's parts are taken as its first epoch goes by.
    """

    def __init__(self, source: Source, network: nn.Module, batch_size: int | None) -> None:
        self.parts: list[tuple[Weighting, int]] = []
        self.batch_size, self._groups, self._stride = batch_size, 0, 1
        if isinstance(source, Data):
            self.parts.append(_part(source, SAMPLE_VALUES, LEAST_ROWS))
            self.floats = source.floats
            x, lengths, objective = source.x.values, source.lengths, self.parts[0][0].objective
        else:
            assert source.reader.objective is not None
            source.on_first_pass = self._add_group
            x, lengths, objective = source.first.x, source.first.lengths, source.reader.objective
        if objective.task is None:
            self._trial = network, np.array(x[:2]), None if lengths is None else lengths[:2].copy()

    def _add_group(self, data: Data, batch_size: int) -> None:
        """Keep evenly spaced groups, however many will come."""
        self.batch_size, self.floats = self.batch_size or batch_size, data.floats
        if not self._groups % self._stride:
            self.parts.append(_part(data, SAMPLE_VALUES // 4, LEAST_ROWS // 4))
        if len(self.parts) == MOST_PARTS:
            self.parts, self._stride = self.parts[::2], 2 * self._stride
        self._groups += 1

    @no_grad()
    def output(self) -> Tensor:
        """Return the network's output for two rows, which shows what a user's loss takes."""
        network, x, lengths = self._trial
        with Running(network, False) as running:
            return running.output(Tensor(x), None if lengths is None else Tensor(lengths))


@functools.cache
def _uneven_steps() -> NDArray:
    """Return a jittered point in each [i, i + 1), to keep out of step with periodic data."""
    whole = np.arange(SAMPLE_VALUES)
    return whole + whole * _GOLDEN % 1


def _part(data: Data, values: int, least_rows: int) -> tuple[Weighting, int]:
    weighting, rows = data.weighting, data.rows
    assert weighting is not None
    count = max(least_rows, values // max(1, weighting.y.values[:1].size))
    if len(rows) > count:
        places = (_uneven_steps()[:count] * (len(rows) / count)).astype(INT64)
        rows = rows_at(rows, places)
    picked = slice(rows.start, rows.stop) if isinstance(rows, range) else rows[:]

    def copied(x: Any) -> Any:
        return None if x is None else np.array(x[picked])

    return weighting._replace(
        y=Rows(copied(weighting.y.values), weighting.y.dtype),
        lengths=copied(weighting.lengths),
        by_sample=copied(weighting.by_sample),
    ), len(data)
