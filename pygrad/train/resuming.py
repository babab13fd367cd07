"""What a Model keeps of its latest `fit`, so that a later one goes on as if it had not ended."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from ..kernels.array import Array
from ..kernels.dispatch import download
from ..kernels.layout import dense
from .data import Batch, Batching, Chunk, Data
from .preparation import Source


class RunState(NamedTuple):
    """All of it is plain data, which docs/files.md describes under `progress`."""

    epoch: int  # the next to finish, as that fit numbered them
    logs: dict[str, float]  # of the last that finished
    callbacks: list[dict[str, Any]]
    modes: dict[str, bool]  # those that callbacks have set, by the module's name
    position: dict[str, Any] | None  # within an unfinished epoch


def fingerprint(source: Source, batching: Batching, measured: list[str]) -> int:
    """Return a number that changes with the data, its batches, or what is added up over them."""
    if isinstance(source, Data):
        rows, first = len(source), source.part(source.rows[:8])
        sample = download(next(first.chunks(Batching(None))).batches.x)
    else:
        rows, sample = None, source.first.x[:8]
    plan = rows, batching.size, batching.generator is None, batching.truncate, sorted(measured)
    with np.errstate(all="ignore"):  # padding may hold anything
        return zlib.crc32(np.asarray(sample, "<f4").tobytes(), zlib.crc32(repr(plan).encode()))


def steps_in(chunk: Chunk) -> int:
    """Return how many batches a chunk has."""
    steps: int = chunk.batches.x.layout.shape[0]
    return steps


def without_first(chunk: Chunk, skipped: int) -> Chunk:
    """Return the later batches of a chunk."""
    steps = steps_in(chunk)

    def rest(x: Array) -> Array:
        layout = dense((steps - skipped, *x.layout.shape[1:]), x.layout.dtype)
        return x.view(layout, x.layout.size - layout.size)

    sizes = chunk.sizes if isinstance(chunk.sizes, int) else chunk.sizes[skipped:]
    rows = chunk.rows - chunk.rows * skipped // steps
    return Chunk(Batch(*(x and rest(x) for x in chunk.batches)), sizes, rows)
