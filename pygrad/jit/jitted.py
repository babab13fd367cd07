"""The jitted function: which recording fits a call, and when to make another."""

import functools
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
from .errors import JitError, jit_error
from .guarding import Guarding
from .observer import Observer
from .reads import Reads
from .recording import Recording
from .replayer import UNFIT, Replayer
from .variants import Signature, Variant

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
