"""`scan` beside a Python loop in PyTorch, and `checkpoint` beside PyTorch's own."""

import pytest
import torch
import torch.utils.checkpoint

import pygrad as pg

from . import test_transforms
from .compare import Floats, Side, assert_same

pytestmark = pytest.mark.usefixtures("backend")
COMPARED = {pg.scan, pg.checkpoint, *test_transforms.COMPARED}
STEPS = 30


def python_loop(f, carry, xs, length, reverse):
    ys = [None] * length
    for t in range(length)[:: -1 if reverse else 1]:
        carry, ys[t] = f(carry, xs[t])
    return carry, torch.stack(ys)


def torch_checkpoint(f):
    return lambda *args: torch.utils.checkpoint.checkpoint(f, *args, use_reentrant=False)


def values_and_gradients(library, scan, wrap_cell, wrap_step, reverse):
    side = Side(library, "float64")
    inputs = weight, start, xs = side.fill([Floats(6, 6), Floats(4, 6), Floats(STEPS, 4, 6)])

    def cell(h, x):
        h = (h @ weight / 6 + x).tanh()
        return h, h * x

    def step():
        last, ys = scan(wrap_cell(cell), start, xs, STEPS, reverse)
        gradients = library.autograd.grad(last.sum() + (ys * ys).sum(), inputs)
        return library.concatenate([x.detach().flatten() for x in (last, ys, *gradients)])

    step = wrap_step(step)
    return [step() for _ in range(4)][-1]


def unchanged(f):
    return f


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("wrap_step", [unchanged, pg.jit])
@pytest.mark.parametrize(
    ("ours", "theirs"), [(unchanged, unchanged), (pg.checkpoint, torch_checkpoint)]
)
def test_a_recurrent_cell(ours, theirs, wrap_step, reverse):
    assert_same(
        values_and_gradients(pg, pg.scan, ours, wrap_step, reverse),
        values_and_gradients(torch, python_loop, theirs, unchanged, reverse),
        slack=1e-12,
    )
