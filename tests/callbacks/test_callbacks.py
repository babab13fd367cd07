"""Stopping rules, schedules, diagnosis, progress, and training that goes wrong."""

import io
import itertools
import math
import re
import signal
import sys

import numpy as np
import pytest

import pygrad as pg
from pygrad import callbacks as cb
from pygrad import nn, optim
from pygrad.callbacks import stopping
from pygrad.jit import batch_loop
from pygrad.kernels import optimizers as update_kernels
from pygrad.optim import lr_scheduler
from pygrad.train import loop
from tests.fit_helpers import LABELS, Each, X, Y, line, same, weights
from tests.helpers import normal, run_python

# With x = 1, y = 1 and this rate, the slope's error halves each epoch: before epoch n (from 1) it
# is 2^(1-n), the loss 4^(1-n), the gradient 2^(2-n), and the change 2^-n. It passes 0.9 in epoch 4.
RULES = {
    "target_loss": (lambda on: cb.TargetLoss(0.02 if on else 0), 4),
    "weight_change": (lambda on: cb.WeightChangeBelow(0.02 if on else 0), 6),
    "gradient_norm": (lambda on: cb.GradientNormBelow(0.02 if on else 0), 8),
    "target_accuracy": (lambda on: cb.TargetAccuracy(1, "close" if on else "never"), 5),
    "early_stopping": (lambda on: cb.EarlyStopping(patience=5 if on else 99), 7),
    "time_limit": (lambda on: cb.TimeLimit(2.5 if on else 99), 3),
    "epochs": (lambda on: cb.Callback(), 10),
}


@pytest.mark.parametrize("reason", RULES)
def test_each_rule_fires_alone_at_its_epoch(compiled, reason, monkeypatch):
    metrics = {"close": lambda y, output: (output > 0.9).mean(), "never": lambda y, output: 0}
    model = compiled(line(0), "sgd", lr=0.25, metrics=metrics)
    monkeypatch.setattr(stopping.time, "monotonic", lambda: model.epochs_trained)
    rules = [make(name == reason) for name, (make, _) in RULES.items()]
    history = model.fit([[1]], [1], 10, validation_data=([[1]], [0.75]), callbacks=rules, verbose=0)
    assert (history.stop_reason, len(history.epoch)) == (reason, RULES[reason][1])
    assert history.history["loss"] == [4.0**-n for n in history.epoch]
    assert history.history["gradient_norm"] == [2.0 ** (1 - n) for n in history.epoch]
    assert weights(model) == [0.75]  # the best for validation


def test_the_best_weights_stay_when_the_epochs_run_out(compiled):
    model, seen = compiled(nn.MLP([4, 1])), []

    def score(model, epoch, logs):
        logs["val_loss"] = [0.9, 0.4, 0.6, 0.7][epoch]
        seen.append(weights(model))

    early = cb.EarlyStopping(patience=10)
    for _ in range(2):  # it starts afresh
        seen.clear()
        history = model.fit(X, Y, 4, callbacks=[Each(score), early], verbose=0)
        assert np.array_equal(weights(model), seen[1])
    assert (history.stop_reason, early.best_epoch, early.best) == ("epochs", 1, 0.4)


def test_a_monitored_accuracy_is_logged_and_best_when_highest(compiled):
    model = compiled(nn.MLP([4, 3]), loss="cross_entropy", lr=0.05)
    early = cb.EarlyStopping("val_accuracy", patience=3)
    history = model.fit(X, LABELS, 99, validation_data=(X, LABELS), callbacks=[early], verbose=0)
    assert early.best == max(history.history["val_accuracy"]) > history.history["val_accuracy"][0]


def test_a_time_limit_ends_an_epoch_early(compiled, monkeypatch):
    monkeypatch.setattr(batch_loop, "SECONDS_PER_SLICE", 0)
    monkeypatch.setattr(stopping.time, "monotonic", itertools.count().__next__)
    model = compiled(nn.MLP([4, 1]))
    history = model.fit(X, Y, 5, 1, callbacks=[cb.TimeLimit(10)], verbose=0)
    assert (history.stop_reason, history.epoch) == ("time_limit", [0])
    assert model.optimizer.state_dict()["state"][0]["step"] == 10


def test_the_hooks_run_in_order_and_change_nothing(compiled):
    calls = []

    class Everything(cb.Callback):
        def on_batch_end(self, batch, logs):
            calls.append(f"batch_end{batch}")
            assert set(logs) == {"loss"}

    for name in ("train_begin", "epoch_begin", "train_batch_begin", "test_begin", "test_end",
                 "epoch_end", "train_end"):  # fmt: skip
        setattr(Everything, f"on_{name}", lambda *a, name=name: calls.append(name))
    models = []
    for callbacks in ([], [Everything()]):
        models.append(compiled(lambda: nn.MLP([4, 5, 1], dropout=0.5)))
        models[-1].fit(X, Y, 4, validation_split=0.2, callbacks=callbacks, verbose=0)
    epoch = "epoch_begin train_batch_begin batch_end0 train_batch_begin batch_end1 test_begin "
    assert calls == f"train_begin {(epoch + 'test_end epoch_end ') * 4} train_end".split()
    assert same(*models)


