"""Single numbers inside a transform, such as `grad` or `vmap`, which act as NumPy's scalars do.

Elsewhere, as in PyTorch, `s += 1` changes s in place and `y[0]` follows later writes to y. NumPy's
scalars never change, and a function that was written for them relies on it.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from ..graph import mode
from ..kernels.dispatch import this_thread
from ..kernels.dtypes import transforms
from ..kernels.elementwise import copy

if TYPE_CHECKING:
    from ..tensor import Tensor


def in_transform() -> bool:
    """Tell whether this thread is in a transform, and not in a `no_grad` block of a derivative."""
    return (transforms.depth > 0 and mode.grad_enabled) or this_thread.is_mapping


def register(view: Tensor, base: Tensor) -> None:
    """Add one element, or a view of a single number, to the list that its base keeps."""
    if (elements := base._elements) is None:
        elements = base._elements = {}
    elements[weakref.ref(view, elements.pop)] = None


def separate_elements(x: Tensor) -> None:
    """Before a write to x, give the elements that were read from its memory their own copies."""
    base = x if x._base is None else x._base
    if not base._elements:
        return
    references, base._elements = list(base._elements), None
    for reference in references:
        element = reference()
        is_target = element is x and not x.ndim  # as in PyTorch's `y[0][...] = 1`
        if element is not None and not is_target and element._base is base:
            version = element._array.storage.version
            element._array, element._base = copy(element._array), None
            element._array.storage.version = version  # a graph that saved it is as valid as it was
