"""`checkpoint`: drop what a function saves for its gradient, and compute it again when needed.

The function runs once, under a recorder. Its graph stays as it is, but each saved tensor
becomes a reference into the recording. Backward runs the recorded kernels again, not the function.
"""

import copy as copying
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from ..autograd.function import Context, Function
from ..graph import Node, ancestors_since, mode
from ..kernels.array import Array
from ..kernels.dispatch import ABSENT, Plan, empty, run_into, this_thread, tracing
from ..kernels.elementwise import copy
from ..kernels.layout import dense
from ..kernels.memory import Storage, next_sequence_number
from ..kernels.tracer import Tracer, Untraced, stream_drawn_from
from ..tensor import Tensor
from . import trees
from .ir import Buffer, Operand, view_of
from .recorder import Recorder

_Inputs = ParamSpec("_Inputs")
_Output = TypeVar("_Output")


def checkpoint(function: Callable[_Inputs, _Output]) -> Callable[_Inputs, _Output]:
    """Return a function that keeps its inputs for the backward pass, and recomputes the rest.

    That trades a second forward pass for memory. Values and gradients of every order are those of
    the function itself, bit for bit. Its Python runs once, so dropout draws the same mask, and a
    batch norm updates its statistics once.

    Args:
        function: A function or a module, which returns tensors in tuples, lists and dicts.

    Raises:
        RuntimeError: From backward, if a tensor that the function read has been overwritten.

    Example:
        >>> x = pg.Tensor(2.0, requires_grad=True)
        >>> pg.checkpoint(lambda x: (x * x) * (x * x))(x).backward()
        >>> x.grad
        Tensor(32.)
    """
    if not callable(function):
        raise TypeError(f"checkpoint takes a function, not a {type(function).__name__}")

    @functools.wraps(function, updated=())
    def checkpointed(*args: _Inputs.args, **kwargs: _Inputs.kwargs) -> _Output:
        if not mode.grad_enabled:
            return function(*args, **kwargs)
        start, tape = next_sequence_number(), _Tape(this_thread.tracer)
        with tracing(tape):
            result = function(*args, **kwargs)
        roots = [x._node for x in trees.take_tensors(result)[1] if x._node]
        for node in ancestors_since(roots, start):
            if node.saved and not isinstance(node.saved, _Dropped):
                node.saved = _Dropped(tape, node.saved)
        return result

    return checkpointed


