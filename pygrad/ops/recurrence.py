"""The Elman recurrence over a whole sequence, as one op."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..graph import Needs, gradient_of, mode
from ..kernels import elman as kernels
from .activations import FUSED_GRADIENTS
from .arrange import stack
from .elementwise import only, where
from .linalg import weight_gradient
from .rows import KERNELS

if TYPE_CHECKING:
    from ..tensor import Tensor


def elman(
    drive: Tensor,
    first: Tensor,
    weight: Tensor,
    lengths: Tensor | None,
    activation: str,
    reverse: bool,
) -> Tensor:
    """Return every state of h ← activation(drive[:, t] + h weightᵀ), starting from h = first.

    `drive` is (batch, steps, width), and the result (batch, steps + 1, width) begins with `first`,
    or ends with it if time runs in `reverse`. Row i keeps its state at times from lengths[i] on.
    """
    limits = None if lengths is None else lengths._array
    states = kernels.forward(
        drive._array, first._array, weight._array, limits, KERNELS[activation], reverse
    )
    inputs = (drive, first, weight)
    return drive._apply(_elman, states, inputs, (states, weight, lengths), (activation, reverse))


@gradient_of("elman")
def _elman(
    g: Tensor,
    needs: Needs,
    states: Tensor,
    weight: Tensor,
    lengths: Tensor | None,
    activation: str,
    reverse: bool,
) -> list[Any]:
    gradient = FUSED_GRADIENTS[activation]
    if mode.grad_enabled:
        d_drive, d_first = _through_time(g, states, weight, lengths, gradient, reverse)
    else:
        limits = None if lengths is None else lengths._array
        kernel = KERNELS[gradient.__name__]
        arrays = kernels.backward(g._array, states._array, weight._array, limits, kernel, reverse)
        d_drive, d_first = map(g._wrap, arrays)
    d_weight = needs[2] and weight_gradient(d_drive, states[:, 1:] if reverse else states[:, :-1])
    return [d_drive, d_first, d_weight]


def _through_time(
    g: Tensor, states: Tensor, weight: Tensor, lengths: Tensor | None, gradient: Any, reverse: bool
) -> tuple[Tensor, Tensor]:
    """Backpropagate through time in tensor ops, so that the result has a graph of its own."""
    d_state, d_drive = g[:, 0 if reverse else -1], {}
    for t, before, after in reversed(list(kernels.steps_in_order(g.shape[1] - 1, reverse))):
        d_drive[t], direct = gradient(d_state, states[:, after]), g[:, before]
        if lengths is not None:
            finished = lengths[:, None] <= t
            d_drive[t], direct = where(finished, 0, d_drive[t]), direct + only(finished, d_state)
        d_state = direct + d_drive[t] @ weight
    return stack([d_drive[t] for t in sorted(d_drive)], 1), d_state
