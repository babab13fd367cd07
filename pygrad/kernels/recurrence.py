"""Recurrent cells and their time loop, forward and backward.

`sums` are a step's preactivations from the hidden state: h times the recurrent weight.
`projection` is (batch, steps, sums): each step's input times its weight. `states` has one more
step: the first state comes before the others, or after them if `reverse`. An LSTM's state is h and
c side by side. A row past its length keeps its state. The batch comes first so that each thread's
rows are one run of memory, here and in the products around.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, Reference, empty, planner, run_into
from .dtypes import INT64, DType, Floats, NDArray
from .elementwise import contiguous
from .layout import Layout, Shape, dense
from .special import masked_product, sigmoid

GATE_PARTS = 4


class Cell(NamedTuple):
    """A cell's state and sums are these many times as wide as its h.

    forward(projection, sums, before) returns the state and the gates to keep.
    backward(d_state, after, before, gates) returns the gradients of the projection, of the sums,
    and directly of `before`.
    """

    name: str
    states: int
    sums: int
    forward: Callable[..., tuple[NDArray, NDArray | None]]
    backward: Callable[..., Sequence[NDArray]]


def _sigmoid_gradient(g: NDArray, out: NDArray) -> Floats:
    return masked_product(g, out * (1 - out))


def _tanh_gradient(g: NDArray, out: NDArray) -> Floats:
    return masked_product(g, 1 - out * out)


def _elman(name: str, activation: Callable[..., Floats], gradient: Callable[..., Floats]) -> Cell:
    return Cell(
        name, 1, 1,
        lambda projection, sums, before: (activation(projection + sums), None),
        lambda d_h, after, before, gates: [*[gradient(d_h, after)] * 2, np.zeros_like(after)],
    )  # fmt: skip


def _lstm_forward(projection: NDArray, sums: NDArray, before: NDArray) -> tuple[NDArray, NDArray]:
    i, f, g, o = np.hsplit(projection + sums, 4)
    i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
    c = f * np.hsplit(before, 2)[1] + i * g
    return np.hstack([o * np.tanh(c), c]), np.hstack([i, f, g, o])


def _lstm_backward(
    d_state: NDArray, after: NDArray, before: NDArray, gates: NDArray
) -> Sequence[NDArray]:
    (i, f, g, o), (d_h, d_c) = np.hsplit(gates, 4), np.hsplit(d_state, 2)
    tanh_c = np.tanh(np.hsplit(after, 2)[1])
    d_c = d_c + _tanh_gradient(d_h * o, tanh_c)
    d_i, d_f = _sigmoid_gradient(d_c * g, i), _sigmoid_gradient(d_c * np.hsplit(before, 2)[1], f)
    d_sums = np.hstack([d_i, d_f, _tanh_gradient(d_c * i, g), _sigmoid_gradient(d_h * tanh_c, o)])
    return d_sums, d_sums, np.hstack([np.zeros_like(d_h), d_c * f])


def _gru_forward(projection: NDArray, sums: NDArray, before: NDArray) -> tuple[NDArray, NDArray]:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = np.hsplit(projection, 3), np.hsplit(sums, 3)
    r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
    candidate = np.tanh(x_n + r * h_n)
    return candidate + z * (before - candidate), np.hstack([r, z, h_n, candidate])


def _gru_backward(
    d_h: NDArray, after: NDArray, before: NDArray, gates: NDArray
) -> Sequence[NDArray]:
    r, z, h_n, candidate = np.hsplit(gates, 4)
    d_inner = _tanh_gradient(d_h * (1 - z), candidate)
    d_r, d_z = _sigmoid_gradient(d_inner * h_n, r), _sigmoid_gradient(d_h * (before - candidate), z)
    return np.hstack([d_r, d_z, d_inner]), np.hstack([d_r, d_z, d_inner * r]), d_h * z


CELLS = {
    "tanh": _elman("tanh", np.tanh, _tanh_gradient),
    "relu": _elman("relu", lambda x: np.maximum(x, 0), lambda g, out: np.where(out <= 0, 0, g)),
    "sigmoid": _elman("sigmoid", sigmoid, _sigmoid_gradient),
    "lstm": Cell("lstm", 2, 4, _lstm_forward, _lstm_backward),
    "gru": Cell("gru", 1, 3, _gru_forward, _gru_backward),
}


def steps_in_order(steps: int, reverse: bool) -> Iterator[tuple[int, int, int]]:
    """Yield each time, with the indices in `states` of the state before it and after it."""
    for t in reversed(range(steps)) if reverse else range(steps):
        yield (t, t + 1, t) if reverse else (t, t, t + 1)


def forward(
    cell: Cell,
    projection: Array,
    first: Array,
    weight: Array,
    bias: Array | None,
    lengths: Array | None,
    reverse: bool,
    keeps_gates: bool,
) -> tuple[Array, Array | None]:
    """Return the states, and a gated cell's gates, for each step if it is to keep them.

    The weight is (sums, width). Only a GRU takes a bias; the others' belongs in the projection.
    """
    dtype, (batch, steps, sums), width = (
        weight.layout.dtype,
        projection.layout.shape,
        weight.layout.shape[-1],
    )
    shapes = first.layout.shape, weight.layout.shape, sums, bias.layout.shape if bias else (sums,)
    if shapes != ((batch, cell.states * width), (sums, width), cell.sums * width, (sums,)):
        raise ValueError(
            f"a recurrence over {projection.layout.shape} cannot use a state of shape "
            f"{first.layout.shape} and a weight of shape {weight.layout.shape}"
        )
    plan = _forward_plan(cell, (batch, steps, width), dtype, reverse, keeps_gates)
    gates = (
        empty(dense((batch, steps if keeps_gates else 1, GATE_PARTS * width), dtype))
        if cell.sums > 1
        else None
    )
    states = empty(plan.out)
    inputs = [_contiguous_or_absent(x, dtype) for x in (projection, first, weight, bias)]
    run_into(plan, states, gates or ABSENT, *inputs, _contiguous_or_absent(lengths, INT64))
    return states, gates


def backward(
    cell: Cell,
    d_states: Array,
    states: Array,
    gates: Array | None,
    weight: Array,
    lengths: Array | None,
    reverse: bool,
) -> tuple[Array, Array, Array]:
    """Return the gradients of the projection, the first state, and each step's h weightᵀ + bias."""
    dtype, (batch, slots, state_width) = weight.layout.dtype, states.layout.shape
    plan = _backward_plan(cell, (batch, slots - 1, weight.layout.shape[1]), dtype, reverse)
    d_projection, d_first = empty(plan.out), empty(dense((batch, state_width), dtype))
    d_sums = empty(plan.out) if cell.name == "gru" else None
    inputs = [_contiguous_or_absent(x, dtype) for x in (d_states, states, gates, weight)]
    run_into(
        plan,
        d_projection,
        d_first,
        d_sums or ABSENT,
        *inputs,
        _contiguous_or_absent(lengths, INT64),
    )
    return d_projection, d_first, d_sums or d_projection


