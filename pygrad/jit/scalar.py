"""Scalar code: a run of calls on a few elements each becomes one program for a register machine.

Each element gets a value of its own, so copies, views and writes in place cost nothing when it
runs. The machine is csrc/kernels/scalar.h.
"""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..kernels import native
from ..kernels.dispatch import Plan, download, planner
from ..kernels.dtypes import BOOL, DType
from ..kernels.elementwise import COPY, Map
from ..kernels.layout import Layout, Shape, broadcast, dense, transposed
from ..kernels.reductions import Reduction
from .ir import Buffer, Call, Operand, new_temporary, summary, view_of

MAX_ELEMENTS = 6  # with more, a kernel call is as quick
MIN_CALLS = 6
_COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum"}

#: An opcode, and x, y and z: the values that a function takes, or else what `pg_scalar_plan` says.
_Instruction = tuple[int, int, int, int]


class Scalar(NamedTuple):
    """The attributes of scalar code."""

    ops: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"scalar{{{summary(self.ops)}}}"


def scalarize(calls: list[Call]) -> list[Call]:
    """Replace each long enough run of tiny calls by one call."""
    runs = [(dtype, list(run)) for dtype, run in itertools.groupby(calls, _dtype_of)]
    runs = [(dtype if len(run) >= MIN_CALLS else None, run) for dtype, run in runs]
    if not any(dtype for dtype, _ in runs):
        return calls
    last_use = {x.buffer: i for i, call in enumerate(calls) for x in call.written + call.read}
    others = (call for dtype, run in runs if dtype is None for call in run)
    spills = _Spills({x.buffer for call in others for x in call.written + call.read})

    def compiled(run: list[Call], dtype: DType, end: int) -> list[Call]:
        if call := _Code(run, dtype).call(last_use, end, spills):
            return [call]
        half = len(run) // 2  # it needs more registers than there are
        return compiled(run[:half], dtype, end - len(run) + half) + compiled(run[half:], dtype, end)

    result, end = [], 0
    for dtype, run in runs:
        end += len(run)
        result += run if dtype is None else compiled(run, np.dtype(dtype), end)
    spills.buffer.layout = dense((spills.size,), BOOL)
    return result


class _Spills:
    """One buffer for all the temporaries that only scalar code uses, as each operand costs time."""

    def __init__(self, used_by_others: set[Buffer]) -> None:
        self.buffer, self.size = new_temporary(dense((1,), BOOL)).buffer, 0
        self._used_by_others = used_by_others
        self._offsets: dict[Buffer, int] = {}

    def locate(self, buffer: Buffer) -> tuple[Buffer, int]:
        """Return the buffer that holds this one's values, and the offset at which they start."""
        if (
            buffer.kind != "temporary"
            or buffer in self._used_by_others
            or buffer.layout.size > MAX_ELEMENTS
        ):
            return buffer, 0
        if buffer not in self._offsets:
            self._offsets[buffer] = self.size
            self.size += buffer.layout.size * 8  # enough, and aligned, for any dtype
        return self.buffer, self._offsets[buffer]


def _dtype_of(call: Call) -> str | None:
    """Return the name of the dtype that a call computes in, if scalar code can do it."""
    if call.plan.out.size > MAX_ELEMENTS or type(call.plan.attributes) not in (Map, Reduction):
        return None
    for x in call.written + call.read:
        if abs(x.offset) + max(x.layout.span[1], -x.layout.span[0]) >= 1 << 31:  # offsets are int32
            return None
    return _planned_dtype(call.plan, *[x.layout for x in call.read])


@planner
def _planned_dtype(plan: Plan, *inputs: Layout) -> str | None:
    attributes = plan.attributes
    if type(attributes) is Reduction:
        is_simple = attributes.name in _COMBINERS and inputs[0].size <= 2 * MAX_ELEMENTS
        dtype = plan.out.dtype if is_simple else BOOL
    else:
        assert type(attributes) is Map
        needs_no_cast = all(x.dtype is attributes.dtype or x.dtype is BOOL for x in inputs)
        result = BOOL if attributes.function.result == "bool" else attributes.dtype
        dtype = attributes.dtype if needs_no_cast and plan.out.dtype is result else BOOL
    return dtype.name if dtype.kind == "f" and plan.struct is not None else None


@lru_cache(maxsize=1024)
def _offsets(layout: Layout, shape: Shape) -> list[int]:
    """Return where each element lies, in bytes, once broadcast to this shape."""
    strides, size = broadcast(layout, shape).strides, layout.dtype.itemsize
    return [size * sum(i * s for i, s in zip(index, strides)) for index in np.ndindex(*shape)]


@planner
def _opcode(name: str, dtype: DType) -> int:
    return int(native.function(name, dtype).opcode)


