"""The jitted function and its cache: which recording fits a call, and when to make another.

A call's arguments give a key, which selects a bucket of cache entries. The first entry whose guards
hold is replayed. If there is none, the body runs: first to warm up, and then twice to be recorded.
If the keys keep changing, a `Budget` says which of them are worth that.
"""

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

from ..autograd import no_grad
from ..graph import anomaly_checks
from ..kernels import dispatch, native
from ..kernels.blocks import collector_paused
from ..kernels.dtypes import NDArray
from ..kernels.precision import precision
from ..ops.graph_breaks import is_differentiating, watching
from ..tensor import Tensor
from . import boundary, trees
from .arguments import Arguments, Key, fast_key
from .deferring import run_deferred
from .errors import (
    FIX_CHANGE_LR_OUTSIDE,
    FIX_KEEP_STATE_IN_TENSORS,
    JitError,
    Line,
    jit_error,
    location_suffix,
    users_line,
)
from .escapes import CapturedState
from .guards import Change, Guards, Source, same
from .ir import listing
from .libraries import can_track_arguments
from .numpy_replayer import NumpyReplayer, flatten
from .observer import Observer
from .recording import Fingerprint, Recording, aliased_among
from .replayer import NO_MATCH, Replayer

_Inputs = ParamSpec("_Inputs")
_Others = ParamSpec("_Others")  # the inputs of a method, after `self`
_Output = TypeVar("_Output", covariant=True)
_Replayer = TypeVar("_Replayer")

MAX_BUCKETS = 32
MAX_ENTRIES_PER_BUCKET = 8
CALLS_BEFORE_A_PROFILE = 5
MISSES_BEFORE_A_WARNING = 200
#: If some value differs on every call, only one call in so many is observed.
CALLS_BETWEEN_RETRIES = 16
#: After the warning, only one call in so many looks in the cache. It is prime, so that it
#: seldom lines up with a cycle of shapes.
CALLS_BETWEEN_LOOKUPS = 7
NEW_ARGUMENTS = "the arguments had a new shape, type or Python value"
_NEVER_ARRAYS = frozenset({Tensor, int, float, bool, str, type(None)})


