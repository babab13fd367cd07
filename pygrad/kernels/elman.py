"""The time loop of an Elman network, forward and backward.

`drive` is (batch, steps, width). `states` has one more step: the first state comes before the
others, or after them if `reverse`. A row past its length keeps its state. The batch
comes first so that each thread's rows are one run of memory, here and in the products around.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, empty, planner, run_into
from .dtypes import INT64, DType, NDArray
from .elementwise import Function, contiguous
from .layout import Layout, Shape, dense


def steps_in_order(steps: int, reverse: bool) -> Iterator[tuple[int, int, int]]:
    """Yield each time, with the places in `states` of the state before it and after it."""
    for t in reversed(range(steps)) if reverse else range(steps):
        yield (t, t + 1, t) if reverse else (t, t, t + 1)


def forward(
    drive: Array,
    first: Array,
    weight: Array,
    lengths: Array | None,
    activation: Function,
    reverse: bool,
) -> Array:
    """Return the states, each activation(drive[t] + previous weight')."""
    dtype, (batch, _, width) = weight.layout.dtype, drive.layout.shape
    if (first.layout.shape, weight.layout.shape) != ((batch, width), (width, width)):
        raise ValueError(
            f"a recurrence over {drive.layout.shape} cannot use a state of shape "
            f"{first.layout.shape} and a weight of shape {weight.layout.shape}"
        )
    plan = _forward_plan(drive.layout.shape, dtype, activation, reverse, lengths is not None)
    states = empty(plan.out)
    run_into(plan, states, *[contiguous(x, dtype) for x in (drive, first, weight)], _plain(lengths))
    return states


def backward(
    d_states: Array,
    states: Array,
    weight: Array,
    lengths: Array | None,
    gradient: Function,
    reverse: bool,
) -> tuple[Array, Array]:
    """Return the gradients of the drive and of the first state."""
    dtype = weight.layout.dtype
    plan = _backward_plan(states.layout, gradient, reverse, lengths is not None)
    d_drive, d_first = empty(plan.out), empty(dense(plan.out.shape[::2], dtype))
    inputs = [contiguous(x, dtype) for x in (d_states, states, weight)]
    run_into(plan, d_drive, d_first, *inputs, _plain(lengths))
    return d_drive, d_first


def _plain(lengths: Array | None) -> Array:
    return ABSENT if lengths is None else contiguous(lengths, INT64)


def _struct(
    kernel: str, shape: Shape, dtype: DType, function: Function, reverse: bool, has_lengths: bool
) -> Any:
    batch, steps, width = shape
    return native.plan(
        "elman", kernel, dtype, function=native.function(function.name, dtype),
        steps=steps, batch=batch, width=width, reverse=reverse, has_lengths=has_lengths,
    )  # fmt: skip


@planner
def _forward_plan(
    shape: Shape, dtype: DType, activation: Function, reverse: bool, has_lengths: bool
) -> Plan:
    def twin(
        states: NDArray, drive: NDArray, first: NDArray, weight: NDArray, lengths: NDArray
    ) -> None:
        states, drive = states.swapaxes(0, 1), drive.swapaxes(0, 1)
        states[-1 if reverse else 0] = first
        for t, before, after in steps_in_order(len(drive), reverse):
            states[after] = activation.numpy(drive[t] + states[before] @ weight.T)
            if has_lengths:
                np.copyto(states[after], states[before], where=lengths[:, None] <= t)

    struct = _struct("elman", shape, dtype, activation, reverse, has_lengths)
    return Plan("elman", dense((shape[0], shape[1] + 1, shape[2]), dtype), twin, struct)


@planner
def _backward_plan(x: Layout, gradient: Function, reverse: bool, has_lengths: bool) -> Plan:
    def twin(
        d_drive: NDArray,
        d_first: NDArray,
        d_states: NDArray,
        states: NDArray,
        weight: NDArray,
        lengths: NDArray,
    ) -> None:
        d_drive, d_states, states = (x.swapaxes(0, 1) for x in (d_drive, d_states, states))
        d_state = d_states[0 if reverse else -1]
        for t, before, after in reversed(list(steps_in_order(len(d_drive), reverse))):
            d_drive[t], direct = gradient.numpy(d_state, states[after]), d_states[before]
            if has_lengths:
                finished = lengths[:, None] <= t
                np.copyto(d_drive[t], 0, where=finished)
                direct = direct + np.where(finished, d_state, 0)
            d_state = direct + d_drive[t] @ weight
        d_first[...] = d_state

    shape = (x.shape[0], x.shape[1] - 1, x.shape[2])
    struct = _struct("elman_backward", shape, x.dtype, gradient, reverse, has_lengths)
    return Plan("elman_backward", dense(shape, x.dtype), twin, struct, writes=2)