class _Code:
    """Numbers the values of a run of calls. Value i is the result of instruction i."""

    def __init__(self, calls: list[Call], dtype: DType) -> None:
        self._calls, self._dtype = calls, dtype
        self._values: dict[_Instruction, int] = {}  # so that a repeat is computed once
        self._memory: dict[Buffer, dict[int, int]] = {}  # the value at each offset
        self._written: dict[Buffer, dict[int, bool]] = {}  # the offsets, and if each is a bool
        self._loaded: dict[Buffer, int] = {}
        for call in calls:
            attributes, out = call.plan.attributes, call.written[0]
            if type(attributes) is Map:
                inputs = [self._read(x, x.layout, out.layout.shape) for x in call.read]
                is_copy = attributes.function is COPY
                values = inputs[0] if is_copy else self._apply(call.plan.op, inputs)
                self._write(out, out.layout, values)
            else:
                assert type(attributes) is Reduction
                stored = transposed(out.layout, out.layout.order)
                self._write(out, stored, self._reduce(attributes, call.read[0]))

    def _apply(self, name: str, inputs: list[list[int]]) -> list[int]:
        opcode, values = _opcode(name, self._dtype), self._values
        xs, ys, zs = (inputs * 3)[:3]  # repeats fill the inputs that the function ignores
        return [values.setdefault((opcode, x, y, z), len(values)) for x, y, z in zip(xs, ys, zs)]

    def _reduce(self, reduction: Reduction, x: Operand) -> list[int]:
        """Combine neighbours, then neighbouring pairs, as the kernel does."""
        order, length = x.layout.order, 1
        for axis in reduction.axes:
            length *= x.layout.shape[axis]
        layout = transposed(
            x.layout, (*reduction.axes, *(i for i in order if i not in reduction.axes))
        )
        values = self._read(x, layout, layout.shape)
        width = len(values) // length
        rows = [values[i * width : (i + 1) * width] for i in range(length)]
        while len(rows) > 1:
            pairs = [rows[i : i + 2] for i in range(0, len(rows), 2)]
            name = _COMBINERS[reduction.name]
            rows = [self._apply(name, pair) if len(pair) == 2 else pair[0] for pair in pairs]
        return rows[0]

    def _read(self, x: Operand, layout: Layout, shape: Shape) -> list[int]:
        known, start = self._memory.setdefault(x.buffer, {}), x.offset
        try:
            return [known[start + offset] for offset in _offsets(layout, shape)]
        except KeyError:
            for offset in _offsets(layout, shape):
                if start + offset not in known:
                    load = self._load(x.buffer, start + offset, layout.dtype)
                    known[start + offset] = self._values.setdefault(load, len(self._values))
            return self._read(x, layout, shape)

    def _load(self, buffer: Buffer, offset: int, dtype: DType) -> _Instruction:
        if buffer.kind == "constant" and buffer.array:
            value = download(view_of(Operand(buffer, offset, dense((), dtype)), buffer.array))
            words = value.astype(self._dtype).reshape(1).view(np.int32).tolist()
            return native.lib.PG_CONSTANT, words[0], words[-1], 0
        opcode = native.lib.PG_LOAD_BOOL if dtype is BOOL else native.lib.PG_LOAD
        return opcode, self._loaded.setdefault(buffer, len(self._loaded)), offset, 0

    def _write(self, out: Operand, layout: Layout, values: list[int]) -> None:
        offsets = [out.offset + offset for offset in _offsets(layout, layout.shape)]
        self._memory.setdefault(out.buffer, {}).update(zip(offsets, values))
        self._written.setdefault(out.buffer, {}).update(
            dict.fromkeys(offsets, layout.dtype is BOOL)
        )

    def call(self, last_use: dict[Buffer, int], end: int, spills: _Spills) -> Call | None:
        """Return the call. It stores what is not a temporary, or is used from index `end` on."""
        lib, size = native.lib, self._dtype.itemsize
        stored = [x for x in self._written if x.kind != "temporary" or last_use[x] >= end]
        operands: dict[Buffer, int] = {}

        def locate(buffer: Buffer) -> tuple[int, int]:
            holder, start = spills.locate(buffer)
            return operands.setdefault(holder, len(operands)), start

        targets = list(map(locate, stored))
        writes, sources = len(operands), list(map(locate, self._loaded))

        # Going backwards, a value takes a register at its last use, and frees it where it is made.
        # One that never gets a register is not needed.
        registers: dict[int, int] = {}
        free: list[int] = []

        def register_of(value: int) -> int:
            if value not in registers:
                registers[value] = free.pop() if free else len(registers) * size
            return registers[value]

        code = [(lib.PG_STOP, 0, 0, 0, 0)]
        store, store_bool = lib.PG_STORE, lib.PG_STORE_BOOL
        for buffer, (operand, start) in zip(stored, targets):
            values = self._memory[buffer]
            for offset, is_bool in self._written[buffer].items():
                register = register_of(values[offset])
                code.append(
                    (store_bool if is_bool else store, register, operand, start + offset, 0)
                )
        first_function, constant = lib.PG_FIRST_FUNCTION, lib.PG_CONSTANT
        variants: dict[int, int] = {}  # by instruction: which input is the previous result
        inputs: tuple[int, ...] = ()  # of the instruction that comes next, if it is a function
        for (opcode, x, y, z), value in reversed(self._values.items()):
            if (out := registers.pop(value, None)) is None:
                continue
            free.append(out)
            is_function = opcode >= first_function
            if is_function and value in inputs:
                variants[len(code) - 1] = 1 + inputs.index(value)
            inputs = (x, y, z) if is_function else ()
            if is_function:
                code.append((opcode, out, register_of(x), register_of(y), register_of(z)))
            elif opcode == constant:
                code.append((opcode, out, x, y, 0))
            else:
                code.append((opcode, out, sources[x][0], sources[x][1] + y, 0))
        if len(free) * size > lib.PG_REGISTER_BYTES:
            return None

        words = list(itertools.chain.from_iterable(reversed(code)))
        words[::5] = [4 * code[i][0] + variants.get(i, 0) for i in reversed(range(len(code)))]
        struct = native.plan("scalar", "scalar", self._dtype, code=words)
        attributes = Scalar(tuple(call.plan.op for call in self._calls))
        plan = Plan("scalar", dense((), BOOL), None, struct, attributes, writes=writes)
        return Call(plan, [Operand(x, 0, x.layout) for x in operands], self._calls[0].line)
