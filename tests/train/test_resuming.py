"""A run that is killed and resumed ends as an unbroken one does."""

import itertools
import os
import shutil
import signal

import numpy as np
import pytest

import pygrad as pg
from pygrad import callbacks as cb
from pygrad import nn
from pygrad.callbacks import stopping
from pygrad.jit import batch_loop
from tests.fit_helpers import Each, Spy, X, Y, line, same, weights
from tests.helpers import ROOT, normal, run_python

from .resuming_helpers import EPOCHS, TARGET, fit, fresh, stateful


class Killed(BaseException):
    pass


def kill_after(last_epoch):
    def kill(model, epoch, logs):
        if epoch == last_epoch:
            raise Killed

    return Each(kill)


def from_the_epoch(model, callbacks):
    return fit(model, callbacks, initial_epoch=model.epochs_trained)


def for_the_rest(model, callbacks):
    return fit(model, callbacks, EPOCHS - model.epochs_trained)


def resume(folder, callbacks, name="last", go_on=from_the_epoch):
    go_on(model := pg.load_model(folder / f"{name}.safetensors"), callbacks)
    return model


def ending(model, folder):
    files = [pg.load_model(folder / f"{name}.safetensors") for name in ("best", "last")]
    return model.history.stop_reason, [
        (x.epochs_trained, x.optimizer.lr, weights(x).tolist()) for x in (model, *files)
    ]


def unbroken(folder, make=stateful, **options):
    fit(model := fresh(**options), make(folder))
    return model.epochs_trained, ending(model, folder)


@pytest.fixture(autouse=True)
def _quick_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.mark.parametrize("go_on", [from_the_epoch, for_the_rest])
def test_a_kill_after_any_epoch_changes_nothing(backend, go_on, tmp_path):
    epochs, expected = unbroken(tmp_path)
    assert expected[0] == "early_stopping"
    assert 1 < expected[1][1][0] < epochs - 1  # the best is neither the first nor the last
    for epoch in range(epochs):
        folder = tmp_path / str(epoch)
        with pytest.raises(Killed):
            fit(fresh(), [*stateful(folder), kill_after(epoch)])
        assert ending(resume(folder, stateful(folder), go_on=go_on), folder) == expected


def test_an_interrupted_model_goes_on_for_the_rest(tmp_path):
    epochs, expected = unbroken(tmp_path)
    for epoch in range(epochs):
        folder = tmp_path / str(epoch)
        with pytest.raises(Killed):
            fit(model := fresh(), [*stateful(folder), kill_after(epoch)])
        assert for_the_rest(model, stateful(folder)).epoch == list(range(epoch + 1, epochs))
        assert ending(model, folder) == expected


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_callbacks_may_come_in_any_order_with_a_kill_between_any_two(order, tmp_path):
    epochs, expected = unbroken(tmp_path)
    best = expected[1][1][0] - 1
    for epoch in (best, best + 1, epochs - 1):
        folder = tmp_path / str(epoch)
        callbacks = [*stateful(folder), kill_after(epoch)]
        with pytest.raises(Killed):
            fit(fresh(), [callbacks[i] for i in order])
        callbacks = stateful(folder)
        assert ending(resume(folder, [callbacks[i] for i in order if i < 3]), folder) == expected


def test_a_process_that_is_killed_again_and_again_between_writes_gets_there(tmp_path):
    _, expected = unbroken(tmp_path / "whole")
    result = run_python(
        f"""
        import os, pathlib, signal, sys
        sys.path.insert(0, {str(ROOT)!r})
        import pygrad as pg
        from tests.train.resuming_helpers import fit, fresh, stateful
        folder, replace = pathlib.Path({str(tmp_path)!r}), os.replace
        last = folder / "last.safetensors"
        for start in range(99):
            if not os.fork():
                signals = iter([0] * (start % 3) + [signal.SIGKILL])
                os.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), next(signals)))
                model = pg.load_model(last) if last.exists() else fresh()
                fit(model, stateful(folder), initial_epoch=model.epochs_trained)
                os._exit(0)
            print(status := os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
            if status != -signal.SIGKILL:
                break
        """
    )
    *kills, status = map(int, result.stdout.split())
    assert (set(kills), status) == ({-signal.SIGKILL}, 0), result.stderr
    assert ending(resume(tmp_path, stateful(tmp_path)), tmp_path) == expected


