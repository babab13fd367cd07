"""Masks and slices whose values change from one replay to the next."""

import operator

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.autograd import grad
from pygrad.testing import assert_close
from tests.helpers import T, normal
from tests.jit_helpers import agree, jit_error_of

pytestmark = pytest.mark.usefixtures("native")

#: Each makes a key from an array of shape (3, 4, 5), and has the shapes of some values for it.
MASKED = [
    (lambda x: x > 0, [(), (1,)]),
    (lambda x: x[:, 0, 0] > 0, [(), (5,), (1, 4, 1)]),
    (lambda x: np.s_[:, x[0] > 0], [(3, 1)]),
    (lambda x: np.s_[..., x[0, 0] > 0], [(3, 4, 1)]),
    (lambda x: np.s_[1, :, x[0, 0] > 0], [(4,), (1, 4)]),
    (lambda x: np.s_[None, ::-2, x[0, :, 0] > 0, 2], [(2, 1)]),
]


def replays_in_c(function, *calls):
    """Compare each call with eager mode, and return the last result."""

    def scenario(wrap):
        wrapped = wrap(function)
        return [wrapped(*arguments) for arguments in calls]

    assert agree(scenario) == len(calls) - 3
    jitted = pg.jit(function)
    results = [jitted(*arguments) for arguments in calls]
    assert "Calls in Python: 0 of" in jitted.explain()
    return results[-1]


@pytest.mark.parametrize(("key", "shape"), [(k, s) for k, shapes in MASKED for s in shapes])
def test_assigning_through_a_mask(key, shape):
    def assign(x, value):
        y = x * 1
        y[key(x)] = value
        return y.detach(), grad(y.sin().sum(), [x, value])

    calls = [(T(normal(3, 4, 5, seed=i)), T(normal(*shape, seed=i))) for i in range(7)]
    y, (d_x, d_value) = replays_in_c(assign, *calls)
    x, value = (t.numpy() for t in calls[-1])
    expected, chosen = x.copy(), np.zeros(x.shape, bool)
    expected[key(x)], chosen[key(x)] = value, True
    assert_close(y, expected, 0, 0)
    assert_close(d_x, np.cos(x) * ~chosen)
    counts = pg.zeros(shape, dtype=x.dtype, requires_grad=True)
    assert_close(
        d_value, grad(counts.broadcast_to(x[key(x)].shape).sum(), counts)[0] * np.cos(value)
    )


@pytest.mark.parametrize(("key", "shapes"), MASKED)
def test_updating_through_a_mask(key, shapes):
    def update(x, value):
        y = x * 1
        y[key(x)] += value
        y[key(y)] *= 3
        return y

    def with_gradient(x, value):
        y = update(x, value)
        return y.detach(), grad(y.sin().sum(), x)

    calls = [(T(normal(3, 4, 5, seed=i)), Tensor(normal(*shapes[-1], seed=i))) for i in range(6)]
    y, _ = replays_in_c(with_gradient, *calls)
    assert_close(y, update(*(t.numpy() for t in calls[-1])), 0, 0)


def test_a_masked_write_casts_reaches_views_and_hides_nan_from_the_gradient():
    def step(x, counts):
        logs = x.log()
        logs.T[x.T < 0] = 0
        counts[x > 0] = 2.7
        counts[counts > 1] -= 5
        return grad(logs.sum(), x)[0], counts * 1

    calls = [(T(normal(2, 3, seed=i)), pg.zeros(2, 3, dtype="i2")) for i in range(6)]
    slope, counts = replays_in_c(lambda x, counts: step(x, counts.clone()), *calls)
    x = calls[-1][0].numpy()
    assert_close(slope, np.where(x < 0, 0, 1 / x))
    assert counts.tolist() == np.where(x > 0, -3, 0).tolist()


def test_a_mask_may_change_between_a_write_and_backward():
    x, mask = T([1.0, 2.0]), Tensor([True, False])
    y = x * 1
    y[mask] = 0
    mask[1] = True
    y.sum().backward()
    assert x.grad.tolist() == [0, 1]


def test_constant_masks_select():
    array = np.array([True, False, True, True])

    def select(x):
        made = pg.arange(4) % 2 == 0
        made[1] = True
        y = x * 1
        y[made] = x[array]
        y[[False, True, True, False]] += x[:2]
        total = y[pg.ones(4, 4).triu() > 0].sin().sum() + x[:, made].sum()
        return total.detach(), grad(total, x)

    replays_in_c(select, *[(T(normal(4, 4, seed=i)),) for i in range(6)])

    def scenario(wrap):
        mask = array.copy()
        function = wrap(lambda x: x[mask])
        for i in range(12):
            mask[1] = i > 5
            yield function(pg.randn(4))

    agree(scenario)


