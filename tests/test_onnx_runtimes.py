"""An ONNX file takes what the model needs, and has nothing that some runtime merges wrongly."""

import numpy as np
import onnx
import onnxruntime
import pytest

import pygrad as pg
from pygrad import nn

from .test_onnx import check, floats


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
