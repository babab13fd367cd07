"""What keeps a model whole when training goes wrong or is interrupted."""

import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..kernels.array import Array
from ..kernels.blocks import Block
from ..kernels.checks import check_finite
from ..kernels.dtypes import DType
from ..kernels.lists import pack, unpack
from ..optim import Optimizer
from ..tensor import Tensor

LARGE_SNAPSHOT = 1 << 22  # values


class Snapshot:
    """A copy of all that a step changes. Making one raises NotFinite if a float is not finite.

    NaN and inf spread and stay, so checking now and then finds all that checking every step would.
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
    held = [x for state in optimizer.state.values() for x in state.values() if type(x) is Tensor]
    groups: dict[DType, list[Array]] = {}
    for x in (*tensors, *held):
        if x._array.storage.writable:
            groups.setdefault(x._array.layout.dtype, []).append(x._array)
    return groups


class Undo:
    """An error inside this block restores the snapshot. Ctrl-C does not."""

    snapshot: Snapshot | None = None
    has_restored = False

    def renew(self, tensors: Sequence[Tensor], optimizer: Optimizer) -> None:
        """Take a new snapshot, or raise NotFinite and keep the old one."""
        if self.snapshot is not None and self.snapshot.size > LARGE_SNAPSHOT:
            # Checking first lets the old one go before the new one is made.
            for dtype, arrays in _by_dtype(tensors, optimizer).items():
                for x in arrays if dtype.kind == "f" else ():
                    check_finite(x, dtype)
            self.snapshot = None
        self.snapshot = Snapshot(tensors, optimizer)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, Exception) and self.snapshot is not None:
            self.snapshot.restore()
            self.has_restored = True


class Interrupts(Block):
    """Inside this block, Ctrl-C waits for an update in progress, so none is left half done."""

    def __init__(self) -> None:
        super().__init__()
        self._previous: Any = None
        self._is_updating = False
        self._waiting: tuple[Any, ...] = ()

    def _change(self) -> None:
        previous = signal.getsignal(signal.SIGINT)
        if callable(previous) and threading.current_thread() is threading.main_thread():
            self._previous = previous
            signal.signal(signal.SIGINT, self)

    def _undo(self) -> Callable[[], None]:
        return self._put_back

    def _put_back(self) -> None:
        if self._previous and id(signal.getsignal(signal.SIGINT)) == id(self):
            signal.signal(signal.SIGINT, self._previous)

    def __call__(self, *arguments: Any) -> None:
        if self._is_updating and not self._waiting:  # a second one does not wait
            self._waiting = arguments
        else:
            self._previous(*arguments)

    def wait_for(self, update: Callable[[], Any]) -> None:
        """Call `update`, and delay any Ctrl-C until it returns."""
        try:
            self._is_updating = True
            update()
        finally:
            self._is_updating = False
            waiting, self._waiting = self._waiting, ()
            if waiting:
                self._previous(*waiting)
