"""What TableEncoder and TextEncoder make of raw data."""

import datetime
import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

import pygrad as pg
from pygrad import nn
from tests.table_helpers import table


def encoded(training, x=None, **options):
    return nn.TableEncoder(**options).adapt(training)(training if x is None else x).numpy()


def choices(training, **options):
    return dict(nn.TableEncoder(**options).adapt(training)._choices())


def test_numbers_are_standardized_and_a_gap_is_the_median_with_a_flag(backend):
    filled = np.array([1, 2, 2, 9.0])
    expected = np.c_[(filled - filled.mean()) / filled.std(), [0, 0, 1, 0]]
    assert encoded({"a": [1, 2, None, 9]}) == pytest.approx(expected)
    assert encoded({"a": filled}, {"a": None}) == pytest.approx(expected[2:3, :1])


@pytest.mark.parametrize(("offset", "scale"), [(1.7e12, 1), (0, 1e200), (0, 1e-200)])
def test_numbers_of_any_size_keep_their_digits(offset, scale):
    assert encoded({"a": offset + scale * np.array([1.0, 3])}).ravel().tolist() == [-1, 1]


def test_categories_are_one_hot_with_a_slot_for_unseen_values(backend):
    new = {"a": ["x", "y", "z", None, ""]}
    assert encoded({"a": ["y", "x", "y"]}, new).argmax(1).tolist() == [2, 1, 0, 0, 0]
    assert encoded({"a": ["y", "x", "y", None]}, new).argmax(1).tolist() == [2, 1, 0, 3, 3]
    assert encoded({"a": [7, 9]}, {"a": [9.0, 8]}, categorical=["a"]).argmax(1).tolist() == [2, 0]
    assert encoded({"a": [True, False]}, {"a": [0, 1]}).argmax(1).tolist() == [1, 2]


def test_many_values_get_an_embedding_and_rare_ones_share_a_slot():
    shops = {"a": [f"s{i % 40}" for i in range(200)] + ["rare"]}
    encoder = nn.TableEncoder().adapt(shops)
    assert (encoder.width, encoder.embedding.shape) == (8, (41, 8))
    output = encoder({"a": ["s0", "rare", "unseen"]})
    assert output.numpy().any(1).tolist() == [True, False, False]
    output.sum().backward()
    assert encoder.embedding.grad.numpy()[:3, 0].tolist() == [2, 1, 0]


def test_the_vocabulary_is_bounded(monkeypatch):
    monkeypatch.setattr(nn.table_features, "MAX_CATEGORIES", 35)
    assert "and 5 rare ones" in choices({"a": [f"s{i % 40}" for i in range(200)]})["a"]


def test_columns_that_tell_nothing_are_ignored_and_not_needed():
    frame = table(100)[["count", "id"]].assign(same=0.1, word="a", empty=None)
    found = choices(frame)
    assert "none of its 100 values occurs 5 times" in found["id"]
    assert found["same"] == found["word"] == "ignored, as it is constant"
    assert found["empty"] == "ignored, as it has only gaps"
    assert encoded(frame, {"count": 1}).shape == (1, 1)
    with pytest.raises(ValueError, match="no column has anything to learn from: 'id' is ignored"):
        choices(frame[["id"]])


def test_dates_become_their_parts():
    dates = pd.Series(pd.to_datetime(["1969-12-31 23:00", "2024-02-29 06:30"]))
    found = choices({"d": dates})
    assert found["d, month"].startswith("one-hot: 2, 12;")
    assert found["d, day"].startswith("number: mean 30, std 1;")
    assert found["d, weekday"].startswith("one-hot: 2, 3;")
    assert found["d, hour"].startswith("one-hot: 6, 23;")
    zoned = dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for same in (zoned, list(zoned), pa.array(zoned), pl.Series(zoned), list(dates.to_numpy())):
        assert encoded({"d": dates}, {"d": same}).tolist() == encoded({"d": dates}).tolist()
    days = [datetime.date(2024, 1, 1), None, datetime.date(2024, 3, 5)]
    assert encoded({"d": days}).tolist() == encoded({"d": pd.to_datetime(days)}).tolist()


