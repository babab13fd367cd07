"""Validation, prediction and files take no more memory than they need."""

import tracemalloc

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.kernels import memory
from pygrad.train import recovery, runner
from tests.fit_helpers import X, Y, weights

STEPS, CLASSES = 64, 9000
ROW_BYTES = STEPS * CLASSES * 4
TOKENS = np.arange(24 * STEPS).reshape(24, STEPS) % 50


def peak(call):
    """Returns the most bytes that a call adds."""
    for free_list in memory._free_lists.values():
        free_list.clear()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def tagger():
    model = pg.Model(nn.Sequential(nn.Embedding(50, 2), nn.Linear(2, CLASSES)))
    model.compile("sgd", "cross_entropy", ["accuracy"])
    return model


def test_validation_needs_no_more_than_training(backend):
    def fit(**options):
        return peak(lambda: tagger().fit(TOKENS[:4], TOKENS[:4], 1, 2, verbose=0, **options))

    assert fit(validation_data=(TOKENS, TOKENS)) < 2 * fit()  # a recording has memory of its own


def test_evaluate_and_predict_classes_take_a_few_large_rows_at_a_time(backend):
    model = tagger()
    assert peak(lambda: model.evaluate(TOKENS, TOKENS)) < 22 * ROW_BYTES
    assert peak(lambda: model.predict_classes(TOKENS)) < 22 * ROW_BYTES


class Twice(pg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2


def test_a_wide_middle_of_own_code_counts_too(backend):
    class Pairs(nn.Module):
        def __init__(self):
            self.rows, self.inner = [], pg.jit(lambda x: x + 1)

        def forward(self, x):
            self.rows.append(len(x))
            x = Twice.apply(self.inner(x)) + pg.Tensor(np.asarray(x))[pg.Tensor(0)] * 0
            return (x[:, None] * x[:, :, None]).sum((1, 2))

    x = np.ones((20, 600), "float32")
    assert pg.Model(net := Pairs()).predict(x).tolist() == [16 * 600**2] * 20
    assert max(net.rows) == runner.PREDICTION_VALUES // 600**2


@pytest.fixture(scope="module")
def large():
    """A model with Adam's state, and the bytes of its embedding."""
    model = pg.Model(nn.Sequential(nn.Embedding(1 << 16, 64), nn.Linear(64, 2)))
    model.compile("adam", "cross_entropy", jit=False)
    return model, 4 << 22, peak(lambda: model.fit(TOKENS[:4], TOKENS[:4] % 2, 3, verbose=0))


def test_fit_keeps_one_snapshot_at_a_time(large):
    _, size, added = large
    assert added < 9 * size  # Adam's two, a gradient, a snapshot of three, and spare blocks


def test_save_adds_less_than_a_tensor_and_load_reads_the_file_once(large, tmp_path):
    (model, size, _), path = large, tmp_path / "m.safetensors"
    assert peak(lambda: model.save(path)) < size / 4
    assert peak(lambda: pg.load(path)) < 3.2 * size
    assert np.array_equal(weights(pg.load_model(path)), weights(model))


def test_a_large_snapshot_still_undoes_divergence(compiled, monkeypatch):
    monkeypatch.setattr(recovery, "LARGE_SNAPSHOT", 0)
    model = compiled(nn.Linear(4, 1), "sgd", lr=1e38)
    model.network.load_state_dict({"weight": [[1, 2, 3, 4]], "bias": [5]})
    with pytest.raises(FloatingPointError, match="weight became"):
        model.fit(X, Y, 1, 70, verbose=0)
    assert weights(model).tolist() == [1, 2, 3, 4, 5]
