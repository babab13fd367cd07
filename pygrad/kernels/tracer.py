"""The tracer: an object that is told of all that one thread does to tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from .array import Array
from .dtypes import INT64
from .layout import dense
from .memory import Storage

if TYPE_CHECKING:
    from ..autograd.function import Context, Function
    from ..graph import Node
    from ..optim.fused import FusedOptimizer
    from ..optim.lr_scheduler import LRScheduler
    from ..tensor import Tensor
    from .dispatch import Plan


def stream_drawn_from(plan: Plan, arrays: Sequence[Array]) -> Array | None:
    """Return a random draw's generator state, which it writes too. None for any other call."""
    is_draw = plan.writes == len(arrays) == 2 and not plan.pure
    return arrays[1] if is_draw and arrays[1].layout is dense((2,), INT64) else None


class Tracer(Protocol):
    """Install one with `dispatch.tracing`. A subclass overrides the events that it cares about."""

    #: Whether indexing must keep values in tensors, as a replay will have other ones.
    is_for_replay: bool = True

    # From the dispatch point.

    def on_allocate(self, array: Array) -> None:
        """A new array has been made, perhaps in the memory of one that died."""
        return None

    def on_call(self, plan: Plan, arrays: Sequence[Array]) -> bool | None:
        """A kernel is about to run. Return True to skip it, as `vmap` does."""
        return None

    def on_draw(self, stream: Array) -> None:
        """A call is about to draw from a random stream. Only one tracer tells another of this."""
        return None

    def on_upload(self, array: Array) -> Array:
        """Data from Python has been copied in. Return the array that the caller gets."""
        return array

    def on_download(self, array: Array) -> None:
        """An array's values are about to be copied out to Python."""
        return None

    # From tensors.

    def on_copy_for_view(self, copied: Array, source: Array) -> None:
        """A copy has been made where a view would be, were there no tracer."""
        return None

    def is_constant(self, array: Array) -> bool | None:
        """Tell whether a replay would give an array these same values. None if none will run."""
        return None

    def constant_difference(self, start: Array, stop: Array) -> int | None:
        """Return stop - start for two integers, if it would be the same in a replay."""
        return None

    def on_assign(self, x: Tensor) -> None:
        """A tensor's `.data` is about to be assigned."""
        return None

    def on_backward(self, node: Node | None) -> None:
        """A backward pass is about to start from this node."""
        return None

    def on_unroll(self, reason: str) -> None:
        """A `scan` is running step by step, though it could have been traced."""
        return None

    # From optimizers.

    def on_step(self, optimizer: FusedOptimizer) -> None:
        """An optimizer is about to take a step."""
        return None

    def on_new_settings(self, optimizer: FusedOptimizer) -> None:
        """An optimizer has found that its rate, or another setting, was changed."""
        return None

    def has_written(self, storage: Storage) -> bool:
        """Tell whether a traced kernel has written to a storage."""
        return False

    # Code that users write. The tracer makes these calls itself, so that it can repeat them.

    def run_forward(
        self, function: type[Function], ctx: Context, inputs: Sequence[object]
    ) -> object:
        """Return function.forward(ctx, *inputs)."""
        return function.forward(ctx, *inputs)

    def run_backward(
        self, function: type[Function], ctx: Context, gradients: Sequence[Tensor | None]
    ) -> object:
        """Return function.backward(ctx, *gradients)."""
        return function.backward(ctx, *gradients)

    def run_schedule(
        self,
        schedule: LRScheduler,
        method: Callable[..., object],
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> object:
        """Return method(schedule, *args, **kwargs)."""
        return method(schedule, *args, **kwargs)


class Untraced(Tracer):
    """Ignores every event, and only makes the calls."""


class Deferrer(Protocol):
    """May put off kernel calls until their results are read, so as to fuse them."""

    def on_allocate(self, array: Array) -> None:
        """A new array has been made."""

    def takes(self, plan: Plan, arrays: Sequence[Array]) -> bool:
        """Tell whether it will run this call later. If not, it has run all the earlier ones."""

    def flush(self) -> None:
        """Run the calls that it has put off."""

    def forget(self, storage: Storage) -> None:
        """A new array has been filled from Python."""
