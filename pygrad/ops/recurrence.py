"""A recurrent layer over a whole sequence, as one op."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..graph import Needs, gradient_of, mode, walk
from ..kernels import recurrence as kernels
from ..kernels.recurrence import CELLS
from .arrange import concatenate, stack
from .elementwise import add_product, blend, where
from .linalg import linear, weight_gradient

if TYPE_CHECKING:
    from ..tensor import Tensor


def recur(
    projected: Tensor,
    first: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    cell: str,
    reverse: bool,
) -> Tensor:
    """Return every state of `step`, from `first` on. The cell is "tanh", "relu", "lstm" or "gru".

    `projected` is the input projection, of shape (batch, steps, gates · hidden). The result, of
    shape (batch, steps + 1, state), begins with `first`, or ends with it if time runs in `reverse`.
    Row i keeps its state at times from lengths[i] on.
    """
    inputs = (projected, first, weight) if bias is None else (projected, first, weight, bias)
    is_tracked = mode.grad_enabled and any(x._node for x in inputs)
    arrays = [None if x is None else x._array for x in (bias, lengths)]
    states, gates = kernels.forward(
        CELLS[cell],
        projected._array,
        first._array,
        weight._array,
        arrays[0],
        arrays[1],
        reverse,
        is_tracked,
    )
    saved = (states, gates and projected._wrap(gates), projected, weight, bias, lengths)
    return projected._apply(_recur, states, inputs, saved, (cell, reverse))


def step(
    cell: str, projected: Tensor, state: list[Tensor], weight: Tensor, bias: Tensor | None
) -> list[Tensor]:
    """Return the next [h], or an LSTM's [h, c], from plain ops: these are the cells' equations."""
    h, sums = state[0], linear(state[0], weight, bias)
    if cell == "lstm":
        i, f, g, o = (projected + sums).split(4, -1)
        c = add_product(f.sigmoid() * state[1], i.sigmoid(), g.tanh())
        return [o.sigmoid() * c.tanh(), c]
    if cell == "gru":
        (x_r, x_z, x_n), (h_r, h_z, h_n) = projected.split(3, -1), sums.split(3, -1)
        candidate = add_product(x_n, (x_r + h_r).sigmoid(), h_n).tanh()
        return [blend(candidate, h, (x_z + h_z).sigmoid())]
    return [(projected + sums).tanh() if cell == "tanh" else (projected + sums).relu()]


@gradient_of("recurrence")
def _recur(g: Tensor, needs: Needs, states: Tensor, gates: Tensor | None, *rest: Any) -> list[Any]:
    projected, weight, bias, lengths, cell, reverse = rest
    if mode.grad_enabled:
        inputs = [projected, states[:, -1 if reverse else 0], weight, bias]
        return _through_plain_ops(g, inputs, lengths, cell, reverse)
    kept, limits = (None if x is None else x._array for x in (gates, lengths))
    arrays = kernels.backward(
        CELLS[cell], g._array, states._array, kept, weight._array, limits, reverse
    )
    d_projected, d_first, d_sums = map(g._wrap, arrays)
    before = states[:, slice(1, None) if reverse else slice(-1), : weight.shape[1]]
    return [d_projected, d_first, needs[2] and weight_gradient(d_sums, before), d_sums]


def _through_plain_ops(
    g: Tensor, inputs: list[Any], lengths: Tensor | None, cell: str, reverse: bool
) -> list[Any]:
    """Redo the forward pass in plain ops and backpropagate, so the gradients have a graph."""
    # Each copy has its own node, so the walk stops there even if one input came from another.
    own: list[Any] = [None if x is None else x.clone() for x in inputs]
    projected, state, weight, bias = own
    states = [state]
    for t, _, _ in kernels.steps_in_order(projected.shape[1], reverse):
        parts = states[-1].split(CELLS[cell].states, -1)
        after = concatenate(step(cell, projected[:, t], parts, weight, bias), -1)
        states.append(after if lengths is None else where(lengths[:, None] <= t, states[-1], after))
    result = stack(states[::-1] if reverse else states, 1)
    nodes = [None if x is None else x._node for x in own]
    assert result._node is not None
    found = walk([(result._node, g)], set(filter(None, nodes)), True, True)
    return [node and found.get(node) for node in nodes]
