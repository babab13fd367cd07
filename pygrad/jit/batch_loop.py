"""Runs a function on each of many batches, with many of them to one C call."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..autograd import enable_grad
from ..graph import anomaly_checks
from ..kernels import dispatch
from ..kernels.array import Array
from ..kernels.dispatch import empty, planner
from ..kernels.dtypes import NDArray
from ..kernels.elementwise import COPY, copy, copy_plan
from ..kernels.layout import Layout, dense
from ..tensor import Tensor
from .arguments import Arguments
from .collector import collector_paused
from .executor import Executor
from .ir import Buffer, Call, Operand
from .jitted import Jitted
from .passes import optimise
from .recording import Recording

SECONDS_PER_SLICE = 0.04
MAX_SHAPES = 64


class RecordedStep:
    """A recorded step whose inputs and outputs are consecutive entries of longer arrays."""

    def __init__(self, recording: Recording, arguments: int) -> None:
        calls = list(recording.calls)
        outputs: list[Buffer] = []
        for output in recording.outputs:
            x = output.operand
            buffer = x.buffer
            if not (x.is_whole and buffer.kind == "temporary"):  # it needs a place of its own
                plan = copy_plan(x.layout, None)
                buffer = Buffer("result", -len(outputs), plan.out)
                calls.append(Call(plan, [Operand(buffer, 0, plan.out), x], recording.line))
            buffer.kind = "result"
            outputs.append(buffer)
        calls = optimise(calls)
        used = (x.buffer for call in calls for x in call.operands if x)
        inputs = {buffer.number: buffer for buffer in used if buffer.kind == "input"}
        self.executor = Executor(calls, [*map(inputs.get, range(arguments)), *outputs])
        self.layouts = [
            dense(x.operand.layout.shape, x.operand.layout.dtype) for x in recording.outputs
        ]

    def run(self, arrays: list[Array], first: int, steps: int) -> int:
        """Run on entries from `first` on, for one stretch, and return how many were done."""
        given = [_entry(x, first) for x in arrays]
        if self.executor.written_inputs:  # the caller's data stays as it is
            for index in self.executor.written_inputs:
                given[index] = copy(given[index])
            steps = 1
        return self.executor.run_steps(given, _advance(given), steps, SECONDS_PER_SLICE)


class _Step(Jitted[..., Any]):
    """Records under jit's contract and guards, for one shape of the inputs."""

    _replayer_type = RecordedStep

    def __init__(self, function: Callable[..., Any], roots: Sequence[Any]) -> None:
        super().__init__(function, roots)
        self._variants: list[Any] = []

    def loop(self) -> RecordedStep | None:
        """Return a recording that still holds."""
        for variant in self._variants:
            if variant.replayer and variant.guards.holds():
                self._guarding.changed = {}
                loop: RecordedStep = variant.replayer
                return loop
        return None

    def run_body(self, tensors: tuple[Tensor | None, ...], is_trusted: bool) -> Any:
        """Run the function, to warm up or to record."""
        with self._lock(), collector_paused(), enable_grad():
            arguments = Arguments(tensors, {})
            result = self._run_body(arguments, is_trusted)
            self._variants = self._cache[arguments.key].variants
        return result


