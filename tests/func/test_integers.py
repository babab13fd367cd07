"""Inside a transform, float ops on integers compute in float64, as NumPy's do."""

import numpy as np
import pytest
from scipy import special

import pygrad as pg

COUNTS = np.array([1_000_000, 3, 70_001])
OF_COUNTS = {
    "gammaln": lambda k: special.gammaln(k + 1),
    "log": np.log,
    "divide": lambda k: k / 7,
    "mean": lambda k: np.mean(k > 5),
    "std": lambda k: np.std(k > 5),
}


@pytest.mark.parametrize("name", OF_COUNTS)
def test_jit_does_not_round_counts(name, backend):
    of_counts = OF_COUNTS[name]
    slope = pg.jit(pg.grad(lambda rate, k: np.sum(rate * of_counts(k))))
    for _ in range(5):
        assert slope(np.ones(()), COUNTS) == pytest.approx(np.sum(of_counts(COUNTS)), rel=1e-13)
    assert pg.tensor(COUNTS).log().dtype == "float32"
