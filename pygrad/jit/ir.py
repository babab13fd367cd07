"""The intermediate representation: a program is a flat list of kernel calls on buffers."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

from ..kernels.array import Array
from ..kernels.dispatch import Plan
from ..kernels.layout import Layout
from .errors import Line, short

#: An input is given to each run. An external, such as a weight, and a constant stay where they
#: are. A result is new memory for the caller, and a temporary lives in the arena.
Kind: TypeAlias = Literal["input", "external", "constant", "result", "temporary"]
LEGEND = "i input, e external, c constant, t temporary, u added by a pass, r result; * is strided"
_numbers = itertools.count(-1, -1)  # the recorder counts up


class Buffer:
    """One storage. Offsets into it count from the address of `array`, or of the array given.

    `writes` counts the calls that write to it.
    """

    __slots__ = ("array", "kind", "layout", "number", "writes")

    def __init__(self, kind: Kind, number: int, layout: Layout, array: Array | None = None) -> None:
        self.kind = kind
        self.number = number
        self.layout = layout
        self.array = array
        self.writes = 0

    @property
    def has_one_value(self) -> bool:
        """Whether one call makes it, and none changes it. An input had a value before any call."""
        return self.writes == 1 and self.kind in ("temporary", "result")


class Operand:
    """Elements of a buffer, from an offset in bytes."""

    __slots__ = ("buffer", "layout", "offset")

    def __init__(self, buffer: Buffer, offset: int, layout: Layout) -> None:
        self.buffer = buffer
        self.offset = offset
        self.layout = layout

    @property
    def is_whole(self) -> bool:
        """Whether it is all of a buffer that the program made, in order."""
        made = self.buffer.kind in ("temporary", "result")
        return made and self.layout.contiguous and self.layout.size == self.buffer.layout.size

    def is_same(self, other: "Operand") -> bool:
        """Tell whether both are the same elements, in the same order."""
        is_there = self.buffer is other.buffer and self.offset == other.offset
        return is_there and self.layout is other.layout

    def __str__(self) -> str:
        buffer = self.buffer
        offset = f"+{self.offset // self.layout.dtype.itemsize}" if self.offset else ""
        strided = "" if self.layout.contiguous else "*"
        shape = ",".join(map(str, self.layout.shape))
        name = f"{buffer.kind[0]}{buffer.number}".replace("t-", "u")
        return f"{name}{offset}[{shape}]{strided}"


#: Runs a user's op on its operands, with a dict that lasts for one run of the program.
PythonStep: TypeAlias = Callable[[list[Array], dict[object, Any]], None]


class Call:
    """A kernel call, whose absent operands are None. It may also read those that it writes."""

    __slots__ = ("line", "operands", "plan", "python", "read", "written")

    def __init__(
        self,
        plan: Plan,
        operands: Sequence[Operand | None],
        line: Line,
        python: PythonStep | None = None,
    ) -> None:
        self.plan = plan
        self.line = line
        self.python = python
        self.operands = operands
        self.written = [x for x in operands[: plan.writes] if x]
        self.read = [x for x in operands[plan.writes :] if x]

    def __str__(self) -> str:
        name = getattr(self.plan.attributes, "label", self.plan.op)
        suffix = "" if self.plan.struct is not None else " in Python"
        results = _abbreviated(self.written) if self.written else "_"
        return f"{results} = {name}({_abbreviated(self.read)}){suffix}  # {short(self.line)}"


def new_temporary(layout: Layout) -> Operand:
    """Return the whole of a buffer that a pass adds, and that one call will write."""
    buffer = Buffer("temporary", next(_numbers), layout)
    buffer.writes = 1
    return Operand(buffer, 0, layout)


def drop_dead_calls(calls: list[Call]) -> list[Call]:
    """Drop calls whose results nothing reads."""
    needed: set[Buffer] = set()
    kept = []
    for call in reversed(calls):
        for out in call.written:
            if out.buffer in needed or out.buffer.kind != "temporary":
                break
        else:
            if call.plan.pure:
                continue
        kept.append(call)
        for operand in call.written + call.read:
            needed.add(operand.buffer)
    return kept[::-1]


def summary(ops: Iterable[str]) -> str:
    """Return the names of the ops that one call stands for, with their counts."""
    return ", ".join(op if count == 1 else f"{op} ×{count}" for op, count in Counter(ops).items())


def _abbreviated(operands: Sequence[Operand]) -> str:
    names = list(map(str, operands))
    return ", ".join(names if len(names) <= 5 else [*names[:2], f"... {len(names) - 2} more"])


def view_of(operand: Operand, start: Array, offset: int = 0) -> Array:
    """Return the operand as an array, given where its buffer starts."""
    view = start.view(operand.layout)
    view.address += offset + operand.offset
    return view


def listing(calls: Sequence[Call], nanoseconds: Sequence[float] | None = None) -> str:
    """Return one line for each call, with its time and speed if they are given."""
    if nanoseconds is None:
        return "\n".join([f"{len(calls)} calls ({LEGEND})", *map(str, calls)])

    def row(time: float, flops: int, text: object) -> str:
        speed = f"{flops / time:.1f}" if flops and time else ""
        return f"{time / 1000:9.2f} {speed:>8}  {text}"

    rows = [row(time, call.plan.flops, call) for call, time in zip(calls, nanoseconds)]
    total = row(sum(nanoseconds), sum(call.plan.flops for call in calls), f"all {len(calls)} calls")
    return "\n".join([f"{'µs':>9} {'GFLOP/s':>8}  ({LEGEND})", *rows, total])
