"""What people who know Keras or PyTorch expect of `compile`, `fit` and `evaluate`."""

import copy
import json
import pickle

import numpy as np
import pytest

import pygrad as pg
from pygrad import callbacks as cb
from pygrad import nn
from tests.fit_helpers import BITS, LABELS, Each, X, Y, line, same
from tests.helpers import normal, run_python


def test_scores_unpack_to_numbers_and_are_still_a_dict(compiled):
    model = compiled(line(), metrics=["mae"])
    result = model.evaluate([[1.0]], [4.0])
    loss, mae = result
    assert (loss, mae) == (result["loss"], result[1]) == (9, 3)
    plain = {"loss": 9, "mae": 3}
    assert result == dict(result) == dict(result.items()) == {**result} == plain
    assert json.loads(json.dumps(result)) == pickle.loads(pickle.dumps(result)) == plain
    assert ("mae" in result, copy.deepcopy(result), result.copy()) == (True, plain, plain)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sgd", {"lr": 0.01, "momentum": 0}),
        ("rmsprop", {"lr": 0.001, "alpha": 0.9}),
        ("adam", {"lr": 0.001}),
        ("adamw", {"lr": 0.001, "weight_decay": 0.004}),
    ],
)
def test_an_optimizers_name_brings_keras_settings(name, settings):
    (model := pg.Model(line())).compile(name, "mse")
    assert {key: model.optimizer.param_groups[0][key] for key in settings} == settings
    model.compile(name, "mse", lr=0.5)
    assert model.optimizer.lr == 0.5


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("monitor", ["loss", "val_loss"])
@pytest.mark.parametrize("y", [[0, 1, 1, 0], [0, 0, 0, 1], [0, 1, 1, 1]], ids=["xor", "and", "or"])
def test_a_perceptron_does_not_reach_a_target_loss_while_it_errs(compiled, y, monitor, batch_size):
    model = compiled(nn.Perceptron(2), "sgd", "perceptron", lr=1)
    options = {"callbacks": [cb.TargetLoss(0, monitor)], "validation_data": (BITS, y)}
    history = model.fit(BITS, y, 30, batch_size, shuffle=False, verbose=0, **options)
    is_separable = y != [0, 1, 1, 0]
    assert history.stop_reason == ("target_loss" if is_separable else "epochs")
    assert (model.predict_classes(BITS).tolist() == y) == is_separable


def test_a_recorded_predict_also_needs_the_lengths(compiled, tmp_path):
    x, model = (
        normal(70, 5, 2, dtype="float32"),
        compiled(nn.ManyToOne(2, 3, 3), loss="cross_entropy"),
    )
    for _ in range(15):
        model.predict(x)
    model.fit(x, LABELS, lengths=np.arange(70) % 5 + 1, verbose=0)
    model.save(tmp_path / "m.safetensors")
    for each in (model, pg.load_model(tmp_path / "m.safetensors")):
        for call in (each.predict, each.predict_classes):
            with pytest.raises(ValueError, match="lengths="):
                call(x)


# A loss that is a module


class Gaussian(nn.Module):
    """Learns the noise's variance, and counts its training steps."""

    def __init__(self):
        self.log_variance = nn.Parameter(0.0)
        self.register_buffer("steps", pg.zeros(()))

    def forward(self, output, y):
        if self.training:
            self.steps += 1
        return (output - y) ** 2 / self.log_variance.exp() + self.log_variance


@pytest.mark.parametrize("options", [{}, {"jit": True}])
def test_a_losss_parameters_are_trained_and_saved(compiled, options, tmp_path):
    model = compiled(nn.Linear(4, 1), "adam", loss := Gaussian(), lr=0.1, **options)
    model.fit(X, Y * 3, 60, 70, validation_data=(X, Y), verbose=0)
    model.evaluate(X, Y)
    assert loss.log_variance.exp().item() == pytest.approx(9 * Y.var(), rel=0.3)
    assert (loss.steps.item(), loss.training) == (60, True)
    model.save(path := tmp_path / "m.safetensors")
    resumed = pg.load_model(path, loss=(second := Gaussian()))
    for each in (model, resumed):
        each.fit(X, Y, 2, verbose=0)
    assert same(model, resumed)
    assert second.state_dict() == loss.state_dict()
    with pytest.raises(ValueError, match="log_variance, which loss= lacks"):
        pg.load_model(path, loss=lambda output, y: output - y)


def test_the_loss_goes_back_with_the_network(compiled):
    model = compiled(nn.Linear(4, 1), "sgd", loss := Gaussian(), lr=0.1)
    early, held_out = cb.EarlyStopping(patience=2), (X, model.predict(X))
    model.fit(X, Y * 3, 9, validation_data=held_out, callbacks=[early], verbose=0)
    assert model.evaluate(*held_out)["loss"] == early.best
    before = loss.state_dict()
    with pytest.raises(FloatingPointError):
        model.fit(X, Y * 1e30, verbose=0)
    assert loss.state_dict() == before


def test_a_network_that_a_loss_keeps_in_eval_mode_stays_so(compiled):
    class Distance(nn.Module):
        def __init__(self):
            self.features = nn.Dropout(1.0).eval()

        def forward(self, output, y):
            return self.features(output - y) ** 2

    model = compiled(line(), "sgd", Distance(), lr=0)
    assert model.fit([[1.0]], [3.0], verbose=0).history["loss"] == [4]