def test_own_callbacks_can_stop_and_log(compiled):
    def stop(model, epoch, logs):
        logs["epoch"], model.stop_training = epoch, epoch == 3

    history = compiled(line()).fit(
        [[1]], [1], 9, callbacks=[Each(stop)], verbose=0, initial_epoch=2
    )
    assert (history.stop_reason, history.history["epoch"]) == ("callback", [2, 3])


@pytest.mark.parametrize(
    ("make", "rates"),
    [
        (lambda sgd: lr_scheduler.StepLR(sgd, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (lambda sgd: lr_scheduler.ExponentialLR(sgd, 0.5), [1, 0.5, 0.25, 0.125, 0.0625]),
        (lambda sgd: lr_scheduler.CosineAnnealingLR(sgd, 3), [1, 0.75, 0.25, 0, 0.25]),
        (lambda sgd: lr_scheduler.ReduceLROnPlateau(sgd, patience=1), [1, 1, 1, 0.1, 0.1]),
    ],
)
def test_schedules_step_after_each_epoch(compiled, make, rates):
    sgd = optim.SGD((net := line(0)).parameters(), lr=1)
    model = compiled(net, sgd, "mae", schedule=make(sgd))
    history = model.fit([[1]], [99], 5, validation_data=([[0]], [1]), verbose=0)
    assert history.history["learning_rate"] == pytest.approx(rates)
    assert weights(model) == pytest.approx([sum(rates)])


def deep(activation):
    return nn.MLP([4, *[8] * 9, 1], activation)


def test_the_monitor_finds_vanishing_and_exploding_gradients(compiled, capsys):
    def report(network, y=Y):
        monitor = cb.GradientMonitor()
        compiled(network, "sgd", clip_norm=1).fit(X, y, 2, callbacks=[monitor], verbose=0)
        assert list(monitor.norms) == [str(i) for i in range(0, 20, 2)]
        return monitor

    healthy = report(deep("relu"))
    assert "healthy" in healthy.report()
    assert not capsys.readouterr().out
    sigmoid = report(deep("sigmoid"))
    assert sigmoid.vanishing[:2] == ["0", "2"]
    assert "18" not in sigmoid.vanishing
    assert re.search("vanishing in '0'.*ReLU with He", capsys.readouterr().out)
    assert re.search("exploding in.*clip_norm", report(deep("relu"), Y * 1e6).report())


def test_the_monitor_has_each_layers_norm(compiled):
    model, monitor = compiled(nn.MLP([4, 3, 1]), "sgd", lr=0), cb.GradientMonitor()
    model.fit(X, Y, 5, 70, callbacks=[monitor], verbose=0)
    nn.functional.mse_loss(model.network(X), Y).backward()
    for name in "02":
        norm = math.hypot(*(p.grad.norm().item() for p in model.network[int(name)].parameters()))
        assert monitor.norms[name] == pytest.approx([norm] * 5, rel=1e-4)


@pytest.mark.parametrize(
    ("verdict", "sizes", "y"),
    [
        ("overfitting", [4, 64, 64, 1], Y),
        ("underfitting", [4, 1], np.sin(X[:, 0] * 9)),
        ("good", [4, 8, 1], X[:, 0] - X[:, 1]),
    ],
)
def test_the_history_tells_overfitting_from_underfitting(verdict, sizes, y):
    model = pg.Model(nn.MLP(sizes))
    model.compile("adam", "mse", lr=0.01)
    history = model.fit(X, y, 200, validation_split=0.3, verbose=0)
    assert history.diagnose().verdict == verdict
    assert history.baseline == pytest.approx(y.var(), rel=0.3)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("screen", "verbose", "lines", "has_bar"),
    [
        (io.StringIO, 1, 3, False),
        (Terminal, 1, 3, True),
        (Terminal, 2, 3, False),
        (Terminal, 0, 0, False),
    ],
)
def test_progress(screen, verbose, lines, has_bar, monkeypatch):
    monkeypatch.setattr(sys, "stdout", screen())
    model = pg.Model(nn.MLP([4, 3]))
    model.compile("adam", "cross_entropy", ["accuracy"])
    model.fit(X, LABELS, 3, validation_split=0.1, verbose=verbose)
    text = sys.stdout.getvalue()
    assert len(re.findall(r"Epoch \d/3 .* loss [\d.]+  accuracy .* val_loss .*\n", text)) == lines
    assert text.count("\n") == lines
    assert ("\r" in text) == has_bar
    assert bool(re.search(r"Epoch 2/3: +\d+%\|[^\r]*loss", text)) == has_bar


def all_state(model):
    state = model.optimizer.state_dict()["state"]
    return np.concatenate(
        [weights(model), *(x for s in state.values() for x in s.values())], axis=None
    )


@pytest.mark.parametrize("seconds", [0, 1])
def test_divergence_raises_and_leaves_finite_weights(compiled, seconds, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SNAPSHOTS", seconds)
    model = compiled(nn.MLP([4, 8, 1], None), lambda ps: optim.SGD(ps, 0.5, 0.9), metrics=["mae"])
    with pytest.raises(FloatingPointError, match=r"epoch \d+, batch \d+.*lower learning rate"):
        model.fit(X, Y, 100, 30, verbose=0)
    assert np.isfinite(all_state(model)).all()


def test_a_nan_gradient_in_the_very_last_step_is_found(compiled):
    model = compiled(line(1, bias=True), loss=lambda output, y: abs(output - y).sqrt().sum())
    with pytest.raises(FloatingPointError, match=r"gradient or weight.*epoch 1, batch 1"):
        model.fit([[1.0], [2.0]], [1.0, 5.0], verbose=0)
    assert all_state(model).tolist() == [1, 0]
    model.network.bias.data[0] = np.nan
    with pytest.raises(FloatingPointError, match="before the first step"):
        model.fit([[1.0]], [3.0], verbose=0)


def test_an_interrupt_waits_for_the_update(backend, monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
    update = update_kernels.update
    monkeypatch.setattr(
        update_kernels,
        "update",
        lambda *a: (update(*a), signal.raise_signal(2)) if a[2][0].layout.size == 4 else update(*a),
    )
    net = nn.Linear(4, 1)
    model = pg.Model(net)
    model.compile(optim.Adam([{"params": [p]} for p in net.parameters()]), "mse")
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, verbose=0)
    assert [s["step"] for s in model.optimizer.state_dict()["state"].values()] == [1, 1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_ends_a_long_epoch_and_the_model_works(tmp_path):
    result = run_python(
        f"""
        import os, signal, threading, numpy as np, pygrad as pg
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Interrupts(pg.callbacks.Callback):
            def on_progress(self, rows, tally):
                if rows > 10 and not hasattr(self, "timer"):
                    self.timer = threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT])
                    self.timer.start()
        model, x = pg.Model(pg.nn.MLP([1, 300, 300, 1])), np.ones((1_000_000, 1))
        model.compile("adam", "mse")
        try:
            model.fit(x, x, batch_size=1, callbacks=[Interrupts()], verbose=0)
        except KeyboardInterrupt:
            model.save({str(tmp_path / "m.safetensors")!r})
            steps = {{int(s["step"]) for s in model.optimizer.state_dict()["state"].values()}}
            print(len(steps), 10 < min(steps) < 100_000, np.isfinite(model.predict(x[:1])).all())
        print(np.float32(1e-38) / np.float32(8) > 0)
        """
    )
    assert result.stdout == "1 True True\nTrue\n"


def test_clipping_survives_a_gradient_whose_square_overflows(compiled):
    model = compiled(line(), "sgd", "mae", clip_norm=1, lr=0.5)
    model.fit(normal(1, 1) * 0 + 1e30, [0], verbose=0)
    assert weights(model) == pytest.approx([0.5])


def test_the_best_weights_come_back_after_divergence(compiled):
    sgd = optim.SGD((net := nn.Linear(4, 1)).parameters(), lr=0.05)
    model, early = (
        compiled(net, sgd, schedule=lr_scheduler.ExponentialLR(sgd, 2)),
        cb.EarlyStopping(patience=99),
    )
    with pytest.raises(FloatingPointError):
        model.fit(X, X[:, 0], 99, validation_data=(X, X[:, 0]), callbacks=[early], verbose=0)
    assert model.evaluate(X, X[:, 0])["loss"] == early.best < 0.1


def test_a_plateau_in_a_score_is_when_it_stops_rising(compiled):
    adam = optim.Adam((net := nn.Linear(4, 1)).parameters(), lr=0.01)
    model = compiled(
        net, adam, schedule=lr_scheduler.ReduceLROnPlateau(adam, patience=0, monitor="r2")
    )
    assert set(model.fit(X, X[:, 0], 5, verbose=0).history["learning_rate"]) == {0.01}


def test_early_stopping_watches_from_its_starting_epoch_on(compiled):
    model = compiled(line(), "sgd", lr=0)
    stopper = cb.EarlyStopping("loss", patience=2, start_from_epoch=3)
    history = model.fit([[1.0]], [2.0], epochs=10, callbacks=[stopper], verbose=0)
    assert (stopper.best_epoch, len(history.history["loss"])) == (3, 6)


def test_a_gradient_monitor_forgets_the_fit_before(compiled):
    model, monitor = compiled(line(), "sgd", lr=0), cb.GradientMonitor(verbose=False)
    model.fit([[1.0]], [1e4], epochs=2, callbacks=[monitor], verbose=0)
    assert monitor.exploding
    model.fit([[1.0]], [2.0], epochs=1, callbacks=[monitor], verbose=0)
    assert list(monitor.norms.values()) == [[2]]
