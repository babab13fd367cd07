"""Provenance: which activation a tensor of probabilities came from, and from which logits.

A probability rounds to 0 or 1 long before its logit stops carrying a gradient, so a loss is more
accurate if it computes from the logits. Softmax, sigmoid and step therefore `record` them on their
result. Views and ops that only copy or rearrange `propagate` the record. Arithmetic drops it, and
so does a write to the tensor.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from ..graph import LEAF, Node, mode
from ..kernels.array import Array
from ..kernels.dispatch import download, tracing
from ..kernels.memory import next_sequence_number
from .views import same_view

if TYPE_CHECKING:
    from ..tensor import Tensor

# After this many copies of copies, only the activation's name is kept and not the logits, so that a
# loop does not keep every earlier tensor alive.
MAX_DEPTH = 8
#: A node's `hooks` once a loss has skipped it to go straight to the logits.
BYPASSED: dict[int, Callable[[Tensor], Tensor]] = {}


class Provenance:
    """Which activation made a tensor, from what, and when. `axis` is set on softmax's own result.

    It holds the logits' array and node. Their tensor has a provenance too, so holding that would
    keep all earlier values alive.
    """

    __slots__ = ("activation", "array", "axis", "log_probs", "node", "sequence_number")
    activation: str
    sequence_number: int
    axis: int | None
    array: Array
    node: Node | None
    log_probs: Tensor | None
    depth = 0

    def logits(self, like: Tensor) -> Tensor | None:
        """Return what the function was given, or None if that has been overwritten."""
        stale = self.array.storage.version > self.sequence_number
        return None if stale else like._wrap(self.array, self.node)

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Return the logits' log-softmax, cached until backward frees it, for losses on slices."""
        cached, requires_grad = self.log_probs, logits._node is not None and mode.grad_enabled
        is_freed = cached is not None and cached._node is not None and cached._node.saved is None
        if cached is None or is_freed or cached.requires_grad != requires_grad:
            assert self.axis is not None
            cached = self.log_probs = logits.log_softmax(self.axis)
        return cached


class _Rearranged(Provenance):
    """The provenance of rearrange(*sources), whose logits are theirs, rearranged likewise."""

    def __init__(
        self,
        activation: str,
        rearrange: Callable[..., Tensor],
        sources: Sequence[Tensor],
        depth: int,
    ) -> None:
        self.activation, self.axis, self.depth = activation, None, depth
        self.sequence_number = next_sequence_number()
        self.rearrange = rearrange
        self.sources = sources if depth <= MAX_DEPTH else ()

    def logits(self, like: Tensor) -> Tensor | None:
        found = [logits_of(x) if x.size else x for x in self.sources]
        return self.rearrange(*found) if found and all(x is not None for x in found) else None


def record(out: Tensor, activation: str, logits: Tensor | None, axis: int | None = None) -> Tensor:
    """Note that `out` came from these logits, or with None, from logits no longer known."""
    if logits is None:
        out._provenance = _Rearranged(activation, lambda x: x, (), 0)
        return out
    out._provenance = provenance = Provenance()
    provenance.activation = activation
    provenance.sequence_number = next_sequence_number()
    provenance.axis = axis
    provenance.log_probs = None
    provenance.array = logits._array
    provenance.node = None if out._node is None else logits._node
    return out


def propagate(out: Tensor, rearrange: Callable[..., Tensor], *sources: Tensor) -> Tensor:
    """Pass the sources' provenance on to `out`, which is rearrange(*sources)."""
    first = _valid_provenance(sources[0] if sources[0]._array.layout.size else sources[-1])
    if first is None or out.dtype.kind != "f":
        return out
    if any(x.size and activation_of(x) != first.activation for x in sources):
        return out
    depth = 1 + max(
        provenance.depth for provenance in map(_valid_provenance, sources) if provenance
    )
    if out._node is None:
        sources = tuple(x.detach() for x in sources)
    out._provenance = _Rearranged(first.activation, rearrange, sources, depth)
    held = sum(storage.bytes.size for storage in {x._array.storage for x in sources})
    if out._node is None and held > 4 * out._array.storage.bytes.size:
        record(out, first.activation, logits_of(out))  # so a small copy keeps no large source alive
    return out


