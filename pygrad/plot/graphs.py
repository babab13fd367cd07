"""The autograd graph, laid out by Graphviz."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..extras import require
from ..graph import LEAF, OPS, Node
from ..nn import Module
from ..tensor import Tensor
from .canvas import get_axes, matplotlib, shorten

if TYPE_CHECKING:
    from graphviz import Digraph
    from matplotlib.axes import Axes

Names = Mapping[str, Tensor] | Module | None

MAX_NODES = 300  # more cannot be read, and may take minutes to lay out
MAX_CURVED_EDGES = 80
DPI = 150
MAX_INCHES = 24


def graph(tensor: Tensor, names: Names = None, ax: Axes | None = None) -> Axes:
    """Draw the autograd graph of a tensor, and return the axes. It needs Graphviz's `dot` program.

    Args:
        tensor: A result that requires a gradient.
        names: Labels for the nodes, as in `graph_source`.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Raises:
        RuntimeError: If `dot` is not on the PATH.

    Example:
        >>> import matplotlib.pyplot as plt
        >>> w = Tensor([1.0, 2.0], requires_grad=True)
        >>> ax = pg.plot.graph((w * w).sum(), names={"w": w})
        >>> ax.figure.savefig("graph.png")
        >>> plt.close(ax.figure)  # or plt.show(), to see it
    """
    source = graph_source(tensor, names)
    source.attr(dpi=str(DPI), size=str(MAX_INCHES))
    try:
        png = source.pipe(format="png", quiet=True)
    except require("graphviz", "plot").ExecutableNotFound:
        raise RuntimeError(
            "drawing a graph needs Graphviz's `dot` program on the PATH, and pip does not install "
            "it; run, for example, apt install graphviz or brew install graphviz"
        ) from None
    image = matplotlib("image").imread(io.BytesIO(png))
    ax = get_axes(ax, (image.shape[1] / DPI + 0.2, image.shape[0] / DPI + 0.2))
    ax.imshow(image)
    ax.set_axis_off()
    return ax


def graph_source(tensor: Tensor, names: Names = None) -> Digraph:
    """Return a `graphviz.Digraph` of the ops and leaves that `tensor.backward()` would visit.

    Args:
        tensor: A result that requires a gradient.
        names: Labels for the nodes: a dict from name to tensor (a leaf or a result), or a Module,
            for its parameters' names. A tensor's own `name` attribute comes first.

    Raises:
        ValueError: If the tensor has no graph, or one of over 300 nodes.

    Example:
        >>> w = Tensor([1.0, 2.0], requires_grad=True)
        >>> loss = w.sum()
        >>> "loss = sum" in pg.plot.graph_source(loss, {"w": w, "loss": loss}).source
        True
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"a graph is drawn from a Tensor, not {type(tensor).__name__}")
    if tensor._node is None:
        raise ValueError(
            "this tensor has no graph: nothing it came from has requires_grad=True, or it was "
            "computed under no_grad"
        )
    numbers = {node: str(number) for number, node in enumerate(_nodes(tensor._node))}
    titles = _titles(names)
    graphviz = require("graphviz", "plot")
    source = graphviz.Digraph(
        graph_attr={"ranksep": "0.3", "nodesep": "0.3"},
        node_attr={"shape": "box", "fontname": "Helvetica", "fontsize": "11", "color": "#555555"},
        edge_attr={"color": "#555555", "arrowsize": "0.7", "fontname": "Helvetica"},
    )
    if sum(len(set(node.parents) - {None}) for node in numbers) > MAX_CURVED_EDGES:
        # Curving the long edges from a weight that every step uses would take minutes.
        source.attr(splines="line", nslimit="0.2", mclimit="0.1")
    for node, number in numbers.items():
        is_leaf, is_root = node.op is LEAF, node is tensor._node
        owner = None if node.owner is None else node.owner()
        title = getattr(tensor if is_root else owner, "name", None) or titles.get(node)
        parents, dtype = Counter(filter(None, node.parents)), node.layout.dtype
        label = rf"{_escape(_heading(node, title))}\n{node.layout.shape}"
        if is_leaf or is_root or any(parent.layout.dtype != dtype for parent in parents):
            label += f" {dtype}"  # shown only where it starts, changes or ends
        source.node(
            number,
            graphviz.nohtml(label),
            style="filled" if is_leaf else "filled,rounded",
            fillcolor="#CCE6F6" if is_leaf else "#F8DFA8" if is_root else "#F2F2F2",
        )
        for parent, uses in parents.items():
            source.edge(numbers[parent], number, f" ×{uses}" if uses > 1 else None)
    return source


def _nodes(root: Node) -> list[Node]:
    """Return a node and its ancestors, oldest first. It stops early in a huge graph."""
    nodes, seen = [root], {root}
    for node in nodes:  # the list grows as we go
        for parent in filter(None, node.parents):
            if parent not in seen:
                seen.add(parent)
                nodes.append(parent)
            if len(nodes) > MAX_NODES:
                raise ValueError(
                    f"the graph is over the limit of {MAX_NODES} nodes; draw fewer layers or "
                    "steps, or .detach() its earlier part"
                )
    return sorted(nodes, key=lambda node: node.sequence_number)


def _titles(names: Names) -> dict[Node | None, object]:
    if isinstance(names, Module):
        names = dict(names.named_parameters())
    if names is None:
        return {}
    if not isinstance(names, Mapping):
        raise TypeError(f"names is a dict of tensors or a Module, not {type(names).__name__}")
    for name, value in names.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"names[{name!r}] must be a Tensor, not {type(value).__name__}")
    return {value._node: name for name, value in names.items()}


def _heading(node: Node, title: object) -> str:
    op = node.op.name
    if node.op is OPS["linear"] and node.options[0]:  # it ran its activation too
        op = f"{node.options[0]}(linear)"
    if title is None:
        return op
    return str(title) if node.op is LEAF else f"{title} = {op}"


def _escape(value: object) -> str:
    """Return text in which Graphviz finds no escape or entity. The package handles quotes."""
    text = "".join(
        c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in shorten(value, 200)
    )
    return text.replace("\\", "\\\\").replace("&", "&amp;").replace("\n", r"\n")
