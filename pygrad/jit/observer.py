"""Watches one call with Python's tracing hook, and has each function that runs in it followed."""

import sys
import sysconfig
import traceback
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from .. import graph
from ..kernels import dispatch
from ..kernels.blocks import Block, Undo
from ..nn import Module, Parameter
from ..optim.lr_scheduler import LRScheduler
from ..tensor import Tensor
from . import libraries
from .bytecode import Shadow
from .errors import DRAW_TENSORS, Line
from .reads import DRAWS_A_SEED, Reads

_Result = TypeVar("_Result")

_PAUSES_ARE_CHEAP = sys.version_info < (3, 12)
_NODES_WORTH_A_PAUSE = 8 if _PAUSES_ARE_CHEAP else 200
_INERT = {Tensor, Parameter, type(None), bool, int, float, str}
_SEARCHES_MODULE = Module._members.__code__
_STEPS_SCHEDULE = LRScheduler.step.__code__  # the wrapper that each subclass's `step` has too
_RUN_FUNCTIONS = ("pygrad.autograd.function", "pygrad.jit.functions")
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen", "<string>")

_engine_files: set[str] = set()  # nearly every call is to one of these


class Observer(Block):
    """Inside its block, it is the thread's trace function in place of any debugger's."""

    def __init__(self, reads: Reads) -> None:
        super().__init__()
        self._reads, self._captured = reads, reads.captured
        self._skipped: FrameType | None = None  # nothing is followed until this returns
        self._pause: object = None  # a weak reference, whose death ends a pause
        self._captured.current_line = _current_line
        self._captured.is_excused = _is_inside_static_code

    def _change(self) -> None:
        sys._getframe().f_trace_opcodes = True  # Python 3.12 must hear of this before settrace
        dispatch.set_tracing("is_observed", True)
        sys.settrace(self._on_call)

    def _undo(self) -> Undo:
        previous = sys.gettrace()

        def undo() -> None:
            self._pause = None
            sys.settrace(previous)
            dispatch.set_tracing("is_observed", False)

        return undo

    def run(self, function: Callable[[], _Result]) -> _Result:
        """Return function(), with all that it read reported."""

        def observed() -> _Result:
            with self:
                result = function()
                if sys.gettrace() != self._on_call:
                    self._captured.is_complete = False
                return result

        return sys.call_tracing(observed, ())  # at a debugger's prompt, tracing would be off

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        code, back = frame.f_code, frame.f_back
        caller = back.f_trace if back is not None and type(back.f_trace) is Shadow else None
        if self._skipped is not None:
            return None
        is_engine = code.co_filename in _engine_files
        if is_engine and caller is None:
            is_long = code.co_name in ("walk", "forward") and _is_long_and_built_in(frame)
            return self._pause_in(frame) if is_long else None
        if caller is not None and libraries.draws_rows(frame):
            self._captured.refuse("a random sample of a table", fix=DRAW_TENSORS)
        awaiting = None
        if caller is not None and caller.awaited is not None:
            expected = caller.awaited.code
            if code is expected or (expected is None and is_engine):
                awaiting, caller.awaited = caller, None
        tracer = None if is_engine else self._tracer(frame, caller, awaiting)
        if tracer is None and awaiting is not None:
            frame.f_trace_lines, tracer = False, awaiting.take_result
        return tracer

    def _tracer(self, frame: FrameType, caller: Shadow | None, awaiting: Shadow | None) -> Any:
        """Return the trace function of a frame, if it needs one."""
        code, module = frame.f_code, libraries.module_of(frame.f_globals)
        if code is _SEARCHES_MODULE:
            self._reads.escapes.members(frame.f_locals["self"])
        if code is _STEPS_SCHEDULE and self._reads.schedule_step(frame.f_locals["self"]):
            return self._skip(frame)
        if code is DRAWS_A_SEED and awaiting is not None:
            return self._skip(frame)
        if libraries.is_engine(module):
            if code.co_filename[0] != "<" and code.co_filename != _SEARCHES_MODULE.co_filename:
                _engine_files.add(code.co_filename)
            return None
        if libraries.is_trusted(module):
            # The rest of pygrad counts as the user's own code where that calls it.
            if caller is None or code.co_name in ("step", "zero_grad", "__init__"):
                return None
        elif libraries.is_skipped(module, code.co_name) or _needs_no_guards(frame):
            return self._skip(frame)
        elif (
            caller is None
            and libraries.is_plumbing(module)
            and code not in self._captured.functions
        ):
            return None
        frame.f_trace_lines, frame.f_trace_opcodes = False, True
        frame.f_trace = shadow = Shadow(self._reads, frame, awaiting)
        return shadow

    def _skip(self, frame: FrameType) -> Any:
        self._skipped, frame.f_trace_lines = frame, False
        return self._on_skipped

    def _on_skipped(self, frame: FrameType, event: str, result: object) -> Any:
        if event == "return" and frame is self._skipped:
            self._skipped = None
            if libraries.module_of(frame.f_globals).startswith(libraries.IMPORTS):
                self._reads.imported(frame, result)
        return self._on_skipped

    def _pause_in(self, frame: FrameType) -> Any:
        """Turn tracing off until a frame returns, since tracing triples the time of all Python.

        With it off, nothing tells of the return. But the frame then lets go of its trace function,
        which a weak reference notices.
        """
        caller = frame.f_back

        def resume(_: object) -> None:
            self._captured.is_complete &= sys._getframe(1) is caller  # an error makes it late
            sys.settrace(self._on_call)

        def token(*_: object) -> None:
            pass

        self._pause = weakref.ref(token, resume)
        sys.settrace(None)
        return token


