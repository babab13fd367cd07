"""The pass that keeps broadcast values small."""

import pytest

import pygrad as pg
from tests.jit_helpers import agree


@pytest.mark.parametrize("is_needed_whole", [False, True])
def test_a_multiple_of_a_broadcast_is_computed_once(is_needed_whole, native):
    def f(row, x):
        repeated = (row.broadcast_to(x.shape) * 2).exp()
        return repeated * x + (repeated.sum() if is_needed_whole else 0)

    agree(lambda wrap: [g(pg.randn(9), pg.randn(7, 9)) for g in [wrap(f)] * 5])
    jitted = pg.jit(f)
    for _ in range(3):
        jitted(pg.ones(9), pg.ones(7, 9))
    assert ("[7,9] = exp" in jitted.program()) == is_needed_whole
