"""Special functions and NumPy's rarer elementwise ones, against PyTorch and SciPy."""

import numpy as np
import pytest
import scipy.special
import torch

import pygrad as pg
from pygrad import Tensor, special

from .compare import Floats, compare_functions, each, row

ANY, POSITIVE = Floats(3, 7), Floats(3, 7, low=0.2, high=12)
UNIT, INSIDE_ONE = Floats(3, 7, low=0.02, high=0.98), Floats(3, 7, low=-0.9, high=0.9)
# PyTorch's trigamma has nine digits, so derivatives that go through it are compared with SciPy's.
ROWS = [
    row(getattr(special, name), *args, theirs=getattr(torch.special, name), **options)
    for name, args, options in [
        *((name, [ANY], {}) for name in ["erf", "erfc", "expit", "ndtr", "log_ndtr"]),
        ("erfinv", [INSIDE_ONE], {}),
        ("ndtri", [UNIT], {}),
        ("logit", [UNIT], {}),
        ("logit", [UNIT], {"eps": 0.2}),
        ("xlogy", [ANY, POSITIVE], {}),
        ("xlog1py", [Floats(7), POSITIVE], {}),
        ("polygamma", [2, POSITIVE], {}),
        ("logsumexp", [ANY], {"dim": 1, "keepdim": True}),
    ]
]
ROWS += [
    row(special.gammaln, POSITIVE, theirs=torch.lgamma, slack=1e-9),
    row(special.log_expit, ANY, theirs=torch.nn.functional.logsigmoid),
]
EDGES = [0.0, -0.0, 1, -1, 2, -2, 0.5, -0.5, np.inf, np.nan, 1e-30, -1e-30, 1e30, 20, 171.5, -30.5]


@each(ROWS)
def test_values_and_derivatives_are_pytorchs(row, dtype):
    compare_functions(row, dtype)


@pytest.mark.parametrize("name", special.SCIPY_UFUNCS)
def test_scipys_ufunc_takes_a_tensor_and_gives_scipys_values(name, backend):
    ufunc = getattr(scipy.special, name)
    x = np.append(EDGES, np.random.default_rng(0).normal(size=40) * 4)
    if name == "betaln":  # where two poles meet, ours is NaN
        x = x[(x > 0) & (x < 1e3) | (x < -0.01) & (x != np.rint(2 * x) / 2)]
    inputs = np.meshgrid(*[x] * ufunc.nin)
    ours = ufunc(Tensor(inputs[0], requires_grad=True), *inputs[1:])
    assert ours.requires_grad
    np.testing.assert_allclose(ours.detach().numpy(), ufunc(*inputs), 1e-11, 1e-13)


def test_any_other_ufunc_of_scipys_refuses_to_drop_a_gradient():
    with pytest.raises(TypeError, match="gradient"):
        scipy.special.j0(Tensor([1.0], requires_grad=True))


def test_every_order_of_derivative_of_gammaln(backend):
    values = np.array([-2.3, -0.4, 0.01, 1.5, 7.9, 8.1, 300])
    x = Tensor(values, requires_grad=True)
    y = special.gammaln(x)
    for order in range(6):
        (y,) = pg.autograd.grad(y.sum(), x, create_graph=True)
        expected = scipy.special.polygamma(order, values)
        np.testing.assert_allclose(y.detach().numpy(), expected, 1e-12)
        np.testing.assert_allclose(special.polygamma(order, values).numpy(), expected, 1e-12)


@pytest.mark.parametrize("axis", [None, 0, (0, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_with_weights_and_signs(axis, keepdims, backend):
    a = np.array([[1000, 1001, -np.inf], [9000, 999, -np.inf]])
    b = np.array([[2.0, -3, 1], [0, 1, 1]])
    for weights, signed in [(None, False), (None, True), (abs(b), False), (b, True), (b[0], True)]:
        options = {"axis": axis, "b": weights, "keepdims": keepdims, "return_sign": signed}
        ours, theirs = special.logsumexp(a, **options), scipy.special.logsumexp(a, **options)
        for x, y in zip(ours, theirs) if signed else [(ours, theirs)]:
            np.testing.assert_allclose(x.numpy(), y, 1e-14, strict=True)
