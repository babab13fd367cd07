"""Loop fusion: finds the elementwise calls and reductions that can share one loop over tiles.

Going through the program in order, it keeps one group open. A call joins the group, or runs before
it if the two are independent, or waits until after it. The loop may tile an axis only if
each call there reads just the part of that axis which the same tile wrote.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable

from ..kernels.elementwise import Map
from ..kernels.layout import Layout, Shape
from ..kernels.reductions import Reduction
from .ir import Buffer, Call, Operand, drop_dead_calls, new_temporary
from .tiling import MIN_COLUMNS, SHORT_AXIS, Group, Member, Span, cost_per_vector, spans_of, tiled

MIN_ELEMENTS = 4096  # a smaller array is in L1 anyway
MAX_MEMBERS = 128
MAX_WAITING = 64
MAX_SPANS = 8  # different ones along an axis, as each needs its own tiles
MAX_DIMS = 6
#: The most elements that a value may have along the axes that are not tiled. It may have more if
#: its rows are long, as a tile then needs only one of them.
MAX_UNTILED, MAX_UNTILED_IN_LONG_ROWS = 256, 8192
#: A value has left the cache once this many bytes of others have been computed.
CACHE_BYTES = 2 << 20
#: Such a value is computed again, and not stored, if that takes at most so many cycles a vector.
#: For one that would not fit in any cache, the memory is worth more.
MAX_RECOMPUTED_CYCLES, MAX_RECOMPUTED_CYCLES_IF_HUGE, HUGE_BYTES = 8, 80, 16 << 20


def fuse_loops(calls: list[Call]) -> list[Call]:
    """Replace each group of calls by one loop."""
    if all(call.plan.out.size < MIN_ELEMENTS for call in calls):
        return calls
    scheduler = _Scheduler(calls)
    for call in calls:
        scheduler.add(call)
    while scheduler.group:
        scheduler.close()

    uses = _uses(x for x in scheduler.done if isinstance(x, Call))
    uses += _uses(m.call for x in scheduler.done if isinstance(x, Group) for m in x.members)
    fused: list[Call] = []
    known: dict[object, tuple[list[Buffer], list[Call]]] = {}
    for item in scheduler.done:
        if isinstance(item, Call):
            fused.append(item)
            continue
        group_uses = _uses(member.call for member in item.members)
        stored = {x for x in item.axes if x.kind != "temporary" or group_uses[x] < uses[x]}
        # An unrolled loop has the same group again and again.
        key = _structure(item, stored, {buffer: i for i, buffer in enumerate(group_uses)})
        if key not in known:
            known[key] = list(group_uses), tiled(item, stored) if stored else []
        buffers, template = known[key]
        fused += _renamed(template, dict(zip(buffers, group_uses)))
    return drop_dead_calls(fused)


def _uses(calls: Iterable[Call]) -> Counter[Buffer]:
    return Counter(x.buffer for call in calls for x in call.operands if x)


def _structure(group: Group, stored: set[Buffer], numbers: dict[Buffer, int]) -> object:
    """Return a key that is equal for groups that differ only in their buffers."""
    calls = [
        (call.plan, *spans.items(), *((numbers[x.buffer], x.offset) for x in call.operands if x))
        for call, _, spans in group.members
    ]
    buffers = [(x.layout, x in stored, x.has_one_value) for x in numbers]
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


def _iteration_space(call: Call) -> Layout | None:
    """Return a call's iteration space, as a layout, if the call can be fused."""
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
        self.largest, self._order = whole, whole.order
        self.waiting: list[Call] = []
        self.recomputed: dict[Buffer, Buffer] = {}  # each recomputed value, by its original
        #: The buffers that members and waiting calls read and write, and the waiting calls alone.
        self.touched: tuple[set[Buffer], set[Buffer]] = set(), set()
        self.touched_by_waiting: tuple[set[Buffer], set[Buffer]] = set(), set()
        self.has_side_effects = False
        self._by_shape: dict[Shape, dict[int, int]] = {
            whole.shape: {axis: axis for axis in self.lengths}
        }
        self._reads: dict[Buffer, list[tuple[Member, Operand]]] = {}  # of other buffers
        self._spans: dict[int, set[tuple[int, int]]] = {axis: set() for axis in self.lengths}
        self._reduced: set[int] = set()

    def postpone(self, call: Call) -> None:
        self.waiting.append(call)
        self._note(call, self.touched, self.touched_by_waiting)

    def _note(self, call: Call, *records: tuple[set[Buffer], set[Buffer]]) -> None:
        for reads, writes in records:
            reads.update([x.buffer for x in call.read])
            writes.update([x.buffer for x in call.written])
        self.has_side_effects |= any(x.buffer.kind in ("input", "external") for x in call.written)

    def release_unconnected(self) -> None:
        """Move the members that share no value with the first call to the waiting list."""
        results = [x.call.written[0].buffer for x in self.members]
        connected, count = {next(x for x in results if x not in self.recomputed.values())}, 0
        while count < len(connected):
            count = len(connected)
            for member in self.members:
                buffers = {x.buffer for x in member.call.operands if x and x.buffer in self.axes}
                if not connected.isdisjoint(buffers):
                    connected |= buffers
        released = [x.call for x, out in zip(self.members, results) if out not in connected]
        unused = set(self.recomputed.values())  # those made for a call that then could not join
        for call in reversed(released):
            if call.written[0].buffer not in unused:
                unused -= {x.buffer for x in call.read}
                self.waiting.insert(0, call)
        self.members = [x for x, out in zip(self.members, results) if out in connected]
        self.axes = {buffer: axes for buffer, axes in self.axes.items() if buffer in connected}

    def using_recomputed(self, call: Call, *kept: Buffer) -> Call:
        """Return a call that reads the recomputed values. It writes a new buffer, unless `kept`."""
        names = {x.buffer: self.recomputed.get(x.buffer, x.buffer) for x in call.read}
        return _renamed([call], names | dict(zip(kept, kept)))[0]

    def recompute(self, call: Call) -> bool:
        """Compute again what a call of an earlier group did, and tell whether that fits here."""
        out, space = call.written[0].buffer, _iteration_space(call)
        if out not in self.recomputed:
            copy = self.using_recomputed(call)
            is_stale = any(x.buffer in self.touched[1] for x in call.read)
            if space is None or is_stale or not self.try_add(copy, space):
                return False
            self.recomputed[out] = copy.written[0].buffer
        return True

    def try_add(self, call: Call, space: Layout) -> bool:
        """Add a call if the tiles would still fit in cache, and tell whether they would."""
        member, out = Member(call, space, {}), call.written[0]
        written = spans_of(out.buffer.layout, member.view(out), out.offset)
        if written is None or not self._align(member, written):
            return False
        axes = self._axes_of_result(member, written)
        for reader, operand in self._reads.get(out.buffer, ()):  # it overwrites what they read
            read = spans_of(out.buffer.layout, reader.view(operand), operand.offset)
            axes = {
                a: buffer_axis
                for a, buffer_axis in axes.items()
                if _along(read, buffer_axis) == reader.spans[a]
            }
        for axis in list(axes):
            if len(self._spans[axis] | {member.spans[axis][:2]}) > MAX_SPANS:
                del axes[axis]
        reduced = (self._reduced | set(member.reduced(axes))) & set(axes)
        largest = max(self.largest, space, out.buffer.layout, key=lambda x: x.size)
        if not (axes and self._fits(largest, axes, bool(reduced))):
            return False
        outermost = next(
            (axis for axis in self._order if self.lengths.get(axis, 0) > SHORT_AXIS), None
        )
        if outermost is not None and outermost not in axes:  # tiles would be narrow columns
            return False

        self.lengths = {axis: self.lengths[axis] for axis in axes}
        self.largest, self._reduced, self.axes[out.buffer] = largest, reduced, axes
        if len(whole := {a: i for a, i in axes.items() if i is not None}) == len(axes):
            self._by_shape.setdefault(out.buffer.layout.shape, whole)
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
        if not found:
            shape = call.written[0].buffer.layout.shape
            if type(call.plan.attributes) is Reduction:
                shape = member.space.shape
                written = tuple(Span(0, n, axis) for axis, n in enumerate(shape))
            if (axes := self._guess_axes(shape)) is None:
                return False
            found.append((written, axes))
        for axis in self.lengths:
            span, *others = {_along(spans, axes[axis]) for spans, axes in found}
            if span is not None and span.step == 1 and not others:
                member.spans[axis] = span
        return True

    def _guess_axes(self, shape: Shape) -> dict[int, int | None] | None:
        """Match the loop's axes to those of a call that shares no value with the group.

        Any mapping between axes of equal length is valid. Prefer a member's with the same shape.
        """
        long = {axis for axis, length in self.lengths.items() if length > SHORT_AXIS}
        for other, axes in sorted(self._by_shape.items(), key=lambda item: item[0] != shape):
            for shift in (0, len(shape) - len(other)):
                shifted = {axis: axes[axis] + shift for axis in self.lengths}
                guess = {
                    a: i
                    for a, i in shifted.items()
                    if 0 <= i < len(shape) and shape[i] == self.lengths[a]
                }
                if guess and guess.keys() >= long:
                    return {axis: guess.get(axis) for axis in self.lengths}
        return None

    def _axes_of_result(self, member: Member, written: tuple[Span, ...]) -> dict[int, int | None]:
        """Return which axis of the result each axis of the loop is, for those that can be tiled."""
        attributes, buffer = member.call.plan.attributes, member.call.written[0].buffer
        axes: dict[int, int | None] = {}
        for axis, span in member.spans.items():
            length = self.lengths[axis]
            if type(attributes) is Reduction and span.axis in attributes.axes:
                if len(attributes.axes) == 1 and span.length == length and buffer.has_one_value:
                    axes[axis] = None
                continue
            candidates = (i for i, x in enumerate(written) if x == span and i not in axes.values())
            buffer_axis = self.axes[buffer][axis] if buffer in self.axes else next(candidates, None)
            if buffer_axis is not None and buffer.layout.shape[buffer_axis] == length:
                axes[axis] = buffer_axis
        return axes

    def _fits(self, largest: Layout, axes: Iterable[int], is_reduced: bool) -> bool:
        untiled = largest.size // math.prod(self.lengths[axis] for axis in axes)
        row = next((n for n, stride in zip(largest.shape, largest.strides) if stride == 1), 1)
        has_long_rows = row >= MIN_COLUMNS and not (is_reduced and untiled > 2 * MAX_UNTILED)
        return untiled <= (MAX_UNTILED_IN_LONG_ROWS if has_long_rows else MAX_UNTILED)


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

    def __init__(self, calls: list[Call]) -> None:
        self.done: list[Call | Group] = []
        self.group: _OpenGroup | None = None
        self._producers: dict[Buffer, Call] = {}  # of fused values whose inputs are unchanged
        self._made_from: dict[Buffer, list[Buffer]] = {}
        # A call's time is the count of bytes that the calls before it compute.
        sizes = (call.plan.out.block_size for call in calls)
        self._times = dict(zip(calls, itertools.accumulate(sizes)))
        self._last_read = {x.buffer: self._times[call] for call in calls for x in call.read}

    def add(self, call: Call) -> None:
        space, group = _iteration_space(call), self.group
        size = 0 if space is None else max(space.size, call.written[0].buffer.layout.size)
        if group is None:
            if space is None or size < MIN_ELEMENTS:
                self._emit(call)
            else:
                self._open(call, space)
            return

        is_pure, is_dependent = call.plan.pure, _depends(call, group.touched)
        # A much larger call should choose the axes itself.
        is_similar_size = size <= 16 * group.largest.size and (is_dependent or size >= MIN_ELEMENTS)
        may_join = is_similar_size and len(group.members) < MAX_MEMBERS
        if (
            space
            and may_join
            and not _depends(call, group.touched_by_waiting)
            and self._join(call, space)
        ):
            return
        is_small = size < max(MIN_ELEMENTS, group.largest.size // 4)
        if (
            is_small
            and not is_dependent
            and (is_pure or not (call.python or group.has_side_effects))
        ):
            self._emit(call)
        elif is_small and is_pure and len(group.waiting) < MAX_WAITING:
            group.postpone(call)
        else:
            self.close()
            self.add(call)

    def _open(self, call: Call, space: Layout) -> None:
        is_map = type(call.plan.attributes) is Map
        self.group = _OpenGroup(call.written[0].buffer.layout if is_map else space)
        if not self._join(call, space):
            self.group = None
            self._emit(call)

    def _join(self, call: Call, space: Layout) -> bool:
        """Add a call to the open group, after those that compute its old inputs again."""
        group = self.group
        assert group is not None
        for x in call.read:
            if x.buffer in self._producers and x.buffer not in group.recomputed:
                for original in self._recomputation(x.buffer, self._times.get(call, 0)):
                    if not group.recompute(original):
                        break
        # What could not be computed again is read from memory.
        reads_recomputed = any(x.buffer in group.recomputed for x in call.read)
        if reads_recomputed and group.try_add(
            group.using_recomputed(call, call.written[0].buffer), space
        ):
            return True
        return group.try_add(call, space)

    def _recomputation(self, buffer: Buffer, now: int) -> list[Call]:
        """Return the calls that make a value, if they cost less than to store it and load it."""
        if now - self._times.get(self._producers[buffer], now) < CACHE_BYTES:
            return []
        size = buffer.layout.block_size
        budget: float = (
            MAX_RECOMPUTED_CYCLES_IF_HUGE if size >= HUGE_BYTES else MAX_RECOMPUTED_CYCLES
        )
        calls: list[Call] = []

        def visit(value: Buffer) -> bool:
            """Tell whether the value is in cache, or can be recomputed within the budget."""
            nonlocal budget
            its_size, call = value.layout.block_size, self._producers.get(value)
            is_kept = value.kind != "temporary" or self._last_read[value] > now - CACHE_BYTES
            is_in_cache = its_size <= size // 8 or (is_kept and its_size <= size)
            if value is not buffer and is_in_cache and (call is None or its_size < HUGE_BYTES):
                return True
            if call is None or call in calls:
                return call is not None
            budget -= (
                cost_per_vector(call)
                * max(x.layout.size for x in call.written + call.read)
                / buffer.layout.size
            )
            is_possible = budget >= 0 and all(visit(x.buffer) for x in call.read)
            calls.append(call)
            return is_possible

        return calls if visit(buffer) else []

    def _emit(self, call: Call) -> None:
        self.done.append(call)
        if self._producers:
            self._forget_producers(call)

    def _forget_producers(self, call: Call) -> None:
        """Forget how values were made, if this call may change what they were made from."""
        if call.python:
            self._producers.clear()
        for x in call.written:
            for value in self._made_from.pop(x.buffer, ()):
                self._producers.pop(value, None)

    def close(self) -> None:
        """Put the open group in `done`, and go on with the calls that waited for it."""
        group, self.group = self.group, None
        assert group is not None
        group.release_unconnected()
        if len(group.members) > 1:
            self.done.append(Group(group.members, group.lengths, group.axes))
        else:
            self.done += [member.call for member in group.members]
        for member in group.members:
            out = member.call.written[0].buffer
            if out.has_one_value and member.call in self._times:
                self._producers[out] = member.call
                for x in member.call.read:
                    self._made_from.setdefault(x.buffer, []).append(out)
            self._forget_producers(member.call)
        for call in group.waiting:
            self.add(call)
