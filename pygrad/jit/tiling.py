"""Turns a group of fused calls into one loop over tiles that fit in the L1 cache.

The loop's body is the same calls, planned again for one tile. A value that nothing outside the
group reads exists only a tile at a time. `fusion` chooses the groups.
"""

import itertools
import math
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from ..kernels import native
from ..kernels.elementwise import COPY, Function, Map
from ..kernels.layout import Layout, Shape, broadcast, merge_axes, packed, strided, transposed
from ..kernels.reductions import Reduction, one_pass, reduced_shape
from .errors import Line
from .executor import Body, Cursor, loop_plan
from .ir import Buffer, Call, Operand, drop_dead_calls, new_temporary, summary

TILE_BYTES = 12 << 10  # of the largest value, so that the few that are alive stay in L1
VECTOR_BYTES = 64  # for estimates only
SHORT_AXIS = 16  # an axis this short is not tiled, if the whole of it fits
LINE_ELEMENTS = 16  # that fill a cache line
MIN_COLUMNS = 32  # in a tile, along the axis that is vectorized
MIN_ROWS, PREFERRED_ROWS = 8, 16  # of an axis that is reduced, as each tile leaves a partial result


class Span(NamedTuple):
    """The part of an axis that a call covers, and which of the call's own axes walks along it."""

    start: int
    length: int = 1
    axis: int | None = None
    step: int = 1


