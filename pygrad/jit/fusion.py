"""Loop fusion: finds the elementwise calls and reductions that can share one loop over tiles.

Going through the program in order, it keeps one group open. A call joins the group, or runs before
it if the two are independent, or waits until after it. The loop may cut an axis into tiles only if
each call there reads just the part of that axis which the same tile wrote.
"""

import math
from collections import Counter
from collections.abc import Iterable

from ..kernels.elementwise import Map
from ..kernels.layout import Layout, Shape
from ..kernels.reductions import Reduction
from .ir import Buffer, Call, Operand, drop_dead_calls, new_temporary
from .tiling import FEWEST_COLUMNS, Group, Member, Span, spans_of, tiled

FEWEST_ELEMENTS = 4096  # a smaller array is in L1 anyway
MAX_MEMBERS = 128
MAX_WAITING = 64
MAX_SPANS = 8  # different ones along an axis, as each needs its own tiles
MAX_DIMS = 6
#: The most elements that a value may have along the axes that are not cut. It may have more if its
#: rows are long, as a tile then needs only one of them.
MAX_UNCUT, MAX_UNCUT_IN_LONG_ROWS = 256, 8192
#: From these sizes in bytes, a value is computed again by up to so many calls, and not stored.
RECOMPUTED = {1 << 20: 2, 16 << 20: 10}


def fuse_loops(calls: list[Call]) -> list[Call]:
    """Replace each group of calls by one loop."""
    scheduler = _Scheduler()
    for call in calls:
        scheduler.add(call)
    while scheduler.group:
        scheduler.close()

    every = [x if isinstance(x, Call) else None for x in scheduler.done]
    groups = [x for x in scheduler.done if not isinstance(x, Call)]
    if not groups:
        return list(filter(None, every))
    uses = _uses([*filter(None, every), *(m.call for group in groups for m in group.members)])
    fused: list[Call] = []
    known: dict[object, tuple[list[Buffer], list[Call]]] = {}
    for item in scheduler.done:
        if isinstance(item, Call):
            fused.append(item)
            continue
        own = _uses(member.call for member in item.members)
        stored = {x for x in item.axes if x.kind != "temporary" or own[x] < uses[x]}
        # An unrolled loop has the same group again and again.
        key = _structure(item, stored, {buffer: i for i, buffer in enumerate(own)})
        if key not in known:
            known[key] = list(own), tiled(item, stored) if stored else []
        buffers, template = known[key]
        fused += _renamed(template, dict(zip(buffers, own)))
    return drop_dead_calls(fused)


def _uses(calls: Iterable[Call]) -> Counter[Buffer]:
    return Counter(x.buffer for call in calls for x in call.operands if x)


def _structure(group: Group, stored: set[Buffer], numbers: dict[Buffer, int]) -> object:
    """Return a key that is equal for groups that differ only in their buffers."""
    calls = [
        (call.plan, *spans.items(), *((numbers[x.buffer], x.offset) for x in call.operands if x))
        for call, _, spans in group.members
    ]
    buffers = [(x.layout, x in stored, x.writes, x.kind == "temporary") for x in numbers]
    return *calls, *buffers, *group.lengths


def _renamed(calls: list[Call], names: dict[Buffer, Buffer]) -> list[Call]:
    """Return the calls on other buffers. One that has no new name gets a new temporary."""
    renamed = []
    for call in calls:
        operands = []
        for x in (*call.written, *call.read):
            if x.buffer not in names:
                names[x.buffer] = new_temporary(x.buffer.layout).buffer
            operands.append(Operand(names[x.buffer], x.offset, x.layout))
        renamed.append(Call(call.plan, operands, call.line))
    return renamed


def _space(call: Call) -> Layout | None:
    """Return the layout that a call walks, if it is of a kind that can be fused."""
    attributes = call.plan.attributes
    if type(attributes) is Map and attributes.dtype.kind == "f":
        space = call.written[0].layout
    elif type(attributes) is Reduction and attributes.name != "prod" and call.written[0].is_whole:
        space = call.read[0].layout  # a product that overflows needs all its factors again
    else:
        return None
    return space if call.plan.struct is not None and len(space.shape) <= MAX_DIMS else None


