"""Models that start from raw tables or texts."""

import copy
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pygrad as pg
from pygrad import nn
from tests.fit_helpers import X, Y, same
from tests.table_helpers import fitted, table

FRAME = table()


def test_on_its_defaults_it_learns_a_quantity_in_its_own_units():
    frame = FRAME[["size", "color", "price"]]
    model, test = fitted(frame[:300], epochs=None), frame[300:].dropna()
    predicted, scores = model.predict(test), model.evaluate(test)
    assert predicted.shape == (len(test),)
    assert scores["r2"] == pytest.approx(pg.metrics.r2(test.price, predicted))
    assert scores["r2"] > 0.9
    assert scores["mae"] == pytest.approx(abs(predicted - test.price).mean(), rel=1e-4)
    squares = np.square(predicted - test.price).mean()
    assert scores["loss"] == pytest.approx(squares / frame.price[:300].var(ddof=0), rel=1e-3)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_targets_units_do_not_matter(scale):
    runs = []
    for frame in (FRAME, FRAME.assign(price=FRAME.price * scale)):
        pg.manual_seed(0)
        runs.append(fitted(frame).predict(frame))
    assert runs[1] / scale == pytest.approx(runs[0], rel=1e-3)


@pytest.mark.parametrize(
    "labels",
    [["no", "yes"], [False, True], [0, 1], [2, 1], [0.0, 1.0], [-1, 1], ["b", "c", "a"], [5, 0, 2]],
    ids=str,
)
def test_predict_returns_the_targets_own_labels(labels):
    kinds = np.arange(60) % len(labels)
    frame = pd.DataFrame({"x": kinds * 1.5, "y": np.take(labels, kinds)})
    model = pg.Model.for_table(frame, "y", task="classification")
    model.fit(frame[kinds == 0].assign(x=np.arange(sum(kinds == 0)) % 2), epochs=0, verbose=0)
    model.fit(frame, epochs=30, verbose=0)
    assert repr(model.predict(frame).tolist()) == repr(frame.y.tolist())
    assert model.classes_[model.predict_proba(frame).argmax(1)].tolist() == frame.y.tolist()
    assert model.evaluate(frame)["accuracy"] == 1


