"""Elementwise functions with broadcasting, and copies."""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np

from . import dtypes, native
from .array import Array
from .dispatch import Plan, constant_array, planner, run, run_into, zero_or_one
from .dtypes import BOOL, FLOAT32, FLOAT64, DType, NDArray
from .layout import (
    Layout,
    Shape,
    broadcast,
    broadcast_shapes,
    dense,
    layout_like,
    merge_axes,
    sliced,
    strided,
    transposed,
)
from .native import CData

#: The result's dtype: the operands' common one, that made a float, or bool.
Result = Literal["same", "float", "bool"]
SMALL = 1024  # elements, which are not worth a thread
#: Past this many elements, NumPy's wider integer loops make up for the cost of calling them.
SHORT_LOOP = 1024
_layout_of = attrgetter("layout")
_LOGIC = ["bitwise_and", "bitwise_or", "bitwise_xor"]  # in the order of pg_logic


class Map(NamedTuple):
    """The attributes of an elementwise plan."""

    function: "Function"
    dtype: DType  # in which it computes


class NumpyWhenEager(Plan):
    """A plan that NumPy runs, as it is quicker. A replay runs `in_c`, which gives the same bits."""

    __slots__ = ("in_c",)

    def __init__(self, in_c: Plan) -> None:
        super().__init__(in_c.op, in_c.out, in_c.reference, None, in_c.attributes, pure=in_c.pure)
        self.in_c = in_c


def with_numpy_if_large(plan: Plan, size: int, limit: int = SHORT_LOOP) -> Plan:
    """Leave a plan to NumPy in eager mode, if it reads more elements than the limit."""
    return NumpyWhenEager(plan) if size > limit else plan


class Function:
    """An elementwise function. It runs in C if `function_table.h` has its name.

    For integers and bools, that is `integer_table.h`.
    """

    def __init__(self, name: str, numpy: Callable[..., Any], result: Result = "same") -> None:
        self.name = name
        self.numpy = numpy
        self.result = result
        self.plan = planner(self._plan)
        self.plan_into = planner(self._plan_for)
        self.plan_tile = planner(partial(self._plan_for, is_tile=True))

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *inputs: Array) -> Array:
        return run(self.plan(*map(_layout_of, inputs)), *inputs)

    def into(self, out: Array, *inputs: Array) -> None:
        """Write the result to an existing array, which may be one of the inputs."""
        safe, layouts = [], []
        for x in inputs:  # comprehensions would cost calls
            safe.append(x := x if x is out or not x.overlaps(out) else copy(x))
            layouts.append(x.layout)
        run_into(self.plan_into(out.layout, *layouts), out, *safe)

    def _working_dtype(self, inputs: tuple[Layout, ...]) -> DType:
        if self.result == "bool":  # a comparison must not round a large integer
            return dtypes.supported(np.result_type(*(x.dtype for x in inputs)))
        common = dtypes.promote(*(x.dtype for x in inputs))
        return dtypes.default_floating(common) if self.result == "float" else common

    def _plan(self, *inputs: Layout) -> Plan:
        dtype = BOOL if self.result == "bool" else self._working_dtype(inputs)
        shape = broadcast_shapes(*(x.shape for x in inputs))
        return self._plan_for(layout_like(inputs, shape, dtype), *inputs)

    def _plan_for(self, out: Layout, *inputs: Layout, is_tile: bool = False) -> Plan:
        if out.is_broadcast:
            raise ValueError("cannot write to a broadcast view, whose elements share memory")
        working = self._working_dtype(inputs)
        if self is COPY and out.dtype.kind == "f":
            working = out.dtype

        def reference(result: NDArray, *values: NDArray) -> None:
            result[...] = self.numpy(*[x.astype(working, copy=False) for x in values])

        def reference_without_casts(result: NDArray, *values: NDArray) -> None:
            self.numpy(*values, out=result)

        needs_no_cast = isinstance(self.numpy, np.ufunc) and all(x.dtype is working for x in inputs)
        if needs_no_cast:  # NumPy's own choice may differ: the square of a bool is an int8
            needs_no_cast = self.numpy(*[np.empty(0, working)] * len(inputs)).dtype == out.dtype
        struct = self._struct(working, [out, *(broadcast(x, out.shape) for x in inputs)], is_tile)
        numpy_kernel = reference_without_casts if needs_no_cast else reference
        may_fail = self.name == "power" and working.kind == "i"  # on a negative exponent
        plan = Plan(self.name, out, numpy_kernel, struct, Map(self, working), pure=not may_fail)
        has_short_vectors = struct is not None and getattr(struct, "integer_function", None)
        return (
            with_numpy_if_large(plan, out.size) if has_short_vectors and self is not COPY else plan
        )

    def _struct(self, working: DType, operands: list[Layout], is_tile: bool) -> CData:
        if not native.lib:
            return None
        types, out = [x.dtype for x in operands], operands[0]
        if self.name in _LOGIC and working is BOOL and out.is_gapless and set(operands) == {out}:
            return native.plan(
                "logical", "logical", FLOAT32, op=_LOGIC.index(self.name), count=out.size
            )
        moved = {"copy": (0, 1), "where": (0, 2, 3)}.get(self.name, ())  # their bits are unchanged
        if moved and all(types[i] is working for i in moved) and working.itemsize >= 4:
            working = FLOAT32 if working.itemsize == 4 else FLOAT64
            types = [working if i in moved else dtype for i, dtype in enumerate(types)]
        elif self is COPY and types[0] is BOOL and working.itemsize == 8 and working.kind != "f":
            working = FLOAT64  # whose loops are wider, and no integer rounds to 0
        function = native.function(self.name, working)
        if working.kind != "f":
            function = native.lib.pg_find_integer_function(self.name.encode())
        if not function:
            return None

        stored = [transposed(x, out.order) for x in operands]
        axes = merge_axes(stored[0].shape, *(x.strides for x in stored))
        if len(axes) > native.lib.PG_MAX_DIMS:
            return None
        axes = [(1,) * (len(operands) + 1)] * (2 - len(axes)) + axes
        lengths, *steps = zip(*axes)
        codes = list(map(native.type_code, types))
        fields = {"ndim": len(axes), "operands": len(types), "shape": lengths, "strides": steps}
        if working.kind != "f":
            return native.plan(
                "map", "map_integers", FLOAT32, integer_function=function,
                working=native.type_code(working), types=codes, **fields,
            )  # fmt: skip
        wanted = [BOOL if self.result == "bool" else working, *[working] * (len(types) - 1)]
        is_direct = types == wanted and steps[0][-1] == 1 and all(x[-1] in (0, 1) for x in steps)
        is_direct &= len(axes) <= 3 and (is_tile or out.size <= SMALL)
        kernel = "map_directly" if is_direct else "map"
        return native.plan("map", kernel, working, function=function, types=codes, **fields)


