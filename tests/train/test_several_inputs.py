"""A network whose forward has several inputs."""

import numpy as np
import pandas as pd
import pytest

import pygrad as pg
from pygrad import nn
from tests.fit_helpers import LABELS, X, Y, same


class Joined(nn.Module):
    def __init__(self):
        self.linear, self.embedding = nn.Linear(4, 1), nn.Embedding(3, 1)

    def forward(self, features, ids):
        return self.linear(features) + self.embedding(ids)


class Packed(Joined):
    def forward(self, x):
        return super().forward(x[:, :4], x[:, 4].astype("int64"))


def fitted(kind, x, y=Y, loss="mse", jit="auto", **options):
    pg.manual_seed(0)
    model = pg.Model(kind())
    model.compile("adam", loss, ["mae"], jit=jit)
    model.fit(x, y, 6, verbose=0, **options)
    return model


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("x", [(X, LABELS), [X.tolist(), LABELS], {"ids": LABELS, "features": X}])
def test_it_trains_as_on_one_packed_array(x, jit):
    packed = np.c_[X, LABELS]
    for options in ({}, {"validation_split": 0.2}):
        model, expected = fitted(Joined, x, jit=jit, **options), fitted(Packed, packed, **options)
        assert same(model, expected)
    assert model.predict(x, batch_size=8) == pytest.approx(expected.predict(packed), abs=1e-6)
    assert dict(model.evaluate(x, Y)) == pytest.approx(dict(expected.evaluate(packed, Y)))


@pytest.mark.parametrize("pack", [tuple, lambda x: dict(zip(["features", "ids"], x))])
def test_batches_and_validation_data_have_several_inputs_too(pack):
    batches = [(pack((X[i : i + 32], LABELS[i : i + 32])), Y[i : i + 32]) for i in (0, 32, 64)]
    model = fitted(Joined, batches, None, validation_data=(pack((X, LABELS)), Y))
    assert same(model, fitted(Joined, (X, LABELS), shuffle=False))
    for stream in (batches, iter([x for x, _ in batches])):
        assert model.predict(stream) == pytest.approx(model.predict((X, LABELS)), abs=1e-6)
    assert model.predict((X[:0], LABELS[:0])).shape == (0, 1)


def test_the_columns_of_a_frame_are_inputs_by_name():
    class Difference(nn.Module):
        def forward(self, a, b):
            return a - b

    assert pg.Model(Difference()).predict(pd.DataFrame({"b": [1.0], "a": [5.0]})).tolist() == [4]


def test_a_users_loss_is_diagnosed_and_the_summary_prints(capsys):
    model = fitted(Joined, (X, LABELS), loss=lambda output, y: (output - y) ** 2)
    assert model.history.baseline == pytest.approx(Y.var(), rel=0.01)
    model.summary()
    assert "Total: 8 parameters" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X, r"takes the 2 inputs \('features', 'ids'\)"),
        ((X, LABELS[:5]), "differ in rows: {'features': 70, 'ids': 5}"),
        ({"features": X}, r"lacks the columns \['ids'\]"),
        ((X, LABELS * np.nan), r"x\['ids'\] has nan in row 0"),
        ((pd.DataFrame(X), LABELS), "is a frame"),
    ],
)
def test_wrong_inputs_are_named(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted(Joined, x)
