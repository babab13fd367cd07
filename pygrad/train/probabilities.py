"""Outputs that a loss would misread: probabilities that it takes for logits, and a lone softmax.

A softmax or sigmoid marks its own result (see `ops.origin`), but arithmetic on that result leaves
no mark. The graph still shows it.
"""

import numpy as np

from ..ops import origin
from ..ops.mixtures import is_mixed_from_probabilities, sources
from ..tensor import Tensor


def are_unmarked_probabilities(output: Tensor, has_classes: bool) -> bool:
    """Tell whether an output holds probabilities, though no softmax or sigmoid has marked it."""
    values, node = output.numpy(), output._node
    if origin.kind_of(output) or not (values >= 0).all():
        return False
    is_from_a_layer = node is not None and node.op.name in ("linear", "take")
    if has_classes and not is_from_a_layer and np.allclose(values.sum(-1), 1, atol=1e-3):
        return True
    return is_mixed_from_probabilities(output)


def is_softmax_of_one(output: Tensor) -> bool:
    """Tell whether an output comes from a softmax over a single value, which is always 1."""
    return any(
        node.op.name in ("softmax", "log_softmax") and node.layout.shape[node.options[0]] == 1
        for node, _ in sources(output)
    )
