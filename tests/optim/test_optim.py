"""The optimizers against their formulas, and their state."""

import copy
import pickle

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn, optim
from pygrad.testing import assert_close
from tests.helpers import T, normal
from tests.jit_helpers import Trainer, agree

pytestmark = pytest.mark.usefixtures("backend")


def sgd(w, g, s, t, momentum=0, dampening=0, nesterov=False):
    s["v"] = g if t == 1 or not momentum else momentum * s["v"] + (1 - dampening) * g
    return g + momentum * s["v"] if nesterov else s["v"]


def adam(w, g, s, t, betas=(0.9, 0.999), eps=1e-8, amsgrad=False):
    s["m"] = betas[0] * s.get("m", 0) + (1 - betas[0]) * g
    s["v"] = betas[1] * s.get("v", 0) + (1 - betas[1]) * g * g
    s["top"] = np.maximum(s.get("top", 0), s["v"]) if amsgrad else s["v"]
    return s["m"] / (1 - betas[0] ** t) / (np.sqrt(s["top"] / (1 - betas[1] ** t)) + eps)


def rmsprop(w, g, s, t, alpha=0.99, eps=1e-8, momentum=0, centered=False):
    s["v"] = alpha * s.get("v", 0) + (1 - alpha) * g * g
    s["m"] = alpha * s.get("m", 0) + (1 - alpha) * g * centered
    s["b"] = momentum * s.get("b", 0) + g / (np.sqrt(s["v"] - s["m"] ** 2) + eps)
    return s["b"]


CASES = [
    (optim.SGD, sgd, {}),
    (optim.SGD, sgd, {"momentum": 0.9, "dampening": 0.3}),
    (optim.SGD, sgd, {"momentum": 0.9, "nesterov": True}),
    (optim.Adam, adam, {}),
    (optim.Adam, adam, {"betas": (0.5, 0.6), "eps": 0.1, "amsgrad": True}),
    (optim.AdamW, adam, {}),
    (optim.RMSprop, rmsprop, {}),
    (optim.RMSprop, rmsprop, {"alpha": 0.8, "eps": 0.1, "momentum": 0.5, "centered": True}),
]


@pytest.mark.parametrize(("kind", "formula", "options"), CASES)
@pytest.mark.parametrize(("decay", "maximize"), [(0, False), (0.1, True)])
def test_trajectories_follow_the_formulas(kind, formula, options, decay, maximize):
    w, state = normal(19), {}
    p = T(w)
    optimizer = kind([p], weight_decay=decay, maximize=maximize, **options)
    for t in range(1, 21):
        lr = optimizer.param_groups[0]["lr"] = 0.1 / t
        g = p.grad = normal(19, seed=t)
        optimizer.step()
        g, apart = -g if maximize else g, kind is optim.AdamW
        w = w - lr * (
            formula(w, g + decay * w * (not apart), state, t, **options) + decay * w * apart
        )
    assert_close(p, w)


