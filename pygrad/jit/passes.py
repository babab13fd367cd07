"""Passes: each rewrites a program's calls into fewer that give the same bits."""

from collections import Counter
from typing import NoReturn

from ..kernels.dispatch import ABSENT, Plan, empty, planner, run_into
from ..kernels.elementwise import COPY, Function, Map, Transpose
from ..kernels.layout import Layout, transposed
from ..kernels.matmul import Product
from ..kernels.series import Chain, Join
from .broadcasts import narrow_broadcasts
from .epilogues import merge_into_batch_norms
from .fusion import fuse_loops
from .ir import Buffer, Call, Operand, drop_dead_calls, new_temporary, view_of
from .scalar import scalarize
from .updates import merge_updates


def _never_in_numpy(*_: object) -> NoReturn:
    raise AssertionError("a merged call is planned only where C can run it")


MAX_FOLDED_BYTES = 1 << 20  # a larger constant costs more to fetch than to make
MAX_SPLIT_PARTS = 16
TINY_SIDE = 4  # as in `matmul_stacks.h`, whose kernel has no epilogue and rounds in its own order

#: For outer(x, inner(y, z)), the entry of `function_table.h` that rounds just as the two do.
_PAIRS = {
    ("add", "add"): "add_three",
    ("add", "multiply"): "add_product",
    ("add", "masked_product"): "add_masked_product",
    ("add", "negative"): "subtract",
    ("subtract", "multiply"): "subtract_product",
    ("subtract", "masked_product"): "subtract_masked_product",
    ("multiply", "multiply"): "multiply_three",
    ("square", "subtract"): "squared_error",
    ("masked_product", "add"): "masked_product_of_double",  # if y is z
}
_INNER_OPS = {inner for _, inner in _PAIRS}
_COMMUTATIVE = {"add", "multiply"}
_MERGED = {name: Function(name, _never_in_numpy) for name in _PAIRS.values()}


def optimize(calls: list[Call]) -> list[Call]:
    """Run all the passes, in this order."""
    if _writes_to_an_alias(calls):
        return calls
    for run_pass in (
        narrow_broadcasts,
        fold_constants,
        eliminate_common_subexpressions,
        drop_dead_calls,
        merge_into_batch_norms,
        merge_producers,
        merge_updates,
        split_series,
        fuse_loops,
        scalarize,
    ):
        calls = run_pass(calls)
    return calls


def _writes_to_an_alias(calls: list[Call]) -> bool:
    """The passes take buffers to be disjoint, but two externals may lie on one NumPy array."""
    written = {x.buffer for call in calls for x in call.written if x.buffer.array}
    if not (shared := {x: x.array for x in written if x.array and not x.array.storage.is_ours}):
        return False
    others = {x.buffer for call in calls for x in call.operands if x}
    return any(
        y.array and y is not x and a.overlaps(y.array) for x, a in shared.items() for y in others
    )


def _sole_result(call: Call) -> Buffer | None:
    """Return the temporary that this call alone fills, if that is all that it does."""
    if call.plan.pure and call.plan.writes == 1:
        out = call.written[0]
        buffer = out.buffer
        if buffer.writes == 1 and buffer.kind == "temporary" and out.layout is buffer.layout:
            return buffer
    return None


def fold_constants(calls: list[Call]) -> list[Call]:
    """Run now, and once, each call that reads only constants. Its result becomes one."""
    kept = []
    for call in calls:
        for operand in call.read:
            if operand.buffer.kind != "constant":
                break
        else:
            made = _sole_result(call)
            if made and (made.layout.block_size <= MAX_FOLDED_BYTES or _is_same_layout_copy(call)):
                made.kind, made.array = "constant", empty(made.layout)
                arrays = [
                    view_of(x, x.buffer.array) if x and x.buffer.array else ABSENT
                    for x in call.operands
                ]
                run_into(call.plan, *arrays)
                continue
        kept.append(call)
    return kept


def _is_same_layout_copy(call: Call) -> bool:
    attributes = call.plan.attributes
    is_copy = type(attributes) is Map and attributes.function is COPY
    return is_copy and call.read[0].layout is call.plan.out


def _is_fixed(x: Operand) -> bool:
    """Tell whether this is the whole of a buffer whose values never change."""
    is_fixed = x.buffer.has_one_value or (x.buffer.kind == "input" and not x.buffer.writes)
    return is_fixed and x.layout is x.buffer.layout and not x.offset


def eliminate_common_subexpressions(calls: list[Call]) -> list[Call]:
    """Compute once what two calls compute from the same unchanged operands.

    A copy of a value that never changes is that value.
    """
    kept = []
    is_all_kernels = not any(call.python for call in calls)
    same: dict[Buffer, Buffer] = {}
    known: dict[tuple[object, ...], Buffer] = {}
    last_write: dict[Buffer, Call] = {}
    for call in calls:
        key: tuple[object, ...] = (call.plan,)  # the plan fixes the layouts
        for operand in call.read:
            operand.buffer = buffer = same.get(operand.buffer, operand.buffer)
            key += (buffer, operand.offset, last_write.get(buffer))
        if call.python:  # a user's op may write to anything outside
            known.clear()
        made = _sole_result(call) if call.plan.struct is not None else None
        if made and is_all_kernels and _is_same_layout_copy(call) and _is_fixed(call.read[0]):
            same[made] = call.read[0].buffer
            continue
        if made and (earlier := known.setdefault(key, made)) is not made:
            same[made] = earlier
            continue
        for out in call.written:
            last_write[out.buffer] = call
        kept.append(call)
    return kept


