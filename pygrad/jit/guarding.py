"""Finds the guards for each call of one function, and judges whether they are enough."""

import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from . import report
from .arguments import Arguments
from .captured import Captured
from .errors import CHANGE_RATES_OUTSIDE, KEEP_STATE_IN_TENSORS, Line, jit_error, users_line
from .escapes import Escapes
from .guards import Change, Guards, Place, same
from .libraries import takes_by_name
from .recording import Recording
from .variants import Signature, Variant


class Guarding:
    """`roots` is what the function uses, if it is pygrad's own and so is not followed."""

    def __init__(
        self, function: Callable[..., object], roots: Sequence[object], static: Sequence[object]
    ) -> None:
        self._function, self._roots, self._static = function, roots, static
        self._hidden: weakref.WeakSet[Any] = weakref.WeakSet()  # stepped, though never found
        self._array_limit = 0  # as many elements as a call has copied into tensors
        self.changed: dict[Place, Change] = {}  # by the last call that ran the body
        self._was_unguarded = False  # likewise
        self.last_miss: str | None = None  # why the body last had to run

    def known_guards(self, signature: Signature, earlier: Variant | None) -> Guards | None:
        """Return guards that cover all that this call will read, if an earlier call's do."""
        if earlier is not None:
            return earlier.guards
        latest = signature.variants[0].guards if signature.variants else None
        renewed = signature.observed and signature.observed.renewed()
        if failure := next((latest or renewed or Guards()).failures(), None):
            self.last_miss = f"{failure.name} had changed{report.place(failure.line)}"
        return renewed if renewed is not None and renewed.holds() else None

    def start(self, arguments: Arguments) -> Escapes:
        """Start on the guards of a call, with what it is given."""
        escapes = Escapes(captured := Captured(self._static, self._array_limit))
        captured.arguments.update(map(id, arguments.objects))
        function = captured.found(self._function)
        if not takes_by_name(function):
            escapes.escape(function)
        escapes.escape_all([*self._roots, *self._hidden, *arguments.objects])
        for x in arguments.tensors:
            escapes.escape_hooks(x)
        return escapes

    def covers_call(
        self, signature: Signature, captured: Captured | None, recording: Recording | None
    ) -> bool:
        """Tell whether the guards cover all that was read.

        One call may load or look up something that it then keeps. A second in a row is refused.
        """
        if captured is None:
            return True
        problem = captured.unguarded
        if captured.large_array is not None:
            size, array = captured.large_array
            if recording is not None and size <= recording.recorder.uploaded:
                self._array_limit = size
            else:
                problem = problem or array
        if problem is not None:
            self.last_miss = f"the function used {problem.what}{report.place(problem.line)}"
            if self._was_unguarded and recording is not None:
                text = (
                    f"the function uses {problem.what}, and replay could not tell if that changed"
                )
                raise jit_error(text, problem.fix, problem.line or self.line())
        elif not captured.is_complete:
            self.last_miss = "an import, a debugger or a caught error hid a part of the call"
        self._was_unguarded = problem is not None
        is_guarded = captured.is_complete and not (captured.unguarded or captured.large_array)
        signature.observed = captured.guards if is_guarded else None
        return is_guarded

    def is_steady(self, signature: Signature, recording: Recording) -> bool:
        """Tell whether the call left Python's state alone.

        A call that sets something up is no fault, and counts as a warm-up. A call that changes it
        again from where the last one left it carries state, which replay would not.
        """
        recorder, guards, earlier = recording.recorder, recording.guards, self.changed
        self.changed = changed = guards.changes()
        retuned = (x for x in guards.optimizers if id(x) in recorder.retuned)
        changed |= {(id(x),): Change("an optimizer's settings") for x in retuned}
        for place, change in changed.items():
            self.last_miss = f"the function changed {change.name}{report.place(change.line)}"
            if place in earlier and same(earlier[place].after, change.before):
                is_rate = change.name in ("'lr'", "an optimizer's settings")
                raise jit_error(
                    f"the function changes {change.name} on every call, and replay runs no Python",
                    CHANGE_RATES_OUTSIDE if is_rate else KEEP_STATE_IN_TENSORS,
                    change.line or self.line(),
                )
        stepped = filter(None, (reference() for reference in recorder.stepped))
        hidden = [x for x in stepped if x not in (*guards.optimizers, *guards.schedules)]
        if hidden:
            self._hidden.update(hidden)
            signature.observed = None
        return not hidden and not changed

    def line(self) -> Line:
        """Return the line to blame if there is no better one."""
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        return (code.co_filename, code.co_firstlineno) if code else users_line()
