"""Samplers: the order in which a DataLoader reads a dataset. Each pass draws a new order."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

from ...kernels.dtypes import FLOAT64, TensorLike
from ...sampling import Generator, randint, randperm
from ...tensor import Tensor, as_tensor

Index = TypeVar("Index", covariant=True)
DRAWS_AT_ONCE = 4096


def _check_count(name: str, value: Any) -> int:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and value >= 1 and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


def _draw_lazily(total: int, at_once: int, draw: Callable[[int], Tensor]) -> Iterator[int]:
    """Return `total` indices, of which draw(n) gives n whenever more are needed."""
    counts = (min(at_once, total - done) for done in range(0, total, at_once))
    return itertools.chain.from_iterable(draw(count).tolist() for count in counts)


class Sampler(Generic[Index]):
    """The base class of samplers. A subclass defines `__iter__`, and usually `__len__`.

    Args:
        data_source: Not used. Programs for older versions of PyTorch pass it.

    Example:
        >>> class Backwards(pg.utils.data.Sampler):
        ...     def __iter__(self):
        ...         return iter([2, 1, 0])
        >>> list(pg.utils.data.DataLoader("abc", batch_size=3, sampler=Backwards()))
        [['c', 'b', 'a']]
    """

    def __init__(self, data_source: object = None) -> None:
        pass

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method")


class SequentialSampler(Sampler[int]):
    """Gives each index of a dataset, in order.

    Args:
        data_source: The dataset.

    Example:
        >>> list(pg.utils.data.SequentialSampler("abc"))
        [0, 1, 2]
    """

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Gives a dataset's indices in a random order. They are drawn only as they are needed.

    Args:
        data_source: The dataset.
        replacement: Whether each index is drawn on its own. If not, all come once before any
            comes again.
        num_samples: How many to give. None is the length of the dataset.
        generator: Where the random numbers come from. None is the one that `pg.manual_seed` seeds.

    Example:
        >>> sorted(pg.utils.data.RandomSampler("abc", num_samples=6))
        [0, 0, 1, 1, 2, 2]
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if not len(data_source):
            raise ValueError("the dataset is empty, so there is nothing to draw")
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = (
            None if num_samples is None else _check_count("num_samples", num_samples)
        )

    @property
    def num_samples(self) -> int:
        """How many indices each pass gives."""
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        size, generator = len(self.data_source), self.generator
        if self.replacement:
            return _draw_lazily(
                len(self), DRAWS_AT_ONCE, lambda n: randint(0, size, (n,), generator=generator)
            )
        return _draw_lazily(len(self), size or 1, lambda n: randperm(size, generator=generator)[:n])

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """Gives each of some indices once, in a random order.

    Args:
        indices: A list, an array or a tensor of them.
        generator: Where the random numbers come from. None is the one that `pg.manual_seed` seeds.

    Example:
        >>> sorted(pg.utils.data.SubsetRandomSampler([7, 3]))
        [3, 7]
    """

    def __init__(self, indices: Any, generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        indices = self.indices.tolist() if hasattr(self.indices, "tolist") else self.indices
        return map(indices.__getitem__, randperm(len(self), generator=self.generator).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Draws index i with a probability in proportion to weights[i].

    Args:
        weights: One for each sample. None may be negative.
        num_samples: How many to draw.
        replacement: Whether an index may come again.
        generator: Where the random numbers come from. None is the one that `pg.manual_seed` seeds.

    Example:
        >>> list(pg.utils.data.WeightedRandomSampler([0, 5, 0], num_samples=2))
        [1, 1]
    """

    def __init__(
        self,
        weights: TensorLike,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = as_tensor(weights, FLOAT64)
        self.num_samples = _check_count("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator
        if self.weights.ndim != 1:
            raise ValueError(f"weights has one for each sample, not shape {self.weights.shape}")

    def __iter__(self) -> Iterator[int]:
        def draw(count: int) -> Tensor:
            return self.weights.multinomial(count, self.replacement, generator=self.generator)

        # Each call reads all the weights.
        at_once = max(len(self.weights), DRAWS_AT_ONCE) if self.replacement else len(self)
        return _draw_lazily(len(self), at_once, draw)

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Gives lists of what another sampler gives.

    Args:
        sampler: A sampler, or any iterable.
        batch_size: The length of each list. The last may be shorter.
        drop_last: Whether to leave out a last list that is shorter.

    Example:
        >>> list(pg.utils.data.BatchSampler(range(5), batch_size=2, drop_last=False))
        [[0, 1], [2, 3], [4]]
    """

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = _check_count("batch_size", batch_size)

    def __iter__(self) -> Iterator[list[Any]]:
        items = itertools.chain(self.sampler)  # which, once it has ended, asks for no more
        while batch := list(itertools.islice(items, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return whole + (rest > 0 and not self.drop_last)
