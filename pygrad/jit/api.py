"""The jitted function and its cache: which recording fits a call, and when to make another."""

import functools
import inspect
import operator
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from ..graph import anomaly_checks
from ..kernels import dispatch, native
from ..tensor import Tensor
from . import report, trees
from .arguments import Arguments, plain_key
from .collector import collector_paused
from .errors import (
    CHANGE_RATES_OUTSIDE,
    KEEP_STATE_IN_TENSORS,
    JitError,
    Line,
    jit_error,
    users_line,
)
from .escapes import Escapes
from .fingerprint import Fingerprint
from .guards import Captured, Change, Guards, Place, same
from .libraries import takes_by_name
from .observer import Observer
from .reads import Reads
from .recording import Recording, pinned_among
from .replayer import UNFIT, Replayer

#: If some value differs on every call, only one call in so many is observed.
CALLS_BETWEEN_RETRIES = 16


class Variant:
    """A recording under one set of guards, and its replayer once a second has confirmed it."""

    def __init__(self, recording: Recording, fingerprint: Fingerprint) -> None:
        self.guards = recording.guards
        self._pins = _pins(recording.pinned)
        self.first: Fingerprint | None = fingerprint
        self.replayer: Replayer | None = None

    def awaits(self, arguments: list[Tensor]) -> bool:
        """Tell whether a recording with these arguments, made now, must match this one."""
        is_open = self.first is not None and self.guards.holds()
        return is_open and self._pins == _pins(pinned_among(arguments, self.guards))


class Signature:
    """All that is known about the calls with one kind of arguments."""

    def __init__(self, objects: list[object]) -> None:
        self.variants: list[Variant] = []
        self.observed: Guards | None = None  # from the latest call that was observed
        self.surprises = 0  # the calls in a row for which no known guards held
        self._objects = objects  # so that their ids are not reused

    def is_worth_observing(self) -> bool:
        """Count a call that no known guards cover. Observing one costs several eager calls."""
        self.surprises += 1
        return self.surprises <= CALLS_BETWEEN_RETRIES or not self.surprises % CALLS_BETWEEN_RETRIES


def _pins(pinned: dict[int, Tensor]) -> dict[int, object]:
    """Return what must be equal for the same arguments to lie on the same guarded memory."""
    return {i: (x._array.address, x._node) for i, x in pinned.items()}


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


_Inputs = ParamSpec("_Inputs")
_Others = ParamSpec("_Others")  # the inputs of a method, after `self`
_Output = TypeVar("_Output", covariant=True)

MAX_SIGNATURES = 32
MAX_RECORDINGS_PER_SIGNATURE = 8
CALLS_BEFORE_A_PROFILE = 5
MISSES_BEFORE_A_WARNING = 200


