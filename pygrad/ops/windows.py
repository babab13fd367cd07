"""Views: tensors that share the memory of a base tensor, and their gradients.

A window names some elements of a contiguous array. Looking through one and assembling an array
from several are each other's gradient.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..graph import Needs, Op, Piece, gradient_of, mode
from ..kernels.dispatch import empty, run_into
from ..kernels.elementwise import COPY, zeros
from ..kernels.layout import Layout, Window, dense, strided
from .rows import KERNELS

if TYPE_CHECKING:
    from ..tensor import Tensor


def view(x: Tensor, op: Op, layout: Layout, offset: int, *options: Any) -> Tensor:
    """Return a view of x whose gradient follows the op's rule."""
    out = x._apply(op, x._array.view(layout, offset), (x,), (), options)
    out._base = x if x._base is None else x._base
    if mode.grad_enabled:
        follow_base(out)
        if x._node is None and x._base is not None:  # x may not be listed with its base
            out._through = x if x._through is None else x._through
    return out


def follow_base(x: Tensor) -> None:
    """List a view with its base, so that a write to either can mend the view's gradient."""
    assert x._base is not None
    views = x._base._views
    if views is None:
        views = x._base._views = {}
    views[weakref.ref(x, views.pop)] = None


def look(x: Tensor, window: Window) -> Tensor:
    """Return the elements in a window, which takes x to be contiguous."""
    if not x._array.layout.contiguous:
        x = x.clone()
    return view(x, WINDOW, *window, window, x._array.layout)


@gradient_of("window")
def WINDOW(g: Tensor, needs: Needs, window: Window, whole: Layout) -> list[Piece]:
    """The gradient belongs in the same window, and is zero around it."""
    return [Piece(g, (window, whole), _join)]


def _join(pieces: list[Piece]) -> Tensor:
    windows = [piece.place[0] for piece in pieces]
    return assemble(pieces[0].place[1], windows, [piece.gradient for piece in pieces])


def assemble(
    whole: Layout, windows: Sequence[Window], parts: Sequence[Tensor], tiled: bool = False
) -> Tensor:
    """Return zeros with each part added in its window. If `tiled`, the windows cover it once."""
    out = empty(whole) if tiled else zeros(whole)
    for index, (window, part) in enumerate(zip(windows, parts)):
        target = out.view(*window)
        if tiled or index == 0:  # new memory, so nothing overlaps it
            run_into(COPY.plan_into(window[0], part._array.layout), target, part._array)
        else:
            KERNELS["add"].into(target, target, part._array)
    return parts[0]._apply(_assemble, out, parts, (), (windows,))


@gradient_of("assemble")
def _assemble(g: Tensor, needs: Needs, windows: Sequence[Window]) -> list[Any]:
    if not g._array.layout.contiguous:
        g = g.clone()
    return [need and look(g, window) for need, window in zip(needs, windows)]


def window_of(x: Tensor) -> Window:
    """Return where a view lies in its base, with each repeated element once."""
    assert x._base is not None
    layout, base = x._array.layout, x._base._array
    shape = tuple(n if s or not layout.size else 1 for n, s in zip(layout.shape, layout.strides))
    offset = (x._array.address - base.address) // layout.dtype.itemsize
    return strided(shape, layout.strides, layout.dtype), offset


def same_view(other: Tensor, x: Tensor) -> Tensor:
    """Return the view of `other` that x is of its base."""
    return look(other, window_of(x)).broadcast_to(x.shape)


def whole_of(x: Tensor) -> Layout:
    """Return the contiguous layout with x's shape and dtype."""
    layout = x._array.layout
    return layout if layout.contiguous else dense(layout.shape, layout.dtype)
