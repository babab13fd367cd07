"""Errors, undefined gradients, awkward input, and NumPy's spellings. The records test the rest."""

import math

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, linalg
from pygrad.testing import assert_close
from tests.helpers import T, normal

pytestmark = pytest.mark.usefixtures("backend")

SQUARE = {
    name: getattr(linalg, name)
    for name in ["cholesky", "inv", "det", "slogdet", "eigh", "eigvalsh", "matrix_exp", "logdet"]
} | {
    "solve": lambda a: linalg.solve(a, np.ones(np.shape(a)[-1], int)),
    "solve_triangular": lambda a: linalg.solve_triangular(a, np.ones(np.shape(a)[-1], int)),
    "cholesky_solve": lambda a: pg.cholesky_solve(np.ones(np.shape(a)[-1], int), a),
    "matrix_power": lambda a: linalg.matrix_power(a, -3),
}
EVERY = SQUARE | {name: getattr(linalg, name) for name in ["svd", "svdvals", "qr", "pinv"]}
EVERY["lstsq"] = lambda a: linalg.lstsq(a, np.ones(np.shape(a)[-1], int))[0]
A = np.array([[4, 1, 0], [1, 3, 1], [0, 1, 6]])
ROTATION = np.linalg.qr(normal(3, 3))[0]


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def gradient(f, a):
    return pg.autograd.grad(f(x := T(a)), x)[0].numpy()


def with_eigenvalues(*values):
    return ROTATION * values @ ROTATION.T


@pytest.mark.parametrize("name", EVERY)
def test_lists_integers_nan_and_empty_batches(name):
    f = EVERY[name]
    expected = listed(f(A * 1.0))
    for given, dtype in [(A.tolist(), "float64"), ((A * 1.0).tolist(), "float32")]:
        for found, y in zip(listed(f(given)), expected):
            assert found.dtype == dtype
            assert_close(found, y)
    for found, y in zip(listed(f(np.stack([A, np.where(A == 3, math.nan, A)]))), expected):
        assert_close(found[0], y)
        assert found[1].isnan().any()
    f(np.where(A == 3, math.inf, A))  # LAPACK might never return
    assert [x.shape for x in listed(f(np.zeros((0, 3, 3))))] == [(0, *y.shape) for y in expected]


@pytest.mark.parametrize("name", EVERY)
def test_wrong_shapes_are_named(name):
    for shape in [(3,), (2, 3)] if name in SQUARE else [(3,)]:
        with pytest.raises(linalg.LinAlgError, match=rf"{name} needs a .*shape \({shape[0]},"):
            EVERY[name](np.ones(shape))


@pytest.mark.parametrize("name", ["cholesky", "inv", "solve", "solve_triangular", "cholesky_solve"])
def test_the_matrix_that_fails_is_named_under_replay_and_vmap(name):
    good = np.tile(A * 1.0, (2, 3, 1, 1))
    bad = good.copy()
    bad[1, 2, 1] = 0
    jitted = pg.jit(lambda a: EVERY[name](a).sum())
    for _ in range(4):
        expected = jitted(Tensor(good))
    problem = "not positive definite" if name == "cholesky" else "singular"
    for f in (EVERY[name], jitted, pg.vmap(EVERY[name])):
        with pytest.raises(np.linalg.LinAlgError, match=rf"at \[1, 2\] in the batch is {problem}"):
            f(Tensor(bad))
    assert jitted(Tensor(good)) == expected


def test_a_pivot_below_the_rounding_of_its_terms_is_zero():
    for a in np.arange(1, 10).reshape(3, 3), np.arange(1, 10).reshape(3, 3).T:
        assert pg.det(a) == 0
        with pytest.raises(linalg.LinAlgError, match="the matrix is singular"):
            linalg.solve(a, [1, 0, 0])
    assert pg.det(np.array([[1, 1], [1, 1 + 2.0**-52]])) == 2.0**-52


