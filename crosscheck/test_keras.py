"""Real Keras opens our .h5 files, and we open its .h5 and .keras files."""

import importlib
import os

import h5py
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


IMAGES = RNG.normal(size=(3, 8, 11, 4)).astype(np.float32)
LINES = IMAGES[:, :, 0]


def drawn(name, shape):
    return RNG.uniform(*((0.5, 2) if "var" in name else (-0.5, 0.5)), shape)


def check_stable(model, path, x):
    """Keras predicts from our file as we do, and loading and saving it changes no layer."""
    configs, expected = [], model.predict(x)
    for _ in range(2):
        model.save(path)
        agree(model, keras.saving.load_model(path), x)
        with h5py.File(path) as file:
            configs.append(file.attrs["model_config"])
        model = pg.load_model(path)
        np.testing.assert_allclose(model.predict(x), expected, atol=1e-5)
    assert configs[0] == configs[1]


def cnn():
    return [
        L.Conv2D(4, (3, 2), padding="same", activation="relu", groups=2),
        L.BatchNormalization(momentum=0.8),
        L.MaxPooling2D(),
        L.Dropout(0.5),
        L.Conv2D(3, 3, 2, "same", use_bias=False),
        L.Flatten(),
        L.Dense(2),
    ]


SAME = [(2, 2), (3, 2), (2, 1), (3, 1), ((4, 2), (1, 3)), ((5, 1), (3, 2))]
FIRST = {"data_format": "channels_first"}
THEIR_LAYERS = {
    "cnn": (cnn, IMAGES),
    "nested": (lambda: [keras.Sequential(cnn()), L.BatchNormalization()], IMAGES),
    "dilated": (lambda: [L.Conv2D(3, 2, 1, "same", None, (3, 2), activation="softmax")], IMAGES),
    "first": (lambda: [L.Conv2D(3, 2, 2, "same", **FIRST), L.MaxPooling2D(**FIRST)], IMAGES),
    "margins": (lambda: [L.ZeroPadding2D(((1, 0), (2, 3))), L.Cropping2D((1, 2))], IMAGES),
    "valid": (lambda: [L.AveragePooling2D((3, 2), 2), L.Permute((2, 3, 1)), L.Dense(2)], IMAGES),
    **{f"conv {x}": (lambda x=x: [L.Conv2D(2, *x, "same")], IMAGES) for x in SAME},
    **{f"max {x}": (lambda x=x: [L.MaxPooling2D(*x, "same")], IMAGES) for x in SAME},
    **{f"mean {x}": (lambda x=x: [L.AveragePooling2D(*x, "same")], IMAGES) for x in SAME},
    "causal": (lambda: [L.Conv1D(3, 3, 1, "causal", dilation_rate=2), L.GRU(2)], LINES),
    "lines": (lambda: [L.ZeroPadding1D((2, 0)), L.Conv1D(3, 3, 2, "same"), L.LSTM(2)], LINES),
    "gated": (
        lambda: [x(3, return_sequences=True, use_bias=False) for x in (L.LSTM, L.GRU)],
        LINES,
    ),
    "batch": (
        lambda: [
            L.BatchNormalization(2, scale=False),
            L.BatchNormalization(1, center=False),
            L.BatchNormalization(center=False, scale=False),
        ],
        IMAGES,
    ),
    "layer": (
        lambda: [
            L.LayerNormalization(),
            L.LayerNormalization(3, 0.1, scale=False),
            L.LayerNormalization(center=False),
        ],
        IMAGES,
    ),
}


def brought(layers, x, path):
    theirs = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    for weight in theirs.weights:
        weight.assign(drawn(weight.name, weight.shape))
    theirs.save(path)
    agree(ours := pg.load_model(path), theirs, x)
    return ours


@pytest.mark.parametrize("name", THEIR_LAYERS)
def test_their_layers_come_here_and_go_back(name, path):
    make, x = THEIR_LAYERS[name]
    check_stable(brought(make(), x, path), path, x)


