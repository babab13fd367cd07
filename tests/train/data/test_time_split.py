"""Under validation_split, windows of a series validate on the future."""

import numpy as np
import pandas as pd
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.train.data.order import Split, are_windows

RANDOM = np.random.default_rng(0)
TIME = np.arange(300.0)
SERIES = {
    "walk": RANDOM.normal(size=300).cumsum() + 50,
    "sine": np.sin(TIME / 50) + 2,
    "counts": RANDOM.poisson(20, 300),
    "features": RANDOM.normal(size=(300, 3)).cumsum(0) + 50,
}


def by_column(x):
    return (x - x.mean(0)) / x.std(0)


FORMS = {
    "as given": lambda x: x,
    "sliced": lambda x: x[:200].copy(),
    "scaled": lambda x: (x - 3) / 7,
    "cast": lambda x: x.astype("float32"),
    "flat": lambda x: x.reshape(len(x), -1).copy(),
    "channels first": lambda x: x.swapaxes(1, 2).copy(),
    "extra axis": lambda x: x[:, None].copy(),
    "tensor": pg.Tensor,
    "list": lambda x: x.tolist(),
    "newest first": lambda x: x[:, ::-1].copy(),
    "strided": lambda x: x[::5].copy(),
    "scaled by column": lambda x: by_column(x).astype("float32"),
    "scaled by window": lambda x: x / x[:, :1] - 1,
    "several series": lambda x: np.concatenate([x[:90], x[150:] * 2, x[100:140] * 3]),
    "lags among features": lambda x: pd.DataFrame(
        np.c_[np.arange(len(x)) % 7, x[:, [11, 10, 4], 0]]
    ),
}


def validates_on_the_last_rows(x, y):
    x_values = np.asarray(x)
    model = pg.Model(nn.Sequential(nn.Flatten(), nn.Linear(x_values[0].size, y[0].size)))
    model.compile("sgd", "mae", lr=1e-6)
    found = model.fit(x, y, validation_split=0.25, verbose=0).history["val_loss"][0]
    kept = len(y) * 3 // 4
    return found == pytest.approx(model.evaluate(x_values[kept:], y[kept:])["loss"], rel=1e-6)


@pytest.mark.parametrize("series", SERIES)
@pytest.mark.parametrize("form", FORMS)
def test_windows_validate_on_the_last_rows(series, form):
    x = FORMS[form](pg.datasets.windows(SERIES[series], 12)[0])
    assert validates_on_the_last_rows(x, np.arange(len(x), dtype=float)[:, None] ** 2)


@pytest.mark.parametrize(("steps", "stride"), [(1, 1), (2, 1), (5, 5), (5, 9)])
def test_windows_that_share_little_or_nothing(backend, steps, stride):
    x, y = pg.datasets.windows(SERIES["walk"], steps, stride=stride)
    assert validates_on_the_last_rows(x, y)
    assert stride > steps or validates_on_the_last_rows(x / 2, y.copy())


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("form", [lambda x: x, lambda x: np.eye(4)[x], lambda x: x == 0])
def test_windows_of_tokens_cut_by_hand(form, stride):
    tokens = np.random.default_rng(1).integers(4, size=400)
    assert are_windows(form(np.array([tokens[i : i + 10] for i in range(0, 390, stride)])), None)


def test_long_and_wide_windows():
    series = np.random.default_rng(2).normal(size=(150, 90))
    assert are_windows(*(part.copy() for part in pg.datasets.windows(series, 100, stride=2)))


def test_windows_of_a_straight_line():
    assert are_windows(np.array([TIME[i : i + 5] for i in range(20)]), None)


GRID = np.stack(np.meshgrid(*[np.arange(n) for n in (4, 4, 4, 3)], indexing="ij"), -1).reshape(
    -1, 4
)
LINE = np.linspace(-3, 3, 300)[:, None]
OTHER_DATA = {
    "noise": RANDOM.normal(size=(300, 70)),
    "few rows": RANDOM.normal(size=(5, 70)),
    "sorted": np.sort(RANDOM.normal(size=(300, 1)), 0) * [1, 1, 2],
    "powers": np.hstack([LINE, LINE**2, LINE**3, np.sin(LINE), np.cos(LINE), np.exp(LINE)]),
    "counting": np.arange(3600).reshape(300, 12),
    "constant": np.ones((300, 12)),
    "repeated rows": np.repeat(RANDOM.normal(size=(30, 12)), 10, 0),
    "mostly ones": RANDOM.random((300, 4)) < 0.9,
    "sparse": RANDOM.normal(size=(300, 200)) * (RANDOM.random((300, 200)) < 0.02),
    "grid": GRID,
    "one-hot grid": np.eye(4)[GRID].reshape(len(GRID), -1),
    "digits": pg.datasets.load_digits()[0][0],
    "separate sequences": RANDOM.normal(size=(300, 12, 2)).cumsum(1),
}


@pytest.mark.parametrize("name", OTHER_DATA)
def test_other_data_still_validates_on_random_rows(name):
    x = OTHER_DATA[name]
    assert not validates_on_the_last_rows(x, np.arange(len(x), dtype=float)[:, None] ** 2)


def test_a_model_from_keras_holds_out_as_many_rows_as_keras():
    assert Split(0.34, None, as_keras=True).rows(100) == (range(65), range(65, 100))
    assert Split(0.34, None).rows(100) == (range(66), range(66, 100))
