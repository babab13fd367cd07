"""What fit, evaluate and predict compute."""

import copy
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

import pygrad as pg
from pygrad import nn, optim
from pygrad.jit.batch_loop import RecordedStep
from pygrad.nn import functional as F
from pygrad.testing import assert_close
from tests.fit_helpers import BITS, LABELS, NAMES, Each, Spy, X, Y, line, same, weights
from tests.helpers import normal

frozen = functools.partial(optim.SGD, lr=0)
MULTILABEL = X[:, :3] > 0
TASKS = {
    "regression": ("mse", None, X[:, :3] * 2, ["mae", "mse", "rmse", "r2"]),
    "huber": ("huber", None, X[:, :3], []),
    "mae": ("mae", None, X[:, :3], []),
    "half_sse": ("half_sse", "sigmoid", np.eye(3)[LABELS], ["accuracy"]),
    "logits": ("cross_entropy", None, LABELS, ["accuracy", "precision", "recall", "f1"]),
    "softmax": ("sparse_categorical_crossentropy", "softmax", NAMES, ["accuracy"]),
    "one-hot": ("categorical_crossentropy", "softmax", np.eye(3)[LABELS], ["accuracy"]),
    "nll": (F.nll_loss, "log_softmax", LABELS, ["accuracy"]),
    "smoothed": (nn.CrossEntropyLoss([1.0, 2, 3], label_smoothing=0.1), None, LABELS, ["f1"]),
    "multilabel": ("binary_crossentropy", "sigmoid", MULTILABEL, ["accuracy", "f1"]),
    "multilabel logits": ("binary_cross_entropy", None, MULTILABEL, ["accuracy"]),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_replay_is_all_in_c_and_equals_eager(task, weighted, monkeypatch):
    loss, output, y, metrics = TASKS[task]
    runners, run_steps = set(), RecordedStep.run
    monkeypatch.setattr(RecordedStep, "run", lambda *a: runners.add(a[0].executor) or run_steps(*a))

    def trained(jit):
        pg.manual_seed(0)
        model = pg.Model(nn.MLP([4, 9, 3], output=output, dropout=0.2))
        model.compile("adam", loss, metrics, l2=0.01, clip_norm=0.5, jit=jit)
        by_sample = np.arange(70) % 3 if weighted else None
        history = model.fit(X, y, 12, 8, 0.2, sample_weight=by_sample, verbose=0)
        return weights(model).tolist(), history.history

    eager = trained(False)
    assert not runners
    assert trained("auto") == eager
    assert len(runners) == 2  # for training and for validation
    assert all(call.plan.struct for runner in runners for call in runner.calls)


@pytest.mark.parametrize("task", TASKS)
def test_each_task_is_learned_and_scored_as_pg_metrics_would(task, compiled):
    loss, output, y, metrics = TASKS[task]
    model = compiled(nn.MLP([4, 16, 3], output=output), "adam", loss, metrics=metrics, lr=0.03)
    losses = model.fit(X, y, epochs=25, verbose=0).history["loss"]
    assert losses[-1] < losses[0] * 0.6
    scores = model.evaluate(X, y)
    assert list(scores.keys()) == ["loss", *metrics]
    assert model.evaluate(X, y, batch_size=9) == approx(dict(scores), rel=1e-4)
    if task == "regression":
        errors = model.predict(X) - y
        expected = np.abs(errors).mean(), (errors**2).mean(), (errors**2).mean() ** 0.5
        assert [scores[name] for name in metrics[:3]] == approx(expected, rel=1e-4)
        assert scores["r2"] == approx(pg.metrics.r2(y, model.predict(X)))
        return
    for name in metrics:
        assert scores[name] == approx(getattr(pg.metrics, name)(y, model.predict_classes(X)))
        assert scores[name] > 0.85


def test_fit_is_the_plain_loop_with_l2_and_clipping(compiled):
    model = compiled(nn.MLP([4, 5, 3]), "adam", "cross_entropy", l2=0.002, clip_norm=0.3)
    net = copy.deepcopy(model.network)
    adam, totals = optim.Adam(net.parameters()), []
    for _ in range(2):
        totals.append(0)
        for x, y in pg.datasets.batches(X, LABELS, batch_size=8, shuffle=False):
            adam.zero_grad()
            penalty = sum((p**2).sum() for p in (net[0].weight, net[2].weight))
            loss = F.cross_entropy(net(x), y) + 0.002 * penalty
            loss.backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.3)
            adam.step()
            totals[-1] += loss.item() * len(x) / 70
    history = model.fit(X, LABELS, 2, 8, shuffle=False, verbose=0)
    assert history.history["loss"] == approx(totals, rel=1e-5)
    assert_close(weights(model), weights(pg.Model(net)), atol=1e-6)
    assert all(p.grad is None for p in model.network.parameters())


