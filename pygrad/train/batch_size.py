"""How many rows to run at once where that does not change the result: as many as fit in memory."""

import functools
import math

from .. import nn
from ..jit.batch_loop import BatchLoop
from ..kernels.array import Array
from ..kernels.dispatch import tracing
from ..kernels.layout import Shape
from ..kernels.tracer import Tracer
from .data.arrays import Batching, Data

#: The most values in one array of a batch. Validation's is lower, to add little memory to a fit.
PREDICTION_VALUES, VALIDATION_VALUES = 1 << 21, 1 << 19
TRIAL_ROWS = 2
MAX_SHAPES = 1024


class BatchSizes:
    """Chooses batch sizes from shapes alone, so the same data always gets the same batches."""

    def __init__(self, network: nn.Module, outputs: BatchLoop) -> None:
        self._network, self._outputs = network, outputs
        self._row_values: dict[Shape, int] = {}

    @functools.cached_property
    def _widest(self) -> int:
        return max((n for p in self._network.parameters() for n in p.shape), default=1)

    def batching(self, data: Data, values: int, least: int = 1) -> Batching:
        """Return batches of at least `least` rows, and otherwise with no array above `values`."""
        rows, row = min(len(data), data.quick_batch), data.x.values.shape[1:]
        size = math.prod(row)
        # No trial is needed if all would fit with each input widened, or paired with every other.
        if rows <= max(least, TRIAL_ROWS) or rows * size * max(size, self._widest) <= values:
            return Batching(None)
        if (row_values := self._row_values.get(row)) is None:
            if len(self._row_values) >= MAX_SHAPES:
                self._row_values.clear()
            row_values = self._row_values[row] = self._measured(data)
        fitting = max(least, values // row_values)
        # A chunk would pile up the outputs of its batches.
        return Batching(None) if fitting >= rows else Batching(fitting, one_at_a_time=True)

    def _measured(self, data: Data) -> int:
        """Return the size, for one row, of the largest array that the network makes."""
        chunk = next(data.part(data.rows[:TRIAL_ROWS]).chunks(Batching(None)))
        with tracing(allocations := _Allocations()):
            self._outputs(chunk.batches[:2])
        of_weights = {p.size for p in self._network.parameters()}  # these do not grow with rows
        largest = max(allocations.sizes - of_weights, default=1)
        return max(1, largest // TRIAL_ROWS, allocations.last // TRIAL_ROWS)


class _Allocations(Tracer):
    """Notes the size of each new array."""

    def __init__(self) -> None:
        self.sizes: set[int] = set()
        self.last = 0  # the size of the last array, which holds the output

    def on_allocate(self, array: Array) -> None:
        self.last = array.layout.size
        self.sizes.add(self.last)

    def on_upload(self, array: Array) -> Array:
        self.sizes.add(array.layout.size)
        return array
