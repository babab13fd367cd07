"""The one place where eager mode reads or writes tensor memory.

A kernel is a planner and a call. The planner checks the operands' layouts and works out all that
follows from them; its result is cached, so a repeated call only allocates and runs.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from . import dtypes, native
from .array import Array, can_share, view_of_numpy
from .blocks import Block, Undo, after_fork
from .dtypes import DType, NDArray
from .layout import Layout, dense
from .memory import PooledBuffer, allocate, next_sequence_number
from .native import CData
from .tracer import Deferrer, Tracer

PLANS_PER_KERNEL = 512
LAYOUTS_PER_TABLE = 128

#: Whether plans run in C where they can.
use_c = False
#: Whether they go straight there, which they do unless some thread is recording.
use_c_untraced = False
#: Whether a jitted function may replay without asking whether this thread is traced.
may_replay = False
#: Goes up whenever the plans are forgotten.
generation = 0


class Scope(NamedTuple):
    """What a Model puts in force while it runs its network, in its own thread alone."""

    generator: Array | None = None  # in place of the shared random state
    modes: dict[int, bool] | None = None  # in place of each module's `training`, by its id


class _ThisThread(threading.local):
    scope = Scope()
    tracer: Tracer | None = None
    deferrer: Deferrer | None = None
    #: Whether jit is watching what the thread's code reads. See `jit.observer`.
    is_observed = False
    #: Whether the thread is inside `vmap`.
    is_mapping = False

    #: Tells whether `scan` may run its function only a few times, as it may under jit.
    may_trace_loops: Callable[[], bool] = staticmethod(bool)

    def is_traced(self) -> bool:
        """Tell whether this thread is in the body of a jitted function."""
        return self.is_observed or self.tracer is not None or self.deferrer is not None


this_thread = _ThisThread()
_Hook: TypeAlias = Literal["tracer", "deferrer", "is_observed"]
#: The threads in which each of these attributes of `this_thread` is set.
_threads: dict[_Hook, set[int]] = {"tracer": set(), "deferrer": set(), "is_observed": set()}


def choose_backend(c: bool) -> None:
    """Run plans in C where they can, or always in NumPy."""
    global use_c, use_c_untraced, may_replay
    use_c, use_c_untraced = c, c and not (_threads["tracer"] or _threads["deferrer"])
    may_replay = use_c_untraced and not _threads["is_observed"]


def set_tracing(name: _Hook, value: object) -> None:
    """Set an attribute of `this_thread` that takes kernel calls off their quickest path."""
    setattr(this_thread, name, value)
    if value:
        _threads[name].add(threading.get_ident())
    else:
        _threads[name].discard(threading.get_ident())
    choose_backend(use_c)


class tracing(Block):
    """Makes this the thread's tracer, or its deferrer, inside a block. None pauses that."""

    def __init__(self, value: Tracer | Deferrer | None, name: _Hook = "tracer") -> None:
        super().__init__()
        self._name, self._value = name, value

    def _change(self) -> None:
        set_tracing(self._name, self._value)

    def _undo(self) -> Undo:
        return partial(set_tracing, self._name, getattr(this_thread, self._name))


def _forget_other_threads() -> None:
    for threads in _threads.values():
        threads &= {threading.get_ident()}
    choose_backend(use_c)


after_fork(_forget_other_threads)


#: A kernel in NumPy. It takes the operands, results first, and None for an absent one.
Reference: TypeAlias = Callable[..., object]


class Plan:
    """One kernel, specialised to its operands' layouts.

    Attributes:
        op: The name of what it computes.
        attributes: All else that the result depends on, apart from the operands. Where a pass of
            `jit` reads them, they are a named tuple, such as `matmul.Product`.
        out: The layout of the first result.
        reference: The NumPy kernel, which is both the fallback and what tests compare C with.
        struct: The plan for C, if C can run it.
        writes: How many of the operands it writes. Those come first.
        pure: Whether it cannot fail, and changes nothing but those.
        flops: Its multiplications and additions, if it is made of matrix products.
    """

    __slots__ = ("attributes", "flops", "op", "out", "pure", "reference", "struct", "writes")

    def __init__(
        self,
        op: str,
        out: Layout,
        reference: Reference | None,
        struct: CData = None,
        attributes: tuple[object, ...] | dict[str, object] = (),
        *,
        writes: int = 1,
        pure: bool = True,
        flops: int = 0,
    ) -> None:
        self.op, self.attributes, self.out = op, attributes, out
        self.reference = reference
        self.struct = struct if out.size else None
        self.writes, self.pure, self.flops = writes, pure, flops

    def __repr__(self) -> str:
        return f"{self.op}({self.attributes}) -> {self.out}"


_Planner = TypeVar("_Planner", bound=Callable[..., object])
_cache_clears: list[Callable[[], None]] = []