def train(net, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad(set_to_none=False)
        net(normal(4, 3)).square().mean().backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(net.parameters()).tolist()


#: crosscheck/ compares these with PyTorch.
ADAPTIVE = [
    (optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.3, "weight_decay": 0.1}),
    (optim.Adadelta, {"rho": 0.7}),
    (optim.Adamax, {"weight_decay": 0.1}),
    (optim.NAdam, {"momentum_decay": 0.5, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    (optim.RAdam, {"betas": (0.5, 0.9), "maximize": True}),
    (optim.SparseAdam, {"eps": 0.1}),
]


@pytest.mark.parametrize(("kind", "options"), ADAPTIVE)
def test_a_replay_follows_a_changed_rate(native, kind, options):
    def scenario(wrap):
        trainer = Trainer(wrap, kind, **options)
        yield trainer.train(7)
        trainer.optimizer.lr = 0.3
        yield trainer.train(3), trainer.optimizer.state_dict()

    assert agree(scenario) == 7


@pytest.mark.parametrize(("kind", "options"), ADAPTIVE)
def test_a_saved_model_trains_on_bit_for_bit(kind, options, tmp_path):
    model, data = pg.Model(nn.MLP([3, 4, 2])), (normal(8, 3), normal(8, 2))
    model.compile(kind(model.network.parameters(), lr=0.05, **options), "mse")
    model.fit(*data, epochs=2, batch_size=2, verbose=0)
    model.save(tmp_path / "model.safetensors")
    models = model, pg.load_model(tmp_path / "model.safetensors")
    first, second = (x.fit(*data, epochs=3, batch_size=2, verbose=0).history for x in models)
    assert first == second


@pytest.mark.parametrize("name", sorted(set(optim.__all__) - {"Optimizer", "lr_scheduler"}))
def test_options_that_choose_an_implementation(name):
    kind, layer = getattr(optim, name), nn.Linear(1, 1)
    options = {"foreach": True, "fused": None, "capturable": False, "differentiable": False}
    (group,) = kind(layer.named_parameters(), **options).param_groups
    assert group["param_names"] == ["weight", "bias"]
    assert group["params"][1] is layer.bias
    with pytest.raises(ValueError, match="has no gradient"):
        kind(layer.parameters(), differentiable=True)
    with pytest.raises(TypeError, match="'learning_rate'"):
        kind(layer.parameters(), learning_rate=1)
    with pytest.raises(ValueError, match="lr must be"):
        kind(layer.parameters(), lr=-1)


@pytest.mark.parametrize(("kind", "options"), [(x[0], x[2]) for x in CASES] + ADAPTIVE)
def test_training_resumes_bit_for_bit(kind, options):
    net = nn.MLP([3, 4, 2])
    optimizer = kind(net.parameters(), lr=0.05, **options)
    train(net, optimizer, 3)
    fresh = nn.MLP([3, 4, 2])
    fresh.load_state_dict(net.state_dict())
    loaded = kind(fresh.parameters())
    loaded.load_state_dict(optimizer.state_dict())
    copies = [
        (fresh, loaded),
        copy.deepcopy((net, optimizer)),
        pickle.loads(pickle.dumps((net, optimizer))),
    ]
    expected = train(net, optimizer, 3)
    assert [train(*copied, 3) for copied in copies] == [expected] * 3


def test_groups_frozen_parameters_and_closures():
    a, b, idle = T(1.0), T(1.0), T(1.0)
    optimizer = optim.SGD([{"params": [a, a, idle]}, {"params": b, "lr": 0.5}], lr=0.25)

    def closure():
        (loss := a + b).backward()
        return loss

    with pg.no_grad():
        assert optimizer.step(closure).item() == 2
    assert (a.item(), b.item(), idle.item()) == (0.75, 0.5, 1)


def test_state_follows_a_cast_and_a_change_of_settings():
    net = nn.Linear(3, 2)
    optimizer = optim.Adam(net.parameters(), lr=0.1)
    train(net, optimizer, 1)
    copied = copy.deepcopy((net, optimizer))
    net.astype("float64")
    assert_close(train(net, optimizer, 2), train(*copied, 2), 1e-5)
    optimizer.param_groups[0]["amsgrad"] = True
    train(net, optimizer, 1)
    assert optimizer.state[net.weight]["max_exp_avg_sq"].dtype == "float64"


def test_a_strided_parameter_is_updated_where_it_lies():
    memory = np.ones((2, 4))
    p = pg.from_numpy(memory[:, ::2].T).requires_grad_()
    (p * [[1, 2], [3, 4]]).sum().backward()
    optim.SGD([p], lr=1, momentum=0.5).step()
    assert memory.tolist() == [[0, 1, -2, 1], [-1, 1, -3, 1]]


def test_a_bad_setting_or_state_changes_nothing():
    a, b = T([1.0]), T([1.0, 1.0])
    a.grad, b.grad = [1], [1, 1]
    optimizer = optim.Adam([{"params": [a]}, {"params": [b]}])
    optimizer.step()
    before, weights = optimizer.state_dict(), a.tolist()
    broken = copy.deepcopy(before)
    broken["state"][1]["exp_avg"], broken["param_groups"][0]["lr"] = np.zeros(3), 5
    with pytest.raises(ValueError, match=r"exp_avg.*\(3,\).*\(2,\)"):
        optimizer.load_state_dict(broken)
    np.testing.assert_equal(optimizer.state_dict(), before)
    optimizer.param_groups[1]["lr"] = -1
    with pytest.raises(ValueError, match="lr"):
        optimizer.step()
    assert a.tolist() == weights


def test_decaying_state_never_becomes_subnormal():
    p = T([1.0])
    optimizer = optim.Adam([p])
    for step in range(2000):
        p.grad = [step == 0]
        optimizer.step()
        mean = optimizer.state[p]["exp_avg"].item()
        assert mean == 0 or mean >= np.finfo("float32").tiny
    assert np.float32(1e-38) / np.float32(8) > 0


def test_a_velocity_without_a_step_count_is_not_restarted():
    p = T([0.0])
    optimizer = optim.SGD([p], lr=1, momentum=0.5, dampening=0.25)
    saved = optimizer.state_dict() | {"state": {0: {"momentum_buffer": np.array([2.0])}}}
    optimizer.load_state_dict(saved)
    p.grad = [4]
    optimizer.step()
    assert p.item() == -4


def test_a_parameter_that_missed_steps_keeps_its_own_count():
    early, late, alone = (T([1.0, 2]) for _ in range(3))
    together, apart = optim.Adam([early, late], lr=0.1), optim.Adam([alone], lr=0.1)
    for used in ([early], [early], [early, late, alone], [early, late, alone]):
        for x in used:
            x.square().sum().backward()
        for optimizer in (together, apart):
            optimizer.step()
            optimizer.zero_grad()
    assert late.tolist() == alone.tolist() != [1, 2]


@pytest.mark.parametrize("before", [(True, True), (False, True)], ids=["freeze", "swap"])
@pytest.mark.parametrize("after", [(True, False), (True, True)], ids=["one", "both"])
def test_lbfgs_starts_afresh_when_other_parameters_are_frozen(before, after):
    def step(optimizer, trained):
        a, b = optimizer.param_groups[0]["params"]
        a.requires_grad, b.requires_grad = trained

        def closure():
            optimizer.zero_grad()
            loss = ((a - 3) ** 4).sum() + ((a * b - 1) ** 2).sum()
            loss.backward()
            return loss

        optimizer.step(closure)
        return [a.tolist(), b.tolist()]

    def lbfgs(values):
        return optim.LBFGS([pg.Tensor(x, requires_grad=True) for x in values], max_iter=3)

    optimizer = lbfgs([[1.0, 2.0], [0.5, -1.0]])
    fresh = lbfgs(step(optimizer, before))
    assert (step(optimizer, after) == step(fresh, after)) == (before != after)
