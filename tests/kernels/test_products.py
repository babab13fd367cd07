"""The kernels that multiply in bfloat16, skip zeros, and update a weight as they go."""

import itertools

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, optim
from pygrad.kernels import native
from pygrad.ops import linalg
from tests.helpers import normal, to_bfloat16

from .test_kernels import operand, product_check

pytestmark = pytest.mark.usefixtures("isa")

TRANSPOSITIONS = list(itertools.product((False, True), repeat=2))


@pytest.mark.parametrize(
    "shape",
    [(32, 32, 32), (33, 47, 81), (101, 65, 50), (35, 1031, 290), (400, 33, 37), (32, 2101, 34),
     (33, 341, 790)],
)  # fmt: skip
def test_bfloat16_products_are_exact_products_of_rounded_factors(shape, threads):
    if not native.has_bfloat16():
        pytest.skip("this build or CPU cannot multiply bfloat16")
    rows, depth, cols = shape
    a, b, bias = (normal(*s, dtype="float32") for s in ((rows, depth), (depth, cols), (cols,)))
    check = product_check(to_bfloat16(a), to_bfloat16(b), bias)
    for transpose_a, transpose_b in TRANSPOSITIONS:
        x, weight, results = operand(a, transpose_a), operand(b, transpose_b).T, []
        for count in (1, 3):
            threads(count)
            with pg.set_matmul_precision("bfloat16"):
                results.append(linalg.linear(x, weight, Tensor(bias)))
        check(results[0])
        assert pg.equal(*results)


@pytest.mark.parametrize("shape", [(70, 200, 131), (390, 67, 77), (33, 530, 270)])
@pytest.mark.parametrize("sparse_side", ["left", "right"])
def test_zeros_change_no_sum_and_hide_no_nan(shape, sparse_side, dtype, threads):
    rows, depth, cols = shape
    a, b = normal(rows, depth, dtype=dtype), normal(depth, cols, dtype=dtype, seed=1)
    a[normal(rows, depth, seed=2) < 1.5] = 0
    a[3, 5], a[4], b[9, 1], b[-1, -1], b[64, 20] = np.nan, 0, np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = a.astype(float) @ b

    def product(a, transpose_a, transpose_b):
        x, y = operand(a, transpose_a), operand(b, transpose_b)
        return (x @ y if sparse_side == "left" else (y.T @ x.T).T).numpy()

    dense = normal(rows, depth, dtype=dtype, seed=3)
    dense[-5:] = a[-5:]  # the same rows, among too few zeros to be worth skipping
    for count, transpositions in enumerate(TRANSPOSITIONS, 1):
        threads(count)
        actual = product(a, *transpositions)
        np.testing.assert_allclose(actual, expected, 0, 100 * np.finfo(dtype).eps)
        np.testing.assert_array_equal(actual[-5:], product(dense, *transpositions)[-5:])


@pytest.mark.parametrize(
    "shape", [(1, 70, 50), (3, 2100, 1), (20, 67, 53), (530, 41, 130), (900, 45, 47), (70, 9, 401)]
)  # fmt: skip
@pytest.mark.parametrize("variant", ["dense", "sparse x", "sparse gradient", "bfloat16"])
def test_an_update_inside_its_product_gives_the_same_bits(shape, variant, threads):
    batch, inputs, outputs = shape
    x, g = normal(batch, inputs, dtype="float32"), normal(batch, outputs, dtype="float32")
    if variant.startswith("sparse"):
        thinned = x if variant == "sparse x" else g
        thinned[thinned < 1.5] = 0

    def train(wrap):
        weight = Tensor(normal(outputs, inputs, dtype="float32"), requires_grad=True)
        optimizer = optim.Adam([weight])

        @wrap
        def step(x, g):
            linalg.linear(x, weight, None).backward(g)
            optimizer.step()
            optimizer.zero_grad()

        with pg.set_matmul_precision("bfloat16" if variant == "bfloat16" else "highest"):
            for _ in range(5):
                step(Tensor(x), Tensor(g))
        return step, weight

    threads(1)
    _, expected = train(lambda step: step)
    threads(3)
    step, actual = train(pg.jit)
    assert "matmul+adam" in step.program()
    assert pg.equal(actual, expected)


def test_a_lone_dot_product_at_every_tail(dtype):
    for depth in [*range(33, 132, 7), 4096]:
        a, b, bias = (normal(*s, dtype=dtype, seed=len(s)) for s in ((depth,), (1, depth), (1,)))
        product_check(a, b.T, bias)(linalg.linear(Tensor(a), Tensor(b), Tensor(bias)))
