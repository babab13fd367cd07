"""`pg.linalg` against PyTorch and SciPy, to second order, on matrices too large for op_db."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import torch

import pygrad as pg
from pygrad.testing import assert_close

COMPARED = {pg.cholesky_solve, pg.det, pg.inverse, pg.logdet, pg.matrix_exp}


def definite(lib, a):
    return a @ a.mT + lib.eye(a.shape[-2], dtype=a.dtype)


def squares(results):
    """A vector has either sign."""
    return [x * x for x in results]


#: Each takes a library, square matrices a, and tall matrices b.
CALLS = {
    "cholesky": lambda lib, a, b: lib.linalg.cholesky(definite(lib, a), upper=True),
    "cholesky_solve": lambda lib, a, b: lib.cholesky_solve(b, definite(lib, a).triu(), upper=True),
    "solve": lambda lib, a, b: lib.linalg.solve(a[0], b),
    "solve right": lambda lib, a, b: lib.linalg.solve(a, b[0].mT, left=False),
    "solve vectors": lambda lib, a, b: lib.linalg.solve(a, b[..., 0]),
    "solve_triangular": lambda lib, a, b: lib.linalg.solve_triangular(
        a, b.mT, upper=False, left=False, unitriangular=True
    ),
    "inv": lambda lib, a, b: (lib.linalg.inv(a), lib.inverse(a.mT)),
    "det": lambda lib, a, b: (lib.linalg.det(1.5 * a), lib.det(a[..., :5, :5])),
    "slogdet": lambda lib, a, b: (*lib.linalg.slogdet(a), lib.logdet(definite(lib, a))),
    "eigh": lambda lib, a, b: squares(lib.linalg.eigh(a, "U")),
    "eigvalsh": lambda lib, a, b: lib.linalg.eigvalsh(a),
    "svd": lambda lib, a, b: squares(lib.linalg.svd(b, full_matrices=False)),
    "svd wide": lambda lib, a, b: squares(lib.linalg.svd(b.mT, full_matrices=False)),
    "svdvals": lambda lib, a, b: lib.linalg.svdvals(b),
    "qr": lambda lib, a, b: (*lib.linalg.qr(b), *lib.linalg.qr(b.mT, "complete")),
    "lstsq": lambda lib, a, b: lib.linalg.lstsq(b, a, driver="gelsd")[:3],
    "pinv": lambda lib, a, b: (lib.linalg.pinv(b), lib.linalg.pinv(b.mT, atol=1e-6, rtol=1e-6)),
    "matrix_exp": lambda lib, a, b: (lib.linalg.matrix_exp(3 * a), lib.matrix_exp(a / 100)),
    "matrix_power": lambda lib, a, b: [lib.linalg.matrix_power(a, n) for n in (-2, 0, 1, 6)],
    "norm": lambda lib, a, b: [lib.linalg.norm(b, p, dim=(2, 1)) for p in ("nuc", 2, -2, 1, None)],
    "matrix_norm": lambda lib, a, b: lib.linalg.matrix_norm(b, np.inf, keepdim=True),
    "vector_norm": lambda lib, a, b: lib.linalg.vector_norm(b, 3, dim=(0, 2)),
}


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape) / shape[-1] ** 0.5


def two_orders(lib, call, *arrays):
    """Yield the results, the gradients of a function of them, and the same for those."""
    leaves = [lib.tensor(x, requires_grad=True) for x in arrays]
    results = call(lib, *leaves)
    results = results if isinstance(results, list | tuple) else [results]
    yield from results
    for _ in range(2):
        ends = [
            (y * y * lib.tensor(draw(*y.shape, 1)[..., 0])).sum()
            for y in results
            if y.requires_grad
        ]
        found = lib.autograd.grad(ends, leaves, create_graph=True, allow_unused=True)
        yield from (results := [g for g in found if g is not None])


@pytest.mark.parametrize("name", CALLS)
def test_two_orders_agree_with_pytorch(name):
    a, b = draw(2, 35, 35), draw(2, 35, 9)
    ours, theirs = (two_orders(lib, CALLS[name], a, b) for lib in (pg, torch))
    for found, expected in zip(ours, theirs, strict=True):
        expected = expected.detach().numpy()
        assert_close(found, expected, 0, 1e-9 * abs(expected).max())


def test_every_function_is_compared():
    assert set(pg.linalg.__all__) - set(CALLS) == {"LinAlgError"}


@pytest.mark.parametrize(
    ("trans", "lower", "unit"), list(itertools.product([0, "T"], [False, True], [False, True]))
)
def test_solve_triangular_takes_scipys_arguments(trans, lower, unit):
    a = draw(20, 20) + 2 * np.eye(20)
    for b in (draw(20), draw(20, 3)):
        ours, theirs = (
            lib.linalg.solve_triangular(a, b, trans, lower, unit) for lib in (pg, scipy)
        )
        assert_close(ours, theirs)


@pytest.mark.parametrize("scale", [1e-8, 0.3, 5, 60])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-5), ("float64", 1e-12)])
def test_matrix_exp_and_its_derivative_agree_with_scipy(scale, dtype, tolerance):
    a, direction = (scale * draw(12, 12)).astype(dtype), draw(1, 12, 12)[0].astype(dtype)
    found = pg.jvp(pg.matrix_exp, (pg.Tensor(a),), (pg.Tensor(direction),))
    for ours, theirs in zip(found, scipy.linalg.expm_frechet(a.astype(float), direction)):
        assert_close(ours, theirs, 0, tolerance * abs(theirs).max())
