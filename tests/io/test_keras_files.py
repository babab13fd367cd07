"""Keras's .h5 files, written here with h5py as Keras 2 and 3 lay them out."""

import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pygrad as pg
from pygrad import nn, optim

from .keras_helpers import ADAM, RNG, B, C, U, V, W, X, dense, layer, rnn, write

KERNEL = "model_weights/dense/dense/z"
L2 = {"class_name": "L2", "config": {"l2": 0.25}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.h5"


@pytest.mark.parametrize(
    ("version", "functional"), [(2.0, False), (2.5, False), (3, False), (2.5, True), (3, True)]
)
def test_a_stack_predicts_as_its_weights_say(version, functional, path):
    layers = [
        rnn(return_sequences=True),
        layer("Dropout", "train", rate=0.5, seed=None, noise_shape=None),
        layer("Flatten", "a.b"),
        layer("Dense", "dense", V, C, units=3, activation="relu"),
        layer("Activation", "last", activation="softmax"),
    ]
    sources = functional and [["in"], ["rnn"], ["train"], ["a.b"], ["dense"]]
    model = pg.load_model(write(path, layers, version, sources=sources))
    states = [np.zeros((5, 2))]
    for step in range(4):
        states.append(np.tanh(X[:, step] @ W + states[-1] @ U + B))
    scores = np.exp(np.maximum(np.hstack(states[1:]) @ V + C, 0))
    np.testing.assert_allclose(model.predict(X), scores / scores.sum(1)[:, None], atol=1e-6)
    assert model._spec.input_shape == (4, 3)
    with pytest.raises(RuntimeError, match="call compile"):
        model.evaluate(X, [0] * 5)
    model.save(other := path.with_suffix(".safetensors"))
    np.testing.assert_array_equal(pg.load_model(other).predict(X), model.predict(X))


def test_a_nested_model_lists_its_trained_weights_first(path):
    inner = [
        layer("Normalization", "scale", axis=[-1])[0],
        dense(trainable=False, use_bias=False)[0],
        layer("Dense", "second", units=2, activation="leaky_relu")[0],
    ]
    nested = layer("Sequential", "inner", U, B, C, C**2, np.int64(9), W, layers=inner)
    model = pg.load_model(write(path, [nested]))
    z = (X - C) / abs(C) @ W @ U + B
    np.testing.assert_allclose(model.predict(X), np.maximum(z, 0.2 * z), atol=1e-5)
    assert [p.requires_grad for p in model.network.parameters()] == [False, True, True]


def test_it_is_compiled_as_in_keras(path):
    training = {"loss": "mean_squared_error", "metrics": ["mae"]}
    model = pg.load_model(write(path, [dense(kernel_regularizer=L2)], training=training))
    group, errors = model.optimizer.param_groups[0], X @ W + B - 1
    assert (group["lr"], group["betas"], group["eps"]) == (0.02, (0.8, 0.999), 1e-7)
    assert model.evaluate(X, np.ones((5, 4, 2))) == pytest.approx(
        {"loss": (errors**2).mean() + 0.25 * (W**2).sum(), "mae": abs(errors).mean()}, 1e-5
    )


@pytest.mark.parametrize(
    ("training", "why"),
    [
        ({"loss": "hinge"}, "hinge"),
        ({"loss": "categorical_crossentropy"}, "expects softmax"),
        ({"loss": "mse", "metrics": [{"class_name": "AUC", "config": {}}]}, "AUC"),
        ({"loss": "mse", "optimizer_config": {"class_name": "Lion", "config": {}}}, "Lion"),
        ({"loss": "mse", "optimizer_config": ADAM | {"config": {"lr": 1, "decay": 1}}}, "decay"),
    ],
)
def test_other_training_leaves_it_uncompiled(training, why, path):
    model = pg.load_model(write(path, [dense()], training=training))
    with pytest.raises(RuntimeError, match=f"call compile.*{why}"):
        model.fit(X, model.predict(X))


@pytest.mark.parametrize("options", [{"bias_constraint": L2}, {"kernel_regularizer": L2}])
def test_training_options_are_skipped_only_on_request(options, path):
    write(path, [rnn(**options)])
    with pytest.raises(ValueError, match=f"{next(iter(options))} of 'rnn'.*for_prediction=True"):
        pg.load_model(path)
    assert pg.load_model(path, for_prediction=True).predict(X).shape == (5, 2)


REFUSED = {
    "Lambda": [layer("Lambda", "code", function="")],
    "Hologram": [layer("Hologram", "new")],
    "sparkle": [dense(sparkle=None)],
    "exponential": [dense(activation="exponential")],
    "mixed_float16": [dense(dtype="mixed_float16")],
    "but needs": [dense(units=10**9)],
    "2 weights": [dense(use_bias=False)],
    "go_backwards": [rnn(go_backwards=True)],
    "stateful": [rnn(stateful=True)],
    "softmax": [rnn(activation="softmax")],
    "merge_mode": [layer("Bidirectional", "both", layer=rnn()[0], merge_mode="sum")],
    "backward_layer": [
        layer("Bidirectional", "both", layer=rnn()[0], backward_layer=rnn(activation="relu")[0])
    ],
    "holds a Dense": [layer("Bidirectional", "both", layer=dense()[0])],
    "RepeatVector": [layer("TimeDistributed", "each", layer=layer("RepeatVector", "inner")[0])],
    "target_shape": [layer("Reshape", "fold", target_shape=[5, -1])],
    "lanczos3": [
        layer("Reshape", "fold", target_shape=[2, 2, 3]),
        layer("UpSampling2D", "up", size=2, interpolation="lanczos3"),
    ],
    "finite number": [layer("Rescaling", "scale", scale="big", offset=0)],
    "your own class": [(dense()[0] | {"module": "my_layers"}, (W, B))],
    "channels_first": [layer("Flatten", "flat", data_format="channels_first")],
    "max_value": [layer("ReLU", "six", max_value=6)],
    "mask_zero": [layer("Embedding", "words", W, input_dim=3, output_dim=2, mask_zero=True)],
    "hard_sigmoid": [layer("LSTM", "old", W, U, B, recurrent_activation="hard_sigmoid")],
    "reset_after": [layer("GRU", "old", W, U, B, units=2)],
    "renorm": [layer("BatchNormalization", "norm", C, C, C, C, renorm=True)],
    "rms_scaling": [layer("LayerNormalization", "norm", C, C, rms_scaling=True)],
    "last axes": [layer("LayerNormalization", "norm", C, C, axis=1)],
    "cannot take": [layer("MaxPooling2D", "pool", pool_size=2)],
    "leaves nothing": [layer("Cropping1D", "crop", cropping=[2, 2])],
    "more than once": [layer("Sequential", "inner", layers=[dense()[0]] * 2)],
}


@pytest.mark.parametrize("why", REFUSED)
def test_anything_else_is_refused_by_name(why, path):
    with pytest.raises(ValueError, match=rf"model\.h5: .*{why}"):
        pg.load_model(write(path, REFUSED[why]), for_prediction=True)


@pytest.mark.parametrize("version", [2.5, 3])
def test_a_branch_is_refused(version, path):
    write(path, [dense(), rnn()], version, sources=[["in"], ["in"]])
    with pytest.raises(ValueError, match="branching graph: 'rnn'"):
        pg.load_model(path)


def virtual(file, other):
    layout = h5py.VirtualLayout(W.shape, W.dtype)
    layout[:] = h5py.VirtualSource(other, KERNEL, W.shape)
    file.create_virtual_dataset(KERNEL, layout)


STORAGE = {
    "ExternalLink": lambda f, other: f.update({KERNEL: h5py.ExternalLink(other, KERNEL)}),
    "SoftLink": lambda f, _: f.update({KERNEL: h5py.SoftLink("/model_weights/dense/dense/y")}),
    "external storage": lambda f, x: f.create_dataset(KERNEL, (3, 2), "f", external=[(x, 0, 24)]),
    "virtual storage": virtual,
    "far larger": lambda f, _: f.create_dataset(KERNEL, (10**6, 10**6), "f", compression="gzip"),
    "larger than": lambda f, _: f.create_dataset(KERNEL, data=np.zeros(10**6), compression="gzip"),
    "never written": lambda f, _: f.create_dataset(KERNEL, (3, 2), "f"),
    "real numbers": lambda f, _: f.update({KERNEL: "text"}),
    "lacks": lambda f, _: None,
    "no model_config": lambda f, _: f.attrs.pop("model_config"),
}


@pytest.mark.parametrize("why", STORAGE)
def test_only_values_in_the_file_are_read(why, path):
    other = write(path.with_name("other.h5"), [dense()])
    with h5py.File(write(path, [dense()]), "r+") as file:
        del file[KERNEL]
        STORAGE[why](file, str(other))
    with pytest.raises(ValueError, match=rf"model\.h5: .*{why}"):
        pg.load_model(path)


def test_compressed_weights_load(path):
    with h5py.File(write(path, [dense()]), "r+") as file:
        del file[KERNEL]
        file.create_dataset(KERNEL, data=W, compression="gzip", chunks=(2, 2))
    np.testing.assert_allclose(pg.load_model(path).predict(X), X @ W + B, atol=1e-6)


def test_a_heap_that_makes_hdf5_loop_is_an_error(path):
    data = bytearray(write(path, [dense()]).read_bytes())
    first = data.index(b"GCOL") + 16
    data[first : first + 16] = bytes(16)  # free space of size 0, which is never stepped over
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"model\.h5: it is damaged"):
        pg.load_model(path)


