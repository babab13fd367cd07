"""Runs a program: in C, with any steps in Python between the runs of C."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..kernels import native
from ..kernels.array import Array
from ..kernels.dispatch import (
    ABSENT,
    Plan,
    numpy_view_at,
    raise_failure,
    run,
    run_into,
    run_reference,
)
from ..kernels.dtypes import BOOL, FLOAT32, NDArray
from ..kernels.elementwise import Map
from ..kernels.layout import Shape, dense
from ..kernels.memory import ALIGNMENT, next_sequence_number
from ..kernels.native import CData
from .ir import Buffer, Call, Operand, view_of

#: C finds an operand at an offset from one of a run's base addresses, called slots.
_FIXED, _ARENA, _FIRST_BOUND = range(3)
MAX_KEPT_ARENA_BYTES = 1 << 16
SHORT_ROW_BYTES = 512
_NULL = ABSENT.address


def plan_memory(calls: list[Call]) -> tuple[dict[Buffer, int], int]:
    """Return each temporary's offset in the arena, and the bytes in all.

    A new one reuses the most recently freed memory of its size, which is likely still in cache.
    """
    last_use = {x.buffer: call for call in calls for x in call.operands if x}
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    end = 0
    for call in calls:
        dying: list[Buffer] = []
        for operand in call.read + call.written:
            buffer = operand.buffer
            if buffer.kind != "temporary":
                continue
            if buffer not in offsets:
                size = buffer.layout.block_size
                if dying and (donor := _overwritable(call, buffer, dying)):
                    dying.remove(donor)
                    offsets[buffer] = offsets[donor]
                elif free[size]:
                    offsets[buffer] = free[size].pop()
                else:
                    offsets[buffer], end = end, end + size
            if last_use[buffer] is call and buffer not in dying:
                dying.append(buffer)
        for buffer in dying:
            free[buffer.layout.block_size].append(offsets[buffer])
    return offsets, end


def _overwritable(call: Call, new: Buffer, dying: list[Buffer]) -> Buffer | None:
    """Return a dying input that an elementwise call reads in just the order that it writes."""
    layout = new.layout
    if type(call.plan.attributes) is not Map or call.written[0].layout is not layout:
        return None
    # Beside a broadcast it goes row by row. A short row's load would wait for the last row's store.
    row_bytes = layout.shape[layout.order[-1]] * layout.dtype.itemsize if layout.shape else 0
    has_rows = any(x.layout is not layout and x.layout.size > 1 for x in call.read)
    if has_rows and row_bytes % ALIGNMENT and row_bytes < SHORT_ROW_BYTES:
        return None
    for buffer in dying:
        if buffer.layout is layout and all(
            x.layout is layout for x in call.read if x.buffer is buffer
        ):
            return buffer
    return None


class _Code:
    """A program's calls with each buffer given its slot and offset."""

    def __init__(self, calls: list[Call], bound: Sequence[Buffer | None]) -> None:
        self.calls = calls
        offsets, self.arena_bytes = plan_memory(calls)
        self.locations = {buffer: (_ARENA, offset) for buffer, offset in offsets.items()}
        self.locations |= {x: (slot, 0) for slot, x in enumerate(bound, _FIRST_BOUND) if x}

    def encoded(self, start: int, stop: int) -> list[int]:
        """Return some calls in the form that `pg_program` describes."""
        calls, locations = self.calls[start:stop], self.locations
        addresses = {plan: native.address_of(plan.struct) for plan in {call.plan for call in calls}}
        code: list[int] = []
        for call in calls:
            code += (addresses[call.plan], len(call.operands))
            for operand in call.operands:
                if operand is None:
                    code += (_FIXED, 0)
                    continue
                if (where := locations.get(buffer := operand.buffer)) is None:
                    assert buffer.array is not None
                    where = locations[buffer] = _FIXED, native.address_of(buffer.array.address)
                code += (where[0], where[1] + operand.offset)
        return [*code, 0]

    def address(self, operand: Operand, bases: Sequence[CData]) -> CData:
        if (array := operand.buffer.array) is not None and operand.buffer not in self.locations:
            return array.address + operand.offset
        slot, offset = self.locations[operand.buffer]
        return bases[slot] + offset + operand.offset

    def numpy_views(self, call: Call, bases: Sequence[CData]) -> list[NDArray | None]:
        return [
            numpy_view_at(self.address(x, bases), x.layout) if x else None for x in call.operands
        ]

    def raise_failure(self, status: int, call: Call, bases: Sequence[CData]) -> None:
        raise_failure(status, call.plan, self.numpy_views(call, bases))


