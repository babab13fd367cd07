"""The generators differ, so random functions are compared by the distribution of their draws."""

import numpy as np
import torch

import pygrad as pg
from pygrad import nn
from pygrad.nn import functional as F
from pygrad.nn import init

from .compare import Floats, Named, Side, each, flattened, row, takes

SHAPE = (151, 67, 3)
BLANK, ONES = Floats(*SHAPE, fixed=True), Floats(*SHAPE, low=1, high=1)
CHANCES = Floats(10_001, 5, fixed=True, then=lambda x: 0 * x + [1, 0, 2, 8, 4])
OWN = {"device": "cpu", "generator": Named("Generator")}


def in_place(name, *args):
    return row(getattr(pg.Tensor, name), BLANK, *args, theirs=getattr(torch.Tensor, name))


def initial(kind, *args, **options):
    """Return a row for the weights that a layer starts with."""

    def weights_of(make):
        def weights():
            return [p for p in make(*args, **options).parameters() if p.ndim > 1]

        weights.__name__ = kind.__name__
        return weights

    return row(weights_of(kind), theirs=weights_of(getattr(torch.nn, kind.__name__)))


ROWS = [
    *(row(f, SHAPE, requires_grad=on) for f in (pg.rand, pg.randn) for on in (False, True)),
    *(row(f, BLANK, requires_grad=True) for f in (pg.rand_like, pg.randn_like)),
    row(pg.randint, 7, size=SHAPE),
    row(pg.randint, -3, 4, SHAPE),
    row(pg.randperm, 10_001),
    row(pg.randperm, 10_001, **OWN),
    *(row(f, size=SHAPE, **OWN) for f in (pg.rand, pg.randn)),
    *(row(f, BLANK, **OWN) for f in (pg.rand_like, pg.randn_like)),
    row(pg.randint, 7, SHAPE, **OWN),
    row(pg.normal, 1, 3, SHAPE, requires_grad=True, **OWN),
    row(pg.bernoulli, Floats(*SHAPE, low=0, high=1, fixed=True), generator=Named("Generator")),
    row(pg.bernoulli, BLANK, 0.3),
    row(pg.multinomial, CHANCES, 1, generator=Named("Generator")),
    *(in_place(*call) for call in [("normal_", 1, 3), ("uniform_", -1, 3), ("random_", 2, 9)]),
    in_place("exponential_", 2),
    row(pg.multinomial, CHANCES, 3),
    row(pg.multinomial, CHANCES, 3, replacement=True),
    row(F.gumbel_softmax, CHANCES, tau=4.0),
    row(F.gumbel_softmax, Floats(4, 10_001, fixed=True), hard=True, dim=0),
    row(F.dropout, ONES),
    row(F.dropout, ONES, p=0.2),
    row(init.uniform_, BLANK, -1, 3),
    row(init.normal_, BLANK, 1, 3),
    row(init.orthogonal_, BLANK, gain=2),
    *(row(f, BLANK, gain=2) for f in (init.xavier_normal_, init.xavier_uniform_)),
    *(
        row(f, BLANK, **options)
        for f in (init.kaiming_normal_, init.kaiming_uniform_)
        for options in [{}, {"a": 0.5}, {"mode": "fan_out", "nonlinearity": "tanh"}]
    ),
    initial(nn.Linear, 151, 201),
    initial(nn.Embedding, 5, 6001, padding_idx=1),
    initial(nn.RNNCell, 151, 201),
    initial(nn.RNN, 151, 201, batch_first=True),
]


@each(ROWS)
def test_distribution(row, dtype):
    torch.manual_seed(0)
    results = []
    for library, function in ((pg, row.ours), (torch, row.theirs)):
        chosen = {"dtype": getattr(library, dtype)} if takes(row.ours, "dtype") else {}
        drawn = Side(library, dtype).call(function, row.args, row.options | chosen)
        results.append(flattened(drawn))
    for ours, theirs in zip(*results, strict=True):
        assert ours.requires_grad == theirs.requires_grad
        a, b = ours.numpy(), theirs.detach().numpy()
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        # Kolmogorov and Smirnov's distance: equal distributions pass but once in 100,000.
        a, b = np.sort(a, None), np.sort(b, None)
        points = np.concatenate([a, b])
        gap = np.abs(a.searchsorted(points, "right") - b.searchsorted(points, "right")).max()
        assert gap < 3.5 * np.sqrt(a.size)
        assert abs(a.std() / b.std() - 1) < 0.02
