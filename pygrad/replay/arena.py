"""Places a program's temporaries in one block of memory."""

from collections import defaultdict

from ..kernels.elementwise import Function
from .program import Buffer, Call


def place(calls: list[Call]) -> tuple[dict[Buffer, int], int]:
    """Return each temporary's offset, and the bytes in all.

    A new one takes the place of the latest to die of its size, which is likely still in cache.
    """
    last_use = {x.buffer: at for at, call in enumerate(calls) for x in call.operands if x}
    offsets: dict[Buffer, int] = {}
    free: dict[int, list[int]] = defaultdict(list)
    end = 0
    for at, call in enumerate(calls):
        temporaries = [x.buffer for x in call.operands if x and x.buffer.kind == "temporary"]
        dying = [buffer for buffer in dict.fromkeys(temporaries) if last_use[buffer] == at]
        for buffer in temporaries:
            if buffer in offsets:
                continue
            size = buffer.layout.block_size
            if donor := _overwritable(call, buffer, [b for b in dying if b in offsets]):
                dying.remove(donor)
                offsets[buffer] = offsets[donor]
            elif free[size]:
                offsets[buffer] = free[size].pop()
            else:
                offsets[buffer], end = end, end + size
        for buffer in dying:
            free[buffer.layout.block_size].append(offsets[buffer])
    return offsets, end


def _overwritable(call: Call, new: Buffer, dying: list[Buffer]) -> Buffer | None:
    """Return a dying input that an elementwise call reads in just the order that it writes."""
    out = call.operands[0]
    if not (
        dying
        and out
        and out.buffer is new
        and isinstance(call.plan.detail, Function)
        and out.is_whole
    ):
        return None
    for buffer in dying:
        if all(x.layout is out.layout and x.is_whole for x in call.read() if x.buffer is buffer):
            return buffer
    return None
