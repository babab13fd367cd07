"""Datasets: collections of samples, which a DataLoader makes into batches."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ...kernels.dtypes import TensorLike
from ...sampling import Generator, randperm
from ...tensor import Tensor, as_tensor

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """The base class of datasets. A subclass defines `__getitem__` and `__len__`.

    `a + b` is the `ConcatDataset` of two.

    Example:
        >>> class Squares(pg.utils.data.Dataset):
        ...     def __len__(self):
        ...         return 3
        ...     def __getitem__(self, i):
        ...         return i, i * i
        >>> next(iter(pg.utils.data.DataLoader(Squares(), batch_size=3)))
        [Tensor([0, 1, 2]), Tensor([0, 1, 4])]
    """

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} needs a __getitem__ method")

    def __add__(self, other: Dataset[Sample]) -> ConcatDataset[Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample]):
    """The base class of datasets that can only be read in order. A subclass defines `__iter__`.

    Example:
        >>> class Countdown(pg.utils.data.IterableDataset):
        ...     def __iter__(self):
        ...         yield from [3, 2, 1]
        >>> list(pg.utils.data.DataLoader(Countdown(), batch_size=2))
        [Tensor([3, 2]), Tensor([1])]
    """

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method")


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """A dataset whose sample i is the tuple of row i of each tensor.

    Args:
        *tensors: Tensors, arrays or lists with equally many rows.

    Example:
        >>> pg.utils.data.TensorDataset([[1.0, 2.0], [3.0, 4.0]], [0, 1])[1]
        (Tensor([3., 4.]), Tensor(1))
    """

    def __init__(self, *tensors: TensorLike) -> None:
        self.tensors = tuple(map(as_tensor, tensors))
        if len(set(lengths := list(map(len, self.tensors)))) != 1:
            raise ValueError(f"the tensors must have equally many rows, but they have {lengths}")

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([x[index] for x in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[Sample]):
    """Some of a dataset's samples.

    Args:
        dataset: The whole dataset.
        indices: The samples to take, in order.

    Example:
        >>> list(pg.utils.data.Subset("abcd", [3, 0]))
        ['d', 'a']
    """

    def __init__(self, dataset: Dataset[Sample] | Sequence[Sample], indices: Any) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> Sample:
        indices = self.indices
        chosen: Any = [indices[i] for i in index] if isinstance(index, list) else indices[index]
        sample: Sample = self.dataset[chosen]
        return sample

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Sample]):
    """The samples of several datasets, one dataset after another.

    Args:
        datasets: One or more datasets that have a length.

    Example:
        >>> list(pg.utils.data.ConcatDataset(["ab", "c"]))
        ['a', 'b', 'c']
    """

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets or any(isinstance(x, IterableDataset) for x in self.datasets):
            raise ValueError("ConcatDataset needs one or more datasets that can be indexed")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> Sample:
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} samples")
        index %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        start = self.cumulative_sizes[part - 1] if part else 0
        sample: Sample = self.datasets[part][index - start]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deal a dataset's samples at random into subsets that do not overlap.

    Args:
        dataset: A dataset that has a length.
        lengths: The size of each subset, or fractions that add up to 1. Fractions are rounded
            down, and the first subsets each take one of the samples that are left.
        generator: Where the random numbers come from. None is the one that `pg.manual_seed` seeds.

    Example:
        >>> [len(part) for part in pg.utils.data.random_split(range(10), [0.75, 0.25])]
        [8, 2]
    """
    total, sizes = len(dataset), [math.floor(x) for x in lengths]
    are_fractions = math.isclose(sum(lengths), 1)
    if are_fractions:
        sizes = [math.floor(total * x) for x in lengths]
        for i in range(total - sum(sizes)):
            sizes[i % len(sizes)] += 1
    if sum(sizes) != total or min(lengths) < 0 or not (are_fractions or sizes == list(lengths)):
        raise ValueError(
            f"lengths must be counts that add up to {total}, or fractions that add up to 1, not "
            f"{list(lengths)}"
        )
    order = randperm(total, generator=generator).tolist()
    ends = itertools.accumulate(sizes)
    return [Subset(dataset, order[end - size : end]) for end, size in zip(ends, sizes)]
