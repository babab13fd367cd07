"""Passes: each rewrites a program's calls into fewer that give the same bits."""

from collections import Counter

from ..kernels.dispatch import ABSENT, empty, run_into
from ..kernels.elementwise import COPY, Function, Map, Transpose
from ..kernels.layout import transposed
from ..kernels.matmul import Product
from ..kernels.series import Chain, Join
from .fusion import fuse_loops
from .ir import Buffer, Call, Operand, drop_dead_calls, new_temporary, view_of
from .scalar import scalarise

MAX_FOLDED_BYTES = 1 << 20  # a larger constant costs more to fetch than to make
MAX_SPLIT_PARTS = 16


def optimise(calls: list[Call]) -> list[Call]:
    """Run all the passes, in this order."""
    for each in (
        fold_constants,
        share_repeats,
        drop_dead_calls,
        fold_epilogues,
        split_series,
        fuse_loops,
        scalarise,
    ):
        calls = each(calls)
    return calls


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
            if made and (made.layout.block_size <= MAX_FOLDED_BYTES or _is_plain_copy(call)):
                made.kind, made.array = "constant", empty(made.layout)
                arrays = [
                    view_of(x, x.buffer.array) if x and x.buffer.array else ABSENT
                    for x in call.operands
                ]
                run_into(call.plan, *arrays)
                continue
        kept.append(call)
    return kept


def _is_plain_copy(call: Call) -> bool:
    attributes = call.plan.attributes
    is_copy = type(attributes) is Map and attributes.function is COPY
    return is_copy and call.read[0].layout is call.plan.out


def share_repeats(calls: list[Call]) -> list[Call]:
    """Compute once what two calls compute from the same unchanged operands."""
    kept = []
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
        if made and (earlier := known.setdefault(key, made)) is not made:
            same[made] = earlier
            continue
        for out in call.written:
            last_write[out.buffer] = call
        kept.append(call)
    return kept


def fold_epilogues(calls: list[Call]) -> list[Call]:
    """Have a matmul apply the elementwise function that alone reads its result."""
    reads = Counter([operand.buffer for call in calls for operand in call.read])
    kept: list[Call | None] = list(calls)
    products: dict[Buffer, int] = {}
    last_write: dict[Buffer, int] = {}
    for at, call in enumerate(calls):
        attributes = call.plan.attributes
        if call.python:
            products.clear()
        elif type(attributes) is Product:
            made = _sole_result(call)
            if attributes.epilogue is None and made and reads[made] == 1:
                products[made] = at
        elif type(attributes) is Map:
            for operand in call.read:
                if (since := products.get(operand.buffer)) is None:
                    continue
                product = calls[since]
                for factor in product.read:
                    if last_write.get(factor.buffer, -1) > since:
                        break
                else:
                    fused = _with_epilogue(product, call, attributes.function)
                    if fused is None:
                        continue
                    kept[since], kept[at] = None, fused
                    break
        for out in call.written:
            last_write[out.buffer] = at
    return [call for call in kept if call]


def _with_epilogue(product: Call, call: Call, function: Function) -> Call | None:
    layout, made = product.plan.out, product.written[0].buffer
    out, inputs = call.written[0], call.read
    if function.name == "add" and inputs[1].buffer is made:
        inputs = inputs[::-1]
    alike = out.layout is inputs[0].layout is inputs[-1].layout is layout
    if not (
        alike
        and len(inputs) <= 2
        and inputs[0].buffer is made
        and out.is_whole
        and out.buffer.writes == 1
    ):
        return None
    assert type(product.plan.attributes) is Product
    plan = product.plan.attributes.plan_with(function)
    addend = product.operands[3] if len(product.operands) > 3 else None
    operands = [out, *product.operands[1:3], addend, *inputs[1:]]
    return None if plan.struct is None else Call(plan, operands, product.line)


def split_series(calls: list[Call]) -> list[Call]:
    """Undo the merging of small kernels. It spares eager mode calls, but hides them from fusion."""
    return [part for call in calls for part in (_parts(call) if call.plan.struct else [call])]


def _parts(call: Call) -> list[Call]:
    attributes = call.plan.attributes
    if type(attributes) is Transpose:
        (out,), (x,) = call.written, call.read
        return [
            _copy(out, Operand(x.buffer, x.offset, transposed(x.layout, attributes.axes)), call)
        ]
    if type(attributes) is Join and len(attributes.places) <= MAX_SPLIT_PARTS:
        (out,) = call.written
        parts = [
            _copy(Operand(out.buffer, out.offset + offset * place.dtype.itemsize, place), x, call)
            for (place, offset), x in zip(attributes.places, call.read)
            if place.size
        ]
        out.buffer.writes += len(parts) - 1
        return parts
    if type(attributes) is Chain:
        values = [call.read[0]]
        values += [new_temporary(plan.out) for plan in attributes.plans[:-1]] + call.written
        steps = zip(attributes.plans, values[1:], values)
        return split_series([Call(plan, [out, x], call.line) for plan, out, x in steps])
    return [call]


def _copy(out: Operand, x: Operand, source: Call) -> Call:
    return Call(COPY.plan_into(out.layout, x.layout), [out, x], source.line)