def planner(function: _Planner, size: int = PLANS_PER_KERNEL) -> _Planner:
    """Cache a function of layouts and options, such as a planner, until `forget_plans`."""
    cached = lru_cache(maxsize=size)(function)
    _cache_clears.append(cached.cache_clear)
    return cast(_Planner, cached)


class PlanTable(dict[Layout, Any]):
    """A planner's results as `table[a][b]`, which is quicker than calling even a cached planner."""

    def __init__(self, plan: Callable[..., object], arity: int, *known: Layout) -> None:
        self._plan, self._arity, self._known = plan, arity, known
        if not known:
            _cache_clears.append(self.clear)

    def __missing__(self, layout: Layout) -> object:
        if len(self) >= LAYOUTS_PER_TABLE:
            self.clear()
        key = (*self._known, layout)
        complete = len(key) == self._arity
        self[layout] = entry = (
            self._plan(*key) if complete else PlanTable(self._plan, self._arity, *key)
        )
        return entry


def forget_plans() -> None:
    """Empty the caches, because a setting that planners read has changed."""
    global generation
    generation += 1
    for clear in _cache_clears:
        clear()


#: Stands for an operand that a call does not have. The reference gets None.
ABSENT = Array()
ABSENT.address = native.pointer(0)

_run_in_c: CData = native.lib.pg_run if native.lib else None


def run(plan: Plan, a: Array = ABSENT, b: Array = ABSENT, c: Array = ABSENT) -> Array:
    """Run a kernel of up to three operands, and return its result as a new array."""
    layout = plan.out
    try:
        storage = layout.free_list.pop().storage
    except IndexError:
        storage = allocate(layout.block_size)
    out = Array()
    out.layout = layout
    out.storage = storage
    out.address = address = storage.address
    out.owner = pooled = PooledBuffer(out, layout.release)
    pooled.storage = storage

    struct = plan.struct
    if not use_c_untraced or struct is None:
        arrays = (out, a) if b is ABSENT else (out, a, b) if c is ABSENT else (out, a, b, c)
        if not use_c_untraced and (tracer := this_thread.tracer) is not None:
            tracer.on_allocate(out)
            if plan.reference is not None and tracer.on_call(plan, arrays):
                return out
        if not use_c_untraced and (deferrer := this_thread.deferrer) is not None:
            deferrer.on_allocate(out)
            if plan.reference is None or deferrer.takes(plan, arrays):
                return out
        if not use_c or struct is None:
            if plan.reference is not None:
                run_reference(plan, map(_numpy_view, arrays))
            return out
    if status := _run_in_c(struct, address, a.address, b.address, c.address):
        raise_failure(status, plan, [_numpy_view(x) for x in (out, a, b, c) if x is not ABSENT])
    return out


def run_many(plan: Plan, arrays: Sequence[Array]) -> Array:
    """Return `run` for any number of operands."""
    if len(arrays) <= 3:
        return run(plan, *arrays)
    run_into(plan, out := empty(plan.out), *arrays)
    return out


def empty(layout: Layout) -> Array:
    """Return an array with a packed layout and whatever values its memory held."""
    return run(_plan_nothing(layout))


@planner
def _plan_nothing(layout: Layout) -> Plan:
    return Plan("empty", layout, None)


def run_into(plan: Plan, *arrays: Array) -> None:
    """Run a kernel that writes to the first of these arrays, or the first few."""
    now = next_sequence_number()
    for array in arrays[: plan.writes]:
        if array is not ABSENT:
            storage = array.storage
            if not storage.writable:
                check_writable(array)
            storage.version = now
    if not use_c_untraced:
        if this_thread.tracer is not None and this_thread.tracer.on_call(plan, arrays):
            return
        if this_thread.deferrer is not None and this_thread.deferrer.takes(plan, arrays):
            return
    if use_c and plan.struct is not None:
        if status := native.lib.pg_run_list(plan.struct, [array.address for array in arrays]):
            raise_failure(status, plan, list(map(_numpy_view, arrays)))
    else:
        run_reference(plan, map(_numpy_view, arrays))


def check_writable(array: Array) -> None:
    """Raise unless each element can be written on its own."""
    if not array.storage.writable:
        raise ValueError("this tensor shares a read-only array; write to a .clone() of it")
    if array.layout.is_broadcast:
        raise ValueError("cannot write to a broadcast view, whose elements share memory")


def upload(values: NDArray, dtype: DType) -> Array:
    """Copy a NumPy array into tensor memory. There is no device: both are in main memory."""
    if not use_c_untraced and (tracer := this_thread.tracer) is not None:
        with tracing(None):
            out = upload(values, dtype)
        return tracer.on_upload(out)
    out = empty(dense(values.shape, dtype))
    if not use_c_untraced and this_thread.deferrer is not None:
        this_thread.deferrer.forget(out.storage)
    if values.dtype is dtype:
        _numpy_view(out)[...] = values
    else:
        with np.errstate(all="ignore"):
            _numpy_view(out)[...] = values
    return out


