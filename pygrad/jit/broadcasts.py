"""A pass that keeps broadcast values small, such as the gradient of a sum and its multiples."""

from ..kernels.elementwise import Function, Map
from ..kernels.layout import broadcast, packed, strided
from .ir import Buffer, Call, Operand, new_temporary


def _function_of(call: Call) -> Function | None:
    attributes = call.plan.attributes
    if type(attributes) is Map and attributes.dtype.kind == "f" and call.plan.struct:
        return attributes.function
    return None


def narrow_broadcasts(calls: list[Call]) -> list[Call]:
    """Compute once what would repeat along an axis, if its readers can broadcast it instead."""
    layouts_read = {x.layout for call in calls for x in call.read}
    if not (repeating := {x for x in layouts_read if x.is_broadcast}):
        return calls
    functions = list(map(_function_of, calls))
    needed_whole = {
        x.buffer
        for call, function in zip(calls, functions)
        for x in call.written + call.read
        if function is None or x.layout is not x.buffer.layout
    }
    narrowed: dict[Buffer, Operand] = {}
    kept = list(calls)
    for at, (call, function) in enumerate(zip(calls, functions)):
        if not (
            function and [x for x in call.read if x.layout in repeating or x.buffer in narrowed]
        ):
            continue
        out, inputs = call.written[0], [narrowed.get(x.buffer, x) for x in call.read]
        made, whole = out.buffer, out.layout
        views = [broadcast(x.layout, whole.shape) for x in inputs]
        varies = map(any, zip(*[x.strides for x in views]))
        shape = tuple(n if is_varied else 1 for n, is_varied in zip(whole.shape, varies))
        is_free = made.kind == "temporary" and made.writes == 1 and made not in needed_whole
        if is_free and shape != whole.shape:
            out = new_temporary(packed(shape, whole.order, whole.dtype))
            narrowed[made] = Operand(out.buffer, 0, broadcast(out.layout, whole.shape))
            layouts = [strided(shape, x.strides, x.dtype) for x in views]
            inputs = [Operand(x.buffer, x.offset, layout) for x, layout in zip(inputs, layouts)]
        if inputs != call.read:
            plan = function.plan_into(out.layout, *[x.layout for x in inputs])
            kept[at] = Call(plan, [out, *inputs], call.line)
    return kept
