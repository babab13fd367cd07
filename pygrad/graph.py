"""The graph that records how tensors were computed, and the backward walk over it.

Backpropagation is the chain rule applied from the result towards the inputs. Each node holds a
rule that turns the gradient of its result into gradients of its inputs. A value used twice gets
the sum of two gradients, so a node must wait until all its users are done. Every user was made
after it, so visiting nodes from newest to oldest is enough.
"""

from __future__ import annotations

import threading
import traceback
import weakref
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias

from .kernels.array import Array
from .kernels.layout import Layout
from .kernels.memory import next_sequence_number

if TYPE_CHECKING:
    from .tensor import Tensor

#: For each input of an op, its node if its gradient is wanted, and None if not.
Needs: TypeAlias = Sequence[object]
#: rule(g, needs, *saved, *options) returns one gradient for each input. It computes with tensors,
#: so it can be differentiated in turn. The walk undoes broadcasting and casts for it.
Rule: TypeAlias = Callable[..., Sequence[Any]]


class _Mode(threading.local):
    grad_enabled = True


mode = _Mode()
#: One entry for each `detect_anomaly` block that is open.
anomaly_checks: list[object] = []
#: A node's `hooks` once a loss has skipped it to go straight to the logits. See `ops.provenance`.
BYPASSED: dict[Any, Any] = {}


class Op:
    """A kind of node: a name and a gradient rule."""

    def __init__(self, name: str, rule: Rule) -> None:
        self.name = name
        self.rule = rule


OPS: dict[str, Op] = {}
LEAF = Op("leaf", lambda g, needs: ())


def gradient_of(name: str) -> Callable[[Rule], Op]:
    """Declare a built-in op by decorating its rule."""

    def declare(rule: Rule) -> Op:
        OPS[name] = Op(name, rule)
        return OPS[name]

    return declare


