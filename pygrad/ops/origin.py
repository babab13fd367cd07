"""The result of softmax, sigmoid or step remembers its logits, so a loss can compute from them.

A probability rounds to 0 or 1 long before its logit stops carrying a gradient. The memory
survives views, and ops that only copy or rearrange; a write ends it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..graph import Node
from ..kernels.memory import tick
from .windows import same_view

if TYPE_CHECKING:
    from ..tensor import Tensor

# After this many copies of copies only the kind is kept, so that a loop does not hold them all.
MAX_DEPTH = 8


class Origin:
    """Which function made a tensor, and when. `axis` is set on softmax's own result."""

    __slots__ = ("axis", "born", "depth", "kind", "logits")

    def __init__(
        self,
        kind: str,
        logits: Callable[[], Tensor | None],
        axis: int | None = None,
        depth: int = 0,
    ) -> None:
        self.depth = depth
        self.kind = kind
        self.logits = logits
        self.axis = axis
        self.born = tick()

    def detached(self, x: Tensor) -> Origin | None:
        """Return the origin for a detached x, which must not keep x's graph alive."""
        if not _of(x):
            return None
        logits = self.logits()
        return (
            Origin(self.kind, lambda: None)
            if logits is None
            else _direct(self.kind, logits, None, self.axis)
        )


def remember(out: Tensor, kind: str, logits: Tensor, axis: int | None = None) -> Tensor:
    """Note that `out` came from these logits."""
    out._origin = _direct(kind, logits, out._node and logits._node, axis)
    return out


def _direct(kind: str, logits: Tensor, node: Node | None, axis: int | None) -> Origin:
    # Holding the tensor would hold its own origin, and so a whole chain of earlier values.
    wrap, array, born = logits._wrap, logits._array, tick()
    return Origin(kind, lambda: wrap(array, node) if array.storage.version < born else None, axis)


def carry(out: Tensor, rearrange: Callable[..., Tensor], *sources: Tensor) -> Tensor:
    """Pass the sources' origin on to `out`, which is rearrange(*sources)."""
    kind = kind_of(sources[0])
    if kind is None or out.dtype.kind != "f" or any(kind_of(x) != kind for x in sources[1:]):
        return out
    depth = 1 + max(_of(x).depth for x in sources)  # type: ignore[union-attr]
    if depth > MAX_DEPTH:
        out._origin = Origin(kind, lambda: None, depth=depth)
        return out

    def logits() -> Tensor | None:
        found = [logits_of(x) for x in sources]
        return None if any(x is None for x in found) else rearrange(*found)

    out._origin = Origin(kind, logits, depth=depth)
    return out


def _of(x: Tensor) -> Origin | None:
    origin = (x if x._base is None else x._base)._origin
    return origin if origin and x._array.storage.version < origin.born else None


def kind_of(x: Tensor) -> str | None:
    """Return "softmax", "sigmoid" or "step" if x holds that function's result, and else None."""
    origin = _of(x)
    return origin.kind if origin else None


def logits_of(x: Tensor) -> Tensor | None:
    """Return the logits of a tensor that has a kind, or None if they have been overwritten.

    For a softmax they are normalised: each is the logarithm of its probability.
    """
    origin = _of(x)
    if origin is None or (logits := origin.logits()) is None:
        return None
    if origin.axis is not None:
        logits = logits.log_softmax(origin.axis)
    if x._base is not None:
        logits = same_view(logits.astype(x.dtype), x)
    return logits if x._node else logits.detach()


def raw_logits(x: Tensor, axis: int) -> Tensor | None:
    """Return what softmax was given, if x is its very result along this axis."""
    origin = _of(x)
    direct = origin and x._base is None and origin.axis in (axis, axis - x.ndim)
    return origin.logits() if origin and direct else None


def is_watched(x: Tensor) -> bool:
    """Tell whether a hook or `.grad` awaits x's own gradient, which a shortcut would skip."""
    nodes = (x._node, None if x._base is None else x._base._node)
    return any(node and (node.hooks or node.owner) for node in nodes)