def test_calls_that_numpy_and_pytorch_read_differently_raise():
    a, b = normal(3, 3, 3), normal(3, 3)
    with pytest.raises(ValueError, match=r"b\[None\].*b\[\.\.\., None\]"):
        linalg.solve(a, b)
    assert_close(np.linalg.solve(Tensor(a), b), np.linalg.solve(a, b))
    assert_close(linalg.solve(a[:2], b[:2]), np.linalg.solve(a[:2], b[:2, :, None])[..., 0])
    with pytest.raises(ValueError, match=r"qr\(a\)\.R"):
        linalg.qr(a, "r")
    with pytest.raises(TypeError, match="two names"):
        linalg.solve_triangular(a, b, lower=True, upper=True)
    with pytest.raises(ValueError, match="3 rows"):
        linalg.solve(b, np.ones(2))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: np.linalg.cholesky(a @ a.T + np.triu(np.ones((3, 3)), 1)),
        lambda a: np.linalg.solve(A, a),
        lambda a: np.linalg.inv(a[:, :3]),
        lambda a: np.linalg.det(a[:, :3]),
        lambda a: np.linalg.slogdet(a[:, :3]).logabsdet,
        lambda a: np.linalg.eigh(a[:, :3], UPLO="U").eigenvalues,
        lambda a: np.linalg.eigvalsh(a[:, :3]),
        lambda a: np.linalg.svd(a).Vh,
        lambda a: np.linalg.svd(a[:, :3], compute_uv=False, hermitian=True),
        lambda a: np.linalg.svdvals(a),
        lambda a: np.linalg.qr(a, mode="r"),
        lambda a: np.linalg.lstsq(a.T, np.arange(4.0), rcond=None)[1],
        lambda a: np.linalg.lstsq(a.T, np.arange(4.0), 0.5)[0],
        lambda a: np.linalg.pinv(a, rtol=0.5),
        lambda a: np.linalg.pinv(a[0, 0] * np.diag([1] * 9 + [1.5e-15])),
        lambda a: np.linalg.matrix_power(a[:, :3], 7),
        lambda a: np.linalg.norm(a, "nuc", keepdims=True),
        lambda a: np.linalg.matrix_norm(a, ord=-math.inf),
        lambda a: np.linalg.vector_norm(a, ord=3, axis=0),
    ],
)
def test_numpys_functions_differentiate(call):
    found = call(T(normal(3, 4)))
    assert found.requires_grad
    assert_close(found, call(normal(3, 4)))


def test_a_symmetric_function_of_parameters_has_the_right_gradient():
    def f(p):
        a = pg.stack([p[:2], p[1:]])  # p[1] is on both sides of the diagonal
        return linalg.cholesky(a), linalg.eigvalsh(a, "U"), linalg.pinv(a, hermitian=True)

    pg.gradcheck(f, [T(np.array([2, 0.5, 3]))])


@pytest.mark.parametrize(
    "a", [np.zeros((3, 3)), np.ones((3, 3)), np.diag([0.0, 2, 3]), np.arange(9.0).reshape(3, 3)]
)
def test_det_has_its_derivatives_at_a_singular_matrix(a):
    def by_formula(x):
        return (x[0] * (x[1].roll(-1) * x[2].roll(1) - x[1].roll(1) * x[2].roll(-1))).sum()

    for derivative in (pg.grad, pg.hessian):
        assert_close(derivative(pg.det)(a), derivative(by_formula)(a))


def test_det_overflows_only_if_its_value_does():
    assert pg.det(np.diag([1e200, 1e200, 1e-200, -1e-200])).item() == pytest.approx(-1)
    assert linalg.slogdet(np.eye(4) * 1e200).logabsdet.item() == pytest.approx(800 * math.log(10))


def test_slogdet_of_a_singular_matrix():
    a = np.stack([np.diag([1.0, 0]), np.diag([1.0, 2])])
    assert [x[0].item() for x in linalg.slogdet(a)] == [0, -math.inf]
    assert not np.isfinite(gradient(lambda x: pg.logdet(x)[0], a)[0]).any()
    assert_close(gradient(lambda x: pg.logdet(x)[1], a), [np.zeros((2, 2)), np.diag([1, 0.5])])


@pytest.mark.parametrize("a", [np.eye(3), np.zeros((3, 3)), with_eigenvalues(1, 1, 3)])
def test_repeated_values_have_a_gradient_and_their_vectors_do_not(a, dtype):
    a = a.astype(dtype)
    assert_close(gradient(lambda x: linalg.eigh(x)[0].square().sum(), a), 2 * a)
    assert_close(gradient(lambda x: linalg.svd(x)[1].square().sum(), a), 2 * a)

    def rebuilt(x):
        w, v = linalg.eigh(x)
        return (v * w @ v.T)[0, 1]

    for f in (rebuilt, lambda x: linalg.svd(x).U[0, 2], lambda x: linalg.svd(x).Vh[2, 0]):
        assert not np.isfinite(gradient(f, a)).any()