def test_bins_are_categories():
    bins = pd.cut([1, 5, 5, np.nan], [0.5, 2.5, 9.5])
    assert choices({"a": bins})["a"].startswith("one-hot: '(2.5, 9.5]', '(0.5, 2.5]', a gap;")


@pytest.mark.parametrize(
    "form",
    [lambda x: pd.Series(x, dtype="Int64"), pd.Categorical, pl.Series, pa.array],
    ids=["nullable", "categorical", "polars", "arrow"],
)
def test_long_ids_stay_apart_in_a_column_with_a_gap(form):
    ids = [2**60 + 1, 2**60 + 2]
    for training, x in [(form([*ids, None]), ids), (ids, form([*ids, None]))]:
        assert encoded({"a": training}, {"a": x}, categorical="a").argmax(1)[:2].tolist() == [1, 2]


def test_a_category_that_float32_rounded_warns():
    training = {0: np.float32([0.1, 0.2])}
    with pytest.warns(UserWarning, match=r"0\.2 in row 1, .* unseen value, and not as 0\.2000000"):
        encoded(training, {0: [0.7, 0.2]}, categorical=0)
    assert encoded({0: [10**9, 1]}, {0: [10**9 + 1]}, categorical=0).tolist() == [[1, 0, 0]]


def test_a_dict_of_dicts_is_refused_with_the_fix():
    with pytest.raises(TypeError, match=r"column 'a' of x is a dict; .* to_dict\('list'\)"):
        encoded(pd.DataFrame({"a": [1, 2]}).to_dict())


def test_durations_and_decimals_are_numbers():
    expected = encoded({"a": [1, 3]}).tolist()
    seconds = pd.to_timedelta([1, 3], "s")
    for cells in (seconds, list(seconds), [decimal.Decimal(1), decimal.Decimal(3)]):
        assert encoded({"a": [1, 3]}, {"a": cells}).tolist() == expected


FORMS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "Arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "categories": lambda frame: frame.astype({"color": "category", "shop": "category"}),
    "reordered": lambda frame: frame.iloc[:, ::-1].assign(extra=[[1]] * len(frame)),
    "polars": pl.from_pandas,
    "Arrow": pa.Table.from_pandas,
    "columns": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
    "Series": lambda frame: [row for _, row in frame.iterrows()],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_is_read_alike(form):
    frame = table(200)
    pg.manual_seed(0)
    expected = encoded(frame)
    pg.manual_seed(0)
    options = {"columns": frame.columns, "categorical": ["grade"]}
    np.testing.assert_array_equal(encoded(FORMS[form](frame), **options), expected)


def test_three_libraries_read_one_file_alike():
    text = b"a,b,c\n1,x,true\n,y,\n3,,false\n4,x,true\n"
    readers = pd.read_csv, pl.read_csv, pyarrow.csv.read_csv
    first, *others = (encoded(read(io.BytesIO(text))).tolist() for read in readers)
    assert others == [first, first]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 2, "?"], r"mixes numbers with text, such as '\?' in row 2"),
        (["a", 2, "b"], "mixes text with numbers, such as 2 in row 1"),
        (["1.5", "?", "2"], r"such as '1.5' in row 0, with text, such as '\?' in row 1"),
        (["1,5", "2,5", None], "numbers as text, such as '1,5' in row 0.*decimal="),
        (["$5", "12%", "1e3"], "numbers as text"),
        ([None, "2024-01-05", "5/1/24"], "dates as text, such as '2024-01-05' in row 1"),
        ([1, [2], 3], "has a list in row 1"),
        ([1, 2j, 3], "has a complex in row 1"),
        (np.array([1, 2, 3j]), "has a complex in row 0"),
        ([1, 2, -np.inf], "has -inf in row 2"),
    ],
)
def test_a_doubtful_cell_is_named(cells, message):
    with pytest.raises((TypeError, ValueError), match=f"column 'a' of x .*{message}"):
        choices({"a": cells})


