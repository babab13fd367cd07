"""Gradients that are easy to lose or to round: of views outside the graph, and of mixed dtypes."""

import operator

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.nn import functional as F
from tests.helpers import T, grads

pytestmark = pytest.mark.usefixtures("backend")


def detached_view():
    return pg.zeros(3, 2)[1:].detach()


@pg.no_grad()
def view_from_no_grad():
    return pg.zeros(4).reshape(2, 2)


def set_a_row(buffer, x):
    buffer[0] = x


def update_a_view_of_a_view(buffer, x):
    row = buffer.T[:, 0]
    row += x


@pytest.mark.parametrize("write", [set_a_row, update_a_view_of_a_view])
@pytest.mark.parametrize("make", [detached_view, view_from_no_grad])
def test_a_view_outside_the_graph_joins_it_when_part_of_it_is_written(make, write):
    x, buffer = T([1, 2]), make()
    write(buffer, x)
    assert grads(buffer * 3 + x, x) == [5, 5]


def test_a_view_from_no_grad_stays_constant_when_its_base_is_written():
    y = T([1, 2]) * 1
    with pg.no_grad():
        constant = y[:]
    assert not constant[0].requires_grad
    y += 1
    assert not constant.requires_grad


@pytest.mark.parametrize("narrow", ["uint8", "int64", "float32"])
@pytest.mark.parametrize(
    "function", [operator.truediv, operator.pow, lambda x, y: y**x, lambda x, y: F.elu(y * -1.0, x)]
)
def test_a_narrow_operand_does_not_round_a_float64_gradient(function, narrow):
    other = np.array([3.1, 7.3, 1.1e-3 if narrow == "float32" else 1]).astype(narrow)
    x, reference = (Tensor(np.array([1.5, 0.3, 2.0]), requires_grad=True) for _ in range(2))
    expected = grads(function(reference, Tensor(other.astype("float64"))), reference)
    assert grads(function(x, Tensor(other)), x) == pytest.approx(expected, rel=1e-14, abs=0)


def test_an_unsigned_exponent_of_zero_does_not_wrap_round():
    x = T([2, 2])
    assert grads(x ** np.array([0, 3], "uint8"), x) == [0, 12]
