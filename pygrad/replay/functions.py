"""A user's Function as steps in Python: it may use NumPy, so replay calls it again each time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..autograd import no_grad
from ..autograd.function import Context
from ..kernels.array import Array
from ..kernels.dispatch import Plan, empty
from ..kernels.dtypes import BOOL
from ..kernels.elementwise import COPY, copy
from ..kernels.layout import dense
from ..tensor import Tensor, as_tensor
from .errors import refusal, users_line

if TYPE_CHECKING:
    from .recorder import Recorder

#: Takes the arguments and one run's contexts, and returns tensors or Nones.
Step = Callable[[list[Any], dict[Any, Any]], list[Tensor | None]]


def forward(recorder: Recorder, function: Any, ctx: Context, inputs: Sequence[Any]) -> Any:
    """Run and record function.forward. What it saves counts among its results."""
    token, needs, line = ctx._token, ctx.needs_input_grad, users_line()

    def results(context: Context, returned: Any) -> list[Tensor | None]:
        outputs = returned if isinstance(returned, tuple) else (returned,)
        if not all(x is None or isinstance(x, Tensor) for x in outputs):
            problem = f"{function.__name__}.forward returns a Python value inside jit"
            raise refusal(problem, "Return tensors only.", line)
        return [*outputs, *context.saved_tensors]

    def step(arguments: list[Any], contexts: dict[Any, Any]) -> list[Tensor | None]:
        context = contexts[token] = Context(needs)
        return results(context, function.forward(context, *arguments))

    with recorder.paused():
        returned = function.forward(ctx, *inputs)
    made = results(ctx, returned)
    twins = dict(
        zip(map(id, made), _record(recorder, f"{function.__name__}.forward", step, inputs, made))
    )
    twins |= {id(x): x for x in inputs}
    ctx.saved_tensors = tuple(twins[id(x)] for x in ctx.saved_tensors)
    ctx._constant_outputs = tuple(twins.get(id(x), x) for x in ctx._constant_outputs)
    return (
        tuple(twins[id(x)] for x in returned)
        if isinstance(returned, tuple)
        else twins[id(returned)]
    )


def backward(recorder: Recorder, function: Any, ctx: Context, gradients: Sequence[Any]) -> Any:
    """Run and record function.backward."""
    token = ctx._token

    def results(returned: Any) -> list[Tensor | None]:
        listed = returned if isinstance(returned, tuple | list) else [returned]
        return [None if g is None else as_tensor(g) for g in listed]

    def step(arguments: list[Any], contexts: dict[Any, Any]) -> list[Tensor | None]:
        return results(function.backward(contexts[token], *arguments))

    with recorder.paused():
        made = results(function.backward(ctx, *gradients))
    return _record(recorder, f"{function.__name__}.backward", step, gradients, made)


def _record(
    recorder: Recorder, name: str, step: Step, arguments: Sequence[Any], made: list[Tensor | None]
) -> list[Any]:
    """Note a step that has just made these results, and return them in the program's memory."""
    line, forms = users_line(), _forms(made)
    outputs = [empty(dense(*form)) for form in forms if form]
    tensors = [x._array for x in arguments if isinstance(x, Tensor)]
    others = [Tensor if isinstance(x, Tensor) else x for x in arguments]
    count = len(outputs)

    def python(arrays: list[Array], contexts: dict[Any, Any]) -> None:
        # Copies, because the user may keep them, and the arena's memory is soon reused.
        given = (Tensor._wrap(copy(array)) for array in arrays[count:])
        with no_grad():
            results = step([next(given) if x is Tensor else x for x in others], contexts)
        if _forms(results) != forms:
            problem = f"{name} gave {_forms(results)}, but {forms} while it was recorded"
            raise refusal(problem, "Its shapes and dtypes may depend only on its inputs'.", line)
        _fill(arrays[:count], results)

    plan = Plan(name, dense((), BOOL), None, writes=count, pure=False)
    plan.detail = [x for x in others if isinstance(x, int | float | str)]
    recorder.note_call(plan, [*outputs, *tensors], python)
    with recorder.paused():
        _fill(outputs, made)
    remaining = map(Tensor._wrap, outputs)
    return [next(remaining) if form else None for form in forms]


def _forms(tensors: list[Tensor | None]) -> list[Any]:
    return [None if x is None else (x.shape, x.dtype) for x in tensors]


def _fill(outputs: list[Array], results: list[Tensor | None]) -> None:
    for output, result in zip(outputs, (x for x in results if x is not None)):
        COPY.into(output, result._array)
