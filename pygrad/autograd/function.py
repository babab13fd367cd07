"""Ops that users define, and the error for a second derivative that such an op cannot give."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from ..graph import Gradients, Needs, Node, Op, SliceGradient, mode
from ..kernels import dtypes
from ..kernels.dispatch import this_thread, tracing
from ..kernels.elementwise import copy, zeros
from ..kernels.layout import Layout, dense
from ..kernels.memory import next_sequence_number
from ..ops import graph_breaks
from ..tensor import Tensor, as_tensor
from .modes import no_grad


class Context:
    """Carries values from a Function's `forward` to its `backward`. Takes any attribute."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self._constant_outputs: tuple[Tensor, ...] = ()
        self._recorded: Any = None  # what jit keeps about this call
        self._examples: tuple[object, Sequence[Context]] = None, ()  # if a vmap has looped over it

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, as `saved_tensors`. Overwriting one is then an error.

        Args:
            *tensors: Tensors, or None in place of one.
        """
        for x in tensors:
            if x is not None and not isinstance(x, Tensor):
                raise TypeError(
                    f"only tensors can be saved; set a {type(x).__name__} on ctx itself"
                )
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Declare that these outputs have no gradient.

        Args:
            *outputs: Tensors that `forward` is about to return.
        """
        self._constant_outputs = outputs


_CONTEXT_FIELDS = frozenset(vars(Context(())))


class _ForwardWatcher:
    """Notes what a Function's forward uses outside the graph."""

    def __init__(self, parents: list[Node | None]) -> None:
        self._parents, self.started = parents, next_sequence_number()
        self.has_read_floats = False  # whether it took float values out to Python or NumPy
        self.non_input_tensors: list[Tensor] = []  # only those that need a gradient

    def __call__(self, x: Tensor, cause: str | None) -> None:
        self.has_read_floats |= cause is not None and x.dtype.kind == "f"
        if (node := x._node) and node not in self._parents and node.sequence_number < self.started:
            self.non_input_tensors.append(x)


class FunctionOp(Op):
    """The op of one call of a Function, whose rule runs the user's code."""


class OutputGradients(dict[int, Tensor]):
    """The gradients of a Function's outputs, by position, sent to its node as one value."""

    _wrap = staticmethod(Tensor._wrap)  # the walk calls it on a gradient to restore saved outputs


class Function:
    """An op with its own gradient. Define static `forward` and `backward`, and call `apply`.

    `forward(ctx, *inputs)` returns one output or a tuple. `backward(ctx, *gradients)` gets one
    gradient for each output, and returns one, or None, for each input. It can be
    differentiated in turn if it computes with tensors, from its gradients and the inputs and
    outputs that were saved. Otherwise, asking for a second derivative is an error.

    Example:
        >>> class Cube(pg.autograd.Function):
        ...     @staticmethod
        ...     def forward(ctx, x):
        ...         ctx.save_for_backward(x)
        ...         return x**3
        ...
        ...     @staticmethod
        ...     def backward(ctx, g):
        ...         (x,) = ctx.saved_tensors
        ...         return g * 3 * x**2
        >>> x = Tensor(2.0, requires_grad=True)
        >>> Cube.apply(x).backward()
        >>> x.grad
        Tensor(12.)
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        """Compute the outputs. No graph is recorded here.

        Args:
            ctx: Carries values to `backward`. Keep tensors with `ctx.save_for_backward`, and
                anything else as an attribute.
            *inputs: The arguments of `apply`.
        """
        raise NotImplementedError("a Function needs a static forward(ctx, ...)")

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        """Compute the inputs' gradients from the outputs'.

        Args:
            ctx: The object that `forward` got. `ctx.saved_tensors` has what was saved, and
                `ctx.needs_input_grad` has a bool for each input.
            *gradients: The gradient of each output, which is zeros if the output was not used.
        """
        raise NotImplementedError("a Function needs a static backward(ctx, ...)")

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        """Run `forward`, and record it in the graph.

        Args:
            *inputs: The arguments for `forward`. Those that are tensors can get gradients.

        Returns:
            What `forward` returned.
        """
        parents = [x._node if isinstance(x, Tensor) and mode.grad_enabled else None for x in inputs]
        ctx, watcher = (
            Context(tuple(node is not None for node in parents)),
            _ForwardWatcher(parents),
        )
        with no_grad():
            result = graph_breaks.run_watched(watcher, _forward, cls, ctx, inputs)
        for x in watcher.non_input_tensors:
            graph_breaks.report(
                x, f"giving it to {cls.__name__} other than as an argument of its own"
            )
        if not any(parents):
            return result
        outputs = list(result) if isinstance(result, tuple) else [result]
        if not any(isinstance(x, Tensor) for x in outputs):
            raise TypeError(
                f"{cls.__name__}.forward returned no Tensor, but {type(result).__name__}"
            )
        differentiable = [x for node, x in zip(parents, inputs) if node is not None]
        if any(x._array.storage.version > watcher.started for x in differentiable):
            raise RuntimeError(f"{cls.__name__}.forward wrote to an input; write to a .clone()")
        outputs = _record(cls, ctx, inputs, parents, outputs, watcher.has_read_floats)
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _without_deferring(run: Callable[..., object], *args: object) -> object:
    """The user's code may hand its tensors to another thread, which must find their values."""
    assert this_thread.deferrer is not None
    this_thread.deferrer.flush()
    with tracing(None, "deferrer"):
        return run(*args)


