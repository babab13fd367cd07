"""State dicts to and from PyTorch, as safetensors."""

import numpy as np
import pytest
import safetensors.torch
import torch

import pygrad as pg
from pygrad import nn

X = np.random.default_rng(0).normal(size=(5, 4, 3)).astype(np.float32)
IMAGES = np.random.default_rng(0).normal(size=(5, 2, 6, 9)).astype(np.float32)


def cnn(m):
    layers = m.Conv2d(2, 3, 3, padding=1), m.BatchNorm2d(3), m.ReLU(), m.MaxPool2d(2), m.Flatten()
    network = m.Sequential(*layers, m.Linear(36, 4), m.LayerNorm(4))
    network(torch.from_numpy(IMAGES + 1) if m is torch.nn else IMAGES + 2)  # moves the statistics
    return network


NETWORKS = {
    "cnn": (cnn, IMAGES),
    "lstm": (lambda m: m.LSTM(3, 4, 2, batch_first=True, bidirectional=True), X),
    "gru": (lambda m: m.GRU(3, 4, 2, batch_first=True), X),
    "attention": (lambda m: m.MultiheadAttention(3, 3, add_bias_kv=True, batch_first=True), X),
    "mlp": (lambda m: m.Sequential(m.Flatten(), m.Linear(12, 4), m.ReLU(), m.Linear(4, 2)), X),
    "words": (lambda m: m.Sequential(m.Embedding(7, 3), m.Linear(3, 2)), np.arange(7)[None]),
    "rnn": (lambda m: m.RNN(3, 4, 2, batch_first=True, bidirectional=True), X),
}


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "weights.safetensors"


def agree(ours, theirs, x):
    count = 3 if isinstance(ours, nn.MultiheadAttention) else 1  # query, key and value
    outputs = ours.eval()(*[x] * count), theirs.eval()(*[torch.from_numpy(x)] * count)
    a, b = (y[0] if isinstance(y, tuple) else y for y in outputs)
    np.testing.assert_allclose(a.numpy(), b.detach().numpy(), atol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("precision", [torch.float32, torch.float16, torch.bfloat16])
def test_theirs_load_here_and_widen(name, precision, path):
    make, x = NETWORKS[name]
    theirs = make(torch.nn).to(precision)
    safetensors.torch.save_file(theirs.state_dict(), path)
    weights = [x for name, x in pg.load(path).items() if not name.endswith("num_batches_tracked")]
    assert {values.dtype.name for values in weights} == {"float32"}
    agree(pg.load_model(path, make(nn)).network, theirs.float(), x)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("whole", [False, True])
def test_ours_load_there(name, whole, path):
    make, x = NETWORKS[name]
    ours, theirs = make(nn), make(torch.nn)
    if whole:
        pg.Model(ours).save(path)
    else:
        pg.save(ours.state_dict(), path)
    state = safetensors.torch.load_file(path)
    theirs.load_state_dict({k: v for k, v in state.items() if not k.startswith("pygrad/")})
    agree(ours, theirs, x)


def tied(m):
    network = m.Sequential(m.Embedding(7, 3), m.Linear(3, 7))
    network[1].weight = network[0].weight
    return network


def test_tied_weights_go_both_ways(path):
    ours, theirs, tokens = tied(nn), tied(torch.nn), np.arange(7)[None]
    safetensors.torch.save_model(theirs, path)
    ours.load_state_dict(pg.load(path))
    agree(ours, theirs, tokens)
    agree(pg.load_model(path, tied(nn)).network, theirs, tokens)
    pg.save((ours := tied(nn)).state_dict(), path)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    agree(ours, theirs, tokens)


def test_another_architecture_is_refused(path):
    safetensors.torch.save_file(torch.nn.Linear(3, 2).state_dict(), path)
    with pytest.raises(ValueError, match="weight has shape"):
        pg.load_model(path, nn.Linear(2, 3))