def propagate_detached(out: Tensor, x: Tensor) -> None:
    """Pass x's provenance on to `out`, its detached alias, which must not keep x's graph alive."""
    provenance = _valid_provenance(x)
    if isinstance(provenance, _Rearranged):
        sources = [source.detach() for source in provenance.sources]
        out._provenance = _Rearranged(
            provenance.activation, provenance.rearrange, sources, provenance.depth
        )
    elif provenance is not None:
        out._provenance = detached = copy.copy(provenance)
        detached.node = detached.log_probs = None


def forget_base(x: Tensor) -> None:
    """Make a view a tensor in its own right. It keeps its activation, but not the logits."""
    activation, x._base = activation_of(x), None
    if activation is not None:
        record(x, activation, None)


def _valid_provenance(x: Tensor) -> Provenance | None:
    """Return that of x or of its base, unless x has been written to since it was recorded."""
    found = (x if x._base is None else x._base)._provenance
    return found if found and x._array.storage.version < found.sequence_number else None


def activation_of(x: Tensor) -> str | None:
    """Return "softmax", "sigmoid" or "step" if x holds that function's result, and else None."""
    provenance = _valid_provenance(x)
    return provenance.activation if provenance else None


def logits_of(x: Tensor) -> Tensor | None:
    """Return the logits that x came from, or None if it has none or they were overwritten.

    For a softmax they are log-probabilities: each is the logarithm of its probability.
    """
    provenance = _valid_provenance(x)
    if provenance is None or (logits := provenance.logits(x)) is None:
        return None
    if provenance.axis is not None:
        logits = provenance.log_softmax(logits)
    if x._base is not None:
        logits = same_view(logits._cast(x.dtype), x)
    return logits if x._node else logits.detach()


def raw_logits(x: Tensor, axis: int) -> Tensor | None:
    """Return what softmax was given, if x is its direct result along this axis."""
    provenance = _valid_provenance(x)
    if provenance is None or x._base is not None or provenance.axis not in (axis, axis - x.ndim):
        return None
    return provenance.logits(x)


def _nodes_after_logits(x: Tensor) -> Iterator[Node]:
    yield from filter(None, (x._node, None if x._base is None else x._base._node))
    if isinstance(provenance := _valid_provenance(x), _Rearranged):
        for source in provenance.sources:
            yield from _nodes_after_logits(source)


def try_bypass(x: Tensor) -> bool:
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


# Arithmetic drops the record, as in a mean of two softmaxes, so the rest searches the graph.

# Ops that average, clip, scale, select or rearrange probabilities, or build them from eˣ.
_MIXING = {
    *("add", "subtract", "multiply", "divide", "reciprocal", "power", "sqrt", "square"),
    *("sum", "mean", "max", "min", "prod", "pool", "maximum", "minimum", "clip", "where"),
    *("copy", "reshape", "transpose", "slice", "join", "take", "put", "overwrite"),
}
_PROBABILITY_OPS = {"softmax", "sigmoid", "exp"}


def is_mixed_from_softmax(x: Tensor, axis: int) -> bool:
    """Tell whether x is made of softmax results, and still sums to about 1 on this axis."""
    if not is_mixed_from_probabilities(x) or not any(
        node.op.name == "softmax" and node.layout.shape[node.options[0]] == x.shape[axis]
        for node, _ in sources(x)
    ):
        return False
    with tracing(None):  # the values can only lead to an error, so replay needs none
        values = download(x._array)
    return bool(values.size and (values >= 0).all() and (abs(values.sum(axis) - 1) < 0.1).all())


def is_mixed_from_probabilities(output: Tensor) -> bool:
    """Tell whether an output is computed only from probabilities and weights that mix them."""
    found = False
    for node, consumer in sources(output):
        is_weight = node.op is LEAF and len(node.layout.shape) < 2 and consumer != "add"  # no bias
        is_fused = node.op.name == "linear" and node.options[0] in _PROBABILITY_OPS
        if not (is_weight or is_fused or node.op.name in _PROBABILITY_OPS):
            return False
        found = found or not is_weight
    return found


def sources(output: Tensor) -> Iterator[tuple[Node, str]]:
    """Yield the nodes that are mixed into an output, each with the name of the op that uses it."""
    pending, seen = [(output._node, "")], set()
    while pending:
        node, consumer = pending.pop()
        if node is None or node in seen:
            continue
        if node.op.name in _MIXING:
            seen.add(node)
            pending += [(parent, node.op.name) for parent in node.parents]
        else:
            yield node, consumer
