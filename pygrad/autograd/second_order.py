"""The error for a second derivative through a Function whose backward leaves the graph."""

import threading
from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from ..graph import Needs, Node, Op
from ..tensor import Tensor

_DISCRETE = (int, str, bytes, slice, range, type, np.dtype, EllipsisType, type(None))


class _Guards(threading.local):
    enabled = True  # except in `gradgradcheck`, which reports the wrong value instead


guards = _Guards()


def graphless_attribute(
    kept: Mapping[str, Any], inputs: Sequence[Any], read_floats: bool
) -> str | None:
    """Return the name of something on ctx that may vary with the inputs, yet has no graph.

    Python's and NumPy's floats can vary only if forward has read floats out of a tensor.
    """
    seen = set(map(id, inputs))

    def may_vary(value: Any) -> bool:
        if id(value) in seen or isinstance(value, _DISCRETE):
            return False
        seen.add(id(value))
        if isinstance(value, Tensor):
            return value.dtype.kind == "f"
        if isinstance(value, list | tuple | dict):
            return any(map(may_vary, value.values() if isinstance(value, dict) else value))
        if isinstance(value, float | np.generic | np.ndarray):
            return read_floats and np.asarray(value).dtype.kind not in "biu"
        return True

    return next((name for name, value in kept.items() if may_vary(value)), None)


class LostPaths:
    """Watches one call of a Function's backward, for the nodes that it uses outside the graph."""

    def __init__(self, name: str, graphless: str | None, inputs: Sequence[Node | None]) -> None:
        self._name = name
        self._causes: dict[Node, str] = {}
        for node in filter(None, inputs) if graphless else ():
            self._causes[node] = f"ctx.{graphless} holds a value that forward made with no graph"

    def __call__(self, x: Tensor, route: str | None) -> None:
        if x._node is not None:
            how = "NumPy or Python numbers" if route else "detach or no_grad"
            self._causes.setdefault(x._node, f"its backward leaves the graph, through {how}")

    def guarded(self, gradient: Tensor | None) -> Tensor | None:
        """Return the gradient, with a node that raises if a derivative needs a lost path."""
        if gradient is None or not (self._causes and guards.enabled):
            return gradient
        parents = [gradient._node, *self._causes]
        options = self._name, list(self._causes.values())
        node = Node(
            Op(f"{self._name}.backward", _raise_if_needed),
            gradient._array.layout,
            parents,
            (),
            options,
        )
        return Tensor._wrap(gradient._array, node)


def _raise_if_needed(g: Tensor, needs: Needs, name: str, causes: list[str]) -> list[Tensor]:
    for need, cause in zip(needs[1:], causes):
        if need:
            raise RuntimeError(
                f"the gradient of {name} cannot be differentiated: {cause}. Keep only inputs, "
                "outputs and bool masks, with ctx.save_for_backward, and have backward compute the "
                "rest from them with tensor ops, or with another Function"
            )
    return [g]
