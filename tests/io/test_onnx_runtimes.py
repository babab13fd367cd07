"""An ONNX file takes what the model needs, and has nothing that some runtime merges wrongly."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import pygrad as pg
from pygrad import nn

from .onnx_helpers import check, floats


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("between", [nn.Identity(), nn.Dropout(), nn.ZeroPad1d(1)], ids=repr)
@pytest.mark.parametrize(
    "pool", [nn.MaxPool2d(3), nn.AvgPool2d(2), nn.AvgPool2d(3, 2, 1)], ids=repr
)
def test_zeros_before_a_pool_are_not_a_pad(pool, between, path):
    check(
        nn.Sequential(nn.ZeroPad2d(1), between, pool),
        path,
        -abs(floats(2, 2, 6, 7)),
        input_shape=(2, None, None),
    )
    assert "Pad" not in ops(path)  # onnxruntime 1.19 to 1.26 merge one into the pool


def test_no_product_leads_straight_to_a_batch_norm(path):
    network = nn.Sequential(nn.Linear(5, 3, bias=False), nn.BatchNorm1d(3))
    check(network, path, floats(2, 3, 5), input_shape=(3, 5))
    assert ops(path)[:3] == ["MatMul", "Add", "BatchNormalization"]


def test_a_layer_norm_of_one_value(path):
    check(nn.Sequential(nn.Linear(5, 1), nn.LayerNorm(1)), path, floats(2, 5))
    assert "LayerNormalization" not in ops(path)


@pytest.mark.parametrize(
    ("make", "y"),
    [
        (lambda: nn.ManyToOne(3, 4, 1), floats(4)),
        (lambda: nn.Linear(3, 1), floats(4, 5, 1)),
    ],
    ids=["recurrent", "per step"],
)
def test_a_model_fitted_with_lengths_takes_them(make, y, path, backend):
    model, x, lengths = pg.Model(make()), floats(4, 5, 3), np.array([5, 2, 3, 1])
    model.compile("adam", "mse")
    model.fit(x, y, lengths=lengths, verbose=0)
    model.save(path)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"input": x, "lengths": lengths})
    np.testing.assert_allclose(found, model.predict(x, lengths=lengths), atol=1e-5)
    model.save(path, lengths=False)
    assert [given.name for given in onnx.load(path).graph.input] == ["input"]


def test_timestamps_keep_their_digits(path):
    model = pg.Model(nn.Sequential(nn.Normalization(), nn.Linear(2, 1)))
    x = floats(9, 2) * [100.0, 1.0] + [1.7e9, 0]
    model.network[0].adapt(x)
    check(model, path, x)
    model.save(other := path.with_suffix(".h5"))
    np.testing.assert_allclose(pg.load_model(other).predict(x), model.predict(x), atol=1e-5)


@pytest.mark.parametrize("labels", [[1, 2, 3], [-1, 1], [False, True], [0.0, 5.0]], ids=str)
def test_labels_are_written_as_given(labels, path):
    model, x, y = pg.Model(nn.MLP([2, len(labels)])), floats(6, 2), np.resize(labels, 6)
    model.compile("adam", "cross_entropy", ["accuracy"])
    model.fit(x, y, verbose=0)
    model.save(path)
    assert onnx.load(path).metadata_props[0].value == json.dumps(labels)
    model.save(other := path.with_suffix(".h5"))
    loaded = pg.load_model(other)
    np.testing.assert_array_equal(loaded.predict_classes(x), model.predict_classes(x), strict=True)
    assert loaded.evaluate(x, y) == pytest.approx(dict(model.evaluate(x, y)))
