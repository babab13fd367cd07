"""Passes: each takes a program's calls, and returns fewer that give the same bits."""

from collections import Counter
from typing import Any

from ..kernels.dispatch import ABSENT, empty, run_into
from ..kernels.elementwise import COPY, Function
from ..kernels.matmul import Product
from .ir import Buffer, Call, view_of

MAX_FOLDED_BYTES = 1 << 20  # a larger constant costs more to fetch than to make


def optimise(calls: list[Call]) -> list[Call]:
    """Run all the passes."""
    return fold_epilogues(drop_dead_calls(share_repeats(fold_constants(calls))))


def _sole_result(call: Call) -> Buffer | None:
    """Return the temporary that this call alone fills, if that is all that it does."""
    if call.plan.pure and call.plan.writes == 1:
        out = call.written[0]
        buffer = out.buffer
        if buffer.writes == 1 and buffer.kind == "temporary" and out.layout is buffer.layout:
            return buffer
    return None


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
    return call.plan.detail is COPY and call.read[0].layout is call.plan.out


def share_repeats(calls: list[Call]) -> list[Call]:
    """Compute once what two calls compute from the same unchanged operands."""
    kept = []
    same: dict[Buffer, Buffer] = {}
    known: dict[tuple[Any, ...], Buffer] = {}
    last_write: dict[Buffer, Call] = {}
    for call in calls:
        key: tuple[Any, ...] = (call.plan,)  # the plan fixes the layouts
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
        detail = call.plan.detail
        if call.python:
            products.clear()
        elif type(detail) is Product:
            if detail.epilogue is None and (made := _sole_result(call)) and reads[made] == 1:
                products[made] = at
        elif type(detail) is Function:
            for operand in call.read:
                if (since := products.get(operand.buffer)) is None:
                    continue
                product = calls[since]
                for factor in product.read:
                    if last_write.get(factor.buffer, -1) > since:
                        break
                else:
                    fused = _with_epilogue(product, call)
                    if fused is None:
                        continue
                    kept[since], kept[at] = None, fused
                    break
        for out in call.written:
            last_write[out.buffer] = at
    return [call for call in kept if call]


def _with_epilogue(product: Call, call: Call) -> Call | None:
    function, layout, made = call.plan.detail, product.plan.out, product.written[0].buffer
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
    plan = product.plan.detail.plan_with(function)
    addend = product.operands[3] if len(product.operands) > 3 else None
    operands = [out, *product.operands[1:3], addend, *inputs[1:]]
    return None if plan.struct is None else Call(plan, operands, product.line)
