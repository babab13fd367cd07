"""Aligned blocks of memory, and the free lists that keep them for reuse.

A training step asks for the same sizes again and again. Reusing a block skips the allocator and,
for a large one, the page faults, which can cost more than the kernel that fills it.
"""

import itertools
import weakref
from collections import deque
from typing import Any

import numpy as np

from . import native
from .dtypes import NDArray

ALIGNMENT = 64
FREE_BYTES = 256 << 20  # kept in all, when new memory is needed
FREE_BYTES_PER_SIZE = 64 << 20
BOOKKEEPING_BYTES = 448  # the Python objects around one block
LARGE = 64 << 10

#: Returns a number greater than every one before. It dates both writes and graph nodes.
next_sequence_number = itertools.count(1).__next__


class Storage:
    """A run of bytes. `version` is the sequence number of the last write in place."""

    __slots__ = ("address", "bytes", "cached_view", "constant", "is_ours", "version", "writable")

    def __init__(self, memory: NDArray, address: int, is_ours: bool = True) -> None:
        self.is_ours = is_ours  # else it belongs to a NumPy array, which others may share too
        self.bytes = memory
        self.address = native.pointer(address)
        self.writable: bool = memory.flags.writeable
        self.version = 0
        self.constant = False  # nothing can ever change it
        self.cached_view: tuple[Any, ...] = (None,)  # a layout, an address, and their NumPy array


class PooledBuffer(weakref.ref[object]):
    """Puts itself, and so its storage, on a free list when the array that holds it dies.

    A `__del__` method would do the same, but Python drops a Ctrl-C that arrives inside one.
    """

    __slots__ = ("storage",)
    storage: Storage


_free_lists: dict[int, deque[PooledBuffer]] = {}


def block_size(nbytes: int) -> int:
    """Round up to one of four sizes per doubling, so that near sizes share a free list."""
    step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 3, 0))
    return max(ALIGNMENT, -(-nbytes // step) * step)


def free_list_of(size: int) -> deque[PooledBuffer]:
    """Return the free blocks of one size."""
    if size not in _free_lists:
        min_blocks = 1 if size <= FREE_BYTES else 0
        max_blocks = max(FREE_BYTES_PER_SIZE // (size + BOOKKEEPING_BYTES), min_blocks)
        _free_lists.setdefault(size, deque(maxlen=max_blocks))
    return _free_lists[size]


def allocate(size: int) -> Storage:
    """Return a new block, first emptying some free lists if they hold too much."""
    if size >= LARGE:
        kept = 0
        for free_size, free_list in sorted(_free_lists.copy().items()):
            kept += (free_size + BOOKKEEPING_BYTES) * len(free_list)
            if kept > FREE_BYTES:
                free_list.clear()
    raw = np.empty(size + ALIGNMENT, np.uint8)
    address = raw.ctypes.data
    start = -address % ALIGNMENT
    return Storage(raw[start : start + size], address + start)