class _Tape(Recorder):
    """Records kernel calls so as to run them again. An outer tracer still gets every event."""

    def __init__(self, outer: Tracer | None) -> None:
        super().__init__([])
        self.may_be_undone, self._outer = False, outer
        self.dropped: dict[Buffer, int] = {}  # the dropped values, with their versions
        self._versions: list[list[tuple[Storage, int]]] = []  # of what each call read from outside
        self._recomputed: tuple[object, dict[Buffer, Array]] | None = None
        self.is_for_replay = outer is not None and outer.is_for_replay
        delegate = outer or Untraced()
        for name in ("on_download", "on_assign", "on_backward", "on_step", "on_new_settings"):
            setattr(self, name, getattr(delegate, name))
        for name in (
            "is_constant",
            "constant_difference",
            "on_copy_for_view",
            "on_unroll",
            "on_draw",
        ):
            setattr(self, name, getattr(delegate, name))
        for name in ("has_written", "run_backward", "run_schedule"):
            setattr(self, name, functools.partial(_call_under, outer, getattr(delegate, name)))

    def on_allocate(self, array: Array) -> None:
        super().on_allocate(array)
        if self._outer:
            self._outer.on_allocate(array)

    def on_upload(self, array: Array) -> Array:
        self.forget(array.storage)
        return self._outer.on_upload(array) if self._outer else copy(array)  # which may be written

    def on_call(self, plan: Plan, arrays: Sequence[Array]) -> bool | None:
        for array in arrays:
            if array is not ABSENT:
                self.is_recorded(array)
        operands = [self._snapshot(x, i < plan.writes) for i, x in enumerate(arrays)]
        if stream := stream_drawn_from(plan, arrays):
            self.on_draw(stream)
            operands[1] = _call_under(self._outer, copy, stream)  # as the draw moves it on
            self.forget(operands[1].storage)
            self.operand(operands[1]).buffer.kind = "input"
        super().on_call(plan, operands)
        outside = (x.buffer.array for x in self.calls[-1].read)
        self._versions.append([(x.storage, x.storage.version) for x in outside if x])
        return self._outer.on_call(plan, arrays) if self._outer else None

    def _snapshot(self, x: Array, is_written: bool) -> Array:
        """Return a copy of an operand that NumPy may write to, and else the operand itself."""
        if x is ABSENT or is_written or x.storage.is_ours or x.storage.constant:
            return x
        (low, high), dtype = x.layout.span, x.layout.dtype
        whole = x.view(dense(((high - low) // dtype.itemsize,), dtype), low // dtype.itemsize)
        copied = _call_under(self._outer, copy, whole)
        self.forget(copied.storage)
        return copied.view(x.layout, -low // dtype.itemsize)

    def run_forward(
        self, function: type[Function], ctx: Context, inputs: Sequence[object]
    ) -> object:
        """A Function's kernels are not recorded, so its write to an input could not be repeated."""
        start, delegate = next_sequence_number(), self._outer or Untraced()
        result = _call_under(self._outer, delegate.run_forward, function, ctx, inputs)
        if any(isinstance(x, Tensor) and x._array.storage.version > start for x in inputs):
            raise RuntimeError(
                f"inside checkpoint, {function.__name__} may not write to its inputs"
            )
        return result

    def is_recorded(self, array: Array) -> bool:
        """Tell whether a recorded call made this. Other code may have reused dead memory."""
        if array.storage not in self._buffers:
            return False
        buffer = self._buffers[array.storage][0].buffer
        if buffer.kind == "temporary" and self._made[buffer.number]() is None:
            self.forget(array.storage)
            return False
        return buffer.kind == "temporary"

    def recomputed(self) -> dict[Buffer, Array]:
        """Return the dropped values. Each recording of a backward pass must see them being made."""
        if self._recomputed is None or self._recomputed[0] is not this_thread.tracer:
            self._recomputed = this_thread.tracer, self._run_again()
        return self._recomputed[1]

    def _run_again(self) -> dict[Buffer, Array]:
        needed, steps = set(self.dropped), []
        for call, versions in zip(reversed(self.calls), reversed(self._versions)):
            if any(x.buffer in needed for x in call.written):
                is_stale = any(storage.version != version for storage, version in versions)
                if is_stale or any(x.buffer.kind == "external" for x in call.written):
                    raise RuntimeError(
                        f"checkpoint must compute {call.plan.op} again, but a tensor that it read "
                        "has since been overwritten; write after backward, or to a .clone()"
                    )
                used = (x.buffer for x in call.written + call.read)  # it may read what it writes
                needed.update(buffer for buffer in used if buffer.kind == "temporary")
                steps.append(call)

        made: dict[Buffer, Array] = {}
        last_use = {x.buffer: call for call in steps[::-1] for x in call.written + call.read}

        def array_of(x: Operand) -> Array:
            if (outside := x.buffer.array) is not None:
                return copy(outside) if x.buffer.kind == "input" else view_of(x, outside)
            if x.buffer not in made:
                made[x.buffer] = empty(x.buffer.layout)
            return view_of(x, made[x.buffer])

        # Copy the plans, or jit would merge these calls with the first ones as subexpressions.
        copy_of_plan = functools.cache(copying.copy)
        for call in reversed(steps):
            run_into(
                copy_of_plan(call.plan), *[array_of(x) if x else ABSENT for x in call.operands]
            )
            for x in call.written + call.read:
                if last_use[x.buffer] is call and x.buffer not in self.dropped:
                    made.pop(x.buffer, None)
        for buffer, version in self.dropped.items():
            if buffer not in made:  # no call wrote to it, as it has no elements
                made[buffer] = empty(buffer.layout)
            made[buffer].storage.version = version
        return made


def _call_under(tracer: Tracer | None, function: Callable[..., _Output], *args: object) -> _Output:
    """Call a function under the outer tracer alone."""
    with tracing(tracer):
        return function(*args)


class _Reference(NamedTuple):
    """Where a saved tensor is in the recording. A node's own result is saved as a bare array."""

    operand: Operand
    node: Node | None
    is_bare: bool


class _Dropped(Sequence[Tensor | Array | None]):
    """Stands for a node's saved tensors, and makes them when the walk reads them."""

    def __init__(self, tape: _Tape, saved: Sequence[Tensor | Array | None]) -> None:
        self._tape = tape
        self._items: list[Tensor | Array | _Reference | None] = list(saved)
        for i, x in enumerate(saved):
            array, node = (x._array, x._node) if isinstance(x, Tensor) else (x, None)
            if array is not None and array is not ABSENT and tape.is_recorded(array):
                operand = tape.operand(array)
                self._items[i] = _Reference(operand, node, array is x)
                tape.dropped[operand.buffer] = array.storage.version

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        item = self._items[index]
        if not isinstance(item, _Reference):
            return item
        array = view_of(item.operand, self._tape.recomputed()[item.operand.buffer])
        return array if item.is_bare else Tensor._wrap(array, item.node)