def _is_long_and_built_in(frame: FrameType) -> bool:
    """Tell whether this is a backward pass or a layer that can run none of the user's code."""
    variables = frame.f_locals
    if frame.f_code is graph.walk.__code__:
        nodes = graph.ancestors([node for node, _ in variables["seeds"]])
        built_in = {graph.LEAF, *graph.OPS.values()}
        is_plain = all(node.op in built_in and not node.hooks for node in nodes)
        return is_plain and len(nodes) >= _NODES_WORTH_A_PAUSE
    layer, arguments = variables.get("self"), [x for k, x in variables.items() if k != "self"]
    is_layer = (
        _PAUSES_ARE_CHEAP and isinstance(layer, Module) and libraries.is_trusted_class(type(layer))
    )
    return is_layer and _INERT.issuperset(map(type, (*arguments, *vars(layer).values())))


def _needs_no_guards(frame: FrameType) -> bool:
    """Tell whether a function, by its caller, may read what it likes.

    A replay runs a Function's methods again, unless they build a graph. What dispatch calls is an
    allocator or a kernel.
    """
    assert frame.f_back is not None
    module = libraries.module_of(frame.f_back.f_globals)
    return module == dispatch.__name__ or (module in _RUN_FUNCTIONS and not graph.mode.grad_enabled)


def _followed_frames() -> list[Any]:
    """Return those that are running, from the innermost."""
    return [
        frame for frame, _ in traceback.walk_stack(sys._getframe()) if type(frame.f_trace) is Shadow
    ]


def _is_inside_static_code() -> bool:
    return any(frame.f_trace.is_static for frame in _followed_frames()[:-1])


def _current_line() -> Line | None:
    """Return the line to blame: the innermost that is not a library's, if there is one."""
    line = None
    for frame in _followed_frames():
        line = path, _ = frame.f_code.co_filename, frame.f_lineno
        is_trusted = libraries.is_trusted(libraries.module_of(frame.f_globals))
        if not (is_trusted or path.startswith(_STANDARD_LIBRARY) or "-packages" in path):
            break
    return line
