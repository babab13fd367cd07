"""Runs a function on each of many batches, with many of them to one C call."""

import itertools
import time
from collections.abc import Callable, Sequence

import numpy as np

from ..autograd import enable_grad
from ..graph import anomaly_checks
from ..kernels import dispatch, native
from ..kernels.array import Array
from ..kernels.blocks import Setting
from ..kernels.dispatch import empty, planner
from ..kernels.dtypes import NDArray
from ..kernels.elementwise import COPY, copy, copy_plan
from ..kernels.layout import Layout, dense
from ..tensor import Tensor
from .api import Cache, CacheEntry
from .arguments import Arguments
from .executor import Body, Cursor, Executor, loop_plan
from .ir import Buffer, Call, Operand
from .passes import optimise
from .recording import Recording

SECONDS_PER_SLICE = 0.04
MAX_SHAPES = 64
_from_buffer = native.lib and native.ffi.from_buffer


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
        self.given = [*map(inputs.get, range(arguments)), *outputs]
        self.executor = executor = Executor(calls, self.given)
        self.only_reads = not (executor.written_inputs or executor.written_externals)
        self.layouts = [
            dense(x.operand.layout.shape, x.operand.layout.dtype) for x in recording.outputs
        ]

    def run(self, arrays: list[Array], first: int, steps: int) -> int:
        """Run on entries from `first` on, for one time slice, and return how many were done."""
        given = [_entry(x, first) for x in arrays]
        if self.executor.written_inputs:  # the caller's data stays as it is
            for index in self.executor.written_inputs:
                given[index] = copy(given[index])
            steps = 1
        if not self.executor.is_all_in_c:
            steps = 1
        return self.executor.run(given, steps, _advance(given), SECONDS_PER_SLICE)


#: A step, how often it runs in a round, and the layouts of one entry of its inputs and outputs.
_Part = tuple[RecordedStep, int, tuple[Layout, ...]]


