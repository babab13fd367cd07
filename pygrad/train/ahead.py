"""Training several short epochs at once, since each would spend most of its time in Python.

The results are those of one epoch at a time, bit for bit. If training stops at an epoch that the
weights have already passed, they go back, and are trained again up to it.
"""

import time
from collections import deque
from collections.abc import Callable

import numpy as np

from ..jit.batch_loop import BatchLoop
from ..kernels.checks import NotFinite
from .data.arrays import Batching, Data
from .metrics import Outcome, Tally
from .recovery import Snapshot, Undo

SECONDS_AHEAD = 0.004  # the most work that a stop can waste
FEWEST_EPOCHS = 4


class LookAhead:
    """Trains several epochs at once, and hands out their results one by one.

    Nothing may read or change the weights between those epochs.
    """

    def __init__(
        self, data: Data, batching: Batching, scan: BatchLoop, undo: Undo, renew: Callable[[], None]
    ) -> None:
        self._data, self._batching, self._scan = data, batching, scan
        self._undo, self._renew = undo, renew
        self._most = data.epochs_in_a_chunk()
        self._last_look = -np.inf, scan.eager_steps
        self._pace = np.inf  # seconds, of the quickest epoch so far
        self._waiting: deque[list[tuple[Outcome, slice]]] = deque()
        self._start: Snapshot | None = None  # the state to rewind to, while the weights are ahead
        self._given = 0  # epochs since then

    def take_epoch(self, tally: Tally, epochs_left: int) -> bool:
        """Add the next epoch to the accumulator. Return False if it must be trained as usual."""
        if not self._waiting:
            count = min(epochs_left, self._most, self._worth_training())
            if count < FEWEST_EPOCHS or not self._train(count, tally):
                return False
        for outcome, steps in self._waiting.popleft():
            tally.add_steps(outcome, steps)
        self._given += 1
        if not self._waiting:
            self._start = None
        return True

    def _worth_training(self) -> int:
        """Return how many epochs fit in SECONDS_AHEAD, or 0 if the last had any eager step."""
        (then, eager_then), now = self._last_look, time.perf_counter()
        self._last_look = now, self._scan.eager_steps
        self._pace = min(self._pace, now - then)
        return int(SECONDS_AHEAD / self._pace) if self._scan.eager_steps == eager_then else 0

    def _train(self, count: int, tally: Tally) -> bool:
        self._start, self._given = self._undo.snapshot, 0
        chunks = self._data.epochs(self._batching, count)
        if results := self._scan.interleaved([chunk.batches for chunk in chunks], count):
            outcomes = list(map(tally.outcome, chunks, results))
            if all(np.isfinite(x.results[0]).all() for x in outcomes) and self._kept_snapshot():
                steps = [len(x.results[0]) // count for x in outcomes]
                self._waiting += (
                    [(x, slice(i * n, (i + 1) * n)) for x, n in zip(outcomes, steps)]
                    for i in range(count)
                )
                return True
        self.rewind()
        self._most = 0  # one epoch at a time finds what went wrong, and says where
        return False

    def _kept_snapshot(self) -> bool:
        try:
            self._renew()
        except NotFinite:
            return False
        return True

    def rewind(self) -> None:
        """Bring the weights back to the end of the last epoch that was handed out."""
        start, self._start = self._start, None
        if start is not None:
            start.restore()
            for _ in range(self._given):
                for chunk in self._data.chunks(self._batching):
                    self._scan(chunk.batches)
