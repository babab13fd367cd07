"""What `Model.fit` needs of the layers that it adapts to the training rows before it trains."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..kernels.dtypes import NDArray, TensorLike
from ..tensor import Tensor
from .module import Module, Parameter

#: Given this process's value, returns that of each process that holds a part of the data.
AllGather: TypeAlias = Callable[[Any], list[Any]]
#: Row numbers: anything with a length, whose slices are arrays of them.
Rows: TypeAlias = Any
_Encoder = TypeVar("_Encoder", bound="Encoder")


class Preprocessing(Module):
    """A layer with statistics of the data. As a first layer, `fit` takes them from x."""

    #: The names of the columns that it reads, if it reads a table.
    columns: list[str] | None = None

    @property
    def is_adapted(self) -> bool:
        """Whether it has its statistics."""
        raise NotImplementedError

    def _adapt(self, x: Any, lengths: TensorLike | None, rows: Rows, all_gather: AllGather) -> None:
        """Take the statistics of some rows, and of those that other processes hold."""
        raise NotImplementedError

    def _choices(self) -> list[tuple[str, str]]:
        """Return (subject, what is done with it), for `Model.summary`."""
        return []


class Encoder(Preprocessing):
    """A first layer whose input is not numbers yet.

    It has two halves. `_parse` and `_encode` turn raw data into an array, in NumPy and only once.
    `_expand` runs on each batch of that array, in tensor ops that are replayed.

    What it has learned is JSON in the buffer `encoding`, so a state dict holds all of it.
    """

    encoding: Tensor

    def __init__(self) -> None:
        self.register_buffer("encoding", np.zeros(0, np.uint8))

    @property
    def is_adapted(self) -> bool:
        """Whether it has seen data."""
        return self.encoding.size > 0

    def adapt(self: _Encoder, x: object) -> _Encoder:
        """Learn the encoding from all the rows of x, and return this layer.

        Args:
            x: The raw data, in a form that the layer takes.
        """
        if self.is_adapted:
            raise RuntimeError(
                f"this {type(self).__name__} is adapted, and the weights after it depend on its "
                "encoding; make a new one"
            )
        parsed = self._parse(x, "x")
        if not parsed.shape[0]:
            raise ValueError("cannot adapt to data with no rows")
        self._adapt(parsed, None, np.arange(parsed.shape[0]), lambda part: [part])
        return self

    def forward(self, x: Any) -> Tensor:
        self._require_adapted()
        if not isinstance(x, Tensor):
            x = Tensor(self._encode(self._parse(x, "x"))[0])
        return self._expand(x)

    def _require_adapted(self) -> None:
        if not self.is_adapted:
            raise RuntimeError(
                f"this {type(self).__name__} has seen no data yet; fit the model, or call .adapt(x)"
            )

    def _parse(self, x: object, role: str) -> Any:
        """Return raw data in a checked form with a `shape`, which it returns as it is."""
        raise NotImplementedError

    def _encode(self, parsed: Any) -> tuple[NDArray, NDArray | None]:
        """Return an array with a row for each row, and their lengths if they are padded.

        Until it is adapted, the array has just the numbers that are in the data already, from which
        `fit` tells whether the rows are windows of a series.
        """
        raise NotImplementedError

    def _expand(self, x: Tensor) -> Tensor:
        """Return the output for some rows of what `_encode` made."""
        return x

    @property
    def _encoded_width(self) -> int:
        """The number of columns that `_encode` makes."""
        raise NotImplementedError

    def _store(self, learned: object) -> None:
        self.encoding = Tensor(np.frombuffer(json.dumps(learned).encode(), np.uint8))

    def _stored(self, read: Callable[[Any], Any]) -> Any:
        """Return read(what `_store` was given). Recent results are kept."""
        return _read_json(self.encoding.numpy().tobytes(), read)

    def _new_buffers(self, state: Mapping[str, TensorLike], prefix: str) -> dict[str, Tensor]:
        if prefix + "encoding" not in state:
            return {}
        return {
            name: (Parameter if isinstance(x, Parameter) else Tensor)(np.zeros(shape, x.dtype))
            for name, x in self._named_tensors(recurse=False)
            if prefix + name in state and (shape := np.shape(state[prefix + name])) != x.shape
        }


@functools.lru_cache(maxsize=16)
def _read_json(text: bytes, read: Callable[[Any], Any]) -> Any:
    return read(json.loads(text))
