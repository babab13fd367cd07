"""Views: tensors that share the memory of a base tensor, such as slices, transposes and reshapes.

A region (a `StridedView`) is a layout and an offset into an array that has no gaps. `as_strided`
reads a region, and `join_slices` adds tensors into regions of an array of zeros. Each is the
gradient of the other.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..graph import Gradients, Needs, Op, SliceGradient, gradient_of, mode
from ..kernels import elementwise as kernels
from ..kernels import layout as layouts
from ..kernels.dispatch import Plan, empty, planner, run, run_into, run_many
from ..kernels.elementwise import zeros
from ..kernels.layout import (
    MAX_DIMS,
    Layout,
    Shape,
    StridedView,
    dense,
    integers,
    inverse,
    strided,
    transposed,
)
from ..kernels.memory import next_sequence_number
from ..kernels.series import join_plan
from . import scalars
from .table import KERNELS

if TYPE_CHECKING:
    from ..tensor import Tensor


def view(x: Tensor, op: Op, layout: Layout, offset: int, *options: object) -> Tensor:
    """Return a view of x whose gradient follows the op's rule."""
    array = x._array.view(layout, offset)
    out = x._wrap(array) if x._node is None else x._apply(op, array, (x,), (), options)
    if (base := x._base) is None:
        base = x
    out._base = base
    if base._is_alias:
        register_alias(out, base)
    if not (layout.shape and x._array.layout.shape) and scalars.in_transform():
        scalars.register(out, base)
    if mode.grad_enabled:
        register_view(out)
        if x._node is None and base is not x:  # x may have been made under `no_grad`
            out._parent_view = x if x._parent_view is None else x._parent_view
    return out


def register_view(x: Tensor) -> None:
    """Add a view to its base's list, so that a write to either can give the view a new node."""
    base = x._base
    assert base is not None
    if (views := base._views) is None:
        views = base._views = {}
    views[weakref.ref(x, views.pop)] = None


def register_alias(alias: Tensor, source: Tensor) -> None:
    """Add what `detach` returned, or a view of that, to the list of its source's aliases."""
    aliases = source._aliases
    if aliases is None:
        aliases = source._aliases = {}
    alias._aliases, alias._is_alias = aliases, True
    aliases[weakref.ref(alias, aliases.pop)] = next_sequence_number()


def permute(x: Tensor, axes: Shape) -> Tensor:
    """Return the view whose axis i is x's axis axes[i], for axes counted from the front."""
    return view(x, _permute_backward, transposed(x._array.layout, axes), 0, axes)


@gradient_of("transpose")
def _permute_backward(g: Tensor, needs: Needs, axes: Shape) -> Gradients:
    return [permute(g, inverse(axes))]


def as_strided(x: Tensor, region: StridedView, whole: Layout) -> Tensor:
    """Return a region of x, taken as if x were stored in the layout `whole`, which has no gaps."""
    x = _as_stored(x, whole)
    return view(x, SLICE, *region, region, x._array.layout)


def copy_of_region(x: Tensor, region: StridedView) -> Tensor:
    """Return `as_strided(...).clone()` for a contiguous x, as one op."""
    array = x._array
    return x._apply(SLICE, kernels.copy(array.view(*region)), (x,), (), (region, array.layout))


def _as_stored(x: Tensor, whole: Layout) -> Tensor:
    """Return x with its elements in the order in which `whole` stores them."""
    x = x if whole.contiguous else permute(x, whole.order)
    return x if x._array.layout.contiguous else x.clone()


@gradient_of("slice")
def SLICE(g: Tensor, needs: Needs, region: StridedView, whole: Layout) -> Gradients:
    """The gradient of the base is g at the viewed elements, and zero elsewhere."""
    return [SliceGradient(g, (region, whole), _join_gradients)]


def _join_gradients(slices: list[SliceGradient]) -> Tensor:
    sums: dict[StridedView, Tensor] = {}  # one slice may have been taken many times
    for each in slices:
        region, whole = each.region
        sums[region] = sums[region] + each.gradient if region in sums else each.gradient
    regions, parts = tuple(sums), list(sums.values())
    if plan := _plan_cover(whole, regions, *[part._array.layout for part in parts]):
        return join_disjoint(plan, regions, parts)
    return join_slices(whole, regions, parts)


