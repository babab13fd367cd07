"""Fuses huge arrays' calls even while the body's Python runs, as it does in the first calls.

Otherwise those calls would need all the memory that fusion saves. Replay gives eager mode's bits,
so the body cannot tell. Memory that is allocated but never written costs nothing.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ..kernels.array import Array
from ..kernels.dispatch import ABSENT, Plan, tracing
from ..kernels.memory import Storage
from .executor import Executor
from .libraries import unobserved
from .passes import optimize
from .recorder import Recorder

MIN_BYTES = 32 << 20  # one pass over this many takes as long as planning the loops
_Result = TypeVar("_Result")


def run_deferred(function: Callable[[], _Result]) -> _Result:
    """Return function(), once all its kernels have run."""
    deferrer = _Deferrer()
    try:
        with tracing(deferrer, "deferrer"):
            return function()
    finally:
        deferrer.flush()


class _Deferrer:
    """From a huge result on, it records the calls that cannot fail, and does not run them."""

    def __init__(self) -> None:
        self._recorder: Recorder | None = None

    def on_allocate(self, array: Array) -> None:
        if self._recorder is None and array.layout.block_size >= MIN_BYTES:
            self._recorder = Recorder([])
            self._recorder.may_be_undone = False
        if self._recorder is not None:
            self._recorder.on_allocate(array)

    def takes(self, plan: Plan, arrays: Sequence[Array]) -> bool:
        if self._recorder is None:
            return False
        # NumPy could read or write the memory that it shares with a tensor at any time.
        is_private = all(x is ABSENT or x.storage.is_ours or x.storage.constant for x in arrays)
        if plan.pure and plan.struct is not None and is_private:
            self._recorder.on_call(plan, arrays)
            return True
        self.flush()
        return False

    def forget(self, storage: Storage) -> None:
        if self._recorder is not None:
            self._recorder.forget(storage)

    @unobserved
    def flush(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is None:
            return
        living = {recorder.operand(x).buffer: x for x in recorder.living_arrays()}
        results = {buffer: x for buffer, x in living.items() if buffer.kind == "temporary"}
        for buffer in results:
            buffer.kind = "result"
        # The writes got their versions when they were deferred, and the graph relies on those.
        with tracing(None), tracing(None, "deferrer"):
            executor = Executor(optimize(recorder.calls), list(results))
            executor.written_externals = []
            executor.run(list(results.values()))
