"""The sequence networks and Normalization, against the same sums written in PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import pygrad as pg
from pygrad import nn
from pygrad.nn.recurrent import BY_CELL

from .compare import Floats, Ints, Side, assert_same

pytestmark = pytest.mark.usefixtures("backend")
NETWORKS = [nn.ManyToOne, nn.ManyToMany, nn.OneToMany, nn.EncoderDecoder]
COMPARED = {*NETWORKS, nn.Normalization, nn.Recurrent}
LENGTHS = [5, 2, 4]


def twin_of(network, dtype):
    twin = torch.nn.Module()
    for name, layer in network.named_children():
        if isinstance(layer, nn.Linear):
            twin.head = torch.nn.Linear(layer.in_features, layer.out_features)
        elif isinstance(layer, nn.Embedding):
            twin.embedding = torch.nn.Embedding(*layer.weight.shape)
        else:
            sizes = layer.input_size, layer.hidden_size, layer.num_layers
            setattr(twin, name, getattr(torch.nn, type(layer).__name__)(*sizes, batch_first=True))
    if hasattr(network, "feedback_weight"):
        twin.feedback_weight = torch.nn.Parameter(torch.zeros(network.feedback_weight.shape))
    twin.to(getattr(torch, dtype)).load_state_dict(
        {k: torch.tensor(x) for k, x in network.state_dict().items()}
    )
    return twin


def top(state):
    return (state[0] if isinstance(state, tuple) else state)[-1]


def scores_of(kind, twin, x, teacher):
    x = twin.embedding(x) if hasattr(twin, "embedding") else x
    if kind is nn.OneToMany:
        context, state = x, None
    else:
        packed = pack_padded_sequence(x, LENGTHS, True, False)
        states, state = (twin.encoder if kind is nn.EncoderDecoder else twin.rnn)(packed)
        if kind is nn.ManyToMany:
            return twin.head(pad_packed_sequence(states, True)[0])
        context = top(state)
    if kind is nn.ManyToOne:
        return twin.head(context)
    previous, scores = torch.zeros_like(twin.feedback_weight[[0] * 3]), []
    for t in range(4):
        states, state = twin.decoder(torch.cat([context, previous], 1)[:, None], state)
        scores.append(twin.head(states[:, 0]))
        previous = twin.feedback_weight[scores[-1].argmax(1) if teacher is None else teacher[:, t]]
    return torch.stack(scores, 1)


@pytest.mark.parametrize("vocab_size", [None, 9])
@pytest.mark.parametrize("cell", BY_CELL)
@pytest.mark.parametrize(
    ("kind", "is_taught"), [(x, False) for x in NETWORKS] + [(x, True) for x in NETWORKS[2:]]
)
def test_values_and_gradients(kind, is_taught, cell, vocab_size, dtype):
    steps = [4] * (kind in NETWORKS[2:])
    network = kind(7, 11, 6, *steps, cell, vocab_size, "softmax", 2).astype(dtype)
    twin, shape = twin_of(network, dtype), (3,) if kind is nn.OneToMany else (3, 5)
    results = []
    for library, module in ((pg, network), (torch, twin)):
        side = Side(library, dtype)
        x = side.fill(Ints(*shape, below=9) if vocab_size else Floats(*shape, 7))
        teacher = side.fill(Ints(3, 4, below=6)) if is_taught else None
        side.leaves += [x for _, x in sorted(module.named_parameters())]
        if library is torch:
            output = scores_of(kind, twin, x, teacher).softmax(-1)
        else:
            output = network(x, *[LENGTHS] * (kind is not nn.OneToMany), *[teacher] * is_taught)
        results.append([output, *side.gradients([output])])
    for ours, theirs in zip(*results, strict=True):
        assert_same(ours, theirs)


def test_normalization_is_a_batch_norm_that_has_seen_all_the_data(dtype):
    x = np.random.default_rng(0).normal(2, 3, (50, 7, 3)).astype(dtype)
    expected = torch.nn.functional.batch_norm(torch.tensor(x), None, None, training=True, eps=1e-30)
    assert_same(nn.Normalization(1).astype(dtype).adapt(x)(x), expected)


@pytest.mark.parametrize("return_sequences", [False, True])
@pytest.mark.parametrize("cell", BY_CELL)
def test_a_recurrent_layer(cell, return_sequences, dtype):
    layer = nn.Recurrent(7, 11, cell, return_sequences).astype(dtype)
    x = np.random.default_rng(0).normal(size=(3, 5, 7)).astype(dtype)
    states, _ = twin_of(layer, dtype).rnn(torch.tensor(x))
    assert_same(layer(x), states if return_sequences else states[:, -1])
