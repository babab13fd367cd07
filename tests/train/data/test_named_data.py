"""Frames and records: names are matched, ids keep their digits, and a bad cell is named."""

from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pygrad as pg
from pygrad import nn
from tests.fit_helpers import LABELS, X, same

FRAME = pd.DataFrame(X, columns=list("abcd"))
REORDERED = FRAME[list("dbac")].assign(note="text")[:3]
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table, lambda x: pd.DataFrame(x).convert_dtypes(), dict]


def fitted(compiled, x=FRAME, y=LABELS):
    model = compiled(lambda: nn.MLP([4, 3]), loss="cross_entropy")
    model.fit(x, y, verbose=0)
    return model


RECORDS = {
    "series": lambda frame: [row for _, row in frame.iterrows()],
    "series in any order": lambda f: [
        r.sample(frac=1, random_state=i) if i else r for i, r in f.iterrows()
    ],
    "dicts": lambda frame: frame.to_dict("records"),
    "dict of columns": lambda frame: frame.to_dict("list"),
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
    "structured": lambda frame: frame.to_records(index=False),
    "structured rows": lambda frame: list(frame.to_records(index=False)),
}


@pytest.mark.parametrize("form", RECORDS)
def test_records_are_matched_by_name(compiled, form):
    model, records = fitted(compiled), RECORDS[form](REORDERED)
    np.testing.assert_array_equal(model.predict(records), model.predict(X[:3]))
    assert model.evaluate(records, LABELS[:3]) == model.evaluate(X[:3], LABELS[:3])
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(RECORDS[form](REORDERED.drop(columns="b")))
    other = fitted(compiled, RECORDS[form](FRAME))
    assert same(other, model)
    assert other.columns_ == list("abcd")


@pytest.mark.parametrize("form", ["series", "dicts", "structured"])
def test_a_lone_record_is_a_row(compiled, form):
    model = fitted(compiled)
    np.testing.assert_array_equal(model.predict(RECORDS[form](REORDERED)[0]), model.predict(X[:1]))


def test_numbered_columns_are_names_too(compiled):
    frame = pd.DataFrame(X)
    model, row = fitted(compiled, frame), frame.iloc[0][::-1]
    for given in (row, [row]):
        np.testing.assert_array_equal(model.predict(given), model.predict(X[:1]))


def test_a_series_without_names_is_not_a_record(compiled):
    model = fitted(compiled)
    np.testing.assert_array_equal(model.predict([pd.Series(X[0])]), model.predict(X[:1]))
    series = pd.Series(X[:, 0], [f"day {i}" for i in range(70)])
    pieces = [series[i : i + 4] for i in range(60)]
    assert same(*(fitted(compiled, x, LABELS[:60]) for x in (pieces, np.array(pieces))))
    line = compiled(nn.Linear(1, 1))
    line.fit(FRAME[["a"]], X[:, 1], verbose=0)
    np.testing.assert_array_equal(line.predict(series), line.predict(X[:, :1]))


def test_series_in_a_dict_must_have_one_index(compiled):
    model, shuffled = fitted(compiled), FRAME.sample(frac=1, random_state=0)
    np.testing.assert_array_equal(model.predict(dict(shuffled)), model.predict(shuffled))
    with pytest.raises(ValueError, match="'b' and 'c' of x have different indexes"):
        model.predict(dict(FRAME) | {"c": shuffled["c"]})


def test_odd_records_are_named(compiled):
    model, row = fitted(compiled), dict.fromkeys("abcd", 1.0)
    with pytest.raises(ValueError, match="column 'd' of x has a missing value in row 1"):
        model.predict([row, dict.fromkeys("abc", 1.0)])
    with pytest.raises(TypeError, match="row 1 of x is a list"):
        model.predict([row, [1, 2, 3, 4]])
    with pytest.raises(ValueError, match="differ in length"):
        model.predict(row | {"a": [1, 2]})
    with pytest.raises(ValueError, match="two fields of one name"):
        model.predict([pd.Series(range(5), list("abcda"))])


def test_rows_with_fields_named_x_and_y_are_no_batches(compiled):
    model = compiled(nn.Linear(2, 1))
    model.fit([{"x": 1.0, "y": 2.0}, {"y": 4.0, "x": 3.0}], [0, 1], verbose=0)
    point = namedtuple("Point", "y x")(4.0, 3.0)
    np.testing.assert_array_equal(model.predict([point]), model.predict([[3.0, 4.0]]))


@pytest.mark.parametrize("columns", ["ab", "ba", "cba"])
def test_a_decision_boundary_matches_columns_by_name(columns):
    plt = pytest.importorskip("matplotlib.pyplot")
    model = pg.Model(nn.Linear(2, 1))
    model.compile("sgd", "binary_cross_entropy")
    model.fit(FRAME[["a", "b"]], X[:, 0] > 0, verbose=0)
    model.network.load_state_dict({"weight": [[1.0, 0.0]], "bias": [0.0]})
    ax = pg.plot.decision_boundary(model, FRAME[list(columns)], X[:, 0] > 0)
    picture = np.asarray(ax.images[0].get_array())
    plt.close(ax.figure)
    assert ax.get_xlabel() == ("b" if columns == "ba" else "a")
    along_a = picture if ax.get_xlabel() == "a" else picture.swapaxes(0, 1)
    assert (along_a == along_a[0]).all()
    assert (along_a[0, 0] != along_a[0, -1]).any()


