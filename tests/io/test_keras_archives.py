"""Keras 3's .keras archives, written here by hand, and the layers that need a container."""

import io
import json
import zipfile

import h5py
import numpy as np
import pytest

import pygrad as pg
from pygrad import nn, optim
from pygrad.io.keras import table

from .keras_helpers import B, U, W, X, dense, layer, rnn, write

WEIGHTS = "model.weights.h5"
TOKENS = np.array([[0, 0, 1, 2], [2, 0, 1, 0]])


def members(layers, row=(4, 3), version="3.8.0", **config):
    """`layers` has each layer by the path of its weights."""
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        for path, (_, arrays) in layers.items():
            group = file.create_group(f"layers/{path}/vars")
            group.update((str(i), x) for i, x in enumerate(arrays))
    first = layer("InputLayer", "in", batch_shape=[None, *row])
    entries = [entry for entry, _ in (first, *layers.values())]
    config |= {"class_name": "Sequential", "config": {"name": "model", "layers": entries}}
    metadata = json.dumps({"keras_version": version})
    return {
        "metadata.json": metadata,
        "config.json": json.dumps(config),
        WEIGHTS: buffer.getvalue(),
    }


@pytest.fixture
def archive(tmp_path):
    def write_archive(content, compression=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(path := tmp_path / "model.keras", "w", compression) as file:
            for name, data in content.items():
                file.writestr(name, data)
        return path

    return write_archive


def test_weights_are_found_by_class_and_number(archive):
    layers = {"dense": dense(), "dense_1": layer("Dense", "last", U, units=2, use_bias=False)}
    loss = {"module": "keras.losses", "class_name": "function", "config": "mean_squared_error"}
    model = pg.load_model(
        archive(members(layers, compile_config={"optimizer": "rmsprop", "loss": loss}))
    )
    assert model.evaluate(X, (X @ W + B) @ U + 2)["loss"] == pytest.approx(4)
    assert (type(model.optimizer), model.optimizer.param_groups[0]["lr"]) == (optim.RMSprop, 0.001)


@pytest.mark.parametrize("name", ["model.hdf5", "model.keras"])
def test_hdf5_loads_under_its_other_names(name, tmp_path):
    model = pg.load_model(write(tmp_path / name, [dense()]))
    np.testing.assert_allclose(model.predict(X), X @ W + B, atol=1e-6)


def linked():
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file["layers/dense/vars/0"] = h5py.SoftLink("/elsewhere")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("changes", "compression", "why"),
    [
        (
            {WEIGHTS: bytes(5 * 10**6)},
            zipfile.ZIP_DEFLATED,
            "unpacks to 5,000,.* limit of 20 times",
        ),
        ({}, zipfile.ZIP_BZIP2, "other than deflate"),
        ({WEIGHTS: linked()}, zipfile.ZIP_STORED, "SoftLink"),
        ({WEIGHTS: b"text"}, zipfile.ZIP_STORED, "damaged"),
    ],
    ids=["large", "bzip2", "link", "damaged"],
)
def test_a_bad_archive_is_refused(changes, compression, why, archive):
    with pytest.raises(ValueError, match=rf"model\.keras: .*{why}"):
        pg.load_model(archive(members({"dense": dense()}) | changes, compression))


def test_weights_that_no_layer_takes_are_refused(archive):
    layers = {"dense": dense(), "dense_1": layer("Dense", "last", U, units=2, use_bias=False)}
    content = members({"dense": dense()}) | {WEIGHTS: members(layers)[WEIGHTS]}
    with pytest.raises(ValueError, match=r"weights for \['/layers/dense_1'\], which are not among"):
        pg.load_model(archive(content))


@pytest.mark.parametrize("module", ["keras_extras", "keras_hub.src.layers"])
def test_a_class_from_outside_keras_is_not_taken_for_its_namesake(module, archive):
    own = dense()[0] | {"module": module}, (W, B)
    with pytest.raises(ValueError, match="your own class"):
        pg.load_model(archive(members({"dense": own})))


