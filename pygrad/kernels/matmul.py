"""Matrix products, with an optional addend and elementwise epilogue.

The *depth* of a product is its inner dimension, K in BLAS.
"""

from typing import NamedTuple

import numpy as np

from . import dtypes, native
from .array import Array
from .dispatch import ABSENT, Plan, PlanTable, planner, run
from .dtypes import FLOAT32, Floats, NDArray
from .elementwise import Function, copy
from .layout import Layout, broadcast, broadcast_shapes, dense, merge_axes, sliced, transposed

MAX_NUMPY_DEPTH = 2048  # of one piece of a sum, since NumPy may add its terms one by one
MIN_BFLOAT16_SIDE = 32  # a thinner product would gain less than its rounding costs


def matmul(
    a: Array,
    b: Array,
    transpose_a: bool = False,
    transpose_b: bool = False,
    bias: Array = ABSENT,
    activation: Function | None = None,
    in_bfloat16: bool = False,
) -> Array:
    """Return activation(a b + bias) under NumPy's rules. Either factor may be transposed first.

    `in_bfloat16` lets the C kernel round float32 factors to that, where it pays.
    """
    if a.layout.dtype is not b.layout.dtype:
        dtype = dtypes.promote(a.layout.dtype, b.layout.dtype)
        a, b = (x if x.layout.dtype is dtype else copy(x, dtype) for x in (a, b))
    if bias is ABSENT:
        plan = _plan(a.layout, b.layout, transpose_a, transpose_b, None, activation, in_bfloat16)
        return run(plan, a, b)
    if not (bias.layout.contiguous and bias.layout.dtype is a.layout.dtype):
        bias = copy(bias, a.layout.dtype)
    plan = _plan(a.layout, b.layout, transpose_a, transpose_b, bias.layout, activation, in_bfloat16)
    return run(plan, a, b, bias)


def accurate_product(x: Floats, y: Floats) -> Floats:
    """Return NumPy's x @ y, with the pieces of a long float32 sum added in float64."""
    if x.shape[-1] <= MAX_NUMPY_DEPTH or x.dtype != FLOAT32:
        return x @ y
    pieces = [
        slice(start, start + MAX_NUMPY_DEPTH) for start in range(0, x.shape[-1], MAX_NUMPY_DEPTH)
    ]
    products = (x[..., at] @ (y[at] if y.ndim == 1 else y[..., at, :]) for at in pieces)
    return sum(products, next(products).astype(float))


def _products(transpose_a: bool, transpose_b: bool) -> PlanTable:
    return PlanTable(
        lambda a, b: (
            _plan(a, b, transpose_a, transpose_b, None, None, False) if a.dtype is b.dtype else None
        ),
        2,
    )


#: [transpose_a][transpose_b][a.layout][b.layout] plans a b alone, or is None if the dtypes differ.
MATMUL_PLANS = [
    [_products(transpose_a, transpose_b) for transpose_b in (False, True)]
    for transpose_a in (False, True)
]


class Product(NamedTuple):
    """The attributes of a matmul plan."""

    a: Layout
    b: Layout
    transpose_a: bool
    transpose_b: bool
    addend: Layout | None
    epilogue: Function | None
    in_bfloat16: bool

    @property
    def label(self) -> str:
        """As in BLAS, T is a transposed factor and N a normal one."""
        epilogue = f"+{self.epilogue.name}" if self.epilogue else ""
        a, b = ("T" if flag else "N" for flag in (self.transpose_a, self.transpose_b))
        return f"matmul_{a}{b}{epilogue}"

    def plan_with(self, epilogue: Function) -> Plan:
        """Plan it with an epilogue. The operands are out, a, b, the addend and `other`."""
        return _plan(*self._replace(epilogue=epilogue))


def _matrices(layout: Layout, transpose: bool) -> Layout:
    ndim = len(layout.shape)
    return transposed(layout, (*range(ndim - 2), ndim - 1, ndim - 2)) if transpose else layout


