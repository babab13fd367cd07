"""Memory in which a kernel's stray access is a segmentation fault.

AddressSanitizer cannot do this: it sees neither masked loads nor the ends of reused blocks.
"""

import ctypes
import mmap
from types import SimpleNamespace

import numpy as np

from pygrad.kernels.layout import Layout
from pygrad.kernels.memory import Storage

PAGE = mmap.PAGESIZE
PROT_NONE = 0
libc = ctypes.CDLL(None, use_errno=True)
libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(size, side):
    """Return bytes that read as NaN, with a forbidden page at their "start" or "end"."""
    length = -(-size // PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, length + 2 * PAGE, mmap.MAP_PRIVATE), np.uint8)
    address = pages.ctypes.data
    pages[PAGE:-PAGE] = 255
    start, guard = (PAGE + length - size, PAGE + length) if side == "end" else (PAGE, 0)
    if libc.mprotect(address + guard, PAGE, PROT_NONE):
        raise OSError(ctypes.get_errno(), "mprotect failed")
    return Storage(pages[start : start + size], address + start)


def allocate_with(monkeypatch, allocate):
    """Give each new array `allocate(its exact size)`, and reuse none.

    `memory.allocate` is told only a rounded size, so this poses as each layout's spare blocks.
    """

    def free_list(layout):
        size = layout.size * layout.dtype.itemsize
        return SimpleNamespace(pop=lambda: SimpleNamespace(storage=allocate(size)))

    def init(layout, *arguments, real_init=Layout.__init__):
        plain = SimpleNamespace()  # layouts are cached, so the real free_list must outlive the test
        real_init(plain, *arguments)
        vars(layout).update(vars(plain))

    monkeypatch.setattr(Layout, "__init__", init)
    monkeypatch.setattr(Layout, "free_list", property(free_list), raising=False)
    monkeypatch.setattr(Layout, "release", property(lambda _: None), raising=False)
