"""Softmax, log-softmax and cross-entropy."""

import numpy as np

from . import dtypes, native
from .array import Array
from .checks import checked_labels, valid_labels
from .dispatch import ABSENT, Plan, empty, planner, run, run_into
from .dtypes import FLOAT64, INT64, NDArray
from .elementwise import contiguous, transpose_plan
from .layout import Layout, dense, normalize_axis
from .series import chained

MIN_COLUMNS = 8  # side by side: with fewer, most lanes would be idle


def softmax(x: Array, axis: int, log: bool) -> Array:
    """Return the softmax along an axis, or its logarithm."""
    for plan in _softmax_plans(x.layout, axis, log):
        x = run(plan, x)
    return x


def cross_entropy(
    logits: Array,
    labels: Array,
    ignored: int,
    reduction: str,
    is_log_probs: bool,
    requires_grad: bool,
) -> tuple[Array, Array]:
    """Return the reduced loss of (rows, classes) logits, and its sum's gradient if required."""
    logits = contiguous(logits, logits.layout.dtype)
    if labels.layout.dtype.kind == "f":
        labels = checked_labels(labels, logits.layout.shape[1], ignored)
    plan = _cross_entropy_plan(logits.layout, ignored, reduction, is_log_probs)
    # The kernel uses `gradient` as scratch for the softmax in any case.
    loss, gradient = (
        empty(plan.out),
        empty(logits.layout) if requires_grad or not is_log_probs else ABSENT,
    )
    run_into(plan, loss, gradient, logits, contiguous(labels, INT64))
    return loss, gradient


def _total(x: NDArray, axis: int) -> NDArray:
    """NumPy adds rows one by one, which would lose a long float32 sum."""
    total: NDArray = x.sum(axis, FLOAT64, keepdims=True).astype(x.dtype)
    return total


def _log_softmax(x: NDArray, axis: int = -1) -> NDArray:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    result: NDArray = shifted - np.log(_total(np.exp(shifted), axis))
    return result


@planner
def _softmax_plans(x: Layout, axis: int, log: bool) -> list[Plan]:
    """Plan the kernel on x directly if its layout allows, and else on a transposed copy."""
    axis, dtype = normalize_axis(axis, len(x.shape)), dtypes.exact_float(x.dtype)
    inner = x.strides[axis] or 1
    if x.is_gapless and x.dtype is dtype and (inner == 1 or inner >= MIN_COLUMNS):
        return [_plan(x, axis, log)]
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], axis
    first = transpose_plan(x, tuple(order), dtype)
    plans = [first, _plan(first.out, len(order) - 1, log)]
    if axis != len(order) - 1 or dtype is not dtypes.default_floating(x.dtype):
        plans.append(transpose_plan(first.out, tuple(order), dtypes.default_floating(x.dtype)))
    return chained(plans)


def _plan(x: Layout, axis: int, log: bool) -> Plan:
    def reference(out: NDArray, values: NDArray) -> None:
        if log:
            out[...] = _log_softmax(values, axis)
        else:
            np.exp(values - values.max(axis, keepdims=True, initial=-np.inf), out=out)
            out /= _total(out, axis)

    name, cols, inner = "log_softmax" if log else "softmax", x.shape[axis], x.strides[axis] or 1
    rows = x.size // max(cols * inner, 1)
    struct = native.plan("softmax", name, x.dtype, rows=rows, cols=cols, inner=inner)
    return Plan(name, x, reference, struct, {"axis": axis})


@planner
def _cross_entropy_plan(x: Layout, ignored: int, reduction: str, is_log_probs: bool) -> Plan:
    rows, cols = x.shape
    mean, each_row = reduction == "mean", reduction == "none"

    def reference(
        loss: NDArray, gradient: NDArray | None, logits: NDArray, labels: NDArray
    ) -> None:
        counted = valid_labels(labels, cols, ignored) != ignored
        picked = np.flatnonzero(counted), labels[counted]
        divisor = counted.sum() if mean else 1
        logs = logits if is_log_probs else _log_softmax(logits)
        losses = np.zeros(rows)
        losses[counted] -= logs[picked]
        loss[...] = losses if each_row else losses.sum() / divisor
        if gradient is None:
            return
        gradient[...] = 0 if is_log_probs else np.exp(logs)
        gradient[picked] -= 1
        gradient /= gradient.dtype.type(divisor)
        gradient[~counted] = 0

    options = dict[str, object](
        ignored_label=ignored, mean=mean, each_row=each_row, is_log_probs=is_log_probs
    )
    struct = native.plan("cross_entropy", "cross_entropy", x.dtype, rows=rows, cols=cols, **options)
    out = dense((rows,) if each_row else (), x.dtype)
    return Plan(
        "cross_entropy", out, reference, struct if x.size else None, options, writes=2, pure=False
    )
