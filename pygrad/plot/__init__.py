"""Pictures of data, training and graphs. Each draws in `ax`, or a new figure, and returns the axes.

matplotlib and graphviz load on first use. Nothing here calls `show`.
"""

from .curves import gradient_flow, history
from .graphs import graph, graph_source
from .networks import activations, network
from .predictions import confusion_matrix, decision_boundary, samples
from .surfaces import loss_surface

__all__ = [
    "activations",
    "confusion_matrix",
    "decision_boundary",
    "gradient_flow",
    "graph",
    "graph_source",
    "history",
    "loss_surface",
    "network",
    "samples",
]
