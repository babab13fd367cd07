"""What a Model keeps of its latest `fit`, so that a later one goes on as if it had not ended."""

import zlib
from typing import Any, NamedTuple

import numpy as np

from ..kernels.array import Array
from ..kernels.layout import dense
from .data.arrays import Batch, Chunk, Data
from .data.order import rows_at
from .data.preparation import Source

SAMPLE_ROWS = 32


class RunState(NamedTuple):
    """The state needed to resume a fit, as plain data. See `progress` in docs/files.md."""

    epoch: int  # the next to finish, as that fit numbered them
    logs: dict[str, float]  # of the last that finished
    callbacks: list[dict[str, Any]]
    modes: dict[str, bool]  # those that callbacks have set, by the module's name
    position: dict[str, Any] | None  # within an unfinished epoch
    fingerprint: int | None  # of the data, while the run is unfinished


def fingerprint(source: Source | None, *settings: object) -> int:
    """Return a checksum of some settings, and of a sample of the data's rows and their count."""
    rows, sample = None, []
    if isinstance(source, Data):
        assert source.weighting is not None
        rows = len(source)
        picked = rows_at(source.rows, np.arange(0, rows, 1 + rows // SAMPLE_ROWS))
        sample = [source.x.values[picked], source.weighting.y.values[picked]]
    elif source is not None:
        sample = [source.first.x[:SAMPLE_ROWS], source.first.y[:SAMPLE_ROWS]]
    crc = zlib.crc32(repr((rows, *settings)).encode())
    with np.errstate(all="ignore"):  # padding may hold anything
        for x in sample:
            crc = zlib.crc32(np.asarray(x, "<U32" if x.dtype.kind == "U" else "<f4").tobytes(), crc)
    return crc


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
