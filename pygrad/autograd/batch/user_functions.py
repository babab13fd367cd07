"""Users' Functions under `vmap`.

One that computes with tensors is batched like any other code. One that reads values, as it must to
use NumPy, is called for each example.
"""

from __future__ import annotations

import copy as copying
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ...functions import stack
from ...graph import mode
from ...kernels import batching
from ...kernels.blocks import Setting
from ...kernels.tracer import Untraced
from ...ops import graph_breaks
from ...tensor import Tensor, as_tensor
from ..function import Context, Function
from ..modes import no_grad
from .placeholders import NeedsValues, PlaceholderTracer

_Result = TypeVar("_Result")
#: The methods of Functions that have been seen to read values, as for NumPy.
_READ_VALUES: weakref.WeakSet[Callable[..., object]] = weakref.WeakSet()


class FunctionTracer(PlaceholderTracer):
    """A placeholder tracer that also runs Functions."""

    def _try_batched(self, method: Callable[..., object], *args: object) -> object:
        try:
            with Setting(self, "_refuses_reads", True):
                return method(*args)
        except NeedsValues:
            _READ_VALUES.add(method)
            return NeedsValues

    def _for_each(
        self, run: Callable[[int, list[Any]], _Result], values: Sequence[object]
    ) -> list[_Result]:
        """Return run(i, the values for example i) for each example."""
        batches = [
            self._outside(self._batch_of, x._array, self._find(x._array))
            if isinstance(x, Tensor) and self.is_mapped(x._array)
            else None
            for x in values
        ]
        results = []
        with self._paused():
            for i in range(self.count):
                each = (batch and Tensor._wrap(batching.example_of(batch, i)) for batch in batches)
                given = [x if example is None else example for x, example in zip(values, each)]
                results.append(self._outside(run, i, given))
        return results

    def _stacked(self, values: Sequence[Any]) -> Tensor | None:
        if all(x is None for x in values):
            return None
        batch = self._outside(lambda: stack([as_tensor(x) for x in values])._array)
        return Tensor._wrap(self._placeholder(batch))

    def run_forward(
        self, function: type[Function], ctx: Context, inputs: Sequence[object]
    ) -> object:
        outer, blank = self._outer or Untraced(), dict(vars(ctx))
        if function.forward not in _READ_VALUES and function.backward not in _READ_VALUES:
            if (result := self._try_batched(function.forward, ctx, *inputs)) is not NeedsValues:
                return result
            ctx.__dict__ = blank
        if not self.count:
            raise ValueError(f"vmap needs an example to find the shapes of {function.__name__}")
        contexts = [Context(ctx.needs_input_grad) for _ in range(self.count)]

        def forward(i: int, given: list[object]) -> tuple[object, list[object]]:
            result = outer.run_forward(function, contexts[i], given)
            outputs = result if isinstance(result, tuple) else (result,)
            return result, [*given, *outputs, *contexts[i].saved_tensors]

        results, rows = zip(*self._for_each(forward, inputs))
        stands_for: dict[int, Any] = dict(zip(map(id, rows[0]), inputs))
        for column in zip(*rows):
            if id(column[0]) not in stands_for:
                stands_for[id(column[0])] = self._stacked(column)
        first = contexts[0]
        ctx.saved_tensors = tuple(stands_for[id(x)] for x in first.saved_tensors)
        ctx._constant_outputs = tuple(stands_for.get(id(x), x) for x in first._constant_outputs)
        ctx._examples = self, contexts
        if vars(first).keys() != blank.keys():  # which shows that backward has no graph for them
            vars(ctx)["examples"] = contexts
        if isinstance(results[0], tuple):
            return tuple(stands_for[id(x)] for x in results[0])
        return stands_for[id(results[0])]

    def run_backward(
        self, function: type[Function], ctx: Context, gradients: Sequence[Tensor | None]
    ) -> object:
        if not (function.backward in _READ_VALUES or ctx._recorded or "examples" in vars(ctx)):
            result = self._try_batched(function.backward, ctx, *gradients)
            if result is not NeedsValues:
                return result
        for x in (*gradients, *ctx.saved_tensors) if mode.grad_enabled else ():
            if x is not None:
                graph_breaks.report(x, graph_breaks.TO_PYTHON)
        outer, (batch, contexts) = self._outer or Untraced(), ctx._examples
        attributes, first_saved = dict(vars(ctx)), len(gradients) + len(vars(ctx))

        def backward(i: int, given: list[Any]) -> Sequence[object]:
            own = contexts[i] if batch is self else copying.copy(ctx)
            if batch is not self:
                vars(own).update(zip(attributes, given[len(gradients) :]))
                own.saved_tensors = tuple(given[first_saved:])
            result = outer.run_backward(function, own, given[: len(gradients)])
            return result if isinstance(result, tuple | list) else [result]

        with no_grad():
            rows = self._for_each(backward, [*gradients, *attributes.values(), *ctx.saved_tensors])
            return list(map(self._stacked, zip(*rows)))