def test_masks_that_could_change_a_shape_are_refused():
    captured, w = Tensor([True, False]), T(1.0)

    def overwritten(x):
        mask = pg.ones(2) > 0
        mask[0] = x[0] > 0
        return x[mask]

    def one_value_each(x):
        x[x > 0] = [1.0, 2.0]

    def added_to_each(x):
        x[x > 0] += [1.0, 2.0]

    def needs_gradient(x):
        y = x * 1
        y[x > 0] += w

    def mask_changes(x):
        mask = x > 0
        x[mask] += mask.copy_(True)[0]

    for function in (
        *(lambda x: x[captured], lambda x: x[pg.rand(2) < 2], lambda x: operator.iadd(x[x > 0], 1)),
        *(overwritten, one_value_each, added_to_each, needs_gradient, mask_changes),
    ):
        assert "value leaves" in jit_error_of(function, pg.ones(2))


def test_masks_and_slices_inside_checkpoint_and_scan():
    def body(x, i):
        y = x * 1
        y[x > 0] *= 2
        return y[np.arange(6) != 2][i : i + 3].sin()

    def step(x, i):
        total, _ = pg.scan(lambda c, j: (c + body(x, j).sum(), c), x[0] * 0, pg.arange(3))
        return grad(total + pg.checkpoint(body)(x, i).sum(), x)

    calls = [(T(normal(6, seed=i)), Tensor(i % 3)) for i in range(6)]
    jitted = pg.jit(step)
    for arguments in calls:
        assert_close(jitted(*arguments)[0], step(*arguments)[0])
    assert "was replayed" in jitted.explain()
    assert pg.checkpoint(body)(calls[0][0], Tensor(4)).shape == (1,)


SLICES = [
    lambda i: np.s_[i : i + 3],
    lambda i: np.s_[i * 2 : 2 * (i + 1), 1],
    lambda i: np.s_[..., i - 6 : i - 1 - 1 : 2],
    lambda i: np.s_[None, 2, i + 1 : 4 + i],
]


@pytest.mark.parametrize("key", [*SLICES, lambda i: np.s_[i : i + 2, i : i + 4]])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T])
def test_a_slice_that_starts_at_a_tensor(key, view):
    def window(data, i):
        part = view(data)[key(i)]
        return part.detach() * 1, part.T.sum().detach(), grad(part.sin().sum(), data)

    data = T(normal(8, 9))
    part, _, _ = replays_in_c(window, *[(data, Tensor(i % 2, dtype="i4")) for i in range(6)])
    assert_close(part, view(data.numpy())[key(1)], 0, 0)


@pytest.mark.parametrize("key", SLICES)
def test_assigning_to_such_a_slice(key):
    def assign(data, value, i):
        y = data * 1
        y[key(i)] = value
        return y.detach(), grad(y.sin().sum(), [data, value])

    data = T(normal(8, 9))
    value = T(normal(*data[key(0)].shape, seed=1))
    replays_in_c(assign, *[(data, value, Tensor(i % 2)) for i in range(6)])


def test_a_slice_that_would_be_short_raises():
    data, function = pg.arange(6), pg.jit(lambda i: data[i : i + 3] * 1)
    for i in (0, 1, 2, 3, -4, -6):
        assert function(Tensor(i)).tolist() == data[i : i + 3].tolist()
    for i in (4, 6, -1, -3, -7, 2**63 - 1):
        with pytest.raises(IndexError, match="must have all its 3"):
            function(Tensor(i))


def test_other_slices_and_writes_through_the_copy_are_refused():
    def moved(x, i, j):
        stop = i + 2
        i += j
        return x[i:stop]

    def through_the_copy(x, i, j):
        x[i : i + 2][0] = 1

    arguments = pg.ones(9), Tensor(1), Tensor(0)
    for function in (
        *(lambda x, i, j: x[i : j + 2], lambda x, i, j: x[i:], lambda x, i, j: x[i : 2 * i + 1]),
        *(lambda x, i, j: x[i : i + 2 : -1], moved),
    ):
        assert "value leaves" in jit_error_of(function, *arguments)
    assert "is a copy" in jit_error_of(through_the_copy, *arguments)
