"""The engine of `vmap`: `placeholders` computes the values, and this file links the graphs.

The graph of one example stays as it is, and the whole call becomes one node of the outer graph.
That node's rule walks the example's graph under the same tracer, and so can be differentiated too.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn, TypeGuard

from ...graph import LEAF, OPS, Gradients, Needs, Node, Op, mode, walk
from ...kernels.array import Array
from ...kernels.dispatch import ABSENT, zero_or_one
from ...kernels.dtypes import FLOAT32
from ...kernels.memory import Storage
from ...tensor import Tensor
from ..function import OutputGradients, output_of
from .placeholders import WRITES_ARGUMENT, NeedsValues
from .user_functions import FunctionTracer

__all__ = ["Batch", "NeedsValues"]


class Batch(FunctionTracer):
    """While it is `running`, `example` takes tensors in, and `results` takes them out."""

    def example(self, x: Tensor) -> Tensor:
        """Return the placeholder for the entries of x along its first axis."""
        array = self._placeholder(x._array, WRITES_ARGUMENT)
        return Tensor._wrap(array, _source(_EACH, array, x._node))

    def results(self, outputs: Sequence[Tensor], summed: Sequence[bool] = ()) -> list[Tensor]:
        """Return each output for all examples: along a new first axis, or else `summed`."""
        summed = summed or [False] * len(outputs)
        results, used = [], set[Storage]()
        for y, is_summed in zip(outputs, summed):
            read = self._sum if is_summed else functools.partial(self._own_batch, used=used)
            results.append(Tensor._wrap(self._outside(read, y._array)))
        if not (mode.grad_enabled and any(y._node for y in outputs)):
            return results
        roots, sources = self._cut([y._node for y in outputs])
        # The walk frees what a node has saved, so a saved tensor holds the graph.
        holder: Any = Tensor._wrap(zero_or_one(False, FLOAT32))
        holder.rule = functools.partial(self._backward, roots, sources, summed)
        node = Node(_VMAP, holder._array.layout, [x.parents[0] for x in sources], [holder])
        return [
            output_of("vmap", x, node, i) if root else x
            for i, (x, root) in enumerate(zip(results, roots))
        ]

    def _cut(self, roots: list[Node | None]) -> tuple[list[Node | None], list[Node]]:
        """Put a source wherever the examples' graph leads to a node that they share.

        Returns the roots and all the sources. A node counts as shared if its gradient rule, and
        those before it, are the same for all examples. They then run once, on the summed gradient.
        """

        def is_new(node: Node | None) -> TypeGuard[Node]:
            return node is not None and node.sequence_number > self._started

        nodes = list(dict.fromkeys(filter(is_new, roots)))
        seen = set(nodes)
        for node in nodes:  # the list grows as we go
            for parent in node.parents if node.op not in _SOURCES else ():
                if is_new(parent) and parent not in seen:
                    seen.add(parent)
                    nodes.append(parent)
        inner: set[Node | None] = set()
        sources = []

        def linked(node: Node | None) -> Node | None:
            if node is None or node in inner:
                return node
            sources.append(source := Node(_SHARED, node.layout, [node]))
            source.sequence_number = self._started + 1  # before all that use it
            return source

        for node in sorted(nodes, key=lambda node: node.sequence_number):
            if node.op in _SOURCES:
                sources.append(node)
            elif self._differs(node) or not inner.isdisjoint(node.parents):
                node.parents = list(map(linked, node.parents))
            else:
                continue
            inner.add(node)
        return list(map(linked, roots)), sources

    def _differs(self, node: Node) -> bool:
        """Tell whether a node's rule may read something that differs between examples."""
        if node.op is LEAF:
            return False
        if OPS.get(node.op.name) is not node.op or node.hooks:
            return True
        if not isinstance(node.saved, tuple | list):
            return True
        arrays = (x._array if isinstance(x, Tensor) else x for x in (*node.saved, *node.options))
        return any(self.is_mapped(x) for x in arrays if type(x) is Array and x is not ABSENT)

    def _backward(
        self,
        roots: list[Any],
        sources: list[Node],
        summed: Sequence[bool],
        g: OutputGradients,
        needs: Needs,
    ) -> Gradients:
        with self.running():
            self._deferred = []
            starts = []
            for i, x in g.items():
                shared = Tensor._wrap(x._array, _source(_SHARED, x._array, x._node))
                starts.append((roots[i], shared if summed[i] else self.example(x)))
            wanted = {source for source, need in zip(sources, needs) if need}
            links = [source.parents for source in sources]
            try:
                for source in sources:  # or the walk would search all the outer graph
                    source.parents = ()
                found = walk(starts, wanted, True, mode.grad_enabled)
            finally:
                for source, parents in zip(sources, links):
                    source.parents = parents
            gradients = self.results(list(found.values()), [x.op is _SHARED for x in found])
        return list(map(dict(zip(found, gradients)).get, sources))


def _source(op: Op, array: Array, outer: Node | None) -> Node | None:
    return Node(op, array.layout, [outer]) if outer and mode.grad_enabled else None


def _refuse_walk(*_: object) -> NoReturn:
    raise RuntimeError(
        "inside vmap, a gradient cannot go back through a mapped argument to what that was "
        "computed from; differentiate by the argument itself, or outside vmap"
    )


#: The *sources* link an example's graph to the outer one: to a batch, or to a shared tensor.
_SOURCES = _EACH, _SHARED = Op("vmap", _refuse_walk), Op("vmap", lambda g, needs: [g])
_VMAP = Op("vmap", lambda g, needs, holder: holder.rule(g, needs))
