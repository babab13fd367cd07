"""Data as users bring it, and data that is wrong."""

import tracemalloc
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.train.data import arrays, streams
from tests.fit_helpers import LABELS, NAMES, Reused, X, Y, same, weights

FRAME = pd.DataFrame(X, columns=list("abcd"))


def classifier():
    return nn.MLP([4, 6, 3])


def trained(compiled, x, y=None, network=classifier, **options):
    model = compiled(network, loss="cross_entropy", metrics=["accuracy"])
    model.fit(x, y, **{"epochs": 2, "batch_size": 8, "verbose": 0} | options)
    return model


def mapped(values, path):
    np.save(path / "x.npy", values)
    return np.load(path / "x.npy", mmap_mode="r")


def unaligned(values):
    return np.frombuffer(b"." + values.tobytes(), values.dtype, offset=1).reshape(values.shape)


FORMS = {
    "float64": lambda x, _: x.astype(float),
    "list": lambda x, _: x.tolist(),
    "list of arrays": lambda x, _: list(x),
    "objects": lambda x, _: x.astype(object),
    "fortran": lambda x, _: np.asfortranarray(x),
    "strided": lambda x, _: np.repeat(x[::-1], 2, 0)[::-2],
    "big-endian": lambda x, _: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": lambda x, _: unaligned(x),
    "masked": lambda x, _: np.ma.array(x),
    "tensor": lambda x, _: pg.Tensor(x, requires_grad=x.dtype.kind == "f"),
    "frame": lambda x, _: pd.DataFrame(x, index=np.arange(len(x))[::-1]),
    "nullable": lambda x, _: pd.DataFrame(x).astype("Float64"),
    "memmap": lambda x, path: mapped(x, (path / x.dtype.name).mkdir() or path / x.dtype.name),
}


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_what_clean_data_gives(compiled, form, shuffle, tmp_path):
    x, y = (FORMS[form](values, tmp_path) for values in (X, LABELS))
    clean = trained(compiled, X, LABELS, shuffle=shuffle, validation_split=0.2)
    model = trained(compiled, x, y, shuffle=shuffle, validation_split=0.2)
    assert same(model, clean)
    assert model.evaluate(x, y) == clean.evaluate(X, LABELS)
    assert all(np.array_equal(model.predict(x), clean.predict(X)) for _ in range(13))


