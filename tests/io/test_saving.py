"""Models and state dicts in files."""

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import pygrad as pg
from pygrad import nn, optim
from pygrad.optim import lr_scheduler
from tests.fit_helpers import LABELS, NAMES, X, Y, same, weights
from tests.helpers import ROOT
from tests.nn.modules import HOLDERS, MODULES

FRAME = pd.DataFrame(X, columns=["a", 'b "é"', "$c", "d"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


SETUPS = {
    "adam": (optim.Adam, lambda o: lr_scheduler.CosineAnnealingLR(o, 6)),
    "sgd": (lambda p: optim.SGD(p, 0.1, 0.9), lambda o: lr_scheduler.StepLR(o, 2)),
    "rmsprop": (
        optim.RMSprop,
        lambda o: lr_scheduler.ReduceLROnPlateau(o, threshold=0.9, patience=3),
    ),
    "groups": (
        lambda p: optim.AdamW([{"params": p[2:], "lr": 0.1}, {"params": p[:1]}]),
        lambda o: None,
    ),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_three_epochs_and_three_more_are_six(compiled, setup, path):
    def fresh():
        pg.manual_seed(0)
        net = nn.Sequential(nn.Normalization(), nn.MLP([4, 8, 3], dropout=0.3))
        optimizer = SETUPS[setup][0](list(net.parameters()))
        options = {"l2": {"1.0": 0.01}, "clip_norm": 1, "schedule": SETUPS[setup][1](optimizer)}
        return compiled(net, optimizer, "cross_entropy", metrics=["accuracy"], **options)

    def fit(model, epochs, callbacks=()):
        return model.fit(FRAME, NAMES, epochs, 8, 0.2, callbacks=callbacks, verbose=0).history

    six = fit(whole := fresh(), 6)
    fit(fresh(), 3, [pg.callbacks.Checkpoint(path)])
    pg.manual_seed(99)
    resumed = pg.load_model(path)
    assert fit(resumed, 3) == {name: values[3:] for name, values in six.items()}
    assert same(resumed, whole)
    assert resumed.epochs_trained == 6
    reordered = FRAME[FRAME.columns[::-1]]
    assert np.array_equal(resumed.predict_classes(reordered), whole.predict_classes(FRAME))


def test_loading_leaves_the_random_state_alone(path):
    pg.Model(nn.MLP([4, 3])).save(path)
    pg.manual_seed(1)
    pg.load_model(path).save(path)
    drawn = pg.rand(3).tolist()
    pg.manual_seed(1)
    assert drawn == pg.rand(3).tolist()


@pytest.mark.parametrize("kind", MODULES | HOLDERS, ids=lambda kind: kind.__name__)
def test_every_module_comes_back_whole(kind, path, dtype):
    args, options, _ = (MODULES | HOLDERS)[kind]
    module = kind(*args, **options).astype(dtype)
    pg.Model(module).save(path)
    loaded = pg.load_model(path).network
    assert repr(loaded) == repr(module)
    assert [(k, x.dtype, x.tolist()) for k, x in loaded.state_dict().items()] == [
        (k, x.dtype, x.tolist()) for k, x in module.state_dict().items()
    ]


def test_shared_frozen_and_replaced_parts_come_back(path):
    shared, tied = nn.Linear(4, 4), nn.ManyToMany(4, 4, 4, vocab_size=4)
    tied.head.weight = tied.embedding.weight
    tied.rnn = nn.RNN(4, 4, 2, "relu", False, batch_first=True)
    net = nn.Sequential({"first": tied, "a": shared, "drop": nn.Dropout().eval(), "b": shared})
    shared.bias.requires_grad_(False)
    pg.Model(net).save(path)
    loaded = pg.load_model(path).network
    assert loaded.a is loaded.b
    assert loaded.first.head.weight is loaded.first.embedding.weight
    assert (loaded.a.bias.requires_grad, loaded.drop.training) == (False, False)
    assert loaded([[1, 2]]).tolist() == net([[1, 2]]).tolist()


class Own(nn.Module):
    def __init__(self, width=3):
        self.scale = nn.Normalization()
        self.blocks = [nn.Linear(4, width), nn.Linear(width, 1)]

    def forward(self, x):
        return self.blocks[1](self.blocks[0](self.scale(x)).tanh())


def own_loss(output, y):
    return (output - y) ** 4


def test_own_code_is_passed_in(compiled, path):
    (net := Own().astype("float64")).scale.adapt(X)
    model = compiled(net, loss=own_loss)
    model.fit(X, Y, 2, verbose=0)
    model.save(path)
    with pytest.raises(ValueError, match=r"model.safetensors.*Own.*network="):
        pg.load_model(path)
    partial = pg.load_model(path, Own())
    assert np.array_equal(partial.predict(X), model.predict(X))
    with pytest.raises(RuntimeError, match=r"load_model\(path, loss=...\)"):
        partial.fit(X, Y)
    partial.save(path)
    resumed = pg.load_model(path, Own(), loss=own_loss)
    for each in (model, resumed):
        each.fit(X, Y, 2, verbose=0)
    assert same(model, resumed)

    wrong = Own(5)
    before = weights(pg.Model(wrong))
    with pytest.raises(ValueError, match=r"blocks.0.weight has shape \(5, 4\), not \(3, 4\)"):
        pg.load_model(path, wrong)
    assert (weights(pg.Model(wrong)).tobytes(), wrong.scale.is_adapted) == (before.tobytes(), False)


def test_a_hook_is_never_dropped_in_silence(path):
    net = nn.MLP([4, 3])
    net[0].register_forward_hook(lambda module, inputs, output: output * 2)
    pg.Model(net).save(path)
    with pytest.raises(ValueError, match="network="):
        pg.load_model(path)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("binary_crossentropy", np.eye(3)[LABELS]),
        (nn.CrossEntropyLoss([1.0, 2, 3], label_smoothing=0.2), LABELS),
        (nn.HuberLoss("sum", 0.1), X[:, :3]),
    ],
)
def test_losses_and_metrics_come_back(loss, y, path):
    model = pg.Model(nn.MLP([4, 3]))
    model.compile("sgd", loss, ["mae" if y.dtype == "float32" else "f1"], l2=0.1)
    model.save(path)
    assert pg.load_model(path).evaluate(X, y) == model.evaluate(X, y)


def test_state_dicts_are_plain_safetensors(path):
    net = nn.MLP([4, 12, 11, 3])
    pg.save(net.state_dict(), path)
    assert list(pg.load(path)) == list(net.state_dict())
    pg.Model(net).save(path)
    assert np.array_equal(safetensors.numpy.load_file(path)["2.weight"], pg.load(path)["2.weight"])
    safetensors.numpy.save_file({k: x.astype("float16") for k, x in net.state_dict().items()}, path)
    assert pg.load(path)["0.weight"].dtype == np.float32
    assert weights(pg.load_model(path, nn.MLP([4, 12, 11, 3]))) == pytest.approx(
        weights(pg.Model(net)), abs=2e-3
    )

    nested = {"a": {1: (None, True, "é", -np.inf)}, "$tuple": [1.5], "x": pg.ones(2, 2).T}
    pg.save(nested, path)
    loaded = pg.load(path)
    assert loaded.pop("x").tolist() == nested.pop("x").tolist()
    assert loaded == nested
    with pytest.raises(TypeError, match="cannot save a function"):
        pg.save({"f": own_loss}, path)
    assert "a" in pg.load(path)


def test_checkpoints_by_epoch_and_by_merit(tmp_path):
    model = pg.Model(nn.MLP([4, 1]))
    model.compile("sgd", "mse", lr=0.1)
    held_out = X, model.predict(X)  # so that training only makes it worse
    callbacks = [
        pg.callbacks.Checkpoint(tmp_path / "{epoch:02}.safetensors"),
        pg.callbacks.Checkpoint(tmp_path / "best.safetensors", save_best_only=True),
    ]
    history = model.fit(X, Y, 9, validation_data=held_out, callbacks=callbacks, verbose=0).history
    best = np.argmin(history["val_loss"]) + 1
    assert (len(list(tmp_path.iterdir())), best < 9) == (10, True)
    assert same(
        *(pg.load_model(tmp_path / f"{name}.safetensors") for name in ("best", f"{best:02}"))
    )
    with pytest.raises(ValueError, match=r"\.safetensors"):
        model.save(tmp_path / "model.pkl")


def test_an_own_loss_and_schedule_get_their_state_back(path):
    class Learned(nn.Module):
        def __init__(self):
            self.log_scale = nn.Parameter(0.0)

        def forward(self, output, y):
            return ((output - y) ** 2).mean() / self.log_scale.exp() + self.log_scale

    class Halving(lr_scheduler.LRScheduler):
        def get_lr(self):
            return [self.rule(self.last_epoch)]

    def parts():
        net, loss = nn.Linear(4, 1), Learned()
        schedule = Halving(adam := optim.Adam([*net.parameters(), *loss.parameters()], 0.1))
        schedule.rule = lambda epoch: 0.1 / 2**epoch
        return net, {"loss": loss, "optimizer": adam, "schedule": schedule}

    net, own = parts()
    (model := pg.Model(net)).compile(**own)
    model.fit(X, Y, 2, verbose=0)
    model.save(path)
    net, own = parts()
    resumed = pg.load_model(path, net, **own)
    assert resumed.fit(X, Y, 2, verbose=0).history == model.fit(X, Y, 2, verbose=0).history


def test_a_version_1_file_opens_whole(backend):
    """The file is never made again: every release must open it, and go on as its writer did."""
    x = np.sin(np.arange(48.0).reshape(16, 3) ** 2) * [1, 10, 100]
    x = pd.DataFrame(x, columns=["a", "b", "é"])[["é", "a", "b"]]
    y = np.array(["ant", "bee", "cat"])[np.arange(16) % 3]
    model = pg.load_model(ROOT / "tests" / "saved" / "version1.safetensors")
    expected = [[0.441079, 0.119555, 0.439366], [0.372805, 0.481561, 0.145634]]
    assert model.predict(x[:2]) == pytest.approx(np.array(expected), abs=1e-5)
    assert model.predict_classes(x[:2]).tolist() == ["ant", "bee"]
    assert model.epochs_trained == 3
    history = model.fit(x, y, 2, 4, 0.25, verbose=0).history
    assert history["loss"] == pytest.approx([1.005289, 0.837574], abs=1e-5)
    assert history["val_loss"] == pytest.approx([0.939984, 0.913039], abs=1e-5)
    assert (history["learning_rate"], history["val_accuracy"]) == ([0.05, 0.025], [0.75, 0.75])


def test_a_version_2_file_opens_whole(backend):
    """Nor is this one. It is the checkpoint of epoch 3 of a run that stopped early after 5."""
    x = np.sin(np.arange(120.0).reshape(20, 3, 2) ** 2)
    y, lengths = np.arange(20) % 3 + 1, np.arange(20) % 2 + 2
    model = pg.load_model(ROOT / "tests" / "saved" / "version2.safetensors")
    first = {"x": x[:1], "lengths": lengths[:1]}
    assert model.predict(**first)[0] == pytest.approx([0.206354, 0.652880, 0.140766], abs=1e-5)
    assert model.predict_classes(**first).tolist() == [2]
    with pytest.raises(ValueError, match="lengths"):
        model.predict(x)

    options = {"lengths": lengths, "callbacks": [pg.callbacks.EarlyStopping(patience=4)]}
    history = model.fit(x, y, 12, 4, 0.25, **options, verbose=0, initial_epoch=3).history
    assert history["loss"] == pytest.approx([0.934046, 0.894164], abs=1e-5)
    assert history["learning_rate"] == pytest.approx([0.04267767, 0.0375])
    assert model.predict(**first)[0] == pytest.approx([0.375525, 0.387292, 0.237183], abs=1e-5)


def test_a_new_layer_keeps_settings_whose_names_other_layers_leave_out(monkeypatch, tmp_path):
    class Shift(nn.Module):
        def __init__(
            self, mean=0, variance=0, weight=0, pos_weight=0, layers=0, dtype=0, inplace=0
        ):
            self.mean, self.variance, self.weight = mean, variance, weight
            self.pos_weight, self.layers, self.dtype = pos_weight, layers, dtype
            self.inplace = inplace

    monkeypatch.setattr(nn, "Shift", Shift, raising=False)
    monkeypatch.setattr(nn, "__all__", [*nn.__all__, "Shift"])
    layer = Shift(*range(1, 8))
    pg.Model(nn.Sequential(nn.Linear(2, 2), layer)).save(path := tmp_path / "model.safetensors")
    assert repr(pg.load_model(path).network[1]) == repr(layer)
