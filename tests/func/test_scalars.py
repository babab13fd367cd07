"""Inside a transform, single numbers never change, so a NumPy function gives NumPy's result."""

import numpy as np
import pytest

import pygrad as pg


def running_sum(x):
    s, path = x[0] * 0, []
    for i in range(4):
        s += x[i]
        path.append(s)
    return np.sum(np.stack(path) ** 2)


def sum_from_an_element(x):
    s = x[0]
    s += x[1]
    s *= x[-1]
    return s + np.sum(x**3)


def swap(x):
    y = x * 2
    y[0], y[1] = y[1], y[0]
    return np.sum(y * y * np.arange(4))


def swap_in_a_matrix(x):
    y = x.reshape(2, 2).copy()
    y[0, 1], y[1][0] = y[1][0], y[np.int64(0), 1]
    return np.sum(y * y * np.arange(4).reshape(2, 2))


def old_value(x):
    y = x.copy()
    first, *_, last = y
    y *= 3
    y[1:] += first
    return first * last + np.sum(np.sin(y))


def recurrence(x):
    y = np.zeros_like(x)
    y[0] = x[0]
    for i in range(3):
        y[i + 1] = y[i] * x[i + 1] + np.sin(y[i])
        y[i] += x[i]
    return np.sum(y**2)


FUNCTIONS = [running_sum, sum_from_an_element, swap, swap_in_a_matrix, old_value, recurrence]
POINTS = np.random.default_rng(0).normal(size=(5, 4))


def slopes(f, x, h=1e-6):
    return [(f(x + step) - f(x - step)) / (2 * h) for step in np.eye(len(x)) * h]


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize("wrap", [lambda f: f, pg.jit], ids=["eager", "jit"])
def test_the_value_and_gradient_are_numpys(f, wrap, backend):
    value_and_grad = wrap(pg.value_and_grad(f))
    for x in POINTS:
        value, gradient = value_and_grad(x)
        np.testing.assert_allclose(value, f(x), rtol=1e-12)
        np.testing.assert_allclose(gradient, slopes(f, x), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("f", FUNCTIONS)
@pytest.mark.parametrize("wrap", [lambda f: f, pg.jit], ids=["eager", "jit"])
def test_vmap_gives_numpys_values(f, wrap, backend):
    mapped, gradients = wrap(pg.vmap(f)), wrap(pg.vmap(pg.grad(f)))
    for points in (POINTS, POINTS * 2, -POINTS):
        np.testing.assert_allclose(mapped(points), [f(x) for x in points], rtol=1e-12)
        expected = [slopes(f, x) for x in points]
        np.testing.assert_allclose(gradients(points), expected, rtol=1e-6, atol=1e-6)


def test_pytorchs_methods_still_write_through_an_element():
    def f(x):
        y = x.clone()
        y[0].mul_(3)
        return y.sum()

    assert pg.grad(f)([1.0, 1.0]).tolist() == [3, 1]


def test_an_update_under_no_grad_is_still_in_place():
    count = pg.zeros(())

    def f(x):
        with pg.no_grad():
            same = count
            same += 1
        return x * x

    pg.grad(f)(1.0)
    assert count.item() == 1


def test_outside_a_transform_an_element_is_a_view():
    y = pg.zeros(2)
    first = y[0]
    first += 1
    y += 1
    assert (first.item(), y.tolist()) == (2, [2, 1])
