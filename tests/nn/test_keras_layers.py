"""Masks that may lie anywhere, and the other layers and options that come from Keras."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.testing import assert_close

pytestmark = pytest.mark.usefixtures("backend")
TOKENS = np.array([[3, 1, 4, 1], [0, 0, 2, 4], [3, 0, 2, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("sequences", [False, True])
def test_zeros_are_as_if_they_were_not_there(bidirectional, sequences):
    layers = nn.Embedding(5, 3), nn.Recurrent(3, 2, "lstm", sequences, bidirectional=bidirectional)
    for row, output in zip(TOKENS, nn.MaskZero(*layers)(TOKENS).numpy()):
        alone = nn.Sequential(*layers)(row[None, row != 0])[0]
        assert_close(output[row != 0] if sequences else output, alone, atol=1e-6)


def test_lengths_and_a_mask_both_apply():
    x, mask = np.arange(4.0).reshape(1, 4, 1), [[True, False, False, False]]
    assert nn.MeanPool()(x, [3], mask).item() == 1.5
    assert nn.MeanPool()(x, [1], mask).item() == 0


@pytest.mark.parametrize("bad", [np.zeros((2, 4)), np.zeros((2, 3), bool)])
def test_a_mask_must_be_bools_that_fit(bad):
    with pytest.raises(ValueError, match=r"padding_mask needs bools of shape \(2, 4\)"):
        nn.Recurrent(3, 2)(pg.ones(2, 4, 3), padding_mask=bad)


def test_a_replay_follows_each_batch_s_mask():
    layer = nn.Recurrent(3, 2, "gru", True, "relu")
    network = nn.MaskZero(nn.Embedding(5, 3), layer, nn.MeanPool())
    replayed = pg.jit(lambda x: network(x).detach())
    for shift in range(5):
        x = pg.tensor(np.roll(TOKENS, shift))
        assert_close(replayed(x), network(x), 0, 0)


def test_a_linear_lstm_is_its_equations():
    layer, x = nn.Recurrent(3, 2, "lstm", nonlinearity="linear", bias=False), pg.randn(4, 1, 3)
    i, _, g, o = (x[:, 0] @ layer.rnn.weight_ih_l0.T).split(4, axis=1)
    assert_close(layer(x), o.sigmoid() * i.sigmoid() * g, atol=1e-6)


@pytest.mark.parametrize(
    ("option", "sums"),
    [("dropout", {(0, 0, 0), (2, 4, 6)}), ("recurrent_dropout", {(1, 1, 1), (1, 3, 7)})],
)
def test_one_dropout_mask_serves_all_steps(option, sums):
    layer, x = nn.Recurrent(1, 1, "rnn", True, "relu", False, **{option: 0.5}), pg.ones(40, 3, 1)
    for weight in layer.parameters():
        nn.init.ones_(weight)
    assert set(map(tuple, layer(x)[..., 0].tolist())) == sums
    assert layer.eval()(x)[..., 0].tolist() == [[1, 2, 3]] * 40


def test_misuse():
    with pytest.raises(ValueError, match="nonlinearity is one of"):
        nn.Recurrent(3, 2, "gru", nonlinearity="softmax")
    with pytest.raises(ValueError, match="takes no carry"):
        nn.Recurrent(3, 2, bidirectional=True)(pg.ones(2, 4, 3), carry=nn.Carry())


def test_a_slice_means_what_its_layers_did():
    masked = nn.MaskZero(nn.Embedding(5, 3), nn.MeanPool(), nn.Linear(3, 2))
    assert_close(masked[2:](masked[:2](TOKENS)), masked(TOKENS))
    frames, x = nn.TimeDistributed(nn.Flatten(), nn.Linear(6, 2)), pg.randn(4, 5, 2, 3)
    assert_close(frames[1:](frames[:1](x)), frames(x))
