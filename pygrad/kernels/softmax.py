"""Softmax, log-softmax and cross-entropy along the last axis."""

import numpy as np

from . import dtypes, native
from .array import Array
from .checks import checked_labels, valid_labels
from .dispatch import ABSENT, Plan, empty, planner, run, run_into
from .dtypes import INT64, NDArray
from .elementwise import contiguous, reordering_plan
from .layout import Layout, dense, one_axis, transposed
from .series import in_series


def softmax(x: Array, axis: int, log: bool) -> Array:
    """Return the softmax along an axis, or its logarithm."""
    for plan in _softmax_plans(x.layout, axis, log):
        x = run(plan, x)
    return x


def cross_entropy(
    logits: Array, labels: Array, ignored: int, reduction: str, normalised: bool, tracked: bool
) -> tuple[Array, Array]:
    """Return the reduced loss of (rows, classes) logits, and if `tracked`, its sum's gradient."""
    logits = contiguous(logits, logits.layout.dtype)
    if labels.layout.dtype.kind == "f":
        labels = checked_labels(labels, logits.layout.shape[1], ignored)
    plan = _cross_entropy_plan(logits.layout, ignored, reduction, normalised)
    # A softmax needs the room in any case.
    loss, slope = empty(plan.out), empty(logits.layout) if tracked or not normalised else ABSENT
    run_into(plan, loss, slope, logits, contiguous(labels, INT64))
    return loss, slope


def _log_softmax(x: NDArray) -> NDArray:
    shifted = x - x.max(axis=-1, keepdims=True, initial=-np.inf)
    result: NDArray = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result


@planner
def _softmax_plans(x: Layout, axis: int, log: bool) -> list[Plan]:
    """Plan the kernel, between copies that bring the axis to the end and back if need be."""
    order = list(range(len(x.shape)))
    axis = one_axis(axis, len(order))
    order[axis], order[-1] = order[-1], axis
    moved, dtype = transposed(x, tuple(order)), dtypes.floating(x.dtype)
    rows, is_last = dense(moved.shape, dtype), axis == len(order) - 1
    plans = [_rows_plan(rows, log)]
    if not (is_last and x.contiguous and x.dtype is dtype):
        plans.insert(0, reordering_plan(x, tuple(order), dtype))
    if not is_last:
        plans.append(reordering_plan(rows, tuple(order), dtype))
    return in_series(plans)


def _rows_plan(x: Layout, log: bool) -> Plan:
    def twin(out: NDArray, values: NDArray) -> None:
        if log:
            out[...] = _log_softmax(values)
        else:
            np.exp(values - values.max(axis=-1, keepdims=True, initial=-np.inf), out=out)
            out /= out.sum(axis=-1, keepdims=True)

    name, cols = "log_softmax" if log else "softmax", x.shape[-1]
    rows = x.size // max(cols, 1)
    return Plan(name, x, twin, native.plan("softmax", name, x.dtype, rows=rows, cols=cols))


@planner
def _cross_entropy_plan(x: Layout, ignored: int, reduction: str, normalised: bool) -> Plan:
    rows, cols = x.shape
    mean, each_row = reduction == "mean", reduction == "none"

    def twin(loss: NDArray, slope: NDArray | None, logits: NDArray, labels: NDArray) -> None:
        counted = valid_labels(labels, cols, ignored) != ignored
        picked = np.flatnonzero(counted), labels[counted]
        divisor = counted.sum() if mean else 1
        logs = logits if normalised else _log_softmax(logits)
        losses = np.zeros(rows)
        losses[counted] -= logs[picked]
        loss[...] = losses if each_row else losses.sum() / divisor
        if slope is None:
            return
        slope[...] = 0 if normalised else np.exp(logs)
        slope[picked] -= 1
        slope /= slope.dtype.type(divisor)
        slope[~counted] = 0

    struct = native.plan(
        "cross_entropy", "cross_entropy", x.dtype,
        rows=rows, cols=cols, ignored_label=ignored, mean=mean, each_row=each_row,
        normalised=normalised,
    )  # fmt: skip
    out = dense((rows,) * each_row, x.dtype)
    return Plan("cross_entropy", out, twin, struct if x.size else None, writes=2, pure=False)
