"""Replays a jitted transform straight from NumPy's memory, and into it.

Making tensors of a small problem's arguments, and arrays of its results, would take ten times as
long as its kernels do.
"""

from collections.abc import Callable, Iterable
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from ..kernels import native
from ..kernels.dispatch import empty
from ..kernels.dtypes import NDArray
from ..kernels.layout import Layout, inverse
from ..kernels.memory import LARGE
from ..kernels.native import CData
from ..tensor import Tensor
from . import trees
from .replayer import NO_MATCH, Replayer

_address_of: CData = native.lib and partial(native.ffi.from_buffer, native.ffi.typeof("char[]"))
_Builder: TypeAlias = Callable[[list[Any]], object]


def flatten(values: Iterable[Any], arrays: list[NDArray], key: list[object]) -> bool:
    """Collect the arrays in some trees, and all else about those. False if there is an object."""
    for x in values:
        kind = type(x)
        if kind is np.ndarray and not (dtype := x.dtype).hasobject:
            arrays.append(x)
            key += x.shape, dtype, x.flags.num
        elif kind is dict or trees.is_container(x):
            is_dict = isinstance(x, dict)
            key.append((kind, *x) if is_dict else (kind, len(x)))
            if not flatten(x.values() if is_dict else x, arrays, key):
                return False
        elif trees.is_immutable(x):
            key.append(trees.signature(x, id))
        else:
            return False
    return True


class _Pooled:
    """Lends an array's memory to NumPy. Unlike NumPy's own, it is aligned and already paged in."""

    def __init__(self, layout: Layout, interface: dict[str, object]) -> None:
        self._array = array = empty(layout)
        data = native.address_of(array.address), False
        self.__array_interface__ = {**interface, "data": data}


def _allocator(layout: Layout) -> Callable[[], NDArray]:
    """Return a function that makes a contiguous array, whose axes are in the layout's order."""
    shape = tuple(layout.shape[axis] for axis in layout.order)
    if layout.block_size < LARGE:
        return partial(np.empty, shape, layout.dtype)
    interface = {"shape": shape, "typestr": layout.dtype.str, "version": 3}
    return lambda: np.asarray(_Pooled(layout, interface))


class NumpyReplayer:
    """Runs a replayer's program, whose inputs are the arrays that `flatten` finds."""

    def __init__(
        self, replayer: Replayer, arrays: list[NDArray], inputs: list[Tensor], results: list[Layout]
    ) -> None:
        self._run = replayer.executor.try_run_at
        self._copied = [
            (i, tensor.dtype)
            for i, (x, tensor) in enumerate(zip(arrays, inputs))
            if not (x.dtype == tensor.dtype and x.flags.c_contiguous and x.flags.aligned)
        ]
        self._allocators = list(map(_allocator, results))
        self._build = _builder(replayer.template, results, len(arrays))

    def replay(self, arrays: list[NDArray]) -> object:
        """Return what the function would, or NO_MATCH if it would raise. It changes the list."""
        for i, dtype in self._copied:
            arrays[i] = np.array(arrays[i], dtype, order="C")
        for allocate in self._allocators:
            arrays.append(allocate())
        return self._build(arrays) if self._run(map(_address_of, arrays)) else NO_MATCH


def _builder(template: Any, layouts: list[Layout], first: int) -> _Builder:
    """Return the function that fills a template from a list, whose results start at `first`."""
    if trees.is_container(template):
        parts = [_builder(item, layouts, first) for item in trees.items_of(template)]
        if type(template) is dict:
            named = list(zip(template, parts))
            return lambda arrays: {name: part(arrays) for name, part in named}
        make = tuple if type(template) is tuple else partial(trees.with_items, template)
        return lambda arrays: make([part(arrays) for part in parts])
    if type(template) is not trees.Placeholder:
        return lambda _: template
    index, layout = first + template.index, layouts[template.index]
    if not layout.shape:
        return lambda arrays: arrays[index][()]
    axes = inverse(layout.order)
    return itemgetter(index) if layout.contiguous else lambda arrays: arrays[index].transpose(axes)
