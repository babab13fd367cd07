"""Steps in Python: code that each replay calls again, as it may do anything.

That is a user's `Function`, which may use NumPy, and a schedule, whose formula may be the user's.
"""

import copy
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ..autograd import no_grad
from ..autograd.function import Context, Function
from ..graph import mode
from ..kernels import elementwise
from ..kernels.array import Array
from ..kernels.blocks import Setting
from ..kernels.dispatch import ABSENT, Plan, empty, tracing
from ..kernels.dtypes import BOOL, DType
from ..kernels.layout import Shape, dense
from ..kernels.memory import Storage
from ..kernels.precision import precision
from ..kernels.tracer import Tracer, Untraced
from ..optim.fused import FusedOptimizer
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor, as_tensor
from . import trees
from .errors import JitError, Line, jit_error, users_line
from .guards import Guards, same
from .libraries import is_trusted_class
from .recorder import Recorder

Results = list[Tensor | None]
#: Takes the arguments, and a dict that lasts for one run of the program.
Step = Callable[[Any, dict[object, Any]], Results]


class _InsideFunction(Tracer):
    """Takes the recorder's place while a Function runs, and refuses what replay could not do."""

    def __init__(self, recorder: Recorder, name: str) -> None:
        self._recorder, self._name = recorder, name
        self._allowed: set[Storage] = set()
        self.has_downloaded = False
        #: The Python values on ctx, once a backward that builds a graph has used them as constants.
        self.frozen_ctx_values: object = None

    def allow(self, values: Iterable[object]) -> None:
        self._allowed |= {x._array.storage for x in values if isinstance(x, Tensor)}

    def check_read(self, array: Array) -> None:
        if self._recorder.is_per_run(array.storage) and array.storage not in self._allowed:
            problem = f"{self._name} reads a tensor that it got in a container or a closure"
            fix = "Pass each tensor to apply as an argument of its own."
            raise jit_error(problem, fix, users_line())

    def on_allocate(self, array: Array) -> None:
        self._recorder.forget(array.storage)
        self._allowed.discard(array.storage)

    def on_call(self, plan: Plan, arrays: Sequence[Array]) -> None:
        for index, array in enumerate(arrays):
            if array is not ABSENT:
                self.check_read(array)
                if index < plan.writes and array.storage in self._allowed:
                    problem = f"{self._name} writes to one of its inputs inside jit"
                    fix = "Return the new value, and write it outside."
                    raise jit_error(problem, fix, users_line())

    def on_download(self, array: Array) -> None:
        self.has_downloaded = True
        self.check_read(array)

    def on_upload(self, array: Array) -> Array:
        self.on_allocate(array)
        return array

    def _refuse_training(self, *_: object, **__: object) -> NoReturn:
        problem = f"{self._name} calls backward or takes an optimizer's step inside jit"
        raise jit_error(problem, "Use autograd.grad, and return the gradients.", users_line())

    on_backward = on_step = run_schedule = _refuse_training