@pytest.mark.parametrize(
    ("target", "task", "message"),
    [
        ([1, 2, 3, 4, 5], None, "5 different whole numbers.*pass task="),
        ([1, None, 0, 1, None], None, r"a gap in row 1 \(2 in all\)"),
        (["a"] * 5, None, "at least two different values"),
        (["1", "2", "?", "4", "5"], None, r"'\?' in row 2"),
        (list("abcde"), "regression", "needs numbers, but .* 'a' in row 0"),
        ([1, 2.5, 1, 1, 1], "classification", "2.5 in row 1"),
        ([1, 2, 1, 1, 1], "ranking", "task is 'classification' or 'regression'"),
    ],
)
def test_a_doubtful_target_is_refused(target, task, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pg.Model.for_table({"x": range(5), "y": target}, "y", task=task)


@pytest.mark.parametrize("as_data", [False, True])
def test_validation_rows_never_reach_the_statistics(as_data):
    changed = FRAME[300:].assign(size=1e6, color="purple", count=np.nan, price=1e7)
    frame = pd.concat([FRAME[:300], changed])
    model = pg.Model.for_table(frame, "price", hidden=(16, 8))
    if as_data:
        model.fit(frame[:300], epochs=1, validation_data=changed, verbose=0)
    else:
        model.fit(frame, epochs=1, validation_split=0.25, shuffle=False, verbose=0)
    expected = fitted(FRAME[:300], epochs=0).network
    assert model.network.encoder._features == expected.encoder._features
    assert model.network.output.mean.tolist() == expected.output.mean.tolist()
    assert model.history.history["val_mae"][0] > 9e6


def test_a_random_split_keeps_validation_rows_out_too():
    frame = {"name": list("abcdefghijklmnopqrst"), "y": np.arange(20) + 0.5}
    model = fitted(frame, "y", validation_split=0.25)
    seen = [ord(x) - ord("a") + 0.5 for x in model.network.encoder._features[0].values]
    assert len(seen) == 15
    assert model.network.output.mean.item() == pytest.approx(np.mean(seen))


def test_predict_takes_rows_in_any_form():
    model, rows = fitted(FRAME), FRAME[:12]
    expected, records = model.predict(rows), rows.to_dict("records")
    for x in (records, pl.from_pandas(rows), pa.Table.from_pandas(rows), rows.iloc[:, ::-1]):
        assert model.predict(x).tolist() == expected.tolist()
    for x in (records[3], rows.iloc[3], rows.drop(columns="price").iloc[3], [rows.iloc[3]]):
        assert model.predict(x) == pytest.approx(expected[3:4])
    assert model.predict(rows[:0]).shape == model.predict([]).shape == (0,)
    with pytest.raises(ValueError, match=r"lacks the columns \['color'\]"):
        model.predict(rows.drop(columns="color"))
    with pytest.raises(ValueError, match=r"lacks the columns \['price'\]"):
        model.evaluate(rows.drop(columns="price"))


def test_a_small_table_in_any_form_validates_and_predicts():
    frame = pd.DataFrame({"x": [1.0, 2, 3], "y": [1.5, 2, 3]})
    for data in (frame, frame.to_dict("list"), frame.to_dict("records"), (frame, frame.y)):
        model = fitted(frame, "y", validation_data=data)
        assert model.history.history["val_loss"][-1] == model.evaluate(frame)["loss"]
    assert model.predict(frame.x).tolist() == model.predict(frame).tolist()
    with pytest.raises(ValueError, match="has no classes"):
        model.predict_classes(frame)


def test_bins_are_classes():
    frame = pd.DataFrame({"x": [1.0, 9.0] * 20})
    frame["y"] = pd.cut(frame.x, [0, 5, 10])
    model = fitted(frame, "y", epochs=30)
    assert model.predict({"x": [9, 1]}).tolist() == ["(5, 10]", "(0, 5]"]
    assert model.evaluate(frame)["accuracy"] == 1
    assert pg.metrics.accuracy(frame.y, model.predict(frame)) == 1


def test_an_array_is_never_taken_for_encoded_rows():
    frame = pd.DataFrame(np.c_[X * 10 + 5, Y])
    model = fitted(frame, 4)
    for _ in range(12):  # until it is replayed
        assert model.predict(frame.to_numpy()[:, :4]).tolist() == model.predict(frame).tolist()


def test_replay_gives_the_same_weights_as_eager_steps():
    models = []
    for jit in ("auto", False):
        pg.manual_seed(0)
        models.append(model := pg.Model.for_table(FRAME, "price"))
        model.compile("adam", "mse", jit=jit)
        model.fit(FRAME, epochs=3, verbose=0)
    assert same(*models)
    (loop,) = models[0]._runner._training_loops.values()
    assert loop.eager_steps < 8


def test_batches_of_a_table_train_a_model_that_has_seen_some():
    model = pg.Model.for_table(FRAME, "price")
    with pytest.raises(ValueError, match="call adapt on the TableEncoder"):
        model.fit(iter([FRAME]), verbose=0)
    model.fit(FRAME, epochs=0, verbose=0)
    model.fit(iter([FRAME[:100], FRAME[100:]]), verbose=0)
    whole, parts = map(model.evaluate, (FRAME, iter([FRAME[:100], FRAME[100:]])))
    assert list(parts) == pytest.approx(list(whole), rel=1e-4)
    assert model.predict(iter([FRAME[:100], FRAME[100:]])) == pytest.approx(model.predict(FRAME))


def test_a_fit_that_fails_leaves_the_layers_unadapted():
    model = pg.Model.for_table(FRAME, "price")
    with pytest.raises(ValueError, match="validation x lacks"):
        model.fit(FRAME[:30], validation_data=FRAME.drop(columns="size"), verbose=0)
    model.optimizer.lr = 1e30
    with pytest.raises(FloatingPointError):
        model.fit(FRAME[:100], verbose=0)
    assert not model.network.encoder.is_adapted
    assert not model.network.output.is_adapted
    with pytest.raises(RuntimeError, match="has seen no data yet"):
        model.predict(FRAME)
    model.optimizer.lr = 0.01
    stop = pg.callbacks.EarlyStopping()
    model.fit(FRAME, epochs=3, validation_split=0.2, callbacks=[stop], verbose=0)
    assert model.evaluate(FRAME)["r2"] > 0.3


def test_the_summary_shows_every_choice(capsys):
    fitted(FRAME).summary()
    text = " ".join(capsys.readouterr().out.split())
    assert "encoder TableEncoder (None, 16)" in text
    assert f"; a gap is {FRAME['size'].median():.4g}, and a flag count number" in text
    assert "shop embedding of size 8: 'shop 0'" in text
    assert "id ignored, as none of its 400 values" in text
    assert f"(target) number: mean {FRAME.price.mean():.4g}" in text


def test_another_process_predicts_the_same_bits(tmp_path):
    frame, path = FRAME.drop(columns="sold"), tmp_path / "model.safetensors"
    model, row = fitted(frame), frame.to_dict("records")[0] | {"shop": "new", "size": None}
    model.save(path)
    script = (
        "import json, sys, pygrad as pg;"
        "print(pg.load_model(sys.argv[1]).predict(json.loads(sys.argv[2])).tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path, json.dumps(row)])
    assert json.loads(output) == model.predict(row).tolist()


@pytest.mark.parametrize("epochs", [None, 1])
def test_a_saved_model_goes_on_training_as_it_would_have(tmp_path, epochs):
    model, path = pg.Model.for_table(FRAME, "is_new"), tmp_path / "model.safetensors"
    if epochs:
        model.fit(FRAME, epochs=epochs, verbose=0)
    model.save(path)
    own = pg.Model.for_table(FRAME, "is_new").network
    twins = [model, pg.load_model(path), pg.load_model(path, own), copy.deepcopy(model)]
    for twin in twins:
        pg.manual_seed(0)
        twin.fit(FRAME, epochs=1, verbose=0)
    assert all(same(model, twin) for twin in twins[1:])


def test_an_encoder_starts_any_sequential(backend):
    model = pg.Model(nn.Sequential(nn.TableEncoder(8), nn.Tanh(), nn.Linear(8, 2)))
    model.compile("adam", "cross_entropy", ["accuracy"], lr=0.05)
    x, y = FRAME[["color", "size"]], FRAME.color == "red"
    model.fit(x, y, 3, validation_data=(x, y), verbose=0)
    assert model.history.history["val_accuracy"][-1] == 1
    assert model.columns_ == ["color", "size"]
    late = pg.Model(nn.Sequential(nn.Dropout(), nn.TableEncoder(1)))
    late.compile("sgd", "mse")
    with pytest.raises(ValueError, match="must be the first layer"):
        late.fit(X, Y)


def test_denormalization_ends_any_sequential():
    model = pg.Model(nn.Sequential(nn.Linear(4, 2), nn.Denormalization()))
    model.compile("sgd", "mse", ["r2"], lr=0.3)
    y = X[:, :2] * [1e-3, 1e4] + [5, -1e5]
    with pytest.raises(ValueError, match="y has nan in row 0, column 1"):
        model.fit(X, y * [1, np.nan])
    model.fit(X, y, 10, verbose=0)
    assert model.evaluate(X, y)["r2"] > 0.999


@pytest.mark.parametrize(
    "rest",
    [
        lambda: nn.ManyToOne(8, 8, 2, vocab_size=20),
        lambda: nn.Sequential(nn.EmbeddingBag(20, 8, padding_idx=0), nn.Linear(8, 2)),
    ],
    ids=["recurrent", "bag"],
)
def test_a_model_of_texts_is_saved_with_its_vocabulary(rest, tmp_path):
    texts = ["good film", "a bad film", "so very good", "bad"] * 3 + ["held out", "these too"]
    labels = ["up", "down"] * 7
    model = pg.Model(nn.Sequential(nn.TextEncoder(20), rest()))
    model.compile("adam", "cross_entropy", lr=0.05)
    model.fit(texts, labels, 30, validation_split=2 / 14, shuffle=False, verbose=0)
    model.save(tmp_path / "model.safetensors")
    loaded = pg.load_model(tmp_path / "model.safetensors")
    assert loaded.network[0].vocabulary[2:] == ["bad", "film", "good", "a", "so", "very"]
    assert loaded.predict_classes(["Good film!", "BAD"]).tolist() == ["up", "down"]
    unpadded = loaded.network[1](pg.Tensor([[2]])).numpy()
    assert loaded.predict("bad") == pytest.approx(unpadded, rel=1e-5)
    assert loaded.predict([]).shape == (0, 2)
