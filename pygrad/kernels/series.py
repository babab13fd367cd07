"""Several kernels in one call to C, since the call costs more than a small kernel does."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import native
from .dispatch import Plan
from .dtypes import FLOAT32, NDArray
from .elementwise import COPY
from .layout import Layout, StridedView


class Step(NamedTuple):
    """A plan, and the places of its result and its input, as in `pg_step`."""

    plan: Plan
    out: int
    source: int
    out_offset: int = 0


class Series(tuple[Step, ...]):
    """What a merged plan was made from. It keeps alive the structs that C points to."""

    def plan(self, name: str, out: Layout, reference: Any) -> Plan:
        """Plan all the steps as one kernel."""
        steps = [(step.plan.struct, *step[1:]) for step in self]
        struct = None
        if all(step.plan.struct for step in self):
            struct = native.plan("series", "series", FLOAT32, count=len(steps), steps=steps)
        return Plan(name, out, reference, struct, detail=self)


def in_series(plans: list[Plan]) -> list[Plan]:
    """Merge plans that each read the result of the one before, if those results are small."""
    *earlier, last = plans
    if not (earlier and all(plan.struct for plan in plans)):
        return plans
    if any(plan.out.block_size > native.lib.PG_SERIES_BYTES for plan in earlier):
        return plans

    def reference(out: NDArray, x: NDArray) -> None:
        for plan in earlier:
            plan.reference(made := np.empty(plan.out.shape, plan.out.dtype), x)
            x = made
        last.reference(out, x)

    places = [1, *(-1 - i % 2 for i in range(len(earlier))), 0]
    steps = Series(map(Step, plans, places[1:], places))
    return [steps.plan(last.name, last.out, reference)]


def tiling_plan(whole: Layout, windows: Sequence[StridedView], parts: Sequence[Layout]) -> Plan:
    """Plan copying each part into its window of a new array. The windows cover it once."""
    item = whole.dtype.itemsize
    copies = Series(
        Step(COPY.plan_into(window, part), 0, place, offset * item)
        for place, ((window, offset), part) in enumerate(zip(windows, parts), 1)
        if window.size
    )

    def reference(*arrays: NDArray) -> None:
        memory = arrays[0].ravel("K")
        for plan, _, place, offset in copies:
            strides = [stride * item for stride in plan.out.strides]
            plan.reference(
                np.ndarray(plan.out.shape, whole.dtype, memory, offset, strides), arrays[place]
            )

    return copies.plan("join", whole, reference)
