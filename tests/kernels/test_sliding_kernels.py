"""Convolution and pooling in C against NumPy, on sizes around each vector's and tile's edge."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pygrad as pg
from pygrad.nn import functional as F
from tests.helpers import T, normal

from .helpers import same_on_both_backends

pytestmark = pytest.mark.usefixtures("isa")


def with_gradients(function, dtype, *shapes):
    def compute():
        inputs = [T(normal(*shape), dtype) for shape in shapes]
        y = function(*inputs)
        return [y, *pg.autograd.grad(y, inputs, normal(*y.shape, seed=1))]

    return compute


def pairs(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)


@settings(max_examples=settings.default.max_examples * 2)
@given(data=st.data())
def test_any_options(dtype, data):
    window, stride, dilation, spare, channels = data.draw(
        st.tuples(
            pairs(1, 4),
            pairs(1, 4),
            pairs(1, 3),
            st.tuples(st.integers(0, 6), st.integers(0, 40)),
            pairs(1, 5),
        )
    )
    padding, (batch, groups), ceil_mode = data.draw(
        st.tuples(pairs(0, 5), pairs(1, 3), st.booleans())
    )
    size = [(k - 1) * d + 1 + n for k, d, n in zip(window, dilation, spare)]
    x, w = (batch**2, channels[0] * groups, *size), (channels[1] * groups, channels[0], *window)
    margin = [min(p, k // 2) for p, k in zip(padding, window)]
    for compute in (
        with_gradients(
            lambda *a: F.conv2d(*a, stride, padding, dilation, groups), dtype, x, w, w[:1]
        ),
        with_gradients(
            lambda x: F.max_pool2d(x, window, stride, margin, dilation, ceil_mode), dtype, x
        ),
        with_gradients(lambda x: F.avg_pool2d(x, window, stride, margin, ceil_mode), dtype, x),
    ):
        same_on_both_backends(compute, atol=1e-3 if dtype == "float32" else None)


@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((37, 3, 9, 9), (17, 3, 3, 3)),
        ((2, 1, 3, 1100), (5, 1, 2, 7)),
        ((3, 70, 15, 15), (33, 70, 3, 3)),
    ],
)
def test_many_tiles_and_frames_at_any_thread_count(dtype, x, w, threads):
    compute = with_gradients(lambda x, w: F.max_pool2d(F.conv2d(x, w, padding=1), 1), dtype, x, w)
    results = []
    for count in (1, 3):
        threads(count)
        results.append([x.numpy() for x in compute()])
    assert all(map(np.array_equal, *results))
    same_on_both_backends(compute, atol=2e-3 if dtype == "float32" else None)


def test_nan_wins_a_window_and_reaches_no_other_result(dtype):
    x = np.ones((1, 1, 4, 40), dtype)
    x[..., 1, 17] = np.nan
    for y in (
        F.max_pool2d(x, 2),
        F.avg_pool2d(x, 2),
        F.conv2d(x, np.ones((1, 1, 2, 2), dtype), stride=2),
    ):
        assert np.argwhere(np.isnan(y.numpy()[0, 0])).tolist() == [[0, 8]]


def test_floats_become_integers_as_in_numpy(dtype):
    x = normal(70, dtype=dtype) * 1e6
    assert pg.Tensor(x).astype("int64").tolist() == x.astype("int64").tolist()
    assert pg.Tensor([np.nan, np.inf, 3.9], dtype=dtype).astype("int64")[2] == 3


@pytest.mark.parametrize("batch", [17, 35])
def test_the_weight_gradient_sums_frames_that_do_not_divide_among_its_parts(dtype, batch):
    x, w = np.ones((batch, 1, 40, 40), dtype), T(np.ones((1, 1, 1, 1)), dtype)
    F.conv2d(x, w).sum().backward()
    assert w.grad.item() == x.size


def test_the_first_tap_wins_a_tie(dtype):
    x = T(np.ones((1, 1, 2, 40)), dtype)
    F.max_pool2d(x, 2).sum().backward()
    assert x.grad[0, 0].tolist() == [[1, 0] * 20, [0] * 40]
