"""Results keep a transposed input's order in memory, and nothing that a user sees depends on it."""

import os

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor
from pygrad.nn import functional as F

PROGRAMS = 1500 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 40


def written(x, key, value):
    y = x * 1
    y[key] = value
    return y


def written_through_a_view(x, y):
    base = x * 1
    other, view = base[..., ::-1], base.swapaxes(0, -1)[..., :1]
    view *= y.swapaxes(0, -1)[..., :1]
    return other + base


def updated(x, y):
    z = x + 1
    z *= y
    z += z.flip(0)
    return z


def batch_norm(x, y):
    if x.size < 2 * x.shape[1] or not x.size:
        return x
    mean, variance = pg.zeros(x.shape[1], dtype=x.dtype), pg.ones(x.shape[1], dtype=x.dtype)
    trained = F.batch_norm(x, mean, variance, training=True, eps=0.1)
    return trained + F.batch_norm(y, mean, variance)


def padded(x, y):
    return x.pad((1, 2), constant_values=y.sum())[(slice(2, -1),) * x.ndim]


def joined_probabilities(x, y):
    p = pg.concatenate([(x * 40).sigmoid(), y.sigmoid()], -1)[..., ::-2]
    return F.binary_cross_entropy(p, pg.ones_like(p), reduction="none") / 40


def softmax_loss(x, y):
    if not x.size or x.shape[1] < 2:
        return x
    labels = pg.zeros((x.shape[0], *x.shape[2:]), dtype="int64")
    return y + F.cross_entropy((x * 40).softmax(1).flip(0), labels, axis=1) / 40


# Each gives a result with the shape of its operands.
MOVES = [
    lambda x, y: x * y,
    lambda x, y: x.tanh() - y[:1],
    lambda x, y: pg.where((x > 0) & (y > 0), x, y),
    lambda x, y: x.softmax(0) + y.log_softmax(-1),
    lambda x, y: x.log_softmax(1),
    lambda x, y: x.sum(1, keepdims=True) * y.prod(-1, keepdims=True) + x,
    lambda x, y: x.mean((0, -1), keepdims=True) + y.cumsum(1),
    lambda x, y: x / (1 + (y + 1).norm()),
    lambda x, y: x.roll(1, 1) + y.tril(),
    lambda x, y: pg.concatenate([x, y, x[:0], x], 0)[::3],
    lambda x, y: pg.stack([x, y], 1).prod(1),
    lambda x, y: (x + 1).reshape(-1).flip(0).reshape(x.shape),
    lambda x, y: (x @ y.swapaxes(-1, -2)) @ (x + 1),
    lambda x, y: (x * 2)[..., np.arange(x.shape[-1])[::-1]],
    lambda x, y: (x * 2).astype("float32").astype("float64") * 0 + y.sort(axis=0),
    lambda x, y: F.layer_norm(x, x.shape[-1:], eps=0.1) if x.size else x,
    lambda x, y: pg.einsum("...ij,...kj->...i", x * 2, y * 2)[..., None] + x,
    lambda x, y: F.max_pool2d(x * 2, 3, 1, 1) if x.ndim > 2 and x.size else x,
    lambda x, y: written(x, np.s_[:, ::2], y[:, ::2]),
    lambda x, y: written(x, np.s_[::-1], y),
    lambda x, y: written(x, ..., 2.0) * y,
    lambda x, y: written(x, np.arange(len(x))[:1], y[:1]),
    written_through_a_view,
    updated,
    batch_norm,
    padded,
    joined_probabilities,
    softmax_loss,
]


def stored(values, order):
    """Return a tensor of these values, whose axes lie in memory in this order."""
    return Tensor(values.transpose(order)).transpose(np.argsort(order))


def random_program(random):
    steps = [
        (MOVES[random.integers(len(MOVES))], *random.integers(i + 2, size=2)) for i in range(4)
    ]

    def program(x, y, seed):
        values = [x.requires_grad_(), y.requires_grad_()]
        for move, first, second in steps:
            values.append(move(values[-1 - first // 2], values[second]))
        out = values[-1] + x * y
        slopes = pg.autograd.grad(out, [x, y], seed, create_graph=True)
        ((slopes[0] * slopes[1]).sum() + out.sum()).backward()
        return [z.detach() for z in (*values[2:], *slopes)] + [x.grad, y.grad]

    return program


@pytest.mark.parametrize("number", range(PROGRAMS))
def test_a_program_gives_the_same_on_transposed_inputs(backend, number):
    random = np.random.default_rng(number)
    ndim = random.integers(2, 5)
    shape = random.choice([0, 1, 2, 3, 9], ndim, p=[0.03, 0.17, 0.35, 0.35, 0.1])
    orders = [random.permutation(ndim) for _ in range(3)]
    orders[1] = orders[random.integers(2)]
    program = random_program(random)
    jitted = pg.jit(program)
    for _ in range(4):  # by the last, it is replayed
        arrays = random.uniform(-1, 1, (3, *shape))
        found = jitted(*map(stored, arrays, orders))
    expected = program(*map(Tensor, arrays))
    for results in found, program(*map(stored, arrays, orders)):
        for result, value in zip(results, expected, strict=True):
            scale = np.abs(value.numpy()).max(initial=1)
            np.testing.assert_allclose(result.numpy(), value.numpy(), 0, 1e-9 * scale)


class Doubled(pg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, g):
        return g * 2


def losses_on_probabilities(x):
    p, q = pg.jit(lambda z: (z.sigmoid(), z.softmax(0))), x.detach() * 200
    for _ in range(4):
        sigmoids, shares = p(q)
    return [
        F.binary_cross_entropy(sigmoids[1:, ::2], pg.ones_like(sigmoids[1:, ::2])),
        F.cross_entropy(shares.T[1:], [0] * 8),
    ]


def through_a_function(x):
    def slope(z, seed):
        y = Doubled.apply(z.requires_grad_())
        y[0] *= y[1].clone()
        return pg.autograd.grad(y, z, seed)[0], seed

    jitted = pg.jit(slope)
    return [result for _ in range(4) for result in jitted(x * 1, x * 2)]


def optimised(x):
    weight = (x * 1).requires_grad_()
    optimizer = pg.optim.Adam([weight], lr=0.1)

    @pg.jit
    def step():
        optimizer.zero_grad()
        (weight * x).sin().sum().backward()
        norm = pg.nn.utils.clip_grad_norm_([weight], 0.5)
        optimizer.step()
        return norm

    return [*(step() for _ in range(5)), weight, weight.grad]


def initialised(x):
    pg.manual_seed(0)
    return [pg.nn.init.orthogonal_(x * 1), pg.nn.init.normal_(x * 1), F.dropout(x * 1, 0.5)]


def fitted(x):
    class Transposed(pg.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = pg.nn.Parameter(x * 1)

        def forward(self, rows):
            return (self.weight @ rows.T).T.tanh()

    pg.manual_seed(0)
    model = pg.Model(Transposed())
    model.compile("adam", "mse")
    model.fit(x * 1, x[:, :3] * 1, epochs=30, batch_size=2, verbose=0)
    return [Tensor(model.predict(x * 1, batch_size=2)) for _ in range(30)]


@pytest.mark.parametrize(
    "use", [losses_on_probabilities, through_a_function, optimised, initialised, fitted]
)
def test_whatever_takes_a_result_takes_a_transposed_one(backend, use):
    values = np.random.default_rng(0).uniform(-1, 1, (3, 9))
    for result, value in zip(use(stored(values, (1, 0))), use(Tensor(values)), strict=True):
        np.testing.assert_allclose(result.numpy(), value.numpy(), 1e-9, 1e-12)
