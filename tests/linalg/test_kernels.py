"""The C kernels against NumPy's, at sides that reach each kind of block."""

import itertools

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.kernels import linalg as kernels
from pygrad.testing import assert_close
from tests.helpers import normal


def run(name, a, b=None, option=0):
    operands = [x._array for x in (a, b) if x is not None]
    return Tensor._wrap(kernels.compute(name, *operands, option=option))


def operands(shape, cols, dtype):
    """A matrix near the identity, one whose LU must swap rows, and a right-hand side."""
    n = shape[-1]
    near = (np.eye(n) + normal(*shape, n) / (8 * n**0.5)).astype(dtype)
    rows = np.random.default_rng(n).permutation(n)
    return Tensor(near), Tensor(near[..., rows, :]), Tensor(normal(*shape, cols, dtype=dtype))


def everything(near, shuffled, b):
    factors = run("lu", shuffled)
    ones = pg.eye(b.shape[-2], dtype=b.dtype).broadcast_to(near.shape)
    yield from (factors, run("cholesky", near), run("cholesky", near.mT), run("cofactors", factors))
    yield from (run("determinant", factors, option=part) for part in range(3))
    yield from (run("solve_triangular", a, b, flags) for a in (near, near.mT) for flags in range(4))
    yield from (run("lu_solve", factors, x, flag) for x in (b, ones) for flag in (0, 1))
    if b.shape[-2] < 40:
        yield from (run("matrix_exp", near * 3), run("matrix_exp", shuffled.mT, near))
        yield from (
            *pg.linalg.qr(shuffled),
            *pg.linalg.qr(b, "complete"),
            *pg.linalg.qr(near.triu()),
        )
        yield run("cofactors", run("lu", shuffled * (1 - ones[..., :1, :])))  # singular


@pytest.mark.parametrize(
    ("shape", "cols"),
    [((2, 1), 1), ((2,), 5), ((2, 2, 3), 1), ((5,), 3), ((2, 13), 17), ((37,), 70)],
)
def test_they_agree_with_numpy(isa, dtype, shape, cols):
    given = operands(shape, cols, dtype)
    found = list(everything(*given))
    with pg.use_backend("numpy"):
        for ours, expected in zip(found, everything(*given), strict=True):
            assert_close(ours, expected, atol=3e-5 if dtype == "float32" else 1e-11)


def test_large_matrices_against_lapack(isa, dtype):
    near, shuffled, b = operands((270,), 3, dtype)
    assert_close(run("cholesky", near), np.linalg.cholesky(near.numpy()))
    inverse, factors = np.linalg.inv(shuffled.numpy()), run("lu", shuffled)
    assert_close(run("lu_solve", factors, b), inverse @ b.numpy())
    assert_close(run("lu_solve", factors, pg.eye(270, dtype=dtype), 1), inverse.T)


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize(("shape", "cols"), [((1060,), 2), ((150,), 150), ((301, 5), 2)])
def test_threads_change_no_bit(threads, shape, cols):
    near, shuffled, b = operands(shape, cols, "float32")
    results = []
    for count in (1, 3):
        threads(count)
        x = run("lu_solve", run("lu", shuffled), b, 1)
        results.append([x, run("cholesky", near)])
    for alone, shared in zip(*results):
        assert_close(alone, shared, 0, 0)
    assert_close(shuffled.mT @ x, b, atol=1e-4)
    assert_close((shared @ shared.mT).tril(), near.tril())


def test_qr_of_huge_and_tiny_values(isa, dtype):
    for scale in np.finfo(dtype).max / 16, np.finfo(dtype).tiny * 16:
        q, r = pg.linalg.qr(normal(5, 3, dtype=dtype) * scale)
        assert_close([q.numpy() @ (r.numpy() / scale)], [normal(5, 3)])


def test_products_of_stacks_of_tiny_matrices(isa, dtype):
    for rows, depth, cols in itertools.product([1, 3, 4], [1, 2, 3, 4], [1, 2, 3, 4]):
        a, b = normal(2, 1, rows, depth, dtype=dtype), normal(3, cols, depth, dtype=dtype)
        assert_close(Tensor(a) @ Tensor(b).mT, a @ b.mT)


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_threads_share_a_stack_for_lapack(threads, name):
    threads(3)
    a = normal(2, 500, 3, 3)
    expected = getattr(np.linalg, name)(a)
    a[1, 7, 2, 0] = np.nan
    for ours, theirs in zip(getattr(pg.linalg, name)(a), expected):
        theirs[1, 7] = np.nan
        assert_close(ours, theirs, 0, 0)
