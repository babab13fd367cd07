"""Ending the job, with the cause, when one rank fails. MPI alone would leave the rest waiting."""

import atexit
import contextlib
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ..extras import require

SECONDS_FOR_ALL_TO_FAIL = 3.0
_LEFT, _SAVED = 1, 2  # the tags of messages
_SET_BY_LAUNCHERS = ("PMI_RANK", "PMIX_RANK")


def end_the_job_on_errors() -> None:
    """Have an uncaught exception end all the ranks, even one from before MPI has started."""
    previous = sys.excepthook

    def end_the_job(*error: Any) -> None:
        previous(*error)
        if "mpi4py.MPI" in sys.modules or any(name in os.environ for name in _SET_BY_LAUNCHERS):
            mpi = require("mpi4py.MPI", "distributed")
            if mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
                _abort(mpi.COMM_WORLD)

    sys.excepthook = end_the_job


def _abort(communicator: Any) -> None:
    print(f"pygrad: rank {communicator.rank} failed, which ends the job", file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.2)  # for mpiexec to pass that on
    communicator.Abort(1)


class Lookout:
    """Notices when a rank fails or exits. Its own communicators keep its messages apart."""

    def __init__(self, communicator: Any) -> None:
        self._side, self._failures = communicator.Dup(), communicator.Dup()
        self._others = [rank for rank in range(communicator.size) if rank != communicator.rank]
        self._sent: list[Any] = []
        atexit.register(self._tell_all, None, _LEFT)

    def _tell_all(self, message: Any, tag: int) -> None:
        self._sent = [request for request in self._sent if not request.Test()]
        self._sent += [self._side.isend(message, rank, tag) for rank in self._others]

    def _wait(self, is_done: Callable[[], Any], ranks: list[int], purpose: str) -> None:
        while not is_done():
            for rank in ranks:
                if self._side.Iprobe(rank, _LEFT):
                    if is_done():  # just before it left
                        return
                    raise RuntimeError(f"rank {rank} has exited, but every rank must {purpose}")
            time.sleep(0.0005)

    @contextlib.contextmanager
    def together(self, action: str) -> Iterator[None]:
        """Wait for all ranks, then run the block.

        If it fails on all of them, each raises its error. If on only some, the job is aborted.
        """
        self._wait(self._side.Ibarrier().Test, self._others, f"call {action}")
        try:
            yield
        except BaseException:
            all_failed = self._failures.Ibarrier()
            deadline = time.monotonic() + SECONDS_FOR_ALL_TO_FAIL
            while not all_failed.Test():
                if time.monotonic() > deadline:
                    traceback.print_exc()
                    _abort(self._side)
                time.sleep(0.005)
            raise

    def on_first_rank(self, action: Callable[[], Any], name: Any, moment: Any) -> None:
        """Run `action` on rank 0. Any other rank that calls this waits for it, and gets its error.

        Rank 0 may also have made calls that the others did not. So two calls match only if they
        have the same `moment`, and either the same `name` or the same lines of the script.
        """
        side = self._side
        lines = [(frame.f_code.co_name, line) for frame, line in traceback.walk_stack(None)]
        if side.rank == 0:
            try:
                action()
            except Exception as error:
                kind = type(error) if type(error).__module__ == "builtins" else RuntimeError
                self._tell_all((name, moment, lines, (kind, f"on rank 0: {error}")), _SAVED)
                raise
            self._tell_all((name, moment, lines, None), _SAVED)
            return

        def is_done() -> bool:
            while side.Iprobe(0, _SAVED):
                its_name, its_moment, its_lines, failure = side.recv(None, 0, _SAVED)
                if its_moment == moment and (its_name == name or its_lines == lines):
                    if failure:
                        raise failure[0](failure[1])
                    return True
            return False

        self._wait(is_done, [0], "save")
