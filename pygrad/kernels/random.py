"""A counter-based generator (SplitMix64) whose state, a key and a counter, is an array."""

import os
import threading

import numpy as np
import numpy.typing as npt

from . import native
from .array import Array
from .blocks import Block, Setting, after_fork
from .dispatch import Plan, Reference, Scope, empty, planner, run, this_thread, upload
from .dtypes import FLOAT64, INT64, DType, NDArray
from .elementwise import COPY
from .layout import Layout, Shape, dense
from .special import box_muller

GOLDEN_GAMMA = 0x9E3779B97F4A7C15

_shared_state = empty(dense((2,), INT64))
_counter_lock = threading.Lock()


def _renew_lock() -> None:
    """A thread that held the lock at a fork does not exist in the child."""
    global _counter_lock
    _counter_lock = threading.Lock()


after_fork(_renew_lock)


def new_state(seed: int) -> Array:
    """Return the start of a stream. Hashing the seed keeps the streams of near seeds apart."""
    key = _hash(np.array([(seed + GOLDEN_GAMMA) % 2**64], np.uint64))
    return upload(np.append(key.view(INT64), 0), INT64)


def seed(value: int) -> None:
    """Restart the stream in use."""
    COPY.into(state(), new_state(value))


def isolated_scope() -> Block:
    """Give a block its own generator and layer modes, leaving the user's alone."""
    return Setting(this_thread, "scope", Scope(new_state(0), {}))


def state() -> Array:
    """Return the state of the stream in use."""
    return this_thread.scope.generator or _shared_state


def uniform(shape: Shape, dtype: DType, stream: Array | None = None) -> Array:
    """Return draws from [0, 1), from this stream or the one in use."""
    return run(_uniform_plan(shape, dtype), stream or state())


def normal(shape: Shape, dtype: DType, stream: Array | None = None) -> Array:
    """Return draws from N(0, 1)."""
    return run(_normal_plan(shape, dtype), stream or state())


def integers(shape: Shape, low: int, high: int, stream: Array | None = None) -> Array:
    """Return int64 draws from low to high - 1."""
    return run(_integers_plan(shape, low, high), stream or state())


def keep_mask(shape: Shape, dtype: DType, p: float) -> Array:
    """Return 0 with probability p, and otherwise 1 / (1 - p)."""
    return run(_keep_mask_plan(shape, dtype, p), state())


def reserve(count: int) -> Array:
    """Skip so many draws, and return a seed from which a kernel can make them, again and again."""
    return run(_reserve_plan(count), state())


def reserved_keep_mask(seed: Array, shape: Shape, dtype: DType, p: float) -> Array:
    """Return `keep_mask` from the draws that `reserve` skipped."""
    return run(_reserved_keep_mask_plan(shape, dtype, p), seed)


def reserved_keep_factors(seed: NDArray, places: NDArray, dtype: DType, p: float) -> NDArray:
    """Return that mask's elements at these flat indices, for a NumPy kernel."""
    return _keep(_uniform_at(seed.astype(np.uint64), places.astype(np.uint64), dtype), p)


def permutation(count: int, stream: Array | None = None) -> Array:
    """Return 0, ..., count - 1 in a random order."""
    return run(_permutation_plan(count), stream or state())


def _hash(z: npt.NDArray[np.uint64]) -> NDArray:
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


def _advance(key_and_counter: NDArray, count: int) -> NDArray:
    """Take so many draws from a stream, and return what is hashed for the first."""
    with _counter_lock:
        key, first = key_and_counter.astype(np.uint64)
        key_and_counter[1] += count
    return np.asarray(key + first * GOLDEN_GAMMA)


def _uniform_at(start: NDArray, places: NDArray, dtype: DType) -> NDArray:
    digits = np.finfo(dtype).nmant + 1
    draws: NDArray = (_hash(start + places * GOLDEN_GAMMA) >> 64 - digits).astype(dtype)
    return draws * 0.5**digits


def _keep(u: NDArray, p: float) -> NDArray:
    kept: NDArray = (u >= p) * u.dtype.type(1 / (1 - p) if p < 1 else 0)
    return kept


def _plan(name: str, out: Layout, transform: Reference, draws: int = 1, **fields: object) -> Plan:
    """Plan out = transform(*vectors), for `draws` vectors of as many uniform numbers as it has."""
    dtype = out.dtype if out.dtype.kind == "f" else FLOAT64
    count = draws * out.size

    def reference(result: NDArray, key_and_counter: NDArray) -> None:
        u = _uniform_at(_advance(key_and_counter, count), np.arange(count, dtype=np.uint64), dtype)
        result.reshape(-1)[:] = transform(*u.reshape(draws, out.size))

    struct = native.plan("random", name, dtype, count=out.size, **fields)
    return Plan(name, out, reference, struct, fields, writes=2, pure=False)


@planner
def _uniform_plan(shape: Shape, dtype: DType) -> Plan:
    return _plan("uniform", dense(shape, dtype), lambda u: u)


@planner
def _keep_mask_plan(shape: Shape, dtype: DType, p: float) -> Plan:
    return _plan("keep_mask", dense(shape, dtype), lambda u: _keep(u, p), p=p)


@planner
def _reserve_plan(count: int) -> Plan:
    def reference(seed: NDArray, key_and_counter: NDArray) -> None:
        seed[...] = _advance(key_and_counter, count).astype(INT64)

    struct = native.plan("random", "reserve", FLOAT64, count=count)
    return Plan("reserve", dense((), INT64), reference, struct, (count,), writes=2, pure=False)


@planner
def _reserved_keep_mask_plan(shape: Shape, dtype: DType, p: float) -> Plan:
    out = dense(shape, dtype)

    def reference(result: NDArray, seed: NDArray) -> None:
        result[...] = reserved_keep_factors(seed, np.arange(out.size).reshape(shape), dtype, p)

    struct = native.plan("random", "reserved_keep_mask", dtype, count=out.size, p=p)
    return Plan("reserved_keep_mask", out, reference, struct, (p,))


@planner
def _normal_plan(shape: Shape, dtype: DType) -> Plan:
    return _plan("normal", dense(shape, dtype), box_muller, draws=2)


@planner
def _integers_plan(shape: Shape, low: int, high: int) -> Plan:
    out, count = dense(shape, INT64), high - low
    return _plan("integers", out, lambda u: (u * count).astype(INT64) + low, low=low, range=count)


@planner
def _permutation_plan(count: int) -> Plan:
    def shuffled(u: NDArray) -> list[int]:
        order = list(range(count))
        for i, place in enumerate((u * np.arange(1, count + 1)).astype(INT64).tolist()):
            order[i], order[place] = order[place], i
        return order

    return _plan("permutation", dense((count,), INT64), shuffled)


seed(int.from_bytes(os.urandom(8), "little"))