@partial(planner, size=64)  # each may have thousands of parts
def _plan_cover(whole: Layout, regions: tuple[StridedView, ...], *parts: Layout) -> Plan | None:
    """Plan the join of regions that cover the whole once, as its rows or its equal chunks do."""
    layout, count = regions[0][0], len(regions)
    if count < 2 or not whole.size or count * layout.size != whole.size:
        return None
    if len(layout.shape) == MAX_DIMS:
        return None
    step = max(offset for _, offset in regions) // (count - 1)
    is_even = set(regions) == {(layout, i * step) for i in range(count)}
    stacked = strided((count, *layout.shape), (step, *layout.strides), layout.dtype)
    return join_plan(whole, regions, parts) if is_even and stacked.is_gapless else None


def join_slices(whole: Layout, regions: Sequence[StridedView], parts: Sequence[Tensor]) -> Tensor:
    """Return zeros of the layout `whole`, with each part added into its region."""
    first = regions[0][0]
    out = empty(whole) if first.size == whole.size and not first.is_broadcast else zeros(whole)
    for index, (region, part) in enumerate(zip(regions, parts)):
        target = out.view(*region)
        if index == 0:
            run_into(kernels.COPY.plan_into(region[0], part._array.layout), target, part._array)
        else:
            plan = KERNELS["add"].plan_into(region[0], region[0], part._array.layout)
            run_into(plan, target, target, part._array)
    return parts[0]._apply(_join_backward, out, parts, (), (regions, whole))


def join_disjoint(plan: Plan, regions: Sequence[StridedView], parts: Sequence[Tensor]) -> Tensor:
    """A faster `join_slices`, for regions that cover each element once, by a `join_plan`."""
    if len(parts) == 2:  # written out, as that saves two calls
        out = run(plan, parts[0]._array, parts[1]._array)
    else:
        out = run_many(plan, [part._array for part in parts])
    return parts[0]._apply(_join_backward, out, parts, (), (regions, plan.out))


@gradient_of("join")
def _join_backward(
    g: Tensor, needs: Needs, regions: Sequence[StridedView], whole: Layout
) -> Gradients:
    g = _as_stored(g, whole)
    stored = g._array.layout
    return [
        view(g, SLICE, region[0], region[1], region, stored) if need else None
        for need, region in zip(needs, regions)
    ]


def region_in_base(x: Tensor) -> StridedView:
    """Return where a view lies in its base, with each repeated element once."""
    assert x._base is not None
    layout, base = x._array.layout, x._base._array
    shape = layout.shape
    if layout.size:
        shape = tuple(1 if stride == 0 else n for n, stride in zip(shape, layout.strides))
    offset = (x._array.address - base.address) // layout.dtype.itemsize
    return strided(shape, layout.strides, layout.dtype), offset


def same_view(other: Tensor, x: Tensor) -> Tensor:
    """Take from `other` the same elements that the view x takes from its base."""
    assert x._base is not None
    return as_strided(other, region_in_base(x), x._base._array.layout).broadcast_to(x.shape)


def contiguous_layout(x: Tensor) -> Layout:
    """Return the contiguous layout with x's shape and dtype."""
    layout = x._array.layout
    return layout if layout.contiguous else dense(layout.shape, layout.dtype)


@gradient_of("copy")
def COPY(g: Tensor, needs: Needs) -> Gradients:
    """The gradient passes through. The walk sums over what was broadcast, and casts it back."""
    return [g]


def broadcast_to(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """Return a view that repeats x along new leading axes and axes of length 1.

    Args:
        x: The input, of any shape.
        shape: The shape of the result.

    Example:
        >>> pg.broadcast_to([1, 2, 3], (2, 3))
        Tensor([[1, 2, 3],
                [1, 2, 3]])
    """
    return view(x, COPY, layouts.broadcast(x._array.layout, integers([shape])), 0)


def reshape(x: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """Return the same elements in C order with a new shape, in which one length may be -1.

    The result is a view wherever strides can express it.

    Args:
        x: The input, of any shape.
        *shape: The new lengths, one by one or as a tuple. A -1 is worked out from the others.

    Raises:
        ValueError: If the new shape holds a different number of elements.

    Example:
        >>> pg.arange(6).reshape(2, -1)
        Tensor([[0, 1, 2],
                [3, 4, 5]])
    """
    return with_shape(x, integers(shape))


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    """Return `reshape`, for a shape that is known to be a tuple of ints."""
    layout = layouts.reshaped(x._array.layout, shape)
    if layout is None:
        return with_shape(x.clone(), shape)
    return view(x, _reshape_backward, layout, 0, x._array.layout.shape)


@gradient_of("reshape")
def _reshape_backward(g: Tensor, needs: Needs, shape: Shape) -> Gradients:
    return [with_shape(g, shape)]
