"""A counter-based generator (SplitMix64) whose state, a key and a counter, is an array."""

import os
import threading
from typing import Any

import numpy as np

from . import native
from .array import Array
from .dispatch import Plan, empty, planner, run, this_thread, upload
from .dtypes import FLOAT64, INT64, DType, NDArray
from .elementwise import COPY
from .layout import Shape, dense

GOLDEN_GAMMA = 0x9E3779B97F4A7C15

_shared_state = empty(dense((2,), INT64))
_counter_lock = threading.Lock()


def new_state(seed: int) -> Array:
    """Return the start of a stream. Hashing the seed keeps the streams of near seeds apart."""
    key = _hash(np.array([(seed + GOLDEN_GAMMA) % 2**64], np.uint64))
    return upload(np.append(key.view(INT64), 0), INT64)


def seed(value: int) -> None:
    """Restart the stream in use."""
    COPY.into(_state(), new_state(value))


def _state() -> Array:
    return this_thread.scope.generator or _shared_state


def uniform(shape: Shape, dtype: DType) -> Array:
    """Return draws from [0, 1)."""
    return run(_plan(shape, dtype, None), _state())


def keep_mask(shape: Shape, dtype: DType, p: float) -> Array:
    """Return 0 with probability p, and otherwise 1 / (1 - p)."""
    return run(_plan(shape, dtype, p), _state())


def permutation(count: int, state: Array | None = None) -> Array:
    """Return 0, ..., count - 1 in a random order, from this stream or the one in use."""
    return run(_permutation_plan(count), state or _state())


def _hash(z: NDArray) -> Any:
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


@planner
def _plan(shape: Shape, dtype: DType, p: float | None) -> Plan:
    out = dense(shape, dtype)
    digits = np.finfo(dtype).nmant + 1

    def twin(result: NDArray, key_and_counter: NDArray) -> None:
        with _counter_lock:
            key, first = key_and_counter.astype(np.uint64)
            key_and_counter[1] += out.size
        bits = _hash(key + (first + np.arange(out.size, dtype=np.uint64)) * GOLDEN_GAMMA)
        draws = (bits >> 64 - digits).astype(dtype).reshape(shape) * 0.5**digits
        result[...] = draws if p is None else (draws >= p) * (1 / (1 - p) if p < 1 else 0)

    name = "uniform" if p is None else "keep_mask"
    return Plan(
        name, out, twin, native.plan("random", name, dtype, count=out.size, p=p or 0), pure=False
    )


@planner
def _permutation_plan(count: int) -> Plan:
    def twin(result: NDArray, key_and_counter: NDArray) -> None:
        draws, order = np.empty(count), list(range(count))
        _plan((count,), FLOAT64, None).twin(draws, key_and_counter)
        for i, place in enumerate((draws * np.arange(1, count + 1)).astype(INT64).tolist()):
            order[i], order[place] = order[place], i
        result[...] = order

    struct = native.plan("random", "permutation", FLOAT64, count=count)
    return Plan("permutation", dense((count,), INT64), twin, struct, pure=False)


seed(int.from_bytes(os.urandom(8), "little"))
