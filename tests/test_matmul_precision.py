"""Which products `set_matmul_precision` reaches, and its error bound."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, linalg, nn
from pygrad.kernels import native
from pygrad.nn import functional as F
from pygrad.testing import assert_close
from tests.helpers import normal, to_bfloat16
from tests.jit_helpers import agree

A, B, G = (normal(40, 40, dtype="float32", seed=seed) for seed in range(3))


@pytest.fixture
def rounding(native):
    if not pg.kernels.native.has_bfloat16():
        pytest.skip("this build or CPU cannot multiply bfloat16")


def bfloat16():
    return pg.set_matmul_precision("bfloat16")


def assert_rounded_product(actual, a, b):
    assert_close(actual, to_bfloat16(a) @ to_bfloat16(b), 1e-5, 1e-4)


def test_it_is_a_block_or_a_switch_of_one_thread():
    block = bfloat16()
    assert pg.get_matmul_precision() == "bfloat16"
    with ThreadPoolExecutor() as pool:
        assert pool.submit(pg.get_matmul_precision).result() == "highest"
    with contextlib.suppress(KeyError), block:
        with pg.set_matmul_precision("highest"), block:
            assert pg.get_matmul_precision() == "bfloat16"
        raise KeyError
    assert pg.get_matmul_precision() == "highest"
    with pytest.raises(ValueError, match="'highest' or 'bfloat16', not 'medium'"):
        pg.set_matmul_precision("medium")


def test_show_config_says_if_products_stay_float32(isa, backend, capsys):
    with bfloat16():
        pg.show_config()
        is_exact = pg.equal(Tensor(A) @ B, linalg.matrices.outer(Tensor(A), Tensor(B).T))
    said = capsys.readouterr().out
    assert "matmul precision: bfloat16" in said
    assert ("stay float32" in said) == is_exact == (backend == "numpy" or not native.has_bfloat16())


@pytest.mark.parametrize("depth", [32, 3000])
def test_the_error_bound(depth, rounding):
    worst = np.full((32, depth), 1 + 2**-8, "float32")  # a tie, so it loses all that it can
    for a in (worst, normal(32, depth, dtype="float32") * 1e15):
        with bfloat16():
            actual = (Tensor(a) @ a.T).numpy()
        exact = a.astype(float)
        relative = abs(actual - exact @ exact.T) / (abs(exact) @ abs(exact.T))
        assert (0.99 * 2**-7 if a is worst else 2**-16) < relative.max() <= 2**-7 + depth * 2**-24


def test_nan_and_infinity_pass_through(rounding):
    a = np.ones((33, 33), "float32")
    a[0, -1], a[1, 0] = np.nan, np.inf
    with bfloat16():
        np.testing.assert_equal(
            (Tensor(a) @ pg.ones(33, 33)).numpy(), a.sum(1)[:, None].repeat(33, 1)
        )


def test_a_factor_with_gaps_along_both_axes_is_not_rounded(rounding):
    a = Tensor(A)[::-1, ::-1]
    with bfloat16():
        left, right = a @ B, Tensor(B) @ a
    assert pg.equal(left, a @ B)
    assert pg.equal(right, Tensor(B) @ a)


PRODUCTS = {
    "matmul": pg.matmul,
    "linear": lambda a, b: F.linear(a, b.T),
    "einsum": lambda a, b: pg.einsum("ij,jk->ik", a, b),
    "vmap": lambda a, b: pg.vmap(lambda x: x @ b)(a[None])[0],
    "checkpoint": lambda a, b: pg.checkpoint(pg.matmul)(a, b),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_gradient_has_the_precision_of_its_product(name, rounding):
    a, b = Tensor(A, requires_grad=True), Tensor(B, requires_grad=True)
    with bfloat16():
        rounded = PRODUCTS[name](a, b)
    exact = PRODUCTS[name](a, b)
    d_a, d_b = pg.autograd.grad(rounded, [a, b], Tensor(G))
    assert_rounded_product(rounded, A, B)
    assert_rounded_product(d_a, G, B.T)
    assert_rounded_product(d_b, A.T, G)
    with bfloat16():
        assert_close(pg.autograd.grad(exact, [a], Tensor(G))[0], G @ B.T, 1e-5, 1e-4)


def test_second_derivatives_are_rounded_too(rounding):
    a, b = Tensor(A, requires_grad=True), Tensor(B, requires_grad=True)
    with bfloat16():
        out = a @ b
    (d_a,) = pg.autograd.grad(out, [a], Tensor(G), create_graph=True)
    assert_rounded_product(pg.autograd.grad(d_a, [b], Tensor(A))[0], A.T, G)


def _covariance(a):
    return a + a.T + 40 * pg.eye(40)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a.double() @ a.double(),
        lambda a: a[:31] @ a,
        *(linalg.inv, linalg.pinv, linalg.matrix_exp, linalg.svdvals, pg.cov),
        lambda a: linalg.matrix_power(a, 3),
        lambda a: linalg.solve(a, a.T),
        lambda a: linalg.solve_triangular(_covariance(a), a, lower=True),
        lambda a: linalg.lstsq(a[:, :35], a).solution,
        lambda a: linalg.cholesky(_covariance(a)),
        lambda a: linalg.eigh(_covariance(a))[1],
        lambda a: linalg.svd(a)[0],
        lambda a: linalg.qr(pg.hstack([a, a.T]))[1],
        lambda a: linalg.slogdet(a)[1],
        lambda a: pg.distributions.MultivariateNormal(a[0], _covariance(a)).covariance_matrix,
    ],
)
def test_these_keep_full_precision(function, rounding):
    def derivatives():
        a = Tensor(A, requires_grad=True)
        out = function(a)
        (slope,) = pg.autograd.grad(out.sin().sum(), [a], create_graph=True)
        return out, slope, *pg.autograd.grad(slope.sin().sum(), [a])

    with bfloat16():
        actual = derivatives()
    np.testing.assert_equal(
        [x.detach().numpy() for x in actual], [x.detach().numpy() for x in derivatives()]
    )


class Square(pg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x @ x


def test_jit_keeps_a_recording_for_each_precision(rounding):
    def mixed(x, scale=1):
        with bfloat16():
            rounded = Square.apply(x) @ x
        return rounded * scale, x @ x

    def scenario(wrap):
        jitted = wrap(mixed)
        for name in ["highest", "bfloat16"] * 5:
            with pg.set_matmul_precision(name):
                yield jitted(Tensor(A)), jitted(Tensor(A), scale=2)

    assert agree(scenario) >= 8


def test_a_jitted_transform_of_arrays_follows_the_setting(rounding):
    gradient = pg.grad(lambda a: (a @ B).square().sum())
    jitted = pg.jit(gradient)
    for name in ["highest"] * 6 + ["bfloat16"] * 6 + ["highest"]:
        with pg.set_matmul_precision(name):
            np.testing.assert_equal(jitted(A), gradient(A))


def test_fit_and_predict_follow_the_setting(rounding):
    def run(jit):
        pg.manual_seed(0)
        model, seen = pg.Model(nn.MLP([40, 64, 40])), []
        model.compile("adam", "mse", jit=jit)
        for name in ["highest", "bfloat16", "highest"]:
            with pg.set_matmul_precision(name):
                model.fit(A, B, epochs=20, batch_size=40, verbose=0)
                seen += [model.predict(A) for _ in range(20)]
        with bfloat16():
            assert not np.array_equal(model.predict(A), seen[-1])
        return seen

    np.testing.assert_equal(run("auto"), run(False))