def test_l2_by_layer_name(compiled):
    net = nn.MLP([4, 5, 1])
    plain, penalised = (compiled(net, l2=l2).evaluate(X, Y)["loss"] for l2 in (0, {"2": 0.5}))
    assert penalised - plain == approx(0.5 * (net[2].weight ** 2).sum().item(), rel=1e-4)
    with pytest.raises(ValueError, match=r"l2 names '1'.*\['0', '2'\]"):
        compiled(net, l2={"1": 0.1})


def test_the_reported_loss_counts_rows_and_not_batches(compiled):
    x, y = np.array([1, 1, 1, 1, 6] * 9)[:, None], np.zeros(45)
    model = compiled(line(), frozen, "mae")
    assert model.fit(x[:5], y[:5], 5, 4, shuffle=False, verbose=0).history["loss"] == [2.0] * 5
    assert model.evaluate(x, y, batch_size=4) == {"loss": 2.0}
    summed = compiled(line(), frozen, nn.L1Loss("sum"))
    assert (
        summed.evaluate(x, y, batch_size=4) == summed.evaluate(x, y, 7, np.ones(45)) == {"loss": 2}
    )


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize("loss", ["mae", nn.L1Loss(), lambda output, y: abs(output - y)])
def test_a_weight_of_two_is_that_row_twice(compiled, scale, loss):
    by_sample = np.array([2, 1]) * scale
    a, b = (compiled(line(), "sgd", loss, lr=0.01) for _ in range(2))
    for size in (1, 2):
        assert a.evaluate([[1], [4]], [0, 0], size, by_sample) == approx({"loss": 2.0})
    history = a.fit([[1], [4]], [0, 0], 5, sample_weight=by_sample, verbose=0)
    twice = b.fit([[1], [1], [4]], [0, 0, 0], 5, verbose=0)
    assert history.history["loss"] == approx(twice.history["loss"])
    assert weights(a) == approx(weights(b))


@pytest.mark.parametrize(
    ("y", "by_class", "by_label"),
    [
        (LABELS, {0: 3, 2: 0.5}, [3, 1, 0.5]),
        (np.eye(3)[LABELS], {1: 0}, [1, 0, 1]),
        (NAMES, {"cat": 4}, [4, 1, 1]),
        (LABELS, "balanced", 1 / np.bincount(LABELS)),
    ],
)
def test_class_weights_are_sample_weights_by_label(compiled, y, by_class, by_label):
    models = []
    for options in ({"class_weight": by_class}, {"sample_weight": np.take(by_label, LABELS)}):
        models.append(compiled(lambda: nn.MLP([4, 3]), "sgd", "cross_entropy", lr=0.1))
        models[-1].fit(X, y, 2, 8, verbose=0, **options)
    assert_close(*map(weights, models), atol=1e-6)


def test_a_loss_with_its_own_weights_and_ignored_labels_is_reported_whole(compiled):
    loss, labels = nn.CrossEntropyLoss([1.0, 5, 2]), np.where(np.arange(70) % 4, LABELS, -100)
    model = compiled(nn.MLP([4, 3]), frozen, loss, metrics=["accuracy"])
    history = model.fit(X, labels, 2, 8, verbose=0).history
    assert history["loss"][1] == approx(loss(model.network(X), labels).item(), rel=1e-5)
    assert history["accuracy"][1] == (model.predict_classes(X) == labels)[labels >= 0].mean()


def test_a_custom_softmax_is_not_applied_twice(compiled):
    class Ends(nn.Module):
        def __init__(self):
            self.scale = nn.Parameter(1.0)

        def forward(self, x):
            return (x * self.scale).softmax()

    model = compiled(Ends(), "sgd", "cross_entropy")
    assert model.evaluate([[20.0, 0, 0]], [0])["loss"] < 1e-6
    assert model.fit([[20.0, 0, 0]], [0], verbose=0).history["loss"][0] < 1e-6


@pytest.mark.parametrize("loss", ["mse", "mae", "huber", "half_sse", lambda out, y: (out - y) ** 2])
def test_a_column_pairs_with_a_vector(compiled, loss):
    model = compiled(nn.MLP([4, 1]), loss=loss)
    assert model.evaluate(X, Y[:, 0]) == model.evaluate(X, Y)


