"""The DataLoader, which reads a dataset in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic

import numpy as np

from ...kernels.dtypes import NDArray
from ...sampling import Generator
from ...tensor import Tensor
from .collate import default_collate, default_convert
from .dataset import IterableDataset, Sample, Subset, TensorDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler


class DataLoader(Generic[Sample]):
    """Gives a dataset's samples in batches, each time that it is iterated. `Model.fit` takes one.

    It works in the calling process, so the options for workers and for GPU memory change nothing.

    Args:
        dataset: A `Dataset`, or anything else with `__getitem__` and `__len__`, such as a list.
        batch_size: The samples in a batch. None gives the samples themselves.
        shuffle: Whether each pass takes them in a new random order.
        sampler: The indices to read, in place of `shuffle`.
        batch_sampler: The list of indices for each batch, in place of `batch_size`, `shuffle`,
            `sampler` and `drop_last`.
        num_workers: Changes nothing.
        collate_fn: Makes a batch from a list of samples. None is `default_collate`.
        pin_memory: Changes nothing.
        drop_last: Whether to leave out a last batch that is smaller.
        timeout: Changes nothing.
        worker_init_fn: Never called, as there are no workers.
        multiprocessing_context: Changes nothing.
        generator: Where `shuffle` draws from. None is the one that `pg.manual_seed` seeds.
        prefetch_factor: Changes nothing.
        persistent_workers: Changes nothing.
        pin_memory_device: Changes nothing.
        in_order: Changes nothing.

    Example:
        >>> dataset = pg.utils.data.TensorDataset([1.0, 2.0, 3.0], [0, 1, 0])
        >>> for x, y in pg.utils.data.DataLoader(dataset, batch_size=2):
        ...     print(x.tolist(), y.tolist())
        [1.0, 2.0] [0, 1]
        [3.0] [0]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: object = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        orders = [bool(shuffle), sampler is not None, batch_sampler is not None]
        if isinstance(dataset, IterableDataset):
            if any(orders):
                raise ValueError("an IterableDataset has its own order, so no shuffle or sampler")
            sampler = dataset  # it gives the samples themselves, in place of their indices
        elif not hasattr(dataset, "__getitem__"):
            raise TypeError(
                f"a dataset has __getitem__ or is an IterableDataset, unlike {type(dataset)}"
            )
        elif sum(orders) > 1:
            raise ValueError("pass only one of shuffle, sampler and batch_sampler")
        elif shuffle:
            sampler = RandomSampler(dataset, generator=generator)
        elif sampler is None:
            sampler = SequentialSampler(dataset)

        if batch_sampler is not None:
            if batch_size != 1 or drop_last:
                raise ValueError("a batch_sampler takes the place of batch_size and drop_last")
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        elif drop_last:
            raise ValueError("drop_last needs a batch_size")

        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self._batch_size, self._drop_last = batch_size, drop_last
        self.num_workers, self.pin_memory, self.generator = num_workers, pin_memory, generator

    @property
    def batch_size(self) -> int | None:
        """The samples in a batch. For another size, make a new DataLoader."""
        return self._batch_size

    @property
    def drop_last(self) -> bool:
        """Whether a last batch that is smaller is left out."""
        return self._drop_last

    def __iter__(self) -> Iterator[Any]:
        dataset, batches = self.dataset, self.batch_sampler
        if isinstance(dataset, IterableDataset):
            items = dataset if batches is None else batches
        elif batches is None:
            items = (dataset[i] for i in self.sampler)
        elif self.collate_fn is default_collate and (gather := _gatherer(dataset)):
            return (gather(np.asarray(indices)) for indices in batches)
        elif hasattr(dataset, "__getitems__"):
            items = (dataset.__getitems__(indices) for indices in batches)
        else:
            items = ([dataset[i] for i in indices] for indices in batches)
        return (self.collate_fn(item) for item in items)

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)  # type: ignore[arg-type]


def _gatherer(dataset: Any) -> Callable[[NDArray], list[Tensor]] | None:
    """Return a function that takes a whole batch from each tensor at once, if that is the same."""
    if hasattr(dataset, "__getitems__"):
        return None
    if type(dataset).__getitem__ is Subset.__getitem__ and (gather := _gatherer(dataset.dataset)):
        chosen = np.asarray(dataset.indices)
        return lambda rows: gather(chosen[rows])
    if type(dataset).__getitem__ is not TensorDataset.__getitem__:
        return None

    def gather_rows(rows: NDArray) -> list[Tensor]:
        if rows.dtype.kind not in "iu":  # bools would be taken for a mask
            raise IndexError(f"a batch needs one or more integer indices, not {rows!r}")
        index = Tensor(rows)
        return [x[index] for x in dataset.tensors]

    return gather_rows


def get_worker_info() -> None:
    """Return None, which in PyTorch means that the dataset is being read in the main process.

    Example:
        >>> pg.utils.data.get_worker_info() is None
        True
    """
