"""Float32 sums of very many equal terms, which drift if they are added one by one."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.nn import functional as F
from tests.helpers import normal

TENTH = float(np.float32(0.1))
MILLION = 1_000_000


def tenths(*shape):
    return Tensor(np.full(shape, TENTH, "float32"))


def close(ours, terms, rtol=2e-5):
    np.testing.assert_allclose(ours.numpy(), np.multiply(terms, TENTH), rtol)


def gradient(function, *shape):
    x = pg.zeros(*shape).requires_grad_()
    y = function(x)
    y.backward(tenths(*y.shape))
    return x.grad


SAME = np.ones(MILLION, int)
LOOKUPS = {
    "embedding": lambda x: F.embedding(SAME, x),
    "rows": lambda x: x[-SAME],
    "vector": lambda x: x.flatten()[SAME + 1],
    "columns": lambda x: x.T[:, SAME],
    "pairs": lambda x: x[SAME, SAME],
    "whole rows": lambda x: x[None][SAME - 1, SAME],
    "along": lambda x: x.take_along_axis(np.stack([SAME, SAME]), 1),
    "broadcast": lambda x: x[1] + pg.zeros(MILLION, 2),
}


@pytest.mark.parametrize("lookup", LOOKUPS.values(), ids=LOOKUPS)
def test_a_million_lookups_of_one_place(backend, lookup):
    found = gradient(lookup, 2, 2).flatten()
    assert found.any()
    close(found[found != 0], MILLION)


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("count", [254, 255, 256, 257, 510, 1025, 70_000])
def test_no_lookup_is_lost_at_any_thread_count(isa, dtype, threads, width, count):
    for index in (np.zeros(count, int), np.arange(count) ** 2 % 7 - 3):
        g, expected = normal(count, width, dtype=dtype), np.zeros((7, width))
        np.add.at(expected, index, g)
        for lookup in (
            lambda x, i=index: x[i],
            lambda x, i=index: x.T[:, i].T,
            lambda x, i=index: x.pad(((0, 0), (2, 1)))[i, 2:-1],
        ):
            found = []
            for each in (1, 3):
                threads(each)
                x = pg.zeros(7, width, dtype=dtype).requires_grad_()
                lookup(x).backward(g)
                found.append(x.grad.numpy())
            np.testing.assert_array_equal(*found)
            np.testing.assert_allclose(found[0], expected, 1e-5, 1e-3)


@pytest.mark.parametrize(("name", "side"), [("native", 2048), ("numpy", 256)])
def test_a_huge_average_pool(name, side):
    with pg.use_backend(name):
        close(F.avg_pool2d(tenths(1, 1, side, side), side), 1)


def test_the_gradient_of_windows_that_overlap(backend):
    count = 8000
    terms = np.minimum(np.arange(1, 2 * count), np.arange(2 * count - 1, 0, -1))
    for slide in (
        lambda x: F.avg_pool2d(x, (1, count), 1, divisor_override=1),
        lambda x: F.conv2d(x, pg.ones(1, 1, 1, count)),
    )[: 2 if backend == "native" else 1]:
        close(gradient(slide, 1, 1, 1, 2 * count - 1).flatten(), terms)


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_large_windows_agree_with_numpy(isa, dtype, stride):
    x, w = (
        normal(2, 1, 2, 1100 * stride * 2, dtype=dtype),
        normal(1, 1, 2, 1100 * stride, dtype=dtype),
    )
    for slide in (
        lambda x: F.avg_pool2d(x, w.shape[2:], stride),
        lambda x: F.max_pool2d(x, w.shape[2:], stride),
        lambda x: F.conv2d(x, w / 100, stride=stride),
    ):
        found = []
        for name in ("native", "numpy"):
            with pg.use_backend(name):
                y = slide(leaf := Tensor(x, True))
                y.sum().backward()
                found.append(np.append(y.numpy(), leaf.grad.numpy()))
        np.testing.assert_allclose(*found, 1e-4, 1e-4)


@pytest.mark.parametrize("shape", [(1, 1, 2048, 2048), (4096, 1, 32, 32)])
def test_a_convolutions_weight_gradient(backend, shape):
    close(gradient(lambda w: F.conv2d(pg.ones(*shape), w), 1, 1, 1, 1), np.prod(shape))


@pytest.mark.parametrize(
    ("batch", "rows", "depth", "cols"),
    [
        ((), 1, 8 * MILLION, 1),
        ((), 2, 60_000, 300),
        ((), 4, 40_000, 300),
        ((2,), 2, 4 * MILLION, 2),
    ],
)
def test_a_deep_product(backend, batch, rows, depth, cols):
    b = tenths(depth, cols)
    close(pg.ones(*batch, rows, depth) @ b, depth)
    close(pg.ones(1).broadcast_to((*batch, rows, depth)) @ b, depth)


def test_a_deep_product_keeps_its_bias_and_activation(isa, dtype, threads):
    x, w, bias = (normal(*shape, dtype=dtype) for shape in ((3, 9001), (9001, 300), (300,)))
    found = []
    for each in (1, 3):
        threads(each)
        step = pg.jit(lambda x, w, bias: F.linear(x, w.T, bias).relu())
        found += [step(Tensor(x), Tensor(w), Tensor(bias)).numpy() for _ in range(4)]
    assert all(np.array_equal(found[0], other) for other in found)
    np.testing.assert_allclose(found[0], np.maximum(x.astype(float) @ w + bias, 0), 1e-4, 1e-3)


def test_other_long_sums(backend):
    close(tenths(MILLION, 2).cumsum(0)[-1], MILLION)
    close(tenths(MILLION, 2).softmax(0) * TENTH, 1 / MILLION)
    close(F.l1_loss(tenths(MILLION), pg.zeros(MILLION)), 1)
    close(gradient(lambda b: F.linear(pg.ones(MILLION, 2), pg.ones(2, 2), b), 2), MILLION)
    close(gradient(lambda w: F.linear(pg.ones(MILLION, 2), w), 2, 2), MILLION)


def pairwise(combine, rows):
    while len(rows) > 1:
        pairs = combine(rows[:-1:2], rows[1::2])
        rows = np.concatenate([pairs, rows[2 * len(pairs) :]])
    return rows[0]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(35, 6), (19, 41), (3, 141), (150, 19), (17, 1100), (2, 17_000)])
def test_every_path_gives_the_bits_of_the_pairwise_order(isa, dtype, shape, axis):
    values = np.random.default_rng(0).normal(size=shape).astype(dtype)
    total = pairwise(np.add, values.swapaxes(0, axis))
    assert Tensor(values).sum(axis).numpy().tobytes() == total.tobytes()
    # The order shows in a max only where 0 meets -0.
    values = np.where(abs(values) > 1, 0 * values, -1).astype(dtype)
    top = pairwise(lambda a, b: np.where(a > b, a, b), values.swapaxes(0, axis))
    assert Tensor(values).max(axis=axis).numpy().tobytes() == top.tobytes()
