"""A hundred steps of each optimizer, and the utilities that go with them."""

import functools
import sys

import numpy as np
import pytest
import torch

import pygrad as pg
from pygrad import optim

from .compare import Floats, Side, assert_same, each, row

STEPS = 100
SHAPES = [(7, 37), (19,), ()]
CHANGED = {"lr": 0.02, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}

ROWS = [
    *(
        row(kind, **options)
        for kind in (optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop)
        for options in [{}, {"lr": 0.02, "weight_decay": 0.1}, {"maximize": True}]
    ),
    row(optim.SGD, lr=0.02, momentum=0.9),
    row(optim.SGD, lr=0.02, momentum=0.8, dampening=0.3, weight_decay=0.1, maximize=True),
    row(optim.SGD, lr=0.02, momentum=0.8, nesterov=True, weight_decay=0.1),
    *(
        row(kind, lr=0.02, betas=(0.7, 0.9), eps=1e-3, weight_decay=0.1, **options)
        for kind in (optim.Adam, optim.AdamW)
        for options in [{}, {"amsgrad": True}, {"amsgrad": True, "maximize": True}]
    ),
    row(optim.Adam, lr=0.02, weight_decay=0.1, decoupled_weight_decay=True),
    row(optim.RMSprop, alpha=0.9, eps=1e-3),
    row(optim.RMSprop, lr=0.002, momentum=0.8),
    row(optim.RMSprop, centered=True),
    row(optim.RMSprop, lr=0.002, momentum=0.8, centered=True, weight_decay=0.1, maximize=True),
    # `test_optim_db` has the defaults of these.
    row(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.5, **CHANGED),
    row(optim.Adadelta, rho=0.7, **CHANGED),
    row(optim.Adamax, betas=(0.7, 0.9), **CHANGED),
    row(optim.NAdam, betas=(0.7, 0.9), momentum_decay=0.5, decoupled_weight_decay=True, **CHANGED),
    row(optim.RAdam, betas=(0.7, 0.9), decoupled_weight_decay=True, **CHANGED),
    row(optim.SparseAdam, lr=0.02, betas=(0.7, 0.9), eps=1e-3, maximize=True),
]


@pytest.fixture(autouse=True)
def _exact_scalars(monkeypatch):
    """PyTorch otherwise keeps NAdam's product of momenta in float32."""
    monkeypatch.setattr(sys.modules["torch.optim.nadam"], "_get_scalar_dtype", lambda: torch.double)


def take_step(optimizer):
    """Step, first giving PyTorch's SparseAdam the kind of gradient that it insists on."""
    if isinstance(optimizer, torch.optim.SparseAdam):
        for p in (p for group in optimizer.param_groups for p in group["params"]):
            p.grad = None if p.grad is None else p.grad.to_sparse(min(p.ndim, 1))
    optimizer.step()


def trajectory(library, kind, options, dtype, grouped):
    """Return the parameters after each step towards a moving target, and the last state."""
    side, path = Side(library, dtype), []
    params = [side.fill(Floats(*shape)) for shape in SHAPES]
    groups = [{"params": params[:1], "lr": 0.005, "weight_decay": 0.3}, {"params": params[1:2]}]
    optimizer = kind(groups if grouped else params, **dict(options))
    for step in range(STEPS):
        if grouped and step == 30:
            optimizer.add_param_group({"params": params[2:], "lr": 0.003})
        if grouped and step == 60:
            optimizer.param_groups[0]["lr"] /= 2
        optimizer.zero_grad(set_to_none=step % 3 > 0)
        # A parameter that sits a step out must keep its own count of steps.
        for p in params[::2] if step % 7 == 1 else params:
            p.backward((p.detach() - side.fill(Floats(*p.shape, fixed=True))).tanh())
        take_step(optimizer)
        path.append(library.nn.utils.parameters_to_vector(params).detach())
    return library.stack(path), [optimizer.state[p] for p in params]


trajectory_once = functools.cache(trajectory)  # PyTorch's serves both backends


@each(ROWS)
@pytest.mark.parametrize("grouped", [False, True], ids=["one group", "groups"])
def test_trajectory(row, dtype, grouped):
    setup = tuple(row.options.items()), dtype, grouped
    path, states = trajectory(pg, row.ours, *setup)
    twin_path, twin_states = trajectory_once(torch, row.theirs, *setup)
    assert_same(path, twin_path)
    for name in twin_states[0]:
        if name == "step":
            assert [int(s[name]) for s in states] == [int(s[name]) for s in twin_states]
        else:
            ours = pg.concatenate([s[name].flatten() for s in states])
            assert_same(ours, torch.cat([s[name].flatten() for s in twin_states]), name)


@pytest.mark.parametrize("max_norm", [0.5, 1000])
@pytest.mark.parametrize("norm_type", [1, 2, 3.5, np.inf])
def test_clipping(backend, dtype, max_norm, norm_type):
    results = []
    for library in (pg, torch):
        params = Side(library, dtype).fill([Floats(*shape) for shape in SHAPES])
        sum((p * p).sum() for p in params).backward()
        total = library.nn.utils.clip_grad_norm_(params, max_norm, norm_type)
        results.append([total, *(p.grad for p in params)])
    for ours, theirs in zip(*results):
        assert_same(ours, theirs)


@each(ROWS)
def test_pytorch_trains_on_from_our_state(row, dtype):
    def step(params, optimizer):
        optimizer.zero_grad()
        sum((p**4).sum() for p in params).backward()
        take_step(optimizer)

    ours, theirs = (Side(x, dtype).fill([Floats(*s) for s in SHAPES]) for x in (pg, torch))
    optimizer, twin = row.ours(ours, **row.options), row.theirs(theirs)
    step(ours, optimizer)
    for p, q in zip(ours, theirs):
        q.data = torch.from_numpy(p.numpy())
    twin.load_state_dict(optimizer.state_dict())
    for _ in range(3):
        step(ours, optimizer)
        step(theirs, twin)
    for p, q in zip(ours, theirs):
        assert_same(p, q)


def warm_up(schedules):
    class WarmUp(schedules.LRScheduler):
        def get_lr(self):
            return [lr * min(1, (self.last_epoch + 1) / 4) for lr in self.base_lrs]

    return WarmUp


SCHEDULES = {
    "step": lambda m, x: m.StepLR(x, 3, 0.5),
    "exponential": lambda m, x: m.ExponentialLR(x, 0.9),
    "cosine": lambda m, x: m.CosineAnnealingLR(x, 7, 0.01),
    "warm-up": lambda m, x: warm_up(m)(x),
}


@pytest.mark.parametrize("first", SCHEDULES)
@pytest.mark.parametrize("second", SCHEDULES)
def test_schedules_in_turn_and_together(first, second):
    results = []
    for library in (pg, torch):
        params = Side(library, "float32").fill([Floats(), Floats()])
        optimizer, rates = library.optim.SGD(params[:1], lr=1), []
        running = [SCHEDULES[first](library.optim.lr_scheduler, optimizer)]
        for step in range(30):
            if step == 5:
                running.append(SCHEDULES[second](library.optim.lr_scheduler, optimizer))
            if step == 9:
                del running[0]
                optimizer.param_groups[0]["lr"] = 0.3
            if step == 28 and second != "warm-up":  # for which PyTorch raises
                optimizer.add_param_group({"params": params[1:], "lr": 0.7})
            rates += [group["lr"] for group in optimizer.param_groups]
            optimizer.step()
            for schedule in running:
                schedule.step()
        results.append(rates)
    assert results[0] == pytest.approx(results[1], rel=1e-12)
