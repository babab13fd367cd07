"""Labels of any kind train like 0, 1, ..., and come back as they were given."""

import functools

import numpy as np
import pytest

import pygrad as pg
from pygrad import nn
from pygrad.train.data import streams
from tests.fit_helpers import LABELS, NAMES, Reused, X, same, weights

YES = (X[:, 0] > 0).astype(np.int64)
METRICS = ["accuracy", "recall"]
THREE = [
    [1, 2, 3],
    np.int8([-1, 0, 1]),
    np.uint16([0, 10, 500]),
    [0.0, 1, 2],
    np.float32([2, 3, 9]),
]
TWO = [[-1, 1], [1, 2], [False, True], [0.0, 1], [-1.0, 1]]
CASES = [
    *[(3, loss, labels) for loss in ("cross_entropy", "perceptron") for labels in THREE],
    *[(1, loss, labels) for loss in ("binary_cross_entropy", "perceptron") for labels in TWO],
    *[(2, "cross_entropy", labels) for labels in TWO],
]


def fitted(compiled, x, y=None, outputs=3, loss="cross_entropy", metrics=METRICS, **options):
    layer = nn.Perceptron if loss == "perceptron" else nn.Linear
    model = compiled(lambda: nn.Sequential(layer(4, outputs)), loss=loss, metrics=metrics)
    model.fit(x, y, verbose=0, **options)
    return model


@pytest.mark.parametrize(("outputs", "loss", "labels"), CASES)
def test_labels_come_back_as_given(compiled, outputs, loss, labels, tmp_path):
    labels, places = np.array(labels), LABELS if outputs == 3 else YES
    metrics = METRICS
    if labels.tolist() == [1, 2]:  # of which neither is plainly the positive class
        metrics = ["accuracy", functools.partial(pg.metrics.recall, pos_label=2)]
    plain, model = (
        fitted(compiled, X, y[places], outputs, loss, scores, class_weight={y[1].item(): 3})
        for y, scores in ((np.arange(3), METRICS), (labels, metrics))
    )
    assert same(model, plain)
    model.save(tmp_path / "m.safetensors")
    for each in (model, pg.load_model(tmp_path / "m.safetensors")):
        assert each.evaluate(X, labels[places]) == plain.evaluate(X, places)
        each.fit(X[:1], labels[places][:1], epochs=0)
        np.testing.assert_array_equal(each.classes_, labels, strict=True)
        expected = labels[plain.predict_classes(X)]
        np.testing.assert_array_equal(each.predict_classes(X), expected, strict=True)


def test_labels_from_zero_may_lack_a_class(compiled):
    for y in (YES, YES + 1, YES * 2):
        assert fitted(compiled, X, y).classes_.tolist() == [0, 1, 2]


def test_a_class_may_occur_only_in_the_validation_data(compiled):
    model = fitted(compiled, X, YES + 2, validation_data=(X, LABELS + 1))
    assert model.classes_.tolist() == [1, 2, 3]


def test_a_model_that_was_never_fitted_scores_them_too(compiled):
    model = compiled(nn.Linear(4, 3), loss="cross_entropy", metrics=METRICS)
    assert model.evaluate(X, LABELS + 1) == model.evaluate(X, LABELS)


def test_labels_that_do_not_match_the_outputs_are_rejected(compiled):
    with pytest.raises(ValueError, match=r"y has 5 in row.*exactly 3 different"):
        fitted(compiled, X, YES * 5)
    model = fitted(compiled, X, LABELS + 1)
    before = weights(model)
    for call in (model.evaluate, model.fit):
        with pytest.raises(ValueError, match=r"y has 0 in row \d+.*classes \[1, 2, 3\]"):
            call(X, LABELS)
    assert np.array_equal(weights(model), before)


def test_soft_binary_targets_are_no_labels(compiled):
    model = fitted(compiled, X, YES * 0.8 + 0.1, 1, "binary_cross_entropy")
    np.testing.assert_array_equal(model.classes_, np.arange(2), strict=True)


def test_rows_of_bools_come_back_as_bools(compiled):
    model = fitted(compiled, X, X[:, :3] > 0, 3, "binary_cross_entropy")
    np.testing.assert_array_equal(model.predict_classes(X), model.predict(X) > 0, strict=True)


@pytest.mark.parametrize("loss", ["mse", lambda output, y: (1 - y * output).relu()])
def test_a_loss_of_values_gets_signed_labels_as_they_are(compiled, loss):
    model = fitted(compiled, X, 2 * YES - 1, 1, loss)
    expected = np.where(model.predict(X)[:, 0] > 0, 1, -1)
    np.testing.assert_array_equal(model.predict_classes(X), expected)
    scores = model.evaluate(X, 2 * YES - 1)
    assert scores["accuracy"] == np.mean(expected == 2 * YES - 1)
    error = (2 * YES - 1) * model.predict(X)[:, 0] - 1
    assert scores["loss"] == pytest.approx(
        np.mean(error**2 if loss == "mse" else -error.clip(None, 0))
    )


def test_your_own_loss_gets_numbers_as_they_are_so_accuracy_refuses_others(compiled):
    def loss(output, y):
        return nn.functional.cross_entropy(output, y - 1)

    assert same(fitted(compiled, X, LABELS + 1, 3, loss, ()), fitted(compiled, X, LABELS))
    with pytest.raises(ValueError, match="label 3, but under your own loss"):
        fitted(compiled, X, LABELS + 1, 3, loss)


