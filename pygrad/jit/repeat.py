"""Records one step of a loop on its own, and has C repeat it. `scan` is built on this."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

from ..kernels import random
from ..kernels.array import Array
from ..kernels.dispatch import Plan, download, empty, planner, run_into, tracing
from ..kernels.elementwise import contiguous, copy, copy_plan
from ..kernels.layout import Layout, dense
from .executor import Body, Cursor, loop_plan
from .ir import Buffer, Call, Operand, summary
from .libraries import unobserved
from .passes import optimize
from .recorder import Recorder


class NeedsPython(BaseException):
    """The step does something that C cannot repeat. `except Exception` does not catch it.

    Its argument says what, as the end of a sentence that starts "its function".
    """


class _StrictRecorder(Recorder):
    def _give_up(self, *_: object, **__: object) -> NoReturn:
        raise NeedsPython("reads a value, or uses backward, an optimizer or a Function")

    on_download = on_assign = on_backward = on_step = _give_up
    run_forward = run_backward = run_schedule = _give_up


class Repeat:
    """What a loop's plan is made from. Equal loops share a plan, whatever tensors they read.

    The step's first `carry_count` inputs and outputs are the carry. Its other inputs are entries of
    longer arrays, and its other outputs become such entries.
    """

    def __init__(
        self,
        calls: list[Call],
        interface: list[list[Buffer]],
        steps: int,
        carry_count: int,
        reverse: bool,
    ) -> None:
        self.calls, (self.inputs, self.outputs, self.externals) = calls, interface
        self.steps, self.carry_count, self.reverse = steps, carry_count, reverse
        buffers = [[(x.number, x.layout) for x in each] for each in interface]
        self._key = steps, carry_count, reverse, _structure(calls), *map(tuple, buffers)

    def __eq__(self, other: object) -> bool:
        return type(other) is Repeat and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr(self._key)


class Scanned(NamedTuple):
    """The attributes of a loop's plan."""

    loop: Repeat

    @property
    def label(self) -> str:
        return f"scan×{self.loop.steps}{{{summary(call.plan.op for call in self.loop.calls)}}}"


def _structure(calls: list[Call]) -> tuple[object, ...]:
    """Return a value that is equal for calls that differ only in their inputs and externals."""
    buffers = dict.fromkeys(x.buffer for call in calls for x in call.operands if x)
    with tracing(None):
        constants = [download(x.array).tobytes() for x in buffers if x.array]
    operands = (x for call in calls for x in call.operands if x)
    locations = [(x.buffer.kind, x.buffer.number, x.offset, x.layout) for x in operands]
    return *(call.plan for call in calls), *locations, *constants