@pytest.mark.parametrize("kind", ["uint8", "int8", "int16", "int64", "bool", "float16"])
def test_narrow_inputs_do_not_overflow(compiled, kind):
    class Squares(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(4, 3)

        def forward(self, x):
            return self.layer(x * x + x)

    x = (np.abs(X) * 30).astype(kind)
    for network in (Squares, classifier):
        assert same(*(trained(compiled, v, LABELS, network) for v in (x, x.astype("float32"))))


@pytest.mark.parametrize(
    "form", [list, pd.Series, pd.Categorical, pd.DataFrame, lambda y: y.astype("S3")[:, None]]
)
def test_text_labels(compiled, form):
    model = trained(compiled, X, form(NAMES))
    assert model.classes_.tolist() == ["ant", "cat", "dog"]
    assert same(model, trained(compiled, X, np.array([1, 0, 2])[LABELS]))
    assert np.array_equal(model.predict_classes(X), model.classes_[model.predict(X).argmax(1)])
    model.fit(X[:1], ["dog"], verbose=0)
    assert model.classes_.tolist() == ["ant", "cat", "dog"]
    with pytest.raises(ValueError, match=r"'eel' is not one of.*'ant', 'cat', 'dog'"):
        model.evaluate(X[:1], ["eel"])


def test_columns_are_matched_by_name(compiled):
    model = trained(compiled, FRAME, LABELS, validation_data=(FRAME[list("dcba")], LABELS))
    expected = model.predict(X)
    assert model.columns_ == list("abcd")
    assert model.history.history["val_loss"][-1] == model.evaluate(X, LABELS)["loss"]
    assert np.array_equal(model.predict(FRAME[list("cadb")].assign(note="text")), expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(FRAME.rename(columns={"b": "B"}))


def test_an_adapted_normalization_fixes_the_order_of_the_columns(compiled):
    def network():
        return nn.Sequential(nn.Normalization().adapt(FRAME), classifier())

    assert same(*(trained(compiled, x, LABELS, network) for x in (FRAME, FRAME[list("dcba")])))


@pytest.mark.parametrize("is_trained", [True, False])
def test_the_shapes_that_predict_takes(compiled, is_trained):
    model = trained(compiled, X, LABELS) if is_trained else compiled(classifier)
    assert np.array_equal(model.predict([X]), model.predict(X))
    assert np.array_equal(model.predict([X[0]]), model.predict(X[:1]))
    assert (
        model.predict([X[:3], X[3:7]]).shape == model.predict(iter([X[:3], X[3:7]])).shape == (7, 3)
    )
    with pytest.raises(ValueError, match=r"5 features.*takes 4"):
        model.predict(np.ones((2, 5)))
    with pytest.raises(ValueError, match=r"x\[None\]"):
        model.predict(X[0])


@pytest.mark.parametrize("is_trained", [True, False])
def test_images_in_a_list_are_rows(compiled, is_trained):
    images = X.reshape(70, 2, 2)
    model = compiled(nn.Sequential(nn.Flatten(), classifier()), loss="cross_entropy")
    if is_trained:
        model.fit(images, LABELS, verbose=0)
    assert model.predict([images]).shape == (70, 3)
    assert model.predict([images[0]]).shape == (1, 3)
    with pytest.raises(ValueError, match=r"x\[None\]"):
        model.predict(images[0])


def test_one_feature_needs_no_axis(compiled):
    for network, x in ((nn.MLP([1, 3, 1]), X[:, :1]), (nn.ManyToOne(1, 3, 1), X[..., None])):
        model = compiled(network)
        model.fit(x[..., 0], Y, verbose=0)
        assert np.array_equal(model.predict(x[..., 0]), model.predict(x))


def changed(values, index, value):
    values = np.array(values, object if value is None else type(value))
    values[index] = value
    return values


BAD = [
    ({"x": changed(X, (68, 2), np.nan)}, "x has nan in row 68, column 2"),
    ({"x": changed(X, (3, 0), -np.inf).astype("float32")}, "x has -inf in row 3, column 0"),
    ({"x": changed(X, (3, 1), 1e300)}, "1e\\+300 in row 3, column 1.*float32"),
    ({"x": FRAME.assign(c=changed(X[:, 2], 9, np.nan))}, "row 9, column 'c'"),
    ({"x": FRAME.assign(c=pd.array([None] + [1] * 69))}, "column 'c'"),
    ({"x": FRAME.assign(b="text")}, "column 'b' of x holds text"),
    ({"x": changed(X, (5, 1), None)}, "missing value in row 5"),
    ({"x": np.ma.masked_greater(X, 2)}, "x has nan"),
    ({"x": X * 1j}, "complex"),
    ({"x": [[1, 2], [3]], "y": [0, 1]}, "differ in length"),
    ({"x": X[:, :3]}, "3 features.*takes 4"),
    ({"x": X[:0], "y": []}, "no rows"),
    ({"x": X[:69]}, "x has 69 rows, but y has 70"),
    ({"y": None}, "y is missing"),
    ({"y": changed(LABELS, 69, np.nan)}, "y has nan in row 69"),
    ({"y": changed(LABELS, 69, 3)}, "y has 3 in row 69.*3 classes.*0 to 2"),
    ({"y": changed(LABELS, 69, -1)}, "y has -1 in row 69.*0 to 2"),
    ({"y": changed(LABELS, 69, 1.5)}, "y has 1.5 in row 69.*0 to 2"),
    ({"y": [*NAMES[:69], None]}, "missing value in row 69"),
    ({"y": [*NAMES[:69], float("nan")]}, "missing value in row 69"),
    ({"y": [*NAMES[:69], "eel"]}, "4 classes.*only 3"),
    ({"y": np.eye(4)[LABELS]}, r"\(70, 4\).*\(70, 3\), or \(70,\)"),
    ({"y": X[:, :3] > 0}, "sum to 1"),
    ({"sample_weight": -np.ones(70)}, "sample_weight has -1.0 in row 0"),
    ({"sample_weight": np.zeros(70)}, "weights.*are 0"),
    ({"sample_weight": np.ones(7)}, "sample_weight has 7"),
    ({"class_weight": {3: 1}}, "3 is not one of"),
    ({"class_weight": {0: -1}}, "cannot be -1"),
    ({"class_weight": [1, 2, 3]}, "dict"),
    ({"lengths": [2] * 70}, "takes no lengths"),
    ({"truncate": 2}, "truncate needs"),
    ({"validation_data": (changed(X, (1, 1), np.nan), LABELS)}, "validation x has nan in row 1"),
    ({"validation_data": (X, LABELS + 1)}, "validation y has 3"),
    ({"validation_data": X}, "validation_data must be"),
    ({"validation_split": 1.5}, "at least 0 and below 1"),
    ({"validation_split": 0.999}, "one side empty"),
    ({"validation_split": 0.1, "validation_data": (X, LABELS)}, "not both"),
    ({"batch_size": 0}, "batch_size"),
    ({"epochs": -1}, "epochs must be 0 or more, not -1"),
    ({"verbose": 7}, "verbose"),
    ({"callbacks": [pg.callbacks.EarlyStopping()]}, "'val_loss'.*validation_split"),
    ({"callbacks": [pg.callbacks.EarlyStopping]}, "not an instance"),
    ({"callbacks": [pg.callbacks.Checkpoint("no/such/folder/a.safetensors")]}, "no folder"),
    ({"x": iter([(X, LABELS)]), "y": None, "epochs": 2}, "one-shot generator"),
    ({"x": [(X, LABELS)], "y": None, "validation_split": 0.1}, "needs arrays"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_data_is_rejected_before_the_first_step(arguments, message, backend):
    model = pg.Model(classifier())
    model.compile("adam", "cross_entropy")
    before = weights(model)
    arguments = {"x": X, "y": LABELS, "batch_size": 4, "verbose": 0} | arguments
    if hasattr(arguments["x"], "__next__"):
        arguments["x"] = iter([(X, LABELS)])
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        model.fit(**arguments)
    assert np.array_equal(weights(model), before)
    assert not model.optimizer.state


@pytest.mark.parametrize(
    ("network", "options", "y", "message"),
    [
        ([4, 1], {"loss": "cross_entropy"}, LABELS, "binary_cross_entropy"),
        ([4, 1], {"loss": "binary_cross_entropy"}, LABELS, "y has 2.*from 0 to 1"),
        ([4, 3], {"loss": "mse"}, LABELS, r"\(70,\).*\(70, 3\).*cross_entropy"),
        ([4, 1], {"loss": "mse"}, X[:, :2], r"\(70, 2\).*\(70, 1\)"),
        ([4, 1], {"loss": "mse"}, changed(Y, 4, np.inf), "y has inf in row 4, column 0"),
        ([4, 1], {"loss": "mse", "metrics": ["accuracy"]}, Y, "need classes"),
        ([4, 3], {"loss": "cross_entropy", "metrics": ["mae"]}, LABELS, "use 'accuracy'"),
        ([4, 1], {"loss": lambda output, y: 1.0}, Y, "must return a Tensor"),
    ],
)
def test_targets_that_do_not_suit_the_loss(compiled, network, options, y, message):
    model = compiled(nn.MLP(network), **options)
    before = weights(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, y, verbose=0)
    assert np.array_equal(weights(model), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adma"}, "adam.*'adma'"),
        ({"optimizer": pg.optim.Adam}, "object such as"),
        ({"optimizer": pg.optim.Adam(classifier().parameters())}, "none of this network's"),
        ({"loss": "mes"}, "'mes'.*mse"),
        ({"loss": None}, "a loss is a name"),
        ({"loss": nn.MSELoss}, "a loss is a name"),
        ({"metrics": ["acuracy"]}, "accuracy.*'acuracy'"),
        ({"l2": -1}, "l2"),
        ({"clip_norm": 0}, "clip_norm"),
        ({"jit": "yes"}, "jit"),
    ],
)
def test_bad_arguments_to_compile(options, message):
    model = pg.Model(classifier())
    with pytest.raises((ValueError, TypeError), match=message):
        model.compile(**{"loss": "mse"} | options)
    with pytest.raises(RuntimeError, match="call compile"):
        model.fit(X, Y)


def test_predict_refuses_missing_values(compiled):
    model = compiled(classifier)
    for _ in range(15):
        model.predict(X)
    for predict in (model.predict, model.predict_classes):
        with pytest.raises(ValueError, match="x has nan in row 7, column 1"):
            predict(changed(X, (7, 1), np.nan).astype("float32"))


def test_a_network_that_returns_a_pair_is_explained(compiled):
    with pytest.raises(TypeError, match=r"returns a tuple; nn\.Recurrent, nn\.ManyToOne"):
        compiled(nn.RNN(1, 2, batch_first=True)).fit(X[..., None], Y)


@pytest.mark.parametrize("shuffle", [True, False])
def test_the_size_of_a_chunk_changes_nothing(compiled, shuffle, monkeypatch):
    options = {"shuffle": shuffle, "sample_weight": np.arange(70), "validation_split": 0.1}
    whole = trained(compiled, X, LABELS, **options)
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 700)
    cut = trained(compiled, X, LABELS, **options)
    assert same(whole, cut)
    assert cut.history.history["loss"] == pytest.approx(whole.history.history["loss"])
    assert np.array_equal(
        cut.predict(X, 5), np.concatenate([cut.predict(x) for x in np.split(X, 14)])
    )


@pytest.mark.parametrize("merge_bytes", [0, 300, 1 << 20])
@pytest.mark.parametrize("y", [LABELS, NAMES], ids=["numbers", "text"])
def test_an_iterable_gives_what_its_rows_give(compiled, y, merge_bytes, monkeypatch):
    monkeypatch.setattr(streams, "MERGE_BYTES", merge_bytes)
    options = {"shuffle": False, "class_weight": "balanced"}
    clean = trained(compiled, X, y, **options)
    as_they_come = trained(compiled, Reused(y, *[8] * 8, 6), batch_size=None, **options)
    cut_anew = trained(compiled, Reused(y, 1, 30, 0, 2, 37), **options)
    for model in (as_they_come, cut_anew):
        assert weights(model) == pytest.approx(weights(clean), abs=1e-6)
        assert model.evaluate(Reused(y, 50, 20)) == pytest.approx(dict(clean.evaluate(X, y)))
        assert np.array_equal(model.predict_classes(Reused(y, 50, 20)), clean.predict_classes(X))


def test_an_iterable_that_does_not_start_again_is_an_error(compiled):
    class Once:
        batches = iter([(X, LABELS)])

        def __iter__(self):
            yield from self.batches

    with pytest.raises(ValueError, match="start again"):
        trained(compiled, Once())
    assert trained(compiled, iter([(X, LABELS)]), epochs=1).history.epoch == [0]
    with pytest.raises(ValueError, match="x has nan in row 75, column 1"):
        trained(compiled, [(X, LABELS), (changed(X, (5, 1), np.nan), LABELS)])


@pytest.mark.parametrize(
    ("form", "copies"),
    [("memmap", 0), ("memmap64", 0), ("float32", 0), ("uint8", 0), ("float64", 1), ("frame", 1)],
)
def test_fit_makes_at_most_one_copy_and_none_of_a_memmap(form, copies, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 1 << 20)
    monkeypatch.setattr("pygrad.train.data.reader.VALUES_PER_LAYER", 1 << 16)
    kind = {"memmap": "float32", "memmap64": "float64", "frame": "float64"}.get(form, form)
    x, y = np.ones((20_000, 500), kind), np.ones(20_000)
    x = mapped(x, tmp_path) if "memmap" in form else pd.DataFrame(x) if form == "frame" else x
    model = pg.Model(nn.Sequential(nn.Normalization(), nn.Linear(500, 1)))
    model.compile("sgd", "mse")
    tracemalloc.start()
    try:
        model.fit(x, y, 2, 256, validation_split=0.1, verbose=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (copies + 0.4) * x.size * 4


def test_columns_of_a_later_fit_and_of_the_targets_are_matched_too(compiled):
    model, targets = compiled(nn.MLP([4, 2])), FRAME[["a", "b"]]
    model.fit(X, X[:, :2], verbose=0)
    model.fit(FRAME, targets, verbose=0)
    assert model.evaluate(FRAME[list("dcba")], targets[["b", "a"]]) == model.evaluate(X, X[:, :2])


def test_text_is_not_numbered_by_guessing(compiled):
    with pytest.raises(ValueError, match="not fitted on text"):
        trained(compiled, X, LABELS).evaluate(X, NAMES)


def test_batches_as_lists_and_rows_as_lists(compiled):
    model = trained(compiled, X, LABELS, validation_data=(list(X[:3]), LABELS[:3]))
    for batches in ([[X[:9]], [X[9:]]], [[X[:9], LABELS[:9]], [X[9:], LABELS[9:]]]):
        assert model.predict(iter(batches)).shape == (70, 3)
    with pytest.raises(ValueError, match="same parts"):
        model.evaluate([(X, LABELS), (X, LABELS, np.ones(70))])


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"a": [1, 2, 0], "b": [0.5, 1.5, 2], "c": [True, False, True]}),
        pl.DataFrame({"a": [1, 2, 0], "b": [0.5, 1.5, 2], "c": [1, 0, 1]}).cast(
            {"b": pl.Decimal(5, 1)}
        ),
        pd.DataFrame(
            {"a": [1, 2, 0], "b": [0.5, 1.5, 2], "c": [True, False, True]}
        ).convert_dtypes(),
        pd.DataFrame({"a": [1, 2, 0], "b": [0.5, 1.5, 2], "c": [1, 0, 1]}).astype("category"),
    ],
    ids=["polars", "decimal", "nullable", "categorical"],
)
@pytest.mark.parametrize(
    "labels",
    [
        pl.Series(list("xyx"), dtype=pl.Categorical),
        pl.Series(list("xyx")),
        pd.Series(list("xyx"), dtype="string"),
    ],
)
def test_pandas_and_polars_dtypes(compiled, frame, labels):
    clean = np.array([[1, 0.5, 1], [2, 1.5, 0], [0, 2, 1]])
    model, expected = (
        trained(compiled, *pair, lambda: nn.MLP([3, 2]))
        for pair in ((frame, labels), (clean, [0, 1, 0]))
    )
    assert same(model, expected)
    assert np.array_equal(model.predict(frame[["c", "a", "b"]]), expected.predict(clean))


@pytest.mark.parametrize("library", [pl.DataFrame, lambda x: pd.DataFrame(x).convert_dtypes()])
@pytest.mark.parametrize(
    "column",
    [[1, None], [0.5, None], [True, None], ["u", None], ["u", "v"], [date(2020, 1, 1)] * 2],
)
def test_a_missing_value_or_text_names_its_column(library, column):
    model, frame = pg.Model(nn.Linear(2, 1)), library({"fine": [1, 2], "odd one": column})
    model.compile("sgd", "mse")
    for call in (lambda: model.fit(frame, [0, 1]), lambda: model.predict(frame)):
        with pytest.raises((ValueError, TypeError), match="column 'odd one'"):
            call()


def test_a_bad_value_past_the_first_block_is_named_by_its_own_row(monkeypatch):
    monkeypatch.setattr("pygrad.train.data.validate.BLOCK_VALUES", 40)
    x, model = X.copy(), pg.Model(nn.Linear(4, 1))
    x[53, 2] = np.nan
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="row 53, column 2"):
        model.fit(x, Y, verbose=0)
