"""Recovering from a failure or an interruption: rollback, snapshots, Ctrl-C, and resuming."""

import signal
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, TypedDict

from ..callbacks.base import CallbackState
from ..kernels.array import Array
from ..kernels.blocks import Block, Undo
from ..kernels.checks import check_finite
from ..kernels.dtypes import DType, NDArray
from ..kernels.lists import pack, unpack
from ..optim import Optimizer
from ..tensor import Tensor

LARGE_SNAPSHOT = 1 << 22  # values


class Rollback:
    """A context that calls `undo` if its block raises. Ctrl-C undoes nothing."""

    def __init__(self, undo: Undo) -> None:
        self._undo = undo

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self._undo()


class Snapshot:
    """A packed copy of all that a step changes. It raises NotFinite if a float is not finite.

    NaN and inf persist, so an occasional check misses none.
    """

    def __init__(self, tensors: Sequence[Tensor], optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._states = {p: state.copy() for p, state in optimizer.state.items()}
        self._copies = [
            (pack(arrays, dtype.kind == "f"), arrays)
            for dtype, arrays in _by_dtype(tensors, optimizer).items()
        ]
        self.size = self._copies[0][0].layout.size  # of the weights and the optimizer's state

    def restore(self) -> None:
        """Put it all back."""
        for vector, arrays in self._copies:
            unpack(vector, arrays)
        self._optimizer.state.clear()
        self._optimizer.state.update({p: state.copy() for p, state in self._states.items()})


def _by_dtype(tensors: Sequence[Tensor], optimizer: Optimizer) -> dict[DType, list[Array]]:
    states = [x for state in optimizer.state.values() for x in state.values() if type(x) is Tensor]
    groups: dict[DType, list[Array]] = {}
    for x in (*tensors, *states):
        if x._array.storage.writable:
            groups.setdefault(x._array.layout.dtype, []).append(x._array)
    return groups


class Snapshots:
    """Keeps the latest finite Snapshot of some tensors and an optimizer."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self.tensors: list[Tensor] = []
        self.latest: Snapshot | None = None
        self.has_restored = False

    def take(self) -> None:
        """Take a new snapshot, or raise NotFinite and keep the old one."""
        if self.latest is not None and self.latest.size > LARGE_SNAPSHOT:
            # Checking first lets the old one be freed before the new one is made.
            for dtype, arrays in _by_dtype(self.tensors, self._optimizer).items():
                for x in arrays if dtype.kind == "f" else ():
                    check_finite(x, dtype)
            self.latest = None
        self.latest = Snapshot(self.tensors, self._optimizer)

    def restore(self) -> None:
        """Go back to the latest snapshot, if there is one."""
        if self.latest is not None:
            self.latest.restore()
            self.has_restored = True


class Interrupts(Block):
    """Inside this block, Ctrl-C waits for an update in progress, so none is left half done."""

    def __init__(self) -> None:
        super().__init__()
        self._previous: Callable[[int, FrameType | None], object] = signal.default_int_handler
        self._is_updating = False
        self._delayed: tuple[int, FrameType | None] | None = None

    def _change(self) -> None:
        self._is_updating, self._delayed = False, None
        previous = signal.getsignal(signal.SIGINT)
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and callable(previous) and not self._is_installed():
            self._previous = previous
            signal.signal(signal.SIGINT, self)

    def _is_installed(self) -> bool:
        return id(signal.getsignal(signal.SIGINT)) == id(self)

    def _undo(self) -> Undo:
        return self._uninstall

    def _uninstall(self) -> None:
        if self._is_installed():
            signal.signal(signal.SIGINT, self._previous)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._is_updating and self._delayed is None:  # a second Ctrl-C does not wait
            self._delayed = number, frame
        else:
            self._previous(number, frame)

    def run_uninterrupted(self, update: Callable[[], object]) -> None:
        """Call `update`, and delay any Ctrl-C until it returns."""
        try:
            self._is_updating = True
            update()
        finally:
            self._is_updating = False
            delayed, self._delayed = self._delayed, None
            if delayed is not None:
                self._previous(*delayed)


class EpochPosition(TypedDict):
    """How far an unfinished epoch has got. Saved files use these keys."""

    fingerprint: int  # of the rows, their batching and the metrics
    shuffler: NDArray  # the random state from which the epoch drew its order
    steps: int  # the batches done
    tally: dict[str, object]  # the epoch's loss and metrics so far: a MetricAccumulator's state
    carried: list[list[Any]]  # the recurrent states under `truncate`; see `recurrent_states`


class RunState(NamedTuple):
    """The state needed to resume a fit, as plain data. See `progress` in docs/files.md."""

    epoch: int  # the next to finish, as that fit numbered them
    logs: dict[str, float]  # of the last that finished
    callbacks: list[CallbackState]
    modes: dict[str, bool]  # the train or eval modes that callbacks have set, by module name
    position: EpochPosition | None
    fingerprint: int | None  # of the data, while the run is unfinished