class StepRecorder(Recorder):
    """A recorder that also writes down steps in Python."""

    def __init__(self, inputs: Iterable[Array | None], guards: Guards) -> None:
        super().__init__(inputs)
        self._guards = guards

    def run_forward(
        self, function: type[Function], ctx: Context, inputs: Sequence[object]
    ) -> object:
        """Run and record `forward`. Saved tensors are extra outputs."""
        needs, line = ctx.needs_input_grad, users_line()
        tracer = ctx._recorded = _InsideFunction(self, function.__name__)

        def results(context: Context, returned: object) -> Results:
            outputs = returned if isinstance(returned, tuple) else (returned,)
            if not all(x is None or isinstance(x, Tensor) for x in outputs):
                problem = f"{function.__name__}.forward returns a Python value inside jit"
                raise jit_error(problem, "Return tensors only.", line)
            return [*outputs, *context.saved_tensors]

        def step(arguments: list[object], contexts: dict[object, Context]) -> Results:
            context = contexts[tracer] = Context(needs)
            made = results(context, function.forward(context, *arguments))
            if tracer.frozen_ctx_values and not same(_values_on(context), tracer.frozen_ctx_values):
                raise _frozen_ctx_error(function, line)
            return made

        tracer.allow(inputs)
        with tracing(tracer):
            returned = function.forward(ctx, *inputs)
        made = results(ctx, returned)
        for x in made:
            if x is not None:
                tracer.check_read(x._array)
        recorded = self._record_function(f"{function.__name__}.forward", step, inputs, made)
        in_program: dict[int, Any] = dict(zip(map(id, made), recorded))
        in_program |= {id(x): x for x in inputs}
        tracer.allow(in_program.values())
        ctx.saved_tensors = tuple(in_program[id(x)] for x in ctx.saved_tensors)
        ctx._constant_outputs = tuple(in_program.get(id(x), x) for x in ctx._constant_outputs)
        if isinstance(returned, tuple):
            return tuple(in_program[id(x)] for x in returned)
        return in_program[id(returned)]

    def run_backward(
        self, function: type[Function], ctx: Context, gradients: Sequence[Tensor | None]
    ) -> object:
        tracer = ctx._recorded
        if not isinstance(tracer, _InsideFunction):
            name = function.__name__
            problem = f"the gradient goes back through a {name} from outside the function"
            raise jit_error(problem, "Apply it inside, or .detach() its result.", users_line())
        if mode.grad_enabled:  # its ops must join the graph, so they are recorded like any others
            if tracer.has_downloaded or any(isinstance(x, Tensor) for x in vars(ctx).values()):
                raise _frozen_ctx_error(function, users_line())
            tracer.frozen_ctx_values = _values_on(ctx)
            return function.backward(ctx, *gradients)

        def step(arguments: Sequence[Tensor | None], contexts: dict[object, Context]) -> Results:
            returned = function.backward(contexts[tracer], *arguments)
            listed = returned if isinstance(returned, tuple | list) else [returned]
            return [None if g is None else as_tensor(g) for g in listed]

        tracer.allow([*gradients, *ctx.saved_tensors])  # checkpoint makes the saved ones anew
        with tracing(tracer):
            made = step(gradients, {tracer: ctx})
        return self._record_function(f"{function.__name__}.backward", step, gradients, made)

    def run_schedule(
        self,
        schedule: LRScheduler,
        method: Callable[..., object],
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> object:
        # The observer skips what this module calls, so another tracer calls the user's `step`.
        call = Untraced().run_schedule
        self.stepped.append(weakref.ref(schedule))
        if schedule not in self._guards.schedules:  # made in the body, so its rates are constants
            return call(schedule, method, args, kwargs)
        name, line, optimizer = f"{type(schedule).__name__}.step", users_line(), schedule.optimizer
        guards, is_replay, parts = self._guards, False, schedule._parts()
        is_trusted = all(is_trusted_class(type(x)) and not callable(x) for x in parts)

        def step(arguments: Any, _: object) -> Results:
            state_names = getattr(optimizer, "_state_names_by_group", None)
            result = call(schedule, method, *arguments)
            if isinstance(optimizer, FusedOptimizer):
                optimizer._sync_settings()
            may_interfere = guards.reads_after_schedule and not is_trusted
            if is_replay and may_interfere:
                guards.check_after(name, line)
            if (
                result is not None
                or getattr(optimizer, "_state_names_by_group", None) is not state_names
            ):
                raise jit_error(
                    f"{name} returns a value, or turns one of the optimizer's options on or off, "
                    "and the rest of a replay would not know",
                    "Step the schedule outside the function.",
                    line,
                )
            return []

        states = [vars(x) for x in parts if isinstance(x, LRScheduler)]
        self.undo_steps.append(_restorer([*states, *optimizer.param_groups]))
        template, tensors = trees.take_tensors((args, kwargs))
        self._record(name, step, template, tensors, [], partial(trees.put_tensors, template))
        with tracing(None):
            step(trees.put_tensors(template, [_copied(x._array) for x in tensors]), {})
        is_replay = True
        return None

    def _record_function(
        self, name: str, step: Step, arguments: Sequence[object], made: Results
    ) -> Results:
        """Write down a step that has just made these results. Return the program's copies."""
        line, specs, guards = users_line(), _specs(made), self._guards
        in_bfloat16 = precision.in_bfloat16  # the body may have set it

        def checked_step(arguments: list[object], contexts: dict[object, Context]) -> Results:
            with no_grad(), Setting(precision, "in_bfloat16", in_bfloat16):
                results = step(arguments, contexts)
            if _specs(results) != specs:
                problem = f"{name} gave {_specs(results)}, but {specs} while it was recorded"
                fix = "Its shapes and dtypes may depend only on its inputs'."
                raise jit_error(problem, fix, line)
            guards.check_after(name, line)
            return results

        # Only an argument that is itself a tensor changes from run to run.
        tensors = [x for x in arguments if isinstance(x, Tensor)]
        placeholders = map(trees.Placeholder, range(len(tensors)))
        template = [next(placeholders) if isinstance(x, Tensor) else x for x in arguments]
        outputs = [empty(dense(*spec)) for spec in specs if spec]

        def rebuild(operands: list[Tensor]) -> list[object]:
            return [operands[x.index] if type(x) is trees.Placeholder else x for x in template]

        self._record(name, checked_step, template, tensors, outputs, rebuild)
        with tracing(None):
            _fill(outputs, made)
        remaining = map(Tensor._wrap, outputs)
        return [next(remaining) if spec else None for spec in specs]

    def _record(
        self,
        name: str,
        step: Step,
        template: object,
        tensors: list[Tensor],
        outputs: list[Array],
        rebuild: Callable[[list[Tensor]], object],
    ) -> None:
        count = len(outputs)

        def python(arrays: list[Array], contexts: dict[object, Any]) -> None:
            operands = list(map(_copied, arrays[count:]))
            _fill(arrays[:count], step(rebuild(operands), contexts))

        options = {"arguments": trees.signature(template, lambda x: type(x).__name__)}
        plan = Plan(name, dense((), BOOL), None, None, options, writes=count, pure=False)
        self.on_call(plan, [*outputs, *(x._array for x in tensors)])
        self.calls[-1].python = python


def _copied(array: Array) -> Tensor:
    """The user may keep what a step is given, and the arena's memory is soon reused."""
    return Tensor._wrap(elementwise.copy(array))


def _fill(outputs: list[Array], results: Results) -> None:
    for output, result in zip(outputs, (x for x in results if x is not None)):
        elementwise.COPY.into(output, result._array)


def _specs(tensors: Results) -> list[tuple[Shape, DType] | None]:
    return [None if x is None else (x.shape, x.dtype) for x in tensors]


def _values_on(ctx: Context) -> tuple[object]:
    values = [x for name, x in vars(ctx).items() if name not in vars(Context(()))]
    return (trees.signature(values, lambda x: x.tobytes() if type(x) is np.ndarray else x),)


def _frozen_ctx_error(function: type, line: Line) -> JitError:
    return jit_error(
        f"{function.__name__}.backward builds a graph inside jit, so what forward left on ctx "
        "would stay fixed",
        "Compute with tensors, and keep them with ctx.save_for_backward.",
        line,
    )


def _restorer(mappings: list[dict[str, Any]]) -> Callable[[], None]:
    before = list(map(copy.copy, mappings))

    def restore() -> None:
        for mapping, items in zip(mappings, before):
            mapping.update(items)

    return restore
