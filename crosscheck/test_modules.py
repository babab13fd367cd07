"""The layers, networks and loss classes. Each starts from the state dict of PyTorch's."""

import math
from itertools import pairwise, product

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import rnn

from pygrad import nn
from pygrad.nn import functional as F

from .cases import (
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
from .compare import Floats, Ints, compare_modules, each, row

BLOCK, IMAGES = Floats(3, 5, 7), Floats(3, 6, 11, 19)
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


def mlp(sizes, activation="relu", output=None, dropout=0.0, bias=True, init=None):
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


def one_at_a_time(kind):
    """Return a PyTorch class over (batch, channels, steps) that takes `lengths`."""

    class Alone(kind):
        def forward(self, x, *, lengths):
            whole = super().forward
            outputs = [whole(sequence[:, :n]).T for sequence, n in zip(x, lengths)]
            return rnn.pad_sequence(outputs, batch_first=True).transpose(1, 2)

    return Alone


class NormOfRealSteps(torch.nn.BatchNorm1d):
    def forward(self, x, *, lengths):
        steps = super().forward(torch.cat([sequence.T[:n] for sequence, n in zip(x, lengths)]))
        return rnn.pad_sequence(steps.split(lengths), batch_first=True).transpose(1, 2)


def later(*shape, shift=1):
    """Return bools that are true above a diagonal."""
    above = np.triu(np.ones((2, *shape)), shift)[0] > 0
    return Floats(*shape, fixed=True, then=lambda _: above, dtype=bool)


def attending_to_itself(library):
    """Return an attention class that passes one tensor as all three, and drops the weights."""

    class Itself(library.MultiheadAttention):
        __wrapped__ = library.MultiheadAttention

        def forward(self, x, key, value, need_weights):
            # Without its weights, PyTorch takes a path that has no second derivative.
            return super().forward(x, x, x, need_weights=need_weights or library is torch.nn)[0]

    return Itself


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
    row(nn.Permute, dims=(0, 3, 1, 2), theirs=module_of(torch.permute)).on(IMAGES),
    row(nn.ZeroPad1d, (2, -1)).on(BLOCK),
    *(row(nn.ZeroPad2d, padding).on(IMAGES) for padding in (2, (1, 0, -2, 3))),
    row(nn.Dropout, p=1.0).on(X),
    row(nn.Embedding, 5, 19).on(Ints(3, 9, below=5)),
    row(nn.Embedding, 5, 19, padding_idx=-2).on(Ints(3, 9, below=5)),
    row(chain_in(nn), theirs=chain_in(torch.nn)).on(BLOCK),
    row(nn.Perceptron, 37, 3, theirs=Perceptron).on(X),
    *(row(nn.MLP, [37, 19, 7, 3], f, theirs=mlp).on(X) for f in [*ACTIVATIONS][:-1]),
    row(nn.MLP, [37, 19, 3], None, "softmax", bias=False, theirs=mlp).on(X),
    row(nn.MLP, [37, 19, 3], init="he_uniform", theirs=mlp).on(X),  # tests/ checks its draws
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
    *(
        made
        for kind, cell, state in [
            (nn.LSTM, nn.LSTMCell, lambda *shape: (Floats(*shape), Floats(*shape))),
            (nn.GRU, nn.GRUCell, Floats),
        ]
        for made in [
            row(cell, 37, 19).on(X),
            row(cell, 37, 19).on(Floats(37), state(19)),
            row(cell, 37, 19, bias=False).on(X, hx=state(5, 19)),
            *(
                row(kind, 7, 19, layers, batch_first=first, bidirectional=two).on(BLOCK)
                for layers, first, two in product((1, 3), *[(True, False)] * 2)
            ),
            row(kind, 7, 19, bias=False, batch_first=True).on(BLOCK, state(1, 3, 19)),
            row(kind, 7, 19, 2, batch_first=True, dropout=1.0).on(BLOCK),
            row(kind, 37, 19, 2, batch_first=True, bidirectional=True).on(X, state(4, 19)),
            row(kind, 7, 19, 2, batch_first=True, bidirectional=True,
                theirs=packing(getattr(torch.nn, kind.__name__)))
            .on(BLOCK, state(4, 3, 19), lengths=[2, 5, 1]),
        ]
    ),
    *(
        made.on(Floats(3, 6, 11), lengths=[7, 11, 4])
        for made in [
            row(nn.Conv1d, 6, 9, 3, 2, 1, theirs=one_at_a_time(torch.nn.Conv1d)),
            row(nn.ZeroPad1d, (2, -1), theirs=one_at_a_time(torch.nn.ZeroPad1d)),
            row(nn.BatchNorm1d, 6, theirs=NormOfRealSteps),
        ]
    ),
    # Convolution and pooling.
    *(
        row(kind, 6, 9, *args, **options).on(x)
        for kind, inputs in [(nn.Conv1d, [Floats(3, 6, 37), Floats(6, 11)]),
                             (nn.Conv2d, [IMAGES, Floats(6, 9, 8)])]
        for x in inputs
        for args, options in [
            ((1,), {"bias": False}),
            ((3, 2, 1), {}),
            ((2, 3, 4, 2), {"groups": 3}),
            ((3,), {"padding": "same", "dilation": 2}),
            ((5,), {"padding": "valid"}),
            *(((4,), {"padding": padding, "padding_mode": mode})
              for padding in (2, "same") for mode in ("reflect", "replicate", "circular")),
        ]
    ),
    row(nn.Conv2d, 6, 12, (2, 5), (3, 1), (0, 2), (2, 1), 6).on(IMAGES),
    *(
        row(kind, *window, ceil_mode=ceil, **options).on(x)
        for x, ceil in product([IMAGES, Floats(3, 8, 9)], [False, True])
        for window in [(2,), (3, 2, 1), ((2, 5), (3, 1), (1, 2)), (2, 5)]
        for kind, options in [
            (nn.MaxPool2d, {"return_indices": True}), (nn.MaxPool2d, {"dilation": 2}),
            (nn.AvgPool2d, {}), (nn.AvgPool2d, {"count_include_pad": False}),
            (nn.AvgPool2d, {"divisor_override": 3}),
        ]
    ),
    # Norms.
    row(nn.LayerNorm, 37).on(X),
    row(nn.LayerNorm, (5, 7), 1e-2, bias=False).on(BLOCK),
    row(nn.LayerNorm, 7, elementwise_affine=False).on(BLOCK),
    *(
        row(kind, size, **options).on(x)
        for kind, size, x in [(nn.BatchNorm1d, 37, X), (nn.BatchNorm1d, 5, BLOCK),
                              (nn.BatchNorm2d, 6, IMAGES)]
        for options in [{}, {"eps": 0.01, "momentum": 0.7, "affine": False}, {"momentum": None},
                        {"track_running_stats": False}]
    ),
    # Attention.
    *(
        row(nn.MultiheadAttention, 15, 3, **options).on(*inputs, **call)
        for options, inputs, mask_rows in [
            ({}, [Floats(5, 2, 15), Floats(7, 2, 15), Floats(7, 2, 15)], (2,)),
            ({"batch_first": True, "kdim": 4, "vdim": 9, "bias": False},
             [Floats(2, 5, 15), Floats(2, 7, 4), Floats(2, 7, 9)], (2,)),
            ({"add_bias_kv": True, "add_zero_attn": True},
             [Floats(5, 15), Floats(7, 15), Floats(7, 15)], ()),
        ]
        for call in [
            {"average_attn_weights": False},
            {"attn_mask": later(5, 7), "is_causal": True},
            {"attn_mask": Floats(3 * math.prod(mask_rows), 5, 7),
             "key_padding_mask": Floats(*mask_rows, 7)},
            {"attn_mask": later(5, 7), "key_padding_mask": later(*mask_rows, 7, shift=3)},
        ]
    ),
    row(attending_to_itself(nn), 7, 1, theirs=attending_to_itself(torch.nn))
    .on(BLOCK, None, None, need_weights=False),
    row(attending_to_itself(nn), 7, 7, 1.0, theirs=attending_to_itself(torch.nn))
    .on(BLOCK, None, None, need_weights=False),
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


def stack_in(library, kind):
    """Return the class of an encoder or a decoder, as one that makes its own layer and norm."""

    class Stack(getattr(library, kind)):
        __wrapped__ = getattr(library, kind)

        def __init__(self, layer, num_layers, norm, **options):
            layer = getattr(library, f"{kind}Layer")(*layer)
            super().__init__(layer, num_layers, library.LayerNorm(norm), **options)

    return Stack


def custom_in(library):
    """Return the Transformer class, as one that makes a custom encoder and decoder from sizes."""

    class Custom(library.Transformer):
        __wrapped__ = library.Transformer

        def __init__(self, d_model, custom_encoder, custom_decoder, **options):
            encoder = stack_in(library, "TransformerEncoder")(custom_encoder, 1, d_model)
            decoder = stack_in(library, "TransformerDecoder")(custom_decoder, 2, d_model)
            super().__init__(d_model, custom_encoder=encoder, custom_decoder=decoder, **options)
            self.to(**options)

    return Custom


class MeanOfLookups(torch.nn.Embedding):
    """A bag in each row, with the second derivative that PyTorch's EmbeddingBag lacks."""

    def forward(self, index):
        return super().forward(index).mean(1)


class BagOfLookups(torch.nn.EmbeddingBag):
    """PyTorch's has no second derivative. `test_op_db` compares with its own values."""

    def forward(self, index, offsets, factors):
        rows = self.weight[index] * (factors * (index != self.padding_idx))[:, None]
        return torch.stack([rows[start:stop].sum(0) for start, stop in pairwise(offsets)])


SIGNS, STEPS, MEMORY = Floats(5, 37, fixed=True, then=np.sign), Floats(5, 2, 6), Floats(7, 2, 6)
BAGS, STARTS = Ints(3, 5, below=9), Floats(4, fixed=True, then=lambda _: [0, 2, 2, 7], dtype=int)
BLOCK_OPTIONS = {"activation": "gelu", "layer_norm_eps": 0.1, "norm_first": True, "bias": False}
DECODER_MASKS = {
    "tgt_mask": later(5, 5), "tgt_key_padding_mask": later(2, 5, shift=3), "tgt_is_causal": True,
    "memory_mask": later(5, 7), "memory_key_padding_mask": later(2, 7, shift=3),
    "memory_is_causal": True,
}  # fmt: skip
NONE = {"reduction": "none"}
# PyTorch's own samples, in `test_module_db`, have more shapes. These have every option.
ROWS += [
    *(row(getattr(nn, name)).on(X) for name in [
        "SELU", "Mish", "LogSigmoid", "Softsign", "Tanhshrink", "ReLU6", "Hardswish"]),
    row(nn.Hardsigmoid, theirs=module_of(lambda x: torch.nn.functional.relu6(x + 3) / 6)).on(X),
    *(row(kind, 0.75).on(X) for kind in (nn.CELU, nn.Hardshrink, nn.Softshrink)),
    *(row(kind, 0.2, 0.7).on(X) for kind in (nn.Hardtanh, nn.Threshold)),
    *(row(kind, 1).on(IMAGES) for kind in (nn.GLU, nn.Softmin)),
    row(nn.Dropout1d, 1.0).on(BLOCK),
    row(nn.Dropout2d, 1.0).on(IMAGES),
    row(nn.PReLU, 6, 0.1).on(IMAGES),
    row(nn.Unflatten, 1, (2, -1)).on(IMAGES),
    row(nn.Bilinear, 37, 3, 2, False).on(X, Floats(5, 3)),
    row(nn.Embedding, 9, 4, scale_grad_by_freq=True).on(BAGS),
    row(nn.Embedding, 9, 4, 1, 3.0, 1.0, _weight=Floats(9, 4, fixed=True), _freeze=True).on(BAGS),
    row(nn.EmbeddingBag, 9, 4, mode="sum", include_last_offset=True, padding_idx=2,
        _weight=Floats(9, 4, fixed=True), theirs=BagOfLookups)
    .on(Ints(7, below=9), STARTS, Floats(7)),
    row(nn.Embedding, 9, 4, sparse=True).on(BAGS),
    *(
        row(nn.EmbeddingBag, 9, 4, theirs=MeanOfLookups, **options).on(BAGS)
        for options in [{"sparse": True}, {"scale_grad_by_freq": True},
                        {"max_norm": 3.0, "norm_type": 1.0}]
    ),
    row(nn.MaxPool1d, 3, 2, 1, 2, True, True).on(BLOCK),
    row(nn.AvgPool1d, 3, 2, 1, True, False).on(BLOCK),
    *(row(kind, 4).on(BLOCK) for kind in (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d)),
    *(row(kind, 4, True).on(BLOCK) for kind in (nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d)),
    *(row(kind, (2, 1)).on(BLOCK) for kind in (nn.ReflectionPad1d, nn.ReplicationPad1d)),
    *(row(kind, 2).on(IMAGES) for kind in (nn.ReflectionPad2d, nn.ReplicationPad2d)),
    row(nn.Upsample, 9).on(IMAGES),
    row(nn.Upsample, None, 1.5, "linear", True, True).on(BLOCK),
    *(row(kind, 2).on(Floats(4, 2, 6)) for kind in (nn.PixelShuffle, nn.PixelUnshuffle)),
    *(
        row(kind, 6, 4, 3, 2, 1, 1, 2, False, 2).on(x, output_size=size)
        for kind, x, sizes in [(nn.ConvTranspose1d, Floats(6, 5), [None, (11,)]),
                               (nn.ConvTranspose2d, IMAGES, [None, (23, 40)])]
        for size in sizes
    ),
    *(row(nn.RMSNorm, 7, 0.1, affine).on(BLOCK) for affine in (True, False)),
    *(row(nn.GroupNorm, 2, 6, 0.1, affine, bias=False).on(IMAGES) for affine in (True, False)),
    row(nn.InstanceNorm1d, 5, 0.1, 0.3, True, True, bias=False).on(BLOCK),
    row(nn.InstanceNorm2d, 6, 0.1, 0.3, True, True, bias=False).on(IMAGES),
    row(nn.TransformerEncoderLayer, 6, 2, 5, 0.0, batch_first=True, **BLOCK_OPTIONS)
    .on(Floats(2, 5, 6), later(5, 5), later(2, 5, shift=3), True),
    row(nn.TransformerDecoderLayer, 6, 2, 5, 0.0, batch_first=True, **BLOCK_OPTIONS)
    .on(Floats(2, 5, 6), Floats(2, 7, 6), **DECODER_MASKS),
    row(stack_in(nn, "TransformerEncoder"), (6, 2, 5, 0.0), 2, 6, enable_nested_tensor=False,
        mask_check=False, theirs=stack_in(torch.nn, "TransformerEncoder"))
    .on(STEPS, later(5, 5), later(2, 5, shift=3), True),
    row(stack_in(nn, "TransformerDecoder"), (6, 2, 5, 0.0), 2, 6,
        theirs=stack_in(torch.nn, "TransformerDecoder")).on(STEPS, MEMORY, **DECODER_MASKS),
    row(nn.Transformer, 6, 2, 1, 1, 5, 0.0, batch_first=True, **BLOCK_OPTIONS)
    .on(Floats(2, 7, 6), Floats(2, 5, 6), later(7, 7), src_is_causal=True,
        src_key_padding_mask=later(2, 7, shift=3), **DECODER_MASKS),
    # On an Intel CPU, PyTorch's float32 is 24 ulps from its float64, and ours 14 the other way.
    row(custom_in(nn), 6, custom_encoder=(6, 2, 5, 0.0), custom_decoder=(6, 3, 4, 0.0),
        slack_ulps=24, theirs=custom_in(torch.nn)).on(MEMORY, STEPS),
    row(nn.CosineSimilarity, 0, 1e-3).on(X, X),
    row(nn.PairwiseDistance, 3.0, 0.1, True).on(X, X),
    row(nn.SmoothL1Loss, beta=0.5, **NONE).on(X, X),
    row(nn.KLDivLoss, log_target=True, **NONE).on(X, X),
    row(nn.SoftMarginLoss, **NONE).on(X, SIGNS),
    row(nn.PoissonNLLLoss, False, True, eps=0.1, **NONE).on(CHANCES, Floats(5, 37, low=0.5)),
    row(nn.GaussianNLLLoss, full=True, eps=0.2, **NONE).on(X, X, CHANCES),
    row(nn.MarginRankingLoss, 0.5, **NONE).on(X, X, SIGNS),
    row(nn.HingeEmbeddingLoss, 0.5, **NONE).on(X, SIGNS),
    row(nn.CosineEmbeddingLoss, -0.5, **NONE).on(X, X, Floats(5, fixed=True, then=np.sign)),
    row(nn.TripletMarginLoss, 2.0, 3.0, 0.1, True, **NONE).on(X, X, X),
    *(
        row(kind, dim=2, theirs=module_of(lambda x, y, dim, f=f: f(x.mT, y)))
        .on(BLOCK, Ints(3, 5, below=7))
        for kind, f in [(nn.NLLLoss, torch.nn.functional.nll_loss),
                        (nn.CrossEntropyLoss, torch.nn.functional.cross_entropy)]
    ),
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@each(ROWS)
def test_module(row, dtype):
    with sdpa_kernel(SDPBackend.MATH):  # the others have no second derivative
        compare_modules(row, dtype)
