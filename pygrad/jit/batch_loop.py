"""Runs a function on each of many batches, with many of them to one C call."""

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
from ..kernels.precision import precision
from ..tensor import Tensor
from .api import Cache, CacheEntry
from .arguments import Arguments
from .executor import Body, Cursor, Executor, loop_plan
from .ir import Buffer, Call, Operand
from .passes import optimize
from .recording import Recording

SECONDS_PER_SLICE = 0.04
MAX_SHAPES = 64
_from_buffer: native.CData = native.ffi.from_buffer if native.lib else None


class RecordedStep:
    """A recorded step whose inputs and outputs are consecutive batches of stacked arrays."""

    def __init__(self, recording: Recording, arguments: int) -> None:
        calls = list(recording.calls)
        outputs: list[Buffer] = []
        for output in recording.outputs:
            x = output.operand
            buffer = x.buffer
            if not (x.is_whole and buffer.kind == "temporary"):  # it needs a buffer of its own
                plan = copy_plan(x.layout, None)
                buffer = Buffer("result", -len(outputs), plan.out)
                calls.append(Call(plan, [Operand(buffer, 0, plan.out), x], recording.line))
            buffer.kind = "result"
            outputs.append(buffer)
        calls = optimize(calls)
        used = (x.buffer for call in calls for x in call.operands if x)
        inputs = {buffer.number: buffer for buffer in used if buffer.kind == "input"}
        self.bound = [*map(inputs.get, range(arguments)), *outputs]
        self.executor = executor = Executor(calls, self.bound)
        self.only_reads = not (executor.written_inputs or executor.written_externals)
        self.layouts = [
            dense(x.operand.layout.shape, x.operand.layout.dtype) for x in recording.outputs
        ]

    def run(self, arrays: list[Array], first: int, steps: int) -> int:
        """Run on batches from `first` on, for one time slice, and return how many were done."""
        bound = [_batch(x, first) for x in arrays]
        if self.executor.written_inputs:  # the caller's data stays as it is
            for index in self.executor.written_inputs:
                bound[index] = copy(bound[index])
            steps = 1
        if not self.executor.is_all_in_c:
            steps = 1
        return self.executor.run(bound, steps, _advance(bound), SECONDS_PER_SLICE)


#: A step, how often it runs in an epoch, and the layouts of one batch of its inputs and outputs.
_Segment = tuple[RecordedStep, int, tuple[Layout, ...]]


class _Recordings:
    """Records under jit's contract and guards, for one shape of the inputs."""

    def __init__(self, function: Callable[..., object], dependencies: Sequence[object]) -> None:
        self._cache = Cache(function, RecordedStep, dependencies)
        self._entries: list[CacheEntry[RecordedStep]] = []

    def valid(self) -> RecordedStep | None:
        """Return a recording whose guards hold."""
        for entry in self._entries:
            if entry.replayer and entry.guards.holds():
                self._cache.side_effects = {}
                return entry.replayer
        return None

    def run_body(
        self, tensors: tuple[Tensor | None, ...], has_no_user_code: bool
    ) -> tuple[Tensor, ...]:
        """Run the function, to warm up or to record."""
        with enable_grad():
            arguments = Arguments(tensors, {})
            results: tuple[Tensor, ...] = self._cache.run_body(arguments, has_no_user_code)
        self._entries = self._cache.buckets[arguments.key].entries
        return results


