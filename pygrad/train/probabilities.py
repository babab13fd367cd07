"""Outputs that a loss would misread: probabilities that it takes for logits, and a lone softmax.

A softmax or sigmoid marks its own result (see `ops.origin`), but arithmetic on that result leaves
no mark. The graph still shows it.
"""

from collections.abc import Iterator

import numpy as np

from ..graph import LEAF, Node
from ..ops import origin
from ..tensor import Tensor

# What averages, clips, scales, drops or rearranges probabilities, or makes them of eˣ.
_MIXING = {
    *("add", "subtract", "multiply", "divide", "reciprocal", "power", "sqrt", "square", "root"),
    *("sum", "mean", "max", "min", "prod", "pool", "maximum", "minimum", "clip", "where"),
    *("copy", "reshape", "transpose", "window", "assemble", "take", "put", "overwrite"),
}
_SQUASHING = {"softmax", "sigmoid", "exp"}


def are_unmarked_probabilities(output: Tensor, has_classes: bool) -> bool:
    """Tell whether an output holds probabilities, though no softmax or sigmoid has marked it."""
    values, node = output.numpy(), output._node
    if origin.kind_of(output) or not (values >= 0).all():
        return False
    is_from_a_layer = node is not None and node.op.name in ("linear", "take")
    if has_classes and not is_from_a_layer and np.allclose(values.sum(-1), 1, atol=1e-3):
        return True
    return is_mixed_from_probabilities(output)


def is_mixed_from_probabilities(output: Tensor) -> bool:
    """Tell whether the graph makes an output of nothing but probabilities and their weights."""
    found = False
    for node, user in _sources(output):
        is_weight = node.op is LEAF and len(node.layout.shape) < 2 and user != "add"  # no bias
        is_fused = node.op.name == "linear" and node.options[0] in _SQUASHING
        if not (is_weight or is_fused or node.op.name in _SQUASHING):
            return False
        found = found or not is_weight
    return found


def is_softmax_of_one(output: Tensor) -> bool:
    """Tell whether an output comes from a softmax over a single value, which is always 1."""
    return any(
        node.op.name in ("softmax", "log_softmax") and node.layout.shape[node.options[0]] == 1
        for node, _ in _sources(output)
    )


def _sources(output: Tensor) -> Iterator[tuple[Node, str]]:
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
