"""The arrays that kernels read and write: a layout at an address."""

import math
from collections.abc import Callable

import numpy as np

from . import dtypes, native
from .dtypes import NDArray
from .layout import Layout, dense, strided
from .memory import PooledBuffer, Storage
from .native import CData

#: Each is told of every new view. `vmap` has one here while it runs.
view_watchers: list[Callable[["Array"], None]] = []


class Array:
    """Has no way to reach its values: only `dispatch` does that."""

    __slots__ = ("__weakref__", "address", "layout", "owner", "storage")
    layout: Layout
    address: CData
    storage: Storage
    owner: "PooledBuffer | Array | None"  # keeps the storage from being reused

    def view(self, layout: Layout, offset: int = 0) -> "Array":
        """Return other elements of the same storage, starting `offset` elements on."""
        view = Array()
        view.layout = layout
        view.address = self.address + offset * layout.dtype.itemsize if offset else self.address
        view.storage = self.storage
        view.owner = self.owner if type(self.owner) is Array else self
        if view_watchers:
            for watcher in view_watchers.copy():  # another thread may change it
                watcher(view)
        return view

    def extent(self) -> tuple[int, int]:
        """Return where in the storage its lowest element starts and its highest ends."""
        (low, high), start = self.layout.span, self.address - self.storage.address
        return start + low, start + high

    def overlaps(self, other: "Array") -> bool:
        """Tell whether the two may have memory in common."""
        mine, theirs = self.storage, other.storage
        if mine is theirs or mine.is_ours or theirs.is_ours:
            return mine is theirs
        return np.may_share_memory(mine.bytes, theirs.bytes)


def can_share(values: NDArray) -> bool:
    """Tell whether kernels can use this NumPy array's memory as it is."""
    whole_strides = math.gcd(*values.strides) % values.itemsize == 0
    return bool(values.size and values.dtype.isnative and values.flags.aligned and whole_strides)


def view_of_numpy(values: NDArray) -> Array:
    """Return an array on the memory of a NumPy array for which `can_share` holds."""
    dtype = dtypes.supported(values.dtype)
    if values.flags.c_contiguous:
        layout, low, run = dense(values.shape, dtype), 0, values.ravel()
    else:
        strides = tuple(stride // values.itemsize for stride in values.strides)
        layout = strided(values.shape, strides, dtype)
        low, high = layout.span
        ascending = values[tuple(slice(None, None, -1 if s < 0 else 1) for s in strides)]
        length = (high - low) // values.itemsize
        run = np.lib.stride_tricks.as_strided(ascending, (length,), (values.itemsize,))
    # cffi finds the address sooner than NumPy does.
    start = native.address_of(native.ffi.from_buffer(run)) if native.lib else run.ctypes.data
    array = Array()
    array.layout = layout
    array.storage = Storage(run.view(np.uint8), start, is_ours=False)
    array.address = array.storage.address - low
    array.owner = None
    return array