@planner
def _plan(
    a: Layout,
    b: Layout,
    transpose_a: bool,
    transpose_b: bool,
    addend: Layout | None,
    epilogue: Function | None,
    in_bfloat16: bool,
) -> Plan:
    product = Product(a, b, transpose_a, transpose_b, addend, epilogue, in_bfloat16)
    a, b = _matrices(a, transpose_a), _matrices(b, transpose_b)
    if not a.shape or not b.shape:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape} as matrices; use * for a scalar")
    shapes, a_is_vector, b_is_vector = (a.shape, b.shape), len(a.shape) == 1, len(b.shape) == 1
    a = sliced(a, [None])[0] if a_is_vector else a
    b = sliced(b, [slice(None), None])[0] if b_is_vector else b
    (rows, depth), (b_depth, cols) = a.shape[-2:], b.shape[-2:]
    if depth != b_depth:
        raise ValueError(
            f"cannot multiply {shapes[0]} by {shapes[1]}: the first has {depth} columns and the "
            f"second {b_depth} rows"
        )
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    row_axis, col_axis = () if a_is_vector else (rows,), () if b_is_vector else (cols,)
    out = dense(batch + row_axis + col_axis, a.dtype)
    if addend is not None and addend.shape not in ((cols,), (rows, cols)):
        raise ValueError(f"a bias of shape {addend.shape} does not fit a result of {out.shape}")

    def reference(
        result: NDArray,
        x: NDArray,
        y: NDArray,
        added: NDArray | None = None,
        other: NDArray | None = None,
    ) -> None:
        x, y = x.mT if transpose_a else x, y.mT if transpose_b else y
        if added is not None:
            np.add(accurate_product(x, y), added, out=result)
        elif depth > MAX_NUMPY_DEPTH:
            result[...] = accurate_product(x, y)
        else:
            np.matmul(x, y, out=result)
        if epilogue:
            result[...] = epilogue.numpy(result) if other is None else epilogue.numpy(result, other)

    flops = 2 * out.size * depth
    function = native.function(epilogue.name, a.dtype) if epilogue else None
    a, b = broadcast(a, (*batch, rows, depth)), broadcast(b, (*batch, depth, cols))
    axes = merge_axes(batch, a.strides, b.strides)
    # An axis of length 1 can count as contiguous.
    a_row, a_col, b_row, b_col = (
        stride if length > 1 else 1
        for length, stride in zip((rows, depth, depth, cols), a.strides[-2:] + b.strides[-2:])
    )
    by_row = addend is not None and len(addend.shape) == 2
    if (
        out.size
        and axes
        and not by_row
        and axes[-1][2] == 0
        and (rows == 1 or axes[-1][1] == rows * a_row)
    ):
        length, step, _ = axes.pop()  # many matrices times one is a single tall product
        rows, a_row = rows * length, step // rows
    if (
        not native.lib
        or not depth
        or len(axes) > native.lib.PG_MAX_DIMS
        or (epilogue and not function)
    ):
        return Plan("matmul", out, reference, None, product, flops=flops)
    is_rounded = (
        in_bfloat16
        and a.dtype is FLOAT32
        and native.has_bfloat16()
        and min(rows, cols, depth) >= MIN_BFLOAT16_SIDE
        and 1 in (a_row, a_col)
        and 1 in (b_row, b_col)
    )
    struct = native.plan(
        "matmul", "matmul", a.dtype, epilogue=native.or_null(function), in_bfloat16=is_rounded,
        rows=rows, cols=cols, depth=depth, a_row=a_row, a_col=a_col, b_row=b_row, b_col=b_col,
        has_addend=addend is not None, addend_row=cols if by_row else 0, batch_ndim=len(axes),
        **dict(zip(("batch_shape", "a_batch", "b_batch"), zip(*axes))),
    )  # fmt: skip
    return Plan("matmul", out, reference, struct, product, flops=flops)