def _contiguous_or_absent(x: Array | None, dtype: DType) -> Array:
    return ABSENT if x is None else contiguous(x, dtype)


def _plan(
    kernel: str,
    cell: Cell,
    function: str,
    shape: Shape,
    out: Layout,
    reference: Reference,
    writes: int,
    **options: object,
) -> Plan:
    batch, steps, width = shape
    struct = native.plan(
        "recurrence", kernel, out.dtype, cell={"lstm": 1, "gru": 2}.get(cell.name, 0),
        function=native.or_null(native.function(function, out.dtype)),
        steps=steps, batch=batch, width=width, state_width=cell.states * width,
        sums_width=cell.sums * width, **options,
    )  # fmt: skip
    op = kernel.replace("recurrence", f"recurrence_{cell.name}")
    flops = 2 * batch * steps * width * cell.sums * width
    return Plan(op, out, reference, struct, options, writes=writes, flops=flops)


@planner
def _forward_plan(cell: Cell, shape: Shape, dtype: DType, reverse: bool, keeps_gates: bool) -> Plan:
    batch, steps, width = shape

    def reference(states: NDArray, gates: NDArray | None, *inputs: NDArray) -> None:
        projection, first, weight, bias, lengths = inputs
        states[:, -1 if reverse else 0] = first
        for t, before, after in steps_in_order(steps, reverse):
            sums = states[:, before, :width] @ weight.T
            sums = sums if bias is None else sums + bias
            states[:, after], kept = cell.forward(projection[:, t], sums, states[:, before])
            if gates is not None:
                gates[:, t if keeps_gates else 0] = kept
            if lengths is not None:
                np.copyto(states[:, after], states[:, before], where=lengths[:, None] <= t)

    out = dense((batch, steps + 1, cell.states * width), dtype)
    options = {"reverse": reverse, "keeps_gates": keeps_gates}
    return _plan("recurrence", cell, cell.name, shape, out, reference, 2, **options)


@planner
def _backward_plan(cell: Cell, shape: Shape, dtype: DType, reverse: bool) -> Plan:
    batch, steps, width = shape

    def reference(*operands: NDArray) -> None:
        d_projection, d_first, d_sums, d_states, states, gates, weight, lengths = operands
        d_state = d_states[:, 0 if reverse else -1]
        d_sums = d_projection if d_sums is None else d_sums
        for t, before, after in reversed(list(steps_in_order(steps, reverse))):
            kept = None if gates is None else gates[:, t]
            found = cell.backward(d_state, states[:, after], states[:, before], kept)
            if lengths is not None:  # a row that has ended passes its gradient straight on
                ended = lengths[:, None] <= t
                found = [
                    *(np.where(ended, 0, x) for x in found[:2]),
                    np.where(ended, d_state, found[2]),
                ]
            d_projection[:, t], d_sums[:, t], d_bypass = found
            d_state = d_bypass + d_states[:, before]
            d_state[:, :width] += d_sums[:, t] @ weight
        d_first[...] = d_state

    out, function = dense((batch, steps, cell.sums * width), dtype), f"{cell.name}_gradient"
    return _plan("recurrence_backward", cell, function, shape, out, reference, 3, reverse=reverse)