@pytest.mark.parametrize(("version", "is_masked"), [("3.15.1", True), ("3.16.0", False)])
def test_a_mask_passes_a_recurrent_layer_if_it_did_in_that_keras(version, is_masked, archive):
    layers = {
        "embedding": layer(
            "Embedding", "words", X[0, :3], input_dim=3, output_dim=3, mask_zero=True
        ),
        "simple_rnn/cell": rnn(return_sequences=True),
        "global_average_pooling1d": layer("GlobalAveragePooling1D", "mean"),
    }
    model = pg.load_model(archive(members(layers, (4,), version)))
    states, is_token = [np.zeros((2, 2))], TOKENS.T[..., None] != 0
    for tokens, is_kept in zip(TOKENS.T, is_token):
        states.append(np.where(is_kept, np.tanh(X[0, tokens] @ W + states[-1] @ U + B), states[-1]))
    expected = np.mean(states[1:], 0, where=is_token | (not is_masked))
    np.testing.assert_allclose(model.predict(TOKENS), expected, atol=1e-6)


def test_keras_2_gives_the_input_shape_to_a_wrapper(tmp_path):
    both = layer("Bidirectional", "both", W, U, B, -W, -U, -B, layer=rnn()[0], merge_mode="concat")
    model = pg.load_model(write(tmp_path / "model.h5", [both], version=2.0))
    forward = backward = np.zeros((5, 2))
    for step in range(4):
        forward = np.tanh(X[:, step] @ W + forward @ U + B)
        backward = np.tanh(-X[:, 3 - step] @ W - backward @ U - B)
    np.testing.assert_allclose(model.predict(X), np.hstack([forward, backward]), atol=1e-6)


@pytest.mark.parametrize("mask_zero", [True, False])
def test_a_mask_that_is_written_as_a_branch(mask_zero, archive):
    def output_of(name):
        return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, 0, 0]}}

    words = layer("Embedding", "words", W, input_dim=3, output_dim=2, mask_zero=mask_zero)
    layers = words, layer("NotEqual", "mask"), layer("GlobalAveragePooling1D", "mean")
    content = members(dict(zip(["embedding", "not_equal", "pool"], layers)), (4,))
    model = json.loads(content["config.json"]) | {"class_name": "Functional"}
    model["config"] |= {"input_layers": ["in", 0, 0], "output_layers": ["mean", 0, 0]}
    calls = [
        [],
        [{"args": [output_of("in")], "kwargs": {}}],
        [{"args": [output_of("in"), 0], "kwargs": {}}],
        [{"args": [output_of("words")], "kwargs": {"mask": output_of("mask")}}],
    ]
    for entry, nodes in zip(model["config"]["layers"], calls):
        entry["inbound_nodes"] = nodes
    path = archive(content | {"config.json": json.dumps(model)})
    if mask_zero:
        np.testing.assert_allclose(pg.load_model(path).predict(TOKENS), [W[1:].mean(0)] * 2, 1e-6)
    else:
        with pytest.raises(ValueError, match=r"'mean'.*called with a mask"):
            pg.load_model(path)


def test_a_mask_on_the_output_gives_a_warning_about_the_loss(tmp_path):
    model = pg.Model(nn.MaskZero(nn.Embedding(3, 2), nn.Recurrent(2, 3, return_sequences=True)))
    model.compile("sgd", "cross_entropy")
    model.save(path := tmp_path / "model.hdf5")
    with pytest.warns(UserWarning, match=r"sample_weight=\(x != 0\)"):
        loaded = pg.load_model(path)
    losses = [
        loaded.evaluate(TOKENS, y, sample_weight=TOKENS != 0)["loss"]
        for y in (TOKENS, np.where(TOKENS, TOKENS, 2))
    ]
    assert losses[0] == losses[1]


def test_a_recurrent_layer_keeps_its_dropouts(tmp_path):
    pg.Model(nn.Recurrent(3, 2, dropout=0.2, recurrent_dropout=0.3)).save(path := tmp_path / "m.h5")
    pg.load_model(path).save(path := tmp_path / "m.safetensors")
    (loaded,) = pg.load_model(path).network
    assert (loaded.dropout, loaded.rnn.recurrent_dropout) == (0.2, 0.3)


def test_no_layer_has_two_rows():
    assert sum(len(row.names) for row in table.ROWS) == len(table.BY_NAME)
    assert sum(len(row.kinds) for row in table.ROWS) == len(table.BY_KIND)