@given(data=st.data())
def test_a_damaged_file_loads_or_is_named(tmp_path_factory, data):
    path = write(tmp_path_factory.mktemp("fuzz") / "model.h5", [dense()])
    content = bytearray(path.read_bytes())
    places = st.sampled_from([i for i, byte in enumerate(content) if byte])
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        content[place] = byte
    path.write_bytes(content[: data.draw(st.none() | places)])
    try:
        outcome = pg.load_model(path).network[0].weight.shape
    except ValueError as error:
        outcome = str(error).partition(": ")[0]
    assert outcome in ((2, 3), f"cannot read {path}")


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop])
def test_a_round_trip_keeps_names_and_training(kind, path, dtype):
    frame, labels = pd.DataFrame(X[:, 0], columns=["a", "é", "c"]), list("xyxzy")
    model = pg.Model(nn.Sequential(nn.Normalization(), nn.MLP([3, 4, 3])).astype(dtype))
    model.compile(kind(model.network.parameters(), 0.03), "cross_entropy", ["accuracy"], 0.1, 2)
    model.fit(frame, labels, verbose=0)
    model.save(path)
    loaded = pg.load_model(path)
    assert (loaded.columns_, list(loaded.classes_)) == (["a", "é", "c"], ["x", "y", "z"])
    assert loaded.evaluate(frame[["c", "a", "é"]], labels) == pytest.approx(
        dict(model.evaluate(frame, labels))
    )
    assert (type(loaded.optimizer), loaded.predict(frame).dtype) == (kind, dtype)
    ours, theirs = ({**m.optimizer.param_groups[0], "params": 0} for m in (model, loaded))
    assert ours == theirs