COPY = Function("copy", lambda x: x)


def copy(x: Array, dtype: DType | None = None) -> Array:
    """Return a contiguous copy."""
    return run(copy_plan(x.layout, dtype), x)


def copy_into(out: Array, x: Array) -> None:
    """Write x to an existing array. As in NumPy, x broadcasts, and may have extra leading 1s."""
    extra = len(x.layout.shape) - len(out.layout.shape)
    if extra > 0 and set(x.layout.shape[:extra]) == {1}:
        x = x.view(sliced(x.layout, [0] * extra)[0])
    if x is not out and x.overlaps(out):
        x = copy(x)
    run_into(COPY.plan_into(out.layout, x.layout), out, x)


@planner
def copy_plan(x: Layout, dtype: DType | None) -> Plan:
    """Plan `copy`."""
    return COPY._plan_for(dense(x.shape, x.dtype if dtype is None else dtype), x)


class Transpose(NamedTuple):
    """The attributes of a copy that reorders the axes."""

    axes: Shape


def transpose_plan(x: Layout, axes: Shape, dtype: DType) -> Plan:
    """Plan a contiguous copy with its axes in a new order."""
    plan = copy_plan(transposed(x, axes), dtype)

    def reference(out: NDArray, values: NDArray) -> None:
        out[...] = values.transpose(axes)

    return Plan("transpose", plan.out, reference, plan.struct, Transpose(axes))


def contiguous(x: Array, dtype: DType) -> Array:
    """Return the array, or a copy if it has gaps or another dtype."""
    return x if x.layout.contiguous and x.layout.dtype is dtype else copy(x, dtype)


def zeros(layout: Layout) -> Array:
    """Return zeros with a contiguous layout."""
    return run(_fill_plan(layout), zero_or_one(False, layout.dtype))


def ones(layout: Layout) -> Array:
    """Return ones with a contiguous layout."""
    return run(_fill_plan(layout), zero_or_one(True, layout.dtype))


@lru_cache(maxsize=256)
def band(
    rows: int, cols: int, low: int, high: int, dtype: DType, inside: float = 1, outside: float = 0
) -> Array:
    """Return a constant matrix that is `inside` where low <= j - i <= high. It stores one line."""
    diagonals = np.arange(-rows, cols + 1)
    is_inside = (low <= diagonals) & (diagonals <= high)
    line = constant_array(np.where(is_inside, inside, outside).astype(dtype))
    return line.view(strided((rows, cols), (-1, 1), dtype), rows)


@planner
def _fill_plan(out: Layout) -> Plan:
    return COPY._plan_for(out, dense((), out.dtype))
