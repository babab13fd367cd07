"""The result of softmax, sigmoid or step remembers its logits, so a loss can compute from them.

A probability rounds to 0 or 1 long before its logit stops carrying a gradient. The link to the
logits, a tensor's origin, is kept by views and by ops that only copy or rearrange. It is dropped by
arithmetic and by writing to the tensor.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..graph import BYPASSED, Node, mode
from ..kernels.array import Array
from ..kernels.memory import next_sequence_number
from .windows import same_view

if TYPE_CHECKING:
    from ..tensor import Tensor

# After this many copies of copies, the origin keeps the function's name but not the logits, so that
# a loop does not keep every earlier tensor alive.
MAX_DEPTH = 8


class Origin:
    """Which function made a tensor, and when. `axis` is set on softmax's own result.

    It holds the logits' array and node, not their tensor, which would hold its own origin, and so
    a whole chain of earlier values.
    """

    __slots__ = ("array", "axis", "kind", "logs", "node", "sequence_number")
    kind: str
    sequence_number: int
    axis: int | None
    array: Array
    node: Node | None
    logs: Tensor | None
    depth = 0

    def logits(self, like: Tensor) -> Tensor | None:
        """Return what the function was given, or None if that has been overwritten."""
        stale = self.array.storage.version > self.sequence_number
        return None if stale else like._wrap(self.array, self.node)

    def normalised(self, logits: Tensor) -> Tensor:
        """Return the logits' log-softmax, cached until backward frees it, for losses on slices."""
        logs, tracked = self.logs, logits._node is not None and mode.grad_enabled
        if (
            logs is None
            or logs.requires_grad != tracked
            or (logs._node and logs._node.saved is None)
        ):
            assert self.axis is not None
            logs = self.logs = logits.log_softmax(self.axis)
        return logs


class _Rearranged(Origin):
    def __init__(self, kind: str, rearrange: Any, sources: Sequence[Tensor], depth: int) -> None:
        self.kind, self.sequence_number, self.axis, self.depth = (
            kind,
            next_sequence_number(),
            None,
            depth,
        )
        self.rearrange = rearrange
        self.sources = sources if depth <= MAX_DEPTH else ()

    def logits(self, like: Tensor) -> Tensor | None:
        found = [logits_of(x) if x.size else x for x in self.sources]
        return self.rearrange(*found) if found and all(x is not None for x in found) else None


def remember(out: Tensor, kind: str, logits: Tensor | None, axis: int | None = None) -> Tensor:
    """Note that `out` came from these logits, or with None, from logits no longer known."""
    if logits is None:
        out._origin = _Rearranged(kind, None, (), 0)
        return out
    out._origin = origin = Origin()
    origin.kind = kind
    origin.sequence_number = next_sequence_number()
    origin.axis = axis
    origin.logs = None
    origin.array = logits._array
    origin.node = out._node and logits._node
    return out


def carry(out: Tensor, rearrange: Callable[..., Tensor], *sources: Tensor) -> Tensor:
    """Pass the sources' origin on to `out`, which is rearrange(*sources)."""
    first = _of(sources[0] if sources[0]._array.layout.size else sources[-1])
    if first is None or out.dtype.kind != "f":
        return out
    if any(x.size and kind_of(x) != first.kind for x in sources):
        return out
    depth = 1 + max(origin.depth for origin in map(_of, sources) if origin)
    if out._node is None:
        sources = tuple(x.detach() for x in sources)
    out._origin = _Rearranged(first.kind, rearrange, sources, depth)
    held = {x._array.storage for x in sources}
    if (
        out._node is None
        and sum(storage.bytes.size for storage in held) > 4 * out._array.storage.bytes.size
    ):
        remember(out, first.kind, logits_of(out))  # a small copy must not keep a large whole alive
    return out


def carry_detached(out: Tensor, x: Tensor) -> None:
    """Pass x's origin on to `out`, its detached alias, which must not keep x's graph alive."""
    origin = _of(x)
    if isinstance(origin, _Rearranged):
        sources = [source.detach() for source in origin.sources]
        out._origin = _Rearranged(origin.kind, origin.rearrange, sources, origin.depth)
    elif origin is not None:
        out._origin = detached = copy.copy(origin)
        detached.node = detached.logs = None


def _of(x: Tensor) -> Origin | None:
    origin = (x if x._base is None else x._base)._origin
    return origin if origin and x._array.storage.version < origin.sequence_number else None


def kind_of(x: Tensor) -> str | None:
    """Return "softmax", "sigmoid" or "step" if x holds that function's result, and else None."""
    origin = _of(x)
    return origin.kind if origin else None


def logits_of(x: Tensor) -> Tensor | None:
    """Return the logits that x came from, or None if it has none or they were overwritten.

    For a softmax they are normalised: each is the logarithm of its probability.
    """
    origin = _of(x)
    if origin is None or (logits := origin.logits(x)) is None:
        return None
    if origin.axis is not None:
        logits = origin.normalised(logits)
    if x._base is not None:
        logits = same_view(logits.astype(x.dtype), x)
    return logits if x._node else logits.detach()


def raw_logits(x: Tensor, axis: int) -> Tensor | None:
    """Return what softmax was given, if x is its direct result along this axis."""
    origin = _of(x)
    direct = origin and x._base is None and origin.axis in (axis, axis - x.ndim)
    return origin.logits(x) if origin and direct else None


def _nodes_after_logits(x: Tensor) -> Iterator[Node]:
    yield from filter(None, (x._node, None if x._base is None else x._base._node))
    if isinstance(origin := _of(x), _Rearranged):
        for source in origin.sources:
            yield from _nodes_after_logits(source)


def bypass(x: Tensor) -> bool:
    """Return whether a loss may send its gradient straight to x's logits.

    It may not if a hook or `retain_grad` is waiting for the gradient of x itself. If it may, the
    skipped nodes are marked, so that asking for their gradient later raises an error.
    """
    nodes = list(_nodes_after_logits(x)) if mode.grad_enabled else []
    if any(node.hooks or node.owner for node in nodes):
        return False
    for node in nodes:
        node.hooks = BYPASSED
    return True
