"""The jitted function: which recording fits a call, and when to make another."""

import functools
import inspect
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from ..graph import anomaly_checks
from ..kernels import dispatch, native
from ..tensor import Tensor
from . import report, trees
from .arguments import Arguments, plain_key
from .collector import collector_paused
from .errors import JitError, Line, refusal, users_line
from .fingerprint import Fingerprint
from .recording import Recording
from .replayer import UNFIT, Replayer
from .search import Reach
from .watch import Change, Changes, Watch, same

MAX_SIGNATURES = 32
MAX_RECORDINGS_PER_SIGNATURE = 8
CALLS_BEFORE_A_PROFILE = 5
MISSES_BEFORE_A_WARNING = 200


class _Variant:
    """A recording under one state of the watched objects, and its replayer once confirmed."""

    def __init__(self, recording: Recording, fingerprint: Fingerprint) -> None:
        self.watch = recording.watch
        self.pins = recording.pins
        self.first: Fingerprint | None = fingerprint
        self.replayer: Replayer | None = None


class Jitted:
    """What `jit` returns. Call it as the function; `print` it to see the latest program."""

    _replayer_type: Callable[[Recording, int], Any] = Replayer

    def __init__(self, function: Callable[..., Any], roots: Sequence[Any] = ()) -> None:
        self._roots = roots  # what the function reaches, if it is pygrad's and so is not searched
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._cache: dict[Any, tuple[list[_Variant], list[Any]]] = {}
        self._hidden: weakref.WeakSet[Any] = weakref.WeakSet()  # optimizers that the search missed
        self._misses = 0  # calls since the last replay
        self._changed: Changes = {}  # by the last call that ran the body
        self._ignored: dict[int, Any] = {}
        self._latest: Replayer | None = None
        self._lock = threading.RLock()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return jit, (self.__wrapped__,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if dispatch.direct and not kwargs and not anomaly_checks:
            result = self._replay(plain_key(args), [*args])
            if result is not UNFIT:
                return result
        # Inside another jitted function, that one's recording takes in this one's calls.
        if not dispatch.use_c or anomaly_checks or dispatch.this_thread.recorder is not None:
            args, kwargs = trees.rebuild((args, kwargs), _tensor_for_array)
            return self.__wrapped__(*args, **kwargs)
        arguments = Arguments(args, kwargs)
        result = self._replay(arguments.key, arguments.tensors)
        if result is not UNFIT:
            return result
        self._misses += 1
        if self._misses == MISSES_BEFORE_A_WARNING:
            warnings.warn(
                f"jit has not replayed any of the last {self._misses} calls, as an argument's "
                "shape or some Python value differs each time; pass such values as tensors",
                RuntimeWarning,
                stacklevel=2,
            )
        with self._lock, collector_paused():
            return self._run_body(arguments)

    def _replay(self, key: Any, tensors: list[Tensor]) -> Any:
        entry = self._cache.get(key)
        for variant in entry[0] if entry else ():
            if variant.replayer and variant.watch.holds():
                result = variant.replayer.replay(tensors)
                if result is not UNFIT:
                    self._latest = variant.replayer
                    if self._misses:
                        self._misses, self._changed = 0, {}
                    return result
        return UNFIT

    def _run_body(self, arguments: Arguments, is_trusted: bool = False) -> Any:
        """Warm up on the first call with a key, and record on the later ones.

        Two recordings must agree, unless the function is trusted to hide no state.
        """
        call = functools.partial(self._call_body, arguments)
        watch = Watch(Reach([self.__wrapped__, *self._roots, *self._hidden, *arguments.objects]))
        watch.ignore(self._ignored)
        entry = self._cache.pop(arguments.key, None)
        variants = entry[0] if entry else []
        self._cache[arguments.key] = (
            variants,
            [self._hold(x, arguments.key) for x in arguments.objects],
        )
        if len(self._cache) > MAX_SIGNATURES:
            self._cache.pop(next(iter(self._cache.copy())), None)

        recording = Recording(watch, arguments.tensors, self._line())
        if entry is None or not recording.is_possible:
            result = call()
            self._changed = watch.changes()
            return result
        earlier = next(
            (v for v in variants if v.first and v.watch.holds() and v.pins == recording.pins),
            None,
        )
        first = recording.recorder.expected = earlier.first if earlier else None
        try:
            result = recording.run(call)
            if not self._is_steady(recording):
                return result
            fingerprint = recording.check(first, arguments.copied)
        except JitError:
            recording.undo()
            raise
        if recording.recorder.uploaded:
            watch.include_large_arrays()
        watch.ignore(self._ignored)
        variant = earlier or _Variant(recording, fingerprint)
        if earlier is None:
            variants.insert(0, variant)
            del variants[MAX_RECORDINGS_PER_SIGNATURE:]
        if earlier or is_trusted:
            self._latest = self._replayer_type(recording, len(arguments.tensors))
            variant.first, variant.watch, variant.replayer = None, recording.watch, self._latest
        return result

    def _call_body(self, arguments: Arguments) -> Any:
        given = arguments.args, arguments.kwargs
        before = trees.signature(given, id)
        result = self.__wrapped__(*arguments.args, **arguments.kwargs)
        if trees.signature(given, id) != before:
            problem = "the function changes a list or dict that it was passed, and replay would not"
            raise refusal(problem, "Return the new value.", self._line())
        return result

    def _hold(self, argument: Any, key: Any) -> Any:
        """Keep an object's id from being reused in a key, if possible without keeping it alive."""
        cache = self._cache
        try:
            return weakref.ref(argument, lambda _: cache.pop(key, None))
        except TypeError:
            return argument

    def _is_steady(self, recording: Recording) -> bool:
        """Tell whether the call left Python's state alone.

        A call that sets something up is no fault, and counts as a warm-up. A call that changes it
        again from where the last one left it carries state, which replay would not.
        """
        recorder, reach, earlier = recording.recorder, recording.watch.reach, self._changed
        self._changed = changed = recording.watch.changes()
        changed |= {(id(x), "an optimizer's settings"): Change(x) for x in recorder.retuned}
        for (owner, name), change in changed.items():
            if (last := earlier.get((owner, name))) is None or not same(last.after, change.before):
                continue
            if change.only_grew:  # a log, which like a print stops with the recording
                self._ignored[owner] = change.owner
                continue
            raise refusal(
                f"the function changes {name} on every call, and replay runs no Python",
                "Return the new value, or keep it in a tensor updated in place, as in "
                "state.copy_(new) or p.data -= step.",
                reach.line_naming(name.strip("'"), "STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")
                or reach.line_naming(name.strip("'"), "LOAD_CONST")
                or self._line(),
            )
        stepped = filter(None, (reference() for reference in recorder.optimizers))
        hidden = [x for x in stepped if x not in reach.optimizers]
        self._hidden.update(hidden)
        return not hidden and all(owner in self._ignored for owner, _ in changed)

    def _line(self) -> Line:
        code = getattr(inspect.unwrap(self.__wrapped__), "__code__", None)
        return (code.co_filename, code.co_firstlineno) if code else users_line()

    def program(self) -> str:
        """Return the latest program, one kernel call to a line."""
        if self._latest is None:
            return (
                "not recorded yet: call it three times with like arguments, on the native backend"
            )
        return report.listing(self._latest.runner.calls)

    def profile(self, *args: Any, repeats: int = 20, **kwargs: Any) -> str:
        """Return each kernel call's time and GFLOP/s. It really calls the function, many times."""
        for _ in range(CALLS_BEFORE_A_PROFILE):
            self(*args, **kwargs)
        if self._latest is None:
            return self.program()
        replayer, calls = self._latest, self._latest.runner.calls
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
        variants = self._cache[key][0] if dispatch.use_c and key in self._cache else []
        return any(v.replayer is replayer and v.watch.holds() for v in variants)

    def __str__(self) -> str:
        return self.program()


def _tensor_for_array(x: Any) -> Any:
    return Tensor(x) if trees.is_array(x) else x


def jit(function: Callable[..., Any]) -> Jitted:
    """Make a function of tensors replay its kernel calls in C, with no Python between them.

    With like arguments, call 1 runs eagerly, calls 2 and 3 record, and later calls replay. So the
    body's Python runs only while recording. Where replay cannot match eager mode, it raises
    `JitError`. Arrays among the arguments arrive as tensors.
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not a {type(function).__name__}")
    return Jitted(function)
