"""Derivatives of functions, and L-BFGS."""

import math

import numpy as np
import pytest
import scipy.optimize

import pygrad as pg
from pygrad import Tensor, autograd, nn, optim
from pygrad.testing import assert_close
from tests.fit_helpers import LABELS, X, same
from tests.helpers import T, normal

pytestmark = pytest.mark.usefixtures("backend")
POINT = np.array([1.3, 0.7, 0.8, 1.9, -1.2])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_derivatives_are_scipys_and_drive_its_optimizers():
    value, gradient = pg.value_and_grad(rosenbrock)(POINT.tolist())
    assert (type(value), type(gradient), gradient.dtype) == (np.float64, np.ndarray, np.float64)
    assert value == pytest.approx(scipy.optimize.rosen(POINT), rel=1e-14)
    assert gradient == pytest.approx(scipy.optimize.rosen_der(POINT), rel=1e-14)
    for hessian in (pg.hessian(rosenbrock), pg.jacobian(pg.grad(rosenbrock))):
        assert hessian(POINT) == pytest.approx(scipy.optimize.rosen_hess(POINT), rel=1e-14)
    found = scipy.optimize.minimize(
        rosenbrock,
        abs(POINT),
        method="trust-exact",
        jac=pg.grad(rosenbrock),
        hess=pg.hessian(rosenbrock),
    )
    assert found.x == pytest.approx(1, abs=1e-5)


def test_transforms_nest_without_confusing_their_variables():
    assert pg.grad(pg.grad(pg.grad(np.sin)))(0.3) == pytest.approx(-math.cos(0.3), rel=1e-14)
    assert pg.grad(pg.grad(lambda x: 3 * x))(2) == 0
    assert pg.grad(lambda x: x * pg.grad(lambda y: x + y)(x))(5.0) == 1
    assert pg.grad(lambda x: pg.grad(lambda y: x * x * y)(2.0))(3.0) == 6
    with pg.no_grad():
        assert pg.grad(pg.grad(lambda x: x**3))(2) == 12


def test_argnums_and_other_arguments():
    def f(a, b, power=2):
        return (a * b**power).sum()

    assert [x.tolist() for x in pg.grad(f, (1, 0))([1, 2], np.array([3, 4]), power=3)] == [
        [27, 96],
        [27, 64],
    ]
    assert pg.jacobian(lambda x: [x[0] * x[1], x[0], 7])([2, 3]).tolist() == [
        [3, 2],
        [1, 0],
        [0, 0],
    ]
    for function, error, message in (
        (pg.grad(np.sin), ValueError, "one number.*jacobian"),
        (pg.grad(lambda x: math.sin(x[0].item())), TypeError, "returned a float"),
        (pg.grad(lambda x: 1.0), TypeError, "function returned a float"),
        (pg.grad(np.sum, 1), TypeError, "1 arguments"),
    ):
        with pytest.raises(error, match=message):
            function(POINT)


def pair(a, b):
    return (a @ b).tanh(), a.sum(0) ** 2


def test_the_products_are_those_of_the_jacobian():
    inputs = Tensor(normal(2, 3)), Tensor(normal(3))
    blocks = [[x.numpy() for x in row] for row in autograd.jacobian(pair, inputs)]
    assert [[x.shape for x in row] for row in blocks] == [[(2, 2, 3), (2, 3)], [(3, 2, 3), (3, 3)]]
    assert not blocks[1][1].any()
    u, v = (normal(2), normal(3, seed=1)), (normal(2, 3, seed=1), normal(3, seed=2))
    outputs, pulled = autograd.vjp(pair, inputs, u)
    for j in range(2):
        assert_close(pulled[j], sum(np.tensordot(u[i], blocks[i][j], 1) for i in range(2)))
    for i, pushed in enumerate(autograd.jvp(pair, inputs, v)[1]):
        assert_close(pushed, sum(np.tensordot(blocks[i][j], v[j], v[j].ndim) for j in range(2)))
    assert not any(x.requires_grad for x in (*outputs, *pulled, *inputs))
    assert autograd.jvp(pg.sin, Tensor(0.0), Tensor(1.0))[1].item() == 1
    with pytest.raises(RuntimeError, match="input 1"):
        autograd.jacobian(pair, inputs, strict=True)
    with pytest.raises(ValueError, match=r"v needs the shapes \[\(2,\), \(3,\)\]"):
        autograd.vjp(pair, inputs, u[::-1])


