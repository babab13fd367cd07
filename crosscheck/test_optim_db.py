"""PyTorch's own sample inputs for optimizers and schedules, with their arguments unchanged."""

import functools
import types
import warnings

import numpy as np
import pytest
import torch
from torch.testing._internal.common_optimizers import optim_db

import pygrad as pg
from pygrad.autograd.sparse import take_rows

from .compare import Floats, Ints, Side, assert_same

STEPS = 12  # past every change of rate in the schedules, and the start of RAdam's rectification
PRESENT = {x.optim_cls.__name__: x for x in optim_db if hasattr(pg.optim, x.optim_cls.__name__)}
#: L-BFGS stops once the loss no longer changes, which fixes a minimum only to √epsilon. PyTorch
#: gets there by float32 arithmetic, and pygrad by float64.
SLACK = {("LBFGS", "float32"): np.finfo("float32").eps ** 0.5}
SCHEDULES = {name: getattr(pg.optim.lr_scheduler, name) for name in pg.optim.lr_scheduler.__all__}


def for_pygrad(value):
    """Return an argument as it is, but for the library that it belongs to."""
    if isinstance(value, torch.Tensor):
        return pg.Tensor(value.numpy())
    if isinstance(value, list | tuple):
        return type(value)(map(for_pygrad, value))
    if isinstance(value, dict):
        return {name: for_pygrad(x) for name, x in value.items()}
    if isinstance(value, types.FunctionType):  # it makes a schedule
        return types.FunctionType(value.__code__, SCHEDULES)
    return value


def samples(info):
    """Yield the optimizer's options, its schedules, and whether its gradients are sparse."""
    is_sparse = info.only_supports_sparse_grads
    inputs = [sample.kwargs for sample in info.optim_inputs_func(device="cpu")]
    yield from ((options, [], is_sparse) for options in inputs)
    yield from ((inputs[1], schedules, is_sparse) for schedules in info.scheduler_inputs)
    for flag in {"foreach", "fused"}.intersection(info.supported_impls):
        yield inputs[-1] | {flag: True}, [], is_sparse
    if info.supports_sparse or is_sparse:
        yield (*info.metadata_for_sparse, True)


def trajectory(library, name, sample, dtype):
    """Return the parameters after each step."""
    options, makers, is_sparse = for_pygrad(sample) if library is pg else sample
    options = {k: x.clone() if hasattr(x, "clone") else x for k, x in options.items()}
    side, path = Side(library, dtype), []
    params = side.fill([Floats(9, 5), Floats(3, 1)])
    optimizer = getattr(library.optim, name)(params, **options)
    schedules = [make(optimizer) for make in makers]

    def closure():
        optimizer.zero_grad()
        used = params
        if is_sparse:
            used = [look_up(library, p, side.fill(Ints(4, below=len(p)))) for p in params]
        loss = sum(((x - 1.5) ** 2 + x.sin()).sum() for x in used)
        loss.backward()
        return loss

    for _ in range(2 if name == "LBFGS" else STEPS):
        loss = optimizer.step(closure).item()
        for schedule in schedules:
            schedule.step(*[loss] * (type(schedule).__name__ == "ReduceLROnPlateau"))
        path.append(library.nn.utils.parameters_to_vector(params).detach())
    return library.stack(path)


def look_up(library, table, index):
    if library is pg:
        return take_rows(table, index)
    return torch.nn.functional.embedding(index, table, sparse=True)


@functools.cache
def expected(name, dtype):
    """Return each sample with PyTorch's result, which serves both backends."""
    torch.set_default_dtype(getattr(torch, dtype))  # in which it keeps NAdam's product of momenta
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [(x, trajectory(torch, name, x, dtype)) for x in samples(PRESENT[name])]
    finally:
        torch.set_default_dtype(torch.float32)


def test_every_optimizer_of_ours_has_samples():
    assert set(PRESENT) == set(pg.optim.__all__) - {"Optimizer", "lr_scheduler"}


@pytest.mark.usefixtures("backend")
def test_no_sample_differs_and_few_are_refused(dtype):
    count, refused, different = 0, [], []
    for name in PRESENT:
        for sample, theirs in expected(name, dtype):
            count += 1
            try:
                ours = trajectory(pg, name, sample, dtype)
            except (TypeError, ValueError, NameError) as error:
                refused.append((name, sample, error))
                continue
            try:
                assert_same(ours, theirs, slack=SLACK.get((name, dtype), 0))
            except AssertionError:
                different.append((name, sample, np.abs(ours.numpy() - theirs.numpy()).max()))
    assert count > 100
    assert not different
    assert len(refused) < 0.05 * count, refused
