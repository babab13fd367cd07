"""The time loop of a recurrent layer, forward and backward.

`drive` is (batch, steps, sums): each step's input through its weight. `states` has one more step:
the first state comes before the others, or after them if `reverse`. An LSTM's state is h and c side
by side. A row past its length keeps its state. The batch comes first so that each thread's rows are
one run of memory, here and in the products around.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from . import cells, native
from .array import Array
from .dispatch import ABSENT, Plan, empty, planner, run_into
from .dtypes import INT64, DType, NDArray
from .elementwise import contiguous
from .layout import Shape, dense


def steps_in_order(steps: int, reverse: bool) -> Iterator[tuple[int, int, int]]:
    """Yield each time, with the places in `states` of the state before it and after it."""
    for t in reversed(range(steps)) if reverse else range(steps):
        yield (t, t + 1, t) if reverse else (t, t, t + 1)


def forward(
    cell: cells.Cell,
    drive: Array,
    first: Array,
    weight: Array,
    bias: Array | None,
    lengths: Array | None,
    reverse: bool,
    keeps_gates: bool,
) -> tuple[Array, Array | None]:
    """Return the states, and a gated cell's gates, for each step if it is to keep them.

    The weight is (sums, width). Only a GRU takes a bias; the others' belongs in the drive.
    """
    dtype, (batch, steps, sums), width = (
        weight.layout.dtype,
        drive.layout.shape,
        weight.layout.shape[-1],
    )
    shapes = first.layout.shape, weight.layout.shape, sums, bias.layout.shape if bias else (sums,)
    if shapes != ((batch, cell.states * width), (sums, width), cell.sums * width, (sums,)):
        raise ValueError(
            f"a recurrence over {drive.layout.shape} cannot use a state of shape "
            f"{first.layout.shape} and a weight of shape {weight.layout.shape}"
        )
    plan = _forward_plan(cell, (batch, steps, width), dtype, reverse, keeps_gates)
    gates = (
        empty(dense((batch, steps if keeps_gates else 1, cells.GATE_PARTS * width), dtype))
        if cell.sums > 1
        else None
    )
    states = empty(plan.out)
    inputs = [_plain(x, dtype) for x in (drive, first, weight, bias)]
    run_into(plan, states, gates or ABSENT, *inputs, _plain(lengths, INT64))
    return states, gates


def backward(
    cell: cells.Cell,
    d_states: Array,
    states: Array,
    gates: Array | None,
    weight: Array,
    lengths: Array | None,
    reverse: bool,
) -> tuple[Array, Array, Array]:
    """Return the gradients of the drive, the first state, and each step's h weightᵀ + bias."""
    dtype, (batch, slots, state_width) = weight.layout.dtype, states.layout.shape
    plan = _backward_plan(cell, (batch, slots - 1, weight.layout.shape[1]), dtype, reverse)
    d_drive, d_first = empty(plan.out), empty(dense((batch, state_width), dtype))
    d_sums = empty(plan.out) if cell.name == "gru" else None
    inputs = [_plain(x, dtype) for x in (d_states, states, gates, weight)]
    run_into(plan, d_drive, d_first, d_sums or ABSENT, *inputs, _plain(lengths, INT64))
    return d_drive, d_first, d_sums or d_drive


def _plain(x: Array | None, dtype: DType) -> Array:
    return ABSENT if x is None else contiguous(x, dtype)


def _struct(
    kernel: str, cell: cells.Cell, function: str, shape: Shape, dtype: DType, **fields: Any
) -> Any:
    batch, steps, width = shape
    return native.plan(
        "recurrence", kernel, dtype, cell={"lstm": 1, "gru": 2}.get(cell.name, 0),
        function=native.lib and (native.function(function, dtype) or native.ffi.NULL), steps=steps,
        batch=batch, width=width, state_width=cell.states * width, sums_width=cell.sums * width,
        **fields,
    )  # fmt: skip


@planner
def _forward_plan(
    cell: cells.Cell, shape: Shape, dtype: DType, reverse: bool, keeps_gates: bool
) -> Plan:
    batch, steps, width = shape

    def twin(states: NDArray, gates: Any, drive: NDArray, first: NDArray, *rest: Any) -> None:
        weight, bias, lengths = rest
        states[:, -1 if reverse else 0] = first
        for t, before, after in steps_in_order(steps, reverse):
            sums = states[:, before, :width] @ weight.T
            sums = sums if bias is None else sums + bias
            states[:, after], kept = cell.forward(drive[:, t], sums, states[:, before])
            if gates is not None:
                gates[:, t if keeps_gates else 0] = kept
            if lengths is not None:
                np.copyto(states[:, after], states[:, before], where=lengths[:, None] <= t)

    struct = _struct(
        "recurrence", cell, cell.name, shape, dtype, reverse=reverse, keeps_gates=keeps_gates
    )
    return Plan(
        f"recurrence_{cell.name}",
        dense((batch, steps + 1, cell.states * width), dtype),
        twin,
        struct,
        writes=2,
    )


@planner
def _backward_plan(cell: cells.Cell, shape: Shape, dtype: DType, reverse: bool) -> Plan:
    batch, steps, width = shape

    def twin(
        d_drive: NDArray, d_first: NDArray, d_sums: Any, d_states: NDArray, *rest: Any
    ) -> None:
        states, gates, weight, lengths = rest
        d_state, d_sums = d_states[:, 0 if reverse else -1], d_drive if d_sums is None else d_sums
        for t, before, after in reversed(list(steps_in_order(steps, reverse))):
            kept = None if gates is None else gates[:, t]
            found = cell.backward(d_state, states[:, after], states[:, before], kept)
            if lengths is not None:  # a row that has ended passes its gradient straight on
                ended = lengths[:, None] <= t
                found = [
                    *(np.where(ended, 0, x) for x in found[:2]),
                    np.where(ended, d_state, found[2]),
                ]
            d_drive[:, t], d_sums[:, t], direct = found
            d_state = direct + d_states[:, before]
            d_state[:, :width] += d_sums[:, t] @ weight
        d_first[...] = d_state

    struct = _struct(
        "recurrence_backward", cell, f"{cell.name}_gradient", shape, dtype, reverse=reverse
    )
    out = dense((batch, steps, cell.sums * width), dtype)
    return Plan(f"recurrence_{cell.name}_backward", out, twin, struct, writes=3)
