"""Aliases: the tensors that `detach` and `.data` return, and their views.

After `x.data = new`, x has the new values and its aliases still have the old. The aliases move
to a copy while x keeps its memory, so the addresses that jit has recorded for x stay valid.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..kernels.dispatch import check_writable, this_thread
from ..kernels.elementwise import COPY, copy
from ..kernels.layout import dense
from ..kernels.memory import next_sequence_number

if TYPE_CHECKING:
    from ..tensor import Tensor


def note(alias: Tensor, source: Tensor) -> None:
    """Add an alias to the list that its source and the source's other aliases share."""
    listed = source._aliases
    if listed is None:
        listed = source._aliases = {}
    alias._aliases, alias._is_alias = listed, True
    listed[weakref.ref(alias, listed.pop)] = next_sequence_number()


def set_data(x: Tensor, value: Tensor) -> None:
    """Give x and its views new values, outside the graph, and leave all others as they are."""
    check_writable(x._array)
    is_view = x._base is not None and x._base._array.storage is x._array.storage
    base = x._base if is_view and x._base is not None else x
    if base._is_alias:  # the memory belongs to the tensor that it was detached from
        _move([y for y in _live(base) if y is base or y._base is base], base)
        base._aliases, base._is_alias = None, False
    else:
        if this_thread.tracer is not None:
            this_thread.tracer.on_assign(base)
        release(base)
    COPY.into(x._array, value._array)


def release(x: Tensor, made_before: float = math.inf) -> None:
    """Move x's aliases to a copy of its memory, if made before the given sequence number."""
    if x._aliases:
        _move(_live(x, made_before), x)


def _live(x: Tensor, made_before: float = math.inf) -> list[Tensor]:
    listed = (ref() for ref, made in (x._aliases or {}).copy().items() if made < made_before)
    return [y for y in listed if y is not None and y._array.storage is x._array.storage]


def _move(tensors: Sequence[Tensor], base: Tensor) -> None:
    """Copy the base's memory, and point these tensors, which lie within it, at the copy."""
    old = base._array
    if not (tensors and old.layout.size):
        return
    (low, high), itemsize = old.layout.span, old.layout.dtype.itemsize
    whole = old.view(dense(((high - low) // itemsize,), old.layout.dtype), low // itemsize)
    new = copy(whole)
    new.storage.version = old.storage.version  # a graph that saved them is as valid as it was
    listed = base._aliases or {}
    moved: dict[weakref.ref[Tensor], int] = {}
    for y in tensors:
        y._array = new.view(y._array.layout, (y._array.address - whole.address) // itemsize)
        y._aliases = moved
        moved[weakref.ref(y, moved.pop)] = next_sequence_number()
    for ref in listed.copy():
        if (alias := ref()) is not None and alias._aliases is moved:
            del listed[ref]
