"""Second derivatives through a point where a root or a norm is 0."""

import numpy as np
import pytest

import pygrad as pg
from pygrad.testing import assert_close

ZEROS = np.zeros(3)
SQUARES = {
    "norm": (lambda x: x.norm() ** 2, 2 * np.eye(3)),
    "product": (lambda x: x.norm() * x.norm(), 2 * np.eye(3)),
    "axis": (lambda x: (x[None].norm(axis=1) ** 2).sum(), 2 * np.eye(3)),
    "cosine": (lambda x: x.norm().cos(), -np.eye(3)),
    "std": (lambda x: x.std() ** 2, (np.eye(3) - 1 / 3) * 2 / 3),
    "sqrt": (lambda x: (x * x).sum().sqrt() ** 2, 2 * np.eye(3)),
    "each sqrt": (lambda x: ((x**2).sqrt() ** 2).sum(), 2 * np.eye(3)),
    "power": (lambda x: ((x * x).sum() ** 0.25) ** 4, 2 * np.eye(3)),
    **{p: (lambda x, p=p: x.norm(p) ** 2, np.full((3, 3), np.nan)) for p in (1, 3, np.inf)},
}


@pytest.mark.parametrize(("function", "right"), SQUARES.values(), ids=map(str, SQUARES))
def test_the_hessian_at_zero_is_right_or_nan(backend, function, right):
    assert_close(pg.grad(function)(ZEROS), ZEROS)
    found = np.asarray(pg.hessian(function)(ZEROS))
    assert (np.isnan(found) | np.isclose(found, right)).all()


@pytest.mark.parametrize("size", [lambda x: x.norm(axis=1), lambda x: (x * x).sum(1).sqrt()])
def test_a_zero_row_that_is_left_out_adds_nothing(backend, size):
    x, used = np.array([[0.0, 0], [3, 4]]), pg.Tensor([False, True])
    for pick in (lambda y: y[1], lambda y: pg.where(used, y, 0).sum(), lambda y: (y * used).sum()):
        found = pg.hessian(lambda x, pick=pick: pick(size(x) ** 2))(x)
        assert_close(np.reshape(found, (4, 4)), np.diag([0.0, 0, 2, 2]), atol=1e-12)


def test_a_point_has_no_distance_from_itself_to_spoil_a_hessian(backend):
    def stress(x):
        return ((x[:, None] - x).norm(axis=-1) ** 2).sum()

    found = pg.hessian(stress)(np.array([[0.0], [2.0]]))
    assert_close(np.reshape(found, (2, 2)), [[4.0, -4], [-4, 4]], atol=1e-12)


@pytest.mark.parametrize(
    ("function", "right"),
    [
        (lambda x: x.norm(axis=1), [0, 1.4]),
        (lambda x: x.norm(axis=1) ** 2, [0, 14]),
        (lambda x: x.std(1), [0, 0]),
        (lambda x: x[:, 1].sqrt(), [np.inf, 0.25]),
    ],
)
def test_jvp_is_a_first_derivative_at_zero(backend, function, right):
    x = pg.Tensor([[0.0, 0], [3, 4]])
    assert_close(pg.autograd.functional.jvp(function, x, pg.ones(2, 2))[1], right, atol=1e-6)


def test_the_second_derivative_through_jvp_is_right_or_nan(backend):
    def slope(function):
        return lambda x: pg.autograd.functional.jvp(function, x, pg.ones(2), create_graph=True)[1]

    assert slope(pg.norm)(pg.zeros(2)).item() == 0
    assert slope(slope(lambda x: x.norm() ** 2))(pg.zeros(2)).isnan()