def test_text_that_looks_like_numbers_can_be_declared_names():
    codes = ["02134", "A/5", "02134"]
    arrow = pa.array(codes).dictionary_encode()
    in_polars = (pl.Series(codes, dtype=x) for x in (pl.Categorical, pl.Enum(codes[:2])))
    for cells in (pd.Categorical(codes), arrow, pd.arrays.ArrowExtensionArray(arrow), *in_polars):
        assert choices({"a": cells}) == choices({"a": codes}, categorical=["a"])
    with pytest.raises(ValueError, match=r"categorical= names \['b'\]"):
        choices({"a": codes}, categorical=["b"])


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("size", ["1.5", "?"], r"'\?' in row 1, but in training it held numbers"),
        ("size", [None, "1.5"], "'1.5' in row 1, but in training it held numbers"),
        ("color", [None, 1], "1 in row 1, but in training it held text"),
        ("is_new", ["yes", "no"], "'yes' in row 0, but in training it held bools"),
        ("is_new", [2, 1], "2 in row 0, but in training it held bools"),
        ("grade", ["10", "20"], "'10' in row 0, but in training it held numbers"),
        ("sold", [1, 2], "1 in row 0, but in training it held dates"),
    ],
)
def test_another_kind_than_in_training_is_refused(name, cells, message):
    frame = table(50)
    with pytest.raises(TypeError, match=f"column '{name}' of x has {message}"):
        encoded(frame, frame[:2].assign(**{name: pd.Series(cells, dtype=object)}))


def test_a_number_that_would_overflow_is_named():
    with pytest.raises(ValueError, match=r"column 'a' of x has 1e\+40 in row 1, too far"):
        encoded({"a": [1, 2]}, {"a": [0, 1e40]})


@pytest.mark.parametrize("spelling", ["Red", " red ", "red.", "\uff52ed"])
def test_another_spelling_of_a_known_value_warns(spelling):
    with pytest.warns(UserWarning, match=f"'{spelling}' in row 0, .* unseen .* not as 'red'"):
        encoded({"a": ["red", "blue"]}, {"a": spelling})
    with pytest.warns(UserWarning, match=f"has both 'red' and '{spelling}'"):
        choices({"a": ["red", "A+", "A-", "red", spelling]})


def test_a_blank_row_warns():
    frame = table(50)
    with pytest.warns(UserWarning, match="row 2 of x has only gaps"):
        encoded(frame, frame.reindex([0, 1, -1]))


@pytest.mark.parametrize(
    ("make", "x"), [(lambda: nn.TableEncoder(3), table(200)), (nn.TextEncoder, ["a b", "b"])]
)
def test_a_state_dict_holds_the_encoding(make, x):
    encoder, fresh = make().adapt(x), make()
    with pytest.raises(RuntimeError, match="has seen no data"):
        fresh(x)
    fresh.load_state_dict(encoder.state_dict())
    assert fresh(x).tolist() == encoder(x).tolist()
    with pytest.raises(RuntimeError, match="make a new one"):
        encoder.adapt(x)


def test_texts_become_tokens():
    texts = ["Don't stop, café!", "हिन्दी — CAFE\u0301", None]
    encoder = nn.TextEncoder().adapt(texts)
    assert encoder.vocabulary[2:] == ["café", "don't", "stop", "हिन्दी"]
    for form in (list, pd.Series, pl.Series, lambda x: pd.DataFrame({"text": x})):
        assert encoder(form(texts)).tolist() == [[3, 4, 2], [5, 2, 0], [0, 0, 0]]
    assert encoder("stop the café now").tolist() == [[4, 1, 2]]
    assert nn.TextEncoder(4, 5, "characters", False).adapt(["aAab"])("bAa").tolist() == [
        [1, 3, 2, 0, 0]
    ]
    with pytest.raises(TypeError, match="must be texts, but has 1 in row 0"):
        encoder([1, 2])
    with pytest.raises(ValueError, match="one column of texts"):
        encoder({"a": ["x"], "b": ["y"]})