class Jitted(Generic[_Inputs, _Output]):
    """What `jit` returns. Call it as the function; `print` it to see the latest program."""

    def __init__(
        self,
        function: Callable[_Inputs, _Output],
        dependencies: Sequence[object] = (),
        static: Sequence[object] = (),
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__: Callable[..., _Output] = function
        self._cache = Cache(function, Replayer, dependencies, static)

    def __call__(self, *args: _Inputs.args, **kwargs: _Inputs.kwargs) -> _Output:
        result: _Output
        cache, key = self._cache, None
        if cache.misses > MISSES_BEFORE_A_WARNING and cache.skips_lookup():
            return _call_with_scan_tracing(self.__wrapped__, *_with_tensors(args, kwargs))
        if dispatch.may_replay and not (kwargs or anomaly_checks or watching):
            result = cache.replay(key := fast_key(args), [*args])
            if result is not NO_MATCH:
                return result
        # Inside another jitted function, this call is guarded and recorded as a part of that one.
        # Inside a derivative, its result needs a graph.
        is_inside = dispatch.this_thread.is_traced() or is_differentiating()
        if not dispatch.use_c or anomaly_checks or is_inside:
            if not is_inside:
                cache.was_bypassed = True
            positional, named = _with_tensors(args, kwargs)
            return self.__wrapped__(*positional, **named)
        arguments = None
        if key is None:
            arguments = Arguments(args, kwargs)
            result = cache.replay(key := arguments.key, arguments.tensors)
            if result is not NO_MATCH:
                return result
        cache.misses += 1
        cache.was_bypassed = False
        if cache.misses == MISSES_BEFORE_A_WARNING:
            warnings.warn(
                f"jit has not replayed any of the last {cache.misses} calls, lately because "
                f"{cache.miss_reason}; pass a value that differs each time as a tensor",
                RuntimeWarning,
                stacklevel=2,
            )
        if cache.admits(key):
            result = cache.run_body(arguments or Arguments(args, kwargs))
            return result
        if arguments is not None:
            return _call_with_scan_tracing(self.__wrapped__, arguments.args, arguments.kwargs)
        return _call_with_scan_tracing(self.__wrapped__, args, kwargs)

    def program(self) -> str:
        """Return the latest program, one kernel call to a line."""
        if self._cache.latest is None:
            return "not recorded yet: call it three times on the native backend, with equal shapes"
        return listing(self._cache.latest.executor.calls)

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
        cache = self._cache
        misses, reason = cache.misses, cache.miss_reason
        if cache.was_bypassed:
            lines = ["The last call ran eagerly, on the NumPy backend or under detect_anomaly."]
        elif misses:
            lines = [f"The last {'call' if misses == 1 else f'{misses} calls'} ran the body."]
        elif cache.latest is None:
            lines = ["Nothing is recorded: call it three times, on the native backend."]
        else:
            lines = ["The last call was replayed."]
        lines.append(f"The last miss: {reason}." if reason else "No guard has failed.")
        if cache.latest is not None:
            calls = cache.latest.executor.calls
            in_python = [f"  {call}" for call in calls if call.plan.struct is None]
            lines.append(f"Calls in Python: {len(in_python)} of the latest program's {len(calls)}.")
            lines += in_python
            for why in dict.fromkeys(cache.latest.unrolled):
                lines.append(f"A scan was recorded step by step, as its function {why}.")
        return "\n".join(lines)

    def profile(self, *args: Any, repeats: int = 20, **kwargs: Any) -> str:
        """Return each kernel call's time and GFLOP/s. It really calls the function, many times."""
        if repeats < 1:
            raise ValueError(f"repeats must be at least 1, not {repeats}")
        for _ in range(CALLS_BEFORE_A_PROFILE):
            self(*args, **kwargs)
        if (replayer := self._cache.latest) is None:
            return self.program()
        calls = replayer.executor.calls
        nanoseconds = native.ffi.new("int64_t[]", len(calls))
        for _ in range(repeats):
            arguments = Arguments(args, kwargs)
            bucket = self._cache.buckets.get(arguments.key)
            entries = bucket.entries if bucket and dispatch.use_c else []
            is_valid = any(x.replayer is replayer and x.guards.holds() for x in entries)
            if not is_valid or replayer.replay(arguments.tensors, nanoseconds) is NO_MATCH:
                return "not replayed with these arguments: something changes from call to call"
        return listing(calls, [total / repeats for total in nanoseconds])

    def __str__(self) -> str:
        return self.program()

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

    def __reduce__(self) -> str | tuple[object, ...]:
        name = getattr(self, "__qualname__", "")
        try:  # as a decorator it has taken the function's name, by which pickle finds functions
            if operator.attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        except (AttributeError, KeyError):
            pass
        return type(self), (self.__wrapped__, self._cache.dependencies, self._cache.static)


class JittedTransform(Jitted[_Inputs, _Output]):
    """A jitted `grad`, `vmap` or the like. Given NumPy arrays, it returns NumPy arrays."""

    def __init__(self, function: Callable[_Inputs, _Output], *args: Any, **kwargs: Any) -> None:
        super().__init__(function, *args, **kwargs)
        convert = boundary.converter_of(function)
        assert convert is not None
        self._convert = convert
        boundary.set_converter(self, convert)
        #: By the key of the NumPy arguments, the entry that last served them.
        self._shortcuts: dict[Key, tuple[CacheEntry[Replayer], NumpyReplayer | None]] = {}

    def __call__(self, *args: _Inputs.args, **kwargs: _Inputs.kwargs) -> Any:
        arrays: list[NDArray] = []
        parts: list[object] = [dispatch.generation, precision.in_bfloat16]
        may_replay = dispatch.may_replay and not (kwargs or anomaly_checks or watching)
        if may_replay and flatten(args, arrays, parts):
            cache, found = self._cache, self._shortcuts.get(key := tuple(parts))
            if not (found and found[0].guards.holds()):
                found = None if cache.misses else self._find_shortcut(key, args, arrays)
            if found and found[1] and (result := found[1].replay(arrays)) is not NO_MATCH:
                cache.latest, cache.was_bypassed = found[0].replayer, False
                if cache.misses:
                    cache.misses, cache.side_effects = 0, {}
                return result
        return boundary.call(super().__call__, self._convert, args, kwargs)

    def profile(self, *args: Any, repeats: int = 20, **kwargs: Any) -> str:
        """Return each kernel call's time and GFLOP/s. It really calls the function, many times."""
        on_tensors = functools.partial(super().profile, repeats=repeats)
        return str(boundary.call(on_tensors, self._convert, args, kwargs))

    def _find_shortcut(
        self, key: Key, args: Sequence[object], arrays: list[NDArray]
    ) -> "tuple[CacheEntry[Replayer], NumpyReplayer | None] | None":
        with no_grad():
            arguments = Arguments(tuple(self._convert(args)[0]), {})
        bucket = self._cache.buckets.get(arguments.key)
        # If there are more tensors than arrays, some numbers are data, and the key will not recur.
        for entry in bucket.entries if bucket and len(arguments.tensors) == len(arrays) else ():
            if entry.replayer and entry.guards.holds():
                if len(self._shortcuts) >= MAX_BUCKETS:
                    self._shortcuts.clear()
                layouts, shortcut = entry.replayer.new_results(), None
                if layouts is not None:
                    shortcut = NumpyReplayer(entry.replayer, arrays, arguments.tensors, layouts)
                self._shortcuts[key] = entry, shortcut
                return entry, shortcut
        return None


def _call_with_scan_tracing(
    function: Callable[..., _Output], args: Sequence[object], kwargs: dict[str, object]
) -> _Output:
    """Call the body, in which `scan` may run its own function only a few times."""
    thread = dispatch.this_thread
    outer = thread.may_trace_loops
    try:  # `Setting` would add 5% to a small eager step
        thread.may_trace_loops = lambda: True
        return function(*args, **kwargs)
    finally:
        thread.may_trace_loops = outer


def _with_tensors(
    args: Sequence[object], kwargs: dict[str, object]
) -> tuple[Sequence[object], dict[str, object]]:
    """Return the arguments with a tensor for each array."""
    if kwargs or not _NEVER_ARRAYS.issuperset(map(type, args)):
        args, kwargs = trees.rebuild((args, kwargs), _array_to_tensor)
    return args, kwargs


def _array_to_tensor(x: Any) -> object:
    return Tensor(x) if trees.is_array(x) else x


class CacheEntry(Generic[_Replayer]):
    """A recording and its guards. It gets a replayer once a second recording has matched it."""

    def __init__(self, recording: Recording, fingerprint: Fingerprint) -> None:
        self.guards = recording.guards
        self.fingerprint: Fingerprint | None = fingerprint  # dropped once it has been matched
        self.replayer: _Replayer | None = None
        self._aliasing = _aliasing(recording.aliased)

    def is_pending_for(self, arguments: list[Tensor]) -> bool:
        """Tell whether a recording with these arguments, made now, must match this one."""
        is_pending = self.fingerprint is not None and self.guards.holds()
        return is_pending and self._aliasing == _aliasing(aliased_among(arguments, self.guards))


def _aliasing(aliased: dict[int, Tensor]) -> dict[int, object]:
    """Return a value that is equal if the same arguments share the same captured memory."""
    return {i: (x._array.address, x._node) for i, x in aliased.items()}


class Bucket(Generic[_Replayer]):
    """The cache entries of one key, newest first."""

    def __init__(self, references: list[object]) -> None:
        self.entries: list[CacheEntry[_Replayer]] = []
        self.last_guards: Guards | None = None  # of the last observed call, if they were complete
        self.guard_failures = 0  # the calls in a row for which no known guards held
        self.is_admitted = False  # the budget has allowed it to be recorded
        self.last_used = 0  # by the budget's count of calls
        self._references = references  # to the objects whose ids are in the key


class Budget:
    """Keeps a function whose keys keep changing nearly as quick as eager mode.

    The first few keys are recorded at once. A later one must recur, and costs credit, which each
    call earns. Credit is in units of an eager call's time, so no decision depends on a clock.
    """

    MAX_FREE_KEYS = 12
    RECORDING_COST = 100.0  # twice the time to observe, record and optimize a small step
    CREDIT_PER_MISS = 0.04
    CREDIT_PER_REPLAY = 0.75  # about what a replay of a small step saves
    WINDOW = 1024  # calls
    MIN_RECURRENCES = 8  # that a key needs, in a window that has many keys

    def __init__(self) -> None:
        self.calls = 0  # that looked in the cache
        self.keys = 0  # the misses that had no bucket
        self.credit = 0.0
        self._counts: dict[int, int] = {}  # by the keys' hashes, which keep no layout alive
        self._window_end = self.WINDOW
        self._credited = 0  # the calls whose credit has been added

    def count_miss(self, is_new: bool) -> bool:
        """Add credit for the calls since the last miss, and tell whether keys are still free."""
        replays = self.calls - self._credited
        self.calls = self._credited = self.calls + 1
        self.credit += self.CREDIT_PER_MISS + replays * self.CREDIT_PER_REPLAY
        self.keys += is_new
        return self.keys <= self.MAX_FREE_KEYS

    def can_pay_for(self, key: Key) -> bool:
        """Count a miss with this key, and tell whether it is now worth recording."""
        if self.calls > self._window_end:
            self._counts, self._window_end = {}, self.calls + self.WINDOW
            self.credit = min(self.credit, MAX_BUCKETS * self.RECORDING_COST)
        code = hash(key)
        self._counts[code] = count = self._counts.get(code, 0) + 1
        is_rare = count < self.MIN_RECURRENCES and len(self._counts) > self.MAX_FREE_KEYS
        return not is_rare and self.credit >= self.RECORDING_COST


class Cache(Generic[_Replayer]):
    """One function's cache entries, and the rules for adding one.

    Args:
        function: The body.
        make_replayer: Takes a recording and the number of tensor arguments.
        dependencies: What the function uses, if it is pygrad's own code, which is not observed.
        static: The objects that the user has promised will not change.
    """

    def __init__(
        self,
        function: Callable[..., object],
        make_replayer: Callable[[Recording, int], _Replayer],
        dependencies: Sequence[object] = (),
        static: Sequence[object] = (),
    ) -> None:
        self._function, self._make_replayer = function, make_replayer
        self.dependencies, self.static = dependencies, static
        self.buckets: dict[Key | None, Bucket[_Replayer]] = {}
        self.latest: _Replayer | None = None  # the last to be made or used
        self.misses = 0  # calls since the last replay
        self.miss_reason: str | None = None
        self.was_bypassed = False  # the last call was in a mode that never replays
        self._budget = Budget()
        self._admitted_key: Key | None = None  # whose bucket the next call of `run_body` will use
        #: The Python state that the previous call changed. Whoever replays must empty this.
        self.side_effects: dict[Source, Change] = {}
        self._was_unguarded = False  # the last observed call used something that has no guard
        self._array_limit = 0  # elements in the largest array that may be guarded by value
        #: Optimizers and schedules that took a step, though the observer never saw them.
        self._extra_dependencies: weakref.WeakSet[object] = weakref.WeakSet()
        self._locks: dict[int, threading.RLock] = {}

    def replay(self: "Cache[Replayer]", key: Key | None, tensors: list[Any]) -> Any:
        """Return the result of the first entry that fits, or NO_MATCH."""
        bucket = self.buckets.get(key)
        if bucket is None:
            return NO_MATCH
        for entry in bucket.entries:
            replayer = entry.replayer
            if replayer and entry.guards.holds():
                result = replayer.replay(tensors)
                if result is not NO_MATCH:
                    self.latest, self.was_bypassed, budget = replayer, False, self._budget
                    bucket.last_used = budget.calls = budget.calls + 1
                    if self.misses:
                        self.misses, self.side_effects = 0, {}
                    return result
        return NO_MATCH

    def skips_lookup(self) -> bool:
        """Tell whether to skip even making the key, after many misses on changing keys."""
        if self.miss_reason is not NEW_ARGUMENTS or self.misses % CALLS_BETWEEN_LOOKUPS == 0:
            return False
        if not dispatch.may_replay or anomaly_checks:
            return False
        self.misses += 1
        self.was_bypassed = False
        self._budget.credit += Budget.CREDIT_PER_MISS
        return True

    def admits(self, key: Key) -> bool:
        """Tell whether a call that missed should go to `run_body`, or just be run eagerly."""
        budget, bucket = self._budget, self.buckets.get(key)
        if budget.count_miss(bucket is None) or (bucket and bucket.is_admitted):
            return True
        if budget.can_pay_for(key) and (bucket or self._has_room()):
            budget.credit -= budget.RECORDING_COST
            self._admitted_key = key
            return True
        self.miss_reason, self.side_effects = NEW_ARGUMENTS, {}
        return False

    def _has_room(self) -> bool:
        """Tell whether a new bucket would fit without evicting one that is in use."""
        stale = self._budget.calls - Budget.WINDOW
        buckets = list(self.buckets.values())
        return len(buckets) < MAX_BUCKETS or any(x.last_used < stale for x in buckets)

    def run_body(self, arguments: Arguments, has_no_user_code: bool = False) -> Any:
        """Run the function: to warm up on the first call with a key, and to record on later ones.

        If `has_no_user_code`, it uses nothing but its dependencies. It is then not observed, and
        one recording is enough.
        """
        # Each process has its own lock, as another thread may hold the parent's at a fork.
        with self._locks.setdefault(os.getpid(), threading.RLock()), collector_paused():
            return self._warm_up_or_record(arguments, has_no_user_code)

    def _warm_up_or_record(self, arguments: Arguments, has_no_user_code: bool) -> object:
        is_first = arguments.key not in self.buckets
        bucket = self._bucket_for(arguments)
        pending = next((x for x in bucket.entries if x.is_pending_for(arguments.tensors)), None)
        call = functools.partial(self._call_function, arguments)
        if is_first and self._budget.keys > 1:  # it may never recur, so observe its second call
            self.side_effects = {}
            return run_deferred(call)

        # Observing costs several eager calls, so guards are reused for as long as they hold.
        guards = pending.guards if pending else self._reusable_guards(bucket)
        bucket.guard_failures = failures = bucket.guard_failures + 1 if guards is None else 0
        if failures > CALLS_BETWEEN_RETRIES and failures % CALLS_BETWEEN_RETRIES:
            self.side_effects = {}
            return call()
        state = None
        if guards is None:
            state = self._capture_inputs(arguments)
            guards = state.guards
            if not has_no_user_code:
                call = functools.partial(Observer(state, arguments.tensors).run, call)

        call = functools.partial(run_deferred, call)
        recording = None if is_first else Recording(guards, arguments.tensors, self._first_line())
        if recording is None or not recording.is_replayable:
            result = call()
            self.side_effects = guards.changes()
            self._is_fully_guarded(bucket, state, None)
            return result

        if state is not None:
            state.on_tensor = recording.add_tensor
        expected = pending.fingerprint if pending else None
        recording.recorder.may_be_undone = not has_no_user_code
        recording.recorder.expected = expected.calls if expected else ()
        try:
            result = recording.run(call)
            is_guarded = self._is_fully_guarded(bucket, state, recording)
            is_repeatable = self._is_repeatable(bucket, recording)
            if not (is_guarded and is_repeatable and recording.is_replayable):
                return result
            fingerprint = recording.check(expected, arguments.copied)
        except JitError:
            recording.undo()
            raise

        entry = pending or CacheEntry(recording, fingerprint)
        if pending is None:
            bucket.entries.insert(0, entry)
            del bucket.entries[MAX_ENTRIES_PER_BUCKET:]
        if pending or has_no_user_code:
            self.latest = self._make_replayer(recording, len(arguments.tensors))
            entry.fingerprint, entry.replayer, bucket.is_admitted = None, self.latest, True
        return result

    def _bucket_for(self, arguments: Arguments) -> Bucket[_Replayer]:
        """Find or make the bucket of these arguments, and note that it is in use."""
        key, buckets = arguments.key, self.buckets

        def reference_to(x: object) -> object:
            """Ids are reused, so evict the bucket when x dies. Failing that, keep x alive."""
            try:
                return weakref.ref(x, lambda _: buckets.pop(key, None))
            except TypeError:
                return x

        bucket = buckets.get(key)
        if bucket is None:
            if buckets:
                self.miss_reason = NEW_ARGUMENTS
            if len(known := buckets.copy()) >= MAX_BUCKETS:
                buckets.pop(min(known, key=lambda old: known[old].last_used), None)
            bucket = buckets[key] = Bucket([reference_to(x) for x in arguments.objects])
        bucket.last_used = self._budget.calls
        if key == self._admitted_key:
            bucket.is_admitted, self._admitted_key = True, None
        return bucket

    def _reusable_guards(self, bucket: Bucket[_Replayer]) -> Guards | None:
        """Return the last observed call's guards if they hold, as this call will read the same."""
        guards = None if bucket.last_guards is None else bucket.last_guards.refreshed()
        newest = bucket.entries[0].guards if bucket.entries else guards
        if newest is not None and (failure := next(newest.failures(), None)):
            self.miss_reason = f"{failure.name} had changed{location_suffix(failure.line)}"
        return guards if guards is not None and guards.holds() else None

    def _capture_inputs(self, arguments: Arguments) -> CapturedState:
        """Start a call's captured state with the function, its dependencies and arguments."""
        state = CapturedState(self.static, self._array_limit)
        state.arguments.update(map(id, arguments.objects))
        if not can_track_arguments(state.capture(self._function)):
            state.escape(self._function)
        state.capture_whole([*self.dependencies, *self._extra_dependencies, *arguments.objects])
        for x in arguments.tensors:
            state.escape_graph(x)
        return state

    def _call_function(self, arguments: Arguments) -> object:
        passed = arguments.args, arguments.kwargs
        before = trees.signature(passed, id)
        result = _call_with_scan_tracing(self._function, *passed)
        if trees.signature(passed, id) != before:
            problem = "the function changes a list or dict that it was passed, and replay would not"
            raise jit_error(problem, "Return the new value.", self._first_line())
        return result

    def _is_fully_guarded(
        self, bucket: Bucket[_Replayer], state: CapturedState | None, recording: Recording | None
    ) -> bool:
        """Tell whether the guards cover all that the call read. If so, keep them for reuse.

        One call may use something unguardable, such as a file that it loads and caches. A second
        in a row is an error.
        """
        if state is None:  # the guards were reused
            return True
        problem = state.unguardable
        if state.large_array is not None:
            size, array_problem = state.large_array
            if recording is not None and size <= recording.recorder.uploaded:
                self._array_limit = size  # checking it costs no more than eager mode's copy does
            elif problem is None:
                problem = array_problem
        if problem is not None:
            self.miss_reason = f"the function used {problem.what}{location_suffix(problem.line)}"
            if self._was_unguarded and recording is not None:
                raise jit_error(
                    f"the function uses {problem.what}, and replay could not tell if that changed",
                    problem.fix,
                    problem.line or self._first_line(),
                )
        elif not state.is_complete:
            self.miss_reason = "an import, a debugger or a caught error hid a part of the call"
        self._was_unguarded = problem is not None
        is_guarded = state.is_complete and not (state.unguardable or state.large_array)
        bucket.last_guards = state.guards if is_guarded else None
        return is_guarded

    def _is_repeatable(self, bucket: Bucket[_Replayer], recording: Recording) -> bool:
        """Tell whether the call had no side effect in Python, which a replay would leave out.

        One change counts as set-up. If the next call changes the same value again, the function
        carries state from call to call, which is an error.
        """
        recorder, guards, previous = recording.recorder, recording.guards, self.side_effects
        self.side_effects = changes = guards.changes()
        for optimizer in guards.optimizers:
            if id(optimizer) in recorder.settings_changed:
                changes[(id(optimizer),)] = Change("an optimizer's settings")
        for source, change in changes.items():
            self.miss_reason = f"the function changed {change.name}{location_suffix(change.line)}"
            if source in previous and same(previous[source].after, change.before):
                is_learning_rate = change.name in ("'lr'", "an optimizer's settings")
                raise jit_error(
                    f"the function changes {change.name} on every call, and replay runs no Python",
                    FIX_CHANGE_LR_OUTSIDE if is_learning_rate else FIX_KEEP_STATE_IN_TENSORS,
                    change.line or self._first_line(),
                )
        stepped = filter(None, (reference() for reference in recorder.stepped))
        unguarded = [x for x in stepped if x not in (*guards.optimizers, *guards.schedules)]
        if unguarded:
            self._extra_dependencies.update(unguarded)
            bucket.last_guards = None
        return not unguarded and not changes

    def _first_line(self) -> Line:
        """Return the function's first line, which an error names if it has no better one."""
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        return (code.co_filename, code.co_firstlineno) if code else users_line()