@lru_cache(maxsize=4096)
def spans_of(whole: Layout, view: Layout, offset: int) -> tuple[Span, ...] | None:
    """Return a view's span along each axis of a buffer, or None if it is not just a slice of it."""
    index = offset // whole.dtype.itemsize
    low, high = (offset + edge for edge in view.span)
    is_inside = low >= 0 and high <= whole.span[1]
    if not (whole.is_gapless and view.dtype is whole.dtype and is_inside):
        return None
    spans = [Span(index // (stride or 1) % n) for n, stride in zip(whole.shape, whole.strides)]
    for axis, (length, stride) in enumerate(zip(view.shape, view.strides)):
        if stride:
            along = next(i for i in whole.order if 0 < whole.strides[i] <= abs(stride))
            (step, rest), start = divmod(stride, whole.strides[along]), spans[along].start
            is_inside = 0 <= start + step * (length - 1) < whole.shape[along]
            if rest or not is_inside or spans[along].axis is not None:
                return None
            spans[along] = Span(start, length, axis, step)
    return tuple(spans)


class Member(NamedTuple):
    """A call in a group. `space` is its iteration space: the layout whose axes it loops over."""

    call: Call
    space: Layout
    spans: dict[int, Span]  # along each axis of the loop

    def view(self, operand: Operand) -> Layout:
        """Return an operand's layout with the call's axes."""
        attributes = self.call.plan.attributes
        if type(attributes) is Reduction and operand is self.call.written[0]:
            shape = reduced_shape(self.space.shape, attributes.axes, True)
            return packed(shape, self.space.order, operand.layout.dtype)
        return broadcast(operand.layout, self.space.shape)

    def reduced(self, axes: Collection[int]) -> list[int]:
        """Return those of the loop's axes that it reduces."""
        attributes = self.call.plan.attributes
        if type(attributes) is not Reduction:
            return []
        return [axis for axis in axes if self.spans[axis].axis in attributes.axes]


class Group(NamedTuple):
    """Calls that can share a loop."""

    members: list[Member]
    lengths: dict[int, int]  # of the axes that may be tiled
    #: For each buffer that it writes, which of that buffer's axes is each axis of the loop.
    axes: dict[Buffer, dict[int, int | None]]


class Fused(NamedTuple):
    """The attributes of a fused loop."""

    ops: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"fused{{{summary(self.ops)}}}"


def tiled(group: Group, stored: Collection[Buffer]) -> list[Call]:
    """Return the loop's call, and then those that finish its reductions."""
    layouts = {x.buffer.layout: None for member in group.members for x in member.call.written}
    largest = max(group.members, key=lambda member: member.space.size)
    inner_first = sorted(group.lengths, key=lambda a: _stride(largest.space, largest.spans[a]))
    loop = _Loop(group, stored, inner_first, None)
    # Rows as short as a point's three coordinates would waste most of each vector.
    long = [axis for axis in inner_first if group.lengths[axis] >= MIN_COLUMNS]
    if long and min(_row_length(x) for x in [largest.space, *layouts]) < MIN_COLUMNS:
        other = _Loop(group, stored, inner_first, long[0])
        loop = min(loop, other, key=_Loop.cycles)
    return loop.calls()


def _stride(layout: Layout, span: Span) -> int:
    return 0 if span.axis is None else layout.strides[span.axis]


def _row_axes(group: Group, size: int) -> list[int]:
    """Return the axes along which the operands of about this size have neighbours in memory."""
    views = [(m.view(x), m.spans) for m in group.members for x in m.call.operands if x]
    large = [(x, spans) for x, spans in views if 4 * x.size > size and not x.is_broadcast]
    return [a for a in group.lengths if any(_stride(x, spans[a]) == 1 for x, spans in large)]


def _row_length(x: Layout) -> int:
    return next((n for n, stride in zip(x.shape, x.strides) if stride == 1), x.size)


class _Loop:
    """One way to tile a group. In a tile, the `vectorized` axis is moved innermost."""

    def __init__(
        self,
        group: Group,
        stored: Collection[Buffer],
        inner_first: list[int],
        vectorized: int | None,
    ) -> None:
        self.group, self.stored, self.vectorized = group, stored, vectorized
        self.extents = self._choose_extents(inner_first)
        self.operands: dict[Buffer, int] = {}  # of the loop's call, with its results first
        self.partials: dict[Call, Buffer] = {}
        for member in group.members:
            out = member.call.written[0].buffer
            if out in stored:
                self._add_partials(member)
                self.operands.setdefault(self.partials.get(member.call, out), len(self.operands))
        self.writes = len(self.operands)
        self._tiles: dict[Shape, _Tile] = {}

    def _choose_extents(self, inner_first: list[int]) -> dict[int, int]:
        """Return a tile's size along each axis: a power of two, or the whole length."""
        members, lengths = self.group.members, self.group.lengths
        values = (x.buffer.layout for member in members for x in member.call.written)
        largest = max(x.size * x.dtype.itemsize for x in (*values, *(m.space for m in members)))
        # Transposed tiles have short rows. Longer rows are worth overflowing from L1 into L2.
        tile_bytes = TILE_BYTES if self.vectorized is None else 2 * TILE_BYTES
        max_indices = tile_bytes * math.prod(lengths.values()) / largest
        extents = dict.fromkeys(reversed(inner_first), 1)  # in the order of the nested loops

        def grow(axis: int, limit: float, force: bool = False) -> None:
            while extents[axis] < min(limit, lengths[axis]):
                larger = min(2 * extents[axis], lengths[axis])
                if (
                    math.prod(extents.values()) // extents[axis] * larger > max_indices
                    and not force
                ):
                    return
                extents[axis] = larger

        if self.vectorized is not None:
            inner_first = [self.vectorized, *inner_first]
        widest = max(members, key=lambda member: member.space.size)
        is_along_rows = _stride(widest.space, widest.spans[inner_first[0]]) == 1
        if self.vectorized is not None or is_along_rows:
            grow(inner_first[0], MIN_COLUMNS, force=True)
        reduced = {axis for member in members for axis in member.reduced(lengths)}
        for axis in reduced:
            grow(axis, MIN_ROWS, force=True)
        # Where operands lie in different orders, a tile must hold whole cache lines of each.
        row_axes = _row_axes(self.group, widest.space.size)
        for axis in row_axes:
            grow(axis, LINE_ELEMENTS, force=True)
        for axis in inner_first:
            if lengths[axis] <= SHORT_AXIS:
                grow(axis, SHORT_AXIS)
        for axis in reduced:
            grow(axis, PREFERRED_ROWS)
        for limit in (MIN_COLUMNS, 2 * MIN_COLUMNS):
            for axis in row_axes:
                grow(axis, limit)
        for axis in inner_first:
            grow(axis, math.inf)
        return extents

    def order(self, layout: Layout, vector_axis: int | None) -> Shape:
        """Return the order of a value's axes in a tile, given which one is the vectorized one."""
        others = tuple(axis for axis in layout.order if axis != vector_axis)
        return others if vector_axis is None else (*others, vector_axis)

    def vector_axis(self, member: Member) -> int | None:
        return None if self.vectorized is None else member.spans[self.vectorized].axis

    def split_axis(self, member: Member) -> int | None:
        """Return the axis of the loop along which a reduction's values lie in several tiles."""
        lengths = self.group.lengths
        return next((a for a in member.reduced(lengths) if self.extents[a] < lengths[a]), None)

    def _add_partials(self, member: Member) -> None:
        """Add a buffer for the result of each tile, if a reduction spans several."""
        if (axis := self.split_axis(member)) is None:
            return
        buffer_axis, shape = member.spans[axis].axis, list(member.space.shape)
        assert buffer_axis is not None
        shape[buffer_axis] = -(-shape[buffer_axis] // self.extents[axis])
        order = (
            buffer_axis,
            *(i for i in self.order(member.space, self.vector_axis(member)) if i != buffer_axis),
        )
        layout = packed(tuple(shape), order, member.space.dtype)
        self.partials[member.call] = new_temporary(layout).buffer

    def _tile(self, index: Shape) -> "_Tile":
        if index not in self._tiles:
            self._tiles[index] = _Tile(self, dict(zip(self.extents, index)))
        return self._tiles[index]

    def _segments(self) -> list[list[tuple[int, int]]]:
        """Split each axis into runs of tiles with the same calls, at its end and spans' edges."""
        segments = []
        for axis, extent in self.extents.items():
            spans = {member.spans[axis] for member in self.group.members}
            edges = {0, self.group.lengths[axis]}
            edges |= {edge for x in spans for edge in (x.start, x.start + x.length)}
            cuts = sorted({rounded(edge / extent) for edge in edges for rounded in _ROUNDINGS})
            segments.append([(first, last - first) for first, last in itertools.pairwise(cuts)])
        return segments

    def cycles(self) -> float:
        """Estimate the whole loop, from the most common kind of tile."""
        index = tuple(max(runs, key=lambda run: run[1])[0] for runs in self._segments())
        tile = self._tile(index)
        count = math.prod(self.group.lengths.values()) / math.prod(tile.extents.values())
        return count * sum(map(_cycles, tile.calls))

    def calls(self) -> list[Call]:
        members, bodies = self.group.members, []
        for runs in itertools.product(*self._segments()):
            index, grid = zip(*runs)
            tile = self._tile(index)
            bodies.append(Body(grid, tile.calls, {x: at for at, x in tile.cursors.items()}))
        attributes = Fused(tuple(member.call.plan.op for member in members))
        plan = loop_plan("fused", bodies, attributes, self.writes, self.cycles() + 1)
        operands = [Operand(x, 0, x.layout) for x in self.operands]
        calls = [Call(plan, operands, members[0].call.line)]
        for member in members:
            if partials := self.partials.get(member.call):
                calls += self._finish(member, partials)
        return calls

    def _finish(self, member: Member, partials: Buffer) -> list[Call]:
        """Reduce the tiles' results. Sums are pairwise, so the bits are as without tiles."""
        call, axis, layout = member.call, self.split_axis(member), partials.layout
        reduction, out = call.plan.attributes, call.written[0]
        assert type(reduction) is Reduction
        assert axis is not None
        if reduction.name == "mean":
            reduction = reduction._replace(divisor=reduction.divisor / self.extents[axis])
        target = Operand(out.buffer, out.offset, member.view(out))
        return _reduce(reduction, target, Operand(partials, 0, layout), call.line)


_ROUNDINGS = (math.floor, math.ceil)


class _Tile:
    """The calls for the tile at an index, which also serve the rest of its run of tiles."""

    def __init__(self, loop: _Loop, index: dict[int, int]) -> None:
        self._loop, self._index, lengths = loop, index, loop.group.lengths
        self._starts = {axis: i * loop.extents[axis] for axis, i in index.items()}
        self.extents = {a: min(loop.extents[a], lengths[a] - x) for a, x in self._starts.items()}
        self.cursors: dict[Cursor, Buffer] = {}
        self._values: dict[Buffer, Operand] = {}  # this tile of each value that is kept in cache
        self._aliases: set[Buffer] = set()  # of those, the ones that are views of another
        self._staged: dict[tuple[object, ...], Operand] = {}
        self.calls: list[Call] = []
        for member in loop.group.members:
            shape = list(member.space.shape)
            for axis, start in self._starts.items():
                span = member.spans[axis]
                end = min(start + self.extents[axis], span.start + span.length)
                if (length := end - max(start, span.start)) <= 0:
                    break
                if span.axis is not None:
                    shape[span.axis] = length
            else:
                self._add(member, tuple(shape))
        self.calls = drop_dead_calls(self.calls)

    def _add(self, member: Member, shape: Shape) -> None:
        call, loop = member.call, self._loop
        attributes, out = call.plan.attributes, call.written[0]
        order = loop.order(member.space, loop.vector_axis(member))
        inputs = [self._part(member, x, shape) for x in call.read]
        if type(attributes) is Reduction:
            source = self._packed(inputs[0], packed(shape, order, member.space.dtype), call.line)
            shape = reduced_shape(shape, attributes.axes, True)
            if partials := loop.partials.get(call):
                self._reduce_partly(member, attributes, source, partials)
            else:
                self.calls += _reduce(attributes, self._target(member, shape), source, call.line)
                self._store(member, shape)
            return
        assert type(attributes) is Map
        inputs = [self._with_unit_stride(x, member, order) for x in inputs]
        if not (attributes.function is COPY and self._alias_source(member, inputs[0])):
            target = self._target(member, shape)
            self.calls.append(_map(attributes.function, target, inputs, call.line))
        self._store(member, shape)
        if not out.buffer.has_one_value:  # a copy of its old value would be stale
            self._staged = {}

    def _part(self, member: Member, operand: Operand, shape: Shape) -> Operand:
        """Return the elements of an operand that this tile uses."""
        if (value := self._values.get(operand.buffer)) is None:
            return self._in_memory(member, operand, shape)
        starts = {
            buffer_axis: self._starts[a] for a, buffer_axis in self._axes_of(operand.buffer).items()
        }
        strides, offset = [0] * len(shape), 0
        for buffer_axis, span in enumerate(self._spans(member, operand)):
            offset += (
                max(span.start - starts.get(buffer_axis, 0), 0) * value.layout.strides[buffer_axis]
            )
            if span.axis is not None:
                strides[span.axis] = span.step * value.layout.strides[buffer_axis]
        dtype = operand.layout.dtype
        layout = strided(shape, tuple(strides), dtype)
        return Operand(value.buffer, value.offset + offset * dtype.itemsize, layout)

    def _in_memory(self, member: Member, operand: Operand, shape: Shape) -> Operand:
        view, offset, tile_strides = member.view(operand), 0, []
        for axis, start in self._starts.items():
            span = member.spans[axis]
            offset += max(start - span.start, 0) * _stride(view, span)
            tile_strides.append(self._loop.extents[axis] * _stride(view, span))
        return self._cursor(operand, offset, tile_strides, strided(shape, view.strides, view.dtype))

    def _cursor(
        self, operand: Operand, offset: int, tile_strides: list[int], layout: Layout
    ) -> Operand:
        """Return elements of one of the loop's operands, which move on from tile to tile."""
        operands, size = self._loop.operands, layout.dtype.itemsize
        number = operands.setdefault(operand.buffer, len(operands))
        cursor = Cursor(number, 0, tuple(step * size for step in tile_strides))
        buffer = self.cursors.setdefault(cursor, Buffer("input", number, layout))
        return Operand(buffer, operand.offset + offset * size, layout)

    def _axes_of(self, buffer: Buffer) -> dict[int, int]:
        axes = self._loop.group.axes[buffer]
        return {
            axis: buffer_axis for axis in self._starts if (buffer_axis := axes[axis]) is not None
        }

    def _spans(self, member: Member, operand: Operand) -> tuple[Span, ...]:
        spans = spans_of(operand.buffer.layout, member.view(operand), operand.offset)
        assert spans is not None
        return spans

    def _layout(self, buffer: Buffer) -> Layout:
        """Return the layout of one tile of a value."""
        shape, axes = list(buffer.layout.shape), self._axes_of(buffer)
        for axis, buffer_axis in axes.items():
            shape[buffer_axis] = self.extents[axis]
        vectorized = None if self._loop.vectorized is None else axes.get(self._loop.vectorized)
        order = self._loop.order(buffer.layout, vectorized)
        return packed(tuple(shape), order, buffer.layout.dtype)

    def _is_cached(self, member: Member) -> bool:
        """Tell whether the call writes to a tile in cache, and not straight to memory."""
        out = member.call.written[0]
        if out.buffer not in self._loop.stored:
            return True
        axis = self._loop.vector_axis(member)
        is_strided = axis is not None and member.view(out).strides[axis] > 1
        is_sole_write = out.is_whole and out.buffer.has_one_value
        return is_strided and is_sole_write and out.layout.dtype.kind == "f"

    def _target(self, member: Member, shape: Shape) -> Operand:
        """Return where the call writes."""
        out = member.call.written[0]
        if not self._is_cached(member):
            return self._in_memory(member, out, shape)
        layout, old = self._layout(out.buffer), self._values.get(out.buffer)
        is_replaced = math.prod(shape) == layout.size
        if old is None or is_replaced or out.buffer in self._aliases:
            self._values[out.buffer] = new = new_temporary(layout)
            if old is not None and not is_replaced:
                self.calls.append(_map(COPY, new, [old], member.call.line))
            self._aliases.discard(out.buffer)
        return self._part(member, out, shape)

    def _alias_source(self, member: Member, source: Operand) -> bool:
        """Let a copy that fills the tile be a view of its source, and tell whether it can."""
        (out,), (original,) = member.call.written, member.call.read
        layout, spans = self._layout(out.buffer), self._spans(member, out)
        may_change = original.buffer in self._loop.group.axes and not original.buffer.has_one_value
        if (
            out.buffer in self._loop.stored
            or (may_change or original.buffer in self._loop.stored)
            or (source.layout.size, source.layout.dtype) != (layout.size, layout.dtype)
            or any(span.step != 1 for span in spans)
        ):
            return False
        strides = tuple(_stride(source.layout, span) for span in spans)
        view = strided(layout.shape, strides, layout.dtype)
        self._values[out.buffer] = Operand(source.buffer, source.offset, view)
        self._aliases.add(out.buffer)
        return True

    def _store(self, member: Member, shape: Shape) -> None:
        out = member.call.written[0]
        if out.buffer in self._loop.stored and self._is_cached(member):
            target, value = self._in_memory(member, out, shape), self._part(member, out, shape)
            self.calls.append(_map(COPY, target, [value], member.call.line))

    def _with_unit_stride(self, x: Operand, member: Member, order: Shape) -> Operand:
        """Transpose an input once for all its readers. Each call would otherwise do so itself."""
        layout, axis = x.layout, self._loop.vector_axis(member)
        if axis is None or layout.strides[axis] in (0, 1) or layout.dtype.kind != "f":
            return x
        shape = tuple(n if stride else 1 for n, stride in zip(layout.shape, layout.strides))
        distinct = Operand(x.buffer, x.offset, strided(shape, layout.strides, layout.dtype))
        copy = self._packed(distinct, packed(shape, order, layout.dtype), member.call.line)
        return Operand(copy.buffer, 0, broadcast(copy.layout, layout.shape))

    def _packed(self, x: Operand, layout: Layout, line: Line) -> Operand:
        if x.layout is layout:
            return x
        if (key := (x.buffer, x.offset, x.layout, layout)) not in self._staged:
            self._staged[key] = new_temporary(layout)
            self.calls.append(_map(COPY, self._staged[key], [x], line))
        return self._staged[key]

    def _reduce_partly(
        self, member: Member, reduction: Reduction, source: Operand, partials: Buffer
    ) -> None:
        loop, split = self._loop, self._loop.split_axis(member)
        assert split is not None
        if reduction.name == "mean":  # by a power of two, which is exact, so that no sum overflows
            reduction = reduction._replace(divisor=loop.extents[split])
        whole, tile_strides = partials.layout, []
        for axis in self._starts:
            stride = _stride(whole, member.spans[axis])
            tile_strides.append(stride if axis == split else stride * loop.extents[axis])
        offset = sum(step * i for step, i in zip(tile_strides, self._index.values()))
        shape = reduced_shape(source.layout.shape, reduction.axes, True)
        layout = strided(shape, whole.strides, whole.dtype)
        target = self._cursor(Operand(partials, 0, whole), offset, tile_strides, layout)
        self.calls += _reduce(reduction, target, source, member.call.line)


def _map(function: Function, out: Operand, inputs: list[Operand], line: Line) -> Call:
    return Call(function.plan_tile(out.layout, *(x.layout for x in inputs)), [out, *inputs], line)


def _reduce(reduction: Reduction, out: Operand, x: Operand, line: Line) -> list[Call]:
    """Reduce a packed x into any layout."""
    layout = packed(out.layout.shape, x.layout.order, x.layout.dtype)
    result = out if out.layout is layout else new_temporary(layout)
    calls = [Call(one_pass(reduction, x.layout, layout), [result, x], line)]
    return calls if result is out else [*calls, _map(COPY, out, [result], line)]


def cost_per_vector(call: Call) -> int:
    """Return the cycles that `function_table.h` gives an elementwise call, or else a sum's."""
    attributes = call.plan.attributes
    if type(attributes) is not Map:
        return 3
    return int(native.function(attributes.function.name, attributes.dtype).cost)


def _cycles(call: Call) -> float:
    """Estimate the time of a call on data in cache."""
    attributes, space = call.plan.attributes, max((x.layout for x in call.operands if x), key=_size)
    views = [transposed(broadcast(x.layout, space.shape), space.order) for x in call.operands if x]
    *_, (row, *strides) = merge_axes(views[0].shape, *(x.strides for x in views)) or [(1,)]
    vectors = math.ceil(row * space.dtype.itemsize / VECTOR_BYTES)
    if type(attributes) is not Map:
        return 60 + space.size / row * (1 + 1.5 * vectors)
    staged = sum(step not in (0, 1) for step in strides)
    return float(
        30 + space.size / row * (8 + vectors * cost_per_vector(call) / 2 + staged * row / 2)
    )


def _size(layout: Layout) -> int:
    return layout.size
