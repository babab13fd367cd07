"""Graph breaks: uses of a tensor's values without its graph, which lose a derivative.

`item`, `numpy`, `detach` and the like `report` each one. Code that cares, such as `pg.grad`, runs
the user's function with a watcher, which gets the reports and may raise.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from ..graph import Node, mode
from ..graph import watching as watching
from . import provenance
from .table import PIECEWISE_CONSTANT
from .views import register_alias, register_view

if TYPE_CHECKING:
    from ..tensor import Tensor

#: Gets the tensor, and words for what broke the graph. They are None for `detach` and `no_grad`.
Watcher: TypeAlias = Callable[["Tensor", str | None], None]
_Result = TypeVar("_Result")

TO_PYTHON = (
    "a call that returned a float, a list or an array for it (item, float, tolist, numpy, filling "
    "an array, copy or pickle)"
)


class _ThisThread(threading.local):
    watcher: Watcher | None = None


_this_thread = _ThisThread()


def report(x: Tensor, cause: str | None = None) -> None:
    """Tell this thread's watcher that x's values are about to be used without its graph."""
    if _this_thread.watcher is not None:
        _this_thread.watcher(x, cause)


def run_watched(
    watcher: Watcher | None, function: Callable[..., _Result], *args: object
) -> _Result:
    """Return function(*args), with this watcher in place of the present one."""
    outer = _this_thread.watcher
    try:
        watching.append(None)
        _this_thread.watcher = watcher
        return function(*args)
    finally:
        _this_thread.watcher = outer
        watching.pop()


class RaiseOnBreak:
    """A watcher that raises if a value that depends on these tensors becomes plain numbers."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._nodes = {x._node for x in tensors}
        self._outer = _this_thread.watcher

    def __call__(self, x: Tensor, cause: str | None) -> None:
        if cause and x._node and mode.grad_enabled and self._has_derivative(x._node):
            raise TypeError(
                f"this tensor depends on what is being differentiated, and {cause} would drop "
                "its derivative; keep it a tensor: use pygrad's or NumPy's functions and not "
                "math's, and return a list or pg.stack. If it is meant as a constant, call "
                ".detach() first"
            )
        if self._outer is not None:
            self._outer(x, cause)

    def _has_derivative(self, root: Node) -> bool:
        """Tell whether a path leads to one of the tensors, avoiding ops such as `floor`."""
        nodes, seen = [root], {None, root}
        for node in nodes:  # the list grows as we go
            if node in self._nodes:
                return True
            if node.op not in PIECEWISE_CONSTANT:
                nodes += filter(None, set(node.parents) - seen)
                seen.update(node.parents)
        return False


def is_differentiating() -> bool:
    """Tell whether this thread is in a function that `pg.grad`, `vjp`, etc. differentiate."""
    return isinstance(_this_thread.watcher, RaiseOnBreak)


def detach(x: Tensor) -> Tensor:
    """Return the same memory outside the graph.

    Args:
        x: The tensor whose memory to share. A write to either tensor shows in both.

    Example:
        >>> x = Tensor(3.0, requires_grad=True)
        >>> (x * x.detach()).backward()  # the second factor counts as a constant
        >>> x.grad
        Tensor(3.)
    """
    if watching:
        report(x)
    out = x._wrap(x._array)
    if x._base is not None:
        out._base = detach(x._base)
        register_view(out)
    elif x._provenance is not None:
        provenance.propagate_detached(out, x)
    register_alias(out, x if out._base is None else out._base)
    return out