class Hashed(nn.Module):
    """Looks up the last digit of the first column, and returns that digit."""

    def __init__(self):
        self.table = nn.Embedding(10, 1)
        self.table.load_state_dict({"weight": np.arange(10.0)[:, None]})

    def forward(self, x):
        return self.table(x[:, 0].astype("int64") % 10)


IDS = [2**24 + 1, 2**24 + 3, 2**53 + 1]


@pytest.mark.parametrize(
    "form",
    [
        *LIBRARIES,
        lambda x: pd.DataFrame(x).astype({"user": "uint64", "item": "int8"}),
        lambda x: pd.DataFrame(x).astype("category"),
        lambda x: pd.DataFrame(x).to_dict("records"),
        lambda x: pd.DataFrame(x).to_numpy().tolist(),
        lambda x: np.array([[np.int64(a), np.int32(b)] for a, b in zip(*x.values())], object),
    ],
)
def test_large_ids_keep_their_digits(compiled, form):
    model, x = compiled(Hashed), form({"user": IDS, "item": [1, 2, 3]})
    assert model.predict(x).ravel().tolist() == [7, 9, 3]
    assert model.fit(x, [7, 9, 3], 2, verbose=0).history["loss"] == [0, 0]


@pytest.mark.parametrize("form", [*LIBRARIES, lambda x: pd.DataFrame(x).to_numpy()])
def test_large_ids_beside_floats_are_not_rounded(compiled, form):
    x = form({"user": [5, 2**24 + 1], "price": [0.5, 1.5]})
    with pytest.raises(ValueError, match=r"16777217.0 in row 1, column.*float32 would round"):
        compiled(Hashed).predict(x)
    assert pg.Model(Hashed().astype("float64")).predict(x).ravel().tolist() == [5, 7]


@pytest.mark.parametrize("kind", ["int64", "float64"])
def test_a_token_in_a_frame_is_not_rounded(compiled, kind):
    with pytest.raises(ValueError, match=r"has 16777217(.0)? in row 0, column 'id'"):
        compiled(nn.Embedding(3, 1)).predict(pd.DataFrame({"id": [2**24 + 1]}, dtype=kind))


def encoded(values):
    return pa.array(values).dictionary_encode()


@pytest.mark.parametrize("values", [["no", None, "yes"], [0, None, 1]])
@pytest.mark.parametrize(
    "form",
    [
        encoded,
        lambda y: pa.chunked_array([encoded(y)]),
        lambda y: pa.chunked_array([encoded(y[:1]), encoded(y[:1] + y)[2:]]),
        lambda y: pa.array(y).dictionary_encode("encode"),
        lambda y: pa.table({"y": encoded(y)}),
        lambda y: pd.Series(pd.arrays.ArrowExtensionArray(encoded(y))),
        pd.Categorical,
        lambda y: pl.Series([x if x is None else str(x) for x in y], dtype=pl.Categorical),
        lambda y: np.ma.array([y[0], y[0], y[2]], mask=[0, 1, 0]),
    ],
)
def test_a_gap_among_categories_is_named(compiled, form, values):
    with pytest.raises(ValueError, match=r"(missing value|nan) in row 1"):
        fitted(compiled, X[:3], form(values))


def test_a_dictionary_column_without_gaps_is_read(compiled):
    model = fitted(compiled, X[:3], pa.chunked_array([encoded(["b"]), encoded(["c", "a"])]))
    assert same(model, fitted(compiled, X[:3], [1, 2, 0]))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("others", [{}, {"weight": [1, 2, 3]}])
@pytest.mark.parametrize("cell", ["?", "", "1,5"])
def test_a_stray_cell_is_named(compiled, library, others, cell):
    model = compiled(nn.Linear(1 + len(others), 1))
    with pytest.raises(TypeError) as error:
        model.fit(library(others | {"power": ["130", "1.5e2", cell]}), [1, 2, 3])
    assert f"column 'power' of x has {cell!r} in row 2" in str(error.value)
    assert "get_dummies" not in str(error.value)


@pytest.mark.parametrize("form", [list, np.array, lambda x: np.array(x, object)])
def test_a_stray_cell_in_rows_is_named(compiled, form):
    with pytest.raises(TypeError, match=r"x has '\?' in row 1, column 0"):
        compiled(nn.Linear(2, 1)).predict(form([[1.0, 2.0], ["?", 4.0]]))


@pytest.mark.parametrize(
    ("cell", "advice"),
    [("2.5", "astype"), ("3,504", "thousands="), ("$12", "signs"), ("red", "get_dummies")],
)
def test_the_advice_suits_the_text(compiled, cell, advice):
    with pytest.raises(TypeError, match=f"column 'a' of x holds text.*{advice}"):
        compiled(nn.Linear(1, 1)).predict(pd.DataFrame({"a": [cell] * 2}))


def test_a_column_too_many_is_shown(compiled):
    with pytest.raises(ValueError, match=r"5 features.*takes 4.*'Unnamed: 0'"):
        fitted(compiled, FRAME.reset_index(names="Unnamed: 0"))
