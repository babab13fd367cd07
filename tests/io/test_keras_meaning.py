"""An .h5 file means the same on both sides: metrics, losses, kernels, lengths and the split."""

import json

import h5py
import numpy as np
import pytest

import pygrad as pg
from pygrad import nn

from .keras_helpers import B, C, W, X, dense, layer, write

ROWS = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
SIGNS = (ROWS > 0).astype(int)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.h5"


def training_config(path):
    with h5py.File(path) as file:
        return json.loads(file.attrs.get("training_config", "null"))


def binary_accuracy(threshold, name="accuracy"):
    return {"class_name": "BinaryAccuracy", "config": {"name": name, "threshold": threshold}}


@pytest.mark.parametrize(
    ("width", "output", "loss", "y", "entry"),
    [
        (1, None, "binary_cross_entropy", SIGNS[:, 0], binary_accuracy(0)),
        (3, None, "binary_cross_entropy", SIGNS, binary_accuracy(0)),
        (1, "tanh", "binary_cross_entropy", SIGNS[:, 0], binary_accuracy(0)),
        (1, "sigmoid", "binary_cross_entropy", SIGNS[:, 0], binary_accuracy(0.5)),
        (3, "sigmoid", "binary_cross_entropy", SIGNS, binary_accuracy(0.5)),
        (3, "sigmoid", "mse", SIGNS, binary_accuracy(0.5)),
        (3, "sigmoid", "mse", np.eye(3)[ROWS.argmax(1)], "accuracy"),
        (3, None, "cross_entropy", ROWS.argmax(1), "accuracy"),
    ],
)
def test_accuracy_is_written_as_it_is_computed(width, output, loss, y, entry, path, backend):
    model = pg.Model(nn.MLP([3, width], output=output))
    model.compile("adam", loss, ["accuracy"])
    model.fit(ROWS, y, verbose=0)
    model.save(path)
    assert training_config(path)["metrics"] == [entry]
    assert pg.load_model(path).evaluate(ROWS, y) == pytest.approx(dict(model.evaluate(ROWS, y)))


def test_accuracy_keeps_its_name(path):
    model = pg.Model(nn.MLP([3, 3]))
    model.compile("adam", "cross_entropy", {"hits": "accuracy"})
    model.save(path)
    assert list(pg.load_model(path).evaluate(ROWS, ROWS.argmax(1)).keys()) == ["loss", "hits"]


def test_an_accuracy_that_only_the_targets_would_settle_is_not_written(path):
    model = pg.Model(nn.MLP([3, 3]))
    model.compile("adam", "mse", ["accuracy"])
    with pytest.warns(UserWarning, match="left out.*until a fit") as caught:
        model.save(path)
    assert (training_config(path)["metrics"], caught[0].filename) == (None, __file__)


def from_keras(path, width, activation, loss, metric):
    weights = np.eye(3, width, dtype="f"), C[:width]
    layers = [layer("Dense", "dense", *weights, units=width, activation=activation)]
    return pg.load_model(write(path, layers, row=[3], training={"loss": loss, "metrics": [metric]}))


OF_LOGITS = {"class_name": "BinaryCrossentropy", "config": {"from_logits": True}}


@pytest.mark.parametrize(
    ("width", "activation", "loss", "metric"),
    [
        (3, "sigmoid", "binary_crossentropy", "accuracy"),
        (3, "sigmoid", "binary_crossentropy", "categorical_accuracy"),
        (3, "sigmoid", "binary_crossentropy", "precision"),
        (1, "sigmoid", "binary_crossentropy", binary_accuracy(0.8)),
        (1, "linear", OF_LOGITS, "acc"),
        (1, "linear", OF_LOGITS, "recall"),
        (3, "softmax", "categorical_crossentropy", "binary_accuracy"),
    ],
)
def test_a_metric_that_would_differ_is_left_out(width, activation, loss, metric, path):
    with pytest.warns(UserWarning, match="left out.*Keras's") as caught:
        model = from_keras(path, width, activation, loss, metric)
    assert caught[0].filename == __file__
    assert list(model.evaluate(ROWS, np.eye(3)[ROWS.argmax(1), :width]).keys()) == ["loss"]


def test_a_metric_that_is_kept_has_keras_figure(path, backend):
    def figure(*arguments, y=SIGNS):
        return list(from_keras(path, *arguments).evaluate(ROWS, y).values())[1]

    each = ((ROWS + C > 0) == SIGNS).mean()
    assert figure(3, "sigmoid", "binary_crossentropy", "binary_accuracy") == pytest.approx(each)
    assert figure(3, "linear", OF_LOGITS, binary_accuracy(0)) == pytest.approx(each)
    largest = ((ROWS + C).argmax(1) == SIGNS.argmax(1)).mean()
    assert figure(3, "sigmoid", "mse", "accuracy") == pytest.approx(largest)
    one_hot = np.eye(3)[ROWS.argmax(1)]
    each = (one_hot == (ROWS + C > 0)).mean()
    assert figure(3, "sigmoid", "mse", "binary_accuracy", y=one_hot) == pytest.approx(each)


