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


def views_of_an_element(x):
    y = x.copy()
    written, kept = np.atleast_1d(y[0]), y[1][None]
    written[0] = y[2] ** 2
    y[1] = y[3]
    return np.sum(written * kept) + np.sum(y**3)


FUNCTIONS = [
    running_sum, sum_from_an_element, swap, swap_in_a_matrix, old_value, recurrence,
    views_of_an_element,
]  # fmt: skip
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


# NumPy gives each of these memory of its own, though there is nothing to compute.
COPIES = """
    y.astype(float); y.flatten(); +y; y.copy(); y**1; y*1; y+0; y/1; np.positive(y); np.tile(y,1)
    np.repeat(y,1); y.repeat(1,axis=0); np.roll(y,0); np.roll(y,0,0); np.pad(y,0); np.hstack([y])
    np.concatenate([y]); np.stack([y])[0]; np.vstack([y])[0]; np.column_stack([y])[:,0]
    np.sum(y,axis=()); np.mean(y,axis=())
    y[None].sum(0); y[None].cumsum(0)[0]; np.sort(y[None],0)[0]
    np.median(y[None],0); np.where(True,y,0); y[None][np.array(0)]
    np.take(y[None],0,0); np.append(y,y[:0]); np.tril(y[None],9)[0]; np.diag(y)[0]
    np.kron(y,np.ones(1)); np.dot(y,1.0); np.einsum("i,->i",y,1.0)
    np.sum(y,axis=(),dtype=float)
""".replace(";", " ").split()


@pytest.mark.parametrize("expression", COPIES)
@pytest.mark.parametrize("wrap", [lambda f: f, pg.jit], ids=["eager", "jit"])
def test_what_numpy_copies_is_a_copy(expression, wrap):
    def f(x):
        y = x * 2
        z = eval(expression, {"np": np, "y": y})
        z[0] = 7
        y[1] = 5
        return np.sum(y**2) + np.sum(z**3)

    value_and_grad = wrap(pg.value_and_grad(f))
    for x in POINTS:
        value, gradient = value_and_grad(x)
        np.testing.assert_allclose(value, f(x), rtol=1e-12)
        np.testing.assert_allclose(gradient, slopes(f, x), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(wrap(pg.vmap(f))(POINTS), [f(x) for x in POINTS], rtol=1e-12)


def test_astype_copies_as_it_is_told():
    x = pg.ones(2)
    assert x.astype("float32") is x
    assert x.astype("float32", copy=True) is not x
    assert pg.grad(lambda y: y.sum() * (y.astype(y.dtype, copy=False) is y))(x).tolist() == [1, 1]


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
