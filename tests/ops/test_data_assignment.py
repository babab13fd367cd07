"""Assigning to `.data` changes one tensor, so what was taken from it before is a backup."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import Tensor, nn
from tests.helpers import T

pytestmark = pytest.mark.usefixtures("backend")

BACKUPS = {
    "data": lambda p: p.data,
    "detach": lambda p: p.detach(),
    "twice": lambda p: p.data.detach(),
    "of a view": lambda p: p.T.detach().T,
    "a view": lambda p: p.data.reshape(-1).flip(0).flip(0).reshape(2, 2),
    "a view under no_grad": pg.no_grad()(lambda p: p.data.T[:].T),
}


@pytest.mark.parametrize("take", BACKUPS.values(), ids=BACKUPS)
def test_a_backup_restores_the_weights(take):
    p, ema = nn.Parameter([[1.0, 2], [3, 4]]), pg.zeros(2, 2)
    backup = take(p)
    p.data = ema
    assert p.tolist() == [[0, 0], [0, 0]]
    p.data = backup
    assert p.tolist() == [[1, 2], [3, 4]]


def test_two_parameters_swap():
    a, b = T([1, 2]), T([3, 4])
    a.data, b.data = b.data, a.data
    assert (a.tolist(), b.tolist()) == ([3, 4], [1, 2])


def test_backups_still_share_memory_with_each_other_and_outlive_a_cast():
    layer = nn.Linear(2, 2)
    nn.init.ones_(layer.weight)
    backup = layer.weight.data
    row = backup[1]
    layer.weight.data = pg.zeros(2, 2)
    row += 1
    layer.astype("float64").weight.data = pg.zeros(2, 2)
    assert backup.tolist() == [[1, 1], [2, 2]]


def test_an_average_that_starts_as_a_detached_weight_leaves_the_weight_alone():
    p = T([1, 2])
    ema = p.detach()
    ema.data = 0.5 * ema
    assert (p.tolist(), ema.tolist()) == ([1, 2], [0.5, 1])


def test_a_strided_tensor_on_numpy_memory_has_backups_too():
    values = np.arange(6.0)
    x = pg.from_numpy(values[::-2])
    backup = x.data
    x.data = [0, 0, 0]
    assert (backup.tolist(), values.tolist()) == ([5, 3, 1], [0, 0, 2, 0, 4, 0])


def test_a_graph_that_saved_the_backup_stays_valid_and_one_that_saved_the_weight_does_not():
    p, x = T([1, 2]), T([1, 1])
    by_backup, by_weight = (x * p.data).sum(), (x * p).sum()
    p.data = [5, 5]
    by_backup.backward()
    assert x.grad.tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="overwritten"):
        by_weight.backward()


def test_writes_in_place_reach_what_was_detached():
    layer = nn.Linear(1, 1, bias=False)
    alias = layer.weight.data
    nn.init.uniform_(layer.weight.data, 2, 2)
    assert layer.weight.item() == 2
    layer.load_state_dict({"weight": [[3.0]]})
    layer.weight.data -= 1
    layer.weight.grad = [[1.0]]
    pg.optim.SGD(layer.parameters(), lr=0.5).step()
    assert alias.item() == 1.5


def subtract(p):
    p.data -= 0.25 * p.grad


def assign(p):
    p.data = p.data - 0.25 * p.grad


@pytest.mark.parametrize("update", [subtract, assign])
def test_a_jitted_step_is_right_across_swaps_and_is_not_recorded_anew(update, backend):
    p, ema, runs = T([64]), Tensor([1024.0], dtype=float), []

    @pg.jit
    def step():
        runs.append(None)
        p.grad = None
        (p * p).sum().backward()
        update(p)
        p.grad = None

    for _ in range(4):
        step()
    recorded = len(runs)
    for expected in (2, 1):
        backup = p.data
        p.data = ema
        step()
        assert (p.item(), ema.item()) == (512, 1024)
        p.data = backup
        step()
        assert p.item() == expected
    assert len(runs) == recorded or backend == "numpy"


def test_predict_follows_a_dict_of_backups(compiled):
    model, x = compiled(nn.MLP([2, 3, 1])), np.ones((4, 2), "float32")
    before = [model.predict(x) for _ in range(12)][-1]
    named = dict(model.network.named_parameters())
    backups = {name: p.data for name, p in named.items()}
    for p in named.values():
        p.data = pg.ones_like(p)
    assert model.predict(x).tolist() == [[10]] * 4
    for name, p in named.items():
        p.data = backups[name]
    assert model.predict(x).tolist() == before.tolist()
