"""Those who train one model together. Here it is one process; `pygrad.distributed` has several."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ..tensor import Tensor
from .data import Batching, Chunk

if TYPE_CHECKING:
    from .model import Model
    from .preparation import Source


class Team:
    """All that `fit` asks of other processes. Every member must make the same calls in turn."""

    rank = 0
    size = 1

    def gathered(self, value: Any) -> list[Any]:
        """Return each member's value."""
        return [value]

    def of_each_shard(self, value: Any) -> list[Any]:
        """Return each member's value if they hold different data, and else just this one's."""
        return [value]

    def share_model(self, model: "Model") -> None:
        """Before a fit, give all the first member's weights, optimizer, schedule and seed."""

    def share_generators(self, model: "Model") -> None:
        """Before an epoch, give all one order of the rows, and each its own dropout."""

    def share_buffers(self, model: "Model") -> None:
        """After an epoch, give all the first member's running statistics."""

    def share_weights(self, model: "Model") -> None:
        """After a fit, give all the first member's weights, which its callbacks may have set."""

    def own_part(self, batching: Batching) -> Batching:
        """Return how this member goes through data that all of them score."""
        return batching

    def chunks(self, source: "Source", batching: Batching) -> Iterator[Chunk]:
        """Yield this member's part of one epoch, with as many steps as each other's."""
        return source.chunks(batching)

    def summed(
        self, gradients: dict[Tensor, Any], is_fixed: Callable[[], bool]
    ) -> dict[Tensor, Any]:
        """Return each parameter's gradient, summed over the members, or None if none has one.

        is_fixed() tells whether every batch uses the same parameters, as a replayed step does.
        """
        return gradients


ALONE = Team()
