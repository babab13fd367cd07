"""The tracer that writes down a function's kernel calls while it runs eagerly."""

import gc
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ..graph import Node
from ..kernels.array import Array
from ..kernels.dispatch import ABSENT, Plan, download, tracing
from ..kernels.elementwise import COPY, Map, NumpyWhenEager, copy
from ..kernels.memory import Storage, next_sequence_number
from ..kernels.native import CData
from ..kernels.tracer import Tracer
from ..ops import inplace
from ..optim.fused import FusedOptimizer
from ..tensor import Tensor
from .errors import Line, jit_error, users_line
from .ir import Buffer, Call, Kind, Operand, view_of

#: An affine expression in unknown integers, as {unknown: coefficient}. None keys the constant term.
_Affine: TypeAlias = dict[object, int]


class _Constants:
    """Constant propagation through the calls recorded so far. It runs lazily, on each query."""

    def __init__(self, calls: list[Call]) -> None:
        self._calls, self._done = calls, 0
        self._varying: set[Buffer] = set()  # the temporaries that may differ between replays
        self._last_write: dict[Buffer, int] = {}
        self._expressions: dict[Buffer, _Affine] = {}  # of the buffers that hold one integer

    def is_constant(self, x: Operand) -> bool:
        self._propagate()
        return not self._varies(x)

    def difference(self, start: Operand, stop: Operand) -> int | None:
        self._propagate()
        terms = _combined(self._expression_of(stop), self._expression_of(start), -1)
        return terms.get(None, 0) if _is_number(terms) else None

    def _varies(self, x: Operand) -> bool:
        return x.buffer.kind in ("input", "external") or x.buffer in self._varying

    def _propagate(self) -> None:
        for at, call in enumerate(self._calls[self._done :], self._done):
            if call.python or any(map(self._varies, call.written + call.read)):
                self._varying.update(x.buffer for x in call.written)
            result = self._result_of(call)
            for out in call.written:
                self._last_write[out.buffer] = at
                self._expressions.pop(out.buffer, None)
            if result is not None:
                self._expressions[call.written[0].buffer] = result
        self._done = len(self._calls)

    def _result_of(self, call: Call) -> _Affine | None:
        """Return a call's result, if it is one integer. `slice_indices` checks for overflow."""
        if type(call.plan.attributes) is not Map or call.written[0].buffer.kind != "temporary":
            return None
        layouts = [call.written[0].buffer.layout, *(x.layout for x in call.written + call.read)]
        if any(x.size != 1 or x.dtype.kind not in "iu" for x in layouts):
            return None
        op, terms = call.plan.op, list(map(self._expression_of, call.read))
        if op in ("add", "subtract"):
            return _combined(terms[0], terms[1], 1 if op == "add" else -1)
        if op == "multiply":
            for x, factor in (terms, terms[::-1]):
                if _is_number(factor):
                    return _combined({}, x, factor.get(None, 0))
        return terms[0] if op == "copy" else None

    def _expression_of(self, x: Operand) -> _Affine:
        buffer = x.buffer
        if buffer.kind == "constant" and buffer.array:
            with tracing(None):
                return {None: download(view_of(x, buffer.array)).item()}
        return self._expressions.get(buffer, {(buffer, x.offset, self._last_write.get(buffer)): 1})


def _is_number(x: _Affine) -> bool:
    """Tell whether an expression has no unknowns."""
    return x.keys() <= {None}


def _combined(x: _Affine, y: _Affine, factor: int) -> _Affine:
    """Return x + factor y."""
    return {key: n for key in x | y if (n := x.get(key, 0) + factor * y.get(key, 0))}


