"""The arrays that kernels read and write: a layout at an address."""

import numpy as np

from . import dtypes, memory
from .dtypes import NDArray
from .layout import Layout, strided
from .memory import Lease, Storage


class Array:
    """Has no way to reach its values: only `dispatch` does that."""

    __slots__ = ("__weakref__", "address", "keeps", "layout", "storage")
    layout: Layout
    address: int
    storage: Storage
    keeps: "Lease | Array | None"  # what stops the storage from being reused

    def view(self, layout: Layout, offset: int = 0) -> "Array":
        """Return other elements of the same storage, starting `offset` elements on."""
        view = Array()
        view.layout = layout
        view.address = self.address + offset * layout.dtype.itemsize if offset else self.address
        view.storage = self.storage
        view.keeps = self.keeps if type(self.keeps) is Array else self
        return view

    def overlaps(self, other: "Array") -> bool:
        """Tell whether the two may have memory in common."""
        mine, theirs = self.storage, other.storage
        return (
            mine.address < theirs.address + theirs.bytes.size
            and theirs.address < mine.address + mine.bytes.size
        )


def empty(layout: Layout) -> Array:
    """Return an array with a contiguous layout and whatever values its memory held."""
    spares = layout.spares
    try:
        storage = spares.pop().storage
    except IndexError:
        storage = memory.allocate(layout.block_size)
    array = Array()
    array.layout = layout
    array.storage = storage
    array.address = storage.address
    array.keeps = lease = Lease(array, spares.append)
    lease.storage = storage
    return array


def can_share(values: NDArray) -> bool:
    """Tell whether kernels can use this NumPy array's memory as it is."""
    whole_strides = all(stride % values.itemsize == 0 for stride in values.strides)
    return bool(values.size and values.dtype.isnative and values.flags.aligned and whole_strides)


def sharing(values: NDArray) -> Array:
    """Return an array on the memory of a NumPy array for which `can_share` holds."""
    strides = tuple(stride // values.itemsize for stride in values.strides)
    layout = strided(values.shape, strides, dtypes.supported(values.dtype))
    if layout.contiguous:
        low, run = 0, values.reshape(-1)
    else:
        low, high = layout.span()
        ascending = values[tuple(slice(None, None, -1 if s < 0 else 1) for s in strides)]
        length = (high - low) // values.itemsize
        run = np.lib.stride_tricks.as_strided(ascending, (length,), (values.itemsize,))
    array = Array()
    array.layout = layout
    array.storage = Storage(run.view(np.uint8))
    array.address = array.storage.address - low
    array.keeps = None
    return array
