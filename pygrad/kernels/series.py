"""A *series* is several kernels in one call to C, which costs more than a small kernel does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import native
from .dispatch import Plan
from .dtypes import FLOAT32, NDArray
from .elementwise import COPY
from .layout import Layout, StridedView
from .native import CData


class Chain(NamedTuple):
    """The attributes of a plan that runs several, each on the result of the one before."""

    plans: tuple[Plan, ...]


class Join(NamedTuple):
    """The attributes of a plan that copies each input to its own part of the result."""

    regions: tuple[StridedView, ...]


def chained(plans: list[Plan]) -> list[Plan]:
    """Merge plans that each read the result of the one before, if those results are small."""
    *earlier, last = plans
    if not (earlier and all(plan.struct for plan in plans)):
        return plans
    if any(plan.out.block_size > native.lib.PG_SERIES_BYTES for plan in earlier):
        return plans

    def reference(out: NDArray, x: NDArray) -> None:
        for plan in plans:
            assert plan.reference is not None
            result = out
            if plan is not last:
                result = _view(plan.out, np.empty(plan.out.size, plan.out.dtype), 0)
            plan.reference(result, x)
            x = result

    # The input, C's two scratch buffers in turn, and the result.
    operands = [1, *(-1 - i % 2 for i in range(len(earlier))), 0]
    struct = _struct(
        [
            (plan.struct, *out_and_input, 0)
            for plan, *out_and_input in zip(plans, operands[1:], operands)
        ]
    )
    return [Plan(last.op, last.out, reference, struct, Chain(tuple(plans)))]


def join_plan(whole: Layout, regions: Sequence[StridedView], parts: Sequence[Layout]) -> Plan:
    """Plan copying each part into its region of a new array. The regions cover it once."""
    copies = [
        (COPY.plan_into(region, part), operand, offset * whole.dtype.itemsize)
        for operand, ((region, offset), part) in enumerate(zip(regions, parts), 1)
        if region.size
    ]

    def reference(*arrays: NDArray) -> None:
        memory = arrays[0].ravel("K")
        for plan, operand, offset in copies:
            _view(plan.out, memory, offset)[...] = arrays[operand]

    calls = [(plan.struct, 0, operand, offset) for plan, operand, offset in copies]
    struct = _struct(calls) if all(plan.struct for plan, _, _ in copies) else None
    return Plan("join", whole, reference, struct, Join(tuple(regions)))


def _struct(calls: Sequence[tuple[object, ...]]) -> CData:
    """Each call is a `pg_step`. The structs that it points to live as long as the reference."""
    return native.plan("series", "series", FLOAT32, count=len(calls), steps=calls)


def _view(layout: Layout, memory: NDArray, offset: int) -> NDArray:
    strides = [stride * layout.dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, layout.dtype, memory, offset, strides)
