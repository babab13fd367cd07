"""The layers, networks and loss classes. Each starts from the state dict of PyTorch's."""

from itertools import pairwise, product

import torch
from torch.nn.utils import rnn

from pygrad import nn
from pygrad.nn import functional as F

from .compare import Floats, Ints, compare_modules, each, row
from .test_functional import (
    BCE_SLACK,
    BITS,
    CHANCES,
    FEW,
    FEW_LABELS,
    FEW_WEIGHTS,
    WEIGHTS,
    X,
    classes_on,
    half_sse,
    perceptron,
    step,
)

BLOCK = Floats(3, 5, 7)
ACTIVATIONS = {
    "relu": torch.nn.ReLU,
    "tanh": torch.nn.Tanh,
    "sigmoid": torch.nn.Sigmoid,
    "gelu": torch.nn.GELU,
    "softmax": lambda: torch.nn.Softmax(-1),
}


def module_of(function):
    """Return a PyTorch module class that passes its options on to a function."""

    class Wrapper(torch.nn.Module):
        def __init__(self, **options):
            super().__init__()
            self.forward = lambda *inputs: function(*inputs, **options)

    return Wrapper


def mlp(sizes, activation="relu", output=None, dropout=0.0, bias=True):
    layers = []
    for depth, widths in enumerate(pairwise(sizes), 2):
        hidden = depth < len(sizes)
        name = activation if hidden else output
        layers += [torch.nn.Linear(*widths, bias), *([ACTIVATIONS[name]()] if name else [])]
        layers += [torch.nn.Dropout(dropout)] if hidden and dropout else []
    return torch.nn.Sequential(*layers)


def chain_in(library):
    def sequential():
        inner = library.Sequential(library.Linear(35, 19), library.Sigmoid())
        return library.Sequential(library.Flatten(), inner, library.Linear(19, 3), library.Tanh())

    sequential.__wrapped__ = library.Sequential
    return sequential


class Perceptron(torch.nn.Linear):
    def forward(self, x):
        return step(super().forward(x))


class StepThenLoss(nn.PerceptronLoss):
    __wrapped__ = nn.PerceptronLoss

    def forward(self, output, target):
        return super().forward(F.step(output), target)


def packing(kind):
    """Return a PyTorch recurrent class that takes `lengths`."""

    class Packed(kind):
        def forward(self, x, hx=None, *, lengths):
            packed = rnn.pack_padded_sequence(x, lengths, self.batch_first, enforce_sorted=False)
            outputs, state = super().forward(packed, hx)
            return rnn.pad_packed_sequence(outputs, self.batch_first)[0], state

    return Packed


# Dropout's draws differ, so these rows drop nothing or everything. `test_random` has the rest.
ROWS = [
    *(row(kind).on(X) for kind in (nn.Identity, nn.Sigmoid, nn.Tanh, nn.GELU, nn.Softplus)),
    *(row(kind).on(X) for kind in (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SiLU)),
    *(row(kind, dim=dim).on(BLOCK) for kind in (nn.Softmax, nn.LogSoftmax) for dim in (1, -1)),
    row(nn.Step, theirs=module_of(step)).on(X),
    row(nn.LeakyReLU, negative_slope=0.3).on(X),
    row(nn.ELU, alpha=0.7).on(X),
    row(nn.GELU, approximate="tanh").on(X),
    row(nn.Softplus, beta=2.5, threshold=1.0).on(X),
    row(nn.Linear, 37, 19).on(X),
    row(nn.Linear, 7, 1, bias=False).on(BLOCK),
    row(nn.Flatten).on(BLOCK),
    row(nn.Flatten, start_dim=0, end_dim=1).on(BLOCK),
    row(nn.Dropout, p=1.0).on(X),
    row(nn.Embedding, 5, 19).on(Ints(3, 9, below=5)),
    row(nn.Embedding, 5, 19, padding_idx=-2).on(Ints(3, 9, below=5)),
    row(chain_in(nn), theirs=chain_in(torch.nn)).on(BLOCK),
    row(nn.Perceptron, 37, 3, theirs=Perceptron).on(X),
    *(row(nn.MLP, [37, 19, 7, 3], f, theirs=mlp).on(X) for f in [*ACTIVATIONS][:-1]),
    row(nn.MLP, [37, 19, 3], None, "softmax", bias=False, theirs=mlp).on(X),
    row(nn.MLP, [37, 19, 3], output="sigmoid", dropout=1.0, theirs=mlp).on(X),
    # Recurrent layers.
    row(nn.RNNCell, 37, 19).on(X),
    row(nn.RNNCell, 37, 19).on(Floats(37), Floats(19)),
    row(nn.RNNCell, 37, 19, bias=False, nonlinearity="relu").on(X, hx=Floats(5, 19)),
    *(
        row(nn.RNN, 7, 19, layers, f, batch_first=first, bidirectional=two).on(BLOCK)
        for layers, f, first, two in product((1, 3), ("tanh", "relu"), *[(True, False)] * 2)
    ),
    row(nn.RNN, 7, 19, bias=False, batch_first=True).on(BLOCK, Floats(1, 3, 19)),
    row(nn.RNN, 7, 19, 2, batch_first=True, dropout=1.0).on(BLOCK),
    row(nn.RNN, 37, 19, 2, batch_first=True, bidirectional=True).on(X, Floats(4, 19)),
    *(
        row(nn.RNN, 7, 19, 2, batch_first=first, bidirectional=True, theirs=packing(torch.nn.RNN))
        .on(BLOCK, Floats(4, len(lengths), 19), lengths=lengths)
        for first, lengths in [(True, [2, 5, 1]), (False, [1, 3, 2, 3, 1])]
    ),
    # Losses.
    *(
        row(kind, **options, **how).on(*inputs)
        for how in ({}, {"reduction": "sum"}, {"reduction": "none"})
        for kind, options, inputs in [
            (nn.MSELoss, {}, (X, X)),
            (nn.L1Loss, {}, (X, X)),
            (nn.HuberLoss, {}, (X, X)),
            (nn.HuberLoss, {"delta": 0.3}, (X, X)),
            (nn.HalfSSELoss, {"theirs": module_of(half_sse)}, (X, X)),
            (StepThenLoss, {"theirs": module_of(perceptron)}, (X, BITS)),
            (nn.BCELoss, {"weight": WEIGHTS, "slack": BCE_SLACK}, (CHANCES, BITS)),
            (nn.BCEWithLogitsLoss, {"weight": WEIGHTS, "pos_weight": WEIGHTS}, (X, BITS)),
            (nn.NLLLoss, {"weight": FEW_WEIGHTS, "ignore_index": 1}, (FEW, FEW_LABELS)),
            (nn.CrossEntropyLoss, {"weight": FEW_WEIGHTS, "ignore_index": 1}, (FEW, FEW_LABELS)),
            (nn.CrossEntropyLoss, {"label_smoothing": 0.2}, (FEW, FEW_LABELS)),
        ]
    ),
    *(
        row(kind, axis=-1, theirs=module_of(classes_on(f))).on(BLOCK, Ints(3, 5, below=7))
        for kind, f in [
            (nn.NLLLoss, torch.nn.functional.nll_loss),
            (nn.CrossEntropyLoss, torch.nn.functional.cross_entropy),
        ]
    ),
]  # fmt: skip


@each(ROWS)
def test_module(row, dtype):
    compare_modules(row, dtype)
