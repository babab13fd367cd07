"""L-BFGS, the schedules, and derivatives of functions, none of which fits a table's row."""

import numpy as np
import pytest
import torch

import pygrad as pg
from pygrad import optim

from .compare import Floats, Side, assert_same, flattened

pytestmark = pytest.mark.usefixtures("backend")
COMPARED = {optim.LBFGS, pg.grad, pg.value_and_grad, pg.jacobian, pg.hessian}


def lbfgs_path(library, steps, **options):
    side = Side(library, "float64")
    params, matrix = side.fill([Floats(30), Floats()]), side.fill(Floats(40, 30, fixed=True))
    lbfgs, path = library.optim.LBFGS(params, **options), []

    def closure():
        lbfgs.zero_grad()
        loss = ((matrix @ params[0] / 9 - params[1]) ** 2 + 1).sqrt().sum() + (params[1] - 1) ** 2
        loss.backward()
        return loss

    for _ in range(steps):
        loss = lbfgs.step(closure).detach()
        path.append(library.concatenate([x.detach().flatten() for x in (*params, loss)]))
    return library.stack(path)


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.05, "max_iter": 1, "max_eval": 9},
        # At larger rates a short history is chaotic: PyTorch leaves its own path after one ulp.
        {"lr": 1e-4, "max_iter": 5, "max_eval": 3, "history_size": 4},
        {"lr": 0.1, "max_iter": 2, "max_eval": 9, "tolerance_grad": 0.1},
        {"lr": 0.1, "max_iter": 2, "max_eval": 9, "tolerance_change": 1e-3},
    ],
    ids=str,
)
def test_a_hundred_steps_of_lbfgs(options):
    assert_same(*(lbfgs_path(library, 100, **options) for library in (pg, torch)), slack=1e-9)


def test_both_line_searches_end_at_one_minimum():
    paths = (lbfgs_path(library, 20, line_search_fn="strong_wolfe") for library in (pg, torch))
    assert_same(*(path[-1] for path in paths), slack=1e-4)


RESUMABLE = [
    ("MultiStepLR", {"milestones": [9, 0, 3, 3], "gamma": 0.5}),
    ("ConstantLR", {}),
    ("ConstantLR", {"factor": 0.2, "total_iters": 4}),
    ("LinearLR", {}),
    ("LinearLR", {"start_factor": 0.7, "end_factor": 0, "total_iters": 30}),
    ("PolynomialLR", {}),
    ("PolynomialLR", {"total_iters": 40, "power": 0.5}),
    ("CosineAnnealingWarmRestarts", {"T_0": 7}),
    ("CosineAnnealingWarmRestarts", {"T_0": 5, "T_mult": 2, "eta_min": 0.01}),
    ("LambdaLR", {"lr_lambda": lambda epoch: 1 / (1 + epoch)}),
    ("LambdaLR", {"lr_lambda": [lambda epoch: 0.9**epoch, lambda epoch: epoch]}),
    ("OneCycleLR", {"max_lr": 2, "total_steps": 100}),
    ("OneCycleLR", {"max_lr": [2, 1], "epochs": 11, "steps_per_epoch": 10, "three_phase": True}),
    ("OneCycleLR", {"max_lr": 2, "total_steps": 100, "cycle_momentum": False, "div_factor": 5}),
    ("OneCycleLR", {
        "max_lr": 1, "total_steps": 101, "pct_start": 0.05, "anneal_strategy": "linear",
        "base_momentum": [0.5, 0.6], "max_momentum": 0.8, "final_div_factor": 10,
    }),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("StepLR", {"step_size": 7, "gamma": 0.5}),
        ("ExponentialLR", {"gamma": 0.97}),
        ("CosineAnnealingLR", {"T_max": 30, "eta_min": 0.01}),
        ("ReduceLROnPlateau", {}),
        ("ReduceLROnPlateau", {"mode": "max", "patience": 2, "cooldown": 3, "threshold": 0.1}),
        ("ReduceLROnPlateau", {"factor": 0.7, "patience": 0, "min_lr": [0.1, 0], "eps": 1e-3}),
        ("ReduceLROnPlateau", {"threshold_mode": "abs", "threshold": 0.3, "patience": 4}),
        *RESUMABLE,
    ],
)
def test_schedules(name, options):
    rates = []
    for library in (pg, torch):
        a, b = Side(library, "float32").fill([Floats(), Floats()])
        sgd = library.optim.SGD([{"params": [a], "lr": 1}, {"params": [b], "lr": 0.3}])
        schedule = getattr(library.optim.lr_scheduler, name)(sgd, **options)
        rates.append([])
        for epoch in range(100):
            sgd.step()
            schedule.step(*[2 + np.sin(epoch) - epoch / 99] * ("Plateau" in name))
            rates[-1] += [*schedule.get_last_lr(), *(g["momentum"] for g in sgd.param_groups)]
    assert rates[0] == pytest.approx(rates[1], rel=1e-9)