class BatchLoop:
    """Stacks the results of function(*batches) over the first axis of its inputs.

    The function returns a tuple of tensors, sets its own grad mode, and leaves no `.grad`.
    `dependencies` is the Python state that it reads. It is recorded if `may_replay()`, and only
    after its inputs have had one shape for `warmup_steps` steps, as a recording costs about a
    millisecond. If `has_no_user_code()`, one recording is enough.
    """

    def __init__(
        self,
        function: Callable[..., tuple[Tensor, ...]],
        dependencies: Sequence[object],
        may_replay: Callable[[], bool],
        has_no_user_code: Callable[[], bool],
        warmup_steps: int = 0,
    ) -> None:
        self._function, self._dependencies = function, dependencies
        self._may_replay, self._has_no_user_code, self._warmup_steps = (
            may_replay,
            has_no_user_code,
            warmup_steps,
        )
        self._recordings: dict[object, _Recordings] = {}
        self._steps_seen: dict[object, int] = {}
        self._last_epoch: tuple[list[_Segment], Executor] | None = None
        self.eager_steps = 0

    def __call__(
        self, inputs: Sequence[Array | None], on_progress: Callable[[int], object] | None = None
    ) -> tuple[list[Array], int]:
        """Return the outputs for contiguous inputs of at least one step, and the steps done.

        After each time slice it calls on_progress(steps done), and stops if that returns true.
        """
        present = [x for x in inputs if x is not None]
        steps = present[0].layout.shape[0]
        outputs: list[Array] = []
        done, due = 0, time.perf_counter() + SECONDS_PER_SLICE
        recordings, step = self._find(inputs, steps)
        while done < steps:
            if step is not None:
                if not outputs:
                    outputs = [_stack_of(layout, steps) for layout in step.layouts]
                done += step.run(present + outputs, done, steps - done)
            else:
                tensors = tuple(Tensor._wrap(copy(_batch(x, done))) if x else None for x in inputs)
                if recordings is None:
                    # `scan` then gives the same bits before the step is recorded as after.
                    with Setting(dispatch.this_thread, "may_trace_loops", self._may_replay):
                        results = self._function(*tensors)
                else:
                    results = recordings.run_body(tensors, self._has_no_user_code())
                if not outputs:
                    outputs = [_stack_of(x._array.layout, steps) for x in results]
                for output, result in zip(outputs, results):
                    COPY.into(_batch(output, done), result._array)
                done, step = done + 1, recordings.valid() if recordings else None
                self.eager_steps += 1
            if on_progress is not None and done < steps and time.perf_counter() > due:
                if on_progress(done):
                    break
                due = time.perf_counter() + SECONDS_PER_SLICE / 2
        return outputs, done

    def interleaved(
        self, input_sets: Sequence[Sequence[Array | None]], epochs: int
    ) -> list[list[Array]] | None:
        """Run many epochs in one C call, and return the stacked outputs of each set of inputs.

        Each set has one batch size, and every epoch runs an equal share of each set.
        It returns None, maybe after some steps, unless C can do them all and none fails.
        """
        segments, output_sets, batches, advance = [], [], [], []
        for inputs in input_sets:
            present = [x for x in inputs if x is not None]
            steps = present[0].layout.shape[0]
            step = self._find(inputs, 0)[1]
            if step is None or not step.executor.is_all_in_c or step.executor.written_inputs:
                return None
            output_sets.append([_stack_of(layout, steps) for layout in step.layouts])
            first_batches = [_batch(x, 0) for x in present + output_sets[-1]]
            segments.append((step, steps // epochs, tuple(x.layout for x in first_batches)))
            batches += first_batches
            advance += [size * (steps // epochs) for size in _advance(first_batches)]
        if self._last_epoch is None or self._last_epoch[0] != segments:
            self._last_epoch = segments, _one_epoch(segments)
        try:
            self._last_epoch[1].run(batches, epochs, advance)
        except (ValueError, IndexError):  # one step at a time will raise it again, in its place
            return None
        return output_sets

    def replay_once(self, x: NDArray) -> NDArray | None:
        """Return the one result of function(x, None), if a recording can make it in a single call.

        This is `__call__` for a caller to whom each microsecond counts.
        """
        recordings = self._recordings.get(
            (dispatch.generation, precision.in_bfloat16, (x.shape, x.dtype), None)
        )
        if recordings is None or not dispatch.may_replay or anomaly_checks or not x.flags.aligned:
            return None
        if (step := recordings.valid()) is None:
            return None
        if not (step.only_reads and step.executor.is_all_in_c):
            return None
        layout = step.layouts[0]
        x, out = np.ascontiguousarray(x), np.empty(layout.shape, layout.dtype)
        # After a failure, the usual way says more about it.
        return out if step.executor.try_run_at(map(_from_buffer, (x, out))) else None

    def _find(
        self, inputs: Sequence[Array | None], steps: int
    ) -> tuple[_Recordings | None, RecordedStep | None]:
        if not dispatch.use_c or anomaly_checks or dispatch.this_thread.is_traced():
            return None, None
        specs = [None if x is None else (x.layout.shape[1:], x.layout.dtype) for x in inputs]
        key = (dispatch.generation, precision.in_bfloat16, *specs)
        recordings = self._recordings.get(key)
        if recordings is not None and (step := recordings.valid()) is not None:
            return recordings, step
        if recordings is None:
            if len(self._steps_seen) > 16 * MAX_SHAPES:
                self._steps_seen.clear()
            self._steps_seen[key] = seen = self._steps_seen.get(key, 0) + steps
            if seen <= self._warmup_steps:
                return None, None
        if not self._may_replay():
            return None, None
        if recordings is None:
            if len(known := self._recordings.copy()) >= MAX_SHAPES:
                oldest = next(iter(known))
                self._recordings.pop(oldest, None)
                self._steps_seen.pop(oldest, None)
            recordings = self._recordings.setdefault(
                key, _Recordings(self._function, self._dependencies)
            )
        return recordings, None


def _one_epoch(segments: list[_Segment]) -> Executor:
    """Return a program that runs each step a few times, on consecutive batches."""
    calls, bound = [], []
    for step, count, layouts in segments:
        operands = [Operand(Buffer("input", 0, layout), 0, layout) for layout in layouts]
        cursors = {
            buffer: Cursor(i, 0, (x.size * x.dtype.itemsize,))
            for i, (buffer, x) in enumerate(zip(step.bound, layouts))
            if buffer
        }
        plan = loop_plan("repeat", [Body((count,), step.executor.calls, cursors)], (), writes=0)
        calls.append(Call(plan, operands, ("", 0)))
        bound += [x.buffer for x in operands]
    executor = Executor(calls, bound)
    executor.written_externals = [
        x for step, _, _ in segments for x in step.executor.written_externals
    ]
    return executor


@planner
def _batch_layout(stacked: Layout) -> Layout:
    return dense(stacked.shape[1:], stacked.dtype)


def _batch(stacked: Array, index: int) -> Array:
    layout = _batch_layout(stacked.layout)
    return stacked.view(layout, index * layout.size)


def _advance(batches: list[Array]) -> list[int]:
    return [x.layout.size * x.layout.dtype.itemsize for x in batches]


def _stack_of(batch: Layout, steps: int) -> Array:
    return empty(dense((steps, *batch.shape), batch.dtype))