# Modes


class Doubles(nn.Module):
    """Keeps its mode in an attribute of its own."""

    def __init__(self):
        self.layer, self.factor = line(), 2

    def train(self, mode=True):
        self.factor = 2 if mode else 1
        return super().train(mode)

    def forward(self, x):
        return self.layer(x) * self.factor


@pytest.mark.parametrize("options", [{}, {"jit": True}])
@pytest.mark.parametrize("predicts", [False, True])
def test_an_own_train_method_is_called_after_validation(compiled, predicts, options):
    model, x = compiled(Doubles(), "sgd", "mae", lr=0, **options), np.ones((12, 1), "float32")
    callbacks = [Each(lambda model, *_: model.predict(x))] * predicts
    for _ in range(2):
        history = model.fit(x, x * 0, 12, 2, 0.5, callbacks=callbacks, verbose=0).history
        assert (history["loss"], history["val_loss"]) == ([2] * 12, [1] * 12)
        assert model.network.factor == 2


def test_a_prediction_in_the_middle_of_an_epoch_leaves_the_mode(compiled):
    model, x = compiled(Doubles(), "sgd", "mae", lr=0), np.ones((3, 1), "float32")
    (callback := cb.Callback()).on_progress = lambda *_: model.predict(x)
    assert model.fit(x, x * 0, 1, 2, callbacks=[callback], verbose=0).history["loss"] == [2]


HOOKS = {  # and the training steps before the first call, at two an epoch
    "on_train_begin": 0,
    "on_epoch_begin": 0,
    "on_train_batch_begin": 0,
    "on_train_batch_end": 1,
    "on_test_begin": 2,
    "on_test_end": 2,
    "on_epoch_end": 2,
}


@pytest.mark.parametrize("was_training", [True, False])
@pytest.mark.parametrize("hook", HOOKS)
def test_eval_from_a_callback_holds(compiled, hook, was_training):
    net = nn.Sequential(nn.Linear(4, 3), norm := nn.BatchNorm1d(3), nn.Linear(3, 1))
    model, callback, calls = compiled(net.train(was_training)), cb.Callback(), []
    setattr(callback, hook, lambda *_: calls or calls.append(norm.eval()))  # only once
    steps = []
    for callbacks in ([], [callback], []):
        model.fit(X, Y, 4, 35, validation_data=(X, Y), callbacks=callbacks, verbose=0)
        steps.append(norm.num_batches_tracked.item())
    assert np.diff([0, *steps]).tolist() == [8, HOOKS[hook], 0 if was_training else 8]


def test_a_batch_norm_that_is_put_in_eval_mode_before_fit_stays_so(compiled):
    body = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.BatchNorm1d(3))
    model = compiled(nn.Sequential(body, nn.BatchNorm1d(3), nn.Linear(3, 1)))
    norms = body[1], body[2], model.network[1]
    for change, batches in (
        (body.eval, [0, 0, 2]),
        (body[2].train, [0, 2, 4]),
        (model.network.eval, [2, 4, 6]),  # as after scoring it by hand
    ):
        change()
        model.fit(X, Y, 1, 35, verbose=0)
        assert [norm.num_batches_tracked.item() for norm in norms] == batches


def test_callbacks_switch_dropout_off_and_on(compiled):
    def switch(model, epoch, logs):
        if epoch % 3 == 0:
            model.network.eval()
        elif epoch % 3 == 1:
            model.network[0].train()

    model = compiled(nn.Sequential(nn.Dropout(1.0), line()), "sgd", "mae", lr=0)
    x = np.ones((8, 1))
    history = model.fit(x, x, 30, 2, callbacks=[Each(switch)], verbose=0)
    assert history.history["loss"] == [1, 0, 1] * 10


def test_a_child_forked_during_another_threads_fit_can_fit():
    result = run_python(
        """
        import os, signal, threading, numpy as np, pygrad as pg, tqdm
        model, x = pg.Model(pg.nn.MLP([2, 1])), np.ones((8, 2))
        model.compile("sgd", "mse")
        inside, forked = threading.Event(), threading.Event()
        class Waits(pg.callbacks.Callback):
            def on_epoch_end(self, epoch, logs):
                with tqdm.tqdm.get_lock():
                    inside.set(), forked.wait()
        thread = threading.Thread(
            target=lambda: model.fit(x, x[:, 0], callbacks=[Waits()], verbose=0)
        )
        thread.start(), inside.wait()
        if not os.fork():
            signal.alarm(20)
            os._exit(len(model.fit(x, x[:, 0], 3).epoch))
        forked.set(), thread.join()
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        """
    )
    assert result.stdout.split()[-1] == "3"


@pytest.mark.parametrize("monitor", ["loss", "val_loss"])
def test_a_perceptron_is_not_at_its_best_while_it_errs_at_no_loss(backend, monitor, tmp_path):
    x, y, path = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1], tmp_path / "best.safetensors"
    (model := pg.Model(nn.Perceptron(2, 1))).compile("sgd", "perceptron", lr=1)
    rules = [pg.callbacks.EarlyStopping(monitor, 20), pg.callbacks.Checkpoint(path, monitor, True)]
    model.fit(x, y, 50, validation_data=(x, y), callbacks=rules, verbose=0)
    assert model.predict_classes(x).tolist() == pg.load_model(path).predict_classes(x).tolist() == y