@pytest.mark.parametrize("output", [None, "sigmoid"])
@pytest.mark.parametrize("labels", [[0, 1], [False, True], ["no", "yes"]])
def test_two_classes_from_one_output(compiled, output, labels):
    y = np.take(labels, (X[:, 0] > 0).astype(int))
    net = nn.MLP([4, 1], output=output)
    model = compiled(net, "adam", "binary_cross_entropy", metrics=["accuracy", "recall"], lr=0.1)
    model.fit(X, y, epochs=20, verbose=0)
    predicted = model.predict_classes(X)
    assert (predicted.shape, model.classes_.tolist()) == ((70,), labels)
    assert model.evaluate(X, y)["accuracy"] == (predicted == y).mean() > 0.9


def test_the_split_is_random_seeded_and_drawn_once(compiled):
    rows = np.arange(40.0)[:, None]

    def split(model, **options):
        model.network.seen = seen = {True: [], False: []}
        model.fit(rows, rows, 2, validation_split=0.25, verbose=0, **options)
        assert sorted({*seen[True], *seen[False]}) == list(range(40))
        assert len(seen[True]) == 60
        return set(seen[False])

    model = compiled(Spy)
    held_out = split(model)
    assert len(held_out) == 10
    assert min(held_out) < 20 <= max(held_out)
    assert split(model) == held_out == split(compiled(Spy))
    assert split(compiled(Spy())) != held_out
    assert split(model, shuffle=False) == set(range(30, 40))


def test_each_epoch_has_every_row_once_in_a_new_order(compiled):
    model, rows = compiled(Spy), np.arange(50.0)[:, None]
    model.fit(rows, rows, epochs=2, batch_size=8, verbose=0)
    first, second = np.reshape(model.network.seen[True], (2, 50)).tolist()
    assert sorted(first) == sorted(second) == list(range(50))
    assert len({tuple(first), tuple(second), tuple(range(50))}) == 3


def test_validation_is_evaluate_after_the_epoch(compiled):
    model = compiled(nn.MLP([4, 8, 3], dropout=0.5), loss="cross_entropy", metrics=["accuracy"])
    held_out = X[50:], NAMES[50:], np.arange(20)
    history = model.fit(X[:50], NAMES[:50], 3, validation_data=held_out, verbose=0).history
    expected = model.evaluate(*held_out[:2], sample_weight=held_out[2])
    assert {name: history[f"val_{name}"][-1] for name in dict(expected)} == expected


def test_dropout_is_on_in_fit_and_off_in_predict_whatever_the_mode(compiled):
    net = nn.Sequential(nn.Dropout(1.0), line(), nn.Dropout(0.5))
    net[2].eval()
    model, x = compiled(net, frozen, "mae"), np.ones((20, 1), "float32")
    for mode in (True, False):
        net[0].train(mode)
        assert model.fit(x, x, 5, 2, verbose=0).history["loss"] == [1] * 5
        assert all(np.array_equal(model.predict(x), x) for _ in range(15))
        assert [m.training for m in net.modules()] == [True, mode, True, False]


def test_a_module_that_keeps_its_mode_is_respected(compiled):
    class AlwaysOn(nn.Dropout):
        def train(self, mode=True):
            return super().train(True)

    assert not compiled(nn.Sequential(line(), AlwaysOn(1.0))).predict([[1.0]]).any()


def test_a_jitted_forward_follows_the_mode(compiled):
    class Inner(nn.Module):
        def __init__(self):
            self.drop = nn.Dropout(1.0)
            self.forward = pg.jit(lambda x: self.drop(x))

    model, x = compiled(nn.Sequential(Inner(), line())), np.ones((2, 1), "float32")
    with pg.no_grad():
        assert not any(model.network(pg.Tensor(x)).any() for _ in range(5))
    assert model.predict(x).all()


def test_threads_predict_while_one_trains(compiled):
    model, other = (compiled(nn.MLP([4, 32, 3], dropout=0.5), frozen) for _ in range(2))
    expected = [model.predict(X[i : i + 5]) for i in range(8)]

    def work(i):
        if i == 8:
            return [m.fit(X, X[:, :3], 20, verbose=0).history for m in (model, other)]
        return all(np.array_equal(model.predict(X[i : i + 5]), expected[i]) for _ in range(100))

    with ThreadPoolExecutor(9) as pool:
        assert all(pool.map(work, range(9)))