class Executor(_Code):
    """Runs calls. Each run binds arrays to the `bound` buffers, so threads may share one."""

    def __init__(self, calls: list[Call], bound: Sequence[Buffer | None]) -> None:
        super().__init__(calls, bound)
        self._arena = Plan("arena", dense((self.arena_bytes,), BOOL), None)
        # A large arena goes back to the free lists, where other programs can use it.
        is_small = self.arena_bytes <= MAX_KEPT_ARENA_BYTES
        self._idle_arenas = deque[Array](maxlen=1 if is_small else 0)
        # Each stage is the index of its first call, and its program, or None for a call in Python.
        self._stages: list[tuple[int, CData]] = []
        for in_c, group in groupby(range(len(calls)), lambda i: calls[i].plan.struct is not None):
            indices = list(group)
            if in_c:
                code = {"calls": self.encoded(indices[0], indices[-1] + 1)}
                self._stages.append((indices[0], native.ffi.new("pg_program *", code)))
            else:
                self._stages += [(i, None) for i in indices]

        written = {x.buffer for call in calls for x in call.written}
        self.written_inputs = [
            i for i, x in enumerate(bound) if x and x in written and x.kind == "input"
        ]
        self.written_externals = [x.array.storage for x in written if x.array]
        self.is_all_in_c = len(self._stages) == 1 and self._stages[0][1] is not None
        in_python = [calls[first] for first, program in self._stages if program is None]
        #: Whether `try_run_at` can run it. A kernel that NumPy runs, as LAPACK's, needs no arrays.
        self.needs_only_addresses = len(in_python) < len(self._stages) and all(
            call.plan.pure and not call.python for call in in_python
        )

    def run(
        self,
        bound: Sequence[Array],
        steps: int = 1,
        advance: Sequence[int] = (),
        seconds: float = math.inf,
        nanoseconds: CData = None,
    ) -> int:
        """Run up to `steps` times, and return how many were done when `seconds` had passed.

        Args:
            bound: An array for each bound buffer.
            steps: Only a program that is all in C can take more than one.
            advance: How many bytes each bound array moves on after a step.
            seconds: The time after which it starts no more steps.
            nanoseconds: A C array to which each call's time is added.
        """
        if self.written_externals or self.written_inputs:
            now = next_sequence_number()
            for storage in self.written_externals:
                storage.version = now
            for index in self.written_inputs:
                bound[index].storage.version = now
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = run(self._arena)
        bases = [_NULL, arena.address]
        for array in bound:
            bases.append(array.address)

        contexts: dict[object, object] = {}
        for first, program in self._stages:
            if program is None:
                self._run_in_python(first, [ABSENT, arena, *bound], contexts, nanoseconds)
                continue
            options = _ONCE
            if steps > 1 or nanoseconds is not None:
                times = native.ffi.NULL if nanoseconds is None else nanoseconds + first
                moves = [0, 0, *advance]
                options = native.ffi.new("pg_options *", (steps, seconds, times, len(moves), moves))
            failure = _run_program(program, bases, options)
            if options is not _ONCE:
                steps = options.steps
            if failure:
                for slot, move in enumerate(advance if options is not _ONCE else (), _FIRST_BOUND):
                    bases[slot] += move * steps
                index, status = divmod(failure, 4)
                self.raise_failure(status, self.calls[first + index], bases)
        self._idle_arenas.append(arena)
        return steps

    def try_run_at(self, addresses: Iterable[CData]) -> bool:
        """Run a program that writes only results, and tell whether it succeeded."""
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = run(self._arena)
        bases = [_NULL, arena.address, *addresses]
        for first, program in self._stages:
            if program is None:
                call = self.calls[first]
                run_reference(call.plan, self.numpy_views(call, bases))
            elif _run_program(program, bases, _ONCE):
                return False
        self._idle_arenas.append(arena)
        return True

    def _run_in_python(
        self, index: int, slots: list[Array], contexts: dict[object, object], nanoseconds: CData
    ) -> None:
        def array(operand: Operand) -> Array:
            if operand.buffer.array:
                return view_of(operand, operand.buffer.array)
            slot, offset = self.locations[operand.buffer]
            return view_of(operand, slots[slot], offset)

        call, start = self.calls[index], time.perf_counter_ns()
        arrays = [array(operand) if operand else ABSENT for operand in call.operands]
        if call.python:
            call.python(arrays, contexts)
        else:
            run_into(call.plan, *arrays)
        if nanoseconds is not None:
            nanoseconds[index] += time.perf_counter_ns() - start


