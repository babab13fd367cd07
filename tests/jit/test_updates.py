"""When a weight's update may join the product that makes its gradient."""

from functools import partial

import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.nn import functional as F
from pygrad.ops.elementwise import add_product
from tests.jit_helpers import agree

pytestmark = pytest.mark.usefixtures("native")


def merged_updates(make_step, dtype="float32"):
    """Check a step against eager mode, and count the updates that are inside products."""
    steps = []

    def scenario(wrap):
        net = nn.MLP([50, 60, 60, 3]).to(dtype)
        steps.append(step := make_step(net))
        step = wrap(step)
        for _ in range(6):
            yield step(pg.randn(8, 50, dtype=dtype))
        yield net.state_dict(), [p.grad for p in net.parameters()]

    agree(scenario)
    jitted = pg.jit(steps[0])
    for _ in range(4):
        jitted(pg.randn(8, 50, dtype=dtype))
    return jitted.program().count("matmul+")


def stepper(kind=optim.Adam, before_update=lambda net: None, loss=lambda net, x: net(x).sum()):
    def make_step(net):
        optimizer = kind(net.parameters())

        def step(x):
            optimizer.zero_grad()
            loss(net, x).backward()
            seen = before_update(net)
            optimizer.step()
            return seen

        return step

    return make_step


@pytest.mark.parametrize(
    "kind",
    [
        partial(optim.SGD, lr=0.01),
        partial(optim.SGD, lr=0.01, momentum=0.9, nesterov=True),
        partial(optim.Adam, amsgrad=True, weight_decay=0.1),
        partial(optim.RMSprop, centered=True),
        *(optim.AdamW, optim.Adagrad, optim.Adadelta, optim.Adamax, optim.NAdam, optim.RAdam),
    ],
)
def test_every_optimizer_joins_its_products(kind, dtype):
    assert merged_updates(stepper(kind), dtype) == 2


def first_weight(net):
    return next(net.parameters())


@pytest.mark.parametrize(
    ("before_update", "count"),
    [
        (lambda net: first_weight(net).detach().sum(), 2),
        (lambda net: net(pg.ones(2, 50)).detach(), 2),
        (lambda net: first_weight(net).grad.norm(), 1),
        (lambda net: nn.utils.clip_grad_norm_(net.parameters(), 0.1), 0),
    ],
)
def test_what_comes_before_the_update_sees_the_old_values(before_update, count):
    assert merged_updates(stepper(before_update=before_update)) == count


@pytest.mark.parametrize("is_own_weight", [True, False])
def test_an_l2_penalty_joins_too(is_own_weight):
    other, rate = pg.randn(60, 50), Tensor(0.01)

    def make_step(net):
        optimizer, weight = optim.Adam(net.parameters()), first_weight(net)

        def step(x):
            optimizer.zero_grad()
            net(x).sum().backward()
            penalized = weight.detach() if is_own_weight else other
            weight.grad = add_product(weight.grad, rate, penalized)
            optimizer.step()

        return step

    assert merged_updates(make_step) == 1 + is_own_weight


def test_a_factor_that_is_a_weight_too_is_read_before_its_update():
    def loss(net, x):
        first, _, second, *_ = net.parameters()
        return (second @ first).sin().sum()

    assert merged_updates(stepper(loss=loss)) == 0


def test_a_factor_that_is_overwritten_before_the_update_is_read_in_time():
    def make_step(net):
        optimizer = optim.Adam(net.parameters())

        def step(x):
            optimizer.zero_grad()
            net(x).sum().backward()
            x.add_(first_weight(net).detach()[0])
            optimizer.step()

        return step

    assert merged_updates(make_step) == 1


def test_a_step_that_fails_after_backward_changes_no_weight():
    layer = nn.Linear(50, 60)
    optimizer = optim.SGD(layer.parameters(), lr=0.1)

    @pg.jit
    def step(x, labels):
        optimizer.zero_grad()
        (out := layer(x)).sum().backward()
        score = F.cross_entropy(out.detach(), labels)
        optimizer.step()
        return score

    for _ in range(4):
        step(pg.ones(2, 50), Tensor([0, 1]))
    assert "matmul+sgd" in step.program()
    before = layer.weight.detach().clone()
    with pytest.raises((IndexError, ValueError), match="60"):
        step(pg.ones(2, 50), Tensor([0, 60]))
    assert pg.equal(layer.weight, before)


def test_fit_with_a_penalty_replays_to_the_same_bits(dtype):
    x, y = pg.randn(90, 70, dtype=dtype).numpy(), pg.randn(90, 2, dtype=dtype).numpy()

    def weights(jit):
        pg.manual_seed(0)
        model = pg.Model(nn.MLP([70, 75, 2]).to(dtype))
        model.compile("adam", "mse", l2=0.01, jit=jit)
        model.fit(x, y, epochs=5, verbose=0)
        return list(model.network.parameters())

    assert all(map(pg.equal, weights("auto"), weights(False)))
