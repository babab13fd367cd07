"""The last line that `fit` prints says whose weights the model has."""

import pytest

import pygrad as pg
from pygrad import nn
from pygrad.callbacks import Callback, EarlyStopping


@pytest.fixture
def model():
    """The training loss is 16, 4, 1, ... and the validation loss 4, 9, 12.25, ..."""
    model = pg.Model(nn.Linear(1, 1, bias=False))
    model.network.weight.data = [[0.0]]
    model.compile("sgd", "mse", lr=0.25)
    return model


def fit(model, epochs, *callbacks, **options):
    options |= {"validation_data": ([[1.0]], [0.0]), "callbacks": callbacks, "verbose": 2}
    return model.fit([[1.0]], [4.0], epochs, **options)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"patience": 2}, "Stopped: early_stopping. Restored epoch 1: loss 16  val_loss 4"),
        ({"patience": 9}, "Restored epoch 1: loss 16  val_loss 4"),
        ({"restore_best_weights": False}, "Stopped: early_stopping"),
        ({"monitor": "loss"}, "Epoch 4/4"),
    ],
)
def test_the_restored_epoch_is_named(model, capsys, settings, expected):
    fit(model, 4, EarlyStopping(**settings))
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert (last_line[:9] if last_line.startswith("Epoch") else last_line) == expected


def test_a_history_shows_the_figures_of_the_weights_that_were_kept(model):
    history = fit(model, 4, EarlyStopping(patience=9))
    assert repr(history).endswith("stop_reason='epochs', restored epoch 1: loss 16  val_loss 4)")


def test_the_restored_epoch_may_be_from_before_resuming(model, capsys):
    fit(model, 2, EarlyStopping(patience=9))
    fit(model, 4, EarlyStopping(patience=9), initial_epoch=2)
    assert capsys.readouterr().out.endswith("\nRestored epoch 1: val_loss 4\n")
    assert model.network.weight.item() == 2


def test_what_is_logged_in_only_some_epochs_is_not_given_to_another(model, capsys):
    class Sometimes(Callback):
        def on_epoch_end(self, epoch, logs):
            logs.update({"late": 1.0} if epoch else {})

    history = fit(model, 3, Sometimes(), EarlyStopping(patience=9))
    assert capsys.readouterr().out.endswith("\nRestored epoch 1: loss 16  val_loss 4\n")
    assert "late" not in history._repr_html_()