class Recorder(Tracer):
    """Classifies each storage that a kernel touches: input, temporary, external or constant."""

    def __init__(self, inputs: Iterable[Array | None]) -> None:
        self.calls: list[Call] = []
        #: An earlier recording's calls. Where this one repeats them, it takes their lines.
        self.expected: Sequence[Call] = ()
        #: The optimizers and schedules that took a step.
        self.stepped: list[weakref.ref[object]] = []
        self.assigned: list[weakref.ref[Tensor]] = []  # the tensors that were given new `.data`
        self.undo_steps: list[Callable[[], None]] = []  # of the schedules
        self.settings_changed: set[int] = set()  # the ids of optimizers whose settings it changed
        self.unrolled: list[str] = []  # for each scan that ran step by step, why
        self.walked: set[Node | None] = set()  # the nodes that backward started from
        self.may_be_undone = True  # if True, back up what the function overwrites, for `undo`
        self.uploaded = 0  # elements
        self._started = next_sequence_number()
        self._inputs: list[Array | None] = []  # held, so that their storage is not reused
        self._buffers: dict[Storage, tuple[Operand, CData]] = {}  # as first seen, and where
        # By each temporary's number: its array, while that lives, and the next call's index.
        self._made: list[weakref.ref[Array]] = []
        self._made_at: list[int] = []
        self._before: dict[tuple[object, ...], tuple[Array, Array]] = {}
        self._copied_views: list[tuple[Buffer, Buffer, int]] = []
        self._external_count = 0
        self._constants = _Constants(self.calls)
        for array in inputs:
            self.add_input(array)

    def add_input(self, array: Array | None) -> None:
        """Number the next array that each run will be given. None leaves a number unused."""
        if array is not None and array.storage not in self._buffers:
            self._enter(array, Buffer("input", len(self._inputs), array.layout))
        self._inputs.append(array)

    def _enter(self, array: Array, buffer: Buffer) -> tuple[Operand, CData]:
        known = self._buffers[array.storage] = Operand(buffer, 0, array.layout), array.address
        return known

    def _enter_external(self, array: Array, constant: bool) -> tuple[Operand, CData]:
        self._external_count += 1
        kind: Kind = "constant" if constant else "external"
        return self._enter(array, Buffer(kind, self._external_count - 1, array.layout, array))

    def operand(self, array: Array) -> Operand:
        """Return where an array lies in the program's buffers."""
        known = self._buffers.get(array.storage)
        if known is None:
            known = self._enter_external(array, array.storage.constant)
        first, address = known
        if array.address is address and array.layout is first.layout:
            return first
        return Operand(first.buffer, array.address - address, array.layout)

    # The events of a Tracer.

    def on_allocate(self, array: Array) -> None:
        """A storage has been allocated; if it was seen before, that was an earlier allocation."""
        buffer = Buffer("temporary", len(self._made), array.layout)
        self._buffers[array.storage] = Operand(buffer, 0, array.layout), array.address
        self._made.append(weakref.ref(array))
        self._made_at.append(len(self.calls))

    def on_call(self, plan: Plan, arrays: Sequence[Array]) -> bool | None:
        """A kernel is about to run."""
        operands: list[Operand | None] = []
        known = self._buffers
        for array in arrays:  # `operand`, with its usual case spelled out
            entry = None if array is ABSENT else known.get(array.storage)
            if entry and array.address is entry[1] and array.layout is entry[0].layout:
                operands.append(entry[0])
            else:
                operands.append(None if array is ABSENT else self.operand(array))
        if type(plan) is NumpyWhenEager:
            plan = plan.in_c
        at, expected = len(self.calls), self.expected
        repeated = at < len(expected) and expected[at].plan is plan
        call = Call(plan, operands, expected[at].line if repeated else users_line())
        self.calls.append(call)
        for out in call.written:
            out.buffer.writes += 1
            if out.buffer.kind != "temporary" and self.may_be_undone:
                self._keep_copy(arrays[operands.index(out)])
        return None

    def _keep_copy(self, array: Array) -> None:
        if (key := (array.address, array.layout)) not in self._before:
            with tracing(None):
                self._before[key] = array, copy(array)

    def on_copy_for_view(self, copied: Array, source: Array) -> None:
        """A copy has been made where eager mode makes a view."""
        self._copied_views.append(
            (self.operand(copied).buffer, self.operand(source).buffer, len(self.calls))
        )

    def on_assign(self, x: Tensor) -> None:
        """`.data` is being assigned. Aliases from before the call are no part of the program."""
        self.assigned.append(weakref.ref(x))
        with tracing(None):
            inplace.separate_aliases(x, made_before=self._started)

    def on_backward(self, node: Node | None) -> None:
        self.walked.add(node)

    def on_unroll(self, reason: str) -> None:
        self.unrolled.append(reason)

    def on_step(self, optimizer: FusedOptimizer) -> None:
        self.stepped.append(weakref.ref(optimizer))

    def on_new_settings(self, optimizer: FusedOptimizer) -> None:
        self.settings_changed.add(id(optimizer))

    def on_upload(self, array: Array) -> Array:
        """Data from Python is a constant. The function gets a copy, which it may write to."""
        self.uploaded += array.layout.size
        self._enter_external(array, True)
        return copy(array)

    def on_download(self, array: Array) -> None:
        """Refuse: the value would be frozen into whatever Python does with it."""
        raise jit_error(
            "a tensor's value leaves for Python inside jit (by item, float, bool, numpy, tolist, "
            "printing or a mask), and replay would not repeat what Python does with it",
            "Return the tensor and read it outside; for a branch or a mask, use pg.where.",
            users_line(),
        )

    def is_constant(self, array: Array) -> bool:
        return self._constants.is_constant(self.operand(array))

    def constant_difference(self, start: Array, stop: Array) -> int | None:
        return self._constants.difference(self.operand(start), self.operand(stop))

    def forget(self, storage: Storage) -> None:
        """Drop a storage's buffer: it was allocated anew while this recorder was not tracing."""
        self._buffers.pop(storage, None)

    def is_per_run(self, storage: Storage) -> bool:
        """Tell whether a storage stands for other memory in each replay."""
        return storage in self._buffers and self._buffers[storage][0].buffer.array is None

    def has_written(self, storage: Storage) -> bool:
        """Tell whether the function has written to a storage so far."""
        return storage in self._buffers and self._buffers[storage][0].buffer.writes > 0

    # Afterwards.

    def living_arrays(self) -> list[Array]:
        """Return the arrays that it made and something still holds, but for vmap's placeholders."""
        return [array for reference in self._made if type(array := reference()) is Array]

    def undo(self) -> None:
        """Put back what the function wrote to memory that it did not make."""
        for array, before in reversed(self._before.values()):
            COPY.into(array, before)
        for undo_step in reversed(self.undo_steps):
            undo_step()

    def broken_view(self) -> Line | None:
        """Return the line of a write that would differ if a copy had been a view."""
        if not self._copied_views:
            return None
        last_use = {x.buffer: at for at, call in enumerate(self.calls) for x in call.operands if x}
        writes: dict[Buffer, list[int]] = {}
        for at, call in enumerate(self.calls):
            for out in call.written:
                writes.setdefault(out.buffer, []).append(at)
        for copied, source, since in self._copied_views:
            for buffer, until in ((copied, len(self.calls)), (source, last_use[copied])):
                for at in writes.get(buffer, ()):
                    if since <= at < until:
                        return self.calls[at].line
        return None

    def leaked(self, expected: set[Buffer]) -> Line | None:
        """Return the line that made a tensor which outlives the function unexpectedly."""
        numbers = {buffer.number for buffer in expected}
        for collect in (False, True):
            if collect:
                gc.collect()
            alive = [i for i, array in enumerate(self._made) if array() and i not in numbers]
            if not alive or not self.calls:
                return None
        return self.calls[min(self._made_at[alive[0]], len(self.calls) - 1)].line
