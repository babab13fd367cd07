"""Convolutions with enough channels for patches: the direct method, and Winograd's."""

import numpy as np
import pytest

import pygrad as pg
from pygrad.nn import functional as F
from tests.helpers import T, normal

pytestmark = pytest.mark.usefixtures("isa")


def results(x, w, g=None, **options):
    """Return y, and the gradients of x and w for a gradient g, or for small integers."""
    x, w = T(x, x.dtype), T(w, w.dtype)
    y = F.conv2d(x, w, **options)
    g = integers(y.shape, y.dtype) if g is None else g
    return [each.numpy() for each in (y, *pg.autograd.grad(y, [x, w], g))]


def by_definition(*operands, **options):
    with pg.use_backend("numpy"):
        return results(*operands, **options)


def integers(shape, dtype):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((3, 30, 7, 9), (31, 30, 3, 3), {"padding": 1}),
        ((1, 16, 23, 18), (16, 16, 3, 3), {"padding": (0, 3)}),
        ((1, 16, 4, 301), (16, 16, 3, 3), {"padding": 1}),
        ((2, 70, 6, 6), (79, 70, 3, 3), {"padding": 1}),
        ((2, 32, 8, 7), (32, 16, 3, 3), {"padding": 1, "groups": 2}),
        ((3, 32, 11, 10), (47, 32, 3, 3), {"padding": 1, "stride": 2}),
        ((1, 32, 40, 31), (32, 32, 2, 1), {"stride": (3, 2)}),
        ((2, 31, 9, 8), (32, 31, 2, 4), {"padding": (1, 5), "stride": (1, 2), "dilation": 2}),
        ((2, 37, 9, 7), (37, 1, 3, 3), {"padding": 1, "groups": 37}),
        ((2, 20, 9, 12), (20, 1, 5, 3), {"padding": 2, "stride": 2, "groups": 20}),
    ],
)
def test_small_integers_are_exact(dtype, x, w, options):
    operands = integers(x, dtype), integers(w, dtype)
    np.testing.assert_equal(results(*operands, **options), by_definition(*operands, **options))


@pytest.mark.parametrize("stride", [1, 2])
def test_the_bits_do_not_depend_on_the_threads(stride, threads):
    x, w = normal(7, 32, 12, 12, dtype="float32"), normal(32, 32, 3, 3, dtype="float32")
    found = []
    for count in (1, 3):
        threads(count)
        found.append(results(x, w, padding=1, stride=stride))
    np.testing.assert_equal(*found)


def test_each_channel_gets_its_bias(dtype):
    x, w, bias = (integers(shape, dtype) for shape in [(1, 32, 6, 6), (158, 16, 3, 3), (158,)])
    added = F.conv2d(x, w, bias, groups=2) - F.conv2d(x, w, groups=2)
    assert (added.numpy() == bias[:, None, None]).all()


@pytest.mark.parametrize("spread", [0, 4])
def test_the_error_is_within_the_bound_that_the_docs_state(spread):
    x, w, g = (
        (normal(*shape) * np.exp(spread * normal(*shape, seed=1))).astype("float32")
        for shape in [(2, 32, 8, 8), (32, 32, 3, 3), (2, 32, 6, 6)]
    )
    exact = by_definition(x.astype(float), w.astype(float), g.astype(float))
    window_sums = np.broadcast_to(abs(w).sum((2, 3), keepdims=True), w.shape).astype(float)
    sizes = by_definition(abs(x).astype(float), window_sums, abs(g).astype(float))
    sizes[2] = sizes[2].sum((2, 3), keepdims=True)
    for ours, right, size in zip(results(x, w, g), exact, sizes):
        assert (abs(ours - right) <= 4 * np.finfo("float32").eps * size).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", [0, 1, 2])
def test_nan_and_inf_reach_only_what_the_definition_says(value, operand):
    shapes = [(2, 32, 6, 6), (32, 32, 3, 3), (2, 32, 4, 4)]
    operands = [np.ones(shape, "float32") for shape in shapes]
    operands[operand][1, 5, 1, 1] = value
    np.testing.assert_equal(results(*operands), by_definition(*operands))


def test_neighbours_whose_sum_overflows_give_finite_results():
    x, w = np.full((2, 32, 6, 6), 2.0**127, "float32"), np.full((32, 32, 3, 3), 2.0**-20, "float32")
    assert (F.conv2d(x, w).numpy() == 288 * 2.0**107).all()
