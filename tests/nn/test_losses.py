"""How losses pair their arguments, and how they find the logits behind a probability."""

import weakref

import numpy as np
import pytest

import pygrad as pg
from pygrad.graph import ancestors
from pygrad.nn import functional as F
from pygrad.testing import assert_close
from tests.helpers import T, grads

pytestmark = pytest.mark.usefixtures("backend")

REARRANGEMENTS = [
    lambda p: p,
    lambda p: p[:1],
    lambda p: p.T.T.reshape(-1, 3),
    lambda p: p.T.reshape(-1).reshape(3, -1).T,
    lambda p: p[[1, 0]],
    lambda p: pg.stack([p[0], p[1]]),
    lambda p: pg.concatenate([p, p]).clone().astype("float64"),
    lambda p: p.broadcast_to((2, 2, 3))[1],
]


@pytest.mark.parametrize(
    "loss",
    [
        F.mse_loss,
        F.l1_loss,
        F.huber_loss,
        F.half_sse_loss,
        F.binary_cross_entropy,
        F.binary_cross_entropy_with_logits,
    ],
)
def test_a_column_pairs_with_a_vector(loss):
    x, y = np.array([0.2, 0.7, 0.5]), np.array([0, 1, 1])
    assert loss(x[:, None], y).item() == loss(x, y[:, None]).item() == loss(x, y).item()
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(1, 3\)"):
        loss(x[:, None], y[None])


def test_weights_pair_with_rows_too():
    assert F.mse_loss([[1.0], [2.0]], [0, 0], weight=[2, 1]).item() == 2


@pytest.mark.parametrize("rearrange", REARRANGEMENTS)
def test_softmax_is_never_applied_twice(rearrange):
    x = T([[200, 0, 0]] * 2)
    p = rearrange(x.softmax())
    assert F.cross_entropy(p, [0] * len(p)).item() < 1e-6
    assert F.cross_entropy(p.detach(), [1] * len(p)).item() == 200
    assert_close(np.sum(grads(F.cross_entropy(p, [1] * len(p)), x), 0), [1, -1, 0])


@pytest.mark.parametrize("rearrange", REARRANGEMENTS)
def test_a_saturated_sigmoid_keeps_its_gradient(rearrange):
    x = T(np.full((2, 3), -200.0), "float32")
    p = rearrange(x.sigmoid())
    loss = F.binary_cross_entropy(p, np.ones(p.shape))
    assert loss.item() == pytest.approx(200)
    assert np.sum(grads(loss, x)) == pytest.approx(-1)


def test_stale_logits_are_not_used():
    x = T([[1, 1]])
    p, q = x.softmax(), x.sigmoid().detach()
    x.data[0, 0] = 9
    assert F.cross_entropy(p, [0]).item() == pytest.approx(np.log(2))
    q[...] = 0.5
    assert F.binary_cross_entropy(q, [[1, 0]]).item() == pytest.approx(np.log(2))


def test_a_watched_probability_gets_its_gradient():
    x = T([[0, 0]])
    p = x.softmax()
    p.retain_grad()
    assert grads(F.cross_entropy(p, [0]), p, x) == [[[-2, 0]], [[-0.5, 0.5]]]


def test_probabilities_from_no_grad_carry_no_graph():
    with pg.no_grad():
        p = T([[0, 0]]).softmax()
    assert not F.cross_entropy(p, [0]).requires_grad


def test_classes_on_another_axis():
    x, labels = pg.randn(2, 3, 4), pg.randint(3, size=(2, 4))
    expected = F.cross_entropy(x.swapaxes(1, 2).reshape(8, 3), labels.flatten())
    assert_close(F.cross_entropy(x, labels, axis=1), expected)
    assert_close(F.cross_entropy(x.softmax(1), labels, axis=1), expected)
    assert_close(F.cross_entropy(x, F.one_hot(labels, 3).swapaxes(1, 2), axis=1), expected)


@pytest.mark.parametrize("rearrange", REARRANGEMENTS)
def test_hooks_on_probabilities_run_behind_any_copy(rearrange):
    x = T([[1, 2, 3]] * 2)
    p = x.softmax()
    p.register_hook(lambda g: g * 0)
    rows = rearrange(p)
    assert not np.any(grads(F.cross_entropy(rows, [0] * len(rows)), x))


def test_watching_keeps_the_exact_loss_and_cannot_start_late():
    p, q = T([20]).sigmoid(), T([[200, 0]]).softmax()
    p.retain_grad()
    q.retain_grad()
    assert (F.binary_cross_entropy(p, [0]).item(), F.cross_entropy(q, [1]).item()) == (20, 200)
    late = T([1]).sigmoid()
    loss = F.binary_cross_entropy(late, [0]) + late.sum()
    with pytest.raises(RuntimeError, match="retain_grad"):
        pg.autograd.grad(loss, late)


def test_empty_parts_and_new_leaves_are_still_probabilities():
    p = T([[20, 0, 0]]).softmax()
    for same in (pg.concatenate([pg.zeros(0, 3), p]), p[:1].detach().requires_grad_()):
        assert F.cross_entropy(same, [0]).item() < 1e-6


def test_logits_are_shared_by_slices_and_not_held_by_small_copies():
    p = pg.randn(50, 40, requires_grad=True).softmax()
    loss = sum(F.cross_entropy(row, 0) for row in p)
    assert sum(node.op.name == "log_softmax" for node in ancestors([loss._node])) == 1
    whole, row = weakref.ref(p._array), p.detach()[0].clone()
    expected = F.cross_entropy(p[0], 3).item()
    del p, loss
    assert whole() is None
    assert F.cross_entropy(row, 3).item() == expected


def test_a_sure_and_wrong_probability_has_a_gradient():
    p = T([0.0, 1.0])
    assert grads(F.binary_cross_entropy(p, [1, 0], reduction="sum"), p) == pytest.approx(
        [-1e12, 1e12]
    )


def test_a_negative_variance_is_refused_even_in_a_replay(backend):
    loss = pg.jit(lambda variance: F.gaussian_nll_loss([1.0], [1.0], variance))
    for _ in range(3):
        assert loss(pg.Tensor([np.e**2])).item() == pytest.approx(1)
    with pytest.raises(ValueError, match=r"^a variance cannot be negative, but one is -2\.0"):
        loss(pg.Tensor([-2.0]))
