"""The graph that records how tensors were computed, and the backward walk over it.

Backpropagation is the chain rule applied from the result towards the inputs. Each node holds a
rule that turns the gradient of its result into gradients of its inputs. A value used twice gets
the sum of two gradients, so a node must wait until all its consumers are done. Each of them was
made after it, so visiting nodes from newest to oldest is enough.
"""

from __future__ import annotations

import threading
import traceback
import weakref
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias, final

from .kernels.array import Array
from .kernels.dispatch import this_thread
from .kernels.layout import Layout
from .kernels.memory import next_sequence_number

if TYPE_CHECKING:
    from .tensor import Tensor

#: For each input of an op, its node if its gradient is wanted, and None if not. A rule reads
#: `needs[i]` as a flag, like PyTorch's `needs_input_grad`.
Needs: TypeAlias = Sequence["Node | None"]
#: For each input of an op, its gradient, or None if that is not wanted.
Gradients: TypeAlias = Sequence["Tensor | SliceGradient | None"]
#: rule(g, needs, *saved, *options) turns g, the gradient of an op's result, into its Gradients.
#: It computes with tensors, so it can be differentiated in turn.
Rule: TypeAlias = Callable[..., Gradients]
#: Makes the gradient of a whole tensor from those of its slices.
Join: TypeAlias = Callable[[list["SliceGradient"]], Any]


class _Mode(threading.local):
    grad_enabled = True


#: Whether this thread records a graph. `no_grad` switches it off.
mode = _Mode()
#: One entry for each `detect_anomaly` block that is open.
anomaly_checks: list[object] = []
#: One entry for each function that `pg.grad` or the like is running, in any thread.
watching: list[None] = []


class Op:
    """A kind of node: a name and a gradient rule."""

    def __init__(self, name: str, rule: Rule) -> None:
        self.name = name
        self.rule = rule


#: The built-in ops, by name.
OPS: dict[str, Op] = {}
#: The op of a tensor that the user made with requires_grad=True. It has no inputs.
LEAF = Op("leaf", lambda g, needs: ())


def gradient_of(name: str) -> Callable[[Rule], Op]:
    """Declare a built-in op by decorating its rule."""

    def declare(rule: Rule) -> Op:
        OPS[name] = Op(name, rule)
        return OPS[name]

    return declare


class Node:
    """One use of an op.

    Attributes:
        parents: Each input's node, or None for an input that needs no gradient.
        layout: The shape and dtype of the result, which its gradient must have too.
        saved: The tensors that the rule reads, or None once backward has freed them. The op's own
            result is saved as a bare Array, as its Tensor points here and would make a cycle.
        options: The rule's other arguments, such as an axis.
        sequence_number: Later nodes, and later writes to memory, get greater numbers.
        owner: The tensor whose `.grad` receives this node's gradient, if there is one.
        hooks: Functions that may replace the gradient, from `register_hook`.
        trace: The call stack that made the node, under `detect_anomaly`.
    """

    __slots__ = (
        "hooks",
        "layout",
        "op",
        "options",
        "owner",
        "parents",
        "saved",
        "sequence_number",
        "trace",
    )

    def __init__(
        self,
        op: Op,
        layout: Layout,
        parents: Sequence[Node | None] = (),
        saved: Sequence[Tensor | Array | None] = (),
        options: Sequence[Any] = (),
    ) -> None:
        self.op = op
        self.layout = layout
        self.parents = parents
        self.saved: Sequence[Tensor | Array | None] | None = saved
        self.options = options
        self.sequence_number = next_sequence_number()
        self.owner: weakref.ref[Tensor] | None = None
        self.hooks: dict[int, Callable[[Tensor], Tensor]] | None = None
        self.trace = traceback.extract_stack() if anomaly_checks else None


@final
class SliceGradient:
    """The gradient of one slice of a tensor, and the `region` that the slice covers.

    The walk collects a node's slice gradients, and calls `join` once on all that have the same one.
    Padding each of n slices to the full size and adding them up would take n² steps.
    """

    __slots__ = ("gradient", "join", "region")

    def __init__(self, gradient: Tensor, region: Any, join: Join) -> None:
        self.gradient = gradient
        self.region = region
        self.join = join


def walk(
    grad_outputs: Sequence[tuple[Node, Tensor]],
    targets: Collection[Node] | None,
    retain_graph: bool,
    create_graph: bool,
) -> dict[Node, Tensor]:
    """Run backpropagation from `grad_outputs`, each a node and its starting gradient.

    Returns the gradient of each target. With no targets, it returns that of each node with an
    owner: the leaves, and the tensors on which `retain_grad` was called. With `create_graph`, the
    rules' own ops are recorded, so the gradients can be differentiated again.
    """
    was_enabled, mode.grad_enabled = mode.grad_enabled, create_graph
    try:
        # A function of its own, as Python 3.13 may skip `finally` if Ctrl-C lands in a loop here.
        return _backpropagate(grad_outputs, targets, retain_graph)
    finally:
        mode.grad_enabled = was_enabled


