"""Batch norm in C against float64 arithmetic, with channels of each length around a vector's."""

import numpy as np
import pytest

import pygrad as pg
from pygrad.nn import functional as F
from tests.helpers import T, normal

pytestmark = pytest.mark.usefixtures("isa")


def results(x, training, eps=1e-5):
    """Return y, the three gradients and the running statistics, for x (outer, channels, inner)."""
    channels, dtype = x.shape[1], x.dtype
    inputs = [x, T(normal(channels, seed=1), dtype), T(normal(channels, seed=2), dtype)]
    running = [pg.full(channels, value, dtype=dtype) for value in (0.5, 4)]
    y = F.batch_norm(x, *running, *inputs[1:], training, 1, eps)
    found = y, *pg.autograd.grad(y, inputs, normal(*x.shape, seed=3)), *running
    return [each.numpy() for each in found]


def by_definition(x, training, eps=1e-5):
    x, axes, g = x.astype(float), (0, 2), normal(*x.shape, seed=3)
    weight, bias = (normal(x.shape[1], seed=seed)[:, None] for seed in (1, 2))
    mean, variance = (x.mean(axes)[:, None], x.var(axes)[:, None]) if training else (0.5, 4)
    z = (x - mean) / np.sqrt(variance + eps)
    ignored = g.mean(axes)[:, None] + z * (g * z).mean(axes)[:, None] if training else 0
    d_x = (g - ignored) * weight / np.sqrt(variance + eps)
    running = (x.mean(axes), x.var(axes, ddof=1)) if training else (0.5, 4)
    return [z * weight + bias, d_x, (g * z).sum(axes), g.sum(axes), *running]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "shape", [(37, 290, 1), (20, 11, 3), (5, 7, 8), (3, 19, 17), (2, 3, 601), (9, 1, 5), (1, 4, 9)]
)
def test_any_shape_in_either_order_of_memory(dtype, shape, training):
    values, tolerance = normal(*shape, dtype=dtype), 2e-5 if dtype == "float32" else 1e-12
    channels_last = T(values.swapaxes(1, 2).copy(), dtype).swapaxes(1, 2)
    with_gaps = T(values.repeat(2, 2), dtype)[..., ::2]
    for x in (T(values, dtype), channels_last, with_gaps):
        for ours, right in zip(results(x, training), by_definition(values, training)):
            np.testing.assert_allclose(ours, right, tolerance, tolerance)


@pytest.mark.parametrize("inner", [1, 3, 21])
def test_hard_channels_are_right_and_leave_their_neighbours_alone(backend, inner):
    x = normal(40, 7, inner, dtype="float32")
    usual = results(T(x, "float32"), True, 0)
    x[:, 0] *= 1e25
    x[:, 1] *= 1e-25
    x[:, 2] += 3e4
    x[0, 3, 0] = 1e4  # the sums start from the first value
    x[7, 5, 0] = np.nan
    found = results(T(x, "float32"), True, 0)
    for ours, right in zip(found[:2], by_definition(x, True, 0)):
        size = abs(right).max((0, 2), keepdims=True)
        np.testing.assert_allclose(ours / size, right / size, 0, 3e-6)
    for ours, before in zip(found[:2], usual):
        np.testing.assert_equal(ours[:, 4::2], before[:, 4::2])


def test_the_bits_do_not_depend_on_the_threads(threads):
    x, found = T(normal(24, 37, 20), "float32"), []
    for count in (1, 3):
        threads(count)
        found.append(results(x, True))
    np.testing.assert_equal(*found)