class Jitted(Generic[_Inputs, _Output]):
    """What `jit` returns. Call it as the function; `print` it to see the latest program."""

    _replayer_type: Callable[[Recording, int], Any] = Replayer

    def __init__(
        self,
        function: Callable[_Inputs, _Output],
        roots: Sequence[Any] = (),
        static: Sequence[object] = (),
    ) -> None:
        self._roots, self._static = roots, static
        self._guarding = Guarding(function, roots, static)
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__: Callable[..., _Output] = function
        self._cache: dict[Any, Signature] = {}
        self._misses = 0  # calls since the last replay
        self._latest: Replayer | None = None
        self._locks: dict[int, threading.RLock] = {}

    def _lock(self) -> threading.RLock:
        """Each process has its own, as another thread may hold this one's at a fork."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> "Jitted[_Inputs, _Output]": ...
    @overload
    def __get__(
        self: "Jitted[Concatenate[Any, _Others], _Output]",
        instance: object,
        owner: type | None = None,
    ) -> Callable[_Others, _Output]: ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        try:  # as a decorator it has taken the function's name, by which pickle finds functions
            if operator.attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        except (AttributeError, KeyError):
            pass
        return Jitted, (self.__wrapped__, self._roots, self._static)

    def __call__(self, *args: _Inputs.args, **kwargs: _Inputs.kwargs) -> _Output:
        result: _Output
        if dispatch.may_replay and not kwargs and not anomaly_checks:
            result = self._replay(plain_key(args), [*args])
            if result is not UNFIT:
                return result
        # Inside another jitted function, that one's guards and recording take in this one's.
        if not dispatch.use_c or anomaly_checks or dispatch.this_thread.is_traced():
            given, named = trees.rebuild((args, kwargs), _tensor_for_array)
            return self.__wrapped__(*given, **named)
        arguments = Arguments(args, kwargs)
        result = self._replay(arguments.key, arguments.tensors)
        if result is not UNFIT:
            return result
        self._misses += 1
        if self._misses == MISSES_BEFORE_A_WARNING:
            warnings.warn(
                f"jit has not replayed any of the last {self._misses} calls, lately because "
                f"{self._guarding.last_miss}; pass a value that differs each time as a tensor",
                RuntimeWarning,
                stacklevel=2,
            )
        with self._lock(), collector_paused():
            result = self._run_body(arguments)
        return result

    def _replay(self, key: Any, tensors: list[Any]) -> Any:
        signature = self._cache.get(key)
        for variant in signature.variants if signature else ():
            if variant.replayer and variant.guards.holds():
                result = variant.replayer.replay(tensors)
                if result is not UNFIT:
                    self._latest = variant.replayer
                    if self._misses:
                        self._misses, self._guarding.changed = 0, {}
                    return result
        return UNFIT

    def _run_body(self, arguments: Arguments, is_trusted: bool = False) -> Any:
        """Warm up on the first call with a key, and record on the later ones.

        A call is observed unless it will read what an observed one did. Two recordings must agree.
        Neither is needed if the function is trusted to use nothing but its roots.
        """
        is_first, guarding = arguments.key not in self._cache, self._guarding
        signature = self._signature(arguments)
        earlier = next((v for v in signature.variants if v.awaits(arguments.tensors)), None)
        guards = guarding.known_guards(signature, earlier)
        call = functools.partial(self._call_body, arguments)
        escapes = captured = None
        if guards is not None:
            signature.surprises = 0
        elif not signature.is_worth_observing():
            guarding.changed = {}
            return call()
        else:
            escapes = guarding.start(arguments)
            captured, guards = escapes.captured, escapes.captured.guards
            if not is_trusted:
                call = functools.partial(Observer(Reads(escapes, arguments.tensors)).run, call)
        recording = (
            None if is_first else Recording(guards, arguments.tensors, self._guarding.line())
        )
        if recording is None or not recording.is_possible:
            result = call()
            guarding.changed = guards.changes()
            guarding.covers_call(signature, captured, None)
            return result

        if escapes is not None:
            escapes.on_tensor = recording.hold
        first = earlier.first if earlier else None
        recording.recorder.may_be_undone = not is_trusted
        recording.recorder.expected = first.calls if first else ()
        try:
            result = recording.run(call)
            is_guarded = guarding.covers_call(signature, captured, recording)
            if not (
                guarding.is_steady(signature, recording) and is_guarded and recording.is_possible
            ):
                return result
            fingerprint = recording.check(first, arguments.copied)
        except JitError:
            recording.undo()
            raise
        variant = earlier or Variant(recording, fingerprint)
        if earlier is None:
            signature.variants.insert(0, variant)
            del signature.variants[MAX_RECORDINGS_PER_SIGNATURE:]
        if earlier or is_trusted:
            self._latest = self._replayer_type(recording, len(arguments.tensors))
            variant.first, variant.replayer = None, self._latest
        return result

    def _signature(self, arguments: Arguments) -> Signature:
        """Return the entry of these arguments, which is then the last to be forgotten."""
        key, cache = arguments.key, self._cache
        signature = cache.pop(key, None)
        if signature is None:
            if cache:
                self._guarding.last_miss = "the arguments had a new shape, type or Python value"
            signature = Signature([self._hold(x, key) for x in arguments.objects])
        cache[key] = signature
        if len(cache) > MAX_SIGNATURES:
            cache.pop(next(iter(cache.copy())), None)
        return signature

    def _call_body(self, arguments: Arguments) -> Any:
        given = arguments.args, arguments.kwargs
        before = trees.signature(given, id)
        result = self.__wrapped__(*arguments.args, **arguments.kwargs)
        if trees.signature(given, id) != before:
            problem = "the function changes a list or dict that it was passed, and replay would not"
            raise jit_error(problem, "Return the new value.", self._guarding.line())
        return result

    def _hold(self, argument: Any, key: Any) -> Any:
        """Keep an object's id from being reused in a key, if possible without keeping it alive."""
        cache = self._cache
        try:
            return weakref.ref(argument, lambda _: cache.pop(key, None))
        except TypeError:
            return argument

    def program(self) -> str:
        """Return the latest program, one kernel call to a line."""
        if self._latest is None:
            return (
                "not recorded yet: call it three times with like arguments, on the native backend"
            )
        return report.listing(self._latest.executor.calls)

    def explain(self) -> str:
        """Say whether the function replays, which guard failed last, and which calls run in Python.

        Example:
            >>> settings = {"scale": 2}
            >>> scaled = pg.jit(lambda x: x * settings["scale"])
            >>> for settings["scale"] in (2, 2, 2, 2, 3):
            ...     y = scaled(pg.ones(1))
            >>> "'scale' had changed" in scaled.explain()
            True
        """
        calls = None if self._latest is None else self._latest.executor.calls
        return report.explanation(calls, self._misses, self._guarding.last_miss)

    def profile(self, *args: Any, repeats: int = 20, **kwargs: Any) -> str:
        """Return each kernel call's time and GFLOP/s. It really calls the function, many times."""
        for _ in range(CALLS_BEFORE_A_PROFILE):
            self(*args, **kwargs)
        if self._latest is None:
            return self.program()
        replayer, calls = self._latest, self._latest.executor.calls
        nanoseconds = native.ffi.new("int64_t[]", len(calls))
        for _ in range(repeats):
            arguments = Arguments(args, kwargs)
            if (
                not self._holds(arguments.key, replayer)
                or replayer.replay(arguments.tensors, nanoseconds) is UNFIT
            ):
                return "not replayed with these arguments: something changes from call to call"
        return report.listing(calls, [total / repeats for total in nanoseconds])

    def _holds(self, key: Any, replayer: Replayer) -> bool:
        variants = self._cache[key].variants if dispatch.use_c and key in self._cache else []
        return any(v.replayer is replayer and v.guards.holds() for v in variants)

    def __str__(self) -> str:
        return self.program()


def _tensor_for_array(x: Any) -> Any:
    return Tensor(x) if trees.is_array(x) else x