def test_keras_2_convolution_and_batch_norm(path):
    kernel = np.stack([W, -2 * W, W**2])
    options = {"filters": 2, "kernel_size": [3], "strides": [2], "padding": "same"}
    layers = [
        layer("Conv1D", "conv", kernel, B, kernel_regularizer=L2, **options),
        layer("BatchNormalization", "norm", B, -B, B**2, axis=[2], momentum=0.9, scale=False),
    ]
    model = pg.load_model(write(path, layers, 2.0, training={"loss": "mse"}))
    padded = np.pad(X, [(0, 0), (0, 1), (0, 0)])
    z = np.stack([np.tensordot(padded[:, i : i + 3], kernel) + B for i in (0, 2)], 1)
    y = (z + B) / np.sqrt(B**2 + 1e-3) + B
    np.testing.assert_allclose(model.predict(X), y, 1e-5, 1e-5)
    assert model.evaluate(X, y)["loss"] == pytest.approx(0.25 * (kernel**2).sum(), 1e-4)
    assert (model.network.norm.momentum, model.network.norm.weight.requires_grad) == (0.1, False)
    assert model.fit(X, y, epochs=3, verbose=0).history["loss"][-1] > 0
    model.save(other := path.with_suffix(".safetensors"))
    np.testing.assert_array_equal(pg.load_model(other).predict(X), model.predict(X))


def test_frozen_statistics_are_only_for_prediction(path):
    write(path, [layer("BatchNormalization", "norm", C, C, C, C**2, trainable=False)])
    with pytest.raises(ValueError, match="frozen statistics of 'norm'"):
        pg.load_model(path)
    assert pg.load_model(path, for_prediction=True).predict(X).shape == X.shape