class Node:
    """One use of an op. `parents` has each input's node, or None if it needs no gradient.

    `saved` holds the tensors that the rule reads. The op's own result is saved as a bare Array,
    because its Tensor points here and would make a reference cycle.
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
        self.sequence_number = (
            next_sequence_number()
        )  # a sequence number: later nodes and writes get greater ones
        self.owner: weakref.ref[Tensor] | None = None  # the tensor that keeps this gradient
        self.hooks: dict[object, Callable[[Tensor], Tensor]] | None = None
        self.trace = traceback.extract_stack() if anomaly_checks else None


class SliceGradient:
    """A slice gradient: the gradient of part of a tensor, with the `place` of that part.

    The walk collects a node's pieces, and calls `join(pieces)` once to make the whole gradient.
    Padding each of n slices to the full size and adding them up would take n² steps.
    """

    __slots__ = ("gradient", "join", "place")

    def __init__(
        self, gradient: Tensor, place: Any, join: Callable[[list[SliceGradient]], Any]
    ) -> None:
        self.gradient = gradient
        self.place = place
        self.join = join


def walk(
    seeds: Sequence[tuple[Node, Tensor]],
    targets: Collection[Node] | None,
    retain_graph: bool,
    create_graph: bool,
) -> dict[Node, Tensor]:
    """Run backpropagation from the seeds, each a node and its starting gradient.

    Returns the gradient of each target. With no targets, it returns that of each node with an
    owner: the leaves, and the tensors on which `retain_grad` was called.
    """
    was_enabled, mode.grad_enabled = mode.grad_enabled, create_graph
    try:
        # The loop is kept out of this block: at a Ctrl-C in one, Python 3.13 may skip `finally`.
        return _backpropagate(seeds, targets, retain_graph)
    finally:
        mode.grad_enabled = was_enabled


def _backpropagate(
    seeds: Sequence[tuple[Node, Tensor]], targets: Collection[Node] | None, retain_graph: bool
) -> dict[Node, Tensor]:
    nodes = ancestors(dict(seeds))
    useful = None if targets is None else _leading_to(targets, nodes)
    pending: dict[Node, Tensor] = {}  # the sum of the gradients that each node has had so far
    pieces: dict[Node, list[SliceGradient]] = {}
    found = {}

    def send(node: Node, g: Tensor | SliceGradient) -> None:
        if type(g) is SliceGradient:
            pieces.setdefault(node, []).append(g)
            return
        if g._array.layout is not node.layout:  # type: ignore[union-attr]
            g = g._unbroadcast(node.layout)  # type: ignore[union-attr]
        pending[node] = pending[node] + g if node in pending else g  # type: ignore[assignment]

    for node, seed in seeds:
        send(node, seed)
    for node in nodes:
        g = pending.pop(node, None)
        if node in pieces:
            parts = pieces.pop(node)
            g = parts[0].join(parts) if g is None else g + parts[0].join(parts)
        if g is None:
            continue
        if node.hooks:
            for hook in list(node.hooks.values()):
                g = hook(g)
        if targets is None:
            if node.owner is not None:
                found[node] = g
        elif node in targets:
            found[node] = g

        needs = node.parents
        if not needs:  # a leaf
            continue
        if useful is not None and not useful.issuperset(needs):
            needs = [parent if parent in useful else None for parent in needs]
        if not any(needs):
            continue
        saved = () if node.saved == () else _unpack(node, g)
        gradients = node.op.rule(g, needs, *saved, *node.options)
        if node.saved and not retain_graph:
            node.saved = None
        for parent, gradient in zip(needs, gradients):
            if parent is not None and gradient is not None:
                if anomaly_checks:
                    _check_for_nan(node, gradient)
                send(parent, gradient)
    return found


_sequence_number = attrgetter("sequence_number")


def ancestors(roots: Collection[Node]) -> list[Node]:
    """Return the roots and all that they came from, newest first."""
    seen: set[Node | None] = {None, *roots}
    nodes = list(set(roots))
    for node in nodes:  # the list grows as we go
        for parent in node.parents:
            if parent not in seen:
                seen.add(parent)
                nodes.append(parent)  # type: ignore[arg-type]
    nodes.sort(key=_sequence_number, reverse=True)
    return nodes


def _leading_to(targets: Collection[Node], nodes: list[Node]) -> set[Node]:
    """Return the targets, and the nodes from which a gradient can flow back to one."""
    useful = set(targets)
    for node in reversed(nodes):
        if not useful.isdisjoint(node.parents):
            useful.add(node)
    return useful


def _unpack(node: Node, g: Tensor) -> list[Tensor | None]:
    """Return a node's saved tensors, or raise if they have been freed or overwritten."""
    if node.saved is None:
        raise RuntimeError(
            f"backward has already been through this {node.op.name} and freed its saved values; "
            f"pass retain_graph=True to the first call, or detach what is reused{_where(node)}"
        )
    values = []
    value: Any
    for value in node.saved:
        if type(value) is Array:
            value = g._wrap(value, node)
        if value is not None and value._array.storage.version > node.sequence_number:
            raise RuntimeError(
                f"the gradient of {node.op.name} needs a tensor of shape {value.shape} that has "
                f"since been overwritten; write after backward, or to a .clone(){_where(node)}"
            )
        values.append(value)
    return values


def _check_for_nan(node: Node, gradient: Tensor | SliceGradient) -> None:
    if (gradient.gradient if isinstance(gradient, SliceGradient) else gradient).isnan().any():
        raise RuntimeError(f"the gradient of {node.op.name} has a NaN{_where(node)}")


def _where(node: Node) -> str:
    """Name the user's lines that made the node, if `detect_anomaly` kept them."""
    if not node.trace:
        return ""
    package = __file__.removesuffix("graph.py")
    frames = [frame for frame in node.trace if not frame.filename.startswith(package)]
    return "\nThe forward call was:\n" + "".join(traceback.format_list(frames[-3:]))