def test_predict_follows_changes_to_the_network(compiled):
    model, x = compiled(nn.Sequential(line(2), nn.LeakyReLU(0.5))), -np.ones((1, 1), "float32")

    def predictions():
        return {model.predict(x).item() for _ in range(15)}

    assert predictions() == {-1}
    model.network[1].negative_slope = 0.25
    assert predictions() == {-0.5}
    model.network[0] = line(8)
    assert predictions() == {-2}
    calls = []
    model.network[0].register_forward_hook(lambda *_: calls.append(1))
    assert (predictions(), len(calls)) == ({-2}, 15)
    model.network.astype("float64")
    assert model.predict(x).dtype == np.float64


def test_predictions_are_the_callers_own(compiled):
    model, x = pg.Model(nn.Identity()), X.copy()
    results = [model.predict(x) for _ in range(15)]
    x[:] = 0
    assert all(np.array_equal(result, X) for result in results)
    assert compiled(nn.MLP([4, 3])).predict(X[:0]).shape == (0, 3)


def test_callbacks_may_change_the_network_and_the_optimizer():
    def change(model, epoch, logs):
        model.optimizer.param_groups[0]["lr"] *= 0.5
        model.network[2].p = epoch / 10
        model.network[0].requires_grad_(epoch != 2)

    models = []
    for jit in ("auto", False):
        pg.manual_seed(0)
        models.append(pg.Model(nn.MLP([4, 8, 1], dropout=0.3)))
        models[-1].compile("adam", "mse", jit=jit)
        models[-1].fit(X, Y, 6, 5, callbacks=[Each(change)], verbose=0)
    assert same(*models)


def test_own_code_is_replayed_only_on_request(capsys):
    class Doubles(nn.Module):
        def __init__(self):
            self.layer, self.calls = nn.Linear(4, 1), []

        def forward(self, x):
            self.calls.append(self.training)
            x *= 2
            return self.layer(x)

    x, models = X.copy(), []
    for jit in ("auto", True):
        pg.manual_seed(0)
        models.append(model := pg.Model(Doubles()))
        model.compile("adam", "mse", jit=jit)
        model.fit(x, Y, 3, 5, shuffle=False, verbose=0)
        model.summary()
    assert sum(models[0].network.calls) == 42
    assert sum(models[1].network.calls) < 6
    assert same(*models)
    assert np.array_equal(x, X)
    output = capsys.readouterr().out
    assert output.index("eagerly, as Doubles is your own code") < output.index("replayed in C")


def test_own_metrics_get_y_true_and_y_pred(compiled):
    def bias(y_true, y_pred):
        return np.mean(y_pred - y_true)

    model = compiled(nn.MLP([4, 1]), frozen, metrics=[bias, pg.metrics.r2])
    history = model.fit(X, Y[:, 0], 2, 8, verbose=0).history
    assert history["bias"][1] == approx((model.predict(X) - Y).mean(), rel=1e-4)
    assert history["r2"][1] == approx(pg.metrics.r2(Y, model.predict(X)), rel=1e-4)


def test_only_the_optimizers_unfrozen_parameters_move(compiled):
    net = nn.MLP([4, 5, 5, 1])
    net[0].requires_grad_(False)
    before = net.state_dict()
    compiled(net, lambda ps: optim.Adam(list(ps)[:4])).fit(X, Y, 3, 8, verbose=0)
    moved = {k for k, x in net.state_dict().items() if not np.array_equal(x, before[k])}
    assert moved == {"2.weight", "2.bias"}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_on_alike_and_apart(compiled, clone):
    model = compiled(nn.MLP([4, 8, 3], dropout=0.2), loss="cross_entropy", metrics=["accuracy"])
    model.fit(X, NAMES, 2, 8, verbose=0, callbacks=[pg.callbacks.TimeLimit(99)])
    copied = clone(model)
    model.fit(X, NAMES, 2, 8, verbose=0)
    assert not same(model, copied)
    copied.fit(X, NAMES, 2, 8, verbose=0)
    assert same(model, copied)


def test_fit_trains_under_no_grad(compiled):
    model = compiled(line(), "sgd", lr=0.1)
    with pg.no_grad():
        model.fit([[1.0]], [3.0], epochs=50, verbose=0)
    assert weights(model) == approx([3], abs=1e-3)


