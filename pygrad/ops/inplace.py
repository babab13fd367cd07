"""Writing to a tensor that already exists.

While the graph records, the written tensor gets a new node, and so does every other view of the
same memory. Ops that saved the old values find out from the storage's version.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..graph import LEAF, Gradients, Needs, Node, gradient_of, mode
from ..kernels import elementwise as kernels
from ..kernels.array import Array
from ..kernels.dispatch import (
    Plan,
    check_writable,
    empty,
    planner,
    run_into,
    this_thread,
    zero_or_one,
)
from ..kernels.elementwise import copy
from ..kernels.layout import Layout, StridedView, broadcast, dense
from ..kernels.memory import next_sequence_number
from . import graph_breaks, scalars
from .table import KERNELS
from .views import COPY, SLICE, as_strided, region_in_base, register_view, same_view

if TYPE_CHECKING:
    from ..tensor import Tensor


def in_place(function: Callable[..., Tensor], is_operator: bool = False) -> Callable[..., Tensor]:
    """Return the form of an elementwise function that writes to its first operand, as `+=` does."""
    name = function.__name__
    kernel = KERNELS.get(name)

    def update(x: Tensor, *others: object) -> Tensor:
        target = x._array
        if is_operator and not target.layout.shape and scalars.in_transform():
            return function(x, *others)
        if is_operator and (x._elements or x._base is not None):
            scalars.separate_elements(x)
        arrays, layouts = [target, target], [target.layout]
        for other in others:
            y = other if type(other) is type(x) else x._operand(other)
            if kernel is None or must_record(x, y):
                return update_with(function, x, *map(x._operand, others))
            array = y._array
            arrays.append(copy(array) if array is not target and array.overlaps(target) else array)
            layouts.append(arrays[-1].layout)
        run_into(_plan_in_place(name, *layouts), *arrays)
        return x

    return update


@planner
def _plan_in_place(name: str, x: Layout, *others: Layout) -> Plan:
    _check_result(name, x, KERNELS[name].plan(x, *others).out)
    return KERNELS[name].plan_into(x, x, *others)


def update_with(function: Callable[..., Tensor], x: Tensor, *args: Any, **options: Any) -> Tensor:
    """Set x to function(x, *args, **options), and return it."""

    def unshared(y: Any) -> object:
        is_shared = hasattr(y, "_array") and y._array.overlaps(x._array)
        return y.clone() if is_shared else y

    source, operands = x, [y for y in (x, *args, *options.values()) if hasattr(y, "_array")]
    if any(must_record(x, y) for y in operands):  # the op may save its inputs, and x will change
        source, args = reconnected(x).clone(), tuple(map(unshared, args))
        options = {name: unshared(y) for name, y in options.items()}
    result = function(source, *args, **options)
    _check_result(function.__name__, x, result)
    return assign(x, result)


def _check_result(name: str, x: Tensor | Layout, result: Tensor | Layout) -> None:
    if result.shape != x.shape:
        raise ValueError(
            f"{name} in place gives shape {result.shape}, which does not fit {x.shape}"
        )
    if result.dtype.kind != x.dtype.kind:
        raise TypeError(f"{name} in place gives {result.dtype}, which does not fit {x.dtype}")


def must_record(x: Tensor, value: Tensor) -> bool:
    """Tell whether writing this value to x must enter the graph; raise if it must but cannot."""
    if x._base is not None and x._base._array.storage is not x._array.storage:
        x._base = None  # the base has been cast, and has moved
    base = x if x._base is None else x._base
    if x._node is None and value._node is None and base._node is None:
        return False
    if not mode.grad_enabled or x.dtype.kind != "f":
        return False
    if base._node is not None and base._node.op is LEAF:
        raise RuntimeError(
            f"cannot write to a leaf tensor of shape {base.shape} that needs a gradient, or to a "
            "view of one; do it under pg.no_grad(), or write to a .clone()"
        )
    if base._is_alias and base._node is None:  # the tensor that it came from gets no node
        graph_breaks.report(value, "writing it through .data or detach")
    if not base._array.layout.is_gapless:
        raise RuntimeError("cannot record a write to this strided tensor; write to a .clone()")
    return True


def reconnected(x: Tensor) -> Tensor:
    """Return x, reconnected to its base's graph if it is a view made under `no_grad`."""
    if x._node is None and x._base is not None and x._base._node is not None:
        return same_view(x._base, x)
    return x


def assign(x: Tensor, value: object) -> Tensor:
    """Copy a value into x, broadcast to x's shape and cast to its dtype, and return x.

    Args:
        x: The tensor to write to.
        value: A tensor, an array, a list or a number.

    Raises:
        RuntimeError: If x is a leaf that needs a gradient, or a view of one, outside `no_grad`.

    Example:
        >>> pg.zeros(3).copy_(7)
        Tensor([7., 7., 7.])
    """
    value = x._operand(value)
    recorded = must_record(x, value)
    kernels.copy_into(x._array, value._array)
    if recorded:
        record_write(x, broadcastable_to(value, x.shape))
    return x


