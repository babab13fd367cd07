"""The DataLoader's batches have PyTorch's structure, dtypes and values."""

from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch

import pygrad as pg
from pygrad.utils import data

Pair = namedtuple("Pair", "a b")
SAMPLES = {
    "int": lambda i, _: i,
    "float": lambda i, _: i / 3,
    "int, then floats": lambda i, _: i / 2 if i % 3 else i,
    "bool": lambda i, _: i > 2,
    "text": lambda i, _: f"word {i}",
    "NumPy scalars": lambda i, _: (np.float32(i), np.float64(i), np.int32(i), np.bool_(i)),
    "arrays": lambda i, _: [np.full((2, 3), i, "uint8"), np.array(i / 3), np.zeros(0)],
    "tensors": lambda i, library: (library.ones(2) * i, library.as_tensor(i)),
    "strided tensors": lambda i, library: (library.arange(6).reshape(2, 3) * i).T,
    "small dtypes": lambda i, m: [m.as_tensor(np.full(3, i % 2, t)) for t in ("?", "u1", "i4")],
    "mixed dtypes": lambda i, library: library.as_tensor(i / 2 if i % 2 else i),
    "nested": lambda i, _: {"x": Pair(i, [i, "a"]), "y": OrderedDict(z=(b"b", range(i, i + 2)))},
}


def described(value):
    if isinstance(value, pg.Tensor | torch.Tensor):
        return value.numpy().dtype, tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return type(value), {key: described(x) for key, x in value.items()}
    return (type(value), list(map(described, value))) if isinstance(value, list | tuple) else value


def assert_same_batches(make):
    ours, theirs = make(pg, data), make(torch, torch.utils.data)
    assert (len(ours), ours.batch_size) == (len(theirs), theirs.batch_size)
    assert described(list(ours)) == described(list(theirs))


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
@pytest.mark.parametrize("batch_size", [3, None])
def test_collation(sample, batch_size):
    assert_same_batches(
        lambda library, m: m.DataLoader([sample(i, library) for i in range(5)], batch_size)
    )


def table(library, m):
    return m.TensorDataset(library.arange(14.0).reshape(7, 2), library.arange(7))


def counting(m):
    class Counting(m.IterableDataset):
        def __iter__(self):
            assert m.get_worker_info() is None
            return ((i, np.ones(2) * i) for i in range(5))

        def __len__(self):
            return 5

    return Counting()


class InBatches(list):
    def __getitems__(self, indices):
        return [sum(indices)] * len(indices)


@pytest.mark.parametrize(
    "make",
    [
        lambda m, x: m.DataLoader(x),
        lambda m, x: m.DataLoader(x, 3, drop_last=True),
        lambda m, x: m.DataLoader(x, 3, collate_fn=len),
        lambda m, x: m.DataLoader(x, 2, sampler=[6, 0, 0]),
        lambda m, x: m.DataLoader(x, batch_sampler=[[1], [5, 2, 3]]),
        lambda m, x: m.DataLoader(
            x, None, sampler=m.BatchSampler(m.SequentialSampler(x), 3, False)
        ),
        lambda m, x: m.DataLoader(m.Subset(x, [5, 1, 2]), None, sampler=[[2, 0]]),
        lambda m, x: m.DataLoader(m.ConcatDataset([m.Subset(x, [4, 3]), x]), 4),
        lambda m, x: m.DataLoader(list(map(len, m.random_split(x, [0.3, 0.3, 0.4]))), 3),
        lambda m, x: m.DataLoader(InBatches(range(5)), 2),
        lambda m, x: m.DataLoader(counting(m), 2),
        lambda m, x: m.DataLoader(counting(m), 2, drop_last=True),
        lambda m, x: m.DataLoader(counting(m), None),
    ],
)
def test_loaders(make):
    assert_same_batches(lambda library, m: make(m, table(library, m)))