PADDED = np.array([[3, 1, 4, 1, 5], [0, 0, 2, 6, 5], [3, 0, 5, 0, 0], [0, 0, 0, 0, 2]])
VIDEOS = RNG.normal(size=(2, 3, 6, 5, 2)).astype(np.float32)
SEQUENCES = {"return_sequences": True}
PENALTIES = dict.fromkeys(["kernel_regularizer", "recurrent_regularizer"], keras.regularizers.L2())
MODERN = {
    "images": (
        lambda: [
            L.Rescaling([0.5, 1, -2, 3], 0.25),
            L.SpatialDropout2D(0.0),
            L.Conv2DTranspose(3, 3, 2, "same", activation="selu"),
            L.MaxPooling2D(),
            L.UpSampling2D((2, 3)),
            L.Conv2DTranspose(2, (2, 4), (3, 2), use_bias=False),
            L.UpSampling2D(interpolation="bilinear"),
            L.GlobalMaxPooling2D(keepdims=True),
            L.Reshape((-1, 1, 1)),
            L.GlobalAveragePooling2D(),
        ],
        IMAGES,
    ),
    "lines": (
        lambda: [
            L.UpSampling1D(3),
            L.MaxPooling1D(2, 1, "same"),
            L.AveragePooling1D(3, 2, "same"),
            L.Conv1DTranspose(3, 4, 2, "same"),
            L.GlobalMaxPooling1D(),
            L.Reshape((3, 1)),
            L.GlobalAveragePooling1D(),
        ],
        LINES,
    ),
    "cells": (
        lambda: [
            L.Bidirectional(L.LSTM(2, "relu", **SEQUENCES, **PENALTIES)),
            L.SimpleRNN(3, "sigmoid", **SEQUENCES),
            L.TimeDistributed(L.Dense(3, "tanh")),
            L.SimpleRNN(3, None, **SEQUENCES),
            L.Bidirectional(L.GRU(2, "selu")),
        ],
        STEPS,
    ),
    "frames": (
        lambda: [
            L.TimeDistributed(L.Conv2D(3, 2, activation="relu")),
            L.TimeDistributed(keras.Sequential([L.BatchNormalization(), L.MaxPooling2D()])),
            L.TimeDistributed(L.Flatten()),
            L.LSTM(2),
        ],
        VIDEOS,
    ),
    "masked": (
        lambda: [
            L.Embedding(7, 3, mask_zero=True),
            L.SpatialDropout1D(0.2),
            L.LSTM(2, **SEQUENCES),
        ],
        PADDED,
    ),
    "masked both ways": (
        lambda: [
            L.Embedding(7, 3, mask_zero=True),
            L.Bidirectional(L.GRU(2, dropout=0.2, recurrent_dropout=0.3, **SEQUENCES)),
        ],
        PADDED,
    ),
    "masked mean": (
        lambda: [L.Embedding(7, 3, mask_zero=True), L.GlobalAveragePooling1D(), L.Dense(2)],
        PADDED,
    ),
}


@pytest.mark.filterwarnings("ignore:Layer .* mask attached", "ignore:Keras leaves the steps")
@pytest.mark.parametrize("name", MODERN)
def test_both_formats_load_train_and_go_back(name, path, tmp_path):
    make, x = MODERN[name]
    theirs = keras.Sequential([keras.Input(x.shape[1:], dtype=x.dtype.name), *make()])
    brought(theirs.layers, x, path)
    theirs.compile(keras.optimizers.SGD(0.01), "mse")
    theirs.save(archive := tmp_path / "model.keras")
    agree(ours := pg.load_model(archive), theirs, x)
    ours.save(own := tmp_path / "model.safetensors")
    ours, y = pg.load_model(own), np.ones_like(ours.predict(x))
    if name not in ("frames", "masked", "masked both ways"):  # those train otherwise
        theirs.train_on_batch(x, y)
        ours.fit(x, y, verbose=0)
        agree(ours, theirs, x)
    ours.save(path)
    agree(ours, keras.saving.load_model(path), x)


@pytest.mark.filterwarnings("ignore:Layer .* mask attached")
def test_a_mask_goes_as_far_as_in_the_keras_that_wrote_the_file(path):
    layers = [L.Embedding(7, 3, mask_zero=True), L.GRU(2, **SEQUENCES), L.SimpleRNN(2)]
    with pytest.raises(ValueError, match="Keras would not mask it"):
        brought(layers, PADDED, path).save(path)


def test_a_norm_over_two_axes_only_comes_here(path):
    ours = brought([L.LayerNormalization((2, 3))], IMAGES, path)
    with pytest.raises(ValueError, match="normalized_shape"):
        ours.save(path)