def test_a_strided_same_needs_the_size(path):
    pool = layer("MaxPooling2D", "pool", pool_size=3, strides=2, padding="same")
    with pytest.raises(ValueError, match="fixed size"):
        pg.load_model(write(path, [pool], row=(None, None, 3)))


def test_permutes_do_not_pile_up(path):
    layers = nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2)
    model, x = pg.Model(nn.Sequential(*layers)), RNG.normal(size=(2, 2, 6, 9))
    model.save(path)
    loaded = pg.load_model(path)
    assert list(map(type, loaded.network)) == list(map(type, layers))
    np.testing.assert_allclose(loaded.predict(x), model.predict(x), atol=1e-6)


def test_a_sequence_network_comes_back_for_any_length(path):
    model = pg.Model(nn.ManyToOne(3, 4, 2, vocab_size=7, output="softmax", num_layers=2))
    model.save(path)
    x, lengths = np.arange(12).reshape(2, 6) % 7, [6, 2]
    np.testing.assert_allclose(
        pg.load_model(path).predict(x, lengths=lengths), model.predict(x, lengths=lengths), 1e-5
    )


@pytest.mark.parametrize(
    ("network", "why"),
    [
        (nn.Perceptron(2), "Step"),
        (nn.OneToMany(2, 2, 2, 2), "OneToMany"),
        (nn.Sequential(nn.Linear(2, 2), nn.GELU("tanh")), "approximate"),
        (nn.Conv1d(2, 2, 3, padding=1, padding_mode="reflect"), "padding_mode"),
        (nn.Conv1d(2, 2, 3, stride=2, dilation=2), "stride and a dilation"),
        (nn.ConvTranspose1d(2, 2, 3, groups=2), "groups"),
        (nn.Sequential(nn.BatchNorm2d(2), nn.Upsample(scale_factor=1.5)), "whole number"),
        (nn.Sequential(nn.BatchNorm2d(2), nn.Upsample(None, 2, "bicubic")), "modes"),
        (nn.Sequential(nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(2)), "output_size"),
        (nn.Sequential(nn.BatchNorm2d(2), nn.Unflatten(1, (1, 2))), "Reshape"),
        (nn.BatchNorm2d(2, momentum=None), "momentum"),
        (nn.BatchNorm2d(2, track_running_stats=False), "track_running_stats"),
        (nn.Sequential(nn.BatchNorm2d(2), nn.MaxPool2d(2, dilation=2)), "dilation"),
        (nn.Sequential(nn.BatchNorm2d(2), nn.MaxPool2d(2, padding=1)), "padding"),
        (nn.Sequential(nn.BatchNorm2d(2), nn.AvgPool2d(2, divisor_override=1)), "divisor"),
        (nn.Sequential(nn.BatchNorm2d(2), nn.AvgPool2d(3, 2, 1, True)), "ceil_mode"),
    ],
)
def test_what_keras_lacks_is_not_written(network, why, path):
    with pytest.raises(ValueError, match=why):
        pg.Model(network).save(path)
    assert not path.exists()


def test_the_extras_load_on_first_use(path, monkeypatch):
    code = "import sys; from pygrad import Model; print({'h5py', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    write(path, [dense()])
    with pytest.raises(TypeError, match="network="):
        pg.load_model(path, nn.Linear(3, 2))
    monkeypatch.setitem(sys.modules, "h5py", None)
    for use in (pg.load_model, pg.Model(nn.Linear(2, 2)).save):
        with pytest.raises(ImportError, match=r"pip install h5py.*\[keras\]"):
            use(path)


def test_a_convolutional_network_needs_its_input_shape_and_no_fit(path):
    model = pg.Model(nn.Sequential(nn.Conv1d(4, 2, 2), nn.Flatten(), nn.Linear(4, 3)))
    with pytest.raises(ValueError, match="input_shape="):
        model.save(path)
    model.save(path, input_shape=(4, 3))
    np.testing.assert_allclose(pg.load_model(path).predict(X), model.predict(X), atol=1e-6)


def test_a_loss_is_not_written_for_a_softmax_that_a_permute_moves(path):
    model = pg.Model(nn.Sequential(nn.ManyToMany(3, 4, 2, output="softmax"), nn.Permute((0, 2, 1))))
    model.compile("adam", "cross_entropy")
    model.save(path)
    with h5py.File(path) as file:
        assert "training_config" not in file.attrs  # Keras would take the steps for classes