def to_array(
    data: object,
    dtype: DTypeLike | None = None,
    float_dtype: DType | None = None,
    int_dtype: DType | None = None,
) -> Array:
    """Copy numbers, nested lists, or anything NumPy can read.

    Data that has a dtype keeps it. Python floats become `float_dtype`, and Python ints `int_dtype`.
    """
    if isinstance(data, np.ndarray) and hasattr(data, "mask") and np.any(data.mask):
        raise ValueError("a Tensor cannot hold masked values; call .filled(value) first")
    values = np.asarray(data)
    if values.dtype == object:  # as from a table whose columns differ in dtype
        if data is None:
            raise TypeError(
                "None is not a tensor; a .grad is None until backward() reaches a leaf that has "
                "requires_grad=True, and again after zero_grad()"
            )
        values = np.array(values.tolist())
    if dtype is None or values.dtype.kind not in "biuf":
        dtype = values.dtype
        if dtype.kind == "f" and _is_python_data(data):
            dtype = dtypes.python_floats() if float_dtype is None else float_dtype
        elif dtype.kind == "i" and int_dtype is not None and _is_python_data(data):
            dtype = int_dtype
    return upload(values, dtypes.supported(dtype))


def _is_python_data(data: object) -> bool:
    while isinstance(data, list | tuple | range) and len(data):
        data = data[0]
    return type(data) in (float, int, bool, list, tuple, range)


def view_or_copy_of_numpy(values: NDArray, dtype: DType) -> Array:
    """Return a contiguous array to read from, on NumPy's own memory if that will do."""
    is_usable = values.dtype == dtype and values.flags.c_contiguous and can_share(values)
    return (
        view_of_numpy(np.asarray(values)) if is_usable else upload(values, dtypes.supported(dtype))
    )


def download(array: Array) -> NDArray:
    """Copy tensor memory out to a new NumPy array."""
    if not use_c_untraced:
        if this_thread.tracer is not None:
            this_thread.tracer.on_download(array)
        if this_thread.deferrer is not None:
            this_thread.deferrer.flush()
    return _numpy_view(array).copy()


def spoil(array: Array) -> None:
    """Fill the memory of a float array that has no values with NaN, so that a use would show."""
    if array.layout.dtype.kind == "f":
        array.storage.bytes.fill(255)


@planner
def zero_or_one(value: bool, dtype: DType) -> Array:
    """Return a shared 0 or 1."""
    return constant(value, dtype)


def constant(value: float, other_dtype: DType) -> Array:
    """Return a read-only 0-d array for a Python number used with an array of `other_dtype`."""
    dtype = dtypes.of_scalar(value, other_dtype)
    with np.errstate(all="ignore"):
        return constant_array(np.array(value, dtype))


def constant_array(values: NDArray) -> Array:
    """Return a read-only array that takes over the memory of a new NumPy array."""
    values.flags.writeable = False
    array = view_of_numpy(values)
    array.storage.constant = True
    return array


def _numpy_view(array: Array) -> NDArray:
    if array is ABSENT:
        return None  # type: ignore[return-value]
    layout, storage, last = array.layout, array.storage, array.storage.cached_view
    if last[0] is layout and last[1] is array.address:
        return last[2]  # type: ignore[no-any-return]
    offset = array.address - storage.address
    strides = None if layout.contiguous else [s * layout.dtype.itemsize for s in layout.strides]
    values: NDArray = np.ndarray(layout.shape, layout.dtype, storage.bytes, offset, strides)
    storage.cached_view = layout, array.address, values
    return values


def numpy_view_at(address: CData, layout: Layout) -> NDArray:
    """Return NumPy's view of memory that a C program was given."""
    low, high = layout.span
    strides = [stride * layout.dtype.itemsize for stride in layout.strides]
    memory = native.ffi.buffer(address + low, high - low)
    return np.ndarray(layout.shape, layout.dtype, memory, -low, strides)


@np.errstate(all="ignore")  # inf and NaN are values, as they are in C
def run_reference(plan: Plan, values: Iterable[NDArray | None]) -> None:
    """Run a plan in NumPy."""
    assert plan.reference is not None
    plan.reference(*values)


def raise_failure(status: int, plan: Plan, values: Sequence[NDArray | None]) -> None:
    """Raise for a C kernel that failed. The NumPy kernel names a value that is out of range."""
    if status == native.lib.PG_OUT_OF_RANGE:
        run_reference(plan, values)
    else:
        raise MemoryError(f"no working memory for {plan.op} with result {plan.out.shape}")
