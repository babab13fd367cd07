import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn, optim
from pygrad.nn import functional as F
from tests.helpers import normal


def values(result):
    if isinstance(result, dict):
        return {key: values(item) for key, item in result.items()}
    if isinstance(result, list | tuple):
        return [values(item) for item in result]
    return (result.dtype, result.numpy()) if isinstance(result, Tensor) else result


def agree(scenario):
    """Run scenario(wrap) eagerly and jitted. It yields what it sees, which must match bit for bit.

    Returns how many calls were replayed, of which there must be some.
    """
    replays, seen = bytearray(), []  # jit would guard a list that the function can reach

    def counting_jit(function, **options):
        jitted = pg.jit(function, **options)
        run_body = jitted._cache.run_body
        jitted._cache.run_body = lambda *args: replays.pop() and run_body(*args)

        def call(*args, **kwargs):
            replays.append(1)
            return jitted(*args, **kwargs)

        return call

    for wrap in (lambda function, **_: function, counting_jit):
        pg.manual_seed(0)
        seen.append([values(item) for item in scenario(wrap)])
    assert seen[0]
    np.testing.assert_equal(seen[1], seen[0])
    assert replays, "nothing was replayed"
    return len(replays)


def batch(seed, rows=4):
    return Tensor(normal(rows, 3, dtype="float32", seed=seed)), Tensor((np.arange(rows) + seed) % 2)


class Trainer:
    def __init__(self, wrap, kind=optim.Adam, **options):
        self.net = nn.MLP([3, 5, 2], dropout=0.2)
        self.optimizer = kind(self.net.parameters(), lr=0.05, **options)
        self.step = wrap(self._step)

    def _step(self, x, y):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.net(x), y)
        loss.backward()
        self.optimizer.step()
        return loss

    def train(self, steps=5, rows=4):
        losses = [self.step(*batch(seed, rows)) for seed in range(steps)]
        return losses, self.net.state_dict(), [p.grad for p in self.net.parameters()]


def jit_error_of(function, *args, **options):
    jitted = pg.jit(function, **options)
    for _ in range(3):
        try:
            jitted(*args)
        except pg.JitError as error:
            return str(error)
    pytest.fail("jit raised no error")
