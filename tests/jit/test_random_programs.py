"""Random programs, networks and optimizers replay to the same bits, with changes between calls."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pygrad as pg
from pygrad import nn, optim
from pygrad.nn import functional as F
from pygrad.nn.activations import BY_NAME
from tests.jit_helpers import agree


def written(a, b):
    c = a.clone()
    c[1:, ::2] *= b[:-1, ::2]
    return c


def overwritten_later(a, b):
    c = a.detach().clone()
    product, total = c @ b.detach(), c + 1
    c += 1
    return product.tanh() + total * (c + 1)


OPS = [
    lambda a, b: a + b, lambda a, b: a * b, lambda a, b: a - b[0], lambda a, b: a @ b,
    lambda a, b: a.T @ b.T, lambda a, b: (a @ b).relu(), lambda a, b: a @ b + a,
    lambda a, b: a - a @ b, lambda a, b: a.tanh(), lambda a, b: a.sigmoid() * b.sum(0),
    lambda a, b: a.softmax(0), lambda a, b: a.T, lambda a, b: a[::-1], lambda a, b: a.detach(),
    lambda a, b: pg.where(a > b, a, 0.5), lambda a, b: a.max(axis=1, keepdims=True) - b,
    lambda a, b: F.dropout(a), lambda a, b: a + pg.randn(a.shape),
    lambda a, b: a.sort(axis=-1).cumsum(0),
    lambda a, b: a[pg.randperm(len(a))], lambda a, b: pg.concatenate([a[:1], b[1:]]),
    lambda a, b: a * (pg.ones(a.shape) * 2).log(), lambda a, b: a.astype("float64").sin() * b,
    written, overwritten_later,
]  # fmt: skip
OPTIMIZERS = [
    lambda p: optim.SGD(p, 0.01),
    lambda p: optim.SGD(p, 0.01, momentum=0.9, nesterov=True),
    lambda p: optim.Adam(p, weight_decay=0.1),
    lambda p: optim.AdamW(p, amsgrad=True),
    lambda p: optim.RMSprop(p, 0.001, momentum=0.5, centered=True),
]
CHANGES = [
    lambda net, optimizer: optimizer.param_groups[0].update(lr=optimizer.param_groups[0]["lr"] / 2),
    lambda net, optimizer: net.train(not net.training),
    lambda net, optimizer: net.zero_grad(),
    lambda net, optimizer: (p := next(net.parameters())).requires_grad_(not p.requires_grad),
    lambda net, optimizer: nn.init.normal_(next(net.parameters()), std=0.1),
    lambda net, optimizer: optimizer.load_state_dict(optimizer.state_dict()),
    lambda net, optimizer: net.astype("float64"),
    lambda net, optimizer: pg.manual_seed(3),
]
TRAINING = {
    "make_optimizer": st.sampled_from(OPTIMIZERS),
    "changes": st.lists(st.sampled_from(CHANGES), max_size=3),
    "zeroing": st.sampled_from([None, True, False]),
    "clip": st.booleans(),
}


@pytest.fixture(autouse=True)
def _native():
    with pg.use_backend("native"):
        yield


def check_training(build, make_batch, make_optimizer, changes, zeroing, clip):
    def scenario(wrap):
        net, compute = build()
        optimizer = make_optimizer(net.parameters())

        def step(x, y):
            if zeroing is not None:
                optimizer.zero_grad(set_to_none=zeroing)
            loss, extra = compute(x, y)
            loss.backward()
            if clip:
                nn.utils.clip_grad_norm_(net.parameters(), 0.5)
            optimizer.step()
            return loss.detach(), extra.detach()

        function, results = wrap(step), []
        for change in [None, *changes]:
            if change:
                change(net, optimizer)
            results += [function(*make_batch()) for _ in range(5)]
            yield net.state_dict(), optimizer.state_dict(), [p.grad for p in net.parameters()]
        yield results

    agree(scenario)


@settings(max_examples=settings.default.max_examples * 8)
@given(
    program=st.lists(
        st.tuples(st.sampled_from(OPS), st.integers(0, 99), st.integers(0, 99)),
        min_size=1,
        max_size=10,
    ),
    size=st.sampled_from([2, 5, 40]),
    **TRAINING,
)
def test_random_programs(program, size, **training):
    def build():
        net = nn.Module()
        net.weights = [nn.Parameter(pg.randn(size, size) / size) for _ in range(2)]

        def compute(x, y):
            made = [x, y, *net.weights]
            for op, i, j in program:
                made.append(op(made[-1 - i % len(made)], made[j % len(made)]))
            return F.mse_loss(made[-1].tanh() + net.weights[1], y), made[len(made) // 2 + 1]

        return net, compute

    check_training(build, lambda: (pg.randn(size, size), pg.rand(size, size)), **training)


@settings(max_examples=settings.default.max_examples * 4)
@given(
    sizes=st.lists(st.integers(2, 140), min_size=2, max_size=4),
    activation=st.sampled_from(sorted(set(BY_NAME) - {"step"})),
    rows=st.sampled_from([1, 7, 70]),
    recurrent=st.booleans(),
    loss=st.sampled_from(["cross_entropy", "binary_cross_entropy", "huber_loss"]),
    **TRAINING,
)
def test_random_networks(sizes, activation, rows, recurrent, loss, **training):
    output = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid"}.get(loss)

    def build():
        net = nn.Module()
        net.rnn = nn.RNN(sizes[0], sizes[0], batch_first=True)
        net.mlp = nn.MLP(sizes, activation, output, dropout=0.1)

        def compute(x, y):
            scores = net.mlp(net.rnn(x, lengths=y % 3 + 1)[1][0] if recurrent else x[:, 0])
            target = y if output == "softmax" else F.one_hot(y, sizes[-1])
            return getattr(F, loss)(scores, target), scores

        return net, compute

    check_training(
        build, lambda: (pg.randn(rows, 3, sizes[0]), pg.randint(sizes[-1], size=rows)), **training
    )
