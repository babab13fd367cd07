"""Pictures of data, training and graphs. Each draws in `ax`, or a new figure, and returns the axes.

matplotlib and graphviz load on first use. Nothing here calls `show`.
"""

from .boundary import decision_boundary
from .confusion import confusion_matrix
from .curves import history
from .flow import gradient_flow
from .graphs import graph, graph_source
from .images import samples

__all__ = [
    "confusion_matrix",
    "decision_boundary",
    "gradient_flow",
    "graph",
    "graph_source",
    "history",
    "samples",
]
