"""Features whose spread float32 cannot hold beside their mean."""

import numpy as np
import pandas as pd
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.testing import assert_close

RANDOM = np.random.default_rng(0)
X = np.stack([1.7e9 + RANDOM.uniform(0, 600, 64), RANDOM.normal(size=64)], 1)
WHOLE = np.floor(X * [1, 10])


def standardized(x):
    return (x - x.mean(0)) / x.std(0)


def network():
    return nn.Sequential(nn.Normalization(), nn.Linear(2, 1))


def expected(linear, x):
    return standardized(x) @ linear.weight.numpy().T + linear.bias.numpy()


class Own(nn.Module):
    def __init__(self):
        self.scale, self.linear = nn.Normalization().adapt(X), nn.Linear(2, 1)

    def forward(self, x):
        return self.linear(self.scale(x))


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pg.Tensor])
@pytest.mark.parametrize("x", [X, WHOLE.astype("int64"), X.astype("float32")])
def test_the_layer_gives_numpys_values(backend, x, form):
    result = nn.Normalization().adapt(form(x))(form(x))
    assert result.dtype == "float32"
    assert_close(result, standardized(x.astype(float)), atol=1e-6)


def test_ordinary_features_stay_in_float32():
    layer = nn.Normalization().adapt(X - [1.7e9, 0])
    assert {x.dtype.name for x in layer.state_dict().values()} == {"float32"}


def test_a_variance_that_would_round_to_zero_is_rejected():
    with pytest.raises(ValueError, match="too small for float32"):
        nn.Normalization().adapt(X * 1e-30)


def test_casts_and_state_dicts_keep_the_mean():
    layer = nn.Normalization().adapt(X).astype("float64").astype("float32")
    for other in (nn.Normalization(), nn.Normalization().adapt(X - [1.7e9, 0])):
        other.load_state_dict(layer.state_dict())
        assert other(X).dtype == "float32"
        assert_close(other(X), standardized(X), atol=1e-6)


@pytest.mark.parametrize("epochs", [1, 3])
@pytest.mark.parametrize(
    "x",
    [X, pd.DataFrame(X), pd.DataFrame(WHOLE.astype("int64")), WHOLE.astype("int32"), X.tolist()],
    ids=["float64", "frame", "int64 frame", "int32", "lists"],
)
def test_a_model_trains_as_on_standardized_data(compiled, x, epochs, tmp_path):
    values = np.asarray(x, float)
    y = standardized(values)[:, 0]
    model, plain = compiled(network), compiled(lambda: nn.Linear(2, 1))
    model.fit(x, y, epochs=epochs, shuffle=False, verbose=0)
    plain.fit(standardized(values), y, epochs=epochs, shuffle=False, verbose=0)
    assert model.evaluate(x, y)["loss"] == pytest.approx(
        plain.evaluate(standardized(values), y)["loss"], rel=1e-5
    )
    model.save(path := tmp_path / "model.safetensors")
    for each in (model, pg.load_model(path), pg.load_model(path, network=network())):
        assert_close(each.predict(x).ravel(), expected(plain.network, values).ravel(), atol=1e-5)


def test_a_normalization_inside_the_users_own_module(compiled):
    model = compiled(Own)
    model.fit(X, X[:, 1], epochs=2, verbose=0)
    assert_close(model.predict(X).ravel(), expected(model.network.linear, X).ravel(), atol=1e-5)


@pytest.mark.parametrize(("level", "kind"), [(1.7e9, "float64"), (2e5, "float32")])
def test_exports_subtract_the_whole_mean(tmp_path, level, kind):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("h5py")
    x = (X - [1.7e9 - level, 0]).astype(kind)
    model = pg.Model(network())
    model.compile("adam", "mse")
    model.fit(x, x[:, 1], verbose=0)
    right = expected(model.network[1], x.astype(float))
    for name in ("model.h5", "model.onnx"):
        model.save(tmp_path / name)
    assert_close(pg.load_model(tmp_path / "model.h5").predict(x).ravel(), right.ravel(), atol=1e-5)
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"input": x})[0], right, atol=1e-5)