def test_normalization_is_adapted_to_the_training_rows(compiled):
    x = X * [1, 1000, 0, 0.01] + [0, 5000, 7, 1]
    model = compiled(nn.Sequential(nn.Normalization(), nn.Linear(4, 1)))
    model.fit(x, Y, validation_split=0.3, shuffle=False, verbose=0)
    scaled = model.network[0](x[:49]).numpy()
    assert scaled.mean(0) == approx([0] * 4, abs=1e-4)
    assert scaled.std(0) == approx([1, 1, 0, 1], abs=1e-4)


@pytest.mark.parametrize("axis", [-1, 1, None, (1, 2)])
def test_normalization_along_any_axes(backend, axis, monkeypatch):
    monkeypatch.setattr(nn.normalization, "_BLOCK", 40)
    x = normal(50, 3, 4) * 3 + 1e4
    others = tuple(i for i in range(3) if axis is None or i not in np.mod(axis, 3).reshape(-1))
    layer = nn.Normalization(axis).astype("float64").adapt(x)
    expected = (x - x.mean(others, keepdims=True)) / x.std(others, keepdims=True)
    assert_close(layer(x), expected, atol=1e-9)
    fresh = nn.Normalization(axis).astype("float64")
    with pytest.raises(RuntimeError, match="adapt"):
        fresh(x)
    fresh.load_state_dict(layer.state_dict())
    assert_close(fresh(x), expected, atol=1e-9)


# Textbook values


@pytest.mark.parametrize(
    ("targets", "reason"),
    [
        ([0, 0, 0, 1], "target_accuracy"),
        ([0, 1, 1, 1], "target_accuracy"),
        ([0, 1, 1, 0], "epochs"),
    ],
)
def test_the_perceptron_is_rosenblatts(compiled, targets, reason):
    model = compiled(nn.Perceptron(2), "sgd", "perceptron", lr=0.5)
    stop = [pg.callbacks.TargetAccuracy(1)]
    history = model.fit(BITS, targets, 20, 1, shuffle=False, callbacks=stop, verbose=0)
    w, theta = np.zeros(2), 0.0
    for _ in history.epoch:
        for x, target in zip(BITS, targets):
            change = 0.5 * (target - (w @ x + theta > 0))
            w, theta = w + change * x, theta + change
    assert weights(model).tolist() == [*w, theta]
    assert history.stop_reason == reason
    assert (model.predict_classes(BITS).tolist() == targets) == (reason != "epochs")


def test_a_perceptron_for_each_class(compiled):
    model = compiled(nn.Perceptron(4, 3), "sgd", "perceptron", metrics=["accuracy"], lr=1)
    model.fit(X, NAMES, 20, 4, verbose=0)
    assert model.evaluate(X, NAMES)["accuracy"] == (model.predict_classes(X) == NAMES).mean() > 0.8


@pytest.mark.parametrize("bias", [True, False])
def test_sgd_on_a_sigmoid_network_is_the_delta_rule(compiled, bias):
    net = nn.MLP([2, 3, 1], "sigmoid", "sigmoid", bias=bias).astype("float64")
    w1, w2, theta1, theta2 = net[0].weight.numpy(), net[2].weight.numpy(), np.zeros(3), np.zeros(1)
    x, targets = normal(6, 2), np.linspace(0, 1, 6)
    for row, target in zip(x, targets):
        hidden = 1 / (1 + np.exp(-(w1 @ row + theta1)))
        out = 1 / (1 + np.exp(-(w2 @ hidden + theta2)))
        delta_k = (out - target) * out * (1 - out)
        delta_j = hidden * (1 - hidden) * (delta_k @ w2)
        w1, w2 = w1 - 0.7 * np.outer(delta_j, row), w2 - 0.7 * np.outer(delta_k, hidden)
        theta1, theta2 = theta1 - 0.7 * delta_j * bias, theta2 - 0.7 * delta_k * bias
    model = compiled(net, "sgd", "half_sse", lr=0.7)
    model.fit(x, targets, batch_size=1, shuffle=False, verbose=0)
    expected = np.concatenate([w1, theta1, w2, theta2] if bias else [w1, w2], axis=None)
    assert len(expected) == (13 if bias else 9)
    assert weights(model) == approx(expected, abs=1e-12)