class Cursor(NamedTuple):
    """Where a buffer of a loop's body lies in each iteration."""

    operand: int  # of the loop's call
    offset: int = 0  # in bytes, as are the strides
    strides: Shape = ()  # for each of the loop's indices
    alternates: bool = False  # it follows the index modulo 2, and so goes back and forth


class Body(NamedTuple):
    """Calls that run once for each index in a grid of this shape."""

    grid: Shape
    calls: list[Call]
    cursors: dict[Buffer, Cursor]


def loop_plan(
    op: str, bodies: list[Body], attributes: tuple[object, ...], writes: int, cycles: float = 0
) -> Plan:
    """Plan one call that runs these loops in C, and writes to its first few operands.

    With an estimate of its `cycles`, the iterations are independent, and threads share them.
    """
    codes = [_Code(body.calls, list(body.cursors)) for body in bodies]
    arrays = []  # that the struct points to
    for body, code in zip(bodies, codes):
        cursors = [(*x[:2], x.strides, x.alternates) for x in body.cursors.values()]
        calls = code.encoded(0, len(body.calls))
        arrays.append((native.ffi.new("pg_cursor[]", cursors), native.ffi.new("int64_t[]", calls)))
    loops = [
        (math.prod(body.grid), len(body.grid), body.grid, len(cursors), cursors, calls)
        for body, (cursors, calls) in zip(bodies, arrays)
    ]
    arena_bytes = max(code.arena_bytes for code in codes)

    def reference(*operands: NDArray) -> None:
        """Run the calls one by one, to find the one that fails and raise its error."""
        arena = run(Plan("arena", dense((arena_bytes,), BOOL), None))
        starts = [native.pointer(x.ctypes.data) for x in operands]
        for body, code, _ in zip(bodies, codes, arrays):
            for index in np.ndindex(*body.grid):
                bases = [_NULL, arena.address]
                for x in body.cursors.values():
                    moves = (
                        stride * (i % 2 if x.alternates else i)
                        for stride, i in zip(x.strides, index)
                    )
                    bases.append(starts[x.operand] + x.offset + sum(moves))
                for call in body.calls:
                    addresses = [code.address(x, bases) if x else _NULL for x in call.operands]
                    if status := native.lib.pg_run_list(call.plan.struct, addresses):
                        code.raise_failure(status, call, bases)

    struct = native.plan(
        "loop",
        "loop",
        FLOAT32,
        cycles=cycles,
        arena_bytes=arena_bytes,
        count=len(loops),
        loops=loops,
    )
    flops = sum(math.prod(body.grid) * call.plan.flops for body in bodies for call in body.calls)
    is_pure = all(call.plan.pure for body in bodies for call in body.calls)
    return Plan(
        op, dense((), BOOL), reference, struct, attributes, writes=writes, pure=is_pure, flops=flops
    )


_run_program: CData = native.lib.pg_run_program if native.lib else None
_ONCE: CData = native.ffi.cast("pg_options *", 0) if native.lib else None
