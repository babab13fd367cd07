"""Checks of values. A planner cannot make them, as values are data."""

from collections.abc import Callable

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, Reference, planner, run, run_into
from .dtypes import FLOAT64, INT64, DType, NDArray
from .elementwise import contiguous
from .layout import Layout, dense

#: Takes the values, their limit, and one value that is excepted.
_Validator = Callable[[NDArray, int, int | None], NDArray]


class NotFinite(ValueError):
    """A value is NaN or infinite."""


def check_probabilities(x: Array, role: str) -> None:
    """Raise if a value lies outside [0, 1]. NaN passes, and shows in the loss."""
    x = contiguous(x, x.layout.dtype)
    run_into(_range_plan(x.layout, 1, f"{role} must be from 0 to 1"), x)


def check_not_negative(x: Array, role: str) -> None:
    """Raise if a value is below 0. NaN passes, and shows in the loss."""
    x = contiguous(x, x.layout.dtype)
    run_into(_range_plan(x.layout, np.inf, f"{role} cannot be negative"), x)


def check_finite(x: Array, dtype: DType) -> None:
    """Raise NotFinite if a float is NaN, or would be infinite as this dtype."""
    x = contiguous(x, x.layout.dtype)
    run_into(_finite_plan(x.layout, dtype), x)


def checked_labels(labels: Array, classes: int, ignored: int | None) -> Array:
    """Return the labels as int64, or raise if one names no class."""
    return _checked_integers(labels, valid_labels, classes, ignored)


def checked_lengths(lengths: Array, steps: int) -> Array:
    """Return the lengths as int64, or raise if one is not a number of steps that there are."""
    return _checked_integers(lengths, _valid_lengths, steps + 1, None)


def valid_labels(labels: NDArray, classes: int, ignored: int | None) -> NDArray:
    """Return NumPy labels, or raise if one names no class."""
    if (bad := _outside(labels, classes, ignored)).any():
        position = ", ".join(map(str, np.argwhere(np.atleast_1d(bad))[0]))
        raise ValueError(
            f"label {labels[bad][0]} at position {position} is not one of the {classes} classes: "
            f"labels are whole numbers from 0 to {classes - 1}"
        )
    return labels


def _valid_lengths(lengths: NDArray, limit: int, _: int | None) -> NDArray:
    if (bad := _outside(lengths, limit, None)).any():
        raise ValueError(f"length {lengths[bad][0]} is not a whole number from 0 to {limit - 1}")
    return lengths


def _outside(values: NDArray, limit: int, ignored: int | None) -> NDArray:
    bad: NDArray = ~((values >= 0) & (values < limit))
    if values.dtype.kind == "f":
        bad |= values != np.floor(values)
    return bad if ignored is None else bad & (values != ignored)


def _checked_integers(x: Array, valid: _Validator, limit: int, ignored: int | None) -> Array:
    x = contiguous(x, x.layout.dtype)
    plan = _integers_plan(x.layout, valid, limit, ignored)
    if plan.writes:
        return run(plan, x)
    run_into(plan, x)
    return x


def _plan(name: str, x: Layout, reference: Reference, dtype: DType, **limits: object) -> Plan:
    struct = native.plan("check", "check_range", dtype, count=x.size, **limits)
    return Plan(name, x, reference, struct, limits, writes=0, pure=False)


@planner
def _integers_plan(x: Layout, valid: _Validator, limit: int, ignored: int | None) -> Plan:
    """Plan checking int64 values where they lie, or checking others as they are cast."""
    limits: dict[str, object] = {"high": limit - 1, "has_ignored": ignored is not None}
    limits["ignored"] = ignored or 0
    if x.dtype is INT64:
        return _plan(
            "check_integers", x, lambda values: valid(values, limit, ignored), FLOAT64,
            integers=True, **limits,
        )  # fmt: skip

    def reference(out: NDArray, values: NDArray) -> None:
        out[...] = valid(values, limit, ignored)

    code = native.type_code(x.dtype)
    struct = native.plan("check", "to_indices", FLOAT64, count=x.size, type=code, **limits)
    return Plan("check_integers", dense(x.shape, INT64), reference, struct, limits, pure=False)


@planner
def _range_plan(x: Layout, high: float, rule: str) -> Plan:
    def reference(values: NDArray) -> None:
        if (bad := (values < 0) | (values > high)).any():
            raise ValueError(f"{rule}, but one is {values[bad][0]}")

    return _plan("check_probabilities", x, reference, x.dtype, high=high, allow_nan=True)


@planner
def _finite_plan(x: Layout, dtype: DType) -> Plan:
    most = min(float(np.finfo(kind).max) for kind in (dtype, x.dtype))

    def reference(values: NDArray) -> None:
        if not (values.min(initial=0) >= -most and values.max(initial=0) <= most):
            raise NotFinite(f"a value is NaN, or infinite as {dtype}")

    return _plan("check_finite", x, reference, x.dtype, low=-most, high=most)
