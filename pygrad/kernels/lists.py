"""Kernels over a list of arrays, such as all of a network's gradients."""

from collections.abc import Sequence

import numpy as np

from . import native
from .array import Array
from .checks import NotFinite
from .dispatch import Plan, planner, run_many
from .dtypes import FLOAT64, DType, NDArray, promote
from .elementwise import COPY, contiguous, copy
from .layout import Layout, dense
from .moments import MIN_SUM_OF_SQUARES, exact_moments
from .native import CData


def sums_of_squares(arrays: Sequence[Array]) -> Array:
    """Return Σ x² of each float array, as float64. A float32 sum cannot leave the range."""
    plan, dtype = _squares_plan(*[x.layout for x in arrays])
    return run_many(plan, [contiguous(x, dtype) for x in arrays])


def joint_norm(arrays: Sequence[Array]) -> Array:
    """Return √Σ x² over all the float arrays, as a float64. No square overflows or underflows."""
    plan, dtype = _norm_plan(*[x.layout for x in arrays])
    # The order of the values does not matter.
    usable = [
        x if x.layout.is_gapless and x.layout.dtype is dtype else copy(x, dtype) for x in arrays
    ]
    return run_many(plan, usable)


def pack(arrays: Sequence[Array], only_finite: bool = False) -> Array:
    """Return the values of arrays of one dtype, in a vector. If `only_finite`, raise NotFinite."""
    plan, are_contiguous = _pack_plan(only_finite, *[x.layout for x in arrays])
    return run_many(
        plan, arrays if are_contiguous else [contiguous(x, plan.out.dtype) for x in arrays]
    )


def unpack(vector: Array, arrays: Sequence[Array]) -> None:
    """Copy what `pack` returned back into its arrays."""
    start = 0
    for x in arrays:
        COPY.into(x, vector.view(dense(x.layout.shape, vector.layout.dtype), start))
        start += x.layout.size


def _struct(kernel: str, dtype: DType, sizes: Sequence[int], **fields: object) -> CData:
    return native.plan("list", kernel, dtype, arrays=len(sizes), sizes=sizes, **fields)


@planner
def _squares_plan(*layouts: Layout) -> tuple[Plan, DType]:
    def reference(out: NDArray, *arrays: NDArray) -> None:
        out[...] = [np.square(x, dtype=FLOAT64).sum() for x in arrays]

    dtype, sizes = promote(*(x.dtype for x in layouts)), [x.size for x in layouts]
    struct = _struct("sums_of_squares", dtype, sizes)
    return Plan("sums_of_squares", dense((len(sizes),), FLOAT64), reference, struct), dtype


@planner
def _norm_plan(*layouts: Layout) -> tuple[Plan, DType]:
    def reference(out: NDArray, *arrays: NDArray) -> None:
        total = sum(np.square(x, dtype=FLOAT64).sum() for x in arrays)
        out[...] = np.sqrt(total)
        if dtype is FLOAT64 and (total < MIN_SUM_OF_SQUARES[FLOAT64] or total == np.inf):
            each = [exact_moments(x.ravel(), (0,), False) for x in arrays]
            out[...] = np.hypot.reduce([np.sqrt(m.squares[0]) / m.prescale[0] for m in each])

    dtype, sizes = promote(*(x.dtype for x in layouts)), [x.size for x in layouts]
    return Plan(
        "joint_norm", dense((), FLOAT64), reference, _struct("joint_norm", dtype, sizes)
    ), dtype


@planner
def _pack_plan(only_finite: bool, *layouts: Layout) -> tuple[Plan, bool]:
    def reference(out: NDArray, *arrays: NDArray) -> None:
        np.concatenate(arrays, axis=None, out=out)
        if only_finite and not np.isfinite(out).all():
            raise NotFinite("a value is NaN or infinite")

    dtype, sizes = layouts[0].dtype, [x.size for x in layouts]
    moved_as = FLOAT64 if dtype.itemsize == 8 else dtype  # its bits are unchanged
    struct = _struct("pack", moved_as, sizes, only_finite=only_finite)
    out = dense((sum(sizes),), dtype)
    plan = Plan("pack", out, reference, struct, {"only_finite": only_finite}, pure=not only_finite)
    return plan, all(x.contiguous for x in layouts)
