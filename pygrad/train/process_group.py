"""The process group that trains one model: one process here, several in `pygrad.distributed`."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..tensor import Tensor
from .data.arrays import Batching, Chunk

if TYPE_CHECKING:
    from .data.preparation import Source
    from .model import Model


class Team:
    """A process group of one. It lists all that `fit` needs from other processes.

    Each process is a rank. Every rank must make the same calls, in the same order.
    """

    rank = 0
    size = 1

    def gathered(self, value: Any) -> list[Any]:
        """Return a list of every rank's value (an all-gather)."""
        return [value]

    def of_each_shard(self, value: Any) -> list[Any]:
        """Return every rank's value if the ranks hold different data, and else just this one's."""
        return [value]

    def share_model(self, model: "Model") -> None:
        """Before a fit, copy rank 0's weights, optimizer, schedule and seed to every rank."""

    def share_generators(self, model: "Model") -> None:
        """Before an epoch, give every rank the same order of rows, but its own dropout."""

    def share_buffers(self, model: "Model") -> None:
        """After an epoch, copy rank 0's running statistics to every rank."""

    def share_weights(self, model: "Model") -> None:
        """After a fit, copy rank 0's weights, which its callbacks may have set, to every rank."""

    def own_part(self, batching: Batching) -> Batching:
        """Return the batching that gives this rank its part of each batch."""
        return batching

    def chunks(self, source: "Source", batching: Batching) -> Iterator[Chunk]:
        """Yield this rank's part of one epoch. Every rank gets the same number of steps."""
        return source.chunks(batching)

    def summed(
        self, gradients: dict[Tensor, Any], is_fixed: Callable[[], bool]
    ) -> dict[Tensor, Any]:
        """Return each parameter's gradient summed over the ranks (an all-reduce).

        It is None if no rank has one. is_fixed() tells whether every batch uses the same
        parameters, as a replayed step does.
        """
        return gradients


ALONE = Team()
