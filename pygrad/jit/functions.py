"""A user's Function as steps in Python: it may use NumPy, so replay calls it again each time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ..autograd import no_grad
from ..autograd.function import Context
from ..graph import mode
from ..kernels.array import Array
from ..kernels.dispatch import ABSENT, Plan, empty, tracing
from ..kernels.dtypes import BOOL
from ..kernels.elementwise import COPY, copy
from ..kernels.layout import dense
from ..kernels.memory import Storage
from ..kernels.tracer import Tracer
from ..tensor import Tensor, as_tensor
from . import trees
from .errors import JitError, Line, jit_error, users_line
from .guards import same

if TYPE_CHECKING:
    from .recorder import Recorder

#: Takes the arguments and one run's contexts, and returns tensors or Nones.
Step = Callable[[list[Any], dict[Any, Any]], list[Tensor | None]]


class _Onlooker(Tracer):
    """Listens in the recorder's place while a Function runs, for what replay could not repeat."""

    def __init__(self, recorder: Recorder, name: str) -> None:
        self._recorder, self._name = recorder, name
        self._given: set[Storage] = set()
        self.downloaded = False
        self.fixed: tuple[object, ...] | None = None  # what a recorded backward took from ctx

    def give(self, values: Sequence[Any]) -> None:
        self._given |= {x._array.storage for x in values if isinstance(x, Tensor)}

    def on_allocate(self, array: Array) -> None:
        self._recorder.forget(array.storage)
        self._given.discard(array.storage)

    def on_call(self, plan: Plan, arrays: Sequence[Array]) -> None:
        for index, array in enumerate(arrays):
            if array is not ABSENT:
                self.check_read(array)
                if index < plan.writes and array.storage in self._given:
                    problem = f"{self._name} writes to one of its inputs inside jit"
                    raise jit_error(
                        problem, "Return the new value, and write it outside.", users_line()
                    )

    def on_download(self, array: Array) -> None:
        self.downloaded = True
        self.check_read(array)

    def check_read(self, array: Array) -> None:
        if self._recorder.varies(array.storage) and array.storage not in self._given:
            problem = f"{self._name} reads a tensor that it got in a container or a closure"
            raise jit_error(
                problem, "Pass each tensor to apply as an argument of its own.", users_line()
            )

    def on_upload(self, array: Array) -> Array:
        self.on_allocate(array)
        return array

    def _refuse_step(self, *_: object, **__: object) -> NoReturn:
        problem = f"{self._name} calls backward or takes an optimizer's step inside jit"
        raise jit_error(problem, "Use autograd.grad, and return the gradients.", users_line())

    on_backward = on_step = run_schedule = _refuse_step


def forward(recorder: Recorder, function: Any, ctx: Context, inputs: Sequence[Any]) -> Any:
    """Run and record function.forward. What it saves counts among its results."""
    token, needs, line = object(), ctx.needs_input_grad, users_line()

    def results(context: Context, returned: Any) -> list[Tensor | None]:
        outputs = returned if isinstance(returned, tuple) else (returned,)
        if not all(x is None or isinstance(x, Tensor) for x in outputs):
            problem = f"{function.__name__}.forward returns a Python value inside jit"
            raise jit_error(problem, "Return tensors only.", line)
        return [*outputs, *context.saved_tensors]

    def step(arguments: list[Any], contexts: dict[Any, Any]) -> list[Tensor | None]:
        context = contexts[token] = Context(needs)
        made = results(context, function.forward(context, *arguments))
        if onlooker.fixed is not None and not same(_kept_on(context), onlooker.fixed):
            raise _fixed_context(function, line)
        return made

    onlooker = _Onlooker(recorder, function.__name__)
    ctx._recorded = token, onlooker
    onlooker.give(inputs)
    with tracing(onlooker):
        returned = function.forward(ctx, *inputs)
    made = results(ctx, returned)
    for x in made:
        if x is not None:
            onlooker.check_read(x._array)
    twins = dict(
        zip(map(id, made), _record(recorder, f"{function.__name__}.forward", step, inputs, made))
    )
    twins |= {id(x): x for x in inputs}
    onlooker.give(list(twins.values()))
    ctx.saved_tensors = tuple(twins[id(x)] for x in ctx.saved_tensors)
    ctx._constant_outputs = tuple(twins.get(id(x), x) for x in ctx._constant_outputs)
    return (
        tuple(twins[id(x)] for x in returned)
        if isinstance(returned, tuple)
        else twins[id(returned)]
    )


