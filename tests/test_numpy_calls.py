"""NumPy's functions on tensors, with the arguments and values that are easy to overlook."""

import numpy as np
import pytest
import scipy.special

from pygrad import Tensor
from tests.helpers import T, normal

X, GAPS = normal(2, 3), np.array([1, np.nan, 2, np.inf, 3])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.average(x, returned=True),
        lambda x: np.interp(x, [0, 1], [2, 3], period=2),
        lambda x: np.median(x, 0, None),
        lambda x: np.percentile(x, 30, overwrite_input=False),
        lambda x: np.take(x, [9], mode="clip"),
        lambda x: np.max(x, initial=9),
    ],
)
def test_an_option_that_the_op_lacks_is_left_to_numpy(call):
    np.testing.assert_array_equal(call(Tensor(X)), call(X))
    with pytest.raises(TypeError, match="called this way, would drop"):
        call(T(X))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.interp([0, 0.5, 1, 2, 3, 4], range(5), x[0, 0] * GAPS),
        lambda x: np.trapezoid(x, dx=np.array([[1.0, 2, 3]]), axis=0),
        lambda x: np.trapezoid(x, dx=np.array([1.0, 2, 3]), axis=0),
        lambda x: np.float_power((x > 0) + 2, -1),
        lambda x: np.float_power(x.astype("float32"), 2),
    ],
)
def test_the_result_is_numpys(call):
    ours, theirs = call(Tensor(X)).numpy(), call(X)
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours, theirs)


def test_scipys_own_copies_of_numpys_functions_differentiate():
    x = T([1.0])
    (scipy.special.log1p(x) + scipy.special.expm1(x)).backward()
    assert x.grad.item() == pytest.approx(0.5 + np.e)
    with pytest.raises(TypeError, match=r"^j0, called this way"):
        scipy.special.j0(x)
