"""A program: a flat list of kernel calls on buffers."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from ..kernels.array import Array
from ..kernels.dispatch import Plan
from ..kernels.layout import Layout
from ..kernels.matmul import Product
from .errors import Line

#: An input is given to each run. An external, such as a weight, and a constant stay where they
#: are. A result is new memory for the caller, and a temporary lives in the arena.
Kind: TypeAlias = Literal["input", "external", "constant", "result", "temporary"]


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

    def __str__(self) -> str:
        buffer = self.buffer
        offset = f"+{self.offset // self.layout.dtype.itemsize}" if self.offset else ""
        strided = "" if self.layout.contiguous else "*"
        shape = ",".join(map(str, self.layout.shape))
        return f"{buffer.kind[0]}{buffer.number}{offset}[{shape}]{strided}"


#: Runs a user's op on its operands, with a dict that lasts for one run of the program.
PythonStep: TypeAlias = Callable[[list[Array], dict[Any, Any]], None]


class Call:
    """A kernel call, whose absent operands are None. It may also read those that it writes."""

    __slots__ = ("line", "operands", "plan", "python", "read", "written")

    def __init__(
        self, plan: Plan, operands: list[Any], line: Line, python: PythonStep | None = None
    ) -> None:
        self.plan = plan
        self.line = line
        self.python = python
        self.operands: tuple[Operand | None, ...] = (every := tuple(operands))
        written, read = every[: plan.writes], every[plan.writes :]
        if None in every:
            written, read = tuple(filter(None, written)), tuple(filter(None, read))
        self.written: tuple[Operand, ...] = written
        self.read: tuple[Operand, ...] = read

    @property
    def flops(self) -> int:
        """Its multiplications and additions, if it is made of matrix products, and else 0."""
        plan = self.plan
        if isinstance(plan.detail, Product):
            return 2 * plan.out.size * plan.detail.a.shape[-2 if plan.detail.transpose_a else -1]
        sizes = plan.struct
        if plan.name.startswith("recurrence") and sizes is not None:
            return 2 * math.prod((sizes.steps, sizes.batch, sizes.width, sizes.sums_width))
        if plan.name.startswith("convolve") and sizes is not None:
            pairs = sizes.channels * sizes.out_channels // sizes.groups
            return 2 * math.prod((sizes.batch, pairs, *sizes.out, *sizes.window))
        return 0

    def __str__(self) -> str:
        name, detail = self.plan.name, self.plan.detail
        if isinstance(detail, Product):
            name += f"_{'NT'[detail.transpose_a]}{'NT'[detail.transpose_b]}"
            name += f"+{detail.epilogue.name}" if detail.epilogue else ""
        host = "" if self.plan.struct is not None else " in Python"
        where = f"{os.path.basename(self.line[0])}:{self.line[1]}"
        return f"{_some(self.written) or '_'} = {name}({_some(self.read)}){host}  # {where}"


def _some(operands: Sequence[Operand]) -> str:
    names = list(map(str, operands))
    return ", ".join(names if len(names) <= 5 else [*names[:2], f"... {len(names) - 2} more"])


def view_of(operand: Operand, start: Array, offset: int = 0) -> Array:
    """Return the operand as an array, given where its buffer starts."""
    view = start.view(operand.layout)
    view.address += offset + operand.offset
    return view
