"""Views: tensors that share the memory of a base tensor, and their gradients.

A `StridedView` is a layout and an offset into a packed array (one with no gaps).
`look` takes such a view, and `assemble` adds tensors into views of an array of zeros. Each is the
gradient of the other.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..graph import Needs, Op, SliceGradient, gradient_of, mode
from ..kernels.dispatch import Plan, empty, run_into, run_many
from ..kernels.elementwise import COPY, zeros
from ..kernels.layout import Layout, Shape, StridedView, dense, inverse, strided, transposed
from . import aliases
from .rows import KERNELS

if TYPE_CHECKING:
    from ..tensor import Tensor


def view(x: Tensor, op: Op, layout: Layout, offset: int, *options: Any) -> Tensor:
    """Return a view of x whose gradient follows the op's rule."""
    out = x._apply(op, x._array.view(layout, offset), (x,), (), options)
    out._base = base = x if x._base is None else x._base
    if base._is_alias:
        aliases.note(out, base)
    if mode.grad_enabled:
        follow_base(out)
        if x._node is None and x._base is not None:  # x may not be listed with its base
            out._through = x if x._through is None else x._through
    return out


def follow_base(x: Tensor) -> None:
    """List a view with its base, so that a write to either can update the view's gradient."""
    assert x._base is not None
    views = x._base._views
    if views is None:
        views = x._base._views = {}
    views[weakref.ref(x, views.pop)] = None


def permute(x: Tensor, axes: Shape) -> Tensor:
    """Return the view whose axis i is x's axis axes[i], for axes counted from the front."""
    return view(x, _permute, transposed(x._array.layout, axes), 0, axes)


@gradient_of("transpose")
def _permute(g: Tensor, needs: Needs, axes: Shape) -> list[Tensor]:
    return [permute(g, inverse(axes))]


def look(x: Tensor, window: StridedView, whole: Layout) -> Tensor:
    """Return a strided view of x, taken as if x were stored in the packed layout `whole`."""
    x = _as_stored(x, whole)
    return view(x, WINDOW, *window, window, x._array.layout)


def _as_stored(x: Tensor, whole: Layout) -> Tensor:
    x = x if whole.contiguous else permute(x, whole.order)
    return x if x._array.layout.contiguous else x.clone()


@gradient_of("window")
def WINDOW(g: Tensor, needs: Needs, window: StridedView, whole: Layout) -> list[SliceGradient]:
    """The gradient of the base is g at the viewed elements, and zero elsewhere."""
    return [SliceGradient(g, (window, whole), _join)]


def _join(pieces: list[SliceGradient]) -> Tensor:
    windows = [piece.place[0] for piece in pieces]
    return assemble(pieces[0].place[1], windows, [piece.gradient for piece in pieces])


def assemble(whole: Layout, windows: Sequence[StridedView], parts: Sequence[Tensor]) -> Tensor:
    """Return zeros with each part added into its strided view."""
    first = windows[0][0]
    out = empty(whole) if first.size == whole.size and not first.repeats else zeros(whole)
    for index, (window, part) in enumerate(zip(windows, parts)):
        target = out.view(*window)
        if index == 0:  # new memory, so nothing overlaps it
            run_into(COPY.plan_into(window[0], part._array.layout), target, part._array)
        else:
            KERNELS["add"].into(target, target, part._array)
    return parts[0]._apply(_assemble, out, parts, (), (windows, whole))


def tile(plan: Plan, windows: Sequence[StridedView], parts: Sequence[Tensor]) -> Tensor:
    """A faster `assemble`, for views that cover each element once. It takes a `tiling_plan`."""
    out = run_many(plan, [part._array for part in parts])
    return parts[0]._apply(_assemble, out, parts, (), (windows, plan.out))


@gradient_of("assemble")
def _assemble(g: Tensor, needs: Needs, windows: Sequence[StridedView], whole: Layout) -> list[Any]:
    g = _as_stored(g, whole)
    return [need and look(g, window, g._array.layout) for need, window in zip(needs, windows)]


def window_of(x: Tensor) -> StridedView:
    """Return where a view lies in its base, with each repeated element once."""
    assert x._base is not None
    layout, base = x._array.layout, x._base._array
    shape = tuple(n if s or not layout.size else 1 for n, s in zip(layout.shape, layout.strides))
    offset = (x._array.address - base.address) // layout.dtype.itemsize
    return strided(shape, layout.strides, layout.dtype), offset


def same_view(other: Tensor, x: Tensor) -> Tensor:
    """Take from `other` the same elements that the view x takes from its base."""
    assert x._base is not None
    return look(other, window_of(x), x._base._array.layout).broadcast_to(x.shape)


def whole_of(x: Tensor) -> Layout:
    """Return the contiguous layout with x's shape and dtype."""
    layout = x._array.layout
    return layout if layout.contiguous else dense(layout.shape, layout.dtype)