class _Recordings:
    """Records under jit's contract and guards, for one shape of the inputs."""

    def __init__(self, function: Callable[..., object], roots: Sequence[object]) -> None:
        self._cache = Cache(function, RecordedStep, roots)
        self._entries: list[CacheEntry[RecordedStep]] = []

    def valid(self) -> RecordedStep | None:
        """Return a recording whose guards hold."""
        for entry in self._entries:
            if entry.replayer and entry.guards.holds():
                self._cache.side_effects = {}
                return entry.replayer
        return None

    def run_body(self, tensors: tuple[Tensor | None, ...], is_built_in: bool) -> tuple[Tensor, ...]:
        """Run the function, to warm up or to record."""
        with enable_grad():
            arguments = Arguments(tensors, {})
            results: tuple[Tensor, ...] = self._cache.run_body(arguments, is_built_in)
        self._entries = self._cache.buckets[arguments.key].entries
        return results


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
        roots: Sequence[object],
        may_replay: Callable[[], bool],
        is_built_in: Callable[[], bool],
        patience: int = 0,
    ) -> None:
        self._function, self._roots = function, roots
        self._may_replay, self._is_built_in, self._patience = may_replay, is_built_in, patience
        self._steps: dict[object, _Recordings] = {}
        self._wanted: dict[object, int] = {}
        self._last_round: tuple[list[_Part], Executor] | None = None
        self.eager_steps = 0

    def __call__(
        self, inputs: Sequence[Array | None], pause: Callable[[int], object] | None = None
    ) -> tuple[list[Array], int]:
        """Return the outputs for contiguous inputs of at least one step, and the steps done.

        After each time slice it calls pause(steps done so far), and stops if that returns true.
        """
        given = [x for x in inputs if x is not None]
        steps = given[0].layout.shape[0]
        outputs: list[Array] = []
        done, due = 0, time.perf_counter() + SECONDS_PER_SLICE
        recordings, step = self._find(inputs, steps)
        while done < steps:
            if step is not None:
                outputs = outputs or [_stack_of(layout, steps) for layout in step.layouts]
                done += step.run(given + outputs, done, steps - done)
            else:
                tensors = tuple(Tensor._wrap(copy(_entry(x, done))) if x else None for x in inputs)
                if recordings is None:
                    # `scan` then gives the same bits before the step is recorded as after.
                    with Setting(dispatch.this_thread, "may_trace_loops", self._may_replay):
                        results = self._function(*tensors)
                else:
                    results = recordings.run_body(tensors, self._is_built_in())
                outputs = outputs or [_stack_of(x._array.layout, steps) for x in results]
                for output, result in zip(outputs, results):
                    COPY.into(_entry(output, done), result._array)
                done, step = done + 1, recordings.valid() if recordings else None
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

        It returns None, maybe after some steps, unless C can do them all and none fails.
        """
        parts, each_outputs, entries, advance = [], [], [], []
        for inputs in each_inputs:
            given = [x for x in inputs if x is not None]
            steps = given[0].layout.shape[0]
            step = self._find(inputs, 0)[1]
            if step is None or not step.executor.is_all_in_c or step.executor.written_inputs:
                return None
            each_outputs.append([_stack_of(layout, steps) for layout in step.layouts])
            own = [_entry(x, 0) for x in given + each_outputs[-1]]
            parts.append((step, steps // rounds, tuple(x.layout for x in own)))
            entries += own
            advance += [size * (steps // rounds) for size in _advance(own)]
        if self._last_round is None or self._last_round[0] != parts:
            self._last_round = parts, _one_round(parts)
        try:
            self._last_round[1].run(entries, rounds, advance)
        except (ValueError, IndexError):  # one step at a time will raise it again, in its place
            return None
        return each_outputs

    def replay_once(self, x: NDArray) -> NDArray | None:
        """Return the one result of function(x, None), if a recording can make it in a single call.

        This is `__call__` for a caller to whom each microsecond counts.
        """
        recordings = self._steps.get((dispatch.generation, (x.shape, x.dtype), None))
        if recordings is None or not dispatch.may_replay or anomaly_checks or not x.flags.aligned:
            return None
        if (step := recordings.valid()) is None:
            return None
        if not (step.only_reads and step.executor.is_all_in_c):
            return None
        layout = step.layouts[0]
        x, out = np.ascontiguousarray(x), np.empty(layout.shape, layout.dtype)
        source, result = Array(), Array()  # with only addresses, as whole arrays take microseconds
        source.address, result.address = _from_buffer(x), _from_buffer(out)
        try:
            step.executor.run((source, result))
        except (ValueError, IndexError):  # the usual way says more about it
            return None
        return out

    def _find(
        self, inputs: Sequence[Array | None], steps: int
    ) -> tuple[_Recordings | None, RecordedStep | None]:
        if not dispatch.use_c or anomaly_checks or dispatch.this_thread.is_traced():
            return None, None
        key = (dispatch.generation, *[x and (x.layout.shape[1:], x.layout.dtype) for x in inputs])
        recordings = self._steps.get(key)
        if recordings is not None and (step := recordings.valid()) is not None:
            return recordings, step
        if recordings is None:
            if len(self._wanted) > 16 * MAX_SHAPES:
                self._wanted.clear()
            self._wanted[key] = wanted = self._wanted.get(key, 0) + steps
            if wanted <= self._patience:
                return None, None
        if not self._may_replay():
            return None, None
        if recordings is None:
            for old in itertools.islice(self._steps.copy(), len(self._steps) >= MAX_SHAPES):
                self._steps.pop(old, None)
                self._wanted.pop(old, None)
            recordings = self._steps.setdefault(key, _Recordings(self._function, self._roots))
        return recordings, None


def _one_round(parts: list[_Part]) -> Executor:
    """Return a program that runs each step a few times, on consecutive entries."""
    calls, given = [], []
    for step, count, layouts in parts:
        own = [Operand(Buffer("input", 0, layout), 0, layout) for layout in layouts]
        cursors = {
            buffer: Cursor(i, 0, (x.size * x.dtype.itemsize,))
            for i, (buffer, x) in enumerate(zip(step.given, layouts))
            if buffer
        }
        plan = loop_plan("repeat", [Body((count,), step.executor.calls, cursors)], (), writes=0)
        calls.append(Call(plan, own, ("", 0)))
        given += [x.buffer for x in own]
    executor = Executor(calls, given)
    executor.written_externals = [
        x for step, _, _ in parts for x in step.executor.written_externals
    ]
    return executor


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
