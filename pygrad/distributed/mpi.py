"""The ranks of an MPI job: their collective operations, and what happens when one fails."""

import atexit
import contextlib
import math
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from .. import config, nn
from ..creation import zeros_like
from ..extras import require
from ..kernels.cores import usable_cores
from ..kernels.dispatch import Plan, download, run_into, upload
from ..kernels.dtypes import FLOAT64, NDArray, promote
from ..kernels.elementwise import contiguous
from ..kernels.layout import Layout, dense
from ..kernels.lists import pack
from ..tensor import Tensor
from ..train.data import Source
from ..train.data.arrays import Batching, Chunk, Dataset
from ..train.process_group import Gradients, ProcessGroup, Stateful

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

T = TypeVar("T")
DRAWS_PER_RANK = 1 << 44  # in one epoch, so that no two ranks drop out alike
SECONDS_FOR_ALL_TO_FAIL = 3.0
_EXITED, _SAVED = 1, 2  # the tags of messages
_SET_BY_LAUNCHERS = ("PMI_RANK", "PMIX_RANK")


class MPIGroup(ProcessGroup):
    """The ranks of a communicator. Each takes a part of every batch, and they sum their gradients.

    If `sharded`, each holds rows of its own.
    """

    def __init__(self, communicator: "Intracomm", sharded: bool) -> None:
        self._mpi = require("mpi4py.MPI", "distributed")
        self.communicator, self.sharded = communicator, sharded
        self.rank, self.size = communicator.rank, communicator.size
        self._plans: dict[Layout, Plan] = {}

    def share_cores(self) -> None:
        """Divide this process's threads among the ranks on its host that may use the same cores."""
        host = self.communicator.Split_type(self._mpi.COMM_TYPE_SHARED)
        local_cores = getattr(os, "sched_getaffinity", lambda _: {0})(0)
        ranks_sharing = sum(
            not local_cores.isdisjoint(cores) for cores in host.allgather(local_cores)
        )
        host.Free()
        if not os.environ.get("PYGRAD_NUM_THREADS"):
            cores_each = max(1, usable_cores() // ranks_sharing)
            config.set_num_threads(min(config.get_num_threads(), cores_each))

    def all_gather(self, value: T) -> list[T]:
        return self.communicator.allgather(value)

    def gather_shards(self, value: T) -> list[T]:
        return self.all_gather(value) if self.sharded else [value]

    def _sum_in_place(self, values: NDArray) -> NDArray:
        self.communicator.Allreduce(self._mpi.IN_PLACE, values)
        return values

    def all_reduce(
        self, gradients: Gradients, uses_fixed_parameters: Callable[[], bool]
    ) -> Gradients:
        # One vector holds all the gradients. Unless every rank uses the same parameters, it ends
        # with a count of the ranks that used each.
        dtype, needs_counts = promote(*(p.dtype for p in gradients)), not uses_fixed_parameters()
        arrays = [(zeros_like(p) if g is None else g)._array for p, g in gradients.items()]
        counts = np.array([g is not None for g in gradients.values()], dtype)
        if needs_counts:
            arrays.append(upload(counts, dtype))
        flat = pack([contiguous(x, dtype) for x in arrays])
        if (layout := flat.layout) not in self._plans:
            self._plans[layout] = Plan("all_reduce", layout, self._sum_in_place, pure=False)
        run_into(self._plans[layout], flat)
        starts = np.cumsum([0, *(p.size for p in gradients)]).tolist()
        if needs_counts:
            counts = download(flat.view(dense(counts.shape, dtype), starts[-1]))
        sums: Gradients = dict.fromkeys(gradients)
        for p, start, count in zip(gradients, starts, counts):
            if count:
                sums[p] = Tensor._wrap(flat.view(dense(p.shape, dtype), start)).astype(p.dtype)
        return sums

    def broadcast(self, value: T) -> T:
        value = self.communicator.bcast(value)
        return value

    def broadcast_state(self, parts: Iterable[Stateful | None]) -> None:
        for part in parts:
            if part is not None:
                state = self.communicator.bcast(part.state_dict() if self.rank == 0 else None)
                if self.rank != 0:
                    part.load_state_dict(state)

    def broadcast_buffers(self, modules: Iterable[nn.Module]) -> None:
        buffers = [x for module in modules for x in module.buffers()]
        for buffer, values in zip(buffers, self.broadcast([x.numpy() for x in buffers])):
            buffer.data.copy_(values)

    def broadcast_generators(self, dropout: Tensor, shuffler: Tensor) -> None:
        dropout_state, shuffler.data = self.broadcast([dropout.numpy(), shuffler.numpy()])
        dropout.data = np.add(dropout_state, [0, self.rank * DRAWS_PER_RANK])

    def local_batching(self, batching: Batching) -> Batching:
        return batching if self.sharded else batching._replace(shard=(self.rank, self.size))

    def local_chunks(self, source: Source, batching: Batching) -> Iterator[Chunk]:
        chunks_of = self._chunks_of_shard if self.sharded else self._chunks_of_common_data
        for chunk in chunks_of(source, batching):
            batch_weights = np.zeros(chunk.batch_count) + chunk.batch_weights
            total = self._sum_in_place(batch_weights.copy())
            fractions = upload(batch_weights / np.where(total > 0, total, 1), FLOAT64)
            yield chunk._replace(batches=chunk.batches._replace(shard_fraction=fractions))

    def _chunks_of_common_data(self, source: Source, batching: Batching) -> Iterator[Chunk]:
        """Yield this rank's part of each chunk, checking that all ranks have the same ones."""
        fix = "pass all the same data, or use sharded=True"
        if isinstance(source, Dataset) and len(set(rows := self.all_gather(len(source)))) > 1:
            raise ValueError(f"the ranks have {rows} rows; {fix}")
        chunks = source.chunks(self.local_batching(batching))
        while True:
            chunk = next(chunks, None)
            if (
                len(
                    set(self.all_gather(None if chunk is None else (chunk.batch_count, chunk.rows)))
                )
                > 1
            ):
                raise ValueError(f"the ranks have different batches; {fix}")
            if chunk is None:
                return
            yield chunk

    def _chunks_of_shard(self, source: Source, batching: Batching) -> Iterator[Chunk]:
        """Split each batch in proportion to the shards' sizes. A rank that runs out adds zeros."""
        if (size := batching.size) is not None:
            if isinstance(source, Dataset):
                batch_count = math.ceil(sum(self.all_gather(len(source))) / size)
                size = math.ceil(len(source) / batch_count)
            else:
                size = math.ceil(size / self.size)
            size = max(size, batching.min_rows)
        shard_chunks = source.chunks(batching._replace(size=size, one_at_a_time=True))
        first = next(shard_chunks)
        chunk: Chunk | None = first
        idle = first._replace(batch_weights=0, rows=0)
        while any(self.all_gather(chunk is not None)):
            yield idle if chunk is None else chunk
            chunk = next(shard_chunks, None)


def end_the_job_on_errors() -> None:
    """Have an uncaught exception end all the ranks, even one from before MPI has started."""
    previous = sys.excepthook

    def end_the_job(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        previous(kind, error, trace)
        if "mpi4py.MPI" in sys.modules or any(name in os.environ for name in _SET_BY_LAUNCHERS):
            mpi = require("mpi4py.MPI", "distributed")
            if mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
                _abort(mpi.COMM_WORLD)

    sys.excepthook = end_the_job


def _abort(communicator: "Intracomm") -> None:
    print(f"pygrad: rank {communicator.rank} failed, which ends the job", file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.2)  # for mpiexec to pass that on
    communicator.Abort(1)


class FailureMonitor:
    """Notices when a rank fails or exits, where MPI alone would leave the others waiting.

    It has communicators of its own, which keep its messages apart from those of training.
    """

    def __init__(self, communicator: "Intracomm") -> None:
        self._control, self._failures = communicator.Dup(), communicator.Dup()
        self._others = [rank for rank in range(communicator.size) if rank != communicator.rank]
        self._sent: list[Request] = []
        atexit.register(self._tell_all, None, _EXITED)

    def _tell_all(self, message: object, tag: int) -> None:
        self._sent = [request for request in self._sent if not request.Test()]
        self._sent += [self._control.isend(message, rank, tag) for rank in self._others]

    def _wait(self, is_done: Callable[[], object], ranks: list[int], purpose: str) -> None:
        while not is_done():
            for rank in ranks:
                if self._control.Iprobe(rank, _EXITED):
                    if is_done():  # just before it exited
                        return
                    raise RuntimeError(f"rank {rank} has exited, but every rank must {purpose}")
            time.sleep(0.0005)

    @contextlib.contextmanager
    def together(self, action: str) -> Iterator[None]:
        """Wait for all ranks, then run the block.

        If it fails on all of them, each raises its error. If on only some, the job is aborted.
        """
        self._wait(self._control.Ibarrier().Test, self._others, f"call {action}")
        try:
            yield
        except BaseException:
            all_failed = self._failures.Ibarrier()
            deadline = time.monotonic() + SECONDS_FOR_ALL_TO_FAIL
            while not all_failed.Test():
                if time.monotonic() > deadline:
                    traceback.print_exc()
                    _abort(self._control)
                time.sleep(0.005)
            raise

    def on_first_rank(self, action: Callable[[], object], name: str, epoch: int) -> None:
        """Run `action` on rank 0. Any other rank that calls this waits for it, and gets its error.

        Rank 0 may also have made calls that the others did not. So two calls match only if they
        have the same `epoch`, and either the same `name` or the same lines of the script.
        """
        control = self._control
        lines = [(frame.f_code.co_name, line) for frame, line in traceback.walk_stack(None)]
        if control.rank == 0:
            try:
                action()
            except Exception as error:
                kind = type(error) if type(error).__module__ == "builtins" else RuntimeError
                self._tell_all((name, epoch, lines, (kind, f"on rank 0: {error}")), _SAVED)
                raise
            self._tell_all((name, epoch, lines, None), _SAVED)
            return

        def is_done() -> bool:
            while control.Iprobe(0, _SAVED):
                its_name, its_epoch, its_lines, failure = control.recv(None, 0, _SAVED)
                if its_epoch == epoch and (its_name == name or its_lines == lines):
                    if failure:
                        raise failure[0](failure[1])
                    return True
            return False

        self._wait(is_done, [0], "save")