@pytest.mark.parametrize("last", [nn.Flatten(), nn.Identity(), nn.Dropout(0.1)], ids=repr)
def test_a_probability_is_not_written_as_a_logit(last, path):
    model = pg.Model(nn.Sequential(nn.Linear(3, 1), nn.Sigmoid(), last))
    model.compile("adam", "binary_cross_entropy")
    model.save(path)
    assert training_config(path)["loss"]["config"] == {"from_logits": False}


def test_a_softmax_over_another_axis_is_not_one_over_the_classes(path):
    layers = [dense(), layer("Softmax", "over_steps", axis=1)]
    model = pg.load_model(write(path, layers, training={"loss": "categorical_crossentropy"}))
    with pytest.raises(RuntimeError, match="expects softmax"):
        model.evaluate(X, np.zeros((5, 4), int))


def from_backend(path, name, where, *layers, row=(4, 3)):
    with h5py.File(write(path, layers, 2.0, row), "a") as file:
        file[where].attrs["backend"] = np.bytes_(name)
    return pg.load_model(path)


@pytest.mark.parametrize("where", ["/", "model_weights"])
@pytest.mark.parametrize(("name", "step"), [("theano", -1), ("tensorflow", 1), ("cntk", 1)])
def test_only_theanos_kernels_are_flipped(name, step, where, path, backend):
    kernel = np.stack([W, -2 * W, W**2])
    line = layer("Conv1D", "conv", kernel, B, filters=2, kernel_size=[3], padding="same")
    padded = np.pad(X, [(0, 0), (1, 1), (0, 0)])
    y = np.stack([np.tensordot(padded[:, i : i + 3], kernel[::step]) + B for i in range(4)], 1)
    np.testing.assert_allclose(from_backend(path, name, where, line).predict(X), y, atol=1e-5)

    kernel = X[:2].reshape(4, 3, 1, 2)
    plane = layer("Conv2D", "conv", kernel, B, filters=2, kernel_size=[4, 3])
    found = from_backend(path, name, where, plane, row=(4, 3, 1)).predict(X[..., None])
    y = np.tensordot(X, kernel[::step, ::step, 0]) + B
    np.testing.assert_allclose(found[:, 0, 0], y, atol=1e-5)


@pytest.mark.parametrize(
    "padded",
    [
        layer("Conv2D", "a", X[0, :2, :2, None, None], B[:1], filters=1, kernel_size=2),
        layer("Conv2D", "a", X[0, :3, :, None, None], B[:1], filters=1, kernel_size=3, strides=2),
        layer("MaxPooling2D", "a", pool_size=2),
    ],
)
def test_padding_that_theano_places_differently_is_refused(padded, path):
    padded[0]["config"]["padding"] = "same"
    with pytest.raises(ValueError, match="Theano"):
        from_backend(path, "theano", "/", padded, row=(4, 4, 1))


def test_a_model_fitted_with_lengths_is_written_only_on_request(path):
    model = pg.Model(nn.ManyToOne(3, 4, 1))
    model.compile("adam", "mse")
    model.fit(X, X[:, 0, 0], lengths=[1, 2, 3, 4, 4], verbose=0)
    with pytest.raises(ValueError, match=r"fitted with lengths.*\.onnx.*lengths=False"):
        model.save(path)
    assert not path.exists()
    model.save(path, lengths=False)
    with pytest.raises((TypeError, ValueError), match="lengths"):
        pg.load_model(path).predict(X)


def held_out(model):
    """Return the rows that validate. Row i's target is 2ⁱ, so the error's bits name them."""
    model.network.astype("float64").load_state_dict(
        {name: 0 * values for name, values in model.network.state_dict().items()}
    )
    model.compile("sgd", "mae", lr=0)
    history = model.fit(ROWS[:20], 2.0 ** np.arange(20), validation_split=0.25, verbose=0)
    return [i for i in range(20) if round(5 * history.history["val_loss"][0]) >> i & 1]


def test_the_split_survives_a_round_trip(path, backend):
    rows = held_out(model := pg.Model(nn.Linear(3, 1)))
    model.save(path)
    assert held_out(pg.load_model(path)) == rows != [15, 16, 17, 18, 19]


@pytest.mark.parametrize("suffix", [".h5", ".safetensors"])
def test_a_file_from_keras_validates_on_the_last_rows(suffix, path, backend):
    model = pg.load_model(write(path, [layer("Dense", "d", W[:, :1], B[:1], units=1)], row=[3]))
    model.save(again := path.with_stem("again").with_suffix(suffix))
    assert held_out(model) == held_out(pg.load_model(again)) == [15, 16, 17, 18, 19]


@pytest.mark.parametrize(
    ("metrics", "options", "reason"),
    [(["mae", "r2"], {}, "the metric r2"), ([], {"weight_decay": 0.1}, "SGD's weight_decay")],
)
def test_a_file_keeps_why_it_cannot_say_how_to_train(metrics, options, reason, path):
    model = pg.Model(nn.Linear(3, 3))
    model.compile(pg.optim.SGD(model.network.parameters(), 0.1, **options), "mse", metrics)
    model.save(path)
    with pytest.raises(RuntimeError, match=f"how to train, as Keras lacks {reason}"):
        pg.load_model(path).fit(ROWS, ROWS, verbose=0)