class BatchLoop:
    """Stacks the results of function(*entries) over the first axis of its inputs.

    The function returns a tuple of tensors, sets its own grad mode, and leaves no `.grad`. `roots`
    is the Python state that it reads. It is recorded if `may_replay()`, and only after its inputs
    have had one shape for `patience` steps, as a recording costs about a millisecond. If
    `is_built_in()`, it runs none of the user's code, and one recording is enough.
    """

    def __init__(
        self,
        function: Callable[..., tuple[Tensor, ...]],
        roots: Sequence[Any],
        may_replay: Callable[[], bool],
        is_built_in: Callable[[], bool],
        patience: int = 0,
    ) -> None:
        self._function, self._roots = function, roots
        self._may_replay, self._is_built_in, self._patience = may_replay, is_built_in, patience
        self._steps: dict[Any, _Step] = {}
        self._wanted: dict[Any, int] = {}
        self.eager_steps = 0

    def __call__(
        self, inputs: Sequence[Array | None], pause: Callable[[int], Any] | None = None
    ) -> tuple[list[Array], int]:
        """Return the outputs for contiguous inputs of at least one step, and the steps done.

        After each stretch it calls pause(steps done so far), and stops early if that returns true.
        """
        given = [x for x in inputs if x is not None]
        steps = given[0].layout.shape[0]
        outputs: list[Array] = []
        done, due = 0, time.perf_counter() + SECONDS_PER_SLICE
        step, loop = self._find(inputs, steps)
        while done < steps:
            if loop is not None:
                outputs = outputs or [_stack_of(layout, steps) for layout in loop.layouts]
                done += loop.run(given + outputs, done, steps - done)
            else:
                tensors = tuple(Tensor._wrap(copy(_entry(x, done))) if x else None for x in inputs)
                if step is None:
                    results = self._function(*tensors)
                else:
                    results = step.run_body(tensors, self._is_built_in())
                outputs = outputs or [_stack_of(x._array.layout, steps) for x in results]
                for output, result in zip(outputs, results):
                    COPY.into(_entry(output, done), result._array)
                done, loop = done + 1, step.loop() if step else None
                self.eager_steps += 1
            if pause is not None and done < steps and time.perf_counter() > due:
                if pause(done):
                    break
                due = time.perf_counter() + SECONDS_PER_SLICE / 2
        return outputs, done

    def interleaved(
        self, each_inputs: Sequence[Sequence[Array | None]], rounds: int
    ) -> list[list[Array]] | None:
        """Return `__call__`'s outputs for each, running an equal share of each in every round.

        It returns None, maybe after some steps, unless C can do them all and refuses none.
        """
        turns, each_outputs = [], []
        for inputs in each_inputs:
            given = [x for x in inputs if x is not None]
            steps = given[0].layout.shape[0]
            loop = self._find(inputs, 0)[1]
            if loop is None or not loop.executor.is_all_in_c or loop.executor.written_inputs:
                return None
            each_outputs.append([_stack_of(layout, steps) for layout in loop.layouts])
            entries = [_entry(x, 0) for x in given + each_outputs[-1]]
            turns.append(loop.executor.stretches(entries, _advance(entries), steps // rounds))
        return each_outputs if all(next(turn) for _ in range(rounds) for turn in turns) else None

    def replay_once(self, x: NDArray) -> NDArray | None:
        """Return the one result of function(x, None), if a recording can make it in a single call.

        This is `__call__` for a caller to whom each microsecond counts.
        """
        step = self._steps.get((dispatch.generation, (x.shape, x.dtype), None))
        if step is None or not dispatch.may_replay or anomaly_checks or not x.flags.aligned:
            return None
        if (loop := step.loop()) is None:
            return None
        layout = loop.layouts[0]
        out = np.empty(layout.shape, layout.dtype)
        return out if loop.executor.run_on_buffers(np.ascontiguousarray(x), out) else None

    def _find(
        self, inputs: Sequence[Array | None], steps: int
    ) -> tuple[_Step | None, RecordedStep | None]:
        if not dispatch.use_c or anomaly_checks or dispatch.this_thread.is_traced():
            return None, None
        key = (dispatch.generation, *[x and (x.layout.shape[1:], x.layout.dtype) for x in inputs])
        step = self._steps.get(key)
        if step is not None and (loop := step.loop()) is not None:
            return step, loop
        if step is None:
            if len(self._wanted) > 16 * MAX_SHAPES:
                self._wanted.clear()
            self._wanted[key] = wanted = self._wanted.get(key, 0) + steps
            if wanted <= self._patience:
                return None, None
        if not self._may_replay():
            return None, None
        if step is None:
            for old in itertools.islice(self._steps.copy(), len(self._steps) >= MAX_SHAPES):
                self._steps.pop(old, None)
                self._wanted.pop(old, None)
            step = self._steps.setdefault(key, _Step(self._function, self._roots))
        return step, None


@planner
def _entry_layout(stacked: Layout) -> Layout:
    return dense(stacked.shape[1:], stacked.dtype)


def _entry(stacked: Array, index: int) -> Array:
    layout = _entry_layout(stacked.layout)
    return stacked.view(layout, index * layout.size)


def _advance(entries: list[Array]) -> list[int]:
    return [x.layout.size * x.layout.dtype.itemsize for x in entries]


def _stack_of(entry: Layout, steps: int) -> Array:
    return empty(dense((steps, *entry.shape), entry.dtype))