class _OpenGroup:
    """A group that calls may still join, and the calls that wait for it."""

    def __init__(self, whole: Layout) -> None:
        self.members: list[Member] = []
        self.lengths = {axis: n for axis, n in enumerate(whole.shape) if n > 1}
        self.axes: dict[Buffer, dict[int, int | None]] = {}
        self.largest = whole
        self.waiting: list[Call] = []
        self.copies: dict[Buffer, Buffer] = {}  # of the values that it computes again
        #: The buffers that members and waiting calls read and write, and the waiting calls alone.
        self.touched: tuple[set[Buffer], set[Buffer]] = set(), set()
        self.touched_later: tuple[set[Buffer], set[Buffer]] = set(), set()
        self.has_side_effects = False
        self._by_shape: dict[Shape, dict[int, int | None]] = {
            whole.shape: {axis: axis for axis in self.lengths}
        }
        self._reads: dict[Buffer, list[tuple[Member, Operand]]] = {}  # of other buffers
        self._spans: dict[int, set[tuple[int, int]]] = {axis: set() for axis in self.lengths}
        self._reduced: set[int] = set()

    def postpone(self, call: Call) -> None:
        self.waiting.append(call)
        self._note(call, self.touched, self.touched_later)

    def _note(self, call: Call, *records: tuple[set[Buffer], set[Buffer]]) -> None:
        for reads, writes in records:
            reads.update([x.buffer for x in call.read])
            writes.update([x.buffer for x in call.written])
        self.has_side_effects |= any(x.buffer.kind in ("input", "external") for x in call.written)

    def take(self, call: Call, space: Layout) -> bool:
        """Add a call if the tiles would still fit in cache, and tell whether they would."""
        member, out = Member(call, space, {}), call.written[0]
        written = spans_of(out.buffer.layout, member.view(out), out.offset)
        if written is None or not self._align(member, written):
            return False
        axes = self._axes_of_result(member, written)
        for reader, operand in self._reads.get(out.buffer, ()):  # it overwrites what they read
            read = spans_of(out.buffer.layout, reader.view(operand), operand.offset)
            axes = {a: own for a, own in axes.items() if _along(read, own) == reader.spans[a]}
        for axis in list(axes):
            if len(self._spans[axis] | {member.spans[axis][:2]}) > MAX_SPANS:
                del axes[axis]
        reduced = (self._reduced | set(member.reduced(axes))) & set(axes)
        largest = max(self.largest, space, out.buffer.layout, key=lambda x: x.size)
        if not (axes and self._fits(largest, axes, bool(reduced))):
            return False

        self.lengths = {axis: self.lengths[axis] for axis in axes}
        self.largest, self._reduced, self.axes[out.buffer] = largest, reduced, axes
        if None not in axes.values():
            self._by_shape.setdefault(out.buffer.layout.shape, axes)
        for axis in axes:
            self._spans[axis].add(member.spans[axis][:2])
        self._reads.pop(out.buffer, None)
        for x in call.read:
            if x.buffer not in self.axes:
                self._reads.setdefault(x.buffer, []).append((member, x))
        self.members.append(member)
        self._note(call, self.touched)
        return True

    def _align(self, member: Member, written: tuple[Span, ...]) -> bool:
        """Fill in the member's span along each axis on which its operands agree."""
        call, found = member.call, []
        for x in call.written + call.read:
            if x.buffer in self.axes:
                if (spans := spans_of(x.buffer.layout, member.view(x), x.offset)) is None:
                    return False
                found.append((spans, self.axes[x.buffer]))
        if not found:  # any pairing of axes is right, and that of a like shape is likely to last
            shape = call.written[0].buffer.layout.shape
            if type(call.plan.attributes) is Reduction:
                shape = member.space.shape
                written = tuple(Span(0, n, axis) for axis, n in enumerate(shape))
            if shape not in self._by_shape:
                return False
            found.append((written, self._by_shape[shape]))
        for axis in self.lengths:
            span, *others = {_along(spans, axes[axis]) for spans, axes in found}
            if span is not None and span.step == 1 and not others:
                member.spans[axis] = span
        return True

    def _axes_of_result(self, member: Member, written: tuple[Span, ...]) -> dict[int, int | None]:
        """Return which axis of the result each axis of the loop is, for those that can be cut."""
        attributes, buffer = member.call.plan.attributes, member.call.written[0].buffer
        axes: dict[int, int | None] = {}
        for axis, span in member.spans.items():
            length = self.lengths[axis]
            if type(attributes) is Reduction and span.axis in attributes.axes:
                if len(attributes.axes) == 1 and span.length == length and buffer.writes == 1:
                    axes[axis] = None
                continue
            owns = (i for i, x in enumerate(written) if x == span and i not in axes.values())
            own = self.axes[buffer][axis] if buffer in self.axes else next(owns, None)
            if own is not None and buffer.layout.shape[own] == length:
                axes[axis] = own
        return axes

    def _fits(self, largest: Layout, axes: Iterable[int], is_reduced: bool) -> bool:
        uncut = largest.size // math.prod(self.lengths[axis] for axis in axes)
        row = next((n for n, stride in zip(largest.shape, largest.strides) if stride == 1), 1)
        has_long_rows = row >= FEWEST_COLUMNS and not (is_reduced and uncut > 2 * MAX_UNCUT)
        return uncut <= (MAX_UNCUT_IN_LONG_ROWS if has_long_rows else MAX_UNCUT)


def _along(spans: tuple[Span, ...] | None, axis: int | None) -> Span | None:
    return None if spans is None or axis is None else spans[axis]


