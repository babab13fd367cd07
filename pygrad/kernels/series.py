"""Several kernels in one call to C, since the call costs more than a small kernel does."""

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

    places: tuple[StridedView, ...]


def in_series(plans: list[Plan]) -> list[Plan]:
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

    places = [1, *(-1 - i % 2 for i in range(len(earlier))), 0]
    struct = _struct([(plan.struct, *ends, 0) for plan, *ends in zip(plans, places[1:], places)])
    return [Plan(last.op, last.out, reference, struct, Chain(tuple(plans)))]


def tiling_plan(whole: Layout, places: Sequence[StridedView], parts: Sequence[Layout]) -> Plan:
    """Plan copying each part into its place in a new array. The places cover it once."""
    copies = [
        (COPY.plan_into(place, part), operand, offset * whole.dtype.itemsize)
        for operand, ((place, offset), part) in enumerate(zip(places, parts), 1)
        if place.size
    ]

    def reference(*arrays: NDArray) -> None:
        memory = arrays[0].ravel("K")
        for plan, operand, offset in copies:
            _view(plan.out, memory, offset)[...] = arrays[operand]

    steps = [(plan.struct, 0, operand, offset) for plan, operand, offset in copies]
    struct = _struct(steps) if all(plan.struct for plan, _, _ in copies) else None
    return Plan("join", whole, reference, struct, Join(tuple(places)))


def _struct(steps: Sequence[tuple[object, ...]]) -> CData:
    """Each step is a `pg_step`. The structs that it points to live as long as the reference."""
    return native.plan("series", "series", FLOAT32, count=len(steps), steps=steps)


def _view(layout: Layout, memory: NDArray, offset: int) -> NDArray:
    strides = [stride * layout.dtype.itemsize for stride in layout.strides]
    return np.ndarray(layout.shape, layout.dtype, memory, offset, strides)
