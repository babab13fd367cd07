"""The processes that train one model: a single one here, and several in `pygrad.distributed`."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias, TypeVar

from .. import nn
from ..optim import Optimizer
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from .data import Source
from .data.arrays import Batching, Chunk

T = TypeVar("T")
Gradients: TypeAlias = dict[Tensor, Tensor | None]  # by parameter
Stateful: TypeAlias = nn.Module | Optimizer | LRScheduler


class ProcessGroup:
    """A process group of one. Its methods are all that `fit` needs from other processes.

    Each process is a rank. Every rank must make the same calls, in the same order.
    """

    rank = 0
    size = 1

    def all_gather(self, value: T) -> list[T]:
        """Return a list of every rank's value."""
        return [value]

    def gather_shards(self, value: T) -> list[T]:
        """Return every rank's value if the ranks hold different data, and else just this one's."""
        return [value]

    def all_reduce(
        self, gradients: Gradients, uses_fixed_parameters: Callable[[], bool]
    ) -> Gradients:
        """Return each parameter's gradient summed over the ranks, or None if no rank has one.

        uses_fixed_parameters() tells whether every batch uses the same ones, as under replay.
        """
        return gradients

    def broadcast(self, value: T) -> T:
        """Return rank 0's value."""
        return value

    def broadcast_state(self, parts: Iterable[Stateful | None]) -> None:
        """Load rank 0's `state_dict` of each part on every rank."""

    def broadcast_buffers(self, modules: Iterable[nn.Module]) -> None:
        """Copy rank 0's running statistics to every rank."""

    def broadcast_generators(self, dropout: Tensor, shuffler: Tensor) -> None:
        """Set the random states so that all ranks shuffle alike, but each has its own dropout."""

    def local_batching(self, batching: Batching) -> Batching:
        """Return the batching that gives this rank its part of each batch."""
        return batching

    def local_chunks(self, source: Source, batching: Batching) -> Iterator[Chunk]:
        """Yield this rank's part of one epoch. Every rank gets the same number of steps."""
        return source.chunks(batching)


SINGLE_PROCESS = ProcessGroup()
