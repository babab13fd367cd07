"""Recognising probabilities that have been through arithmetic, such as a mean of two softmaxes.

Arithmetic drops a tensor's `origin`, so these functions search the graph instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..graph import LEAF, Node
from ..kernels.dispatch import download, tracing

if TYPE_CHECKING:
    from ..tensor import Tensor

# Ops that average, clip, scale, select or rearrange probabilities, or build them from eˣ.
_MIXING = {
    *("add", "subtract", "multiply", "divide", "reciprocal", "power", "sqrt", "square"),
    *("sum", "mean", "max", "min", "prod", "pool", "maximum", "minimum", "clip", "where"),
    *("copy", "reshape", "transpose", "window", "assemble", "take", "put", "overwrite"),
}
_SQUASHING = {"softmax", "sigmoid", "exp"}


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
    for node, user in sources(output):
        is_weight = node.op is LEAF and len(node.layout.shape) < 2 and user != "add"  # no bias
        is_fused = node.op.name == "linear" and node.options[0] in _SQUASHING
        if not (is_weight or is_fused or node.op.name in _SQUASHING):
            return False
        found = found or not is_weight
    return found


def sources(output: Tensor) -> Iterator[tuple[Node, str]]:
    """Yield the nodes that are mixed into an output, each with the name of the op that uses it."""
    pending, seen = [(output._node, "")], set()
    while pending:
        node, user = pending.pop()
        if node is None or node in seen:
            continue
        if node.op.name in _MIXING:
            seen.add(node)
            pending += [(parent, node.op.name) for parent in node.parents]
        else:
            yield node, user