def test_hessians_and_their_own_gradients():
    x, v = Tensor(POINT), normal(5)
    assert_close(autograd.hessian(rosenbrock, x), scipy.optimize.rosen_hess(POINT))
    assert_close(autograd.hvp(rosenbrock, x, v)[1], scipy.optimize.rosen_hess_prod(POINT, v))
    assert pg.gradcheck(lambda x: autograd.hessian(rosenbrock, x, create_graph=True), [T(POINT)])
    assert pg.gradcheck(
        lambda x, v: autograd.jvp(pg.sin, x, v, create_graph=True), [T(POINT), T(v)]
    )


def minimised(function, start, steps, **options):
    lbfgs = optim.LBFGS([x := T(start)], **options)

    def closure():
        lbfgs.zero_grad()
        (loss := function(x)).backward()
        return loss

    for _ in range(steps):
        lbfgs.step(closure)
        lbfgs.load_state_dict(lbfgs.state_dict())
    return x.numpy(), lbfgs.state[x]


@pytest.mark.parametrize("history_size", [3, 100])
def test_lbfgs_finds_rosenbrocks_minimum(history_size):
    x, state = minimised(
        rosenbrock, np.array([-1.2, 1]), 5, line_search_fn="strong_wolfe", history_size=history_size
    )
    assert x == pytest.approx(1, abs=1e-4)
    assert state["func_evals"] < 70


def test_the_line_search_backs_away_from_nan():
    x, _ = minimised(
        lambda x: (x * 5 - x.log()).sum(),
        np.array([3.0, 9]),
        10,
        lr=50,
        line_search_fn="strong_wolfe",
    )
    assert x == pytest.approx(0.2, abs=1e-4)


def test_lbfgs_in_fit_resumes_from_a_file(compiled, tmp_path):
    whole, half = (
        compiled(lambda: nn.MLP([4, 5, 3], "tanh"), "lbfgs", "cross_entropy", l2=1e-3)
        for _ in range(2)
    )
    losses = whole.fit(X, LABELS, 4, 70, verbose=0).history["loss"]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.1
    half.fit(X, LABELS, 2, 70, verbose=0)
    half.save(tmp_path / "half.safetensors")
    resumed = pg.load_model(tmp_path / "half.safetensors")
    resumed.fit(X, LABELS, 2, 70, verbose=0)
    assert same(resumed, whole)


def test_a_derivative_is_never_dropped_on_the_way_to_a_float():
    def filled(x):
        result = np.zeros(2)
        result[0] = x[0] * x[1]
        return result - x

    with pytest.raises((TypeError, ValueError)):  # NumPy may give an error of its own
        pg.jacobian(filled)([2.0, 3.0])
    with pytest.raises(TypeError, match="not math's"):
        pg.grad(lambda x: x * math.exp(x))(1.0)
    assert pg.grad(lambda x: x * float(x.detach()), [0])(3.0) == (3,)
    assert float(pg.ones((), requires_grad=True)) == 1


@pytest.mark.parametrize(
    "tenth",
    [
        lambda x: np.where(x > 0, 0.1, 0.2),
        lambda x: (x > 0) * 0.1,
        lambda x: ((x > 0) * [0.1])[0],
        lambda x: pg.full((), 0.1),
        lambda x: pg.Tensor(0.1),
    ],
)
def test_constants_inside_a_transform_are_float64(tenth):
    assert tenth(pg.ones(())).dtype == "float32"
    assert pg.grad(lambda x: tenth(x) * x)(1.0) == 0.1
    assert tenth(pg.ones(())).dtype == "float32"
