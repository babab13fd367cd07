"""Batching rules: how one call of a kernel does the work of many examples.

A rule gets the plan for one example, and the operands with one more axis in front. Along that axis,
an operand that all the examples share has stride 0. A plan with no rule is repeated in a loop.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import indexing, native
from .array import Array
from .dispatch import ABSENT, Plan, empty, planner, run_into
from .dtypes import BOOL, FLOAT32, NDArray
from .elementwise import COPY, Function, Map, NumpyWhenEager, Transpose, contiguous, copy
from .layout import Layout, Shape, broadcast_shapes, dense, reshaped, sliced, strided, transposed
from .matmul import Product, matmul
from .reductions import Reduction, one_pass
from .series import Chain, Join

_MULTIPLY = Function("multiply", np.multiply)


def with_batch_axis(layout: Layout, count: int, stride: int) -> Layout:
    """Return the layout of so many examples, which lie `stride` elements apart."""
    return strided((count, *layout.shape), (stride, *layout.strides), layout.dtype)


def empty_batch(layout: Layout, count: int) -> Array:
    """Return memory for so many examples, each with this packed layout."""
    return empty(with_batch_axis(layout, count, layout.size))


def example_of(batch: Array, index: int) -> Array:
    """Return the view of one example."""
    return batch.view(*sliced(batch.layout, [index]))


def run_batched(plan: Plan, arrays: Sequence[Array]) -> None:
    """Run a plan for each example. The operands that it writes come first, as usual."""
    rule = _RULES.get(type(plan.attributes)) or _RULES.get(plan.op)
    layouts = [None if x is ABSENT else x.layout for x in arrays]
    if rule and all(x.size for x in layouts if x):
        rule(plan, *arrays)
    else:
        _loop(plan, *arrays)


def _loop(plan: Plan, *arrays: Array) -> None:
    run_into(_loop_plan(plan, *[None if x is ABSENT else x.layout for x in arrays]), *arrays)


@planner
def _loop_plan(plan: Plan, *layouts: Layout | None) -> Plan:
    plan = plan.in_c if type(plan) is NumpyWhenEager else plan
    count = next(x.shape[0] for x in layouts if x)
    struct = cursors = code = None
    if plan.struct is not None:
        steps = [x.strides[0] * x.dtype.itemsize if x else 0 for x in layouts]
        cursors = native.ffi.new("pg_cursor[]", [(i, 0, [step]) for i, step in enumerate(steps)])
        operands = [
            n for i, x in enumerate(layouts) for n in (2 + i if x else 0, 0)
        ]  # slot, offset
        call = [native.address_of(plan.struct), len(layouts), *operands]
        code = native.ffi.new("int64_t[]", [*call, 0])
        loop = count, 1, [count], len(layouts), cursors, code
        struct = native.plan("loop", "loop", FLOAT32, count=1, loops=[loop])

    def reference(*arrays: NDArray | None, _kept_for_struct: object = (cursors, code)) -> None:
        assert plan.reference is not None
        for i in range(count):
            plan.reference(*[None if x is None else x[i, ...] for x in arrays])

    out = layouts[0] if plan.writes == 1 and layouts[0] else dense((count,), BOOL)
    return Plan(
        f"{plan.op}×{count}", out, reference, struct, {"each": plan, "layouts": layouts},
        writes=plan.writes, pure=plan.pure, flops=count * plan.flops,
    )  # fmt: skip


def _is_shared(x: Array) -> bool:
    return not x.layout.strides[0]


def _reshape(x: Array, *shape: int) -> Array:
    layout = reshaped(x.layout, shape)
    return _reshape(copy(x), *shape) if layout is None else x.view(layout)


def _aligned(x: Array, ndim: int) -> Array:
    """Return an operand that broadcasts to `ndim` axes just as each of its examples would."""
    layout = _aligned_layout(x.layout, ndim)
    return x if layout is x.layout else x.view(layout)


@planner
def _aligned_layout(x: Layout, ndim: int) -> Layout:
    key = [slice(None), *[None] * (ndim - len(x.shape))] if x.strides[0] else [0]
    return sliced(x, key)[0]


def _map(function: Function, out: Array, *inputs: Array) -> None:
    aligned = [_aligned(x, len(out.layout.shape)) for x in inputs]
    run_into(function.plan_into(out.layout, *[x.layout for x in aligned]), out, *aligned)


def _elementwise(plan: Any, out: Array, *inputs: Array) -> None:
    _map(plan.attributes.function, out, *inputs)


def _transpose(plan: Any, out: Array, x: Array) -> None:
    _map(COPY, out, x.view(transposed(x.layout, (0, *_shifted(plan.attributes.axes)))))


def _shifted(axes: Shape) -> Shape:
    return tuple(axis + 1 for axis in axes)


def _join(plan: Any, out: Array, *parts: Array) -> None:
    count, stride = out.layout.shape[0], out.layout.strides[0]
    for (region, offset), part in zip(plan.attributes.regions, parts):
        _map(COPY, out.view(with_batch_axis(region, count, stride), offset), part)


def _chain(plan: Any, out: Array, x: Array) -> None:
    *earlier, last = plan.attributes.plans
    for link in earlier:
        run_batched(link, [result := empty_batch(link.out, out.layout.shape[0]), x])
        x = result
    run_batched(last, [out, x])


def _reduce(plan: Any, out: Array, x: Array) -> None:
    count, example = out.layout.shape[0], example_of(x, 0).layout
    if x.layout is not with_batch_axis(example, count, example.size):  # it is a slice
        _map(COPY, packed := empty_batch(example, count), x)
        x = packed
    reduction = plan.attributes._replace(axes=_shifted(plan.attributes.axes))
    run_into(one_pass(reduction, x.layout, out.layout), out, x)


def _matrices(product: Product, a: Array, b: Array) -> tuple[Array, Array]:
    """Return the factors as stacks of matrices, with no transposing left to do."""
    a = a.view(sliced(a.layout, [..., None, slice(None)])[0]) if len(product.a.shape) == 1 else a
    b = b.view(sliced(b.layout, [..., None])[0]) if len(product.b.shape) == 1 else b
    return _swapped(a) if product.transpose_a else a, _swapped(b) if product.transpose_b else b


def _swapped(x: Array) -> Array:
    ndim = len(x.layout.shape)
    return x.view(transposed(x.layout, (*range(ndim - 2), ndim - 1, ndim - 2)))


def _multiply(plan: Any, out: Array, a: Array, b: Array, addend: Array = ABSENT) -> None:
    product: Product = plan.attributes
    if addend is not ABSENT and not _is_shared(addend):
        _loop(plan, out, a, b, addend)
        return
    a, b = _matrices(product, a, b)
    ndim = max(len(a.layout.shape), len(b.layout.shape))
    if (
        addend is ABSENT and product.epilogue is None and a.layout.shape[-1] == 1
    ):  # an outer product
        stack = broadcast_shapes(a.layout.shape[1:-2], b.layout.shape[1:-2])
        shape = out.layout.shape[0], *stack, a.layout.shape[-2], b.layout.shape[-1]
        _map(_MULTIPLY, out.view(dense(shape, out.layout.dtype)), a, b)
        return
    if _is_shared(a) and b.layout.shape[-1] == 1 and addend is ABSENT:
        a, b = _swapped(b), _swapped(a)  # so that the examples become the rows of one product
    a, b = _aligned(a, ndim), _aligned(b, ndim)
    added = [] if addend is ABSENT else [example_of(addend, 0)]
    whole = product._replace(a=a.layout, b=b.layout, transpose_a=False, transpose_b=False)
    whole = whole._replace(addend=added[0].layout if added else None)
    batched = whole.plan_with(product.epilogue)  # type: ignore[arg-type]
    run_into(batched, out.view(batched.out), a, b, *added)


def _take_rows(plan: Any, out: Array, table: Array, rows: Array) -> None:
    if _is_shared(table):
        rows, table = contiguous(rows, rows.layout.dtype), example_of(table, 0)
        from_end = plan.attributes["from_end"]
        run_into(
            indexing._take_rows_plan(table.layout, rows.layout.shape, from_end), out, table, rows
        )
    else:
        _loop(plan, out, table, rows)


#: By the type of a plan's attributes, or else by its op.
_RULES: dict[object, Callable[..., None]] = {
    Map: _elementwise,
    Transpose: _transpose,
    Join: _join,
    Chain: _chain,
    Reduction: _reduce,
    Product: _multiply,
    "take_rows": _take_rows,
}


# A shared weight needs only the sum of the examples' gradients. For these plans, that sum is one
# call, and takes the memory of one example.


def has_cheap_sum(plan: Plan) -> bool:
    """Tell whether `run_summed` can run a plan."""
    if type(product := plan.attributes) is Product:
        is_plain = product.addend is None and product.epilogue is None
        return is_plain and len(product.a.shape) == len(product.b.shape) == 2
    return plan.op == "add_rows"


def run_summed(plan: Plan, a: Array, b: Array) -> Array:
    """Return the sum of a plan's results over the examples."""
    if type(plan.attributes) is not Product:
        return indexing.add_rows(a, plan.out.shape, b)
    a, b = _matrices(plan.attributes, a, b)
    (rows, cols), depth = plan.out.shape, math.prod(b.layout.shape[:2])
    a, b = _reshape(_swapped(a), depth, rows), _reshape(b, depth, cols)
    return matmul(a, b, transpose_a=True, in_bfloat16=plan.attributes.in_bfloat16)