WINDOWS = [(2, None, 0), (3, 2, 1), (3, 1, 1), ((5, 3), (3, 2), (1, 0))]
OUR_LAYERS = {
    "cnn": lambda: [
        nn.Conv2d(8, 4, (3, 2), 2, (2, 1), groups=2),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Conv2d(4, 3, 2, padding="same", dilation=(1, 2), bias=False),
        nn.LayerNorm(3, 0.1),
        nn.Flatten(),
        nn.Linear(63, 2),
        nn.BatchNorm1d(2, affine=False),
    ],
    "ceil": lambda: [
        nn.MaxPool2d(2, ceil_mode=True),
        nn.AvgPool2d(3, 3, (0, 0), True),
        nn.Softmax(1),
    ],
    "margins": lambda: [nn.ZeroPad2d((1, -1, -2, 3))],
    **{f"max {x}": lambda x=x: [nn.MaxPool2d(*x)] for x in WINDOWS},
    **{f"mean {x}": lambda x=x: [nn.AvgPool2d(*x)] for x in WINDOWS},
    **{f"inner {x}": lambda x=x: [nn.AvgPool2d(*x, count_include_pad=False)] for x in WINDOWS},
}


@pytest.mark.parametrize("name", OUR_LAYERS)
def test_our_layers_go_there_and_come_back(name, path):
    model = pg.Model(nn.Sequential(*OUR_LAYERS[name]()))
    model._spec = model._spec._replace(input_shape=IMAGES.shape[1:])
    state = model.network.state_dict()
    model.network.load_state_dict(
        {key: drawn(key, x.shape) if x.shape else x for key, x in state.items()}
    )
    check_stable(model, path, IMAGES)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_gated_networks_go_there_and_come_back(cell, path):
    check_stable(pg.Model(nn.ManyToMany(3, 4, 2, cell, num_layers=2)), path, STEPS)
    layers = nn.Conv1d(4, 5, 2, padding=1), nn.Permute((0, 2, 1)), nn.Recurrent(5, 2, cell)
    check_stable(pg.Model(nn.Sequential(*layers)), path, STEPS)


def test_batch_norm_moves_its_mean_as_far(path):
    theirs = keras.Sequential([keras.Input(IMAGES.shape[1:]), L.BatchNormalization(momentum=0.7)])
    theirs.save(path)
    ours = pg.load_model(path).network.train()
    ours(IMAGES + 1)
    theirs(IMAGES + 1, training=True)
    np.testing.assert_allclose(ours[1].running_mean.numpy(), theirs.get_weights()[2], atol=1e-5)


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
    logs = pytest.approx(dict(model.evaluate(STEPS, y)), abs=1e-5)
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


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("output", [None, "sigmoid"])
@pytest.mark.parametrize("loss", ["binary_cross_entropy", "mse"])
def test_accuracy_is_the_same_in_keras(width, output, loss, path):
    x = RNG.normal(size=(64, 3)).astype(np.float32)
    model, y = pg.Model(nn.MLP([3, width], output=output)), (x[:, :width] > 0).astype(np.float32)
    model.compile("adam", loss, ["accuracy"])
    model.fit(x, y, verbose=0)
    model.save(path)
    theirs, logs = keras.saving.load_model(path), pytest.approx(dict(model.evaluate(x, y)), 1e-5)
    assert theirs.evaluate(x, y, verbose=0, return_dict=True) == logs
    theirs.save(path)
    assert pg.load_model(path).evaluate(x, y) == logs


def test_validation_split_takes_keras_rows(path):
    x, y = RNG.normal(size=(100, 3)), RNG.normal(size=(100, 1))
    theirs = keras.Sequential([keras.Input((3,)), L.Dense(1)])
    theirs.compile(keras.optimizers.SGD(0.0), "mse")
    theirs.save(path)
    a, b = (m.fit(x, y, validation_split=0.34, verbose=0) for m in (pg.load_model(path), theirs))
    assert a.history["val_loss"] == pytest.approx(b.history["val_loss"], 1e-5)


def test_a_real_branch_and_a_real_lambda_are_refused(path):
    start = keras.Input((3,))
    for output, why in [
        (L.Add()([start, L.Dense(3)(start)]), "branching"),
        (L.Lambda(lambda x: x * 2)(start), "Lambda"),
    ]:
        keras.Model(start, output).save(path)
        with pytest.raises(ValueError, match=why):
            pg.load_model(path)
