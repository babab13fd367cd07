"""A program in the form that C runs, with any steps in Python between the runs of C."""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from ..kernels import native
from ..kernels.array import Array
from ..kernels.dispatch import ABSENT, Plan, explain, run, run_into
from ..kernels.dtypes import BOOL
from ..kernels.layout import dense
from ..kernels.memory import next_sequence_number
from .arena import place
from .ir import Buffer, Call, Operand, view_of

_FIXED, _ARENA, _FIRST_GIVEN = range(3)  # the slots
MAX_KEPT_ARENA_BYTES = 1 << 16
_NULL = ABSENT.address


class Executor:
    """Runs calls on the arrays given for some buffers. Several threads may use one at once."""

    def __init__(self, calls: list[Call], given: Sequence[Buffer | None]) -> None:
        self.calls = calls
        self._slots = {buffer: slot for slot, buffer in enumerate(given, _FIRST_GIVEN)}
        self._offsets, size = place(calls)
        self._arena = Plan("arena", dense((size,), BOOL), None)
        # A large arena goes back to the common spares, where other programs can use it.
        self._idle_arenas: deque[Array] = deque(maxlen=int(size <= MAX_KEPT_ARENA_BYTES))
        # Each stage is the index of its first call, and its code, or None for a call in Python.
        self._stages: list[tuple[int, Any]] = []
        places = {buffer: (_ARENA, offset) for buffer, offset in self._offsets.items()}
        places |= {buffer: (slot, 0) for buffer, slot in self._slots.items() if buffer}
        for in_c, group in groupby(range(len(calls)), lambda i: calls[i].plan.struct is not None):
            indices = list(group)
            if in_c:
                self._stages.append((indices[0], self._encode([calls[i] for i in indices], places)))
            else:
                self._stages += [(i, None) for i in indices]

        written = {x.buffer: None for call in calls for x in call.written}
        self.written_inputs = [self._slots[b] - _FIRST_GIVEN for b in written if b.kind == "input"]
        self.written_externals = [b.array.storage for b in written if b.array]
        self.is_all_in_c = len(self._stages) == 1 and self._stages[0][1] is not None
        only_reads = not (self.written_inputs or self.written_externals)
        self._only_code = self._stages[0][1] if self.is_all_in_c and only_reads else None

    def _encode(self, calls: list[Call], places: dict[Buffer, tuple[int, int]]) -> Any:
        addresses = {plan: native.address_of(plan.struct) for plan in {call.plan for call in calls}}
        code: list[int] = []
        for call in calls:
            code += (addresses[call.plan], len(call.operands))
            for operand in call.operands:
                if operand is None:
                    code += (_FIXED, 0)
                    continue
                if (where := places.get(buffer := operand.buffer)) is None:
                    assert buffer.array is not None
                    where = places[buffer] = _FIXED, native.address_of(buffer.array.address)
                code += (where[0], where[1] + operand.offset)
        return native.ffi.new("pg_program *", {"calls": [*code, 0]})

    def _start(self, given: list[Array]) -> tuple[Array, list[Any]]:
        """Date the writes to come, and return an arena and the slots' addresses."""
        now = next_sequence_number()
        for storage in self.written_externals:
            storage.version = now
        for index in self.written_inputs:
            given[index].storage.version = now
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = run(self._arena)
        bases = [_NULL, arena.address]
        for array in given:
            bases.append(array.address)
        return arena, bases

    def run(self, given: list[Array], nanoseconds: Any = None) -> None:
        """Run once. If given a C array, add each call's time to it."""
        arena, bases = self._start(given)
        contexts: dict[Any, Any] = {}
        for first, code in self._stages:
            if code is not None:
                times = _NO_TIMES if nanoseconds is None else nanoseconds + first
                if refused := _run_program(code, bases, times):
                    self._explain(first, refused, arena, given)
                continue
            call, start = self.calls[first], time.perf_counter_ns()
            if call.python:
                call.python(self._arrays(call, arena, given), contexts)
            else:
                run_into(call.plan, *self._arrays(call, arena, given))
            if nanoseconds is not None:
                nanoseconds[first] += time.perf_counter_ns() - start
        self._idle_arenas.append(arena)

    def run_steps(
        self, given: list[Array], advance: Sequence[int], steps: int, seconds: float
    ) -> int:
        """Run up to `steps` times, and return how many were done when `seconds` had passed.

        After each step, given[i] moves on by advance[i] bytes, so the caller must own that much
        memory behind it. A program with a step in Python is run once.
        """
        if not self.is_all_in_c:
            self.run(given)
            return 1
        arena, bases = self._start(given)
        done, strides = native.ffi.new("int64_t *", steps), [0, 0, *advance]
        refused = native.lib.pg_run_steps(
            self._stages[0][1], bases, len(bases), strides, done, seconds
        )
        if refused:
            moved = [array.view(array.layout) for array in given]
            for array, stride in zip(moved, advance):
                array.address += stride * done[0]
            self._explain(0, refused, arena, moved)
        self._idle_arenas.append(arena)
        return int(done[0])

    def stretches(self, given: list[Array], advance: Sequence[int], steps: int) -> Iterator[bool]:
        """Do `run_steps` again and again, and yield after each whether no kernel refused."""
        _arena, addresses = self._start(given)
        ffi, code = native.ffi, self._stages[0][1]
        bases, strides = ffi.new("char *[]", addresses), ffi.new("int64_t[]", [0, 0, *advance])
        count = ffi.new("int64_t *", steps)
        while True:  # C moves the bases on
            yield not native.lib.pg_run_steps(code, bases, len(bases), strides, count, math.inf)

    def run_on_buffers(self, x: Any, out: Any) -> bool:
        """Run on NumPy's memory if it only reads x and writes out, and tell whether it did."""
        if self._only_code is None:
            return False
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = run(self._arena)
        bases = [_NULL, arena.address, _from_buffer(x), _from_buffer(out)]
        refused = _run_program(self._only_code, bases, _NO_TIMES)
        self._idle_arenas.append(arena)
        return not refused

    def _explain(self, first: int, refused: int, arena: Array, given: list[Array]) -> None:
        index, status = divmod(refused, 4)
        call = self.calls[first + index]
        explain(status, call.plan, self._arrays(call, arena, given))

    def _arrays(self, call: Call, arena: Array, given: list[Array]) -> list[Array]:
        def array(operand: Operand) -> Array:
            buffer = operand.buffer
            if buffer.kind == "temporary":
                return view_of(operand, arena, self._offsets[buffer])
            return view_of(operand, buffer.array or given[self._slots[buffer] - _FIRST_GIVEN])

        return [array(operand) if operand else ABSENT for operand in call.operands]


_run_program: Any = native.lib and native.lib.pg_run_program
_from_buffer: Any = native.lib and native.ffi.from_buffer
_NO_TIMES = native.lib and native.ffi.cast("int64_t *", 0)
