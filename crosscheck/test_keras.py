"""Real Keras opens our .h5 files, and we open its."""

import importlib
import os

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn, optim
from pygrad.nn.activations import BY_NAME

os.environ["KERAS_BACKEND"] = "torch"  # read on import
keras = importlib.import_module("keras")
L = keras.layers

# Keras turns PyTorch's tensors into arrays in a way that NumPy 2 deprecates.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

RNG = np.random.default_rng(0)
STEPS, TOKENS = RNG.normal(size=(6, 4, 3)).astype(np.float32), RNG.integers(0, 7, (6, 4))
ROWS, LABELS = STEPS[:, 0], np.array([0, 1, 1, 0, 1, 0])


@pytest.fixture
def path(tmp_path):
    keras.utils.set_random_seed(0)
    return str(tmp_path / "model.h5")


def agree(ours, theirs, x):
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x, verbose=0), atol=1e-5)


OURS = {
    **{x: (lambda x=x: nn.MLP([3, 4, 2], x, x, 0.5), ROWS) for x in BY_NAME if x != "step"},
    "flat": (
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(12, 2, bias=False)),
        STEPS.reshape(6, 12),
    ),
    "scaled": (
        lambda: nn.Sequential(nn.Normalization(-1, [1, 2, 3], [4, 0, 1]), nn.Linear(3, 2)),
        ROWS,
    ),
    "shifted": (lambda: nn.Sequential(nn.Normalization(None, 1, 4), nn.Linear(3, 2)), ROWS),
    "layer": (
        lambda: nn.Sequential(nn.Recurrent(3, 4, "rnn", True, "relu", False), nn.Softmax(1)),
        STEPS,
    ),
    "one": (lambda: nn.ManyToOne(3, 4, 2, vocab_size=7, num_layers=2), TOKENS),
    "many": (lambda: nn.ManyToMany(3, 4, 2, output="softmax"), STEPS),
}


@pytest.mark.parametrize("name", OURS)
def test_keras_opens_ours(name, path):
    make, x = OURS[name]
    model = pg.Model(make())
    model.save(path)
    agree(model, keras.saving.load_model(path), x)


def adapted(**options):
    layer = L.Normalization(**options)
    layer.adapt(STEPS)
    return layer


def nested():
    return keras.Sequential([adapted(), L.Dense(3, trainable=False), L.Dense(3, "tanh")])


NAMES = [*(name for name in BY_NAME if name != "step"), "swish", "linear"]
THEIRS = {
    "functions": (lambda: [L.Dense(3, name) for name in reversed(NAMES)], ROWS),
    "leaky": (lambda: [L.Dense(3, "leaky_relu"), L.LeakyReLU(), L.ReLU(negative_slope=0.4)], ROWS),
    "layers": (lambda: [L.ELU(0.5), L.Softmax(1), L.Flatten(), L.Activation("tanh")], STEPS),
    "rnn": (
        lambda: [L.SimpleRNN(4, "relu", return_sequences=True), L.Dropout(0.5), L.SimpleRNN(2)],
        STEPS,
    ),
    "words": (lambda: [L.Embedding(7, 3), L.SimpleRNN(2, use_bias=False)], TOKENS),
    "scaled": (
        lambda: [adapted(axis=None), adapted(axis=(1, 2)), L.Normalization(mean=1, variance=4)],
        STEPS,
    ),
    "nested": (lambda: [nested(), L.Dense(2)], STEPS),
}


@pytest.mark.parametrize("name", THEIRS)
@pytest.mark.parametrize("functional", [False, True])
def test_we_open_theirs(name, functional, path):
    make, x = THEIRS[name]
    output = start = keras.Input(x.shape[1:], dtype=x.dtype.name)
    for layer in make() if functional else ():
        output = layer(output)
    model = keras.Model(start, output) if functional else keras.Sequential([start, *make()])
    for weight in model.trainable_weights:  # biases start at zero, which would hide mistakes
        weight.assign(RNG.normal(size=weight.shape) / 2)
    model.save(path)
    agree(pg.load_model(path), model, x)


@pytest.mark.parametrize(
    ("kind", "loss", "output", "metric"),
    [
        (lambda p: optim.SGD(p, 0.1, 0.9), "cross_entropy", "softmax", "accuracy"),
        (optim.SGD, "cross_entropy", None, "accuracy"),
        (optim.Adam, "binary_cross_entropy", "sigmoid", "accuracy"),
        (optim.AdamW, "huber", None, "mae"),
        (optim.RMSprop, "mse", None, "rmse"),
    ],
)
def test_training_goes_there_and_back(kind, loss, output, metric, path):
    model = pg.Model(nn.ManyToOne(3, 4, 2 if loss == "cross_entropy" else 1, output=output))
    model.compile(kind(model.network.parameters()), loss, [metric], l2=0.01)
    model.save(path)
    theirs, y = keras.saving.load_model(path), LABELS[:, None]
    logs = pytest.approx(model.evaluate(STEPS, y), abs=1e-5)
    assert theirs.evaluate(STEPS, y, verbose=0, return_dict=True) == logs
    theirs.save(path)
    back = pg.load_model(path)
    assert back.evaluate(STEPS, y) == logs
    for _ in range(2):
        theirs.train_on_batch(STEPS, y)
        back.fit(STEPS, y, verbose=0)
    tolerance = 0.05 if kind is optim.RMSprop else 1e-4  # Keras puts eps under the root
    np.testing.assert_allclose(
        back.predict(STEPS), theirs.predict(STEPS, verbose=0), atol=tolerance
    )


def test_a_real_branch_and_a_real_lambda_are_refused(path):
    start = keras.Input((3,))
    for output, why in [
        (L.Add()([start, L.Dense(3)(start)]), "branching"),
        (L.Lambda(lambda x: x * 2)(start), "Lambda"),
    ]:
        keras.Model(start, output).save(path)
        with pytest.raises(ValueError, match=why):
            pg.load_model(path)