def merge_producers(calls: list[Call]) -> list[Call]:
    """Merge a matmul, or an elementwise call, with the elementwise call that alone reads it."""
    reads = Counter([operand.buffer for call in calls for operand in call.read])
    kept: list[Call | None] = list(calls)
    producers: dict[Buffer, int] = {}
    last_write: dict[Buffer, int] = {}

    def merged(call: Call, function: Function) -> Call | None:
        for position, operand in enumerate(call.read):
            if (index := producers.get(operand.buffer)) is None or not (producer := kept[index]):
                continue
            if any(last_write.get(x.buffer, -1) > index for x in producer.read):
                continue
            merge = _with_epilogue if type(producer.plan.attributes) is Product else _as_pair
            if both := merge(producer, call, function, position):
                kept[index] = None
                return both
        return None

    for index, call in enumerate(calls):
        if call.python:
            producers.clear()
        while type(attributes := call.plan.attributes) is Map and (
            both := merged(call, attributes.function)
        ):
            kept[index] = call = both
        is_producer = call.plan.op in _INNER_OPS or type(attributes) is Product
        if is_producer and (made := _sole_result(call)) and reads[made] == 1:
            producers[made] = index
        for out in call.written:
            last_write[out.buffer] = index
    return [call for call in kept if call]


def _as_pair(inner: Call, outer: Call, function: Function, position: int) -> Call | None:
    """Return one call for both, where the inner result is the outer call's input at `position`."""
    out, inputs = outer.written[0], list(inner.read)
    if function.name not in _COMMUTATIVE and position != len(outer.read) - 1:
        return None
    name = _PAIRS.get((function.name, inner.plan.op))
    if name == "masked_product_of_double" and not inputs.pop().is_same(inputs[0]):
        return None
    inputs = [*outer.read[:position], *outer.read[position + 1 :], *inputs]
    is_aligned = (
        outer.read[position].layout is inner.plan.out and out.layout.shape == inner.plan.out.shape
    )
    is_in_place = any(x.buffer is out.buffer for x in inner.read)
    if name is None or not is_aligned or is_in_place:
        return None
    plan = _pair_plan(name, out.layout, inner.plan.out, *[x.layout for x in inputs])
    return None if plan is None else Call(plan, [out, *inputs], outer.line)


@planner
def _pair_plan(name: str, out: Layout, inner: Layout, *inputs: Layout) -> Plan | None:
    if out.dtype.kind != "f" or any(x.dtype is not out.dtype for x in (inner, *inputs)):
        return None
    plan = _MERGED[name].plan_into(out, *inputs)
    return None if plan.struct is None else plan


def _with_epilogue(product: Call, call: Call, function: Function, position: int) -> Call | None:
    layout, made = product.plan.out, product.written[0].buffer
    out, inputs = call.written[0], call.read
    if function.name in _COMMUTATIVE and position == 1:
        inputs = inputs[::-1]
    layouts_match = out.layout is inputs[0].layout is inputs[-1].layout is layout
    if not (
        layouts_match
        and len(inputs) <= 2
        and inputs[0].buffer is made
        and out.is_whole
        and out.buffer.has_one_value
    ):
        return None
    factors = product.plan.attributes
    assert type(factors) is Product
    a, b = factors.a.shape, factors.b.shape
    is_tiny_stack = max(len(a), len(b)) > 2 and max(*a[-2:], *b[-2:]) <= TINY_SIDE
    if factors.epilogue or is_tiny_stack:
        return None
    plan = factors.plan_with(function)
    addend = product.operands[3] if len(product.operands) > 3 else None
    operands = [out, *product.operands[1:3], addend, *inputs[1:]]
    return None if plan.struct is None else Call(plan, operands, product.line)


def split_series(calls: list[Call]) -> list[Call]:
    """Split merged kernels. Merging saves calls in eager mode, but hides them from fusion."""
    return [part for call in calls for part in (_parts(call) if call.plan.struct else [call])]


def _parts(call: Call) -> list[Call]:
    attributes = call.plan.attributes
    if type(attributes) is Transpose:
        (out,), (x,) = call.written, call.read
        return [
            _copy(out, Operand(x.buffer, x.offset, transposed(x.layout, attributes.axes)), call)
        ]
    if type(attributes) is Join and len(attributes.regions) <= MAX_SPLIT_PARTS:
        (out,) = call.written
        parts = [
            _copy(Operand(out.buffer, out.offset + offset * region.dtype.itemsize, region), x, call)
            for (region, offset), x in zip(attributes.regions, call.read)
            if region.size
        ]
        out.buffer.writes += len(parts) - 1
        return parts
    if type(attributes) is Chain:
        values = [call.read[0]]
        values += [new_temporary(plan.out) for plan in attributes.plans[:-1]] + call.written
        links = zip(attributes.plans, values[1:], values)
        return split_series([Call(plan, [out, x], call.line) for plan, out, x in links])
    return [call]


def _copy(out: Operand, x: Operand, source: Call) -> Call:
    return Call(COPY.plan_into(out.layout, x.layout), [out, x], source.line)