def test_the_summary_counts_parameters(capsys):
    pg.Model(nn.Sequential(nn.Flatten(), nn.MLP([784, 128, 128, 10]))).summary((28, 28))
    rows = [row.split() for row in capsys.readouterr().out.splitlines()]
    assert ["0", "Flatten", "(None,", "784)", "0"] in rows
    assert [row[-1] for row in rows if "Linear" in row] == ["100,480", "16,512", "1,290"]
    assert rows[-2][:2] == ["Total:", "118,282"]
    pg.Model(nn.Sequential(nn.Normalization(), nn.ManyToMany(3, 5, 2))).summary()
    assert "(None, None, 5)" in capsys.readouterr().out


def test_the_rule_of_thumb_for_hidden_sizes():
    def widths(*sizes):
        return [layer.out_features for layer in nn.MLP(sizes, None)]

    assert widths(784, "auto", 10) == [89, 10]
    assert widths(1000, "auto", "auto", 1) == [100, 10, 1]
    with pytest.raises(ValueError, match="'auto'"):
        widths("auto", 3)


# State that must not leak from one call to the next


def test_a_frozen_layers_old_gradient_does_not_move_it(compiled):
    model = compiled(net := nn.MLP([4, 8, 1]), "sgd")
    net(X).sum().backward()
    before = net[0].requires_grad_(False).weight.tolist()
    model.fit(X, Y, 3, verbose=0)
    assert net[0].weight.tolist() == before


def test_a_refused_fit_leaves_nothing_from_its_data(compiled, tmp_path):
    model = compiled(nn.Sequential(nn.Normalization(), nn.Linear(4, 3)), loss="cross_entropy")
    for y, path in ((LABELS + 1.5, "a.safetensors"), (NAMES, "a.txt")):
        with pytest.raises(ValueError, match=r"label|must end in"):
            model.fit(X, y, callbacks=[pg.callbacks.Checkpoint(tmp_path / path)], verbose=0)
        assert (model.network[0].is_adapted, model.classes_) == (False, None)


def test_changes_that_training_would_miss_are_rejected(compiled):
    model = compiled(nn.MLP([4, 8, 1]))
    with pytest.raises(RuntimeError, match="cannot compile a model while"):
        model.fit(X, Y, callbacks=[Each(lambda model, *_: model.compile("sgd", "mse"))], verbose=0)
    model.optimizer.learning_rate, before = 0, weights(model)
    model.fit(X, Y, verbose=0)
    assert np.array_equal(weights(model), before)
    model.network[2] = nn.Linear(8, 1)
    with pytest.raises(RuntimeError, match=r"2\.weight.*compile again"):
        model.fit(X, Y, verbose=0)


@pytest.mark.parametrize(
    ("loss", "threshold"),
    [
        (lambda out, y: (out - y) ** 2, 0.5),
        (lambda *pair: F.binary_cross_entropy_with_logits(*pair), 0),
    ],
)
def test_the_threshold_under_an_own_loss_is_found_and_saved(compiled, loss, threshold, tmp_path):
    model = compiled(nn.Linear(4, 1), loss=loss, lr=0.05)
    model.fit(X, X[:, 0] > 0, 9, verbose=0)
    model.save(tmp_path / "m.safetensors")
    for each in (model, pg.load_model(tmp_path / "m.safetensors")):
        assert np.array_equal(each.predict_classes(X), model.predict(X)[:, 0] > threshold)


def test_a_lone_last_image_joins_the_batch_before_it_under_batch_norm(compiled):
    x, y = X[:9].reshape(9, 4, 1, 1), Y[:9]
    model = compiled(nn.Sequential(nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 1)), frozen)
    history = model.fit(x, y, 1, 8, shuffle=False, verbose=0)
    assert history.history["loss"] == approx([F.mse_loss(model.network.train()(x), y).item()])


def test_two_labels_for_each_row_are_both_averaged(compiled):
    model = compiled(nn.Linear(2, 2), loss="binary_cross_entropy", metrics=["recall"])
    model.network.load_state_dict({"weight": np.eye(2), "bias": [-0.5, -0.5]})
    y = np.array([[1, 1], [0, 1], [1, 1], [1, 1]])
    x = np.array([[1.0, 0], [0, 0], [1, 0], [1, 1]])
    assert model.evaluate(x, y, verbose=0)["recall"] == approx((1 + 1 / 4) / 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": -1}, "epochs must be 0 or more, not -1"),
        ({"epochs": 2, "initial_epoch": 3}, "from epoch 3 up to epochs=2"),
        ({"validation_split": 1}, "at least 0 and below 1, not 1"),
    ],
)
def test_a_number_out_of_range_is_refused_with_its_true_range(options, message):
    model = pg.Model(nn.Linear(4, 1))
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y, verbose=0, **options)