def _forward(function: type[Function], ctx: Context, inputs: tuple[object, ...]) -> object:
    if this_thread.deferrer is not None:
        return _without_deferring(_forward, function, ctx, inputs)
    tracer = this_thread.tracer
    return tracer.run_forward(function, ctx, inputs) if tracer else function.forward(ctx, *inputs)


def _backward(function: type[Function], ctx: Context, gradients: list[Tensor | None]) -> object:
    if this_thread.deferrer is not None:
        return _without_deferring(_backward, function, ctx, gradients)
    if this_thread.tracer:
        return this_thread.tracer.run_backward(function, ctx, gradients)
    return function.backward(ctx, *gradients)


def _record(
    function: type[Function],
    ctx: Context,
    inputs: tuple[object, ...],
    parents: list[Node | None],
    outputs: list[object],
    has_read_floats: bool,
) -> list[object]:
    """Add one node for the call, and one after it for each output."""
    name = function.__name__
    layouts = [x._array.layout if isinstance(x, Tensor) else None for x in outputs]
    index_by_output_id = {
        id(x): index
        for index, x in enumerate(outputs)
        if isinstance(x, Tensor) and x.dtype.kind == "f"
        if not any(x is constant for constant in ctx._constant_outputs)
    }
    # A saved output must lead back to this call, so that second derivatives are right.
    output_indices = [
        None if any(x is y for y in inputs) else index_by_output_id.get(id(x))
        for x in ctx.saved_tensors
    ]
    saved = [
        x if x is None or index is None else x._array
        for x, index in zip(ctx.saved_tensors, output_indices)
    ]
    # Whatever else is on ctx has no graph, and may make them wrong.
    attributes = {key: value for key, value in vars(ctx).items() if key not in _CONTEXT_FIELDS}
    others = [x for x in saved if isinstance(x, Tensor) and not (x._node and x._node in parents)]
    if others:
        attributes["saved_tensors"] = others
    graphless_attribute = (
        _attribute_without_graph(attributes, inputs, has_read_floats) if attributes else None
    )
    ctx.saved_tensors = ctx._constant_outputs = ()

    def rule(g: OutputGradients, needs: Needs, *values: Any) -> Gradients:
        gradients = [g[i].clone() if i in g else _zeros(x) for i, x in enumerate(layouts)]
        ctx.saved_tensors = tuple(
            x if index is None else output_of(name, x, x._node, index)
            for x, index in zip(values, output_indices)
        )
        watcher = (
            _BackwardWatcher(name, graphless_attribute, parents) if mode.grad_enabled else None
        )
        try:
            result = graph_breaks.run_watched(watcher, _backward, function, ctx, gradients)
        finally:
            ctx.saved_tensors = ()
        checked = _checked_gradients(
            name, result if isinstance(result, tuple | list) else (result,), needs
        )
        return checked if watcher is None else list(map(watcher.with_error_node, checked))

    call = Node(FunctionOp(name, rule), dense((), dtypes.FLOAT32), parents, saved)
    results = []
    for index, x in enumerate(outputs):
        if isinstance(x, Tensor):
            # An output may be an input, or a view of one; a later write must not reach that.
            shared = any(isinstance(y, Tensor) and x._array.overlaps(y._array) for y in inputs)
            fresh = Tensor._wrap(copy(x._array) if shared or x._base is not None else x._array)
            x = output_of(name, fresh, call, index) if id(x) in index_by_output_id else fresh
        results.append(x)
    return results


def output_of(name: str, x: Tensor, call: Node, index: int) -> Tensor:
    """Return one output of a call that has several. The call's rule gets `OutputGradients`."""
    op = Op(name, lambda g, needs: [SliceGradient(g, index, _sum_by_output)])
    return Tensor._wrap(x._array, Node(op, x._array.layout, [call]))


