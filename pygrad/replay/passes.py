"""Passes: each takes a program's calls, and returns fewer that give the same bits."""

from collections import Counter
from typing import Any

from ..kernels.dispatch import ABSENT, empty, run_into
from ..kernels.elementwise import COPY, Function
from ..kernels.matmul import Product
from .program import Buffer, Call, Operand, view_of

MAX_FOLDED_BYTES = 1 << 20  # a larger constant costs more to fetch than to make


def optimise(calls: list[Call]) -> list[Call]:
    """Run all the passes."""
    return fold_epilogues(drop_dead_calls(share_repeats(fold_constants(calls))))


def _write_counts(calls: list[Call]) -> Counter[Buffer]:
    return Counter(operand.buffer for call in calls for operand in call.written())


def _sole_result(call: Call, writes: Counter[Buffer]) -> Buffer | None:
    """Return the temporary that this call alone fills, if that is all that it does."""
    out = call.operands[0] if call.plan.pure and call.plan.writes == 1 else None
    if out and out.buffer.kind == "temporary" and writes[out.buffer] == 1 and out.is_whole:
        return out.buffer
    return None


def _renamed(call: Call, names: dict[Buffer, Buffer]) -> Call:
    for operand in call.operands:
        if operand and operand.buffer in names:
            operands = [x and Operand(names.get(x.buffer, x.buffer), *x[1:]) for x in call.operands]
            return Call(call.plan, operands, call.line, call.python)
    return call


def drop_dead_calls(calls: list[Call]) -> list[Call]:
    """Drop calls whose results nothing reads."""
    needed: set[Buffer] = set()
    kept = []
    for call in reversed(calls):
        for out in call.written():
            if out.buffer in needed or out.buffer.kind != "temporary":
                break
        else:
            if call.plan.pure:
                continue
        kept.append(call)
        needed.update([operand.buffer for operand in call.operands if operand])
    return kept[::-1]


def fold_constants(calls: list[Call]) -> list[Call]:
    """Run now, and once, each call that reads only constants."""
    writes, kept = _write_counts(calls), []
    folded: dict[Buffer, Buffer] = {}
    for call in calls:
        call = _renamed(call, folded)
        for operand in call.read():
            if operand.buffer.kind != "constant":
                break
        else:
            made = _sole_result(call, writes)
            if made and (made.layout.block_size <= MAX_FOLDED_BYTES or _is_plain_copy(call)):
                array = empty(made.layout)
                arrays = [
                    view_of(x, x.buffer.array or array) if x else ABSENT for x in call.operands
                ]
                run_into(call.plan, *arrays)
                folded[made] = Buffer("constant", made.number, made.layout, array)
                continue
        kept.append(call)
    return kept


def _is_plain_copy(call: Call) -> bool:
    return call.plan.detail is COPY and all(x.layout is call.plan.out for x in call.read())


def share_repeats(calls: list[Call]) -> list[Call]:
    """Compute once what two calls compute from the same unchanged operands."""
    writes, kept = _write_counts(calls), []
    same: dict[Buffer, Buffer] = {}
    known: dict[tuple[Any, ...], Buffer] = {}
    versions: Counter[Buffer] = Counter()
    for call in calls:
        call = _renamed(call, same)
        if call.python:  # a user's op may write to anything outside
            known.clear()
        made = _sole_result(call, writes)
        if made and call.plan.struct is not None:
            key = (call.plan, *[(x, versions[x.buffer]) for x in call.read()])
            if (earlier := known.setdefault(key, made)) is not made:
                same[made] = earlier
                continue
        for out in call.written():
            versions[out.buffer] += 1
        kept.append(call)
    return kept


def fold_epilogues(calls: list[Call]) -> list[Call]:
    """Have a matmul apply the elementwise function that alone reads its result."""
    writes = _write_counts(calls)
    reads = Counter(operand.buffer for call in calls for operand in call.read())
    kept: list[Call | None] = []
    products: dict[Buffer, tuple[int, Call]] = {}
    last_write: dict[Buffer, int] = {}
    for at, call in enumerate(calls):
        detail = call.plan.detail
        if call.python:
            products.clear()
        elif isinstance(detail, Product):
            made = _sole_result(call, writes)
            if made and reads[made] == 1 and detail.epilogue is None:
                products[made] = at, call
        elif isinstance(detail, Function):
            for first in call.read():
                if first.buffer in products:
                    since, product = products[first.buffer]
                    unchanged = all(last_write.get(x.buffer, -1) < since for x in product.read())
                    if unchanged and (fused := _with_epilogue(product, call, writes)):
                        kept[since], call = None, fused
                        break
        for out in call.written():
            last_write[out.buffer] = at
        kept.append(call)
    return [call for call in kept if call]


def _with_epilogue(product: Call, call: Call, writes: Counter[Buffer]) -> Call | None:
    function, layout = call.plan.detail, product.plan.out
    out, *inputs = filter(None, call.operands)
    if function.name == "add" and inputs[1] == product.operands[0]:
        inputs.reverse()
    fits = len(inputs) <= 2 and all(x.layout is layout for x in (out, *inputs))
    if not (fits and inputs[0] == product.operands[0] and out.is_whole and writes[out.buffer] == 1):
        return None
    plan = product.plan.detail._replace(epilogue=function).plan()
    addend = product.operands[3] if len(product.operands) > 3 else None
    operands = [out, *product.operands[1:3], addend, *inputs[1:]]
    return None if plan.struct is None else Call(plan, operands, product.line)