@pytest.mark.parametrize("vectors", [lambda x: linalg.eigh(x)[1], lambda x: linalg.svd(x).U])
def test_a_tied_vector_has_no_gradient_even_where_its_partner_is_zero(vectors, dtype):
    a = np.diag([1, 1 + 4 * np.finfo(dtype).eps, 3]).astype(dtype)
    assert np.isnan(gradient(lambda x: vectors(x)[1, 1], a)).all()
    apart = int(abs(vectors(a).numpy()[2]).argmax())
    found = gradient(lambda x: vectors(x)[0, apart] * vectors(x)[2, apart], a)
    assert_close(found + found.T, np.array([[0, 0, 0.5], [0, 0, 0], [0.5, 0, 0]], dtype))


def test_vectors_that_are_not_unique_have_no_gradient():
    tall, dependent = normal(4, 2), np.outer([1, 0.3, 0.7], [1, 0.9])
    for f, a in [
        (lambda x: linalg.svd(x).U[0, 3], tall),
        (lambda x: linalg.qr(x, "complete").Q[0, 3], tall),
        (lambda x: linalg.svd(x, False).U[0, 1], dependent),
        (lambda x: linalg.qr(x).Q[0, 1], dependent),
    ]:
        assert not np.isfinite(gradient(f, a)).any()


def test_a_vector_that_is_unique_keeps_its_gradient_beside_others():
    pg.gradcheck(lambda x: linalg.svd(x).U[:, :2] ** 2, [T(normal(4, 2))])
    a = with_eigenvalues(1, 1 + 1e-15, 3)
    pg.gradcheck(lambda x: linalg.eigh(x + x.T)[1][:, -1] ** 2, [T(a)])


def test_least_squares_of_deficient_rank():
    def f(left, right, b):
        return linalg.lstsq(left @ right, b, 1e-9).solution, linalg.pinv(left @ right, 1e-9)

    pg.gradcheck(f, [T(normal(4, 2)), T(normal(2, 3)), T(normal(4))])
    assert linalg.lstsq(normal(4, 2) @ normal(2, 3), normal(4)).rank == 2


def test_least_squares_fits_an_ill_conditioned_polynomial():
    a = np.vander(np.linspace(0, 1, 40), 16)
    assert linalg.lstsq(T(a), a.sum(1)).residuals.item() < 1e-24


def test_matrix_exp_of_large_and_lopsided_matrices():
    turn = pg.matrix_exp(np.array([[0, -100.0], [100, 0]]))
    assert_close(turn[:, 0], [math.cos(100), math.sin(100)], 1e-12, 0)
    lopsided = pg.matrix_exp(np.array([[1, 1e10], [0, -1]]))
    assert_close(lopsided, [[math.e, 1e10 * math.sinh(1)], [0, 1 / math.e]], 1e-12, 0)
    assert_close(pg.matrix_exp(np.array([[-300.0]])), [[math.exp(-300)]], 1e-12, 0)
    assert_close(
        gradient(lambda x: 1e30 * pg.matrix_exp(x).trace(), np.eye(2)) / 1e30, np.eye(2) * math.e
    )


@pytest.mark.parametrize("shape", [(3, 3), (2, 4, 4), (0, 3, 3)])
def test_lapack_replays_from_numpy_arrays(shape, backend):
    fixed = pg.Tensor(np.diag(np.arange(shape[-1], dtype=float)))

    def f(a):
        values = np.linalg.eigvalsh(a + a.mT) * np.linalg.svdvals(fixed)
        return np.sum(values**2) + np.sum(np.linalg.pinv(a))

    jitted, rng = pg.jit(pg.value_and_grad(f)), np.random.default_rng(0)
    for _ in range(5):
        a = rng.normal(size=shape)
        fixed += 1
        for found, expected in zip(jitted(a), pg.value_and_grad(f)(a)):
            np.testing.assert_allclose(found, expected, rtol=1e-9)