def settings_by_epoch(library, make, epochs=20):
    """Return Adam's rates and β₁ under the schedule make(lr_scheduler, optimizer)."""
    a, b = Side(library, "float32").fill([Floats(), Floats()])
    adam = library.optim.Adam([{"params": [a], "lr": 1}, {"params": [b], "lr": 0.3}])
    adam.step()
    schedule, seen = make(library.optim.lr_scheduler, adam), []
    for _ in range(epochs):
        seen += [x for group in adam.param_groups for x in (group["lr"], group["betas"][0])]
        adam.step()
        schedule.step()
    return seen


def assert_same_settings(make):
    assert settings_by_epoch(pg, make) == pytest.approx(settings_by_epoch(torch, make), rel=1e-9)


OLDER = [
    ("StepLR", {"step_size": 3}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("CosineAnnealingLR", {"T_max": 9, "eta_min": 0.01}),
]


@pytest.mark.parametrize(("name", "options"), OLDER + RESUMABLE)
@pytest.mark.parametrize("last_epoch", [2, 3])
def test_a_schedule_that_starts_from_last_epoch(name, options, last_epoch):
    def make(schedules, adam):
        first = getattr(schedules, name)(adam, **options)
        for _ in range(3):
            adam.step()
            first.step()
        return getattr(schedules, name)(adam, **options, last_epoch=last_epoch)

    assert_same_settings(make)


@pytest.mark.parametrize(("name", "options"), OLDER + RESUMABLE)
@pytest.mark.parametrize("place", [0, 1])
def test_schedules_in_sequence(name, options, place):
    def make(schedules, adam):
        parts = [schedules.LinearLR(adam, 0.1, total_iters=8), schedules.StepLR(adam, 2)]
        parts.insert(place, getattr(schedules, name)(adam, **options))
        return schedules.SequentialLR(adam, parts, [4, 13])

    assert_same_settings(make)


def test_warm_restarts_within_an_epoch():
    rates = []
    for library in (pg, torch):
        sgd = library.optim.SGD([Side(library, "float32").fill(Floats())], lr=1)
        schedule = library.optim.lr_scheduler.CosineAnnealingWarmRestarts(sgd, 2, 2)
        sgd.step()
        rates.append([schedule.step(i / 4) or schedule.get_last_lr()[0] for i in range(50)])
    assert rates[0] == pytest.approx(rates[1], rel=1e-9)


def several(a, b):
    return (a @ b).tanh(), (a * a).sum(0) * b


def scalar(a, b):
    return sum(x.sin().sum() for x in several(a, b))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("name", "function", "v"),
    [
        ("jacobian", several, None),
        ("hessian", scalar, None),
        ("vjp", several, (Floats(2), Floats(3))),
        ("jvp", several, (Floats(2, 3), Floats(3))),
        ("hvp", scalar, (Floats(2, 3), Floats(3))),
        ("vhp", scalar, (Floats(2, 3), Floats(3))),
    ],
)
def test_derivatives_of_functions(name, function, v, create_graph, dtype):
    results = []
    for library in (pg, torch):
        side = Side(library, dtype)
        arguments = side.fill([(Floats(2, 3), Floats(3)), *[v] * bool(v)])
        derive = getattr(library.autograd.functional, name)
        found = flattened(derive(function, *arguments, create_graph=create_graph))
        assert {x.requires_grad for x in found} == {create_graph}
        results.append(found + side.gradients(found))
    for ours, theirs in zip(*results, strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("argnums", [1, (0, 1)])
def test_transforms(argnums):
    arrays = [np.linspace(-1, 1, 6).reshape(2, 3), np.arange(3.0)]
    for ours, theirs in (
        (pg.grad, torch.func.grad),
        (pg.jacobian, torch.func.jacrev),
        (pg.hessian, lambda f, argnums: torch.func.jacrev(torch.func.jacrev(f, argnums), argnums)),
        (pg.value_and_grad, lambda *a: lambda *x: torch.func.grad_and_value(*a)(*x)[::-1]),
    ):
        expected = flattened(theirs(scalar, argnums)(*map(torch.tensor, arrays)))
        for a, b in zip(flattened(ours(scalar, argnums)(*arrays)), expected, strict=True):
            assert_same(pg.Tensor(a), b)