def _sum_by_output(parts: list[SliceGradient]) -> OutputGradients:
    gradients = OutputGradients()
    for part in parts:
        earlier = gradients.get(part.region)
        gradients[part.region] = part.gradient if earlier is None else earlier + part.gradient
    return gradients


def _zeros(layout: Layout | None) -> Tensor | None:
    return None if layout is None else Tensor._wrap(zeros(dense(layout.shape, layout.dtype)))


def _checked_gradients(
    name: str, gradients: Sequence[object], parents: Needs
) -> list[Tensor | None]:
    if len(gradients) < len(parents) or any(g is not None for g in gradients[len(parents) :]):
        raise RuntimeError(
            f"{name}.backward returned {len(gradients)} gradients for {len(parents)} inputs"
        )
    checked: list[Tensor | None] = []
    for index, (g, parent) in enumerate(zip(gradients, parents)):
        if g is None or parent is None:
            checked.append(None)
            continue
        g, shape = as_tensor(g, parent.layout.dtype), parent.layout.shape
        if g.ndim < len(shape) or any(n not in (1, m) for n, m in zip(shape[::-1], g.shape[::-1])):
            raise RuntimeError(
                f"{name}.backward returned shape {g.shape} for input {index}, of shape {shape}"
            )
        checked.append(g.clone() if mode.grad_enabled else Tensor._wrap(copy(g._array)))
    return checked


# Second derivatives. If backward computes outside the graph, its result lacks some paths back to
# the inputs. Following one of them must raise, as the derivative would be silently wrong.

_DISCRETE = (int, str, bytes, slice, range, type, np.dtype, EllipsisType, type(None))


class _SecondDerivativeErrors(threading.local):
    enabled = True  # except in `gradgradcheck`, which reports the wrong value instead


second_derivative_errors = _SecondDerivativeErrors()


def _attribute_without_graph(
    attributes: Mapping[str, object], inputs: Sequence[object], has_read_floats: bool
) -> str | None:
    """Return the name of something on ctx that may vary with the inputs, yet has no graph.

    Python's and NumPy's floats can vary only if forward has read floats out of a tensor.
    """
    seen = set(map(id, inputs))

    def may_vary(value: object) -> bool:
        if id(value) in seen or isinstance(value, _DISCRETE):
            return False
        seen.add(id(value))
        if isinstance(value, Tensor):
            return value.dtype.kind == "f"
        if isinstance(value, list | tuple | dict):
            return any(map(may_vary, value.values() if isinstance(value, dict) else value))
        if isinstance(value, float | np.generic | np.ndarray):
            return has_read_floats and np.asarray(value).dtype.kind not in "biu"
        return True

    return next((name for name, value in attributes.items() if may_vary(value)), None)


class _BackwardWatcher:
    """Notes the nodes that one call of a Function's backward uses outside the graph."""

    def __init__(
        self, name: str, graphless_attribute: str | None, inputs: Sequence[Node | None]
    ) -> None:
        self._name = name
        self._causes: dict[Node, str] = {}
        if graphless_attribute:
            cause = f"ctx.{graphless_attribute} holds a value that forward made with no graph"
            self._causes = dict.fromkeys(filter(None, inputs), cause)

    def __call__(self, x: Tensor, cause: str | None) -> None:
        if x._node is not None:
            how = "NumPy or Python numbers" if cause else "detach or no_grad"
            self._causes.setdefault(x._node, f"its backward leaves the graph, through {how}")

    def with_error_node(self, gradient: Tensor | None) -> Tensor | None:
        """Return the gradient, with a node that raises if a derivative needs a lost path."""
        if gradient is None or not (self._causes and second_derivative_errors.enabled):
            return gradient
        parents = [gradient._node, *self._causes]
        options = self._name, list(self._causes.values())
        op = Op(f"{self._name}.backward", _raise_if_needed)
        return Tensor._wrap(gradient._array, Node(op, gradient._array.layout, parents, (), options))


def _raise_if_needed(g: Tensor, needs: Needs, name: str, causes: list[str]) -> list[Tensor]:
    for need, cause in zip(needs[1:], causes):
        if need:
            raise RuntimeError(
                f"the gradient of {name} cannot be differentiated: {cause}. Keep only inputs, "
                "outputs and bool masks, with ctx.save_for_backward, and have backward compute the "
                "rest from them with tensor ops, or with another Function"
            )
    return [g]