def _backpropagate(
    grad_outputs: Sequence[tuple[Node, Tensor]],
    targets: Collection[Node] | None,
    retain_graph: bool,
) -> dict[Node, Tensor]:
    nodes = ancestors(dict(grad_outputs))
    needed = None if targets is None else _leading_to(targets, nodes)
    sums: dict[Node, Tensor] = {}  # the sum of the gradients that each node has received so far
    slices: dict[Node, dict[Join, list[SliceGradient]]] = {}
    results = {}

    def accumulate(node: Node, g: Tensor | SliceGradient) -> None:
        if type(g) is SliceGradient:
            slices.setdefault(node, {}).setdefault(g.join, []).append(g)
            return
        if g._array.layout is not node.layout:  # the op may have broadcast or cast this input
            g = g._unbroadcast(node.layout)
        sums[node] = sums[node] + g if node in sums else g

    for node, grad_output in grad_outputs:
        accumulate(node, grad_output)
    for node in nodes:
        # 1. All the node's consumers are newer and have been visited, so its gradient is complete.
        g = sums.pop(node, None)
        if node in slices:
            for join, parts in slices.pop(node).items():
                g = join(parts) if g is None else g + join(parts)
        if g is None:
            continue
        if node.hooks:
            for hook in list(node.hooks.values()):
                g = hook(g)

        # 2. Keep it if the caller wants it.
        if targets is None:
            if node.owner is not None:
                results[node] = g
        elif node in targets:
            results[node] = g

        # 3. Apply the op's rule, for the inputs that lead to something that the caller wants.
        needs = node.parents
        if not needs:  # a leaf
            continue
        if needed is not None and not needed.issuperset(needs):
            needs = [parent if parent in needed else None for parent in needs]
        if not any(needs):
            continue
        saved = () if node.saved == () else _saved_tensors(node, g)
        gradients = node.op.rule(g, needs, *saved, *node.options)
        if node.saved and not retain_graph:
            node.saved = None

        # 4. Pass each input its gradient.
        for parent, gradient in zip(needs, gradients):
            if parent is not None and gradient is not None:
                if anomaly_checks:
                    _check_for_nan(node, gradient)
                accumulate(parent, gradient)
    return results


_sequence_number = attrgetter("sequence_number")


def ancestors(roots: Collection[Node]) -> list[Node]:
    """Return the roots and all that they came from, newest first."""
    nodes = list(dict.fromkeys(roots))  # a set would put nodes of one age in any order
    seen = set(nodes)
    for node in nodes:  # the list grows as we go
        for parent in node.parents:
            if parent is not None and parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    nodes.sort(key=_sequence_number, reverse=True)
    return nodes


def ancestors_since(roots: Collection[Node], start: int) -> list[Node]:
    """Return those of the roots and their ancestors whose sequence numbers come after `start`."""
    nodes = [node for node in dict.fromkeys(roots) if node.sequence_number > start]
    seen = set(nodes)
    for node in nodes:  # the list grows as we go
        for parent in node.parents:
            if parent is not None and parent.sequence_number > start and parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    return nodes


def _leading_to(targets: Collection[Node], nodes: list[Node]) -> set[Node]:
    """Return the targets, and the nodes from which a gradient can flow back to one."""
    needed = set(targets)
    for node in reversed(nodes):
        if not needed.isdisjoint(node.parents):
            needed.add(node)
    return needed


def _saved_tensors(node: Node, g: Tensor) -> list[Tensor | None]:
    """Return a node's saved tensors, or raise if they have been freed or overwritten."""
    if node.saved is None:
        raise RuntimeError(
            f"backward has already been through this {node.op.name} and freed its saved values; "
            "pass retain_graph=True to the first call, or detach what is reused"
            + _forward_call(node)
        )
    values = []
    value: Any  # mypy cannot follow the test of its type
    for value in node.saved:
        if type(value) is Array:  # the op's own result
            value = g._wrap(value, node)
        if value is not None and value._array.storage.version > node.sequence_number:
            raise RuntimeError(
                f"the gradient of {node.op.name} needs a tensor of shape {value.shape} that has "
                "since been overwritten; write after backward, or to a .clone()"
                + _forward_call(node)
            )
        values.append(value)
    return values


def _check_for_nan(node: Node, gradient: Tensor | SliceGradient) -> None:
    values = gradient.gradient if isinstance(gradient, SliceGradient) else gradient
    if not this_thread.is_mapping and values.isnan().any():  # vmap checks at its own node
        raise RuntimeError(f"the gradient of {node.op.name} has a NaN{_forward_call(node)}")


def _forward_call(node: Node) -> str:
    """Name the user's lines that made the node, if `detect_anomaly` kept them."""
    if not node.trace:
        return ""
    package = __file__.removesuffix("graph.py")
    frames = [frame for frame in node.trace if not frame.filename.startswith(package)]
    return "\nThe forward call was:\n" + "".join(traceback.format_list(frames[-3:]))