def _depends(call: Call, touched: tuple[set[Buffer], set[Buffer]]) -> bool:
    """Tell whether a call must come after others that read and write these buffers."""
    reads, writes = touched
    return any(x.buffer in writes for x in call.read) or any(
        x.buffer in writes or x.buffer in reads for x in call.written
    )


class _Scheduler:
    """Puts the calls in `done`, alone or in groups, in an order that gives the same results."""

    def __init__(self) -> None:
        self.done: list[Call | Group] = []
        self.group: _OpenGroup | None = None
        self._producers: dict[Buffer, Call] = {}  # of large values whose inputs are unchanged

    def add(self, call: Call) -> None:
        space, group = _space(call), self.group
        size = 0 if space is None else max(space.size, call.written[0].buffer.layout.size)
        if group is None:
            if space is None or size < FEWEST_ELEMENTS:
                self._emit(call)
            else:
                self._open(call, space)
            return

        is_pure, is_dependent = call.plan.pure, _depends(call, group.touched)
        # A much larger call should choose the axes itself.
        is_near = size <= 16 * group.largest.size and (is_dependent or size >= FEWEST_ELEMENTS)
        may_join = is_near and len(group.members) < MAX_MEMBERS
        if (
            space
            and may_join
            and not _depends(call, group.touched_later)
            and self._join(call, space)
        ):
            return
        is_minor = size < max(FEWEST_ELEMENTS, group.largest.size // 4)
        if (
            is_minor
            and not is_dependent
            and (is_pure or not (call.python or group.has_side_effects))
        ):
            self._emit(call)
        elif is_minor and is_pure and len(group.waiting) < MAX_WAITING:
            group.postpone(call)
        else:
            self.close()
            self.add(call)

    def _open(self, call: Call, space: Layout) -> None:
        is_map = type(call.plan.attributes) is Map
        self.group = _OpenGroup(call.written[0].buffer.layout if is_map else space)
        if not self._join(call, space):
            self.close()
            self._emit(call)

    def _join(self, call: Call, space: Layout) -> bool:
        """Add a call to the open group, after those that compute its large inputs again."""
        group = self.group
        assert group is not None
        for x in call.read:
            if x.buffer in self._producers and x.buffer not in group.copies:
                for original in self._recomputation(x.buffer):
                    (out,) = original.written
                    if out.buffer not in group.copies and not self._recompute(group, original):
                        break
        # What was left out must be read from memory.
        names = {x.buffer: group.copies.get(x.buffer, x.buffer) for x in call.read + call.written}
        has_copies = any(old is not new for old, new in names.items())
        if has_copies and group.take(_renamed([call], names)[0], space):
            return True
        return group.take(call, space)

    def _recompute(self, group: _OpenGroup, call: Call) -> bool:
        space = _space(call)
        assert space is not None
        names = {x.buffer: group.copies.get(x.buffer, x.buffer) for x in call.read}
        (copy,) = _renamed([call], names)
        if is_taken := not _depends(copy, group.touched_later) and group.take(copy, space):
            group.copies[call.written[0].buffer] = copy.written[0].buffer
        return is_taken

    def _recomputation(self, buffer: Buffer) -> list[Call]:
        """Return the calls that make a value, if they are few and read no more than it holds."""
        most = max((n for size, n in RECOMPUTED.items() if buffer.layout.block_size >= size))
        calls: dict[Call, None] = {}
        sources: dict[Buffer, int] = {}

        def visit(value: Buffer, depth: int) -> None:
            if (call := self._producers.get(value)) is None or depth > most:
                # A large temporary would only be stored in this one's place.
                sources[value] = value.layout.block_size * (8 if value.kind == "temporary" else 1)
            elif call not in calls:
                for x in call.read:
                    visit(x.buffer, depth + 1)
                calls[call] = None

        visit(buffer, 1)
        is_cheap = len(calls) <= most and sum(sources.values()) <= 1.25 * buffer.layout.block_size
        return list(calls) if is_cheap else []

    def _emit(self, call: Call) -> None:
        self.done.append(call)
        if self._producers:
            self._forget_producers(call)

    def _forget_producers(self, call: Call) -> None:
        """Forget how values were made, once something that they were made from may have changed."""
        if call.python or any(x.buffer.writes > 1 or not x.is_whole for x in call.written):
            self._producers.clear()

    def close(self) -> None:
        """Put the open group in `done`, and go on with the calls that waited for it."""
        group, self.group = self.group, None
        assert group is not None
        if len(group.members) > 1:
            self.done.append(Group(group.members, group.lengths, group.axes))
        else:
            self.done += [member.call for member in group.members]
        for member in group.members:
            out = member.call.written[0].buffer
            if out.layout.block_size >= min(RECOMPUTED):
                self._producers[out] = member.call
            self._forget_producers(member.call)
        for call in group.waiting:
            self.add(call)