def test_padding_and_the_ignored_label_are_no_classes(compiled):
    x, places, lengths = X[:60].reshape(20, 3, 4), LABELS[:60].reshape(20, 3), np.arange(20) % 3 + 1
    models = []
    for y in (places.copy(), places + 1):
        y[np.arange(3) >= lengths[:, None]], y[0, 0] = 0, -100
        models.append(compiled(lambda: nn.ManyToMany(4, 5, 3), loss="cross_entropy"))
        models[-1].fit(x, y, lengths=lengths, verbose=0)
    assert same(*models)
    assert models[1].classes_.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("room", "form"), [(1 << 20, iter), (1 << 20, lambda x: x), (1, lambda x: x)]
)
def test_an_iterable_whose_first_batch_lacks_classes(compiled, room, form, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", room)
    places = np.sort(LABELS)[:: 1 if room > 1 else -1]
    plain = fitted(compiled, Reused(places, *[7] * 10))
    model = fitted(compiled, form(Reused(places + 1, *[7] * 10)))
    assert same(model, plain)
    assert model.classes_.tolist() == [1, 2, 3]


FIVE = np.arange(70) % 5


@pytest.mark.parametrize("reloads", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (NAMES, FIVE),
        (NAMES, FIVE + 1),
        (NAMES, LABELS),
        (NAMES, YES),
        (NAMES, np.array(["ant", "bee", "cat", "dog", "eel"])[FIVE]),
        (NAMES, np.array(["ant", "bee", "cat"])[LABELS]),
        (LABELS + 1, LABELS),
        (LABELS + 1, FIVE),
        (LABELS + 1, NAMES),
        (LABELS, LABELS + 1),
    ],
)
def test_a_new_head_learns_new_labels(compiled, old, new, reloads, tmp_path):
    model, classes = fitted(compiled, X, old), np.unique(new)
    if reloads:
        model.save(tmp_path / "m.safetensors")
        model = pg.load_model(tmp_path / "m.safetensors")
    model.network[0] = nn.Linear(4, len(classes))
    model.compile("adam", "cross_entropy", METRICS)
    model.fit(X, new, verbose=0)
    expected = classes[model.predict(X).argmax(1)]
    assert model.classes_.tolist() == classes.tolist()
    np.testing.assert_array_equal(model.predict_classes(X), expected)
    assert model.evaluate(X, new)["accuracy"] == np.mean(expected == new)


@pytest.mark.parametrize(("loss", "classes"), [("cross_entropy", [0, 1, 2, 3, 4]), ("mse", None)])
def test_a_new_head_forgets_the_labels_for_rows_of_numbers_too(compiled, loss, classes):
    model = fitted(compiled, X, NAMES)
    model.network[0] = nn.Linear(4, 5)
    model.compile("adam", loss)
    model.fit(X, np.eye(5)[FIVE], verbose=0)
    assert np.array_equal(model.classes_, classes)
    np.testing.assert_array_equal(model.predict_classes(X), model.predict(X).argmax(1))


def test_an_old_head_keeps_its_labels(compiled):
    model = fitted(compiled, X, NAMES)
    with pytest.raises(ValueError, match="'bee' is not one of"):
        model.fit(X, np.array(["ant", "bee", "cat"])[LABELS])
    model.fit(X, np.eye(3)[LABELS], verbose=0)
    assert model.classes_.tolist() == ["ant", "cat", "dog"]


def test_a_stray_cell_among_targets_is_named(compiled):
    with pytest.raises(TypeError, match=r"y has '\?' in row 2"):
        fitted(compiled, X[:4], ["1.5", "2.5", "?", "3"], 1, "mse", ())


@pytest.mark.parametrize("outputs", [1, 2])
def test_logged_scores_of_text_labels(compiled, outputs, tmp_path):
    y = np.array(["forged", "genuine"])[YES]
    forged = functools.partial(pg.metrics.recall, pos_label="forged")
    weighted = functools.partial(pg.metrics.f1, average="weighted")
    metrics = {"recall": "recall", "forged": forged, "weighted": weighted}
    loss = "cross_entropy" if outputs == 2 else "binary_cross_entropy"
    model = fitted(compiled, X, y, outputs, loss, metrics)
    model.network[0].load_state_dict({"weight": np.zeros((outputs, 4)), "bias": [0, 1][-outputs:]})
    model.save(tmp_path / "m.safetensors")
    fraction = YES.mean()
    for each in (model, pg.load_model(tmp_path / "m.safetensors")):
        scores = each.evaluate(X, y)
        assert (scores["recall"], scores["forged"]) == (0.5, 0)
        assert scores["weighted"] == pytest.approx(fraction * 2 * fraction / (1 + fraction))


def test_an_unknown_positive_class_is_rejected_before_training(compiled):
    metric = functools.partial(pg.metrics.recall, pos_label="eel")
    model = compiled(nn.Linear(4, 3), loss="cross_entropy", metrics=[metric])
    before = weights(model)
    with pytest.raises(ValueError, match="'eel' is not one of"):
        model.fit(X, NAMES)
    assert np.array_equal(weights(model), before)


def test_finding_the_threshold_of_your_own_loss_leaves_it_unchanged(compiled):
    class Normed(nn.Module):
        def __init__(self):
            self.norm = nn.BatchNorm1d(1, affine=False)

        def forward(self, output, y):
            return (self.norm(output) - y) ** 2

    loss = Normed()
    compiled(nn.Linear(4, 1), loss=loss).evaluate(X, YES)
    assert loss.training
    assert loss.norm.running_mean.tolist() == [0]


def test_a_new_head_is_evaluated_before_it_is_fitted(compiled):
    model = compiled(nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 3)), loss="cross_entropy")
    model.fit(X, np.array(["a", "b", "c"])[np.arange(len(X)) % 3], verbose=0)
    model.network[1] = head = nn.Linear(8, 5)
    head.bias.data[4] = 99
    model.compile("adam", "cross_entropy", ["accuracy"])
    assert model.evaluate(X, np.full(len(X), 4))["accuracy"] == 1
