"""A Model whose `fit` runs on every rank of an MPI job."""

import contextlib
import functools
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .. import nn
from ..extras import require
from ..train import History, Model
from ..train.metrics import Scores
from ..train.process_group import SINGLE_PROCESS, ProcessGroup
from ..train.runner import Runner
from .mpi import FailureMonitor, MPIGroup, end_the_job_on_errors

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

end_the_job_on_errors()  # now, since a rank may fail to load its data before it makes a model


class DataParallel(Model):
    """A Model that several MPI processes (ranks) train together, each on a part of every batch.

    Start the script with `mpiexec -n 4 python train.py`; every rank then makes the same calls.
    `batch_size` counts the rows of all ranks. Several ranks cannot use `truncate` or LBFGS.

    Args:
        network: A Module, or to resume training, a Model from `pg.load_model`.
        sharded: False if all ranks pass the same data, True if each passes rows of its own.
        communicator: The mpi4py communicator of the ranks. The default is `MPI.COMM_WORLD`.

    Example:
        >>> from pygrad.distributed import DataParallel  # doctest: +SKIP
        >>> (x, y), _ = pg.datasets.load_digits()  # doctest: +SKIP
        >>> model = DataParallel(nn.MLP([64, 32, 10]))  # doctest: +SKIP
        >>> model.compile("adam", "cross_entropy")  # doctest: +SKIP
        >>> history = model.fit(x / 16, y, epochs=5, batch_size=128, verbose=0)  # doctest: +SKIP
    """

    def __init__(
        self,
        network: nn.Module | Model,
        sharded: bool = False,
        communicator: "Intracomm | None" = None,
    ) -> None:
        if isinstance(network, Model):
            vars(self).update(vars(network))
        else:
            super().__init__(network)
        mpi = require("mpi4py.MPI", "distributed")
        communicator = (mpi.COMM_WORLD if communicator is None else communicator).Dup()
        self._process_group, self._monitor, self._is_sharded = SINGLE_PROCESS, None, sharded
        if communicator.size > 1:
            self._process_group = group = MPIGroup(communicator, sharded)
            self._monitor = FailureMonitor(communicator)
            group.share_cores()
        # A Model's steps were recorded for its old group.
        self._runner = Runner(self.network, self._runner.config, self._runner.jit)

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._process_group.size

    def _together(self, action: str) -> contextlib.AbstractContextManager[None]:
        if self._monitor is None or self._fitting is not None:
            return contextlib.nullcontext()
        return self._monitor.together(action)

    @functools.wraps(Model.fit)
    def fit(self, *args: Any, **options: Any) -> History:
        with self._together("fit"):
            is_truncated = options.get("truncate")
            if self.size > 1 and (is_truncated or self._compiled().optimizer.needs_closure):
                raise ValueError("several ranks can train neither with truncate nor with LBFGS")
            return super().fit(*args, **options)

    @functools.wraps(Model.evaluate)
    def evaluate(self, *args: Any, **options: Any) -> Scores:
        with self._together("evaluate") if self._is_sharded else contextlib.nullcontext():
            return super().evaluate(*args, **options)

    def _evaluation_group(self) -> ProcessGroup:
        # If every rank has all the data, one of them may evaluate on its own.
        return self._process_group if self._is_sharded else SINGLE_PROCESS

    def summary(self, input_shape: Iterable[int] | None = None) -> None:
        """Print the summary, on rank 0.

        Args:
            input_shape: The shape of one row, as in `Model.summary`.
        """
        if self.rank == 0:
            super().summary(input_shape)

    def save(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Have rank 0 write the file. On the other ranks, this returns when it has.

        Args:
            path: The file to write, as in `Model.save`.
            **options: The keywords of `Model.save`.
        """
        write = functools.partial(super().save, path, **options)
        if self._monitor is None:
            write()
        else:
            self._monitor.on_first_rank(write, os.fspath(path), self.epochs_trained)

    def __reduce__(self) -> tuple[object, ...]:
        job_attributes = "_process_group", "_monitor", "_is_sharded"
        state = {name: x for name, x in self.__getstate__().items() if name not in job_attributes}
        return Model.__new__, (Model,), state  # a copy belongs to no job
