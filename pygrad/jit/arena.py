"""Places a program's temporaries in one block of memory."""

from collections import defaultdict

from ..kernels.elementwise import Function
from .ir import Buffer, Call


def place(calls: list[Call]) -> tuple[dict[Buffer, int], int]:
    """Return each temporary's offset, and the bytes in all.

    A new one takes the place of the latest to die of its size, which is likely still in cache.
    """
    last_use = {x.buffer: call for call in calls for x in call.operands if x}
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    end = 0
    for call in calls:
        dying: list[Buffer] = []
        for operand in call.read + call.written:
            buffer = operand.buffer
            if buffer.kind != "temporary":
                continue
            if buffer not in offsets:
                size = buffer.layout.block_size
                if dying and (donor := _overwritable(call, buffer, dying)):
                    dying.remove(donor)
                    offsets[buffer] = offsets[donor]
                elif free[size]:
                    offsets[buffer] = free[size].pop()
                else:
                    offsets[buffer], end = end, end + size
            if last_use[buffer] is call and buffer not in dying:
                dying.append(buffer)
        for buffer in dying:
            free[buffer.layout.block_size].append(offsets[buffer])
    return offsets, end


def _overwritable(call: Call, new: Buffer, dying: list[Buffer]) -> Buffer | None:
    """Return a dying input that an elementwise call reads in just the order that it writes."""
    layout = new.layout
    if type(call.plan.detail) is not Function or call.written[0].layout is not layout:
        return None
    for buffer in dying:
        if buffer.layout is layout and all(
            x.layout is layout for x in call.read if x.buffer is buffer
        ):
            return buffer
    return None
