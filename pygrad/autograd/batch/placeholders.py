"""A tracer under which a function of one example computes for them all.

The function gets *placeholders*: tensors with the shape of one example, whose memory is not used.
Each stands for a *batch*, which has one more axis. A kernel call on a placeholder is skipped, and a
rule from `kernels.batching` runs it on the batches. Views and writes in place need no rules, as an
element lies at the same offset in each example as in the placeholder.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, TypeVar

from ...kernels import batching, random
from ...kernels.array import Array, view_watchers
from ...kernels.blocks import Setting
from ...kernels.dispatch import ABSENT, Plan, empty, spoil, this_thread, tracing
from ...kernels.elementwise import COPY, copy
from ...kernels.layout import dense
from ...kernels.memory import Storage, next_sequence_number
from ...kernels.reductions import reduce
from ...kernels.tracer import Tracer, Untraced, stream_drawn_from
from ...tensor import Tensor

_Result = TypeVar("_Result")


class NeedsValues(RuntimeError):
    """Python asked for a value that differs from example to example."""


class _Escaped(Array):
    """What a placeholder, or a view of one, becomes while its batch is not running."""

    __slots__ = ()

    @property
    def address(self) -> NoReturn:
        raise RuntimeError(
            "this tensor was made inside vmap, where it stood for every example, and has no value "
            "outside; return it from the function, or pass it to a Function as an argument"
        )


class _Local(weakref.ref[Array]):
    """What is known about the memory of an array that was made under the tracer."""

    batch: Array | None = None
    #: In place of the batch, the call that would make it. Only its sum may be needed.
    deferred: tuple[Plan, list[Array]] | None = None
    is_mapped = False
    is_blank = True
    is_stale = False  # it is a copy in place of a view, and the original has changed
    why_read_only = ""


_WRITES_OUTSIDE = (
    "inside vmap, a value that differs between examples is written to a tensor from outside the "
    "function; return the value, or write to a .clone(). Batch norm does this unless in eval mode"
)
WRITES_ARGUMENT = "vmap's function may not write to a mapped argument; write to a .clone()"
_COPY_FOR_VIEW = (
    "inside vmap, x[i] with a tensor i is a copy and not a view, so a write to it or to x would "
    "differ; assign in one step, as in x[i, j] = value or x[i] = x[i] + 1, or take x[i].clone()"
)


class PlaceholderTracer(Tracer):
    """Maps over `count` examples. `randomness` is "different", "same" or "error"."""

    def __init__(self, count: int, randomness: str = "same") -> None:
        self.count, self._randomness = count, randomness
        self._started = self._left = next_sequence_number()
        self._locals: dict[Storage, _Local] = {}
        self._views: list[weakref.ref[Array]] = []  # of the locals
        self._generators: list[Storage] = []  # that have a stream for each example
        self._copies_for_views: dict[Storage, list[_Local]] = {}
        self._deferred: list[_Local] | None = None  # None except in a backward pass
        self._refuses_reads = False  # even of shared values
        self._outer: Tracer | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Be this thread's tracer. `scan` then goes step by step, each step for all examples."""
        self._outer = this_thread.tracer
        for local in list(self._locals.values()):  # a graph that saved these must see later writes
            if local.batch and local.batch.storage.version > self._left and (array := local()):
                array.storage.version = local.batch.storage.version
        self._set_class(Array)
        try:
            view_watchers.append(self._on_view)
            mapping = Setting(this_thread, "is_mapping", True)
            with tracing(self), mapping, Setting(this_thread, "may_trace_loops", bool):
                yield
        finally:
            view_watchers.remove(self._on_view)
            for storage in self._generators:
                self._locals.pop(storage, None)
            self._set_class(_Escaped)
            self._left, self._outer, self._deferred = next_sequence_number(), None, None
            self._generators, self._copies_for_views = [], {}

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        try:
            self._set_class(_Escaped)
            yield
        finally:
            self._set_class(Array)

    def _set_class(self, kind: type[Array]) -> None:
        for reference in [*self._locals.values(), *self._views]:
            array = reference()
            if array and self.is_mapped(array) and array.storage not in self._generators:
                array.__class__ = kind

    def _on_view(self, view: Array) -> None:
        if view.storage in self._locals:
            self._views.append(weakref.ref(view))

    def _outside(self, function: Callable[..., _Result], *args: object) -> _Result:
        """Call a function under the outer tracer alone, which sees batches and no placeholders."""
        tracer = this_thread.tracer
        try:
            this_thread.tracer = self._outer
            return function(*args)
        finally:
            this_thread.tracer = tracer

    # Arrays in and out.

    def _placeholder(self, batch: Array, why_read_only: str = "") -> Array:
        array = empty(dense(batch.layout.shape[1:], batch.layout.dtype))
        if batch.layout.strides[1:] != array.layout.strides:  # the first stride may be any
            batch = self._outside(copy, batch)
        spoil(array)
        local = self._locals[array.storage]
        local.batch, local.is_mapped, local.is_blank = batch, True, False
        local.why_read_only = why_read_only
        return array

    def is_mapped(self, array: Array) -> bool:
        """Tell whether an array may differ between examples."""
        return array.storage in self._locals and self._locals[array.storage].is_mapped

    def _own_batch(self, array: Array, used: set[Storage]) -> Array:
        """Return all the examples, in memory that no argument or other result has."""
        local = self._find(array)
        batch = self._batch_of(array, local)
        is_own = local and local.is_mapped and local.why_read_only is not WRITES_ARGUMENT
        if not (is_own and batch.layout.contiguous and batch.storage not in used):
            batch = copy(batch)
        used.add(batch.storage)
        return batch

    def _sum(self, array: Array) -> Array:
        """Return the sum over the examples."""
        local = self._find(array)
        if local is None or local.deferred is None:
            return reduce("sum", self._batch_of(array, local), 0, False)
        plan, inputs = local.deferred
        total = batching.run_summed(plan, *inputs).view(array.layout)
        total.address += array.address - array.storage.address
        return total

    # Kernel calls.

    def on_allocate(self, array: Array) -> None:
        self._add_local(array)
        if self._outer:
            self._outer.on_allocate(array)

    def _add_local(self, array: Array) -> _Local:
        storage = array.storage
        local = self._locals[storage] = _Local(array, functools.partial(self._locals.pop, storage))
        self._copies_for_views.pop(storage, None)
        return local

    def on_upload(self, array: Array) -> Array:
        array = self._outer.on_upload(array) if self._outer else array
        self._add_local(array).is_blank = False
        return array

    def on_call(self, plan: Plan, arrays: Sequence[Array]) -> bool | None:
        if stream := stream_drawn_from(plan, arrays):
            self.on_draw(stream)
        found = [None if x is ABSENT else self._find(x) for x in arrays]
        is_mapped = any(local.is_mapped for local in found if local)
        written = [(x, local) for x, local in zip(arrays[: plan.writes], found) if x is not ABSENT]
        for x, local in written:
            if local.why_read_only if local else is_mapped:
                raise RuntimeError(local.why_read_only if local else _WRITES_OUTSIDE)
            for copied in self._copies_for_views.pop(x.storage, ()):
                copied.is_stale = True
        if is_mapped:
            self._outside(self._run, plan, arrays, found)
        for _, local in written:
            if local:
                local.is_blank = False
        return is_mapped or (self._outer is not None and self._outer.on_call(plan, arrays))

    def _find(self, array: Array) -> _Local | None:
        local = self._locals.get(array.storage)
        if local is not None and local.is_stale:
            raise RuntimeError(_COPY_FOR_VIEW)
        return local

    def on_draw(self, stream: Array) -> None:
        """Give each example a stream of its own, unless the function has chosen the seed."""
        if self._randomness == "error":
            raise RuntimeError("vmap's function draws random numbers, and randomness is 'error'")
        is_seeded = stream.storage in self._locals or stream.storage.version > self._started
        if self._randomness == "same" or is_seeded:
            if self._outer and not self.is_mapped(stream):
                self._outer.on_draw(stream)
            return
        starts = self._outside(random.integers, (self.count, 2), 0, 2**53, stream)
        self._generators.append(stream.storage)
        local = self._add_local(stream)
        local.batch, local.is_mapped, local.is_blank = starts, True, False

    def _run(self, plan: Plan, arrays: Sequence[Array], found: list[_Local | None]) -> None:
        may_defer = self._deferred is not None and batching.has_cheap_sum(plan)
        for x, local in zip(arrays[: plan.writes], found):
            if local is None:
                continue
            if local.is_blank:
                spoil(x)
                if may_defer and all(other and other.is_mapped for other in found[1:]):
                    local.deferred = plan, list(map(self._batch_of, arrays[1:], found[1:]))
                    local.is_mapped = True
                    self._deferred.append(local)  # type: ignore[union-attr]
                    return
            elif local.batch:  # the write may change what a deferred call reads
                for other in self._deferred or ():
                    read = other.deferred[1] if other.deferred and other() else ()
                    if any(y.storage is local.batch.storage for y in read):
                        self._make_batch(other)
            if local.batch is None:
                self._make_batch(local)
        batching.run_batched(plan, list(map(self._batch_of, arrays, found)))

    def _make_batch(self, local: _Local) -> Array:
        array = local()
        assert array is not None
        batch = batching.empty_batch(array.layout, self.count)
        if local.deferred:
            batching.run_batched(local.deferred[0], [batch, *local.deferred[1]])
        elif not local.is_blank:  # until now the examples have shared it
            COPY.into(batch, array)
        local.batch, local.deferred, local.is_mapped = batch, None, True
        return batch

    def _batch_of(self, array: Array, local: _Local | None) -> Array:
        """Return the view of a batch that has these elements of each example."""
        if array is ABSENT:
            return array
        if local is None or not local.is_mapped:
            return array.view(batching.with_batch_axis(array.layout, self.count, 0))
        batch = local.batch or self._make_batch(local)
        if array is local():
            return batch
        layout = batching.with_batch_axis(array.layout, self.count, batch.layout.strides[0])
        view = batch.view(layout)
        view.address += array.address - array.storage.address
        return view

    # The other events.

    def on_download(self, array: Array) -> None:
        if self._refuses_reads or self.is_mapped(array):
            raise NeedsValues(
                "inside vmap, a tensor has a value for each example, so Python cannot read it (by "
                "if, item, float, numpy or printing), and it cannot decide a shape (as a mask or "
                "the end of a slice) or index a NumPy array; use pg.where, x[i + pg.arange(n)] or "
                "pg.as_tensor(array)[i]"
            )
        if self._outer:
            self._outer.on_download(array)

    def on_copy_for_view(self, copied: Array, source: Array) -> None:
        local = self._locals[copied.storage]
        local.why_read_only = _COPY_FOR_VIEW
        self._copies_for_views.setdefault(source.storage, []).append(local)
        if self._outer and not local.is_mapped:
            self._outer.on_copy_for_view(copied, source)

    def is_constant(self, array: Array) -> bool | None:
        return False if self.is_mapped(array) else (self._outer or Untraced()).is_constant(array)

    def constant_difference(self, start: Array, stop: Array) -> int | None:
        if self.is_mapped(start) or self.is_mapped(stop):
            return None
        return (self._outer or Untraced()).constant_difference(start, stop)

    def on_assign(self, x: Tensor) -> None:
        if self._outer and not self.is_mapped(x._array):
            self._outer.on_assign(x)

    def _refuse_training(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(
            "inside vmap there is no .grad for each example, so it cannot call backward or take "
            "an optimizer's step; use pg.grad or pg.autograd.grad, and return the gradients"
        )

    on_backward = on_step = run_schedule = _refuse_training
