"""A model that was fitted on padded rows never reads padding as data."""

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn

X = np.random.default_rng(0).normal(size=(8, 5, 2)).astype(np.float32)
Y, LENGTHS = np.arange(8) % 2, np.arange(8) % 5 + 1
PADDED = {"x": X, "y": Y, "lengths": LENGTHS}


def compiled_model():
    model = pg.Model(nn.ManyToOne(2, 3, 2))
    model.compile("adam", "cross_entropy")
    return model


@pytest.mark.parametrize("as_stream", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.predict(X),
        lambda model: model.predict_classes(X),
        lambda model: model.predict(iter([X])),
        lambda model: model.evaluate(X, Y),
        lambda model: model.evaluate([(X, Y)]),
        lambda model: model.fit(X, Y, verbose=0),
    ],
)
def test_data_without_lengths_is_rejected(call, as_stream):
    model = compiled_model()
    model.fit(**({"x": [PADDED]} if as_stream else PADDED), verbose=0)
    with pytest.raises(ValueError, match=r"fitted with lengths=.*If no row is padded"):
        call(model)


@pytest.mark.parametrize("validation", [(X, Y), [(X, Y)]])
def test_validation_without_lengths_is_rejected_before_training(validation):
    model = compiled_model()
    before = model.predict(X)
    with pytest.raises(ValueError, match="validation x comes without them"):
        model.fit(**PADDED, validation_data=validation, verbose=0)
    np.testing.assert_array_equal(model.predict(X), before)


def test_a_reloaded_model_remembers_and_takes_unpadded_rows(tmp_path):
    model = compiled_model()
    model.fit(**PADDED, verbose=0)
    model.save(tmp_path / "m.safetensors")
    loaded = pg.load_model(tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match="fitted with lengths="):
        loaded.predict(X)
    found = loaded.predict(X, lengths=[X.shape[1]] * len(X))
    np.testing.assert_allclose(found, model.network(pg.Tensor(X)).numpy(), atol=1e-6)


def test_padded_targets_need_their_lengths_too():
    model, y = pg.Model(nn.EncoderDecoder(2, 3, 2, 5)), (X[..., 0] > 0) * 1
    model.compile("adam", "cross_entropy")
    model.fit(X, y, target_lengths=LENGTHS, verbose=0)
    assert model.predict(X).shape == (8, 5, 2)
    with pytest.raises(ValueError, match="pass target_lengths="):
        model.evaluate(X, y)
