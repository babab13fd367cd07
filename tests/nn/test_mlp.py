"""An MLP's initial weights, and the ways to give its activation."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.nn import functional as F

X = np.linspace(-2, 2, 16, dtype=np.float32).reshape(8, 2)


@pytest.mark.parametrize(
    ("options", "variance", "is_uniform"),
    [
        ({"init": "he_normal", "activation": "tanh"}, 2 / 300, False),
        ({"init": "he_uniform"}, 2 / 300, True),
        ({"init": "glorot_normal"}, 2 / 500, False),
        ({"init": "glorot_uniform"}, 2 / 500, True),
        ({"init": lambda w: w.uniform_(-3, 3)}, 3, True),
        ({"activation": nn.LeakyReLU(0.1)}, 2 / 300, False),
        ({"activation": "linear"}, 2 / 500, True),
    ],
)
def test_initial_weights(options, variance, is_uniform):
    weight = nn.MLP([300, 200], **options)[0].weight.numpy()
    assert weight.var() == pytest.approx(variance, rel=0.03)
    assert (np.abs(weight).max() < 2 * variance**0.5) == is_uniform


def test_linear_is_no_activation():
    assert list(map(type, nn.MLP([2, 3, 1], "linear", "linear"))) == [nn.Linear] * 2
    assert nn.ManyToOne(1, 2, 1, output="linear").output is None


@pytest.mark.parametrize(
    ("activation", "kind"),
    [
        (F.relu, nn.ReLU),
        (pg.tanh, nn.Tanh),
        (np.tanh, nn.Tanh),
        (F.mish, nn.Mish),
        (nn.SELU, nn.SELU),
        (nn.LeakyReLU(0.3), nn.LeakyReLU),
    ],
)
def test_pygrads_own_activations_are_saved(activation, kind, tmp_path):
    network = nn.MLP([2, 3, 1], activation)
    pg.Model(network).save(tmp_path / "m.safetensors")
    loaded = pg.load_model(tmp_path / "m.safetensors")
    function = activation() if activation is kind else activation
    assert type(loaded.network[1]) is kind
    np.testing.assert_allclose(loaded.predict(X), network[2](function(network[0](X))).numpy(), 1e-5)


def test_each_layer_has_its_own_copy_of_an_activation():
    assert len(list(nn.MLP([2, 3, 3, 1], nn.PReLU()).parameters())) == 8


@pytest.mark.parametrize("jit", ["auto", True])
def test_a_users_function_counts_as_their_code(jit, tmp_path):
    scale = [1.0]

    def relu(x):  # only the name is pygrad's
        return scale[0] * x.sin()

    model = pg.Model(network := nn.MLP([2, 3, 1], relu))
    model.compile("sgd", "mse", jit=jit)
    losses = model.fit(X, X[:, 0], 8, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    for scale[0] in (1.0, 1.0, 1.0, 1.0, 2.0):
        expected = network[2](relu(network[0](X))).numpy()
        np.testing.assert_allclose(model.predict(X), expected, 1e-5)

    model.save(path := tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match="your own code"):
        pg.load_model(path)
    np.testing.assert_allclose(
        pg.load_model(path, nn.MLP([2, 3, 1], relu)).predict(X), expected, 1e-5
    )
    for name in ("m.onnx", "m.h5"):
        with pytest.raises(ValueError, match="your own code"):
            model.save(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "he"}, "he_normal"),
        ({"init": lambda w: w * 0}, "in place"),
        ({"activation": "none"}, "linear"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.MLP([2, 1], **options)