def record_write(x: Tensor, value: Tensor) -> None:
    """Give new nodes to x's base and to all its live views."""
    base = x if x._base is None else x._base
    whole, before = base._array.layout, base._node
    if x is base and value._node is not None:
        _replace_node(base, Node(COPY, whole, [value._node]))
    else:
        region = (whole, 0) if x is base else region_in_base(x)
        _replace_node(
            base, Node(_overwrite_backward, whole, [base._node, value._node], (), [region, whole])
        )
    views = [reference() for reference in list(base._views or ())]
    for written in (x, x._parent_view):  # those made under `no_grad` are not registered yet
        if written is not None and written._base is base and not any(v is written for v in views):
            register_view(written)
            views.append(written)
    for other in views:
        if other is not None and other._base is base and other._array.storage is x._array.storage:
            _reattach(other, before, x._array)


def _reattach(view: Tensor, old_base: Node | None, written: Array) -> None:
    """Have the later uses of a view send their gradient to the new node of its base."""
    assert view._base is not None
    old = view._node
    if old and old.op is SLICE and old.parents[0] is old_base:  # fast path: reuse its options
        new: Node | None = Node(SLICE, old.layout, [view._base._node], (), old.options)
    else:
        new = same_view(view._base, view)._node
    if old and new and (old.owner or old.hooks) and _are_disjoint(view._array, written):
        # The write missed it, so its `.grad` and hooks count both its earlier and later uses.
        view._node, new.owner, new.hooks = new, old.owner, old.hooks
    else:
        _replace_node(view, new)


def _are_disjoint(a: Array, b: Array) -> bool:
    (a_start, a_stop), (b_start, b_stop) = a.extent(), b.extent()
    return a_stop <= b_start or b_stop <= a_start


def broadcastable_to(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Check that a value can fill a shape. As in NumPy, extra leading 1s are dropped."""
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = value.reshape(value.shape[extra:])
    broadcast(value._array.layout, shape)
    return value


def _replace_node(x: Tensor, node: Node | None) -> None:
    if x._node is not None and node is not None:  # `retain_grad` follows the tensor
        node.owner, x._node.owner = x._node.owner, None
    x._node = node


@gradient_of("overwrite")
def _overwrite_backward(g: Tensor, needs: Needs, region: StridedView, whole: Layout) -> Gradients:
    """The old values get g outside the written region, and the new values get g inside it."""
    outside = None
    if needs[0]:
        kernels.COPY.into(cleared := empty(whole), g._array)
        kernels.COPY.into(cleared.view(*region), zero_or_one(False, g.dtype))
        outside = g._apply(_overwrite_backward, cleared, (g,), (), (region, whole))
    return [outside, as_strided(g, region, whole) if len(needs) > 1 and needs[1] else None]


# Assigning to `.data`. Afterwards x has the new values, and its aliases (what `detach` and `.data`
# returned before, and their views) still have the old. It is the aliases that move to a copy, so
# the addresses that jit has recorded for x stay valid.


def set_data(x: Tensor, value: Tensor) -> None:
    """Give x and its views new values, outside the graph, and leave all others as they are."""
    check_writable(x._array)
    base = x
    if x._base is not None and x._base._array.storage is x._array.storage:
        base = x._base
    if base._is_alias:  # the memory belongs to the tensor that it was detached from
        _move_to_copy([y for y in _live_aliases(base) if y is base or y._base is base], base)
        base._aliases, base._is_alias = None, False
    else:
        if this_thread.tracer is not None:
            this_thread.tracer.on_assign(base)
        separate_aliases(base)
    kernels.COPY.into(x._array, value._array)


def separate_aliases(x: Tensor, made_before: float = math.inf) -> None:
    """Move x's aliases to a copy of its memory, if made before the given sequence number."""
    if x._aliases:
        _move_to_copy(_live_aliases(x, made_before), x)


def _live_aliases(x: Tensor, made_before: float = math.inf) -> list[Tensor]:
    aliases = (ref() for ref, made in (x._aliases or {}).copy().items() if made < made_before)
    return [y for y in aliases if y is not None and y._array.storage is x._array.storage]


def _move_to_copy(tensors: Sequence[Tensor], base: Tensor) -> None:
    """Copy the base's memory, and point these tensors, which lie within it, at the copy."""
    old = base._array
    if not (tensors and old.layout.size):
        return
    (low, high), itemsize = old.layout.span, old.layout.dtype.itemsize
    whole = old.view(dense(((high - low) // itemsize,), old.layout.dtype), low // itemsize)
    new = copy(whole)
    new.storage.version = old.storage.version  # a graph that saved them is as valid as it was
    aliases = base._aliases or {}
    moved: dict[weakref.ref[Tensor], int] = {}
    for y in tensors:
        y._array = new.view(y._array.layout, (y._array.address - whole.address) // itemsize)
        y._aliases = moved
        moved[weakref.ref(y, moved.pop)] = next_sequence_number()
    for ref in aliases.copy():
        if (alias := ref()) is not None and alias._aliases is moved:
            del aliases[ref]
