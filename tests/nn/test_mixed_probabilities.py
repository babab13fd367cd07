"""`cross_entropy` does not take probabilities for logits after arithmetic on a softmax."""

import pytest

import pygrad as pg
from pygrad.nn import functional as F


def assigned(p):
    out = pg.zeros(1, 2)
    out[0] = p[0]
    return out


MIXES = [
    lambda p: (p + p) / 2,
    lambda p: p.clip(1e-7),
    lambda p: pg.stack([p, p]).mean(0),
    assigned,
]


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("wrap", [lambda f: f, pg.jit])
def test_mixed_probabilities_are_refused_and_the_advice_works(backend, mix, wrap):
    z, y = pg.Tensor([[2.0, 0.0]], requires_grad=True), pg.Tensor([0])
    with pytest.raises(ValueError, match=r"pass p\.log\(\)"):
        wrap(lambda y: F.cross_entropy(mix(z.softmax()), y).detach())(y)
    assert F.cross_entropy(mix(z.softmax()).log(), y).item() == pytest.approx(0.126928, 1e-5)


def test_logits_that_a_softmax_only_weights_are_accepted_and_replay(backend):
    gate, y = pg.zeros(1, 2, requires_grad=True), pg.Tensor([0])
    loss = pg.jit(lambda scores: F.cross_entropy(gate.softmax() * scores, y).detach())
    for _ in range(4):
        assert loss(pg.Tensor([[2.0, -2.0]])).item() == pytest.approx(0.126928, 1e-5)