def backward(recorder: Recorder, function: Any, ctx: Context, gradients: Sequence[Any]) -> Any:
    """Run and record function.backward."""
    if ctx._recorded is None:
        problem = f"the gradient goes back through a {function.__name__} from outside the function"
        raise jit_error(problem, "Apply it inside, or .detach() its result.", users_line())
    token, onlooker = ctx._recorded
    if mode.grad_enabled:  # its ops must join the graph, so they are recorded like any others
        if onlooker.downloaded or any(isinstance(x, Tensor) for x in vars(ctx).values()):
            raise _fixed_context(function, users_line())
        onlooker.fixed = _kept_on(ctx)
        return function.backward(ctx, *gradients)

    def results(returned: Any) -> list[Tensor | None]:
        listed = returned if isinstance(returned, tuple | list) else [returned]
        return [None if g is None else as_tensor(g) for g in listed]

    def step(arguments: list[Any], contexts: dict[Any, Any]) -> list[Tensor | None]:
        return results(function.backward(contexts[token], *arguments))

    onlooker.give(gradients)
    with tracing(onlooker):
        made = results(function.backward(ctx, *gradients))
    return _record(recorder, f"{function.__name__}.backward", step, gradients, made)


def _kept_on(ctx: Context) -> tuple[object, ...]:
    values = [x for name, x in vars(ctx).items() if name not in vars(Context(()))]
    return (trees.signature(values, lambda x: x.tobytes() if type(x) is np.ndarray else x),)


def _fixed_context(function: type, line: Line) -> JitError:
    return jit_error(
        f"{function.__name__}.backward builds a graph inside jit, so what forward left on ctx "
        "would stay fixed",
        "Compute with tensors, and keep them with ctx.save_for_backward.",
        line,
    )


def _record(
    recorder: Recorder, name: str, step: Step, arguments: Sequence[Any], made: list[Tensor | None]
) -> list[Any]:
    """Note a step that has just made these results, and return them in the program's memory."""
    line, forms = users_line(), _forms(made)
    outputs = [empty(dense(*form)) for form in forms if form]
    tensors = [x._array for x in arguments if isinstance(x, Tensor)]
    others = [Tensor if isinstance(x, Tensor) else x for x in arguments]
    count, guards = len(outputs), recorder.guards

    def python(arrays: list[Array], contexts: dict[Any, Any]) -> None:
        # Copies, because the user may keep them, and the arena's memory is soon reused.
        given = (Tensor._wrap(copy(array)) for array in arrays[count:])
        with no_grad():
            results = step([next(given) if x is Tensor else x for x in others], contexts)
        if _forms(results) != forms:
            problem = f"{name} gave {_forms(results)}, but {forms} while it was recorded"
            raise jit_error(problem, "Its shapes and dtypes may depend only on its inputs'.", line)
        guards.check_after(name, line)
        _fill(arrays[:count], results)

    plan = Plan(name, dense((), BOOL), None, writes=count, pure=False)
    plan.detail = [x for x in others if isinstance(x, int | float | str)]
    recorder.on_call(plan, [*outputs, *tensors], python)
    with tracing(None):
        _fill(outputs, made)
    remaining = map(Tensor._wrap, outputs)
    return [next(remaining) if form else None for form in forms]


def _forms(tensors: list[Tensor | None]) -> list[Any]:
    return [None if x is None else (x.shape, x.dtype) for x in tensors]


def _fill(outputs: list[Array], results: list[Tensor | None]) -> None:
    for output, result in zip(outputs, (x for x in results if x is not None)):
        COPY.into(output, result._array)
