"""NumPy's rarer elementwise functions and the special functions, at their awkward points."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, special
from pygrad.testing import assert_close

pytestmark = pytest.mark.usefixtures("backend")


def test_rounding_goes_to_even_and_never_overflows(dtype):
    x = Tensor([-2.5, -0.5, 0.5, 1.5, 2**23 + 1], dtype=dtype)
    assert x.round().tolist() == [-2, 0, 0, 2, 2**23 + 1]
    huge = Tensor([np.finfo(dtype).max, 1.5], dtype=dtype)
    assert huge.round(2).tolist() == huge.round(400).tolist() == huge.tolist()
    assert huge.round(-400).tolist() == [0, 0]
    assert Tensor([1250, 1350, -7]).round(-2).tolist() == [1200, 1400, 0]


def test_nan_to_num_defaults_to_the_ends_of_the_dtype(dtype):
    values = np.array([np.nan, np.inf, -np.inf, 2], dtype)
    assert Tensor(values).nan_to_num().tolist() == np.nan_to_num(values).tolist()


@pytest.mark.parametrize("name", ["arcsin", "arccos", "arccosh"])
def test_a_cusp_has_an_infinite_slope_unless_it_is_left_out(name):
    function = getattr(pg, name)
    assert abs(pg.grad(function)(1.0)) == np.inf
    assert pg.grad(lambda x: pg.where(x == 1, x, function(x)))(1.0) == 1


def test_hypot_at_the_origin_is_like_a_norm():
    assert pg.grad(lambda x: pg.hypot(*x))(np.zeros(2)).tolist() == [0, 0]
    assert np.isnan(pg.hessian(lambda x: pg.hypot(*x) ** 2)(np.zeros(2))).all()


def test_slopes_survive_squares_that_overflow():
    x = Tensor([1e30, 1e30, 1e30], requires_grad=True)
    (x[0].arcsinh() + x[1].arccosh() + pg.arctan2(x[2], 1e30)).backward()
    assert_close(x.grad * 1e30, [1, 1, 0.5])


def test_xlogy_of_zeros_has_no_nan_in_its_gradient():
    for function, pole in (special.xlogy, 0), (special.xlog1py, -1):
        assert pg.grad(lambda x, f=function: f(*x))(np.array([0.0, pole])).tolist() == [0, 0]


def test_the_curvature_of_log_ndtr_far_to_the_left():
    near, far, farthest = map(pg.hessian(special.log_ndtr), (-30.0, -30 - 1e-9, -1e6))
    assert_close(far, near, 1e-10, 0)  # on each side of the switch to a series
    assert_close(farthest + 1, 1e-12, 1e-3, 0)


def test_factorials_are_whole():
    assert special.gamma(np.arange(1.0, 15)).tolist() == np.cumprod([1, *range(1, 14)]).tolist()


def test_the_gradient_of_logsumexp_reaches_a_weight_of_zero():
    assert_close(pg.grad(lambda b: special.logsumexp([1, 2], b=b))(np.array([1.0, 0])), [1, np.e])


@pytest.mark.parametrize("order", [-1, 1001])
def test_polygamma_refuses_an_order_out_of_range(order):
    with pytest.raises(ValueError, match="from 0 to 1000"):
        special.polygamma(order, 1.0)
