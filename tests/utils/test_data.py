"""Datasets, samplers and the DataLoader. crosscheck/ compares the batches with PyTorch's."""

import itertools
from collections import Counter

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.utils import data
from pygrad.utils.data.dataloader import DataLoader
from tests.helpers import T, normal

pytestmark = pytest.mark.usefixtures("backend")


def numbered(rows=10):
    return data.TensorDataset(np.arange(rows), np.arange(rows * 2.0).reshape(2, rows).T)


def listed(loader):
    return [[(x.dtype, x.tolist()) for x in batch] for batch in loader]


def seeded():
    return pg.Generator().manual_seed(3)


class Doubled(data.TensorDataset):
    def __getitem__(self, index):
        return [2 * x for x in super().__getitem__(index)]


class Reversed(data.Subset):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index)


@pytest.mark.parametrize(
    "make",
    [
        numbered,
        lambda: data.Subset(numbered(), [7, -1, 0, 7, 3]),
        lambda: data.Subset(data.Subset(numbered(), Tensor([9, 8, 1, 2, 3])), range(1, 5)),
        lambda: data.Subset(Doubled(*numbered().tensors), np.array([4, 2, 0, 1])),
        lambda: Reversed(numbered(), [4, 2, 0, 1]),
        lambda: numbered(3) + numbered(0) + numbered(4),
    ],
)
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "drop_last": True, "num_workers": 2}])
def test_batches_equal_those_made_row_by_row(make, options):
    dataset = make()
    rows = [dataset[i] for i in range(len(dataset))]
    loader, by_rows = (DataLoader(x, 3, generator=seeded(), **options) for x in (dataset, rows))
    assert len(batches := listed(loader)) == len(loader) > 0
    assert batches == listed(by_rows)


def test_tensors_are_gathered_once_a_batch_and_keep_their_gradient(monkeypatch):
    x, reads, get = T(np.zeros(6)), [], Tensor.__getitem__
    loader = DataLoader(data.random_split(data.TensorDataset(x), [6])[0], 3)
    monkeypatch.setattr(Tensor, "__getitem__", lambda x, key: reads.append(key) or get(x, key))
    sum(batch.sum() for (batch,) in loader).backward()
    assert (len(reads), x.grad.tolist()) == (2, [1] * 6)
    data.default_collate([x, x]).sum().backward()
    assert x.grad.tolist() == [3] * 6


def test_each_pass_has_a_new_order_which_a_seed_repeats():
    def passes(**options):
        loader = DataLoader(range(30), 30, shuffle=True, **options)
        return [next(iter(loader)).tolist() for _ in range(2)]

    pg.manual_seed(1)
    first, second = passes()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(30))
    pg.manual_seed(1)
    assert passes(generator=seeded()) == passes(generator=seeded())
    assert passes() == [first, second]


def test_samplers_draw_in_proportion_and_lazily():
    def shares(sampler):
        counts = Counter(itertools.islice(sampler, 6000))
        return pytest.approx([counts[i] / 6000 for i in range(3)], abs=0.03)

    endless = data.RandomSampler("abc", replacement=True, num_samples=1e10)
    assert len(DataLoader("abc", 100, sampler=endless)) == 10**8
    assert shares(endless) == [1 / 3] * 3
    assert shares(data.RandomSampler("abc", num_samples=10**10)) == [1 / 3] * 3
    assert shares(data.WeightedRandomSampler([1, 0, 3], 10**10)) == [0.25, 0, 0.75]
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]
    assert len(list(data.RandomSampler("abc", True, 5000))) == 5000
    order = list(data.SubsetRandomSampler(pg.arange(10, 40)))
    assert order != sorted(order) == list(range(10, 40))


def test_a_random_split_uses_each_sample_once():
    parts = data.random_split(range(11), [0.5, 0.25, 0.25], seeded())
    assert list(map(len, parts)) == [6, 3, 2]
    order = [i for part in parts for i in part]
    assert order != sorted(order) == list(range(11))
    assert [i for part in data.random_split(range(11), [4, 7], seeded()) for i in part] == order


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: data.TensorDataset([1, 2], [1]), r"\[2, 1\]"),
        (lambda: data.random_split(range(9), [4, 4]), "add up to 9"),
        (lambda: data.random_split(range(9), [10, -1]), "add up to 9"),
        (lambda: data.random_split(range(9), [4.5, 5.5]), "add up to 9"),
        (lambda: DataLoader([1], 0), "batch_size"),
        (lambda: DataLoader([1], True), "batch_size"),
        (lambda: DataLoader([], shuffle=True), "empty"),
        (lambda: DataLoader(iter([1])), "__getitem__"),
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), "only one"),
        (lambda: DataLoader([1], 2, batch_sampler=[[0]]), "takes the place"),
        (lambda: DataLoader([1], None, drop_last=True), "needs a batch_size"),
        (lambda: DataLoader(data.IterableDataset(), shuffle=True), "own order"),
        (lambda: setattr(DataLoader([1]), "batch_size", 2), "batch_size|can't set"),
        (lambda: list(DataLoader(numbered(), sampler=[10])), "10"),
        (lambda: list(DataLoader(numbered(2), 2, sampler=[True, False])), "integer indices"),
        (lambda: data.default_collate([np.ones(2), np.ones(3)]), "equal shapes.*collate_fn"),
        (lambda: data.default_collate([pg.ones(2), pg.ones(3)]), "equal shapes.*collate_fn"),
        (lambda: data.default_collate([[1], [1, 2]]), "equal lengths"),
        (lambda: data.default_collate([None]), "not a NoneType"),
        (lambda: data.WeightedRandomSampler([[1.0]], 1), "shape"),
        (lambda: (numbered(1) + numbered(1))[-3], "out of range"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError, IndexError, AttributeError), match=message):
        call()


@pytest.mark.parametrize("kind", ["tensors", "rows", "dicts"])
def test_a_model_takes_a_loader_for_several_epochs(kind):
    x = normal(22, 3)
    y = (x[:, 0] > 0).astype(int)
    dataset = {
        "tensors": data.TensorDataset(x, y),
        "rows": list(zip(x, y.tolist())),
        "dicts": [{"x": row, "y": label} for row, label in zip(x, y)],
    }[kind]
    loader, results = DataLoader(dataset, 4), []
    for given, options in [((loader,), {}), ((x, y), {"batch_size": 4, "shuffle": False})]:
        pg.manual_seed(0)
        model = pg.Model(nn.MLP([3, 4, 2]))
        model.compile("adam", "cross_entropy", ["accuracy"], lr=0.05)
        history = model.fit(*given, epochs=3, validation_data=loader, verbose=0, **options)
        scores = [*history.history["val_loss"], *model.evaluate(*given, verbose=0)]
        results.append([*scores, *model.predict(given[0]).ravel()])
    assert results[0] == pytest.approx(results[1], rel=1e-5)
    shuffled = model.fit(DataLoader(dataset, 4, shuffle=True), epochs=3, verbose=0)
    assert shuffled.history["loss"][-1] < history.history["loss"][-1]
    assert np.allclose(model.predict(DataLoader(data.TensorDataset(x), 4)), model.predict(x))