@pytest.mark.parametrize("route", ["same objects", "new callbacks", "saved afterwards"])
def test_a_run_may_be_given_more_epochs(route, tmp_path):
    epochs, expected = unbroken(tmp_path)
    for first in range(1, epochs + 2):
        folder = tmp_path / str(first)
        fit(model := fresh(), callbacks := stateful(folder), first)  # which restores the best
        if route == "saved afterwards":
            model.save(folder / "paused.safetensors")
            model = pg.load_model(folder / "paused.safetensors")
        callbacks = callbacks if route == "same objects" else stateful(folder)
        fit(model, callbacks, initial_epoch=min(first, epochs))
        assert ending(model, folder) == expected


@pytest.mark.parametrize("go_on", [from_the_epoch, for_the_rest])
def test_the_best_file_can_be_resumed_from(go_on, tmp_path):
    _, expected = unbroken(tmp_path)
    assert ending(resume(tmp_path, stateful(tmp_path), "best", go_on), tmp_path) == expected


@pytest.mark.parametrize("route", ["same model", "saved", "compiled again", "from epoch 0"])
def test_a_new_run_on_the_same_data_keeps_a_better_file(route, tmp_path):
    best = tmp_path / "best.safetensors"
    fit(model := fresh(), stateful(tmp_path)[:2], 20)
    before = best.read_bytes()
    if route == "saved":
        model.save(tmp_path / "last.safetensors")
    if route != "same model":
        model = pg.load_model(tmp_path / "last.safetensors")
    if route == "compiled again":
        model.compile("sgd", "mse", lr=0)
    options = {"initial_epoch": 0} if route == "from epoch 0" else {}
    assert fit(model, stateful(tmp_path), 2, **options).epoch == [0, 1]
    assert best.read_bytes() == before


@pytest.mark.parametrize("change", ["model", "trained model", "loss"])
def test_a_best_file_gives_way_to_scores_that_do_not_compare(change, tmp_path):
    fit(model := fresh(), stateful(tmp_path))
    before = (tmp_path / "best.safetensors").read_bytes()
    if change == "loss":
        model.compile("sgd", lambda output, y: (output - y).abs().mean() + 99)
    else:
        (model := pg.Model(nn.MLP([4, 1]))).compile("sgd", "mse", lr=0)
    if change == "trained model":
        fit(model, [], 1, shuffle=False)
    fit(model, stateful(tmp_path), 1)
    assert (tmp_path / "best.safetensors").read_bytes() != before


@pytest.mark.parametrize("recompiles", [False, True])
def test_a_better_file_than_the_resumed_model_knows_of_is_kept(recompiles, tmp_path):
    fit(fresh(), [cb.Checkpoint(early := tmp_path / "early.safetensors")], 1)
    unbroken(tmp_path)
    before, model = (tmp_path / "best.safetensors").read_bytes(), pg.load_model(early)
    if recompiles:
        model.compile("sgd", "mse", lr=0)
    fit(model, stateful(tmp_path), 2, initial_epoch=1)
    assert (tmp_path / "best.safetensors").read_bytes() == before


def test_numbered_best_files_are_the_same_ones(tmp_path):
    def numbered(folder):
        best = cb.Checkpoint(folder / "{epoch}.safetensors", save_best_only=True)
        return [*stateful(folder), best]

    epochs, _ = unbroken(whole := tmp_path / "whole", numbered)
    fit(fresh(), numbered(broken := tmp_path / "broken"), epochs - 2)
    resume(broken, numbered(broken))
    assert sorted(os.listdir(broken)) == sorted(os.listdir(whole))


@pytest.mark.parametrize("initial_epoch", [{}, {"initial_epoch": 0}])
def test_a_run_on_other_targets_inherits_nothing(initial_epoch, tmp_path):
    unbroken(tmp_path)
    model = pg.load_model(tmp_path / "last.safetensors")
    trained, callbacks = model.epochs_trained, stateful(tmp_path)
    options = {"validation_split": 0.3, "callbacks": callbacks, "verbose": 0}
    assert model.fit(X, TARGET * 9, 2, **options, **initial_epoch).epoch == [0, 1]
    assert callbacks[2].best > 9
    assert pg.load_model(tmp_path / "best.safetensors").epochs_trained > trained


