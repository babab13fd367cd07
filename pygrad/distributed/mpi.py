"""An MPI process group: each rank takes a part of every batch, and they sum their gradients."""

import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import config
from ..creation import zeros_like
from ..extras import require
from ..kernels.cores import usable_cores
from ..kernels.dispatch import Plan, download, run_into, upload
from ..kernels.dtypes import FLOAT64, NDArray, promote
from ..kernels.elementwise import contiguous
from ..kernels.layout import Layout, dense
from ..kernels.lists import pack
from ..tensor import Tensor
from ..train import Model
from ..train.data.arrays import Batching, Chunk, Data
from ..train.data.preparation import Source
from ..train.process_group import Team

DRAWS_PER_RANK = 1 << 44  # in one epoch, so that no two ranks drop out alike


class Ranks(Team):
    """The ranks of a communicator. If `sharded`, each holds rows of its own."""

    def __init__(self, communicator: Any, sharded: bool) -> None:
        self._mpi = require("mpi4py.MPI", "distributed")
        self.communicator, self.sharded = communicator, sharded
        self.rank, self.size = communicator.rank, communicator.size
        self._plans: dict[Layout, Plan] = {}

    def share_cores(self) -> None:
        """Divide this process's threads among the ranks on its host that may use the same cores."""
        host = self.communicator.Split_type(self._mpi.COMM_TYPE_SHARED)
        mine = getattr(os, "sched_getaffinity", lambda _: {0})(0)
        rivals = sum(not mine.isdisjoint(cores) for cores in host.allgather(mine))
        host.Free()
        if not os.environ.get("PYGRAD_NUM_THREADS"):
            config.set_num_threads(min(config.get_num_threads(), max(1, usable_cores() // rivals)))

    def gathered(self, value: Any) -> list[Any]:
        values: list[Any] = self.communicator.allgather(value)
        return values

    def of_each_shard(self, value: Any) -> list[Any]:
        return self.gathered(value) if self.sharded else [value]

    def _from_first(self, value: Any) -> Any:
        return self.communicator.bcast(value)

    def _copy_from_first(self, part: Any) -> None:
        state = self._from_first(None if self.rank else part.state_dict())
        if self.rank:
            part.load_state_dict(state)

    def share_model(self, model: Model) -> None:
        for part in (*model._compiled().modules, model.optimizer, model.schedule):
            if part is not None:
                self._copy_from_first(part)
        model._seed, model.epochs_trained = self._from_first((model._seed, model.epochs_trained))

    def share_generators(self, model: Model) -> None:
        dropout, order = self._from_first([model._generator.numpy(), model._shuffler.numpy()])
        model._generator.data = np.add(dropout, [0, self.rank * DRAWS_PER_RANK])
        model._shuffler.data = order

    def share_buffers(self, model: Model) -> None:
        buffers = [x for module in model._compiled().modules for x in module.buffers()]
        for buffer, values in zip(buffers, self._from_first([x.numpy() for x in buffers])):
            buffer.data.copy_(values)

    def share_weights(self, model: Model) -> None:
        for module in model._compiled().modules:
            self._copy_from_first(module)

    def own_part(self, batching: Batching) -> Batching:
        return batching if self.sharded else batching._replace(part=(self.rank, self.size))

    def chunks(self, source: Source, batching: Batching) -> Iterator[Chunk]:
        if self.sharded:
            own = self._shard_chunks(source, batching)
        else:
            rows = self.gathered(len(source)) if isinstance(source, Data) else []
            if len(set(rows)) > 1:
                raise ValueError(
                    f"the ranks have {rows} rows; pass all the same data, or use sharded=True"
                )
            own = self._in_step(source.chunks(self.own_part(batching)))
        for chunk in own:
            sizes = np.zeros(chunk.batches.x.layout.shape[0]) + chunk.sizes
            total = self._sum_in_place(sizes.copy())
            fractions = sizes / np.where(total > 0, total, 1)
            yield chunk._replace(batches=chunk.batches._replace(portion=upload(fractions, FLOAT64)))

    def _in_step(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Yield the chunks, checking that all ranks have the same ones. An iterable may not."""
        while True:
            chunk = next(chunks, None)
            if len(set(self.gathered(chunk and (chunk.batches.x.layout.shape[0], chunk.rows)))) > 1:
                raise ValueError(
                    "the ranks have different batches; pass all the same data, or use sharded=True"
                )
            if chunk is None:
                return
            yield chunk

    def _shard_chunks(self, source: Source, batching: Batching) -> Iterator[Chunk]:
        """Split each batch in proportion to the shards' sizes. A rank that runs out adds zeros."""
        size = batching.size
        if size and isinstance(source, Data):
            steps = math.ceil(sum(self.gathered(len(source))) / size)
            size = math.ceil(len(source) / steps)
        elif size:
            size = math.ceil(size / self.size)
        size = size and max(size, 1 + batching.joins_lone_row)
        own = source.chunks(batching._replace(size=size, one_at_a_time=True))
        chunk: Chunk | None = next(own)
        assert chunk is not None
        idle = chunk._replace(sizes=0, rows=0)
        while any(self.gathered(chunk is not None)):
            yield chunk or idle
            chunk = next(own, None)

    def _sum_in_place(self, values: NDArray) -> NDArray:
        self.communicator.Allreduce(self._mpi.IN_PLACE, values)
        return values

    def summed(
        self, gradients: dict[Tensor, Any], is_fixed: Callable[[], bool]
    ) -> dict[Tensor, Any]:
        dtype = promote(*(p.dtype for p in gradients))
        arrays = [(zeros_like(p) if g is None else g)._array for p, g in gradients.items()]
        users = np.array([g is not None for g in gradients.values()], dtype)
        arrays += [] if (fixed := is_fixed()) else [upload(users, dtype)]
        flat = pack([contiguous(x, dtype) for x in arrays])
        if flat.layout not in self._plans:
            self._plans[flat.layout] = Plan(
                "all_reduce", flat.layout, self._sum_in_place, pure=False
            )
        run_into(self._plans[flat.layout], flat)
        starts = np.cumsum([0, *(p.size for p in gradients)]).tolist()
        if not fixed:
            users = download(flat.view(dense(users.shape, dtype), starts[-1]))
        return {
            p: Tensor._wrap(flat.view(dense(p.shape, dtype), start)).astype(p.dtype)
            if used
            else None
            for p, start, used in zip(gradients, starts, users)
        }
