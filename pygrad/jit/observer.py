"""Observes one call through `sys.settrace`, and decides which of its frames to look into.

A frame of the user's code gets a `SymbolicFrame` as its trace function, which Python then tells of
every instruction. A stateless library's frame gets none, as it reads only its arguments.
"""

from __future__ import annotations

import sys
import sysconfig
import traceback
import weakref
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING

from .. import graph
from ..kernels import dispatch
from ..kernels.blocks import Block, Undo
from ..nn import Module, Parameter
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from . import libraries
from .bytecode import SymbolicFrame
from .errors import FIX_USE_PG_RANDOM, Line
from .escapes import CapturedState
from .reads import SYSTEM_SEED, Reads

if TYPE_CHECKING:
    from _typeshed import TraceFunction

_PAUSES_ARE_CHEAP = sys.version_info < (3, 12)
_NODES_WORTH_A_PAUSE = 8 if _PAUSES_ARE_CHEAP else 200
_TYPES_WITHOUT_USER_CODE = {Tensor, Parameter, type(None), bool, int, float, str}
_MODULE_MEMBERS = Module._members.__code__
_SCHEDULE_STEP = LRScheduler.step.__code__  # the wrapper that each subclass's `step` has too
#: The modules that call the `forward` and `backward` of a user's Function.
_RUN_FUNCTIONS = (
    "pygrad.autograd.function",
    "pygrad.jit.python_steps",
)
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen", "<string>")

_stateless_files: set[str] = set()  # a cache, since nearly every call is to one of these


class Observer(Block):
    """Inside its block, it is the thread's trace function in place of any debugger's."""

    def __init__(self, state: CapturedState, tensor_arguments: list[Tensor]) -> None:
        super().__init__()
        self._state, self._reads = state, Reads(state, tensor_arguments)
        self._skipped: FrameType | None = None  # nothing is observed until this returns
        self._pause: object = None  # see `_pause_until_return`
        state.current_line, state.is_in_static_code = _current_line, _is_in_static_code

    def run(self, function: Callable[[], object]) -> object:
        """Return function(), with guards added for all that it read."""

        def observed() -> object:
            with self:
                result = function()
                if sys.gettrace() != self._on_call:
                    self._state.is_complete = False
                return result

        return sys.call_tracing(observed, ())  # at a debugger's prompt, tracing would be off

    def _change(self) -> None:
        sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before settrace
        dispatch.set_tracing("is_observed", True)
        sys.settrace(self._on_call)

    def _undo(self) -> Undo:
        previous = sys.gettrace()

        def undo() -> None:
            self._pause = None
            sys.settrace(previous)
            dispatch.set_tracing("is_observed", False)

        return undo

    def _on_call(self, frame: FrameType, event: str, _: object) -> TraceFunction | None:
        """Python calls this as each frame starts. Return that frame's trace function."""
        if self._skipped is not None:
            return None
        code, back = frame.f_code, frame.f_back
        caller = back.f_trace if back and type(back.f_trace) is SymbolicFrame else None
        is_stateless = code.co_filename in _stateless_files
        if is_stateless and caller is None:
            if code in libraries.UNOBSERVED and _PAUSES_ARE_CHEAP:
                return self._pause_until_return(frame)
            is_long = code.co_name in ("walk", "forward") and _is_long_without_user_code(frame)
            return self._pause_until_return(frame) if is_long else None
        if caller is not None and libraries.samples_dataframe(frame):
            self._state.mark_unguardable("a random sample of a table", fix=FIX_USE_PG_RANDOM)
        receiver = None  # the symbolic frame whose stack has a slot for this frame's result
        if caller is not None and caller.pending is not None:
            expected = caller.pending.code
            if code is expected or (expected is None and is_stateless):
                receiver, caller.pending = caller, None
        trace = None if is_stateless else self._trace_function_for(frame, caller, receiver)
        if trace is None and receiver is not None:
            frame.f_trace_lines = False
            return receiver.receive_result
        return trace

    def _trace_function_for(
        self, frame: FrameType, caller: SymbolicFrame | None, receiver: SymbolicFrame | None
    ) -> TraceFunction | None:
        code, module = frame.f_code, libraries.module_of(frame.f_globals)
        if code is _MODULE_MEMBERS:
            self._state.guard_members(frame.f_locals["self"])
        if code is _SCHEDULE_STEP and self._state.is_captured(frame.f_locals["self"]):
            self._state.guard_schedule(frame.f_locals["self"])
            return self._skip(frame)  # each replay runs this step again
        if code is SYSTEM_SEED and receiver is not None:
            return self._skip(frame)
        if libraries.is_stateless_library(module):
            if code.co_filename[0] != "<" and code.co_filename != _MODULE_MEMBERS.co_filename:
                _stateless_files.add(code.co_filename)
            return None
        if libraries.is_trusted_module(module):
            # The rest of pygrad counts as the user's own code where that calls it.
            if caller is None or code.co_name in ("step", "zero_grad", "__init__"):
                return None
        elif libraries.only_prints_or_imports(module, code.co_name) or _needs_no_guards(frame):
            return self._skip(frame)
        elif (
            caller is None
            and libraries.is_benign_stdlib(module)
            and code not in self._state.functions
        ):
            return None
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        frame.f_trace = symbolic = SymbolicFrame(self._reads, frame, receiver)
        return symbolic

    def _skip(self, frame: FrameType) -> TraceFunction:
        """Ignore a frame and all that it calls."""
        self._skipped, frame.f_trace_lines = frame, False
        return self._on_skipped

    def _on_skipped(self, frame: FrameType, event: str, result: object) -> TraceFunction:
        if event == "return" and frame is self._skipped:
            self._skipped = None
            if libraries.module_of(frame.f_globals).startswith(libraries.IMPORT_MACHINERY):
                self._state.escape(result)
                if result is not None and frame.f_code.co_name == "_find_and_load":
                    self._state.is_complete = False  # a new module's code has run unobserved
        return self._on_skipped

    def _pause_until_return(self, frame: FrameType) -> TraceFunction:
        """Turn tracing off until a frame returns, since tracing triples the time of all Python.

        With tracing off, Python reports no return. But the frame then drops its trace function,
        and a weak reference to that turns tracing on again.
        """
        caller = frame.f_back

        def resume(_: object) -> None:
            if sys._getframe(1) is not caller:  # a traceback kept the frame alive for longer
                self._state.is_complete = False
            sys.settrace(self._on_call)

        def sentinel(*_: object) -> None:
            pass

        self._pause = weakref.ref(sentinel, resume)
        sys.settrace(None)
        return sentinel