@pytest.mark.parametrize("change", ["patience", "compile", "weights"])
def test_a_stopped_run_goes_on_if_the_reason_has_gone(change, tmp_path):
    fit(model := fresh(), stateful(tmp_path))
    first = model.epochs_trained
    assert not fit(model, stateful(tmp_path), initial_epoch=first).epoch
    if change == "compile":
        model.compile("adam", "mse")
    if change == "weights":
        model.network.load_state_dict(fresh().network.state_dict())
    early = cb.EarlyStopping(patience=9 if change == "patience" else 3)
    assert fit(model, [early], first + 2, initial_epoch=first).epoch == [first, first + 1]


@pytest.mark.parametrize(
    "rule",
    [
        lambda: cb.TargetLoss(0.02),
        lambda: cb.WeightChangeBelow(0.02),
        lambda: cb.GradientNormBelow(0.02),
        lambda: cb.TargetAccuracy(1, "close"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_each_rule_stays_stopped(rule, order, tmp_path):
    metrics = {"close": lambda y, output: (output > 0.9).mean()}
    path, model = tmp_path / "m.safetensors", pg.Model(line(0))
    model.compile("sgd", "mse", metrics, lr=0.25)
    first = model.fit([[1]], [1], 20, callbacks=[rule(), cb.Checkpoint(path)][::order], verbose=0)
    model = pg.load_model(path, metrics=metrics)
    again = model.fit([[1]], [1], 20, callbacks=[rule()], initial_epoch=len(first.epoch), verbose=0)
    assert (again.epoch, again.stop_reason) == ([], first.stop_reason)


class Counts(cb.Callback):
    def on_train_begin(self, logs):
        self.epochs = []

    def on_epoch_end(self, epoch, logs):
        self.epochs.append(epoch)

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


def test_own_callbacks_after_the_checkpoint_are_part_of_it(tmp_path):
    def change(model, epoch, logs):
        model.optimizer.lr *= 0.9
        logs["score"] = -epoch % 4
        if epoch == 1:
            model.network[1].eval()
            model.network[0].requires_grad_(False)

    def own(folder):
        scored = cb.EarlyStopping("score", 4, mode="max", restore_best_weights=False)
        return [*stateful(folder)[:2], Each(change), scored, Counts(), cb.GradientMonitor()]

    fit(model := fresh(), whole := own(tmp_path))
    for epoch in range(1, model.epochs_trained):
        fit(fresh(), own(folder := tmp_path / str(epoch)), epoch)
        assert ending(resume(folder, parts := own(folder)), folder) == ending(model, tmp_path)
        assert (parts[4].epochs, parts[5].norms) == (whole[4].epochs, whole[5].norms)


# Within an epoch


@pytest.fixture
def _step_clock(monkeypatch):
    """Makes each reading of the clock take a second, and has fit read it after every step."""
    monkeypatch.setattr(batch_loop, "SECONDS_PER_SLICE", 0)
    monkeypatch.setattr(stopping.time, "monotonic", itertools.count().__next__)


def in_time_slices(model, path, train, seconds, **own_parts):
    for _ in range(99):
        history = train(model, [cb.TimeLimit(seconds)], initial_epoch=model.epochs_trained)
        if history.stop_reason != "time_limit":
            return model
        model = pg.load_model(path, **own_parts) if path else model
    raise AssertionError("it makes no progress")


@pytest.mark.usefixtures("_step_clock")
@pytest.mark.parametrize(("seconds", "reloads"), [(3, True), (5, False), (6, True), (11, True)])
def test_time_slices_add_up_to_the_unbroken_run(backend, seconds, reloads, tmp_path):
    def train(model, limit, **options):
        last[:] = [cb.GradientMonitor(), cb.WeightChangeBelow(0), Counts()]
        return fit(model, [*limit, *stateful(folder), *last], **options)

    last, folder = [], tmp_path / "whole"
    whole = train(model := fresh(), [])
    expected, norms = ending(model, folder), last[0].norms
    folder = tmp_path / "sliced"
    model = in_time_slices(fresh(), reloads and folder / "last.safetensors", train, seconds)
    assert ending(model, folder) == expected
    assert (last[0].norms, last[2].epochs) == (norms, whole.epoch)
    for name, values in model.history.history.items():
        assert values == pytest.approx(whole.history[name][-len(values) :], rel=1e-6)


SEQUENCES = normal(9, 12, 2, dtype="float32")
SOURCES = {
    "weighted": (lambda: nn.MLP([4, 1]), {"x": X, "y": Y, "sample_weight": np.arange(70) % 3}),
    "stream": (lambda: nn.MLP([4, 1]), {"x": [(X[i:][:9], Y[i:][:9]) for i in range(0, 70, 9)]}),
    "truncated": (
        lambda: nn.ManyToMany(2, 3, 2),
        {"x": SEQUENCES, "y": SEQUENCES, "truncate": 3},
    ),
}


@pytest.mark.usefixtures("_step_clock")
@pytest.mark.parametrize("source", SOURCES)
def test_any_data_is_taken_up_where_it_was_left(compiled, source, tmp_path):
    (network, data), path = SOURCES[source], tmp_path / "m.safetensors"

    def train(model, limit, **options):
        callbacks = [*limit, cb.Checkpoint(path)]
        return model.fit(**data, epochs=2, batch_size=4, callbacks=callbacks, verbose=0, **options)

    train(whole := compiled(network), [])
    assert same(in_time_slices(compiled(network), path, train, 5), whole)


@pytest.mark.usefixtures("_step_clock")
@pytest.mark.parametrize(("shift", "options", "seen"), [
    (0, {"initial_epoch": 0}, 47), (0, {}, 47), (100, {"initial_epoch": 0}, 50), (100, {}, 50)
])  # fmt: skip
def test_a_part_of_an_epoch_is_not_counted_and_skips_no_rows(shift, options, seen, tmp_path):
    rows, path = np.arange(50.0)[:, None], tmp_path / "m.safetensors"
    (model := pg.Model(first := Spy())).compile("sgd", "mse", lr=0)
    model.fit(rows, rows, 1, 1, callbacks=[cb.TimeLimit(3), cb.Checkpoint(path)], verbose=0)
    model = pg.load_model(path, second := Spy())
    assert model.epochs_trained == 0
    model.fit(rows + shift, rows, 1, 1, verbose=0, **options)
    assert (len(second.seen[True]), model.epochs_trained) == (seen, 1)
    assert set(first.seen[True] + second.seen[True]) >= set(rows.ravel() + shift)


def test_a_model_saved_from_a_batch_hook_resumes_there(tmp_path):
    class Saves(cb.Callback):
        def on_train_batch_end(self, batch, logs):
            if (self.model.epochs_trained, batch) == (2, 3):
                self.model.save(tmp_path / "batch.safetensors")

    _, expected = unbroken(tmp_path, lambda folder: [*stateful(folder), Saves()])
    assert ending(resume(tmp_path, stateful(tmp_path), "batch"), tmp_path) == expected


# Paths


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("x.h5", "must end in .safetensors.*optimizer"),
        ("x.onnx", "must end in .safetensors"),
        ("x.keras", "must end in .safetensors"),
        ("missing/x.safetensors", "no folder"),
        ("folder.safetensors", "other than a file"),
        ("x" * 300 + ".safetensors", "too long"),
        ("{epoch:q}.safetensors", "format code"),
        ("locked/x.safetensors", "cannot save.*Permission denied"),
    ],
    ids=lambda x: x[:20],
)
def test_a_checkpoint_that_could_not_be_written_is_rejected_before_training(name, cause, tmp_path):
    (tmp_path / "folder.safetensors").mkdir()
    (tmp_path / "locked").mkdir(0o500)
    if name.startswith("locked") and os.access(tmp_path / "locked", os.W_OK):
        pytest.skip("root may write anywhere")
    with pytest.raises((ValueError, OSError), match=cause):
        fit(model := fresh(), [cb.Checkpoint(tmp_path / name)])
    assert same(model, fresh())
    assert len(os.listdir(tmp_path)) == 2


def test_a_version_1_file_is_resumed_and_saved_as_version_2(backend, tmp_path):
    shutil.copy(ROOT / "tests/saved/version1.safetensors", path := tmp_path / "m.safetensors")
    x, y = np.sin(np.arange(48.0).reshape(16, 3)), np.array(["ant", "bee", "cat"] * 6)[:16]
    plain, model = pg.load_model(path), pg.load_model(path)
    plain.fit(x, y, 3, 4, 0.25, verbose=0)
    for epochs in (4, 6):
        callbacks = [cb.Checkpoint(path), cb.EarlyStopping(patience=9, restore_best_weights=False)]
        model.fit(x, y, epochs, 4, 0.25, callbacks=callbacks, initial_epoch=model.epochs_trained)
        model = pg.load_model(path)
    assert b'"pygrad.version":"2"' in path.read_bytes()
    assert same(model, plain)
