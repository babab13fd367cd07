"""The kernels that a training loop adds around a step, against their NumPy twins."""

from types import SimpleNamespace

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.kernels import checks, lists
from pygrad.kernels.dtypes import FLOAT32
from pygrad.kernels.perceptron import Perceptrons
from pygrad.kernels.random import new_state
from pygrad.nn import functional as F
from tests.helpers import normal

from .helpers import EDGES, same_on_both_backends

pytestmark = pytest.mark.usefixtures("isa")
SIZES = [*EDGES, 1025, 4097, 70_001]


def test_sums_of_squares_and_packing(dtype, threads):
    values = [normal(n, dtype=dtype) * scale for n in [0, *SIZES] for scale in (1, 1e30, 1e-30)]
    arrays, sums = [Tensor(x)._array for x in values], []
    for count in (1, 3):
        threads(count)
        sums.append(Tensor._wrap(lists.sums_of_squares(arrays)).tolist())
        packed = Tensor._wrap(lists.pack(arrays, only_finite=True)).numpy()
        assert np.array_equal(packed, np.concatenate(values))
    assert sums[0] == sums[1]
    assert sums[0] == pytest.approx([(x.astype(float) ** 2).sum() for x in values], 1e-5, 0)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_found_anywhere(dtype, bad):
    for size in SIZES:
        for place in {0, size // 2, size - 1}:
            x = pg.ones(size, dtype=dtype)
            checks.check_finite(x._array, FLOAT32)
            x[place] = bad
            with pytest.raises(checks.NotFinite):
                checks.check_finite(x._array, FLOAT32)
            with pytest.raises(checks.NotFinite):
                lists.pack([pg.ones(3, dtype=dtype)._array, x._array], only_finite=True)


@pytest.mark.parametrize("bad", [-1, 5, -100, 2**62])
def test_a_label_out_of_range_is_found_anywhere(bad):
    for size in SIZES:
        labels = Tensor(np.arange(size) % 5)
        labels[-1] = bad
        checks.checked_labels(labels._array, 5, bad)
        with pytest.raises(ValueError, match=f"label {bad} at position {size - 1}"):
            checks.checked_labels(labels._array, 5, None if size % 2 else -7)


def test_argmax_with_ties_and_nan(dtype):
    for cols in SIZES:
        x = normal(9, cols, dtype=dtype).round()
        x[1], x[2, -1], x[3, cols // 2 :], x[4, -1] = -np.inf, np.nan, np.nan, np.inf
        assert Tensor(x).argmax(-1).tolist() == x.argmax(-1).tolist()


def test_each_rows_cross_entropy(dtype):
    for rows, cols in [(1, 2), (5, 17), (1025, 3), (40, 130)]:
        x, labels = normal(rows, cols, dtype=dtype), np.arange(rows) % cols

        def compute(x=x, labels=labels):
            logits = Tensor(x, requires_grad=True)
            losses = F.cross_entropy(logits, labels, ignore_index=1, reduction="none")
            (losses * labels).sum().backward()
            return [losses, logits.grad]

        same_on_both_backends(compute)


def test_permutations_are_uniform_and_the_same_on_both_backends():
    def compute():
        pg.manual_seed(5)
        return [pg.randperm(n) for n in [0, *SIZES[:-1]]]

    same_on_both_backends(compute)
    orders, counts = np.unique(
        [pg.randperm(3).tolist() for _ in range(1800)], axis=0, return_counts=True
    )
    assert (len(orders), abs(counts - 300).max() < 60) == (6, True)


@pytest.mark.parametrize(("decay", "l1"), [(1, 0), (0.5, 0.25)])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_epoch_of_perceptrons(dtype, is_sparse, decay, l1, threads):
    threads(3)
    for features in [*EDGES, 300]:
        rows = 6 if l1 else 200  # few enough for halves and quarters to stay exact
        x, negated_targets = normal(rows, features, dtype=dtype).round(), np.sign(normal(rows, 5))
        if is_sparse:
            starts = np.append(0, np.cumsum((x != 0).sum(1)))
            x = SimpleNamespace(
                shape=x.shape, data=x[x != 0], indices=x.nonzero()[1], indptr=starts
            )

        def compute(x=x, negated_targets=negated_targets, features=features):
            units = Perceptrons(
                x, negated_targets, np.ones((5, features), dtype), np.zeros(5), decay, l1
            )
            losses = units.epoch(np.array([1, 0, 2, 1, 1]), new_state(1))
            return [losses, Tensor._wrap(units.weights), Tensor._wrap(units.bias)]

        same_on_both_backends(compute, rtol=0, atol=0)
