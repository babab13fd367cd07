"""A pass that gives batch norm the residual sum and the ReLU that follow it."""

from collections import Counter

from ..kernels import batch_norm
from ..kernels.batch_norm import BatchNorm
from ..kernels.elementwise import Map
from .ir import Buffer, Call, Operand


def merge_into_batch_norms(calls: list[Call]) -> list[Call]:
    """Move an `add`, and then a `relu`, up into the batch norm whose result it alone reads."""
    if not any(call.plan.op == "batch_norm" for call in calls):
        return calls
    reads = Counter([operand.buffer for call in calls for operand in call.read])
    kept: list[Call] = []
    last_write: dict[Buffer, int] = {}  # an index in `kept`
    last_python = -1

    def merge(call: Call) -> int | None:
        for x in call.read:
            index = last_write.get(x.buffer, -1)
            is_private = x.buffer.kind == "temporary" and x.buffer.writes == reads[x.buffer] == 1
            others = [y for y in call.read if y is not x]
            is_ready = index > last_python and all(
                last_write.get(y.buffer, -1) < index for y in others
            )
            if is_private and is_ready and (both := _merged(kept[index], call, x, others)):
                kept[index] = both
                return index
        return None

    for call in calls:
        is_candidate = type(call.plan.attributes) is Map and call.plan.op in ("add", "relu")
        if not is_candidate or (index := merge(call)) is None:
            index = len(kept)
            kept.append(call)
        if call.python:
            last_python = index
        for out in call.written:
            last_write[out.buffer] = index
    return kept


def _merged(norm: Call, call: Call, x: Operand, others: list[Operand]) -> Call | None:
    """Return one call for both, where `call` reads x, which `norm` wrote, and the `others`."""
    sizes, out = norm.plan.attributes, call.written[0]
    if norm.plan.op != "batch_norm" or norm.plan.struct is None:
        return None
    assert type(sizes) is BatchNorm
    y, (*middle, addend) = norm.written[0], norm.operands[1:]
    is_aligned = all(each.layout is y.layout for each in call.operands if each)
    fills_its_buffer = out.buffer.has_one_value and out.layout is out.buffer.layout
    if not (x.buffer is y.buffer and is_aligned and fills_its_buffer) or sizes.has_relu:
        return None
    if call.plan.op == "relu":
        plan = batch_norm.plans(sizes._replace(has_relu=True))[0]
        return Call(plan, [out, *middle, addend], norm.line)
    return None if addend else Call(norm.plan, [out, *middle, *others], norm.line)