def _is_long_without_user_code(frame: FrameType) -> bool:
    """Tell whether this is a backward pass or a layer that can run none of the user's code."""
    variables = frame.f_locals
    if frame.f_code is graph.walk.__code__:
        nodes = graph.ancestors([node for node, _ in variables["grad_outputs"]])
        pygrad_ops = {graph.LEAF, *graph.OPS.values()}
        has_no_user_code = all(node.op in pygrad_ops and not node.hooks for node in nodes)
        return has_no_user_code and len(nodes) >= _NODES_WORTH_A_PAUSE
    layer = variables.get("self")
    is_pygrad_layer = isinstance(layer, Module) and libraries.is_trusted_class(type(layer))
    if not (_PAUSES_ARE_CHEAP and is_pygrad_layer):
        return False
    inputs = [*(x for name, x in variables.items() if name != "self"), *vars(layer).values()]
    return _TYPES_WITHOUT_USER_CODE.issuperset(map(type, inputs))


def _needs_no_guards(frame: FrameType) -> bool:
    """Tell from its caller whether a function may read what it likes.

    A replay runs a Function's methods again, unless they build a graph. What dispatch calls is an
    allocator or a kernel.
    """
    assert frame.f_back is not None
    module = libraries.module_of(frame.f_back.f_globals)
    return module == dispatch.__name__ or (module in _RUN_FUNCTIONS and not graph.mode.grad_enabled)


def _observed_frames() -> list[tuple[FrameType, SymbolicFrame]]:
    """Return those that are running, from the innermost."""
    stack = traceback.walk_stack(sys._getframe(1))  # not this frame, which would hold itself
    return [(frame, frame.f_trace) for frame, _ in stack if type(frame.f_trace) is SymbolicFrame]


def _is_in_static_code() -> bool:
    """The outermost frame does not count, or `static=[self]` would excuse a whole method."""
    return any(symbolic.is_static for _, symbolic in _observed_frames()[:-1])


def _current_line() -> Line | None:
    """Return the line for a message: the innermost that is not a library's, if there is one."""
    line = None
    for frame, _ in _observed_frames():
        path = frame.f_code.co_filename
        line = path, frame.f_lineno
        is_trusted = libraries.is_trusted_module(libraries.module_of(frame.f_globals))
        if not (is_trusted or path.startswith(_STANDARD_LIBRARY) or "-packages" in path):
            break
    return line