class Trace:
    """The calls of step(inputs), hidden from any outer recording. It leaves nothing changed.

    The inputs are copies of the examples. The step may also read the `residuals` of another trace.
    It returns new contiguous arrays.
    """

    def __init__(
        self,
        step: Callable[[list[Array]], list[Array]],
        examples: Sequence[Array],
        residuals: Sequence[Array] = (),
    ) -> None:
        with tracing(None):
            inputs = [copy(x) for x in examples]
        recorder = _StrictRecorder([*inputs, *residuals])
        try:
            with tracing(recorder):
                self._outputs = [recorder.operand(x).buffer for x in step(inputs)]
        finally:
            with tracing(None):
                recorder.undo()
        self._calls = calls = recorder.calls
        self._inputs = [recorder.operand(x).buffer for x in (*inputs, *residuals)]
        #: What the step made and its graph still holds.
        self.residuals = recorder.living_arrays()
        self._residuals = [recorder.operand(x).buffer for x in self.residuals]

        buffers = dict.fromkeys(x.buffer for call in calls for x in call.operands if x)
        # Of these it may write only to the random generator, which then comes first.
        self._externals = sorted(
            (x for x in buffers if x.kind == "external"), key=lambda x: not x.writes
        )
        self.externals = [x.array for x in self._externals if x.array]
        written = [x.array for x in self._externals if x.writes]
        self.uses_random = bool(written)
        is_in_c = all(call.plan.struct is not None for call in calls)
        if not is_in_c:
            raise NeedsPython("uses an op that runs in Python")
        if recorder.broken_view() or any(x is not random.state() for x in written):
            raise NeedsPython("writes to a tensor from outside, or through a tensor index")
        for x in self._externals:  # a cached plan serves other tensors, and must not hold these
            x.array = None

    def matches(self, other: "Trace") -> bool:
        """Tell whether the two did the same to the same tensors."""
        ours, theirs = ([x.address for x in trace.externals] for trace in (self, other))
        a, b = _structure(self._calls), _structure(other._calls)
        return ours == theirs and (a == b or repr(a) == repr(b))  # `checkpoint` copies its plans

    @unobserved
    def repeat(
        self, steps: int, carry: Sequence[Array], xs: Sequence[Array], reverse: bool = False
    ) -> list[Array]:
        """Run the loop once. Return the last carry, and then the stacked outputs and residuals."""
        outputs, carry_count = [*self._outputs, *self._residuals], len(carry)
        loop = Repeat(
            self._calls, [self._inputs, outputs, self._externals], steps, carry_count, reverse
        )
        with tracing(None), tracing(None, "deferrer"):  # folding constants runs kernels
            plan = _plan(loop)
        results = [empty(x.layout) for x in outputs[:carry_count]]
        results += [empty(_stacked(x.layout, steps)) for x in outputs[carry_count:]]
        double_buffers = [empty(_stacked(x.layout, 2)) for x in outputs[:carry_count]]
        given = [contiguous(x, x.layout.dtype) for x in (*carry, *xs)]
        run_into(plan, *results, *double_buffers, *self.externals, *given)
        return results


def _stacked(entry: Layout, count: int) -> Layout:
    return dense((count, *entry.shape), entry.dtype)


@partial(planner, size=64)
def _plan(loop: Repeat) -> Plan:
    """The operands are the outputs, two buffers for each carry, the externals, and the inputs."""
    steps, carry_count, inputs, outputs = loop.steps, loop.carry_count, loop.inputs, loop.outputs
    first_double_buffer, first_external = len(outputs), len(outputs) + carry_count
    first_input = first_external + len(loop.externals)
    cursors = {x: Cursor(i) for i, x in enumerate(loop.externals, first_external)}
    writes = first_external + sum(x.writes > 0 for x in loop.externals)
    before, after = Body((1,), [], {}), Body((1,), [], {})

    def add_copy(body: Body, layout: Layout, target: Cursor, source: Cursor) -> None:
        operands = [Operand(Buffer("input", -1, layout), 0, layout) for _ in range(2)]
        body.cursors.update({operands[0].buffer: target, operands[1].buffer: source})
        body.calls.append(Call(copy_plan(layout, None), operands, loop.calls[0].line))

    for i, (old, new) in enumerate(zip(inputs[:carry_count], outputs)):
        double_buffer, size = first_double_buffer + i, _bytes(new)
        cursors[old] = Cursor(double_buffer, 0, (size,), alternates=True)
        cursors[new] = Cursor(double_buffer, size, (-size,), alternates=True)
        add_copy(before, new.layout, Cursor(double_buffer), Cursor(first_input + i))
        add_copy(after, new.layout, Cursor(i), Cursor(double_buffer, steps % 2 * size))
    for first, buffers in (first_input, inputs), (0, outputs):
        for operand, x in enumerate(buffers[carry_count:], first + carry_count):
            start, step = ((steps - 1) * _bytes(x), -_bytes(x)) if loop.reverse else (0, _bytes(x))
            cursors[x] = Cursor(operand, start, (step,))
    for x in outputs:
        x.kind = "result"
    body = Body((steps,), optimize(loop.calls), cursors)
    return loop_plan("scan", [before, body, after], Scanned(loop), writes)


def _bytes(x: Buffer) -> int:
    return x.layout.size * x.layout.dtype.itemsize
