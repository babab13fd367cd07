"""Reducing each bag of a table's rows. The bags are runs of an index, or the rows of one."""

from typing import NamedTuple

import numpy as np

from . import native
from .array import Array
from .dispatch import ABSENT, Plan, empty, planner, run_into
from .dtypes import FLOAT64, INT64, DType, NDArray
from .elementwise import contiguous
from .indexing import _check_rows
from .layout import Shape, dense


class Bags(NamedTuple):
    """The sizes and settings, which the caller has checked against its arrays."""

    bags: int
    indices: int
    starts: int  # one more than `bags` if the last bag's end is given
    table: Shape
    dtype: DType
    mode: str  # "sum", "mean" or "max"
    padding: int = -1  # a row that is left out


def reduce_bags(
    sizes: Bags,
    table: Array,
    index: Array,
    starts: Array | None = None,
    factors: Array | None = None,
    requires_grad: bool = False,
) -> list[Array]:
    """Return the sums or means, and if `requires_grad`, each index's bag and its share in that.

    For "max", the first result is the row in which each greatest value lies, or -1 for no row.
    """
    plan, types = _plan(sizes), (sizes.dtype, INT64, INT64, sizes.dtype)
    results = [empty(plan.out), ABSENT, ABSENT]
    if requires_grad:
        results[1:] = (empty(dense((sizes.indices,), dtype)) for dtype in types[2:])
    given = zip((table, index, starts, factors), types)
    run_into(plan, *results, *[ABSENT if x is None else contiguous(x, dtype) for x, dtype in given])
    return results


@planner
def _plan(sizes: Bags) -> Plan:
    bags, count, given_starts, (rows, width), dtype, mode, padding = sizes

    def reference(y: NDArray, owners: NDArray | None, shares: NDArray, *given: NDArray) -> None:
        table, index, starts, factors = given
        index = _check_rows(index.ravel(), rows, 0)
        edges = np.arange(bags + 1) * (count // max(bags, 1)) if starts is None else starts
        if edges[0] or (np.diff(edges := np.append(edges, count)) < 0).any():
            raise ValueError(f"offsets must start at 0, never fall, and not pass {count}")
        bag_of = np.searchsorted(edges, np.arange(count), "right") - 1
        is_member = (index != padding) & (bag_of < bags)
        members = np.bincount(bag_of[is_member], minlength=bags)
        share = 1 / members.clip(1) if mode == "mean" else np.ones(bags)
        terms = table[index] if factors is None else table[index] * factors.reshape(-1, 1)
        y[...] = -1 if mode == "max" else 0
        for bag in np.flatnonzero(members):
            places = edges[bag] + np.flatnonzero(is_member[edges[bag] : edges[bag + 1]])
            if mode == "max":
                y[bag] = index[places[terms[places].argmax(0)]]
            else:
                y[bag] = terms[places].sum(0, FLOAT64) * share[bag]
        if owners is not None:
            owners[...] = bag_of.clip(max=bags - 1)
            shares[...] = is_member * share[owners]

    name = "argmax_bags" if mode == "max" else "sum_bags"
    struct = native.plan(
        "bags", name, dtype, bags=bags, count=count, starts=given_starts, rows=rows, width=width,
        padding=padding, mean=mode == "mean",
    )  # fmt: skip
    out = dense((bags, width), INT64 if mode == "max" else dtype)
    return Plan(name, out, reference, struct, sizes, writes=3, pure=False)
