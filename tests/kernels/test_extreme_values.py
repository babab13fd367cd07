"""Statistics of values that are huge, tiny, or far from 0 beside their spread."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn
from pygrad.nn import functional as F
from tests.helpers import normal
from tests.jit_helpers import agree

SIZES = [("float32", 1e19), ("float32", 1e-25), ("float64", 1e200), ("float64", 1e-200)]


def close(ours, expected, rtol=2e-6, atol=0):
    np.testing.assert_allclose(ours.numpy(), expected, rtol, atol)


def gradient(function, x, upstream=1):
    x = Tensor(x, True)
    (function(x) * upstream).sum().backward()
    return x.grad


@pytest.mark.parametrize(("dtype", "size"), SIZES)
@pytest.mark.parametrize("order", [None, 1, 3, 2.5, -2, np.inf])
@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"keepdims": True}], ids=str)
def test_norms(isa, backend, dtype, size, order, options):
    x, p = np.array([3.0, -4.0]), order or 2
    norm = np.linalg.norm(x, p)
    values = (x * size).astype(dtype)
    close(Tensor(values).norm(order, **options), norm * size)
    slopes = [0, -1] if p == np.inf else np.sign(x) * (abs(x) / norm) ** (p - 1)
    close(gradient(lambda x: x.norm(order, **options), values), slopes)


@pytest.mark.parametrize(("dtype", "size"), SIZES)
@pytest.mark.parametrize("axes", [0, 1, 2, (0, 2), (1, 2)])
def test_extreme_groups_among_ordinary_ones(isa, backend, dtype, size, axes):
    x = normal(5, 19, 1100)[:, :, ::2]
    sizes = np.resize([1, size * 10, 0, 1], x.sum(axes, keepdims=True).shape)
    for values in (Tensor((x * sizes).astype(dtype)), Tensor((x * sizes).astype(dtype).T).T):
        close(
            values.norm(axis=axes, keepdims=True), np.sqrt((x * x).sum(axes, keepdims=True)) * sizes
        )
        close(values.std(axes, ddof=1, keepdims=True), x.std(axes, ddof=1, keepdims=True) * sizes)


@pytest.mark.parametrize(("dtype", "size"), SIZES)
def test_the_gradient_of_std(isa, backend, dtype, size):
    close(gradient(pg.std, np.array([size, 7 * size], dtype)), [-0.5, 0.5])


def test_a_variance_whose_sum_overflows(isa, backend):
    close(Tensor([1e19, -1e19] * 50).var(), 1e38)


@pytest.mark.parametrize(("dtype", "size"), SIZES)
@pytest.mark.parametrize("order", [2, 3])
def test_clipping_gradients(isa, backend, dtype, size, order):
    weights = [nn.Parameter(np.zeros(n, dtype)) for n in (1, 1, 2)]
    for w, g in zip(weights, ([3.0], [0.0], [0.0, 4.0])):
        w.grad = np.array(g) * size
    norm = np.linalg.norm([3, 4], order)
    close(nn.utils.clip_grad_norm_(weights, 1, order), norm * size)
    close(weights[0].grad, 3 * min(size, 1 / norm))


def test_infinity_and_nan_pass_through(isa, backend, dtype):
    x = Tensor([[np.inf, 1], [np.nan, 1], [np.inf, np.nan], [0, 0]], dtype=dtype)
    for order in (2, 3):
        close(x.norm(order, 1), [np.inf, np.nan, np.nan, 0])
    close(pg.stack([row.norm() for row in x]), [np.inf, np.nan, np.nan, 0])
    close(x.mean(1), [np.inf, np.nan, np.nan, 0])
    close(x.std(1), [np.nan, np.nan, np.nan, 0])


@pytest.mark.parametrize("axes", [None, 0, 2, (0, 2)])
def test_the_mean_of_huge_values(isa, backend, dtype, axes):
    top = np.finfo(dtype).max * 0.9
    close(Tensor(np.full((5, 3, 40), top, dtype)).mean(axes), top)


def test_a_mean_loss_of_huge_values(isa, backend):
    close(F.cross_entropy(Tensor([[0, -3e38]] * 4), [1] * 4), 3e38)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 2.0**100), ("float64", 2.0**700)])
@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_a_product_that_leaves_the_range_and_returns(isa, backend, dtype, size, shape):
    for powers in ([1, 1, -1, -1], [-1, -1, 1, 1], [1, -1, 1, -1]):
        x = np.power(size, powers).astype(dtype).reshape(shape)
        close(Tensor(x).prod(), 1)
        close(Tensor(np.stack([x.reshape(2, 2)] * 3, 1)).prod((0, 2)), 1)
        close(gradient(pg.prod, x), 1 / x)
    close(Tensor([8, 0.125] * 3000, dtype=dtype).prod(), 1)
    close(gradient(pg.prod, np.array([size, size, 0, 1 / size], dtype)), [0, 0, size, 0])


@pytest.mark.parametrize("width", [3, 147, 5000])
def test_constant_rows_standardize_to_zero(isa, backend, dtype, width):
    levels = np.concatenate([1.5e4 + normal(20) * 1e3, [0, 0.1, 1e30]]).astype(dtype)
    x = np.repeat(levels[:, None], width, 1)
    close(nn.LayerNorm(width).astype(dtype)(x), 0)
    close(nn.BatchNorm1d(len(x)).astype(dtype)(x.T), 0)
    close(nn.BatchNorm2d(len(x)).astype(dtype)(np.stack([x[..., None]] * 3)), 0)
    for statistic in (pg.var, pg.std):
        close(statistic(Tensor(x), 1), 0)
        close(gradient(lambda x, f=statistic: f(x, 1), x), 0)


@pytest.mark.parametrize(("level", "spread"), [(1.5e4, 0), (1.5e4, 0.01), (100, 1), (0, 1e25)])
@pytest.mark.parametrize("axes", [(3,), (0, 2, 3)])
def test_layer_and_batch_norm_with_their_gradients(isa, backend, level, spread, axes):
    x = (level + spread * normal(3, 4, 2, 147)).astype("float32")
    g, wide = normal(*x.shape, seed=1).astype("float32"), x.astype(float)
    scale = (wide.var(axes, keepdims=True) + 1e-5) ** -0.5
    out = (wide - wide.mean(axes, keepdims=True)) * scale
    slopes = g - g.mean(axes, keepdims=True) - out * (g * out).mean(axes, keepdims=True)
    layer = nn.LayerNorm(147) if axes == (3,) else nn.BatchNorm2d(4, momentum=1)
    close(layer(x), out, atol=1e-6)
    close(gradient(layer, x, g) / scale, slopes, atol=2e-6)
    if axes != (3,) and spread < 1e9:
        close(layer.running_var, wide.var(axes, ddof=1))


def test_the_variance_of_nearly_constant_values(isa, backend):
    x = (1.5e4 + normal(9, 147) / 100).astype("float32")
    wide = x.astype(float)
    close(Tensor(x).var(1), wide.var(1))
    deviations = wide - wide.mean(1, keepdims=True)
    close(gradient(lambda x: x.var(1), x), deviations * 2 / 147, atol=1e-10)


@pytest.mark.parametrize("kind", ["int64", "int32", "uint32"])
def test_statistics_of_large_integers(isa, backend, kind):
    x = (10**9 + np.arange(200).reshape(2, 100)).astype(kind)
    for name in ("var", "std", "mean"):
        for axis in (None, 0, 1):
            result = getattr(pg, name)(Tensor(x), axis)
            assert result.dtype == "float32"
            close(result, getattr(np, name)(x, axis), 1e-7)
    close(Tensor([10**9 + 1, -(10**9)]).mean(), 0.5)
    close(Tensor(x[0, :2]).softmax(), [0.26894142, 0.73105858])


def test_replay_corrects_the_same_groups():
    def step(x):
        results = [F.layer_norm(x, 147), x.std(1), x.norm(axis=1), x.mean(1)]
        (g,) = pg.autograd.grad([y.sin().sum() for y in results], x)
        return [y.detach() for y in results], g

    def scenario(wrap):
        function = wrap(step)
        for level, spread in [(0, 1), (0, 2), (0, 3), (1.5e4, 0), (0, 1e30), (0, 1e-30), (0, 1)]:
            yield function(Tensor(level + spread * normal(20, 147), True, "float32"))

    with pg.use_backend("native"):
        agree(scenario)


def test_constant_channels_of_padded_rows_normalize_to_zero(backend):
    x = np.broadcast_to((1.5e4 + np.arange(20) * 0.37)[:, None], (3, 20, 49)).astype("float32")
    assert not nn.BatchNorm1d(20)(x, lengths=[49, 30, 11]).numpy().any()
